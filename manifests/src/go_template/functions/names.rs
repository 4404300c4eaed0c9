//! Functions that derive names and paths: Argo CD's `normalize` and `slugify`, and Sprig's case conversions.

use super::{Call, Function};
use crate::go_template::{Result, Value};

const MAX_NAME_LENGTH: usize = 253;
const DEFAULT_SLUG_LENGTH: usize = 50;

pub(super) const FUNCTIONS: &[Function] = &[
    ("normalize", 1..=1, |call| Ok(normalize_name(call.get_string(0)?).into())),
    ("slugify", 1..=3, slugify_name),
    ("snakecase", 1..=1, |call| Ok(join_lowercase_words(call.get_string(0)?, '_').into())),
    ("kebabcase", 1..=1, |call| Ok(join_lowercase_words(call.get_string(0)?, '-').into())),
    ("camelcase", 1..=1, |call| Ok(convert_to_pascal_case(call.get_string(0)?).into())),
    ("title", 1..=1, |call| {
        let is_separator = |c: char| if c.is_ascii() { !c.is_alphanumeric() && c != '_' } else { c.is_whitespace() };
        Ok(map_initials(call.get_string(0)?, is_separator, str::to_uppercase))
    }),
    ("untitle", 1..=1, |call| Ok(map_initials(call.get_string(0)?, char::is_whitespace, str::to_lowercase))),
    ("base osBase", 1..=1, |call| {
        let path = call.get_string(0)?;
        Ok(path
            .rsplit('/')
            .find(|segment| !segment.is_empty())
            .unwrap_or(if path.is_empty() { "." } else { "/" })
            .into())
    }),
    ("dir osDir", 1..=1, |call| Ok(clean_path(call.get_string(0)?.trim_end_matches(|c| c != '/')).into())),
    ("clean osClean", 1..=1, |call| Ok(clean_path(call.get_string(0)?).into())),
    ("ext osExt", 1..=1, |call| {
        let name = call.get_string(0)?.rsplit('/').next().unwrap_or_default();
        Ok(name.rfind('.').map_or("", |index| &name[index..]).into())
    }),
    ("isAbs osIsAbs", 1..=1, |call| Ok(call.get_string(0)?.starts_with('/').into())),
];

/// Converts `name` to a DNS subdomain as Argo CD does, by replacing each other character with a dash.
pub(crate) fn normalize_name(name: &str) -> String {
    let convert = |character: char| {
        character.to_lowercase().next().filter(|c| c.is_ascii_alphanumeric() || *c == '.').unwrap_or('-')
    };
    name.chars().take(MAX_NAME_LENGTH).map(convert).collect::<String>().trim_matches(['-', '.']).to_owned()
}

/// The arguments are an optional maximum length, optionally whether to truncate between words, and the name.
fn slugify_name(call: &mut Call) -> Result<Value> {
    let name_index = call.arguments.len() - 1;
    let max_length = if name_index > 0 { call.get_count(0)? } else { DEFAULT_SLUG_LENGTH };
    let keeps_words = name_index < 2 || call.get_boolean(1)?;
    let mut name = normalize_name(call.get_string(name_index)?);
    if !keeps_words {
        name.truncate(max_length);
    }
    let mut slug = name.split(['-', '.']).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    if max_length > 0 && slug.len() > max_length {
        slug.truncate(slug[..=max_length].rfind('-').unwrap_or(max_length));
    }
    Ok(slug.into())
}

fn is_connector(character: char) -> bool {
    character == '-' || character == '_' || character.is_whitespace()
}

/// Digits start a word only if a lowercase letter follows them: `Bld4Floor3rd` becomes `bld4_floor_3rd`.
fn join_lowercase_words(text: &str, connector: char) -> String {
    let mut output = String::new();
    let (mut previous, mut is_in_numeric_word) = (' ', false);
    for (offset, character) in text.char_indices() {
        let rest = &text[offset + character.len_utf8()..];
        let starts_word = if character.is_uppercase() {
            !previous.is_uppercase() || rest.starts_with(char::is_lowercase)
        } else {
            character.is_numeric()
                && !is_in_numeric_word
                && rest.trim_start_matches(char::is_numeric).starts_with(char::is_lowercase)
        };
        if starts_word && previous.is_alphanumeric() {
            output.push(connector);
        }
        is_in_numeric_word = character.is_numeric() || (is_in_numeric_word && character.is_lowercase());
        output.extend((if is_connector(character) { connector } else { character }).to_lowercase());
        previous = character;
    }
    output
}

fn convert_to_pascal_case(text: &str) -> String {
    let body = text.trim_start_matches(is_connector);
    let mut output = text[..text.len() - body.len()].to_owned();
    let (mut previous, mut is_in_uppercase_run) = (' ', false);
    for (offset, character) in body.char_indices() {
        if is_connector(character) {
            if !body[offset + character.len_utf8()..].starts_with(|next| !is_connector(next)) {
                output.push(character);
            }
        } else if is_connector(previous) {
            is_in_uppercase_run = character.is_uppercase();
            output.extend(character.to_uppercase());
        } else {
            is_in_uppercase_run &= character.is_uppercase();
            if is_in_uppercase_run { output.extend(character.to_lowercase()) } else { output.push(character) }
        }
        previous = character;
    }
    output
}

/// Applies `convert` to the first character of each word.
fn map_initials(text: &str, is_separator: fn(char) -> bool, convert: fn(&str) -> String) -> Value {
    let convert_word = |word: &str| {
        let (initial, rest) = word.split_at(word.ceil_char_boundary(1));
        convert(initial) + rest
    };
    text.split_inclusive(is_separator).map(convert_word).collect::<String>().into()
}

/// Go's `path.Clean`.
fn clean_path(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut segments = Vec::new();
    for segment in path.split('/').filter(|segment| !matches!(*segment, "" | ".")) {
        if segment != ".." || (segments.pop_if(|last| *last != "..").is_none() && !is_absolute) {
            segments.push(segment);
        }
    }
    match segments.join("/") {
        relative if is_absolute => format!("/{relative}"),
        relative if relative.is_empty() => ".".to_owned(),
        relative => relative,
    }
}
