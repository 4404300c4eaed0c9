use serde_json::json;

use super::*;
use crate::{Cluster, ClusterSet, FileQuery, FileQueryKind, Fleet, MatchedFile, json::get_string, yaml};

const FILES: [(&str, &str); 7] = [
    ("apps/.hidden/app.txt", ""),
    ("apps/My_Db/config.yaml", "{port: 5432, tags: [a, b], owner: {team: data}}"),
    ("apps/web/config.yaml", "{port: 80, tags: [c], owner: {team: shop}}"),
    ("apps/web/canary/config.yaml", "{port: 81}"),
    ("clusters/eu.json", r#"[{"app": "a"}, {"app": "b"}]"#),
    ("clusters/us.json", r#"{"app": "c"}"#),
    ("broken.yaml", "a: 1\nb: [\n"),
];

fn parse_yaml(text: &str) -> Value {
    yaml::parse_first_object(text).unwrap()
}

fn create_fleet() -> Fleet {
    let create_cluster = |name: &str, environment: Option<&str>| Cluster {
        name: name.to_owned(),
        labels: environment.map(|value| ("env".to_owned(), value.to_owned())).into_iter().collect(),
        ..Cluster::default()
    };
    let mut eu = create_cluster("eu", Some("prod"));
    eu.values.insert("server".to_owned(), "https://eu.example.com".into());
    eu.annotations.insert("zone".to_owned(), "west".to_owned());
    Fleet::new(vec![eu, create_cluster("hub", None), create_cluster("us", Some("test"))])
}

/// Answers `query` from `FILES`. Only the prefix narrows the result, since the generator applies its patterns itself.
fn query_files(query: &FileQuery) -> Vec<MatchedFile> {
    let mut entries = std::collections::BTreeMap::new();
    for (path, content) in FILES {
        match query.kind {
            FileQueryKind::Directories => entries.extend(path.match_indices('/').map(|(end, _)| (&path[..end], ""))),
            FileQueryKind::Files(_) => entries.extend([(path, content)]),
        }
    }
    let entries = entries
        .into_iter()
        .filter(|(path, _)| query.prefix.is_empty() || path.starts_with(&format!("{}/", query.prefix)));
    entries.map(|(path, content)| MatchedFile { path: path.to_owned(), content: content.into() }).collect()
}

/// Generates the Applications of `spec` for a parent on `parent_clusters`. An error is its pointer and message.
fn generate_in_fleet(
    spec: Value,
    fleet: &Fleet,
    parent_clusters: &ClusterSet,
) -> std::result::Result<Vec<Value>, String> {
    let spec = serde_json::from_value(spec).unwrap();
    let mut read_files = |_: &str, _: &str, _: &str, query: &FileQuery| Some(query_files(query).into());
    let mut evaluator = Evaluator::new(
        &spec,
        GeneratorInputs { fleet, settings: Settings::default(), parent_clusters, read_files: &mut read_files },
    );
    applications::generate_applications(&mut evaluator, &spec, "argocd").map_err(|failure| match failure {
        Failure::At { pointer, message } => format!("{pointer}: {message}"),
        Failure::Reported => unreachable!("`read_files` does not fail"),
    })
}

fn generate_from_yaml(spec: &str) -> std::result::Result<Vec<Value>, String> {
    let fleet = create_fleet();
    generate_in_fleet(parse_yaml(spec), &fleet, &fleet.resolve_names(["hub"]))
}

/// Renders `text` for each parameter set of `generator`, and joins the results with `|`.
#[track_caller]
fn render_sets(uses_go_templates: bool, generator: &str, text: &str) -> String {
    let spec = serde_json::from_value(json!({"goTemplate": uses_go_templates})).unwrap();
    let fleet = create_fleet();
    let parent_clusters = fleet.resolve_names(["hub"]);
    let mut read_files = |_: &str, _: &str, _: &str, query: &FileQuery| Some(query_files(query).into());
    let inputs = GeneratorInputs {
        fleet: &fleet,
        settings: Settings::default(),
        parent_clusters: &parent_clusters,
        read_files: &mut read_files,
    };
    let mut evaluator = Evaluator::new(&spec, inputs);
    let generator = generators::parse_generator(&parse_yaml(generator), "").unwrap();
    let parameter_sets = evaluator.evaluate_kind(&generator, generator.list_kinds()[0].0, "").unwrap();
    let texts = parameter_sets.iter().map(|parameters| evaluator.renderer.render_text(text, parameters).unwrap());
    texts.collect::<Vec<_>>().join("|")
}

#[test]
fn list_elements_become_parameters() {
    let generator = "list: {elements: [{a: one, values: {b: two}}], elementsYaml: '[{a: three}]'}";
    assert_eq!(render_sets(false, generator, "{{a}} {{ values.b }} {{"), "one two {{|three {{ values.b }} {{");
    assert_eq!(render_sets(true, generator, "{{ .a }} {{ .values.b }}"), "one two|three <no value>");
    let selected = "{list: {elements: [{a: {b: 1}}, {a: {b: 2}}]}, selector: {matchLabels: {a.b: '2'}}}";
    assert_eq!(render_sets(true, selected, "{{ .a.b }}"), "2");
}

#[test]
fn clusters_become_parameters() {
    let generator = "clusters: {selector: {matchLabels: {env: prod}}, values: {a: '{{name}}!', b: '{{values.a}}'}}";
    let text = "{{server}} {{metadata.labels.env}} {{metadata.annotations.zone}} {{values.a}} {{values.b}}";
    assert_eq!(render_sets(false, generator, text), "https://eu.example.com prod west eu! {{values.a}}");
    let text = r#"{{ .nameNormalized }}:{{ index .metadata.annotations "zone" }}"#;
    assert_eq!(render_sets(true, "clusters: {}", text), "eu:west|hub:|us:");
    assert_eq!(
        render_sets(true, "clusters: {flatList: true}", "{{ range .clusters }}{{ .name }} {{ end }}"),
        "eu hub us "
    );
}

#[test]
fn a_selector_skips_the_local_cluster_as_argo_cd_does() {
    for (selector, expected) in [
        ("{}", "eu|hub|us"),
        ("{matchLabels: {argocd.argoproj.io/secret-type: cluster}}", "eu|us"),
        ("{matchLabels: {argocd.argoproj.io/secret-type: cluster, env: test}}", "us"),
        ("{matchExpressions: [{key: argocd.argoproj.io/secret-type, operator: Exists}]}", "eu|us"),
        ("{matchExpressions: [{key: argocd.argoproj.io/secret-type, operator: DoesNotExist}]}", ""),
        ("{matchExpressions: [{key: env, operator: NotIn, values: [prod]}]}", "us"),
    ] {
        assert_eq!(
            render_sets(false, &format!("clusters: {{selector: {selector}}}"), "{{name}}"),
            expected,
            "{selector}"
        );
    }
}

#[test]
fn path_patterns_follow_argo_cd() {
    for (patterns, expected) in [
        ("directories: [{path: apps/*}]", "apps/My_Db|apps/web"),
        ("directories: [{path: apps/**}]", "apps/My_Db|apps/web"),
        ("directories: [{path: apps/web}, {path: '*'}]", "apps|apps/web|clusters"),
        ("directories: [{path: 'apps/[^w]*', exclude: true}, {path: apps/*}, {path: apps/My_Db}]", "apps/web"),
        ("files: [{path: apps/*/config.yaml}]", "apps/My_Db|apps/web/canary|apps/web"),
        ("files: [{path: apps/web/**/config.yaml}]", "apps/web/canary"),
        ("files: [{path: ./apps/web/}, {path: '*/canary/*', exclude: true}]", "apps/web"),
        ("files: [{path: 'clusters/{eu,us}.json'}]", ""),
    ] {
        assert_eq!(render_sets(false, &format!("git: {{{patterns}}}"), "{{path}}"), expected, "{patterns}");
    }
}

#[test]
fn an_artifacts_file_patterns_have_braces_and_double_stars() {
    for (pattern, expected) in [
        ("apps/*/config.yaml", "apps/My_Db|apps/web"),
        ("apps/web/**/config.yaml", "apps/web/canary|apps/web"),
        ("{apps/web,clusters}/{config,us}.*", "apps/web|clusters"),
    ] {
        assert_eq!(
            render_sets(false, &format!("oci: {{files: [{{path: '{pattern}'}}]}}"), "{{path}}"),
            expected,
            "{pattern}"
        );
    }
}

#[test]
fn files_become_parameters() {
    let generator = "git: {files: [{path: apps/My_Db/*}], pathParamPrefix: p, values: {v: 'x{{port}}'}}";
    let text = "{{tags.1}} {{owner.team}} {{p.path[0]}} {{p.path.basenameNormalized}} {{p.path.filename}} {{values.v}}";
    assert_eq!(render_sets(false, generator, text), "b data apps my-db config.yaml x5432");
    let text = "{{ .port }} {{ .tags }} {{ .p.path.path }} {{ .p.path.segments }} {{ .p.path.basename }}";
    assert_eq!(
        render_sets(true, &generator.replace("{{port", "{{.port"), text),
        "5432 [a b] apps/My_Db [apps My_Db] My_Db"
    );
}

#[test]
fn a_matrix_passes_the_first_parameters_to_the_second_generator() {
    let generator = "matrix: {generators: [
        {clusters: {}},
        {git: {files: [{path: 'clusters/{{.name}}.json'}], values: {own: '{{.name}}', later: '{{.path.filename}}'}}}]}";
    let text = "{{ .app }} {{ .values.own }} {{ .values.later }}";
    assert_eq!(render_sets(true, generator, text), "a eu eu.json|b eu eu.json|c us us.json");
    let generator = "matrix: {generators: [
        {list: {elements: [{m: {a: 1, b: 1}, items: [{item: 1}, {item: 2}]}]}},
        {matrix: {generators: [{list: {elementsYaml: '{{ toJson .items }}'}}, {list: {elements: [{m: {b: 2, c: 2}}]}}]}}]}";
    assert_eq!(render_sets(true, generator, "{{ .item }} {{ .m }}"), "1 map[a:1 b:1 c:2]|2 map[a:1 b:1 c:2]");
}

#[test]
fn a_merge_overrides_the_matching_base_parameters() {
    let generator = "merge: {mergeKeys: [name], generators: [
        {clusters: {values: {a: base, b: base}}},
        {clusters: {selector: {matchLabels: {env: prod}}, values: {a: prod}}},
        {list: {elements: [{name: us, values: {b: listed}}, {name: other, values: {b: dropped}}]}}]}";
    let expected = "prod base|base base|base listed";
    assert_eq!(render_sets(false, generator, "{{values.a}} {{values.b}}"), expected);
    assert_eq!(render_sets(true, generator, "{{.values.a}} {{.values.b}}"), expected);
}

#[test]
fn templates_and_the_patch_are_combined() {
    let applications = generate_from_yaml(
        r#"
goTemplate: true
generators:
- list:
    elements: [{name: web, isAutomated: true}]
    template: {metadata: {labels: {own: a}}, spec: {source: {path: own, repoURL: ""}}}
template:
  metadata: {name: "{{ .name }}", namespace: other, labels: {own: b, "{{ .name }}": c}}
  spec: {project: team, source: {path: base, repoURL: url, helm: {valueFiles: [a], releaseName: r}}, destination: {name: eu}}
templatePatch: |
  metadata: {finalizers: [example.com/a]}
  spec:
    project: admin
    source: {helm: {valueFiles: [b], releaseName: null}}
    destination: {$patch: replace, server: url}
    {{- if .isAutomated }}
    syncPolicy: {automated: {}}
    {{- end }}
"#,
    );
    let expected = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {
            "name": "web",
            "namespace": "argocd",
            "labels": {"own": "a", "web": "c"},
            "finalizers": ["example.com/a", "resources-finalizer.argocd.argoproj.io"],
        },
        "spec": {
            "project": "team",
            "source": {"path": "own", "repoURL": "url", "helm": {"valueFiles": ["b"]}},
            "destination": {"server": "url"},
            "syncPolicy": {"automated": {}},
        },
    });
    assert_eq!(applications.unwrap(), [expected]);
}

#[test]
fn a_sync_policy_that_preserves_objects_adds_no_finalizer() {
    for policy in ["preserveResourcesOnDeletion: true", "applicationsSync: create-update"] {
        let spec = format!(
            "{{syncPolicy: {{{policy}}}, generators: [list: {{elements: [{{}}]}}], template: {{metadata: {{name: a}}}}}}"
        );
        assert_eq!(generate_from_yaml(&spec).unwrap()[0]["metadata"], json!({"name": "a", "namespace": "argocd"}));
    }
}

#[test]
fn errors_point_at_their_field() {
    const PAIR: &str = "{list: {elements: [{name: a}]}}, {list: {elements: [{name: b}, {name: b}]}}";
    for (generator, extra_fields, expected) in [
        ("list: {elements: [{name: a}, {name: a}]}", "", "/spec/template/metadata/name: two generated Applications"),
        (
            "list: {elements: [{other: a}]}",
            "",
            "/spec/template/metadata/name: the generated name `{{name}}` is invalid",
        ),
        ("list: {elements: [{name: 1}]}", "", "/spec/generators/0/list/elements/0/name: without `goTemplate: true`"),
        ("list: {elements: [{name: a}]}", "goTemplate: true", "/spec/template/metadata/name: the function `name`"),
        ("list: {elements: [{name: a}]}", "templatePatch: '[a'", "/spec/templatePatch: after rendering: invalid YAML"),
        ("list: {elements: [{name: a}]}", "templatePatch: 'metadata: 1'", "/spec/template/metadata/name: a generated"),
        (
            "clusters: {values: {a: '{{ now }}'}}",
            "goTemplate: true",
            "/spec/generators/0/clusters/values/a: the function",
        ),
        (
            "clusters: {template: {metadata: {name: '{{'}}}",
            "goTemplate: true",
            "/spec/generators/0/clusters/template/metadata",
        ),
        ("git: {files: [{path: broken.yaml}]}", "", "/spec/generators/0/git: invalid YAML"),
        ("git: {files: [{path: '['}]}", "", "/spec/generators/0/git/files/0/path: invalid pattern"),
        ("matrix: {generators: [PAIR]}", "", "/spec/generators/0/matrix: both generators have the parameter `name`"),
        (
            "matrix: {generators: [PAIR, PAIR]}",
            "",
            "/spec/generators/0/matrix/generators: a matrix must have exactly two",
        ),
        (
            "merge: {mergeKeys: [name], generators: [PAIR]}",
            "",
            "/spec/generators/0/merge/generators/1: two parameter sets",
        ),
    ] {
        let generator = generator.replace("PAIR", PAIR);
        let spec =
            format!("generators: [{generator}]\ntemplate: {{metadata: {{name: '{{{{name}}}}'}}}}\n{extra_fields}");
        let message = generate_from_yaml(&spec).unwrap_err();
        assert!(message.starts_with(expected), "{generator}: {message}");
    }
}

#[test]
fn a_large_fleet_is_generated_and_a_larger_product_is_refused() {
    let clusters = (0..5000).map(|index| Cluster { name: format!("c{index:04}"), ..Cluster::default() });
    let fleet = Fleet::new(clusters.collect());
    let generate = |generator| {
        let template = json!({"metadata": {"name": "web-{{ .name | normalize }}"}});
        generate_in_fleet(
            json!({"goTemplate": true, "generators": [generator], "template": template}),
            &fleet,
            &fleet.all(),
        )
    };
    let applications = generate(json!({"clusters": {}})).unwrap();
    assert_eq!((applications.len(), get_string(&applications[4999], "/metadata/name")), (5000, "web-c4999"));
    let message = generate(json!({"matrix": {"generators": [{"clusters": {}}, {"clusters": {}}]}})).unwrap_err();
    assert!(message.contains("at most 20000 Applications"), "{message}");
}
