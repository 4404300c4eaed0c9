//! The load balancer addresses and endpoint readiness of the Services and Ingresses that the hub's directives list.
//!
//! Nothing is watched until the hub lists an object, and then only in that object's namespace.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use muster_object::{ObjectKey, pod::iter_items};
use muster_protocol::agent::report::{LoadBalancerStatus, MAX_ADDRESSES};
use serde_json::Value;
use tokio::{
    sync::{Notify, watch},
    task::JoinSet,
    time::{Instant, sleep_until, timeout},
};

use super::{Informers, KindCache};
use crate::kubernetes::{ApiClient, Resource, json::get_text, watch::ObjectQuery};

/// Half the TTL of an AWS load balancer's DNS name.
const RESOLVE_INTERVAL: Duration = Duration::from_secs(30);
const RESOLVE_TIMEOUT: Duration = Duration::from_secs(5);
const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";

/// The status of each object. One whose status is unknown is omitted, and the hub then keeps its last value.
pub type LoadBalancerStatuses = BTreeMap<ObjectKey, LoadBalancerStatus>;

/// Watches the load balancers of a set of objects.
#[derive(Default)]
pub struct LoadBalancerWatcher {
    watched_keys: BTreeSet<ObjectKey>,
    statuses: watch::Sender<Arc<LoadBalancerStatuses>>,
    task: JoinSet<()>,
}

impl LoadBalancerWatcher {
    /// Returns the latest statuses.
    pub fn get_statuses(&self) -> Arc<LoadBalancerStatuses> {
        self.statuses.borrow().clone()
    }

    /// Restarts the watches if `keys` differs from the watched set. Notifies `changed` whenever a status changes.
    pub fn set_watched_keys(&mut self, api: &ApiClient, keys: &BTreeSet<ObjectKey>, changed: &Arc<Notify>) {
        if *keys != self.watched_keys {
            *self = Self { watched_keys: keys.clone(), ..Self::default() };
            self.task.spawn(watch_load_balancers(api.clone(), keys.clone(), self.statuses.clone(), changed.clone()));
        }
    }
}

/// The watched objects of one kind in one namespace.
struct WatchGroup {
    keys: Vec<ObjectKey>,
    /// Each object's name, with its addresses and host names.
    load_balancers: KindCache<(String, Vec<String>)>,
    /// For Services: the Service name of each EndpointSlice that has a ready endpoint.
    ready_slices: Option<KindCache<String>>,
}

impl WatchGroup {
    fn start(informers: &mut Informers, keys: Vec<ObjectKey>) -> Self {
        let namespace = keys[0].namespace();
        let is_service = keys[0].is("", "Service");
        let select_all = |version, plural| ObjectQuery::new(&Resource::namespaced(version, plural), namespace);
        let names: Vec<_> = keys.iter().map(|key| key.name().to_owned()).collect();
        let slices = select_all("discovery.k8s.io/v1", "endpointslices")
            .with_labels(&format!("{SERVICE_NAME_LABEL} in ({})", names.join(",")));
        let objects =
            if is_service { select_all("v1", "services") } else { select_all("networking.k8s.io/v1", "ingresses") };
        let create_projector = || {
            let names = names.clone();
            move |object: &Value| Some(project_load_balancers(object)).filter(|(name, _)| names.contains(name))
        };
        let load_balancers = informers.start_caches([objects].into_iter(), create_projector);
        Self {
            ready_slices: is_service.then(|| informers.start_caches([slices].into_iter(), || project_endpoint_slice)),
            load_balancers,
            keys,
        }
    }

    fn is_synced(&self) -> bool {
        self.load_balancers.is_synced() && self.ready_slices.iter().all(KindCache::is_synced)
    }
}

fn project_load_balancers(object: &Value) -> (String, Vec<String>) {
    let ingress_points = iter_items(&object["status"]["loadBalancer"]["ingress"]);
    let targets = ingress_points.flat_map(|point| [get_text(&point["ip"]), get_text(&point["hostname"])]);
    // The load balancer of a terminating object is being deleted.
    let targets = targets.filter(|target| !target.is_empty() && object["metadata"]["deletionTimestamp"].is_null());
    (get_text(&object["metadata"]["name"]).into(), targets.take(MAX_ADDRESSES).map(Into::into).collect())
}

/// Returns the slice's Service name if an endpoint is ready. As in Kubernetes, an unset condition means ready.
fn project_endpoint_slice(slice: &Value) -> Option<String> {
    let is_ready = iter_items(&slice["endpoints"]).any(|endpoint| endpoint["conditions"]["ready"] != false);
    is_ready.then(|| get_text(&slice["metadata"]["labels"][SERVICE_NAME_LABEL]).into())
}

async fn watch_load_balancers(
    api: ApiClient,
    watched_keys: BTreeSet<ObjectKey>,
    sender: watch::Sender<Arc<LoadBalancerStatuses>>,
    changed: Arc<Notify>,
) {
    let mut informers = Informers { api: &api, tasks: JoinSet::new(), changed: Arc::default() };
    let mut keys_by_group: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for key in &watched_keys {
        keys_by_group.entry((key.kind(), key.namespace())).or_default().push(key.clone());
    }
    let groups: Vec<_> = keys_by_group.into_values().map(|keys| WatchGroup::start(&mut informers, keys)).collect();
    let mut hosts = HostResolver::default();
    let mut next_refresh = Instant::now();
    loop {
        let mut statuses = LoadBalancerStatuses::new();
        let mut host_names = BTreeSet::new();
        for group in groups.iter().filter(|group| group.is_synced()) {
            let mut targets = BTreeMap::new();
            let mut ready_services = BTreeSet::new();
            group
                .load_balancers
                .for_each(|(name, object_targets)| drop(targets.insert(name.clone(), object_targets.clone())));
            if let Some(slices) = &group.ready_slices {
                slices.for_each(|name| _ = ready_services.insert(name.clone()));
            }
            for key in &group.keys {
                let targets = targets.remove(key.name()).unwrap_or_default();
                host_names.extend(targets.iter().filter(|target| target.parse::<IpAddr>().is_err()).cloned());
                let build_status =
                    |addresses| LoadBalancerStatus { addresses, has_endpoints: ready_services.contains(key.name()) };
                statuses.extend(hosts.get_addresses(&targets).map(|addresses| (key.clone(), build_status(addresses))));
            }
        }
        if *sender.send_replace(Arc::new(statuses.clone())) != statuses {
            changed.notify_one();
        }
        let is_due = next_refresh <= Instant::now();
        if is_due {
            next_refresh = Instant::now() + RESOLVE_INTERVAL;
        }
        hosts.start_lookups(host_names, is_due);
        tokio::select! {
            () = informers.changed.notified() => {}
            () = sleep_until(next_refresh) => {}
            Some(lookup) = hosts.lookups.join_next() => hosts.record_lookup(crate::task::unwrap_joined(lookup)),
        }
    }
}

/// Resolves load balancers' host names. The agent does so because a private name may not resolve at the hub.
#[derive(Default)]
struct HostResolver {
    /// `None` until a lookup has succeeded. A failed lookup keeps the previous addresses.
    resolved: BTreeMap<String, Option<Vec<IpAddr>>>,
    lookups: JoinSet<(String, Option<Vec<IpAddr>>)>,
}

impl HostResolver {
    /// `None` if there are targets, but no address is known for any.
    fn get_addresses(&self, targets: &[String]) -> Option<BTreeSet<IpAddr>> {
        let get_addresses =
            |target: &String| target.parse().map(|ip| vec![ip]).ok().or_else(|| self.resolved.get(target)?.clone());
        let addresses: BTreeSet<_> = targets.iter().filter_map(get_addresses).flatten().collect();
        (targets.is_empty() || !addresses.is_empty()).then_some(addresses)
    }

    fn start_lookups(&mut self, names: BTreeSet<String>, is_refresh_due: bool) {
        self.resolved.retain(|name, _| names.contains(name));
        for name in names {
            if is_refresh_due || !self.resolved.contains_key(&name) {
                self.resolved.entry(name.clone()).or_default();
                self.lookups.spawn(async move {
                    let addresses = resolve_host(&name).await;
                    (name, addresses)
                });
            }
        }
    }

    fn record_lookup(&mut self, (name, addresses): (String, Option<Vec<IpAddr>>)) {
        match (self.resolved.get_mut(&name), addresses) {
            (Some(cached), Some(addresses)) => *cached = Some(addresses),
            (Some(_), None) => tracing::warn!(host = name, "cannot resolve a load balancer's host name"),
            (None, _) => {}
        }
    }
}

async fn resolve_host(name: &str) -> Option<Vec<IpAddr>> {
    // A trailing dot skips the pod's search domains.
    let absolute = if name.contains('.') { format!("{}.", name.trim_end_matches('.')) } else { name.into() };
    let addresses = timeout(RESOLVE_TIMEOUT, tokio::net::lookup_host((absolute, 0))).await.ok()?.ok()?;
    Some(addresses.map(|address| address.ip()).collect())
}
