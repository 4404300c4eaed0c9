use std::collections::BTreeSet;

use muster_object::{ObjectKey, SyncOptions};
use muster_protocol::agent::dependencies::{AppGraph, AppNode};
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};
use serde_json::json;

use super::simulator::build_desired;
use crate::objects::{LiveState, ObjectState, ObjectTable, UnreadyCause, dependencies::Dependencies};

/// Each App is named by its index, and has the dependencies at that index of `edges`.
fn build_graph(edges: &[Vec<usize>]) -> AppGraph {
    let build_node = |targets: &Vec<usize>| AppNode {
        depends_on: Some(targets.iter().map(ToString::to_string).collect()),
        ..AppNode::default()
    };
    AppGraph(edges.iter().enumerate().map(|(app, targets)| (app.to_string(), build_node(targets))).collect())
}

fn build_member(app: usize) -> (ObjectKey, SyncOptions) {
    let options = SyncOptions { app: Some(app.to_string()), ..SyncOptions::default() };
    (ObjectKey::new("", "ConfigMap", "shop", &app.to_string()), options)
}

/// Gives each App of `graph` one object, which is not applied.
fn create_dependencies(graph: &AppGraph) -> Dependencies {
    let members: Vec<_> = (0..graph.0.len()).map(build_member).collect();
    let mut dependencies = Dependencies::default();
    dependencies.set_graph(graph, &BTreeSet::new());
    dependencies.regroup(members.iter().map(|(key, options)| (key, options)), |_| None);
    dependencies
}

#[test]
fn each_object_of_a_chain_or_a_fan_is_requeued_once() {
    const APP_COUNT: usize = 1000;
    let list_edges: [fn(usize) -> Vec<usize>; 3] = [
        |app| app.checked_sub(1).into_iter().collect(),
        |app| if app == 0 { Vec::new() } else { vec![0] },
        |app| if app == APP_COUNT - 1 { (0..app).collect() } else { Vec::new() },
    ];
    for list_edges in list_edges {
        let edges: Vec<_> = (0..APP_COUNT).map(list_edges).collect();
        let mut dependencies = create_dependencies(&build_graph(&edges));
        let mut requeue_count = 0;
        for (key, options) in (0..APP_COUNT).map(build_member) {
            assert!(!dependencies.is_blocked(options.app.as_deref()));
            requeue_count += dependencies.set_state(&key, &options, true, true).len();
        }
        assert_eq!(requeue_count, edges.iter().filter(|targets| !targets.is_empty()).count());
    }
}

#[test]
fn an_app_without_objects_is_ready_unless_it_is_unbuilt_or_staged() {
    for (is_unbuilt, staged_dependency, expected) in [
        (false, None, None),
        (true, None, Some(UnreadyCause::Unbuilt)),
        (false, Some("0".to_owned()), Some(UnreadyCause::Staged)),
    ] {
        let mut graph = build_graph(&[vec![], vec![0], vec![1]]);
        graph.0.get_mut("0").unwrap().is_unbuilt = is_unbuilt;
        graph.0.get_mut("1").unwrap().staged_dependency = staged_dependency;
        let mut dependencies = Dependencies::default();
        dependencies.set_graph(&graph, &BTreeSet::new());
        dependencies.regroup(std::iter::empty(), |_| None);
        let waits = dependencies.list_waits();
        let actual = waits.get("2").map(|wait| (wait.dependency, wait.root.0.as_str(), wait.cause));
        assert_eq!(actual, expected.map(|cause| ("1", "0", cause)));
    }
}

#[test]
fn a_shared_namespace_and_a_failover_wait_neither_for_a_dependency_nor_for_a_wave_that_does() {
    let mut table = ObjectTable::default();
    let names = [("/ConfigMap/shop/settings", 0), ("/Namespace//shop", 1), ("apps/Deployment/shop/web", 1)];
    let [settings, namespace, workload] = names.map(|(key, wave)| {
        let desired = build_desired(key, &json!({}), SyncOptions { wave, ..build_member(1).1 });
        let key = desired.key().clone();
        table.insert(ObjectState::new(desired, LiveState::Absent, None));
        key
    });
    let mut graph = build_graph(&[vec![], vec![0]]);
    graph.0.get_mut("0").unwrap().shared_objects = vec![namespace.clone()];
    table.set_app_graph(&graph, &BTreeSet::from([workload.digest()]));
    table.rebuild_waves();
    let is_waiting = |table: &ObjectTable, key| {
        let object = table.get(key).unwrap();
        table.is_waiting_for_dependency(object) || table.find_wave_blocker(object).is_some()
    };
    assert_eq!([&settings, &namespace, &workload].map(|key| is_waiting(&table, key)), [true, false, false]);
    table.set_state_in_app(&namespace, true, true);
    assert!(!is_waiting(&table, &settings));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn an_app_is_blocked_exactly_while_a_transitive_dependency_is_unhealthy_or_has_a_hook(
        pairs in vec((0..8usize, 0..8usize), 0..16),
        events in vec((0..8usize, any::<bool>(), prop::bool::weighted(0.8)), 0..60),
    ) {
        let list_targets = |app| (0..app).filter(|&target| pairs.contains(&(app, target))).collect();
        let edges: Vec<Vec<usize>> = (0..8).map(list_targets).collect();
        let mut dependencies = create_dependencies(&build_graph(&edges));
        let (mut is_healthy, mut has_hook) = ([false; 8], [false; 8]);
        for (app, is_hook_event, is_done) in events {
            let was_blocked = [0, 1, 2, 3, 4, 5, 6, 7].map(|app| dependencies.is_blocked(Some(&app.to_string())));
            let (key, options) = build_member(app);
            let requeued = if is_hook_event {
                has_hook[app] = !is_done;
                dependencies.set_hook(&app.to_string(), (!is_done).then_some((0, key)))
            } else {
                is_healthy[app] = is_done;
                dependencies.set_state(&key, &options, is_done, is_done)
            };
            let waits = dependencies.list_waits();
            let mut expected = [false; 8];
            for (app, targets) in edges.iter().enumerate() {
                expected[app] = targets.iter().any(|&target| expected[target] || !is_healthy[target] || has_hook[target]);
                prop_assert_eq!(dependencies.is_blocked(Some(&app.to_string())), expected[app]);
                prop_assert_eq!(waits.contains_key(app.to_string().as_str()), expected[app]);
                prop_assert!(is_healthy[app] || was_blocked[app] == expected[app] || requeued.contains(&build_member(app).0));
            }
        }
    }
}
