//! Inflates the `helmCharts` of kustomizations, so that Kustomize itself never runs Helm.
//!
//! Each chart is a Helm build with its own cache entry. In the staged copy of its kustomization, the entry is replaced
//! by a resource with that build's output.

mod chart;
mod entry;
mod values;

use std::{collections::HashMap, path::Path};

use chart::ChartInputs;
use entry::ChartEntry;
use muster_manifests::{ApiQuery, BuildError, BuildRequest, OutputFile, yaml};
use muster_object::{Digest, generated};
use serde_json::{Value, json};

use super::{
    Builder,
    context::BuildContext,
    format_documents,
    inputs::{BuildInputs, create_staged_link, create_staged_path},
    kustomize::format_relative_path,
    placeholders::{PlaceholderAliases, take_annotation},
    references::{fold_case, list_fields},
};
use crate::entry::join_path;

/// Kustomize 5.8 marks a chart's objects with it, and leaves their namespaces to Helm.
const HELM_GENERATED_ANNOTATION: &str = "internal.config.kubernetes.io/helm-generated";
/// The most pairs of a kustomization and an inherited namespace in a build with charts.
const MAX_INSTANCE_COUNT: usize = 10_000;

/// A kustomization file among a build's inputs.
pub(super) struct Kustomization {
    /// The path at which it is staged, and its canonical path.
    paths: [String; 2],
    pub document: Value,
    /// Its bases and components: each as it is written, and its canonical directory.
    pub children: Vec<(String, String)>,
    charts: Vec<ChartInputs>,
}

fn find_field<'a>(document: &'a Value, folded_name: &str) -> &'a Value {
    list_fields(document).filter(|(name, _)| name == folded_name).last().map_or(&Value::Null, |(_, value)| value)
}

impl Kustomization {
    /// Finds the charts of `document`, the kustomization in `directory`, and records their files as read.
    pub fn collect(
        context: &BuildContext,
        directory: &str,
        paths: [String; 2],
        document: Value,
        build_inputs: &mut BuildInputs,
    ) -> Result<Self, BuildError> {
        let entries = match find_field(&document, "helmcharts") {
            Value::Null => &[][..],
            Value::Array(entries) => entries,
            _ => return Err(BuildError::from_invalid_input("`helmCharts` must be a list")),
        };
        let mut charts = Vec::new();
        for (index, entry) in entries.iter().enumerate() {
            let chart_home = entry::read_chart_home(find_field(&document, "helmglobals"));
            let chart_home = chart_home.map_err(|error| error.in_file("helmGlobals".into()))?;
            let chart = ChartEntry::parse(entry)
                .and_then(|entry| ChartInputs::collect(context, directory, &paths, &chart_home, entry, build_inputs));
            charts.push(chart.map_err(|error| error.in_file(format!("helmCharts[{index}]")))?);
        }
        Ok(Self { paths, document, children: Vec::new(), charts })
    }
}

/// A kustomization that has or includes charts, under one inherited namespace.
struct Instance<'a> {
    source_directory: String,
    /// Differs from `source_directory` for a further namespace, which needs a copy of the directory.
    directory: String,
    file_name: String,
    /// The kustomization without `helmCharts`, which refers to its children's instances and its charts' outputs.
    document: Value,
    /// Each chart's output, with its subdirectory.
    outputs: Vec<(String, Vec<OutputFile<'a>>)>,
}

/// The rendered charts of one Kustomize build.
#[derive(Default)]
pub(super) struct Inflation<'a>(Vec<Instance<'a>>);

struct Inflater<'a, 'b> {
    builder: &'b Builder,
    context: &'b BuildContext<'a>,
    build: &'b BuildRequest,
    build_inputs: &'b BuildInputs,
    /// The directory of each visited kustomization's instance, by its source directory and namespace.
    directories: HashMap<(&'b str, &'b str), Option<String>>,
    instances: Vec<Instance<'a>>,
    /// The union of the queries of the charts that cannot be rendered yet.
    api_query: ApiQuery,
}

impl<'b> Inflater<'_, 'b> {
    /// Renders the charts under `source_directory`. Returns its instance's directory, or `None` if there are no charts.
    fn visit(&mut self, source_directory: &'b str, inherited_namespace: &'b str) -> Result<Option<String>, BuildError> {
        let Some(kustomization) = self.build_inputs.kustomizations.get(source_directory) else { return Ok(None) };
        let own_namespace = find_field(&kustomization.document, "namespace").as_str().filter(|name| !name.is_empty());
        let namespace = own_namespace.unwrap_or(inherited_namespace);
        if let Some(directory) = self.directories.get(&(source_directory, namespace)) {
            return Ok(directory.clone());
        }
        if self.directories.len() == MAX_INSTANCE_COUNT {
            return Err(BuildError::InvalidInput(format!(
                "the build has more than the limit of {MAX_INSTANCE_COUNT} combinations of kustomization and namespace"
            )));
        }
        // Ends a cycle, which Kustomize then reports.
        self.directories.insert((source_directory, namespace), None);
        let mut copied_children = HashMap::new();
        let mut includes_charts = false;
        for (reference, child) in &kustomization.children {
            let Some(directory) = self.visit(child, namespace)? else { continue };
            includes_charts = true;
            copied_children.extend((directory != *child).then_some((reference.as_str(), directory)));
        }
        if !includes_charts && kustomization.charts.is_empty() {
            return Ok(None);
        }
        let mut outputs = Vec::new();
        for (index, chart) in kustomization.charts.iter().enumerate() {
            let output = match chart.render(self.builder, self.context, self.build, namespace) {
                Err(BuildError::NeedsCustomApis(query)) => {
                    self.api_query.extend(&query);
                    continue;
                }
                output => output,
            };
            let path = self.context.format_path(&kustomization.paths[0]);
            let output = output.map_err(|error| error.in_file(format!("helmCharts[{index}]")).in_file(path))?;
            outputs.push((format!(".helm-chart-{index}"), output));
        }
        let directory = match self.instances.iter().filter(|other| other.source_directory == source_directory).count() {
            0 => source_directory.to_owned(),
            count => format!("{source_directory}.copy-{count}"),
        };
        let resources = outputs.iter().map(|(subdirectory, _)| subdirectory.as_str().into());
        let document = rewrite_document(&kustomization.document, &directory, &copied_children, resources.collect());
        let file_name = crate::entry::get_file_name(&kustomization.paths[0]).to_owned();
        self.directories.insert((source_directory, namespace), Some(directory.clone()));
        let source_directory = source_directory.to_owned();
        self.instances.push(Instance { source_directory, directory: directory.clone(), file_name, document, outputs });
        Ok(Some(directory))
    }
}

/// Returns `document`, the kustomization in `directory`, with `chart_resources` in place of `helmCharts`, and with the
/// references in `copied_children` pointing to those copies.
fn rewrite_document(
    document: &Value,
    directory: &str,
    copied_children: &HashMap<&str, String>,
    mut chart_resources: Vec<Value>,
) -> Value {
    let mut rewritten = json!({});
    for (name, value) in document.as_object().into_iter().flatten() {
        match (fold_case(name).as_str(), value) {
            ("helmcharts" | "helmglobals", _) | (_, Value::Null) => {}
            (folded_name @ ("resources" | "bases" | "components"), Value::Array(references)) => {
                let redirect = |reference: &Value| match reference.as_str().and_then(|path| copied_children.get(path)) {
                    Some(copy) => format_relative_path(directory, copy).into(),
                    None => reference.clone(),
                };
                rewritten[folded_name] = references.iter().map(redirect).collect();
            }
            _ => rewritten[name] = value.clone(),
        }
    }
    match &mut rewritten["resources"] {
        Value::Array(resources) => resources.append(&mut chart_resources),
        resources @ Value::Null => *resources = chart_resources.into(),
        _ => {}
    }
    rewritten
}

impl<'a> Inflation<'a> {
    /// Renders the charts of `build`, or takes them from the cache. Either way the archive records their builds.
    pub fn render(
        builder: &Builder,
        context: &BuildContext<'a>,
        build: &BuildRequest,
        build_inputs: &BuildInputs,
    ) -> Result<Self, BuildError> {
        if build_inputs.kustomizations.values().all(|kustomization| kustomization.charts.is_empty()) {
            return Ok(Self::default());
        }
        let mut inflater = Inflater {
            builder,
            context,
            build,
            build_inputs,
            directories: HashMap::new(),
            instances: Vec::new(),
            api_query: ApiQuery::default(),
        };
        inflater.visit(&build_inputs.directory, "")?;
        if !inflater.api_query.is_empty() {
            // The kustomization's other resources are not inspected, and may be CRDs.
            return Err(BuildError::NeedsCustomApis(ApiQuery { may_define_crds: true, ..inflater.api_query }.into()));
        }
        Ok(Self(inflater.instances))
    }

    /// The charts' part of the Kustomize build's cache key. Empty without charts.
    pub fn format_key(&self) -> String {
        let outputs = self.0.iter().flat_map(|instance| &instance.outputs);
        outputs.map(|(_, files)| Digest::hash_parts(files.iter().map(|part| part.file.id.0)).to_string()).collect()
    }

    /// Adds the charts' outputs to the files of `build_inputs`, which are staged under `root`.
    pub fn stage(&self, build_inputs: &BuildInputs, root: &Path) -> Result<PlaceholderAliases, BuildError> {
        for instance in self.0.iter().filter(|instance| instance.directory != instance.source_directory) {
            instance.copy_directory(build_inputs, root)?;
        }
        let write_file =
            |path: String, bytes: &[u8]| create_staged_path(root, &path, |file| std::fs::write(file, bytes));
        let marker = json!({
            "apiVersion": "builtin", "kind": "AnnotationsTransformer", "metadata": {"name": "helm-generated"},
            "annotations": {HELM_GENERATED_ANNOTATION: "true"},
            "fieldSpecs": [{"path": "metadata/annotations", "create": true}],
        });
        let wrapper = json!({"resources": ["output.yaml"], "transformers": [marker.to_string()]}).to_string();
        let mut aliases = PlaceholderAliases::default();
        for Instance { directory, file_name, document, outputs, .. } in &self.0 {
            write_file(join_path(directory, file_name), yaml::to_string(document).as_bytes())?;
            for (subdirectory, files) in outputs {
                let mut output = Vec::new();
                for file in files {
                    output.extend(b"---\n".iter().copied().chain(read_with_aliases(file, &mut aliases)?));
                }
                let subdirectory = join_path(directory, subdirectory);
                write_file(join_path(&subdirectory, "output.yaml"), &output)?;
                write_file(join_path(&subdirectory, "kustomization.yaml"), wrapper.as_bytes())?;
            }
        }
        Ok(aliases)
    }
}

impl Instance<'_> {
    /// Links would not do for files, since Kustomize loads none whose target is outside its kustomization's directory.
    fn copy_directory(&self, build_inputs: &BuildInputs, root: &Path) -> Result<(), BuildError> {
        let prefix = format!("{}/", self.source_directory);
        let to_copied_path = |path: &str| Some(join_path(&self.directory, path.strip_prefix(&prefix)?));
        for (path, copy) in build_inputs.files.keys().filter_map(|path| Some((path, to_copied_path(path)?))) {
            create_staged_path(root, &copy, |file| std::fs::copy(root.join(path), file).map(drop))?;
        }
        for (copy, target) in
            build_inputs.links.iter().filter_map(|(path, target)| Some((to_copied_path(path)?, target)))
        {
            create_staged_link(root, &copy, &root.join(target))?;
        }
        Ok(())
    }
}

/// Loads a part of a chart's output. One without generated values stays as Helm printed it.
fn read_with_aliases(part: &OutputFile, aliases: &mut PlaceholderAliases) -> Result<Vec<u8>, BuildError> {
    let bytes = (part.load)()?;
    if !String::from_utf8_lossy(&bytes).contains(generated::ANNOTATION) {
        return Ok(bytes);
    }
    let add_path = |error| BuildError::from_invalid_input(error).in_file(part.file.path.to_string());
    let mut objects = yaml::from_slice(&bytes).map_err(add_path)?;
    for object in &mut objects {
        aliases.insert_aliases(object);
    }
    Ok(format_documents(&objects).into_bytes())
}

/// Undoes the temporary changes to the charts' objects in Kustomize's `output`.
pub(super) fn restore_output(output: String, aliases: &PlaceholderAliases) -> Result<String, BuildError> {
    // Kustomize before 5.8 does not know the annotation, and leaves it in place.
    if aliases.is_empty() && !output.contains(HELM_GENERATED_ANNOTATION) {
        return Ok(output);
    }
    let parsed = yaml::from_slice(output.as_bytes());
    let mut objects = parsed.map_err(|error| BuildError::InvalidInput(format!("Kustomize's output: {error}")))?;
    for object in &mut objects {
        take_annotation(object, HELM_GENERATED_ANNOTATION);
        aliases.restore_ids(object)?;
    }
    Ok(format_documents(&objects))
}
