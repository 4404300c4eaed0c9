//! Live scheduling with the real scheduler and controllers. The three patterns use the unmodified examples.

use muster_sandbox::{Cluster, ClusterSpec, Proxy};
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, format_deployment, run_without_dip, wait_until, wait_until_equal};

/// Short, but long enough that a loaded machine causes no spurious failover.
const DELAYS: [&str; 3] = ["--failover-after=8s", "--failback-after=2s", "--unschedulable-after=3s"];

fn create_fleet_with_short_delays(name: &str) -> Fleet {
    let mut fleet = Fleet::new(name);
    fleet.hub_flags = DELAYS.map(Into::into).into();
    fleet
}

fn create_example_fleet(name: &str) -> Fleet {
    let fleet = create_fleet_with_short_delays(name);
    fleet.copy_example(name);
    fleet
}

/// Waits until the desired and ready replicas of `web` on each of `members` equal `expected`.
async fn wait_for_replicas<const N: usize>(fleet: &Fleet, members: [&Cluster; N], expected: [Option<u64>; N]) {
    let get_replicas =
        async || futures::future::join_all(members.map(|member| member.get_replicas(&fleet.name, "web"))).await;
    wait_until_equal("the replicas", get_replicas, expected.map(|count| count.map(|count| (count, count)))).await;
}

async fn wait_for_history(fleet: &Fleet, text: &str) {
    wait_until(text, async || fleet.run_successfully("history").await, |history| history.contains(text)).await;
}

#[tokio::test]
async fn active_active_fails_over_within_the_region_and_survives_a_hub_restart() {
    let mut fleet = create_example_fleet("active-active");
    let members = clusters::get_all_shared().await;
    fleet.start(&[("eu-1", members[0]), ("eu-2", members[1]), ("us-1", members[2])]).await;
    wait_for_replicas(&fleet, members, [Some(2), Some(2), Some(2)]).await;

    fleet.kill_agent("eu-1");
    wait_for_replicas(&fleet, members, [Some(2), Some(4), Some(2)]).await;
    let reason = "scaled up by 2 replicas on eu-2 because eu-1 has been unreachable for 8 s";
    wait_for_history(&fleet, reason).await;
    assert!(
        fleet
            .run_successfully("explain . deployment/web --live")
            .await
            .contains("because eu-1 has been unreachable for 8 s")
    );
    let get_eu_replicas = |rendered: Value| {
        rendered["eu-2"].as_array().unwrap().iter().find_map(|object| object["spec"]["replicas"].as_u64())
    };
    assert_eq!(
        [get_eu_replicas(fleet.run_json("render .").await), get_eu_replicas(fleet.run_json("render . --live").await)],
        [Some(2), Some(4)]
    );

    let get_generation =
        async || members[1].get_object("Deployment", "active-active", "web").await["metadata"]["generation"].clone();
    let before = get_generation().await;
    fleet.start_hub().await;
    fleet.wait_until_synced().await;
    assert_eq!(get_generation().await, before);

    fleet.start_agent("eu-1");
    wait_for_replicas(&fleet, members, [Some(2), Some(2), Some(2)]).await;
}

#[tokio::test]
async fn active_passive_fails_over_from_an_unreachable_api_server_and_fails_back() {
    let mut fleet = create_example_fleet("active-passive");
    let primary = clusters::get_shared(0).await;
    let standby = clusters::get_shared(1).await;
    // The shared API server must stay up for other tests, so only this agent's connection to it fails.
    let api_server = Proxy::start(primary.address()).unwrap();
    let kubeconfig = fleet.directory.join("primary.kubeconfig");
    primary.write_kubeconfig(&kubeconfig, api_server.address(), None).unwrap();
    fleet.start(&[("standby", standby)]).await;
    fleet.add_agent("primary", &kubeconfig).await;
    fleet.start_agent("primary");
    wait_for_replicas(&fleet, [primary, standby], [Some(3), None]).await;

    api_server.cut();
    wait_for_replicas(&fleet, [primary, standby], [Some(3), Some(3)]).await;
    assert!(standby.get_object("Service", "active-passive", "web").await.is_object());

    api_server.restore();
    wait_for_replicas(&fleet, [primary, standby], [Some(3), None]).await;
    fleet.wait_until_synced().await;
}

#[tokio::test]
async fn a_full_data_centre_bursts_to_the_cloud_and_back_and_a_stopped_api_server_fails_over() {
    let mut fleet = create_example_fleet("burst");
    let small = ClusterSpec { nodes: 1, node_cpu: "7".into(), ..ClusterSpec::new("datacentre") };
    let (datacentre, cloud) = tokio::join!(clusters::start_dedicated(small), clusters::get_shared(1));
    let members = [&datacentre, cloud];
    let filler = format_deployment("default", "filler", 1, "other")
        .replace("name: main,", "name: main, resources: {requests: {cpu: 3}},");
    std::fs::write(fleet.directory.join("filler.yaml"), filler).unwrap();
    datacentre.run_kubectl(&format!("apply -f {}", fleet.directory.join("filler.yaml").display())).await;
    wait_until_equal("the filler", async || datacentre.get_replicas("default", "filler").await, Some((1, 1))).await;

    fleet.start(&[("datacentre", &datacentre), ("cloud", cloud)]).await;
    wait_for_replicas(&fleet, members, [Some(4), Some(2)]).await;
    wait_for_history(&fleet, "scaled up by 2 replicas on cloud because datacentre has capacity for only 4 replicas")
        .await;

    datacentre.run_kubectl("delete deployment filler").await;
    wait_for_replicas(&fleet, members, [Some(6), Some(0)]).await;

    datacentre.stop_api_server();
    wait_for_replicas(&fleet, [cloud], [Some(6)]).await;
    datacentre.start_api_server().await.unwrap();
    wait_for_replicas(&fleet, members, [Some(6), Some(0)]).await;
}

fn format_weighted_policy(namespace: &str, weights: &[(&str, u32)]) -> String {
    let entry = |(name, weight): &(&str, u32)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight});
    let list: Vec<_> = weights.iter().filter(|(_, weight)| *weight > 0).map(entry).collect();
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"name": "split", "namespace": namespace},
        "spec": {
            "resourceSelectors": [{"apiVersion": "apps/v1", "kind": "Deployment"}],
            "placement": {"replicaScheduling": {"weightPreference": {"staticWeightList": list}}},
        },
    })
    .to_string()
}

#[tokio::test]
async fn slow_pods_cause_no_capacity_dip_during_a_move_or_a_drain() {
    let mut fleet = Fleet::new("slow-move");
    let [a, b, _] = clusters::get_all_shared().await;
    fleet.write_file("web.yaml", format_deployment("slow-move", "web", 10, "web:slow-3s"));
    fleet.write_file("policy.json", format_weighted_policy("slow-move", &[("a", 1), ("b", 0)]));
    fleet.start(&[("a", a), ("b", b)]).await;
    wait_for_replicas(&fleet, [a, b], [Some(10), Some(0)]).await;
    fleet.wait_until_synced().await;

    fleet.write_file("policy.json", format_weighted_policy("slow-move", &[("a", 1), ("b", 1)]));
    fleet.commit();
    run_without_dip("slow-move", [a, b], 10, wait_for_replicas(&fleet, [a, b], [Some(5), Some(5)])).await;

    let stdout = run_without_dip("slow-move", [a, b], 10, fleet.run_successfully("drain a")).await;
    assert_eq!(stdout, "a is drained, and safe to take down.\n");
    assert_eq!(
        [a.get_replicas("slow-move", "web").await, b.get_replicas("slow-move", "web").await],
        [Some((0, 0)), Some((10, 10))]
    );

    let output = fleet.run_command("drain b").await;
    let stdout = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.code() == Some(1) && stdout.contains("cannot move: Deployment slow-move/web"), "{stdout}");
    fleet.run_successfully("undrain b").await;
    fleet.run_successfully("undrain a").await;
    run_without_dip("slow-move", [b, a], 10, wait_for_replicas(&fleet, [a, b], [Some(5), Some(5)])).await;
}

#[tokio::test]
async fn weights_of_one_and_two_split_nine_into_three_and_six_and_a_relabelled_cluster_keeps_its_share_until_approved()
{
    let mut fleet = Fleet::new("nine");
    let [a, b, _] = clusters::get_all_shared().await;
    let declare = |name| {
        format!(
            "---\n{{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {{name: {name}, labels: {{of-{name}: x}}}}}}\n"
        )
    };
    fleet.write_file("clusters.yaml", declare("a") + &declare("b"));
    fleet.write_file("web.yaml", format_deployment("nine", "web", 9, "web:1"));
    let selector = r#""placement":{"clusterAffinity":{"labelSelector":{"matchExpressions":[{"key":"retired","operator":"DoesNotExist"}]}},"#;
    fleet.write_file(
        "policy.json",
        format_weighted_policy("nine", &[("a", 1), ("b", 2)]).replace(r#""placement":{"#, selector),
    );
    fleet.start(&[("a", a), ("b", b)]).await;
    wait_for_replicas(&fleet, [a, b], [Some(3), Some(6)]).await;

    fleet.edit_file("clusters.yaml", "of-a", "retired");
    fleet.commit();
    wait_until_equal("the hold", async || fleet.run_json("approve").await[0]["cluster"].clone(), "a").await;
    wait_for_replicas(&fleet, [a, b], [Some(3), Some(9)]).await;
    fleet.run_successfully("approve --all").await;
    wait_for_replicas(&fleet, [a, b], [None, Some(9)]).await;
}
