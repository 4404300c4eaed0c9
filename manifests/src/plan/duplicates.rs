//! Merges the plans of objects that have the same key and different clusters.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::hooks::is_shareable;

use super::{inputs::PlanInputs, object_plan::ObjectPlan, resource::PlannedResource};
use crate::{
    ClusterSet, LoadedModel,
    cluster::set::PerCluster,
    diagnostics::PendingDiagnostics,
    model::{Object, child::MANAGED_NAMESPACE_FILE},
};

/// Returns the App that loses a conflict between `a` and `b`: one with a source, if the other object is in files of the
/// fleet repository that no Guardrail binds.
fn find_outranked_app<'a>(a: &'a ObjectPlan, b: &'a ObjectPlan) -> Option<&'a Arc<str>> {
    let is_platform_object =
        |inputs: &PlanInputs| inputs.object.get_source_app_id().is_none() && inputs.path_guardrails.is_empty();
    let mut pairs = [(a, b), (b, a)].into_iter().filter(|(_, other)| is_platform_object(&other.inputs));
    pairs.find_map(|(own, _)| own.inputs.object.get_source_app_id())
}

/// Whether `object` is a Namespace or a CRD of a child App. Flux and Argo CD accept several versions of one.
fn is_shared_by_child(object: &Object) -> bool {
    is_shareable(&object.key) && object.get_child_membership().is_some()
}

/// Whether `object` is a chart's copy of a Namespace or a CRD, or a managed Namespace. It yields to one that the
/// repository declares.
fn is_secondary_copy(object: &Object) -> bool {
    let build = object.app.as_ref().and_then(|membership| membership.app.get_representative_build());
    is_shared_by_child(object)
        && (build.is_some_and(|build| build.requires_helm) || &**object.location.path() == MANAGED_NAMESPACE_FILE)
}

/// Reports that some clusters are eligible for `second` and get `first`, which has the same key.
fn report_conflict(model: &LoadedModel, second: &ObjectPlan, first: &ObjectPlan, problems: &mut PendingDiagnostics) {
    let [object, first_object] = [second, first].map(|object_plan| &*object_plan.inputs.object);
    let clusters = model.fleet.format_names(&second.eligible.intersection(&first.eligible));
    let location = object.document_location().clone();
    let message =
        format!("{} is propagated to {clusters} twice: from here and from {}", object.key, first.resource.origin);
    if is_shared_by_child(object) && is_shared_by_child(first_object) {
        problems.warn(location, message).help("the two differ, and the other one is applied");
        return;
    }
    let problem = problems.error(location, message);
    problem.involve_document(object.get_declaration()).involve_document(first_object.get_declaration());
    match find_outranked_app(second, first) {
        Some(app) => problem.force_fallback(app),
        None => problem.attribute_to_apps(object.app_id().into_iter().chain(first_object.app_id())),
    };
}

/// Merges objects with the same key. It is an error if a cluster is eligible for two of them, unless one is of an
/// outranked App that has already fallen back. That one is then left out there.
pub(super) fn merge_duplicates(
    model: &LoadedModel,
    object_plans: &[Arc<ObjectPlan>],
    problems: &mut PendingDiagnostics,
) -> PlannedResource {
    let has_fallen_back = |app: &Arc<str>| model.find_app(app).is_some_and(|status| status.error.is_some());
    let is_displaced = |own: &ObjectPlan| {
        let app = own.inputs.object.get_source_app_id().filter(|app| has_fallen_back(app));
        let mut overlapping =
            object_plans.iter().filter(|other| !other.eligible.intersection(&own.eligible).is_empty());
        app.is_some() && overlapping.any(|other| find_outranked_app(own, other) == app)
    };
    // A cluster gets the first object for which it is eligible.
    let (displaced, mut object_plans): (Vec<_>, Vec<_>) =
        object_plans.iter().cloned().partition(|own| is_displaced(own));
    object_plans.sort_by_key(|object_plan| is_secondary_copy(&object_plan.inputs.object));
    let kept_count = object_plans.len();
    object_plans.extend(displaced);
    // Replica overrides are stored by key, so only the largest workload can fail over.
    let get_failover_total = |object_plan: &ObjectPlan| {
        object_plan.resource.workload().filter(|workload| workload.fails_over()).map(|workload| workload.total())
    };
    let mut failover_plans: Vec<_> =
        object_plans[..kept_count].iter().filter(|object_plan| get_failover_total(object_plan).is_some()).collect();
    failover_plans.sort_by_key(|object_plan| std::cmp::Reverse(get_failover_total(object_plan)));
    let mut failover_plans = failover_plans.into_iter();
    let primary = failover_plans
        .next()
        .or(object_plans.iter().find(|object_plan| !object_plan.selected.is_empty()))
        .unwrap_or(&object_plans[0]);
    let peer_clusters = primary.inputs.object.get_peer_clusters();
    let is_peer =
        |other: &ObjectPlan| peer_clusters.is_some() && other.inputs.object.get_peer_clusters() == peer_clusters;
    for other in failover_plans.filter(|other| !is_peer(other)) {
        let key = &other.resource.key;
        let first = &primary.resource.origin;
        problems
            .warn(
                other.inputs.object.location.clone(),
                format!("{key} does not fail over: only the largest workload with this key does, which is at {first}"),
            )
            .help("give the two different names or namespaces");
    }
    let mut plan_by_cluster = BTreeMap::new();
    let mut resource = PlannedResource::clone(&primary.resource);
    let peers = object_plans.iter().filter(|other| is_peer(other));
    let peer_workloads: Vec<_> = peers.filter_map(|peer| peer.resource.workload.as_deref()).collect();
    if let Some(workload) = resource.workload.as_mut().filter(|_| !peer_workloads.is_empty()) {
        *workload = Arc::new(workload.combine_peers(&peer_workloads));
    }
    let mut allowed = ClusterSet::clone(&resource.allowed_clusters);
    for (index, object_plan) in object_plans.iter().enumerate() {
        let object = &*object_plan.inputs.object;
        let conflicting_index = object_plan
            .eligible
            .iter()
            .filter_map(|id| Some(*plan_by_cluster.entry(id).or_insert(index)).filter(|&first| first != index))
            .min();
        if let Some(first) = conflicting_index
            .map(|first| &object_plans[first])
            .filter(|first| !object.allows_duplicate(&first.inputs.object))
            .filter(|first| !find_outranked_app(object_plan, first).is_some_and(has_fallen_back))
        {
            report_conflict(model, object_plan, first, problems);
        }
        resource.dependencies.extend_from_slice(&object_plan.resource.dependencies);
        // Each object's own Guardrails apply on its eligible clusters, and those of all objects apply elsewhere.
        allowed.intersect_with(&object_plan.resource.allowed_clusters);
    }
    for object_plan in &object_plans {
        allowed.union_with(&object_plan.eligible);
    }
    resource.dependencies.sort();
    resource.dependencies.dedup();
    let keys = plan_by_cluster
        .into_iter()
        .filter_map(|(id, plan_index)| Some((id, (plan_index, object_plans[plan_index].resource.variant_index(id)?))));
    PlannedResource {
        variants: Arc::new(PerCluster::build(keys, |(plan_index, variant_index)| {
            object_plans[plan_index].resource.variants()[variant_index].clone()
        })),
        allowed_clusters: Arc::new(allowed),
        ..resource
    }
}
