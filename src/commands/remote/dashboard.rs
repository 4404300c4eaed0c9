//! `muster dashboard`.

use std::process::ExitCode;

use muster_manifests::escape_controls;
use muster_protocol::api;

use crate::{connection::Connection, output::format_time};

/// The arguments of `muster dashboard`.
#[derive(clap::Args)]
pub struct Dashboard {
    #[command(flatten)]
    hub: Connection,
}

impl Dashboard {
    /// Prints a sign-in link.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let link: api::SignInLink = self.hub.create_client()?.post(api::SIGN_IN_LINKS, &()).await?;
        // The hub's own URL may be unreachable from this host, as behind a port-forward.
        println!("{}{}", self.hub.read_config()?.hub.trim_end_matches('/'), escape_controls(&link.path));
        eprintln!("The link is valid for one use, until {}.", format_time(link.expires));
        Ok(ExitCode::SUCCESS)
    }
}
