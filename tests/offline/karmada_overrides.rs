//! Karmada's OverridePolicies.

use serde_json::{Value, json};

use crate::support::*;

const CONTAINER: &str = "/spec/template/spec/containers/0";

fn format_override_policy(kind: &str, id: &str, selector: &str, overriders: &str) -> String {
    format_with_spec(
        KARMADA,
        kind,
        id,
        &format!("resourceSelectors: [{selector}], overrideRules: [{{overriders: {{{overriders}}}}}]"),
    )
}

fn get_overridden_field(pointer: &str, parts: &[String]) -> Value {
    plan_files(&[&[format_fleet(), format_deployment("web", 1), format_placement("")], parts].concat()).get_field(
        "Deployment/web",
        "a",
        pointer,
    )
}

fn format_image_overrider(component: &str, operator: &str, value: &str) -> String {
    format!("imageOverrider: [{{component: {component}, operator: {operator}, value: '{value}'}}]")
}

#[test]
fn policies_apply_by_scope_then_rank_and_overriders_in_a_fixed_order() {
    let by_name = "{apiVersion: apps/v1, kind: Deployment, name: web}";
    let by_kind = "{apiVersion: apps/v1, kind: Deployment}";
    let args = |operator, arguments| {
        format!("argsOverrider: [{{containerName: main, operator: {operator}, value: [{arguments}]}}]")
    };
    let insert = format!("plaintext: [{{operator: add, path: {CONTAINER}/args/0, value: -q}}]");
    let container = get_overridden_field(
        CONTAINER,
        &[
            format_override_policy("OverridePolicy", "a", by_name, &format_image_overrider("Tag", "replace", "blue")),
            format_override_policy(
                "OverridePolicy",
                "b",
                by_kind,
                &[insert, args("remove", "-v, -q"), format_image_overrider("Tag", "replace", "red")].join(", "),
            ),
            format_override_policy(
                "ClusterOverridePolicy",
                "z",
                by_name,
                &[format_image_overrider("Registry", "replace", "r.io"), args("add", "--x")].join(", "),
            ),
        ],
    );
    assert_eq!(
        (&container["image"], &container["args"]),
        (&json!("r.io/team/api:blue"), &json!(["-q", "serve", "--x"]))
    );
}

#[test]
fn the_second_stage_sees_labels_that_the_first_changed() {
    let labelled = "{apiVersion: apps/v1, kind: Deployment, labelSelector: {matchLabels: {ring: one}}}";
    let second = format_override_policy(
        "OverridePolicy",
        "second",
        labelled,
        "plaintext: [{operator: add, path: /metadata/annotations/seen, value: 'yes'}]",
    );
    let first = format_override_policy(
        "ClusterOverridePolicy",
        "first",
        "",
        "labelsOverrider: [{operator: add, value: {ring: one}}]",
    );
    assert_eq!(get_overridden_field("/metadata/annotations/seen", &[second.clone(), first]), "yes");
    assert_eq!(get_overridden_field("/metadata/annotations", &[second]), Value::Null);
}

#[test]
fn image_components_are_edited_with_nothing_filled_in() {
    let digest = format!("sha256:{}", "ab".repeat(32));
    let pinned = ["x:1@", "r.io/x:1@", "x:1@", "x-x:1@", "m/n:1@"].map(|name| format!("{name}{digest}"));
    let edits = [
        ("Registry", "replace", "r.io"),
        ("Registry", "remove", ""),
        ("Repository", "add", "-x"),
        ("Repository", "replace", "m/n"),
        ("Tag", "replace", "v9"),
    ];
    for [before, after @ ..] in [
        ["nginx:1.27", "r.io/nginx:1.27", "nginx:1.27", "nginx-x:1.27", "m/n:1.27", "nginx:v9"],
        ["team/api:2.0", "r.io/team/api:2.0", "team/api:2.0", "team/api-x:2.0", "m/n:2.0", "team/api:v9"],
        [
            "localhost:5000/tool",
            "r.io/tool",
            "tool",
            "localhost:5000/tool-x",
            "localhost:5000/m/n",
            "localhost:5000/tool:v9",
        ],
        [
            "q.io:8443/a/b/c:1",
            "r.io/a/b/c:1",
            "a/b/c:1",
            "q.io:8443/a/b/c-x:1",
            "q.io:8443/m/n:1",
            "q.io:8443/a/b/c:v9",
        ],
        [&pinned[0], &pinned[1], &pinned[2], &pinned[3], &pinned[4], "x:v9"],
    ] {
        let web = format_deployment("web", 1).replace("team/api:2.0", before);
        let edit = |(component, operator, value)| {
            let plan = plan_files(&[
                format_fleet(),
                web.clone(),
                format_placement(""),
                format_override_policy("OverridePolicy", "x", "", &format_image_overrider(component, operator, value)),
            ]);
            plan.get_field("Deployment/web", "a", &format!("{CONTAINER}/image"))
        };
        assert_eq!(edits.map(edit), after);
    }
}

fn plan_embedded_override(text: &str, overriders: &str) -> TestPlan {
    plan_files(&[
        format_fleet() + &format_object("v1", "ConfigMap", "settings", &format!("data: {{cfg: {}}}", json!(text))),
        format_with_spec(KARMADA, "PropagationPolicy", "all", "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]"),
        format_override_policy("OverridePolicy", "x", "", overriders),
    ])
}

#[test]
fn embedded_json_keeps_its_order_and_spelling() {
    let plan = plan_embedded_override(
        r#"{"z": 1.50, "db": {"host": "old"}}"#,
        "fieldOverrider: [{fieldPath: /data/cfg, json: [{subPath: /db/host, operator: replace, value: a&b}, {subPath: /c, operator: add, value: true}]}],
         annotationsOverrider: [{operator: replace, value: {x: '1'}}], plaintext: [{operator: add, path: /metadata/annotations, value: {foo: bar}}]",
    );
    assert_eq!(
        plan.get_field("ConfigMap/settings", "a", "/data/cfg"),
        r#"{"z":1.50,"db":{"host":"a\u0026b"},"c":true}"#
    );
    assert_eq!(
        plan.get_field("ConfigMap/settings", "a", "/metadata"),
        json!({"name": "settings", "namespace": "default", "annotations": {"foo": "bar"}})
    );
}

#[test]
fn embedded_yaml_is_written_sorted_and_folded() {
    let long = "word ".repeat(17) + "end";
    let text = format!("# note\nk10: on\nk9: [a, {{b: '1'}}]\ntext: \"x\\ny\\n\"\nlong: {long}\n");
    let plan = plan_embedded_override(
        &text,
        "fieldOverrider: [{fieldPath: /data/cfg, yaml: [{subPath: /k9/-, operator: add, value: 'no'}]}]",
    );
    let expected =
        format!("k9:\n- a\n- b: \"1\"\n- \"no\"\nk10: true\nlong: {}\n  word end\ntext: |\n  x\n  y\n", &long[..79]);
    assert_eq!(plan.get_field("ConfigMap/settings", "a", "/data/cfg"), expected);
}

#[test]
fn a_replica_override_takes_precedence_over_the_split() {
    let rule = "overrideRules: [{targetCluster: {clusterNames: [b]}, overriders: {plaintext: [{operator: replace, path: /spec/replicas, value: 6}]}}]";
    let plan = plan_files(&[
        format_fleet(),
        format_deployment("web", 6),
        format_placement("replicaScheduling: {}"),
        format_with_spec(KARMADA, "OverridePolicy", "x", rule),
    ]);
    assert_eq!(plan.describe_placement("Deployment/web"), "a=2 b=6 c=2");
}

#[test]
fn parents_that_a_server_fills_in_are_created_and_no_others() {
    let add = |path: &str| {
        format_override_policy(
            "OverridePolicy",
            "x",
            "",
            &format!("plaintext: [{{operator: add, path: {path}, value: Recreate}}]"),
        )
    };
    assert_eq!(get_overridden_field("/spec/strategy", &[add("/spec/strategy/type")]), json!({"type": "Recreate"}));
    assert_rejected(
        &[format_fleet(), format_deployment("web", 1), format_placement(""), add("/spec/template/spec/nodeSelector/x")],
        "3.yaml:5: Deployment default/web: this override fails for a, b, c",
    );
}

#[test]
fn an_override_that_fails_only_on_a_standby_cluster_excludes_that_cluster() {
    let rule = "overrideRules: [{targetCluster: {clusterNames: [b]}, overriders: {plaintext: [{operator: remove, path: /spec/paused}]}}]";
    let ordered =
        format_placement("clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: rest}]");
    let plan = plan_files(&[
        format_fleet(),
        format_deployment("web", 1),
        ordered,
        format_with_spec(KARMADA, "OverridePolicy", "x", rule),
    ]);
    let candidates = plan
        .assert_warning("this override fails for b")
        .get_resource("Deployment/web")
        .workload()
        .unwrap()
        .candidates();
    assert_eq!(plan.0.fleet().format_names(candidates), "a, c");
}

#[test]
fn the_deprecated_format_works_alone_and_invalid_overriders_are_rejected() {
    let old = format!(
        "targetCluster: {{clusterNames: [a]}}, overriders: {{{}}}",
        format_image_overrider("Tag", "add", "-eu")
    );
    assert_eq!(
        get_overridden_field(&format!("{CONTAINER}/image"), &[format_with_spec(KARMADA, "OverridePolicy", "x", &old)]),
        "team/api:2.0-eu"
    );
    assert_rejected(
        &[format_with_spec(KARMADA, "OverridePolicy", "x", &format!("{old}, overrideRules: [{{overriders: {{}}}}]"))],
        "not both",
    );
    for (overriders, error) in [
        ("argsOverrider: [{containerName: main, operator: replace}]", "add or remove"),
        ("labelsOverrider: [{operator: add, value: {x: 'a b'}}]", "not a valid label value"),
        ("plaintext: [{operator: add, path: spec}]", "starts with `/`"),
        ("fieldOverrider: [{fieldPath: /data/x}]", "exactly one of"),
        ("fieldOverrider: [{fieldPath: /data/x, json: [{subPath: /a, operator: add}]}]", "need a `value`"),
    ] {
        assert_rejected(&[format_override_policy("OverridePolicy", "x", "", overriders)], error);
    }
}

#[test]
fn overridden_objects_are_validated_like_declared_ones() {
    let build_files = |kind: &str, path: &str, value: &str| {
        let selector = match kind {
            "Deployment" => "{apiVersion: apps/v1, kind: Deployment}",
            _ => "{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}",
        };
        let edit = format!("plaintext: [{{operator: add, path: '{path}', value: {value}}}]");
        let divided = format_placement(&format_weights(&[("a, b", 1)]));
        [
            format_fleet(),
            format_deployment("web", 2),
            format_autoscaler("web", 2, 20),
            divided,
            format_override_policy("OverridePolicy", "o", selector, &edit),
        ]
    };
    for index in ["-", "-1", "3"] {
        assert_rejected(&build_files("Deployment", &format!("{CONTAINER}/args/{index}"), "8080"), "string");
    }
    assert_rejected(&build_files("Deployment", "/metadata/labels/x", "'not valid!'"), "a label that is not valid");
    assert_rejected(&build_files("HPA", "/spec/maxReplicas", "1"), "`maxReplicas` below `minReplicas`");
    plan_files(&build_files("HPA", "/spec/maxReplicas", "4")).assert_warning("the split sets the bounds");
    let fails_over = |strategy| {
        let planned = plan_files(&build_files("Deployment", "/spec/strategy", &format!("{{type: {strategy}}}")));
        planned.get_resource("Deployment/web").workload().unwrap().fails_over()
    };
    assert_eq!(["RollingUpdate", "Recreate"].map(fails_over), [true, false]);
}
