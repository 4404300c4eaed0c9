//! The element of a bundle.

use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use crate::{Digest, ObjectKey, SyncOptions};

/// One object's desired state on a cluster, with its sync options.
///
/// Both are stored as the compact JSON that is transmitted, and the digest covers exactly those bytes, so a
/// reader that does not know a newer field still computes the same digest.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(from = "SerializedItem")]
pub struct BundleItem {
    key: ObjectKey,
    #[serde(rename = "handling")]
    sync_options: Box<RawValue>,
    object: Box<RawValue>,
    #[serde(skip_serializing)]
    digest: Digest,
}

#[derive(Deserialize)]
struct SerializedItem {
    key: ObjectKey,
    #[serde(rename = "handling")]
    sync_options: Box<RawValue>,
    object: Box<RawValue>,
}

impl From<SerializedItem> for BundleItem {
    fn from(SerializedItem { key, sync_options, object }: SerializedItem) -> Self {
        let digest = Digest::hash_parts([key.as_str(), sync_options.get(), object.get()]);
        Self { key, sync_options, object, digest }
    }
}

impl BundleItem {
    /// Serializes `object` and its options, and computes the digest.
    pub fn new(key: ObjectKey, object: &Value, sync_options: &SyncOptions) -> Self {
        let sync_options = match sync_options.to_guarded_json() {
            Some(guarded) => serialize_compact(&guarded),
            None => serialize_compact(sync_options),
        };
        SerializedItem { key, sync_options, object: serialize_compact(object) }.into()
    }

    /// The object's identity.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The digest of the key, the options and the manifest.
    pub fn digest(&self) -> Digest {
        self.digest
    }

    /// The manifest as transmitted.
    pub fn json(&self) -> &RawValue {
        &self.object
    }

    /// Parses the manifest. Fails only if it is nested deeper than the planner allows.
    pub fn parse_object(&self) -> serde_json::Result<Value> {
        serde_json::from_str(self.object.get())
    }

    /// Parses the sync options. Fails if a newer hub has sent a value that this release does not know.
    pub fn parse_sync_options(&self) -> serde_json::Result<SyncOptions> {
        serde_json::from_str(self.sync_options.get())
    }
}

impl PartialEq for BundleItem {
    fn eq(&self, other: &Self) -> bool {
        self.digest == other.digest
    }
}

impl Eq for BundleItem {}

fn serialize_compact(value: &impl Serialize) -> Box<RawValue> {
    serde_json::value::to_raw_value(value).expect("maps with string keys always serialize")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        secret_values::{Lookup, SecretValue, Source},
        sync_options::AdoptionPolicy,
    };

    #[test]
    fn an_agent_of_the_first_release_cannot_parse_options_with_secret_values() {
        let value = SecretValue::from(Source::Variable(Lookup { secrets: Vec::new(), key: "DOMAIN".into() }));
        let options = SyncOptions { secret_values: [(value.to_alias(), value)].into(), ..SyncOptions::default() };
        let item = BundleItem::new(ObjectKey::new("", "ConfigMap", "shop", "web"), &serde_json::json!({}), &options);
        assert_eq!(item.parse_sync_options().unwrap(), options);
        let conflict = options.to_guarded_json().unwrap()["conflict"].take();
        assert!(serde_json::from_value::<AdoptionPolicy>(conflict).is_err());
    }
}
