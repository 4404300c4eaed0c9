//! The values that a chart generates, such as passwords and certificates.
//!
//! A plan has a placeholder for each. The hub renders a fresh set for a cluster that lacks them, and that cluster's agent
//! stores the set and fills it in.

mod template;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;
pub use template::{Segment, Template, decode_text, iter_base64_words};

use crate::{Digest, diff};

/// The annotation in which a build passes an object's [`GeneratedValues`] to the planner, which removes it.
pub const ANNOTATION: &str = "muster.dev/generated";

/// Identifies a value within one build. It is derived from the first field that has the value, so it changes with
/// that field's name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ValueId(String);

/// Values by id. They are as sensitive as a Secret's.
pub type Values = BTreeMap<ValueId, String>;

/// The generated values of one object, and where a fresh set comes from.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct GeneratedValues {
    /// Identifies the build that renders them.
    pub generator: Digest,
    pub values: BTreeMap<ValueId, ValueSpec>,
}

/// What is known of a generated value without having it.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ValueSpec {
    /// For people: the first field that has it, such as `Secret db /data/password`.
    pub name: String,
    pub kind: ValueKind,
    /// Values of one group are valid only together, as a key, its certificate and its CA are.
    pub group: ValueId,
    /// A digest of what Git contributes to the value, such as a certificate's host names. When it changes, so must the value.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub fingerprint: String,
}

/// How a value came about, as far as the renders show.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ValueKind {
    /// Independent of the other values, such as a password.
    Random,
    /// A PEM block: a certificate or a key.
    Pem,
    /// Exists to restart pods when its fingerprint changes. Any text of `length` characters serves.
    Checksum { length: usize },
    /// The hexadecimal SHA-256 of another value.
    Sha256(ValueId),
    /// A bcrypt hash of another value.
    Bcrypt(ValueId),
    /// A hexadecimal digest of something unknown, which may include the other values.
    Digest,
}

impl ValueId {
    /// The start of every placeholder. With the id, its length is a multiple of 4, so a placeholder is also valid base64.
    pub const PREFIX: &str = "mustergenerated";
    const LENGTH: usize = 13;

    /// Returns the id of the value that is first found at `location`.
    pub fn from_location(location: &str) -> Self {
        Self(Digest::hash_bytes(location).to_string()[..Self::LENGTH].into())
    }

    /// Returns the text that stands for the value in a plan.
    pub fn to_placeholder(&self) -> String {
        format!("{}{}", Self::PREFIX, self.0)
    }
}

/// Returns the JSON Pointer and the template of each string in `object` that has a placeholder.
pub fn list_templates(object: &Value) -> Vec<(String, Template)> {
    fn visit(value: &Value, pointer: &str, templates: &mut Vec<(String, Template)>) {
        match value {
            Value::String(text) => templates.extend(Template::parse(text).map(|template| (pointer.into(), template))),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    visit(item, &format!("{pointer}/{index}"), templates);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    visit(member, &diff::join_pointer(pointer, name), templates);
                }
            }
            _ => {}
        }
    }
    let mut templates = Vec::new();
    visit(object, "", &mut templates);
    templates
}
