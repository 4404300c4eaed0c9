//! Computes a workload's target shares. They are kept until their inputs change, so free capacity alone moves nothing.

use std::collections::BTreeMap;

use muster_manifests::{ClusterId, ClusterSet, Schedule, SchedulingConstraints, Share};
use muster_protocol::api::{HistoryEvent, HistoryReason, Topic};

use super::{
    capacity::{AvailableCapacity, add_occupied_capacity},
    liveness::format_seconds,
    state::{CapacityBaseline, EvictionCause, PlacementConstraints},
    workload::{PhaseResult, WorkloadContext},
};
use crate::{
    control::share::{format_replicas, is_same_share},
    ids::ClusterName,
};

/// How often a failover is computed again after a receiving cluster turned out to lack capacity.
const MAX_CAPACITY_ROUNDS: usize = 4;
/// How many causes or clusters a message names.
const MAX_LISTED_CAUSES: usize = 3;

/// The result of [`WorkloadContext::update_baseline`].
pub struct BaselineResult {
    pub is_changed: bool,
    /// Whether more candidate clusters are expected to report their capacity.
    pub requeue: bool,
}

impl WorkloadContext<'_> {
    /// Splits by reported capacity when the policy changes, and when a candidate cluster first reports its capacity.
    pub fn update_baseline(&mut self, capacity: &mut AvailableCapacity) -> BaselineResult {
        let workload = self.workload;
        let policy = if workload.uses_capacity() { Some(workload.policy_digest()) } else { None };
        let is_changed = self.state.baseline.take_if(|baseline| Some(baseline.policy) != policy).is_some();
        let Some(policy) = policy else { return BaselineResult { is_changed, requeue: false } };
        let reporting = self.liveness.with_capacity.intersection(workload.candidates());
        let previous_count = self.state.baseline.as_ref().map_or(0, |baseline| baseline.reporting_count);
        if reporting.len() <= previous_count {
            return BaselineResult { is_changed, requeue: false };
        }
        // While a large fleet connects, the split is computed at most once per heartbeat.
        let computed_at = self.timers.baseline_computed_at;
        let is_recent =
            computed_at.is_some_and(|time| self.input.now - time < self.input.delays.get_heartbeat_interval());
        let is_partial = reporting != *workload.candidates();
        let requeue = is_partial && (is_recent || computed_at.is_none());
        if previous_count > 0 && is_recent && is_partial {
            return BaselineResult { is_changed, requeue };
        }
        let count_scheduled = |id| self.get_replica_status(id).map_or(0, |status| status.count_scheduled());
        let get_usable_capacity = |id| {
            Some((
                id,
                add_occupied_capacity(capacity.get_mut(id)?.clone(), workload.pod_requirements(), count_scheduled(id)),
            ))
        };
        let usable = reporting.iter().filter_map(get_usable_capacity).collect();
        let schedule =
            workload.schedule(&SchedulingConstraints { capacity: &usable, ..SchedulingConstraints::HEALTHY });
        for (id, share) in &schedule.shares {
            if let Some(free) = capacity.get_mut(*id) {
                free.reserve(workload.pod_requirements(), share.replicas.saturating_sub(count_scheduled(*id)));
            }
        }
        let shares = schedule.shares.iter().map(|(id, share)| (self.get_cluster_name(*id).into(), *share)).collect();
        self.state.baseline = Some(CapacityBaseline { policy, reporting_count: reporting.len(), shares });
        self.timers.baseline_computed_at = Some(self.input.now);
        BaselineResult { is_changed: true, requeue }
    }

    /// Whether the targets were computed for another policy. This detects a change even if the previous plan is
    /// unreadable after a restart.
    pub fn is_target_policy_changed(&self) -> bool {
        self.state.target_policy.is_some_and(|policy| policy != self.workload.policy_digest())
    }

    /// Computes the targets again if `constraints` or another input changed.
    pub fn update_targets(
        &mut self,
        constraints: PlacementConstraints,
        is_split_changed: bool,
        capacity: &mut AvailableCapacity,
    ) -> PhaseResult {
        let is_stale = self.state.is_target_stale;
        if is_stale && !is_split_changed && self.is_autoscaled() && self.defer_stale_targets() {
            return PhaseResult { requeue: true, history: Vec::new() };
        }
        let could_improve = (self.state.shortfall > 0 || self.state.transfer.unplaced > 0) && self.liveness.has_changed;
        let is_cause_changed = constraints != self.state.constraints || is_split_changed;
        let awaits_retry = self.awaits_transfer_retry();
        let is_retry_due = self.poll_transfer_retry(awaits_retry);
        let mut result = PhaseResult { requeue: awaits_retry, history: Vec::new() };
        if !(is_retry_due || is_cause_changed || could_improve || is_stale || self.has_transfer_source_grown()) {
            return result;
        }
        let (mut targets, shortfall) = self.compute_targets(&constraints, is_split_changed, capacity);
        for (id, _) in self.workload.list_shares() {
            targets.entry(id).or_default();
        }
        let shortfall = shortfall.max(self.plan_transfer(&mut targets, &constraints, is_split_changed));
        self.state.is_target_stale = false;
        self.timers.target_deferred_since = None;
        self.state.targets.clear();
        for (id, share) in targets {
            self.set_target(self.get_cluster_name(id), share);
        }
        if is_stale && constraints.is_empty() {
            self.state.cause = "the shares that clusters ran at the restore differ from those in Git".into();
        } else if is_cause_changed {
            self.state.cause = self.describe_cause(&constraints, is_split_changed);
        }
        if shortfall > 0 && shortfall != self.state.shortfall {
            let message =
                format!("cannot schedule {} on any eligible cluster: {}", format_replicas(shortfall), self.state.cause);
            let record = HistoryEvent::new(Topic::Failover, HistoryReason::FailedScheduling, message);
            result.history.push(record.with_object(Some(self.resource.key())));
        }
        self.state.target_policy =
            if self.state.targets.is_empty() { None } else { Some(self.workload.policy_digest()) };
        self.state.constraints = constraints;
        self.state.shortfall = shortfall;
        result
    }

    /// Returns whether to keep adopted targets for this step. An autoscaled size is known only from a report on a new
    /// bundle, for which this waits up to one failover delay.
    fn defer_stale_targets(&mut self) -> bool {
        let adopted = self.state.shares.keys().filter_map(|name| self.fleet.id(name));
        let reachable =
            self.workload.list_shares().map(|(id, _)| id).filter(|id| !self.liveness.unreachable.contains(*id));
        let lacks_report = adopted
            .chain(reachable)
            .any(|id| self.get_replica_status(id).is_none() && !self.liveness.lost.contains_key(&id));
        let since = *self.timers.target_deferred_since.get_or_insert(self.input.now);
        lacks_report && self.input.now - since < self.input.delays.failover
    }

    /// Records `share` as the target of `cluster`, if it differs from the planned share.
    pub fn set_target(&mut self, cluster: &str, share: Share) {
        let planned = self.fleet.id(cluster).and_then(|id| self.workload.get_share(id)).unwrap_or_default();
        if is_same_share(share, planned) {
            self.state.targets.remove(cluster);
        } else {
            self.state.targets.insert(cluster.into(), share);
        }
    }

    /// Returns every target share, and the number of replicas that no cluster can take.
    fn compute_targets(
        &self,
        constraints: &PlacementConstraints,
        is_split_changed: bool,
        capacity: &mut AvailableCapacity,
    ) -> (BTreeMap<ClusterId, Share>, u32) {
        let fleet = self.fleet;
        let list_shares = |baseline: &CapacityBaseline| {
            baseline.shares.iter().filter_map(|(name, share)| Some((fleet.id(name)?, *share))).collect::<Vec<_>>()
        };
        let baseline = self.state.baseline.as_ref().map(list_shares);
        let is_evicted = constraints.evictions.values().any(|cause| *cause != EvictionCause::Drained);
        if constraints.is_empty() || !(self.workload.fails_over() || is_evicted) {
            let shares = baseline.unwrap_or_else(|| self.workload.list_shares().collect());
            return self.freeze_drained_clusters(shares, constraints);
        }
        let mut unavailable: ClusterSet =
            fleet.resolve_names(constraints.lost.iter().chain(constraints.evictions.keys()));
        let mut caps: BTreeMap<_, _> =
            constraints.caps.iter().filter_map(|(name, cap)| Some((fleet.id(name)?, *cap))).collect();
        let mut frozen = self.find_frozen_clusters();
        if !self.workload.fails_over() {
            // Only a taint moves this workload. A drained cluster keeps its share, and receives no evicted replicas.
            let tainted = constraints.evictions.iter().filter(|(_, cause)| **cause != EvictionCause::Drained);
            unavailable = fleet.resolve_names(tainted.map(|(name, _)| name));
            frozen.union_with(&self.liveness.drained);
        }
        for id in frozen.intersection(self.workload.candidates()).difference(&unavailable).iter() {
            let name = self.get_cluster_name(id);
            let previous = match self.state.transfer.receivers.get(name).or(self.state.targets.get(name)) {
                Some(share) if !is_split_changed => share.replicas,
                _ => 0,
            };
            let limit = previous.max(self.get_healthy_share(id).replicas);
            if limit == 0 {
                unavailable.insert(id);
            } else {
                caps.entry(id).and_modify(|cap| *cap = limit.min(*cap)).or_insert(limit);
            }
        }
        let degraded = fleet.resolve_names(&constraints.degraded).difference(&unavailable);
        let schedule = self.schedule_within_capacity(&unavailable, &degraded, caps, baseline.as_deref(), capacity);
        let mut targets: BTreeMap<_, _> = schedule.shares.iter().copied().collect();
        let shortfall = schedule.unplaced.saturating_sub(self.workload.unplaced());

        // Replicas that fit nowhere else stay: pending on a full cluster, or running on one that is being evicted.
        let pending =
            schedule.pending.iter().map(|&(id, replicas)| (id, Share { replicas, ..self.get_healthy_share(id) }));
        let get_retained_share = |(name, cause): (&ClusterName, &EvictionCause)| {
            let id = fleet.id(name).filter(|id| unavailable.contains(*id))?;
            let published = if self.stays_placed(id) { self.get_published_share(id) } else { Share::default() };
            let healthy = self.get_healthy_share(id);
            // A drained or tainted cluster is never scaled up again.
            let may_grow = *cause == EvictionCause::Unhealthy && healthy.replicas > published.replicas;
            Some((id, if may_grow { healthy } else { published }))
        };
        let mut evicted: Vec<_> = constraints.evictions.iter().filter_map(get_retained_share).collect();
        evicted.sort_by_key(|(id, _)| self.liveness.unreachable.contains(*id));
        let mut remaining = shortfall;
        for (id, retained) in pending.chain(evicted) {
            let count = retained.replicas.min(remaining);
            remaining -= count;
            let share = targets.entry(id).or_default();
            share.replicas += count;
            if count > 0 {
                share.max = share.max.max(retained.max);
            }
        }
        (targets, shortfall)
    }

    /// For a workload that does not fail over: returns `shares` without growth on drained clusters, and the number of
    /// replicas that this withholds.
    fn freeze_drained_clusters(
        &self,
        shares: Vec<(ClusterId, Share)>,
        constraints: &PlacementConstraints,
    ) -> (BTreeMap<ClusterId, Share>, u32) {
        let mut targets = BTreeMap::from_iter(shares);
        let mut withheld_count = 0;
        for (&id, share) in &mut targets {
            if constraints.evictions.contains_key(self.get_cluster_name(id)) {
                let published = self.get_published_share(id);
                withheld_count += share.replicas.saturating_sub(published.replicas);
                *share = published;
            }
        }
        let has_full_copy =
            !self.workload.is_divided() && targets.values().any(|share| share.replicas >= self.workload.total());
        (targets, if has_full_copy { 0 } else { withheld_count })
    }

    /// Schedules so that the `degraded` clusters receive only the failed-over replicas that no other cluster can take.
    fn schedule_avoiding_degraded(&self, constraints: SchedulingConstraints, degraded: &ClusterSet) -> Schedule {
        let workload = self.workload;
        let unrestricted = workload.schedule(&constraints);
        if degraded.is_empty() {
            return unrestricted;
        }
        let is_still_degraded = |id: &ClusterId| self.get_replica_status(*id).is_some_and(|status| status.is_degraded);
        let still_degraded: ClusterSet = degraded.iter().filter(is_still_degraded).collect();
        let mut excess = 0;
        for avoided in [degraded, &still_degraded] {
            let schedule = workload.schedule(&SchedulingConstraints { avoided, ..constraints });
            excess = schedule.unplaced.saturating_sub(unrestricted.unplaced);
            if excess == 0 {
                return schedule;
            }
        }
        let mut caps = constraints.caps.clone();
        for id in still_degraded.iter() {
            let cap = caps.entry(id).or_insert(u32::MAX);
            *cap = self.get_healthy_share(id).replicas.saturating_add(excess).min(*cap);
        }
        let capped = workload.schedule(&SchedulingConstraints { caps: &caps, ..constraints });
        if capped.unplaced > unrestricted.unplaced { unrestricted } else { capped }
    }

    /// Prefers clusters that report free capacity. If those do not suffice, the others are used too, since they may add
    /// nodes on demand.
    fn schedule_within_capacity(
        &self,
        unavailable: &ClusterSet,
        degraded: &ClusterSet,
        mut caps: BTreeMap<ClusterId, u32>,
        baseline: Option<&[(ClusterId, Share)]>,
        available: &mut AvailableCapacity,
    ) -> Schedule {
        let workload = self.workload;
        let mut capacity = BTreeMap::new();
        if workload.uses_capacity() {
            let reporting = self.liveness.with_capacity.intersection(workload.candidates());
            capacity.extend(reporting.iter().filter_map(|id| Some((id, available.get_mut(id)?.clone()))));
        }
        let schedule_with_caps = |caps: &_| {
            let constraints = SchedulingConstraints {
                unavailable,
                caps,
                capacity: &capacity,
                baseline,
                ..SchedulingConstraints::HEALTHY
            };
            self.schedule_avoiding_degraded(constraints, degraded)
        };
        let count_accommodated = |id| {
            let scheduled = self.get_replica_status(id).map_or(0, |status| status.count_scheduled());
            self.get_healthy_share(id).replicas.max(scheduled)
        };
        let list_increases = |schedule: &Schedule| {
            let growing =
                schedule.shares.iter().filter(|(id, share)| share.replicas > self.get_healthy_share(*id).replicas);
            growing.map(|(id, share)| (*id, share.replicas.saturating_sub(count_accommodated(*id)))).collect::<Vec<_>>()
        };
        let count_on_degraded = |schedule: &Schedule| {
            degraded.iter().filter_map(|id| schedule.get_share(id)).map(|share| u64::from(share.replicas)).sum::<u64>()
        };
        let mut best = schedule_with_caps(&caps);
        for _ in 0..MAX_CAPACITY_ROUNDS {
            let find_overflow = |(id, increase)| {
                let fitting_count = available.get_mut(id)?.count_schedulable_pods(workload.pod_requirements());
                (fitting_count < increase).then_some((id, fitting_count))
            };
            let overflowing: Vec<_> = list_increases(&best).into_iter().filter_map(find_overflow).collect();
            if overflowing.is_empty() || !workload.is_divided() {
                break;
            }
            caps.extend(
                overflowing.into_iter().map(|(id, fitting_count)| (id, count_accommodated(id) + fitting_count)),
            );
            let capped = schedule_with_caps(&caps);
            if capped.unplaced > best.unplaced || count_on_degraded(&capped) > count_on_degraded(&best) {
                break;
            }
            best = capped;
        }
        for (id, increase) in list_increases(&best) {
            if let Some(free) = available.get_mut(id) {
                free.reserve(workload.pod_requirements(), increase);
            }
        }
        best
    }

    /// Says why the targets differ from the plan, as a clause that follows "because". Call it while `self.state` still
    /// has the previous constraints.
    fn describe_cause(&self, constraints: &PlacementConstraints, is_split_changed: bool) -> String {
        let describe_loss = |name: &ClusterName| match self.fleet.id(name).and_then(|id| self.liveness.lost.get(&id)) {
            Some(loss) => loss.message.clone(),
            None => format!("the failback to {name} needs approval"),
        };
        let describe_eviction = |(name, cause): (&ClusterName, &EvictionCause)| match cause {
            EvictionCause::Drained => format!("{name} is drained"),
            EvictionCause::Tainted => format!("the toleration of the NoExecute taint on {name} has expired"),
            EvictionCause::Unhealthy => {
                let toleration = self.workload.application_failover().map(|policy| policy.toleration);
                format!(
                    "the workload has been unhealthy on {name} for {}",
                    format_seconds(toleration.unwrap_or_default())
                )
            }
        };
        let describe_cap =
            |(name, cap): (&ClusterName, &u32)| format!("{name} has capacity for only {}", format_replicas(*cap));
        let mut causes: Vec<_> = constraints.lost.iter().map(describe_loss).collect();
        causes.extend(constraints.evictions.iter().map(describe_eviction));
        causes.extend(constraints.caps.iter().map(describe_cap));
        if causes.len() > MAX_LISTED_CAUSES {
            let omitted_count = causes.split_off(MAX_LISTED_CAUSES).len();
            causes.push(format!("{omitted_count} more constraints apply"));
        }
        if !causes.is_empty() {
            return causes.join(", and ");
        }
        let PlacementConstraints { lost, evictions, caps, .. } = &self.state.constraints;
        let recovered = lost.iter().chain(evictions.keys()).chain(caps.keys());
        let mut recovered: Vec<&str> = recovered.map(|name| &**name).take(MAX_LISTED_CAUSES).collect();
        recovered.dedup();
        if !recovered.is_empty() && !is_split_changed {
            format!("{} can run its share again", recovered.join(", "))
        } else if self.state.baseline.is_some() {
            "the split follows the capacity that the clusters report".into()
        } else {
            "the split in Git has changed".into()
        }
    }
}
