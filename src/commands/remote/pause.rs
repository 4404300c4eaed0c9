//! `muster pause`.

use std::{process::ExitCode, time::Duration};

use muster_protocol::{
    api::{self, DirectiveKind},
    parse_duration,
};

use super::target::Target;
use crate::connection::to_whole_seconds;

/// The arguments of `muster pause`.
#[derive(clap::Args)]
pub struct Pause {
    #[command(flatten)]
    target: Target,
    /// Resume automatically after this long, such as 1h
    #[arg(long = "for", value_name = "DURATION", value_parser = parse_duration)]
    duration: Option<Duration>,
    /// A reason to display with the pause
    #[arg(long)]
    reason: Option<String>,
}

impl Pause {
    /// Stores the pause, and waits for the agent's acknowledgement.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.target.hub.create_client()?;
        let pause = api::NewPause {
            target: self.target.to_request(),
            seconds: self.duration.map(to_whole_seconds),
            reason: self.reason,
        };
        hub.post::<()>(api::PAUSE, &pause).await?;
        if self.target.wait_for_acknowledgement(&hub, DirectiveKind::Pause).await {
            eprintln!("Paused {}.", self.target.describe());
        }
        Ok(ExitCode::SUCCESS)
    }
}
