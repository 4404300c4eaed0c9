//! Lists the patches of a kustomization, each located in its file, also if it is inline.

use muster_object::pod::iter_items;
use regex_lite::Regex;
use serde_json::Value;

use super::{
    documents::{DocumentCache, parse_documents},
    fields::{FieldMatch, FieldPath},
    index::{IndexedObject, LoadedInputs, Scope},
};
use crate::{
    diagnostics::location::SourceLocation,
    json,
    yaml::{self, Budget, Chunk},
};

/// A strategic merge patch, or the operations of a JSON patch.
pub(super) struct LocatedPatch<'a> {
    location: SourceLocation,
    /// Whether `location` is only that of the string that contains the patch.
    is_opaque: bool,
    value: Value,
    target: &'a Value,
}

/// The patches of `kustomization`, which is at `scope`, in the order in which they are applied.
pub(super) fn list_patches<'a>(
    inputs: &LoadedInputs,
    scope: &Scope,
    kustomization: &'a Value,
    documents: &mut DocumentCache,
) -> Vec<LocatedPatch<'a>> {
    let mut patches = Vec::new();
    for field in ["patchesStrategicMerge", "patches", "patchesJson6902"] {
        for (index, entry) in iter_items(&kustomization[field]).enumerate() {
            let location = scope.location.join(format!("{field}/{index}"));
            let target = &entry["target"];
            let reference = entry.as_str().or(entry["path"].as_str());
            let file = scope.directory.as_ref().zip(reference).and_then(|(base, path)| inputs.find_file(base, path));
            if let Some(file) = file {
                let parsed = documents.parse_file(file).into_iter();
                patches.extend(parsed.map(|(location, value)| LocatedPatch {
                    location,
                    is_opaque: false,
                    value,
                    target,
                }));
            } else if let Some(text) = entry.as_str() {
                patches.extend(parse_inline_patches(&location, text, target, documents));
            } else if let Some(text) = entry["patch"].as_str() {
                patches.extend(parse_inline_patches(&location.join("patch"), text, target, documents));
            }
        }
    }
    patches
}

/// Parses `patch_text`, the string at `location`. The lines of a literal block are valid YAML where they stand, so
/// those are used if they have the same value.
fn parse_inline_patches<'a>(
    location: &SourceLocation,
    patch_text: &str,
    target: &'a Value,
    documents: &mut DocumentCache,
) -> Vec<LocatedPatch<'a>> {
    let source = &location.document.source;
    let text = documents.read_text(source);
    let enclosing = location.document.chunk;
    let pointer = format!("{}{}", location.document.root, location.pointer().unwrap_or_default());
    let Some(position) = yaml::build_outline(&text, enclosing).find_position(&pointer) else { return Vec::new() };
    let line_ends = text[enclosing.start..enclosing.end].match_indices('\n').map(|(end, _)| enclosing.start + end + 1);
    let line_starts: Vec<_> = [enclosing.start].into_iter().chain(line_ends).collect();
    let find_line_start = |line: u32| line_starts.get(line.checked_sub(enclosing.first_line)? as usize).copied();
    let mut patches = Vec::new();
    for chunk in yaml::split_chunks(patch_text) {
        let line_count = chunk.get_text(patch_text).lines().count() as u32;
        for parsed in yaml::parse_chunk(patch_text, chunk, &Budget::default(), &mut 0).unwrap_or_default() {
            let value = parsed.into_value();
            // A block starts below its key, and a list item's position is already in the block.
            let in_place = [position.line + 1, position.line].into_iter().find_map(|block_line| {
                let first_line = block_line + chunk.first_line - 1;
                let (start, end) = (find_line_start(first_line)?, find_line_start(first_line + line_count)?);
                let candidates = parse_documents(source, &text, Chunk { start, end, first_line });
                candidates.into_iter().find_map(|(location, candidate)| (candidate == value).then_some(location))
            });
            let is_opaque = in_place.is_none();
            patches.push(LocatedPatch {
                location: in_place.unwrap_or_else(|| location.clone()),
                is_opaque,
                value,
                target,
            });
        }
    }
    patches
}

/// Whether `selector` has no `key=value` term that `labels` contradict. Other terms are not evaluated.
fn may_select(selector: &str, labels: &Value) -> bool {
    let mut terms = selector.split(',').filter(|term| !term.contains('!')).filter_map(|term| term.split_once('='));
    terms.all(|(key, value)| labels[key.trim()] == value.trim_start_matches('=').trim())
}

impl LocatedPatch<'_> {
    /// Whether it may select `object`, whose final form is `output`.
    pub fn applies_to(&self, object: &IndexedObject, output: &Value) -> bool {
        let final_name = json::get_string(output, "/metadata/name");
        let final_namespace = json::get_string(output, "/metadata/namespace");
        let names = || object.names.iter().map(String::as_str).chain([final_name]);
        let namespaces = || object.namespaces.iter().map(String::as_str).chain([final_namespace]);
        if self.target.is_null() {
            let namespace = json::get_string(&self.value, "/metadata/namespace");
            return self.value["kind"] == *object.kind
                && names().any(|name| self.value["metadata"]["name"] == name)
                && (["", "default"].contains(&namespace) || namespaces().any(|known| known == namespace));
        }
        let matches_any = |field: &str, values: &mut dyn Iterator<Item = &str>| {
            let Some(pattern) = self.target[field].as_str().filter(|pattern| !pattern.is_empty()) else { return true };
            let Ok(pattern) = Regex::new(&format!("^(?:{pattern})$")) else { return false };
            values.filter(|value| pattern.is_match(value)).count() > 0
        };
        matches_any("kind", &mut [&*object.kind].into_iter())
            && matches_any("name", &mut names())
            && matches_any("namespace", &mut namespaces())
            && may_select(json::get_string(self.target, "/labelSelector"), &output["metadata"]["labels"])
            && may_select(json::get_string(self.target, "/annotationSelector"), &output["metadata"]["annotations"])
    }

    /// How far the patch, or each of its operations, has the field at `path`.
    pub fn match_field(&self, path: &FieldPath) -> Vec<FieldMatch> {
        let mut matches = match &self.value {
            Value::Array(operations) => (operations.iter().enumerate())
                .filter_map(|(index, operation)| path.match_operation(&self.location.join(index), operation))
                .collect(),
            patch => vec![path.match_manifest(&self.location, patch)],
        };
        if self.is_opaque {
            for field_match in &mut matches {
                field_match.location = self.location.clone();
            }
        }
        matches
    }
}
