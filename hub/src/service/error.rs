//! The errors of commands and queries.

use std::fmt;

use muster_manifests::{AmbiguousAppName, select::SelectorError};
use muster_object::reference;
use muster_protocol::api::{Target, UnknownValue};

use crate::{
    auth,
    error::{DomainError, ErrorKind},
    ids::{ApprovalId, ClusterName},
    store,
};

/// Why a command or a query failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no cluster named {name:?}{}", format_suggestion(suggestion.as_ref()))]
    ClusterNotFound { name: String, suggestion: Option<ClusterName> },
    #[error("{cluster} has no {reference}")]
    ObjectNotFound { cluster: ClusterName, reference: String },
    #[error(transparent)]
    InvalidReference(#[from] reference::Error),
    #[error("no approval request has the id {0:?}; `muster approve` lists the pending ones")]
    ApprovalNotFound(ApprovalId),
    #[error("cannot resume {}: it is not paused", format_target(.0))]
    NotPaused(Target),
    #[error("cannot resume {}: the cluster is not paused, only some of its objects are; name one", .0.cluster)]
    OnlyObjectsPaused(Target),
    #[error("cannot resume {}: {cause}", format_target(target))]
    PausedIndirectly { target: Target, cause: PauseCause },
    #[error("cannot revert {}: {cause}", format_target(target))]
    RevertWhilePaused { target: Target, cause: PauseCause },
    #[error("a revert takes `fieldIds` or `unlisted`, not both")]
    AmbiguousRevert,
    #[error("the drift of {} has changed since it was listed; nothing was reverted, so list it again", format_target(.0))]
    DriftChanged(Target),
    #[error(
        "the agent of {cluster} (version {agent_version}) cannot limit a revert to the listed fields; upgrade it, or \
         use `muster revert --unlisted`, which also removes fields that are not listed"
    )]
    FieldRevertUnsupported { cluster: ClusterName, agent_version: String },
    #[error("App {0} has no generated values on any matching cluster that has joined")]
    NoGeneratedValues(String),
    #[error(transparent)]
    AmbiguousAppName(#[from] AmbiguousAppName),
    #[error(transparent)]
    UnknownValue(#[from] UnknownValue),
    #[error(transparent)]
    InvalidSelector(#[from] SelectorError),
    #[error("`after` must be the `next` of an earlier page")]
    InvalidCursor,
    #[error("invalid commit: expected its hash or a digest, or at least the first four digits of the hash")]
    InvalidCommit,
    #[error("no cluster matches, so there is nothing to wait for")]
    NoMatchingCluster,
    #[error("your role does not cover the namespace {0:?}")]
    NamespaceForbidden(String),
    #[error(transparent)]
    Auth(#[from] auth::Error),
    #[error(transparent)]
    Store(#[from] store::Error),
}

impl DomainError for Error {
    fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidReference(_)
            | Self::AmbiguousRevert
            | Self::AmbiguousAppName(_)
            | Self::InvalidSelector(_)
            | Self::InvalidCursor
            | Self::InvalidCommit => ErrorKind::InvalidArgument,
            Self::ClusterNotFound { .. }
            | Self::ObjectNotFound { .. }
            | Self::ApprovalNotFound(_)
            | Self::NoGeneratedValues(_)
            | Self::UnknownValue(_)
            | Self::NoMatchingCluster => ErrorKind::NotFound,
            Self::NotPaused(_)
            | Self::OnlyObjectsPaused(_)
            | Self::PausedIndirectly { .. }
            | Self::RevertWhilePaused { .. }
            | Self::DriftChanged(_)
            | Self::FieldRevertUnsupported { .. } => ErrorKind::Conflict,
            Self::NamespaceForbidden(_) => ErrorKind::PermissionDenied,
            Self::Auth(error) => error.kind(),
            Self::Store(error) => error.kind(),
        }
    }
}

/// What pauses a cluster or an object.
#[derive(Debug)]
pub enum PauseCause {
    /// An operator has paused the whole cluster.
    Cluster { by: String },
    /// An operator has paused the object.
    Object { by: String },
    /// The object's annotation, or a policy that suspends it. `message` is the agent's.
    Declared { message: String },
}

impl fmt::Display for PauseCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cluster { by } => write!(f, "{by} has paused the cluster"),
            Self::Object { by } => write!(f, "{by} has paused it"),
            Self::Declared { message } => write!(f, "its annotation or a policy in Git pauses it ({message})"),
        }
    }
}

/// Formats `target` as `cluster east` or `deployment/web on east`.
pub(crate) fn format_target(target: &Target) -> String {
    match &target.object {
        Some(object) => format!("{object} on {}", target.cluster),
        None => format!("cluster {}", target.cluster),
    }
}

fn format_suggestion(suggestion: Option<&ClusterName>) -> String {
    suggestion.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default()
}
