//! Identifiers that are plain text in every stored and transmitted format.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use muster_object::Digest;
use serde::{Deserialize, Serialize};

/// Defines a newtype over shared text. It compares, orders, hashes and serializes as that text, so a map that it keys
/// can be queried with a `&str`.
macro_rules! define_text_id {
    ($(#[$attribute:meta])* $name:ident) => {
        $(#[$attribute])*
        #[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// Returns the serialized text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl Deref for $name {
            type Target = str;

            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl AsRef<str> for $name {
            fn as_ref(&self) -> &str {
                &self.0
            }
        }

        impl Borrow<str> for $name {
            fn borrow(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text.into())
            }
        }

        impl From<&$name> for String {
            fn from(id: &$name) -> Self {
                id.as_str().into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Display::fmt(self.as_str(), f)
            }
        }

        impl fmt::Debug for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self.as_str(), f)
            }
        }
    };
}

pub(super) use define_text_id;

define_text_id! {
    /// The name under which a cluster is declared in Git and joins the hub.
    ClusterName
}

define_text_id! {
    /// The id of an approval request, as `muster approve` takes it.
    ApprovalId
}

impl ApprovalId {
    /// Derives the id from the `parts` that identify a request, so that an approval covers nothing else.
    pub fn from_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        Digest::hash_parts(parts).to_short_hex().into()
    }
}

define_text_id! {
    /// The identity of a source of manifests: its address without credentials.
    SourceId
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn id_serializes_and_hashes_as_its_text() {
        let by_name: HashMap<ClusterName, ApprovalId> = serde_json::from_str(r#"{"east":"1a2b"}"#).unwrap();
        assert_eq!(by_name.get("east"), Some(&"1a2b".into()));
        assert_eq!(serde_json::to_string(&by_name).unwrap(), r#"{"east":"1a2b"}"#);
    }
}
