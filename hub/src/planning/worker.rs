//! Builds and plans revisions. New ones are planned on a dedicated thread, so that a slow build never delays a failover.

use std::{
    collections::BTreeSet,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
};

use git2::Oid;
use muster_fetch::parse_object_id;
use muster_manifests::{Diagnostics, Fallbacks, LoadedModel, Planner, SourceRef};
use muster_source::Snapshot;

use super::{LastGoodBuilds, revisions::PlanContext};
use crate::{
    control::PlannedRevision,
    ids::RevisionId,
    source::SourceLock,
    state::{RejectionCause, errors::MAX_LISTED_ERRORS},
};

/// The plan of one revision.
#[derive(Clone)]
pub struct PlanOutput {
    pub planned: PlannedRevision,
    /// The fleet repository's commit.
    pub(super) commit: Oid,
    pub(super) lock: SourceLock,
    /// The Apps and tenants that are at a last good build.
    pub(super) fallbacks: Fallbacks,
}

/// The result of [`super::PlanManager::request_replan`].
pub struct Replanned {
    /// The last good builds of the revisions in the request.
    pub builds: LastGoodBuilds,
    /// The new plan of the accepted commit. `None` if a revision was unreadable, in which case nothing has changed.
    pub output: Option<PlanOutput>,
}

impl From<Diagnostics> for RejectionCause {
    fn from(diagnostics: Diagnostics) -> Self {
        Self::Invalid(diagnostics)
    }
}

/// Plans revisions in sequence, each with the last good builds of the one before.
pub(super) struct PlanWorker {
    pub context: PlanContext,
    planner: Planner,
    stored_builds: LastGoodBuilds,
    /// The last plan without errors. Failing Apps and tenants of the next revision take their content from it.
    pub accepted: Option<PlanOutput>,
    /// Whether the first plan falls back to the published one.
    starts_from_published: bool,
}

impl PlanWorker {
    pub fn new(context: PlanContext, stored_builds: LastGoodBuilds) -> Self {
        Self { context, planner: Planner::default(), stored_builds, accepted: None, starts_from_published: true }
    }

    /// Creates a worker in whose first plan a failing App or tenant has no content.
    pub fn without_fallbacks(context: PlanContext) -> Self {
        Self { starts_from_published: false, ..Self::new(context, LastGoodBuilds::default()) }
    }

    /// Makes `output` the plan that later revisions fall back to.
    pub fn accept_plan(&mut self, output: &PlanOutput) {
        self.context.source.get_archive().accept_revision(&output.planned.revision.to_current());
        self.accepted = Some(output.clone());
    }

    fn resolve_revision(&self, revision: &RevisionId) -> Result<(Oid, SourceLock), RejectionCause> {
        let commit =
            parse_object_id(revision.get_commit()).map_err(|error| RejectionCause::Unreadable(error.to_string()))?;
        self.context.source.ensure_commit(revision.get_commit());
        Ok((commit, self.context.load_lock(revision)?))
    }

    /// Plans a `revision` that was published before, with the last good builds that it had then.
    pub fn replay_revision(&mut self, revision: &RevisionId) -> Result<PlanOutput, RejectionCause> {
        let (commit, lock) = self.resolve_revision(revision)?;
        let is_published = self.context.sequence_log.get_last_revision().as_ref() == Some(revision);
        if is_published {
            self.context.tracker.add_published_versions(&lock);
        }
        let fallbacks = self.stored_builds.0.get(revision).cloned().unwrap_or_default();
        let context = &self.context;
        let open_revision = |revision: &str| {
            let revision = RevisionId::from(revision);
            context.source.ensure_commit(revision.get_commit());
            context.reopen_revision(&revision)
        };
        let model = self.planner.replay(&revision.to_current(), &fallbacks, open_revision)?;
        let mut output = self.plan_model(commit, &lock, &model)?;
        output.planned.revision = revision.clone();
        self.context.source.get_archive().accept_revision(&revision.to_current());
        if is_published {
            self.accepted = Some(output.clone());
        }
        Ok(output)
    }

    /// Plans `earlier` from oldest to newest, then `last`, and then the accepted revision again.
    pub fn replan_after(&mut self, earlier: &BTreeSet<RevisionId>, last: &RevisionId) -> Replanned {
        let source = &self.context.source;
        for revision in earlier {
            source.ensure_commit(revision.get_commit());
        }
        let mut revisions: Vec<_> = earlier.iter().filter(|revision| *revision != last).cloned().collect();
        revisions.sort_by_cached_key(|revision| {
            let ancestors = earlier
                .iter()
                .filter(|ancestor| source.is_same_or_descendant(revision.get_commit(), ancestor.get_commit()));
            let ancestor_count = ancestors.count();
            (ancestor_count, self.context.locks.lock().times.get_time(revision.get_lock_id()))
        });
        let original = self.accepted.clone();
        revisions.push(last.clone());
        let replay_count = revisions.len();
        revisions.extend(original.as_ref().map(|output| output.planned.revision.clone()));
        let mut builds = LastGoodBuilds::default();
        for (index, revision) in revisions.into_iter().enumerate() {
            let is_replay = index < replay_count;
            let resolved = self.resolve_revision(&revision);
            let Ok(output) = resolved.and_then(|(commit, lock)| self.plan_catching_panics(commit, &lock, is_replay).0)
            else {
                self.accepted = original;
                return Replanned { builds, output: None };
            };
            builds.0.insert(revision, output.fallbacks.clone());
            self.accept_plan(&output);
        }
        Replanned { builds, output: self.accepted.clone() }
    }

    /// Plans `commit` with the sources of `lock`, and also returns those that its builds ask for. `is_replay` says
    /// whether that revision was planned before.
    ///
    /// A panic rejects the commit. Exiting instead would also stop failovers, and would recur after each restart.
    pub fn plan_catching_panics(
        &mut self,
        commit: Oid,
        lock: &SourceLock,
        is_replay: bool,
    ) -> (Result<PlanOutput, RejectionCause>, BTreeSet<SourceRef>) {
        let (files, sources) = match self.context.open_revision(commit, lock, is_replay) {
            Ok(opened) => opened,
            Err(cause) => return (Err(cause), BTreeSet::new()),
        };
        let result = catch_unwind(AssertUnwindSafe(|| self.plan_files(commit, lock, &files))).unwrap_or_else(|_| {
            self.planner = Planner::default();
            Err(RejectionCause::Unreadable("the planner panicked, which is a bug in muster; see the hub's log".into()))
        });
        (result, sources.take_requested())
    }

    fn plan_files(&mut self, commit: Oid, lock: &SourceLock, files: &Snapshot) -> Result<PlanOutput, RejectionCause> {
        let revision = lock.to_revision(commit);
        if self.accepted.is_none()
            && self.starts_from_published
            && let Some(published) = self.context.sequence_log.get_last_revision()
            && self.replay_revision(&published).is_err()
        {
            // The last good builds are unknown, so no App or tenant may fail. The replay's error may be transient.
            let model = self.planner.read_strictly(&revision, files);
            let model = model.map_err(|diagnostics| RejectionCause::Unreadable(summarize_errors(&diagnostics)))?;
            return self.plan_model(commit, lock, &model);
        }
        let previous = self.accepted.as_ref().map(|accepted| accepted.planned.plan.model().clone()).unwrap_or_default();
        let model = self.planner.read_commit(&revision, files, &previous)?;
        self.plan_model(commit, lock, &model)
    }

    fn plan_model(
        &mut self,
        commit: Oid,
        lock: &SourceLock,
        model: &Arc<LoadedModel>,
    ) -> Result<PlanOutput, RejectionCause> {
        let planned = PlannedRevision { revision: lock.to_revision(commit), plan: self.planner.plan(model)? };
        Ok(PlanOutput { planned, commit, lock: lock.clone(), fallbacks: model.record_fallbacks() })
    }

    /// A retry of the accepted revision replaces it only if an App or a tenant starts to build, and none starts to fail.
    pub fn should_replace_accepted(&self, output: &PlanOutput) -> bool {
        let revision = &output.planned.revision;
        let same_revision = self.accepted.as_ref().filter(|accepted| accepted.planned.revision == *revision);
        same_revision.is_none_or(|accepted| output.fallbacks.improves_on(&accepted.fallbacks, revision))
    }
}

/// The first few errors of `diagnostics`, on one line.
pub(super) fn summarize_errors(diagnostics: &Diagnostics) -> String {
    diagnostics.errors().take(MAX_LISTED_ERRORS).map(ToString::to_string).collect::<Vec<_>>().join("; ")
}
