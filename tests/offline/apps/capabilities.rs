//! What a chart finds in `.Capabilities.APIVersions`.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use muster_manifests::{ContentId, Planner};
use muster_object::Digest;
use muster_source::{Archive, Artifact, Repository};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::{PROGRAMS, Repo, format_app, format_config_map, hub::Hub};
use crate::support::{KARMADA, TestPlan, format_fleet_with, format_native, format_with_spec};

/// A CRD of the kind `Widget` in `group`, which serves `v1` and not `v0`.
fn format_crd(group: &str) -> String {
    let schema = "schema: {openAPIV3Schema: {type: object}}";
    let versions = format!(
        "[{{name: v1, served: true, storage: true, {schema}}}, {{name: v0, served: false, storage: false, {schema}}}]"
    );
    let spec =
        format!("group: {group}, scope: Namespaced, names: {{kind: Widget, plural: widgets}}, versions: {versions}");
    format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}"), &spec)
}

/// A template of the ConfigMap `name`, whose value says for each of `apis` whether the cluster has it.
fn format_probe(name: &str, apis: &[&str]) -> String {
    let calls: Vec<_> = apis.iter().map(|api| format!("{{{{ .Capabilities.APIVersions.Has \"{api}\" }}}}")).collect();
    format_config_map(name, &calls.join(" "))
}

/// A template that renders `body` if the presence of `api` equals `is_present`.
fn format_conditional(api: &str, is_present: bool, body: &str) -> String {
    format!("{{{{ if eq {is_present} (.Capabilities.APIVersions.Has \"{api}\") }}}}\n{body}\n{{{{ end }}}}\n")
}

fn write_chart(repo: &Repo, directory: &str, template: &str) {
    let name = directory.rsplit('/').next().unwrap();
    repo.write(&format!("{directory}/Chart.yaml"), &format!("{{apiVersion: v2, name: {name}, version: 1.0.0}}"));
    repo.write(&format!("{directory}/templates/all.yaml"), template);
}

fn write_chart_app(repo: &Repo, name: &str, template: &str) {
    write_chart(repo, name, template);
    repo.write(&format!("{name}.yaml"), &format_app(name, &format!("path: {name}")));
}

/// The value of the ConfigMap `name` on the clusters `a`, `b` and `c`.
fn get_values(plan: &TestPlan, name: &str) -> [serde_json::Value; 3] {
    ["a", "b", "c"].map(|cluster| plan.get_field(&format!("ConfigMap/{name}"), cluster, "/data/value"))
}

#[test]
fn built_in_apis_follow_each_clusters_version_in_packaged_subcharts_too() {
    let repo =
        Repo::from_files(&[("clusters.yaml", &format_fleet_with(["kubeVersion: '1.22'", "kubeVersion: v1.34.3", ""]))]);
    let apis = ["policy/v1beta1", "policy/v1beta1/PodSecurityPolicy", "autoscaling/v2", "apiregistration.k8s.io/v1"];
    let other_forms = format_config_map(
        "forms",
        r#"{{ has "batch/v1beta1" $.Capabilities.APIVersions }} {{ with .Capabilities }}{{ "batch/v1beta1" | .APIVersions.Has }}{{ end }} {{ eq .Capabilities.KubeVersion.GitVersion .Capabilities.KubeVersion.Version }}"#,
    );
    write_chart_app(&repo, "web", &(format_probe("web", &apis) + &other_forms));
    write_chart(&repo, "sub", &format_probe("sub", &apis));
    repo.run_program(&PROGRAMS.helm, "package sub -d web/charts");
    repo.remove("sub");
    let plan = repo.plan();
    for name in ["web", "sub"] {
        assert_eq!(get_values(&plan, name), ["true true false true", "false false true true", "false false true true"]);
    }
    assert_eq!(get_values(&plan, "forms"), ["true true true", "false false true", "false false true"]);
}

#[test]
fn a_chart_finds_its_own_crds_and_those_of_enabled_subcharts() {
    let repo = Repo::from_files(&[]);
    let apis = ["own.io/v1/Widget", "own.io/v0", "enabled.io/v1", "disabled.io/v1", "templated.io/v1"];
    let requirement = format_conditional("enabled.io/v1", false, r#"{{ fail "enabled.io is missing" }}"#);
    write_chart_app(&repo, "web", &(format_probe("web", &apis) + &requirement + &format_crd("templated.io")));
    repo.write("web/crds/own.yaml", &format_crd("own.io"));
    for name in ["enabled", "disabled"] {
        write_chart(&repo, &format!("web/charts/{name}"), "");
        repo.write(&format!("web/charts/{name}/crds/all.yaml"), &format_crd(&format!("{name}.io")));
    }
    let dependencies = "[{name: enabled, version: 1.0.0}, {name: disabled, version: 1.0.0, condition: extra}]";
    repo.edit("web/Chart.yaml", "}", &format!(", dependencies: {dependencies}}}"));
    repo.write("web/values.yaml", "extra: false");
    assert_eq!(get_values(&repo.plan(), "web"), ["true false true false false"; 3]);
    assert_eq!(repo.count_builds(), 1);
}

#[test]
fn a_chart_finds_the_crds_of_its_cluster_and_is_rendered_again_only_for_those_it_queries() {
    let repo = Repo::from_files(&[
        ("operator.yaml", &format_app("operator", "path: operator, clusters: {clusterNames: [a]}")),
        ("operator/crd.yaml", &format_crd("app.io")),
        ("plain.yaml", &format_crd("plain.io")),
        ("unplaced.yaml", &format_crd("unplaced.io")),
    ]);
    let selector = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: widgets.plain.io}";
    let policy = format!("resourceSelectors: [{selector}], placement: {{clusterAffinity: {{clusterNames: [a, b]}}}}");
    repo.write("policy.yaml", &format_with_spec(KARMADA, "ClusterPropagationPolicy", "crds", &policy));
    write_chart_app(&repo, "web", &format_probe("web", &["app.io/v1/Widget", "plain.io/v1", "unplaced.io/v1"]));
    write_chart_app(
        &repo,
        "computed",
        &format_config_map("computed", "{{ .Capabilities.APIVersions.Has .Values.api }}"),
    );
    repo.edit("computed.yaml", "path: computed", "path: computed, helm: {values: {api: app.io/v1}}");
    write_chart_app(&repo, "static", &format_config_map("static", "other.io/v1"));
    let mut hub = Hub::default();
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(get_values(&plan, "web"), ["true true false", "false true false", "false false false"]);
    assert_eq!(get_values(&plan, "computed"), ["true", "false", "false"]);
    assert_eq!(repo.count_builds(), 3 + 2 + 1);

    repo.write("operator/other.yaml", &format_crd("other.io"));
    hub.read_commit(&repo).unwrap();
    assert_eq!(repo.count_builds(), 3 + 2 + 1);
}

#[test]
fn a_failing_app_provides_the_crds_of_its_last_good_output() {
    let repo = Repo::from_files(&[]);
    write_chart_app(&repo, "operator", &format_crd("app.io"));
    let requirement = format_conditional("app.io/v1", false, r#"{{ fail "app.io is missing" }}"#);
    write_chart_app(&repo, "web", &(requirement + &format_config_map("web", "v1")));
    let mut hub = Hub::default();
    assert_eq!(get_values(&hub.read_commit(&repo).unwrap(), "web"), ["v1"; 3]);

    repo.write("operator/templates/all.yaml", "{{");
    repo.edit("web/templates/all.yaml", "'v1'", "'v2'");
    assert_eq!(get_values(&hub.read_commit(&repo).unwrap(), "web"), ["v2"; 3]);
    assert_eq!(hub.list_failing(), ["App operator"]);

    // The last good output of `web` is from a commit in which no build had the CRD.
    repo.write("operator/templates/all.yaml", &format_config_map("operator", ""));
    repo.edit("web/templates/all.yaml", "'v2'", "'v3'");
    assert_eq!(get_values(&hub.read_commit(&repo).unwrap(), "web"), ["v2"; 3]);
    assert_eq!(hub.list_failing(), ["App web"]);
}

#[test]
fn charts_that_query_each_others_crds_converge_or_fail_alone() {
    let repo = Repo::from_files(&[]);
    let mut hub = Hub::default();
    write_chart_app(&repo, "one", &(format_crd("one.io") + &format_probe("one", &["two.io/v1"])));
    write_chart_app(&repo, "two", &(format_crd("two.io") + &format_probe("two", &["one.io/v1"])));
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!([get_values(&plan, "one"), get_values(&plan, "two")], [["true"; 3]; 2]);

    for name in ["one", "two"] {
        let crd = format_conditional("shared.io/v1", false, &format_crd("shared.io"));
        write_chart(&repo, name, &(crd + &format_probe(name, &["shared.io/v1"])));
    }
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!([get_values(&plan, "one"), get_values(&plan, "two")], [["true"; 3], ["false"; 3]]);
    assert_eq!(plan.describe_placement("CustomResourceDefinition/widgets.shared.io"), "a b c");

    // No set of CRDs satisfies both charts.
    write_chart(
        &repo,
        "one",
        &(format_conditional("two.io/v1", false, &format_crd("one.io")) + &format_probe("one", &[])),
    );
    write_chart(
        &repo,
        "two",
        &(format_conditional("one.io/v1", true, &format_crd("two.io")) + &format_probe("two", &[])),
    );
    write_chart_app(
        &repo,
        "bystander",
        &(format_crd("bystander.io") + &format_probe("bystander", &["one.io/v1", "two.io/v1"])),
    );
    repo.assert_rejected("depend on each other through `.Capabilities`");
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App two"]);
}

#[test]
fn a_tenants_crd_changes_no_other_app() {
    let repo = Repo::from_files(&[
        ("guardrail.yaml", &format_native("Guardrail", "shop", "paths: [shop], onlyNamespaces: [shop]")),
        ("shop/app.yaml", &format_app("shop", "path: shop/app, namespace: shop")),
        ("shop/app/all.yaml", &format_config_map("shop", "")),
    ]);
    let conflict = format_conditional("shop.io/v1", true, r#"{{ fail "shop.io is present" }}"#);
    write_chart_app(&repo, "web", &(conflict + &format_config_map("web", "v1")));
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    repo.write("shop/app/crd.yaml", &format_crd("shop.io"));
    repo.edit("web/templates/all.yaml", "'v1'", "'v2'");
    assert_eq!(get_values(&hub.read_commit(&repo).unwrap(), "web"), ["v2"; 3]);
    assert_eq!(hub.list_failing(), ["App shop"]);
    assert!(!repo.assert_rejected("cluster-scoped").contains("shop.io is present"));
}

proptest! {
    #![proptest_config(Config { cases: 4, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_replay_agrees_while_apps_with_crds_fail(edits in prop::collection::vec((0..3usize, 0..3usize, 0..6usize), 6..10)) {
        let repo = Repo::from_files(&[]);
        let mut hub = Hub::default();
        for (app, other_app, edit) in edits {
            let name = format!("app{app}");
            let api = format!("app{other_app}.io/v1");
            let crd = format_crd(&format!("{name}.io"));
            let template = match edit {
                0 => "{{".to_owned(),
                1 => format_conditional(&api, false, r#"{{ fail "missing" }}"#) + &crd,
                2 => format_conditional(&api, true, &crd),
                3 => format_conditional(&api, false, &crd),
                _ => crd,
            };
            write_chart_app(&repo, &name, &(template + &format_probe(&name, &[&api])));
            let clusters = if edit == 5 { "a" } else { "a, b, c" };
            repo.write(&format!("{name}.yaml"), &format_app(&name, &format!("path: {name}, clusters: {{clusterNames: [{clusters}]}}")));
            // This compares the reused planner's plan with a new planner's replay.
            hub.read_commit(&repo).unwrap();
        }
    }
}

/// The archive of one commit, which stores what is recorded at once.
#[derive(Default)]
struct MemoryArchive {
    programs: Mutex<Vec<String>>,
    artifacts: Mutex<HashMap<Digest, Vec<u8>>>,
}

impl Archive for MemoryArchive {
    fn record_git_object(&self, _: &muster_source::Repository, _id: git2::Oid) {}

    fn record_artifact(&self, artifact: Artifact) {
        self.artifacts.lock().unwrap().insert(artifact.key, artifact.pack().unwrap().unwrap());
    }

    fn record_program(&self, identity: &str) {
        self.programs.lock().unwrap().push(identity.to_owned());
    }

    fn list_programs(&self) -> Vec<String> {
        self.programs.lock().unwrap().clone()
    }

    fn has_artifact(&self, key: Digest) -> bool {
        self.artifacts.lock().unwrap().contains_key(&key)
    }

    fn load_artifact(&self, key: Digest) -> Option<Vec<u8>> {
        self.artifacts.lock().unwrap().get(&key).cloned()
    }
}

/// Plans the last commit of `repo` with `archive`.
fn plan_archived_commit(repo: &Repo, archive: &Arc<MemoryArchive>) -> TestPlan {
    let repository = Repository::open(repo.checkout.path()).unwrap();
    let commit = repository.lock().head().unwrap().target().unwrap();
    let snapshot = muster_source::Snapshot::open_commit(&repository, commit, "", Some(archive.clone())).unwrap();
    TestPlan(Planner::default().plan_files(&snapshot.with_builder(repo.create_builder())).unwrap())
}

#[test]
fn an_archived_commit_needs_no_helm_and_keeps_an_output_that_was_rendered_without_crds() {
    let mut repo = Repo::from_files(&[
        ("operator.yaml", &format_app("operator", "path: operator")),
        ("operator/crd.yaml", &format_crd("app.io")),
    ]);
    write_chart_app(&repo, "web", &format_probe("web", &["app.io/v1"]));
    repo.checkout.commit();
    let archive = Arc::default();
    plan_archived_commit(&repo, &archive);
    repo.options.helm = Some("/nonexistent".into());
    repo.cache = tempfile::tempdir().unwrap();
    assert_eq!(get_values(&plan_archived_commit(&repo, &archive), "web"), ["true"; 3]);

    // The stored key and content of this build, under an identity that has no list of APIs.
    let key = "1b094204b89e7630f851c509378c35ea083546568a38b8724247cac46cd130c5".parse().unwrap();
    let output = format_config_map("web", "archived");
    let index = serde_json::json!([["web/templates/all.yaml (rendered)", ContentId::from_bytes(output.as_bytes()).0]]);
    let fields = ["0".to_owned(), output, "index.json".to_owned(), index.to_string()];
    let packed = fields.map(|field| [&(field.len() as u64).to_le_bytes(), field.as_bytes()].concat()).concat();
    let archive = MemoryArchive {
        programs: vec!["80 SystemTime { tv_sec: 1700000000, tv_nsec: 0 }".to_owned()].into(),
        artifacts: HashMap::from([(key, packed)]).into(),
    };
    assert_eq!(get_values(&plan_archived_commit(&repo, &Arc::new(archive)), "web"), ["archived"; 3]);
}
