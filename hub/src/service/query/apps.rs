//! The published Apps, as far as the reader may see them.

use muster_manifests::AppStatus;
use muster_protocol::api::{AppSummary, Filter, Page};

use super::{Scope, Snapshot, paging};
use crate::{service::Error, state::errors::VisibleError};

impl Snapshot<'_> {
    /// Whether one of the reader's namespaces owns `app`.
    pub fn is_app_visible(&self, app: &AppStatus) -> bool {
        self.visible.is_none_or(|visible| !visible.is_disjoint(&app.owners))
    }

    /// Whether `app` is visible, and concerns a namespace of `scope`.
    pub(super) fn is_app_in_scope(&self, app: &AppStatus, scope: &Scope) -> bool {
        self.is_app_visible(app)
            && (scope.namespaces.is_none() || app.owners.union(&app.namespaces).any(|name| scope.has_namespace(name)))
    }

    /// The names of the parents of `app` that the reader may see.
    pub fn list_visible_parents(&self, app: &AppStatus) -> Vec<String> {
        let parents = app.parents.iter().filter_map(|name| self.current.as_ref()?.plan.model().find_app(name));
        parents.filter(|parent| self.is_app_visible(parent)).map(|parent| parent.name.to_string()).collect()
    }

    /// Returns the whole name of the visible App that `name` stands for, or else `name`.
    pub fn resolve_app_name(&self, name: &str) -> Result<String, Error> {
        let Some(current) = &self.current else { return Ok(name.to_owned()) };
        let app = current.plan.model().resolve_app_name(name, |app| self.is_app_visible(app))?;
        Ok(app.map_or(name, |app| &app.name).to_owned())
    }

    fn summarize_app(&self, app: &AppStatus) -> AppSummary {
        let error = app.isolated_error.as_ref().and_then(|error| VisibleError::new(error, self.visible));
        AppSummary {
            name: app.name.to_string(),
            kind: app.kind.clone(),
            parents: self.list_visible_parents(app),
            origin: app.origin.to_string(),
            source: app.source.clone(),
            reason: format!("{:?}", app.reason),
            error: error.map(|error| error.to_string()),
            cluster_count: app.clusters,
            object_count: app.objects,
        }
    }
}

/// Returns a page of the Apps in the namespace and on the clusters of `filter`, sorted by name.
pub fn get_apps_page(snapshot: &Snapshot, filter: &Filter) -> Result<Page<AppSummary>, Error> {
    let scope = Scope::new(snapshot, filter)?;
    let Some(plan) = snapshot.current.as_ref().map(|current| &current.plan) else {
        return Ok(Page { items: Vec::new(), next: None });
    };
    let has_cluster = |app: &AppStatus| {
        let clusters = [app.list_clusters(plan.fleet()), app.unbuilt_clusters.clone()];
        clusters.iter().flat_map(|clusters| clusters.iter()).any(|id| scope.has_cluster(plan.fleet().cluster(id)))
    };
    let apps = plan.model().apps().iter().filter(|app| {
        filter.after.as_deref().is_none_or(|after| *app.name > *after)
            && snapshot.is_app_in_scope(app, &scope)
            && ((filter.cluster.is_none() && filter.selector.is_none()) || has_cluster(app))
    });
    let Page { items, next } = paging::take_page(apps, paging::get_page_size(filter), |app| app.name.to_string());
    Ok(Page { items: items.into_iter().map(|app| snapshot.summarize_app(app)).collect(), next })
}
