//! Kustomizations with `helmCharts`.

use serde_json::Value;

use super::{PROGRAMS, Repo, charts::ChartServer, format_app};
use crate::support::{TestPlan, assert_contains, format_fleet_with, format_native, format_object};

const TEMPLATE: &str = r#"apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}
  namespace: {{ .Release.Namespace }}
data:
  values: {{ toJson .Values | quote }}
  widgets: {{ .Capabilities.APIVersions.Has "example.com/v1" | quote }}
  version: {{ .Capabilities.KubeVersion.Version }}
"#;
const DEFAULTS: &str = "a: 1\nb:\n  c: 2\n  d: null\n  e: [1]\n  empty:\nf: yes\nm: {x: 1}\n";
const CRD: &str = "apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: gadgets.example.org}
spec:
  group: example.org
  names: {kind: Gadget, plural: gadgets}
  scope: Namespaced
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}]
";

/// An App for the kustomization `web`, which has the chart `demo`.
fn create_repo(kustomization: &str) -> Repo {
    Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/kustomization.yaml", kustomization),
        ("web/charts/demo/Chart.yaml", "{apiVersion: v2, name: demo, version: 1.0.0}"),
        ("web/charts/demo/values.yaml", DEFAULTS),
        ("web/charts/demo/templates/settings.yaml", TEMPLATE),
    ])
}

/// Asserts that the cluster `a` gets exactly what Kustomize prints when it runs Helm itself.
#[track_caller]
fn assert_equal_to_kustomize(repo: &Repo) -> TestPlan {
    let plan = repo.plan();
    let arguments = format!("build --enable-helm --helm-command {} web", PROGRAMS.helm.display());
    let normalize = |mut objects: Vec<Value>| {
        for object in &mut objects {
            if object["metadata"]["namespace"] == "default" {
                muster_object::patch::take(object, "/metadata/namespace");
            }
        }
        objects.sort_by_key(Value::to_string);
        objects
    };
    let declared = plan.0.bundle(plan.0.fleet().id("a").unwrap()).filter(|(resource, _)| !resource.is_implied());
    let actual = declared.map(|(_, variant)| variant.item.parse_object().unwrap()).collect();
    assert_eq!(normalize(actual), normalize(repo.run_program(&PROGRAMS.kustomize, &arguments)));
    plan
}

#[test]
fn every_field_gives_the_output_of_kustomize() {
    let inline = "valuesInline: {a: null, b: {e: [2], c: null, d: 3, empty: 4}, q: {r: null}, z: null}";
    let entries = [
        String::new(),
        "nameTemplate: constant, namespace: own, debug: true, devel: true".into(),
        "ReleaseName: apis, apiVersions: [example.com/v1], kubeVersion: 1.31.0, includeCRDs: true".into(),
        "releaseName: file, valuesFile: file.yaml, additionalValuesFiles: [more.yaml]".into(),
        format!("releaseName: override, {inline}"),
        format!("releaseName: merge, valuesMerge: merge, {inline}"),
        format!("releaseName: replace, valuesMerge: replace, valuesFile: file.yaml, {inline}"),
        format!("releaseName: all, valuesFile: file.yaml, additionalValuesFiles: [more.yaml], {inline}"),
        "releaseName: directive, valuesFile: file.yaml, valuesInline: {b: {$patch: replace, k: 1}}".into(),
    ];
    let entries = entries.map(|fields| format!("  - {{name: demo, {fields}}}\n")).concat();
    let patch = "{target: {name: file}, patch: '- {op: add, path: /data/patched, value: x}'}";
    let repo = create_repo(&format!("namespace: shop\nnameSuffix: -x\npatches: [{patch}]\nhelmCharts:\n{entries}"));
    repo.write("web/file.yaml", "a: 7\nb: {c: 8, n: no}\nm:\nlist:\n  - x:\n");
    repo.write("web/more.yaml", "b: {c: 9, e: null}\n");
    repo.write("web/charts/demo/crds/gadget.yaml", CRD);
    assert_equal_to_kustomize(&repo);
}

#[test]
fn hooks_and_tests_are_skipped_on_request_and_the_cluster_gives_its_version() {
    let test_patch = "{patch: '{apiVersion: v1, kind: ConfigMap, metadata: {name: probe, labels: {a: b}}}'}";
    let repo = create_repo(&format!("patches: [{test_patch}]\nhelmCharts: [{{name: demo, releaseName: web}}]"));
    repo.write("clusters.yaml", &format_fleet_with(["kubeVersion: 1.30.2", "", ""]));
    for (name, event) in [("setup", "pre-install"), ("probe", "test")] {
        let hook = format_object("v1", "ConfigMap", &format!("{name}, annotations: {{helm.sh/hook: {event}}}"), "");
        repo.write(&format!("web/charts/demo/templates/{name}.yaml"), &hook);
    }
    let plan = repo.plan();
    assert_eq!(plan.get_field("ConfigMap/web", "a", "/data/version"), "v1.30.2");
    assert_eq!(plan.describe_placement("ConfigMap/setup"), "a b c");
    repo.edit("web/kustomization.yaml", "name: demo", "name: demo, skipTests: true");
    repo.assert_rejected("no resource matches");
    repo.write("web/kustomization.yaml", "helmCharts: [{name: demo, skipHooks: true}]");
    assert_eq!(repo.plan().0.resources().len(), 1);
}

#[test]
fn a_base_or_component_inherits_each_namespace_that_includes_it() {
    let repo = create_repo("{namespace: top, resources: [../east, ../west], components: [extra]}");
    repo.write("east/kustomization.yaml", "{namespace: east, resources: [../middle]}");
    repo.write("west/kustomization.yaml", "{namespace: west, namePrefix: west-, resources: [../middle]}");
    repo.write(
        "middle/kustomization.yml",
        "{resources: [base], configMapGenerator: [{name: motd, files: [motd.txt]}]}",
    );
    repo.write("middle/motd.txt", "hello");
    let chart = "helmGlobals: {chartHome: vendor, configHome: unused}\nhelmCharts: [{name: demo, releaseName: NAME}]";
    repo.write("middle/base/kustomization.yaml", &chart.replace("NAME", "base").replace(", configHome: unused", ""));
    let header = "apiVersion: kustomize.config.k8s.io/v1alpha1\nkind: Component";
    repo.write("web/extra/kustomization.yaml", &format!("{header}\n{}", chart.replace("NAME", "extra")));
    for file in ["Chart.yaml", "values.yaml", "templates/settings.yaml"] {
        for directory in ["middle/base", "web/extra"] {
            repo.write(&format!("{directory}/vendor/demo/{file}"), &repo.read(&format!("web/charts/demo/{file}")));
        }
    }
    repo.remove("web/charts");
    assert_equal_to_kustomize(&repo);
}

#[test]
fn a_remote_chart_uses_the_credentials_and_the_cache_and_obeys_guardrails() {
    let mut server = ChartServer::new(&PROGRAMS.helm);
    server.serve();
    let entry = format!(
        "{{name: api, repo: 'http://{}', version: 1.0.0, releaseName: api, valuesInline: {{replicas: 3}}}}",
        server.address
    );
    let mut repo = Repo::from_files(&[
        ("app.yaml", &format_app("web", "path: web")),
        ("web/kustomization.yaml", "resources: [../team/base]"),
        ("team/base/kustomization.yaml", &format!("helmCharts: [{entry}]")),
        (
            "guardrail.yaml",
            &format_native("Guardrail", "team", "paths: [team/**], onlyChartRepos: ['https://example.com']"),
        ),
    ]);
    let credentials = repo.cache.path().join("credentials.yaml");
    std::fs::write(&credentials, server.format_credentials()).unwrap();
    repo.options.fetch.chart_credentials = Some(credentials);
    repo.assert_rejected("is not among the `onlyChartRepos`");
    assert!(!repo.cache.path().join("v1/charts").exists());
    repo.edit("guardrail.yaml", "https://example.com", &format!("http://{}", server.address));
    assert_eq!(repo.plan().describe_placement("Deployment/api"), "a=3 b=3 c=3");
    drop(server);
    repo.edit("team/base/kustomization.yaml", "replicas: 3", "replicas: 4");
    assert_eq!(repo.plan().describe_placement("Deployment/api"), "a=4 b=4 c=4");
}

#[test]
fn a_copied_generated_value_is_described_or_fails_with_its_field() {
    let charts = "helmCharts: [{name: demo, namespace: one}, {name: demo, namespace: two}]";
    let repo = create_repo(charts);
    let secret = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: login\n  namespace: {{ .Release.Namespace }}\n\
                  data:\n  password: {{ randAlphaNum 16 | b64enc }}\n";
    repo.write("web/charts/demo/templates/settings.yaml", secret);
    repo.write("web/copy.yaml", &format_object("v1", "Secret", "copy", "data: {password: ''}\nstringData: {url: a-b}"));
    let copy_from = |namespace: &str, field: &str, options: &str| {
        let source = format!("{{name: login, namespace: {namespace}, fieldPath: data.password}}");
        format!(
            "{{source: {source}, targets: [{{select: {{name: copy}}, fieldPaths: [{field}], options: {{{options}}}}}]}}"
        )
    };
    let write_replacements = |replacements: &[String]| {
        let text = format!("{charts}\nresources: [copy.yaml]\nreplacements: [{}]", replacements.join(", "));
        repo.write("web/kustomization.yaml", &text);
    };
    write_replacements(&[copy_from("two", "data.password", "")]);
    let plan = repo.plan();
    let describe = |namespace: &str, name: &str| {
        let key = muster_object::ObjectKey::new("", "Secret", namespace, name);
        let item = &plan.0.find_resource(&key).unwrap().variants()[0].item;
        (item.parse_object().unwrap()["data"].take(), item.parse_sync_options().unwrap().generated.unwrap())
    };
    assert_eq!(describe("default", "copy"), describe("two", "login"));
    assert_ne!(describe("default", "copy"), describe("one", "login"));

    write_replacements(&[copy_from("one", "data.password", ""), copy_from("two", "stringData.url", "")]);
    assert_contains(repo.assert_rejected("a value from another chart"), "Secret copy /stringData/url");
    write_replacements(&[copy_from("one", "metadata.name", "")]);
    repo.assert_rejected("/metadata/name gets a value that a chart generates");
    let variable = "{name: PASSWORD, objref: {apiVersion: v1, kind: Secret, name: login, namespace: one}, fieldref: {fieldpath: data.password}}";
    repo.write("web/kustomization.yaml", &format!("{charts}\nresources: [copy.yaml]\nvars: [{variable}]"));
    repo.write("web/copy.yaml", &format_object("v1", "Secret", "copy, annotations: {a: 'x$(PASSWORD)'}", ""));
    repo.assert_rejected("Secret copy /metadata/annotations/a gets a value that a chart generates");
}

#[test]
fn an_invalid_entry_is_named_and_nothing_is_fetched_for_it() {
    for (fields, expected) in [
        ("name: missing", "it has no `repo`, and `charts/missing` does not exist"),
        ("name: ../../../..", "outside the repository"),
        ("releaseName: x", "it needs a `name`"),
        ("name: demo, valuesFiles: [x]", "`valuesFiles` is not a known field"),
        ("name: demo, valuesInline: hunter2", "`valuesInline` must be a map"),
        ("name: demo, valuesMerge: both", "`valuesMerge` must be"),
        ("name: demo, valuesFile: missing.yaml", "`missing.yaml` does not exist"),
        ("name: demo, valuesFile: 'http://127.0.0.1:1/x'", "remote values files are not fetched"),
        ("name: demo, additionalValuesFiles: [/x]", "outside the repository"),
        ("name: demo, nameTemplate: '{{ randAlpha 4 }}'", "must be a constant name"),
        ("name: other, repo: 'http://127.0.0.1:1', version: latest", "is neither exact"),
    ] {
        let errors = create_repo(&format!("helmCharts: [{{{fields}}}]")).assert_rejected(expected);
        assert_contains(&errors, "web/kustomization.yaml: helmCharts[0]: ");
        assert!(!errors.contains("hunter2"), "{errors}");
    }
}
