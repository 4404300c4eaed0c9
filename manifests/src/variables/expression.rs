//! Parses and evaluates text with `${…}` expressions. The grammar and the results are those of Flux, also where Bash differs.

use std::collections::BTreeSet;

use muster_object::{
    secret_values::{SecretValue, has_placeholder},
    text_operator::{Occurrence, Operator, OperatorError},
};

use super::Variables;

const MAX_NESTING_DEPTH: usize = 32;
/// Each comes before its own prefixes.
const OPERATORS: [(&str, Operator); 20] = [
    (":=", Operator::Default),
    (":-", Operator::Default),
    (":?", Operator::Default),
    (":+", Operator::Default),
    ("=", Operator::Default),
    (":", Operator::Substring),
    ("^^", Operator::ChangeCase { is_upper: true, is_all: true }),
    (",,", Operator::ChangeCase { is_upper: false, is_all: true }),
    ("^,", Operator::Identity),
    (",^", Operator::Identity),
    ("^", Operator::ChangeCase { is_upper: true, is_all: false }),
    (",", Operator::ChangeCase { is_upper: false, is_all: false }),
    ("//", Operator::Replace(Occurrence::All)),
    ("/#", Operator::Replace(Occurrence::Prefix)),
    ("/%", Operator::Replace(Occurrence::Suffix)),
    ("/", Operator::Replace(Occurrence::First)),
    ("##", Operator::TrimPrefix { is_longest: true }),
    ("#", Operator::TrimPrefix { is_longest: false }),
    ("%%", Operator::TrimSuffix { is_longest: true }),
    ("%", Operator::TrimSuffix { is_longest: false }),
];

/// Why an expression is invalid or has no value. No variant contains a value, or any text but a variable's name.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ExpressionError {
    #[error("an expression that starts with `${{` {0}")]
    Syntax(&'static str),
    #[error("`${{cluster.…}}` is substituted only in the App itself")]
    ClusterPlaceholder,
    #[error("the variable `{0}` is not set")]
    Unset(String),
    #[error("a substring of `${{{0}}}` starts or ends inside a character; its offsets count bytes")]
    SplitCharacter(String),
    #[error("substitution exceeds the size limit of an object")]
    TooLarge,
}

enum Part<'a> {
    Text(String),
    Reference { name: &'a str, operator: Operator, arguments: Vec<Part<'a>> },
}

/// The backslash and dollar escapes that a piece of text can have.
#[derive(Clone, Copy)]
enum Escapes {
    None,
    Dollar,
    All,
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    fn skip_prefix(&mut self, prefix: &str) -> bool {
        self.rest.strip_prefix(prefix).map(|rest| self.rest = rest).is_some()
    }

    /// Skips a run of `separator`. Returns false if there is none.
    fn skip_separators(&mut self, separator: char) -> bool {
        let has_separator = self.rest.starts_with(separator);
        self.rest = self.rest.trim_start_matches(separator);
        has_separator
    }

    /// Parses one reference, or else the text up to the next reference or one of `terminators`.
    fn parse_part(&mut self, terminators: &[char], escapes: Escapes) -> Result<Part<'a>, ExpressionError> {
        if self.skip_prefix("${") {
            return self.parse_reference();
        }
        let sequences: &[&str] = match escapes {
            Escapes::None => &[],
            Escapes::Dollar => &["$$"],
            Escapes::All => &["$$", r"\/", r"\\"],
        };
        let mut text = String::new();
        while !self.rest.starts_with("${") {
            let is_escaped = sequences.iter().any(|sequence| self.rest.starts_with(sequence));
            let mut characters = self.rest[usize::from(is_escaped)..].chars();
            let Some(character) = characters.next().filter(|next| is_escaped || !terminators.contains(next)) else {
                break;
            };
            text.push(character);
            self.rest = characters.as_str();
        }
        match (text.is_empty(), self.rest.is_empty()) {
            (true, true) => Err(ExpressionError::Syntax("has no closing `}`")),
            (true, false) => Err(ExpressionError::Syntax("has an operator without its argument")),
            (false, _) => Ok(Part::Text(text)),
        }
    }

    /// Parses what follows a `${`, including the `}`.
    fn parse_reference(&mut self) -> Result<Part<'a>, ExpressionError> {
        self.depth += 1;
        if self.depth > MAX_NESTING_DEPTH {
            return Err(ExpressionError::Syntax("is nested too deeply"));
        }
        let is_length = self.skip_prefix("#");
        let name_length = self.rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(self.rest.len());
        let name;
        (name, self.rest) = self.rest.split_at(name_length);
        if name.is_empty() {
            return Err(ExpressionError::Syntax("has no variable name"));
        }
        if name == "cluster" && self.rest.starts_with('.') {
            return Err(ExpressionError::ClusterPlaceholder);
        }
        let operator = if is_length {
            Operator::Length
        } else {
            let found = OPERATORS.iter().find(|(symbol, _)| self.skip_prefix(symbol));
            found.map_or(Operator::Identity, |(_, operator)| *operator)
        };
        let arguments = self.parse_arguments(operator)?;
        if !self.skip_prefix("}") {
            return Err(ExpressionError::Syntax("has an unknown operator, or no closing `}`"));
        }
        self.depth -= 1;
        Ok(Part::Reference { name, operator, arguments })
    }

    fn parse_arguments(&mut self, operator: Operator) -> Result<Vec<Part<'a>>, ExpressionError> {
        let mut arguments = Vec::new();
        match operator {
            Operator::Identity | Operator::Length | Operator::ChangeCase { .. } => {}
            Operator::Default => {
                while !self.rest.starts_with('}') {
                    arguments.push(self.parse_part(&['}'], Escapes::None)?);
                }
            }
            Operator::Substring => {
                arguments.push(self.parse_part(&[':', '}'], Escapes::None)?);
                if self.skip_separators(':') {
                    arguments.push(self.parse_part(&['}'], Escapes::None)?);
                }
            }
            Operator::Replace(_) => {
                arguments.push(self.parse_part(&['/'], Escapes::All)?);
                if !self.skip_separators('/') {
                    return Err(ExpressionError::Syntax("has no `/` after the text to replace"));
                }
                if !self.rest.starts_with('}') {
                    arguments.push(self.parse_part(&['}'], Escapes::All)?);
                }
            }
            Operator::TrimPrefix { .. } | Operator::TrimSuffix { .. } => {
                arguments.push(self.parse_part(&['}'], Escapes::None)?);
            }
        }
        Ok(arguments)
    }
}

/// Text with any number of references to variables.
pub(super) struct Expression<'a>(Vec<Part<'a>>);

impl<'a> Expression<'a> {
    /// Parses `text`, in which `$$` stands for `$`.
    pub fn parse(text: &'a str) -> Result<Self, ExpressionError> {
        let mut parser = Parser { rest: text, depth: 0 };
        let mut parts = Vec::new();
        while !parser.rest.is_empty() {
            parts.push(parser.parse_part(&[], Escapes::Dollar)?);
        }
        Ok(Self(parts))
    }

    /// The names of all variables that it references.
    pub fn list_names(&self) -> BTreeSet<&'a str> {
        self.list_references().into_iter().map(|(name, _)| name).collect()
    }

    /// The name in each reference, and whether that reference has a default.
    pub fn list_references(&self) -> Vec<(&'a str, bool)> {
        let mut references = Vec::new();
        let mut pending = Vec::from_iter(&self.0);
        while let Some(part) = pending.pop() {
            if let Part::Reference { name, operator, arguments } = part {
                references.push((*name, *operator == Operator::Default));
                pending.extend(arguments);
            }
        }
        references
    }

    /// Returns the substituted text, and subtracts the bytes that it copies or compares from `budget`.
    pub fn evaluate(&self, variables: &Variables, budget: &mut usize) -> Result<String, ExpressionError> {
        self.0.iter().map(|part| part.evaluate(variables, budget)).collect()
    }
}

impl Part<'_> {
    fn evaluate(&self, variables: &Variables, budget: &mut usize) -> Result<String, ExpressionError> {
        let (name, operator, arguments) = match self {
            Self::Text(text) => return Ok(text.clone()),
            Self::Reference { name, operator, arguments } => (*name, *operator, arguments),
        };
        let arguments: Vec<_> =
            arguments.iter().map(|part| part.evaluate(variables, budget)).collect::<Result<_, _>>()?;
        let value = match (variables.get(name), operator) {
            (Some(variable), _) => variable.text.as_str(),
            (None, Operator::Default) => "",
            (None, _) => return Err(ExpressionError::Unset(name.to_owned())),
        };
        let operands = || std::iter::once(value).chain(arguments.iter().map(String::as_str));
        let is_deferred = match operator {
            Operator::Identity => false,
            // The arguments are copied as they are.
            Operator::Default => has_placeholder(value),
            _ => operands().any(has_placeholder),
        };
        let result = if is_deferred {
            let placeholder = SecretValue::from_operation(operator, operands()).to_placeholder();
            Operator::Identity.apply(&placeholder, &[], budget)
        } else {
            operator.apply(value, &arguments, budget)
        };
        result.map_err(|error| match error {
            OperatorError::SplitCharacter => ExpressionError::SplitCharacter(name.to_owned()),
            OperatorError::TooLarge => ExpressionError::TooLarge,
        })
    }
}
