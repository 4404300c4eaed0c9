//! Removals in the reverse order of the dependencies between Apps. No I/O.
//!
//! An App that leaves the cluster is removed once everything that its dependants remove is gone. An App that stays waits
//! only for what they have dropped with the same bundle or a later one.

use std::{
    collections::{HashMap, HashSet},
    time::Duration,
};

use jiff::Timestamp;
use muster_object::{ObjectKey, hooks::is_shareable};
use muster_protocol::agent::dependencies::{AppGraph, AppNode, IndexedGraph};
use tokio::time::Instant;

/// How long a tenant's App can delay the removals of an App that is not that tenant's.
const TENANT_TIMEOUT: Duration = Duration::from_mins(10);

/// An object or a delete hook of an App that has yet to go.
#[derive(Clone, Debug, PartialEq)]
pub struct PendingItem {
    pub app: String,
    pub key: ObjectKey,
    /// When it left the bundle. `None` for a delete hook, and for an object that the bundle still has.
    pub since: Option<Timestamp>,
    pub is_held: bool,
}

/// What the removals of one App may wait for.
#[derive(Clone, Copy, Default)]
struct Blockers<'a> {
    unbounded: Option<&'a PendingItem>,
    /// Reached through a tenant's dependency on another's App.
    bounded: Option<&'a PendingItem>,
}

/// Returns the item that has left the bundle last.
fn select_latest<'a>(items: impl IntoIterator<Item = Option<&'a PendingItem>>) -> Option<&'a PendingItem> {
    items.into_iter().flatten().max_by_key(|item| (item.since, item.is_held, &item.key))
}

/// Which removals wait for those of a dependant.
#[derive(Default)]
pub struct RemovalOrder {
    /// The dependencies that the hub declares for this cluster.
    declared: AppGraph,
    /// The Apps of which Git places an object on this cluster.
    staying_apps: HashSet<String>,
    /// The objects that a rollout or a migration keeps in the bundle at a revision with dependencies that have ended.
    lingering: Vec<PendingItem>,
    by_key: HashMap<ObjectKey, PendingItem>,
    /// For the delete hooks of each App.
    by_app: HashMap<String, PendingItem>,
    /// When the wait of each App for a tenant ends.
    tenant_deadlines: HashMap<String, Instant>,
    deadline: Option<Instant>,
}

impl RemovalOrder {
    /// Returns what the deletion of the object `key` waits for.
    pub fn find_blocker(&self, key: &ObjectKey) -> Option<&PendingItem> {
        self.by_key.get(key)
    }

    /// Returns what the delete hooks of `app` wait for.
    pub fn find_hook_blocker(&self, app: &str) -> Option<&PendingItem> {
        self.by_app.get(app)
    }

    /// When [`Self::update`] will end a wait for a tenant.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Replaces the inputs that come from the bundle. Call [`Self::update`] afterwards.
    pub fn set_bundle(&mut self, declared: AppGraph, staying_apps: HashSet<String>, lingering: Vec<PendingItem>) {
        (self.declared, self.staying_apps, self.lingering) = (declared, staying_apps, lingering);
    }

    /// Orders `pending`, which are the removals and delete hooks of the cluster, in time linear in them and the graph.
    ///
    /// `remembered` is the previous result. Returns the declared dependencies, with those of `remembered` that an App
    /// with pending items may still need.
    pub fn update(&mut self, remembered: &AppGraph, pending: &[PendingItem], now: Instant) -> AppGraph {
        let mut latest_by_app = HashMap::<&str, &PendingItem>::new();
        // Another App may have objects in a Namespace or of a CRD, so that neither can go first.
        for item in pending.iter().chain(&self.lingering).filter(|item| !is_shareable(&item.key)) {
            let latest = select_latest([latest_by_app.get(item.app.as_str()).copied(), Some(item)]);
            latest_by_app.extend(latest.map(|latest| (item.app.as_str(), latest)));
        }
        let merged = merge_graphs(&self.declared, remembered, latest_by_app.keys().copied().collect());
        let graph = IndexedGraph::new(&merged);
        let mut blockers = vec![Blockers::default(); graph.nodes.len()];
        for &index in graph.order.iter().rev() {
            let (app, node) = &graph.nodes[index];
            let inherited = blockers[index];
            let own = select_latest([inherited.unbounded, latest_by_app.get(app.as_str()).copied()]);
            for &dependency in &graph.dependencies[index] {
                let is_bounded = node.tenant.is_some() && node.tenant != graph.nodes[dependency].1.tenant;
                let Blockers { unbounded, bounded } = blockers[dependency];
                blockers[dependency] = Blockers {
                    unbounded: select_latest([unbounded, own.filter(|_| !is_bounded)]),
                    bounded: select_latest([bounded, inherited.bounded, own.filter(|_| is_bounded)]),
                };
            }
        }

        let previous_deadlines = std::mem::take(&mut self.tenant_deadlines);
        self.by_key.clear();
        self.by_app.clear();
        for item in pending.iter().filter(|item| !item.is_held) {
            let Some(index) = graph.find_index(&item.app) else { continue };
            let is_awaited =
                |blocker: &&PendingItem| !self.staying_apps.contains(&item.app) || blocker.since >= item.since;
            let mut bounded = blockers[index].bounded.filter(is_awaited);
            if bounded.is_some() {
                let deadline = previous_deadlines.get(&item.app).copied().unwrap_or(now + TENANT_TIMEOUT);
                self.tenant_deadlines.insert(item.app.clone(), deadline);
                bounded = bounded.filter(|_| deadline > now);
            }
            match (blockers[index].unbounded.filter(is_awaited).or(bounded), item.since) {
                (Some(blocker), Some(_)) => _ = self.by_key.insert(item.key.clone(), blocker.clone()),
                (Some(blocker), None) => _ = self.by_app.insert(item.app.clone(), blocker.clone()),
                (None, _) => {}
            }
        }
        self.deadline = self.tenant_deadlines.values().copied().filter(|deadline| *deadline > now).min();
        self.block_containers(pending);
        merged
    }

    /// Makes each Namespace and CRD among `pending` wait, if deleting it could delete an object that waits.
    fn block_containers(&mut self, pending: &[PendingItem]) {
        let waiting = || self.by_key.iter().filter(|(key, _)| !is_shareable(key));
        let by_namespace: HashMap<_, _> = waiting().map(|(key, _)| (key.namespace(), key)).collect();
        let by_group: HashMap<_, _> = waiting().map(|(key, _)| (key.group(), key)).collect();
        let containers = pending.iter().filter(|item| is_shareable(&item.key)).filter_map(|item| {
            let content = match item.key.is("", "Namespace") {
                true => by_namespace.get(item.key.name())?,
                false => by_group.get(item.key.name().split_once('.')?.1)?,
            };
            Some((item.key.clone(), self.by_key[*content].clone()))
        });
        let containers: Vec<_> = containers.collect();
        self.by_key.extend(containers);
    }
}

/// Returns the edges and tenants of `declared`, with all that `busy_apps` reach in `remembered`.
fn merge_graphs<'a>(declared: &AppGraph, remembered: &'a AppGraph, mut busy_apps: Vec<&'a str>) -> AppGraph {
    let copy_edges = |node: &AppNode| AppNode {
        depends_on: node.depends_on.clone(),
        tenant: node.tenant.clone(),
        ..AppNode::default()
    };
    let mut merged = AppGraph(declared.0.iter().map(|(app, node)| (app.clone(), copy_edges(node))).collect());
    let mut visited = HashSet::new();
    while let Some(app) = busy_apps.pop() {
        let Some(old) = remembered.0.get(app).filter(|_| visited.insert(app)) else { continue };
        let node = merged.0.entry(app.into()).or_insert_with(|| copy_edges(old));
        if let Some(old_edges) = &old.depends_on {
            let edges = node.depends_on.get_or_insert_default();
            edges.extend_from_slice(old_edges);
            edges.sort();
            edges.dedup();
            busy_apps.extend(old_edges.iter().map(String::as_str));
        }
    }
    merged
}

#[cfg(test)]
mod tests;
