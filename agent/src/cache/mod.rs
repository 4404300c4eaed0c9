//! Caches of objects that the agent does not manage: pods, nodes, autoscalers, storage classes and `FailedCreate`
//! Events. They explain health, determine who owns a replica count, and give the cluster's available capacity.

pub mod load_balancers;
mod projection_cache;
mod projections;

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use kube::runtime::watcher::Event;
use muster_object::{ObjectKey, capacity::Capacity};
use parking_lot::Mutex;
pub use projection_cache::Interner;
use projection_cache::{CacheState, ProjectionCache};
pub use projections::{
    Autoscaler, PodProblem, Workload, find_current_template, find_pod_problem, get_autoscaler_target,
};
use serde_json::Value;
use tokio::{sync::Notify, task::JoinSet};

use crate::kubernetes::{
    ApiClient, Resource,
    informer::{CacheEvent, run_informer},
    watch::ObjectQuery,
};

/// The caches of one kind, one for each watched namespace.
struct KindCache<T> {
    by_namespace: Vec<Arc<Mutex<ProjectionCache<T>>>>,
    changed: Arc<AtomicBool>,
}

impl<T: PartialEq> KindCache<T> {
    fn for_each(&self, mut visit: impl FnMut(&T)) {
        for cache in &self.by_namespace {
            cache.lock().iter_projections().for_each(&mut visit);
        }
    }

    fn is_synced(&self) -> bool {
        !self.by_namespace.is_empty() && self.by_namespace.iter().all(|cache| cache.lock().state == CacheState::Synced)
    }

    fn take_changed(&self) -> bool {
        self.changed.swap(false, Ordering::AcqRel)
    }
}

/// The caches of one cluster. Dropping it stops their watches.
pub struct ClusterCache {
    pods: KindCache<projections::Pod>,
    nodes: KindCache<projections::Node>,
    autoscalers: KindCache<(ObjectKey, Autoscaler)>,
    late_binding_classes: KindCache<String>,
    failed_create_events: KindCache<projections::FailedCreateEvent>,
    pub load_balancers: load_balancers::LoadBalancerWatcher,
    /// Notified after any change.
    pub changed: Arc<Notify>,
    _informers: JoinSet<()>,
}

/// Starts informers, and owns their tasks.
struct Informers<'a> {
    api: &'a ApiClient,
    tasks: JoinSet<()>,
    changed: Arc<Notify>,
}

impl Informers<'_> {
    /// Starts a cache for each of `queries`. `create_projector` returns the function that projects its objects.
    fn start_caches<T, F>(
        &mut self,
        queries: impl Iterator<Item = ObjectQuery>,
        create_projector: impl Fn() -> F,
    ) -> KindCache<T>
    where
        T: PartialEq + Send + 'static,
        F: FnMut(&Value) -> Option<T> + Send + 'static,
    {
        let mut caches = KindCache { by_namespace: Vec::new(), changed: Arc::default() };
        for query in queries {
            let cache = Arc::new(Mutex::new(ProjectionCache::default()));
            caches.by_namespace.push(cache.clone());
            let api = self.api.clone();
            let is_changed = caches.changed.clone();
            let notify = self.changed.clone();
            let mut project = create_projector();
            let handle_event = move |event: CacheEvent| {
                let projection = match &event {
                    Ok(Event::InitApply(object) | Event::Apply(object)) => project(&object.parse()),
                    _ => None,
                };
                if cache.lock().apply_event(&event, projection) {
                    if let Err(error) = &event {
                        tracing::warn!(
                            "cannot list a kind that status reports use, so they will omit some details: {error}"
                        );
                    }
                    is_changed.store(true, Ordering::Release);
                    notify.notify_one();
                }
            };
            self.tasks.spawn(run_informer(api, query, handle_event));
        }
        caches
    }
}

impl ClusterCache {
    /// Starts the watches. If `namespaces` is not empty, no cluster-scoped kind is read, and so capacity is unknown.
    pub fn start(api: &ApiClient, namespaces: &[String], agent_id: &Arc<str>) -> Self {
        let mut informers = Informers { api, tasks: JoinSet::new(), changed: Arc::default() };
        let is_cluster_wide = namespaces.is_empty();
        let scopes = || namespaces.iter().map(String::as_str).chain(is_cluster_wide.then_some(""));
        let select_namespaced = |version, plural| {
            scopes().map(move |scope| ObjectQuery::new(&Resource::namespaced(version, plural), scope))
        };
        let select_cluster_scoped = |version, plural| {
            is_cluster_wide.then(|| ObjectQuery::new(&Resource::cluster_scoped(version, plural), "")).into_iter()
        };
        let failed_create_events =
            select_namespaced("v1", "events").map(|events| events.with_fields("reason=FailedCreate"));
        Self {
            autoscalers: informers
                .start_caches(select_namespaced("autoscaling/v2", "horizontalpodautoscalers"), || {
                    projections::create_autoscaler_projector(agent_id.clone())
                }),
            pods: informers.start_caches(scopes().map(ObjectQuery::for_active_pods), projections::create_pod_projector),
            nodes: informers.start_caches(select_cluster_scoped("v1", "nodes"), || projections::project_node),
            late_binding_classes: informers
                .start_caches(select_cluster_scoped("storage.k8s.io/v1", "storageclasses"), || {
                    projections::project_storage_class
                }),
            failed_create_events: informers
                .start_caches(failed_create_events, || projections::project_failed_create_event),
            load_balancers: Default::default(),
            changed: informers.changed,
            _informers: informers.tasks,
        }
    }

    /// Returns each workload that an autoscaler targets; several autoscalers of one workload are merged. Returns `None`
    /// if nothing has changed since the last call, or the first list has not completed.
    pub fn take_autoscalers(&self) -> Option<HashMap<ObjectKey, Autoscaler>> {
        if !self.autoscalers.take_changed()
            || self.autoscalers.by_namespace.iter().any(|cache| cache.lock().state == CacheState::Starting)
        {
            return None;
        }
        let mut targets = HashMap::new();
        self.autoscalers.for_each(|(target, autoscaler)| {
            let merged = targets.entry(target.clone()).or_insert(*autoscaler);
            merged.is_managed &= autoscaler.is_managed;
            merged.may_scale_to_zero |= autoscaler.may_scale_to_zero;
        });
        Some(targets)
    }

    /// Whether the autoscalers of every watched namespace have been listed.
    pub fn has_synced_autoscalers(&self) -> bool {
        self.autoscalers.is_synced()
    }

    /// Returns why each workload's pods are not running, with one item for each affected pod template.
    pub fn collect_pod_problems(&self) -> HashMap<Workload, Vec<PodProblem>> {
        let mut problems_by_workload = HashMap::<_, Vec<PodProblem>>::new();
        self.pods.for_each(|pod| {
            let Some((workload, problem)) = pod.problem.as_deref() else { return };
            let problems = problems_by_workload.entry(workload.clone()).or_default();
            // Sort, and keep the smallest message, so that the report does not depend on hash map order.
            match problems.binary_search_by(|existing| existing.template_id.cmp(&problem.template_id)) {
                Ok(index) => {
                    problems[index].unschedulable_count += problem.unschedulable_count;
                    if problem.message < problems[index].message {
                        problems[index].reason = problem.reason;
                        problems[index].message.clone_from(&problem.message);
                    }
                }
                Err(index) => problems.insert(index, problem.clone()),
            }
        });
        problems_by_workload
    }

    /// Returns, by workload UID, the latest error with which its controller failed to create a pod.
    pub fn collect_create_failures(&self) -> HashMap<String, String> {
        let mut events = Vec::new();
        self.failed_create_events.for_each(|event| events.push(event.clone()));
        events.sort();
        events.into_iter().map(|event| (event.uid, event.message)).collect()
    }

    /// Whether claims of `class` stay pending until a pod uses them. Assumed to be true if classes cannot be read.
    pub fn is_late_binding(&self, class: &str) -> bool {
        let mut is_late_binding =
            self.late_binding_classes.by_namespace.iter().all(|cache| cache.lock().state == CacheState::Unreadable);
        self.late_binding_classes.for_each(|name| is_late_binding |= name == class);
        is_late_binding
    }

    /// Computes the available capacity. Returns `None` if it is unknown or has not changed since the last call.
    pub fn take_capacity(&self) -> Option<Capacity> {
        if !(self.pods.take_changed() | self.nodes.take_changed()) || !self.pods.is_synced() || !self.nodes.is_synced()
        {
            return None;
        }
        let mut nodes = BTreeMap::new();
        self.nodes.for_each(|(name, node)| {
            nodes.insert(name.clone(), node.clone());
        });
        self.pods.for_each(|pod| {
            for (name, free) in nodes.get_mut(&*pod.node).into_iter().flat_map(|node| &mut node.free) {
                let requested = if name == "pods" { 1 } else { pod.requests.get(name).copied().unwrap_or(0) };
                *free = free.saturating_sub(requested);
            }
        });
        Some(Capacity { nodes: nodes.into_values().collect() })
    }
}
