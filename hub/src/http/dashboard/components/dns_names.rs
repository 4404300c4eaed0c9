//! The DNS names that route to an object.

use std::sync::Arc;

use askama::{Template, filters::HtmlSafe};
use muster_manifests::PlannedResource;
use muster_object::{kinds, pod::iter_items};
use muster_protocol::api::dns::RecordSet;
use serde_json::Value;

use super::{
    objects::ObjectLabel,
    widgets::{format_count, format_number},
};
use crate::control::status::ControlStatus;

const MAX_NAMES: usize = 50;
const MAX_TARGETS: usize = 8;

/// A table of names for each Service or Ingress.
#[derive(Template)]
#[template(path = "components/dns_names.html")]
pub struct DnsNames {
    sets: Vec<RecordSet>,
}

impl HtmlSafe for DnsNames {}

impl DnsNames {
    /// Finds the names of `row`, of the Services among `rows` that select its pods, and of the Ingresses for either.
    pub fn find(live: &ControlStatus, rows: &[Arc<PlannedResource>], row: &PlannedResource) -> Self {
        let key = row.key();
        let local_sets: Vec<_> = live.dns.sets.iter().filter(|set| set.object.namespace == key.namespace()).collect();
        let list_local_rows =
            || rows.iter().filter(|other| !local_sets.is_empty() && other.key().namespace() == key.namespace());
        let template_pointer = kinds::find_by_key(key).and_then(|kind| kind.pod_spec?.strip_suffix("/spec"));
        let labels = template_pointer
            .and_then(|pointer| parse_first_variant(row).pointer(&format!("{pointer}/metadata/labels")).cloned());
        let selects_pods = |service: &PlannedResource| {
            let selector = parse_first_variant(service)["spec"]["selector"]
                .as_object()
                .cloned()
                .filter(|selector| !selector.is_empty());
            selector
                .zip(labels.as_ref())
                .is_some_and(|(selector, labels)| selector.iter().all(|(key, value)| labels[key] == *value))
        };
        let services = list_local_rows()
            .filter(|other| other.key().is("", "Service") && (other.key() == key || selects_pods(other)));
        let services: Vec<_> = services.map(|service| service.key()).collect();
        let routes_to_services = |ingress: &PlannedResource| {
            let spec = &parse_first_variant(ingress)["spec"];
            let routed = iter_items(&spec["rules"])
                .flat_map(|rule| iter_items(&rule["http"]["paths"]))
                .map(|path| &path["backend"]);
            let mut backends = routed.chain([&spec["defaultBackend"]]);
            backends.any(|backend| services.iter().any(|service| backend["service"]["name"] == service.name()))
        };
        let ingresses = list_local_rows()
            .filter(|other| other.key().is("networking.k8s.io", "Ingress") && routes_to_services(other));
        let keys: Vec<_> = ingresses.map(|ingress| ingress.key()).chain(services.clone()).chain([key]).collect();
        Self {
            sets: local_sets.iter().filter(|set| keys.contains(&&set.object.key())).map(|&set| set.clone()).collect(),
        }
    }
}

fn parse_first_variant(row: &PlannedResource) -> Value {
    row.variants().first().and_then(|variant| variant.item.parse_object().ok()).unwrap_or_default()
}
