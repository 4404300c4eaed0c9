//! Keeps a workload at its earlier revision on the clusters that the plan no longer selects, until they have no
//! replicas.

use std::{collections::BTreeMap, sync::Arc};

use muster_manifests::{ClusterId, Fleet, Plan, PlannedResource, ReplicaOverrides, Variant, diff::pair_resources};
use muster_object::ObjectKey;

use super::{Scheduler, SchedulerState};
use crate::{
    control::{Changes, PlannedRevision, Plans},
    ids::{ClusterName, RevisionId},
    publication::find_resource,
};

/// An object that is departing from a cluster, with the revision that the cluster runs of it.
pub struct Departure {
    pub object: ObjectKey,
    pub cluster: ClusterName,
    pub revision: RevisionId,
}

impl Scheduler {
    /// Sets the revisions of existing `departures`. The scheduler assumes that a cluster runs the previous plan, but a
    /// rollout may have pinned it to an older one.
    pub fn set_departure_revisions(&mut self, departures: Vec<Departure>) -> Changes {
        let mut changes = Changes::default();
        for Departure { object, cluster, revision } in departures {
            let late = self.state.fleet.late_departures.get_mut(&object);
            if let Some(recorded) = late.and_then(|revisions| revisions.get_mut(&cluster)) {
                *recorded = revision;
                changes.fleet = true;
            } else if let Some(state) = self.state.workloads.get_mut(&object) {
                Arc::make_mut(state).departures.insert(cluster, revision);
                changes.workloads.insert(object);
            }
        }
        changes
    }
}

/// Adds the departing objects to `resources`, which must already have the shares of `state`.
///
/// A departing workload keeps its Namespace and the other objects of that namespace that the cluster had, such as its
/// Service and configuration. The current Guardrails apply to all of them, and no object that has left Git is kept.
pub fn add_departing_resources(
    fleet: &Fleet,
    resources: &[Arc<PlannedResource>],
    state: &SchedulerState,
    plans: &Plans,
) -> Vec<Arc<PlannedResource>> {
    let mut retained: BTreeMap<&ObjectKey, BTreeMap<ClusterId, Variant>> = BTreeMap::new();
    for revision in state.list_revisions() {
        let Some(old_plan) = plans.get(revision) else { continue };
        let mut departing = ReplicaOverrides::default();
        // By namespace: from each cluster's current id to its id in `old_plan`.
        let mut namespaces: BTreeMap<&str, BTreeMap<ClusterId, ClusterId>> = BTreeMap::new();
        for (key, workload) in &state.workloads {
            for (name, _) in workload.departures.iter().filter(|(_, source)| *source == revision) {
                let share = workload.shares.get(name).copied().unwrap_or_default();
                departing.shares.entry(key.clone()).or_default().insert(name.to_string(), share);
                namespaces.entry(key.namespace()).or_default().extend(fleet.id(name).zip(old_plan.fleet().id(name)));
            }
        }
        for old in old_plan.compute_resources(&departing) {
            let key = old.key();
            let Some(clusters) = namespaces.get(key.effective_namespace()) else { continue };
            let Some(resource) = find_resource(resources, key) else { continue };
            let workload = old.scale_target().or(old.workload().map(|_| key));
            for (&id, &old_id) in clusters {
                let name: &str = &fleet.cluster(id).name;
                let is_departing = |key| departing.shares.get(key).is_some_and(|shares| shares.contains_key(name));
                if let Some(variant) = old.variant(old_id)
                    && workload.is_none_or(is_departing)
                    && resource.variant(id).is_none()
                    && resource.allowed_clusters().contains(id)
                {
                    let find_later_variant = || {
                        let later = plans.get(state.fleet.late_departures.get(key)?.get(name)?)?;
                        later.find_resource(key)?.variant(later.fleet().id(name)?)
                    };
                    let variant = find_later_variant().unwrap_or(variant);
                    retained.entry(resource.key()).or_default().insert(id, variant.clone());
                }
            }
        }
    }
    let add_retained = |resource: &Arc<PlannedResource>| match retained.get(resource.key()) {
        Some(variants) => {
            let merged = fleet.ids().filter_map(|id| Some((id, variants.get(&id).or(resource.variant(id))?)));
            Arc::new(resource.with_variants(merged))
        }
        None => resource.clone(),
    };
    resources.iter().map(add_retained).collect()
}

/// Updates `FleetState::late_departures`. Without it, an object that is kept for a departing workload would revert to
/// the revision at which that departure began.
pub fn update_late_departures(state: &mut SchedulerState, previous: Option<&PlannedRevision>, plan: &Plan) {
    if previous.is_none() && state.fleet.late_departures.is_empty() {
        return;
    }
    // By namespace and cluster: whether a departure began before the previous revision.
    let mut departing: BTreeMap<&str, BTreeMap<&ClusterName, bool>> = BTreeMap::new();
    for (key, workload) in &state.workloads {
        for (cluster, revision) in &workload.departures {
            let is_earlier = previous.is_some_and(|previous| previous.revision != *revision);
            *departing.entry(key.namespace()).or_default().entry(cluster).or_default() |= is_earlier;
        }
    }
    let is_placed = |plan: &Plan, key: &ObjectKey, cluster: &str| {
        plan.find_resource(key)
            .zip(plan.fleet().id(cluster))
            .is_some_and(|(resource, id)| resource.variant(id).is_some())
    };
    if let Some(previous) = previous
        && !departing.is_empty()
    {
        for (old, new) in pair_resources(previous.plan.resources(), plan.resources()) {
            let Some(old) = old else { continue };
            if new.is_some_and(|new| Arc::ptr_eq(old, new)) || old.workload().is_some() || old.scale_target().is_some()
            {
                continue;
            }
            let key = old.key();
            for (&cluster, &is_earlier) in departing.get(key.effective_namespace()).into_iter().flatten() {
                if is_earlier && is_placed(&previous.plan, key, cluster) && !is_placed(plan, key, cluster) {
                    let revisions = state.fleet.late_departures.entry(key.clone()).or_default();
                    revisions.insert(cluster.clone(), previous.revision.clone());
                }
            }
        }
    }
    state.fleet.late_departures.retain(|key, revisions| {
        let clusters = departing.get(key.effective_namespace());
        revisions.retain(|cluster, _| {
            clusters.is_some_and(|clusters| clusters.contains_key(cluster)) && !is_placed(plan, key, cluster)
        });
        !revisions.is_empty()
    });
}
