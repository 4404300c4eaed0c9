//! Errors of authentication and authorization.

use muster_protocol::api::{Grant, Role};

use crate::{
    error::{DomainError, ErrorKind},
    store,
};

/// Why a principal was not authenticated or authorized, or a token or session was not changed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the hub does not accept this token; it may have expired or been revoked")]
    InvalidToken,
    #[error("this action requires {required}, and {principal} is {grant}")]
    PermissionDenied { required: Permission, principal: String, grant: Grant },
    #[error("invalid token name: expected 1 to 64 letters, digits and - _ . @")]
    InvalidTokenName,
    #[error("invalid role: only operator takes namespaces, and each must be a valid namespace name")]
    InvalidGrant,
    #[error("a token named {0} already exists; revoke it, or choose another name")]
    TokenExists(String),
    #[error("there is no token named {0:?}; `muster token list` shows them")]
    TokenNotFound(String),
    #[error("that link has already been confirmed; run muster login again for a new one")]
    TerminalCodeUsed,
    #[error("single sign-on is not configured on this hub")]
    OidcNotConfigured,
    #[error("this sign-in did not start in this browser, or has timed out")]
    InvalidOidcFlow,
    #[error("the provider's ID token is not valid: {0}")]
    InvalidIdToken(openidconnect::ClaimsVerificationError),
    #[error("the claim {claim:?} gives no role, because {claim}_verified is not true")]
    UnverifiedClaim { claim: String },
    #[error("no group that the claim {claim:?} lists for {principal} has a role in --oidc-role")]
    NoRole { claim: String, principal: String },
    #[error("single sign-on failed: the provider sent no ID token")]
    MissingIdToken,
    #[error("single sign-on failed: {}", muster_protocol::client::format_error_chain(&**.0))]
    IdentityProvider(Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Store(#[from] store::Error),
}

/// What an action requires of a principal.
#[derive(Debug, thiserror::Error)]
pub enum Permission {
    #[error("the role {0}")]
    Role(Role),
    #[error("an operator of the namespace {0}")]
    Namespace(String),
    /// The principal may not learn the namespace's name.
    #[error("an operator of another namespace")]
    HiddenNamespace,
    #[error("an operator of the whole fleet")]
    Fleet,
}

impl DomainError for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidTokenName | Self::InvalidGrant => ErrorKind::InvalidArgument,
            Self::InvalidToken | Self::InvalidOidcFlow | Self::InvalidIdToken(_) => ErrorKind::Unauthenticated,
            Self::PermissionDenied { .. } | Self::UnverifiedClaim { .. } | Self::NoRole { .. } => {
                ErrorKind::PermissionDenied
            }
            Self::TokenNotFound(_) | Self::OidcNotConfigured => ErrorKind::NotFound,
            Self::TokenExists(_) | Self::TerminalCodeUsed => ErrorKind::Conflict,
            Self::MissingIdToken | Self::IdentityProvider(_) => ErrorKind::IdentityProviderUnavailable,
            Self::Store(error) => error.kind(),
        }
    }
}
