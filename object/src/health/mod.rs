//! What the status of a custom resource says about its health. The agent adds what depends on time.
//!
//! | Module | Reads |
//! |---|---|
//! | `rules` | The rules of the kind in the [table](crate::custom_kinds) |
//! | `expressions` | The CEL of a child App's document |
//! | `signs` | Any status: conditions, phases, error fields and replica counts |
//! | `conditions` | One list of conditions |
//! | `words` | The words of a type, reason, message or phase |

mod conditions;
mod expressions;
mod rules;
mod signs;
#[cfg(test)]
mod tests;
mod words;

pub use conditions::describe_condition;
pub use expressions::HealthExpressions;
use serde_json::Value;

use crate::{
    custom_kinds::{KnownKind, StatusPolicy},
    pod::iter_items,
};

/// The health that a status shows. Variants are ordered by precedence, and a string is the cause.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Assessment {
    /// There is no status, or it has nothing but a phase that is not understood.
    Inconclusive,
    /// The status shows neither a problem nor readiness.
    NoProblem,
    Healthy,
    /// A readiness condition is false, and does not say whether it will recover. `since` is its `lastTransitionTime`.
    NotReady {
        since: Option<String>,
        message: String,
    },
    /// The status was written for an earlier generation.
    Outdated,
    Progressing(String),
    Degraded(String),
}

/// Assesses `live` by the rules of `known_kind`, and by the common signs if none of those is true.
pub fn assess(live: &Value, known_kind: Option<&KnownKind>) -> Assessment {
    if is_status_outdated(live) && !known_kind.is_some_and(|kind| kind.ignore_observed_generation) {
        return Assessment::Outdated;
    }
    let Some(known_kind) = known_kind else { return signs::assess(live, &[]) };
    let assess_signs = || signs::assess(live, &known_kind.ignore_conditions);
    rules::assess(live, &known_kind.health, assess_signs).unwrap_or_else(|| match (assess_signs(), known_kind.status) {
        (Assessment::Inconclusive, StatusPolicy::Optional) => Assessment::NoProblem,
        (Assessment::Inconclusive, StatusPolicy::Required) if !has_status(live) => {
            Assessment::Progressing(NO_STATUS_MESSAGE.into())
        }
        (assessment, _) => assessment,
    })
}

/// The cause for an object that is waiting for its first status.
pub const NO_STATUS_MESSAGE: &str = "its controller has not written a status";

/// Whether the status of `live` has a value besides `observedGeneration`.
pub fn has_status(live: &Value) -> bool {
    match &live["status"] {
        Value::Object(members) => members.iter().any(|(name, value)| name != "observedGeneration" && !is_empty(value)),
        status => !is_empty(status),
    }
}

/// Whether the status of `live`, or a condition in it, names the current generation.
pub fn names_current_generation(live: &Value) -> bool {
    fn has_generation(value: &Value, generation: Option<i64>) -> bool {
        let has_nested = |child| has_generation(child, generation);
        read_observed_generation(value).is_some_and(|observed| Some(observed) == generation)
            || iter_items(value).any(has_nested)
            || value.as_object().is_some_and(|members| members.values().any(has_nested))
    }
    has_generation(&live["status"], live["metadata"]["generation"].as_i64())
}

/// Whether `status.observedGeneration` of `live` names an earlier generation, and no false `Ready` condition names the
/// current one.
/// Some operators advance that field only on success.
pub fn is_status_outdated(live: &Value) -> bool {
    let is_current_failure = |condition: &Value| {
        conditions::read_status(condition) == Some(false)
            && condition["type"] == "Ready"
            && read_observed_generation(condition) == live["metadata"]["generation"].as_i64()
    };
    is_outdated(live, &live["status"]) && !iter_items(&live["status"]["conditions"]).any(is_current_failure)
}

/// Whether the status of `live` is outdated, or has a true `Reconciling` or `Stalled` condition, or a `Ready` condition
/// that is not true.
pub fn has_unmet_standard_condition(live: &Value) -> bool {
    let is_unmet = |condition: &Value| match condition["type"].as_str() {
        Some("Reconciling" | "Stalled") => conditions::read_status(condition) == Some(true),
        Some("Ready") => conditions::read_status(condition) != Some(true),
        _ => false,
    };
    is_status_outdated(live) || iter_items(&live["status"]["conditions"]).any(is_unmet)
}

/// Whether `source`, a status or a condition of `live`, names an earlier generation.
fn is_outdated(live: &Value, source: &Value) -> bool {
    let generation = live["metadata"]["generation"].as_i64().unwrap_or(0);
    // An operator that declares the field and never sets it leaves 0.
    let is_set = |observed: &i64| *observed > 0 || !has_status(live);
    read_observed_generation(source).filter(is_set).is_some_and(|observed| observed < generation)
}

/// Some operators write the number as a string.
fn read_observed_generation(source: &Value) -> Option<i64> {
    let observed = &source["observedGeneration"];
    observed.as_i64().or_else(|| observed.as_str()?.parse().ok())
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.values().all(is_empty),
        Value::Bool(_) | Value::Number(_) => false,
    }
}
