//! The part of `muster explain DIR app/NAME` that shows what the App depends on, and what depends on it.

use std::collections::BTreeSet;

use muster_manifests::{DependencyGraph, DependencyNode};
use serde_json::{Value, json};

/// Deeper levels of a tree are indented like this one.
const MAX_INDENT_DEPTH: usize = 30;

/// Returns the neighbours of a node in one direction.
type Direction = fn(&DependencyNode) -> &Vec<usize>;

const DEPENDENCIES: Direction = |node| &node.dependencies;
const DEPENDANTS: Direction = |node| &node.dependants;

/// One line of a tree.
struct Visit {
    index: usize,
    depth: usize,
    /// An earlier line has the node, with its subtree.
    is_repeated: bool,
}

/// Lists the nodes that the App `name` reaches in `direction`, depth first.
fn walk_graph(graph: &DependencyGraph, name: &str, direction: Direction) -> Vec<Visit> {
    let mut stack = Vec::from_iter(graph.find_index(name).map(|index| (index, 0)));
    let mut visited = BTreeSet::new();
    let mut visits = Vec::new();
    while let Some((index, depth)) = stack.pop() {
        let is_repeated = !visited.insert(index);
        if !is_repeated {
            stack.extend(direction(&graph.nodes[index]).iter().rev().map(|&next| (next, depth + 1)));
        }
        visits.extend((depth > 0).then_some(Visit { index, depth, is_repeated }));
    }
    visits
}

/// Formats a tree for each direction in which the App `name` has an edge.
pub(super) fn format_trees(graph: &DependencyGraph, name: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (title, direction) in [("depends on", DEPENDENCIES), ("required by", DEPENDANTS)] {
        let visits = walk_graph(graph, name, direction);
        if !visits.is_empty() {
            lines.extend([String::new(), title.into()]);
        }
        lines.extend(visits.into_iter().map(|Visit { index, depth, is_repeated }| {
            let node = &graph.nodes[index];
            let note = match is_repeated && !direction(node).is_empty() {
                true => " (see above)".into(),
                false if depth > MAX_INDENT_DEPTH => format!(" (level {depth})"),
                false => String::new(),
            };
            format!("{}{}{note}", "  ".repeat(depth.min(MAX_INDENT_DEPTH)), node.name)
        }));
    }
    lines
}

/// Returns the direct neighbours of the App `name`, and the edges of every App that it reaches in either direction.
pub(super) fn build_json(graph: &DependencyGraph, name: &str) -> Value {
    let walks = [DEPENDENCIES, DEPENDANTS].map(|direction| walk_graph(graph, name, direction));
    let [depends_on, required_by] = walks.each_ref().map(|visits| {
        Vec::from_iter(visits.iter().filter(|visit| visit.depth == 1).map(|visit| &*graph.nodes[visit.index].name))
    });
    let reached: BTreeSet<_> = walks.iter().flatten().map(|visit| visit.index).chain(graph.find_index(name)).collect();
    let apps = graph.order.iter().filter(|index| reached.contains(index)).map(|&index| {
        let name = &*graph.nodes[index].name;
        json!({"name": name, "dependsOn": Vec::from_iter(graph.iter_dependencies(name))})
    });
    json!({"dependsOn": depends_on, "requiredBy": required_by, "graph": Vec::from_iter(apps)})
}
