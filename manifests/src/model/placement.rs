//! How an object's clusters are chosen.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::SyncOptions;

use crate::{
    ClusterSet, Fleet, cluster::set::ClusterNames, diagnostics::location::SourceLocation, overrides::Edit,
    select::LabelSelector,
};

/// What chooses an object's clusters. For an App's object, the App does instead, or limits a direct placement.
#[derive(Clone)]
pub(crate) enum Placement {
    /// The highest-ranked propagation policy that selects the object.
    ByPolicy,
    /// The object goes to every cluster, whatever policies select it.
    AllClusters,
    /// No policy can propagate the object.
    Excluded(&'static Exclusion),
    /// The object's own document. Propagation policies do not apply, and it is not propagated as a dependency.
    Direct(Arc<DirectPlacement>),
}

/// Why an object is not propagated, for diagnostics and `explain`.
pub(crate) struct Exclusion {
    pub reason: &'static str,
    pub help: Option<&'static str>,
}

/// Clusters, overrides and sync options that are declared for exactly one object.
pub(crate) struct DirectPlacement {
    /// The document that declares the placement and contains the object.
    pub location: SourceLocation,
    /// That document's labels. Only Guardrails match them.
    pub document_labels: BTreeMap<String, String>,
    pub clusters: ClusterSelection,
    /// Applied before any override policy. Clusters with equal overrides share an entry.
    pub overrides: Vec<(ClusterNames, Vec<Edit>)>,
    pub overrides_location: SourceLocation,
    /// Whether any of `overrides` can change the object's labels.
    pub may_relabel: bool,
    pub sync_options: SyncOptions,
    pub syntax: &'static DirectSyntax,
}

/// How a dialect spells a [`DirectPlacement`]. It affects messages and their locations, never a plan.
pub(crate) struct DirectSyntax {
    /// Precedes the object's kind in the document's kind.
    pub kind_prefix: &'static str,
    pub placement_pointer: &'static str,
    pub retain_replicas_pointer: &'static str,
    pub cluster_list_field: &'static str,
    pub cluster_selector_field: &'static str,
    /// The field that names the cluster in an entry of the overrides list.
    pub override_cluster_field: &'static str,
}

/// The clusters of a [`DirectPlacement`].
pub(crate) enum ClusterSelection {
    /// No cluster, unless a replica preference supplies them.
    Unspecified,
    Listed(ClusterNames),
    Matching(LabelSelector),
}

impl DirectPlacement {
    /// Returns the location of the overrides for `cluster_name`.
    pub fn locate_overrides(&self, cluster_name: &str) -> SourceLocation {
        self.overrides_location.join(format_args!("{}={cluster_name}", self.syntax.override_cluster_field))
    }
}

impl ClusterSelection {
    /// Returns the selected clusters of `fleet`.
    pub fn resolve(&self, fleet: &Fleet) -> ClusterSet {
        match self {
            Self::Unspecified => ClusterSet::new(),
            Self::Listed(names) => fleet.resolve_names(names.iter()),
            Self::Matching(selector) => selector.select_clusters(fleet),
        }
    }
}
