//! The options of a build that Flux's and Argo CD's documents need. With the defaults, a build is an ordinary App's.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{
    build::BuildRequest,
    patches::{ImageReplacement, Patch},
    source::{SourceRef, VersionSelector},
};

/// How a build differs from an ordinary App's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ToolOptions {
    pub conventions: BuildConventions,
    /// Ignored unless the tool is Kustomize.
    pub kustomize: KustomizeEdits,
    /// Ignored unless the conventions are Argo CD's and the directory is plain.
    pub directory: DirectoryOptions,
    /// Ignored unless the tool is Helm.
    pub chart: ChartOptions,
    /// Selects the files of the build's source that Flux's scan for manifests finds.
    pub filter: SourceFilter,
    /// If there are any, `path` is in the tree that they assemble in order, and the request's `source` must be `None`.
    pub copies: Vec<ArtifactCopy>,
    /// Their outputs follow this build's, and of two objects with one identity the later is kept. They get this
    /// build's restrictions and custom APIs, and its Kubernetes version unless they have one.
    pub further_builds: Vec<BuildRequest>,
}

impl ToolOptions {
    /// The first remote repository, besides the request's own, from which objects in the output can come.
    pub(crate) fn find_remote_source(&self) -> Option<SourceRef> {
        let further_sources = self.further_builds.iter().filter_map(|build| match &build.helm.chart {
            Some(chart) => Some(SourceRef { repo: chart.repo.clone(), selector: VersionSelector::Default }),
            None => build.source.clone(),
        });
        self.copies
            .iter()
            .filter_map(|copy| copy.source.clone())
            .chain(further_sources)
            .find(|source| !source.is_local())
    }
}

/// Whose rules choose the tool for a directory and find its files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BuildConventions {
    #[default]
    Native,
    /// Helm if the request requires it. Otherwise Kustomize, with a generated kustomization if there is none.
    Flux,
    /// The tool that the options name. Otherwise Kustomize, Helm or a plain directory, by the files in that order.
    ArgoCd,
}

/// Changes to the kustomization at the build's `path`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct KustomizeEdits {
    /// Whether the directory must be a kustomization, as for an Application with a `kustomize` section.
    pub is_required: bool,
    /// Each of these three replaces the kustomization's own.
    pub namespace: Option<String>,
    pub name_prefix: Option<String>,
    pub name_suffix: Option<String>,
    /// Appended to its own.
    pub patches: Vec<Patch>,
    /// Each is merged into its own entry of that name, as Flux does.
    pub images: Vec<ImageReplacement>,
    /// Arguments of `kustomize edit set image`, such as `nginx=registry.example.com/nginx:1.29`.
    pub image_arguments: Vec<String>,
    /// Appended to its own. They are relative to `path`.
    pub components: Vec<String>,
    pub ignores_missing_components: bool,
    /// Replaces its own, unless it is empty.
    pub build_metadata: Vec<String>,
    /// Replica counts by workload name.
    pub replicas: BTreeMap<String, u32>,
    pub labels: BTreeMap<String, String>,
    /// Whether `labels` may replace its own, instead of being an error.
    pub forces_labels: bool,
    /// Whether `labels` are left out of selectors, and out of pod templates unless `labels_include_templates` is set.
    pub labels_skip_selectors: bool,
    pub labels_include_templates: bool,
    pub annotations: BTreeMap<String, String>,
    /// Whether `annotations` may replace its own, instead of being an error.
    pub forces_annotations: bool,
}

/// An Application's `directory` section.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DirectoryOptions {
    /// Whether the directory is read as plain files even if it is a chart or a kustomization.
    pub is_required: bool,
    pub is_recursive: bool,
    /// A glob for paths from the directory, in which `*` matches `/` too. Empty for all files.
    pub include: String,
    /// A glob of the same form. Empty for no file.
    pub exclude: String,
    /// Whether files are read whatever their extension.
    pub reads_any_extension: bool,
}

/// The inputs of `helm template` that [`HelmArguments`](super::build::HelmArguments) lacks.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ChartOptions {
    /// Whether the build's source is an OCI artifact that holds a packaged chart. `path` is then empty.
    pub is_packaged: bool,
    /// Whether the start of that artifact's digest becomes the build metadata of the chart's version, as in Flux.
    pub appends_digest: bool,
    /// Flux's `valuesFiles`: merged in order, they replace the chart's `values.yaml`. They start at the source's root,
    /// or at the chart's for a remote chart.
    pub default_values_files: Vec<String>,
    /// Argo CD's `valueFiles`, in increasing precedence. The request's inline values override them.
    pub values_files: Vec<FileReference>,
    /// Whether an entry of the two lists above is skipped if it does not exist.
    pub ignores_missing_values_files: bool,
    /// They override all values.
    pub parameters: Vec<HelmParameter>,
    /// The arguments of `--set-file`, as (name, file).
    pub file_parameters: Vec<(String, FileReference)>,
    pub skips_schema_validation: bool,
    /// Replaces the request's namespace as the release's. Objects without a namespace still get the request's.
    pub release_namespace: Option<String>,
    /// The name of the Application, if its `.argocd-source-NAME.yaml` applies.
    pub application_name: Option<String>,
}

/// A file, or a glob of files, that an Application names.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FileReference {
    /// A path from the chart's directory, or with a leading `/` from its source's root; or an HTTP URL.
    Local(String),
    /// A path from the root of another source, as in `$values/path`. `None` is the fleet repository.
    InSource { source: Option<SourceRef>, path: String },
}

/// An argument of `--set`, or of `--set-string`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HelmParameter {
    pub name: String,
    /// As an Application has it, with commas unescaped.
    pub value: String,
    pub force_string: bool,
}

/// The fields of a Flux source that leave files out of its artifact. `.sourceignore` files apply besides.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SourceFilter {
    /// Patterns in the format of `.gitignore`.
    pub ignore: Option<String>,
    /// The only directories that are checked out. Empty for all.
    pub sparse_checkout: Vec<String>,
}

/// A copy operation of Flux's ArtifactGenerator.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ArtifactCopy {
    /// `None` is the fleet repository.
    pub source: Option<SourceRef>,
    pub filter: SourceFilter,
    /// The path or glob that follows `@ALIAS/`.
    pub from: String,
    /// The path that follows `@artifact/`, with its trailing `/` if it has one.
    pub to: String,
    /// Globs of the files that are not copied.
    pub exclude: Vec<String>,
    pub strategy: CopyStrategy,
    /// Whether `from` may match no file.
    pub is_optional: bool,
}

/// What an [`ArtifactCopy`] does with each file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CopyStrategy {
    /// Replaces the file at the destination.
    #[default]
    Overwrite,
    /// Merges its YAML into that of the file at the destination, as Helm merges values.
    Merge,
    /// Unpacks a tarball. A build with it fails.
    Extract,
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_remote_source_is_found_among_copies_and_further_builds() {
        let create_entry = |repo| json!({"source": {"repo": repo, "selector": "default"}});
        let chart = json!({"helm": {"chart": {"repo": "oci://example.com", "name": "a", "version": "1.0.0"}}});
        for (options, expected) in [
            (json!({"copies": [{}, create_entry("file:///srv/a")], "furtherBuilds": [{}]}), None),
            (json!({"copies": [{}, create_entry("https://example.com/a")]}), Some("https://example.com/a")),
            (json!({"furtherBuilds": [create_entry("git@example.com:b")]}), Some("git@example.com:b")),
            (json!({"furtherBuilds": [create_entry("file:///srv/a"), chart]}), Some("oci://example.com")),
        ] {
            let source = ToolOptions::deserialize(&options).unwrap().find_remote_source();
            assert_eq!(source.map(|source| source.repo).as_deref(), expected, "{options}");
        }
    }
}
