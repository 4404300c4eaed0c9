//! Database errors.

use sqlx::migrate::MigrateError;

use crate::{
    config::files::FileError,
    error::{DomainError, ErrorKind},
};

/// Why a read or a write failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("database: {0}")]
    Sql(#[from] sqlx::Error),
    #[error("the database query timed out")]
    Timeout,
    #[error("this replica is no longer the leader")]
    NotLeader,
    #[error("the database has schema version {0}, which needs a newer muster")]
    NewerSchema(i64),
    #[error("cannot migrate the database: {0}")]
    Migration(MigrateError),
    #[error("the database has a damaged {kind} entry {name:?}: {source}")]
    InvalidDocument { kind: &'static str, name: String, source: serde_json::Error },
}

impl Error {
    /// Returns true if the operation may succeed in a later term. Otherwise the hub cannot use this database.
    pub fn is_transient(&self) -> bool {
        matches!(self, Self::Sql(_) | Self::Timeout | Self::NotLeader)
    }
}

impl DomainError for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::NotLeader => ErrorKind::NotLeader,
            _ => ErrorKind::DatabaseUnavailable,
        }
    }
}

/// Why the database could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("--database must start with postgres://")]
    InvalidUrl,
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Connect(#[from] Error),
}
