//! Substitutes one cluster's variables into an App's text fields and Helm values.

use std::borrow::Cow;

use muster_object::diff::join_pointer;
use serde_json::Value;

use crate::{
    Cluster, ClusterSet, Fleet,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    json, limits,
    model::app::{AppTemplate, TemplateError, parse_whole_placeholder, substitute_placeholders},
};

/// Words that YAML reads as false. As strings, they are true in a Helm template.
const FALSE_WORDS: [&str; 3] = ["false", "no", "off"];

fn resolve_variable<'a>(cluster: &'a Cluster, variable: &str) -> Result<Cow<'a, Value>, TemplateError> {
    cluster.get_variable(variable).ok_or_else(|| match variable.strip_prefix("values.") {
        Some(key) => TemplateError::MissingTypedValue(key.to_owned()),
        None => TemplateError::MissingValue(variable.to_owned()),
    })
}

/// Substitutes the variables of one cluster, and limits the total size of the substituted values.
pub(crate) struct Substitution<'a> {
    cluster: &'a Cluster,
    remaining_bytes: std::cell::Cell<usize>,
}

impl<'a> Substitution<'a> {
    /// Starts the substitutions of one build.
    pub fn new(cluster: &'a Cluster) -> Self {
        Self { cluster, remaining_bytes: limits::MAX_OBJECT_BYTES.into() }
    }

    fn resolve(&self, variable: &str) -> Result<Cow<'a, Value>, TemplateError> {
        let value = resolve_variable(self.cluster, variable)?;
        let remaining_bytes = self.remaining_bytes.get().checked_sub(json::to_compact(&value).len());
        self.remaining_bytes.set(remaining_bytes.ok_or(TemplateError::TooLarge)?);
        Ok(value)
    }

    /// Replaces each placeholder in `text` by a string, number or boolean, written as text.
    pub fn substitute_text(&self, text: &str, may_be_empty: bool) -> Result<String, TemplateError> {
        substitute_placeholders(text, &mut |variable| self.resolve_text(variable, may_be_empty))
    }

    /// Returns `variable` as text, if it is a string, a number or a boolean.
    pub fn resolve_text(&self, variable: &str, may_be_empty: bool) -> Result<String, TemplateError> {
        match &*self.resolve(variable)? {
            Value::String(text) if text.is_empty() && !may_be_empty => {
                Err(TemplateError::EmptyValue(variable.to_owned()))
            }
            Value::String(text) => Ok(text.clone()),
            scalar @ (Value::Bool(_) | Value::Number(_)) => Ok(scalar.to_string()),
            other => Err(TemplateError::NotText {
                variable: variable.to_owned(),
                found: if other.is_null() { "null" } else { json::describe_type(other) },
            }),
        }
    }

    /// Returns the Helm values `template` with its placeholders replaced. A string that is exactly one placeholder takes
    /// the variable's type. Substituted text is never parsed or substituted again.
    pub fn substitute_values(&self, template: &Value) -> Result<Value, TemplateError> {
        let mut values = template.clone();
        self.substitute_in_place(&mut values)?;
        if values.is_object() { Ok(values) } else { Err(TemplateError::ValuesNotMap(json::describe_type(&values))) }
    }

    fn substitute_in_place(&self, value: &mut Value) -> Result<(), TemplateError> {
        match value {
            Value::String(text) => {
                *value = match parse_whole_placeholder(text) {
                    Some(variable) => self.resolve(variable)?.into_owned(),
                    None => self.substitute_text(text, true)?.into(),
                };
                Ok(())
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.substitute_in_place(item)),
            Value::Object(map) => map.values_mut().try_for_each(|item| self.substitute_in_place(item)),
            _ => Ok(()),
        }
    }
}

/// Returns each string in `value` with its JSON Pointer, which starts with `pointer`.
pub(crate) fn list_strings<'a>(value: &'a Value, pointer: &str) -> Vec<(String, &'a str)> {
    match value {
        Value::String(text) => vec![(pointer.to_owned(), text)],
        Value::Array(items) => items
            .iter()
            .enumerate()
            .flat_map(|(index, item)| list_strings(item, &format!("{pointer}/{index}")))
            .collect(),
        Value::Object(map) => {
            map.iter().flat_map(|(key, item)| list_strings(item, &join_pointer(pointer, key))).collect()
        }
        _ => Vec::new(),
    }
}

impl AppTemplate {
    /// Warns of each Helm value that is a whole label, if the label reads as false on any of `clusters`.
    pub(super) fn warn_of_false_labels(
        &self,
        location: &SourceLocation,
        fleet: &Fleet,
        clusters: &ClusterSet,
        problems: &mut PendingDiagnostics,
    ) {
        for (pointer, text) in list_strings(&self.values, "/spec/helm/values") {
            let Some(key) = parse_whole_placeholder(text).and_then(|variable| variable.strip_prefix("labels.")) else {
                continue;
            };
            let mut labels: Vec<_> = (fleet.labels.get(key).into_iter().flatten())
                .filter(|(label, _)| FALSE_WORDS.iter().any(|word| label.eq_ignore_ascii_case(word)))
                .collect();
            labels.sort_by_key(|(label, _)| *label);
            for (label, ids) in labels {
                let affected = clusters.intersection(&ids.iter().copied().collect());
                if !affected.is_empty() {
                    let names = fleet.format_names(&affected);
                    let message = format!(
                        "for {names}: the label `{key}` is the string \"{label}\", which is true in a Helm template"
                    );
                    problems
                        .warn(location.join(&pointer), message)
                        .help("set a typed value in the Cluster's `spec.values`, and use `${cluster.values.KEY}`");
                }
            }
        }
    }
}
