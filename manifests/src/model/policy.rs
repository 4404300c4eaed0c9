//! The policies that place, divide, override and restrict objects.

use std::{sync::Arc, time::Duration};

use muster_object::{
    ObjectKey,
    capacity::Toleration,
    sync_options::{AdoptionPolicy, DriftOptions},
};

use crate::{
    ClusterSet, Fleet,
    cluster::set::ClusterNames,
    diagnostics::location::SourceLocation,
    files::path_globs::PathGlobs,
    model::score::Score,
    overrides::OverrideRule,
    select::{Affinity, HasScope, PolicyScope},
};

/// A policy's key and source location.
#[derive(Clone)]
pub(crate) struct PolicyMeta {
    pub location: SourceLocation,
    pub key: ObjectKey,
}

/// Chooses the clusters of the objects that it selects, and how their replicas are divided.
pub(crate) struct PropagationPolicy {
    pub meta: PolicyMeta,
    pub scope: PolicyScope,
    pub priority: i32,
    /// Never empty; tried in order.
    pub groups: Vec<AffinityGroup>,
    pub tolerations: Vec<ClusterToleration>,
    pub spread: Option<SpreadConstraints>,
    /// Objects with the same value of this label go to the same clusters.
    pub affinity_label: Option<String>,
    /// Objects with the same value of this label go to different clusters.
    pub anti_affinity_label: Option<String>,
    pub strategy: ReplicaStrategy,
    pub propagate_dependencies: bool,
    pub application_failover: Option<ApplicationFailover>,
    pub cluster_failover: Option<Purge>,
    /// The clusters on which agents do not apply changes.
    pub suspended_clusters: Option<Affinity>,
    pub conflict: AdoptionPolicy,
    /// Whether objects stay on their clusters when they are deleted from Git.
    pub preserve_on_deletion: bool,
    /// The override policies that must exist, each with the location that names it.
    pub dependent_overrides: Vec<(SourceLocation, ObjectKey)>,
    /// Where the policy's document declares its clusters, for diagnostics.
    pub placement_pointer: &'static str,
    /// Where it declares `strategy`.
    pub strategy_pointer: &'static str,
}

/// An inclusive range of counts.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct CountRange {
    pub min: usize,
    pub max: usize,
}

impl Default for CountRange {
    fn default() -> Self {
        Self { min: 1, max: usize::MAX }
    }
}

/// Constraints on the number of selected clusters and regions.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SpreadConstraints {
    pub clusters: CountRange,
    pub regions: Option<CountRange>,
    pub needs_zone: bool,
    pub needs_provider: bool,
}

/// A named set of candidate clusters.
pub(crate) struct AffinityGroup {
    pub name: String,
    /// The group's own affinity, then its overflow affinities.
    pub tiers: Vec<Affinity>,
}

/// How replicas are distributed over the selected clusters.
pub(crate) enum ReplicaStrategy {
    Duplicated,
    Weighted(Vec<(Affinity, u64)>),
    ByCapacity,
    Aggregated,
}

/// A policy's toleration of a cluster taint.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterToleration {
    /// The taints that it matches.
    pub toleration: Toleration,
    /// How long a `NoExecute` taint is tolerated. `None` means indefinitely.
    pub period: Option<Duration>,
}

/// Evicts a workload from a cluster on which it stays unhealthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ApplicationFailover {
    /// How long the workload may be continuously unhealthy on a cluster.
    pub toleration: Duration,
    /// When the unhealthy copy is deleted.
    pub purge: Purge,
}

/// When the old copy of a workload is deleted after an eviction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purge {
    /// Once the new copy is healthy, or after this timeout.
    Gracefully(Duration),
    /// At once.
    Directly,
    /// Only after approval.
    Never,
}

/// Edits the objects that it selects, on the clusters of each rule.
pub(crate) struct OverridePolicy {
    pub meta: PolicyMeta,
    pub scope: PolicyScope,
    pub rules: Vec<OverrideRule>,
    /// Whether any rule can change an object's labels.
    pub may_relabel: bool,
}

/// The weight and replica limits of a cluster or group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ReplicaBounds {
    pub weight: u64,
    pub min: u32,
    pub max: u32,
}

impl ReplicaBounds {
    /// A weight with no minimum and no maximum.
    pub const fn from_weight(weight: u64) -> Self {
        Self { weight, min: 0, max: u32::MAX }
    }
}

/// Divides the replicas of one directly placed workload, by cluster name.
pub(crate) struct ReplicaPreference {
    pub meta: PolicyMeta,
    pub target: ObjectKey,
    pub total: u32,
    pub total_location: SourceLocation,
    pub clusters: Vec<(ClusterNames, ReplicaBounds)>,
    /// For the clusters that `clusters` does not name.
    pub default_bounds: ReplicaBounds,
    /// Whether replicas move back after a failover only with approval.
    pub manual_failback: bool,
    /// Whether a named cluster is used only if the workload's placement includes it too.
    pub intersect_with_placement: bool,
}

/// Divides the replicas of the workloads that it selects between groups of clusters.
pub(crate) struct Split {
    pub meta: PolicyMeta,
    pub scope: PolicyScope,
    /// Never empty.
    pub groups: Vec<SplitGroup>,
    pub score: Option<Arc<Score>>,
    pub failover: Option<bool>,
}

pub(crate) struct SplitGroup {
    pub clusters: Affinity,
    pub bounds: ReplicaBounds,
    pub is_standby: bool,
}

/// Restricts the objects that it selects, and the files in its `paths`.
pub(crate) struct Guardrail {
    pub meta: PolicyMeta,
    pub scope: PolicyScope,
    /// Whether `scope` applies. False if it has `paths` and no `resources`.
    pub has_selector: bool,
    pub paths: PathGlobs,
    pub only_clusters: Option<Affinity>,
    pub only_namespaces: Option<Vec<String>>,
    /// In lower case and without a trailing dot.
    pub only_domains: Option<Vec<String>>,
    pub only_chart_repos: Option<Vec<String>>,
    pub only_sources: Option<Vec<String>>,
    /// `None` if it does not restrict RBAC.
    pub only_cluster_roles: Option<Vec<String>>,
    pub extra_role_rules: Vec<super::PolicyRule>,
}

impl Guardrail {
    /// Whether `onlyNamespaces` is absent or contains `namespace`.
    pub fn allows_namespace(&self, namespace: &str) -> bool {
        self.only_namespaces.as_ref().is_none_or(|allowed| allowed.iter().any(|name| name == namespace))
    }

    /// Whether it selects `object` before overrides.
    pub fn selects_before_overrides(&self, object: &super::Object) -> bool {
        object.list_guardrail_subjects().any(|subject| self.scope.rank(subject).is_some())
    }

    /// Returns the clusters that it allows for an object in `namespace`.
    pub fn find_allowed_clusters(&self, namespace: &str, fleet: &Fleet) -> ClusterSet {
        match &self.only_clusters {
            _ if !self.allows_namespace(namespace) => ClusterSet::new(),
            Some(only) => only.select_clusters(fleet),
            None => fleet.all(),
        }
    }

    /// Whether its `paths` are a tenant's files, which must not affect other namespaces.
    pub fn is_tenant(&self) -> bool {
        self.only_namespaces.is_some()
    }

    /// Sorts a tenant before those that may contain it.
    pub fn rank_tenant(&self) -> (usize, &ObjectKey) {
        (self.only_namespaces.as_ref().map_or(0, Vec::len), &self.meta.key)
    }

    /// Returns `list`, one of its allowlists. For a tenant, a missing allowlist is an empty one.
    pub fn resolve_allowlist<'a>(&self, list: &'a Option<Vec<String>>) -> Option<&'a [String]> {
        list.as_deref().or(self.is_tenant().then_some(&[]))
    }

    /// A help line with the Guardrail's file and line.
    pub fn format_location(&self) -> String {
        format!("{} is at {}", self.meta.key, self.meta.location.origin())
    }
}

/// Sets how drift is handled for the objects that it selects.
pub(crate) struct DriftPolicy {
    pub meta: PolicyMeta,
    pub scope: PolicyScope,
    pub clusters: Affinity,
    pub drift: DriftOptions,
}

macro_rules! impl_selects {
    ($($policy:ty),*) => {$(
        impl HasScope for $policy {
            fn scope(&self) -> &PolicyScope {
                &self.scope
            }
        }
    )*};
}
impl_selects!(PropagationPolicy, OverridePolicy, Split, Guardrail, DriftPolicy);
