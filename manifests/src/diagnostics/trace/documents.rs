//! Parses the documents at source locations, with bounded caches.

use std::{rc::Rc, sync::Arc};

use serde_json::Value;

use crate::{
    HashMap,
    diagnostics::location::{Document, SourceLocation, SourceText},
    yaml::{self, Budget, Chunk},
};

const MAX_CACHED_TEXTS: usize = 32;
const MAX_CACHED_VALUES: usize = 1024;

/// The address of a file, the start of a chunk, and a pointer in that chunk.
type ValueKey = (usize, usize, String);

/// Each entry keeps its file, so that the address in its key is not reused.
#[derive(Default)]
pub(in crate::diagnostics) struct DocumentCache {
    texts: HashMap<usize, (Arc<SourceText>, Rc<str>)>,
    values: HashMap<ValueKey, (Arc<SourceText>, Option<Rc<Value>>)>,
}

impl DocumentCache {
    pub fn read_text(&mut self, source: &Arc<SourceText>) -> Rc<str> {
        if self.texts.len() > MAX_CACHED_TEXTS {
            self.texts.clear();
        }
        let decompress = || (source.clone(), source.decompress_text().into());
        self.texts.entry(source.get_content_address()).or_insert_with(decompress).1.clone()
    }

    /// The value at `location`, whose pointer must have only keys and indices.
    pub fn read_value(&mut self, location: &SourceLocation) -> Option<Rc<Value>> {
        let Document { source, chunk, root, .. } = &*location.document;
        let pointer = format!("{root}{}", location.pointer()?);
        let key = (source.get_content_address(), chunk.start, pointer.clone());
        if let Some((_, value)) = self.values.get(&key) {
            return value.clone();
        }
        let documents = yaml::parse_chunk(&self.read_text(source), *chunk, &Budget::default(), &mut 0).ok()?;
        let mut by_index: Value =
            documents.into_iter().map(|document| (document.index.to_string(), document.into_value())).collect();
        let value = by_index.pointer_mut(&pointer).map(|value| Rc::new(value.take()));
        if self.values.len() > MAX_CACHED_VALUES {
            self.values.clear();
        }
        self.values.insert(key, (source.clone(), value.clone()));
        value
    }

    /// Parses every valid document of `source`.
    pub fn parse_file(&mut self, source: &Arc<SourceText>) -> Vec<(SourceLocation, Value)> {
        let text = self.read_text(source);
        yaml::split_chunks(&text).flat_map(|chunk| parse_documents(source, &text, chunk)).collect()
    }
}

/// Parses the documents in `chunk` of `source`, whose text is `text`. Returns none if the chunk is invalid.
pub(super) fn parse_documents(source: &Arc<SourceText>, text: &str, chunk: Chunk) -> Vec<(SourceLocation, Value)> {
    let documents = yaml::parse_chunk(text, chunk, &Budget::default(), &mut 0).unwrap_or_default();
    let locate = |parsed: yaml::ParsedDocument| {
        let document =
            Document { source: source.clone(), chunk, root: format!("/{}", parsed.index), line: parsed.line };
        (SourceLocation::new(document), parsed.into_value())
    };
    documents.into_iter().map(locate).collect()
}
