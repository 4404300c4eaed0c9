//! The requests for one task. Each operation reads the live object first, so it can be repeated after a restart.

use std::sync::Arc;

use jiff::Timestamp;
use muster_object::{
    ObjectKey,
    diff::join_pointer,
    hooks::{self, DeletePolicy, HookEvent, Naming, Trigger},
    kinds,
};
use muster_protocol::agent::report::StatusReason;
use serde_json::{Value, json};

use super::ResolvedItem;
use crate::{
    apply::{manifest, operation::ApplyOperation},
    drift::{self, redactor::Redactor, set_field},
    health::{self, Cause, Health, custom},
    kubernetes::{ApiClient, ApiError, ObjectPath, PatchType, json::get_text, watch::ObjectQuery},
    markers,
    state::inventory::{HookTask, TaskState},
};

/// The annotation with the id of the task that created the object.
const TASK_ANNOTATION: &str = "muster.dev/hook-run";
/// The label that all objects of one hook with a generated name share.
const HOOK_LABEL: &str = "muster.dev/hook";
const TTL_POINTER: &str = "/spec/ttlSecondsAfterFinished";
/// The API server's limit on the prefix of a generated name, to which it adds five characters.
const MAX_PREFIX_LENGTH: usize = 58;
/// How many earlier objects of a hook with a generated name are kept.
const MAX_EARLIER_OBJECTS: usize = 10;

/// Creates applies of one App's objects that depend on no watch.
#[derive(Clone)]
pub struct ApplyFactory {
    pub api: ApiClient,
    pub agent_id: Arc<str>,
    /// Hides the generated values of the App.
    pub redactor: Option<Redactor>,
}

impl ApplyFactory {
    /// Returns `None` if the cluster does not serve the kind of `member`.
    pub async fn create_apply(&self, member: &ResolvedItem) -> Result<Option<ApplyOperation>, ApiError> {
        let ResolvedItem { item, options } = member;
        let manifest = manifest::parse_manifest(item)?;
        let resource = self.api.discover(get_text(&manifest["apiVersion"]), item.key().kind()).await?;
        Ok(resource.map(|resource| ApplyOperation {
            api: self.api.clone(),
            agent_id: self.agent_id.clone(),
            resource: Arc::new(resource),
            item: item.clone(),
            sync_options: options.clone(),
            revision: markers::compute_revision(item, options),
            uid: None,
            is_present: false,
            retained_replicas_pointer: None,
            owns_replicas: false,
            restored_replica_count: None,
            predecessor: None,
            baseline: None,
            removes_added_fields: false,
            revert: None,
            may_overwrite_edits: false,
            has_foreign_manager: false,
            redactor: self.redactor.clone(),
        }))
    }
}

/// The result of an operation on a task.
pub enum TaskOutcome {
    /// The task has not finished. `object` has the name that its object has in the cluster.
    Running {
        object: ObjectKey,
        cause: Cause,
    },
    Finished {
        state: TaskState,
        needs_cleanup: bool,
    },
    CleanedUp,
    /// Whether the object of a failed task still exists.
    Inspected {
        exists: bool,
    },
}

/// One operation on a task.
pub struct TaskOperation {
    apply: ApplyOperation,
    task: HookTask,
    /// The key with the name that the task's object has in the cluster.
    object: ObjectKey,
    path: ObjectPath,
    /// Set on the object only once its result is saved, since the TTL controller would delete the result.
    ttl: Option<Value>,
}

impl TaskOperation {
    /// Advances `task` if it is pending, cleans it up if that is needed, and otherwise checks that its object exists.
    pub async fn run(factory: ApplyFactory, hook: ResolvedItem, task: HookTask) -> Result<TaskOutcome, ApiError> {
        let manifest = manifest::parse_manifest(&hook.item)?;
        let Some(apply) = factory.create_apply(&hook).await? else {
            let api_version = get_text(&manifest["apiVersion"]);
            return Err(ApiError::transient(format!(
                "this cluster does not serve {} in {api_version}",
                task.key.kind()
            )));
        };
        let mut name = hooks::get_manifest_name(&task.key).to_owned();
        if hook.options.hook.as_ref().is_some_and(|hook| hook.naming == Naming::Generated) {
            let prefix = manifest["metadata"]["generateName"].as_str().map_or(format!("{name}-"), str::to_owned);
            name = prefix.chars().take(MAX_PREFIX_LENGTH).chain(task.id.chars().take(5)).collect();
        }
        let operation = Self {
            object: hooks::rename_key(&task.key, &name),
            path: apply.resource.get_object_path(task.key.namespace(), &name),
            ttl: manifest.pointer(TTL_POINTER).filter(|ttl| task.key.is("batch", "Job") && ttl.is_number()).cloned(),
            apply,
            task,
        };
        let live = operation.apply.api.find::<Value>(&operation.path).await?;
        if operation.task.state == TaskState::Pending {
            return operation.advance(live).await;
        }
        let live = live.filter(|live| operation.is_own(live));
        match live {
            _ if !operation.task.needs_cleanup => Ok(TaskOutcome::Inspected { exists: live.is_some() }),
            Some(live) => operation.clean_up(&live).await.map(|()| TaskOutcome::CleanedUp),
            None => Ok(TaskOutcome::CleanedUp),
        }
    }

    fn is_own(&self, live: &Value) -> bool {
        live["metadata"]["annotations"][TASK_ANNOTATION] == self.task.id
    }

    fn has_policy(&self, policy: DeletePolicy) -> bool {
        let hook = self.apply.sync_options.hook.as_ref();
        !hooks::is_protected(&self.object) && hook.is_some_and(|hook| hook.delete_policies.contains(&policy))
    }

    fn report_running(&self, reason: StatusReason, message: impl Into<String>) -> TaskOutcome {
        TaskOutcome::Running { object: self.object.clone(), cause: Cause::new(reason, message) }
    }

    async fn advance(&self, live: Option<Value>) -> Result<TaskOutcome, ApiError> {
        match live {
            Some(live) if self.is_own(&live) => return Ok(self.report_result(&live)),
            Some(live) => {
                if let Some(outcome) = self.delete_predecessor(&live).await? {
                    return Ok(outcome);
                }
            }
            None => self.delete_earlier_objects().await?,
        }
        match self.create_object().await {
            // Nothing of the App is left to clean up.
            Err(error) if error.is_namespace_missing && self.task.event.is_part_of(Trigger::Delete) => {
                Ok(TaskOutcome::Finished { state: TaskState::Succeeded, needs_cleanup: false })
            }
            result => result.map(|live| self.report_result(&live)),
        }
    }

    /// Deletes `live`, which has the name that the task needs. Returns an outcome while it still has it.
    async fn delete_predecessor(&self, live: &Value) -> Result<Option<TaskOutcome>, ApiError> {
        let is_unmanaged_hook = live["metadata"]["annotations"][TASK_ANNOTATION].is_string()
            && live["metadata"]["labels"][markers::AGENT_LABEL].is_null();
        if let Some(error) = self.apply.find_ownership_conflict(live).filter(|_| !is_unmanaged_hook) {
            return Err(error);
        }
        if hooks::is_protected(&self.object) {
            return Ok(None);
        }
        if markers::describe_pending_deletion(live).is_none() {
            let is_running = matches!(self.evaluate(live), Health::Progressing(_));
            if is_running && drift::get_applied_revision(live) == Some(self.apply.revision) {
                return Ok(Some(self.report_running(StatusReason::JobIncomplete, "its previous run has not finished")));
            }
            // Two runs of one hook must not overlap.
            self.delete_object(&self.path, &live["metadata"], if is_running { "Foreground" } else { "Background" })
                .await?;
        }
        let remaining = self.apply.api.find::<Value>(&self.path).await?;
        Ok(remaining.map(|live| {
            let detail = markers::describe_pending_deletion(&live).unwrap_or_else(|| "not deleted yet".into());
            self.report_running(StatusReason::Terminating, format!("the object of its previous run is {detail}"))
        }))
    }

    /// Deletes the objects that earlier runs created under generated names, beyond those that are kept.
    async fn delete_earlier_objects(&self) -> Result<(), ApiError> {
        let Some(label) = self.get_hook_label() else { return Ok(()) };
        let ApplyOperation { api, resource, .. } = &self.apply;
        let namespace = self.object.namespace();
        let mut earlier = Vec::new();
        let query = ObjectQuery::new(resource, namespace).with_labels(&format!("{HOOK_LABEL}={label}"));
        query.visit_metadata(api, |metadata| earlier.push(metadata)).await?;
        earlier.sort_by(|a, b| get_text(&b["creationTimestamp"]).cmp(get_text(&a["creationTimestamp"])));
        let kept_count = if self.has_policy(DeletePolicy::BeforeCreation) { 0 } else { MAX_EARLIER_OBJECTS };
        for metadata in earlier.iter().skip(kept_count) {
            let path = resource.get_object_path(namespace, get_text(&metadata["name"]));
            self.delete_object(&path, metadata, "Background").await?;
        }
        Ok(())
    }

    /// Returns the value of [`HOOK_LABEL`], if the object's name is generated and the object may be deleted.
    fn get_hook_label(&self) -> Option<String> {
        let is_generated = self.object.name() != hooks::get_manifest_name(&self.task.key);
        (is_generated && !hooks::is_protected(&self.object)).then(|| self.task.key.digest().to_short_hex())
    }

    async fn create_object(&self) -> Result<Value, ApiError> {
        let mut body = self.apply.build_manifest().await?;
        body["metadata"]["name"] = self.object.name().into();
        body["metadata"]["annotations"][TASK_ANNOTATION] = self.task.id.as_str().into();
        set_field(&mut body, &join_pointer("/metadata/labels", HOOK_LABEL), self.get_hook_label().map(Value::from));
        if self.ttl.is_some() {
            set_field(&mut body, TTL_POINTER, None);
        }
        // Without the label, the object is not pruned with the App.
        if matches!(self.task.event, HookEvent::PreDelete | HookEvent::PostDelete) {
            set_field(&mut body, &join_pointer("/metadata/labels", markers::AGENT_LABEL), None);
        }
        let result = self.apply.api.patch(&self.path, PatchType::Apply, &body).await;
        result.map_err(|error| self.apply.redact_error(error, &body))
    }

    /// Returns `Healthy` once `live` has succeeded, and `Degraded` once it has failed.
    fn evaluate(&self, live: &Value) -> Health {
        let is_pod_running = !matches!(get_text(&live["status"]["phase"]), "Succeeded" | "Failed");
        match kinds::find_by_key(&self.object) {
            _ if !hooks::runs_to_completion(&self.object) => Health::Healthy,
            Some(kind) if kind.kind == "Pod" && is_pod_running => {
                Health::Progressing(match health::evaluate_built_in(kind, live).health {
                    Health::Degraded(cause) => cause,
                    _ => Cause::new(StatusReason::JobIncomplete, "the Pod has not completed yet"),
                })
            }
            Some(kind) => health::evaluate_built_in(kind, live).health,
            None if live["status"].is_null() => {
                Health::Progressing(Cause::new(StatusReason::StatusPending, "it has no status yet"))
            }
            None => {
                let custom_kind = self.apply.sync_options.custom.as_deref();
                let context = custom::Context {
                    custom_kind,
                    expressions: None,
                    has_status_subresource: true,
                    now: Timestamp::now(),
                };
                custom::evaluate(&self.object, live, context, None).0.health
            }
        }
    }

    fn report_result(&self, live: &Value) -> TaskOutcome {
        let is_deleted_after = |policy| self.has_policy(policy) || self.ttl.is_some();
        match self.evaluate(live) {
            Health::Progressing(cause) => self.report_running(cause.reason, cause.message),
            Health::Degraded(Cause { reason, message }) => {
                let needs_cleanup = is_deleted_after(DeletePolicy::Failed);
                TaskOutcome::Finished {
                    state: TaskState::Failed { reason, message, is_kept: !needs_cleanup },
                    needs_cleanup,
                }
            }
            Health::Healthy | Health::Unbound { .. } => TaskOutcome::Finished {
                state: TaskState::Succeeded,
                needs_cleanup: is_deleted_after(DeletePolicy::Succeeded),
            },
        }
    }

    async fn clean_up(&self, live: &Value) -> Result<(), ApiError> {
        let policy =
            if self.task.state == TaskState::Succeeded { DeletePolicy::Succeeded } else { DeletePolicy::Failed };
        if self.has_policy(policy) {
            return self.delete_object(&self.path, &live["metadata"], "Background").await;
        }
        let patch =
            json!({"metadata": {"uid": live["metadata"]["uid"]}, "spec": {"ttlSecondsAfterFinished": self.ttl}});
        self.apply.api.patch(&self.path, PatchType::Merge, &patch).await.map(drop)
    }

    async fn delete_object(&self, path: &ObjectPath, metadata: &Value, propagation: &str) -> Result<(), ApiError> {
        let options = json!({"propagationPolicy": propagation, "preconditions": {"uid": metadata["uid"]}});
        self.apply.api.delete(path, &options).await
    }
}
