//! `init --from`, the hints of `check`, and child Apps in `explain` and `diff`.

use serde_json::{Value, json};

use crate::interpret::children::{create_repo, format_kustomization, format_release};
use crate::{
    apps::{Repo, format_app, format_config_map},
    support::{assert_contains, format_object, format_with_spec},
};

const OWN_URL: &str = "https://git.example.com/fleet.git";

/// A checkout of `OWN_URL` that has nothing for muster.
fn create_foreign_repo(files: &[(&str, &str)]) -> Repo {
    let repo = Repo::from_files(files);
    repo.remove("clusters.yaml");
    repo.checkout.commit();
    git2::Repository::open(repo.checkout.path()).unwrap().remote("origin", OWN_URL).unwrap();
    repo
}

fn format_application(name: &str, path: &str, destination: &str) -> String {
    let spec = format!(
        "project: default, source: {{repoURL: '{OWN_URL}', path: '{path}'}}, destination: {{{destination}, namespace: shop}}"
    );
    format_with_spec("argoproj.io/v1alpha1", "Application", &format!("argocd/{name}"), &spec)
}

/// Runs `init --from tool`, asserts that `check` passes, and returns the specs of the written documents by name.
#[track_caller]
fn initialize(repo: &Repo, tool: &str) -> Value {
    let hint = repo.run("check");
    assert_eq!(hint.exit_code, 1);
    assert_contains(&hint.stderr, &format!("run `muster init --from {tool} .`"));
    assert_contains(&hint.stderr, "1 error, 0 warnings");
    let output = repo.run(&format!("init --from {tool}"));
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    let check = repo.run("check");
    assert_eq!(check.exit_code, 0, "{}{}", repo.read("muster.yaml"), check.stderr);
    let documents = muster_manifests::yaml::from_slice(repo.read("muster.yaml").as_bytes()).unwrap();
    documents
        .iter()
        .map(|document| (document["metadata"]["name"].as_str().unwrap(), document["spec"].clone()))
        .collect()
}

#[test]
fn init_finds_the_root_of_each_flux_layout() {
    let apps = format_kustomization("flux-system/apps", "./apps", "");
    let format_sync = |path| format_kustomization("flux-system/flux-system", path, "");
    let instance = format_with_spec(
        "fluxcd.controlplane.io/v1",
        "FluxInstance",
        "flux-system/flux",
        "sync: {kind: GitRepository, path: k8s/flux}",
    );
    let self_managed = format_kustomization("flux-system/cluster", "./east/flux", "");
    type Files<'a> = &'a [(&'a str, &'a str)];
    let layouts: [(Files, &str, &[&str]); 5] = [
        (&[("clusters/a/apps.yaml", &apps), ("clusters/b/apps.yaml", &apps)], "clusters/${cluster.name}", &["a", "b"]),
        (
            &[("clusters/a/flux-system/gotk-sync.yaml", &format_sync("./clusters/a")), ("clusters/b/apps.yaml", &apps)],
            "clusters/${cluster.name}",
            &["a", "b"],
        ),
        (&[("setup/instance.yaml", &instance), ("k8s/flux/apps.yaml", &apps)], "k8s/flux", &["main"]),
        (&[("east/flux/config/cluster.yaml", &self_managed), ("east/flux/apps.yaml", &apps)], "east/flux", &["east"]),
        (
            &[("kubernetes/flux/cluster/ks.yaml", &apps), ("_archive/ks.yaml", &apps)],
            "kubernetes/flux/cluster",
            &["main"],
        ),
    ];
    for (files, path, clusters) in layouts {
        let config_map = format_config_map("shop/web", "");
        let common = [("apps/web.yaml", &*config_map), ("unused/kustomization.yaml", "resources: []")];
        let specs = initialize(&create_foreign_repo(&[files, &common].concat()), "flux");
        assert_eq!(specs["root"]["path"], path);
        assert_eq!(Vec::from_iter(specs.as_object().unwrap().keys().filter(|name| *name != "root")), clusters);
    }
}

#[test]
fn init_finds_argo_cds_root_and_destinations_and_overwrites_nothing() {
    let secret = format_object(
        "v1",
        "Secret",
        "argocd/east-secret, labels: {argocd.argoproj.io/secret-type: cluster, env: prod}",
        "stringData: {name: east, server: 'https://east.example.com', config: hunter2}",
    );
    let repo = create_foreign_repo(&[
        ("root.yaml", &format_application("root", "apps", "server: 'https://kubernetes.default.svc'")),
        ("apps/east.yaml", &format_application("east", "web", "server: 'https://east.example.com'")),
        ("apps/west.yaml", &format_application("west", "web", "server: 'https://west.example.com:6443'")),
        ("apps/north.yaml", &format_application("north", "web", "name: north")),
        ("setup/east.yaml", &secret),
        ("web/web.yaml", &format_config_map("web", "")),
    ]);
    let expected = json!({
        "root": {"path": "root.yaml", "interpret": ["argocd"], "namespace": "argocd", "clusters": {"clusterNames": ["in-cluster"]}},
        "in-cluster": null,
        "east": {"values": {"server": "https://east.example.com"}},
        "west-example-com": {"values": {"server": "https://west.example.com:6443"}},
        "north": null,
    });
    assert_eq!(initialize(&repo, "argocd"), expected);
    let written = repo.read("muster.yaml");
    assert!(written.contains("env: prod") && !written.contains("hunter2"), "{written}");
    assert_contains(repo.run("init --from argocd").stderr, "already exists");

    repo.remove("muster.yaml");
    assert_contains(repo.run("init --from flux").stderr, "try --from argocd");
    git2::Repository::open(repo.checkout.path()).unwrap().remote_delete("origin").unwrap();
    assert_contains(repo.run("init --from argocd").stderr, &format!("git remote add origin {OWN_URL}"));
}

#[test]
fn diff_reads_a_base_without_the_file_and_with_a_failing_child() {
    let apps = format_kustomization("flux-system/apps", "apps", "")
        + &format_kustomization("flux-system/broken", "nowhere", "");
    let repo =
        create_foreign_repo(&[("clusters/a/apps.yaml", &apps), ("apps/web.yaml", &format_config_map("shop/web", "1"))]);
    assert_eq!(repo.run("init --from flux").exit_code, 0);
    for value in 1..6 {
        repo.write("apps/web.yaml", &format_config_map("shop/web", &(value + 1).to_string()));
        let diff = repo.run("diff");
        assert_contains(&diff.stdout, "flux-system/apps, Kustomization of root (apps): 1 object");
        assert!(!diff.stdout.contains("Additions"), "{}", diff.stdout);
        assert_eq!(diff.stderr.contains("HEAD declares no cluster"), value == 1, "{}", diff.stderr);
        repo.checkout.commit();
    }
}

#[test]
fn the_apps_that_check_suggests_can_all_be_added() {
    let component = "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, commonAnnotations: {a: b}}";
    let overlay = "{resources: [../base], components: [../../component]}";
    let repo = Repo::from_files(&[
        ("component/kustomization.yaml", component),
        ("app.yaml", &format_app("api-prod", "path: other")),
    ]);
    repo.write("other/map.yaml", &format_config_map("other", ""));
    for name in ["web", "api"] {
        repo.write(&format!("{name}/base/kustomization.yaml"), "resources: [map.yaml]");
        repo.write(&format!("{name}/base/map.yaml"), &format_config_map(name, ""));
        repo.write(&format!("{name}/prod/kustomization.yaml"), overlay);
    }
    repo.write("web/dev/kustomization.yaml", overlay);
    let diagnostics = repo.try_plan().unwrap_err();
    let suggest = |help: &String| format!("---\n{}\n", help.split_once("add: ").unwrap().1);
    let apps: Vec<_> = diagnostics.errors().flat_map(|error| &error.help).map(suggest).collect();
    assert_eq!(apps.len(), 3, "{diagnostics}");
    repo.write("apps.yaml", &apps.concat());
    assert_eq!(repo.plan().describe_placement("ConfigMap/api"), "a b c");
}

#[test]
fn dot_files_are_skipped_unless_they_have_objects() {
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/.map.yaml", &format_config_map("web", "")),
    ]);
    for (name, text) in [
        (".sops.yaml", "creation_rules: [{age: x}]"),
        (".renovaterc.json", "{\n// A comment: with a colon\n\"extends\": [\"x\"] \"y\"}"),
        (".fluxschema.yml", "apiVersion: schema.plugin.fluxcd.io/v1beta1\nkind: Config\nvalidate: {}"),
        (".gitlab-ci.yml", "test:\n  script: !reference [.setup, script]\n- x"),
    ] {
        repo.write(name, text);
        repo.write(&format!("web/{name}"), text);
    }
    let plan = repo.plan();
    assert_eq!(
        (plan.describe_placement("ConfigMap/web"), plan.0.warnings().to_string()),
        ("a b c".into(), String::new())
    );
    for damaged in [
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: [",
        "apiVersion: v1\nkind: ConfigMap\nmetdata: {}",
        "metadata: {name: web}",
    ] {
        repo.write("web/.map.yaml", damaged);
        repo.assert_rejected("web/.map.yaml");
    }
}

#[test]
fn check_reports_uninterpreted_objects_and_unsubstituted_names() {
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/release.yaml", &format_release("shop/web", "")),
    ]);
    repo.plan().assert_warning("does nothing without Flux");
    let spec = "group: helm.toolkit.fluxcd.io, scope: Namespaced, names: {kind: HelmRelease, plural: helmreleases}, versions: [{name: v2}]";
    let name = "helmreleases.helm.toolkit.fluxcd.io";
    repo.write("web/crd.yaml", &format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, spec));
    assert!(!repo.plan().0.warnings().to_string().contains("without Flux"));

    repo.remove("web");
    for (api_version, kind, id, exit_code) in [
        ("v1", "ConfigMap", "shop/'${APP}'", 1),
        ("v1", "ConfigMap", "'${APP}'/web", 1),
        ("example.com/v1", "Widget", "shop/'a-${APP}'", 1),
        ("rbac.authorization.k8s.io/v1", "Role", "shop/'${APP}'", 0),
    ] {
        repo.write("web/object.yaml", &format_object(api_version, kind, id, ""));
        let output = repo.run("check");
        assert_contains(&output.stderr, "has a variable that nothing substitutes");
        assert_eq!(output.exit_code, exit_code, "{}", output.stderr);
    }
}

#[test]
fn explain_shows_a_childs_relatives_variables_and_values_without_secrets() {
    let format_secret = |id, data| format_object("v1", "Secret", id, &format!("stringData: {data}"));
    let references = "substituteFrom: [{kind: ConfigMap, name: settings}, {kind: Secret, name: hidden}]";
    let root = [
        format_kustomization(
            "flux-system/apps",
            "apps",
            &format!("postBuild: {{substitute: {{ZONE: east}}, {references}}}"),
        ),
        format_config_map("flux-system/settings", "public"),
        format_secret("flux-system/hidden", "{DOMAIN: hunter2}"),
        format_secret("shop/extra", "{values.yaml: 'host: hunter3'}"),
    ];
    let releases = format_release("shop/cache", "values: {value: '${ZONE}', url: 'www.${DOMAIN}'}")
        + &format_release("shop/queue", "values: {value: own}, valuesFrom: [{kind: Secret, name: extra}]")
        + &format_release("bank/queue", "");
    let repo = create_repo("cluster", &[("cluster/all.yaml", &root.concat()), ("apps/releases.yaml", &releases)]);
    let output = ["app/apps", "app/cache", "helmrelease/shop/queue"].map(|name| repo.run(&format!("explain . {name}")));
    let text: String = output.iter().flat_map(|output| [&*output.stdout, &output.stderr]).collect();
    for expected in [
        "Kustomization flux-system/apps, declared by App root",
        "shop/cache (HelmRelease): 1 object  (apps/releases.yaml:2)",
        "ZONE = \"east\"  (cluster/all.yaml:5)",
        "value = \"public\"  (cluster/all.yaml:10)",
        "value = \"east\"  (apps/releases.yaml:5)",
        "value = \"own\"",
        "host = ",
    ] {
        assert_contains(&text, expected);
    }
    assert!(!text.contains("hunter"), "{text}");
    assert_contains(repo.run("explain . app/queue").stderr, "write one of bank/queue, shop/queue");
}
