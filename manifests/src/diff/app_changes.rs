//! Attributes the changes between two plans to the Apps whose gates stage them.
//!
//! Several Apps may have an object of the same key on different clusters, so a change belongs to an App only on that
//! App's clusters.

use std::sync::Arc;

use muster_object::ObjectKey;

use super::{
    Comparison,
    resources::{ResourcePair, get_variants},
};
use crate::{
    ClusterId, ClusterSet, Plan, PlannedResource,
    plan::object_plan::ObjectPlan,
    rollout::{AppGates, Rollout},
};

/// Which differences between two plans a rollout stages.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StagedChanges {
    /// Those of a declared Rollout: content, on the clusters of both plans.
    Content,
    /// Those of an App's gates: also the objects of a new cluster, and the replica counts that are not divided.
    All,
}

impl StagedChanges {
    /// Whether a change of the replica count from `old` to `new` is staged, instead of being applied at once.
    pub fn includes_replicas(self, old: &PlannedResource, new: &PlannedResource) -> bool {
        let is_divided = |resource: &PlannedResource| {
            resource.scale_target().is_some() || resource.workload().is_some_and(|workload| workload.is_divided())
        };
        self == Self::All && !is_divided(old) && !is_divided(new)
    }
}

fn list_object_plans<'a>(plan: &'a Plan, key: &ObjectKey) -> &'a [Arc<ObjectPlan>] {
    plan.base.find_index(key).map_or(&[], |index| plan.base.get_object_plans(index))
}

impl Comparison<'_> {
    /// Whether the object of `pair` has a staged difference on `cluster`.
    pub(super) fn differs_on(&self, pair: ResourcePair, cluster: ClusterId, staged: StagedChanges) -> bool {
        let old_id = self.get_old_id(cluster);
        let resources = pair.0.zip(pair.1);
        match get_variants(pair, old_id, cluster) {
            (None, None) => false,
            _ if old_id.is_none() => staged == StagedChanges::All,
            (Some(old), Some(new)) if resources.is_some_and(|(old, new)| staged.includes_replicas(old, new)) => {
                old.item.digest() != new.item.digest()
            }
            (Some(old), Some(new)) => old.content_digest != new.content_digest,
            // An autoscaler that follows a workload is added and removed with that workload's share.
            _ => !resources.is_some_and(|(old, new)| old.scale_target().is_some() && new.scale_target().is_some()),
        }
    }

    /// Iterates over those of `clusters` on which the object `key` has a staged difference.
    pub fn iter_staged_clusters(
        &self,
        key: &ObjectKey,
        clusters: &ClusterSet,
        staged: StagedChanges,
    ) -> impl Iterator<Item = ClusterId> {
        let pair = (self.old.find_resource(key), self.new.find_resource(key));
        clusters.iter().filter(move |&id| self.differs_on(pair, id, staged))
    }

    /// Whether the object `key` has a staged difference on any of `clusters`.
    pub fn is_changed_on(&self, key: &ObjectKey, clusters: &ClusterSet, staged: StagedChanges) -> bool {
        self.iter_staged_clusters(key, clusters, staged).next().is_some()
    }

    /// Says why the change of the App with `gates` on `clusters` needs approval, if it does.
    pub fn find_approval_cause(&self, gates: &AppGates, clusters: &ClusterSet) -> Option<String> {
        let earlier = self.old.model().app_rollouts.get(&gates.app).and_then(|rollout| rollout.gates.as_ref());
        let is_on_all_clusters = |earlier: &&AppGates| {
            clusters.iter().all(|id| self.get_old_id(id).is_some_and(|id| earlier.clusters.contains(id)))
        };
        // An App that has left Git has its last gates, and its removal is a change of its document.
        let is_declared = self.new.model().app_rollouts.contains_key(&gates.app);
        gates.find_approval_cause(earlier.filter(|_| is_declared).filter(is_on_all_clusters))
    }

    /// Lists the implied Rollout of each App that has or had the object `key`, with the clusters on which that App may
    /// run it. The sets are disjoint, and lack the clusters on which the object also has an owner without gates.
    pub fn list_app_rollouts(&self, key: &ObjectKey) -> Vec<(Arc<Rollout>, ClusterSet)> {
        let (old, new) = (self.old.model(), self.new.model());
        let mut rollouts = Vec::new();
        if old.app_rollouts.is_empty() && new.app_rollouts.is_empty() {
            return rollouts;
        }
        let mut assigned = ClusterSet::new();
        for object_plan in list_object_plans(self.new, key) {
            let rollout = object_plan.inputs.object.app_id().and_then(|app| new.app_rollouts.get(app));
            let gates = rollout.and_then(|rollout| rollout.gates.as_ref());
            let gated = gates.map(|gates| gates.clusters.intersection(&object_plan.eligible)).unwrap_or_default();
            assigned.union_with(&object_plan.eligible.difference(&gated));
            rollouts.extend(rollout.map(|rollout| (rollout.clone(), gated)));
        }
        // A removal follows the App's current gates, or its last ones if it has left Git.
        for object_plan in list_object_plans(self.old, key) {
            let Some(app) = object_plan.inputs.object.app_id() else { continue };
            let model = if new.has_app_output(app) { new } else { old };
            let rollout = model.app_rollouts.get(app);
            rollouts.extend(rollout.map(|rollout| (rollout.clone(), self.to_new_ids(&object_plan.eligible))));
        }
        rollouts.retain_mut(|(_, clusters)| {
            clusters.difference_with(&assigned);
            assigned.union_with(clusters);
            !clusters.is_empty()
        });
        rollouts
    }
}
