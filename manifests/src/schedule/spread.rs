//! Applies spread constraints, which bound the number of clusters and regions.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{
    Division,
    solver::{Effort, GroupRejection, Solver},
};
use crate::{
    Cluster, ClusterId, ClusterSet,
    model::{CountRange, SpreadConstraints},
};

/// The most region subsets that are searched. There can be exponentially many, so the best so far is then used.
const MAX_SEARCH_STEPS: usize = 100_000;

struct Region<'a> {
    name: &'a str,
    score: u64,
    /// In order of preference.
    clusters: Vec<ClusterId>,
}

impl SpreadConstraints {
    /// A field that the constraints spread by and that `cluster` lacks.
    pub fn find_missing_field(&self, cluster: &Cluster) -> Option<&'static str> {
        let fields = [
            ("region", self.regions.is_some() && cluster.region.is_none()),
            ("zone", self.needs_zone && cluster.zones.is_empty()),
            ("provider", self.needs_provider && cluster.provider.is_none()),
        ];
        fields.into_iter().find_map(|(field, is_missing)| is_missing.then_some(field))
    }

    pub(crate) fn choose_clusters(
        &self,
        solver: &Solver,
        tiers: &[ClusterSet],
        candidates: &ClusterSet,
        effort: Effort,
    ) -> Result<ClusterSet, GroupRejection> {
        let relax = |range: CountRange| if effort == Effort::Best { CountRange { min: 1, ..range } } else { range };
        let clusters = relax(self.clusters);
        let mut ordered: Vec<_> = candidates.iter().collect();
        ordered.sort_by_cached_key(|&id| {
            (tiers.iter().position(|tier| tier.contains(id)), Reverse(rank_cluster(solver, id)))
        });
        if ordered.len() < clusters.min {
            return Err(GroupRejection::TooFewToSpread {
                unit: "clusters",
                required: clusters.min,
                available: ordered.len(),
            });
        }
        match self.regions {
            Some(regions) => choose_by_region(solver, &ordered, relax(regions), clusters),
            None => Ok(choose_by_cluster(solver, ordered, clusters.max)),
        }
    }
}

fn rank_cluster(solver: &Solver, id: ClusterId) -> u64 {
    match solver.rules.get_static_weights() {
        Some(weights) => weights.get(id).map_or(0, |bounds| bounds.weight),
        None => solver.get_capacity(id).into(),
    }
}

fn choose_by_cluster(solver: &Solver, mut chosen: Vec<ClusterId>, max_count: usize) -> ClusterSet {
    let mut rest = chosen.split_off(max_count.min(chosen.len()));
    if solver.divides_by_capacity() {
        let mut capacity: u64 = chosen.iter().map(|&id| u64::from(solver.get_capacity(id))).sum();
        for replaced in chosen.iter_mut().rev() {
            if capacity >= solver.total.into() {
                break;
            }
            if let Some(largest) = rest
                .iter_mut()
                .min_by_key(|id| Reverse(solver.get_capacity(**id)))
                .filter(|id| solver.get_capacity(**id) > solver.get_capacity(*replaced))
            {
                capacity += u64::from(solver.get_capacity(*largest) - solver.get_capacity(*replaced));
                std::mem::swap(replaced, largest);
            }
        }
    }
    chosen.into_iter().collect()
}

fn choose_by_region(
    solver: &Solver,
    ordered: &[ClusterId],
    region_range: CountRange,
    clusters: CountRange,
) -> Result<ClusterSet, GroupRejection> {
    let mut by_name: BTreeMap<&str, Vec<ClusterId>> = BTreeMap::new();
    for &id in ordered {
        by_name.entry(solver.rules.fleet.cluster(id).region.as_deref().unwrap_or_default()).or_default().push(id);
    }
    if by_name.len() < region_range.min {
        return Err(GroupRejection::TooFewToSpread {
            unit: "regions",
            required: region_range.min,
            available: by_name.len(),
        });
    }
    let target_score = u64::from(solver.total).div_ceil(region_range.min as u64);
    let compute_score = |clusters: &[ClusterId]| match solver.rules.division {
        _ if solver.rules.get_static_weights().is_some() => target_score,
        Division::Duplicated => clusters.iter().filter(|&&id| solver.get_capacity(id) >= solver.total).count() as u64,
        _ => clusters.iter().map(|&id| u64::from(solver.get_capacity(id))).sum::<u64>().min(target_score),
    };
    let mut regions: Vec<_> = by_name
        .into_iter()
        .map(|(name, clusters)| Region { name, score: compute_score(&clusters), clusters })
        .collect();
    regions.sort_by_key(|region| (region.clusters.len(), Reverse(region.score), region.name));
    let best = find_best_regions(&regions, region_range, clusters.min).ok_or(GroupRejection::NoRegions)?;
    let mut chosen: ClusterSet = best.iter().map(|region| region.clusters[0]).collect();
    let others: ClusterSet = best.iter().flat_map(|region| &region.clusters[1..]).copied().collect();
    for &id in ordered.iter().filter(|&&id| others.contains(id)).take(clusters.max.saturating_sub(best.len())) {
        chosen.insert(id);
    }
    Ok(chosen)
}

fn find_best_regions<'a>(
    regions: &'a [Region<'a>],
    region_range: CountRange,
    min_cluster_count: usize,
) -> Option<Vec<&'a Region<'a>>> {
    let count_clusters = |subset: &[&Region]| subset.iter().map(|region| region.clusters.len()).sum::<usize>();
    let is_valid = |subset: &[&Region]| subset.len() >= region_range.min && count_clusters(subset) >= min_cluster_count;
    let get_rank = |subset: &[&Region]| (subset.iter().map(|region| region.score).sum::<u64>(), count_clusters(subset));
    let list_members = |path: &[usize]| path.iter().map(|&index| &regions[index]).collect::<Vec<_>>();
    // A depth-first search that does not extend a valid subset.
    let mut path = Vec::new();
    let mut next = 0;
    let mut best = None::<Vec<&Region>>;
    for _ in 0..MAX_SEARCH_STEPS {
        if next == regions.len() || path.len() + regions.len() - next < region_range.min {
            let Some(last) = path.pop() else { break };
            next = last + 1;
            continue;
        }
        path.push(next);
        next += 1;
        let subset = list_members(&path);
        let is_complete = is_valid(&subset);
        if is_complete || path.len() == region_range.max {
            path.pop();
        }
        if is_complete && best.as_ref().is_none_or(|best| get_rank(&subset) > get_rank(best)) {
            best = Some(subset);
        }
    }
    // If the step limit was reached without a result, the largest regions are valid if any subset is.
    let largest =
        || Some(regions.iter().rev().take(region_range.max).collect::<Vec<_>>()).filter(|subset| is_valid(subset));
    let mut best = best.or_else(largest)?;
    best.sort_by_key(|region| (Reverse(region.score), region.name));
    best.truncate((1..=best.len()).find(|&count| is_valid(&best[..count]))?);
    Some(best)
}
