//! Reacts to changes of the sources that Apps name, and records them in the history.

use std::{
    collections::{BTreeSet, HashMap},
    time::Instant,
};

use muster_manifests::{LoadedModel, SourceRef};
use muster_protocol::api::{Audience, HistoryEvent, HistoryReason, ScopedMessage, Topic};

use super::Reconciler;
use crate::source::{SourceChange, SourceLock};

/// For each source, the namespaces whose operators own an App that uses it.
fn collect_owners(model: &LoadedModel) -> HashMap<&SourceRef, BTreeSet<String>> {
    let mut owners = HashMap::<_, BTreeSet<_>>::new();
    for app in model.apps() {
        for source in &app.sources {
            owners.entry(source).or_default().extend(app.owners.iter().cloned());
        }
    }
    owners
}

/// A source's URL and commits are not for other teams to read.
fn scope_message(summary: &str, owners: Option<&BTreeSet<String>>) -> ScopedMessage {
    ScopedMessage {
        audience: Audience::AnyOf(owners.cloned().unwrap_or_default()),
        summary: summary.into(),
        details: Vec::new(),
    }
}

/// Returns a history record, like that of a commit, for each version of `lock` that `previous` lacks.
pub(super) fn describe_new_versions(
    previous: &SourceLock,
    lock: &SourceLock,
    model: &LoadedModel,
) -> Vec<HistoryEvent> {
    if previous == lock {
        return Vec::new();
    }
    let owners = collect_owners(model);
    let records = lock.list_changes(previous).map(|(source, version)| {
        let message = format!("{}, from {source}", format!("{version} {}", version.subject).trim_end());
        HistoryEvent {
            scoped: Some(Box::new(scope_message(&message, owners.get(source)))),
            by: Some(version.author.clone()).filter(|author| !author.is_empty()),
            ..HistoryEvent::new(Topic::Commit, HistoryReason::CommitPublished, message)
        }
    });
    records.collect()
}

impl Reconciler {
    /// Returns when the hub first saw any of the versions of `lock` that replace a published one.
    pub(super) fn find_update_time(&self, lock: &SourceLock) -> Option<Instant> {
        let changes = lock.list_changes(&self.published_lock);
        changes.filter_map(|(source, _)| self.context.tracker.find_status(source)?.updated_at).min()
    }

    /// Requests a plan if `change` can affect one. Records the first of a source's consecutive errors, unless the source
    /// has no version, in which case its Apps fail with that error.
    pub(super) fn handle_source_change(&self, SourceChange { source, previous, current }: SourceChange) {
        if previous.version != current.version || current.version.is_none() {
            self.planning.request_source_update();
        }
        let is_new_error =
            previous.error.is_none() || previous.get_rejected_version() != current.get_rejected_version();
        let describe_failure = |is_fleet_viewer| current.describe_failure(&source, is_fleet_viewer);
        if is_new_error
            && current.version.is_some()
            && let Some((message, summary)) = describe_failure(true).zip(describe_failure(false))
        {
            let owners =
                self.planning.get_accepted_commit().map(|accepted| collect_owners(accepted.planned.plan.model()));
            let scoped = scope_message(&summary, owners.as_ref().and_then(|owners| owners.get(&source)));
            self.record_error(HistoryReason::FetchFailed, message, scoped);
        }
        self.context.state.notify_changed();
    }
}
