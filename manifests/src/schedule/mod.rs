//! Decides which clusters run a workload, and with how many replicas. The base plan, `explain --without` and the
//! hub's failover all use this module.

mod groups;
mod solver;
mod spread;
mod top_up;
pub(crate) mod webster;
mod workload;

use std::{collections::BTreeMap, sync::Arc};

use muster_object::capacity::{Capacity, PodRequirements};

use crate::{
    ClusterId, ClusterSet, Fleet,
    cluster::set::PerCluster,
    model::{ReplicaBounds, Share, SpreadConstraints},
};
pub(crate) use groups::{ResolvedGroup, SplitGroups};
pub(crate) use solver::Solution;
pub(crate) use workload::FailoverPolicy;
pub use workload::{Eviction, Workload};

/// How the live fleet differs from the healthy fleet that Git declares.
#[derive(Clone, Copy)]
pub struct SchedulingConstraints<'a> {
    /// Clusters that can run no replica.
    pub unavailable: &'a ClusterSet,
    /// Clusters that keep their own share and are given no other cluster's replicas.
    pub avoided: &'a ClusterSet,
    /// The maximum replica count of each capped cluster.
    pub caps: &'a BTreeMap<ClusterId, u32>,
    /// Reported capacity. It replaces the declared capacity if the workload [uses it](Workload::uses_capacity).
    pub capacity: &'a BTreeMap<ClusterId, Capacity>,
    /// An earlier split for a healthy fleet, sorted by cluster, to start from instead of computing a new one. Its
    /// replicas are assumed to be running, so they count as capacity in addition to the reported free capacity.
    pub baseline: Option<&'a [(ClusterId, Share)]>,
}

impl SchedulingConstraints<'_> {
    /// No constraint: every cluster is available, with its declared capacity.
    pub const HEALTHY: SchedulingConstraints<'static> = {
        static NONE: ClusterSet = ClusterSet::new();
        static CAPS: BTreeMap<ClusterId, u32> = BTreeMap::new();
        static CAPACITY: BTreeMap<ClusterId, Capacity> = BTreeMap::new();
        SchedulingConstraints { unavailable: &NONE, avoided: &NONE, caps: &CAPS, capacity: &CAPACITY, baseline: None }
    };
}

/// A workload's replica shares under some constraints.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Schedule {
    /// Every cluster that has the object, sorted by id. An unavailable one is listed with no replicas.
    pub shares: Vec<(ClusterId, Share)>,
    /// The number of replicas for which no eligible cluster has capacity.
    pub unplaced: u32,
    /// The unplaced replicas that only a cap excludes, by the cluster on which they would be pending pods.
    pub pending: Vec<(ClusterId, u32)>,
}

impl Schedule {
    /// The share of `cluster`, if it has the object.
    pub fn get_share(&self, cluster: ClusterId) -> Option<Share> {
        find_by_cluster(&self.shares, cluster)
    }
}

fn find_by_cluster<T: Copy>(sorted: &[(ClusterId, T)], cluster: ClusterId) -> Option<T> {
    sorted.binary_search_by_key(&cluster, |(id, _)| *id).ok().map(|index| sorted[index].1)
}

/// Replica counts by cluster, sorted by cluster id.
pub(crate) type ReplicaCounts = Vec<(ClusterId, u32)>;

fn sum_replicas(counts: &[(ClusterId, u32)]) -> u32 {
    counts.iter().fold(0, |sum, (_, count)| sum.saturating_add(*count))
}

/// An object's placement and division, with every selector resolved.
#[derive(Clone)]
pub(crate) struct PlacementRules {
    pub fleet: Arc<Fleet>,
    /// Seeds tie-breaking, so that it differs between workloads.
    pub salt: u64,
    /// The affinity groups, tried in order. Each is a list of disjoint overflow tiers.
    pub groups: Vec<Vec<ClusterSet>>,
    pub spread: Option<SpreadConstraints>,
    pub division: Division,
    /// For an object without replicas, its policy's static weights, so that it is spread as its workload is.
    pub spread_weights: Option<PerCluster<ReplicaBounds>>,
    /// Absent for an object without replicas.
    pub requirements: Option<PodRequirements>,
}

#[derive(Clone)]
pub(crate) enum Division {
    Duplicated,
    /// With `even_if_weightless`, clusters get equal weights if all their weights are zero.
    Weighted {
        bounds: PerCluster<ReplicaBounds>,
        even_if_weightless: bool,
    },
    /// Proportional to available capacity.
    ByCapacity,
    /// On as few clusters as have capacity.
    Aggregated,
    Split(SplitGroups),
}

impl PlacementRules {
    /// Every cluster that the object could ever use.
    pub fn list_candidates(&self) -> ClusterSet {
        ClusterSet::union(self.groups.iter().flatten())
    }

    /// Whether clusters get shares of the replicas, and not all of them each.
    pub fn is_divided(&self) -> bool {
        !matches!(self.division, Division::Duplicated)
    }

    fn get_static_weights(&self) -> Option<&PerCluster<ReplicaBounds>> {
        if let Division::Weighted { bounds, .. } = &self.division { Some(bounds) } else { self.spread_weights.as_ref() }
    }

    /// Whether the division depends on the capacity of clusters.
    pub fn uses_capacity(&self) -> bool {
        match &self.division {
            Division::Duplicated | Division::Weighted { .. } => false,
            Division::ByCapacity | Division::Aggregated => true,
            Division::Split(groups) => {
                groups.score.as_ref().is_some_and(|score| score.is_fill_order || score.reads_capacity)
            }
        }
    }

    /// Places `total` replicas in a healthy fleet with the capacity that Git declares.
    pub fn solve_healthy(&self, total: u32) -> Solution {
        solver::Solver::new(self, total, self.fleet.all(), SchedulingConstraints::HEALTHY).solve()
    }
}
