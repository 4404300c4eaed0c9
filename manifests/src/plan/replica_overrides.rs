//! Applies the hub's replica overrides to the base plan.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;
use rayon::prelude::*;

use super::{
    Plan, ReplicaOverrides,
    base::{BasePlan, build_implied_namespace},
    object_plan::ObjectPlan,
    resource::{PlannedResource, Variant},
};
use crate::{ClusterId, ClusterSet, HashMap, Share, cluster::set::PerCluster, model::ReplicaFields};

/// How one resource differs from the base plan.
#[derive(Default)]
struct ResourceChange {
    /// Sorted by cluster.
    shares: Vec<(ClusterId, Share)>,
    /// Additional clusters that get the object without a change of share.
    added_clusters: ClusterSet,
}

/// Applies replica overrides to plans, and caches the resources that the last call changed.
#[derive(Default)]
pub struct OverrideApplier(HashMap<ObjectKey, CachedResource>);

struct CachedResource {
    object_plans: Vec<Arc<ObjectPlan>>,
    base: Arc<PlannedResource>,
    change: ResourceChange,
    resource: Arc<PlannedResource>,
}

impl OverrideApplier {
    /// Returns the commit of `plan` with these replica overrides, which replace any that `plan` has.
    pub fn apply(&mut self, plan: &Plan, overrides: &ReplicaOverrides) -> Plan {
        let base_plan = &*plan.base;
        let mut resources = base_plan.list_resources();
        let apply_change = |(entry_index, change): (usize, ResourceChange)| {
            let base = &resources[entry_index];
            let object_plans = base_plan.get_object_plans(entry_index);
            let previous = self.0.get(&base.key);
            let has_same_plans = |cached: &CachedResource| {
                cached.object_plans.iter().map(Arc::as_ptr).eq(object_plans.iter().map(Arc::as_ptr))
            };
            let has_same_inputs = |cached: &&CachedResource| {
                Arc::ptr_eq(&cached.base, base)
                    && has_same_plans(cached)
                    && cached.change.shares == change.shares
                    && cached.change.added_clusters == change.added_clusters
            };
            let resource =
                previous.filter(has_same_inputs).map(|cached| cached.resource.clone()).unwrap_or_else(|| {
                    let resource = change.apply(base, object_plans);
                    [previous.map(|cached| &cached.resource), Some(base)]
                        .into_iter()
                        .flatten()
                        .find(|known| ***known == resource)
                        .cloned()
                        .unwrap_or_else(|| Arc::new(resource))
                });
            (entry_index, CachedResource { object_plans: object_plans.to_vec(), base: base.clone(), change, resource })
        };
        let results: Vec<_> = Vec::from_iter(compute_changes(base_plan, overrides))
            .into_par_iter()
            .with_min_len(4)
            .map(apply_change)
            .collect();
        self.0.clear();
        for (entry_index, cached) in results {
            resources[entry_index] = cached.resource.clone();
            self.0.insert(cached.resource.key.clone(), cached);
        }
        Plan { resources, base: plan.base.clone() }
    }
}

impl Plan {
    /// Whether a HorizontalPodAutoscaler in Git targets the workload.
    pub fn has_autoscaler(&self, workload: &ObjectKey) -> bool {
        self.find_autoscalers(workload).next().is_some()
    }

    /// The bounds that Git gives the workload's autoscaler on `cluster`, also where that cluster is only a standby.
    pub fn get_autoscaler_bounds(&self, workload: &ObjectKey, cluster: ClusterId) -> Option<Share> {
        let mut object_plans =
            self.find_autoscalers(workload).flat_map(|entry_index| self.base.get_object_plans(entry_index));
        object_plans
            .find_map(|object_plan| {
                object_plan.resource.variant(cluster).or(object_plan.standby_variants.get(cluster))
            })?
            .share
    }

    /// The entry indices of the autoscalers that target `workload`.
    fn find_autoscalers(&self, workload: &ObjectKey) -> impl Iterator<Item = usize> {
        let object_plans =
            self.base.find_index(workload).into_iter().flat_map(|entry_index| self.base.get_object_plans(entry_index));
        object_plans.filter_map(|object_plan| self.base.find_index(&object_plan.inputs.autoscaler.as_ref()?.key))
    }
}

/// Returns the change of each affected resource, by its index in `base_plan`.
fn compute_changes(base_plan: &BasePlan, overrides: &ReplicaOverrides) -> BTreeMap<usize, ResourceChange> {
    let mut changes: BTreeMap<usize, ResourceChange> = BTreeMap::new();
    // The clusters that workloads were moved to, by the policy that placed them and their namespace.
    let mut added_by_policy: HashMap<(&ObjectKey, &str), ClusterSet> = HashMap::default();
    for (key, shares) in &overrides.shares {
        let Some(entry_index) = base_plan.find_index(key) else { continue };
        let shares: Vec<_> =
            shares.iter().filter_map(|(name, share)| Some((base_plan.model.fleet.id(name)?, *share))).collect();
        for object_plan in base_plan.get_object_plans(entry_index) {
            let Some(workload) = object_plan.resource.workload() else { continue };
            let add_bounds = |(id, share): &(ClusterId, Share)| {
                let max = workload
                    .total_max()
                    .map(|_| share.max.or_else(|| workload.get_share(*id)?.max).unwrap_or(0).max(share.replicas));
                (*id, Share { replicas: share.replicas, max: max.map(|max| if share.replicas == 0 { 0 } else { max }) })
            };
            let eligible_shares: Vec<_> =
                shares.iter().filter(|(id, _)| object_plan.eligible.contains(*id)).map(add_bounds).collect();
            let added_clusters =
                eligible_shares.iter().map(|(id, _)| *id).collect::<ClusterSet>().difference(&object_plan.selected);
            if let Some(autoscaler) =
                object_plan.inputs.autoscaler.as_ref().and_then(|autoscaler| base_plan.find_index(&autoscaler.key))
            {
                let change = changes.entry(autoscaler).or_default();
                if workload.total_max().is_some() {
                    change.shares.extend(&eligible_shares);
                } else {
                    // The autoscaler of a duplicated workload keeps Git's bounds, unless the override is zero or has bounds.
                    let sets_bounds = |share: &Share| share.replicas == 0 || share.max.is_some();
                    change.shares.extend(
                        shares.iter().filter(|(id, share)| object_plan.eligible.contains(*id) && sets_bounds(share)),
                    );
                    change.added_clusters.union_with(&added_clusters);
                }
            }
            changes.entry(entry_index).or_default().shares.extend(eligible_shares);
            if !added_clusters.is_empty() {
                add_dependencies(base_plan, object_plan, &added_clusters, &mut changes);
                if let Some(policy) = &object_plan.inputs.policy {
                    added_by_policy.entry((&policy.meta.key, key.namespace())).or_default().union_with(&added_clusters);
                }
            }
        }
    }
    // Objects without pods that the same policy places, such as a Service, follow a workload into a later affinity group.
    for object_plan in base_plan
        .object_plans
        .iter()
        .filter(|object_plan| !added_by_policy.is_empty() && object_plan.eligible != object_plan.selected)
    {
        let (object, Some(policy)) = (&*object_plan.inputs.object, &object_plan.inputs.policy) else { continue };
        if let Some(added_clusters) = added_by_policy.get(&(&policy.meta.key, object.key.namespace()))
            && object.replicas.is_none()
            && object.find_pod_spec_pointer().is_none()
            && let Some(entry_index) = base_plan.find_index(&object.key)
        {
            changes.entry(entry_index).or_default().added_clusters.union_with(added_clusters);
            add_dependencies(base_plan, object_plan, &added_clusters.intersection(&object_plan.eligible), &mut changes);
        }
    }
    for change in changes.values_mut() {
        change.shares.sort_by_key(|(id, _)| *id);
    }
    changes
}

fn add_dependencies(
    base_plan: &BasePlan,
    object_plan: &ObjectPlan,
    added_clusters: &ClusterSet,
    changes: &mut BTreeMap<usize, ResourceChange>,
) {
    let object = &*object_plan.inputs.object;
    let references = if object_plan.propagates_dependencies() { &object.references[..] } else { &[] };
    for entry_index in references
        .iter()
        .chain([&ObjectKey::for_namespace(object.key.namespace())])
        .filter_map(|key| base_plan.find_index(key))
    {
        changes.entry(entry_index).or_default().added_clusters.union_with(added_clusters);
    }
}

impl ResourceChange {
    fn apply(&self, base: &PlannedResource, object_plans: &[Arc<ObjectPlan>]) -> PlannedResource {
        let mut clusters: ClusterSet =
            base.iter_placements().map(|(id, _)| id).chain(self.shares.iter().map(|(id, _)| *id)).collect();
        clusters.union_with(&self.added_clusters);
        if base.is_implied {
            return build_implied_namespace(base.key.name(), &clusters, &base.origin, &base.allowed_clusters);
        }
        let tables: Vec<_> = [&*base.variants]
            .into_iter()
            .chain(object_plans.iter().map(|object_plan| &object_plan.standby_variants))
            .collect();
        let mut shares = self.shares.iter().peekable();
        let select_variant = |id| {
            let share = shares.next_if(|(cluster, _)| *cluster == id).map(|(_, share)| *share);
            while shares.next_if(|(repeated, _)| *repeated == id).is_some() {}
            let (table, index) =
                tables.iter().enumerate().find_map(|(table, variants)| Some((table, variants.get_value_index(id)?)))?;
            let is_scaled_to_zero = base.replica_fields == Some(ReplicaFields::AutoscalerBounds)
                && share.is_some_and(|share| share.replicas == 0);
            (!is_scaled_to_zero).then_some((id, (table, index, share)))
        };
        let rendered_variants =
            PerCluster::build(clusters.iter().filter_map(select_variant), |(table, index, share)| {
                let variant = &tables[table].values()[index];
                share.map_or_else(|| variant.clone(), |share| base.with_share(variant, share))
            });
        PlannedResource { variants: Arc::new(rendered_variants.merge_equal(Variant::identity)), ..base.clone() }
    }
}
