//! Backup, restore, and the detection of a database that was rolled back.

use std::{fs, os::unix::fs::MetadataExt};

use muster_sandbox::Cluster;

use crate::support::{Fleet, Kubectl, clusters, expect_exit_code, servers::Database, wait_until_equal};

async fn start_fleet(name: &str) -> (Fleet, &'static Cluster) {
    let mut fleet = Fleet::new(name);
    let east = clusters::get_shared(0).await;
    fleet.write_web(1);
    fleet.start(&[("east", east)]).await;
    fleet.wait_until_synced().await;
    (fleet, east)
}

async fn scale_web(fleet: &Fleet, replicas: u32) {
    fleet.write_web(replicas);
    fleet.commit();
    fleet.wait_until_synced().await;
}

/// Approves the recovery. Asserts that the cluster is unchanged until then, and reaches the newest commit in one write.
async fn approve_recovery(fleet: &Fleet, east: &Cluster, replicas: u32) {
    fleet.wait_for_hub_error("muster approve").await;
    let get_web = async || east.get_object("Deployment", &fleet.name, "web").await;
    let generation = get_web().await["metadata"]["generation"].as_u64().unwrap();
    fleet.write_web(replicas);
    fleet.commit();
    crate::support::wait_until(
        "east",
        async || fleet.get_status().await,
        |status| status.clusters[0].last_seen.is_some(),
    )
    .await;
    assert_eq!(get_web().await["spec"]["replicas"], replicas - 1);
    fleet.run_successfully("approve --all").await;
    fleet.wait_until_synced().await;
    assert_eq!(get_web().await["metadata"]["generation"], generation + 1);
}

#[tokio::test]
async fn an_old_backup_restores_into_a_running_hub_and_onto_postgresql() {
    let (mut fleet, east) = start_fleet("backup").await;
    let file = fleet.directory.join("backup.json");
    let state = fleet.get_state_directory();
    let arguments = format!("{} --state {}", file.display(), state.display());
    fleet.run_successfully(&format!("backup {arguments}")).await;
    assert_eq!(file.metadata().unwrap().mode() & 0o77, 0);
    scale_web(&fleet, 2).await;
    assert!(expect_exit_code(fleet.run_command(&format!("restore {arguments}")).await, 2).contains("--replace"));
    fleet.run_successfully(&format!("restore {arguments} --replace")).await;
    approve_recovery(&fleet, east, 3).await;

    fleet.hub = None;
    fs::remove_dir_all(&state).unwrap();
    let database = Database::create("backup").await;
    let arguments = format!("{arguments} --database {}", database.format_url(database.get_port()));
    fleet.run_successfully(&format!("restore {arguments}")).await;
    fleet.set_hub_flag("database", database.format_url(database.get_port()));
    fleet.start_hub().await;
    approve_recovery(&fleet, east, 4).await;
    assert!(fleet.run_successfully("history").await.contains("joined"));
    fleet.run_successfully(&format!("backup {arguments}")).await;

    let backup_text = fs::read_to_string(&file).unwrap();
    for (content, expected_error) in
        [(&backup_text[..backup_text.len() / 2], "not a complete file"), (r#"{"version": 2}"#, "newer muster")]
    {
        fs::write(&file, content).unwrap();
        assert!(
            expect_exit_code(fleet.run_command(&format!("restore {arguments} --replace")).await, 2)
                .contains(expected_error)
        );
    }
    scale_web(&fleet, 5).await;
}

#[tokio::test]
async fn an_agent_reveals_a_database_that_was_rolled_back_to_a_snapshot() {
    let (mut fleet, east) = start_fleet("snapshot").await;
    let state = fleet.get_state_directory();
    let snapshot = fleet.directory.join("snapshot");
    fleet.hub = None;
    crate::support::get_stdout(tokio::process::Command::new("cp").arg("-a").args([&state, &snapshot])).await;
    fleet.start_hub().await;
    scale_web(&fleet, 2).await;
    fleet.hub = None;
    fs::remove_dir_all(&state).and_then(|()| fs::rename(snapshot, state)).unwrap();
    fleet.start_hub().await;
    approve_recovery(&fleet, east, 3).await;
}

#[tokio::test]
async fn a_restore_without_git_rolls_no_cluster_back_to_the_backups_commit() {
    let (mut fleet, east) = start_fleet("restore-without-git").await;
    let arguments =
        format!("{} --state {}", fleet.directory.join("backup.json").display(), fleet.get_state_directory().display());
    let backup_commit = fleet.get_status().await.commit;
    fleet.run_successfully(&format!("backup {arguments}")).await;
    scale_web(&fleet, 2).await;
    let get_generation =
        async || east.get_object("Deployment", "restore-without-git", "web").await["metadata"]["generation"].take();
    let generation = get_generation().await;

    fleet.kill_agent("east");
    fleet.hub = None;
    let git_directory = fleet.repository.path().join(".git");
    let moved_git_directory = fleet.directory.join("moved.git");
    fs::rename(&git_directory, &moved_git_directory).unwrap();
    fleet.run_successfully(&format!("restore {arguments} --replace")).await;
    fleet.set_hub_flag("failover-after", "4s");
    fleet.set_hub_flag("poll", "300ms");
    fleet.start_hub().await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    wait_until_equal("the backup's commit", async || fleet.get_status().await.commit, backup_commit).await;
    fleet.start_agent("east");
    wait_until_equal(
        "the approval",
        async || fleet.run_json("approve").await.to_string().contains("Make Git readable"),
        true,
    )
    .await;

    fs::rename(&moved_git_directory, &git_directory).unwrap();
    fleet.wait_until_synced().await;
    assert_eq!(get_generation().await, generation);
}

#[tokio::test]
async fn a_hub_rejects_keys_that_would_lock_its_agents_out() {
    let mut fleet = crate::support::reporter::start_hub_with_clusters("other-keys", &["east"], &[]).await;
    let keys = fleet.directory.join("keys.json").display().to_string();
    let state = fleet.get_state_directory();
    fleet.run_successfully(&format!("keys create {keys}")).await;
    fleet.hub = None;
    let database = Database::create("other-keys").await;
    let storage = format!(
        "--state {} --keys-file {keys} --database {}",
        state.display(),
        database.format_url(database.get_port())
    );
    let output = fleet.run_command(&format!("hub --repo . --listen 127.0.0.1:0 {storage}")).await;
    assert!(expect_exit_code(output, 2).contains("would be locked out"));
}
