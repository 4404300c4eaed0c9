//! Flags, the files that they name, and the state directory.

pub mod dns;
pub mod files;
pub mod git;
pub mod notifications;
pub mod oidc;
pub mod state_directory;

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use muster_protocol::parse_duration;

/// The name of the keys file in the state directory.
pub const KEYS_FILE: &str = "keys.json";

/// The flags of `muster hub`.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The fleet's Git repository: a URL or a local path
    #[arg(long, env = "MUSTER_REPO", value_name = "URL|PATH", hide_env_values = true)]
    pub repo: String,
    /// The branch to follow, or `refs/tags/NAME` for a tag
    #[arg(long, env = "MUSTER_BRANCH", default_value = "main")]
    pub branch: String,
    /// The directory of the repository to read [default: all of it]
    #[arg(long, env = "MUSTER_PATH", default_value = "", hide_default_value = true)]
    pub path: String,
    /// How often to poll Git for new commits; a local repository is also watched
    #[arg(long, env = "MUSTER_POLL", default_value = "15s", value_parser = parse_duration)]
    pub poll: Duration,
    #[command(flatten)]
    pub storage: StorageOptions,
    /// Where to serve agents, the API and the dashboard, over HTTPS
    #[arg(long, env = "MUSTER_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:8443")]
    pub listen: SocketAddr,
    /// The address by which others reach the hub [default: from --listen]
    #[arg(long, env = "MUSTER_URL")]
    pub url: Option<reqwest::Url>,
    /// How long a cluster may be unreachable before its replicas fail over [default: 60s, or KubeFedConfig's]
    #[arg(long, env = "MUSTER_FAILOVER_AFTER", value_parser = parse_duration)]
    pub failover_after: Option<Duration>,
    /// How long a cluster must be reachable before its replicas return [default: 20s, or KubeFedConfig's]
    #[arg(long, env = "MUSTER_FAILBACK_AFTER", value_parser = parse_duration)]
    pub failback_after: Option<Duration>,
    /// How long replicas may be unschedulable before they go to other clusters
    #[arg(long, env = "MUSTER_UNSCHEDULABLE_AFTER", default_value = "60s", value_parser = parse_duration)]
    pub unschedulable_after: Duration,
    /// How long an agent's credential is valid without a renewal; agents renew after a tenth of it
    #[arg(long, env = "MUSTER_CREDENTIAL_LIFETIME", value_name = "TIME", default_value = "2160h")]
    #[arg(value_parser = parse_duration)]
    pub credential_lifetime: Duration,
    #[command(flatten)]
    pub git: git::Options,
    #[command(flatten, next_help_heading = "Apps")]
    pub builds: muster_source::BuildOptions,
    #[command(flatten)]
    pub network: NetworkOptions,
    #[command(flatten)]
    pub dns: dns::Options,
    #[command(flatten)]
    pub oidc: oidc::Options,
    #[command(flatten)]
    pub notify: notifications::Options,
}

/// The locations of a hub's persistent state.
#[derive(Clone, clap::Args)]
#[group(skip)]
pub struct StorageOptions {
    /// Holds the hub's keys, database and Git mirror, and admin.yaml
    #[arg(long, env = "MUSTER_STATE", value_name = "DIR")]
    pub state: PathBuf,
    /// A PostgreSQL database that several replicas share [default: SQLite, in --state]
    #[arg(long, env = "MUSTER_DATABASE", value_name = "URL", hide_env_values = true)]
    pub database: Option<String>,
    /// The keys that replicas share, from `muster keys create` [default: made in --state]
    #[arg(long, env = "MUSTER_KEYS_FILE", value_name = "FILE")]
    pub keys_file: Option<PathBuf>,
}

/// Omits the database URL, which may contain a password.
impl std::fmt::Debug for StorageOptions {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("StorageOptions").field("state", &self.state).finish_non_exhaustive()
    }
}

impl StorageOptions {
    /// Returns `--keys-file`, or else the path of the keys file in the state directory.
    pub fn get_keys_path(&self) -> PathBuf {
        self.keys_file.clone().unwrap_or_else(|| self.state.join(KEYS_FILE))
    }
}

/// The flags of TLS, proxies and replication.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Network")]
pub struct NetworkOptions {
    /// Serve this certificate chain, read again when it changes [default: one from the hub's own CA]
    #[arg(long, env = "MUSTER_TLS_CERT_FILE", value_name = "FILE", requires = "tls_key_file")]
    pub tls_cert_file: Option<PathBuf>,
    /// That certificate's private key
    #[arg(long, env = "MUSTER_TLS_KEY_FILE", value_name = "FILE", requires = "tls_cert_file")]
    pub tls_key_file: Option<PathBuf>,
    /// The CA by which agents check that certificate, or the ingress's [default: their system's CAs]
    #[arg(long, env = "MUSTER_TLS_CA_FILE", value_name = "FILE")]
    pub tls_ca_file: Option<PathBuf>,
    /// Serve plain HTTP, to an ingress that terminates TLS at --url
    #[arg(long, env = "MUSTER_PLAIN_HTTP", requires = "url", conflicts_with = "tls_cert_file")]
    pub plain_http: bool,
    /// How many proxies in front of the hub add to X-Forwarded-For
    #[arg(long, env = "MUSTER_PROXY_HOPS", value_name = "N", default_value = "0")]
    pub proxy_hops: usize,
    /// Where to serve /metrics, /healthz and /readyz, over plain HTTP
    #[arg(long, env = "MUSTER_METRICS_LISTEN", value_name = "ADDR")]
    pub metrics_listen: Option<SocketAddr>,
    /// The IP address at which other replicas reach this one [default: from --listen]
    #[arg(long, env = "MUSTER_ADVERTISE", value_name = "IP")]
    pub advertise: Option<IpAddr>,
    /// How long standby replicas wait before they replace a leader that has stopped renewing its lease
    #[arg(long, env = "MUSTER_LEASE_DURATION", value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = parse_duration)]
    pub lease_duration: Duration,
}

impl NetworkOptions {
    /// Returns true if agents see a certificate of the hub's own CA.
    pub(crate) fn serves_own_certificate(&self) -> bool {
        self.tls_cert_file.is_none() && !self.plain_http
    }
}

impl Options {
    /// Returns a builder whose cache is in the state directory. `repo` must still have its credentials.
    pub(crate) fn create_builder(&self) -> std::sync::Arc<muster_source::Builder> {
        let credentials = self.git.to_credentials(&self.repo);
        muster_source::Builder::new(self.storage.state.join("builds"), self.builds.clone(), credentials)
    }

    /// Returns the hub's public URL without a trailing slash. `bound` is the listener's address.
    pub(crate) fn get_public_url(&self, mut bound: SocketAddr) -> String {
        if bound.ip().is_unspecified() {
            bound.set_ip(IpAddr::V4(Ipv4Addr::LOCALHOST));
        }
        self.url.as_ref().map_or_else(|| format!("https://{bound}"), |url| url.as_str().trim_end_matches('/').into())
    }

    /// Combines the flags with the repository's KubeFedConfig. A flag takes precedence.
    pub(crate) fn resolve_delays(&self, settings: &muster_manifests::Settings) -> Delays {
        Delays {
            failover: self.failover_after.or(settings.unavailable_delay).unwrap_or(Duration::from_secs(60)),
            failback: self.failback_after.or(settings.available_delay).unwrap_or(Duration::from_secs(20)),
            unschedulable: self.unschedulable_after,
        }
    }
}

/// The timeouts of failure detection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delays {
    /// How long a cluster is unreachable before its replicas fail over.
    pub failover: Duration,
    /// How long a cluster is reachable again before its replicas return.
    pub failback: Duration,
    /// How long replicas are unschedulable before they move to other clusters.
    pub unschedulable: Duration,
}

impl Delays {
    /// Returns the interval between an agent's heartbeats. Three may be missed before the cluster is unreachable, and
    /// two arrive within the failback delay.
    pub fn get_heartbeat_interval(&self) -> Duration {
        (self.failover / 6).min(self.failback / 2).clamp(Duration::from_millis(100), Duration::from_secs(10))
    }

    /// Returns true if a cluster's last report is recent, and says that the agent can reach its API server.
    pub fn is_reachable(&self, report_age: Duration, is_api_server_unreachable: bool) -> bool {
        report_age <= self.get_report_timeout() && !is_api_server_unreachable
    }

    /// Returns the time without a report after which a cluster is unreachable.
    pub fn get_report_timeout(&self) -> Duration {
        (self.failover / 2).min(Duration::from_secs(30))
    }
}
