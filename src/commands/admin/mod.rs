//! The commands that run a hub or an agent, or work on a hub's own files and database.

mod agent;
mod backup;
mod hub;
mod keys;
mod logging;
mod restore;

use std::process::ExitCode;

/// The subcommands that use the state of a hub or an agent.
#[derive(clap::Subcommand)]
pub enum Command {
    /// Follow a Git repository, and publish a bundle for each cluster
    Hub(hub::Hub),
    /// Apply this cluster's bundle, repair drift and report to the hub
    Agent(agent::Agent),
    /// Create and rotate the hub's signing key and CA
    #[command(subcommand)]
    Keys(keys::Keys),
    /// Write the hub's keys and database to one file, also while it runs
    Backup(backup::Backup),
    /// Replace the hub's keys and database with a backup
    Restore(restore::Restore),
}

impl Command {
    /// Runs the subcommand on the runtime that it needs.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self {
            Self::Hub(hub) => hub.run(),
            Self::Agent(agent) => agent.run(),
            Self::Keys(keys) => block_on(keys.run()),
            Self::Backup(backup) => block_on(backup.run()),
            Self::Restore(restore) => block_on(restore.run()),
        }
    }
}

fn block_on(command: impl Future<Output = anyhow::Result<ExitCode>>) -> anyhow::Result<ExitCode> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(command)
}
