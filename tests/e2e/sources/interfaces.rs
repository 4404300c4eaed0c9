//! How people and hosts see sources: webhooks, commit statuses, `wait`, `sources`, `status` and the dashboard.

use std::sync::{Arc, Mutex};

use axum::{
    Router,
    http::{HeaderMap, Uri},
};
use muster_protocol::{
    api::{self, SourceReason, SourceStatus},
    client::Client,
};
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};

use super::Team;
use crate::{
    git::gitea::Gitea,
    support::{
        Fleet, clusters, create_muster_command, format_deployment, get_metric, servers::GitDaemon, wait_until,
        wait_until_equal,
    },
};

fn declare_local_app(fleet: &Fleet, team: &Team) {
    team.declare_app(fleet, &format!("repo: {}", team.repository.path().display()));
}

fn commit_file(team: &Team, name: &str, content: impl AsRef<[u8]>) -> String {
    team.repository.write(name, content).unwrap();
    team.repository.commit("<b>Change</b>").unwrap()
}

async fn list_sources(client: &Client) -> Vec<SourceStatus> {
    client.get::<api::Page<SourceStatus>>(api::SOURCES, &()).await.unwrap().items
}

async fn wait_for_source_version(fleet: &Fleet, team: &Team, commit: &str) {
    let client = fleet.create_admin_client();
    let get_version = async || {
        let source = list_sources(&client).await.into_iter().find(|source| source.apps == [team.namespace.clone()])?;
        Some(source.published?.id)
    };
    wait_until_equal("the published version", get_version, Some(commit.to_owned())).await;
}

async fn get_progress(fleet: &Fleet, commit: Option<&str>) -> api::CommitProgress {
    let query = api::ProgressQuery { commit: commit.map(Into::into), ..api::ProgressQuery::default() };
    fleet.create_admin_client().get(api::PROGRESS, &query).await.unwrap()
}

/// Runs `muster wait`, and returns whether it succeeded, with its output.
async fn run_wait(fleet: &Fleet, arguments: &str) -> (bool, String) {
    let output = fleet.run_command(&format!("wait --timeout 100s {arguments}")).await;
    let text = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.code() != Some(2) && !text.contains("timed out"), "{arguments}: {text}");
    (output.status.success(), text)
}

#[tokio::test]
async fn a_source_commit_is_evaluated_by_its_own_apps_and_shown_only_to_their_operators() {
    let mut fleet = Fleet::new("source-wait");
    let cluster = clusters::get_shared(0).await;
    let [shop, bank] = ["shop", "bank"].map(|name| Team::new(&fleet, name));
    declare_local_app(&fleet, &shop);
    declare_local_app(&fleet, &bank);
    let metrics_port = muster_sandbox::reserve_port();
    fleet.set_hub_flag("metrics-listen", format!("127.0.0.1:{metrics_port}"));
    fleet.set_hub_flag("poll", "200ms");
    fleet.set_hub_flag("git-timeout", "10m");
    fleet.set_hub_flag("max-source-mib", "1");
    fleet.start(&[("east", cluster)]).await;
    assert!(run_wait(&fleet, "").await.0);

    // The other team's App first stops building, and then never gets ready.
    let broken = commit_file(&bank, "web.yaml", "kind: [");
    let (succeeded, output) = run_wait(&fleet, &format!("--commit {broken}")).await;
    assert!(!succeeded && output.contains("/bank//web.yaml:"), "{output}");
    assert!(!run_wait(&fleet, "").await.0 && run_wait(&fleet, "--commit HEAD").await.0);
    shop.commit_image("web:slow-2s");
    let mut wait = tokio::process::Command::from(create_muster_command());
    wait.env("MUSTER_CONFIG", fleet.get_state_directory().join("admin.yaml")).current_dir(shop.repository.path());
    let output = crate::support::get_stdout(wait.args(["wait", "--commit", "HEAD", "--timeout", "100s"])).await;
    assert!(output.contains("1 of 1 clusters run") && output.contains("/shop"), "{output}");
    assert_eq!(shop.get_image(cluster).await, "web:slow-2s");
    let latency_count = async || get_metric(metrics_port, "muster_hub_commit_to_applied_seconds_count").await;
    assert!(latency_count().await >= Some(1.0));
    let unready = bank.commit_image("web:unready");
    bank.wait_for_image(cluster, "web:unready").await;
    let ancestor = commit_file(&shop, "README.md", "one");
    let newest = commit_file(&shop, "README.md", "two");
    assert!(run_wait(&fleet, &format!("--commit {:.7}", ancestor)).await.0);
    assert!(run_wait(&fleet, &format!("--commit {newest}")).await.0);
    assert_eq!(get_progress(&fleet, Some(&unready)).await.stage, api::CommitStage::Rolling);
    assert!(fleet.get_page("/apps").await.contains(&format!("{newest:.8}</code> &#60;b&#62;Change")));

    let oversized = commit_file(&bank, "large.txt", vec![b'x'; 2 << 20]);
    let (succeeded, output) = run_wait(&fleet, &format!("--commit {oversized}")).await;
    assert!(!succeeded && output.contains("MiB"), "{output}");
    fleet.wait_for_hub_error(&format!("/bank stays at {unready:.8}")).await;
    assert!(fleet.get_page("/").await.contains("1 source cannot be updated"));
    assert_eq!(get_metric(metrics_port, r#"muster_hub_sources{reason="VersionRejected"}"#).await, Some(1.0));
    let table = fleet.run_successfully("sources").await;
    assert!(table.contains("rejected") && table.contains(&newest[..8]), "{table}");
    assert_eq!(fleet.run_json(&format!("sources -n {}", shop.namespace)).await.as_array().unwrap().len(), 1);
    let token = fleet.run_successfully(&format!("token issue shop --role operator:{}", shop.namespace)).await;
    let config = fleet.read_config().unwrap();
    let scoped = Client::new(&config.hub, config.ca.as_deref(), Some(token.trim())).unwrap();
    let visible: Vec<_> = list_sources(&scoped).await.into_iter().map(|source| (source.apps, source.reason)).collect();
    assert_eq!(visible, [(vec![shop.namespace.clone()], SourceReason::Published)]);
    assert_eq!(scoped.get::<api::Status>(api::STATUS, &()).await.unwrap().error, None);
    let history: Value = scoped.get(api::HISTORY, &()).await.unwrap();
    assert!(history.to_string().contains(&newest[..8]) && !history.to_string().contains("bank"), "{history}");

    // A host that never answers keeps its source pending.
    std::fs::remove_file(bank.repository.path().join("large.txt")).unwrap();
    wait_for_source_version(&fleet, &bank, &bank.commit_image("web:2")).await;
    let silent_host = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let late = Team::new(&fleet, "late");
    late.declare_app(&fleet, &format!("repo: 'git://{}/late'", silent_host.local_addr().unwrap()));
    let commit = fleet.commit();
    fleet.wait_until_published(&commit).await;
    assert_eq!(fleet.get_status().await.pending_apps, [late.namespace]);
    for awaited in [None, Some(commit.as_str())] {
        let progress = get_progress(&fleet, awaited).await;
        assert_eq!((progress.stage, progress.reason), (api::CommitStage::Unpublished, api::FleetReason::SourcePending));
    }
    assert_eq!(get_metric(metrics_port, "muster_hub_apps_failing").await, Some(0.0));
    assert!(run_wait(&fleet, &format!("--commit {newest}")).await.0);
}

#[tokio::test]
async fn a_staged_source_commit_is_not_done_and_holds_back_no_other_commit() {
    let mut fleet = Fleet::new("source-stages");
    let (canary, main) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    let [shop, bank] = ["shop", "bank"].map(|name| Team::new(&fleet, name));
    declare_local_app(&fleet, &shop);
    declare_local_app(&fleet, &bank);
    fleet.set_hub_flag("poll", "200ms");
    fleet.start(&[("canary", canary), ("main", main)]).await;
    assert!(run_wait(&fleet, "").await.0);
    fleet.write_file(
        "rollout.yaml",
        "{apiVersion: muster.dev/v1alpha1, kind: Rollout, metadata: {name: all}, spec: {stages: \
         [{name: canary, clusters: {clusterNames: [canary]}}, {name: rest, approval: true}]}}",
    );
    let fleet_commit = fleet.commit();
    let completed = commit_file(&shop, "README.md", "one");
    for commit in [&fleet_commit, &completed] {
        assert!(run_wait(&fleet, &format!("--commit {commit}")).await.0);
    }

    let staged = shop.commit_image("web:2");
    let needs_approval = |status: &api::Status| status.rollouts.iter().any(|rollout| rollout.approval.is_some());
    let status = wait_until("an approval request", async || fleet.get_status().await, needs_approval).await;
    let rollout = &status.rollouts[0];
    assert_eq!([&rollout.from, &rollout.to], [&fleet_commit; 2]);
    assert_eq!((rollout.sources[0].from.as_deref(), &*rollout.sources[0].to), (Some(&completed[..8]), &staged[..8]));
    assert!(status.clusters[1].message.as_ref().unwrap().contains("an earlier version of a source"));
    assert!(fleet.get_page("/clusters/main").await.contains(">behind<"));
    assert!(fleet.get_page("/rollouts").await.contains(&staged[..8]));
    let history = fleet.run_successfully("history").await;
    assert!(history.contains(&format!("stage canary released version {staged:.8} of /")), "{history}");
    for awaited in [None, Some(staged.as_str())] {
        let progress = get_progress(&fleet, awaited).await;
        assert_eq!((progress.stage, progress.ready), (api::CommitStage::Rolling, 1));
    }
    for commit in [&fleet_commit, &completed, &commit_file(&bank, "README.md", "one")] {
        assert!(run_wait(&fleet, &format!("--commit {commit}")).await.0);
    }
    fleet.write_file("README.md", "A later commit");
    assert!(run_wait(&fleet, &format!("--commit {}", fleet.commit())).await.0);
    fleet.run_successfully("approve --all").await;
    assert!(run_wait(&fleet, &format!("--commit {staged}")).await.0);
    assert_eq!(shop.get_image(main).await, "web:2");
}

#[tokio::test]
async fn a_webhook_polls_only_the_sources_that_it_names_and_that_its_secret_covers() {
    let mut fleet = Fleet::new("source-hooks");
    let daemon = GitDaemon::start(&fleet.directory).await;
    let [shop, bank] = ["teams/shop", "teams/bank"].map(|path| {
        let repository = muster_sandbox::Repository::init(fleet.directory.join(path)).unwrap();
        let team = Team { repository, namespace: path.replace('/', "-") };
        team.commit_image("web:1");
        team.declare_app(&fleet, &format!("repo: 'https://git.example.test/{path}'"));
        team
    });
    let mirror = format!("git://{}", daemon.address);
    let format_entry = |name| {
        fleet.write_temporary_file(&format!("{name}.secret"), name);
        format!("- {{url: '{mirror}/teams/{name}', webhookSecretFile: {name}.secret}}\n")
    };
    let credentials =
        fleet.write_temporary_file("credentials.yaml", ["shop", "bank", "idle"].map(format_entry).concat());
    fleet.set_hub_flag("credentials", credentials);
    fleet.set_hub_flag("mirror", format!("https://git.example.test={mirror}"));
    fleet.set_hub_flag("webhook-secret-file", fleet.write_temporary_file("shared.secret", "shared"));
    fleet.set_hub_flag("poll", "1h");
    fleet.declare_clusters(["east"]);
    fleet.start(&[]).await;
    let client = fleet.create_admin_client();
    let are_published = |sources: &Vec<SourceStatus>| {
        sources.iter().filter(|source| source.reason == SourceReason::Published).count() == 2
    };
    let initial = wait_until("both sources", async || list_sources(&client).await, are_published).await;

    let ca = reqwest::Certificate::from_pem(fleet.read_config().unwrap().ca.unwrap().as_bytes()).unwrap();
    let host = reqwest::Client::builder().tls_certs_only([ca]).no_proxy().build().unwrap();
    let post_webhook = async |secret: &str, payload: Value| {
        let request = host.post(fleet.get_hub_url() + "/v1/webhook").basic_auth("any", Some(secret));
        let response = request.json(&payload).send().await.unwrap();
        (response.status(), response.text().await.unwrap())
    };
    let build_payload = |name: &str| json!({"project": {"web_url": format!("https://git.example.test/teams/{name}")}});
    let bank_commit = bank.commit_image("web:2");
    let rejection = post_webhook("shop", build_payload("bank")).await;
    assert_eq!(rejection.0, StatusCode::UNAUTHORIZED);
    assert_eq!(post_webhook("shop", build_payload("unknown")).await, rejection);
    assert_eq!(post_webhook("idle", build_payload("idle")).await.0, StatusCode::ACCEPTED);
    assert_eq!(post_webhook("shared", json!({})).await.0, StatusCode::ACCEPTED);
    let both = json!({"repository": {"links": {"clone": [
        {"href": "https://git.example.test/teams/bank"}, {"href": "https://git.example.test/teams/shop"},
    ]}}});
    let other_host = json!({"resource": {"repository": {"remoteUrl": "https://public.example.test/teams/_git/shop"}}});
    for (index, (secret, payload)) in
        [("shop", both), ("shop", other_host), ("shared", build_payload("shop"))].into_iter().enumerate()
    {
        let commit = commit_file(&shop, "README.md", index.to_string());
        assert_eq!(post_webhook(secret, payload).await.0, StatusCode::ACCEPTED);
        wait_for_source_version(&fleet, &shop, &commit).await;
    }
    assert_eq!(list_sources(&client).await[0], initial[0]);
    post_webhook("bank", build_payload("bank")).await;
    wait_for_source_version(&fleet, &bank, &bank_commit).await;
}

#[tokio::test]
async fn gitea_triggers_a_source_with_a_form_and_gets_its_statuses_once() {
    let mut fleet = Fleet::new("source-statuses");
    // Its repository on Gitea is a source of `fleet`.
    let mut shop = Fleet::new("source-statuses-shop");
    let gitea = Gitea::host_repository(&mut shop).await;
    shop.remove_file("clusters.yaml");
    let namespace = shop.name.clone();
    let push_manifest = async |manifest: String| {
        shop.write_file("web.yaml", manifest);
        let commit = shop.commit();
        gitea.push(&shop, "main").await;
        commit
    };
    let push_image = async |image| push_manifest(format_deployment(&namespace, "web", 1, image)).await;
    let first = push_image("web:unready").await;
    let url = gitea.format_url(&shop, "");
    fleet.write_file(
        "shop.yaml",
        format!(
            "{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: shop}}, \
             spec: {{source: {{repo: '{url}', branch: main}}, namespace: {namespace}}}}}"
        ),
    );

    // The other team's host accepts each request, and never answers.
    let bank = Team::new(&fleet, "bank");
    let daemon = GitDaemon::start(&fleet.directory).await;
    bank.declare_app(&fleet, &format!("repo: 'git://{}/bank'", daemon.address));
    let bearers = Arc::new(Mutex::new(Vec::new()));
    let recorded = bearers.clone();
    let record_request = async move |uri: Uri, headers: HeaderMap| {
        recorded.lock().unwrap().push(format!("{} {}", uri.path(), headers["authorization"].to_str().unwrap()));
        std::future::pending::<()>().await
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let credentials = json!([
        {"url": url, "password": gitea.token, "status": "gitea", "webhookSecretFile": fleet.write_temporary_file("secret", "shop"),
         "caFile": fleet.write_temporary_file("ca.crt", gitea.read_ca())},
        {"url": format!("git://{}", daemon.address), "password": "bank-token", "status": "github",
         "apiUrl": format!("http://{}", listener.local_addr().unwrap())},
    ]);
    tokio::spawn(axum::serve(listener, Router::new().fallback(record_request)).into_future());
    fleet.set_hub_flag("credentials", fleet.write_temporary_file("credentials.yaml", credentials.to_string()));
    fleet.set_hub_flag("poll", "1h");
    fleet.set_hub_flag("git-timeout", "10m");
    fleet.start(&[("east", clusters::get_shared(0).await)]).await;
    let config = json!({"url": fleet.get_hub_url() + "/v1/webhook", "content_type": "form", "secret": "shop"});
    let hook = json!({"type": "gitea", "active": true, "events": ["push"], "config": config});
    gitea.call_api(Method::POST, &format!("repos/ops/{namespace}/hooks"), hook).await;

    let list_statuses = async |commit: &str| {
        let statuses =
            gitea.call_api(Method::GET, &format!("repos/ops/{namespace}/statuses/{commit}"), json!({})).await;
        statuses.as_array().cloned().unwrap_or_default()
    };
    let wait_for_status = async |commit: &str, state: &str| {
        let find_status = async || list_statuses(commit).await.into_iter().find(|status| status["status"] == state);
        wait_until(state, find_status, Option::is_some).await.unwrap()["description"].take()
    };
    wait_for_status(&first, "pending").await;
    let broken = push_manifest("\nkind: [".into()).await;
    let description = wait_for_status(&broken, "failure").await;
    assert!(description.as_str().unwrap().starts_with("An App has errors: see web.yaml:"), "{description}");
    assert_eq!(wait_for_status(&first, "error").await, format!("Superseded by {broken:.8}"));
    let healthy = push_image("web:2").await;
    wait_for_status(&healthy, "success").await;
    let requests = bearers.lock().unwrap().clone();
    assert!(
        matches!(&requests[..], [only] if only.starts_with("/repos/bank/statuses/") && only.ends_with(" Bearer bank-token"))
    );

    // A restart does not repeat a status that has been stored.
    let failed = push_manifest("kind: [".into()).await;
    wait_for_status(&failed, "failure").await;
    let database = fleet.get_state_directory().join("hub.db-wal");
    let is_stored = async || {
        let expected = format!(r#""commit":"{failed}","state":"failure""#);
        String::from_utf8_lossy(&std::fs::read(&database).unwrap()).contains(&expected)
    };
    wait_until_equal("the stored status", is_stored, true).await;
    fleet.start_hub().await;
    wait_until_equal("the other team's requests", async || bearers.lock().unwrap().len(), 2).await;
    wait_for_status(&push_image("web:3").await, "success").await;
    assert_eq!(list_statuses(&failed).await.len(), 1);
}
