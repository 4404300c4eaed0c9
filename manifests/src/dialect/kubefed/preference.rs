//! ReplicaSchedulingPreference.

use std::collections::BTreeMap;

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Item, ReplicaBounds, ReplicaPreference},
    parse::reader::DocumentReader,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct PreferenceSpec {
    target_kind: TargetKind,
    total_replicas: u32,
    /// By cluster name, or "*" for every other cluster of the target's placement.
    #[serde(default)]
    clusters: BTreeMap<String, ClusterPreference>,
    /// False makes replicas wait for approval before they move back after a failover.
    rebalance: Option<bool>,
    /// True ignores a cluster named here unless the target's placement has it too.
    #[serde(default)]
    intersect_with_cluster_selector: bool,
}

#[derive(Deserialize, JsonSchema)]
enum TargetKind {
    FederatedDeployment,
    FederatedReplicaSet,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ClusterPreference {
    weight: u64,
    /// Assigned first. The weighted share is added to it.
    min_replicas: u64,
    max_replicas: Option<u64>,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let spec: PreferenceSpec = reader.parse_spec(&mut document)?;
    let mut others = ReplicaBounds::from_weight(spec.clusters.is_empty().into());
    let mut by_bounds: BTreeMap<ReplicaBounds, Vec<String>> = BTreeMap::new();
    for (name, ClusterPreference { weight, min_replicas, max_replicas }) in spec.clusters {
        let [min, max] =
            [min_replicas, max_replicas.unwrap_or(u64::MAX)].map(|count| count.try_into().unwrap_or(u32::MAX));
        reader.require(
            min <= max,
            format_args!("spec/clusters/{name}/minReplicas"),
            "`minReplicas` is above `maxReplicas`",
        );
        match name.as_str() {
            "*" => others = ReplicaBounds { weight, min, max },
            _ => by_bounds.entry(ReplicaBounds { weight, min, max }).or_default().push(name),
        }
    }
    let meta = reader.build_meta(reader.namespace_or_default());
    let kind = if matches!(spec.target_kind, TargetKind::FederatedDeployment) { "Deployment" } else { "ReplicaSet" };
    let preference = ReplicaPreference {
        target: ObjectKey::new("apps", kind, meta.key.namespace(), &reader.name),
        total: spec.total_replicas,
        total_location: meta.location.join("spec/totalReplicas"),
        clusters: by_bounds.into_iter().map(|(bounds, names)| (names.iter().collect(), bounds)).collect(),
        default_bounds: others,
        manual_failback: spec.rebalance == Some(false),
        intersect_with_placement: spec.intersect_with_cluster_selector,
        meta,
    };
    for (names, _) in &preference.clusters {
        reader.record_cluster_names("spec/clusters", "", names.clone());
    }
    reader.declare(preference.meta.key.clone(), Item::Preference(preference.into()))
}
