//! Why a cluster does not get an object: the plan's inputs to the prune rules, for the hub and for `muster diff`.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::{Digest, ObjectKey, prune::PruneCause};

use super::{Plan, PlannedResource};
use crate::{Cluster, ClusterId, ClusterSet};

impl Plan {
    /// Returns why `cluster` does not get `resource`, which is this plan's or derived from one of its resources.
    pub fn find_prune_cause(&self, resource: &PlannedResource, cluster: ClusterId) -> PruneCause {
        match resource.prune_cause() {
            _ if resource.is_implied() => PruneCause::LeftGit,
            _ if self.is_evacuated(resource.key(), cluster) => PruneCause::Evacuated,
            PruneCause::OtherClusters if self.is_standby(resource.key(), cluster) => PruneCause::InReserve,
            other => other,
        }
    }

    /// Whether Git places the object on `cluster` and this plan's replica overrides do not.
    fn is_evacuated(&self, key: &ObjectKey, cluster: ClusterId) -> bool {
        self.base.find_index(key).is_some_and(|entry_index| {
            self.base.entries[entry_index].resource.variant(cluster).is_some()
                && self.resources[entry_index].variant(cluster).is_none()
        })
    }

    /// Whether the cluster gets the object only when the hub moves a workload there.
    fn is_standby(&self, key: &ObjectKey, cluster: ClusterId) -> bool {
        self.base.find_index(key).is_some_and(|entry_index| {
            self.base.entries[entry_index].resource.variant(cluster).is_none()
                && self
                    .base
                    .get_object_plans(entry_index)
                    .iter()
                    .any(|object_plan| object_plan.standby_variants.get_value_index(cluster).is_some())
        })
    }

    /// Whether failing builds block pruning in the same namespaces and clusters in both plans.
    pub fn has_same_unbuilt_scopes(&self, other: &Self) -> bool {
        self.model().unbuilt_scopes == other.model().unbuilt_scopes
    }

    /// The resources without replica overrides, sorted by key.
    pub fn list_base_resources(&self) -> Vec<Arc<PlannedResource>> {
        self.base.list_resources()
    }

    /// For every child App with an output, the clusters that get it or on which it fails.
    pub fn find_child_clusters(&self) -> BTreeMap<Arc<str>, ClusterSet> {
        let model = self.model();
        let children = model.apps().iter().filter_map(|app| {
            let output =
                app.output.as_ref().filter(|output| output.build_outputs.iter().any(|build| build.spec.is_some()))?;
            Some((app.name.clone(), ClusterSet::union([&output.list_clusters(&model.fleet), &app.unbuilt_clusters])))
        });
        children.collect()
    }

    /// For every declared App, the clusters that it selects and for which it builds no object.
    pub fn find_empty_builds(&self) -> BTreeMap<Arc<str>, ClusterSet> {
        let model = self.model();
        let mut empty_builds = BTreeMap::new();
        for app in model.apps() {
            let selected = app.output.as_ref().map(|output| output.list_clusters(&model.fleet));
            empty_builds.insert(app.name.clone(), selected.unwrap_or_default());
        }
        for membership in model.objects.iter().filter_map(|guarded| guarded.object.app.as_ref()) {
            if let Some(clusters) = empty_builds.get_mut(&membership.app.id) {
                clusters.difference_with(&membership.clusters);
            }
        }
        empty_builds
    }
}

impl PlannedResource {
    /// Whether this resource is unplaced and may be a removed object of the same kind and name in another namespace.
    ///
    /// `is_new` says that the previous plan lacks it. A manifest falls back to `default` when the App that set its
    /// namespace is deleted, and a Rollout can deliver the removal long after that resource appeared.
    pub fn may_be_relocated(&self, is_new: bool) -> bool {
        self.prune_cause() == PruneCause::PlacedNowhere
            && !self.is_implied()
            && (is_new || self.key().namespace() == "default")
    }
}

impl Cluster {
    /// The digest of the fields by which placement selects this cluster. The order of its taints has no effect.
    pub fn compute_profile_digest(&self) -> Digest {
        let taints: BTreeSet<_> = self.taints.iter().map(|taint| &taint.taint).collect();
        let selected_by = (&self.labels, taints, &self.provider, &self.region, &self.zones);
        Digest::hash_bytes(serde_json::to_vec(&selected_by).expect("strings always serialise"))
    }

    /// Whether a field that placement selects by differs from `old`.
    pub fn has_other_profile(&self, old: &Self) -> bool {
        old != self && old.compute_profile_digest() != self.compute_profile_digest()
    }

    /// Whether the profile or a path value differs from `old`. The resulting removals are held as relabelled.
    pub fn is_relabelled_since(&self, old: &Self) -> bool {
        self.has_other_profile(old) || self.path_values.is_changed_since(&old.path_values)
    }
}
