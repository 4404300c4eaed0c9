//! Recovery from a backup that is current, from one that is outdated, and from no database.

use muster_protocol::api::rollout::State;

use super::{
    fixtures::{build_app, build_native_document, build_placement, build_plan, set_image},
    simulator::{Database, Simulator},
};

const ORDERED: &str =
    "placement: {clusterAffinities: [{affinityName: a, clusterNames: [a]}, {affinityName: b, clusterNames: [b]}]}";

/// Runs `check` after each kind of restore. `change` happens between the outdated backup and the current one.
fn restore_each_backup(yaml: &str, change: impl Fn(&mut Simulator), check: impl Fn(&mut Simulator, &str)) {
    for kind in ["current", "outdated", "lost"] {
        let mut simulator = Simulator::start_ready(yaml);
        let outdated = simulator.back_up();
        change(&mut simulator);
        let backup = match kind {
            "current" => simulator.back_up(),
            "outdated" => outdated,
            _ => Database::default(),
        };
        simulator.restore(backup);
        check(&mut simulator, kind);
    }
}

fn build_staged(image: &str, on_failure: &str) -> String {
    let stages = "[{name: canary, clusters: {clusterNames: [a]}}, {name: rest, approval: true}]";
    set_image(&build_app("web", 12, &build_placement(&[Some(1); 4])), image)
        + &build_native_document("Rollout", "all", &format!("{{onFailure: {on_failure}, stages: {stages}}}"))
}

fn describe_images(simulator: &Simulator) -> String {
    simulator.get_running_images().map(Option::unwrap_or_default).join(" ")
}

fn complete_rollout(simulator: &mut Simulator, yaml: &str) {
    simulator.commit(build_plan(yaml));
    simulator.run_for(20);
    simulator.approve_all();
    simulator.run_for(20);
    assert!(simulator.get_rollouts().is_empty());
}

#[test]
fn failover_stays_and_ends_when_the_primary_returns() {
    let lose_primary = |simulator: &mut Simulator| {
        simulator.members[0].is_connected = false;
        simulator.run_for(60);
    };
    restore_each_backup(&build_app("web", 6, ORDERED), lose_primary, |simulator, kind| {
        for _ in 0..40 {
            simulator.run_tick();
            assert_eq!(simulator.members[1].ready, 6, "{kind}");
        }
        simulator.members[0].is_connected = true;
        simulator.run_for(60);
        assert_eq!(
            (simulator.get_ready_counts(), &simulator.get_state().fleet.recovery),
            ([6, 0, 0, 0], &None),
            "{kind}"
        );
    });
}

#[test]
fn failover_survives_a_restore_that_lacks_the_primarys_join() {
    let mut simulator = Simulator::start_ready(&build_app("web", 12, &build_placement(&[Some(3), Some(1)])));
    simulator.members[0].is_connected = false;
    simulator.run_for(60);
    simulator.members[0].is_joined = false;
    simulator.restore(Database::default());
    simulator.run_for(300);
    assert_eq!(simulator.members[1].ready, 12);
}

#[test]
fn drain_stays_whether_or_not_the_cluster_is_down() {
    for is_down in [true, false] {
        let drain = |simulator: &mut Simulator| {
            simulator.members[0].is_drained = true;
            simulator.run_for(30);
            simulator.members[0].is_connected = !is_down;
        };
        restore_each_backup(&build_app("web", 12, &build_placement(&[Some(3), Some(1)])), drain, |simulator, kind| {
            for _ in 0..40 {
                simulator.run_tick();
                assert_eq!(simulator.get_ready_counts(), [0, 12, 0, 0], "{kind}");
            }
        });
    }
}

#[test]
fn halt_survives_a_restore_in_any_report_order() {
    for late_index in [None, Some(0usize), Some(1)] {
        let halt = |simulator: &mut Simulator| {
            complete_rollout(simulator, &build_staged("v2", "Halt"));
            simulator.commit(build_plan(&build_staged("bad3", "Halt")));
            simulator.run_for(30);
            if let Some(index) = late_index {
                simulator.members[index].is_connected = false;
            }
        };
        restore_each_backup(&build_staged("v1", "Halt"), halt, |simulator, kind| {
            for tick in 0..40 {
                for member in &mut simulator.members {
                    member.is_connected |= tick == 3;
                }
                simulator.run_tick();
                assert_eq!(describe_images(simulator), "bad3 v2 v2 v2", "{kind}, {late_index:?}");
            }
            assert_eq!(simulator.get_progress()[0].state, State::Halted, "{kind}, {late_index:?}");
            complete_rollout(simulator, &build_staged("v4", "Halt"));
            assert_eq!(describe_images(simulator), "v4 v4 v4 v4");
        });
    }
}

#[test]
fn commit_during_a_hub_outage_is_staged_and_rolls_back_to_the_running_revision() {
    let commit_unpublished = |simulator: &mut Simulator| {
        complete_rollout(simulator, &build_staged("v2", "Rollback"));
        simulator.commit(build_plan(&build_staged("bad3", "Rollback")));
    };
    restore_each_backup(&build_staged("v1", "Rollback"), commit_unpublished, |simulator, kind| {
        for _ in 0..20 {
            simulator.run_tick();
            assert!(describe_images(simulator).ends_with(" v2 v2 v2"), "{kind}: {}", describe_images(simulator));
        }
        assert_eq!(
            (&*describe_images(simulator), simulator.get_progress()[0].state),
            ("v2 v2 v2 v2", State::RolledBack)
        );
    });
}

#[test]
fn completed_rollout_is_not_repeated() {
    let complete = |simulator: &mut Simulator| complete_rollout(simulator, &build_staged("v2", "Rollback"));
    restore_each_backup(&build_staged("v1", "Rollback"), complete, |simulator, kind| {
        simulator.members[0].is_broken = true;
        simulator.run_for(60);
        assert_eq!((&*describe_images(simulator), simulator.get_rollouts().len()), ("v2 v2 v2 v2", 0), "{kind}");
    });
}

#[test]
fn rollback_after_the_backup_does_not_resume_at_the_recorded_stage() {
    let mut simulator = Simulator::start_ready(&build_staged("v1", "Rollback"));
    simulator.members[1].ready_per_tick = 0;
    simulator.members[1].ready = 0;
    simulator.commit(build_plan(&build_staged("v2", "Rollback")));
    simulator.run_for(10);
    simulator.approve_all();
    let backup = simulator.back_up();
    simulator.members[1].is_broken = true;
    simulator.run_for(30);
    assert_eq!((&*describe_images(&simulator), simulator.get_progress()[0].state), ("v1 v1 v1 v1", State::RolledBack));
    simulator.restore(backup);
    for _ in 0..20 {
        simulator.run_tick();
        assert!(describe_images(&simulator).ends_with(" v1 v1 v1"), "{}", describe_images(&simulator));
    }
}

#[test]
fn later_stage_waits_until_the_canary_has_reported_again() {
    let build_yaml = |image| {
        build_staged(image, "Halt").replace("approval: true", "window: {from: '01:00', to: '02:00', zone: UTC}")
    };
    let mut simulator = Simulator::start_ready(&build_yaml("v1"));
    simulator.commit(build_plan(&build_yaml("v2")));
    simulator.run_for(20);
    let backup = simulator.back_up();
    simulator.members[0].is_broken = true;
    simulator.run_for(3600);
    simulator.restore(backup);
    simulator.run_for(60);
    assert_eq!((&*describe_images(&simulator), simulator.get_progress()[0].state), ("v2 v1 v1 v1", State::Halted));
}

#[test]
fn late_bundle_downgrades_no_other_cluster() {
    let mut simulator = Simulator::start_ready(&build_staged("v1", "Halt"));
    let backup = simulator.back_up();
    // Only `d` gets a bundle after the backup.
    simulator.commit(build_plan(&(build_staged("v1", "Halt") + "# A commit that changes nothing else.\n")));
    simulator.members[3].header = None;
    simulator.run_for(10);
    simulator.members[3].is_connected = false;
    simulator.restore(backup);
    simulator.run_for(60);
    simulator.commit(build_plan(&build_staged("v3", "Halt")));
    for _ in 0..4 {
        simulator.run_for(20);
        simulator.approve_all();
    }
    simulator.commit(build_plan(&build_staged("v4", "Halt")));
    simulator.run_for(20);
    assert_eq!(describe_images(&simulator), "v4 v3 v3 v1");
    simulator.members[3].is_connected = true;
    simulator.run_for(60);
    assert_eq!(describe_images(&simulator), "v4 v3 v3 v1");
}

#[test]
fn standby_gets_no_content_that_only_the_primary_was_given_before_the_restore() {
    let stages = "[{name: first, clusters: {clusterNames: [a]}, soak: 1h}, {name: rest}]";
    let build_yaml = |image| {
        set_image(&build_app("web", 6, ORDERED), image)
            + &build_native_document("Rollout", "all", &format!("{{stages: {stages}}}"))
    };
    let release_to_primary = |simulator: &mut Simulator| {
        simulator.commit(build_plan(&build_yaml("v2")));
        simulator.run_for(10);
    };
    restore_each_backup(&build_yaml("v1"), release_to_primary, |simulator, kind| {
        simulator.run_for(10);
        simulator.members[0].is_connected = false;
        simulator.run_for(60);
        assert_eq!(describe_images(simulator).trim(), "v2 v1", "{kind}");
    });
}

#[test]
fn pending_standby_keeps_its_approval_gate() {
    let stages = "[{name: first, clusters: {clusterNames: [a]}}, {name: rest, approval: true}]";
    let build_yaml = |image| {
        set_image(&build_app("web", 6, ORDERED), image)
            + &build_native_document("Rollout", "all", &format!("{{stages: {stages}}}"))
    };
    let mut simulator = Simulator::start_ready(&build_yaml("v1"));
    let backup = simulator.back_up();
    simulator.members[0].is_connected = false;
    simulator.run_for(60);
    simulator.members[0].is_connected = true;
    simulator.members[1].is_connected = false;
    simulator.restore(backup);
    simulator.commit(build_plan(&build_yaml("v2")));
    simulator.run_for(20);
    assert_eq!(simulator.get_progress()[0].state, State::Waiting);
    simulator.members[0].is_drained = true;
    simulator.members[1].is_connected = true;
    simulator.run_for(60);
    assert_eq!((simulator.get_running_images()[1].as_deref(), simulator.members[1].ready), (Some("v1"), 6));
}

#[test]
fn commit_during_a_hub_outage_adds_no_replicas_to_a_cluster_whose_drain_the_backup_lacks() {
    let mut simulator = Simulator::start_ready(&build_app("web", 12, &build_placement(&[Some(3), Some(1)])));
    let backup = simulator.back_up();
    simulator.members[0].ready_per_tick = 0;
    simulator.members[1].is_drained = true;
    simulator.run_tick();
    simulator.push_commit(build_plan(&build_app("web", 12, &build_placement(&[Some(1), Some(3)]))));
    simulator.restore(backup);
    simulator.run_for(30);
    assert!(simulator.members[1].is_drained);
    assert_eq!(simulator.get_shares(), [12, 3, 0, 0]);
}
