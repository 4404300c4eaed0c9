//! A model together with what it was built from, which later commits fall back to.

mod app_names;
mod sources;

use std::{ops::Deref, sync::Arc};

use muster_object::prune::NamespaceScope;

use crate::{
    ClusterSet, IsolatedError,
    app::{AppStatus, DependencyGraph},
    model,
};
pub use app_names::AmbiguousAppName;
pub(crate) use sources::{CachedFile, HeldTenant, Listing, SourceSet};

/// The result of reading a commit: its model, to which it dereferences, and the state of its Apps and
/// tenants.
#[derive(Default)]
pub struct LoadedModel {
    pub(crate) model: model::Model,
    /// Sorted by name.
    pub(crate) apps: Vec<AppStatus>,
    pub(crate) dependencies: DependencyGraph,
    /// For each failing App or tenant, the clusters and namespaces in which it could have objects.
    pub(crate) unbuilt_scopes: Vec<(ClusterSet, NamespaceScope)>,
    /// The commit's own files, including those of held tenants.
    pub(crate) sources: Arc<SourceSet>,
    pub(crate) held_tenants: Vec<HeldTenant>,
    pub(crate) tenant_errors: Vec<IsolatedError>,
    /// Whether the commit was published before, possibly by a release with fewer checks.
    pub(crate) is_replayed: bool,
}

impl LoadedModel {
    /// The status of every App, sorted by name.
    pub fn apps(&self) -> &[AppStatus] {
        &self.apps
    }

    /// The valid dependencies between the Apps.
    pub fn dependencies(&self) -> &DependencyGraph {
        &self.dependencies
    }

    /// The sources that a kustomization at the root reads. They belong to no App.
    pub fn list_root_sources(&self) -> &[crate::SourceRef] {
        &self.sources.listing.root_build_sources
    }

    /// Finds the App `name`, which is `namespace/name` for a namespaced App.
    pub fn find_app(&self, name: &str) -> Option<&AppStatus> {
        self.apps.binary_search_by(|app| (*app.name).cmp(name)).ok().map(|index| &self.apps[index])
    }

    /// The namespaces of `cluster_name` in which failing Apps and tenants could have objects. An object that is missing
    /// from the plan there may still be in Git, so it must not be pruned.
    pub fn compute_unbuilt_scope(&self, cluster_name: &str) -> NamespaceScope {
        let mut union = NamespaceScope::default();
        let Some(id) = self.fleet.id(cluster_name) else { return union };
        for (_, scope) in self.unbuilt_scopes.iter().filter(|(clusters, _)| clusters.contains(id)) {
            union.merge(scope);
        }
        union
    }

    /// The errors of tenants, then those of Apps.
    pub fn list_isolated_errors(&self) -> impl Iterator<Item = &IsolatedError> {
        self.tenant_errors.iter().chain(self.apps.iter().flat_map(|app| &app.isolated_error))
    }
}

impl Deref for LoadedModel {
    type Target = model::Model;

    fn deref(&self) -> &model::Model {
        &self.model
    }
}

impl std::fmt::Debug for LoadedModel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Model({} clusters, {} objects)", self.fleet.clusters().len(), self.objects.len())
    }
}
