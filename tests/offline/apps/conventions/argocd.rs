//! Argo CD's tool detection, directories, Kustomize edits and several sources.

use muster_manifests::BuildError;
use serde_json::json;

use super::{BuildOutcome, CHART, Repo, format_config_map};
use crate::{
    apps::{PROGRAMS, format_app},
    support::{format_deployment, format_object},
};

fn build_path(repo: &Repo, path: &str, options: &str) -> BuildOutcome {
    repo.run_build(&format!("path: '{path}', toolOptions: {{conventions: argoCd, {options}}}"))
}

#[test]
fn a_directory_has_the_manifests_that_its_options_select() {
    let repo = Repo::from_files(&[
        ("app/values.yaml", "extraObjects:\n- {apiVersion: v1, kind: Secret, metadata: {name: x}}"),
        ("app/broken.yaml", "a: ["),
        ("app/package.json", "{\"name\": \"x\"}"),
        ("app/skipped.yaml", &format!("# +argocd:skip-file-rendering\n{}", format_config_map("skipped", "1"))),
        ("app/j.json", r#"{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "j"}}"#),
        ("app/sub/Chart.yaml", CHART),
    ]);
    repo.write_config_maps(&["app/a.yaml", "app/t.txt", "app/sub/b.yml", "app/sub/deep/c.yaml", "linked.yaml"]);
    repo.write_link("app/link.yaml", "../linked.yaml");
    repo.write_link("app/dangling.yaml", "absent");
    for (options, expected) in [
        ("", "a j linked"),
        ("isRecursive: true", "a b c j linked"),
        ("isRecursive: true, include: '*.yaml'", "a c linked"),
        ("isRecursive: true, include: '{a.yaml,sub/*}', exclude: '**/deep/**'", "a b"),
        ("readsAnyExtension: true, include: 't.*'", "t"),
        ("include: absent", ""),
    ] {
        assert_eq!(build_path(&repo, "app", &format!("directory: {{{options}}}")).format_names(), expected);
    }
    repo.write("app/main.jsonnet", "{}");
    build_path(&repo, "app", "").assert_error("app/main.jsonnet: Jsonnet is not evaluated");
    assert_eq!(build_path(&repo, "app", "directory: {exclude: '*.json*'}").format_names(), "a linked");
    repo.write_link("app/host.yaml", repo.cache.path().to_str().unwrap());
    build_path(&repo, "app", "").assert_error("app/host.yaml: the symbolic link points outside the repository");
}

#[test]
fn the_options_choose_the_tool_before_the_files_do() {
    let repo = Repo::from_files(&[]);
    repo.write_chart("app", "{}");
    repo.write_config_maps(&["app/plain.yaml", "app/base/built.yaml"]);
    assert_eq!(build_path(&repo, "app", "").format_names(), "api");
    assert_eq!(build_path(&repo, "app", "directory: {isRequired: true}").format_names(), "plain");
    build_path(&repo, "app", "kustomize: {isRequired: true}").assert_error("app has no kustomization.yaml");
    repo.write("app/kustomization.yaml", "resources: [base/built.yaml]");
    assert_eq!(build_path(&repo, "app", "").format_names(), "built");
    let build_chart =
        |path| repo.run_build(&format!("path: {path}, requiresHelm: true, toolOptions: {{conventions: argoCd}}"));
    assert_eq!(build_chart("app").format_names(), "api");
    build_chart("app/base").assert_error("app/base has no Chart.yaml");
}

#[test]
fn edits_have_the_result_of_kustomize_edit() {
    let images = ["a:1", "b:1", "host:5000/c:1", "d:1"]
        .map(|image| json!({"name": image.replace([':', '/'], "-"), "image": image}));
    let deployment = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"},
        "spec": {"selector": {"matchLabels": {"app": "web"}}, "template": {"spec": {"containers": images}}}});
    let kustomization = "{resources: [web.yaml], commonLabels: {team: a}, replicas: [{name: web, count: 2}], \
        images: [{name: b, newName: own/b, newTag: '2'}, {name: a, newName: own/a}]}";
    let images = ["a:3", "b=*:3", "host:5000/c=host:5001/e", "d@sha256:0123"];
    let image_edit = format!("set image {}", images.join(" "));
    for (edits, commands) in [
        (format!("imageArguments: {images:?}, replicas: {{web: 5}}"), &[&*image_edit, "set replicas web=5"][..]),
        (
            "labels: {team: b}, forcesLabels: true, annotations: {note: x}, namespace: store, namePrefix: p-".into(),
            &["add label --force team:b", "add annotation note:x", "set namespace store", "set nameprefix p-"],
        ),
        ("labels: {tier: x}, labelsSkipSelectors: true".into(), &["add label --without-selector tier:x"]),
        (
            "labels: {tier: x}, labelsSkipSelectors: true, labelsIncludeTemplates: true".into(),
            &["add label --without-selector --include-templates tier:x"],
        ),
    ] {
        let repo = Repo::from_files(&[("kustomization.yaml", kustomization), ("web.yaml", &deployment.to_string())]);
        build_path(&repo, ".", "kustomize: {labels: {team: b}}")
            .assert_error("it sets `team` too; set `forceCommonLabels`");
        build_path(&repo, ".", "kustomize: {imageArguments: [a]}").assert_error("`a` has no new name, tag or digest");
        let outcome = build_path(&repo, ".", &format!("kustomize: {{{edits}}}"));
        for command in commands {
            repo.run_program(&PROGRAMS.kustomize, &format!("edit {command}"));
        }
        assert_eq!(outcome.get_objects(), repo.run_program(&PROGRAMS.kustomize, "build"), "{edits}");
    }
}

#[test]
fn source_files_override_the_applications_options() {
    let repo = Repo::from_files(&[
        ("web/kustomization.yaml", "resources: [a.yaml]"),
        ("web/.argocd-source.yaml", "kustomize: {namePrefix: all-, nameSuffix: -all}"),
        ("web/.argocd-source-shop.yaml", "kustomize: {namePrefix: shop-}"),
        ("chart/.argocd-source.yaml", "helm: {parameters: [{name: tag, value: '2', forcestring: true}]}"),
    ]);
    repo.write_config_maps(&["web/a.yaml"]);
    repo.write_chart("chart", "{}");
    assert_eq!(build_path(&repo, "web", "kustomize: {namePrefix: own-}").format_names(), "all-a-all");
    assert_eq!(build_path(&repo, "web", "chart: {applicationName: shop}").format_names(), "shop-a-all");
    let outcome = build_path(&repo, "chart", "chart: {parameters: [{name: replaced, value: x}]}");
    assert_eq!(outcome.parse_values(), json!({"tag": "2"}));
    repo.write("web/.argocd-source.yaml", "plugin: {}");
    build_path(&repo, "web", "").assert_error("web/.argocd-source.yaml: unknown field `plugin`");
}

#[test]
fn the_last_of_several_sources_wins_and_each_keeps_its_features() {
    let secret = format_object("v1", "Secret", "login", "stringData:\n  password: {{ randAlphaNum 20 }}");
    let query = "{{ if .Capabilities.APIVersions.Has \"example.com/v1\" }}";
    let repo = Repo::from_files(&[
        ("chart/templates/secret.yaml", &secret),
        ("chart/templates/web.yaml", &format_deployment("web", 1)),
        ("plain/web.yaml", &format_deployment("shop/web", 2)),
        ("querying/templates/b.yaml", &format!("{query}\n{}{{{{ end }}}}", format_config_map("found", "1"))),
        ("querying/Chart.yaml", CHART),
    ]);
    repo.write_chart("chart", "{}");
    let format_further = |paths: &[&str]| {
        let build = |path| json!({"path": path, "helm": {"release": "x", "namespace": "shop"}, "toolOptions": {"conventions": "argoCd"}});
        format!("furtherBuilds: {}", json!(paths.iter().map(build).collect::<Vec<_>>()))
    };
    let outcome = build_path(&repo, "chart", &format_further(&["plain"]));
    assert_eq!(outcome.format_names(), "api login web");
    assert_eq!(outcome.get_object("web")["spec"]["replicas"], 2);
    assert!(outcome.get_object("login")["metadata"]["annotations"][muster_object::generated::ANNOTATION].is_string());
    assert!(["chart", "plain"].iter().all(|path| outcome.input_paths.contains(&(*path).into())));
    assert_eq!(build_path(&repo, "plain", &format_further(&["chart"])).get_object("web")["spec"]["replicas"], 1);

    let options = format_further(&["querying"]);
    assert!(matches!(build_path(&repo, "plain", &options).objects, Err(BuildError::NeedsCustomApis(_))));
    let fields = format!(
        "path: plain, helm: {{custom_apis: [example.com/v1]}}, toolOptions: {{conventions: argoCd, {options}}}"
    );
    assert_eq!(repo.run_build(&fields).format_names(), "found web");
    let error = build_path(&repo, "plain", &format_further(&["querying", "absent"])).objects.unwrap_err();
    assert!(matches!(&error, BuildError::InAppField { field, .. } if field == "furtherBuilds/1/path"), "{error:?}");
}

#[test]
fn an_app_that_interprets_argo_cd_skips_charts_kustomizations_and_values() {
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("root", "path: root, interpret: [argocd]")),
        ("root/web/kustomization.yaml", "resources: [built.yaml]"),
        ("root/values/prod.yaml", "replicas: 2"),
    ]);
    repo.write_config_maps(&["root/a.yaml", "root/deep/b.yaml", "root/web/built.yaml"]);
    repo.write_chart("root/chart", "{}");
    assert_eq!(repo.run_build("path: root, interpretedTools: {argocd: true}").format_names(), "a b");
    assert_eq!(repo.plan().get_field("ConfigMap/b", "a", "/data/value"), "root/deep/b.yaml");
}
