//! Read-only queries of an [`ObjectState`]: its next operation, and when that may start.

use std::sync::Arc;

use jiff::Timestamp;
use muster_object::{
    ObjectKey, kinds,
    sync_options::{AddedFields, DriftMode},
};
use tokio::time::Instant;

use super::{LiveState, ObjectState, Repair, RevisionCheck};
use crate::{
    apply::dry_run::DryRunDiff,
    desired::{DesiredObject, FallbackManifest},
    drift::{self, Baseline, Difference, RevertScope},
    health::Health,
    objects::{ObservedObject, repair_backoff::RepairBackoff},
    queue::{Priority, Schedule},
    retry::{FAILURE_GRACE_PERIOD, Retry, to_instant},
    state::inventory::Observation,
};

/// The inputs to [`ObjectState::get_next_step`] that come from outside the object.
#[derive(Clone, Copy)]
pub struct ReconcileContext {
    pub now: Timestamp,
    /// An operator has paused the object through the hub.
    pub is_paused: bool,
    /// No agent has applied a later bundle than the current one.
    pub is_bundle_newest: bool,
}

/// What may keep a [`Step::Update`] from starting.
#[derive(Clone, Copy, Default)]
pub struct UpdateGates {
    /// The update waits for its App's dependencies or generated values, for a lower wave, for its configuration, or for a Service's new backend.
    pub is_blocked: bool,
    /// The object's inventory record is unsaved, and saving fails.
    pub is_record_unsavable: bool,
}

/// The next operation on an object.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Idle,
    /// Read the object and run a server-side dry run, to compute its baseline or its pending changes.
    DryRun,
    /// Apply a revision that the cluster does not have.
    Update,
    /// Apply the revision that the cluster already had, to undo drift.
    Repair,
    /// Find the revision that was last written in the API server's watch history.
    LookUpRevision,
    /// The cluster may be ahead of the cached bundle, so nothing is written until the hub sends one.
    AwaitHub,
}

/// Accessors.
impl ObjectState {
    /// The object's group, kind, namespace and name.
    pub fn key(&self) -> &ObjectKey {
        self.desired.key()
    }

    /// The object as the bundle has it.
    pub fn desired(&self) -> &DesiredObject {
        &self.desired
    }

    /// The object as the cluster has it.
    pub fn live(&self) -> &LiveState {
        &self.live
    }

    /// The live object, if it is present.
    pub fn observed(&self) -> Option<&ObservedObject> {
        if let LiveState::Present(observed) = &self.live { Some(observed) } else { None }
    }

    /// The fields that muster owns in the applied revision, against which drift is detected.
    pub fn baseline(&self) -> Option<&Baseline> {
        self.baseline.as_ref()
    }

    /// What an apply would change, according to the last dry run.
    pub fn dry_run_diff(&self) -> Option<&DryRunDiff> {
        self.dry_run_diff.as_deref()
    }

    /// The drift that the pending revert covers.
    pub fn revert(&self) -> Option<&Arc<RevertScope>> {
        self.revert.as_ref()
    }

    /// The previously applied manifest.
    pub fn fallback(&self) -> Option<&FallbackManifest> {
        self.fallback.as_deref()
    }

    /// The scheduled retry, if the last operation failed.
    pub fn retry(&self) -> Option<&Retry> {
        self.retry.as_deref()
    }

    /// The current series of consecutive repairs.
    pub fn repair_backoff(&self) -> Option<&RepairBackoff> {
        self.repair_backoff.as_deref()
    }

    /// Whether a list of the object's kind is in progress, and has not included the object yet.
    pub fn is_unlisted(&self) -> bool {
        self.is_unlisted
    }

    /// Whether an autoscaler owns the replica count.
    pub fn is_autoscaled(&self) -> bool {
        self.is_autoscaled
    }

    /// Whether the pending update changes only replica counts. Computed only if the update may wait.
    pub fn is_scale_only_update(&self) -> bool {
        self.is_scale_only_update
    }

    /// Whether reports include the live object's `status`.
    pub fn is_status_requested(&self) -> bool {
        self.is_status_requested
    }
}

/// Derived values.
impl ObjectState {
    /// Whether the desired revision has been applied, even if the object has drifted or been deleted since.
    pub fn is_applied(&self) -> bool {
        match self.live {
            _ if self.desired.sync_options.is_skipped => true,
            LiveState::Preexisting => true,
            LiveState::Present(_) if self.desired.sync_options.create_only => true,
            _ => !self.desired.has_placeholders() && self.applied_revision == Some(self.desired.revision),
        }
    }

    /// Returns the JSON Pointer to the replica count, if the live count takes precedence over the manifest's.
    pub fn get_retained_replicas_pointer(&self) -> Option<&str> {
        let DesiredObject { sync_options: options, replicas, .. } = &self.desired;
        let is_scalable = self.desired.has_custom_replicas()
            || kinds::find_by_key(self.key()).is_some_and(|kind| kind.replicas == Some("/spec/replicas"));
        // A commit may remove the count before the autoscaler that will own it exists.
        let is_retained = self.is_autoscaled || options.retain_replicas || (is_scalable && replicas.is_none());
        is_retained.then(|| self.desired.replicas_pointer())
    }

    /// Returns the count that replaces a live count of 0, from which the autoscaler would never scale up.
    pub fn get_scale_up_count(&self) -> Option<u64> {
        let DesiredObject { sync_options: options, replicas, .. } = &self.desired;
        if !self.stalls_at_zero || options.retain_replicas {
            return None;
        }
        let pointer = self.get_retained_replicas_pointer()?;
        let is_ignored = options.drift.ignore.iter().any(|pattern| drift::is_within(pointer, pattern))
            || options.ignore_rules.iter().any(|rule| rule.covers(pointer, &serde_json::Value::Null));
        let count = replicas.unwrap_or(1);
        (count > 0 && !is_ignored).then_some(count)
    }

    /// Returns the pointer patterns of the fields whose live values are not drift.
    pub(super) fn list_ignored_pointers(&self) -> impl Iterator<Item = &str> {
        self.desired.sync_options.drift.ignore.iter().map(String::as_str).chain(self.get_retained_replicas_pointer())
    }

    /// Whether an operator, a policy or the pause annotation prevents writes.
    pub fn is_paused(&self, context: ReconcileContext) -> bool {
        context.is_paused || self.desired.sync_options.suspended || self.get_pause_expiry(context.now).is_some()
    }

    /// Returns the time in the live object's pause annotation, if it is later than `now`.
    pub fn get_pause_expiry(&self, now: Timestamp) -> Option<Timestamp> {
        self.observed()?.paused_until.filter(|until| *until > now)
    }

    /// Whether the drift policy or the pending revert removes any added field.
    pub fn has_removable_additions(&self) -> bool {
        self.list_removable_additions().next().is_some()
    }

    fn list_removable_additions(&self) -> impl Iterator<Item = &Difference> {
        let removes_all = self.desired.sync_options.drift.added == AddedFields::Remove;
        let added = self.observed().into_iter().flat_map(|observed| &observed.added_fields);
        added.filter(move |field| removes_all || self.is_covered_by_revert(field))
    }

    fn is_covered_by_revert(&self, difference: &Difference) -> bool {
        self.revert.as_ref().is_some_and(|scope| scope.covers(self.key(), difference))
    }

    /// An apply restores all fields at once. So if drift is only reported, a revert must cover every changed field.
    pub(super) fn is_revert_blocked(&self) -> bool {
        if self.revert.is_none() || self.repairs_drift() {
            return false;
        }
        match self.observed() {
            Some(observed) => !observed.changed_fields.iter().all(|field| self.is_covered_by_revert(field)),
            None => !self.is_covered_by_revert(&Difference::for_missing_object()),
        }
    }

    fn repairs_drift(&self) -> bool {
        self.desired.sync_options.drift.mode == DriftMode::Repair
    }

    /// Whether an update could overwrite an edit, whose value must then be read first for the history.
    pub fn may_have_edits(&self) -> bool {
        self.observed()
            .is_some_and(|observed| observed.has_drift() || (self.baseline.is_none() && observed.has_foreign_manager))
    }

    /// Returns the drift that a repair would undo if it started now.
    pub fn plan_repair(&self) -> Repair {
        let changed = self.observed().into_iter().flat_map(|observed| &observed.changed_fields);
        Repair {
            fields: changed.chain(self.list_removable_additions()).cloned().collect(),
            drifted_since: self.observed().and_then(|observed| observed.drifted_since).unwrap_or_else(Timestamp::now),
            revert: self.revert.clone(),
        }
    }

    /// Returns what the inventory records of the live object, if this agent manages it.
    pub fn to_observation(&self) -> Option<Observation<'_>> {
        let observed = self.observed().filter(|observed| observed.is_managed)?;
        let has_ttl = self.desired.has_ttl;
        let records_revision = has_ttl || self.desired.sync_options.drift.mode == DriftMode::Report;
        Some(Observation {
            uid: &observed.uid,
            applied_revision: if records_revision { self.applied_revision } else { None },
            job_failure: match &observed.health {
                Health::Degraded(cause) if has_ttl => Some(&cause.message),
                _ => None,
            },
            is_urgent: has_ttl,
        })
    }
}

/// Scheduling.
impl ObjectState {
    /// Returns the next operation. A bundle that may be out of date only repairs the revision that the cluster had.
    pub fn get_next_step(&self, context: ReconcileContext) -> Step {
        match (self.get_step_toward_desired(context), self.revision_check) {
            // The update is blocked, and only serves to repair the object with its previous manifest.
            (Step::Update, _) if self.desired.has_placeholders() => Step::Update,
            _ if self.desired.has_placeholders() => Step::Idle,
            // An object that is only ever created has no later revision to overwrite.
            (step, _) if context.is_bundle_newest || self.desired.sync_options.create_only => step,
            (Step::Update | Step::Repair, RevisionCheck::Unchecked) => Step::LookUpRevision,
            (Step::Update | Step::Repair, RevisionCheck::Failed) => Step::AwaitHub,
            (Step::Update, RevisionCheck::Confirmed) if self.applied_revision.is_some() => Step::AwaitHub,
            (step, _) => step,
        }
    }

    fn get_step_toward_desired(&self, context: ReconcileContext) -> Step {
        let dry_run_once = if self.dry_run_diff.is_some() { Step::Idle } else { Step::DryRun };
        let observed = match &self.live {
            _ if self.desired.rejection.is_some() || self.desired.sync_options.is_skipped => return Step::Idle,
            LiveState::Unknown if self.desired.has_placeholders() => None,
            LiveState::Unknown => return Step::DryRun,
            LiveState::Preexisting => return Step::Idle,
            LiveState::Expired if self.is_applied() => return Step::Idle,
            LiveState::Present(observed)
                if observed.write_blocker.is_some() || self.desired.sync_options.create_only =>
            {
                return Step::Idle;
            }
            LiveState::Present(observed) => Some(observed),
            LiveState::Absent | LiveState::Expired => None,
        };
        if !self.is_applied() {
            return if self.is_paused(context) { dry_run_once } else { Step::Update };
        }
        let may_revert = self.revert.is_some() && !self.is_revert_blocked();
        let may_repair = !self.is_paused(context) && (may_revert || self.repairs_drift());
        match observed {
            None if may_repair => Step::Repair,
            // The watch also reports an object as deleted when it loses the agent's label.
            None => dry_run_once,
            Some(_) if self.baseline.is_none() => Step::DryRun,
            Some(observed) if may_repair && (!observed.changed_fields.is_empty() || self.has_removable_additions()) => {
                Step::Repair
            }
            Some(_) => Step::Idle,
        }
    }

    /// Returns the manifest to apply while `step`, an update, fails or waits: with [`Step::Repair`] if the object has
    /// drifted, and with [`Step::Update`] to scale it or to get its baseline.
    pub fn find_fallback(&self, step: Step, gates: UpdateGates) -> Option<(Step, &FallbackManifest)> {
        // This apply ignores the retry delay, so one that cannot start would be attempted in a busy loop.
        if step != Step::Update || gates.is_record_unsavable {
            return None;
        }
        let (fallback, applied_revision) = self.fallback().zip(self.applied_revision)?;
        let has_drifted = self.observed().is_none_or(|observed| !observed.changed_fields.is_empty());
        let is_backing_off = self.retry.as_ref().is_some_and(|retry| retry.next_attempt > Instant::now());
        let is_usable = fallback.has_content_of(applied_revision)
            && (fallback.revision != self.desired.revision || self.desired.has_placeholders());
        if !is_usable || !(is_backing_off || gates.is_blocked) {
            return None;
        }
        if has_drifted && self.repairs_drift() {
            return Some((Step::Repair, fallback));
        }
        let needs_baseline = fallback.follows_replicas && self.repairs_drift() && self.baseline.is_none();
        let needs_apply = self.observed().is_some() && (fallback.revision != applied_revision || needs_baseline);
        needs_apply.then_some((Step::Update, fallback))
    }

    /// Returns the queue entries for `step`, which is the result of [`Self::get_next_step`] for `context`.
    pub fn get_schedule(&self, step: Step, context: ReconcileContext, gates: UpdateGates) -> Schedule {
        let now = Instant::now();
        let is_future = |deadline: &Instant| *deadline > now;
        let repair_deadline = self.repair_backoff.as_ref().and_then(|backoff| backoff.get_deadline()).filter(is_future);
        let needs_fallback = self.find_fallback(step, gates).is_some();
        if needs_fallback && repair_deadline.is_none() {
            return Schedule { priority: Some(Priority::Repair), requeue_at: None };
        }

        let mut priority = self.get_priority(step, gates);
        let mut start_time = None;
        if priority.is_some() {
            start_time = self.retry.as_ref().map(|retry| retry.next_attempt).filter(is_future);
            if step == Step::Repair && self.revert.is_none() {
                start_time = start_time.max(repair_deadline);
            }
        }
        if start_time.is_some() {
            priority = None;
        }
        let fallback_time = if needs_fallback { repair_deadline } else { None };
        let grace_end = self.retry.as_ref().map(|retry| retry.failing_since + FAILURE_GRACE_PERIOD).filter(is_future);
        let pause_end = self.get_pause_expiry(context.now).map(to_instant);
        let health_deadline = self.observed().and_then(|observed| observed.get_health_deadline()).map(to_instant);
        let certificate_due = self.desired.get_certificate_expiry().map(|expiry| expiry.due_at);
        let certificate_deadline = certificate_due.filter(|due_at| *due_at > context.now).map(to_instant);
        let deadlines = [start_time, fallback_time, grace_end, pause_end, health_deadline, certificate_deadline];
        Schedule { priority, requeue_at: deadlines.into_iter().flatten().min() }
    }

    fn get_priority(&self, step: Step, gates: UpdateGates) -> Option<Priority> {
        let phase = || kinds::get_phase(self.key());
        match step {
            Step::Idle | Step::AwaitHub => None,
            Step::Update if gates.is_blocked => None,
            _ if self.retry.is_some() => Some(Priority::Retry),
            Step::LookUpRevision => Some(Priority::Repair),
            Step::Repair if self.observed().is_some() || phase() == kinds::ApplyPhase::Definitions => {
                Some(Priority::Repair)
            }
            _ => Some(Priority::Apply(phase())),
        }
    }
}
