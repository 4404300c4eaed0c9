//! An outage of a notification receiver.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, Ordering},
};

use axum::{Json, extract::Path, http::StatusCode, routing::post};
use serde_json::Value;

use crate::support::{reporter::start_hub_with_clusters, wait_until_equal};

#[tokio::test]
async fn a_rejected_notification_is_delivered_after_a_restart_and_only_to_the_receiver_that_lacks_it() {
    let failing_status = Arc::new(AtomicU16::new(404));
    let accepted = Arc::new(Mutex::new(Vec::new()));
    let receive = {
        let failing_status = failing_status.clone();
        let accepted = accepted.clone();
        async move |Path(receiver): Path<String>, Json(body): Json<Value>| {
            let status = if receiver == "failing" { failing_status.load(Ordering::Relaxed) } else { 200 };
            if status == 200 {
                accepted.lock().unwrap().push((receiver, body["resolved"] == true));
            }
            StatusCode::from_u16(status).unwrap()
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/{receiver}", post(receive))).into_future());
    let [failing, working] = ["failing", "working"].map(|name| format!("--notify-webhook=http://{address}/{name}"));
    let flags = [&failing, &working, "--notify-delay=200ms", "--notify-about=refusal"];
    let mut fleet = start_hub_with_clusters("outbox", &["east"], &flags).await;
    let wait_for_messages = async |receiver: &str, expected_resolved: &[bool]| {
        let list_messages = async || -> Vec<bool> {
            accepted
                .lock()
                .unwrap()
                .iter()
                .filter(|(name, _)| name == receiver)
                .map(|(_, resolved)| *resolved)
                .collect()
        };
        wait_until_equal(receiver, list_messages, expected_resolved).await;
    };

    fleet.write_file("bad.yaml", "kind: [");
    fleet.commit();
    wait_for_messages("working", &[false]).await;
    fleet.remove_file("bad.yaml");
    fleet.commit();
    wait_for_messages("working", &[false, true]).await;
    fleet.hub = None;
    failing_status.store(200, Ordering::Relaxed);
    fleet.start_hub().await;
    wait_for_messages("failing", &[false, true]).await;
    // The second message may be repeated, since the hub was killed as it arrived.
    let repeated_count =
        accepted.lock().unwrap().iter().filter(|message| **message == ("working".into(), false)).count();
    assert_eq!(repeated_count, 1);
}
