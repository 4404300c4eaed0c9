//! `muster agent`.

use std::process::ExitCode;

use tokio::runtime::Builder;

use super::logging::Logging;
use crate::shutdown::run_until_signal;

/// The arguments of `muster agent`.
#[derive(clap::Args)]
pub struct Agent {
    #[command(flatten)]
    options: Box<muster_agent::Options>,
    #[command(flatten)]
    logging: Logging,
}

impl Agent {
    /// Runs the agent until SIGTERM or SIGINT.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.logging.install_subscriber()?;
        // The agent is I/O-bound, and handoffs between threads would add latency to each repair.
        run_until_signal(Builder::new_current_thread(), async |stop| Ok(muster_agent::run(*self.options, stop).await?))
    }
}
