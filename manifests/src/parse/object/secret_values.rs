//! The fields of a document that cannot have a value which only agents can read.

use muster_object::secret_values::{has_placeholder, list_occurrences, replace_placeholders};
use serde_json::Value;

use crate::{
    model::secret_access::{PLAIN_VALUE_HELP, describe_occurrence},
    parse::{reader::DocumentReader, schema::Violation},
};

impl DocumentReader<'_> {
    /// Reports an error if the name or the namespace of `document` has a placeholder.
    pub(in crate::parse) fn check_identity_is_known(&mut self, document: &Value) -> Option<()> {
        for field in ["name", "generateName", "namespace"] {
            let value = &document["metadata"][field];
            if value.as_str().is_some_and(has_placeholder)
                && let Some(occurrence) = list_occurrences(value).first()
            {
                let message =
                    format!("{}, but an object's {field} must be in the plan", describe_occurrence(occurrence));
                self.error(format!("metadata/{field}"), message).help(PLAIN_VALUE_HELP);
                // These are the subject of the diagnostic.
                for text in [&mut self.name, &mut self.namespace] {
                    *text = replace_placeholders(text, |value| value.to_alias());
                }
                return None;
            }
        }
        Some(())
    }
}

/// Names the Secret in each of `violations` whose field in `object` has a placeholder.
pub(super) fn explain_violations(object: &Value, mut violations: Vec<Violation>) -> Vec<Violation> {
    for violation in &mut violations {
        let field = object.pointer(&violation.pointer).filter(|field| field.is_string());
        if let Some(occurrence) = field.map(list_occurrences).unwrap_or_default().first() {
            violation.message = format!("{}, but {}", describe_occurrence(occurrence), violation.message);
            violation.help = Some(PLAIN_VALUE_HELP.into());
        }
    }
    violations
}
