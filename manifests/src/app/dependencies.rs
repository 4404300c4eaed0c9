//! The valid dependencies between the Apps of one commit.

use std::sync::Arc;

use muster_object::ObjectKey;

use crate::ClusterSet;

/// The Apps that have or are a dependency. It has no cycle.
#[derive(Default)]
pub struct DependencyGraph {
    /// Sorted by name.
    pub nodes: Vec<DependencyNode>,
    /// The index of every node, each after those that it depends on.
    pub order: Vec<usize>,
}

/// One App in a [`DependencyGraph`].
pub struct DependencyNode {
    /// `name`, or `namespace/name`.
    pub name: Arc<str>,
    /// Whether it declares `dependsOn`, even if no entry is valid.
    pub is_dependant: bool,
    /// The indices of the nodes that it depends on directly, in ascending order.
    pub dependencies: Vec<usize>,
    /// The indices of the nodes that depend on it directly, in ascending order.
    pub dependants: Vec<usize>,
    /// The name of the Guardrail whose tenant declares it.
    pub tenant: Option<String>,
    /// The clusters that it selects, and those that have its last good output.
    pub clusters: ClusterSet,
    /// Its Namespaces and CRDs that another App or a plain manifest has too, each with the clusters whose build has it.
    pub shared_objects: Vec<(ObjectKey, ClusterSet)>,
}

impl DependencyGraph {
    /// Returns the index of the App `name` in [`Self::nodes`].
    pub fn find_index(&self, name: &str) -> Option<usize> {
        self.nodes.binary_search_by(|node| (*node.name).cmp(name)).ok()
    }

    /// Iterates in order over the names of the Apps that the App `name` depends on directly.
    pub fn iter_dependencies(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        let indices = self.find_index(name).into_iter().flat_map(|index| &self.nodes[index].dependencies);
        indices.map(|&index| &*self.nodes[index].name)
    }

    /// Whether the App `name` depends directly on the App `dependency`.
    pub(crate) fn has_edge(&self, name: &str, dependency: &str) -> bool {
        let indices = self.find_index(name).zip(self.find_index(dependency));
        indices.is_some_and(|(index, target)| self.nodes[index].dependencies.binary_search(&target).is_ok())
    }
}
