//! Karmada's PropagationPolicies.

use muster_object::sync_options::{AdoptionPolicy, PrunePolicy};
use serde_json::json;

use crate::support::*;

const WEB: &str = "Deployment/web";
const DYNAMIC: &str = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
const AGGREGATED: &str = "replicaScheduling: {replicaDivisionPreference: Aggregated}";

fn compute_placement(fleet: &str, replicas: u32, placement: &str) -> String {
    plan_files(&[fleet.to_owned(), format_deployment("web", replicas), format_placement(placement)])
        .describe_placement(WEB)
}

fn format_fleet_with_capacity() -> String {
    format_fleet_with(["capacity: {cpu: 2}", "capacity: {cpu: 6}", "capacity: {cpu: 12}"])
}

#[test]
fn policies_are_ranked_by_scope_then_priority_then_selector_then_name() {
    let format_contender = |kind, id, selector: &str, priority: i32, cluster: &str| {
        let selectors = format!("resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, {selector}}}]");
        format_with_spec(
            KARMADA,
            kind,
            id,
            &format!(
                "{selectors}, priority: {priority}, placement: {{clusterAffinity: {{clusterNames: [{cluster}]}}}}"
            ),
        )
    };
    let by_label = "labelSelector: {matchLabels: {app: web}}";
    let get_placement = |priority_of_a| {
        plan_files(&[
            format_fleet() + &format_deployment("shop/web, labels: {app: web}", 1),
            format_contender("ClusterPropagationPolicy", "all", "name: web", 9, "c"),
            format_contender("PropagationPolicy", "shop/a", "", priority_of_a, "a"),
            format_contender("PropagationPolicy", "shop/m", by_label, 0, "c"),
            format_contender("PropagationPolicy", "shop/k", by_label, 0, "b"),
        ])
        .describe_placement(WEB)
    };
    assert_eq!([get_placement(0), get_placement(1)], ["b=1", "a=1"]);
}

#[test]
fn static_weights_take_the_largest_entry_and_keep_zero_shares() {
    let fleet = format_fleet() + &format_native("Cluster", "d", "");
    let entries = format_weights(&[("a, b", 2), ("a", 5), ("c", 1)]);
    assert_eq!(compute_placement(&fleet, 7, &entries), "a=4 b=2 c=1 d=0");
    assert_eq!(compute_placement(&fleet, 3, &entries), "a=2 b=1 c=0 d=0");
    assert_eq!(compute_placement(&fleet, 2, &format_weights(&[("a", 3), ("b", 1)])), "a=1 b=1 c=0 d=0");
    assert_eq!(
        compute_placement(
            &fleet,
            9,
            &format!("clusterAffinity: {{clusterNames: [a, b]}}, {}", format_weights(&[("a", 1), ("b", 2)]))
        ),
        "a=3 b=6"
    );
    assert_eq!(
        compute_placement(
            &fleet,
            4,
            &format!("clusterAffinity: {{clusterNames: [a, b]}}, {}", format_weights(&[("d", 1)]))
        ),
        "a=2 b=2"
    );
    assert_eq!(compute_placement(&fleet, 4, "replicaScheduling: {}"), "a=1 b=1 c=1 d=1");
}

#[test]
fn affinities_and_tolerations_filter_clusters() {
    let fleet = format_fleet_with(["zones: [z1, z2]", "taints: [{key: gpu, value: big, effect: NoSchedule}]", ""]);
    let field = |term: &str| format!("clusterAffinity: {{fieldSelector: {{matchExpressions: [{{{term}}}]}}}}");
    for (placement, expected) in [
        ("".to_owned(), "a=1 c=1"),
        ("clusterAffinity: {clusterNames: [a, b], exclude: [a]}".to_owned(), ""),
        ("clusterTolerations: [{key: gpu, value: big}]".to_owned(), "a=1 b=1 c=1"),
        ("clusterTolerations: [{key: gpu, value: small}, {operator: Exists, effect: NoExecute}]".to_owned(), "a=1 c=1"),
        (field("key: zone, operator: In, values: [z2]"), "a=1"),
        (field("key: provider, operator: NotIn, values: [aws]"), "a=1 c=1"),
        ("clusterAffinities: [{affinityName: x, clusterNames: [b]}, {affinityName: z, clusterNames: [c]}, {affinityName: w}]".to_owned(), "c=1"),
    ] {
        assert_eq!(compute_placement(&fleet, 1, &placement), expected, "{placement}");
    }
}

#[test]
fn capacity_determines_dynamic_weights_aggregation_and_overflow() {
    assert_eq!(compute_placement(&format_fleet_with_capacity(), 10, DYNAMIC), "a=1 b=3 c=6");
    assert_eq!(compute_placement(&format_fleet_with_capacity(), 12, AGGREGATED), "a=0 b=0 c=12");
    assert_eq!(compute_placement(&format_fleet_with_capacity(), 15, AGGREGATED), "a=0 b=5 c=10");
    let overflow = "clusterAffinities: [{affinityName: own, clusterNames: [a], overflowAffinities: [{affinityName: rented, clusterNames: [a, b]}]}]";
    assert_eq!(compute_placement(&format_fleet_with_capacity(), 5, &format!("{overflow}, {DYNAMIC}")), "a=2 b=3");
    let ordered =
        "clusterAffinities: [{affinityName: first, clusterNames: [a]}, {affinityName: second, clusterNames: [c]}]";
    assert_eq!(compute_placement(&format_fleet_with_capacity(), 3, &format!("{ordered}, {DYNAMIC}")), "c=3");
    assert_eq!(
        plan_files(&[format_fleet_with_capacity(), format_deployment("web", 21), format_placement(DYNAMIC)])
            .assert_warning("capacity for 20 of its 21 replicas")
            .describe_placement(WEB),
        ""
    );
    assert_eq!(
        plan_files(&[format_fleet(), format_deployment("web", 6), format_placement(AGGREGATED)])
            .assert_warning("depends on capacity")
            .describe_placement(WEB),
        "a=6 b=0 c=0"
    );
    assert_eq!(compute_placement(&format_fleet(), 6, DYNAMIC), "a=2 b=2 c=2");
}

#[test]
fn a_karmada_clusters_summary_is_its_declared_capacity() {
    let cluster = |name, status: &str| {
        format_object(
            "cluster.karmada.io/v1alpha1",
            "Cluster",
            name,
            &format!("spec: {{syncMode: Push, zone: z}}\nstatus: {{resourceSummary: {{{status}}}}}"),
        )
    };
    let fleet = cluster("a", "allocatable: {cpu: 9}, allocated: {cpu: 5}, allocating: {cpu: 1}")
        + &cluster("b", "allocatable: {cpu: 9, pods: 1}");
    assert_eq!(compute_placement(&fleet, 4, DYNAMIC), "a=3 b=1");
}

#[test]
fn spread_constraints_choose_clusters_and_regions() {
    let spread = |clusters: &str, regions: &str| {
        format!("spreadConstraints: [{{spreadByField: cluster, {clusters}}}, {regions}]")
    };
    for (fleet, placement, expected) in [
        (format_fleet(), spread("maxGroups: 2", ""), "a=2 b=2"),
        (format_fleet_with_capacity(), spread("maxGroups: 2", ""), "b=2 c=2"),
        (format_fleet(), spread("minGroups: 4", ""), ""),
        (format_fleet(), spread("maxGroups: 2", "{spreadByField: region, minGroups: 2}"), "a=2 c=2"),
        (format_fleet(), spread("", "{spreadByField: region, maxGroups: 1}"), "a=2 b=2"),
        (format_fleet(), spread("", "{spreadByField: region, minGroups: 3}"), ""),
        (format_fleet_with(["", "provider: aws", ""]), spread("", "{spreadByField: provider}"), "b=2"),
        (format_fleet(), format!("{}, {}", spread("maxGroups: 1", ""), format_weights(&[("a", 1), ("c", 2)])), "c=2"),
    ] {
        assert_eq!(compute_placement(&fleet, 2, &placement), expected, "{placement}");
    }
}

#[test]
fn the_search_among_many_regions_terminates() {
    let fleet: String =
        (0..60).map(|index| format_native("Cluster", &format!("c{index}"), &format!("region: r{index}"))).collect();
    let chosen =
        compute_placement(&fleet, 1, "spreadConstraints: [{}, {spreadByField: region, minGroups: 30, maxGroups: 30}]");
    assert_eq!(chosen.split(' ').count(), 30);
}

#[test]
fn workload_affinity_keeps_groups_together_or_apart() {
    let place_workloads = |field: &str| {
        let policy = format_placement(&format!(
            "spreadConstraints: [{{maxGroups: 1}}], workloadAffinity: {{{field}: {{groupByLabelKey: set}}}}"
        ));
        let plan = plan_files(&[
            format_fleet(),
            format_deployment("two, labels: {set: x}", 1),
            format_deployment("one, labels: {set: x}", 1),
            format_deployment("free", 1),
            policy,
        ]);
        ["one", "two", "free"].map(|name| plan.describe_placement(&format!("Deployment/{name}")))
    };
    assert_eq!(place_workloads("antiAffinity"), ["a=1", "b=1", "a=1"]);
    assert_eq!(place_workloads("affinity"), ["a=1", "a=1", "a=1"]);
}

#[test]
fn a_jobs_completions_follow_its_parallelism() {
    let job = |spec| format_with_spec("batch/v1", "Job", "work", spec);
    let divided = plan_files(&[
        format_fleet(),
        job("parallelism: 3, completions: 12"),
        format_placement(&format_weights(&[("a", 2), ("b", 1)])),
    ]);
    assert_eq!(
        ["a", "b", "c"].map(|cluster| divided.get_field("Job/work", cluster, "/spec")),
        [(2, 8), (1, 4), (0, 0)].map(|(p, c)| json!({"parallelism": p, "completions": c}))
    );
    assert_eq!(
        plan_files(&[format_fleet(), job("parallelism: 5, completions: 2"), format_placement("")])
            .describe_placement("Job/work"),
        "a=2 b=2 c=2"
    );
}

#[test]
fn dependencies_go_to_the_union_of_their_dependants_and_their_own_policy() {
    let pod = "serviceAccountName: runner, volumes: [{name: v, configMap: {name: settings}}, {name: w, secret: {secretName: absent}}]";
    let own =
        "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}], placement: {clusterAffinity: {clusterNames: [c]}}";
    let plan = plan_files(&[
        format_fleet() + &format_with_spec("apps/v1", "Deployment", "web", &format_workload_spec(1, pod)),
        format_object("v1", "ConfigMap", "settings", "")
            + &format_object("v1", "ServiceAccount", "runner", "")
            + &format_object("v1", "Secret", "unused", ""),
        format_policy(&format!(
            "propagateDeps: true, conflictResolution: Overwrite, placement: {{clusterAffinity: {{exclude: [c]}}, {}}}",
            format_weights(&[("a", 1)])
        )),
        format_with_spec(KARMADA, "PropagationPolicy", "own", own),
    ]);
    assert_eq!(
        [WEB, "ConfigMap/settings", "ServiceAccount/runner", "Secret/unused"].map(|id| plan.describe_placement(id)),
        ["a=1 b=0", "a b c", "a b", ""]
    );
    assert_eq!(
        ["ServiceAccount/runner", "ConfigMap/settings"].map(|id| plan.get_sync_options(id, "a").conflict),
        [AdoptionPolicy::Adopt, AdoptionPolicy::AdoptFromKarmada]
    );
    plan.assert_warning("references Secret default/absent")
        .assert_warning("Secret default/unused: not propagated to any cluster: no policy selects it");
    assert_eq!(plan.get_resource(WEB).dependencies().len(), 4);
}

#[test]
fn namespaces_are_propagated_everywhere_except_system_namespaces() {
    let namespace = |id| format_object("v1", "Namespace", id, "");
    let everything = format_with_spec(
        KARMADA,
        "ClusterPropagationPolicy",
        "all",
        "resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]",
    );
    let plan = plan_files(&[
        format_fleet_with(["taints: [{key: x, effect: NoExecute}]", "", ""]),
        namespace("shop") + &namespace("shop") + &namespace("kube-system"),
        namespace("manual, labels: {namespace.karmada.io/skip-auto-propagation: 'True'}"),
        format_deployment("kube-system/web", 1) + &everything,
    ]);
    assert_eq!(
        ["Namespace/shop", "Namespace/kube-system", "Namespace/manual", WEB].map(|id| plan.describe_placement(id)),
        ["a b c", "", "", ""]
    );
}

#[test]
fn suspension_adoption_and_preservation_become_sync_options() {
    let marked = "web, labels: {resourcetemplate.karmada.io/retain-replicas: 'true'}, annotations: {work.karmada.io/conflict-resolution: overwrite}";
    let plan = plan_files(&[
        format_fleet(),
        format_deployment(marked, 1),
        format_policy("preserveResourcesOnDeletion: true, suspension: {dispatchingOnClusters: {clusterNames: [b]}}"),
    ]);
    let [a, b] = ["a", "b"].map(|cluster| plan.get_sync_options(WEB, cluster));
    assert_eq!(
        (a.suspended, b.suspended, a.retain_replicas, a.conflict, a.prune),
        (false, true, true, AdoptionPolicy::Adopt, PrunePolicy::KeepIfLeavesGit)
    );
}

#[test]
fn policies_that_karmadas_webhook_rejects_are_rejected() {
    for (spec, error) in [
        ("placement: {clusterAffinity: {}, clusterAffinities: [{affinityName: x}]}", "not both"),
        ("placement: {clusterAffinities: [{affinityName: x}, {affinityName: x}]}", "another group has this name"),
        (
            "placement: {clusterAffinities: [{affinityName: x, clusterNames: [a], overflowAffinities: [{affinityName: z}]}]}",
            "overflow needs",
        ),
        (
            "placement: {clusterAffinity: {fieldSelector: {matchExpressions: [{key: rack, operator: In, values: [x]}]}}}",
            "provider, region or zone",
        ),
        (
            "placement: {clusterAffinity: {labelSelector: {matchExpressions: [{key: x, operator: In}]}}}",
            "need `values`",
        ),
        ("placement: {clusterTolerations: [{operator: Gt}]}", "Equal or Exists"),
        ("placement: {spreadConstraints: [{spreadByField: region}]}", "`spreadByField: cluster` beside it"),
        ("placement: {spreadConstraints: [{minGroups: 3, maxGroups: 2}]}", "below `minGroups`"),
        (&format!("placement: {{{}}}", format_weights(&[("a", 0)])), "`weight` must be at least 1"),
        ("failover: {application: {decisionConditions: {}}}", "needs `propagateDeps: true`"),
        ("preemption: Always", "needs a `name`"),
        ("schedulerName: mine", "only `default-scheduler`"),
        ("dependentOverrides: [gone]", "OverridePolicy default/gone, which does not exist"),
        ("suspension: {dispatching: true, dispatchingOnClusters: {clusterNames: [a]}}", "not both"),
    ] {
        assert_rejected(&[format_fleet(), format_policy(spec)], error);
    }
    let foreign = "resourceSelectors: [{apiVersion: v1, kind: Secret, namespace: other}]";
    assert_rejected(&[format_with_spec(KARMADA, "PropagationPolicy", "shop/x", foreign)], "only in that namespace");
}

#[test]
fn a_service_is_spread_by_the_same_static_weights_as_its_workload() {
    let spread = format!("spreadConstraints: [{{maxGroups: 1}}], {}", format_weights(&[("a, b", 1), ("c", 5)]));
    let planned = plan_files(&[
        format_fleet(),
        format_deployment("web", 2),
        format_with_spec("v1", "Service", "web", ""),
        format_placement(&spread),
    ]);
    assert_eq!([planned.describe_placement(WEB), planned.describe_placement("Service/web")], ["c=2", "c"]);
}

#[test]
fn a_job_that_is_paused_by_its_parallelism_keeps_its_completions() {
    let job = format_with_spec("batch/v1", "Job", "work", "parallelism: 0, completions: 9, template: {}");
    let planned = plan_files(&[format_fleet(), job, format_placement(&format_weights(&[("a", 2), ("b", 1)]))]);
    assert_eq!(["a", "b"].map(|cluster| planned.get_field("Job/work", cluster, "/spec/completions")), [6, 3]);
}
