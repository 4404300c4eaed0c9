//! Resolves a build's [`ChartOptions`] to input files, and applies them to the staged chart.

use std::path::Path;

use muster_manifests::{BuildError, BuildRequest, ChartOptions, FileReference, HelmParameter, yaml};
use serde::Serialize;
use serde_json::Value;

use super::{
    chart_files::ChartFiles,
    context::{BuildContext, PathErrorKind},
    inputs::BuildInputs,
    kustomize::normalize_path,
    program::Workspace,
    reject_ciphertext,
    remote_paths::{RemotePath, is_remote},
};
use crate::{
    entry::{EntryKind, join_path},
    file_system::{ResolvedEntry, compile_path_glob, is_glob, split_glob},
    values::{merge_values, parse_values_file},
};

/// The number of a digest's digits that Flux appends to a chart's version.
const DIGEST_DIGIT_COUNT: usize = 12;

/// A file that a chart is rendered with.
#[derive(Clone, PartialEq, Serialize)]
enum ChartFile {
    /// The path of one of the build's inputs.
    Input(String),
    /// A path or a glob in the downloaded chart.
    Downloaded(String),
}

/// [`ChartOptions`] without references to sources. Unless it is the default, it is part of the build's cache key.
#[derive(Clone, Default, PartialEq, Serialize)]
pub(super) struct ChartSettings {
    /// Whether the chart's directory is an unpacked package.
    pub is_packaged: bool,
    pub skips_schema_validation: bool,
    version_metadata: Option<String>,
    /// `None` if the chart keeps its `values.yaml`.
    default_values_files: Option<Vec<ChartFile>>,
    values_files: Vec<ChartFile>,
    ignores_missing_values_files: bool,
    parameters: Vec<HelmParameter>,
    file_parameters: Vec<(String, ChartFile)>,
}

struct Resolver<'a> {
    context: &'a BuildContext<'a>,
    build_inputs: &'a mut BuildInputs,
    is_remote_chart: bool,
}

fn to_missing_error(path: &str) -> BuildError {
    BuildError::InvalidInput(format!("the file `{path}` {}", PathErrorKind::NotFound))
}

impl Resolver<'_> {
    /// Adds the files that `reference` names to the build's inputs. Only if it `is_optional` can there be none.
    fn resolve_reference(
        &mut self,
        reference: &FileReference,
        is_optional: bool,
    ) -> Result<Vec<ChartFile>, BuildError> {
        let file_system = &self.context.file_system;
        let (directory, path) = match reference {
            FileReference::InSource { source, path } => (file_system.mount_repository(source.as_ref())?, path.clone()),
            FileReference::Local(url) if is_remote(url) => {
                let remote = RemotePath::from_file_url(url);
                let remote =
                    remote.ok_or_else(|| BuildError::from_invalid_input("a file's URL must be an HTTP URL"))?;
                (file_system.mount_source(&remote.source, None)?, remote.path)
            }
            FileReference::Local(path) if self.is_remote_chart => {
                let normalized = normalize_path(path);
                let to_error = || BuildError::InvalidInput(format!("the file `{path}` is outside the chart"));
                return Ok(vec![ChartFile::Downloaded(normalized.ok_or_else(to_error)?)]);
            }
            FileReference::Local(path) if path.starts_with('/') => (self.context.origin.clone(), path.clone()),
            FileReference::Local(path) => (self.build_inputs.directory.clone(), path.clone()),
        };
        let entries = self.find_files(&directory, path.trim_start_matches('/'))?;
        if entries.is_empty() && !is_optional {
            return Err(to_missing_error(&path));
        }
        let mut files = Vec::new();
        for (canonical_path, node) in entries {
            self.build_inputs.add_file(self.context, &canonical_path, &canonical_path, node.handle)?;
            files.push(ChartFile::Input(canonical_path));
        }
        Ok(files)
    }

    /// Finds the file at the path `pattern`, or the files that it matches as a glob.
    fn find_files(&self, directory: &str, pattern: &str) -> Result<Vec<ResolvedEntry>, BuildError> {
        let file_system = &self.context.file_system;
        let (literal_path, glob) = if is_glob(pattern) { split_glob(pattern) } else { (pattern, "") };
        let (start, node) = match self.context.resolve_path(directory, literal_path) {
            Ok(entry) => entry,
            Err(_) if super::values_files::is_path_missing(file_system, &join_path(directory, literal_path)) => {
                return Ok(Vec::new());
            }
            Err(error) => return Err(BuildError::InvalidInput(format!("the file {error}"))),
        };
        match (node.kind, glob) {
            (EntryKind::File, "") => return Ok(vec![(start, node)]),
            (_, "") => return Err(BuildError::InvalidInput(format!("the file `{pattern}` is a directory"))),
            (EntryKind::File, _) => return Ok(Vec::new()),
            _ => {}
        }
        let matcher = compile_path_glob(glob)?;
        let mut matches = Vec::new();
        file_system.walk_directory(&start, |entry| {
            if matcher.is_match(entry.relative_path) {
                matches.extend(file_system.resolve_file(&entry)?.map(|file| (entry.relative_path.to_owned(), file)));
            }
            Ok(glob.contains("**") || entry.relative_path.matches('/').count() < glob.matches('/').count())
        })?;
        matches.sort_by_cached_key(|(path, _)| to_glob_order(path));
        Ok(matches.into_iter().map(|(_, file)| file).collect())
    }

    /// Resolves Argo CD's `valueFiles`. A file is used once, and at its own entry's position if a glob matches it too.
    fn resolve_values_files(&mut self, options: &ChartOptions) -> Result<Vec<ChartFile>, BuildError> {
        let mut entries = Vec::new();
        for reference in &options.values_files {
            let (FileReference::Local(path) | FileReference::InSource { path, .. }) = reference;
            let files = self.resolve_reference(reference, options.ignores_missing_values_files)?;
            entries.extend(files.into_iter().map(|file| (file, is_glob(path))));
        }
        let mut files = Vec::new();
        for (file, is_from_glob) in &entries {
            let has_own_entry = entries.iter().any(|(other, is_from_glob)| other == file && !is_from_glob);
            if !files.contains(file) && !(*is_from_glob && has_own_entry) {
                files.push(file.clone());
            }
        }
        Ok(files)
    }
}

/// The sort key of a glob's match: a directory's own files come before those of its subdirectories.
fn to_glob_order(path: &str) -> (Vec<String>, String) {
    let mut segments: Vec<_> = path.split('/').map(String::from).collect();
    let name = segments.pop().unwrap_or_default();
    (segments, name)
}

/// Stores the settings for the chart of `build` in `build_inputs`, with their files.
pub(super) fn resolve_options(
    context: &BuildContext,
    build: &BuildRequest,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let options = &build.tool_options.chart;
    let is_optional = options.ignores_missing_values_files;
    let is_packaged = build_inputs.chart_settings.is_packaged;
    let mut resolver = Resolver { context, build_inputs, is_remote_chart: build.helm.chart.is_some() };
    let mut default_values_files = Vec::new();
    for path in &options.default_values_files {
        default_values_files
            .extend(resolver.resolve_reference(&FileReference::Local(format!("/{path}")), is_optional)?);
    }
    let mut file_parameters = Vec::new();
    for (name, reference) in &options.file_parameters {
        // Helm would take the rest of such a name as a path on this host.
        if name.contains(['=', ',']) {
            return Err(BuildError::InvalidInput(format!("the file parameter `{name}` must not contain `=` or `,`")));
        }
        file_parameters.extend(resolver.resolve_reference(reference, false)?.pop().map(|file| (name.clone(), file)));
    }
    let find_digest = || {
        let version = context.file_system.list_sources().remove(build.source.as_ref()?)??;
        Some(version.id.split_once(':')?.1.get(..DIGEST_DIGIT_COUNT)?.to_owned())
    };
    let values_files = resolver.resolve_values_files(options)?;
    build_inputs.chart_settings = ChartSettings {
        is_packaged,
        skips_schema_validation: options.skips_schema_validation,
        version_metadata: options.appends_digest.then(find_digest).flatten(),
        default_values_files: (!options.default_values_files.is_empty()).then_some(default_values_files),
        values_files,
        ignores_missing_values_files: is_optional,
        parameters: options.parameters.clone(),
        file_parameters,
    };
    Ok(())
}

/// What `helm template` gets besides its chart.
#[derive(Default)]
pub(super) struct StagedValues {
    /// The workspace's files that hold values.
    pub files: Vec<String>,
    /// For some of `files`: that path, and the path by which messages name it.
    pub display_names: Vec<(String, String)>,
    pub arguments: Vec<String>,
}

impl StagedValues {
    /// Adds the workspace's file `path` as a values file with the highest precedence so far.
    pub fn add_values_file(&mut self, path: String, display_name: Option<String>) {
        self.arguments.push(format!("--values={path}"));
        self.display_names.extend(display_name.map(|name| (path.clone(), name)));
        self.files.push(path);
    }
}

/// Reads the files of a build whose inputs are staged under `root`.
pub(super) struct StagedFiles<'a> {
    pub context: &'a BuildContext<'a>,
    pub root: &'a Path,
    pub chart: &'a ChartFiles,
}

impl StagedFiles<'_> {
    /// Returns the name and content of each file that one of `files` stands for.
    fn read_files(&self, files: &[ChartFile], is_optional: bool) -> Result<Vec<(String, Vec<u8>)>, BuildError> {
        let mut contents = Vec::new();
        for file in files {
            match file {
                ChartFile::Input(path) => {
                    let content = std::fs::read(self.root.join(path));
                    let content = content.map_err(|error| BuildError::from_io("read a values file", error))?;
                    contents.push((self.context.format_path(path), content));
                }
                ChartFile::Downloaded(pattern) => {
                    let glob = compile_path_glob(pattern)?;
                    let mut matches: Vec<_> = self.chart.files.iter().filter(|(path, _)| glob.is_match(path)).collect();
                    if matches.is_empty() && !is_optional {
                        return Err(BuildError::InvalidInput(format!("the chart has no file `{pattern}`")));
                    }
                    matches.sort_by_cached_key(|(path, _)| to_glob_order(path));
                    contents.extend(matches.into_iter().map(|(path, content)| (path.clone(), content.clone())));
                }
            }
        }
        let check_content = |(name, content): (String, _)| match reject_ciphertext(content) {
            Ok(content) => Ok((name, content)),
            Err(error) => Err(error.in_file(name)),
        };
        contents.into_iter().map(check_content).collect()
    }
}

/// Escapes the commas in the value of a parameter, unless it is a list, as Argo CD does.
fn escape_commas(value: &str) -> String {
    match value.starts_with('{') && value.ends_with('}') {
        true => value.to_owned(),
        false => value.replace("\\,", ",").replace(',', "\\,"),
    }
}

impl ChartSettings {
    /// The values files that are among the build's inputs, in increasing precedence.
    pub fn iter_values_paths(&self) -> impl Iterator<Item = &String> {
        let files = self.default_values_files.iter().flatten().chain(&self.values_files);
        files.filter_map(|file| if let ChartFile::Input(path) = file { Some(path) } else { None })
    }

    /// Writes the values files and the parameters to `workspace`, and adds them to `values`. Helm gives parameters
    /// precedence wherever they are among its arguments.
    pub fn stage_values(
        &self,
        staged: &StagedFiles,
        workspace: &Workspace,
        values: &mut StagedValues,
    ) -> Result<(), BuildError> {
        // Files get fixed names, since Helm splits these arguments at commas.
        for (name, content) in staged.read_files(&self.values_files, self.ignores_missing_values_files)? {
            let path = format!("values-{}", values.files.len());
            workspace.write_file(&path, content)?;
            values.add_values_file(path, Some(name));
        }
        for (name, file) in &self.file_parameters {
            let path = format!("parameter-{}", values.files.len());
            workspace
                .write_file(&path, staged.read_files(std::slice::from_ref(file), false)?.pop().unwrap_or_default().1)?;
            values.arguments.push(format!("--set-file={name}={path}"));
            values.files.push(path);
        }
        for HelmParameter { name, value, force_string } in &self.parameters {
            let flag = if *force_string { "--set-string" } else { "--set" };
            values.arguments.push(format!("{flag}={name}={}", escape_commas(value)));
        }
        if !self.parameters.is_empty() {
            // Helm does not read this file. It is for the searches for API queries and generated values.
            let parameters: Value =
                self.parameters.iter().map(|parameter| (&*parameter.name, &*parameter.value)).collect();
            workspace.write_file("parameters", yaml::to_string(&parameters))?;
            values.files.push("parameters".into());
        }
        Ok(())
    }

    /// Returns the files of the chart that change, as (path, content).
    pub fn list_changed_files(&self, staged: &StagedFiles) -> Result<Vec<(String, Vec<u8>)>, BuildError> {
        let mut changes = Vec::new();
        if let Some(files) = &self.default_values_files {
            let mut documents = Vec::new();
            for (name, content) in staged.read_files(files, self.ignores_missing_values_files)? {
                documents.extend(parse_values_file(&name, &content, yaml::from_slice)?);
            }
            changes.push(("values.yaml", merge_values(documents)));
        }
        // Helm reports a manifest that is invalid.
        let read_manifest = || yaml::from_slice(staged.chart.files.get("Chart.yaml")?).ok()?.pop();
        if let Some(metadata) = &self.version_metadata
            && let Some(mut manifest) = read_manifest()
            && let Some(version) = manifest["version"].as_str()
        {
            let version = version.trim_start_matches('v').split('+').next().unwrap_or_default();
            manifest["version"] = format!("{version}+{metadata}").into();
            changes.push(("Chart.yaml", manifest));
        }
        Ok(changes.into_iter().map(|(path, document)| (path.into(), yaml::to_string(&document).into_bytes())).collect())
    }
}
