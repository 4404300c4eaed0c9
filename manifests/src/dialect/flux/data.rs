//! Reads the ConfigMaps that `substituteFrom` and `valuesFrom` name.

use std::collections::BTreeMap;

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::parse::lowering::LoweringContext;

/// The kinds that can hold variables and values.
#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(super) enum DataKind {
    ConfigMap,
    Secret,
}

impl DataKind {
    /// The key of the object `name` in the namespace of the document that is being lowered.
    pub fn to_key(self, context: &LoweringContext, name: &str) -> ObjectKey {
        let kind = match self {
            Self::ConfigMap => "ConfigMap",
            Self::Secret => "Secret",
        };
        ObjectKey::new("", kind, context.key.namespace(), name)
    }
}

/// Returns the entries of the ConfigMap `key`, which the reference at `pointer` names. If no App's output has it, that is
/// an error, or with `is_optional` a warning and an empty map.
pub(super) fn read_config_map(
    context: &mut LoweringContext,
    pointer: &str,
    key: &ObjectKey,
    is_optional: bool,
) -> Option<BTreeMap<String, String>> {
    let Some(object) = context.find_object(key) else {
        const HELP: &str = "muster reads it from Git, not from the cluster: add it to a directory that is built";
        let message = format!("no App's output has the {} {}/{}", key.kind(), key.namespace(), key.name());
        if is_optional {
            context.warn(pointer, format!("{message}, so it is skipped")).help(HELP);
        } else {
            context.error(pointer, message).help(HELP);
        }
        return is_optional.then(BTreeMap::new);
    };
    let document = object.parse_value();
    let entries = document["data"].as_object().into_iter().flatten();
    Some(entries.map(|(name, value)| (name.clone(), value.as_str().unwrap_or_default().to_owned())).collect())
}
