//! The Namespace that an Application creates and labels, by `CreateNamespace` and `managedNamespaceMetadata`.

use std::collections::BTreeMap;

use muster_object::{pod::iter_items, sync_options::PRUNE_ANNOTATION};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::parse::lowering::LoweringContext;

const METADATA_POINTER: &str = "spec/syncPolicy/managedNamespaceMetadata";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct NamespaceMetadata {
    labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
}

/// The Namespace `name`, if the Application manages its metadata. Any other is created for its first object.
pub(super) fn lower_managed_namespace(context: &mut LoweringContext, name: &str, sync_policy: &Value) -> Option<Value> {
    let metadata = Some(&sync_policy["managedNamespaceMetadata"]).filter(|metadata| !metadata.is_null())?;
    let location = context.location.join(METADATA_POINTER);
    let NamespaceMetadata { labels, mut annotations } = context.parse_field(&location, metadata.clone())?;
    if name.is_empty() || (labels.is_empty() && annotations.is_empty()) {
        return None;
    }
    if !iter_items(&sync_policy["syncOptions"]).any(|option| option == "CreateNamespace=true") {
        context
            .warn(METADATA_POINTER, "this has no effect without the sync option `CreateNamespace=true`, as in Argo CD");
        return None;
    }
    // Argo CD does not track this Namespace, and so never deletes it.
    annotations.entry(PRUNE_ANNOTATION.to_owned()).or_insert_with(|| "keep".to_owned());
    Some(json!({
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": name, "labels": labels, "annotations": annotations},
    }))
}
