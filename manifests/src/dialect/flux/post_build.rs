//! Resolves a Kustomization's `postBuild` into variables.

use std::collections::BTreeMap;

use muster_object::diff::join_pointer;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    data::{DataKind, read_config_map},
    secrets::read_secret,
};
use crate::{json, parse::lowering::LoweringContext, variables::is_valid_name};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PostBuild {
    substitute: BTreeMap<String, Value>,
    substitute_from: Vec<SubstituteReference>,
    substitute_strategy: SubstituteStrategy,
}

#[derive(Deserialize, JsonSchema)]
struct SubstituteReference {
    kind: DataKind,
    name: String,
    #[serde(default)]
    optional: bool,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
enum SubstituteStrategy {
    #[default]
    WithVariables,
    Always,
}

impl PostBuild {
    /// Returns `None` after an error, and `Some(None)` if the output is not substituted.
    pub fn resolve_variables(self, context: &mut LoweringContext) -> Option<Option<BTreeMap<String, String>>> {
        let mut variables = BTreeMap::new();
        for (index, SubstituteReference { kind, name, optional }) in self.substitute_from.into_iter().enumerate() {
            let pointer = format!("spec/postBuild/substituteFrom/{index}");
            let key = kind.to_key(context, &name);
            let entries = match kind {
                // A Kustomization may deploy its own variables, which the user applies once to bootstrap Flux.
                DataKind::ConfigMap if context.is_bootstrapping && !optional && context.find_object(&key).is_none() => {
                    return Some(None);
                }
                DataKind::ConfigMap => read_config_map(context, &pointer, &key, optional)?,
                DataKind::Secret => read_secret(context, &key, optional).list_variables(context, &mut variables),
            };
            for (name, text) in entries {
                insert_variable(context, &pointer, &mut variables, name, &text)?;
            }
        }
        for (name, value) in self.substitute {
            let pointer = join_pointer("spec/postBuild/substitute", &name);
            match value {
                Value::String(text) => insert_variable(context, &pointer, &mut variables, name, &text)?,
                // The API server prunes a null, which a parent's substitution of an empty string gives.
                Value::Null => {}
                _ => {
                    let message = format!("`{name}` must be a string, not {}", json::describe_type(&value));
                    context.error(pointer, message).help(json::QUOTING_HELP);
                    return None;
                }
            }
        }
        Some((!variables.is_empty() || self.substitute_strategy == SubstituteStrategy::Always).then_some(variables))
    }
}

fn insert_variable(
    context: &mut LoweringContext,
    pointer: &str,
    variables: &mut BTreeMap<String, String>,
    name: String,
    text: &str,
) -> Option<()> {
    if !is_valid_name(&name) {
        let message = format!("`{name}` is not a variable's name: letters, digits and `_`, starting with no digit");
        return context.fail(pointer, message);
    }
    variables.insert(name, text.replace('\n', ""));
    Some(())
}
