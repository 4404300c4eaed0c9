//! Finds where two plans differ in content. A change of replica count is not content, and nor is a new cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, OnceLock},
};

use muster_object::ObjectKey;

use super::StagedChanges;
use super::resources::{ResourcePair, has_same_variants, pair_resources};
use crate::model::rollout::Rollout;
use crate::model::{GuardedObject, Guardrail, Object};
use crate::select::{LabelState, Subject};
use crate::{ClusterId, ClusterSet, Plan, PlannedResource};

/// Two plans, with a mapping between their cluster ids. Cluster ids are those of `new` unless stated otherwise.
pub struct Comparison<'a> {
    /// The earlier plan.
    pub old: &'a Plan,
    /// The later plan.
    pub new: &'a Plan,
    is_same_fleet: bool,
    /// Indexed by new cluster id. Empty if both plans share a fleet.
    old_ids: Vec<Option<ClusterId>>,
    /// For each App with hooks, the first Rollout that selects one of its changed objects.
    hook_app_rollouts: OnceLock<BTreeMap<Arc<str>, Arc<Rollout>>>,
}

impl<'a> Comparison<'a> {
    /// Maps the cluster ids. Resources are compared on demand.
    pub fn new(old: &'a Plan, new: &'a Plan) -> Self {
        let is_same_fleet = Arc::ptr_eq(old.fleet(), new.fleet());
        let clusters = if is_same_fleet { &[] } else { new.fleet().clusters() };
        Self {
            old,
            new,
            is_same_fleet,
            hook_app_rollouts: OnceLock::new(),
            old_ids: clusters.iter().map(|cluster| old.fleet().id(&cluster.name)).collect(),
        }
    }

    /// The id of `cluster` in the old fleet, if it was declared there.
    pub fn get_old_id(&self, cluster: ClusterId) -> Option<ClusterId> {
        if self.is_same_fleet { Some(cluster) } else { self.old_ids[cluster.index()] }
    }

    /// Converts a set of old cluster ids to new ones, dropping the clusters that are no longer declared.
    pub fn to_new_ids(&self, old: &ClusterSet) -> ClusterSet {
        if self.is_same_fleet {
            return old.clone();
        }
        self.new.fleet().ids().filter(|id| self.get_old_id(*id).is_some_and(|id| old.contains(id))).collect()
    }

    /// Converts a set of new cluster ids to old ones, dropping the clusters that were not declared.
    pub fn to_old_ids(&self, new: &ClusterSet) -> ClusterSet {
        new.iter().filter_map(|id| self.get_old_id(id)).collect()
    }

    /// The clusters that have the object in either plan.
    pub fn find_clusters_with(&self, key: &ObjectKey) -> ClusterSet {
        let find_clusters = |plan: &Plan| {
            plan.find_resource(key).iter().flat_map(|resource| resource.iter_placements()).map(|(id, _)| id).collect()
        };
        ClusterSet::union([&find_clusters(self.new), &self.to_new_ids(&find_clusters(self.old))])
    }

    /// The resources that may differ for some cluster, replica counts included, in key order.
    pub fn list_changed_resources(&self) -> impl Iterator<Item = ResourcePair<'a>> {
        pair_resources(self.old.resources(), self.new.resources()).filter(|pair| !self.is_identical(*pair))
    }

    fn is_identical(&self, pair: ResourcePair) -> bool {
        self.is_same_fleet && has_same_variants(pair)
    }

    /// The clusters of both fleets on which the object's content is changed, added or removed.
    pub fn list_differing_clusters(&self, key: &ObjectKey) -> impl Iterator<Item = ClusterId> {
        let pair = (self.old.find_resource(key), self.new.find_resource(key));
        let is_identical = self.is_identical(pair);
        let ids = self.new.fleet().ids().take_while(move |_| !is_identical);
        ids.filter(move |&id| self.differs_on(pair, id, StagedChanges::Content))
    }

    /// Whether the object's content differs on any cluster of both fleets.
    pub fn is_changed(&self, key: &ObjectKey) -> bool {
        self.list_differing_clusters(key).next().is_some()
    }

    /// The keys of the objects whose content differs: those of the new plan first, then the removed ones.
    pub fn list_changed_keys(&self) -> impl Iterator<Item = &'a ObjectKey> {
        let removed = self.old.resources().iter().filter(|resource| self.new.find_resource(resource.key()).is_none());
        self.new.resources().iter().chain(removed).map(|resource| resource.key()).filter(|key| self.is_changed(key))
    }

    /// The Rollout that stages a change of the object. Any change of an App runs its hooks, so all changes of an App with
    /// hooks go with the Rollout that selects one of them.
    pub fn find_rollout(&self, key: &ObjectKey) -> Option<Arc<Rollout>> {
        let list_apps = |key: &ObjectKey| [self.new, self.old].map(|plan| plan.model().iter_owning_apps(key));
        let app_rollouts = self.hook_app_rollouts.get_or_init(|| {
            let apps: BTreeSet<_> =
                [self.new, self.old].iter().flat_map(|plan| plan.model().iter_apps_with_hooks()).collect();
            let mut rollouts = BTreeMap::new();
            if apps.is_empty() {
                return rollouts;
            }
            for key in self.list_changed_keys() {
                for app in list_apps(key).into_iter().flatten().filter(|app| apps.contains(app)) {
                    if !rollouts.contains_key(app) {
                        rollouts.extend(self.find_selecting_rollout(key).map(|rollout| (app.clone(), rollout)));
                    }
                }
            }
            rollouts
        });
        let find_app_rollout = || list_apps(key).into_iter().flatten().find_map(|app| app_rollouts.get(app).cloned());
        self.find_selecting_rollout(key).or_else(find_app_rollout)
    }

    /// The Rollout of either plan that selects the object as either plan declares it. One commit therefore cannot
    /// both deselect an object and change it without staging. Otherwise the Rollout that a restart ties it to.
    fn find_selecting_rollout(&self, key: &ObjectKey) -> Option<Arc<Rollout>> {
        let old = self.old.model();
        let new = self.new.model();
        let selecting = [(new, new), (new, old), (old, old), (old, new)].into_iter().find_map(|(rollouts, objects)| {
            let mut declarations = objects.find_objects(key).iter();
            declarations
                .find_map(|declaration| rollouts.list_selecting_rollouts(&declaration.object).into_iter().next())
        });
        selecting.or_else(|| [self.new, self.old].iter().find_map(|plan| plan.base.implied_rollouts.get(key).cloned()))
    }

    /// The name of the Guardrail that confines the object's tenant. An object in no tenant's files belongs to the tenant
    /// of its namespace, so that a Namespace or a quota reaches a cluster together with the objects that need it.
    pub fn find_tenant(&self, key: &ObjectKey) -> Option<&'a str> {
        let model = if self.new.find_resource(key).is_some() { self.new.model() } else { self.old.model() };
        let namespace = key.effective_namespace();
        let by_file = model.find_objects(key).iter().flat_map(|guarded| &guarded.guardrails[..]);
        let by_namespace = model.path_guardrails.iter().filter(|guardrail| guardrail.allows_namespace(namespace));
        let guardrail = find_narrowest_tenant(by_file).or_else(|| find_narrowest_tenant(by_namespace))?;
        Some(guardrail.meta.key.name())
    }

    /// The clusters on which the new plan's Guardrails forbid `resource`, which has the old plan's content.
    pub fn find_forbidden_clusters(&self, resource: &PlannedResource) -> ClusterSet {
        let model = self.new.model();
        let fleet = self.new.fleet();
        let key = resource.key();
        let declarations = self.old.model().find_objects(key);
        if declarations.is_empty() || !model.has_guardrails {
            return ClusterSet::new();
        }
        let mut applicable = Vec::new();
        for GuardedObject { object, guardrails } in declarations {
            // A Guardrail also applies to an App's objects through the App's own file.
            let applied_before = |new: &Guardrail| guardrails.iter().any(|old| old.meta.key == new.meta.key);
            let by_path = model
                .path_guardrails
                .iter()
                .filter(|guardrail| guardrail.paths.is_match(&**object.location.path()) || applied_before(guardrail));
            applicable.extend(by_path.cloned().chain(model.find_guardrails(object, LabelState::Final)));
        }
        let object = &declarations[0].object;
        if !model.guardrails.all().is_empty() {
            for variant in resource.variants() {
                let labels = Object::read_labels(&crate::json::parse(variant.item.json().get().as_bytes()));
                applicable
                    .extend(model.guardrails.find(Subject { labels: &labels, ..object.subject() }, LabelState::Final));
            }
        }
        applicable.sort_by_key(Arc::as_ptr);
        applicable.dedup_by_key(|guardrail| Arc::as_ptr(guardrail));
        let namespace = key.effective_namespace();
        let allowed = applicable.iter().fold(fleet.all(), |allowed, guardrail| {
            allowed.intersection(&guardrail.find_allowed_clusters(namespace, fleet))
        });
        fleet.all().difference(&allowed)
    }
}

/// Of the Guardrails that confine a tenant, the one that allows the fewest namespaces.
fn find_narrowest_tenant<'a>(guardrails: impl Iterator<Item = &'a Arc<Guardrail>>) -> Option<&'a Arc<Guardrail>> {
    guardrails.filter(|guardrail| guardrail.is_tenant()).min_by_key(|&guardrail| guardrail.rank_tenant())
}
