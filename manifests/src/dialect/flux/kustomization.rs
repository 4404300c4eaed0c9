//! Lowers a Kustomization.

use muster_object::kinds::parse_group;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    installation::is_controller_artifact,
    post_build::PostBuild,
    source::resolve_artifact,
    spec::{
        Dependency, HELM_GROUP, JsonPatch, KUSTOMIZE_GROUP, ObjectReference, SOURCE_GROUP, collect_field_pointers,
        join_patches, lower_dependencies, parse_spec, reject_kube_config, to_option,
    },
};
use crate::{
    CommonMetadata, KustomizeEdits,
    files::patches::{ImageReplacement, Patch},
    model::child::{AwaitedChildren, ChildSpec},
    parse::lowering::LoweringContext,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct KustomizationSpec {
    source_ref: Option<ObjectReference>,
    path: String,
    target_namespace: String,
    name_prefix: String,
    name_suffix: String,
    patches: Vec<Patch>,
    patches_strategic_merge: Vec<Value>,
    patches_json6902: Vec<JsonPatch>,
    images: Vec<ImageReplacement>,
    components: Vec<String>,
    ignore_missing_components: bool,
    build_metadata: Vec<String>,
    common_metadata: CommonMetadata,
    post_build: PostBuild,
    depends_on: Vec<Dependency>,
    wait: bool,
    health_checks: Vec<ObjectReference>,
    kube_config: Value,
    _decryption: Value,
    _deletion_policy: Value,
    _force: Value,
    _health_check_exprs: Value,
    _ignore: Value,
    _interval: Value,
    _prune: Value,
    _retry_interval: Value,
    _service_account_name: Value,
    _suspend: Value,
    _timeout: Value,
    _validation: Value,
}

/// With `wait`, Flux checks every object that it applies, and ignores `healthChecks`.
fn list_awaited_children(context: &LoweringContext, spec: &KustomizationSpec) -> AwaitedChildren {
    if spec.wait {
        return AwaitedChildren::All;
    }
    let to_child_key = |check: &ObjectReference| {
        let group = match check.kind.as_str() {
            "HelmRelease" => HELM_GROUP,
            "Kustomization" => KUSTOMIZE_GROUP,
            _ => return None,
        };
        ["", group].contains(&parse_group(&check.api_version)).then(|| check.to_key(group, context.key))
    };
    AwaitedChildren::Only(spec.health_checks.iter().filter_map(to_child_key).collect())
}

pub(super) fn lower(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    super::secrets::read_decryption(context, &document);
    let location = context.location;
    let spec: KustomizationSpec = parse_spec(context, location, &document)?;
    reject_kube_config(context, &spec.kube_config)?;
    let Some(source_ref) = &spec.source_ref else { return context.fail("spec", "the field `sourceRef` is missing") };
    let source_key = source_ref.to_key(SOURCE_GROUP, context.key);
    let artifact = resolve_artifact(context, &location.join("spec/sourceRef"), &source_key)?;
    let to_key = |check: &ObjectReference| check.to_key(parse_group(&check.api_version), context.key);
    let health_checks = (!spec.wait).then(|| spec.health_checks.iter().map(to_key).collect());
    let mut child = ChildSpec {
        sync: super::sync::lower_kustomization_rules(context, &document, health_checks)?,
        awaited_children: list_awaited_children(context, &spec),
        policies: super::policy::lower_policies(context, &document)?,
        depends_on: lower_dependencies(context, spec.depends_on),
        field_pointers: collect_field_pointers(&[
            ("source", "spec/sourceRef"),
            ("path", "spec/path"),
            ("patches", "spec/patches"),
            ("images", "spec/images"),
        ]),
        ..ChildSpec::default()
    };
    if artifact.source.as_ref().is_some_and(is_controller_artifact) {
        return Some(child);
    }
    child.variables = spec.post_build.resolve_variables(context)?;
    let target_namespace = to_option(spec.target_namespace);
    let mut build = artifact.into_build(spec.path);
    // Flux rejects a namespaced object without a namespace, so one of an unknown kind is cluster-scoped. Agents apply
    // such an object only from `default`.
    let default_namespace = target_namespace.as_ref().or(context.lineage.confining_namespace.as_ref());
    build.helm.namespace = default_namespace.map_or("default", String::as_str).to_owned();
    build.common_metadata = spec.common_metadata;
    build.tool_options.kustomize = KustomizeEdits {
        namespace: target_namespace,
        name_prefix: to_option(spec.name_prefix),
        name_suffix: to_option(spec.name_suffix),
        patches: join_patches(spec.patches_strategic_merge, spec.patches, spec.patches_json6902),
        images: spec.images,
        components: spec.components,
        ignores_missing_components: spec.ignore_missing_components,
        build_metadata: spec.build_metadata,
        ..KustomizeEdits::default()
    };
    child.build = Some(build);
    Some(child)
}
