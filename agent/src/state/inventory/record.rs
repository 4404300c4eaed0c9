//! The inventory's record of one object, as it is stored.

use std::{collections::BTreeSet, sync::Arc};

use jiff::Timestamp;
use muster_object::{
    Digest, ObjectKey,
    prune::{HoldReason, PruneProperties},
    sync_options::{PrunePolicy, is_default},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{desired::FallbackManifest, markers::Revision};

/// What the agent needs to remove an object after its manifest has left the bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct InventoryRecord {
    pub api_version: String,
    /// `None` until the live object has been observed.
    #[serde(skip_serializing_if = "is_default")]
    pub uid: Option<Box<str>>,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "prune")]
    pub prune_policy: PrunePolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub delete_options: Option<Box<Value>>,
    /// The sync option of this name.
    #[serde(skip_serializing_if = "is_default")]
    pub may_be_cluster_scoped: bool,
    /// Set only if a missing object is not created again: for a Job with a TTL, and if drift is only reported.
    #[serde(rename = "applied", skip_serializing_if = "is_default")]
    pub applied_revision: Option<Revision>,
    /// The failure message of a Job with a TTL, which is reported after the Job is deleted.
    #[serde(skip_serializing_if = "is_default")]
    pub job_failure: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub removal: Option<Box<PendingRemoval>>,
    /// The applied manifest, while the update waits for another App.
    #[serde(skip_serializing_if = "is_default")]
    pub fallback: Option<Box<FallbackManifest>>,
    #[serde(skip_serializing_if = "is_default")]
    #[serde(rename = "traits")]
    pub properties: Arc<PruneProperties>,
    /// Rescheduling put the object on this cluster, and Git has not placed it here since.
    #[serde(skip_serializing_if = "is_default")]
    pub is_temporary: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub(super) departure: Option<Departure>,
    /// Set from when the object enters the bundle until that bundle's removals are decided.
    #[serde(skip)]
    pub(super) arrival: Option<Arrival>,
    /// The inventory version that must be saved before the object is created or deleted.
    #[serde(skip)]
    pub(super) required_version: u64,
}

/// The fields of an [`InventoryRecord`] that come from the live object.
pub struct Observation<'a> {
    pub uid: &'a str,
    pub applied_revision: Option<Revision>,
    pub job_failure: Option<&'a str>,
    /// A change must be saved at once.
    pub is_urgent: bool,
}

/// A commit has removed the object from this cluster, and it stays in the bundle only until a migration ends.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Departure {
    /// Takes effect when the object leaves the bundle.
    pub hold: Option<HoldReason>,
}

/// How an object has entered the bundle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arrival {
    /// It had no record.
    Created,
    /// It was being removed, or was on this cluster only through rescheduling.
    Returned,
}

/// The pending removal of an object that has left the bundle.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PendingRemoval {
    /// The id that an approval names. No later removal of the same object has it.
    pub id: String,
    #[serde(rename = "fate")]
    pub decision: PruneDecision,
    pub since: Timestamp,
    /// The commit of the bundle that dropped the object.
    pub commit: String,
    /// The objects with data that the deletion would cascade to, when last inspected. An approval covers no others.
    #[serde(rename = "takesAlong", default, skip_serializing_if = "is_default")]
    pub cascaded_objects: BTreeSet<ObjectKey>,
    /// A failover or a move has removed the object, and no commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_rescheduled: bool,
}

impl PendingRemoval {
    /// Creates a removal with a random id.
    pub(super) fn new(decision: PruneDecision, commit: &str, since: Timestamp) -> Self {
        let id = Digest::hash_bytes(muster_protocol::generate_random_bytes()).to_short_hex();
        Self { id, decision, since, commit: commit.into(), cascaded_objects: BTreeSet::new(), is_rescheduled: false }
    }
}

/// What happens to an object that has left the bundle.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PruneDecision {
    Delete,
    /// Leave the object in the cluster, without muster's label and annotation.
    #[serde(rename = "release")]
    Orphan,
    /// Keep the object until an operator approves its deletion.
    Hold(HoldReason),
    /// Delete the object, whose hold an operator has approved.
    Approved,
}

impl PruneDecision {
    /// Whether the removal waits for approval.
    pub fn is_hold(self) -> bool {
        matches!(self, Self::Hold(_))
    }
}
