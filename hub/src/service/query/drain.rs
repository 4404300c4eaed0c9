//! Whether a drained cluster can be taken down. That is evaluated for all namespaces, whichever the reader may see.

use muster_manifests::{ClusterId, PlannedResource, Workload};
use muster_object::{ObjectKey, kinds};
use muster_protocol::{
    agent::report::SyncState,
    api::{
        Connection, DrainReason, RemainingReason,
        live::{DrainProgress, DrainState, RemainingWorkload},
    },
};

use super::{ClusterView, Scope, Snapshot};
use crate::control::{ReplicaStatus, scheduler::WorkloadState, status::ControlStatus};

/// The list of [`DrainProgress`] that a workload belongs in.
enum Category {
    Moving,
    Copy,
    Stranded,
}

/// Returns the progress of draining `cluster`. The lists have only the workloads that the reader may see.
pub fn get_drain_progress(snapshot: &Snapshot, cluster: &str) -> DrainProgress {
    let live = snapshot.context.state.get_control_status();
    let fleet_scope = Scope::default();
    let mut progress = DrainProgress { drained: live.is_drained(cluster), ..DrainProgress::default() };
    let Some(id) = snapshot.find_cluster_id(cluster) else {
        return DrainProgress {
            state: Some(DrainState::Unconfirmed),
            reason: Some("no published commit declares the cluster".into()),
            reason_code: DrainReason::ClusterNotDeclared,
            ..progress
        };
    };
    let evaluator =
        Evaluator { snapshot, live: &live, scope: &fleet_scope, source: snapshot.get_cluster_view(id, &fleet_scope) };
    let placed = snapshot.rows().iter().filter_map(|row| evaluator.evaluate_row(row));
    for (category, remaining) in placed.chain(evaluator.list_pending_removals()) {
        match category {
            Category::Moving => progress.moving.push(remaining),
            Category::Copy => progress.copies.push(remaining),
            Category::Stranded => progress.stranded.push(remaining),
        }
    }
    let missing_evidence = find_missing_evidence(&evaluator.source);
    let (state, reason_code) = match (progress.derive_state(), missing_evidence) {
        (DrainState::Safe | DrainState::Stranded, Some((reason_code, _))) => (DrainState::Unconfirmed, reason_code),
        (state @ DrainState::Pending, _) => (state, DrainReason::DrainNotStarted),
        (state @ DrainState::Moving, _) => (state, DrainReason::ReplicasMoving),
        (state @ DrainState::Stranded, _) => (state, DrainReason::ReplicasStranded),
        (state @ DrainState::Safe, _) => (state, DrainReason::Drained),
        (state @ DrainState::Unconfirmed, _) => (state, DrainReason::Unknown),
    };
    progress.state = Some(state);
    progress.reason = missing_evidence.map(|(_, message)| message.into());
    progress.reason_code = reason_code;
    let visible = Scope::all_visible(snapshot);
    for list in [&mut progress.moving, &mut progress.copies, &mut progress.stranded] {
        list.retain(|remaining| visible.has_namespace(&remaining.object.namespace));
    }
    progress
}

/// Returns why the report of `source` cannot prove that nothing runs there, if it cannot.
fn find_missing_evidence(source: &ClusterView) -> Option<(DrainReason, &'static str)> {
    match source.connection {
        Connection::Never => Some((DrainReason::NotJoined, "the cluster has never reported")),
        Connection::Lost => {
            Some((DrainReason::ClusterUnreachable, "the cluster does not report, so its workloads are unknown"))
        }
        Connection::Connected if source.observed.as_ref().is_some_and(|observed| observed.is_truncated) => {
            Some((DrainReason::ReportTruncated, "the cluster's report is truncated, so its workloads are unknown"))
        }
        Connection::Connected if !source.is_up_to_date => {
            Some((DrainReason::ReportOutdated, "the cluster has not reported on its newest bundle"))
        }
        Connection::Connected => None,
    }
}

/// Classifies the workloads of one drained cluster.
struct Evaluator<'a> {
    snapshot: &'a Snapshot<'a>,
    live: &'a ControlStatus,
    scope: &'a Scope,
    /// The drained cluster.
    source: ClusterView<'a>,
}

impl Evaluator<'_> {
    /// Classifies `row` of the current publication. Returns `None` if taking the cluster down does not affect it.
    fn evaluate_row(&self, row: &PlannedResource) -> Option<(Category, RemainingWorkload)> {
        let key = row.key();
        let published = get_published_replicas(row, self.source.id);
        let plan = self.live.get_plan()?;
        let Some(workload) = plan.find_resource(key).and_then(|planned| planned.workload()) else {
            // An autoscaler has a share too, which its workload's entry covers.
            if published == 0 || key.is("autoscaling", "HorizontalPodAutoscaler") {
                return None;
            }
            let message = "a rollout has not released the workload's removal yet";
            return Some(build_entry(Category::Moving, key, published, RemainingReason::RolloutPending, message));
        };
        let get_planned =
            |name: &str| plan.fleet().id(name).and_then(|id| workload.get_share(id)).unwrap_or_default().replicas;
        let state: Option<&WorkloadState> = self.live.scheduler.workloads.get(key).map(std::borrow::Borrow::borrow);
        let planned = get_planned(self.source.name());
        let target =
            state.and_then(|state| state.targets.get(self.source.name())).map_or(planned, |share| share.replicas);
        let running = self.source.get_replica_status(key).unwrap_or_default();
        // An autoscaler can run any number of replicas beyond the published count.
        let replicas = published.max(running.published).max(running.desired).max(running.ready);
        if replicas > 0 {
            let (category, reason, message) = match target {
                0 => (
                    Category::Moving,
                    RemainingReason::WaitingForReplacements,
                    "the replicas are removed as their replacements become ready",
                ),
                _ if published.max(running.published) > target => (
                    Category::Moving,
                    RemainingReason::WaitingForReplacements,
                    "some replicas are removed as their replacements become ready",
                ),
                _ => self.classify_remaining_workload(row, workload),
            };
            return Some(build_entry(category, key, replicas, reason, message));
        }
        if planned == 0 {
            return None;
        }
        // The replicas have left. They count as moved only while their replacements are ready.
        if let Some(shortfall @ 1..) = state.map(|state| state.shortfall) {
            let message = "no other eligible cluster has capacity for the replicas; `muster undrain` brings them back";
            return Some(build_entry(Category::Stranded, key, shortfall, RemainingReason::FailedScheduling, message));
        }
        let targets = state.into_iter().flat_map(|state| &state.targets);
        let mut receivers = targets.filter(|(name, share)| share.replicas > get_planned(name));
        let (name, share) = receivers.find(|(name, share)| {
            !self.snapshot.find_cluster_id(name).is_some_and(|id| self.is_ready(key, id, share.replicas))
        })?;
        let message = format!("the replacements are not all ready on {name} yet");
        Some(build_entry(Category::Moving, key, share.replicas, RemainingReason::WaitingForReplacements, &message))
    }

    /// Classifies a workload that the drain leaves on the cluster.
    fn classify_remaining_workload(
        &self,
        row: &PlannedResource,
        workload: &Workload,
    ) -> (Category, RemainingReason, &'static str) {
        let mut others = row.iter_placements().map(|(id, _)| id).filter(|id| *id != self.source.id).peekable();
        if !workload.is_divided() && others.peek().is_some() {
            let has_ready_copy = |id| self.is_ready(row.key(), id, get_published_replicas(row, id).max(1));
            if others.any(has_ready_copy) {
                (Category::Copy, RemainingReason::ReadyElsewhere, "another cluster has a ready copy")
            } else {
                (
                    Category::Stranded,
                    RemainingReason::NoReadyCopy,
                    "no cluster that is connected and not drained has a ready copy",
                )
            }
        } else if workload.fails_over() {
            (
                Category::Stranded,
                RemainingReason::FailedScheduling,
                "no other eligible cluster has capacity for the replicas",
            )
        } else if workload.is_divided() {
            (
                Category::Stranded,
                RemainingReason::FailoverDisabled,
                "the workload does not fail over unless a policy enables that",
            )
        } else {
            (Category::Stranded, RemainingReason::NoOtherCluster, "the workload is placed on no other cluster")
        }
    }

    /// Whether the cluster `id` is not drained, and reports at least `replica_count` ready replicas of `key`.
    fn is_ready(&self, key: &ObjectKey, id: ClusterId, replica_count: u32) -> bool {
        let view = self.snapshot.get_cluster_view(id, self.scope);
        // A Job that has completed has no ready pods, and is healthy only then.
        let is_complete =
            |running: &ReplicaStatus| key.is("batch", "Job") && running.published > 0 && !running.is_unhealthy;
        view.get_drained_by().is_none()
            && view
                .get_replica_status(key)
                .is_some_and(|running| running.ready >= replica_count || is_complete(&running))
    }

    /// Lists the workloads that have left the cluster's bundle, and that its agent has not deleted yet.
    fn list_pending_removals(&self) -> impl Iterator<Item = (Category, RemainingWorkload)> {
        let publication = self.snapshot.current.as_ref().map(|current| &current.publication);
        let is_connected = self.source.connection == Connection::Connected;
        let reported = is_connected.then(|| self.source.list_reported_objects()).into_iter().flatten();
        reported.filter_map(move |status| {
            let row = publication?.find_resource(&status.key);
            let is_workload = row.is_some_and(|row| row.workload().is_some())
                || kinds::find_by_key(&status.key).is_some_and(|kind| kind.replicas.is_some());
            // With replica counts, it is in the bundle that the agent has, and `evaluate_row` counts it.
            if !is_workload || status.replicas.is_some() || row.is_some_and(|row| row.variant(self.source.id).is_some())
            {
                return None;
            }
            let (category, reason, message) = match status.sync {
                SyncState::Held => (
                    Category::Stranded,
                    RemainingReason::PruneHeld,
                    "the workload may still run there; its removal waits for approval",
                ),
                _ => (Category::Moving, RemainingReason::PrunePending, "the workload has not been deleted yet"),
            };
            Some(build_entry(category, &status.key, 0, reason, message))
        })
    }
}

fn get_published_replicas(row: &PlannedResource, id: ClusterId) -> u32 {
    row.variant(id).and_then(|variant| variant.share).unwrap_or_default().replicas
}

fn build_entry(
    category: Category,
    key: &ObjectKey,
    replicas: u32,
    reason_code: RemainingReason,
    message: &str,
) -> (Category, RemainingWorkload) {
    (category, RemainingWorkload { object: key.into(), replicas, reason: message.into(), reason_code })
}
