//! How children are derived, named, ordered, restricted and kept at their last good output, whatever their dialect.

use proptest::{
    prelude::*,
    test_runner::{Config, RngSeed},
};

use crate::{
    apps::{Repo, format_app, format_config_map, hub::Hub},
    support::{
        TestPlan, assert_contains, format_autoscaler, format_deployment, format_native, format_object,
        format_placement, format_with_spec,
    },
};

const FLEET_SOURCE: &str = "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}";

pub(super) fn format_kustomization(id: &str, path: &str, spec: &str) -> String {
    let spec = format!("interval: 1h, prune: true, path: '{path}', {FLEET_SOURCE}, {spec}");
    format_with_spec("kustomize.toolkit.fluxcd.io/v1", "Kustomization", id, &spec)
}

/// A release of the chart in `chart/`.
pub(super) fn format_release(id: &str, spec: &str) -> String {
    let spec = format!("interval: 1h, chart: {{spec: {{chart: ./chart, {FLEET_SOURCE}}}}}, {spec}");
    format_with_spec("helm.toolkit.fluxcd.io/v2", "HelmRelease", id, &spec)
}

/// A repository whose root App builds `root_path`, with a chart that renders a ConfigMap of `.Values.value`.
pub(super) fn create_repo(root_path: &str, files: &[(&str, &str)]) -> Repo {
    let repo = Repo::from_files(files);
    repo.write("muster.yaml", &format_app("root", &format!("path: '{root_path}', interpret: [flux]")));
    repo.write("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}-release\ndata:\n  value: {{ quote .Values.value }}\n";
    repo.write("chart/templates/map.yaml", template);
    repo
}

fn get_value(plan: &TestPlan, name: &str, cluster: &str) -> serde_json::Value {
    plan.get_field(&format!("ConfigMap/{name}"), cluster, "/data/value")
}

fn list_app_names(plan: &TestPlan) -> Vec<&str> {
    plan.0.model().apps().iter().map(|app| &*app.name).collect()
}

fn list_dependencies<'a>(plan: &'a TestPlan, app: &str) -> Vec<&'a str> {
    plan.0.model().dependencies().iter_dependencies(app).collect()
}

#[test]
fn one_child_has_each_clusters_own_spec_and_its_workload_is_split_once() {
    let settings = |value| format_config_map("flux-system/settings", value);
    let apps = format_kustomization(
        "flux-system/apps",
        "apps",
        "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}",
    );
    let workloads = format_config_map("default/web", "${value}") + &format_deployment("default/web", 6);
    let repo = create_repo(
        "tiers/${cluster.labels.tier}",
        &[
            ("tiers/prod/all.yaml", &(settings("production") + &apps)),
            ("tiers/dev/all.yaml", &(settings("development") + &apps)),
            ("apps/web.yaml", &workloads),
            ("apps/release.yaml", &format_release("default/cache", "values: {value: '${value}'}")),
            ("split.yaml", &format_native("Split", "default/web", "resources: [{kind: Deployment}]")),
        ],
    );
    let plan = repo.plan();
    assert_eq!(list_app_names(&plan), ["default/cache", "flux-system/apps", "root"]);
    for name in ["web", "cache-release"] {
        assert_eq!([get_value(&plan, name, "a"), get_value(&plan, name, "c")], ["production", "development"]);
    }
    assert_eq!(plan.describe_placement("Deployment/web"), "a=2 b=2 c=2");
}

#[test]
fn one_workload_in_several_children_is_split_and_fails_over_as_one() {
    let format_child = |name| format_kustomization(&format!("flux-system/web-{name}"), "web", "");
    let split = "groups: [{clusters: {clusterNames: [a]}, weight: 2}, {clusters: {clusterNames: [b]}}, \
                 {clusters: {clusterNames: [c]}, standby: true}]";
    let repo = create_repo(
        "clusters/${cluster.name}",
        &[
            ("web/web.yaml", &format_deployment("default/web", 6)),
            ("split.yaml", &format_native("Split", "default/web", split)),
        ],
    );
    for name in ["a", "b", "c"] {
        repo.write(&format!("clusters/{name}/web.yaml"), &format_child(name));
    }
    let plan = repo.plan();
    assert_eq!(
        (plan.describe_placement("Deployment/web"), plan.0.warnings().to_string()),
        ("a=4 b=2 c=0".into(), String::new())
    );
    assert_eq!(plan.get_sync_options("Deployment/web", "b").app.unwrap(), "flux-system/web-b");
    let workload = plan.get_resource("Deployment/web").workload().unwrap();
    assert_eq!((workload.candidates().len(), workload.total(), workload.fails_over()), (3, 6, true));

    repo.write(
        "web/autoscaler.yaml",
        &format_autoscaler("web", 3, 9).replace("{name: web,", "{name: web, namespace: default,"),
    );
    assert_eq!(repo.plan().describe_placement("Deployment/web"), "a=2-6 b=1-3 c=0");

    repo.remove("web/autoscaler.yaml");
    let groups =
        "clusterAffinities: [{affinityName: first, clusterNames: [b]}, {affinityName: second, clusterNames: [c]}]";
    repo.write("split.yaml", &format_placement(groups));
    let plan = repo.plan();
    assert_eq!(
        (plan.describe_placement("Deployment/web"), plan.0.warnings().to_string()),
        ("b=6".into(), String::new())
    );
    let workload = plan.get_resource("Deployment/web").workload().unwrap();
    assert_eq!((workload.candidates().len(), workload.fails_over()), (2, true));
}

#[test]
fn a_child_that_manages_the_roots_directory_replaces_its_output() {
    let own = format_kustomization("flux-system/flux-system", "./cluster", "postBuild: {substitute: {value: set}}");
    let repo = create_repo(
        "cluster",
        &[("cluster/sync.yaml", &own), ("cluster/map.yaml", &format_config_map("default/plain", "${value}"))],
    );
    repo.write("cluster/release.yaml", &format_release("default/cache", "values: {value: '${value}'}"));
    let plan = repo.plan();
    assert_eq!([get_value(&plan, "plain", "a"), get_value(&plan, "cache-release", "a")], ["set", "set"]);
    assert_eq!(plan.get_sync_options("ConfigMap/plain", "a").app.unwrap(), "flux-system/flux-system");
}

#[test]
fn dependants_wait_for_awaited_children_and_children_inherit_dependencies() {
    let cluster = [
        format_kustomization("flux-system/awaited", "awaited", "wait: true"),
        format_kustomization("flux-system/applied", "applied", ""),
        format_kustomization(
            "shop/web",
            "web",
            "dependsOn: [{name: awaited, namespace: flux-system}, {name: applied, namespace: flux-system}]",
        ),
    ];
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/all.yaml", &cluster.concat()),
            ("awaited/release.yaml", &format_release("default/first", "")),
            ("applied/release.yaml", &format_release("default/second", "")),
            ("web/release.yaml", &format_release("shop/web", "")),
        ],
    );
    let plan = repo.plan();
    for app in ["shop/web", "shop/web.helmrelease"] {
        assert_eq!(
            list_dependencies(&plan, app),
            ["default/first", "flux-system/applied", "flux-system/awaited"],
            "{app}"
        );
    }
    repo.edit(
        "cluster/all.yaml",
        "{name: applied, namespace: flux-system}]",
        "{name: aplied, namespace: flux-system}]",
    );
    assert_contains(repo.assert_rejected("`flux-system/aplied`, which is not declared"), "cluster/all.yaml");
}

#[test]
fn a_failing_parent_keeps_its_children_which_follow_the_commit() {
    let cluster = format_kustomization("flux-system/apps", "apps", "")
        + &format_kustomization("flux-system/late", "late", "dependsOn: [{name: web, namespace: shop}]");
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/all.yaml", &cluster),
            ("apps/web.yaml", &format_kustomization("shop/web", "web", "")),
            ("web/map.yaml", &format_config_map("shop/web", "1")),
            ("late/map.yaml", &format_config_map("shop/late", "1")),
        ],
    );
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    repo.write("apps/kustomization.yaml", "resources: [missing.yaml]");
    repo.edit("web/map.yaml", "'1'", "'2'");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App flux-system/apps"]);
    assert_eq!(get_value(&plan, "web", "a"), "2");

    // The child's last good output is of the commit in which its parent failed.
    repo.write("web/kustomization.yaml", "resources: [missing.yaml]");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App flux-system/apps", "App shop/web"]);
    assert_eq!(get_value(&plan, "web", "a"), "2");
}

#[test]
fn children_may_share_equal_objects_and_conflict_on_others() {
    let cluster = ["first", "second"].map(|name| format_kustomization(&format!("flux-system/{name}"), name, ""));
    let namespace = |label: &str| format_object("v1", "Namespace", &format!("shop, labels: {{team: {label}}}"), "");
    let objects = |label| namespace(label) + &format_config_map("shop/shared", "1");
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/all.yaml", &cluster.concat()),
            ("first/all.yaml", &objects("x")),
            ("second/all.yaml", &objects("z")),
        ],
    );
    let plan = repo.plan();
    plan.assert_warning("Namespace shop is propagated to a, b, c twice");
    assert_eq!(plan.get_field("Namespace/shop", "a", "/metadata/labels/team"), "x");
    repo.edit("second/all.yaml", "'1'", "'2'");
    repo.assert_rejected("ConfigMap shop/shared is propagated to a, b, c twice");
}

#[test]
fn files_that_no_build_reads_are_ignored_unless_a_policy_places_their_objects() {
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/map.yaml", &format_config_map("default/map", "1")),
            ("unused/kustomization.yaml", "resources: [missing.yaml]"),
            ("machines/node.yaml", "{{ not yaml"),
            ("machines/namespace.yaml", &format_object("v1", "Namespace", "unused", "")),
            ("plain/web.yaml", &format_deployment("default/web", 2)),
        ],
    );
    let mut hub = Hub::default();
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!((plan.0.resources().len(), plan.0.warnings().to_string()), (1, String::new()));

    repo.write("policy.yaml", &format_placement(""));
    assert_eq!(hub.read_commit(&repo).unwrap().describe_placement("Deployment/web"), "a=2 b=2 c=2");
    repo.write("plain/web.yaml", "{{ not yaml");
    assert_contains(hub.read_commit(&repo).err().expect("the Deployment would be pruned"), "plain/web.yaml:1");
}

#[test]
fn a_top_level_kustomization_replaces_the_files_only_if_it_reads_the_root_app() {
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/map.yaml", &format_config_map("default/map", "1")),
            ("kustomization.yaml", "resources: [web.yaml]"),
            ("web.yaml", &(format_deployment("default/web", 2) + &format_placement(""))),
        ],
    );
    assert_eq!(repo.plan().0.resources().len(), 1);
    repo.write("kustomization.yaml", "resources: [web.yaml, clusters.yaml, muster.yaml]");
    assert_eq!(repo.plan().0.resources().len(), 2);
}

#[test]
fn a_tenants_children_have_its_rights_and_cannot_replace_or_read_others_documents() {
    let cluster = format_kustomization("shop/tenant", "teams/shop", "")
        + &format_kustomization("flux-system/platform", "platform", "")
        + &format_config_map("flux-system/private", "secret");
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/all.yaml", &cluster),
            ("guardrail.yaml", &format_native("Guardrail", "shop", "paths: [teams/shop], onlyNamespaces: [shop]")),
            ("platform/map.yaml", &format_config_map("kube-system/platform", "1")),
            ("other/map.yaml", &format_config_map("kube-system/other", "1")),
            ("teams/shop/own.yaml", &format_release("shop/own", "values: {value: 1}")),
        ],
    );
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    let private_values =
        "targetNamespace: shop, valuesFrom: [{kind: ConfigMap, name: private, valuesKey: value, targetPath: value}]";
    for (document, failing_app) in [
        (format_kustomization("shop/escape", "other", ""), "App shop/escape"),
        (format_kustomization("flux-system/platform", "other", ""), "App shop/tenant"),
        (format_release("flux-system/reader", private_values), "App flux-system/reader"),
    ] {
        repo.write("teams/shop/attempt.yaml", &document);
        let plan = hub.read_commit(&repo).unwrap();
        assert_eq!(hub.list_failing(), [failing_app], "{:?}", hub.list_errors());
        let names = plan.0.resources().iter().filter(|resource| resource.key().kind() == "ConfigMap");
        let mut names: Vec<_> = names.map(|resource| resource.key().name()).collect();
        names.sort_unstable();
        assert_eq!(names, ["own-release", "platform", "private"]);
        assert!(!hub.holds_removals("a", "kube-system"), "{failing_app}");
        repo.remove("teams/shop/attempt.yaml");
        hub.read_commit(&repo).unwrap();
    }
}

#[test]
fn children_that_never_stop_changing_are_refused() {
    let nested = format_kustomization("flux-system/'${name}x'", "loop", "postBuild: {substitute: {name: '${name}x'}}");
    let first = format_kustomization("flux-system/x", "loop", "postBuild: {substitute: {name: x}}");
    let repo = create_repo("cluster", &[("cluster/first.yaml", &first), ("loop/next.yaml", &nested)]);
    repo.assert_rejected("nested deeper than the limit of 64 levels");
}

/// The files that a random history edits, each with two valid contents and an invalid one.
fn list_file_versions() -> Vec<(&'static str, [String; 3])> {
    let substitution = "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}";
    let format_tier = |path| {
        format_kustomization("flux-system/config", "config", "")
            + &format_kustomization("flux-system/apps", path, substitution)
    };
    let broken = || "{{ not yaml".to_owned();
    let settings = |value| format_config_map("flux-system/settings", value);
    let release = |spec| format_release("default/cache", spec);
    vec![
        ("tiers/prod/all.yaml", [format_tier("apps"), format_tier("./apps/"), format_tier("missing")]),
        ("tiers/dev/all.yaml", [format_tier("apps"), format_tier("other"), broken()]),
        ("config/settings.yaml", [settings("one"), settings("two"), broken()]),
        (
            "apps/release.yaml",
            [release("values: {value: '${value}'}"), release("values: {value: fixed}"), release("values: 3")],
        ),
        ("apps/web.yaml", [format_deployment("default/web", 3), format_deployment("default/web", 6), broken()]),
        (
            "other/map.yaml",
            [format_config_map("default/other", "${value}"), format_config_map("default/other", "2"), broken()],
        ),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    /// [`Hub::read_commit`] also compares each plan with its replay.
    #[test]
    fn no_history_of_errors_rejects_a_commit_or_loses_an_object(edits in prop::collection::vec((0..6usize, 0..3usize), 8)) {
        let versions = list_file_versions();
        let files: Vec<_> = versions.iter().map(|(path, contents)| (*path, &*contents[0])).collect();
        let repo = create_repo("tiers/${cluster.labels.tier}", &files);
        let mut hub = Hub::default();
        hub.read_commit(&repo).unwrap();
        for (file_index, version_index) in edits {
            let (path, contents) = &versions[file_index];
            repo.write(path, &contents[version_index]);
            let plan = hub.read_commit(&repo).unwrap();
            for id in ["ConfigMap/cache-release", "ConfigMap/settings", "Deployment/web"] {
                prop_assert!(plan.describe_placement(id).starts_with('a'), "{id}");
            }
        }
        for (path, text) in files {
            repo.write(path, text);
        }
        let plan = hub.read_commit(&repo).unwrap();
        prop_assert_eq!(hub.list_errors(), Vec::<String>::new());
        prop_assert_eq!(get_value(&plan, "cache-release", "c"), "one");
    }
}
