//! Optional values files, and the typed values of clusters.

mod variables;

use serde_json::{Value, json};

use super::{Repo, format_app, format_config_map, hub::Hub};
use crate::support::{TestPlan, assert_contains, format_fleet_with, format_native, format_with_spec};

/// A repository whose chart `chart` writes all of its values into a ConfigMap. `helm` has the App's Helm fields.
pub(super) fn create_values_repo(helm: &str) -> Repo {
    let template = "{apiVersion: v1, kind: ConfigMap, metadata: {name: {{ .Release.Name }} }, \
        data: {values: {{ toJson .Values | quote }} } }\n";
    Repo::from_files(&[
        ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}"),
        ("chart/templates/values.yaml", template),
        ("app.yaml", &format_app("web", &format!("path: chart, namespace: shop, helm: {{{helm}}}"))),
    ])
}

/// The values with which Helm rendered the App `app` for `cluster`.
#[track_caller]
pub(super) fn get_values(plan: &TestPlan, app: &str, cluster: &str) -> Value {
    serde_json::from_str(plan.get_field(&format!("ConfigMap/{app}"), cluster, "/data/values").as_str().unwrap())
        .unwrap()
}

const OPTIONAL_FILES: &str = "optionalValuesFiles: ['values/${cluster.name}.yaml']";

#[test]
fn optional_files_rank_between_values_files_and_inline_values_and_are_followed_across_commits() {
    let repo = create_values_repo(&format!("{OPTIONAL_FILES}, valuesFiles: [base.yaml], values: {{inline: inline}}"));
    repo.write("base.yaml", "{file: base, inline: base}");
    // No cluster has this name. Read as a manifest, the file would be an error.
    repo.write("values/retired.yaml", "kind: [");
    let mut hub = Hub::default();
    let mut read_files = || {
        let plan = hub.read_commit(&repo).unwrap();
        assert_eq!(hub.list_errors(), [""; 0]);
        assert_eq!(plan.0.warnings().to_string(), "");
        assert_eq!(get_values(&plan, "web", "b")["inline"], "inline");
        (["a", "b", "c"].map(|cluster| get_values(&plan, "web", cluster)["file"].clone()), hub.model.apps()[0].builds)
    };
    assert_eq!(read_files(), (["base", "base", "base"].map(Value::from), 1));
    assert_eq!(repo.count_builds(), 1);
    repo.write("values/b.yaml", "{file: optional, inline: optional}");
    assert_eq!(read_files(), (["base", "optional", "base"].map(Value::from), 2));
    repo.write("chart/values/b.yaml", "{file: nearer}");
    assert_eq!(read_files(), (["base", "nearer", "base"].map(Value::from), 2));
    repo.remove("chart/values");
    repo.remove("values/b.yaml");
    assert_eq!(read_files(), (["base", "base", "base"].map(Value::from), 1));
}

#[test]
fn only_a_missing_optional_file_is_skipped() {
    let create_link = |repo: &Repo, target: &str, path: &str| {
        std::os::unix::fs::symlink(target, repo.checkout.path().join(path)).unwrap();
    };
    let repo = create_values_repo("optionalValuesFiles: ['values/${cluster.name}.txt']");
    for (content, expected) in [
        ("a: [", "values/a.txt"),
        ("- list", "values/a.txt"),
        ("a: ENC[AES256_GCM,data:AA==]", "breaks its MAC"),
        ("version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
    ] {
        repo.write("values/a.txt", content);
        assert_contains(repo.assert_rejected(expected), "for a:");
    }
    repo.remove("values/a.txt");
    repo.write("values/a.txt/inner.txt", "");
    repo.assert_rejected("is a directory");
    repo.remove("values/a.txt");
    for (target, expected) in [("nowhere", "`values/a.txt` does not exist"), ("/", "outside the repository")] {
        create_link(&repo, target, "values/a.txt");
        repo.assert_rejected(expected);
        repo.remove("values/a.txt");
    }
    repo.remove("values");
    create_link(&repo, "nowhere", "values");
    repo.assert_rejected("`values/c.txt` does not exist");

    for file in ["../../values.yaml", "/values.yaml"] {
        create_values_repo(&format!("optionalValuesFiles: ['{file}']")).assert_rejected("outside the repository");
    }
    create_values_repo("optionalValuesFiles: ['${cluster.labels.env}.yaml']").assert_rejected("has no value");
    let repo = create_values_repo("optionalValuesFiles: ['../values/${cluster.name}.yaml']");
    repo.write("values/a.yaml", "found: true");
    repo.write("values/retired.yaml", "kind: [");
    let plan = repo.plan();
    assert_eq!([get_values(&plan, "web", "a"), get_values(&plan, "web", "b")], [json!({"found": true}), json!({})]);
}

#[test]
fn a_tenants_optional_file_binds_only_the_builds_that_read_it() {
    let repo = create_values_repo("optionalValuesFiles: ['teams/blog/${cluster.name}.yaml']");
    repo.write("guardrail.yaml", &format_native("Guardrail", "blog", "paths: [teams/blog], onlyNamespaces: [blog]"));
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_errors(), [""; 0]);
    for (content, expected) in [("a: 1", "outside the namespaces"), ("a: [", "teams/blog/b.yaml")] {
        repo.write("teams/blog/b.yaml", content);
        hub.read_commit(&repo).unwrap();
        assert_contains(hub.list_errors().concat(), expected);
        assert_contains(hub.list_errors().concat(), "last good output on b");
        assert!(
            hub.holds_removals("b", "blog") && !hub.holds_removals("b", "shop") && !hub.holds_removals("a", "blog")
        );
    }

    let repo = create_values_repo("");
    repo.remove("app.yaml");
    repo.write("guardrail.yaml", &format_native("Guardrail", "blog", "paths: [teams/blog], onlyNamespaces: [blog]"));
    let spec = "path: chart, namespace: blog, helm: {optionalValuesFiles: ['platform/${cluster.name}.yaml']}";
    repo.write("teams/blog/app.yaml", &format_app("blog/web", spec));
    repo.write("platform/settings.yaml", &format_config_map("settings", "platform"));
    assert_eq!(repo.plan().describe_placement("ConfigMap/settings"), "");
}

#[test]
fn a_whole_placeholder_takes_the_type_of_a_cluster_value() {
    let values = "values: {enabled: false, count: 3, ratio: 0.5, text: 'false', none: null, list: [1, x], \
        db: {port: 5432, tls: {enabled: true}}, example.com/zone: z, literal: '${cluster.name}'}";
    let keys =
        ["enabled", "count", "ratio", "text", "none", "list", "db", "db.tls.enabled", "example.com/zone", "literal"];
    let fields: String = keys.iter().map(|key| format!("'{key}': '${{cluster.values.{key}}}', ")).collect();
    let joined = "joined: ['${cluster.values.enabled}/${cluster.values.db.port}', '$${cluster.values.count}']";
    let repo = create_values_repo(&format!("values: {{{fields}{joined}}}"));
    repo.write("chart/values.yaml", "none: default");
    repo.write("clusters.yaml", &format_fleet_with([values, values, &values.replace("count: 3", "count: '3'")]));
    let plan = repo.plan();
    let expected = json!({
        "enabled": false, "count": 3, "ratio": 0.5, "text": "false", "list": [1, "x"],
        "db": {"port": 5432, "tls": {"enabled": true}}, "db.tls.enabled": true, "example.com/zone": "z",
        "literal": "${cluster.name}", "joined": ["false/5432", "${cluster.values.count}"],
    });
    assert_eq!(get_values(&plan, "web", "a"), expected);
    assert_eq!((&get_values(&plan, "web", "c")["count"], repo.count_builds()), (&json!("3"), 2));

    repo.write("app.yaml", &format_app("web", "path: chart, helm: {values: '${cluster.values.db}'}"));
    assert_eq!(
        get_values(&repo.plan(), "web", "a"),
        json!({"port": 5432, "tls": {"enabled": true}, "none": "default"})
    );
    for (spec, expected) in [
        (
            "path: chart, helm: {values: {x: 'x${cluster.values.list}'}}",
            "`${cluster.values.list}` is a list, which cannot",
        ),
        (
            "path: chart, helm: {values: {x: 'x${cluster.values.none}'}}",
            "`${cluster.values.none}` is null, which cannot",
        ),
        ("path: '${cluster.values.db}'", "`${cluster.values.db}` is a map, which cannot"),
        ("path: 'v${cluster.values.ratio}'", "`v0.5` does not exist"),
        ("path: chart, helm: {values: '${cluster.values.list}'}", "`helm.values` must be a map, not a list"),
        ("path: chart, helm: {values: '${cluster.name}'}", "must be a map, not a string"),
        (
            "path: chart, helm: {values: {x: '${cluster.values.db.host}'}}",
            "for a, b, c: `${cluster.values.db.host}` has no",
        ),
        ("path: chart, helm: {values: {x: '${cluster.values}'}}", "a cluster has no `values`"),
    ] {
        repo.write("app.yaml", &format_app("web", spec));
        repo.assert_rejected(expected);
    }
    let large = format!("values: {{text: {}}}", "x".repeat(100_000));
    repo.write("clusters.yaml", &format_fleet_with([&large, &large, &large]));
    repo.write("app.yaml", &format_app("web", &format!("path: '{}'", "${cluster.values.text}".repeat(40))));
    repo.assert_rejected("exceed the limit");
}

#[test]
fn only_the_native_cluster_kind_has_values() {
    let repo = create_values_repo("values: {x: '${cluster.values.x}'}");
    for (api_version, kind) in
        [("cluster.karmada.io/v1alpha1", "Cluster"), ("core.kubefed.io/v1beta1", "KubeFedCluster")]
    {
        repo.write("clusters.yaml", &format_with_spec(api_version, kind, "a", ""));
        repo.assert_rejected("set it in `spec.values` of a muster.dev Cluster");
        repo.write("clusters.yaml", &format_with_spec(api_version, kind, "a", "values: {x: 1}"));
        repo.assert_rejected("unknown field `values`");
    }
    let schema = repo.run("schema cluster").parse_json();
    assert_eq!(schema["properties"]["spec"]["properties"]["values"]["type"], "object");
    assert_contains(repo.run("schema app").stdout, "optionalValuesFiles");
}

#[test]
fn a_false_label_stays_a_string_with_a_warning() {
    let repo = create_values_repo("values: {whole: '${cluster.labels.tier}', part: 'x${cluster.labels.tier}'}");
    assert_eq!(repo.plan().0.warnings().to_string(), "");
    repo.edit("clusters.yaml", "tier: dev", "tier: 'false'");
    let plan = repo.plan();
    assert_eq!(get_values(&plan, "web", "c")["whole"], "false");
    plan.assert_warning("for c: the label `tier` is the string \"false\", which is true in a Helm template");
    assert_eq!(plan.0.warnings().count(muster_manifests::Severity::Warning), 1);
}

#[test]
fn a_changed_value_holds_removals_only_if_it_is_in_a_path() {
    let repo = create_values_repo("values: {extra: '${cluster.values.extra}'}");
    repo.write(
        "chart/templates/extra.yaml",
        &format!("{{{{ if .Values.extra }}}}\n{}{{{{ end }}}}", format_config_map("extra", "")),
    );
    let app = format_app("overlay", "path: 'overlays/${cluster.values.env}'");
    repo.write("overlay.yaml", &app);
    for env in ["prod", "dev"] {
        repo.write(&format!("overlays/{env}/objects.yaml"), &format_config_map(env, ""));
    }
    let values = "values: {extra: true, env: prod}";
    repo.write("clusters.yaml", &format_fleet_with([values; 3]));
    repo.checkout.commit();
    repo.write(
        "clusters.yaml",
        &format_fleet_with([&values.replace("true", "false"), &values.replace("prod", "dev"), values]),
    );
    let output = repo.run("diff").stdout;
    assert_contains(&output, "- ConfigMap shop/extra from a\n! ConfigMap default/prod from b: HELD for approval");
    assert_contains(&output, "Clusters\n! a value in an App's path changed: b\n");

    repo.write("clusters.yaml", &format_fleet_with([values; 3]));
    repo.write("overlay.yaml", "");
    repo.remove("overlays");
    assert_contains(repo.run("diff").stdout, "- ConfigMap default/prod from a, b, c\n");
}
