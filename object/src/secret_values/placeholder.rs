//! Finds and replaces placeholders and aliases, which may be inside base64 at any depth.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

use super::{ALIAS_DIGEST_LENGTH, ALIAS_PREFIX, SecretValue, Segment};
use crate::{
    diff::join_pointer,
    generated::{decode_text, iter_base64_words},
};

/// A placeholder is this prefix, the hexadecimal JSON of its value, and a suffix that makes it valid base64.
const PREFIX: &str = "mustersecret";
const SUFFIXES: [&str; 2] = ["zend", "zz"];

/// A placeholder in an object.
pub struct Occurrence {
    /// The JSON Pointer to the string, or to the map in whose key it is.
    pub pointer: String,
    pub is_in_key: bool,
    /// `None` if only a part of the placeholder is left.
    pub value: Option<SecretValue>,
}

impl SecretValue {
    /// Returns the letters and digits that stand for it during builds.
    pub fn to_placeholder(&self) -> String {
        let json = serde_json::to_vec(self).expect("it has no map");
        format!("{PREFIX}{}{}", hex::encode(&json), SUFFIXES[json.len() % 2])
    }
}

/// Whether `text` has the start of a placeholder outside base64.
pub fn has_placeholder(text: &str) -> bool {
    // `7b22` is the `{"` with which the JSON starts.
    text.match_indices(PREFIX).any(|(index, _)| text[index + PREFIX.len()..].starts_with("7b22"))
}

/// Parses the placeholder at the start of `text`, and returns the text after it.
fn parse_placeholder(text: &str) -> Option<(SecretValue, &str)> {
    let body = text.strip_prefix(PREFIX)?;
    let (digits, rest) = body.split_at(body.find('z')?);
    let json = hex::decode(digits).ok()?;
    Some((serde_json::from_slice(&json).ok()?, rest.strip_prefix(SUFFIXES[json.len() % 2])?))
}

/// Splits `text` at its placeholders outside base64. An incomplete one counts as text.
pub fn split_placeholders(text: &str) -> Vec<Segment> {
    let mut segments = Vec::new();
    let mut end = 0;
    for (start, _) in text.match_indices(PREFIX) {
        if let Some((value, rest)) = parse_placeholder(&text[start..]) {
            segments.extend([Segment::Text(text[end..start].into()), Segment::Value(value)]);
            end = text.len() - rest.len();
        }
    }
    segments.push(Segment::Text(text[end..].into()));
    segments.retain(|segment| !matches!(segment, Segment::Text(text) if text.is_empty()));
    segments
}

/// Applies `rewrite` to each text that `text` has in base64, and then to `text`.
fn rewrite_decodings(text: &str, rewrite: &mut dyn FnMut(&str) -> String) -> String {
    let mut result = String::new();
    let mut end = 0;
    for word in iter_base64_words(text).filter(|word| word.len() > ALIAS_PREFIX.len() + ALIAS_DIGEST_LENGTH) {
        let Some(decoded) = decode_text(word) else { continue };
        let start = word.as_ptr().addr() - text.as_ptr().addr();
        result.push_str(&text[end..start]);
        STANDARD.encode_string(rewrite_decodings(&decoded, rewrite), &mut result);
        end = start + word.len();
    }
    rewrite(&(result + &text[end..]))
}

/// Returns `text` with each placeholder replaced by the result of `replace`.
pub fn replace_placeholders(text: &str, mut replace: impl FnMut(SecretValue) -> String) -> String {
    rewrite_decodings(text, &mut |text| {
        let parts = split_placeholders(text).into_iter().map(|segment| match segment {
            Segment::Text(text) => text,
            Segment::Value(value) => replace(value),
        });
        parts.collect()
    })
}

/// Returns `text` with each alias that is a key of `replacements` replaced. A replacement is not searched again.
pub fn replace_aliases(text: &str, replacements: &BTreeMap<String, String>) -> String {
    rewrite_decodings(text, &mut |text| {
        let mut result = String::new();
        let mut end = 0;
        for (start, _) in text.match_indices(ALIAS_PREFIX) {
            let found = replacements.iter().find(|(alias, _)| start >= end && text[start..].starts_with(*alias));
            if let Some((alias, replacement)) = found {
                result.extend([&text[end..start], replacement]);
                end = start + alias.len();
            }
        }
        result + &text[end..]
    })
}

/// Replaces each string and each key in `value` by the result of `rewrite`.
pub fn rewrite_strings(value: &mut Value, rewrite: &mut dyn FnMut(&str) -> String) {
    match value {
        Value::String(text) => *text = rewrite(text),
        Value::Array(items) => items.iter_mut().for_each(|item| rewrite_strings(item, rewrite)),
        Value::Object(members) => {
            for (name, mut member) in std::mem::take(members) {
                rewrite_strings(&mut member, rewrite);
                members.insert(rewrite(&name), member);
            }
        }
        _ => {}
    }
}

/// Returns every placeholder in `object`.
pub fn list_occurrences(object: &Value) -> Vec<Occurrence> {
    fn add_text(text: &str, pointer: &str, is_in_key: bool, occurrences: &mut Vec<Occurrence>) {
        rewrite_decodings(text, &mut |text| {
            for segment in split_placeholders(text) {
                let value = match segment {
                    Segment::Value(value) => Some(value),
                    Segment::Text(text) if has_placeholder(&text) => None,
                    Segment::Text(_) => continue,
                };
                occurrences.push(Occurrence { pointer: pointer.into(), is_in_key, value });
            }
            text.into()
        });
    }
    fn visit(value: &Value, pointer: &str, occurrences: &mut Vec<Occurrence>) {
        match value {
            Value::String(text) if text.len() > PREFIX.len() => add_text(text, pointer, false, occurrences),
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    visit(item, &format!("{pointer}/{index}"), occurrences);
                }
            }
            Value::Object(members) => {
                for (name, member) in members {
                    if name.len() > PREFIX.len() {
                        add_text(name, pointer, true, occurrences);
                    }
                    visit(member, &join_pointer(pointer, name), occurrences);
                }
            }
            _ => {}
        }
    }
    let mut occurrences = Vec::new();
    visit(object, "", &mut occurrences);
    occurrences
}
