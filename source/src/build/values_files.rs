//! Finds and reads the files from which a chart's values are merged.

use std::{collections::VecDeque, io::ErrorKind};

use muster_manifests::{BuildError, BuildRequest, BuildTool, KUSTOMIZATION_FILES, ValuesFile, yaml};
use muster_object::pod::iter_items;

use super::{Builder, chart_options, context::BuildContext, inputs::BuildInputs};
use crate::{
    entry::{EntryError, EntryKind, join_path},
    file_system::{FileSystem, ResolvedEntry, find_mount_directory},
};

/// Limits the search for subcharts, since `file://` dependencies can form a cycle.
const MAX_CHART_COUNT: usize = 200;

/// Resolves the App's values file `file`.
pub(super) fn resolve_values_file(context: &BuildContext, file: &str) -> Result<ResolvedEntry, BuildError> {
    let (canonical_path, node) =
        context.find_app_file(file).map_err(|error| BuildError::InvalidInput(format!("the values file {error}")))?;
    if node.kind != EntryKind::File {
        return Err(BuildError::InvalidInput(format!("the values file `{file}` is a directory")));
    }
    Ok((canonical_path, node))
}

#[derive(PartialEq)]
enum Presence {
    Missing,
    AboveRoot,
    /// It exists, or a broken link, an unavailable submodule or an I/O error hides whether it does.
    Possible,
}

fn probe_path(file_system: &FileSystem, path: &str) -> Presence {
    let root_path = find_mount_directory(path).unwrap_or_default();
    let Ok((_, root)) = file_system.resolve_path(root_path) else { return Presence::Possible };
    let mut directory = (root_path.to_owned(), root.handle);
    let mut names = path[root_path.len()..].split('/').peekable();
    while let Some(name) = names.next() {
        match file_system.resolve_path(&join_path(&directory.0, name)) {
            Ok((canonical_path, node)) if node.kind == EntryKind::Directory => {
                directory = (canonical_path, node.handle)
            }
            Ok((_, node)) if node.kind == EntryKind::File && names.peek().is_some() => return Presence::Missing,
            Err(EntryError::OutsideRepository) if name == ".." => return Presence::AboveRoot,
            Ok(_) | Err(EntryError::OutsideRepository) => return Presence::Possible,
            Err(_) => {
                return match directory.1.find_child(name) {
                    Err(EntryError::NotFound) => Presence::Missing,
                    Err(EntryError::Io(error)) if error.kind() == ErrorKind::NotFound => Presence::Missing,
                    _ => Presence::Possible,
                };
            }
        }
    }
    Presence::Possible
}

/// Whether `path` certainly does not exist.
pub(super) fn is_path_missing(file_system: &FileSystem, path: &str) -> bool {
    probe_path(file_system, path) == Presence::Missing
}

/// Whether `file` is certainly at none of the paths that [`resolve_values_file`] tries.
pub(crate) fn is_values_file_missing(context: &BuildContext, file: &str) -> bool {
    let directories = context.list_search_directories().into_iter();
    let presences: Vec<_> =
        directories.map(|directory| probe_path(&context.file_system, &join_path(&directory, file))).collect();
    !file.starts_with('/') && presences.contains(&Presence::Missing) && !presences.contains(&Presence::Possible)
}

/// Reads the App's values file `file`.
pub(crate) fn read_values_file(context: &BuildContext, file: &str) -> Result<ValuesFile, BuildError> {
    let (canonical_path, node) = resolve_values_file(context, file)?;
    let content = context.read_file(&canonical_path, &node.handle)?;
    Ok(ValuesFile { path: context.format_path(&canonical_path), scope: Vec::new(), content })
}

/// Reads the values files that the chart options of `build` name outside a downloaded chart.
pub(crate) fn read_option_values_files(
    context: &BuildContext,
    build: &BuildRequest,
) -> Result<Vec<ValuesFile>, BuildError> {
    let options = &build.tool_options.chart;
    if options.values_files.is_empty() && options.default_values_files.is_empty() {
        return Ok(Vec::new());
    }
    let mut build_inputs = BuildInputs::new(BuildTool::Helm);
    if build.helm.chart.is_none() {
        build_inputs.directory = context.resolve_path(&context.origin, &context.path)?.0;
    }
    chart_options::resolve_options(context, build, &mut build_inputs)?;
    let read_file = |path: &String| {
        let content = context.read_file(path, &build_inputs.files[path].handle)?;
        Ok(ValuesFile { path: context.format_path(path), scope: Vec::new(), content })
    };
    build_inputs.chart_settings.iter_values_paths().map(read_file).collect()
}

/// Reads the defaults of the chart of `build` and of its unpacked subcharts, in increasing precedence. A remote chart
/// is read only from the cache. Returns `None` if `build` is not of a chart.
pub(crate) fn read_chart_defaults(
    builder: Option<&Builder>,
    context: &BuildContext,
    build: &BuildRequest,
) -> Option<Vec<ValuesFile>> {
    if let Some(chart) = &build.helm.chart {
        let builder = builder.map_or_else(Builder::get_default, Ok).ok()?;
        let chart = context.file_system.resolve_chart(chart, None).ok()?;
        let directory = builder.locate_chart(&chart).directory.join("chart");
        return Some(collect_defaults(&|path| {
            if path.starts_with('/') || path.contains("..") {
                return None;
            }
            Some((format!("{}-{}/{path}", chart.name, chart.version), std::fs::read(directory.join(path)).ok()?))
        }));
    }
    let read_file = |path: &str| {
        let entry = context.resolve_path(&join_path(&context.origin, &context.path), path).ok();
        let (canonical_path, node) = entry.filter(|(_, node)| node.kind == EntryKind::File)?;
        Some((context.format_path(&canonical_path), context.read_file(&canonical_path, &node.handle).ok()?))
    };
    let has_file = |name: &str| read_file(name).is_some();
    (has_file("Chart.yaml") && !KUSTOMIZATION_FILES.into_iter().any(has_file)).then(|| collect_defaults(&read_file))
}

/// Returns the display name and the content of the file at a path relative to a chart.
type ChartReader<'a> = &'a dyn Fn(&str) -> Option<(String, Vec<u8>)>;

fn collect_defaults(read_file: ChartReader) -> Vec<ValuesFile> {
    let mut defaults = Vec::new();
    let mut pending = VecDeque::from([(String::new(), Vec::<String>::new())]);
    for _ in 0..MAX_CHART_COUNT {
        let Some((directory, scope)) = pending.pop_front() else { break };
        let manifests = ["Chart.yaml", "requirements.yaml"]
            .into_iter()
            .filter_map(|name| yaml::from_slice(&read_file(&join_path(&directory, name))?.1).ok());
        for manifest in manifests.flatten() {
            for dependency in iter_items(&manifest["dependencies"]) {
                let Some(name) = dependency["name"].as_str() else { continue };
                let local_path = dependency["repository"].as_str().and_then(|repo| repo.strip_prefix("file://"));
                let subchart = ([format!("charts/{name}").as_str()].into_iter().chain(local_path))
                    .map(|path| join_path(&directory, path))
                    .find(|path| read_file(&join_path(path, "Chart.yaml")).is_some());
                let key = dependency["alias"].as_str().unwrap_or(name).to_owned();
                pending.extend(subchart.map(|subchart| (subchart, [&scope[..], &[key]].concat())));
            }
        }
        let file = read_file(&join_path(&directory, "values.yaml"));
        defaults.extend(file.map(|(path, content)| ValuesFile { path, scope, content }));
    }
    defaults.reverse();
    defaults
}
