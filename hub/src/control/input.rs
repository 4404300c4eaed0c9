//! The inputs that all stages share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use muster_manifests::Plan;
use muster_protocol::api::Approval;

use super::ClusterObservation;
use crate::{
    config::Delays,
    ids::{ApprovalId, RevisionId},
};

/// The plans of the current revision and of the older ones that clusters still run.
pub type Plans = BTreeMap<RevisionId, Arc<Plan>>;

/// A revision and its plan for a healthy fleet.
#[derive(Clone)]
pub struct PlannedRevision {
    pub revision: RevisionId,
    pub plan: Arc<Plan>,
}

/// What every stage reads in one step.
#[derive(Clone, Copy)]
pub struct StageInput<'a> {
    /// Monotonic time since this replica became the leader.
    pub now: Duration,
    pub wall_time: Timestamp,
    pub delays: Delays,
    /// The newest revision that planned without errors.
    pub planned: &'a PlannedRevision,
    pub plans: &'a Plans,
    /// Indexed by cluster id.
    pub observations: &'a [ClusterObservation],
    /// The ids of the approval requests that operators have approved since the previous step.
    pub approved: &'a BTreeSet<ApprovalId>,
    /// The sequence of the newest publication, or 0 before this leader's first.
    pub published_sequence: u64,
}

/// Returns when the request `id` was first made, if it is among the `previous` step's requests.
pub(super) fn find_request_time(previous: &[Approval], id: &ApprovalId) -> Option<Timestamp> {
    previous.iter().find(|approval| approval.id == id.as_str()).map(|approval| approval.since)
}
