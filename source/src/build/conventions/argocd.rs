//! Detects the tool of an Argo CD source, and lists the manifests of a plain directory.

use muster_manifests::{BuildError, BuildRequest, BuildTool, DirectoryOptions, yaml};
use serde_json::Value;

use super::{
    edits::{self, RootKustomization},
    source_overrides,
};
use crate::{
    build::{context::BuildContext, helm, inputs::BuildInputs},
    entry::Node,
    file_system::compile_text_glob,
};

const EXTENSIONS: [&str; 4] = [".yaml", ".yml", ".json", ".jsonnet"];
/// Argo CD skips a file that has this text.
const SKIP_MARKER: &str = "+argocd:skip-file-rendering";

/// Adds the files that Argo CD would read for the directory of `build_inputs`, which is `node`.
pub(in crate::build) fn collect_inputs(
    context: &BuildContext,
    build: &BuildRequest,
    node: Node,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let directory = build_inputs.directory.clone();
    let mut build = std::borrow::Cow::Borrowed(build);
    build_inputs.source_overrides = source_overrides::read_files(context, &build, &directory)?;
    source_overrides::apply_all(&build_inputs.source_overrides, &mut build);
    let options = &build.tool_options;
    let kustomization = context.find_kustomization(&directory);
    if options.directory.is_required {
        collect_manifests(context, &options.directory, build_inputs)
    } else if build.requires_helm
        || (kustomization.is_none() && !options.kustomize.is_required && context.has_file(&directory, "Chart.yaml"))
    {
        helm::collect_root_inputs(context, node, build_inputs)
    } else if let Some(file_name) = kustomization {
        build_inputs.tool = BuildTool::Kustomize;
        let mut root = RootKustomization::read(context, &directory, file_name)?;
        edits::collect_inputs(context, &mut root, &options.kustomize, build_inputs)
    } else if options.kustomize.is_required {
        Err(BuildError::InvalidInput(format!("{} has no kustomization.yaml", context.path)))
    } else {
        collect_manifests(context, &options.directory, build_inputs)
    }
}

fn collect_manifests(
    context: &BuildContext,
    options: &DirectoryOptions,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let directory = build_inputs.directory.clone();
    build_inputs.visited_paths.insert(directory.clone());
    let compile = |pattern: &str| (!pattern.is_empty()).then(|| compile_text_glob(pattern)).transpose();
    let (include, exclude) = (compile(&options.include)?, compile(&options.exclude)?);
    context.file_system.walk_directory(&directory, |entry| {
        let is_selected = (options.reads_any_extension || EXTENSIONS.iter().any(|end| entry.path.ends_with(end)))
            && include.as_ref().is_none_or(|glob| glob.is_match(entry.relative_path))
            && !exclude.as_ref().is_some_and(|glob| glob.is_match(entry.relative_path));
        if is_selected && let Some((canonical_path, node)) = context.file_system.resolve_file(&entry)? {
            let bytes = context.read_file(&canonical_path, &node.handle)?;
            if String::from_utf8_lossy(&bytes).contains(SKIP_MARKER) {
                return Ok(false);
            }
            if entry.path.ends_with(".jsonnet") {
                let error = BuildError::from_invalid_input("Jsonnet is not evaluated; commit its output instead");
                return Err(error.in_file(context.format_path(entry.path)));
            }
            if is_manifest(entry.path, &bytes) {
                build_inputs.add_file(context, &canonical_path, &canonical_path, node.handle)?;
            }
        }
        Ok(options.is_recursive)
    })
}

/// Whether `bytes`, the file at `path`, is meant to hold objects. The planner reports what is wrong with one that is.
pub(in crate::build) fn is_manifest(path: &str, bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    if text.lines().any(|line| line.starts_with("kind:")) {
        return true;
    }
    let is_object = |document: &Value| {
        document.get("kind").is_some() || (document.get("apiVersion").is_some() && document.get("metadata").is_some())
    };
    match yaml::from_slice(bytes) {
        Ok(documents) => documents.iter().any(is_object),
        Err(_) => path.ends_with(".json") || ["apiVersion:", "kind:", "metadata:"].iter().all(|key| text.contains(key)),
    }
}
