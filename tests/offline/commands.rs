//! `init`, `check`, `render`, `explain`, `federate`, `schema` and `completions`.

use serde_json::json;

use crate::support::*;

fn create_starter(dialect: &str) -> Checkout {
    let checkout = Checkout::from_files(&[]);
    assert_eq!(checkout.run(&format!("init . --dialect {dialect}")).exit_code, 0);
    checkout
}

#[test]
fn init_writes_a_clean_repository_in_either_dialect_and_overwrites_nothing() {
    let [karmada, kubefed] = ["karmada", "kubefed"].map(create_starter);
    for checkout in [&karmada, &kubefed] {
        assert_eq!(checkout.run("check . --strict").stderr, "2 objects for 2 clusters: 0 errors, 0 warnings\n");
    }
    let rendered = karmada.run("render . -o json").parse_json();
    assert_eq!(rendered, kubefed.run("render . -o json").parse_json());
    assert_eq!([&rendered["eu-1"][1]["spec"]["replicas"], &rendered["us-1"][1]["spec"]["replicas"]], [1, 2]);
    assert_eq!(karmada.run("init .").exit_code, 2);
}

#[test]
fn a_directory_without_manifests_fails_a_strict_check() {
    let output = Checkout::from_files(&[]).run("check . --strict");
    assert!(output.exit_code == 1 && output.stderr.contains("no YAML or JSON file"), "{}", output.stderr);
}

#[test]
fn the_exit_code_distinguishes_a_failed_check_from_a_usage_error() {
    let checkout = Checkout::from_files(&[format_fleet(), format_deployment("web", 1)]);
    let run_commands =
        |commands: &[&str]| commands.iter().map(|command| checkout.run(command).exit_code).collect::<Vec<_>>();
    assert_eq!(
        run_commands(&[
            "check .",
            "check . --strict",
            "check absent",
            "render . --cluster z",
            "explain . deploy/wbe",
            "diff . --base HEAD"
        ]),
        [0, 1, 2, 2, 1, 2]
    );
    checkout.write("bad.yaml", "a: [");
    assert_eq!(run_commands(&["check .", "render .", "explain . deploy/web"]), [1, 1, 1]);
    let report = checkout.run("check . -o json").parse_json();
    assert_eq!(
        (&report["ok"], &report["diagnostics"][0]["file"], &report["diagnostics"][0]["line"]),
        (&json!(false), &json!("bad.yaml"), &json!(1))
    );
    assert_eq!(checkout.run("render .").stdout, "");
}

#[test]
fn render_prints_the_same_objects_in_every_format() {
    let checkout = create_starter("karmada");
    let objects = checkout.run("render . -o json").parse_json()["eu-1"].take();
    let parse_yaml = |bytes: &[u8]| json!(muster_manifests::yaml::from_slice(bytes).unwrap());
    assert_eq!(parse_yaml(checkout.run("render . --cluster eu-1").stdout.as_bytes()), objects);
    checkout.run("render . --out .out");
    checkout.run("render . --out .out -o json");
    let read_output_file = |name| parse_yaml(&std::fs::read(checkout.path().join(".out").join(name)).unwrap());
    assert_eq!((&read_output_file("eu-1.yaml"), &read_output_file("eu-1.json")[0]["items"]), (&objects, &objects));
    assert_eq!(
        Checkout::from_files(&[format_fleet()]).run("render . -o json").parse_json(),
        json!({"a": [], "b": [], "c": []})
    );
}

#[test]
fn explain_traces_placement_shares_and_overrides_to_their_lines() {
    let checkout = create_starter("karmada");
    checkout.write("lab.yaml", format_native("Cluster", "lab", ""));
    assert_eq!(
        checkout.run("explain . deployment/hello --without us-1").stdout,
        "\
Deployment hello/hello  (apps/hello.yaml:7)
  placed by PropagationPolicy hello/hello  (apps/hello.yaml:26)
  divided by PropagationPolicy hello/hello  (apps/hello.yaml:26)
  replicas: 3 divided by weight; fails over

eu-1: 1 replica (weight 1)
  matches the policy's cluster affinity
  without us-1: 3 replicas
  /spec/template/spec/containers/0/env/0/value = \"Bonjour\"  by OverridePolicy hello/hello  (apps/hello.yaml:60)

us-1: 2 replicas (weight 2)
  matches the policy's cluster affinity
  lost

lab: not placed
  the cluster has no label env, and the selector requires env=prod
"
    );
}

#[test]
fn explain_gives_each_cluster_its_own_line_and_hides_secrets() {
    let entry = |cluster: &str| {
        format!("  - {{clusterName: {cluster}, clusterOverrides: [{{path: /stringData, value: {{key: hunter2}}}}]}}\n")
    };
    let spec = format!("spec:\n  placement: {{clusterSelector: {{}}}}\n  overrides:\n{}{}", entry("a"), entry("b"));
    let checkout = Checkout::from_files(&[
        format_fleet(),
        format_object("types.kubefed.io/v1beta1", "FederatedSecret", "db", &spec),
    ]);
    let explained = checkout.run("explain . FederatedSecret/default/db -o json").parse_json();
    assert_eq!([0, 1].map(|cluster| explained["clusters"][cluster]["overrides"][0]["origin"]["line"].clone()), [8, 9]);
    assert_eq!(explained["clusters"][0]["overrides"][0]["value"], json!({"key": "(hidden)"}));
}

#[test]
fn federated_objects_render_like_their_plain_originals() {
    let checkout = Checkout::from_files(&[format_fleet()]);
    let plain = [
        format_object("v1", "Namespace", "shop", ""),
        format_object("rbac.authorization.k8s.io/v1", "ClusterRole", "reader", "rules: []"),
        format_with_spec("v1", "Service", "shop/web, annotations: {team: shop}", "clusterIP: None"),
        format_with_spec("example.com/v2", "Widget", "shop/w", "size: 1"),
    ];
    let pod = format_object("v1", "Pod", "shop/web-1, ownerReferences: [{controller: true}]", "");
    checkout.write(
        ".plain/all.yaml",
        plain.concat().replace("spec: {clusterIP: None}", "spec: {clusterIP: None}\nstatus: {}") + &pod,
    );
    checkout.write("federated.yaml", checkout.run("federate .plain/all.yaml --cluster b").stdout);
    let expected = muster_manifests::yaml::from_slice(plain.concat().as_bytes()).unwrap();
    assert_eq!(checkout.run("render . -o json").parse_json(), json!({"a": [], "b": expected, "c": []}));
}

#[test]
fn schemas_and_completions_describe_the_program() {
    let checkout = Checkout::from_files(&[]);
    let split = checkout.run("schema Split").parse_json();
    assert_eq!(split["properties"]["kind"], json!({"const": "Split"}));
    let group = &split["properties"]["spec"]["properties"]["groups"]["items"];
    assert_eq!(
        (&group["properties"]["standby"]["type"], &group["additionalProperties"]),
        (&json!("boolean"), &json!(false))
    );
    assert_eq!(checkout.run("schema").parse_json()["allOf"].as_array().unwrap().len(), 20);
    assert_contains(checkout.run("completions bash").stdout, "--without");
}

#[test]
fn the_examples_in_the_manual_are_valid() {
    let pages = [
        include_str!("../../docs/kinds.md"),
        include_str!("../../docs/karmada.md"),
        include_str!("../../docs/kubefed.md"),
    ];
    let examples: Vec<_> = pages
        .iter()
        .flat_map(|page| page.split("```yaml\n").skip(1))
        .map(|rest| rest.split("```").next().unwrap().to_owned())
        .collect();
    assert_eq!(
        (examples.len(), plan_files(&examples).get_field("ConfigMap/settings", "eu-1", "/data/currency")),
        (7, json!("EUR"))
    );
}

#[test]
fn federate_reads_a_list_as_an_api_server_returns_it() {
    let checkout =
        Checkout::from_files(&["{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: one}}]}".into()]);
    assert_contains(checkout.run("federate 0.yaml").stdout, "ConfigMap");
}
