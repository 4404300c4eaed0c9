//! A child App: what a Flux or Argo CD document in the output of an App with `interpret` is lowered into.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::child_policies::{ChildPolicies, ServiceAccount};
use super::secret_access::SecretAccess;
use super::sync::SyncRules;
use crate::{BuildRequest, ClusterSet, InterpretedTools, SourceRef, UsedSources, diagnostics::PendingDiagnostics};

/// The name in messages of the output part that holds a [`ChildSpec::managed_namespace`].
pub(crate) const MANAGED_NAMESPACE_FILE: &str = "managedNamespaceMetadata (built)";

/// What a document means on some clusters. It has no placeholders and refers to no other document's content.
///
/// The hub stores it with each last good build, so a later release must be able to read what an earlier one wrote.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ChildSpec {
    /// `None` if it deploys no object. The planner sets the fields that follow from the parent and the cluster.
    pub build: Option<BuildRequest>,
    /// Substituted in the build's output. `None` if that is not substituted.
    pub variables: Option<BTreeMap<String, String>>,
    /// The documents that it generates, which are interpreted like those in a build's output.
    pub documents: Vec<Value>,
    /// Whether `documents` stand for the root. Their Apps are its ancestors, so they inherit none of its dependencies.
    pub generates_root: bool,
    /// A Namespace that it deploys besides, unless its build has one of that name.
    pub managed_namespace: Option<Value>,
    /// The documents whose Apps it waits for, each with the JSON Pointer to the entry that names it.
    pub depends_on: Vec<(ObjectKey, String)>,
    /// Which of its own children its dependants wait for too.
    pub awaited_children: AwaitedChildren,
    /// It waits for the children of the same parent that have a lower wave.
    pub wave: i32,
    /// For an App's field (`source`, `path`, `helm`, `helm/values`, `patches`, `images`), the JSON Pointer to the
    /// document's own. A build's error in any other field is located at `spec`.
    pub field_pointers: BTreeMap<String, String>,
    /// How its objects are applied, repaired, awaited and removed.
    pub sync: SyncRules,
    /// Set by the planner, from what the lowering has recorded in its context.
    pub secrets: SecretAccess,
    pub policies: ChildPolicies,
    /// Set by the planner.
    pub lineage: Lineage,
}

/// The children without which an App does not count as healthy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum AwaitedChildren {
    #[default]
    All,
    /// Those with these documents.
    Only(Vec<ObjectKey>),
}

/// What a child inherits from the Apps above it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Lineage {
    /// The id of the App with `interpret` from which it descends.
    pub root: Arc<str>,
    /// That App's `interpret`.
    pub tools: InterpretedTools,
    /// Files of the fleet repository that led to it. A Guardrail whose `paths` match one applies to it.
    pub guarded_paths: BTreeSet<Arc<str>>,
    /// The source of its root. `None` for the fleet repository.
    pub root_source: Option<SourceRef>,
    /// The only namespace that it may use, if its root is confined to one.
    pub confining_namespace: Option<String>,
    /// The nearest source or chart repository whose files led to it.
    pub declaring_source: Option<SourceRef>,
    /// The [`ChildPolicies::service_accounts`] of its ancestors.
    pub service_accounts: BTreeSet<ServiceAccount>,
    /// The namespace of the nearest ancestor's [`ChildPolicies::guardrail`]. The child's own must be declared there.
    pub policy_namespace: Option<String>,
}

impl Lineage {
    /// Sets the fields of `build` that follow from the child's ancestors.
    pub fn restrict_build(&self, build: &mut BuildRequest) {
        build.interpreted_tools = self.tools;
        build.is_rooted = true;
        build.is_confined = self.confining_namespace.is_some();
        build.declaring_source.clone_from(&self.declaring_source);
        if let Some(namespace) = &self.confining_namespace {
            build.helm.namespace.clone_from(namespace);
        }
    }
}

/// Specs with disjoint sets of clusters.
pub(crate) type SpecsByCluster = [(Arc<ChildSpec>, ClusterSet)];

/// All that the documents with one key are lowered into.
#[derive(Default)]
pub(crate) struct ChildApp {
    /// The sets are disjoint.
    pub specs: Vec<(Arc<ChildSpec>, ClusterSet)>,
    /// The clusters for which the lowering failed.
    pub failed_clusters: ClusterSet,
    /// The errors and warnings of the lowering.
    pub problems: PendingDiagnostics,
    /// The sources that the lowering read.
    pub sources: UsedSources,
    /// Whether the lowering fails only because a source is still being fetched.
    pub is_awaiting_sources: bool,
    /// The ids of the Apps whose outputs have the documents.
    pub parents: BTreeSet<Arc<str>>,
    /// The union of the [`Lineage::guarded_paths`] of the documents.
    pub guarded_paths: BTreeSet<Arc<str>>,
    /// Whether its kind is lowered only once the others are stable.
    pub is_deferred: bool,
}

impl ChildApp {
    /// Whether both give the same builds on the same clusters, and have the same failures.
    pub fn has_same_builds(&self, other: &Self) -> bool {
        (&self.specs, &self.failed_clusters, &self.sources, self.is_awaiting_sources, &self.guarded_paths)
            == (&other.specs, &other.failed_clusters, &other.sources, other.is_awaiting_sources, &other.guarded_paths)
            && self.problems.has_same_entries(&other.problems)
    }
}
