//! `muster undrain`.

use std::process::ExitCode;

use muster_protocol::api::live;

use crate::connection::Connection;

/// The arguments of `muster undrain`.
#[derive(clap::Args)]
pub struct Undrain {
    /// The cluster's name in Git
    cluster: String,
    #[command(flatten)]
    hub: Connection,
}

impl Undrain {
    /// Ends the drain, without waiting for replicas to return.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let request = live::DrainRequest { cluster: self.cluster.clone(), drained: false };
        self.hub.create_client()?.post::<()>(live::DRAIN, &request).await?;
        eprintln!("Replicas are returning to {}.", self.cluster);
        Ok(ExitCode::SUCCESS)
    }
}
