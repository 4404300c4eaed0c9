//! A hub and its agents as child processes of the real program, for the demo and the benchmarks.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    process::Command,
};

use muster_protocol::{api, client::Client};

use crate::{Error, Process, reserve_port};

/// A running hub, which is killed on drop.
pub struct Hub {
    process: Process,
    command: Command,
    program: PathBuf,
    directory: PathBuf,
    address: SocketAddr,
}

/// Creates a command for `program` that inherits no muster or Kubernetes configuration from the caller.
pub fn create_isolated_command(program: impl AsRef<Path>) -> Command {
    let mut command = Command::new(program.as_ref());
    for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("MUSTER_")) {
        command.env_remove(name);
    }
    command.env("XDG_CONFIG_HOME", "/dev/null");
    command.env("KUBECONFIG", "/dev/null").env_remove("KUBERNETES_SERVICE_HOST").env("NO_PROXY", "127.0.0.1");
    command
}

fn to_hub_error(error: impl ToString) -> Error {
    Error::Hub(error.to_string())
}

impl Hub {
    /// Starts a hub with its state, tokens and logs in `directory`, and waits until it responds.
    pub async fn start(program: &Path, repository: &Path, directory: &Path, flags: &[&str]) -> Result<Self, Error> {
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, reserve_port()));
        let mut command = create_isolated_command(program);
        command.args(["hub", "--listen", &address.to_string()]).args(flags);
        command.arg("--repo").arg(repository).arg("--state").arg(directory.join("hub"));
        let process = Process::spawn(&mut command, directory.join("hub.log"))?;
        let hub = Self { process, command, program: program.into(), directory: directory.into(), address };
        hub.wait_until_ready().await.map(|()| hub)
    }

    /// Kills the hub, starts it again, and waits until it responds.
    pub async fn restart(&mut self) -> Result<(), Error> {
        self.process.kill();
        self.process = Process::spawn(&mut self.command, self.directory.join("hub.log"))?;
        self.wait_until_ready().await
    }

    async fn wait_until_ready(&self) -> Result<(), Error> {
        let history = api::HistoryQuery { limit: Some(1), ..Default::default() };
        let send_request =
            async || self.create_client()?.get::<serde_json::Value>(api::HISTORY, &history).await.map_err(to_hub_error);
        self.process.wait_until(async || send_request().await.is_ok()).await
    }

    /// Returns the hub's process.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Returns the address on which the hub listens.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Returns the path of the hub's `admin.yaml`.
    pub fn admin_file(&self) -> PathBuf {
        self.directory.join("hub/admin.yaml")
    }

    /// Reads the hub's `admin.yaml`.
    pub fn read_config(&self) -> Result<api::Config, Error> {
        api::Config::parse(&std::fs::read_to_string(self.admin_file()).map_err(to_hub_error)?).map_err(to_hub_error)
    }

    /// Creates a plain HTTP client that trusts the hub's CA and follows no redirects.
    pub fn create_http_client(&self) -> Result<reqwest::Client, Error> {
        let ca = reqwest::Certificate::from_pem_bundle(self.read_config()?.ca.unwrap_or_default().as_bytes());
        let builder = reqwest::Client::builder().tls_certs_only(ca.map_err(to_hub_error)?).no_proxy();
        builder.redirect(reqwest::redirect::Policy::none()).build().map_err(to_hub_error)
    }

    /// Creates an API client with the admin token.
    pub fn create_client(&self) -> Result<Client, Error> {
        let config = self.read_config()?;
        Client::new(&config.hub, config.ca.as_deref(), Some(&config.token)).map_err(to_hub_error)
    }

    /// Starts an agent that joins as `cluster`, and connects to the hub at `hub_address`.
    pub async fn start_agent(
        &self,
        cluster: &str,
        kubeconfig: &Path,
        hub_address: SocketAddr,
        flags: &[&str],
    ) -> Result<Process, Error> {
        let request = api::NewJoinToken { cluster: cluster.into(), lifetime_seconds: 3600 };
        let created: api::JoinToken =
            self.create_client()?.post(api::JOIN_TOKENS, &request).await.map_err(to_hub_error)?;
        let token = self.directory.join(format!("{cluster}.token"));
        std::fs::write(&token, created.token).map_err(to_hub_error)?;
        let mut agent = create_isolated_command(&self.program);
        agent.args([
            "agent",
            "--hub",
            &format!("https://{hub_address}"),
            "--listen",
            &format!("127.0.0.1:{}", reserve_port()),
        ]);
        agent.arg("--token-file").arg(token).args(flags).env("KUBECONFIG", kubeconfig);
        Process::spawn(&mut agent, self.directory.join(format!("{cluster}.log")))
    }
}
