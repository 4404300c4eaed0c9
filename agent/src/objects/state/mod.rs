//! The state machine of one object in the bundle. No I/O.
//!
//! Every transition is in this file, and nothing else writes a field of [`ObjectState`]. [`step`] derives the next
//! operation from the state.
//!
//! | Input | Transitions |
//! |---|---|
//! | A bundle | `new`, `with_fallback`, `set_desired`, `rescale_fallback` |
//! | A watch | `start_list`, `mark_listed`, `handle_event`, `defer_event`, `handle_deferred_event` |
//! | A finished operation | `finish_apply`, `finish_dry_run`, `finish_revision_lookup`, `record_failure` |
//! | A directive | `start_revert`, `end_revert`, `set_status_requested` |
//! | Another object | `set_autoscaling`, `expedite_retry`, `handle_schema_change`, `mark_missing` |
//! | A timer | `expire_health` |

mod step;

use std::{collections::HashSet, sync::Arc};

use jiff::Timestamp;
use serde_json::Value;
pub use step::{ReconcileContext, Step, UpdateGates};
use tokio::time::Instant;

use super::{ObservedObject, repair_backoff::RepairBackoff};
use crate::{
    apply::{
        dry_run::{DryRunDiff, DryRunResult},
        manifest,
        operation::ApplyOutcome,
        sticky_fields,
    },
    desired::{DesiredObject, FallbackManifest},
    drift::{self, Baseline, Difference, RevertScope},
    health::Health,
    kubernetes::{
        ApiError,
        json::{find_condition, get_text},
        watch::{RawObject, is_later_version},
    },
    markers::{self, Revision},
    retry::Retry,
    telemetry::recorder::ObjectAction,
};

/// Everything that the agent knows of one object in the bundle.
pub struct ObjectState {
    desired: DesiredObject,
    live: LiveState,
    /// The latest observed resource version. Events with an earlier one are stale.
    resource_version: Box<str>,
    /// A list of its kind is in progress, and has not included the object yet.
    is_unlisted: bool,
    /// The latest event that arrived while an operation was running.
    deferred_event: Option<Box<ObjectEvent>>,
    /// The revision that muster last wrote to the cluster, as far as is known.
    applied_revision: Option<Revision>,
    revision_check: RevisionCheck,
    /// The baseline of `applied_revision`.
    baseline: Option<Baseline>,
    /// The previously applied manifest, which repairs drift while the update to the desired one fails or waits.
    fallback: Option<Box<FallbackManifest>>,
    /// What an apply would change, according to the last dry run.
    dry_run_diff: Option<Box<DryRunDiff>>,
    is_autoscaled: bool,
    /// Its autoscaler never scales it up from 0.
    stalls_at_zero: bool,
    /// The desired manifest differs from the applied one only in replica counts. Computed only if updates may wait.
    is_scale_only_update: bool,
    /// The drift that an operator has asked to revert.
    revert: Option<Arc<RevertScope>>,
    /// The hub has requested the live object's `status`.
    is_status_requested: bool,
    retry: Option<Box<Retry>>,
    repair_backoff: Option<Box<RepairBackoff>>,
}

/// What the cluster has under the object's key.
pub enum LiveState {
    /// The kind's watch was running before the object entered the bundle, so its events were dropped.
    Unknown,
    Absent,
    /// A Job that finished and was deleted after its TTL.
    Expired,
    /// The object exists, and is only ever created, never updated. It is not watched.
    Preexisting,
    Present(Box<ObservedObject>),
}

/// Whether the cluster has confirmed `applied_revision`, which is otherwise assumed from the cached bundle.
#[derive(Clone, Copy, PartialEq)]
enum RevisionCheck {
    Unchecked,
    Confirmed,
    /// The watch history has another revision, or none.
    Failed,
}

/// A watch event about one object.
pub enum ObjectEvent {
    Present(RawObject),
    /// `last_state` is `None` if the object was absent from a list.
    Deleted {
        resource_version: String,
        last_state: Option<RawObject>,
    },
}

/// The drift that a running repair undoes.
pub struct Repair {
    /// Empty if the object was missing.
    fields: Vec<Difference>,
    drifted_since: Timestamp,
    /// The revert that the repair carries out, if any.
    revert: Option<Arc<RevertScope>>,
}

/// The inputs of a transition that come from outside the object.
#[derive(Clone, Copy)]
pub struct Environment<'a> {
    /// The value of this agent's label.
    pub agent_id: &'a str,
    /// The object's UID in the inventory.
    pub recorded_uid: Option<&'a str>,
    /// The cluster's HorizontalPodAutoscalers have been listed.
    pub are_autoscalers_known: bool,
    /// The API server serves `status` for the object's kind, so a controller is expected to write it.
    pub has_status_subresource: bool,
}

/// What the controller must do outside the object after a transition.
#[derive(Default)]
#[must_use]
pub struct Effects {
    /// An action to record, with the UID of the object that it concerns.
    pub action: Option<(ObjectAction, Option<Box<str>>)>,
    /// The live object was read, so its inventory record may need an update.
    pub was_observed: bool,
    pub became_healthy: bool,
    /// A write failed because the object's Namespace does not exist.
    pub is_namespace_missing: bool,
}

/// Transitions caused by a bundle.
impl ObjectState {
    /// `applied_revision` comes from the inventory. An absent object that has one counts as deleted, not as new.
    pub fn new(desired: DesiredObject, live: LiveState, applied_revision: Option<Revision>) -> Self {
        let mut state = Self {
            desired,
            live,
            resource_version: "".into(),
            is_unlisted: false,
            deferred_event: None,
            applied_revision,
            revision_check: RevisionCheck::Unchecked,
            baseline: None,
            fallback: None,
            dry_run_diff: None,
            is_autoscaled: false,
            stalls_at_zero: false,
            is_scale_only_update: false,
            revert: None,
            is_status_requested: false,
            retry: None,
            repair_backoff: None,
        };
        if matches!(state.live, LiveState::Absent) {
            state.mark_deleted(None);
        }
        state
    }

    /// Adds the `fallback` that the inventory has kept for a waiting update.
    pub fn with_fallback(self, fallback: Option<Box<FallbackManifest>>) -> Self {
        Self { fallback, ..self }
    }

    /// Lets the desired replica counts take effect while the rest of the update waits.
    pub fn rescale_fallback(&mut self) {
        if let Some(fallback) = &mut self.fallback {
            fallback.copy_replica_counts(&self.desired);
            self.is_scale_only_update |= fallback.revision == self.desired.revision
                && self.applied_revision.is_some_and(|revision| fallback.has_content_of(revision));
        }
    }

    /// Replaces the desired manifest and its sync options. `may_wait` is whether anything can delay the update.
    pub fn set_desired(&mut self, desired: DesiredObject, may_wait: bool) {
        self.is_scale_only_update = (may_wait || !desired.sync_options.restart_configs.is_empty())
            && (self.is_applied() || self.is_scale_only_update)
            && self.desired.is_equal_except_replicas(&desired);
        // A Job that has expired must not run again.
        if self.is_applied() && !self.desired.has_ttl {
            self.fallback = Some(Box::new(FallbackManifest::new(&self.desired)));
        }
        let previous = std::mem::replace(&mut self.desired, desired);
        self.retry = None;
        self.repair_backoff = None;
        self.dry_run_diff = None;
        // Only with its values does a Job's revision show that it has expired.
        if previous.has_placeholders() && matches!(self.live, LiveState::Absent) {
            self.mark_deleted(None);
        }
        let becomes_updatable = previous.sync_options.create_only && !self.desired.sync_options.create_only;
        if becomes_updatable && matches!(self.live, LiveState::Preexisting) {
            self.live = LiveState::Absent;
        }
        // The dry run fails if the object is cluster-scoped.
        let becomes_confined =
            previous.sync_options.may_be_cluster_scoped && !self.desired.sync_options.may_be_cluster_scoped;
        if becomes_confined || !previous.has_same_drift_options(&self.desired) {
            self.invalidate_baseline();
        }
    }

    /// Discards the baseline and the drift that was found against it, so that a dry run computes them again.
    fn invalidate_baseline(&mut self) {
        self.baseline = None;
        self.dry_run_diff = None;
        if let LiveState::Present(observed) = &mut self.live {
            observed.changed_fields = Vec::new();
            observed.added_fields = Vec::new();
        }
    }
}

/// Transitions caused by a watch.
impl ObjectState {
    /// Records that a list of the object's kind has started.
    pub(super) fn start_list(&mut self) {
        self.is_unlisted = true;
    }

    /// Records that the running list, if any, has accounted for the object.
    pub(super) fn mark_listed(&mut self) {
        self.is_unlisted = false;
    }

    /// Keeps `event` until the running operation has finished.
    pub(super) fn defer_event(&mut self, event: ObjectEvent) {
        self.deferred_event = Some(Box::new(event));
    }

    /// Handles the event that [`Self::defer_event`] kept, if any.
    pub fn handle_deferred_event(&mut self, environment: Environment) -> Effects {
        match self.deferred_event.take() {
            Some(event) => self.handle_event(*event, environment),
            None => Effects::default(),
        }
    }

    /// Updates the live state from `event`, unless the event is stale.
    pub fn handle_event(&mut self, event: ObjectEvent, environment: Environment) -> Effects {
        if self.is_stale_event(&event) {
            return Effects::default();
        }
        match event {
            ObjectEvent::Present(object) => self.observe_live_object(&object.parse(), environment),
            ObjectEvent::Deleted { resource_version, last_state } => {
                // The cause of the last failure may have been deleted with the object.
                self.retry = None;
                self.resource_version = resource_version.into();
                self.mark_deleted(last_state.map(|object| object.parse()).as_ref());
                Effects::default()
            }
        }
    }

    /// Whether `event` is the echo of the agent's own write, or is otherwise no later than the state.
    pub fn is_stale_event(&self, event: &ObjectEvent) -> bool {
        match event {
            ObjectEvent::Present(object) => {
                !self.resource_version.is_empty()
                    && !is_later_version(&object.meta.resource_version, &self.resource_version)
            }
            ObjectEvent::Deleted { resource_version, last_state } => {
                let is_known = last_state.is_none()
                    && matches!(self.live, LiveState::Absent | LiveState::Expired | LiveState::Preexisting);
                let is_numeric = resource_version.parse::<u128>().is_ok();
                is_known || (is_numeric && is_later_version(&self.resource_version, resource_version))
            }
        }
    }

    fn mark_deleted(&mut self, last_state: Option<&Value>) {
        let has_expired = self.desired.has_ttl && self.is_applied() && last_state.is_none_or(is_finished_job);
        self.live = if has_expired { LiveState::Expired } else { LiveState::Absent };
        self.dry_run_diff = None;
    }

    /// Updates the state from `live`, which comes from a watch or from a response.
    fn observe_live_object(&mut self, live: &Value, environment: Environment) -> Effects {
        // If autoscalers cannot be listed, the managed fields show whether one has scaled the object.
        self.is_autoscaled |= !environment.are_autoscalers_known && drift::was_autoscaled(live);
        // The annotation is authoritative: a write whose response was lost may have been stored.
        if let Some(revision) = drift::get_applied_revision(live) {
            self.revision_check = RevisionCheck::Confirmed;
            if self.applied_revision.replace(revision) != Some(revision) {
                self.baseline = None;
            }
        }
        if self.baseline.is_none() && self.is_applied() {
            self.baseline = self.capture_intact_baseline(live, environment.agent_id);
        }

        let is_healthy = |state: &Self| state.observed().is_some_and(|observed| observed.health == Health::Healthy);
        let count_changes = |state: &Self| state.observed().map(|observed| observed.changed_fields.len());
        let was_healthy = is_healthy(self);
        let old_change_count = count_changes(self);
        self.replace_observed(live, environment);
        let change_count = count_changes(self);
        let is_in_sync = self.baseline.is_some() && change_count == Some(0) && !self.has_removable_additions();
        if self.is_applied() && (old_change_count != change_count || is_in_sync) {
            self.retry = None;
        }
        Effects { was_observed: true, became_healthy: is_healthy(self) && !was_healthy, ..Effects::default() }
    }

    fn replace_observed(&mut self, live: &Value, environment: Environment) {
        let mut observed = ObservedObject::from_live(live, &self.desired, environment, self.observed());
        (observed.changed_fields, observed.added_fields) = self.find_drift(live);
        if observed.has_drift() {
            let drifted_since = self.observed().and_then(|previous| previous.drifted_since);
            observed.drifted_since = Some(drifted_since.unwrap_or_else(Timestamp::now));
        }
        if self.is_status_requested {
            observed.status = Some(Box::new(live["status"].clone()));
        }
        let generation = observed.generation;
        if generation.is_none() || self.observed().is_none_or(|previous| previous.generation != generation) {
            self.dry_run_diff = None;
        }
        self.live = LiveState::Present(Box::new(observed));
        self.resource_version = get_text(&live["metadata"]["resourceVersion"]).into();
        let is_terminating = !live["metadata"]["deletionTimestamp"].is_null();
        if self.desired.has_ttl && self.is_applied() && is_finished_job(live) && is_terminating {
            self.live = LiveState::Expired;
        }
    }

    /// Returns the baseline of `live` if it still has every field of the manifest, which saves a dry run.
    fn capture_intact_baseline(&self, live: &Value, agent_id: &str) -> Option<Baseline> {
        let item = self.desired.manifest_item();
        let mut body =
            manifest::prepare_manifest(item, manifest::parse_manifest(item).ok()?, self.desired.revision, agent_id)
                .ok()?;
        if sticky_fields::is_unexpectedly_headless(item.key(), &body, live) {
            return None;
        }
        let baseline = Baseline::capture(live, &body);
        let ignored: Vec<_> =
            self.list_ignored_pointers().flat_map(|pattern| drift::expand_pattern(&body, pattern)).collect();
        for pointer in &ignored {
            drift::set_field(&mut body, pointer, None);
        }
        (baseline.is_ordered_like(&body) && drift::owns_all_fields(live, body)).then_some(baseline)
    }

    /// Returns the changed and the added fields of `live`, compared with the baseline.
    fn find_drift(&self, live: &Value) -> (Vec<Difference>, Vec<Difference>) {
        let tree = match &self.baseline {
            Some(baseline) if !self.desired.sync_options.create_only => baseline.parse_tree(),
            _ => return Default::default(),
        };
        let mut changed = Baseline::find_changes(&tree, live);
        let additions = drift::find_added_fields(&tree, live, drift::is_interactive_tool);
        let mut added: Vec<_> = additions.into_iter().map(|addition| addition.difference).collect();
        for fields in [&mut changed, &mut added] {
            fields.retain(|field| !self.list_ignored_pointers().any(|pointer| field.is_within(pointer)));
            fields.retain(|field| !drift::is_covered_by_rules(&self.desired.sync_options.ignore_rules, field, live));
            if let Some(redactor) = &self.desired.redactor {
                fields.iter_mut().for_each(|field| redactor.redact_difference(field));
            }
        }
        if let Some((pointer, count)) = self.get_retained_replicas_pointer().zip(self.get_scale_up_count()) {
            changed.extend(drift::find_stalled_replicas(live, pointer, count));
        }
        (changed, added)
    }
}

/// Transitions caused by a finished operation.
impl ObjectState {
    /// Records the `result` of applying `revision`. `repair` is `None` for an update.
    pub fn finish_apply(
        &mut self,
        revision: Revision,
        repair: Option<Repair>,
        result: Result<ApplyOutcome, ApiError>,
        environment: Environment,
    ) -> Effects {
        let is_desired = revision == self.desired.revision;
        // The fallback must not overwrite a write that may have been stored, nor be retried after a permanent error.
        let is_rescaled = |fallback: &FallbackManifest| fallback.follows_replicas && fallback.has_content_of(revision);
        let keeps_fallback = match &result {
            Ok(ApplyOutcome::Applied { .. }) | Err(ApiError { is_permanent: false, .. })
                if self.fallback.as_deref().is_some_and(is_rescaled) =>
            {
                true
            }
            Ok(outcome) => matches!(outcome, ApplyOutcome::Applied { .. }) && !is_desired,
            Err(error) => error.had_no_effect() && (is_desired || !error.is_permanent),
        };
        if !keeps_fallback {
            self.fallback = None;
        }
        match result {
            Ok(ApplyOutcome::Applied { live, baseline, created, overwritten }) => {
                let uid = get_text(&live["metadata"]["uid"]);
                let is_same_object = environment.recorded_uid == Some(uid);
                let action = match repair {
                    Some(repair) => self.finish_repair(repair, overwritten, is_same_object, environment.agent_id),
                    None if created => ObjectAction::Created,
                    None if is_same_object => ObjectAction::Updated { overwritten },
                    None => ObjectAction::Adopted,
                };
                self.applied_revision = Some(revision);
                self.baseline = Some(baseline);
                if let Some(fallback) = self.fallback.as_mut().filter(|fallback| fallback.revision == revision) {
                    fallback.earlier_revisions.clear();
                }
                if is_desired {
                    self.retry = None;
                }
                Effects { action: Some((action, Some(uid.into()))), ..self.observe_live_object(&live, environment) }
            }
            Ok(ApplyOutcome::Skipped) => {
                self.live = LiveState::Preexisting;
                self.retry = None;
                Effects::default()
            }
            Ok(ApplyOutcome::Replacing) => {
                let observed = self.observed().into_iter();
                let edits = observed.flat_map(|observed| observed.changed_fields.iter().chain(&observed.added_fields));
                let action = ObjectAction::DeletedToReplace { overwritten: edits.cloned().collect() };
                let error = ApiError::transient("the object is being replaced; waiting for the old one to be deleted");
                self.retry = Some(Retry::after_failure(None, error));
                Effects { action: Some((action, None)), ..Effects::default() }
            }
            Err(error) if is_desired => self.record_failure(error, environment),
            Err(_) => {
                // `retry` belongs to the desired revision, so the repair backoff limits the attempts with the fallback.
                self.repair_backoff = RepairBackoff::after_repair(self.repair_backoff.take(), None);
                Effects::default()
            }
        }
    }

    fn finish_repair(
        &mut self,
        Repair { mut fields, drifted_since, revert }: Repair,
        overwritten: Vec<Difference>,
        is_same_object: bool,
        agent_id: &str,
    ) -> ObjectAction {
        // A revert that has arrived since the repair started stays pending.
        self.revert.take_if(|pending| revert.as_ref().is_some_and(|finished| Arc::ptr_eq(pending, finished)));
        // The watch reported the object as deleted, but it had only lost the agent's label.
        if fields.is_empty() && is_same_object {
            let [path, _] = markers::build_pointers();
            fields.push(Difference {
                path,
                desired: Some(agent_id.into()),
                live: None,
                manager: None,
                changed_at: None,
            });
        }
        // The apply may overwrite more: an addition that made it invalid, or an edit that the watch had not reported.
        let known: HashSet<_> = fields.iter().map(|field| (field.path.clone(), field.live.clone())).collect();
        let lost_values = overwritten.into_iter().filter(|field| field.live.is_some());
        fields.extend(lost_values.filter(|field| !known.contains(&(field.path.clone(), field.live.clone()))));
        let field_manager = fields.iter().find_map(|field| field.manager.as_deref());
        self.repair_backoff = RepairBackoff::after_repair(self.repair_backoff.take(), field_manager);
        ObjectAction::Repaired { fields, drifted_since, is_revert: revert.is_some() }
    }

    /// Records the `result` of a dry run of `revision`, which is `Ok(None)` if the object does not exist.
    pub fn finish_dry_run(
        &mut self,
        revision: Revision,
        result: Result<Option<DryRunResult>, ApiError>,
        environment: Environment,
    ) -> Effects {
        match result {
            _ if revision != self.desired.revision => Effects::default(),
            Err(error) => self.record_failure(error, environment),
            Ok(None) => {
                self.retry = None;
                self.mark_deleted(None);
                self.dry_run_diff = Some(Box::default());
                Effects::default()
            }
            Ok(Some(DryRunResult { live, baseline, diff })) => {
                self.retry = None;
                let previous_revision = self.applied_revision;
                self.applied_revision = drift::get_applied_revision(&live).or(previous_revision);
                // While an update waits, the baseline of the applied revision is kept, to detect drift.
                if self.is_applied() {
                    self.baseline = Some(baseline);
                } else if self.applied_revision != previous_revision {
                    self.baseline = None;
                }
                let effects = self.observe_live_object(&live, environment);
                self.dry_run_diff = Some(Box::new(diff));
                effects
            }
        }
    }

    /// Records the revision that the API server's watch history last shows for the object.
    pub fn finish_revision_lookup(
        &mut self,
        result: Result<Option<Revision>, ApiError>,
        environment: Environment,
    ) -> Effects {
        self.retry = None;
        match result {
            Ok(Some(revision)) if revision == self.desired.revision => self.revision_check = RevisionCheck::Confirmed,
            Ok(_) => {
                self.revision_check = RevisionCheck::Failed;
                let problem = if self.observed().is_some() { "has drifted" } else { "is missing" };
                let key = self.key();
                tracing::warn!("{key} {problem}, and waits for the hub, since the cached bundle may be out of date");
            }
            Err(error) => return self.record_failure(error, environment),
        }
        Effects::default()
    }

    /// Schedules a retry after `error`. An error that repeats the previous one causes no second action.
    pub fn record_failure(&mut self, error: ApiError, environment: Environment) -> Effects {
        let mut effects = Effects { is_namespace_missing: error.is_namespace_missing, ..Effects::default() };
        let previous_message = self.retry.as_ref().map(|retry| retry.error.message.clone());
        let retry = Retry::after_failure(self.retry.take(), error);
        if previous_message.as_ref() != Some(&retry.error.message) {
            let action = ObjectAction::Failed(retry.error.message.clone());
            effects.action = Some((action, environment.recorded_uid.map(Into::into)));
        }
        self.retry = Some(retry);
        effects
    }
}

/// Transitions caused by a directive or by another object.
impl ObjectState {
    /// Adds `scope` to the pending revert.
    pub fn start_revert(&mut self, scope: RevertScope) {
        let scope = match &self.revert {
            Some(pending) => scope.union(pending),
            None => scope,
        };
        self.revert = Some(Arc::new(scope));
        self.retry = None;
    }

    /// Ends a revert for which no operation is left to run.
    pub fn end_revert(&mut self) -> Effects {
        let mut effects = Effects::default();
        if self.is_applied() && self.is_revert_blocked() {
            // An attempt may have failed on the change that blocks the revert, and will not be repeated.
            self.retry = None;
            effects.action = Some((ObjectAction::RevertSkipped, self.observed().map(|observed| observed.uid.clone())));
        }
        self.revert = None;
        effects
    }

    /// Sets whether reports include the live object's `status`.
    pub fn set_status_requested(&mut self, is_requested: bool) {
        self.is_status_requested = is_requested;
        // The live object is not cached, so a dry run must read it again.
        if is_requested && self.is_applied() && self.observed().is_some() {
            self.invalidate_baseline();
        }
    }

    /// Records whether an autoscaler owns the replica count. Returns whether the state has changed.
    pub(super) fn set_autoscaling(&mut self, is_autoscaled: bool, stalls_at_zero: bool) -> bool {
        let has_changed = self.is_autoscaled != is_autoscaled || self.stalls_at_zero != stalls_at_zero;
        if has_changed {
            self.is_autoscaled = is_autoscaled;
            self.stalls_at_zero = stalls_at_zero;
            self.invalidate_baseline();
        }
        has_changed
    }

    /// Makes a scheduled retry due at once. Returns whether there is one.
    pub(super) fn expedite_retry(&mut self) -> bool {
        let Some(retry) = &mut self.retry else { return false };
        retry.next_attempt = Instant::now();
        true
    }

    /// Repeats what the old schema may have caused to fail: the last operation, or the storing of a field that the API
    /// server pruned without an error. Returns whether the state has changed.
    pub(super) fn handle_schema_change(&mut self) -> bool {
        let has_pruned_fields = self.is_applied() && self.baseline.as_ref().is_some_and(Baseline::has_pruned_fields);
        if has_pruned_fields {
            self.invalidate_baseline();
        }
        self.expedite_retry() || has_pruned_fields
    }

    /// Records that a [preexisting](LiveState::Preexisting) object no longer exists, so that it is created.
    pub fn mark_missing(&mut self) {
        if matches!(self.live, LiveState::Preexisting) {
            self.live = LiveState::Absent;
            self.applied_revision = None;
        }
    }
}

/// Transitions caused by a timer.
impl ObjectState {
    /// Updates a health that depends on the age of the status.
    pub fn expire_health(&mut self, now: Timestamp) {
        if let LiveState::Present(observed) = &mut self.live {
            observed.expire_health(now);
        }
    }
}

fn is_finished_job(live: &Value) -> bool {
    ["Complete", "Failed"].iter().any(|condition_type| find_condition(live, condition_type)["status"] == "True")
}
