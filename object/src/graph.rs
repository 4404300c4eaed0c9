//! The order and the cycles of a directed graph, such as that of Apps and their dependencies.

/// Returns the id of each node's strongly connected component, in linear time and without recursion. `edges` has the
/// targets of each node.
///
/// Two nodes have the same id exactly if each reaches the other. Any other edge leads to a lower id.
pub fn find_components(edges: &[Vec<usize>]) -> Vec<usize> {
    let reversed = reverse_edges(edges);
    let mut is_visited = vec![false; edges.len()];
    let mut postorder = Vec::with_capacity(edges.len());
    for root in 0..edges.len() {
        let mut stack = Vec::new();
        if !std::mem::replace(&mut is_visited[root], true) {
            stack.push((root, reversed[root].iter()));
        }
        while let Some((node, sources)) = stack.last_mut() {
            if let Some(&source) = sources.find(|&&source| !std::mem::replace(&mut is_visited[source], true)) {
                stack.push((source, reversed[source].iter()));
            } else {
                postorder.push(*node);
                stack.pop();
            }
        }
    }
    let mut components = vec![None; edges.len()];
    for (id, root) in postorder.into_iter().rev().enumerate() {
        let mut stack = vec![root];
        while let Some(node) = stack.pop() {
            if components[node].is_none() {
                components[node] = Some(id);
                stack.extend(&edges[node]);
            }
        }
    }
    components.into_iter().flatten().collect()
}

/// Removes the edges that are part of a cycle, and returns the nodes with each after all of its targets.
pub fn sort_acyclic(edges: &mut [Vec<usize>]) -> Vec<usize> {
    let components = find_components(edges);
    for (node, targets) in edges.iter_mut().enumerate() {
        targets.retain(|&target| components[target] != components[node]);
    }
    let mut order: Vec<_> = (0..edges.len()).collect();
    order.sort_by_key(|&node| components[node]);
    order
}

/// Returns for each node those that have an edge to it, in ascending order.
pub fn reverse_edges(edges: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut reversed = vec![Vec::new(); edges.len()];
    for (node, targets) in edges.iter().enumerate() {
        for &target in targets {
            reversed[target].push(node);
        }
    }
    reversed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn components_agree_with_reachability_in_every_graph_of_four_nodes() {
        let list_pairs = || (0..4).flat_map(|from| (0..4).map(move |to| (from, to)));
        for bits in 0..1u32 << 16 {
            let has_edge = |from: usize, to: usize| (bits >> (from * 4 + to)) & 1 == 1;
            let edges = [0, 1, 2, 3].map(|from| (0..4).filter(|&to| has_edge(from, to)).collect::<Vec<_>>());
            let mut reaches = [0, 1, 2, 3].map(|from| [0, 1, 2, 3].map(|to| from == to || has_edge(from, to)));
            for (via, (from, to)) in (0..4).flat_map(|via| list_pairs().map(move |pair| (via, pair))) {
                reaches[from][to] |= reaches[from][via] && reaches[via][to];
            }
            let components = find_components(&edges);
            for (from, to) in list_pairs() {
                assert_eq!(components[from] == components[to], reaches[from][to] && reaches[to][from], "{edges:?}");
                assert!(!reaches[from][to] || components[from] >= components[to], "{edges:?}");
            }
        }
    }

    #[test]
    fn a_long_chain_is_sorted_without_recursion() {
        const NODE_COUNT: usize = 100_000;
        let mut edges: Vec<_> = (1..NODE_COUNT).map(|next| vec![next]).chain([vec![]]).collect();
        assert!(sort_acyclic(&mut edges).into_iter().eq((0..NODE_COUNT).rev()));
    }
}
