//! Enforces Guardrails on the rendered object of each cluster.

use std::sync::Arc;

use super::{
    inputs::{ByAddress, PlanInputs},
    render::rank_rendered_object,
};
use crate::{ClusterSet, Fleet, diagnostics::PendingDiagnostics, model::Guardrail};

/// Tracks, for each Guardrail that may apply to an object, the clusters on which it does.
pub(crate) struct GuardrailChecker<'a> {
    inputs: &'a PlanInputs,
    clusters_by_guardrail: Vec<(&'a ByAddress<Guardrail>, ClusterSet)>,
}

impl<'a> GuardrailChecker<'a> {
    /// A Guardrail that selects the declared object applies on all clusters, even if an override removes the label.
    pub fn new(inputs: &'a PlanInputs, fleet: &Fleet) -> Self {
        let by_path = inputs.path_guardrails.iter().map(|guardrail| (guardrail, fleet.all()));
        let by_selector =
            inputs.guardrails.iter().filter(|guardrail| !inputs.path_guardrails.contains(guardrail)).map(|guardrail| {
                (
                    guardrail,
                    if guardrail.selects_before_overrides(&inputs.object) { fleet.all() } else { ClusterSet::new() },
                )
            });
        Self { inputs, clusters_by_guardrail: by_path.chain(by_selector).collect() }
    }

    /// Applies on `clusters` each Guardrail that selects the `rendered` object.
    pub fn observe_rendering(&mut self, rendered: &serde_json::Value, clusters: &ClusterSet) {
        for (guardrail, guarded_clusters) in &mut self.clusters_by_guardrail {
            if rank_rendered_object(&guardrail.scope, &self.inputs.object, rendered).is_some() {
                guarded_clusters.union_with(clusters);
            }
        }
    }

    /// The Guardrails that apply on at least one cluster.
    pub fn list_active_guardrails(&self) -> Vec<Arc<Guardrail>> {
        let active = self.clusters_by_guardrail.iter().filter(|(_, clusters)| !clusters.is_empty());
        active.map(|(guardrail, _)| guardrail.0.clone()).collect()
    }

    /// Returns the allowed clusters, and reports an error if `selected` contains any other.
    pub fn enforce(&self, fleet: &Fleet, selected: &ClusterSet, problems: &mut PendingDiagnostics) -> ClusterSet {
        let object = &*self.inputs.object;
        let namespace = object.key.effective_namespace();
        let mut allowed = fleet.all();
        for (guardrail, guarded_clusters) in
            self.clusters_by_guardrail.iter().filter(|(_, guarded_clusters)| !guarded_clusters.is_empty())
        {
            let guardrail_key = &guardrail.meta.key;
            // Assembly has already rejected a cluster-scoped object in a guarded file.
            if !guardrail.allows_namespace(namespace)
                && (!object.key.namespace().is_empty() || !self.inputs.path_guardrails.contains(guardrail))
            {
                let location = object.document_location().join("metadata/namespace");
                problems
                    .error(location, format!("it is outside the namespaces that {guardrail_key} allows"))
                    .help(guardrail.format_location());
            }
            let Some(only_clusters) = &guardrail.only_clusters else { continue };
            let forbidden = guarded_clusters.difference(&only_clusters.select_clusters(fleet));
            let violating = selected.intersection(&forbidden);
            if !violating.is_empty() {
                let location = match (&self.inputs.policy, &object.app) {
                    (Some(policy), _) => policy.meta.location.join(policy.placement_pointer),
                    (None, Some(membership)) => membership.app.locate_field("clusters"),
                    (None, None) => object.locate_placement(),
                };
                problems
                    .error(
                        location,
                        format!(
                            "it would be propagated to {}, which {guardrail_key} forbids",
                            fleet.format_names(&violating)
                        ),
                    )
                    .help(guardrail.format_location());
            }
            allowed.difference_with(&forbidden);
        }
        allowed
    }
}

impl PlanInputs {
    /// Whether the object, whose content on some clusters is `rendered`, may leave its namespace if its kind turns out
    /// to be cluster-scoped. False in `default`, where agents need no permission for that.
    pub fn may_be_cluster_scoped(&self, rendered: &serde_json::Value) -> bool {
        let object = &*self.object;
        let confines_object = |guardrail: &ByAddress<Guardrail>| {
            guardrail.only_namespaces.is_some()
                && (guardrail.selects_before_overrides(object)
                    || rank_rendered_object(&guardrail.scope, object, rendered).is_some())
        };
        object.is_scope_assumed
            && object.key.namespace() != "default"
            && !object.is_confined
            && self.path_guardrails.is_empty()
            && !self.is_assumed_in_tenant_namespace
            && !self.guardrails.iter().any(confines_object)
    }
}

/// Returns the clusters that the Guardrails of all the object's references allow.
pub(crate) fn find_clusters_allowed_to_dependencies(inputs: &PlanInputs, fleet: &Fleet) -> ClusterSet {
    let limits = inputs.dependency_guardrails.iter().filter_map(|guardrail| guardrail.only_clusters.as_ref());
    limits.fold(fleet.all(), |allowed, only_clusters| allowed.intersection(&only_clusters.select_clusters(fleet)))
}
