use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::*;

/// `apps` has each App with its dependencies. One whose name starts with `team` is its own tenant's.
fn build_graph(apps: &[(&str, &[&str])]) -> AppGraph {
    let build_node = |&(app, dependencies): &(&str, &[&str])| {
        let depends_on = (!dependencies.is_empty()).then(|| dependencies.iter().map(ToString::to_string).collect());
        let tenant = app.starts_with("team").then(|| app.to_owned());
        (app.to_owned(), AppNode { depends_on, tenant, ..AppNode::default() })
    };
    AppGraph(apps.iter().map(build_node).collect())
}

fn build_item(app: &str, second: i64) -> PendingItem {
    let key = ObjectKey::new("", "ConfigMap", app, "settings");
    PendingItem { app: app.into(), key, since: Timestamp::from_second(second).ok(), is_held: false }
}

fn list_blockers<'a>(order: &'a RemovalOrder, items: &[PendingItem]) -> Vec<&'a str> {
    items.iter().map(|item| order.find_blocker(&item.key).map_or("", |blocker| &blocker.app)).collect()
}

#[test]
fn a_tenant_delays_the_removals_of_others_only_until_the_timeout() {
    let graph = build_graph(&[("team", &["queue"]), ("queue", &["storage"]), ("storage", &[])]);
    let items =
        [PendingItem { is_held: true, ..build_item("team", 1) }, build_item("queue", 1), build_item("storage", 1)];
    let mut order = RemovalOrder::default();
    let now = Instant::now();
    order.update(&graph, &items, now);
    order.update(&graph, &items, now + TENANT_TIMEOUT / 2);
    assert_eq!(list_blockers(&order, &items), ["", "team", "queue"]);
    assert_eq!(order.deadline(), Some(now + TENANT_TIMEOUT));
    order.update(&graph, &items, now + TENANT_TIMEOUT);
    assert_eq!((list_blockers(&order, &items), order.deadline()), (vec!["", "", "queue"], None));
}

#[test]
fn an_app_that_stays_does_not_wait_for_the_earlier_removals_of_a_dependant() {
    let graph = build_graph(&[("worker", &["queue"]), ("queue", &[])]);
    for (is_staying, second, expected) in [(true, 1, "worker"), (true, 2, ""), (false, 2, "worker")] {
        let mut order = RemovalOrder::default();
        order.set_bundle(graph.clone(), is_staying.then(|| "queue".into()).into_iter().collect(), Vec::new());
        let items = [build_item("worker", 1), build_item("queue", second)];
        order.update(&graph, &items, Instant::now());
        assert_eq!(list_blockers(&order, &items), ["", expected]);
    }
}

#[test]
fn lingering_objects_block_and_a_namespace_waits_for_its_waiting_content() {
    let graph = build_graph(&[("worker", &["queue"]), ("queue", &[])]);
    let namespace = PendingItem { key: ObjectKey::for_namespace("queue"), ..build_item("worker", 1) };
    let hook = PendingItem { since: None, ..build_item("queue", 1) };
    let items = [namespace, build_item("queue", 1), hook];
    let mut order = RemovalOrder::default();
    order.update(&graph, &items, Instant::now());
    assert_eq!(list_blockers(&order, &items[..2]), ["", ""]);

    order.set_bundle(AppGraph::default(), HashSet::new(), vec![PendingItem { since: None, ..build_item("worker", 1) }]);
    order.update(&graph, &items, Instant::now());
    assert_eq!(list_blockers(&order, &items[..2]), ["worker", "worker"]);
    assert!(order.find_hook_blocker("queue").is_some());
}

#[test]
fn a_reversed_dependency_does_not_deadlock() {
    let mut order = RemovalOrder::default();
    order.set_bundle(build_graph(&[("a", &[]), ("b", &["a"])]), HashSet::new(), Vec::new());
    let items = [build_item("a", 1), build_item("b", 1)];
    order.update(&build_graph(&[("a", &["b"]), ("b", &[])]), &items, Instant::now());
    assert!(list_blockers(&order, &items).contains(&""));
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn after_all_apps_have_left_a_removal_waits_exactly_for_its_transitive_dependants(
        pairs in vec((0..8usize, 0..8usize), 0..14),
        has_object: [bool; 8],
    ) {
        let mut reaches = [[false; 8]; 8];
        let mut remembered = AppGraph::default();
        for app in 0..8 {
            let targets: Vec<_> = (0..app).filter(|&target| pairs.contains(&(app, target))).collect();
            reaches[app] = std::array::from_fn(|other| targets.iter().any(|&target| target == other || reaches[target][other]));
            let depends_on = Some(targets.iter().map(ToString::to_string).collect());
            remembered.0.insert(app.to_string(), AppNode { depends_on, ..AppNode::default() });
        }
        let mut remaining: Vec<_> = (0..8).filter(|&app| has_object[app]).collect();
        let mut order = RemovalOrder::default();
        while !remaining.is_empty() {
            let items: Vec<_> = remaining.iter().map(|app| build_item(&app.to_string(), 1)).collect();
            remembered = order.update(&remembered, &items, Instant::now());
            let is_blocked: Vec<_> = items.iter().map(|item| order.find_blocker(&item.key).is_some()).collect();
            let expected = remaining.iter().map(|&app| remaining.iter().any(|&other| reaches[other][app]));
            prop_assert_eq!(&is_blocked, &Vec::from_iter(expected));
            remaining.remove(is_blocked.iter().position(|is_blocked| !is_blocked).unwrap());
        }
        prop_assert_eq!(order.update(&remembered, &[], Instant::now()), AppGraph::default());
    }
}
