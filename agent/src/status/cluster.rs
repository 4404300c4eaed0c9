//! The status of the whole cluster. Its cost is proportional to the exceptions, not to the bundle.

use std::{cmp::Reverse, collections::BTreeMap};

use muster_object::ObjectKey;
use muster_protocol::agent::report::{Counts, Health, MAX_EXCEPTIONS, ObjectStatus, StatusReason, SyncState};

use super::{StatusView, health::PodDiagnostics};
use crate::{hub::StatusSnapshot, state::persister::INVENTORY_SECRET};

/// The limit on the exceptions as JSON. The hub accepts 8 MiB, which must also fit the events and the nodes.
const MAX_EXCEPTION_BYTES: usize = 3 << 20;

impl StatusView<'_> {
    /// Leaves `applied_commit` and `capacity` empty, since they depend on earlier reports.
    pub(super) fn build_cluster_status(self) -> StatusSnapshot {
        let objects = self.objects();
        let mut statuses = self.list_statuses();
        let mut counts = count_states(&statuses, objects.table.count() + self.hooks.items.len());
        // The cluster is not in sync while a restart would load an older bundle.
        if !self.persister.is_bundle_saved() {
            counts.syncing = counts.syncing.max(1);
        }

        // The hub would read a workload without replica counts as having none ready. Omitted, it reads as unknown.
        let is_unread =
            |key: &ObjectKey| objects.table.get(key).is_some_and(|object| objects.is_unread_workload(object));
        let unread: Vec<_> = statuses.extract_if(.., |status| is_unread(&status.key)).collect();
        let has_unread = !unread.is_empty();
        statuses.extend(group_failures_by_kind(unread));

        statuses.sort_by_cached_key(|status| {
            (Reverse((status.hold.is_some(), status.sync, status.health)), status.key.clone())
        });
        let listed_count = count_within_limits(&statuses);
        let has_pending_revert =
            |key: &ObjectKey| objects.table.get(key).is_some_and(|object| object.revert().is_some());
        let bundle = self.desired.bundle();
        let mut finished_revert_ids = self.directives.list_finished_reverts(has_pending_revert);
        finished_revert_ids.extend(self.values.iter_completed_regenerations().cloned());
        StatusSnapshot {
            digest: bundle.map(|bundle| bundle.header.digest),
            sequence: bundle.map(|bundle| bundle.header.sequence),
            applied_commit: None,
            heartbeat_ms: bundle.map_or(0, |bundle| bundle.attachments.directives.heartbeat_ms),
            counts,
            is_truncated: has_unread || listed_count < statuses.len(),
            exceptions: statuses.into_iter().take(listed_count).map(|status| (status.key.clone(), status)).collect(),
            finished_revert_ids,
            acknowledged_pause_ids: self.directives.acknowledged_pause_ids().clone(),
            capacity: None,
            load_balancers: objects.cache.load_balancers.get_statuses(),
        }
    }

    /// Returns the statuses of the exceptions, of the removals, of hooks, and of the inventory's Secret if saving fails.
    fn list_statuses(self) -> Vec<ObjectStatus> {
        let table = self.objects().table;
        let diagnostics = PodDiagnostics::new(self.objects().cache);
        let exceptions = table.exceptions().iter().filter_map(|key| table.get(key));
        let mut statuses: Vec<_> = exceptions
            .map(|object| self.add_value_status(object, self.build_object_status(object, &diagnostics)))
            .collect();
        let hook_statuses = self.list_hook_statuses(&diagnostics);
        statuses.extend(self.prune.removals.iter().filter_map(|(key, state)| self.build_removal_status(key, state)));
        statuses.retain(|status| !hook_statuses.contains_key(&status.key));
        statuses.extend(hook_statuses.into_values().map(|status| self.add_hook_value_status(status)));
        self.add_dependency_reasons(&mut statuses, &diagnostics);
        if let Some(error) = self.persister.error() {
            let key = ObjectKey::new("", "Secret", self.agent_id, INVENTORY_SECRET);
            statuses.push(ObjectStatus {
                reason: Some(StatusReason::StateSaveFailed),
                message: format!("the agent cannot save its state: {error}"),
                ..ObjectStatus::new(key, SyncState::Failed, Health::Healthy)
            });
        }
        statuses
    }
}

/// Returns one failed status per kind and namespace, under the name `*`, so that the cause is still reported.
fn group_failures_by_kind(statuses: Vec<ObjectStatus>) -> impl Iterator<Item = ObjectStatus> {
    let mut failures = BTreeMap::new();
    for status in statuses.into_iter().filter(|status| status.sync == SyncState::Failed) {
        let key = ObjectKey::new(status.key.group(), status.key.kind(), status.key.namespace(), "*");
        failures.entry(key.clone()).or_insert(ObjectStatus { key, ..status });
    }
    failures.into_values()
}

/// Returns how many of the first `statuses` fit [`MAX_EXCEPTIONS`] and [`MAX_EXCEPTION_BYTES`].
fn count_within_limits(statuses: &[ObjectStatus]) -> usize {
    let mut byte_count = 0;
    let is_within_limit = |status: &&ObjectStatus| {
        byte_count += serde_json::to_vec(status).map_or(0, |json| json.len());
        byte_count <= MAX_EXCEPTION_BYTES
    };
    statuses.iter().take(MAX_EXCEPTIONS).take_while(is_within_limit).count()
}

fn count_states(statuses: &[ObjectStatus], object_count: usize) -> Counts {
    let count_sync = |state| statuses.iter().filter(|status| status.sync == state).count() as u32;
    let count_health = |health| statuses.iter().filter(|status| status.health == health).count() as u32;
    Counts {
        objects: object_count as u32,
        syncing: count_sync(SyncState::Syncing),
        drifted: count_sync(SyncState::Drifted),
        held: count_sync(SyncState::Held),
        paused: count_sync(SyncState::Paused),
        failed: count_sync(SyncState::Failed),
        progressing: count_health(Health::Progressing),
        degraded: count_health(Health::Degraded),
        unknown: count_health(Health::Unknown),
    }
}
