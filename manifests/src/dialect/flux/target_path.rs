//! Assigns a `valuesFrom` entry to its `targetPath`. Both have the syntax of Helm's `--set PATH=VALUE`.

use serde_json::{Value, json};

/// Helm's limit on the segments of a path.
const MAX_SEGMENT_COUNT: usize = 31;
/// Lower than Helm's limit, since each index allocates a list of that length.
const MAX_LIST_INDEX: usize = 1024;

/// Why a value cannot be assigned. No variant contains the value, which can be a Secret's.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum AssignmentError {
    #[error("`targetPath` must be keys with dots between them and indices up to {MAX_LIST_INDEX}, as in `a.b[0].c`")]
    InvalidPath,
    #[error("`targetPath` leads through a value that is not the map or list that it expects")]
    TypeMismatch,
    #[error("the value has a comma or a brace that Helm's `--set` would read as syntax; set `literal: true`")]
    InvalidValue,
}

enum Segment {
    Key(String),
    Index(usize),
}

/// Returns the unescaped text before the first unescaped one of `terminators`, and advances `rest` to that character.
fn take_until(rest: &mut &str, terminators: &[char]) -> String {
    let mut text = String::new();
    while !rest.is_empty() && !rest.starts_with(terminators) {
        let mut characters = rest.strip_prefix('\\').unwrap_or(rest).chars();
        text.extend(characters.next());
        *rest = characters.as_str();
    }
    text
}

fn parse_path(mut rest: &str) -> Option<Vec<Segment>> {
    let mut segments = Vec::new();
    loop {
        segments.push(Segment::Key(Some(take_until(&mut rest, &['.', '[', ',', '='])).filter(|key| !key.is_empty())?));
        while let Some(indexed) = rest.strip_prefix('[') {
            let digits;
            (digits, rest) = indexed.split_once(']')?;
            segments.push(Segment::Index(digits.parse().ok().filter(|index| *index <= MAX_LIST_INDEX)?));
        }
        if rest.is_empty() {
            return (segments.len() <= MAX_SEGMENT_COUNT).then_some(segments);
        }
        rest = rest.strip_prefix('.')?;
    }
}

fn infer_type(text: String) -> Value {
    match (text.to_ascii_lowercase().as_str(), text.parse::<i64>()) {
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        (digits, Ok(number)) if digits == "0" || !digits.starts_with('0') => number.into(),
        _ => text.into(),
    }
}

/// Parses a scalar, or a list in braces. Quotes around all of `text` make each scalar a string.
fn parse_value(text: &str) -> Option<Value> {
    const QUOTES: [char; 2] = ['\'', '"'];
    let is_quoted = QUOTES.into_iter().any(|quote| text.starts_with(quote) && text.ends_with(quote));
    let convert: fn(String) -> Value = if is_quoted { Value::String } else { infer_type };
    let mut rest = if is_quoted { text.trim_matches(QUOTES) } else { text };
    let value = if rest.starts_with('{') {
        let mut items = Vec::new();
        while let Some(item) = rest.strip_prefix(['{', ',']) {
            rest = item;
            items.push(convert(take_until(&mut rest, &[',', '}'])));
        }
        rest = rest.strip_prefix('}')?;
        items.into()
    } else {
        convert(take_until(&mut rest, &[',']))
    };
    ["", ","].contains(&rest).then_some(value)
}

/// Sets the field at `path` in `values` to `text`, which with `is_literal` is a string as it is.
pub(super) fn assign_value(
    values: &mut Value,
    path: &str,
    text: &str,
    is_literal: bool,
) -> Result<(), AssignmentError> {
    let value = if is_literal { text.into() } else { parse_value(text).ok_or(AssignmentError::InvalidValue)? };
    let mut target = values;
    for segment in parse_path(path).ok_or(AssignmentError::InvalidPath)? {
        if target.is_null() {
            *target = if matches!(segment, Segment::Key(_)) { json!({}) } else { json!([]) };
        }
        target = match (target, segment) {
            (Value::Object(map), Segment::Key(key)) => map.entry(key).or_insert(Value::Null),
            (Value::Array(items), Segment::Index(index)) => {
                items.resize(items.len().max(index + 1), Value::Null);
                &mut items[index]
            }
            _ => return Err(AssignmentError::TypeMismatch),
        };
    }
    *target = value;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn assign_to_sample(path: &str, text: &str, is_literal: bool) -> Result<Value, AssignmentError> {
        let mut values = json!({"a": {"list": [{"x": 1}]}});
        assign_value(&mut values, path, text, is_literal).map(|()| values["a"].take())
    }

    #[test]
    fn a_value_gets_the_type_that_helm_gives_it() {
        for (text, expected) in [
            ("42", json!(42)),
            ("-1", json!(-1)),
            ("0", json!(0)),
            ("007", json!("007")),
            ("1.5", json!("1.5")),
            ("TRUE", json!(true)),
            ("null", json!(null)),
            ("", json!("")),
            ("'42'", json!("42")),
            ("a=b\nc", json!("a=b\nc")),
            (r"a\,b\\c", json!(r"a,b\c")),
            ("{1,b}", json!([1, "b"])),
            ("\"{1,b}\"", json!(["1", "b"])),
        ] {
            assert_eq!(assign_to_sample("a", text, false), Ok(expected), "{text}");
        }
        for text in ["a,b", "{a", "{a}b", r#"{"a": {"b": 1}}"#] {
            assert_eq!(assign_to_sample("a", text, false), Err(AssignmentError::InvalidValue), "{text}");
            assert_eq!(assign_to_sample("a", text, true), Ok(json!(text)));
        }
    }

    #[test]
    fn a_path_has_keys_indices_and_escapes() {
        for (path, expected) in [
            ("a.list[0].y", Ok(json!({"list": [{"x": 1, "y": "v"}]}))),
            ("a.list[2][1]", Ok(json!({"list": [{"x": 1}, null, [null, "v"]]}))),
            (r"a.b\.c.d", Ok(json!({"list": [{"x": 1}], "b.c": {"d": "v"}}))),
            ("a.list.x", Err(AssignmentError::TypeMismatch)),
            ("a..b", Err(AssignmentError::InvalidPath)),
            ("a.list[0]x", Err(AssignmentError::InvalidPath)),
            ("a.list[99999]", Err(AssignmentError::InvalidPath)),
        ] {
            assert_eq!(assign_to_sample(path, "v", false), expected, "{path}");
        }
    }
}
