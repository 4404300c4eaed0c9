//! The sequences that the hub has issued, and the detection of data loss in the database.
//!
//! A sequence is a Unix time in milliseconds, increased where it would not exceed the previous one, so a database that
//! was restored from a backup never reuses one. An agent that presents a signed sequence or a credential which the
//! database lacks proves data loss. Publishing then stops until an operator approves the recovery.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use muster_object::Digest;
use muster_protocol::{
    agent::signing::SignedMessage,
    api::{Approval, ApprovalKind, HistoryEvent, HistoryReason, Topic},
};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{
    ids::{ClusterName, RevisionId},
    store::{self, Batch, Document, Store},
};

/// The log is trimmed to this many sequences when it has twice as many.
const SEQUENCE_RETENTION: usize = 4096;
const DOCUMENT_NAME: &str = "ledger";

/// The stored state of data loss detection.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SequenceLogState {
    /// A sequence or credential from before this time is not evidence of data loss.
    horizon: u64,
    #[serde(rename = "amnesia")]
    data_loss: Option<DataLoss>,
}

#[derive(Clone, Serialize, Deserialize)]
struct DataLoss {
    since: Timestamp,
    evidence: String,
    #[serde(rename = "highest_shown")]
    highest_sequence: u64,
}

impl Document for SequenceLogState {
    const KIND: &'static str = "hub";
}

/// The signed header that an agent sent with its fetch; `None` from an agent that has no bundle.
pub type PresentedBundle = Option<SignedMessage>;

/// Issues publication sequences, and suspends publishing when the database has lost some.
pub struct SequenceLog {
    /// By cluster name. Has only those that a recovery may need.
    presented_bundles: Mutex<HashMap<ClusterName, PresentedBundle>>,
    state: Mutex<SequenceLogState>,
    /// The revision of each retained publication, by sequence.
    revisions: Mutex<BTreeMap<u64, RevisionId>>,
    /// Held from reading `state` until the store has the change.
    write_lock: tokio::sync::Mutex<()>,
}

/// Returns the Unix time in milliseconds.
pub fn get_unix_millis() -> u64 {
    Timestamp::now().as_millisecond().unsigned_abs()
}

/// Returns the writes that make a database wait for approval after a restore of the backup from `created_at`.
pub fn build_restore_marker(created_at: Timestamp) -> Batch {
    let evidence = format!("the backup is from {created_at:.0}");
    let data_loss = Some(DataLoss { since: Timestamp::now(), evidence, highest_sequence: 0 });
    Batch::default().put(DOCUMENT_NAME, &SequenceLogState { horizon: 0, data_loss })
}

impl SequenceLog {
    /// Loads the log. `was_used` is true if the state directory has keys, which are generated only after the database
    /// exists, so that an empty database then means data loss.
    pub async fn load(store: &Store, was_used: bool) -> Result<Self, store::Error> {
        let stored = store.get::<SequenceLogState>(DOCUMENT_NAME).await?;
        let is_new = stored.is_none();
        let revisions = Mutex::new(store.list_publications().await?);
        let log = Self {
            state: Mutex::new(stored.unwrap_or_default()),
            revisions,
            write_lock: Default::default(),
            presented_bundles: Mutex::default(),
        };
        if is_new && was_used {
            log.report_data_loss(store, 0, "the state directory has keys but had no database".into()).await?;
        } else if is_new {
            store.write(Batch::default().put(DOCUMENT_NAME, &SequenceLogState::default())).await?;
        }
        Ok(log)
    }

    /// Returns the revision of the newest publication.
    pub fn get_last_revision(&self) -> Option<RevisionId> {
        self.revisions.lock().last_key_value().map(|(_, revision)| revision.clone())
    }

    /// Returns true unless a bundle with `sequence` is evidence of data loss.
    pub fn is_known(&self, sequence: u64) -> bool {
        self.is_before_horizon(sequence) || self.revisions.lock().contains_key(&sequence)
    }

    /// Returns true if `millis` precedes the last recovery or the trimmed part of the log.
    pub fn is_before_horizon(&self, millis: u64) -> bool {
        millis < self.state.lock().horizon
    }

    /// Returns true if a recovery was approved, and nothing has been published since.
    pub fn has_recovered_since_last_publication(&self) -> bool {
        let last = self.revisions.lock().last_key_value().map(|(sequence, _)| *sequence);
        // A database that was lost has no publication.
        self.is_before_horizon(last.unwrap_or(0))
    }

    /// Returns true if the database has the decisions that followed the publication with `sequence`.
    pub fn has_recorded(&self, sequence: u64) -> bool {
        let revisions = self.revisions.lock();
        let oldest = revisions.first_key_value().map_or(0, |(oldest, _)| *oldest);
        let is_listed = revisions.contains_key(&sequence);
        drop(revisions);
        // Trimming deletes the oldest publications. After data loss, however, the oldest is newer than the recovery.
        is_listed || (sequence < oldest && self.is_before_horizon(oldest))
    }

    /// Records that `cluster` has `bundle` with `sequence`, unless that was published after the last recovery.
    pub fn record_presented_bundle(&self, cluster: &ClusterName, sequence: Option<u64>, bundle: &PresentedBundle) {
        if sequence.is_some_and(|sequence| self.is_current(sequence)) {
            self.presented_bundles.lock().remove(cluster);
        } else {
            self.presented_bundles.lock().insert(cluster.clone(), bundle.clone());
        }
    }

    /// Returns the bundle that `cluster` last presented, or `None` if none is recorded.
    pub fn get_presented_bundle(&self, cluster: &str) -> Option<PresentedBundle> {
        self.presented_bundles.lock().get(cluster).cloned()
    }

    /// Returns true while detected data loss suspends publishing.
    pub fn is_suspended(&self) -> bool {
        self.state.lock().data_loss.is_some()
    }

    /// Stores `batch` together with a new sequence for `revision`, and returns the sequence.
    pub async fn issue_sequence(
        &self,
        store: &Store,
        revision: RevisionId,
        mut batch: Batch,
    ) -> Result<u64, store::Error> {
        let _guard = self.write_lock.lock().await;
        let mut state = self.state.lock().clone();
        let last = self.revisions.lock().last_key_value().map_or(0, |(sequence, _)| *sequence);
        let sequence = get_unix_millis().max(last + 1).max(state.horizon);
        if let Some(oldest_retained) = self.find_oldest_retained() {
            state.horizon = state.horizon.max(oldest_retained);
            batch = batch.put(DOCUMENT_NAME, &state).delete_publications_before(oldest_retained);
        }
        store.write(batch.add_publication(sequence, revision.clone())).await?;
        let mut revisions = self.revisions.lock();
        revisions.insert(sequence, revision);
        if revisions.len() > 2 * SEQUENCE_RETENTION {
            revisions.retain(|known, _| *known >= state.horizon);
        }
        *self.state.lock() = state;
        Ok(sequence)
    }

    fn find_oldest_retained(&self) -> Option<u64> {
        let revisions = self.revisions.lock();
        if revisions.len() < 2 * SEQUENCE_RETENTION {
            return None;
        }
        revisions.keys().nth(SEQUENCE_RETENTION).copied()
    }

    /// Suspends publishing. `sequence` is the unknown sequence, or the issue time of the unknown credential.
    pub async fn report_data_loss(&self, store: &Store, sequence: u64, evidence: String) -> Result<(), store::Error> {
        let _guard = self.write_lock.lock().await;
        let mut batch = Batch::default();
        let state = {
            let mut state = self.state.lock();
            // The recovery was approved while this call waited for the lock.
            if sequence < state.horizon {
                return Ok(());
            }
            match &mut state.data_loss {
                Some(data_loss) if data_loss.highest_sequence >= sequence => return Ok(()),
                Some(data_loss) => data_loss.highest_sequence = sequence,
                None => {
                    let data_loss = DataLoss { since: Timestamp::now(), evidence, highest_sequence: sequence };
                    tracing::error!("{}", data_loss.format_message());
                    batch = batch.append_history([HistoryEvent::new(
                        Topic::Rejection,
                        HistoryReason::DataLossDetected,
                        data_loss.format_message(),
                    )]);
                    state.data_loss = Some(data_loss);
                }
            }
            state.clone()
        };
        store.write(batch.put(DOCUMENT_NAME, &state)).await
    }

    /// Returns the approval request for the recovery, while publishing is suspended.
    pub fn find_pending_approval(&self) -> Option<Approval> {
        let state = self.state.lock();
        let data_loss = state.data_loss.as_ref()?;
        let id = Digest::hash_bytes(data_loss.since.to_string()).to_short_hex();
        Some(Approval::from_hub(id, ApprovalKind::Recovery, data_loss.format_message(), data_loss.since))
    }

    /// Accepts the database as it is, also for agents that have not fetched yet, and stores `batch` with that.
    pub async fn approve_recovery(&self, store: &Store, batch: Batch) -> Result<(), store::Error> {
        let _guard = self.write_lock.lock().await;
        let highest_sequence = self.state.lock().data_loss.as_ref().map_or(0, |data_loss| data_loss.highest_sequence);
        let state = SequenceLogState { horizon: get_unix_millis().max(highest_sequence) + 1, data_loss: None };
        store.write(batch.put(DOCUMENT_NAME, &state)).await?;
        *self.state.lock() = state;
        Ok(())
    }

    /// Returns true if even an agent that is ahead of the database would accept a bundle with `sequence`.
    pub fn is_current(&self, sequence: u64) -> bool {
        !self.is_suspended() && !self.is_before_horizon(sequence)
    }
}

impl DataLoss {
    fn format_message(&self) -> String {
        format!(
            "The database was lost or restored from an older backup ({}), so pauses, revoked members and revoked \
             tokens may be missing from it. Nothing is published until `muster approve`. The hub then continues \
             from what each cluster runs: failovers, drains and halted rollouts stay, and changes pass their stages.",
            self.evidence
        )
    }
}
