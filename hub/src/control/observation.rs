//! The observed state of one cluster.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_manifests::{ClusterId, PlannedResource};
use muster_object::{ObjectKey, capacity::Capacity};
use muster_protocol::agent::report::{ClusterInfo, Health, ObjectStatus, Replicas, StatusReason, SyncState};

use super::share::get_replica_limit;
use crate::publication::Publication;

/// One cluster's membership, operator directives and last report.
#[derive(Clone, Default)]
pub struct ClusterObservation {
    pub is_joined: bool,
    pub is_drained: bool,
    /// The paused objects. `None` pauses the whole cluster.
    pub pauses: Vec<Option<ObjectKey>>,
    /// When the last report arrived, on the clock of [`StageInput::now`](super::StageInput::now).
    pub reported_at: Option<Duration>,
    /// Whether the last report said that the API server is unavailable.
    pub is_api_server_down: bool,
    /// `None` if the last report describes a bundle that the hub no longer retains.
    pub report: Option<BundleReport>,
    pub cluster_info: Option<Arc<ClusterInfo>>,
}

/// A report, resolved to the publication whose bundle it describes.
#[derive(Clone)]
pub struct BundleReport {
    pub publication: Arc<Publication>,
    /// The cluster's id in `publication`.
    pub cluster: ClusterId,
    /// Whether `exceptions` is incomplete.
    pub is_truncated: bool,
    /// The objects that are not ready exactly as the bundle specifies.
    pub exceptions: Arc<BTreeMap<ObjectKey, ObjectStatus>>,
    /// The publications whose bundles the cluster has been sent since, and may have applied.
    pub later_publications: Vec<Arc<Publication>>,
}

/// The replica counts and health of one workload in one cluster.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReplicaStatus {
    /// The share in the bundle that the report describes.
    pub published: u32,
    pub desired: u32,
    pub ready: u32,
    /// The part of `ready` that neither that bundle nor a later one removes.
    pub retained_ready: u32,
    pub unschedulable: u32,
    pub is_unhealthy: bool,
    /// The workload is degraded or failed to apply, for a reason other than insufficient capacity.
    pub is_degraded: bool,
    /// An autoscaler sets `desired`.
    pub is_autoscaled: bool,
}

/// See [`ReplicaStatus::is_degraded`].
pub fn is_degraded(status: &ObjectStatus) -> bool {
    let is_unschedulable = status.replicas.is_some_and(|replicas| replicas.unschedulable > 0);
    (status.health == Health::Degraded && !is_unschedulable) || status.sync == SyncState::Failed
}

impl ClusterObservation {
    /// Returns the reported capacity. It is unknown for a cluster without nodes, which may provision them on demand.
    pub fn get_capacity(&self) -> Option<&Capacity> {
        self.cluster_info.as_ref()?.capacity.as_ref().filter(|capacity| !capacity.nodes.is_empty())
    }
}

impl BundleReport {
    /// Returns the status of the workload `key`, or `None` if the report is truncated and omits it.
    pub fn get_replica_status(&self, key: &ObjectKey) -> Option<ReplicaStatus> {
        self.get_replica_status_in(key, self.publication.find_resource(key))
    }

    /// Like [`Self::get_replica_status`], for a caller that has looked up `resource` in `self.publication`.
    pub(super) fn get_replica_status_in(
        &self,
        key: &ObjectKey,
        resource: Option<&PlannedResource>,
    ) -> Option<ReplicaStatus> {
        let share = resource.and_then(|resource| resource.variant(self.cluster)?.share).unwrap_or_default();
        let mut status = ReplicaStatus::from_report(share.replicas, self.exceptions.get(key), self.is_truncated)?;
        let get_later_share = |later: &Arc<Publication>| {
            let id = later.fleet.id(&self.publication.fleet.cluster(self.cluster).name)?;
            later.find_resource(key)?.variant(id)?.share
        };
        let later_shares = self.later_publications.iter().map(|later| get_later_share(later).unwrap_or_default());
        for share in later_shares.chain([share]) {
            let limit =
                if status.is_autoscaled { get_replica_limit(share) } else { share.max.unwrap_or(share.replicas) };
            status.retained_ready = status.retained_ready.min(limit);
        }
        Some(status)
    }
}

impl ReplicaStatus {
    /// Combines the `published` share with the reported `status`. A workload without a status is ready as published,
    /// unless the report `is_truncated`, which gives `None`.
    pub fn from_report(published: u32, status: Option<&ObjectStatus>, is_truncated: bool) -> Option<Self> {
        let as_published =
            Self { published, desired: published, ready: published, retained_ready: published, ..Self::default() };
        let Some(status) = status else { return (!is_truncated).then_some(as_published) };
        // A workload whose update waits for another App is reported as progressing, however well it serves.
        let is_serving = status.reason == Some(StatusReason::WaitingForDependency)
            && !status.key.is("batch", "Job")
            && status.replicas.is_some_and(|replicas| replicas.ready >= replicas.desired);
        let is_unhealthy = status.health != Health::Healthy && !is_serving;
        let is_degraded = is_degraded(status);
        Some(match status.replicas {
            Some(Replicas { desired, ready, unschedulable, autoscaled }) => Self {
                published,
                desired,
                ready,
                retained_ready: ready.min(desired),
                unschedulable,
                is_unhealthy,
                is_degraded,
                is_autoscaled: autoscaled,
            },
            // The object has not been created, or its kind reports no replica counts.
            None if is_unhealthy || status.sync != SyncState::default() => {
                Self { published, is_unhealthy, is_degraded, ..Self::default() }
            }
            None => as_published,
        })
    }

    /// Counts the pods that are bound to a node.
    pub fn count_scheduled(&self) -> u32 {
        self.desired.saturating_sub(self.unschedulable).max(self.ready)
    }
}
