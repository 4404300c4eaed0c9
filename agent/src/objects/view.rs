//! Read-only queries about an object that also need the inventory, the watches or the cluster cache.

use std::sync::Arc;

use jiff::Timestamp;
use muster_object::{kinds, sync_options::AwaitedState};
use muster_protocol::agent::report::StatusReason;

use super::{LiveState, ObjectState, ObjectTable, ObservedObject};
use crate::{
    cache::ClusterCache, health::Health, kubernetes::Resource, state::inventory::Inventory, watchers::Watchers,
};

/// Shared references to the object table and to the parts that an object's health depends on.
#[derive(Clone, Copy)]
pub struct ObjectView<'a> {
    pub table: &'a ObjectTable,
    pub inventory: &'a Inventory,
    pub watchers: &'a Watchers,
    pub cache: &'a ClusterCache,
}

impl<'a> ObjectView<'a> {
    /// Returns the API resource of `object`, once its kind has been listed.
    pub fn get_listed_resource(self, object: &ObjectState) -> Option<&'a Arc<Resource>> {
        self.watchers.get_listed_resource(&object.desired().watch_target)
    }

    /// Whether the first list of the kind of `object` is complete.
    pub fn is_listed(self, object: &ObjectState) -> bool {
        self.get_listed_resource(object).is_some()
    }

    /// Whether the live object is healthy, whichever revision it has.
    pub fn is_healthy(self, object: &ObjectState) -> bool {
        match object.live() {
            _ if object.desired().sync_options.is_skipped => true,
            LiveState::Preexisting => true,
            LiveState::Expired => self.get_job_failure(object).is_none(),
            LiveState::Present(observed) => match &observed.health {
                Health::Unbound { storage_class } => self.cache.is_late_binding(storage_class),
                health => *health == Health::Healthy,
            },
            LiveState::Absent | LiveState::Unknown => false,
        }
    }

    /// Whether `object` is applied and healthy, and its status shows that it can serve.
    pub fn is_ready(self, object: &ObjectState) -> bool {
        object.is_applied() && self.is_healthy(object) && object.observed().is_none_or(|observed| observed.is_available)
    }

    /// Whether `object` has the state that the dependants of its App wait for. `is_applied` must be confirmed by a list.
    pub fn has_awaited_state(self, object: &ObjectState, is_applied: bool) -> bool {
        let meets_conditions = |observed: &ObservedObject| {
            let is_pending =
                matches!(&observed.health, Health::Progressing(cause) if cause.reason == StatusReason::StatusPending);
            observed.is_status_overdue || !(is_pending || observed.has_unmet_standard_condition)
        };
        (object.is_applied() && self.is_healthy(object))
            || match object.desired().sync_options.dependants_await {
                AwaitedState::Healthy => false,
                AwaitedState::ConditionsMet => is_applied && object.observed().is_some_and(meets_conditions),
                AwaitedState::Applied => is_applied,
                AwaitedState::Present => object.observed().is_some(),
            }
    }

    /// Returns the recorded failure message of a Job with a TTL.
    pub fn get_job_failure(self, object: &ObjectState) -> Option<&'a str> {
        self.inventory.get(object.key())?.job_failure.as_deref()
    }

    /// Whether `object` is a workload that was applied before and has not been read in this term. It may be running.
    pub fn is_unread_workload(self, object: &ObjectState) -> bool {
        let is_unread =
            matches!(object.live(), LiveState::Unknown) || (object.observed().is_none() && !self.is_listed(object));
        let is_workload = kinds::find_by_key(object.key()).is_some_and(|kind| kind.replicas.is_some())
            || object.desired().has_custom_replicas();
        is_unread
            && is_workload
            && object.desired().rejection.is_none()
            && self.inventory.get(object.key()).is_some_and(|record| record.uid.is_some())
    }

    /// Whether reports must list `object` even if it is applied and healthy.
    pub fn has_reportable_detail(self, object: &ObjectState) -> bool {
        let desired = object.desired();
        let target = &desired.watch_target;
        let has_unexpected_replicas = |observed: &ObservedObject| {
            !matches!(object.key().kind(), "Job" | "DaemonSet")
                && observed.replicas.is_some_and(|replicas| u64::from(replicas.ready) != desired.replicas.unwrap_or(1))
        };
        let has_live_detail = |observed: &ObservedObject| {
            observed.has_drift()
                || observed.write_blocker.is_some()
                || (object.baseline().is_none() && !desired.sync_options.create_only)
                || has_unexpected_replicas(observed)
        };
        desired.rejection.is_some()
            || object.retry().is_some()
            || desired.get_certificate_expiry().is_some_and(|expiry| expiry.due_at <= Timestamp::now())
            || object.is_status_requested()
            || object.get_pause_expiry(Timestamp::now()).is_some()
            || (!self.is_listed(object) && self.watchers.is_watching(target))
            || self.watchers.get_failure(target).is_some()
            || object.observed().is_some_and(has_live_detail)
    }
}
