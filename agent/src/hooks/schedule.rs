//! Decides which tasks of an App may run, and which of its objects wait for them. Read-only.

use muster_object::{
    ObjectKey,
    hooks::{self, HookEvent},
    kinds::{self, ApplyPhase},
};

use crate::{
    objects::ObjectTable,
    state::inventory::{AppRecord, AppStage, HookTask, Inventory, PruneDecision, RemovalStage, TaskState},
};

/// Iterates over the tasks that must succeed and have not yet.
pub(super) fn iter_unfinished(record: &AppRecord) -> impl Iterator<Item = &HookTask> {
    record.tasks.iter().filter(|task| task.event != HookEvent::SyncFail && task.state != TaskState::Succeeded)
}

/// Returns the hook, with its wave, that the updates of `app` in higher waves wait for.
pub(super) fn find_barrier(app: &str, inventory: &Inventory) -> Option<(i32, ObjectKey)> {
    let record = inventory.get_app(app).filter(|record| record.removal.is_none())?;
    // An object that is created before the record is saved would make the install look like an adoption.
    let is_decided = match record.stage {
        AppStage::Unknown | AppStage::UnknownAndChanged => false,
        AppStage::Installing => inventory.is_app_saved(app),
        AppStage::Installed => true,
    };
    if !is_decided {
        return Some((i32::MIN, record.hook_keys.first()?.clone()));
    }
    iter_unfinished(record).next().map(|task| (task.wave, task.key.clone()))
}

/// Whether `task` is a step of the current run. A `SyncFail` hook is only once a hook or an apply has failed.
pub fn is_reached(app: &str, record: &AppRecord, task: &HookTask, objects: &ObjectTable) -> bool {
    let has_failed_hook = || iter_unfinished(record).any(|other| other.state != TaskState::Pending);
    let has_failed_apply = || {
        let mut unapplied = objects.iter_unapplied_in_app(app).filter_map(|(_, key)| objects.get(key));
        unapplied.any(|object| object.retry().is_some_and(|retry| retry.error.is_permanent))
    };
    task.event != HookEvent::SyncFail || has_failed_hook() || has_failed_apply()
}

/// Whether the pending `task` of `app` waits for an App that `app` depends on.
pub fn waits_for_dependency(app: &str, task: &HookTask, objects: &ObjectTable) -> bool {
    let dependencies = objects.dependencies();
    task.event.is_part_of_apply() && dependencies.is_blocked(Some(app)) && !dependencies.is_rescheduled(&task.key)
}

/// Returns a delete hook of the App with `record`, if that App has left and has not finished them all.
pub fn find_pending_delete_hook(record: &AppRecord) -> Option<&ObjectKey> {
    match record.removal? {
        RemovalStage::Started => iter_unfinished(record).next().map(|task| &task.key),
        RemovalStage::Undecided | RemovalStage::Decided => record.delete_hooks.first().map(|item| item.key()),
    }
}

/// Returns the hook or object that the pending `task` of `app` waits for.
pub(super) fn find_blocker<'a>(
    app: &str,
    record: &'a AppRecord,
    task: &HookTask,
    (objects, inventory): (&'a ObjectTable, &Inventory),
) -> Option<&'a ObjectKey> {
    let get_group = |task: &HookTask| (task.wave, hooks::runs_to_completion(&task.key));
    let is_awaited = |earlier: &&HookTask| {
        let is_parallel = task.event.is_argo_sync() && get_group(earlier) == get_group(task);
        let is_same_run = (earlier.event == HookEvent::SyncFail) == (task.event == HookEvent::SyncFail);
        earlier.state != TaskState::Succeeded && is_same_run && !is_parallel
    };
    if let Some(earlier) = record.tasks.iter().take_while(|earlier| earlier.id != task.id).find(is_awaited) {
        return Some(&earlier.key);
    }
    match task.event {
        HookEvent::SyncFail | HookEvent::PreDelete => None,
        HookEvent::PostDelete => {
            let mut keys = record.content.hashes.keys();
            keys.find(|key| !hooks::is_shareable(key) && inventory.get_removal(key).is_some())
        }
        _ => {
            // The account and the configuration of a hook's pod may be in its own wave.
            let is_needed = |(wave, key): &&(i32, ObjectKey)| {
                *wave < task.wave || kinds::get_phase(key) <= ApplyPhase::Configuration
            };
            let unhealthy = objects.find_unfinished_in_app(app).filter(|_| task.waits_for_health);
            let mut unapplied = objects.iter_unapplied_in_app(app).take_while(|(wave, _)| *wave <= task.wave);
            unhealthy.filter(|(wave, _)| *wave < task.wave).or_else(|| unapplied.find(is_needed)).map(|(_, key)| key)
        }
    }
}

/// Whether an object that the agent keeps in sync has the name of the hook of `task`, and serves its purpose.
pub(super) fn has_plain_copy(record: &AppRecord, task: &HookTask) -> bool {
    let key = hooks::get_manifest_key(&task.key);
    !hooks::runs_to_completion(&key)
        && task.event != HookEvent::PostDelete
        && record.content.hashes.contains_key(&key)
        && !record.hook_keys.contains(&key)
}

/// Whether the delete policy or the TTL of `task` is to be applied. An object that does not run is kept until every
/// hook that may use it has succeeded.
pub fn is_cleanup_due(record: &AppRecord, task: &HookTask) -> bool {
    let may_be_used = || {
        let is_same_run =
            |other: &&HookTask| (other.event == HookEvent::SyncFail) == (task.event == HookEvent::SyncFail);
        record.tasks.iter().filter(is_same_run).any(|other| other.state != TaskState::Succeeded)
    };
    task.needs_cleanup && (hooks::runs_to_completion(&task.key) || !may_be_used())
}

/// Whether the first install of `app` is over, so that the next change is an upgrade: its install hooks have succeeded,
/// and its workloads are applied.
pub(super) fn is_install_complete(app: &str, record: &AppRecord, objects: &ObjectTable, inventory: &Inventory) -> bool {
    let is_workload = |key| inventory.get(key).is_some_and(|object| object.properties.is_workload());
    iter_unfinished(record).all(|task| task.event == HookEvent::PostSync)
        && !objects.iter_unapplied_in_app(app).any(|(_, key)| is_workload(key))
}

/// Returns the stage that the removal of an App has reached before its delete hooks, or `None` if they must not run:
/// one of its objects stays in the bundle, or none is deleted.
pub(super) fn evaluate_removal(
    record: &AppRecord,
    is_in_bundle: impl Fn(&ObjectKey) -> bool,
    inventory: &Inventory,
) -> Option<RemovalStage> {
    let keys = || record.content.hashes.keys();
    if keys().any(|key| !hooks::is_shareable(key) && is_in_bundle(key)) {
        return None;
    }
    let has_plain_objects = record.content.hashes.len() > record.hook_keys.len();
    let deciding_keys = keys().filter(|key| !has_plain_objects || !record.hook_keys.contains(key));
    let decisions: Vec<_> = deciding_keys.filter_map(|key| Some(inventory.get_removal(key)?.decision)).collect();
    let is_decided = record.removal == Some(RemovalStage::Decided)
        || decisions.iter().any(|decision| matches!(decision, PruneDecision::Delete | PruneDecision::Approved));
    match (is_decided, decisions.iter().any(|decision| decision.is_hold())) {
        (true, false) => Some(RemovalStage::Started),
        (true, true) => Some(RemovalStage::Decided),
        (false, true) => Some(RemovalStage::Undecided),
        (false, false) => None,
    }
}

/// Returns the hook that the deletion of the object `key` waits for.
pub fn find_removal_blocker<'a>(key: &ObjectKey, inventory: &'a Inventory) -> Option<&'a ObjectKey> {
    let object = inventory.get(key)?;
    let record = inventory.get_app(object.properties.app.as_deref()?)?;
    if object.removal.as_ref()?.decision == PruneDecision::Orphan {
        return None;
    }
    // A post-delete hook needs the App's Namespace, and possibly its CRDs.
    let is_awaited = |event| event == HookEvent::PreDelete || hooks::is_shareable(key);
    match record.removal {
        None if record.dropped_keys.contains(key) => {
            iter_unfinished(record).next().filter(|task| task.wave < 0).map(|task| &task.key)
        }
        None => None,
        Some(RemovalStage::Started) => {
            iter_unfinished(record).find(|task| is_awaited(task.event)).map(|task| &task.key)
        }
        Some(_) => record.delete_hooks.iter().find_map(|item| {
            let hook = item.parse_sync_options().ok()?.hook?;
            hook.iter_events(hooks::Trigger::Delete).any(is_awaited).then(|| item.key())
        }),
    }
}
