//! An App: a directory, kustomization or chart, and the clusters that get its output.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::patch::is_within;
use serde_json::Value;

use super::{
    Object, PolicyMeta,
    child::{ChildApp, SpecsByCluster},
};
use crate::{
    BuildRequest, ChartError, ClusterSet, Fleet, SourceRefError,
    diagnostics::{find_nearest, location::SourceLocation},
    limits,
    select::Affinity,
};

const PLACEHOLDER_PREFIX: &str = "${cluster.";
const CLUSTER_FIELDS: [&str; 4] = ["name", "provider", "region", "kubeVersion"];

pub(crate) struct App {
    pub meta: PolicyMeta,
    /// `name`, or `namespace/name`.
    pub id: Arc<str>,
    pub definition: AppDefinition,
}

/// What an App builds, and for which clusters.
#[expect(clippy::large_enum_variant, reason = "every App is behind an `Arc`")]
pub(crate) enum AppDefinition {
    Declared(DeclaredApp),
    Child(ChildApp),
}

/// The spec of a document of the kind `App`.
pub(crate) struct DeclaredApp {
    pub clusters: Affinity,
    pub template: AppTemplate,
    pub restarts_on_config_change: bool,
    /// The names in `dependsOn`, as written.
    pub depends_on: Vec<String>,
}

impl App {
    /// Its spec, unless it is a child App.
    pub fn as_declared(&self) -> Option<&DeclaredApp> {
        if let AppDefinition::Declared(declared) = &self.definition { Some(declared) } else { None }
    }

    /// Its definition, if it is a child App.
    pub fn as_child(&self) -> Option<&ChildApp> {
        if let AppDefinition::Child(child) = &self.definition { Some(child) } else { None }
    }

    /// The ids of the other Apps whose outputs declare it. One that manages its own document was declared by its root.
    pub fn list_parents(&self) -> Vec<Arc<str>> {
        let parents = self.as_child().into_iter().flat_map(|child| &child.parents);
        let root = self.list_specs().first().map(|(spec, _)| &spec.lineage.root);
        let parents = parents.filter_map(|parent| if *parent == self.id { root } else { Some(parent) });
        BTreeSet::from_iter(parents).into_iter().cloned().collect()
    }

    /// The specs of a child App. Empty for any other.
    pub fn list_specs(&self) -> &SpecsByCluster {
        self.as_child().map_or(&[], |child| &child.specs)
    }

    /// Whether it is a child App or has `interpret`, so that its output can declare children.
    pub fn is_interpreting(&self) -> bool {
        self.as_declared().is_none_or(|declared| !declared.template.build.interpreted_tools.is_empty())
    }

    /// The clusters that get its output if it builds.
    pub fn select_clusters(&self, fleet: &Fleet) -> ClusterSet {
        match &self.definition {
            AppDefinition::Declared(declared) => declared.clusters.select_clusters(fleet),
            AppDefinition::Child(child) => {
                ClusterSet::union(child.specs.iter().map(|(_, clusters)| clusters).chain([&child.failed_clusters]))
            }
        }
    }

    /// A build that stands for all of its builds in messages: the one with placeholders, or a child's first.
    pub fn get_representative_build(&self) -> Option<&BuildRequest> {
        match &self.definition {
            AppDefinition::Declared(declared) => Some(&declared.template.build),
            AppDefinition::Child(child) => child.specs.iter().find_map(|(spec, _)| spec.build.as_ref()),
        }
    }

    /// The files that declare it. A Guardrail whose `paths` match one applies to all of its output.
    pub fn list_guarded_paths(&self) -> impl Iterator<Item = &Arc<str>> {
        let own_path = self.as_declared().map(|_| self.meta.location.path());
        own_path.into_iter().chain(self.as_child().into_iter().flat_map(|child| &child.guarded_paths))
    }

    /// The location of `field`, which is a path from an App's `spec`, or of what stands for it in a child's document.
    pub fn locate_field(&self, field: &str) -> SourceLocation {
        let Some(child) = self.as_child() else { return self.meta.location.join(format!("spec/{field}")) };
        let pointers = child.specs.first().into_iter().flat_map(|(spec, _)| &spec.field_pointers);
        let mut matching = pointers.filter(|(prefix, _)| is_within(field, prefix));
        let pointer = matching.next_back().map(|(prefix, pointer)| format!("{pointer}{}", &field[prefix.len()..]));
        self.meta.location.join(pointer.as_deref().unwrap_or("spec"))
    }
}

/// The App that produced an object, and the object's content in each of that App's builds.
#[derive(Clone)]
pub(crate) struct AppMembership {
    pub app: Arc<App>,
    /// The clusters whose build contains the object.
    pub clusters: ClusterSet,
    /// Each distinct variant, with its clusters. The object itself has the content of the first.
    pub variants: Vec<(Arc<Object>, ClusterSet)>,
    /// The object is not divided, because the Splits that select it target only other overlays' clusters.
    pub is_undivided: bool,
    /// The wave of the earliest hook that depends on the object.
    pub wave: Option<i32>,
    /// Whether the App has dependencies, even if none is valid.
    pub has_dependencies: bool,
    /// The clusters of the object and of its *peers*, if it has any: the objects with its key in other children of its
    /// root that the same policies place. Peers are placed and divided together.
    pub peer_clusters: Option<Arc<ClusterSet>>,
    /// For a child App: the specs with which its output in use was built.
    pub specs: Arc<SpecsByCluster>,
}

impl AppMembership {
    /// The clusters among which policies choose: its own, and those of its peers.
    pub fn get_placeable_clusters(&self) -> &ClusterSet {
        self.peer_clusters.as_deref().unwrap_or(&self.clusters)
    }
}

/// An App's spec, with its placeholders.
pub(crate) struct AppTemplate {
    /// With `helm.values` left empty.
    pub build: BuildRequest,
    pub values: Value,
    pub variables: BTreeSet<String>,
    /// The variables under `values.` that choose its directory, chart, values files, namespace or release name.
    pub path_variables: BTreeSet<String>,
    /// Whether its namespace is `default` only because it names none.
    pub is_namespace_implied: bool,
    /// `None` if its output is not substituted.
    pub output_variables: Option<OutputVariables>,
}

/// An App's `variables`.
pub(crate) struct OutputVariables {
    /// By name, with their placeholders.
    pub values: BTreeMap<String, String>,
    /// The cluster variables of those placeholders. They do not distinguish builds.
    pub placeholders: BTreeSet<String>,
}

/// Why an App's spec gives no valid build, for any cluster or for one.
#[derive(Debug, thiserror::Error)]
pub(crate) enum TemplateError {
    #[error("`${{cluster.` has no closing `}}`")]
    UnclosedPlaceholder,
    #[error("a cluster has no `{variable}`; did you mean `{suggestion}`?")]
    MisspelledVariable { variable: String, suggestion: &'static str },
    #[error("a cluster has no `{0}`; it has {fields}, labels.KEY and values.KEY", fields = CLUSTER_FIELDS.join(", "))]
    UnknownVariable(String),
    #[error("`${{cluster.{0}}}` has no value")]
    MissingValue(String),
    #[error("`${{cluster.values.{0}}}` has no value; set it in `spec.values` of a muster.dev Cluster")]
    MissingTypedValue(String),
    #[error("`${{cluster.{variable}}}` is {found}, which cannot be written as text; it can only be a whole Helm value")]
    NotText { variable: String, found: &'static str },
    #[error("`helm.values` must be a map, not {0}")]
    ValuesNotMap(&'static str),
    #[error("the values of its placeholders exceed the limit of {} MiB", limits::MAX_OBJECT_BYTES / limits::MIB)]
    TooLarge,
    #[error("`${{cluster.{0}}}` is empty")]
    EmptyValue(String),
    #[error("`{0}` is not a valid namespace")]
    InvalidNamespace(String),
    #[error("`{0}` is not a valid release name")]
    InvalidReleaseName(String),
    #[error(transparent)]
    InvalidChart(#[from] ChartError),
    #[error(transparent)]
    InvalidSource(#[from] SourceRefError),
}

/// Replaces each placeholder with the result of `resolve` for its variable. `$${cluster.` escapes `${cluster.`.
pub(crate) fn substitute_placeholders(
    text: &str,
    resolve: &mut impl FnMut(&str) -> Result<String, TemplateError>,
) -> Result<String, TemplateError> {
    let mut filled = String::new();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once(PLACEHOLDER_PREFIX) {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, PLACEHOLDER_PREFIX]);
            rest = after;
            continue;
        }
        let (variable, after) = after.split_once('}').ok_or(TemplateError::UnclosedPlaceholder)?;
        filled.extend([before, &resolve(variable)?]);
        rest = after;
    }
    Ok(filled + rest)
}

/// Returns the variable of `text`, if `text` is one placeholder and nothing else.
pub(crate) fn parse_whole_placeholder(text: &str) -> Option<&str> {
    text.strip_prefix(PLACEHOLDER_PREFIX)?.strip_suffix('}').filter(|variable| !variable.contains('}'))
}

/// Validates the placeholders in `text`, and adds their variables to `variables`.
pub(crate) fn check_placeholders(text: &str, variables: &mut BTreeSet<String>) -> Result<(), TemplateError> {
    let mut record_variable = |variable: &str| {
        if CLUSTER_FIELDS.contains(&variable)
            || matches!(variable.split_once('.'), Some(("labels" | "values", key)) if !key.is_empty())
        {
            variables.insert(variable.to_owned());
            return Ok(String::new());
        }
        Err(match find_nearest(variable, CLUSTER_FIELDS) {
            Some(suggestion) => TemplateError::MisspelledVariable { variable: variable.to_owned(), suggestion },
            None => TemplateError::UnknownVariable(variable.to_owned()),
        })
    };
    substitute_placeholders(text, &mut record_variable).map(drop)
}
