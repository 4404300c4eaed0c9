//! A string with placeholders, which may be inside base64 at any depth.

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{ValueId, Values};

const PLACEHOLDER_LENGTH: usize = ValueId::PREFIX.len() + ValueId::LENGTH;

/// A sequence of literal text and generated values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Template(Vec<Segment>);

/// A part of a [`Template`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Segment {
    Literal(String),
    /// If only spaces precede it on its line, its other lines are indented likewise.
    Value(ValueId),
    Base64(Template),
}

/// Returns the text that `encoded` is the base64 of. `None` if it is not base64, or encodes binary data.
pub fn decode_text(encoded: &str) -> Option<String> {
    let text = String::from_utf8(STANDARD.decode(encoded).ok()?).ok()?;
    text.chars().all(|character| !character.is_control() || character.is_ascii_whitespace()).then_some(text)
}

/// Iterates over the runs of base64 digits in `text`, each with its padding.
pub fn iter_base64_words(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|character: char| !character.is_ascii_alphanumeric() && !"+/=".contains(character));
    // `=` is padding at the end of a word, and a separator elsewhere.
    words.flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let digit_count = rest.find('=').unwrap_or(rest.len());
            let (word, after) = rest.split_at(rest.len() - rest[digit_count..].trim_start_matches('=').len());
            rest = after;
            (!word.is_empty()).then_some(word)
        })
    })
}

fn is_base64_digit(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '+' | '/')
}

impl FromIterator<Segment> for Template {
    /// Joins adjacent literals.
    fn from_iter<T: IntoIterator<Item = Segment>>(segments: T) -> Self {
        let mut joined = Vec::new();
        for segment in segments {
            match (joined.last_mut(), segment) {
                (_, Segment::Literal(text)) if text.is_empty() => {}
                (Some(Segment::Literal(previous)), Segment::Literal(text)) => previous.push_str(&text),
                (_, segment) => joined.push(segment),
            }
        }
        Self(joined)
    }
}

impl Template {
    /// Returns `None` if `text` has no placeholder.
    pub fn parse(text: &str) -> Option<Self> {
        let mut segments = Vec::new();
        let mut literal_start = 0;
        let mut position = 0;
        while let Some(offset) = text[position..].find(is_base64_digit) {
            let start = position + offset;
            let rest = text[start..].trim_start_matches(is_base64_digit);
            let padding = rest.bytes().take(2).take_while(|byte| *byte == b'=').count();
            position = text.len() - rest.len() + padding;
            if let Some(parsed) = parse_word(&text[start..position]) {
                segments.push(Segment::Literal(text[literal_start..start].into()));
                segments.extend(parsed);
                literal_start = position;
            }
        }
        if segments.is_empty() {
            return None;
        }
        Some(segments.into_iter().chain([Segment::Literal(text[literal_start..].into())]).collect())
    }

    /// Returns the ids of its values, in order.
    pub fn list_ids(&self) -> Vec<&ValueId> {
        let ids = self.0.iter().flat_map(|segment| match segment {
            Segment::Literal(_) => Vec::new(),
            Segment::Value(id) => vec![id],
            Segment::Base64(inner) => inner.list_ids(),
        });
        ids.collect()
    }

    /// Whether it is one value and nothing else, possibly encoded.
    pub fn is_single_value(&self) -> bool {
        match &self.0[..] {
            [Segment::Value(_)] => true,
            [Segment::Base64(inner)] => inner.is_single_value(),
            _ => false,
        }
    }

    /// Returns the text with each value replaced by what `get_value` returns for it.
    pub fn fill<E>(&self, get_value: &impl Fn(&ValueId) -> Result<String, E>) -> Result<String, E> {
        let mut text = String::new();
        for segment in &self.0 {
            let part = match segment {
                Segment::Literal(literal) => literal.clone(),
                Segment::Value(id) => get_value(id)?.replace('\n', &format_line_break(&text)),
                Segment::Base64(inner) => STANDARD.encode(inner.fill(get_value)?),
            };
            text.push_str(&part);
        }
        Ok(text)
    }

    /// Returns the values with which [`Self::fill`] gives exactly `text`, if there are any.
    pub fn extract(&self, text: &str) -> Option<Values> {
        let mut values = Values::new();
        self.extract_into(text, &mut values)?;
        Some(values)
    }

    fn extract_into(&self, text: &str, values: &mut Values) -> Option<()> {
        let mut position = 0;
        for (index, segment) in self.0.iter().enumerate() {
            let rest = &text[position..];
            let line_break = format_line_break(&text[..position]);
            let part = match (segment, &self.0[index + 1..]) {
                (Segment::Literal(literal), _) => Some(literal.as_str()).filter(|literal| rest.starts_with(literal))?,
                (_, []) => rest,
                (_, [Segment::Literal(suffix)]) => rest.strip_suffix(suffix)?,
                (_, [Segment::Literal(next), ..]) => &rest[..find_end(rest, next)?],
                // Nothing marks the boundary between adjacent values, unless the first is known.
                (Segment::Value(id), _) => rest.get(..values.get(id)?.len())?,
                _ => return None,
            };
            position += part.len();
            match segment {
                Segment::Literal(_) => {}
                Segment::Value(id) => {
                    let value = part.replace(&line_break, "\n");
                    if *values.entry(id.clone()).or_insert_with(|| value.clone()) != value {
                        return None;
                    }
                }
                Segment::Base64(inner) => {
                    inner.extract_into(&String::from_utf8(STANDARD.decode(part).ok()?).ok()?, values)?;
                }
            }
        }
        (position == text.len()).then_some(())
    }

    /// Like [`Self::extract`], but if other lines of `text` differ, returns the values of the lines that match exactly
    /// one line of it. A line that is nothing but a value matches none.
    pub fn extract_by_line(&self, text: &str) -> Values {
        if let Some(values) = self.extract(text) {
            return values;
        }
        if let [Segment::Base64(inner)] = &self.0[..] {
            return decode_text(text).map(|text| inner.extract_by_line(&text)).unwrap_or_default();
        }
        let own_text = self.to_string();
        let mut values = Values::new();
        for line in own_text.lines().filter_map(|line| Self::parse(line.trim())).filter(|line| !line.is_single_value())
        {
            let mut matches = text.lines().filter_map(|candidate| line.extract(candidate.trim()));
            if let Some(first) = matches.next()
                && matches.all(|other| other == first)
            {
                values.extend(first);
            }
        }
        values
    }
}

impl std::fmt::Display for Template {
    /// Writes the text with its placeholders.
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(&self.fill(&|id| Ok(id.to_placeholder()))?)
    }
}

/// Returns where the value at the start of `text` ends, given that `next` follows it. A PEM block ends after its footer.
fn find_end(text: &str, next: &str) -> Option<usize> {
    let footer = text.find("-----END ").filter(|_| text.starts_with("-----BEGIN ")).unwrap_or(0);
    let minimum =
        text[footer..].match_indices("-----").nth(1).filter(|_| footer > 0).map_or(0, |(end, _)| footer + end);
    Some(minimum + text[minimum..].find(next)?)
}

/// Returns a line break, followed by the last line of `preceding` if that has only spaces.
fn format_line_break(preceding: &str) -> String {
    let unindented = preceding.trim_end_matches(' ');
    if unindented.is_empty() || unindented.ends_with('\n') {
        format!("\n{}", &preceding[unindented.len()..])
    } else {
        "\n".into()
    }
}

/// Parses a run of base64 digits. Returns `None` if it neither has nor encodes a placeholder.
fn parse_word(word: &str) -> Option<Vec<Segment>> {
    if word.len() < PLACEHOLDER_LENGTH {
        return None;
    }
    let Some((before, after)) = word.split_once(ValueId::PREFIX) else {
        return Some(vec![Segment::Base64(Template::parse(&decode_text(word)?)?)]);
    };
    let (id, rest) = after.split_at_checked(ValueId::LENGTH)?;
    if !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return None;
    }
    let mut segments = vec![Segment::Literal(before.into()), Segment::Value(ValueId(id.into()))];
    segments.extend(parse_word(rest).unwrap_or_else(|| vec![Segment::Literal(rest.into())]));
    Some(segments)
}
