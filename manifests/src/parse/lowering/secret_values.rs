//! How a value that only agents can read passes from a document to its child App.

use std::collections::BTreeSet;

use muster_object::{
    patch::is_within,
    secret_values::{Source, TextFeature, has_placeholder, list_occurrences, replace_placeholders, rewrite_strings},
};
use serde_json::json;

use crate::{
    diagnostics::PendingDiagnostics,
    model::{
        child::ChildSpec,
        document_index::IndexEntry,
        secret_access::{PLAIN_VALUE_HELP, SecretAccess, describe_occurrence},
    },
};

/// The fields of Flux's documents whose content only ends up in objects.
const FORWARDED_POINTERS: [&str; 6] = [
    "/spec/values",
    "/spec/postBuild/substitute",
    "/spec/patches",
    "/spec/postRenderers",
    "/spec/images",
    "/spec/commonMetadata",
];
/// What may change a value that is parsed as YAML, or as an argument of `--set`, at an unknown position.
const PARSED_TEXT_FEATURES: [TextFeature; 8] = [
    TextFeature::Empty,
    TextFeature::NonString,
    TextFeature::YamlPrefix,
    TextFeature::YamlSeparator,
    TextFeature::SingleQuote,
    TextFeature::Escape,
    TextFeature::SetSyntax,
    TextFeature::LineBreak,
];

/// The values that one lowering has come across.
#[derive(Default)]
pub(crate) struct SecretUses {
    pub access: SecretAccess,
    /// Those in text that the lowering or the build parses again, such as a patch or a values file.
    parsed_sources: BTreeSet<Source>,
}

impl SecretUses {
    /// Records the values in the document of `entry`, and reports those in fields that the planner must know. `is_own`
    /// is whether that document is the one being lowered.
    pub(super) fn add_document(&mut self, entry: &IndexEntry, is_own: bool, problems: &mut PendingDiagnostics) {
        let IndexEntry { object, provider, .. } = entry;
        let granted = provider.spec.as_ref().map(|spec| &spec.secrets);
        let Some(granted) = granted.filter(|granted| !granted.entries.is_empty()) else { return };
        let is_data = object.key.group().is_empty();
        if is_own || is_data {
            granted.assertions.iter().for_each(|assertion| self.access.add_value(assertion));
        }
        if !is_data && !has_placeholder(&String::from_utf8_lossy(object.json())) {
            return;
        }
        for occurrence in list_occurrences(&object.parse_value()) {
            let pointer = occurrence.pointer.as_str();
            let is_forwarded = || FORWARDED_POINTERS.iter().any(|field| is_within(pointer, field));
            if !is_data && pointer.starts_with("/spec") && !is_forwarded() {
                let message = format!("{}, but the plan depends on this field", describe_occurrence(&occurrence));
                problems.error(object.location.join(pointer), message).help(PLAIN_VALUE_HELP);
            } else if let Some(value) = occurrence.value.filter(|value| granted.allows_value(value))
                && (is_own || is_data)
            {
                self.access.add_value(&value);
                if is_data || pointer.ends_with("/patch") {
                    self.parsed_sources.insert(value.source);
                }
            }
        }
    }

    /// Gives `spec` access to the values, and restricts those that its build gets from parsed text.
    pub fn complete_spec(self, spec: &mut ChildSpec) {
        spec.secrets = self.access;
        let Some(build) = spec.build.as_mut().filter(|_| !self.parsed_sources.is_empty()) else { return };
        let mut json = json!(build);
        rewrite_strings(&mut json, &mut |text| {
            replace_placeholders(text, |mut value| {
                if self.parsed_sources.contains(&value.source) {
                    value.forbidden.extend(PARSED_TEXT_FEATURES);
                }
                value.to_placeholder()
            })
        });
        *build = serde_json::from_value(json).expect("only letters and digits within strings have changed");
    }
}
