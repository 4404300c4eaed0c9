//! Applies an App's `patches` and `images` to its build's output, with Kustomize.

use std::collections::{BTreeSet, HashMap};

use muster_manifests::{
    BuildConventions, BuildError, BuildRequest, BuildTool, OutputFile, Patch, Patches, read_patch_input, yaml,
};
use muster_object::{Digest, kinds::parse_group, patch};
use serde_json::{Value, json};

use super::{
    Builder,
    context::BuildContext,
    format_documents,
    inputs::{BuildInputs, create_staged_path},
    placeholders::PlaceholderAliases,
    program::{Program, Workspace},
};
use crate::entry::EntryKind;

/// The last part of a cached output, if it is present, lists the fields of the App that match nothing.
const UNMATCHED_PART: &str = "unmatched";
/// A temporary top-level field of an object whose name is its `generateName`. Kustomize requires a name.
const UNNAMED_MARKER: &str = "musterUnnamed";
/// With a patch's index, a temporary top-level field of each object that its target selects.
const MATCH_MARKER: &str = "musterMatch";

fn locate_error(field: String, cause: BuildError) -> BuildError {
    BuildError::InAppField { field, cause: cause.into() }
}

/// Returns the App's patches with each `path` replaced by its file's text, and records those files as read.
pub(super) fn read_patch_files(
    context: &BuildContext,
    build: &BuildRequest,
    build_inputs: &mut BuildInputs,
) -> Result<Patches, BuildError> {
    let mut read_text = |patch: &mut Patch| {
        let Some(path) = patch.path.take() else { return Ok(patch.patch.take().unwrap_or_default().into_bytes()) };
        let (canonical_path, node) = context.find_app_file(&path)?;
        if node.kind != EntryKind::File {
            return Err(BuildError::InvalidInput(format!("the patch file `{path}` is a directory")));
        }
        if build_inputs.tool == BuildTool::Plain {
            build_inputs.files.remove(&canonical_path);
        }
        build_inputs.visited_paths.insert(canonical_path.clone());
        let bytes = context.read_file(&canonical_path, &node.handle)?;
        let add_path = |error| BuildError::from_invalid_input(error).in_file(context.format_path(&canonical_path));
        yaml::from_slice(&bytes).map_err(add_path)?;
        Ok(bytes)
    };
    let mut patches = build.patches.clone();
    for (index, patch) in patches.patches.iter_mut().enumerate() {
        let bytes = read_text(patch).and_then(super::reject_ciphertext);
        let bytes = bytes.map_err(|error| locate_error(format!("patches/{index}"), error))?;
        patch.patch = Some(String::from_utf8_lossy(&bytes).into_owned());
    }
    Ok(patches)
}

impl Builder {
    /// Applies `patches` to `files`, the output of `tool`. Also returns the fields of the App that match nothing.
    pub(super) fn apply_patches<'a>(
        &self,
        context: &BuildContext<'a>,
        build: &BuildRequest,
        patches: &Patches,
        (tool, files): (BuildTool, Vec<OutputFile<'a>>),
    ) -> Result<(Vec<OutputFile<'a>>, Vec<String>), BuildError> {
        let name = match (&build.helm.chart, &build.source) {
            (Some(chart), _) => format!("{} (patched)", chart.name),
            (None, Some(source)) => format!("{}//{} (patched)", source.repo, build.path),
            (None, None) => format!("{} (patched)", build.path),
        };
        // Flux applies a chart's `crds/` by itself, without the post renderers.
        let is_flux = build.tool_options.conventions == BuildConventions::Flux;
        let (crd_parts, files): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|part| is_flux && tool.is_crds_part(&part.file.path));
        let arguments = json!([name, format!("{tool:?}"), patches]).to_string();
        let inputs = Digest::hash_parts(files.iter().flat_map(|part| [part.file.path.as_bytes(), &part.file.id.0]));
        let compute_key = super::create_key_function(context, arguments, inputs);
        let mut output = self.get_or_run(context, Self::find_kustomize, compute_key, |workspace, _| {
            let mut objects = Vec::new();
            let submodule_paths = context.list_submodule_paths();
            for OutputFile { file, load } in &files {
                let is_read_directly = super::is_read_directly(&file.path, &submodule_paths);
                let parsed = read_patch_input(load()?, tool, is_read_directly);
                objects.extend(parsed.map_err(|error| error.in_file(file.path.to_string()))?);
            }
            let kustomize = Kustomize { program: self.find_kustomize()?, workspace };
            let (objects, unmatched_fields) = kustomize.patch_objects(objects, patches)?;
            let mut parts = vec![(name, format_documents(&objects))];
            parts.extend((!unmatched_fields.is_empty()).then(|| (UNMATCHED_PART.into(), unmatched_fields.join("\n"))));
            Ok(parts)
        })?;
        let unmatched_part = output.pop_if(|part| *part.file.path == *UNMATCHED_PART);
        output.extend(crd_parts);
        let bytes = unmatched_part.map(|part| (part.load)()).transpose()?.unwrap_or_default();
        Ok((output, String::from_utf8_lossy(&bytes).lines().map(Into::into).collect()))
    }
}

struct Kustomize<'a> {
    program: Program,
    workspace: &'a Workspace,
}

impl Kustomize<'_> {
    /// Returns the patched objects, and the fields of the App that match none.
    fn patch_objects(
        &self,
        mut objects: Vec<Value>,
        patches: &Patches,
    ) -> Result<(Vec<Value>, Vec<String>), BuildError> {
        let unmatched_images = list_unmatched_images(&objects, patches);
        let mut aliases = PlaceholderAliases::default();
        for object in &mut objects {
            aliases.insert_aliases(object);
        }
        let input_count = objects.len();
        let (batches, mut output) = split_into_batches(objects);
        for (batch_index, batch) in batches.iter().enumerate() {
            // A patch without a target fails unless its object is present, which only the first batch ensures.
            let is_applicable =
                |patch: &Patch| batch_index == 0 || patch.target.is_some() || names_objects_of(patch, batch);
            let applicable: Vec<_> =
                patches.patches.iter().enumerate().filter(|(_, patch)| is_applicable(patch)).collect();
            let result = self.run(batch, &applicable, json!(patches.images));
            output.extend(result.map_err(|error| self.attribute_error(error, batch, &applicable))?);
        }
        let has_deletions = output.len() < input_count;
        let mut unmatched_fields = Vec::new();
        for (index, patch) in patches.patches.iter().enumerate().filter(|(_, patch)| patch.target.is_some()) {
            let marker = format!("/{MATCH_MARKER}{index}");
            let match_count = output.iter_mut().filter_map(|object| patch::take(object, &marker)).count();
            // A deleted object takes its marker with it.
            let may_have_deleted = has_deletions && patch.patch.as_ref().is_some_and(|text| text.contains("$patch"));
            if match_count == 0 && !may_have_deleted {
                unmatched_fields.push(format!("patches/{index}/target"));
            }
        }
        for object in &mut output {
            if patch::take(object, &format!("/{UNNAMED_MARKER}")).is_some()
                && object["metadata"]["name"] == object["metadata"]["generateName"]
            {
                patch::take(object, "/metadata/name");
            }
            aliases.restore_ids(object)?;
        }
        unmatched_fields.extend(unmatched_images);
        Ok((output, unmatched_fields))
    }

    /// Runs Kustomize on `objects`. Each of `patches` has its index in the App.
    fn run(&self, objects: &[Value], patches: &[(usize, &Patch)], images: Value) -> Result<Vec<Value>, BuildError> {
        let mut entries = Vec::new();
        for (index, patch) in patches {
            if let Some(target) = &patch.target {
                let operations = json!([{"op": "add", "path": format!("/{MATCH_MARKER}{index}"), "value": true}]);
                entries.push(json!({"target": target, "patch": operations.to_string()}));
            }
            entries.push(json!(patch));
        }
        let kustomization = json!({"resources": ["objects.yaml"], "patches": entries, "images": images});
        let root = self.workspace.get_staging_directory();
        for (path, text) in
            [("kustomization.yaml", yaml::to_string(&kustomization)), ("objects.yaml", format_documents(objects))]
        {
            create_staged_path(&root, path, |file| std::fs::write(file, text))?;
        }
        let output =
            self.workspace.run(&self.program, self.workspace.create_command(&self.program).arg("build").arg(root))?;
        yaml::from_slice(output.as_bytes())
            .map_err(|error| BuildError::InvalidInput(format!("the patched output: {error}")))
    }

    /// Locates `error` at the first patch with which Kustomize fails, since its messages name none.
    fn attribute_error(&self, error: BuildError, objects: &[Value], patches: &[(usize, &Patch)]) -> BuildError {
        if error.is_transient() {
            return error;
        }
        let counts: Vec<_> = (0..=patches.len()).collect();
        let failing_count = counts.partition_point(|count| self.run(objects, &patches[..*count], Value::Null).is_ok());
        match failing_count.checked_sub(1).map(|last| patches.get(last)) {
            None => error,
            Some(Some((index, _))) => locate_error(format!("patches/{index}"), error),
            Some(None) => locate_error("images".into(), error),
        }
    }
}

/// The group, kind, namespace and name of `object`. A kind without namespaces gets `default_namespace` too.
pub(super) fn find_identity(object: &Value, default_namespace: &str) -> Option<[String; 4]> {
    let get_string = |pointer| object.pointer(pointer).and_then(Value::as_str);
    let (group, kind) = (parse_group(get_string("/apiVersion")?), get_string("/kind")?);
    let is_namespaced = muster_object::kinds::find_by_name(group, kind).is_none_or(|known| known.namespaced);
    let namespace = get_string("/metadata/namespace").filter(|name| is_namespaced && !name.is_empty());
    Some([group, kind, namespace.unwrap_or(default_namespace), get_string("/metadata/name")?].map(str::to_owned))
}

/// Splits `objects` so that no batch has two of one identity, which Kustomize rejects and which a hook and a plain
/// object can share. Also returns the documents without an identity, for the planner to report.
fn split_into_batches(objects: Vec<Value>) -> (Vec<Vec<Value>>, Vec<Value>) {
    let mut batches = vec![Vec::new()];
    let mut invalid_documents = Vec::new();
    let mut occurrence_counts = HashMap::new();
    for mut object in objects {
        if object["metadata"]["name"].is_null() && object["metadata"]["generateName"].is_string() {
            object["metadata"]["name"] = object["metadata"]["generateName"].clone();
            object[UNNAMED_MARKER] = true.into();
        }
        // Kustomize takes a missing namespace as `default`.
        let Some(identity) = find_identity(&object, "default") else {
            invalid_documents.push(object);
            continue;
        };
        let count: &mut usize = occurrence_counts.entry(identity).or_default();
        if *count == batches.len() {
            batches.push(Vec::new());
        }
        batches[*count].push(object);
        *count += 1;
    }
    (batches, invalid_documents)
}

/// Whether `batch` has every object that the strategic merge `patch` names.
fn names_objects_of(patch: &Patch, batch: &[Value]) -> bool {
    let documents = yaml::from_slice(patch.patch.as_deref().unwrap_or_default().as_bytes()).unwrap_or_default();
    let has_same_name = |a: &Value, b: &Value| a["kind"] == b["kind"] && a["metadata"]["name"] == b["metadata"]["name"];
    documents.iter().all(|document| batch.iter().any(|object| has_same_name(document, object)))
}

/// Returns the fields of the entries of `images` whose name is in no object, patch or earlier entry.
fn list_unmatched_images(objects: &[Value], patches: &Patches) -> Vec<String> {
    fn collect_images<'a>(value: &'a Value, images: &mut BTreeSet<&'a str>) {
        images.extend([&value["image"], &value["image"]["reference"]].into_iter().filter_map(Value::as_str));
        let members = value.as_object().into_iter().flat_map(|members| members.values());
        for child in members.chain(value.as_array().into_iter().flatten()) {
            collect_images(child, images);
        }
    }
    let mut images = BTreeSet::new();
    for object in objects {
        collect_images(object, &mut images);
    }
    let mut unmatched_fields = Vec::new();
    for (index, entry) in patches.images.iter().enumerate() {
        let pattern = regex::Regex::new(&format!("^(?:{})(?:[:@][^/]*)?$", entry.name));
        let is_in_objects = pattern.is_ok_and(|pattern| images.iter().any(|image| pattern.is_match(image)));
        if !is_in_objects
            && !patches.patches.iter().flat_map(|patch| &patch.patch).any(|text| text.contains(&entry.name))
        {
            unmatched_fields.push(format!("images/{index}/name"));
        }
        images.extend(entry.new_name.as_deref());
    }
    unmatched_fields
}
