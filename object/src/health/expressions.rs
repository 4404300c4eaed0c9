//! Health that a child App's document defines as CEL over the top-level fields of an object.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Assessment, is_status_outdated};
use crate::expression::{Error, Expression, Variables};

/// Predicates that are evaluated in the order of the fields. The first that is true decides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HealthExpressions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub progressing: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub degraded: Option<String>,
    pub healthy: String,
}

impl HealthExpressions {
    /// Assesses `live`. Returns `None` if an expression fails for another cause than a missing field, such as an
    /// unsupported function.
    pub fn assess(&self, live: &Value) -> Option<Assessment> {
        if is_status_outdated(live) {
            return Some(Assessment::Outdated);
        }
        let empty_map = json!({});
        let missing = ["spec", "status"].into_iter().filter(|name| live.get(name).is_none());
        let present = live.as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value));
        let variables = Variables::new(present.chain(missing.map(|name| (name, &empty_map))));
        let describe = |source: &str, result: &str| format!("the health expression {} {result}", source.trim());
        let rules = [
            (self.progressing.as_ref(), Assessment::Progressing as fn(String) -> Assessment),
            (self.degraded.as_ref(), Assessment::Degraded),
            (Some(&self.healthy), |_| Assessment::Healthy),
        ];
        for (source, create_assessment) in rules {
            let Some(source) = source else { continue };
            match Expression::compile(source).and_then(|expression| expression.evaluate_json(&variables)) {
                Ok(Value::Bool(true)) => return Some(create_assessment(describe(source, "is true"))),
                Ok(Value::Bool(false)) => {}
                Err(Error::MissingField(_)) => {
                    return Some(Assessment::Progressing(describe(source, "reads a field that is not set")));
                }
                _ => return None,
            }
        }
        Some(Assessment::Progressing(describe(&self.healthy, "is false")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_true_expression_decides() {
        let expressions = HealthExpressions {
            progressing: Some("status.conditions.exists(c, c.type == 'Busy')".into()),
            degraded: Some("status.?phase.orValue('') == 'Failed'".into()),
            healthy: "status.conditions.filter(c, c.type == 'Up').exists(c, c.status == 'True')".into(),
        };
        let up = json!({"type": "Up", "status": "True"});
        for (status, expected) in [
            (json!({"conditions": [up]}), "Healthy"),
            (json!({"conditions": [up], "observedGeneration": 1}), "Outdated"),
            (json!({"conditions": [up], "phase": "Failed"}), "Degraded"),
            (json!({"conditions": [up, {"type": "Busy"}], "phase": "Failed"}), "Progressing"),
            (json!({"conditions": []}), "is false"),
            (json!({}), "not set"),
        ] {
            let assessment = expressions.assess(&json!({"metadata": {"generation": 2}, "status": status}));
            assert!(format!("{assessment:?}").contains(expected), "{status}: {assessment:?}");
        }
        assert!(matches!(expressions.assess(&json!({})), Some(Assessment::Progressing(_))));
    }

    #[test]
    fn an_unsupported_function_gives_no_assessment() {
        let expressions = HealthExpressions { healthy: "status.phase.unknownFunction()".into(), ..Default::default() };
        assert_eq!(expressions.assess(&json!({"status": {"phase": "Up"}})), None);
    }
}
