//! Rebuilds the locks that a restored database lacks, from the checkpoints that clusters present.
//!
//! A checkpoint has the versions of only its own cluster's sources. Each other source gets, in this order, the version
//! that another checkpoint has for the same lock, the newest that any cluster runs, or the one that the database
//! records. It never gets its host's newest version, which may not have passed a rollout's stages.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
    time::{Duration, Instant},
};

use muster_fetch::parse_object_id;
use muster_manifests::{ClusterId, SourceRef, SourceVersion, VersionSelector};

use super::{PlanContext, RETRY_INTERVAL, worker::PlanWorker};
use crate::{
    control::recovery::{
        MissingVersion, UnrecordedBundle,
        sources::{EncodedVersion, RunningSource, SourceKey, decode_version, encode_version, hash_source},
    },
    ids::RevisionId,
    source::SourceLock,
};

/// How long after a failed download of a version the next one may start.
const DOWNLOAD_RETRY_INTERVAL: Duration = Duration::from_secs(5);

/// What all checkpoints together say about one lock.
#[derive(Default)]
struct MergedLock {
    accepted_at: u64,
    /// `None` for a source that the lock is known to lack.
    versions: HashMap<SourceKey, Option<EncodedVersion>>,
}

struct Download {
    first_requested_at: Instant,
    last_requested_at: Instant,
}

/// Whether the hub has a version's files.
#[derive(Clone)]
enum Availability {
    Stored(Arc<SourceVersion>),
    /// The first attempt to download it is running, and has not timed out.
    Downloading,
    Missing,
}

/// The state of one recovery's rebuilding. It never waits for a source's host.
pub struct LockRebuilder {
    context: PlanContext,
    /// The lock of the last publication before the recovery.
    recorded: SourceLock,
    /// How long a bundle waits for the first download of a version.
    download_timeout: Duration,
    sources: BTreeMap<SourceKey, SourceRef>,
    /// The sources of `sources`, so that each is hashed once.
    hashed_sources: HashSet<SourceRef>,
    /// The cluster and the sequence of each bundle that has been merged.
    merged_bundles: HashSet<(ClusterId, u64)>,
    /// By id.
    locks: HashMap<String, MergedLock>,
    /// For each source, the newest bundle that has it: its sequence and its versions.
    newest: HashMap<SourceKey, (u64, RunningSource)>,
    downloads: HashMap<(SourceKey, EncodedVersion), Download>,
    /// When each revision was last planned to find its sources.
    searched_at: HashMap<RevisionId, Instant>,
    /// These three are valid until the next [`Self::merge_bundles`].
    tracked: SourceLock,
    availability: HashMap<(SourceKey, EncodedVersion), Availability>,
    rebuilt: HashMap<RevisionId, Option<RevisionId>>,
}

impl LockRebuilder {
    pub(super) fn new(context: PlanContext, recorded: SourceLock, download_timeout: Duration) -> Self {
        let mut rebuilder = Self {
            context,
            recorded: recorded.clone(),
            download_timeout,
            sources: BTreeMap::new(),
            hashed_sources: HashSet::new(),
            merged_bundles: HashSet::new(),
            locks: HashMap::new(),
            newest: HashMap::new(),
            downloads: HashMap::new(),
            searched_at: HashMap::new(),
            tracked: SourceLock::default(),
            availability: HashMap::new(),
            rebuilt: HashMap::new(),
        };
        rebuilder.add_sources(recorded.get_versions().keys().cloned());
        rebuilder
    }

    /// Returns whether any of `sources` was unknown.
    fn add_sources(&mut self, sources: impl IntoIterator<Item = SourceRef>) -> bool {
        let source_count = self.sources.len();
        for source in sources {
            if self.hashed_sources.insert(source.clone()) {
                self.sources.insert(hash_source(&source), source);
            }
        }
        self.sources.len() > source_count
    }

    /// Adds what `bundles` say about locks. Call it in each step, before the other methods.
    pub fn merge_bundles(&mut self, bundles: &[UnrecordedBundle]) {
        self.availability.clear();
        self.rebuilt.clear();
        if bundles.iter().all(|bundle| bundle.checkpoint.sources.is_none()) {
            return;
        }
        self.tracked = self.context.tracker.get_newest_versions();
        self.add_sources(self.context.tracker.list_statuses().into_keys());
        for bundle in bundles {
            let Some(checkpoint) = &bundle.checkpoint.sources else { continue };
            if !self.merged_bundles.insert((bundle.cluster, bundle.sequence)) {
                continue;
            }
            for lock in checkpoint.list_locks() {
                let merged = self.locks.entry(lock.id.into()).or_default();
                merged.accepted_at = merged.accepted_at.max(lock.accepted_at);
                merged.versions.extend(lock.versions.into_iter().map(|(key, version)| (key.clone(), version.cloned())));
            }
            for (key, running) in &bundle.running_sources {
                if self.newest.get(key).is_none_or(|(sequence, _)| *sequence < bundle.sequence) {
                    self.newest.insert(key.clone(), (bundle.sequence, running.clone()));
                }
            }
        }
    }

    /// Gives each source whose host has not answered the newest version that a bundle after `sequence` has. Returns
    /// whether that changes any.
    pub fn adopt_running_versions(&mut self, sequence: u64) -> bool {
        let newer = self.newest.iter().filter(|(_, (newest_sequence, _))| *newest_sequence > sequence);
        let newer: Vec<_> = newer.map(|(key, (_, running))| (key.clone(), running.clone())).collect();
        let mut has_changed = false;
        for (key, running) in newer {
            if let Some(version) = self.find_running_version(&key, &running) {
                has_changed |= self.context.tracker.adopt_version(&self.sources[&key], version);
            }
        }
        has_changed
    }

    /// Returns the locked version of `running`. If no App uses that and it is not stored, returns a last good one.
    fn find_running_version(&mut self, key: &SourceKey, running: &RunningSource) -> Option<Arc<SourceVersion>> {
        let is_locked_in_use = running.locked.as_ref().is_some_and(|locked| running.in_use.contains(locked));
        let mut candidates = running.locked.iter().chain(running.in_use.iter().filter(|_| !is_locked_in_use));
        candidates.find_map(|version| self.find_stored_version(key, version))
    }

    fn find_stored_version(&mut self, key: &SourceKey, version: &EncodedVersion) -> Option<Arc<SourceVersion>> {
        if let Availability::Stored(version) = self.check_version(key, version) { Some(version) } else { None }
    }

    /// Starts to download `encoded` if it is not stored.
    fn check_version(&mut self, key: &SourceKey, encoded: &EncodedVersion) -> Availability {
        let id = (key.clone(), encoded.clone());
        if let Some(availability) = self.availability.get(&id) {
            return availability.clone();
        }
        let Some(source) = self.sources.get(key) else { return Availability::Missing };
        // With its author and subject, an equal lock also has the same id.
        let mut known = [&self.tracked, &self.recorded].into_iter().filter_map(|lock| lock.get_versions().get(source));
        let version = known.find(|version| encode_version(version) == *encoded).cloned();
        let version = version.unwrap_or_else(|| decode_version(encoded).into());
        let tracker = &self.context.tracker;
        let mut is_running = tracker.is_downloading(&version);
        // A build downloads its chart itself.
        let is_stored = matches!(source.selector, VersionSelector::Chart { .. })
            || self.context.find_version_repository(source, &version).is_some();
        let availability = if is_stored {
            Availability::Stored(version)
        } else {
            let now = Instant::now();
            let download = self.downloads.entry(id.clone()).or_insert_with(|| {
                tracker.request_version(source, &version);
                is_running = true;
                Download { first_requested_at: now, last_requested_at: now }
            });
            if !is_running && download.last_requested_at + DOWNLOAD_RETRY_INTERVAL <= now {
                tracker.request_version(source, &version);
                download.last_requested_at = now;
            }
            let is_first_attempt = download.last_requested_at == download.first_requested_at;
            let is_awaited =
                is_running && is_first_attempt && now < download.first_requested_at + self.download_timeout;
            if is_awaited { Availability::Downloading } else { Availability::Missing }
        };
        self.availability.insert(id, availability.clone());
        availability
    }

    /// Whether a version that was needed since [`Self::merge_bundles`] is being downloaded for the first time.
    pub fn is_downloading(&self) -> bool {
        self.availability.values().any(|availability| matches!(availability, Availability::Downloading))
    }

    /// Makes the checkpoint of `bundle` refer to revisions whose locks the hub has, and sets its missing version.
    /// Returns false while one of its versions is being downloaded for the first time.
    pub fn rebuild_checkpoint(&mut self, bundle: &mut UnrecordedBundle) -> bool {
        let needed_locks: BTreeSet<_> = (bundle.checkpoint.list_all_revisions().into_iter())
            .filter_map(|revision| Some(revision.get_lock_id()?.to_owned()))
            .collect();
        let mut has_unknown_lock = false;
        bundle.checkpoint.replace_revisions(|revision| {
            let rebuilt = self.rebuild_revision(revision);
            has_unknown_lock |= rebuilt.is_none();
            rebuilt.unwrap_or_else(|| revision.clone())
        });
        bundle.missing_version = has_unknown_lock.then_some(MissingVersion::UnknownLock);

        let running = &bundle.running_sources;
        let locks = bundle.checkpoint.sources.iter().flat_map(|checkpoint| checkpoint.list_locks());
        let locked = locks.filter(|lock| needed_locks.contains(lock.id)).flat_map(|lock| lock.versions);
        // A broken version that no App uses may have been force-pushed away.
        let is_used = |(key, version): &(&SourceKey, &EncodedVersion)| {
            running
                .get(*key)
                .is_none_or(|running| running.locked.as_ref() != Some(*version) || running.in_use.contains(*version))
        };
        let in_use = running.iter().flat_map(|(key, running)| running.in_use.iter().map(move |version| (key, version)));
        let mut is_complete = true;
        for (key, version) in in_use.chain(locked.filter_map(|(key, version)| Some((key, version?))).filter(is_used)) {
            match (self.check_version(key, version), self.sources.get(key)) {
                (Availability::Downloading, _) => is_complete = false,
                (Availability::Missing, Some(source)) => {
                    let description = format!("{} of {source}", decode_version(version));
                    bundle.missing_version.get_or_insert(MissingVersion::Unavailable(description));
                }
                _ => {}
            }
        }
        is_complete
    }

    /// Returns the revision that stands for `revision`, or `None` if nothing is known about its lock.
    fn rebuild_revision(&mut self, revision: &RevisionId) -> Option<RevisionId> {
        let Some(lock_id) = revision.get_lock_id() else { return Some(revision.clone()) };
        if let Some(rebuilt) = self.rebuilt.get(revision) {
            return rebuilt.clone();
        }
        let rebuilt = match self.context.source.get_archive().load_lock(lock_id) {
            Some(lock) => {
                self.add_sources(lock.get_versions().keys().cloned());
                // The archive drops it with the next publication, unless that uses it.
                self.context.locks.lock().rebuilt.insert(lock_id.into(), lock);
                Some(revision.clone())
            }
            None if self.locks.contains_key(lock_id) => self.rebuild_missing_lock(revision, lock_id),
            None => None,
        };
        if let Some(merged) = self.locks.get(lock_id)
            && let Some(rebuilt_id) = rebuilt.as_ref().and_then(RevisionId::get_lock_id)
        {
            self.context.locks.lock().times.0.insert(rebuilt_id.into(), merged.accepted_at);
        }
        self.rebuilt.insert(revision.clone(), rebuilt.clone());
        rebuilt
    }

    fn rebuild_missing_lock(&mut self, revision: &RevisionId, lock_id: &str) -> Option<RevisionId> {
        let commit = parse_object_id(revision.get_commit()).ok()?;
        loop {
            let lock = self.assemble_lock(lock_id);
            let rebuilt = lock.to_revision(commit);
            // Only a build shows the sources that an earlier commit or version asks for.
            let versions = &self.locks[lock_id].versions;
            let has_unknown_source =
                versions.iter().any(|(key, version)| version.is_some() && !self.sources.contains_key(key));
            if has_unknown_source && self.searched_at.get(&rebuilt).is_none_or(|time| time.elapsed() >= RETRY_INTERVAL)
            {
                self.searched_at.insert(rebuilt.clone(), Instant::now());
                self.context.source.ensure_commit(revision.get_commit());
                let mut worker = PlanWorker::without_fallbacks(self.context.clone());
                if self.add_sources(worker.plan_catching_panics(commit, &lock, true).1) {
                    continue;
                }
            }
            self.context.locks.lock().add_rebuilt_revision(commit, &lock);
            return Some(rebuilt);
        }
    }

    /// Returns a revision that is `revision` without the versions that satisfy `is_excluded`, so that their Apps fail
    /// in it.
    pub fn remove_versions(
        &self,
        revision: &RevisionId,
        is_excluded: impl Fn(&SourceRef, &SourceVersion) -> bool,
    ) -> Option<RevisionId> {
        let original = self.context.load_lock(revision).ok()?;
        let lock = original.filter(|source| !is_excluded(source, &original.get_versions()[source]));
        if lock.get_id() == revision.get_lock_id() {
            return Some(revision.clone());
        }
        let commit = parse_object_id(revision.get_commit()).ok()?;
        let mut table = self.context.locks.lock();
        let time = table.times.get_time(revision.get_lock_id());
        table.times.0.extend(lock.get_id().map(|id| (id.to_owned(), time)));
        table.add_rebuilt_revision(commit, &lock);
        Some(lock.to_revision(commit))
    }

    fn assemble_lock(&mut self, lock_id: &str) -> SourceLock {
        let sources = self.sources.clone();
        let choose_version = |(key, source): (SourceKey, SourceRef)| {
            let exact = match self.locks[lock_id].versions.get(&key).cloned() {
                Some(version) => self.find_stored_version(&key, &version?),
                None => None,
            };
            let version = exact.or_else(|| self.find_running_version(&key, &self.newest.get(&key)?.1.clone()));
            let version = version.or_else(|| self.recorded.get_versions().get(&source).cloned());
            Some((source, version?))
        };
        sources.into_iter().filter_map(choose_version).collect()
    }
}

impl Drop for LockRebuilder {
    fn drop(&mut self) {
        let mut table = self.context.locks.lock();
        table.rebuilt.clear();
        table.rebuilt_revisions.clear();
    }
}
