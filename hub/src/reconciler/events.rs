//! Handles the reconciler's events: new heads, plan results and operator actions.

use std::collections::HashSet;

use muster_manifests::OwnerKind;
use muster_protocol::api::{HistoryEvent, HistoryReason, ScopedMessage, Topic};

use super::Reconciler;
use crate::{
    ids::ApprovalId,
    planning::{PlanEvent, PlanOutput},
    source::{FetchError, HeadError, SourceChange, git::Commit},
    state::{CommitRejection, RejectionCause, errors::scope_isolated_error},
    store::Batch,
};

/// A message to the reconciler.
pub enum ReconcileEvent {
    /// The head of the branch, or why it is unknown or rejected.
    Head(Result<Commit, HeadError<Commit>>),
    /// A source has a new version, or its error has changed.
    Source(SourceChange),
    /// A result of the plan worker.
    Plan(PlanEvent),
    /// An operator has approved the request with this id.
    Approved(ApprovalId),
    /// An operator has changed a member's pauses, drain or approvals.
    MemberChanged,
}

impl Reconciler {
    /// Returns whether `event` needs an immediate step.
    pub(super) fn handle_event(&mut self, event: ReconcileEvent) -> bool {
        match event {
            // A new head only goes to the plan worker, so nothing changes until that replies.
            ReconcileEvent::Head(Ok(commit)) => {
                self.handle_head(commit);
                return false;
            }
            ReconcileEvent::Head(Err(HeadError::Fetch(error))) => return self.handle_fetch_error(error),
            ReconcileEvent::Head(Err(HeadError::Signature { revision, error })) => {
                self.head = Some(revision.clone());
                self.replace_fetch_error(None);
                self.set_rejection(Some(self.build_rejection(revision, RejectionCause::Signature(error.to_string()))));
            }
            ReconcileEvent::Plan(PlanEvent::Planned(commit, result)) => self.handle_plan(commit, result),
            ReconcileEvent::Source(change) | ReconcileEvent::Plan(PlanEvent::VersionRejected(change)) => {
                self.handle_source_change(change);
                return false;
            }
            ReconcileEvent::Plan(PlanEvent::SourcesUpdated(output)) => {
                if let Ok(commit) = self.context.source.read_commit(output.planned.revision.get_commit()) {
                    self.accept_and_record_errors(commit, output);
                }
            }
            ReconcileEvent::Plan(PlanEvent::Replanned(replanned)) => self.finish_baseline_search(*replanned),
            ReconcileEvent::Approved(id) => _ = self.approved.insert(id),
            ReconcileEvent::MemberChanged => {}
        }
        true
    }

    /// Requests a plan of `commit` if it is new, or if its last errors may have been transient.
    fn handle_head(&mut self, commit: Commit) {
        self.replace_fetch_error(None);
        let should_retry = match &self.context.state.sync_errors.read().rejection {
            Some(rejection) => !matches!(rejection.cause, RejectionCause::Invalid(_)),
            None => self.planning.list_isolated_errors().next().is_some(),
        };
        if self.head.replace(commit.clone()).as_ref() != Some(&commit) || should_retry {
            self.planning.request_plan(commit);
        }
    }

    /// Records the first of consecutive fetch errors in the history, and returns whether `error` is that one.
    fn handle_fetch_error(&self, error: FetchError) -> bool {
        let is_first = self.replace_fetch_error(Some(error.clone())).is_none();
        if is_first {
            self.record_error(
                HistoryReason::FetchFailed,
                error.to_string(),
                ScopedMessage::for_everyone(error.message),
            );
        }
        is_first
    }

    fn replace_fetch_error(&self, error: Option<FetchError>) -> Option<FetchError> {
        let previous = std::mem::replace(&mut self.context.state.sync_errors.write().fetch, error.clone());
        if previous != error {
            self.context.state.notify_changed();
        }
        previous
    }

    fn handle_plan(&mut self, commit: Commit, result: Result<PlanOutput, RejectionCause>) {
        let is_superseded = self.head.as_ref().is_some_and(|head| *head != commit);
        let rejection = match result {
            Ok(output) => {
                self.accept_and_record_errors(commit, output);
                self.is_head_confirmed = true;
                None
            }
            Err(cause) => Some(self.build_rejection(commit, cause)),
        };
        // The head's signature can have been rejected while this older commit was being planned.
        let state = &self.context.state;
        let is_head_rejected =
            state.sync_errors.read().rejection.as_ref().map(|rejection| &rejection.commit) == self.head.as_ref();
        if !(is_superseded && is_head_rejected) {
            self.set_rejection(rejection);
        }
        state.notify_changed();
    }

    /// Accepts `output`, and records the errors of Apps and tenants that the previous plan did not have.
    fn accept_and_record_errors(&mut self, commit: Commit, output: PlanOutput) {
        let previous_errors: HashSet<_> = self.planning.list_isolated_errors().map(ToString::to_string).collect();
        self.accept_plan(commit, output);
        for error in self.planning.list_isolated_errors().filter(|error| !error.is_pending) {
            let message = error.to_string();
            if !previous_errors.contains(&message) {
                let reason = match error.kind {
                    OwnerKind::App => HistoryReason::AppFailed,
                    OwnerKind::Tenant => HistoryReason::TenantFailed,
                };
                self.record_error(reason, message, scope_isolated_error(error));
            }
        }
    }

    /// Accepts `output`. If it supersedes another plan of `commit`, the stages refer to that one by its new id.
    pub(super) fn accept_plan(&mut self, commit: Commit, output: PlanOutput) {
        let revision = output.planned.revision.clone();
        if let Some(superseded) = self.planning.accept_plan(commit, output) {
            self.control.rename_revision(&revision, &superseded);
        }
    }

    fn build_rejection(&self, commit: Commit, cause: RejectionCause) -> CommitRejection {
        CommitRejection::new(
            commit,
            cause,
            self.planning.get_accepted_commit().map(|accepted| &**accepted.planned.plan.model()),
        )
    }

    /// Sets or clears the rejection. A new one is recorded in the history, unless its commit was already rejected.
    fn set_rejection(&self, rejection: Option<CommitRejection>) {
        let previous = std::mem::replace(&mut self.context.state.sync_errors.write().rejection, rejection.clone());
        if let Some(rejection) = rejection
            && previous.is_none_or(|previous| previous.commit != rejection.commit)
        {
            let reason = match rejection.cause {
                RejectionCause::Signature(_) => HistoryReason::SignatureRejected,
                _ => HistoryReason::CommitRejected,
            };
            self.record_error(reason, rejection.to_string(), ScopedMessage::clone(&rejection.scoped));
            self.context.state.notify_changed();
        }
    }

    /// Logs `message` and adds it to the history. Operators who are limited to namespaces read `scoped` instead.
    pub(super) fn record_error(&self, reason: HistoryReason, message: String, scoped: ScopedMessage) {
        tracing::warn!("{}", muster_manifests::escape_controls(&message));
        let record =
            HistoryEvent { scoped: Some(Box::new(scoped)), ..HistoryEvent::new(Topic::Rejection, reason, message) };
        if let Err(error) = self.runtime.block_on(self.context.store.write(Batch::default().append_history([record]))) {
            tracing::error!(%error, %reason, "cannot write a history record");
        }
    }
}
