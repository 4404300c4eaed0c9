//! Computes the status of each object and of the cluster from read-only views of the controller's parts.

mod cluster;
mod dependencies;
mod generated;
mod health;
mod hooks;
mod object;
mod publisher;
mod removal;

use jiff::Timestamp;
use muster_object::ObjectKey;
pub use publisher::StatusPublisher;

use crate::{
    desired::DesiredState,
    directives::Directives,
    generated::ValueTable,
    hooks::HookRunner,
    objects::{ObjectView, ReconcileContext},
    prune::PruneView,
    queue::WorkQueue,
    state::persister::Persister,
};

/// Shared references to every part of the controller that a status depends on.
#[derive(Clone, Copy)]
pub struct StatusView<'a> {
    pub prune: PruneView<'a>,
    pub hooks: &'a HookRunner,
    pub desired: &'a DesiredState,
    pub directives: &'a Directives,
    pub persister: &'a Persister,
    pub queue: &'a WorkQueue,
    pub values: &'a ValueTable,
    /// The namespace of the agent's state.
    pub agent_id: &'a str,
}

impl<'a> StatusView<'a> {
    fn objects(self) -> ObjectView<'a> {
        self.prune.objects
    }

    /// Returns the context in which the next step of the object `key` is computed, for its status and for the queue.
    pub fn get_reconcile_context(self, key: &ObjectKey) -> ReconcileContext {
        let now = Timestamp::now();
        let is_bundle_newest = self.is_bundle_newest();
        ReconcileContext { now, is_paused: self.directives.find_pause(key, now).is_some(), is_bundle_newest }
    }

    /// Whether no agent has applied a later bundle than the current one.
    pub fn is_bundle_newest(self) -> bool {
        let inventory = self.objects().inventory;
        self.desired.is_confirmed()
            || self.desired.bundle().is_some_and(|bundle| inventory.is_sealed_with(bundle.header.digest))
    }

    /// Describes the operator's pause that covers the object `key` at `now`, if there is one.
    fn describe_operator_pause(self, key: &ObjectKey, now: Timestamp) -> Option<String> {
        let pause = self.directives.find_pause(key, now)?;
        let until = pause.until.map(|until| format!(" until {until:.0}")).unwrap_or_default();
        let comment = pause.reason.as_ref().map(|comment| format!(": {comment}")).unwrap_or_default();
        Some(format!("paused by {}{until}{comment}", pause.by))
    }
}
