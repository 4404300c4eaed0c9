//! Webhooks, commit statuses and GitHub App credentials.

use std::sync::{Arc, Mutex};

use axum::{
    Json, Router,
    http::{HeaderMap, Uri},
};
use muster_protocol::wire::decode_base64;
use reqwest::Method;
use serde_json::{Value, json};
use tokio::process::Command;

use super::gitea::Gitea;
use crate::support::{Fleet, clusters, get_stdout, wait_until, wait_until_equal};

#[tokio::test]
async fn a_webhook_triggers_a_fetch_and_the_commit_status_is_reported() {
    let mut fleet = Fleet::new("webhook");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let first = gitea.scale_and_push(&fleet, 1).await;
    fleet.set_hub_flag("poll", "1h");
    fleet.set_hub_flag("git-status", "gitea");
    fleet.set_hub_flag("webhook-secret-file", fleet.write_temporary_file("secret", "shared\n"));
    fleet.start_hub().await;
    let config =
        json!({"url": format!("{}/v1/webhook", fleet.get_hub_url()), "content_type": "json", "secret": "shared"});
    let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
    gitea.call_api(Method::POST, "repos/ops/webhook/hooks", hook).await;
    let get_status = async |commit: &str| {
        gitea.call_api(Method::GET, &format!("repos/ops/webhook/commits/{commit}/status"), json!({})).await["statuses"]
            [0]
        .clone()
    };
    wait_until_equal("the first commit", async || get_status(&first).await["status"].clone(), "pending").await;

    let second = gitea.scale_and_push(&fleet, 2).await;
    fleet.wait_until_published(&second).await;
    fleet.add_agent("east", &clusters::get_shared(0).await.kubeconfig()).await;
    fleet.start_agent("east");
    wait_until_equal("the second commit", async || get_status(&second).await["status"].clone(), "success").await;
    assert!(get_status(&first).await["description"].as_str().unwrap().starts_with("Superseded"));

    fleet.write_file("large.yaml", "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 9\n");
    let third = gitea.scale_and_push(&fleet, 3).await;
    let failed_status = wait_until(
        "the third commit",
        async || get_status(&third).await,
        |commit_status| commit_status["status"] == "failure",
    )
    .await;
    assert!(failed_status["description"].as_str().unwrap().contains("large.yaml"), "{failed_status}");
    assert_eq!(fleet.wait_for_hub_error("LFS pointer").await, Some(second));
}

/// The path, bearer and body of each request.
type Calls = Arc<Mutex<Vec<(String, String, Value)>>>;

/// Starts a mock API that responds to every request with an installation's id and token.
async fn start_mock_api(fleet: &mut Fleet, token: &'static str) -> Calls {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let calls = Calls::default();
    fleet.set_hub_flag("git-api-url", format!("http://{}", listener.local_addr().unwrap()));
    let recorded_calls = calls.clone();
    let handle_request = move |uri: Uri, headers: HeaderMap, body: String| async move {
        let bearer = headers["authorization"].to_str().unwrap().strip_prefix("Bearer ").unwrap().to_owned();
        recorded_calls.lock().unwrap().push((
            uri.path().into(),
            bearer,
            serde_json::from_str(&body).unwrap_or_default(),
        ));
        Json(json!({"id": 7, "token": token}))
    };
    tokio::spawn(axum::serve(listener, Router::new().fallback(handle_request)).into_future());
    calls
}

#[tokio::test]
async fn a_github_app_exchanges_its_key_for_a_token_and_each_host_gets_statuses_in_its_format() {
    let mut fleet = Fleet::new("app");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let calls = start_mock_api(&mut fleet, &gitea.token).await;
    let commit = gitea.scale_and_push(&fleet, 1).await;
    let call = async |path: &str| {
        let find = async || calls.lock().unwrap().iter().find(|call| call.0 == path).cloned();
        wait_until(path, find, Option::is_some).await.unwrap()
    };
    fleet.set_hub_flag("git-status", "gitlab");
    fleet.start_hub().await;
    let (_, bearer, body) = call(&format!("/projects/ops%2Fapp/statuses/{commit}")).await;
    assert_eq!((&bearer, &body["state"]), (&gitea.token, &json!("running")));

    let directory = fleet.directory.clone();
    let openssl = async |arguments: &str| {
        get_stdout(Command::new("openssl").current_dir(&directory).args(arguments.split(' '))).await
    };
    // GitHub issues keys in PKCS #1 format.
    openssl("genrsa -traditional -out app.pem 2048").await;
    fleet.hub_flags.retain(|flag| !flag.contains("token-file"));
    fleet.set_hub_flag("github-app-id", "123");
    fleet.set_hub_flag("github-app-key-file", directory.join("app.pem"));
    fleet.set_hub_flag("git-status", "github");
    fleet.start_hub().await;
    let second = gitea.scale_and_push(&fleet, 2).await;
    let (_, bearer, body) = call(&format!("/repos/ops/app/statuses/{second}")).await;
    assert_eq!((&bearer, &body["state"], &body["context"]), (&gitea.token, &json!("pending"), &json!("muster")));

    call("/repos/ops/app/installation").await;
    let (_, jwt, body) = call("/app/installations/7/access_tokens").await;
    assert_eq!(body, json!({"repositories": ["app"]}));
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    let claims: Value = serde_json::from_slice(&decode_base64(signed.split_once('.').unwrap().1).unwrap()).unwrap();
    assert_eq!(claims["iss"], "123");
    fleet.write_temporary_file("signed", signed);
    fleet.write_temporary_file("signature", decode_base64(signature).unwrap());
    openssl("dgst -sha256 -prverify app.pem -signature signature signed").await;
    assert_eq!(calls.lock().unwrap().iter().filter(|call| call.0.ends_with("access_tokens")).count(), 1);
}
