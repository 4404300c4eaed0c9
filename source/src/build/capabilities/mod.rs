//! Gives a chart the `.Capabilities.APIVersions` that `helm install` would discover on its cluster.

mod templates;

use std::{
    collections::BTreeSet,
    fs,
    sync::{Arc, LazyLock},
};

use muster_manifests::{
    ApiQuery, BuildError, HelmArguments,
    api_versions::{APIS, KubeRelease, list_served_apis},
    list_crd_apis, yaml,
};
use muster_object::{Digest, pod::iter_items};

use super::{
    Builder, RenderedFiles,
    chart_files::{ChartFiles, split_chart_path},
    context::BuildContext,
    helm,
    inputs::BuildInputs,
    program::Workspace,
};
use crate::artifact::ArtifactKind;

/// Starts [`IDENTITY_SUFFIX`]. An archived output whose identity lacks it was rendered without custom APIs.
pub(super) const IDENTITY_MARKER: &str = " capabilities-";

/// Discovery lists the kinds of subresources too, under the group version of their parent.
const SUBRESOURCE_APIS: [&str; 10] = [
    "apps/v1/Scale",
    "v1/Eviction",
    "v1/NodeProxyOptions",
    "v1/PodAttachOptions",
    "v1/PodExecOptions",
    "v1/PodPortForwardOptions",
    "v1/PodProxyOptions",
    "v1/Scale",
    "v1/ServiceProxyOptions",
    "v1/TokenRequest",
];

/// Ends Helm's identity, so that the table of built-in APIs is part of each cache key while a published commit keeps
/// its archived output. Increment the number if a change to this module or to `chart_files` can change an output.
pub(super) static IDENTITY_SUFFIX: LazyLock<String> = LazyLock::new(|| {
    format!("{IDENTITY_MARKER}2-{}", Digest::hash_bytes(format!("{:?}", (KubeRelease::NEWEST, &*APIS))))
});

/// Finds the query of `chart` with the values documents `values_files`, which are in `workspace`.
pub(super) fn find_query(
    chart: &ChartFiles,
    workspace: &Workspace,
    values_files: &[String],
) -> Result<ApiQuery, BuildError> {
    let values = values_files.iter().map(|path| fs::read(workspace.home().join(path))).collect::<Result<Vec<_>, _>>();
    let values = values.map_err(|error| BuildError::from_io("read a values file", error))?;
    // `tpl` can render any file or value.
    let files = chart.files.iter().filter(|(path, _)| !path.ends_with(".md") && !is_crd_file(path));
    let contents = files.map(|(_, content)| content).chain(&values);
    let mut query = templates::find_query(&contents.filter_map(|bytes| str::from_utf8(bytes).ok()).collect::<Vec<_>>());
    query.may_define_crds |= chart.files.keys().any(|path| is_crd_file(path));
    Ok(query)
}

fn is_crd_file(path: &str) -> bool {
    split_chart_path(path).1.starts_with("crds/")
        && [".yaml", ".yml", ".json"].iter().any(|suffix| path.ends_with(suffix))
}

/// Lists the APIs that `query` matches, of the CRDs in the YAML `streams`.
fn list_defined_apis<'a>(streams: impl Iterator<Item = &'a [u8]>, query: &ApiQuery) -> BTreeSet<String> {
    let streams = streams.filter(|bytes| String::from_utf8_lossy(bytes).contains("CustomResourceDefinition"));
    let mut apis = BTreeSet::new();
    for document in streams.flat_map(|bytes| yaml::from_slice(bytes).unwrap_or_default()) {
        let objects = iter_items(&document["items"]).chain([&document]);
        apis.extend(objects.flat_map(list_crd_apis).filter(|api| query.matches(api)));
    }
    apis
}

/// Lists the APIs of a cluster before the chart is installed.
fn list_cluster_apis(helm: &HelmArguments) -> BTreeSet<String> {
    let release = helm.kube_version.as_deref().and_then(|version| version.parse().ok()).unwrap_or(KubeRelease::NEWEST);
    let built_in = list_served_apis(release)
        .flat_map(|api| [api.api_version.to_owned(), format!("{}/{}", api.api_version, api.kind)]);
    // Helm splits its argument at commas.
    let declared = helm.api_versions.iter().flat_map(|apis| apis.split(',')).filter(|api| !api.is_empty());
    built_in
        .chain(declared.chain(SUBRESOURCE_APIS).map(String::from))
        .chain(helm.custom_apis.iter().flatten().cloned())
        .collect()
}

/// Lists the cluster's APIs, and those of the `crds/` of `chart` and its enabled subcharts that `query` matches.
///
/// Only Helm knows which subcharts are enabled, so `render` is called with a list of APIs if a subchart's CRD matters.
pub(super) fn list_apis(
    chart: &ChartFiles,
    query: &ApiQuery,
    helm: &HelmArguments,
    render: impl FnOnce(&BTreeSet<String>) -> Result<RenderedFiles, BuildError>,
) -> Result<BTreeSet<String>, BuildError> {
    let mut apis = list_cluster_apis(helm);
    if query.is_empty() {
        return Ok(apis);
    }
    let list_own_apis = |is_subchart: bool| {
        let files =
            chart.files.iter().filter(|(path, _)| is_crd_file(path) && path.starts_with("charts/") == is_subchart);
        list_defined_apis(files.map(|(_, content)| &content[..]), query)
    };
    apis.extend(list_own_apis(false));
    let subchart_apis = &list_own_apis(true) - &apis;
    if !subchart_apis.is_empty() {
        let output = match render(&(&apis | &subchart_apis)) {
            Err(error) if error.is_transient() => return Err(error),
            // A disabled subchart's API can cause an error. Any other error recurs in the real render.
            result => result.unwrap_or_default(),
        };
        let crd_parts = output.iter().filter(|(name, _)| name.contains("/crds/")).map(|(_, text)| text.as_bytes());
        apis.extend(&list_defined_apis(crd_parts, query) & &subchart_apis);
    }
    Ok(apis)
}

/// Packs `chart` for a run of Helm whose `--api-versions` are `apis`, such that its templates see no other API.
pub(super) fn pack_chart(chart: &ChartFiles, apis: &BTreeSet<String>) -> Result<Vec<u8>, BuildError> {
    chart.pack(|path, content| {
        let template = split_chart_path(path).1.starts_with("templates/").then_some(content)?;
        templates::restrict_api_versions(str::from_utf8(template).ok()?, apis.len())
    })
}

impl Builder {
    /// Fails with [`BuildError::NeedsCustomApis`] if a CRD can change the chart's output. The chart's query is cached
    /// and archived like an output. `compute_key` returns the build's key for a program's identity.
    pub(super) fn check_api_query(
        &self,
        context: &BuildContext,
        build_inputs: &BuildInputs,
        helm: &HelmArguments,
        compute_key: impl Fn(&str) -> Digest,
    ) -> Result<(), BuildError> {
        let compute_query_key = |identity: &str| compute_key(&format!("query {identity}"));
        let archive = context.file_system.get_archive();
        let archived_identity = super::find_archived_identity(archive, compute_query_key);
        let identity = archived_identity.map_or_else(|| self.find_helm().map(|program| program.identity), Ok)?;
        let artifact = self.cache.locate_artifact(ArtifactKind::Query, compute_query_key(&identity));
        let files = self.cache.get_or_render_artifact(&artifact, archive, |_| {
            let workspace = Workspace::new(self.options.timeout())?;
            let staged = helm::stage_chart(self, &workspace, context, build_inputs, helm)?;
            let query = find_query(&staged.chart, &workspace, &staged.values.files)?;
            Ok(vec![("query".into(), serde_json::to_string(&query).expect("a query has only strings and booleans"))])
        })?;
        let json = files.first().map(|file| (file.load)()).transpose()?.unwrap_or_default();
        let query: ApiQuery =
            serde_json::from_slice(&json).map_err(|_| BuildError::Environment("the build cache is damaged".into()))?;
        if let Some(archive) = archive {
            archive.record_program(&identity);
            archive.record_artifact(artifact);
        }
        if query.is_empty() { Ok(()) } else { Err(BuildError::NeedsCustomApis(Arc::new(query))) }
    }
}
