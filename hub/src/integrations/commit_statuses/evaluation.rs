//! Derives a commit's status from its progress. Every reader of the repository sees the description, so it quotes
//! nothing from a cluster, a registry or another repository.

use git2::Oid;
use muster_protocol::{
    agent::report::{Health, SyncState},
    api::{CommitProgress, CommitStage, Filter, FleetReason},
};

use super::State;
use crate::service::query::{self, Awaited, ClusterView, CommitSelector, CommitState, Scope, Snapshot, SourceView};

/// Returns the state and description of the fleet repository's `head`, or `None` while it is neither published nor
/// rejected. An error that a source's newer version has caused is reported to that source instead.
pub(super) fn evaluate_head(snapshot: &Snapshot, head: Oid) -> Option<(State, String)> {
    match snapshot.get_commit_state(CommitSelector::Head(Some(head))) {
        CommitState::Pending => return None,
        CommitState::Rejected(rejection) => return Some((State::Failure, rejection.to_string())),
        CommitState::Published => {}
    }
    if let Some(error) = snapshot.current.as_ref()?.list_errors(false).into_iter().find(|error| !error.is_pending) {
        let location = error.details.split_once(": ").map(|(location, _)| format!(": see {location}"));
        return Some((State::Failure, error.format_summary() + &location.unwrap_or_default()));
    }
    let progress = query::evaluate_progress(snapshot, &Awaited::FleetCommit(&head.to_string()), &Filter::default());
    let scope = Scope::default();
    let failing = snapshot
        .list_cluster_views(&scope)
        .find(|view| view.get_applied_commit() == snapshot.commit() && is_failing(view));
    Some(describe_progress(&progress.ok()?, failing.map(|view| format!("on {}", view.name()))))
}

/// Returns the state and description of `commit`, which is the newest of the sources `views`, or `None` while it is
/// neither published nor rejected.
pub(super) fn evaluate_source_commit(
    snapshot: &Snapshot,
    commit: &str,
    views: &[&SourceView],
) -> Option<(State, String)> {
    let awaited = Awaited::SourceCommit(commit, views.to_vec());
    let progress = query::evaluate_progress(snapshot, &awaited, &Filter::default()).ok()?;
    if progress.stage == CommitStage::Rejected {
        let summary = match progress.reason {
            FleetReason::SourceFailed => "The commit was rejected",
            FleetReason::TenantFailed => "The tenant's files have errors",
            _ => "An App has errors",
        };
        let errors = progress.error.unwrap_or_default();
        let location = views.iter().find_map(|view| find_own_location(&errors, &view.source.repo));
        return Some((State::Failure, format!("{summary}: see {}", location.unwrap_or("`muster sources`"))));
    }
    if progress.reason == FleetReason::NotPublished {
        return None;
    }
    let scope = Scope::default().with_apps(snapshot, &awaited);
    let has_commit = |view: &ClusterView| view.is_up_to_date && view.pinned.is_none();
    let is_any_failing = snapshot.list_cluster_views(&scope).any(|view| has_commit(&view) && is_failing(&view));
    Some(describe_progress(&progress, is_any_failing.then(|| "on a cluster".into())))
}

fn is_failing(view: &ClusterView) -> bool {
    view.sync == SyncState::Failed || view.health == Health::Degraded
}

fn describe_progress(progress: &CommitProgress, failure_location: Option<String>) -> (State, String) {
    match (progress.stage, failure_location) {
        (CommitStage::Done, _) => {
            (State::Success, format!("Synced and healthy on {0} of {0} clusters", progress.clusters))
        }
        (CommitStage::Halted, _) => (State::Failure, "A rollout has halted or rolled back".into()),
        (CommitStage::Rolling, Some(location)) => (State::Failure, format!("Failed or degraded {location}")),
        _ if progress.reason == FleetReason::SourcePending => (State::Pending, "Fetching a source".into()),
        _ => (State::Pending, "Syncing to the clusters".into()),
    }
}

/// Finds the first file of `repo` in `errors`, and returns its path within that repository, with its line if it has one.
fn find_own_location<'a>(errors: &'a str, repo: &str) -> Option<&'a str> {
    let (_, rest) = errors.split_once(&format!("{}//", repo.trim_end_matches('/')))?;
    let location = rest.split([' ', ';', '\'', '"']).next()?.trim_end_matches([':', ',', ')']);
    Some(location).filter(|location| !location.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_location_in_the_own_repository_is_quoted() {
        let errors =
            "App a: https://example.com/bank//db.yaml:3: secret; https://example.com/shop//deploy/web.yaml:7: bad";
        assert_eq!(find_own_location(errors, "https://example.com/shop/"), Some("deploy/web.yaml:7"));
        assert_eq!(find_own_location(errors, "https://example.com/ban"), None);
    }
}
