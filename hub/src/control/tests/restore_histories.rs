//! Random histories of backups and restores, together with commits, disconnects and drains.

use muster_manifests::ClusterId;
use muster_object::ObjectKey;
use muster_protocol::api::{RolloutReason, rollout::State};
use proptest::{prelude::*, sample::Index};

use super::{
    fixtures::{
        build_app, build_document, build_native_document, build_placement, build_plan, create_runner, get_web_key,
        set_image,
    },
    simulator::{Database, Simulator},
};
use crate::control::PlannedRevision;

const REVISION_COUNT: usize = 12;
const REPLICA_COUNT: u32 = 12;

/// An event that needs no commit.
#[derive(Clone, Debug)]
enum Fault {
    Connect(usize, bool),
    Drain(usize, bool),
    BackUp,
    /// Restores one of the backups so far. The first is a lost database.
    Restore(Index),
    /// Does nothing for this many ticks.
    Wait(u32),
}

#[derive(Clone, Debug)]
enum Event {
    /// Commits the next image, with the split at this index.
    Commit(usize),
    Approve,
    Fault(Fault),
}

/// Generates faults that drain only the clusters from `first_drainable` on.
fn generate_fault(first_drainable: usize) -> impl Strategy<Value = Fault> {
    prop_oneof![
        2 => (0..4usize, prop::bool::weighted(0.6)).prop_map(|(index, is_connected)| Fault::Connect(index, is_connected)),
        1 => (first_drainable..4, any::<bool>()).prop_map(|(index, is_drained)| Fault::Drain(index, is_drained)),
        2 => Just(Fault::BackUp),
        2 => any::<Index>().prop_map(Fault::Restore),
        6 => (1..8u32).prop_map(Fault::Wait),
    ]
}

/// Applies `fault`, and returns the number of ticks to run after it.
fn apply_fault(simulator: &mut Simulator, backups: &mut Vec<Database>, fault: &Fault) -> u32 {
    match fault {
        Fault::Connect(index, is_connected) => simulator.members[*index].is_connected = *is_connected,
        Fault::Drain(index, is_drained) => simulator.members[*index].is_drained = *is_drained,
        Fault::BackUp => backups.push(simulator.back_up()),
        Fault::Restore(index) => simulator.restore(index.get(backups).clone()),
        Fault::Wait(tick_count) => return tick_count + 1,
    }
    1
}

fn count_connected_ready(simulator: &Simulator) -> u32 {
    simulator.members.iter().filter(|member| member.is_connected).map(|member| member.ready).sum()
}

/// The invariants of a history, evaluated from what the members run.
#[derive(Default)]
struct Invariants {
    revisions: [usize; 4],
    /// The newest revision that an operator has released to the second stage.
    approved_revision: usize,
    /// The members that have accepted a bundle during a drain that no operator has ended.
    drained: [bool; 4],
    /// The ready replicas that the connected members had at the last restore, until a connection changes. A restore
    /// that forgot a failover would scale its receivers below that.
    min_connected_ready: u32,
}

impl Invariants {
    /// Call it before `fault` is applied.
    fn record_fault(&mut self, simulator: &Simulator, fault: &Fault) {
        match *fault {
            Fault::Connect(..) => self.min_connected_ready = 0,
            Fault::Drain(index, is_drained) => self.drained[index] &= is_drained,
            Fault::Restore(_) => self.min_connected_ready = count_connected_ready(simulator).min(REPLICA_COUNT),
            Fault::BackUp | Fault::Wait(_) => {}
        }
    }

    fn check_tick(&mut self, simulator: &mut Simulator) -> Result<(), TestCaseError> {
        simulator.run_tick();
        let images = simulator.get_running_images();
        let describe = || format!("{images:?} {:?} {:#?}", simulator.get_ready_counts(), simulator.history);
        for (index, member) in simulator.members.iter().enumerate() {
            let revision = images[index].as_ref().and_then(|image| image[1..].parse().ok());
            let Some(revision) = revision else { return Err(TestCaseError::fail(format!("deleted: {}", describe()))) };
            prop_assert!(revision >= self.revisions[index], "cluster {index} was downgraded: {}", describe());
            prop_assert!(
                index == 0 || revision <= self.approved_revision,
                "cluster {index} skipped its gate: {}",
                describe()
            );
            self.revisions[index] = revision;
            if !simulator.is_pending(index) {
                prop_assert!(
                    member.is_drained || !self.drained[index],
                    "cluster {index} lost its drain: {}",
                    describe()
                );
                self.drained[index] |= member.is_connected && member.is_drained && member.bundle.is_drained;
            }
        }
        // In the simulator, a disconnected cluster keeps serving.
        prop_assert!(simulator.count_ready() >= REPLICA_COUNT, "too few replicas are ready: {}", describe());
        prop_assert!(
            count_connected_ready(simulator) >= self.min_connected_ready,
            "a failover was lost: {}",
            describe()
        );
        Ok(())
    }
}

fn run_history(commits: &[Vec<PlannedRevision>], events: &[Event]) -> Result<(), TestCaseError> {
    let mut simulator = Simulator::new(commits[0][0].clone());
    simulator.run_for(10);
    for member in &mut simulator.members {
        member.ready_per_tick = 2;
    }
    let mut invariants = Invariants::default();
    let mut backups = vec![Database::default()];
    let mut revision = 0;
    for event in events {
        let mut tick_count = 1;
        match event {
            Event::Commit(split) => {
                revision = (revision + 1).min(REVISION_COUNT - 1);
                simulator.commit(commits[revision][*split].clone());
            }
            Event::Approve => {
                if simulator.get_progress().iter().any(|progress| progress.reason == RolloutReason::ApprovalRequired) {
                    invariants.approved_revision = revision;
                    simulator.approve_rollouts();
                }
            }
            Event::Fault(fault) => {
                invariants.record_fault(&simulator, fault);
                tick_count = apply_fault(&mut simulator, &mut backups, fault);
            }
        }
        for _ in 0..tick_count {
            invariants.check_tick(&mut simulator)?;
        }
    }
    invariants = Invariants { revisions: invariants.revisions, approved_revision: revision, ..Invariants::default() };
    for _ in 0..500 {
        for member in &mut simulator.members {
            member.is_connected = true;
            member.is_drained = false;
        }
        invariants.drained = [false; 4];
        simulator.approve_rollouts();
        invariants.check_tick(&mut simulator)?;
        let state = simulator.get_state();
        if invariants.revisions == [revision; 4] && state.workloads.is_empty() && state.fleet.recovery.is_none() {
            return Ok(());
        }
    }
    Err(TestCaseError::fail(format!("did not converge: {:?} {:?}", simulator.get_state(), simulator.get_progress())))
}

#[test]
fn restores_keep_revisions_gates_drains_failovers_and_the_ready_count() {
    let splits = [[Some(1); 4], [Some(1), Some(4), Some(1), Some(0)], [Some(3), Some(0), Some(1), Some(2)]];
    let stages = "[{name: canary, clusters: {clusterNames: [a]}}, {name: rest, atOnce: 1, approval: true}]";
    let rollout = build_native_document("Rollout", "all", &format!("{{stages: {stages}}}"));
    let build_commit = |revision: usize, split: &[_; 4]| {
        let app = build_app("web", REPLICA_COUNT, &build_placement(split));
        build_plan(&(set_image(&app, &format!("r{revision}")) + &rollout))
    };
    let commits: Vec<Vec<_>> = (0..REVISION_COUNT)
        .map(|revision| splits.iter().map(|split| build_commit(revision, split)).collect())
        .collect();
    let event = prop_oneof![
        3 => (0..splits.len()).prop_map(Event::Commit),
        4 => Just(Event::Approve),
        13 => generate_fault(1).prop_map(Event::Fault),
    ];
    let result = create_runner(500).run(&prop::collection::vec(event, 5..35), |events| run_history(&commits, &events));
    result.unwrap_or_else(|error| panic!("{error:?}"));
}

#[test]
fn restores_keep_a_halt() {
    let rollout = build_native_document(
        "Rollout",
        "all",
        "{stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest}]}",
    );
    let app = build_app("web", REPLICA_COUNT, &build_placement(&[Some(1); 4]));
    let commits = ["v1", "v2", "bad"].map(|image| build_plan(&(set_image(&app, image) + &rollout)));
    let result = create_runner(300).run(&prop::collection::vec(generate_fault(1), 3..25), |faults| {
        let mut simulator = Simulator::new(commits[0].clone());
        simulator.run_for(10);
        let mut backups = vec![Database::default()];
        for commit in &commits[1..] {
            backups.push(simulator.back_up());
            simulator.commit(commit.clone());
            simulator.run_for(30);
        }
        let reconnects = (0..4).map(|index| Fault::Connect(index, true));
        for fault in faults.into_iter().chain(reconnects).chain([Fault::Wait(20)]) {
            for _ in 0..apply_fault(&mut simulator, &mut backups, &fault) {
                simulator.run_tick();
                let images = simulator.get_running_images().map(Option::unwrap_or_default);
                prop_assert_eq!(images, ["bad", "v2", "v2", "v2"], "{:#?}", simulator.history);
            }
        }
        prop_assert_eq!(simulator.get_progress()[0].state, State::Halted);
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error:?}"));
}

#[test]
fn no_failover_drain_or_restore_moves_a_workload_with_a_volume_or_its_claim() {
    let ordered =
        "placement: {clusterAffinities: [{affinityName: a, clusterNames: [a]}, {affinityName: b, clusterNames: [b]}]}";
    let claim_spec = "{accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    let build_commit = |placement: &str| {
        let app = build_app("web", 4, placement)
            .replace("{containers:", "{volumes: [{name: data, persistentVolumeClaim: {claimName: data}}], containers:")
            .replace("resourceSelectors: [", "resourceSelectors: [{apiVersion: v1, kind: PersistentVolumeClaim}, ");
        build_plan(&(app + &build_document("v1", "PersistentVolumeClaim", "data", claim_spec)))
    };
    let commits = [build_commit(ordered), build_commit(&build_placement(&[Some(1), Some(1), Some(0)]))];
    let claim = ObjectKey::new("", "PersistentVolumeClaim", "default", "data");
    let histories = (0..commits.len(), prop::collection::vec(generate_fault(0), 3..25));
    let result = create_runner(300).run(&histories, |(index, faults)| {
        let mut simulator = Simulator::new(commits[index].clone());
        simulator.run_for(10);
        prop_assert!(
            simulator.publication.find_resource(&claim).is_some_and(|claim| claim.variant(ClusterId(0)).is_some())
        );
        let get_placements = |simulator: &Simulator| [&claim, &get_web_key()].map(|key| simulator.get_placement(key));
        let expected = get_placements(&simulator);
        let mut backups = vec![Database::default()];
        for fault in &faults {
            for _ in 0..apply_fault(&mut simulator, &mut backups, fault) {
                simulator.run_tick();
                prop_assert_eq!(get_placements(&simulator), expected, "{:#?}", simulator.history);
            }
        }
        Ok(())
    });
    result.unwrap_or_else(|error| panic!("{error:?}"));
}
