//! The objects that the agent has created or adopted, and may therefore delete. An object's record is saved before the
//! object is created, and is removed only once the object is observed to be gone.
//!
//! An ordinary update of an object does not change the inventory, unless its App has hooks or waits for another.

mod apps;
mod decisions;
mod record;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub use apps::{AppRecord, AppStage, HookTask, RemovalStage, TaskState};
use muster_object::{
    BundleItem, Digest, ObjectKey, SyncOptions,
    prune::{HoldReason, PathValues, PruneProperties},
    sync_options::is_default,
};
use muster_protocol::agent::dependencies::AppGraph;
use record::{Arrival, Departure};
pub use record::{InventoryRecord, Observation, PendingRemoval, PruneDecision};
use serde::{Deserialize, Serialize};

use crate::desired::{DesiredObject, FallbackManifest};

/// The objects of the bundle that take over from removed ones.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Succession {
    /// Objects that were added or scaled up, and are not ready yet.
    pub successors: BTreeSet<ObjectKey>,
    /// Services with a changed selector that is not applied yet.
    pub retargeted_services: BTreeSet<ObjectKey>,
}

/// A record of every object that the agent manages or is removing. Each change increments its version.
#[derive(Default, Serialize, Deserialize)]
pub struct Inventory {
    objects: BTreeMap<ObjectKey, InventoryRecord>,
    /// The digest of the cluster's labels and taints when removals were last decided.
    profile: Option<Digest>,
    /// The cluster's path values at that time.
    #[serde(default, rename = "pathValues", skip_serializing_if = "is_default")]
    path_values: PathValues,
    #[serde(default, skip_serializing_if = "is_default")]
    origin: Option<decisions::Origin>,
    #[serde(default, skip_serializing_if = "is_default")]
    succession: Succession,
    /// The Apps with hooks, by name.
    #[serde(default, skip_serializing_if = "is_default")]
    apps: BTreeMap<String, AppRecord>,
    /// The dependencies between Apps. Those of an App that has left stay until its removals are complete.
    #[serde(default, skip_serializing_if = "is_default")]
    dependencies: AppGraph,
    /// The digest of the newest bundle that has been applied. It is set only while no other bundle can arrive: the hub
    /// is unreachable, or no agent runs. A cached bundle with this digest is known to be up to date.
    #[serde(default, skip_serializing_if = "is_default")]
    seal: Option<Digest>,
    /// The last seal and the version that removed it, while the bundle is still the sealed one.
    #[serde(skip)]
    removed_seal: Option<(Digest, u64)>,
    /// That version, once the bundle is another. It must be saved before any object is written.
    #[serde(skip)]
    unsealed_version: u64,
    #[serde(skip)]
    version: u64,
    #[serde(skip)]
    saved_version: u64,
    /// The latest version for whose save an operation waits.
    #[serde(skip)]
    urgent_version: u64,
}

/// Versions and the seal.
impl Inventory {
    /// The number of changes since the inventory was loaded.
    pub fn version(&self) -> u64 {
        self.version
    }

    /// Records that a save has covered `version`.
    pub fn mark_saved(&mut self, version: u64) {
        self.saved_version = version;
    }

    /// Whether every change has been saved.
    pub fn is_saved(&self) -> bool {
        self.saved_version == self.version
    }

    /// Whether an operation waits for an unsaved change.
    pub fn has_urgent_change(&self) -> bool {
        self.urgent_version > self.saved_version
    }

    /// Whether `key` has a record, and every change that must precede a write to the object has been saved.
    pub fn is_record_saved(&self, key: &ObjectKey) -> bool {
        self.get(key).is_some_and(|record| record.required_version.max(self.unsealed_version) <= self.saved_version)
    }

    /// Whether the bundle with `bundle_digest` is known to be the newest that has been applied.
    pub fn is_sealed_with(&self, bundle_digest: Digest) -> bool {
        self.seal == Some(bundle_digest)
    }

    /// Records that no later bundle than the one with `bundle_digest` has been applied.
    pub fn seal(&mut self, bundle_digest: Digest) {
        self.version += u64::from(self.seal.replace(bundle_digest) != Some(bundle_digest));
    }

    /// Removes the seal, since the hub has sent the bundle with `next_digest`. Writes wait for the save only if that is
    /// not the sealed bundle, so repairs never depend on it.
    pub fn unseal(&mut self, next_digest: Digest) {
        if let Some(seal) = self.seal.take() {
            self.version += 1;
            self.removed_seal = Some((seal, self.version));
        }
        if let Some((_, version)) = self.removed_seal.take_if(|(seal, _)| *seal != next_digest) {
            self.unsealed_version = version;
            self.urgent_version = self.urgent_version.max(version);
        }
    }
}

/// Records.
impl Inventory {
    /// Returns the record of the object `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<&InventoryRecord> {
        self.objects.get(key)
    }

    /// Returns the removal of the object `key`, if it has left the bundle.
    pub fn get_removal(&self, key: &ObjectKey) -> Option<&PendingRemoval> {
        self.objects.get(key)?.removal.as_deref()
    }

    /// Iterates over the records in key order.
    pub fn iter(&self) -> impl Iterator<Item = (&ObjectKey, &InventoryRecord)> {
        self.objects.iter()
    }

    /// The objects that removals wait for.
    pub fn succession(&self) -> &Succession {
        &self.succession
    }

    /// Replaces the objects that removals wait for.
    pub fn set_succession(&mut self, succession: Succession) {
        self.version += u64::from(self.succession != succession);
        self.succession = succession;
    }

    /// The dependencies that order removals.
    pub fn dependencies(&self) -> &AppGraph {
        &self.dependencies
    }

    /// Replaces the dependencies that order removals.
    pub fn set_dependencies(&mut self, dependencies: AppGraph) {
        self.version += u64::from(self.dependencies != dependencies);
        self.dependencies = dependencies;
    }

    /// Sets the manifest with which a later term repairs and scales the object `key` while its update waits.
    pub fn set_fallback(&mut self, key: &ObjectKey, fallback: Option<&FallbackManifest>) {
        if let Some(record) = self.objects.get_mut(key).filter(|record| record.fallback.as_deref() != fallback) {
            record.fallback = fallback.cloned().map(Box::new);
            self.version += 1;
        }
    }

    /// Records an object of the bundle, unless it is rejected. This cancels its removal.
    pub fn record_desired(&mut self, desired: &DesiredObject) {
        // The options of a rejected object may be the defaults, which must not replace a recorded `keep`.
        if desired.rejection.is_none() {
            self.record_item(&desired.item, &desired.sync_options, &desired.watch_target.api_version);
        }
    }

    /// Records `item`, whose parsed sync options are `options`.
    pub fn record_item(&mut self, item: &BundleItem, options: &SyncOptions, api_version: &str) {
        let key = item.key();
        let arrival = match self.objects.get(key) {
            None => Some(Arrival::Created),
            Some(record) => record.removal.as_ref().map(|_| Arrival::Returned),
        };
        self.objects.entry(key.clone()).or_default();
        self.update_record(key, arrival.is_some(), |record| {
            record.api_version = api_version.into();
            record.prune_policy = options.prune;
            record.may_be_cluster_scoped = options.may_be_cluster_scoped;
            record.delete_options = options.delete_options.clone().map(Box::new);
            record.properties = Arc::new(PruneProperties::from_item(item, options));
            record.arrival = arrival.or(record.arrival);
            // The hold is cleared only if Git places the object here again, not if a failover brings it back.
            if let Some(removal) = record.removal.take()
                && !record.is_temporary
            {
                record.departure = Some(Departure::from(removal.decision)).filter(|departure| departure.hold.is_some());
            }
        });
    }

    /// Fills in the prune properties from the cached bundle, for a record of release 0.1.0.
    pub fn backfill_properties(&mut self, desired: &DesiredObject) {
        if let Some(record) = self.objects.get_mut(desired.key()).filter(|record| is_default(&record.properties)) {
            record.properties = Arc::new(PruneProperties::from_item(&desired.item, &desired.sync_options));
            self.version += u64::from(!is_default(&record.properties));
        }
    }

    /// Updates the record of `key` from its live object.
    pub fn record_observation(&mut self, key: &ObjectKey, observation: &Observation) {
        self.update_record(key, observation.is_urgent, |record| {
            record.uid = Some(observation.uid.into());
            record.applied_revision = observation.applied_revision;
            record.job_failure = observation.job_failure.map(Into::into);
        });
    }

    /// Changes the decision on the removal of `key`, and keeps its id.
    pub fn set_decision(&mut self, key: &ObjectKey, decision: PruneDecision) {
        self.update_record(key, true, |record| {
            if let Some(removal) = &mut record.removal {
                removal.decision = decision;
            }
        });
    }

    /// Holds the removal of `key`, which would also delete `cascaded_objects`. It gets a new id unless the old id
    /// covered them all.
    pub fn hold_with_cascade(&mut self, key: &ObjectKey, cascaded_objects: BTreeSet<ObjectKey>) {
        let Some(mut removal) = self.get_removal(key).cloned() else { return };
        if !cascaded_objects.is_subset(&removal.cascaded_objects) {
            let hold = PruneDecision::Hold(HoldReason::Protected);
            let decision = if removal.decision.is_hold() { removal.decision } else { hold };
            removal = PendingRemoval::new(decision, &removal.commit, removal.since);
        }
        self.set_removal(key, PendingRemoval { cascaded_objects, ..removal });
    }

    /// Holds the removal of `key` under a new id, for a `reason` that only the live object shows.
    pub fn hold_for_reason(&mut self, key: &ObjectKey, reason: HoldReason) {
        let Some(removal) = self.get_removal(key) else { return };
        let held = PendingRemoval::new(PruneDecision::Hold(reason), &removal.commit, removal.since);
        self.set_removal(key, held);
    }

    /// Removes the record of `key`, whose object is gone or no longer managed.
    pub fn remove_record(&mut self, key: &ObjectKey) {
        self.version += u64::from(self.objects.remove(key).is_some());
    }

    fn set_removal(&mut self, key: &ObjectKey, removal: PendingRemoval) {
        self.update_record(key, true, |record| {
            record.removal = Some(Box::new(removal));
            record.departure = None;
        });
    }

    /// If `is_urgent`, the object is not written until the change is saved.
    fn update_record(&mut self, key: &ObjectKey, is_urgent: bool, update: impl FnOnce(&mut InventoryRecord)) {
        let Some(record) = self.objects.get_mut(key) else { return };
        let previous = record.clone();
        update(record);
        if *record != previous {
            self.version += 1;
            if is_urgent {
                record.required_version = self.version;
                self.urgent_version = self.version;
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use muster_object::sync_options::PrunePolicy;
    use muster_protocol::agent::report::StatusReason;
    use serde_json::Value;

    use super::*;
    use crate::{desired::Rejection, watchers::WatchTarget};

    fn build_desired(prune: PrunePolicy) -> DesiredObject {
        let options = SyncOptions { prune, ..SyncOptions::default() };
        let target = WatchTarget { api_version: "v1".into(), kind: "Namespace".into(), namespace: String::new() };
        let item = BundleItem::new(ObjectKey::for_namespace("shop"), &Value::Null, &options);
        DesiredObject::new(Arc::new(item), &Value::Null, Arc::new(options), Arc::new(target))
    }

    #[test]
    fn unsupported_sync_options_keep_the_recorded_prune_policy() {
        let desired = build_desired(PrunePolicy::Keep);
        let mut inventory = Inventory::default();
        inventory.record_desired(&desired);
        let rejection = Rejection { reason: StatusReason::UnsupportedSyncOptions, message: String::new() };
        inventory.record_desired(&DesiredObject {
            rejection: Some(Box::new(rejection)),
            ..build_desired(PrunePolicy::Guarded)
        });
        assert_eq!(inventory.get(desired.key()).unwrap().prune_policy, PrunePolicy::Keep);
    }

    #[test]
    fn writes_wait_for_the_save_of_a_new_record_and_of_a_seal_that_another_bundle_removes() {
        let desired = build_desired(PrunePolicy::Guarded);
        let [sealed_digest, other_digest] = ["sealed", "other"].map(Digest::hash_bytes);
        let mut inventory = Inventory::default();
        inventory.record_desired(&desired);
        inventory.seal(sealed_digest);
        assert!(!inventory.is_record_saved(desired.key()));
        inventory.mark_saved(inventory.version());

        inventory.unseal(sealed_digest);
        assert!(inventory.is_record_saved(desired.key()) && !inventory.has_urgent_change());
        inventory.unseal(other_digest);
        assert!(!inventory.is_record_saved(desired.key()) && inventory.has_urgent_change());
        inventory.mark_saved(inventory.version());
        assert!(inventory.is_record_saved(desired.key()));
    }
}
