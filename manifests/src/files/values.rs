//! The files from which a chart's values are merged.

use serde_json::Value;

/// Merges `overlay` into `base` as Helm merges values files: maps are merged, and any other value replaces, a null too.
pub fn merge_helm_values(base: &mut Value, overlay: Value) {
    match (base, overlay) {
        (Value::Object(base), Value::Object(overlay)) => {
            for (name, value) in overlay {
                merge_helm_values(base.entry(name).or_insert(Value::Null), value);
            }
        }
        (base, overlay) => *base = overlay,
    }
}

/// A values file, or the `values.yaml` of a chart.
pub struct ValuesFile {
    /// Its path relative to the root of the source tree, or a name for a file of a downloaded chart.
    pub path: String,
    /// The keys under which its content is merged: a subchart's name or alias, after those of its parents.
    pub scope: Vec<String>,
    /// Its bytes, which may not be valid YAML.
    pub content: Vec<u8>,
}
