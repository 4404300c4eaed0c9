//! The machine-readable causes of the statuses that the operator API serves.
//!
//! A variant's name is its serialized value and never changes; messages may. It is served as `reason`, or as
//! `reasonCode` where `reason` is free text. `Unknown` stands for a reply without one, or with one that this release
//! does not know.

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why the newest commit has or has not reached the fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum FleetReason {
    /// The hub publishes the newest commit that it has read, without errors.
    Published,
    /// The commit is not published yet.
    NotPublished,
    /// An agent has a bundle that the database does not list, so publishing waits for approval.
    DataLossDetected,
    /// The first publication waits for approval.
    ApprovalRequired,
    /// The database returned an error.
    DatabaseError,
    /// The Git repository cannot be fetched.
    FetchFailed,
    /// The commit has errors, or cannot be read.
    CommitRejected,
    /// The commit has no signature of an allowed signer.
    SignatureRejected,
    /// An App has errors. The rest of the commit is published.
    AppFailed,
    /// A tenant's files have errors. The rest of the commit is published.
    TenantFailed,
    /// A source cannot be fetched, or its newest version was rejected. Its Apps stay at an earlier version.
    SourceFailed,
    /// An App waits for the first fetch of a source. This is not an error.
    SourcePending,
    /// Only in a commit's progress: some clusters do not run it yet, or are not healthy.
    Progressing,
    /// Only in a commit's progress: a rollout has halted or rolled back.
    RolloutFailed,
    /// Only in a commit's progress: every cluster runs it and is healthy.
    Ready,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// The cause of a cluster's status message, or its state if it has no message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum ClusterReason {
    /// The cluster is connected, synced and healthy.
    Ready,
    /// No agent has reported for the cluster.
    NotJoined,
    /// The agent's credential was revoked.
    CredentialRevoked,
    /// Another cluster or agent recently used this cluster's name or credential.
    IdentityConflict,
    /// The agent does not report.
    AgentUnreachable,
    /// The agent cannot reach its API server.
    ApiServerUnreachable,
    /// An object cannot be applied or pruned.
    SyncFailed,
    /// An object is degraded.
    Degraded,
    /// The deletion of an object waits for approval.
    PruneHeld,
    /// An object differs from Git.
    DriftDetected,
    /// The cluster, or one of its objects, is paused.
    Paused,
    /// The health of an object is unknown.
    HealthUnknown,
    /// The agent has not applied the whole bundle yet.
    Syncing,
    /// An object is not healthy yet.
    Progressing,
    /// A rollout keeps the cluster at an earlier commit.
    RolloutPending,
    /// The agent has not acknowledged a pause or resume.
    AcknowledgementPending,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why a workload's replicas differ from those that Git gives a healthy fleet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum WorkloadReason {
    /// No eligible cluster has capacity for some replicas.
    FailedScheduling,
    /// All replicas are scheduled, but not as Git plans them.
    Rescheduled,
    /// For one cluster: it is unavailable and keeps its share, which also runs elsewhere.
    FailedOver,
    /// For one cluster: it keeps replicas until their replacements are ready.
    WaitingForReplacements,
    /// For one cluster: it has more replicas than Git plans.
    ScaledUp,
    /// For one cluster: it has fewer replicas than Git plans.
    ScaledDown,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why a rollout is not complete.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum RolloutReason {
    /// The stage waits for its clusters to report the change as healthy.
    RolloutProgressing,
    /// The stage is healthy, and its soak time has not elapsed.
    Soaking,
    /// The stage waits for its window to open.
    WaitingForWindow,
    /// The stage requires approval to start.
    ApprovalRequired,
    /// Clusters of the stage do not report, so continuing requires approval.
    ClustersUnreachable,
    /// The stage has no ready replica of the change, so continuing requires approval.
    RolloutBlocked,
    /// The rollout stopped at a failure.
    RolloutHalted,
    /// The rollout failed and restored the last completed content.
    RolloutRolledBack,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why an approval is requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum ApprovalReason {
    /// An agent holds the deletion of objects.
    PruneHeld,
    /// An agent has a bundle that the database does not list.
    DataLossDetected,
    /// Most clusters are unreachable, so the hub fails none over.
    FailoverSuspended,
    /// The replacements of moving replicas have not become ready in time.
    MoveStalled,
    /// A policy requires approval before replicas return to a cluster.
    FailbackPending,
    /// A rollout cannot continue without approval. Its status has the details.
    RolloutGated,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why a drained cluster is, or is not, safe to take down.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum DrainReason {
    /// The cluster is not drained, or the hub has not begun to move its replicas.
    DrainNotStarted,
    /// Replicas are still moving to other clusters.
    ReplicasMoving,
    /// Some replicas cannot move.
    ReplicasStranded,
    /// The cluster is safe to take down.
    Drained,
    /// The published commit does not declare the cluster.
    ClusterNotDeclared,
    /// No agent has reported for the cluster.
    NotJoined,
    /// The cluster does not report.
    ClusterUnreachable,
    /// The cluster's report omits objects.
    ReportTruncated,
    /// The cluster's report describes an earlier bundle.
    ReportOutdated,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// Why a workload is still listed for a drained cluster.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum RemainingReason {
    /// Its replacements on other clusters are not ready yet.
    WaitingForReplacements,
    /// A rollout has not released its removal yet.
    RolloutPending,
    /// The agent has not deleted it yet.
    PrunePending,
    /// Its deletion waits for approval.
    PruneHeld,
    /// It stays, and another cluster has a ready copy.
    ReadyElsewhere,
    /// It stays, and no other cluster has a ready copy.
    NoReadyCopy,
    /// No other eligible cluster has capacity for it.
    FailedScheduling,
    /// No policy enables failover for it.
    FailoverDisabled,
    /// It is placed on no other cluster.
    NoOtherCluster,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

#[cfg(test)]
mod tests {
    use schemars::{Schema, schema_for};

    use super::*;
    use crate::{agent::report::StatusReason, api::HistoryReason};

    /// The manual's table is the released list, so a value that is renamed or removed fails here.
    #[test]
    fn the_manual_lists_exactly_the_serialized_reasons() {
        let format_values = |schema: Schema| {
            let variants = schema.as_value()["oneOf"].as_array().unwrap();
            let values = variants.iter().map(|variant| variant["const"].as_str().unwrap());
            values.filter(|value| *value != "Unknown").map(|value| format!("`{value}`")).collect::<Vec<_>>().join(", ")
        };
        for schema in [
            schema_for!(FleetReason),
            schema_for!(ClusterReason),
            schema_for!(StatusReason),
            schema_for!(WorkloadReason),
            schema_for!(RolloutReason),
            schema_for!(ApprovalReason),
            schema_for!(DrainReason),
            schema_for!(RemainingReason),
            schema_for!(HistoryReason),
        ] {
            let cell = format!("| {} |", format_values(schema));
            assert!(include_str!("../../../docs/api.md").contains(&cell), "docs/api.md has no cell {cell}");
        }
    }
}
