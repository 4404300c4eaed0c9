//! The scheduler's operations for a recovery: adopts the shares that clusters run and the database does not record.

use std::sync::Arc;

use muster_manifests::{ClusterId, ClusterSet, Plan, Share};
use muster_object::ObjectKey;

use super::{RecoveryState, Scheduler};
use crate::{
    control::{
        Changes,
        share::{get_replica_limit, is_same_share},
    },
    ids::RevisionId,
};

/// One workload's share in the bundle that a cluster runs.
pub struct RunningShare<'a> {
    pub share: Share,
    /// The revision that the cluster runs of the workload.
    pub revision: &'a RevisionId,
}

impl Scheduler {
    /// Records the progress of a recovery. The scheduler gives its pending clusters no more replicas.
    pub fn set_recovery(&mut self, recovery: Option<RecoveryState>, recovered_sequence: u64) -> Changes {
        self.state.fleet.recovery = recovery;
        self.state.fleet.recovered_sequence = recovered_sequence;
        Changes { fleet: true, ..Changes::default() }
    }

    /// Sets the published shares of `cluster` to those from `get_running_share`. The next step migrates them toward the
    /// plan like any others.
    ///
    /// `plan` must be the plan of the previous step, and `running_plan` the one that the cluster's bundle was made
    /// from. No replica is assumed to be ready on the clusters in `unjoined`, since the database may lack their join.
    pub fn adopt_shares<'a>(
        &mut self,
        cluster: ClusterId,
        plan: &Plan,
        running_plan: &Plan,
        unjoined: &ClusterSet,
        get_running_share: impl Fn(&ObjectKey) -> RunningShare<'a>,
    ) -> Changes {
        let mut changes = Changes::default();
        let declared = plan.fleet().cluster(cluster);
        let name: &str = &declared.name;
        let former = running_plan.fleet().id(name).map(|id| running_plan.fleet().cluster(id));
        let was_relabelled = former.is_some_and(|former| declared.is_relabelled_since(former));
        for resource in plan.resources() {
            let Some(workload) = resource.workload() else { continue };
            let key = resource.key();
            let RunningShare { share, revision } = get_running_share(key);
            let planned = workload.get_share(cluster);
            let recorded = self.state.workloads.get(key).and_then(|state| state.shares.get(name)).copied();
            let published = recorded.or(planned).unwrap_or_default();
            let is_departing = !workload.candidates().contains(cluster);
            if is_same_share(share, published) && !(is_departing && recorded.is_some()) {
                continue;
            }
            // The cluster has received replicas since the backup, so the recorded sizes would count those twice.
            if get_replica_limit(share) > get_replica_limit(published) {
                changes.sizes.extend(self.sizes.remove_workload(key));
            }
            let state = Arc::make_mut(self.state.workloads.entry(key.clone()).or_default());
            state.departures.remove(name);
            // The replicas that were being transferred to the cluster are assigned again.
            if let Some(target) = state.targets.get(name).copied().or(planned)
                && !state.transfer.is_empty()
            {
                let missing = target.replicas.saturating_sub(share.replicas);
                state.transfer.unplaced = state.transfer.unplaced.saturating_add(missing);
            }
            let may_stay = planned.is_some()
                || (resource.allowed_clusters().contains(cluster) && !was_relabelled && share.replicas > 0);
            if may_stay {
                state.shares.insert(name.into(), share);
                state.targets.insert(name.into(), share);
                if is_departing {
                    state.departures.insert(name.into(), revision.clone());
                }
            } else {
                state.shares.remove(name);
                state.targets.remove(name);
            }
            let awaited = unjoined.intersection(workload.candidates());
            state.awaited.extend(awaited.iter().map(|id| (plan.fleet().cluster(id).name.as_str().into(), 0)));
            state.is_target_stale = true;
            self.active.entry(key.clone()).or_default();
            changes.workloads.insert(key.clone());
        }
        changes
    }
}
