//! The flags of the Git host.

use std::path::PathBuf;

pub use muster_fetch::HostKind;
use muster_fetch::{Credentials, git::Address};

/// The flags for authenticating to the Git host and verifying its commits.
#[derive(Clone, Debug, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Git host")]
pub struct Options {
    /// An access token or password for HTTPS, and for commit statuses
    #[arg(long, env = "MUSTER_GIT_TOKEN_FILE", value_name = "FILE")]
    pub git_token_file: Option<PathBuf>,
    /// The user whom the token belongs to, for hosts that check it [default: the URL's, or x-access-token]
    #[arg(long, env = "MUSTER_GIT_USERNAME", value_name = "NAME")]
    pub git_username: Option<String>,
    /// Sign in as the GitHub App with this ID or client ID
    #[arg(long, env = "MUSTER_GITHUB_APP_ID", value_name = "ID", requires = "github_app_key_file")]
    pub github_app_id: Option<String>,
    /// The GitHub App's private key
    #[arg(long, env = "MUSTER_GITHUB_APP_KEY_FILE", value_name = "FILE")]
    #[arg(requires = "github_app_id", conflicts_with = "git_token_file")]
    pub github_app_key_file: Option<PathBuf>,
    /// A private key for SSH, without a passphrase [default: ask ssh-agent]
    #[arg(long, env = "MUSTER_GIT_SSH_KEY_FILE", value_name = "FILE")]
    pub git_ssh_key_file: Option<PathBuf>,
    /// The SSH host keys to accept [default: ~/.ssh/known_hosts]
    #[arg(long, env = "MUSTER_GIT_KNOWN_HOSTS_FILE", value_name = "FILE")]
    pub git_known_hosts_file: Option<PathBuf>,
    /// CA certificates to trust for the Git host, besides the system's
    #[arg(long, env = "MUSTER_GIT_CA_FILE", value_name = "FILE")]
    pub git_ca_file: Option<PathBuf>,
    /// Accept only commits signed by these SSH keys (Git's allowed signers format), or by --git-pgp-keys-file
    #[arg(long, env = "MUSTER_GIT_ALLOWED_SIGNERS_FILE", value_name = "FILE")]
    pub git_allowed_signers_file: Option<PathBuf>,
    /// Accept only commits signed by these armoured PGP keys, or by --git-allowed-signers-file
    #[arg(long, env = "MUSTER_GIT_PGP_KEYS_FILE", value_name = "FILE")]
    pub git_pgp_keys_file: Option<PathBuf>,
    /// Report each commit's outcome to this kind of host
    #[arg(long, env = "MUSTER_GIT_STATUS", value_name = "HOST")]
    pub git_status: Option<HostKind>,
    /// The name of that status; give each hub that follows one repository its own
    #[arg(long, env = "MUSTER_GIT_STATUS_NAME", value_name = "NAME", default_value = "muster")]
    pub git_status_name: String,
    /// The root of the host's API [default: from --repo]
    #[arg(long, env = "MUSTER_GIT_API_URL", value_name = "URL")]
    pub git_api_url: Option<reqwest::Url>,
    /// Accept push webhooks at /v1/webhook that are signed with this secret
    #[arg(long, env = "MUSTER_WEBHOOK_SECRET_FILE", value_name = "FILE")]
    pub webhook_secret_file: Option<PathBuf>,
}

impl Options {
    /// Combines the flags with the credentials inside `repo`, which is `--repo`.
    pub(super) fn to_credentials(&self, repo: &str) -> Credentials {
        let address = Address::parse(repo).ok();
        let (username, password) = match &address {
            // Over HTTPS, a token may be given as the user name.
            Some(Address::Hosted(hosted)) if !hosted.is_ssh => {
                (hosted.username.clone(), hosted.password.clone().or_else(|| hosted.username.clone()))
            }
            Some(Address::Hosted(hosted)) => (None, hosted.password.clone()),
            _ => (None, None),
        };
        Credentials {
            url: address.as_ref().map(Address::to_string).unwrap_or_default(),
            username: self.git_username.clone().or(username),
            password,
            password_file: self.git_token_file.clone(),
            ssh_key_file: self.git_ssh_key_file.clone(),
            github_app_id: self.github_app_id.clone(),
            github_app_key_file: self.github_app_key_file.clone(),
            ca_file: self.git_ca_file.clone(),
            known_hosts_file: self.git_known_hosts_file.clone(),
            allowed_signers_file: self.git_allowed_signers_file.clone(),
            pgp_keys_file: self.git_pgp_keys_file.clone(),
            webhook_secret_file: self.webhook_secret_file.clone(),
            status: self.git_status,
            api_url: self.git_api_url.as_ref().map(ToString::to_string),
            ..Credentials::default()
        }
    }
}
