//! Joining and unjoining clusters, and the identity of members.

use muster_protocol::{
    agent::{
        bundle::FetchRequest,
        join::{AgentCredentials, Token},
    },
    client::{Client, Error},
};
use muster_sandbox::Cluster;

use crate::support::{Fleet, Kubectl, clusters, expect_exit_code, pods, wait_until, wait_until_equal};

async fn start_hub_without_agents(name: &str) -> Fleet {
    let mut fleet = Fleet::new(name);
    fleet.declare_clusters(["east", "west"]);
    fleet.write_web(2);
    let commit = fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_published(&commit).await;
    fleet
}

fn format_context_flags(cluster: &Cluster, namespace: &str) -> String {
    format!("--context {} --kubeconfig {} --namespace {namespace}", cluster.name(), cluster.kubeconfig().display())
}

#[tokio::test]
async fn a_paused_join_adopts_in_place_and_unjoin_keeps_the_workload() {
    let fleet = start_hub_without_agents("takeover").await;
    let east = clusters::get_shared(0).await;
    let other = clusters::get_shared(1).await;
    let before =
        fleet.write_temporary_file("before.yaml", crate::support::format_deployment("takeover", "web", 5, "web:1"));
    east.run_kubectl("create namespace takeover").await;
    east.run_kubectl(&format!("create -f {}", before.display())).await;
    let get_uid = async || east.get_object("Deployment", "takeover", "web").await["metadata"]["uid"].clone();
    let original = get_uid().await;
    let agent_namespace = "takeover-agent";

    let join = |name, cluster| {
        format!(
            "join {name} {} --image muster:1 --hub-url {}",
            format_context_flags(cluster, agent_namespace),
            fleet.get_hub_url()
        )
    };
    let paused = join("east", east) + " --paused";
    let root = fleet.directory.join("pod");
    let (_, agent) = tokio::join!(
        fleet.run_successfully(&paused),
        pods::run_workload(east, ["Deployment", agent_namespace, "muster-agent"], &root, 0)
    );
    wait_until_equal("the preview", async || fleet.run_json("drift").await[0]["fields"][0]["have"].clone(), 5).await;
    assert_eq!(east.get_replicas("takeover", "web").await.unwrap().0, 5);
    fleet.run_successfully("resume east").await;
    wait_until_equal("web", async || east.get_replicas("takeover", "web").await, Some((2, 2))).await;

    for (command, expected_error) in [
        (join("east", other), "a different cluster has joined as east"),
        (join("west", east), "has an agent in takeover-agent already (east of hub"),
        (join("east", east) + " --daemonset", "as a Deployment"),
        (join("north", other), "Git declares no cluster"),
        (format!("unjoin east {}", format_context_flags(other, agent_namespace)), "nothing was changed"),
        (format!("unjoin west {}", format_context_flags(east, agent_namespace)), "nothing was changed"),
        ("join west --print --image muster:1".into(), "a pod cannot reach the hub"),
    ] {
        let message = expect_exit_code(fleet.run_command(&command).await, 2);
        assert!(message.contains(expected_error), "{command}: {message}");
    }
    assert!(other.get_object("Namespace", "", agent_namespace).await.is_null());
    fleet.run_successfully(&join("east", east)).await;

    assert!(agent.terminate().await.success());
    fleet.run_successfully(&format!("unjoin east {}", format_context_flags(east, agent_namespace))).await;
    let remaining = east
        .run_kubectl(&format!("-n {agent_namespace} get secrets,deployments,leases,roles,rolebindings,pdb -o name"))
        .await;
    assert_eq!(remaining, "");
    assert!(east.get_object("ClusterRoleBinding", "", "muster-agent:takeover-agent").await.is_null());
    assert_eq!((get_uid().await, east.get_replicas("takeover", "web").await), (original, Some((2, 2))));
}

#[tokio::test]
async fn printed_manifests_join_with_roles_alone_and_a_pod_that_cannot_start_is_explained() {
    let fleet = start_hub_without_agents("printed").await;
    let cluster = clusters::get_shared(1).await;
    cluster.run_kubectl("create namespace printed").await;
    let flags = format!("--hub-url {} --namespaces printed", fleet.get_hub_url());
    let yaml = fleet
        .run_successfully(&format!("join east --print --namespace printed-agent --image m --daemonset {flags}"))
        .await;
    cluster.run_kubectl(&format!("apply -f {}", fleet.write_temporary_file("agent.yaml", &yaml).display())).await;
    assert!(!yaml.contains("ClusterRole"));
    let _agent =
        pods::run_workload(cluster, ["DaemonSet", "printed-agent", "muster-agent"], &fleet.directory.join("pod"), 0)
            .await;
    wait_until_equal("web", async || cluster.get_replicas("printed", "web").await, Some((2, 2))).await;

    let join =
        format!("join west {} --image missing --timeout 1s {flags}", format_context_flags(cluster, "printed-broken"));
    wait_until(
        "the cause",
        async || expect_exit_code(fleet.run_command(&join).await, 1),
        |stderr| stderr.contains("ImagePullBackOff"),
    )
    .await;
    fleet.run_successfully(&format!("unjoin west {}", format_context_flags(cluster, "printed-broken"))).await;
    assert_eq!(cluster.run_kubectl("-n printed get roles -o name").await.lines().count(), 1);
}

fn expect_denied<T>(result: Result<T, Error>) -> String {
    let error = result.err().expect("the request must be denied");
    assert!(error.is_denied(), "{error}");
    error.to_string()
}

#[tokio::test]
async fn a_name_belongs_to_one_cluster_until_it_is_unjoined() {
    let fleet = start_hub_without_agents("impostor").await;
    let url = fleet.get_hub_url();
    let token = async |arguments: &str| {
        fleet.run_successfully(&format!("token create {arguments}")).await.parse::<Token>().unwrap()
    };
    let join = async |token: &Token, identity, attempt| Client::join(&url, token, identity, attempt).await;
    let fetch = async |member: &AgentCredentials, identity| {
        Client::for_member(&url, member, identity).unwrap().fetch(&FetchRequest::default()).await
    };
    let first = token("east").await;
    join(&first, "real", "one").await.unwrap();
    let east = join(&first, "real", "one").await.expect("a join whose response was lost can be retried");
    assert!(expect_denied(join(&first, "real", "two").await).contains("has been used"));
    expect_denied(join(&Token { cluster: "west".into(), ..token("east").await }, "other", "one").await);
    assert!(expect_denied(join(&token("east").await, "clone", "one").await).contains("a different cluster"));
    assert!(expect_denied(fetch(&east, "clone").await).contains("a different cluster"));
    assert!(fleet.get_status().await.clusters[0].message.as_ref().unwrap().contains("another cluster (clone)"));
    let update = fetch(&east, "real").await.unwrap().unwrap();
    assert_eq!(update.signed.verify(&east.trust.key).unwrap().cluster, "east");

    let as_operator = Client::for_member(&url, &east, "real").unwrap();
    expect_denied(as_operator.get::<serde_json::Value>(muster_protocol::api::STATUS, &()).await);
    let renewed = as_operator.renew(&east).await.unwrap();
    let unused = token("east").await;
    fleet.run_successfully("unjoin east").await;
    assert!(expect_denied(fetch(&east, "real").await).contains("revoked"));
    assert!(expect_denied(fetch(&renewed, "real").await).contains("revoked"));
    expect_denied(join(&unused, "real", "three").await);
    let successor = join(&token("east").await, "clone", "one").await.unwrap();
    assert!(fetch(&successor, "clone").await.unwrap().is_some());
}
