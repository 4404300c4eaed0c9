//! The target of `pause`, `resume` and `revert`, which take effect only once the agent has acknowledged them.

use std::time::Duration;

use muster_protocol::{
    api::{self, DirectiveKind, PendingDirectives},
    client::Client,
};
use tokio::time::Instant;

use crate::connection::Connection;

const ACKNOWLEDGEMENT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A cluster, or one object in it.
#[derive(clap::Args)]
pub struct Target {
    /// The cluster's name in Git
    cluster: String,
    /// KIND/NAME or KIND/NAMESPACE/NAME [default: the whole cluster]
    object: Option<String>,
    #[command(flatten)]
    pub hub: Connection,
}

impl Target {
    /// Converts the arguments to the API's type.
    pub fn to_request(&self) -> api::Target {
        api::Target { cluster: self.cluster.clone(), object: self.object.clone() }
    }

    /// Formats the target for a message.
    pub fn describe(&self) -> String {
        self.object.as_ref().map_or(self.cluster.clone(), |object| format!("{object} on {}", self.cluster))
    }

    /// Returns whether the agent has acknowledged the directive. If it has not, prints a warning.
    pub async fn wait_for_acknowledgement(&self, hub: &Client, kind: DirectiveKind) -> bool {
        let deadline = Instant::now() + ACKNOWLEDGEMENT_TIMEOUT;
        let cause = loop {
            match hub.get::<PendingDirectives>(api::DIRECTIVES, &self.to_request()).await {
                Ok(directives) if !directives.pending.contains(&kind) => return true,
                Ok(directives) if directives.connection != api::Connection::Connected => {
                    break "the agent is not connected".into();
                }
                Ok(_) if Instant::now() >= deadline => break format!("timed out after {ACKNOWLEDGEMENT_TIMEOUT:?}"),
                Ok(_) => tokio::time::sleep(POLL_INTERVAL).await,
                Err(error) => {
                    break muster_manifests::escape_controls(&format!("the request to the hub failed: {error}"))
                        .to_string();
                }
            }
        };
        eprintln!(
            "warning: the {} of {} is stored, but the agent has not acknowledged it ({cause}). {}",
            kind.get_name(),
            self.describe(),
            kind.describe_pending()
        );
        false
    }
}
