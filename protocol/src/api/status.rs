//! The status of the fleet, its clusters and commits.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_object::sync_options::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ClusterReason, FleetReason, ObjectName, WorkloadReason};
use crate::agent::report::{Counts, Health, SyncState};

/// The status of the fleet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Status {
    /// The commit that the hub publishes.
    pub commit: Option<String>,
    /// A stable name for `error`, or else whether a commit is published.
    #[serde(default)]
    pub reason: FleetReason,
    /// Why the newest commit was rejected or the last fetch failed, or why nothing is published.
    pub error: Option<String>,
    /// The Apps that wait for the first fetch of a source.
    #[serde(default, rename = "pendingApps", skip_serializing_if = "is_default")]
    pub pending_apps: Vec<String>,
    /// Sorted by name; all of them, unless a `limit` is given.
    pub clusters: Vec<ClusterStatus>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub shortfalls: Vec<Shortfall>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollouts: Vec<crate::api::rollout::RolloutProgress>,
    /// Pass it as `after` to get the next page.
    #[serde(default, skip_serializing_if = "is_default")]
    pub next: Option<String>,
}

/// A workload's replicas that cannot be scheduled on any cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shortfall {
    #[serde(flatten)]
    pub object: ObjectName,
    pub replicas: u32,
    /// A stable name for the problem.
    #[serde(default)]
    pub reason: WorkloadReason,
    pub because: String,
}

impl std::fmt::Display for Shortfall {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {} of its replicas cannot be scheduled on any cluster", self.object.key(), self.replicas)?;
        if self.because.is_empty() { Ok(()) } else { write!(f, ", because {}", self.because) }
    }
}

/// The query for a commit's progress.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ProgressQuery {
    /// A commit of the fleet repository or of a source, or an OCI digest. It may be abbreviated to four digits, or for
    /// a source to seven. Defaults to the newest commit and the sources' newest versions that the hub has fetched.
    pub commit: Option<String>,
    pub cluster: Option<String>,
    pub selector: Option<String>,
    pub namespace: Option<String>,
}

/// The progress of a commit across the fleet. Intermittent clusters are excluded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Progress")]
pub struct CommitProgress {
    pub stage: CommitStage,
    /// A stable name for why the commit is at `stage`.
    #[serde(default)]
    pub reason: FleetReason,

    /// The commit that the hub publishes.
    pub commit: Option<String>,
    /// If the commit is a source's: that source, and its published version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: Option<String>,
    /// Why the commit was rejected, or why the hub cannot publish.
    pub error: Option<String>,
    pub clusters: u32,
    /// The number of healthy clusters that run the commit or a descendant of it.
    pub ready: u32,
    /// The first few clusters that are not ready, most severe first, each with its reason.
    pub waiting: Vec<String>,
    /// The number of removals that wait for approval. They do not prevent a cluster from being ready.
    pub held: u32,
}

/// The overall state of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Stage")]
pub enum CommitStage {
    /// The hub publishes nothing that contains the commit.
    Unpublished,
    #[serde(rename = "refused")]
    Rejected,
    /// A rollout that it depends on has halted or rolled back.
    Halted,
    Done,
    #[serde(other)]
    Rolling,
}

/// Whether a cluster's agent is reporting to the hub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Connection {
    Connected,
    Never,
    Lost,
}

/// The status of one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ClusterStatus {
    pub name: String,
    pub connection: Connection,
    pub sync: SyncState,
    pub health: Health,
    /// The newest commit whose bundle it has applied, changed or not.
    pub commit: Option<String>,
    #[schemars(with = "Option<String>")]
    pub last_seen: Option<Timestamp>,
    pub counts: Counts,
    /// The labels that Git declares.
    #[serde(default)]
    pub labels: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub intermittent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub drained: bool,
    /// The most severe problem, if there is one.
    pub message: Option<String>,
    /// A stable name for `message`, or else for the cluster's state.
    #[serde(default)]
    pub reason: ClusterReason,
}
