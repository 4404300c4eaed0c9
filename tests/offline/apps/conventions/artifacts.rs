//! Trees that are assembled from the copy operations of Flux's ArtifactGenerator.

use muster_manifests::SourceTree;
use serde_json::json;

use super::{BuildOutcome, Repo, parse_request};

fn format_request(path: &str, copies: &str) -> String {
    format!("path: '{path}', toolOptions: {{conventions: flux, copies: [{copies}]}}")
}

fn build_copies(repo: &Repo, path: &str, copies: &str) -> BuildOutcome {
    repo.run_build(&format_request(path, copies))
}

#[test]
fn each_form_of_copy_puts_files_where_flux_does() {
    let repo = Repo::from_files(&[("apps/web/.sourceignore", "draft.yaml")]);
    repo.write_config_maps(&["apps/web/a.yaml", "apps/web/draft.yaml", "apps/web/tests/b.yaml", "apps/db/c.yaml"]);
    for (copies, path, expected) in [
        ("{from: 'apps/web/**', to: out/}", "out", "a b"),
        ("{from: 'apps/web/**', to: '', exclude: [tests]}", ".", "a"),
        ("{from: 'apps/web/**', to: '', exclude: ['**/a.*']}", "tests", "b"),
        ("{from: apps/web/, to: out}", "out/web", "a b"),
        ("{from: 'apps/*/*.yaml', to: out/}", "out/apps", "a c"),
        ("{from: 'apps/d*', to: ''}", "apps/db", "c"),
        ("{from: '**', to: ''}", "apps/web/tests", "b"),
        ("{from: apps/db/c.yaml, to: out/}, {from: apps/web/a.yaml, to: out}", "out", "a c"),
        ("{from: apps/db/c.yaml, to: x.yaml}, {from: apps/web/a.yaml, to: x.yaml}", "", "a"),
        ("{from: 'apps/**', to: '', filter: {ignore: web/}}, {from: absent, isOptional: true}", "", "c"),
    ] {
        assert_eq!(build_copies(&repo, path, copies).format_names(), expected, "{copies}");
    }
    for (copies, expected) in [
        ("{from: 'absent/**'}", "the copy of `absent/**`: it matches no file"),
        ("{from: apps/web/draft.yaml}", "it matches no file"),
        ("{from: '../x'}", "must not contain `..`"),
        ("{from: apps, to: ../x}", "must not contain `..`"),
        ("{from: .git/config}", "outside the repository"),
        ("{from: apps, strategy: Extract}", "`Extract` is not supported"),
    ] {
        build_copies(&repo, "", copies).assert_error(expected);
    }
}

#[test]
fn inputs_and_messages_name_the_original_files() {
    let repo = Repo::from_files(&[
        ("apps/base/web/kustomization.yaml", "resources: [a.yaml]"),
        ("apps/staging/kustomization.yaml", "resources: [../base/web]"),
    ]);
    repo.write_config_maps(&["apps/base/web/a.yaml", "apps/base/unused.yaml"]);
    let copies = "{from: 'apps/base/**', to: base/}, {from: 'apps/staging/**', to: env/}";
    let mut outcome = build_copies(&repo, "./env", copies);
    outcome.input_paths.sort();
    assert_eq!(outcome.format_names(), "a");
    assert_eq!(
        outcome.input_paths.join(" "),
        "apps/base/web apps/base/web/a.yaml apps/base/web/kustomization.yaml apps/staging apps/staging/kustomization.yaml"
    );
    let locate_directory = |fields: &str| repo.open_snapshot().locate_directory(&parse_request(fields));
    assert_eq!(locate_directory(&format_request("env", copies)), locate_directory("path: ./apps/base/../staging/"));
    assert_ne!(locate_directory("path: apps/base"), locate_directory("path: apps/staging"));
    assert_eq!(locate_directory("path: absent"), None);

    repo.write("apps/base/web/a.yaml", "kind: ConfigMap");
    let outcome = build_copies(&repo, "env", copies);
    outcome.assert_error("'apps/base/web");
    assert!(!outcome.objects.unwrap_err().to_string().contains(".git"));
    repo.write("apps/base/web/kustomization.yaml", "resources: [../../../clusters.yaml]");
    build_copies(&repo, "env", copies)
        .assert_error("apps/base/web/kustomization.yaml: `../../../clusters.yaml` is outside the repository");
}

#[test]
fn the_merge_strategy_combines_a_charts_values() {
    let repo = Repo::from_files(&[("env/prod.yaml", "{image: {tag: b}, zones: [z]}")]);
    repo.write_chart("charts/api", "{image: {name: api, tag: a}, zones: [x]}");
    let copies = "{from: charts/api/, to: ''}, {from: env/prod.yaml, to: api/values.yaml, strategy: Merge}";
    let outcome = repo.run_build(&format!("requiresHelm: true, {}", format_request("api", copies)));
    assert_eq!(outcome.parse_values(), json!({"image": {"name": "api", "tag": "b"}, "zones": ["z"]}));
    for path in ["charts/api/values.yaml", "env/prod.yaml"] {
        assert!(outcome.input_paths.contains(&path.into()), "{path}");
    }
}
