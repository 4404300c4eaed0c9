//! Collects a workload's placement constraints: lost, drained, tainted, unhealthy and full clusters.

use std::time::Duration;

use muster_manifests::{ClusterId, ClusterSet, Eviction};
use muster_object::capacity::Taint;
use muster_protocol::api::ApprovalKind;

use super::{
    state::{EvictionCause, PlacementConstraints},
    timers::CapacityProbe,
    workload::WorkloadContext,
};

/// A retry delay doubles with each failure, at most this many times.
const MAX_BACKOFF_DOUBLINGS: u32 = 4;
/// The taints that Karmada puts on a lost cluster. A policy that tolerates one delays its own failover.
const LOSS_TAINTS: [&str; 2] = ["cluster.karmada.io/unreachable", "cluster.karmada.io/not-ready"];

/// The result of [`WorkloadContext::collect_constraints`].
pub struct CollectedConstraints {
    pub constraints: PlacementConstraints,
    /// Whether a toleration or an eviction backoff will expire without any new input.
    pub requeue: bool,
}

fn compute_backoff(initial_delay: Duration, failure_count: u32) -> Duration {
    initial_delay.saturating_mul(1 << failure_count.min(MAX_BACKOFF_DOUBLINGS))
}

impl WorkloadContext<'_> {
    /// Computes the current constraints. `affected_clusters` report the workload unschedulable, unhealthy or degraded.
    pub fn collect_constraints(
        &mut self,
        affected_clusters: &[ClusterId],
        is_split_changed: bool,
    ) -> CollectedConstraints {
        let mut constraints = self.state.constraints.clone();
        let still_applies = |name: &str| self.workload.fails_over() && self.is_candidate(name);
        constraints.lost.retain(|name| still_applies(name));
        constraints.caps.retain(|name, _| still_applies(name) && self.workload.is_divided());
        let has_application_failover = self.workload.application_failover().is_some();
        constraints.evictions.retain(|name, cause| {
            *cause == EvictionCause::Unhealthy && has_application_failover && still_applies(name)
        });
        let mut requeue = false;
        if self.workload.fails_over() && !self.liveness.is_partition_suspected {
            requeue |= self.update_lost_clusters(&mut constraints, is_split_changed);
            requeue |= self.update_unhealthy_clusters(&mut constraints, affected_clusters);
            self.update_full_clusters(&mut constraints, affected_clusters, is_split_changed);
        }
        requeue |= self.add_tainted_clusters(&mut constraints);
        self.add_drained_clusters(&mut constraints);
        self.update_degraded_clusters(&mut constraints, affected_clusters);

        let has_timer = |cause: &EvictionCause| *cause != EvictionCause::Drained;
        self.timers.evicted_at.retain(|name, _| constraints.evictions.get(name).is_some_and(has_timer));
        for (name, _) in constraints.evictions.iter().filter(|(_, cause)| has_timer(cause)) {
            self.timers.evicted_at.entry(name.clone()).or_insert(self.input.now);
        }
        self.timers.probes.retain(|name, _| constraints.caps.contains_key(name));
        CollectedConstraints { constraints, requeue }
    }

    fn is_candidate(&self, cluster: &str) -> bool {
        self.fleet.id(cluster).is_some_and(|id| self.workload.candidates().contains(id))
    }

    fn add_drained_clusters(&self, constraints: &mut PlacementConstraints) {
        for id in self.liveness.drained.intersection(self.workload.candidates()).iter() {
            let name = self.get_cluster_name(id);
            if self.workload.fails_over() {
                constraints.evictions.insert(name.into(), EvictionCause::Drained);
            } else if self.is_long_running()
                && self.get_healthy_share(id).replicas > self.get_published_share(id).replicas
            {
                // The workload stays on the cluster, but is not scaled up.
                constraints.evictions.entry(name.into()).or_insert(EvictionCause::Drained);
            }
        }
    }

    /// A cluster stays listed until the failover ends. Otherwise one that is degraded only under a larger share would
    /// repeatedly receive and lose that share.
    fn update_degraded_clusters(&self, constraints: &mut PlacementConstraints, affected_clusters: &[ClusterId]) {
        let mut degraded = std::mem::take(&mut constraints.degraded);
        if constraints.is_empty() || !self.workload.fails_over() {
            return;
        }
        let is_degraded = |id: &&ClusterId| self.get_replica_status(**id).is_some_and(|status| status.is_degraded);
        degraded.extend(affected_clusters.iter().filter(is_degraded).map(|id| self.get_cluster_name(*id).into()));
        degraded.retain(|name| self.is_candidate(name));
        constraints.degraded = degraded;
    }

    /// Returns whether replicas may move back to `cluster`, and requests approval if the policy requires it.
    fn request_failback(&mut self, cluster: &str, is_split_changed: bool) -> bool {
        if !self.workload.manual_failback() || is_split_changed {
            return true;
        }
        let message = format!(
            "{} can fail back to {cluster}, but its ReplicaSchedulingPreference has `rebalance: false`",
            self.resource.key()
        );
        self.request_approval(ApprovalKind::Failback, Some(cluster), "", message)
    }

    /// Returns whether a toleration of a lost cluster is still running.
    fn update_lost_clusters(&mut self, constraints: &mut PlacementConstraints, is_split_changed: bool) -> bool {
        let fleet = self.fleet;
        let lost = &self.liveness.lost;
        constraints.lost.retain(|name| {
            fleet.id(name).is_some_and(|id| lost.contains_key(&id)) || !self.request_failback(name, is_split_changed)
        });
        let taints = LOSS_TAINTS.map(|key| Taint { key: key.into(), effect: "NoExecute".into(), ..Taint::default() });
        let tolerations = taints.iter().map(|taint| match self.workload.get_eviction(taint) {
            Eviction::Untolerated => Duration::ZERO,
            Eviction::After(period) => period,
            Eviction::Never => Duration::MAX,
        });
        let toleration = tolerations.max().unwrap_or_default();
        let mut is_tolerating = false;
        for (&id, loss) in lost.iter().filter(|(id, _)| self.workload.candidates().contains(**id)) {
            if self.get_published_share(id).replicas.max(self.get_healthy_share(id).replicas) == 0 {
                continue;
            }
            if self.input.now - loss.since >= toleration {
                constraints.lost.insert(self.get_cluster_name(id).into());
            } else {
                is_tolerating |= toleration < Duration::MAX;
            }
        }
        is_tolerating
    }

    /// Evicts from clusters whose taint was tolerated for a limited time; the planner handles untolerated taints.
    /// Returns whether a toleration is still running.
    fn add_tainted_clusters(&self, constraints: &mut PlacementConstraints) -> bool {
        let mut is_tolerating = false;
        for (id, taint, added_at) in &self.liveness.taints {
            if self.workload.candidates().contains(*id)
                && let Eviction::After(period) = self.workload.get_eviction(taint)
            {
                if Duration::try_from(self.input.wall_time.duration_since(*added_at)).is_ok_and(|age| age >= period) {
                    constraints.evictions.insert(self.get_cluster_name(*id).into(), EvictionCause::Tainted);
                } else {
                    is_tolerating = true;
                }
            }
        }
        is_tolerating
    }

    /// Implements Karmada's application failover. A cluster without replicas cannot report recovery, so it is retried
    /// after a backoff. Returns whether any cluster has yet to recover from an eviction.
    fn update_unhealthy_clusters(
        &mut self,
        constraints: &mut PlacementConstraints,
        affected_clusters: &[ClusterId],
    ) -> bool {
        let Some(policy) = self.workload.application_failover() else {
            self.state.eviction_counts.clear();
            return false;
        };
        let now = self.input.now;
        let fleet = self.fleet;
        let initial_backoff = (policy.toleration * 2).max(self.input.delays.failback);
        constraints.evictions.retain(|name, _| {
            let retry_count = self.state.eviction_counts.get(name).map_or(0, |count| count - 1);
            let backoff = compute_backoff(initial_backoff, retry_count);
            let has_backed_off = self.timers.evicted_at.get(name).is_some_and(|since| now - *since >= backoff);
            let is_empty = fleet.id(name).is_some_and(|id| self.get_published_share(id).replicas == 0);
            let status = fleet.id(name).and_then(|id| self.get_replica_status(id));
            let has_recovered = status.is_some_and(|status| status.ready > 0 && !status.is_unhealthy);
            !(self.is_workload_changed() || (has_backed_off && (is_empty || has_recovered)))
        });
        let is_unhealthy = |id: &ClusterId| {
            self.get_replica_status(*id).is_some_and(|status| status.is_unhealthy && status.published > 0)
        };
        let unhealthy: ClusterSet = affected_clusters.iter().copied().filter(is_unhealthy).collect();
        let can_receive = |id: ClusterId| {
            !constraints.evictions.contains_key(self.get_cluster_name(id))
                && !self.liveness.unjoined.contains(id)
                && self.get_replica_status(id).is_some()
        };
        let has_receiver =
            !unhealthy.is_empty() && self.workload.candidates().difference(&unhealthy).iter().any(can_receive);
        let mut previous_timers = std::mem::take(&mut self.timers.unhealthy_since);
        if self.is_workload_changed() {
            previous_timers.clear();
        }
        for id in unhealthy.iter() {
            let name = self.get_cluster_name(id);
            if constraints.evictions.contains_key(name) {
                continue;
            }
            let since = previous_timers.get(name).copied().unwrap_or(now);
            if now - since >= policy.toleration && has_receiver {
                constraints.evictions.insert(name.into(), EvictionCause::Unhealthy);
                *self.state.eviction_counts.entry(name.into()).or_default() += 1;
            } else {
                self.timers.unhealthy_since.insert(name.into(), since);
            }
        }
        let mut eviction_counts = std::mem::take(&mut self.state.eviction_counts);
        let is_fully_healthy = |id| {
            self.get_replica_status(id)
                .is_some_and(|status| !status.is_unhealthy && status.published >= self.get_healthy_share(id).replicas)
        };
        eviction_counts.retain(|name, _| {
            constraints.evictions.contains_key(name) || fleet.id(name).is_some_and(|id| !is_fully_healthy(id))
        });
        self.state.eviction_counts = eviction_counts;
        !self.state.eviction_counts.is_empty()
    }

    /// Caps the clusters whose pods stay unschedulable, and lifts the caps of those that have capacity again.
    fn update_full_clusters(
        &mut self,
        constraints: &mut PlacementConstraints,
        affected_clusters: &[ClusterId],
        is_split_changed: bool,
    ) {
        let now = self.input.now;
        let fleet = self.fleet;
        let previous_timers = std::mem::take(&mut self.timers.unschedulable_since);
        for &id in affected_clusters {
            if !self.workload.is_divided() || !self.workload.candidates().contains(id) {
                continue;
            }
            let Some(status) = self.get_replica_status(id).filter(|status| status.unschedulable > 0) else { continue };
            let name = self.get_cluster_name(id);
            let since = previous_timers.get(name).copied().unwrap_or(now);
            self.timers.unschedulable_since.insert(name.into(), since);
            let requested = status.published.min(self.get_published_share(id).replicas);
            if now - since >= self.input.delays.unschedulable && status.count_scheduled() < requested {
                let cap = constraints.caps.entry(name.into()).or_insert(u32::MAX);
                *cap = status.count_scheduled().min(*cap);
            }
        }
        let caps = std::mem::take(&mut constraints.caps);
        let has_binding_cap =
            caps.iter().any(|(name, cap)| fleet.id(name).is_some_and(|id| *cap < self.get_healthy_share(id).replicas));
        if !has_binding_cap && constraints.lost.is_empty() && self.state.constraints.evictions.is_empty() {
            return;
        }
        for (name, cap) in caps {
            if fleet.id(&name).is_some_and(|id| !self.probe_capacity(id, cap, is_split_changed)) {
                constraints.caps.insert(name, cap);
            }
        }
    }

    /// Advances the capacity probe of the full cluster `id`. Returns whether its `cap` can be lifted.
    fn probe_capacity(&mut self, id: ClusterId, cap: u32, is_split_changed: bool) -> bool {
        let now = self.input.now;
        let delay = self.input.delays.unschedulable;
        let name = self.get_cluster_name(id);
        let first_probe = CapacityProbe { start: now + delay, failure_count: 0 };
        let probe = *self.timers.probes.entry(name.into()).or_insert(first_probe);
        let Some(status) = self.get_replica_status(id) else { return false };
        if self.workload.manual_failback() && self.get_published_share(id).replicas <= cap {
            return self.request_failback(name, is_split_changed);
        }
        // A cluster that filled up only with other clusters' replicas is not probed, but retried during a shortfall.
        if self.state.shortfall > 0 && cap >= self.get_healthy_share(id).replicas && now >= probe.start {
            return true;
        }
        let has_timed_out = now >= probe.start + delay;
        // A probe pod that is scheduled proves capacity even if it never becomes ready.
        if status.ready > cap || (has_timed_out && status.desired > cap && status.unschedulable == 0) {
            return true;
        }
        if has_timed_out {
            let failure_count = probe.failure_count + 1;
            let start = now + compute_backoff(delay, failure_count);
            self.timers.probes.insert(name.into(), CapacityProbe { start, failure_count });
        }
        false
    }

    /// Returns the replica count that the capacity probe of cluster `id` needs, if one is running.
    pub fn get_probe_replicas(&self, id: ClusterId) -> Option<u32> {
        let name = self.get_cluster_name(id);
        let constraints = &self.state.constraints;
        let is_due = self.timers.probes.get(name)?.start <= self.input.now && !self.workload.manual_failback();
        if !is_due || constraints.evictions.contains_key(name) {
            return None;
        }
        let cap = *constraints.caps.get(name)?;
        (cap < self.get_healthy_share(id).replicas).then_some(cap + 1)
    }
}
