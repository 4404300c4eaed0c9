//! The summary that is kept of a live object. The object itself is not cached.

use jiff::Timestamp;
use muster_object::kinds;
use serde_json::Value;

use super::Environment;

use crate::{
    cache::find_current_template,
    desired::DesiredObject,
    drift::{self, Difference},
    health::{
        self, Evaluation, Health, Replicas,
        custom::{self, CustomState},
    },
    kubernetes::json::get_text,
    markers,
};

/// Why the agent must not write to a live object.
pub enum WriteBlocker {
    /// It has the label `kubefed.io/managed: "false"`.
    ManagedLabelFalse,
    /// It is being deleted. The message says since when, and names its finalizers.
    Terminating(String),
}

/// What the controller needs to know of a live object.
pub struct ObservedObject {
    pub uid: Box<str>,
    pub generation: Option<i64>,
    /// It has this agent's label, so it is watched, and fields that muster owns, so it needs no adoption.
    pub is_managed: bool,
    /// muster's field manager owns the replica count.
    pub owns_replicas: bool,
    /// Another field manager has written to it.
    pub has_foreign_manager: bool,
    /// The value of its pause annotation.
    pub paused_until: Option<Timestamp>,
    pub write_blocker: Option<WriteBlocker>,
    pub health: Health,
    pub replicas: Option<Replicas>,
    /// The result of [`health::has_missing_pods`].
    pub has_missing_pods: bool,
    /// See [`Evaluation::is_available`].
    pub is_available: bool,
    /// See [`Evaluation::is_status_overdue`].
    pub is_status_overdue: bool,
    /// The result of [`muster_object::health::has_unmet_standard_condition`].
    pub has_unmet_standard_condition: bool,
    custom_state: Option<Box<CustomState>>,
    /// The hash or generation of its current pod template.
    pub pod_template_id: Option<Box<str>>,
    /// Its `status`, if the hub has requested it.
    pub status: Option<Box<Value>>,
    /// The fields of the baseline that have another value, or none.
    pub changed_fields: Vec<Difference>,
    /// The fields that manual edits have added.
    pub added_fields: Vec<Difference>,
    /// Since when it has had changed or added fields without interruption.
    pub drifted_since: Option<Timestamp>,
}

impl ObservedObject {
    /// Summarizes `live`, leaving `status` and the drift empty. `previous` is the last summary under the same key.
    pub fn from_live(live: &Value, desired: &DesiredObject, environment: Environment, previous: Option<&Self>) -> Self {
        let key = desired.key();
        let metadata = &live["metadata"];
        let expressions = desired.sync_options.health_expressions.as_deref();
        let (Evaluation { health, replicas, is_available, is_status_overdue }, custom_state) =
            match kinds::find_by_key(key) {
                Some(kind) => (health::evaluate_built_in(kind, live).apply_expressions(expressions, live), None),
                None => {
                    let context = custom::Context {
                        custom_kind: desired.sync_options.custom.as_deref(),
                        expressions,
                        has_status_subresource: environment.has_status_subresource,
                        now: Timestamp::now(),
                    };
                    let previous = previous.filter(|previous| metadata["uid"] == *previous.uid);
                    let previous_state = previous.and_then(|previous| previous.custom_state.as_deref());
                    let (evaluation, state) = custom::evaluate(key, live, context, previous_state);
                    (evaluation, Some(Box::new(state)))
                }
            };
        let write_blocker = if markers::has_managed_false_label(live) {
            Some(WriteBlocker::ManagedLabelFalse)
        } else {
            markers::describe_pending_deletion(live).map(WriteBlocker::Terminating)
        };
        Self {
            uid: get_text(&metadata["uid"]).into(),
            generation: metadata["generation"].as_i64(),
            is_managed: metadata["labels"][markers::AGENT_LABEL] == environment.agent_id && drift::owns_field(live, ""),
            owns_replicas: drift::owns_field(live, desired.replicas_pointer()),
            has_foreign_manager: drift::has_foreign_manager(live),
            paused_until: markers::get_paused_until(live),
            write_blocker,
            health,
            replicas,
            has_missing_pods: health::has_missing_pods(live),
            is_available,
            is_status_overdue,
            has_unmet_standard_condition: muster_object::health::has_unmet_standard_condition(live),
            custom_state,
            pod_template_id: find_current_template(live).map(Into::into),
            status: None,
            changed_fields: Vec::new(),
            added_fields: Vec::new(),
            drifted_since: None,
        }
    }

    /// Returns the time at which its health changes unless it is observed again.
    pub fn get_health_deadline(&self) -> Option<Timestamp> {
        self.custom_state.as_ref()?.next.as_ref().map(|(deadline, _)| *deadline)
    }

    /// Moves on to the health that follows [the deadline](Self::get_health_deadline), if that has passed.
    pub(super) fn expire_health(&mut self, now: Timestamp) {
        if let Some(next) = self.custom_state.as_mut().and_then(|state| state.take_due_evaluation(now)) {
            Evaluation {
                health: self.health,
                replicas: self.replicas,
                is_available: self.is_available,
                is_status_overdue: self.is_status_overdue,
            } = next;
        }
    }

    /// Whether it has changed or added fields.
    pub fn has_drift(&self) -> bool {
        !self.changed_fields.is_empty() || !self.added_fields.is_empty()
    }
}
