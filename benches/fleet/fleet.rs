//! Real hubs, and a fleet of simulated agents in this process.

use std::{
    os::unix::fs::PermissionsExt,
    path::Path,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use muster_protocol::client::Client;
use muster_sandbox::{
    Hub, Postgres, Repository,
    workload::{self, Workload},
};

use crate::{
    measure::{self, wait_until},
    simulated::{Agent, AgentStats},
};

#[derive(Clone, Copy, PartialEq)]
pub enum HubCount {
    /// On SQLite.
    One,
    /// On PostgreSQL, with every other agent connected to the standby.
    Two,
}

pub struct Fleet {
    pub workload: Workload,
    pub hub: Hub,
    pub standby: Option<Hub>,
    pub admin: Client,
    pub repository: Repository,
    pub agents: Vec<Agent>,
    _database: Option<Postgres>,
}

impl Fleet {
    pub async fn start(workload: Workload, hubs: HubCount, directory: &Path) -> anyhow::Result<Self> {
        let repository = Repository::init(directory.join("repo"))?;
        Workload { apps: 0, ..workload }.write(repository.path())?;
        repository.commit("Declare the clusters")?;
        let start = async |directory: &Path, flags: &[&str]| {
            std::fs::create_dir_all(directory)?;
            anyhow::Ok(Hub::start(measure::get_program_path(), repository.path(), directory, flags).await?)
        };
        let (hub, standby, _database) = if hubs == HubCount::One {
            (start(directory, &[]).await?, None, None)
        } else {
            std::fs::set_permissions(directory, PermissionsExt::from_mode(0o755))?;
            let database = Postgres::start(directory, &[]).await?;
            let keys = directory.join("keys.json");
            measure::run_successfully(
                muster_sandbox::create_isolated_command(measure::get_program_path())
                    .args(["keys", "create"])
                    .arg(&keys),
            )?;
            let url = format!("postgres://muster@127.0.0.1:{}/postgres", database.port);
            let flags = ["--database", &url, "--keys-file", &keys.to_string_lossy()];
            (start(directory, &flags).await?, Some(start(&directory.join("standby"), &flags).await?), Some(database))
        };
        let urls = [hub.read_config()?.hub, standby.as_ref().unwrap_or(&hub).read_config()?.hub];
        let admin = hub.create_client()?;
        let join = |index: usize| Agent::join(&admin, &urls[index % 2], workload::format_cluster_name(index));
        let agents = stream::iter(0..workload.clusters).map(join).buffered(16).try_collect().await?;
        let fleet = Self { workload, hub, standby, admin, repository, agents, _database };
        fleet.wait_for_reports_after(None).await.map(|()| fleet)
    }

    pub fn list_agent_stats(&self) -> impl Iterator<Item = AgentStats> {
        self.agents.iter().map(Agent::get_stats)
    }

    /// Waits until every agent has reported after `time`, or after its last update if `time` is `None`.
    pub async fn wait_for_reports_after(&self, time: Option<Instant>) -> anyhow::Result<()> {
        let has_reported =
            |stats: AgentStats| stats.reported_at.is_some() && stats.reported_at > time.or(stats.updated_at);
        wait_until("every agent's report", async || Ok(self.list_agent_stats().all(has_reported))).await
    }

    /// Commits the work tree, and returns the time until the last agent has the commit.
    pub async fn time_delivery(&self) -> anyhow::Result<Duration> {
        let commit = self.repository.create_commit("A change")?;
        let start = Instant::now();
        self.repository.move_branch(&commit)?;
        wait_until("every agent to have the commit", async || {
            Ok(self.list_agent_stats().all(|stats| stats.commit == commit))
        })
        .await?;
        self.wait_for_reports_after(None).await?;
        Ok(self.list_agent_stats().filter_map(|stats| stats.updated_at).max().unwrap_or(start) - start)
    }
}
