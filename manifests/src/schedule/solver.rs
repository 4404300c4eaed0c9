//! Places a replica total on the usable clusters, trying each affinity group in order.

use std::cell::OnceCell;
use std::cmp::Reverse;

use super::webster::{Claim, divide};
use super::{Division, PlacementRules, ReplicaCounts, SchedulingConstraints, find_by_cluster, sum_replicas};
use crate::model::ReplicaBounds;
use crate::{ClusterId, ClusterSet};

/// Why an affinity group cannot take the object.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum GroupRejection {
    #[error("no eligible cluster remains")]
    NoClusters,
    #[error("the spread constraints require at least {required} {unit}, and there are {available}")]
    TooFewToSpread { unit: &'static str, required: usize, available: usize },
    #[error("no choice of regions meets the spread constraints")]
    NoRegions,
    #[error("there is capacity for {available} of its {required} replicas")]
    InsufficientCapacity { required: u32, available: u32 },
}

#[derive(Clone, Default)]
pub(crate) struct Solution {
    /// The index of the affinity group that was used.
    pub group: Option<usize>,
    pub counts: ReplicaCounts,
    /// One for each group that was skipped.
    pub rejections: Vec<GroupRejection>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Effort {
    /// Rejects a group that violates a spread minimum or lacks capacity.
    Strict,
    /// Ignores spread minimums and capacity. Maximums still apply.
    Best,
}

pub(crate) struct Solver<'a> {
    pub rules: &'a PlacementRules,
    pub total: u32,
    usable: ClusterSet,
    pub constraints: SchedulingConstraints<'a>,
    /// By cluster id: the number of replicas that fit.
    capacities: OnceCell<Vec<u32>>,
}

impl<'a> Solver<'a> {
    /// Prepares to assign `total` replicas to the `usable` clusters.
    pub fn new(
        rules: &'a PlacementRules,
        total: u32,
        usable: ClusterSet,
        constraints: SchedulingConstraints<'a>,
    ) -> Self {
        Self { rules, total, usable, constraints, capacities: OnceCell::new() }
    }

    /// Uses the first group that takes all replicas, or else the first that takes some.
    pub fn solve(&self) -> Solution {
        let mut solution = Solution::default();
        for group in 0..self.rules.groups.len() {
            match self.try_group(group, Effort::Strict) {
                Ok(counts) if self.is_complete(&counts) => {
                    return Solution { group: Some(group), counts, ..solution };
                }
                Ok(counts) => {
                    solution.rejections.push(GroupRejection::InsufficientCapacity {
                        required: self.total,
                        available: sum_replicas(&counts),
                    });
                    if solution.group.is_none() {
                        solution.group = Some(group);
                        solution.counts = counts;
                    }
                }
                Err(rejection) => solution.rejections.push(rejection),
            }
        }
        solution
    }

    /// The placements to try in order: that of the first group that takes all replicas, or else each group's best effort.
    pub fn list_targets(&self) -> Vec<ReplicaCounts> {
        match self.solve() {
            Solution { group: Some(_), counts, .. } if self.is_complete(&counts) => vec![counts],
            _ => (0..self.rules.groups.len()).filter_map(|group| self.try_group(group, Effort::Best).ok()).collect(),
        }
    }

    fn is_complete(&self, counts: &ReplicaCounts) -> bool {
        sum_replicas(counts) >= self.total
    }

    fn try_group(&self, group: usize, effort: Effort) -> Result<ReplicaCounts, GroupRejection> {
        let tiers = &self.rules.groups[group];
        let mut chosen = ClusterSet::union(tiers).intersection(&self.usable);
        if let Some(spread) = &self.rules.spread
            && !chosen.is_empty()
        {
            chosen = spread.choose_clusters(self, tiers, &chosen, effort)?;
        }
        if chosen.is_empty() {
            return Err(GroupRejection::NoClusters);
        }
        let counts = self.divide(&chosen, tiers, effort);
        if effort == Effort::Strict && self.divides_by_capacity() && !self.is_complete(&counts) {
            return Err(GroupRejection::InsufficientCapacity {
                required: self.total,
                available: sum_replicas(&counts),
            });
        }
        Ok(counts)
    }

    /// Whether capacity alone determines the shares. That excludes a Split whose score reads capacity.
    pub fn divides_by_capacity(&self) -> bool {
        matches!(self.rules.division, Division::ByCapacity | Division::Aggregated)
    }

    /// The most replicas that the constraints allow on `cluster`.
    pub fn get_cap(&self, cluster: ClusterId) -> u32 {
        self.constraints.caps.get(&cluster).copied().unwrap_or(u32::MAX)
    }

    /// A hash of the cluster and the workload, which orders clusters that are otherwise equal.
    pub fn get_tie_breaker(&self, cluster: ClusterId) -> u64 {
        self.rules.fleet.compute_tie_breaker(cluster, self.rules.salt)
    }

    /// The number of replicas that fit on `cluster`. If its capacity is unknown, the whole total fits.
    pub fn get_capacity(&self, cluster: ClusterId) -> u32 {
        let Self { rules, constraints, .. } = self;
        let compute_capacity = |id| {
            let requirements = rules.requirements.as_ref()?;
            let Some(reported) = constraints.capacity.get(&id) else {
                return Some(rules.fleet.cluster(id).capacity.as_ref()?.count_schedulable_pods(requirements));
            };
            let running = find_by_cluster(constraints.baseline.unwrap_or_default(), id).unwrap_or_default();
            Some(reported.count_schedulable_pods(requirements).saturating_add(running.replicas))
        };
        let find_capacity = |id| if self.usable.contains(id) { compute_capacity(id) } else { None };
        self.capacities
            .get_or_init(|| rules.fleet.ids().map(|id| find_capacity(id).unwrap_or(self.total.max(1))).collect())
            [cluster.index()]
    }

    /// Divides the total among the `chosen` clusters, as the rules' division specifies.
    pub fn divide(&self, chosen: &ClusterSet, tiers: &[ClusterSet], effort: Effort) -> ReplicaCounts {
        let ids: Vec<_> = chosen.iter().collect();
        let shares = match &self.rules.division {
            Division::Duplicated => vec![self.total; ids.len()],
            Division::Weighted { bounds, even_if_weightless } => {
                let get_bounds = |id| bounds.get(id).copied().unwrap_or(ReplicaBounds::from_weight(0));
                let min_weight = u64::from(*even_if_weightless && ids.iter().all(|&id| get_bounds(id).weight == 0));
                let to_claim = |&id: &ClusterId| {
                    let ReplicaBounds { weight, min, max } = get_bounds(id);
                    Claim {
                        weight: weight.max(min_weight),
                        min,
                        max: max.min(self.get_cap(id)),
                        tie_breaker: self.get_tie_breaker(id),
                    }
                };
                divide(self.total, &ids.iter().map(to_claim).collect::<Vec<_>>())
            }
            Division::ByCapacity | Division::Aggregated => self.divide_by_capacity(&ids, tiers, effort),
            Division::Split(groups) => groups.divide(self, &ids),
        };
        ids.into_iter().zip(shares).collect()
    }

    fn divide_by_capacity(&self, ids: &[ClusterId], tiers: &[ClusterSet], effort: Effort) -> Vec<u32> {
        let mut shares = vec![0; ids.len()];
        let mut remaining = self.total;
        let mut distribute = |members: Vec<usize>, remaining: &mut u32, limit: &dyn Fn(ClusterId) -> u32| {
            let to_claim = |&index: &usize| Claim {
                max: limit(ids[index]) - shares[index],
                ..Claim::from_weight(self.get_capacity(ids[index]).max(1).into(), self.get_tie_breaker(ids[index]))
            };
            let claims: Vec<_> = members.iter().map(to_claim).collect();
            for (index, share) in members.into_iter().zip(divide(*remaining, &claims)) {
                shares[index] += share;
                *remaining -= share;
            }
        };
        let get_limit = |id| self.get_capacity(id).min(self.get_cap(id));
        for tier in tiers {
            let mut members: Vec<_> = (0..ids.len()).filter(|&index| tier.contains(ids[index])).collect();
            if matches!(self.rules.division, Division::Aggregated) {
                members.sort_by_key(|&index| Reverse(self.get_capacity(ids[index])));
                let mut covered = 0;
                members.retain(|&index| {
                    let is_needed = covered < u64::from(remaining);
                    covered += u64::from(get_limit(ids[index]));
                    is_needed
                });
            }
            distribute(members, &mut remaining, &get_limit);
        }
        if effort == Effort::Best {
            distribute((0..ids.len()).collect(), &mut remaining, &|id| self.get_cap(id));
        }
        shares
    }
}
