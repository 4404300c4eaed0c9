//! Random histories under a Rollout: good and bad commits, moves, losses, lagging reports, approvals and restarts.

use std::collections::BTreeSet;

use muster_manifests::Planner;
use muster_protocol::api::RolloutReason;
use proptest::prelude::*;

use super::{
    fixtures::{build_app, build_native_document, build_placement, create_runner, set_image, try_plan},
    simulator::Simulator,
};
use crate::control::PlannedRevision;

const HISTORY_COUNT: u32 = 300;
const IMAGES: [&str; 5] = ["v0", "v1", "v2", "bad3", "bad4"];
/// The stage of each member.
const STAGE_INDEXES: [usize; 4] = [0, 1, 2, 2];
const STAGES: &str = "[{name: first, clusters: {clusterNames: [a]}, soak: 10s}, \
                      {name: second, clusters: {clusterNames: [b]}}, {name: rest, atOnce: 1, approval: true}]";
const SPLITS: [[Option<u32>; 4]; 3] =
    [[Some(1); 4], [Some(2), Some(1), None, Some(1)], [Some(1), Some(3), Some(1), Some(0)]];

#[derive(Clone, Debug)]
enum Event {
    Commit {
        image: usize,
        split: usize,
    },
    Connect(usize, bool),
    Lag(usize, bool),
    /// Approves only the start of a stage, because approving an unverified stage waives the invariant.
    Approve,
    Restart,
    Wait(u32),
}

fn generate_event() -> impl Strategy<Value = Event> {
    prop_oneof![
        3 => (0..IMAGES.len(), 0..SPLITS.len()).prop_map(|(image, split)| Event::Commit { image, split }),
        2 => (0..4usize, prop::bool::weighted(0.7)).prop_map(|(member, is_connected)| Event::Connect(member, is_connected)),
        1 => (0..4usize, prop::bool::weighted(0.3)).prop_map(|(member, is_lagging)| Event::Lag(member, is_lagging)),
        3 => Just(Event::Approve),
        1 => Just(Event::Restart),
        8 => (1..10u32).prop_map(Event::Wait),
    ]
}

/// The invariants of a history, evaluated without the rollout controller's state.
struct Invariants {
    /// For each member: the images with which all its replicas have been ready.
    verified: [BTreeSet<String>; 4],
    published: [Option<String>; 4],
    approved: BTreeSet<String>,
}

impl Invariants {
    fn check_tick(&mut self, simulator: &mut Simulator) -> Result<(), TestCaseError> {
        simulator.advance_members();
        for (index, member) in simulator.members.iter().enumerate() {
            if member.is_connected && !member.is_lagging && member.ready == member.desired && member.ready > 0 {
                self.verified[index].extend(self.published[index].clone());
            }
        }
        simulator.run_step();
        self.check_publication(simulator)
    }

    fn check_publication(&mut self, simulator: &Simulator) -> Result<(), TestCaseError> {
        self.published = simulator.get_images();
        for (index, image) in
            self.published.iter().enumerate().filter_map(|(index, image)| Some((index, image.as_ref()?)))
        {
            let is_verified = (0..STAGE_INDEXES[index]).all(|earlier| self.verified[earlier].contains(image));
            let is_released = is_verified && (STAGE_INDEXES[index] < 2 || self.approved.contains(image));
            prop_assert!(is_released, "cluster {index} got {image} before its stage: {:?}", simulator.history);
        }
        // A cluster with the object has the scheduler's replica count, whichever revision it is pinned to.
        let scheduled = simulator.get_state().workloads.values().flat_map(|state| &state.shares);
        let has_failed = simulator.get_progress().iter().any(|progress| progress.state.has_failed());
        if has_failed {
            return Ok(());
        }
        for (name, share) in scheduled {
            let index = simulator.planned.plan.fleet().id(name).unwrap().index();
            prop_assert!(
                self.published[index].is_none() || simulator.get_shares()[index] == share.replicas,
                "{:?}",
                simulator.history
            );
        }
        Ok(())
    }

    fn approve_stage(&mut self, simulator: &mut Simulator, image: &str) -> Result<(), TestCaseError> {
        if simulator.get_progress().iter().any(|progress| progress.reason == RolloutReason::ApprovalRequired) {
            self.approved.insert(image.into());
            simulator.approve_all();
        }
        self.check_publication(simulator)
    }
}

fn run_history(commits: &[Vec<PlannedRevision>], events: &[Event]) -> Result<(), TestCaseError> {
    let mut simulator = Simulator::new(commits[0][0].clone());
    simulator.run_for(10);
    let build_initial = || BTreeSet::from([IMAGES[0].to_owned()]);
    let mut invariants = Invariants {
        verified: std::array::from_fn(|_| build_initial()),
        published: simulator.get_images(),
        approved: build_initial(),
    };
    let mut head = IMAGES[0];
    for event in events {
        match *event {
            Event::Commit { image, split } => {
                head = IMAGES[image];
                simulator.commit(commits[image][split].clone());
                invariants.check_publication(&simulator)?;
            }
            Event::Connect(member, is_connected) => simulator.members[member].is_connected = is_connected,
            Event::Lag(member, is_lagging) => simulator.members[member].is_lagging = is_lagging,
            Event::Approve => invariants.approve_stage(&mut simulator, head)?,
            Event::Restart => {
                let before = (simulator.get_images(), simulator.get_shares());
                simulator.restart();
                prop_assert_eq!((simulator.get_images(), simulator.get_shares()), before, "a restart changed a bundle");
            }
            Event::Wait(tick_count) => {
                for _ in 0..tick_count {
                    invariants.check_tick(&mut simulator)?;
                }
            }
        }
        invariants.check_tick(&mut simulator)?;
    }
    for member in &mut simulator.members {
        member.is_connected = true;
        member.is_lagging = false;
    }
    simulator.commit(commits[1][0].clone());
    for _ in 0..1000 {
        invariants.check_tick(&mut simulator)?;
        invariants.approve_stage(&mut simulator, IMAGES[1])?;
        if simulator.get_rollouts().is_empty() && simulator.get_state().workloads.is_empty() {
            prop_assert_eq!(&simulator.publication.resources, commits[1][0].plan.resources());
            return Ok(());
        }
    }
    Err(TestCaseError::fail(format!("a good commit was not rolled out: {:?}", simulator.get_progress())))
}

#[test]
fn no_cluster_gets_content_before_its_stage_and_a_good_commit_completes() {
    let mut planner = Planner::default();
    let commits = ["Halt", "Rollback"].map(|policy| {
        let rollout = build_native_document("Rollout", "all", &format!("{{onFailure: {policy}, stages: {STAGES}}}"));
        let mut build_commit = |image, split: &[_]| {
            try_plan(&mut planner, &(set_image(&build_app("web", 12, &build_placement(split)), image) + &rollout))
                .unwrap()
        };
        IMAGES.map(|image| SPLITS.iter().map(|split| build_commit(image, split)).collect::<Vec<_>>())
    });
    let history = (0..commits.len(), prop::collection::vec(generate_event(), 5..40));
    let result = create_runner(HISTORY_COUNT).run(&history, |(policy, events)| run_history(&commits[policy], &events));
    result.unwrap_or_else(|error| panic!("{error:?}"));
}
