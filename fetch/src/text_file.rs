//! Files that flags and credentials name. They are read at each use, so a changed file needs no restart.

use std::{
    io,
    path::{Path, PathBuf},
};

use crate::error::{FetchError, FetchErrorKind};

/// Why a text file is unusable.
#[derive(Debug, thiserror::Error)]
pub enum TextFileError {
    /// The file is missing, unreadable or not UTF-8.
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    /// The file has only whitespace.
    #[error("{0} is empty")]
    Empty(PathBuf),
}

impl From<TextFileError> for FetchError {
    fn from(error: TextFileError) -> Self {
        Self::new(FetchErrorKind::Misconfigured, error.to_string())
    }
}

/// Reads a non-empty text file, without the byte order mark, carriage returns and outer whitespace that editors add.
pub fn read_text(path: &Path) -> Result<String, TextFileError> {
    let text = std::fs::read_to_string(path).map_err(|source| TextFileError::Read(path.into(), source))?;
    match text.trim_start_matches('\u{feff}').trim() {
        "" => Err(TextFileError::Empty(path.into())),
        text => Ok(text.replace("\r\n", "\n")),
    }
}
