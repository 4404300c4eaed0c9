//! `muster login`.

use std::{
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    time::Duration,
};

use anyhow::Context;
use muster_manifests::escape_controls;
use muster_protocol::{api, client::Client};

use crate::connection::get_login_path;

/// Longer than the interval at which the hub's rate limit allows failed authentications from one address.
const POLL_INTERVAL: Duration = Duration::from_secs(2);
const LOGIN_TIMEOUT: Duration = Duration::from_secs(600);

/// The arguments of `muster login`.
#[derive(clap::Args)]
pub struct Login {
    /// The hub's URL, such as https://muster.example.com
    #[arg(value_name = "URL")]
    hub: String,
    /// Read the token from this file, or from standard input if it is - [default: sign in through a browser]
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// The hub's CA, unless the system trusts its certificate; it is `ca` in admin.yaml
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl Login {
    /// Authenticates, and writes the hub's URL, CA and token to the login configuration.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let path = get_login_path().context("cannot save the login: no home directory; set XDG_CONFIG_HOME")?;
        let ca = self.ca_file.as_deref().map(read_trimmed_text).transpose()?;
        let provided_token = self.token_file.as_deref().map(read_trimmed_text).transpose()?;
        let uses_browser = provided_token.is_none();
        let token = provided_token.unwrap_or_else(muster_protocol::generate_secret);
        let url = self.hub.trim_end_matches('/');
        let hub = Client::new(url, ca.as_deref(), Some(&token))?;
        let fetch_identity = async || hub.get::<api::Identity>(api::WHOAMI, &()).await;
        let mut response = fetch_identity().await;
        let is_pending = |response: &Result<_, muster_protocol::client::Error>| {
            uses_browser && response.as_ref().is_err_and(|error| error.is_denied())
        };
        if is_pending(&response) {
            let code = api::derive_terminal_code(&token);
            eprintln!("Open this page, and check that it shows the code {code:.8}:\n\n  {url}/terminal?code={code}\n");
        }
        let start = std::time::Instant::now();
        while is_pending(&response) {
            anyhow::ensure!(start.elapsed() < LOGIN_TIMEOUT, "the sign-in was not confirmed within {LOGIN_TIMEOUT:?}");
            tokio::time::sleep(POLL_INTERVAL).await;
            response = fetch_identity().await;
        }
        let identity = response.map_err(|error| {
            if error.is_unknown_issuer() {
                anyhow::anyhow!("{error}; give the hub's CA with --ca-file")
            } else {
                error.into()
            }
        })?;
        let config = api::Config { version: api::Config::VERSION, hub: url.into(), ca, token };
        write_private_file(&path, &config.to_yaml()).with_context(|| format!("cannot write {}", path.display()))?;
        eprintln!(
            "{}",
            escape_controls(&format!(
                "Signed in as {} ({}); saved to {}.",
                identity.name,
                identity.grant,
                path.display()
            ))
        );
        if std::env::var_os("MUSTER_CONFIG").is_some() {
            eprintln!("warning: MUSTER_CONFIG is set, and takes precedence over this login");
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn read_trimmed_text(path: &Path) -> anyhow::Result<String> {
    let text = if path == "-" { std::io::read_to_string(std::io::stdin()) } else { std::fs::read_to_string(path) };
    let text = text.with_context(|| format!("cannot read {}", path.display()))?;
    let text = text.trim_start_matches('\u{feff}').trim();
    anyhow::ensure!(!text.is_empty(), "{} is empty", path.display());
    Ok(text.into())
}

/// Writes `text` to `path` atomically, with mode 0600.
fn write_private_file(path: &Path, text: &str) -> std::io::Result<()> {
    let directory = path.parent().expect("the path has a parent");
    std::fs::create_dir_all(directory)?;
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(text.as_bytes())?;
    Ok(file.persist(path).map(drop)?)
}
