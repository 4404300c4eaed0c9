//! Errors that end the agent process.

use std::{net::SocketAddr, path::PathBuf};

/// A fatal error, after which the agent exits. Every other error is retried.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// No Kubernetes client can be configured.
    #[error("cannot find a cluster; set KUBECONFIG, or run in a pod: {0}")]
    Kubeconfig(Box<dyn std::error::Error + Send + Sync>),
    /// The metrics server cannot bind its address.
    #[error("cannot listen on {address}: {cause}")]
    Listen { address: SocketAddr, cause: std::io::Error },
    /// The agent has neither stored credentials nor a join token.
    #[error("this cluster has not joined a hub yet; pass --token-file with a token from `muster token create CLUSTER`")]
    NoToken,
    /// The token file is unreadable or malformed.
    #[error("cannot read a token from {}: {cause}", file.display())]
    Token { file: PathBuf, cause: Box<dyn std::error::Error + Send + Sync> },
    /// The hub's address is invalid, or the hub has rejected the join request.
    #[error("cannot join: {0}")]
    Join(muster_protocol::client::Error),
    /// The stored credentials or inventory cannot be used.
    #[error("{0}")]
    State(crate::state::store::Error),
    /// A task has panicked at this source location.
    #[error("a background task panicked at {0}; the agent exits, so that a restart or a standby replaces it")]
    Panicked(String),
}
