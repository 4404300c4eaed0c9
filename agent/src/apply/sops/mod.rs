//! Decrypts a SOPS-encrypted Secret with the age keys of its cluster or tenant.

mod envelope;

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{BundleItem, ObjectKey};
use serde_json::Value;

use crate::kubernetes::{ApiClient, ApiError, Resource, json::get_text};

/// The Secret with the age keys, in the agent's namespace or a tenant's. Each value may hold keys, one per line.
const KEYS_SECRET_NAME: &str = "sops-age";

/// Whether `object` is a Secret with SOPS metadata.
pub fn is_encrypted(object: &Value) -> bool {
    object["kind"] == "Secret" && object["apiVersion"] == "v1" && object.get("sops").is_some()
}

async fn find_secret(api: &ApiClient, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
    api.find(&Resource::namespaced("v1", "secrets").get_object_path(key.namespace(), key.name())).await
}

/// Decrypts `object` in place, if it is encrypted. A missing key is a transient error, since it can be added.
pub async fn decrypt_if_encrypted(
    object: &mut Value,
    item: &BundleItem,
    api: &ApiClient,
    agent_id: &str,
) -> Result<(), ApiError> {
    if !is_encrypted(object) {
        return Ok(());
    }
    let options = item.parse_sync_options().ok();
    let namespace =
        if options.as_ref().is_some_and(|options| !options.own_keys) { agent_id } else { item.key().namespace() };
    let default_secret = ObjectKey::new("", "Secret", namespace, KEYS_SECRET_NAME);
    let mut keys = Vec::from_iter(find_secret(api, &default_secret).await?);
    let mut searched = default_secret.to_string();
    if let Some(key_secret) = options.and_then(|options| options.key_secret).filter(|key| *key != default_secret) {
        searched = format!("{key_secret}, like {default_secret},");
        match find_secret(api, &key_secret).await {
            // It may be outside the agent's namespaces.
            Err(error) if error.code == 403 => {}
            result => keys.extend(result?),
        }
    }
    let entries = keys.iter().filter_map(|keys| keys["data"].as_object()).flat_map(|data| data.values());
    let files: Vec<_> = entries.filter_map(|entry| STANDARD.decode(get_text(entry)).ok()).collect();
    envelope::decrypt_secret(object, &String::from_utf8_lossy(&files.join(&b'\n'))).map_err(|error| match error {
        envelope::Error::NoKey(_) => ApiError::transient(format!("it cannot be decrypted: {searched} {error}")),
        _ => ApiError::permanent(error),
    })
}
