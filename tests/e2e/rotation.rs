//! Rotation of credentials, keys and CAs, without any cluster joining again.

use muster_protocol::{
    agent::{
        bundle::FetchRequest,
        join::{AgentCredentials, Token},
        report::Report,
    },
    client::Client,
};

use crate::support::{
    Fleet, Kubectl, clusters, expect_exit_code, reporter::start_hub_with_clusters, wait_until, wait_until_equal,
};

#[tokio::test]
async fn the_key_and_ca_rotate_also_for_an_offline_cluster() {
    let mut fleet = Fleet::new("rotation");
    let east = clusters::get_shared(0).await;
    let west = clusters::get_shared(1).await;
    fleet.write_web(1);
    fleet.start(&[("east", east), ("west", west)]).await;
    fleet.wait_until_synced().await;
    let before = fleet.read_config().unwrap();
    let state = format!("--state {}", fleet.get_state_directory().display());
    fleet.kill_agent("west");
    fleet.run_successfully(&format!("keys rotate {state}")).await;
    let get_key_status = async |fleet: &Fleet| fleet.run_json("keys status").await;
    wait_until(
        "east to renew",
        async || get_key_status(&fleet).await,
        |status| status["older"] == 1 && status["behind"] == serde_json::json!(["west"]),
    )
    .await;
    assert!(expect_exit_code(fleet.run_command(&format!("keys retire {state}")).await, 1).contains("west"));

    fleet.start_agent("west");
    wait_until_equal(
        "the retirement",
        async || fleet.run_command(&format!("keys retire {state}")).await.status.success(),
        true,
    )
    .await;
    wait_until_equal(
        "admin.yaml",
        async || fleet.read_config().unwrap().ca.unwrap().contains(before.ca.as_ref().unwrap()),
        false,
    )
    .await;
    wait_until_equal(
        "the clusters with an old key",
        async || get_key_status(&fleet).await["behind"].clone(),
        serde_json::json!([]),
    )
    .await;
    let outdated = Client::new(&before.hub, before.ca.as_deref(), Some(&before.token)).unwrap();
    assert!(outdated.get::<serde_json::Value>(muster_protocol::api::STATUS, &()).await.is_err());

    // The cached bundle may still have the old key's signature.
    fleet.hub = None;
    fleet.kill_agent("east");
    east.run_kubectl("-n rotation scale deployment web --replicas 4").await;
    fleet.start_agent("east");
    wait_until_equal("the repair", async || east.get_replicas("rotation", "web").await, Some((1, 1))).await;
    fleet.write_web(2);
    fleet.commit();
    fleet.start_hub().await;
    fleet.wait_until_synced().await;
    let history = fleet.run_json("history").await;
    assert_eq!(history.as_array().unwrap().iter().filter(|entry| entry["reason"] == "ClusterJoined").count(), 2);
}

#[tokio::test]
async fn an_agent_renews_its_credential_and_one_that_is_not_renewed_expires() {
    let mut fleet = Fleet::new("renewal");
    let east = clusters::get_shared(0).await;
    fleet.set_hub_flag("credential-lifetime", "40s");
    fleet.write_web(1);
    fleet.start(&[("east", east)]).await;
    fleet.wait_until_synced().await;
    let get_credential =
        async || east.get_object("Secret", "renewal-east-agent", "muster-credential").await["data"].clone();
    let first = get_credential().await;
    wait_until("a new credential", get_credential, |current| *current != first).await;
    fleet.write_web(2);
    fleet.commit();
    fleet.wait_until_synced().await;

    let token: Token = fleet.run_successfully("token create west").await.parse().unwrap();
    let west = Client::join(&fleet.get_hub_url(), &token, "west", "one").await.unwrap();
    fleet.set_hub_flag("credential-lifetime", "1ms");
    fleet.start_hub().await;
    let result = Client::for_member(&fleet.get_hub_url(), &west, "west").unwrap().fetch(&FetchRequest::default()).await;
    assert!(result.unwrap_err().to_string().contains("--credential-lifetime"));
}

#[tokio::test]
async fn a_credential_with_two_holders_is_revoked_for_both() {
    let mut fleet = start_hub_with_clusters("two-holders", &["east"], &[]).await;
    let token: Token = fleet.run_successfully("token create east").await.parse().unwrap();
    let url = fleet.get_hub_url();
    let client = |credentials: &AgentCredentials| Client::for_member(&url, credentials, "east").unwrap();
    let can_fetch =
        async |credentials: &AgentCredentials| client(credentials).fetch(&FetchRequest::default()).await.is_ok();
    let first = Client::join(&url, &token, "east", "one").await.unwrap();
    // A renewal whose response was lost does not invalidate the credential.
    client(&first).renew(&first).await.unwrap();
    assert!(can_fetch(&first).await);
    let second = client(&first).renew(&first).await.unwrap();
    assert_eq!([can_fetch(&second).await, can_fetch(&first).await, can_fetch(&second).await], [true, false, true]);

    fleet.start_hub().await;
    assert!(client(&first).renew(&first).await.is_err());
    wait_until_equal("the revocation", async || [can_fetch(&first).await, can_fetch(&second).await], [false; 2]).await;
    let get_message = async || fleet.get_status().await.clusters[0].message.clone().unwrap_or_default();
    wait_until("the revocation's message", get_message, |message| message.starts_with("two agents were using")).await;
}

#[tokio::test]
async fn an_open_poll_gets_no_update_after_its_credential_is_revoked() {
    let fleet = start_hub_with_clusters("revoked-poll", &["east"], &[]).await;
    let token: Token = fleet.run_successfully("token create east").await.parse().unwrap();
    let credentials = Client::join(&fleet.get_hub_url(), &token, "east", "one").await.unwrap();
    let client = Client::for_member(&fleet.get_hub_url(), &credentials, "east").unwrap();
    let update = client.fetch(&FetchRequest::default()).await.unwrap().unwrap();
    let bundle = muster_protocol::agent::bundle::Bundle::accept(None, update, "east", &credentials.trust.key).unwrap();
    let next = bundle.build_next_fetch();
    let revoke = async {
        let request = muster_protocol::api::ClusterRequest { cluster: "east".into() };
        fleet.create_admin_client().post::<()>(muster_protocol::api::UNJOIN, &request).await.unwrap();
        fleet.write_web(1);
        fleet.wait_until_published(&fleet.commit()).await;
    };
    let (poll_result, ()) = tokio::join!(client.fetch(&next), revoke);
    assert!(!matches!(poll_result, Ok(Some(_))));
    assert!(client.report(&Report::default()).await.unwrap_err().is_denied());
}
