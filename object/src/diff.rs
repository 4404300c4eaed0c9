//! Differences between two JSON values, field by field.

use std::collections::HashMap;

use json_patch::jsonptr::Token;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One changed field. `None` means that the field is absent on that side.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Change {
    /// A JSON Pointer; list indexes are those of `before`, or of `after` for an added element.
    pub path: String,
    pub before: Option<Value>,
    pub after: Option<Value>,
}

/// Returns the JSON Pointer `pointer` extended by `key`, which is escaped.
pub fn join_pointer(pointer: &str, key: &str) -> String {
    format!("{pointer}/{}", Token::new(key).encoded())
}

/// Returns the changed fields. List elements are paired by `name` if names are unique, so one insertion is one change.
pub fn find_changes(before: &Value, after: &Value) -> Vec<Change> {
    let mut changes = Vec::new();
    compare_values(String::new(), Some(before), Some(after), &mut changes);
    changes
}

fn compare_values(path: String, before: Option<&Value>, after: Option<&Value>, changes: &mut Vec<Change>) {
    if before == after {
        return;
    }
    let initial_count = changes.len();
    match (before, after) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                compare_values(join_pointer(&path, key), old.get(key), new.get(key), changes);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            if let (Some(old_names), Some(new_names)) = (index_by_name(old), index_by_name(new)) {
                for (index, item) in old.iter().enumerate() {
                    let counterpart = new_names.get(get_name(item).unwrap_or_default()).copied();
                    compare_values(format!("{path}/{index}"), Some(item), counterpart, changes);
                }
                for (index, item) in new.iter().enumerate() {
                    if !old_names.contains_key(get_name(item).unwrap_or_default()) {
                        compare_values(format!("{path}/{index}"), None, Some(item), changes);
                    }
                }
            } else if old.len() == new.len() {
                for (index, (old, new)) in old.iter().zip(new).enumerate() {
                    compare_values(format!("{path}/{index}"), Some(old), Some(new), changes);
                }
            }
        }
        _ => {}
    }
    // Scalars, changes of type, and lists that were only reordered are one change as a whole.
    if changes.len() == initial_count {
        changes.push(Change { path, before: before.cloned(), after: after.cloned() });
    }
}

fn get_name(item: &Value) -> Option<&str> {
    item["name"].as_str()
}

fn index_by_name(list: &[Value]) -> Option<HashMap<&str, &Value>> {
    let named: HashMap<_, _> = list.iter().filter_map(|item| Some((get_name(item)?, item))).collect();
    (named.len() == list.len()).then_some(named)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_inserted_named_element_is_one_change() {
        let before = json!({"env": [{"name": "B", "value": "1"}], "a/b": 1});
        let after = json!({"env": [{"name": "A"}, {"name": "B", "value": "1"}], "a/b": 2});
        let expected = [
            Change { path: "/a~1b".into(), before: Some(json!(1)), after: Some(json!(2)) },
            Change { path: "/env/0".into(), before: None, after: Some(json!({"name": "A"})) },
        ];
        assert_eq!(find_changes(&before, &after), expected);
    }

    #[test]
    fn a_reordered_list_is_a_change() {
        let actual = find_changes(&json!([{"name": "A"}, {"name": "B"}]), &json!([{"name": "B"}, {"name": "A"}]));
        assert_eq!(actual.iter().map(|change| change.path.as_str()).collect::<Vec<_>>(), [""]);
    }
}
