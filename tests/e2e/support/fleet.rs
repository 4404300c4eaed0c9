//! The repository and the processes of one test.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    process::{Command, Output},
};

use muster_protocol::{
    agent::report::{Health, SyncState},
    api,
    api::Connection,
    client::Client,
};
use muster_sandbox::{Cluster, Process, Repository, reserve_port};
use serde_json::Value;

use super::{clusters, wait_until};

/// A Git repository, a hub and agents, which are terminated on drop. When a test fails, their logs are printed.
pub struct Fleet {
    /// Unique among the tests, and so the namespace for this test's objects.
    pub name: String,
    pub directory: PathBuf,
    pub repository: Repository,
    /// The binary that the hub and the agents run from their next start.
    pub program: PathBuf,
    pub hub_port: u16,
    /// Extra flags for the hub, applied from its next start. Without `--repo` among them, it follows `repository`.
    pub hub_flags: Vec<String>,
    pub hub_env: Vec<(String, String)>,
    pub hub: Option<Process>,
    pub agents: BTreeMap<String, Agent>,
}

pub struct Agent {
    pub kubeconfig: PathBuf,
    pub hub_url: String,
    /// Serves metrics and probes.
    pub port: u16,
    pub flags: Vec<String>,
    pub process: Option<Process>,
}

/// Creates a command for the binary under test that does not inherit the user's configuration.
pub fn create_muster_command() -> Command {
    muster_sandbox::create_isolated_command(env!("CARGO_BIN_EXE_muster"))
}

impl Fleet {
    /// Creates an empty repository, and starts no process.
    pub fn new(name: &str) -> Self {
        let directory = clusters::get_run_directory().join(name);
        std::fs::create_dir(&directory).expect("fleet names must be unique among the tests");
        let repository = Repository::init(directory.join("repo")).unwrap();
        let (hub_flags, hub_env, hub, agents) = Default::default();
        Self {
            name: name.into(),
            directory,
            repository,
            program: env!("CARGO_BIN_EXE_muster").into(),
            hub_port: reserve_port(),
            hub_flags,
            hub_env,
            hub,
            agents,
        }
    }

    /// Declares the members, commits, starts the hub, and joins an agent in each.
    pub async fn start(&mut self, members: &[(&str, &Cluster)]) {
        if !self.repository.path().join("clusters.yaml").exists() {
            self.declare_clusters(members.iter().map(|(name, _)| name));
        }
        self.commit();
        self.start_hub().await;
        for (name, cluster) in members {
            self.add_agent(name, &cluster.kubeconfig()).await;
            self.start_agent(name);
        }
    }

    pub fn write_file(&self, file: &str, content: impl AsRef<[u8]>) {
        self.repository.write(file, content).unwrap();
    }

    /// Writes the files of a flat directory under examples/.
    pub fn copy_example(&self, name: &str) {
        for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("examples").join(name).read_dir().unwrap() {
            let file = file.unwrap();
            self.write_file(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap());
        }
    }

    pub fn edit_file(&self, file: &str, from: &str, to: &str) {
        let text = std::fs::read_to_string(self.repository.path().join(file)).unwrap();
        assert!(text.contains(from), "{file} lacks {from:?}");
        self.write_file(file, text.replace(from, to));
    }

    pub fn remove_file(&self, file: &str) {
        std::fs::remove_file(self.repository.path().join(file)).unwrap();
    }

    /// Returns the full hash.
    pub fn commit(&self) -> String {
        self.repository.commit("A change").unwrap()
    }

    pub fn get_state_directory(&self) -> PathBuf {
        self.directory.join("hub")
    }

    pub fn get_hub_url(&self) -> String {
        format!("https://127.0.0.1:{}", self.hub_port)
    }

    /// Starts or restarts the hub, and waits until it responds.
    pub async fn start_hub(&mut self) {
        self.spawn_hub();
        self.hub.as_ref().unwrap().wait_until(async || self.try_get_status().await.is_ok()).await.unwrap();
    }

    pub fn spawn_hub(&mut self) {
        self.hub = None;
        let mut hub = muster_sandbox::create_isolated_command(&self.program);
        hub.env("MUSTER_REPO", self.repository.path()).args([
            "hub",
            "--listen",
            &format!("127.0.0.1:{}", self.hub_port),
        ]);
        hub.arg("--state").arg(self.get_state_directory()).args(&self.hub_flags).envs(self.hub_env.clone());
        self.hub = Some(Process::spawn(&mut hub, self.directory.join("hub.log")).unwrap());
    }

    /// Creates a join token, and returns the agent's settings for [`Self::start_agent`].
    pub async fn add_agent(&mut self, name: &str, kubeconfig: &Path) -> &mut Agent {
        let token = self.run_successfully(&format!("token create {name}")).await;
        std::fs::write(self.directory.join(format!("{name}.token")), token).unwrap();
        let flags = vec!["--state-namespace".into(), format!("{}-{name}-agent", self.name)];
        let agent = Agent {
            kubeconfig: kubeconfig.into(),
            hub_url: self.get_hub_url(),
            port: reserve_port(),
            flags,
            process: None,
        };
        self.agents.entry(name.into()).insert_entry(agent).into_mut()
    }

    /// Starts the agent of the cluster `name`, killing the running one first.
    pub fn start_agent(&mut self, name: &str) {
        self.kill_agent(name);
        let agent = self.agents.get_mut(name).unwrap();
        let mut command = muster_sandbox::create_isolated_command(&self.program);
        command.env("KUBECONFIG", &agent.kubeconfig).args(["agent", "--hub", &agent.hub_url]).args(&agent.flags);
        command.args(["--listen", &format!("127.0.0.1:{}", agent.port)]);
        command.arg("--token-file").arg(self.directory.join(format!("{name}.token")));
        agent.process = Some(Process::spawn(&mut command, self.directory.join(format!("{name}.log"))).unwrap());
    }

    pub fn kill_agent(&mut self, name: &str) {
        self.agents.get_mut(name).unwrap().process = None;
    }

    /// Runs a command against this hub, with `arguments` split at whitespace.
    pub async fn run_command(&self, arguments: &str) -> Output {
        let mut command = tokio::process::Command::from(create_muster_command());
        command.env("MUSTER_CONFIG", self.get_state_directory().join("admin.yaml")).current_dir(self.repository.path());
        command.args(arguments.split_whitespace()).kill_on_drop(true).output().await.unwrap()
    }

    /// Returns the standard output of a command that must succeed.
    pub async fn run_successfully(&self, arguments: &str) -> String {
        let output = self.run_command(arguments).await;
        assert!(output.status.success(), "muster {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    pub async fn run_json(&self, arguments: &str) -> Value {
        serde_json::from_str(&self.run_successfully(&format!("{arguments} -o json")).await).unwrap()
    }

    pub fn read_config(&self) -> anyhow::Result<api::Config> {
        Ok(api::Config::parse(&std::fs::read_to_string(self.get_state_directory().join("admin.yaml"))?)?)
    }

    async fn try_get_status(&self) -> anyhow::Result<api::Status> {
        let config = self.read_config()?;
        Ok(Client::new(&config.hub, config.ca.as_deref(), Some(&config.token))?.get(api::STATUS, &()).await?)
    }

    pub async fn get_status(&self) -> api::Status {
        self.try_get_status().await.unwrap()
    }

    /// Fetches the dashboard page at `path` with the admin token.
    pub async fn get_page(&self, path: &str) -> String {
        self.get_page_with_token(path, &self.read_config().unwrap().token).await
    }

    /// Fetches the dashboard page at `path` with `token`.
    pub async fn get_page_with_token(&self, path: &str, token: &str) -> String {
        muster_protocol::install_tls_provider();
        let config = self.read_config().unwrap();
        let ca = reqwest::Certificate::from_pem(config.ca.unwrap().as_bytes()).unwrap();
        let client = reqwest::Client::builder().tls_certs_only([ca]).no_proxy().build().unwrap();
        let response = client.get(self.get_hub_url() + path).bearer_auth(token).send().await.unwrap();
        response.error_for_status().unwrap().text().await.unwrap()
    }

    /// Waits until every cluster with a running agent has the head commit, synced and healthy.
    pub async fn wait_until_synced(&self) {
        let repository = git2::Repository::open(self.repository.path()).unwrap();
        let head = repository.head().unwrap().target().unwrap().to_string();
        let has_running_agent =
            |cluster: &&api::ClusterStatus| self.agents.get(&cluster.name).is_some_and(|agent| agent.process.is_some());
        let is_cluster_synced = |cluster: &api::ClusterStatus| {
            (cluster.connection, cluster.sync, cluster.health)
                == (Connection::Connected, SyncState::Synced, Health::Healthy)
                && cluster.commit.as_ref() == Some(&head)
        };
        let is_fleet_synced = |status: &api::Status| {
            status.commit.as_ref() == Some(&head)
                && status.clusters.iter().filter(has_running_agent).all(is_cluster_synced)
        };
        wait_until("the fleet to be synced and healthy", async || self.get_status().await, is_fleet_synced).await;
    }
}

impl Drop for Fleet {
    fn drop(&mut self) {
        const LOG_TAIL_LINE_COUNT: usize = 25;
        if !std::thread::panicking() {
            return;
        }
        let processes = self.hub.iter().chain(self.agents.values().flat_map(|agent| &agent.process));
        for process in processes {
            let log = process.read_log();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "--- {}\n{}",
                process.log_path().display(),
                lines[lines.len().saturating_sub(LOG_TAIL_LINE_COUNT)..].join("\n")
            );
        }
    }
}
