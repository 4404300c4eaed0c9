//! Apps that are Helm charts.

use muster_object::sync_options::ReplacePolicy;

use super::{PROGRAMS, Repo, assert_delivered, charts::ChartServer, format_app, format_config_map};
use crate::support::{CommandOutput, format_native, format_object};

fn create_chart_repo(spec: &str, template: &str) -> Repo {
    Repo::from_files(&[
        ("app.yaml", &format_app("web", &format!("path: chart, {spec}"))),
        ("chart/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}"),
        ("chart/templates/all.yaml", template),
    ])
}

#[test]
fn each_cluster_gets_what_helm_prints_for_its_values() {
    let repo = Repo::from_example();
    let output = repo.run_program(&PROGRAMS.helm, "template api charts/api -n shop --set region=us-east");
    assert_delivered(&repo.plan(), "us-1", &output);
}

#[test]
fn helms_own_starter_chart_deploys_as_helm_prints_it() {
    let repo =
        Repo::from_files(&[("app.yaml", &format_app("web", "path: web, helm: {values: {ingress: {enabled: true}}}"))]);
    repo.run_program(&PROGRAMS.helm, "create web");
    let plan = repo.plan();
    assert_delivered(
        &plan,
        "a",
        &repo.run_program(&PROGRAMS.helm, "template web web --skip-tests --set ingress.enabled=true"),
    );
    assert!(plan.0.warnings().is_empty(), "{}", plan.0.warnings());
}

#[test]
fn five_thousand_clusters_with_three_values_cost_three_builds() {
    let repo = create_chart_repo(
        "helm: {values: {size: '${cluster.labels.size}'}}",
        &format_config_map("one", "{{ .Values.size }}"),
    );
    let cluster = |n| format_native("Cluster", &format!("c{n}, labels: {{size: s{}}}", n % 3), "");
    repo.write("clusters.yaml", &(0..5000).map(cluster).collect::<String>());
    let plan = repo.plan();
    assert_eq!((repo.count_builds(), plan.get_resource("ConfigMap/one").variants().len()), (3, 3));
    assert_eq!(plan.get_field("ConfigMap/one", "c4999", "/data/value"), "s1");
}

#[test]
fn a_chart_gets_its_values_release_and_kube_version_and_includes_its_crds() {
    let template =
        "{{ .Release.Namespace }} {{ .Release.Name }} {{ .Capabilities.KubeVersion.Minor }} {{ toJson .Values }}";
    let helm =
        "releaseName: own, valuesFiles: ['values/${cluster.region},x.yaml', local.yaml], values: {c: inline, d: null}";
    let widget = format_object("example.com/v1", "Widget", "big", "");
    let repo = create_chart_repo(
        &format!("namespace: 'in-${{cluster.region}}', helm: {{{helm}}}"),
        &(format_config_map("one", template) + &widget),
    );
    repo.write("clusters.yaml", &format_native("Cluster", "a", "region: us, kubeVersion: '1.29'"));
    repo.write("chart/values.yaml", "{a: default, d: default}");
    repo.write("values/us,x.yaml", "{a: us, b: us}");
    repo.write("values/unused,x.yaml", "{a: unused}");
    repo.write("chart/local.yaml", "{b: local, c: local}");
    let crd = "spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: []}";
    repo.write(
        "chart/crds/widget.yaml",
        &format_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", crd),
    );
    let plan = repo.plan();
    assert_eq!(
        plan.get_field("ConfigMap/one", "a", "/data/value"),
        r#"in-us own 29 {"a":"us","b":"local","c":"inline"}"#
    );
    assert_eq!(plan.describe_placement("CustomResourceDefinition/widgets.example.com"), "a");
    assert_eq!(plan.get_resource("Widget/big").key().namespace(), "");
    assert!(plan.0.warnings().is_empty(), "{}", plan.0.warnings());
}

#[test]
fn hooks_get_waves_and_test_and_rollback_hooks_are_omitted() {
    let job = |name: &str, annotations: &str| {
        let pod = format!("containers: [{{name: x, image: x, envFrom: [{{configMapRef: {{name: {name}}}}}]}}]");
        format_object(
            "batch/v1",
            "Job",
            &format!("{name}, annotations: {{{annotations}}}"),
            &format!("spec: {{template: {{spec: {{{pod}}}}}}}"),
        )
    };
    let templates = [
        job("migrate", "helm.sh/hook: pre-upgrade, helm.sh/hook-weight: '-5'"),
        job("notify", "helm.sh/hook: post-install"),
        job("own", "helm.sh/hook: pre-install, muster.dev/wave: '3'"),
        job("argo", "argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: '2'"),
        job("smoke", "helm.sh/hook: test"),
        job("undo", "helm.sh/hook: pre-rollback"),
        format_config_map("migrate", ""),
        format_config_map("notify", ""),
    ];
    let plan = create_chart_repo("", &templates.concat()).plan();
    let ids = ["Job/migrate", "ConfigMap/migrate", "Job/argo", "ConfigMap/notify", "Job/own", "Job/notify"];
    assert_eq!(ids.map(|id| plan.get_sync_options(id, "a").wave), [-10005, -10005, -9998, 0, 3, 10000]);
    assert_eq!(plan.get_sync_options("Job/migrate", "a").replace, ReplacePolicy::WithDependants);
    assert_eq!(plan.assert_warning("the hook does not run on `pre-rollback`").0.resources().len(), ids.len());
}

#[test]
fn a_chart_cannot_read_the_host() {
    let repo = create_chart_repo(
        "",
        &format_config_map("one", r#"{{ getHostByName "localhost" }}{{ lookup "v1" "Namespace" "" "" | len }}"#),
    );
    let outside = repo.cache.path().join("schema.json");
    std::fs::write(&outside, "false").unwrap();
    repo.write("chart/values.schema.json", &format!(r#"{{"$ref": "file://{}"}}"#, outside.display()));
    assert_eq!(repo.plan().get_field("ConfigMap/one", "a", "/data/value"), "0");
    repo.write(
        "chart/values.schema.json",
        r#"{"$schema": "http://json-schema.org/draft-07/schema#", "required": ["size"]}"#,
    );
    repo.assert_rejected("size");
    repo.remove("chart/values.schema.json");

    repo.write(
        "chart/templates/all.yaml",
        &format_config_map("one", "{{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Major }}"),
    );
    let output = CommandOutput::from_command(
        repo.create_command("render --cluster a").env("HELM_DEBUG", "nonsense").env("HELM_NAMESPACE", "mine"),
    );
    crate::support::assert_contains(output.stdout, "value: default 1");
    repo.write("chart/templates/all.yaml", r#"{{ env "HOME" }}"#);
    repo.assert_rejected(r#"function "env" not defined"#);
    std::os::unix::fs::symlink(outside, repo.checkout.path().join("chart/away.txt")).unwrap();
    repo.assert_rejected("`away.txt` is outside the repository");
}

#[test]
fn builds_are_limited_in_time_and_output() {
    let mut repo = create_chart_repo("", "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}");
    repo.options.build_timeout = 1;
    repo.assert_rejected("helm took longer than the limit of 1 s");
    let repo = create_chart_repo("", "");
    repo.write(
        "chart/templates/all.yaml",
        &format!("{}# {{{{ repeat 34000000 \"x\" }}}}", format_config_map("one", "")),
    );
    repo.assert_rejected("helm: printed more than the limit of 32 MiB");
}

#[test]
fn dependencies_come_from_the_repository_or_by_range_or_lock() {
    let mut charts = ChartServer::new(&PROGRAMS.helm);
    charts.serve();
    let mut repo = create_chart_repo("", "");
    repo.write("credentials.txt", &charts.format_credentials());
    repo.options.fetch.chart_credentials = Some(repo.checkout.path().join("credentials.txt"));
    repo.write("library/Chart.yaml", "{apiVersion: v2, name: library, version: 1.0.0}");
    repo.write("library/templates/one.yaml", &format_config_map("one", "{{ .Chart.Name }}"));
    let api = |version| format!("{{name: api, version: '{version}', repository: 'http://{}'}}", charts.address);
    let library = "{name: library, version: 1.0.0, repository: 'file://../library'}";
    repo.edit("chart/Chart.yaml", "}", &format!(", dependencies: [{library}, {}]}}", api("1.x")));
    let output = repo.run("render --cluster a --credentials credentials.txt");
    assert!(output.stdout.contains("kind: Deployment"), "{}", output.stderr);
    repo.write("chart/Chart.lock", &format!("dependencies: [{}]", api("1.0.0")));
    let plan = repo.plan();
    assert_eq!(plan.get_field("ConfigMap/one", "a", "/data/value"), "library");
    assert_eq!(plan.describe_placement("Deployment/web"), "a=2 b=2 c=2");

    repo.edit("chart/Chart.yaml", "../library", "../../library");
    repo.assert_rejected("outside the repository");
    repo.edit("chart/Chart.yaml", "../../library", ".");
    repo.assert_rejected("form a cycle");
    repo.edit("chart/Chart.yaml", "name: library", "name: api-1.0.0/charts/nested");
    repo.assert_rejected("the name must not contain `/`");
}

#[test]
fn a_remote_chart_is_fetched_with_credentials_and_cached() {
    for url in ["http://HOST", "oci://HOST/charts"] {
        let mut repo = Repo::from_example();
        let mut charts = ChartServer::new(&PROGRAMS.helm);
        let local = repo.plan().get_field("Deployment/api", "us-1", "");
        let (from, to) = ChartServer::format_repo_replacement(&url.replace("HOST", &charts.address));
        repo.edit("apps.yaml", from, &to);
        repo.remove("charts");
        charts.serve();
        repo.options.fetch.chart_credentials = Some(repo.checkout.path().join("credentials.txt"));
        repo.write("credentials.txt", &charts.format_credentials().replace("sesame", "swordfish"));
        assert!(!repo.assert_rejected("cannot fetch api 1.0.0").contains("swordfish"));

        repo.write("credentials.txt", &charts.format_credentials());
        assert_eq!(repo.plan().get_field("Deployment/api", "us-1", ""), local);
        drop(charts);
        repo.edit("apps.yaml", "region: ", "replicas: 5\n      region: ");
        assert_eq!(repo.plan().describe_placement("Deployment/api"), "eu-1=5 us-1=5");
    }
}

#[test]
fn a_chart_finds_built_in_kinds_among_the_capabilities() {
    let api_versions = ["policy/v1/PodDisruptionBudget", "networking.k8s.io/v1/Ingress", "example.com/v1/Widget"];
    let repo = create_chart_repo(
        "",
        &format_config_map(
            "one",
            &api_versions
                .map(|api_version| format!("{{{{ .Capabilities.APIVersions.Has \"{api_version}\" }}}} "))
                .concat(),
        ),
    );
    assert_eq!(repo.plan().get_field("ConfigMap/one", "a", "/data/value"), "true true false ");
}

#[test]
fn two_releases_of_a_chart_share_its_crds_while_those_are_equal() {
    let repo = create_chart_repo("", &format_config_map("{{ .Release.Name }}", ""));
    let spec = "spec: {group: example.com, scope: Cluster, names: {kind: Widget, plural: widgets}, versions: []}";
    let crd = format_object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", spec);
    repo.write("chart/crds/widget.yaml", &crd);
    repo.write("second.yaml", &format_app("second", "path: chart"));
    assert_eq!(repo.plan().get_field("CustomResourceDefinition/widgets.example.com", "a", "/spec/scope"), "Cluster");
    repo.write("other/widget.yaml", &crd.replace("versions: []", "versions: [], preserveUnknownFields: true"));
    repo.write("third.yaml", &format_app("third", "path: other"));
    repo.assert_rejected("twice");
}

#[test]
fn an_lfs_pointer_among_build_inputs_is_rejected() {
    let repo = create_chart_repo("", &format_config_map("one", "{{ .Files.Get \"model.bin\" | b64enc }}"));
    repo.write("chart/model.bin", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n");
    repo.assert_rejected("chart/model.bin is a Git LFS pointer");
}

#[test]
fn a_tenants_charts_are_fetched_only_from_allowed_repositories() {
    let mut charts = ChartServer::new(&PROGRAMS.helm);
    charts.serve();
    let mut repo = create_chart_repo("", &format_config_map("one", ""));
    let url = format!("http://{}", charts.address);
    repo.options.fetch.chart_credentials = Some(repo.cache.path().join("credentials.yaml"));
    std::fs::write(repo.cache.path().join("credentials.yaml"), charts.format_credentials()).unwrap();
    let allow = |repo: &Repo, extra_fields: &str| {
        repo.write(
            "rule.yaml",
            &format_native(
                "Guardrail",
                "shop",
                &format!("paths: [shop, chart], onlyNamespaces: [default], {extra_fields}"),
            ),
        )
    };
    let remote = |url: &str| {
        format_app("api", &format!("helm: {{repo: '{url}', chart: api, version: 1.0.0, values: {{region: x}}}}"))
    };
    repo.write("shop/app.yaml", &remote(&url));
    for extra_fields in [String::new(), format!("onlyChartRepos: ['{url}/own']")] {
        allow(&repo, &extra_fields);
        repo.assert_rejected("is not among the `onlyChartRepos` of Guardrail shop");
    }
    repo.write("shop/app.yaml", &remote(&format!("{url}/own/%2E%2e")));
    repo.assert_rejected("must not contain `..`");
    repo.write("shop/app.yaml", &remote(&url));
    allow(&repo, &format!("onlyChartRepos: ['{url}/']"));
    assert_eq!(repo.plan().get_sync_options("Deployment/api", "a").app.unwrap(), "api");

    repo.remove("shop");
    allow(&repo, "");
    let dependency = format!("dependencies: [{{name: api, version: 1.0.0, repository: '{url}'}}]");
    repo.edit("chart/Chart.yaml", "name: web", &format!("name: web, {dependency}"));
    repo.assert_rejected("is not among the `onlyChartRepos`");
}

#[test]
fn a_duplicate_variable_in_one_clusters_build_is_merged() {
    let extra = "{{ if eq .Values.region \"eu\" }}, {name: A, value: eu}{{ end }}";
    let spec = format!("spec: {{containers: [{{name: main, image: app, env: [{{name: A, value: any}}{extra}]}}]}}");
    let repo =
        create_chart_repo("helm: {values: {region: '${cluster.region}'}}", &format_object("v1", "Pod", "web", &spec));
    let cluster = |region| format_native("Cluster", region, &format!("region: {region}"));
    repo.write("clusters.yaml", &["au", "eu"].map(cluster).concat());
    let plan = repo.plan();
    plan.assert_warning("`env` has a duplicate entry for `A`");
    for (cluster, expected) in [("au", "any"), ("eu", "eu")] {
        let variables = plan.get_field("Pod/web", cluster, "/spec/containers/0/env");
        assert_eq!(variables, serde_json::json!([{"name": "A", "value": expected}]));
    }
}
