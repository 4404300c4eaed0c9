//! KubeFed's federated kinds, preferences and configuration.

use std::time::Duration;

use muster_object::sync_options::{AdoptionPolicy, PrunePolicy};
use serde_json::json;

use crate::support::*;

const EVERYWHERE: &str = "placement: {clusterSelector: {}}";
const PRODUCTION: &str = "placement: {clusterSelector: {matchLabels: {tier: prod}}}";
const WEB: &str = "Deployment/web";

fn format_federated_deployment(id: &str, spec: &str) -> String {
    let template = "{metadata: {annotations: {team: x}}, spec: {replicas: 2, template: {spec: {containers: [{name: main, args: [run]}]}}}}";
    format_federated("Deployment", id, &format!("template: {template}, {spec}"))
}

fn format_overridden_files(items: &str) -> [String; 2] {
    [
        format_fleet(),
        format_federated_deployment(
            "web",
            &format!("{EVERYWHERE}, overrides: [{{clusterName: b, clusterOverrides: [{items}]}}]"),
        ),
    ]
}

fn format_preference(id: &str, total: u32, spec: &str) -> String {
    let spec = format!("targetKind: FederatedDeployment, totalReplicas: {total}, {spec}");
    format_with_spec("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", id, &spec)
}

fn format_kubefed_config(spec: &str) -> String {
    format_with_spec("core.kubefed.io/v1beta1", "KubeFedConfig", "kube-federation-system/kubefed", spec)
}

#[test]
fn every_placement_syntax_selects_its_clusters() {
    for (placement, expected) in [
        ("placement: {clusters: [{name: c}, {name: c}], clusterSelector: {}}", "c"),
        ("placement: {clusters: [], clusterSelector: {}}", ""),
        ("placement: {}", ""),
        ("", ""),
        ("placement: {clusters: null, clusterSelector: {matchLabels: {}}}", "a b c"),
        (PRODUCTION, "a b"),
        (
            "placement: {clusterSelector: {matchExpressions: [{key: gpu, operator: NotIn, values: [x]}, {key: tier, operator: In, values: [dev]}]}}",
            "c",
        ),
        ("placement: {clusterSelector: {matchExpressions: [{key: tier, operator: DoesNotExist}]}}", ""),
    ] {
        let plan = plan_files(&[format_fleet(), format_federated("ConfigMap", "settings", placement)]);
        assert_eq!(plan.describe_placement("ConfigMap/settings"), expected, "{placement}");
        assert_eq!(plan.0.warnings().to_string().contains("not propagated to any cluster"), expected.is_empty());
    }
}

#[test]
fn a_federated_namespace_limits_the_placement_of_its_objects() {
    let shop = |parts: &[String]| {
        plan_files(
            &[
                &[
                    format_fleet(),
                    format_federated("Namespace", "shop/shop", "placement: {clusters: [{name: b}, {name: c}]}"),
                ],
                parts,
            ]
            .concat(),
        )
    };
    for (placement, expected) in [(PRODUCTION, "b"), (EVERYWHERE, "b c"), ("placement: {clusters: [{name: a}]}", "")] {
        assert_eq!(
            shop(&[format_federated("ConfigMap", "shop/x", placement)]).describe_placement("ConfigMap/x"),
            expected
        );
    }
    let split = |extra_fields: &str| {
        shop(&[
            format_federated_deployment("shop/web", PRODUCTION),
            format_preference(
                "shop/web",
                6,
                &format!("clusters: {{'*': {{weight: 1}}, c: {{weight: 2}}}}, {extra_fields}"),
            ),
        ])
    };
    assert_eq!(split("").describe_placement(WEB), "b=2 c=4");
    assert_eq!(split("intersectWithClusterSelector: true").describe_placement(WEB), "b=6");
    assert_eq!(shop(&[format_object("v1", "Namespace", "shop", "")]).describe_placement("Namespace/shop"), "b c");
    assert_eq!(
        shop(&[format_federated("ClusterRole", "shop/reader", EVERYWHERE)]).describe_placement("ClusterRole/reader"),
        "a b c"
    );
}

#[test]
fn deleting_a_federated_namespace_cannot_widen_placement() {
    let orphan = format_federated("ConfigMap", "shop/x", PRODUCTION);
    assert_rejected(
        &[format_fleet(), format_federated("Namespace", "other", EVERYWHERE), orphan.clone()],
        "2.yaml:4: ConfigMap shop/x is in a namespace that has no FederatedNamespace",
    );
    let without_any = plan_files(&[format_fleet(), orphan]);
    assert_eq!(without_any.describe_placement("Namespace/shop"), "a b");
    let sync_options = without_any.get_sync_options("Namespace/shop", "a");
    assert!(sync_options.create_only && sync_options.prune == PrunePolicy::Keep);
}

#[test]
fn system_namespaces_limit_placement_but_are_never_propagated() {
    let plan = plan_files(&[
        format_fleet(),
        format_federated("Namespace", "kube-system", PRODUCTION),
        format_federated("ConfigMap", "kube-system/x", EVERYWHERE),
    ]);
    assert_eq!((plan.describe_placement("ConfigMap/x").as_str(), plan.0.resources().len()), ("a b", 1));
}

#[test]
fn overrides_apply_in_order_to_their_cluster_alone() {
    let plan = plan_files(&format_overridden_files(
        "{path: /spec/template/spec/replicas, value: 7}, {path: /spec/paused, value: true},
         {op: add, path: /spec/template/spec/containers/0/args/0, value: -v}, {op: add, path: /metadata/annotations, value: {k: v}},
         {op: add, path: /spec/template/spec/containers/0/command/-, value: sh}",
    ));
    plan.assert_warning("`/spec/template/spec/replicas` is read as `/spec/replicas`");
    assert_eq!(plan.describe_placement(WEB), "a=2 b=7 c=2");
    let pod = json!({"spec": {"containers": [{"name": "main", "args": ["-v", "run"], "command": ["sh"]}]}});
    assert_eq!(plan.get_field(WEB, "b", "/spec"), json!({"replicas": 7, "paused": true, "template": pod}));
    assert_eq!(
        plan.get_field(WEB, "b", "/metadata"),
        json!({"name": "web", "namespace": "default", "annotations": {"k": "v"}})
    );
    assert_eq!(plan.get_field(WEB, "a", "/metadata/annotations"), json!({"team": "x"}));
}

#[test]
fn overrides_beside_the_spec_are_read_with_a_warning() {
    let document = format_federated_deployment("web", EVERYWHERE)
        + "overrides: [{clusterName: c, clusterOverrides: [{path: /spec/replicas, value: 5}]}]\n";
    assert_eq!(
        plan_files(&[format_fleet(), document])
            .assert_warning("1.yaml:6: FederatedDeployment web: `overrides` belongs inside")
            .describe_placement(WEB),
        "a=2 b=2 c=5"
    );
}

#[test]
fn invalid_overrides_are_rejected() {
    for (items, error) in [
        ("{path: /metadata/name, value: x}", "cannot change an object's kind, name"),
        ("{path: /metadata, value: {name: other}}", "cannot change an object's group, kind, name"),
        ("{path: /spec/paused, value: true}, {op: remove, path: /spec/paused}", "overridden twice"),
        ("{op: move, path: /spec}", "`op` must be one of add, remove, replace"),
        ("{op: remove, path: /spec/paused}", "fails for b: `/spec/paused` does not exist"),
        ("{path: /spec/template/metadata/annotations/team, value: z}", "`/spec/template/metadata` does not exist"),
        ("{path: /spec/replicas, value: '5'}", "`replicas` must be a whole number, not a string"),
        ("{path: /spec/replicas, value: -1}", "leaves no valid replica count"),
        ("{path: /spec/replcas, value: 5}", "unknown field `replcas`"),
    ] {
        assert_rejected(&format_overridden_files(items), error);
    }
}

#[test]
fn preferences_divide_the_total() {
    let split = |total, clusters: &str| {
        plan_files(&[
            format_fleet(),
            format_federated_deployment("web", EVERYWHERE),
            format_preference("web", total, &format!("clusters: {{{clusters}}}")),
        ])
    };
    for (total, clusters, expected) in [
        (12, "a: {minReplicas: 4, weight: 1}, b: {weight: 1}", "a=8 b=4 c=0"),
        (11, "a: {weight: 3, maxReplicas: 4}, b: {weight: 1}, c: {weight: 2}", "a=4 b=2 c=5"),
        (2, "a: {weight: 3}, b: {weight: 1}", "a=1 b=1 c=0"),
        (5, "a: {minReplicas: 4, weight: 2}, b: {minReplicas: 4, weight: 1}", "a=4 b=1 c=0"),
        (4, "a: {minReplicas: 1, weight: 100}, b: {minReplicas: 1, weight: 1}", "a=3 b=1 c=0"),
        (9, "", "a=3 b=3 c=3"),
        (0, "", "a=0 b=0 c=0"),
        (2_000_000_000, "a: {weight: 1}, c: {weight: 3}", "a=500000000 b=0 c=1500000000"),
    ] {
        assert_eq!(split(total, clusters).describe_placement(WEB), expected, "{clusters}");
    }
    assert_eq!(
        split(6, "a: {minReplicas: 1}, b: {weight: 1, maxReplicas: 2}")
            .assert_warning("3 of its 6 replicas are not placed")
            .describe_placement(WEB),
        "a=1 b=2 c=0"
    );
    split(5, "'*': {minReplicas: 2}").assert_warning("the minimums sum to 6");
    // A hash breaks the tie, and must give the same result in every release.
    assert_eq!(split(10, "").describe_placement(WEB), "a=3 b=4 c=3");
}

#[test]
fn a_preference_covers_every_cluster_only_without_a_placement() {
    assert_eq!(
        plan_files(&[format_fleet(), format_federated_deployment("web", ""), format_preference("web", 3, "")])
            .describe_placement(WEB),
        "a=1 b=1 c=1"
    );
    assert_eq!(
        plan_files(&[format_fleet(), format_federated_deployment("web", PRODUCTION), format_preference("web", 4, "")])
            .describe_placement(WEB),
        "a=2 b=2"
    );
    let [fleet, web] = format_overridden_files("{path: /spec/replicas, value: 9}");
    assert_eq!(
        plan_files(&[fleet.clone(), web, format_preference("web", 3, "")])
            .assert_warning("the split sets the replica count")
            .describe_placement(WEB),
        "a=1 b=1 c=1"
    );
    plan_files(&[fleet.clone(), format_preference("web", 3, "")])
        .assert_warning("there is no FederatedDeployment default/web");
    assert_rejected(
        &[fleet.clone(), format_preference("web", 3, "clusters: {a: {minReplicas: 2, maxReplicas: 1}}")],
        "above `maxReplicas`",
    );
    assert_rejected(
        &[fleet, format_preference("web", 3, "clusters: {a: {weight: -1}}")],
        "`weight` must be at least 0",
    );
}

#[test]
fn a_wrappers_type_comes_from_a_config_a_crd_its_template_or_the_built_in_kinds() {
    let type_config = |propagation: &str| {
        let spec = format!(
            "propagation: {propagation}, targetType: {{kind: Widget, version: v2, scope: Cluster}},
             federatedType: {{group: fed.example.com, kind: Everywhere, version: v1, scope: Cluster}}"
        );
        format_with_spec("core.kubefed.io/v1beta1", "FederatedTypeConfig", "widgets.example.com", &spec)
    };
    let crd = "template: {spec: {group: example.org, scope: Namespaced, names: {kind: Gadget}, versions: [{name: v3, storage: true}]}}";
    let parts = |propagation| {
        [
            format_fleet(),
            format_with_spec("fed.example.com/v1", "Everywhere", "w", EVERYWHERE),
            format_federated("Gadget", "g", EVERYWHERE),
            format_federated("Gizmo", "z", &format!("template: {{apiVersion: example.net/v1}}, {EVERYWHERE}")),
            format_federated("ClusterRoleBinding", "b", EVERYWHERE),
            format_federated("CustomResourceDefinition", "gadgets.example.org", &format!("{crd}, {EVERYWHERE}")),
            type_config(propagation),
        ]
    };
    let enabled = plan_files(&parts("Enabled"));
    assert_eq!(
        enabled.get_field("Widget/w", "a", ""),
        json!({"apiVersion": "example.com/v2", "kind": "Widget", "metadata": {"name": "w"}})
    );
    for (id, api_version) in [
        ("Gadget/g", "example.org/v3"),
        ("Gizmo/z", "example.net/v1"),
        ("ClusterRoleBinding/b", "rbac.authorization.k8s.io/v1"),
    ] {
        assert_eq!(enabled.get_field(id, "a", "/apiVersion"), api_version);
    }
    let disabled =
        plan_files(&parts("Disabled")).assert_warning("propagation: Disabled").get_sync_options("Widget/w", "a");
    assert!(disabled.suspended && disabled.prune == PrunePolicy::Keep);
    assert_rejected(&[format_federated("Gadget", "g", EVERYWHERE)], "the API group of `Gadget` is unknown");
}

#[test]
fn annotations_and_settings_become_sync_options() {
    let marked =
        "web, annotations: {kubefed.io/orphan: 'true', kubefed.io/deleteoption: '{\"propagationPolicy\": \"Orphan\"}'}";
    let settings = "scope: Cluster, syncController: {adoptResources: Disabled}, controllerDuration: {unavailableDelay: 1m30s, clusterMonitorPeriod: 40s}";
    let plan = plan_files(&[
        format_fleet(),
        format_federated_deployment(marked, &format!("retainReplicas: true, {EVERYWHERE}")),
        format_kubefed_config(settings),
    ]);
    let sync_options = plan.assert_warning("`clusterMonitorPeriod` has no effect").get_sync_options(WEB, "a");
    assert_eq!(
        (sync_options.prune, sync_options.conflict, sync_options.retain_replicas),
        (PrunePolicy::KeepIfLeavesGit, AdoptionPolicy::Abort, true)
    );
    assert_eq!(sync_options.delete_options, Some(json!({"propagationPolicy": "Orphan"})));
    assert_eq!(plan.0.model().settings().unavailable_delay, Some(Duration::from_secs(90)));
    assert_rejected(
        &[format_federated_deployment("web, annotations: {kubefed.io/deleteoption: '{'}", EVERYWHERE)],
        "DeleteOptions as JSON",
    );
    assert_rejected(
        &[format_fleet(), format_federated_deployment("web", EVERYWHERE), format_kubefed_config("scope: Namespaced")],
        "outside the KubeFedConfig's namespace",
    );
}

#[test]
fn preferences_can_be_turned_off() {
    let off =
        format_kubefed_config("scope: Cluster, featureGates: [{name: SchedulerPreferences, configuration: Disabled}]");
    let plan = plan_files(&[
        format_fleet(),
        format_federated_deployment("web", PRODUCTION),
        format_preference("web", 9, ""),
        off,
    ]);
    assert_eq!(plan.assert_warning("disables SchedulerPreferences").describe_placement(WEB), "a=2 b=2");
}
