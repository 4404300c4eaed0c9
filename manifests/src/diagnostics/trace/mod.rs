//! Traces a location in a Kustomize output to the input file that has the document and the field.
//!
//! Kustomize's output names no origins, and asking it for them would change the output. So `index` follows the
//! kustomizations to predict each document's name, and `fields` looks for the field's value in that document and in the
//! patches and transformers above it. A location that cannot be traced stays in the output.

mod documents;
mod fields;
mod index;
mod patches;

use serde_json::Value;

use super::location::SourceLocation;
use crate::json;
use documents::DocumentCache;
use fields::{FieldMatch, FieldPath};
use index::{IndexedObject, Scope};
pub(crate) use index::{InputLoader, LoadedInputs};

/// Traces locations, and caches the documents that it parses.
#[derive(Default)]
pub(crate) struct Tracer {
    pub(super) documents: DocumentCache,
}

impl Tracer {
    /// Returns `location` in the user's files. `declaration` is the document of the App that has the output, whose own
    /// patches may have set the field.
    pub fn trace_location(
        &mut self,
        location: &SourceLocation,
        declaration: Option<&SourceLocation>,
    ) -> SourceLocation {
        self.find_input_location(location, declaration).unwrap_or_else(|| location.clone())
    }

    fn find_input_location(
        &mut self,
        location: &SourceLocation,
        declaration: Option<&SourceLocation>,
    ) -> Option<SourceLocation> {
        let inputs = location.document.source.get_inputs()?;
        let pointer = location.pointer()?;
        let output = self.documents.read_value(&location.to_document_root())?;
        let object = inputs.find_object(&output, &mut self.documents)?;
        let path = FieldPath::resolve(&output, pointer);
        if path.is_root() {
            return Some(object.location.clone());
        }
        let declared = self.documents.read_value(&object.location)?;
        let mut matches = vec![if object.is_generated {
            path.match_generator(&object.location, &declared)
        } else {
            path.match_manifest(&object.location, &declared)
        }];
        let own_scopes = declaration.map(|declaration| self.list_declared_scopes(declaration)).unwrap_or_default();
        for scope in object.scopes.iter().chain(&own_scopes) {
            matches.extend(self.match_scope(inputs, scope, (object, &output), &path));
        }
        path.select_match(matches)
    }

    /// The parts of an App, a Flux Kustomization or an Argo CD Application that have a kustomization's fields.
    fn list_declared_scopes(&mut self, declaration: &SourceLocation) -> Vec<Scope> {
        let spec = self.trace_location(declaration, None).join("spec");
        let Some(value) = self.documents.read_value(&spec) else { return Vec::new() };
        let source_count = value["sources"].as_array().map_or(0, Vec::len);
        let sources = (0..source_count).map(|index| spec.join(format!("sources/{index}/kustomize")));
        let locations = [spec.clone(), spec.join("source/kustomize")].into_iter().chain(sources);
        locations.map(|location| Scope { location, directory: None }).collect()
    }

    /// Matches `path` against what one kustomization does to `object`, whose output is `output`.
    fn match_scope(
        &mut self,
        inputs: &LoadedInputs,
        scope: &Scope,
        (object, output): (&IndexedObject, &Value),
        path: &FieldPath,
    ) -> Vec<FieldMatch> {
        let Some(kustomization) = self.documents.read_value(&scope.location) else { return Vec::new() };
        let mut matches = Vec::new();
        for (location, entry) in index::list_generators(&scope.location, &kustomization, &object.kind) {
            if entry["behavior"].is_string() && object.has_name(json::get_string(entry, "/name")) {
                matches.push(path.match_generator(&location, entry));
            }
        }
        for patch in patches::list_patches(inputs, scope, &kustomization, &mut self.documents) {
            if patch.applies_to(object, output) {
                matches.extend(patch.match_field(path));
            }
        }
        matches.extend(path.match_transformers(&scope.location, &kustomization, object));
        matches
    }
}
