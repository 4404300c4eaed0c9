//! Drift detection and field ownership, based on a live object's `managedFields`.
//!
//! Drift is measured against a [`Baseline`]: the fields that muster owns, with the values that the API server returned
//! for them. Defaults and fields that controllers set are not muster's, and the values are already normalized, so
//! neither can be mistaken for drift.

mod added;
mod baseline;
pub mod display;
mod dropped;
mod field_set;
mod ignored;
pub mod leftovers;
pub mod managed_fields;
mod null_fields;
mod overwritten;
pub mod ownership;
mod placeholders;
pub mod redactor;
mod revert;
mod tracking;

pub use added::{find_added_fields, is_interactive_tool};
pub use baseline::Baseline;
pub use dropped::{find_co_owned_dropped_fields, has_dropped_fields};
pub use field_set::{owns_all_fields, owns_field, was_autoscaled};
pub use ignored::{is_covered_by_rules, retain_ignored_fields};
pub use null_fields::find_null_fields;
pub use overwritten::{find_overwritten, has_foreign_manager};
pub use placeholders::{has_placeholders, remove_filled_placeholders};
pub use revert::RevertScope;
use serde_json::Value;
pub use tracking::find_tracking_fields;

use crate::markers::{self, Revision};

/// One field that differs. `None` means that it is absent on that side.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// A JSON Pointer into the live object; `-` stands for a list element that is missing from it.
    pub path: String,
    pub desired: Option<Value>,
    pub live: Option<Value>,
    /// The field manager that wrote it. The API server does not record who removes a field.
    pub manager: Option<String>,
    pub changed_at: Option<jiff::Timestamp>,
}

impl Difference {
    /// Creates the difference for an object that is missing from the cluster.
    pub fn for_missing_object() -> Self {
        Self { path: String::new(), desired: Some("present".into()), live: None, manager: None, changed_at: None }
    }

    /// Whether the field is at or below `pointer`, in which `*` matches any one key or index.
    pub fn is_within(&self, pointer: &str) -> bool {
        is_within(&self.path, pointer)
    }
}

/// Returns the revision in the annotation of `live`, unless another field manager wrote it, as `kubectl rollout undo`
/// does.
pub fn get_applied_revision(live: &Value) -> Option<Revision> {
    let [_, pointer] = markers::build_pointers();
    let annotation = live.pointer(&pointer)?.as_str()?;
    if !owns_field(live, &pointer) {
        return None;
    }
    Revision::from_str_radix(annotation, 16).ok()
}

/// Whether `path` is at or below `pattern`, in which `*` matches any one key or index.
pub fn is_within(path: &str, pattern: &str) -> bool {
    let mut segments = path.split('/');
    pattern.split('/').all(|expected| segments.next().is_some_and(|segment| expected == segment || expected == "*"))
}

/// If the replica count at `pointer` is 0 and no controller set it, returns its difference from `desired_count`.
pub fn find_stalled_replicas(live: &Value, pointer: &str, desired_count: u64) -> Option<Difference> {
    let live_count = live.pointer(pointer).filter(|count| **count == 0)?;
    let steps = field_set::convert_to_steps(pointer);
    let find_managers =
        || field_set::FieldManager::iter_all(live).filter(|manager| !manager.is_muster() && manager.has_field(&steps));
    find_managers().all(|manager| is_interactive_tool(manager.name())).then(|| Difference {
        path: pointer.into(),
        desired: Some(desired_count.into()),
        live: Some(live_count.clone()),
        manager: find_managers().next().map(|manager| manager.name().into()),
        changed_at: find_managers().next().and_then(field_set::FieldManager::time),
    })
}

/// Sets the field at `pointer` to `value`, creating missing parent maps, or removes it if `value` is `None`.
pub fn set_field(object: &mut Value, pointer: &str, value: Option<Value>) {
    let Some((parent, last)) = pointer.rsplit_once('/') else { return };
    if value.is_some() && object.pointer(parent).is_none_or(Value::is_null) {
        set_field(object, parent, Some(Value::Object(Default::default())));
    }
    let key = muster_object::patch::unescape_segment(last);
    match (object.pointer_mut(parent), value) {
        (Some(Value::Object(members)), Some(value)) => drop(members.insert(key, value)),
        (Some(Value::Object(members)), None) => drop(members.remove(&key)),
        (Some(Value::Array(items)), Some(value)) => {
            if let Some(item) = key.parse().ok().and_then(|index: usize| items.get_mut(index)) {
                *item = value;
            }
        }
        _ => {}
    }
}

/// Returns the pointers in `object` that match `pattern`, in which `*` matches any one key or index.
pub fn expand_pattern(object: &Value, pattern: &str) -> Vec<String> {
    let wildcard_prefix = pattern.split_once("/*/").map(|(prefix, _)| prefix).or_else(|| pattern.strip_suffix("/*"));
    let Some(prefix) = wildcard_prefix else {
        return object.pointer(pattern).map(|_| pattern.into()).into_iter().collect();
    };
    let children: Vec<_> = match object.pointer(prefix) {
        Some(Value::Array(items)) => (0..items.len()).map(|index| format!("{prefix}/{index}")).collect(),
        Some(Value::Object(members)) => {
            members.keys().filter(|key| *key != "*").map(|key| muster_object::diff::join_pointer(prefix, key)).collect()
        }
        _ => Vec::new(),
    };
    children.into_iter().flat_map(|child| expand_pattern(object, &(child + &pattern[prefix.len() + 2..]))).collect()
}

#[cfg(test)]
mod tests;
