//! The change whose progress is requested: whether it is published, and which errors and rollouts concern it.

use std::sync::Arc;

use muster_manifests::{AppStatus, IsolatedError, LoadedModel, OwnerKind, SourceVersion};
use muster_protocol::api::{CommitStage, FleetReason, SourceReason};

use super::{CommitSelector, CommitState, Scope, Snapshot, SourceView, get_isolated_reason};
use crate::{ids::RevisionId, state::errors::VisibleError};

/// A shorter prefix would often match some commit among all the sources' histories.
const MIN_SOURCE_PREFIX_LENGTH: usize = 7;

/// What a progress query is about.
pub enum Awaited<'a> {
    /// The head of the branch, with the newest version of every source.
    Newest,
    /// The fleet repository's commit with this hash prefix, or a commit that the hub has not seen.
    FleetCommit(&'a str),
    /// The commit or digest with this prefix, and the sources that have it. Only their Apps count.
    SourceCommit(&'a str, Vec<&'a SourceView<'a>>),
}

/// Why no cluster can have the awaited change yet.
pub(super) struct Obstacle {
    pub stage: CommitStage,
    pub reason: FleetReason,
    pub message: Option<String>,
}

impl Obstacle {
    fn from_rejection(reason: FleetReason, message: Option<String>) -> Self {
        Self { stage: CommitStage::Rejected, reason, message }
    }

    fn from_delay(reason: FleetReason, message: Option<String>) -> Self {
        Self { stage: CommitStage::Unpublished, reason, message }
    }
}

impl SourceView<'_> {
    fn contains_commit(&self, snapshot: &Snapshot, version: Option<&SourceVersion>, prefix: &str) -> bool {
        version.is_some_and(|version| snapshot.context.tracker.contains_commit(&self.source, version, prefix))
    }

    fn has_published(&self, snapshot: &Snapshot, prefix: &str) -> bool {
        self.contains_commit(snapshot, self.published.map(Arc::as_ref), prefix)
    }

    fn has_fetched(&self, snapshot: &Snapshot, prefix: &str) -> bool {
        self.has_published(snapshot, prefix) || self.contains_commit(snapshot, self.status.version.as_deref(), prefix)
    }

    fn has_rejected(&self, snapshot: &Snapshot, prefix: &str) -> bool {
        self.contains_commit(snapshot, self.status.get_rejected_version(), prefix)
    }
}

impl<'a> Awaited<'a> {
    /// Looks for the commit `prefix` in the fleet repository, and then in `sources`. Blocks on Git.
    pub(super) fn find_commit(snapshot: &Snapshot, prefix: &'a str, sources: &'a [SourceView<'a>]) -> Self {
        let is_unknown = matches!(snapshot.get_commit_state(CommitSelector::Containing(prefix)), CommitState::Pending);
        let has_commit = |view: &&SourceView| {
            view.is_in_use() && (view.has_fetched(snapshot, prefix) || view.has_rejected(snapshot, prefix))
        };
        let candidates = if is_unknown && prefix.len() >= MIN_SOURCE_PREFIX_LENGTH { sources } else { &[] };
        let views: Vec<_> = candidates.iter().filter(has_commit).collect();
        if views.is_empty() { Self::FleetCommit(prefix) } else { Self::SourceCommit(prefix, views) }
    }

    /// Lists the only Apps that count. `None` if every object does, as for a source of the root kustomization.
    pub(super) fn list_apps(&self) -> Option<Vec<&'a AppStatus>> {
        let Self::SourceCommit(_, views) = self else { return None };
        let apps = views.iter().flat_map(|view| view.apps.iter().copied());
        views.iter().all(|view| !view.apps.is_empty()).then(|| apps.collect())
    }

    /// Names the published version of the first awaited source.
    pub(super) fn describe_source(&self) -> Option<String> {
        let Self::SourceCommit(_, views) = self else { return None };
        views.iter().find_map(|view| Some(format!("{} of {}", view.published?, view.source)))
    }

    /// `scope` has the namespaces whose errors count.
    pub(super) fn find_obstacle(&self, snapshot: &Snapshot, scope: &Scope) -> Option<Obstacle> {
        let selector = match self {
            Self::Newest => CommitSelector::Head(snapshot.context.source.get_head_id()),
            Self::FleetCommit(prefix) => CommitSelector::Containing(prefix),
            Self::SourceCommit(prefix, views) => return find_source_obstacle(snapshot, prefix, views),
        };
        match snapshot.get_commit_state(selector) {
            CommitState::Published => {}
            CommitState::Rejected(rejection) => {
                let (reason, message) = snapshot.describe_rejection(&rejection);
                return Some(Obstacle::from_rejection(reason, Some(message)));
            }
            CommitState::Pending => {
                let (reason, message) = snapshot.find_error().unzip();
                return Some(Obstacle::from_delay(reason.unwrap_or(FleetReason::NotPublished), message));
            }
        }
        let is_newest = matches!(self, Self::Newest);
        let mut errors = snapshot.current.as_ref()?.list_errors(is_newest);
        errors.retain(|error| error.affects_namespaces(scope.namespaces.as_ref()));
        let find_newer_version = || {
            let views = snapshot.list_source_views(scope);
            let find_view = |reason| views.iter().find(|view| view.is_in_use() && view.get_reason() == reason);
            if let Some(view) = find_view(SourceReason::VersionRejected) {
                return Some(Obstacle::from_rejection(FleetReason::SourceFailed, view.describe_failure()));
            }
            // A fetch can have failed since the one that found the version.
            let is_unpublished =
                |view: &&SourceView| view.is_in_use() && view.status.version.as_ref() != view.published;
            views.iter().find(is_unpublished).map(|view| describe_unpublished(snapshot, view))
        };
        // The next revision may fix an error.
        is_newest.then(find_newer_version).flatten().or_else(|| convert_errors(snapshot, errors))
    }

    /// Whether an earlier `revision`, whose content some clusters still run, already had the change, as far as the
    /// rollout to the fleet repository's `target_commit` is concerned.
    pub(super) fn is_contained_in(
        &self,
        snapshot: &Snapshot,
        revision: &RevisionId,
        model: &LoadedModel,
        target_commit: &str,
    ) -> bool {
        let Some(current) = &snapshot.current else { return false };
        match self {
            Self::Newest => false,
            Self::FleetCommit(prefix) => {
                // Such a rollout stages only sources' versions, or an App that starts to build, which is the commit's.
                let has_same_commit = revision.get_commit() == target_commit;
                let is_resolved = |error: &IsolatedError| {
                    (has_same_commit || error.is_pending)
                        && current.plan.model().list_isolated_errors().all(|other| other.subject != error.subject)
                };
                revision.to_current() != current.publication.revision
                    && !model.list_isolated_errors().any(is_resolved)
                    && (has_same_commit || snapshot.context.source.is_same_or_descendant(revision.get_commit(), prefix))
            }
            Self::SourceCommit(prefix, views) => views.iter().all(|view| {
                let has_commit = |app: &&AppStatus| {
                    let earlier = model.find_app(&app.name).filter(|earlier| earlier.error.is_none());
                    view.contains_commit(
                        snapshot,
                        earlier.and_then(|app| app.find_source_version(&view.source)),
                        prefix,
                    )
                };
                !view.apps.is_empty() && view.apps.iter().all(has_commit)
            }),
        }
    }
}

fn find_source_obstacle(snapshot: &Snapshot, prefix: &str, views: &[&SourceView]) -> Option<Obstacle> {
    if let Some(view) = views.iter().find(|view| !view.has_fetched(snapshot, prefix)) {
        return Some(Obstacle::from_rejection(FleetReason::SourceFailed, view.describe_failure()));
    }
    if let Some(view) = views.iter().find(|view| !view.has_published(snapshot, prefix)) {
        return Some(describe_unpublished(snapshot, view));
    }
    let model = snapshot.current.as_ref()?.plan.model();
    let list_uses = || views.iter().flat_map(|view| view.apps.iter().map(move |app| (view, *app)));
    let errors = list_uses().filter_map(|(_, app)| app.isolated_error.as_ref()).collect();
    convert_errors(snapshot, errors).or_else(|| {
        // An App without an error of its own keeps an earlier output while its tenant has one.
        let (_, app) = list_uses()
            .find(|(view, app)| !view.contains_commit(snapshot, app.find_source_version(&view.source), prefix))?;
        let is_own_tenant =
            |error: &&IsolatedError| error.kind == OwnerKind::Tenant && error.affects_namespaces(Some(&app.namespaces));
        let message = format!("App {} stays at an earlier version", app.name);
        convert_errors(snapshot, model.list_isolated_errors().filter(is_own_tenant).collect())
            .or(Some(Obstacle::from_delay(FleetReason::NotPublished, Some(message))))
    })
}

fn describe_unpublished(snapshot: &Snapshot, view: &SourceView) -> Obstacle {
    let blocker = snapshot.list_blockers().into_iter().find(|blocker| blocker.affects_sources());
    let (reason, message) = blocker.map_or_else(
        || (FleetReason::NotPublished, format!("the newest version of {} is being planned", view.source)),
        |blocker| snapshot.describe_blocker(blocker),
    );
    Obstacle::from_delay(reason, Some(message))
}

/// Returns the first failure among `errors` that the reader may see, or else the first App that waits for a source.
fn convert_errors(snapshot: &Snapshot, mut errors: Vec<&IsolatedError>) -> Option<Obstacle> {
    errors.sort_by_key(|error| error.is_pending);
    errors.into_iter().find_map(|error| {
        let message = Some(VisibleError::new(error, snapshot.visible)?.to_string());
        Some(match error.is_pending {
            true => Obstacle::from_delay(FleetReason::SourcePending, message),
            false => Obstacle::from_rejection(get_isolated_reason(error), message),
        })
    })
}
