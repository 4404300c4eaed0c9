//! Lowers an Application's `syncPolicy`, `ignoreDifferences` and finalizers.

use muster_object::{
    ignore_rule::IgnoreRule,
    pod::iter_items,
    prune::{RemovalAction, RemovalActions},
    sync_options::DriftMode,
};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::jq_path::parse_jq_paths;
use crate::{
    model::sync::{
        ArgoDefaults, NamePattern, ObjectSelector, PropagationPolicy, SyncRules, describe_unknown_argo_option,
    },
    parse::lowering::LoweringContext,
};

pub(super) const RESOURCES_FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct SyncFields {
    sync_policy: SyncPolicy,
    ignore_differences: Vec<IgnoreEntry>,
}

/// A field with a leading underscore is accepted, and is read elsewhere or has no effect.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct SyncPolicy {
    automated: Option<Automated>,
    sync_options: Vec<String>,
    _managed_namespace_metadata: Value,
    _manual_defaults: Value,
    _retry: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Automated {
    enabled: Option<bool>,
    prune: bool,
    self_heal: bool,
    allow_empty: bool,
    _rollback_aware: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct IgnoreEntry {
    /// A glob. An empty one matches only the core group.
    group: String,
    /// A glob.
    kind: String,
    name: String,
    namespace: String,
    json_pointers: Vec<String>,
    jq_path_expressions: Vec<String>,
    managed_fields_managers: Vec<String>,
}

/// Returns the rules of the Application `document`.
pub(super) fn lower_sync_rules(context: &mut LoweringContext, document: &Value) -> Option<SyncRules> {
    let SyncFields { sync_policy: policy, ignore_differences } =
        context.parse_spec_fields(document, &["syncPolicy", "ignoreDifferences"])?;
    for (index, option) in policy.sync_options.iter().enumerate() {
        let message = match option.as_str() {
            "Force=true" | "SkipHealthCheck=true" => {
                Some(format!("`{option}` has an effect only in an object's annotation, as in Argo CD"))
            }
            _ => describe_unknown_argo_option(option),
        };
        if let Some(message) = message {
            context.warn(format!("spec/syncPolicy/syncOptions/{index}"), message);
        }
    }
    let get_option =
        |name: &str| policy.sync_options.iter().find_map(|option| option.strip_prefix(name)?.strip_prefix('='));
    let automated = policy.automated.filter(|automated| automated.enabled != Some(false)).unwrap_or_default();
    let has_finalizer = iter_items(&document["metadata"]["finalizers"])
        .filter_map(Value::as_str)
        .any(|finalizer| finalizer.split('/').next() == Some(RESOURCES_FINALIZER));
    let defaults = ArgoDefaults {
        replace: get_option("Replace") == Some("true"),
        server_side_apply: get_option("ServerSideApply") == Some("true"),
        respect_ignore_differences: get_option("RespectIgnoreDifferences") == Some("true"),
    };
    let mut rules = SyncRules {
        propagation_policy: get_option("PrunePropagationPolicy").and_then(PropagationPolicy::from_name),
        drift_mode: if automated.self_heal { DriftMode::Repair } else { DriftMode::Report },
        ..SyncRules::default()
    };
    rules.annotations.argo_cd = Some(defaults);
    rules.removal.allows_empty = automated.allow_empty;
    rules.removal.actions = RemovalActions {
        on_drop: match (automated.prune, get_option("Prune")) {
            (false, _) | (_, Some("false" | "confirm")) => RemovalAction::Hold,
            _ => RemovalAction::Delete,
        },
        on_app_removal: match (has_finalizer, get_option("Delete")) {
            (false, _) | (_, Some("false")) => RemovalAction::Orphan,
            (_, Some("confirm")) => RemovalAction::Hold,
            _ => RemovalAction::Delete,
        },
    };
    for (index, entry) in ignore_differences.into_iter().enumerate() {
        let pointer = format!("spec/ignoreDifferences/{index}");
        rules.ignore.extend(lower_ignore_entry(context, &pointer, entry, defaults.respect_ignore_differences)?);
    }
    Some(rules)
}

/// Lowers `entry`, which is at `pointer`. See [`IgnoreRule::is_create_only`].
fn lower_ignore_entry(
    context: &mut LoweringContext,
    pointer: &str,
    entry: IgnoreEntry,
    is_create_only: bool,
) -> Option<Vec<(ObjectSelector, IgnoreRule)>> {
    let mut compile_pattern = |field: &str, source: String| {
        let result = NamePattern::try_from(source);
        result.map_err(|_| _ = context.error(format!("{pointer}/{field}"), "this pattern is not valid")).ok()
    };
    let quote_name = |name: &str| if name.is_empty() { ".*".to_owned() } else { regex_lite::escape(name) };
    let selector = ObjectSelector {
        group: Some(compile_pattern("group", convert_glob(&entry.group))?),
        kind: Some(compile_pattern("kind", convert_glob(&entry.kind))?),
        namespace: Some(compile_pattern("namespace", quote_name(&entry.namespace))?),
        name: Some(compile_pattern("name", quote_name(&entry.name))?),
        ..ObjectSelector::default()
    };
    let mut paths = Vec::new();
    for (index, text) in entry.json_pointers.iter().enumerate() {
        paths.extend(context.parse_ignored_path(format!("{pointer}/jsonPointers/{index}"), text));
    }
    for (index, text) in entry.jq_path_expressions.iter().enumerate() {
        if let Some(parsed) = parse_jq_paths(text) {
            paths.extend(parsed);
        } else {
            let message = "this jq expression is not supported, so a change to its fields counts as drift";
            context.warn(format!("{pointer}/jqPathExpressions/{index}"), message).help(
                "use fields, `[]`, `[N]` and `select` with `==`, `!=`, `startswith`, `endswith`, `contains`, `and` and `or`",
            );
        }
    }
    let by_manager = IgnoreRule { managers: entry.managed_fields_managers, ..IgnoreRule::default() };
    let rules = paths.into_iter().map(|path| IgnoreRule { path, is_create_only, ..IgnoreRule::default() });
    let rules = rules.chain(Some(by_manager).filter(|rule| !rule.managers.is_empty()));
    Some(rules.map(|rule| (selector.clone(), rule)).collect())
}

/// Converts a glob with `*`, `?`, `[a-z]` and `{a,b}` to a regular expression.
fn convert_glob(glob: &str) -> String {
    let convert_character = |character| match character {
        '*' => ".*".to_owned(),
        '?' => ".".to_owned(),
        '{' => "(?:".to_owned(),
        ',' if glob.contains('{') => "|".to_owned(),
        '}' => ")".to_owned(),
        '[' | ']' | '-' => character.to_string(),
        _ => regex_lite::escape(&character.to_string()),
    };
    glob.chars().map(convert_character).collect::<String>().replace("[!", "[^")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glob_matches_a_whole_name() {
        for (glob, name, expected) in [
            ("", "", true),
            ("", "apps", false),
            ("*", "", true),
            ("*.k8s.io", "rbac.authorization.k8s.io", true),
            ("*.k8s.io", "x-k8s-io", false),
            ("{Job,Pod}", "Pod", true),
            ("[!A-M]o?", "Pod", true),
            ("[!A-M]o?", "Job", false),
        ] {
            assert_eq!(NamePattern::try_from(convert_glob(glob)).unwrap().matches(name), expected, "{glob} {name}");
        }
    }
}
