//! Loads archive entries, and restores commits into an in-memory repository.

use std::time::Duration;

use git2::{ObjectFormat, ObjectType, Oid};
use muster_source::Repository;

use super::{
    Archive,
    entry::{self, EntryName},
};
use crate::store::ARCHIVE_PAGE_SIZE;

const RETRY_DELAY: Duration = Duration::from_millis(500);

fn create_memory_repository(format: ObjectFormat) -> Result<Repository, git2::Error> {
    let objects = git2::Odb::new_ext(format)?;
    objects.add_new_mempack_backend(1)?;
    Ok(git2::Repository::from_odb(objects)?.into())
}

impl Archive {
    /// Returns the in-memory repository, if `commit` has been restored into it. Does not use the database.
    pub(in crate::source::git) fn find_restored(&self, commit: Oid) -> Option<Repository> {
        let restored = self.restored.lock().clone();
        restored.into_iter().map(|(_, repository)| repository).find(|repository| repository.has_commit(commit))
    }

    /// Frees the in-memory repositories from which no open revision was read.
    pub(in crate::source::git) fn release_restored(&self) {
        self.restored.lock().retain(|(_, repository)| repository.is_shared());
    }

    /// Returns a repository with all that was read of `commit`, if that is archived.
    pub fn restore_commit(&self, commit: Oid) -> Option<Repository> {
        // Builds run in parallel, and one restore serves them all.
        let _guard = self.restore_lock.lock();
        if self.find_restored(commit).is_none() && self.has_entry(&EntryName::GitObject(commit)) {
            let format = commit.object_format();
            match self.restore_git_objects(format) {
                Ok(repository) => {
                    let mut restored = self.restored.lock();
                    restored.retain(|(restored_format, _)| *restored_format != format);
                    restored.push((format, repository));
                }
                Err(error) => tracing::warn!(%commit, %error, "cannot restore a commit from the archive"),
            }
        }
        self.find_restored(commit)
    }

    /// Restores every object, since the commits in use share most of them.
    fn restore_git_objects(&self, format: ObjectFormat) -> Result<Repository, git2::Error> {
        let repository = create_memory_repository(format)?;
        let is_git_object =
            |name: &&EntryName| matches!(name, EntryName::GitObject(id) if id.object_format() == format);
        let names: Vec<_> = self.state.lock().rows.keys().filter(is_git_object).cloned().collect();
        let mut commit_count = 0;
        for page in names.chunks(ARCHIVE_PAGE_SIZE) {
            let entries = self.load_entries(page).ok_or_else(|| git2::Error::from_str("the term has ended"))?;
            let repository = repository.lock();
            let objects = repository.odb()?;
            for (kind, data) in entries.iter().filter_map(|(_, content)| entry::decode_git_object(content)) {
                objects.write(kind, data)?;
                commit_count += usize::from(kind == ObjectType::Commit);
            }
        }
        tracing::info!(commit_count, object_count = names.len(), "restored the commits in use from the database");
        Ok(repository)
    }

    /// Loads those of `names` that are stored and intact. Retries on a database error, as the caller's alternative is
    /// a source that may be down. `None` once the term has ended.
    pub(super) fn load_entries(&self, names: &[EntryName]) -> Option<Vec<(EntryName, Vec<u8>)>> {
        let row_ids: Vec<_> = {
            let state = self.state.lock();
            names.iter().filter_map(|name| Some(state.rows.get(name)?.id.clone())).collect()
        };
        if row_ids.is_empty() {
            return Some(Vec::new());
        }
        let rows = self.runtime.block_on(self.term_ended.run_until_cancelled(async {
            loop {
                match self.store.load_archive_rows(&row_ids).await {
                    Ok(rows) => return rows,
                    Err(error) => tracing::warn!(%error, "cannot read the archive; retrying"),
                }
                tokio::time::sleep(RETRY_DELAY).await;
            }
        }))?;
        let cipher = self.create_cipher();
        let entries: Vec<_> = rows.iter().filter_map(|row| entry::decode_row(&cipher, row)).collect();
        let corrupt_names = names.iter().filter(|name| entries.iter().all(|(loaded_name, _)| loaded_name != *name));
        for name in corrupt_names {
            self.discard_corrupt_entry(name);
        }
        Some(entries)
    }

    /// The next publication stores the entry again, if a commit in use has it.
    pub(super) fn discard_corrupt_entry(&self, name: &EntryName) {
        let mut state = self.state.lock();
        let Some(row) = state.rows.remove(name) else { return };
        tracing::warn!(entry = %name, "an archive row is missing or damaged");
        state.garbage_row_ids.push(row.id);
        for mut usage in state.revisions.values().map(|open| open.usage.lock()) {
            if usage.entries.contains_key(name) {
                usage.unsaved.insert(name.clone());
            }
        }
    }
}
