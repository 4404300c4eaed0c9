//! The `AppProject` kind, as a Guardrail on its Applications.

use muster_object::{ObjectKey, pod::iter_items};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::{
    super::{
        GROUP,
        destination::{LOCAL_NAME, LOCAL_SERVER, get_server},
        spec::Destination,
    },
    sync_windows::{SyncWindow, apply_sync_windows},
};
use crate::{
    json,
    model::{
        Object,
        child_policies::{ChildGuardrail, ChildPolicies, KindFilter, KindPattern, PatternList, matches_glob},
    },
    parse::{lowering::LoweringContext, reader::DocumentReader},
};

const KIND: &str = "AppProject";
/// Argo CD creates this project itself, without any restriction.
const DEFAULT_PROJECT: &str = "default";
/// The namespace in which Argo CD is usually installed.
const USUAL_NAMESPACE: &str = "argocd";
const SIGNATURE_WARNING: &str =
    "signatures are not verified, so each change of the project's Applications needs approval";
const SIGNATURE_HELP: &str = "require signed commits with `pgpKeysFile` in --credentials, and then remove this field";

/// The fields that are not honoured, each with its warning and help.
const UNSUPPORTED_FIELDS: [(&str, &str, Option<&str>); 6] = [
    ("signatureKeys", SIGNATURE_WARNING, Some(SIGNATURE_HELP)),
    ("sourceIntegrity", SIGNATURE_WARNING, Some(SIGNATURE_HELP)),
    (
        "roles",
        "a project's roles grant nothing in muster",
        Some("give its users a role in the hub, for its namespaces"),
    ),
    (
        "destinationServiceAccounts",
        "no account is impersonated: only the project's own lists restrict its Applications",
        None,
    ),
    ("permitOnlyProjectScopedClusters", "clusters belong to no project: only `destinations` restricts them", None),
    ("orphanedResources", "objects that no Application has are not reported", None),
];

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct ProjectSpec {
    source_repos: Vec<String>,
    source_namespaces: Vec<String>,
    destinations: Vec<Destination>,
    cluster_resource_whitelist: Vec<KindPattern>,
    cluster_resource_blacklist: Vec<KindPattern>,
    namespace_resource_whitelist: Option<Vec<KindPattern>>,
    namespace_resource_blacklist: Vec<KindPattern>,
    sync_windows: Vec<SyncWindow>,
    #[serde(rename = "description")]
    _description: Value,
}

/// Whether a field with `value` asks for anything.
fn is_set(value: &Value) -> bool {
    !value.is_null() && *value != false && value.as_array().is_none_or(|items| !items.is_empty())
}

/// Warns of each field of the AppProject `document` that is not honoured.
pub(crate) fn warn_of_project_fields(reader: &mut DocumentReader, document: &Value) {
    for (field, message, help) in UNSUPPORTED_FIELDS.into_iter().filter(|(field, ..)| is_set(&document["spec"][field]))
    {
        reader.warn(format!("spec/{field}"), format!("`{field}` is not supported: {message}")).help_if_some(help);
    }
}

/// Checks the Application `document` against its project, and adds the project's other rules to `policies`.
pub(super) fn apply_project(
    context: &mut LoweringContext,
    document: &Value,
    policies: &mut ChildPolicies,
) -> Option<()> {
    let name = document["spec"]["project"].as_str().filter(|name| !name.is_empty()).unwrap_or(DEFAULT_PROJECT);
    let Some(project) = find_project(context, name) else { return check_undeclared_project(context, name) };
    let mut fields = project.parse_value()["spec"].take();
    let requires_signatures = is_set(&fields["signatureKeys"]) || is_set(&fields["sourceIntegrity"]);
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|name, _| UNSUPPORTED_FIELDS.iter().all(|(field, ..)| field != name));
    }
    let spec: ProjectSpec = context.parse_field(&project.location.join("spec"), fields)?;
    let destination = Destination::deserialize(&document["spec"]["destination"]).unwrap_or_default();
    let (cluster_name, server) = identify_cluster(context, &destination);
    let guardrail = ChildGuardrail {
        name: format!("{KIND} {name}"),
        namespace: project.key.namespace().into(),
        file: project.location.path().to_string(),
        namespaces: select_namespaces(&spec.destinations, &cluster_name, &server),
        cluster_kinds: KindFilter {
            allowed: Some(spec.cluster_resource_whitelist),
            denied: spec.cluster_resource_blacklist,
        },
        namespaced_kinds: KindFilter {
            allowed: spec.namespace_resource_whitelist,
            denied: spec.namespace_resource_blacklist,
        },
    };
    let mut violations = Vec::new();
    let own_namespace = context.key.namespace();
    // An Application that names no namespace is in its App's, which says nothing about where Argo CD had it.
    let is_namespace_implied = own_namespace == "default" && context.lineage.policy_namespace.is_none();
    if own_namespace != guardrail.namespace
        && !is_namespace_implied
        && !spec.source_namespaces.iter().any(|pattern| matches_namespace(pattern, own_namespace))
    {
        violations.push((
            "spec/project".into(),
            format!("Applications in namespace {own_namespace}"),
            "sourceNamespaces",
        ));
    }
    for pointer in list_source_pointers(&document["spec"]) {
        if !is_source_allowed(&spec.source_repos, json::get_string(document, &pointer)) {
            violations.push((pointer, "this repository".into(), "sourceRepos"));
        }
    }
    if !guardrail.namespaces.allows_name(&destination.namespace) {
        let subject = format!("namespace \"{}\" on cluster {cluster_name} ({server})", destination.namespace);
        violations.push(("spec/destination".into(), subject, "destinations"));
    }
    for (pointer, subject, field) in &violations {
        context
            .error(pointer, format!("{} does not allow {subject}", guardrail.name))
            .help(format!("see its `{field}`, at {}", project.location.origin()));
    }
    if requires_signatures {
        policies
            .approval_cause
            .get_or_insert(format!("{} requires signatures, which are not verified", guardrail.name));
    }
    apply_sync_windows(context, (&guardrail.name, &project.location), &spec.sync_windows, &destination, policies);
    policies.guardrail = Some(guardrail);
    violations.is_empty().then_some(())
}

/// Finds the project `name` in Argo CD's namespace. An Application's own namespace can be a tenant's, so a project there
/// counts only if no less restricted App declares one.
fn find_project<'a>(context: &mut LoweringContext<'a>, name: &str) -> Option<&'a Object> {
    match &context.lineage.policy_namespace {
        Some(namespace) => context.find_object(&ObjectKey::new(GROUP, KIND, namespace, name)),
        None => context.find_least_restricted_object(&ObjectKey::new(GROUP, KIND, USUAL_NAMESPACE, name)),
    }
}

fn check_undeclared_project(context: &mut LoweringContext, name: &str) -> Option<()> {
    let own_namespace = context.key.namespace();
    if context.lineage.policy_namespace.as_ref().is_some_and(|namespace| namespace != own_namespace) {
        let message =
            format!("{KIND} {name} is not in Git, so nothing allows Applications in namespace {own_namespace}");
        context
            .error("spec/project", message)
            .help("declare the project, with this namespace in its `sourceNamespaces`");
        return None;
    }
    if name != DEFAULT_PROJECT {
        context
            .warn("spec/project", format!("{KIND} {name} is not in Git, so it restricts nothing"))
            .help("if it was created in Argo CD, commit it to an interpreted directory");
    }
    Some(())
}

/// Whether `pattern`, which is a glob or a regular expression between slashes, matches `namespace`.
fn matches_namespace(pattern: &str, namespace: &str) -> bool {
    match pattern.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
        Some(expression) => regex_lite::Regex::new(expression).is_ok_and(|regex| regex.is_match(namespace)),
        None => matches_glob(pattern, namespace),
    }
}

/// Lists the JSON Pointer to the `repoURL` of each source that takes effect in the Application's `spec`.
fn list_source_pointers(spec: &Value) -> Vec<String> {
    match iter_items(&spec["sources"]).count() {
        _ if spec["sourceHydrator"].is_object() => vec!["/spec/sourceHydrator/drySource/repoURL".into()],
        0 => vec!["/spec/source/repoURL".into()],
        count => (0..count).map(|index| format!("/spec/sources/{index}/repoURL")).collect(),
    }
}

/// Returns `url` as Argo CD compares it: in lower case, without `.git`, and in one form for both syntaxes of SSH.
fn normalize_url(url: &str) -> String {
    let url = url.trim().to_lowercase();
    let is_scp_like = !url.contains("://") && url.contains('@');
    let url = if is_scp_like { url.replacen(':', "/", 1) } else { url };
    let url = url.strip_prefix("ssh://").unwrap_or(&url).trim_end_matches('/');
    url.strip_suffix(".git").unwrap_or(url).to_owned()
}

fn is_source_allowed(patterns: &[String], url: &str) -> bool {
    let url = normalize_url(url);
    let is_denied =
        |pattern: &String| pattern.strip_prefix('!').is_some_and(|rest| matches_glob(&normalize_url(rest), &url));
    let is_allowed = |pattern: &String| pattern.starts_with('!') || matches_glob(&normalize_url(pattern), &url);
    patterns.iter().any(is_allowed) && !patterns.iter().any(is_denied)
}

/// Returns the name and the server URL by which Argo CD knows the cluster of `destination`.
fn identify_cluster(context: &LoweringContext, destination: &Destination) -> (String, String) {
    let server = destination.server.trim_end_matches('/');
    let id = context.get_destination().and_then(|clusters| clusters.iter().next());
    match id.map(|id| context.fleet.cluster(id)) {
        Some(cluster) if server.is_empty() => (cluster.name.clone(), get_server(cluster)),
        Some(cluster) => (cluster.name.clone(), server.into()),
        None => (LOCAL_NAME.into(), LOCAL_SERVER.into()),
    }
}

/// Returns the namespaces that `destinations` allow on the cluster with `name` and `server`.
fn select_namespaces(destinations: &[Destination], name: &str, server: &str) -> PatternList {
    // Argo CD compares destinations without a separator, so a `*` in a server's URL matches a `/` too.
    let matches = |pattern: &str, value: &str| {
        matches_glob(&pattern.trim_end_matches('/').replace('/', "|"), &value.replace('/', "|"))
    };
    let mut namespaces = PatternList::default();
    for entry in destinations {
        let terms = [(&entry.name, name), (&entry.server, server)];
        let is_excluded =
            |(pattern, value): &(&String, &str)| pattern.strip_prefix('!').is_some_and(|rest| matches(rest, value));
        let is_included = |(pattern, value): &(&String, &str)| pattern.starts_with('!') || matches(pattern, value);
        if terms.iter().any(is_excluded) {
            namespaces.denied.push(entry.namespace.clone());
        } else if terms.iter().any(is_included) {
            namespaces.allowed.push(entry.namespace.clone());
            namespaces.denied.extend(entry.namespace.strip_prefix('!').map(String::from));
        }
    }
    namespaces
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn source_needs_one_allowing_pattern_and_no_denying_one() {
        for (patterns, url, expected) in [
            (&[][..], "https://host/org/repo", false),
            (&["*"], "git@host:org/repo.git", true),
            (&["https://host/Org/repo.git"], "https://HOST/org/repo", true),
            (&["git@host:org/*"], "ssh://git@host/org/repo.git", true),
            (&["https://host/org/*"], "https://host/org/group/repo", false),
            (&["!https://host/org/**"], "https://host/other/repo", true),
            (&["*", "!https://host/org/**"], "https://host/org/group/repo", false),
            (&["*", "!https://host/org/repo"], "https://host/org/repo.git/", false),
        ] {
            let patterns: Vec<_> = patterns.iter().map(ToString::to_string).collect();
            assert_eq!(is_source_allowed(&patterns, url), expected, "{patterns:?} {url}");
        }
    }

    #[test]
    fn destination_needs_one_allowing_entry_and_no_denying_one() {
        let any = json!({"server": "*", "namespace": "*"});
        for (entries, expected) in [
            (json!([]), [false, false]),
            (json!([any]), [true, true]),
            (json!([{"name": "prod", "namespace": "team-*"}]), [true, false]),
            (json!([{"name": "dev", "namespace": "*"}]), [false, false]),
            (json!([{"server": "https://*", "namespace": "!kube-system"}]), [true, false]),
            (json!([any, {"server": "*", "namespace": "!kube-*"}]), [true, false]),
            (json!([any, {"server": "!https://rancher/*", "namespace": "team-a"}]), [false, true]),
            (json!([{"name": "!prod", "server": "*", "namespace": "*"}]), [false, false]),
            (json!([{"name": "!dev", "namespace": "*"}]), [true, true]),
        ] {
            let destinations = Vec::<Destination>::deserialize(&entries).unwrap();
            let namespaces = select_namespaces(&destinations, "prod", "https://rancher/clusters/1");
            assert_eq!(["team-a", "kube-system"].map(|name| namespaces.allows_name(name)), expected, "{entries}");
        }
    }
}
