//! Combines the builds of an Argo CD Application's several sources into one result.

use std::collections::{BTreeSet, HashMap};

use muster_manifests::{
    ApiQuery, BuildError, BuildRequest, BuildResult, BuildTool, OutputFile, UsedSources, read_patch_input,
};
use muster_object::Digest;

use super::{Builder, RenderedFiles, format_documents, patches::find_identity};

/// Returns the further builds of `build`, with the fields that they inherit.
pub(super) fn list_further_builds(build: &BuildRequest) -> Vec<BuildRequest> {
    let mut further_builds = build.tool_options.further_builds.clone();
    for further in &mut further_builds {
        further.is_confined = build.is_confined;
        further.is_rooted = build.is_rooted;
        further.declaring_source.clone_from(&build.declaring_source);
        further.repo_restrictions = build.repo_restrictions.clone();
        further.helm.custom_apis.clone_from(&build.helm.custom_apis);
        further.helm.kube_version = further.helm.kube_version.take().or_else(|| build.helm.kube_version.clone());
    }
    further_builds
}

/// Combines `results`: that of `build`, and then those of its further builds.
pub(super) fn combine_results<'a>(
    builder: Option<&Builder>,
    build: &BuildRequest,
    results: impl Iterator<Item = BuildResult<'a>>,
) -> BuildResult<'a> {
    let (mut input_paths, mut submodule_paths, mut sources) = (BTreeSet::new(), BTreeSet::new(), UsedSources::new());
    let (mut outputs, mut errors, mut api_query) = (Vec::new(), Vec::new(), ApiQuery::default());
    let mut traceable_inputs = None;
    for (index, result) in results.enumerate() {
        traceable_inputs = traceable_inputs.or(result.traceable_inputs);
        input_paths.extend(result.input_paths);
        submodule_paths.extend(result.submodule_paths);
        sources.extend(result.sources);
        match result.output {
            Ok(output) => outputs.push(output),
            Err(BuildError::NeedsCustomApis(query)) => api_query.extend(&query),
            Err(error) if index == 0 => errors.push(error),
            Err(error) => errors.push(locate_error(index - 1, &build.tool_options.further_builds[index - 1], error)),
        }
    }
    let submodule_paths = Vec::from_iter(submodule_paths);
    // A failure takes precedence over a pending fetch.
    let output = match errors
        .into_iter()
        .min_by_key(|error| matches!(error.get_root_cause(), BuildError::SourcePending(_)))
    {
        Some(error) => Err(error),
        // The other sources' outputs are not inspected, and may have CRDs.
        None if !api_query.is_empty() => {
            Err(BuildError::NeedsCustomApis(ApiQuery { may_define_crds: true, ..api_query }.into()))
        }
        None => builder.map_or_else(Builder::get_default, Ok).and_then(|builder| {
            let namespace = &build.helm.namespace;
            let mut key_parts = vec![format!("combined {namespace} {submodule_paths:?}")];
            for (tool, files) in &outputs {
                key_parts.push(format!("{tool:?}"));
                key_parts
                    .extend(files.iter().map(|part| format!("{} {}", part.file.path, hex::encode(part.file.id.0))));
            }
            // It is not archived, since it follows from outputs that are.
            let render = |_: super::OutputEntry| merge_outputs(&outputs, namespace, &submodule_paths);
            Ok((BuildTool::Kustomize, builder.cache.get_or_render_output(Digest::hash_parts(key_parts), None, render)?))
        }),
    };
    BuildResult {
        input_paths: Vec::from_iter(input_paths),
        sources,
        submodule_paths,
        output,
        unmatched_fields: Vec::new(),
        traceable_inputs,
    }
}

/// Locates `error` in `build`, the further build with `index`.
fn locate_error(index: usize, build: &BuildRequest, error: BuildError) -> BuildError {
    let field = match &error {
        BuildError::InAppField { field, .. } => field,
        _ if build.requires_helm => "helm",
        _ => "path",
    };
    BuildError::InAppField { field: format!("furtherBuilds/{index}/{field}"), cause: error.into() }
}

/// Returns the parts of `outputs` without the objects that a later output has too. `namespace` is the default.
fn merge_outputs(
    outputs: &[(BuildTool, Vec<OutputFile>)],
    namespace: &str,
    submodule_paths: &[String],
) -> Result<RenderedFiles, BuildError> {
    let mut parts = RenderedFiles::new();
    let mut output_indices = HashMap::new();
    for (index, (tool, files)) in outputs.iter().enumerate().rev() {
        for OutputFile { file, load } in files.iter().rev() {
            let bytes = load()?;
            let is_read_directly = super::is_read_directly(&file.path, submodule_paths);
            let parse = |tool| {
                read_patch_input(bytes.clone(), tool, is_read_directly)
                    .map_err(|error| error.in_file(file.path.to_string()))
            };
            let written_objects = parse(BuildTool::Kustomize)?;
            let mut objects = if *tool == BuildTool::Plain { parse(*tool)? } else { written_objects.clone() };
            objects.retain(|object| {
                find_identity(object, namespace).is_none_or(|key| *output_indices.entry(key).or_insert(index) == index)
            });
            // An unchanged part keeps its text, so that lines in messages are those of the file.
            parts.push(match String::from_utf8(bytes) {
                Ok(text) if objects == written_objects => (file.path.to_string(), text),
                _ => (format!("{} (merged)", file.path), format_documents(&objects)),
            });
        }
    }
    parts.reverse();
    Ok(parts)
}
