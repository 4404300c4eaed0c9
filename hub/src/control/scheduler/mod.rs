//! The scheduler stage: from reports and the time to each workload's replica shares.
//!
//! In each step, [`liveness`] classifies the clusters. Then each workload that could be affected goes through
//! [`workload`]: [`constraints`] collects what prevents the planned placement, [`target`] computes the shares to move
//! to, and [`migration`] moves the published shares toward those, scaling up before it scales down. [`transfer`]
//! extends both to the replicas that an autoscaler has added. [`departures`] keeps a workload's objects on a cluster
//! until it is empty there.
//!
//! Everything that bundles depend on is in [`SchedulerState`], which is stored. Timers are not, so a restart resets
//! them.

mod adopt;
mod capacity;
mod constraints;
mod departures;
mod liveness;
mod migration;
mod sizes;
mod state;
mod target;
mod timers;
mod transfer;
mod workload;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use adopt::RunningShare;
use capacity::AvailableCapacity;
pub use departures::{Departure, add_departing_resources};
use liveness::{LivenessSnapshot, LivenessTracker};
use muster_manifests::{ClusterId, Plan, PlannedResource, Workload, diff::pair_resources};
use muster_object::ObjectKey;
use muster_protocol::{agent::report::Health, api::Approval};
pub use sizes::{AutoscaledSizes, ClusterSizes};
pub use state::{FallbackBaseline, FleetState, RecoveryState, SchedulerState, WorkloadState};
use timers::WorkloadTimers;
use workload::{PreviousPlan, WorkloadContext, WorkloadInput};

use super::{Changes, PlannedRevision, StageInput, observation::is_degraded};
use crate::ids::RevisionId;

/// Decides how many replicas of each workload each cluster runs.
#[derive(Default)]
pub struct Scheduler {
    state: SchedulerState,
    sizes: AutoscaledSizes,
    /// The plan that `state` is relative to.
    planned: Option<PlannedRevision>,
    liveness: LivenessTracker,
    /// The workloads with a running timer or a migration in progress. They are evaluated in every step.
    active: BTreeMap<ObjectKey, WorkloadTimers>,
}

impl Scheduler {
    /// Resumes from stored state. `planned` is the revision that was published with `state`, if it is readable.
    pub fn resume(state: SchedulerState, sizes: AutoscaledSizes, planned: Option<PlannedRevision>) -> Self {
        Self { state, sizes, planned, ..Self::default() }
    }

    /// Returns the decisions.
    pub fn get_state(&self) -> &SchedulerState {
        &self.state
    }

    /// Returns the last reported sizes of autoscaled workloads.
    pub fn get_sizes(&self) -> &AutoscaledSizes {
        &self.sizes
    }

    /// Lists the workloads that have scheduler state and that `plan` places on no cluster.
    pub fn list_removed_workloads(&self, plan: &Plan) -> impl Iterator<Item = &ObjectKey> {
        self.state.workloads.keys().filter(|key| find_placed_workload(plan, key).is_none())
    }

    /// Updates the shares. `staged_removals` are the removed workloads that a rollout still keeps on some clusters.
    pub fn step(&mut self, input: &StageInput, staged_removals: &BTreeSet<ObjectKey>) -> Changes {
        let plan = &input.planned.plan;
        let initial_fleet = self.state.fleet.clone();
        let (liveness, history) = self.liveness.update(input, &mut self.state.fleet);
        let mut changes = Changes { history, sizes: self.sizes.record_reports(input, &liveness), ..Changes::default() };
        let previous = self.planned.replace(input.planned.clone());
        let previous = previous.filter(|previous| !Arc::ptr_eq(&previous.plan, plan));
        let previous_plan = previous.as_ref().map(|previous| PreviousPlan::new(previous, plan));
        // The rollout stage runs after this one, so `staged_removals` lacks those of a new revision.
        let has_rollouts = |plan: &Plan| plan.model().has_rollouts();
        let may_begin_staging =
            previous.as_ref().is_some_and(|previous| has_rollouts(&previous.plan) || has_rollouts(plan));
        let mut capacity = AvailableCapacity::new(input);
        for (key, affected_clusters) in self.list_due_workloads(input, &liveness, previous.as_ref()) {
            let initial_state = self.state.workloads.get(&key).cloned();
            let mut timers = self.active.remove(&key).unwrap_or_default();
            let mut state = WorkloadState::default();
            if let Some((resource, workload)) = find_placed_workload(plan, &key) {
                state = initial_state.as_deref().cloned().unwrap_or_default();
                let workload_input = WorkloadInput {
                    input,
                    liveness: &liveness,
                    sizes: &self.sizes,
                    resource,
                    workload,
                    previous: previous_plan.as_ref(),
                };
                let context = WorkloadContext::new(workload_input, &mut state, &mut timers);
                let result = context.schedule(&affected_clusters, &mut capacity);
                changes.history.extend(result.history);
                if result.requeue || timers.is_running() {
                    self.active.insert(key.clone(), timers);
                }
            } else if initial_state.is_some() && (may_begin_staging || staged_removals.contains(&key)) {
                // Git has removed the workload, but pinned clusters still run it with their current shares.
                self.active.insert(key, WorkloadTimers::default());
                continue;
            }
            let state = Some(state).filter(|state| !state.is_idle());
            if state.as_ref() != initial_state.as_deref() {
                match state {
                    Some(state) => self.state.workloads.insert(key.clone(), Arc::new(state)),
                    None => self.state.workloads.remove(&key),
                };
                changes.workloads.insert(key);
            }
        }
        departures::update_late_departures(&mut self.state, previous.as_ref(), plan);
        changes.fleet = self.state.fleet != initial_fleet;
        changes
    }

    /// Lists the workloads to evaluate, each with the clusters that report it unschedulable, unhealthy or degraded.
    /// The list is empty in a steady state. Evaluating an unaffected workload changes nothing.
    fn list_due_workloads(
        &self,
        input: &StageInput,
        liveness: &LivenessSnapshot,
        previous: Option<&PlannedRevision>,
    ) -> BTreeMap<ObjectKey, Vec<ClusterId>> {
        let plan = &input.planned.plan;
        let mut due: BTreeMap<_, Vec<_>> = self.active.keys().map(|key| (key.clone(), Vec::new())).collect();
        if liveness.has_changed {
            let planned = plan.resources().iter().filter(|resource| resource.workload().is_some());
            for key in planned.map(|resource| resource.key()).chain(self.state.workloads.keys()) {
                due.entry(key.clone()).or_default();
            }
        }
        for (old, new) in
            previous.into_iter().flat_map(|previous| pair_resources(previous.plan.resources(), plan.resources()))
        {
            if old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new)) {
                continue;
            }
            for resource in [old, new].into_iter().flatten().filter(|resource| resource.workload().is_some()) {
                due.entry(resource.key().clone()).or_default();
            }
        }
        for (id, observation) in plan.fleet().ids().zip(input.observations) {
            if liveness.unreachable.contains(id) {
                continue;
            }
            for status in observation.report.iter().flat_map(|report| report.exceptions.values()) {
                let is_unschedulable = status.replicas.is_some_and(|replicas| replicas.unschedulable > 0);
                let find_policy = || plan.find_resource(&status.key)?.workload()?.application_failover();
                let may_be_evicted =
                    liveness.has_application_failover && status.health != Health::Healthy && find_policy().is_some();
                // A degraded copy matters only to a failover.
                let may_fail_over = || due.contains_key(&status.key) || self.state.workloads.contains_key(&status.key);
                if is_unschedulable || may_be_evicted || (is_degraded(status) && may_fail_over()) {
                    due.entry(status.key.clone()).or_default().push(id);
                }
            }
        }
        due
    }

    /// Refers to the previous step's plan as `superseded`, if its id is `revision`.
    pub fn rename_revision(&mut self, revision: &RevisionId, superseded: &RevisionId) {
        if let Some(planned) = self.planned.as_mut().filter(|planned| planned.revision == *revision) {
            planned.revision = superseded.clone();
        }
    }

    /// Whether a timer or a migration is in progress.
    pub fn is_active(&self) -> bool {
        !self.active.is_empty()
    }

    /// Whether so many clusters are unreachable that the hub itself may be partitioned.
    pub fn is_partition_suspected(&self) -> bool {
        self.liveness.get_partition_approval().is_some()
    }

    /// Lists the approval requests for a suspected partition, stalled migrations and manual failbacks.
    pub fn list_approvals(&self) -> impl Iterator<Item = &Approval> {
        let by_workload = self.active.values().flat_map(|timers| &timers.approvals);
        self.liveness.get_partition_approval().into_iter().chain(by_workload)
    }
}

fn find_placed_workload<'a>(plan: &'a Plan, key: &ObjectKey) -> Option<(&'a PlannedResource, &'a Workload)> {
    let resource = plan.find_resource(key).filter(|resource| !resource.is_unplaced())?;
    Some((resource, resource.workload()?))
}
