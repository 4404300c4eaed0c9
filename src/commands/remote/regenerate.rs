//! `muster regenerate`.

use std::{io::IsTerminal, process::ExitCode, time::Duration};

use muster_protocol::{
    api::{self, AppTarget, ClusterValues, NewRegeneration},
    client::Client,
};
use tokio::time::Instant;

use crate::{
    connection::{Connection, is_transient},
    output::{Line, format_count, print_lines},
};

const POLL_INTERVAL: Duration = Duration::from_millis(200);

/// The arguments of `muster regenerate`.
#[derive(clap::Args)]
pub struct Regenerate {
    /// NAME, or NAMESPACE/NAME if several namespaces have such an App
    app: String,
    /// Only on this cluster
    #[arg(long)]
    cluster: Option<String>,
    /// Only on clusters with these labels, such as env=prod,region!=eu
    #[arg(short = 'l', long, value_name = "LABELS")]
    selector: Option<String>,
    /// Only this value, such as `password` or `Secret db /data/password`, and those that belong with it
    #[arg(long = "value", value_name = "NAME")]
    values: Vec<String>,
    /// List the values, and replace none
    #[arg(long)]
    dry_run: bool,
    /// Do not ask for confirmation on a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long to wait for the agents to store the new values
    #[arg(long, default_value = "1m", value_parser = muster_protocol::parse_duration)]
    timeout: Duration,
    #[command(flatten)]
    hub: Connection,
}

impl Regenerate {
    /// Requests the regeneration. Exits with 1 if it is declined, or if an agent has not acknowledged it in time.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.hub.create_client()?;
        let target = AppTarget { app: self.app, cluster: self.cluster, selector: self.selector };
        let request = NewRegeneration { target, values: self.values.into_iter().collect() };
        let listed = request.select_values(hub.get(api::REGENERATE, &request.target).await?)?;
        let format_values = |cluster: ClusterValues| {
            cluster.values.into_iter().map(move |name| Line::from(format!("{}  {name}", cluster.cluster)))
        };
        let cluster_count = listed.len();
        print_lines(listed.into_iter().flat_map(format_values))?;
        if self.dry_run {
            return Ok(ExitCode::SUCCESS);
        }
        if !self.yes && std::io::stdin().is_terminal() && !ask_for_confirmation(cluster_count)? {
            eprintln!("Nothing was replaced.");
            return Ok(ExitCode::FAILURE);
        }
        let requested: Vec<ClusterValues> = hub.post(api::REGENERATE, &request).await?;
        let count = format_count(requested.len(), "cluster");
        let pending = wait_for_agents(&hub, &request.target, requested, self.timeout).await?;
        if pending.is_empty() {
            eprintln!("Replaced the values on {count}. `muster wait` ends when the objects are updated.");
            return Ok(ExitCode::SUCCESS);
        }
        let names = pending.iter().map(|cluster| cluster.cluster.as_str()).collect::<Vec<_>>().join(", ");
        eprintln!(
            "The request is stored, but has not run on {}. It runs when the agent can; see `muster status`.",
            muster_manifests::escape_controls(&names)
        );
        Ok(ExitCode::FAILURE)
    }
}

fn ask_for_confirmation(cluster_count: usize) -> std::io::Result<bool> {
    eprint!(
        "A database keeps its old password until you change it there. Replace these values on {}? [y/N] ",
        format_count(cluster_count, "cluster")
    );
    let mut answer = String::new();
    std::io::stdin().read_line(&mut answer)?;
    Ok(matches!(answer.trim().to_lowercase().as_str(), "y" | "yes"))
}

/// Returns those of `pending` that have not acknowledged, once none of them is connected or `timeout` has passed.
async fn wait_for_agents(
    hub: &Client,
    target: &AppTarget,
    mut pending: Vec<ClusterValues>,
    timeout: Duration,
) -> anyhow::Result<Vec<ClusterValues>> {
    let start = Instant::now();
    while start.elapsed() < timeout && pending.iter().any(|cluster| cluster.connection == api::Connection::Connected) {
        tokio::time::sleep(POLL_INTERVAL).await;
        let mut current: Vec<ClusterValues> = match hub.get(api::REGENERATE, target).await {
            Err(error) if is_transient(&error) => continue,
            result => result?,
        };
        current.retain(|cluster| cluster.pending && pending.iter().any(|other| other.cluster == cluster.cluster));
        pending = current;
    }
    Ok(pending)
}
