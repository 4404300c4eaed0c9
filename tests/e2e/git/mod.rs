//! Fetching from a Git host: a real Gitea, over HTTPS and SSH. GitHub's and GitLab's APIs are mocked.

mod apis;
mod credentials;
pub mod gitea;
mod signed;
mod transports;

use tokio::process::Command;

use crate::support::{Fleet, get_stdout};

/// Creates a `git` command in the fleet's repository that ignores the user's configuration.
fn create_git_command(fleet: &Fleet) -> Command {
    let mut git = Command::new("git");
    git.current_dir(fleet.repository.path()).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com"]);
    git
}

/// Generates a private key in the test's directory, and returns its public key.
async fn generate_ssh_key(fleet: &Fleet, name: &str) -> String {
    get_stdout(
        Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(fleet.directory.join(name)),
    )
    .await;
    std::fs::read_to_string(fleet.directory.join(format!("{name}.pub"))).unwrap()
}
