//! The DNS stage: decides which clusters' load balancer addresses each record has.
//!
//! The resulting [`Zones`] are stored with each publication, for the DNS server of every replica, and added to bundles
//! as DNSEndpoint objects.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
    sync::Arc,
};

use jiff::Timestamp;
use muster_manifests::{
    ClusterId, Plan, PlannedResource,
    dns::{ClusterTopology, DnsName, DnsRecord},
    select::LabelSelector,
};
use muster_object::ObjectKey;
use muster_protocol::{
    agent::report::ClusterInfo,
    agent::report::MAX_ADDRESSES,
    api,
    api::{
        HistoryReason, Topic,
        dns::{Endpoint, RecordSet, RecordType},
    },
};
use serde::{Deserialize, Serialize};

use super::{Changes, ClusterObservation};
use crate::{ids::ClusterName, publication::find_resource, store::Document};

/// The name under which both [`Zones`] and [`Serial`] are stored.
pub const DOCUMENT_NAME: &str = "current";
/// A history message gives a count instead of more cluster names than this.
const MAX_LISTED_CLUSTERS: usize = 5;

/// Everything that the DNS server needs to answer queries.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Zones {
    /// Each Domain's DNS name, with its name server.
    pub domains: BTreeMap<String, Option<String>>,
    pub sets: Vec<RecordSet>,
}

/// The SOA serial: Unix time in seconds, or the previous serial plus 1 if that is higher. It changes whenever [`Zones`]
/// does, and is cheap to poll.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Serial(pub u64);

/// The addresses of one record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DnsTargets {
    pub by_cluster: BTreeMap<ClusterName, BTreeSet<IpAddr>>,
    /// Whether no cluster serves the object, so that `by_cluster` has the last addresses that did.
    #[serde(rename = "lastGood")]
    pub is_last_good: bool,
}

impl Document for Zones {
    const KIND: &'static str = "dns zones";
}

impl Document for Serial {
    const KIND: &'static str = "dns serial";
}

impl Document for DnsTargets {
    const KIND: &'static str = "dns targets";
}

/// The inputs of the DNS stage.
#[derive(Clone, Copy)]
pub struct DnsInput<'a> {
    pub plan: &'a Plan,
    /// What the clusters are sent, sorted by key.
    pub resources: &'a [Arc<PlannedResource>],
    /// Indexed by cluster id.
    pub observations: &'a [ClusterObservation],
    pub lost: &'a BTreeMap<ClusterName, String>,
    /// While this is true, reports are ignored.
    pub is_partition_suspected: bool,
    pub wall_time: Timestamp,
}

/// Decides the addresses of all records.
#[derive(Default)]
pub struct DnsController {
    /// Keyed by the tracked Service or Ingress.
    targets: BTreeMap<ObjectKey, DnsTargets>,
    zones: Arc<Zones>,
    serial: Serial,
    /// The inputs of the previous step, indexed by cluster id.
    last_states: Vec<ClusterState>,
}

/// What DNS knows of one cluster.
enum ClusterState {
    /// The cluster is unjoined, drained or lost, and is in no answer.
    Excluded,
    /// The cluster has no usable report, and keeps its addresses.
    Unknown,
    Reported(Arc<ClusterInfo>),
}

impl ClusterState {
    fn is_equivalent(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Reported(left), Self::Reported(right)) => {
                Arc::ptr_eq(left, right) || left.load_balancers == right.load_balancers
            }
            (Self::Excluded, Self::Excluded) | (Self::Unknown, Self::Unknown) => true,
            _ => false,
        }
    }
}

impl DnsInput<'_> {
    fn get_cluster_state(&self, id: ClusterId) -> ClusterState {
        let observation = &self.observations[id.index()];
        let name: &str = &self.plan.fleet().cluster(id).name;
        if !observation.is_joined || observation.is_drained || self.lost.contains_key(name) {
            return ClusterState::Excluded;
        }
        match &observation.cluster_info {
            Some(info) if !self.is_partition_suspected => ClusterState::Reported(info.clone()),
            _ => ClusterState::Unknown,
        }
    }

    /// Computes the targets of `record`. A cluster's report counts only if its own bundle has the tracked object.
    fn compute_targets(&self, record: &DnsRecord, previous: &DnsTargets) -> DnsTargets {
        let fleet = self.plan.fleet();
        let resource = find_resource(self.resources, &record.target);
        let find_addresses = |(id, _)| {
            let name: &str = &fleet.cluster(id).name;
            let state = self.get_cluster_state(id);
            let serving = match &state {
                ClusterState::Excluded => return None,
                ClusterState::Unknown => None,
                ClusterState::Reported(info) => info.load_balancers.get(&record.target),
            };
            let addresses = match serving {
                // Without a report, a cluster keeps its addresses only if it was still serving.
                None if previous.is_last_good => return None,
                None => previous.by_cluster.get(name)?.clone(),
                Some(serving) if record.needs_endpoints && !serving.has_endpoints => return None,
                Some(serving) => serving.addresses.iter().copied().take(MAX_ADDRESSES).collect(),
            };
            if addresses.is_empty() { None } else { Some((ClusterName::from(name), addresses)) }
        };
        let placed = resource.iter().flat_map(|resource| resource.iter_placements());
        let mut by_cluster: BTreeMap<_, _> = placed.filter_map(find_addresses).collect();
        if !by_cluster.is_empty() {
            return DnsTargets { by_cluster, is_last_good: false };
        }
        // The address of a load balancer that Git has deleted may have been reassigned, so it is not kept.
        by_cluster.clone_from(&previous.by_cluster);
        let is_placed =
            |name: &str| resource.zip(fleet.id(name)).is_some_and(|(resource, id)| resource.variant(id).is_some());
        by_cluster
            .retain(|name, _| is_placed(name) || self.plan.model().compute_unbuilt_scope(name).covers(&record.target));
        DnsTargets { is_last_good: !by_cluster.is_empty(), by_cluster }
    }
}

impl DnsController {
    /// Resumes from stored state.
    pub fn resume(targets: BTreeMap<ObjectKey, DnsTargets>, zones: Zones, serial: Serial) -> Self {
        Self { targets, zones: Arc::new(zones), serial, last_states: Vec::new() }
    }

    /// Returns the targets of each tracked object.
    pub fn get_targets(&self) -> &BTreeMap<ObjectKey, DnsTargets> {
        &self.targets
    }

    /// Returns the zones of the last step.
    pub fn get_zones(&self) -> &Arc<Zones> {
        &self.zones
    }

    /// Returns the serial of [`Self::get_zones`].
    pub fn get_serial(&self) -> Serial {
        self.serial
    }

    /// Runs [`Self::step`] if a cluster's state changed. The plan and the resources must be those of the previous step.
    pub fn step_if_reports_changed(&mut self, input: DnsInput) -> Changes {
        let is_unchanged = |(id, last): (ClusterId, &ClusterState)| last.is_equivalent(&input.get_cluster_state(id));
        if input.plan.model().dns().records.is_empty()
            || input.plan.fleet().ids().zip(&self.last_states).all(is_unchanged)
        {
            return Changes::default();
        }
        self.step(input)
    }

    /// Computes the targets and the zones.
    pub fn step(&mut self, input: DnsInput) -> Changes {
        let dns = input.plan.model().dns();
        let fleet = input.plan.fleet();
        let mut changes = Changes::default();
        let mut previous_targets = std::mem::take(&mut self.targets);
        let domains = dns.domains.values().map(|domain| (domain.name.clone(), domain.name_server.clone())).collect();
        let mut zones = Zones { domains, sets: Vec::new() };
        let topology = LazyCell::new(|| ClusterTopology::from_fleet(fleet));
        for record in &dns.records {
            let previous = previous_targets.remove(&record.target).unwrap_or_default();
            let targets = input.compute_targets(record, &previous);
            if targets != previous {
                changes.dns_targets.insert(record.target.clone());
                if let Some(message) = describe_change(&previous, &targets) {
                    let entry = api::HistoryEvent::new(Topic::Dns, HistoryReason::DnsTargetsChanged, message);
                    changes.history.push(entry.with_object(Some(&record.target)));
                }
            }
            let serving = targets.by_cluster.iter().filter_map(|(name, addresses)| Some((fleet.id(name)?, addresses)));
            let serving: Vec<_> = serving.collect();
            let names = dns.list_names(record, &topology).into_iter();
            zones.sets.push(RecordSet {
                object: (&record.target).into(),
                clusters: targets.by_cluster.keys().map(String::from).collect(),
                last_good: targets.is_last_good,
                endpoints: names.flat_map(|(name, rule)| build_endpoints(&name, rule, &serving, record.ttl)).collect(),
            });
            self.targets.insert(record.target.clone(), targets);
        }
        changes.dns_targets.extend(previous_targets.into_keys());
        self.last_states.clear();
        if !dns.records.is_empty() {
            self.last_states.extend(fleet.ids().map(|id| input.get_cluster_state(id)));
        }
        if zones != *self.zones || self.serial == Serial::default() {
            self.serial = Serial((self.serial.0 + 1).max(input.wall_time.as_second().unsigned_abs()));
            self.zones = Arc::new(zones);
            changes.dns_zones = true;
        }
        changes
    }

    /// Adds DNSEndpoint objects to `resources`, for the clusters that `selector` matches. `plan` must be that of the
    /// last step.
    pub fn add_endpoints(
        &self,
        plan: &Plan,
        resources: Vec<Arc<PlannedResource>>,
        selector: Option<&LabelSelector>,
    ) -> Vec<Arc<PlannedResource>> {
        let Some(selector) = selector else { return resources };
        if self.zones.sets.is_empty() {
            return resources;
        }
        let endpoints = self.zones.sets.iter().map(|set| serde_json::json!(set.endpoints));
        let records = plan.model().dns().records.iter().map(|record| &**record);
        plan.with_dns_endpoints(resources, &selector.select_clusters(plan.fleet()), records.zip(endpoints))
    }
}

/// Builds the A and AAAA endpoints of `name`, or its fallback CNAME if no cluster of `rule` has an address.
fn build_endpoints(name: &str, rule: DnsName, serving: &[(ClusterId, &BTreeSet<IpAddr>)], ttl: u32) -> Vec<Endpoint> {
    let selected = serving.iter().filter(|(id, _)| rule.clusters.contains(*id));
    let (v4, v6): (Vec<IpAddr>, _) =
        selected.flat_map(|(_, addresses)| addresses.iter().copied()).partition(IpAddr::is_ipv4);
    let alias = if v4.is_empty() && v6.is_empty() { rule.fallback } else { None };
    let [v4, v6] = [v4, v6].map(|addresses| addresses.iter().map(ToString::to_string).collect::<BTreeSet<_>>());
    let labels: BTreeMap<_, _> = rule.service_name.map(|name| ("serviceName".to_owned(), name)).into_iter().collect();
    let by_type = [(RecordType::A, v4), (RecordType::Aaaa, v6), (RecordType::Cname, alias.into_iter().collect())];
    let build_endpoint = |(record_type, targets)| Endpoint {
        dns_name: name.into(),
        record_type,
        targets,
        record_ttl: ttl,
        labels: labels.clone(),
    };
    by_type.into_iter().filter(|(_, targets)| !targets.is_empty()).map(build_endpoint).collect()
}

/// Builds the history message for a change of clusters. Returns `None` if only addresses changed.
fn describe_change(previous: &DnsTargets, current: &DnsTargets) -> Option<String> {
    let describe_difference = |left: &DnsTargets, right: &DnsTargets| {
        let names = left.by_cluster.keys().filter(|name| !right.by_cluster.contains_key(*name));
        let names: Vec<_> = names.map(ClusterName::as_str).collect();
        match names.len() {
            0 => None,
            1..=MAX_LISTED_CLUSTERS => Some(names.join(", ")),
            count => Some(format!("{count} clusters")),
        }
    };
    let mut parts = Vec::new();
    parts.extend(describe_difference(previous, current).map(|names| format!("removed {names} from the DNS answers")));
    parts.extend(describe_difference(current, previous).map(|names| format!("added {names} to the DNS answers")));
    if current.is_last_good && !previous.is_last_good {
        parts.push("no cluster has a serving endpoint, so the last DNS answers are kept".into());
    }
    if parts.is_empty() { None } else { Some(parts.join("; ")) }
}
