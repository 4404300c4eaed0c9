//! The plan of a commit for a healthy fleet: one resource per key, including the Namespaces that objects imply.

use std::sync::Arc;

use muster_object::{ObjectKey, SyncOptions, sync_options::PrunePolicy};
use serde_json::json;

use super::{
    duplicates::merge_duplicates,
    object_plan::ObjectPlan,
    pass::plan_objects,
    resource::{PlannedResource, Variant},
};
use crate::{
    ClusterSet, Diagnostics, HashMap, LazyOrigin, LoadedModel, cluster::set::PerCluster,
    diagnostics::PendingDiagnostics, model::rollout::Rollout,
};

/// Namespaces that every cluster has.
pub(crate) const BUILT_IN_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// The planned resource for one key.
pub(crate) struct ResourceEntry {
    pub resource: Arc<PlannedResource>,
    /// Its range in the base plan's `object_plans`: usually one element, and none for an implied Namespace.
    pub object_plan_range: std::ops::Range<usize>,
}

/// A commit's plan without replica overrides.
#[derive(Default)]
pub(crate) struct BasePlan {
    pub model: Arc<LoadedModel>,
    /// Parallel to the model's objects.
    pub(crate) object_plans: Vec<Arc<ObjectPlan>>,
    /// Sorted by key.
    pub(crate) entries: Vec<ResourceEntry>,
    /// The Rollout of each object that none selects, and that a restart ties to a selected one.
    pub(crate) implied_rollouts: HashMap<ObjectKey, Arc<Rollout>>,
    pub diagnostics: Diagnostics,
    pub has_errors: bool,
    /// Whether this plan and its successors report the objects that an API server would reject.
    validates_schemas: bool,
    /// Shared by all resources that no Guardrail restricts.
    all_clusters: Arc<ClusterSet>,
}

impl BasePlan {
    /// An empty plan whose successors validate schemas.
    pub fn with_schema_validation() -> Self {
        Self { validates_schemas: true, ..Self::default() }
    }

    /// Plans `model`, reusing the results of `previous` whose inputs are unchanged.
    pub fn new(model: &Arc<LoadedModel>, previous: &Self) -> Self {
        let is_same_fleet = Arc::ptr_eq(&model.fleet, &previous.model.fleet);
        let all_clusters = if is_same_fleet { previous.all_clusters.clone() } else { Arc::new(model.fleet.all()) };
        let (object_plans, mut plan_problems) =
            plan_objects(model, &all_clusters, &previous.model, &previous.object_plans);
        let mut plan = Self {
            model: model.clone(),
            object_plans,
            all_clusters,
            validates_schemas: previous.validates_schemas,
            ..Self::default()
        };
        plan.build_entries(&mut plan_problems);
        plan.implied_rollouts = super::restarts::find_implied_rollouts(model, &plan.object_plans, &mut plan_problems);
        super::rbac::check_grants(&plan, &mut plan_problems);
        super::rbac::check_service_accounts(&plan, &mut plan_problems);
        super::child_guardrails::check_child_guardrails(model, &mut plan_problems);
        let mut problems = model.problems.clone();
        if plan.validates_schemas {
            super::schemas::check_schemas(&plan, &mut plan_problems);
            plan_problems.upgrade_rejections();
            problems.upgrade_rejections();
        }
        if is_same_fleet {
            plan.reuse_unchanged_resources(previous);
        }
        // In a partial model, most warnings are consequences of the parse error.
        problems.extend(&if model.is_partial { plan_problems.into_errors() } else { plan_problems });
        Self { has_errors: problems.has_errors(), diagnostics: problems.into(), ..plan }
    }

    /// The resources without replica overrides, sorted by key.
    pub fn list_resources(&self) -> Vec<Arc<PlannedResource>> {
        self.entries.iter().map(|entry| entry.resource.clone()).collect()
    }

    /// Returns the index in `entries` of the resource with `key`.
    pub fn find_index(&self, key: &ObjectKey) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.resource.key.cmp(key)).ok()
    }

    /// The plans of the objects that the entry at `entry_index` merges.
    pub(crate) fn get_object_plans(&self, entry_index: usize) -> &[Arc<ObjectPlan>] {
        &self.object_plans[self.entries[entry_index].object_plan_range.clone()]
    }

    /// Merges objects with equal keys, and adds the Namespaces that objects need and Git does not declare.
    fn build_entries(&mut self, problems: &mut PendingDiagnostics) {
        let mut start = 0;
        let mut required_namespaces: HashMap<&str, (ClusterSet, &LazyOrigin)> = HashMap::default();
        for object_plans in self.object_plans.chunk_by(|a, b| a.resource.key == b.resource.key) {
            let resource = if let [only] = object_plans {
                only.resource.clone()
            } else {
                Arc::new(merge_duplicates(&self.model, object_plans, problems))
            };
            self.entries.push(ResourceEntry { resource, object_plan_range: start..start + object_plans.len() });
            start += object_plans.len();
            for object_plan in object_plans.iter().filter(|object_plan| !object_plan.eligible.is_empty()) {
                let entry = required_namespaces.entry(object_plan.resource.key.namespace());
                let (clusters, _) = entry.or_insert_with(|| (ClusterSet::new(), &object_plan.resource.origin));
                clusters.union_with(&object_plan.selected);
            }
        }
        for (name, (clusters, origin)) in
            required_namespaces.iter().filter(|(name, _)| !BUILT_IN_NAMESPACES.contains(name))
        {
            let key = ObjectKey::for_namespace(name);
            let Some(index) = self.find_index(&key) else { continue };
            // An App propagates its Namespace only to its own clusters, and other clusters may have objects in it too.
            if self.model.find_objects(&key).iter().all(|guarded| guarded.object.app.is_some()) {
                let declared = &self.entries[index].resource;
                let implied = build_implied_namespace(name, clusters, origin, &self.all_clusters);
                let find_variant_index =
                    |id| declared.variant_index(id).map(Some).or(clusters.contains(id).then_some(None));
                let variant_indices = self.model.fleet.ids().filter_map(|id| Some((id, find_variant_index(id)?)));
                let get_variant = |index: Option<usize>| {
                    index.map_or_else(|| &implied.variants()[0], |index| &declared.variants()[index]).clone()
                };
                let variants = Arc::new(PerCluster::build(variant_indices, get_variant));
                self.entries[index].resource =
                    Arc::new(PlannedResource { variants, ..PlannedResource::clone(declared) });
            }
        }
        required_namespaces.retain(|name, _| {
            !name.is_empty()
                && !BUILT_IN_NAMESPACES.contains(name)
                && self.model.find_object(&ObjectKey::for_namespace(name)).is_none()
        });
        if !required_namespaces.is_empty() {
            let implied = required_namespaces
                .into_iter()
                .map(|(name, (clusters, origin))| build_implied_namespace(name, &clusters, origin, &self.all_clusters));
            self.entries.extend(
                implied.map(|resource| ResourceEntry { resource: Arc::new(resource), object_plan_range: 0..0 }),
            );
            self.entries.sort_by(|a, b| a.resource.key.cmp(&b.resource.key));
        }
    }

    /// Reuses the allocation of each unchanged resource, so that the hub can detect changes by address.
    fn reuse_unchanged_resources(&mut self, previous: &Self) {
        let mut previous_resources = previous.entries.iter().map(|entry| &entry.resource).peekable();
        for entry in &mut self.entries {
            while previous_resources
                .next_if(|resource| !Arc::ptr_eq(resource, &entry.resource) && resource.key < entry.resource.key)
                .is_some()
            {}
            if let Some(resource) = previous_resources
                .peek()
                .filter(|resource| !Arc::ptr_eq(resource, &entry.resource) && ***resource == entry.resource)
            {
                entry.resource = (*resource).clone();
            }
        }
    }
}

impl PlannedResource {
    /// Returns this Namespace with an implied variant on each of `required` that lacks it. If the whole resource is
    /// implied, no other cluster gets it.
    pub fn with_required_clusters(&self, required: &ClusterSet) -> Self {
        let implied = build_implied_namespace(self.key.name(), required, &self.origin, &self.allowed_clusters);
        if self.is_implied {
            return implied;
        }
        let clusters = ClusterSet::union([required, &self.iter_placements().map(|(id, _)| id).collect()]);
        self.with_variants(clusters.iter().filter_map(|id| Some((id, self.variant(id).or(implied.variant(id))?))))
    }
}

/// Returns the resource for a Namespace that Git does not declare. It is created on `clusters`, and never updated or pruned.
pub(crate) fn build_implied_namespace(
    name: &str,
    clusters: &ClusterSet,
    origin: &LazyOrigin,
    allowed: &Arc<ClusterSet>,
) -> PlannedResource {
    let key = ObjectKey::for_namespace(name);
    let sync_options = SyncOptions { create_only: true, prune: PrunePolicy::Keep, ..SyncOptions::default() };
    let build_variant = |()| {
        Variant::new(
            &key,
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}),
            &sync_options,
            None,
        )
    };
    PlannedResource {
        variants: Arc::new(PerCluster::build(clusters.iter().map(|id| (id, ())), build_variant)),
        key,
        origin: origin.clone(),
        workload: None,
        replica_fields: None,
        scale_target: None,
        dependencies: Vec::new(),
        allowed_clusters: allowed.clone(),
        is_implied: true,
        prune_cause: None,
    }
}
