//! One source's failure holds back no other source, no commit and no failover.

use std::fs;

use muster_sandbox::{LinkState, Proxy};

use super::Team;
use crate::support::{Fleet, Kubectl, clusters, servers::GitDaemon, wait_until_equal};

#[tokio::test]
async fn hanging_and_broken_sources_and_a_rejected_commit_hold_back_only_themselves() {
    let mut fleet = Fleet::new("isolated-sources");
    let cluster = clusters::get_shared(0).await;
    let [hanging, broken, healthy, late] = ["hanging", "broken", "healthy", "late"].map(|name| Team::new(&fleet, name));
    let daemon = GitDaemon::start(&fleet.directory).await;
    let proxy = Proxy::start(daemon.address).unwrap();
    hanging.declare_app(&fleet, &format!("repo: 'git://{}/hanging'", proxy.address()));
    broken.declare_app(&fleet, &format!("repo: 'git://{}/broken', branch: main", daemon.address));
    healthy.declare_app(&fleet, &format!("repo: 'git://{}/healthy', branch: main", daemon.address));
    fleet.set_hub_flag("poll", "200ms");
    // Longer than any timeout in the test, so the test fails if anything waits for the host.
    fleet.set_hub_flag("git-timeout", "10m");
    fleet.start(&[("east", cluster)]).await;
    for team in [&hanging, &broken, &healthy] {
        team.wait_for_image(cluster, "web:1").await;
    }

    // A force-push replaces the history of the last good output with a commit that does not build.
    proxy.set_state(LinkState::Blackholed);
    hanging.commit_image("web:2");
    let git = git2::Repository::open(broken.repository.path()).unwrap();
    git.find_reference("refs/heads/main").unwrap().delete().unwrap();
    broken.repository.write("web.yaml", "kind: [").unwrap();
    broken.repository.commit("Start again").unwrap();
    late.declare_app(&fleet, &format!("repo: 'git://{}/late'", proxy.address()));
    let commit = fleet.commit();
    fleet.wait_for_hub_error("/broken//web.yaml:").await;
    wait_until_equal("the published commit", async || fleet.get_status().await.commit, Some(commit.clone())).await;

    fleet.write_file("invalid.yaml", "kind: [");
    fleet.commit();
    fleet.wait_for_hub_error("was rejected").await;
    healthy.commit_image("web:2");
    healthy.wait_for_image(cluster, "web:2").await;
    assert_eq!(fleet.wait_for_hub_error("was rejected").await, Some(commit));
    for team in [&hanging, &broken] {
        assert_eq!(team.get_image(cluster).await, "web:1");
    }

    fleet.remove_file("invalid.yaml");
    fleet.commit();
    broken.commit_image("web:3");
    broken.wait_for_image(cluster, "web:3").await;
}

#[tokio::test]
async fn a_hub_without_its_cache_fails_over_a_last_good_output_while_the_source_hangs() {
    let mut fleet = Fleet::new("archived-sources");
    let (east, west) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let team = Team::new(&fleet, "shop");
    let namespace = &team.namespace;
    team.repository.write("web.yaml", crate::support::format_deployment(namespace, "web", 4, "web:1")).unwrap();
    team.repository.commit("Scale up").unwrap();
    let daemon = GitDaemon::start(&fleet.directory).await;
    let proxy = Proxy::start(daemon.address).unwrap();
    team.declare_app(&fleet, &format!("repo: 'git://{}/shop'", proxy.address()));
    fleet.write_file(
        "split.yaml",
        format!(
            "{{apiVersion: muster.dev/v1alpha1, kind: Split, metadata: {{name: web, namespace: {namespace}}}, \
             spec: {{resources: [{{kind: Deployment}}], groups: [{{clusters: {{}}}}]}}}}"
        ),
    );
    for (flag, value) in [("poll", "200ms"), ("git-timeout", "10m"), ("failover-after", "4s")] {
        fleet.set_hub_flag(flag, value);
    }
    fleet.start(&[("east", east), ("west", west)]).await;
    wait_until_equal("the share of east", async || east.get_replicas(namespace, "web").await, Some((2, 2))).await;
    team.repository.write("web.yaml", "kind: [").unwrap();
    team.repository.commit("Break it").unwrap();
    fleet.wait_for_hub_error("stays at its last good output").await;

    proxy.set_state(LinkState::Blackholed);
    fleet.hub = None;
    fs::remove_dir_all(fleet.get_state_directory().join("builds")).unwrap();
    fleet.start_hub().await;
    fleet.kill_agent("west");
    wait_until_equal("the failover", async || east.get_replicas(namespace, "web").await, Some((4, 4))).await;
}
