//! The edits of other field managers that an apply has replaced or removed.

use serde_json::Value;

use super::{Baseline, Difference, field_set, field_set::FieldManager, find_added_fields};

/// Its writes, such as an autoscaled replica count, are not manual edits.
const CONTROLLER_MANAGER: &str = "kube-controller-manager";

/// Whether `live` may have an edit. It needs no baseline, and reads only the names of the field managers.
pub fn has_foreign_manager(live: &Value) -> bool {
    FieldManager::iter_all(live).any(|manager| {
        !manager.is_muster() && manager.name() != CONTROLLER_MANAGER && manager.0["subresource"] != "status"
    })
}

/// Compares an object `before` and `after` an apply. An edit takes its field from muster, so it is found without a
/// `baseline`; only a removed field or a reordered list needs one.
pub fn find_overwritten(baseline: Option<&Baseline>, before: &Value, after: &Value) -> Vec<Difference> {
    let Some(muster_manager) = field_set::find_muster_manager(before) else { return Vec::new() };
    let mut overwritten = Vec::new();
    for edit in find_added_fields(&Value::Null, before, |manager| manager != CONTROLLER_MANAGER) {
        let new_value = edit.steps.iter().try_fold(after, |value, step| field_set::get_child(step, value));
        if new_value != edit.difference.live.as_ref() && !muster_manager.has_field(&edit.steps) {
            overwritten.push(Difference { desired: new_value.cloned(), ..edit.difference });
        }
    }
    if let Some(tree) = baseline.map(Baseline::parse_tree) {
        let remaining = Baseline::find_changes(&tree, after);
        let is_remaining =
            |change: &Difference| remaining.iter().any(|other| other.path == change.path && other.live == change.live);
        let unattributed = Baseline::find_changes(&tree, before).into_iter().filter(|change| change.manager.is_none());
        overwritten.extend(unattributed.filter(|change| !is_remaining(change)));
    }
    overwritten
}
