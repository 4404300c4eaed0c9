//! Diagnostics about an object's plan, such as why it or some of its replicas are not placed.

use super::{inputs::PlanInputs, object_plan::ObjectPlanner, placement::PlacementSource, render::Rendering};
use crate::{
    ClusterSet, Share,
    diagnostics::PendingDiagnostics,
    model::{ReplicaFields, ReplicaStrategy},
    schedule::{Division, Solution},
};

const HELD_PRUNE_HELP: &str = "if it was placed before, its removal waits for approval unless a prune marker says otherwise; `muster explain` gives the reason for each cluster";

impl ObjectPlanner<'_> {
    /// Warns about settings of the replica count that the division overrides, and disables `retain_replicas` if so.
    pub fn check_replica_overrides(&mut self, rendering: &mut Rendering, is_pinned: bool) {
        let is_divided = self.rules.is_divided();
        if self.inputs.object.is_autoscaler() && (is_divided || self.inputs.find_divided_target().is_some()) {
            for write in rendering
                .writes
                .iter()
                .filter(|write| ReplicaFields::AutoscalerBounds.list_pointers().contains(&&*write.pointer))
            {
                self.problems.warn(write.location.clone(), "this override has no effect: the split sets the bounds");
            }
        }
        let Some(placement) = self.inputs.object.get_direct_placement() else { return };
        if placement.sync_options.retain_replicas && (is_divided || is_pinned) {
            rendering.sync_options.retain_replicas = false;
            let location = placement.location.join(placement.syntax.retain_replicas_pointer);
            let field = location.get_field_name();
            let message = format!("`{field}` has no effect where a split or an override sets the count");
            self.problems.warn(location, message);
        }
        if is_divided
            && !is_pinned
            && let Some(write) = rendering.writes.iter().find(|write| write.pointer == "/spec/replicas")
        {
            self.problems.warn(write.location.clone(), "this override has no effect: the split sets the replica count");
        }
    }

    /// Reports conflicting or ineffective policies, and an object or replicas that are not placed.
    pub fn check_placement(&mut self, solution: &Solution, total: Share, selected: &ClusterSet) {
        let inputs = self.inputs;
        let object = &*self.inputs.object;
        let problems = &mut self.problems;
        let locate_document = || object.document_location().clone();
        if let [first, second, ..] = &inputs.splits[..] {
            problems.error(
                second.meta.location.clone(),
                format!("two Splits select it: this one and {} at {}", first.meta.key, first.meta.location.origin()),
            );
        }
        let running = inputs
            .find_divided_target()
            .into_iter()
            .flat_map(|workload| workload.list_shares())
            .filter(|(_, share)| share.replicas > 0);
        let unscaled = running.map(|(id, _)| id).collect::<ClusterSet>().difference(selected);
        if !unscaled.is_empty() {
            let clusters = self.fleet.format_names(&unscaled);
            problems
                .error(
                    locate_document(),
                    format!("its replica bounds are divided onto {clusters}, where this autoscaler is not placed"),
                )
                .help("its target would stay at the minimum there; give the two the same placement");
        }
        let is_scaled_to_zero = object.is_autoscaler() && solution.group.is_some();
        if selected.is_empty() && !is_scaled_to_zero {
            report_unplaced(inputs, solution, problems);
        }
        if inputs.policy.is_none()
            && inputs.derived.inherited.as_ref().is_some_and(|inherited| inherited.is_inconsistent)
        {
            problems.warn(
locate_document(),
"the policies of its dependents disagree on adopting an existing object or on preserving it on deletion; \
                 adoption and preservation take precedence",
);
        }
        if object.replicas.is_none()
            && let Some(policy) = &inputs.policy
            && !matches!(policy.strategy, ReplicaStrategy::Duplicated)
        {
            let is_custom_kind = muster_object::kinds::find_by_key(&object.key).is_none();
            if is_custom_kind || object.key.is("", "Pod") {
                let problem = problems.warn(
                    policy.meta.location.join(policy.strategy_pointer),
                    "it has no known replica count, so every cluster gets a whole copy",
                );
                if is_custom_kind {
                    problem.help("a ResourceType or the CRD's scale subresource can name the field");
                }
            }
        }
        if self.rules.is_divided() && solution.group.is_some() {
            self.check_division(solution, total, selected);
        }
    }

    fn check_division(&mut self, solution: &Solution, total: Share, selected: &ClusterSet) {
        let inputs = self.inputs;
        let problems = &mut self.problems;
        let locate_policy =
            || inputs.find_division_policy().map_or(inputs.object.document_location(), |meta| &meta.location).clone();
        let placed_count: u32 = solution.counts.iter().map(|(_, count)| count).sum();
        if placed_count < total.replicas {
            let unplaced_count = total.replicas - placed_count;
            problems.warn(
                locate_policy(),
                format!(
                    "{unplaced_count} of its {} replicas are not placed: every cluster is at its maximum or has a weight of zero",
                    total.replicas
                ),
            );
        }
        let minimum_sum: u64 = match &self.rules.division {
            Division::Weighted { bounds, .. } => {
                selected.iter().filter_map(|id| bounds.get(id)).map(|bounds| u64::from(bounds.min)).sum()
            }
            Division::Split(groups) => groups.groups.iter().map(|group| u64::from(group.bounds.min)).sum(),
            _ => 0,
        };
        if minimum_sum > total.replicas.into() {
            problems.warn(
                locate_policy(),
                format!(
                    "the minimums sum to {minimum_sum}, but the total is {}; they are assigned in descending order of weight",
                    total.replicas
                ),
            );
        }
        if let (Some(preference), Some(autoscaler)) = (&inputs.preference, &inputs.autoscaler) {
            let field = preference.total_location.get_field_name();
            let message = format!("`{field}` has no effect: the bounds of {} are divided instead", autoscaler.key);
            problems.warn(preference.total_location.clone(), message);
        }
        if self.rules.uses_capacity() && selected.iter().any(|id| self.fleet.cluster(id).capacity.is_none()) {
            problems
                .warn(locate_policy(), "its split depends on capacity, which some clusters do not declare; offline, they are assumed to have exactly enough capacity")
                .help("the hub uses the capacity that agents report");
        }
        if let Division::Split(groups) = &self.rules.division
            && let Some(score) = &groups.score
        {
            let members = ClusterSet::union(groups.groups.iter().map(|group| &group.clusters))
                .intersection(&self.rules.list_candidates());
            if let Some((id, error)) =
                members.iter().find_map(|id| Some((id, groups.declared_scores[id.index()].as_ref().err()?)))
            {
                let field = score.get_field_name();
                let message = format!("`{field}` fails for {}: {error}", self.fleet.cluster(id).name);
                problems
.error(locate_policy().join(format!("spec/{field}")), message)
                    .help("every cluster needs the fields that the expression reads; its numbers are doubles, so write 1.0 and not 1");
            }
        }
    }
}

fn report_unplaced(inputs: &PlanInputs, solution: &Solution, problems: &mut PendingDiagnostics) {
    let object = &*inputs.object;
    let document = object.document_location().clone();
    let (location, reason, help) = match inputs.find_placement_source() {
        PlacementSource::Excluded(exclusion) => (document, exclusion.reason.to_owned(), exclusion.help),
        PlacementSource::Unselected => {
            (document, "no policy selects it, and nothing depends on it".to_owned(), Some(HELD_PRUNE_HELP))
        }
        PlacementSource::AllClusters => (document, "no cluster is declared".to_owned(), None),
        PlacementSource::App => {
            let namespace = inputs
                .namespace
                .as_ref()
                .map_or_else(|| "its Namespace".to_owned(), |namespace| namespace.format_document_key());
            (document, format!("{namespace} is on none of its App's clusters"), None)
        }
        PlacementSource::Direct(_) => {
            (object.locate_placement(), "its placement selects no eligible cluster".to_owned(), Some(HELD_PRUNE_HELP))
        }
        PlacementSource::Policy(policy) => {
            let reason = solution.rejections.first().map(ToString::to_string).unwrap_or_default();
            (policy.meta.location.join(policy.placement_pointer), reason, Some(HELD_PRUNE_HELP))
        }
    };
    let problem = problems.warn(location, format!("not propagated to any cluster: {reason}"));
    if let Some(help) = help {
        problem.help(help);
    }
}
