//! The agent's command-line options.

use std::{net::SocketAddr, num::NonZeroUsize, path::PathBuf, time::Duration};

use muster_object::names::is_dns_label;

/// Applies this cluster's bundle, repairs drift and reports to the hub.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct Options {
    /// The hub's address, such as https://hub.example.com:8443
    #[arg(long, env = "MUSTER_HUB", value_name = "URL")]
    pub hub: String,

    /// A file with a token from `muster token create`; needed until the agent has joined
    #[arg(long, env = "MUSTER_TOKEN_FILE", value_name = "FILE")]
    pub token_file: Option<PathBuf>,

    /// Where to serve /metrics, /healthz and /readyz
    #[arg(long, env = "MUSTER_LISTEN", value_name = "ADDR")]
    pub listen: Option<SocketAddr>,

    /// Manage only these namespaces, which needs no ClusterRole
    #[arg(long, env = "MUSTER_NAMESPACES", value_name = "A,B", value_delimiter = ',', value_parser = parse_namespace)]
    pub namespaces: Vec<String>,

    /// The namespace of the agent's Lease, credential, inventory and cached bundle
    #[arg(long, env = "MUSTER_STATE_NAMESPACE", value_name = "NAME", default_value = "muster-system", value_parser = parse_namespace)]
    pub state_namespace: String,

    /// Whether to adopt objects that already exist; `false` overrides every policy in Git
    #[arg(long, env = "MUSTER_ADOPT", value_name = "BOOL", default_value = "true", action = clap::ArgAction::Set)]
    pub adopt: bool,

    /// The maximum number of concurrent requests to the API server
    #[arg(long, env = "MUSTER_CONCURRENCY", value_name = "N", default_value = "8")]
    pub concurrency: NonZeroUsize,

    /// How long a standby waits before it takes over from an agent that has stopped renewing the Lease
    #[arg(long, env = "MUSTER_LEASE_DURATION", value_name = "TIME", default_value = "15s", value_parser = parse_lease_duration)]
    pub lease_duration: Duration,
}

/// Why an option's value is invalid.
#[derive(Debug, thiserror::Error)]
pub enum InvalidOption {
    #[error("a namespace name has 1 to 63 lower-case letters, digits and hyphens, and no hyphen at either end")]
    Namespace,
    #[error("expected a duration from 1s to 1h")]
    LeaseDuration,
}

/// Validates a namespace name, ignoring surrounding white space.
pub fn parse_namespace(text: &str) -> Result<String, InvalidOption> {
    let name = text.trim();
    if is_dns_label(name) { Ok(name.into()) } else { Err(InvalidOption::Namespace) }
}

/// Truncates to whole seconds, which is the precision of a Lease.
fn parse_lease_duration(text: &str) -> Result<Duration, InvalidOption> {
    match text.parse::<jiff::SignedDuration>().map(|duration| duration.as_secs()) {
        Ok(seconds @ 1..=3600) => Ok(Duration::from_secs(seconds.unsigned_abs())),
        _ => Err(InvalidOption::LeaseDuration),
    }
}
