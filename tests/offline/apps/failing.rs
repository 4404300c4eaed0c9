//! An error in an App blocks only that App.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::hub::Hub;
use super::{Repo, format_app, format_config_map};
use crate::support::{assert_contains, format_deployment, format_native, format_placement};

fn start_two_teams() -> (Repo, Hub) {
    let guardrail = format_native("Guardrail", "one", "paths: [one], onlyNamespaces: [default]");
    let repo = Repo::from_files(&[
        ("apps.yaml", &(format_app("one", "path: one") + &format_app("two", "path: two") + &guardrail)),
        ("one/all.yaml", &format_config_map("one", "1")),
        ("two/all.yaml", &format_config_map("two", "1")),
    ]);
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    (repo, hub)
}

#[test]
fn each_kind_of_error_keeps_the_last_good_output_while_other_apps_update() {
    let typo = format_config_map("one", "2").replace("data:", "dta:");
    for content in ["{{", &typo, &format_config_map("elsewhere/one", "2"), &format_config_map("two", "mine")] {
        let (repo, mut hub) = start_two_teams();
        repo.write("one/all.yaml", content);
        hub.read_commit(&repo).unwrap();
        repo.write("two/all.yaml", &format_config_map("two", "2"));
        let plan = hub.read_commit(&repo).unwrap();
        assert_eq!(["ConfigMap/one", "ConfigMap/two"].map(|id| plan.get_field(id, "a", "/data/value")), ["1", "2"]);
        assert_eq!(hub.list_failing(), ["App one"]);
        assert_contains(&hub.list_errors()[0], "App one stays at its last good output: ");
        assert!(repo.try_plan().is_err(), "`check` still fails");

        repo.write("one/all.yaml", &format_config_map("one", "3"));
        assert_eq!(hub.read_commit(&repo).unwrap().get_field("ConfigMap/one", "a", "/data/value"), "3");
        assert!(hub.list_failing().is_empty());
    }
}

#[test]
fn a_guardrail_that_the_last_good_output_also_violates_rejects_the_commit() {
    let (repo, mut hub) = start_two_teams();
    repo.write("rule.yaml", &format_native("Guardrail", "eu", "onlyClusters: {clusterNames: [c]}"));
    repo.write("one/all.yaml", "{{");
    assert_contains(hub.read_commit(&repo).err().unwrap(), "which Guardrail eu forbids");
}

#[test]
fn a_new_failing_app_blocks_nothing_unless_it_hides_plain_manifests() {
    let (repo, mut hub) = start_two_teams();
    repo.write("plain/web.yaml", &format_deployment("web", 1));
    repo.write("policy.yaml", &format_placement(""));
    repo.write("new.yaml", &format_app("new", "path: missing"));
    hub.read_commit(&repo).unwrap();
    assert_contains(&hub.list_errors()[0], "App new is not deployed");

    repo.write("newer.yaml", &format_app("newer", "path: plain"));
    repo.write("plain/kustomization.yaml", "resources: [wbe.yaml]");
    assert_contains(
        hub.read_commit(&repo).err().unwrap(),
        "the commit makes Deployment default/web part of a directory",
    );
}

#[test]
fn plain_manifests_cannot_be_hidden_in_a_build_while_an_app_fails() {
    let (repo, mut hub) = start_two_teams();
    repo.write("plain/web.yaml", &format_deployment("web", 1));
    repo.write("policy.yaml", &format_placement(""));
    repo.write("one/all.yaml", "{{");
    hub.read_commit(&repo).unwrap();
    repo.write("plain/kustomization.yaml", "resources: [wbe.yaml]");
    assert_contains(hub.read_commit(&repo).err().unwrap(), "no App uses this kustomization");
    repo.remove("one");
    assert_contains(
        hub.read_commit(&repo).err().unwrap(),
        "the commit makes Deployment default/web part of a directory",
    );
    repo.edit("apps.yaml", "path: two", "path: plain");
    assert_contains(
        hub.read_commit(&repo).err().unwrap(),
        "the commit makes Deployment default/web part of a directory",
    );
    repo.edit("plain/kustomization.yaml", "wbe", "web");
    assert_eq!(hub.read_commit(&repo).unwrap().get_sync_options("Deployment/web", "a").app.unwrap(), "two");
}

#[test]
fn a_failing_app_might_own_whatever_its_clusters_and_guardrails_allow() {
    let (repo, mut hub) = start_two_teams();
    let guardrail = format_native("Guardrail", "shop", "paths: [shop], onlyNamespaces: [shop]");
    repo.write("more.yaml", &(guardrail + &format_app("free", "path: missing, clusters: {clusterNames: [b]}")));
    repo.write("shop/app.yaml", &format_app("shop", "path: shop/missing, clusters: {clusterNames: [a, b]}"));
    repo.write("two/all.yaml", &format_config_map("renamed", "1"));
    assert_eq!(hub.read_commit(&repo).unwrap().get_field("ConfigMap/renamed", "a", "/data/value"), "1");
    let list_covered_namespaces = |hub: &Hub, cluster| {
        let key = |namespace| muster_object::ObjectKey::new("", "ConfigMap", namespace, "any");
        ["shop", "default", ""].map(|namespace| hub.model.compute_unbuilt_scope(cluster).covers(&key(namespace)))
    };
    assert_eq!(
        ["a", "b", "c"].map(|cluster| list_covered_namespaces(&hub, cluster)),
        [[true, false, false], [true; 3], [false; 3]]
    );

    repo.write("missing/all.yaml", &format_config_map("two", "1"));
    hub.read_commit(&repo).unwrap();
    assert_eq!(list_covered_namespaces(&hub, "b"), [true, false, false]);
}

#[test]
fn an_error_next_to_a_policy_in_an_apps_file_is_isolated_to_that_app() {
    let (repo, mut hub) = start_two_teams();
    let split = format_native("Split", "default/idle", "groups: [{clusters: {}}], fillBy: '1'");
    repo.write("one/all.yaml", &(split + &format_config_map("one", "2").replace("data:", "dta:")));
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App one"]);
}

const CHART_TEMPLATE: &str = "apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {version: '{{ .Values.version }}'}}
spec: {replicas: {{ .Values.replicas }} }
";

#[test]
fn a_cluster_whose_build_fails_keeps_its_output_and_share_while_others_update() {
    let helm = "path: chart, helm: {valuesFiles: ['values/${cluster.name}.yaml']}";
    let repo = Repo::from_files(&[
        ("app.yaml", &(format_app("web", helm) + &format_native("Split", "even", ""))),
        ("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("chart/templates/web.yaml", CHART_TEMPLATE),
        ("chart/values.yaml", "{version: v1, replicas: 6}"),
    ]);
    for cluster in ["a", "b", "c"] {
        repo.write(&format!("values/{cluster}.yaml"), "{}");
    }
    let mut hub = Hub::default();
    let read_versions = |hub: &mut Hub| {
        let plan = hub.read_commit(&repo).unwrap();
        let versions =
            ["a", "b", "c"].map(|cluster| plan.get_field("Deployment/web", cluster, "/metadata/labels/version"));
        (versions, plan.describe_placement("Deployment/web"))
    };
    read_versions(&mut hub);

    repo.remove("values/b.yaml");
    repo.write("chart/values.yaml", "{version: v2, replicas: 9}");
    let (versions, shares) = read_versions(&mut hub);
    assert_eq!(versions, ["v2", "v1", "v2"]);
    assert_eq!(shares, "a=3 b=3 c=3");
    assert_contains(&hub.list_errors()[0], "App web stays at its last good output on b: app.yaml:");
    assert_eq!(["a", "b"].map(|cluster| hub.holds_removals(cluster, "default")), [false, true]);

    // The output for `c` has an error, and `d` has never had a values file.
    repo.write("values/c.yaml", "replicas: many");
    repo.write("d.yaml", &format_native("Cluster", "d", ""));
    repo.write("chart/values.yaml", "{version: v3, replicas: 12}");
    let (versions, shares) = read_versions(&mut hub);
    assert_eq!(versions, ["v3", "v1", "v2"]);
    assert_eq!(shares, "a=4 b=4 c=4");

    repo.write("chart/values.yaml", "{{");
    assert_eq!(read_versions(&mut hub).0, ["v3", "v1", "v2"]);

    repo.write("chart/values.yaml", "{version: v4, replicas: 12}");
    for cluster in ["b", "c", "d"] {
        repo.write(&format!("values/{cluster}.yaml"), "{}");
    }
    assert_eq!(read_versions(&mut hub).0, ["v4"; 3]);
    assert!(hub.list_failing().is_empty());
}

#[test]
fn a_cluster_without_a_label_that_an_app_uses_does_not_stop_it_elsewhere() {
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: 'web/${cluster.labels.tier}'")),
        ("web/prod/all.yaml", &format_config_map("web", "prod")),
        ("d.yaml", &format_native("Cluster", "d", "")),
    ]);
    let mut hub = Hub::default();
    assert_eq!(hub.read_commit(&repo).unwrap().describe_placement("ConfigMap/web"), "a b");
    assert_contains(&hub.list_errors()[0], "App web is not deployed on c, d: ");
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

/// A restarted hub replays a plan from the commits of its last good builds.
    #[test]
    fn replaying_recorded_fallbacks_gives_the_same_bundles(edits in prop::collection::vec((0..2usize, 0..6usize), 1..7)) {
        let (repo, mut hub) = start_two_teams();
        for (step, (team, edit)) in edits.into_iter().enumerate() {
            let name = ["one", "two"][team];
            match edit {
                0 => repo.write(&format!("{name}/all.yaml"), "{{"),
                1 => repo.write(&format!("{name}/all.yaml"), &format_config_map("shared", name)),
                2 => repo.write(&format!("{step}.yaml"), &format_native("Cluster", &format!("a{step}"), "")),
                _ => repo.write(&format!("{name}/all.yaml"), &format_config_map(name, &step.to_string())),
            }
            // This compares each plan with a replay.
            hub.read_commit(&repo).unwrap();
        }
    }
}

#[test]
fn a_file_that_could_not_be_read_is_read_again() {
    let directory = tempfile::tempdir().unwrap();
    let repository = muster_sandbox::Repository::init(directory.path().join("repo")).unwrap();
    let config_map = "{apiVersion: v1, kind: ConfigMap, metadata: {name: settings}}";
    let fleet = "{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: a}}\n---\n\
                 {apiVersion: muster.dev/v1alpha1, kind: App, metadata: {name: web}, spec: {path: web}}";
    repository.write("fleet.yaml", fleet).unwrap();
    repository.write("web/settings.yaml", config_map).unwrap();
    let commit = repository.commit("Add an App").unwrap().parse().unwrap();
    let git_directory = repository.path().join(".git");
    let mut planner = muster_manifests::Planner::default();
    let mut plan_commit = || {
        let builder =
            muster_source::Builder::new(directory.path().join("builds"), Default::default(), Default::default());
        planner.plan_files(
            &muster_source::Snapshot::open_commit(
                &muster_source::Repository::open(&git_directory).unwrap(),
                commit,
                "",
                None,
            )
            .unwrap()
            .with_builder(builder),
        )
    };

    let blob = git2::Oid::hash_object(git2::ObjectType::Blob, config_map.as_bytes()).unwrap().to_string();
    let blob_path = git_directory.join("objects").join(&blob[..2]).join(&blob[2..]);
    let moved_path = directory.path().join("blob");
    std::fs::rename(&blob_path, &moved_path).unwrap();
    assert!(plan_commit().unwrap_err().render(false).contains("web/settings.yaml"));
    std::fs::rename(moved_path, blob_path).unwrap();
    assert!(plan_commit().unwrap().resources().iter().any(|resource| resource.key().name() == "settings"));
}
