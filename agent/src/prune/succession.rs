//! Keeps a replaced workload, load balancer or Ingress in service until its successor is ready. Read-only.
//!
//! Git does not say which object replaces which. Any related object with the same [`ServingRole`] that is added or
//! scaled up while the old one is being removed counts as its successor.

use std::collections::BTreeSet;

use muster_object::{
    ObjectKey,
    prune::{PruneProperties, ServingRole},
    sync_options::PrunePolicy,
};

use super::{PruneProgress, PruneView};
use crate::{
    apply::dependents::is_referenced_by_pods,
    objects::ObjectState,
    state::inventory::{PruneDecision, Succession},
};

/// An object with the prune properties in its inventory record.
#[derive(Clone, Copy)]
struct RecordedObject<'a> {
    key: &'a ObjectKey,
    properties: &'a PruneProperties,
}

impl RecordedObject<'_> {
    /// Whether both are in the same namespace or the same App.
    fn shares_scope(self, other: Self) -> bool {
        self.key.namespace() == other.key.namespace() || self.properties.has_same_app(other.properties)
    }

    /// Whether both have the same name, or an image repository in common.
    fn shares_identity(self, other: Self) -> bool {
        self.key.name() == other.key.name() || !self.properties.images.is_disjoint(&other.properties.images)
    }

    fn is_service_for(self, workload: Self) -> bool {
        self.key.is("", "Service")
            && workload.properties.is_workload()
            && self.key.namespace() == workload.key.namespace()
            && self.properties.may_select(workload.properties)
    }
}

/// After a restart, [`ObjectState::is_applied`] is an assumption until the live object has been read.
fn is_observed_applied(object: &ObjectState) -> bool {
    object.observed().is_some() && object.is_applied()
}

impl<'a> PruneView<'a> {
    fn succession(self) -> &'a Succession {
        self.objects.inventory.succession()
    }

    fn get_recorded(self, key: &'a ObjectKey) -> Option<RecordedObject<'a>> {
        Some(RecordedObject { key, properties: &self.objects.inventory.get(key)?.properties })
    }

    fn list_removed(self) -> impl Iterator<Item = RecordedObject<'a>> {
        self.removals.iter().map(|(key, removal)| RecordedObject { key, properties: &removal.properties })
    }

    /// Whether any object that is being removed has a [`ServingRole`].
    fn has_serving_removal(self) -> bool {
        self.list_removed().any(|object| object.properties.role.is_some())
    }

    /// Returns the inventory's [`Succession`] with a new bundle's `candidates` added, or `None` if no removal needs a
    /// successor. `removed_keys` are the objects that the bundle drops.
    pub fn extend_succession(self, candidates: Succession, removed_keys: &'a [ObjectKey]) -> Option<Succession> {
        if !self.has_serving_removal() {
            return None;
        }
        let mut succession = self.succession().clone();
        let has_role =
            |key: &ObjectKey| self.objects.inventory.get(key).is_some_and(|record| record.properties.role.is_some());
        succession.successors.extend(candidates.successors.into_iter().filter(has_role));
        succession.successors.extend(self.list_earlier_successors(removed_keys));
        succession.retargeted_services.extend(candidates.retargeted_services);
        Some(succession)
    }

    /// Returns the inventory's [`Succession`] without the entries that no removal waits for any longer.
    pub fn get_unfinished_succession(self) -> Succession {
        if !self.has_serving_removal() {
            return Succession::default();
        }
        let table = self.objects.table;
        let mut succession = self.succession().clone();
        succession.successors.retain(|key| table.get(key).is_some_and(|object| !self.objects.is_ready(object)));
        succession.retargeted_services.retain(|key| table.get(key).is_some_and(|object| !is_observed_applied(object)));
        succession
    }

    /// A rename can take two commits. Returns the workloads with no ready replica that match one of `removed_keys`.
    fn list_earlier_successors(self, removed_keys: &'a [ObjectKey]) -> BTreeSet<ObjectKey> {
        let table = self.objects.table;
        let get_workload = |key| self.get_recorded(key).filter(|object| object.properties.is_workload());
        let old_workloads: Vec<_> = removed_keys.iter().filter_map(get_workload).collect();
        let has_no_ready_replica = |key: &&ObjectKey| {
            let count_ready = |object: &ObjectState| Some(object.observed()?.replicas?.ready);
            table.get(key).is_some_and(|object| !self.objects.is_ready(object) && count_ready(object).unwrap_or(0) == 0)
        };
        let is_match =
            |new: &RecordedObject| old_workloads.iter().any(|old| old.shares_scope(*new) && old.shares_identity(*new));
        let unready = table.exceptions().iter().filter(has_no_ready_replica).filter_map(get_workload);
        unready.filter(is_match).map(|object| object.key.clone()).collect()
    }

    /// Returns the removed workload of the same kind that `object` replaces, if `object` is autoscaled.
    pub fn find_autoscaled_predecessor(self, object: &ObjectState) -> Option<&'a ObjectKey> {
        if !object.is_autoscaled() {
            return None;
        }
        let key = self.succession().successors.get(object.key())?;
        let new = self.get_recorded(key)?;
        let is_predecessor = |old: &RecordedObject| {
            old.key.is(key.group(), key.kind())
                && (old.key.name() == key.name() || (old.shares_scope(new) && old.shares_identity(new)))
        };
        let predecessors = self.list_removed().filter(is_predecessor).map(|old| old.key);
        predecessors.min_by_key(|old_key| (old_key.name() != key.name(), *old_key))
    }

    /// Returns an object of the bundle that must be ready before `old_key`, if it still serves, is deleted.
    pub(super) fn find_unready_successor(self, old_key: &'a ObjectKey) -> Option<&'a ObjectKey> {
        self.removals.get(old_key)?.properties.role?;
        let mut candidates = self.succession().successors.iter().chain(&self.succession().retargeted_services);
        candidates.find(|new_key| self.is_unready_successor(old_key, new_key))
    }

    /// Whether `new_key` takes over from `old_key`, and cannot yet.
    pub(super) fn is_unready_successor(self, old_key: &'a ObjectKey, new_key: &'a ObjectKey) -> bool {
        let (Some(old), Some(new), Some(object)) =
            (self.get_recorded(old_key), self.get_recorded(new_key), self.objects.table.get(new_key))
        else {
            return false;
        };
        let is_successor = self.succession().successors.contains(new_key)
            && old.properties.role == new.properties.role
            && (old.shares_scope(new) || old.shares_identity(new));
        // Until it is updated, such a Service still sends its traffic to the old workload.
        let is_retargeted = self.succession().retargeted_services.contains(new_key)
            && old.properties.is_workload()
            && old_key.namespace() == new_key.namespace();
        (is_successor && !self.objects.is_ready(object)) || (is_retargeted && !is_observed_applied(object))
    }

    /// Returns the unready workload to which an update of `service` would move traffic from a removed one.
    pub fn find_unready_backend(self, service: &ObjectState) -> Option<&'a ObjectKey> {
        let table = self.objects.table;
        let service = self.get_recorded(self.succession().retargeted_services.get(service.key())?)?;
        let is_old_backend = |old: RecordedObject| {
            old.properties.role == Some(ServingRole::Workload) && old.key.namespace() == service.key.namespace()
        };
        // A workload in a later wave or in a dependent App may be waiting for this Service.
        let is_starting = |object: &ObjectState| {
            let app = object.desired().sync_options.app.as_deref();
            let may_wait_for_service = table.is_waiting_for_dependency(object)
                && table.dependencies().may_wait_for(app, service.properties.app.as_deref());
            !self.objects.is_ready(object) && table.find_wave_blocker(object).is_none() && !may_wait_for_service
        };
        let backend = self.succession().successors.iter().find(|key| {
            self.get_recorded(key).is_some_and(|workload| service.is_service_for(workload))
                && table.get(key).is_some_and(is_starting)
        })?;
        self.list_removed().any(is_old_backend).then_some(backend)
    }

    /// Returns another removed object that must be gone before `key` is deleted.
    pub(super) fn find_prior_removal(self, key: &'a ObjectKey) -> Option<ObjectKey> {
        let object = self.get_recorded(key)?;
        let is_namespace = key.is("", "Namespace");
        if !is_namespace && (object.properties.is_workload() || is_referenced_by_pods(key)) {
            return None;
        }
        let mut candidates = self.list_removed().filter(|other| match is_namespace {
            true => other.key.namespace() == key.name(),
            false => other.properties.is_workload() && object.shares_scope(*other),
        });
        candidates.find(|other| self.must_outlive(key, other.key)).map(|other| other.key.clone())
    }

    /// Whether `key` must stay until `other_key`, a result of [`Self::find_prior_removal`], is gone.
    pub(super) fn must_outlive(self, key: &'a ObjectKey, other_key: &'a ObjectKey) -> bool {
        let inventory = self.objects.inventory;
        let (Some(record), Some(other_record), Some(other_state)) =
            (inventory.get(key), inventory.get(other_key), self.removals.get(other_key))
        else {
            return false;
        };
        let (Some(removal), Some(other_removal)) = (&record.removal, &other_record.removal) else { return false };
        let object = RecordedObject { key, properties: &record.properties };
        let other = RecordedObject { key: other_key, properties: &other_record.properties };
        let is_namespace = key.is("", "Namespace");
        let is_removed_together =
            removal.commit == other_removal.commit && object.properties.app == other.properties.app;
        let grants_access = key.group() == "rbac.authorization.k8s.io" || key.is("networking.k8s.io", "NetworkPolicy");
        match other_removal.decision {
            _ if matches!(other_state.progress, PruneProgress::Terminating(_)) => false,
            PruneDecision::Orphan => false,
            // Deleting a Namespace would bypass the holds on its contents.
            PruneDecision::Hold(_) if is_namespace => record.prune_policy != PrunePolicy::Allow,
            // A held workload keeps running, except after a failback. It needs its Service and its permissions.
            PruneDecision::Hold(_) => {
                !record.is_temporary && (object.is_service_for(other) || (is_removed_together && grants_access))
            }
            PruneDecision::Delete | PruneDecision::Approved => {
                (is_namespace || is_removed_together || object.is_service_for(other))
                    && self.find_unready_successor(other_key).is_some()
            }
        }
    }
}
