//! Patches JSON or YAML that is embedded in a string, and serializes it byte for byte as Karmada does.

use std::fmt;

use muster_object::patch::{self, Operation};
use muster_object::pod;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value};

use super::{OverrideError, Patch, split_pointer};
use crate::limits::MAX_DEPTH;
use crate::yaml;

/// The syntax of an embedded document.
#[derive(Clone, Copy)]
pub(crate) enum EmbeddedFormat {
    Json,
    Yaml,
}

/// Why an embedded document cannot be parsed. The message completes "the field does not contain".
#[derive(Debug, thiserror::Error)]
pub(crate) enum DocumentError {
    #[error("valid YAML: {0}")]
    Yaml(#[from] yaml::Error),
    #[error("valid JSON: {0}")]
    Json(serde_json::Error),
    #[error("JSON within the limit of {MAX_DEPTH} levels")]
    TooDeep,
    /// The document uses [`KEY_ORDER_FIELD`] as a key.
    #[error("valid JSON")]
    ReservedKey,
}

/// Embedded JSON must keep its key order and number formatting. It is therefore patched as a *verbatim* value: every
/// scalar is a string with its source text, and every map lists its keys, in order, under this key.
const KEY_ORDER_FIELD: &str = "\0order";

impl EmbeddedFormat {
    pub(super) fn patch(self, path: &str, text: &str, patches: &[Patch]) -> Result<String, OverrideError> {
        let mut document =
            self.parse_document(text).map_err(|cause| OverrideError::InvalidDocument(path.to_owned(), cause))?;
        for edit in patches {
            self.apply(&mut document, edit).map_err(|error| OverrideError::Embedded(path.to_owned(), error))?;
        }
        Ok(match self {
            Self::Yaml => yaml::to_folded_string(&document),
            Self::Json => {
                let escapes = [
                    ('<', "\\u003c"),
                    ('>', "\\u003e"),
                    ('&', "\\u0026"),
                    ('\u{2028}', "\\u2028"),
                    ('\u{2029}', "\\u2029"),
                ];
                escapes.iter().fold(serialize_verbatim(&document), |text, (from, to)| text.replace(*from, to))
            }
        })
    }

    fn parse_document(self, text: &str) -> Result<Value, DocumentError> {
        if matches!(self, Self::Yaml) {
            return Ok(yaml::parse_first_object(text)?);
        }
        match serde_json::from_str::<Value>(text) {
            Ok(_) => parse_verbatim(text).ok_or(DocumentError::ReservedKey),
            // serde_json exposes no error code for its depth limit.
            Err(error) if error.to_string().contains("recursion limit") => Err(DocumentError::TooDeep),
            Err(error) => Err(DocumentError::Json(error)),
        }
    }

    fn apply(self, document: &mut Value, edit: &Patch) -> Result<(), patch::Error> {
        if edit.op == Operation::Replace {
            patch::get(document, &edit.path)?;
        }
        if matches!(self, Self::Yaml) {
            return patch::apply(document, edit.op, &edit.path, edit.value.clone());
        }
        patch::apply(document, edit.op, &edit.path, parse_verbatim(&edit.value.to_string()).unwrap_or_default())?;
        let (parent, key) = split_pointer(&edit.path);
        if let Some(Value::Array(order)) = patch::get_mut(document, parent)?.get_mut(KEY_ORDER_FIELD) {
            let key = Value::from(patch::unescape_segment(key));
            if edit.op == Operation::Remove {
                order.retain(|other| *other != key);
            } else if !order.contains(&key) {
                order.push(key);
            }
        }
        Ok(())
    }
}

fn parse_verbatim(text: &str) -> Option<Value> {
    struct OrderedMapVisitor;
    impl<'de> Visitor<'de> for OrderedMapVisitor {
        type Value = Option<Value>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("a map")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self::Value, A::Error> {
            let mut map = Map::new();
            let mut order = Vec::new();
            while let Some((key, raw)) = entries.next_entry::<String, &RawValue>()? {
                if key == KEY_ORDER_FIELD {
                    return Ok(None);
                }
                let Some(value) = parse_verbatim(raw.get()) else { return Ok(None) };
                if map.insert(key.clone(), value).is_none() {
                    order.push(key);
                }
            }
            map.insert(KEY_ORDER_FIELD.to_owned(), order.into());
            Ok(Some(map.into()))
        }
    }
    match text.trim_start().as_bytes().first()? {
        b'{' => serde_json::Deserializer::from_str(text).deserialize_map(OrderedMapVisitor).ok()?,
        b'[' => serde_json::from_str::<Vec<&RawValue>>(text)
            .ok()?
            .into_iter()
            .map(|raw| parse_verbatim(raw.get()))
            .collect(),
        _ => Some(text.trim().into()),
    }
}

fn serialize_verbatim(value: &Value) -> String {
    match value {
        Value::Object(_) => {
            let format_member =
                |key: &Value| format!("{key}:{}", serialize_verbatim(&value[key.as_str().unwrap_or_default()]));
            format!("{{{}}}", pod::iter_items(&value[KEY_ORDER_FIELD]).map(format_member).collect::<Vec<_>>().join(","))
        }
        Value::Array(items) => format!("[{}]", items.iter().map(serialize_verbatim).collect::<Vec<_>>().join(",")),
        scalar => scalar.as_str().unwrap_or("null").to_owned(),
    }
}
