//! Says what the objects, hooks and removals of an App with dependencies wait for.

use std::collections::HashMap;

use muster_object::ObjectKey;
use muster_protocol::agent::report::{Health, ObjectStatus, StatusReason, SyncState};

use super::{StatusView, health::PodDiagnostics};
use crate::{
    objects::{DependencyWait, UnreadyCause},
    prune::PendingItem,
};

impl StatusView<'_> {
    /// Replaces the reason of each of `statuses` that waits for a dependency.
    pub(super) fn add_dependency_reasons(self, statuses: &mut [ObjectStatus], diagnostics: &PodDiagnostics) {
        let dependencies = self.objects().table.dependencies();
        let waits = dependencies.list_waits();
        let mut messages = HashMap::new();
        for status in statuses.iter_mut().filter(|status| !waits.is_empty() && self.is_waiting(status)) {
            let record = self.objects().inventory.get(&status.key);
            let app = record.and_then(|record| record.properties.app.as_deref());
            let Some((app, wait)) = app.and_then(|app| waits.get_key_value(app)) else { continue };
            let tenant = dependencies.find_node(Some(app)).and_then(|node| node.tenant.as_deref());
            let message = messages.entry(*app).or_insert_with(|| self.describe_wait(wait, tenant, diagnostics));
            status.reason = Some(StatusReason::WaitingForDependency);
            status.message = match self.prune.removals.contains(&status.key) {
                true => format!("its removal is part of a change that {message}"),
                false => message.clone(),
            };
        }
    }

    /// Whether the object, hook or removal with `status` would proceed no further if nothing else were in its way.
    fn is_waiting(self, status: &ObjectStatus) -> bool {
        use StatusReason::{ApplyPending, PrunePending, WaitingForBackend, WaitingForConfig, WaitingForWave};
        let table = self.objects().table;
        match (status.sync, status.reason, table.get(&status.key)) {
            (_, Some(StatusReason::WaitingForDependency), _) => true,
            (SyncState::Syncing, Some(PrunePending), None) => self.prune.is_part_of_waiting_change(&status.key),
            (
                SyncState::Syncing,
                Some(ApplyPending | WaitingForWave | WaitingForConfig | WaitingForBackend),
                Some(object),
            ) => !object.is_applied() && table.is_waiting_for_dependency(object),
            _ => false,
        }
    }

    /// `tenant` is that of the waiting App. It learns nothing about another tenant's App but its name.
    fn describe_wait(self, wait: &DependencyWait, tenant: Option<&str>, diagnostics: &PodDiagnostics) -> String {
        let DependencyWait { dependency, root: (root, root_node), cause } = *wait;
        if tenant.is_some() && root_node.tenant.is_some() && root_node.tenant.as_deref() != tenant {
            return format!("waits for App {dependency}: it is not healthy at this revision");
        }
        let detail = match cause {
            UnreadyCause::Unbuilt => "it has no successful build at this revision".into(),
            UnreadyCause::Staged => "a rollout holds back its change, or that of its dependencies".into(),
            UnreadyCause::Hook(key) => format!("the hook {key} has not succeeded"),
            UnreadyCause::Object(key) => format!("{key} {}", self.describe_unhealthy_object(key, diagnostics)),
        };
        match root == dependency {
            true => format!("waits for App {dependency}: {detail}"),
            false => format!("waits for App {dependency}, which waits for App {root}: {detail}"),
        }
    }

    fn describe_unhealthy_object(self, key: &ObjectKey, diagnostics: &PodDiagnostics) -> &'static str {
        let Some(object) = self.objects().table.get(key) else { return "is missing" };
        let status = self.build_object_status(object, diagnostics);
        match (status.sync, status.health) {
            (SyncState::Failed, _) => "cannot be applied",
            (SyncState::Paused, _) if !object.is_applied() => "is paused",
            _ if status.reason == Some(StatusReason::Terminating) => "is being deleted",
            _ if !object.is_applied() => "is not applied yet",
            (_, Health::Degraded) => "is degraded",
            _ => "is progressing",
        }
    }
}

/// Completes the sentence "its removal …" for one that waits for `blocker`.
pub(super) fn describe_dependant_blocker(blocker: &PendingItem) -> String {
    let PendingItem { app, key, .. } = blocker;
    match blocker.is_held {
        true => format!("waits for the dependent App {app}: the removal of {key} is held for approval"),
        false => format!("waits for the dependent App {app}: {key} is not removed yet"),
    }
}
