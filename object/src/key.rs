//! Object identity.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Digest, group};

/// An object's identity: `group/kind/namespace/name`, with an empty group for the core API and an
/// empty namespace for cluster-scoped kinds. It excludes the API version. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, schemars::JsonSchema)]
#[serde(try_from = "String")]
#[schemars(with = "String")]
pub struct ObjectKey {
    text: Arc<str>,
    /// The byte offsets at which the group, the kind and the namespace end.
    segment_ends: [u32; 3],
}

/// The error for text that is not an [`ObjectKey`].
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not of the form group/kind/namespace/name")]
pub struct InvalidKey(String);

impl ObjectKey {
    /// Only `name` may contain a slash. A kind that moved between groups gets its current group, because both groups
    /// serve the same stored object.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self::from_text(&[group::normalize_group(group, kind), kind, namespace, name].join("/"))
    }

    fn from_text(text: &str) -> Self {
        let mut slashes = text.bytes().zip(0..).filter(|(byte, _)| *byte == b'/').map(|(_, offset)| offset);
        Self { text: text.into(), segment_ends: std::array::from_fn(|_| slashes.next().unwrap_or(u32::MAX)) }
    }

    /// Returns the key of a manifest, or `None` if it lacks `apiVersion`, `kind` or `metadata.name`.
    pub fn from_manifest(object: &Value) -> Option<Self> {
        let group = group::parse_group(object["apiVersion"].as_str()?);
        let metadata = &object["metadata"];
        let namespace = metadata["namespace"].as_str().unwrap_or_default();
        Some(Self::new(group, object["kind"].as_str()?, namespace, metadata["name"].as_str()?))
    }

    /// Returns the key of the Namespace `name`.
    pub fn for_namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    #[inline]
    fn get_segment(&self, index: usize) -> &str {
        let start = index.checked_sub(1).map_or(0, |previous| self.segment_ends[previous].saturating_add(1) as usize);
        self.text
            .get(start..self.segment_ends.get(index).map_or(self.text.len(), |end| *end as usize))
            .unwrap_or_default()
    }

    /// The API group; empty for the core API.
    pub fn group(&self) -> &str {
        self.get_segment(0)
    }

    /// The kind, such as `Deployment`.
    pub fn kind(&self) -> &str {
        self.get_segment(1)
    }

    /// `metadata.namespace`; empty for a cluster-scoped object.
    pub fn namespace(&self) -> &str {
        self.get_segment(2)
    }

    /// The namespace that selectors and tenancy rules assign the object to: a Namespace's own name, and otherwise
    /// [`Self::namespace`].
    pub fn effective_namespace(&self) -> &str {
        if self.is("", "Namespace") { self.name() } else { self.namespace() }
    }

    /// `metadata.name`.
    pub fn name(&self) -> &str {
        self.get_segment(3)
    }

    /// Whether the object has this `group` and `kind`.
    pub fn is(&self, group: &str, kind: &str) -> bool {
        self.kind() == kind && self.group() == group
    }

    /// The stored and transmitted form.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Identifies the object to a reader that may not be authorized to see its name.
    pub fn digest(&self) -> Digest {
        Digest::hash_bytes(self.as_str())
    }
}

impl Serialize for ObjectKey {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.text)
    }
}

impl TryFrom<String> for ObjectKey {
    type Error = InvalidKey;

    fn try_from(text: String) -> Result<Self, InvalidKey> {
        let key = Self::from_text(&text);
        if key.kind().is_empty() || key.name().is_empty() { Err(InvalidKey(text)) } else { Ok(key) }
    }
}

impl FromStr for ObjectKey {
    type Err = InvalidKey;

    fn from_str(text: &str) -> Result<Self, InvalidKey> {
        text.to_owned().try_into()
    }
}

/// `Deployment shop/web`, or `Namespace shop`.
impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            "" => write!(f, "{} {}", self.kind(), self.name()),
            namespace => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
        }
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ingress_is_one_object_in_both_of_its_groups() {
        let old = ObjectKey::new("extensions", "Ingress", "shop", "web");
        assert_eq!(old, ObjectKey::new("networking.k8s.io", "Ingress", "shop", "web"));
    }

    #[test]
    fn the_effective_namespace_of_a_namespace_is_its_name() {
        for (key, expected) in [("/Namespace//shop", "shop"), ("/Secret/shop/db", "shop"), ("/Node//shop", "")] {
            assert_eq!(key.parse::<ObjectKey>().unwrap().effective_namespace(), expected, "{key}");
        }
    }

    #[test]
    fn keys_round_trip_and_malformed_ones_are_rejected() {
        let key = ObjectKey::new("", "Namespace", "", "shop");
        assert_eq!(key.as_str().parse::<ObjectKey>().unwrap(), key);
        assert_eq!(key.to_string(), "Namespace shop");
        let role: ObjectKey = "rbac/Rôle//a/b".parse().unwrap();
        assert_eq!([role.group(), role.kind(), role.namespace(), role.name()], ["rbac", "Rôle", "", "a/b"]);
        for text in ["", "apps/Deployment", "apps/Deployment/shop", "apps/Deployment/shop/", "apps//shop/web"] {
            assert!(serde_json::from_value::<ObjectKey>(text.into()).is_err(), "{text}");
        }
    }
}
