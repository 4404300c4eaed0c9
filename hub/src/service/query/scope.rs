//! Which clusters and objects a request is about.

use std::collections::BTreeSet;

use muster_manifests::{
    Cluster, ClusterId,
    select::{LabelSelector, parse_selector},
};
use muster_object::ObjectKey;
use muster_protocol::api::Filter;

use super::{Awaited, Snapshot, app_scope::AppScope};
use crate::{publication::PinnedClusters, service::Error};

/// A filter on clusters, namespaces and Apps. The default matches everything, whatever the reader may see.
#[derive(Default)]
pub struct Scope {
    cluster: Option<String>,
    labels: LabelSelector,
    /// `None` matches every namespace, and cluster-scoped objects.
    pub namespaces: Option<BTreeSet<String>>,
    apps: Option<AppScope>,
}

impl Scope {
    /// Limits `filter` to the reader's namespaces. An unknown cluster is an error, since an empty result looks healthy.
    pub fn new(snapshot: &Snapshot, filter: &Filter) -> Result<Self, Error> {
        let non_empty = |text: &Option<String>| text.clone().filter(|text| !text.is_empty());
        let cluster = non_empty(&filter.cluster);
        if snapshot.current.is_some()
            && let Some(cluster) = &cluster
        {
            snapshot.context.find_member(cluster)?;
        }
        let labels = parse_selector(filter.selector.as_deref().unwrap_or_default())?;
        let namespaces = match non_empty(&filter.namespace) {
            Some(name) if snapshot.visible.is_some_and(|visible| !visible.contains(&name)) => {
                return Err(Error::NamespaceForbidden(name));
            }
            Some(name) => Some([name].into()),
            None => snapshot.visible.cloned(),
        };
        Ok(Self { cluster, labels, namespaces, apps: None })
    }

    /// Limits the scope to the objects of the Apps that `awaited` concerns.
    pub fn with_apps(self, snapshot: &Snapshot, awaited: &Awaited) -> Self {
        let names = awaited.list_apps().map(|apps| apps.into_iter().map(|app| app.name.clone()).collect());
        Self { apps: names.map(|names| AppScope::new(snapshot, names)), ..self }
    }

    /// Returns true if only some Apps' objects are in the scope.
    pub fn is_limited_to_apps(&self) -> bool {
        self.apps.is_some()
    }

    /// Returns true if every object is in the scope.
    pub fn has_all_objects(&self) -> bool {
        self.namespaces.is_none() && self.apps.is_none()
    }

    /// Returns true if `pinned` holds back an object in the scope.
    pub fn has_pinned_object(&self, pinned: &PinnedClusters) -> bool {
        pinned.namespaces.iter().any(|name| self.has_namespace(name))
            && (self.apps.is_none() || pinned.keys.iter().any(|key| self.has_object(key)))
    }

    /// Returns the scope of everything that the reader may see.
    pub fn all_visible(snapshot: &Snapshot) -> Self {
        Self { namespaces: snapshot.visible.cloned(), ..Self::default() }
    }

    /// Returns true if `cluster` matches the name and the label selector.
    pub fn has_cluster(&self, cluster: &Cluster) -> bool {
        self.cluster.as_ref().is_none_or(|name| *name == cluster.name) && self.labels.matches(&cluster.labels)
    }

    /// Like [`Self::has_cluster`], for a record that may have no cluster, or one that Git no longer declares.
    pub fn has_cluster_named(&self, snapshot: &Snapshot, name: Option<&str>) -> bool {
        match name.and_then(|name| snapshot.find_cluster_id(name)).map(|id: ClusterId| &snapshot.clusters()[id.index()])
        {
            Some(cluster) => self.has_cluster(cluster),
            None => {
                self.labels.match_expressions.is_empty()
                    && self.cluster.as_deref().is_none_or(|cluster| Some(cluster) == name)
            }
        }
    }

    /// Returns true if the namespace and the App of `key` are in the scope.
    pub fn has_object(&self, key: &ObjectKey) -> bool {
        self.has_namespace(key.namespace()) && self.apps.as_ref().is_none_or(|apps| apps.has_object(key))
    }

    /// Returns true if the namespace `name` is in the scope.
    pub fn has_namespace(&self, name: &str) -> bool {
        self.namespaces.as_ref().is_none_or(|namespaces| namespaces.contains(name))
    }
}
