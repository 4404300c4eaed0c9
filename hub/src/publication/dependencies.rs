//! The dependencies between the Apps of each cluster, with what only the hub knows of their revisions.

use std::{collections::BTreeMap, sync::Arc};

use jiff::Timestamp;
use muster_manifests::{ClusterId, ClusterSet, LoadedModel, Plan, rollout::Comparison};
use muster_object::{Digest, ObjectKey};
use muster_protocol::agent::dependencies::{AppGraph, AppNode};

/// An object that a rollout keeps at an earlier revision on some clusters.
#[derive(Clone, Debug)]
pub struct PinnedObject {
    pub key: ObjectKey,
    pub clusters: ClusterSet,
    /// The plan of that revision.
    pub plan: Arc<Plan>,
    /// When the next revision was published.
    pub superseded_at: Timestamp,
}

/// The clusters to which each field of one App's [`AppNode`] applies.
struct NodeClusters {
    /// The clusters on which the App has or is a dependency.
    listed: ClusterSet,
    unbuilt: ClusterSet,
    /// By the node index of the dependency.
    staged: BTreeMap<usize, ClusterSet>,
}

/// Every cluster's [`AppGraph`] in one publication.
pub struct DependencyIndex {
    model: Arc<LoadedModel>,
    /// Parallel to the nodes of the model's graph.
    nodes: Vec<NodeClusters>,
}

impl DependencyIndex {
    /// `pinned` has the objects of `plan` of which some clusters get an earlier revision.
    pub fn new<'a>(plan: &Plan, pinned: impl Iterator<Item = &'a PinnedObject>) -> Self {
        let model = plan.model();
        let graph = model.dependencies();
        let nodes = graph.nodes.iter().map(|node| NodeClusters {
            listed: match node.is_dependant {
                true => node.clusters.clone(),
                false => ClusterSet::union(node.dependants.iter().map(|&index| &graph.nodes[index].clusters))
                    .intersection(&node.clusters),
            },
            unbuilt: model.find_app(&node.name).map(|app| app.unbuilt_clusters.clone()).unwrap_or_default(),
            staged: BTreeMap::new(),
        });
        let mut index = Self { model: model.clone(), nodes: nodes.collect() };
        let mut by_revision = BTreeMap::<_, Vec<_>>::new();
        for object in pinned {
            by_revision.entry((object.superseded_at, Arc::as_ptr(&object.plan))).or_default().push(object);
        }
        let mut pinned_so_far = BTreeMap::<&ObjectKey, ClusterSet>::new();
        for objects in by_revision.into_values() {
            for object in &objects {
                pinned_so_far.entry(&object.key).or_default().union_with(&object.clusters);
            }
            index.add_revision(&Comparison::new(&objects[0].plan, plan), &objects, &pinned_so_far);
        }
        index
    }

    /// Marks each App that would overtake a dependency: one of `objects`, which are pinned at the old plan of
    /// `comparison`, is the dependency's, and the App has later content. `pinned` has what is at that plan or an older one.
    fn add_revision(
        &mut self,
        comparison: &Comparison,
        objects: &[&PinnedObject],
        pinned: &BTreeMap<&ObjectKey, ClusterSet>,
    ) {
        let model = comparison.new.model();
        let graph = model.dependencies();
        let list_owners = |key: &ObjectKey| model.iter_owning_apps(key).filter_map(|app| graph.find_index(app));
        let mut behind = vec![ClusterSet::new(); graph.nodes.len()];
        for object in objects {
            list_owners(&object.key).for_each(|index| behind[index].union_with(&object.clusters));
        }
        for (index, node) in graph.nodes.iter().enumerate().filter(|(index, _)| !behind[*index].is_empty()) {
            if let Some(app) = comparison.old.model().find_app(&node.name).filter(|app| app.error.is_some()) {
                let unbuilt = comparison.to_new_ids(&app.unbuilt_clusters);
                self.nodes[index].unbuilt.union_with(&unbuilt.intersection(&behind[index]));
            }
        }

        let added_clusters: ClusterSet =
            model.fleet().ids().filter(|id| comparison.get_old_id(*id).is_none()).collect();
        let mut ahead = vec![ClusterSet::new(); graph.nodes.len()];
        for key in comparison.list_changed_resources().filter_map(|(_, new)| Some(new?.key())) {
            for index in list_owners(key).filter(|&index| graph.nodes[index].is_dependant) {
                let mut clusters: ClusterSet = comparison.list_differing_clusters(key).collect();
                if !clusters.is_empty() {
                    clusters.union_with(&added_clusters);
                }
                pinned.get(key).into_iter().for_each(|pinned| clusters.difference_with(pinned));
                ahead[index].union_with(&clusters);
            }
        }
        for &index in &graph.order {
            for &dependency in &graph.nodes[index].dependencies {
                let inherited = behind[dependency].clone();
                let overtaking = inherited.intersection(&ahead[index]);
                if !overtaking.is_empty() {
                    self.nodes[index].staged.entry(dependency).or_default().union_with(&overtaking);
                }
                behind[index].union_with(&inherited);
            }
        }
    }

    /// Returns the graph that `cluster` gets.
    pub fn build_graph(&self, cluster: ClusterId) -> AppGraph {
        let nodes = &self.model.dependencies().nodes;
        let get_name = |index: &usize| nodes[*index].name.to_string();
        let listed = nodes.iter().zip(&self.nodes).filter(|(_, clusters)| clusters.listed.contains(cluster));
        let entries = listed.map(|(node, NodeClusters { unbuilt, staged, .. })| {
            let staged = staged.iter().find(|(_, clusters)| clusters.contains(cluster));
            let shared = node.shared_objects.iter().filter(|(_, clusters)| clusters.contains(cluster));
            let entry = AppNode {
                depends_on: node.is_dependant.then(|| node.dependencies.iter().map(get_name).collect()),
                tenant: node.tenant.clone(),
                is_unbuilt: unbuilt.contains(cluster),
                staged_dependency: staged.map(|(index, _)| get_name(index)),
                shared_objects: shared.map(|(key, _)| key.clone()).collect(),
            };
            (node.name.to_string(), entry)
        });
        AppGraph(entries.collect())
    }

    /// Adds to each of `checksums`, which are by cluster id, one of that cluster's graph. An empty graph adds 0.
    pub fn add_checksums(&self, checksums: &mut [u64]) {
        let nodes = &self.model.dependencies().nodes;
        let mut facts = Vec::new();
        for (node, NodeClusters { listed, unbuilt, staged }) in nodes.iter().zip(&self.nodes) {
            let mut add_fact = |parts: &[&str], clusters: &ClusterSet| {
                let Digest(hash) = Digest::hash_parts([&*node.name, parts.join(" ").as_str()]);
                let hash = u64::from_le_bytes(*hash.first_chunk().expect("a digest has 32 bytes"));
                facts.extend(Some((clusters.intersection(listed), hash)).filter(|(clusters, _)| !clusters.is_empty()));
            };
            let role = if node.is_dependant { "dependant" } else { "dependency" };
            let names = node.dependencies.iter().map(|&index| &*nodes[index].name);
            add_fact(&Vec::from_iter([role, node.tenant.as_deref().unwrap_or("")].into_iter().chain(names)), listed);
            add_fact(&["unbuilt"], unbuilt);
            staged.iter().for_each(|(&index, clusters)| add_fact(&["staged", &nodes[index].name], clusters));
            node.shared_objects.iter().for_each(|(key, clusters)| add_fact(&["shared", key.as_str()], clusters));
        }
        for same_clusters in facts.chunk_by(|a, b| a.0 == b.0) {
            let sum = same_clusters.iter().fold(0u64, |sum, (_, hash)| sum.wrapping_add(*hash));
            for id in same_clusters[0].0.iter() {
                checksums[id.index()] = checksums[id.index()].wrapping_add(sum);
            }
        }
    }
}
