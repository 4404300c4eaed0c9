//! An App's `variables`.

use std::sync::Arc;

use serde_json::json;

use crate::apps::{Repo, format_app, format_config_map, hub::Hub};
use crate::support::{assert_contains, format_deployment, format_fleet_with, format_native, format_object};

fn create_repo(variables: &str, text: &str) -> Repo {
    Repo::from_files(&[
        ("web/app.yaml", &format_app("web", &format!("path: web, {variables}"))),
        ("web/all.yaml", text),
    ])
}

#[test]
fn only_an_app_with_the_field_is_substituted() {
    let text = [
        format_config_map("plain", "${unset:=x} $${a} $b") + "# ${comment}\n",
        format_config_map("labelled, labels: {kustomize.toolkit.fluxcd.io/substitute: disabled}", "${unset}"),
        format_config_map("annotated, annotations: {kustomize.toolkit.fluxcd.io/substitute: disabled}", "${"),
    ];
    for (variables, expected) in [("", "${unset:=x} $${a} $b"), ("variables: {}", "x ${a} $b")] {
        let plan = create_repo(variables, &text.concat()).plan();
        let values = ["plain", "labelled", "annotated"]
            .map(|name| plan.get_field(&format!("ConfigMap/{name}"), "a", "/data/value"));
        assert_eq!(values, [expected, "${unset}", "${"]);
    }
}

#[test]
fn clusters_share_one_build_and_get_typed_values() {
    let variables =
        "variables: {count: 6, version: 1.10, flag: yes, name: '${cluster.name}', tier: '${cluster.labels.tier}'}";
    let text = [
        format_deployment("web", 1).replace("replicas: 1", "replicas: '${count}'").replace("2.0", "${version}"),
        format_config_map("'in-${tier}'", "${name} ${flag}"),
        format_config_map("'hook-${tier}', annotations: {helm.sh/hook: pre-install}", ""),
    ];
    let repo = create_repo(variables, &text.concat());
    repo.write("web/kustomization.yaml", "resources: [all.yaml]");
    repo.write("split.yaml", &format_native("Split", "all", ""));
    let plan = repo.plan();
    assert_eq!(repo.count_builds(), 1);
    assert_eq!(plan.describe_placement("Deployment/web"), "a=2 b=2 c=2");
    assert_eq!(plan.get_field("Deployment/web", "a", "/spec/template/spec/containers/0/image"), "team/api:1.10");
    assert_eq!(plan.describe_placement("ConfigMap/in-prod"), "a b");
    assert_eq!(plan.get_field("ConfigMap/in-prod", "b", "/data/value"), "b yes");
    assert!(plan.get_sync_options("ConfigMap/hook-dev", "c").wave < 0);

    let explained = repo.run("explain . app/web").stdout;
    assert_contains(&explained, "  tier from ${cluster.labels.tier}  (web/app.yaml:5)\n      = \"prod\" on a, b\n");
    assert_contains(&explained, "  version = \"1.10\"  (web/app.yaml:5)");
}

#[test]
fn errors_name_the_file_the_line_and_the_variable() {
    let config_map =
        |value: &str| format_object("v1", "ConfigMap", "own", &format!("data:\n  first: x\n  second: {value}"));
    for (variables, value, expected) in [
        ("{}", "${zone}", "web/all.yaml:7: App web: for a, b, c: the variable `zone` is not set"),
        ("{}", "${cluster.name}", "web/all.yaml:7: `${cluster.…}` is substituted only in the App itself"),
        ("{}", "${a[0]}", "web/all.yaml:7: an expression that starts with `${` has an unknown operator"),
        ("{v: 3}", "${v}", "web/all.yaml:7: ConfigMap own: "),
        ("{v: 'a: b'}", "${v}", "is not valid YAML once `${v}` is substituted"),
        ("{v: '${cluster.values.x}'}", "x", "for a, b, c: `${cluster.values.x}` has no value"),
        ("{v: '${cluster.nmae}'}", "x", "did you mean `name`?"),
        ("{a-b: x}", "x", "a variable's name is"),
        ("{v: [x]}", "x", "a variable must be a string"),
        ("[v]", "x", "`variables` must be a map"),
    ] {
        create_repo(&format!("variables: {variables}"), &config_map(value)).assert_rejected(expected);
    }
}

#[test]
fn an_invalid_value_holds_back_only_its_clusters() {
    let text =
        format_object("example.com/v1", "Gadget", "own", "spec: {value: '${v}'}") + &format_config_map("fixed", "");
    let repo = create_repo("variables: {v: '${cluster.values.v}'}", &text);
    let mut hub = Hub::default();
    let mut publish = |values: [&str; 3]| {
        let specs = values.map(|value| format!("values: {{v: {value}}}"));
        repo.write("clusters.yaml", &format_fleet_with(specs.each_ref().map(String::as_str)));
        let plan = hub.read_commit(&repo).unwrap();
        (
            json!(["a", "b", "c"].map(|cluster| plan.get_field("Gadget/own", cluster, "/spec/value"))),
            hub.list_errors(),
            plan,
        )
    };
    assert_eq!(publish(["1", "'x, y'", "true"]).0, json!([1, "x, y", true]));
    let (values, errors, _) = publish(["2", "'{admin: true}'", "'x #'"]);
    assert_eq!(values, json!([2, "x, y", true]));
    assert_contains(&errors[0], "for b, c: `${v}` has a cluster's value, which YAML would read as syntax");

    let (.., before) = publish(["1", "2", "3"]);
    // A kind's definition makes the planner parse each instance again.
    repo.write(
        "type.yaml",
        &format_native("ResourceType", "gadgets", "apiVersion: example.com/v1, kind: Gadget, clusterScoped: true"),
    );
    let (values, _, after) = publish(["1", "2", "3"]);
    assert_eq!((values, after.get_resource("Gadget/own").key().namespace()), (json!([1, 2, 3]), ""));
    assert!(Arc::ptr_eq(before.get_resource("ConfigMap/fixed"), after.get_resource("ConfigMap/fixed")));
}

#[test]
fn encrypted_secrets_and_generated_values_are_kept() {
    let secret =
        Repo::from_example().read("web/overlays/prod/database.sops.yaml").replace("name: database", "name: db-${tier}");
    let repo = create_repo("variables: {tier: '${cluster.labels.tier}'}", &secret);
    let original = muster_manifests::yaml::from_slice(secret.as_bytes()).unwrap().remove(0);
    let delivered = repo.plan().get_field("Secret/db-dev", "c", "");
    assert_eq!(delivered["stringData"], original["stringData"]);
    assert_contains(&delivered["sops"]["values"], "db-${tier}");
    repo.write("web/all.yaml", &secret.replace("kind: Secret", "kind: Secret\nimmutable: ${flag:=true}"));
    repo.assert_rejected("breaks its MAC");

    repo.remove("web/all.yaml");
    repo.write("web/Chart.yaml", "{apiVersion: v2, name: web, version: 1.0.0}");
    let fields = "stringData: {url: '${tier}:{{ randAlphaNum 16 }}'}";
    repo.write("web/templates/all.yaml", &format_object("v1", "Secret", "'db-${tier}'", fields));
    let plan = repo.plan();
    assert_contains(plan.get_field("Secret/db-dev", "c", "/stringData/url"), "dev:mustergenerated");
    let generated = plan.get_sync_options("Secret/db-dev", "c").generated.unwrap();
    let values = repo.create_builder().generate_values(generated.generator, &|_| None).unwrap();
    assert!(generated.values.keys().eq(values.keys()));
}
