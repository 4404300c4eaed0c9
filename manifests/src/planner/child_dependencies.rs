//! Derives the dependencies of child Apps.
//!
//! In Flux and Argo CD a child exists only once its parent has been applied, and a parent's health can include its
//! children's. So a child inherits its ancestors' dependencies, and a dependant also waits for the awaited children.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;

use super::{apps::AppCandidate, dependencies::Dependency};
use crate::{
    ClusterSet, Fleet, HashMap,
    model::{Item, child::AwaitedChildren, sync::AwaitedObjects},
};

/// The Apps and their relations. Each App is identified by its index among the candidates.
struct AppTree<'a> {
    candidates: &'a [AppCandidate],
    selections: Vec<ClusterSet>,
    indices_by_key: HashMap<&'a ObjectKey, usize>,
    /// Without the App itself, if it manages its own document.
    parents: Vec<Vec<usize>>,
    /// Each App's children by wave, without the App itself.
    children: Vec<BTreeMap<i32, Vec<usize>>>,
}

/// Returns `start` and all that `list_next` reaches from it.
fn collect_reachable(
    start: impl IntoIterator<Item = usize>,
    list_next: impl Fn(usize) -> Vec<usize>,
) -> BTreeSet<usize> {
    let mut reached = BTreeSet::new();
    let mut pending = Vec::from_iter(start);
    while let Some(index) = pending.pop() {
        if reached.insert(index) {
            pending.extend(list_next(index));
        }
    }
    reached
}

impl<'a> AppTree<'a> {
    fn new(candidates: &'a [AppCandidate], fleet: &Fleet) -> Self {
        let mut tree = Self {
            candidates,
            selections: candidates.iter().map(|candidate| candidate.app.select_clusters(fleet)).collect(),
            indices_by_key: HashMap::default(),
            parents: vec![Vec::new(); candidates.len()],
            children: vec![BTreeMap::new(); candidates.len()],
        };
        for (index, candidate) in candidates.iter().enumerate() {
            let Some(child) = candidate.app.as_child() else { continue };
            tree.indices_by_key.insert(&candidate.app.meta.key, index);
            // The root takes the place of a parent that is the App itself or one of its descendants.
            let is_circular = |&parent: &usize| {
                parent == index || candidates[parent].app.list_specs().iter().any(|(spec, _)| spec.generates_root)
            };
            let (circular_parents, mut parents): (BTreeSet<_>, BTreeSet<_>) =
                child.parents.iter().filter_map(|id| tree.find_index(id)).partition(is_circular);
            if !circular_parents.is_empty() {
                parents.extend(child.specs.iter().filter_map(|(spec, _)| tree.find_index(&spec.lineage.root)));
            }
            let wave = tree.get_wave(index);
            for parent in parents {
                tree.parents[index].push(parent);
                tree.children[parent].entry(wave).or_default().push(index);
            }
        }
        tree
    }

    fn find_index(&self, id: &Arc<str>) -> Option<usize> {
        self.candidates.binary_search_by(|candidate| candidate.app.id.cmp(id)).ok()
    }

    fn get_wave(&self, index: usize) -> i32 {
        self.candidates[index].app.list_specs().first().map_or(0, |(spec, _)| spec.wave)
    }

    /// The dependencies that the document of the App `index` names.
    fn list_named_dependencies(&self, index: usize) -> Vec<Dependency> {
        let app = &self.candidates[index].app;
        let mut dependencies = BTreeMap::new();
        for (spec, clusters) in app.list_specs() {
            for (key, pointer) in &spec.depends_on {
                let dependency = dependencies.entry(key).or_insert_with(|| Dependency {
                    name: match self.indices_by_key.get(key) {
                        Some(&target) => self.candidates[target].app.id.to_string(),
                        None => format!("{}/{}", key.namespace(), key.name()),
                    },
                    location: Some(app.meta.location.join(pointer)),
                    clusters: None,
                });
                dependency.clusters.get_or_insert_default().union_with(clusters);
            }
        }
        dependencies.into_values().collect()
    }

    /// The children that the App `index` waits for by itself: those that it names, and its siblings of the nearest
    /// lower wave on each of its clusters.
    fn list_own_targets(&self, index: usize) -> Vec<usize> {
        let keys = self.candidates[index].app.list_specs().iter().flat_map(|(spec, _)| &spec.depends_on);
        let mut targets: Vec<_> = keys.filter_map(|(key, _)| self.indices_by_key.get(key).copied()).collect();
        for &parent in &self.parents[index] {
            let mut remaining = self.selections[index].clone();
            for siblings in self.children[parent].range(..self.get_wave(index)).rev().map(|(_, siblings)| siblings) {
                if remaining.is_empty() {
                    break;
                }
                targets.extend(siblings);
                remaining
                    .difference_with(&ClusterSet::union(siblings.iter().map(|&sibling| &self.selections[sibling])));
            }
        }
        targets
    }

    /// Whether the output of the App `index` has one of the objects `keys`.
    fn has_any_object(&self, index: usize, keys: &[ObjectKey]) -> bool {
        let output = self.candidates[index].get_output().filter(|_| !keys.is_empty());
        let files = output.into_iter().flat_map(|output| &output.build_outputs).flat_map(|build| build.iter_files());
        let mut items = files.flat_map(|(_, file)| &file.items);
        items.any(|declared| matches!(&declared.item, Item::Object(object) if keys.contains(&object.key)))
    }

    fn list_awaited_children(&self, index: usize) -> Vec<usize> {
        let specs = self.candidates[index].app.list_specs();
        let is_awaited = |child: &usize| {
            specs.iter().any(|(spec, _)| match &spec.awaited_children {
                AwaitedChildren::All => true,
                AwaitedChildren::Only(keys) => {
                    keys.contains(&self.candidates[*child].app.meta.key)
                        || matches!(&spec.sync.awaited_objects, AwaitedObjects::Only(keys) if self.has_any_object(*child, keys))
                }
            })
        };
        self.children[index].values().flatten().copied().filter(is_awaited).collect()
    }

    fn list_dependencies(&self, index: usize) -> Vec<Dependency> {
        let ancestry = collect_reachable([index], |index| self.parents[index].clone());
        let own_targets = ancestry.iter().flat_map(|&ancestor| self.list_own_targets(ancestor));
        let targets = collect_reachable(own_targets, |target| {
            if ancestry.contains(&target) { Vec::new() } else { self.list_awaited_children(target) }
        });
        let shares_cluster =
            |target: &usize| !self.selections[*target].intersection(&self.selections[index]).is_empty();
        let targets = targets.into_iter().filter(|target| !ancestry.contains(target)).filter(shares_cluster);
        let declared = ancestry.iter().filter_map(|&ancestor| self.candidates[ancestor].app.as_declared());
        let names = (targets.map(|target| self.candidates[target].app.id.to_string()))
            .chain(declared.flat_map(|root| root.depends_on.iter().cloned()));
        let mut dependencies = self.list_named_dependencies(index);
        dependencies.extend(names.map(|name| Dependency { name, location: None, clusters: None }));
        dependencies
    }
}

/// Sets the dependencies of the child Apps among `candidates`, which are sorted by id.
pub(super) fn set_child_dependencies(candidates: &mut [AppCandidate], fleet: &Fleet) {
    let tree = AppTree::new(candidates, fleet);
    let children = (0..candidates.len()).filter(|&index| candidates[index].app.as_child().is_some());
    let dependencies: Vec<_> = children.map(|index| (index, tree.list_dependencies(index))).collect();
    for (index, dependencies) in dependencies {
        candidates[index].dependencies = dependencies;
    }
}
