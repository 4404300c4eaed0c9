//! The client configuration file.

use muster_object::sync_options::is_default;
use serde::{Deserialize, Serialize};

/// The content of `admin.yaml`: the hub's URL, CA and API token.
#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub version: u32,
    pub hub: String,
    /// PEM; absent when the system trusts the hub's certificate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ca: Option<String>,
    pub token: String,
}

/// Why a [`Config`] cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    // The parser's own message would quote the line, which may be the token.
    #[error("it is not a muster configuration with `version`, `hub` and `token`")]
    Malformed,
    #[error("it has format version {0}, which needs a newer muster")]
    NewerVersion(u32),
}

impl Config {
    /// The format version that this release writes.
    pub const VERSION: u32 = 1;

    /// Parses `yaml`, and rejects a newer format version.
    pub fn parse(yaml: &str) -> Result<Self, ConfigError> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u32,
        }
        match serde_saphyr::from_str(yaml) {
            Ok(Versioned { version }) if version > Self::VERSION => Err(ConfigError::NewerVersion(version)),
            _ => serde_saphyr::from_str(yaml).map_err(|_| ConfigError::Malformed),
        }
    }

    /// Serializes it, including the token.
    pub fn to_yaml(&self) -> String {
        serde_saphyr::to_string(self).expect("strings and numbers always serialize")
    }
}
