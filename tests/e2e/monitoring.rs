//! A real Prometheus scrapes hub and agent, with the rules and the dashboard's queries.

use std::collections::BTreeSet;

use muster_sandbox::{Process, programs, reserve_port};
use serde_json::{Value, json};

use crate::support::{Fleet, Kubectl, clusters, get_metric, wait_until_equal};

const RULES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/monitoring/alerts.yaml");
const DASHBOARD: &str = include_str!("../../monitoring/dashboard.json");

#[tokio::test]
async fn prometheus_sees_commits_drift_held_removals_and_lost_clusters() {
    let mut fleet = Fleet::new("metrics");
    let east = clusters::get_shared(0).await;
    let [hub_port, prometheus_port] = [reserve_port(), reserve_port()];
    fleet.set_hub_flag("metrics-listen", format!("127.0.0.1:{hub_port}"));
    fleet.set_hub_flag("failover-after", "6s");
    fleet.write_web(1);
    fleet.start(&[("east", east)]).await;
    let job = |name, port| json!({"job_name": name, "static_configs": [{"targets": [format!("127.0.0.1:{port}")]}]});
    let jobs = [job("hub", hub_port), job("agent", fleet.agents["east"].port)];
    let global = json!({"scrape_interval": "1s", "evaluation_interval": "1s"});
    fleet.write_temporary_file(
        "prometheus.yml",
        json!({"global": global, "rule_files": [RULES], "scrape_configs": jobs}).to_string(),
    );
    let mut prometheus = std::process::Command::new(programs::PROMETHEUS.get_path().await.unwrap());
    prometheus.current_dir(&fleet.directory).arg(format!("--web.listen-address=127.0.0.1:{prometheus_port}"));
    let _prometheus = Process::spawn(&mut prometheus, fleet.directory.join("prometheus.log")).unwrap();
    let client = reqwest::Client::new();
    let query = async |expression: &str| {
        let response = client
            .get(format!("http://127.0.0.1:{prometheus_port}/api/v1/query"))
            .query(&[("query", expression)])
            .send();
        Some(response.await.ok()?.json::<Value>().await.ok()?["data"]["result"][0]["value"][1].as_str()?.to_owned())
    };
    let wait_for_value = async |expression: &str, value: &str| {
        wait_until_equal(expression, async || query(expression).await, Some(value.to_owned())).await;
    };

    fleet.wait_until_synced().await;
    fleet.write_web(2);
    fleet.commit();
    fleet.wait_until_synced().await;
    east.run_kubectl("-n metrics scale deployment web --replicas 5").await;
    east.run_kubectl("-n metrics label deployment web by=hand").await;
    wait_for_value("muster_hub_commit_to_applied_seconds_count", "1").await;
    wait_for_value("muster_hub_drift_repairs_total", "1").await;
    wait_for_value(r#"muster_hub_objects{state="drifted"}"#, "1").await;
    wait_for_value("muster_agent_hub_connected", "1").await;
    let panels = serde_json::from_str::<Value>(DASHBOARD).unwrap()["panels"].take();
    for target in panels.as_array().unwrap().iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let expression = target["expr"].as_str().unwrap().replace("$job", "hub");
        wait_until_equal(&expression, async || query(&expression).await.is_some(), true).await;
    }
    let rules = std::fs::read_to_string(RULES).unwrap();
    let tokens = rules.split(|character: char| !character.is_ascii_lowercase() && character != '_');
    for name in tokens.filter(|token| token.starts_with("muster_")).collect::<BTreeSet<_>>() {
        wait_until_equal(name, async || query(name).await.is_some(), true).await;
    }

    fleet.remove_file("web.yaml");
    fleet.commit();
    wait_for_value(r#"muster_hub_objects{state="held"}"#, "1").await;
    wait_for_value(r#"count(ALERTS{alertname="MusterApprovalWaiting"})"#, "1").await;
    fleet.kill_agent("east");
    wait_for_value(r#"count(ALERTS{alertname="MusterClusterLost"})"#, "1").await;
    assert_eq!(get_metric(hub_port, r#"muster_hub_clusters{connection="lost"}"#).await, Some(1.0));
}
