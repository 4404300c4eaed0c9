//! Approvals.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ApprovalReason, ObjectName};

/// What an approval authorizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Gate")]
pub enum ApprovalKind {
    Removal,
    /// The database was lost or is older than what the agents have.
    Recovery,
    /// So many clusters are unreachable that the hub suspects its own network, and suspends failover.
    #[serde(rename = "doubt")]
    SuspendedFailover,
    Move,
    Failback,
    Rollout,
    #[serde(other)]
    Other,
}

impl ApprovalKind {
    /// The text that approval ids are derived from. Changing it would invalidate pending approvals.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Removal => "Removal",
            Self::Recovery => "Recovery",
            Self::SuspendedFailover => "Doubt",
            Self::Move => "Move",
            Self::Failback => "Failback",
            Self::Rollout => "Rollout",
            Self::Other => "Other",
        }
    }

    /// The reason of an approval of this kind.
    pub fn get_reason(self) -> ApprovalReason {
        match self {
            Self::Removal => ApprovalReason::PruneHeld,
            Self::Recovery => ApprovalReason::DataLossDetected,
            Self::SuspendedFailover => ApprovalReason::FailoverSuspended,
            Self::Move => ApprovalReason::MoveStalled,
            Self::Failback => ApprovalReason::FailbackPending,
            Self::Rollout => ApprovalReason::RolloutGated,
            Self::Other => ApprovalReason::Unknown,
        }
    }
}

/// An action that waits for an operator's approval.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    /// Identifies exactly these objects: the id changes when the set does.
    pub id: String,
    #[serde(rename = "gate")]
    pub kind: ApprovalKind,
    pub cluster: Option<String>,
    /// The App whose change this releases, if the request comes from that App's own policy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    pub reason: String,
    /// A stable name for `reason`.
    #[serde(default, rename = "reasonCode")]
    pub reason_code: ApprovalReason,
    #[schemars(with = "String")]
    pub since: Timestamp,
    pub objects: Vec<ObjectName>,
    /// Other objects that the deletion of `objects` would cascade to.
    #[serde(default, rename = "takesAlong")]
    pub cascaded_objects: Vec<ObjectName>,
}

impl Approval {
    /// Creates an approval that the hub requests, rather than an agent.
    pub fn from_hub(id: String, kind: ApprovalKind, reason: String, since: Timestamp) -> Self {
        let reason_code = kind.get_reason();
        Self {
            id,
            kind,
            cluster: None,
            app: None,
            reason,
            reason_code,
            since,
            objects: Vec::new(),
            cascaded_objects: Vec::new(),
        }
    }
}

/// The request to grant approvals.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Approve")]
pub struct ApproveRequest {
    pub ids: Vec<String>,
}
