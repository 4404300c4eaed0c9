//! Plans every object of a model, each after those that it depends on. An object with unchanged inputs is not planned again.

use std::sync::Arc;

use muster_object::{ObjectKey, restart::is_config};
use rayon::prelude::*;

use super::{
    inputs::{ByAddress, InheritedPlacement, InputResolver, PlanInputs},
    invalidation::{find_dirty_namespaces, get_address},
    object_plan::ObjectPlan,
    restarts::{ConfigVariant, RestartInputs, find_restarted_template},
};
use crate::{
    ClusterSet, HashMap, HashSet, LoadedModel,
    diagnostics::PendingDiagnostics,
    model::{Object, PolicyMeta},
    select::{HasScope, PolicyIndex},
};

/// Returns one plan for each object of `model`, in order, and all their diagnostics.
///
/// Reuses those of `previous_plans`, the results for `previous_model`, whose inputs are unchanged.
pub(super) fn plan_objects(
    model: &LoadedModel,
    all_clusters: &Arc<ClusterSet>,
    previous_model: &LoadedModel,
    previous_plans: &[Arc<ObjectPlan>],
) -> (Vec<Arc<ObjectPlan>>, PendingDiagnostics) {
    let mut pass = PlanningPass {
        model,
        previous_plans: HashMap::default(),
        all_clusters,
        object_plans: vec![None; model.objects.len()],
        problems: PendingDiagnostics::default(),
    };
    let mut dirty_namespaces = None;
    if Arc::ptr_eq(&model.fleet, &previous_model.fleet) && Arc::ptr_eq(&model.settings, &previous_model.settings) {
        let reusable = previous_model.objects.iter().zip(previous_plans);
        pass.previous_plans =
            reusable.map(|(guarded, object_plan)| (get_address(&guarded.object), object_plan)).collect();
        dirty_namespaces = find_dirty_namespaces(model, previous_model);
    }
    pass.run(dirty_namespaces);
    let PlanningPass { object_plans, mut problems, .. } = pass;
    let object_plans: Vec<_> = object_plans.into_iter().flatten().collect();
    for object_plan in &object_plans {
        problems.extend(&object_plan.problems);
    }
    (object_plans, problems)
}

/// Whether `object` is planned last, because its dependents or its scale target determine its clusters.
fn is_deferred(object: &Object) -> bool {
    let key = &object.key;
    object.scale_target.is_some()
        || (key.group().is_empty()
            && ["ConfigMap", "Secret", "ServiceAccount", "PersistentVolumeClaim"].contains(&key.kind()))
}

/// One run over the model's objects.
struct PlanningPass<'a> {
    model: &'a LoadedModel,
    /// The previous plan's results, by the address of their object.
    previous_plans: HashMap<usize, &'a Arc<ObjectPlan>>,
    all_clusters: &'a Arc<ClusterSet>,
    object_plans: Vec<Option<Arc<ObjectPlan>>>,
    problems: PendingDiagnostics,
}

impl PlanningPass<'_> {
    /// Plans every object. Those outside `dirty_namespaces` reuse their previous result without any comparison.
    fn run(&mut self, dirty_namespaces: Option<HashSet<&str>>) {
        let model = self.model;
        let resolver = InputResolver::new(model);
        let mut independent = Vec::new();
        let mut grouped = Vec::new();
        let mut deferred = Vec::new();
        let mut restarted = Vec::new();
        for (index, guarded) in model.objects.iter().enumerate() {
            if dirty_namespaces
                .as_ref()
                .is_some_and(|dirty_namespaces| !dirty_namespaces.contains(guarded.object.key.namespace()))
            {
                self.object_plans[index] = Some(self.previous_plans[&get_address(&guarded.object)].clone());
                continue;
            }
            restarted.extend(find_restarted_template(&guarded.object).map(|_| index));
            let inputs = resolver.resolve_inputs(guarded);
            let batch = match &inputs.policy {
                _ if is_deferred(&guarded.object) => &mut deferred,
                Some(policy) if policy.affinity_label.is_some() || policy.anti_affinity_label.is_some() => &mut grouped,
                _ => &mut independent,
            };
            batch.push((index, inputs));
        }
        self.plan_batch(independent);
        self.plan_affinity_groups(grouped);
        let inherited = self.collect_inherited_placements();
        for (_, inputs) in &mut deferred {
            let object = &inputs.object.0;
            if object.get_direct_placement().is_none() {
                inputs.derived.inherited = inherited.get(&object.key).cloned().map(Box::new);
            }
            let target = resolver.find_scale_target(object).and_then(|target| self.object_plans[target].clone());
            inputs.derived.scale_target = target.map(ByAddress);
        }
        self.plan_batch(deferred);
        self.plan_restarts(&resolver, restarted);
        self.warn_about_unused_policies();
    }

    fn find_reusable_plan(&self, inputs: &PlanInputs) -> Option<Arc<ObjectPlan>> {
        let previous = *self.previous_plans.get(&get_address(&inputs.object.0))?;
        let first_plan = previous.inputs.derived.restart.as_ref().map(|restart| &restart.plan_without_checksums.0);
        [previous].into_iter().chain(first_plan).find(|object_plan| object_plan.inputs == *inputs).cloned()
    }

    /// Plans the workloads at `indices` again, with the content of the ConfigMaps and Secrets that they reference.
    fn plan_restarts(&mut self, resolver: &InputResolver, indices: Vec<usize>) {
        let model = self.model;
        let list_variants = |key: &ObjectKey| {
            let object_plans =
                self.object_plans[model.find_insertion_index(key)..][..model.find_objects(key).len()].iter();
            object_plans.flatten().flat_map(|object_plan| ConfigVariant::list_from_plan(object_plan)).collect()
        };
        let mut variants_by_key: HashMap<&ObjectKey, Arc<[ConfigVariant]>> = HashMap::default();
        let mut batch = Vec::new();
        for index in indices {
            let Some(first_plan) = &self.object_plans[index] else { continue };
            let configs: Vec<_> = (first_plan.resource.dependencies.iter().filter(|key| is_config(key)))
                .map(|key| variants_by_key.entry(key).or_insert_with(|| list_variants(key)).clone())
                .filter(|variants| !variants.is_empty())
                .collect();
            if !configs.is_empty() {
                let mut inputs = resolver.resolve_inputs(&model.objects[index]);
                inputs.derived.affinity_clusters.clone_from(&first_plan.inputs.derived.affinity_clusters);
                let plan_without_checksums = ByAddress(first_plan.clone());
                inputs.derived.restart = Some(Box::new(RestartInputs { plan_without_checksums, configs }));
                batch.push((index, inputs));
            }
        }
        self.plan_batch(batch);
    }

    fn plan_batch(&mut self, mut batch: Vec<(usize, PlanInputs)>) {
        batch.retain(|(index, inputs)| {
            self.object_plans[*index] = self.find_reusable_plan(inputs);
            self.object_plans[*index].is_none()
        });
        let built: Vec<_> = batch
            .into_par_iter()
            .with_min_len(4)
            .map(|(index, inputs)| (index, ObjectPlan::build(self.model, inputs, self.all_clusters)))
            .collect();
        for (index, object_plan) in built {
            self.object_plans[index] = Some(Arc::new(object_plan));
        }
    }

    /// Plans objects with workload affinity one at a time, each constrained by those before it.
    fn plan_affinity_groups(&mut self, mut batch: Vec<(usize, PlanInputs)>) {
        batch.sort_by_cached_key(|(_, inputs)| {
            (inputs.object.key.kind().to_owned(), inputs.object.key.name().to_owned())
        });
        // By namespace, label and whether it is affinity or anti-affinity: the clusters open to the next member.
        let mut eligible_by_group: HashMap<_, ClusterSet> = HashMap::default();
        for (index, mut inputs) in batch {
            let object = inputs.object.0.clone();
            let terms = inputs.policy.iter().flat_map(|policy| {
                [(policy.affinity_label.as_ref(), true), (policy.anti_affinity_label.as_ref(), false)]
            });
            let to_group = |(key, is_affinity): (Option<&String>, bool)| {
                Some((object.key.namespace().to_owned(), key?.clone(), object.labels.get(key?)?.clone(), is_affinity))
            };
            let groups: Vec<_> = terms.filter_map(to_group).collect();
            inputs.derived.affinity_clusters = groups
                .iter()
                .filter_map(|group| eligible_by_group.get(group))
                .cloned()
                .reduce(|a, b| a.intersection(&b));
            self.plan_batch(vec![(index, inputs)]);
            let Some(object_plan) =
                self.object_plans[index].as_ref().filter(|object_plan| !object_plan.selected.is_empty())
            else {
                continue;
            };
            for group @ (_, _, _, is_affinity) in groups {
                let narrow = if is_affinity { ClusterSet::intersect_with } else { ClusterSet::difference_with };
                narrow(eligible_by_group.entry(group).or_insert_with(|| self.model.fleet.all()), &object_plan.selected);
            }
        }
    }

    /// Collects, for each dependency, the clusters and sync options that it inherits from its dependents.
    fn collect_inherited_placements(&mut self) -> HashMap<ObjectKey, InheritedPlacement> {
        let mut inherited_by_key: HashMap<ObjectKey, InheritedPlacement> = HashMap::default();
        for object_plan in self.object_plans.iter().flatten().filter(|object_plan| {
            !object_plan.inputs.object.references.is_empty() && object_plan.propagates_dependencies()
        }) {
            let (object, Some(policy)) = (&*object_plan.inputs.object, &object_plan.inputs.policy) else { continue };
            for key in &object.references {
                let dependencies = self.model.find_objects(key);
                if !dependencies.iter().any(|guarded| policy.scope.covers_app(guarded.object.subject().app)) {
                    let scope = if policy.scope.app.is_some() { "its App's output" } else { "the repository" };
                    self.problems.warn(
                        object.location.clone(),
                        format!(
                            "{} references {key}, which is not in {scope} and so is not propagated with it",
                            object.key
                        ),
                    );
                    continue;
                }
                let inherited = inherited_by_key.entry(key.clone()).or_default();
                inherited.selected.union_with(&object_plan.selected);
                inherited.eligible.union_with(&object_plan.eligible);
                inherited.merge_policy(policy);
                inherited.source_apps.extend(object.get_source_app_id().cloned());
            }
        }
        inherited_by_key
    }

    fn warn_about_unused_policies(&mut self) {
        let model = self.model;
        let used: HashSet<_> =
            self.object_plans.iter().flatten().flat_map(|object_plan| object_plan.list_policy_addresses()).collect();
        let problems = &mut self.problems;
        warn_about_unused(&model.propagation_policies, |policy| &policy.meta, "object", &used, problems);
        warn_about_unused(&model.overrides, |policy| &policy.meta, "object", &used, problems);
        warn_about_unused(&model.cluster_overrides, |policy| &policy.meta, "object", &used, problems);
        warn_about_unused(&model.splits, |split| &split.meta, "object with replicas", &used, problems);
        warn_about_unused(&model.drift_policies, |policy| &policy.meta, "object", &used, problems);
        warn_about_unused(&model.guardrails, |guardrail| &guardrail.meta, "object", &used, problems);
    }
}

/// Warns that each of `policies` whose address is not in `used` selects no `subject`.
fn warn_about_unused<T: HasScope>(
    policies: &PolicyIndex<T>,
    get_meta: fn(&T) -> &PolicyMeta,
    subject: &str,
    used: &HashSet<usize>,
    problems: &mut PendingDiagnostics,
) {
    for policy in policies.all().iter().filter(|policy| !used.contains(&get_address(policy))) {
        let meta = get_meta(policy);
        let mut warning = PendingDiagnostics::default();
        warning.warn(meta.location.join(policy.scope().pointer), format!("it selects no {subject}"));
        problems.extend(&warning.with_subject(&meta.key));
    }
}
