//! The plan worker's loop: combines the newest commit with the newest versions of its sources, and reports the results.
//!
//! Neither holds the other back. While a commit is rejected, sources advance with the last accepted one. A version
//! with which that commit cannot be planned is rejected by itself.

use std::{
    collections::BTreeSet,
    sync::mpsc,
    time::{Duration, Instant},
};

use git2::Oid;
use muster_manifests::SourceRef;

use super::worker::{PlanOutput, PlanWorker, Replanned};
use crate::{
    ids::RevisionId,
    source::{SourceChange, SourceLock, git::Commit},
    state::RejectionCause,
};

/// How long a plan waits for the first fetch of a new source. Usually that spares a revision without its Apps.
const FIRST_FETCH_TIMEOUT: Duration = Duration::from_secs(1);

/// A result of the worker thread.
pub enum PlanEvent {
    /// The reply to [`super::PlanManager::request_plan`].
    Planned(Commit, Result<PlanOutput, RejectionCause>),
    /// The accepted commit has a new plan, because a source has changed.
    SourcesUpdated(PlanOutput),
    /// A source's newest version cannot be planned.
    VersionRejected(SourceChange),
    /// The reply to [`super::PlanManager::request_replan`].
    Replanned(Box<Replanned>),
}

/// A message to the worker thread.
pub(super) enum PlanRequest {
    Plan(Commit),
    UpdateSources,
    Replan { earlier: BTreeSet<RevisionId>, last: RevisionId },
}

/// A commit's plan or rejection, and the sources that its builds asked for.
struct Attempt {
    result: Result<PlanOutput, RejectionCause>,
    requested: BTreeSet<SourceRef>,
}

/// Serves the plan worker's requests.
pub(super) struct UpdateLoop<F> {
    worker: PlanWorker,
    send_event: F,
    /// The newest commit, while it is not accepted, with the sources that it asks for.
    unaccepted: Option<(Commit, BTreeSet<SourceRef>)>,
    /// The sources that the accepted commit asks for.
    accepted_sources: BTreeSet<SourceRef>,
}

impl<F: Fn(PlanEvent)> UpdateLoop<F> {
    pub fn new(worker: PlanWorker, send_event: F) -> Self {
        let accepted_sources =
            worker.accepted.iter().flat_map(|output| output.lock.get_versions().keys()).cloned().collect();
        Self { worker, send_event, unaccepted: None, accepted_sources }
    }

    /// Serves `requests` until their sender is dropped. Of the commits that queue up, only the newest is planned.
    pub fn run(mut self, requests: &mpsc::Receiver<PlanRequest>) {
        while let Ok(first) = requests.recv() {
            let mut newest = None;
            let mut have_sources_changed = false;
            for request in [first].into_iter().chain(requests.try_iter()) {
                match request {
                    PlanRequest::Plan(commit) => newest = Some(commit),
                    PlanRequest::UpdateSources => have_sources_changed = true,
                    PlanRequest::Replan { earlier, last } => {
                        (self.send_event)(PlanEvent::Replanned(Box::new(self.worker.replan_after(&earlier, &last))));
                    }
                }
            }
            if newest.is_some() || have_sources_changed {
                self.plan_newest(newest, have_sources_changed);
            }
        }
    }

    fn plan_newest(&mut self, newest: Option<Commit>, mut have_sources_changed: bool) {
        let tracker = self.worker.context.tracker.clone();
        // A commit that uses no source would be rejected again.
        let unaccepted = self.unaccepted.as_ref().filter(|(_, sources)| !sources.is_empty());
        let head = newest.or_else(|| unaccepted.map(|(commit, _)| commit.clone()));
        let previous_commit = self.worker.accepted.as_ref().map(|output| output.commit);
        if let Some(head) = &head
            && self.plan_head(head)
        {
            // The new commit may accept a version that the previous one did not.
            have_sources_changed = previous_commit != Some(head.id) && tracker.clear_rejections();
        }
        if have_sources_changed
            && self.update_sources()
            && let Some((head, _)) = self.unaccepted.clone()
        {
            self.plan_head(&head);
        }
        let unaccepted_sources = self.unaccepted.as_ref().map(|(_, sources)| sources);
        tracker.retain_sources(|source| {
            self.accepted_sources.contains(source) || unaccepted_sources.is_some_and(|sources| sources.contains(source))
        });
    }

    /// Plans and reports `commit`. Returns whether its plan has the sources' newest versions.
    fn plan_head(&mut self, commit: &Commit) -> bool {
        let Attempt { result, requested } = self.plan_with_newest_versions(commit.id);
        let accepted = self.worker.accepted.clone().filter(|accepted| accepted.commit == commit.id);
        let is_planned = result.is_ok();
        let result = match (result, accepted) {
            (Ok(output), _) if self.worker.should_replace_accepted(&output) => Ok(output),
            // A retry that achieves nothing still ends the rejection of another head.
            (result, Some(accepted)) => {
                self.unaccepted = None;
                if result.is_ok() {
                    self.accepted_sources = requested;
                }
                (self.send_event)(PlanEvent::Planned(commit.clone(), Ok(accepted)));
                return is_planned;
            }
            (result, None) => result,
        };
        let is_undecided = result.is_err() && self.is_awaiting_new_source(&requested);
        match &result {
            Ok(output) => {
                self.worker.accept_plan(output);
                (self.unaccepted, self.accepted_sources) = (None, requested);
            }
            Err(_) => self.unaccepted = Some((commit.clone(), requested)),
        }
        if !is_undecided {
            (self.send_event)(PlanEvent::Planned(commit.clone(), result));
        }
        is_planned
    }

    /// Plans the accepted commit with the sources' newest versions. Returns whether any of those was rejected.
    fn update_sources(&mut self) -> bool {
        let Some(PlanOutput { commit, lock, .. }) = self.worker.accepted.clone() else { return false };
        let attempt = self.plan_with_newest_versions(commit);
        if self.report_update(attempt).is_ok() {
            return false;
        }
        let tracker = self.worker.context.tracker.clone();
        let mut has_rejected = false;
        for (source, version) in tracker.get_newest_versions().list_changes(&lock) {
            let Some(PlanOutput { lock, .. }) = self.worker.accepted.clone() else { break };
            let attempt = self.plan_with_used_versions(commit, lock.with_version(source, version));
            self.accepted_sources.extend(attempt.requested.iter().cloned());
            let is_undecided = self.is_awaiting_new_source(&attempt.requested);
            // Any other error may be transient, and the next change of a source tries again.
            if let Err(RejectionCause::Invalid(diagnostics)) = self.report_update(attempt)
                && !is_undecided
            {
                let fallback = lock.get_versions().get(source).cloned();
                let reason = super::worker::summarize_errors(&diagnostics);
                if let Some(change) = tracker.reject_version(source, version, fallback, &reason) {
                    (self.send_event)(PlanEvent::VersionRejected(change));
                }
                has_rejected = true;
            }
        }
        has_rejected
    }

    /// Whether an error may be only that one of `requested` is still being fetched. The end of that fetch causes another
    /// attempt. A source that an App of the accepted plan waits for rejects nothing, and does not count.
    fn is_awaiting_new_source(&self, requested: &BTreeSet<SourceRef>) -> bool {
        let apps = self.worker.accepted.iter().flat_map(|accepted| accepted.planned.plan.model().apps());
        let awaited: BTreeSet<_> = apps.flat_map(|app| &app.sources).collect();
        let new_sources = requested.iter().filter(|source| !awaited.contains(source));
        self.worker.context.tracker.is_any_pending(&new_sources.cloned().collect())
    }

    fn report_update(&mut self, Attempt { result, requested }: Attempt) -> Result<(), RejectionCause> {
        let output = result?;
        self.accepted_sources = requested;
        if self.worker.should_replace_accepted(&output) {
            self.worker.accept_plan(&output);
            (self.send_event)(PlanEvent::SourcesUpdated(output));
        }
        Ok(())
    }

    /// Plans `commit`, and again whenever the first fetch of a source that it newly asks for ends in time.
    fn plan_with_newest_versions(&mut self, commit: Oid) -> Attempt {
        let tracker = self.worker.context.tracker.clone();
        let mut deadline = None;
        loop {
            let statuses = tracker.list_statuses();
            let versions =
                statuses.iter().filter_map(|(source, status)| Some((source.clone(), status.version.clone()?)));
            let attempt = self.plan_with_used_versions(commit, versions.collect());
            let new_sources: BTreeSet<_> =
                attempt.requested.iter().filter(|source| !statuses.contains_key(source)).cloned().collect();
            let deadline = *deadline.get_or_insert_with(|| Instant::now() + FIRST_FETCH_TIMEOUT);
            if new_sources.is_empty() || Instant::now() >= deadline {
                return attempt;
            }
            tracker.wait_for_first_fetches(&new_sources, deadline);
        }
    }

    /// Plans `commit` with those versions of `lock` that it uses, so that equal content always has the same revision.
    fn plan_with_used_versions(&mut self, commit: Oid, mut lock: SourceLock) -> Attempt {
        loop {
            let (result, requested) = self.worker.plan_catching_panics(commit, &lock, false);
            let used = lock.filter(|source| requested.contains(source));
            if result.is_err() || used == lock {
                return Attempt { result, requested };
            }
            lock = used;
        }
    }
}
