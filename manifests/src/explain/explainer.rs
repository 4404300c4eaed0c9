//! Repeats an object's placement, and describes the reason for each cluster.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::{ObjectKey, patch, redact};

use super::{AppliedOverride, Influence};
use crate::{
    Cluster, ClusterId, ClusterSet, Fleet, LoadedModel, Origin, Plan, Share,
    diagnostics::location::{Locator, SourceLocation},
    model::{ClusterSelection, DirectPlacement, DirectSyntax, PropagationPolicy, ReplicaBounds},
    plan::{
        inputs::rank_policies,
        object_plan::ObjectPlan,
        placement::{PlacementSource, find_untolerated_taint},
        render::{Classifier, Renderer},
    },
    schedule::{Division, PlacementRules, Solution},
};

/// Resolves source locations with one locator per file, since an object's overrides alternate between files.
#[derive(Default)]
pub(crate) struct LocatorCache(BTreeMap<Arc<str>, Locator>);

impl LocatorCache {
    /// The value at `location`, before any substitution.
    pub(super) fn read_value(&mut self, location: &SourceLocation) -> Option<std::rc::Rc<serde_json::Value>> {
        self.0.entry(location.path().clone()).or_default().read_value(location)
    }

    pub(super) fn find_origin(&mut self, location: &SourceLocation) -> Origin {
        self.0.entry(location.path().clone()).or_default().find_origin(location)
    }
}

/// Explains the plan of one declared object.
pub(crate) struct Explainer<'a> {
    fleet: &'a Arc<Fleet>,
    pub object_plan: &'a ObjectPlan,
    rules: PlacementRules,
    solution: Solution,
    namespace_clusters: ClusterSet,
    dependents: Vec<&'a ObjectPlan>,
    /// For each affinity group of the object's policy, the clusters that it matches.
    clusters_by_group: Vec<ClusterSet>,
}

impl<'a> Explainer<'a> {
    /// Resolves the placement rules of `object_plan` again, since `plan` stores only their results.
    pub fn new(plan: &'a Plan, object_plan: &'a ObjectPlan) -> Self {
        let fleet = plan.fleet();
        let inputs = &object_plan.inputs;
        let rules = inputs.resolve_rules(fleet);
        let is_dependent = |other: &&ObjectPlan| {
            inputs.derived.inherited.is_some()
                && other.inputs.object.references.contains(&object_plan.resource.key)
                && other.propagates_dependencies()
        };
        let matched = |group: &crate::model::AffinityGroup| {
            ClusterSet::union(&group.tiers.iter().map(|tier| tier.select_clusters(fleet)).collect::<Vec<_>>())
        };
        Self {
            solution: rules.solve_healthy(inputs.compute_total(&rules).replicas),
            namespace_clusters: inputs.find_namespace_clusters(fleet),
            dependents: plan.base.object_plans.iter().map(|object_plan| &**object_plan).filter(is_dependent).collect(),
            clusters_by_group: inputs.policy.iter().flat_map(|policy| &policy.groups).map(matched).collect(),
            fleet,
            object_plan,
            rules,
        }
    }

    /// The documents that affect the object's plan, each with its role.
    pub fn list_influences(&self, model: &LoadedModel) -> Vec<Influence> {
        let inputs = &self.object_plan.inputs;
        let mut influences = Vec::new();
        let mut add = |role, name: String, location: &SourceLocation| {
            influences.push(Influence { role, name, origin: location.origin() })
        };
        if let Some(placement) = inputs.object.get_direct_placement() {
            add("placed by", inputs.object.format_document_key(), &placement.location);
        }
        if let Some(membership) = &inputs.object.app {
            add(
                "sent by",
                format!("{} ({})", membership.app.meta.key, membership.app.describe_source()),
                &membership.app.meta.location,
            );
        }
        let is_placed_by_policy = matches!(inputs.find_placement_source(), PlacementSource::Policy(_));
        for (rank, policy) in rank_policies(model, &inputs.object).iter().enumerate() {
            let role = if rank == 0 && is_placed_by_policy { "placed by" } else { "outranked" };
            add(role, policy.meta.key.to_string(), &policy.meta.location);
        }
        if self.rules.is_divided()
            && let Some(meta) = inputs.find_division_policy()
        {
            add("divided by", meta.key.to_string(), &meta.location);
        }
        let selecting_guardrails = inputs.guardrails.iter().filter(|guardrail| {
            !inputs.path_guardrails.contains(guardrail) && guardrail.selects_before_overrides(&inputs.object)
        });
        for guardrail in selecting_guardrails.chain(&inputs.path_guardrails) {
            add("guarded by", guardrail.meta.key.to_string(), &guardrail.meta.location);
        }
        for policy in inputs.drift_policies.iter().filter(|policy| policy.scope.rank(inputs.object.subject()).is_some())
        {
            add("drift handled by", policy.meta.key.to_string(), &policy.meta.location);
        }
        if let Some(namespace) = &inputs.namespace {
            add("confined by", namespace.format_document_key(), namespace.document_location());
        }
        if let Some(autoscaler) = &inputs.autoscaler {
            add("scaled by", autoscaler.key.to_string(), autoscaler.document_location());
        }
        for dependent in &self.dependents {
            add("needed by", dependent.resource.key.to_string(), &dependent.inputs.object.location);
        }
        influences
    }

    /// Describes how the replicas are divided. `None` if the object is neither a workload nor follows one.
    pub fn describe_division(&self) -> Option<String> {
        if let Some(target) = self.object_plan.resource.scale_target() {
            return Some(format!("its bounds follow the split of {target}"));
        }
        let workload = self.object_plan.resource.workload()?;
        let total = Share { replicas: workload.total(), max: workload.total_max() };
        let method = match &self.rules.division {
            Division::Duplicated => "on each cluster".to_owned(),
            Division::Weighted { .. } => "divided by weight".to_owned(),
            Division::ByCapacity => "divided by available capacity".to_owned(),
            Division::Aggregated => "packed onto as few clusters as capacity allows".to_owned(),
            Division::Split(groups) => match &groups.score {
                Some(score) => format!("divided between groups, then by {}: {}", score.get_field_name(), score.source),
                None => "divided between groups, then evenly".to_owned(),
            },
        };
        Some(format!("{total} {method}; {}", if workload.fails_over() { "fails over" } else { "does not fail over" }))
    }

    /// Describes why cluster `id` does or does not get the object.
    pub fn explain_placement(&self, id: ClusterId, is_placed: bool) -> String {
        let inputs = &self.object_plan.inputs;
        let cluster = self.fleet.cluster(id);
        let is_scheduled = self.solution.counts.binary_search_by_key(&id, |(id, _)| *id).is_ok();
        if is_placed && !self.object_plan.selected.contains(id) {
            return "the hub moved replicas to this cluster".to_owned();
        }
        if let Some(dependent) =
            self.dependents.iter().find(|dependent| is_placed && !is_scheduled && dependent.selected.contains(id))
        {
            return format!("dependency of {}", dependent.resource.key);
        }
        if let Some(membership) = &inputs.object.app
            && !membership.clusters.contains(id)
        {
            let app = &membership.app;
            if app.select_clusters(self.fleet).contains(id) {
                return format!("not in the output of {} for this cluster", app.meta.key);
            }
            return match app.as_declared().map(|declared| declared.clusters.describe_mismatch(self.fleet, id)) {
                Some(mismatch) => format!("not selected by {}: {mismatch}", app.meta.key),
                None => format!("not a destination of {}", app.meta.key),
            };
        }
        if let Some(namespace) = &inputs.namespace
            && !self.namespace_clusters.contains(id)
        {
            return format!("{} is not placed here", namespace.format_document_key());
        }
        if is_scheduled && !is_placed {
            return "the autoscaler is omitted where its workload has no replicas".to_owned();
        }
        match inputs.find_placement_source() {
            PlacementSource::AllClusters => "a Namespace is propagated to every cluster".to_owned(),
            PlacementSource::App => {
                let mut bodies = inputs.object.app.iter().flat_map(|membership| &membership.variants);
                let (body, _) =
                    bodies.find(|(_, clusters)| clusters.contains(id)).expect("it is among the App's clusters");
                format!("in its App's output, from {}", body.location.origin())
            }
            PlacementSource::Excluded(exclusion) => exclusion.reason.to_owned(),
            PlacementSource::Unselected => "no policy selects it, and nothing placed here depends on it".to_owned(),
            PlacementSource::Direct(placement) => self.explain_direct_placement(placement, cluster, is_placed),
            PlacementSource::Policy(policy) => self.explain_policy_placement(policy, id, is_placed),
        }
    }

    fn explain_policy_placement(&self, policy: &PropagationPolicy, id: ClusterId, is_placed: bool) -> String {
        let inputs = &self.object_plan.inputs;
        let cluster = self.fleet.cluster(id);
        let active_group = self.solution.group;
        let matching_active_group = active_group.filter(|&group| self.clusters_by_group[group].contains(id));
        let Some(group) =
            matching_active_group.or_else(|| self.clusters_by_group.iter().position(|matched| matched.contains(id)))
        else {
            return policy.groups[active_group.unwrap_or(0)].tiers[0].describe_mismatch(self.fleet, id);
        };
        let name = &policy.groups[group].name;
        let affinity =
            if name.is_empty() { "the policy's cluster affinity".to_owned() } else { format!("affinity group {name}") };
        if is_placed {
            format!("matches {affinity}")
        } else if let Some(taint) = find_untolerated_taint(policy, cluster) {
            format!("taint {}:{} is not tolerated", taint.taint.key, taint.taint.effect)
        } else if let Some(field) = policy.spread.as_ref().and_then(|spread| spread.find_missing_field(cluster)) {
            format!("the cluster has no {field}, and the policy spreads by {field}")
        } else if inputs.derived.affinity_clusters.as_ref().is_some_and(|within| !within.contains(id)) {
            "excluded by workload affinity".to_owned()
        } else if !self.object_plan.resource.allowed_clusters.contains(id) {
            "forbidden by a Guardrail".to_owned()
        } else if !self.rules.groups[group].iter().any(|tier| tier.contains(id)) {
            "only in an overflow tier, which applies only to workloads with replicas".to_owned()
        } else if active_group == Some(group) {
            "the spread constraints are met without this cluster".to_owned()
        } else if let Some(error) = self.solution.rejections.get(group) {
            format!("matches {affinity}, but {error}")
        } else {
            format!("in {affinity}, which is used only if the earlier ones fail")
        }
    }

    fn explain_direct_placement(&self, placement: &DirectPlacement, cluster: &Cluster, is_placed: bool) -> String {
        let inputs = &self.object_plan.inputs;
        let DirectSyntax { cluster_list_field, cluster_selector_field, .. } = placement.syntax;
        let preference_kind = inputs.preference.as_ref().map(|preference| preference.meta.key.kind());
        let mismatch = match (&placement.clusters, preference_kind) {
            (ClusterSelection::Unspecified, Some(kind)) => {
                return format!("without a placement, the {kind} covers every cluster");
            }
            (ClusterSelection::Unspecified, None) => {
                format!("{} has no placement", inputs.object.format_document_key())
            }
            (ClusterSelection::Listed(names), _) if names.iter().any(|name| name == cluster.name) => {
                return format!("listed in {cluster_list_field}");
            }
            (ClusterSelection::Listed(_), _) => format!("not listed in {cluster_list_field}"),
            (ClusterSelection::Matching(selector), _) => match selector.describe_mismatch(&cluster.labels) {
                Some(mismatch) => mismatch,
                None => return format!("matches {cluster_selector_field}"),
            },
        };
        match preference_kind {
            Some(kind) if is_placed => format!("listed in the {kind}"),
            _ => mismatch,
        }
    }

    /// Describes how cluster `id` got `share`. `None` if there is nothing to explain, as for a duplicated workload.
    pub fn explain_share(&self, id: ClusterId, share: Share, is_pinned: bool) -> Option<String> {
        let describe = |ReplicaBounds { weight, min, max }: ReplicaBounds| {
            let min = (min > 0).then(|| format!(", minimum {min}"));
            let max = (max < u32::MAX).then(|| format!(", maximum {max}"));
            format!("weight {weight}{}{}", min.unwrap_or_default(), max.unwrap_or_default())
        };
        let workload = self.object_plan.resource.workload()?;
        Some(match &self.rules.division {
            _ if workload.get_share(id).is_none_or(|base_share| base_share.replicas != share.replicas)
                && workload.is_divided() =>
            {
                "decided by the hub".to_owned()
            }
            _ if is_pinned && self.object_plan.inputs.object.app.is_some() => {
                "set by its own build or an override".to_owned()
            }
            _ if is_pinned => "set by an override".to_owned(),
            Division::Duplicated => return None,
            Division::Weighted { bounds, even_if_weightless } => {
                let cluster_bounds = bounds.get(id).copied().unwrap_or(ReplicaBounds::from_weight(0));
                if cluster_bounds.weight == 0 && *even_if_weightless && share.replicas > 0 {
                    "no selected cluster has a weight, so all have equal weight".to_owned()
                } else {
                    describe(cluster_bounds)
                }
            }
            Division::ByCapacity | Division::Aggregated => match &self.fleet.cluster(id).capacity {
                Some(capacity) => {
                    format!("declared capacity for {}", capacity.count_schedulable_pods(workload.pod_requirements()))
                }
                None => "no capacity declared".to_owned(),
            },
            Division::Split(groups) => {
                match groups.groups.iter().enumerate().find(|(_, group)| group.clusters.contains(id)) {
                    None => "in no group of the Split".to_owned(),
                    Some((index, group)) => {
                        let score = groups.score.as_ref().and_then(|score| {
                            Some(format!(
                                "; {} gives {}",
                                score.get_field_name(),
                                (*groups.declared_scores[id.index()].as_ref().ok()?)?
                            ))
                        });
                        format!(
                            "{}group {}: {}{}",
                            if group.is_standby { "standby " } else { "" },
                            index + 1,
                            describe(group.bounds),
                            score.unwrap_or_default()
                        )
                    }
                }
            }
        })
    }

    /// For each eligible cluster: whether the replica count is pinned, and the fields that overrides wrote.
    pub fn list_applied_overrides(
        &self,
        model: &LoadedModel,
        locator: &mut LocatorCache,
    ) -> Vec<(ClusterId, (bool, Vec<AppliedOverride>))> {
        let inputs = &self.object_plan.inputs;
        let key = &inputs.object.key;
        let renderer = Renderer { inputs, model };
        let mut results = Vec::new();
        for class in Classifier::new(inputs, self.fleet, &self.object_plan.eligible).finish() {
            let rendering = renderer.render(inputs.object.parse_value(), &class);
            let is_pinned = inputs.pins_replicas(&rendering, self.rules.is_divided());
            for id in class.clusters.iter() {
                let applied = rendering.writes.iter().map(|write| {
                    let mut value = patch::get(&rendering.value, &write.pointer).ok().cloned();
                    if let Some(value) = &mut value {
                        redact::redact_field(key, &write.pointer, value);
                    }
                    let location = match (&write.policy, inputs.object.get_direct_placement()) {
                        (None, Some(placement)) => {
                            placement.locate_overrides(&self.fleet.cluster(id).name).join(&write.edit_pointer)
                        }
                        _ => write.location.clone(),
                    };
                    let source =
                        write.policy.as_ref().map_or_else(|| inputs.object.format_document_key(), ObjectKey::to_string);
                    AppliedOverride {
                        path: write.pointer.clone(),
                        value,
                        by: source,
                        origin: locator.find_origin(&location),
                    }
                });
                results.push((id, (is_pinned, applied.collect())));
            }
        }
        results
    }
}
