//! An encrypted copy, in the database, of all that the revisions in use were planned from: the sources' versions, the Git
//! objects that were read, the charts, and the outputs of `helm` and `kustomize`. With it, a new leader needs no source and no cache.
//!
//! Entries are addressed by content, so a revision adds only what it changes. No list of its entries is stored:
//! each term reads every revision in use again, and [`usage`] records that list in memory.

mod entry;
mod maintenance;
mod restore;
mod save;
#[cfg(test)]
mod tests;
mod usage;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use entry::EntryName;
pub use entry::reencrypt_row;
use git2::Oid;
use muster_object::Digest;
use muster_source::Repository;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;
use usage::{EntryContent, Recorder, Usage};

use crate::{
    ids::RevisionId,
    keys::{Cipher, Keys},
    source::SourceLock,
    store::{self, Store},
};

/// How many revisions stay open that were never planned, such as rejected ones.
const MAX_UNPLANNED_REVISIONS: u64 = 8;

struct StoredRow {
    id: String,
    key_id: Digest,
    /// An earlier term wrote it, possibly for a commit that this term could not read.
    is_inherited: bool,
}

struct OpenRevision {
    usage: Arc<Mutex<Usage>>,
    /// Values of [`State::open_count`].
    first_opened: u64,
    last_opened: u64,
    /// It was planned, or a publication uses it.
    is_accepted: bool,
}

#[derive(Default)]
struct State {
    rows: HashMap<EntryName, StoredRow>,
    /// To be deleted.
    garbage_row_ids: Vec<String>,
    /// Rows that no key in the keys file decrypts. They are deleted together with the unused inherited rows.
    undecryptable_row_ids: Vec<String>,
    /// No entry that one of these uses is deleted.
    revisions: HashMap<RevisionId, OpenRevision>,
    open_count: u64,
    has_published: bool,
    may_delete_inherited: bool,
    needs_collection: bool,
}

impl State {
    fn insert_row(&mut self, name: EntryName, row: StoredRow) {
        self.garbage_row_ids.extend(self.rows.insert(name, row).map(|duplicate| duplicate.id));
    }
}

/// The archive, for one leader term. Its methods block, except those that are `async`.
pub struct Archive {
    store: Store,
    keys: Keys,
    runtime: Handle,
    term_ended: CancellationToken,
    /// Locked before a [`Usage`], and never during I/O.
    state: Mutex<State>,
    /// In memory: the archived Git objects, once a mirror has lacked a commit. There is one for each object format.
    restored: Mutex<Vec<(git2::ObjectFormat, Repository)>>,
    /// Held while one of `restored` is filled.
    restore_lock: Mutex<()>,
}

impl Archive {
    /// Reads the names of the stored entries. Reads that retry give up once `term_ended` is cancelled.
    pub async fn load(store: Store, keys: Keys, term_ended: CancellationToken) -> Result<Arc<Self>, store::Error> {
        let cipher = Cipher::from(&*keys.get_ring());
        let mut state = State::default();
        for (id, encrypted_name) in store.list_archive_rows().await? {
            match entry::decode_name(&cipher, &id, &encrypted_name) {
                Some((name, key_id)) => state.insert_row(name, StoredRow { id, key_id, is_inherited: true }),
                None => state.undecryptable_row_ids.push(id),
            }
        }
        if let row_count @ 1.. = state.undecryptable_row_ids.len() {
            tracing::warn!(row_count, "no key in the keys file decrypts these archive rows; their sources are needed");
        }
        let runtime = Handle::current();
        Ok(Arc::new(Self {
            store,
            keys,
            runtime,
            term_ended,
            state: Mutex::new(state),
            restored: Mutex::default(),
            restore_lock: Mutex::default(),
        }))
    }

    fn create_cipher(&self) -> Cipher {
        Cipher::from(&*self.keys.get_ring())
    }

    /// Returns true if no entry is stored.
    pub(crate) fn is_empty(&self) -> bool {
        self.state.lock().rows.is_empty()
    }

    fn has_entry(&self, name: &EntryName) -> bool {
        self.state.lock().rows.contains_key(name)
    }

    /// Starts or continues to record what the revision of `commit` and `lock` depends on.
    pub(crate) fn open_revision(self: &Arc<Self>, commit: Oid, lock: &SourceLock) -> Arc<dyn muster_source::Archive> {
        let mut state = self.state.lock();
        state.open_count += 1;
        let open_count = state.open_count;
        if state.has_published {
            state
                .revisions
                .retain(|_, open| open.is_accepted || open.last_opened + MAX_UNPLANNED_REVISIONS >= open_count);
        }
        let open = state.revisions.entry(lock.to_revision(commit)).or_insert_with(|| OpenRevision {
            usage: Arc::default(),
            first_opened: open_count,
            last_opened: open_count,
            is_accepted: false,
        });
        open.last_opened = open_count;
        let usage = open.usage.clone();
        if let Some(id) = lock.get_id() {
            usage.lock().add_entry(EntryName::Lock(id.into()), EntryContent::Lock(lock.clone()));
        }
        let stored_programs = state.rows.keys().filter_map(|name| match name {
            EntryName::Program { commit: built_commit, identity } if *built_commit == commit => {
                Some(identity.to_string())
            }
            _ => None,
        });
        Arc::new(Recorder { archive: self.clone(), commit, usage, stored_programs: stored_programs.collect() })
    }

    /// Call after each publication. `is_complete` is false if a revision in use could not be read, so that its entries
    /// are unknown. Revisions opened after `published` stay, since they may be published next.
    pub fn retain_revisions(&self, in_use: &BTreeSet<RevisionId>, published: &RevisionId, is_complete: bool) {
        let mut state = self.state.lock();
        let published_opened = state.revisions.get(published).map_or(0, |open| open.first_opened);
        let may_delete_inherited = is_complete && in_use.iter().all(|revision| state.revisions.contains_key(revision));
        let revision_count = state.revisions.len();
        state.revisions.retain(|revision, open| {
            open.is_accepted |= in_use.contains(revision);
            in_use.contains(revision) || open.last_opened > published_opened
        });
        state.needs_collection |=
            state.revisions.len() < revision_count || may_delete_inherited != state.may_delete_inherited;
        state.may_delete_inherited = may_delete_inherited;
        state.has_published = true;
    }
}
