//! Writes block-style YAML in kubectl's format. The output parses back to the same value.

use std::cmp::Ordering;
use std::fmt::Write;

use serde_json::{Map, Value};

use super::scalar::{PlainScalar, resolve_plain};

/// Keys longer than this need the explicit `? key` form.
const MAX_SIMPLE_KEY_BYTES: usize = 128;

/// Formats `value` as one YAML document, with keys in natural order.
pub fn to_string(value: &Value) -> String {
    Writer { output: String::new(), width: usize::MAX }.write_document(value)
}

/// Folds long strings past column 80, as Karmada does when it writes back embedded YAML.
pub(crate) fn to_folded_string(value: &Value) -> String {
    Writer { output: String::new(), width: 80 }.write_document(value)
}

struct Writer {
    output: String,
    width: usize,
}

impl Writer {
    fn write_document(mut self, value: &Value) -> String {
        self.write_node(value, if value.is_string() { 2 } else { 0 });
        self.start_line(0);
        self.output
    }

    fn start_line(&mut self, indent: usize) {
        if !self.output.ends_with('\n') {
            self.output.push('\n');
        }
        self.output.extend(std::iter::repeat_n(' ', indent));
    }

    /// Writes `value` at the current position. Continuation lines start at `indent`.
    fn write_node(&mut self, value: &Value, indent: usize) {
        match value {
            Value::Object(map) if !map.is_empty() => self.write_mapping(map, indent),
            Value::Array(items) if !items.is_empty() => {
                for (index, item) in items.iter().enumerate() {
                    if index > 0 {
                        self.start_line(indent);
                    }
                    self.output.push_str("- ");
                    self.write_node(item, indent + 2);
                }
            }
            Value::String(text) => self.write_string(text, Some(indent)),
            other => self.output.push_str(&other.to_string()),
        }
    }

    fn write_mapping(&mut self, map: &Map<String, Value>, indent: usize) {
        let mut entries: Vec<_> = map.iter().collect();
        entries.sort_by(|a, b| compare_naturally(a.0, b.0));
        for (index, (key, value)) in entries.into_iter().enumerate() {
            if index > 0 {
                self.start_line(indent);
            }
            if key.len() > MAX_SIMPLE_KEY_BYTES {
                self.output.push_str("? ");
                self.write_string(key, None);
                self.start_line(indent);
            } else {
                self.write_string(key, None);
            }
            self.output.push(':');
            let inner = if value.is_array() { indent } else { indent + 2 };
            match value {
                Value::Object(map) if !map.is_empty() => self.start_line(inner),
                Value::Array(items) if !items.is_empty() => self.start_line(inner),
                _ => self.output.push(' '),
            }
            self.write_node(value, inner);
        }
    }

    /// `indent` is absent for a key, which must stay on one line.
    fn write_string(&mut self, text: &str, indent: Option<usize>) {
        let printable = text.chars().all(|c| c == '\n' || is_printable(c));
        if text.contains('\n') {
            let fits_block = printable && !text.ends_with(' ') && !text.contains(" \n") && !text.trim().is_empty();
            return match indent {
                Some(indent) if fits_block => self.write_literal(text, indent),
                _ => self.write_double_quoted(text, indent),
            };
        }
        if !printable || reads_as_other_type(text) {
            self.write_double_quoted(text, indent);
        } else if is_safe_unquoted(text) {
            self.write_folded(text, indent);
        } else {
            self.output.push('\'');
            self.write_folded(&text.replace('\'', "''"), indent);
            self.output.push('\'');
        }
    }

    fn write_literal(&mut self, text: &str, indent: usize) {
        self.output.push_str(if text.starts_with([' ', '\n']) { "|2" } else { "|" });
        self.output.push_str(if text.ends_with("\n\n") {
            "+\n"
        } else if text.ends_with('\n') {
            "\n"
        } else {
            "-\n"
        });
        for line in text.split_terminator('\n') {
            self.start_line(if line.is_empty() { 0 } else { indent });
            self.output.push_str(line);
            self.output.push('\n');
        }
    }

    fn write_double_quoted(&mut self, text: &str, indent: Option<usize>) {
        let mut escaped = String::new();
        for c in text.chars() {
            match c {
                '"' | '\\' => escaped.extend(['\\', c]),
                '\n' => escaped.push_str("\\n"),
                '\r' => escaped.push_str("\\r"),
                '\t' => escaped.push_str("\\t"),
                _ if is_printable(c) => escaped.push(c),
                _ => _ = write!(escaped, "\\u{:04X}", u32::from(c)),
            }
        }
        self.output.push('"');
        self.write_folded(&escaped, indent);
        self.output.push('"');
    }

    /// Writes `text`, breaking the line at a single space once it exceeds the width.
    fn write_folded(&mut self, text: &str, indent: Option<usize>) {
        let indent = match indent {
            Some(indent) if self.width != usize::MAX => indent,
            _ => return self.output.push_str(text),
        };
        let mut column = self.output.rsplit('\n').next().unwrap_or_default().chars().count();
        let mut previous = ' ';
        let mut rest = text.chars().peekable();
        while let Some(c) = rest.next() {
            if c == ' ' && previous != ' ' && column > self.width && rest.peek().is_some_and(|next| *next != ' ') {
                self.start_line(indent);
                column = indent;
            } else {
                self.output.push(c);
                column += 1;
            }
            previous = c;
        }
    }
}

fn is_printable(c: char) -> bool {
    !c.is_control() && !matches!(c, '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

/// Whether `text` would not parse as a string. Includes dates and base 60 numbers such as `12:30`, as in YAML 1.1.
fn reads_as_other_type(text: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    let integer_part = text.trim_start_matches(['+', '-']).split('.').next().unwrap_or_default();
    let is_base_60 = integer_part.split_once(':').is_some_and(|(first, rest)| {
        is_digits(first)
            && rest.split(':').all(|part| is_digits(part) && (part.len() == 1 || (part.len() == 2 && part < "60")))
    });
    let date_parts: Vec<_> = text.split(['T', 't', ' ']).next().unwrap_or_default().splitn(3, '-').collect();
    let is_date = date_parts.len() == 3 && date_parts[0].len() == 4 && date_parts.iter().all(|part| is_digits(part));
    is_base_60 || is_date || text == "<<" || !matches!(resolve_plain(text), PlainScalar::String)
}

fn is_safe_unquoted(text: &str) -> bool {
    let lone_indicator =
        text.strip_prefix(['-', '?', ':']).is_some_and(|rest| rest.is_empty() || rest.starts_with(' '));
    !(lone_indicator
        || text.starts_with(|first| " #,[]{}&*!|>'\"%@`".contains(first))
        || text.starts_with("---")
        || text.starts_with("...")
        || text.ends_with([' ', ':'])
        || text.contains(": ")
        || text.contains(" #"))
}

/// Runs of digits compare by value, and letters come after everything else.
fn compare_naturally(a: &str, b: &str) -> Ordering {
    fn split_tokens(mut text: &str) -> impl Iterator<Item = (u8, usize, &str)> {
        std::iter::from_fn(move || {
            let first = text.chars().next()?;
            let digits = text.bytes().take_while(u8::is_ascii_digit).count();
            let token;
            (token, text) = text.split_at(digits.max(first.len_utf8()));
            let number = token.trim_start_matches('0');
            Some(if digits > 0 {
                (1, number.len(), number)
            } else {
                (if first.is_alphabetic() { 2 } else { 0 }, 0, token)
            })
        })
    }
    split_tokens(a).cmp(split_tokens(b)).then_with(|| a.cmp(b))
}
