//! Command-line options for fetching sources and charts.

use std::{path::PathBuf, time::Duration};

use muster_protocol::parse_duration;

use crate::UrlMirror;

const DEFAULT_TIMEOUT: &str = "30s";
const DEFAULT_MAX_SOURCE_MIB: u64 = 256;

/// Where sources and charts are fetched from, with which credentials, and within which limits.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
pub struct FetchOptions {
    /// A YAML list of credentials and trust settings for sources and charts, by URL prefix
    #[arg(long, env = "MUSTER_CREDENTIALS", value_name = "FILE")]
    pub credentials: Option<PathBuf>,
    /// A second file like --credentials
    #[arg(long, env = "MUSTER_CHART_CREDENTIALS", value_name = "FILE")]
    pub chart_credentials: Option<PathBuf>,
    /// Fetch the URLs below FROM from below TO; may be repeated
    #[arg(long = "mirror", env = "MUSTER_MIRRORS", value_name = "FROM=TO", value_delimiter = ',')]
    pub mirrors: Vec<UrlMirror>,
    /// How long a fetch waits for data from a Git host or a registry before it fails
    #[arg(long, env = "MUSTER_GIT_TIMEOUT", value_name = "TIME", default_value = DEFAULT_TIMEOUT)]
    #[arg(value_parser = parse_duration)]
    pub git_timeout: Duration,
    /// The most that one version of a source may take, as a download or unpacked
    #[arg(long, env = "MUSTER_MAX_SOURCE_MIB", value_name = "MIB", default_value_t = DEFAULT_MAX_SOURCE_MIB)]
    pub max_source_mib: u64,
    /// Whether a URL without credentials gets the user's: ssh-agent, the keys in `~/.ssh`, and Git's credential helpers.
    #[arg(skip)]
    pub uses_ambient_credentials: bool,
}

impl FetchOptions {
    /// Whether a file with credentials is given.
    pub fn has_credentials(&self) -> bool {
        self.credentials.is_some() || self.chart_credentials.is_some()
    }
}

impl Default for FetchOptions {
    fn default() -> Self {
        Self {
            credentials: None,
            chart_credentials: None,
            mirrors: Vec::new(),
            git_timeout: parse_duration(DEFAULT_TIMEOUT).expect("the default is a duration"),
            max_source_mib: DEFAULT_MAX_SOURCE_MIB,
            uses_ambient_credentials: false,
        }
    }
}
