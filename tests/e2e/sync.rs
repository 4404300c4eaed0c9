//! From a commit to the clusters and back to `status`.

use serde_json::json;

use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until, wait_until_equal};

fn format_propagation_policy(namespace: &str) -> String {
    format!(
        "---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: everywhere, namespace: {namespace}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}]
"
    )
}

async fn start_single_cluster_fleet(name: &str) -> (Fleet, &'static muster_sandbox::Cluster) {
    let mut fleet = Fleet::new(name);
    let cluster = clusters::get_shared(0).await;
    fleet.write_file("policy.yaml", format_propagation_policy(name));
    fleet.write_file("web.yaml", format_deployment(name, "web", 2, "web:1"));
    fleet.write_file("old.yaml", format_deployment(name, "old", 1, "old:1"));
    fleet.start(&[("east", cluster)]).await;
    fleet.wait_until_synced().await;
    (fleet, cluster)
}

#[tokio::test]
async fn manual_edits_are_repaired_and_recorded_and_removals_are_pruned() {
    let (fleet, east) = start_single_cluster_fleet("repair").await;
    assert_eq!(east.get_replicas("repair", "web").await, Some((2, 2)));

    east.run_kubectl("-n repair scale deployment web --replicas 7").await;
    wait_until_equal("web", async || east.get_replicas("repair", "web").await, Some((2, 2))).await;
    let get_newest_entry = async || fleet.run_json("history").await[0].clone();
    let record = wait_until("the repair's record", get_newest_entry, |record| record["topic"] == "drift").await;
    let field = &record["fields"][0];
    assert_eq!([&field["path"], &field["want"], &field["have"]], [&json!("/spec/replicas"), &json!(2), &json!(7)]);

    east.run_kubectl("-n repair delete deployment web --wait=false").await;
    wait_until_equal("the deletion's record", async || get_newest_entry().await["fields"][0]["path"].clone(), "").await;
    wait_until_equal("web", async || east.get_replicas("repair", "web").await, Some((2, 2))).await;

    fleet.remove_file("old.yaml");
    fleet.commit();
    wait_until_equal("old", async || east.get_replicas("repair", "old").await, None).await;
    fleet.wait_until_synced().await;
}

#[tokio::test]
async fn a_commit_with_an_error_is_rejected_entirely_also_across_a_restart() {
    let (mut fleet, east) = start_single_cluster_fleet("refusal").await;
    let good_commit = fleet.get_status().await.commit;
    fleet.remove_file("old.yaml");
    fleet.edit_file("web.yaml", "replicas: 2", "replicas: two");
    fleet.commit();
    for _ in 0..2 {
        let is_rejected =
            |status: &muster_protocol::api::Status| status.error.is_some() && status.clusters[0].commit.is_some();
        let status = wait_until("the rejection", async || fleet.get_status().await, is_rejected).await;
        assert!(status.error.as_ref().unwrap().contains("web.yaml:6"), "{status:?}");
        assert_eq!((&status.commit, &status.clusters[0].commit), (&good_commit, &good_commit));
        assert_eq!(east.get_replicas("refusal", "old").await, Some((1, 1)));
        fleet.start_hub().await;
    }
    fleet.edit_file("web.yaml", "replicas: two", "replicas: 3");
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!((fleet.get_status().await.error, east.get_replicas("refusal", "web").await), (None, Some((3, 3))));
}

#[tokio::test]
async fn a_hub_that_lost_its_database_publishes_nothing_until_approved_and_no_cluster_rejoins() {
    let (mut fleet, east) = start_single_cluster_fleet("data-loss").await;
    fleet.hub = None;
    for file in ["hub.db", "hub.db-wal", "hub.db-shm"] {
        _ = std::fs::remove_file(fleet.get_state_directory().join(file));
    }
    fleet.edit_file("web.yaml", "replicas: 2", "replicas: 4");
    fleet.commit();
    fleet.start_hub().await;
    let get_connection = async || fleet.run_json("status").await["clusters"][0]["connection"].clone();
    wait_until_equal("east", get_connection, "connected").await;
    let status = fleet.get_status().await;
    assert!(status.commit.is_none() && status.error.unwrap().contains("muster approve"));
    assert_eq!(east.get_replicas("data-loss", "web").await, Some((2, 2)));

    assert_eq!(fleet.run_json("approve --all").await[0]["gate"], "recovery");
    fleet.wait_until_synced().await;
    assert_eq!(east.get_replicas("data-loss", "web").await, Some((4, 4)));
}
