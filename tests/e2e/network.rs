//! Certificates, an ingress, and limits.

use axum_server::{
    accept::Accept,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures::{StreamExt, stream};
use muster_protocol::{
    agent::{bundle::FetchRequest, join::Token},
    api,
    client::Client,
    wire,
};
use muster_sandbox::reserve_port;
use reqwest::StatusCode;
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Ca, Fleet, clusters, wait_until_equal};

fn set_certificate(fleet: &mut Fleet, [certificate, key]: [String; 2]) {
    fleet.set_hub_flag("tls-cert-file", fleet.write_temporary_file("tls.crt", certificate));
    fleet.set_hub_flag("tls-key-file", fleet.write_temporary_file("tls.key", key));
}

#[tokio::test]
async fn a_fleet_migrates_to_a_custom_certificate_which_is_reloaded_and_whose_name_is_verified() {
    let mut fleet = Fleet::new("certificate");
    let ca = Ca::new();
    fleet.write_web(1);
    fleet.start(&[("east", clusters::get_shared(0).await)]).await;
    fleet.wait_until_synced().await;
    let [_, stray_key] = ca.issue_certificate("stray");
    fleet.set_hub_flag(
        "tls-ca-file",
        fleet.write_temporary_file("ca.crt", format!("\u{feff}{}{stray_key}", ca.to_pem()).replace('\n', "\r\n")),
    );
    fleet.start_hub().await;
    assert!(!fleet.read_config().unwrap().ca.unwrap().contains("PRIVATE"));
    wait_until_equal(
        "east to have the new CA",
        async || fleet.run_json("keys status").await["behind"][0].is_null(),
        true,
    )
    .await;
    set_certificate(&mut fleet, ca.issue_certificate("127.0.0.1"));
    fleet.write_web(2);
    fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_synced().await;

    // An agent rejects CAs with which it could no longer verify the hub.
    fleet.write_temporary_file("ca.crt", Ca::new().to_pem());
    let agent = fleet.agents["east"].process.as_ref().unwrap();
    wait_until_equal("the renewal error", async || agent.read_log().contains("cannot renew the credential yet"), true)
        .await;
    fleet.write_temporary_file("ca.crt", ca.to_pem());
    fleet.wait_until_published(&fleet.commit()).await;
    fleet.wait_until_synced().await;

    let [certificate, key] = ca.issue_certificate("other.example.com");
    fleet.write_temporary_file("tls.crt", &certificate);
    wait_until_equal("the mismatch", async || fleet.hub.as_ref().unwrap().read_log().contains("does not fit"), true)
        .await;
    assert!(fleet.get_leader_status().await.is_some());
    set_certificate(&mut fleet, [certificate, key]);
    let get_error = async || {
        fleet.create_admin_client().get::<api::Status>(api::STATUS, &()).await.err().map(|error| error.to_string())
    };
    wait_until_equal(
        "the wrong name",
        async || get_error().await.is_some_and(|error| error.contains("not valid for name")),
        true,
    )
    .await;
}

#[tokio::test]
async fn agents_reach_a_hub_behind_an_ingress_that_terminates_tls() {
    muster_protocol::install_tls_provider();
    let mut fleet = Fleet::new("ingress");
    let ca = Ca::new();
    let backend_port = reserve_port();
    let [certificate, key] = ca.issue_certificate("127.0.0.1").map(String::into_bytes);
    let tls = RustlsAcceptor::new(RustlsConfig::from_pem(certificate, key).await.unwrap());
    let listener = TcpListener::bind(("127.0.0.1", fleet.hub_port)).await.unwrap();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let handshake = tls.accept(client, ());
            tokio::spawn(async move {
                let (mut client, _) = handshake.await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", backend_port)).await?)
                    .await
            });
        }
    });
    fleet.set_hub_flag("url", fleet.get_hub_url());
    fleet.set_hub_flag("tls-ca-file", fleet.write_temporary_file("ca.crt", ca.to_pem()));
    fleet.hub_flags.push("--plain-http".into());
    let ingress_port = std::mem::replace(&mut fleet.hub_port, backend_port);
    fleet.declare_clusters(["east"]);
    fleet.write_web(1);
    fleet.commit();
    fleet.start_hub().await;
    fleet.hub_port = ingress_port;
    fleet.add_agent("east", &clusters::get_shared(0).await.kubeconfig()).await;
    fleet.start_agent("east");
    fleet.wait_until_synced().await;
}

#[tokio::test]
async fn failures_from_an_address_are_throttled_and_its_members_are_not() {
    let mut fleet = Fleet::new("limits");
    let names: Vec<_> = (0..100).map(|number| format!("c{number}")).collect();
    fleet.declare_clusters(&names);
    let commit = fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_published(&commit).await;
    let ca = reqwest::Certificate::from_pem(fleet.read_config().unwrap().ca.unwrap().as_bytes()).unwrap();
    let anonymous_client = reqwest::Client::builder().tls_certs_only([ca]).build().unwrap();
    let post = |path: &str| anonymous_client.post(format!("{}{path}", fleet.get_hub_url()));

    let oversized_request =
        post(api::PAUSE).bearer_auth(fleet.read_config().unwrap().token).body(vec![b' '; wire::MAX_REQUEST_BYTES + 1]);
    assert_eq!(oversized_request.send().await.unwrap().status(), StatusCode::PAYLOAD_TOO_LARGE);
    for path in [wire::JOIN, wire::FETCH, api::PAUSE, "/sign-in", "/v1/webhook"] {
        let attempt = || post(path).bearer_auth("wrong").form(&[("token", "wrong")]).send();
        let statuses: Vec<_> =
            stream::repeat_with(attempt).take(150).buffered(50).map(|result| result.unwrap().status()).collect().await;
        assert!(statuses.iter().all(StatusCode::is_client_error), "{path}: {statuses:?}");
        assert!(statuses.contains(&StatusCode::TOO_MANY_REQUESTS), "{path}: {statuses:?}");
    }

    let admin = fleet.create_admin_client();
    let url = fleet.get_hub_url();
    let member = async |name: &String| {
        let request = api::NewJoinToken { cluster: name.clone(), lifetime_seconds: 600 };
        let token: Token =
            admin.post::<api::JoinToken>(api::JOIN_TOKENS, &request).await.unwrap().token.parse().unwrap();
        let member = Client::join(&url, &token, name, "one").await.unwrap();
        Client::for_member(&url, &member, name).unwrap().fetch(&FetchRequest::default()).await.unwrap().is_some()
    };
    assert!(stream::iter(&names).map(member).buffered(20).all(async |has_bundle| has_bundle).await);
}
