//! The `App` kind.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::names::is_dns_subdomain;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    BuildRequest, Chart, HelmArguments, InterpretedTool, InterpretedTools, SourceRef, VersionSelector,
    files::patches::{ImageReplacement, Patch, Patches},
    model::{
        Item,
        app::{
            App, AppDefinition, AppTemplate, DeclaredApp, OutputVariables, check_placeholders, parse_whole_placeholder,
        },
    },
    parse::reader::DocumentReader,
    select::Affinity,
    variables::is_valid_name,
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct AppSpec {
    /// With no terms, every cluster.
    clusters: Affinity,
    /// The repository or OCI artifact that has `path`, if the fleet repository does not.
    source: Option<SourceSpec>,
    /// Whether an App with a `source` may have objects outside its namespace.
    allow_cluster_scope: bool,
    /// A directory of manifests, a kustomization or a chart, relative to the root of `source`, or else to the directory
    /// that muster reads.
    path: Option<String>,
    /// The namespace of objects without one, and of a chart's release.
    namespace: Option<String>,
    helm: Option<HelmSpec>,
    /// Applied to the output, as by a kustomization.
    patches: Vec<Patch>,
    /// Applied to the output after `patches`, as by a kustomization.
    images: Vec<ImageReplacement>,
    /// Each replaces `${NAME}` in the output, after `patches` and `images`. Without this field nothing is replaced.
    #[schemars(extend("additionalProperties" = {"type": ["string", "number", "boolean"]}))]
    variables: BTreeMap<String, String>,
    /// Whether a change to a ConfigMap or Secret in Git restarts the pods of this App that use it.
    restart_on_config_change: bool,
    /// Apps, as `name` or `namespace/name`, that must be healthy in a cluster before this App changes there.
    depends_on: Vec<String>,
    /// The tools whose objects in the output become child Apps, instead of being deployed.
    interpret: Vec<InterpretedTool>,
}

/// At most one field besides `repo` may be set. With none, it is the default branch, or the OCI tag `latest`.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SourceSpec {
    /// A Git repository (https://, ssh://, user@host:path) or an OCI repository (oci://).
    repo: String,
    branch: Option<String>,
    tag: Option<String>,
    /// A whole commit hash.
    commit: Option<String>,
    /// An OCI manifest's digest.
    digest: Option<String>,
    /// A range, such as ">=1.2 <2". The highest tag in it is used.
    semver: Option<String>,
}

impl SourceSpec {
    fn lower(self, reader: &mut DocumentReader) -> Option<SourceRef> {
        let Self { repo, branch, tag, commit, digest, semver } = self;
        let selectors = [
            branch.map(VersionSelector::Branch),
            tag.map(VersionSelector::Tag),
            commit.map(VersionSelector::Commit),
            digest.map(VersionSelector::Digest),
            semver.map(VersionSelector::Semver),
        ];
        let mut selectors = selectors.into_iter().flatten();
        let selector = selectors.next().unwrap_or(VersionSelector::Default);
        if selectors.next().is_some() {
            return reader.fail("spec/source", "set only one of `branch`, `tag`, `commit`, `digest` and `semver`");
        }
        if repo.is_empty() {
            return reader.fail("spec/source", "`source` needs a `repo`");
        }
        Some(SourceRef { repo, selector })
    }
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct HelmSpec {
    /// A chart repository (https://) or registry (oci://). Leave it out for the chart at `path`.
    repo: Option<String>,
    chart: Option<String>,
    /// Exact, such as "1.4.2", or a range, such as ">=1.2 <2".
    version: Option<String>,
    /// The App's name unless given.
    release_name: Option<String>,
    /// Each is resolved against `path`, then against the directory that muster reads. Later ones take precedence.
    values_files: Vec<String>,
    /// Like `valuesFiles`, and after them, but a file that does not exist is skipped.
    optional_values_files: Vec<String>,
    /// These take precedence over the files. A map, or one `${cluster.values.KEY}` whose value is a map.
    #[schemars(extend("type" = ["object", "string"], "pattern" = r"^\$\{cluster\.values\.[^}]+\}$"))]
    values: BTreeMap<String, Value>,
    /// Added to `.Capabilities.APIVersions`.
    api_versions: Vec<String>,
}

fn find_variables(reader: &mut DocumentReader, pointer: &str, value: &Value, variables: &mut BTreeSet<String>) {
    let mut visit = |key: &str, child: &Value| {
        find_variables(reader, &muster_object::diff::join_pointer(pointer, key), child, variables)
    };
    match value {
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                visit(&index.to_string(), item);
            }
        }
        Value::Object(map) => {
            for (key, item) in map {
                visit(key, item);
            }
        }
        Value::String(text) => {
            if let Err(error) = check_placeholders(text, variables) {
                reader.error(pointer, error.to_string());
            }
        }
        _ => {}
    }
}

fn is_typed_placeholder(value: &Value) -> bool {
    value.as_str().and_then(parse_whole_placeholder).is_some_and(|variable| variable.starts_with("values."))
}

/// Returns [`AppTemplate::path_variables`]. An invalid placeholder is reported by [`find_variables`].
fn find_path_variables(spec: &Value) -> BTreeSet<String> {
    let helm_fields = ["chart", "releaseName", "valuesFiles", "optionalValuesFiles"].map(|field| &spec["helm"][field]);
    let mut variables = BTreeSet::new();
    for field in [&spec["source"]["repo"], &spec["path"], &spec["namespace"]].into_iter().chain(helm_fields) {
        for text in muster_object::pod::iter_items(field).chain([field]).filter_map(Value::as_str) {
            _ = check_placeholders(text, &mut variables);
        }
    }
    variables.retain(|variable| variable.starts_with("values."));
    variables
}

/// Removes `spec.variables` from `document`, and returns it if it is present.
fn take_output_variables(reader: &mut DocumentReader, document: &mut Value) -> Option<OutputVariables> {
    const POINTER: &str = "/spec/variables";
    let declared = muster_object::patch::take(document, POINTER).filter(|declared| !declared.is_null())?;
    let Some(entries) = declared.as_object() else { return reader.fail(POINTER, "`variables` must be a map") };
    let mut variables = OutputVariables { values: BTreeMap::new(), placeholders: BTreeSet::new() };
    find_variables(reader, POINTER, &declared, &mut variables.placeholders);
    let literals = if entries.values().all(Value::is_string) { Value::Null } else { reader.parse_literals() };
    for (name, value) in entries {
        let pointer = muster_object::diff::join_pointer(POINTER, name);
        reader.require(
            is_valid_name(name),
            &pointer,
            "a variable's name is letters, digits and `_`, and starts with no digit",
        );
        let text = match value {
            Value::String(text) => text.clone(),
            // The source text keeps `1.10` and `0755` as they are.
            Value::Number(_) | Value::Bool(_) => {
                literals.pointer(&pointer).and_then(Value::as_str).map_or_else(|| value.to_string(), String::from)
            }
            _ => {
                reader.error(&pointer, "a variable must be a string, a number or a boolean").help("put it in quotes");
                continue;
            }
        };
        variables.values.insert(name.clone(), text);
    }
    Some(variables)
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let mut variables = BTreeSet::new();
    for field in ["source", "path", "namespace", "helm", "patches", "images"] {
        find_variables(reader, &format!("/spec/{field}"), &document["spec"][field], &mut variables);
    }
    // Copied before validation removes nulls, since a null value deletes a chart's default.
    let values = match document.pointer_mut("/spec/helm/values") {
        Some(values) if is_typed_placeholder(values) => Some(std::mem::replace(values, serde_json::json!({}))),
        values => values.filter(|values| values.is_object()).cloned(),
    };
    let path_variables = find_path_variables(&document["spec"]);
    let output_variables = take_output_variables(reader, &mut document);
    let AppSpec {
        clusters,
        source,
        allow_cluster_scope,
        path,
        namespace,
        helm,
        patches,
        images,
        variables: _,
        restart_on_config_change,
        depends_on,
        interpret,
    } = reader.parse_spec(&mut document)?;
    for (index, Patch { patch, path, .. }) in patches.iter().enumerate() {
        let has_one_source = patch.is_some() != path.is_some();
        reader.require(has_one_source, format!("spec/patches/{index}"), "a patch needs either `patch` or `path`");
    }
    reader.check_affinity("spec/clusters", &clusters);
    reader.require(
        is_dns_subdomain(&reader.name),
        "metadata/name",
        "an App's name is lower-case letters, digits and inner dashes or dots",
    );
    let source = match source {
        Some(source) => Some(source.lower(reader)?),
        None => None,
    };
    // A source's root is its default directory.
    let has_chart = helm.as_ref().is_some_and(|helm| helm.chart.is_some());
    let path = path
        .filter(|path| !path.is_empty() || source.is_none())
        .or((source.is_some() && !has_chart).then(|| ".".into()));
    let requires_helm = helm.is_some();
    let HelmSpec {
        repo,
        chart,
        version,
        release_name,
        values_files,
        optional_values_files,
        values: validated_values,
        api_versions,
    } = helm.unwrap_or_default();
    let (path, chart) = match (path, repo, chart, version) {
        (path, Some(repo), Some(name), Some(version)) => {
            (path.unwrap_or_default(), Some(Chart { repo, name, version }))
        }
        (_, Some(_), None, _) => return reader.fail("spec/helm/repo", "`repo` needs a `chart`"),
        (_, Some(_), _, None) => return reader.fail("spec/helm/repo", "`repo` needs a `version`"),
        (_, None, _, Some(_)) => return reader.fail("spec/helm/version", "`version` is for a chart from a `repo`"),
        (Some(path), None, None, None) | (None, None, Some(path), None) if !path.is_empty() => (path, None),
        (Some(_), None, Some(_), None) => {
            return reader
                .fail("spec/helm/chart", "`chart` needs a `repo`; a chart in this repository needs only `path`");
        }
        _ => {
            return reader
                .fail("spec", "an App needs a `path`, a `source`, or `helm` with `repo`, `chart` and `version`");
        }
    };
    let is_namespace_implied = namespace.is_none() && reader.namespace.is_empty();
    let helm = HelmArguments {
        chart,
        release: release_name.unwrap_or_else(|| reader.name.clone()),
        namespace: namespace.unwrap_or_else(|| reader.namespace_or_default().to_owned()),
        api_versions,
        values_files,
        ..HelmArguments::default()
    };
    let values = values.unwrap_or_else(|| validated_values.into_iter().collect());
    let template = AppTemplate {
        build: BuildRequest {
            is_confined: source.is_some() && !allow_cluster_scope,
            source,
            path,
            requires_helm,
            patches: Patches { patches, images },
            helm,
            optional_values_files,
            has_variables: output_variables.is_some(),
            interpreted_tools: InterpretedTools::new(&interpret),
            ..BuildRequest::default()
        },
        values,
        variables,
        path_variables,
        is_namespace_implied,
        output_variables,
    };
    let meta = reader.build_meta(&reader.namespace);
    let id =
        if reader.namespace.is_empty() { reader.name.clone() } else { format!("{}/{}", reader.namespace, reader.name) };
    let declared = DeclaredApp { clusters, template, depends_on, restarts_on_config_change: restart_on_config_change };
    let app = App { meta, id: id.into(), definition: AppDefinition::Declared(declared) };
    reader.declare(app.meta.key.clone(), Item::App(app.into()))
}
