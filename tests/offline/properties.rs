//! Properties that hold for any repository.

use std::collections::BTreeMap;
use std::sync::Arc;

use muster_manifests::{
    ClusterId, ClusterSet, OverrideApplier, Plan, Planner, ReplicaOverrides, SchedulingConstraints,
};
use muster_sandbox::workload::{Dialect, Workload};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed};

use crate::support::*;

const CLUSTER_COUNT: u16 = 5;

fn generate_clusters() -> impl Strategy<Value = String> {
    let cluster =
        (select(vec!["us", "eu", "eu"]), 1..4u32, select(vec!["", "capacity: {cpu: 6}", "capacity: {cpu: 40}"]));
    prop::collection::vec(cluster, usize::from(CLUSTER_COUNT)).prop_map(|clusters| {
        let declare = |(index, (region, cost, capacity))| {
            format_native(
                "Cluster",
                &format!("c{index}, labels: {{region: {region}}}"),
                &format!("region: {region}, cost: {cost}, {capacity}"),
            )
        };
        clusters.into_iter().enumerate().map(declare).collect()
    })
}

/// A policy, and optionally a Split, for one app's Deployment and autoscaler.
fn generate_policies(name: &'static str) -> impl Strategy<Value = String> {
    let europe = "labelSelector: {matchLabels: {region: eu}}";
    let affinity = select(vec![
        "clusterAffinity: {}".to_owned(),
        format!("clusterAffinity: {{{europe}}}"),
        format!("clusterAffinities: [{{affinityName: home, {europe}}}, {{affinityName: away}}]"),
        "spreadConstraints: [{minGroups: 2, maxGroups: 3}]".to_owned(),
        "spreadConstraints: [{maxGroups: 3}, {spreadByField: region, minGroups: 2}]".to_owned(),
    ]);
    let division = prop_oneof![
        Just(String::new()),
        (1..9u32, 1..9u32).prop_map(|(first, second)| format_weights(&[("c0, c1", first), ("c2, c3", second)])),
        Just("replicaScheduling: {replicaDivisionPreference: Aggregated}".to_owned()),
        Just("replicaScheduling: {weightPreference: {dynamicWeight: AvailableReplicas}}".to_owned()),
    ];
    let split = (0..3u32, any::<bool>(), select(vec!["", "weighBy: cluster.cost", "fillBy: cluster.cost"])).prop_map(
        move |(min, standby, score)| {
            let groups =
                format!("groups: [{{clusters: {{{europe}}}, weight: 2, min: {min}, max: 12}}, {{standby: {standby}}}]");
            format_native("Split", name, &format!("resources: [{{name: {name}}}], {groups}, {score}"))
        },
    );
    (affinity, division, prop::option::weighted(0.4, split)).prop_map(move |(affinity, division, split)| {
        let selectors = format!("{{apiVersion: apps/v1, kind: Deployment, name: {name}}}, {{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, name: {name}}}");
        let spec = format!("resourceSelectors: [{selectors}], propagateDeps: true, placement: {{{affinity}, {division}}}");
        format_with_spec(KARMADA, "PropagationPolicy", name, &spec) + &split.unwrap_or_default()
    })
}

fn generate_app(name: &'static str) -> impl Strategy<Value = String> {
    (0..30u32, select(vec!["open", "open", "personal"]), prop::bool::weighted(0.2)).prop_map(
        move |(replicas, data, scaled)| {
            let spec = format_workload_spec(replicas, "imagePullSecrets: [{name: pull}]");
            let scaler = if scaled { format_autoscaler(name, replicas + 1, replicas * 2 + 1) } else { String::new() };
            format_with_spec("apps/v1", "Deployment", &format!("{name}, labels: {{data: {data}}}"), &spec) + &scaler
        },
    )
}

fn generate_extra_file() -> impl Strategy<Value = String> {
    let relabel = "overrideRules: [{targetCluster: {clusterNames: [c1]}, overriders: {labelsOverrider: [{operator: add, value: {seen: x}}]}}]";
    let widget = "group: example.com, scope: Cluster, names: {kind: Widget}, versions: [{name: v1}]";
    select(vec![
        String::new(),
        "a: [".to_owned(),
        format_with_spec(KARMADA, "ClusterOverridePolicy", "x", relabel),
        format_native("DriftPolicy", "x", "mode: Report"),
        format_federated("Namespace", "default", "placement: {clusters: [{name: c0}, {name: c2}, {name: c9}]}"),
        format_with_spec("apiextensions.k8s.io/v1", "CustomResourceDefinition", "widgets.example.com", widget),
        format_with_spec(
            "core.kubefed.io/v1beta1",
            "KubeFedConfig",
            "kubefed",
            "scope: Cluster, syncController: {adoptResources: Disabled}",
        ),
    ])
}

fn generate_repository() -> impl Strategy<Value = Vec<String>> {
    let guardrail = format_native(
        "Guardrail",
        "x",
        "resources: [{labelSelector: {matchLabels: {data: personal}}}], onlyClusters: {labelSelector: {matchLabels: {region: eu}}}",
    );
    let fixed = format_object("v1", "Secret", "pull", "")
        + &format_federated("Widget", "w", "template: {apiVersion: example.com/v1}, placement: {clusterSelector: {}}");
    (
        generate_clusters(),
        generate_app("one"),
        generate_policies("one"),
        generate_app("two"),
        generate_policies("two"),
        generate_extra_file(),
        select(vec![String::new(), guardrail]),
    )
        .prop_map(move |(a, b, c, d, e, f, g)| vec![a, b, c, d, e, f, g, fixed.clone()])
}

fn generate_replica_overrides() -> impl Strategy<Value = ReplicaOverrides> {
    let shares = prop::collection::btree_map(
        (0..CLUSTER_COUNT).prop_map(|index| format!("c{index}")),
        (0..9u32).prop_map_into(),
        0..4,
    );
    let key = select(vec!["one", "two"]).prop_map(|name| format!("apps/Deployment/default/{name}").parse().unwrap());
    prop::collection::btree_map(key, shares, 0..3).prop_map(|shares| ReplicaOverrides { shares })
}

fn plan_with_overrides(
    (planner, applier): &mut (Planner, OverrideApplier),
    files: &Vec<(String, String)>,
    overrides: &ReplicaOverrides,
) -> Result<Arc<Plan>, String> {
    planner.plan_files(files).map(|plan| applier.apply(&plan, overrides).into()).map_err(|errors| errors.to_string())
}

fn describe_bundles(plan: &Plan) -> Vec<Vec<String>> {
    plan.fleet()
        .ids()
        .map(|id| {
            plan.bundle(id).map(|(resource, variant)| format!("{} {}", resource.key(), variant.item.digest())).collect()
        })
        .collect()
}

proptest! {
    #![proptest_config(Config { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn an_incremental_plan_equals_a_cold_one(
        mut parts in generate_repository(),
        edits in prop::collection::vec((generate_repository(), 0..7usize, generate_replica_overrides()), 1..6),
has_own_namespace in any::<bool>(),
    ) {
// The second app and its policies may have their own namespace, which most edits then do not affect.
        let files = |parts: &[String]| {
            let mut files = create_files(parts);
if has_own_namespace {
for (_, text) in &mut files[3..5] {
assert!(text.contains("metadata: {name"));
*text = text.replace("metadata: {name", "metadata: {namespace: other, name");
}
}
            files
        };
        let mut planner = Default::default();
        _ = plan_with_overrides(&mut planner, &files(&parts), &ReplicaOverrides::default());
        for (other, file, overrides) in edits {
            parts[file] = other[file].clone();
            let all = |plan: Arc<Plan>| (describe_bundles(&plan), plan.warnings().to_string(), plan.resources().iter().map(|resource| resource.origin().clone()).collect::<Vec<_>>());
            prop_assert_eq!(plan_with_overrides(&mut planner, &files(&parts), &overrides).map(all), plan_with_overrides(&mut Default::default(), &files(&parts), &overrides).map(all));
        }
    }

    #[test]
    fn the_order_of_files_and_documents_is_irrelevant(
        (parts, shuffled) in generate_repository().prop_flat_map(|parts| {
            let documents: Vec<_> = parts.iter().flat_map(|part| part.split("---\n")).map(str::to_owned).collect();
            (Just(parts), Just(documents).prop_shuffle())
        }),
    ) {
        let rendered = |parts: &[String]| Planner::default().plan_files(&create_files(parts)).ok().map(|plan| describe_bundles(&plan));
        prop_assert_eq!(rendered(&parts), rendered(&shuffled));
    }

    #[test]
    fn replica_overrides_never_fail_a_plan_or_violate_a_guardrail(parts in generate_repository(), overrides in generate_replica_overrides()) {
        let result = plan_with_overrides(&mut Default::default(), &create_files(&parts), &overrides);
        prop_assert_eq!(result.is_ok(), Planner::default().plan_files(&create_files(&parts)).is_ok());
        let has_guardrail = !parts[6].is_empty();
        if has_guardrail && let Ok(plan) = &result {
            for cluster in plan.fleet().ids().filter(|&id| plan.fleet().cluster(id).labels["region"] != "eu") {
                prop_assert!(plan.bundle(cluster).all(|(_, variant)| !variant.item.json().get().contains("personal")));
            }
        }
    }

    #[test]
    fn cluster_failures_lose_no_replica_and_lower_no_other_share(
        fleet in generate_clusters(), app in generate_app("one"), scheduling in generate_policies("one"),
        lost in prop::collection::vec((0..CLUSTER_COUNT).prop_map(ClusterId), 0..3),
        caps in prop::collection::btree_map((0..CLUSTER_COUNT).prop_map(ClusterId), 0..6u32, 0..3),
    ) {
        let grouped = scheduling.contains("Split");
        let plan = plan_files(&[fleet, app, scheduling]);
let workload = plan.get_resource("Deployment/one").workload().unwrap();
        let unavailable = ClusterSet::from_iter(lost);
        let schedule = workload.schedule(&SchedulingConstraints { unavailable: &unavailable, caps: &caps, ..SchedulingConstraints::HEALTHY });
        let mut by_region: BTreeMap<_, u32> = BTreeMap::new();
        for &(id, share) in &schedule.shares {
            let cap = match caps.get(&id) {
                _ if unavailable.contains(id) => 0,
                Some(&cap) if workload.is_divided() => cap,
                _ => u32::MAX,
            };
            prop_assert!(workload.candidates().contains(id) && share.replicas <= cap && share.max.is_none_or(|max| max >= share.replicas));
            prop_assert!(share.replicas >= workload.get_share(id).unwrap_or_default().replicas.min(cap));
            *by_region.entry(plan.0.fleet().cluster(id).labels["region"].as_str()).or_default() += share.replicas;
        }
        if workload.is_divided() {
            prop_assert_eq!(by_region.values().sum::<u32>() + schedule.unplaced, workload.total());
            prop_assert!(schedule.shares.iter().filter_map(|(_, share)| share.max).sum::<u32>() <= workload.total_max().unwrap_or(0));
        }
        prop_assert!(!grouped || by_region.get("eu").is_none_or(|replicas| *replicas <= 12));
    }

    #[test]
    fn one_more_replica_lowers_no_share(fleet in generate_clusters(), scheduling in generate_policies("one"), replicas in 0..30u32) {
        // With a division by capacity, the total also decides which clusters are chosen.
        prop_assume!(!scheduling.contains("Aggregated") && !scheduling.contains("dynamicWeight") && !scheduling.contains("spread") && !scheduling.contains("away"));
        let [fewer, more] = [replicas, replicas + 1].map(|replicas| plan_files(&[fleet.clone(), format_deployment("one", replicas), scheduling.clone()]));
        let more = more.get_resource("Deployment/one").workload().unwrap();
        for (id, share) in fewer.get_resource("Deployment/one").workload().unwrap().list_shares() {
            prop_assert!(more.get_share(id).unwrap().replicas >= share.replicas);
        }
    }
}

#[test]
fn the_reference_workload_renders_the_same_in_both_dialects() {
    let [karmada, kubefed] = [Dialect::Karmada, Dialect::KubeFed].map(|dialect| {
        let plan = Planner::default()
            .plan_files(&Workload { clusters: 10, apps: 25, dialect }.generate_files().collect::<Vec<_>>())
            .unwrap();
        assert!(plan.warnings().is_empty(), "{}", plan.warnings());
        plan.fleet()
            .ids()
            .map(|id| plan.bundle(id).map(|(_, variant)| variant.item.json().to_string()).collect::<Vec<_>>())
            .collect::<Vec<_>>()
    });
    assert_eq!(karmada.iter().map(Vec::len).collect::<Vec<_>>(), [25 * 3 + 2; 10]);
    assert_eq!(karmada, kubefed);
}

#[test]
fn only_changed_resources_are_reallocated_even_after_a_rejected_commit() {
    let workload = Workload { clusters: 3, apps: 4, dialect: Dialect::Karmada };
    let mut planner = Planner::default();
    let mut files = workload.generate_files().collect::<Vec<_>>();
    let before = planner.plan_files(&files).unwrap();
    assert!(planner.plan_files(&vec![("clusters.yaml", "a: [")]).is_err());
    files[0].1 += "# a comment\n";
    files[3] = workload.generate_app_file(1, "v2");
    let after = planner.plan_files(&files).unwrap();
    let changed = before
        .resources()
        .iter()
        .zip(after.resources())
        .filter(|(old, new)| !Arc::ptr_eq(old, new))
        .map(|(resource, _)| resource.key().to_string());
    assert_eq!(changed.collect::<Vec<_>>(), ["Deployment team-000/app-0001"]);
    assert!(Arc::ptr_eq(before.fleet(), after.fleet()));
}

#[test]
fn every_cluster_can_have_a_variant_of_its_own() {
    let fleet: String = (0..300).map(|index| format_native("Cluster", &format!("c{index}"), "")).collect();
    let overrides: String = (0..300)
        .map(|index| {
            format!("{{clusterName: c{index}, clusterOverrides: [{{path: /data, value: {{id: c{index}}}}}]}},")
        })
        .collect();
    let plan = plan_files(&[
        fleet,
        format_federated("ConfigMap", "x", &format!("placement: {{clusterSelector: {{}}}}, overrides: [{overrides}]")),
    ]);
    assert!(
        plan.0
            .fleet()
            .clusters()
            .iter()
            .all(|cluster| plan.get_field("ConfigMap/x", &cluster.name, "/data/id") == *cluster.name)
    );
}
