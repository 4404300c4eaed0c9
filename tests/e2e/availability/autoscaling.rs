//! Moves of autoscaled workloads, with the real HorizontalPodAutoscaler controller.
//!
//! The sandbox has no metrics, so that controller only enforces its bounds. `kubectl scale` simulates load.

use muster_sandbox::Cluster;

use crate::support::{Fleet, Kubectl, clusters, format_deployment, run_without_dip, wait_until_equal};

/// Starts a fleet in which `web` has an autoscaler of 4 to 40 replicas and this `placement` on the clusters `a` and `b`.
async fn start_fleet(name: &str, placement: &str) -> (Fleet, [&'static Cluster; 2]) {
    let mut fleet = Fleet::new(name);
    let [a, b, _] = clusters::get_all_shared().await;
    fleet.set_hub_flag("failover-after", "10s");
    fleet.set_hub_flag("failback-after", "2s");
    let policies = format!(
        "---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {{name: web, namespace: {name}}}
spec: {{scaleTargetRef: {{apiVersion: apps/v1, kind: Deployment, name: web}}, minReplicas: 4, maxReplicas: 40}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: web, namespace: {name}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}, {{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler}}]
  placement: {placement}
"
    );
    fleet.write_file("web.yaml", format_deployment(name, "web", 4, "web:slow-2s") + &policies);
    fleet.start(&[("a", a), ("b", b)]).await;
    fleet.wait_until_synced().await;
    (fleet, [a, b])
}

async fn scale_workload(fleet: &Fleet, cluster: &Cluster, size: u64) {
    cluster.run_kubectl(&format!("-n {} scale deployment web --replicas {size}", fleet.name)).await;
    wait_until_equal("the size", async || cluster.get_replicas(&fleet.name, "web").await, Some((size, size))).await;
    fleet.wait_until_synced().await;
}

async fn wait_for_bounds(fleet: &Fleet, clusters: [&Cluster; 2], expected: [Option<(u64, u64)>; 2]) {
    let get_bounds = async |cluster: &Cluster| {
        let spec = &cluster.get_object("HorizontalPodAutoscaler", &fleet.name, "web").await["spec"];
        spec["minReplicas"].as_u64().zip(spec["maxReplicas"].as_u64())
    };
    wait_until_equal("the bounds", async || [get_bounds(clusters[0]).await, get_bounds(clusters[1]).await], expected)
        .await;
}

#[tokio::test]
async fn a_divided_workload_keeps_its_autoscaled_size_through_a_drain_and_undrain() {
    let weights = "[{targetCluster: {clusterNames: [a]}, weight: 3}, {targetCluster: {clusterNames: [b]}, weight: 1}]";
    let placement = format!("{{replicaScheduling: {{weightPreference: {{staticWeightList: {weights}}}}}}}");
    let (fleet, [a, b]) = start_fleet("autoscaled-split", &placement).await;
    tokio::join!(scale_workload(&fleet, a, 12), scale_workload(&fleet, b, 4));

    let output = run_without_dip(&fleet.name, [a, b], 16, fleet.run_successfully("drain a")).await;
    assert!(output.ends_with("a is drained, and safe to take down.\n"), "{output}");
    assert_eq!(
        [a.get_replicas(&fleet.name, "web").await, b.get_replicas(&fleet.name, "web").await],
        [Some((0, 0)), Some((16, 16))]
    );
    wait_for_bounds(&fleet, [a, b], [None, Some((4, 40))]).await;

    fleet.run_successfully("undrain a").await;
    let bounds_in_git = wait_for_bounds(&fleet, [a, b], [Some((3, 30)), Some((1, 10))]);
    run_without_dip(&fleet.name, [b, a], 16, bounds_in_git).await;
}

#[tokio::test]
async fn a_full_copy_keeps_its_autoscaled_size_through_failover_failback_and_a_drain() {
    let placement = "{clusterAffinities: [{affinityName: a, clusterNames: [a]}, {affinityName: b, clusterNames: [b]}]}";
    let (mut fleet, [a, b]) = start_fleet("autoscaled-copy", placement).await;
    scale_workload(&fleet, a, 12).await;
    let count_replicas = async |cluster: &Cluster| cluster.get_replicas("autoscaled-copy", "web").await;

    fleet.kill_agent("a");
    wait_until_equal("the standby", async || count_replicas(b).await, Some((12, 12))).await;
    fleet.start_agent("a");
    wait_until_equal("the standby", async || count_replicas(b).await, None).await;

    let output = run_without_dip(&fleet.name, [a, b], 12, fleet.run_successfully("drain a")).await;
    assert!(output.ends_with("a is drained, and safe to take down.\n"), "{output}");
    assert_eq!([count_replicas(a).await, count_replicas(b).await], [Some((0, 0)), Some((12, 12))]);
}

#[tokio::test]
async fn a_renamed_workload_starts_at_its_predecessors_autoscaled_size() {
    let (fleet, [a, _]) = start_fleet("autoscaled-rename", "{clusterAffinity: {clusterNames: [a]}}").await;
    // Without it, the rename would remove over half of the cluster's objects.
    fleet.write_file(
        "other.yaml",
        (0..4).map(|index| format_deployment(&fleet.name, &format!("other-{index}"), 0, "other")).collect::<String>(),
    );
    fleet.commit();
    scale_workload(&fleet, a, 12).await;

    fleet.edit_file("web.yaml", "name: web", "name: shop");
    fleet.edit_file("web.yaml", "app: web", "app: shop");
    fleet.commit();
    wait_until_equal("the predecessor", async || a.get_replicas(&fleet.name, "web").await, None).await;
    assert_eq!(a.get_replicas(&fleet.name, "shop").await, Some((12, 12)));
}
