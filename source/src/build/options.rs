//! Command-line options for builds.

use std::path::PathBuf;
use std::time::Duration;

use muster_fetch::FetchOptions;
use muster_manifests::BuildError;

const DEFAULT_TIMEOUT_SECONDS: u64 = 60;

/// Options for running Helm and Kustomize, and for fetching what they read.
#[derive(Clone, Debug, clap::Parser)]
#[command(about = None, long_about = None)]
pub struct BuildOptions {
    /// The helm program [default: the one on PATH]
    #[arg(long, env = "MUSTER_HELM", value_name = "FILE")]
    pub helm: Option<PathBuf>,
    /// The kustomize program [default: the one on PATH]
    #[arg(long, env = "MUSTER_KUSTOMIZE", value_name = "FILE")]
    pub kustomize: Option<PathBuf>,
    /// How long one run of helm or kustomize may take
    #[arg(long, env = "MUSTER_BUILD_TIMEOUT", value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT_SECONDS)]
    pub build_timeout: u64,
    /// How sources and charts are fetched.
    #[command(flatten)]
    pub fetch: FetchOptions,
}

impl Default for BuildOptions {
    fn default() -> Self {
        Self { helm: None, kustomize: None, build_timeout: DEFAULT_TIMEOUT_SECONDS, fetch: FetchOptions::default() }
    }
}

impl BuildOptions {
    /// Reads the options from their environment variables.
    pub fn from_environment() -> Result<Self, BuildError> {
        clap::Parser::try_parse_from(["muster"])
            .map_err(|error| BuildError::Environment(error.to_string().lines().take(1).collect()))
    }

    pub(super) fn timeout(&self) -> Duration {
        Duration::from_secs(self.build_timeout)
    }
}
