//! Requeues dirty objects and removals, and starts the operations at the head of the queue.

use std::time::Duration;

use jiff::Timestamp;
use muster_object::{ObjectKey, sync_options::is_default};
use tokio::time::Instant;

use super::Controller;
use crate::{
    hooks,
    kubernetes::ApiError,
    objects::{LiveState, ObjectState, Step, UpdateGates, WriteBlocker},
    prune::{PruneParameters, PruneProgress, PruneStep, operation::PruneMode},
    queue::{Priority, SLOW_REQUEST_THRESHOLD, Schedule},
};

/// How long after the start of a term operations wait for the first list of autoscalers.
const AUTOSCALER_LIST_TIMEOUT: Duration = SLOW_REQUEST_THRESHOLD.saturating_mul(5);

impl Controller {
    /// Marks every object and every removal as dirty.
    pub(super) fn mark_all_dirty(&mut self) {
        self.objects.mark_all_dirty();
        for (key, _) in self.removals.iter() {
            self.objects.mark_dirty(key.clone());
        }
    }

    /// Requeues `key` at once, together with any other dirty object.
    pub(super) fn requeue_object(&mut self, key: &ObjectKey) {
        self.objects.mark_dirty(key.clone());
        self.requeue_dirty_objects();
    }

    /// Recomputes the queue entries and the indexes of every dirty object.
    pub(super) fn requeue_dirty_objects(&mut self) {
        while let Some(key) = self.objects.pop_dirty() {
            let Some(object) = self.objects.get(&key) else {
                self.requeue_removal(&key);
                continue;
            };
            let view = self.object_view();
            let can_start = !self.queue.is_running(&key) && view.is_listed(object);
            let schedule = if can_start { self.get_schedule(object) } else { Schedule::default() };
            // A revert runs once or ends with nothing to do. It must not stay pending until the next edit.
            if object.revert().is_some() && can_start && schedule.priority.is_none() {
                self.run_transition(&key, |object, _| object.end_revert());
                self.publisher.mark_changed();
                continue;
            }
            let is_healthy = object.is_applied() && view.is_healthy(object);
            let is_exception = !is_healthy || view.has_reportable_detail(object);
            let is_status_overdue = object.observed().is_some_and(|observed| observed.is_status_overdue);
            let is_finished = is_healthy || (object.is_applied() && is_status_overdue);
            // Until its kind is listed, an object is only assumed to be applied.
            let is_confirmed_applied = object.is_applied()
                && (is_finished || (view.is_listed(object) && !matches!(object.live(), LiveState::Unknown)));
            let is_terminating = (object.observed())
                .is_some_and(|observed| matches!(observed.write_blocker, Some(WriteBlocker::Terminating(_))));
            let is_finished = is_finished || (is_confirmed_applied && object.desired().sync_options.skips_wave_health);
            let has_awaited_state = view.has_awaited_state(object, is_confirmed_applied);
            if is_confirmed_applied {
                self.inventory.set_fallback(&key, None);
            } else if !object.is_applied() && self.objects.is_waiting_for_dependency(object) {
                self.inventory.set_fallback(&key, object.fallback());
            }
            self.queue.set_schedule(&key, schedule);
            self.objects.set_applied_in_wave(&key, is_confirmed_applied);
            self.objects.set_state_in_app(&key, is_confirmed_applied, has_awaited_state && !is_terminating);
            if self.objects.reindex(key, is_finished, is_exception) {
                self.publisher.mark_changed();
            }
        }
    }

    fn get_schedule(&self, object: &ObjectState) -> Schedule {
        let context = self.status_view().get_reconcile_context(object.key());
        let step = object.get_next_step(context);
        object.get_schedule(step, context, self.get_update_gates(object, step))
    }

    fn get_update_gates(&self, object: &ObjectState, step: Step) -> UpdateGates {
        if step != Step::Update {
            return UpdateGates::default();
        }
        UpdateGates {
            is_blocked: self.is_waiting_for_values(object)
                || self.objects.is_waiting_for_dependency(object)
                || self.objects.find_wave_blocker(object).is_some()
                || self.objects.find_unapplied_config(object).is_some()
                || self.prune_view().find_unready_backend(object).is_some(),
            is_record_unsavable: self.persister.error().is_some() && !self.inventory.is_record_saved(object.key()),
        }
    }

    fn requeue_removal(&mut self, key: &ObjectKey) {
        let may_write = self.desired.is_confirmed()
            && self.persister.is_bundle_saved()
            && hooks::find_removal_blocker(key, &self.inventory).is_none()
            && !self.is_removal_deferred(key)
            && !self.values.is_held(self.inventory.get(key).and_then(|record| record.properties.app.as_deref()))
            && self.directives.find_pause(key, Timestamp::now()).is_none();
        let schedule = if self.queue.is_running(key) {
            Schedule::default()
        } else {
            self.prune_view().get_schedule(key, may_write)
        };
        self.queue.set_schedule(key, schedule);
        self.publisher.mark_changed();
    }

    /// Makes the removal of `key`, if there is one, due at once.
    pub(super) fn reset_removal(&mut self, key: &ObjectKey) {
        if self.removals.reset(key) {
            self.objects.mark_dirty(key.clone());
        }
    }

    /// Drops the finished entries of the succession, and marks the removals and Service updates that may have waited
    /// for them as dirty. The queue starts the updates first, so a Service selects the new workload before the old one
    /// is deleted.
    pub(super) fn review_removals(&mut self) {
        self.update_removal_order();
        if !is_default(self.inventory.succession()) {
            for key in &self.inventory.succession().retargeted_services {
                self.objects.mark_dirty(key.clone());
            }
            // Without a confirmed bundle, the object table may lack objects that the inventory already has.
            if self.desired.is_confirmed() {
                self.inventory.set_succession(self.prune_view().get_unfinished_succession());
            }
        }
        for (key, removal) in self.removals.iter() {
            if matches!(removal.progress, PruneProgress::Due | PruneProgress::Waiting(_) | PruneProgress::BlockedBy(_))
            {
                self.objects.mark_dirty(key.clone());
            }
        }
    }

    /// Starts as many operations as may run. Returns when to call again, if a timeout will allow more.
    pub(super) fn start_operations(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some((priority, key)) = self.queue.peek_startable(now) {
            // A kind that is still being listed may belong to an earlier phase.
            let list_deadline = self.watchers.get_pending_list_start().map(|start| start + SLOW_REQUEST_THRESHOLD);
            if priority != Priority::Repair && list_deadline.is_some_and(|deadline| deadline > now) {
                return list_deadline;
            }
            // Until the autoscalers are listed, any replica count might belong to one.
            let autoscaler_deadline = self.started_at + AUTOSCALER_LIST_TIMEOUT;
            if !self.objects.has_listed_autoscalers() && now < autoscaler_deadline {
                return Some(autoscaler_deadline);
            }
            if !self.objects.contains(&key) {
                self.start_removal(&key, priority);
            } else if self.inventory.is_record_saved(&key) {
                if self.spawn_next_step(&key) {
                    self.queue.mark_running(&key, priority, Instant::now());
                } else {
                    self.requeue_object(&key);
                }
            } else if let Some(error) = self.persister.error() {
                let message = format!("the object is not written until the inventory can be saved: {error}");
                let error = ApiError::transient(message);
                self.run_transition(&key, |object, environment| object.record_failure(error, environment));
                self.requeue_dirty_objects();
            } else {
                break;
            }
        }
        None
    }

    /// Spawns the operation for the next step of `key`. Returns false if none may run any longer.
    fn spawn_next_step(&mut self, key: &ObjectKey) -> bool {
        let Some(object) = self.objects.get(key) else { return false };
        let Some(resource) = self.watchers.get_listed_resource(&object.desired().watch_target) else { return false };
        let step = object.get_next_step(self.status_view().get_reconcile_context(key));
        let gates = self.get_update_gates(object, step);
        let desired = object.desired();
        let (step, manifest) = match (step, object.find_fallback(step, gates)) {
            (Step::Idle | Step::AwaitHub, _) => return false,
            (Step::LookUpRevision, _) => {
                self.operations.spawn_revision_lookup(desired, resource);
                return true;
            }
            (_, Some((step, fallback))) => (step, (fallback.item.clone(), fallback.revision)),
            // A lower wave may have changed since the update was queued.
            (Step::Update, None) if gates.is_blocked => return false,
            (_, None) => (step, (desired.manifest_item().clone(), desired.revision)),
        };
        let predecessor = self.prune_view().find_autoscaled_predecessor(object).cloned();
        self.operations.spawn_apply(object, step, manifest, resource, self.inventory.get(key), predecessor);
        true
    }

    fn start_removal(&mut self, key: &ObjectKey, priority: Priority) {
        self.queue.remove_pending(key);
        let Some((step, record)) = self.prune_view().get_next_step(key).zip(self.inventory.get(key)) else { return };
        match step {
            PruneStep::WaitFor(blocker) => {
                self.removals.mark_blocked(key, blocker);
                self.publisher.mark_changed();
            }
            // A dependency may have become unhealthy since the removal was queued.
            PruneStep::Start(PruneParameters { mode, .. })
                if !matches!(mode, PruneMode::Inspect) && self.is_removal_deferred(key) => {}
            PruneStep::Start(parameters) => {
                self.removals.mark_started(key);
                self.operations.spawn_prune(key, record, parameters);
                self.queue.mark_running(key, priority, Instant::now());
            }
        }
    }
}
