//! The progress of each removal, from the prune decision until the object is gone. The decision itself is in the
//! inventory.

use std::{collections::HashMap, sync::Arc};

use muster_object::{ObjectKey, prune::PruneProperties};

use super::operation::PruneOutcome;
use crate::{
    kubernetes::ApiError,
    retry::Retry,
    state::inventory::Inventory,
    telemetry::recorder::{ObjectAction, Recorder},
    watchers::WatchTarget,
};

/// An object that has left the bundle and may still be in the cluster.
pub struct PruneState {
    pub watch_target: Arc<WatchTarget>,
    /// The prune properties in its inventory record.
    pub properties: Arc<PruneProperties>,
    pub progress: PruneProgress,
    pub retry: Option<Box<Retry>>,
    /// The removal has been reset since the running operation started, so that operation's result is out of date.
    is_result_stale: bool,
}

/// What a removal does next, or waits for.
pub enum PruneProgress {
    /// An operation must run.
    Due,
    /// The removal is held, and the object was found to exist.
    Inspected,
    /// It waits for this object to be applied or ready if that is in the bundle, and otherwise to be gone.
    BlockedBy(ObjectKey),
    /// It waits for a condition that no watch reports, which the message describes, and so it is retried.
    Waiting(String),
    /// The object has a `deletionTimestamp`. The message names its finalizers.
    Terminating(String),
}

/// The removals in progress.
#[derive(Default)]
pub struct PruneTable {
    by_key: HashMap<ObjectKey, PruneState>,
}

impl PruneTable {
    /// Returns the state of the removal of `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<&PruneState> {
        self.by_key.get(key)
    }

    /// Whether the object `key` is being removed.
    pub fn contains(&self, key: &ObjectKey) -> bool {
        self.by_key.contains_key(key)
    }

    /// Returns the number of removals.
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// Iterates over the removals in arbitrary order.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &PruneState)> {
        self.by_key.iter()
    }

    /// Returns the keys of the removals for which `predicate` is true.
    pub fn list_keys(&self, predicate: impl Fn(&PruneState) -> bool) -> Vec<ObjectKey> {
        self.iter().filter(|(_, removal)| predicate(removal)).map(|(key, _)| key.clone()).collect()
    }

    /// Adds the removal of `key`, as due.
    pub fn insert(&mut self, key: ObjectKey, watch_target: Arc<WatchTarget>, properties: Arc<PruneProperties>) {
        let progress = PruneProgress::Due;
        self.by_key.insert(key, PruneState { watch_target, properties, progress, retry: None, is_result_stale: false });
    }

    /// Cancels the removal of `key`, which has returned to the bundle.
    pub fn cancel(&mut self, key: &ObjectKey) {
        self.by_key.remove(key);
    }

    /// Makes the removal of `key` due at once. Returns whether there is one.
    pub fn reset(&mut self, key: &ObjectKey) -> bool {
        let Some(removal) = self.by_key.get_mut(key) else { return false };
        removal.progress = PruneProgress::Due;
        removal.retry = None;
        removal.is_result_stale = true;
        true
    }

    /// Records that the removal of `key` waits for `blocker`.
    pub fn mark_blocked(&mut self, key: &ObjectKey, blocker: ObjectKey) {
        if let Some(removal) = self.by_key.get_mut(key) {
            removal.progress = PruneProgress::BlockedBy(blocker);
        }
    }

    /// Records that an operation on `key` has started.
    pub fn mark_started(&mut self, key: &ObjectKey) {
        let Some(removal) = self.by_key.get_mut(key) else { return };
        removal.is_result_stale = false;
        if matches!(removal.progress, PruneProgress::BlockedBy(_)) {
            removal.progress = PruneProgress::Due;
        }
    }

    /// Records the `result` of an operation on `key`, here and in `inventory`. Returns whether the removal is complete.
    pub fn finish_operation(
        &mut self,
        key: &ObjectKey,
        result: Result<PruneOutcome, ApiError>,
        inventory: &mut Inventory,
        recorder: &Recorder,
    ) -> bool {
        let (Some(record), Some(removal)) = (inventory.get(key), self.by_key.get_mut(key)) else { return false };
        let record_action = |action| recorder.record_action(key, &record.api_version, record.uid.as_deref(), action);
        let previous_retry = removal.retry.take();
        match result {
            Ok(outcome @ (PruneOutcome::NotManaged | PruneOutcome::Orphaned | PruneOutcome::Deleted)) => {
                match outcome {
                    PruneOutcome::Deleted => record_action(ObjectAction::Deleted),
                    PruneOutcome::Orphaned => record_action(ObjectAction::Orphaned),
                    _ => {}
                }
                self.by_key.remove(key);
                inventory.remove_record(key);
                return true;
            }
            Ok(PruneOutcome::Terminating { message, just_deleted }) => {
                if just_deleted {
                    record_action(ObjectAction::Deleted);
                }
                removal.progress =
                    if removal.is_result_stale { PruneProgress::Due } else { PruneProgress::Terminating(message) };
            }
            Ok(_) if removal.is_result_stale => {}
            Ok(PruneOutcome::Inspected(cascaded_objects)) => {
                tracing::info!("{key}: its removal is held until `muster approve`");
                removal.progress = PruneProgress::Inspected;
                inventory.hold_with_cascade(key, cascaded_objects);
            }
            Ok(PruneOutcome::HoldsData(reason)) => inventory.hold_for_reason(key, reason),
            Ok(PruneOutcome::AwaitsSuccessor(successor)) => removal.progress = PruneProgress::BlockedBy(successor),
            Ok(PruneOutcome::Waiting(message)) => {
                if previous_retry.is_none() {
                    tracing::info!("{key}: its removal waits: {message}");
                }
                removal.retry = Some(Retry::after_failure(previous_retry, ApiError::transient(&message)));
                removal.progress = PruneProgress::Waiting(message);
            }
            Err(error) => {
                if previous_retry.as_ref().is_none_or(|retry| retry.error.message != error.message) {
                    record_action(ObjectAction::Failed(format!("cannot remove the object: {error}")));
                }
                // Always retry: the object is in no bundle, so no commit will requeue it.
                removal.retry = Some(Retry::after_failure(previous_retry, ApiError { is_permanent: false, ..error }));
                removal.progress = PruneProgress::Due;
            }
        }
        false
    }
}
