//! The part of a rollout's state that is not stored.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_manifests::{
    ClusterId, ClusterSet,
    rollout::{AppGates, Comparison, Rollout},
};
use muster_protocol::api::SourceUpdate;

use super::{RolloutId, RolloutState};
use crate::control::{StageInput, scheduler::SchedulerState};

/// What is computed once per revision, and the timers that a restart resets.
pub struct RolloutCache {
    pub spec: Arc<Rollout>,
    /// The sources whose versions the rollout changes.
    pub source_updates: Vec<SourceUpdate>,
    /// The clusters that each stage selects.
    pub stage_members: Vec<ClusterSet>,
    /// The clusters that have or had any of the rollout's objects. For an App, those on which one of them changes.
    pub affected: ClusterSet,
    /// The clusters that could run any of its workloads.
    candidates: ClusterSet,
    /// Why the change needs approval at its App's gates, if it does.
    pub approval_cause: Option<String>,
    /// The publications up to this sequence lack the last release.
    pub stale_sequence: u64,
    pub failing_since: BTreeMap<ClusterId, Duration>,
}

impl RolloutCache {
    /// Builds the cache. `input.plans` must have every revision of `rollout`.
    pub fn new(id: &RolloutId, rollout: &RolloutState, input: &StageInput) -> Self {
        let plan = &input.planned.plan;
        let rules_plan = rollout.rules_revision.as_ref().map_or(plan, |revision| &input.plans[revision]);
        let spec =
            rules_plan.model().find_rollout(&id.rollout).expect("the plan or `rules_revision` has the Rollout").clone();
        let cluster_count = plan.fleet().clusters().len();
        let mut affected = ClusterSet::new();
        for comparison in rollout.compare_versions(input.plans, plan) {
            if rollout.app.is_some() {
                affected.union_with(&rollout.list_differing_clusters(&comparison));
                continue;
            }
            for object in rollout.objects.keys() {
                if affected.len() < cluster_count {
                    affected.union_with(&rollout.narrow_to_scope(object, &comparison.find_clusters_with(object)));
                }
            }
        }
        let find_candidates =
            |object| Some(rollout.narrow_to_scope(object, plan.find_resource(object)?.workload()?.candidates()));
        let candidates: Vec<_> = rollout.objects.keys().filter_map(find_candidates).collect();
        let completed_plan = &input.plans[&rollout.versions[0].revision];
        let find_approval_cause =
            |gates: &AppGates| Comparison::new(completed_plan, plan).find_approval_cause(gates, &affected);
        Self {
            approval_cause: spec.gates.as_ref().and_then(find_approval_cause),
            stage_members: spec.assign_clusters(plan.fleet()),
            spec,
            source_updates: rollout.list_source_updates(input),
            affected,
            candidates: ClusterSet::union(&candidates),
            stale_sequence: input.published_sequence,
            failing_since: BTreeMap::new(),
        }
    }

    /// Adds the clusters that run an affected workload only because of a failover, a drain or a lack of capacity. The
    /// plan places nothing on them, so their stages would otherwise pass as empty.
    pub fn add_receivers(&mut self, rollout: &RolloutState, input: &StageInput, scheduler: &SchedulerState) {
        let plan = &input.planned.plan;
        if self.affected.len() == plan.fleet().clusters().len() {
            return;
        }
        // Until a cluster has presented its bundle after a restore, it may be a receiver.
        let pending = plan.fleet().resolve_names(scheduler.fleet.list_pending_clusters());
        for id in pending.intersection(&self.candidates).iter().filter(|id| input.observations[id.index()].is_joined) {
            self.affected.insert(id);
        }
        for (key, workload) in scheduler.workloads.iter().filter(|(key, _)| rollout.affects_object(key, plan)) {
            let receivers = workload.shares.iter().filter(|(_, share)| share.replicas > 0);
            let receivers = receivers.filter_map(|(name, _)| plan.fleet().id(name)).collect();
            self.affected.union_with(&rollout.narrow_to_scope(key, &receivers));
        }
    }

    /// Whether `rollout` is released to every cluster that it affects, or could affect after a failover.
    pub fn is_fully_released(&self, rollout: &RolloutState) -> bool {
        ClusterSet::union([&self.affected, &self.candidates]).difference(&rollout.released).is_empty()
    }

    /// Returns the affected clusters of the stage at `index`.
    pub fn get_stage_clusters(&self, index: usize) -> ClusterSet {
        self.stage_members[index].intersection(&self.affected)
    }
}
