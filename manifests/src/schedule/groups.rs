//! A Split's replica division: first between groups, then within each group.

use std::sync::Arc;

use super::{
    solver::Solver,
    webster::{Claim, divide},
};
use crate::{
    ClusterId, ClusterSet,
    cluster::fleet::mix_hash,
    model::{
        ReplicaBounds,
        score::{Score, Scores},
    },
};

#[derive(Clone)]
pub(crate) struct SplitGroups {
    pub groups: Vec<ResolvedGroup>,
    pub score: Option<Arc<Score>>,
    /// Each cluster's score, from the capacity that Git declares.
    pub declared_scores: Scores,
}

#[derive(Clone)]
pub(crate) struct ResolvedGroup {
    /// No cluster is in two groups.
    pub clusters: ClusterSet,
    pub bounds: ReplicaBounds,
    pub is_standby: bool,
}

/// A cluster within a group.
struct GroupMember {
    index: usize,
    claim: Claim,
}

impl SplitGroups {
    fn is_fill_order(&self) -> bool {
        self.score.as_ref().is_some_and(|score| score.is_fill_order)
    }

    /// Returns the replica count of each of `ids`.
    pub(crate) fn divide(&self, solver: &Solver, ids: &[ClusterId]) -> Vec<u32> {
        let scores: Vec<_> = ids.iter().map(|&id| self.get_score(solver, id)).collect();
        let weights = if self.is_fill_order() { vec![1; ids.len()] } else { compute_weights(&scores) };
        let respects_capacity = self.is_fill_order() || self.groups.iter().any(|group| group.is_standby);
        let mut shares = vec![0; ids.len()];
        // Available capacity and a weight of zero are preferences. The second pass ignores them to place the remainder.
        for is_forced in [false, true] {
            let list_members = |group: &ResolvedGroup| {
                let mut indices: Vec<_> = (0..ids.len()).filter(|&index| group.clusters.contains(ids[index])).collect();
                if self.is_fill_order() {
                    indices.sort_by(|&a, &b| scores[a].unwrap_or(f64::MAX).total_cmp(&scores[b].unwrap_or(f64::MAX)));
                }
                let min_weight = u64::from(is_forced && indices.iter().all(|&index| weights[index] == 0));
                let to_member = |index: usize| {
                    let weight = weights[index].max(min_weight);
                    let cap = solver.get_cap(ids[index]);
                    let limit =
                        if respects_capacity && !is_forced { cap.min(solver.get_capacity(ids[index])) } else { cap };
                    let max = if weight == 0 { 0 } else { limit - shares[index] };
                    GroupMember {
                        index,
                        claim: Claim { max, ..Claim::from_weight(weight, solver.get_tie_breaker(ids[index])) },
                    }
                };
                indices.into_iter().map(to_member).collect::<Vec<_>>()
            };
            let members: Vec<_> = self.groups.iter().map(list_members).collect();
            for (members, total) in members.iter().zip(self.divide_between_groups(solver, &members, &shares)) {
                for (member, share) in members.iter().zip(self.divide_within_group(members, total, is_forced)) {
                    shares[member.index] += share;
                }
            }
            if shares.iter().sum::<u32>() == solver.total {
                break;
            }
        }
        shares
    }

    fn get_score(&self, solver: &Solver, id: ClusterId) -> Option<f64> {
        let score = self.score.as_ref()?;
        let reported = if score.reads_capacity { solver.constraints.capacity.get(&id) } else { None };
        let live = reported.and_then(|capacity| score.evaluate(solver.rules.fleet.cluster(id), Some(capacity)).ok());
        live.or_else(|| self.declared_scores[id.index()].as_ref().ok().copied()).flatten()
    }

    /// The number of replicas to add to each group, given the `shares` that its members already have.
    fn divide_between_groups(&self, solver: &Solver, members: &[Vec<GroupMember>], shares: &[u32]) -> Vec<u32> {
        let to_claim = |(index, (group, members)): (usize, (&ResolvedGroup, &Vec<GroupMember>))| {
            let assigned: u32 = members.iter().map(|member| shares[member.index]).sum();
            let available = members.iter().fold(0u32, |available, member| available.saturating_add(member.claim.max));
            let ReplicaBounds { weight, min, max } = group.bounds;
            Claim {
                weight,
                min: min.saturating_sub(assigned),
                max: available.min(max - assigned),
                tie_breaker: mix_hash(solver.rules.salt ^ index as u64),
            }
        };
        let claims: Vec<_> = self.groups.iter().zip(members).enumerate().map(to_claim).collect();
        let remaining = solver.total - shares.iter().sum::<u32>();
        let zip_groups = || claims.iter().zip(&self.groups);
        let active: Vec<_> = zip_groups()
            .map(|(claim, group)| if group.is_standby { Claim { weight: 0, ..*claim } } else { *claim })
            .collect();
        let active_counts = divide(remaining, &active);
        let standby = zip_groups().zip(&active_counts).map(|((claim, group), active_count)| Claim {
            min: 0,
            max: if group.is_standby { claim.max - active_count } else { 0 },
            ..*claim
        });
        let standby_counts = divide(remaining - active_counts.iter().sum::<u32>(), &standby.collect::<Vec<_>>());
        active_counts
            .iter()
            .zip(standby_counts)
            .map(|(active_count, standby_count)| active_count + standby_count)
            .collect()
    }

    fn divide_within_group(&self, members: &[GroupMember], mut total: u32, is_forced: bool) -> Vec<u32> {
        if is_forced || !self.is_fill_order() {
            return divide(total, &members.iter().map(|member| member.claim).collect::<Vec<_>>());
        }
        let fill = |member: &GroupMember| {
            let share = total.min(member.claim.max);
            total -= share;
            share
        };
        members.iter().map(fill).collect()
    }
}

/// Integer weights proportional to `scores`. A cluster without a score gets the average.
fn compute_weights(scores: &[Option<f64>]) -> Vec<u64> {
    let known_scores = || scores.iter().flatten();
    let average =
        if known_scores().next().is_none() { 1.0 } else { known_scores().sum::<f64>() / known_scores().count() as f64 };
    let largest = known_scores().copied().fold(average, f64::max).max(f64::MIN_POSITIVE);
    // A power of two, so that integer scores keep their exact proportions.
    let scale = (48.0 - largest.log2().ceil()).min(1000.0).exp2();
    scores.iter().map(|score| (score.unwrap_or(average) * scale).ceil() as u64).collect()
}
