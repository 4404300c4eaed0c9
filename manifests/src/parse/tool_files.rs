//! Tells the dot files of other tools, such as `.sops.yaml`, from dot files that have objects.

use serde_json::Value;

use crate::{diagnostics::find_nearest, yaml};

/// Whether the file at `path` is a dot file in which nothing resembles an object, not even a damaged one.
pub(crate) fn is_tool_file(path: &str, bytes: &[u8]) -> bool {
    if !path.rsplit('/').next().is_some_and(|name| name.starts_with('.')) {
        return false;
    }
    match yaml::from_slice(bytes) {
        Ok(documents) => !documents.iter().any(resembles_object),
        // Other tools accept comments in JSON, and tags and templates in YAML.
        Err(_) => yaml::decode(bytes).is_ok_and(|text| {
            let has_header =
                |line: &str| line.starts_with("kind:") || line.trim_start_matches('{').starts_with("apiVersion");
            !text.starts_with(crate::LFS_POINTER_PREFIX)
                && !text.contains("\"apiVersion\"")
                && !text.lines().any(has_header)
        }),
    }
}

/// Some tools' settings have an `apiVersion` and a `kind`, but no metadata.
fn resembles_object(document: &Value) -> bool {
    let has_field = |expected: &str| {
        let mut keys = document.as_object().into_iter().flatten().map(|(key, _)| key.as_str());
        keys.any(|key| key == expected || find_nearest(key, [expected]).is_some())
    };
    let has_header = has_field("apiVersion") || has_field("kind");
    document["metadata"]["name"].is_string()
        || (has_header && ["metadata", "spec", "data", "items"].into_iter().any(has_field))
}
