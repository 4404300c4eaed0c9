//! The ResourceType kind.

use muster_object::{ObjectKey, kinds, sync_options::CustomKind};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Item, KindDeclaration},
    parse::reader::DocumentReader,
};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ResourceTypeSpec {
    api_version: String,
    kind: String,
    /// JSON Pointer to the replica count.
    replicas: Option<String>,
    /// JSON Pointer to the count of ready replicas.
    ready_replicas: Option<String>,
    /// JSON Pointer to the pod template.
    pod_template: Option<String>,
    /// CEL over `self`, the live object.
    healthy: Option<String>,
    /// Whether deleting one loses data. If unset, a finalizer holds its removal.
    holds_data: Option<bool>,
    /// Needed only if its CRD is not in the repository.
    #[serde(default)]
    cluster_scoped: bool,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let ResourceTypeSpec {
        api_version,
        kind,
        replicas,
        ready_replicas,
        pod_template,
        healthy,
        holds_data,
        cluster_scoped,
    } = reader.parse_spec(&mut document)?;
    let group = kinds::parse_group(&api_version);
    reader.require(
        kinds::find_by_name(group, &kind).is_none(),
        "spec/kind",
        "this kind is built in; a ResourceType describes a custom one",
    );
    for (field, pointer) in
        [("replicas", &replicas), ("readyReplicas", &ready_replicas), ("podTemplate", &pod_template)]
    {
        if let Some(pointer) = pointer {
            reader.check_pointer(format!("spec/{field}"), pointer);
        }
    }
    if let Some(source) = &healthy {
        reader.compile_expression("spec/healthy", source)?;
    }
    reader.declare(
        ObjectKey::new("muster.dev", "ResourceType", "", &format!("for {kind}.{group}")),
        Item::KindDeclaration,
    )?;
    if cluster_scoped {
        reader.declare_kind(KindDeclaration::ClusterScoped((group.to_owned(), kind.clone())));
    }
    reader.declare_kind(KindDeclaration::ResourceType(
        (group.to_owned(), kind),
        CustomKind { replicas, ready_replicas, pod_template, healthy, holds_data },
    ));
    Some(())
}
