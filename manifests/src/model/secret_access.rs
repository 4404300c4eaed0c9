//! What a child App may take from Secrets that only agents can read.

use std::collections::BTreeSet;

use muster_object::{
    ObjectKey,
    secret_values::{Lookup, Occurrence, SecretValue},
};
use serde::{Deserialize, Serialize};

/// The help for a field that must be known when the plan is made.
pub(crate) const PLAIN_VALUE_HELP: &str = "write the value in this field, or take it from a ConfigMap in Git";

/// The entries that an App's own document, or the substitution in it, gives the App. Anyone can write a placeholder,
/// so one counts only if it is for such an entry.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct SecretAccess {
    /// Secrets, each with one key, or with `None` for all of its keys.
    pub entries: BTreeSet<(ObjectKey, Option<String>)>,
    /// The entries that must not exist for any of its objects to be right.
    pub assertions: BTreeSet<SecretValue>,
    /// The Secret with the keys for its encrypted Secrets.
    pub key_secret: Option<ObjectKey>,
}

fn list_entries(lookup: &Lookup) -> impl Iterator<Item = (ObjectKey, Option<String>)> {
    lookup.secrets.iter().map(|secret| (secret.to_key(), Some(lookup.key.clone())))
}

impl SecretAccess {
    /// Whether the App may use every entry that `value` depends on.
    pub fn allows_value(&self, value: &SecretValue) -> bool {
        let mut entries = value.list_lookups().into_iter().flat_map(list_entries);
        entries.all(|entry| self.entries.contains(&entry) || self.entries.contains(&(entry.0, None)))
    }

    /// Lets the App use `value`, or makes its objects assert it.
    pub fn add_value(&mut self, value: &SecretValue) {
        self.entries.extend(value.list_lookups().into_iter().flat_map(list_entries));
        if value.is_assertion() {
            self.assertions.insert(value.clone());
        }
    }
}

/// Returns the start of a message about a field that has `occurrence`.
pub(crate) fn describe_occurrence(occurrence: &Occurrence) -> String {
    match &occurrence.value {
        Some(value) => format!("this gets {value}, which only agents can read"),
        None => "this gets a part of a Secret's value, which only agents can read".into(),
    }
}
