//! Enforces the Guardrail of each child App on its objects and on the documents that it declares.
//!
//! No override changes an object's key, and no failover leaves an App's clusters, so the declared objects suffice.

use std::sync::Arc;

use crate::{
    ClusterSet, Model,
    diagnostics::PendingDiagnostics,
    model::{GuardedObject, Object, child_policies::DeployedApp},
};

/// Reports each violation as an error of its App. A last good output has the Guardrail that it was built with.
pub(super) fn check_child_guardrails(model: &Model, problems: &mut PendingDiagnostics) {
    let has_guardrail =
        |deployed: &DeployedApp| deployed.specs.iter().any(|(spec, _)| spec.policies.guardrail.is_some());
    if !model.deployed_apps.values().any(has_guardrail) {
        return;
    }
    for deployed in model.deployed_apps.values() {
        check_objects(deployed, &deployed.documents, problems);
    }
    for GuardedObject { object, .. } in &model.objects {
        if let Some(membership) = &object.app
            && let Some(deployed) = model.deployed_apps.get(&membership.app.id)
        {
            check_objects(deployed, &membership.variants, problems);
        }
    }
}

fn check_objects(deployed: &DeployedApp, objects: &[(Arc<Object>, ClusterSet)], problems: &mut PendingDiagnostics) {
    for (spec, spec_clusters) in &deployed.specs {
        let Some(guardrail) = &spec.policies.guardrail else { continue };
        for (object, _) in objects.iter().filter(|(_, clusters)| !clusters.intersection(spec_clusters).is_empty()) {
            if let Some(violation) = guardrail.describe_violation(&object.key, object.is_scope_assumed) {
                problems
                    .error(object.location.clone(), format!("{}: {violation}", object.key))
                    .help(format!("{} is in {}", guardrail.name, guardrail.file))
                    .involve_document(&deployed.app.meta.location)
                    .force_fallback(&deployed.app.id);
            }
        }
    }
}
