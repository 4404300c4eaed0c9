//! Object identity in the operator API.

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// An object's identity, as separate fields for scripts.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ObjectName {
    pub group: String,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

impl From<&ObjectKey> for ObjectName {
    fn from(key: &ObjectKey) -> Self {
        let [group, kind, namespace, name] = [key.group(), key.kind(), key.namespace(), key.name()].map(Into::into);
        Self { group, kind, namespace, name }
    }
}

impl ObjectName {
    /// Converts it to a key.
    pub fn key(&self) -> ObjectKey {
        ObjectKey::new(&self.group, &self.kind, &self.namespace, &self.name)
    }
}
