//! The publication and the reader that one request's queries share.

use std::{collections::BTreeSet, sync::Arc};

use muster_manifests::{Cluster, ClusterId, PlannedResource};

use super::{ClusterView, Scope};
use crate::{
    auth::Principal, config::Delays, publication::PinnedClusters, service::QueryContext, state::PublishedState,
};

/// One publication, held for the duration of a request.
pub struct Snapshot<'a> {
    pub current: Option<Arc<PublishedState>>,
    pub(super) context: &'a QueryContext,
    /// The only namespaces that the reader may see. `None` for a viewer of the whole fleet.
    pub(super) visible: Option<&'a BTreeSet<String>>,
    /// Determines which clusters are reachable.
    pub(super) delays: Delays,
    /// The joined clusters, which replace those in Git while nothing is published.
    fallback_clusters: Vec<Cluster>,
}

impl<'a> Snapshot<'a> {
    /// Takes a snapshot for a reader of the whole fleet.
    pub fn new(context: &'a QueryContext) -> Self {
        let current = context.state.get_published();
        let members = if current.is_none() { context.members.list() } else { Vec::new() };
        let fallback_clusters =
            members.iter().map(|member| Cluster { name: member.name.to_string(), ..Cluster::default() }).collect();
        Self { current, context, visible: None, delays: context.state.get_delays(), fallback_clusters }
    }

    /// Takes a snapshot for `principal`. Every [`Scope`] created from it is limited to their namespaces.
    pub fn for_principal(context: &'a QueryContext, principal: &'a Principal) -> Self {
        Self { visible: principal.grant.get_visible_namespaces(), ..Self::new(context) }
    }

    /// Returns the published commit.
    pub fn commit(&self) -> Option<&str> {
        self.current.as_ref().map(|current| current.publication.revision.get_commit())
    }

    /// Returns the clusters, sorted by name and indexed by [`ClusterId`].
    pub fn clusters(&self) -> &[Cluster] {
        self.current.as_ref().map_or(&self.fallback_clusters, |current| current.publication.fleet.clusters())
    }

    /// Returns the id of the cluster `name`.
    pub fn find_cluster_id(&self, name: &str) -> Option<ClusterId> {
        let index = self.clusters().binary_search_by(|cluster| cluster.name.as_str().cmp(name)).ok()?;
        Some(ClusterId(index as u16))
    }

    /// Returns the published resources.
    pub fn rows(&self) -> &[Arc<PlannedResource>] {
        self.current.as_ref().map_or(&[], |current| &current.publication.resources)
    }

    /// Lists the clusters in `scope`. If it selects objects, only the clusters that have or report one of them
    /// are listed, and only those objects are evaluated.
    pub fn list_cluster_views<'s>(&'s self, scope: &'s Scope) -> impl Iterator<Item = ClusterView<'s>> {
        let count_objects = self.create_object_counter(scope);
        let pins = self.list_pins(scope);
        let clusters = (0..).map(ClusterId).zip(self.clusters()).filter(|(_, cluster)| scope.has_cluster(cluster));
        clusters.filter_map(move |(id, _)| {
            let object_count = count_objects(id);
            let view = ClusterView::new(self, id, scope, object_count, &pins);
            (object_count != Some(0) || view.list_reported_objects().next().is_some()).then_some(view)
        })
    }

    /// Lists the Apps that have an object on a cluster in `scope`.
    pub(super) fn list_placed_apps(&self, scope: &Scope) -> BTreeSet<&Arc<str>> {
        let Some(current) = &self.current else { return BTreeSet::new() };
        let clusters = (0..).map(ClusterId).zip(self.clusters()).filter(|(_, cluster)| scope.has_cluster(cluster));
        let ids: Vec<_> = clusters.map(|(id, _)| id).collect();
        let rows = self.rows().iter().filter(|row| ids.iter().any(|id| row.variant(*id).is_some()));
        rows.flat_map(|row| current.plan.model().iter_owning_apps(row.key())).collect()
    }

    /// Evaluates the cluster `id` by its objects in `scope`.
    pub fn get_cluster_view<'s>(&'s self, id: ClusterId, scope: &'s Scope) -> ClusterView<'s> {
        ClusterView::new(self, id, scope, self.create_object_counter(scope)(id), &self.list_pins(scope))
    }

    /// Lists the rollouts' pins that hold back an object in `scope`, the oldest first.
    pub(super) fn list_pins(&self, scope: &Scope) -> Vec<&PinnedClusters> {
        let pins = self.current.iter().flat_map(|current| &current.publication.pinned);
        pins.filter(|pinned| scope.has_pinned_object(pinned)).collect()
    }

    /// Returns a function that counts a cluster's objects in `scope`, unless that has all of them.
    fn create_object_counter(&self, scope: &Scope) -> impl Fn(ClusterId) -> Option<usize> {
        let rows = (!scope.has_all_objects()).then(|| self.rows().iter().filter(|row| scope.has_object(row.key())));
        let rows: Option<Vec<_>> = rows.map(Iterator::collect);
        move |id| Some(rows.as_ref()?.iter().filter(|row| row.variant(id).is_some()).count())
    }
}
