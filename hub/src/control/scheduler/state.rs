//! The scheduler's stored state. Clusters are keyed by name, because their ids change with the fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use jiff::Timestamp;
use muster_manifests::{ReplicaOverrides, Share};
use muster_object::{Digest, ObjectKey, sync_options::is_default};
use serde::{Deserialize, Serialize};

use crate::{
    ids::{ClusterName, RevisionId},
    store::Document,
};

/// Everything that the scheduler needs after a restart.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SchedulerState {
    pub fleet: FleetState,
    /// Only the workloads that deviate from the plan.
    pub workloads: BTreeMap<ObjectKey, Arc<WorkloadState>>,
}

/// The scheduler's state that belongs to no single workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct FleetState {
    /// The clusters that have been failed over, each with a message that gives the cause.
    pub lost: BTreeMap<ClusterName, String>,
    /// How often each cluster has been lost since it was last stable.
    #[serde(rename = "losses")]
    pub loss_counts: BTreeMap<ClusterName, u32>,
    /// The unreachable clusters that an operator has confirmed to be down.
    #[serde(rename = "confirmedSilent")]
    pub confirmed_down: BTreeSet<ClusterName>,
    /// When each `NoExecute` taint without `timeAdded` was first observed, keyed by `cluster/key`.
    #[serde(rename = "taintsSeen")]
    pub taints_observed_at: BTreeMap<String, Timestamp>,
    /// The objects that Git removed from a cluster after a workload of their namespace began to depart from it. Each
    /// cluster maps to the last revision that placed the object there.
    #[serde(rename = "leftLater", skip_serializing_if = "BTreeMap::is_empty")]
    pub late_departures: BTreeMap<ObjectKey, BTreeMap<ClusterName, RevisionId>>,
    /// Present from the approval of a restore until every cluster has presented its bundle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recovery: Option<RecoveryState>,
    /// An unrecorded bundle up to this sequence predates an earlier recovery, and so is older than all recorded ones.
    #[serde(skip_serializing_if = "is_default")]
    pub recovered_sequence: u64,
}

/// The progress of a recovery from a lost or restored database.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RecoveryState {
    /// The clusters that have not presented their bundle yet. They are sent no bundle.
    pub pending: BTreeSet<ClusterName>,
    /// The revision that was published when the recovery began.
    #[serde(rename = "commit")]
    pub revision: RevisionId,
    /// Only a bundle with a higher sequence can determine which content has passed its stages.
    pub highest_sequence: u64,
    pub has_recovered_cluster: bool,
    pub baseline: FallbackBaseline,
    /// By a digest of each source: no bundle up to this sequence has a newer version of it than the hub.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub source_sequences: BTreeMap<Arc<str>, u64>,
}

/// The publication from which failing Apps and tenants take their last good builds after a recovery.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct FallbackBaseline {
    /// A bundle up to this sequence is not newer than that publication.
    pub sequence: u64,
    #[serde(rename = "commit")]
    pub revision: RevisionId,
}

/// How one workload deviates from the plan.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadState {
    /// The published shares that differ from the plan.
    pub shares: BTreeMap<ClusterName, Share>,
    /// The shares to move toward that differ from the plan.
    #[serde(rename = "aim")]
    pub targets: BTreeMap<ClusterName, Share>,
    /// The constraints for which `targets` were computed.
    #[serde(rename = "pressure")]
    pub constraints: PlacementConstraints,
    /// The [policy](muster_manifests::Workload::policy_digest) for which `targets` were computed.
    #[serde(rename = "aimedFor", skip_serializing_if = "Option::is_none")]
    pub target_policy: Option<Digest>,
    /// A message that says why the shares differ.
    #[serde(rename = "because")]
    pub cause: String,
    /// The number of replicas for which no eligible cluster has capacity.
    pub shortfall: u32,
    /// The clusters that the plan no longer selects, each with the revision that it keeps until it has no replicas.
    #[serde(rename = "leaving")]
    pub departures: BTreeMap<ClusterName, RevisionId>,
    /// Whether a change to the split in Git caused the migration in progress.
    #[serde(rename = "resplit")]
    pub follows_split_change: bool,
    /// The unjoined clusters whose share this migration raised, each with its earlier replica count.
    pub awaited: BTreeMap<ClusterName, u32>,
    pub baseline: Option<CapacityBaseline>,
    /// How often the workload has been evicted from each cluster for being unhealthy.
    #[serde(rename = "strikes")]
    pub eviction_counts: BTreeMap<ClusterName, u32>,
    #[serde(skip_serializing_if = "Transfer::is_empty")]
    pub transfer: Transfer,
    /// Whether `targets` were adopted from what clusters run, and must be computed again.
    #[serde(rename = "isAimStale", skip_serializing_if = "std::ops::Not::not")]
    pub is_target_stale: bool,
}

/// A migration of the replicas that an autoscaler has added above its minimum.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Transfer {
    /// The clusters that run more than their target allows, each with the count that the receivers' minimums cover.
    pub sources: BTreeMap<ClusterName, u32>,
    /// The clusters whose minimum is raised, each with the share that it returns to afterwards.
    pub receivers: BTreeMap<ClusterName, Share>,
    /// The number of replicas that are in no cluster's target, because they exceed every maximum.
    pub unplaced: u32,
}

/// A split computed from reported capacity. It replaces the planned split until the policy changes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CapacityBaseline {
    pub policy: Digest,
    /// How many candidate clusters had reported their capacity.
    #[serde(rename = "informed")]
    pub reporting_count: usize,
    pub shares: BTreeMap<ClusterName, Share>,
}

/// Everything that prevents a workload from being placed as in a healthy fleet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlacementConstraints {
    /// The lost clusters. Their shares are added elsewhere, and also stay in their own bundles.
    #[serde(rename = "away")]
    pub lost: BTreeSet<ClusterName>,
    /// The clusters to scale to zero.
    #[serde(rename = "vacate")]
    pub evictions: BTreeMap<ClusterName, EvictionCause>,
    /// The full clusters, each with the number of replicas that it could schedule.
    pub caps: BTreeMap<ClusterName, u32>,
    /// The clusters on which the workload has been degraded during this failover. They receive replicas last.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub degraded: BTreeSet<ClusterName>,
}

/// Why a workload is evicted from a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum EvictionCause {
    Drained,
    Tainted,
    Unhealthy,
}

impl Transfer {
    /// Whether no transfer is in progress.
    pub fn is_empty(&self) -> bool {
        self.sources.is_empty() && self.receivers.is_empty() && self.unplaced == 0
    }
}

impl PlacementConstraints {
    /// Whether nothing constrains the placement.
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    /// Whether `cluster` is lost and not also evicted. It may be partitioned and still serving.
    pub fn is_only_lost(&self, cluster: &str) -> bool {
        self.lost.contains(cluster) && !self.evictions.contains_key(cluster)
    }
}

impl FleetState {
    /// Lists the clusters that have not presented their bundle since a restore.
    pub fn list_pending_clusters(&self) -> impl Iterator<Item = &ClusterName> {
        self.recovery.iter().flat_map(|recovery| &recovery.pending)
    }
}

impl WorkloadState {
    /// Whether the workload runs as planned, so that this state can be deleted.
    pub fn is_idle(&self) -> bool {
        self.shares.is_empty()
            && self.constraints.is_empty()
            && self.baseline.is_none()
            && self.eviction_counts.is_empty()
            && self.transfer.is_empty()
            && !self.is_target_stale
    }
}

impl SchedulerState {
    /// Builds the shares that the planner can render. [`super::add_departing_resources`] adds the departures.
    pub fn build_replica_overrides(&self) -> ReplicaOverrides {
        let mut overrides = ReplicaOverrides::default();
        for (key, state) in &self.workloads {
            let placed = state.shares.iter().filter(|(cluster, _)| !state.departures.contains_key(*cluster));
            let shares: BTreeMap<_, _> = placed.map(|(cluster, share)| (String::from(&**cluster), *share)).collect();
            if !shares.is_empty() {
                overrides.shares.insert(key.clone(), shares);
            }
        }
        overrides
    }

    /// Finds the clusters that still run departing objects of a revision that matches `predicate`.
    pub fn find_departure_clusters(&self, predicate: impl Fn(&RevisionId) -> bool) -> BTreeSet<ClusterName> {
        let mut clusters = BTreeSet::new();
        for state in self.workloads.values() {
            for (cluster, revision) in &state.departures {
                if predicate(revision) && state.shares.get(cluster).is_some_and(|share| share.replicas > 0) {
                    clusters.insert(cluster.clone());
                }
            }
        }
        let late = self.fleet.late_departures.values().flatten().filter(|(_, revision)| predicate(revision));
        clusters.extend(late.map(|(cluster, _)| cluster.clone()));
        clusters
    }

    /// Lists each departing object with its clusters and the revision that each of them keeps.
    pub fn list_departures(&self) -> impl Iterator<Item = (&ObjectKey, &BTreeMap<ClusterName, RevisionId>)> {
        self.workloads.iter().map(|(key, state)| (key, &state.departures)).chain(&self.fleet.late_departures)
    }

    /// Lists the older revisions that departing objects come from.
    pub fn list_revisions(&self) -> BTreeSet<&RevisionId> {
        self.list_departures().flat_map(|(_, revisions)| revisions.values()).collect()
    }
}

impl Document for FleetState {
    const KIND: &'static str = "fleet decisions";
}

impl Document for WorkloadState {
    const KIND: &'static str = "workload decisions";
}
