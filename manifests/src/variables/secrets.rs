//! Variables whose values only agents can read.
//!
//! The keys of a Secret that is not in Git are unknown. A variable that nothing else sets is taken from it. For one that
//! has a value or a default in Git, that is used, and the object *asserts* that the Secret lacks the key.

use std::collections::BTreeMap;

use muster_object::{
    diff::join_pointer,
    patch,
    secret_values::{
        Lookup, SecretReference, SecretValue, Segment, Source, TextFeature, replace_placeholders, rewrite_strings,
        split_placeholders,
    },
};
use serde_json::Value;

use super::{Variable, Variables};

/// The annotation in which substitution passes an object's assertions to the plan, which removes it.
pub(crate) const ASSERTIONS_ANNOTATION: &str = "muster.dev/absent-entries";
/// The variable that stands for all that are not set. Its text is an assertion on the Secrets that may have them.
pub(crate) const WILDCARD_NAME: &str = "*";

/// Splits a variable's text into the lookup of the assertion at its start, and its value.
fn split_assertion(text: &str) -> (Option<Lookup>, &str) {
    match split_placeholders(text).first() {
        Some(Segment::Value(value)) if let Source::Absent(lookup) = &value.source => {
            (Some(lookup.clone()), text.strip_prefix(&value.to_placeholder()).unwrap_or(text))
        }
        _ => (None, text),
    }
}

/// Makes the entries of `secret`, whose keys are unknown, take precedence over `variables`.
pub(crate) fn add_live_secret(variables: &mut BTreeMap<String, String>, secret: &SecretReference) {
    variables.entry(WILDCARD_NAME.into()).or_default();
    for (name, text) in variables {
        if let [Segment::Value(value)] = &mut split_placeholders(text)[..]
            && let Source::Variable(lookup) = &mut value.source
            && lookup.key == *name
        {
            lookup.secrets.push(secret.clone());
            *text = value.to_placeholder();
        } else {
            let (lookup, value) = split_assertion(text);
            let mut lookup = lookup.unwrap_or_else(|| Lookup { secrets: Vec::new(), key: name.clone() });
            lookup.secrets.push(secret.clone());
            *text = SecretValue::from(Source::Absent(lookup)).to_placeholder() + value;
        }
    }
}

/// The variables of one object, if some may come from Secrets with unknown keys.
pub(super) struct LiveVariables {
    pub variables: Variables,
    assertions: String,
}

impl LiveVariables {
    /// Resolves the names in `references`, each with whether it is used without a default. Returns `None` if `variables`
    /// have no wildcard.
    pub fn resolve(variables: &Variables, references: BTreeMap<String, bool>) -> Option<Self> {
        let secrets = split_assertion(&variables.get(WILDCARD_NAME)?.text).0?.secrets;
        let mut resolved = Self { variables: Variables::new(), assertions: String::new() };
        for (name, is_required) in references {
            let lookup = Lookup { secrets: secrets.clone(), key: name.clone() };
            let (asserted, text) = match variables.get(&name).map(|variable| split_assertion(&variable.text)) {
                Some((asserted, text)) => (asserted, Some(text.to_owned())),
                None if is_required => (None, Some(SecretValue::from(Source::Variable(lookup)).to_placeholder())),
                None => (Some(lookup), None),
            };
            resolved
                .assertions
                .extend(asserted.map(|lookup| SecretValue::from(Source::Absent(lookup)).to_placeholder()));
            resolved.variables.extend(text.map(|text| (name, Variable { text, may_inject: false })));
        }
        Some(resolved)
    }

    /// Adds the assertions to `object`. Metadata of the wrong type is left for validation to report.
    pub fn annotate_object(self, object: &mut Value) {
        if !self.assertions.is_empty() {
            _ = patch::set(
                object,
                &join_pointer("/metadata/annotations", ASSERTIONS_ANNOTATION),
                self.assertions.into(),
            );
        }
    }
}

/// Forbids, for each placeholder in `value`, what YAML would not read literally in its place. `scalar` is the YAML text
/// from which `value` was parsed.
pub(super) fn restrict_placeholders(value: &mut Value, scalar: &str) {
    use TextFeature::{Empty, Escape, LineBreak, NonString, SingleQuote, YamlPrefix, YamlSeparator};
    let features = match (value.as_str(), scalar.chars().next()) {
        (Some(_), Some('|')) => vec![],
        (Some(_), Some('\'')) => vec![SingleQuote],
        (Some(_), Some('"')) => vec![Escape],
        (Some(text), _) => {
            let segments = split_placeholders(text);
            let literals = segments.iter().filter_map(|segment| match segment {
                Segment::Text(text) => Some(text.as_str()),
                Segment::Value(_) => None,
            });
            let literal: String = literals.collect();
            let mut features = vec![YamlSeparator];
            features.extend(matches!(segments.first(), Some(Segment::Value(_))).then_some(YamlPrefix));
            if literal.chars().all(|c| c.is_ascii_digit() || "+-._".contains(c)) && literal.matches('.').count() < 2 {
                features.extend([Empty, NonString]);
            }
            features
        }
        // Another variable has made it a list or a map in flow style.
        (None, _) => vec![Empty, NonString, TextFeature::Punctuation, TextFeature::Special],
    };
    rewrite_strings(value, &mut |text| {
        replace_placeholders(text, |mut value| {
            value.forbidden.extend(features.iter().chain([&LineBreak]));
            value.to_placeholder()
        })
    });
}
