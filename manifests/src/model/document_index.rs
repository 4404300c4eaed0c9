//! The documents that a lowering can look up: Flux's and Argo CD's objects, ConfigMaps and Secrets, by cluster.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;

use super::{
    Guardrail, Object,
    child::{ChildSpec, Lineage},
};
use crate::ClusterSet;

/// The part of an App's output in which documents are found.
pub(crate) struct Provider {
    pub app_id: Arc<str>,
    /// `None` for a root.
    pub spec: Option<Arc<ChildSpec>>,
    /// What the children that it declares inherit.
    pub lineage: Lineage,
    /// The Guardrails whose `paths` apply to it.
    pub guardrails: Vec<Arc<Guardrail>>,
}

impl Provider {
    /// Whether it may have objects in `namespace`.
    pub fn allows_namespace(&self, namespace: &str) -> bool {
        self.lineage.confining_namespace.as_deref().is_none_or(|only| only == namespace)
            && self.guardrails.iter().all(|guardrail| guardrail.allows_namespace(namespace))
    }

    /// Of two providers of one key, the one with the lower rank is used: first the less restricted, and then a child
    /// before a root, whose output only bootstraps its children.
    pub fn compute_rank(&self) -> (usize, bool) {
        let restriction_count = self.guardrails.len()
            + self.lineage.service_accounts.len()
            + usize::from(self.lineage.confining_namespace.is_some());
        (restriction_count, self.app_id == self.lineage.root)
    }
}

/// One version of a document, and the clusters that have it.
pub(crate) struct IndexEntry {
    pub object: Arc<Object>,
    pub provider: Arc<Provider>,
    pub clusters: ClusterSet,
}

/// The versions of one document. Their clusters are disjoint.
#[derive(Default)]
pub(crate) struct Versions {
    pub entries: Vec<IndexEntry>,
    /// The union of their clusters.
    pub clusters: ClusterSet,
}

/// Documents by kind, and then by key.
#[derive(Default)]
pub(crate) struct DocumentIndex(BTreeMap<String, BTreeMap<ObjectKey, Versions>>);

impl DocumentIndex {
    /// Adds `object` for those of `clusters` that have no document with its key yet. Returns an entry with other
    /// content that one of `clusters` has instead.
    pub fn insert(
        &mut self,
        object: &Arc<Object>,
        provider: &Arc<Provider>,
        clusters: &ClusterSet,
    ) -> Option<&IndexEntry> {
        let versions = self.0.entry(object.key.kind().to_owned()).or_default().entry(object.key.clone()).or_default();
        let overlap = clusters.intersection(&versions.clusters);
        let added = clusters.difference(&overlap);
        versions.clusters.union_with(&added);
        match versions.entries.last_mut() {
            _ if added.is_empty() => {}
            Some(last) if Arc::ptr_eq(&last.object, object) && Arc::ptr_eq(&last.provider, provider) => {
                last.clusters.union_with(&added);
            }
            _ => versions.entries.push(IndexEntry {
                object: object.clone(),
                provider: provider.clone(),
                clusters: added,
            }),
        }
        let first_cluster = overlap.iter().next()?;
        let entry = versions.entries.iter().find(|entry| entry.clusters.contains(first_cluster));
        entry.filter(|entry| !entry.object.has_same_content(object))
    }

    /// The versions of the document `key`.
    pub fn find_versions(&self, key: &ObjectKey) -> Option<&Versions> {
        self.0.get(key.kind())?.get(key)
    }

    /// The documents of one kind, in the order of their keys.
    pub fn iter_kind(&self, group: &str, kind: &str) -> impl Iterator<Item = (&ObjectKey, &Versions)> {
        self.0.get(kind).into_iter().flatten().filter(move |(key, _)| key.group() == group)
    }
}
