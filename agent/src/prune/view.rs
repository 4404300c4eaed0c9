//! Decides when a removal may start, and with which parameters. Read-only.

use std::{cmp::Reverse, collections::BTreeSet};

use muster_object::{
    ObjectKey, kinds,
    prune::HoldReason,
    sync_options::{PrunePolicy, allows_cluster_scope},
};
use tokio::time::Instant;

use super::{
    PendingItem, PruneProgress, PruneTable, RemovalOrder,
    conflict::{self, SuccessorConflict},
    operation::PruneMode,
};
use crate::{
    objects::{ObjectState, ObjectView},
    queue::{Priority, Schedule},
    state::inventory::PruneDecision,
};

/// Shared references to the removals, and to the objects of the bundle that they may wait for.
#[derive(Clone, Copy)]
pub struct PruneView<'a> {
    pub objects: ObjectView<'a>,
    pub removals: &'a PruneTable,
    pub order: &'a RemovalOrder,
}

/// What to do about a removal that has reached the head of the queue.
pub enum PruneStep {
    WaitFor(ObjectKey),
    Start(PruneParameters),
}

/// The parameters of a prune operation that depend on other objects. [`super::operation::PruneOperation`] describes each.
pub struct PruneParameters {
    pub mode: PruneMode,
    pub conflicts: Vec<SuccessorConflict>,
    pub unready_successor: Option<ObjectKey>,
    pub retained_uids: Vec<Box<str>>,
    pub may_be_cluster_scoped: bool,
}

impl<'a> PruneView<'a> {
    /// Returns the pending removal of a dependant that the removal of `key` waits for.
    pub fn find_dependant_blocker(self, key: &ObjectKey) -> Option<&'a PendingItem> {
        // The dependant may be waiting for an object that cannot be applied until this one is gone.
        self.order.find_blocker(key).filter(|_| self.list_conflicts(key).is_empty())
    }

    /// Whether the App of the removed object `key` has a change that waits for a dependency, and may still need it.
    pub fn is_part_of_waiting_change(self, key: &ObjectKey) -> bool {
        self.objects.inventory.get(key).is_some_and(|record| {
            self.objects.table.dependencies().has_waiting_change(record.properties.app.as_deref())
                && record.removal.as_ref().is_some_and(|removal| !removal.is_rescheduled)
                && self.list_conflicts(key).is_empty()
        })
    }

    fn get_decision(self, key: &ObjectKey) -> Option<PruneDecision> {
        Some(self.objects.inventory.get_removal(key)?.decision)
    }

    /// Returns the held removals whose ids are in `approved_ids`, and those held only with an approved Namespace.
    pub fn list_approved(self, approved_ids: &BTreeSet<String>) -> Vec<ObjectKey> {
        let list_keys = || self.removals.iter().map(|(key, _)| key);
        let is_approved = |key: &&ObjectKey| {
            let removal = self.objects.inventory.get_removal(key);
            removal.is_some_and(|removal| removal.decision.is_hold() && approved_ids.contains(&removal.id))
        };
        let mut approved: Vec<_> = list_keys().filter(is_approved).cloned().collect();
        let namespaces: BTreeSet<_> =
            approved.iter().filter(|key| key.is("", "Namespace")).map(|key| key.name().to_owned()).collect();
        let is_held_with_namespace = |key: &&ObjectKey| {
            namespaces.contains(key.namespace())
                && self.get_decision(key) == Some(PruneDecision::Hold(HoldReason::InHeldNamespace))
        };
        approved.extend(list_keys().filter(is_held_with_namespace).cloned());
        approved
    }

    /// Whether `key` is to be deleted, and stays for as long as it serves traffic because a successor is not ready.
    pub fn is_kept_while_serving(self, key: &ObjectKey) -> bool {
        self.find_unready_successor(key).is_some()
            && matches!(self.get_decision(key), Some(PruneDecision::Delete | PruneDecision::Approved))
    }

    /// Returns the queue entries for the removal of `key`. Unless `may_write`, only a held object is inspected.
    pub fn get_schedule(self, key: &ObjectKey, may_write: bool) -> Schedule {
        let (Some(removal), Some(decision)) = (self.removals.get(key), self.get_decision(key)) else {
            return Schedule::default();
        };
        let is_allowed = decision.is_hold() || (may_write && self.objects.inventory.is_record_saved(key));
        let is_due = match &removal.progress {
            PruneProgress::Due | PruneProgress::Waiting(_) => true,
            PruneProgress::BlockedBy(blocker) if self.removals.contains(blocker) => !self.must_outlive(key, blocker),
            PruneProgress::BlockedBy(successor) => {
                let is_blocked = self.waits_for_apply(key, successor) || self.is_unready_successor(key, successor);
                !is_blocked || !self.list_conflicts(key).is_empty()
            }
            PruneProgress::Inspected | PruneProgress::Terminating(_) => false,
        };
        match &removal.retry {
            _ if !is_due || !is_allowed => Schedule::default(),
            Some(retry) if retry.next_attempt > Instant::now() => {
                Schedule { priority: None, requeue_at: Some(retry.next_attempt) }
            }
            _ => Schedule { priority: Some(Priority::Remove(Reverse(kinds::get_phase(key)))), requeue_at: None },
        }
    }

    /// Returns the next step of the removal of `key`, or `None` if there is no such removal.
    pub fn get_next_step(self, key: &ObjectKey) -> Option<PruneStep> {
        self.removals.get(key)?;
        let record = self.objects.inventory.get(key)?;
        let removal = record.removal.as_ref()?;
        let mode = match removal.decision {
            PruneDecision::Hold(_) => PruneMode::Inspect,
            PruneDecision::Orphan => PruneMode::Orphan,
            PruneDecision::Delete if record.prune_policy != PrunePolicy::Allow => PruneMode::Delete,
            PruneDecision::Delete => PruneMode::DeleteWithData,
            PruneDecision::Approved => PruneMode::DeleteWithApprovedData(removal.cascaded_objects.clone()),
        };
        let mut conflicts = Vec::new();
        let mut unready_successor = None;
        if !matches!(mode, PruneMode::Inspect | PruneMode::Orphan) {
            if let Some(prior_removal) = self.find_prior_removal(key) {
                return Some(PruneStep::WaitFor(prior_removal));
            }
            if let Some(successor) = self.find_blocking_object(key) {
                conflicts = self.list_conflicts(key);
                if conflicts.is_empty() {
                    return Some(PruneStep::WaitFor(successor));
                }
            } else {
                unready_successor = self.find_unready_successor(key).cloned();
            }
        }
        let retained_uids = self.list_alias_uids(key);
        let may_be_cluster_scoped = allows_cluster_scope(key, record.may_be_cluster_scoped)
            && self.objects.table.iter_aliases(key).next().is_none();
        Some(PruneStep::Start(PruneParameters {
            mode,
            conflicts,
            unready_successor,
            retained_uids,
            may_be_cluster_scoped,
        }))
    }

    /// Returns an object of the bundle that must be applied, or leave the bundle too, before `key` is deleted.
    fn find_blocking_object(self, key: &ObjectKey) -> Option<ObjectKey> {
        let table = self.objects.table;
        if key.is("", "Namespace") || is_crd(key) {
            let contained = table.iter().filter(|object| self.is_container_of(key, object)).map(ObjectState::key).min();
            if contained.is_some() || !is_crd(key) {
                return contained.cloned();
            }
        }
        table.unapplied().iter().find(|new_key| self.waits_for_apply(key, new_key)).cloned()
    }

    /// Whether `container` is the Namespace or the CRD of `object`.
    fn is_container_of(self, container: &ObjectKey, object: &ObjectState) -> bool {
        if is_crd(container)
            && let Some((plural, group)) = container.name().split_once('.')
        {
            // Until its kind has been listed, any object of the group may be an instance.
            return object.key().group() == group
                && self.objects.get_listed_resource(object).is_none_or(|resource| resource.plural == plural);
        }
        container.is("", "Namespace") && container.name() == object.key().namespace()
    }

    /// Returns the objects of the bundle whose apply may fail because `old_key` still exists.
    fn list_conflicts(self, old_key: &ObjectKey) -> Vec<SuccessorConflict> {
        if !conflict::can_conflict(old_key) {
            return Vec::new();
        }
        let table = self.objects.table;
        let unapplied = table.unapplied().iter().filter_map(|key| table.get(key));
        unapplied
            .filter_map(|object| SuccessorConflict::from_error(old_key, &object.desired().item, &object.retry()?.error))
            .collect()
    }

    /// Whether the deletion of `old_key` waits for the object `new_key` of the bundle.
    fn waits_for_apply(self, old_key: &ObjectKey, new_key: &ObjectKey) -> bool {
        let Some(object) = self.objects.table.get(new_key) else { return false };
        let is_same_namespace = new_key.namespace() == old_key.namespace();
        // A failing object blocks only the removals of the objects that it may replace.
        let may_be_rename = new_key.kind() == old_key.kind()
            && (is_same_namespace || new_key.name() == old_key.name())
            && object.observed().is_none();
        let waits_for_wave = is_same_namespace && self.objects.table.find_wave_blocker(object).is_some();
        self.is_container_of(old_key, object)
            || (!object.is_applied() && !object.desired().sync_options.suspended && (may_be_rename || waits_for_wave))
    }

    /// Returns the UIDs of the objects in the bundle that may be the same stored object as `key`: under another API
    /// group, or with and without a defaulted namespace.
    fn list_alias_uids(self, key: &ObjectKey) -> Vec<Box<str>> {
        let aliases = self.objects.watchers.list_groups(key.kind()).flat_map(|group| {
            [key.namespace(), "", "default"].map(|namespace| ObjectKey::new(group, key.kind(), namespace, key.name()))
        });
        let find_uid = |alias: ObjectKey| match self.objects.table.get(&alias)?.observed() {
            Some(observed) => Some(observed.uid.clone()),
            None => self.objects.inventory.get(&alias)?.uid.clone(),
        };
        aliases.filter_map(find_uid).collect()
    }
}

fn is_crd(key: &ObjectKey) -> bool {
    key.is("apiextensions.k8s.io", "CustomResourceDefinition")
}
