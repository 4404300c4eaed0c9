//! The output of an App with a source stays in its namespace.

use std::sync::Arc;

use crate::apps::{
    Repo, format_app, format_config_map,
    tenants::team::{TEAM_URL, TeamFixture},
};
use crate::support::{
    KARMADA, assert_contains, format_deployment, format_native, format_object, format_with_spec, format_workload_spec,
};

fn format_crd(scope: &str) -> String {
    let spec = format!("group: example.com, scope: {scope}, names: {{kind: Gadget, plural: gadgets}}, versions: []");
    format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", "gadgets.example.com", &spec)
}

#[test]
fn an_object_outside_the_namespace_holds_back_only_its_app() {
    let mut fixture = TeamFixture::new("namespace: shop, variables: {other: billing}");
    fixture.fleet.write("apps/other.yaml", &format_app("other", "path: other, namespace: billing"));
    let gadget = format_object("example.com/v1", "Gadget", "main", "");
    fixture.fleet.write("other/gadget.yaml", &gadget);
    fixture.publish(&format_config_map("own", "1"));
    let list_item = "{apiVersion: v1, kind: ConfigMap, metadata: {name: item, namespace: billing}}";
    for (index, text) in [
        format_config_map("billing/stray", ""),
        format_config_map("billing/hook, annotations: {helm.sh/hook: pre-install}", ""),
        format_config_map("'${other}'/variable", ""),
        format!("{{apiVersion: v1, kind: List, items: [{list_item}]}}"),
        format_object("v1", "Namespace", "shop", ""),
        format_object("rbac.authorization.k8s.io/v1", "ClusterRole", "shop/reader", ""),
        format_crd("Cluster"),
    ]
    .iter()
    .enumerate()
    {
        fixture.fleet.write("other/all.yaml", &format_config_map("other", &index.to_string()));
        let plan = fixture.assert_app_fails(text, "no `allowClusterScope`");
        assert_contains(&fixture.hub.list_errors()[0], &format!("{TEAM_URL}//all.yaml:"));
        assert_eq!(plan.get_field("ConfigMap/own", "a", "/data/value"), "1");
        assert_eq!(plan.get_field("ConfigMap/other", "a", "/data/value"), index.to_string());
        assert_eq!(["shop", "billing"].map(|namespace| fixture.hub.holds_removals("a", namespace)), [true, false]);
        assert_eq!(Vec::from_iter(&fixture.hub.model.find_app("shop").unwrap().owners), ["shop"]);
    }
    // The CRD does not change how the other App is parsed, not even in a strict read.
    fixture.fleet.write("rule.yaml", &format_native("Guardrail", "other", "paths: [other], onlyNamespaces: [billing]"));
    assert_eq!(fixture.fleet.try_plan().unwrap_err().errors().count(), 1);

    let patch = "{target: {kind: ConfigMap}, patch: '- {op: add, path: /metadata/namespace, value: billing}'}";
    fixture.app_spec = format!("namespace: shop, patches: [{patch}]");
    fixture.assert_app_fails(&format_config_map("own", "2"), "it is in the namespace billing");
}

#[test]
fn allow_cluster_scope_lifts_the_confinement_and_no_guardrail() {
    let mut fixture = TeamFixture::new("namespace: shop, allowClusterScope: true");
    let text = format_config_map("billing/stray", "") + &format_object("v1", "Namespace", "shop", "");
    assert_eq!(fixture.publish(&text).describe_placement("Namespace/shop"), "a b c");
    fixture.assert_app_fails("{{", "all.yaml:1");
    assert!(fixture.hub.holds_removals("a", "any"));

    fixture.commit_source(&text);
    let spec = format!("paths: [apps/shop.yaml], onlyNamespaces: [shop], onlySources: ['{TEAM_URL}']");
    fixture.fleet.write("rule.yaml", &format_native("Guardrail", "shop", &spec));
    fixture.fleet.assert_rejected("outside the namespaces that Guardrail shop allows");
    fixture.fleet.assert_rejected("Guardrail shop forbids cluster-scoped objects");
    // No pattern takes a source's file for one of the fleet repository.
    let spec = "paths: ['**/teams/**', '**/all.yaml'], onlyNamespaces: [other]";
    fixture.fleet.write("rule.yaml", &format_native("Guardrail", "other", spec));
    fixture.fleet.plan().assert_warning("match no file");
}

#[test]
fn agents_get_the_restrictions_of_a_tenant() {
    let secret = Repo::from_example().read("web/overlays/prod/database.sops.yaml");
    let text = secret.replace("namespace:", "generateName:") + &format_object("example.com/v1", "Gadget", "main", "");
    for (spec, is_confined) in [("namespace: shop", true), ("namespace: shop, allowClusterScope: true", false)] {
        let plan = TeamFixture::new(spec).publish(&text);
        assert_eq!(plan.get_sync_options("Gadget/main", "a").may_be_cluster_scoped, !is_confined);
        assert_eq!(plan.get_sync_options("Secret/database", "a").own_keys, is_confined);
    }
}

#[test]
fn an_app_without_a_namespace_is_confined_to_default() {
    let mut fixture = TeamFixture::new("");
    fixture.assert_app_fails(&format_config_map("shop/own", ""), "may use only the namespace default");
    assert!(fixture.hub.holds_removals("a", "shop"), "its objects may have moved out of the fleet repository");
    fixture.publish(&format_config_map("own", ""));
    fixture.assert_app_fails(&format_object("example.com/v1", "Gadget", "main", ""), "it may be cluster-scoped");
    assert_eq!(["default", "shop"].map(|namespace| fixture.hub.holds_removals("a", namespace)), [true, false]);
    fixture.fleet.write("crd.yaml", &format_crd("Namespaced"));
    fixture.publish(&format_object("example.com/v1", "Gadget", "main", ""));
}

#[test]
fn each_build_is_confined_to_its_own_namespace() {
    let mut fixture = TeamFixture::new("namespace: 'shop-${cluster.region}'");
    fixture.assert_app_fails(&format_config_map("shop-us/own", ""), "is not deployed on c");
    assert!(fixture.hub.holds_removals("c", "shop-eu"));
    assert!(!fixture.hub.holds_removals("c", "shop-us") && !fixture.hub.holds_removals("a", "shop-us"));
}

#[test]
fn a_source_loses_a_conflict_and_replans_only_its_own_objects() {
    let mut fixture = TeamFixture::new("namespace: shop");
    let first = fixture.publish(&format_config_map("own", "1"));
    fixture.fleet.write("apps/new.yaml", &format_app("new", "path: new, namespace: shop"));
    fixture.fleet.write("new/all.yaml", &format_config_map("shared", "fleet"));
    let second = fixture.assert_app_fails(&format_config_map("shared", "team"), "twice");
    assert_eq!(second.get_field("ConfigMap/shared", "a", "/data/value"), "fleet");
    assert!(Arc::ptr_eq(first.get_resource("ConfigMap/own"), second.get_resource("ConfigMap/own")));
    let third = fixture.publish(&format_config_map("own", "2"));
    assert!(Arc::ptr_eq(second.get_resource("ConfigMap/shared"), third.get_resource("ConfigMap/shared")));

    // A name that the source has taken does not keep the fleet repository from using it, but it keeps a tenant.
    fixture.fleet.write("new/all.yaml", &format_config_map("own", "fleet"));
    let plan = fixture.hub.read_commit(&fixture.fleet).unwrap();
    assert_eq!(fixture.hub.list_failing(), ["App shop"]);
    assert_eq!(plan.get_field("ConfigMap/own", "a", "/data/value"), "fleet");
    fixture.fleet.write("new/all.yaml", &format_config_map("shared", "fleet"));
    fixture.fleet.write("rule.yaml", &format_native("Guardrail", "new", "paths: [new], onlyNamespaces: [shop]"));
    fixture.publish(&format_config_map("own", "2"));
    fixture.fleet.write("new/all.yaml", &format_config_map("own", "tenant"));
    let plan = fixture.hub.read_commit(&fixture.fleet).unwrap();
    assert_eq!(fixture.hub.list_failing(), ["App new"]);
    assert_eq!(plan.get_field("ConfigMap/own", "a", "/data/value"), "2");
}

#[test]
fn an_error_that_a_source_causes_in_the_fleet_repository_is_its_own() {
    let mut fixture = TeamFixture::new("namespace: shop");
    let spec = "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}], propagateDeps: true, placement: {}";
    let stages = "stages: [{name: all}]";
    let documents = [
        format_with_spec(KARMADA, "PropagationPolicy", "shop/all", spec),
        format_object("v1", "Secret", "shop/card", ""),
        format_native("Guardrail", "eu", "resources: [{kind: Secret}], onlyClusters: {clusterNames: [c]}"),
        format_native("Rollout", "first", &format!("resources: [{{kind: Deployment}}], {stages}")),
        format_native("Rollout", "second", &format!("resources: [{{name: both}}], {stages}")),
    ];
    fixture.fleet.write("shop.yaml", &documents.concat());
    fixture.publish(&format_deployment("web", 1));
    let spec = format_workload_spec(1, "imagePullSecrets: [{name: card}]");
    fixture.assert_app_fails(&format_with_spec("apps/v1", "Deployment", "web", &spec), "which Guardrail eu forbids");
    fixture.assert_app_fails(&format_deployment("both", 1), "is selected by both");
}
