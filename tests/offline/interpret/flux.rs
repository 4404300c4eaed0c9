//! Flux's Kustomizations, HelmReleases and sources, built with the real `kustomize` and `helm`.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    apps::{
        Repo, format_app, format_config_map,
        sources::{Fixture, HOST, run_git},
    },
    support::{TestPlan, assert_contains, format_object, format_with_spec},
};

const CHART_METADATA: &str = "{apiVersion: v2, name: probe, version: 1.0.0}";
/// Prints the release and its values.
const CHART_TEMPLATE: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }} }\n\
    data: {namespace: {{ .Release.Namespace }}, values: {{ toJson .Values | quote }} }\n";
const ROOT_SOURCE: &str = "sourceRef: {kind: GitRepository, name: flux-system}";

fn format_flux(group: &str, kind: &str, name: &str, spec: &str) -> String {
    format_with_spec(&format!("{group}.toolkit.fluxcd.io/v1"), kind, &format!("flux-system/{name}"), spec)
}

/// A Kustomization of the directory `name` in the root's source.
fn format_kustomization(name: &str, spec: &str) -> String {
    format_flux("kustomize", "Kustomization", name, &format!("{ROOT_SOURCE}, path: ./{name}, {spec}"))
}

/// A HelmRelease of the chart in the directory `chart`.
fn format_release(name: &str, spec: &str) -> String {
    let spec = format!("chart: {{spec: {{chart: ./chart, {ROOT_SOURCE}}}}}, {spec}");
    format_with_spec("helm.toolkit.fluxcd.io/v2", "HelmRelease", &format!("flux-system/{name}"), &spec)
}

/// Adds a root App for the cluster `a`, whose output is `documents`, and the chart.
fn write_root(repo: &Repo, documents: &[String]) {
    repo.write("muster.yaml", &format_app("root", "path: root, interpret: [flux], clusters: {clusterNames: [a]}"));
    repo.write("root/all.yaml", &documents.concat());
    repo.write("chart/Chart.yaml", CHART_METADATA);
    repo.write("chart/templates/probe.yaml", CHART_TEMPLATE);
}

fn create_repo(documents: &[String], files: &[(&str, &str)]) -> Repo {
    let repo = Repo::from_files(files);
    write_root(&repo, documents);
    repo
}

fn get_value(plan: &TestPlan, name: &str) -> Value {
    plan.get_field(&format!("ConfigMap/{name}"), "a", "/data/value")
}

fn get_helm_values(plan: &TestPlan, release: &str) -> Value {
    let text = plan.get_field(&format!("ConfigMap/{release}"), "a", "/data/values");
    serde_json::from_str(text.as_str().unwrap()).unwrap()
}

/// The plan's objects as `Kind/name`, sorted and without Namespaces.
fn list_objects(plan: &TestPlan) -> Vec<String> {
    let keys = plan.0.resources().iter().map(|resource| resource.key()).filter(|key| key.kind() != "Namespace");
    let mut ids: Vec<_> = keys.map(|key| format!("{}/{}", key.kind(), key.name())).collect();
    ids.sort();
    ids
}

#[test]
fn the_example_gives_each_cluster_its_own_release() {
    let repo = Repo::from_files(&[]);
    repo.remove("clusters.yaml");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/flux/.");
    assert!(Command::new("cp").args(["-R", example]).arg(repo.checkout.path()).status().unwrap().success());
    let output = repo.run("check --strict");
    assert_eq!(output.exit_code, 0, "{}", output.stderr);
    let plan = repo.plan();
    assert_eq!(list_objects(&plan), ["ConfigMap/settings", "Deployment/shop", "ResourceQuota/pods"]);
    for (cluster, replicas, host) in [("staging", 1, "shop.staging.example.com"), ("production", 3, "shop.example.com")]
    {
        let spec = plan.get_field("Deployment/shop", cluster, "/spec");
        assert_eq!(spec["replicas"], replicas);
        assert_eq!(spec["template"]["spec"]["containers"][0]["env"][0]["value"], host);
    }
}

#[test]
fn a_kustomization_edits_its_build_and_substitutes_variables_in_order() {
    let edits = r#"targetNamespace: shop, namePrefix: new-, commonMetadata: {labels: {team: web}},
        patches: [{target: {kind: ConfigMap}, patch: '[{"op": "add", "path": "/data/patched", "value": "x-${A}"}]'}],
        postBuild: {substitute: {C: inline}, substituteFrom: [
          {kind: ConfigMap, name: first}, {kind: Secret, name: second}, {kind: ConfigMap, name: absent, optional: true}]}"#;
    let documents = [
        format_kustomization("edited", edits),
        format_kustomization("verbatim", "postBuild: {substitute: {}}"),
        format_kustomization("always", "postBuild: {substituteStrategy: Always}"),
        format_object("v1", "ConfigMap", "flux-system/first", r#"data: {A: "map\n", B: map, C: map}"#),
        format_object("v1", "Secret", "flux-system/second", "data: {B: c2VjcmV0}\nstringData: {C: secret}"),
    ];
    let plan = create_repo(
        &documents,
        &[
            ("edited/nested/one.yaml", &format_config_map("one", "${A} ${B} ${C} ${D:=default} [${UNSET}]")),
            ("verbatim/two.yaml", &format_config_map("shop/two", "${D:=default}")),
            ("verbatim/widget.yaml", &format_object("example.com/v1", "Widget", "shop/'${APP}'", "")),
            ("always/three.yaml", &format_config_map("shop/three", "${D:=default}")),
        ],
    )
    .plan();
    let edited = plan.get_field("ConfigMap/new-one", "a", "");
    assert_eq!(edited["data"], json!({"value": "map secret inline default []", "patched": "x-map"}));
    assert_eq!([&edited["metadata"]["namespace"], &edited["metadata"]["labels"]["team"]], ["shop", "web"]);
    assert_eq!([get_value(&plan, "two"), get_value(&plan, "three")], ["${D:=default}", "default"]);
    plan.assert_warning("the variable `UNSET` is not set, so it is replaced by an empty string")
        .assert_warning("the ConfigMap flux-system/absent, so it is skipped")
        .assert_warning("its name has a variable that nothing substitutes");
}

#[test]
fn a_kustomization_may_deploy_the_config_map_of_its_own_variables() {
    let settings = format_config_map("flux-system/settings", "east") + &format_config_map("shop/one", "${value}");
    let documents = [format_kustomization("own", "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]}")];
    let repo = create_repo(&documents, &[("own/all.yaml", &settings)]);
    assert_eq!(get_value(&repo.plan(), "one"), "east");
    repo.edit("own/all.yaml", "name: settings", "name: renamed");
    repo.assert_rejected("no App's output has the ConfigMap flux-system/settings");
}

#[test]
fn a_release_merges_its_values_and_applies_its_policies() {
    let values = "values: {inline: 2, nested: {b: 2, removed: null}, set: inline}, valuesFrom: [
        {kind: ConfigMap, name: values, valuesKey: port, targetPath: 'ports[0].number'},
        {kind: Secret, name: token, valuesKey: token, targetPath: set, literal: true},
        {kind: ConfigMap, name: values}, {kind: ConfigMap, name: values, valuesKey: absent, optional: true}]";
    let policies = "targetNamespace: shop, install: {crds: Skip, disableHooks: true}, values: {hasHooks: true},
        commonMetadata: {annotations: {team: web}}, postRenderers: [{kustomize: {patchesJson6902: [
          {target: {name: shop-policies}, patch: [{op: add, path: /data/value, value: patched}]}]}}]";
    let format_hook = |name: &str, events: &str| {
        format_object("v1", "ServiceAccount", &format!("{name}, annotations: {{helm.sh/hook: '{events}'}}"), "")
    };
    let hooks = format_hook("install", "pre-install") + &format_hook("both", "pre-install,post-upgrade");
    let documents = [
        format_release("merged", values),
        format_release("policies", policies).replace("/v2\n", "/v2beta1\n"),
        format_object(
            "v1",
            "ConfigMap",
            "flux-system/values",
            "data: {port: '80', values.yaml: '{inline: 1, nested: {a: 1, removed: 1}}'}",
        ),
        format_object("v1", "Secret", "flux-system/token", "stringData: {token: 'a,b'}"),
    ];
    let files = [
        ("chart/values.yaml", "nested: {removed: 0}"),
        ("chart/templates/hooks.yaml", &["{{ if .Values.hasHooks }}\n", &hooks, "{{ end }}"].concat()),
        ("chart/crds/marker.yaml", &format_config_map("from-crds", "x")),
    ];
    let plan = create_repo(&documents, &files).plan();
    let expected = json!({"inline": 2, "nested": {"a": 1, "b": 2}, "set": "a,b", "ports": [{"number": 80}]});
    assert_eq!(get_helm_values(&plan, "merged"), expected);
    let patched = plan.get_field("ConfigMap/shop-policies", "a", "");
    assert_eq!([&patched["data"]["namespace"], &patched["data"]["value"]], ["shop", "patched"]);
    assert_eq!(patched["metadata"]["annotations"]["team"], "web");
    assert_eq!(plan.get_field("ServiceAccount/both", "a", "/metadata/annotations/helm.sh~1hook"), "post-upgrade");
    let expected_objects = "ConfigMap/from-crds ConfigMap/merged ConfigMap/shop-policies ConfigMap/values Secret/token \
        ServiceAccount/both";
    assert_eq!(list_objects(&plan).join(" "), expected_objects);
}

#[test]
fn sources_select_versions_and_assemble_artifacts() {
    let fixture = Fixture::new();
    let tagged = fixture.push("team/base", &[("deploy/base.yaml", &format_config_map("shop/base", "tagged"))]);
    run_git(tagged.path(), "tag v1.2.0");
    fixture.push("team/base", &[("deploy/base.yaml", &format_config_map("shop/base", "newest"))]);
    let outer =
        fixture.push("team/outer", &[("kustomization.yaml", "{resources: [vendor/base.yaml], namePrefix: included-}")]);
    run_git(outer.path(), "tag v1");
    let generator = format_with_spec(
        "source.extensions.fluxcd.io/v1beta1",
        "ArtifactGenerator",
        "flux-system/apps",
        "sources: [{alias: repo, kind: GitRepository, name: flux-system}], pathPattern: '@repo/apps/{app}',
         artifacts: [{name: 'app-{app}', copy: [{from: '@repo/apps/{app}/**', to: '@artifact/files/'}]}]",
    );
    let format_consumer = |kind: &str, name: &str, path: &str| {
        let spec = format!("sourceRef: {{kind: {kind}, name: {name}}}, path: {path}");
        format_flux("kustomize", "Kustomization", name, &spec)
    };
    let include = "include: [{repository: {name: base}, fromPath: ./deploy, toPath: vendor}]";
    let documents = [
        format_flux("source", "GitRepository", "base", &format!("url: '{HOST}/team/base', ref: {{semver: 1.x}}")),
        format_flux(
            "source",
            "GitRepository",
            "outer",
            &format!("url: '{HOST}/team/outer', ref: {{tag: v1}}, {include}"),
        ),
        format_flux("source", "HelmChart", "probe", &format!("chart: chart, valuesFiles: [other.yaml], {ROOT_SOURCE}")),
        generator,
        format_consumer("GitRepository", "base", "deploy"),
        format_consumer("GitRepository", "outer", "./"),
        format_consumer("ExternalArtifact", "app-web", "files"),
        format_flux("helm", "HelmRelease", "referenced", "chartRef: {kind: HelmChart, name: probe}"),
    ];
    fixture.repo.write("apps/Web/web.yaml", &format_config_map("shop/web", "generated"));
    fixture.repo.write("other.yaml", "origin: other");
    write_root(&fixture.repo, &documents);
    let rendered = fixture.render();
    for expected in ["name: base", "name: included-base", "value: tagged", "value: generated", r#"{"origin":"other"}"#]
    {
        assert_contains(&rendered, expected);
    }
    assert!(!rendered.contains("newest"), "{rendered}");
}

#[test]
fn the_controllers_are_left_out_and_an_instance_patches_the_root() {
    let labels = "labels: {app.kubernetes.io/part-of: flux, app.kubernetes.io/instance: flux-system}";
    let instance = r#"chart: {kind: OCIRepository, spec: {url: 'oci://registry.example.com/charts/flux-instance'}},
        dependsOn: [{name: operator}], values: {instance: {
          sync: {name: fleet, url: 'https://git.example.com/fleet', path: root},
          kustomize: {patches: [
            {target: {kind: Deployment}, patch: '[{"op": "remove", "path": "/spec/template"}]'},
            {target: {kind: Kustomization}, patch: '{"spec": {"postBuild": {"substitute": {"zone": "east"}}}}'}]}}}"#;
    let operator = "chart: {spec: {chart: flux-operator, sourceRef: {kind: HelmRepository, name: charts}}}";
    let documents = [
        format_object("v1", "ServiceAccount", &format!("flux-system/source-controller, {labels}"), ""),
        format_object("v1", "ServiceAccount", "flux-system/own, labels: {app.kubernetes.io/part-of: flux}", ""),
        format_flux("source", "HelmRepository", "charts", "url: 'oci://registry.example.com/charts', type: oci"),
        format_flux("source", "OCIRepository", "flux", "url: 'oci://registry.example.com/flux-manifests'"),
        format_flux("kustomize", "Kustomization", "flux", "sourceRef: {kind: OCIRepository, name: flux}"),
        format_kustomization("installer", "dependsOn: [{name: first}, {name: second}, {name: flux-system}]"),
        format_kustomization("first", ""),
        format_kustomization("second", ""),
        format_config_map("shop/zone", "${zone}"),
    ];
    let releases = format_flux("helm", "HelmRelease", "instance", instance)
        + &format_flux("helm", "HelmRelease", "operator", operator);
    let files = [
        ("installer/all.yaml", &*releases),
        ("first/one.yaml", &format_config_map("shop/first", "x")),
        ("second/one.yaml", &format_config_map("shop/second", "x")),
    ];
    let plan = create_repo(&documents, &files).plan();
    assert_eq!(list_objects(&plan), ["ConfigMap/first", "ConfigMap/second", "ConfigMap/zone", "ServiceAccount/own"]);
    assert_eq!(get_value(&plan, "zone"), "east");
    assert_eq!(plan.0.warnings().to_string(), "");
}

#[test]
fn unsupported_fields_are_reported_in_the_users_file() {
    let format_consumer = |name: &str, kind: &str| {
        format_flux("kustomize", "Kustomization", name, &format!("sourceRef: {{kind: {kind}, name: {name}}}"))
    };
    let filtered = "url: 'oci://registry.example.com/a', ref: {semver: '*', semverFilter: rc}";
    let cases = [
        (format_consumer("bucket", "Bucket"), "error", "a Bucket is not supported as a source"),
        (format_consumer("absent", "GitRepository"), "error", "has the GitRepository flux-system/absent"),
        (format_consumer("external", "ExternalArtifact"), "error", "has the ExternalArtifact flux-system/external"),
        (
            format_kustomization("remote", "kubeConfig: {secretRef: {name: a}}"),
            "error",
            "`kubeConfig` is not supported",
        ),
        (format_kustomization("typed", "postBuild: {substitute: {a: 1}}"), "error", "`a` must be a string"),
        (format_release("twice", "chartRef: {kind: HelmChart, name: a}"), "error", "exactly one of `chart` and"),
        (format_with_spec("fluxcd.controlplane.io/v1", "ResourceSet", "shop/a", ""), "error", "a ResourceSet is not"),
        (
            format_flux("source", "OCIRepository", "rc", filtered) + &format_consumer("rc", "OCIRepository"),
            "error",
            "`semverFilter` is not supported",
        ),
        (format_flux("source", "OCIRepository", "signed", "verify: {provider: cosign}"), "warning", "no signature is"),
        (format_flux("source", "GitRepository", "paused", "suspend: true"), "warning", "`suspend` is not supported"),
        (format_flux("notification", "Alert", "a", ""), "warning", "Flux's Alert is not supported"),
        (format_flux("image", "ImagePolicy", "a", ""), "warning", "Flux's ImagePolicy is not supported"),
        (format_release("tested", "test: {enable: true}"), "warning", "the chart's tests are not run"),
    ];
    let repo = create_repo(&[format_config_map("shop/one", "x")], &[]);
    for (index, (documents, ..)) in cases.iter().enumerate() {
        repo.write(&format!("root/case-{index}.yaml"), documents);
    }
    let report = repo.run("check -o json").parse_json();
    let diagnostics = report["diagnostics"].as_array().unwrap();
    assert_eq!(diagnostics.len(), cases.len(), "{report:#}");
    for (index, (_, severity, expected)) in cases.iter().enumerate() {
        let found = diagnostics.iter().find(|diagnostic| diagnostic["message"].as_str().unwrap().contains(expected));
        let found = found.unwrap_or_else(|| panic!("no diagnostic has {expected:?}: {report:#}"));
        assert_eq!([&found["severity"], &found["file"]], [*severity, &format!("root/case-{index}.yaml")]);
    }
}
