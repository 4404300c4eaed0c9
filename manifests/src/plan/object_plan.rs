//! Plans one declared object for every cluster that it is eligible for.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::{ObjectKey, patch::is_within};

use super::{
    guardrails::{GuardrailChecker, find_clusters_allowed_to_dependencies},
    inputs::PlanInputs,
    invalidation::get_address,
    placement::PlacementSource,
    rbac::Grant,
    render::{Classifier, Modifier, Renderer, Rendering},
    resource::{PlannedResource, Variant},
};
use crate::{
    ClusterId, ClusterSet, Fleet, HashMap, LoadedModel, Share, Workload,
    cluster::set::PerCluster,
    diagnostics::PendingDiagnostics,
    model::{Guardrail, ReplicaFields},
    schedule::{
        PlacementRules, ReplicaCounts, Solution,
        webster::{Claim, divide},
    },
};

/// The plan of one declared object.
pub(crate) struct ObjectPlan {
    pub inputs: PlanInputs,
    /// The result for a healthy fleet.
    pub resource: Arc<PlannedResource>,
    /// The clusters that get the object in a healthy fleet.
    pub selected: ClusterSet,
    /// The clusters that may get it, including the selected ones.
    pub eligible: ClusterSet,
    /// The variants for the clusters that are eligible and not selected.
    pub standby_variants: PerCluster<Variant>,
    guardrails: Vec<Arc<Guardrail>>,
    pub grants: Vec<Grant>,
    /// The ConfigMaps and Secrets whose changes restart it on some cluster.
    pub restart_configs: BTreeSet<ObjectKey>,
    pub problems: PendingDiagnostics,
}

/// An object's variants before shares are written.
struct RenderedVariants {
    variants: Vec<Variant>,
    /// The index in `variants` for each cluster. `None` where overrides failed.
    variant_indices: Vec<Option<u16>>,
    /// The replica counts that an override or a build fixes.
    pinned_counts: ReplicaCounts,
    references: BTreeSet<ObjectKey>,
    restart_configs: BTreeSet<ObjectKey>,
    /// Whether any variant is stateful.
    is_stateful: bool,
    grants: Vec<Grant>,
}

pub(crate) struct ObjectPlanner<'a> {
    model: &'a LoadedModel,
    pub fleet: &'a Arc<Fleet>,
    pub inputs: &'a PlanInputs,
    pub rules: PlacementRules,
    pub problems: PendingDiagnostics,
}

impl ObjectPlan {
    /// Places and renders one object. `all_clusters` is shared by the resources that no Guardrail restricts.
    pub fn build(model: &LoadedModel, inputs: PlanInputs, all_clusters: &Arc<ClusterSet>) -> Self {
        let fleet = &model.fleet;
        let mut planner = ObjectPlanner {
            model,
            fleet,
            inputs: &inputs,
            rules: inputs.resolve_rules(fleet),
            problems: PendingDiagnostics::default(),
        };
        let total = inputs.compute_total(&planner.rules);
        let solution = planner.rules.solve_healthy(total.replicas);
        let (shares, mut selected, mut eligible) = planner.select_clusters(&solution, total);
        let selected_with_peers = selected.clone();
        if let Some(membership) = &inputs.object.app {
            selected.intersect_with(&membership.clusters);
            eligible.intersect_with(&membership.clusters);
        }
        let replica_fields = inputs.object.replicas.as_ref().map(|replicas| replicas.fields.clone());
        let mut guardrail_checker = GuardrailChecker::new(&inputs, fleet);
        let rendered = planner.render_variants(&solution.counts, &selected, &eligible, &mut guardrail_checker);
        let allowed = guardrail_checker.enforce(fleet, &selected, &mut planner.problems);
        let guardrails = guardrail_checker.list_active_guardrails();
        planner.check_placement(&solution, total, &selected_with_peers);

        let ObjectPlanner { rules, problems, .. } = planner;
        let get_variant_index = |id: ClusterId| rendered.variant_indices[id.index()];
        eligible.intersect_with(&allowed.intersection(&find_clusters_allowed_to_dependencies(&inputs, fleet)));
        eligible.union_with(&selected);
        eligible = eligible.iter().filter(|&id| get_variant_index(id).is_some()).collect();
        selected.intersect_with(&eligible);
        let is_divided = rules.is_divided();
        let mut workload = None;
        if inputs.has_replicas() {
            let failover = inputs.resolve_failover(!rendered.is_stateful && (is_divided || eligible != selected));
            let pinned = rendered.pinned_counts.iter().copied().collect();
            workload = Some(Arc::new(Workload::new(rules, total, &shares, eligible.clone(), pinned, failover)));
        }
        let divided_target = inputs.find_divided_target();
        let share_source = if is_divided { divided_target.or(workload.as_deref()) } else { divided_target };
        let build_variants = |clusters: &ClusterSet, share_source: Option<&Workload>| {
            let get_share = |id| share_source?.get_share(id);
            let keys = clusters.iter().filter_map(|id| Some((id, (get_variant_index(id)?, get_share(id)))));
            PerCluster::build(keys, |(index, share)| {
                match (&rendered.variants[usize::from(index)], &replica_fields, share) {
                    (variant, Some(replica_fields), Some(share)) => variant.with_share(replica_fields, share),
                    (variant, ..) => variant.clone(),
                }
            })
            .merge_equal(Variant::identity)
        };
        let key = &inputs.object.key;
        let namespace = (!key.namespace().is_empty()).then(|| ObjectKey::for_namespace(key.namespace()));
        let resource = PlannedResource {
            key: key.clone(),
            origin: inputs.object.location.to_lazy_origin(),
            variants: Arc::new(build_variants(&selected, share_source)),
            scale_target: divided_target.and(inputs.object.scale_target.clone()),
            dependencies: rendered.references.iter().cloned().chain(namespace).collect(),
            allowed_clusters: if allowed == **all_clusters { all_clusters.clone() } else { Arc::new(allowed) },
            is_implied: false,
            prune_cause: None,
            replica_fields: replica_fields.clone(),
            workload: workload.clone(),
        };
        let standby_variants = build_variants(&eligible.difference(&selected), None);
        Self {
            resource: Arc::new(resource),
            problems: inputs.object.attribute_problems(problems).with_apps(inputs.list_influencing_sources()),
            inputs,
            selected,
            eligible,
            standby_variants,
            guardrails,
            grants: rendered.grants,
            restart_configs: rendered.restart_configs,
        }
    }

    /// The addresses of the policies that select the object.
    pub fn list_policy_addresses(&self) -> impl Iterator<Item = usize> {
        let PlanInputs { policy, outranked, splits, overrides, cluster_overrides, drift_policies: drift, .. } =
            &self.inputs;
        (policy.iter().chain(outranked).map(|policy| get_address(&policy.0)))
            .chain(overrides.iter().chain(cluster_overrides).map(|policy| get_address(&policy.0)))
            .chain(splits.iter().map(|split| get_address(&split.0)))
            .chain(drift.iter().map(|policy| get_address(&policy.0)))
            .chain(self.guardrails.iter().map(get_address))
    }

    /// Whether the objects that it references are propagated with it.
    pub fn propagates_dependencies(&self) -> bool {
        matches!(self.inputs.find_placement_source(), PlacementSource::Policy(policy) if policy.propagate_dependencies)
    }
}

impl PlanInputs {
    /// For an autoscaler: the divided workload whose shares are its bounds.
    pub fn find_divided_target(&self) -> Option<&Workload> {
        self.derived.scale_target.as_ref()?.resource.workload().filter(|workload| workload.total_max().is_some())
    }

    /// The replica count to schedule: the autoscaler's bounds if divided, else the preference's total, else the object's own.
    pub fn compute_total(&self, rules: &PlacementRules) -> Share {
        if rules.is_divided()
            && let Some(autoscaler) = &self.autoscaler
            && let Some(bounds) = &autoscaler.replicas
        {
            return bounds.total;
        }
        match (&self.preference, &self.object.replicas) {
            (Some(preference), _) => preference.total.into(),
            (None, Some(replicas)) if self.has_replicas() => replicas.total,
            _ => Share::default(),
        }
    }

    /// Whether `rendering` fixes the replica count. An override policy outranks a divided share; a direct override does not.
    pub fn pins_replicas(&self, rendering: &Rendering, is_divided: bool) -> bool {
        let Some(ReplicaFields::Count(pointer)) = self.object.replicas.as_ref().map(|replicas| &replicas.fields) else {
            return false;
        };
        rendering.has_own_replica_count
            || rendering
                .writes
                .iter()
                .any(|write| is_within(pointer, &write.pointer) && (write.policy.is_some() || !is_divided))
    }
}

impl ObjectPlanner<'_> {
    /// Returns the shares, the selected clusters and the eligible clusters, which include those of the object's peers.
    fn select_clusters(&self, solution: &Solution, total: Share) -> (Vec<(ClusterId, Share)>, ClusterSet, ClusterSet) {
        let shares = if self.inputs.has_replicas() {
            self.rules.add_upper_bounds(&solution.counts, total, &[])
        } else {
            Vec::new()
        };
        let mut eligible = self.rules.list_candidates();
        // An autoscaler cannot have a minimum of zero, so it is omitted where its share is zero.
        let get_if_nonzero = |(id, share): (ClusterId, Share)| (share.replicas > 0).then_some(id);
        let mut selected = match self.inputs.find_divided_target() {
            Some(workload) => eligible.intersection(&workload.list_shares().filter_map(get_if_nonzero).collect()),
            None if self.inputs.object.is_autoscaler() && self.rules.is_divided() => {
                shares.iter().copied().filter_map(get_if_nonzero).collect()
            }
            None => solution.counts.iter().map(|(id, _)| *id).collect(),
        };
        if let Some(inherited) = &self.inputs.derived.inherited {
            selected.union_with(&inherited.selected);
            eligible.union_with(&inherited.eligible);
            if let Some(membership) = &self.inputs.object.app {
                selected.intersect_with(membership.get_placeable_clusters());
            }
        }
        (shares, selected, eligible)
    }

    fn render_variants(
        &mut self,
        replica_counts: &ReplicaCounts,
        selected: &ClusterSet,
        eligible: &ClusterSet,
        guardrail_checker: &mut GuardrailChecker,
    ) -> RenderedVariants {
        let inputs = self.inputs;
        let fleet = self.fleet;
        let is_divided = self.rules.is_divided();
        let object = &*inputs.object;
        let mut rendered = RenderedVariants {
            variants: Vec::new(),
            variant_indices: vec![None; fleet.clusters().len()],
            pinned_counts: Vec::new(),
            references: BTreeSet::new(),
            restart_configs: BTreeSet::new(),
            is_stateful: false,
            grants: Vec::new(),
        };
        rendered.references.extend(object.references.iter().cloned());
        let mut classifier = Classifier::new(inputs, fleet, eligible);
        let mut base = object.parse_value();
        if object.key.is("batch", "Job")
            && let Some(replicas) = &object.replicas
        {
            if !object.has_own_placement() {
                _ = replicas.fields.write_share(&mut base, replicas.total);
            }
            if is_divided && let Some(total) = replicas.completions {
                for (count, clusters) in self.divide_completions(total, replica_counts) {
                    classifier.add_modifier(Modifier::Completions(count), clusters.into_iter());
                }
            }
        }
        let renderer = Renderer { inputs, model: self.model };
        let replica_fields = object.replicas.as_ref().map(|replicas| &replicas.fields);
        let mut by_digest = HashMap::default();
        for class in classifier.finish() {
            let mut rendering = renderer.render(base.clone(), &class);
            self.check_api_version(&mut rendering, &class);
            self.resolve_list_duplicates(&mut rendering, &class);
            let has_errors = rendering.problems.has_errors();
            // An error on a standby cluster makes that cluster ineligible, and does not reject the commit.
            let is_selected = !class.clusters.intersection(selected).is_empty();
            let problems = std::mem::take(&mut rendering.problems);
            self.problems.extend(&if is_selected { problems } else { problems.into_warnings() });
            if has_errors {
                continue;
            }
            guardrail_checker.observe_rendering(&rendering.value, &class.clusters);
            rendered.grants.extend(Grant::from_rendering(object, &rendering, &class));
            rendered.is_stateful |= replica_fields.is_some() && object.is_stateful(&rendering.value);
            rendered.restart_configs.extend(rendering.sync_options.restart_configs.iter().cloned());
            if !rendering.writes.is_empty() {
                rendered.references.extend(object.find_references(&rendering.value));
            }
            let is_pinned = inputs.pins_replicas(&rendering, is_divided);
            self.check_replica_overrides(&mut rendering, is_pinned);
            // Write the count explicitly, even where it equals the default for a missing field.
            if !is_pinned
                && (is_divided || inputs.find_divided_target().is_some())
                && let Some(replica_fields) = replica_fields
            {
                let share_value = replica_fields.read_share(&rendering.value);
                _ = replica_fields.write_share(&mut rendering.value, share_value);
            }
            let variant = Variant::new(&object.key, rendering.value, &rendering.sync_options, replica_fields);
            if is_pinned && let Some(share) = variant.share {
                rendered.pinned_counts.extend(class.clusters.iter().map(|id| (id, share.replicas)));
            }
            let index = *by_digest.entry(variant.item.digest()).or_insert_with(|| {
                rendered.variants.push(variant);
                rendered.variants.len() as u16 - 1
            });
            for id in class.clusters.iter() {
                rendered.variant_indices[id.index()] = Some(index);
            }
        }
        rendered
    }

    /// Divides a Job's `total` completions in proportion to its parallelism. Returns the clusters for each count.
    fn divide_completions(&self, total: u32, parallelism: &ReplicaCounts) -> BTreeMap<u32, Vec<ClusterId>> {
        // Completions are immutable, so a Job with a parallelism of zero gets those that it will have when resumed.
        let is_paused = parallelism.iter().all(|(_, count)| *count == 0);
        let resumed = is_paused.then(|| self.rules.solve_healthy(total).counts);
        let parallelism = resumed.as_ref().unwrap_or(parallelism);
        let claims: Vec<_> = parallelism
            .iter()
            .map(|&(id, count)| Claim::from_weight(count.into(), self.fleet.compute_tie_breaker(id, self.rules.salt)))
            .collect();
        let mut by_count: BTreeMap<u32, Vec<ClusterId>> = BTreeMap::new();
        for ((id, _), count) in parallelism.iter().zip(divide(total, &claims)) {
            by_count.entry(count).or_default().push(*id);
        }
        by_count
    }
}
