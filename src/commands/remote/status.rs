//! `muster status`.

use std::process::ExitCode;

use muster_protocol::{
    agent::report::{Counts, Health, SyncState},
    api::{self, Connection::Connected, rollout::RolloutProgress},
};

use super::{listing::ListArguments, status_apps::format_apps};
use crate::output::{BOLD, DIM, ERROR, Line, PLAIN, format_state, format_table, format_time};

/// The arguments of `muster status`.
#[derive(clap::Args)]
pub struct Status {
    /// List the Apps, with their kinds and parents, instead of the clusters
    #[arg(long)]
    apps: bool,
    #[command(flatten)]
    listing: ListArguments,
}

impl Status {
    /// Prints the fleet's status.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.listing.hub.create_client()?;
        if self.apps {
            let fetch_apps = async || self.listing.fetch_all_pages(&hub, api::APPS).await;
            return self.listing.print_or_watch(true, fetch_apps, |apps| format_apps(apps)).await;
        }
        let filter = self.listing.scope.to_filter();
        self.listing.print_or_watch(true, async || hub.get(api::STATUS, &filter).await, format_status).await
    }
}

fn format_status(status: &api::Status) -> Vec<Line> {
    let abbreviate = |commit: &Option<String>| format!("{:.8}", commit.as_deref().unwrap_or("-"));
    let format_row = |cluster: &api::ClusterStatus| {
        let is_connected = cluster.connection == Connected;
        let mut notes = Vec::new();
        if cluster.drained {
            notes.push("drained".to_owned());
        }
        notes.extend(cluster.message.clone());
        if !is_connected && let Some(last_seen) = cluster.last_seen {
            notes.push(format!("last seen {}", format_time(last_seen)));
        }
        [
            (PLAIN, cluster.name.clone()),
            format_state(cluster.connection),
            // The sync state of a disconnected cluster is stale, so it is dimmed and parenthesized.
            if is_connected {
                format_state(cluster.sync)
            } else {
                (DIM, cluster.last_seen.map_or("-".into(), |_| format!("({})", format_state(cluster.sync).1)))
            },
            format_state(cluster.health),
            (PLAIN, abbreviate(&cluster.commit)),
            (
                PLAIN,
                match cluster.counts {
                    _ if !is_connected => "-".into(),
                    Counts { drifted, paused: 0, .. } => drifted.to_string(),
                    Counts { drifted, paused, .. } => format!("{drifted}, {paused} paused"),
                },
            ),
            (PLAIN, notes.join("; ")),
        ]
    };
    let is_healthy = |cluster: &&api::ClusterStatus| {
        (cluster.connection, cluster.sync, cluster.health) == (Connected, SyncState::Synced, Health::Healthy)
    };
    let healthy_count = status.clusters.iter().filter(is_healthy).count();
    let total = status.clusters.len();
    let summary = format!("  {healthy_count} of {total} clusters synced and healthy");
    let mut lines = vec![Line::new(BOLD, format!("commit {}", abbreviate(&status.commit))).append(PLAIN, summary)];
    lines.extend(status.error.iter().map(|error| Line::new(ERROR, "error: ").append(PLAIN, error)));
    if !status.pending_apps.is_empty() {
        lines.push(Line::new(DIM, "waiting for a source: ").append(PLAIN, status.pending_apps.join(", ")));
    }
    lines.extend(
        status.shortfalls.iter().map(|shortfall| Line::new(ERROR, "short: ").append(PLAIN, shortfall.to_string())),
    );
    let format_rollout = |rollout: &RolloutProgress| {
        Line::new(if rollout.state.has_failed() { ERROR } else { PLAIN }, rollout.to_string())
    };
    lines.extend(status.rollouts.iter().map(format_rollout));
    // In a long list, unhealthy clusters come last, so that they do not scroll out of view.
    let mut clusters: Vec<_> = status.clusters.iter().collect();
    clusters.sort_by_key(|cluster| total > 30 && !is_healthy(cluster));
    lines.extend(format_table(
        ["CLUSTER", "CONNECTION", "SYNC", "HEALTH", "COMMIT", "DRIFT", ""],
        clusters.into_iter().map(format_row),
    ));
    lines
}
