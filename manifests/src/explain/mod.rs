//! Explains an object's clusters, replica counts and overrides.

mod explainer;
pub(crate) mod values;

use std::collections::{BTreeMap, BTreeSet};

use muster_object::ObjectKey;
use serde::Serialize;
use serde_json::Value;

use crate::{ClusterSet, LoadedModel, Origin, Plan, SchedulingConstraints, Share};
use explainer::{Explainer, LocatorCache};

/// How a plan treats one object, and why.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Explanation {
    /// The explained object.
    pub key: ObjectKey,
    /// `None` if the plan has no such object.
    pub origin: Option<Origin>,
    /// The documents that affect the object.
    pub influences: Vec<Influence>,
    /// A description of how its replicas are divided.
    pub replicas: Option<String>,
    /// The number of replicas that no cluster gets.
    pub unplaced: u32,
    /// One entry per cluster of the fleet.
    pub clusters: Vec<ClusterExplanation>,
}

/// A document that affects an object's plan.
#[derive(Clone, Debug, Serialize)]
pub struct Influence {
    /// Its effect, such as `placed by`.
    pub role: &'static str,
    /// Its kind and name.
    pub name: String,
    /// Its file and line.
    pub origin: Origin,
}

/// How a plan treats one object on one cluster.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterExplanation {
    /// The cluster's name.
    pub cluster: String,
    /// Whether the cluster gets the object.
    pub placed: bool,
    /// Why it does or does not.
    pub reason: String,
    /// The cluster's replicas.
    pub share: Option<Share>,
    /// How `share` was determined.
    pub share_reason: Option<String>,
    /// The share if the clusters given to [`explain_without`] are unavailable.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub share_without: Option<Share>,
    /// In the order in which they were applied.
    pub overrides: Vec<AppliedOverride>,
}

/// A field that an override wrote.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct AppliedOverride {
    /// The field's JSON Pointer.
    pub path: String,
    /// The field's value after all overrides. A Secret's values are redacted.
    pub value: Option<Value>,
    /// The kind and name of the document that contains the override.
    pub by: String,
    /// The override's file and line.
    pub origin: Origin,
}

/// Explains the object `key` in `plan`, which was computed from `model`.
pub fn explain(model: &LoadedModel, plan: &Plan, key: &ObjectKey) -> Explanation {
    explain_without(model, plan, key, &ClusterSet::new())
}

/// Like [`explain`], and also computes the shares for when the `unavailable` clusters fail.
pub fn explain_without(model: &LoadedModel, plan: &Plan, key: &ObjectKey, unavailable: &ClusterSet) -> Explanation {
    let mut explanation = Explanation {
        key: key.clone(),
        origin: None,
        influences: Vec::new(),
        replicas: None,
        unplaced: 0,
        clusters: Vec::new(),
    };
    let Some(entry_index) = plan.base.find_index(key) else { return explanation };
    let fleet = plan.fleet();
    let resource = &plan.resources[entry_index];
    let object_plans = plan.base.get_object_plans(entry_index);
    explanation.origin = Some(resource.origin.resolve());
    let mut locator = LocatorCache::default();
    let mut explainers: Vec<_> = object_plans.iter().map(|object_plan| Explainer::new(plan, object_plan)).collect();
    explainers.sort_by_key(|explainer| explainer.object_plan.selected.is_empty());
    explanation.influences = explainers.iter().flat_map(|explainer| explainer.list_influences(model)).collect();
    let mut listed = BTreeSet::new();
    explanation
        .influences
        .retain(|influence| listed.insert((influence.role, influence.name.clone(), influence.origin.clone())));
    explanation.replicas = explainers.first().and_then(Explainer::describe_division);
    let workload = resource.workload().or_else(|| plan.find_resource(resource.scale_target()?)?.workload());
    let failover_schedule = match workload {
        Some(workload) if !unavailable.is_empty() && workload.fails_over() => {
            Some(workload.schedule(&SchedulingConstraints { unavailable, ..SchedulingConstraints::HEALTHY }))
        }
        _ => None,
    };
    let count_lost_replicas = |workload: &crate::Workload| {
        workload
            .list_shares()
            .filter(|(id, _)| workload.is_divided() && unavailable.contains(*id))
            .map(|(_, share)| share.replicas)
            .sum::<u32>()
    };
    explanation.unplaced = failover_schedule
        .as_ref()
        .map(|failover_schedule| failover_schedule.unplaced)
        .or(workload.map(|workload| workload.unplaced() + count_lost_replicas(workload)))
        .unwrap_or(0);
    let mut overrides: BTreeMap<_, _> =
        explainers.iter().flat_map(|explainer| explainer.list_applied_overrides(model, &mut locator)).collect();
    for id in fleet.ids() {
        let variant = resource.variant(id);
        let share = variant.and_then(|variant| variant.share);
        let explainer =
            explainers.iter().find(|explainer| explainer.object_plan.eligible.contains(id)).or(explainers.first());
        let implied_reason = if variant.is_some() {
            "required by objects on this cluster"
        } else {
            "no object of the namespace is placed here"
        };
        let reason =
            explainer.map_or(implied_reason.to_owned(), |explainer| explainer.explain_placement(id, variant.is_some()));
        let (is_pinned, applied) = match overrides.remove(&id) {
            Some(applied) if variant.is_some() => applied,
            _ => Default::default(),
        };
        explanation.clusters.push(ClusterExplanation {
            cluster: fleet.cluster(id).name.clone(),
            placed: variant.is_some(),
            reason,
            share,
            share_reason: explainer
                .zip(share)
                .and_then(|(explainer, share)| explainer.explain_share(id, share, is_pinned)),
            share_without: match &failover_schedule {
                _ if unavailable.is_empty() => None,
                _ if unavailable.contains(id) => share.map(|_| Share::default()),
                Some(failover_schedule) => failover_schedule.get_share(id),
                None => share,
            },
            overrides: applied,
        });
    }
    explanation
}
