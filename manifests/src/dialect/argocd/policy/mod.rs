//! The Rollout and the Guardrail that an Application implies: through its sync policy, its step and its AppProject.

mod project;
mod rolling_sync;
mod sync_windows;

use serde_json::Value;

use crate::{model::child_policies::ChildPolicies, parse::lowering::LoweringContext};
pub(super) use project::warn_of_project_fields;
pub(super) use rolling_sync::assign_sync_steps;

/// Lowers the policies of the Application `document`, whose destination has been set. Returns `None` if its project
/// forbids its sources or its destination.
pub(super) fn lower_policies(context: &mut LoweringContext, document: &Value) -> Option<ChildPolicies> {
    let automated = &document["spec"]["syncPolicy"]["automated"];
    let is_automated = automated.is_object() && automated["enabled"] != false;
    let mut policies = rolling_sync::read_assignment(context, document).unwrap_or_else(|| ChildPolicies {
        approval_cause: (!is_automated).then(|| "the Application has no automated sync".into()),
        ..ChildPolicies::default()
    });
    project::apply_project(context, document, &mut policies)?;
    Some(policies)
}
