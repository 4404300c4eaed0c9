//! The demo's processes, which are terminated when the [`Fleet`] is dropped.

use std::{
    collections::HashSet,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::Context;
use futures::StreamExt;
use muster_protocol::{
    agent::report::{Health, SyncState},
    api,
    api::Connection,
    client::Client,
};
use muster_sandbox::{Cluster, ClusterSpec, Hub, Process, Proxy, Sandbox};

use super::repository::DemoRepository;

/// The hub's `--failover-after` and `--unschedulable-after`.
pub const FAILOVER_SECONDS: u32 = 10;
/// Each takes about 400 MiB. Further declared clusters are shown as never joined.
const MAX_CLUSTERS: usize = 5;
const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The hub, and a control plane and an agent for each cluster.
pub struct Fleet {
    members: Vec<Member>,
    hub: Hub,
    client: Client,
    program: PathBuf,
}

struct Member {
    agent: Process,
    /// The agent reaches the hub through this.
    hub_proxy: Proxy,
    cluster: Cluster,
}

impl Fleet {
    /// Starts the clusters that `repository` declares, up to `MAX_CLUSTERS`, with their state in `directory`.
    pub async fn start(repository: &DemoRepository, directory: &Path) -> anyhow::Result<Self> {
        let names = &repository.clusters[..repository.clusters.len().min(MAX_CLUSTERS)];
        eprintln!("Starting a control plane for {}...", names.join(", "));
        let sandbox = Sandbox::start(directory.join("clusters")).await?;
        let specs = names.iter().map(|name| ClusterSpec {
            calls_extensions: false,
            assigns_addresses: true,
            ..ClusterSpec::new(name)
        });
        let clusters = futures::future::try_join_all(specs.map(|spec| sandbox.start_cluster(spec))).await?;
        let program = std::env::current_exe()?;
        let delay = format!("{FAILOVER_SECONDS}s");
        let mut flags = vec![
            "--branch",
            &repository.branch,
            "--failover-after",
            &delay,
            "--failback-after=5s",
            "--unschedulable-after",
            &delay,
        ];
        // The hub inherits no configuration, but must reach the same sources as the check of the repository did.
        let source_flags = [("--mirror", "MUSTER_MIRRORS"), ("--credentials", "MUSTER_CREDENTIALS")]
            .map(|(flag, variable)| std::env::var(variable).map(|value| format!("{flag}={value}")));
        flags.extend(source_flags.iter().flatten().map(String::as_str));
        let hub = Hub::start(&program, &repository.path, directory, &flags).await?;
        let mut members = Vec::new();
        for cluster in clusters {
            let hub_proxy = Proxy::start(hub.address())?;
            let agent = hub.start_agent(cluster.name(), &cluster.kubeconfig(), hub_proxy.address(), &[]).await?;
            members.push(Member { agent, hub_proxy, cluster });
        }
        Ok(Self { members, client: hub.create_client()?, hub, program })
    }

    /// Lists the names of the running clusters.
    pub fn list_cluster_names(&self) -> impl Iterator<Item = &str> {
        self.members.iter().map(|member| member.cluster.name())
    }

    /// Returns the proxy through which the agent of the cluster `name` reaches the hub.
    pub fn find_hub_proxy(&self, name: &str) -> Option<&Proxy> {
        self.members.iter().find(|member| member.cluster.name() == name).map(|member| &member.hub_proxy)
    }

    /// Waits until every running cluster is connected, synced and healthy.
    pub async fn wait_until_synced(&self) -> anyhow::Result<()> {
        loop {
            let status: api::Status = self.client.get(api::STATUS, &()).await?;
            let is_healthy = |cluster: &&api::ClusterStatus| {
                (cluster.connection, cluster.sync, cluster.health)
                    == (Connection::Connected, SyncState::Synced, Health::Healthy)
            };
            if status.clusters.iter().filter(is_healthy).count() == self.members.len() {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns a single-use URL that signs in to the dashboard.
    pub async fn create_sign_in_link(&self) -> anyhow::Result<String> {
        Ok(self.client.post::<api::SignInLink>(api::SIGN_IN_LINKS, &()).await?.url)
    }

    /// Prints one line for each object whose webhook or aggregated API server is not called. Never resolves.
    pub async fn report_disabled_extensions(&self) -> anyhow::Result<()> {
        let watches = self.members.iter().map(|member| member.cluster.watch_disabled_extensions());
        let mut objects = futures::stream::select_all(watches);
        let mut reported = HashSet::new();
        while let Some(object) = objects.next().await {
            if reported.insert(object.clone()) {
                println!("Not called in the demo: the backend of {object}");
            }
        }
        std::future::pending().await
    }

    /// Returns an error once the hub or an agent exits.
    pub async fn wait_for_failure(&self) -> anyhow::Error {
        loop {
            let mut processes = self.members.iter().map(|member| &member.agent).chain([self.hub.process()]);
            if let Some(exited) = processes.find(|process| process.exit_status().is_some()) {
                return anyhow::anyhow!(
                    "a process of the demo has exited: {}",
                    exited.read_log().lines().last().unwrap_or_default()
                );
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    /// Returns a POSIX shell script that configures `muster` and `kubectl` for the demo.
    pub fn format_shell_script(&self, repository: &Path, kubectl: &Path) -> anyhow::Result<String> {
        let quote = |text: &std::ffi::OsStr| format!("'{}'", text.to_string_lossy().replace('\'', r"'\''"));
        let quote_parent_directory = |program: &Path| {
            program
                .parent()
                .map(|parent| quote(parent.as_os_str()))
                .context("the program's path has no parent directory")
        };
        let kubeconfigs = std::env::join_paths(self.members.iter().map(|member| member.cluster.kubeconfig()))?;
        Ok(format!(
            "export MUSTER_CONFIG={}\nexport KUBECONFIG={}\nexport PATH={}:\"$PATH\":{}\ncd {}\n",
            quote(self.hub.admin_file().as_os_str()),
            quote(&kubeconfigs),
            quote_parent_directory(&self.program)?,
            quote_parent_directory(kubectl)?,
            quote(repository.as_os_str()),
        ))
    }
}
