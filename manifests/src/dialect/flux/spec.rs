//! The API groups, and the parts of a spec that several kinds share.
//!
//! In this dialect's types, a field with a leading underscore is accepted and not read through that type: it has no
//! effect on what is deployed, or another module reads it from the document.

use std::collections::BTreeMap;

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;

use crate::{
    diagnostics::location::SourceLocation,
    files::patches::{Patch, PatchTarget},
    parse::lowering::LoweringContext,
};

pub(super) const KUSTOMIZE_GROUP: &str = "kustomize.toolkit.fluxcd.io";
pub(super) const HELM_GROUP: &str = "helm.toolkit.fluxcd.io";
pub(super) const SOURCE_GROUP: &str = "source.toolkit.fluxcd.io";
pub(super) const EXTENSIONS_GROUP: &str = "source.extensions.fluxcd.io";
pub(super) const OPERATOR_GROUP: &str = "fluxcd.controlplane.io";
/// The name and the namespace of the source and the Kustomization that Flux's bootstrap creates.
pub(super) const BOOTSTRAP_NAME: &str = "flux-system";

/// Validates and parses the `spec` of `document`, which is at `location`.
pub(super) fn parse_spec<Spec: DeserializeOwned + JsonSchema + 'static>(
    context: &mut LoweringContext,
    location: &SourceLocation,
    document: &Value,
) -> Option<Spec> {
    context.parse_field(&location.join("spec"), document["spec"].clone())
}

/// Flux treats an empty string as an unset field.
pub(super) fn to_option(text: String) -> Option<String> {
    Some(text).filter(|text| !text.is_empty())
}

/// Names an object of any kind.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ObjectReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    /// Empty for the namespace of the document that has the reference.
    pub namespace: String,
}

impl ObjectReference {
    /// The object's key in `group`. `owner` is the document that has the reference.
    pub fn to_key(&self, group: &str, owner: &ObjectKey) -> ObjectKey {
        let namespace = if self.namespace.is_empty() { owner.namespace() } else { &self.namespace };
        ObjectKey::new(group, &self.kind, namespace, &self.name)
    }
}

/// An entry of `dependsOn`, which names a document of its own kind.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Dependency {
    name: String,
    namespace: String,
    ready_expr: String,
}

/// Returns the value of [`ChildSpec::depends_on`](crate::model::child::ChildSpec::depends_on).
pub(super) fn lower_dependencies(
    context: &mut LoweringContext,
    dependencies: Vec<Dependency>,
) -> Vec<(ObjectKey, String)> {
    let owner = context.key;
    let mut keys = Vec::new();
    for (index, Dependency { name, namespace, ready_expr }) in dependencies.into_iter().enumerate() {
        let pointer = format!("spec/dependsOn/{index}");
        if !ready_expr.is_empty() {
            let message =
                "`readyExpr` is not evaluated; this App waits until the dependency is healthy at this revision";
            context.warn(format!("{pointer}/readyExpr"), message);
        }
        let reference = ObjectReference { kind: owner.kind().into(), name, namespace, ..ObjectReference::default() };
        let key = reference.to_key(owner.group(), owner);
        // The root App stands for the bootstrap Kustomization, which need not be in Git.
        let is_bootstrap = key == ObjectKey::new(KUSTOMIZE_GROUP, "Kustomization", BOOTSTRAP_NAME, BOOTSTRAP_NAME);
        if !is_bootstrap || context.find_object(&key).is_some() {
            keys.push((key, pointer));
        }
    }
    keys
}

/// An entry of the beta versions' `patchesJson6902`.
#[derive(Deserialize, JsonSchema)]
pub(super) struct JsonPatch {
    patch: Vec<Value>,
    target: PatchTarget,
}

/// Converts the beta versions' `patchesStrategicMerge` and `patchesJson6902` to entries of `patches`, and joins the
/// three lists in the order in which Kustomize applies them.
pub(super) fn join_patches(merge_patches: Vec<Value>, patches: Vec<Patch>, json_patches: Vec<JsonPatch>) -> Vec<Patch> {
    let to_patch = |patch: Value, target| Patch { patch: Some(patch.to_string()), target, ..Patch::default() };
    // Flux's patches have no `path` and no `options`.
    let patches = patches.into_iter().map(|Patch { patch, target, .. }| Patch { patch, target, ..Patch::default() });
    (merge_patches.into_iter().map(|patch| to_patch(patch, None)))
        .chain(patches)
        .chain(json_patches.into_iter().map(|JsonPatch { patch, target }| to_patch(patch.into(), Some(target))))
        .collect()
}

/// Fails if the document has a `kubeConfig`, since its objects would go to the wrong cluster.
pub(super) fn reject_kube_config(context: &mut LoweringContext, kube_config: &Value) -> Option<()> {
    if kube_config.is_null() {
        return Some(());
    }
    context
        .error("spec/kubeConfig", "`kubeConfig` is not supported: a child App goes to its parent's clusters")
        .help("declare that cluster as a Cluster, and give it an App of its own");
    None
}

/// Converts pairs of an App's field and a document's to [`ChildSpec::field_pointers`](crate::model::child::ChildSpec).
pub(super) fn collect_field_pointers(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    pairs.iter().map(|&(field, pointer)| (field.to_owned(), pointer.to_owned())).collect()
}
