//! Merges a HelmRelease's `valuesFrom` and `values`.

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    data::{DataKind, read_config_map},
    secrets::{ValuesUse, read_secret},
    target_path,
};
use crate::{merge_helm_values, parse::lowering::LoweringContext, yaml};

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct ValuesReference {
    kind: DataKind,
    name: String,
    values_key: Option<String>,
    #[serde(default)]
    target_path: String,
    #[serde(default)]
    optional: bool,
    #[serde(default)]
    literal: bool,
}

impl ValuesReference {
    /// Returns `None` after an error, and `Some(None)` if the entry is optional and does not exist.
    fn read_entry(&self, context: &mut LoweringContext, pointer: &str) -> Option<Option<String>> {
        let key = self.kind.to_key(context, &self.name);
        let values_key = self.values_key.as_deref().filter(|key| !key.is_empty()).unwrap_or("values.yaml");
        if let DataKind::Secret = self.kind {
            let usage = match (self.target_path.is_empty(), self.literal) {
                (true, _) => ValuesUse::File,
                (false, false) => ValuesUse::TargetPath,
                (false, true) => ValuesUse::LiteralTargetPath,
            };
            let secret = read_secret(context, &key, self.optional);
            return secret.get_helm_value(context, pointer, values_key, usage, self.optional);
        }
        match read_config_map(context, pointer, &key, self.optional)?.remove(values_key) {
            None if !self.optional => {
                context.fail(pointer, format!("the {} {} has no key `{values_key}`", key.kind(), self.name))
            }
            entry => Some(entry),
        }
    }
}

/// Returns the values in increasing precedence: whole files, `inline_values`, and entries with a `targetPath`.
pub(super) fn resolve_values(
    context: &mut LoweringContext,
    references: &[ValuesReference],
    inline_values: Value,
) -> Option<Value> {
    let mut values = json!({});
    let mut assignments = Vec::new();
    for (index, reference) in references.iter().enumerate() {
        let pointer = format!("spec/valuesFrom/{index}");
        let Some(text) = reference.read_entry(context, &pointer)? else { continue };
        if !reference.target_path.is_empty() {
            assignments.push((pointer, reference, text));
            continue;
        }
        // The parser's message is left out, since it can quote a Secret's value.
        match yaml::from_slice(text.as_bytes()).map(|documents| documents.into_iter().next().unwrap_or_default()) {
            Ok(Value::Null) => {}
            Ok(file @ Value::Object(_)) => merge_helm_values(&mut values, file),
            Ok(_) => return context.fail(pointer, format!("the values in {} are not a map", reference.name)),
            Err(error) => {
                let message = format!("line {} of the values in {} is not valid YAML", error.line, reference.name);
                return context.fail(pointer, message);
            }
        }
    }
    match inline_values {
        Value::Null => {}
        Value::Object(_) => merge_helm_values(&mut values, inline_values),
        _ => return context.fail("spec/values", "`values` must be a map"),
    }
    for (pointer, reference, text) in assignments {
        if let Err(error) = target_path::assign_value(&mut values, &reference.target_path, &text, reference.literal) {
            return context.fail(format!("{pointer}/targetPath"), error.to_string());
        }
    }
    Some(values)
}
