//! Writes entries. A small change is part of its publication's transaction, so it costs no further disk sync.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use muster_fetch::parse_object_id;
use parking_lot::Mutex;

use super::{
    Archive, StoredRow,
    entry::{self, EntryName},
    usage::{self, Usage},
};
use crate::{
    ids::RevisionId,
    store::{self, ArchiveRow, Batch},
};

/// Limits of one transaction, since other writes wait for it.
const MAX_TRANSACTION_BYTES: usize = 4 << 20;
const MAX_TRANSACTION_ROWS: usize = 1000;
/// Up to this many new Git objects are left to the publication's transaction.
const MAX_DEFERRED_OBJECTS: usize = 32;

type MissingEntry = (EntryName, Arc<Mutex<Usage>>);

/// Entries whose rows are in a batch that has yet to be written.
#[must_use]
#[derive(Default)]
pub struct StagedEntries(Vec<(EntryName, StoredRow)>);

/// The commits and locks of `revisions`. They mark a revision as complete, so only a publication writes them, last.
fn list_markers<'a>(revisions: impl IntoIterator<Item = &'a RevisionId>) -> HashSet<EntryName> {
    let list_own_markers = |revision: &RevisionId| {
        let commit = parse_object_id(revision.get_commit()).map(EntryName::GitObject);
        commit.into_iter().chain(revision.get_lock_id().map(|id| EntryName::Lock(id.into())))
    };
    revisions.into_iter().flat_map(list_own_markers).collect()
}

impl Archive {
    /// Call once `revision` has a plan. Writes a large change now, so that the thread that handles failovers need not.
    pub fn accept_revision(&self, revision: &RevisionId) {
        self.state.lock().revisions.entry(revision.clone()).and_modify(|open| open.is_accepted = true);
        let mut missing = self.find_missing_entries([revision]);
        let has_artifact = missing.iter().any(|(name, _)| matches!(name, EntryName::Artifact(_)));
        if missing.len() > MAX_DEFERRED_OBJECTS || has_artifact {
            let markers = list_markers([revision]);
            missing.retain(|(name, _)| !markers.contains(name));
            if let Err(error) = self.encode_entries(missing).and_then(|(rows, staged)| self.write_rows(rows, staged)) {
                tracing::warn!(%revision, %error, "cannot archive the revision's sources yet");
            }
        }
    }

    /// Adds to `batch` what the archive lacks of `revisions`. Call [`Self::confirm_entries`] once it is written.
    pub fn stage_revisions(
        &self,
        revisions: &BTreeSet<RevisionId>,
        batch: Batch,
    ) -> Result<(Batch, StagedEntries), store::Error> {
        let mut missing = self.find_missing_entries(revisions);
        let markers = list_markers(revisions);
        missing.sort_by_key(|(name, _)| markers.contains(name));
        let (rows, staged) = self.encode_entries(missing)?;
        Ok((batch.put_archive_rows(rows), staged))
    }

    /// Records that the batch from [`Self::stage_revisions`] was written.
    pub fn confirm_entries(&self, staged: StagedEntries) {
        let mut state = self.state.lock();
        for (name, row) in staged.0 {
            state.insert_row(name, row);
        }
    }

    fn find_missing_entries<'a>(&self, revisions: impl IntoIterator<Item = &'a RevisionId>) -> Vec<MissingEntry> {
        let state = self.state.lock();
        let mut names = HashSet::new();
        let mut missing = Vec::new();
        for open in revisions.into_iter().filter_map(|revision| state.revisions.get(revision)) {
            let mut usage = open.usage.lock();
            usage.unsaved.retain(|name| !state.rows.contains_key(name));
            usage.unsaved.shrink_to_fit();
            let new_names = usage.unsaved.iter().filter(|&name| names.insert(name.clone()));
            missing.extend(new_names.map(|name| (name.clone(), open.usage.clone())));
        }
        missing
    }

    /// Writes as many full transactions as `missing` fills, and returns the remainder.
    fn encode_entries(&self, missing: Vec<MissingEntry>) -> Result<(Vec<ArchiveRow>, StagedEntries), store::Error> {
        let cipher = self.create_cipher();
        let mut rows = Vec::new();
        let mut staged = StagedEntries::default();
        let mut byte_count = 0;
        for (name, usage) in missing {
            let content = usage::read_content(&usage, &name).unwrap_or_else(|error| {
                tracing::warn!(entry = %name, %error, "cannot archive an entry; a new leader will need its source");
                None
            });
            let Some(content) = content else {
                // The next read of the revision records it again.
                let mut usage = usage.lock();
                usage.entries.remove(&name);
                usage.unsaved.remove(&name);
                continue;
            };
            if byte_count >= MAX_TRANSACTION_BYTES || rows.len() >= MAX_TRANSACTION_ROWS {
                self.write_rows(std::mem::take(&mut rows), std::mem::take(&mut staged))?;
                byte_count = 0;
            }
            let id = hex::encode(&muster_protocol::generate_random_bytes()[..16]);
            let row = entry::encode_row(&cipher, id.clone(), &name, &content);
            byte_count += row.body.len();
            rows.push(row);
            staged.0.push((name, StoredRow { id, key_id: cipher.get_active_key_id(), is_inherited: false }));
        }
        Ok((rows, staged))
    }

    fn write_rows(&self, rows: Vec<ArchiveRow>, staged: StagedEntries) -> Result<(), store::Error> {
        self.runtime.block_on(self.store.write(Batch::default().put_archive_rows(rows)))?;
        self.confirm_entries(staged);
        Ok(())
    }
}
