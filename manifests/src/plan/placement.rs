//! Resolves an object's policies into the scheduler's rules.

use std::sync::Arc;

use super::inputs::PlanInputs;
use crate::{
    Cluster, ClusterSet, ClusterTaint, Fleet,
    cluster::fleet::stable_hash,
    model::{
        ClusterSelection, DirectPlacement, Exclusion, Placement, PolicyMeta, PropagationPolicy, ReplicaBounds,
        ReplicaPreference, ReplicaStrategy, Split,
    },
    schedule::{Division, FailoverPolicy, PlacementRules, ResolvedGroup, SplitGroups},
};

/// What determines an object's clusters, apart from its dependents.
pub(crate) enum PlacementSource<'a> {
    Direct(&'a DirectPlacement),
    Policy(&'a PropagationPolicy),
    /// An App's object that no policy selects.
    App,
    AllClusters,
    Excluded(&'a Exclusion),
    Unselected,
}

impl PlanInputs {
    /// Selects among the object's own placement, its policy and its App.
    pub fn find_placement_source(&self) -> PlacementSource<'_> {
        let object = &*self.object;
        match (&object.placement, &self.policy) {
            (Placement::Direct(placement), _) => PlacementSource::Direct(placement),
            (_, Some(policy)) if object.app.is_some() && !object.is_namespace() => PlacementSource::Policy(policy),
            _ if object.app.is_some() => PlacementSource::App,
            (Placement::Excluded(exclusion), _) => PlacementSource::Excluded(exclusion),
            (Placement::AllClusters, _) => PlacementSource::AllClusters,
            (Placement::ByPolicy, Some(policy)) => PlacementSource::Policy(policy),
            (Placement::ByPolicy, None) => PlacementSource::Unselected,
        }
    }

    /// The clusters of the object's directly placed Namespace, or all clusters if it has none.
    pub fn find_namespace_clusters(&self, fleet: &Fleet) -> ClusterSet {
        let placement = self.namespace.as_ref().and_then(|namespace| namespace.get_direct_placement());
        placement.map_or_else(|| fleet.all(), |placement| placement.clusters.resolve(fleet))
    }

    /// Whether the object is scheduled as a workload. An autoscaler is only if a Split selects it.
    pub fn has_replicas(&self) -> bool {
        self.object.replicas.is_some() && (!self.object.is_autoscaler() || !self.splits.is_empty())
    }

    /// The policy that determines how the object's replicas are divided.
    pub fn find_division_policy(&self) -> Option<&PolicyMeta> {
        let preference = self.preference.as_ref().map(|preference| &preference.meta);
        self.splits.first().map(|split| &split.meta).or(preference).or(self.policy.as_ref().map(|policy| &policy.meta))
    }

    /// Resolves the selectors, tolerations and replica strategy of the object's policies against `fleet`.
    pub fn resolve_rules(&self, fleet: &Arc<Fleet>) -> PlacementRules {
        let mut permitted = self.find_namespace_clusters(fleet);
        if let Some(membership) = &self.object.app {
            permitted.intersect_with(membership.get_placeable_clusters());
        }
        let mut spread = None;
        let mut division = Division::Duplicated;
        let mut spread_weights = None;
        let groups = match self.find_placement_source() {
            PlacementSource::Excluded(_) | PlacementSource::Unselected => Vec::new(),
            PlacementSource::AllClusters | PlacementSource::App => vec![vec![permitted]],
            PlacementSource::Direct(placement) => {
                let mut clusters = placement.clusters.resolve(fleet);
                if let Some(preference) = &self.preference {
                    clusters = find_preference_clusters(preference, &placement.clusters, clusters, fleet);
                    division = resolve_preference(preference, &clusters, fleet);
                }
                vec![vec![clusters.intersection(&permitted)]]
            }
            PlacementSource::Policy(policy) => {
                if let Some(allowed_by_affinity) = &self.derived.affinity_clusters {
                    permitted.intersect_with(allowed_by_affinity);
                }
                permitted.difference_with(
                    &fleet
                        .tainted
                        .iter()
                        .filter(|&id| find_untolerated_taint(policy, fleet.cluster(id)).is_some())
                        .collect(),
                );
                spread = policy.spread.clone();
                if let Some(spread) = &spread {
                    permitted =
                        permitted.iter().filter(|&id| spread.find_missing_field(fleet.cluster(id)).is_none()).collect();
                }
                if self.has_replicas() {
                    division = resolve_strategy(&policy.strategy, fleet);
                } else if spread.is_some()
                    && let Division::Weighted { bounds, .. } = resolve_strategy(&policy.strategy, fleet)
                {
                    spread_weights = Some(bounds);
                }
                let max_tiers = if self.has_replicas() { usize::MAX } else { 1 };
                let group = |group: &crate::model::AffinityGroup| {
                    make_disjoint(
                        group.tiers.iter().take(max_tiers).map(|tier| tier.select_clusters(fleet)),
                        &permitted,
                    )
                };
                policy.groups.iter().map(group).collect()
            }
        };
        if let Some(split) = self.splits.first() {
            division = Division::Split(resolve_split_groups(split, fleet));
        }
        let requirements = match &self.object.replicas {
            Some(replicas) if self.has_replicas() => Some(replicas.requirements.clone()),
            _ => None,
        };
        PlacementRules {
            fleet: fleet.clone(),
            salt: stable_hash(self.object.key.as_str()),
            groups,
            spread,
            division,
            spread_weights,
            requirements,
        }
    }

    /// Returns the failover settings. `is_enabled_by_default` applies if no policy enables or disables failover.
    pub fn resolve_failover(&self, is_enabled_by_default: bool) -> FailoverPolicy {
        let mut failover = FailoverPolicy {
            manual_failback: self.preference.as_ref().is_some_and(|preference| preference.manual_failback),
            ..FailoverPolicy::default()
        };
        if let Some(policy) = &self.policy {
            failover.application = policy.application_failover;
            failover.cluster = policy.cluster_failover;
            failover.tolerations.clone_from(&policy.tolerations);
        }
        let is_requested = failover.application.is_some() || failover.cluster.is_some();
        failover.enabled =
            self.splits.first().and_then(|split| split.failover).unwrap_or(is_requested || is_enabled_by_default);
        failover
    }
}

pub(crate) fn find_untolerated_taint<'a>(policy: &PropagationPolicy, cluster: &'a Cluster) -> Option<&'a ClusterTaint> {
    cluster.taints.iter().find(|taint| !policy.tolerations.iter().any(|own| own.toleration.tolerates(&taint.taint)))
}

/// Makes `sets` disjoint by assigning each of the `permitted` clusters to the first set that contains it.
fn make_disjoint(sets: impl Iterator<Item = ClusterSet>, permitted: &ClusterSet) -> Vec<ClusterSet> {
    let mut unassigned = permitted.clone();
    let take = |mut set: ClusterSet| {
        set.intersect_with(&unassigned);
        unassigned.difference_with(&set);
        set
    };
    sets.map(take).collect()
}

fn find_preference_clusters(
    preference: &ReplicaPreference,
    selection: &ClusterSelection,
    mut clusters: ClusterSet,
    fleet: &Fleet,
) -> ClusterSet {
    if matches!(selection, ClusterSelection::Unspecified) {
        return fleet.all();
    }
    if !preference.intersect_with_placement {
        clusters.union_with(&fleet.resolve_names(preference.clusters.iter().flat_map(|(names, _)| names.iter())));
    }
    clusters
}

fn resolve_preference(preference: &ReplicaPreference, candidates: &ClusterSet, fleet: &Fleet) -> Division {
    let mut bounds = vec![preference.default_bounds; fleet.clusters().len()];
    for (names, cluster_bounds) in &preference.clusters {
        for id in names.iter().filter_map(|name| fleet.id(name)) {
            bounds[id.index()] = *cluster_bounds;
        }
    }
    Division::Weighted {
        bounds: candidates.iter().map(|id| (id, bounds[id.index()])).collect(),
        even_if_weightless: false,
    }
}

fn resolve_strategy(strategy: &ReplicaStrategy, fleet: &Fleet) -> Division {
    match strategy {
        ReplicaStrategy::Duplicated => Division::Duplicated,
        ReplicaStrategy::ByCapacity => Division::ByCapacity,
        ReplicaStrategy::Aggregated => Division::Aggregated,
        ReplicaStrategy::Weighted(entries) => {
            let mut weights = vec![u64::from(entries.is_empty()); fleet.clusters().len()];
            for (affinity, weight) in entries {
                for id in affinity.select_clusters(fleet).iter() {
                    weights[id.index()] = weights[id.index()].max(*weight);
                }
            }
            Division::Weighted {
                bounds: crate::cluster::set::PerCluster::build(fleet.ids().zip(weights), ReplicaBounds::from_weight),
                even_if_weightless: true,
            }
        }
    }
}

fn resolve_split_groups(split: &Split, fleet: &Arc<Fleet>) -> SplitGroups {
    let sets = make_disjoint(split.groups.iter().map(|group| group.clusters.select_clusters(fleet)), &fleet.all());
    SplitGroups {
        groups: split
            .groups
            .iter()
            .zip(sets)
            .map(|(group, clusters)| ResolvedGroup { clusters, bounds: group.bounds, is_standby: group.is_standby })
            .collect(),
        declared_scores: split.score.as_ref().map(|score| score.get_declared_scores(fleet)).unwrap_or_default(),
        score: split.score.clone(),
    }
}
