//! OverridePolicy and ClusterOverridePolicy.

use std::collections::BTreeMap;

use muster_object::patch::Operation;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    model::{Item, OverridePolicy},
    overrides::{Edit, EditAction, EmbeddedFormat, ImageComponent, OverrideRule, Patch},
    parse::reader::DocumentReader,
    select::{Affinity, ResourceSelector},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct OverrideSpec {
    /// With none, every object in the policy's scope.
    resource_selectors: Vec<ResourceSelector>,
    override_rules: Vec<RuleSpec>,
    /// Deprecated: use `overrideRules`.
    target_cluster: Option<Affinity>,
    /// Deprecated: use `overrideRules`.
    overriders: Option<Overriders>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct RuleSpec {
    #[serde(default)]
    target_cluster: Affinity,
    overriders: Overriders,
}

/// Applied in the order image, command, args, labels, annotations, field, plaintext.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Overriders {
    image_overrider: Vec<ImageOverrider>,
    command_overrider: Vec<ArgumentsOverrider>,
    args_overrider: Vec<ArgumentsOverrider>,
    labels_overrider: Vec<MetadataOverrider>,
    annotations_overrider: Vec<MetadataOverrider>,
    field_overrider: Vec<FieldOverrider>,
    plaintext: Vec<Plaintext>,
}

#[derive(Deserialize, JsonSchema)]
struct ImageOverrider {
    component: ImageComponent,
    operator: Operation,
    #[serde(default)]
    value: String,
    predicate: Option<Predicate>,
}

#[derive(Deserialize, JsonSchema)]
struct Predicate {
    path: String,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ArgumentsOverrider {
    container_name: String,
    operator: Operation,
    #[serde(default)]
    value: Vec<String>,
}

#[derive(Deserialize, JsonSchema)]
struct MetadataOverrider {
    operator: Operation,
    value: BTreeMap<String, String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct FieldOverrider {
    field_path: String,
    #[serde(default)]
    json: Vec<SubPatch>,
    #[serde(default)]
    yaml: Vec<SubPatch>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct SubPatch {
    sub_path: String,
    operator: Operation,
    value: Option<Value>,
}

#[derive(Deserialize, JsonSchema)]
struct Plaintext {
    path: String,
    operator: Operation,
    value: Option<Value>,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let spec: OverrideSpec = reader.parse_spec(&mut document)?;
    let mut rules: Vec<_> = spec
        .override_rules
        .into_iter()
        .enumerate()
        .map(|(index, spec)| lower_rule(reader, &format!("spec/overrideRules/{index}"), spec))
        .collect();
    // An exported policy has an empty `overriders` next to `overrideRules`.
    let deprecated_rule = RuleSpec {
        target_cluster: spec.target_cluster.clone().unwrap_or_default(),
        overriders: spec.overriders.unwrap_or_default(),
    };
    let deprecated_rule = lower_rule(reader, "spec", deprecated_rule);
    if spec.target_cluster.is_some() || !deprecated_rule.edits.is_empty() {
        let path = if deprecated_rule.edits.is_empty() { "spec/targetCluster" } else { "spec/overriders" };
        reader.require(
            rules.is_empty(),
            path,
            "give `overrideRules` or the older `targetCluster` and `overriders`, not both",
        );
        reader
            .warn(path, "`targetCluster` and `overriders` directly under `spec` are deprecated")
            .help("move them into `overrideRules`");
        rules.push(deprecated_rule);
    }
    let (meta, scope) = super::lower_scope(reader, spec.resource_selectors);
    let may_relabel = rules.iter().flat_map(|rule| &rule.edits).any(|edit| edit.action.may_relabel());
    reader.declare(meta.key.clone(), Item::Override(OverridePolicy { meta, scope, rules, may_relabel }.into()))
}

fn lower_rule(
    reader: &mut DocumentReader,
    path: &str,
    RuleSpec { target_cluster, overriders }: RuleSpec,
) -> OverrideRule {
    fn with_pointers<T>(path: &str, list: &str, items: Vec<T>) -> impl Iterator<Item = (String, T)> {
        items.into_iter().enumerate().map(move |(index, item)| (format!("{path}/overriders/{list}/{index}"), item))
    }
    reader.check_affinity(&format!("{path}/targetCluster"), &target_cluster);
    let mut edits = Vec::new();
    for (pointer, ImageOverrider { component, operator: op, value, predicate }) in
        with_pointers(path, "imageOverrider", overriders.image_overrider)
    {
        let path = predicate.map(|predicate| predicate.path);
        if let Some(path) = &path {
            reader.check_pointer(format!("{pointer}/predicate/path"), path);
        }
        reader.require(op == Operation::Remove || !value.is_empty(), &pointer, "`add` and `replace` need a `value`");
        edits.push(Edit { pointer, action: EditAction::Image { component, op, value, path } });
    }
    for (field, list) in [("command", overriders.command_overrider), ("args", overriders.args_overrider)] {
        for (pointer, ArgumentsOverrider { container_name, operator: op, value }) in
            with_pointers(path, &format!("{field}Overrider"), list)
        {
            reader.require(
                op != Operation::Replace,
                format!("{pointer}/operator"),
                "`operator` must be add or remove here",
            );
            edits.push(Edit {
                pointer,
                action: EditAction::Arguments { field, container: container_name, op, arguments: value },
            });
        }
    }
    for (field, list) in [("labels", overriders.labels_overrider), ("annotations", overriders.annotations_overrider)] {
        for (pointer, MetadataOverrider { operator: op, value: entries }) in
            with_pointers(path, &format!("{field}Overrider"), list)
        {
            for (key, value) in &entries {
                reader.check_label(
                    muster_object::diff::join_pointer(&format!("{pointer}/value"), key),
                    key,
                    if field == "labels" { value } else { "" },
                );
            }
            edits.push(Edit { pointer, action: EditAction::Metadata { field, op, entries } });
        }
    }
    for (pointer, overrider) in with_pointers(path, "fieldOverrider", overriders.field_overrider) {
        edits.push(Edit { action: lower_field_overrider(reader, &pointer, overrider), pointer });
    }
    for (pointer, Plaintext { path, operator: op, value }) in with_pointers(path, "plaintext", overriders.plaintext) {
        reader.check_pointer(format!("{pointer}/path"), &path);
        edits.push(Edit { pointer, action: EditAction::Patch(Patch { op, path, value: value.unwrap_or_default() }) });
    }
    edits.shrink_to_fit();
    OverrideRule { clusters: target_cluster, edits }
}

fn lower_field_overrider(
    reader: &mut DocumentReader,
    pointer: &str,
    FieldOverrider { field_path, json, yaml }: FieldOverrider,
) -> EditAction {
    reader.check_pointer(format!("{pointer}/fieldPath"), &field_path);
    reader.require(
        json.is_empty() != yaml.is_empty(),
        pointer,
        "a field overrider needs exactly one of `json` and `yaml`",
    );
    let (format, list, patches) =
        if json.is_empty() { (EmbeddedFormat::Yaml, "yaml", yaml) } else { (EmbeddedFormat::Json, "json", json) };
    let patch = |(index, SubPatch { sub_path, operator: op, value })| {
        let path = format!("{pointer}/{list}/{index}");
        reader.check_pointer(format!("{path}/subPath"), &sub_path);
        reader.require(
            (op == Operation::Remove) == value.is_none(),
            path,
            "`add` and `replace` need a `value`, and `remove` takes none",
        );
        Patch { op, path: sub_path, value: value.unwrap_or_default() }
    };
    EditAction::Embedded { path: field_path, format, patches: patches.into_iter().enumerate().map(patch).collect() }
}
