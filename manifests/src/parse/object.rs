//! Lowers a plain Kubernetes object: a whole document, or a template within one.

mod secret_values;

use muster_object::{
    ObjectKey, SyncOptions,
    diff::join_pointer,
    hooks::{Hook, Naming},
    kinds::{self, parse_group},
    names::is_dns_label,
    patch,
    secret_values::has_placeholder,
};
use serde_json::Value;

use super::{built_in, reader::DocumentReader};
use crate::{
    BuildTool,
    diagnostics::find_nearest,
    json,
    model::{KindDeclaration, Object, ReplicaFields, hooks::HookAnnotations},
    sops, strip,
};

pub(crate) fn lower(reader: &mut DocumentReader, mut value: Value) -> Option<()> {
    let hook = read_hook(reader, &value);
    if hook.as_ref().is_some_and(|hook| hook.events.is_empty()) {
        return None;
    }
    reader.check_identity_is_known(&value)?;
    reader.check_identity(&value)?;
    let is_exported = !value["metadata"]["uid"].is_null() || !value["metadata"]["resourceVersion"].is_null();
    let had_cluster_ip = !json::get_string(&value, "/spec/clusterIP").is_empty();
    // A build's output is used as is, unless it was exported from a cluster.
    if is_exported || reader.output_context().is_none_or(|build_context| build_context.tool == BuildTool::Plain) {
        strip::remove_assigned_fields(&mut value);
    }
    if had_cluster_ip && !is_exported && value["spec"]["clusterIP"].is_null() {
        reader
            .warn("spec/clusterIP", "`clusterIP` is not sent: each cluster assigns its own")
            .help("an override can set one for a cluster");
    }
    let api_version = reader.api_version.clone();
    let kind = reader.kind.clone();
    let group = parse_group(&api_version);
    let is_namespaced = kinds::find_by_name(group, &kind)
        .map(|known| known.namespaced)
        .or_else(|| reader.use_kind_registry(&kind).is_namespaced(group, &kind));
    if is_namespaced.is_none() {
        check_unknown_kind(reader, &api_version, &kind);
    }
    let namespace =
        if is_namespaced.unwrap_or(true) { reader.namespace_or_default().to_owned() } else { String::new() };
    let sops = if sops::is_encrypted(&value) { patch::take(&mut value, "/sops") } else { None };
    let mut object = build_object(reader, "", value, &namespace)?;
    if let Some(sops) = sops {
        let mut value = object.parse_value();
        value["sops"] = sops;
        object = object.copy_with(object.key.clone(), &value);
    }
    object.hook = hook;
    if let Some(placement) = reader.get_dialects().iter().find_map(|dialect| dialect.infer_placement(&object)) {
        object.placement = placement;
    }
    reader.declare_object(object)
}

/// Returns the hook that `value` is, if it is in an App's output. A hook with only a `generateName` is named after that.
fn read_hook(reader: &mut DocumentReader, value: &Value) -> Option<Box<Hook>> {
    reader.output_context()?;
    let HookAnnotations { mut hook, warnings } = HookAnnotations::parse(value)?;
    for (annotation, message) in warnings {
        reader.warn(join_pointer("/metadata/annotations", annotation), message);
    }
    if reader.name.is_empty()
        && let Some(prefix) = value["metadata"]["generateName"].as_str()
    {
        reader.name = prefix.trim_end_matches(['-', '.']).to_owned();
        hook.naming = Naming::Generated;
    }
    Some(Box::new(hook))
}

/// Reports a misspelled `api_version` or `kind`. It would pass for a custom kind, and the real object would be pruned.
pub(crate) fn check_unknown_kind(reader: &mut DocumentReader, api_version: &str, kind: &str) {
    let dialects = reader.get_dialects();
    let group = parse_group(api_version);
    let group_kinds =
        kinds::BUILT_IN.iter().filter(|known| parse_group(known.api_version) == group).map(|known| known.kind);
    let built_in = kinds::BUILT_IN.iter().map(|known| (known.api_version, known.kind));
    let known_kinds = built_in.chain(dialects.list_kinds().map(|known| (known.api_version, known.kind)));
    let mut api_versions = known_kinds.filter(|(_, known)| *known == kind).map(|(api_version, _)| api_version);
    // A custom resource's group always has a dot.
    let is_likely_intended = |known: &&str| !group.contains('.') || find_nearest(group, [parse_group(known)]).is_some();
    if let Some(suggestion) = find_nearest(kind, group_kinds) {
        reader
            .error("kind", format!("{api_version} has no kind `{kind}`"))
            .help(format!("did you mean `{suggestion}`?"));
    } else if let Some(suggestion) = api_versions
        .find(is_likely_intended)
        .or_else(|| dialects.iter().find_map(|dialect| dialect.suggest_api_version(group, kind)))
    {
        reader
            .error("apiVersion", format!("{api_version} has no kind `{kind}`"))
            .help(format!("did you mean `{suggestion}`?"));
    } else if !group.contains('.') {
        reader.warn("kind", format!("Kubernetes 1.34 has no kind `{kind}` in {api_version}"));
    }
}

/// Validates `value`, which has an `apiVersion` and `kind`, and is at `base_pointer` in the reader's document.
pub(crate) fn build_object(
    reader: &mut DocumentReader,
    base_pointer: &str,
    mut value: Value,
    namespace: &str,
) -> Option<Object> {
    strip::remove_server_fields(&mut value);
    let mut set_identity = || {
        patch::set(&mut value, "/metadata/name", reader.name.as_str().into())?;
        patch::take(&mut value, "/metadata/namespace");
        if namespace.is_empty() { Ok(()) } else { patch::set(&mut value, "/metadata/namespace", namespace.into()) }
    };
    if set_identity().is_err() {
        return reader.fail(format!("{base_pointer}/metadata"), "`metadata` must be a map");
    }
    let violations = built_in::find_violations(&mut value);
    reader.report_violations(base_pointer, secret_values::explain_violations(&value, violations));
    if let Err(marker) = SyncOptions::default().apply_annotations(&value) {
        reader.error(
            join_pointer(&format!("{base_pointer}/metadata/annotations"), marker.annotation),
            marker.to_string(),
        );
    }
    let Some(key) = ObjectKey::from_manifest(&value) else {
        return reader.fail(format!("{base_pointer}/apiVersion"), "`apiVersion` must be a string");
    };
    if key.is("apiextensions.k8s.io", "CustomResourceDefinition") {
        reader.declare_kind(KindDeclaration::from_crd(&value));
    }
    if key.is("", "Namespace") {
        reader.require(
            is_dns_label(key.name()),
            "metadata/name",
            "a namespace is at most 63 lower-case letters, digits and inner dashes",
        );
    }
    let custom = match kinds::find_by_key(&key) {
        Some(_) => None,
        None => {
            reader.use_kind_registry(key.kind()).find_custom_kind(json::get_string(&value, "/apiVersion"), key.kind())
        }
    };
    let mut object = Object::new(key, reader.location.join(base_pointer), &value, custom);
    object.is_scope_assumed =
        !namespace.is_empty() && reader.kind_registry.is_namespaced(object.key.group(), object.key.kind()).is_none();
    object.is_confined = reader.is_confined();
    for (name, label) in object.labels.iter().filter(|(name, label)| !has_placeholder(name) && !has_placeholder(label))
    {
        reader.check_label(join_pointer(&format!("{base_pointer}/metadata/labels"), name), name, label);
    }
    reader.check_no_errors()?;
    if let Some(replicas) = &object.replicas {
        if let Some(error) =
            replicas.fields.list_pointers().into_iter().find_map(|pointer| patch::parse_pointer(pointer).err())
        {
            return reader.fail(base_pointer, format!("in its CRD's `specReplicasPath`, {error}"));
        }
        if let Some(pointer) = replicas.fields.find_invalid_pointer(&value) {
            return reader.fail(
                format!("{base_pointer}{pointer}"),
                "a replica count must be a whole number from 0 to 2147483647",
            );
        }
        let has_valid_bounds = replicas.fields != ReplicaFields::AutoscalerBounds
            || replicas.total.max.is_some_and(|max| max >= replicas.total.replicas);
        reader.require(
            has_valid_bounds,
            format!("{base_pointer}/spec/maxReplicas"),
            "`maxReplicas` must be given, and at least `minReplicas`",
        );
    }
    reader.check_no_errors().map(|()| object)
}
