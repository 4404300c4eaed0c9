//! The operator's commands and notifications, against a real hub with mock agents.

use std::{
    process::Stdio,
    sync::{Arc, Mutex},
};

use axum::{Json, extract::Path, http::StatusCode, routing::post};
use muster_protocol::{
    agent::report::{Health, ObjectStatus, SyncState},
    api,
    api::Page,
    client::Client,
};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{
    Fleet,
    reporter::{MockAgent, build_drifted_status, start_hub_with_clusters},
    wait_until,
};

const CLUSTERS: [&str; 3] = ["east, labels: {env: prod}", "north, labels: {env: dev}", "west, labels: {env: prod}"];

async fn get_exit_code_and_output(fleet: &Fleet, arguments: &str) -> (i32, String) {
    let output = fleet.run_command(arguments).await;
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn build_degraded_status() -> ObjectStatus {
    let key = "apps/Deployment/shop/web".parse().unwrap();
    ObjectStatus { message: "ImagePullBackOff".into(), ..ObjectStatus::new(key, SyncState::Synced, Health::Degraded) }
}

#[tokio::test]
async fn the_exit_status_of_wait_reflects_the_fleet_and_git() {
    let fleet = start_hub_with_clusters("wait", &["east", "ship}\nspec: {intermittent: true"], &[]).await;
    let first = fleet.get_status().await.commit.unwrap();
    let east = MockAgent::join(&fleet, "east").await;
    east.report_objects(vec![build_degraded_status()]).await;
    let (code, output_text) = get_exit_code_and_output(&fleet, "wait --timeout 3s").await;
    assert!(
        code == 1 && output_text.contains("east: degraded: Deployment shop/web: ImagePullBackOff"),
        "{output_text}"
    );

    fleet.write_file("README.md", "A later commit, which changes no bundle");
    fleet.commit();
    east.report_objects(vec![build_drifted_status("shop", "settings", "fast")]).await;
    for revision in ["HEAD", "main~1", &first[..7]] {
        assert_eq!(get_exit_code_and_output(&fleet, &format!("wait --commit {revision}")).await.0, 0, "{revision}");
    }
    assert_eq!(get_exit_code_and_output(&fleet, "wait --commit 0123456789 --timeout 3s").await.0, 1);
    assert_eq!(get_exit_code_and_output(&fleet, "wait --commit no-such-branch").await.0, 2);
    assert_eq!(get_exit_code_and_output(&fleet, "wait -l env=typo").await.0, 2);

    fleet.write_file("bad.yaml", "kind: [");
    let bad = fleet.commit();
    let (code, output_text) = get_exit_code_and_output(&fleet, "wait --commit HEAD").await;
    assert!(code == 1 && output_text.contains("bad.yaml:"), "{output_text}");
    east.report_objects(vec![]).await;
    assert_eq!(
        [
            get_exit_code_and_output(&fleet, "wait").await.0,
            get_exit_code_and_output(&fleet, &format!("wait --commit {first}")).await.0
        ],
        [1, 0]
    );
    fleet.remove_file("bad.yaml");
    let fixed_commit = fleet.commit();
    assert_eq!(fleet.run_json("wait --commit HEAD").await["commit"], fixed_commit);
    assert_eq!(get_exit_code_and_output(&fleet, &format!("wait --commit {bad}")).await.0, 0);
}

#[tokio::test]
async fn commands_report_unknown_and_paused_state() {
    let fleet = start_hub_with_clusters("unknown", &CLUSTERS, &[]).await;
    let east = MockAgent::join(&fleet, "east").await;
    east.report_objects(vec![ObjectStatus { sync: SyncState::Failed, ..build_degraded_status() }]).await;
    let assert_output = async |arguments: &str, status: i32, phrase: &str| {
        let (code, output_text) = get_exit_code_and_output(&fleet, arguments).await;
        assert!(code == status && output_text.contains(phrase), "{arguments}: {output_text}");
    };
    assert_output("drift", 0, "no current report from 2 clusters").await;
    assert_output("drift", 0, "1 object cannot be applied").await;
    assert_output("resume east", 2, "it is not paused").await;
    fleet.run_successfully("pause east deployment/web").await;
    assert_output("resume east", 2, "only some of its objects are").await;
    assert_output("revert east deployment/web", 2, "admin has paused it").await;
    fleet.run_successfully("pause east").await;
    assert_output("revert east", 2, "admin has paused the cluster").await;
}

#[tokio::test]
async fn lists_are_filtered_paged_and_safe_for_a_terminal() {
    let fleet = start_hub_with_clusters("lists", &CLUSTERS, &[]).await;
    let east = MockAgent::join(&fleet, "east").await;
    let north = MockAgent::join(&fleet, "north").await;
    east.report_objects((0..1500).map(|n| build_drifted_status("shop", &format!("c{n}"), "fast")).collect()).await;
    north.report_objects(vec![build_drifted_status("bank", "rates", "\x1b[2J\u{9b}"), build_degraded_status()]).await;

    let list_states = async |flags: &str| {
        let status = fleet.run_json(&format!("status {flags}")).await;
        let clusters = status["clusters"].as_array().unwrap().iter();
        let states = clusters.map(|cluster| {
            ["name", "connection", "sync", "health"].map(|key| cluster[key].as_str().unwrap()).join(" ")
        });
        states.collect::<Vec<_>>()
    };
    assert_eq!(list_states("-l env=prod").await, ["east connected drifted healthy", "west never syncing unknown"]);
    assert_eq!(list_states("--cluster north").await, ["north connected drifted degraded"]);
    assert_eq!(list_states("-n bank").await, ["north connected drifted healthy"]);
    let (code, output_text) = get_exit_code_and_output(&fleet, "drift --cluster nroth").await;
    assert!(code == 2 && output_text.contains("did you mean \"north\""), "{output_text}");

    assert_eq!(fleet.run_json("drift").await.as_array().unwrap().len(), 1501);
    let fields =
        json!([{"path": "/data/mode", "want": "safe", "have": "\x1b[2J\u{9b}", "by": "\x1b[2J\u{9b}", "at": null}]);
    let one = json!({"cluster": "north", "group": "", "kind": "ConfigMap", "namespace": "bank", "name": "rates", "fields": fields, "fieldIds": ["eb3920d46ec9a3d9e669"], "message": "", "reason": null});
    assert_eq!(fleet.run_json("drift -l env!=prod").await, json!([one]));
    for command in ["drift -n bank", "drift -n bank -o json"] {
        assert!(!fleet.run_successfully(command).await.contains(['\x1b', '\u{9b}']), "{command}");
    }

    let config = fleet.read_config().unwrap();
    let hub = Client::new(&config.hub, config.ca.as_deref(), Some(&config.token)).unwrap();
    let mut filter = api::Filter { limit: Some(2), ..Default::default() };
    let mut paged = Vec::new();
    while paged.is_empty() || filter.after.is_some() {
        let page: Page<Value> = hub.get(api::HISTORY, &filter).await.unwrap();
        paged.extend(page.items);
        filter.after = page.next;
    }
    assert_eq!((paged.len(), json!(paged)), (5, fleet.run_json("history").await));
    assert_eq!(fleet.run_json("history -l env=dev").await.as_array().unwrap().len(), 2);
    let next_page: api::Status = hub.get(api::STATUS, &[("after", "east"), ("limit", "1")]).await.unwrap();
    assert_eq!((next_page.clusters.len(), next_page.next.as_deref()), (1, Some("north")));

    let mut watch = tokio::process::Command::from(crate::support::create_muster_command());
    watch.args(["drift", "--watch", "-n", "bank", "--config"]).arg(fleet.get_state_directory().join("admin.yaml"));
    let mut watch = watch.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(watch.stdout.take().unwrap()).lines();
    assert!(lines.next_line().await.unwrap().unwrap().starts_with("north: ConfigMap bank/rates"));
    north.report_objects(vec![]).await;
    while lines.next_line().await.unwrap().unwrap() != "No drift." {}
}

#[tokio::test]
async fn one_event_on_several_clusters_is_one_notification_even_if_the_first_delivery_fails() {
    let received = Arc::new(Mutex::new(Vec::<(String, Value)>::new()));
    let recorded = received.clone();
    let has_failed = Arc::new(std::sync::atomic::AtomicBool::new(false));
    let receive = async move |Path(kind), Json(body)| {
        if !has_failed.swap(true, std::sync::atomic::Ordering::Relaxed) {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        recorded.lock().unwrap().push((kind, body));
        StatusCode::OK
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let [generic, slack] = ["generic", "slack"].map(|kind| format!("http://{}/{kind}", listener.local_addr().unwrap()));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/{kind}", post(receive))).into_future());
    let flags = ["--notify-webhook", &generic, "--notify-slack", &slack, "--notify-delay", "2s"];
    let mut fleet = start_hub_with_clusters("notify", &CLUSTERS, &flags).await;
    let bodies = |kind: &str| {
        let received = received.lock().unwrap();
        received.iter().filter(|(receiver, _)| receiver == kind).map(|(_, body)| body.clone()).collect::<Vec<_>>()
    };

    let members = futures::future::join_all(["east", "north", "west"].map(|name| MockAgent::join(&fleet, name))).await;
    futures::future::join_all(members.iter().map(|member| member.report_objects(vec![build_degraded_status()]))).await;
    fleet.write_file("bad.yaml", "kind: [");
    fleet.commit();
    let notifications = wait_until(
        "two messages",
        async || (bodies("generic"), bodies("slack")),
        |received| received.0.len() + received.1.len() == 4,
    )
    .await;
    let find_by_topic = |topic: &str| notifications.0.iter().find(|body| body["topic"] == topic).unwrap();
    assert_eq!(find_by_topic("health")["lines"], json!(["east, north, west: Deployment shop/web: ImagePullBackOff"]));
    assert!(find_by_topic("refusal")["lines"][0].as_str().unwrap().contains("bad.yaml:"));
    assert!(notifications.1.iter().any(|body| body["text"].as_str().unwrap().contains("|Unhealthy: 3 clusters>")));

    // A third notification shows that the first two are stored, so a restarted hub sends only new ones.
    members[0].report_objects(vec![build_degraded_status(), build_drifted_status("shop", "settings", "fast")]).await;
    wait_until("the drift's message", async || bodies("generic").len(), |count| *count == 3).await;
    fleet.start_hub().await;
    members[1].report_objects(vec![build_degraded_status(), build_drifted_status("shop", "settings", "fast")]).await;
    let is_north = |body: &Value| body["title"] == "Drift: north";
    let notifications = wait_until("the next", async || bodies("generic"), |bodies| bodies.iter().any(is_north)).await;
    assert_eq!(notifications.len(), 4, "{notifications:#?}");
}
