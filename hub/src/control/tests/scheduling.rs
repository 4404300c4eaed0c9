//! Failovers, drains, evictions and capacity limits of workloads without an autoscaler.

use muster_object::ObjectKey;
use muster_protocol::api::ApprovalKind;

use super::{
    fixtures::{build_app, build_document, build_native_document, build_placement, build_plan, get_web_key},
    simulator::Simulator,
};
use crate::control::scheduler::Scheduler;

fn build_split(replicas: u32, weights: &[u32]) -> String {
    build_app("web", replicas, &build_placement(&weights.iter().copied().map(Some).collect::<Vec<_>>()))
}

fn disconnect_for(simulator: &mut Simulator, member: usize, seconds: u64) {
    simulator.members[member].is_connected = false;
    simulator.run_for(seconds);
}

fn reconnect_for(simulator: &mut Simulator, member: usize, seconds: u64) {
    simulator.members[member].is_connected = true;
    simulator.run_for(seconds);
}

#[test]
fn lost_share_is_added_elsewhere_and_removed_once_the_cluster_is_ready_again() {
    let mut simulator = Simulator::start_ready(&build_split(4, &[1, 1]));
    for failback_delay in [20, 40] {
        disconnect_for(&mut simulator, 0, 25);
        assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
        simulator.run_for(5);
        assert_eq!(simulator.get_shares(), [2, 4, 0, 0]);
        simulator.members[0].ready = 0;
        simulator.members[0].ready_per_tick = 0;
        reconnect_for(&mut simulator, 0, failback_delay + 15);
        assert_eq!(simulator.get_shares(), [2, 4, 0, 0], "a is back, but its replicas are not ready");
        simulator.members[0].ready_per_tick = 2;
        simulator.run_for(5);
        assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
    }
    assert!(
        simulator
            .history
            .contains(&"ScaledUp: scaled up by 2 replicas on b because a has been unreachable for 30 s".to_owned()),
        "{:?}",
        simulator.history
    );
}

#[test]
fn flapping_cluster_causes_one_failover_and_waits_longer_after_the_next() {
    let mut simulator = Simulator::start_ready(&build_split(6, &[1, 1]));
    for _ in 0..10 {
        disconnect_for(&mut simulator, 0, 10);
        reconnect_for(&mut simulator, 0, 10);
    }
    assert_eq!(simulator.history, [""; 0]);
    for _ in 0..10 {
        disconnect_for(&mut simulator, 0, 40);
        reconnect_for(&mut simulator, 0, 5);
        assert_eq!(simulator.get_shares(), [3, 6, 0, 0]);
    }
    assert_eq!(simulator.history.len(), 2, "{:?}", simulator.history);
    simulator.run_for(20);
    assert_eq!(simulator.get_shares(), [3, 3, 0, 0]);
    disconnect_for(&mut simulator, 0, 40);
    reconnect_for(&mut simulator, 0, 40);
    assert_eq!(simulator.get_shares(), [3, 6, 0, 0]);
    simulator.run_for(5);
    assert_eq!(simulator.get_shares(), [3, 3, 0, 0]);
}

#[test]
fn failover_needs_approval_when_most_clusters_are_unreachable() {
    let mut simulator = Simulator::start_ready(&build_split(8, &[1, 1, 1, 1]));
    for member in 0..3 {
        disconnect_for(&mut simulator, member, 5);
    }
    simulator.run_for(3600);
    assert_eq!(
        (simulator.get_shares(), simulator.list_approval_kinds()),
        ([2; 4], vec![ApprovalKind::SuspendedFailover])
    );
    simulator.approve_all();
    assert_eq!((simulator.get_shares(), simulator.list_approval_kinds()), ([2, 2, 2, 8], vec![]));
}

#[test]
fn intermittent_clusters_do_not_suspend_failover() {
    let build_intermittent = |name| build_native_document("Cluster", name, "{intermittent: true}");
    let mut simulator = Simulator::start_ready(
        &(build_split(8, &[1, 1, 1, 1])
            + &build_intermittent("a")
            + &build_intermittent("b")
            + &build_intermittent("c")),
    );
    for member in &mut simulator.members[..3] {
        member.is_connected = false;
    }
    simulator.run_for(30);
    assert_eq!((simulator.get_shares(), simulator.list_approval_kinds()), ([2, 2, 2, 8], vec![]));
}

#[test]
fn unjoined_cluster_neither_fails_over_nor_receives_nor_blocks_replicas() {
    let mut simulator = Simulator::new(build_plan(&build_split(9, &[1, 1, 1])));
    simulator.members[2].is_joined = false;
    simulator.run_for(300);
    disconnect_for(&mut simulator, 0, 30);
    assert_eq!(simulator.get_shares(), [3, 6, 3, 0]);
    reconnect_for(&mut simulator, 0, 30);
    simulator.commit(build_plan(&build_split(6, &[1, 1, 1])));
    assert_eq!(simulator.get_shares(), [2, 2, 2, 0]);
    simulator.commit(build_plan(&build_split(6, &[0, 0, 1])));
    simulator.run_for(60);
    assert_eq!((simulator.get_shares(), simulator.list_approval_kinds()), ([2, 2, 6, 0], vec![ApprovalKind::Move]));
    simulator.approve_all();
    assert_eq!(simulator.get_shares(), [0, 0, 6, 0]);
}

#[test]
fn late_departure_keeps_its_last_content() {
    let on_a = build_placement(&[Some(1)]);
    let on_b = build_placement(&[None, Some(1)]);
    let build_other = |port: &str, placement| build_app("other", 0, placement).replace("port: 80", port);
    let mut simulator = Simulator::start_ready(&(build_app("web", 4, &on_a) + &build_other("port: 1", &on_a)));
    simulator.members[1].ready_per_tick = 0;
    for (port, placement) in [("port: 1", &on_a), ("port: 2", &on_a), ("port: 3", &on_b), ("port: 4", &on_b)] {
        simulator.commit(build_plan(&(build_app("web", 4, &on_b) + &build_other(port, placement))));
    }
    simulator.restart();
    let service = ObjectKey::new("", "Service", "default", "other");
    let retained =
        simulator.publication.find_resource(&service).unwrap().variant(muster_manifests::ClusterId(0)).unwrap();
    assert_eq!(retained.item.parse_object().unwrap()["spec"]["ports"][0]["port"], 2);
    simulator.members[1].ready_per_tick = 4;
    simulator.run_for(30);
    assert_eq!((simulator.get_placement(&service)[0], simulator.get_state().list_revisions().len()), (None, 0));
}

#[test]
fn source_that_leaves_the_placement_keeps_its_service_until_it_is_empty() {
    let mut simulator = Simulator::start_ready(&build_app("web", 4, &build_placement(&[Some(1)])));
    let service = ObjectKey::new("", "Service", "default", "web");
    simulator.members[1].ready_per_tick = 1;
    simulator.commit(build_plan(&build_app("web", 4, &build_placement(&[None, Some(1)]))));
    for remaining in [4, 3, 2, 1, 0] {
        simulator.restart();
        assert_eq!(simulator.get_placement(&get_web_key()), [Some(remaining), Some(4), None, None]);
        assert!(simulator.get_placement(&service)[0].is_some() && simulator.count_ready() >= 4);
        simulator.run_tick();
    }
    assert_eq!((simulator.get_placement(&get_web_key())[0], simulator.get_placement(&service)[0]), (None, None));
    assert!(simulator.get_state().workloads.is_empty());
}

#[test]
fn guardrail_applies_even_if_replicas_stay_unscheduled() {
    let guardrail =
        build_native_document("Guardrail", "eu", "{resources: [{name: web}], onlyClusters: {clusterNames: [a, b]}}");
    let groups = "[{clusters: {clusterNames: [a]}, weight: 1}, {clusters: {clusterNames: [b]}, weight: 1, max: 4}]";
    let yaml = build_split(6, &[1, 1])
        + &build_native_document("Split", "web", &format!("{{resources: [{{kind: Deployment}}], groups: {groups}}}"));
    let mut simulator = Simulator::start_ready(&(yaml + &guardrail));
    disconnect_for(&mut simulator, 0, 30);
    assert_eq!((simulator.get_shares(), simulator.get_state().workloads[&get_web_key()].shortfall), ([3, 4, 0, 0], 2));
}

#[test]
fn full_cluster_overflows_probes_with_backoff_and_fails_back() {
    let groups = "[{clusters: {clusterNames: [a]}}, {clusters: {clusterNames: [b]}, standby: true}]";
    let yaml = build_split(6, &[1, 1])
        + &build_native_document("Split", "web", &format!("{{resources: [{{kind: Deployment}}], groups: {groups}}}"));
    let mut simulator = Simulator::new(build_plan(&yaml));
    simulator.members[0].pod_capacity = 4;
    simulator.run_for(35);
    assert_eq!(simulator.get_shares(), [4, 2, 0, 0]);
    simulator.run_for(600);
    assert_eq!(
        simulator.history.iter().filter(|record| record.starts_with("CapacityProbe")).count(),
        4,
        "{:#?}",
        simulator.history
    );
    simulator.members[0].pod_capacity = 100;
    for _ in 0..120 {
        simulator.run_tick();
        assert!(simulator.count_ready() >= 6);
    }
    assert_eq!(simulator.get_shares(), [6, 0, 0, 0]);
}

#[test]
fn full_standby_is_retried() {
    let mut simulator = Simulator::start_ready(&build_split(4, &[1, 0]));
    simulator.members[1].pod_capacity = 0;
    disconnect_for(&mut simulator, 0, 70);
    assert_eq!((simulator.get_shares(), simulator.get_state().workloads[&get_web_key()].shortfall), ([4, 0, 0, 0], 4));
    simulator.members[1].pod_capacity = 100;
    simulator.run_for(35);
    assert_eq!(simulator.get_shares(), [4, 4, 0, 0]);
}

#[test]
fn unjoining_a_lost_cluster_keeps_its_failover() {
    let mut simulator = Simulator::start_ready(&build_split(6, &[1, 1]));
    disconnect_for(&mut simulator, 0, 35);
    simulator.members[0].is_joined = false;
    simulator.run_for(600);
    assert_eq!(simulator.get_shares(), [3, 6, 0, 0]);
    simulator.members[0].is_joined = true;
    reconnect_for(&mut simulator, 0, 30);
    assert_eq!(simulator.get_shares(), [3, 3, 0, 0]);
}

#[test]
fn failover_prefers_clusters_with_capacity() {
    let mut simulator = Simulator::new(build_plan(&build_split(9, &[1, 1, 1])));
    simulator.members[1].cores = Some(3);
    simulator.members[2].cores = Some(50);
    simulator.run_for(10);
    disconnect_for(&mut simulator, 0, 30);
    assert_eq!(simulator.get_shares(), [3, 3, 6, 0]);
}

#[test]
fn capacity_split_is_computed_once_and_reserves_capacity() {
    let packed = "placement: {clusterAffinity: {clusterNames: [a, b]}, replicaScheduling: {replicaDivisionPreference: Aggregated}}";
    let mut simulator = Simulator::new(build_plan(""));
    simulator.members[0].cores = Some(8);
    simulator.members[1].cores = Some(10);
    simulator.run_for(10);
    simulator.commit(build_plan(&(build_app("api", 7, packed) + &build_app("web", 7, packed))));
    let api = ObjectKey::new("apps", "Deployment", "default", "api");
    assert_eq!(
        (simulator.get_placement(&api).map(Option::unwrap_or_default), simulator.get_shares()),
        ([0, 7, 0, 0], [7, 0, 0, 0])
    );
    simulator.members[1].cores = Some(1000);
    simulator.run_for(60);
    simulator.restart();
    simulator.run_for(60);
    assert_eq!(simulator.get_shares(), [7, 0, 0, 0]);
}

#[test]
fn application_failover_evicts_from_an_unhealthy_cluster_and_retries_it() {
    let failover = "propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 20}}}";
    let mut simulator = Simulator::new(build_plan(&build_app(
        "web",
        4,
        &format!("{}, {failover}", build_placement(&[Some(1), Some(1)])),
    )));
    simulator.members[0].ready_per_tick = 0;
    simulator.run_for(25);
    assert_eq!(simulator.get_shares(), [2, 4, 0, 0], "the old copy stays until the new one is ready");
    simulator.run_for(5);
    assert_eq!(simulator.get_shares(), [0, 4, 0, 0]);
    simulator.members[0].ready_per_tick = 2;
    simulator.run_for(60);
    assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
    assert!(simulator.get_state().workloads.is_empty());
}

#[test]
fn no_execute_taint_evicts_when_its_toleration_expires() {
    let tolerant = build_split(4, &[1, 1]).replace(
        "placement: {",
        "placement: {clusterTolerations: [{key: upgrade, operator: Exists, effect: NoExecute, tolerationSeconds: 60}], ",
    );
    let mut simulator = Simulator::start_ready(&tolerant);
    simulator.commit(build_plan(
        &(tolerant + &build_native_document("Cluster", "a", "{taints: [{key: upgrade, effect: NoExecute}]}")),
    ));
    simulator.run_for(40);
    simulator.restart();
    simulator.run_for(15);
    assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
    simulator.run_for(10);
    assert_eq!(simulator.get_shares(), [0, 4, 0, 0]);
}

#[test]
fn failback_without_rebalance_needs_approval() {
    let template = "{spec: {selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: a, image: b}]}}}}";
    let preference = "{targetKind: FederatedDeployment, totalReplicas: 4, rebalance: false, clusters: {a: {weight: 1}, b: {weight: 1}}}";
    let mut simulator = Simulator::start_ready(
        &(build_document(
            "types.kubefed.io/v1beta1",
            "FederatedDeployment",
            "web",
            &format!("{{template: {template}}}"),
        ) + &build_document("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", "web", preference)),
    );
    disconnect_for(&mut simulator, 0, 30);
    reconnect_for(&mut simulator, 0, 600);
    assert_eq!((simulator.get_shares(), simulator.list_approval_kinds()), ([2, 4, 0, 0], vec![ApprovalKind::Failback]));
    simulator.approve_all();
    assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
}

#[test]
fn stateful_workload_does_not_fail_over() {
    let mut simulator = Simulator::start_ready(
        &build_split(4, &[1, 1]).replace("replicas: 4,", "replicas: 4, strategy: {type: Recreate},"),
    );
    simulator.members[1].is_drained = true;
    disconnect_for(&mut simulator, 0, 600);
    assert_eq!(simulator.get_shares(), [2, 2, 0, 0]);
}

#[test]
fn paused_cluster_is_given_no_lost_share() {
    let mut simulator = Simulator::start_ready(&build_split(12, &[1, 1, 1]));
    simulator.members[1].is_paused = true;
    disconnect_for(&mut simulator, 0, 40);
    assert_eq!(simulator.get_shares(), [4, 4, 8, 0]);
}

#[test]
fn failover_follows_a_new_total_although_the_commit_before_is_unreadable() {
    let mut simulator = Simulator::start_ready(&build_split(4, &[1, 1]));
    disconnect_for(&mut simulator, 0, 40);
    simulator.control.scheduler = Scheduler::resume(simulator.get_state().clone(), Default::default(), None);
    simulator.commit(build_plan(&build_split(20, &[1, 1])));
    simulator.run_for(10);
    assert_eq!(simulator.get_shares(), [10, 20, 0, 0]);
}

#[test]
fn change_on_many_clusters_is_one_history_record() {
    let clusters: String =
        (0..40).map(|index| build_native_document("Cluster", &format!("never-{index}"), "{}")).collect();
    let everywhere = build_native_document("Split", "web", "{groups: [{clusters: {}}]}");
    let mut simulator = Simulator::start_ready(&(clusters + &build_app("web", 44, "placement: {}") + &everywhere));
    simulator.drains_other_clusters = true;
    simulator.run_for(5);
    assert_eq!(simulator.history.len(), 1, "{:?}", simulator.history);
    assert!(simulator.history[0].starts_with("Rescheduled: scaled on 44 clusters because never-0 is drained"));
}

fn get_shortfall(simulator: &Simulator) -> u32 {
    simulator.get_state().workloads.get(&get_web_key()).map_or(0, |state| state.shortfall)
}

#[test]
fn drained_cluster_takes_nothing_when_the_other_is_lost_or_drained_or_git_adds_replicas() {
    for is_lost in [true, false] {
        let mut simulator = Simulator::start_ready(&build_split(6, &[1, 1]));
        simulator.members[0].is_drained = true;
        simulator.run_for(30);
        assert_eq!(simulator.get_shares(), [0, 6, 0, 0]);
        simulator.members[1].is_connected = !is_lost;
        simulator.members[1].is_drained = !is_lost;
        simulator.run_for(120);
        assert_eq!((simulator.get_shares(), get_shortfall(&simulator)), ([0, 6, 0, 0], 6));
        simulator.commit(build_plan(&build_split(10, &[1, 1])));
        simulator.restart();
        simulator.run_for(120);
        assert_eq!((simulator.get_shares()[0], get_shortfall(&simulator)), (0, 10));
        simulator.members[0].is_drained = false;
        simulator.run_for(30);
        assert_eq!((simulator.get_shares()[0], get_shortfall(&simulator)), (10, 0));
    }
}

#[test]
fn workload_that_does_not_fail_over_neither_starts_nor_grows_on_a_drained_cluster() {
    let build_stateful =
        |replicas| build_split(replicas, &[1, 1]).replace(", selector:", ", strategy: {type: Recreate}, selector:");
    let mut simulator = Simulator::start_ready("");
    simulator.members[0].is_drained = true;
    simulator.commit(build_plan(&build_stateful(4)));
    simulator.run_for(30);
    assert_eq!((simulator.get_shares(), get_shortfall(&simulator)), ([0, 2, 0, 0], 2));
    simulator.members[0].is_drained = false;
    simulator.run_for(30);
    simulator.members[0].is_drained = true;
    simulator.commit(build_plan(&build_stateful(10)));
    simulator.restart();
    simulator.run_for(30);
    assert_eq!((simulator.get_shares(), get_shortfall(&simulator)), ([2, 5, 0, 0], 3));
    simulator.members[0].is_drained = false;
    simulator.run_for(30);
    assert_eq!((simulator.get_shares(), get_shortfall(&simulator)), ([5, 5, 0, 0], 0));
}

#[test]
fn degraded_copy_takes_a_failover_only_as_far_as_no_other_can() {
    let build_with_standby = |standby_max: u32| {
        let active = "{clusters: {clusterNames: [a, b]}}";
        let standby = format!("{{clusters: {{clusterNames: [c]}}, standby: true, max: {standby_max}}}");
        build_split(8, &[1, 1, 1])
            + &build_native_document("Split", "web", &format!("{{groups: [{active}, {standby}]}}"))
    };
    let groups = "[{affinityName: active, clusterNames: [a, b]}, {affinityName: standby, clusterNames: [c]}]";
    let cases = [
        (build_with_standby(100), [4, 4, 4, 0]),
        (build_with_standby(3), [5, 4, 3, 0]),
        (build_split(8, &[1, 1, 0]), [4, 4, 4, 0]),
        (build_split(8, &[1, 1]), [8, 4, 0, 0]),
        (build_app("web", 4, &format!("placement: {{clusterAffinities: {groups}}}")), [4, 4, 4, 0]),
    ];
    for (yaml, expected) in cases {
        // `a` is degraded either before the loss, or once it has received the lost share.
        for delay in [0, 60] {
            let mut simulator = Simulator::start_ready(&yaml);
            disconnect_for(&mut simulator, 1, delay);
            simulator.members[0].is_broken = true;
            simulator.run_for(60);
            assert_eq!((simulator.get_shares(), get_shortfall(&simulator)), (expected, 0), "{yaml}");
        }
    }
}

#[test]
fn report_does_not_count_replicas_that_a_later_bundle_removed() {
    let mut simulator = Simulator::start_ready(&build_split(12, &[1, 1]));
    simulator.members[1].is_drained = true;
    simulator.run_for(20);
    simulator.members[1].is_drained = false;
    simulator.run_for(5);
    simulator.members[0].loses_reports = true;
    simulator.members[0].ready_per_tick = 0;
    simulator.run_for(10);
    assert_eq!(simulator.get_ready_counts(), [6, 6, 0, 0]);
    simulator.members[1].is_drained = true;
    simulator.run_step();
    simulator.run_step();
    assert_eq!(simulator.get_shares(), [12, 6, 0, 0], "the last report of `a` has 12 ready");
}

#[test]
fn equal_workload_in_a_new_plan_keeps_its_eviction_timer() {
    let failover = "propagateDeps: true, failover: {application: {decisionConditions: {tolerationSeconds: 20}}}";
    let yaml = build_app("web", 4, &format!("{}, {failover}", build_placement(&[Some(1), Some(1)])));
    for (next_yaml, expected) in [(format!("# A comment.\n{yaml}"), 4), (yaml.replace("image: web", "image: v2"), 2)] {
        let mut simulator = Simulator::new(build_plan(&yaml));
        simulator.members[0].ready_per_tick = 0;
        simulator.run_for(15);
        // A new planner shares no allocation with the previous plan.
        simulator.commit(build_plan(&next_yaml));
        simulator.run_for(10);
        assert_eq!(simulator.get_shares()[1], expected, "{next_yaml}");
    }
}
