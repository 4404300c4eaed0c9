//! An App's `variables`, and their substitution in an object, as by Flux's `postBuild.substitute` in strict mode.
//!
//! Flux substitutes in an object's YAML serialization. Here each string is serialized, substituted and parsed by itself.
//! That gives the same value and type, and also the field at which an error is reported.

mod expression;
mod secrets;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use muster_object::{diff::join_pointer, generated, secret_values::has_placeholder};
use serde_json::{Map, Value, json};

use crate::{limits, yaml};
use expression::{Expression, ExpressionError};
use secrets::LiveVariables;
pub(crate) use secrets::{ASSERTIONS_ANNOTATION, WILDCARD_NAME, add_live_secret};

/// An object with this label or annotation set to `disabled` is not substituted.
const OPT_OUT_KEY: &str = "kustomize.toolkit.fluxcd.io/substitute";
/// The bytes that substitution may write or compare for one object.
const MAX_WORK_BYTES: usize = 8 * limits::MAX_OBJECT_BYTES;

/// The value of one variable.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Variable {
    pub text: String,
    /// Whether a cluster supplies a part that YAML could read as syntax.
    pub may_inject: bool,
}

/// Values by name.
pub(crate) type Variables = BTreeMap<String, Variable>;

/// Whether Flux accepts `name` for a variable.
pub(crate) fn is_valid_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

/// Whether YAML can read `text` only as a scalar or as a part of one. This holds for every label value.
pub(crate) fn is_inert(text: &str) -> bool {
    text != "-" && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

/// Whether substitution can change `text`.
pub(crate) fn has_expression(text: &str) -> bool {
    text.contains("${") || text.contains("$$")
}

/// Why a field cannot be substituted. No variant contains a value.
#[derive(Debug, thiserror::Error)]
pub(crate) enum SubstitutionError {
    #[error(transparent)]
    Expression(#[from] ExpressionError),
    #[error("this field is not valid YAML once {0} is substituted")]
    InvalidYaml(String),
    #[error("`${{{0}}}` has a cluster's value, which YAML would read as syntax in this field")]
    Injection(String),
    #[error("substitution gives two keys of this map the same name")]
    DuplicateKey,
}

impl SubstitutionError {
    /// Whether the cause is a variable that has neither a value nor a default.
    pub fn is_unset(&self) -> bool {
        matches!(self, Self::Expression(ExpressionError::Unset(_)))
    }

    /// The help text of this error's diagnostic.
    pub fn get_help(&self) -> Option<&'static str> {
        match self {
            Self::Expression(ExpressionError::Unset(_)) => Some(
                "set it in the App's `variables`, give it a default as in `${name:=text}`, or escape it as `$${name}`",
            ),
            Self::Expression(ExpressionError::ClusterPlaceholder) => {
                Some("give it a name in the App's `variables`, and use that name here")
            }
            Self::Expression(ExpressionError::Syntax(_)) => Some(
                "write `$${` for `${`, or annotate the object with `kustomize.toolkit.fluxcd.io/substitute: disabled`",
            ),
            Self::InvalidYaml(_) | Self::Injection(_) => {
                Some("if the variable is the whole field, put quotes within its value, as in '\"${cluster.region}\"'")
            }
            _ => None,
        }
    }
}

/// Errors, each with the JSON Pointer to its field.
pub(crate) type FieldErrors = Vec<(String, SubstitutionError)>;

/// Where a string is in its parent, which determines how YAML reads it.
#[derive(Clone, Copy)]
enum Position {
    Key,
    Member,
    Item,
}

/// Replaces each string of an object that has an expression with the result of `replace`.
struct StringVisitor<F> {
    replace: F,
    errors: FieldErrors,
}

impl<F: FnMut(&str, Position) -> Result<Value, SubstitutionError>> StringVisitor<F> {
    fn visit_object(object: &mut Value, replace: F) -> Result<(), FieldErrors> {
        let mut visitor = Self { replace, errors: Vec::new() };
        visitor.visit_value(object, &mut Vec::new(), Position::Member);
        if visitor.errors.is_empty() { Ok(()) } else { Err(visitor.errors) }
    }

    fn report_error(&mut self, path: &[String], error: SubstitutionError) {
        self.errors.push((path.iter().fold(String::new(), |pointer, key| join_pointer(&pointer, key)), error));
    }

    fn replace_string(&mut self, text: &str, path: &[String], position: Position) -> Option<Value> {
        if !has_expression(text) {
            return None;
        }
        (self.replace)(text, position).map_err(|error| self.report_error(path, error)).ok()
    }

    fn visit_value(&mut self, value: &mut Value, path: &mut Vec<String>, position: Position) {
        match value {
            // SOPS and the build wrote these, and agents rely on their exact content.
            _ if *path == ["sops"] || *path == ["metadata", "annotations", generated::ANNOTATION] => {}
            Value::String(text) => {
                if let Some(replacement) = self.replace_string(text, path, position) {
                    *value = replacement;
                }
            }
            Value::Array(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    path.push(index.to_string());
                    self.visit_value(item, path, Position::Item);
                    path.pop();
                }
            }
            Value::Object(members) => {
                for (key, mut member) in std::mem::take(members) {
                    path.push(key.clone());
                    self.visit_value(&mut member, path, Position::Member);
                    let key = match self.replace_string(&key, path, Position::Key) {
                        Some(Value::String(replacement)) => replacement,
                        _ => key,
                    };
                    if members.insert(key, member).is_some() {
                        self.report_error(path, SubstitutionError::DuplicateKey);
                    }
                    path.pop();
                }
            }
            _ => {}
        }
    }
}

/// Whether `object` has the label or annotation that turns substitution off.
pub(crate) fn is_opted_out(object: &Value) -> bool {
    ["labels", "annotations"].iter().any(|field| object["metadata"][field][OPT_OUT_KEY] == "disabled")
}

/// Returns the names of the variables that `object` uses, or `None` if substitution leaves it unchanged. Fails on
/// invalid expressions. `object` is mutable only to be traversed.
pub(crate) fn list_used_names(object: &mut Value) -> Result<Option<BTreeSet<String>>, FieldErrors> {
    let mut names = None::<BTreeSet<String>>;
    if !is_opted_out(object) {
        StringVisitor::visit_object(object, |text, _| {
            names.get_or_insert_default().extend(Expression::parse(text)?.list_names().into_iter().map(String::from));
            Ok(text.into())
        })?;
    }
    Ok(names)
}

/// Substitutes `variables` in the keys and values of `object`.
pub(crate) fn substitute_object(object: &mut Value, variables: &Variables) -> Result<(), FieldErrors> {
    let mut budget = MAX_WORK_BYTES;
    let mut references = BTreeMap::<String, bool>::new();
    if variables.contains_key(WILDCARD_NAME) {
        StringVisitor::visit_object(object, |text, _| {
            for (name, has_default) in Expression::parse(text)?.list_references() {
                *references.entry(name.into()).or_default() |= !has_default;
            }
            Ok(text.into())
        })?;
    }
    let live_variables = LiveVariables::resolve(variables, references);
    let variables = live_variables.as_ref().map_or(variables, |live| &live.variables);
    StringVisitor::visit_object(object, |text, position| substitute_string(text, position, variables, &mut budget))?;
    if let Some(live_variables) = live_variables {
        live_variables.annotate_object(object);
    }
    Ok(())
}

/// Substitutes `values` in `text`, without YAML's rules. Returns `None` on any error. It is public for fuzzing.
#[doc(hidden)]
pub fn substitute_text(text: &str, values: &[(&str, &str)]) -> Option<String> {
    let to_entry = |&(name, text): &(&str, &str)| (name.into(), Variable { text: text.into(), may_inject: false });
    let mut budget = MAX_WORK_BYTES;
    Expression::parse(text).ok()?.evaluate(&values.iter().map(to_entry).collect(), &mut budget).ok()
}

fn substitute_string(
    text: &str,
    position: Position,
    variables: &Variables,
    budget: &mut usize,
) -> Result<Value, SubstitutionError> {
    let serialized = yaml::to_string(&match position {
        Position::Key => json!({text: 0}),
        Position::Member => json!({"field": text}),
        Position::Item => json!([text]),
    });
    let expression = Expression::parse(&serialized)?;
    let substituted = expression.evaluate(variables, budget)?;
    let documents = yaml::from_slice(substituted.as_bytes()).ok();
    let mut value = documents.and_then(|documents| take_only_entry(documents, position));
    if let Some(value) = value.as_mut().filter(|_| has_placeholder(&substituted)) {
        let prefix = match position {
            Position::Key => "? ",
            Position::Member => "field:",
            Position::Item => "-",
        };
        secrets::restrict_placeholders(value, substituted.strip_prefix(prefix).unwrap_or(&substituted).trim_start());
    }
    let names = expression.list_names();
    if let Some(name) = names.iter().find(|name| variables.get(**name).is_some_and(|variable| variable.may_inject)) {
        let expected = Expression::parse(text)?.evaluate(variables, budget)?;
        if !value.as_ref().is_some_and(|value| is_literal_reading(value, &expected)) {
            return Err(SubstitutionError::Injection((*name).to_owned()));
        }
    }
    let format_names = || Vec::from_iter(names.iter().map(|name| format!("`${{{name}}}`"))).join(" or ");
    value.ok_or_else(|| SubstitutionError::InvalidYaml(format_names()))
}

/// Returns the node at `position` of the only entry in `documents`. `None` if substitution added or removed entries.
fn take_only_entry(documents: Vec<Value>, position: Position) -> Option<Value> {
    let take_member = |members: Map<String, Value>| <[_; 1]>::try_from(Vec::from_iter(members)).ok().map(|[only]| only);
    match (<[_; 1]>::try_from(documents).ok()?, position) {
        ([Value::Array(items)], Position::Item) => <[_; 1]>::try_from(items).ok().map(|[item]| item),
        ([Value::Object(members)], Position::Member) => take_member(members).map(|(_, value)| value),
        ([Value::Object(members)], Position::Key) => {
            take_member(members).filter(|(_, value)| *value == 0).map(|(key, _)| key.into())
        }
        _ => None,
    }
}

/// Whether `value` is all of `text` as one scalar, apart from enclosing quotes.
fn is_literal_reading(value: &Value, text: &str) -> bool {
    match value {
        Value::String(string) => {
            let is_enclosed =
                |quote| text.strip_prefix(quote).and_then(|rest| rest.strip_suffix(quote)) == Some(string);
            string == text || ['"', '\''].into_iter().any(is_enclosed)
        }
        Value::Array(_) | Value::Object(_) => false,
        _ => is_inert(&text.replace('+', "")),
    }
}
