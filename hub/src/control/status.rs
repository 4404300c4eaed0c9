//! A read-only snapshot of the control state for the operator API and the dashboard.

use std::{cmp::Ordering, collections::BTreeSet, sync::Arc};

use muster_manifests::{ClusterSet, Plan};
use muster_object::ObjectKey;
use muster_protocol::api::{
    Approval, WorkloadReason,
    live::{Adjustment, Adjustments},
    rollout::RolloutProgress,
};

use super::{Plans, dns::Zones, rollout::RolloutController, scheduler::SchedulerState, share::format_replicas};
use crate::ids::{ClusterName, RevisionId};

/// The control state after one step.
#[derive(Default)]
pub struct ControlStatus {
    pub scheduler: SchedulerState,
    /// The approval requests of all stages.
    pub approvals: Vec<Approval>,
    pub rollouts: Vec<RolloutProgress>,
    /// For each of `rollouts`, the revision with its last completed content.
    pub completed_revisions: Vec<RevisionId>,
    /// The plans of the revisions that clusters run.
    pub plans: Plans,
    pub dns: Arc<Zones>,
    pub(super) plan: Option<Arc<Plan>>,
    pub(super) drained: ClusterSet,
}

impl ControlStatus {
    /// Builds the status of a step that was blocked before the scheduler ran.
    pub(super) fn from_rollouts(rollouts: &RolloutController) -> Self {
        Self {
            approvals: rollouts.get_approvals().to_vec(),
            rollouts: rollouts.get_progress().to_vec(),
            ..Self::default()
        }
    }

    /// Explains how the shares of the workload `key` differ from the plan. Returns `None` if they do not.
    pub fn get_adjustments(&self, key: &ObjectKey) -> Option<Adjustments> {
        let state = self.scheduler.workloads.get(key)?;
        let plan = self.plan.as_ref()?;
        let workload = plan.find_resource(key)?.workload()?;
        let build_adjustment = |name: &ClusterName| {
            let planned = workload.get_share(plan.fleet().id(name)?);
            let share = state.shares.get(name).copied().or(planned)?;
            let planned = planned.map(|share| share.replicas);
            let published = share.replicas;
            let target = state.targets.get(name).map(|share| share.replicas).or(planned).unwrap_or(0);
            let difference = format_replicas(published.abs_diff(planned.unwrap_or(0)));
            let (reason_code, action) = match published.cmp(&planned.unwrap_or(0)) {
                _ if state.constraints.lost.contains(name) => {
                    (WorkloadReason::FailedOver, "keeps its share, which also runs elsewhere,".into())
                }
                _ if published > target => (
                    WorkloadReason::WaitingForReplacements,
                    format!("keeps {} until enough are ready elsewhere,", format_replicas(published - target)),
                ),
                Ordering::Less => (WorkloadReason::ScaledDown, format!("scaled down by {difference}")),
                _ => (WorkloadReason::ScaledUp, format!("scaled up by {difference}")),
            };
            Some(Adjustment {
                cluster: name.to_string(),
                planned,
                published,
                published_max: share.max,
                reason_code,
                reason: format!("{action} because {}", state.cause),
            })
        };
        let names: BTreeSet<_> = state.shares.keys().chain(&state.constraints.lost).collect();
        let clusters: Vec<_> = names.into_iter().filter_map(build_adjustment).collect();
        if state.shortfall == 0 && clusters.is_empty() {
            return None;
        }
        let reason = if state.shortfall > 0 { WorkloadReason::FailedScheduling } else { WorkloadReason::Rescheduled };
        Some(Adjustments {
            reason,
            object: key.into(),
            clusters,
            shortfall: state.shortfall,
            because: state.cause.clone(),
        })
    }

    /// Returns the plan for a healthy fleet, once there is one.
    pub fn get_plan(&self) -> Option<&Plan> {
        self.plan.as_deref()
    }

    /// Whether the step observed `cluster` as drained.
    pub fn is_drained(&self, cluster: &str) -> bool {
        self.get_plan().and_then(|plan| plan.fleet().id(cluster)).is_some_and(|id| self.drained.contains(id))
    }
}
