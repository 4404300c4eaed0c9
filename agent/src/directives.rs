//! The progress of the pauses and reverts that operators request through the hub.

use std::collections::{BTreeSet, HashMap, HashSet};

use jiff::Timestamp;
use muster_object::ObjectKey;
use muster_protocol::agent::directives::{AgentDirectives, Pause};
use tokio::time::Instant;

use crate::retry::to_instant;

/// The current pauses with their acknowledgements, and the reverts that have been started.
#[derive(Default)]
pub struct Directives {
    pauses: Vec<Pause>,
    next_pause_expiry: Option<Instant>,
    acknowledged_pause_ids: BTreeSet<String>,
    /// The objects whose operations started before the pauses last changed, and may still write.
    running_before_pause: HashSet<ObjectKey>,
    /// The objects that each revert covers, by the revert's id.
    reverts: HashMap<String, Vec<ObjectKey>>,
}

impl Directives {
    /// Replaces the pauses. `running` are the objects that have an operation in progress.
    pub fn set_pauses<'a>(&mut self, pauses: &[Pause], running: impl Iterator<Item = &'a ObjectKey>) {
        self.pauses = pauses.to_vec();
        self.running_before_pause = running.cloned().collect();
        self.update_pause_expiry();
    }

    /// Returns a pause that covers the object `key` at `now`.
    pub fn find_pause(&self, key: &ObjectKey, now: Timestamp) -> Option<&Pause> {
        self.pauses.iter().find(|pause| {
            pause.object.as_ref().is_none_or(|paused| paused == key) && pause.until.is_none_or(|until| until > now)
        })
    }

    /// When the earliest pause expires.
    pub fn next_pause_expiry(&self) -> Option<Instant> {
        self.next_pause_expiry
    }

    /// Recomputes [`Self::next_pause_expiry`] from the pauses that have not expired.
    pub fn update_pause_expiry(&mut self) {
        let now = Timestamp::now();
        let expiries = self.pauses.iter().filter_map(|pause| pause.until);
        self.next_pause_expiry = expiries.filter(|until| *until > now).min().map(to_instant);
    }

    /// Records that the operation on `key` has finished. Returns whether an acknowledgement may have waited for it.
    pub fn finish_operation(&mut self, key: &ObjectKey) -> bool {
        self.running_before_pause.remove(key)
    }

    /// Acknowledges new pauses once no earlier write is in progress and a restart would load them too.
    pub fn acknowledge_pauses(&mut self, is_bundle_saved: bool) {
        let is_in_effect = self.running_before_pause.is_empty() && is_bundle_saved;
        let ids = self.pauses.iter().map(Pause::get_id);
        self.acknowledged_pause_ids =
            ids.filter(|id| is_in_effect || self.acknowledged_pause_ids.contains(id)).collect();
    }

    /// The ids of the pauses that reports acknowledge.
    pub fn acknowledged_pause_ids(&self) -> &BTreeSet<String> {
        &self.acknowledged_pause_ids
    }

    /// Drops the reverts that `directives` no longer lists.
    pub fn retain_reverts(&mut self, directives: &AgentDirectives) {
        let object_revert_ids = directives.reverts.iter().map(|revert| &revert.id);
        let field_revert_ids = directives.field_reverts.iter().map(|revert| &revert.id);
        let ids: HashSet<_> = object_revert_ids.chain(field_revert_ids).collect();
        self.reverts.retain(|id, _| ids.contains(id));
    }

    /// Whether the revert `id` has been started.
    pub fn has_revert(&self, id: &str) -> bool {
        self.reverts.contains_key(id)
    }

    /// Records that the revert `id` has been started on the objects `keys`.
    pub fn insert_revert(&mut self, id: &str, keys: Vec<ObjectKey>) {
        self.reverts.insert(id.into(), keys);
    }

    /// Returns the ids of the reverts that cover no object for which `is_pending` is true.
    pub fn list_finished_reverts(&self, is_pending: impl Fn(&ObjectKey) -> bool) -> BTreeSet<String> {
        self.reverts.iter().filter(|(_, keys)| !keys.iter().any(&is_pending)).map(|(id, _)| id.clone()).collect()
    }
}
