//! Tracks which state differs from the store.

use std::collections::BTreeSet;

use muster_object::ObjectKey;
use muster_protocol::api::{HistoryEvent, HistoryReason, Topic};

use super::rollout::RolloutId;
use crate::ids::ClusterName;

/// History records are stored with the decisions. Without a limit, a large failover's transaction could time out and
/// never be published.
const MAX_HISTORY_RECORDS: usize = 5000;

/// The documents that were changed or deleted since they were last stored, and the history records to add.
///
/// Every stage returns one. They accumulate in [`ControlState::unsaved`](super::ControlState::unsaved) until a write
/// succeeds.
#[derive(Default)]
pub struct Changes {
    pub fleet: bool,
    pub workloads: BTreeSet<ObjectKey>,
    pub rollouts: BTreeSet<RolloutId>,
    /// Keyed by the tracked object.
    pub dns_targets: BTreeSet<ObjectKey>,
    pub dns_zones: bool,
    pub last_good_builds: bool,
    /// The clusters whose autoscaled sizes changed.
    pub sizes: BTreeSet<ClusterName>,
    /// The clusters whose drain was recovered from their bundles after a restore.
    pub restored_drains: BTreeSet<ClusterName>,
    pub history: Vec<HistoryEvent>,
}

impl Changes {
    /// Adds `later` to these changes.
    pub fn merge(&mut self, later: Self) {
        let Self {
            fleet,
            workloads,
            rollouts,
            dns_targets,
            dns_zones,
            last_good_builds,
            sizes,
            restored_drains,
            history,
        } = later;
        self.fleet |= fleet;
        self.workloads.extend(workloads);
        self.rollouts.extend(rollouts);
        self.dns_targets.extend(dns_targets);
        self.dns_zones |= dns_zones;
        self.last_good_builds |= last_good_builds;
        self.sizes.extend(sizes);
        self.restored_drains.extend(restored_drains);
        self.history.extend(history);
    }

    /// Whether a decision changed, so that a new publication is needed.
    pub fn has_decisions(&self) -> bool {
        self.fleet
            || self.dns_zones
            || !self.workloads.is_empty()
            || !self.rollouts.is_empty()
            || !self.dns_targets.is_empty()
    }

    /// Clears the documents that are stored together with a publication.
    pub fn clear_decisions(&mut self) {
        let Self { sizes, restored_drains, history, .. } = std::mem::take(self);
        *self = Self { sizes, restored_drains, history, ..Self::default() };
    }

    /// Drops the history records beyond [`MAX_HISTORY_RECORDS`], and records that it did.
    pub(super) fn truncate_history(&mut self) {
        if self.history.len() > MAX_HISTORY_RECORDS {
            self.history.truncate(MAX_HISTORY_RECORDS - 1);
            let message = format!("more than {MAX_HISTORY_RECORDS} events occurred at once; the rest were dropped");
            self.history.push(HistoryEvent::new(Topic::Other, HistoryReason::HistoryTruncated, message));
        }
    }
}
