//! Rules that exempt fields from drift. Unlike a JSON Pointer, a rule can select list elements by their content, and
//! fields by their field manager.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{defaults::is_default, patch};

/// Fields whose live values are not drift, and are retained by a write.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct IgnoreRule {
    /// Empty for the whole object.
    #[serde(skip_serializing_if = "is_default")]
    pub path: Vec<PathStep>,
    /// If not empty, the rule covers only the fields that one of these field managers owns.
    #[serde(skip_serializing_if = "is_default")]
    pub managers: Vec<String>,
    /// The manifest's values apply only at creation. Otherwise they also apply while no other field manager owns the field.
    #[serde(skip_serializing_if = "is_default")]
    pub is_create_only: bool,
}

/// One step of [`IgnoreRule::path`].
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PathStep {
    /// A map's key, or a list's index.
    Key(String),
    /// Every element of a list, or every value of a map.
    Each,
    /// The current value, if it satisfies the filter.
    Select(Filter),
}

/// True if every comparison of at least one inner list is true.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Filter(pub Vec<Vec<Comparison>>);

/// A comparison of a field with a constant.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Comparison {
    /// The JSON Pointer to the field, which is null if it is missing.
    pub pointer: String,
    pub operator: Operator,
    pub operand: Value,
}

/// The operator of a [`Comparison`]. All but the first two are false unless both sides are strings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Operator {
    Equals,
    NotEquals,
    StartsWith,
    EndsWith,
    Contains,
}

impl Filter {
    /// Whether `value` satisfies the filter.
    pub fn matches(&self, value: &Value) -> bool {
        self.0.iter().any(|comparisons| comparisons.iter().all(|comparison| comparison.matches(value)))
    }
}

impl Comparison {
    fn matches(&self, value: &Value) -> bool {
        let field = value.pointer(&self.pointer).unwrap_or(&Value::Null);
        match (self.operator, field.as_str().zip(self.operand.as_str())) {
            (Operator::Equals, _) => *field == self.operand,
            (Operator::NotEquals, _) => *field != self.operand,
            (Operator::StartsWith, Some((text, part))) => text.starts_with(part),
            (Operator::EndsWith, Some((text, part))) => text.ends_with(part),
            (Operator::Contains, Some((text, part))) => text.contains(part),
            (_, None) => false,
        }
    }
}

impl IgnoreRule {
    /// Converts a JSON Pointer to a path.
    pub fn parse_path(pointer: &str) -> Vec<PathStep> {
        pointer.split('/').skip(1).map(|segment| PathStep::Key(patch::unescape_segment(segment))).collect()
    }

    /// Returns the steps of the path that lie below `pointer` in `object`: none if the path covers that field, and `None`
    /// if it leads elsewhere. `default` stands for a field that `object` lacks.
    pub fn find_remaining_steps(&self, pointer: &str, object: &Value, default: &Value) -> Option<&[PathStep]> {
        let mut segments = pointer.split('/').skip(1).map(patch::unescape_segment);
        let mut value = object;
        for (index, step) in self.path.iter().enumerate() {
            if let PathStep::Select(filter) = step {
                filter.matches(value).then_some(())?;
                continue;
            }
            let Some(segment) = segments.next() else { return Some(&self.path[index..]) };
            if matches!(step, PathStep::Key(key) if *key != segment) {
                return None;
            }
            value = get_child(value, &segment).unwrap_or(default);
        }
        Some(&[])
    }

    /// Whether the rule covers the field at `pointer` in `object`, whichever field manager owns it.
    pub fn covers(&self, pointer: &str, object: &Value) -> bool {
        self.managers.is_empty()
            && self.find_remaining_steps(pointer, object, &Value::Null).is_some_and(<[_]>::is_empty)
    }
}

/// Returns the member `key` of a map, or the element of a list at the index `key`.
pub fn get_child<'a>(value: &'a Value, key: &str) -> Option<&'a Value> {
    match value {
        Value::Array(items) => items.get(key.parse::<usize>().ok()?),
        _ => value.get(key),
    }
}
