//! Files that flags name. They are read at each use, so a changed file needs no restart.

use std::{
    io,
    path::{Path, PathBuf},
};

/// Why a configuration or state file is unusable.
#[derive(Debug, thiserror::Error)]
pub enum FileError {
    #[error(transparent)]
    Text(#[from] muster_fetch::TextFileError),
    #[error("{path}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error("{path} has format version {version}, which needs a newer muster")]
    NewerVersion { path: PathBuf, version: u32 },
    #[error("another hub is using the state directory {0}")]
    StateDirectoryLocked(PathBuf),
}

impl FileError {
    /// Returns a function for `map_err` that attributes an I/O error to `path`.
    pub fn with_path(path: &Path) -> impl Fn(io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source }
    }
}

/// Calls [`muster_fetch::read_text`].
pub fn read_text(path: &Path) -> Result<String, FileError> {
    Ok(muster_fetch::read_text(path)?)
}
