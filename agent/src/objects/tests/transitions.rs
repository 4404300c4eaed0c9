use std::collections::BTreeSet;

use muster_object::{
    SyncOptions,
    sync_options::{DriftMode, DriftOptions},
};
use serde_json::json;

use super::simulator::{
    ENVIRONMENT,
    Response::{Rejection, Success, Timeout},
    Simulator, build_config_map, build_desired, to_watched_object,
};
use crate::{
    drift::RevertScope,
    objects::{LiveState, ObjectEvent, ObjectState, Step},
    queue::{Priority, Schedule},
    telemetry::recorder::ObjectAction,
};

fn build_report_only_options() -> SyncOptions {
    SyncOptions { drift: DriftOptions { mode: DriftMode::Report, ..DriftOptions::default() }, ..SyncOptions::default() }
}

fn get_schedule(simulator: &Simulator) -> Schedule {
    simulator.state.get_schedule(simulator.get_next_step(), simulator.context, simulator.gates)
}

#[test]
fn an_object_is_created_and_updated_with_one_write_each() {
    let mut simulator = Simulator::new(SyncOptions::default());
    assert_eq!(simulator.get_next_step(), Step::Update);
    simulator.run_step(Success);
    assert_eq!(get_schedule(&simulator), Schedule::default());
    simulator.set_release(2);
    simulator.run_step(Success);
    assert_eq!(simulator.get_next_step(), Step::Idle);
    assert_eq!(simulator.actions, [ObjectAction::Created, ObjectAction::Updated { overwritten: Vec::new() }]);
    assert_eq!(simulator.written_releases, [1, 2]);
}

#[test]
fn an_edit_is_repaired_and_attributed_to_its_field_manager() {
    let mut simulator = Simulator::new_synced(SyncOptions::default());
    simulator.edit_object("kubectl-edit");
    simulator.deliver_all_events();
    assert_eq!(get_schedule(&simulator).priority, Some(Priority::Repair));
    simulator.run_step(Success);
    let [ObjectAction::Repaired { fields, is_revert: false, .. }] = &simulator.actions[..] else {
        panic!("expected one repair, got {:?}", simulator.actions);
    };
    let attributions: Vec<_> = fields.iter().map(|field| (&*field.path, field.manager.as_deref())).collect();
    assert_eq!(attributions, [("/data/release", Some("kubectl-edit"))]);
    assert_eq!(simulator.get_stored_value(), Some("1"));
}

#[test]
fn an_event_from_before_the_agents_own_write_is_ignored() {
    let mut simulator = Simulator::new_synced(SyncOptions::default());
    simulator.edit_object("kubectl-edit");
    simulator.set_release(2);
    simulator.start_operation();
    simulator.finish_operation(Success);
    assert!(simulator.deliver_event());
    assert_eq!(simulator.get_next_step(), Step::Idle);
}

#[test]
fn a_write_whose_response_is_lost_is_recognized_by_its_annotation() {
    let mut simulator = Simulator::new_synced(SyncOptions::default());
    simulator.set_release(2);
    simulator.run_step(Timeout);
    assert_eq!(simulator.get_next_step(), Step::Idle);
    assert!(simulator.state.retry().is_none());
}

#[test]
fn a_repeated_error_is_recorded_once_and_delays_the_retry() {
    let mut simulator = Simulator::new(SyncOptions::default());
    simulator.run_step(Rejection);
    simulator.run_step(Rejection);
    assert_eq!(simulator.actions, [ObjectAction::Failed("denied by a webhook".into())]);
    let schedule = get_schedule(&simulator);
    assert!(schedule.priority.is_none() && schedule.requeue_at.is_some());
    assert!(simulator.state.expedite_retry());
    assert_eq!(get_schedule(&simulator).priority, Some(Priority::Retry));
}

#[test]
fn drift_is_repaired_with_the_previous_manifest_while_an_update_fails_or_waits() {
    for is_blocked in [false, true] {
        let mut simulator = Simulator::new_synced(SyncOptions::default());
        simulator.gates.is_blocked = is_blocked;
        simulator.set_release(2);
        simulator.run_step(Rejection);
        simulator.edit_object("kubectl-edit");
        simulator.run_step(Success);
        assert_eq!(simulator.get_stored_value(), Some("1"));
        assert_eq!(simulator.get_next_step(), Step::Update);
    }
}

#[test]
fn a_paused_object_gets_one_dry_run_and_no_write() {
    let mut simulator = Simulator::new_synced(SyncOptions::default());
    simulator.context.is_paused = true;
    simulator.set_release(2);
    assert_eq!(simulator.get_next_step(), Step::DryRun);
    simulator.run_step(Success);
    assert_eq!(simulator.get_next_step(), Step::Idle);
    simulator.context.is_paused = false;
    assert_eq!(simulator.get_next_step(), Step::Update);
}

#[test]
fn repairs_back_off_against_a_controller_but_not_against_manual_edits() {
    for (manager, is_backoff_expected) in [("paint-operator", true), ("kubectl-edit", false)] {
        let mut simulator = Simulator::new_synced(SyncOptions::default());
        for _ in 0..10 {
            simulator.edit_object(manager);
            simulator.run_step(Success);
        }
        simulator.edit_object(manager);
        simulator.deliver_all_events();
        assert_eq!(get_schedule(&simulator).priority.is_none(), is_backoff_expected, "{manager}");
        simulator.state.start_revert(RevertScope::All);
        assert_eq!(get_schedule(&simulator).priority, Some(Priority::Repair), "{manager}");
    }
}

#[test]
fn reported_drift_is_undone_only_by_a_revert_that_covers_it() {
    let mut simulator = Simulator::new_synced(build_report_only_options());
    simulator.edit_object("kubectl-edit");
    simulator.deliver_all_events();
    simulator.state.start_revert(RevertScope::Fields(BTreeSet::from(["another field".into()])));
    assert_eq!(simulator.get_next_step(), Step::Idle);
    simulator.run_transition(|state, _| state.end_revert());
    assert_eq!(simulator.actions, [ObjectAction::RevertSkipped]);

    simulator.state.start_revert(RevertScope::All);
    simulator.run_step(Success);
    assert_eq!(simulator.get_stored_value(), Some("1"));
    assert!(simulator.state.revert().is_none());
}

#[test]
fn a_cached_bundle_does_not_overwrite_a_later_revision() {
    let mut simulator = Simulator::new_synced(SyncOptions::default());
    simulator.set_release(2);
    simulator.run_step(Success);
    simulator.restart_from_cache(1);
    assert_eq!(simulator.get_next_step(), Step::AwaitHub);
    simulator.restart_from_cache(2);
    assert_eq!(simulator.get_next_step(), Step::Idle);
}

#[test]
fn a_cached_bundle_recreates_an_object_only_if_the_history_has_its_revision() {
    let get_revision = |release| build_config_map("settings", release, SyncOptions::default()).revision;
    for (last_release, expected) in [(Some(1), Step::Repair), (Some(2), Step::AwaitHub), (None, Step::AwaitHub)] {
        let mut simulator = Simulator::new_synced(SyncOptions::default());
        simulator.delete_object();
        simulator.restart_from_cache(1);
        assert_eq!(simulator.get_next_step(), Step::LookUpRevision);
        let result = Ok(last_release.map(get_revision));
        simulator.run_transition(|state, environment| state.finish_revision_lookup(result, environment));
        assert_eq!(simulator.get_next_step(), expected, "{last_release:?}");
    }
}

#[test]
fn a_job_with_a_ttl_runs_again_only_if_it_was_deleted_before_it_finished() {
    let manifest = json!({"metadata": {"name": "migrate"}, "spec": {"ttlSecondsAfterFinished": 0}});
    let context = Simulator::new(SyncOptions::default()).context;
    for (is_complete, expected) in [("True", Step::Idle), ("False", Step::Repair)] {
        let desired = build_desired("batch/Job/shop/migrate", &manifest, SyncOptions::default());
        let applied_revision = Some(desired.revision);
        let mut state = ObjectState::new(desired, LiveState::Unknown, applied_revision);
        let job = json!({"metadata": {}, "status": {"conditions": [{"type": "Complete", "status": is_complete}]}});
        let last_state = Some(to_watched_object(&job));
        let _ = state.handle_event(ObjectEvent::Deleted { resource_version: "".into(), last_state }, ENVIRONMENT);
        assert_eq!(state.get_next_step(context), expected);
    }
}
