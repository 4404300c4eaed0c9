//! Flux's generated and edited kustomizations.

use muster_manifests::yaml;
use serde_json::json;

use super::{BuildOutcome, Repo, format_config_map};
use crate::{apps::format_app, support::format_deployment};

fn build_path(repo: &Repo, path: &str, options: &str) -> BuildOutcome {
    repo.run_build(&format!("path: '{path}', toolOptions: {{conventions: flux, {options}}}"))
}

#[test]
fn a_directory_without_a_kustomization_is_scanned() {
    let repo = Repo::from_files(&[
        ("apps/base/kustomization.yaml", "resources: [listed.yaml]"),
        ("apps/.sops.yaml", "creation_rules: []"),
        ("apps/.github/ci.yml", "on: push"),
        ("apps/comments.yaml", "# Nothing.\n---\n"),
        ("apps/app.yaml", &[format_app("root", "path: apps"), format_config_map("mixed", "1")].concat()),
        ("empty/README.md", ""),
        ("blank/kustomization.yaml", "resources: []"),
    ]);
    repo.write_config_maps(&["apps/a.yaml", "apps/deep/er/b.yml", "apps/.hidden/c.yaml", "apps/d.json", "linked.yaml"]);
    repo.write_config_maps(&["apps/base/listed.yaml", "apps/base/unlisted.yaml"]);
    repo.write_link("apps/link.yaml", "../linked.yaml");
    for path in ["./apps/", "/apps"] {
        assert_eq!(build_path(&repo, path, "").format_names(), "a b c listed mixed");
    }
    assert_eq!(repo.count_builds(), 1);
    for path in ["empty", "blank"] {
        assert_eq!(build_path(&repo, path, "").format_names(), "");
    }
    build_path(&repo, "absent", "").assert_error("`absent` does not exist");
    repo.write("apps/values.yaml", "replicas: 1");
    build_path(&repo, "apps", "").assert_error("apps/values.yaml: document 1 has no `kind`");
    repo.write("apps/values.yaml", "a: 1\nb: [");
    build_path(&repo, "apps", "").assert_error("apps/values.yaml: line ");
}

#[test]
fn the_last_matching_pattern_of_a_source_decides_what_is_scanned() {
    let repo = Repo::from_files(&[
        (".sourceignore", "/*\n!/apps/\n!/extra/**/kept.yaml\n/apps/old/\n"),
        ("apps/team/.sourceignore", "draft.yaml\n"),
        ("apps/old/kustomization.yaml", "resources: [absent.yaml]"),
    ]);
    repo.write_config_maps(&["apps/a.yaml", "apps/team/b.yaml", "apps/team/draft.yaml", "apps/old/old.yaml"]);
    repo.write_config_maps(&["extra/x/kept.yaml", "extra/x/dropped.yaml", "top.yaml"]);
    for (filter, expected) in [
        ("", "a b kept"),
        (r#"ignore: "a.yaml\n!draft.yaml""#, "b draft kept"),
        ("sparseCheckout: [./apps/team/]", "b"),
    ] {
        assert_eq!(build_path(&repo, "", &format!("filter: {{{filter}}}")).format_names(), expected);
    }
    build_path(&repo, "apps", "filter: {ignore: /apps/}").assert_error("`apps` is excluded from its source");
    build_path(&repo, "apps/old", "").assert_error("`apps/old` is excluded from its source");
    assert_eq!(build_path(&repo, "extra", "").format_names(), "kept");
}

#[test]
fn edits_are_part_of_the_root_kustomization() {
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [extra.yaml]}";
    let deployment = "{apiVersion: apps/v1, kind: Deployment, metadata: {name: web}, \
        spec: {template: {spec: {containers: [{name: web, image: web}]}}}}";
    let repo = Repo::from_files(&[
        (
            "web/kustomization.yaml",
            "{Resources: [web.yaml], namePrefix: own-, unknown: 1, images: [{name: web, newTag: 2}]}",
        ),
        ("web/web.yaml", deployment),
        ("component/kustomization.yaml", component),
    ]);
    repo.write_config_maps(&["component/extra.yaml"]);
    let patch = "patch: '- {op: add, path: /spec/replicas, value: 3}'";
    let edits = format!(
        "namespace: store, namePrefix: a-, nameSuffix: -z, images: [{{name: web, newName: mirror/web}}], \
         patches: [{{{patch}, target: {{name: web}}}}, {{{patch}, target: {{kind: Job}}}}], \
         components: [../component, ../absent], buildMetadata: [originAnnotations]"
    );
    build_path(&repo, "web", &format!("kustomize: {{{edits}}}")).assert_error("`../absent` does not exist");
    let outcome = build_path(&repo, "web", &format!("kustomize: {{{edits}, ignoresMissingComponents: true}}"));
    assert_eq!(outcome.format_names(), "a-extra-z a-web-z");
    let web = outcome.get_object("a-web-z");
    assert_eq!([&web["metadata"]["namespace"], &web["spec"]["replicas"]], [&json!("store"), &json!(3)]);
    assert_eq!(web["spec"]["template"]["spec"]["containers"][0]["image"], "mirror/web:2");
    assert_eq!(web["metadata"]["annotations"]["config.kubernetes.io/origin"], "path: web.yaml\n");
    assert_eq!(build_path(&repo, "web", "").format_names(), "own-web");
}

#[test]
fn a_kustomization_loads_any_file_of_the_repository_and_none_of_the_host() {
    let transformer =
        |path: &str| format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: x}}, path: '{path}'}}");
    let format_patch =
        |field| format!("{{apiVersion: apps/v1, kind: Deployment, metadata: {{name: web}}, spec: {{{field}}}}}");
    let repo = Repo::from_files(&[
        ("apps/web/kustomization.yaml", "resources: [base]"),
        ("shared/web.yaml", &format_deployment("web", 1)),
        ("shared/patch.yaml", &format_patch("replicas: 2")),
        ("shared/pause.yaml", &format_patch("paused: true")),
        ("shared/transformer.yaml", &transformer("../../../shared/pause.yaml")),
        ("apps/app.conf", "text"),
    ]);
    let base = "apps/web/base/kustomization.yaml";
    repo.write(
        base,
        "{resources: [../../../shared/web.yaml], patches: [{path: ../../../shared/patch.yaml}], \
         transformers: [../../../shared/transformer.yaml], \
         configMapGenerator: [{name: conf, files: [../../app.conf], options: {disableNameSuffixHash: true}}]}",
    );
    let outcome = build_path(&repo, "apps/web", "");
    let spec = &outcome.get_object("web")["spec"];
    assert_eq!([&spec["replicas"], &spec["paused"]], [&json!(2), &json!(true)]);
    assert_eq!(outcome.get_object("conf")["data"], json!({"app.conf": "text"}));
    assert!(outcome.input_paths.contains(&"shared/pause.yaml".into()));
    repo.run_build("path: apps/web").assert_error("is not in or below");
    repo.write("shared/web.yaml", "kind: Deployment");
    build_path(&repo, "apps/web", "").assert_error("'../../../shared/web.yaml'");

    let outside = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&outside, format_config_map("outside", "1")).unwrap();
    let absolute_path = outside.path().to_str().unwrap();
    repo.write_link("shared/link.yaml", absolute_path);
    let relative_path = format!("{}{absolute_path}", "../".repeat(20));
    for path in [absolute_path, &relative_path, "../../../shared/link.yaml", "../../../.git/config"] {
        repo.write("shared/transformer.yaml", &transformer(path));
        for fields in [
            format!("resources: ['{path}']"),
            format!("configMapGenerator: [{{name: x, files: ['key={path}']}}]"),
            "transformers: [../../../shared/transformer.yaml]".into(),
        ] {
            repo.write(base, &fields);
            build_path(&repo, "apps/web", "").assert_error("is outside the repository");
        }
        repo.write(base, "resources: []");
        for edits in [format!("patches: [{{path: '{path}'}}]"), format!("components: ['{path}']")] {
            build_path(&repo, "apps/web/base", &format!("kustomize: {{{edits}}}"))
                .assert_error("is outside the repository");
        }
    }
}

#[test]
fn an_encrypted_secret_keeps_its_ciphertext_in_a_scanned_directory() {
    let repo = Repo::from_example();
    let text = repo.read("web/overlays/prod/database.sops.yaml");
    repo.write("scanned/database.sops.yaml", &text);
    let original = yaml::from_slice(text.as_bytes()).unwrap().remove(0);
    let outcome = build_path(&repo, "scanned", "kustomize: {namespace: store}");
    let secret = outcome.get_object("database");
    assert_eq!(secret["stringData"], original["stringData"]);
    assert_eq!(secret["sops"], repo.run_build("path: web/overlays/prod").get_object("database")["sops"]);
}

#[test]
fn an_app_that_interprets_flux_is_scanned_unless_it_is_a_chart() {
    let repo = Repo::from_files(&[
        ("root/base/kustomization.yaml", "resources: [../../shared.yaml]"),
        ("root/app.yaml", &format_app("root", "path: root, interpret: [flux]")),
        ("chart.yaml", &format_app("api", "path: chart, interpret: [flux]")),
    ]);
    repo.write_config_maps(&["root/a.yaml", "shared.yaml"]);
    repo.write_chart("chart", "{}");
    let plan = repo.plan();
    for name in ["a", "shared", "api"] {
        assert_eq!(plan.get_field(&format!("ConfigMap/{name}"), "a", "/metadata/name"), name);
    }
}
