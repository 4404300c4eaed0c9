//! KubeFedCluster.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{Cluster, dialect::cluster::declare_cluster, json, parse::reader::DocumentReader};

/// KubeFed's connection settings. They are accepted and ignored, since agents connect to the hub.
#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[expect(dead_code, reason = "accepted and unused")]
pub(super) struct KubeFedClusterSpec {
    api_endpoint: Option<String>,
    secret_ref: Option<Value>,
    ca_bundle: Option<String>,
    #[serde(rename = "proxyURL")]
    proxy_url: Option<String>,
    #[serde(rename = "disabledTLSValidations")]
    disabled_tls_validations: Option<Vec<String>>,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    reader.parse_spec::<KubeFedClusterSpec>(&mut document)?;
    let region = Some(json::get_string(&document, "/status/region").to_owned());
    let zones = muster_object::pod::iter_items(&document["status"]["zones"])
        .filter_map(Value::as_str)
        .map(str::to_owned)
        .collect();
    declare_cluster(reader, &document, Vec::new(), Cluster { region, zones, ..Cluster::default() })
}
