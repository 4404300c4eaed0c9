//! The agent's side of the protocol, against a mock hub that records every report and can send invalid bundles.

use std::sync::Arc;

use axum::{Json, Router, body::Bytes, extract::State, http::HeaderMap, routing::post};
use ed25519_dalek::SigningKey;
use muster_object::{BundleItem, Digest, ObjectKey};
use muster_protocol::{
    agent::{
        bundle::{BundleUpdate, FetchRequest},
        directives::{AgentDirectives, Attachments},
        join,
        join::{Token, TrustAnchors},
        report::{Replicas, Report, ReportResponse},
        signing::BundleHeader,
    },
    wire,
};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{api_proxy::ProxyAction, member::Member, objects::*, wait_until_ok};

const KEY: [u8; 32] = [1; 32];

#[derive(Default)]
struct MockHub {
    update: watch::Sender<Option<BundleUpdate>>,
    reports: watch::Sender<Vec<Report>>,
}

fn decode_body<T: serde::de::DeserializeOwned>(headers: &HeaderMap, body: &[u8]) -> T {
    wire::decode(body, headers.contains_key("content-encoding"), wire::MAX_REQUEST_BYTES).unwrap()
}

impl MockHub {
    /// Starts a mock hub, and configures the member's agent to use it.
    async fn start_for_member(member: &mut Member) -> Arc<Self> {
        let fetch = async |State(hub): State<Arc<Self>>, headers: HeaderMap, body: Bytes| {
            let current_header = decode_body::<FetchRequest>(&headers, &body).current_header;
            let mut updates = hub.update.subscribe();
            Json(
                updates
                    .wait_for(|update| update.as_ref().map(|update| &update.signed) != current_header.as_ref())
                    .await
                    .unwrap()
                    .clone(),
            )
        };
        let report = async |State(hub): State<Arc<Self>>, headers: HeaderMap, body: Bytes| {
            hub.reports.send_modify(|reports| reports.push(decode_body(&headers, &body)));
            Json(ReportResponse::default())
        };
        let join_route = post(async || Json(join::JoinResponse { credential: "credential".into() }));
        let routes = Router::new()
            .route(wire::JOIN, join_route)
            .route(wire::FETCH, post(fetch))
            .route(wire::REPORT, post(report));
        let hub = Arc::<Self>::default();
        let (url, certificate, serve) = super::prepare_https_server();
        serve(routes.with_state(hub.clone())).await;
        let trust = TrustAnchors { key: (&SigningKey::from_bytes(&KEY)).into(), ca: Some(certificate) };
        let token = Token { cluster: "a".into(), secret: "secret".into(), trust };
        std::fs::write(member.fleet.directory.join("a.token"), token.to_string()).unwrap();
        member.get_agent_settings().hub_url = url;
        hub
    }

    /// Waits for a report for which `find` returns a value, and returns that.
    async fn wait_for_report<T: std::fmt::Debug>(&self, description: &str, find: impl Fn(&Report) -> Option<T>) -> T {
        wait_until_ok(description, async || self.reports.borrow().iter().rev().find_map(&find).ok_or("no such report"))
            .await
    }
}

fn build_update(
    key: [u8; 32],
    cluster: &str,
    sequence: u64,
    object: &Value,
    directives: AgentDirectives,
) -> Option<BundleUpdate> {
    let put = vec![Arc::new(BundleItem::new(ObjectKey::from_manifest(object).unwrap(), object, &Default::default()))];
    let attachments = serde_json::value::to_raw_value(&Attachments { directives, ..Default::default() }).unwrap();
    let profile = Digest::default();
    let commit = sequence.to_string();
    let digest =
        muster_protocol::agent::items::BundleItems::default().with_changes(&[], put.clone()).compute_digest(profile);
    let header = BundleHeader {
        cluster: cluster.into(),
        sequence,
        commit,
        digest,
        attachments: Digest::hash_bytes(attachments.get()),
    };
    Some(BundleUpdate {
        signed: header.sign(&SigningKey::from_bytes(&key)),
        base: None,
        profile,
        put,
        remove: Vec::new(),
        attachments,
    })
}

#[tokio::test]
async fn reports_carry_version_capacity_replicas_status_and_an_outage() {
    let mut member = Member::prepare("reports", &[], &[]).await;
    let hub = MockHub::start_for_member(&mut member).await;
    let proxy = member.start_api_proxy().await;
    // Dedicated nodes, with a resource that no other test requests. Each fits one pod, with one slot left over.
    let size = json!({"pods": 10, "example.com/slot": 3});
    for name in ["slots-1", "slots-2"] {
        let taints = json!([{"key": "slots", "effect": "NoSchedule"}]);
        let status =
            json!({"allocatable": size, "capacity": size, "conditions": [{"type": "Ready", "status": "True"}]});
        member.create(&build_object("v1", "Node", name, json!({"spec": {"taints": taints}, "status": status}))).await;
    }
    let web = build_deployment("web")
        .with_replicas(5)
        .with_container(json!({"resources": {"limits": {"example.com/slot": 2}}}));
    let web =
        member.with_test_namespace(&web.with_pod(json!({"tolerations": [{"key": "slots", "operator": "Exists"}]})));
    let directives =
        AgentDirectives { status_keys: [ObjectKey::from_manifest(&web).unwrap()].into(), ..Default::default() };
    hub.update.send_replace(build_update(KEY, "a", 1, &web, directives));
    member.start_agent();

    let expected_replicas = Some(Replicas { desired: 5, ready: 2, unschedulable: 3, autoscaled: false });
    let listed = hub
        .wait_for_report("the replicas", |report| {
            report.changed.iter().find(|status| status.replicas == expected_replicas).cloned()
        })
        .await;
    assert_eq!(listed.status.unwrap()["readyReplicas"], 2);
    let cluster_info = hub.wait_for_report("the free capacity", |report| {
        report.cluster_info.clone().filter(|cluster_info| {
            cluster_info
                .capacity
                .as_ref()
                .is_some_and(|capacity| capacity.sum_free().get("example.com/slot") == Some(&2))
        })
    });
    let cluster_info = cluster_info.await;
    assert_eq!(cluster_info.capacity.unwrap().sum_allocatable()["example.com/slot"], 6);
    assert_eq!(cluster_info.kube_version, member.client.apiserver_version().await.unwrap().git_version);
    member.run_kubectl("delete node slots-1 slots-2").await;

    proxy.set_rule(|_| ProxyAction::Fail(axum::http::StatusCode::UNAUTHORIZED));
    assert!(hub.wait_for_report("the outage", |report| report.api_server_error.clone()).await.contains("401"));
    proxy.set_rule(|_| ProxyAction::Forward);
    hub.reports.send_replace(Vec::new());
    hub.wait_for_report("the recovery", |report| report.api_server_error.is_none().then_some(())).await;
}

#[tokio::test]
async fn a_forged_an_older_and_another_clusters_bundle_change_nothing() {
    let mut member = Member::prepare("forged", &[], &[]).await;
    let hub = MockHub::start_for_member(&mut member).await;
    let coloured = |colour| {
        member.with_test_namespace(&build_config_map("settings").with_patch(json!({"data": {"colour": colour}})))
    };
    let [green, red, blue] = ["green", "red", "blue"].map(coloured);
    hub.update.send_replace(build_update(KEY, "a", 5, &green, AgentDirectives::default()));
    member.start_agent();
    hub.wait_for_report("the first bundle", |report| report.applied_commit.clone()).await;
    // The sequence must hold across a restart too.
    member.start_agent();
    for (key, cluster, sequence, expected_error) in
        [(KEY, "a", 4, "is not newer"), ([2; 32], "a", 6, "signature"), (KEY, "b", 6, "is for cluster")]
    {
        hub.update.send_replace(build_update(key, cluster, sequence, &red, AgentDirectives::default()));
        member.wait_for_agent_log(expected_error).await;
    }
    hub.update.send_replace(build_update(KEY, "a", 6, &blue, AgentDirectives::default()));
    member.wait_for_field(&blue, "/data/colour", "blue").await;
    assert_eq!(member.list_writes().len(), 2);
}

#[tokio::test]
async fn an_invalid_token_makes_the_agent_exit_with_the_reason() {
    let mut member = Member::prepare("bad-token", &[], &[]).await;
    let file = member.fleet.directory.join("a.token");
    let valid_token = std::fs::read_to_string(&file).unwrap();
    let unknown = Token { secret: "guessed".into(), ..valid_token.parse().unwrap() }.to_string();
    for (token, reason) in
        [(&valid_token[..valid_token.len() / 2], "incomplete or malformed"), (&unknown, "cannot join")]
    {
        std::fs::write(&file, token).unwrap();
        member.start_agent();
        assert_eq!(
            wait_until_ok("the agent to exit", async || member.get_agent_process().exit_status().ok_or("running"))
                .await
                .code(),
            Some(2)
        );
        assert!(member.get_agent_process().read_log().contains(reason), "{}", member.get_agent_process().read_log());
    }
    std::fs::write(&file, format!("\u{feff}{}\r\n", valid_token.trim())).unwrap();
    member.start_agent();
    member.commit_and_sync(&[build_config_map("settings")]).await;
}
