//! Karmada's Cluster kind.

use muster_object::{
    capacity::{self, Capacity},
    names::is_dns_label,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Cluster,
    dialect::cluster::{TaintSpec, declare_cluster},
    parse::reader::DocumentReader,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct KarmadaClusterSpec {
    provider: Option<String>,
    region: Option<String>,
    zone: Option<String>,
    zones: Vec<String>,
    taints: Vec<TaintSpec>,
    #[serde(flatten)]
    _unused: ConnectionSpec,
}

/// Karmada's connection settings. They are accepted and ignored, since agents connect to the hub.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ConnectionSpec {
    sync_mode: Option<SyncMode>,
    id: Option<String>,
    api_endpoint: Option<String>,
    secret_ref: Option<Value>,
    impersonator_secret_ref: Option<Value>,
    #[serde(rename = "insecureSkipTLSVerification")]
    insecure: Option<bool>,
    #[serde(rename = "proxyURL")]
    proxy_url: Option<String>,
    proxy_header: Option<Value>,
    resource_models: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
enum SyncMode {
    Push,
    Pull,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let KarmadaClusterSpec { provider, region, zone, mut zones, taints, .. } = reader.parse_spec(&mut document)?;
    reader.require(
        reader.name.len() <= 48 && is_dns_label(&reader.name),
        "metadata/name",
        "a cluster's name is a DNS label of at most 48 characters",
    );
    reader.require(zone.is_none() || zones.is_empty(), "spec/zone", "give `zone` or `zones`, not both");
    zones.extend(zone.filter(|zone| !zone.is_empty()));
    let summary = &document["status"]["resourceSummary"];
    let [allocatable, allocated, allocating] = ["allocatable", "allocated", "allocating"].map(|part| {
        capacity::parse_resources(&summary[part]).unwrap_or_else(|error| {
            reader.error(format!("status/resourceSummary/{part}"), error.to_string());
            Default::default()
        })
    });
    let used = capacity::sum_resources([&allocated, &allocating]);
    let free = allocatable
        .iter()
        .map(|(name, amount)| (name.clone(), amount.saturating_sub(used.get(name).copied().unwrap_or(0))));
    let capacity = (!allocatable.is_empty()).then(|| Capacity::from_declared(free.collect()));
    declare_cluster(reader, &document, taints, Cluster { provider, region, zones, capacity, ..Cluster::default() })
}
