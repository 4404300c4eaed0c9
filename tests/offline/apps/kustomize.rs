//! Apps that are kustomizations.

use super::{PROGRAMS, Repo, assert_delivered, format_app, format_config_map};
use crate::support::{assert_contains, format_deployment, format_native, format_object, format_placement};

fn create_kustomization_repo(text: &str) -> Repo {
    Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/kustomization.yaml", text),
        ("web/one.yaml", &format_config_map("one", "1")),
    ])
}

#[test]
fn each_cluster_gets_what_kustomize_prints_for_its_overlay() {
    let repo = Repo::from_example();
    let plan = repo.plan();
    assert_delivered(&plan, "staging-1", &repo.run_program(&PROGRAMS.kustomize, "build web/overlays/staging"));
    assert_eq!(plan.describe_placement("Deployment/web"), "eu-1=4 staging-1=1 us-1=2");
    assert_eq!(plan.describe_placement("Secret/database"), "eu-1 us-1");

    // Two overlays, and the chart for two regions. A change rebuilds only what reads the changed file.
    assert_eq!(repo.count_builds(), 4);
    repo.edit("web/overlays/staging/kustomization.yaml", "1.28", "1.29");
    repo.write("web/base/notes.txt", "");
    repo.plan();
    assert_eq!(repo.count_builds(), 5);
}

#[test]
fn components_patches_generators_built_in_plugins_and_links_are_found() {
    let repo = create_kustomization_repo(
        "resources: [one.yaml, ../linked]
components: [../extra]
patches: [{path: patch.yaml}]
configMapGenerator: [{name: files, files: [motd=motd.txt], envs: [settings.env]}]
transformers: [plugin.yaml]
",
    );
    repo.write("web/patch.yaml", &format_config_map("one", "patched"));
    repo.write("web/motd.txt", "hello");
    repo.write("web/settings.env", "A=b");
    repo.write("web/plugin.yaml", &format_object("builtin", "PatchTransformer", "two", "path: second.yaml"));
    repo.write("web/second.yaml", &format_config_map("two", "patched"));
    repo.write(
        "extra/Kustomization",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {a: b}}",
    );
    repo.write("deep/base/kustomization.yml", "resources: [../two]");
    repo.write("deep/two/kustomization.yaml", "resources: [two.yaml]");
    repo.write("deep/two/two.yaml", &format_config_map("two", "2"));
    std::os::unix::fs::symlink("deep/base", repo.checkout.path().join("linked")).unwrap();
    assert_delivered(&repo.plan(), "a", &repo.run_program(&PROGRAMS.kustomize, "build web"));
}

#[test]
fn kustomize_itself_fetches_runs_and_reads_nothing_from_outside() {
    let url = format!("http://127.0.0.1:{}/x.yaml", muster_sandbox::reserve_port());
    let plugin = |body: &str| format!("transformers: ['{{metadata: {{name: x}}, {body}}}']");
    for (text, expected) in [
        (format!("resources: ['{url}']"), "cannot fetch http://127.0.0.1"),
        (format!("Resources: ['{url}']"), "cannot fetch http://127.0.0.1"),
        (format!("patches: [{{path: '{url}'}}]"), "cannot fetch http://127.0.0.1"),
        (format!("secretGenerator: [{{name: x, files: ['key={url}']}}]"), "cannot fetch http://127.0.0.1"),
        (
            plugin(&format!("apiVersion: builtin, kind: PatchTransformer, path: \"{url}\"")),
            "cannot fetch http://127.0.0.1",
        ),
        (plugin("apiVersion: example.com/v1, kind: Shell"), "`Shell` is a plugin"),
        ("helmChartInflationGenerator: [{chartName: x}]".into(), "is not supported"),
        ("resources: [../../other]".into(), "outside the repository"),
        ("configMapGenerator: [{name: x, files: [/nowhere]}]".into(), "outside the repository"),
        ("resources: [../.git/config]".into(), "outside the repository"),
        ("resources: [away.txt]".into(), "outside the repository"),
        ("resources: [.]".into(), "cycle detected"),
    ] {
        let repo = create_kustomization_repo(&text);
        std::os::unix::fs::symlink(repo.cache.path(), repo.checkout.path().join("web/away.txt")).unwrap();
        repo.assert_rejected(expected);
    }
}

#[test]
fn kustomizes_errors_show_no_secret() {
    let secret = "{apiVersion: v1, kind: Secret, metadata: {name: x}, stringData: {pin: swordfish}}";
    for text in [
        "secretGenerator: [{name: x, literals: [swordfish]}]".to_owned(),
        format!("patches: [{{patch: '{}'}}]", secret.replace("}}", "}")),
        format!("patchesStrategicMerge: ['{}']", secret.replace("}}", "}")),
        format!("resources: [one.yaml]\npatches: [{{patch: '{secret}'}}]"),
    ] {
        let output = create_kustomization_repo(&text).assert_rejected("App web: for a, b, c: ");
        assert!(!output.contains("swordfish"), "{output}");
    }
}

#[test]
fn an_unused_kustomization_is_rejected_with_a_suggested_app() {
    let repo = create_kustomization_repo("resources: [one.yaml]");
    repo.remove("app.yaml");
    let diagnostics = repo.try_plan().unwrap_err();
    assert_eq!(diagnostics.len(), 1, "{diagnostics}");
    let help = diagnostics.iter().next().unwrap().help.clone().unwrap();
    repo.write("app.yaml", help.split_once("add: ").unwrap().1);
    assert_eq!(repo.plan().describe_placement("ConfigMap/one"), "a b c");
}

#[test]
fn an_app_owns_an_unused_overlay_and_its_base() {
    let repo = Repo::from_example();
    repo.write("web/overlays/dev/kustomization.yaml", "resources: [../../debug]");
    repo.write("web/debug/kustomization.yaml", "resources: []");
    assert!(repo.plan().0.warnings().is_empty());
}

#[test]
fn a_kustomization_at_the_root_is_built_with_its_federated_kinds() {
    let repo = Repo::from_files(&[
        ("kustomization.yaml", "resources: [clusters.yaml, shop, app.yaml]"),
        ("shop/kustomization.yaml", "{namespace: shop, resources: [all.yaml]}"),
        ("shop/all.yaml", &(format_deployment("web", 2) + &format_placement("clusterAffinity: {clusterNames: [b]}"))),
        ("app.yaml", &format_app("extra", "path: extra")),
        ("extra/one.yaml", &format_config_map("one", "")),
        ("unlisted.yaml", "{{"),
    ]);
    let plan = repo.plan();
    assert_eq!(
        (plan.describe_placement("Deployment/web"), plan.get_resource("Deployment/web").key().namespace()),
        ("b=2".into(), "shop")
    );
    assert_eq!(plan.describe_placement("ConfigMap/one"), "a b c");

    repo.write("app.yaml", &format_native("Guardrail", "shop", "paths: [shop]"));
    repo.assert_rejected("`paths` cannot bind shop");
}

#[test]
fn an_apps_output_cannot_declare_policies() {
    let repo = create_kustomization_repo("resources: [one.yaml]");
    repo.write("web/one.yaml", &format_native("Cluster", "mine", ""));
    assert_contains(repo.assert_rejected("only objects to deploy"), "web/one.yaml:3");
}
