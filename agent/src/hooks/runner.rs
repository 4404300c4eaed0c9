//! Starts the operations of the Apps whose hooks are not finished, and records their results.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use muster_object::{BundleItem, ObjectKey, app_content::AppContent, hooks::Trigger};
use tokio::{task::JoinSet, time::Instant};

use super::{
    HookItems, ResolvedItem,
    operation::{ApplyFactory, TaskOperation, TaskOutcome},
    probe::{Presence, probe_app},
    schedule,
    tracking::{create_tasks, generate_task_id},
};
use crate::{
    desired::{ManagedScope, Rejection},
    directives::Directives,
    generated::ValueTable,
    health::Cause,
    kubernetes::{ApiClient, ApiError},
    objects::ObjectTable,
    prune::RemovalOrder,
    retry::Retry,
    state::inventory::{AppRecord, AppStage, HookTask, Inventory, RemovalStage, TaskState},
    task::unwrap_joined,
    telemetry::recorder::{ObjectAction, Recorder},
};

/// A running hook is polled at a quarter of its age, within these bounds. A watch would miss delete hooks, which do not
/// have the agent's label.
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(100);
const MAX_POLL_INTERVAL: Duration = Duration::from_secs(2);
/// No commit can restart a delete hook, so a failed one runs again after this delay.
const DELETE_HOOK_RETRY_DELAY: Duration = Duration::from_secs(300);
/// The id under which the progress of an App's probe is kept.
const PROBE_ID: &str = "";

/// What is known of a task or a probe in this term.
#[derive(Default)]
pub struct Progress {
    /// The name of the task's object in the cluster, and why it has not finished.
    pub running: Option<(ObjectKey, Cause)>,
    /// The hook or object that the task waits for.
    pub blocker: Option<ObjectKey>,
    pub retry: Option<Box<Retry>>,
    has_operation: bool,
    /// When the task started, or when it failed.
    since: Option<Instant>,
    next_poll: Option<Instant>,
}

impl Progress {
    /// Returns when the next operation may start, if that is later than `now`.
    fn get_deadline(&self, now: Instant) -> Option<Instant> {
        self.retry.as_ref().map(|retry| retry.next_attempt).or(self.next_poll).filter(|deadline| *deadline > now)
    }
}

enum Outcome {
    /// With the content that was probed.
    Probe(Presence, AppContent),
    Task(TaskOutcome),
}

/// The result of an operation, for [`HookRunner::finish_operation`].
pub struct OperationResult {
    app: String,
    id: String,
    result: Result<Outcome, ApiError>,
}

/// The other parts of the controller that hooks depend on.
pub struct HookContext<'a> {
    pub objects: &'a mut ObjectTable,
    pub inventory: &'a mut Inventory,
    pub scope: &'a ManagedScope,
    pub values: &'a ValueTable,
    pub directives: &'a Directives,
    pub recorder: &'a Recorder,
    pub removal_order: &'a RemovalOrder,
    /// No agent has applied a later bundle than the current one.
    pub is_bundle_newest: bool,
}

/// The transient hooks of the bundle, and the running operations on them.
pub struct HookRunner {
    pub items: HookItems,
    api: ApiClient,
    agent_id: Arc<str>,
    /// The Apps that may have work left, with the progress by task id.
    active_apps: BTreeMap<String, HashMap<String, Progress>>,
    operations: JoinSet<OperationResult>,
    deadline: Option<Instant>,
    has_changed: bool,
}

impl HookRunner {
    /// Resumes the Apps in `inventory`. `agent_id` is the value of the label on managed objects.
    pub fn new(api: &ApiClient, agent_id: &Arc<str>, inventory: &Inventory) -> Self {
        Self {
            items: HookItems::new(),
            api: api.clone(),
            agent_id: agent_id.clone(),
            active_apps: inventory.iter_app_names().map(|app| (app.clone(), HashMap::new())).collect(),
            operations: JoinSet::new(),
            deadline: None,
            has_changed: false,
        }
    }

    /// Makes [`Self::advance`] look at `app`, whose record may have changed.
    pub fn activate(&mut self, app: String) {
        self.active_apps.entry(app).or_default();
        self.has_changed = true;
    }

    /// Makes [`Self::advance`] due at once, because what hooks wait for has changed.
    pub fn request_advance(&mut self) {
        self.deadline = Some(Instant::now());
    }

    /// Iterates over the Apps that may have work left.
    pub fn iter_active_apps(&self) -> impl Iterator<Item = &String> {
        self.active_apps.keys()
    }

    /// Returns the progress of `task` of `app`, or without a task that of its probe.
    pub fn get_progress(&self, app: &str, task: Option<&HookTask>) -> Option<&Progress> {
        self.active_apps.get(app)?.get(task.map_or(PROBE_ID, |task| &task.id))
    }

    /// When [`Self::advance`] will have an operation to start.
    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Waits for an operation to finish. Returns `None` if none is running. Cancel-safe.
    pub async fn join_next(&mut self) -> Option<OperationResult> {
        self.operations.join_next().await.map(unwrap_joined)
    }

    /// Moves each active App on as far as it can, and updates what its objects wait for. Returns whether a status, or
    /// what a removal waits for, may have changed.
    pub fn advance(&mut self, mut context: HookContext) -> bool {
        self.deadline = None;
        let version = context.inventory.version();
        let mut active_apps = std::mem::take(&mut self.active_apps);
        // The hooks of an App must see those of its dependencies.
        for app in active_apps.keys().filter(|_| context.objects.dependencies().are_used()).collect::<Vec<_>>() {
            context.objects.set_hook_barrier(app, schedule::find_barrier(app, context.inventory));
        }
        active_apps.retain(|app, progress| {
            if context.is_bundle_newest && !context.values.are_hooks_held(app) {
                fill_delete_hooks(app, &mut context);
                self.update_stage(app, &mut context);
                self.start_operations(app, progress, &mut context);
            }
            context.objects.set_hook_barrier(app, schedule::find_barrier(app, context.inventory));
            context.inventory.get_app(app).is_some_and(|record| {
                record.stage != AppStage::Installed || record.removal.is_some() || !record.tasks.is_empty()
            })
        });
        self.active_apps = active_apps;
        std::mem::take(&mut self.has_changed) || context.inventory.version() != version
    }

    fn update_stage(&self, app: &str, HookContext { objects, inventory, scope, .. }: &mut HookContext) {
        let Some(record) = inventory.get_app(app) else { return };
        let is_finished = schedule::iter_unfinished(record).next().is_none()
            && record.tasks.iter().all(|task| !schedule::is_cleanup_due(record, task))
            && objects.iter_unapplied_in_app(app).next().is_none();
        match record.removal {
            Some(RemovalStage::Started) if is_finished => inventory.remove_app(app),
            Some(RemovalStage::Started) => {}
            Some(stage) => {
                let is_in_bundle = |key: &ObjectKey| objects.contains(key) || self.items.contains_key(key);
                match schedule::evaluate_removal(record, is_in_bundle, inventory) {
                    None => inventory.remove_app(app),
                    Some(next_stage) if next_stage == stage => {}
                    Some(next_stage) => inventory.update_app(app, |record| {
                        record.removal = Some(next_stage);
                        if next_stage == RemovalStage::Started {
                            let resolve = |item: &Arc<_>| ResolvedItem {
                                item: Arc::clone(item),
                                options: Arc::new(scope.resolve_options(item).0),
                            };
                            let delete_hooks: Vec<_> = record.delete_hooks.iter().map(resolve).collect();
                            record.tasks = create_tasks(&delete_hooks, Trigger::Delete);
                        }
                    }),
                }
            }
            None => {
                let is_installing = record.stage == AppStage::Installing;
                let is_install_over = is_installing && schedule::is_install_complete(app, record, objects, inventory);
                if is_install_over || (is_finished && record.stage == AppStage::Installed) {
                    inventory.update_app(app, |record| {
                        record.stage = AppStage::Installed;
                        if is_finished {
                            record.tasks.clear();
                            record.dropped_keys.clear();
                        }
                    });
                }
            }
        }
    }

    fn start_operations(&mut self, app: &str, progress: &mut HashMap<String, Progress>, context: &mut HookContext) {
        let now = Instant::now();
        let Some(record) = context.inventory.get_app(app) else { return };
        if matches!(record.removal, Some(RemovalStage::Undecided | RemovalStage::Decided)) {
            return;
        }
        if matches!(record.stage, AppStage::Unknown | AppStage::UnknownAndChanged) {
            // A takeover is prepared while the cluster is paused, and only its final content counts.
            let is_paused = |key| context.directives.find_pause(key, Timestamp::now()).is_some();
            if !record.hook_keys.first().is_some_and(is_paused)
                && self.claim_operation(progress.entry(PROBE_ID.into()).or_default(), now)
            {
                let content = record.content.clone();
                let probe = probe_app(self.create_factory(app, context), self.list_members(record, context));
                self.spawn(app, PROBE_ID, async { probe.await.map(|presence| Outcome::Probe(presence, content)) });
            }
            return;
        }
        progress.retain(|id, _| record.tasks.iter().any(|task| task.id == *id));
        for task in &record.tasks {
            let progress = progress.entry(task.id.clone()).or_default();
            let needs_operation = match task.state {
                TaskState::Pending if progress.since.is_some() => true,
                TaskState::Pending => {
                    let blocker = schedule::find_blocker(app, record, task, (context.objects, context.inventory));
                    if progress.blocker.as_ref() != blocker {
                        progress.blocker = blocker.cloned();
                        self.has_changed = true;
                    }
                    blocker.is_none()
                        && schedule::is_reached(app, record, task, context.objects)
                        && !schedule::waits_for_dependency(app, task, context.objects)
                        && context.removal_order.find_hook_blocker(app).is_none()
                }
                _ if task.needs_cleanup => schedule::is_cleanup_due(record, task),
                TaskState::Succeeded => false,
                TaskState::Failed { is_kept, .. } => is_kept || task.event.is_part_of(Trigger::Delete),
            };
            if !needs_operation
                || !context.inventory.is_app_saved(app)
                || context.directives.find_pause(&task.key, Timestamp::now()).is_some()
            {
                continue;
            }
            let stored_item = || record.delete_hooks.iter().find(|item| *item.key() == task.key);
            let Some(item) = self.items.get(&task.key).map(|hook| &hook.item).or_else(stored_item).cloned() else {
                continue;
            };
            if self.items.get(&task.key).is_some_and(|hook| hook.options.suspended)
                || !self.claim_operation(progress, now)
            {
                continue;
            }
            let (options, rejection) = context.scope.resolve_options(&item);
            let filled = context.values.fill_manifest(&item, &options);
            let rejection = match rejection {
                Some(Rejection { reason, message }) => {
                    Some(ApiError { status_reason: Some(reason), ..ApiError::permanent(message) })
                }
                None if options.has_placeholders() && filled.is_none() => {
                    Some(ApiError::transient("its values are not resolved"))
                }
                None => None,
            };
            let item = filled.map_or(item, |filled| filled.item);
            let has_plain_copy = schedule::has_plain_copy(record, task);
            let hook = ResolvedItem { item, options: Arc::new(options) };
            let operation = TaskOperation::run(self.create_factory(app, context), hook, task.clone());
            self.spawn(app, &task.id, async move {
                match rejection {
                    Some(error) => Err(error),
                    // The plain object serves the hook's purpose, and must not be replaced.
                    None if has_plain_copy => {
                        Ok(Outcome::Task(TaskOutcome::Finished { state: TaskState::Succeeded, needs_cleanup: false }))
                    }
                    None => operation.await.map(Outcome::Task),
                }
            });
        }
    }

    fn create_factory(&self, app: &str, context: &HookContext) -> ApplyFactory {
        let redactor = context.values.get_redactor(Some(app));
        ApplyFactory { api: self.api.clone(), agent_id: self.agent_id.clone(), redactor }
    }

    /// Returns whether an operation may start at `now`, and if so marks it as running.
    fn claim_operation(&mut self, progress: &mut Progress, now: Instant) -> bool {
        if progress.has_operation {
            return false;
        }
        if let Some(deadline) = progress.get_deadline(now) {
            self.deadline = Some(self.deadline.map_or(deadline, |earliest| earliest.min(deadline)));
            return false;
        }
        progress.has_operation = true;
        progress.since.get_or_insert(now);
        true
    }

    fn spawn(
        &mut self,
        app: &str,
        id: &str,
        operation: impl Future<Output = Result<Outcome, ApiError>> + Send + 'static,
    ) {
        let (app, id) = (app.to_owned(), id.to_owned());
        self.operations.spawn(async move { OperationResult { app, id, result: operation.await } });
    }

    /// Returns the objects and hooks of the App with `record` that the agent may manage.
    fn list_members(&self, record: &AppRecord, context: &HookContext) -> Vec<ResolvedItem> {
        let find_member = |key| match context.objects.get(key).map(|object| object.desired()) {
            Some(desired) => {
                Some(ResolvedItem { item: desired.manifest_item().clone(), options: desired.sync_options.clone() })
            }
            None => self.items.get(key).cloned(),
        };
        record.content.hashes.keys().filter(|key| context.scope.contains(key)).filter_map(find_member).collect()
    }

    /// Records the result of an operation. That of a task which has been replaced meanwhile is dropped.
    pub fn finish_operation(&mut self, OperationResult { app, id, result }: OperationResult, context: HookContext) {
        let progress = self.active_apps.get_mut(&app).and_then(|progress| progress.get_mut(&id));
        let Some((progress, record)) = progress.zip(context.inventory.get_app(&app)) else { return };
        let task = record.tasks.iter().find(|task| task.id == id).cloned();
        let now = Instant::now();
        let age = progress.since.map_or(Duration::ZERO, |since| now - since);
        progress.has_operation = false;
        progress.next_poll = None;
        let previous_retry = progress.retry.take();
        self.has_changed |= previous_retry.is_some();
        let (outcome, task) = match (result, task) {
            (Err(error), task) => {
                if previous_retry.as_ref().is_none_or(|retry| retry.error.message != error.message) {
                    let subject = task.map_or_else(|| format!("App {app}"), |task| task.key.to_string());
                    tracing::warn!("{subject}: cannot run hooks: {error}");
                }
                progress.retry = Some(Retry::after_failure(previous_retry, error));
                self.has_changed = true;
                return;
            }
            (Ok(Outcome::Probe(_, content)), _) if content != record.content => return,
            (Ok(Outcome::Probe(presence, _)), _) => return self.start_first_run(&app, presence, context.inventory),
            (Ok(Outcome::Task(outcome)), Some(task)) => (outcome, task),
            (Ok(Outcome::Task(_)), None) => return,
        };
        let mut update_task = |update: &dyn Fn(&mut HookTask)| {
            context.inventory.update_app(&app, |record| {
                record.tasks.iter_mut().filter(|task| task.id == id).for_each(update);
            });
        };
        match outcome {
            TaskOutcome::Running { object, cause } => {
                progress.next_poll = Some(now + (age / 4).clamp(MIN_POLL_INTERVAL, MAX_POLL_INTERVAL));
                let running = Some((object, cause));
                if progress.running == running {
                    return;
                }
                progress.running = running;
            }
            TaskOutcome::Finished { state, needs_cleanup } => {
                let object = progress.running.take().map_or_else(|| task.key.clone(), |(object, _)| object);
                if let TaskState::Failed { message, .. } = &state {
                    let kind = muster_object::kinds::find_by_key(&object);
                    let action = ObjectAction::Failed(format!("the {} hook failed: {message}", task.event));
                    context.recorder.record_action(&object, kind.map_or("", |kind| kind.api_version), None, action);
                } else {
                    tracing::info!("{object}: the {} hook succeeded", task.event);
                }
                progress.since = Some(now);
                update_task(&|task| (task.state, task.needs_cleanup) = (state.clone(), needs_cleanup));
            }
            TaskOutcome::CleanedUp => update_task(&|task| task.needs_cleanup = false),
            TaskOutcome::Inspected { exists } => {
                let was_deleted = !exists && matches!(task.state, TaskState::Failed { is_kept: true, .. });
                if !was_deleted && (!task.event.is_part_of(Trigger::Delete) || age < DELETE_HOOK_RETRY_DELAY) {
                    progress.next_poll = Some(now + MAX_POLL_INTERVAL);
                    return;
                }
                update_task(&reset_task);
            }
        }
        self.has_changed = true;
    }

    /// Creates the tasks of `app`, which had no record, from what its probe has found.
    fn start_first_run(&mut self, app: &str, presence: Presence, inventory: &mut Inventory) {
        self.has_changed = true;
        inventory.update_app(app, |record| {
            let hooks = record.hook_keys.iter().filter_map(|key| self.items.get(key));
            (record.stage, record.tasks) = match (record.stage, presence) {
                (AppStage::Installing | AppStage::Installed, _) => return,
                (_, Presence::Absent) => (AppStage::Installing, create_tasks(hooks, Trigger::Install)),
                (AppStage::Unknown, Presence::Unchanged) => (AppStage::Installed, Vec::new()),
                _ => (AppStage::Installed, create_tasks(hooks, Trigger::Upgrade)),
            };
        });
    }
}

/// Fills the generated values into the recorded delete hooks of `app`, since they are out of use once the App has left.
fn fill_delete_hooks(app: &str, HookContext { inventory, values, .. }: &mut HookContext) {
    let Some(record) = inventory.get_app(app).filter(|_| values.contains_app(Some(app))) else { return };
    let fill = |item: &Arc<BundleItem>| Some(values.fill_manifest(item, &item.parse_sync_options().ok()?)?.item);
    let filled: Vec<_> = record.delete_hooks.iter().map(|item| fill(item).unwrap_or_else(|| item.clone())).collect();
    if filled != record.delete_hooks {
        inventory.update_app(app, |record| record.delete_hooks = filled);
    }
}

/// Makes `task` run again, with a new object.
fn reset_task(task: &mut HookTask) {
    task.id = generate_task_id();
    task.state = TaskState::Pending;
    task.needs_cleanup = false;
}
