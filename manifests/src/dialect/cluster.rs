//! What the cluster kinds of all dialects share.

use muster_object::{
    ObjectKey,
    capacity::Taint,
    names::{is_dns_subdomain, is_label_key, is_label_value},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    Cluster, ClusterTaint,
    model::{Item, Object},
    parse::{reader::DocumentReader, validate::find_duplicates},
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct TaintSpec {
    key: String,
    #[serde(default)]
    value: String,
    effect: TaintEffect,
    time_added: Option<String>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
enum TaintEffect {
    NoSchedule,
    NoExecute,
}

impl TaintEffect {
    fn as_str(self) -> &'static str {
        match self {
            Self::NoSchedule => "NoSchedule",
            Self::NoExecute => "NoExecute",
        }
    }
}

/// Validates `cluster`, sets its name, labels and `taints`, and adds it to the model.
pub(super) fn declare_cluster(
    reader: &mut DocumentReader,
    document: &Value,
    taints: Vec<TaintSpec>,
    mut cluster: Cluster,
) -> Option<()> {
    reader.require(
        is_dns_subdomain(&reader.name),
        "metadata/name",
        "a cluster's name is lower-case letters, digits and inner dashes or dots",
    );
    cluster.name = reader.name.clone();
    cluster.labels = Object::read_labels(document);
    let annotations = document["metadata"]["annotations"].as_object().into_iter().flatten();
    cluster.annotations = annotations.filter_map(|(key, value)| Some((key.clone(), value.as_str()?.into()))).collect();
    for (key, value) in &cluster.labels {
        reader.check_label(muster_object::diff::join_pointer("metadata/labels", key), key, value);
    }
    for field in [&mut cluster.provider, &mut cluster.region] {
        field.take_if(|value| value.is_empty());
    }
    for (field, values) in
        [("provider", cluster.provider.as_slice()), ("region", cluster.region.as_slice()), ("zones", &cluster.zones)]
    {
        reader.require(
            values.iter().all(|value| is_label_value(value)),
            format!("spec/{field}"),
            "this must be a valid label value",
        );
    }
    for index in find_duplicates(taints.iter().map(|taint| (&taint.key, taint.effect as u8))) {
        reader.error(format!("spec/taints/{index}"), "another taint has the same key and effect");
    }
    for (index, TaintSpec { key, value, effect, time_added }) in taints.into_iter().enumerate() {
        reader.require(
            is_label_key(&key),
            format!("spec/taints/{index}/key"),
            "a taint's key must be a valid label key",
        );
        let time_added = time_added.map(|time| time.parse()).transpose();
        reader.require(
            time_added.is_ok(),
            format!("spec/taints/{index}/timeAdded"),
            "this must be a time such as 2026-03-01T09:00:00Z",
        );
        cluster.taints.push(ClusterTaint {
            taint: Taint { key, value, effect: effect.as_str().to_owned() },
            time_added: time_added.unwrap_or_default(),
        });
    }
    reader.declare(ObjectKey::new("muster.dev", "Cluster", "", &reader.name), Item::Cluster(cluster.into()))
}
