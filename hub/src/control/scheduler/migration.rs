//! Moves the published shares toward their targets. A share grows immediately, and shrinks only by the number of ready
//! replicas that the fleet has beyond its total.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BTreeSet},
};

use muster_manifests::{ClusterId, Purge, Share};
use muster_protocol::api::{ApprovalKind, HistoryEvent, HistoryReason, Topic};

use super::{
    state::EvictionCause,
    transfer::TransferPhase,
    workload::{PhaseResult, WorkloadContext},
};
use crate::control::{
    ReplicaStatus,
    share::{format_replicas, get_replica_limit, is_same_share},
};

/// A migration has stalled after this many failover delays without progress.
const STALL_DELAY_COUNT: u32 = 2;
/// More history records than this for one workload in one step are replaced by a summary.
const MAX_RECORDS_PER_WORKLOAD: usize = 8;

/// One cluster's share in one step.
pub struct ShareUpdate {
    pub id: ClusterId,
    pub published: Share,
    pub target: Share,
    /// The share to publish.
    pub next: Share,
}

impl ShareUpdate {
    fn has_surplus(&self) -> bool {
        self.next.replicas > self.target.replicas
    }

    /// Whether an autoscaler's maximum is still above its target.
    fn has_surplus_limit(&self) -> bool {
        self.target.max.is_some() && get_replica_limit(self.next) > get_replica_limit(self.target)
    }

    fn has_shrunk(&self) -> bool {
        self.next.replicas < self.published.replicas || get_replica_limit(self.next) < get_replica_limit(self.published)
    }
}

impl WorkloadContext<'_> {
    /// Updates the published shares.
    pub fn migrate_shares(&mut self, is_split_changed: bool, transfer: TransferPhase) -> PhaseResult {
        let state = &*self.state;
        let names = state.shares.keys().chain(state.targets.keys()).chain(state.constraints.caps.keys());
        let names = names.chain(state.transfer.sources.keys());
        let ids: BTreeSet<_> = names.filter_map(|name| self.fleet.id(name)).collect();
        let build_update = |id| {
            let published = self.get_published_share(id);
            let target = self.get_effective_target(id);
            let next = if target.replicas >= published.replicas { target } else { published };
            ShareUpdate { id, published, target, next }
        };
        let mut updates: Vec<_> = ids.into_iter().map(build_update).collect();
        if updates.iter().any(ShareUpdate::has_surplus) {
            self.scale_down(&mut updates);
        }
        self.hold_transfer_sources(&mut updates);
        self.defer_growth_for_direct_purge(&mut updates);
        self.detect_stall(&mut updates, is_split_changed);
        self.apply_updates(&updates, transfer)
    }

    /// Returns the target of cluster `id`, adjusted for a loss or a capacity probe.
    pub fn get_effective_target(&self, id: ClusterId) -> Share {
        let name = self.get_cluster_name(id);
        // A lost cluster may be partitioned and still serving, so only Git or an eviction lowers its share.
        if self.state.constraints.is_only_lost(name) {
            let published = self.get_published_share(id);
            let healthy = self.get_healthy_share(id);
            let keeps_surplus = !self.state.follows_split_change
                && (published.replicas, published.max) > (healthy.replicas, healthy.max);
            return if keeps_surplus { published } else { healthy };
        }
        let target = self.state.targets.get(name).copied().or(self.workload.get_share(id)).unwrap_or_default();
        match self.get_probe_replicas(id) {
            Some(replicas) if replicas > target.replicas => {
                Share { replicas, max: target.max.map(|max| max.max(replicas)) }
            }
            _ => target,
        }
    }

    /// Counts the replicas on cluster `id` that are ready and will stay so.
    pub fn count_ready_replicas(&self, id: ClusterId) -> u32 {
        if self.liveness.unjoined.contains(id) && !self.liveness.lost.contains_key(&id) {
            // These replicas have never run, so a migration waits only for those that it adds to this cluster.
            let earlier_count = self.state.awaited.get(self.get_cluster_name(id)).copied().unwrap_or(u32::MAX);
            return earlier_count.min(self.get_healthy_share(id).replicas).min(self.get_effective_target(id).replicas);
        }
        let published = if self.stays_placed(id) { self.get_published_share(id).replicas } else { 0 };
        self.get_replica_status(id).map_or(0, |status| status.retained_ready.min(published))
    }

    /// Counts the ready replicas with which cluster `id` has reached its target. If the target is not an autoscaler's
    /// minimum, that autoscaler may choose fewer.
    pub fn count_required_replicas(&self, id: ClusterId) -> u32 {
        let name = self.get_cluster_name(id);
        let target = self.get_effective_target(id);
        // A cluster that may not grow counts only with its whole share, or else the fleet still lacks replicas.
        if self.state.constraints.evictions.contains_key(name) {
            let healthy = self.get_healthy_share(id).replicas;
            if self.liveness.drained.contains(id) && !self.workload.fails_over() && target.replicas < healthy {
                return healthy;
            }
            if !self.workload.is_divided() && target.replicas > 0 && target.max.is_none() {
                return if healthy > 0 { healthy } else { self.workload.total() };
            }
        }
        let is_minimum = target.max.is_some() || self.state.transfer.receivers.contains_key(name);
        match self.get_replica_status(id) {
            Some(status) if !is_minimum && status.is_autoscaled && status.published > 0 && status.desired > 0 => {
                target.replicas.min(status.desired)
            }
            _ => target.replicas,
        }
    }

    /// Counts the ready replicas that the fleet has beyond its total. Negative while replicas are missing.
    fn count_spare_replicas(&self) -> i64 {
        if self.workload.is_divided() {
            let count_spare =
                |id| i64::from(self.count_ready_replicas(id)) - i64::from(self.get_healthy_share(id).replicas);
            return self.fleet.ids().map(count_spare).sum();
        }
        // Full copies do not substitute for each other: each cluster that is not lost needs its own replicas ready.
        let clusters = self.fleet.ids().filter(|id| !self.liveness.lost.contains_key(id));
        let required = clusters.map(|id| (id, self.count_required_replicas(id))).filter(|(_, count)| *count > 0);
        let balances =
            required.map(|(id, count)| i64::from(self.count_ready_replicas(id).min(count)) - i64::from(count));
        balances.min().unwrap_or(-i64::from(self.workload.total()))
    }

    /// Lowers the shares above their target as far as the spare replicas and the purge policy allow.
    fn scale_down(&mut self, updates: &mut [ShareUpdate]) {
        let mut spare = self.count_spare_replicas();
        let is_complete = spare >= 0;
        let is_divided = self.workload.is_divided();
        for update in updates.iter_mut().filter(|update| update.has_surplus()) {
            let ready =
                self.get_replica_status(update.id).map(|status| status.retained_ready.min(update.published.replicas));
            let retained = match (self.get_purge_mode(update.id), ready) {
                _ if !self.is_long_running() => 0,
                (Some(Purge::Directly), _) => 0,
                (Some(Purge::Never), _) if self.request_purge(update.id) => 0,
                (Some(Purge::Never), _) => u32::MAX,
                (Some(Purge::Gracefully(_)), _) => {
                    let others_suffice = spare >= i64::from(ready.unwrap_or(0)) || (is_complete && !is_divided);
                    if others_suffice || self.is_purge_due(update.id) { 0 } else { u32::MAX }
                }
                _ if !is_divided && (is_complete || update.target.replicas > 0 || ready == Some(0)) => 0,
                (None, None) if is_complete => 0,
                (None, Some(ready)) if is_divided => ready.saturating_sub(spare.try_into().unwrap_or(0)),
                (None, _) => u32::MAX,
            };
            let replicas = retained.clamp(update.target.replicas, update.published.replicas);
            spare -= i64::from(ready.unwrap_or(0).saturating_sub(replicas));
            update.next =
                if replicas == update.target.replicas { update.target } else { Share { replicas, ..update.published } };
        }
    }

    /// Returns the policy for removing the old copy from cluster `id` after an eviction.
    fn get_purge_mode(&self, id: ClusterId) -> Option<Purge> {
        match self.state.constraints.evictions.get(self.get_cluster_name(id))? {
            EvictionCause::Unhealthy => self.workload.application_failover().map(|policy| policy.purge),
            EvictionCause::Tainted => self.workload.cluster_purge(),
            EvictionCause::Drained => None,
        }
    }

    /// Whether the policy removes the old copy although its replacement is not ready. `Never` waits for an approval.
    pub fn is_purge_due(&self, id: ClusterId) -> bool {
        match self.get_purge_mode(id) {
            None => false,
            Some(Purge::Directly | Purge::Never) => true,
            Some(Purge::Gracefully(grace_period)) => self
                .timers
                .evicted_at
                .get(self.get_cluster_name(id))
                .is_some_and(|time| self.input.now - *time >= grace_period),
        }
    }

    /// Requests approval to remove the old copy from cluster `id`. Returns true once it is approved.
    fn request_purge(&mut self, id: ClusterId) -> bool {
        let name = self.get_cluster_name(id);
        let message = format!(
            "{} was evicted from {name}; `purgeMode: Never` keeps the old copy until you approve its removal",
            self.resource.key()
        );
        self.request_approval(ApprovalKind::Move, Some(name), "release", message)
    }

    /// With `purgeMode: Directly`, the old copy must be gone before a new one starts.
    fn defer_growth_for_direct_purge(&self, updates: &mut [ShareUpdate]) {
        let has_old_copy = |update: &ShareUpdate| {
            let exceeds_target =
                |status: ReplicaStatus| status.published.max(status.desired).max(status.ready) > update.target.replicas;
            self.get_purge_mode(update.id) == Some(Purge::Directly)
                && self.get_replica_status(update.id).is_some_and(exceeds_target)
        };
        if updates.iter().any(has_old_copy) {
            for update in updates.iter_mut().filter(|update| update.next.replicas > update.published.replicas) {
                update.next = update.published;
            }
        }
    }

    /// Whether `update` keeps replicas only until others are ready, and not because of a purge policy.
    fn awaits_readiness(&self, update: &ShareUpdate) -> bool {
        (update.has_surplus() || update.has_surplus_limit()) && self.get_purge_mode(update.id).is_none()
    }

    /// Requests approval to complete a migration that makes no progress, and completes it once that is approved.
    fn detect_stall(&mut self, updates: &mut [ShareUpdate], is_split_changed: bool) {
        let blocked: Vec<_> = updates.iter().filter(|update| self.awaits_readiness(update)).collect();
        if blocked.is_empty() {
            self.timers.progressed_at = None;
            return;
        }
        let now = self.input.now;
        if is_split_changed || updates.iter().any(ShareUpdate::has_shrunk) {
            self.timers.progressed_at = Some(now);
        }
        let progressed_at = *self.timers.progressed_at.get_or_insert(now);
        if now - progressed_at < self.input.delays.failover * STALL_DELAY_COUNT {
            return;
        }
        // This text is part of the approval's id.
        let describe_surplus = |update: &&ShareUpdate| {
            let name = self.get_cluster_name(update.id);
            let surplus = match self.state.transfer.sources.get(name) {
                Some(size) => {
                    get_replica_limit(update.next).min(*size).saturating_sub(get_replica_limit(update.target))
                }
                None => update.next.replicas.saturating_sub(update.target.replicas),
            };
            format!("{surplus} on {name}")
        };
        let surplus = blocked.iter().map(describe_surplus).collect::<Vec<_>>().join(", ");
        let message = format!(
            "the move of {} has stalled because too few replicas are ready elsewhere; approving removes {surplus} anyway",
            self.resource.key()
        );
        if self.request_approval(ApprovalKind::Move, None, &surplus, message) {
            for update in updates.iter_mut().filter(|update| self.awaits_readiness(update)) {
                update.next = update.target;
            }
        }
    }

    /// Writes the next shares to the state.
    fn apply_updates(&mut self, updates: &[ShareUpdate], transfer: TransferPhase) -> PhaseResult {
        let mut shares = BTreeMap::new();
        let mut result = PhaseResult::default();
        // An autoscaler that is not in Git ignores a share of 0, so only the workload's removal stops its pods.
        let may_reach_zero =
            |status: ReplicaStatus| status.published > 0 || (status.ready > 0 && !status.is_autoscaled);
        for update in updates {
            let name = self.get_cluster_name(update.id);
            let planned = self.workload.get_share(update.id);
            // A workload is removed from a cluster only once it has no replicas there, so that a removal which the
            // agent holds leaves no pods. A full copy that Git drops is the exception: it has no replacement, so a held
            // removal must keep it running.
            let is_scaling_to_zero = planned.is_none()
                && (self.workload.is_divided() || !self.state.departures.contains_key(name))
                && self.is_long_running()
                && self.state.shares.contains_key(name)
                && !self.liveness.unjoined.contains(update.id)
                && self
                    .get_replica_status(update.id)
                    .map_or(!self.liveness.lost.contains_key(&update.id), may_reach_zero);
            result.requeue |=
                (is_scaling_to_zero && update.next.replicas == 0) || !is_same_share(update.next, update.target);
            let is_adjusted = is_scaling_to_zero || !is_same_share(update.next, planned.unwrap_or_default());
            if is_adjusted {
                shares.insert(name.into(), update.next);
            }
            // A share that only follows a commit needs no record of its own.
            if is_adjusted || !self.is_workload_changed() {
                result.history.extend(self.build_record(update, transfer));
            }
        }
        if result.history.len() > MAX_RECORDS_PER_WORKLOAD {
            let message = format!("scaled on {} clusters because {}", result.history.len(), self.state.cause);
            let summary = HistoryEvent::new(self.get_history_topic(), HistoryReason::Rescheduled, message);
            result.history = vec![summary.with_object(Some(self.resource.key()))];
        }
        self.state.departures.retain(|name, _| shares.contains_key(name));
        self.state.shares = shares;
        if !updates.iter().any(ShareUpdate::has_surplus) && !self.state.is_target_stale {
            self.state.awaited.clear();
            self.state.follows_split_change = false;
        }
        result
    }

    fn get_history_topic(&self) -> Topic {
        if self.state.constraints.is_empty() { Topic::Move } else { Topic::Failover }
    }

    /// Builds the history record for `update`, if it changes the share.
    fn build_record(&self, update: &ShareUpdate, transfer: TransferPhase) -> Option<HistoryEvent> {
        let ShareUpdate { id, published, next, .. } = *update;
        if is_same_share(published, next) {
            return None;
        }
        let name = self.get_cluster_name(id);
        let cause = &self.state.cause;
        let difference = format_replicas(published.replicas.abs_diff(next.replicas));
        let has_bounds = published.max.or(next.max).is_some();
        let is_transfer_source = self.state.transfer.sources.contains_key(name);
        let (reason, message) = match next.replicas.cmp(&published.replicas) {
            _ if self.get_probe_replicas(id) == Some(next.replicas) => (
                HistoryReason::CapacityProbe,
                format!("scaled up by 1 replica on {name} to test whether pods are schedulable"),
            ),
            _ if next.replicas == 0 && (has_bounds || is_transfer_source) => {
                (HistoryReason::ScaledDown, format!("scaled down to 0 replicas on {name} because {cause}"))
            }
            Ordering::Less if transfer == TransferPhase::Finished => (
                HistoryReason::ReplicaRangeChanged,
                format!(
                    "removed the raised minimum of {} replicas on {name} because the move is complete",
                    published.replicas
                ),
            ),
            Ordering::Greater if has_bounds && !self.workload.is_divided() => (
                HistoryReason::ReplicaRangeChanged,
                format!("raised the minimum on {name} to {} because {cause}", format_replicas(next.replicas)),
            ),
            _ if has_bounds && next.replicas > 0 => (
                HistoryReason::ReplicaRangeChanged,
                format!("changed the replica range on {name} from {published} to {next} because {cause}"),
            ),
            Ordering::Equal => return None,
            Ordering::Greater => {
                (HistoryReason::ScaledUp, format!("scaled up by {difference} on {name} because {cause}"))
            }
            Ordering::Less => {
                (HistoryReason::ScaledDown, format!("scaled down by {difference} on {name} because {cause}"))
            }
        };
        Some(
            HistoryEvent::new(self.get_history_topic(), reason, message)
                .with_cluster(name)
                .with_object(Some(self.resource.key())),
        )
    }
}
