//! The labels and annotations by which one object overrides the rules of its child App. Those that only protect an object
//! from deletion count in any App, and are read by [`SyncOptions::apply_annotations`].

use muster_object::{
    SyncOptions,
    diff::join_pointer,
    ignore_rule::IgnoreRule,
    pod::iter_items,
    prune::RemovalAction,
    sync_options::{AwaitedState, DriftMode, PrunePolicy, ReplacePolicy, WAVE_ANNOTATION},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::is_crd;
use crate::{diagnostics::PendingDiagnostics, model::Object, yaml};

const ARGO_SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";
const ARGO_IGNORE_DIFFERENCES: &str = "argocd.argoproj.io/ignore-differences";
const BOOLEANS: &[&str] = &["true", "false"];

/// Argo CD's sync options, with their values.
const ARGO_OPTIONS: &[(&str, &[&str])] = &[
    ("ApplyOutOfSyncOnly", BOOLEANS),
    ("ClientSideApplyMigration", BOOLEANS),
    ("CreateNamespace", BOOLEANS),
    ("Delete", &["true", "false", "confirm"]),
    ("FailOnSharedResource", BOOLEANS),
    ("Force", BOOLEANS),
    ("Prune", &["true", "false", "confirm"]),
    ("PruneLast", BOOLEANS),
    ("PrunePropagationPolicy", &["foreground", "background", "orphan"]),
    ("Replace", BOOLEANS),
    ("RespectIgnoreDifferences", BOOLEANS),
    ("ServerSideApply", BOOLEANS),
    ("SkipDryRunOnMissingResource", BOOLEANS),
    ("SkipHealthCheck", BOOLEANS),
    ("Validate", BOOLEANS),
];

/// Whose labels and annotations an App's objects have.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct AnnotationSets {
    /// `kustomize.toolkit.fluxcd.io/*`
    pub flux_kustomization: bool,
    /// `helm.toolkit.fluxcd.io/*`
    pub flux_helm_release: bool,
    /// `argocd.argoproj.io/*`
    pub argo_cd: Option<ArgoDefaults>,
}

/// The sync options of an Application on which the meaning of an object's annotations depends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ArgoDefaults {
    pub replace: bool,
    pub server_side_apply: bool,
    pub respect_ignore_differences: bool,
}

impl AnnotationSets {
    /// Overrides `options` by the labels and annotations in `value`, the rendered manifest of `object`.
    pub(super) fn apply(
        self,
        object: &Object,
        value: &Value,
        options: &mut SyncOptions,
        problems: &mut PendingDiagnostics,
    ) {
        if self.flux_kustomization {
            if is_skipped_by_flux(value) {
                options.is_skipped = true;
                options.prune = PrunePolicy::Keep;
            }
            options.create_only |=
                options.is_skipped || has_marker(value, "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent");
            if has_marker(value, "kustomize.toolkit.fluxcd.io/force", "enabled") {
                options.replace = ReplacePolicy::WithDependants;
            }
        }
        if self.flux_helm_release && has_marker(value, "helm.toolkit.fluxcd.io/driftDetection", "disabled") {
            options.drift.mode = DriftMode::Report;
        }
        if let Some(defaults) = self.argo_cd {
            apply_argo_annotations(defaults, object, value, options, problems);
        }
    }

    /// Whether the wave that was read from the manifest `value` is void, since it is Argo CD's and the App is Flux's.
    pub fn has_void_wave(self, value: &Value) -> bool {
        (self.flux_kustomization || self.flux_helm_release)
            && self.argo_cd.is_none()
            && value["metadata"]["annotations"][WAVE_ANNOTATION].is_null()
    }
}

fn apply_argo_annotations(
    defaults: ArgoDefaults,
    object: &Object,
    value: &Value,
    options: &mut SyncOptions,
    problems: &mut PendingDiagnostics,
) {
    let locate = |name| object.location.join(join_pointer("/metadata/annotations", name));
    let list_options = || iter_options(value, ARGO_SYNC_OPTIONS);
    for message in list_options().filter_map(describe_unknown_argo_option) {
        problems.warn(locate(ARGO_SYNC_OPTIONS), message);
    }
    let read_flag =
        |name: &str| list_options().find_map(|option| option.strip_prefix(name)?.strip_prefix('=')?.parse().ok());
    let is_server_side = read_flag("ServerSideApply").unwrap_or(defaults.server_side_apply);
    if read_flag("Force") == Some(true) && (read_flag("Replace").unwrap_or(defaults.replace) || !is_server_side) {
        options.replace = ReplacePolicy::WithDependants;
    }
    options.skips_wave_health = read_flag("SkipHealthCheck") == Some(true);
    if options.skips_wave_health || value["metadata"]["annotations"]["argocd.argoproj.io/ignore-healthcheck"] == "true"
    {
        options.dependants_await = AwaitedState::Applied;
    }
    if options.removal.actions.on_drop == RemovalAction::Hold
        && iter_options(value, "argocd.argoproj.io/compare-options").any(|option| option == "IgnoreExtraneous")
    {
        options.prune = PrunePolicy::Keep;
    }
    if is_crd(&object.key) {
        options.removal.actions.on_app_removal = RemovalAction::Orphan;
    }
    if let Some(text) = value["metadata"]["annotations"][ARGO_IGNORE_DIFFERENCES].as_str() {
        let parsed = yaml::parse_first_object(text).unwrap_or_default();
        let pointers = iter_items(&parsed["jsonPointers"]).filter_map(Value::as_str);
        let pointers: Vec<_> = pointers.filter(|pointer| pointer.starts_with('/')).collect();
        if pointers.is_empty() {
            problems
                .warn(locate(ARGO_IGNORE_DIFFERENCES), "it has no effect: it must be YAML with a list `jsonPointers`");
        }
        options.ignore_rules.extend(pointers.into_iter().map(|pointer| IgnoreRule {
            path: IgnoreRule::parse_path(pointer),
            is_create_only: defaults.respect_ignore_differences,
            ..IgnoreRule::default()
        }));
    }
}

/// Returns the warning for `option`, an entry of a list of sync options, if Argo CD does not define it.
pub(crate) fn describe_unknown_argo_option(option: &str) -> Option<String> {
    let (name, value) = option.split_once('=').unwrap_or((option, ""));
    match ARGO_OPTIONS.iter().find(|(known, _)| *known == name) {
        Some((_, values)) if values.contains(&value) => None,
        Some((_, values)) => Some(format!("`{option}` has no effect: the value must be one of {}", values.join(", "))),
        None => Some(format!("the sync option `{option}` is unknown, and has no effect")),
    }
}

/// Returns what the labels and annotations of `document` ask for when it leaves Git.
pub(super) fn find_removal_marker(document: &Value) -> RemovalAction {
    let mut options = SyncOptions::default();
    // An invalid value of another annotation does not matter here.
    _ = options.apply_annotations(document);
    match options.prune {
        PrunePolicy::Keep => RemovalAction::Orphan,
        _ if is_skipped_by_flux(document) => RemovalAction::Orphan,
        PrunePolicy::Hold => RemovalAction::Hold,
        _ => RemovalAction::Delete,
    }
}

fn is_skipped_by_flux(value: &Value) -> bool {
    has_marker(value, "kustomize.toolkit.fluxcd.io/reconcile", "disabled")
        || has_marker(value, "kustomize.toolkit.fluxcd.io/ssa", "Ignore")
}

/// Whether the label or the annotation `name` of `value` is `expected`, in any case.
fn has_marker(value: &Value, name: &str, expected: &str) -> bool {
    let mut markers = ["labels", "annotations"].into_iter().filter_map(|map| value["metadata"][map][name].as_str());
    markers.any(|marker| marker.eq_ignore_ascii_case(expected))
}

/// Iterates over the comma-separated entries of the annotation `name` of `value`.
fn iter_options<'a>(value: &'a Value, name: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let text = value["metadata"]["annotations"][name].as_str().unwrap_or_default();
    text.split(',').map(str::trim).filter(|option| !option.is_empty())
}
