//! Turns an entry of `helmCharts` into a Helm build like an App's.

use muster_manifests::{BuildError, BuildRequest, BuildTool, Chart, HelmArguments, OutputFile, TemplateOptions};

use super::{
    entry::ChartEntry,
    values::{self, ValuesFile},
};
use crate::{
    build::{
        Builder, context::BuildContext, helm, inputs::BuildInputs, kustomize::normalize_path, reject_ciphertext,
        remote_paths::is_remote,
    },
    entry::{EntryKind, join_path},
};

/// The name that `helm template` gives a release without one.
const DEFAULT_RELEASE_NAME: &str = "release-name";

enum BaseValues {
    Repository(ValuesFile),
    /// A path within the downloaded chart.
    Downloaded(String),
}

/// An entry of `helmCharts`, with the repository's files that it uses.
pub(super) struct ChartInputs {
    entry: ChartEntry,
    /// `None` if the chart is in `chartHome`.
    remote_chart: Option<Chart>,
    build_inputs: BuildInputs,
    base_values: BaseValues,
    additional_values: Vec<ValuesFile>,
}

impl ChartInputs {
    /// Finds the files of `entry`, which is in the kustomization in `directory`, and records them as read in `parent`.
    pub fn collect(
        context: &BuildContext,
        directory: &str,
        declaring_paths: &[String; 2],
        chart_home: &str,
        entry: ChartEntry,
        parent: &mut BuildInputs,
    ) -> Result<Self, BuildError> {
        let ChartEntry { name, version, repo, .. } = &entry;
        let chart_path = match repo.is_empty() || version.is_empty() {
            true => format!("{chart_home}/{name}"),
            false => format!("{chart_home}/{name}-{version}/{name}"),
        };
        let mut build_inputs = BuildInputs::new(BuildTool::Helm);
        let mut remote_chart = None;
        match context.resolve_path(directory, &chart_path) {
            Ok((path, node)) if node.kind == EntryKind::Directory => {
                build_inputs.directory.clone_from(&path);
                let result = helm::collect_inputs(context, &path.clone(), (path, node), &mut build_inputs);
                parent.visited_paths.extend(build_inputs.visited_paths.iter().cloned());
                result?;
                for (chart, path) in
                    build_inputs.charts.values().flat_map(|chart| declaring_paths.iter().map(move |path| (chart, path)))
                {
                    context.file_system.resolve_chart(chart, Some(path))?;
                }
            }
            Ok(_) => return Err(BuildError::InvalidInput(format!("`{chart_path}` is not a directory"))),
            Err(error) if repo.is_empty() => {
                return Err(BuildError::InvalidInput(format!("it has no `repo`, and {error}")));
            }
            Err(_) => {
                // As in Helm, no version means the highest.
                let version = if version.is_empty() { "*".to_owned() } else { version.clone() };
                let mut chart = Chart { repo: repo.clone(), name: name.clone(), version };
                chart.validate().map_err(BuildError::from_invalid_input)?;
                for path in declaring_paths {
                    chart = context.file_system.resolve_chart(&chart, Some(path))?;
                }
                remote_chart = Some(chart);
            }
        }
        let mut read_values_file = |path: &str| {
            if is_remote(path) {
                return Err(BuildError::from_invalid_input("remote values files are not fetched; commit a copy"));
            }
            let (canonical_path, node) = context.resolve_path(directory, path)?;
            if node.kind != EntryKind::File {
                return Err(BuildError::InvalidInput(format!("the values file `{path}` is a directory")));
            }
            parent.visited_paths.insert(canonical_path.clone());
            let name = context.format_path(&canonical_path);
            let bytes = reject_ciphertext(context.read_file(&canonical_path, &node.handle)?);
            bytes.map(|bytes| (name.clone(), bytes)).map_err(|error| error.in_file(name))
        };
        let own_values_path = format!("{chart_path}/values.yaml");
        let base_path = if entry.values_file.is_empty() { &own_values_path } else { &entry.values_file };
        let find_path_in_chart = || {
            let [file, chart] = [base_path, &chart_path].map(|path| normalize_path(&join_path(directory, path)));
            Some(file?.strip_prefix(&chart?)?.strip_prefix('/')?.to_owned())
        };
        let base_values = match remote_chart.as_ref().and_then(|_| find_path_in_chart()) {
            Some(path) => BaseValues::Downloaded(path),
            None if entry.values_file.is_empty() && context.resolve_path(directory, base_path).is_err() => {
                BaseValues::Repository(ValuesFile::default())
            }
            None => BaseValues::Repository(read_values_file(base_path)?),
        };
        let additional_values =
            entry.additional_values_files.iter().map(|path| read_values_file(path)).collect::<Result<_, _>>()?;
        Ok(Self { entry, remote_chart, build_inputs, base_values, additional_values })
    }

    /// Renders the chart for `parent`, the build of a kustomization. `namespace` is that
    /// kustomization's own or inherited one, or empty.
    pub fn render<'a>(
        &self,
        builder: &Builder,
        context: &BuildContext<'a>,
        parent: &BuildRequest,
        namespace: &str,
    ) -> Result<Vec<OutputFile<'a>>, BuildError> {
        let entry = &self.entry;
        let mut build = parent.clone();
        let base_values = self.read_base_values(builder, context)?;
        let find_first_set = |names: &[&str]| names.iter().find(|name| !name.is_empty()).map(|name| (*name).to_owned());
        build.helm = HelmArguments {
            chart: self.remote_chart.clone(),
            release: find_first_set(&[&entry.release_name]).unwrap_or_else(|| DEFAULT_RELEASE_NAME.into()),
            namespace: find_first_set(&[&entry.namespace, namespace, &parent.helm.namespace])
                .unwrap_or_else(|| "default".into()),
            kube_version: find_first_set(&[&entry.kube_version]).or(build.helm.kube_version),
            api_versions: [&build.helm.api_versions[..], &entry.api_versions].concat(),
            values: values::combine_values(entry, &base_values, &self.additional_values)?.to_string(),
            options: TemplateOptions {
                skips_crds: !entry.includes_crds,
                skips_hooks: entry.skips_hooks,
                includes_tests: !entry.skips_tests,
            },
            ..build.helm
        };
        builder.build_output(context, &build, &self.build_inputs)
    }

    fn read_base_values(&self, builder: &Builder, context: &BuildContext) -> Result<ValuesFile, BuildError> {
        let (path, chart) = match (&self.base_values, &self.remote_chart) {
            (BaseValues::Downloaded(path), Some(chart)) => (path, chart),
            (BaseValues::Repository(file), _) => return Ok(file.clone()),
            (BaseValues::Downloaded(_), None) => unreachable!("only a remote chart is downloaded"),
        };
        let directory =
            builder.get_chart_directory(chart, &|key| context.file_system.get_archive()?.load_artifact(key))?;
        let name = format!("{}/{path}", chart.name);
        match std::fs::read(directory.join(path)) {
            Ok(bytes) => Ok((name, bytes)),
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(BuildError::from_io(format!("read {name}"), error))
            }
            Err(_) if self.entry.values_file.is_empty() => Ok(ValuesFile::default()),
            Err(_) => Err(BuildError::InvalidInput(format!("{chart} has no file `{path}`"))),
        }
    }
}
