//! Fields that other managers have added to a managed object.

use serde_json::Value;

use super::{Difference, field_set, field_set::FieldManager};
use crate::markers;

/// Prefixes of the field manager names of interactive tools. A browser's is `Mozilla`.
const INTERACTIVE_TOOLS: &[&str] =
    &["kubectl", "k9s", "lens", "freelens", "node-fetch", "headlamp", "dashboard", "mozilla", "curl", "kubie"];

/// Operational annotations, which do not count as drift.
const OPERATIONAL_ANNOTATIONS: &[&str] = &[
    "kubectl.kubernetes.io/last-applied-configuration",
    "kubectl.kubernetes.io/restartedAt",
    "kubernetes.io/change-cause",
    markers::PAUSE_UNTIL_ANNOTATION,
    markers::REVISION_ANNOTATION,
];

/// Whether the field manager `manager` is an interactive tool.
pub fn is_interactive_tool(manager: &str) -> bool {
    let manager = manager.to_ascii_lowercase();
    manager == "oc" || INTERACTIVE_TOOLS.iter().any(|tool| manager.starts_with(tool))
}

/// A field that is not in the baseline.
#[derive(Clone, Debug)]
pub struct AddedField {
    pub steps: Vec<String>,
    pub difference: Difference,
}

/// Returns the fields of `live` outside the baseline `tree` that belong to a manager for which `is_included` is true.
pub fn find_added_fields(tree: &Value, live: &Value, is_included: impl Fn(&str) -> bool) -> Vec<AddedField> {
    let mut added_fields = Vec::new();
    for manager in FieldManager::iter_all(live).filter(|manager| !manager.is_muster() && is_included(manager.name())) {
        let mut search = AddedFieldSearch { manager, steps: Vec::new(), added_fields: &mut added_fields };
        search.visit_children(manager.field_set(), tree, live, "");
    }
    added_fields
}

struct AddedFieldSearch<'a> {
    manager: FieldManager<'a>,
    steps: Vec<String>,
    added_fields: &'a mut Vec<AddedField>,
}

impl AddedFieldSearch<'_> {
    fn visit_children(&mut self, manager_fields: &Value, baseline: &Value, parent: &Value, pointer: &str) {
        for (step, manager_fields) in field_set::iter_children(manager_fields) {
            let name = step.strip_prefix("f:").unwrap_or_default();
            let Some(live_value) = field_set::get_child(step, parent) else { continue };
            if OPERATIONAL_ANNOTATIONS.contains(&name) || (pointer.is_empty() && name == "status") {
                continue;
            }
            let path = field_set::extend_pointer(pointer, step, parent);
            let is_leaf = field_set::iter_children(manager_fields).next().is_none();
            let is_container =
                matches!(name, "metadata" | "annotations" | "labels" | "data" | "spec") && live_value.is_object();
            self.steps.push(step.into());
            if !baseline[step].is_null() || is_container || (!is_leaf && manager_fields.get(".").is_none()) {
                self.visit_children(manager_fields, &baseline[step], live_value, &path);
            } else if self.added_fields.iter().all(|existing| existing.steps != self.steps) {
                let difference = Difference {
                    path,
                    desired: None,
                    live: Some(live_value.clone()),
                    manager: Some(self.manager.name().into()),
                    changed_at: self.manager.time(),
                };
                self.added_fields.push(AddedField { steps: self.steps.clone(), difference });
            }
            self.steps.pop();
        }
    }
}
