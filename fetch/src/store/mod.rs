//! The local copy of one URL: a bare repository without references, and an index of the commits that are complete.
//!
//! Any number of threads and processes may read it without a lock. A writer holds a [`StoreLock`].

mod index;
mod lock;

use std::{
    collections::{HashMap, HashSet},
    path::{Path, PathBuf},
};

use git2::Oid;
use index::{FileStamp, INDEX_FILE, Index, read_stamp};
pub(crate) use lock::StoreLock;
use muster_manifests::VersionSelector;
use muster_object::Digest;
use parking_lot::Mutex;

use crate::{packs::limit_pack_mappings, repository::Repository};

const REPOSITORY_DIRECTORY: &str = "repository.git";

/// Returns the name of the directory of the store for `url`.
pub(crate) fn get_store_name(url: &str) -> String {
    Digest::hash_bytes(url).to_string().replace(':', "-")
}

/// The readers' view of a store.
#[derive(Default)]
struct Readers {
    /// That of the index from which `commits` was read.
    index_stamp: Option<FileStamp>,
    commits: HashSet<Oid>,
    /// A version stays in the store while its handle is shared.
    handles: HashMap<Oid, Repository>,
}

/// The versions of one URL that are on disk.
pub(crate) struct Store {
    directory: PathBuf,
    readers: Mutex<Readers>,
    /// The selectors whose versions are kept. `None` stands for all.
    retained_selectors: Mutex<Option<HashSet<VersionSelector>>>,
}

impl Store {
    /// Returns the store in `directory`, without touching the disk.
    pub fn new(directory: PathBuf) -> Self {
        limit_pack_mappings();
        Self { directory, readers: Mutex::default(), retained_selectors: Mutex::default() }
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    fn get_repository_path(&self) -> PathBuf {
        self.directory.join(REPOSITORY_DIRECTORY)
    }

    /// Returns a repository that has the files of `commit`, if they are stored. They stay so while it is held.
    pub fn open_commit(&self, commit: Oid) -> Option<Repository> {
        let mut readers = self.readers.lock();
        let stamp = read_stamp(&self.directory.join(INDEX_FILE));
        if readers.index_stamp != stamp || !readers.commits.contains(&commit) {
            readers.index_stamp = stamp;
            readers.commits = Index::read(&self.directory).list_commits().collect();
        }
        if !readers.commits.contains(&commit) {
            return None;
        }
        if let Some(handle) = readers.handles.get(&commit) {
            return Some(handle.clone());
        }
        let handle = Repository::from(git2::Repository::open_bare(self.get_repository_path()).ok()?);
        readers.handles.insert(commit, handle.clone());
        Some(handle)
    }

    /// Whether a caller holds a result of [`Self::open_commit`].
    pub fn is_in_use(&self) -> bool {
        self.readers.lock().handles.values().any(Repository::is_shared)
    }

    /// Lets later writes drop the versions that only other selectors than `selectors` resolved to.
    pub fn retain_selectors(&self, selectors: HashSet<VersionSelector>) {
        *self.retained_selectors.lock() = Some(selectors);
    }

    /// Makes every handle release the packs that it has open, and find the current ones.
    fn reopen_handles(&self) {
        let handles: Vec<_> = self.readers.lock().handles.values().cloned().collect();
        for handle in handles {
            if let Ok(repository) = git2::Repository::open_bare(self.get_repository_path()) {
                *handle.lock() = repository;
            }
        }
    }
}
