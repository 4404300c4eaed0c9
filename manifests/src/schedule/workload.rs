//! An object with replicas, and the computation of its shares under failures and reported capacity.

use std::{sync::OnceLock, time::Duration};

use muster_object::{
    Digest,
    capacity::{PodRequirements, Taint},
};

use super::{
    Division, PlacementRules, ReplicaCounts, Schedule, SchedulingConstraints, Share, find_by_cluster,
    solver::Solver,
    sum_replicas,
    webster::{Claim, divide},
};
use crate::{
    ApplicationFailover, ClusterId, ClusterSet, ClusterToleration, Purge,
    cluster::{
        fleet::{mix_hash, stable_hash},
        set::PerCluster,
    },
    model::ReplicaBounds,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct FailoverPolicy {
    pub enabled: bool,
    pub manual_failback: bool,
    pub application: Option<ApplicationFailover>,
    pub cluster: Option<Purge>,
    pub tolerations: Vec<ClusterToleration>,
}

/// What a `NoExecute` taint does to a workload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Eviction {
    /// No toleration matches, so the workload is evicted at once.
    Untolerated,
    /// The taint is tolerated for this duration.
    After(Duration),
    /// The taint is tolerated indefinitely.
    Never,
}

/// An object's replica total, placement rules and failover policy.
pub struct Workload {
    rules: PlacementRules,
    total: Share,
    candidates: ClusterSet,
    /// Replica counts that an override sets, regardless of the split.
    pinned: PerCluster<u32>,
    base_shares: PerCluster<Share>,
    unplaced: u32,
    failover: FailoverPolicy,
    digest: OnceLock<Digest>,
}

impl Workload {
    pub(crate) fn new(
        rules: PlacementRules,
        total: Share,
        shares: &[(ClusterId, Share)],
        candidates: ClusterSet,
        pinned: PerCluster<u32>,
        failover: FailoverPolicy,
    ) -> Self {
        let placed = shares.iter().fold(0u32, |sum, (_, share)| sum.saturating_add(share.replicas));
        let base_shares = shares.iter().map(|&(id, share)| (id, apply_pinned_count(&pinned, id, share))).collect();
        Self {
            unplaced: total.replicas.saturating_sub(placed),
            rules,
            total,
            candidates,
            pinned,
            base_shares,
            failover,
            digest: OnceLock::new(),
        }
    }

    /// This workload, with the candidates and pinned counts of `peers`. They have its rules, and it is one of them.
    pub(crate) fn combine_peers(&self, peers: &[&Self]) -> Self {
        let mut pinned: Vec<_> =
            peers.iter().flat_map(|peer| peer.pinned.iter()).map(|(id, count)| (id, *count)).collect();
        pinned.sort_unstable();
        pinned.dedup_by_key(|(id, _)| *id);
        let pinned = pinned.into_iter().collect();
        Self {
            rules: self.rules.clone(),
            candidates: ClusterSet::union(peers.iter().map(|peer| &peer.candidates)),
            base_shares: self
                .base_shares
                .iter()
                .map(|(id, share)| (id, apply_pinned_count(&pinned, id, *share)))
                .collect(),
            pinned,
            failover: self.failover.clone(),
            digest: OnceLock::new(),
            ..*self
        }
    }

    /// The replica count: fleet-wide if divided, else for each cluster. With an autoscaler, its `minReplicas`.
    pub fn total(&self) -> u32 {
        self.total.replicas
    }

    /// The `maxReplicas` of the autoscaler whose bounds follow this workload's split.
    pub fn total_max(&self) -> Option<u32> {
        self.total.max
    }

    /// Whether the total is divided among clusters instead of duplicated on each.
    pub fn is_divided(&self) -> bool {
        self.rules.is_divided()
    }

    /// Whether the hub may move replicas away from a failed cluster.
    pub fn fails_over(&self) -> bool {
        self.failover.enabled
    }

    /// Whether replicas wait for approval before they move back.
    pub fn manual_failback(&self) -> bool {
        self.failover.manual_failback
    }

    /// A Karmada policy's `failover.application`.
    pub fn application_failover(&self) -> Option<ApplicationFailover> {
        self.failover.application
    }

    /// The purge mode of a Karmada policy's `failover.cluster`.
    pub fn cluster_purge(&self) -> Option<Purge> {
        self.failover.cluster
    }

    /// The cluster taints that the workload tolerates.
    pub fn tolerations(&self) -> &[ClusterToleration] {
        &self.failover.tolerations
    }

    /// The effect of the `NoExecute` taint `taint`. The shortest matching toleration applies.
    pub fn get_eviction(&self, taint: &Taint) -> Eviction {
        let matching = || self.tolerations().iter().filter(|entry| entry.toleration.tolerates(taint));
        match matching().filter_map(|entry| entry.period).min() {
            Some(period) => Eviction::After(period),
            None if matching().next().is_some() => Eviction::Never,
            None => Eviction::Untolerated,
        }
    }

    /// Whether reported capacity changes the split.
    pub fn uses_capacity(&self) -> bool {
        self.rules.uses_capacity()
    }

    /// The resource requests and scheduling constraints of one pod.
    pub fn pod_requirements(&self) -> &PodRequirements {
        self.rules.requirements.as_ref().expect("a workload's rules have pod requirements")
    }

    /// Every cluster that the workload may use: all affinity groups, without the clusters that a Guardrail forbids.
    pub fn candidates(&self) -> &ClusterSet {
        &self.candidates
    }

    /// The share of `cluster` in a healthy fleet with the declared capacity. `None` where the object is not placed.
    pub fn get_share(&self, cluster: ClusterId) -> Option<Share> {
        self.base_shares.get(cluster).copied()
    }

    /// Every cluster's share in a healthy fleet with the declared capacity.
    pub fn list_shares(&self) -> impl Iterator<Item = (ClusterId, Share)> {
        self.base_shares.iter().map(|(id, share)| (id, *share))
    }

    /// The number of replicas that no cluster takes in a healthy fleet with the declared capacity.
    pub fn unplaced(&self) -> u32 {
        self.unplaced
    }

    /// Changes with the total, the split policy or the candidates, but not when an unrelated cluster is added or removed.
    pub fn policy_digest(&self) -> Digest {
        *self.digest.get_or_init(|| {
            let fleet = &self.rules.fleet;
            let hash_clusters = |clusters: &ClusterSet, value: &dyn Fn(ClusterId) -> u64| {
                clusters
                    .intersection(&self.candidates)
                    .iter()
                    .fold(0u64, |sum, id| sum.wrapping_add(fleet.compute_tie_breaker(id, mix_hash(value(id)))))
            };
            let hash_bounds = |bounds: &ReplicaBounds| {
                mix_hash(mix_hash(bounds.weight) ^ (u64::from(bounds.min) << 32 | u64::from(bounds.max)))
            };
            let mut parts = vec![self.total.replicas.into(), self.total.max.map_or(u64::MAX, u64::from)];
            parts.push(hash_clusters(&self.candidates, &|id| {
                self.pinned.get(id).map_or(u64::MAX, |&count| count.into())
            }));
            for tiers in &self.rules.groups {
                parts.extend(tiers.iter().map(|tier| hash_clusters(tier, &|_| 0)).chain([u64::MAX]));
            }
            if let Some(spread) = &self.rules.spread {
                parts.extend(
                    [Some(spread.clusters), spread.regions]
                        .iter()
                        .flatten()
                        .flat_map(|range| [range.min as u64, range.max as u64]),
                );
                parts.extend(spread.regions.map(|_| {
                    hash_clusters(&self.candidates, &|id| fleet.cluster(id).region.as_deref().map_or(0, stable_hash))
                }));
            }
            match &self.rules.division {
                Division::Duplicated => parts.push(0),
                Division::ByCapacity => parts.push(1),
                Division::Aggregated => parts.push(2),
                Division::Weighted { bounds, .. } => {
                    parts.push(hash_clusters(&self.candidates, &|id| bounds.get(id).map_or(0, hash_bounds)))
                }
                Division::Split(groups) => {
                    parts.extend(groups.groups.iter().flat_map(|group| {
                        [hash_clusters(&group.clusters, &|_| 0), hash_bounds(&group.bounds), group.is_standby.into()]
                    }));
                    if let Some(score) = &groups.score {
                        let declared = |id: ClusterId| {
                            groups.declared_scores[id.index()]
                                .as_ref()
                                .ok()
                                .and_then(|score| *score)
                                .map_or(0, f64::to_bits)
                        };
                        parts.extend([
                            stable_hash(&score.source),
                            score.is_fill_order.into(),
                            if score.reads_capacity { 0 } else { hash_clusters(&self.candidates, &declared) },
                        ]);
                    }
                }
            }
            Digest::hash_parts(parts.into_iter().map(u64::to_le_bytes))
        })
    }

    /// Computes the shares under `constraints`. Replicas that unavailable and capped clusters lose are *added* to the
    /// others, so no other share is lower than in a healthy fleet. The caller checks whether failover is enabled.
    pub fn schedule(&self, constraints: &SchedulingConstraints) -> Schedule {
        let capacity =
            if self.uses_capacity() { constraints.capacity } else { SchedulingConstraints::HEALTHY.capacity };
        let constraints = SchedulingConstraints { capacity, ..*constraints };
        let healthy = self.schedule_healthy(constraints);
        let get_limit = |id| match constraints.caps.get(&id) {
            _ if constraints.unavailable.contains(id) => 0,
            Some(&cap) if self.is_divided() => cap,
            _ => u32::MAX,
        };
        let mut counts: ReplicaCounts =
            healthy.shares.iter().map(|&(id, share)| (id, share.replicas.min(get_limit(id)))).collect();
        let lost: ReplicaCounts = healthy
            .shares
            .iter()
            .zip(&counts)
            .map(|((id, share), (_, kept))| (*id, share.replicas - kept))
            .filter(|(_, lost)| *lost > 0)
            .collect();
        if lost.is_empty() {
            return healthy;
        }
        let mut usable = self.candidates.difference(constraints.unavailable).difference(constraints.avoided);
        let unplaced = if self.is_divided() {
            let total = sum_replicas(&counts).saturating_add(sum_replicas(&lost));
            let fixed: ClusterSet = self.pinned.iter().map(|(id, _)| id).chain(constraints.avoided.iter()).collect();
            let fixed: ReplicaCounts = fixed.iter().map(|id| (id, find_by_cluster(&counts, id).unwrap_or(0))).collect();
            for (id, _) in &fixed {
                usable.remove(*id);
            }
            for target in Solver::new(&self.rules, total - sum_replicas(&fixed), usable, constraints).list_targets() {
                if sum_replicas(&counts) < total {
                    self.rules.raise_counts(&mut counts, &target, total);
                }
            }
            total - sum_replicas(&counts)
        } else {
            let target = Solver::new(&self.rules, self.total(), usable, constraints)
                .list_targets()
                .into_iter()
                .next()
                .unwrap_or_default();
            let added = target.into_iter().filter(|(id, _)| healthy.get_share(*id).is_none());
            counts.extend(added.map(|(id, replicas)| (id, self.pinned.get(id).copied().unwrap_or(replicas))));
            counts.sort();
            let has_copy = counts.iter().any(|&(id, replicas)| replicas > 0 && !constraints.avoided.contains(id));
            if has_copy { 0 } else { self.total() }
        };
        let capped: ReplicaCounts = lost.into_iter().filter(|(id, _)| !constraints.unavailable.contains(*id)).collect();
        let mut pending = ReplicaCounts::new();
        self.rules.raise_counts(&mut pending, &capped, unplaced);
        pending.retain(|(_, replicas)| *replicas > 0);
        Schedule {
            shares: self.rules.add_upper_bounds_avoiding(&counts, self.total, &healthy.shares, constraints.avoided),
            unplaced: unplaced + healthy.unplaced,
            pending,
        }
    }

    /// Divides `total` among `(cluster, weight, maximum)` entries. Maximums and zero weights can leave a remainder.
    pub fn divide_replicas(&self, total: u32, parties: &[(ClusterId, u32, u32)]) -> Vec<u32> {
        let to_claim = |&(id, weight, max): &(ClusterId, u32, u32)| Claim {
            max,
            ..Claim::from_weight(weight.into(), self.rules.fleet.compute_tie_breaker(id, self.rules.salt))
        };
        divide(total, &parties.iter().map(to_claim).collect::<Vec<_>>())
    }

    fn schedule_healthy(&self, constraints: SchedulingConstraints) -> Schedule {
        let sum_shares = |shares: &[(ClusterId, Share)]| {
            shares.iter().fold(0u32, |sum, (_, share)| sum.saturating_add(share.replicas))
        };
        let (shares, unplaced) = match constraints.baseline {
            Some(baseline) => {
                let shares: Vec<_> = baseline.iter().filter(|(id, _)| self.candidates.contains(*id)).copied().collect();
                let shortfall = if self.pinned.values().is_empty() {
                    self.total().saturating_sub(sum_shares(&shares))
                } else {
                    self.unplaced
                };
                (shares, shortfall)
            }
            None if constraints.capacity.is_empty() => (self.list_shares().collect(), self.unplaced),
            None => {
                let solver = Solver::new(
                    &self.rules,
                    self.total(),
                    self.candidates.clone(),
                    SchedulingConstraints { capacity: constraints.capacity, ..SchedulingConstraints::HEALTHY },
                );
                let counts = solver.list_targets().into_iter().next().unwrap_or_default();
                let shares = self.rules.add_upper_bounds(&counts, self.total, &[]);
                (
                    shares.into_iter().map(|(id, share)| (id, apply_pinned_count(&self.pinned, id, share))).collect(),
                    self.total().saturating_sub(sum_replicas(&counts)),
                )
            }
        };
        Schedule { shares, unplaced, pending: Vec::new() }
    }
}

fn apply_pinned_count(pinned: &PerCluster<u32>, id: ClusterId, share: Share) -> Share {
    pinned.get(id).map_or(share, |&replicas| Share { replicas, max: share.max.map(|max| max.max(replicas)) })
}

impl PartialEq for Workload {
    fn eq(&self, other: &Self) -> bool {
        std::sync::Arc::ptr_eq(&self.rules.fleet, &other.rules.fleet)
            && (&self.base_shares, &self.failover, &self.rules.requirements)
                == (&other.base_shares, &other.failover, &other.rules.requirements)
            && self.policy_digest() == other.policy_digest()
    }
}

impl std::fmt::Debug for Workload {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Workload")
            .field("total", &self.total)
            .field("shares", &self.base_shares.values())
            .finish_non_exhaustive()
    }
}
