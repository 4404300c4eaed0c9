//! Migrates an autoscaled workload at its current size.
//!
//! The planner divides only an autoscaler's bounds. When new bounds exclude replicas that a cluster runs,
//! [`WorkloadContext::plan_transfer`] raises the receivers' minimums by that many.
//! [`WorkloadContext::hold_transfer_sources`] lowers each source's maximum as the receivers become ready, and
//! [`WorkloadContext::advance_transfer`] then restores the minimums.

use std::collections::{BTreeMap, BTreeSet};

use muster_manifests::{ClusterId, ClusterSet, Share};

use super::{
    migration::ShareUpdate,
    state::{PlacementConstraints, Transfer},
    workload::WorkloadContext,
};
use crate::control::share::get_replica_limit;

/// A receiver that does not reach its raised minimum keeps it for this many failover delays.
const UNREADY_RECEIVER_DELAY_COUNT: u32 = 10;

/// The result of [`WorkloadContext::advance_transfer`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TransferPhase {
    Idle,
    InProgress,
    /// The raised minimums expired in this step.
    Finished,
}

/// One cluster's part of the fleet's size.
struct CountedSize {
    id: ClusterId,
    size: u32,
    live_size: u32,
    is_departing: bool,
}

/// One cluster while a transfer is planned.
struct Participant {
    id: ClusterId,
    /// Its target before the transfer.
    share: Share,
    /// The lower bound of its autoscaler under `share`.
    min: u32,
    /// The upper bound of its autoscaler under `share`.
    max: u32,
    /// How many replicas it could schedule, if it is full.
    cap: u32,
    /// By how much `share` raises its upper bound.
    gain: u32,
    /// How many replicas it is to run.
    size: u32,
    is_receiver: bool,
    is_degraded: bool,
}

impl WorkloadContext<'_> {
    /// Whether the plan has an autoscaler for the workload, or a cluster has reported one.
    pub fn is_autoscaled(&self) -> bool {
        let key = self.resource.key();
        self.is_long_running() && (self.input.planned.plan.has_autoscaler(key) || self.sizes.has_workload(key))
    }

    /// Returns the number of replicas that cluster `id` runs, or last ran if it is unreachable.
    fn get_live_size(&self, id: ClusterId) -> Option<u32> {
        let key = self.resource.key();
        let report = self.input.observations[id.index()].report.as_ref();
        let get_stored = || self.sizes.get_size(self.get_cluster_name(id), key);
        let get_last_reported = || report?.get_replica_status(key).map(|status| status.count_scheduled());
        self.get_replica_status(id)
            .map(|status| status.count_scheduled())
            .or_else(get_stored)
            .or_else(get_last_reported)
    }

    /// Whether a source's autoscaler has added replicas that the receivers' minimums do not cover.
    pub fn has_transfer_source_grown(&self) -> bool {
        let mut sources = self.state.transfer.sources.iter();
        sources.any(|(name, covered)| self.fleet.id(name).is_some_and(|id| self.get_live_size(id) > Some(*covered)))
    }

    /// Whether a shortfall must be scheduled again later, because the receivers' autoscalers may scale down.
    pub fn awaits_transfer_retry(&self) -> bool {
        let transfer = &self.state.transfer;
        self.state.shortfall > 0 && transfer.sources.is_empty() && transfer.receivers.is_empty() && self.is_autoscaled()
    }

    /// Runs the retry timer while `awaits_retry`. Returns true once per failover delay.
    pub fn poll_transfer_retry(&mut self, awaits_retry: bool) -> bool {
        if !awaits_retry {
            self.timers.transfer_retry_at = None;
            return false;
        }
        self.timers.transfer_retry_at.get_or_insert(self.input.now + self.input.delays.failover);
        self.timers.transfer_retry_at.take_if(|time| *time <= self.input.now).is_some()
    }

    /// Raises the minimums in `targets`, which has every share, so that the fleet keeps its size. Call it while
    /// `self.state` still has the previous targets. Returns how many replicas exceed every other cluster's maximum.
    pub fn plan_transfer(
        &mut self,
        targets: &mut BTreeMap<ClusterId, Share>,
        constraints: &PlacementConstraints,
        is_split_changed: bool,
    ) -> u32 {
        if !self.is_autoscaled() {
            self.state.transfer = Transfer::default();
            return 0;
        }
        let mut participants = Vec::new();
        let mut sizes = Vec::new();
        for id in self.fleet.ids() {
            let share = targets.get(&id).copied().unwrap_or_default();
            let previous = self.get_previous_target(id);
            let published = self.get_published_share(id);
            if share.replicas == 0 && previous.replicas == 0 && published.replicas == 0 {
                continue;
            }
            let live_size = self.get_live_size(id).unwrap_or(published.replicas);
            let size = self.count_needed_replicas(id, live_size, previous, is_split_changed);
            sizes.push(CountedSize { id, size, live_size, is_departing: share.replicas == 0 });
            participants.push(self.build_participant(id, share, previous, size, constraints));
        }
        let fleet_size = self.sum_sizes(&sizes);
        let assigned = participants.iter().map(|participant| participant.size).fold(0, u32::saturating_add);
        let mut unplaced =
            self.distribute_replicas(fleet_size.saturating_sub(assigned), &mut participants, constraints);

        let mut transfer = Transfer::default();
        for participant in &participants {
            let Participant { id, share, min, max, size, is_receiver, .. } = *participant;
            // A new full copy is ready only at its autoscaler's minimum, which can exceed the count in the workload.
            let is_new_copy =
                !self.workload.is_divided() && self.get_previous_target(id).replicas == 0 && fleet_size > 0;
            if (is_receiver || is_new_copy) && size > min.min(share.replicas) {
                targets.insert(id, Share { replicas: size, max: (max < u32::MAX).then_some(max) });
                transfer.receivers.insert(self.get_cluster_name(id).into(), share);
            }
        }
        // Without a failover, the replicas that exceed the maximums are those that Git has removed.
        if constraints.is_empty() {
            let headrooms = participants.iter().map(|participant| participant.max - participant.size);
            unplaced = headrooms.fold(0, u32::saturating_add).min(unplaced);
        }
        let shortfall = if constraints.is_empty() { 0 } else { unplaced };
        for CountedSize { id, live_size, .. } in sizes {
            let name = self.get_cluster_name(id);
            let published = self.get_published_share(id);
            let share = targets.entry(id).or_default();
            let retainable = live_size.min(get_replica_limit(published));
            if constraints.evictions.contains_key(name) && unplaced > 0 && retainable > get_replica_limit(*share) {
                let max = get_replica_limit(*share).saturating_add(unplaced).min(retainable);
                unplaced -= max - get_replica_limit(*share);
                *share = Share { replicas: published.replicas.clamp(1, max), max: Some(max) };
            }
            // A lost cluster may still be serving, and keeps at least its healthy share.
            let limit =
                get_replica_limit(if constraints.is_only_lost(name) { self.get_healthy_share(id) } else { *share });
            let may_exceed_limit = self.get_replica_status(id).is_none() && get_replica_limit(published) > limit;
            if (live_size > limit || may_exceed_limit) && self.stays_placed(id) {
                // A former receiver may still be growing toward its raised minimum, which is already counted.
                // An unknown size is counted in full once it is reported.
                let covered = self.get_live_size(id).map_or(0, |size| size.max(published.replicas));
                transfer.sources.insert(name.into(), covered.max(limit));
            }
        }
        self.state.transfer = Transfer { unplaced, ..transfer };
        self.timers.transfer_deadline = None;
        shortfall
    }

    /// Computes the fleet's size. A primary's full copy and its standby's serve the same load, so only the larger
    /// counts.
    fn sum_sizes(&self, sizes: &[CountedSize]) -> u32 {
        let transfer = &self.state.transfer;
        if self.workload.is_divided() {
            let sum = sizes.iter().map(|counted| counted.size).fold(transfer.unplaced, u32::saturating_add);
            return sum.min(self.workload.total_max().unwrap_or(u32::MAX));
        }
        let is_stale = self.state.is_target_stale;
        let is_primary = |id| self.get_previous_planned_share(id).is_some();
        let serving = sizes.iter().filter(|counted| !counted.is_departing && counted.size > 0);
        let serving_roles: BTreeSet<_> = serving.map(|counted| is_primary(counted.id)).collect();
        let mut staying = if is_stale { transfer.unplaced } else { 0 };
        let mut additional = transfer.unplaced - staying;
        let mut departing = 0u32;
        for counted in sizes.iter().filter(|counted| counted.size > 0) {
            let previous = self.get_previous_target(counted.id);
            let has_peer = previous.replicas > 0 && serving_roles.contains(&is_primary(counted.id));
            // The cluster has kept the replicas that exceeded the receivers' maximums.
            let is_remainder =
                previous.max.is_some() && !transfer.receivers.contains_key(self.get_cluster_name(counted.id));
            if !is_stale && (is_remainder || (counted.is_departing && has_peer)) {
                additional = additional.saturating_add(counted.size);
            } else if counted.is_departing {
                departing = departing.saturating_add(counted.size.max(counted.live_size));
            } else {
                staying = staying.saturating_add(counted.size);
            }
        }
        departing.max(staying).saturating_add(additional)
    }

    /// Computes the part of the fleet's size on cluster `id`. The replicas beyond its `previous` target are already
    /// counted at their receivers.
    fn count_needed_replicas(&self, id: ClusterId, live_size: u32, previous: Share, is_split_changed: bool) -> u32 {
        let name = self.get_cluster_name(id);
        // The replicas that a cluster ran before a restore may be those that another cluster now reports.
        let is_unknown = self.liveness.unreachable.contains(id) && self.get_live_size(id).is_none();
        if self.state.is_target_stale && !is_split_changed && is_unknown && !self.state.targets.contains_key(name) {
            return 0;
        }
        let transfer = &self.state.transfer;
        let is_minimum = self.workload.is_divided() || previous.max.is_some() || transfer.receivers.contains_key(name);
        let minimum = if is_minimum || previous.replicas == 0 {
            previous.replicas
        } else {
            self.input.planned.plan.get_autoscaler_bounds(self.resource.key(), id).map_or(0, |bounds| bounds.replicas)
        };
        let reported = transfer.sources.get(name).zip(self.get_live_size(id));
        let growth = reported.map_or(0, |(covered, size)| size.saturating_sub(*covered));
        live_size.min(get_replica_limit(previous)).max(minimum).saturating_add(growth)
    }

    fn build_participant(
        &self,
        id: ClusterId,
        share: Share,
        previous: Share,
        size: u32,
        constraints: &PlacementConstraints,
    ) -> Participant {
        let name = self.get_cluster_name(id);
        let state = &*self.state;
        let bounds = if share.replicas > 0 && share.max.is_none() {
            self.input.planned.plan.get_autoscaler_bounds(self.resource.key(), id).unwrap_or(share)
        } else {
            share
        };
        let max = get_replica_limit(bounds);
        let cap = constraints.caps.get(name).copied().unwrap_or(u32::MAX);
        let has_adopted_minimum =
            state.is_target_stale && previous.max.is_some() && previous.replicas > bounds.replicas;
        // A full copy that was departing, and is needed again, still runs the replicas that it was transferring.
        let is_reinstated =
            !self.workload.is_divided() && previous.replicas == 0 && state.transfer.sources.contains_key(name);
        let size = if is_reinstated { size.max(self.get_live_size(id).unwrap_or(0)) } else { size };
        let was_receiver = is_reinstated || has_adopted_minimum || state.transfer.receivers.contains_key(name);
        let is_degraded = constraints.degraded.contains(name);
        let has_unassigned_replicas = state.shortfall > 0 || state.transfer.unplaced > 0 || state.is_target_stale;
        let gain = match share.max {
            _ if constraints.evictions.contains_key(name) => 0,
            Some(max) => max.saturating_sub(get_replica_limit(previous)),
            None if self.workload.is_divided() => share.replicas.saturating_sub(previous.replicas),
            None => {
                u32::from(share.replicas > 0 && (previous.replicas == 0 || was_receiver || has_unassigned_replicas))
            }
        };
        // The replicas that a full or degraded receiver cannot run are assigned again.
        let runnable = if was_receiver && is_degraded {
            self.get_replica_status(id).map_or(0, |status| status.ready)
        } else {
            cap
        };
        let size = size.min(runnable).max(bounds.replicas).min(max);
        Participant { id, share, min: bounds.replicas, max, cap, gain, size, is_receiver: was_receiver, is_degraded }
    }

    /// Adds `count` replicas to `participants`, and returns how many exceed every maximum.
    fn distribute_replicas(
        &self,
        mut count: u32,
        participants: &mut [Participant],
        constraints: &PlacementConstraints,
    ) -> u32 {
        let has_new_copy = !self.workload.is_divided() && participants.iter().any(|participant| participant.gain > 0);
        // Git has removed a full copy, and added none.
        if !self.workload.is_divided() && !has_new_copy && constraints.is_empty() {
            return 0;
        }
        let frozen = self.find_frozen_clusters();
        // First the clusters whose target grew; then any with capacity; last, those where pods may stay pending.
        for (needs_gain, needs_capacity) in [(true, true), (false, true), (false, false)] {
            let build_claim = |participant: &Participant| {
                let limit = if needs_capacity { participant.max.min(participant.cap) } else { participant.max };
                let headroom = limit.saturating_sub(participant.size);
                let is_excluded = frozen.contains(participant.id)
                    || self.liveness.drained.contains(participant.id)
                    || (needs_capacity && participant.is_degraded)
                    || (has_new_copy && participant.gain == 0);
                let weight = if needs_gain { participant.gain } else { headroom };
                (participant.id, if is_excluded { 0 } else { weight }, headroom)
            };
            let claims: Vec<_> = participants.iter().map(build_claim).collect();
            for (participant, added) in participants.iter_mut().zip(self.workload.divide_replicas(count, &claims)) {
                participant.size += added;
                participant.is_receiver |= added > 0;
                count -= added;
            }
        }
        count
    }

    /// Counts the replicas that must become ready before every cluster has its target. Returns `u32::MAX` if a cluster
    /// that needs replicas has no report.
    fn count_unready_replicas(&self) -> u32 {
        let adjusted = self.state.targets.keys().filter_map(|name| self.fleet.id(name));
        let clusters: ClusterSet = self.workload.list_shares().map(|(id, _)| id).chain(adjusted).collect();
        let count_missing = |id| match (self.count_required_replicas(id), self.get_replica_status(id)) {
            (1.., None) => u32::MAX,
            (required, _) => required.saturating_sub(self.count_ready_replicas(id)),
        };
        clusters
            .iter()
            .filter(|id| !self.liveness.lost.contains_key(id))
            .map(count_missing)
            .fold(0, u32::saturating_add)
    }

    /// Keeps on the sources as many ready replicas as the receivers still lack.
    pub fn hold_transfer_sources(&self, updates: &mut [ShareUpdate]) {
        let transfer = &self.state.transfer;
        if transfer.sources.is_empty() {
            return;
        }
        let is_unreported = |id: ClusterId| self.get_live_size(id).is_none() && !self.liveness.lost.contains_key(&id);
        let unready = if transfer.sources.keys().filter_map(|name| self.fleet.id(name)).any(is_unreported) {
            u32::MAX
        } else {
            self.count_unready_replicas().saturating_add(transfer.unplaced)
        };
        if unready == 0 {
            return;
        }
        let is_source = |update: &&mut ShareUpdate| {
            transfer.sources.contains_key(self.get_cluster_name(update.id)) && !self.is_purge_due(update.id)
        };
        let sources: Vec<_> = updates.iter_mut().filter(is_source).collect();
        let count_surplus = |update: &ShareUpdate| {
            let ready = self.get_replica_status(update.id)?.retained_ready.min(get_replica_limit(update.published));
            Some(ready.saturating_sub(get_replica_limit(update.target)))
        };
        let total_surplus = sources.iter().filter_map(|update| count_surplus(update)).fold(0, u32::saturating_add);
        let mut spare = total_surplus.saturating_sub(unready);
        for update in sources {
            let surplus = count_surplus(update);
            let retained = surplus.map(|surplus| surplus.saturating_sub(spare));
            update.next = match (surplus, retained, update.published.max) {
                (_, Some(0), _) => update.next,
                (Some(surplus), Some(retained), Some(_)) if retained < surplus => {
                    let max = get_replica_limit(update.target) + retained;
                    Share { replicas: update.next.replicas.max(1).min(max), max: Some(max) }
                }
                _ => Share { replicas: update.published.replicas.max(update.next.replicas), ..update.published },
            };
            spare = spare.saturating_sub(surplus.unwrap_or(0));
        }
    }

    /// Restores the receivers' minimums one failover delay after the sources reached their targets. By then the
    /// receivers' metrics show the added load, so their autoscalers keep the replicas that they need.
    pub fn advance_transfer(&mut self) -> TransferPhase {
        if self.state.transfer.is_empty() {
            return TransferPhase::Idle;
        }
        let mut sources = std::mem::take(&mut self.state.transfer.sources);
        let exceeds_target =
            |id| get_replica_limit(self.get_published_share(id)) > get_replica_limit(self.get_effective_target(id));
        sources.retain(|name, _| self.fleet.id(name).is_some_and(exceeds_target));
        self.state.transfer.sources = sources;
        if !self.state.transfer.sources.is_empty() {
            return TransferPhase::InProgress;
        }
        let is_ready = |id| {
            self.liveness.lost.contains_key(&id)
                || self.count_ready_replicas(id) >= self.get_effective_target(id).replicas
        };
        let are_receivers_ready =
            self.state.transfer.receivers.keys().filter_map(|name| self.fleet.id(name)).all(is_ready);
        let delay_count = if are_receivers_ready { 1 } else { UNREADY_RECEIVER_DELAY_COUNT };
        let deadline = self.input.now + self.input.delays.failover * delay_count;
        let deadline = self.timers.transfer_deadline.map_or(deadline, |earlier| earlier.min(deadline));
        if self.input.now < deadline {
            self.timers.transfer_deadline = Some(deadline);
            return TransferPhase::InProgress;
        }
        self.timers.transfer_deadline = None;
        for (name, share) in std::mem::take(&mut self.state.transfer.receivers) {
            self.set_target(&name, share);
        }
        TransferPhase::Finished
    }
}
