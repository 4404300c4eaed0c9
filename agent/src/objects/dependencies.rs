//! An App's updates wait until each App that it depends on is *ready*: built at this revision, applied and healthy, with
//! all of its hooks succeeded, and with its own dependencies ready.
//!
//! A change to an object costs nothing for other Apps unless it changes whether its App is ready.

use std::collections::{BTreeSet, HashMap};

use muster_object::{Digest, ObjectKey, SyncOptions, graph, hooks::is_shareable};
use muster_protocol::agent::dependencies::{AppGraph, AppNode, IndexedGraph};

/// What is known of one App of the graph.
#[derive(Default)]
struct AppProgress {
    /// Its objects that are not applied and healthy, each with its wave.
    unhealthy: BTreeSet<(i32, ObjectKey)>,
    /// Its objects that are not known to be applied, except Namespaces and CRDs.
    unapplied: BTreeSet<ObjectKey>,
    /// Its first hook that has not succeeded, with its wave.
    hook: Option<(i32, ObjectKey)>,
    unready_dependencies: BTreeSet<usize>,
    is_unready: bool,
}

/// Why an App is not ready, although its dependencies are.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnreadyCause<'a> {
    Unbuilt,
    /// A rollout holds back a change of the App, or of one that it depends on.
    Staged,
    Hook(&'a ObjectKey),
    Object(&'a ObjectKey),
}

/// What the updates of one App wait for.
#[derive(Clone, Copy)]
pub struct DependencyWait<'a> {
    /// The direct dependency that is not ready.
    pub dependency: &'a str,
    /// The App that has `cause`: `dependency`, or one that it depends on.
    pub root: &'a (String, AppNode),
    pub cause: UnreadyCause<'a>,
}

/// Which Apps are ready, and which wait.
#[derive(Default)]
pub struct Dependencies {
    graph: IndexedGraph,
    dependants: Vec<Vec<usize>>,
    progress: Vec<AppProgress>,
    /// The Apps that list each key among their shared objects.
    sharing_apps: HashMap<ObjectKey, Vec<usize>>,
    /// The digests of the keys that are in the bundle only through rescheduling.
    unplanned: BTreeSet<Digest>,
}

/// Queries.
impl Dependencies {
    /// Whether any App has dependencies.
    pub fn are_used(&self) -> bool {
        !self.graph.nodes.is_empty()
    }

    fn find_index(&self, app: Option<&str>) -> Option<usize> {
        self.graph.find_index(app?)
    }

    /// Returns the hub's description of `app`.
    pub fn find_node(&self, app: Option<&str>) -> Option<&AppNode> {
        Some(&self.graph.nodes[self.find_index(app)?].1)
    }

    /// Whether `app` declares dependencies.
    pub fn is_dependant(&self, app: Option<&str>) -> bool {
        self.find_node(app).is_some_and(|node| node.depends_on.is_some())
    }

    /// Whether the Apps differ, and `app` may be waiting for `other_app`, which then must not wait for it.
    pub fn may_wait_for(&self, app: Option<&str>, other_app: Option<&str>) -> bool {
        app != other_app
            && self.is_dependant(app)
            && self.find_index(other_app).is_some_and(|index| !self.dependants[index].is_empty())
    }

    /// Whether the changes of `app` wait for a dependency.
    pub fn is_blocked(&self, app: Option<&str>) -> bool {
        self.find_index(app).is_some_and(|index| self.is_blocked_at(index))
    }

    fn is_blocked_at(&self, index: usize) -> bool {
        !self.progress[index].unready_dependencies.is_empty() || self.graph.nodes[index].1.staged_dependency.is_some()
    }

    /// Whether an update or a hook of `app` is pending, and waits for a dependency.
    pub fn has_waiting_change(&self, app: Option<&str>) -> bool {
        self.find_index(app).is_some_and(|index| {
            let progress = &self.progress[index];
            self.is_blocked_at(index) && (!progress.unapplied.is_empty() || progress.hook.is_some())
        })
    }

    /// Whether the object or hook `key` is in the bundle only because of a failover or a move.
    pub fn is_rescheduled(&self, key: &ObjectKey) -> bool {
        !self.unplanned.is_empty() && self.unplanned.contains(&key.digest())
    }

    /// Returns what each blocked App waits for, by name.
    pub fn list_waits(&self) -> HashMap<&str, DependencyWait<'_>> {
        let nodes = &self.graph.nodes;
        let mut waits: HashMap<&str, DependencyWait> = HashMap::new();
        for &index in &self.graph.order {
            let (name, node) = &nodes[index];
            let staged = self.find_index(node.staged_dependency.as_deref()).map(|staged| DependencyWait {
                dependency: &nodes[staged].0,
                root: &nodes[staged],
                cause: UnreadyCause::Staged,
            });
            let unready = self.progress[index].unready_dependencies.first().and_then(|&unready| {
                let dependency = nodes[unready].0.as_str();
                match waits.get(dependency) {
                    Some(wait) if !nodes[unready].1.is_unbuilt => Some(DependencyWait { dependency, ..*wait }),
                    _ => Some(DependencyWait { dependency, root: &nodes[unready], cause: self.find_cause(unready)? }),
                }
            });
            waits.extend(unready.or(staged).map(|wait| (name.as_str(), wait)));
        }
        waits
    }

    fn find_cause(&self, index: usize) -> Option<UnreadyCause<'_>> {
        let AppProgress { unhealthy, hook, .. } = &self.progress[index];
        match (hook, unhealthy.first()) {
            _ if self.graph.nodes[index].1.is_unbuilt => Some(UnreadyCause::Unbuilt),
            (Some((wave, key)), object) if object.is_none_or(|(object_wave, _)| wave < object_wave) => {
                Some(UnreadyCause::Hook(key))
            }
            (_, object) => object.map(|(_, key)| UnreadyCause::Object(key)),
        }
    }
}

/// Changes. Each returns the objects whose updates it blocks or unblocks.
impl Dependencies {
    /// Replaces the inputs from the hub. Returns whether they have changed, in which case call [`Self::regroup`].
    pub fn set_graph(&mut self, app_graph: &AppGraph, unplanned: &BTreeSet<Digest>) -> bool {
        let is_same_graph = self.graph.nodes.iter().map(|(name, node)| (name, node)).eq(&app_graph.0);
        if is_same_graph && (!self.are_used() || self.unplanned == *unplanned) {
            return false;
        }
        let graph = IndexedGraph::new(app_graph);
        let mut sharing_apps = HashMap::<_, Vec<_>>::new();
        for (index, (_, node)) in graph.nodes.iter().enumerate() {
            for key in &node.shared_objects {
                sharing_apps.entry(key.clone()).or_default().push(index);
            }
        }
        *self = Self {
            dependants: graph::reverse_edges(&graph.dependencies),
            progress: graph.nodes.iter().map(|_| AppProgress::default()).collect(),
            graph,
            sharing_apps,
            unplanned: unplanned.clone(),
        };
        true
    }

    /// Replaces the objects and hooks. All `objects` start as unapplied and unhealthy.
    pub fn regroup<'a>(
        &mut self,
        objects: impl Iterator<Item = (&'a ObjectKey, &'a SyncOptions)>,
        get_hook: impl Fn(&str) -> Option<(i32, ObjectKey)>,
    ) {
        if !self.are_used() {
            return;
        }
        for (progress, (app, _)) in self.progress.iter_mut().zip(&self.graph.nodes) {
            *progress = AppProgress { hook: get_hook(app), ..AppProgress::default() };
        }
        for (key, options) in objects {
            self.record_object(key, options, false, false);
        }
        self.propagate_readiness((0..self.progress.len()).collect());
    }

    /// Records whether the object `key` is known to be applied, and whether it is also healthy.
    pub fn set_state(
        &mut self,
        key: &ObjectKey,
        options: &SyncOptions,
        is_applied: bool,
        is_healthy: bool,
    ) -> Vec<ObjectKey> {
        let apps = self.record_object(key, options, is_applied, is_healthy);
        self.propagate_readiness(apps)
    }

    /// Sets the first hook of `app` that has not succeeded.
    pub fn set_hook(&mut self, app: &str, hook: Option<(i32, ObjectKey)>) -> Vec<ObjectKey> {
        let Some(index) = self.graph.find_index(app) else { return Vec::new() };
        self.progress[index].hook = hook;
        self.propagate_readiness(vec![index])
    }

    /// Returns the Apps that have the object.
    fn record_object(
        &mut self,
        key: &ObjectKey,
        options: &SyncOptions,
        is_applied: bool,
        is_healthy: bool,
    ) -> Vec<usize> {
        let sharing_apps = self.sharing_apps.get(key).into_iter().flatten().copied();
        let apps: Vec<_> = sharing_apps.chain(self.find_index(options.app.as_deref())).collect();
        for &index in &apps {
            let progress = &mut self.progress[index];
            set_membership(&mut progress.unhealthy, (options.wave, key.clone()), !is_healthy);
            set_membership(&mut progress.unapplied, key.clone(), !is_applied && !is_shareable(key));
        }
        apps
    }

    /// Evaluates the Apps in `pending` again, and the dependants of each whose readiness changes.
    fn propagate_readiness(&mut self, mut pending: Vec<usize>) -> Vec<ObjectKey> {
        let mut affected_keys = Vec::new();
        while let Some(index) = pending.pop() {
            let is_unready = self.is_blocked_at(index) || self.find_cause(index).is_some();
            if std::mem::replace(&mut self.progress[index].is_unready, is_unready) == is_unready {
                continue;
            }
            for &dependant in &self.dependants[index] {
                let progress = &mut self.progress[dependant];
                let was_empty = progress.unready_dependencies.is_empty();
                set_membership(&mut progress.unready_dependencies, index, is_unready);
                if progress.unready_dependencies.is_empty() != was_empty {
                    // Namespaces and CRDs skip their waves while their App is blocked.
                    let shareable = progress.unhealthy.iter().map(|(_, key)| key).filter(|key| is_shareable(key));
                    affected_keys.extend(progress.unapplied.iter().chain(shareable).cloned());
                    pending.push(dependant);
                }
            }
        }
        affected_keys
    }
}

fn set_membership<T: Ord>(set: &mut BTreeSet<T>, value: T, is_member: bool) {
    if is_member {
        set.insert(value);
    } else {
        set.remove(&value);
    }
}
