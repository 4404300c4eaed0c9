//! The hub and the agent start from the state that release 0.1.0 stored.

#[path = "../shared/formats.rs"]
#[expect(dead_code, reason = "other tests check that parsing is lossless")]
mod stored;

use std::{fs, io::Write};

use base64::{Engine, engine::general_purpose::STANDARD};
use muster_object::{Digest, ObjectKey};
use muster_protocol::{
    agent::{
        bundle::{Bundle, BundleUpdate, FetchRequest},
        items::BundleItems,
        join,
        join::{AgentCredentials, Token},
    },
    api,
    api::{dns, live},
    client::Client,
    wire,
};
use muster_sandbox::{Cluster, reserve_port};
use serde_json::{Value, json};
use sha2::{Digest as _, Sha256};

use crate::support::{Agent, Fleet, Kubectl, clusters, servers::Database, wait_until, wait_until_equal};

fn read_message(name: &str) -> Value {
    stored::read_json(&format!("v1/messages/{name}.json"))
}

/// Restores the repository in the fixture `directory` at `commit`. Under the hub's flags, no stored credential has
/// expired and no cluster is lost.
fn restore_repository(name: &str, directory: &str, commit: &Value) -> Fleet {
    let mut fleet = Fleet::new(name);
    let repository = git2::Repository::open(fleet.repository.path()).unwrap();
    let objects = repository.odb().unwrap();
    let mut pack = objects.packwriter().unwrap();
    pack.write_all(&fs::read(stored::get_path(&format!("{directory}/repository.pack"))).unwrap()).unwrap();
    pack.commit().unwrap();
    fleet.repository.move_branch(commit.as_str().unwrap()).unwrap();
    fleet.set_hub_flag("credential-lifetime", "1000000h");
    fleet.set_hub_flag("failover-after", "1h");
    fleet
}

/// Removes the fields of an API reply that hold sentences, whose wording is not part of the format.
fn remove_prose(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(remove_prose).collect(),
        Value::Object(mut fields) => {
            fields.retain(|name, _| !["message", "because", "reason"].contains(&name.as_str()));
            fields.into_iter().map(|(name, value)| (name, remove_prose(value))).collect()
        }
        scalar => scalar,
    }
}

fn restore_state_directory(fleet: &Fleet, directory: &str) {
    fs::create_dir(fleet.get_state_directory()).unwrap();
    for name in ["hub.db", "keys.json", "admin.yaml"] {
        fs::copy(stored::get_path(&format!("{directory}/{name}")), fleet.get_state_directory().join(name)).unwrap();
    }
    // Until the hub has written its new address, the file names a port that is not this test's.
    let config = api::Config { hub: fleet.get_hub_url(), ..fleet.read_config().unwrap() };
    fs::write(fleet.get_state_directory().join("admin.yaml"), config.to_yaml()).unwrap();
}

/// Creates the fixture `secrets` in the namespace `fleet.name`, and adds an agent `east` that keeps its state there.
async fn restore_agent(fleet: &mut Fleet, secrets: &str) -> &'static Cluster {
    let namespace = &fleet.name;
    let cluster = clusters::get_shared(0).await;
    cluster.run_kubectl(&format!("create namespace {namespace}")).await;
    cluster.run_kubectl(&format!("-n {namespace} create -f {}", stored::get_path(secrets).display())).await;
    let hub_url = fleet.get_hub_url();
    let flags = vec![format!("--state-namespace={namespace}")];
    let agent = Agent { kubeconfig: cluster.kubeconfig(), hub_url, port: reserve_port(), flags, process: None };
    fleet.agents.insert("east".into(), agent);
    cluster
}

/// Compares `bundle` with the last one that the release sent to `edge`. Only `web` has failed over since.
fn assert_has_one_source_and_the_stored_objects(bundle: &Bundle, checkpoint: &Value) {
    assert!(checkpoint["sources"].is_null() && !checkpoint.to_string().contains('+'), "{checkpoint}");
    let [whole, difference] = ["whole", "difference"]
        .map(|name| stored::read_json::<BundleUpdate>(&format!("v1/messages/update-{name}.json")));
    let stored_items =
        BundleItems::default().with_changes(&[], whole.put).with_changes(&difference.remove, difference.put);
    let web = [ObjectKey::new("apps", "Deployment", "formats", "web")];
    let [actual, expected] =
        [&bundle.items, &stored_items].map(|items| items.clone().with_changes(&web, []).list_all());
    assert_eq!(actual, expected);
}

async fn assert_state_is_restored(fleet: &Fleet) {
    let admin = fleet.create_admin_client();
    let url = fleet.get_hub_url();
    let dns = async || admin.get::<Value>(dns::DNS, &()).await.unwrap();
    stored::assert_preserved(
        &read_message("dns"),
        &wait_until("the first decisions", dns, |records| records[0].is_object()).await,
    );
    stored::assert_preserved(&read_message("tokens"), &admin.get::<Value>(api::TOKENS, &()).await.unwrap());
    let spare = json!({"cluster": "spare"});
    assert_eq!(admin.get::<Value>(live::DRAIN, &spare).await.unwrap()["drained"], true);
    assert!(
        fleet.run_successfully("history --limit 100").await.contains("approved the removal of PersistentVolumeClaim")
    );
    let pipeline =
        Client::new(&url, fleet.read_config().unwrap().ca.as_deref(), read_message("token-reply")["token"].as_str());
    assert_eq!(pipeline.unwrap().get::<Value>(api::WHOAMI, &()).await.unwrap()["name"], "pipeline");

    // A credential and a key from before the last rotation.
    let token: Token = fs::read_to_string(stored::get_path("v1/join.token")).unwrap().parse().unwrap();
    let join::JoinResponse { credential } = stored::read_json("v1/messages/join-reply.json");
    let credentials = AgentCredentials { cluster: "edge".into(), credential, trust: token.trust.clone() };
    let edge = Client::for_member(&url, &credentials, "edge").unwrap();
    // The poll ends at once, since the credential is due for renewal; after a restore, the first one brings no bundle.
    let fetch_update = async || edge.fetch(&FetchRequest::default()).await.unwrap();
    let update = wait_until("edge's bundle", fetch_update, Option::is_some).await.unwrap();
    let checkpoint = update.signed.read_checkpoint::<Value>().unwrap();
    let bundle = Bundle::accept(None, update, "edge", &token.trust.key).unwrap();
    assert_has_one_source_and_the_stored_objects(&bundle, &checkpoint);
    let object =
        |group, kind, name| bundle.items.get(&ObjectKey::new(group, kind, "formats", name)).unwrap().parse_object();
    let api = object("apps", "Deployment", "api").unwrap();
    assert_eq!(api["spec"]["template"]["spec"]["containers"][0]["image"], "api:1", "the rollout holds edge");
    assert_eq!(object("", "ConfigMap", "settings").unwrap()["data"], json!({"mode": "safe"}));
    let directives = json!(bundle.attachments.directives);
    for directive in ["approved", "pauses", "reverts"] {
        stored::assert_preserved(
            &read_message("update-difference")["attachments"]["orders"][directive],
            &directives[directive],
        );
    }
    let newer = edge.post::<Value>(&wire::FETCH.replace("v1", "v2"), &()).await.unwrap_err();
    assert_eq!(newer.to_string(), "protocol version 2 needs a newer muster as the hub");
    Client::join(&url, &token, "edge", "again").await.unwrap();
}

#[tokio::test]
async fn a_hub_starts_from_the_state_directory() {
    let mut fleet = restore_repository("formats-state", "v1", &read_message("status")["commit"]);
    restore_state_directory(&fleet, "v1");
    let before = fleet.read_config().unwrap();
    fleet.start_hub().await;
    assert_eq!(fleet.read_config().unwrap().token, before.token);
    assert_state_is_restored(&fleet).await;
    assert_eq!(json!(fleet.get_status().await.commit), read_message("status")["commit"]);
    assert_eq!(json!(fleet.get_status().await.rollouts[0].state), read_message("status")["rollouts"][0]["state"]);
    let adjustments = fleet.create_admin_client().get::<Value>(live::ADJUSTMENTS, &()).await.unwrap();
    stored::assert_preserved(&remove_prose(read_message("adjustments")), &adjustments);

    // The first start has filled the archive with the commits of the rollout and of the failing App.
    fleet.hub = None;
    for directory in [fleet.repository.path().join(".git"), fleet.get_state_directory().join("pinned.git")] {
        fs::remove_dir_all(directory).unwrap();
    }
    fleet.start_hub().await;
    let status =
        wait_until("the rollout", async || fleet.get_status().await, |status| !status.rollouts.is_empty()).await;
    assert_eq!(json!(status.commit), read_message("status")["commit"]);
    assert_eq!(json!(status.rollouts[0].state), read_message("status")["rollouts"][0]["state"]);
}

#[tokio::test]
async fn a_hub_starts_on_postgresql_from_the_backup() {
    let mut fleet = restore_repository("formats-backup", "v1", &read_message("status")["commit"]);
    let database = Database::create("formats").await;
    let url = database.format_url(database.get_port());
    let backup = stored::get_path("v1/backup.json");
    fleet
        .run_successfully(&format!(
            "restore {} --state {} --database {url}",
            backup.display(),
            fleet.get_state_directory().display()
        ))
        .await;
    fleet.set_hub_flag("database", url);
    // An App fails in the last commit.
    let repository = git2::Repository::open(fleet.repository.path()).unwrap();
    let last_good_commit = repository.revparse_single("HEAD^").unwrap().id().to_string();
    fleet.repository.move_branch(&last_good_commit).unwrap();
    fleet.start_hub().await;
    fleet.wait_for_hub_error("muster approve").await;
    fleet.run_successfully("approve --all").await;
    fleet.wait_until_published(&last_good_commit).await;
    assert_state_is_restored(&fleet).await;
}

#[tokio::test]
async fn an_agent_without_a_hub_starts_from_its_secrets_and_not_from_newer_ones() {
    const STATE: &str = "formats-agent";
    let mut fleet = Fleet::new(STATE);
    let cluster = restore_agent(&mut fleet, "v1/agent-secrets.json").await;
    let set_format = async |name: &str, format: u32| {
        cluster.run_kubectl(&format!("-n {STATE} annotate --overwrite secret {name} muster.dev/format={format}")).await
    };
    // A newer inventory has a test of its own. A bundle can be fetched again, so it only warns.
    for (name, is_fatal) in [("muster-credential", true), ("muster-bundle", false)] {
        set_format(name, 2).await;
        fleet.start_agent("east");
        let agent = fleet.agents["east"].process.as_ref().unwrap();
        let get_outcome =
            async || (agent.read_log().contains(&format!("{name} has format 2")), agent.exit_status().is_some());
        wait_until_equal("the error", get_outcome, (true, is_fatal)).await;
        fleet.kill_agent("east");
        set_format(name, 1).await;
    }
    assert_eq!(cluster.get_replicas("formats", "web").await, None);
    fleet.start_agent("east");
    wait_until_equal("the failed-over share", async || cluster.get_replicas("formats", "web").await, Some((3, 3)))
        .await;
}

#[tokio::test]
async fn an_agent_without_a_hub_applies_a_bundle_that_is_cached_in_chunks() {
    let mut fleet = Fleet::new("formats-chunks");
    let cluster = restore_agent(&mut fleet, "v1/agent-secrets-chunked.json").await;
    fleet.start_agent("east");
    for part in 0..2 {
        let name = format!("large-{part}");
        let get_content = async || {
            let config_map = cluster.get_object("ConfigMap", "chunked", &name).await;
            Some(Digest::hash_bytes(STANDARD.decode(config_map["binaryData"]["hashes"].as_str()?).unwrap()))
        };
        let expected: Vec<u8> = (0..12_400).flat_map(|index| Sha256::digest(format!("{part}/{index}"))).collect();
        wait_until_equal(&name, get_content, Some(Digest::hash_bytes(expected))).await;
    }
}

#[tokio::test]
async fn a_hub_continues_moves_failed_rollouts_and_a_session() {
    const DIRECTORY: &str = "v1/in-progress";
    let read_fixture = |name: &str| stored::read_json::<Value>(&format!("{DIRECTORY}/{name}.json"));
    let stored_status = read_fixture("status");
    let mut fleet = restore_repository("formats-in-progress", DIRECTORY, &stored_status["commit"]);
    let repository = git2::Repository::open(fleet.repository.path()).unwrap();
    repository.checkout_head(Some(git2::build::CheckoutBuilder::new().force())).unwrap();
    restore_state_directory(&fleet, DIRECTORY);
    // A session lasts 12 hours. SQLite has no checksums, so its expiry can be moved by a century in the file.
    const EXPIRY: &[u8] = br#""expires":"2027-01-09T"#;
    let mut database = fs::read(fleet.get_state_directory().join("hub.db")).unwrap();
    let offset = database.windows(EXPIRY.len()).position(|window| window == EXPIRY).unwrap();
    database[offset..][..EXPIRY.len()].copy_from_slice(br#""expires":"2127-01-09T"#);
    fs::write(fleet.get_state_directory().join("hub.db"), database).unwrap();
    fleet.start_hub().await;

    let status =
        wait_until("the rollouts", async || fleet.run_json("status").await, |status| status["rollouts"].is_array())
            .await;
    assert_eq!(status["commit"], stored_status["commit"]);
    stored::assert_preserved(&remove_prose(stored_status["rollouts"].clone()), &status["rollouts"]);
    let adjustments = fleet.create_admin_client().get::<Value>(live::ADJUSTMENTS, &()).await.unwrap();
    stored::assert_preserved(&remove_prose(read_fixture("adjustments")), &adjustments);
    assert_eq!(fleet.run_json("render . --live").await, read_fixture("render"));

    // The cookie's name has a digest of the hub's URL, whose port differs in each run.
    let stored_url =
        api::Config::parse(&fs::read_to_string(stored::get_path(&format!("{DIRECTORY}/admin.yaml"))).unwrap())
            .unwrap()
            .hub;
    let set_cookie = fs::read_to_string(stored::get_path(&format!("{DIRECTORY}/session.cookie"))).unwrap();
    let cookie = set_cookie.split(';').next().unwrap();
    let cookie = cookie.replace(
        &Digest::hash_bytes(stored_url).to_short_hex(),
        &Digest::hash_bytes(fleet.get_hub_url()).to_short_hex(),
    );
    let ca = reqwest::Certificate::from_pem(fleet.read_config().unwrap().ca.unwrap().as_bytes()).unwrap();
    let browser = reqwest::Client::builder().tls_certs_only([ca]).no_proxy().build().unwrap();
    let page = browser.get(fleet.get_hub_url() + "/rollouts").header("cookie", cookie).send().await.unwrap();
    assert!(page.text().await.unwrap().contains("api:missing"));
}
