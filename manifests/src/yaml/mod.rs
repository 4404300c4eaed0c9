//! Reads YAML as kubectl does: YAML 1.1 scalars, merge keys, the last duplicate key wins, documents split at `---`.

pub mod kyaml;
mod leaves;
mod normalize;
mod outline;
mod parse;
mod scalar;
mod write;

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

pub(crate) use leaves::list_scalars;
pub(crate) use outline::{Outline, Position, build_outline};
pub(crate) use parse::{Budget, ParsedDocument, parse_chunk};
pub(crate) use write::to_folded_string;
pub use write::to_string;

/// A syntax error, or a limit that the text exceeds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// The 1-based line in the file.
    pub line: u32,
    /// Never quotes the input, which may be a secret.
    pub message: String,
}

/// A byte range of a file that can be parsed independently.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Chunk {
    pub start: usize,
    pub end: usize,
    pub first_line: u32,
}

impl Chunk {
    /// The chunk's part of the file's `text`, without a byte order mark.
    pub fn get_text(self, text: &str) -> &str {
        text[self.start..self.end].trim_start_matches('\u{feff}')
    }
}

/// Decodes a file to text in which every line ends with `\n`.
pub(crate) fn decode(bytes: &[u8]) -> Result<String, Error> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    let mut text =
        if text.contains('\r') { text.replace("\r\n", "\n").replace('\r', "\n") } else { Cow::into_owned(text) };
    if let Some(index) = text.find(if malformed { '\u{fffd}' } else { '\0' }) {
        let line = text[..index].matches('\n').count() as u32 + 1;
        let message = "the file is not UTF-8 text (or UTF-16 with a byte order mark); save it as UTF-8".to_owned();
        return Err(Error { line, message });
    }
    if !text.ends_with('\n') {
        text.push('\n');
    }
    Ok(text)
}

/// Splits `text` at `---` lines as kubectl does, so that an error in one document hides none in the next. Chunks
/// without content are omitted.
pub(crate) fn split_chunks(text: &str) -> impl Iterator<Item = Chunk> {
    let json = split_json_stream(text);
    let mut lines = text.split_inclusive('\n').zip(1..).take(if json.is_empty() { usize::MAX } else { 0 });
    let mut offset = 0;
    let yaml = std::iter::from_fn(move || {
        let mut chunk: Option<Chunk> = None;
        for (raw_line, line_number) in lines.by_ref() {
            let start = offset;
            offset += raw_line.len();
            let line = raw_line.trim_start_matches('\u{feff}');
            if line.strip_prefix("---").is_some_and(is_blank) {
                if chunk.is_some() {
                    break;
                }
            } else if chunk.is_some() || !(is_blank(line) || line.starts_with("%YAML")) {
                chunk.get_or_insert(Chunk { start, end: 0, first_line: line_number }).end = offset;
            }
        }
        chunk
    });
    json.into_iter().chain(yaml)
}

/// A likely cause of a syntax error in `text`, for cases in which the parser's message is misleading.
pub(crate) fn guess_error_cause(text: &str) -> Option<&'static str> {
    let causes = [
        ("<<<<<<< ", "the file has the markers of an unresolved merge conflict"),
        ("```", "the document has a Markdown code fence"),
        (":\u{a0}", "the document has a no-break space after a colon; use a plain space"),
        ("{{", "if this is a template, render it first or name it in .musterignore"),
    ];
    causes.into_iter().find_map(|(marker, cause)| text.contains(marker).then_some(cause))
}

fn is_blank(line: &str) -> bool {
    matches!(line.trim_start().chars().next(), None | Some('#'))
}

/// Splits concatenated JSON objects, as `jq` prints them. kubectl accepts them although they are not YAML.
fn split_json_stream(text: &str) -> Vec<Chunk> {
    if !text.trim_start().starts_with('{') {
        return Vec::new();
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut chunks = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    while let Some(value) = stream.next() {
        if value.is_err() {
            return Vec::new();
        }
        let end = stream.byte_offset();
        chunks.push(Chunk { start, end, first_line });
        if chunks.len() > crate::limits::MAX_DOCUMENTS {
            break;
        }
        first_line += text[start..end].matches('\n').count() as u32;
        start = end;
    }
    chunks
}

/// Parses every non-empty document of a file.
pub fn from_slice(bytes: &[u8]) -> Result<Vec<Value>, Error> {
    parse_documents(bytes, scalar::read_scalar)
}

fn parse_documents(bytes: &[u8], read_scalar: parse::ScalarReader) -> Result<Vec<Value>, Error> {
    let text = decode(bytes)?;
    let budget = Budget::default();
    let mut documents = Vec::new();
    for chunk in split_chunks(&text) {
        let parsed = parse::parse_chunk_with(&text, chunk, &budget, &mut 0, read_scalar)?;
        documents.extend(parsed.into_iter().map(ParsedDocument::into_value));
    }
    Ok(documents)
}

/// Parses the documents of `chunk` with every scalar as its source text. The result maps each document's index to it.
pub(crate) fn parse_literals(text: &str, chunk: Chunk) -> Result<Value, Error> {
    let documents = parse::parse_chunk_with(text, chunk, &Budget::default(), &mut 0, |text, _, _| Ok(text.into()))?;
    Ok(documents.into_iter().map(|document| (document.index.to_string(), document.into_value())).collect())
}

/// Parses every non-empty document of a file, each with a function that returns the line of a JSON Pointer in it.
#[expect(clippy::type_complexity, reason = "an alias cannot name the closure")]
pub(crate) fn parse_with_lines(bytes: &[u8]) -> Result<Vec<(Value, impl Fn(&str) -> u32 + use<>)>, Error> {
    let text = decode(bytes)?;
    let budget = Budget::default();
    let mut documents = Vec::new();
    for chunk in split_chunks(&text) {
        let parsed = parse_chunk(&text, chunk, &budget, &mut 0)?;
        let outline = std::rc::Rc::new(build_outline(&text, chunk));
        for document in parsed {
            let ParsedDocument { index, line, .. } = document;
            let outline = outline.clone();
            let find_line = move |pointer: &str| {
                outline.find_position(&format!("/{index}{pointer}")).map_or(line, |position| position.line)
            };
            documents.push((document.into_value(), find_line));
        }
    }
    Ok(documents)
}

/// Parses the first document of `text` within the size limit of one object. Later documents need only be valid.
pub(crate) fn parse_first_object(text: &str) -> Result<Value, Error> {
    let text = decode(text.as_bytes())?;
    let budget = Budget::default();
    let mut first = None;
    for chunk in split_chunks(&text) {
        first = first.or(parse_chunk(&text, chunk, &budget, &mut 0)?.into_iter().next());
    }
    first.map_or(Ok(Value::Null), ParsedDocument::into_object)
}

#[cfg(test)]
mod tests;
