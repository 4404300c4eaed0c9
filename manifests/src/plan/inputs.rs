//! Everything that the plan of one object depends on. If the inputs are equal, the previous result is reused.

use std::{cmp::Reverse, collections::BTreeSet, ops::Deref, sync::Arc};

use muster_object::{ObjectKey, sync_options::AdoptionPolicy};

use super::{object_plan::ObjectPlan, restarts::RestartInputs};
use crate::{
    ClusterSet, HashMap, LoadedModel,
    model::{
        DriftPolicy, GuardedObject, Guardrail, Object, OverridePolicy, PropagationPolicy, ReplicaPreference, Split,
    },
    select::LabelState,
};

/// Compares by address. A document that was not parsed again keeps its allocation.
pub(crate) struct ByAddress<T>(pub Arc<T>);

impl<T> PartialEq for ByAddress<T> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl<T> Deref for ByAddress<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

fn wrap_by_address<T>(policies: Vec<Arc<T>>) -> Vec<ByAddress<T>> {
    policies.into_iter().map(ByAddress).collect()
}

/// The documents that apply to one object. A change of the fleet or the settings invalidates all results instead.
#[derive(PartialEq)]
pub(crate) struct PlanInputs {
    pub object: ByAddress<Object>,
    /// The highest-ranked policy that selects the object. `None` if it is directly placed.
    pub policy: Option<ByAddress<PropagationPolicy>>,
    /// The other policies that select the object.
    pub outranked: Vec<ByAddress<PropagationPolicy>>,
    /// Its Namespace, if that is directly placed.
    pub namespace: Option<ByAddress<Object>>,
    pub preference: Option<ByAddress<ReplicaPreference>>,
    /// More than one is an error.
    pub splits: Vec<ByAddress<Split>>,
    /// This and the next three lists may include policies whose label selector does not match after overrides.
    pub overrides: Vec<ByAddress<OverridePolicy>>,
    pub guardrails: Vec<ByAddress<Guardrail>>,
    pub drift_policies: Vec<ByAddress<DriftPolicy>>,
    pub cluster_overrides: Vec<ByAddress<OverridePolicy>>,
    /// The Guardrails whose `paths` match the object's file.
    pub path_guardrails: Vec<ByAddress<Guardrail>>,
    /// The Guardrails of its references: a workload must not fail over to a cluster that is forbidden to its Secret.
    pub dependency_guardrails: Vec<ByAddress<Guardrail>>,
    /// Its kind's scope is unknown, and a tenant's policies can select it or its App's policies restrict it.
    pub is_assumed_in_tenant_namespace: bool,
    pub autoscaler: Option<ByAddress<Object>>,
    pub derived: DerivedInputs,
}

impl PlanInputs {
    /// The Apps with a `source` whose objects affect this one's plan, as its autoscaler, scale target or dependents.
    pub fn list_influencing_sources(&self) -> impl Iterator<Item = &Arc<str>> + Clone {
        let target = self.derived.scale_target.iter().map(|plan| &plan.inputs.object);
        let partners = self.autoscaler.iter().chain(target).filter_map(|partner| partner.get_source_app_id());
        let apps = partners.chain(self.derived.inherited.iter().flat_map(|inherited| &inherited.source_apps));
        apps.filter(|app| Some(*app) != self.object.app_id())
    }
}

/// The inputs that come from the plans of other objects.
#[derive(Default, PartialEq)]
pub(crate) struct DerivedInputs {
    /// The clusters that workload affinity allows.
    pub affinity_clusters: Option<ClusterSet>,
    pub inherited: Option<Box<InheritedPlacement>>,
    /// For an autoscaler, the plan of its scale target.
    pub scale_target: Option<ByAddress<ObjectPlan>>,
    pub restart: Option<Box<RestartInputs>>,
}

/// The clusters and sync options that a dependency inherits from the dependents that propagate it.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct InheritedPlacement {
    pub selected: ClusterSet,
    pub eligible: ClusterSet,
    /// `None` until the first dependent is added.
    pub conflict: Option<AdoptionPolicy>,
    pub preserve_on_deletion: bool,
    /// Whether the dependents' policies disagree on `conflict` or on preservation.
    pub is_inconsistent: bool,
    /// The dependents' Apps that have a `source`.
    pub source_apps: BTreeSet<Arc<str>>,
}

impl InheritedPlacement {
    /// Merges in the sync options of a dependent's `policy`. Adoption and preservation take precedence.
    pub fn merge_policy(&mut self, policy: &PropagationPolicy) {
        self.is_inconsistent |= self.conflict.is_some_and(|conflict| {
            conflict != policy.conflict || self.preserve_on_deletion != policy.preserve_on_deletion
        });
        if self.conflict != Some(AdoptionPolicy::Adopt) {
            self.conflict = Some(policy.conflict);
        }
        self.preserve_on_deletion |= policy.preserve_on_deletion;
    }
}

/// Returns the propagation policies that select `object`, highest rank first.
pub(crate) fn rank_policies(model: &LoadedModel, object: &Object) -> Vec<Arc<PropagationPolicy>> {
    let subject = object.subject();
    let mut policies = model.propagation_policies.find(subject, LabelState::Final);
    let get_rank = |policy: &PropagationPolicy| {
        (policy.scope.namespace.is_empty(), Reverse(policy.priority), Reverse(policy.scope.rank(subject)))
    };
    policies.sort_by(|a, b| get_rank(a).cmp(&get_rank(b)).then_with(|| a.meta.key.name().cmp(b.meta.key.name())));
    policies
}

/// Finds the inputs of each object in a model.
pub(crate) struct InputResolver<'a> {
    model: &'a LoadedModel,
    /// By the key of their scale target.
    autoscalers: HashMap<&'a ObjectKey, Vec<&'a Arc<Object>>>,
}

impl<'a> InputResolver<'a> {
    /// Indexes the placed autoscalers of `model` by their scale target.
    pub fn new(model: &'a LoadedModel) -> Self {
        let is_placed = |object: &Object| object.has_own_placement() || !rank_policies(model, object).is_empty();
        let mut autoscalers: HashMap<_, Vec<_>> = HashMap::default();
        for GuardedObject { object, .. } in &model.objects {
            if let Some(target) = &object.scale_target
                && is_placed(object)
            {
                autoscalers.entry(target).or_default().push(object);
            }
        }
        Self { model, autoscalers }
    }

    fn find_autoscaler(&self, workload: &Object) -> Option<&'a Arc<Object>> {
        if workload.replicas.is_none() || workload.is_autoscaler() {
            return None;
        }
        self.autoscalers.get(&workload.key)?.iter().copied().find(|autoscaler| autoscaler.may_share_cluster(workload))
    }

    /// Returns the index in the model of the workload that `autoscaler` scales.
    pub fn find_scale_target(&self, autoscaler: &Arc<Object>) -> Option<usize> {
        let key = autoscaler.scale_target.as_ref()?;
        let is_target = |guarded: &GuardedObject| {
            self.find_autoscaler(&guarded.object).is_some_and(|found| Arc::ptr_eq(found, autoscaler))
        };
        Some(self.model.find_insertion_index(key) + self.model.find_objects(key).iter().position(is_target)?)
    }

    /// Finds the documents that apply to one object. The derived inputs are left empty.
    pub fn resolve_inputs(&self, GuardedObject { object, guardrails: path_guardrails }: &GuardedObject) -> PlanInputs {
        let model = self.model;
        let subject = object.subject();
        let direct_placement = object.get_direct_placement();
        let mut outranked = wrap_by_address(rank_policies(model, object));
        let has_policy = direct_placement.is_none() && !outranked.is_empty();
        let policy = if has_policy { Some(outranked.remove(0)) } else { None };
        let get_label_state = |may_relabel: bool| if may_relabel { LabelState::MayChange } else { LabelState::Final };
        let mut may_relabel = direct_placement.is_some_and(|placement| placement.may_relabel)
            || object.app.as_ref().is_some_and(|membership| membership.variants.len() > 1);
        let cluster_overrides = wrap_by_address(model.cluster_overrides.find(subject, get_label_state(may_relabel)));
        may_relabel |= cluster_overrides.iter().any(|policy| policy.may_relabel);
        let overrides = wrap_by_address(model.overrides.find(subject, get_label_state(may_relabel)));
        may_relabel |= overrides.iter().any(|policy| policy.may_relabel);

        let autoscaler = self.find_autoscaler(object);
        let mut splits = Vec::new();
        let is_undivided = object.app.as_ref().is_some_and(|membership| membership.is_undivided);
        if object.replicas.is_some() && !is_undivided && self.find_scale_target(object).is_none() {
            splits = model.splits.find(subject, LabelState::Final);
            if let Some(autoscaler) = autoscaler {
                let mut autoscaler_splits = model.splits.find(autoscaler.subject(), LabelState::Final);
                autoscaler_splits.retain(|split| {
                    split.scope.covers_app(subject.app) && !splits.iter().any(|own| Arc::ptr_eq(own, split))
                });
                splits.append(&mut autoscaler_splits);
            }
        }
        let mut dependency_guardrails = Vec::new();
        if model.has_guardrails {
            for dependency in object
                .references
                .iter()
                .flat_map(|key| model.find_objects(key))
                .filter(|guarded| guarded.object.may_share_cluster(object))
            {
                dependency_guardrails.extend(model.find_guardrails(&dependency.object, LabelState::Final));
                dependency_guardrails.extend_from_slice(&dependency.guardrails);
            }
        }
        let find_preference = |app: Option<&Arc<str>>| model.preferences.get(&(app.cloned(), object.key.clone()));
        PlanInputs {
            object: ByAddress(object.clone()),
            policy,
            outranked,
            namespace: model.placed_namespaces.get(subject.namespace).cloned().map(ByAddress),
            preference: direct_placement
                .and_then(|_| find_preference(object.app_id()).or_else(|| find_preference(None)))
                .cloned()
                .map(ByAddress),
            splits: wrap_by_address(splits),
            overrides,
            cluster_overrides,
            guardrails: wrap_by_address(model.find_guardrails(object, get_label_state(may_relabel))),
            drift_policies: wrap_by_address(model.drift_policies.find(subject, get_label_state(may_relabel))),
            path_guardrails: wrap_by_address(path_guardrails.clone()),
            dependency_guardrails: wrap_by_address(dependency_guardrails),
            is_assumed_in_tenant_namespace: object.is_scope_assumed
                && (model.is_cluster_scope_restricted(object)
                    || (model.path_guardrails.iter())
                        .any(|guardrail| guardrail.is_tenant() && guardrail.allows_namespace(subject.namespace))),
            autoscaler: autoscaler.cloned().map(ByAddress),
            derived: DerivedInputs::default(),
        }
    }
}
