//! Loads the control state from the store, and writes its unsaved changes.

use std::time::Instant;

use muster_protocol::api::{HistoryEvent, HistoryReason, Topic};

use super::Reconciler;
use crate::{
    control::{
        dns::{self, DnsController, DnsTargets},
        rollout::{RolloutController, RolloutId, RolloutState},
        scheduler::{AutoscaledSizes, ClusterSizes, SchedulerState, WorkloadState},
    },
    ids::RevisionId,
    members::MemberRecord,
    planning::{LastGoodBuilds, LockTimes},
    store::{self, Batch, Store},
};

/// The name under which the scheduler's fleet state is stored.
const FLEET_DOCUMENT_NAME: &str = "fleet";

/// The state that the previous term left.
pub struct StoredState {
    pub scheduler: SchedulerState,
    pub sizes: AutoscaledSizes,
    pub rollouts: RolloutController,
    pub dns: DnsController,
    pub builds: LastGoodBuilds,
    pub lock_times: LockTimes,
}

/// Loads the state that was stored with the `published` revision.
pub async fn load_state(store: &Store, published: Option<RevisionId>) -> Result<StoredState, store::Error> {
    let rollouts = store.list::<RolloutState>().await?.into_iter();
    let rollouts = rollouts.filter_map(|(name, rollout)| Some((RolloutId::from_name(&name)?, rollout))).collect();
    let sizes = store.list::<ClusterSizes>().await?.into_iter().map(|(name, sizes)| (name.into(), sizes)).collect();
    Ok(StoredState {
        scheduler: SchedulerState {
            fleet: store.get(FLEET_DOCUMENT_NAME).await?.unwrap_or_default(),
            workloads: store.list_by_key::<WorkloadState, _>().await?,
        },
        sizes: AutoscaledSizes::new(sizes),
        rollouts: RolloutController::resume(rollouts, published),
        dns: DnsController::resume(
            store.list_by_key::<DnsTargets, _>().await?,
            store.get(dns::DOCUMENT_NAME).await?.unwrap_or_default(),
            store.get(dns::DOCUMENT_NAME).await?.unwrap_or_default(),
        ),
        builds: store.get(LastGoodBuilds::NAME).await?.unwrap_or_default(),
        lock_times: store.get(LockTimes::NAME).await?.unwrap_or_default(),
    })
}

impl Reconciler {
    /// Stores the unsaved decisions, the history with `revision_records`, the sources in use and a new sequence in one
    /// transaction, so that the next leader finds all or none of them. Returns the sequence.
    pub(super) fn store_decisions(
        &mut self,
        revision: &RevisionId,
        revision_records: Vec<HistoryEvent>,
    ) -> Result<u64, store::Error> {
        let batch = self.add_unsaved_decisions(Batch::default().append_history(revision_records));
        let archive = self.context.source.get_archive();
        let (batch, staged_entries) = archive.stage_revisions(&self.planning.list_revisions_in_use(), batch)?;
        let issue = self.context.sequence_log.issue_sequence(&self.context.store, revision.clone(), batch);
        let sequence = self.runtime.block_on(issue)?;
        archive.confirm_entries(staged_entries);
        self.control.unsaved.clear_decisions();
        self.planning.confirm_builds_stored();
        Ok(sequence)
    }

    fn add_unsaved_decisions(&self, batch: Batch) -> Batch {
        let control = &self.control;
        let unsaved = &control.unsaved;
        let scheduler = control.scheduler.get_state();
        let mut batch = batch
            .append_history(unsaved.history.clone())
            .update::<DnsTargets>(&unsaved.dns_targets, control.dns.get_targets())
            .update::<WorkloadState>(&unsaved.workloads, &scheduler.workloads);
        for id in &unsaved.rollouts {
            batch = match control.rollouts.get_rollouts().get(id) {
                Some(rollout) => batch.put(&id.to_name(), rollout),
                None => batch.delete::<RolloutState>(&id.to_name()),
            };
        }
        if unsaved.dns_zones {
            batch = batch
                .put(dns::DOCUMENT_NAME, &**control.dns.get_zones())
                .put(dns::DOCUMENT_NAME, &control.dns.get_serial());
        }
        if unsaved.last_good_builds {
            batch = batch.put(LastGoodBuilds::NAME, self.planning.get_builds());
        }
        let lock_times = self.planning.get_lock_times();
        if !lock_times.is_empty() {
            batch = batch.put(LockTimes::NAME, &lock_times);
        }
        if unsaved.fleet {
            batch = batch.put(FLEET_DOCUMENT_NAME, &scheduler.fleet);
        }
        batch
    }

    /// Stores what changes no bundle: history records, and at most once per heartbeat the autoscaled sizes.
    pub(super) fn store_observations(&mut self) -> Result<(), store::Error> {
        let unsaved = &mut self.control.unsaved;
        let mut batch = Batch::default().append_history(unsaved.history.clone());
        let includes_sizes = !unsaved.sizes.is_empty()
            && self.sizes_stored_at.elapsed() >= self.context.state.get_delays().get_heartbeat_interval();
        if includes_sizes {
            for cluster in &unsaved.sizes {
                batch = match self.control.scheduler.get_sizes().clusters.get(cluster) {
                    Some(sizes) => batch.put(cluster, sizes),
                    None => batch.delete::<ClusterSizes>(cluster),
                };
            }
        }
        self.runtime.block_on(self.context.store.write(batch))?;
        if includes_sizes {
            unsaved.sizes.clear();
            self.sizes_stored_at = Instant::now();
        }
        self.log_stored_history();
        Ok(())
    }

    /// Marks as drained each member whose drain the recovery found in its bundle.
    pub(super) fn store_restored_drains(&mut self) -> Result<(), store::Error> {
        while let Some(cluster) = self.control.unsaved.restored_drains.first() {
            let set_drained = |record: &mut MemberRecord| -> Result<Batch, store::Error> {
                if record.drained_by.is_some() {
                    return Ok(Batch::default());
                }
                record.drained_by = Some("restore".into());
                let message = format!("drained {cluster} again, as it was before the restore");
                Ok(Batch::default().append_history([HistoryEvent::new(
                    Topic::Drain,
                    HistoryReason::DrainRestored,
                    message,
                )
                .with_cluster(cluster)]))
            };
            self.runtime
                .block_on(self.context.members.get_or_create(cluster).update(&self.context.store, set_drained))?;
            self.control.unsaved.restored_drains.pop_first();
        }
        Ok(())
    }

    /// Logs and clears the unsaved history records. Call it once they are stored.
    pub(super) fn log_stored_history(&mut self) {
        for record in self.control.unsaved.history.drain(..) {
            tracing::info!(
                object = record.object.as_ref().map(|object| object.key().to_string()),
                "{}",
                record.message
            );
        }
    }
}
