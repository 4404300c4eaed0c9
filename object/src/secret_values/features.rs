//! The properties of a text on which its passage through YAML or Helm can depend.

use serde::{Deserialize, Serialize};

/// A property that a placeholder lacks, and that its value may have. Its `Display` is a predicate.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum TextFeature {
    #[error("is empty")]
    Empty,
    #[error("reads as a number, a boolean or null")]
    NonString,
    #[error("starts with a character that is YAML syntax")]
    YamlPrefix,
    #[error("has `: ` or `#`, or starts or ends with white space")]
    YamlSeparator,
    #[error("has a single quote")]
    SingleQuote,
    #[error("has a double quote or a backslash")]
    Escape,
    #[error("has a comma or a backslash, or starts with a brace or a quote")]
    SetSyntax,
    #[error("has `{{{{`")]
    TemplateSyntax,
    #[error("is longer than {} bytes", Self::MAX_SHORT_LENGTH)]
    Long,
    #[error("has an upper-case letter or an underscore")]
    UpperCase,
    #[error("has punctuation other than `.` and `-`")]
    Punctuation,
    /// A character that no other class has, or punctuation at a position where YAML reads it.
    #[error("has a space, a quote, a bracket or another special character")]
    Special,
    #[error("has a line break or another control character")]
    LineBreak,
}

fn is_non_string(text: &str) -> bool {
    const WORDS: [&str; 12] = ["~", "null", "y", "n", "yes", "no", "true", "false", "on", "off", ".inf", ".nan"];
    let text = text.to_ascii_lowercase().replace('_', "");
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(&text);
    let has_radix = |(prefix, radix)| {
        unsigned.strip_prefix(prefix).is_some_and(|digits| u64::from_str_radix(digits, radix).is_ok())
    };
    WORDS.contains(&unsigned)
        || (unsigned.starts_with(|first: char| first.is_ascii_digit() || first == '.')
            && unsigned.parse::<f64>().is_ok())
        || [("0x", 16), ("0o", 8), ("0b", 2)].into_iter().any(has_radix)
}

impl TextFeature {
    /// A longer text is [`Self::Long`].
    pub const MAX_SHORT_LENGTH: usize = 32;
    /// The characters of [`Self::Punctuation`].
    pub const PUNCTUATION: &str = "/+=@:,?%~$!*();^|";

    /// Whether `text` has this feature.
    pub fn is_in(self, text: &str) -> bool {
        match self {
            Self::Empty => text.is_empty(),
            Self::NonString => is_non_string(text),
            Self::YamlPrefix => {
                text.starts_with(|first| ",[]{}#&*!|>'\"%@`".contains(first))
                    || ["-", "?"].contains(&text.split(' ').next().unwrap_or_default())
            }
            Self::YamlSeparator => {
                let padded = format!(" {text} ").replace('\t', " ");
                padded.contains(": ") || padded.contains(" #") || text.trim() != text
            }
            Self::SingleQuote => text.contains('\''),
            Self::Escape => text.contains(['"', '\\']),
            Self::SetSyntax => text.contains([',', '\\']) || text.starts_with(['{', '"', '\'']),
            Self::TemplateSyntax => text.contains("{{"),
            Self::Long => text.len() > Self::MAX_SHORT_LENGTH,
            Self::UpperCase => text.contains(|character: char| character.is_ascii_uppercase() || character == '_'),
            Self::Punctuation => text.contains(|character| Self::PUNCTUATION.contains(character)),
            Self::Special => {
                let is_ordinary =
                    |c: char| c.is_ascii_alphanumeric() || "._-".contains(c) || Self::PUNCTUATION.contains(c);
                !text.chars().all(is_ordinary) || Self::YamlPrefix.is_in(text) || text.ends_with(':')
            }
            Self::LineBreak => text.contains(|c: char| (c.is_control() && c != '\t') || "\u{2028}\u{2029}".contains(c)),
        }
    }
}
