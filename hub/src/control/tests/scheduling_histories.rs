//! Random histories of commits, disconnects, pod crashes, capacity limits, drains and restarts.

use muster_manifests::{ClusterId, Planner};
use proptest::{prelude::*, strategy::ValueTree, test_runner::TestRunner};

use super::{
    fixtures::{
        CLUSTER_NAMES, build_app, build_native_document, build_placement, create_runner, get_web_key, try_plan,
    },
    simulator::Simulator,
};
use crate::control::PlannedRevision;

const HISTORY_COUNT: u32 = 5000;
const COMMIT_COUNT: usize = 80;
/// The number of threads. Each generates the same histories from the seed, and runs its share.
const SHARD_COUNT: usize = 2;

/// A commit, with the bounds that its generator expects independently of the planner.
struct Commit {
    planned: PlannedRevision,
    yaml: String,
    placement: [bool; 4],
    guardrail: [bool; 4],
    maximums: [u32; 4],
}

#[derive(Clone, Debug)]
enum Event {
    Commit(usize),
    Connect(usize, bool),
    Crash(usize),
    PodCapacity(usize, u32),
    Drain(usize, bool),
    Restart,
    Wait(u32),
}

fn generate_event() -> impl Strategy<Value = Event> {
    let member = || 0..CLUSTER_NAMES.len();
    prop_oneof![
        2 => (0..COMMIT_COUNT).prop_map(Event::Commit),
        4 => (member(), any::<bool>()).prop_map(|(member, connected)| Event::Connect(member, connected)),
        1 => member().prop_map(Event::Crash),
        2 => (member(), prop_oneof![0..5u32, Just(u32::MAX)]).prop_map(|(member, capacity)| Event::PodCapacity(member, capacity)),
        1 => (member(), any::<bool>()).prop_map(|(member, drained)| Event::Drain(member, drained)),
        1 => Just(Event::Restart),
        8 => (1..12u32).prop_map(Event::Wait),
    ]
}

fn format_names(selected: [bool; 4]) -> String {
    CLUSTER_NAMES
        .iter()
        .zip(selected)
        .filter(|(_, selected)| *selected)
        .map(|(name, _)| *name)
        .collect::<Vec<_>>()
        .join(", ")
}

fn generate_commits(runner: &mut TestRunner) -> Vec<Commit> {
    let weights = prop::array::uniform4(prop::option::weighted(0.75, 0..4u32));
    let maximums = prop::array::uniform4(prop_oneof![2..8u32, Just(1000)]);
    let parameters = (0..4, 0..14u32, weights, maximums, any::<bool>());
    let mut planner = Planner::default();
    let mut commits = Vec::new();
    while commits.len() < COMMIT_COUNT {
        let (variant, total, weights, mut maximums, has_guardrail) = parameters.new_tree(runner).unwrap().current();
        let placement = weights.map(|weight| weight.is_some());
        let mut yaml = build_app("web", total, &build_placement(&weights));
        if variant == 0 {
            let format_group = |(name, _)| format!("{{affinityName: {name}, clusterNames: [{name}]}}");
            let groups: Vec<_> =
                CLUSTER_NAMES.iter().zip(placement).filter(|(_, placed)| *placed).map(format_group).collect();
            yaml = build_app("web", total, &format!("placement: {{clusterAffinities: [{}]}}", groups.join(", ")));
        }
        if variant == 1 {
            let format_group = |index: usize| {
                let share = weights[index]
                    .filter(|weight| *weight > 0)
                    .map_or("standby: true".into(), |weight| format!("weight: {weight}"));
                format!("{{clusters: {{clusterNames: [{}]}}, {share}, max: {}}}", CLUSTER_NAMES[index], maximums[index])
            };
            let groups = [0, 1, 2, 3].map(format_group).join(", ");
            yaml += &build_native_document(
                "Split",
                "web",
                &format!("{{resources: [{{kind: Deployment}}], groups: [{groups}]}}"),
            );
        } else {
            maximums = [u32::MAX; 4];
        }
        let guardrail = if has_guardrail { placement } else { [true; 4] };
        yaml += &build_native_document(
            "Guardrail",
            "only",
            &format!("{{onlyClusters: {{clusterNames: [{}]}}}}", format_names(guardrail)),
        );
        if let Ok(planned) = try_plan(&mut planner, &yaml)
            && placement.contains(&true)
        {
            commits.push(Commit { planned, yaml, placement, guardrail, maximums });
        }
    }
    commits
}

/// Checks the changes that `run_step` publishes.
fn check_step(
    simulator: &mut Simulator,
    commit: &Commit,
    run_step: impl FnOnce(&mut Simulator),
) -> Result<(), TestCaseError> {
    let before = simulator.get_placement(&get_web_key());
    run_step(simulator);
    let after = simulator.get_placement(&get_web_key());
    let describe = || format!("{before:?} -> {after:?} with {:?}\n{}", simulator.get_state(), commit.yaml);
    let mut is_ready_replica_removed = false;
    let mut remaining_ready = 0;
    for (index, member) in simulator.members.iter().enumerate() {
        prop_assert!(commit.guardrail[index] || after[index].is_none(), "a Guardrail was violated: {}", describe());
        let old_count = before[index].unwrap_or(0);
        let new_count = after[index].unwrap_or(0);
        if after[index] > before[index] {
            prop_assert!(commit.placement[index], "a placement was violated: {}", describe());
            prop_assert!(new_count <= commit.maximums[index], "a maximum was violated: {}", describe());
        }
        is_ready_replica_removed |=
            commit.guardrail[index] && new_count < old_count.min(member.reported_ready) && member.is_connected;
        remaining_ready += new_count.min(member.reported_ready);
    }
    let workload = commit.planned.plan.find_resource(&get_web_key()).unwrap().workload().unwrap();
    let required: u32 = workload.list_shares().map(|(_, share)| share.replicas).sum();
    let is_resized_copy = !workload.is_divided()
        && (0..4).all(|index| {
            after[index].is_some_and(|new_count| new_count > 0)
                || before[index].unwrap_or(0) == 0
                || !commit.guardrail[index]
        });
    prop_assert!(
        !is_ready_replica_removed || remaining_ready >= required || is_resized_copy,
        "a ready replica was removed below the required count: {}",
        describe()
    );
    Ok(())
}

fn run_history(commits: &[Commit], first: usize, ready_rates: [u32; 4], events: &[Event]) -> Result<(), TestCaseError> {
    let mut commit = &commits[first];
    let mut simulator = Simulator::new(commit.planned.clone());
    for (member, rate) in simulator.members.iter_mut().zip(ready_rates) {
        member.ready_per_tick = rate;
    }
    let run_tick = |simulator: &mut Simulator, commit| {
        simulator.advance_members();
        check_step(simulator, commit, Simulator::run_step)
    };
    run_tick(&mut simulator, commit)?;
    for event in events {
        match *event {
            Event::Commit(next) => {
                commit = &commits[next];
                check_step(&mut simulator, commit, |simulator| simulator.commit(commit.planned.clone()))?;
            }
            Event::Connect(member, connected) => simulator.members[member].is_connected = connected,
            Event::Crash(member) => simulator.members[member].ready = 0,
            Event::PodCapacity(member, capacity) => simulator.members[member].pod_capacity = capacity,
            Event::Drain(member, drained) => simulator.members[member].is_drained = drained,
            Event::Restart => {
                let before = simulator.get_placement(&get_web_key());
                simulator.restart();
                prop_assert_eq!(
                    simulator.get_placement(&get_web_key()),
                    before,
                    "a restart changed the placement: {:?}",
                    simulator.get_state()
                );
            }
            Event::Wait(tick_count) => {
                for _ in 0..tick_count {
                    run_tick(&mut simulator, commit)?;
                }
            }
        }
        run_tick(&mut simulator, commit)?;
    }
    for member in &mut simulator.members {
        member.is_connected = true;
        member.pod_capacity = u32::MAX;
        member.is_drained = false;
    }
    for _ in 0..1000 {
        run_tick(&mut simulator, commit)?;
        if simulator.get_state().workloads.is_empty() && simulator.get_state().fleet.lost.is_empty() {
            let list_digests = |resources: &[std::sync::Arc<muster_manifests::PlannedResource>]| {
                let digests = resources.iter().flat_map(|resource| {
                    (0..4).map(|id| resource.variant(ClusterId(id)).map(|variant| variant.item.digest()))
                });
                digests.collect::<Vec<_>>()
            };
            prop_assert_eq!(
                list_digests(&simulator.publication.resources),
                list_digests(commit.planned.plan.resources())
            );
            return Ok(());
        }
    }
    Err(TestCaseError::fail(format!("did not converge: {:?}\n{}", simulator.get_state(), commit.yaml)))
}

/// Runs the histories whose first commit has an index of `shard_index` modulo [`SHARD_COUNT`].
fn run_shard(shard_index: usize) {
    let mut runner = create_runner(HISTORY_COUNT);
    let commits = generate_commits(&mut runner);
    let history = (0..COMMIT_COUNT, prop::array::uniform4(1..6u32), prop::collection::vec(generate_event(), 5..30));
    let result = runner.run(&history, |(first, ready_rates, events)| match first % SHARD_COUNT == shard_index {
        true => run_history(&commits, first, ready_rates, &events),
        false => Ok(()),
    });
    result.unwrap_or_else(|error| panic!("{error:?}"));
}

#[test]
fn histories_respect_bounds_keep_required_replicas_and_converge_to_the_plan() {
    std::thread::scope(|scope| {
        for shard_index in 0..SHARD_COUNT {
            scope.spawn(move || run_shard(shard_index));
        }
    });
}
