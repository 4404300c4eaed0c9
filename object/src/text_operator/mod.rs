//! The operators of `${name…}` expressions, with Flux's results. The planner applies them, and the agent does if an
//! operand comes from a Secret.

mod pattern;

use serde::{Deserialize, Serialize};

/// Which matches [`Operator::Replace`] replaces.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Occurrence {
    First,
    All,
    Prefix,
    Suffix,
}

/// A function of a variable's value and of its arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all_fields = "camelCase")]
pub enum Operator {
    Identity,
    Length,
    /// The arguments replace an unset or empty variable.
    Default,
    Substring,
    /// Changes the first character, or every one if `is_all`.
    ChangeCase {
        is_upper: bool,
        is_all: bool,
    },
    Replace(Occurrence),
    TrimPrefix {
        is_longest: bool,
    },
    TrimSuffix {
        is_longest: bool,
    },
}

/// Why an operator has no result.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum OperatorError {
    #[error("a substring starts or ends inside a character")]
    SplitCharacter,
    #[error("the result exceeds the size limit of an object")]
    TooLarge,
}

impl Operator {
    /// Returns the result for `value`, and subtracts the bytes that it copies or compares from `budget`.
    pub fn apply(self, value: &str, arguments: &[String], budget: &mut usize) -> Result<String, OperatorError> {
        let first = arguments.first().map_or("", String::as_str);
        let second = arguments.get(1).map(String::as_str);
        let added_cost = match self {
            Self::Replace(Occurrence::All) => value.matches(first).count().saturating_mul(second.map_or(0, str::len)),
            Self::TrimPrefix { .. } | Self::TrimSuffix { .. } => value.len().saturating_mul(first.len()),
            _ => 0,
        };
        *budget = budget.checked_sub(value.len().saturating_add(added_cost)).ok_or(OperatorError::TooLarge)?;
        Ok(match self {
            Self::Default if value.is_empty() => arguments.concat(),
            Self::Identity | Self::Default => value.to_owned(),
            Self::Length => value.len().to_string(),
            Self::Substring => take_substring(value, first, second).ok_or(OperatorError::SplitCharacter)?.to_owned(),
            Self::ChangeCase { is_upper, is_all } => {
                let characters = value.chars().enumerate();
                characters.map(|(index, c)| if is_all || index == 0 { change_case(c, is_upper) } else { c }).collect()
            }
            Self::Replace(occurrence) => replace_text(value, occurrence, first, second),
            Self::TrimPrefix { is_longest } => pattern::trim_prefix(value, first, is_longest),
            Self::TrimSuffix { is_longest } => pattern::trim_suffix(value, first, is_longest),
        })
    }
}

/// A character whose other case has several characters is kept.
fn change_case(character: char, is_upper: bool) -> char {
    let mapped: Vec<_> = if is_upper { character.to_uppercase().collect() } else { character.to_lowercase().collect() };
    if let [single] = mapped[..] { single } else { character }
}

/// A negative `offset` or `length` counts from the end. If either is not a number, the result is all of `value`.
fn take_substring<'a>(value: &'a str, offset: &str, length: Option<&str>) -> Option<&'a str> {
    let (Ok(offset), Ok(length)) = (offset.parse::<isize>(), length.map_or(Ok(isize::MAX), str::parse)) else {
        return Some(value);
    };
    let start = if offset < 0 { value.len() } else { 0 }.saturating_add_signed(offset);
    let end = if length < 0 { value.len() } else { start }.saturating_add_signed(length).min(value.len());
    if start < end { value.get(start..end) } else { Some("") }
}

fn replace_text(value: &str, occurrence: Occurrence, old: &str, new: Option<&str>) -> String {
    let replaced = match occurrence {
        Occurrence::First => Some(value.replacen(old, new.unwrap_or_default(), 1)),
        Occurrence::All => Some(value.replace(old, new.unwrap_or_default())),
        Occurrence::Prefix => new.zip(value.strip_prefix(old)).map(|(new, rest)| [new, rest].concat()),
        Occurrence::Suffix => new.zip(value.strip_suffix(old)).map(|(new, rest)| [rest, new].concat()),
    };
    replaced.unwrap_or_else(|| value.to_owned())
}
