//! The `Application` kind.

use std::collections::BTreeMap;

use muster_object::{ObjectKey, diff::join_pointer, names::is_dns_label, patch};
use serde_json::Value;

use super::{
    destination, installation, namespace, repository,
    source::{SourceScope, lower_source},
    spec::{ApplicationSpec, Destination, Source},
};
use crate::{SourceRef, model::child::ChildSpec, parse::lowering::LoweringContext};

const WAVE_ANNOTATION: &str = "argocd.argoproj.io/sync-wave";
/// The namespace in which Argo CD is usually installed.
const DEFAULT_CONTROL_NAMESPACE: &str = "argocd";

/// The annotation prefixes that Argo CD's companion controllers read, each with the warning for it.
const UNSUPPORTED_ANNOTATIONS: [(&str, &str); 2] = [
    ("argocd-image-updater.argoproj.io/", installation::IMAGE_UPDATER_WARNING),
    ("notifications.argoproj.io/subscribe", "Argo CD's notifications are not sent"),
];

/// Lowers an Application into a child App.
pub(super) fn lower_application(context: &mut LoweringContext, document: Value) -> Option<ChildSpec> {
    let location = context.location.join("spec");
    // The destination comes first, so that any other error fails the child on the clusters that run it.
    let mut fields = document["spec"].clone();
    let destination = patch::take(&mut fields, "/destination").unwrap_or_default();
    let destination: Destination = context.parse_field(&location.join("destination"), destination)?;
    destination::apply_destination(context, &destination)?;
    let spec: ApplicationSpec = context.parse_field(&location, fields)?;
    let namespace = destination.namespace.as_str();
    if !namespace.is_empty() && !is_dns_label(namespace) {
        return context.fail(
            "spec/destination/namespace",
            "a namespace is at most 63 lower-case letters, digits and inner dashes",
        );
    }
    warn_of_annotations(context, &document);
    let sources = list_sources(context, &spec)?;
    let references = collect_references(context, &sources)?;
    let project = if spec.project.is_empty() { "default" } else { &spec.project };
    let scope = SourceScope { instance_name: get_instance_name(context), project, namespace, references };
    let mut child = ChildSpec { wave: parse_wave(context, &document), ..ChildSpec::default() };
    // Among several sources, one without a directory or a chart only provides files to the others.
    let has_output = |source: &Source| {
        !source.path.is_empty()
            || !source.chart.is_empty()
            || (source.repo_url.starts_with("oci://") && spec.sources.is_empty())
    };
    for (pointer, source) in &sources {
        if has_output(source) {
            let build = lower_source(context, &scope, pointer, source)?;
            let prefix = if let Some(first) = &mut child.build {
                first.tool_options.further_builds.push(build);
                format!("furtherBuilds/{}/", first.tool_options.further_builds.len() - 1)
            } else {
                child.build = Some(build);
                String::new()
            };
            child.field_pointers.extend(list_field_pointers(&prefix, pointer, source));
        } else if spec.sources.is_empty() {
            return context.fail(pointer, "a source needs a `path` or a `chart`");
        } else if source.reference.is_empty() {
            context.warn(pointer, "this source has no `path`, `chart` or `ref`, so it is not used");
        }
    }
    child.managed_namespace = namespace::lower_managed_namespace(context, namespace, &spec.sync_policy);
    child.sync = super::sync::lower_sync_rules(context, &document)?;
    Some(child)
}

/// The name by which Argo CD knows the Application. It has the namespace too, if Argo CD is known to run in another.
fn get_instance_name(context: &mut LoweringContext) -> String {
    let key = context.key;
    let mut has_settings = |namespace: &str| {
        context.find_object(&ObjectKey::new("", "ConfigMap", namespace, installation::SETTINGS_NAME)).is_some()
    };
    let namespace = key.namespace();
    if namespace != DEFAULT_CONTROL_NAMESPACE && !has_settings(namespace) && has_settings(DEFAULT_CONTROL_NAMESPACE) {
        format!("{namespace}_{}", key.name())
    } else {
        key.name().to_owned()
    }
}

fn warn_of_annotations(context: &mut LoweringContext, document: &Value) {
    let Some(annotations) = document["metadata"]["annotations"].as_object() else { return };
    for (prefix, message) in UNSUPPORTED_ANNOTATIONS {
        if let Some(name) = annotations.keys().find(|name| name.starts_with(prefix)) {
            context.warn(join_pointer("metadata/annotations", name), message);
        }
    }
}

fn parse_wave(context: &mut LoweringContext, document: &Value) -> i32 {
    let value = &document["metadata"]["annotations"][WAVE_ANNOTATION];
    let text = match value {
        Value::Null => return 0,
        Value::String(text) => text.trim().to_owned(),
        _ => value.to_string(),
    };
    text.parse().unwrap_or_else(|_| {
        let pointer = join_pointer("metadata/annotations", WAVE_ANNOTATION);
        context.warn(pointer, "this sync wave is not a whole number, so it is 0, as in Argo CD");
        0
    })
}

/// The sources that take effect, each with its JSON Pointer.
fn list_sources<'a>(context: &mut LoweringContext, spec: &'a ApplicationSpec) -> Option<Vec<(String, &'a Source)>> {
    if let Some(hydrator) = &spec.source_hydrator {
        if hydrator.hydrate_to.is_some() {
            return context.fail(
                "spec/sourceHydrator/hydrateTo",
                "`hydrateTo` is not supported, and deploying `drySource` would bypass the promotion from that branch",
            );
        }
        context
            .warn("spec/sourceHydrator", "no manifests are pushed to `syncSource`: `drySource` is deployed directly");
        return Some(vec![("spec/sourceHydrator/drySource".into(), &hydrator.dry_source)]);
    }
    match &spec.source {
        _ if !spec.sources.is_empty() => Some(
            spec.sources.iter().enumerate().map(|(index, source)| (format!("spec/sources/{index}"), source)).collect(),
        ),
        Some(source) => Some(vec![("spec/source".into(), source)]),
        None => context.fail("spec", "an Application needs `source` or `sources`"),
    }
}

fn collect_references<'a>(
    context: &mut LoweringContext,
    sources: &[(String, &'a Source)],
) -> Option<BTreeMap<&'a str, SourceRef>> {
    let mut references = BTreeMap::new();
    for &(ref pointer, source) in sources.iter().filter(|(_, source)| !source.reference.is_empty()) {
        // A chart has no files for other sources, and Argo CD objects to its `ref` only if one is used.
        if repository::has_remote_chart(source) {
            continue;
        }
        let name = source.reference.as_str();
        if references.insert(name, repository::lower_file_source(context, pointer, source)?).is_some() {
            return context.fail(format!("{pointer}/ref"), format!("another source has the `ref` {name} too"));
        }
    }
    Some(references)
}

/// The entries of [`ChildSpec::field_pointers`] for `source`, which is at `pointer`. Their keys start with `prefix`.
fn list_field_pointers(prefix: &str, pointer: &str, source: &Source) -> [(String, String); 6] {
    let values_field = if source.helm.values_object.is_null() { "helm/values" } else { "helm/valuesObject" };
    [
        ("source", "repoURL"),
        ("path", "path"),
        ("helm", if repository::has_remote_chart(source) { "chart" } else { "helm" }),
        ("helm/values", values_field),
        ("patches", "kustomize/patches"),
        ("images", "kustomize/images"),
    ]
    .map(|(app_field, field)| (format!("{prefix}{app_field}"), format!("{pointer}/{field}")))
}
