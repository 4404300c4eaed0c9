//! Isolation of a well-behaved agent from agents that send invalid, oversized or slow requests.

use std::{convert::Infallible, time::Duration};

use futures::{FutureExt, StreamExt, future::join_all, stream};
use muster_object::ObjectKey;
use muster_protocol::{
    Timestamp,
    agent::{
        bundle::FetchRequest,
        join::AgentCredentials,
        report::{Event, EventReason, FieldDrift, Report},
    },
    api,
    client::Client,
    wire,
};
use muster_sandbox::Process;
use reqwest::{Body, RequestBuilder, StatusCode};
use serde_json::{Value, json};

use crate::support::{Fleet, clusters, format_deployment, wait_until};

const MAX_OPEN_FILES: usize = 400;

struct AbusiveAgent {
    url: String,
    credentials: AgentCredentials,
    http: reqwest::Client,
}

impl AbusiveAgent {
    /// Joins as `name`. Each member has its own rate limit.
    async fn join(fleet: &Fleet, name: &str) -> Self {
        let token = fleet.run_successfully(&format!("token create {name}")).await.parse().unwrap();
        let credentials = Client::join(&fleet.get_hub_url(), &token, name, "first").await.unwrap();
        let http = Self::create_client_builder(&credentials).build().unwrap();
        Self { url: fleet.get_hub_url(), credentials, http }
    }

    fn create_client_builder(credentials: &AgentCredentials) -> reqwest::ClientBuilder {
        let ca = reqwest::Certificate::from_pem(credentials.trust.ca.as_ref().unwrap().as_bytes()).unwrap();
        reqwest::Client::builder().tls_certs_only([ca]).no_proxy()
    }

    fn with_client(&self, configure: impl Fn(reqwest::ClientBuilder) -> reqwest::ClientBuilder) -> Self {
        let http = configure(Self::create_client_builder(&self.credentials)).build().unwrap();
        Self { url: self.url.clone(), credentials: self.credentials.clone(), http }
    }

    fn post(&self, path: &str) -> RequestBuilder {
        let request = self.http.post(format!("{}{path}", self.url)).bearer_auth(&self.credentials.credential);
        request.header(wire::IDENTITY_HEADER, &self.credentials.cluster)
    }

    /// Sends `message`, retrying while it is rate-limited. Returns the status and the body of the response.
    async fn send(&self, path: &str, message: &impl serde::Serialize) -> (u16, String) {
        let body = wire::encode(message).unwrap();
        let send_once = async || {
            let request = self.post(path).header("content-encoding", if body.compressed { wire::ZSTD } else { "" });
            let response = request.body(body.bytes.clone()).send().await.unwrap();
            (response.status().as_u16(), response.text().await.unwrap())
        };
        wait_until("the rate limit to allow the request", send_once, |(status, _)| *status != 429).await
    }

    async fn assert_too_large(&self, path: &str, message: &impl serde::Serialize, limit: &str) {
        let (status, text) = self.send(path, message).await;
        assert!(status == 413 && text.contains(limit), "{limit}: {status} {text:.200}");
    }
}

/// Starts a fleet in which `good` is a real agent. The hub has low file and memory limits, so that a leak kills it.
async fn start_fleet(name: &str) -> Fleet {
    let mut fleet = Fleet::new(name);
    fleet.declare_clusters(["good", "one", "two", "three"]);
    fleet.write_web(1);
    fleet.commit();
    let limits = format!("ulimit -n {MAX_OPEN_FILES} && ulimit -d 600000 && exec \"$0\" \"$@\"");
    let mut hub = muster_sandbox::create_isolated_command("sh");
    hub.args(["-c", &limits, env!("CARGO_BIN_EXE_muster"), "hub", "--listen"]);
    hub.arg(format!("127.0.0.1:{}", fleet.hub_port)).envs([("TOKIO_WORKER_THREADS", "2"), ("RAYON_NUM_THREADS", "2")]);
    hub.arg("--repo").arg(fleet.repository.path()).arg("--state").arg(fleet.get_state_directory());
    let hub = Process::spawn(&mut hub, fleet.directory.join("hub.log")).unwrap();
    hub.wait_until(async || fleet.read_config().is_ok() && fleet.get_leader_status().await.is_some()).await.unwrap();
    fleet.hub = Some(hub);
    fleet.add_agent("good", &clusters::get_shared(0).await.kubeconfig()).await;
    fleet.start_agent("good");
    fleet.wait_until_synced().await;
    fleet
}

/// Asserts that a commit reaches the good member, a new connection is served, and nothing has crashed.
async fn assert_fleet_works(fleet: &Fleet, replicas: u32) {
    fleet.write_web(replicas);
    fleet.commit();
    fleet.wait_until_synced().await;
    let log = fleet.hub.as_ref().unwrap().read_log();
    assert!(!log.contains("panicked") && !log.contains("ERROR"), "{log}");
}

/// Builds a report in which every number and timestamp is at a limit of its range.
fn build_extreme_report(fleet: &Fleet, digest: &Value, count: u32, time: Timestamp) -> Value {
    let key = format!("apps/Deployment/{}/web", fleet.name);
    let drift = json!([{"path": "~\u{0}", "want": [[]], "have": "\u{1b}[2J", "by": "é".repeat(300), "at": time}]);
    let hold = json!({"id": "", "reason": "protected", "commit": "é", "since": time, "takesAlong": ["/x//é"]});
    let replicas = json!({"desired": count, "ready": u32::MAX, "unschedulable": count});
    let status = json!({"key": key, "sync": "?", "health": "?", "replicas": replicas, "drift": drift, "hold": hold});
    let amounts = json!({"cpu": u64::MAX, "memory": u64::MAX, "pods": u64::from(count) << 32});
    let nodes = vec![json!({"free": amounts, "allocatable": {"cpu": count}}); 3];
    let states = ["objects", "syncing", "drifted", "held", "paused", "failed", "progressing", "degraded", "unknown"];
    json!({
        "serial": u64::MAX,
        "digest": digest,
        "appliedCommit": "aéééééééééé",
        "counts": Value::from_iter(states.map(|state| (state, if state == "syncing" { count } else { u32::MAX }))),
        "changed": [status],
        "events": [{"at": time, "key": key, "what": "repaired", "fields": drift}, {"at": time, "key": "/x/\u{0}/x", "what": "?"}],
        "facts": {"kubeVersion": "v".repeat(1 << 20), "capacity": {"nodes": nodes}},
    })
}

#[tokio::test]
async fn invalid_and_oversized_reports_affect_no_other_member() {
    let fleet = start_fleet("abuse-reports").await;
    let split = "{resources: [{name: shared}], weighBy: cluster.free.cpu}";
    let split = format!("{{apiVersion: muster.dev/v1alpha1, kind: Split, metadata: {{name: x}}, spec: {split}}}\n");
    fleet.write_file("shared.yaml", split + &format_deployment(&fleet.name, "shared", 4, "web:1"));
    assert_fleet_works(&fleet, 2).await;
    let (one, two, three) = tokio::join!(
        AbusiveAgent::join(&fleet, "one"),
        AbusiveAgent::join(&fleet, "two"),
        AbusiveAgent::join(&fleet, "three")
    );

    for invalid_body in
        ["", "null", "{\"serial\": -1}", "{\"changed\": [{\"key\": \"/\"}]}", "\u{0}", &"[".repeat(10_000)]
    {
        for encoding in ["", wire::ZSTD] {
            let request = one.post(wire::REPORT).header("content-encoding", encoding).body(invalid_body.to_owned());
            assert_eq!(request.send().await.unwrap().status(), StatusCode::BAD_REQUEST, "{invalid_body:.20}");
        }
    }
    for (member, count, time) in [(&one, u32::MAX, Timestamp::MAX), (&two, 0, Timestamp::MIN)] {
        let update: Value = serde_json::from_str(&member.send(wire::FETCH, &FetchRequest::default()).await.1).unwrap();
        let header: Value = serde_json::from_str(update["signed"]["statement"].as_str().unwrap()).unwrap();
        let (status, text) =
            member.send(wire::REPORT, &build_extreme_report(&fleet, &header["digest"], count, time)).await;
        assert_eq!(status, 200, "{text}");
    }
    assert_fleet_works(&fleet, 3).await;
    let workload = format!("/workload?object=apps/Deployment/{}/web", fleet.name);
    for page in ["/", "/clusters/one", "/clusters/two", "/drift", "/workloads", &workload, "/activity", "/approvals"] {
        assert!(fleet.get_page(page).await.len() < 200_000, "{page}");
    }
    for command in ["status", "drift", "history", "approve"] {
        let output = fleet.run_successfully(command).await;
        assert!(output.len() < 20_000 && !output.contains('\u{1b}'), "{command}");
    }

    let build_padded_message = |bytes: usize| json!({"x": "x".repeat(bytes - r#"{"x":""}"#.len())});
    assert_eq!(one.send(wire::REPORT, &build_padded_message(wire::MAX_REQUEST_BYTES)).await.0, 200);
    one.assert_too_large(wire::REPORT, &build_padded_message(wire::MAX_REQUEST_BYTES + 1), "limit of 8 MiB").await;
    one.assert_too_large(wire::FETCH, &build_padded_message((2 << 20) + 1), "limit of 2 MiB").await;
    for path in [wire::RENEW, wire::JOIN] {
        one.assert_too_large(path, &build_padded_message((16 << 10) + 1), "limit of 16 KiB").await;
    }
    // A few KiB compressed and 7 MiB of JSON, but more than the hub's memory limit once parsed.
    let maps = format!(r#"{{"changed":[{{"key":"/x//x","status":[{}0]}}]}}"#, r#"{"":0},"#.repeat(1 << 20));
    one.assert_too_large(wire::REPORT, &serde_json::value::RawValue::from_string(maps).unwrap(), "limit of 64 MiB")
        .await;
    let endless = Body::wrap_stream(stream::repeat(Ok::<_, Infallible>(vec![b' '; 1 << 16])));
    assert_eq!(two.post(wire::REPORT).body(endless).send().await.unwrap().status(), StatusCode::PAYLOAD_TOO_LARGE);

    // Each event has 10 KiB, and so counts as 11 of the 2,000 history entries that a member may add per minute.
    let field =
        FieldDrift { path: "/x".into(), desired: "x".repeat(10 << 10).into(), live: 0.into(), by: None, at: None };
    let key = ObjectKey::for_namespace("flood");
    let events = vec![Event { at: Timestamp::now(), key, reason: EventReason::Repaired, fields: vec![field] }; 400];
    assert_eq!(three.send(wire::REPORT, &Report { events, ..Report::default() }).await.0, 200);
    let query = api::Filter { cluster: Some("three".into()), limit: Some(1000), ..Default::default() };
    let history: api::Page<api::HistoryEvent> = fleet.create_admin_client().get(api::HISTORY, &query).await.unwrap();
    assert_eq!(history.items.iter().filter(|record| record.topic == api::Topic::Drift).count(), 2000 / 11);
    assert_fleet_works(&fleet, 4).await;
}

#[tokio::test]
async fn slow_requests_and_idle_connections_affect_no_other_member() {
    const MAX_CONCURRENT_REQUESTS: usize = 8;
    let fleet = start_fleet("abuse-connections").await;
    let (one, two, three) = tokio::join!(
        AbusiveAgent::join(&fleet, "one"),
        AbusiveAgent::join(&fleet, "two"),
        AbusiveAgent::join(&fleet, "three")
    );

    // Reports with an endless body of one space per second: all but `MAX_CONCURRENT_REQUESTS` are rejected.
    let send_slow_report = || {
        let space = |()| tokio::time::sleep(Duration::from_secs(1)).map(|()| Ok::<_, Infallible>(" "));
        one.post(wire::REPORT).body(Body::wrap_stream(stream::repeat(()).then(space))).send()
    };
    let mut slow = stream::iter((0..50).map(|_| tokio::spawn(send_slow_report()))).buffer_unordered(50);
    let statuses: Vec<_> = slow
        .by_ref()
        .take(50 - MAX_CONCURRENT_REQUESTS)
        .map(|result| result.unwrap().unwrap().status())
        .collect()
        .await;
    assert_eq!(statuses, [StatusCode::TOO_MANY_REQUESTS; 50 - MAX_CONCURRENT_REQUESTS]);

    // Fetches whose responses are never read.
    let stalled_client = two.with_client(|client| client.http2_initial_stream_window_size(1));
    let unread = join_all((0..50).map(|_| stalled_client.post(wire::FETCH).body("{}").send())).await;
    assert_eq!(
        unread.iter().filter(|response| response.as_ref().unwrap().status().is_success()).count(),
        MAX_CONCURRENT_REQUESTS
    );
    assert_eq!(two.post(wire::FETCH).body("{}").send().await.unwrap().status(), StatusCode::TOO_MANY_REQUESTS);

    // More connections than the hub's file limit, each used once and then kept open.
    let mut open_clients = Vec::new();
    for _ in 0..MAX_OPEN_FILES + 20 {
        let client_member = three.with_client(|client| client.pool_idle_timeout(None).timeout(Duration::from_secs(60)));
        assert_eq!(client_member.send(wire::REPORT, &Report::default()).await.0, 200);
        open_clients.push(client_member);
    }
    assert_fleet_works(&fleet, 2).await;
    let log = fleet.agents["good"].process.as_ref().unwrap().read_log();
    assert!(!log.contains("cannot reach the hub"), "{log}");

    // A member's permits are released when it drops its requests.
    drop(unread);
    assert_eq!(two.send(wire::FETCH, &FetchRequest::default()).await.0, 200);
}
