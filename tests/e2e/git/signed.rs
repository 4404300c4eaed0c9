//! Verification of commit signatures.

use tokio::process::Command;

use super::{create_git_command, generate_ssh_key};
use crate::support::{Fleet, get_stdout};

#[tokio::test]
async fn only_commits_signed_by_a_listed_and_valid_key_are_published() {
    let mut fleet = Fleet::new("signed");
    let keyring = tempfile::tempdir().unwrap();
    let gpg = async |arguments: &str| {
        let mut gpg = Command::new("gpg");
        get_stdout(
            gpg.env("GNUPGHOME", keyring.path()).args(["--batch", "--passphrase", ""]).args(arguments.split(' ')),
        )
        .await
    };
    for name in ["listed", "stranger"] {
        gpg(&format!("--quick-generate-key {name}@example.com ed25519 sign never")).await;
    }
    let (listed, _) = (generate_ssh_key(&fleet, "listed").await, generate_ssh_key(&fleet, "stranger").await);
    fleet.set_hub_flag(
        "git-allowed-signers-file",
        fleet.write_temporary_file("signers", format!("ops@example.com {listed}")),
    );
    fleet.set_hub_flag(
        "git-pgp-keys-file",
        fleet.write_temporary_file("keys.asc", gpg("--armor --export listed@example.com").await),
    );
    fleet.set_hub_flag("poll", "200ms");
    fleet.declare_clusters(["east"]);
    fleet.commit();
    fleet.start_hub().await;
    assert_eq!(fleet.wait_for_hub_error("it is not signed").await, None);
    assert_eq!(fleet.run_json("status").await["reason"], "SignatureRejected");

    let sign = async |format: &str, key: &str| {
        let key =
            if format == "ssh" { format!("{}/{key}", fleet.directory.display()) } else { format!("{key}@example.com") };
        let mut commit = create_git_command(&fleet);
        commit.env("GNUPGHOME", keyring.path()).args(["-c", &format!("gpg.format={format}")]);
        get_stdout(commit.args(["commit", "--allow-empty", "-m", "A change", &format!("-S{key}")])).await;
        get_stdout(create_git_command(&fleet).args(["rev-parse", "HEAD"])).await.trim().to_owned()
    };
    for format in ["ssh", "openpgp"] {
        let trusted_commit = sign(format, "listed").await;
        fleet.wait_until_published(&trusted_commit).await;
        let untrusted_commit = sign(format, "stranger").await;
        assert_eq!(
            fleet
                .wait_for_hub_error(&format!("{untrusted_commit:.8} by Test was rejected: it is not signed by a"))
                .await,
            Some(trusted_commit.clone())
        );
        for command in ["wait".to_owned(), format!("wait --commit {untrusted_commit}")] {
            let result = fleet.run_command(&command).await;
            let message = String::from_utf8_lossy(&result.stdout);
            assert!(result.status.code() == Some(1) && message.contains("not signed by"), "{command}: {message}");
        }

        let altered = get_stdout(create_git_command(&fleet).args(["cat-file", "commit", &trusted_commit]))
            .await
            .replace("A change", "Another");
        let altered = get_stdout(
            create_git_command(&fleet)
                .args(["hash-object", "-wt", "commit"])
                .arg(fleet.write_temporary_file("altered", altered)),
        )
        .await;
        fleet.repository.move_branch(altered.trim()).unwrap();
        assert_eq!(fleet.wait_for_hub_error(&format!("{altered:.8} by Test was rejected")).await, Some(trusted_commit));
    }

    fleet.write_temporary_file("signers", format!("ops@example.com valid-before=\"20200101\" {listed}"));
    fleet.wait_for_hub_error(&format!("{:.8} by Test was rejected", sign("ssh", "listed").await)).await;
    fleet.wait_until_published(&sign("openpgp", "listed").await).await;
    // gpg keeps a revocation for each new key, with a colon that guards against importing it by accident.
    for revocation in std::fs::read_dir(keyring.path().join("openpgp-revocs.d")).unwrap() {
        let text = std::fs::read_to_string(revocation.unwrap().path()).unwrap().replace(":-----BEGIN", "-----BEGIN");
        gpg(&format!("--import {}", fleet.write_temporary_file("revocation", text).display())).await;
    }
    fleet.write_temporary_file("keys.asc", gpg("--armor --export listed@example.com").await);
    fleet.wait_for_hub_error("still valid").await;
}
