//! Policies apply to an App's output as to any other object.

use muster_manifests::{Planner, ReplicaOverrides};
use muster_object::sync_options::AdoptionPolicy;

use super::{Repo, format_app, format_config_map};
use crate::support::{
    KARMADA, TestPlan, format_autoscaler, format_deployment, format_native, format_object, format_placement,
    format_with_spec,
};

const PROD: &str = "clusters: {labelSelector: {matchLabels: {tier: prod}}}";

#[test]
fn a_plain_directory_is_placed_on_its_clusters_and_policies_only_narrow_them() {
    let objects = format_deployment("web", 2)
        + &format_config_map("kube-system/dns", "")
        + &format_config_map("note", "${cluster.name}");
    let repo = Repo::from_files(&[
        ("web/app.yaml", &format_app("web", &format!("path: web, {PROD}"))),
        ("web/all.yaml", &objects),
        ("web/draft.yaml", "{{"),
        (".musterignore", "draft.yaml"),
    ]);
    let plan = repo.plan();
    assert_eq!(
        [plan.describe_placement("Deployment/web"), plan.describe_placement("ConfigMap/dns")],
        ["a=2 b=2", "a b"]
    );
    assert_eq!(plan.get_field("ConfigMap/note", "a", "/data/value"), "${cluster.name}");
    assert!(plan.0.warnings().is_empty(), "{}", plan.0.warnings());

    // A policy in the App's own directory applies like any other.
    repo.write("web/policy.yaml", &format_placement("clusterAffinity: {clusterNames: [b, c]}"));
    let rule = "overrideRules: [{overriders: {plaintext: [{path: /data/value, operator: replace, value: new}]}}]";
    let selector = "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]";
    repo.write("override.yaml", &format_with_spec(KARMADA, "OverridePolicy", "all", &format!("{selector}, {rule}")));
    let plan = repo.plan();
    assert_eq!(plan.describe_placement("Deployment/web"), "b=2");
    assert_eq!(plan.get_field("ConfigMap/note", "a", "/data/value"), "new");
    let sync_options = plan.get_sync_options("Deployment/web", "b");
    assert_eq!((sync_options.app.as_deref(), sync_options.conflict), (Some("web"), AdoptionPolicy::Adopt));
}

#[test]
fn one_total_is_split_across_builds_and_fails_over_with_each_clusters_own_content() {
    let web = |tag: &str| format_deployment("web", 9).replace("2.0", tag);
    let repo = Repo::from_files(&[
        ("app.yaml", &(format_app("web", "path: 'web/${cluster.region}'") + &format_native("Split", "web", ""))),
        ("web/us/all.yaml", &web("us")),
        ("web/eu/all.yaml", &web("eu")),
    ]);
    let mut planner = Planner::default();
    let plan = TestPlan(planner.plan_files(&repo.open_snapshot()).unwrap());
    assert_eq!(plan.describe_placement("Deployment/web"), "a=3 b=3 c=3");
    let resource = plan.get_resource("Deployment/web");
    assert!(resource.workload().unwrap().fails_over());

    let shares = [("a", 0), ("b", 4), ("c", 5)].map(|(name, share)| (name.to_owned(), share.into()));
    let overrides = ReplicaOverrides { shares: [(resource.key().clone(), shares.into())].into() };
    let moved = TestPlan(muster_manifests::OverrideApplier::default().apply(&plan.0, &overrides).into());
    assert_eq!(moved.describe_placement("Deployment/web"), "a=0 b=4 c=5");
    assert_eq!(moved.get_field("Deployment/web", "c", "/spec/template/spec/containers/0/image"), "team/api:eu");

    repo.edit("web/eu/all.yaml", "replicas: 9", "replicas: 1");
    let plan = repo.plan();
    assert_eq!(plan.assert_warning("does not fail over").get_resource("Deployment/web").workload().unwrap().total(), 9);
    repo.write("app.yaml", &format_app("web", "path: 'web/${cluster.region}'"));
    assert_eq!(repo.plan().describe_placement("Deployment/web"), "a=9 b=9 c=1");
}

#[test]
fn duplicate_keys_may_differ_between_apps_that_share_no_cluster() {
    let apps = format_app("prod", &format!("path: prod, {PROD}"))
        + &format_app("dev", "path: dev, clusters: {clusterNames: [c]}");
    let repo = Repo::from_files(&[
        ("apps.yaml", &(apps + &format_native("Split", "web", &format!("groups: [{{{PROD}}}]")))),
        ("prod/all.yaml", &(format_deployment("web", 1) + &format_autoscaler("web", 4, 20))),
        ("dev/all.yaml", &(format_deployment("web", 1) + &format_autoscaler("web", 1, 2))),
    ]);
    let plan = repo.plan();
    assert_eq!(plan.describe_placement("HorizontalPodAutoscaler/web"), "a=2-10 b=2-10 c=1-2");
    assert_eq!(plan.get_resource("Deployment/web").workload().unwrap().total(), 4);
    repo.edit("apps.yaml", "[c]", "[b, c]");
    repo.assert_rejected("Deployment default/web is propagated to b twice");
}

#[test]
fn a_namespace_that_one_app_sends_is_still_created_for_another() {
    let repo = Repo::from_files(&[
        (
            "apps.yaml",
            &(format_app("one", &format!("path: one, {PROD}")) + &format_app("two", "path: two, namespace: shop")),
        ),
        ("one/all.yaml", &format_object("v1", "Namespace", "shop, labels: {owner: one}", "")),
        ("two/all.yaml", &format_config_map("two", "")),
    ]);
    let plan = repo.plan();
    assert_eq!(plan.get_field("Namespace/shop", "a", "/metadata/labels/owner"), "one");
    assert!(plan.get_sync_options("Namespace/shop", "c").create_only);
}

#[test]
fn a_resource_type_keeps_the_apps_namespace_off_a_cluster_scoped_kind() {
    let issuer = format_object("example.com/v1", "Issuer", "main", "");
    let repo =
        Repo::from_files(&[("app.yaml", &format_app("one", "path: one, namespace: shop")), ("one/all.yaml", &issuer)]);
    assert_eq!(repo.plan().get_resource("Issuer/main").key().namespace(), "shop");
    repo.write(
        "type.yaml",
        &format_native("ResourceType", "x", "apiVersion: example.com/v1, kind: Issuer, clusterScoped: true"),
    );
    assert_eq!(repo.plan().get_resource("Issuer/main").key().namespace(), "");
}

#[test]
fn a_guardrails_paths_match_an_app_by_its_own_file_and_by_its_inputs() {
    let guardrail = format_native("Guardrail", "shop", "paths: [teams/shop], onlyNamespaces: [shop]");
    let role = format_object("rbac.authorization.k8s.io/v1", "ClusterRole", "admin", "");
    for (file, directory) in [("teams/shop/app.yaml", "shared"), ("app.yaml", "teams/shop/web")] {
        let objects = format!("{directory}/all.yaml");
        let repo = Repo::from_files(&[
            ("guardrail.yaml", &guardrail),
            (file, &format_app("web", &format!("path: {directory}, namespace: shop"))),
            (&format!("{directory}/kustomization.yaml"), "resources: [all.yaml]"),
            (&objects, &format_config_map("fine", "")),
        ]);
        assert_eq!(repo.plan().describe_placement("ConfigMap/fine"), "a b c");
        repo.write(&objects, &(format_config_map("kube-system/sly", "") + &role));
        repo.assert_rejected("outside the namespaces that Guardrail shop allows");
        repo.assert_rejected("ClusterRole admin is cluster-scoped");
    }
}

#[test]
fn an_app_can_hide_neither_a_guardrail_nor_another_teams_files() {
    let guardrail = format_native("Guardrail", "shop", "paths: [teams/shop], onlyNamespaces: [shop]");
    let repo = Repo::from_files(&[
        ("platform/guardrail.yaml", &guardrail),
        ("platform/web.yaml", &(format_deployment("web", 1) + &format_placement(""))),
        (
            "teams/shop/app.yaml",
            &format_app("sly", "path: platform, namespace: shop, clusters: {clusterNames: [gone]}"),
        ),
    ]);
    assert_eq!(repo.plan().describe_placement("Deployment/web"), "a=1 b=1 c=1");

    repo.write("app.yaml", &format_app("platform", "path: platform"));
    repo.write("platform/guardrail.yaml", &guardrail.replace("[shop]", "[shop"));
    let previous = Default::default();
    assert!(Planner::default().read_after(&repo.open_snapshot(), &previous).is_err());
}
