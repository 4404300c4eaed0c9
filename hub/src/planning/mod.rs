//! Turns commits into plans, and owns the plan worker, the plan cache and the last good builds.
//!
//! An App or a tenant with an error stays at its last good build. The commits that those builds came from are stored
//! with each publication, so that a restarted hub or another replica builds the same plan.

mod builds;
mod locks;
mod rebuild;
mod revisions;
mod updates;
mod worker;

use std::{
    collections::BTreeSet,
    sync::mpsc,
    time::{Duration, Instant},
};

pub use builds::LastGoodBuilds;
pub use locks::LockTimes;
use muster_manifests::IsolatedError;
use muster_object::Digest;
pub use rebuild::LockRebuilder;
pub use revisions::PlanContext;
pub use updates::PlanEvent;
use updates::{PlanRequest, UpdateLoop};
use worker::PlanWorker;
pub use worker::{PlanOutput, Replanned};

use crate::{
    control::{
        PlannedRevision, Plans,
        recovery::{
            Checkpoint,
            sources::{DatedLocks, SourceCheckpoints},
        },
    },
    ids::RevisionId,
    sequence_log::get_unix_millis,
    source::{SourceLock, git::Commit},
    state::CommitRejection,
};

/// How long to wait before planning an unreadable revision again.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// The newest commit that planned without errors.
#[derive(Clone)]
pub struct AcceptedCommit {
    pub commit: Commit,
    /// The versions of the other sources.
    pub lock: SourceLock,
    pub planned: PlannedRevision,
}

/// Provides the plan of the newest accepted commit, and those of the older revisions that clusters still run.
pub struct PlanManager {
    context: PlanContext,
    requests: mpsc::Sender<PlanRequest>,
    accepted: Option<AcceptedCommit>,
    plans: Plans,
    /// The last good builds of `plans`.
    builds: LastGoodBuilds,
    /// The last good builds as the store has them.
    stored_builds: LastGoodBuilds,
    /// The last good builds that a recovery derived for revisions which the store does not record.
    recovered_builds: LastGoodBuilds,
    /// The revisions that a rollout or a recovery needs, and that could not be planned.
    unreadable: BTreeSet<RevisionId>,
    last_failure_at: Option<Instant>,
}

impl PlanManager {
    /// Plans the `older` revisions and then the `published` one with `stored_builds`, and starts the worker thread. The
    /// worker passes its results to `send_event`.
    pub fn start(
        context: PlanContext,
        (stored_builds, lock_times): (LastGoodBuilds, LockTimes),
        older: BTreeSet<&RevisionId>,
        published: Option<&RevisionId>,
        send_event: impl Fn(PlanEvent) + Send + 'static,
    ) -> Self {
        context.locks.lock().times = lock_times;
        let mut worker = PlanWorker::new(context.clone(), stored_builds.clone());
        let (requests, receiver) = mpsc::channel();
        let mut manager = Self {
            context,
            requests,
            accepted: None,
            plans: Plans::new(),
            builds: LastGoodBuilds::default(),
            stored_builds,
            recovered_builds: LastGoodBuilds::default(),
            unreadable: BTreeSet::new(),
            last_failure_at: None,
        };
        for revision in older.into_iter().filter(|revision| Some(*revision) != published).chain(published) {
            manager.accepted = manager.load_revision(revision, &mut worker);
        }
        std::thread::spawn(move || UpdateLoop::new(worker, send_event).run(&receiver));
        // The sources of failing Apps are in no lock, and must be tracked even while the fleet repository is down.
        if manager.list_isolated_errors().next().is_some() {
            manager.request_source_update();
        }
        manager
    }

    /// Returns the newest commit that planned without errors.
    pub fn get_accepted_commit(&self) -> Option<&AcceptedCommit> {
        self.accepted.as_ref()
    }

    /// Returns the plan cache.
    pub fn get_plans(&self) -> &Plans {
        &self.plans
    }

    /// Returns the last good builds of the cached plans.
    pub fn get_builds(&self) -> &LastGoodBuilds {
        &self.builds
    }

    /// Lists the errors of the accepted commit's Apps and tenants.
    pub fn list_isolated_errors(&self) -> impl Iterator<Item = &IsolatedError> {
        self.accepted.iter().flat_map(|accepted| accepted.planned.plan.model().list_isolated_errors())
    }

    /// Lists the revisions that have a cached plan, and those that last good builds come from.
    pub fn list_revisions_in_use(&self) -> BTreeSet<RevisionId> {
        self.plans.keys().map(RevisionId::to_current).chain(self.builds.list_source_commits()).collect()
    }

    /// Lists the locks of [`Self::list_revisions_in_use`].
    pub fn list_locks_in_use(&self) -> DatedLocks {
        let mut revisions: Vec<_> = self.list_revisions_in_use().into_iter().collect();
        let mut ids = BTreeSet::new();
        revisions.retain(|revision| revision.get_lock_id().is_some_and(|id| ids.insert(id.to_owned())));
        let locks = revisions.iter().filter_map(|revision| self.context.load_lock(revision).ok());
        let mut locks: DatedLocks =
            locks.map(|lock| (self.context.locks.lock().times.get_time(lock.get_id()), lock)).collect();
        locks.sort_by_key(|(time, _)| std::cmp::Reverse(*time));
        locks
    }

    /// Returns when each lock in use was accepted.
    pub fn get_lock_times(&self) -> LockTimes {
        self.context.locks.lock().times.clone()
    }

    /// Returns the sources' part of the checkpoints of a publication of `revision`, which must have a cached plan.
    pub fn create_source_checkpoints(&self, revision: &RevisionId) -> Option<SourceCheckpoints> {
        let mut plans: Vec<_> = self.plans.iter().map(|(id, plan)| (id.clone(), plan.clone())).collect();
        plans.sort_by_key(|(id, _)| id != revision);
        SourceCheckpoints::new(plans, self.list_locks_in_use())
    }

    /// Starts to rebuild lost locks. `recorded` is the last one that the database has. A bundle waits for at most
    /// `download_timeout` for a version.
    pub fn create_lock_rebuilder(&self, recorded: SourceLock, download_timeout: Duration) -> LockRebuilder {
        LockRebuilder::new(self.context.clone(), recorded, download_timeout)
    }

    /// Whether `revision` comes from a [`LockRebuilder`].
    pub fn is_rebuilt(&self, revision: &RevisionId) -> bool {
        self.context.locks.lock().rebuilt_revisions.contains(revision)
    }

    /// Evicts the plan of `revision`, and treats it as unreadable until [`RETRY_INTERVAL`] has passed.
    pub fn discard_plan(&mut self, revision: &RevisionId) {
        self.plans.remove(revision);
        self.builds.0.remove(revision);
        self.recovered_builds.0.remove(revision);
        self.unreadable.insert(revision.clone());
        self.last_failure_at = Some(Instant::now());
    }

    fn expire_failures(&mut self) {
        if self.last_failure_at.is_none_or(|time| time.elapsed() >= RETRY_INTERVAL) {
            self.unreadable.clear();
        }
    }

    /// Whether the last attempt to plan `revision` failed.
    pub fn is_unreadable(&self, revision: &RevisionId) -> bool {
        self.unreadable.contains(revision)
    }

    /// Asks the worker to plan `commit`. It replies with [`PlanEvent::Planned`].
    pub fn request_plan(&self, commit: Commit) {
        self.send_request(PlanRequest::Plan(commit));
    }

    /// Asks the worker to plan with the sources' newest versions. If that changes the plan, it replies with
    /// [`PlanEvent::SourcesUpdated`].
    pub fn request_source_update(&self) {
        self.send_request(PlanRequest::UpdateSources);
    }

    /// Asks the worker to plan the accepted commit again, as if `earlier` and then `last` had been published before it.
    /// It replies with [`PlanEvent::Replanned`].
    pub fn request_replan(&self, earlier: BTreeSet<RevisionId>, last: RevisionId) {
        self.send_request(PlanRequest::Replan { earlier, last });
    }

    fn send_request(&self, request: PlanRequest) {
        self.requests.send(request).expect("the worker runs until the manager is dropped");
    }

    /// Makes `output` the accepted plan. If it replaces a plan of the same commit that had other last good builds, that
    /// plan stays cached, and this returns its new id.
    pub fn accept_plan(&mut self, commit: Commit, output: PlanOutput) -> Option<RevisionId> {
        if let Some(id) = output.lock.get_id()
            && self.accepted.as_ref().is_none_or(|accepted| accepted.lock != output.lock)
        {
            self.context.locks.lock().times.record_acceptance(id, get_unix_millis());
        }
        let superseded = self.cache_plan(&output);
        self.accepted = Some(AcceptedCommit { commit, lock: output.lock, planned: output.planned });
        superseded
    }

    fn cache_plan(&mut self, output: &PlanOutput) -> Option<RevisionId> {
        let PlannedRevision { revision, plan } = &output.planned;
        let old_fallbacks = self.builds.0.insert(revision.clone(), output.fallbacks.clone());
        let old_plan = self.plans.insert(revision.clone(), plan.clone())?;
        // An App that starts to build changes content without a new commit, and rollouts stage that change too.
        let old_fallbacks = old_fallbacks.filter(|old| *old != output.fallbacks)?;
        let digest = Digest::hash_bytes(serde_json::to_vec(&old_fallbacks).expect("fallbacks have string keys"));
        let superseded = revision.to_superseded(digest);
        self.builds.0.insert(superseded.clone(), old_fallbacks);
        self.plans.insert(superseded.clone(), old_plan);
        Some(superseded)
    }

    /// Adds the plans of `revisions` to the cache, on the calling thread. An unreadable one is skipped for
    /// [`RETRY_INTERVAL`].
    pub fn load_revisions(&mut self, mut revisions: BTreeSet<RevisionId>) {
        self.expire_failures();
        revisions.retain(|revision| !self.unreadable.contains(revision) && !self.plans.contains_key(revision));
        if revisions.is_empty() {
            return;
        }
        let mut builds = self.recovered_builds.clone();
        builds.0.extend(self.stored_builds.0.clone());
        let mut worker = PlanWorker::new(self.context.clone(), builds);
        for revision in revisions {
            if self.load_revision(&revision, &mut worker).is_none() {
                self.unreadable.insert(revision);
                self.last_failure_at = Some(Instant::now());
            }
        }
    }

    fn load_revision(&mut self, revision: &RevisionId, worker: &mut PlanWorker) -> Option<AcceptedCommit> {
        let log_failure = |error: &dyn std::fmt::Display| {
            tracing::warn!(commit = %revision, reason = %error, "cannot read a commit that was in use; waiting for Git");
        };
        let source = &self.context.source;
        source.ensure_commit(revision.get_commit());
        let commit = source.read_commit(revision.get_commit()).inspect_err(|error| log_failure(error)).ok()?;
        match worker.replay_revision(revision) {
            Ok(output) => {
                self.cache_plan(&output);
                Some(AcceptedCommit { commit, lock: output.lock, planned: output.planned })
            }
            Err(cause) => {
                log_failure(&CommitRejection::new(commit, cause, None));
                None
            }
        }
    }

    /// Derives last good builds by planning the revisions of `checkpoint` in order, if one of them is `missing` and its
    /// builds are unknown. A revision in which an App or a tenant fails can be planned only with those builds.
    pub fn derive_builds(&mut self, checkpoint: &Checkpoint, missing: &BTreeSet<RevisionId>) {
        self.expire_failures();
        let mut earlier = checkpoint.revisions_in_use.clone();
        // An App fails in a rebuilt revision if no cluster has presented its source. It must have no content there:
        // with the published content, its newest version would count as having passed the stages.
        let rebuilt = checkpoint.list_all_revisions().into_iter().filter(|revision| self.is_rebuilt(revision));
        earlier.extend(rebuilt.cloned());
        let needs_builds = |revision: &RevisionId| {
            missing.contains(revision)
                && !self.recovered_builds.0.contains_key(revision)
                && !self.is_unreadable(revision)
        };
        if earlier.iter().any(needs_builds) {
            let mut worker = if earlier.iter().any(|revision| self.is_rebuilt(revision)) {
                PlanWorker::without_fallbacks(self.context.clone())
            } else {
                PlanWorker::new(self.context.clone(), self.stored_builds.clone())
            };
            let mut builds = worker.replan_after(&earlier, &checkpoint.revision).builds;
            builds.0.append(&mut self.recovered_builds.0);
            self.recovered_builds = builds;
        }
    }

    /// Adds the last good builds that the worker derived for a recovery. Rebuilt revisions get theirs from
    /// [`Self::derive_builds`].
    pub fn add_recovered_builds(&mut self, mut builds: LastGoodBuilds) {
        builds.0.retain(|revision, _| !self.is_rebuilt(revision));
        self.recovered_builds.0.extend(builds.0);
    }

    /// Evicts every plan but the accepted one and those `in_use`. Returns whether the remaining last good builds differ
    /// from the stored ones.
    pub fn retain_plans(&mut self, in_use: &BTreeSet<&RevisionId>) -> bool {
        let accepted = self.accepted.as_ref().map(|accepted| &accepted.planned.revision);
        self.plans.retain(|revision, _| in_use.contains(revision) || Some(revision) == accepted);
        self.builds.0.retain(|revision, fallbacks| !fallbacks.is_empty() && self.plans.contains_key(revision));
        let revisions = self.list_revisions_in_use();
        let lock_ids: BTreeSet<_> = revisions.iter().filter_map(RevisionId::get_lock_id).collect();
        self.context.locks.lock().retain_times(&lock_ids);
        self.builds != self.stored_builds
    }

    /// Records that [`Self::get_builds`] has been stored.
    pub fn confirm_builds_stored(&mut self) {
        self.stored_builds.clone_from(&self.builds);
    }
}
