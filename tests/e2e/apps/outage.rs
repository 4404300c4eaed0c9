//! Failover on a new machine, while the Git host, the chart repository and the registry all hang.

use std::{fs, net::TcpListener};

use muster_sandbox::{LinkState, Proxy, programs};

use super::{ChartServer, create_age_key_secret, create_example_fleet};
use crate::{
    availability::replicas::start_replica_pair,
    support::{
        Fleet, Kubectl, clusters,
        servers::{Database, GitDaemon},
        wait_until_equal,
    },
};

const NAME: &str = "source-outage";

/// Makes the hub fetch the repository through the returned proxy.
async fn serve_repository(fleet: &mut Fleet) -> (GitDaemon, Proxy) {
    let daemon = GitDaemon::start(&fleet.directory).await;
    let proxy = Proxy::start(daemon.address).unwrap();
    fleet.set_hub_flag("repo", format!("git://{}/repo", proxy.address()));
    (daemon, proxy)
}

fn format_backup_arguments(fleet: &Fleet, database: &Database) -> String {
    let directory = fleet.directory.display();
    let url = database.format_url(database.get_port());
    format!("{directory}/backup.json --state {directory}/hub --keys-file {directory}/keys.json --database {url}")
}

#[tokio::test]
async fn a_replica_with_an_empty_state_directory_fails_over_while_every_source_hangs() {
    let mut fleet = create_example_fleet(NAME).await;
    let database = Database::create(NAME).await;
    let (eu, us) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let (_daemon, git_proxy) = serve_repository(&mut fleet).await;
    let mut charts = ChartServer::new(&programs::HELM.get_path().await.unwrap());
    charts.serve();
    let (from, to) = ChartServer::format_repo_replacement(&format!("http://{}", charts.address));
    fleet.edit_file("apps.yaml", from, &to);
    let (_, registry_chart) = ChartServer::format_repo_replacement(&format!("oci://{}/charts", charts.address));
    fleet.write_file(
        "registry.yaml",
        format!(
            "apiVersion: muster.dev/v1alpha1\nkind: App\nmetadata: {{name: registry}}\nspec:\n  namespace: {NAME}-oci\n\
             {registry_chart}    values: {{region: eu-west}}\n"
        ),
    );
    fleet.set_hub_flag("failback-after", "2s");
    fleet.write_file(".musterignore", "charts");
    fleet.set_hub_flag("chart-credentials", fleet.write_temporary_file("charts.yaml", charts.format_credentials()));
    // Longer than any timeout in the test, so the test fails if the new leader contacts a source.
    fleet.set_hub_flag("git-timeout", "10m");
    fleet.set_hub_flag("build-timeout", "600");
    let (mut leader, _) = start_replica_pair(&mut fleet, &database.format_url(database.get_port())).await;
    fleet.start(&[("eu-1", eu), ("us-1", us)]).await;
    tokio::join!(create_age_key_secret(&fleet, "eu-1", eu), create_age_key_secret(&fleet, "us-1", us));
    fleet.wait_until_synced().await;
    // From here, `web` needs an earlier commit too.
    fleet.edit_file("web/base/kustomization.yaml", "service.yaml", "missing.yaml");
    let published_commit = fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!(eu.get_replicas(NAME, "web").await, Some((4, 4)));
    fleet.run_successfully(&format!("backup {}", format_backup_arguments(&fleet, &database))).await;

    git_proxy.set_state(LinkState::Blackholed);
    let chart_address = charts.address.clone();
    drop(charts);
    let bind_listener = async || TcpListener::bind(&chart_address);
    let _unresponsive_listener =
        crate::support::wait_until("the chart server's port", bind_listener, Result::is_ok).await;
    fleet.hub = None;
    fs::remove_dir_all(fleet.get_state_directory()).unwrap();
    fleet.start_hub().await;
    leader.hub = None;
    fleet.kill_agent("us-1");
    wait_until_equal("the failover", async || eu.get_replicas(NAME, "web").await, Some((6, 6))).await;
    let status = fleet.get_status().await;
    assert_eq!(status.commit, Some(published_commit));
    assert!(status.error.as_ref().unwrap().starts_with("App web stays at its last good output"), "{status:?}");

    // A backup from before the failover is enough too, on a new machine with a new database.
    fleet.hub = None;
    fs::remove_dir_all(fleet.get_state_directory()).unwrap();
    let new_database = Database::create("source-outage-restored").await;
    fleet.set_hub_flag("database", new_database.format_url(new_database.get_port()));
    fleet.run_successfully(&format!("restore {}", format_backup_arguments(&fleet, &new_database))).await;
    fleet.start_hub().await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    fleet.start_agent("us-1");
    wait_until_equal("the failback", async || eu.get_replicas(NAME, "web").await, Some((4, 4))).await;
    fleet.kill_agent("us-1");
    wait_until_equal("the second failover", async || eu.get_replicas(NAME, "web").await, Some((6, 6))).await;

    // The charts are archived too, so their values can change while only Git is back.
    git_proxy.restore();
    fleet.edit_file("apps.yaml", "region: ", "replicas: 3\n      region: ");
    fleet.edit_file("registry.yaml", "region: ", "replicas: 1, region: ");
    fleet.commit();
    fleet.wait_until_synced().await;
    assert_eq!(eu.get_replicas(NAME, "api").await, Some((3, 3)));
    assert_eq!(eu.get_replicas(&format!("{NAME}-oci"), "registry").await, Some((1, 1)));
}
