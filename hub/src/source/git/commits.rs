//! Reads commits from whichever has them: the local repository, the mirror, or the archive in the database.

use std::{
    collections::BTreeSet,
    sync::{atomic::Ordering, mpsc},
    time::Duration,
};

use git2::Oid;
use muster_fetch::parse_object_id;
use muster_source::{Repository, Snapshot};

use super::{Commit, GitSource, Origin, remote::fetch_commit};
use crate::source::{Source as _, SourceLock};

const FETCH_WAIT_TIMEOUT: Duration = Duration::from_secs(2);

impl GitSource {
    /// Makes the commit `id` readable, if another replica published it or the mirror was lost. Fetches only if the
    /// archive lacks the commit. The caller also handles failovers, so it waits only briefly for a host that may hang.
    pub fn ensure_commit(&self, id: &str) {
        let Ok(id) = parse_object_id(id) else { return };
        if self.find_git_repository(id).is_some() || self.restore_commit(id).is_some() {
            return;
        }
        // Without an archive, as after an upgrade from 0.1.0, nothing can be published before the fetch has ended.
        if self.archive.as_ref().is_none_or(|archive| archive.is_empty()) {
            return self.fetch_missing_commit(id);
        }
        let mut fetches = self.commit_fetches.lock();
        let is_retry = match fetches.get(&id) {
            Some(thread) if !thread.is_finished() => return,
            previous => previous.is_some(),
        };
        let source = self.clone();
        let (sender, finished) = mpsc::channel::<()>();
        let fetch = move || {
            let _dropped_when_finished = sender;
            source.fetch_missing_commit(id);
        };
        fetches.insert(id, std::thread::spawn(fetch));
        drop(fetches);
        if !is_retry {
            _ = finished.recv_timeout(FETCH_WAIT_TIMEOUT);
        }
    }

    fn fetch_missing_commit(&self, id: Oid) {
        if self.fetch_head().is_ok()
            && self.find_git_repository(id).is_none()
            && let Ok(remote) = self.get_remote()
        {
            let _guard = self.fetch_lock.lock();
            // The reconciler reports a commit that is still missing.
            _ = fetch_commit(&remote, &self.mirror.directory, id);
        }
    }

    fn restore_commit(&self, commit: Oid) -> Option<Repository> {
        self.archive.as_ref()?.restore_commit(commit)
    }

    fn find_git_repository(&self, commit: Oid) -> Option<Repository> {
        let mut repositories = self.get_local_repository().into_iter().chain([self.mirror.repository.clone()]);
        repositories.find(|repository| repository.lock().find_commit(commit).is_ok())
    }

    /// Returns the repository that has `commit`, or the mirror if none has.
    pub(super) fn find_repository(&self, commit: Oid) -> Repository {
        let repository = self.find_git_repository(commit).or_else(|| self.archive.as_ref()?.find_restored(commit));
        repository.unwrap_or_else(|| self.mirror.repository.clone())
    }

    /// Reads the author and subject of the commit whose full hash is `id`.
    pub fn read_commit(&self, id: &str) -> Result<Commit, git2::Error> {
        let id = parse_object_id(id)?;
        Ok(Commit::new(&self.find_repository(id).lock().find_commit(id)?))
    }

    /// Returns true if `commit`, a full hash, is the commit that `prefix` abbreviates or a descendant of it.
    pub fn is_same_or_descendant(&self, commit: &str, prefix: &str) -> bool {
        let is_descendant = || {
            let repository = self.find_repository(parse_object_id(commit)?);
            let repository = repository.lock();
            let ancestor = repository.find_commit_by_prefix(prefix)?.id();
            repository.graph_descendant_of(parse_object_id(commit)?, ancestor)
        };
        commit.starts_with(prefix) || is_descendant().unwrap_or(false)
    }

    /// Opens the files of `commit`. The archive records what is read through the result, for its revision with `lock`.
    pub fn open_files(&self, commit: Oid, lock: &SourceLock) -> Result<Snapshot, muster_source::Error> {
        let repository =
            self.find_intact_repository(commit).or_else(|error| self.restore_commit(commit).ok_or(error))?;
        let recorder = self.archive.as_ref().map(|archive| archive.open_revision(commit, lock));
        Snapshot::open_commit(&repository, commit, &self.subpath, recorder)
    }

    /// Returns the local repository or the mirror. A corrupt mirror is marked to be fetched again.
    fn find_intact_repository(&self, commit: Oid) -> Result<Repository, git2::Error> {
        let repository = self.find_git_repository(commit).unwrap_or_else(|| self.mirror.repository.clone());
        repository.lock().find_commit(commit)?;
        if matches!(self.origin, Origin::Remote) {
            self.mirror.verify_commit(commit).inspect_err(|_| {
                if !self.is_mirror_corrupt.swap(true, Ordering::Relaxed) {
                    self.trigger.request_poll();
                }
            })?;
        }
        Ok(repository)
    }

    /// Keeps exactly these commits in the mirror, except those that only the archive has.
    pub fn pin_commits(&self, commits: impl IntoIterator<Item = Oid>) -> Result<(), git2::Error> {
        let mut commits: BTreeSet<_> = commits.into_iter().collect();
        if let Some(archive) = &self.archive {
            commits.retain(|commit| {
                archive.find_restored(*commit).is_none() || self.find_git_repository(*commit).is_some()
            });
            archive.release_restored();
        }
        self.mirror.pin_commits(commits, self.get_local_repository())
    }
}
