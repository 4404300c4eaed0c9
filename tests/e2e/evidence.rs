//! Results that the hub reports only once an agent has confirmed them, tested with mock agents.

use muster_protocol::{
    agent::report::{ClusterInfo, Health, ObjectStatus, Replicas, Report, SyncState},
    api::{
        DrainReason, live,
        live::{DrainProgress, DrainState},
    },
};
use serde_json::{Value, json};

use crate::{
    access::create_http_client,
    support::{
        expect_exit_code, format_deployment,
        reporter::{MockAgent, build_drifted_status, start_hub_with_clusters},
        wait_until_equal,
    },
};

fn build_workload(namespace: &str, name: &str, placement: Value) -> String {
    let selector = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let policy = json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"resourceSelectors": [selector], "placement": placement},
    });
    format!("{}---\n{policy}\n", format_deployment(namespace, name, 4, "web:1"))
}

fn build_replica_report(name: &str, desired: u32, ready: u32) -> Report {
    let key = format!("apps/Deployment/shop/{name}").parse().unwrap();
    let health = if ready < desired { Health::Progressing } else { Health::Healthy };
    let replicas = Some(Replicas { desired, ready, ..Replicas::default() });
    Report {
        changed: vec![ObjectStatus { replicas, ..ObjectStatus::new(key, SyncState::Synced, health) }],
        ..Report::default()
    }
}

#[tokio::test]
async fn a_drain_is_safe_only_when_reports_confirm_it_for_the_whole_cluster() {
    let fleet = start_hub_with_clusters("drain-evidence", &["east", "west"], &[]).await;
    let weights = json!({"staticWeightList": [{"targetCluster": {"clusterNames": ["east", "west"]}, "weight": 1}]});
    let divided = json!({"replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted", "weightPreference": weights});
    fleet.write_file("divided.yaml", build_workload("shop", "divided", json!({"replicaScheduling": divided})));
    fleet.write_file("copied.yaml", build_workload("shop", "copied", json!({})));
    fleet.write_file(
        "bank.yaml",
        build_workload("bank", "ledger", json!({"clusterAffinity": {"clusterNames": ["east"]}})),
    );
    fleet.wait_until_published(&fleet.commit()).await;
    let mut members = [MockAgent::join(&fleet, "east").await, MockAgent::join(&fleet, "west").await];
    let token = fleet.run_successfully("token issue team --role operator:shop").await;
    let http = create_http_client(&fleet);
    let get_as_team = async |path: &str| {
        http.get(fleet.get_hub_url() + path).bearer_auth(token.trim()).send().await.unwrap().text().await.unwrap()
    };
    // Each member repeats its report for its newest bundle, until both roles see the state `expected`.
    let mut wait_for_state = async |reports: [Report; 2], expected: DrainState| {
        let get_states = async || {
            for (member, report) in members.iter_mut().zip(&reports) {
                member.fetch_bundle().await;
                member.send_report(report.clone()).await;
            }
            let for_admin: DrainProgress =
                fleet.create_admin_client().get(live::DRAIN, &json!({"cluster": "east"})).await.unwrap();
            let for_team: DrainProgress = serde_json::from_str(&get_as_team("/v1/drain?cluster=east").await).unwrap();
            for progress in [&for_admin, &for_team] {
                assert_eq!(progress.reason_code == DrainReason::Drained, progress.state == Some(DrainState::Safe));
                assert_ne!(progress.reason_code, DrainReason::Unknown);
            }
            [for_admin.state, for_team.state]
        };
        wait_until_equal("the drain's state", get_states, [Some(expected); 2]).await;
        let page = get_as_team("/clusters/east").await;
        assert_eq!(page.contains("safe to take down"), expected == DrainState::Safe, "{page}");
        assert!(!page.contains("bank"), "{page}");
    };

    wait_for_state(Default::default(), DrainState::Pending).await;
    fleet.create_admin_client().post::<()>(live::DRAIN, &json!({"cluster": "east", "drained": true})).await.unwrap();
    wait_for_state(Default::default(), DrainState::Stranded).await;
    fleet.remove_file("bank.yaml");
    fleet.wait_until_published(&fleet.commit()).await;
    wait_for_state(Default::default(), DrainState::Safe).await;

    let held = ObjectStatus::new("apps/Deployment/bank/ledger".parse().unwrap(), SyncState::Held, Health::Healthy);
    for (reports, expected) in [
        ([build_replica_report("divided", 3, 0), Report::default()], DrainState::Moving),
        ([Report::default(), build_replica_report("copied", 4, 0)], DrainState::Stranded),
        ([Report::default(), build_replica_report("divided", 4, 3)], DrainState::Moving),
        ([Report { changed: vec![held], ..Report::default() }, Report::default()], DrainState::Stranded),
        ([Report { truncated: true, ..Report::default() }, Report::default()], DrainState::Unconfirmed),
        (Default::default(), DrainState::Safe),
        (
            [Report { api_server_error: Some("timeout".into()), ..Report::default() }, Report::default()],
            DrainState::Unconfirmed,
        ),
    ] {
        wait_for_state(reports, expected).await;
    }

    // A drain that begins on an unreachable cluster also terminates, as unconfirmed.
    fleet.run_successfully("undrain east").await;
    wait_for_state(Default::default(), DrainState::Pending).await;
    let unreachable = Report { api_server_error: Some("timeout".into()), ..Report::default() };
    wait_for_state([unreachable.clone(), Report::default()], DrainState::Pending).await;
    fleet.create_admin_client().post::<()>(live::DRAIN, &json!({"cluster": "east", "drained": true})).await.unwrap();
    wait_for_state([unreachable, Report::default()], DrainState::Unconfirmed).await;
    let output = fleet.run_command("drain east --timeout 1s").await;
    assert!(String::from_utf8_lossy(&output.stdout).contains("is not known to be empty"));
    assert_eq!(output.status.code(), Some(1));
}

#[tokio::test]
async fn an_agent_that_cannot_limit_a_revert_gets_one_only_with_unlisted() {
    let fleet = start_hub_with_clusters("old-agent", &["east"], &[]).await;
    let mut east = MockAgent::join(&fleet, "east").await;
    let cluster_info = Some(ClusterInfo { agent_version: "0.1.0".into(), ..ClusterInfo::default() });
    let report =
        Report { cluster_info, changed: vec![build_drifted_status("shop", "settings", "fast")], ..Report::default() };
    east.send_report(report.clone()).await;
    assert!(expect_exit_code(fleet.run_command("revert east").await, 2).contains("cannot limit a revert"));
    assert_eq!(east.fetch_bundle().await.reverts, []);

    // Once it is not connected, the commands return at once.
    east.send_report(Report { api_server_error: Some("timeout".into()), ..report }).await;
    fleet.run_successfully("revert east --unlisted").await;
    assert_eq!(east.fetch_bundle().await.reverts.len(), 1);
    assert!(expect_exit_code(fleet.run_command("pause east").await, 0).contains("has not acknowledged"));
    assert_eq!(east.fetch_bundle().await.pauses.len(), 1);
    assert_ne!(fleet.get_status().await.clusters[0].sync, SyncState::Paused);
    east.acknowledge_directives().await;
    assert_eq!(fleet.get_status().await.clusters[0].sync, SyncState::Paused);
    assert!(expect_exit_code(fleet.run_command("resume east").await, 0).contains("has not acknowledged"));
    assert!(fleet.get_page("/clusters/east").await.contains("has not acknowledged the resume"));
    east.fetch_bundle().await;
    east.acknowledge_directives().await;
    assert!(!fleet.get_page("/clusters/east").await.contains("has not acknowledged the resume"));

    // The agent may obey a pause that it has not acknowledged, so the resume of such a pause is pending too.
    fleet.run_successfully("pause east").await;
    assert!(expect_exit_code(fleet.run_command("resume east").await, 0).contains("has not acknowledged"));
}
