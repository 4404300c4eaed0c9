//! Two hubs on a real PostgreSQL.

use muster_sandbox::{Process, Proxy, reserve_port};

use crate::support::{Fleet, Kubectl, clusters, expect_exit_code, get_metric, servers::Database, wait_until_equal};

const SPLIT: &str = "apiVersion: muster.dev/v1alpha1
kind: Split
metadata: {name: web}
spec: {resources: [{kind: Deployment, name: web}], groups: [{clusters: {}}]}
";

/// Configures `main`, which has the repository and the agents, as one of two replicas, and starts the other, which
/// becomes the leader. Returns that replica and both metrics ports.
pub async fn start_replica_pair(main: &mut Fleet, database: &str) -> (Fleet, [u16; 2]) {
    let mut other = Fleet::new(&format!("{}-other", main.name));
    let ports = [reserve_port(), reserve_port()];
    let keys = main.directory.join("keys.json");
    main.run_successfully(&format!("keys create {}", keys.display())).await;
    other.hub_flags.clone_from(&main.hub_flags);
    other.hub_env.push(("MUSTER_REPO".into(), main.repository.path().display().to_string()));
    for (replica, port) in [main, &mut other].into_iter().zip(ports) {
        replica.set_hub_flag("database", database);
        replica.set_hub_flag("keys-file", &keys);
        replica.set_hub_flag("lease-duration", "4s");
        replica.set_hub_flag("failover-after", "8s");
        replica.set_hub_flag("metrics-listen", format!("127.0.0.1:{port}"));
    }
    other.start_hub().await;
    (other, ports)
}

async fn get_leader_gauge(port: u16) -> Option<f64> {
    get_metric(port, "muster_hub_deciding").await
}

/// Blocks the leader's write that `trigger_write` causes, calls `inject_fault`, and unblocks the write.
async fn inject_fault_during_write(
    database: &Database,
    fleet: &Fleet,
    trigger_write: impl FnOnce(),
    inject_fault: impl FnOnce(),
) {
    let mut lock = database.create_psql_command("BEGIN; LOCK publications IN EXCLUSIVE MODE; SELECT pg_sleep(600)");
    let _lock = Process::spawn(lock.as_std_mut(), fleet.directory.join("psql.log")).unwrap();
    let sessions = "FROM pg_stat_activity WHERE datname = current_database() AND";
    let sleeping = format!("{sessions} wait_event = 'PgSleep'");
    wait_until_equal("the lock", async || database.query(&format!("SELECT count(*) {sleeping}")).await, "1").await;
    trigger_write();
    let waiting = format!("SELECT count(*) > 0 {sessions} wait_event = 'relation'");
    wait_until_equal("the write", async || database.query(&waiting).await, "t").await;
    inject_fault();
    database.query(&format!("SELECT pg_terminate_backend(pid) {sleeping}")).await;
}

#[tokio::test]
async fn killing_or_suspending_the_leader_during_a_write_loses_duplicates_and_reverts_nothing() {
    let mut fleet = Fleet::new("replicas");
    let database = Database::create("replicas").await;
    let east = clusters::get_shared(0).await;
    let west = clusters::get_shared(1).await;
    let (mut other, [main_port, other_port]) =
        start_replica_pair(&mut fleet, &database.format_url(database.get_port())).await;
    fleet.write_web(4);
    fleet.write_file("split.yaml", SPLIT);
    fleet.start(&[("east", east), ("west", west)]).await;
    fleet.wait_until_synced().await;
    assert_eq!([get_leader_gauge(main_port).await, get_leader_gauge(other_port).await], [Some(0.0), Some(1.0)]);
    let get_replicas = async || east.get_replicas("replicas", "web").await;
    let get_generation =
        async || east.get_object("Deployment", "replicas", "web").await["metadata"]["generation"].clone();

    fleet.write_web(6);
    inject_fault_during_write(&database, &fleet, || _ = fleet.commit(), || other.hub.as_ref().unwrap().kill()).await;
    wait_until_equal("the commit", get_replicas, Some((3, 3))).await;
    assert_eq!(get_leader_gauge(main_port).await, Some(1.0));

    // As in an upgrade: each replica in turn, and then the agent.
    other.start_hub().await;
    assert!(fleet.hub.as_ref().unwrap().terminate().await.success());
    wait_until_equal("the handover", async || get_leader_gauge(other_port).await, Some(1.0)).await;
    fleet.start_hub().await;
    fleet.start_agent("east");
    fleet.wait_until_synced().await;
    assert_eq!(get_generation().await, 2);

    let suspended_hub = other.hub.as_ref().unwrap();
    let west_agent = fleet.agents["west"].process.as_ref().unwrap();
    inject_fault_during_write(&database, &fleet, || west_agent.kill(), || suspended_hub.suspend()).await;
    wait_until_equal("the failover", get_replicas, Some((6, 6))).await;
    fleet.write_web(8);
    let newest = fleet.commit();
    wait_until_equal("the next commit", get_replicas, Some((8, 8))).await;
    suspended_hub.resume();
    other.wait_until_published(&newest).await;
    wait_until_equal(
        "the leader gauges",
        async || [get_leader_gauge(main_port).await, get_leader_gauge(other_port).await],
        [Some(1.0), Some(0.0)],
    )
    .await;

    // The failover also survives the loss of the hub that decided it.
    fleet.hub = None;
    wait_until_equal("the takeover", async || get_leader_gauge(other_port).await, Some(1.0)).await;
    fleet.start_hub().await;
    fleet.kill_agent("west");
    fleet.wait_until_synced().await;
    assert_eq!((get_replicas().await, get_generation().await), (Some((8, 8)), 4.into()));
    let history = fleet.run_json("history").await;
    let count = |topic: &str| history.as_array().unwrap().iter().filter(|entry| entry["topic"] == topic).count();
    assert_eq!(count("commit"), 3, "{history:#}");
    let failovers = history.as_array().unwrap().iter().filter(|entry| entry["topic"] == "failover");
    let failovers: Vec<_> = failovers.map(|entry| entry["message"].as_str().unwrap()).collect();
    assert!(
        !failovers.is_empty() && std::collections::BTreeSet::from_iter(&failovers).len() == failovers.len(),
        "{failovers:?}"
    );
}

#[tokio::test]
async fn no_hub_leads_without_the_database_and_none_starts_with_other_keys() {
    let mut fleet = Fleet::new("outage");
    let database = Database::create("outage").await;
    let proxy = Proxy::start(([127, 0, 0, 1], database.get_port()).into()).unwrap();
    let (other, ports) = start_replica_pair(&mut fleet, &database.format_url(proxy.address().port())).await;
    let east = clusters::get_shared(0).await;
    fleet.write_web(1);
    fleet.start(&[("east", east)]).await;
    fleet.wait_until_synced().await;

    proxy.cut();
    wait_until_equal("the leader gauge", async || get_leader_gauge(ports[1]).await, Some(0.0)).await;
    fleet.write_web(2);
    let commit = fleet.commit();
    east.run_kubectl("-n outage scale deployment web --replicas 5").await;
    wait_until_equal("the repair", async || east.get_replicas("outage", "web").await, Some((1, 1))).await;
    proxy.restore();
    fleet.wait_until_published(&commit).await;
    wait_until_equal("web", async || east.get_replicas("outage", "web").await, Some((2, 2))).await;

    let storage_flags =
        format!("--state {}/third --database {}", fleet.directory.display(), database.format_url(database.get_port()));
    let stderr =
        expect_exit_code(fleet.run_command(&format!("hub --repo . --listen 127.0.0.1:0 {storage_flags}")).await, 2);
    assert!(stderr.contains("same --keys-file"), "{stderr}");
    for log in [stderr, fleet.hub.as_ref().unwrap().read_log(), other.hub.as_ref().unwrap().read_log()] {
        assert!(!log.contains("hunter2"), "{log}");
    }
}
