//! The status of an object that has left the bundle.

use jiff::Timestamp;
use muster_object::{ObjectKey, prune::HoldReason};
use muster_protocol::agent::report::{Health, Hold, ObjectStatus, StatusReason, SyncState};
use tokio::time::Instant;

use super::{StatusView, dependencies::describe_dependant_blocker};
use crate::{
    hooks,
    prune::{PruneProgress, PruneState},
    retry::FAILURE_GRACE_PERIOD,
    state::inventory::{PendingRemoval, PruneDecision},
};

const MAX_LISTED_CASCADED_OBJECTS: usize = 20;

impl StatusView<'_> {
    /// Returns `None` if the inventory has no removal of `key`.
    pub(super) fn build_removal_status(self, key: &ObjectKey, state: &PruneState) -> Option<ObjectStatus> {
        use SyncState::{Failed, Held, Paused, Syncing};
        let inventory = self.objects().inventory;
        let removal = inventory.get_removal(key)?;
        let mut hold = None;
        let (sync, reason, message) = match (&state.progress, removal.decision, &state.retry) {
            // A hold is reported only once it is saved, so that the id which an operator approves survives a restart.
            (PruneProgress::Inspected, PruneDecision::Hold(hold_reason), _) if inventory.is_record_saved(key) => {
                hold = Some(build_hold(removal, hold_reason));
                (Held, StatusReason::PruneHeld, describe_hold(removal, hold_reason))
            }
            (PruneProgress::Terminating(message), ..) => (Syncing, StatusReason::Terminating, message.clone()),
            _ if !removal.decision.is_hold()
                && let Some(pause) = self.describe_operator_pause(key, Timestamp::now()) =>
            {
                (Paused, StatusReason::PausedByOperator, format!("pending removal; {pause}"))
            }
            _ if !removal.decision.is_hold()
                && let Some(blocker) = self.prune.find_dependant_blocker(key) =>
            {
                (Syncing, StatusReason::PruneBlocked, format!("its removal {}", describe_dependant_blocker(blocker)))
            }
            _ if !removal.decision.is_hold()
                && let Some(hook) = hooks::find_removal_blocker(key, inventory) =>
            {
                (Syncing, StatusReason::PruneBlocked, format!("its removal waits for the hook {hook}"))
            }
            (PruneProgress::Waiting(message), ..) => {
                (Syncing, StatusReason::PruneBlocked, format!("its removal waits: {message}"))
            }
            (PruneProgress::BlockedBy(blocker), ..) => {
                (Syncing, StatusReason::PruneBlocked, format!("its removal waits for {blocker}"))
            }
            (_, _, Some(retry)) => {
                let has_failed = retry.failing_since + FAILURE_GRACE_PERIOD <= Instant::now();
                let message = format!("cannot remove the object: {}", retry.error);
                (if has_failed { Failed } else { Syncing }, StatusReason::PruneFailed, message)
            }
            _ => (Syncing, StatusReason::PrunePending, "pending removal".into()),
        };
        Some(ObjectStatus {
            reason: Some(reason),
            message,
            hold,
            ..ObjectStatus::new(key.clone(), sync, Health::Healthy)
        })
    }
}

fn build_hold(removal: &PendingRemoval, reason: HoldReason) -> Hold {
    Hold {
        id: removal.id.clone(),
        reason,
        commit: removal.commit.clone(),
        since: removal.since,
        cascaded_objects: removal.cascaded_objects.iter().take(MAX_LISTED_CASCADED_OBJECTS).cloned().collect(),
    }
}

fn describe_hold(removal: &PendingRemoval, reason: HoldReason) -> String {
    match (removal.cascaded_objects.first(), removal.cascaded_objects.len()) {
        (None, _) => reason.to_string(),
        (Some(first), 1) => format!("{reason}; deleting it would also delete {first}"),
        (Some(first), count) => format!("{reason}; deleting it would also delete {first} and {} more", count - 1),
    }
}
