//! Implements [`source::Source`] for Git: fetches the head of the branch and verifies its signature.

use std::{
    path::Path,
    sync::atomic::Ordering,
    time::{Duration, Instant},
};

use git2::{ErrorCode, Oid};
use muster_fetch::{git::Signers, parse_object_id};
use muster_object::Digest;
use muster_source::Repository;
use parking_lot::Mutex;

use super::{Commit, GitSource, Origin, remote::fetch_reference, watch};
use crate::{
    ids::SourceId,
    source::{self, FetchError, FetchErrorKind, HeadError, PollTrigger, SignatureError},
};

/// How many recent heads stay in the mirror without a pin, since the reconciler may be about to pin them.
const MAX_RECENT_HEADS: usize = 8;
/// Keeps a host that sends corrupt packs from being asked for the whole repository at every poll.
const MIN_REFETCH_INTERVAL: Duration = Duration::from_secs(60);

/// A commit that the branch has pointed at.
pub(super) struct RecentHead {
    id: Oid,
    first_seen: Instant,
    /// The digest of the allowed signers that its signature was verified against.
    verified_with: Option<Digest>,
}

impl source::Source for GitSource {
    type Revision = Commit;
    type Watch = notify::RecommendedWatcher;

    fn id(&self) -> &SourceId {
        &self.id
    }

    fn trigger(&self) -> &PollTrigger {
        &self.trigger
    }

    fn fetch_head(&self) -> Result<Commit, HeadError<Commit>> {
        let head = match &self.origin {
            Origin::Remote => self.fetch_remote_head(),
            Origin::Local { path, repository } => self.read_local_head(path, repository).map_err(|error| {
                let kind = match error.code() {
                    ErrorCode::NotFound => FetchErrorKind::NotFound,
                    _ => FetchErrorKind::Unavailable,
                };
                FetchError::new(kind, error.message())
            }),
        };
        let commit = head.map_err(|error| {
            HeadError::Fetch(error.with_context(format!("cannot read {} from Git", self.reference)))
        })?;
        self.record_and_verify_head(&commit)?;
        Ok(commit)
    }

    fn start_watch(&self) -> Option<Self::Watch> {
        let Origin::Local { path, .. } = &self.origin else { return None };
        watch::watch_reference(path, &self.reference, self.trigger.clone())
    }

    fn compact_storage(&self) {
        let _guard = self.fetch_lock.lock();
        let mut recent_ids: Vec<_> = self.heads.lock().iter().map(|head| head.id).collect();
        let result = match self.origin {
            Origin::Local { .. } => self.mirror.drop_old_copies(),
            Origin::Remote => {
                recent_ids.retain(|id| self.mirror.repository.lock().find_commit(*id).is_ok());
                self.mirror.repack(&recent_ids)
            }
        };
        if let Err(error) = result {
            tracing::warn!(%error, "cannot compact the Git mirror");
        }
    }
}

impl GitSource {
    /// Returns the commit that the branch was last seen to point at, whether its signature was accepted or not.
    pub fn get_head_id(&self) -> Option<Oid> {
        self.heads.lock().front().map(|head| head.id)
    }

    /// Returns when the hub first saw the commit `id` as the head. `None` unless it is one of the recent heads.
    pub fn get_first_seen(&self, id: &str) -> Option<Instant> {
        let id = parse_object_id(id).ok()?;
        self.heads.lock().iter().find(|head| head.id == id).map(|head| head.first_seen)
    }

    /// After an error `cached` is empty, so the next call opens the repository again.
    fn read_local_head(&self, path: &Path, cached: &Mutex<Option<Repository>>) -> Result<Commit, git2::Error> {
        let mut cached = cached.lock();
        let repository = match cached.take() {
            Some(repository) => repository,
            None => git2::Repository::open(path)?.into(),
        };
        let commit = Commit::new(&repository.lock().find_reference(&self.reference)?.peel_to_commit()?);
        *cached = Some(repository);
        Ok(commit)
    }

    /// Fetches into the mirror, and replaces the mirror if it is corrupt.
    fn fetch_remote_head(&self) -> Result<Commit, FetchError> {
        let remote = self.get_remote()?;
        let mut last_refetch = self.fetch_lock.lock();
        let fetch_into = |directory: &Path| fetch_reference(&remote, directory, &self.reference);
        let is_corruption = |error: &FetchError| error.kind == FetchErrorKind::MirrorCorrupt;
        let mut result = if self.is_mirror_corrupt.load(Ordering::Relaxed) || !self.mirror.exists() {
            Err(FetchError::new(FetchErrorKind::MirrorCorrupt, "part of it cannot be read"))
        } else {
            fetch_into(&self.mirror.directory)
        };
        if let Err(error) = &result
            && is_corruption(error)
            && last_refetch.is_none_or(|time| time.elapsed() > MIN_REFETCH_INTERVAL)
        {
            let message = muster_manifests::escape_controls(&error.message);
            tracing::warn!("the Git mirror is corrupt, and is fetched again: {message}");
            result = self.mirror.refetch(fetch_into);
            if result.as_ref().err().is_none_or(is_corruption) {
                *last_refetch = Some(Instant::now());
            }
            self.is_mirror_corrupt.fetch_and(result.is_err(), Ordering::Relaxed);
        }
        match result {
            Ok(id) => self
                .mirror
                .follow_format(id.object_format())
                .and_then(|()| self.read_commit(&id.to_string()))
                .map_err(|error| FetchError::new(FetchErrorKind::Unavailable, error.message())),
            Err(error) if is_corruption(&error) => {
                Err(error.with_context("the mirror is corrupt, and will be fetched again"))
            }
            Err(error) => Err(error),
        }
    }

    /// Records `commit` as the head, and verifies its signature if one is required.
    fn record_and_verify_head(&self, commit: &Commit) -> Result<(), HeadError<Commit>> {
        let endpoint = self.builder.get_fetcher().locate_endpoint(self.id.as_ref()).map_err(HeadError::Fetch)?;
        let signers = Signers::read(&endpoint.credentials).map_err(|error| HeadError::Fetch(error.into()))?;
        let signers_digest = signers.as_ref().map(Signers::compute_digest);
        let mut first_seen = None;
        if let Some(head) = self.heads.lock().front().filter(|head| head.id == commit.id) {
            if head.verified_with == signers_digest {
                return Ok(());
            }
            first_seen = Some(head.first_seen);
        }
        let result = signers.map_or(Ok(()), |signers| self.verify_signature(commit.id, &signers));
        let mut heads = self.heads.lock();
        heads.retain(|head| head.id != commit.id);
        heads.push_front(RecentHead {
            id: commit.id,
            first_seen: first_seen.unwrap_or_else(Instant::now),
            verified_with: if result.is_ok() { signers_digest } else { None },
        });
        heads.truncate(MAX_RECENT_HEADS);
        result.map_err(|error| HeadError::Signature { revision: commit.clone(), error: Box::new(error) })
    }

    fn verify_signature(&self, commit: Oid, signers: &Signers) -> Result<(), SignatureError> {
        let temporary_directory = self.mirror.directory.parent().unwrap_or(&self.mirror.directory);
        signers.verify_commit(&self.find_repository(commit), commit, temporary_directory)
    }
}
