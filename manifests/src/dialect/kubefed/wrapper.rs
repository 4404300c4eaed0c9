//! `Federated<Kind>`: a template, its placement and its overrides in one document.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::DeleteOptions;
use muster_object::{SyncOptions, kinds, patch::Operation, sync_options::PrunePolicy};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use super::{WRAPPER_GROUP, WRAPPER_PREFIX};
use crate::{
    HashMap,
    cluster::set::ClusterNames,
    json,
    model::{ClusterSelection, DirectPlacement, DirectSyntax, Object, Placement, TargetType},
    overrides::{Edit, EditAction, Patch},
    parse::{object, reader::DocumentReader, validate::find_duplicates},
    select::LabelSelector,
};

static SYNTAX: DirectSyntax = DirectSyntax {
    kind_prefix: WRAPPER_PREFIX,
    placement_pointer: "spec/placement",
    retain_replicas_pointer: "spec/retainReplicas",
    cluster_list_field: "placement.clusters",
    cluster_selector_field: "placement.clusterSelector",
    override_cluster_field: "clusterName",
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct WrapperSpec {
    /// The target object, without its kind, name and namespace.
    template: Map<String, Value>,
    placement: Option<WrapperPlacement>,
    overrides: Vec<ClusterOverrides>,
    /// Uses the template's count at creation only, for a workload that is scaled inside each cluster.
    retain_replicas: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct WrapperPlacement {
    /// If given, `clusterSelector` is ignored.
    clusters: Option<Vec<ClusterName>>,
    /// `{}` selects every cluster.
    cluster_selector: Option<LabelSelector>,
}

#[derive(Deserialize, JsonSchema)]
struct ClusterName {
    name: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ClusterOverrides {
    cluster_name: String,
    #[serde(default)]
    cluster_overrides: Vec<OverrideItem>,
}

#[derive(PartialEq, Eq, Hash, Deserialize, JsonSchema)]
struct OverrideItem {
    op: Option<OverrideOp>,
    /// A JSON Pointer into the target object.
    path: String,
    value: Option<Value>,
}

#[derive(PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum OverrideOp {
    Add,
    Remove,
    Replace,
    #[serde(rename = "")]
    Unstated,
}

pub(super) fn is_wrapper(reader: &mut DocumentReader, group: &str) -> bool {
    let kind = reader.kind.clone();
    kinds::find_by_name(group, &kind).is_none()
        && (reader.use_kind_registry(&kind).find_wrapper(group, &kind).is_some()
            || (group == WRAPPER_GROUP && kind.starts_with(WRAPPER_PREFIX)))
}

fn resolve_target_type(reader: &mut DocumentReader, template: &Value) -> Option<TargetType> {
    let kind = reader.kind.clone();
    if let Some(configured) = reader.kind_registry.find_wrapper(kinds::parse_group(&reader.api_version), &kind) {
        return Some(configured.clone());
    }
    let template_kind =
        kind.strip_prefix(WRAPPER_PREFIX).filter(|template_kind| !template_kind.is_empty()).unwrap_or(&kind);
    let api_version = json::get_string(template, "/apiVersion");
    let target = reader.use_kind_registry(template_kind).infer_target(template_kind, api_version);
    if !api_version.is_empty()
        && reader.kind_registry.is_namespaced(kinds::parse_group(api_version), template_kind).is_none()
    {
        object::check_unknown_kind(reader, api_version, template_kind);
    }
    if target.is_none() {
        let wrappers: Vec<_> = kinds::BUILT_IN.iter().map(|known| format!("Federated{}", known.kind)).collect();
        reader
            .error("kind", format!("the API group of `{template_kind}` is unknown"))
            .help("give the template an `apiVersion`, or add the kind's CRD or a FederatedTypeConfig")
            .suggest(&kind, wrappers.iter().map(String::as_str));
    }
    target
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    reader.require(document.get("spec").is_some(), "", "the field `spec` is missing");
    let has_top_level_overrides =
        document["spec"].is_object() && document["spec"]["overrides"].is_null() && document.get("overrides").is_some();
    if has_top_level_overrides {
        reader.warn("overrides", "`overrides` belongs inside `spec`, and is read as if it were there");
        document["spec"]["overrides"] = muster_object::patch::take(&mut document, "/overrides").unwrap_or_default();
    }
    let spec: WrapperSpec = reader.parse_spec(&mut document)?;
    let mut template = Value::Object(spec.template);
    let target = resolve_target_type(reader, &template)?;
    if template["apiVersion"].is_null() || template["apiVersion"] == "" {
        template["apiVersion"] = target.api_version.into();
    }
    if target.kind == "Namespace" {
        let is_own_namespace = reader.namespace.is_empty() || reader.namespace == reader.name;
        reader.require(is_own_namespace, "metadata/namespace", "a FederatedNamespace's namespace must equal its name");
    }
    template["kind"] = target.kind.into();
    let namespace = if target.is_namespaced { reader.namespace_or_default().to_owned() } else { String::new() };
    let overrides_path = if has_top_level_overrides { "overrides" } else { "spec/overrides" };
    let clusters = lower_placement(reader, spec.placement);
    let overrides = lower_overrides(reader, overrides_path, spec.overrides);
    let direct_placement = DirectPlacement {
        syntax: &SYNTAX,
        location: reader.location.clone(),
        document_labels: Object::read_labels(&document),
        clusters,
        may_relabel: overrides.iter().flat_map(|(_, edits)| edits).any(|edit| edit.action.may_relabel()),
        overrides,
        overrides_location: reader.location.join(overrides_path),
        sync_options: SyncOptions {
            retain_replicas: spec.retain_replicas,
            ..lower_sync_options(reader, &document, target.is_enabled)
        },
    };
    let mut object = object::build_object(reader, "/spec/template", template, &namespace)?;
    if spec.retain_replicas && object.replicas.is_none() {
        reader.warn("spec/retainReplicas", "`retainReplicas` has no effect on a kind without replicas");
    }
    object.placement = Placement::Direct(direct_placement.into());
    reader.declare_object(object)
}

fn lower_placement(reader: &mut DocumentReader, placement: Option<WrapperPlacement>) -> ClusterSelection {
    match placement {
        None => ClusterSelection::Unspecified,
        Some(WrapperPlacement { clusters: None, cluster_selector: Some(selector) }) => {
            reader.check_label_selector("spec/placement/clusterSelector", &selector);
            ClusterSelection::Matching(selector)
        }
        Some(WrapperPlacement { clusters, cluster_selector }) => {
            if cluster_selector.is_some() {
                reader.warn("spec/placement/clusterSelector", "`clusterSelector` is ignored when `clusters` is given");
            }
            let names: ClusterNames = clusters.iter().flatten().map(|cluster| &cluster.name).collect();
            reader.record_cluster_names("spec/placement/clusters", "name=", names.clone());
            ClusterSelection::Listed(names)
        }
    }
}

fn lower_overrides(
    reader: &mut DocumentReader,
    path: &str,
    entries: Vec<ClusterOverrides>,
) -> Vec<(ClusterNames, Vec<Edit>)> {
    for index in find_duplicates(entries.iter().map(|entry| &entry.cluster_name)) {
        reader.error(
            format!("{path}/{index}/clusterName"),
            "this cluster already has an entry; put all its overrides in one",
        );
    }
    let mut clusters_by_overrides: HashMap<Vec<OverrideItem>, (usize, Vec<String>)> = HashMap::default();
    for (index, entry) in entries.into_iter().enumerate() {
        clusters_by_overrides
            .entry(entry.cluster_overrides)
            .or_insert_with(|| (index, Vec::new()))
            .1
            .push(entry.cluster_name);
    }
    let mut clusters_by_overrides = Vec::from_iter(clusters_by_overrides);
    clusters_by_overrides.sort_by_key(|(_, (first_index, _))| *first_index);
    let group = |(items, (first_index, names)): (Vec<OverrideItem>, (usize, Vec<String>))| {
        let names: ClusterNames = names.iter().collect();
        reader.record_cluster_names(path, "clusterName=", names.clone());
        let locate_path = |index| format!("{path}/{first_index}/clusterOverrides/{index}/path");
        for index in find_duplicates(items.iter().map(|item| &item.path)) {
            reader.error(locate_path(index), "this path is overridden twice for the cluster");
        }
        let edit = |(index, OverrideItem { op, path, value })| {
            reader.check_pointer(locate_path(index), &path);
            let is_identity_field =
                ["/kind", "/metadata/name", "/metadata/namespace", "/metadata/generateName"].contains(&path.as_str());
            reader.require(
                !is_identity_field,
                locate_path(index),
                "an override cannot change an object's kind, name or namespace",
            );
            let op = match op {
                Some(OverrideOp::Add) => Operation::Add,
                Some(OverrideOp::Remove) => Operation::Remove,
                _ => Operation::Replace,
            };
            Edit {
                pointer: format!("clusterOverrides/{index}"),
                action: EditAction::TemplatePatch(Patch { op, path, value: value.unwrap_or_default() }),
            }
        };
        (names, items.into_iter().enumerate().map(edit).collect())
    };
    clusters_by_overrides.into_iter().map(group).collect()
}

fn lower_sync_options(reader: &mut DocumentReader, document: &Value, is_enabled: bool) -> SyncOptions {
    let annotations = &document["metadata"]["annotations"];
    let mut sync_options = SyncOptions::default();
    if annotations["kubefed.io/orphan"] == "true" {
        sync_options.prune = PrunePolicy::KeepIfLeavesGit;
    }
    // The wrapper's annotations are not copied to the target, so its sync markers, such as prune protection, are read here.
    if let Err(marker) = sync_options.apply_annotations(document) {
        reader.error(muster_object::diff::join_pointer("metadata/annotations", marker.annotation), marker.to_string());
    }
    if let Some(options) = annotations["kubefed.io/deleteoption"].as_str() {
        sync_options.delete_options =
            serde_json::from_str::<DeleteOptions>(options).and_then(serde_json::to_value).ok();
        reader.require(
            sync_options.delete_options.is_some(),
            "metadata/annotations/kubefed.io~1deleteoption",
            "this must be DeleteOptions as JSON",
        );
    }
    if !is_enabled {
        reader.warn(
            "kind",
            "its FederatedTypeConfig has `propagation: Disabled`, so it is not created, updated or deleted",
        );
        sync_options.suspended = true;
        sync_options.prune = PrunePolicy::Keep;
    }
    sync_options
}
