//! Moves of workloads that run above their autoscaler's minimum.

use muster_manifests::Share;
use muster_protocol::api::{ApprovalKind, rollout::State};
use proptest::prelude::*;

use super::{
    fixtures::{
        add_autoscaler, build_app, build_native_document, build_placement, build_plan, create_runner, get_web_key,
        set_image,
    },
    simulator::{Database, Simulator},
};
use crate::control::PlannedRevision;

fn build_weighted(weights: &[Option<u32>]) -> String {
    add_autoscaler(&build_app("web", 4, &build_placement(weights)), 4, 100)
}

/// Builds a full copy on the first cluster of `order` that is available.
fn build_ordered(order: [&str; 2]) -> String {
    let groups = order.map(|name| format!("{{affinityName: {name}, clusterNames: [{name}]}}")).join(", ");
    build_app("web", 2, &format!("placement: {{clusterAffinities: [{groups}]}}"))
}

/// Scales the autoscalers to `sizes`, and then removes their metrics. 7 pods become ready per tick.
fn start_at_sizes(yaml: &str, sizes: &[u32]) -> Simulator {
    let mut simulator = Simulator::start_ready(yaml);
    for (member, size) in simulator.members.iter_mut().zip(sizes) {
        member.load = Some(*size);
    }
    simulator.run_for(10);
    for member in &mut simulator.members {
        member.load = None;
        member.ready_per_tick = 7;
    }
    simulator
}

fn run_without_dip(simulator: &mut Simulator, seconds: u64, minimum: u32) {
    for _ in 0..seconds / 5 {
        simulator.run_tick();
        assert!(simulator.count_ready() >= minimum, "{:?} with {:#?}", simulator.get_ready_counts(), simulator.history);
    }
}

fn describe_bounds(simulator: &Simulator) -> String {
    simulator.get_bounds().map(|bounds| bounds.as_ref().map_or("-".into(), Share::to_string)).join(" ")
}

#[test]
fn drain_and_its_end_keep_the_size_and_return_the_bounds() {
    let mut simulator = start_at_sizes(&build_weighted(&[Some(3), Some(1)]), &[60, 20]);
    simulator.members[0].is_drained = true;
    run_without_dip(&mut simulator, 20, 80);
    assert_eq!(describe_bounds(&simulator), "1-39 80-100 - -");
    simulator.restart();
    run_without_dip(&mut simulator, 120, 80);
    assert_eq!((simulator.get_ready_counts(), &*describe_bounds(&simulator)), ([0, 80, 0, 0], "- 4-100 - -"));
    simulator.members[0].is_drained = false;
    run_without_dip(&mut simulator, 120, 80);
    assert_eq!((simulator.get_ready_counts(), &*describe_bounds(&simulator)), ([55, 25, 0, 0], "3-75 1-25 - -"));
    assert!(simulator.get_state().workloads.is_empty());
}

#[test]
fn failover_starts_at_the_stored_size_after_a_restart() {
    let mut simulator = start_at_sizes(&build_weighted(&[Some(3), Some(1)]), &[60, 20]);
    simulator.members[0].is_connected = false;
    simulator.restart();
    simulator.run_for(35);
    assert_eq!(describe_bounds(&simulator), "3-75 80-100 - -");
    simulator.run_for(120);
    assert_eq!((simulator.members[1].ready, &*describe_bounds(&simulator)), (80, "3-75 4-100 - -"));

    // Without traffic, the lost cluster has scaled down.
    simulator.members[0].load = Some(3);
    simulator.run_for(5);
    simulator.members[0].load = None;
    simulator.members[0].is_connected = true;
    run_without_dip(&mut simulator, 150, 80);
    assert_eq!((simulator.get_ready_counts(), &*describe_bounds(&simulator)), ([55, 25, 0, 0], "3-75 1-25 - -"));
}

#[test]
fn full_copy_drains_fails_over_and_returns_at_its_size() {
    for size in [2, 60] {
        let mut simulator = start_at_sizes(&add_autoscaler(&build_ordered(["a", "b"]), 2, 100), &[size]);
        simulator.members[0].is_drained = true;
        run_without_dip(&mut simulator, 120, size);
        assert_eq!((simulator.get_ready_counts(), &*describe_bounds(&simulator)), ([0, size, 0, 0], "- 2-100 - -"));
        simulator.members[0].is_drained = false;
        run_without_dip(&mut simulator, 120, size);
        assert_eq!((simulator.get_ready_counts(), &*describe_bounds(&simulator)), ([size, 0, 0, 0], "2-100 - - -"));

        simulator.members[0].is_connected = false;
        simulator.run_for(120);
        assert_eq!(simulator.members[1].ready, size);
        simulator.members[0].is_connected = true;
        run_without_dip(&mut simulator, 120, size);
        assert_eq!((simulator.get_ready_counts(), simulator.get_placement(&get_web_key())[1]), ([size, 0, 0, 0], None));
        assert!(simulator.get_state().workloads.is_empty());
    }
}

#[test]
fn commit_moves_the_workload_at_its_size_unless_it_lowers_the_maximum() {
    let swapped = [["a", "b"], ["b", "a"]].map(|order| add_autoscaler(&build_ordered(order), 2, 100));
    let moves = [
        (build_weighted(&[Some(1)]), build_weighted(&[None, Some(1)]), [0, 60, 0, 0]),
        (build_weighted(&[Some(1), Some(0)]), build_weighted(&[Some(1), Some(3)]), [25, 35, 0, 0]),
        (swapped[0].clone(), swapped[1].clone(), [0, 60, 0, 0]),
    ];
    for (before, after, expected) in moves {
        let mut simulator = start_at_sizes(&before, &[60]);
        simulator.commit(build_plan(&after));
        run_without_dip(&mut simulator, 150, 60);
        assert_eq!((simulator.get_ready_counts(), simulator.get_state().workloads.len()), (expected, 0));
    }
    let mut simulator = start_at_sizes(&build_weighted(&[Some(3), Some(1)]), &[60, 20]);
    simulator.commit(build_plan(&build_weighted(&[Some(3), Some(1)]).replace("maxReplicas: 100", "maxReplicas: 40")));
    simulator.run_for(10);
    assert_eq!((simulator.get_ready_counts(), simulator.get_state().workloads.len()), ([30, 10, 0, 0], 0));
}

#[test]
fn growth_of_a_source_during_a_transfer_is_transferred_too() {
    let mut simulator = start_at_sizes(&build_weighted(&[Some(3), Some(1)]), &[40, 20]);
    simulator.members[1].ready_per_tick = 0;
    simulator.members[0].is_drained = true;
    simulator.run_for(10);
    simulator.members[0].load = Some(54);
    simulator.run_for(10);
    simulator.members[1].ready_per_tick = 7;
    run_without_dip(&mut simulator, 120, 74);
    assert_eq!(simulator.get_ready_counts(), [0, 74, 0, 0]);
}

#[test]
fn replicas_beyond_the_receivers_limit_stay_on_the_drained_cluster() {
    let groups = "[{clusters: {clusterNames: [a]}, weight: 3}, {clusters: {clusterNames: [b]}, weight: 1, max: 50}]";
    let bounded =
        build_weighted(&[Some(3), Some(1)]) + &build_native_document("Split", "web", &format!("{{groups: {groups}}}"));
    let mut simulator = start_at_sizes(&bounded, &[60, 20]);
    simulator.members[0].is_drained = true;
    run_without_dip(&mut simulator, 300, 80);
    assert_eq!(
        (simulator.get_ready_counts(), simulator.get_state().workloads[&get_web_key()].shortfall),
        ([30, 50, 0, 0], 30)
    );
    simulator.members[1].load = Some(10);
    simulator.run_for(200);
    assert_eq!(simulator.members[0].ready, 0, "the receiver has spare capacity");

    let mut simulator = start_at_sizes(&build_weighted(&[Some(3), Some(1)]), &[60, 20]);
    simulator.members[1].pod_capacity = 50;
    simulator.members[0].is_drained = true;
    run_without_dip(&mut simulator, 600, 80);
    assert_eq!(
        (simulator.get_ready_counts(), simulator.list_approval_kinds()),
        ([30, 50, 0, 0], vec![ApprovalKind::Move])
    );
}

#[test]
fn under_an_autoscaler_that_is_not_in_git_a_standby_starts_at_the_size_and_is_removed_afterwards() {
    let mut simulator = Simulator::start_ready(&build_ordered(["a", "b"]));
    for member in &mut simulator.members {
        member.has_own_autoscaler = true;
    }
    simulator.members[0].load = Some(60);
    simulator.run_for(10);
    simulator.members[0].is_connected = false;
    simulator.run_for(60);
    assert_eq!(simulator.get_ready_counts(), [60, 60, 0, 0]);
    simulator.members[0].is_connected = true;
    run_without_dip(&mut simulator, 120, 60);
    assert_eq!((simulator.get_ready_counts(), simulator.get_placement(&get_web_key())[1]), ([60, 0, 0, 0], None));
}

#[derive(Clone, Debug)]
enum Event {
    Commit(usize),
    Drain(usize, bool),
    Connect(usize, bool),
    Restart,
    BackUp,
    /// Restores the last backup, or an empty database, optionally after a commit during the outage.
    Restore(Option<usize>),
    Wait(u32),
}

/// A disconnected cluster keeps serving in the simulator, so only the hub can lower the ready count.
fn run_history(
    mut simulator: Simulator,
    commits: &[PlannedRevision],
    ready_rates: [u32; 4],
    events: &[Event],
) -> Result<(), TestCaseError> {
    for (member, rate) in simulator.members.iter_mut().zip(ready_rates) {
        member.ready_per_tick = rate;
    }
    let check_tick = |simulator: &mut Simulator| {
        simulator.run_tick();
        let within_maximum = simulator.get_bounds().iter().flatten().all(|bounds| bounds.max <= Some(100));
        prop_assert!(
            simulator.count_ready() >= 70 && within_maximum,
            "{:?} {:#?} {:?}",
            simulator.get_ready_counts(),
            simulator.history,
            simulator.get_state()
        );
        Ok(())
    };
    let mut backup = Database::default();
    for event in events {
        match *event {
            Event::Commit(index) => simulator.commit(commits[index].clone()),
            Event::Drain(index, drained) => simulator.members[index].is_drained = drained,
            Event::Connect(index, connected) => simulator.members[index].is_connected = connected,
            Event::Restart => simulator.restart(),
            Event::BackUp => backup = simulator.back_up(),
            Event::Restore(commit) => {
                if let Some(index) = commit {
                    simulator.push_commit(commits[index].clone());
                }
                simulator.restore(backup.clone());
                // A restored hub learns a cluster's current size only from its report.
                for member in &mut simulator.members {
                    member.is_connected = true;
                }
                for _ in 0..2 {
                    check_tick(&mut simulator)?;
                }
            }
            Event::Wait(tick_count) => {
                for _ in 0..tick_count {
                    check_tick(&mut simulator)?;
                }
            }
        }
        check_tick(&mut simulator)?;
    }
    for member in &mut simulator.members {
        member.is_connected = true;
        member.is_drained = false;
    }
    for _ in 0..1000 {
        check_tick(&mut simulator)?;
        if simulator.get_state().workloads.is_empty() && simulator.get_state().fleet.lost.is_empty() {
            return Ok(());
        }
    }
    Err(TestCaseError::fail(format!("did not converge: {:#?}", simulator.get_state())))
}

/// Each history starts from the first of `sources`, with 70 replicas in `sizes`.
fn check_histories(sources: &[String], sizes: &[u32]) {
    let commits: Vec<_> = sources.iter().map(|yaml| build_plan(yaml)).collect();
    let event = prop_oneof![
        2 => (0..commits.len()).prop_map(Event::Commit),
        2 => (0..4usize, any::<bool>()).prop_map(|(index, drained)| Event::Drain(index, drained)),
        2 => (0..4usize, any::<bool>()).prop_map(|(index, connected)| Event::Connect(index, connected)),
        1 => Just(Event::Restart),
        1 => Just(Event::BackUp),
        1 => prop::option::of(0..commits.len()).prop_map(Event::Restore),
        5 => (1..12u32).prop_map(Event::Wait),
    ];
    let history = (prop::array::uniform4(2..30u32), prop::collection::vec(event, 3..25));
    let result = create_runner(500).run(&history, |(ready_rates, events)| {
        run_history(start_at_sizes(&sources[0], sizes), &commits, ready_rates, &events)
    });
    result.unwrap_or_else(|error| panic!("{error:?}"));
}

#[test]
fn histories_keep_the_ready_count_of_a_divided_workload_and_converge() {
    let weights = [
        [Some(2), Some(1), Some(1), None],
        [Some(1), Some(1), Some(1), Some(1)],
        [None, Some(3), Some(0), Some(1)],
        [Some(1), None, None, Some(0)],
    ];
    check_histories(&weights.map(|weights| build_weighted(&weights)), &[40, 20, 10]);
}

#[test]
fn histories_keep_the_ready_count_of_a_full_copy_and_converge() {
    let orders = [["a", "b"], ["b", "a"], ["c", "b"]];
    check_histories(&orders.map(|order| add_autoscaler(&build_ordered(order), 6, 100)), &[70]);
}

#[test]
fn standby_that_becomes_available_later_gets_the_size_that_ran() {
    for is_primary_drained in [false, true] {
        let mut simulator = start_at_sizes(&add_autoscaler(&build_ordered(["a", "b"]), 6, 100), &[45]);
        simulator.members[1].is_drained = true;
        simulator.members[0].is_drained = is_primary_drained;
        simulator.run_for(10);
        simulator.members[0].is_connected = false;
        simulator.run_for(60);
        simulator.members[1].is_connected = false;
        simulator.members[1].is_drained = false;
        for _ in 0..3 {
            simulator.restart();
            simulator.run_for(10);
        }
        simulator.members[0].is_drained = false;
        simulator.members[1].is_connected = true;
        simulator.run_for(120);
        assert_eq!(simulator.members[1].ready, 45, "{:#?}", simulator.history);
    }
}

#[test]
fn remaining_copy_of_a_group_takes_over_from_a_drained_one() {
    let groups = "[{affinityName: first, clusterNames: [a, b]}, {affinityName: second, clusterNames: [c]}]";
    let yaml = add_autoscaler(&build_app("web", 2, &format!("placement: {{clusterAffinities: {groups}}}")), 2, 100);
    let mut simulator = start_at_sizes(&yaml, &[30, 20]);
    simulator.members[0].is_drained = true;
    run_without_dip(&mut simulator, 120, 50);
    assert_eq!(simulator.get_ready_counts(), [0, 50, 0, 0]);
}

#[test]
fn unrecorded_failover_ends_at_the_running_size() {
    let cases = [(build_weighted(&[Some(3), Some(1)]), 80), (add_autoscaler(&build_ordered(["a", "b"]), 2, 100), 60)];
    for (yaml, size) in cases {
        let mut simulator = start_at_sizes(&yaml, &[60, size - 60]);
        simulator.members[0].is_connected = false;
        simulator.run_for(200);
        simulator.members[0].load = Some(1);
        simulator.run_for(5);
        simulator.members[0].load = None;
        simulator.members[0].is_connected = true;
        simulator.restore(Database::default());
        run_without_dip(&mut simulator, 200, size);
        assert!(simulator.get_state().workloads.is_empty(), "{:?}", simulator.get_state());
    }
}

#[test]
fn raised_minimum_that_the_receiver_never_reaches_ends() {
    let mut simulator = start_at_sizes(&build_weighted(&[Some(1)]), &[60]);
    simulator.members[1].pod_capacity = 50;
    simulator.commit(build_plan(&build_weighted(&[None, Some(1)])));
    run_without_dip(&mut simulator, 300, 60);
    simulator.approve_all();
    simulator.run_for(320);
    assert_eq!(describe_bounds(&simulator), "- 4-100 - -");
}

#[test]
fn rollback_gives_a_drained_cluster_no_replicas() {
    let rollout = build_native_document(
        "Rollout",
        "all",
        "{onFailure: Rollback, stages: [{name: canary, clusters: {clusterNames: [b]}}]}",
    );
    let mut simulator = Simulator::start_ready(&(build_app("web", 12, &build_placement(&[Some(1); 3])) + &rollout));
    simulator.members[0].is_drained = true;
    simulator.run_for(30);
    simulator
        .commit(build_plan(&(set_image(&build_app("web", 12, &build_placement(&[Some(1); 4])), "bad") + &rollout)));
    simulator.run_for(60);
    assert_eq!((simulator.get_progress()[0].state, simulator.get_shares()[0]), (State::RolledBack, 0));
    assert!(simulator.count_ready() >= 12, "{:?}", simulator.get_ready_counts());
}

#[test]
fn unrecorded_failover_keeps_its_size_while_the_cluster_is_lost() {
    let cases = [(build_weighted(&[Some(3), Some(1)]), 80), (add_autoscaler(&build_ordered(["a", "b"]), 2, 100), 60)];
    for (yaml, size) in cases {
        let mut simulator = start_at_sizes(&yaml, &[60, size - 60]);
        let backup = simulator.back_up();
        simulator.members[0].is_connected = false;
        simulator.run_for(200);
        simulator.restore(backup);
        for _ in 0..40 {
            simulator.run_tick();
            let shortfall = simulator.get_state().workloads[&get_web_key()].shortfall;
            assert_eq!((simulator.members[1].ready, shortfall), (size, 0), "{:#?}", simulator.history);
        }
    }
}

#[test]
fn new_copy_replaces_the_old_only_at_its_autoscalers_minimum() {
    for size in [20, 56] {
        let mut simulator = start_at_sizes(&add_autoscaler(&build_ordered(["a", "b"]), 20, 100), &[size]);
        simulator.members[0].is_drained = true;
        run_without_dip(&mut simulator, 50, size);
        simulator.members[0].is_connected = false;
        simulator.run_for(20);
        simulator.members[0].is_drained = false;
        run_without_dip(&mut simulator, 20, size);
        simulator.members[0].is_connected = true;
        run_without_dip(&mut simulator, 200, size);
        assert_eq!(simulator.get_ready_counts(), [size, 0, 0, 0]);
    }
}

#[test]
fn restore_in_the_middle_of_a_move_counts_a_full_copy_once() {
    let mut simulator = start_at_sizes(&add_autoscaler(&build_ordered(["a", "b"]), 6, 100), &[63]);
    simulator.members[0].is_drained = true;
    simulator.run_for(20);
    simulator.restore(Database::default());
    run_without_dip(&mut simulator, 200, 63);
    assert_eq!(simulator.get_ready_counts(), [0, 63, 0, 0]);
}

#[test]
fn reinstated_unreachable_copy_counts_with_its_size() {
    let mut simulator = start_at_sizes(&add_autoscaler(&build_ordered(["a", "b"]), 6, 100), &[63]);
    simulator.members[0].is_drained = true;
    simulator.run_for(100);
    simulator.members[0].is_drained = false;
    simulator.members[1].is_connected = false;
    simulator.run_for(20);
    simulator.members[0].is_drained = true;
    simulator.run_for(5);
    simulator.members[1].is_connected = true;
    run_without_dip(&mut simulator, 200, 63);
    assert_eq!(simulator.get_ready_counts(), [0, 63, 0, 0], "{:#?}", simulator.history);
}
