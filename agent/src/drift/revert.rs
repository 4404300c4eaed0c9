//! Which drift of one object an operator has asked to revert.

use std::collections::BTreeSet;

use muster_object::ObjectKey;

use super::{Difference, display::summarize_difference};

/// The fields that a revert directive covers.
#[derive(Clone)]
pub enum RevertScope {
    /// All drift that exists when the directive arrives.
    All,
    /// The fields with these [ids](muster_protocol::agent::report::FieldDrift::get_id), which the operator was shown.
    Fields(BTreeSet<String>),
}

impl RevertScope {
    /// Whether `difference`, in the object `key`, is to be reverted.
    pub fn covers(&self, key: &ObjectKey, difference: &Difference) -> bool {
        match self {
            Self::All => true,
            Self::Fields(ids) => ids.contains(&summarize_difference(key, difference).get_id(key)),
        }
    }

    /// Combines the scopes of two directives.
    pub fn union(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Fields(ids), Self::Fields(other_ids)) => Self::Fields(&ids | other_ids),
            _ => Self::All,
        }
    }
}
