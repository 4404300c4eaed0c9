//! Hides an App's generated values, and those that it takes from Secrets, since they may be in objects of any kind.

use std::{collections::BTreeSet, sync::Arc};

use muster_object::{
    generated::{decode_text, iter_base64_words},
    redact::HIDDEN,
};
use parking_lot::RwLock;
use serde_json::Value;

use super::Difference;

/// A shorter text is no secret, and would match by chance.
const MIN_PATTERN_LENGTH: usize = 4;

/// The texts to hide. Clones share them, so an object's redactor learns of the values that its App gets later.
#[derive(Clone, Default)]
pub struct Redactor(Arc<RwLock<HiddenTexts>>);

#[derive(Default)]
struct HiddenTexts {
    /// Hidden wherever they occur.
    patterns: BTreeSet<String>,
    /// Hidden where they are a whole string, whatever their length.
    fields: BTreeSet<String>,
    /// Live objects may have values that are not known, so every string in one is hidden.
    is_incomplete: bool,
}

/// Returns `text`, followed by each text that it has in base64, at any depth.
pub fn list_decodings(text: &str) -> Vec<String> {
    let decoded = iter_base64_words(text).filter_map(decode_text);
    std::iter::once(text.into()).chain(decoded.flat_map(|text| list_decodings(&text))).collect()
}

impl Redactor {
    /// Hides `values` too. Each line counts by itself, since a block may be indented or have escaped line breaks.
    pub fn add_values<'a>(&self, values: impl Iterator<Item = &'a str>) {
        let lines = values.flat_map(str::lines).flat_map(|line| line.split("\\n")).map(str::trim);
        let lines = lines.filter(|line| line.len() >= MIN_PATTERN_LENGTH && !line.starts_with("-----"));
        let escape = |line: &str| line.replace('\\', "\\\\").replace('"', "\\\"");
        let escape_as_go_json =
            |line: &str| escape(line).replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
        self.0.write().patterns.extend(lines.flat_map(|line| [line.to_owned(), escape(line), escape_as_go_json(line)]));
    }

    /// Hides each string that equals `text`, which is a field with a value that may be too short for a pattern.
    pub fn add_field(&self, text: &str) {
        if !text.is_empty() && !self.has_pattern_in_text(text) {
            self.0.write().fields.insert(text.into());
        }
    }

    /// While `is_incomplete`, every string in a difference or a live status is hidden.
    pub fn set_incomplete(&self, is_incomplete: bool) {
        self.0.write().is_incomplete = is_incomplete;
    }

    fn has_pattern_in_text(&self, text: &str) -> bool {
        let patterns = &self.0.read().patterns;
        list_decodings(text).iter().any(|text| patterns.iter().any(|pattern| text.contains(pattern)))
    }

    fn has_value_in_text(&self, text: &str) -> bool {
        let is_field = self.0.read().fields.contains(text);
        is_field || self.has_pattern_in_text(text)
    }

    /// Replaces each string in `value` that has a hidden value. Returns whether there was one.
    pub fn redact_json(&self, value: &mut Value) -> bool {
        let is_incomplete = self.0.read().is_incomplete;
        match value {
            Value::String(text) if is_incomplete || self.has_value_in_text(text) => {
                *text = HIDDEN.into();
                true
            }
            Value::Array(items) => {
                items.iter_mut().map(|item| self.redact_json(item)).filter(|found| *found).count() > 0
            }
            Value::Object(members) => {
                members.values_mut().map(|member| self.redact_json(member)).filter(|found| *found).count() > 0
            }
            _ => false,
        }
    }

    /// If either side has a hidden value, hides both: the other one is a password too, or a part of it.
    pub fn redact_difference(&self, difference: &mut Difference) {
        let mut sides: Vec<_> = [&mut difference.desired, &mut difference.live].into_iter().flatten().collect();
        if sides.iter_mut().any(|side| self.redact_json(side)) {
            sides.into_iter().for_each(|side| *side = HIDDEN.into());
        }
    }

    /// Returns `message` without the values, and without the base64 words that encode one.
    pub fn redact_message(&self, message: &str) -> String {
        let is_encoded_value = |word: &&str| decode_text(word).is_some_and(|text| self.has_value_in_text(&text));
        let mut texts: Vec<_> = iter_base64_words(message).filter(is_encoded_value).map(String::from).collect();
        let hidden = self.0.read();
        texts.extend(hidden.patterns.iter().filter(|pattern| message.contains(*pattern)).cloned());
        texts
            .extend(hidden.fields.iter().map(|field| format!("\"{field}\"")).filter(|quoted| message.contains(quoted)));
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        texts.iter().fold(message.into(), |message: String, text| message.replace(text, HIDDEN))
    }
}

#[cfg(test)]
mod tests {
    use base64::{Engine, engine::general_purpose::STANDARD};
    use serde_json::json;

    use super::*;

    #[test]
    fn values_are_hidden_in_every_encoding() {
        let redactor = Redactor::default();
        redactor.clone().add_values(["s3\"cret-x", "-----BEGIN KEY-----\nMIIBkeyline\n-----END KEY-----"].into_iter());
        let nested = STANDARD.encode(format!("auth={}", STANDARD.encode("user:s3\"cret-x")));
        for text in ["url=db://u:s3\"cret-x@h", "s3\\\"cret-x", "  MIIBkeyline\\n", &nested, &format!("a={nested}")] {
            let message = redactor.redact_message(&format!("invalid value {text} in field"));
            assert!(message.contains(HIDDEN) && message.ends_with(" in field"), "{message}");
            assert!(!redactor.has_value_in_text(&message), "{message}");

            let desired = Some(json!([{"value": text}]));
            let mut difference =
                Difference { desired, live: Some("edited".into()), ..Difference::for_missing_object() };
            redactor.redact_difference(&mut difference);
            assert_eq!([difference.desired, difference.live], [Some(HIDDEN.into()), Some(HIDDEN.into())]);
        }
        let mut unrelated = Difference::for_missing_object();
        redactor.redact_difference(&mut unrelated);
        assert_eq!(unrelated, Difference::for_missing_object());
    }

    #[test]
    fn a_field_with_a_short_value_is_hidden_and_so_is_every_string_while_values_are_unknown() {
        let redactor = Redactor::default();
        redactor.add_values(["eu"].into_iter());
        redactor.add_field("eu-1");
        assert_eq!(redactor.redact_message("queue: Invalid value: \"eu-1\""), "queue: Invalid value: (hidden)");
        let mut value = json!(["eu-1", "queue"]);
        redactor.redact_json(&mut value);
        assert_eq!(value, json!([HIDDEN, "queue"]));
        redactor.set_incomplete(true);
        redactor.redact_json(&mut value);
        assert_eq!(value, json!([HIDDEN, HIDDEN]));
    }
}
