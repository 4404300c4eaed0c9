//! `dependsOn`, from Git to real clusters.

use muster_sandbox::Cluster;
use serde_json::{Value, json};

use super::get_image;
use crate::support::{Fleet, Kubectl, browser::Browser, clusters, format_deployment, wait_until, wait_until_equal};

/// Writes the App `name`, whose directory has `objects` and the Namespace that all Apps share.
fn write_app(fleet: &Fleet, name: &str, depends_on: &str, objects: &str) {
    let namespace = &fleet.name;
    let spec = format!("{{path: {name}, namespace: {namespace}, dependsOn: [{depends_on}]}}");
    let app = format!("apiVersion: muster.dev/v1alpha1\nkind: App\nmetadata: {{name: {name}}}\nspec: {spec}\n");
    fleet.write_file(&format!("{name}.yaml"), app);
    let shared = format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: {namespace}}}\n");
    fleet.write_file(&format!("{name}/objects.yaml"), shared + objects);
}

fn write_workload_app(fleet: &Fleet, name: &str, depends_on: &str, image: &str, other_objects: &str) {
    write_app(fleet, name, depends_on, &(format_deployment(&fleet.name, name, 1, image) + other_objects));
}

fn format_hook(name: &str, events: &str, image: &str) -> String {
    format!(
        "---
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}, annotations: {{helm.sh/hook: '{events}'}}}}
spec: {{template: {{spec: {{restartPolicy: Never, containers: [{{name: main, image: '{image}'}}]}}}}}}
"
    )
}

fn format_config_map(name: &str, metadata: &str) -> String {
    format!("---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}, {metadata}}}\n")
}

/// Commits, and waits until the message of the cluster at `index` describes that commit and contains `expected`.
async fn commit_and_wait(fleet: &Fleet, index: usize, expected: &str) {
    fleet.wait_until_published(&fleet.commit()).await;
    wait_for_message(fleet, index, expected).await;
}

async fn wait_for_message(fleet: &Fleet, index: usize, expected: &str) {
    let get_message = async || fleet.get_status().await.clusters[index].message.clone().unwrap_or_default();
    wait_until(expected, get_message, |message| message.contains(expected)).await;
}

async fn wait_for_approval_request(fleet: &Fleet, subject: &str) {
    wait_until(subject, async || fleet.run_successfully("approve").await, |listed| listed.contains(subject)).await;
}

async fn wait_for_image(cluster: &Cluster, namespace: &str, name: &str, expected: &str) {
    wait_until_equal(name, async || get_image(cluster, "Deployment", namespace, name).await, expected).await;
}

#[tokio::test]
async fn changes_and_hooks_wait_for_dependencies_while_repairs_and_replica_counts_do_not() {
    const NAME: &str = "depends-changes";
    let mut fleet = Fleet::new(NAME);
    let east = clusters::get_shared(0).await;
    let get_field = async |kind, name, pointer| east.get_object(kind, NAME, name).await.pointer(pointer).cloned();
    let migration = format_hook("migrate", "pre-install,pre-upgrade", "migrate:1");
    // `api` sorts first, so the bundle attributes the shared Namespace to it. `middle` has no other object.
    write_workload_app(&fleet, "api", "middle", "api:1", &migration);
    write_app(&fleet, "middle", "queue", "");
    write_workload_app(&fleet, "queue", "", "queue:1", "");
    fleet.edit_file("queue.yaml", "path: queue", "path: queue/nowhere");
    fleet.write_file(".musterignore", "queue");
    fleet.start(&[("east", east)]).await;
    let prefix = "waits for App middle, which waits for App queue: ";
    wait_for_message(&fleet, 0, &format!("{prefix}it has no successful build at this revision")).await;

    fleet.remove_file(".musterignore");
    write_workload_app(&fleet, "queue", "", "queue:unready", "");
    let reason = format!("{prefix}Deployment {NAME}/queue is progressing");
    commit_and_wait(&fleet, 0, &reason).await;
    assert!(String::from_utf8_lossy(&fleet.run_command("wait --timeout 1s").await.stdout).contains(&reason));
    assert!(fleet.get_page("/apps").await.contains(&reason));

    write_workload_app(&fleet, "queue", "", "queue:1", &format_hook("seed", "post-upgrade", "seed:missing"));
    fleet.commit();
    let hook_reason = format!("the hook Job {NAME}/seed has not succeeded");
    wait_until("the reason", async || fleet.get_page("/apps").await, |page| page.contains(&hook_reason)).await;
    assert_eq!(
        [get_field("Deployment", "api", "").await, get_field("Job", "migrate", "").await],
        [Some(Value::Null), Some(Value::Null)]
    );
    write_workload_app(&fleet, "queue", "", "queue:1", "");
    fleet.commit();
    fleet.wait_until_synced().await;

    // Neither a change of `dependsOn` nor an unhealthy dependency affects an unchanged App.
    let get_versions = async || {
        [
            get_field("Deployment", "api", "/metadata/generation").await,
            get_field("Job", "migrate", "/metadata/uid").await,
        ]
    };
    let versions = get_versions().await;
    for depends_on in ["", "queue"] {
        write_workload_app(&fleet, "api", depends_on, "api:1", &migration);
        fleet.commit();
        fleet.wait_until_synced().await;
    }
    write_workload_app(&fleet, "queue", "", "queue:unready", "");
    commit_and_wait(&fleet, 0, &format!("Deployment {NAME}/queue: 1 old replicas")).await;
    assert_eq!(get_versions().await, versions);

    write_workload_app(&fleet, "api", "queue", "api:2", &migration);
    commit_and_wait(&fleet, 0, &format!("waits for App queue: Deployment {NAME}/queue is progressing")).await;
    // The agent stops with its state saved, and the next one has only its cached bundle.
    assert!(fleet.agents["east"].process.as_ref().unwrap().terminate().await.success());
    fleet.hub = None;
    east.run_kubectl(&format!("-n {NAME} set image deployment/api main=edited:1")).await;
    fleet.start_agent("east");
    wait_for_image(east, NAME, "api", "api:1").await;
    east.run_kubectl(&format!("-n {NAME} delete deployment api")).await;
    wait_for_image(east, NAME, "api", "api:1").await;

    fleet.edit_file("api/objects.yaml", "replicas: 1", "replicas: 3");
    fleet.commit();
    fleet.start_hub().await;
    wait_until_equal("the replicas", async || east.get_replicas(NAME, "api").await, Some((3, 3))).await;
    assert_eq!(get_image(east, "Deployment", NAME, "api").await, "api:1");
    assert_eq!(get_versions().await[1], versions[1]);

    // The dependency recovers while the hub is away.
    fleet.hub = None;
    east.run_kubectl(&format!("-n {NAME} annotate deployment queue muster.dev/pause-until=2100-01-01T00:00:00Z")).await;
    east.run_kubectl(&format!("-n {NAME} set image deployment/queue main=queue:1")).await;
    wait_for_image(east, NAME, "api", "api:2").await;
    assert_ne!(get_versions().await[1], versions[1]);
}

#[tokio::test]
async fn removals_go_in_reverse_order_across_a_hold_a_finalizer_a_delete_hook_and_a_restart() {
    const NAME: &str = "depends-removals";
    let mut fleet = Fleet::new(NAME);
    let east = clusters::get_shared(0).await;
    let exists = async |kind, name| east.get_object(kind, NAME, name).await.is_object();
    // These keep the mass deletion rule from holding the other removals.
    write_app(
        &fleet,
        "other",
        "",
        &String::from_iter((0..12).map(|index| format_config_map(&format!("other-{index}"), ""))),
    );
    write_workload_app(&fleet, "queue", "", "queue:1", &format_hook("drain", "pre-delete", "drain:1"));
    let metadata = "finalizers: [example.com/queue], annotations: {argocd.argoproj.io/sync-options: Prune=confirm}";
    let objects =
        format_config_map("topic", metadata) + &format_hook("deregister", "post-delete", "deregister:slow-2s");
    write_app(&fleet, "worker", "queue", &objects);
    fleet.start(&[("east", east)]).await;
    fleet.wait_until_synced().await;

    for file in ["queue.yaml", "queue/objects.yaml", "worker.yaml", "worker/objects.yaml"] {
        fleet.remove_file(file);
    }
    fleet.commit();
    let wait_for_blocker = async |fleet: &Fleet, state: &str| {
        let expected = format!("waits for the dependent App worker: {state}");
        let get_page = async || fleet.get_page("/clusters/east").await;
        wait_until(&expected, get_page, |page| page.contains(&expected)).await;
    };
    wait_for_blocker(&fleet, &format!("the removal of ConfigMap {NAME}/topic is held for approval")).await;
    wait_for_approval_request(&fleet, "topic").await;
    fleet.start_agent("east");
    fleet.run_successfully("approve --all").await;
    wait_for_blocker(&fleet, &format!("ConfigMap {NAME}/topic is not removed yet")).await;
    let get_topic = async || east.get_object("ConfigMap", NAME, "topic").await;
    wait_until("the deletion", get_topic, |topic| topic["metadata"]["deletionTimestamp"].is_string()).await;
    assert_eq!([exists("Deployment", "queue").await, exists("Job", "drain").await], [true, false]);

    east.run_kubectl(&format!(
        r#"-n {NAME} patch configmap topic --type=merge -p {{"metadata":{{"finalizers":null}}}}"#
    ))
    .await;
    wait_until_equal("the dependency's hook", async || exists("Job", "drain").await, true).await;
    assert_eq!(east.get_object("Job", NAME, "deregister").await["status"]["succeeded"], 1);
    wait_until_equal("the dependency", async || exists("Deployment", "queue").await, false).await;
}

#[tokio::test]
async fn a_dependant_does_not_overtake_a_staged_dependency_and_a_move_does_not_wait() {
    const NAME: &str = "depends-staged";
    let mut fleet = Fleet::new(NAME);
    let (canary, main) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let policies = format!(
        "apiVersion: muster.dev/v1alpha1
kind: Rollout
metadata: {{name: queue, namespace: {NAME}}}
spec:
  resources: [{{kind: Deployment, name: queue}}]
  stages: [{{name: canary, clusters: {{clusterNames: [canary]}}}}, {{name: rest, approval: true}}]
---
apiVersion: muster.dev/v1alpha1
kind: Split
metadata: {{name: worker, namespace: {NAME}}}
spec:
  resources: [{{kind: Deployment, name: worker}}]
  groups:
    - {{clusters: {{clusterNames: [canary]}}}}
    - {{clusters: {{clusterNames: [main]}}, standby: true}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: cache, namespace: {NAME}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, name: cache}}]
  placement:
    clusterAffinities: [{{affinityName: active, clusterNames: [canary]}}, {{affinityName: passive, clusterNames: [main]}}]
"
    );
    fleet.write_file("policies.yaml", policies);
    let write_apps = |fleet: &Fleet, version: u32| {
        write_workload_app(fleet, "queue", "", &format!("queue:{version}"), "");
        write_workload_app(fleet, "api", "queue", &format!("api:{version}"), "");
        let cache = format_deployment(NAME, "cache", 1, "cache:1");
        write_workload_app(fleet, "worker", "api", &format!("worker:{version}"), &cache);
    };
    write_apps(&fleet, 1);
    fleet.start(&[("canary", canary), ("main", main)]).await;
    fleet.wait_until_synced().await;

    write_apps(&fleet, 2);
    commit_and_wait(&fleet, 1, "waits for App queue: a rollout holds back its change").await;
    wait_for_image(canary, NAME, "api", "api:2").await;
    let get_replicas = async || [main.get_replicas(NAME, "worker").await, main.get_replicas(NAME, "cache").await];
    assert_eq!(get_replicas().await, [Some((0, 0)), None]);
    fleet.run_command("drain canary --timeout 1s").await;
    wait_until_equal("the moved workloads", get_replicas, [Some((1, 1)); 2]).await;
    assert_eq!(get_image(main, "Deployment", NAME, "worker").await, "worker:1");
    assert_eq!(get_image(main, "Deployment", NAME, "api").await, "api:1");

    wait_for_approval_request(&fleet, "rest").await;
    fleet.run_successfully("approve --all").await;
    wait_for_image(main, NAME, "worker", "worker:2").await;
    assert_eq!(get_image(main, "Deployment", NAME, "queue").await, "queue:2");
}

#[tokio::test]
async fn the_dashboard_draws_a_large_graph_in_part_and_only_the_apps_of_the_viewer() {
    let mut fleet = Fleet::new("depends-graph");
    let write_app = |id: &str, depends_on: &str| {
        let (namespace, name) = id.split_once('/').unwrap();
        let spec = format!("{{path: apps/{id}, dependsOn: [{depends_on}]}}");
        let metadata = format!("{{name: {name}, namespace: {namespace}}}");
        let app = format!("apiVersion: muster.dev/v1alpha1\nkind: App\nmetadata: {metadata}\nspec: {spec}\n");
        fleet.write_file(&format!("apps/{id}.yaml"), app);
        fleet.write_file(&format!("apps/{id}/objects.yaml"), format_config_map(name, ""));
    };
    write_app("platform/ingress", "");
    write_app("shop/db", "");
    write_app("shop/web", "db, platform/ingress");
    for index in 0..100 {
        write_app(&format!("other/app-{index}"), "platform/ingress");
    }
    fleet.declare_clusters(["east"]);
    let commit = fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_published(&commit).await;

    let mut browser = Browser::start(&fleet.directory).await;
    browser.open(fleet.run_successfully("dashboard").await.trim()).await;
    browser.wait_for_text("east").await;
    browser.open(&format!("{}/apps", fleet.get_hub_url())).await;
    browser.wait_for_text("91 more Apps").await;
    browser.open(&format!("{}/apps?app=shop/web", fleet.get_hub_url())).await;
    browser.wait_for_text("show all").await;
    let list_titles = "[...document.querySelectorAll('#dependencies path')].map(path => path.textContent)";
    let expected = json!(["shop/web depends on platform/ingress", "shop/web depends on shop/db"]);
    assert_eq!(browser.evaluate_script(list_titles).await, expected);
    assert_eq!(browser.errors, [""; 0]);

    let token = fleet.run_successfully("token issue ann --role operator:shop").await;
    let page = fleet.get_page_with_token("/apps?app=platform/ingress", token.trim()).await;
    assert!(page.contains("shop/web depends on shop/db") && !page.contains("other/app"), "{page}");
    assert!(!page.contains("depends on platform/ingress"), "{page}");
}
