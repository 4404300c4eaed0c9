//! Sources on one host that each have their own credentials and trust, and repositories that use SHA-256.

use std::{
    io::Write,
    net::TcpListener,
    process::{Output, Stdio},
};

use reqwest::Method;
use serde_json::json;
use tokio::process::Command;

use super::{create_git_command, generate_ssh_key, gitea::Gitea};
use crate::support::{Ca, Fleet, create_muster_command, get_stdout};

/// Creates the private repository `name`, whose only object is a ConfigMap with the value `from-NAME`.
async fn host_source(name: &str) -> (Fleet, &'static Gitea) {
    let mut source = Fleet::new(name);
    let gitea = Gitea::host_repository(&mut source).await;
    source.remove_file("clusters.yaml");
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": {"value": format!("from-{name}")}});
    source.write_file("settings.yaml", config_map.to_string());
    source.commit();
    gitea.push(&source, "main").await;
    (source, gitea)
}

fn declare_apps(fleet: &Fleet, urls: &[&str]) {
    let format_app = |(index, url)| {
        let spec = json!({"source": {"repo": url}, "path": ".", "namespace": format!("team-{index}")});
        let metadata = json!({"name": format!("team-{index}")});
        format!(
            "---\n{}\n",
            json!({"apiVersion": "muster.dev/v1alpha1", "kind": "App", "metadata": metadata, "spec": spec})
        )
    };
    fleet.write_file("apps.yaml", urls.iter().enumerate().map(format_app).collect::<String>());
}

/// Renders Apps for `urls` with an empty cache, as a user whose home is the fleet's directory.
async fn render_sources(fleet: &Fleet, urls: &[&str], credentials: serde_json::Value, flags: &[&str]) -> String {
    declare_apps(fleet, urls);
    let cache = tempfile::tempdir().unwrap();
    let mut command = Command::from(create_muster_command());
    command.env("HOME", &fleet.directory).env("XDG_CACHE_HOME", cache.path()).env_remove("SSH_AUTH_SOCK");
    command.args(["render", "--cluster", "east"]).arg(fleet.repository.path()).args(flags).stdin(Stdio::null());
    command.arg("--credentials").arg(fleet.write_temporary_file("credentials.yaml", credentials.to_string()));
    let Output { stdout, stderr, .. } = command.output().await.unwrap();
    String::from_utf8([stdout, stderr].concat()).unwrap()
}

#[track_caller]
fn assert_contains_all(output: &str, fragments: &[&str]) {
    assert!(fragments.iter().all(|fragment| output.contains(fragment)), "expected {fragments:?} in {output}");
}

#[tokio::test]
async fn each_url_has_its_own_credentials_ca_and_host_keys() {
    let fleet = Fleet::new("credentials");
    fleet.declare_clusters(["east"]);
    let (shop, gitea) = host_source("trust-shop").await;
    let (billing, _) = host_source("trust-billing").await;
    fleet.write_temporary_file("ca.crt", gitea.read_ca());
    fleet.write_temporary_file("other.crt", Ca::new().to_pem());
    fleet.write_temporary_file("token", &gitea.token);
    let ssh_host = format!("[127.0.0.1]:{}", gitea.ssh_port);
    let known_hosts = format!("{ssh_host} {}", gitea.host_key);
    fleet.write_temporary_file("known_hosts", &known_hosts);
    for name in [&shop.name, &billing.name] {
        let key = generate_ssh_key(&fleet, name).await;
        fleet.write_temporary_file("other_hosts", format!("{ssh_host} {key}"));
        let deploy_key = json!({"title": name, "key": key, "read_only": true});
        gitea.call_api(Method::POST, &format!("repos/ops/{name}/keys"), deploy_key).await;
    }
    let https = [&shop, &billing].map(|source| gitea.format_url(source, ""));
    let ssh = [&shop, &billing].map(|source| format!("ssh://git@127.0.0.1:{}/ops/{}.git", gitea.ssh_port, source.name));
    let both = ["from-trust-shop", "from-trust-billing"];

    let https_entry = json!({"passwordFile": "token", "caFile": "ca.crt"});
    let ssh_entry = json!({"sshKeyFile": "trust-shop", "knownHostsFile": "known_hosts"});
    for (urls, mut first, mut second, expected) in [
        (&https, https_entry.clone(), json!({"password": gitea.token, "caFile": "ca.crt"}), &both[..]),
        (&https, https_entry.clone(), json!({"passwordFile": "token", "caFile": "other.crt"}), &["`caFile`"]),
        (&https, https_entry.clone(), json!({"passwordFile": "token"}), &["`caFile`"]),
        (&https, https_entry.clone(), json!({"caFile": "ca.crt"}), &["`passwordFile`"]),
        (&https, https_entry.clone(), json!({"password": "hunter2", "caFile": "ca.crt"}), &["does not accept"]),
        (&ssh, ssh_entry.clone(), json!({"sshKeyFile": "trust-billing", "knownHostsFile": "known_hosts"}), &both),
        (
            &ssh,
            ssh_entry.clone(),
            json!({"sshKeyFile": "trust-billing", "knownHostsFile": "other_hosts"}),
            &["`knownHostsFile`"],
        ),
        (&ssh, ssh_entry.clone(), json!({"sshKeyFile": "trust-billing"}), &["`knownHostsFile`"]),
        (
            &ssh,
            ssh_entry.clone(),
            json!({"sshKeyFile": "token", "knownHostsFile": "known_hosts"}),
            &["not a private key"],
        ),
        (&ssh, ssh_entry.clone(), json!({"knownHostsFile": "known_hosts"}), &["`sshKeyFile`"]),
        (&ssh, ssh_entry.clone(), ssh_entry.clone(), &["the host responded"]),
    ] {
        first["url"] = json!(urls[0]);
        second["url"] = json!(urls[1]);
        let output = render_sources(&fleet, &[&urls[0], &urls[1]], json!([first, second]), &[]).await;
        assert_contains_all(&output, expected);
        assert!(!output.contains(&format!("cannot fetch {}", urls[0])), "{output}");
        assert!(!output.contains("hunter2") && !output.contains(&gitea.token), "{output}");
    }

    // A mirror gets its own credentials, and a redirect to it gets none.
    let credentials = json!([{"url": https[0], "passwordFile": "token", "caFile": "ca.crt"}]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let moved = format!("http://{}/shop.git", listener.local_addr().unwrap());
    let redirect = format!("HTTP/1.1 301 Moved\r\nlocation: {}/info/refs\r\ncontent-length: 0\r\n\r\n", https[0]);
    std::thread::spawn(move || {
        let mut socket = listener.accept()?.0;
        std::io::Read::read(&mut socket, &mut [0; 4096]).and_then(|_| socket.write_all(redirect.as_bytes()))
    });
    let mirror = format!("--mirror={moved}={}", https[0]);
    assert_contains_all(&render_sources(&fleet, &[&moved], credentials.clone(), &[&mirror]).await, &both[..1]);
    assert_contains_all(&render_sources(&fleet, &[&moved], credentials, &[]).await, &["redirects to another host"]);

    // Offline, the user's own key, known hosts and credential helper apply.
    std::fs::create_dir(fleet.directory.join(".ssh")).unwrap();
    fleet.write_temporary_file(".ssh/known_hosts", known_hosts);
    std::fs::copy(fleet.directory.join("trust-billing"), fleet.directory.join(".ssh/id_ed25519")).unwrap();
    let helper = format!("!printf 'username=ops\\\\npassword=%s\\\\n' {} #", gitea.token);
    fleet.write_temporary_file(".gitconfig", format!("[credential]\nhelper = \"{helper}\"\n"));
    let credentials = json!([{"url": https[0], "caFile": "ca.crt"}]);
    assert_contains_all(&render_sources(&fleet, &[&https[0], &ssh[1]], credentials, &[]).await, &both);
}

#[tokio::test]
async fn a_sha256_fleet_repository_is_followed_locally_and_through_a_mirror() {
    let mut fleet = Fleet::new("sha256");
    let gitea = Gitea::host_repository(&mut fleet).await;
    gitea.call_api(Method::DELETE, "repos/ops/sha256", json!({})).await;
    let repository = json!({"name": "sha256", "private": true, "object_format_name": "sha256"});
    gitea.call_api(Method::POST, "user/repos", repository).await;
    std::fs::remove_dir_all(fleet.repository.path().join(".git")).unwrap();
    get_stdout(create_git_command(&fleet).args(["init", "-b", "main", "--object-format", "sha256"])).await;
    let commit_and_push = async |fleet: &Fleet, replicas| {
        fleet.write_web(replicas);
        for arguments in ["add .", "commit -m Scale"] {
            get_stdout(create_git_command(fleet).args(arguments.split(' '))).await;
        }
        gitea.push(fleet, "main").await;
        get_stdout(create_git_command(fleet).args(["rev-parse", "HEAD"])).await.trim().to_owned()
    };
    let url = "https://127.0.0.1:1/fleet.git";
    fleet.set_hub_flag("repo", url);
    let targets = [gitea.format_url(&fleet, ""), fleet.repository.path().display().to_string()];
    for (target, replicas) in targets.into_iter().zip([1, 3]) {
        fleet.set_hub_flag("mirror", format!("{url}={target}"));
        let first = commit_and_push(&fleet, replicas).await;
        fleet.start_hub().await;
        fleet.wait_until_published(&first).await;
        let second = commit_and_push(&fleet, replicas + 1).await;
        fleet.wait_until_published(&second).await;
        assert_eq!(second.len(), 64);
    }
    fleet.set_hub_flag("branch", "missing");
    let published = fleet.get_status().await.commit;
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("refs/heads/missing").await, published);
}
