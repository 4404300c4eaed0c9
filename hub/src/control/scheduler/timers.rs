//! The part of a workload's scheduling state that is not stored.

use std::{collections::BTreeMap, time::Duration};

use muster_protocol::api::Approval;

use crate::ids::ClusterName;

/// One workload's timers and pending approval requests. All times are on the clock of `StageInput::now`.
#[derive(Default)]
pub struct WorkloadTimers {
    pub unschedulable_since: BTreeMap<ClusterName, Duration>,
    pub probes: BTreeMap<ClusterName, CapacityProbe>,
    pub unhealthy_since: BTreeMap<ClusterName, Duration>,
    /// When the eviction from an unhealthy or tainted cluster began.
    pub evicted_at: BTreeMap<ClusterName, Duration>,
    /// When the migration last made progress.
    pub progressed_at: Option<Duration>,
    /// When the baseline was last computed from reported capacity.
    pub baseline_computed_at: Option<Duration>,
    /// When the raised minimums of an autoscaled workload expire.
    pub transfer_deadline: Option<Duration>,
    /// When the replicas that exceeded every maximum are scheduled again.
    pub transfer_retry_at: Option<Duration>,
    /// Since when a stale target has waited for reports.
    pub target_deferred_since: Option<Duration>,
    pub approvals: Vec<Approval>,
}

/// One extra replica that tests whether a full cluster can schedule pods again.
#[derive(Clone, Copy)]
pub struct CapacityProbe {
    pub start: Duration,
    pub failure_count: u32,
}

impl WorkloadTimers {
    /// Whether the workload must be evaluated again in the next step.
    pub fn is_running(&self) -> bool {
        !self.unschedulable_since.is_empty()
            || !self.unhealthy_since.is_empty()
            || !self.evicted_at.is_empty()
            || !self.probes.is_empty()
            || !self.approvals.is_empty()
            || self.progressed_at.is_some()
    }
}
