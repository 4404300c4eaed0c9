//! The patterns of `${name#pattern}` and its relatives: `*`, `?`, `[a-z]`, `[^a-z]` and `\` as an escape.

use std::{iter::Peekable, ops::RangeInclusive, str::Chars};

enum Token {
    AnyText,
    /// One character that is in one of `ranges`, or in none if `is_negated`.
    Class {
        ranges: Vec<RangeInclusive<char>>,
        is_negated: bool,
    },
}

fn parse_class(characters: &mut Peekable<Chars>) -> Option<Token> {
    let is_negated = characters.next_if_eq(&'^').is_some();
    let read_bound = |characters: &mut Peekable<Chars>| match characters.next()? {
        '-' | ']' => None,
        '\\' => characters.next(),
        bound => Some(bound),
    };
    let mut ranges = Vec::new();
    while ranges.is_empty() || characters.next_if_eq(&']').is_none() {
        let low = read_bound(characters)?;
        let high = if characters.next_if_eq(&'-').is_some() { read_bound(characters)? } else { low };
        ranges.push(low..=high);
    }
    Some(Token::Class { ranges, is_negated })
}

fn parse_tokens(pattern: &str) -> Option<Vec<Token>> {
    let to_literal =
        |character| Token::Class { ranges: Vec::from_iter(Some(character..=character)), is_negated: false };
    let mut characters = pattern.chars().peekable();
    let mut tokens = Vec::new();
    while let Some(character) = characters.next() {
        tokens.push(match character {
            '*' => Token::AnyText,
            '?' => Token::Class { ranges: Vec::new(), is_negated: true },
            '[' => parse_class(&mut characters)?,
            '\\' => to_literal(characters.next()?),
            _ => to_literal(character),
        });
    }
    Some(tokens)
}

/// Removes the shortest or the longest non-empty prefix of `text` that matches `pattern`. An invalid pattern matches
/// nothing. The time is proportional to the product of both lengths.
pub(super) fn trim_prefix(text: &str, pattern: &str, is_longest: bool) -> String {
    let Some(tokens) = parse_tokens(pattern) else { return text.to_owned() };
    let characters: Vec<_> = text.chars().collect();
    // For each length, whether the tokens so far match the prefix of that length.
    let mut is_match = vec![false; characters.len() + 1];
    is_match[0] = true;
    for token in tokens {
        match token {
            Token::AnyText => {
                let first_match = is_match.iter().position(|is_match| *is_match).unwrap_or(is_match.len());
                is_match[first_match..].fill(true);
            }
            Token::Class { ranges, is_negated } => {
                for (index, character) in characters.iter().enumerate().rev() {
                    is_match[index + 1] =
                        is_match[index] && ranges.iter().any(|range| range.contains(character)) != is_negated;
                }
                is_match[0] = false;
            }
        }
    }
    let mut lengths = (1..is_match.len()).filter(|length| is_match[*length]);
    let length = if is_longest { lengths.next_back() } else { lengths.next() };
    characters[length.unwrap_or(0)..].iter().collect()
}

/// Like [`trim_prefix`], for a suffix. As in Flux, the pattern is reversed as text, which breaks classes and escapes.
pub(super) fn trim_suffix(text: &str, pattern: &str, is_longest: bool) -> String {
    let reverse = |text: &str| text.chars().rev().collect::<String>();
    reverse(&trim_prefix(&reverse(text), &reverse(pattern), is_longest))
}
