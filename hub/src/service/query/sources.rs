//! The sources that Apps name: their versions and errors, as far as the reader may see them.

use std::{collections::BTreeMap, sync::Arc};

use muster_manifests::{AppStatus, SourceRef, SourceVersion};
use muster_protocol::api::{self, Filter, Page, SourceReason};

use super::{Scope, Snapshot, paging};
use crate::{
    service::Error,
    source::{FetchErrorKind, SourceStatus},
    state::errors::VisibleError,
};

/// One source within a [`Scope`].
pub struct SourceView<'a> {
    pub source: SourceRef,
    pub status: SourceStatus,
    /// The version in the published revision.
    pub published: Option<&'a Arc<SourceVersion>>,
    /// The Apps in the scope that use it. Empty if only the root kustomization or an unpublished commit does.
    pub apps: Vec<&'a AppStatus>,
    snapshot: &'a Snapshot<'a>,
}

impl Snapshot<'_> {
    /// Lists the sources of the Apps in the namespaces of `scope`, or without namespaces every source, sorted.
    pub fn list_source_views(&self, scope: &Scope) -> Vec<SourceView<'_>> {
        let mut statuses = self.context.tracker.list_statuses();
        let find_published = |source: &SourceRef| self.current.as_ref()?.lock.get_versions().get(source);
        let is_in_scope = |app: &&AppStatus| self.is_app_in_scope(app, scope);
        let mut apps_by_source = BTreeMap::<_, Vec<_>>::new();
        for app in self.current.iter().flat_map(|current| current.plan.model().apps()).filter(is_in_scope) {
            // The Apps of a tenant that has an error are not built, and only their outputs name their sources.
            let in_output = app.list_source_versions().map(|(source, _)| source).filter(|_| app.error.is_none());
            for source in app.sources.iter().chain(in_output.filter(|source| !app.sources.contains(source))) {
                apps_by_source.entry(source).or_default().push(app);
            }
        }
        let build_view = |source, status, apps| SourceView {
            published: find_published(&source),
            source,
            status,
            apps,
            snapshot: self,
        };
        let mut views = Vec::new();
        for (source, apps) in apps_by_source {
            // A source that a Guardrail forbids is not tracked.
            if let Some((source, status)) = statuses.remove_entry(source) {
                views.push(build_view(source, status, apps));
            }
        }
        if scope.namespaces.is_none() && self.visible.is_none() {
            views.extend(statuses.into_iter().map(|(source, status)| build_view(source, status, Vec::new())));
            views.sort_by(|left, right| left.source.cmp(&right.source));
        }
        views
    }

    /// Lists the reader's sources that stay at an earlier version, each with its error. The error of a source without
    /// any version is that of its Apps.
    pub fn list_source_errors(&self) -> Vec<(SourceRef, String)> {
        let views = self.list_source_views(&Scope::all_visible(self)).into_iter();
        let in_use = views.filter(|view| view.status.version.is_some() && view.is_in_use());
        in_use.filter_map(|view| Some((view.source.clone(), view.describe_failure()?))).collect()
    }
}

impl SourceView<'_> {
    /// Whether the published revision asks for it.
    pub fn is_in_use(&self) -> bool {
        self.published.is_some() || !self.apps.is_empty()
    }

    /// Returns the most severe state that applies.
    pub fn get_reason(&self) -> SourceReason {
        match &self.status.error {
            Some(error) if error.kind == FetchErrorKind::Rejected => SourceReason::VersionRejected,
            Some(_) => SourceReason::FetchFailed,
            None if self.status.is_pending() => SourceReason::FetchPending,
            None if self.status.version.as_ref() != self.published => SourceReason::NotPublished,
            None if self.apps.iter().any(|app| app.get_failure().is_some()) => SourceReason::AppFailed,
            None => SourceReason::Published,
        }
    }

    /// Names the source with its error, and with the version at which it stays.
    pub fn describe_failure(&self) -> Option<String> {
        self.status.describe_failure(&self.source, self.snapshot.visible.is_none())
    }

    fn to_status(&self) -> api::SourceStatus {
        let visible = self.snapshot.visible;
        let describe_app = |app: &&AppStatus| Some(VisibleError::new(app.get_failure()?, visible)?.to_string());
        api::SourceStatus {
            repo: self.source.repo.clone(),
            selector: self.source.selector.to_string(),
            reason: self.get_reason(),
            published: self.published.map(convert_version),
            newest: self.status.version.as_ref().map(convert_version),
            error: self.status.format_error(visible.is_none()).or_else(|| self.apps.iter().find_map(describe_app)),
            apps: self.apps.iter().map(|app| app.name.to_string()).collect(),
        }
    }
}

fn convert_version(version: &Arc<SourceVersion>) -> api::SourceVersion {
    let SourceVersion { id, tag, origin_commit, author, subject, .. } = SourceVersion::clone(version);
    api::SourceVersion { id, label: version.to_string(), tag, origin_commit, author, subject }
}

/// Returns a page of the sources whose Apps have objects in the namespace and on the clusters of `filter`.
pub fn get_sources_page(snapshot: &Snapshot, filter: &Filter) -> Result<Page<api::SourceStatus>, Error> {
    let scope = Scope::new(snapshot, filter)?;
    let mut views = snapshot.list_source_views(&scope);
    if filter.cluster.is_some() || filter.selector.is_some() {
        let apps = snapshot.list_placed_apps(&scope);
        views.retain(|view| view.apps.iter().any(|app| apps.contains(&app.name)));
    }
    let start = filter.after.as_deref().map_or(Ok(0), str::parse).map_err(|_| Error::InvalidCursor)?;
    let numbered = views.iter().enumerate().skip(start);
    let Page { items, next } =
        paging::take_page(numbered, paging::get_page_size(filter), |(index, _)| (index + 1).to_string());
    Ok(Page { items: items.into_iter().map(|(_, view)| view.to_status()).collect(), next })
}
