//! Merges an agent's incremental reports into its latest known state, within size limits.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use jiff::Timestamp;
use muster_object::{Digest, ObjectKey};
use muster_protocol::{
    agent::report::{self, ClusterInfo, Counts, ObjectStatus, Report},
    wire,
};

use super::Member;

/// Above this memory footprint of merged reports, the hub requests a full report, which the request limit bounds.
const MAX_ACCUMULATED_BYTES: usize = wire::MAX_REQUEST_FOOTPRINT;
/// Twice what Kubernetes supports. Every node is scanned for each workload that is split by capacity.
const MAX_NODES: usize = 10_000;

/// The merged reports of an agent. It is not stored: after a restart, the hub requests a full report.
#[derive(Clone, Debug)]
pub struct ReportedState {
    serial: u64,
    accumulated_bytes: usize,
    /// When the last report arrived.
    pub received_instant: Instant,
    pub received_at: Timestamp,
    pub digest: Option<Digest>,
    pub applied_commit: Option<String>,
    /// The last bundle that was applied completely, unless the agent has since reported a later commit.
    pub applied_digest: Option<Digest>,
    /// Why the agent cannot reach its API server.
    pub api_server_error: Option<String>,
    pub counts: Counts,
    /// `exceptions` is incomplete.
    pub is_truncated: bool,
    /// The agent reports its pauses, and supports field reverts.
    pub acknowledges_directives: bool,
    pub exceptions: Arc<BTreeMap<ObjectKey, ObjectStatus>>,
    pub cluster_info: Arc<ClusterInfo>,
}

/// The result of merging a report.
#[derive(Debug, PartialEq, Eq)]
pub enum MergeOutcome {
    /// Nothing has changed.
    Heartbeat,
    Changed,
    /// The report was discarded: the hub lacks its base, or the merged state would be too large.
    NeedsFullReport,
}

impl Member {
    /// Merges `report` into the observed state.
    pub fn merge_report(&self, report: Report) -> MergeOutcome {
        let compute_footprint = |status| serde_json::to_vec(status).map_or(0, |json| wire::estimate_footprint(&json));
        let added_bytes: usize = report.changed.iter().map(compute_footprint).sum();
        let mut observed = self.reported_state.lock();
        let base_bytes = match (report.base, &*observed) {
            (None, _) => 0,
            (Some(serial), Some(base)) if serial == base.serial => base.accumulated_bytes,
            (Some(_), _) => return MergeOutcome::NeedsFullReport,
        };
        let accumulated_bytes = base_bytes + added_bytes;
        if base_bytes > 0 && added_bytes > 0 && accumulated_bytes > MAX_ACCUMULATED_BYTES {
            return MergeOutcome::NeedsFullReport;
        }
        self.unreported_bundles.lock().retain(|(sent, _)| report.sequence.is_some_and(|reported| *sent > reported));
        let applied_digest = self.find_applied_digest(observed.as_ref(), &report);
        let previous = observed.take();
        let base = report.base.and(previous);
        let is_heartbeat = base.as_ref().is_some_and(|base| base.is_unchanged_by(&report));
        let (mut exceptions, cluster_info) = base.map(|base| (base.exceptions, base.cluster_info)).unwrap_or_default();
        let mut truncated = report.truncated;
        for key in &report.cleared {
            Arc::make_mut(&mut exceptions).remove(key);
        }
        for mut status in report.changed.into_iter().filter(|status| is_storable_key(&status.key)) {
            let exceptions = Arc::make_mut(&mut exceptions);
            if exceptions.len() < report::MAX_EXCEPTIONS || exceptions.contains_key(&status.key) {
                status.message = truncate_message(status.message);
                exceptions.insert(status.key.clone(), status);
            } else {
                truncated = true;
            }
        }
        *observed = Some(ReportedState {
            serial: report.serial,
            accumulated_bytes,
            received_instant: Instant::now(),
            received_at: Timestamp::now(),
            digest: report.digest,
            applied_commit: report.applied_commit.map(truncate_message),
            applied_digest,
            api_server_error: report.api_server_error.map(truncate_message),
            counts: report.counts,
            is_truncated: truncated,
            acknowledges_directives: report.pauses.is_some(),
            exceptions,
            cluster_info: report.cluster_info.map_or(cluster_info, |info| Arc::new(limit_cluster_info(info))),
        });
        if is_heartbeat { MergeOutcome::Heartbeat } else { MergeOutcome::Changed }
    }

    /// Returns the last bundle that was applied completely, unless `report` names a later commit.
    fn find_applied_digest(&self, previous: Option<&ReportedState>, report: &Report) -> Option<Digest> {
        // A paused agent processes a new bundle and reports its commit, without writing any of it.
        let is_paused = report.counts.paused > 0 && self.get_record().pauses.iter().any(|pause| pause.object.is_none());
        if report.counts.syncing == 0 && !is_paused {
            return report.digest;
        }
        previous.filter(|previous| is_paused || previous.applied_commit == report.applied_commit)?.applied_digest
    }
}

impl ReportedState {
    fn is_unchanged_by(&self, report: &Report) -> bool {
        self.digest == report.digest
            && self.counts == report.counts
            && self.api_server_error == report.api_server_error
            && report.changed.is_empty()
            && report.cleared.is_empty()
            && report.cluster_info.is_none()
    }
}

/// Returns false for a key that no API server could have: it is oversized, or has a NUL, which PostgreSQL rejects.
pub fn is_storable_key(key: &ObjectKey) -> bool {
    key.as_str().len() <= 4 * report::MAX_MESSAGE_BYTES && !key.as_str().contains('\0')
}

/// Truncates `text` to [`report::MAX_MESSAGE_BYTES`], and frees the rest.
pub fn truncate_message(mut text: String) -> String {
    text.truncate(text.floor_char_boundary(report::MAX_MESSAGE_BYTES));
    text.shrink_to_fit();
    text
}

fn limit_cluster_info(info: ClusterInfo) -> ClusterInfo {
    ClusterInfo {
        kube_version: truncate_message(info.kube_version),
        agent_version: truncate_message(info.agent_version),
        capacity: info.capacity.filter(|capacity| capacity.nodes.len() <= MAX_NODES),
        ..info
    }
}
