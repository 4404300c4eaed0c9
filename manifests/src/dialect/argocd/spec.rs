//! The fields of an Application. As in Argo CD, an empty string is the same as an absent field.

use std::collections::BTreeMap;

use muster_object::sync_options::is_default;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::files::patches::Patch;

/// Its `spec`, without the [`Destination`].
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ApplicationSpec {
    pub source: Option<Source>,
    /// If there are any, `source` is ignored.
    pub sources: Vec<Source>,
    pub source_hydrator: Option<SourceHydrator>,
    pub project: String,
    pub sync_policy: Value,
    #[serde(rename = "ignoreDifferences")]
    _ignore_differences: Value,
    #[serde(rename = "info")]
    _info: Value,
    #[serde(rename = "revisionHistoryLimit")]
    _revision_history_limit: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct Destination {
    pub name: String,
    pub server: String,
    pub namespace: String,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SourceHydrator {
    pub dry_source: Source,
    /// A branch from which another tool promotes the manifests.
    pub hydrate_to: Option<Value>,
    #[serde(rename = "syncSource")]
    _sync_source: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Source {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub target_revision: String,
    pub tag_prefix: String,
    pub path: String,
    pub chart: String,
    /// The name by which other sources refer to its files, as `$NAME/path`.
    #[serde(rename = "ref")]
    pub reference: String,
    pub helm: HelmSection,
    pub kustomize: KustomizeSection,
    pub directory: DirectorySection,
    pub plugin: Option<Value>,
    #[serde(rename = "name")]
    _name: String,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct HelmSection {
    pub release_name: String,
    /// The release's namespace. Objects without a namespace still get the destination's.
    pub namespace: String,
    pub value_files: Vec<String>,
    pub ignore_missing_value_files: bool,
    /// YAML text. It is ignored if there is a `values_object`.
    pub values: String,
    pub values_object: Value,
    pub parameters: Vec<Parameter>,
    pub file_parameters: Vec<FileParameter>,
    pub skip_crds: bool,
    pub skip_schema_validation: bool,
    pub pass_credentials: bool,
    pub kube_version: String,
    pub api_versions: Vec<String>,
    pub version: String,
    /// Argo CD runs no test hook either way.
    skip_tests: bool,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Parameter {
    pub name: String,
    pub value: String,
    pub force_string: bool,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct FileParameter {
    pub name: String,
    pub path: String,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct KustomizeSection {
    pub name_prefix: String,
    pub name_suffix: String,
    pub namespace: String,
    pub images: Vec<String>,
    pub replicas: Vec<ReplicaCount>,
    pub patches: Vec<Patch>,
    pub components: Vec<String>,
    pub ignore_missing_components: bool,
    pub common_labels: BTreeMap<String, String>,
    pub force_common_labels: bool,
    pub label_without_selector: bool,
    pub label_include_templates: bool,
    pub common_annotations: BTreeMap<String, String>,
    pub force_common_annotations: bool,
    pub common_annotations_envsubst: bool,
    pub kube_version: String,
    pub api_versions: Vec<String>,
    pub version: String,
}

#[derive(PartialEq, Deserialize, JsonSchema)]
pub(super) struct ReplicaCount {
    pub name: String,
    /// A number, or a string that holds one.
    pub count: Value,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct DirectorySection {
    pub recurse: bool,
    pub include: String,
    pub exclude: String,
    pub disable_extension_filter: bool,
    pub jsonnet: JsonnetSection,
}

#[derive(Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct JsonnetSection {
    ext_vars: Vec<Value>,
    tlas: Vec<Value>,
    libs: Vec<String>,
}

impl Source {
    /// The names of the sections that choose a tool. Argo CD removes a section that has only defaults.
    pub fn list_tool_sections(&self) -> Vec<&'static str> {
        let sections = [
            ("helm", is_default(&self.helm)),
            ("kustomize", is_default(&self.kustomize)),
            ("directory", is_default(&self.directory)),
        ];
        sections.into_iter().filter_map(|(name, is_empty)| (!is_empty).then_some(name)).collect()
    }
}

/// Returns `text` unless it is empty.
pub(super) fn to_non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}
