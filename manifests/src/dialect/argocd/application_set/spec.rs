//! The fields of an ApplicationSet, and the checks that need no parameters.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{parse::lowering::LoweringContext, select::LabelSelector};

/// The generators that depend on a live service, and what each queries.
const UNSUPPORTED_GENERATORS: [(&str, &str); 4] = [
    ("scmProvider", "a Git host's API"),
    ("pullRequest", "a Git host's API"),
    ("plugin", "a web service"),
    ("clusterDecisionResource", "a live resource"),
];
pub(super) const GENERATOR_KINDS: [&str; 6] = ["list", "clusters", "git", "oci", "matrix", "merge"];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ApplicationSetSpec {
    /// Each is a [`Generator`]. They stay untyped, since a matrix renders its second generator before it is read.
    pub generators: Vec<Value>,
    pub template: Map<String, Value>,
    pub template_patch: Option<String>,
    pub go_template: bool,
    pub go_template_options: Vec<TemplateOption>,
    pub sync_policy: SyncPolicy,
    ignore_application_differences: Vec<Value>,
    preserved_fields: Map<String, Value>,
    /// Read by `policy`.
    #[serde(rename = "strategy")]
    _strategy: Value,
    /// Argo CD 3 always applies nested selectors.
    #[serde(rename = "applyNestedSelectors")]
    _apply_nested_selectors: bool,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(super) enum TemplateOption {
    #[serde(rename = "missingkey=default")]
    Default,
    #[serde(rename = "missingkey=invalid")]
    Invalid,
    #[serde(rename = "missingkey=zero")]
    Zero,
    #[serde(rename = "missingkey=error")]
    Error,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct SyncPolicy {
    preserve_resources_on_deletion: bool,
    applications_sync: Option<ApplicationsSync>,
}

impl SyncPolicy {
    /// Whether the objects of an Application that is no longer generated must stay.
    pub fn preserves_objects(&self) -> bool {
        self.preserve_resources_on_deletion || !self.allows_deletion()
    }

    /// Whether an Application that is no longer generated may be deleted.
    pub fn allows_deletion(&self) -> bool {
        !matches!(self.applications_sync, Some(ApplicationsSync::CreateOnly | ApplicationsSync::CreateUpdate))
    }
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(super) enum ApplicationsSync {
    CreateOnly,
    CreateUpdate,
    CreateDelete,
    Sync,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Generator {
    pub list: Option<ListGenerator>,
    pub clusters: Option<ClusterGenerator>,
    pub git: Option<RepositoryGenerator>,
    pub oci: Option<RepositoryGenerator>,
    pub matrix: Option<MatrixGenerator>,
    pub merge: Option<MergeGenerator>,
    /// Filters the parameter sets.
    pub selector: Option<LabelSelector>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ListGenerator {
    pub elements: Vec<Value>,
    pub elements_yaml: String,
    pub template: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ClusterGenerator {
    pub selector: LabelSelector,
    pub values: BTreeMap<String, String>,
    pub flat_list: bool,
    pub template: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct RepositoryGenerator {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    pub revision: String,
    pub directories: Vec<PathPattern>,
    pub files: Vec<PathPattern>,
    pub path_param_prefix: String,
    pub values: BTreeMap<String, String>,
    pub template: Map<String, Value>,
    /// The hub polls every source at its own interval.
    #[serde(rename = "requeueAfterSeconds")]
    _requeue_after_seconds: i64,
}

#[derive(Deserialize, JsonSchema)]
pub(super) struct PathPattern {
    pub path: String,
    #[serde(default)]
    pub exclude: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(super) struct MatrixGenerator {
    pub generators: Vec<Value>,
    pub template: Map<String, Value>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct MergeGenerator {
    pub generators: Vec<Value>,
    pub merge_keys: Vec<String>,
    pub template: Map<String, Value>,
}

impl Generator {
    /// Lists the name and the `template` of each kind of generator that is set.
    pub fn list_kinds(&self) -> Vec<(&'static str, &Map<String, Value>)> {
        let templates = [
            self.list.as_ref().map(|generator| &generator.template),
            self.clusters.as_ref().map(|generator| &generator.template),
            self.git.as_ref().map(|generator| &generator.template),
            self.oci.as_ref().map(|generator| &generator.template),
            self.matrix.as_ref().map(|generator| &generator.template),
            self.merge.as_ref().map(|generator| &generator.template),
        ];
        GENERATOR_KINDS.into_iter().zip(templates).filter_map(|(kind, template)| Some((kind, template?))).collect()
    }
}

/// Removes the null fields in `value`, as Argo CD does everywhere but in a list generator's elements.
pub(super) fn remove_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, field| !field.is_null());
            map.iter_mut().filter(|(key, _)| *key != "elements").for_each(|(_, field)| remove_nulls(field));
        }
        Value::Array(items) => items.iter_mut().for_each(remove_nulls),
        _ => {}
    }
}

/// Parses the `spec` of `document`, and reports every field that is invalid or not honoured. `resolve_policy` maps
/// its `applicationsSync` to the one in effect.
pub(super) fn parse_spec(
    context: &mut LoweringContext,
    document: &Value,
    resolve_policy: impl Fn(Option<ApplicationsSync>) -> Option<ApplicationsSync>,
) -> Option<ApplicationSetSpec> {
    let mut value = document.get("spec").cloned().unwrap_or_else(|| Map::new().into());
    remove_nulls(&mut value);
    let missing_field = ["generators", "template"].into_iter().find(|field| value.get(field).is_none());
    let mut spec: ApplicationSetSpec = context.parse_field(&context.location.join("spec"), value)?;
    if let Some(field) = missing_field {
        return context.fail("/spec", format!("`{field}` is required"));
    }
    for (field, is_set) in [
        ("ignoreApplicationDifferences", !spec.ignore_application_differences.is_empty()),
        ("preservedFields", !spec.preserved_fields.is_empty()),
    ] {
        if is_set {
            let message = format!("`{field}` has no effect, since generated Applications are not live objects");
            context.warn(format!("/spec/{field}"), message);
        }
    }
    spec.sync_policy.applications_sync = resolve_policy(spec.sync_policy.applications_sync);
    let unsupported_effect = match spec.sync_policy.applications_sync.unwrap_or(ApplicationsSync::Sync) {
        ApplicationsSync::CreateOnly | ApplicationsSync::CreateDelete => {
            Some("a changed template or parameter also changes existing Applications")
        }
        ApplicationsSync::CreateUpdate => {
            Some("the objects of an Application that is no longer generated are kept, but no longer managed")
        }
        ApplicationsSync::Sync => None,
    };
    if let Some(effect) = unsupported_effect {
        context.warn(
            "/spec/syncPolicy/applicationsSync",
            format!("the `applicationsSync` policy is not fully honoured: {effect}"),
        );
    }
    check_generators(context, "/spec", &spec.generators).then_some(spec)
}

/// Checks the `generators` below `parent_pointer`, recursively. Returns whether all are valid.
fn check_generators(context: &mut LoweringContext, parent_pointer: &str, generators: &[Value]) -> bool {
    let mut is_valid = true;
    for (index, generator) in generators.iter().enumerate() {
        let pointer = format!("{parent_pointer}/generators/{index}");
        is_valid &= check_generator(context, &pointer, generator, parent_pointer != "/spec").is_some();
    }
    is_valid
}

fn check_generator(context: &mut LoweringContext, pointer: &str, value: &Value, is_nested: bool) -> Option<()> {
    if let Some((kind, service)) = UNSUPPORTED_GENERATORS.iter().find(|(kind, _)| value.get(kind).is_some()) {
        let message = format!(
            "the `{kind}` generator is not supported, since it queries {service}; use a `list` or `git` generator"
        );
        return context.fail(format!("{pointer}/{kind}"), message);
    }
    let generator: Generator = context.parse_field(&context.location.join(pointer), value.clone())?;
    let kinds = generator.list_kinds();
    if kinds.is_empty() || (is_nested && kinds.len() > 1) {
        return context.fail(pointer, format!("a generator must have one of {}", GENERATOR_KINDS.join(", ")));
    }
    for (kind, _) in kinds.iter().filter(|(_, template)| is_nested && !template.is_empty()) {
        let message = "a nested generator's `template` is ignored, as in Argo CD";
        context.warn(format!("{pointer}/{kind}/template"), message);
    }
    for (kind, repository) in [("git", &generator.git), ("oci", &generator.oci)] {
        let Some(repository) = repository else { continue };
        if repository.directories.is_empty() && repository.files.is_empty() {
            return context.fail(format!("{pointer}/{kind}"), "`directories` or `files` is required");
        } else if !repository.directories.is_empty() && !repository.files.is_empty() {
            context.warn(format!("{pointer}/{kind}/files"), "`files` is ignored beside `directories`, as in Argo CD");
        }
    }
    let mut is_valid = true;
    if let Some(matrix) = &generator.matrix {
        is_valid &= check_generators(context, &format!("{pointer}/matrix"), &matrix.generators);
    }
    if let Some(merge) = &generator.merge {
        is_valid &= check_generators(context, &format!("{pointer}/merge"), &merge.generators);
    }
    is_valid.then_some(())
}
