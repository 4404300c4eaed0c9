//! Authentication, sessions and authorization.

use std::process::Stdio;

use muster_protocol::agent::report::{Health, Hold, ObjectStatus, SyncState};
use reqwest::{StatusCode, header};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::{
    Fleet, create_muster_command,
    reporter::{MockAgent, build_drifted_status, start_hub_with_clusters},
};

/// Creates a client that follows no redirects and stores no cookies.
pub fn create_http_client(fleet: &Fleet) -> reqwest::Client {
    muster_protocol::install_tls_provider();
    let ca = reqwest::Certificate::from_pem(fleet.read_config().unwrap().ca.unwrap().as_bytes()).unwrap();
    reqwest::Client::builder().tls_certs_only([ca]).redirect(reqwest::redirect::Policy::none()).build().unwrap()
}

pub fn get_cookie(response: &reqwest::Response) -> String {
    response.headers()[header::SET_COOKIE].to_str().unwrap().split(';').next().unwrap().into()
}

#[tokio::test]
async fn a_link_signs_in_once_and_the_session_lasts_until_sign_out() {
    let mut fleet = start_hub_with_clusters("link", &["hidden-east"], &[]).await;
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let link = fleet.run_successfully("dashboard").await;
    assert_eq!(http.head(link.trim()).send().await.unwrap().status(), StatusCode::OK);
    let sign_in_response = http.get(link.trim()).send().await.unwrap();
    assert!(
        sign_in_response.headers()[header::SET_COOKIE].to_str().unwrap().contains("; HttpOnly; SameSite=Lax; Secure; ")
    );
    let cookie = get_cookie(&sign_in_response);
    assert_eq!(http.get(link.trim()).send().await.unwrap().status(), StatusCode::UNAUTHORIZED);

    fleet.start_hub().await;
    fleet.wait_until_synced().await;
    let http = create_http_client(&fleet);
    let get_overview = async || http.get(&url).header(header::COOKIE, &cookie).send().await.unwrap();
    assert!(get_overview().await.text().await.unwrap().contains("hidden-east"));

    let sign_out = || http.post(format!("{url}/sign-out")).header(header::COOKIE, &cookie);
    for cross_origin_request in [
        sign_out(),
        sign_out().header("origin", "https://example.com"),
        sign_out().header("sec-fetch-site", "same-site"),
    ] {
        assert_eq!(cross_origin_request.send().await.unwrap().status(), StatusCode::FORBIDDEN);
    }
    assert_eq!(get_overview().await.status(), StatusCode::OK);
    sign_out().header("origin", &url).send().await.unwrap();
    assert_eq!(get_overview().await.status(), StatusCode::SEE_OTHER);

    let log = fleet.hub.as_ref().unwrap().read_log();
    let secrets = [&fleet.read_config().unwrap().token, link.trim(), &cookie]
        .map(|text| text.rsplit('=').next().unwrap().to_owned());
    assert!(secrets.iter().all(|secret| !log.contains(secret)));
}

#[tokio::test]
async fn an_anonymous_user_sees_nothing_and_a_viewer_changes_nothing() {
    let fleet = start_hub_with_clusters("strangers", &["hidden-east"], &[]).await;
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let viewer = fleet.run_successfully("token issue wall").await;
    for page in [
        "/",
        "/clusters/hidden-east",
        "/drift",
        "/workloads",
        "/workload",
        "/apps",
        "/activity",
        "/approvals",
        "/act",
        "/changes",
        "/terminal",
    ] {
        let response = http.get(format!("{url}{page}")).send().await.unwrap();
        assert!(response.headers()[header::LOCATION].to_str().unwrap().starts_with("/sign-in"), "{page}");
        assert!(
            response.headers()[header::CONTENT_SECURITY_POLICY].to_str().unwrap().starts_with("default-src 'none'")
        );
    }
    let description: Value = http.get(format!("{url}/v1/openapi.json")).send().await.unwrap().json().await.unwrap();
    let text = description.to_string();
    for reference in text.split("\"$ref\":\"#").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(description.pointer(reference).is_some(), "{reference}");
    }
    let body = json!({"ids": [], "cluster": "hidden-east", "drained": true, "name": "x", "role": "admin", "lifetimeSeconds": 9});
    for (path, methods) in description["paths"].as_object().unwrap() {
        for (method, operation) in methods.as_object().unwrap() {
            let request = || http.request(method.to_uppercase().parse().unwrap(), format!("{url}{path}")).json(&body);
            let status = request().send().await.unwrap().status();
            assert!([401, 429].contains(&status.as_u16()), "{method} {path}: {status}");
            if !operation["description"].as_str().unwrap().contains("viewer") {
                assert_eq!(request().bearer_auth(viewer.trim()).send().await.unwrap().status(), 403, "{method} {path}");
            }
        }
    }
    for action in ["pause", "revert", "resume", "drain", "undrain"] {
        let form =
            http.post(format!("{url}/act")).header("origin", &url).form(&[("do", action), ("cluster", "hidden-east")]);
        assert_eq!(form.bearer_auth(viewer.trim()).send().await.unwrap().status(), 403, "{action}");
    }
}

#[tokio::test]
async fn an_operator_is_limited_to_their_namespaces_until_the_token_is_revoked() {
    let fleet = start_hub_with_clusters("roles", &["east"], &[]).await;
    let build_held_status = |namespace: &str| {
        let id = namespace.into();
        let commit = namespace.into();
        let since = muster_protocol::Timestamp::now();
        let hold = Some(Hold {
            id,
            commit,
            since,
            reason: muster_object::prune::HoldReason::Protected,
            cascaded_objects: vec![],
        });
        let key = muster_object::ObjectKey::new("", "PersistentVolumeClaim", namespace, "data");
        ObjectStatus { hold, ..ObjectStatus::new(key, SyncState::Held, Health::Healthy) }
    };
    let statuses = vec![
        build_drifted_status("shop", "a", "x"),
        build_drifted_status("bank", "b", "x"),
        build_held_status("shop"),
        build_held_status("bank"),
    ];
    MockAgent::join(&fleet, "east").await.report_objects(statuses).await;
    std::fs::write(fleet.directory.join("ca"), fleet.read_config().unwrap().ca.unwrap()).unwrap();
    let token = fleet.run_successfully("token issue shop-team --role operator:shop").await;
    std::fs::write(fleet.directory.join("token"), format!("\u{feff}{}\r\n", token.trim())).unwrap();
    let spawn_command = |config_directory: &str, arguments: &str| {
        let mut command = tokio::process::Command::from(create_muster_command());
        command
            .current_dir(&fleet.directory)
            .env("XDG_CONFIG_HOME", fleet.directory.join(config_directory))
            .kill_on_drop(true);
        command.args(arguments.split(' ')).stderr(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap()
    };
    let succeeds = async |config_directory: &str, arguments: &str| {
        spawn_command(config_directory, arguments).wait().await.unwrap().success()
    };
    let without_ca = spawn_command("first", &format!("login {} --token-file token", fleet.get_hub_url()));
    let stderr = crate::support::expect_exit_code(without_ca.wait_with_output().await.unwrap(), 2);
    assert!(stderr.contains("give the hub's CA with --ca-file"), "{stderr}");
    let login = format!("login {} --ca-file ca", fleet.get_hub_url());
    assert!(succeeds("first", &format!("{login} --token-file token")).await);
    for (arguments, allowed) in [
        ("revert east cm/a", true),
        ("revert east cm/b", false),
        ("revert east", false),
        ("drain east", false),
        ("approve --all -n bank", false),
        ("approve --all", true),
        ("token issue more --role admin", false),
        ("token create east", false),
    ] {
        assert_eq!(succeeds("first", arguments).await, allowed, "{arguments}");
    }
    let approvals = fleet.run_json("approve").await;
    assert_eq!((&approvals[0]["objects"][0]["namespace"], &approvals[1]), (&json!("bank"), &Value::Null));
    assert_eq!(fleet.run_json("history").await[0]["by"], "shop-team");

    // A browser session with that token confirms the login of a second terminal.
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let sign_in_response =
        http.post(format!("{url}/sign-in")).header("origin", &url).form(&[("token", &token)]).send().await.unwrap();
    let mut second = spawn_command("second", &login);
    let mut stderr_lines = BufReader::new(second.stderr.take().unwrap()).lines();
    let mut link = String::new();
    while !link.contains("/terminal") {
        link = stderr_lines.next_line().await.unwrap().unwrap();
    }
    http.post(link.trim())
        .header("origin", &url)
        .header(header::COOKIE, get_cookie(&sign_in_response))
        .send()
        .await
        .unwrap();
    assert!(second.wait().await.unwrap().success());
    let second_confirmation =
        http.post(link.trim()).header("origin", &url).bearer_auth(fleet.read_config().unwrap().token);
    assert_eq!(second_confirmation.send().await.unwrap().status(), StatusCode::CONFLICT);
    assert_eq!([succeeds("second", "pause east cm/a").await, succeeds("second", "pause east").await], [true, false]);

    assert_eq!(fleet.run_json("token list").await[0]["namespaces"], json!(["shop"]));
    fleet.run_successfully("token revoke shop-team").await;
    fleet.run_successfully("token issue shop-team").await;
    assert_eq!([succeeds("first", "status").await, succeeds("second", "status").await], [false; 2]);
    let overview = http.get(&url).header(header::COOKIE, get_cookie(&sign_in_response)).send().await.unwrap();
    assert_eq!(overview.status(), StatusCode::SEE_OTHER);
}

#[tokio::test]
async fn an_operator_of_a_namespace_sees_no_object_of_another() {
    let fleet = start_hub_with_clusters("sight", &["east"], &[]).await;
    for team in ["shop", "bank"] {
        let spec = format!("{{path: {team}, namespace: {team}}}");
        let app =
            format!("{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: {team}-app}}, spec: {spec}}}");
        fleet.write_file(&format!("{team}.yaml"), app);
        fleet.write_file(
            &format!("{team}/web.yaml"),
            crate::support::format_deployment(team, &format!("{team}-web"), 1, "web:1"),
        );
    }
    fleet.wait_until_published(&fleet.commit()).await;
    let statuses = vec![
        build_drifted_status("bank", "bank-a", "bank-value"),
        build_drifted_status("shop", "shop-a", "shop-value"),
    ];
    MockAgent::join(&fleet, "east").await.report_objects(statuses).await;
    fleet.run_successfully("pause east cm/bank-a").await;
    fleet.run_successfully("pause east cm/shop-a").await;
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let limited_token = fleet.run_successfully("token issue limited --role operator:shop").await;
    let viewer_token = fleet.run_successfully("token issue wide --role viewer+operator:shop").await;
    let get = async |token: &str, path: &str| http.get(format!("{url}{path}")).bearer_auth(token.trim()).send().await;
    let pages =
        "/ /?view=matrix /clusters/east /drift /workloads?kinds=all /apps /activity /v1/status /v1/drift /v1/history";
    for page in pages.split(' ') {
        let text = async |token| get(token, page).await.unwrap().error_for_status().unwrap().text().await.unwrap();
        let limited_text = text(&limited_token).await;
        let full_text = text(&viewer_token).await;
        assert!(
            limited_text.contains("shop") && !limited_text.contains("bank") && full_text.contains("bank"),
            "{page}: {limited_text}"
        );
    }
    for page in
        ["/workload?object=apps/Deployment/bank/bank-web", "/v1/drift?namespace=bank", "/v1/history?namespace=bank"]
    {
        let is_accessible = async |token| get(token, page).await.unwrap().status().is_success();
        assert_eq!([is_accessible(&limited_token).await, is_accessible(&viewer_token).await], [false, true], "{page}");
    }
}

#[tokio::test]
async fn a_second_sign_in_ends_the_first_session() {
    let fleet = start_hub_with_clusters("second-sign-in", &["east"], &[]).await;
    let http = create_http_client(&fleet);
    let url = fleet.get_hub_url();
    let get_status = async |cookie: &str| http.get(&url).header(header::COOKIE, cookie).send().await.unwrap().status();
    let mut cookie = get_cookie(&http.get(fleet.run_successfully("dashboard").await.trim()).send().await.unwrap());
    let with_link = http.get(fleet.run_successfully("dashboard").await.trim());
    let with_token = http
        .post(format!("{url}/sign-in"))
        .header("origin", &url)
        .form(&[("token", fleet.read_config().unwrap().token)]);
    for request in [with_link, with_token] {
        let new_cookie = get_cookie(&request.header(header::COOKIE, &cookie).send().await.unwrap());
        assert_eq!([get_status(&cookie).await, get_status(&new_cookie).await], [StatusCode::SEE_OTHER, StatusCode::OK]);
        cookie = new_cookie;
    }
}

#[tokio::test]
async fn errors_are_shown_only_to_the_namespaces_that_own_them() {
    const PATHS: [&str; 6] = ["/", "/apps", "/activity", "/v1/status", "/v1/history", "/v1/progress"];
    let fleet = start_hub_with_clusters("error-scope", &["east"], &[]).await;
    let http = create_http_client(&fleet);
    let shop_token = fleet.run_successfully("token issue first --role operator:shop").await;
    let bank_token = fleet.run_successfully("token issue second --role operator:bank").await;
    let viewer_token = fleet.run_successfully("token issue third").await;
    let get_text = async |token: &str, path: &str| {
        let response = http.get(fleet.get_hub_url() + path).bearer_auth(token.trim()).send().await.unwrap();
        response.text().await.unwrap()
    };
    // Commits, then checks that `expected` is shown to the owner and a viewer, and nothing of bank to shop.
    let assert_scoped = async |expected: &str, owner_token: &str| {
        fleet.commit();
        crate::support::wait_until(
            expected,
            async || fleet.run_successfully("history").await,
            |text| text.contains(expected),
        )
        .await;
        fleet.wait_for_hub_error(expected).await;
        for path in PATHS {
            let text = get_text(&shop_token, path).await;
            assert!(!text.contains("bank"), "{path}: {text}");
            for token in [owner_token, &viewer_token] {
                let text = get_text(token, path).await;
                assert!(text.contains(expected), "{path} lacks {expected}: {text}");
            }
        }
    };
    let write_app = |spec: &str| {
        let app = format!("{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: bank-app}}, spec: {spec}}}");
        fleet.write_file("teams/bank/app.yaml", app);
    };

    write_app("{path: teams/bank/missing, namespace: bank}");
    assert_scoped("teams/bank/missing", &bank_token).await;
    write_app("{path: teams/bank/absent, namespace: 'bank-${cluster.name}'}");
    assert_scoped("teams/bank/absent", &viewer_token).await;
    fleet.remove_file("teams/bank/app.yaml");

    let invalid =
        crate::support::format_deployment("bank", "bank-web", 1, "web:1").replace("replicas: 1", "replicas: one");
    fleet.write_file("bank-web.yaml", invalid);
    assert_scoped("bank-web.yaml", &bank_token).await;
    assert!(get_text(&shop_token, "/v1/status").await.contains("was rejected"));
    fleet.remove_file("bank-web.yaml");

    // A file belongs to its tenant, whatever namespace it names.
    let spec = "{paths: [teams/bank/**], onlyNamespaces: [bank]}";
    fleet.write_file(
        "guardrail.yaml",
        format!("{{apiVersion: muster.dev/v1alpha1, kind: Guardrail, metadata: {{name: b}}, spec: {spec}}}"),
    );
    fleet.wait_until_published(&fleet.commit()).await;
    fleet.write_file("teams/bank/foreign.yaml", crate::support::format_deployment("shop", "bank-web", 1, "web:1"));
    assert_scoped("teams/bank/foreign.yaml", &bank_token).await;
}
