//! PostgreSQL faults that leave the hub's connections open.

use muster_sandbox::Process;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use super::replicas::start_replica_pair;
use crate::support::{Fleet, servers::Database, wait_until_equal};

async fn get_probe_status(port: u16, probe: &str) -> u16 {
    reqwest::get(format!("http://127.0.0.1:{port}/{probe}")).await.unwrap().status().as_u16()
}

/// Forwards to `target_port`. After a send on the result, the existing connections stay open and deliver nothing.
async fn start_blackhole_proxy(target_port: u16) -> (u16, watch::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let blackhole = watch::Sender::new(());
    let trigger = blackhole.clone();
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let mut blackhole = blackhole.subscribe();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", target_port)).await.unwrap();
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut client, &mut server) => {}
                    _ = blackhole.changed() => std::future::pending().await,
                }
            });
        }
    });
    (port, trigger)
}

#[tokio::test]
async fn the_hubs_resume_after_a_read_only_database_and_after_blackholed_connections() {
    let mut fleet = Fleet::new("read-only");
    let database = Database::create("read-only").await;
    let (proxy_port, blackhole) = start_blackhole_proxy(database.get_port()).await;
    fleet.declare_clusters(["east"]);
    let (other, metrics_ports) = start_replica_pair(&mut fleet, &database.format_url(proxy_port)).await;
    fleet.start(&[]).await;
    let wait_for_readiness = async |expected: u16| {
        for port in metrics_ports {
            wait_until_equal("/readyz", async || get_probe_status(port, "readyz").await, expected).await;
            assert_eq!(get_probe_status(port, "healthz").await, 200);
        }
    };
    let publish_commit = async |replica_count| {
        fleet.write_web(replica_count);
        let commit = fleet.commit();
        fleet.wait_until_published(&commit).await;
        other.wait_until_published(&commit).await;
    };
    publish_commit(1).await;

    // The setting applies to new sessions, and lasts as long as they do: like connections to a standby server.
    database.query(r#"ALTER DATABASE "read-only" SET default_transaction_read_only = on"#).await;
    let other_sessions = "pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()";
    database.query(&format!("SELECT pg_terminate_backend(pid) FROM {other_sessions}")).await;
    wait_for_readiness(503).await;
    let logs = async || [&fleet, &other].map(|replica| replica.hub.as_ref().map(Process::read_log).unwrap()).concat();
    wait_until_equal("the cause in a log", async || logs().await.contains("read-only transaction"), true).await;
    database.query(r#"BEGIN READ WRITE; ALTER DATABASE "read-only" RESET ALL; COMMIT"#).await;
    wait_for_readiness(200).await;
    publish_commit(2).await;

    blackhole.send_replace(());
    publish_commit(3).await;
    wait_for_readiness(200).await;
}
