//! The DNS names that a repository declares. The hub determines their addresses.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;

use crate::{Cluster, ClusterSet, Fleet, model::PolicyMeta};

/// A DNS zone.
#[derive(Clone)]
pub struct Domain {
    /// In lower case and without a trailing dot, like every name in this module.
    pub name: String,
    /// The host name for the zone's SOA and NS records.
    pub name_server: Option<String>,
}

/// Publishes the addresses of one Service or Ingress across clusters.
pub struct DnsRecord {
    pub(crate) meta: PolicyMeta,
    /// The Service or Ingress whose load balancers are the targets.
    pub target: ObjectKey,
    /// In seconds.
    pub ttl: u32,
    /// Whether a cluster counts only while the Service has a ready endpoint there.
    pub needs_endpoints: bool,
    pub(crate) naming: Naming,
}

/// How a record's names are derived.
pub(crate) enum Naming {
    Service { domain_ref: String, external_name: Option<String>, prefix: Option<String> },
    Ingress { hosts: Vec<String> },
}

/// The declared zones and records.
#[derive(Default)]
pub struct DnsDeclarations {
    /// By the name of the Domain object.
    pub domains: BTreeMap<String, Domain>,
    /// In file order.
    pub records: Vec<Arc<DnsRecord>>,
}

/// One name of a record.
#[derive(Default)]
pub struct DnsName {
    /// The clusters whose addresses the name resolves to.
    pub clusters: ClusterSet,
    /// The name that it is an alias of while none of `clusters` is serving.
    pub fallback: Option<String>,
    /// The Service's own name, if `externalName` replaces it.
    pub service_name: Option<String>,
}

/// The fleet's clusters by region and zones, the only cluster fields that names depend on.
pub struct ClusterTopology<'a>(BTreeMap<(Option<&'a String>, &'a [String]), ClusterSet>);

impl<'a> ClusterTopology<'a> {
    /// Groups the clusters of `fleet`.
    pub fn from_fleet(fleet: &'a Fleet) -> Self {
        let mut clusters_by_zone: BTreeMap<_, ClusterSet> = BTreeMap::new();
        for (id, Cluster { region, zones, .. }) in fleet.ids().zip(fleet.clusters()) {
            clusters_by_zone.entry((region.as_ref(), &zones[..])).or_default().insert(id);
        }
        Self(clusters_by_zone)
    }
}

impl DnsRecord {
    /// The key of the generated DNSEndpoint that contains the record's names.
    pub fn endpoint_key(&self) -> ObjectKey {
        let name = format!("{}-{}", self.target.kind().to_ascii_lowercase(), self.target.name());
        ObjectKey::new("externaldns.k8s.io", "DNSEndpoint", self.target.namespace(), &name)
    }
}

impl DnsDeclarations {
    /// Returns the names of `record`. Every cluster's region and zones get one, whether or not it runs the Service.
    pub fn list_names(&self, record: &DnsRecord, topology: &ClusterTopology) -> BTreeMap<String, DnsName> {
        let get_all_clusters = || ClusterSet::union(topology.0.values());
        let (domain_ref, external_name, prefix) = match &record.naming {
            Naming::Service { domain_ref, external_name, prefix } => (domain_ref, external_name, prefix),
            Naming::Ingress { hosts } => {
                let build_name =
                    |host: &String| (host.clone(), DnsName { clusters: get_all_clusters(), ..DnsName::default() });
                return hosts.iter().map(build_name).collect();
            }
        };
        let mut names = BTreeMap::new();
        let Some(Domain { name: domain, .. }) = self.domains.get(domain_ref) else { return names };
        let service = record.target.name();
        let namespace = record.target.namespace();
        let stem = format!("{}.{namespace}.{domain_ref}.svc", external_name.as_deref().unwrap_or(service));
        let service_name = external_name.as_ref().map(|_| service.to_owned());
        let mut add = |suffix: &str, fallback: Option<&str>, clusters: &ClusterSet| {
            let qualify = |suffix: &str| format!("{stem}.{suffix}").to_ascii_lowercase();
            let build_empty_name = || DnsName {
                fallback: fallback.map(qualify),
                service_name: service_name.clone(),
                ..DnsName::default()
            };
            names.entry(qualify(suffix)).or_insert_with(build_empty_name).clusters.union_with(clusters);
        };
        add(domain, None, &get_all_clusters());
        for ((region, zones), clusters) in &topology.0 {
            let Some(region) = region.map(|region| format!("{region}.{domain}")) else { continue };
            add(&region, Some(domain), clusters);
            for zone in *zones {
                add(&format!("{zone}.{region}"), Some(&region), clusters);
            }
        }
        let alias = DnsName { fallback: Some(format!("{stem}.{domain}").to_ascii_lowercase()), ..DnsName::default() };
        names.extend(prefix.as_ref().map(|prefix| (format!("{prefix}.{domain}"), alias)));
        names
    }
}

/// Whether `name` is `domain` or a name below it.
pub(crate) fn is_in_domain(name: &str, domain: &str) -> bool {
    name.strip_suffix(domain).is_some_and(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}
