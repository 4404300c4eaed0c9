//! Classifies clusters as reachable, unreachable or lost, and detects when the hub itself may be partitioned.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use muster_manifests::{ClusterId, ClusterSet, Fleet, Plan};
use muster_object::{ObjectKey, capacity::Taint};
use muster_protocol::api::{Approval, ApprovalKind, HistoryEvent, HistoryReason, Topic};

use super::FleetState;
use crate::{
    control::{ClusterObservation, StageInput},
    ids::ApprovalId,
};

/// The failback delay doubles with each loss, at most this many times.
const MAX_FAILBACK_DOUBLINGS: u32 = 5;
/// A cluster's loss count is reset after it has been stable for this many failover or current failback delays.
const LOSS_RESET_DELAY_COUNT: u32 = 10;

/// Tracks every cluster's heartbeats across steps.
#[derive(Default)]
pub struct LivenessTracker {
    fleet: Arc<Fleet>,
    /// Indexed by cluster id.
    heartbeats: Vec<HeartbeatState>,
    last_step_at: Option<Duration>,
    partition_approval: Option<Approval>,
    last_snapshot: LivenessSnapshot,
    plan: Option<Arc<Plan>>,
}

#[derive(Clone, Copy, Default)]
struct HeartbeatState {
    /// When the failover delay starts if no report arrives: the leader's start, or the cluster's join.
    expected_since: Option<Duration>,
    /// The time of the last report with a working API server.
    last_healthy_at: Option<Duration>,
    /// Since when such reports have arrived without a gap.
    stable_since: Option<Duration>,
    /// When the cluster was last declared lost or recovered.
    last_transition_at: Duration,
}

/// A cluster whose workloads fail over.
#[derive(Clone, PartialEq)]
pub struct ClusterLoss {
    pub since: Duration,
    pub message: String,
}

/// The state of every cluster in one step.
#[derive(Clone, Default, PartialEq)]
pub struct LivenessSnapshot {
    pub unjoined: ClusterSet,
    /// The clusters whose last report is unreliable. Includes the lost ones.
    pub unreachable: ClusterSet,
    pub lost: BTreeMap<ClusterId, ClusterLoss>,
    pub drained: ClusterSet,
    /// Pauses of single objects, and of whole clusters (`None`).
    pub pauses: Vec<(ClusterId, Option<ObjectKey>)>,
    /// The `NoExecute` taints, each with the time when it was added.
    pub taints: Vec<(ClusterId, Taint, Timestamp)>,
    /// The clusters that have reported their capacity.
    pub with_capacity: ClusterSet,
    pub is_partition_suspected: bool,
    /// Whether any workload has an application failover policy.
    pub has_application_failover: bool,
    /// Whether any other field differs from the previous step.
    pub has_changed: bool,
}

impl LivenessTracker {
    /// Returns the approval request that is pending while a partition of the hub is suspected.
    pub fn get_partition_approval(&self) -> Option<&Approval> {
        self.partition_approval.as_ref()
    }

    /// Records the observations, and declares clusters lost or recovered in `state`. Also returns the history records.
    pub fn update(&mut self, input: &StageInput, state: &mut FleetState) -> (LivenessSnapshot, Vec<HistoryEvent>) {
        let is_first_step = self.last_step_at.is_none();
        self.update_plan(&input.planned.plan, state);
        // A hub that was stalled could not receive reports.
        if self.last_step_at.replace(input.now).is_some_and(|last| input.now - last > input.delays.get_report_timeout())
        {
            self.restart_failover_delays(input.now);
        }
        let has_application_failover = self.last_snapshot.has_application_failover;
        let mut snapshot = LivenessSnapshot { has_application_failover, ..LivenessSnapshot::default() };
        let fleet = self.fleet.clone();
        for (id, observation) in fleet.ids().zip(input.observations) {
            let heartbeat = &mut self.heartbeats[id.index()];
            heartbeat.record_observation(observation, input);
            let is_reachable = heartbeat.last_healthy_at.is_some_and(|time| {
                input.delays.is_reachable(input.now.saturating_sub(time), observation.is_api_server_down)
            });
            if !observation.is_joined {
                snapshot.unjoined.insert(id);
            } else if !is_reachable {
                snapshot.unreachable.insert(id);
            }
            if observation.is_drained {
                snapshot.drained.insert(id);
            }
            if observation.get_capacity().is_some() {
                snapshot.with_capacity.insert(id);
            }
            snapshot.pauses.extend(observation.pauses.iter().map(|object| (id, object.clone())));
        }
        // A cluster that has not presented its bundle since a restore is sent none, so it can receive no replicas.
        snapshot.pauses.extend(state.list_pending_clusters().filter_map(|name| Some((fleet.id(name)?, None))));
        let mut history = Vec::from_iter(self.detect_partition(input, state));
        snapshot.is_partition_suspected = self.partition_approval.is_some();
        if !snapshot.is_partition_suspected {
            for (id, observation) in fleet.ids().zip(input.observations) {
                let name = &fleet.cluster(id).name;
                history.extend(self.heartbeats[id.index()].update_loss(name, observation, input, state));
            }
        }
        for (name, message) in &state.lost {
            let Some(id) = fleet.id(name) else { continue };
            let since = self.heartbeats[id.index()].last_transition_at;
            snapshot.unreachable.insert(id);
            snapshot.lost.insert(id, ClusterLoss { since, message: message.clone() });
        }
        snapshot.taints = collect_no_execute_taints(&fleet, input.wall_time, state);
        let has_changed = is_first_step || snapshot != self.last_snapshot;
        self.last_snapshot = snapshot.clone();
        (LivenessSnapshot { has_changed, ..snapshot }, history)
    }

    fn update_plan(&mut self, plan: &Arc<Plan>, state: &mut FleetState) {
        if self.plan.replace(plan.clone()).is_some_and(|previous| Arc::ptr_eq(&previous, plan)) {
            return;
        }
        let mut workloads = plan.resources().iter().filter_map(|resource| resource.workload());
        self.last_snapshot.has_application_failover =
            workloads.any(|workload| workload.application_failover().is_some());
        let fleet = plan.fleet();
        if !Arc::ptr_eq(fleet, &self.fleet) {
            let get_heartbeat =
                |name: &str| self.fleet.id(name).map(|id| self.heartbeats[id.index()]).unwrap_or_default();
            self.heartbeats = fleet.clusters().iter().map(|cluster| get_heartbeat(&cluster.name)).collect();
            self.fleet = fleet.clone();
            state.lost.retain(|name, _| fleet.id(name).is_some());
            state.loss_counts.retain(|name, _| fleet.id(name).is_some());
        }
    }

    fn restart_failover_delays(&mut self, now: Duration) {
        for since in self.heartbeats.iter_mut().filter_map(|heartbeat| heartbeat.expected_since.as_mut()) {
            *since = now;
        }
    }

    /// Suspects a partition while more than half of at least three clusters do not report, unless an operator has
    /// confirmed that they are down. Returns a history record when the suspicion begins or ends.
    fn detect_partition(&mut self, input: &StageInput, state: &mut FleetState) -> Option<HistoryEvent> {
        let was_suspected = self.partition_approval.is_some();
        let is_recent = |time: Duration| input.now.saturating_sub(time) <= input.delays.failover / 2;
        let mut cluster_count = 0;
        let mut reporting_count = 0;
        let mut unreachable = BTreeSet::new();
        for ((cluster, observation), heartbeat) in
            self.fleet.clusters().iter().zip(input.observations).zip(&self.heartbeats)
        {
            let Some(expected_since) = heartbeat.expected_since else { continue };
            if cluster.intermittent || observation.is_drained {
                continue;
            }
            cluster_count += 1;
            if observation.reported_at.is_some_and(is_recent) {
                reporting_count += 1;
            } else if !is_recent(expected_since) || was_suspected {
                unreachable.insert(cluster.name.as_str());
            }
        }
        if reporting_count * 2 >= cluster_count {
            state.confirmed_down.clear();
        }
        if self.partition_approval.take_if(|approval| input.approved.contains(approval.id.as_str())).is_some() {
            state.confirmed_down.extend(unreachable.into_iter().map(Into::into));
            return None;
        }
        let has_unconfirmed = unreachable.iter().any(|name| !state.confirmed_down.contains(*name));
        if cluster_count >= 3 && unreachable.len() * 2 > cluster_count && has_unconfirmed {
            let message = format!(
                "{} of {cluster_count} clusters are unreachable, so the hub itself may be partitioned; failover is \
                 suspended until they report, or until you approve it",
                unreachable.len()
            );
            let since = self.partition_approval.as_ref().map_or(input.wall_time, |approval| approval.since);
            let id = ApprovalId::from_parts(&unreachable);
            self.partition_approval =
                Some(Approval::from_hub(id.to_string(), ApprovalKind::SuspendedFailover, message.clone(), since));
            if was_suspected {
                return None;
            }
            return Some(HistoryEvent::new(Topic::Failover, HistoryReason::FailoverSuspended, message));
        }
        self.partition_approval.take()?;
        self.restart_failover_delays(input.now);
        let message = "most clusters are reachable again; the failover delay restarts for the others";
        Some(HistoryEvent::new(Topic::Failover, HistoryReason::FailoverResumed, message))
    }
}

impl HeartbeatState {
    fn record_observation(&mut self, observation: &ClusterObservation, input: &StageInput) {
        self.expected_since = if observation.is_joined { self.expected_since.or(Some(input.now)) } else { None };
        let max_gap = (input.delays.get_heartbeat_interval() * 5 / 2).max(Duration::from_secs(1));
        match observation.reported_at {
            Some(reported_at) if !observation.is_api_server_down => {
                let is_continuous =
                    self.last_healthy_at.is_some_and(|last| reported_at.saturating_sub(last) <= max_gap);
                if input.now.saturating_sub(reported_at) > max_gap {
                    self.stable_since = None;
                } else if !is_continuous || self.stable_since.is_none() {
                    self.stable_since = Some(reported_at);
                }
                self.last_healthy_at = Some(reported_at);
            }
            _ => self.stable_since = None,
        }
    }

    /// Declares the cluster `name` lost or recovered once its delay has passed, and returns the history record.
    fn update_loss(
        &mut self,
        name: &str,
        observation: &ClusterObservation,
        input: &StageInput,
        state: &mut FleetState,
    ) -> Option<HistoryEvent> {
        let loss_count = state.loss_counts.get(name).copied().unwrap_or(0);
        let failback = input.delays.failback * (1 << loss_count.saturating_sub(1).min(MAX_FAILBACK_DOUBLINGS));
        let record = if state.lost.contains_key(name) {
            // An unjoined cluster stays lost until its next agent is stable, or until it is removed from Git.
            if self.last_healthy_at?.saturating_sub(self.stable_since?) < failback {
                return None;
            }
            state.lost.remove(name);
            let message = format!("{name} has been reachable again for {}", format_seconds(failback));
            HistoryEvent::new(Topic::Failover, HistoryReason::ClusterRecovered, message)
        } else {
            let reset_delay = failback.max(input.delays.failover) * LOSS_RESET_DELAY_COUNT;
            if loss_count > 0 && input.now - self.last_transition_at > reset_delay {
                state.loss_counts.remove(name);
            }
            let since = self.expected_since?.max(self.last_healthy_at.unwrap_or_default());
            if input.now.saturating_sub(since) < input.delays.failover {
                return None;
            }
            let cause = if observation.is_api_server_down { "had no working API server" } else { "been unreachable" };
            let message = format!("{name} has {cause} for {}", format_seconds(input.delays.failover));
            state.lost.insert(name.into(), message.clone());
            *state.loss_counts.entry(name.into()).or_default() += 1;
            HistoryEvent::new(Topic::Failover, HistoryReason::ClusterUnreachable, message)
        };
        self.last_transition_at = input.now;
        Some(record.with_cluster(name))
    }
}

/// Lists the fleet's `NoExecute` taints. One without `timeAdded` counts from when it was first observed.
fn collect_no_execute_taints(
    fleet: &Fleet,
    wall_time: Timestamp,
    state: &mut FleetState,
) -> Vec<(ClusterId, Taint, Timestamp)> {
    let previous = std::mem::take(&mut state.taints_observed_at);
    let mut taints = Vec::new();
    for (id, cluster) in fleet.ids().zip(fleet.clusters()) {
        for declared in cluster.taints.iter().filter(|declared| declared.taint.effect == "NoExecute") {
            let added_at = declared.time_added.unwrap_or_else(|| {
                let key = format!("{}/{}", cluster.name, declared.taint.key);
                let observed_at = previous.get(&key).copied().unwrap_or(wall_time);
                *state.taints_observed_at.entry(key).or_insert(observed_at)
            });
            taints.push((id, declared.taint.clone(), added_at));
        }
    }
    taints
}

/// Formats `duration` as "30 s" or "0.5 s".
pub fn format_seconds(duration: Duration) -> String {
    format!("{} s", duration.as_secs_f32())
}
