//! The parts of Go's `fmt` and `strconv` packages that templates use.

use std::fmt::Write;

use super::{Engine, Result, Value, check_length, fail};

/// The largest width or precision of a `printf` verb.
const MAX_WIDTH: usize = 10_000;

/// Formats `value` as `%v` does, which uses an exponent from a million on.
pub(super) fn format_float(value: f64) -> String {
    if value.is_infinite() {
        (if value > 0.0 { "+Inf" } else { "-Inf" }).to_owned()
    } else if value == 0.0 || value.is_nan() || (1e-4..1e6).contains(&value.abs()) {
        value.to_string()
    } else {
        convert_exponent(&format!("{value:e}"))
    }
}

/// Rewrites Rust's exponent in `text` as Go's, which has a sign and at least two digits.
fn convert_exponent(text: &str) -> String {
    let parts = text.split_once('e').and_then(|(mantissa, exponent)| Some((mantissa, exponent.parse::<i32>().ok()?)));
    parts.map_or_else(|| text.to_owned(), |(mantissa, exponent)| format!("{mantissa}e{exponent:+03}"))
}

/// Go's `strconv.Quote`.
pub(super) fn quote_string(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        let code = u32::from(character);
        let is_invisible = matches!(code, 0xad | 0x200b..=0x200f | 0x202a..=0x202e | 0x2060..=0x206f | 0xfeff);
        if let Some(index) = "\x07\x08\x0c\n\r\t\x0b\\\"".find(character) {
            quoted.extend(['\\', char::from(b"abfnrtv\\\""[index])]);
        } else if character.is_ascii_control() {
            _ = write!(quoted, "\\x{code:02x}");
        } else if character != ' ' && (character.is_control() || character.is_whitespace() || is_invisible) {
            _ = write!(quoted, "\\u{code:04x}");
        } else {
            quoted.push(character);
        }
    }
    quoted + "\""
}

pub(super) fn encode_hex(bytes: &[u8]) -> String {
    bytes.iter().fold(String::new(), |mut text, byte| {
        _ = write!(text, "{byte:02x}");
        text
    })
}

/// One `%` directive.
struct Directive<'a> {
    flags: &'a str,
    width: usize,
    precision: Option<usize>,
    /// The 1-based index in `%[2]s`.
    argument_number: Option<usize>,
    verb: char,
}

/// Parses the directive at the start of `rest`, which follows a `%`, and advances `rest` past it.
fn parse_directive<'a>(rest: &mut &'a str) -> Option<Directive<'a>> {
    fn consume_characters<'a>(rest: &mut &'a str, allowed: &str) -> &'a str {
        let consumed;
        (consumed, *rest) = rest.split_at(rest.len() - rest.trim_start_matches(|c| allowed.contains(c)).len());
        consumed
    }
    let consume_number = |rest: &mut &'a str| match consume_characters(rest, "0123456789") {
        "" => Some(0),
        digits => digits.parse::<usize>().ok().filter(|number| *number <= MAX_WIDTH),
    };
    let flags = consume_characters(rest, "+- 0");
    let width = consume_number(rest)?;
    let precision = if consume_characters(rest, ".").is_empty() { None } else { Some(consume_number(rest)?) };
    let mut argument_number = None;
    if let Some((number, after)) = rest.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        (argument_number, *rest) = (Some(number.parse().ok().filter(|number| *number > 0)?), after);
    }
    let verb = rest.chars().next().filter(|verb| "%vTtsqdboxXcfFeg".contains(*verb))?;
    *rest = &rest[1..];
    Some(Directive { flags, width, precision, argument_number, verb })
}

impl Engine {
    /// Go's `fmt.Sprintf`. As in Go, a mismatch of verbs and `arguments` is described in the result.
    pub(super) fn format_arguments(&mut self, format: &str, arguments: &[Value]) -> Result<String> {
        let mut output = String::new();
        let (mut rest, mut index, mut is_reordered) = (format, 0, false);
        while let Some((text, after)) = rest.split_once('%') {
            self.append_text(&mut output, text)?;
            rest = after;
            let Some(directive) = parse_directive(&mut rest) else {
                return fail("the format has an unsupported verb, flag or width");
            };
            if directive.verb == '%' {
                output.push('%');
                continue;
            }
            if let Some(number) = directive.argument_number {
                (index, is_reordered) = (number - 1, true);
            }
            let text = match arguments.get(index) {
                Some(argument) => self.format_argument(&directive, argument, 0)?,
                None => format!("%!{}(MISSING)", directive.verb),
            };
            self.append_text(&mut output, &text)?;
            index = index.saturating_add(1);
        }
        self.append_text(&mut output, rest)?;
        if !is_reordered && index < arguments.len() {
            for (offset, argument) in arguments[index..].iter().enumerate() {
                let text = self.format_with_type(argument)?;
                output.push_str(if offset == 0 { "%!(EXTRA " } else { ", " });
                self.append_text(&mut output, &text)?;
            }
            output.push(')');
        }
        Ok(output)
    }

    fn format_with_type(&mut self, value: &Value) -> Result<String> {
        let text = self.format_value(value)?;
        Ok(if matches!(value, Value::Nil) { text } else { format!("{}={text}", value.get_type_name()) })
    }

    fn format_argument(&mut self, directive: &Directive, value: &Value, depth: usize) -> Result<String> {
        let Directive { flags, width, precision, verb, .. } = *directive;
        self.charge(value.get_shallow_cost() + flags.len() + width + precision.unwrap_or(0))?;
        let truncate = |text: &str| text.chars().take(precision.unwrap_or(usize::MAX)).collect::<String>();
        let mut text = match (verb, value) {
            ('T', _) => value.get_type_name().to_owned(),
            ('s' | 'v', Value::String(text)) => truncate(text),
            ('v' | 'g', Value::Float(_)) if precision.is_some() => return fail("%g and %v take no precision; use %f"),
            ('v', _) | ('t', Value::Bool(_)) | ('g', Value::Float(_)) => self.format_value(value)?,
            ('q', Value::String(text)) => quote_string(&truncate(text)),
            ('x' | 'X', Value::String(text)) => encode_hex(text.as_bytes()),
            ('d' | 'b' | 'o' | 'x' | 'X', Value::Int(number)) => {
                let (magnitude, sign) = (number.unsigned_abs(), if *number < 0 { "-" } else { "" });
                let digit_count = precision.unwrap_or(0);
                match verb {
                    'd' => format!("{sign}{magnitude:0digit_count$}"),
                    'b' => format!("{sign}{magnitude:0digit_count$b}"),
                    'o' => format!("{sign}{magnitude:0digit_count$o}"),
                    _ => format!("{sign}{magnitude:0digit_count$x}"),
                }
            }
            ('c' | 'q', Value::Int(code)) => {
                let character = u32::try_from(*code).ok().and_then(char::from_u32).unwrap_or('\u{fffd}');
                if verb == 'c' { character.to_string() } else { format!("{character:?}") }
            }
            ('f' | 'F', Value::Float(number)) => format!("{number:.*}", precision.unwrap_or(6)),
            ('e', Value::Float(number)) => convert_exponent(&format!("{number:.*e}", precision.unwrap_or(6))),
            (_, Value::List(_) | Value::Map(_)) => return self.format_container(directive, value, depth),
            _ => return Ok(format!("%!{verb}({})", self.format_with_type(value)?)),
        };
        if verb == 'X' {
            text.make_ascii_uppercase();
        }
        let is_number = matches!(value, Value::Int(_) | Value::Float(_)) && !"Tcq".contains(verb);
        if is_number && verb != 'v' && !text.starts_with('-') && flags.contains(['+', ' ']) {
            text.insert(0, if flags.contains('+') { '+' } else { ' ' });
        }
        let padding_length = width.saturating_sub(text.chars().count());
        let (offset, padding) = match (flags.contains('-'), flags.contains('0')) {
            (true, _) => (text.len(), " "),
            (false, true) => (usize::from(is_number && text.starts_with(['+', '-', ' '])), "0"),
            (false, false) => (0, " "),
        };
        text.insert_str(offset, &padding.repeat(padding_length));
        Ok(text)
    }

    /// Applies `directive` to each key and value in `container`.
    fn format_container(&mut self, directive: &Directive, container: &Value, depth: usize) -> Result<String> {
        if depth > crate::limits::MAX_DEPTH {
            return Err(super::Error::TooDeep);
        }
        let (mut text, entries): (String, Vec<_>) = match container {
            Value::Map(map) => {
                ("map[".into(), map.list_entries().into_iter().map(|(key, item)| (Some(key.into()), item)).collect())
            }
            Value::List(items) => ("[".into(), items.iter().map(|item| (None, item.clone())).collect()),
            _ => unreachable!("the caller passes a list or a map"),
        };
        for (index, (key, item)) in entries.iter().enumerate() {
            text.push_str(if index > 0 { " " } else { "" });
            if let Some(key) = key {
                text += &(self.format_argument(directive, key, depth + 1)? + ":");
            }
            text += &self.format_argument(directive, item, depth + 1)?;
            check_length(text.len())?;
        }
        Ok(text + "]")
    }
}
