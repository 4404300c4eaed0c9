//! The operator API, which the command line and scripts call.

mod access;
mod approval;
mod apps;
mod config;
mod directives;
pub mod dns;
mod drift;
mod history;
mod history_reason;
mod join;
mod list;
pub mod live;
mod object_name;
mod regeneration;
pub mod rollout;
mod scoped;
mod sources;
mod status;
mod status_reason;

pub use access::{
    Grant, Identity, InvalidGrant, NamedToken, NewToken, Role, SignInLink, TokenName, TokenSecret, derive_terminal_code,
};
pub use approval::{Approval, ApprovalKind, ApproveRequest};
pub use apps::AppSummary;
pub use config::{Config, ConfigError};
pub use directives::{DirectiveKind, NewPause, NewRevert, PendingDirectives, Target};
pub use drift::Drift;
pub use history::{HistoryEvent, HistoryQuery, Topic};
pub use history_reason::HistoryReason;
pub use join::{ClusterRequest, Enrollment, JoinToken, KeyStatus, NewJoinToken};
pub use list::{Filter, Page};
pub use object_name::ObjectName;
pub use regeneration::{AppTarget, ClusterValues, NewRegeneration, UnknownValue};
pub use scoped::{Audience, ScopedMessage};
pub use sources::{SourceReason, SourceStatus, SourceUpdate, SourceVersion, describe_change};
pub use status::{ClusterStatus, CommitProgress, CommitStage, Connection, ProgressQuery, Shortfall, Status};
pub use status_reason::{
    ApprovalReason, ClusterReason, DrainReason, FleetReason, RemainingReason, RolloutReason, WorkloadReason,
};

/// Returns the status of the fleet and its clusters.
pub const STATUS: &str = "/v1/status";
/// Lists the Apps, child Apps included.
pub const APPS: &str = "/v1/apps";
/// Lists the sources besides the fleet repository.
pub const SOURCES: &str = "/v1/sources";
/// Lists drifted objects.
pub const DRIFT: &str = "/v1/drift";
/// Lists history events.
pub const HISTORY: &str = "/v1/history";
/// Lists or grants pending approvals.
pub const APPROVALS: &str = "/v1/approvals";
/// Creates a join token.
pub const JOIN_TOKENS: &str = "/v1/join-tokens";
/// Revokes the credential of the cluster in the request.
pub const UNJOIN: &str = "/v1/unjoin";
/// Returns the [`Enrollment`] of the cluster in the request.
pub const ENROLLMENT: &str = "/v1/enrolment";
/// Returns a [`KeyStatus`].
pub const KEYS: &str = "/v1/keys";
/// Pauses a cluster or an object.
pub const PAUSE: &str = "/v1/pause";
/// Ends a pause.
pub const RESUME: &str = "/v1/resume";
/// Reverts drift.
pub const REVERT: &str = "/v1/revert";
/// Lists or replaces an App's generated values.
pub const REGENERATE: &str = "/v1/regenerate";
/// Returns the directives that an agent has not acknowledged.
pub const DIRECTIVES: &str = "/v1/orders";
/// Returns the progress of a commit.
pub const PROGRESS: &str = "/v1/progress";
/// Returns the caller's identity.
pub const WHOAMI: &str = "/v1/whoami";
/// Creates a sign-in link for the dashboard.
pub const SIGN_IN_LINKS: &str = "/v1/sign-in-links";
/// Lists or creates API tokens.
pub const TOKENS: &str = "/v1/tokens";
/// Revokes an API token.
pub const REVOKE_TOKEN: &str = "/v1/tokens/revoke";
/// Returns the OpenAPI description of this API.
pub const OPENAPI: &str = "/v1/openapi.json";
