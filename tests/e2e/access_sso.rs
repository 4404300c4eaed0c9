//! Single sign-on, against a mock OIDC provider whose ID tokens the test supplies.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use axum::{
    Form, Json,
    routing::{get, post},
};
use ed25519_dalek::{Signer, SigningKey};
use muster_protocol::{Timestamp, wire::encode_base64};
use reqwest::{StatusCode, header};
use serde_json::{Value, json};

use crate::{
    access::{create_http_client, get_cookie},
    support::reporter::start_hub_with_clusters,
};

const KEY: [u8; 32] = [7; 32];

/// Starts the provider. Returns its issuer URL, and the cell that holds the next ID token.
async fn start_mock_provider() -> (String, Arc<Mutex<String>>) {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let issuer = format!("http://{}", listener.local_addr().unwrap());
    let next_token = Arc::<Mutex<String>>::default();
    let discovery_document = Json(json!({
        "issuer": issuer, "authorization_endpoint": format!("{issuer}/authorize"), "token_endpoint": format!("{issuer}/token"),
        "jwks_uri": format!("{issuer}/keys"), "response_types_supported": ["code"], "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["EdDSA"],
    }));
    let public = encode_base64(SigningKey::from_bytes(&KEY).verifying_key());
    let keys = Json(json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "use": "sig", "x": public}]}));
    let token = next_token.clone();
    let exchange = async move |Form(form): Form<HashMap<String, String>>| {
        assert!(form["code"] == "granted" && form["code_verifier"].len() >= 43);
        Json(json!({"access_token": "unused", "token_type": "Bearer", "id_token": *token.lock().unwrap()}))
    };
    let routes = axum::Router::new()
        .route("/.well-known/openid-configuration", get(discovery_document))
        .route("/keys", get(keys));
    tokio::spawn(axum::serve(listener, routes.route("/token", post(exchange))).into_future());
    (issuer, next_token)
}

#[tokio::test]
async fn groups_determine_the_role_and_only_a_valid_id_token_is_accepted() {
    let (issuer, next_token) = start_mock_provider().await;
    let roles = "staff=viewer;cn=shop,ou=teams=operator:shop";
    let mut fleet = start_hub_with_clusters(
        "sso",
        &["east"],
        &["--oidc-issuer", &issuer, "--oidc-client-id", "hub", "--oidc-role", roles],
    )
    .await;
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let attempt = async |changes: Value, key: [u8; 32], is_state_valid: bool| {
        let redirect = http.get(format!("{url}/sign-in/sso?next=/drift")).send().await.unwrap();
        let authorize_url: reqwest::Url = redirect.headers()[header::LOCATION].to_str().unwrap().parse().unwrap();
        let parameters: HashMap<_, _> = authorize_url.query_pairs().collect();
        assert_eq!(
            (&*parameters["code_challenge_method"], &*parameters["redirect_uri"]),
            ("S256", &*format!("{url}/sign-in/callback"))
        );
        let now = Timestamp::now().as_second();
        let mut claims = json!({
            "iss": issuer, "aud": "hub", "sub": "17", "iat": now, "exp": now + 300, "nonce": parameters["nonce"],
            "email": "oncall@example.com", "groups": ["staff", "cn=shop,ou=teams"],
        });
        json_patch::merge(&mut claims, &changes);
        let signed = format!("{}.{}", encode_base64(r#"{"alg":"EdDSA"}"#), encode_base64(claims.to_string()));
        let signature = SigningKey::from_bytes(&key).sign(signed.as_bytes());
        *next_token.lock().unwrap() = format!("{signed}.{}", encode_base64(signature.to_bytes()));
        let query = [("code", "granted"), ("state", if is_state_valid { &parameters["state"] } else { "another" })];
        let callback =
            http.get(format!("{url}/sign-in/callback")).query(&query).header(header::COOKIE, get_cookie(&redirect));
        callback.send().await.unwrap()
    };

    for (changes, key, is_state_valid, status) in [
        (json!({}), [8; 32], true, StatusCode::UNAUTHORIZED),
        (json!({}), KEY, false, StatusCode::UNAUTHORIZED),
        (json!({"nonce": "old"}), KEY, true, StatusCode::UNAUTHORIZED),
        (json!({"aud": "another"}), KEY, true, StatusCode::UNAUTHORIZED),
        (json!({"exp": 1000}), KEY, true, StatusCode::UNAUTHORIZED),
        (json!({"groups": ["guests"]}), KEY, true, StatusCode::FORBIDDEN),
        (json!({"groups": null}), KEY, true, StatusCode::FORBIDDEN),
    ] {
        let rejection = attempt(changes.clone(), key, is_state_valid).await;
        assert_eq!((rejection.status(), rejection.headers().get(header::SET_COOKIE)), (status, None), "{changes}");
    }
    let sign_in_response = attempt(json!({}), KEY, true).await;
    assert_eq!(sign_in_response.headers()[header::LOCATION], "/drift");
    let overview = async || http.get(&url).header(header::COOKIE, get_cookie(&sign_in_response)).send().await.unwrap();
    assert!(overview().await.text().await.unwrap().contains(r#"title="viewer+operator:shop">oncall@example.com<"#));

    *fleet.hub_flags.last_mut().unwrap() = "oncall@example.com=admin".into();
    fleet.set_hub_flag("oidc-groups-claim", "email");
    fleet.start_hub().await;
    let overview = create_http_client(&fleet)
        .get(&url)
        .header(header::COOKIE, get_cookie(&sign_in_response))
        .send()
        .await
        .unwrap();
    assert_eq!(overview.status(), StatusCode::SEE_OTHER, "a group that has lost its role is signed out");

    for (email_verified, expected) in [
        (json!(false), StatusCode::FORBIDDEN),
        (json!(null), StatusCode::FORBIDDEN),
        (json!(true), StatusCode::SEE_OTHER),
    ] {
        let response = attempt(json!({"email_verified": email_verified}), KEY, true).await;
        assert_eq!(response.status(), expected, "email_verified: {email_verified}");
    }
}
