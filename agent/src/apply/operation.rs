//! Makes one live object match the bundle.
//!
//! A create, update or repair normally takes one request. The object is read first only if some live value must be
//! retained, or after the API server has rejected the direct apply.

use std::sync::Arc;

use muster_object::{
    BundleItem, ObjectKey, SyncOptions, redact,
    sync_options::{AddedFields, AdoptionPolicy, DriftMode, allows_cluster_scope},
};
use muster_protocol::agent::report::StatusReason;
use serde_json::Value;

use super::{immutability::ImmutableChange, manifest, secret_checksum, sops, sticky_fields};
use crate::{
    drift::{self, Baseline, Difference, RevertScope, ownership::Ownership, redactor::Redactor, set_field},
    kubernetes::{ApiClient, ApiError, ObjectPath, Resource},
    markers::{self, Revision},
};

/// No stored object has this resource version, and the API server ignores the version when an apply creates an object.
/// So an apply with it either creates the object or conflicts, and never adopts an unmanaged one.
const CREATE_ONLY_VERSION: &str = "1";
pub(super) const MAX_CONFLICT_RETRIES: usize = 6;

/// The inputs of one apply.
pub struct ApplyOperation {
    pub api: ApiClient,
    /// The value of [`markers::AGENT_LABEL`].
    pub agent_id: Arc<str>,
    pub resource: Arc<Resource>,
    pub item: Arc<BundleItem>,
    pub sync_options: Arc<SyncOptions>,
    pub revision: Revision,
    /// The UID of the object that muster last wrote.
    pub uid: Option<Box<str>>,
    /// Whether the watch shows that object.
    pub is_present: bool,
    /// The JSON Pointer to a replica count that the cluster controls, rather than Git.
    pub retained_replicas_pointer: Option<String>,
    /// Whether muster's field manager owns the replica count.
    pub owns_replicas: bool,
    /// The replica count to set if the live one is [0 and no controller set it](drift::find_stalled_replicas).
    pub restored_replica_count: Option<u64>,
    /// The workload that this autoscaled one replaces. It is created with at least that one's replica count.
    pub predecessor: Option<ObjectKey>,
    pub baseline: Option<Baseline>,
    /// Whether to remove the fields that manual edits have added.
    pub removes_added_fields: bool,
    /// The drift to revert beyond the drift policy. It is checked against the object that is read for the write.
    pub revert: Option<Arc<RevertScope>>,
    /// Read the object first, so that [`ApplyOutcome::Applied`] can list the edits that are replaced.
    pub may_overwrite_edits: bool,
    /// Whether the watch shows that another field manager has written to the object.
    pub has_foreign_manager: bool,
    /// Hides the generated values of the object's App.
    pub redactor: Option<Redactor>,
}

/// The result of a successful apply.
pub enum ApplyOutcome {
    Applied {
        live: Value,
        baseline: Baseline,
        created: bool,
        /// Known only if the object was read first.
        overwritten: Vec<Difference>,
    },
    /// The object exists, and is create-only.
    Skipped,
    /// The old object was deleted; the new one is to be created once the deletion completes.
    Replacing,
}

impl ApplyOperation {
    /// Applies the object. Secret values are redacted from the error.
    pub async fn run(&self) -> Result<ApplyOutcome, ApiError> {
        let manifest = self.build_manifest().await?;
        self.apply_with_retries(&manifest).await.map_err(|error| self.redact_error(error, &manifest))
    }

    /// Returns the decrypted manifest, with muster's label and annotation.
    pub(crate) async fn build_manifest(&self) -> Result<Value, ApiError> {
        if !self.resource.namespaced && !allows_cluster_scope(self.item.key(), self.sync_options.may_be_cluster_scoped)
        {
            return Err(ApiError::permanent(
                "its kind is cluster-scoped in this cluster, and the hub confines it to its namespace; \
                 outside a tenant's files, declare the scope in a ResourceType",
            ));
        }
        let mut object = manifest::parse_manifest(&self.item)?;
        sops::decrypt_if_encrypted(&mut object, &self.item, &self.api, &self.agent_id).await?;
        secret_checksum::replace_with_keyed_digest(&mut object, &self.item, &self.api, &self.agent_id).await?;
        let mut manifest = manifest::prepare_manifest(&self.item, object, self.revision, &self.agent_id)?;
        // A restarted agent compares with the prepared manifest, and must not change a pod template that is applied.
        sticky_fields::normalize_service_account(self.item.key(), &mut manifest);
        Ok(manifest)
    }

    /// Returns the address of the object.
    pub(crate) fn get_path(&self) -> ObjectPath {
        self.resource.get_object_path(self.item.key().namespace(), self.item.key().name())
    }

    /// Removes generated values, and the Secret values of `object`, from the message of `error`.
    pub(crate) fn redact_error(&self, error: ApiError, object: &Value) -> ApiError {
        let message = redact::redact_message(self.item.key(), object, &error.message);
        let message = self.redactor.as_ref().map(|redactor| redactor.redact_message(&message)).unwrap_or(message);
        ApiError { message, ..error }
    }

    /// Returns `difference` without generated values.
    pub(super) fn redact_difference(&self, mut difference: Difference) -> Difference {
        if let Some(redactor) = &self.redactor {
            redactor.redact_difference(&mut difference);
        }
        difference
    }

    async fn apply_with_retries(&self, manifest: &Value) -> Result<ApplyOutcome, ApiError> {
        let keeps_live_values = (self.retained_replicas_pointer.is_some() && self.owns_replicas)
            || self.restored_replica_count.is_some()
            || !self.sync_options.drift.ignore.is_empty()
            || !self.sync_options.ignore_rules.is_empty()
            || self.depends_on_live_fields(manifest);
        let mut outcome = if self.sync_options.create_only {
            self.read_and_update(manifest).await
        } else if !self.is_present {
            self.create_object(manifest).await
        } else if keeps_live_values || self.removes_added_fields || self.revert.is_some() || self.may_overwrite_edits {
            self.read_and_update(manifest).await
        } else {
            let mut body = manifest.clone();
            set_field(&mut body, self.retained_replicas_pointer.as_deref().unwrap_or_default(), None);
            set_field(&mut body, "/metadata/uid", self.uid.as_deref().map(Value::from));
            match self.send_apply(&body).await {
                // The error may quote the live Secret, whose values must be read before they can be redacted.
                Err(error) if error.is_rejection() || redact::is_secret(self.item.key()) => {
                    self.read_and_update(manifest).await
                }
                result => result,
            }
        };
        for _ in 0..MAX_CONFLICT_RETRIES {
            match &outcome {
                Err(error) if error.is_conflict() => outcome = self.read_and_update(manifest).await,
                _ => break,
            }
        }
        outcome
    }

    async fn create_object(&self, manifest: &Value) -> Result<ApplyOutcome, ApiError> {
        let mut body = manifest.clone();
        if let (Some(predecessor), Some(pointer)) = (&self.predecessor, &self.retained_replicas_pointer) {
            let path = self.resource.get_object_path(predecessor.namespace(), predecessor.name());
            let read_count = |object: &Value| object.pointer(pointer)?.as_u64();
            let live_count = self.api.find::<Value>(&path).await?.as_ref().and_then(read_count);
            if let Some(count) = live_count.filter(|count| *count > read_count(manifest).unwrap_or(1)) {
                set_field(&mut body, pointer, Some(count.into()));
            }
        }
        body["metadata"]["resourceVersion"] = CREATE_ONLY_VERSION.into();
        self.send_apply(&body).await
    }

    pub(super) async fn send_apply(&self, body: &Value) -> Result<ApplyOutcome, ApiError> {
        let live = self.apply_with_recovery(body).await?;
        let created = body["metadata"]["resourceVersion"] == CREATE_ONLY_VERSION;
        Ok(ApplyOutcome::Applied { baseline: Baseline::capture(&live, body), live, created, overwritten: Vec::new() })
    }

    async fn read_and_update(&self, manifest: &Value) -> Result<ApplyOutcome, ApiError> {
        match self.api.find::<Value>(&self.get_path()).await? {
            None => self.create_object(manifest).await,
            Some(_) if self.sync_options.create_only => Ok(ApplyOutcome::Skipped),
            Some(before) => {
                let result = self.update_object(manifest, before.clone()).await;
                let mut outcome = result.map_err(|error| self.redact_error(error, &before))?;
                if let ApplyOutcome::Applied { live, overwritten, .. } = &mut outcome {
                    let differences = drift::find_overwritten(self.baseline.as_ref(), &before, live).into_iter();
                    *overwritten = differences.map(|difference| self.redact_difference(difference)).collect();
                    overwritten.retain(|difference| !self.is_ignored(difference, &before));
                }
                Ok(outcome)
            }
        }
    }

    async fn update_object(&self, manifest: &Value, mut live: Value) -> Result<ApplyOutcome, ApiError> {
        self.check_may_write(&live)?;
        if let Some(pointer) = self.find_retained_immutable_field(manifest, &live).await {
            return self.replace_object(manifest, &live, &ImmutableChange::from_pointer(pointer)).await;
        }
        match self.update_in_place(manifest, &mut live).await {
            Err(error) if error.is_rejection() => self.recover_from_rejection(error, manifest, &live).await,
            result => result,
        }
    }

    /// Sets `live` to the result of each change of ownership.
    async fn update_in_place(&self, manifest: &Value, live: &mut Value) -> Result<ApplyOutcome, ApiError> {
        // Adoption removes the managers through which these are found.
        let null_fields = self.find_null_fields(live);
        let tracking_fields =
            if self.sync_options.removes_tracking { drift::find_tracking_fields(live, manifest) } else { Vec::new() };
        if !drift::owns_field(live, "") {
            let baseline = self.baseline.iter().filter(|_| live["metadata"]["uid"].as_str() == self.uid.as_deref());
            let ownership = baseline.fold(Ownership::from_live(live).adopt(), Ownership::restore_fields);
            let ownership =
                tracking_fields.iter().fold(ownership, |ownership, steps| ownership.take_field_ownership(steps));
            *live = self.patch_ownership(ownership, live).await?;
        } else if !tracking_fields.is_empty() {
            *live = self.take_fields(&tracking_fields, live).await?;
        }
        if !null_fields.is_empty() {
            *live = self.take_fields(&null_fields, live).await?;
        }
        let tree = self.baseline.as_ref().map(Baseline::parse_tree);
        if let Some(tree) = &tree
            && self.revert.is_some()
            && self.sync_options.drift.mode != DriftMode::Repair
        {
            let changes = Baseline::find_changes(tree, live);
            if let Some(change) =
                changes.iter().find(|change| !self.is_ignored(change, live) && !self.is_reverted(change))
            {
                return Err(ApiError::transient(format!("{} has changed since the revert was confirmed", change.path)));
            }
        }
        if let Some(tree) = &tree
            && self.removes_added_fields
        {
            let removes_all = self.sync_options.drift.added == AddedFields::Remove;
            let mut added = drift::find_added_fields(tree, live, drift::is_interactive_tool);
            added.retain(|added| {
                !self.is_ignored(&added.difference, live) && (removes_all || self.is_reverted(&added.difference))
            });
            if !added.is_empty() {
                let fields: Vec<_> = added.into_iter().map(|added| added.steps).collect();
                *live = self.take_fields(&fields, live).await?;
            }
        }
        let co_owned_fields = drift::find_co_owned_dropped_fields(live, &self.build_update_body(manifest, live));
        if !co_owned_fields.is_empty() {
            *live = self.take_fields(&co_owned_fields, live).await?;
        }
        self.send_apply(&self.build_update_body(manifest, live)).await
    }

    /// Whether an apply of `manifest` could blank a value that a controller has filled in, or keep a dropped field.
    fn depends_on_live_fields(&self, manifest: &Value) -> bool {
        drift::has_placeholders(manifest)
            || (self.has_foreign_manager && self.may_delete_null_fields())
            || match &self.baseline {
                Some(baseline) => drift::has_dropped_fields(baseline, manifest),
                None => sticky_fields::has_sticky_fields(self.item.key()),
            }
    }

    /// Whether the field's value in `live` is retained regardless of Git.
    pub(super) fn is_ignored(&self, difference: &Difference, live: &Value) -> bool {
        self.is_pointer_ignored(&difference.path, live)
            || drift::is_covered_by_rules(&self.sync_options.ignore_rules, difference, live)
    }

    /// Like [`Self::is_ignored`], for the field at the JSON Pointer `pointer`.
    pub(super) fn is_pointer_ignored(&self, pointer: &str, live: &Value) -> bool {
        let mut patterns = self.sync_options.drift.ignore.iter().chain(&self.retained_replicas_pointer);
        patterns.any(|pattern| drift::is_within(pointer, pattern))
            || self.sync_options.ignore_rules.iter().any(|rule| rule.covers(pointer, live))
    }

    fn is_reverted(&self, difference: &Difference) -> bool {
        self.revert
            .as_ref()
            .is_some_and(|scope| scope.covers(self.item.key(), &self.redact_difference(difference.clone())))
    }

    /// Fails if `live` has an ownership conflict, is paused or is terminating.
    fn check_may_write(&self, live: &Value) -> Result<(), ApiError> {
        if let Some(error) = self.find_ownership_conflict(live) {
            return Err(error);
        }
        if markers::get_paused_until(live).is_some_and(|until| until > jiff::Timestamp::now()) {
            return Err(ApiError::transient(format!("paused by the annotation {}", markers::PAUSE_UNTIL_ANNOTATION)));
        }
        markers::describe_pending_deletion(live).map_or(Ok(()), |message| Err(ApiError::transient(message)))
    }

    /// Returns the error that says why this agent must not manage `live`, if there is a reason.
    pub(crate) fn find_ownership_conflict(&self, live: &Value) -> Option<ApiError> {
        find_ownership_conflict(live, &self.agent_id, self.uid.as_deref(), self.sync_options.conflict)
    }

    /// Returns `manifest` with the live values that must be retained. Applying it conflicts if `live` is outdated.
    pub(crate) fn build_update_body(&self, manifest: &Value, live: &Value) -> Value {
        let mut body = manifest.clone();
        drift::remove_filled_placeholders(&mut body, live);
        self.reset_dropped_fields(&mut body, live);
        for pointer in
            self.sync_options.drift.ignore.iter().flat_map(|pattern| drift::expand_pattern(manifest, pattern))
        {
            set_field(&mut body, &pointer, live.pointer(&pointer).cloned());
        }
        drift::retain_ignored_fields(&self.sync_options.ignore_rules, &mut body, live);
        if let Some(pointer) = &self.retained_replicas_pointer {
            // Omitting a count that only muster owns would reset it to 1, so it is sent until another manager owns it.
            let count = if drift::owns_field(live, pointer) { live.pointer(pointer).cloned() } else { None };
            // An autoscaler ignores a workload at 0, which is where a share of zero replicas leaves it.
            let is_scaled_to_zero = count == Some(0.into()) && !self.sync_options.retain_replicas;
            let count = if is_scaled_to_zero { manifest.pointer(pointer).cloned().or(Some(1.into())) } else { count };
            let restored_count = self
                .restored_replica_count
                .and_then(|count| drift::find_stalled_replicas(live, pointer, count)?.desired);
            set_field(&mut body, pointer, restored_count.or(count));
        }
        for marker in markers::build_pointers() {
            set_field(&mut body, &marker, manifest.pointer(&marker).cloned());
        }
        body["metadata"]["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        body
    }

    /// Makes muster the only owner of `fields`, which are lists of steps, so that the next apply removes them.
    pub(super) async fn take_fields(&self, fields: &[Vec<String>], live: &Value) -> Result<Value, ApiError> {
        let ownership = Ownership::from_live(live);
        let ownership = fields.iter().fold(ownership, |ownership, steps| ownership.take_field_ownership(steps));
        self.patch_ownership(ownership, live).await
    }

    async fn patch_ownership(&self, ownership: Ownership, live: &Value) -> Result<Value, ApiError> {
        self.patch_managed_fields(&ownership.into_patch(live)).await
    }
}

/// Returns the error that says why `live` must not be managed, if there is a reason.
/// `recorded_uid` is the UID of the object that the agent `agent_id` last wrote.
pub fn find_ownership_conflict(
    live: &Value,
    agent_id: &str,
    recorded_uid: Option<&str>,
    policy: AdoptionPolicy,
) -> Option<ApiError> {
    let labels = &live["metadata"]["labels"];
    let is_managed = labels[markers::AGENT_LABEL] == agent_id || live["metadata"]["uid"].as_str() == recorded_uid;
    let may_adopt = match policy {
        AdoptionPolicy::Adopt => true,
        AdoptionPolicy::AdoptFromKarmada => labels["karmada.io/managed"] == "true",
        AdoptionPolicy::Abort => false,
    };
    let (reason, message) = match labels[markers::AGENT_LABEL].as_str() {
        Some(other_agent) if other_agent != agent_id => {
            let label = markers::AGENT_LABEL;
            let message =
                format!("the agent in {other_agent} manages it; remove its label {label} to transfer it to this agent");
            (StatusReason::ManagedByOtherAgent, message)
        }
        _ if markers::has_managed_false_label(live) => {
            (StatusReason::ManagedLabelFalse, markers::MANAGED_FALSE_MESSAGE.into())
        }
        _ if !is_managed && !may_adopt => {
            let message = "AlreadyExists: muster did not create it, and its policy forbids adoption; \
                 set conflictResolution: Overwrite (or adoptResources: Enabled), and leave the agent's --adopt on, \
                 to adopt it";
            (StatusReason::AlreadyExists, message.into())
        }
        _ => return None,
    };
    Some(ApiError { status_reason: Some(reason), ..ApiError::transient(message) })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::retry::Retry;

    #[test]
    fn each_ownership_conflict_has_its_own_reason() {
        use AdoptionPolicy::{Abort, Adopt, AdoptFromKarmada};
        use StatusReason::{AlreadyExists, ManagedByOtherAgent, ManagedLabelFalse};
        for (labels, recorded_uid, policy, expected) in [
            (json!({}), None, Abort, Some(AlreadyExists)),
            (json!({}), None, AdoptFromKarmada, Some(AlreadyExists)),
            (json!({"kubefed.io/managed": "false"}), None, Adopt, Some(ManagedLabelFalse)),
            (json!({markers::AGENT_LABEL: "other"}), None, Adopt, Some(ManagedByOtherAgent)),
            (json!({}), None, Adopt, None),
            (json!({}), Some("1"), Abort, None),
            (json!({"karmada.io/managed": "true"}), None, AdoptFromKarmada, None),
            (json!({markers::AGENT_LABEL: "muster-system"}), None, Abort, None),
        ] {
            let live = json!({"metadata": {"uid": "1", "labels": labels}});
            let conflict = find_ownership_conflict(&live, "muster-system", recorded_uid, policy);
            let reason = conflict.map(|error| Retry::after_failure(None, error).error.status_reason.unwrap());
            assert_eq!(reason, expected, "{live}");
        }
    }
}
