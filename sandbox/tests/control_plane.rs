//! A sandbox cluster with its real controllers and the simulated kubelet.

use std::time::{Duration, Instant};

use k8s_openapi::api::{apps::v1::Deployment, batch::v1::Job, core::v1::Pod};
use kube::Api;
use muster_sandbox::{ClusterSpec, Sandbox};
use serde_json::{Value, from_value, json};

fn build_workload(name: &str, image: &str, cpu: &str, restart: &str) -> Value {
    let container = json!({"name": "main", "image": image, "resources": {"requests": {"cpu": cpu}}});
    let pod =
        json!({"metadata": {"labels": {"app": name}}, "spec": {"restartPolicy": restart, "containers": [container]}});
    let selector = (restart == "Always").then(|| json!({"matchLabels": {"app": name}}));
    json!({"metadata": {"name": name}, "spec": {"selector": selector, "template": pod}})
}

async fn wait_for_pods(pods: &Api<Pod>, app: &str, expected: &str) {
    let deadline = Instant::now() + Duration::from_secs(120);
    loop {
        let found = pods.list(&kube::api::ListParams::default().labels(&format!("app={app}"))).await.unwrap();
        let actual = serde_json::to_string(&found.items).unwrap();
        if actual == expected || (expected != "[]" && actual.contains(expected)) {
            return;
        }
        assert!(Instant::now() < deadline, "timed out waiting for {expected} in the pods of {app}: {actual}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

#[test]
fn pod_status_follows_the_image_after_the_starting_runtime_is_dropped() {
    let directory = tempfile::tempdir().unwrap();
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime().block_on(async {
        let sandbox = Sandbox::start(directory.path()).await.unwrap();
        sandbox.start_cluster(ClusterSpec { audit_log: true, ..ClusterSpec::new("one") }).await.unwrap()
    });
    runtime().block_on(async {
        let deployments = Api::<Deployment>::default_namespaced(cluster.create_client());
        let pods = Api::<Pod>::default_namespaced(cluster.create_client());
        for (name, image, cpu, expected) in [
            ("fine", "web:slow-1s", "1", r#""ready":true"#),
            ("typo", "web:missing", "1", "ImagePullBackOff"),
            ("broken", "web:crash", "1", "CrashLoopBackOff"),
            ("huge", "web:1", "9", "Unschedulable"),
        ] {
            let deployment = from_value(build_workload(name, image, cpu, "Always")).unwrap();
            deployments.create(&Default::default(), &deployment).await.unwrap();
            wait_for_pods(&pods, name, expected).await;
        }
        let job = from_value(build_workload("once", "migrate:1", "1", "Never")).unwrap();
        Api::<Job>::default_namespaced(cluster.create_client()).create(&Default::default(), &job).await.unwrap();
        wait_for_pods(&pods, "once", "Succeeded").await;
        deployments.delete("fine", &Default::default()).await.unwrap();
        wait_for_pods(&pods, "fine", "[]").await;

        let writes = cluster.list_requests("deployments").unwrap().into_iter().filter(|request| request.is_write());
        assert_eq!(
            writes.map(|request| request.verb).collect::<Vec<_>>(),
            ["create", "create", "create", "create", "delete"]
        );

        cluster.stop_api_server();
        assert!(deployments.get("typo").await.is_err());
        cluster.start_api_server().await.unwrap();
        deployments.get("typo").await.unwrap();
    });
}
