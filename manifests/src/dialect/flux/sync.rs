//! Lowers the fields of a Kustomization and of a HelmRelease that say how its objects are applied, awaited and removed.

use muster_object::{
    ObjectKey,
    expression::Expression,
    health::HealthExpressions,
    ignore_rule::IgnoreRule,
    kinds::parse_group,
    prune::{RemovalAction, RemovalActions},
    sync_options::{DriftMode, ReplacePolicy},
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::sync::{AwaitedObjects, ChartCrdPolicy, HealthRule, ObjectSelector, PropagationPolicy, SyncRules},
    parse::lowering::LoweringContext,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct KustomizationFields {
    prune: bool,
    deletion_policy: Option<DeletionPolicy>,
    force: bool,
    suspend: bool,
    health_check_exprs: Vec<HealthCheckExpressions>,
    ignore: Vec<IgnoreEntry>,
}

#[derive(Deserialize, JsonSchema)]
enum DeletionPolicy {
    MirrorPrune,
    Delete,
    WaitForTermination,
    Orphan,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HelmReleaseFields {
    suspend: bool,
    drift_detection: DriftDetection,
    health_check_exprs: Vec<HealthCheckExpressions>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct DriftDetection {
    mode: Option<DriftDetectionMode>,
    ignore: Vec<IgnoreEntry>,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum DriftDetectionMode {
    Enabled,
    Warn,
    Disabled,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct IgnoreEntry {
    paths: Vec<String>,
    target: Target,
}

/// All but the two selectors are regular expressions. An empty field matches every object.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Target {
    group: String,
    version: String,
    kind: String,
    namespace: String,
    name: String,
    label_selector: String,
    annotation_selector: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct HealthCheckExpressions {
    api_version: String,
    #[serde(default)]
    kind: String,
    current: String,
    #[serde(default)]
    in_progress: String,
    #[serde(default)]
    failed: String,
}

/// Returns the rules of the Kustomization `document`. `health_checks` is `None` if it waits for all of its objects.
pub(super) fn lower_kustomization_rules(
    context: &mut LoweringContext,
    document: &Value,
    health_checks: Option<Vec<ObjectKey>>,
) -> Option<SyncRules> {
    let names = ["prune", "deletionPolicy", "force", "suspend", "healthCheckExprs", "ignore"];
    let fields: KustomizationFields = context.parse_spec_fields(document, &names)?;
    let on_drop = if fields.prune { RemovalAction::Delete } else { RemovalAction::Orphan };
    let on_app_removal = match fields.deletion_policy {
        None | Some(DeletionPolicy::MirrorPrune) => on_drop,
        Some(DeletionPolicy::Delete | DeletionPolicy::WaitForTermination) => RemovalAction::Delete,
        Some(DeletionPolicy::Orphan) => RemovalAction::Orphan,
    };
    let mut rules = SyncRules {
        replace: if fields.force { ReplacePolicy::WithDependants } else { ReplacePolicy::Never },
        ignore: lower_ignore_entries(context, "spec/ignore", fields.ignore, true)?,
        awaited_objects: health_checks.map_or(AwaitedObjects::All, AwaitedObjects::Only),
        health_rules: lower_health_expressions(context, fields.health_check_exprs),
        ..SyncRules::default()
    };
    rules.annotations.flux_kustomization = true;
    rules.removal.actions = RemovalActions { on_drop, on_app_removal };
    if fields.suspend {
        rules.suspend();
    }
    Some(rules)
}

/// Returns the rules of the HelmRelease `document`.
pub(super) fn lower_helm_release_rules(context: &mut LoweringContext, document: &Value) -> Option<SyncRules> {
    let fields: HelmReleaseFields =
        context.parse_spec_fields(document, &["suspend", "driftDetection", "healthCheckExprs"])?;
    let spec = &document["spec"];
    let is_set = |name: &str| spec["install"][name] == true || spec["upgrade"][name] == true;
    let DriftDetection { mode, ignore } = fields.drift_detection;
    let propagation = spec["uninstall"]["deletionPropagation"].as_str();
    let mut rules = SyncRules {
        inherits_suspension: true,
        propagation_policy: propagation.and_then(PropagationPolicy::from_name),
        drift_mode: if mode == Some(DriftDetectionMode::Enabled) { DriftMode::Repair } else { DriftMode::Report },
        ignore: lower_ignore_entries(context, "spec/driftDetection/ignore", ignore, false)?,
        awaited_objects: match (is_set("disableWait"), is_set("disableWaitForJobs")) {
            (true, _) => AwaitedObjects::Only(Vec::new()),
            (false, true) => AwaitedObjects::AllButJobs,
            (false, false) => AwaitedObjects::All,
        },
        health_rules: lower_health_expressions(context, fields.health_check_exprs),
        chart_crds: if spec["upgrade"]["crds"] == "CreateReplace" {
            ChartCrdPolicy::Update
        } else {
            ChartCrdPolicy::Create
        },
        ..SyncRules::default()
    };
    rules.annotations.flux_helm_release = true;
    if fields.suspend {
        rules.suspend();
    }
    Some(rules)
}

/// Lowers the list of `entries` at `pointer`. See [`IgnoreRule::is_create_only`].
fn lower_ignore_entries(
    context: &mut LoweringContext,
    pointer: &str,
    entries: Vec<IgnoreEntry>,
    is_create_only: bool,
) -> Option<Vec<(ObjectSelector, IgnoreRule)>> {
    let mut rules = Vec::new();
    for (index, IgnoreEntry { paths, target }) in entries.into_iter().enumerate() {
        let pointer = format!("{pointer}/{index}");
        let selector = lower_target(context, &format!("{pointer}/target"), target)?;
        for (index, path) in paths.iter().enumerate() {
            if let Some(path) = context.parse_ignored_path(format!("{pointer}/paths/{index}"), path) {
                rules.push((selector.clone(), IgnoreRule { path, is_create_only, ..IgnoreRule::default() }));
            }
        }
    }
    Some(rules)
}

fn lower_target(context: &mut LoweringContext, pointer: &str, target: Target) -> Option<ObjectSelector> {
    /// Returns `Some(None)` for an empty `text`.
    fn parse_term<Term: TryFrom<String, Error: std::fmt::Display>>(
        context: &mut LoweringContext,
        pointer: String,
        text: String,
    ) -> Option<Option<Term>> {
        let result = (!text.is_empty()).then(|| Term::try_from(text)).transpose();
        result.map_err(|error| _ = context.error(pointer, format!("this selector is not valid: {error}"))).ok()
    }
    let locate = |field: &str| format!("{pointer}/{field}");
    Some(ObjectSelector {
        group: parse_term(context, locate("group"), target.group)?,
        version: parse_term(context, locate("version"), target.version)?,
        kind: parse_term(context, locate("kind"), target.kind)?,
        namespace: parse_term(context, locate("namespace"), target.namespace)?,
        name: parse_term(context, locate("name"), target.name)?,
        labels: parse_term(context, locate("labelSelector"), target.label_selector)?,
        annotations: parse_term(context, locate("annotationSelector"), target.annotation_selector)?,
    })
}

/// Returns the valid `entries`, with those for one kind before those for a group.
fn lower_health_expressions(context: &mut LoweringContext, entries: Vec<HealthCheckExpressions>) -> Vec<HealthRule> {
    let mut rules = Vec::new();
    for (index, entry) in entries.into_iter().enumerate() {
        let to_option = |text: String| Some(text).filter(|text| !text.is_empty());
        let (progressing, degraded) = (to_option(entry.in_progress), to_option(entry.failed));
        let sources =
            [("current", Some(&entry.current)), ("inProgress", progressing.as_ref()), ("failed", degraded.as_ref())];
        let failure =
            sources.into_iter().find_map(|(field, source)| Some((field, Expression::compile(source?).err()?)));
        if let Some((field, error)) = failure {
            let cause = error.to_string();
            let cause = cause.lines().next().unwrap_or_default();
            context
                .warn(format!("spec/healthCheckExprs/{index}/{field}"), format!("this CEL cannot be compiled: {cause}"))
                .help("until it is changed, the built-in health rules apply to this kind");
            continue;
        }
        rules.push(HealthRule {
            group: parse_group(&entry.api_version).to_owned(),
            kind: to_option(entry.kind),
            expressions: HealthExpressions { progressing, degraded, healthy: entry.current },
        });
    }
    rules.sort_by_key(|rule| rule.kind.is_none());
    rules
}
