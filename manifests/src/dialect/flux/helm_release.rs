//! Lowers a HelmRelease, of `v2` or a beta version.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::{
    chart::{ChartTemplate, resolve_chart_reference},
    installation::{find_controller_chart, generate_sync_documents},
    spec::{
        Dependency, JsonPatch, ObjectReference, collect_field_pointers, join_patches, lower_dependencies, parse_spec,
        reject_kube_config, to_option,
    },
    values::{ValuesReference, resolve_values},
};
use crate::{
    CommonMetadata,
    files::patches::{ImageReplacement, Patch, Patches},
    model::child::ChildSpec,
    parse::lowering::LoweringContext,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HelmReleaseSpec {
    chart: Option<ChartTemplate>,
    chart_ref: Option<ObjectReference>,
    release_name: String,
    target_namespace: String,
    values: Value,
    values_from: Vec<ValuesReference>,
    post_renderers: Vec<PostRenderer>,
    post_render_strategy: String,
    common_metadata: CommonMetadata,
    depends_on: Vec<Dependency>,
    install: Action,
    upgrade: Action,
    uninstall: Action,
    test: Test,
    kube_config: Value,
    _drift_detection: Value,
    _health_check_exprs: Value,
    _interval: Value,
    _max_history: Value,
    _persistent_client: Value,
    _rollback: Value,
    _service_account_name: Value,
    _storage_namespace: Value,
    _suspend: Value,
    _timeout: Value,
    _wait_strategy: Value,
}

/// The fields of `install`, `upgrade` and `uninstall`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Action {
    crds: Option<CrdPolicy>,
    #[serde(rename = "skipCRDs")]
    skip_crds: bool,
    disable_hooks: bool,
    disable_schema_validation: bool,
    preserve_values: bool,
    _chart_name_change_strategy: Value,
    _cleanup_on_fail: Value,
    _create_namespace: Value,
    _deletion_propagation: Value,
    #[serde(rename = "disableOpenAPIValidation")]
    _disable_open_api_validation: Value,
    _disable_take_ownership: Value,
    _disable_wait: Value,
    _disable_wait_for_jobs: Value,
    _force: Value,
    _keep_history: Value,
    _remediation: Value,
    _replace: Value,
    _server_side_apply: Value,
    _strategy: Value,
    _timeout: Value,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
enum CrdPolicy {
    Skip,
    Create,
    CreateReplace,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Test {
    enable: bool,
    _filters: Value,
    _ignore_failures: Value,
    _timeout: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct PostRenderer {
    kustomize: KustomizeRenderer,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct KustomizeRenderer {
    patches: Vec<Patch>,
    patches_strategic_merge: Vec<Value>,
    patches_json6902: Vec<JsonPatch>,
    images: Vec<ImageReplacement>,
}

impl HelmReleaseSpec {
    /// The name that Flux gives the release of the HelmRelease `name`.
    fn compute_release_name(&self, name: &str) -> String {
        const MAX_LENGTH: usize = 53;
        const PREFIX_LENGTH: usize = 40;
        const HASH_BYTES: usize = 6;
        let full_name = match (self.release_name.as_str(), self.target_namespace.as_str()) {
            ("", "") => name.to_owned(),
            ("", namespace) => format!("{namespace}-{name}"),
            (release_name, _) => release_name.to_owned(),
        };
        if full_name.len() <= MAX_LENGTH {
            return full_name;
        }
        let hash: String = Sha256::digest(&full_name)[..HASH_BYTES].iter().map(|byte| format!("{byte:02x}")).collect();
        format!("{}-{hash}", &full_name[..full_name.floor_char_boundary(PREFIX_LENGTH)])
    }

    /// Whether neither an install nor an upgrade applies the chart's `crds` directory.
    fn skips_crds(&self) -> bool {
        self.install.crds.map_or(self.install.skip_crds, |policy| policy == CrdPolicy::Skip)
            && self.upgrade.crds.is_none_or(|policy| policy == CrdPolicy::Skip)
    }

    fn list_disabled_hook_events(&self) -> Vec<String> {
        let actions = [("install", &self.install), ("upgrade", &self.upgrade), ("delete", &self.uninstall)];
        let disabled_actions = actions.into_iter().filter(|(_, action)| action.disable_hooks);
        disabled_actions.flat_map(|(name, _)| [format!("pre-{name}"), format!("post-{name}")]).collect()
    }

    fn warn_of_unsupported_fields(&self, context: &mut LoweringContext) {
        let patches_hooks = self.post_render_strategy == "nohooks" && !self.post_renderers.is_empty();
        for (is_set, pointer, message) in [
            (self.test.enable, "spec/test/enable", "the chart's tests are not run"),
            (self.upgrade.preserve_values, "spec/upgrade/preserveValues", "values come only from Git at this revision"),
            (patches_hooks, "spec/postRenderStrategy", "the post renderers apply to the chart's hooks too"),
        ] {
            if is_set {
                context.warn(pointer, format!("this field is not supported: {message}"));
            }
        }
    }
}

fn join_post_renderers(post_renderers: Vec<PostRenderer>) -> Patches {
    let mut joined = Patches::default();
    for PostRenderer { kustomize } in post_renderers {
        let KustomizeRenderer { patches, patches_strategic_merge, patches_json6902, images } = kustomize;
        joined.patches.extend(join_patches(patches_strategic_merge, patches, patches_json6902));
        joined.images.extend(images);
    }
    joined
}

pub(super) fn lower(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let (key, location) = (context.key, context.location);
    let mut spec: HelmReleaseSpec = parse_spec(context, location, &document)?;
    reject_kube_config(context, &spec.kube_config)?;
    let (mut build, chart_pointer) = match (spec.chart.take(), &spec.chart_ref) {
        (Some(template), None) => (template.into_build(context)?, "spec/chart"),
        (None, Some(reference)) => (resolve_chart_reference(context, reference)?, "spec/chartRef"),
        _ => return context.fail("spec", "set exactly one of `chart` and `chartRef`"),
    };
    let mut child = ChildSpec {
        sync: super::sync::lower_helm_release_rules(context, &document)?,
        policies: super::policy::lower_policies(context, &document)?,
        depends_on: lower_dependencies(context, std::mem::take(&mut spec.depends_on)),
        field_pointers: collect_field_pointers(&[
            ("source", chart_pointer),
            ("path", chart_pointer),
            ("helm", chart_pointer),
            ("helm/values", "spec/values"),
            ("patches", "spec/postRenderers"),
            ("images", "spec/postRenderers"),
        ]),
        ..ChildSpec::default()
    };
    let namespace = to_option(spec.target_namespace.clone()).unwrap_or_else(|| key.namespace().to_owned());
    let controller_chart = find_controller_chart(&build);
    if controller_chart.is_some_and(|name| name != "flux-instance") {
        return Some(child);
    }
    let values = resolve_values(context, &spec.values_from, spec.values.take())?;
    if controller_chart.is_some() {
        child.documents = generate_sync_documents(context, "spec/values/instance", &namespace, &values["instance"])?;
        child.generates_root = true;
        return Some(child);
    }
    spec.warn_of_unsupported_fields(context);
    build.requires_helm = true;
    build.helm.release = spec.compute_release_name(key.name());
    build.helm.namespace = namespace;
    build.helm.values = values.to_string();
    build.helm.options.skips_crds = spec.skips_crds();
    build.disabled_hook_events = spec.list_disabled_hook_events();
    build.tool_options.chart.skips_schema_validation =
        spec.install.disable_schema_validation || spec.upgrade.disable_schema_validation;
    build.common_metadata = spec.common_metadata;
    build.patches = join_post_renderers(spec.post_renderers);
    child.build = Some(build);
    Some(child)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_release_is_named_and_shortened_as_by_flux() {
        let name_at_limit = "a".repeat(53);
        for (spec, expected) in [
            (json!({}), "web"),
            (json!({"targetNamespace": "shop"}), "shop-web"),
            (json!({"targetNamespace": "shop", "releaseName": "front"}), "front"),
            (json!({"releaseName": name_at_limit}), &name_at_limit),
            (json!({"targetNamespace": "n".repeat(50)}), &format!("{}-61dfa7c26e9c", "n".repeat(40))),
        ] {
            assert_eq!(HelmReleaseSpec::deserialize(&spec).unwrap().compute_release_name("web"), expected);
        }
    }

    #[test]
    fn crds_are_skipped_only_if_no_action_applies_them() {
        for (spec, expected) in [
            (json!({}), false),
            (json!({"upgrade": {"crds": "Skip"}}), false),
            (json!({"install": {"crds": "Skip"}}), true),
            (json!({"install": {"skipCRDs": true}}), true),
            (json!({"install": {"skipCRDs": true, "crds": "Create"}}), false),
            (json!({"install": {"crds": "Skip"}, "upgrade": {"crds": "CreateReplace"}}), false),
        ] {
            assert_eq!(HelmReleaseSpec::deserialize(&spec).unwrap().skips_crds(), expected, "{spec}");
        }
    }
}
