//! When each lock in use was accepted, and the locks that a recovery has rebuilt.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};

use crate::{ids::RevisionId, source::SourceLock, store::Document};

/// When each lock was accepted, in Unix milliseconds, by its id. It orders the revisions of one commit, from which a
/// recovery derives the last good builds.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct LockTimes(pub(super) BTreeMap<String, u64>);

impl Document for LockTimes {
    const KIND: &'static str = "lock-times";
}

impl LockTimes {
    /// The name under which the one document is stored.
    pub const NAME: &str = "all";

    /// Whether no lock has an entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the time of the lock `id`, or 0 if it is unknown.
    pub(super) fn get_time(&self, id: Option<&str>) -> u64 {
        id.and_then(|id| self.0.get(id).copied()).unwrap_or_default()
    }

    /// Makes the lock `id` the newest, even if the clock has gone back.
    pub(super) fn record_acceptance(&mut self, id: &str, now: u64) {
        let newest = self.0.values().copied().max().unwrap_or_default();
        self.0.insert(id.into(), now.max(newest + 1));
    }
}

/// What the reconciler's thread and the plan worker both know about locks.
#[derive(Default)]
pub(super) struct LockTable {
    pub times: LockTimes,
    /// The locks of the bundles in a recovery, by id. The archive has one only while its revision is open or in use.
    pub rebuilt: HashMap<String, SourceLock>,
    /// The revisions that stand for those with a lost lock. They may lack the sources of other clusters' Apps.
    pub rebuilt_revisions: HashSet<RevisionId>,
}

impl LockTable {
    /// Makes the revision of `commit` and `lock` readable.
    pub fn add_rebuilt_revision(&mut self, commit: git2::Oid, lock: &SourceLock) {
        self.rebuilt_revisions.insert(lock.to_revision(commit));
        self.rebuilt.extend(lock.get_id().map(|id| (id.to_owned(), lock.clone())));
    }

    /// Forgets the time of every lock but those `in_use` and those of a recovery.
    pub fn retain_times(&mut self, in_use: &BTreeSet<&str>) {
        self.times.0.retain(|id, _| in_use.contains(id.as_str()) || self.rebuilt.contains_key(id));
    }
}
