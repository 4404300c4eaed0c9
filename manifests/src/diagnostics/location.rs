//! Source locations. No span is stored per field: a location is a document and a JSON Pointer, and the document is
//! parsed again when its line is needed.

use std::fmt;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

use serde::Serialize;

use super::trace::{LoadedInputs, Tracer};
use crate::HashMap;
use crate::yaml::{self, Chunk, Outline, Position};

/// A file and a line in it, counted from 1.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Origin {
    /// The path, relative to the directory that muster reads.
    pub file: Arc<str>,
    /// The line number.
    pub line: u32,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// The [`Origin`] of a document. It is resolved when it is shown, since that may parse a build's inputs.
#[derive(Clone)]
pub struct LazyOrigin(SourceLocation);

impl LazyOrigin {
    /// The document's first line, in the user's file.
    pub fn resolve(&self) -> Origin {
        self.0.origin()
    }
}

impl fmt::Display for LazyOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.resolve().fmt(f)
    }
}

impl fmt::Debug for LazyOrigin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Equal origins resolve to the same line. Two in different parses of a Kustomize output are never equal.
impl PartialEq for LazyOrigin {
    fn eq(&self, other: &Self) -> bool {
        let [a, b] = [self, other].map(|origin| {
            let Document { source, line, .. } = &*origin.0.document;
            (&source.path, line, source.get_inputs().map(std::ptr::from_ref))
        });
        a == b
    }
}

impl Serialize for LazyOrigin {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.resolve().serialize(serializer)
    }
}

/// A file's path and text. The text is compressed, since only diagnostics and reparsing read it.
pub(crate) struct SourceText {
    pub path: Arc<str>,
    content: Arc<Content>,
}

/// What a [`SourceText`] shares with its aliases.
struct Content {
    compressed: Box<[u8]>,
    /// For a Kustomize output: the files from which it was built.
    inputs: OnceLock<Box<LoadedInputs>>,
}

impl SourceText {
    /// Stores `text` compressed, since it is needed only to render a diagnostic or to parse the file again.
    pub fn new(path: Arc<str>, text: &str) -> Arc<Self> {
        let compressed = zstd::bulk::compress(text.as_bytes(), 1).expect("compressing into memory cannot fail");
        let content = Content { compressed: compressed.as_slice().into(), inputs: OnceLock::new() };
        Arc::new(Self { path, content: content.into() })
    }

    /// Returns the file's text.
    pub fn decompress_text(&self) -> String {
        let bytes = zstd::decode_all(&*self.content.compressed).expect("compressed by `new`");
        String::from_utf8(bytes).expect("compressed from text")
    }

    /// Records the files from which this output was built. Only the first call has an effect.
    pub fn set_inputs(&self, load_inputs: impl FnOnce() -> LoadedInputs) {
        self.content.inputs.get_or_init(|| load_inputs().into());
    }

    pub(super) fn get_inputs(&self) -> Option<&LoadedInputs> {
        self.content.inputs.get().map(Box::as_ref)
    }

    /// Equal for a file and its aliases.
    pub(super) fn get_content_address(&self) -> usize {
        Arc::as_ptr(&self.content).addr()
    }

    /// Whether it is a program's output, whose name ends with a remark such as `(rendered)`.
    pub fn is_program_output(&self) -> bool {
        self.path.ends_with(')')
    }
}

/// One object's extent in a file: a YAML document, or an item of a `List`.
pub(crate) struct Document {
    pub source: Arc<SourceText>,
    pub chunk: Chunk,
    /// The object's pointer within the outline of its chunk.
    pub root: String,
    pub line: u32,
}

impl Document {
    /// Returns the location of a whole line, for a file that did not parse.
    pub fn locate_line(source: &Arc<SourceText>, chunk: Chunk, line: u32) -> SourceLocation {
        SourceLocation {
            document: Arc::new(Self { source: source.clone(), chunk, root: String::new(), line }),
            pointer: None,
        }
    }
}

/// A field of a document. A pointer's segment into a list is an index, or `key=value` to find the item by a field.
#[derive(Clone)]
pub(crate) struct SourceLocation {
    pub document: Arc<Document>,
    pointer: Option<String>,
}

impl SourceLocation {
    /// The root of `document`.
    pub fn new(document: Document) -> Self {
        Self { document: Arc::new(document), pointer: Some(String::new()) }
    }

    /// The first line of the file at `path`, for an error about a file whose text is unavailable.
    pub fn from_file(path: &str) -> Self {
        Document::locate_line(&SourceText::new(path.into(), ""), Chunk::default(), 1)
    }

    /// `path` is one or more pointer segments, with or without a leading `/`.
    pub fn join(&self, path: impl fmt::Display) -> Self {
        let path = path.to_string();
        let slash = if path.is_empty() || path.starts_with('/') { "" } else { "/" };
        Self {
            document: self.document.clone(),
            pointer: self.pointer.as_ref().map(|base| format!("{base}{slash}{path}")),
        }
    }

    /// The same location in a [`SourceText`] at another address, so that diagnostics at the two can be told apart.
    pub fn create_alias(&self) -> Self {
        let Document { source, chunk, root, line } = &*self.document;
        let source = Arc::new(SourceText { path: source.path.clone(), content: source.content.clone() });
        let document = Document { source, chunk: *chunk, root: root.clone(), line: *line };
        Self { document: Arc::new(document), pointer: self.pointer.clone() }
    }

    /// Whether both are the same field of the same parsed document.
    pub fn is_same(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.document, &other.document) && self.pointer == other.pointer
    }

    /// The path of the file, relative to the directory that is read.
    pub fn path(&self) -> &Arc<str> {
        &self.document.source.path
    }

    /// The field `name` beside this one.
    pub fn to_sibling(&self, name: &str) -> Self {
        let to_pointer = |pointer: &str| format!("{}/{name}", pointer.rsplit_once('/').unwrap_or_default().0);
        Self { document: self.document.clone(), pointer: self.pointer().map(to_pointer) }
    }

    /// The root of its document.
    pub(super) fn to_document_root(&self) -> Self {
        Self { document: self.document.clone(), pointer: Some(String::new()) }
    }

    /// The first line of the document, in the user's file. For a Kustomize output this parses the build's inputs.
    pub fn origin(&self) -> Origin {
        if self.document.source.get_inputs().is_none() {
            return Origin { file: self.path().clone(), line: self.document.line };
        }
        Locator::default().find_origin(&self.to_document_root())
    }

    /// Defers [`Self::origin`].
    pub fn to_lazy_origin(&self) -> LazyOrigin {
        LazyOrigin(self.clone())
    }

    /// The last segment of the pointer, which names the field at this location.
    pub fn get_field_name(&self) -> &str {
        self.pointer().and_then(|pointer| pointer.rsplit('/').next()).unwrap_or_default()
    }

    /// The JSON Pointer within the document. `None` if the location is only a line.
    pub fn pointer(&self) -> Option<&str> {
        self.pointer.as_deref()
    }
}

const MAX_CACHED_OUTLINES: usize = 256;

/// Resolves locations to lines. It caches the last file, so call it in file order.
#[derive(Default)]
pub(crate) struct Locator {
    source: Option<Arc<SourceText>>,
    text: String,
    line_starts: Vec<usize>,
    /// The outlines of recently used chunks, by start offset.
    outlines: HashMap<usize, Outline>,
    tracer: Tracer,
}

impl Locator {
    fn load_file(&mut self, source: &Arc<SourceText>) {
        if !self.source.as_ref().is_some_and(|open| Arc::ptr_eq(&open.content, &source.content)) {
            let text = source.decompress_text();
            self.line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(offset, _)| offset + 1)).collect();
            self.source = Some(source.clone());
            self.text = text;
            self.outlines.clear();
        }
    }

    /// Resolves `location` to a line and a column range. Falls back to the document's first line.
    pub fn find_position(&mut self, location: &SourceLocation) -> Position {
        let document = &location.document;
        self.load_file(&document.source);
        let whole_line = Position { line: document.line, start: 0, width: 0 };
        let Some(pointer) = location.pointer() else { return whole_line };
        if self.outlines.len() > MAX_CACHED_OUTLINES {
            self.outlines.clear();
        }
        let outline = self
            .outlines
            .entry(document.chunk.start)
            .or_insert_with(|| yaml::build_outline(&self.text, document.chunk));
        outline.find_position(&format!("{}{pointer}", document.root)).unwrap_or(whole_line)
    }

    /// The value at `location`, whose pointer must have only keys and indices.
    pub fn read_value(&mut self, location: &SourceLocation) -> Option<std::rc::Rc<serde_json::Value>> {
        self.tracer.documents.read_value(location)
    }

    /// Resolves `location` to a line in the user's file.
    pub fn find_origin(&mut self, location: &SourceLocation) -> Origin {
        let location = self.tracer.trace_location(location, None);
        Origin { file: location.path().clone(), line: self.find_position(&location).line }
    }

    /// Returns the line of `position` in the last file, and the position's range in that line. A long line is cut to
    /// `CONTEXT` bytes on each side.
    pub fn get_excerpt(&self, position: Position, chunk: Chunk) -> (&str, Range<usize>) {
        const CONTEXT_BYTES: usize = 120;
        let line_start =
            self.line_starts.get(position.line.saturating_sub(1) as usize).copied().unwrap_or(self.text.len());
        let line_end = self.line_starts.get(position.line as usize).map_or(self.text.len(), |next| next - 1);
        // JSON documents can share a line, and the next one may be a Secret.
        let min_offset = line_start.max(chunk.start).min(line_end);
        let max_offset = line_end.min(chunk.end.max(line_start));
        let clamp = |offset: usize| self.text.floor_char_boundary(offset.max(min_offset).min(max_offset));
        let mark_start = clamp(position.start);
        let start = clamp(mark_start.saturating_sub(CONTEXT_BYTES));
        let end = clamp(mark_start + CONTEXT_BYTES);
        let mark_end = if position.width == 0 { end } else { clamp(mark_start + position.width).min(end) };
        (&self.text[start..end], mark_start - start..mark_end - start)
    }

    /// The text of the chunk that contains `location`.
    pub fn read_chunk_text(&mut self, location: &SourceLocation) -> &str {
        self.load_file(&location.document.source);
        location.document.chunk.get_text(&self.text)
    }
}
