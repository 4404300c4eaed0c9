//! Rollouts, and their interaction with the scheduler.

use muster_manifests::ClusterId;
use muster_object::ObjectKey;
use muster_protocol::api::{ApprovalKind, rollout::State};

use super::{
    fixtures::{
        build_app, build_document, build_native_document, build_placement, build_plan, get_web_key, set_image, try_plan,
    },
    simulator::Simulator,
};

const CANARY: &str = "stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest}]";

fn build_spread_app(image: &str) -> String {
    set_image(&build_app("web", 12, &build_placement(&[Some(1); 4])), image)
}

fn build_rollout(rules: &str) -> String {
    build_native_document("Rollout", "all", &format!("{{{rules}}}"))
}

fn build_repository(image: &str, rules: &str) -> String {
    build_spread_app(image) + &build_rollout(rules)
}

/// Runs `v1` everywhere, and then commits `image`.
fn start_rollout(image: &str, rules: &str) -> Simulator {
    let mut simulator = Simulator::start_ready(&build_repository("v1", rules));
    simulator.commit(build_plan(&build_repository(image, rules)));
    simulator
}

impl Simulator {
    fn describe_images(&self) -> String {
        self.get_images().map(|image| image.unwrap_or("-".into())).join(" ")
    }

    fn describe_images_after(&mut self, seconds: u64) -> String {
        self.run_for(seconds);
        self.describe_images()
    }

    fn get_rollout_status(&self) -> (State, &str) {
        (self.get_progress()[0].state, &self.get_progress()[0].message)
    }
}

#[test]
fn stage_passes_only_on_health_for_the_new_content_at_its_generation() {
    let mut simulator = start_rollout("v2", CANARY);
    simulator.members[0].is_lagging = true;
    assert_eq!(simulator.describe_images_after(600), "v2 v1 v1 v1");
    simulator.members[0].is_lagging = false;
    simulator.members[0].has_stale_generation = true;
    assert_eq!(simulator.describe_images_after(600), "v2 v1 v1 v1");
    let commits =
        [0, 1].map(|id| simulator.publication.get_complete_revision(ClusterId(id), None).get_commit().to_owned());
    assert_eq!(commits, ["v2", "v1"].map(|image| build_plan(&build_repository(image, CANARY)).revision.to_string()));
    simulator.members[0].has_stale_generation = false;
    assert_eq!(simulator.describe_images_after(10), "v2 v2 v2 v2");
    assert!(simulator.get_rollouts().is_empty() && simulator.publication.pinned.is_empty());
}

#[test]
fn failure_halts_and_a_fix_proceeds_without_approval() {
    let mut simulator = start_rollout("bad", CANARY);
    assert_eq!(simulator.describe_images_after(600), "bad v1 v1 v1");
    let cause = "halted in stage canary, because Deployment default/web failed on a: ImagePullBackOff";
    assert_eq!(simulator.get_rollout_status(), (State::Halted, cause));
    simulator.approve_all();
    assert_eq!(
        (&*simulator.describe_images_after(60), simulator.get_rollout_status().0),
        ("bad v1 v1 v1", State::Halted),
        "approval only retries"
    );
    simulator.commit(build_plan(&build_repository("v3", CANARY)));
    assert_eq!(simulator.describe_images(), "v3 v1 v1 v1");
    assert_eq!(simulator.describe_images_after(10), "v3 v3 v3 v3");
}

#[test]
fn rollback_stays_until_git_changes_the_content() {
    let rules = format!("onFailure: Rollback, {CANARY}");
    let mut simulator = start_rollout("bad", &rules);
    assert_eq!(
        (&*simulator.describe_images_after(30), simulator.get_rollout_status().0),
        ("v1 v1 v1 v1", State::RolledBack)
    );
    simulator.restart();
    simulator.commit(build_plan(&(build_repository("bad", &rules) + "# Nothing that a cluster gets.\n")));
    assert_eq!(
        (&*simulator.describe_images_after(5), simulator.get_rollout_status().0),
        ("v1 v1 v1 v1", State::RolledBack)
    );
    assert!(simulator.publication.find_pinned_clusters(ClusterId(0), None).is_some());
    simulator.commit(build_plan(&build_repository("v3", &rules)));
    assert_eq!(simulator.describe_images_after(10), "v3 v3 v3 v3");
}

#[test]
fn soak_approval_window_and_batches_apply_in_order_and_survive_restarts() {
    let rules = "stages: [{name: canary, clusters: {clusterNames: [a]}, soak: 10m}, \
                 {name: rest, atOnce: 67%, approval: true, window: {from: '02:00', zone: Europe/Paris}}]";
    let mut simulator = start_rollout("v2", rules);
    simulator.run_for(300);
    simulator.restart();
    simulator.commit(build_plan(&build_repository("v2", rules).replace("replicas: 12", "replicas: 16")));
    simulator.run_for(300);
    assert_eq!((simulator.get_rollout_status().0, simulator.get_shares()), (State::Soaking, [4; 4]));
    assert_eq!(
        (&*simulator.describe_images_after(5), simulator.list_approval_kinds()),
        ("v2 v1 v1 v1", vec![ApprovalKind::Rollout])
    );
    simulator.approve_all();
    simulator.restart();
    assert_eq!((&*simulator.describe_images_after(2970), simulator.list_approval_kinds()), ("v2 v1 v1 v1", vec![]));
    assert_eq!(simulator.get_progress()[0].until.unwrap().to_string(), "1970-01-01T01:00:00Z");
    assert_eq!(simulator.describe_images_after(10), "v2 v2 v2 v1");
    assert_eq!(simulator.describe_images_after(5), "v2 v2 v2 v2");
}

#[test]
fn revert_skips_every_gate() {
    let rules = "stages: [{name: canary, clusters: {clusterNames: [a, b]}, approval: true, soak: 1h, atOnce: 1}]";
    let mut simulator = start_rollout("v2", rules);
    simulator.approve_all();
    assert_eq!(simulator.describe_images_after(60), "v2 v2 v1 v1");
    simulator.commit(build_plan(&build_repository("v1", rules)));
    assert_eq!((&*simulator.describe_images(), simulator.get_rollouts().len()), ("v1 v1 v1 v1", 0));
}

#[test]
fn failover_adds_replicas_of_the_receivers_revision() {
    let mut simulator = start_rollout("v2", &CANARY.replace("[a]}", "[a]}, soak: 1h"));
    simulator.members[3].is_connected = false;
    assert_eq!((&*simulator.describe_images_after(60), simulator.get_shares()), ("v2 v1 v1 v1", [4, 4, 4, 3]));

    let groups = "placement: {clusterAffinities: [{affinityName: one, clusterNames: [a]}, {affinityName: two, clusterNames: [b]}]}";
    let build_standby = |image| set_image(&build_app("web", 2, groups), image) + &build_rollout(CANARY);
    let mut simulator = Simulator::start_ready(&build_standby("v1"));
    simulator.members[0].is_connected = false;
    simulator.commit(build_plan(&build_standby("v2")));
    assert_eq!((&*simulator.describe_images_after(60), simulator.get_shares()), ("v2 v1 - -", [2, 2, 0, 0]));
}

#[test]
fn standby_that_serves_a_failover_waits_for_its_own_stage() {
    let groups = "placement: {clusterAffinities: [{affinityName: one, clusterNames: [a]}, {affinityName: two, clusterNames: [b]}]}";
    let stages = CANARY.replace("{name: rest}", "{name: rest, approval: true}");
    let build_standby = |image| set_image(&build_app("web", 2, groups), image) + &build_rollout(&stages);
    let mut simulator = Simulator::start_ready(&build_standby("v1"));
    simulator.members[0].is_connected = false;
    simulator.run_for(120);
    simulator.commit(build_plan(&build_standby("v2")));
    simulator.run_for(10);
    // The first approval skips the lost canary, and the second starts the standby's stage.
    simulator.approve_all();
    assert_eq!(
        (&*simulator.describe_images_after(60), simulator.list_approval_kinds()),
        ("v2 v1 - -", vec![ApprovalKind::Rollout])
    );
    simulator.approve_all();
    assert_eq!(simulator.describe_images_after(10), "v2 v2 - -");
}

#[test]
fn autoscaler_keeps_its_content_while_its_bounds_follow_a_failover() {
    let key = ObjectKey::new("autoscaling", "HorizontalPodAutoscaler", "default", "web");
    let build_autoscaled = |window: u32| {
        let spec = format!(
            "{{scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: web}}, minReplicas: 3, maxReplicas: 3, \
             behavior: {{scaleDown: {{stabilizationWindowSeconds: {window}}}}}}}"
        );
        let selected = "resourceSelectors: [{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}, ";
        build_app("web", 1, &build_placement(&[Some(1); 4])).replace("resourceSelectors: [", selected)
            + &build_document("autoscaling/v2", "HorizontalPodAutoscaler", "web", &spec)
            + &build_rollout("stages: [{name: all, approval: true}]")
    };
    let mut simulator = Simulator::start_ready(&build_autoscaled(10));
    simulator.commit(build_plan(&build_autoscaled(20)));
    let before = simulator.get_placement(&key);
    simulator.members[before.iter().position(Option::is_some).unwrap()].is_connected = false;
    simulator.run_for(60);
    assert_eq!((before.iter().flatten().count(), simulator.get_placement(&key)), (3, [Some(1); 4]));
    for variant in simulator.publication.find_resource(&key).unwrap().variants() {
        assert_eq!(
            variant.item.parse_object().unwrap()["spec"]["behavior"]["scaleDown"]["stabilizationWindowSeconds"],
            10
        );
    }
}

#[test]
fn lost_empty_or_idle_stage_needs_approval_but_an_intermittent_cluster_does_not() {
    let mut simulator = start_rollout("v2", CANARY);
    simulator.members[0].is_connected = false;
    assert_eq!(
        (&*simulator.describe_images_after(600), simulator.get_rollout_status().1),
        ("v2 v1 v1 v1", "stage canary waits for a, which is lost")
    );
    simulator.approve_all();
    assert_eq!(simulator.describe_images(), "v2 v2 v2 v2");

    for (canary, cause) in [(None, "none of its clusters has"), (Some(0), "no replica of the changed Deployment")] {
        let yaml = build_app("web", 6, &build_placement(&[canary, Some(1), Some(1), Some(1)])) + &build_rollout(CANARY);
        let mut simulator = Simulator::start_ready(&yaml);
        simulator.commit(build_plan(&set_image(&yaml, "v2")));
        assert!(
            simulator.describe_images_after(600).ends_with("web web web")
                && simulator.get_rollout_status().1.contains(cause),
            "{:?}",
            simulator.get_rollout_status()
        );
        simulator.approve_all();
        assert!(simulator.describe_images().ends_with("v2 v2 v2"));
    }

    let build_intermittent = |image| {
        build_repository(image, &CANARY.replace("[a]", "[a, b]"))
            + &build_native_document("Cluster", "b", "{intermittent: true}")
    };
    let mut simulator = Simulator::start_ready(&build_intermittent("v1"));
    simulator.members[1].is_connected = false;
    simulator.commit(build_plan(&build_intermittent("v2")));
    assert_eq!((&*simulator.describe_images_after(60), simulator.get_rollouts().len()), ("v2 v2 v2 v2", 0));
}

#[test]
fn changing_the_rollout_object_still_stages_the_changes_of_that_commit() {
    let narrowed = build_rollout(&format!("resources: [{{kind: Service}}], {CANARY}"));
    let renamed = build_rollout(CANARY).replace("name: all", "name: other");
    let rules = || build_rollout(CANARY);
    for (before, after) in [(String::new(), rules()), (rules(), narrowed), (rules(), renamed), (rules(), String::new())]
    {
        let mut simulator = Simulator::start_ready(&(build_spread_app("v1") + &before));
        simulator.commit(build_plan(&(build_spread_app("bad") + &after)));
        simulator.restart();
        assert_eq!(simulator.describe_images_after(60), "bad v1 v1 v1", "{before} to {after}");
        simulator.commit(build_plan(&(build_spread_app("v3") + &after)));
        assert_eq!((&*simulator.describe_images_after(15), simulator.get_rollouts().len()), ("v3 v3 v3 v3", 0));
    }
}

#[test]
fn deletions_and_new_objects_are_staged_with_their_prune_cause() {
    let service = ObjectKey::new("", "Service", "default", "web");
    let rules = build_rollout(&CANARY.replace("[a]}", "[a]}, soak: 1h"));
    let unselected = build_spread_app("v1").replace("kind: Service, name: web", "kind: Service, name: other");
    let renamed = unselected.replace("kind: Service, metadata: {name: web}", "kind: Service, metadata: {name: other}");
    for (yaml, is_unplaced) in [(unselected, true), (renamed, false)] {
        let mut simulator = Simulator::start_ready(&(build_spread_app("v1") + &rules));
        let before = simulator.publication.clone();
        simulator.commit(build_plan(&(yaml + &rules)));
        assert_eq!(simulator.get_placement(&service), [None, Some(0), Some(0), Some(0)]);
        let [canary, other] = [0, 1].map(|id| {
            simulator.publication.compute_difference(&simulator.planned.plan, Some(&before), ClusterId(id), false)
        });
        assert_eq!((canary.remove, canary.put.len()), (vec![service.clone()], usize::from(!is_unplaced)));
        assert_eq!((canary.unplaced.len(), canary.elsewhere.len()), (usize::from(is_unplaced), 0));
        assert!(other.put.is_empty() && other.remove.is_empty());
    }
}

#[test]
fn unselected_objects_are_not_staged_and_current_guardrails_apply_to_pinned_content() {
    let rules = "resources: [{kind: Deployment}], stages: [{name: all, approval: true}]";
    let mut simulator = Simulator::start_ready(&build_repository("v1", rules));
    let before = simulator.publication.clone();
    simulator.commit(build_plan(&build_repository("v2", rules).replace("port: 80", "port: 81")));
    let put = simulator.publication.compute_difference(&simulator.planned.plan, Some(&before), ClusterId(1), false).put;
    assert_eq!(put.iter().map(|entry| entry.key().kind()).collect::<Vec<_>>(), ["Service"]);
    simulator.commit(build_plan(
        &(build_rollout(rules) + &build_native_document("Guardrail", "only", "{onlyClusters: {clusterNames: [a, b]}}")),
    ));
    assert_eq!(simulator.describe_images(), "v1 v1 - -");
}

#[test]
fn cluster_declared_in_mid_rollout_starts_from_the_completed_content() {
    let build_duplicated = |image| set_image(&build_app("web", 2, "placement: {}"), image) + &build_rollout(CANARY);
    let mut simulator = Simulator::start_ready(&build_duplicated("v1"));
    simulator.commit(build_plan(&build_duplicated("bad")));
    simulator.run_for(60);
    // `aa` sorts second, so the later ids shift. The fifth cluster is not simulated.
    simulator.commit(build_plan(&(build_duplicated("bad") + &build_native_document("Cluster", "aa", "{}"))));
    assert_eq!((&*simulator.describe_images(), simulator.get_rollout_status().0), ("bad v1 v1 v1", State::Halted));
    assert_eq!(simulator.publication.find_resource(&get_web_key()).unwrap().iter_placements().count(), 5);
}

#[test]
fn departing_workload_keeps_its_pinned_revision() {
    let build_weighted =
        |weights, image| set_image(&build_app("web", 4, &build_placement(weights)), image) + &build_rollout(CANARY);
    let mut simulator = Simulator::start_ready(&build_weighted(&[Some(1), Some(1)], "v1"));
    simulator.commit(build_plan(&build_weighted(&[Some(1), Some(1)], "bad")));
    simulator.members[2].pod_capacity = 0;
    simulator.commit(build_plan(&build_weighted(&[Some(1), None, Some(1)], "v3")));
    assert_eq!(simulator.describe_images_after(10), "v3 v1 v3 -");
}

#[test]
fn rollout_in_a_large_fleet_shares_unchanged_resources_and_has_small_state() {
    let clusters: String =
        (0..4996).map(|index| build_native_document("Cluster", &format!("edge-{index}"), "{}")).collect();
    let mut planner = muster_manifests::Planner::default();
    let mut commit = |image| {
        let rules = build_rollout(&CANARY.replace("name: rest", "name: rest, atOnce: 25%"));
        try_plan(&mut planner, &(set_image(&build_app("web", 2, "placement: {}"), image) + &rules + &clusters)).unwrap()
    };
    let mut simulator = Simulator::new(commit("v1"));
    simulator.run_for(10);
    simulator.commit(commit("v2"));
    simulator.run_for(10);
    let resource = simulator.publication.find_resource(&get_web_key()).unwrap();
    assert_eq!((resource.variants().len(), resource.iter_placements().count()), (2, 5000));
    assert_eq!(simulator.get_progress()[0].stages[1].released, 1249);
    let shared = simulator
        .publication
        .resources
        .iter()
        .zip(simulator.planned.plan.resources())
        .filter(|(published, planned)| std::sync::Arc::ptr_eq(published, planned));
    assert_eq!(shared.count(), simulator.publication.resources.len() - 1);
    assert!(serde_json::to_string(&Vec::from_iter(simulator.get_rollouts().values())).unwrap().len() < 1000);
}

#[test]
fn unreadable_pinned_revision_blocks_publication_until_approved() {
    let mut simulator = start_rollout("bad", CANARY);
    simulator.plans.retain(|revision, _| *revision == simulator.planned.revision);
    simulator.commit(build_plan(&build_repository("v3", CANARY)));
    assert_eq!(
        (&*simulator.describe_images_after(60), simulator.list_approval_kinds()),
        ("bad v1 v1 v1", vec![ApprovalKind::Rollout])
    );
    simulator.approve_all();
    assert_eq!(simulator.describe_images(), "v3 v3 v3 v3");
}

#[test]
fn content_that_changes_without_a_new_commit_is_staged_too() {
    let mut simulator = Simulator::start_ready(&build_repository("v1", CANARY));
    let revision = simulator.planned.revision.clone();
    let superseded = revision.to_superseded(Default::default());
    simulator.control.rename_revision(&revision, &superseded);
    simulator.plans.insert(superseded, simulator.planned.plan.clone());
    simulator.commit(crate::control::PlannedRevision { revision, ..build_plan(&build_repository("bad", CANARY)) });
    simulator.restart();
    assert_eq!(simulator.describe_images_after(60), "bad v1 v1 v1");
}

#[test]
fn workload_that_leaves_git_keeps_its_failover_on_the_clusters_that_still_run_it() {
    let rules = "stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest, approval: true}]";
    let mut simulator = Simulator::start_ready(&build_repository("v1", rules));
    simulator.members[3].is_connected = false;
    simulator.run_for(40);
    assert_eq!(simulator.get_shares(), [4, 4, 4, 3]);
    simulator.commit(build_plan(&build_rollout(rules)));
    simulator.run_for(10);
    simulator.restart();
    simulator.run_for(10);
    assert_eq!(simulator.get_placement(&get_web_key()), [None, Some(4), Some(4), Some(3)]);
    simulator.members[3].is_connected = true;
    simulator.approve_all();
    simulator.run_for(60);
    assert_eq!((simulator.get_placement(&get_web_key()), simulator.get_state().workloads.len()), ([None; 4], 0));
}
