//! Errors of reading and generating keys.

use std::path::PathBuf;

use crate::config::files::FileError;

/// Why keys or certificates could not be read or generated.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] FileError),
    /// Omits the parser's message, which could quote a key.
    #[error(
        "{path}: the keys file is damaged{}; restore it from a backup, or every cluster has to join again",
        line.map(|line| format!(" at line {line}")).unwrap_or_default()
    )]
    Damaged { path: PathBuf, line: Option<usize> },
    #[error("{0} has no certificate in PEM form")]
    NoCertificate(PathBuf),
    #[error("cannot generate a certificate: {0}")]
    Generate(#[from] rcgen::Error),
}
