//! The operator API for live scheduling.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{DrainReason, ObjectName, RemainingReason, WorkloadReason};

/// Lists the [`Adjustments`] of each workload.
pub const ADJUSTMENTS: &str = "/v1/adjustments";
/// Starts or ends a drain, or returns its [`DrainProgress`].
pub const DRAIN: &str = "/v1/drain";

/// How one workload's published replica counts differ from those that Git specifies for a healthy fleet.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Adjustments {
    #[serde(flatten)]
    pub object: ObjectName,
    pub clusters: Vec<Adjustment>,
    /// The number of replicas that cannot be scheduled on any cluster.
    pub shortfall: u32,
    /// A stable name for why the shares differ.
    #[serde(default)]
    pub reason: WorkloadReason,
    pub because: String,
}

/// A workload's planned and published replica counts on one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Adjustment {
    pub cluster: String,
    /// Null where Git does not place it.
    pub planned: Option<u32>,
    pub published: u32,
    /// The published `maxReplicas` of its autoscaler, if it has one.
    #[serde(rename = "publishedMax")]
    pub published_max: Option<u32>,
    /// A stable name for `reason`.
    #[serde(default, rename = "reasonCode")]
    pub reason_code: WorkloadReason,

    pub reason: String,
}

/// A query for one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "About")]
pub struct ClusterQuery {
    pub cluster: String,
}

/// The request to start or end a drain.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Drain")]
pub struct DrainRequest {
    pub cluster: String,
    /// False ends a drain.
    pub drained: bool,
}

/// The workloads that remain on a cluster that is being drained.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DrainProgress {
    /// Whether the hub has started the drain. Until then the lists are meaningless.
    pub drained: bool,
    pub moving: Vec<RemainingWorkload>,
    /// Workloads that stay, and that other clusters also run.
    pub copies: Vec<RemainingWorkload>,
    /// Workloads that stay, and that would be unavailable if the cluster went down.
    pub stranded: Vec<RemainingWorkload>,
    /// Covers the whole cluster, even if the lists omit other namespaces. Only `safe` means safe to take down.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state: Option<DrainState>,
    /// Why the cluster's report cannot confirm the drain, if it cannot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// A stable name for why the drain is in `state`.
    #[serde(default, rename = "reasonCode")]
    pub reason_code: DrainReason,
}

/// Whether a drained cluster can be taken down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum DrainState {
    /// The cluster is not drained, or the hub has not started the drain.
    Pending,
    Moving,
    Stranded,
    Safe,
    /// No current and complete report shows what the cluster runs.
    #[serde(other)]
    Unconfirmed,
}

impl DrainProgress {
    /// The state that follows from the lists alone.
    pub fn derive_state(&self) -> DrainState {
        if !self.drained {
            DrainState::Pending
        } else if !self.moving.is_empty() {
            DrainState::Moving
        } else if !self.stranded.is_empty() {
            DrainState::Stranded
        } else {
            DrainState::Safe
        }
    }

    /// Returns the state that the hub sent, or derives it if the hub is too old to send one.
    pub fn get_state(&self) -> DrainState {
        self.state.unwrap_or_else(|| self.derive_state())
    }
}

/// A workload that still runs on a drained cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Remaining")]
pub struct RemainingWorkload {
    #[serde(flatten)]
    pub object: ObjectName,
    pub replicas: u32,
    /// A stable name for `reason`.
    #[serde(default, rename = "reasonCode")]
    pub reason_code: RemainingReason,

    pub reason: String,
}
