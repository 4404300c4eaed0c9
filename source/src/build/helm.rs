//! Lists a chart's inputs and runs `helm template`.

mod secret_values;

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
};

use muster_manifests::{BuildError, BuildRequest, BuildTool, Chart, HelmArguments, limits};
use muster_object::pod::iter_items;
use serde_json::Value;

use super::{
    Builder, RenderedFiles,
    cache::OutputEntry,
    capabilities,
    chart_files::{ChartFiles, ChartOrigin},
    chart_options::{self, StagedFiles, StagedValues},
    context::BuildContext,
    generated::{self, Invocation, Release},
    inputs::{BuildInputs, create_staged_link},
    program::Workspace,
};
use crate::{
    entry::{EntryKind, Node, join_path},
    file_system::ResolvedEntry,
};
use secret_values::{AliasedValues, ChartRenderer};

/// Limits recursion, since links and `file://` dependencies can form a cycle.
const MAX_NESTING_DEPTH: usize = 24;
/// The package that Helm renders, relative to the workspace.
pub(super) const PACKAGE_FILE: &str = "chart.tgz";
/// The file with the inline values, relative to the workspace.
const VALUES_FILE: &str = "values";

/// Adds the chart in the build's own directory, which is `node`.
pub(super) fn collect_root_inputs(
    context: &BuildContext,
    node: Node,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let directory = build_inputs.directory.clone();
    if node.handle.find_child("Chart.yaml").is_err() {
        let name = Some(context.format_path(&directory)).filter(|name| !name.is_empty());
        return Err(BuildError::InvalidInput(format!("{} has no Chart.yaml", name.as_deref().unwrap_or("."))));
    }
    build_inputs.tool = BuildTool::Helm;
    collect_inputs(context, &directory, (directory.clone(), node), build_inputs)
}

/// Adds the chart at `entry` to the build's inputs, staged at `path` with its dependencies under `charts/`.
pub(super) fn collect_inputs(
    context: &BuildContext,
    path: &str,
    entry: ResolvedEntry,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    let directory = entry.0.clone();
    build_inputs.visited_paths.insert(directory.clone());
    add_chart_files(context, path, entry, build_inputs, &mut 0)?;
    let read_dependencies = |names: [&str; 2]| -> Result<Vec<Value>, BuildError> {
        let mut dependencies = Vec::new();
        for (file, node) in names.into_iter().filter_map(|name| context.resolve_path(&directory, name).ok()) {
            let documents = context.parse_yaml(&file, &node.handle)?;
            dependencies.extend(documents.iter().flat_map(|document| iter_items(&document["dependencies"])).cloned());
        }
        Ok(dependencies)
    };
    let locks = read_dependencies(["Chart.lock", "requirements.lock"])?;
    let vendored_paths: Vec<_> = build_inputs
        .files
        .keys()
        .filter_map(|file| file.strip_prefix(&join_path(path, "charts/")).map(String::from))
        .collect();
    // Aliases of one name can come from different directories.
    let mut local_directories = BTreeMap::<String, Vec<String>>::new();
    for dependency in read_dependencies(["Chart.yaml", "requirements.yaml"])? {
        let get_string = |value: &Value, field: &str| value[field].as_str().unwrap_or_default().to_owned();
        let name = get_string(&dependency, "name");
        let repo = get_string(&dependency, "repository");
        let to_error = |reason: &dyn std::fmt::Display| {
            BuildError::InvalidInput(format!("dependency `{name}`: {reason}"))
                .in_file(context.format_path(&join_path(&directory, "Chart.yaml")))
        };
        if name.contains('/') {
            return Err(to_error(&"the name must not contain `/`"));
        }
        let staged_path = join_path(path, &format!("charts/{name}"));
        let is_vendored = vendored_paths.iter().any(|path| {
            let suffix = path.strip_prefix(&name).unwrap_or_default();
            let version = suffix.strip_prefix("-v").or(suffix.strip_prefix('-')).unwrap_or_default();
            suffix == "/Chart.yaml" || (version.starts_with(|c: char| c.is_ascii_digit()) && suffix.ends_with(".tgz"))
        });
        let local_entry = repo.strip_prefix("file://").map(|local_path| context.resolve_path(&directory, local_path));
        // A `file://` dependency within `charts/` is staged already, and Helm would package it like any other.
        if let Some(Ok((canonical_path, node))) = &local_entry
            && node.kind == EntryKind::Directory
            && let Some(subchart) = canonical_path.strip_prefix(&join_path(&directory, "charts/"))
            && vendored_paths.contains(&format!("{subchart}/Chart.yaml"))
        {
            build_inputs.local_dependencies.insert(join_path(path, &format!("charts/{subchart}")));
        }
        if is_vendored || repo.is_empty() {
            continue;
        }
        if let Some(entry) = local_entry {
            let entry = entry.map_err(|error| to_error(&error))?;
            let directories = local_directories.entry(name.clone()).or_default();
            if !directories.contains(&entry.0) {
                let staged_path =
                    if directories.is_empty() { staged_path } else { format!("{staged_path}.{}", directories.len()) };
                directories.push(entry.0.clone());
                self::collect_inputs(context, &staged_path, entry, build_inputs)?;
                build_inputs.local_dependencies.insert(staged_path);
            }
            continue;
        }
        let mut chart = Chart { repo: repo.clone(), name: name.clone(), version: get_string(&dependency, "version") };
        if chart.to_range_source().is_some()
            && let Some(lock) = locks.iter().find(|lock| lock["name"] == *name && lock["repository"] == *repo)
        {
            chart.version = get_string(lock, "version");
        }
        chart.validate().map_err(|error| to_error(&error))?;
        let chart = context.file_system.resolve_chart(&chart, Some(&join_path(&directory, "Chart.yaml")))?;
        build_inputs.charts.insert(format!("{staged_path}-{}", chart.version), chart);
    }
    Ok(())
}

fn add_chart_files(
    context: &BuildContext,
    path: &str,
    (canonical_path, node): ResolvedEntry,
    build_inputs: &mut BuildInputs,
    directory_count: &mut usize,
) -> Result<(), BuildError> {
    *directory_count += usize::from(node.kind == EntryKind::Directory);
    if path.matches('/').count() > build_inputs.directory.matches('/').count() + MAX_NESTING_DEPTH
        || *directory_count > limits::MAX_CLUSTERS
    {
        let error = BuildError::from_invalid_input("the chart's directories are nested too deeply, or form a cycle");
        return Err(error.in_file(context.format_path(&canonical_path)));
    }
    if node.kind == EntryKind::File {
        return build_inputs.add_file(context, path, &canonical_path, node.handle);
    }
    let children =
        node.handle.list_children().map_err(|error| error.into_read_error(&context.format_path(&canonical_path)))?;
    for (name, child) in children.into_iter().filter(|(name, _)| name != ".git") {
        let entry = match child.kind {
            EntryKind::File | EntryKind::Directory => (join_path(&canonical_path, &name), child),
            _ => context
                .resolve_path(&canonical_path, &name)
                .map_err(|error| BuildError::from(error).in_file(context.format_path(&canonical_path)))?,
        };
        add_chart_files(context, &join_path(path, &name), entry, build_inputs, directory_count)?;
    }
    Ok(())
}

/// Gives the App's chart an exact version, and adds its values files to `build_inputs`.
pub(super) fn resolve_arguments(
    context: &BuildContext,
    build: &mut Cow<BuildRequest>,
    build_inputs: &mut BuildInputs,
) -> Result<(), BuildError> {
    if let Some(chart) = &build.helm.chart {
        let exact_chart = context.file_system.resolve_chart(chart, None)?;
        if exact_chart != *chart {
            build.to_mut().helm.chart = Some(exact_chart);
        }
    }
    for file in &build.helm.values_files {
        let (canonical_path, node) = super::values_files::resolve_values_file(context, file)?;
        build_inputs.add_file(context, &canonical_path, &canonical_path, node.handle)?;
        build_inputs.data_files.push(canonical_path);
    }
    chart_options::resolve_options(context, build, build_inputs)
}

/// A chart with its dependencies, and its values files in a workspace.
pub(super) struct StagedChart {
    pub chart: ChartFiles,
    /// The path from which `chart` was loaded.
    directory: PathBuf,
    pub values: StagedValues,
}

/// Copies the build's inputs to `workspace`, downloads its charts, and loads them.
pub(super) fn stage_chart(
    builder: &Builder,
    workspace: &Workspace,
    context: &BuildContext,
    build_inputs: &BuildInputs,
    helm: &HelmArguments,
) -> Result<StagedChart, BuildError> {
    let root = workspace.get_staging_directory();
    build_inputs.stage_files(context, &root, |path, bytes| {
        if build_inputs.is_data_file(path) { super::reject_ciphertext(bytes) } else { Ok(bytes) }
    })?;
    let get_directory =
        |chart| builder.get_chart_directory(chart, &|key| context.file_system.get_archive()?.load_artifact(key));
    for (path, chart) in &build_inputs.charts {
        create_staged_link(&root, path, &get_directory(chart)?)?;
    }
    let settings = &build_inputs.chart_settings;
    let (directory, origin) = match &helm.chart {
        Some(chart) => (get_directory(chart)?, ChartOrigin::Package),
        None if settings.is_packaged => (root.join(&build_inputs.directory), ChartOrigin::Package),
        None => (root.join(&build_inputs.directory), ChartOrigin::Directory),
    };
    let dependencies = (build_inputs.charts.keys().map(|path| (path, ChartOrigin::Package)))
        .chain(build_inputs.local_dependencies.iter().map(|path| (path, ChartOrigin::Directory)))
        .filter_map(|(path, origin)| {
            Some((Path::new(path).strip_prefix(&build_inputs.directory).ok()?.to_str()?.to_owned(), origin))
        });
    let mut chart = ChartFiles::load(&directory, &dependencies.chain([(String::new(), origin)]).collect())?;
    let mut values = StagedValues::default();
    // Values files get fixed names: Helm splits this argument at commas, so a path could name any file or URL.
    for (index, file) in build_inputs.data_files.iter().enumerate() {
        create_staged_link(workspace.home(), &format!("values-{index}"), &root.join(file))?;
        values.add_values_file(format!("values-{index}"), Some(context.format_path(file)));
    }
    let staged = StagedFiles { context, root: &root, chart: &chart };
    settings.stage_values(&staged, workspace, &mut values)?;
    let changed_files = settings.list_changed_files(&staged)?;
    chart.files.extend(changed_files);
    workspace.write_file(VALUES_FILE, AliasedValues::new(&helm.values).json)?;
    values.add_values_file(VALUES_FILE.into(), None);
    Ok(StagedChart { chart, directory, values })
}

pub(super) fn render(
    builder: &Builder,
    workspace: &Workspace,
    context: &BuildContext,
    build_inputs: &BuildInputs,
    helm: &HelmArguments,
    entry: OutputEntry,
) -> Result<RenderedFiles, BuildError> {
    let program = builder.find_helm()?;
    let StagedChart { chart, directory, values } = stage_chart(builder, workspace, context, build_inputs, helm)?;
    let prepare_invocation = |apis: &BTreeSet<String>| {
        workspace.write_file(PACKAGE_FILE, capabilities::pack_chart(&chart, apis)?)?;
        let mut arguments: Vec<String> =
            ["template"].into_iter().chain(helm.options.list_flags()).map(Into::into).collect();
        arguments.push(format!("--namespace={}", helm.namespace));
        arguments.extend(helm.kube_version.iter().map(|version| format!("--kube-version={version}")));
        arguments.extend(apis.iter().map(|api| format!("--api-versions={api}")));
        arguments.extend(values.arguments.iter().cloned());
        if build_inputs.chart_settings.skips_schema_validation || !has_only_local_schema_refs(&directory) {
            arguments.push("--skip-schema-validation".into());
        }
        arguments.extend(["--".into(), helm.release.clone(), format!("./{PACKAGE_FILE}")]);
        let chart_directory = helm.chart.is_none().then(|| context.format_path(&build_inputs.directory));
        Ok::<_, BuildError>(Invocation { arguments, values_files: values.files.clone(), chart_directory })
    };
    let query = capabilities::find_query(&chart, workspace, &values.files)?;
    let apis =
        capabilities::list_apis(&chart, &query, helm, |apis| prepare_invocation(apis)?.run(&program, workspace, None))?;
    let invocation = prepare_invocation(&apis)?;
    let restore_file_names = |mut error: BuildError| {
        if let BuildError::ProgramFailed { message, .. } = &mut error {
            for (path, name) in values.display_names.iter().rev() {
                *message = message.replace(&format!("{path}:"), &format!("{name}:"));
            }
        }
        error
    };
    let pack = |chart: &ChartFiles| capabilities::pack_chart(chart, &apis);
    let release = Release { chart: &chart, namespace: &helm.namespace, pack: &pack };
    let renderer = ChartRenderer {
        workspace,
        render_once: &|| invocation.run(&program, workspace, None),
        render_stably: &|entry| {
            generated::render_with_placeholders(&program, workspace, release, invocation.clone(), entry)
        },
    };
    AliasedValues::new(&helm.values).render(&renderer, entry).map_err(restore_file_names)
}

/// Whether no values schema under `path` can refer to an external file or URL, which Helm would load to validate.
fn has_only_local_schema_refs(path: &Path) -> bool {
    fn has_only_local_refs(schema: &Value) -> bool {
        let is_field_local = |(name, value): (&String, &Value)| match (name.as_str(), value.as_str()) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", Some(target)) => target.starts_with('#'),
            ("$schema", Some(url)) => url.split_once("://").is_some_and(|(_, rest)| {
                let drafts = ["", "draft-04/", "draft-06/", "draft-07/", "draft/2019-09/", "draft/2020-12/"];
                drafts.iter().any(|draft| rest.trim_end_matches('#') == format!("json-schema.org/{draft}schema"))
            }),
            _ => has_only_local_refs(value),
        };
        schema.as_object().into_iter().flatten().all(is_field_local) && iter_items(schema).all(has_only_local_refs)
    }
    match std::fs::read_dir(path) {
        Ok(mut entries) => entries.all(|entry| entry.is_ok_and(|entry| has_only_local_schema_refs(&entry.path()))),
        Err(_) if path.ends_with("values.schema.json") => std::fs::read(path)
            .is_ok_and(|bytes| serde_json::from_slice(&bytes).is_ok_and(|schema| has_only_local_refs(&schema))),
        Err(_) => path.extension().is_none_or(|extension| extension != "tgz"),
    }
}

/// Splits Helm's output by its `# Source:` comments. A local chart's `directory` replaces the chart name in each path.
pub(super) fn split_by_template(output: &str, directory: Option<&str>) -> RenderedFiles {
    let mut parts: BTreeMap<String, String> = BTreeMap::new();
    for document in format!("\n{}", output.strip_suffix('\n').unwrap_or(output))
        .split("\n---\n# Source: ")
        .filter(|document| !document.trim().is_empty())
    {
        let (template, text) = document.split_once('\n').unwrap_or((document, ""));
        let local_path =
            directory.zip(template.split_once('/')).map(|(directory, (_, rest))| join_path(directory, rest));
        let name = format!("{} (rendered)", local_path.as_deref().unwrap_or(template));
        parts.entry(name).and_modify(|content| content.push_str("---\n")).or_default().extend([text, "\n"]);
    }
    parts.into_iter().collect()
}
