//! The Guardrail kind.

use globset::{GlobBuilder, GlobSet};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    RepoUrl,
    files::path_globs::PathGlobs,
    model::{Guardrail, Item, PolicyRule},
    parse::reader::DocumentReader,
    select::{Affinity, ResourceSelector},
};

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct GuardrailSpec {
    /// Applies to these objects. With neither this nor `paths`, applies to every object.
    resources: Vec<ResourceSelector>,
    /// Applies to everything in these files, which then can declare nothing cluster-scoped.
    paths: Vec<String>,
    only_clusters: Option<Affinity>,
    only_namespaces: Option<Vec<String>>,
    /// The DNS records in `paths` may choose only these names and those below them. With `onlyNamespaces`, the default is none.
    only_domains: Option<Vec<String>>,
    /// The Apps and charts in `paths` may fetch charts only from these URLs and below. With `onlyNamespaces`, the default is none.
    only_chart_repos: Option<Vec<String>>,
    /// The same for every other source: an App's `source`, remote bases and files, and submodules.
    only_sources: Option<Vec<String>>,
    /// The RoleBindings in `paths` may bind only these ClusterRoles, and Roles within their rules. With `onlyNamespaces`, the default is admin, edit and view.
    only_cluster_roles: Option<Vec<String>>,
    /// What Roles may grant besides the rules of `onlyClusterRoles`.
    extra_role_rules: Vec<PolicyRule>,
}

pub(super) fn lower(reader: &mut DocumentReader, mut document: Value) -> Option<()> {
    let GuardrailSpec {
        resources,
        paths,
        only_clusters,
        only_namespaces,
        mut only_domains,
        only_chart_repos,
        only_sources,
        mut only_cluster_roles,
        extra_role_rules,
    } = reader.parse_spec(&mut document)?;
    for (field, list) in [
        ("spec/onlyDomains", &only_domains),
        ("spec/onlyChartRepos", &only_chart_repos),
        ("spec/onlySources", &only_sources),
        ("spec/onlyClusterRoles", &only_cluster_roles),
    ] {
        reader.require(
            list.is_none() || !paths.is_empty(),
            field,
            "this field applies to files, so the Guardrail needs `paths`",
        );
    }
    for (index, prefix) in only_sources.iter().flatten().enumerate() {
        if let Err(error) = RepoUrl::parse(prefix) {
            reader.error(format!("spec/onlySources/{index}"), error.to_string());
        }
    }
    if only_namespaces.is_some() && !paths.is_empty() {
        only_cluster_roles.get_or_insert_with(|| ["admin", "edit", "view"].map(String::from).into());
    }
    reader.require(
        extra_role_rules.is_empty() || only_cluster_roles.is_some(),
        "spec/extraRoleRules",
        "`extraRoleRules` needs `paths`, and `onlyNamespaces` or `onlyClusterRoles`",
    );
    for (index, domain) in only_domains.iter_mut().flatten().enumerate() {
        *domain = reader.parse_dns_name(&format!("spec/onlyDomains/{index}"), domain, false);
    }
    let has_restriction = only_clusters.is_some() || only_namespaces.is_some() || !paths.is_empty();
    reader.require(has_restriction, "spec", "a Guardrail needs `onlyClusters`, `onlyNamespaces` or `paths`");
    if let Some(affinity) = &only_clusters {
        reader.check_affinity("spec/onlyClusters", affinity);
        if affinity.is_empty() {
            reader.warn("spec/onlyClusters", "`onlyClusters` has no terms, so it allows every cluster");
        }
    }
    let mut globs = GlobSet::builder();
    for (index, path) in paths.iter().enumerate() {
        // A directory's name also matches its contents. Otherwise it would silently guard nothing.
        let path = path.trim_start_matches("./").trim_matches('/');
        for pattern in [path, &format!("{path}/**")] {
            match GlobBuilder::new(pattern).literal_separator(true).build() {
                Ok(glob) => _ = globs.add(glob),
                Err(error) => {
                    _ = reader
                        .error(format!("spec/paths/{index}"), format!("this is not a valid pattern: {}", error.kind()))
                }
            }
        }
    }
    let has_selector = paths.is_empty() || !resources.is_empty();
    let paths = globs.build().map_or_else(|error| reader.fail("spec/paths", error.to_string()), Some).map(PathGlobs)?;
    let meta = reader.build_meta(&reader.namespace);
    let scope = reader.build_scope("spec/resources", meta.key.namespace(), resources);
    reader.declare(
        meta.key.clone(),
        Item::Guardrail(
            Guardrail {
                meta,
                scope,
                has_selector,
                paths,
                only_clusters,
                only_namespaces,
                only_domains,
                only_chart_repos,
                only_sources,
                only_cluster_roles,
                extra_role_rules,
            }
            .into(),
        ),
    )
}
