use muster_object::SyncOptions;
use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

use super::simulator::{Response, Simulator};
use crate::{drift::RevertScope, objects::Step};

#[derive(Clone, Copy, Debug)]
enum Input {
    NewRelease,
    Edit,
    Delete,
    DeliverEvent,
    StartOperation,
    FinishOperation(Response),
    SetPaused(bool),
    SetBlocked(bool),
    Revert,
}

fn generate_input() -> impl Strategy<Value = Input> {
    prop_oneof![
        2 => Just(Input::NewRelease),
        2 => Just(Input::Edit),
        1 => Just(Input::Delete),
        6 => Just(Input::DeliverEvent),
        6 => Just(Input::StartOperation),
        4 => Just(Input::FinishOperation(Response::Success)),
        1 => Just(Input::FinishOperation(Response::Rejection)),
        1 => Just(Input::FinishOperation(Response::Timeout)),
        1 => prop::bool::weighted(0.3).prop_map(Input::SetPaused),
        1 => any::<bool>().prop_map(Input::SetBlocked),
        1 => Just(Input::Revert),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 500,
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_history_converges_with_no_downgrade_and_no_write_while_paused(inputs in vec(generate_input(), 0..80)) {
        let mut simulator = Simulator::new(SyncOptions::default());
        let mut release = 1;
        for input in inputs {
            match input {
                Input::NewRelease => {
                    release += 1;
                    simulator.set_release(release);
                }
                Input::Edit => simulator.edit_object("kubectl-edit"),
                Input::Delete => simulator.delete_object(),
                Input::DeliverEvent => _ = simulator.deliver_event(),
                Input::StartOperation => simulator.start_operation(),
                Input::FinishOperation(response) => simulator.finish_operation(response),
                Input::SetPaused(is_paused) => simulator.context.is_paused = is_paused,
                Input::SetBlocked(is_blocked) => simulator.gates.is_blocked = is_blocked,
                Input::Revert => simulator.state.start_revert(RevertScope::All),
            }
            if simulator.context.is_paused {
                prop_assert!(matches!(simulator.get_next_step(), Step::Idle | Step::DryRun));
            }
        }

        simulator.context.is_paused = false;
        simulator.gates.is_blocked = false;
        // At most: the running operation, a dry run, a repair with the fallback manifest, and the update.
        for _ in 0..4 {
            simulator.run_step(Response::Success);
        }
        prop_assert_eq!(simulator.get_next_step(), Step::Idle);
        let expected = release.to_string();
        prop_assert_eq!(simulator.get_stored_value(), Some(expected.as_str()));
        prop_assert!(simulator.written_releases.is_sorted(), "{:?}", simulator.written_releases);
    }
}
