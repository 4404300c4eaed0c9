//! Exclusive write access to a store, among threads and processes.

use std::{
    collections::{BTreeMap, HashSet},
    fs::{self, File, TryLockError},
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::PathBuf,
    time::{Duration, Instant},
};

use git2::{ObjectFormat, Oid, PackBuilder};
use muster_manifests::VersionSelector;

use super::{
    Store,
    index::{FileStamp, INDEX_FILE, Index, StoredVersion, read_stamp},
};
use crate::{
    error::{FetchError, FetchErrorKind},
    objects::{list_ancestors, list_tree_objects},
    packs::{compact_packs, create_repository, pack_loose_objects},
};

/// How many versions are kept besides those that a selector resolves to or a reader holds.
const MAX_RECENT_VERSIONS: usize = 8;
/// The limit of versions that are kept for their selectors.
const MAX_SELECTED_VERSIONS: usize = 1024;
const LOCK_RETRY_INTERVAL: Duration = Duration::from_millis(2);
/// The lock is held during a download.
const LOCK_TIMEOUT: Duration = Duration::from_secs(600);

fn to_store_error(error: impl std::fmt::Display) -> FetchError {
    FetchError::new(FetchErrorKind::Unavailable, format!("cannot write the local copy: {error}"))
}

/// The right to write to a [`Store`]. The kernel releases it if the process ends. Objects that were written without a
/// later [`Self::add_version`] are deleted when it is dropped, and so is a store without versions.
pub(crate) struct StoreLock<'a> {
    store: &'a Store,
    index: Index,
    has_written: bool,
    locked_directory: File,
}

impl Store {
    /// Waits for other writers. A store that is corrupt is emptied.
    pub fn lock(&self) -> Result<StoreLock<'_>, FetchError> {
        let start = Instant::now();
        loop {
            if let Some(lock) = self.try_lock()? {
                return Ok(lock);
            }
            if start.elapsed() > LOCK_TIMEOUT {
                return Err(to_store_error(format!("another fetch has locked {}", self.directory.display())));
            }
            std::thread::sleep(LOCK_RETRY_INTERVAL.max(start.elapsed() / 100));
        }
    }

    fn try_lock(&self) -> Result<Option<StoreLock<'_>>, FetchError> {
        let Some(directory) = self.try_lock_directory().map_err(to_store_error)? else { return Ok(None) };
        let index = Index::read(&self.directory);
        let mut lock = StoreLock { store: self, index, has_written: false, locked_directory: directory };
        lock.repair()?;
        Ok(Some(lock))
    }

    fn try_lock_directory(&self) -> std::io::Result<Option<File>> {
        if !self.directory.is_dir() {
            fs::DirBuilder::new().recursive(true).mode(0o700).create(&self.directory)?;
        }
        let directory = match File::open(&self.directory) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            result => result?,
        };
        match directory.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => return Ok(None),
            Err(TryLockError::Error(error)) => return Err(error),
        }
        // The previous holder may have deleted the directory.
        let inode = directory.metadata()?.ino();
        Ok(self.directory.metadata().is_ok_and(|metadata| metadata.ino() == inode).then_some(directory))
    }

    /// Deletes the store, unless it is locked.
    pub fn delete(&self) {
        if let Ok(Some(_locked_directory)) = self.try_lock_directory() {
            _ = fs::remove_dir_all(&self.directory);
        }
    }
}

impl StoreLock<'_> {
    /// Whether the store has every file of `commit`.
    pub fn has_version(&self, commit: Oid) -> bool {
        self.index.list_commits().any(|stored| stored == commit)
    }

    /// Returns the commit that `selector` last resolved to.
    pub fn find_version(&self, selector: &VersionSelector) -> Option<Oid> {
        let mut versions = self.index.versions.iter().zip(self.index.list_commits());
        versions.find(|(version, _)| version.selectors.contains(selector)).map(|(_, commit)| commit)
    }

    /// Opens the repository for writing objects, loose or packed. It is created if it is absent or has another format.
    pub fn open_repository(&mut self, format: ObjectFormat) -> Result<git2::Repository, FetchError> {
        self.has_written = true;
        let path = self.store.get_repository_path();
        if !self.index.versions.is_empty()
            && let Ok(repository) = git2::Repository::open_bare(&path)
            && repository.object_format() == format
        {
            return Ok(repository);
        }
        self.clear();
        let repository = create_repository(&path, format).map_err(to_store_error)?;
        self.store.reopen_handles();
        Ok(repository)
    }

    /// Records that every file of `commit` is written, and that `selector` resolves to it. It drops old versions, and
    /// writes nothing if the index has both facts.
    pub fn add_version(&mut self, commit: Oid, selector: Option<&VersionSelector>) -> Result<(), FetchError> {
        if selector.map_or(self.has_version(commit), |selector| self.find_version(selector) == Some(commit))
            && !self.has_written
        {
            return Ok(());
        }
        let path = self.store.get_repository_path();
        pack_loose_objects(&path).map_err(to_store_error)?;
        self.update_versions(commit, selector)?;
        let obsolete = compact_packs(&path, |repository, pack| self.insert_versions(repository, pack));
        let obsolete = obsolete.map_err(to_store_error)?;
        if !obsolete.is_empty() {
            self.write_index(&obsolete)?;
            self.remove_unlisted_objects();
            self.store.reopen_handles();
        }
        self.has_written = false;
        Ok(())
    }

    fn update_versions(&mut self, commit: Oid, selector: Option<&VersionSelector>) -> Result<(), FetchError> {
        let store = self.store;
        let retained_selectors = store.retained_selectors.lock().clone();
        let versions = &mut self.index.versions;
        for version in versions.iter_mut() {
            let is_retained =
                |other: &VersionSelector| retained_selectors.as_ref().is_none_or(|all| all.contains(other));
            version.selectors.retain(|other| Some(other) != selector && is_retained(other));
        }
        let hash = commit.to_string();
        let previous = versions.extract_if(.., |version| version.commit == hash).flat_map(|version| version.selectors);
        let selectors = previous.chain(selector.cloned()).collect();
        versions.insert(0, StoredVersion { commit: hash, selectors });
        // No reader can open a version between the decision to drop it and the new index.
        let mut readers = store.readers.lock();
        readers.handles.retain(|_, handle| handle.is_shared());
        let held: HashSet<_> = readers.handles.keys().map(Oid::to_string).collect();
        let mut count = 0;
        versions.retain(|version| {
            count += 1;
            let max_count = if version.selectors.is_empty() { MAX_RECENT_VERSIONS } else { MAX_SELECTED_VERSIONS };
            count <= max_count || held.contains(&version.commit)
        });
        readers.commits.clear();
        self.write_index(&[])
    }

    /// Inserts the files of each version, and the commit objects of its history.
    fn insert_versions(&self, repository: &git2::Repository, pack: &mut PackBuilder) -> Result<(), git2::Error> {
        let database = repository.odb()?;
        let mut visited = HashSet::new();
        for commit in self.index.list_commits() {
            let ancestors = list_ancestors(repository, commit, |id| visited.contains(&id));
            for id in ancestors.into_iter().filter(|id| visited.insert(*id) && database.exists(*id)) {
                pack.insert_object(id, None)?;
            }
            for (id, name) in list_tree_objects(repository, commit, &mut visited)? {
                pack.insert_object(id, Some(&name))?;
            }
        }
        Ok(())
    }

    fn list_pack_files(&self) -> impl Iterator<Item = (String, PathBuf)> + use<> {
        let files = fs::read_dir(self.store.get_repository_path().join("objects/pack")).into_iter().flatten().flatten();
        files.map(|file| (file.file_name().to_string_lossy().into_owned(), file.path()))
    }

    fn read_pack_stamps(&self, excluded: &[PathBuf]) -> BTreeMap<String, FileStamp> {
        let files = self.list_pack_files().filter(|(_, path)| !excluded.contains(path));
        files.filter_map(|(name, path)| Some((name, read_stamp(&path)?))).collect()
    }

    fn write_index(&mut self, obsolete: &[PathBuf]) -> Result<(), FetchError> {
        self.index.pack_files = self.read_pack_stamps(obsolete);
        self.index.write(&self.store.directory).map_err(to_store_error)
    }

    fn remove_unlisted_objects(&self) {
        for (_, path) in self.list_pack_files().filter(|(name, _)| !self.index.pack_files.contains_key(name)) {
            _ = fs::remove_file(path);
        }
        let entries = fs::read_dir(self.store.get_repository_path().join("objects")).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name() != "pack" && entry.file_name() != "info") {
            _ = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_file(entry.path()));
        }
    }

    /// Removes what a killed writer left. If a listed pack has changed, the store is read in full, or else emptied.
    fn repair(&mut self) -> Result<(), FetchError> {
        if self.index.versions.is_empty() || self.read_pack_stamps(&[]) == self.index.pack_files {
            return Ok(());
        }
        self.remove_unlisted_objects();
        if self.read_pack_stamps(&[]) == self.index.pack_files {
            return Ok(());
        }
        // libgit2 shares an open pack among all handles, even if its file has been replaced.
        self.store.reopen_handles();
        if self.verify_versions().is_ok() {
            return self.write_index(&[]);
        }
        self.clear();
        Ok(())
    }

    fn verify_versions(&self) -> Result<(), git2::Error> {
        let repository = git2::Repository::open_bare(self.store.get_repository_path())?;
        let database = repository.odb()?;
        let mut visited = HashSet::new();
        for commit in self.index.list_commits() {
            for (id, _) in list_tree_objects(&repository, commit, &mut visited)? {
                database.read(id)?;
            }
        }
        Ok(())
    }

    /// Forgets every version, so that each is downloaded again.
    pub fn clear(&mut self) {
        self.index = Index::default();
        _ = fs::remove_file(self.store.directory.join(INDEX_FILE));
    }
}

impl Drop for StoreLock<'_> {
    fn drop(&mut self) {
        if self.index.versions.is_empty() {
            _ = fs::remove_dir_all(&self.store.directory);
        } else if self.has_written {
            self.remove_unlisted_objects();
        }
        // Closing is not enough: a child process that another thread is starting shares the lock until its `exec`.
        _ = self.locked_directory.unlock();
    }
}
