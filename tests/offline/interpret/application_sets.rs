//! Argo CD's ApplicationSets, through the offline commands.

use serde_json::Value;

use crate::{
    apps::{format_app, format_config_map, sources::Fixture},
    support::{assert_contains, format_fleet_with, format_native, format_object},
};

/// A fleet whose root App, on the cluster `a`, has an ApplicationSet with `generator`, which is in line 7.
fn create_fixture(generator: &str, template_fields: &str) -> Fixture {
    let application_set = format!(
        "apiVersion: argoproj.io/v1alpha1
kind: ApplicationSet
metadata: {{name: teams}}
spec:
  goTemplate: true
  generators:
  - {generator}
  template:
    metadata: {{name: '{{{{ .name }}}}-{{{{ .path.basename }}}}'}}
    spec:
      project: default
      source: {{repoURL: 'https://git.example.com/platform/fleet', path: '{{{{ .path.path }}}}'}}
      syncPolicy: {{automated: {{prune: true}}}}
      {template_fields}
"
    );
    let fixture = Fixture::new();
    for (path, text) in [
        ("clusters.yaml", format_fleet_with(["", "", "values: {server: 'https://c.example.com'}"])),
        (
            "muster.yaml",
            format_app("root", "path: root, namespace: argocd, interpret: [argocd], clusters: {clusterNames: [a]}"),
        ),
        ("root/set.yaml", application_set),
        ("teams/shop/settings.yaml", format_config_map("shop", "shop")),
        ("teams/shop/nested/settings.yaml", format_config_map("nested", "nested")),
        ("teams/old/settings.yaml", format_config_map("old", "old")),
        ("teams/.hidden/settings.yaml", format_config_map("hidden", "hidden")),
    ] {
        fixture.repo.write(path, &text);
    }
    fixture
}

/// Lists the rendered objects, each as `cluster/namespace/name`, separated by spaces.
#[track_caller]
fn list_objects(fixture: &Fixture) -> String {
    let output = fixture.run("render -o json");
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    let objects_by_cluster: Value = output.parse_json();
    let mut ids = Vec::new();
    for (cluster, objects) in objects_by_cluster.as_object().unwrap() {
        for object in objects.as_array().unwrap() {
            let [namespace, name] = ["namespace", "name"].map(|field| object["metadata"][field].as_str().unwrap());
            ids.push(format!("{cluster}/{namespace}/{name}"));
        }
    }
    ids.sort();
    ids.join(" ")
}

#[test]
fn each_selected_cluster_gets_an_application_for_each_directory() {
    let fixture = create_fixture(
        "matrix: {generators: [\
            clusters: {selector: {matchLabels: {argocd.argoproj.io/secret-type: cluster}}}, \
            git: {repoURL: 'https://git.example.com/platform/fleet', revision: HEAD, \
                directories: [path: teams/*, {path: teams/old, exclude: true}]}]}",
        r#"destination: {server: '{{ .server }}', namespace: '{{ index .metadata.annotations "team" | default .metadata.labels.tier }}'}"#,
    );
    fixture.repo.write("more.yaml", &format_native("Cluster", "d, annotations: {team: own}", ""));
    assert_eq!(list_objects(&fixture), "b/prod/shop c/dev/shop d/own/shop");
}

#[test]
fn a_file_generator_reads_another_repository_with_the_installed_globbing() {
    let fixture = create_fixture(
        "git: {repoURL: 'https://git.example.com/shop/config', revision: main, files: [path: 'teams/*/config.json']}",
        "destination: {name: '{{ .name }}', namespace: shop}",
    );
    let files = [("teams/shop/config.json", r#"{"name": "b"}"#), ("teams/shop/nested/config.json", r#"{"name": "c"}"#)];
    fixture.push("shop/config", &files);
    assert_eq!(list_objects(&fixture), "b/shop/shop c/shop/nested");
    let data = "data: {applicationsetcontroller.enable.new.git.file.globbing: 'true'}";
    fixture.repo.write("root/parameters.yaml", &format_object("v1", "ConfigMap", "argocd-cmd-params-cm", data));
    assert_eq!(list_objects(&fixture), "b/shop/shop");
}

#[test]
fn messages_name_the_file_and_line() {
    const LIST: &str = "list: {elements: [{name: a, path: {basename: shop, path: teams/shop}}]}";
    const LOCAL: &str = "destination: {name: in-cluster, namespace: shop}";
    for (generator, template_fields, line, expected) in [
        ("pullRequest: {github: {owner: a, repo: b}}", LOCAL, 7, "the `pullRequest` generator is not supported"),
        (
            &format!("merge: {{generators: [{LIST}, plugin: {{}}]}}"),
            LOCAL,
            7,
            "the `plugin` generator is not supported",
        ),
        ("cluster: {}", LOCAL, 7, "a generator must have one of"),
        ("git: {repoURL: 'https://git.example.com/gone', files: [path: a]}", LOCAL, 7, "cannot fetch"),
        (&format!("{LIST}\n  - {LIST}"), LOCAL, 10, "two generated Applications have the name `a-shop`"),
        (LIST, "destination: {name: '{{ uuidv4 }}'}", 14, "`uuidv4` is not deterministic"),
        (LIST, "destination: {name: 'x{{ .name }}'}", 14, "no Cluster is named `xa`"),
        (LIST, &format!("{LOCAL}\n  syncPolicy: {{applicationsSync: create-only}}"), 15, "not fully honoured"),
        (LIST, &format!("{LOCAL}\n  ignoreApplicationDifferences: [name: a]"), 15, "has no effect"),
    ] {
        let output = create_fixture(generator, template_fields).run("check --strict");
        assert_eq!(output.exit_code, 1, "{}", output.stderr);
        assert_contains(&output.stderr, expected);
        assert_contains(&output.stderr, &format!("root/set.yaml:{line}"));
    }
}
