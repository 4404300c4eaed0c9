//! Flux's own installation, which is not deployed, and the source and Kustomization that a FluxInstance syncs.

use muster_object::{kinds::parse_group, pod::iter_items};
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    source::ROOT_SOURCE_ANNOTATION,
    spec::{BOOTSTRAP_NAME, EXTENSIONS_GROUP, KUSTOMIZE_GROUP, OPERATOR_GROUP, SOURCE_GROUP},
};
use crate::{BuildRequest, SourceRef, json, model::child::ChildSpec, parse::lowering::LoweringContext, yaml};

const CONTROLLER_CHARTS: [&str; 3] = ["flux-instance", "flux-operator", "flux2"];
const CONTROLLER_ARTIFACTS: [&str; 2] = ["flux-manifests", "flux-operator-manifests"];
/// The kinds in Flux's manifests, except the Namespace, which holds users' objects too.
const CONTROLLER_KINDS: [&str; 7] =
    ["ClusterRole", "ClusterRoleBinding", "Deployment", "NetworkPolicy", "ResourceQuota", "Service", "ServiceAccount"];

/// Whether Flux or its operator defines the API `group`.
pub(super) fn is_flux_group(group: &str) -> bool {
    group.ends_with(".toolkit.fluxcd.io") || [EXTENSIONS_GROUP, OPERATOR_GROUP].contains(&group)
}

/// Whether `document` is part of the manifests that install Flux or its operator.
pub(super) fn is_controller_object(document: &Value) -> bool {
    let get_label = |name: &str| document["metadata"]["labels"][format!("app.kubernetes.io/{name}")].as_str();
    match json::get_string(document, "/kind") {
        "CustomResourceDefinition" => is_flux_group(json::get_string(document, "/spec/group")),
        // Users give their own objects `part-of: flux` too, but no `instance`.
        kind => {
            CONTROLLER_KINDS.contains(&kind)
                && get_label("instance").is_some()
                && (get_label("part-of") == Some("flux") || get_label("name") == Some("flux-operator"))
        }
    }
}

fn get_last_segment(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or_default()
}

/// Whether `source` is an OCI artifact with the manifests that install Flux or its operator.
pub(super) fn is_controller_artifact(source: &SourceRef) -> bool {
    source.is_oci() && CONTROLLER_ARTIFACTS.contains(&get_last_segment(&source.repo))
}

/// Returns the name of the chart of `build`, if that installs Flux or its operator.
pub(super) fn find_controller_chart(build: &BuildRequest) -> Option<&'static str> {
    let path = match (&build.helm.chart, &build.source) {
        (Some(chart), _) => &chart.name,
        (None, Some(source)) if build.tool_options.chart.is_packaged => &source.repo,
        _ => &build.path,
    };
    CONTROLLER_CHARTS.into_iter().find(|name| *name == get_last_segment(path))
}

/// Whether an entry of a FluxInstance's `kustomize.patches`, whose text parses to `patch`, applies to `document`.
fn is_patch_target(target: &Value, patch: &Value, document: &Value) -> bool {
    if target.is_null() {
        return patch["kind"] == document["kind"] && patch["metadata"]["name"] == document["metadata"]["name"];
    }
    let fields = [
        ("group", parse_group(json::get_string(document, "/apiVersion"))),
        ("kind", json::get_string(document, "/kind")),
        ("name", json::get_string(document, "/metadata/name")),
    ];
    let matches_pattern =
        |pattern: &str, text| Regex::new(&format!("^(?:{pattern})$")).is_ok_and(|regex| regex.is_match(text));
    // A target with only a label selector is for the controllers.
    fields.iter().any(|(field, _)| target[field].is_string())
        && fields
            .iter()
            .all(|(field, text)| target[field].as_str().is_none_or(|pattern| matches_pattern(pattern, text)))
}

/// Applies those of `patches` that select `document`, and returns whether its spec changed.
fn apply_patches(context: &mut LoweringContext, pointer: &str, patches: &Value, document: &mut Value) -> Option<bool> {
    let original_spec = document["spec"].clone();
    for (index, entry) in iter_items(patches).enumerate() {
        let documents = yaml::from_slice(json::get_string(entry, "/patch").as_bytes()).unwrap_or_default();
        let patch = documents.into_iter().next().unwrap_or_default();
        if !is_patch_target(&entry["target"], &patch, document) {
            continue;
        }
        let is_applied = if patch.is_object() {
            // For a custom kind, Kustomize's strategic merge is a JSON merge patch.
            json_patch::merge(document, &json!({"spec": patch.get("spec").unwrap_or(&json!({}))}));
            true
        } else {
            // A `copy` can double the document's size.
            let operations = json_patch::Patch::deserialize(&patch).ok();
            iter_items(&patch).all(|operation| operation["op"] != "copy")
                && operations.is_some_and(|operations| json_patch::patch(document, &operations).is_ok())
        };
        if !is_applied {
            let message = format!("this patch cannot be applied to the {}", json::get_string(document, "/kind"));
            return context.fail(format!("{pointer}/kustomize/patches/{index}"), message);
        }
    }
    Some(document["spec"] != original_spec)
}

/// Returns the documents that the operator creates in `namespace` for `instance`, the spec at `pointer`. Those that
/// the root App already stands for are left out.
pub(super) fn generate_sync_documents(
    context: &mut LoweringContext,
    pointer: &str,
    namespace: &str,
    instance: &Value,
) -> Option<Vec<Value>> {
    let get_field = |field: &str| instance["sync"][field].as_str().filter(|text| !text.is_empty());
    let Some(url) = get_field("url") else { return Some(Vec::new()) };
    let (kind, name) = (get_field("kind").unwrap_or("GitRepository"), get_field("name").unwrap_or(namespace));
    let metadata = json!({"name": name, "namespace": namespace});
    let mut source = json!({
        "apiVersion": format!("{SOURCE_GROUP}/v1"), "kind": kind, "metadata": metadata, "spec": {"url": url},
    });
    let is_root_source = match kind {
        "GitRepository" => {
            source["metadata"]["annotations"] = json!({ROOT_SOURCE_ANNOTATION: "true"});
            true
        }
        "OCIRepository" => {
            source["spec"]["ref"] = json!({"tag": get_field("ref").unwrap_or_default()});
            context.lineage.root_source.as_ref().is_some_and(SourceRef::is_oci)
        }
        _ => return Some(Vec::new()),
    };
    let mut kustomization = json!({
        "apiVersion": format!("{KUSTOMIZE_GROUP}/v1"), "kind": "Kustomization", "metadata": metadata,
        "spec": {
            "interval": "10m",
            "path": get_field("path").unwrap_or_default(),
            "prune": true,
            "sourceRef": {"kind": kind, "name": name},
        },
    });
    let patches = &instance["kustomize"]["patches"];
    let is_source_patched = apply_patches(context, pointer, patches, &mut source)?;
    let needs_source = is_source_patched || !is_root_source || name != BOOTSTRAP_NAME;
    let needs_kustomization = apply_patches(context, pointer, patches, &mut kustomization)?;
    Some([needs_source.then_some(source), needs_kustomization.then_some(kustomization)].into_iter().flatten().collect())
}

/// Lowers a FluxInstance.
pub(super) fn lower(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let namespace = context.key.namespace();
    let documents = generate_sync_documents(context, "spec", namespace, &document["spec"])?;
    Some(ChildSpec { documents, generates_root: true, ..ChildSpec::default() })
}
