//! Combines the values of an entry of `helmCharts` into one document, with the result that Kustomize and Helm reach.

use muster_manifests::{
    BuildError,
    yaml::{self, kyaml},
};
use serde_json::{Map, Value};

use super::entry::{ChartEntry, ValuesMerge};
use crate::values::{Parser, merge_values, parse_values_file};

/// A values file's name for messages, and its content.
pub(super) type ValuesFile = (String, Vec<u8>);

/// `base` is the entry's `valuesFile`, or else the chart's own values.
pub(super) fn combine_values(
    entry: &ChartEntry,
    base: &ValuesFile,
    additional: &[ValuesFile],
) -> Result<Value, BuildError> {
    let inline = Value::Object(entry.values_inline.clone());
    let parse_first = || parse_file(base, kyaml::from_slice).map(|documents| documents.into_iter().next());
    let mut documents = match entry.values_merge {
        _ if entry.values_inline.is_empty() => parse_file(base, yaml::from_slice)?,
        ValuesMerge::Replace => vec![inline],
        ValuesMerge::Override => Vec::from_iter(merge_strategically(parse_first()?, Some(inline))),
        ValuesMerge::Merge => Vec::from_iter(merge_strategically(Some(inline), parse_first()?)),
    };
    for file in additional {
        documents.extend(parse_file(file, yaml::from_slice)?);
    }
    Ok(merge_values(documents))
}

fn parse_file((name, bytes): &ValuesFile, parse: Parser) -> Result<Vec<Value>, BuildError> {
    parse_values_file(name, bytes, parse)
}

/// Kustomize's strategic merge without a schema. A null in `overlay` removes the key, so the chart's default applies.
fn merge_strategically(base: Option<Value>, overlay: Option<Value>) -> Option<Value> {
    let (mut base, mut overlay) = match (base, overlay) {
        (None, None) | (_, Some(Value::Null)) => return None,
        (_, Some(Value::Object(mut overlay))) if overlay.contains_key("$patch") && overlay["$patch"] != "merge" => {
            return (overlay.remove("$patch")? != "delete").then(|| merge_strategically(None, Some(overlay.into())))?;
        }
        (Some(Value::Object(base)), Some(Value::Object(overlay))) => (base, overlay),
        (Some(Value::Object(base)), None) => (base, Map::new()),
        (_, Some(Value::Object(overlay))) => (Map::new(), overlay),
        (_, Some(value)) | (Some(value), None) => {
            return (value != kyaml::EMPTY_SCALAR).then(|| replace_empty_scalars(value));
        }
    };
    overlay.remove("$patch");
    let names: Vec<_> = base.keys().chain(overlay.keys()).cloned().collect();
    let members = names.into_iter().filter_map(|name| {
        let merged = merge_strategically(base.remove(&name), overlay.remove(&name))?;
        Some((name, merged))
    });
    Some(members.collect())
}

fn replace_empty_scalars(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(replace_empty_scalars).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(name, member)| (name, replace_empty_scalars(member))).collect()
        }
        _ if value == kyaml::EMPTY_SCALAR => Value::Null,
        _ => value,
    }
}
