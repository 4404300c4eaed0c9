//! Raises some shares without lowering any, for a failover and for an autoscaler's upper bounds.

use super::{
    Division, PlacementRules, ReplicaCounts, SchedulingConstraints, Share, find_by_cluster,
    solver::{Effort, Solver},
    sum_replicas,
    webster::{Claim, divide},
};
use crate::{ClusterId, ClusterSet};

impl PlacementRules {
    /// Adds the autoscaler's upper bounds, if any, to the lower bounds in `counts`. They are divided by the same rule
    /// among the clusters with replicas. An upper bound in `previous` falls only as far as its lower bound does.
    pub fn add_upper_bounds(
        &self,
        counts: &ReplicaCounts,
        total: Share,
        previous: &[(ClusterId, Share)],
    ) -> Vec<(ClusterId, Share)> {
        self.add_upper_bounds_avoiding(counts, total, previous, SchedulingConstraints::HEALTHY.avoided)
    }

    /// As [`Self::add_upper_bounds`], but the upper bound of a cluster in `avoided` is not raised.
    pub fn add_upper_bounds_avoiding(
        &self,
        counts: &ReplicaCounts,
        total: Share,
        previous: &[(ClusterId, Share)],
        avoided: &ClusterSet,
    ) -> Vec<(ClusterId, Share)> {
        let (Some(total_max), true) = (total.max, self.is_divided()) else {
            return counts
                .iter()
                .map(|&(id, replicas)| {
                    (id, Share { replicas, max: total.max.map(|total_max| total_max * replicas.min(1)) })
                })
                .collect();
        };
        let running: ClusterSet = counts.iter().filter(|(_, replicas)| *replicas > 0).map(|(id, _)| *id).collect();
        let running = running.difference(avoided);
        let reserved = previous.iter().filter(|(id, _)| avoided.contains(*id)).filter_map(|(_, share)| share.max);
        let divisible = reserved.fold(total_max, u32::saturating_sub);
        let target = Solver::new(self, divisible, running.clone(), SchedulingConstraints::HEALTHY).divide(
            &running,
            std::slice::from_ref(&running),
            Effort::Best,
        );
        let get_headroom = |share: Share| share.max.unwrap_or(0).saturating_sub(share.replicas);
        let get_minimum = |&(id, replicas): &(ClusterId, u32)| {
            let previous_share =
                if replicas > 0 { find_by_cluster(previous, id).unwrap_or_default() } else { Share::default() };
            (id, replicas.max(get_headroom(previous_share) + previous_share.replicas.min(replicas)))
        };
        let mut bounds: ReplicaCounts = counts.iter().map(get_minimum).collect();
        self.raise_counts(&mut bounds, &target, total_max);
        counts.iter().zip(bounds).map(|(&(id, replicas), (_, max))| (id, Share { replicas, max: Some(max) })).collect()
    }

    /// Raises `current` toward `target` until it sums to `total`. No count is lowered.
    pub(crate) fn raise_counts(&self, current: &mut ReplicaCounts, target: &ReplicaCounts, total: u32) {
        let missing: ReplicaCounts =
            target.iter().filter(|(id, _)| find_by_cluster(current, *id).is_none()).map(|(id, _)| (*id, 0)).collect();
        current.extend(missing);
        current.sort();
        let get_deficit =
            |&(id, count): &(ClusterId, u32)| find_by_cluster(target, id).unwrap_or(0).saturating_sub(count);
        let create_claim = |id, deficit: u32| Claim {
            max: deficit,
            ..Claim::from_weight(deficit.into(), self.fleet.compute_tie_breaker(id, self.salt))
        };
        let mut claims: Vec<_> = current.iter().map(|entry| create_claim(entry.0, get_deficit(entry))).collect();
        if let Division::Split(groups) = &self.division {
            for group in groups.groups.iter().filter(|group| group.bounds.max < u32::MAX) {
                let indices: Vec<_> =
                    (0..current.len()).filter(|&index| group.clusters.contains(current[index].0)).collect();
                let available = indices
                    .iter()
                    .fold(group.bounds.max, |available, &index| available.saturating_sub(current[index].1));
                let allowed = divide(available, &indices.iter().map(|&index| claims[index]).collect::<Vec<_>>());
                for (index, allowed) in indices.into_iter().zip(allowed) {
                    claims[index] = create_claim(current[index].0, allowed);
                }
            }
        }
        let extra = divide(total.saturating_sub(sum_replicas(current)), &claims);
        for ((_, count), extra) in current.iter_mut().zip(extra) {
            *count += extra;
        }
    }
}
