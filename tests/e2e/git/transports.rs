//! Fetching over HTTPS, SSH and proxies, and recovery from a corrupt mirror.

use std::{
    fs,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use reqwest::Method;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
};

use super::{generate_ssh_key, gitea::Gitea};
use crate::support::{Ca, Fleet};

#[tokio::test]
async fn https_credentials_are_reloaded_and_never_logged() {
    let mut fleet = Fleet::new("https");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let first = gitea.scale_and_push(&fleet, 1).await;
    fleet.set_hub_flag("log", "debug");
    fleet.write_temporary_file("ca.crt", Ca::new().to_pem().replace("\n", "\r\n"));
    fleet.write_temporary_file("token", "hunter2");
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("--git-ca-file").await, None);
    fleet.write_temporary_file("ca.crt", gitea.read_ca());
    fleet.wait_for_hub_error("does not accept the credentials").await;
    fleet.write_temporary_file("token", format!("\u{feff}{}\r\n", gitea.token));
    fleet.wait_until_published(&first).await;

    fleet.hub_flags.retain(|flag| !flag.contains("token-file"));
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("set --git-token-file").await, Some(first));
    fleet.set_hub_flag("repo", gitea.format_url(&fleet, "ops:hunter2@"));
    fleet.start_hub().await;
    fleet.wait_for_hub_error("does not accept the credentials").await;
    fleet.set_hub_flag("repo", gitea.format_url(&fleet, &format!("{}@", gitea.token)));
    fleet.start_hub().await;
    fleet.wait_until_published(&gitea.scale_and_push(&fleet, 2).await).await;
    let outputs = fleet.hub.as_ref().unwrap().read_log() + &fleet.run_successfully("history").await;
    assert!(!outputs.contains("hunter2") && !outputs.contains(&gitea.token));
}

#[tokio::test]
async fn ssh_accepts_only_a_known_host_key() {
    let mut fleet = Fleet::new("ssh");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let first = gitea.scale_and_push(&fleet, 1).await;
    let key = generate_ssh_key(&fleet, "identity").await;
    let host = format!("[127.0.0.1]:{}", gitea.ssh_port);
    fleet.set_hub_flag("repo", format!("ssh://git@127.0.0.1:{}/ops/ssh.git", gitea.ssh_port));
    fleet.set_hub_flag("git-ssh-key-file", fleet.directory.join("identity"));
    fleet.set_hub_flag("git-known-hosts-file", fleet.write_temporary_file("known_hosts", format!("{host} {key}")));
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("--git-known-hosts-file").await, None);
    fleet.write_temporary_file("known_hosts", format!("\u{feff}{host} {}\r\n", gitea.host_key.trim()));
    fleet.wait_for_hub_error("does not accept the credentials").await;
    gitea.call_api(Method::POST, "repos/ops/ssh/keys", json!({"title": "hub", "key": key, "read_only": true})).await;
    fleet.wait_until_published(&first).await;
    fleet.wait_until_published(&gitea.scale_and_push(&fleet, 2).await).await;
}

#[tokio::test]
async fn the_hub_recovers_from_a_force_push_a_missing_branch_and_a_corrupt_mirror() {
    let mut fleet = Fleet::new("mirror");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let [first, second] = [gitea.scale_and_push(&fleet, 1).await, gitea.scale_and_push(&fleet, 2).await];
    gitea.push(&fleet, "main:live").await;
    fleet.set_hub_flag("branch", "live");
    fleet.start_hub().await;
    fleet.wait_until_published(&second).await;
    gitea.push(&fleet, ":live").await;
    assert_eq!(fleet.wait_for_hub_error("no such branch").await, Some(second));
    gitea.push(&fleet, &format!("{first}:refs/heads/live")).await;
    fleet.wait_until_published(&first).await;

    fleet.set_hub_flag("branch", "main");
    let mirror = fleet.get_state_directory().join("mirror.git");
    let packs = || fs::read_dir(mirror.join("objects/pack")).unwrap().map(|file| file.unwrap().path());
    let corrupt_file = |path: std::path::PathBuf| {
        let mut bytes = fs::read(&path).unwrap();
        let end = bytes.len() - 20;
        bytes[end - 60..end].fill(0);
        fs::remove_file(&path).and_then(|()| fs::write(path, bytes)).unwrap();
    };
    let corruptions: [&dyn Fn(); 5] = [
        &|| {
            for lock in ["shallow.lock", "refs/muster/head.lock"] {
                fs::write(mirror.join(lock), "").unwrap();
            }
        },
        &|| {
            for path in packs().filter(|path| path.extension().unwrap() == "pack") {
                corrupt_file(path);
            }
        },
        &|| {
            for path in packs() {
                fs::remove_file(path).unwrap();
            }
        },
        &|| fs::write(mirror.join("refs/muster/head"), "garbage").unwrap(),
        &|| fs::write(mirror.join("config"), "[[[").unwrap(),
    ];
    for (corrupt_mirror, replicas) in corruptions.into_iter().zip(3..) {
        fleet.hub = None;
        corrupt_mirror();
        fleet.start_hub().await;
        fleet.wait_until_published(&gitea.scale_and_push(&fleet, replicas).await).await;
    }
    fs::rename(&mirror, fleet.directory.join("gone")).unwrap();
    fleet.wait_until_published(&gitea.scale_and_push(&fleet, 9).await).await;
}

#[tokio::test]
async fn a_proxy_is_used_and_an_unresponsive_one_times_out() {
    let mut fleet = Fleet::new("proxy");
    let gitea = Gitea::host_repository(&mut fleet).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let is_unresponsive = Arc::new(AtomicBool::new(true));
    let url = format!("http://{}", listener.local_addr().unwrap());
    fleet.hub_env = [("https_proxy", &*url), ("no_proxy", "")].map(|(name, value)| (name.into(), value.into())).into();
    let unresponsive_flag = is_unresponsive.clone();
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            let mut client = BufReader::new(client);
            let is_unresponsive = unresponsive_flag.load(Ordering::Relaxed);
            tokio::spawn(async move {
                let mut head = String::new();
                while (is_unresponsive || !head.ends_with("\r\n\r\n")) && client.read_line(&mut head).await? > 0 {}
                client.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n").await?;
                tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(("127.0.0.1", gitea.port)).await?)
                    .await
            });
        }
    });
    let commit = gitea.scale_and_push(&fleet, 1).await;
    fleet.set_hub_flag("git-timeout", "2s");
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("--git-timeout").await, None);
    is_unresponsive.store(false, Ordering::Relaxed);
    fleet.wait_until_published(&commit).await;

    is_unresponsive.store(true, Ordering::Relaxed);
    fleet.hub_env[1].1 = "example.com, 127.0.0.0/8".into();
    fleet.start_hub().await;
    fleet.wait_until_published(&gitea.scale_and_push(&fleet, 2).await).await;
}

#[tokio::test]
async fn an_annotated_tag_is_followed_as_it_moves_and_its_removal_changes_nothing() {
    let mut fleet = Fleet::new("tag");
    let gitea = Gitea::host_repository(&mut fleet).await;
    fleet.set_hub_flag("branch", "refs/tags/live");
    fleet.start_hub().await;
    let mut tagged = None;
    for replicas in [1, 2] {
        let commit = gitea.scale_and_push(&fleet, replicas).await;
        crate::support::get_stdout(super::create_git_command(&fleet).args([
            "tag",
            "--force",
            "--annotate",
            "-m",
            "Live",
            "live",
        ]))
        .await;
        gitea.push(&fleet, "refs/tags/live").await;
        fleet.wait_until_published(tagged.insert(commit)).await;
    }
    gitea.push(&fleet, ":refs/tags/live").await;
    assert_eq!(fleet.wait_for_hub_error("no such branch or tag").await, tagged);
}
