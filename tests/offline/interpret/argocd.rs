//! Argo CD's Applications, through the offline commands.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    apps::{
        format_app, format_config_map,
        sources::{Fixture, HOST, run_git},
    },
    support::{assert_contains, format_fleet_with, format_object, format_with_spec},
};

/// The `repoURL` field for the fleet repository.
const FLEET: &str = "repoURL: 'https://git.example.com/platform/fleet'";
const IN_CLUSTER: &str = "destination: {name: in-cluster, namespace: shop}";

fn format_application(id: &str, spec: &str) -> String {
    format_with_spec("argoproj.io/v1alpha1", "Application", id, &format!("project: default, {spec}"))
}

/// A fleet whose root App interprets `applications` on the clusters `a` and `b`. It has the chart `chart`, which prints
/// its values, and the directory `plain`.
fn create_fixture(applications: &[String]) -> Fixture {
    let fixture = Fixture::new();
    let root = "path: root, namespace: argocd, interpret: [argocd], clusters: {clusterNames: [a, b]}";
    let data = "data: {values: {{ toJson .Values | quote }}, release: '{{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Minor }}'}";
    for (path, text) in [
        ("clusters.yaml", format_fleet_with(["", "", "values: {server: 'https://c.example.com/'}"])),
        ("muster.yaml", format_app("root", root)),
        ("root/applications.yaml", applications.concat()),
        ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}".into()),
        ("chart/templates/values.yaml", format_object("v1", "ConfigMap", "'{{ .Release.Name }}'", data)),
        ("plain/settings.yaml", format_config_map("settings", "plain")),
    ] {
        fixture.repo.write(path, &text);
    }
    fixture
}

/// The output of `muster render`.
struct Rendered {
    objects_by_cluster: Value,
    warnings: String,
}

impl Rendered {
    #[track_caller]
    fn from_fixture(fixture: &Fixture) -> Self {
        let output = fixture.run("render -o json");
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
        Self { objects_by_cluster: output.parse_json(), warnings: output.stderr }
    }

    fn iter_objects(&self, cluster: &str) -> impl Iterator<Item = (String, &Value)> {
        self.objects_by_cluster[cluster].as_array().unwrap().iter().map(|object| {
            let fields = [&object["kind"], &object["metadata"]["namespace"], &object["metadata"]["name"]];
            (Vec::from_iter(fields.into_iter().filter_map(Value::as_str)).join("/"), object)
        })
    }

    /// The sorted ids of the objects on `cluster`, each as `Kind/namespace/name`.
    fn list_ids(&self, cluster: &str) -> Vec<String> {
        let mut ids = Vec::from_iter(self.iter_objects(cluster).map(|(id, _)| id));
        ids.sort();
        ids
    }

    #[track_caller]
    fn get_object(&self, cluster: &str, id: &str) -> &Value {
        let found = self.iter_objects(cluster).find(|(other_id, _)| other_id == id);
        found.unwrap_or_else(|| panic!("no {id} in {:?}", self.list_ids(cluster))).1
    }

    /// The values that the release `name` of `chart` gets on the cluster `a`.
    #[track_caller]
    fn get_values(&self, name: &str) -> Value {
        let object = self.get_object("a", &format!("ConfigMap/shop/{name}"));
        serde_json::from_str(object["data"]["values"].as_str().unwrap()).unwrap()
    }
}

#[test]
fn the_example_passes_check_and_each_cluster_gets_its_applications() {
    let fixture = Fixture::new();
    let checkout = &fixture.repo.checkout;
    fixture.repo.remove("clusters.yaml");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/argocd/.");
    assert!(Command::new("cp").arg("-R").arg(example).arg(checkout.path()).status().unwrap().success());
    run_git(checkout.path(), &format!("remote set-url origin {HOST}/platform/gitops.git"));
    let check = fixture.run("check --strict");
    assert_eq!(check.exit_code, 0, "{}", check.stderr);
    let rendered = Rendered::from_fixture(&fixture);
    assert_eq!(rendered.list_ids("staging"), ["Deployment/shop/web", "Namespace/shop", "ResourceQuota/shop/pods"]);
    let get_container = |cluster, id| &rendered.get_object(cluster, id)["spec"]["template"]["spec"]["containers"][0];
    assert_eq!(get_container("staging", "Deployment/shop/web")["image"], "nginx:1.30");
    assert_eq!(get_container("production", "Deployment/shop/web")["image"], "nginx:1.29");
    assert_eq!(get_container("production", "Deployment/shop/worker")["args"][1], "shop-orders");
    assert_contains(fixture.run("explain . app/argocd/worker").stdout, "Deployment shop/worker");
    checkout.commit();
    fixture.repo.write("values/worker.yaml", "replicas: 3");
    assert_contains(fixture.run("diff").stdout, "2 -> 3 on production");
}

#[test]
fn a_destination_is_a_cluster_or_each_cluster_of_the_parent() {
    let destinations = [
        ("local-name", "name: in-cluster"),
        ("local-server", "server: 'https://kubernetes.default.svc/'"),
        ("name", "name: b"),
        ("server", "server: 'https://c.example.com'"),
    ];
    let mut applications = Vec::from_iter(destinations.map(|(name, field)| {
        format_application(
            name,
            &format!("source: {{{FLEET}, path: plain}}, destination: {{{field}, namespace: {name}}}"),
        )
    }));
    applications
        .push(format_application("parent", &format!("source: {{{FLEET}, path: ./parent/}}, destination: {{name: c}}")));
    let fixture = create_fixture(&applications);
    fixture.repo.write("parent/Chart.yaml", "{apiVersion: v2, name: parent, version: 1.0.0}");
    let spec = format!("source: {{{FLEET}, path: plain}}, destination: {{name: in-cluster}}");
    fixture.repo.write("parent/templates/child.yaml", &format_application("argocd/{{ .Release.Name }}-child", &spec));
    let rendered = Rendered::from_fixture(&fixture);
    for (cluster, namespaces) in [
        ("a", &["local-name", "local-server"][..]),
        ("b", &["local-name", "local-server", "name"]),
        ("c", &["default", "server"]),
    ] {
        let expected = Vec::from_iter(namespaces.iter().map(|namespace| format!("ConfigMap/{namespace}/settings")));
        assert_eq!(rendered.list_ids(cluster), expected);
    }
}

#[test]
fn helm_fields_have_the_precedence_of_argo_cd() {
    let format_release = |name, helm: &str| {
        format_application(name, &format!("{IN_CLUSTER}, source: {{{FLEET}, path: chart, helm: {{{helm}}}}}"))
    };
    let fixture = create_fixture(&[
        format_release(
            "layers",
            "valueFiles: [first.yaml, /values/$ARGOCD_APP_NAME.yaml, absent.yaml], ignoreMissingValueFiles: true, \
             values: '{c: inline, d: inline}', fileParameters: [{name: file, path: ../values/text}], parameters: [\
             {name: d, value: 'x,y'}, {name: number, value: '1'}, {name: text, value: '1', forceString: true}, \
             {name: env, value: '$$${ARGOCD_APP_NAMESPACE} $ARGOCD_APP_SOURCE_PATH $ARGOCD_APP_PROJECT_NAME'}]",
        ),
        format_release(
            "object",
            "releaseName: renamed, namespace: other, kubeVersion: v1.31.2+k3s1, values: 'a: 1', valuesObject: {b: 2}",
        ),
        format_application(
            "sources",
            &format!(
                "{IN_CLUSTER}, sources: [{{repoURL: '{HOST}/team/values', ref: values}}, \
                 {{{FLEET}, path: chart, helm: {{valueFiles: [$values/env/values.yaml]}}}}, {{{FLEET}, path: plain}}, \
                 {{repoURL: '{HOST}/team/values', path: override}}]"
            ),
        ),
    ]);
    fixture.repo.write("chart/first.yaml", "{a: first, b: first}");
    fixture.repo.write("values/layers.yaml", "{b: second, c: second}");
    fixture.repo.write("values/text", "content");
    let settings = format_config_map("settings", "last source");
    fixture.push("team/values", &[("env/values.yaml", "a: remote"), ("override/settings.yaml", &settings)]);
    let rendered = Rendered::from_fixture(&fixture);
    assert_eq!(
        rendered.get_values("layers"),
        json!({
            "a": "first", "b": "second", "c": "inline", "d": "x,y", "number": 1, "text": "1", "file": "content",
            "env": "$shop chart default",
        })
    );
    assert_eq!(rendered.get_values("renamed"), json!({"b": 2}));
    assert_eq!(rendered.get_object("a", "ConfigMap/shop/renamed")["data"]["release"], "other 31");
    assert_eq!(rendered.get_values("sources"), json!({"a": "remote"}));
    assert_eq!(rendered.get_object("a", "ConfigMap/shop/settings")["data"]["value"], "last source");
}

#[test]
fn kustomize_and_directory_fields_change_the_build() {
    let kustomize = "namePrefix: x-, namespace: other, images: ['nginx=web:$ARGOCD_APP_NAME'], \
                     replicas: [{name: web, count: '3'}], commonLabels: {app-name: $ARGOCD_APP_NAME}, \
                     labelWithoutSelector: true, commonAnnotations: {literal: $ARGOCD_APP_NAME}";
    let format_source =
        |name, fields: &str| format_application(name, &format!("{IN_CLUSTER}, source: {{{FLEET}, {fields}}}"));
    let fixture = create_fixture(&[
        format_source("edited", &format!("path: web, kustomize: {{{kustomize}}}")),
        format_source("defaults", "path: web, directory: {recurse: false}, helm: {}"),
        format_source("tree", "path: tree, directory: {recurse: true, exclude: '*/b.yaml'}"),
    ]);
    let pod = "{metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: nginx}]}}";
    let spec = format!("selector: {{matchLabels: {{app: web}}}}, template: {pod}");
    fixture.repo.write("web/kustomization.yaml", "resources: [../shared/web.yaml]");
    fixture.repo.write("shared/web.yaml", &format_with_spec("apps/v1", "Deployment", "web", &spec));
    for (path, name, value) in [("a", "a", "first"), ("nested/a", "a", "last"), ("nested/b", "b", "excluded")] {
        fixture.repo.write(&format!("tree/{path}.yaml"), &format_config_map(name, value));
    }
    let rendered = Rendered::from_fixture(&fixture);
    assert_eq!(rendered.list_ids("a"), ["ConfigMap/shop/a", "Deployment/other/x-web", "Deployment/shop/web"]);
    assert_eq!(rendered.get_object("a", "ConfigMap/shop/a")["data"]["value"], "last");
    assert_contains(&rendered.warnings, "is declared twice");
    let Value::Object(edited) = rendered.get_object("a", "Deployment/other/x-web") else { unreachable!() };
    assert_eq!(edited["metadata"]["labels"], json!({"app-name": "edited"}));
    assert_eq!(edited["metadata"]["annotations"], json!({"literal": "$ARGOCD_APP_NAME"}));
    assert_eq!(edited["spec"]["replicas"], 3);
    assert_eq!(edited["spec"]["template"]["spec"]["containers"][0]["image"], "web:edited");
}

#[test]
fn a_target_revision_selects_a_version_and_resolves_in_parameters() {
    let fixture = create_fixture(&[]);
    let template = fixture.repo.read("chart/templates/values.yaml");
    let mut commits = Vec::new();
    for reference in ["tag v1.0.0", "tag v1.2.0", "branch stable", "tag web/v2.0.0"] {
        let chart = format!("{{apiVersion: v2, name: chart, version: 1.0.{}}}", commits.len());
        let repository = fixture.push("team/chart", &[("Chart.yaml", &chart), ("templates/values.yaml", &template)]);
        run_git(repository.path(), reference);
        commits.push(run_git(repository.path(), "rev-parse HEAD"));
    }
    let cases = [
        ("HEAD", 3),
        ("stable", 2),
        ("v1.0.0", 0),
        ("'1.*'", 1),
        ("v2.0.0, tagPrefix: web/", 3),
        (&format!("'{}'", commits[1]), 1),
    ];
    let helm = "helm: {parameters: [{name: commit, value: 'at $ARGOCD_APP_REVISION $ARGOCD_APP_REVISION_SHORT'}]}";
    let mut applications =
        format_application("fleet", &format!("{IN_CLUSTER}, source: {{{FLEET}, path: chart, {helm}}}"));
    for (index, (revision, _)) in cases.iter().enumerate() {
        let source = format!("repoURL: '{HOST}/team/chart', path: ., targetRevision: {revision}, {helm}");
        applications += &format_application(&format!("case-{index}"), &format!("{IN_CLUSTER}, source: {{{source}}}"));
    }
    fixture.repo.write("root/applications.yaml", &applications);
    fixture.repo.checkout.commit();
    let rendered = Rendered::from_fixture(&fixture);
    let format_expected = |commit: &str| json!({"commit": format!("at {commit} {commit:.7}")});
    for (index, (revision, commit_index)) in cases.into_iter().enumerate() {
        assert_eq!(
            rendered.get_values(&format!("case-{index}")),
            format_expected(&commits[commit_index]),
            "{revision}"
        );
    }
    assert_eq!(rendered.get_values("fleet"), format_expected(&run_git(fixture.repo.checkout.path(), "rev-parse HEAD")));
}

#[test]
fn managed_namespace_metadata_yields_to_a_manifest() {
    let format_managing = |namespace: &str, path: &str, options: &str| {
        let policy =
            format!("syncPolicy: {{syncOptions: [{options}], managedNamespaceMetadata: {{labels: {{by: policy}}}}}}");
        let destination = format!("destination: {{name: a, namespace: {namespace}}}");
        format_application(namespace, &format!("{destination}, source: {{{FLEET}, path: {path}}}, {policy}"))
    };
    let fixture = create_fixture(&[
        format_managing("managed", "plain", "CreateNamespace=true"),
        format_managing("inactive", "plain", ""),
        format_managing("declared", "namespaces", "CreateNamespace=true"),
        format_managing("another", "plain", "CreateNamespace=true"),
    ]);
    let namespaces = ["declared", "another"]
        .map(|name| format_object("v1", "Namespace", &format!("{name}, labels: {{by: manifest}}"), ""));
    fixture.repo.write("namespaces/all.yaml", &namespaces.concat());
    let rendered = Rendered::from_fixture(&fixture);
    for (name, expected) in [("managed", "policy"), ("declared", "manifest"), ("another", "manifest")] {
        assert_eq!(rendered.get_object("a", &format!("Namespace/{name}"))["metadata"]["labels"]["by"], expected);
    }
    assert_eq!(rendered.get_object("a", "Namespace/managed")["metadata"]["annotations"]["muster.dev/prune"], "keep");
    assert!(!rendered.list_ids("a").contains(&"Namespace/inactive".into()));
    assert_contains(rendered.warnings, "no effect without the sync option `CreateNamespace=true`");
}

#[test]
fn the_installation_is_left_out_and_unsupported_settings_are_named() {
    let fixture = create_fixture(&[
        format_object("v1", "Namespace", "argocd", ""),
        format_object("v1", "ServiceAccount", "argocd-server, labels: {app.kubernetes.io/part-of: argocd}", ""),
        format_object("v1", "Secret", "repository, labels: {argocd.argoproj.io/secret-type: repository}", ""),
        format_object("v1", "ConfigMap", "argocd-cm", "data: {kustomize.buildOptions: --enable-helm}"),
        format_with_spec("argoproj.io/v1alpha1", "WorkflowTemplate", "shop/build", "entrypoint: main"),
    ]);
    let rendered = Rendered::from_fixture(&fixture);
    assert_eq!(rendered.list_ids("a"), ["Namespace/argocd", "WorkflowTemplate/shop/build"]);
    assert_eq!(rendered.warnings, "");

    fixture.repo.edit("root/applications.yaml", "--enable-helm", "--enable-helm --enable-exec");
    let annotations = "annotations: {argocd-image-updater.argoproj.io/image-list: web, \
                       notifications.argoproj.io/subscribe.on-deployed.slack: shop}";
    let spec = format!("{IN_CLUSTER}, sourceHydrator: {{drySource: {{{FLEET}, path: plain}}}}");
    fixture.repo.write("root/web.yaml", &format_application(&format!("web, {annotations}"), &spec));
    let rendered = Rendered::from_fixture(&fixture);
    assert_eq!(rendered.get_object("a", "ConfigMap/shop/settings")["data"]["value"], "plain");
    for expected in
        ["runs without --enable-exec", "Image Updater", "notifications are not sent", "`syncSource`", "root/web.yaml:4"]
    {
        assert_contains(&rendered.warnings, expected);
    }
}

#[test]
fn an_invalid_or_unsupported_application_fails_alone_at_its_line() {
    let fixture =
        create_fixture(&[format_application("valid", &format!("{IN_CLUSTER}, source: {{{FLEET}, path: plain}}"))]);
    fixture.repo.write("jsonnet/main.jsonnet", "[]");
    fixture.repo.checkout.commit();
    let format_source = |fields: &str| format!("{IN_CLUSTER}, source: {{{FLEET}, {fields}}}");
    let format_destination = |fields: &str| format!("destination: {{{fields}}}, source: {{{FLEET}, path: plain}}");
    let cases = [
        (format_source("path: plain, plugin: {name: vault}"), "plugins are not supported"),
        (format_source("path: plain, directory: {jsonnet: {libs: [vendor]}}"), "Jsonnet is not supported"),
        (format_source("path: jsonnet"), "jsonnet/main.jsonnet"),
        (format_source("path: absent"), "`absent` does not exist"),
        (format_source("path: /plain"), "must be relative"),
        (format_source("targetRevision: main"), "needs a `path` or a `chart`"),
        (format_source("path: plain, targetRevision: '1.*', tagPrefix: web/"), "`tagPrefix` is supported only"),
        (format_source("chart: web, targetRevision: HEAD"), "is neither exact"),
        (format_source("path: chart, helm: {values: '[1]'}"), "`values` must hold a map"),
        (format_source("path: chart, helm: {parameters: [{name: a, value: 1}]}"), "`value` must be a string"),
        (format_source("path: chart, helm: {valueFiles: [absent.yaml]}"), "absent.yaml"),
        (
            format_source("path: chart, helm: {skipCrds: true}, directory: {recurse: true}"),
            "both `helm` and `directory`",
        ),
        (format!("{IN_CLUSTER}, sources: [{{{FLEET}, ref: x}}, {{{FLEET}, ref: x}}]"), "has the `ref` x too"),
        (
            format!("{IN_CLUSTER}, sourceHydrator: {{hydrateTo: {{targetBranch: next}}}}"),
            "`hydrateTo` is not supported",
        ),
        (
            format!("{IN_CLUSTER}, source: {{repoURL: 'https://me:hunter2@example.com/a', path: .}}"),
            "must not contain a password",
        ),
        (format_destination("name: d"), "no Cluster is named `d`"),
        (format_destination("server: 'https://d.example.com'"), "`spec.values.server`"),
        (format_destination("name: a, server: 'https://c.example.com'"), "both a `name` and a `server`"),
    ];
    for (index, (spec, _)) in cases.iter().enumerate() {
        fixture.repo.write(&format!("root/case-{index}.yaml"), &format_application(&format!("case-{index}"), spec));
    }
    fixture.repo.write("plain/settings.yaml", &format_config_map("settings", "changed"));
    let output = fixture.run("render --cluster a");
    assert_eq!(output.exit_code, 1);
    assert_contains(&output.stdout, "value: changed");
    for (index, (_, expected)) in cases.iter().enumerate() {
        let location = format!("--> root/case-{index}.yaml:5");
        let error = output.stderr.split("\nerror").find(|error| error.contains(&location));
        assert_contains(error.unwrap_or_else(|| panic!("no {location} in {}", output.stderr)), expected);
    }
}
