//! Staged rollouts on real clusters.

use muster_protocol::{
    agent::report::SyncState,
    api::{
        Status,
        rollout::{RolloutProgress, State},
    },
};
use muster_sandbox::Cluster;

use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until};

/// Starts a fleet with `web` on `canary` and `main`, under a Rollout whose second stage has the extra fields `gates`.
async fn start_fleet(name: &str, on_failure: &str, gates: &str) -> (Fleet, [&'static Cluster; 2]) {
    let mut fleet = Fleet::new(name);
    let (canary, main) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let policies = format!(
        "apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: everywhere, namespace: {name}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}, {{apiVersion: apps/v1, kind: StatefulSet}},
                      {{apiVersion: v1, kind: PersistentVolumeClaim}}]
---
apiVersion: muster.dev/v1alpha1
kind: Rollout
metadata: {{name: shop, namespace: {name}}}
spec:
  onFailure: {on_failure}
  stages: [{{name: canary, clusters: {{clusterNames: [canary]}}}}, {{name: rest, {gates}}}]
"
    );
    fleet.write_file("policies.yaml", policies);
    fleet.write_file("web.yaml", format_deployment(name, "web", 1, "web:1"));
    fleet.start(&[("canary", canary), ("main", main)]).await;
    fleet.wait_until_synced().await;
    (fleet, [canary, main])
}

async fn wait_for_rollout_state(fleet: &Fleet, state: State) -> (Status, RolloutProgress) {
    let has_state = |status: &Status| status.rollouts.first().is_some_and(|rollout| rollout.state == state);
    let status = wait_until(state.label(), async || fleet.get_status().await, has_state).await;
    (status.clone(), status.rollouts[0].clone())
}

/// Lists every image that the cluster has ever been given, from the ReplicaSets that a Deployment retains.
async fn list_all_images(cluster: &Cluster, namespace: &str) -> Vec<String> {
    let listed = cluster.run_kubectl(&format!("-n {namespace} get replicasets -o jsonpath={{..image}}")).await;
    let mut images: Vec<_> = listed.split_whitespace().map(String::from).collect();
    images.sort();
    images
}

#[tokio::test]
async fn a_bad_image_stops_at_the_canary_across_a_restart_and_a_force_push_and_its_fix_rolls_out_automatically() {
    let (mut fleet, [canary, main]) = start_fleet("staged", "Rollback", "").await;
    let good_commit = fleet.get_status().await.commit;
    // The new history does not contain the commit whose content `main` must keep.
    let repository = git2::Repository::open(fleet.repository.path()).unwrap();
    fleet.edit_file("web.yaml", "web:1", "web:missing");
    let bad_commit = repository.find_commit(fleet.commit().parse().unwrap()).unwrap();
    let (status, rollout) = wait_for_rollout_state(&fleet, State::RolledBack).await;
    assert!(rollout.message.contains("Deployment staged/web failed on canary: "), "{rollout}");
    assert!(rollout.message.contains("ImagePull"), "{rollout}");
    assert_eq!((status.clusters[1].sync, &status.clusters[1].commit), (SyncState::Syncing, &good_commit));
    let rewritten = repository
        .commit(None, &bad_commit.author(), &bad_commit.author(), "Anew", &bad_commit.tree().unwrap(), &[])
        .unwrap();
    repository.reference("refs/heads/main", rewritten, true, "").unwrap();
    wait_until(
        "the force-push",
        async || fleet.get_status().await.commit,
        |commit| *commit == Some(rewritten.to_string()),
    )
    .await;

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (sender, mut notifications) = tokio::sync::mpsc::unbounded_channel();
    fleet.set_hub_flag("notify-webhook", format!("http://{}", listener.local_addr().unwrap()));
    fleet.set_hub_flag("notify-delay", "200ms");
    let receiver = axum::Router::new().fallback(async move |body: String| _ = sender.send(body));
    tokio::spawn(axum::serve(listener, receiver).into_future());
    let mut wait_for_notification = async |fragments: &[&str]| {
        let is_expected = |body: &String| fragments.iter().all(|fragment| body.contains(fragment));
        let wait = async { while !is_expected(&notifications.recv().await.unwrap()) {} };
        tokio::time::timeout(std::time::Duration::from_secs(120), wait).await.expect("a notification");
    };
    fleet.start_hub().await;
    assert_eq!(wait_for_rollout_state(&fleet, State::RolledBack).await.1.message, rollout.message);
    wait_for_notification(&[r#""topic":"health""#, "Deployment staged/web failed on canary"]).await;
    let get_image = async || canary.run_kubectl("-n staged get deployment web -o jsonpath={..image}").await;
    crate::support::wait_until_equal("the canary's image", get_image, "web:1").await;
    let wait_output = fleet.run_command("wait --timeout 100s").await;
    assert_eq!(wait_output.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&wait_output.stdout).contains("rolled back"), "{wait_output:?}");

    fleet.edit_file("web.yaml", "web:missing", "web:2");
    fleet.run_successfully(&format!("wait --commit {} --timeout 100s", fleet.commit())).await;
    wait_for_notification(&[r#""title":"Recovered""#, r#""reason":"Resolved""#, r#""resolved":true"#]).await;
    assert_eq!(list_all_images(canary, "staged").await, ["web:1", "web:2", "web:missing"]);
    assert_eq!(list_all_images(main, "staged").await, ["web:1", "web:2"]);
}

#[tokio::test]
async fn a_late_binding_claim_and_an_on_delete_set_block_no_stage_and_an_approval_starts_the_next() {
    let (fleet, [canary, main]) = start_fleet("gated", "Halt", "approval: true").await;
    let class = "apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata: {name: gated-late}
provisioner: example.com/none
volumeBindingMode: WaitForFirstConsumer";
    std::fs::write(fleet.directory.join("class.yaml"), class).unwrap();
    for cluster in [canary, main] {
        cluster.run_kubectl(&format!("apply -f {}", fleet.directory.join("class.yaml").display())).await;
    }
    let claim = "---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data, namespace: gated}
spec: {storageClassName: gated-late, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}";
    for (image, before) in [("db:1", None), ("db:2", Some("db:1"))] {
        let set = format_deployment("gated", "db", 1, image).replace("Deployment", "StatefulSet");
        fleet.write_file("db.yaml", set + "  updateStrategy: {type: OnDelete}\n" + claim);
        fleet.commit();
        let id = wait_for_rollout_state(&fleet, State::Waiting).await.1.approval.unwrap();
        let held = main.get_object("StatefulSet", "gated", "db").await;
        assert_eq!(held["spec"]["template"]["spec"]["containers"][0]["image"].as_str(), before);
        assert!(
            fleet
                .run_successfully("status")
                .await
                .contains(&format!("stage rest needs approval (muster approve {id})"))
        );
        let page = fleet.get_page("/rollouts").await;
        assert!(page.contains("gated/shop") && page.contains("do=approve"), "{page}");
        fleet.run_successfully(&format!("approve {id}")).await;
        fleet.wait_until_synced().await;
    }
}

#[tokio::test]
async fn a_restore_rolls_no_pinned_cluster_back_to_the_backups_commit() {
    let (fleet, [_, main]) = start_fleet("restaged", "Halt", "approval: true").await;
    let backup =
        format!("{} --state {}", fleet.directory.join("backup").display(), fleet.get_state_directory().display());
    fleet.run_successfully(&format!("backup {backup}")).await;
    fleet.edit_file("web.yaml", "web:1", "web:2");
    fleet.commit();
    fleet
        .run_successfully(&format!(
            "approve {}",
            wait_for_rollout_state(&fleet, State::Waiting).await.1.approval.unwrap()
        ))
        .await;
    fleet.wait_until_synced().await;
    let get_generation =
        async || main.get_object("Deployment", "restaged", "web").await["metadata"]["generation"].clone();
    let before = get_generation().await;

    fleet.run_successfully(&format!("restore {backup} --replace")).await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    fleet.wait_until_synced().await;
    assert_eq!(get_generation().await, before);
}

#[tokio::test]
async fn a_tenants_bad_image_under_a_shared_rollout_halts_that_tenant_alone() {
    let mut fleet = Fleet::new("shared-rollout");
    let [canary, main, _] = clusters::get_all_shared().await;
    let rollout = "{apiVersion: muster.dev/v1alpha1, kind: Rollout, metadata: {name: all}, \
                   spec: {stages: [{name: canary, clusters: {clusterNames: [canary]}}, {name: rest}]}}";
    fleet.write_file("rollout.yaml", rollout);
    for tenant in ["rollout-blog", "rollout-shop"] {
        let guardrail = format!(
            "{{apiVersion: muster.dev/v1alpha1, kind: Guardrail, metadata: {{name: {tenant}}}, \
             spec: {{paths: [{tenant}/**], onlyNamespaces: [{tenant}]}}}}"
        );
        let policy = format!(
            "{{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {{name: web, namespace: {tenant}}}, \
             spec: {{resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}]}}}}"
        );
        fleet.write_file(&format!("{tenant}.yaml"), guardrail);
        fleet.write_file(&format!("{tenant}/policy.yaml"), policy);
        fleet.write_file(&format!("{tenant}/web.yaml"), format_deployment(tenant, "web", 1, "web:1"));
    }
    fleet.start(&[("canary", canary), ("main", main)]).await;
    fleet.wait_until_synced().await;

    fleet.edit_file("rollout-blog/web.yaml", "web:1", "web:missing");
    fleet.edit_file("rollout-shop/web.yaml", "web:1", "web:2");
    fleet.commit();
    let (_, halted) = wait_for_rollout_state(&fleet, State::Halted).await;
    assert_eq!(halted.title(), "all (tenant rollout-blog)");

    fleet.start_hub().await;
    fleet.edit_file("rollout-shop/web.yaml", "web:2", "web:3");
    fleet.run_successfully(&format!("wait --commit {} --namespace rollout-shop --timeout 100s", fleet.commit())).await;
    assert_eq!(list_all_images(main, "rollout-shop").await, ["web:1", "web:2", "web:3"]);
    assert_eq!(list_all_images(main, "rollout-blog").await, ["web:1"]);
    assert_eq!(wait_for_rollout_state(&fleet, State::Halted).await.1.message, halted.message);
}
