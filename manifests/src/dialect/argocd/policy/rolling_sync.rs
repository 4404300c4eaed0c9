//! An ApplicationSet's `RollingSync` strategy.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    model::{Object, child_policies::ChildPolicies, rollout::SyncStep},
    parse::lowering::LoweringContext,
    select::{LabelSelector, Operator, Requirement},
};

/// On a generated Application, has its [`Assignment`] as JSON.
const ASSIGNMENT_ANNOTATION: &str = "muster.dev/rolling-sync";

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    r#type: String,
    rolling_sync: RollingSync,
    deletion_order: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct RollingSync {
    steps: Vec<Step>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Step {
    match_expressions: Vec<Requirement>,
    max_update: Value,
}

/// An Application's position in the strategy of its ApplicationSet, which is in the same namespace.
#[derive(Serialize, Deserialize)]
struct Assignment {
    set: String,
    /// Counted from 1. `None` if no step selects the Application.
    step: Option<usize>,
    /// 0 if each Application of the step needs approval.
    batch_size: usize,
}

/// Records in each of `applications`, which the ApplicationSet `document` generates, the step that selects it.
pub(crate) fn assign_sync_steps(
    context: &mut LoweringContext,
    document: &Value,
    applications: &mut [Value],
) -> Option<()> {
    let location = context.location.join("spec/strategy");
    let strategy: Strategy = context.parse_field(&location, document["spec"]["strategy"].clone())?;
    match strategy.r#type.as_str() {
        "RollingSync" => {}
        "" | "AllAtOnce" => return Some(()),
        other => {
            context.warn(
                "spec/strategy/type",
                format!("`{other}` is not `RollingSync`, so all Applications change at once"),
            );
            return Some(());
        }
    }
    let steps = strategy.rolling_sync.steps;
    if steps.is_empty() {
        context.warn("spec/strategy", "this RollingSync has no step, so each Application follows its own `syncPolicy`");
        return Some(());
    }
    if strategy.deletion_order.eq_ignore_ascii_case("reverse") {
        context
            .warn("spec/strategy/deletionOrder", "`Reverse` is not supported: removals follow the order of the steps");
    }
    let mut selectors = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let is_supported = |term: &Requirement| matches!(term.operator, Operator::In | Operator::NotIn);
        if !step.match_expressions.iter().all(is_supported) {
            let pointer = format!("spec/strategy/rollingSync/steps/{index}/matchExpressions");
            return context.fail(pointer, "a step's `operator` must be `In` or `NotIn`");
        }
        selectors.push(LabelSelector { match_expressions: step.match_expressions.clone(), ..LabelSelector::default() });
    }
    let mut members = BTreeMap::<_, Vec<_>>::new();
    for application in applications {
        let labels = Object::read_labels(application);
        members.entry(selectors.iter().position(|selector| selector.matches(&labels))).or_default().push(application);
    }
    for (index, applications) in members {
        let batch_size = index.map_or(0, |index| {
            resolve_max_update(&steps[index].max_update, applications.len()).unwrap_or_else(|| {
                let pointer = format!("spec/strategy/rollingSync/steps/{index}/maxUpdate");
                context.warn(pointer, "`maxUpdate` is not a whole number or a percentage, so it is 1, as in Argo CD");
                1
            })
        });
        let assignment = Assignment { set: context.key.name().into(), step: index.map(|index| index + 1), batch_size };
        let text = serde_json::to_string(&assignment).expect("an assignment has only string keys");
        for application in applications {
            let annotations = &mut application["metadata"]["annotations"];
            if !annotations.is_object() {
                *annotations = Value::Null;
            }
            annotations[ASSIGNMENT_ANNOTATION] = text.as_str().into();
        }
    }
    Some(())
}

/// Returns how many of a step's `count` Applications change at a time, or `None` if `max_update` is invalid.
fn resolve_max_update(max_update: &Value, count: usize) -> Option<usize> {
    match max_update {
        Value::Null => Some(count),
        Value::String(text) => {
            let percent: usize = text.strip_suffix('%')?.parse().ok()?;
            Some((count.saturating_mul(percent) / 100).max(usize::from(percent > 0)))
        }
        _ => max_update.as_u64()?.try_into().ok(),
    }
}

/// Returns the gates of the Application `document`, if a RollingSync syncs it. Its own `automated` then has no effect.
pub(super) fn read_assignment(context: &LoweringContext, document: &Value) -> Option<ChildPolicies> {
    let text = document["metadata"]["annotations"][ASSIGNMENT_ANNOTATION].as_str()?;
    let Assignment { set, step, batch_size } = serde_json::from_str(text).ok()?;
    let group = format!("ApplicationSet {}/{set}", context.key.namespace());
    let approval_cause = match step {
        None => Some(format!("no step of {group} selects the Application")),
        Some(number) => (batch_size == 0).then(|| format!("step {number} of {group} has `maxUpdate: 0`")),
    };
    let batch_size = Some(batch_size).filter(|size| *size > 0);
    let step = step.map(|number| SyncStep { group, number, batch_size });
    Some(ChildPolicies { approval_cause, step, ..ChildPolicies::default() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn max_update_rounds_down_to_at_least_one_unless_it_is_zero() {
        let values = [json!(null), json!(2), json!(0), json!("50%"), json!("1%"), json!("00%"), json!("2"), json!(-1)];
        let expected = [Some(5), Some(2), Some(0), Some(2), Some(1), Some(0), None, None];
        assert_eq!(values.map(|value| resolve_max_update(&value, 5)), expected);
    }
}
