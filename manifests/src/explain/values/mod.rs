//! Explains a Helm App's merged values: the file and line that set each, and what it overrides.

mod children;
mod credentials;
mod tree;
mod variables;

use std::{collections::BTreeSet, sync::Arc};

use children::SecretVariables;
use muster_object::{pod::iter_items, redact::HIDDEN};
use serde::Serialize;
use serde_json::{Value, json};
pub use tree::ValueSource;
use tree::{Assignment, Leaf, ValueTree, to_pointer};
pub use variables::{ExplainedVariable, VariableValue, explain_variables};

use super::explainer::LocatorCache;
use crate::{
    BuildRequest, Chart, Cluster, ClusterSet, HashMap, LoadedModel, Origin, SourceRef, SourceTree, ValuesFile,
    app::{App, AppStatus, list_strings},
    diagnostics::location::SourceLocation,
    json,
    model::{
        Item,
        app::{check_placeholders, parse_whole_placeholder},
    },
    yaml,
};

/// The merged values of one distinct build.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BuildValues {
    /// The names of the clusters that get the build.
    pub clusters: Vec<String>,
    /// The paths of the values files that it reads, in increasing precedence.
    pub files: Vec<Arc<str>>,
    /// In key order.
    pub values: Vec<MergedValue>,
}

/// A value that the chart gets. A list is one value, since Helm does not merge lists.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct MergedValue {
    /// The setting that takes effect.
    #[serde(flatten)]
    pub setting: ValueSetting,
    /// Whether it is a null that deletes a default of the chart.
    #[serde(rename = "deleted")]
    pub is_deleted: bool,
    /// The cluster fields behind its placeholders, for each cluster of the build.
    pub variables: Vec<VariableOrigin>,
    /// The settings that it replaces, from the highest precedence to the lowest.
    pub overrides: Vec<ValueSetting>,
}

/// One file's value for one key.
#[derive(PartialEq, Eq, Hash, Serialize)]
pub struct ValueSetting {
    /// As for `helm --set`: nested keys joined by dots, with a key's own dots escaped.
    pub key: String,
    /// With credentials hidden.
    pub value: Value,
    /// The kind of the file.
    pub source: ValueSource,
    /// The file, and the line of the key.
    pub origin: Origin,
}

/// Where one cluster declares the value of a placeholder.
#[derive(Serialize)]
pub struct VariableOrigin {
    /// Such as `${cluster.values.replicas}`.
    pub placeholder: String,
    /// The cluster's name.
    pub cluster: String,
    /// The file, and the line of the field.
    pub origin: Origin,
}

/// What [`explain_values`] lists.
pub struct ValuesQuery<'a> {
    /// The App to explain.
    pub app: &'a AppStatus,
    /// Other clusters are left out.
    pub clusters: &'a ClusterSet,
    /// Whether the chart's defaults that nothing overrides are listed too.
    pub includes_defaults: bool,
}

/// Returns the values of each distinct build of a Helm App, as `files` declare them. `model` was read from `files`.
/// A build whose values files cannot be read is left out, since the App has that error.
pub fn explain_values(model: &LoadedModel, files: &dyn SourceTree, query: &ValuesQuery) -> Vec<BuildValues> {
    let app = &*query.app.app;
    let mut locator = LocatorCache::default();
    let mut cluster_locations = HashMap::default();
    for declared in model.sources.files.values().flat_map(|cached| &cached.parsed.items) {
        if let Item::Cluster(cluster) = &declared.item {
            cluster_locations.insert(cluster.name.as_str(), &declared.location);
        }
    }
    let mut explainer = ValuesExplainer {
        app,
        files,
        cluster_locations,
        includes_defaults: query.includes_defaults,
        secret_variables: SecretVariables::collect(model, query.app, &mut locator),
        locator,
        defaults: HashMap::default(),
        values_files: HashMap::default(),
    };
    let restrictions = crate::app::collect_repo_restrictions(model.path_guardrails.iter());
    let expansion = Arc::new(app.expand(&model.fleet)).prepare_builds(files, &app.restrict_repos(&restrictions));
    let mut builds = Vec::new();
    for (build, clusters) in &expansion.builds {
        let clusters: Vec<_> = clusters.intersection(query.clusters).iter().map(|id| model.fleet.cluster(id)).collect();
        if clusters.is_empty() {
            continue;
        }
        builds.extend(explainer.explain_build(build, "helm", &clusters));
        for (index, further) in build.tool_options.further_builds.iter().enumerate() {
            let further =
                BuildRequest { is_rooted: true, repo_restrictions: build.repo_restrictions.clone(), ..further.clone() };
            builds.extend(explainer.explain_build(&further, &format!("furtherBuilds/{index}/helm"), &clusters));
        }
    }
    builds.sort_by(|a, b| a.clusters.cmp(&b.clusters));
    builds
}

/// A values file's path, and its documents merged. The tree is `None` if the file has no values.
type ParsedValuesFile = (Arc<str>, Option<ValueTree>);

type ChartKey = (Option<SourceRef>, String, Option<Chart>);

struct ValuesExplainer<'a> {
    app: &'a App,
    files: &'a dyn SourceTree,
    cluster_locations: HashMap<&'a str, &'a SourceLocation>,
    includes_defaults: bool,
    locator: LocatorCache,
    secret_variables: SecretVariables,
    /// By the App's source, directory and chart. The outer option is `None` if the directory is not a chart.
    defaults: HashMap<ChartKey, Option<Option<ValueTree>>>,
    /// By the App's directory and the file's name in the App.
    values_files: HashMap<(String, String), Option<ParsedValuesFile>>,
}

fn merge_layers(layers: impl IntoIterator<Item = ValueTree>) -> Option<ValueTree> {
    layers.into_iter().reduce(|lower, upper| lower.merge(&upper))
}

/// Returns `None` if `file` is not valid YAML.
fn parse_file(file: ValuesFile, source: ValueSource) -> Option<ParsedValuesFile> {
    let path = Arc::<str>::from(file.path);
    let scope_length = to_pointer(&file.scope).len();
    let documents = yaml::parse_with_lines(&file.content).ok()?;
    let layers = documents.into_iter().filter(|(value, _)| value.is_object()).map(|(value, find_line)| {
        let value = file.scope.iter().rev().fold(value, |value, key| json!({key: value}));
        let mut locate = |pointer: &str| Origin {
            file: path.clone(),
            line: find_line(pointer.get(scope_length..).unwrap_or_default()),
        };
        ValueTree::new(value, Vec::new(), source, &mut locate)
    });
    let tree = merge_layers(layers);
    Some((path, tree))
}

impl ValuesExplainer<'_> {
    /// `helm_field` is the App's field for the Helm arguments of `build`.
    fn explain_build(&mut self, build: &BuildRequest, helm_field: &str, clusters: &[&Cluster]) -> Option<BuildValues> {
        let files = self.files;
        let read_defaults = || {
            let parse = |file| parse_file(file, ValueSource::ChartDefault)?.1;
            Some(merge_layers(files.read_chart_defaults(build)?.into_iter().filter_map(parse)))
        };
        let chart_key = (build.source.clone(), build.path.clone(), build.helm.chart.clone());
        let defaults = self.defaults.entry(chart_key).or_insert_with(read_defaults).clone();
        // A packaged chart's defaults are not read, and Flux's `valuesFiles` replace them.
        let defaults = defaults.or((build.requires_helm && self.app.as_child().is_some()).then_some(None))?;
        let defaults = defaults.filter(|_| build.tool_options.chart.default_values_files.is_empty());
        let mut paths = Vec::new();
        let mut layers = Vec::new();
        for file in files.read_option_values_files(build).ok()? {
            let (path, tree) = parse_file(file, ValueSource::ValuesFile)?;
            paths.push(path);
            layers.extend(tree);
        }
        for name in &build.helm.values_files {
            let read_file = || parse_file(files.read_values_file(build, name).ok()?, ValueSource::ValuesFile);
            let cached = self.values_files.entry((build.path.clone(), name.clone())).or_insert_with(read_file);
            let (path, tree) = cached.clone()?;
            paths.push(path);
            layers.extend(tree);
        }
        layers.push(self.build_inline_tree(build, helm_field));
        for parameter in &build.tool_options.chart.parameters {
            let values = self.app.locate_field(&format!("{helm_field}/values"));
            let origin =
                self.locator.find_origin(&values.to_sibling("parameters").join(format!("name={}", parameter.name)));
            layers.push(ValueTree::new(
                children::nest_parameter(parameter),
                Vec::new(),
                ValueSource::Inline,
                &mut |_| origin.clone(),
            ));
        }
        // Helm merges the user's values with each other first, and the result with the defaults.
        let merged = merge_layers(defaults.into_iter().chain(merge_layers(layers)))?;
        let leaves = merged.list_leaves(self.includes_defaults);
        Some(BuildValues {
            clusters: clusters.iter().map(|cluster| cluster.name.clone()).collect(),
            files: paths,
            values: leaves.into_iter().map(|leaf| self.describe_leaf(leaf, clusters)).collect(),
        })
    }

    /// The values in the App's document. Those of a HelmRelease include its `valuesFrom`.
    fn build_inline_tree(&mut self, build: &BuildRequest, helm_field: &str) -> ValueTree {
        let location = self.app.locate_field(&format!("{helm_field}/values"));
        let references_location = location.to_sibling("valuesFrom");
        let references = self.locator.read_value(&references_location).unwrap_or_default();
        let written = self.locator.read_value(&location).unwrap_or_default();
        let mut values =
            serde_json::from_str(&build.helm.values).ok().filter(Value::is_object).unwrap_or_else(|| json!({}));
        let reads_secret = iter_items(&references).any(|reference| reference["kind"] == "Secret");
        self.secret_variables.hide_values(&mut values, &written, reads_secret);
        let mut locate = |pointer: &str| match references.is_array() && written.pointer(pointer).is_none() {
            true => self.locator.find_origin(&references_location),
            false => self.locator.find_origin(&location.join(pointer)),
        };
        ValueTree::new(values, Vec::new(), ValueSource::Inline, &mut locate)
    }

    fn describe_leaf(&mut self, (assignment, overridden): Leaf, clusters: &[&Cluster]) -> MergedValue {
        let mut setting = describe_assignment(&assignment);
        let mut variables = Vec::new();
        if assignment.source == ValueSource::Inline
            && let Some(template) = self.app.as_declared().map(|declared| &declared.template.values)
        {
            for (variable, inner_pointer) in list_variables(template, &assignment.keys) {
                let keys: Vec<_> = variable.split('.').chain(inner_pointer.split('/').skip(1)).collect();
                if credentials::is_sensitive_name(&keys) && !setting.value.is_boolean() && !setting.value.is_null() {
                    setting.value = HIDDEN.into();
                }
                for cluster in clusters {
                    variables.extend(self.locate_variable(cluster, &variable, &inner_pointer));
                }
            }
        }
        let is_default = |lower: &Arc<Assignment>| lower.source == ValueSource::ChartDefault && !lower.value.is_null();
        MergedValue {
            setting,
            is_deleted: assignment.value.is_null() && overridden.iter().any(is_default),
            variables,
            overrides: overridden.iter().map(|lower| describe_assignment(lower)).collect(),
        }
    }

    fn locate_variable(&mut self, cluster: &Cluster, variable: &str, inner_pointer: &str) -> Option<VariableOrigin> {
        let document = self.cluster_locations.get(cluster.name.as_str())?;
        let mut locate = |pointer: &str| self.locator.find_origin(&document.join(pointer));
        let mut origin = locate(&(cluster.locate_variable(variable) + inner_pointer));
        // A KubeFedCluster has its region in `status`. A missing field is located at its parent, or at the document.
        if variable == "region" && origin == locate("/spec") && locate("/status") != locate("") {
            origin = locate("/status/region");
        }
        Some(VariableOrigin { placeholder: format!("${{cluster.{variable}}}"), cluster: cluster.name.clone(), origin })
    }
}

/// Returns the variables that determine the value under `keys` in `template`, each with the JSON Pointer to that value
/// within the variable, which is empty unless the variable is a map.
fn list_variables(mut template: &Value, keys: &[String]) -> Vec<(String, String)> {
    for (depth, key) in keys.iter().enumerate() {
        if let Some(variable) = parse_whole_placeholder(json::get_string(template, "")) {
            return vec![(variable.to_owned(), to_pointer(&keys[depth..]))];
        }
        template = &template[key];
    }
    let mut variables = BTreeSet::new();
    for (_, text) in list_strings(template, "") {
        _ = check_placeholders(text, &mut variables);
    }
    variables.into_iter().map(|variable| (variable, String::new())).collect()
}

fn describe_assignment(Assignment { keys, value, source, origin }: &Assignment) -> ValueSetting {
    let mut value = value.clone();
    credentials::hide_credentials(&mut value, &Vec::from_iter(keys.iter().map(String::as_str)));
    let key = Vec::from_iter(keys.iter().map(|key| key.replace('.', "\\."))).join(".");
    ValueSetting { key, value, source: *source, origin: origin.clone() }
}
