//! The errors that stop a hub process.

use std::{io, net::SocketAddr, path::PathBuf};

use crate::{auth::AdminFileError, config::files::FileError, keys, source::git, store};

/// Why the hub could not start, or has stopped.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("--url must start with https://, since bundles carry Secrets")]
    InsecureUrl,
    #[error("--database requires --advertise, with the IP address of this replica")]
    MissingAdvertiseAddress,
    #[error(
        "this hub's agents know the keys in {0}, and would be locked out by those of --keys-file; give that file to \
         every replica, or delete it to start over"
    )]
    KeysFileMismatch(PathBuf),
    #[error(
        "the database belongs to a hub with other keys than {0}; give every replica the same --keys-file, restore the \
         keys from a backup, or start with an empty database"
    )]
    ForeignDatabase(PathBuf),
    #[error("cannot forward to the leader: {0:?} is not a socket address")]
    InvalidLeaderAddress(String),
    #[error("cannot forward to the leader at {address}: {source}")]
    LeaderClient { address: SocketAddr, source: reqwest::Error },
    #[error("cannot listen on {address}: {source}")]
    Listen { address: SocketAddr, source: io::Error },
    #[error("{0} has no unencrypted private key in PEM form")]
    NoPrivateKey(PathBuf),
    #[error("the private key {key} does not fit the certificate {certificate}: {source}")]
    CertificateKeyMismatch { key: PathBuf, certificate: PathBuf, source: rustls::Error },
    #[error("cannot generate a certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
    #[error(transparent)]
    OpenSource(#[from] git::OpenError),
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Keys(#[from] keys::Error),
    #[error(transparent)]
    AdminFile(#[from] AdminFileError),
    #[error(transparent)]
    OpenStore(#[from] store::OpenError),
    #[error(transparent)]
    Store(#[from] store::Error),
    #[error("the {0} panicked")]
    Panicked(&'static str),
}

impl Error {
    /// Returns a function for `map_err` that attributes an I/O error to the listener at `address`.
    pub(super) fn with_listen_address(address: SocketAddr) -> impl Fn(io::Error) -> Self {
        move |source| Self::Listen { address, source }
    }
}
