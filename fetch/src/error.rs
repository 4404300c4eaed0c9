//! Why a source cannot be fetched.

use std::sync::Arc;

use muster_manifests::SourceVersion;

/// A source, or a file that configures access to it, cannot be read.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct FetchError {
    /// The class of the error.
    pub kind: FetchErrorKind,
    /// Contains no credentials, so every operator may read it.
    pub message: String,
    /// The version that was found and not accepted, if the kind is [`FetchErrorKind::Rejected`].
    pub rejected_version: Option<Arc<SourceVersion>>,
}

/// The class of a [`FetchError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FetchErrorKind {
    /// The network or the host failed, or a rate limit applies.
    Unavailable,
    /// The local copy is corrupt, and will be replaced.
    MirrorCorrupt,
    /// The host rejects the credentials, or requires some.
    Unauthorized,
    /// The repository or reference does not exist.
    NotFound,
    /// A file that a flag names is unusable, or the host's certificate or key is not trusted.
    Misconfigured,
    /// The content exceeds a limit, is malformed, or lacks a required signature.
    Rejected,
}

impl FetchError {
    /// Creates an error of `kind`.
    pub fn new(kind: FetchErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into(), rejected_version: None }
    }

    /// Records that the error concerns the commit or digest `id`, if it is a rejection.
    pub(crate) fn with_version_id(self, id: impl ToString) -> Self {
        let version = SourceVersion { id: id.to_string(), ..SourceVersion::default() };
        Self { rejected_version: (self.kind == FetchErrorKind::Rejected).then(|| version.into()), ..self }
    }

    /// Prefixes the message with `context`.
    pub fn with_context(self, context: impl std::fmt::Display) -> Self {
        Self { message: format!("{context}: {}", self.message), ..self }
    }

    /// Returns true if a later poll can succeed without a change to the repository, credentials or flags.
    pub fn is_transient(&self) -> bool {
        matches!(self.kind, FetchErrorKind::Unavailable | FetchErrorKind::MirrorCorrupt)
    }
}
