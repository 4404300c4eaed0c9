//! `muster resume`.

use std::process::ExitCode;

use muster_protocol::api::{self, DirectiveKind};

use super::target::Target;

/// The arguments of `muster resume`.
#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    target: Target,
}

impl Resume {
    /// Ends the pause, and waits for the agent's acknowledgement.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.target.hub.create_client()?;
        hub.post::<()>(api::RESUME, &self.target.to_request()).await?;
        if self.target.wait_for_acknowledgement(&hub, DirectiveKind::Resume).await {
            eprintln!("Resumed {}.", self.target.describe());
        }
        Ok(ExitCode::SUCCESS)
    }
}
