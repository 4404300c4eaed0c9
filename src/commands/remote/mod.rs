//! The commands that call a hub's API.

mod approve;
mod dashboard;
mod drain;
mod drift;
mod history;
mod install;
mod join;
mod listing;
mod login;
mod pause;
mod regenerate;
mod resume;
mod revert;
mod sources;
mod status;
mod status_apps;
mod target;
mod token;
mod undrain;
mod unjoin;
mod wait;

use std::process::ExitCode;

/// The subcommands that call a hub's API.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each cluster's connection, sync, health and commit
    Status(status::Status),
    /// Show the version and any error of each source that Apps use
    Sources(sources::Sources),
    /// Show where clusters differ from Git now
    Drift(drift::Drift),
    /// Wait until the fleet runs a commit and is healthy
    Wait(wait::Wait),
    /// Show commits, approvals, failovers and repaired drift
    History(history::History),
    /// List pending approval requests, or approve them
    Approve(approve::Approve),
    /// Stop writing to a cluster or an object
    Pause(pause::Pause),
    /// Resume writing to a paused cluster or object
    Resume(resume::Resume),
    /// List the drift of a cluster or an object, and revert the listed fields, including added ones
    Revert(revert::Revert),
    /// Replace the passwords and certificates that an App's chart has generated
    Regenerate(regenerate::Regenerate),
    /// Move a cluster's replicas elsewhere, and return when it can be taken down
    Drain(drain::Drain),
    /// End a drain, so that replicas return to the cluster
    Undrain(undrain::Undrain),
    /// Sign this terminal in to a hub
    Login(login::Login),
    /// Print a single-use sign-in link for the dashboard
    Dashboard(dashboard::Dashboard),
    /// Install the agent in a cluster, and wait until it reports
    Join(join::Join),
    /// Revoke a cluster's credential; its workloads keep running
    Unjoin(unjoin::Unjoin),
    /// Manage tokens
    #[command(subcommand)]
    Token(token::Token),
}

impl Command {
    /// Runs the subcommand on a single-threaded runtime.
    #[tokio::main(flavor = "current_thread")]
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Status(status) => status.run().await,
            Self::Sources(sources) => sources.run().await,
            Self::Drift(drift) => drift.run().await,
            Self::Wait(wait) => wait.run().await,
            Self::Login(login) => login.run().await,
            Self::History(history) => history.run().await,
            Self::Approve(approve) => approve.run().await,
            Self::Pause(pause) => pause.run().await,
            Self::Resume(resume) => resume.run().await,
            Self::Revert(revert) => revert.run().await,
            Self::Regenerate(regenerate) => regenerate.run().await,
            Self::Drain(drain) => drain.run().await,
            Self::Undrain(undrain) => undrain.run().await,
            Self::Dashboard(dashboard) => dashboard.run().await,
            Self::Join(join) => join.run().await,
            Self::Unjoin(unjoin) => unjoin.run().await,
            Self::Token(token) => token.run().await,
        }
    }
}
