//! Converts a bundle's manifest to the body of an apply.

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{BundleItem, ObjectKey, diff};
use serde_json::Value;

use crate::{
    drift::{expand_pattern, is_within, set_field},
    kubernetes::ApiError,
    markers::{self, Revision},
};

const SERVER_SET_FIELDS: &[&str] = &[
    "/status",
    "/metadata/uid",
    "/metadata/resourceVersion",
    "/metadata/generation",
    "/metadata/creationTimestamp",
    "/metadata/managedFields",
];

/// Fields that the cluster populates. Sending a blank value would erase the real one at every apply.
const POPULATED_FIELDS: &[(&str, &str)] = &[
    ("ValidatingWebhookConfiguration", "/webhooks/*/clientConfig/caBundle"),
    ("MutatingWebhookConfiguration", "/webhooks/*/clientConfig/caBundle"),
    ("CustomResourceDefinition", "/spec/conversion/webhook/clientConfig/caBundle"),
    ("APIService", "/spec/caBundle"),
    ("Service", "/spec/clusterIP"),
    ("Service", "/spec/clusterIPs"),
    ("Service", "/spec/healthCheckNodePort"),
    ("Service", "/spec/ports/*/nodePort"),
    ("ServiceAccount", "/secrets"),
    ("ServiceAccount", "/imagePullSecrets"),
    ("PersistentVolumeClaim", "/spec/volumeName"),
    ("PersistentVolume", "/spec/claimRef"),
    ("Pod", "/spec/nodeName"),
];

/// Parses the manifest of a bundle item.
pub fn parse_manifest(item: &BundleItem) -> Result<Value, ApiError> {
    item.parse_object().map_err(|_| ApiError::permanent("the manifest is nested too deeply"))
}

/// Removes the fields that the cluster sets, validates a Secret, and adds muster's label and annotation.
pub fn prepare_manifest(
    item: &BundleItem,
    mut manifest: Value,
    revision: Revision,
    agent_id: &str,
) -> Result<Value, ApiError> {
    if super::sops::is_encrypted(&manifest) {
        return Err(ApiError::permanent("the Secret has not been decrypted"));
    }
    if item.parse_sync_options().is_ok_and(|options| options.has_placeholders()) {
        return Err(ApiError::permanent("the manifest has placeholders instead of its values"));
    }
    if !manifest["metadata"].is_object() {
        return Err(ApiError::permanent("the manifest has no metadata"));
    }
    let key = item.key();
    if key.is("", "Secret") {
        check_secret(&manifest)?;
    }
    super::nulls::remove_nulls(key, &mut manifest);
    for pointer in SERVER_SET_FIELDS {
        set_field(&mut manifest, pointer, None);
    }
    for (_, pattern) in POPULATED_FIELDS.iter().filter(|(kind, _)| *kind == key.kind()) {
        for pointer in expand_pattern(&manifest, pattern) {
            if manifest.pointer(&pointer).is_some_and(is_blank) {
                set_field(&mut manifest, &pointer, None);
            }
        }
    }
    if key.is("rbac.authorization.k8s.io", "ClusterRole") && !manifest["aggregationRule"].is_null() {
        set_field(&mut manifest, "/rules", None);
    }
    if key.is("", "Secret") {
        merge_string_data(&mut manifest);
    }
    set_field(&mut manifest, &diff::join_pointer("/metadata/labels", markers::AGENT_LABEL), Some(agent_id.into()));
    set_field(
        &mut manifest,
        &diff::join_pointer("/metadata/annotations", markers::REVISION_ANNOTATION),
        Some(format!("{revision:016x}").into()),
    );
    Ok(manifest)
}

/// Whether the cluster sets the field at `pointer` in the object `key`, if Git leaves it blank.
pub(super) fn is_set_by_cluster(key: &ObjectKey, pointer: &str) -> bool {
    let populated = POPULATED_FIELDS.iter().filter(|(kind, _)| *kind == key.kind()).map(|(_, pattern)| pattern);
    let aggregated = key.is("rbac.authorization.k8s.io", "ClusterRole").then_some(&"/rules");
    SERVER_SET_FIELDS.iter().chain(populated).chain(aggregated).any(|pattern| is_within(pointer, pattern))
}

/// Whether `value` is a placeholder for a value that the cluster populates.
pub(crate) fn is_blank(value: &Value) -> bool {
    // `Cg==` is a newline, which generators wrote while the field was required.
    value.is_null() || *value == "" || *value == "Cg==" || *value == 0 || value.as_array().is_some_and(Vec::is_empty)
}

/// The API server would reject these errors too, but its message would quote the value.
fn check_secret(secret: &Value) -> Result<(), ApiError> {
    for map in ["data", "stringData"].into_iter().filter(|map| !secret[map].is_null()) {
        // Without the space, YAML reads `key:value` as one scalar, which may become a key.
        let create_error =
            |problem| ApiError::permanent(format!("{map} {problem}; write each entry as `key: value`, with the space"));
        for (name, value) in secret[map].as_object().ok_or_else(|| create_error("is not a map"))? {
            if !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
                return Err(create_error("has a key with more than letters, digits, `-`, `_` and `.`"));
            }
            if !value.is_string() && !value.is_null() {
                return Err(ApiError::permanent(format!("{map}.{name} is not a string; put it in quotes")));
            }
        }
    }
    Ok(())
}

/// Moves `stringData` into `data`. The API server would too, but it would leave those keys of `data` without an owner,
/// so they could never be removed.
fn merge_string_data(secret: &mut Value) {
    let Some(Value::Object(texts)) = secret.get("stringData").cloned() else { return };
    set_field(secret, "/stringData", None);
    for (name, text) in texts {
        set_field(
            secret,
            &diff::join_pointer("/data", &name),
            Some(STANDARD.encode(crate::kubernetes::json::get_text(&text)).into()),
        );
    }
}

#[cfg(test)]
mod tests {
    use muster_object::SyncOptions;
    use serde_json::json;

    use super::*;

    #[test]
    fn a_malformed_secret_is_rejected_without_quoting_its_value() {
        let cases = [
            (json!("password:hunter2"), " is not a map;"),
            (json!([{"password": "hunter2"}]), " is not a map;"),
            (json!({"password:hunter2": null}), " has a key with"),
            (json!({"login": {"password": "hunter2"}}), ".login is not a string;"),
        ];
        for (map, (content, cause)) in
            ["data", "stringData"].iter().flat_map(|map| cases.iter().map(move |case| (map, case)))
        {
            let secret = json!({"metadata": {}, *map: content});
            let item = BundleItem::new(ObjectKey::new("", "Secret", "shop", "db"), &secret, &SyncOptions::default());
            let message = prepare_manifest(&item, secret, 0, "muster-system").unwrap_err().message;
            assert!(message.starts_with(&format!("{map}{cause}")) && !message.contains("hunter2"), "{message}");
        }
    }
}
