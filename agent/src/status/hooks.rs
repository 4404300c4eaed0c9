//! The statuses of the hooks that have failed or have yet to finish. Any other hook is ready.

use std::collections::BTreeMap;

use jiff::Timestamp;
use muster_object::{ObjectKey, hooks};
use muster_protocol::agent::report::{Health, ObjectStatus, StatusReason, SyncState};
use tokio::time::Instant;

use super::{StatusView, dependencies::describe_dependant_blocker, health::PodDiagnostics};
use crate::{
    hooks::{is_cleanup_due, is_reached, waits_for_dependency},
    retry::{FAILURE_GRACE_PERIOD, Retry},
    state::inventory::{AppRecord, AppStage, HookTask, RemovalStage, TaskState},
};

fn build_status(
    key: &ObjectKey,
    sync: SyncState,
    health: Health,
    reason: StatusReason,
    message: String,
) -> ObjectStatus {
    ObjectStatus { reason: Some(reason), message, ..ObjectStatus::new(key.clone(), sync, health) }
}

fn build_failure_status(key: &ObjectKey, retry: &Retry) -> ObjectStatus {
    let error = &retry.error;
    let has_failed = error.is_permanent || retry.failing_since + FAILURE_GRACE_PERIOD <= Instant::now();
    let (sync, health) =
        if has_failed { (SyncState::Failed, Health::Degraded) } else { (SyncState::Syncing, Health::Progressing) };
    let reason = error.status_reason.unwrap_or(StatusReason::ApplyFailed);
    let status = build_status(key, sync, health, reason, format!("cannot run the hook: {error}"));
    ObjectStatus { permanent: error.is_permanent, ..status }
}

impl StatusView<'_> {
    /// Returns for each hook the status of its first task that has one.
    pub(super) fn list_hook_statuses(self, diagnostics: &PodDiagnostics) -> BTreeMap<ObjectKey, ObjectStatus> {
        let mut statuses = BTreeMap::new();
        for app in self.hooks.iter_active_apps() {
            let Some(record) = self.objects().inventory.get_app(app) else { continue };
            if record.removal.is_some_and(|stage| stage != RemovalStage::Started) {
                continue;
            }
            if matches!(record.stage, AppStage::Unknown | AppStage::UnknownAndChanged)
                && let Some(key) = record.hook_keys.first()
                && self.directives.find_pause(key, Timestamp::now()).is_none()
            {
                let retry = self.hooks.get_progress(app, None).and_then(|progress| progress.retry.as_deref());
                let message = format!("checking whether App {app} is installed");
                let pending =
                    build_status(key, SyncState::Syncing, Health::Progressing, StatusReason::ApplyPending, message);
                statuses.insert(key.clone(), retry.map_or(pending, |retry| build_failure_status(key, retry)));
            }
            for task in record.tasks.iter().filter(|task| is_reached(app, record, task, self.objects().table)) {
                if !statuses.contains_key(&task.key)
                    && let Some(status) = self.build_task_status(app, record, task, diagnostics)
                {
                    statuses.insert(task.key.clone(), status);
                }
            }
        }
        statuses
    }

    fn build_task_status(
        self,
        app: &str,
        record: &AppRecord,
        task: &HookTask,
        diagnostics: &PodDiagnostics,
    ) -> Option<ObjectStatus> {
        use Health::{Degraded, Healthy, Progressing};
        use SyncState::{Paused, Synced, Syncing};
        let HookTask { key, event, .. } = task;
        let progress = self.hooks.get_progress(app, Some(task));
        let retry = progress.and_then(|progress| progress.retry.as_deref());
        let (sync, health, reason, detail) = match &task.state {
            TaskState::Failed { reason, message, .. } => (Synced, Degraded, *reason, format!("failed: {message}")),
            _ if let Some(retry) = retry => return Some(build_failure_status(key, retry)),
            TaskState::Succeeded if !is_cleanup_due(record, task) => return None,
            _ if let Some(pause) = self.describe_operator_pause(key, Timestamp::now()) => {
                (Paused, Healthy, StatusReason::PausedByOperator, format!("is {pause}"))
            }
            _ if self.hooks.items.get(key).is_some_and(|hook| hook.options.suspended) => {
                (Paused, Healthy, StatusReason::SuspendedByPolicy, "is suspended by its policy".into())
            }
            TaskState::Succeeded => (Syncing, Healthy, StatusReason::PrunePending, "awaits its cleanup".into()),
            TaskState::Pending
                if let Some((object, cause)) = progress.and_then(|progress| progress.running.as_ref()) =>
            {
                let is_own_run = cause.reason != StatusReason::Terminating && hooks::runs_to_completion(object);
                let is_stuck_pod = object.is("", "Pod") && is_own_run && cause.reason != StatusReason::JobIncomplete;
                match diagnostics.get_pod_problems(object).first().filter(|_| is_own_run) {
                    Some(problem) => (Synced, Degraded, problem.reason, format!("is stuck: {}", problem.message)),
                    None if is_stuck_pod => (Synced, Degraded, cause.reason, format!("is stuck: {}", cause.message)),
                    None => (Synced, Progressing, cause.reason, format!("is running: {}", cause.message)),
                }
            }
            TaskState::Pending if waits_for_dependency(app, task, self.objects().table) => {
                (Syncing, Progressing, StatusReason::WaitingForDependency, "waits for another App".into())
            }
            TaskState::Pending if let Some(blocker) = self.prune.order.find_hook_blocker(app) => {
                (Syncing, Progressing, StatusReason::PruneBlocked, describe_dependant_blocker(blocker))
            }
            TaskState::Pending if let Some(blocker) = progress.and_then(|progress| progress.blocker.as_ref()) => {
                (Syncing, Progressing, StatusReason::WaitingForWave, format!("waits for {blocker}"))
            }
            TaskState::Pending => (Syncing, Progressing, StatusReason::ApplyPending, "is about to run".into()),
        };
        Some(build_status(key, sync, health, reason, format!("the {event} hook {detail}")))
    }
}
