//! JSON Patch as KubeFed and Karmada apply it: negative indexes count from the end, and `replace` creates a missing
//! last key. No message shows a value, which may be a Secret's.

use json_patch::jsonptr::{Pointer, PointerBuf, Token};
use json_patch::{AddOperation, PatchOperation, RemoveOperation, ReplaceOperation};
use serde::Deserialize;
use serde_json::{Map, Value};

/// serde_json's recursion limit.
pub const MAX_DEPTH: usize = 128;

/// A JSON Patch operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "Op")]
pub enum Operation {
    Add,
    Remove,
    Replace,
}

/// Why a JSON Pointer is invalid or cannot be resolved.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("the path must start with `/`")]
    NoLeadingSlash,
    #[error("in a path, `~` is written `~0` and `/` is written `~1`")]
    InvalidEscape,
    #[error("the path reaches the limit of {MAX_DEPTH} levels")]
    TooDeep,
    /// `siblings` are the keys that the parent has.
    #[error("`{pointer}` does not exist")]
    Missing { pointer: String, siblings: Vec<String> },
    #[error("`{pointer}` is out of range for a list of length {len}")]
    OutOfRange { pointer: String, len: usize },
    #[error("`{pointer}` is neither a map nor a list")]
    NotAContainer { pointer: String },
}

/// Decodes one segment of a JSON Pointer. An invalid segment is returned unchanged.
pub fn unescape_segment(segment: &str) -> String {
    Token::from_encoded(segment).map_or_else(|_| segment.to_owned(), |token| token.decoded().into_owned())
}

/// Whether `pointer` is `ancestor` or one of its descendants.
pub fn is_within(pointer: &str, ancestor: &str) -> bool {
    pointer.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Parses a JSON Pointer, and checks its depth.
pub fn parse_pointer(pointer: &str) -> Result<&Pointer, Error> {
    match Pointer::parse(pointer) {
        Ok(pointer) if pointer.count() >= MAX_DEPTH => Err(Error::TooDeep),
        Ok(pointer) => Ok(pointer),
        Err(error) if error.is_no_leading_slash() => Err(Error::NoLeadingSlash),
        Err(_) => Err(Error::InvalidEscape),
    }
}

/// `position_count` is the length of the list, or one more when inserting.
fn resolve_index(token: &Token, position_count: usize) -> Option<usize> {
    let index: isize = token.encoded().parse().ok()?;
    let index = if index < 0 { position_count.checked_add_signed(index)? } else { index.unsigned_abs() };
    (index < position_count).then_some(index)
}

fn create_missing_error(parent: &Value, pointer: &str) -> Error {
    let pointer = pointer.to_owned();
    match parent {
        Value::Object(map) => Error::Missing { pointer, siblings: map.keys().cloned().collect() },
        Value::Array(list) => Error::OutOfRange { pointer, len: list.len() },
        _ => Error::NotAContainer { pointer: pointer.rsplit_once('/').unwrap_or_default().0.to_owned() },
    }
}

/// Returns `pointer` in RFC 6901 form, without negative indexes, and the value that it refers to.
fn resolve_pointer<'a>(mut value: &'a Value, pointer: &Pointer) -> Result<(PointerBuf, &'a Value), Error> {
    let mut normalized = PointerBuf::new();
    let mut end = 0;
    for token in pointer.tokens() {
        end += 1 + token.encoded().len();
        let step = match value {
            Value::Array(list) => resolve_index(&token, list.len()).map(|position| (position.into(), &list[position])),
            _ => value.get(&*token.decoded()).map(|child| (token.clone(), child)),
        };
        let (token, child): (Token, _) = step.ok_or_else(|| create_missing_error(value, &pointer.as_str()[..end]))?;
        normalized.push_back(token);
        value = child;
    }
    Ok((normalized, value))
}

/// Returns `pointer` without negative indexes. Fails if it does not resolve in `value`.
pub fn normalize_pointer(value: &Value, pointer: &str) -> Result<String, Error> {
    Ok(resolve_pointer(value, parse_pointer(pointer)?)?.0.as_str().into())
}

/// Resolves `pointer` in `value`.
pub fn get<'a>(value: &'a Value, pointer: &str) -> Result<&'a Value, Error> {
    Ok(resolve_pointer(value, parse_pointer(pointer)?)?.1)
}

/// Resolves `pointer` in `value`, mutably.
pub fn get_mut<'a>(value: &'a mut Value, pointer: &str) -> Result<&'a mut Value, Error> {
    let (normalized, _) = resolve_pointer(value, parse_pointer(pointer)?)?;
    Ok(value.pointer_mut(normalized.as_str()).expect("the pointer was just resolved"))
}

/// Applies one operation. `target` is unchanged on failure.
pub fn apply(target: &mut Value, operation_type: Operation, pointer: &str, value: Value) -> Result<(), Error> {
    let (parent, last) = parse_pointer(pointer)?.split_back().ok_or(Error::NoLeadingSlash)?;
    let (mut path, container) = resolve_pointer(target, parent)?;
    let list_index = container
        .as_array()
        .and_then(|list| resolve_index(&last, list.len() + usize::from(operation_type == Operation::Add)));
    path.push_back(list_index.map_or(last, |position| position.into()));
    let operation = match operation_type {
        Operation::Remove => PatchOperation::Remove(RemoveOperation { path }),
        Operation::Replace if container.is_array() => PatchOperation::Replace(ReplaceOperation { path, value }),
        Operation::Add | Operation::Replace => PatchOperation::Add(AddOperation { path, value }),
    };
    // One operation needs no undo log.
    match json_patch::patch_unsafe(target, &[operation]) {
        Ok(()) => Ok(()),
        Err(_) => Err(create_missing_error(resolve_pointer(target, parent)?.1, pointer)),
    }
}

/// Sets a value, creating any missing parent maps.
pub fn set(target: &mut Value, pointer: &str, value: Value) -> Result<(), Error> {
    let parent = parse_pointer(pointer)?.parent().ok_or(Error::NoLeadingSlash)?.as_str();
    if !parent.is_empty() && !get(target, parent).is_ok_and(|container| !container.is_null()) {
        set(target, parent, Value::Object(Map::new()))?;
    }
    apply(target, Operation::Replace, pointer, value)
}

/// Removes and returns a map's value, if it exists.
pub fn take(target: &mut Value, pointer: &str) -> Option<Value> {
    let (parent, last) = Pointer::parse(pointer).ok()?.split_back()?;
    target.pointer_mut(parent.as_str())?.as_object_mut()?.remove(&*last.decoded())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn apply_to_sample(op: Operation, pointer: &str) -> Result<Value, String> {
        let mut target = json!({"l": [1, 2], "m": {"a/b": 1}});
        apply(&mut target, op, pointer, json!(9)).map(|()| target).map_err(|error| error.to_string())
    }

    #[test]
    fn list_indexes_count_from_either_end() {
        for (op, pointer, list) in [
            (Operation::Add, "/l/0", json!([9, 1, 2])),
            (Operation::Add, "/l/2", json!([1, 2, 9])),
            (Operation::Add, "/l/-", json!([1, 2, 9])),
            (Operation::Add, "/l/-1", json!([1, 2, 9])),
            (Operation::Replace, "/l/-1", json!([1, 9])),
            (Operation::Remove, "/l/-2", json!([2])),
        ] {
            assert_eq!(apply_to_sample(op, pointer).unwrap()["l"], list, "{op:?} {pointer}");
        }
        assert_eq!(
            apply_to_sample(Operation::Remove, "/l/-").unwrap_err(),
            "`/l/-` is out of range for a list of length 2"
        );
        assert_eq!(
            apply_to_sample(Operation::Add, "/l/3").unwrap_err(),
            "`/l/3` is out of range for a list of length 2"
        );
        assert_eq!(
            apply_to_sample(Operation::Replace, "/l/-3").unwrap_err(),
            "`/l/-3` is out of range for a list of length 2"
        );
    }

    #[test]
    fn only_the_last_key_may_be_missing() {
        assert_eq!(apply_to_sample(Operation::Replace, "/m/c").unwrap()["m"], json!({"a/b": 1, "c": 9}));
        assert_eq!(apply_to_sample(Operation::Remove, "/m/a~1b").unwrap()["m"], json!({}));
        assert_eq!(apply_to_sample(Operation::Remove, "/m/c").unwrap_err(), "`/m/c` does not exist");
        assert_eq!(apply_to_sample(Operation::Add, "/m/~01").unwrap()["m"], json!({"a/b": 1, "~1": 9}));
        assert_eq!(apply_to_sample(Operation::Add, "/m/a~b").unwrap_err(), Error::InvalidEscape.to_string());
        assert_eq!(apply_to_sample(Operation::Add, "/x/y/z").unwrap_err(), "`/x` does not exist");
        assert_eq!(apply_to_sample(Operation::Add, "/l/0/z").unwrap_err(), "`/l/0` is neither a map nor a list");
    }
}
