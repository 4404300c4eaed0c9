//! Finds the root kustomization of a Flux Kustomization's path, or generates one.

use muster_manifests::{BuildError, BuildRequest, BuildTool, KUSTOMIZATION_FILES, is_dialect_document, yaml};
use serde_json::{Map, Value, json};

use super::edits::{self, RootKustomization};
use crate::{
    build::{context::BuildContext, inputs::BuildInputs},
    entry::{EntryKind, join_path},
    file_system::Exclusions,
};

/// Adds the files that Flux would build for the directory of `build_inputs`.
pub(in crate::build) fn collect_inputs(
    context: &BuildContext,
    build: &BuildRequest,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    build_inputs.tool = BuildTool::Kustomize;
    let directory = build_inputs.directory.clone();
    let options = &build.tool_options;
    // The copies have applied their sources' exclusions.
    let exclusions = options.copies.is_empty().then(|| Exclusions::new(&context.file_system, &options.filter));
    let mut scanner = Scanner { context, exclusions };
    let mut root = match scanner.find_kustomization(&directory)? {
        Some(name) => {
            let mut root = RootKustomization::read(context, &directory, name)?;
            normalize_fields(&mut root.fields);
            root
        }
        None => {
            let resources = scanner.list_resources(&directory, build_inputs)?;
            RootKustomization::generate(&directory, resources)
        }
    };
    edits::collect_inputs(context, &mut root, &options.kustomize, build_inputs)
}

/// Changes an existing kustomization as Flux does by decoding it into Go types and encoding it again.
fn normalize_fields(fields: &mut Map<String, Value>) {
    fn convert_to_strings(map: &mut Value) {
        let values = map.as_object_mut().into_iter().flat_map(Map::values_mut);
        for value in values.filter(|value| value.is_number() || value.is_boolean()) {
            *value = value.to_string().into();
        }
    }
    fields.retain(|name, _| edits::find_field_name(name).is_some());
    for (name, value) in fields.iter_mut() {
        match (name.as_str(), value) {
            ("images", Value::Array(images)) => images.iter_mut().for_each(convert_to_strings),
            ("commonLabels" | "commonAnnotations", map) => convert_to_strings(map),
            _ => {}
        }
    }
    // This keeps Kustomize from rejecting an empty kustomization, and it shows in the objects of any other.
    if fields.get("resources").and_then(Value::as_array).is_none_or(Vec::is_empty) {
        fields.insert("buildMetadata".into(), json!(["originAnnotations"]));
    }
}

struct Scanner<'a> {
    context: &'a BuildContext<'a>,
    exclusions: Option<Exclusions<'a>>,
}

impl Scanner<'_> {
    fn is_excluded(&mut self, path: &str, is_directory: bool) -> Result<bool, BuildError> {
        self.exclusions.as_mut().map_or(Ok(false), |exclusions| exclusions.is_excluded(path, is_directory))
    }

    /// The name of the kustomization file of `directory`.
    fn find_kustomization(&mut self, directory: &str) -> Result<Option<&'static str>, BuildError> {
        for name in KUSTOMIZATION_FILES {
            if self.context.has_file(directory, name) && !self.is_excluded(&join_path(directory, name), false)? {
                return Ok(Some(name));
            }
        }
        Ok(None)
    }

    /// Lists the YAML files and the kustomizations below `directory`. Flux's artifacts have no symbolic links.
    fn list_resources(&mut self, directory: &str, build_inputs: &mut BuildInputs) -> Result<Vec<String>, BuildError> {
        let context = self.context;
        let mut resources = Vec::new();
        context.file_system.walk_directory(directory, |entry| {
            let is_yaml =
                entry.node.kind == EntryKind::File && [".yaml", ".yml"].iter().any(|end| entry.path.ends_with(end));
            if !(is_yaml || entry.is_directory()) || self.is_excluded(entry.path, !is_yaml)? {
                return Ok(false);
            }
            if is_yaml {
                build_inputs.scanned_files.insert(entry.path.to_owned());
            } else if self.find_kustomization(entry.path)?.is_none() {
                return Ok(true);
            }
            resources.push(format!("./{}", entry.relative_path));
            Ok(false)
        })?;
        // Flux fails for a path that its artifact lacks. An empty output would remove the objects.
        if resources.is_empty()
            && let Some(exclusions) = &mut self.exclusions
            && exclusions.is_directory_excluded(directory)?
        {
            return Err(BuildError::InvalidInput(format!(
                "`{}` is excluded from its source by `.sourceignore`, `ignore` or `sparseCheckout`",
                context.path
            )));
        }
        Ok(resources)
    }
}

/// Checks that the scanned file `bytes` has only objects. If the planner reads it too, as `is_read_directly` says, its
/// clusters, Apps and policies are left out.
pub(in crate::build) fn prepare_scanned_file(bytes: Vec<u8>, is_read_directly: bool) -> Result<Vec<u8>, BuildError> {
    let mut documents = yaml::from_slice(&bytes).map_err(BuildError::from_invalid_input)?;
    let is_empty = |document: &Value| document.is_null() || document.as_object().is_some_and(Map::is_empty);
    if let Some(index) = documents.iter().position(|document| !document["kind"].is_string() && !is_empty(document)) {
        return Err(BuildError::InvalidInput(format!(
            "document {} has no `kind`, and Flux builds every YAML file of a directory without a kustomization.yaml; \
             name the file in .sourceignore",
            index + 1
        )));
    }
    if !is_read_directly || !documents.iter().any(is_dialect_document) {
        return Ok(bytes);
    }
    documents.retain(|document| !is_dialect_document(document));
    Ok(crate::build::format_documents(&documents).into_bytes())
}
