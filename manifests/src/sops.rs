//! SOPS-encrypted Secrets, which stay encrypted until they reach an agent.
//!
//! A file's MAC covers every value in source order, and neither JSON objects nor Kustomize keep that order. So each
//! document gets two fields: `sops.values`, the file's values in order, for the agent to verify the MAC; and
//! `sops.body`, a digest with which the planner detects a change to anything but the metadata.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use muster_object::{Digest, diff::join_pointer};
use serde_json::{Value, json};

use crate::{BuildError, json, limits, yaml};

/// The start of every value that SOPS encrypts.
pub const CIPHERTEXT_PREFIX: &str = "ENC[AES256_GCM,";
/// The same prefix in base64, as a chart's `b64enc` or a generator encodes it.
const BASE64_CIPHERTEXT_PREFIX: &str = "RU5DW0FFUzI1Nl9HQ00s";
const ENCRYPTED_REGEX_HELP: &str = "encrypt with `--encrypted-regex '^(data|stringData)$'`";

/// A file's MAC input, copied into each of its encrypted documents, would exceed the file size limit.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("too many Secrets are encrypted in this one file; give each a file of its own")]
pub(crate) struct TooManySecrets;

/// Why an object with ciphertext is invalid.
pub(crate) struct ValidationError {
    pub pointer: String,
    pub message: &'static str,
    pub help: &'static str,
}

/// Whether SOPS encrypted `document`. A SopsSecret is excluded, since an operator in the cluster decrypts it.
pub(crate) fn is_encrypted(document: &Value) -> bool {
    document.get("sops").is_some_and(|sops| sops.get("mac").is_some()) && document["kind"] != "SopsSecret"
}

fn compute_body_digest(document: &Value) -> String {
    let fields = document.as_object().into_iter().flatten();
    let is_empty = |value: &Value| value.is_null() || value.as_object().is_some_and(|map| map.is_empty());
    let body = fields.filter(|(name, value)| !["metadata", "sops"].contains(&name.as_str()) && !is_empty(value));
    Digest::hash_bytes(json::to_compact(&body.map(|(name, value)| (name.clone(), value.clone())).collect())).to_string()
}

/// The MAC input of a file with `document_count` encrypted documents, each of which will contain all of it.
pub(crate) fn list_mac_values(text: &str, document_count: usize) -> Result<Value, TooManySecrets> {
    if document_count.saturating_mul(text.len()) > limits::MAX_FILE_BYTES {
        return Err(TooManySecrets);
    }
    Ok(json!(yaml::list_scalars(text, "sops")))
}

/// Adds `sops.body` and `sops.values` to `document`.
pub(crate) fn add_mac_fields(document: &mut Value, values: Value) {
    document["sops"]["body"] = compute_body_digest(document).into();
    document["sops"]["values"] = values;
}

/// Returns an encrypted file with the MAC fields added, as input to Kustomize. Returns `None` for any other file.
pub fn prepare_for_kustomize(bytes: &[u8]) -> Result<Option<Vec<u8>>, BuildError> {
    let Some(text) = yaml::decode(bytes).ok().filter(|text| text.contains(CIPHERTEXT_PREFIX)) else { return Ok(None) };
    let mut documents = yaml::from_slice(bytes).map_err(BuildError::from_invalid_input)?;
    let encrypted: Vec<_> = documents.iter_mut().filter(|document| is_encrypted(document)).collect();
    if encrypted.is_empty() {
        return Ok(None);
    }
    let values = list_mac_values(&text, encrypted.len()).map_err(BuildError::from_invalid_input)?;
    for document in encrypted {
        add_mac_fields(document, values.clone());
        validate_object(document)
            .map_err(|error| BuildError::InvalidInput(format!("{}; {}", error.message, error.help)))?;
    }
    Ok(Some(documents.iter().flat_map(|document| format!("---\n{document}\n").into_bytes()).collect()))
}

fn find_ciphertext(value: &Value, pointer: &str, skipped_pointers: &[&str]) -> Option<String> {
    match value {
        _ if skipped_pointers.contains(&pointer) => None,
        Value::String(text) => {
            let encoded = text.starts_with(BASE64_CIPHERTEXT_PREFIX) && STANDARD.decode(text).is_ok();
            (encoded || text.starts_with(CIPHERTEXT_PREFIX)).then(|| pointer.to_owned())
        }
        Value::Array(items) => items
            .iter()
            .enumerate()
            .find_map(|(index, item)| find_ciphertext(item, &format!("{pointer}/{index}"), skipped_pointers)),
        Value::Object(map) => {
            map.iter().find_map(|(name, item)| find_ciphertext(item, &join_pointer(pointer, name), skipped_pointers))
        }
        _ => None,
    }
}

/// A fast test on a file's text, so that the objects of other files need no validation.
pub(crate) fn may_contain_ciphertext(text: &str) -> bool {
    text.contains("AES256_GCM") || text.contains(BASE64_CIPHERTEXT_PREFIX) || text.contains("sops")
}

/// Rejects an object that the agent could not decrypt, or in which it would leave ciphertext.
pub(crate) fn validate_object(object: &Value) -> Result<(), ValidationError> {
    let to_error = |pointer: &str, message, help| Err(ValidationError { pointer: pointer.to_owned(), message, help });
    if !is_encrypted(object) {
        return match find_ciphertext(object, "", &[]) {
            Some(pointer) if object["kind"] != "SopsSecret" => to_error(
                &pointer,
                "this is SOPS ciphertext outside an encrypted Secret, and would be applied as it is",
                "encrypt a whole Secret with sops, and refer to it by name",
            ),
            _ => Ok(()),
        };
    }
    let sops = &object["sops"];
    if let Some(pointer) = find_ciphertext(object, "", &["/sops", "/data", "/stringData"]) {
        return to_error(&pointer, "only a Secret's `data` and `stringData` can be encrypted", ENCRYPTED_REGEX_HELP);
    }
    if object["apiVersion"] != "v1" || object["kind"] != "Secret" {
        return to_error("/kind", "only a Secret can be encrypted", "the values of other kinds show in drift reports");
    }
    // SSH, plugin and post-quantum recipients are listed under `age` too.
    let is_usable = |entry: &Value| {
        let recipient = json::get_string(entry, "/recipient").strip_prefix("age1");
        entry["enc"].is_string() && recipient.is_some_and(|key| !key.contains('1'))
    };
    if !muster_object::pod::iter_items(&sops["age"]).any(is_usable) {
        let help = "muster decrypts with X25519 keys from `age-keygen`, and with at most one key group";
        return to_error("/sops", "the file has no age recipient that muster can use", help);
    }
    if sops["body"] != compute_body_digest(object) {
        return to_error(
            "/sops",
            "a build step or override changes this encrypted Secret, which breaks its MAC",
            "only its metadata may change: edit the rest with sops, and keep it out of patches and chart templates",
        );
    }
    Ok(())
}
