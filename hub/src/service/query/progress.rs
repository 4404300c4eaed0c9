//! Whether the fleet runs a commit yet, as `muster wait` polls it.

use std::collections::HashSet;

use muster_manifests::{ClusterSet, LoadedModel};
use muster_protocol::{
    agent::report::{Health, SyncState},
    api::{CommitProgress, CommitStage, Connection, Filter, FleetReason, ProgressQuery},
};

use super::{Awaited, ClusterView, Scope, Snapshot, status::scope_rollout};
use crate::{control::status::ControlStatus, ids::RevisionId, service::Error};

/// The limit of [`CommitProgress::waiting`].
const MAX_LISTED_CAUSES: usize = 10;

/// Returns the progress of the commit in `query`, or else of the newest commit and sources. Blocks on Git.
pub fn get_progress(snapshot: &Snapshot, query: ProgressQuery) -> Result<CommitProgress, Error> {
    let ProgressQuery { commit, cluster, selector, namespace } = query;
    let filter = Filter { cluster, selector, namespace, ..Filter::default() };
    let Some(commit) = commit.map(|commit| commit.to_ascii_lowercase()) else {
        return evaluate_progress(snapshot, &Awaited::Newest, &filter);
    };
    let prefix = Some(commit.strip_prefix("sha256:").unwrap_or(&commit)).filter(|prefix| is_hash_prefix(prefix));
    let sources = snapshot.list_source_views(&create_namespace_scope(snapshot, &filter)?);
    evaluate_progress(snapshot, &Awaited::find_commit(snapshot, prefix.ok_or(Error::InvalidCommit)?, &sources), &filter)
}

fn create_namespace_scope(snapshot: &Snapshot, filter: &Filter) -> Result<Scope, Error> {
    Scope::new(snapshot, &Filter { namespace: filter.namespace.clone(), ..Filter::default() })
}

/// Returns the progress of `awaited` on the clusters and in the namespace of `filter`. Blocks on Git.
pub fn evaluate_progress(snapshot: &Snapshot, awaited: &Awaited, filter: &Filter) -> Result<CommitProgress, Error> {
    let build_progress = |stage, reason, error| CommitProgress {
        stage,
        reason,
        error,
        commit: snapshot.commit().map(String::from),
        source: awaited.describe_source(),
        clusters: 0,
        ready: 0,
        waiting: Vec::new(),
        held: 0,
    };
    if let Some(obstacle) = awaited.find_obstacle(snapshot, &create_namespace_scope(snapshot, filter)?) {
        return Ok(build_progress(obstacle.stage, obstacle.reason, obstacle.message));
    }

    // The cluster is validated only once the commit is published, since that commit may add it.
    let is_whole_fleet = filter.cluster.is_none() && filter.selector.is_none();
    let scope = Scope::new(snapshot, filter)?.with_apps(snapshot, awaited);
    let mut views: Vec<_> = snapshot.list_cluster_views(&scope).collect();
    if views.is_empty() && is_whole_fleet && scope.is_limited_to_apps() {
        // The change may remove the Apps' last objects, which a cluster reports only once it has the bundle.
        let all_objects = Scope::default();
        let behind = snapshot
            .list_cluster_views(&all_objects)
            .filter(|view| view.connection == Connection::Connected && !view.is_up_to_date);
        views.extend(behind.map(|view| snapshot.get_cluster_view(view.id, &scope)));
    } else if views.is_empty() && !snapshot.clusters().is_empty() {
        return Err(Error::NoMatchingCluster);
    }
    views.retain(|view| !view.cluster.intermittent);
    let live = snapshot.context.state.get_control_status();
    let moving_clusters = list_moving_clusters(&live, &scope);
    // The rollout of a later change does not count, if the revision that it starts from contains the awaited one.
    let contains_awaited = |revision: &RevisionId, model: Option<&LoadedModel>, target_commit: &str| {
        let model = model.or_else(|| Some(&**live.plans.get(revision)?.model()));
        model.is_some_and(|model| awaited.is_contained_in(snapshot, revision, model, target_commit))
    };
    let mut rollouts = Vec::new();
    for (index, rollout) in live.rollouts.iter().enumerate() {
        let is_later = || {
            live.completed_revisions.get(index).is_some_and(|revision| contains_awaited(revision, None, &rollout.to))
        };
        rollouts.extend(scope_rollout(snapshot, &scope, rollout).filter(|_| !is_later()));
    }
    let pins = snapshot
        .list_pins(&scope)
        .into_iter()
        .filter(|pin| !contains_awaited(&pin.revision, pin.model.as_deref(), pin.target.get_commit()));
    let pinned_clusters = ClusterSet::union(pins.map(|pin| &pin.clusters));
    let runs_commit = |view: &ClusterView| is_ready(view) && !pinned_clusters.contains(view.id);
    let mut unready: Vec<_> =
        views.iter().filter(|view| !runs_commit(view) || moving_clusters.contains(view.name())).collect();
    unready.sort_by_cached_key(|view| view.get_condition());
    let describe_cluster = |view: &&ClusterView| match view.format_message() {
        _ if runs_commit(view) => format!("{}: replicas are moving", view.name()),
        Some(message) => format!("{}: {}: {message}", view.name(), view.get_condition().label()),
        None => format!("{}: {}", view.name(), view.get_condition().label()),
    };
    let shortfalls =
        super::list_shortfalls(snapshot.context, &scope).into_iter().map(|shortfall| shortfall.to_string());
    if !is_whole_fleet && unready.is_empty() {
        rollouts.clear();
    }
    rollouts.sort_by_key(|rollout| !rollout.state.has_failed());
    let causes = rollouts.iter().map(ToString::to_string).chain(shortfalls).chain(unready.iter().map(describe_cluster));
    let waiting: Vec<_> = causes.take(MAX_LISTED_CAUSES).collect();
    let (stage, reason) = match rollouts.first() {
        Some(rollout) if rollout.state.has_failed() => (CommitStage::Halted, FleetReason::RolloutFailed),
        _ if waiting.is_empty() => (CommitStage::Done, FleetReason::Ready),
        _ => (CommitStage::Rolling, FleetReason::Progressing),
    };
    let error = if scope.is_limited_to_apps() { None } else { snapshot.find_error() };
    Ok(CommitProgress {
        clusters: views.len() as u32,
        ready: (views.len() - unready.len()) as u32,
        held: views.iter().fold(0, |held, view| held.saturating_add(view.counts.held)),
        waiting,
        ..build_progress(stage, reason, error.map(|(_, message)| message))
    })
}

fn is_hash_prefix(text: &str) -> bool {
    (4..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit())
}

/// Lists the available clusters on which a workload in `scope` has not reached its target share.
fn list_moving_clusters<'a>(live: &'a ControlStatus, scope: &Scope) -> HashSet<&'a str> {
    let mut names = HashSet::new();
    for (_, state) in live.scheduler.workloads.iter().filter(|(key, _)| scope.has_object(key)) {
        for name in state.shares.keys().chain(state.targets.keys()) {
            let differs = state.is_target_stale || state.shares.get(name) != state.targets.get(name);
            if differs && !state.constraints.lost.contains(name) {
                names.insert(name.as_str());
            }
        }
    }
    names
}

/// Returns true if the cluster runs its newest bundle and is healthy. Unrepaired drift and held removals do not count.
fn is_ready(view: &ClusterView) -> bool {
    view.connection == Connection::Connected
        && view.is_up_to_date
        && view.health == Health::Healthy
        && view.sync != SyncState::Failed
        && [view.counts.syncing, view.counts.failed, view.counts.paused] == [0; 3]
}
