//! `--live`: applies a hub's current replica overrides to the plan of a directory.

use std::sync::Arc;

use muster_manifests::{Explanation, OverrideApplier, Plan, Planner, ReplicaOverrides, Share};
use muster_protocol::api::live::{ADJUSTMENTS, Adjustment, Adjustments};

use super::workspace::Workspace;
use crate::connection::Connection;

/// The flags that apply a hub's replica overrides to a local plan.
#[derive(clap::Args)]
pub struct LiveOptions {
    /// Use the shares that the hub publishes now, after failovers and with reported capacity
    #[arg(long)]
    live: bool,
    #[command(flatten)]
    hub: Connection,
}

impl LiveOptions {
    /// Plans `workspace`, with the hub's adjustments if `--live` is set. Returns `None` after printing the directory's errors.
    pub(super) fn plan_directory(
        &self,
        workspace: &Workspace,
    ) -> anyhow::Result<Option<(Arc<Plan>, Vec<Adjustments>)>> {
        let Some(plan) = super::history::plan_directory(&mut Planner::default(), workspace, None)? else {
            return Ok(None);
        };
        let adjustments = if self.live { self.fetch_adjustments()? } else { Vec::new() };
        let list_shares = |workload: &Adjustments| {
            let shares = workload
                .clusters
                .iter()
                .map(|adjustment| (adjustment.cluster.clone(), get_published_share(adjustment)));
            (workload.object.key(), shares.collect())
        };
        let overrides = ReplicaOverrides { shares: adjustments.iter().map(list_shares).collect() };
        Ok(Some((Arc::new(OverrideApplier::default().apply(&plan, &overrides)), adjustments)))
    }

    #[tokio::main(flavor = "current_thread")]
    async fn fetch_adjustments(&self) -> anyhow::Result<Vec<Adjustments>> {
        Ok(self.hub.create_client()?.get(ADJUSTMENTS, &()).await?)
    }
}

fn get_published_share(adjustment: &Adjustment) -> Share {
    Share { replicas: adjustment.published, max: adjustment.published_max }
}

/// Adds the hub's adjusted shares, and its reasons for them, to `explanation`.
pub(super) fn add_adjustments(explanation: &mut Explanation, adjustments: &[Adjustments]) {
    let Some(workload) = adjustments.iter().find(|workload| workload.object.key() == explanation.key) else { return };
    explanation.unplaced += workload.shortfall;
    for adjustment in &workload.clusters {
        if let Ok(index) = explanation.clusters.binary_search_by(|entry| entry.cluster.cmp(&adjustment.cluster)) {
            let entry = &mut explanation.clusters[index];
            entry.placed = true;
            entry.share = Some(get_published_share(adjustment));
            entry.share_reason = Some(adjustment.reason.clone());
        }
    }
}
