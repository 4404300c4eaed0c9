//! The DriftPolicy kind.

use muster_object::sync_options::{AddedFields, DriftMode, DriftOptions};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{DriftPolicy, Item},
    parse::reader::DocumentReader,
    select::{Affinity, ResourceSelector},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct DriftPolicySpec {
    /// With none, every object.
    resources: Vec<ResourceSelector>,
    clusters: Affinity,
    /// What to do about a changed or deleted field or object.
    mode: DriftMode,
    /// What to do about a field that a person added.
    added: AddedFields,
    /// JSON Pointers to fields that are never drift.
    ignore: Vec<String>,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let DriftPolicySpec { resources, clusters, mode, added, ignore } = reader.parse_spec(&mut document)?;
    reader.check_affinity("spec/clusters", &clusters);
    for (index, pointer) in ignore.iter().enumerate() {
        reader.check_pointer(format!("spec/ignore/{index}"), pointer);
    }
    let named = reader.build_meta(&reader.namespace);
    let scope = reader.build_scope("spec/resources", named.key.namespace(), resources);
    reader.declare(
        named.key.clone(),
        Item::Drift(DriftPolicy { meta: named, scope, clusters, drift: DriftOptions { mode, added, ignore } }.into()),
    )
}
