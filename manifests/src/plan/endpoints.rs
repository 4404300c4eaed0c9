//! Resources for the DNSEndpoint objects that the hub generates.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::{ObjectKey, SyncOptions};
use serde_json::{Value, json};

use super::{
    Plan, PlannedResource, Variant,
    base::{BUILT_IN_NAMESPACES, build_implied_namespace},
};
use crate::{
    ClusterSet,
    cluster::set::PerCluster,
    dns::DnsRecord,
    select::{LabelState, Subject},
};

const API_VERSION: &str = "externaldns.k8s.io/v1alpha1";

impl Plan {
    /// Adds to `resources` a DNSEndpoint for each record in `endpoints`, with the given `spec.endpoints`, and its Namespace
    /// where that is missing. Both are placed on those of `clusters` that the Guardrails allow.
    pub fn with_dns_endpoints<'a>(
        &self,
        mut resources: Vec<Arc<PlannedResource>>,
        clusters: &ClusterSet,
        endpoints: impl IntoIterator<Item = (&'a DnsRecord, Value)>,
    ) -> Vec<Arc<PlannedResource>> {
        for (record, endpoints) in endpoints {
            let key = record.endpoint_key();
            let origin = record.meta.location.to_lazy_origin();
            let allowed = Arc::new(self.find_endpoint_clusters(record, &key));
            let clusters = clusters.intersection(&allowed);
            let namespace = key.namespace();
            if clusters.is_empty() {
                continue;
            }
            let implied = build_implied_namespace(namespace, &clusters, &origin, &allowed);
            let metadata = json!({"name": key.name(), "namespace": namespace});
            let object = json!({"apiVersion": API_VERSION, "kind": key.kind(), "metadata": metadata, "spec": {"endpoints": endpoints}});
            let variant = Variant::new(&key, object, &SyncOptions::default(), None);
            let variants = Arc::new(PerCluster::build(clusters.iter().map(|id| (id, ())), |()| variant.clone()));
            upsert_resource(
                &mut resources,
                PlannedResource { key: key.clone(), variants, is_implied: false, ..implied.clone() },
            );
            if BUILT_IN_NAMESPACES.contains(&namespace) {
                continue;
            }
            let namespace_resource = match resources
                .binary_search_by(|resource| resource.key.cmp(&implied.key))
                .map(|index| &resources[index])
            {
                Err(_) => implied,
                Ok(existing) if clusters.iter().all(|id| existing.variant(id).is_some()) => continue,
                Ok(existing) => {
                    let get_variant = |id| Some((id, existing.variant(id).or(implied.variant(id))?));
                    let extended = existing.with_variants(self.fleet().ids().filter_map(get_variant));
                    extended.with_prune_cause(existing.prune_cause())
                }
            };
            upsert_resource(&mut resources, namespace_resource);
        }
        resources
    }

    fn find_endpoint_clusters(&self, record: &DnsRecord, key: &ObjectKey) -> ClusterSet {
        let model = self.model();
        let fleet = self.fleet();
        let labels = BTreeMap::new();
        let kind = key.kind();
        let namespace = key.namespace();
        let name = key.name();
        let subject = Subject { api_version: API_VERSION, kind, namespace, name, labels: &labels, app: None };
        let by_path = model
            .path_guardrails
            .iter()
            .filter(|guardrail| guardrail.paths.is_match(&**record.meta.location.path()))
            .cloned();
        let guardrails = by_path.chain(model.guardrails.find(subject, LabelState::Final));
        guardrails.fold(fleet.all(), |allowed, guardrail| {
            allowed.intersection(&guardrail.find_allowed_clusters(namespace, fleet))
        })
    }
}

/// Inserts `resource` into `resources`, which are sorted by key, or replaces the one with its key.
fn upsert_resource(resources: &mut Vec<Arc<PlannedResource>>, resource: PlannedResource) {
    match resources.binary_search_by(|existing| existing.key.cmp(&resource.key)) {
        Ok(index) => resources[index] = Arc::new(resource),
        Err(index) => resources.insert(index, Arc::new(resource)),
    }
}
