//! Opens a revision's files: the fleet repository's commit, and each source at the revision's version.

use std::{collections::BTreeSet, path::Path, sync::Arc};

use muster_fetch::{Fetcher, Repository, parse_object_id};
use muster_manifests::{BuildError, SourceRef, SourceVersion};
use muster_source::{FleetIdentity, Snapshot, SourceResolver, read_origin_url, to_reference_name};
use parking_lot::Mutex;

use super::locks::LockTable;
use crate::{
    config::Options,
    ids::RevisionId,
    sequence_log::SequenceLog,
    source::{SourceLock, SourceTracker, git::GitSource},
    state::RejectionCause,
};

/// The dependencies of planning.
#[derive(Clone)]
pub struct PlanContext {
    pub source: GitSource,
    pub tracker: Arc<SourceTracker>,
    pub sequence_log: Arc<SequenceLog>,
    pub(super) locks: Arc<Mutex<LockTable>>,
    fleet: Arc<FleetIdentity>,
}

/// Answers one revision's builds from its lock, without any use of the network.
pub(super) struct RevisionSources {
    context: PlanContext,
    lock: SourceLock,
    /// Whether the revision was planned before, so that the sources which its lock lacks are not needed.
    is_replay: bool,
    requested: Mutex<BTreeSet<SourceRef>>,
}

impl PlanContext {
    /// `options.repo` must have no credentials.
    pub fn new(
        options: &Options,
        source: GitSource,
        tracker: Arc<SourceTracker>,
        sequence_log: Arc<SequenceLog>,
    ) -> Self {
        let urls = match Path::new(&options.repo).canonicalize() {
            // A local repository is also known by its origin, as it is to the offline commands.
            Ok(path) => {
                let origin = git2::Repository::open(&path).ok().as_ref().and_then(read_origin_url);
                origin.into_iter().chain(path.to_str().map(Into::into)).collect()
            }
            Err(_) => vec![options.repo.clone()],
        };
        let fleet = Arc::new(FleetIdentity::new(urls, &to_reference_name(&options.branch)));
        Self { source, tracker, sequence_log, locks: Arc::default(), fleet }
    }

    /// Finds the versions of the sources of `revision`, which was planned before.
    pub(super) fn load_lock(&self, revision: &RevisionId) -> Result<SourceLock, RejectionCause> {
        let Some(id) = revision.get_lock_id() else { return Ok(SourceLock::default()) };
        let rebuilt = self.locks.lock().rebuilt.get(id).cloned();
        let lock = rebuilt.or_else(|| self.source.get_archive().load_lock(id));
        lock.ok_or_else(|| RejectionCause::Unreadable("the database has no record of its sources' versions".into()))
    }

    /// Returns a repository with the files of `version`, from the fetcher's cache or else from the archive.
    pub(super) fn find_version_repository(&self, source: &SourceRef, version: &SourceVersion) -> Option<Repository> {
        let commit = parse_object_id(version.get_files_commit()).ok()?;
        let cached = self.tracker.builder.get_fetcher().open_version(source, version);
        // The fetcher repairs a damaged cache only when the host answers.
        cached.filter(|cached| cached.has_commit(commit)).or_else(|| self.source.get_archive().restore_commit(commit))
    }

    /// Opens `revision`, which was planned before.
    pub(super) fn reopen_revision(&self, revision: &RevisionId) -> Result<Snapshot, RejectionCause> {
        let commit =
            parse_object_id(revision.get_commit()).map_err(|error| RejectionCause::Unreadable(error.to_string()))?;
        Ok(self.open_revision(commit, &self.load_lock(revision)?, true)?.0)
    }

    /// Opens `commit` with the sources of `lock`. The archive records what is read through the snapshot.
    pub(super) fn open_revision(
        &self,
        commit: git2::Oid,
        lock: &SourceLock,
        is_replay: bool,
    ) -> Result<(Snapshot, Arc<RevisionSources>), RejectionCause> {
        let files =
            self.source.open_files(commit, lock).map_err(|error| RejectionCause::Unreadable(error.to_string()))?;
        let sources =
            RevisionSources { context: self.clone(), lock: lock.clone(), is_replay, requested: Mutex::default() };
        let sources = Arc::new(sources);
        Ok((files.with_builder(self.tracker.builder.clone()).with_resolver(sources.clone()), sources))
    }
}

impl RevisionSources {
    /// Returns the sources that builds have asked for.
    pub fn take_requested(&self) -> BTreeSet<SourceRef> {
        std::mem::take(&mut self.requested.lock())
    }
}

impl SourceResolver for RevisionSources {
    fn resolve_version(&self, source: &SourceRef) -> Result<Arc<SourceVersion>, BuildError> {
        self.requested.lock().insert(source.clone());
        if let Some(version) = self.lock.get_versions().get(source) {
            return Ok(version.clone());
        }
        let reference = source.clone().into();
        if self.is_replay {
            return Err(BuildError::SourceUnavailable {
                reference,
                reason: "the revision has no version of it".into(),
            });
        }
        Err(match self.context.tracker.track_source(source).error {
            Some(error) => BuildError::SourceUnavailable { reference, reason: error.message },
            None => BuildError::SourcePending(reference),
        })
    }

    fn open_version(&self, source: &SourceRef, version: &SourceVersion) -> Result<Repository, BuildError> {
        self.context.find_version_repository(source, version).ok_or_else(|| {
            self.context.tracker.request_version(source, version);
            BuildError::SourceUnavailable {
                reference: source.clone().into(),
                reason: format!("the hub has no copy of {version}"),
            }
        })
    }

    fn get_fleet(&self) -> &FleetIdentity {
        &self.context.fleet
    }

    fn get_fetcher(&self) -> &Fetcher {
        self.context.tracker.builder.get_fetcher()
    }

    fn is_replay(&self) -> bool {
        self.is_replay
    }
}
