//! What the hub uses: scheduling under constraints, and replica overrides applied to a plan.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_manifests::{ClusterId, OverrideApplier, Planner, ReplicaOverrides, Schedule, SchedulingConstraints, Share};
use muster_object::capacity::{Capacity, parse_resources};
use serde_json::json;

use crate::support::*;

const WEB: &str = "Deployment/web";
const ORDERED: &str =
    "clusterAffinities: [{affinityName: primary, clusterNames: [a]}, {affinityName: backup, clusterNames: [c]}]";

fn format_schedule(plan: &TestPlan, schedule: Schedule) -> String {
    let name = |id| &plan.0.fleet().cluster(id).name;
    let shares = schedule.shares.iter().map(|(id, share)| format!("{}={share}", name(*id)));
    let pending = schedule.pending.iter().map(|(id, replicas)| format!("pending:{}={replicas}", name(*id)));
    shares
        .chain((schedule.unplaced > 0).then(|| format!("unplaced={}", schedule.unplaced)))
        .chain(pending)
        .collect::<Vec<_>>()
        .join(" ")
}

fn compute_schedule(plan: &TestPlan, lost: &[&str], caps: &[(&str, u32)]) -> String {
    let fleet = plan.0.fleet();
    let caps = caps.iter().map(|(name, cap)| (fleet.id(name).unwrap(), *cap)).collect();
    format_schedule(
        plan,
        plan.get_resource(WEB).workload().unwrap().schedule(&SchedulingConstraints {
            unavailable: &fleet.resolve_names(lost),
            caps: &caps,
            ..SchedulingConstraints::HEALTHY
        }),
    )
}

fn apply_replica_overrides(
    (planner, applier): &mut (Planner, OverrideApplier),
    parts: &[String],
    shares: &[(&str, Share)],
) -> TestPlan {
    let shares = shares.iter().map(|(name, share)| (name.to_string(), *share)).collect();
    let overrides = ReplicaOverrides { shares: [("apps/Deployment/default/web".parse().unwrap(), shares)].into() };
    TestPlan(applier.apply(&planner.plan_files(&create_files(parts)).unwrap(), &overrides).into())
}

#[test]
fn replicas_that_a_cluster_loses_are_added_to_the_others() {
    let even = plan_files(&[format_fleet(), format_deployment("web", 9), format_placement("replicaScheduling: {}")]);
    assert_eq!(compute_schedule(&even, &[], &[]), "a=3 b=3 c=3");
    assert_eq!(compute_schedule(&even, &[], &[("b", 1)]), "a=4 b=1 c=4");
    assert_eq!(compute_schedule(&even, &["a"], &[("b", 3)]), "a=0 b=3 c=6");
    assert_eq!(compute_schedule(&even, &["a"], &[("b", 1), ("c", 3)]), "a=0 b=1 c=3 unplaced=5 pending:b=2");
    assert_eq!(compute_schedule(&even, &["a", "b", "c"], &[]), "a=0 b=0 c=0 unplaced=9");
}

#[test]
fn standby_groups_and_later_affinities_take_over() {
    let standby =
        format_native("Split", "web", "groups: [{clusters: {clusterNames: [a, b]}, max: 6}, {standby: true, max: 5}]");
    let standby = plan_files(&[format_fleet(), format_deployment("web", 6), format_placement(""), standby]);
    assert_eq!(compute_schedule(&standby, &["a"], &[]), "a=0 b=6 c=0");
    assert_eq!(compute_schedule(&standby, &["a"], &[("b", 4)]), "a=0 b=4 c=2");
    assert_eq!(compute_schedule(&standby, &["a", "b"], &[]), "a=0 b=0 c=5 unplaced=1");
    let divided = plan_files(&[
        format_fleet(),
        format_deployment("web", 6),
        format_placement(&format!("{ORDERED}, replicaScheduling: {{}}")),
    ]);
    assert_eq!(
        [compute_schedule(&divided, &["a"], &[]), compute_schedule(&divided, &[], &[("a", 4)])],
        ["a=0 c=6", "a=4 c=2"]
    );
    assert_eq!(
        compute_schedule(
            &plan_files(&[format_fleet(), format_deployment("web", 6), format_placement(ORDERED)]),
            &["a"],
            &[]
        ),
        "a=0 c=6"
    );
    let spread = plan_files(&[
        format_fleet(),
        format_deployment("web", 2),
        format_placement("spreadConstraints: [{minGroups: 2, maxGroups: 2}]"),
    ]);
    assert_eq!(compute_schedule(&spread, &["a"], &[]), "a=0 b=2 c=2");
}

#[test]
fn reported_capacity_replaces_the_declared_where_the_split_uses_it() {
    let reported = |cpu: u32| Capacity::from_declared(parse_resources(&json!({"cpu": cpu})).unwrap());
    let capacity: BTreeMap<_, _> = (0..).map(ClusterId).zip([0, 10, 20].map(reported)).collect();
    let baseline_shares = [(ClusterId(0), 12.into())];
    let describe_schedule = |placement: &str, split: String, baseline| {
        let plan = plan_files(&[
            format_fleet_with(["cost: 1", "cost: 2", "cost: 3"]),
            format_deployment("web", 12),
            format_placement(placement),
            split,
        ]);
        format_schedule(
            &plan,
            plan.get_resource(WEB).workload().unwrap().schedule(&SchedulingConstraints {
                capacity: &capacity,
                baseline,
                ..SchedulingConstraints::HEALTHY
            }),
        )
    };
    let dynamic = "replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}";
    assert_eq!(describe_schedule(dynamic, String::new(), None), "a=0 b=4 c=8");
    assert_eq!(describe_schedule(dynamic, String::new(), Some(&baseline_shares)), "a=12");
    assert_eq!(describe_schedule("", format_native("Split", "web", "fillBy: cluster.cost"), None), "a=0 b=10 c=2");
    assert_eq!(describe_schedule("", format_native("Split", "web", "weighBy: cluster.free.cpu"), None), "a=0 b=4 c=8");
    assert_eq!(describe_schedule("replicaScheduling: {}", String::new(), None), "a=4 b=4 c=4");
}

#[test]
fn stateful_workloads_fail_over_only_if_enabled() {
    let fails_over = |kind: &str, pod: &str, policy: String| {
        let plan = plan_files(&[
            format_fleet(),
            format_with_spec("apps/v1", kind, "web", &format_workload_spec(3, pod)),
            policy,
        ]);
        plan.get_resource(&format!("{kind}/web")).workload().unwrap().fails_over()
    };
    let divided = || format_placement("replicaScheduling: {}");
    let claim = "volumes: [{name: v, persistentVolumeClaim: {claimName: data}}]";
    assert!(fails_over("Deployment", "", divided()) && fails_over("Deployment", "", format_placement(ORDERED)));
    assert!(
        !fails_over("Deployment", "", format_placement(""))
            && !fails_over("Deployment", claim, divided())
            && !fails_over("StatefulSet", "", divided())
    );
    assert!(fails_over("StatefulSet", "", divided() + &format_native("Split", "x", "failover: true")));
    assert!(fails_over(
        "StatefulSet",
        "",
        format_policy("failover: {cluster: {}}, placement: {replicaScheduling: {}}")
    ));
    assert!(!fails_over("Deployment", "", divided() + &format_native("Split", "x", "failover: false")));
}

#[test]
fn a_share_on_a_standby_cluster_adds_overrides_dependencies_and_related_objects() {
    let mirror = "overrideRules: [{targetCluster: {clusterNames: [c]}, overriders: {imageOverrider: [{component: Registry, operator: replace, value: eu.io}]}}]";
    let parts = [
        format_fleet()
            + &format_with_spec(
                "apps/v1",
                "Deployment",
                "web",
                &format_workload_spec(4, "imagePullSecrets: [{name: pull}]"),
            ),
        format_object("v1", "Secret", "pull", "")
            + &format_object("v1", "Service", "web", "")
            + &format_object("v1", "Namespace", "other", ""),
        format_policy(&format!("propagateDeps: true, placement: {{{ORDERED}, replicaScheduling: {{}}}}"))
            + &format_with_spec(KARMADA, "OverridePolicy", "x", mirror),
    ];
    let mut planner = Default::default();
    let healthy = apply_replica_overrides(&mut planner, &parts, &[]);
    let moves = [("b", 9.into()), ("c", 3.into()), ("gone", 1.into())];
    let moved = apply_replica_overrides(&mut planner, &parts, &moves);
    assert_eq!([WEB, "Secret/pull", "Service/web"].map(|id| moved.describe_placement(id)), ["a=4 c=3", "a c", "a c"]);
    assert_eq!(moved.get_field(WEB, "c", "/spec/template/spec/containers/0/image"), "eu.io/team/api:2.0");
    assert!(Arc::ptr_eq(healthy.get_resource("Namespace/other"), moved.get_resource("Namespace/other")));
    assert!(Arc::ptr_eq(
        moved.get_resource(WEB),
        apply_replica_overrides(&mut planner, &parts, &moves).get_resource(WEB)
    ));
    assert!(Arc::ptr_eq(
        healthy.get_resource(WEB),
        apply_replica_overrides(&mut planner, &parts, &[("a", 4.into())]).get_resource(WEB)
    ));
    let resource = healthy.get_resource(WEB);
    let before = &healthy.get_resource(WEB).variants()[0];
    let scaled = resource.with_share(before, 7.into());
    assert_eq!(
        (scaled.content_digest, &scaled.item.parse_object().unwrap()["spec"]["replicas"]),
        (before.content_digest, &json!(7))
    );
}

#[test]
fn failover_avoids_clusters_that_a_guardrail_forbids_for_the_workload_or_its_secret() {
    for guarded in ["Deployment", "Secret"] {
        let parts = [
            format_fleet()
                + &format_with_spec(
                    "apps/v1",
                    "Deployment",
                    "web",
                    &format_workload_spec(4, "imagePullSecrets: [{name: pull}]"),
                )
                + &format_object("v1", "Secret", "pull", ""),
            format_policy(&format!("propagateDeps: true, placement: {{{ORDERED}, replicaScheduling: {{}}}}")),
            format_native(
                "Guardrail",
                "x",
                &format!("resources: [{{kind: {guarded}}}], onlyClusters: {{exclude: [c]}}"),
            ),
        ];
        let plan = apply_replica_overrides(&mut Default::default(), &parts, &[("c", 4.into())]);
        assert_eq!(
            [
                plan.describe_placement(WEB),
                plan.describe_placement("Secret/pull"),
                compute_schedule(&plan, &["a"], &[])
            ],
            ["a=4", "a", "a=0 unplaced=4"]
        );
    }
}

#[test]
fn an_autoscaler_follows_a_failover() {
    let parts = [
        format_fleet(),
        format_deployment("web", 1),
        format_autoscaler("web", 2, 10),
        format_placement(&format_weights(&[("a, b", 2), ("c", 1)])),
    ];
    assert_eq!(compute_schedule(&plan_files(&parts), &["a"], &[]), "a=0 b=1-7 c=1-3");
    let moved = apply_replica_overrides(
        &mut Default::default(),
        &parts,
        &[("a", 0.into()), ("c", Share { replicas: 1, max: Some(3) })],
    );
    assert_eq!(
        [moved.describe_placement(WEB), moved.describe_placement("HorizontalPodAutoscaler/web")],
        ["a=0 b=1-5 c=1-3", "b=1-5 c=1-3"]
    );
}

#[test]
fn the_policy_digest_changes_with_the_split_and_with_nothing_else() {
    let digest = |fleet: String, web: String, weight| {
        let policy = format_placement(&format!(
            "clusterAffinity: {{labelSelector: {{matchLabels: {{tier: prod}}}}}}, {}",
            format_weights(&[("a", weight), ("b", 1)])
        ));
        plan_files(&[fleet, web, policy]).get_resource(WEB).workload().unwrap().policy_digest()
    };
    let web = format_deployment("web", 4);
    let joined = |tier: &str| format_fleet() + &format_native("Cluster", &format!("aa, labels: {{tier: {tier}}}"), "");
    let base = digest(format_fleet(), web.clone(), 1);
    assert_eq!(
        [digest(joined("dev"), web.clone(), 1), digest(format_fleet(), web.replace(":2.0", ":3"), 1)],
        [base; 2]
    );
    assert!(
        ![
            digest(joined("prod"), web.clone(), 1),
            digest(format_fleet(), web, 2),
            digest(format_fleet(), format_deployment("web", 5), 1)
        ]
        .contains(&base)
    );
}
