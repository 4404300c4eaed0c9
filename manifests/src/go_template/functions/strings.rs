//! Sprig's functions on strings, lists of strings and regular expressions.

use std::rc::Rc;

use regex_lite::{Captures, Regex, RegexBuilder};

use super::{ANY, Call, Function};
use crate::go_template::{Map, PARSE_COST, Result, STEP_COST, Value, check_length, fail, format::quote_string};

/// The size of a compiled regular expression, which is also the cost of compiling one.
const MAX_REGEX_BYTES: usize = 32 * 1024;
/// The cost for each searched byte of a pattern that may have a counted repetition, which multiplies its states.
const COUNTED_REPETITION_COST: usize = 256;

pub(super) const FUNCTIONS: &[Function] = &[
    ("toString", 1..=1, |call| Ok(call.engine.format_value(&call.arguments[0])?.into())),
    ("toStrings", 1..=1, |call| Ok(format_items(call, 0)?.into_iter().collect())),
    ("upper", 1..=1, |call| Ok(call.get_string(0)?.to_uppercase().into())),
    ("lower", 1..=1, |call| Ok(call.get_string(0)?.to_lowercase().into())),
    ("trim", 1..=1, |call| Ok(call.get_string(0)?.trim().into())),
    ("trimAll trimall", 2..=2, |call| {
        let characters: crate::HashSet<_> = call.get_string(0)?.chars().collect();
        Ok(call.get_string(1)?.trim_matches(|character| characters.contains(&character)).into())
    }),
    ("trimPrefix", 2..=2, |call| {
        let text = call.get_string(1)?;
        Ok(text.strip_prefix(call.get_string(0)?).unwrap_or(text).into())
    }),
    ("trimSuffix", 2..=2, |call| {
        let text = call.get_string(1)?;
        Ok(text.strip_suffix(call.get_string(0)?).unwrap_or(text).into())
    }),
    ("nospace", 1..=1, |call| Ok(call.get_string(0)?.replace(char::is_whitespace, "").into())),
    ("contains", 2..=2, |call| Ok(call.get_string(1)?.contains(call.get_string(0)?).into())),
    ("hasPrefix", 2..=2, |call| Ok(call.get_string(1)?.starts_with(call.get_string(0)?).into())),
    ("hasSuffix", 2..=2, |call| Ok(call.get_string(1)?.ends_with(call.get_string(0)?).into())),
    ("repeat", 2..=2, |call| {
        let (count, text) = (call.get_count(0)?, call.get_string(1)?);
        check_length(count.saturating_mul(text.len())).map(|()| text.repeat(count).into())
    }),
    ("substr", 3..=3, |call| {
        let text = call.get_string(2)?;
        let end = usize::try_from(call.get_integer(1)?).map_or(text.len(), |end| end.min(text.len()));
        slice_bytes(text, call.get_integer(0)?.max(0) as usize, end)
    }),
    ("trunc", 2..=2, |call| {
        let (count, text) = (call.get_integer(0)?, call.get_string(1)?);
        let length = text.len().min(count.unsigned_abs() as usize);
        if count < 0 { slice_bytes(text, text.len() - length, text.len()) } else { slice_bytes(text, 0, length) }
    }),
    ("abbrev", 2..=2, |call| {
        let (width, text) = (call.get_integer(0)?.max(0) as usize, call.get_string(1)?);
        let is_unchanged = width < 4 || text.len() <= width;
        Ok(if is_unchanged {
            text.into()
        } else {
            format!("{}...", &text[..text.floor_char_boundary(width - 3)]).into()
        })
    }),
    ("initials", 1..=1, |call| {
        Ok(call.get_string(0)?.split_whitespace().filter_map(|word| word.chars().next()).collect::<String>().into())
    }),
    ("plural", 3..=3, |call| Ok(call.get_string(usize::from(call.get_integer(2)? != 1))?.into())),
    ("quote", 0..=ANY, |call| join_arguments(call, quote_string)),
    ("squote", 0..=ANY, |call| join_arguments(call, |text| format!("'{text}'"))),
    ("cat", 0..=ANY, |call| join_arguments(call, str::to_owned)),
    ("indent", 2..=2, |call| Ok(indent_lines(call)?[1..].into())),
    ("nindent", 2..=2, |call| indent_lines(call).map(Value::from)),
    ("replace", 3..=3, |call| {
        replace_text(call.get_string(2)?, call.get_string(0)?, call.get_string(1)?).map(Value::from)
    }),
    ("splitList", 2..=2, |call| {
        let parts = split_text(call.get_string(1)?, call.get_string(0)?, usize::MAX);
        call.collect_list(parts)
    }),
    ("split", 2..=2, |call| number_parts(call, usize::MAX, 1)),
    ("splitn", 3..=3, |call| number_parts(call, get_limit(call, 1)?, 2)),
    ("join", 2..=2, |call| {
        let (separator, items) = (call.get_string(0)?, format_items(call, 1)?);
        check_length(separator.len() * items.len()).map(|()| items.join(separator).into())
    }),
    ("sortAlpha", 1..=1, |call| {
        let mut items = format_items(call, 0)?;
        items.sort();
        Ok(items.into_iter().collect())
    }),
    ("regexQuoteMeta", 1..=1, |call| {
        let escape = |c: char| r"\.+*?()|[]{}^$".contains(c).then_some('\\').into_iter().chain([c]);
        Ok(call.get_string(0)?.chars().flat_map(escape).collect::<String>().into())
    }),
    ("regexMatch mustRegexMatch", 2..=2, |call| Ok((!find_matches(call, 1)?.is_empty()).into())),
    ("regexFind mustRegexFind", 2..=2, |call| Ok(find_matches(call, 1)?.first().map_or("", |found| &found[0]).into())),
    ("regexFindAll mustRegexFindAll", 3..=3, |call| {
        Ok(find_matches(call, get_limit(call, 2)?)?.iter().map(|found| &found[0]).collect())
    }),
    ("regexReplaceAll mustRegexReplaceAll", 3..=3, |call| replace_matches(call, true)),
    ("regexReplaceAllLiteral mustRegexReplaceAllLiteral", 3..=3, |call| replace_matches(call, false)),
    ("regexSplit mustRegexSplit", 3..=3, |call| {
        let (text, limit) = (call.get_string(1)?, get_limit(call, 2)?);
        let (mut parts, mut start) = (Vec::new(), 0);
        for range in find_matches(call, usize::MAX)?.iter().map(get_match_range) {
            // An empty match at either end separates nothing.
            if parts.len() + 1 < limit && range.end > 0 && range.start < text.len() {
                parts.push(&text[start..range.start]);
                start = range.end;
            }
        }
        Ok(parts.into_iter().chain([&text[start..]]).take(limit).collect())
    }),
];

/// Returns the count at `index`. A negative one means no limit.
fn get_limit(call: &Call, index: usize) -> Result<usize> {
    Ok(usize::try_from(call.get_integer(index)?).unwrap_or(usize::MAX))
}

/// Formats the items of the list at `index`. Any other value counts as a list of one item.
fn format_items(call: &mut Call, index: usize) -> Result<Vec<String>> {
    match &call.arguments[index] {
        Value::List(items) => call.format_values(items),
        other => call.format_values(std::slice::from_ref(other)),
    }
}

fn join_arguments(call: &mut Call, convert: fn(&str) -> String) -> Result<Value> {
    let texts = call.format_values(call.arguments)?;
    check_length(texts.iter().map(String::len).sum())?;
    Ok(texts.iter().map(|text| convert(text)).collect::<Vec<_>>().join(" ").into())
}

fn slice_bytes(text: &str, start: usize, end: usize) -> Result<Value> {
    match text.as_bytes().get(start..end) {
        Some(bytes) => Ok(String::from_utf8_lossy(bytes).into_owned().into()),
        None => fail("the bounds are out of range"),
    }
}

fn replace_text(text: &str, old: &str, new: &str) -> Result<String> {
    check_length(text.matches(old).count().saturating_mul(new.len())).map(|()| text.replace(old, new))
}

/// Returns a line break and the indented text.
fn indent_lines(call: &Call) -> Result<String> {
    let width = call.get_count(0)?;
    check_length(width)?;
    replace_text(&format!("\n{}", call.get_string(1)?), "\n", &format!("\n{}", " ".repeat(width)))
}

/// Go's `strings.SplitN`, in which an empty `separator` splits between characters.
fn split_text<'a>(text: &'a str, separator: &'a str, limit: usize) -> impl Iterator<Item = &'a str> {
    let is_by_character = separator.is_empty();
    text.splitn(limit.saturating_add(is_by_character.into()), separator)
        .filter(move |part| !(is_by_character && part.is_empty()))
        .take(limit)
}

/// Splits the argument at `text_index` into a map with the keys `_0`, `_1` and so on.
fn number_parts(call: &mut Call, limit: usize, text_index: usize) -> Result<Value> {
    let map = Map { is_string_map: true, ..Map::default() };
    for (index, part) in split_text(call.get_string(text_index)?, call.get_string(0)?, limit).enumerate() {
        call.engine.charge(4 * STEP_COST)?;
        map.insert(&format!("_{index}"), part);
    }
    Ok(map.into())
}

fn compile_regex(call: &mut Call) -> Result<Rc<Regex>> {
    let pattern = call.get_string(0)?;
    if !call.engine.regexes.contains_key(pattern) {
        call.engine.charge(MAX_REGEX_BYTES + pattern.len() * PARSE_COST)?;
        let regex = RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
        let regex = regex.or_else(|error| fail(format!("invalid regular expression: {error}")))?;
        call.engine.regexes.insert(pattern.to_owned(), Rc::new(regex));
    }
    Ok(call.engine.regexes[pattern].clone())
}

fn get_match_range(captures: &Captures) -> std::ops::Range<usize> {
    captures.get(0).expect("group 0 is the whole match").range()
}

/// Finds up to `limit` matches of the first argument in the second.
fn find_matches<'a>(call: &mut Call<'a>, limit: usize) -> Result<Vec<Captures<'a>>> {
    let (regex, pattern, text) = (compile_regex(call)?, call.get_string(0)?, call.get_string(1)?);
    // A search can visit each state at each remaining byte.
    let cost_per_byte = if pattern.contains('{') { COUNTED_REPETITION_COST } else { 1 } + pattern.len();
    let (mut matches, mut iterator) = (Vec::new(), regex.captures_iter(text));
    while matches.len() < limit {
        let remaining_length = text.len() - matches.last().map_or(0, |last| get_match_range(last).end);
        call.engine.charge((remaining_length + 1) * cost_per_byte + (4 + regex.captures_len()) * STEP_COST)?;
        let Some(captures) = iterator.next() else { break };
        matches.push(captures);
    }
    Ok(matches)
}

/// If `expands_groups` is set, `$1` and `${name}` in the replacement stand for the groups of each match.
fn replace_matches(call: &mut Call, expands_groups: bool) -> Result<Value> {
    let (text, replacement) = (call.get_string(1)?, call.get_string(2)?);
    let (mut output, mut start) = (String::new(), 0);
    for captures in find_matches(call, usize::MAX)? {
        let range = get_match_range(&captures);
        output.push_str(&text[start..range.start]);
        call.engine.charge(replacement.len())?;
        check_length(output.len() + replacement.len() + replacement.matches('$').count() * range.len())?;
        if expands_groups {
            captures.expand(replacement, &mut output)
        } else {
            output.push_str(replacement)
        }
        start = range.end;
    }
    Ok((output + &text[start..]).into())
}
