//! The dependencies between the Apps of one cluster.

use std::collections::BTreeMap;

use muster_object::{ObjectKey, graph, sync_options::is_default};
use serde::{Deserialize, Serialize};

/// The Apps of one cluster that have or are a dependency, by name.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct AppGraph(pub BTreeMap<String, AppNode>);

/// One App in an [`AppGraph`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AppNode {
    /// Its direct dependencies, without the invalid ones. `None` if it declares none.
    #[serde(skip_serializing_if = "is_default")]
    pub depends_on: Option<Vec<String>>,
    /// The name of the Guardrail whose tenant declares it.
    #[serde(skip_serializing_if = "is_default")]
    pub tenant: Option<String>,
    /// The bundle does not have this revision's build of it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unbuilt: bool,
    /// A direct dependency of which, or of whose dependencies, a rollout holds back a change that is no later than this
    /// App's content in the bundle.
    #[serde(skip_serializing_if = "is_default")]
    pub staged_dependency: Option<String>,
    /// Its Namespaces and CRDs that the bundle may attribute to another App.
    #[serde(skip_serializing_if = "is_default")]
    pub shared_objects: Vec<ObjectKey>,
}

/// An [`AppGraph`] without cycles, with each App identified by its position among the names.
#[derive(Default)]
pub struct IndexedGraph {
    /// Sorted by name.
    pub nodes: Vec<(String, AppNode)>,
    /// The direct dependencies of each App.
    pub dependencies: Vec<Vec<usize>>,
    /// Every App, each after its dependencies.
    pub order: Vec<usize>,
}

impl AppGraph {
    /// Whether `app` declares dependencies.
    pub fn is_dependant(&self, app: &str) -> bool {
        self.0.get(app).is_some_and(|node| node.depends_on.is_some())
    }
}

impl IndexedGraph {
    /// Drops the edges of `graph` that are part of a cycle, or that lead to an App which it lacks.
    pub fn new(graph: &AppGraph) -> Self {
        let mut indexed = Self { nodes: graph.0.clone().into_iter().collect(), ..Self::default() };
        let resolve_edges =
            |node: &AppNode| node.depends_on.iter().flatten().filter_map(|name| indexed.find_index(name)).collect();
        indexed.dependencies = graph.0.values().map(resolve_edges).collect();
        indexed.order = graph::sort_acyclic(&mut indexed.dependencies);
        indexed
    }

    /// Returns the position of `app` in [`Self::nodes`].
    pub fn find_index(&self, app: &str) -> Option<usize> {
        self.nodes.binary_search_by(|(name, _)| name.as_str().cmp(app)).ok()
    }
}
