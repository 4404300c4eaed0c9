//! The order of the last published revisions, for measuring how long a source's update takes to apply.

use std::{collections::VecDeque, time::Instant};

use parking_lot::Mutex;

use crate::ids::RevisionId;

const MAX_REVISIONS: usize = 256;

/// Oldest first, each with the time at which the hub saw the sources' versions that it introduced.
#[derive(Default)]
pub struct RecentRevisions(Mutex<VecDeque<(RevisionId, Option<Instant>)>>);

impl RecentRevisions {
    /// Appends `revision` unless it is the last one.
    pub fn record_revision(&self, revision: &RevisionId, updated_at: Option<Instant>) {
        let mut revisions = self.0.lock();
        if revisions.back().is_none_or(|(last, _)| last != revision) {
            revisions.push_back((revision.clone(), updated_at));
        }
        if revisions.len() > MAX_REVISIONS {
            revisions.pop_front();
        }
    }

    /// Returns when the hub saw the update of a source that ended `revision`, if one did.
    pub fn find_next_update_time(&self, revision: &RevisionId) -> Option<Instant> {
        let revisions = self.0.lock();
        revisions.get(revisions.iter().rposition(|(recent, _)| recent == revision)? + 1)?.1
    }
}
