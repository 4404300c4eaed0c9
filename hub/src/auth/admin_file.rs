//! `admin.yaml` in the state directory: the hub's URL, its CAs and the admin token.
//!
//! The token is stored nowhere else, so it outlives the database, and deleting the file replaces it.

use std::path::PathBuf;

use muster_protocol::api::{Config, ConfigError};

use crate::{
    config::{files::FileError, state_directory::StateDirectory},
    keys::Keys,
};

const FILE_NAME: &str = "admin.yaml";

/// Why `admin.yaml` could not be read or written.
#[derive(Debug, thiserror::Error)]
pub enum AdminFileError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error("{path}: {error}; delete it to get a new one")]
    Invalid { path: PathBuf, error: ConfigError },
}

/// The file, and the values other than the token that are written to it.
pub struct AdminFile<'a> {
    pub directory: &'a StateDirectory,
    pub keys: &'a Keys,
    pub hub_url: &'a str,
}

impl AdminFile<'_> {
    /// Returns the file's token, generating one if it has none, and rewrites the file.
    pub fn load_or_create_token(&self) -> Result<String, AdminFileError> {
        let invalid = |error| AdminFileError::Invalid { path: self.directory.get_path(FILE_NAME), error };
        let token = match self.read()?.transpose().map_err(invalid)? {
            Some(config) if !config.token.is_empty() => config.token,
            _ => muster_protocol::generate_secret(),
        };
        self.write(token.clone())?;
        Ok(token)
    }

    /// Updates the URL and the CAs. With `use_shared_token`, also sets the token to the one in the keys file, which all
    /// replicas have. Without it, a missing or malformed file is left as it is.
    pub fn refresh(&self, use_shared_token: bool) -> Result<(), FileError> {
        match self.read()? {
            Some(Err(ConfigError::NewerVersion(version))) => {
                Err(FileError::NewerVersion { path: self.directory.get_path(FILE_NAME), version })
            }
            _ if use_shared_token => self.write(self.keys.get_ring().file.admin_token.clone()),
            Some(Ok(config)) => self.write(config.token),
            Some(Err(_)) | None => Ok(()),
        }
    }

    fn read(&self) -> Result<Option<Result<Config, ConfigError>>, FileError> {
        Ok(self.directory.read(FILE_NAME)?.map(|text| Config::parse(&text)))
    }

    fn write(&self, token: String) -> Result<(), FileError> {
        let config = Config { version: Config::VERSION, hub: self.hub_url.into(), ca: self.keys.get_trust().ca, token };
        self.directory.write(FILE_NAME, &config.to_yaml())
    }
}
