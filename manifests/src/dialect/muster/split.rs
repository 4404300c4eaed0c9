//! The Split kind.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Item, ReplicaBounds, Split, SplitGroup, score::Score},
    parse::reader::DocumentReader,
    select::{Affinity, ResourceSelector},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SplitSpec {
    /// The workloads or autoscalers to divide; with none, all of them.
    resources: Vec<ResourceSelector>,
    /// Replicas are divided between groups, then within each. A cluster joins the first group that it matches.
    groups: Vec<SplitGroupSpec>,
    /// CEL: a cluster's weight within its group.
    weigh_by: Option<String>,
    /// CEL: within a group, the cluster with the lowest value is filled first.
    fill_by: Option<String>,
    /// Whether an unavailable cluster's replicas move to the others.
    failover: Option<bool>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SplitGroupSpec {
    clusters: Affinity,
    /// 1 unless given.
    weight: Option<u64>,
    /// Assigned first. The weighted share is added to it.
    min: u32,
    max: Option<u32>,
    /// Runs only its minimum, and what the other groups cannot.
    standby: bool,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let mut spec: SplitSpec = reader.parse_spec(&mut document)?;
    if spec.groups.is_empty() {
        spec.groups.push(SplitGroupSpec::default());
    }
    let mut groups = Vec::new();
    for (index, SplitGroupSpec { clusters, weight, min, max, standby }) in spec.groups.into_iter().enumerate() {
        reader.check_affinity(&format!("spec/groups/{index}/clusters"), &clusters);
        let bounds = ReplicaBounds { weight: weight.unwrap_or(1), min, max: max.unwrap_or(u32::MAX) };
        reader.require(bounds.min <= bounds.max, format!("spec/groups/{index}/min"), "`min` is above `max`");
        groups.push(SplitGroup { clusters, bounds, is_standby: standby });
    }
    let score = match (spec.weigh_by, spec.fill_by) {
        (Some(_), Some(_)) => return reader.fail("spec/fillBy", "give `weighBy` or `fillBy`, not both"),
        (Some(source), None) => Some(Score::new(reader.compile_expression("spec/weighBy", &source)?, source, false)),
        (None, Some(source)) => Some(Score::new(reader.compile_expression("spec/fillBy", &source)?, source, true)),
        (None, None) => None,
    };
    let meta = reader.build_meta(&reader.namespace);
    let scope = reader.build_scope("spec/resources", meta.key.namespace(), spec.resources);
    reader.declare(
        meta.key.clone(),
        Item::Split(Split { meta, scope, groups, score: score.map(Arc::new), failover: spec.failover }.into()),
    )
}
