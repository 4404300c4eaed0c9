//! `muster drain`.

use std::{
    process::ExitCode,
    time::{Duration, Instant},
};

use muster_manifests::escape_controls;
use muster_protocol::{
    api::{
        live,
        live::{ClusterQuery, DrainProgress, DrainState, RemainingWorkload},
    },
    parse_duration,
};

use crate::{connection::Connection, output::Output};

const POLL_INTERVAL: Duration = Duration::from_millis(250);
/// How long the cluster may lack a current report, as it does right after a commit or a restart of the hub.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

/// The arguments of `muster drain`.
#[derive(clap::Args)]
pub struct Drain {
    /// The cluster's name in Git
    cluster: String,
    #[command(flatten)]
    hub: Connection,
    /// Stop waiting after this long, with exit status 1; the drain continues
    #[arg(long, value_parser = parse_duration)]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: Output,
}

impl Drain {
    /// Starts the drain and polls its progress. Exits with 1 unless the cluster becomes safe to take down.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.hub.create_client()?;
        let cluster = self.cluster;
        hub.post::<()>(live::DRAIN, &live::DrainRequest { cluster: cluster.clone(), drained: true }).await?;
        let start = Instant::now();
        let query = ClusterQuery { cluster };
        let mut printed_line = String::new();
        let mut last_confirmed = start;
        let progress = loop {
            let progress: DrainProgress = hub.get(live::DRAIN, &query).await?;
            let is_final = match progress.get_state() {
                DrainState::Safe | DrainState::Stranded => true,
                DrainState::Unconfirmed => last_confirmed.elapsed() >= REPORT_TIMEOUT,
                DrainState::Pending | DrainState::Moving => {
                    last_confirmed = Instant::now();
                    false
                }
            };
            if is_final || self.timeout.is_some_and(|timeout| start.elapsed() >= timeout) {
                break progress;
            }
            let line = format_summary(&progress.moving);
            if progress.get_state() == DrainState::Moving && line != printed_line {
                eprintln!("{}", escape_controls(&line));
                printed_line = line;
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        };
        let conclusion = match progress.get_state() {
            DrainState::Pending | DrainState::Moving => "is not empty yet, and the drain continues".into(),
            DrainState::Stranded => "is not safe to take down: it runs replicas that cannot move".into(),
            DrainState::Unconfirmed => {
                format!(
                    "is not known to be empty: {}",
                    progress.reason.as_deref().unwrap_or("the hub has no current report from its agent")
                )
            }
            DrainState::Safe => String::from("is drained, and safe to take down"),
        };
        self.output.print(&progress, |progress| {
            let lists =
                [("moving", &progress.moving), ("stays", &progress.copies), ("cannot move", &progress.stranded)];
            let format_workload = |state, workload: &RemainingWorkload| {
                format!("{state}: {} ({}): {}", workload.object.key(), workload.replicas, workload.reason)
            };
            let lines = lists
                .into_iter()
                .flat_map(|(state, list)| list.iter().map(move |workload| format_workload(state, workload)));
            lines.chain([format!("{} {conclusion}.", query.cluster)]).collect()
        })?;
        Ok(if progress.get_state() == DrainState::Safe { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}

fn format_summary(moving: &[RemainingWorkload]) -> String {
    const MAX_LISTED: usize = 5;
    let listed: Vec<_> = moving
        .iter()
        .take(MAX_LISTED)
        .map(|workload| format!("{} of {}", workload.replicas, workload.object.key()))
        .collect();
    let rest = if moving.len() > MAX_LISTED {
        format!(", and {} more workloads", moving.len() - MAX_LISTED)
    } else {
        String::new()
    };
    format!("replicas still to move: {}{rest}", listed.join(", "))
}
