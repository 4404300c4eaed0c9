//! A real Gitea on loopback, with HTTPS from a private CA, its built-in SSH server, and the user `ops`.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use reqwest::Method;
use serde_json::Value;

use crate::{Error, Process, ServerDirectory, map_io_error, programs, reserve_port};

/// A running server, which is killed on drop.
pub struct Gitea {
    /// Its HTTPS port.
    pub port: u16,
    /// Its SSH port.
    pub ssh_port: u16,
    /// A token of `ops`, with every scope.
    pub token: String,
    /// The CA's certificate, as PEM.
    pub ca_file: PathBuf,
    /// The Ed25519 host key. The server also has an ECDSA key, which libssh2 prefers by default.
    pub host_key: String,
    client: reqwest::Client,
    _process: Process,
}

/// Returns a new CA's certificate, and a server certificate and key for the loopback address, as PEM.
fn generate_certificates() -> Result<[String; 3], rcgen::Error> {
    let mut ca = CertificateParams::default();
    ca.distinguished_name.push(DnType::CommonName, "Gitea CA");
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?;
    let key = KeyPair::generate()?;
    let mut server = CertificateParams::new(["127.0.0.1".into()])?;
    server.use_authority_key_identifier_extension = true;
    Ok([ca.pem(), server.signed_by(&key, &ca)?.pem(), key.serialize_pem()])
}

fn format_settings(directory: &Path, port: u16, ssh_port: u16) -> String {
    let directory = directory.display();
    format!(
        "WORK_PATH = {directory}
[server]
PROTOCOL = https
CERT_FILE = {directory}/tls.crt
KEY_FILE = {directory}/tls.key
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
DOMAIN = 127.0.0.1
OFFLINE_MODE = true
START_SSH_SERVER = true
BUILTIN_SSH_SERVER_USER = git
SSH_LISTEN_HOST = 127.0.0.1
SSH_PORT = {ssh_port}
SSH_SERVER_HOST_KEYS = {directory}/host.ed25519, {directory}/host.ecdsa
[database]
DB_TYPE = sqlite3
[security]
INSTALL_LOCK = true
[cron.update_checker]
ENABLED = false
[picture]
DISABLE_GRAVATAR = true
[webhook]
ALLOWED_HOST_LIST = loopback
SKIP_TLS_VERIFY = true
"
    )
}

fn to_gitea_error(error: impl ToString) -> Error {
    Error::Gitea(error.to_string())
}

impl Gitea {
    /// Starts a server in a new directory in `parent`, which other users must be able to enter.
    pub async fn start(parent: &Path) -> Result<Self, Error> {
        crate::install_tls_provider();
        let server_directory = ServerDirectory::create(programs::GITEA, parent).await?;
        let directory = &server_directory.path;
        let (port, ssh_port) = (reserve_port(), reserve_port());
        let [ca, certificate, key] = generate_certificates()?;
        let settings = format_settings(directory, port, ssh_port);
        for (name, content) in [("app.ini", &settings), ("ca.crt", &ca), ("tls.crt", &certificate), ("tls.key", &key)] {
            server_directory.write(name, content)?;
        }
        let read_file = |path: PathBuf| std::fs::read_to_string(&path).map_err(map_io_error("read", &path));
        let log = directory.with_extension("log");
        for kind in ["ed25519", "ecdsa"] {
            let key_path = directory.with_extension(kind);
            Process::run(Command::new("ssh-keygen").args(["-q", "-N", "", "-t", kind, "-f"]).arg(&key_path), &log)
                .await?;
            server_directory.write(&format!("host.{kind}"), &read_file(key_path)?)?;
        }
        let create_command = |arguments: &str| {
            let mut command = server_directory.create_command("gitea");
            command.arg("-c").arg(directory.join("app.ini")).arg("-w").arg(directory).args(arguments.split(' '));
            command
        };
        let user = "--username ops --email ops@example.com --random-password --must-change-password=false";
        let create_token = "admin user generate-access-token --username ops --scopes all --raw";
        for arguments in ["migrate", &format!("admin user create {user}"), create_token] {
            Process::run(&mut create_command(arguments), &log).await?;
        }
        let token = read_file(log.clone())?.lines().last().unwrap_or_default().to_owned();
        let process = Process::spawn(&mut create_command("web"), &log)?;
        let is_listening = async |port| tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok();
        process.wait_until(async || is_listening(port).await && is_listening(ssh_port).await).await?;
        // Callers may run on different runtimes, and a kept connection ends with the runtime that opened it.
        let client = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
        let client =
            client.tls_certs_only(reqwest::Certificate::from_pem(ca.as_bytes())).build().map_err(to_gitea_error)?;
        let host_key = read_file(directory.with_extension("ed25519.pub"))?;
        Ok(Self { port, ssh_port, token, ca_file: directory.join("ca.crt"), host_key, client, _process: process })
    }

    /// Returns the HTTPS URL of the repository `name` of `ops`. `credentials` is empty, or ends with `@`.
    pub fn format_url(&self, name: &str, credentials: &str) -> String {
        format!("https://{credentials}127.0.0.1:{}/ops/{name}.git", self.port)
    }

    /// Calls the API at `path` as `ops`, and returns the response's JSON, or null.
    pub async fn call_api(&self, method: Method, path: &str, body: Value) -> Result<Value, Error> {
        let request = self.client.request(method, format!("https://127.0.0.1:{}/api/v1/{path}", self.port));
        let response = request.bearer_auth(&self.token).json(&body).send().await.map_err(to_gitea_error)?;
        if !response.status().is_success() {
            return Err(Error::Gitea(format!("{path}: {}", response.text().await.unwrap_or_default())));
        }
        Ok(response.json().await.unwrap_or_default())
    }

    /// Creates a command that runs `git` in `directory`, trusts this server, and reads no configuration of the user's.
    pub fn create_git_command(&self, directory: &Path) -> Command {
        let mut git = Command::new("git");
        git.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_SSL_CAINFO", &self.ca_file).env("NO_PROXY", "127.0.0.1");
        git.current_dir(directory);
        git
    }
}
