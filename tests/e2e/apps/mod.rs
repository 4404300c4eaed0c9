//! Apps, from Git to the clusters.

#[path = "../../shared/charts.rs"]
mod charts;
mod dependencies;
mod generated;
mod outage;
mod ownership_transfer;
mod secrets;

use charts::ChartServer;
use muster_sandbox::{Cluster, Repository, programs};
use serde_json::Value;

use crate::support::{Fleet, Kubectl, clusters, wait_until, wait_until_equal};

/// Creates a fleet from the example, in a namespace named after the test.
pub async fn create_example_fleet(name: &str) -> Fleet {
    let mut fleet = Fleet::new(name);
    charts::copy_example(fleet.repository.path());
    fleet.edit_file("apps.yaml", "namespace: shop", &format!("namespace: {name}"));
    for (flag, program) in [("--helm", programs::HELM), ("--kustomize", programs::KUSTOMIZE)] {
        fleet.hub_flags.extend([flag.into(), program.get_path().await.unwrap().display().to_string()]);
    }
    fleet.hub_flags.extend(["--poll".into(), "300ms".into()]);
    fleet
}

pub async fn create_age_key_secret(fleet: &Fleet, member: &str, cluster: &Cluster) {
    let namespace = format!("{}-{member}-agent", fleet.name);
    wait_until(
        "the agent's namespace",
        async || cluster.get_object("Namespace", "", &namespace).await,
        Value::is_object,
    )
    .await;
    let key = fleet.repository.path().join("example.agekey");
    cluster.run_kubectl(&format!("-n {namespace} create secret generic sops-age --from-file={}", key.display())).await;
}

async fn get_image(cluster: &Cluster, kind: &str, namespace: &str, name: &str) -> Value {
    cluster.get_object(kind, namespace, name).await["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

#[tokio::test]
async fn the_example_deploys_from_a_chart_repository_and_a_failing_app_blocks_only_itself() {
    const NAME: &str = "apps-example";
    let mut fleet = create_example_fleet(NAME).await;
    let mut charts = ChartServer::new(&programs::HELM.get_path().await.unwrap());
    let (eu, staging) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let (from, to) = ChartServer::format_repo_replacement(&format!("http://{}", charts.address));
    fleet.edit_file("apps.yaml", from, &to);
    fleet.write_file(".musterignore", "charts");
    let credentials = fleet.directory.join("charts.yaml");
    std::fs::write(&credentials, charts.format_credentials()).unwrap();
    fleet.hub_flags.extend(["--chart-credentials".into(), credentials.display().to_string()]);
    fleet.start(&[("eu-1", eu), ("staging-1", staging)]).await;
    create_age_key_secret(&fleet, "eu-1", eu).await;

    // The chart repository is unreachable at first. The build is retried without a new commit.
    let error = async |fleet: &Fleet| fleet.get_status().await.error.unwrap_or_default();
    wait_until("the error", async || error(&fleet).await, |error| error.starts_with("App api is not deployed")).await;
    charts.serve();
    wait_until_equal("api", async || eu.get_replicas(NAME, "api").await, Some((2, 2))).await;
    fleet.wait_until_synced().await;
    assert_eq!(error(&fleet).await, "");
    assert_eq!(
        [eu.get_replicas(NAME, "web").await, staging.get_replicas(NAME, "web").await],
        [Some((4, 4)), Some((1, 1))]
    );
    assert_eq!(eu.get_object("Secret", NAME, "database").await["data"]["USER"], "c2hvcA==");
    drop(charts);

    let get_uid = async || eu.get_object("Deployment", NAME, "web").await["metadata"]["uid"].clone();
    let before = get_uid().await;
    fleet.edit_file("web/base/kustomization.yaml", "service.yaml", "missing.yaml");
    fleet.commit();
    fleet.wait_until_synced().await;
    fleet.edit_file("apps.yaml", "region: ", "replicas: 3\n      region: ");
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!(eu.get_replicas(NAME, "api").await, Some((3, 3)));

    // After a restart with no cached output, the last good output is rebuilt from its commit, although that commit
    // is no longer in the repository's history.
    fleet.hub = None;
    std::fs::remove_dir_all(fleet.get_state_directory().join("builds/v1/outputs")).unwrap();
    std::fs::remove_dir_all(fleet.repository.path().join(".git")).unwrap();
    fleet.repository = Repository::init(fleet.repository.path()).unwrap();
    fleet.edit_file("apps.yaml", "replicas: 3", "replicas: 1");
    fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_synced().await;
    let error = error(&fleet).await;
    assert!(error.starts_with("App web stays at its last good output") && error.contains("missing.yaml"), "{error}");
    assert_eq!([eu.get_replicas(NAME, "api").await, eu.get_replicas(NAME, "web").await], [Some((1, 1)), Some((4, 4))]);
    assert_eq!(get_uid().await, before);
    assert!(fleet.get_page("/").await.contains("App web stays at its last good output"));
    assert!(fleet.get_page("/apps").await.contains("api 1.0.0 from http://"));
    let objects = fleet.get_page("/workloads?kinds=all&app=api").await;
    assert!(objects.contains("api-migrate") && !objects.contains("database"), "{objects}");
    let wait_output = fleet.run_command("wait --timeout 60s").await;
    assert!(
        wait_output.status.code() == Some(1) && String::from_utf8_lossy(&wait_output.stdout).contains("App web stays"),
        "{wait_output:?}"
    );

    // A restore keeps the last good output.
    let backup =
        format!("{} --state {}", fleet.directory.join("backup").display(), fleet.get_state_directory().display());
    fleet.run_successfully(&format!("backup {backup}")).await;
    fleet.run_successfully(&format!("restore {backup} --replace")).await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    fleet.wait_until_synced().await;
    assert_eq!((get_uid().await, eu.get_replicas(NAME, "web").await), (before, Some((4, 4))));

    // With the archive, the hub publishes the current state without running Kustomize.
    fleet.hub_flags[3] = "/nowhere/kustomize".into();
    fleet.start_hub().await;
    fleet.wait_until_synced().await;

    // Without the archive it publishes nothing, rather than a plan that lacks the App.
    fleet.hub = None;
    let backup_file = fleet.directory.join("backup");
    let mut content: Value = serde_json::from_slice(&std::fs::read(&backup_file).unwrap()).unwrap();
    content["database"].as_object_mut().unwrap().remove("archive").unwrap();
    std::fs::write(&backup_file, content.to_string()).unwrap();
    fleet.run_successfully(&format!("restore {backup} --replace")).await;
    fleet.start_hub().await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    let status =
        wait_until("the hub's error", async || fleet.get_status().await, |status| status.error.is_some()).await;
    assert_eq!(status.commit, None, "{status:?}");
}

#[tokio::test]
async fn a_helm_release_is_adopted_in_place_and_its_migration_finishes_before_the_deployment_changes() {
    const NAME: &str = "apps-adopt";
    let mut fleet = create_example_fleet(NAME).await;
    let eu = clusters::get_shared(0).await;
    let mut helm = tokio::process::Command::new(programs::HELM.get_path().await.unwrap());
    helm.env_clear()
        .env("HOME", &fleet.directory)
        .env("KUBECONFIG", eu.kubeconfig())
        .current_dir(fleet.repository.path());
    let install = format!("install api charts/api -n {NAME} --create-namespace --set region=eu-west");
    let installed = helm.args(install.split(' ')).output().await.unwrap();
    assert!(installed.status.success(), "{}", String::from_utf8_lossy(&installed.stderr));
    let get_uid_and_spec = async |kind, name| {
        let object = eu.get_object(kind, NAME, name).await;
        (object["metadata"]["uid"].clone(), object["spec"].clone())
    };
    let before = [get_uid_and_spec("Deployment", "api").await, get_uid_and_spec("Job", "api-migrate").await];
    fleet.start(&[("eu-1", eu)]).await;
    create_age_key_secret(&fleet, "eu-1", eu).await;
    fleet.wait_until_synced().await;
    assert_eq!([get_uid_and_spec("Deployment", "api").await, get_uid_and_spec("Job", "api-migrate").await], before);

    // This migration never completes.
    fleet.edit_file("charts/api/values.yaml", "nginx:1.27", "missing:2");
    fleet.edit_file("web/base/deployment.yaml", "nginx:1.27", "nginx:2");
    fleet.commit();
    wait_until_equal("the Job", async || get_image(eu, "Job", NAME, "api-migrate").await, "missing:2").await;
    wait_until_equal("the other App", async || get_image(eu, "Deployment", NAME, "web").await, "nginx:2").await;
    assert_eq!(get_image(eu, "Deployment", NAME, "api").await, "nginx:1.27");

    fleet.edit_file("charts/api/values.yaml", "missing:2", "nginx:3");
    fleet.commit();
    wait_until_equal("the Deployment", async || get_image(eu, "Deployment", NAME, "api").await, "nginx:3").await;
    let job = eu.get_object("Job", NAME, "api-migrate").await;
    assert_eq!(
        (&job["status"]["succeeded"], get_image(eu, "Job", NAME, "api-migrate").await),
        (&1.into(), "nginx:3".into())
    );
}
