//! The Roles and RoleBindings that a tenant may declare.

use muster_manifests::{Diagnostics, Fallbacks, Planner};

use super::{Repo, format_app};
use crate::support::{KARMADA, format_federated, format_native, format_object, format_with_spec};

const RBAC: &str = "rbac.authorization.k8s.io/v1";
const TENANT_FILE: &str = "teams/shop/rbac.yaml";

/// `guardrail_fields` are added to the Guardrail of the tenant `shop`.
fn create_tenant(guardrail_fields: &str) -> Repo {
    let guardrail =
        format_native("Guardrail", "shop", &format!("paths: [teams/shop], onlyNamespaces: [shop], {guardrail_fields}"));
    let selectors = ["Role", "RoleBinding", "ClusterRole"].map(|kind| format!("{{apiVersion: {RBAC}, kind: {kind}}}"));
    let selectors = format!("resourceSelectors: [{}, {{apiVersion: v1, kind: ResourceQuota}}]", selectors.join(", "));
    Repo::from_files(&[(
        "guardrail.yaml",
        &(guardrail + &format_with_spec(KARMADA, "ClusterPropagationPolicy", "all", &selectors)),
    )])
}

fn format_role_ref(kind: &str, name: &str) -> String {
    format!("roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: {name}}}")
}

fn build_binding(kind: &str, name: &str) -> String {
    format_object(RBAC, "RoleBinding", "shop/team", &format_role_ref(kind, name))
}

fn format_rule(group: &str, resource: &str, verb: &str) -> String {
    format!("{{apiGroups: ['{group}'], resources: ['{resource}'], verbs: ['{verb}']}}")
}

fn build_role(group: &str, resource: &str, verb: &str) -> String {
    format_object(RBAC, "Role", "shop/team", &format!("rules: [{}]", format_rule(group, resource, verb)))
}

fn build_override(kind: &str, path: &str, value: &str) -> String {
    let api_version = if kind == "ResourceQuota" { "v1" } else { RBAC };
    let rules = format!("[{{overriders: {{plaintext: [{{path: {path}, operator: add, value: {value}}}]}}}}]");
    let spec = format!("resourceSelectors: [{{apiVersion: {api_version}, kind: {kind}}}], overrideRules: {rules}");
    format_with_spec(KARMADA, "OverridePolicy", "shop/edit", &spec)
}

#[test]
fn a_tenant_binds_only_the_allowed_cluster_roles() {
    let repo = create_tenant("");
    for name in ["admin", "edit", "view"] {
        repo.write(TENANT_FILE, &build_binding("ClusterRole", name));
        assert_eq!(repo.plan().describe_placement("RoleBinding/team"), "a b c");
    }
    let template =
        format!("placement: {{clusterSelector: {{}}}}, template: {{{}}}", format_role_ref("ClusterRole", "view"));
    let wrapper_override =
        "overrides: [{clusterName: b, clusterOverrides: [{path: /roleRef/name, value: cluster-admin}]}]";
    repo.write("shared/rbac.yaml", "");
    for content in [
        build_binding("ClusterRole", "cluster-admin"),
        build_binding("ClusterRole", "view") + &build_override("RoleBinding", "/roleRef/name", "cluster-admin"),
        format_federated("RoleBinding", "shop/team", &template.replace("view", "cluster-admin")),
        format_federated("RoleBinding", "shop/team", &format!("{template}, {wrapper_override}")),
    ] {
        repo.write(TENANT_FILE, &content);
        repo.assert_rejected("it binds ClusterRole cluster-admin, and Guardrail shop allows only [admin, edit, view]");
    }
    repo.write("shared/rbac.yaml", &build_binding("ClusterRole", "cluster-admin"));
    repo.write(TENANT_FILE, &format_app("shared", "path: shared, namespace: shop"));
    repo.assert_rejected("shared/rbac.yaml:5: RoleBinding shop/team: it binds ClusterRole cluster-admin");

    let repo = create_tenant("onlyClusterRoles: [cluster-admin]");
    repo.write(TENANT_FILE, &(build_binding("ClusterRole", "cluster-admin") + &build_role("*", "*", "*")));
    repo.plan();
}

#[test]
fn a_binding_that_an_earlier_release_published_is_replayed_but_not_accepted_again() {
    let repo = create_tenant("");
    repo.write(TENANT_FILE, &build_binding("ClusterRole", "cluster-admin"));
    let mut planner = Planner::default();
    let published =
        planner.replay("published", &Fallbacks::default(), |_| Ok::<_, Diagnostics>(repo.open_snapshot())).unwrap();
    planner.plan(&published).unwrap();
    assert!(planner.read_after(&repo.open_snapshot(), &published).is_err());
}

#[test]
fn a_tenants_role_stays_within_the_allowed_cluster_roles() {
    let repo = create_tenant("");
    repo.write(TENANT_FILE, &(build_role("", "secrets", "get") + &build_binding("Role", "team")));
    repo.plan();
    for [group, resource, verb] in [
        ["", "namespaces", "patch"],
        ["", "resourcequotas", "delete"],
        ["", "pods", "*"],
        ["", "*", "get"],
        ["*", "pods", "get"],
        ["apps", "*/scale", "get"],
        ["", "users", "impersonate"],
        ["rbac.authorization.k8s.io", "roles", "escalate"],
        ["rbac.authorization.k8s.io", "clusterroles", "bind"],
    ] {
        repo.write(TENANT_FILE, &build_role(group, resource, verb));
        repo.assert_rejected(&format!(
            "it grants `{verb}` on `{resource}` in API group \"{group}\", which Guardrail shop"
        ));
    }
    let added_rule = build_override("Role", "/rules/-", &format_rule("", "namespaces", "patch"));
    repo.write(TENANT_FILE, &(build_role("", "pods", "get") + &added_rule));
    repo.assert_rejected("it grants `patch` on `namespaces`");

    let repo = create_tenant("onlyClusterRoles: [view]");
    repo.write(TENANT_FILE, &build_role("", "secrets", "get"));
    repo.assert_rejected("it grants `get` on `secrets`");
}

#[test]
fn only_the_platform_extends_what_roles_may_grant() {
    let role = build_role("example.com", "widgets", "get");
    let repo = create_tenant(&format!("extraRoleRules: [{}]", format_rule("example.com", "*", "get")));
    repo.write(TENANT_FILE, &role);
    repo.plan();

    let repo = create_tenant("");
    let labelled = "widgets, labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true'}";
    let aggregated = format_object(
        RBAC,
        "ClusterRole",
        labelled,
        &format!("rules: [{}]", format_rule("example.com", "widgets", "get")),
    );
    repo.write(TENANT_FILE, &(role.clone() + &aggregated));
    repo.assert_rejected("ClusterRole widgets is cluster-scoped");
    repo.write(TENANT_FILE, &role);
    repo.assert_rejected("it grants `get` on `widgets`");
    repo.write("platform.yaml", &aggregated);
    repo.plan();
}

#[test]
fn a_tenant_gains_nothing_through_the_platforms_objects() {
    let repo = create_tenant("");
    repo.write(TENANT_FILE, &build_binding("Role", "team"));
    repo.assert_rejected("it binds Role shop/team, which is not deployed to a, b, c");
    repo.write("platform.yaml", &build_role("", "resourcequotas", "delete"));
    repo.assert_rejected("it binds Role shop/team, which grants `delete` on `resourcequotas`");

    let quota = format_with_spec("v1", "ResourceQuota", "shop/limit", "hard: {pods: '1'}");
    repo.write("platform.yaml", &(build_binding("ClusterRole", "cluster-admin") + &quota));
    repo.write(TENANT_FILE, &build_override("RoleBinding", "/metadata/labels", "{team: shop}"));
    repo.plan();
    repo.write(TENANT_FILE, &build_override("RoleBinding", "/subjects", "[{kind: User, name: shop}]"));
    repo.assert_rejected("teams/shop/rbac.yaml:5: RoleBinding shop/team: it binds ClusterRole cluster-admin");
    repo.write(TENANT_FILE, &build_override("ResourceQuota", "/spec/hard/pods", "'100'"));
    repo.assert_rejected("cannot change its `spec`");
    let nowhere = "resourceSelectors: [{apiVersion: v1, kind: ResourceQuota}], placement: {clusterAffinity: {clusterNames: [none]}}";
    repo.write(TENANT_FILE, &format_with_spec(KARMADA, "PropagationPolicy", "shop/nowhere", nowhere));
    repo.assert_rejected("cannot change this object's placement");
}
