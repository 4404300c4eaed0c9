//! The multi-cluster DNS kinds.

use std::collections::BTreeMap;

use muster_object::{ObjectKey, names::is_dns_subdomain};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{
        Item,
        dns::{DnsRecord, Domain, Naming},
    },
    parse::{
        reader::DocumentReader,
        schema::{Schema, SchemaOwner},
    },
};

const DEFAULT_TTL: u32 = 180;

/// A Domain, whose fields are at the top level and not under `spec`.
#[derive(JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "only its schema is used")]
pub(super) struct DomainDocument {
    api_version: String,
    kind: String,
    metadata: BTreeMap<String, Value>,
    /// The DNS zone, such as example.org.
    domain: String,
    /// The host name in the zone's SOA and NS records, where the hub answers for it.
    name_server: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ServiceSpec {
    /// The name of a Domain.
    domain_ref: String,
    /// In seconds; 180 if absent or 0.
    #[serde(default, rename = "recordTTL")]
    record_ttl: u32,
    /// Makes `<dnsPrefix>.<domain>` an alias of the global name.
    dns_prefix: Option<String>,
    /// Replaces the Service's name in DNS names.
    external_name: Option<String>,
    #[serde(default)]
    allow_service_without_endpoints: bool,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct IngressSpec {
    hosts: Vec<String>,
    /// In seconds; 180 if absent or 0.
    #[serde(default, rename = "recordTTL")]
    record_ttl: u32,
}

pub(super) fn lower_domain(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    reader.check_identity(&document)?;
    reader.report_violations("", Schema::from_type::<DomainDocument>().check(&mut document, SchemaOwner::Muster));
    reader.check_no_errors()?;
    let name = reader.parse_dns_name("domain", crate::json::get_string(&document, "/domain"), false);
    let name_server = Some(crate::json::get_string(&document, "/nameServer")).filter(|text| !text.is_empty());
    let name_server = name_server.map(|text| reader.parse_dns_name("nameServer", text, false));
    reader.require(
        is_dns_subdomain(&reader.name),
        "metadata/name",
        "a Domain's name must be a DNS subdomain, since it is part of DNS names",
    );
    reader.declare(reader.build_meta("").key, Item::Domain(Domain { name, name_server }.into()))
}

pub(super) fn lower_service_record(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let spec: ServiceSpec = reader.parse_spec(&mut document)?;
    let [prefix, external_name] = [("spec/dnsPrefix", spec.dns_prefix), ("spec/externalName", spec.external_name)]
        .map(|(path, text)| Some(reader.parse_dns_name(path, &text.filter(|text| !text.is_empty())?, false)));
    let naming = Naming::Service { domain_ref: spec.domain_ref, external_name, prefix };
    declare_record(reader, ("", "Service"), spec.record_ttl, !spec.allow_service_without_endpoints, naming)
}

pub(super) fn lower_ingress_record(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let IngressSpec { hosts, record_ttl } = reader.parse_spec(&mut document)?;
    let hosts =
        hosts.iter().enumerate().map(|(index, name)| reader.parse_dns_name(&format!("spec/hosts/{index}"), name, true));
    let naming = Naming::Ingress { hosts: hosts.collect() };
    declare_record(reader, ("networking.k8s.io", "Ingress"), record_ttl, false, naming)
}

fn declare_record(
    reader: &mut DocumentReader,
    (group, kind): (&str, &str),
    ttl: u32,
    needs_endpoints: bool,
    naming: Naming,
) -> Option<()> {
    reader.require(i32::try_from(ttl).is_ok(), "spec/recordTTL", "a TTL is at most 2147483647 seconds");
    reader.require(is_dns_subdomain(&reader.name), "metadata/name", "this must be the name of a Service or an Ingress");
    let meta = reader.build_meta(reader.namespace_or_default());
    let target = ObjectKey::new(group, kind, meta.key.namespace(), &reader.name);
    let ttl = if ttl == 0 { DEFAULT_TTL } else { ttl };
    reader.declare(meta.key.clone(), Item::DnsRecord(DnsRecord { meta, target, ttl, needs_endpoints, naming }.into()))
}
