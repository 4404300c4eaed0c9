//! Resolves a HelmRelease's `chart` or `chartRef` into the source of a build.

use muster_object::ObjectKey;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    source::{Artifact, FetchSettings, OciRepositorySpec, reject_source_kind, require_source, resolve_artifact},
    spec::{ObjectReference, SOURCE_GROUP, parse_spec, to_option},
};
use crate::{
    ArtifactCopy, BuildRequest, Chart, diagnostics::location::SourceLocation, parse::lowering::LoweringContext,
};

/// A HelmRelease's `chart`: the template of a HelmChart, or of an OCIRepository.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct ChartTemplate {
    kind: TemplateKind,
    spec: Value,
    _metadata: Value,
}

#[derive(Default, Deserialize, JsonSchema)]
enum TemplateKind {
    #[default]
    HelmChart,
    #[serde(rename = "OCIRepository")]
    OciRepository,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HelmChartSpec {
    chart: String,
    version: String,
    source_ref: ObjectReference,
    values_files: Vec<String>,
    /// The beta versions' single file, which precedes `values_files`.
    values_file: String,
    ignore_missing_values_files: bool,
    _reconcile_strategy: Value,
    #[serde(flatten)]
    _settings: FetchSettings,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HelmRepositorySpec {
    url: String,
    _type: Value,
    _pass_credentials: Value,
    #[serde(flatten)]
    _settings: FetchSettings,
}

impl HelmChartSpec {
    /// `location` is that of the spec, and `owner` the document that has it.
    fn into_build(
        self,
        context: &mut LoweringContext,
        location: &SourceLocation,
        owner: &ObjectKey,
    ) -> Option<BuildRequest> {
        if self.chart.is_empty() {
            context.error_at(location.clone(), "the field `chart` is missing");
            return None;
        }
        let reference_location = location.join("sourceRef");
        let key = self.source_ref.to_key(SOURCE_GROUP, owner);
        let mut build = match key.kind() {
            "GitRepository" => resolve_artifact(context, &reference_location, &key)?.into_build(self.chart),
            "HelmRepository" => {
                let repository = require_source(context, &reference_location, &key)?;
                let spec: HelmRepositorySpec = parse_spec(context, &repository.location, &repository.parse_value())?;
                let version = to_option(self.version).unwrap_or_else(|| "*".into());
                let chart = Chart { repo: spec.url, name: self.chart, version };
                if let Err(error) = chart.validate() {
                    context.error_at(location.clone(), error.to_string());
                    return None;
                }
                let mut build = Artifact::default().into_build(String::new());
                build.helm.chart = Some(chart);
                build
            }
            kind => return reject_source_kind(context, &reference_location, kind, "HelmRepository or GitRepository"),
        };
        let options = &mut build.tool_options.chart;
        options.default_values_files = to_option(self.values_file).into_iter().chain(self.values_files).collect();
        options.ignores_missing_values_files = self.ignore_missing_values_files;
        Some(build)
    }
}

fn create_packaged_build(artifact: Artifact) -> BuildRequest {
    let mut build = artifact.into_build(String::new());
    build.tool_options.chart.is_packaged = true;
    build.tool_options.chart.appends_digest = true;
    build
}

/// Helm reads an archive's chart from its top-level directory. Returns the one that `copy` creates.
fn get_top_directory(copy: &ArtifactCopy) -> &str {
    let list_names = |path| str::split(path, '/').filter(|name| !["", "."].contains(name));
    let copied_name = match copy.from.strip_suffix("/**") {
        Some(_) => None,
        None => list_names(&copy.from).next_back().filter(|name| !name.contains(['*', '?', '['])),
    };
    list_names(&copy.to).next().or(copied_name).unwrap_or_default()
}

impl ChartTemplate {
    /// Returns a request with the chart's source, and without the release's arguments.
    pub fn into_build(self, context: &mut LoweringContext) -> Option<BuildRequest> {
        let (owner, location) = (context.key, context.location.join("spec/chart/spec"));
        match self.kind {
            TemplateKind::HelmChart => {
                context.parse_field::<HelmChartSpec>(&location, self.spec)?.into_build(context, &location, owner)
            }
            TemplateKind::OciRepository => {
                let spec: OciRepositorySpec = context.parse_field(&location, self.spec)?;
                spec.into_artifact(context, &location).map(create_packaged_build)
            }
        }
    }
}

/// Like [`ChartTemplate::into_build`], for a `chartRef`.
pub(super) fn resolve_chart_reference(
    context: &mut LoweringContext,
    reference: &ObjectReference,
) -> Option<BuildRequest> {
    let location = context.location.join("spec/chartRef");
    let key = reference.to_key(SOURCE_GROUP, context.key);
    match key.kind() {
        "OCIRepository" => resolve_artifact(context, &location, &key).map(create_packaged_build),
        "ExternalArtifact" => {
            let artifact = resolve_artifact(context, &location, &key)?;
            let path = artifact.copies.first().map(get_top_directory).unwrap_or_default().to_owned();
            Some(artifact.into_build(path))
        }
        "HelmChart" => {
            let object = require_source(context, &location, &key)?;
            let spec: HelmChartSpec = parse_spec(context, &object.location, &object.parse_value())?;
            spec.into_build(context, &object.location.join("spec"), &key)
        }
        kind => reject_source_kind(context, &location, kind, "OCIRepository, HelmChart or ExternalArtifact"),
    }
}
