//! Errors of joining and of agent authentication.

use crate::{
    error::{DomainError, ErrorKind},
    ids::ClusterName,
    store,
};

/// Why a join token was not created, or an agent was not admitted.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("a cluster's name must be a DNS subdomain: lower-case letters, digits and inner dashes or dots")]
    InvalidClusterName,
    #[error("the agent sent an empty or oversized cluster identity")]
    InvalidIdentity,
    #[error("this hub does not know the join token")]
    UnknownToken,
    #[error("the join token is another hub's, or its key was retired")]
    ForeignToken,
    #[error("the join token has been used; create another")]
    TokenUsed,
    #[error("the join token has expired; create another")]
    TokenExpired,
    #[error("the agent's credential is another hub's, or its key was retired; join again")]
    ForeignCredential,
    #[error("the agent's credential was not renewed within --credential-lifetime; join again")]
    CredentialExpired,
    #[error("the agent's credential was revoked or replaced; join again")]
    CredentialRevoked,
    #[error("the agent's credential has been renewed by another holder; join again")]
    CredentialSuperseded,
    #[error("a different cluster has joined as {0}; if this one replaces it, `muster unjoin {0}` first")]
    IdentityConflict(ClusterName),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl DomainError for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidClusterName | Self::InvalidIdentity => ErrorKind::InvalidArgument,
            Self::UnknownToken
            | Self::ForeignToken
            | Self::TokenUsed
            | Self::TokenExpired
            | Self::ForeignCredential
            | Self::CredentialExpired
            | Self::CredentialRevoked
            | Self::CredentialSuperseded => ErrorKind::Unauthenticated,
            Self::IdentityConflict(_) => ErrorKind::PermissionDenied,
            Self::Store(error) => error.kind(),
        }
    }
}
