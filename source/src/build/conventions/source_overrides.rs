//! Reads `.argocd-source.yaml` and `.argocd-source-NAME.yaml`, each a JSON merge patch of an Application's source.

use std::{borrow::Cow, collections::BTreeMap};

use muster_manifests::{BuildError, BuildRequest, FileReference, HelmParameter};
use serde::Deserialize;

use crate::build::context::BuildContext;

/// The fields of one file. Any other is an error.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(in crate::build) struct SourceOverrides {
    helm: Option<HelmOverrides>,
    kustomize: Option<KustomizeOverrides>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct HelmOverrides {
    parameters: Option<Vec<Parameter>>,
    release_name: Option<String>,
    value_files: Option<Vec<String>>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Parameter {
    name: String,
    #[serde(default)]
    value: String,
    /// Argo CD Image Updater writes the name in lower case.
    #[serde(default, alias = "forcestring")]
    force_string: bool,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct KustomizeOverrides {
    images: Option<Vec<String>>,
    namespace: Option<String>,
    name_prefix: Option<String>,
    name_suffix: Option<String>,
    #[serde(default)]
    common_labels: BTreeMap<String, String>,
    #[serde(default)]
    common_annotations: BTreeMap<String, String>,
}

/// Reads the files in `directory` that apply to `build`, in increasing precedence.
pub(super) fn read_files(
    context: &BuildContext,
    build: &BuildRequest,
    directory: &str,
) -> Result<Vec<SourceOverrides>, BuildError> {
    let own_file = build.tool_options.chart.application_name.as_ref().map(|name| format!(".argocd-source-{name}.yaml"));
    let mut overrides = Vec::new();
    for name in
        [".argocd-source.yaml"].into_iter().chain(own_file.as_deref()).filter(|name| context.has_file(directory, name))
    {
        let (path, node) = context.resolve_path(directory, name)?;
        for document in context.parse_yaml(&path, &node.handle)? {
            overrides.push(serde_json::from_value(document).map_err(|error| {
                // Other messages quote a value.
                let reason = Some(error.to_string()).filter(|reason| reason.starts_with("unknown field"));
                let reason = reason.unwrap_or_else(|| "a field is missing, or has the wrong type".into());
                BuildError::InvalidInput(format!("{reason}; set it in the Application instead"))
                    .in_file(context.format_path(&path))
            })?);
        }
    }
    Ok(overrides)
}

/// Applies each of `overrides` to `build`.
pub(in crate::build) fn apply_all(overrides: &[SourceOverrides], build: &mut Cow<BuildRequest>) {
    for SourceOverrides { helm, kustomize } in overrides.iter().cloned() {
        let build = build.to_mut();
        if let Some(HelmOverrides { parameters, release_name, value_files }) = helm {
            let chart = &mut build.tool_options.chart;
            build.requires_helm = true;
            if let Some(parameters) = parameters {
                let convert = |Parameter { name, value, force_string }| HelmParameter { name, value, force_string };
                chart.parameters = parameters.into_iter().map(convert).collect();
            }
            if let Some(files) = value_files {
                chart.values_files = files.into_iter().map(FileReference::Local).collect();
            }
            if let Some(name) = release_name {
                build.helm.release = name;
            }
        }
        if let Some(overrides) = kustomize {
            let edits = &mut build.tool_options.kustomize;
            edits.is_required = true;
            if let Some(images) = overrides.images {
                edits.image_arguments = images;
            }
            edits.namespace = overrides.namespace.or(edits.namespace.take());
            edits.name_prefix = overrides.name_prefix.or(edits.name_prefix.take());
            edits.name_suffix = overrides.name_suffix.or(edits.name_suffix.take());
            edits.labels.extend(overrides.common_labels);
            edits.annotations.extend(overrides.common_annotations);
        }
    }
}
