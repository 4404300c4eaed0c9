//! Diagnostics and origins in a Kustomize output name the user's files.

use muster_manifests::{Diagnostics, Planner};

use crate::interpret::children::{create_repo, format_kustomization, format_release};
use crate::{
    apps::{Repo, format_app, hub::Hub},
    support::{assert_contains, format_fleet},
};

const DEPLOYMENT: &str = "\
# The web server
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  template:
    spec:
      containers:
        - name: main
          image: web:1
          unknownInBase: 1
";

/// `FILE:LINE` of the first line of `file` that contains `text`.
fn find_line(repo: &Repo, file: &str, text: &str) -> String {
    format!("{file}:{}", repo.read(file).lines().position(|line| line.contains(text)).unwrap() + 1)
}

/// Asserts that a diagnostic that contains `message` is at the first line of `file` that contains `text`.
#[track_caller]
fn assert_located(repo: &Repo, diagnostics: &Diagnostics, message: &str, file: &str, text: &str) {
    let matching = diagnostics.iter().filter(|diagnostic| diagnostic.message.contains(message));
    let origins: Vec<_> = matching.map(|diagnostic| format!("{}:{}", diagnostic.file, diagnostic.line)).collect();
    assert_eq!(origins, [find_line(repo, file, text)], "{diagnostics}");
}

#[test]
fn a_field_is_located_in_the_base_patch_or_component_that_set_it() {
    let overlay = "\
namePrefix: prod-
namespace: shop
resources: [../base, other.yaml]
components: [../component]
patches:
  - path: patch.yaml
  - target: {kind: Deployment, name: web}
    patch: |
      - op: add
        path: /spec/unknownInOperation
        value: 1
  - patch: |-
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: web}
      spec:
        unknownInline: 1
";
    let format_patch = |spec| format!("apiVersion: apps/v1\nkind: Deployment\nmetadata:\n  name: web\nspec:\n{spec}\n");
    let sidecar = "  template:\n    spec:\n      containers:\n        - name: side\n          image: side:1\n          unknownInPatch: 1";
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: overlay")),
        ("base/kustomization.yaml", "resources: [web.yaml]"),
        ("base/web.yaml", DEPLOYMENT),
        ("overlay/kustomization.yaml", overlay),
        ("overlay/other.yaml", &DEPLOYMENT.replace("name: web", "name: prod-web").replace("InBase", "InOther")),
        ("overlay/patch.yaml", &format_patch(sidecar)),
        (
            "component/kustomization.yaml",
            "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component\npatches: [{path: patch.yaml}]",
        ),
        ("component/patch.yaml", &format_patch("  unknownInComponent: 1")),
    ]);
    let plan = repo.plan();
    for (field, file) in [
        ("unknownInBase", "base/web.yaml"),
        ("unknownInOther", "overlay/other.yaml"),
        ("unknownInPatch", "overlay/patch.yaml"),
        ("unknownInOperation", "overlay/kustomization.yaml"),
        ("unknownInline", "overlay/kustomization.yaml"),
        ("unknownInComponent", "component/patch.yaml"),
    ] {
        assert_located(&repo, plan.0.warnings(), field, file, field);
    }
    assert_eq!(plan.get_resource("Deployment/prod-web").origin().to_string(), "base/web.yaml:2");
}

#[test]
fn lines_follow_an_input_that_changes_without_its_output() {
    let with_app = [("app.yaml", format_app("web", "path: web"))];
    let with_root = [("kustomization.yaml", "resources: [web, fleet.yaml]".into()), ("fleet.yaml", format_fleet())];
    for files in [&with_app[..], &with_root[..]] {
        let repo =
            Repo::from_files(&[("web/kustomization.yaml", "resources: [web.yaml]"), ("web/web.yaml", DEPLOYMENT)]);
        files.iter().for_each(|(path, text)| repo.write(path, text));
        let mut planner = Planner::default();
        for comment in ["", "# One\n# Two\n"] {
            repo.write("web/web.yaml", &format!("{comment}{DEPLOYMENT}"));
            let plan = planner.plan_files(&repo.open_snapshot()).unwrap();
            assert_located(&repo, plan.warnings(), "unknownInBase", "web/web.yaml", "unknownInBase");
        }
    }
}

#[test]
fn no_excerpt_shows_a_secrets_value_from_a_patch_or_a_generator() {
    let kustomization = "\
resources: [secret.yaml]
patches: [{path: patch.yaml, target: {name: login}}]
secretGenerator:
  - {name: Generated_Name, literals: [password=hunter3], options: {labels: {a: 'not valid'}}}
";
    let repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/kustomization.yaml", kustomization),
        ("web/secret.yaml", "{apiVersion: v1, kind: Secret, metadata: {name: login}}"),
        ("web/patch.yaml", "- {op: add, path: /immutable, value: hunter2}"),
    ]);
    let rendered = repo.assert_rejected("web/patch.yaml:1");
    assert_contains(&rendered, "web/kustomization.yaml:4");
    assert!(!rendered.contains("hunter"), "{rendered}");
}

#[test]
fn a_childs_origin_and_errors_are_in_the_users_files() {
    let apps = format_kustomization(
        "flux-system/apps",
        "apps",
        "namePrefix: a-, postBuild: {substitute: {APP: web}},\n  patches: [{target: {kind: Deployment}, patch: '- {op: add, path: /spec/unknownInChild, value: 1}'}]",
    );
    let repo = create_repo(
        "cluster",
        &[
            ("cluster/apps.yaml", &format!("# Applications\n{apps}")),
            ("apps/web.yaml", &DEPLOYMENT.replace("name: web", "name: ${APP}\n  namespace: shop")),
            ("apps/release.yaml", &format_release("shop/cache", "values: {value: x}")),
        ],
    );
    repo.write("chart/templates/web.yaml", &DEPLOYMENT.replace("InBase", "InChart"));
    let mut hub = Hub::default();
    let plan = hub.read_commit(&repo).unwrap();
    assert_located(&repo, plan.0.warnings(), "unknownInBase", "apps/web.yaml", "unknownInBase");
    assert_located(&repo, plan.0.warnings(), "unknownInChild", "cluster/apps.yaml", "unknownInChild");
    plan.assert_warning("Deployment web of HelmRelease shop/a-cache (apps/release.yaml:2): ");
    assert_eq!(hub.model.find_app("flux-system/apps").unwrap().origin.to_string(), "cluster/apps.yaml:3");

    repo.edit("apps/release.yaml", "values: {value: x}", "\n  values: [x]");
    hub.read_commit(&repo).unwrap();
    assert_contains(hub.list_errors().join("\n"), &find_line(&repo, "apps/release.yaml", "values"));
}
