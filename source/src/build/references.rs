//! Finds and replaces the paths that a kustomization or a plugin's configuration references.

use std::collections::BTreeMap;

use muster_manifests::{BuildError, yaml};
use serde_json::Value;

/// The fields whose items are maps that can reference paths.
const PART_FIELDS: [&str; 6] =
    ["patches", "patchesjson6902", "replacements", "openapi", "configmapgenerator", "secretgenerator"];

/// How Kustomize uses a referenced path.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ReferenceKind {
    /// A file of objects, or another kustomization.
    Resource,
    /// The configuration of a built-in generator or transformer, which can reference more paths.
    Plugin,
    /// A patch, a schema or a generator's input.
    Data,
}

/// Kustomize matches field names case-insensitively, as Go does.
pub(super) fn fold_case(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

/// The fields of `map` with case-folded names.
pub(super) fn list_fields(map: &Value) -> impl Iterator<Item = (String, &Value)> {
    map.as_object().into_iter().flatten().map(|(name, value)| (fold_case(name), value))
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

/// Appends the paths that `map` references. It is a kustomization, a part of one, or a plugin's configuration.
pub(super) fn collect_references(map: &Value, paths: &mut Vec<(ReferenceKind, String)>) -> Result<(), BuildError> {
    let to_data_file = |path: &str| (ReferenceKind::Data, path.to_owned());
    for (name, value) in list_fields(map) {
        let strings = as_list(value).iter().filter_map(Value::as_str).filter(|text| !text.is_empty());
        match name.as_str() {
            "resources" | "bases" | "components" => {
                paths.extend(strings.map(|path| (ReferenceKind::Resource, path.to_owned())))
            }
            "crds" | "configurations" | "path" | "envs" | "env" | "targetfilepath" => {
                paths.extend(strings.map(to_data_file))
            }
            "files" => {
                paths.extend(strings.map(|text| to_data_file(text.split_once('=').map_or(text, |(_, path)| path))))
            }
            "patchesstrategicmerge" | "paths" => {
                paths.extend(strings.filter(|text| parse_inline_objects(text).is_none()).map(to_data_file))
            }
            "generators" | "transformers" | "validators" => {
                for text in strings {
                    match parse_inline_objects(text) {
                        Some(plugins) => {
                            plugins.iter().try_for_each(|plugin| collect_plugin_references(plugin, paths))?
                        }
                        None => paths.push((ReferenceKind::Plugin, text.to_owned())),
                    }
                }
            }
            name if PART_FIELDS.contains(&name) => {
                if name == "patches" {
                    paths.extend(strings.filter(|text| parse_inline_objects(text).is_none()).map(to_data_file));
                }
                as_list(value).iter().try_for_each(|part| collect_references(part, paths))?;
            }
            "helmchartinflationgenerator" if !value.is_null() => {
                return Err(BuildError::from_invalid_input(
                    "`helmChartInflationGenerator` is not supported; `kustomize edit fix` converts it to `helmCharts`",
                ));
            }
            _ => {}
        }
    }
    Ok(())
}

/// Parses `text` as inline objects, which Kustomize accepts instead of a path. Returns `None` for a path.
fn parse_inline_objects(text: &str) -> Option<Vec<Value>> {
    let is_object = |document: &Value| document["kind"].is_string();
    yaml::from_slice(text.as_bytes()).ok().filter(|documents| !documents.is_empty() && documents.iter().all(is_object))
}

pub(super) fn collect_plugin_references(
    plugin: &Value,
    paths: &mut Vec<(ReferenceKind, String)>,
) -> Result<(), BuildError> {
    let kind = plugin["kind"].as_str().unwrap_or_default();
    if plugin["apiVersion"] != "builtin" || kind.starts_with("Helm") || kind.ends_with("List") {
        return Err(BuildError::InvalidInput(format!(
            "`{kind}` is a plugin; only Kustomize's built-in generators and transformers are run"
        )));
    }
    collect_references(plugin, paths)
}

/// Replaces each path in `document`, a kustomization or a plugin's configuration, that is a key of `replacements`.
pub(super) fn replace_references(document: &mut Value, replacements: &BTreeMap<String, String>) {
    for (name, value) in document.as_object_mut().into_iter().flatten() {
        let name = fold_case(name);
        let items = match value {
            Value::Array(items) => items.as_mut_slice(),
            other => std::slice::from_mut(other),
        };
        for item in items {
            match (name.as_str(), item) {
                (name, part @ Value::Object(_)) if PART_FIELDS.contains(&name) => {
                    replace_references(part, replacements)
                }
                (
                    "resources"
                    | "bases"
                    | "components"
                    | "patchesstrategicmerge"
                    | "patches"
                    | "generators"
                    | "transformers"
                    | "validators"
                    | "paths"
                    | "targetfilepath"
                    | "files"
                    | "crds"
                    | "configurations"
                    | "path"
                    | "envs"
                    | "env",
                    Value::String(text),
                ) => {
                    let key_length = if name == "files" { text.find('=').map_or(0, |index| index + 1) } else { 0 };
                    if let Some(replacement) = replacements.get(&text[key_length..]) {
                        text.replace_range(key_length.., replacement);
                    }
                }
                _ => {}
            }
        }
    }
}
