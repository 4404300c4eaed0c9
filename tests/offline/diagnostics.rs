//! The locations, hints and redaction of errors and warnings.

use crate::support::*;

const INVALID_MANIFESTS: &str = "\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replcas: 2
  futureField: true
  template:
    spec:
      containers:
        - name: main
          env:
            - name: PORT
              value: 8080
---
a: b: c
---
apiVersion: types.kubefed.io/v1beta1
kind: FederatedConfigMap
metadata:
  name: settings
spec:
  placment: {}
";

#[test]
fn one_run_reports_every_error_with_its_line() {
    let failing = format_federated(
        "ConfigMap",
        "x",
        "placement: {clusterSelector: {}}, overrides: [{clusterName: a, clusterOverrides: [{path: /data/x}]}]",
    );
    let diagnostics = get_diagnostics(&[format_fleet(), INVALID_MANIFESTS.to_owned(), failing]);
    assert_eq!(
        diagnostics.iter().map(|diagnostic| format!("{:?} {diagnostic}", diagnostic.severity)).collect::<Vec<_>>(),
        [
            "Error 1.yaml:6: Deployment web: unknown field `replcas`",
            "Error 1.yaml:14: Deployment web: `value` must be a string, not a number",
            "Error 1.yaml:16: invalid YAML: mapping values are not allowed in this context",
            "Error 1.yaml:23: FederatedConfigMap settings: unknown field `placment`",
            "Error 2.yaml:5: ConfigMap default/x: this override fails for a: `/data` does not exist",
            "Warning 1.yaml:7: Deployment web: unknown field `futureField`",
        ]
    );
    let first = "error: Deployment web: unknown field `replcas`\n --> 1.yaml:6:3\n  |\n6 |   replcas: 2\n  |   ^^^^^^^\n  |\n  = help: did you mean `replicas`?\n";
    assert_contains(diagnostics.render(false), first);
}

#[test]
fn a_damaged_header_is_an_error_and_never_a_deletion() {
    let claim = "apiVersion: v1\nkind: PersistentVolumeClaim\nmetadata:\n  name: data\n";
    for (from, to, hint) in [
        ("apiVersion", "piVersion", "did you mean `apiVersion`?"),
        ("kind", "Kind", "did you mean `kind`?"),
        ("Claim", "Clam", "did you mean `PersistentVolumeClaim`?"),
        ("Volume", "Ｖｏｌｕｍｅ", "in ASCII and without spaces"),
        ("v1", "apps/v1", "did you mean `v1`?"),
        ("apiVersion: v1\nkind: PersistentVolumeClaim\n", "", "the field `apiVersion` is missing"),
        ("  name", "name", "`metadata.name` is missing"),
        ("name: data", "name: 123", "put it in quotes"),
        ("name: data", "generateName: data-", "needs a fixed `name`"),
    ] {
        assert_contains(get_diagnostics(&[claim.replace(from, to)]).render(false), hint);
    }
    assert_contains(
        get_diagnostics(&[format_with_spec("policy.karmda.io/v1alpha1", "PropagationPolicy", "x", "")]).render(false),
        "did you mean `policy.karmada.io/v1alpha1`?",
    );
    assert_contains(get_diagnostics(&[format_native("Splt", "x", "")]).render(false), "did you mean `Split`?");
    plan_files(&["stages: [test]\n".to_owned()]).assert_warning("0.yaml:1: this document has neither");
}

#[test]
fn a_duplicate_key_is_a_warning_and_a_missing_separator_is_an_error() {
    let settings = |name| format_object("v1", "ConfigMap", name, "data:\n  a: one\n  a: two");
    plan_files(&[settings("x")]).assert_warning("0.yaml:7: this key is repeated");
    assert_rejected(
        &[settings("x") + &settings("z").replace("---\n", "")],
        "0.yaml:9: the document has a second `kind`",
    );
}

#[test]
fn unsupported_fields_and_kinds_cause_warnings() {
    let plan = plan_files(&[
        format_fleet() + &format_deployment("web", 1),
        format_placement("clusterAffinity: {clusterNames: [a, bb]}, spreadConstraints: [{spreadByLabel: rack}]"),
        format_object("multiclusterdns.kubefed.io/v1alpha1", "DNSEndpoint", "corp", ""),
        format_with_spec("autoscaling.karmada.io/v1alpha1", "FederatedHPA", "web", ""),
        format_native("Split", "x", "resources: [{name: wbe}]"),
    ]);
    plan.assert_warning("1.yaml:5: no cluster named `bb`")
        .assert_warning("`spreadByLabel` is not supported")
        .assert_warning("2.yaml:3: DNSEndpoint corp: this is a controller");
    plan.assert_warning("FederatedHPA web: this kind is not supported")
        .assert_warning("Split x: it selects no object with replicas");
    assert_eq!(plan.0.resources().len(), 1);
}

#[test]
fn the_same_warning_about_many_objects_prints_once() {
    let unselected: String =
        (0..1000).map(|index| format_object("v1", "ConfigMap", &format!("x{index}"), "")).collect();
    let plan = plan_files(&[format_fleet(), unselected]);
    let output = plan.0.warnings().render(false);
    assert_eq!((plan.0.warnings().len(), output.matches("warning:").count()), (1000, 1));
    assert_contains(output, "1000 times in all");
}

#[test]
fn a_secrets_values_never_appear() {
    let secret = |rest: &str| format_object("v1", "Secret", "db", rest);
    let patch =
        "overrideRules: [{overriders: {plaintext: [{operator: ad, path: /stringData/password, value: hunter2}]}}]";
    for document in [
        secret("stringData:\n  password: hunter2: x"),
        secret("stringData:\n  password: \"hunter2"),
        secret("stringData:\n  password: *hunter2"),
        secret("stringData:\n  password: !hunter2!x y"),
        secret("stringData:\n  password: [hunter2]"),
        secret("stringData:\n  name: !!int hunter2"),
        secret("stringData:\n  key: |\n    first\n hunter2: x"),
        secret("stringData: {password: hunter2, pin: 1234}"),
        secret("stringDta: {password: hunter2}"),
        "{apiVersion: v1, knd: secret, metadata: {name: db}, data: {password: hunter2}}".to_owned(),
        r#"{"apiVersion":"v1","kind":"Secret","metadata":{"name":"a/b"},"data":{"password":"hunter2"}}"#.to_owned(),
        format_federated(
            "Secret",
            "db",
            "placement: {clusterSelector: {}}, overrides: [{clusterName: a, clusterOverrides: [{path: /data/x, value: hunter2}]}]",
        ),
        format_with_spec(KARMADA, "OverridePolicy", "x", patch),
        r#"{"apiVersion":"v1","kind":"Pod"}{"data":{"k":"hunter2"},"kind":"Secret"}"#.to_owned(),
    ] {
        let diagnostics = get_diagnostics(&[format_fleet(), document]);
        let output = diagnostics.render(true) + &serde_json::to_string(&Vec::from_iter(&diagnostics)).unwrap();
        assert!(!output.contains("hunter2") && output.contains("1.yaml"), "{output}");
    }
    assert_contains(get_diagnostics(&[secret("stringData:\n  pin: 1234")]).render(false), "6 |   pin: ********\n");
}

#[test]
fn control_characters_do_not_reach_the_terminal() {
    let output =
        get_diagnostics(&[format_native("Split", "x", "\"\\e[2Jgroups\": []"), "a: \u{1b}[2J \u{9b}2J".to_owned()])
            .render(false);
    assert!(!output.contains(['\u{1b}', '\u{9b}']), "{output:?}");
}

#[test]
fn a_long_line_is_quoted_only_around_the_error() {
    let item = |name: &str, extra_fields: &str| {
        format!(r#"{{"apiVersion":"v1","kind":"ConfigMap","metadata":{{"name":"é{name}"}}{extra_fields}}}"#)
    };
    let items: Vec<_> =
        (0..500).map(|index| item(&index.to_string(), if index == 400 { r#","dta":{}"# } else { "" })).collect();
    let output = get_diagnostics(&[format!(r#"{{"apiVersion":"v1","kind":"List","items":[{}]}}"#, items.join(","))])
        .render(false);
    assert!(output.len() < 1000 && output.contains(r#""é400"},"dta""#), "{output}");
}
