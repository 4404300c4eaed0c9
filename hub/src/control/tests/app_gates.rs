//! The rollouts that Argo CD's sync policies, steps and windows imply.

use muster_manifests::{BuildRequest, BuildResult, BuildTool, OutputFile, Planner, ReadError, SourceFile, SourceTree};
use muster_object::{Digest, ObjectKey};
use muster_protocol::api::RolloutReason;

use super::{
    fixtures::{CLUSTER_NAMES, build_app, build_document, build_native_document, set_image},
    simulator::{Database, Simulator},
};
use crate::control::PlannedRevision;

const AUTOMATED: &str = "syncPolicy: {automated: {prune: true}}";
const ABSENT: &str = "- - - -";

/// The fleet repository's files, and by directory the one file of each build.
struct TestRepository {
    files: Vec<(&'static str, String)>,
    outputs: Vec<(String, String)>,
}

impl SourceTree for TestRepository {
    fn list_files(&self) -> Vec<Result<SourceFile, ReadError>> {
        self.files.list_files()
    }

    fn load_file(&self, file: &SourceFile) -> Result<Vec<u8>, ReadError> {
        self.files.load_file(file)
    }

    fn run_builds(&self, builds: &[&BuildRequest]) -> Vec<BuildResult<'_>> {
        let run_build = |build: &&BuildRequest| {
            let (path, text) = self.outputs.iter().find(|(path, _)| *path == build.path).expect("a declared directory");
            let file = vec![(format!("{path}/all.yaml"), text)].list_files().remove(0).unwrap();
            let load = Box::new(move || Ok(text.clone().into_bytes()));
            let output = Ok((BuildTool::Plain, vec![OutputFile { file, load }]));
            BuildResult { output, ..BuildResult::from_error(muster_manifests::BuildError::from_invalid_input("")) }
        };
        builds.iter().map(run_build).collect()
    }
}

/// Plans `documents` as the output of an App with `interpret`, `outputs` as the directories that they name, and the
/// first `cluster_count` clusters with `policies`.
fn plan_fleet(cluster_count: usize, policies: &str, documents: &str, outputs: &[(&str, String)]) -> PlannedRevision {
    let clusters = CLUSTER_NAMES[..cluster_count].iter().map(|name| build_native_document("Cluster", name, "{}"));
    let root = build_native_document("App", "root", "{path: root, namespace: argocd, interpret: [argocd]}");
    let mut outputs: Vec<_> = outputs.iter().map(|(path, text)| (path.to_string(), text.clone())).collect();
    outputs.push(("root".into(), documents.into()));
    let repository =
        TestRepository { files: vec![("fleet.yaml", String::from_iter(clusters) + &root + policies)], outputs };
    let revision = Digest::hash_bytes(format!("{:?}", (&repository.files, &repository.outputs))).to_short_hex().into();
    let plan = Planner::default().plan_files(&repository).unwrap_or_else(|errors| panic!("{}", errors.render(false)));
    PlannedRevision { revision, plan }
}

fn format_spec(path: &str, cluster: &str, fields: &str) -> String {
    let source = format!("source: {{repoURL: 'https://git.example.com/shop', path: '{path}'}}");
    format!("{{{source}, destination: {{name: '{cluster}', namespace: default}}, {fields}}}")
}

fn format_application(name: &str, path: &str, cluster: &str, fields: &str) -> String {
    build_document("argoproj.io/v1alpha1", "Application", name, &format_spec(path, cluster, fields))
}

/// The Deployment `web`, without a policy.
fn format_web(image: &str, replicas: u32) -> String {
    let documents = set_image(&build_app("web", replicas, ""), image);
    format!("---{}", documents.split("---").nth(1).unwrap())
}

/// One Application on every cluster, with `fields` in its spec.
fn plan_web(fields: &str, image: &str, replicas: u32, policies: &str) -> PlannedRevision {
    let application = format_application("web", "web", "in-cluster", fields);
    plan_fleet(4, policies, &application, &[("web", format_web(image, replicas))])
}

fn describe_images(simulator: &Simulator) -> String {
    simulator.get_images().map(|image| image.unwrap_or("-".into())).join(" ")
}

fn describe_images_after(simulator: &mut Simulator, seconds: u64) -> String {
    simulator.run_for(seconds);
    describe_images(simulator)
}

fn list_waiting_apps(simulator: &Simulator) -> Vec<&str> {
    simulator.get_rollout_approvals().iter().filter_map(|approval| approval.app.as_deref()).collect()
}

fn start_approved(planned: PlannedRevision) -> Simulator {
    let mut simulator = Simulator::new(planned);
    simulator.run_step();
    simulator.approve_all();
    simulator.run_for(30);
    assert!(simulator.get_rollouts().is_empty());
    simulator
}

#[test]
fn manual_application_waits_for_its_creation_and_for_each_change_across_restarts() {
    let mut simulator = Simulator::new(plan_web("", "v1", 2, ""));
    simulator.run_step();
    let request_id = simulator.get_rollout_approvals()[0].id.clone();
    simulator.restart();
    assert_eq!(describe_images_after(&mut simulator, 60), ABSENT);
    assert_eq!(
        (list_waiting_apps(&simulator), &simulator.get_rollout_approvals()[0].id),
        (vec!["argocd/web"], &request_id)
    );
    simulator.approve_all();
    assert_eq!(describe_images(&simulator), "v1 v1 v1 v1");
    simulator.restart();
    assert_eq!(describe_images_after(&mut simulator, 30), "v1 v1 v1 v1");

    simulator.commit(plan_web("", "v1", 5, ""));
    simulator.run_for(60);
    assert_eq!((simulator.get_shares(), list_waiting_apps(&simulator)), ([2; 4], vec!["argocd/web"]));
    simulator.commit(plan_web("", "v1", 2, ""));
    assert!(simulator.get_rollouts().is_empty());

    simulator.commit(plan_web("syncPolicy: {automated: {enabled: false}}", "v2", 3, ""));
    simulator.restart();
    assert_eq!((describe_images_after(&mut simulator, 60).as_str(), simulator.get_shares()), ("v1 v1 v1 v1", [2; 4]));
    simulator.commit(plan_web(AUTOMATED, "v2", 3, ""));
    assert_eq!((describe_images(&simulator).as_str(), simulator.get_shares()), ("v2 v2 v2 v2", [3; 4]));
    assert!(simulator.get_rollouts().is_empty());
}

#[test]
fn applications_with_one_object_key_wait_independently() {
    let plan = |image: &str| {
        let policies = [("a", ""), ("b", ""), ("c", AUTOMATED)];
        let documents = policies.map(|(name, fields)| format_application(name, "web", name, fields)).concat();
        plan_fleet(4, "", &documents, &[("web", format_web(image, 1))])
    };
    let mut simulator = Simulator::new(plan("v1"));
    assert_eq!(describe_images_after(&mut simulator, 10), "- - v1 -");
    simulator.approve_app("argocd/a");
    assert_eq!(describe_images(&simulator), "v1 - v1 -");
    simulator.commit(plan("v2"));
    assert_eq!(describe_images_after(&mut simulator, 10), "v1 - v2 -");
    simulator.approve_app("argocd/b");
    assert_eq!((describe_images(&simulator).as_str(), list_waiting_apps(&simulator)), ("v1 v2 v2 -", vec!["argocd/a"]));
}

#[test]
fn new_cluster_gets_a_manual_application_only_after_approval() {
    let plan = |cluster_count, image| {
        let application = format_application("web", "web", "in-cluster", "");
        plan_fleet(cluster_count, "", &application, &[("web", format_web(image, 1))])
    };
    let mut simulator = Simulator::new(plan(2, "v1"));
    let disconnect =
        |simulator: &mut Simulator| simulator.members.iter_mut().for_each(|member| member.is_joined = false);
    disconnect(&mut simulator);
    simulator.run_step();
    simulator.approve_all();
    simulator.commit(plan(3, "v1"));
    assert_eq!(describe_images(&simulator), "v1 v1 - -");
    simulator.commit(plan(4, "v2"));
    simulator.restart();
    assert_eq!(describe_images(&simulator), "v1 v1 - -");
    simulator.commit(plan(4, "v1"));
    assert_eq!(describe_images(&simulator), "v1 v1 - -");
    simulator.approve_all();
    assert_eq!(describe_images(&simulator), "v1 v1 v1 v1");
}

#[test]
fn failover_scales_the_approved_content() {
    let split = "---\n{apiVersion: muster.dev/v1alpha1, kind: Split, metadata: {name: web}, spec: {resources: [{kind: Deployment}]}}\n";
    let mut simulator = start_approved(plan_web("", "v1", 12, split));
    simulator.commit(plan_web("", "v2", 12, split));
    simulator.members[0].is_connected = false;
    assert_eq!(describe_images_after(&mut simulator, 120), "v1 v1 v1 v1");
    assert_eq!(simulator.get_shares()[1..], [4; 3]);
}

#[test]
fn restore_keeps_what_was_approved_and_what_waits() {
    for (approves_first, commits_second, expected) in
        [(false, false, ABSENT), (true, false, "v1 v1 v1 v1"), (true, true, "v1 v1 v1 v1")]
    {
        for has_backup in [false, true] {
            let mut simulator = Simulator::new(plan_web("", "v1", 1, ""));
            simulator.run_step();
            simulator.run_for(10);
            let backup = if has_backup { simulator.back_up() } else { Database::default() };
            if approves_first {
                simulator.approve_all();
            }
            simulator.run_for(10);
            if commits_second {
                simulator.commit(plan_web("", "v2", 1, ""));
            }
            simulator.restore(backup);
            for _ in 0..10 {
                simulator.run_tick();
                assert_eq!(simulator.get_running_images().map(|image| image.unwrap_or("-".into())).join(" "), expected);
            }
            let is_waiting = !approves_first || commits_second;
            assert_eq!(list_waiting_apps(&simulator).len(), usize::from(is_waiting), "{expected} {has_backup}");
        }
    }
}

#[test]
fn declared_rollout_stages_an_approved_change() {
    let stages = "{apps: [root], stages: [{name: canary, clusters: {clusterNames: [a]}}, {name: rest}]}";
    let rollout = build_native_document("Rollout", "all", stages);
    let mut simulator = start_approved(plan_web("", "v1", 1, &rollout));
    simulator.commit(plan_web("", "v2", 1, &rollout));
    assert_eq!(describe_images_after(&mut simulator, 60), "v1 v1 v1 v1");
    simulator.approve_all();
    assert_eq!(describe_images(&simulator), "v2 v1 v1 v1");
    assert_eq!(describe_images_after(&mut simulator, 30), "v2 v2 v2 v2");
}

#[test]
fn namespace_follows_the_objects_that_are_released() {
    let format_config_map = |namespace: &str| {
        format!("---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: settings, namespace: {namespace}}}}}\n")
    };
    let declared = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shared, labels: {owner: manual}}}\n";
    let documents =
        format_application("manual", "manual", "a", "") + &format_application("auto", "auto", "a", AUTOMATED);
    let outputs = [("manual", format_config_map("private") + declared), ("auto", format_config_map("shared"))];
    let mut simulator = Simulator::new(plan_fleet(4, "", &documents, &outputs));
    let describe_namespaces = |simulator: &Simulator| {
        ["private", "shared"].map(|name| {
            let variant = simulator.publication.find_resource(&ObjectKey::for_namespace(name))?.variants().first()?;
            Some(variant.item.parse_object().unwrap()["metadata"]["labels"]["owner"] == "manual")
        })
    };
    simulator.run_step();
    assert_eq!(describe_namespaces(&simulator), [None, Some(false)]);
    simulator.approve_all();
    assert_eq!(describe_namespaces(&simulator), [Some(false), Some(true)]);
}

#[test]
fn child_of_a_manual_application_waits_only_when_its_document_changes() {
    let plan = |path: &str, image: &str| {
        let parent = format_application("parent", "children", "in-cluster", "")
            .replace("namespace: default", "namespace: argocd");
        let child = format_application("web", path, "in-cluster", AUTOMATED);
        plan_fleet(4, "", &parent, &[("children", child), (path, format_web(image, 1))])
    };
    let mut simulator = Simulator::new(plan("first", "v1"));
    assert_eq!(describe_images_after(&mut simulator, 10), ABSENT);
    simulator.approve_all();
    simulator.commit(plan("first", "v2"));
    assert_eq!(describe_images(&simulator), "v2 v2 v2 v2");
    simulator.commit(plan("second", "v3"));
    assert_eq!(describe_images_after(&mut simulator, 10), "v2 v2 v2 v2");
    assert_eq!(list_waiting_apps(&simulator), ["argocd/web"]);
}

#[test]
fn sync_window_holds_a_change_until_it_opens_or_is_overridden() {
    let plan = |window: &str, image: &str| {
        let rules = "sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]";
        let spec = format!("{{{rules}, syncWindows: [{{{window}, applications: ['*']}}]}}");
        let documents = build_document("argoproj.io/v1alpha1", "AppProject", "default", &spec)
            + &format_application("web", "web", "in-cluster", AUTOMATED);
        plan_fleet(4, "", &documents, &[("web", format_web(image, 1))])
    };
    // The simulator's clock starts at midnight.
    let mut simulator = Simulator::new(plan("kind: allow, schedule: '5 0 * * *', duration: 1h", "v1"));
    assert_eq!(describe_images_after(&mut simulator, 295), ABSENT);
    assert_eq!(simulator.get_progress()[0].reason, RolloutReason::WaitingForWindow);
    assert_eq!(describe_images_after(&mut simulator, 5), "v1 v1 v1 v1");
    simulator.commit(plan("kind: deny, schedule: '* * * * *', duration: 1h, manualSync: true", "v2"));
    assert_eq!(describe_images_after(&mut simulator, 60), "v1 v1 v1 v1");
    simulator.approve_all();
    assert_eq!(describe_images(&simulator), "v2 v2 v2 v2");
}

/// An ApplicationSet with an Application for each cluster, whose label `env` is that cluster's name. `steps` has the
/// values of that label and the `maxUpdate` of each step.
fn plan_rolling_sync(steps: &[(&str, &str)], image: &str) -> PlannedRevision {
    let format_step = |(values, max_update): &(&str, &str)| {
        format!("{{matchExpressions: [{{key: env, operator: In, values: [{values}]}}], maxUpdate: {max_update}}}")
    };
    let steps = steps.iter().map(format_step).collect::<Vec<_>>().join(", ");
    let elements = CLUSTER_NAMES.map(|name| format!("{{env: {name}}}")).join(", ");
    let metadata = "{name: '{{env}}', labels: {env: '{{env}}'}}";
    let spec = format!(
        "{{generators: [{{list: {{elements: [{elements}]}}}}], strategy: {{type: RollingSync, rollingSync: {{steps: [{steps}]}}}}, \
         template: {{metadata: {metadata}, spec: {}}}}}",
        format_spec("web", "{{env}}", "project: default")
    );
    let documents = build_document("argoproj.io/v1alpha1", "ApplicationSet", "web", &spec);
    plan_fleet(4, "", &documents, &[("web", format_web(image, 1))])
}

/// Lists each distinct state of the images in the next `seconds`.
fn record_images(simulator: &mut Simulator, seconds: u64) -> Vec<String> {
    let mut states = vec![describe_images(simulator)];
    states.extend((0..seconds / 5).map(|_| describe_images_after(simulator, 5)));
    states.dedup();
    states
}

#[test]
fn rolling_sync_updates_its_steps_in_order_and_stops_at_a_failure() {
    let steps = [("d", "100%"), ("a, b", "1")];
    let mut simulator = Simulator::new(plan_rolling_sync(&steps, "v1"));
    simulator.run_step();
    assert_eq!(record_images(&mut simulator, 90), ["- - - v1", "v1 - - v1", "v1 v1 - v1"]);
    assert_eq!(list_waiting_apps(&simulator), ["argocd/c"]);
    simulator.commit(plan_rolling_sync(&steps, "bad"));
    simulator.restart();
    assert_eq!(record_images(&mut simulator, 90), ["v1 v1 - bad"]);
    simulator.commit(plan_rolling_sync(&[("d", "100%"), ("a, b", "0"), ("c", "10%")], "v2"));
    assert_eq!(record_images(&mut simulator, 90), ["v1 v1 - v2"]);
    assert_eq!(list_waiting_apps(&simulator), ["argocd/a", "argocd/b"]);
    simulator.approve_all();
    assert_eq!(record_images(&mut simulator, 90), ["v2 v2 - v2", "v2 v2 v2 v2"]);
    assert!(simulator.get_rollouts().is_empty());
}
