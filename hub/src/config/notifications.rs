//! The flags of notifications.

use std::time::Duration;

use muster_protocol::parse_duration;
use reqwest::Url;
use serde::{Deserialize, Serialize};

/// The receivers and topics of notifications.
#[derive(Clone, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Notifications")]
pub struct Options {
    /// Post each notification here, as JSON
    #[arg(long, env = "MUSTER_NOTIFY_WEBHOOK", value_name = "URL", hide_env_values = true)]
    pub notify_webhook: Vec<Url>,
    /// Post each notification to this incoming webhook of Slack
    #[arg(long, env = "MUSTER_NOTIFY_SLACK", value_name = "URL", hide_env_values = true)]
    pub notify_slack: Vec<Url>,
    /// What to notify about [default: all]
    #[arg(long, env = "MUSTER_NOTIFY_ABOUT", value_name = "TOPICS", value_delimiter = ',')]
    pub notify_about: Vec<Topic>,
    /// How long to wait for related events, which are grouped into one message
    #[arg(long, env = "MUSTER_NOTIFY_DELAY", value_name = "TIME", default_value = "10s", value_parser = parse_duration)]
    pub notify_delay: Duration,
}

/// Omits the URLs, which are credentials.
impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Options").finish_non_exhaustive()
    }
}

/// A category of notifications, as `--notify-about` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Refusal,
    Drift,
    Health,
    Failover,
    Approval,
}
