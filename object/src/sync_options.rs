//! The sync options that the planner resolves for one object on one cluster, so that the agent evaluates no selector.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use crate::defaults::is_default;
use crate::{
    ObjectKey, generated::GeneratedValues, health::HealthExpressions, hooks::Hook, ignore_rule::IgnoreRule, kinds,
    removal_rules::RemovalRules, secret_values::SecretValue,
};

/// The annotation that overrides an object's prune policy: `keep` or `allow`.
pub const PRUNE_ANNOTATION: &str = "muster.dev/prune";
/// The annotation that allows deleting and recreating an object: `true`, `orphan` or `false`.
pub const REPLACE_ANNOTATION: &str = "muster.dev/replace";
/// The annotation that sets an object's wave.
pub const WAVE_ANNOTATION: &str = "muster.dev/wave";

/// How the agent applies, repairs and prunes one object. Defaults are omitted from the JSON, so that adding a field
/// changes no existing digest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncOptions {
    #[serde(skip_serializing_if = "is_default", deserialize_with = "deserialize_conflict")]
    pub conflict: AdoptionPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub prune: PrunePolicy,
    /// Kubernetes `DeleteOptions`, as JSON.
    #[serde(skip_serializing_if = "is_default")]
    pub delete_options: Option<Value>,
    /// No creation and no update; removal still happens.
    #[serde(skip_serializing_if = "is_default")]
    pub suspended: bool,
    /// Created if missing and never updated, like a Namespace that Git only implies.
    #[serde(skip_serializing_if = "is_default")]
    pub create_only: bool,
    /// The replica count applies only at creation; afterwards the live count is retained.
    #[serde(skip_serializing_if = "is_default")]
    pub retain_replicas: bool,
    /// A tenant's encrypted Secret, which may be decrypted only with the keys in its own namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub own_keys: bool,
    /// A further Secret whose keys may decrypt this one: the `decryption.secretRef` of a Flux Kustomization.
    #[serde(skip_serializing_if = "is_default")]
    pub key_secret: Option<ObjectKey>,
    /// The kind's scope is unknown, and nothing confines the object to its namespace. If the cluster serves the kind as
    /// cluster-scoped, the namespace is ignored.
    #[serde(skip_serializing_if = "is_default")]
    pub may_be_cluster_scoped: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub replace: ReplacePolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub wave: i32,
    /// The App within which waves are ordered; without one, they are ordered within the namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub app: Option<String>,
    /// The App declares `dependsOn`. Its dependencies are sent beside the bundle, once for all of its objects.
    #[serde(skip_serializing_if = "is_default")]
    pub has_dependencies: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub drift: DriftOptions,
    #[serde(skip_serializing_if = "is_default")]
    pub custom: Option<Box<CustomKind>>,
    /// The ConfigMaps and Secrets whose checksums the pod template has. An update waits until they are applied.
    #[serde(skip_serializing_if = "is_default")]
    pub restart_configs: Vec<ObjectKey>,
    /// The values for which the manifest has placeholders.
    #[serde(skip_serializing_if = "is_default")]
    pub generated: Option<Box<GeneratedValues>>,
    /// The values that the agent reads from Secrets, by the [aliases](SecretValue::to_alias) that the manifest has.
    #[serde(skip_serializing_if = "is_default")]
    pub secret_values: BTreeMap<String, SecretValue>,
    #[serde(skip_serializing_if = "is_default")]
    pub hook: Option<Box<Hook>>,
    /// Never written, and counted as applied and healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub is_skipped: bool,
    /// An update removes the labels and annotations by which Flux, Helm or Argo CD would prune the object.
    #[serde(skip_serializing_if = "is_default")]
    pub removes_tracking: bool,
    /// They apply beside `drift.ignore`.
    #[serde(skip_serializing_if = "is_default")]
    pub ignore_rules: Vec<IgnoreRule>,
    #[serde(skip_serializing_if = "is_default")]
    pub removal: RemovalRules,
    /// They replace the rules for the object's kind, except those of a `ResourceType`.
    #[serde(skip_serializing_if = "is_default")]
    pub health_expressions: Option<Box<HealthExpressions>>,
    #[serde(skip_serializing_if = "is_default")]
    pub dependants_await: AwaitedState,
    /// Higher waves wait until the object is applied, and not until it is healthy.
    #[serde(skip_serializing_if = "is_default")]
    pub skips_wave_health: bool,
}

/// `conflict` as it is sent. Agents ignore unknown fields but reject an object with an unknown value, so the second form
/// stops those that would do harm by ignoring an [essential option](SyncOptions::has_essential_option).
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum SerializedConflict {
    Plain(AdoptionPolicy),
    Guarded { policy: AdoptionPolicy },
}

fn deserialize_conflict<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<AdoptionPolicy, D::Error> {
    let (SerializedConflict::Plain(policy) | SerializedConflict::Guarded { policy }) =
        Deserialize::deserialize(deserializer)?;
    Ok(policy)
}

/// What to do with an existing object that muster does not manage yet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AdoptionPolicy {
    #[default]
    Adopt,
    /// Adopt only objects that are labelled as managed by Karmada.
    AdoptFromKarmada,
    Abort,
}

/// What happens when the object leaves the bundle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum PrunePolicy {
    /// Deleted, unless a rule in [`crate::prune`] holds it.
    #[default]
    Guarded,
    /// Deleted, and held only while an App fails or for another hub.
    Allow,
    /// Always held for approval.
    Hold,
    /// Orphaned: left in the cluster, without muster's label and annotation.
    Keep,
    /// Like `Keep` when it leaves Git, and like `Guarded` when only its placement shrinks.
    KeepIfLeavesGit,
}

/// Whether a change to an immutable field may be made by deleting and creating the object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ReplacePolicy {
    #[default]
    Never,
    WithDependants,
    /// Its pods keep running, and the new object adopts them.
    OrphanDependants,
}

/// The state of an object for which the dependants of its App wait.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum AwaitedState {
    #[default]
    Healthy,
    /// Healthy, or with a status that has no [unmet standard condition](crate::health::has_unmet_standard_condition).
    ConditionsMet,
    Applied,
    /// It exists, with any content.
    Present,
}

/// How the agent responds to changes that others make to an object.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DriftOptions {
    pub mode: DriftMode,
    pub added: AddedFields,
    /// JSON Pointers to the fields whose live values are retained.
    pub ignore: Vec<String>,
}

/// Whether drift is repaired or only reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub enum DriftMode {
    #[default]
    Repair,
    Report,
}

/// Whether fields that were added to a live object are reported or removed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub enum AddedFields {
    #[default]
    Report,
    Remove,
}

/// The properties of a custom kind, from a `ResourceType` or a CRD's scale subresource. `healthy` is a CEL expression,
/// and the other strings are JSON Pointers.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CustomKind {
    pub replicas: Option<String>,
    pub ready_replicas: Option<String>,
    pub pod_template: Option<String>,
    pub healthy: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub holds_data: Option<bool>,
}

/// The error for an annotation with an unsupported value.
#[derive(Debug, thiserror::Error)]
#[error("annotation {annotation} is {found:?}, but must be {expected}")]
pub struct InvalidAnnotation {
    pub annotation: &'static str,
    pub found: String,
    pub expected: &'static str,
}

impl SyncOptions {
    /// Returns the hook, if the object is created only for its events and is not kept in sync.
    pub fn get_transient_hook(&self) -> Option<&Hook> {
        self.hook.as_deref().filter(|hook| !hook.is_persistent)
    }

    /// Whether the manifest must not be applied until the agent has filled in generated values or those of Secrets.
    pub fn has_placeholders(&self) -> bool {
        self.generated.is_some() || !self.secret_values.is_empty()
    }

    /// Whether an agent must not apply the object without an option that 0.1.0 lacks.
    fn has_essential_option(&self) -> bool {
        self.has_placeholders()
            || self.has_dependencies
            || self.is_skipped
            || !self.ignore_rules.is_empty()
            || self.removal.may_preserve()
            || self.restart_configs.iter().any(|key| key.kind() == "Secret")
            || self.hook.as_deref().is_some_and(Hook::is_essential)
    }

    /// Returns the JSON that a bundle carries, if it differs from the plain serialization.
    pub(crate) fn to_guarded_json(&self) -> Option<Value> {
        self.has_essential_option().then(|| {
            let mut options = json!(self);
            options["conflict"] = json!(SerializedConflict::Guarded { policy: self.conflict });
            options
        })
    }

    /// Whether the object with `key` must not be deleted in order to replace it. `cascades_to_data` is whether its
    /// deletion would also delete objects that hold data.
    pub fn blocks_replacement(&self, key: &ObjectKey, cascades_to_data: bool) -> bool {
        match self.prune {
            PrunePolicy::Allow => false,
            PrunePolicy::Hold => true,
            _ => cascades_to_data || kinds::find_by_key(key).is_some_and(|kind| kind.protected),
        }
    }

    /// Overrides these options with the annotations and labels of the rendered `object`. muster's own annotations take
    /// precedence over those of other tools.
    pub fn apply_annotations(&mut self, object: &Value) -> Result<(), InvalidAnnotation> {
        let get_annotation = |name: &str| object["metadata"]["annotations"][name].as_str();
        let create_error =
            |annotation, found: &str, expected| InvalidAnnotation { annotation, found: found.into(), expected };
        let has_argo_option = |option: &str| {
            let options = get_annotation("argocd.argoproj.io/sync-options").unwrap_or_default();
            options.split(',').any(|listed| listed.trim() == option)
        };
        let get_label = |name: &str| object["metadata"]["labels"][name].as_str();
        let flux_prune = "kustomize.toolkit.fluxcd.io/prune";

        if get_annotation("helm.sh/resource-policy").is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
            || has_argo_option("Prune=false")
            || has_argo_option("Delete=false")
            || [get_annotation(flux_prune), get_label(flux_prune)]
                .into_iter()
                .flatten()
                .any(|value| value.eq_ignore_ascii_case("disabled"))
        {
            self.prune = PrunePolicy::Keep;
        } else if self.prune != PrunePolicy::Keep
            && (has_argo_option("Prune=confirm")
                || has_argo_option("Delete=confirm")
                || get_label("resourcetemplate.karmada.io/deletion-protected") == Some("Always"))
        {
            self.prune = PrunePolicy::Hold;
        }
        self.prune = match get_annotation(PRUNE_ANNOTATION) {
            None => self.prune,
            Some("keep") => PrunePolicy::Keep,
            Some("allow") => PrunePolicy::Allow,
            Some(other) => return Err(create_error(PRUNE_ANNOTATION, other, "\"keep\" or \"allow\"")),
        };
        self.replace = match get_annotation(REPLACE_ANNOTATION) {
            None => self.replace,
            Some("false") => ReplacePolicy::Never,
            Some("true") => ReplacePolicy::WithDependants,
            Some("orphan") => ReplacePolicy::OrphanDependants,
            Some(other) => return Err(create_error(REPLACE_ANNOTATION, other, "\"true\", \"orphan\" or \"false\"")),
        };
        for name in ["argocd.argoproj.io/sync-wave", WAVE_ANNOTATION] {
            if let Some(wave) = get_annotation(name) {
                self.wave = wave.trim().parse().map_err(|_| create_error(name, wave, "a whole number"))?;
            }
        }
        Ok(())
    }
}

/// Whether the object `key`, which has this [option](SyncOptions::may_be_cluster_scoped), may be managed as a
/// cluster-scoped object. `default` is the namespace that the planner assigns to an object of unknown scope.
pub fn allows_cluster_scope(key: &ObjectKey, may_be_cluster_scoped: bool) -> bool {
    may_be_cluster_scoped || matches!(key.namespace(), "" | "default")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn parse_annotations(annotations: Value) -> Result<SyncOptions, InvalidAnnotation> {
        let mut sync_options = SyncOptions::default();
        sync_options.apply_annotations(&json!({"metadata": {"annotations": annotations}})).map(|()| sync_options)
    }

    #[test]
    fn keep_annotations_of_other_tools_apply_unless_overridden() {
        for (name, value) in [
            ("helm.sh/resource-policy", "keep"),
            ("argocd.argoproj.io/sync-options", "Validate=false, Prune=false"),
            ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
        ] {
            assert_eq!(parse_annotations(json!({name: value})).unwrap().prune, PrunePolicy::Keep, "{name}");
            assert_eq!(
                parse_annotations(json!({name: value, PRUNE_ANNOTATION: "allow"})).unwrap().prune,
                PrunePolicy::Allow,
                "{name}"
            );
        }
    }

    #[test]
    fn a_request_for_confirmation_holds_the_removal() {
        for option in ["Prune=confirm", "Delete=confirm"] {
            assert_eq!(
                parse_annotations(json!({"argocd.argoproj.io/sync-options": option})).unwrap().prune,
                PrunePolicy::Hold
            );
        }
    }

    #[test]
    fn a_misspelled_prune_annotation_is_an_error() {
        assert!(
            parse_annotations(json!({PRUNE_ANNOTATION: "kepe"}))
                .unwrap_err()
                .to_string()
                .contains("\"keep\" or \"allow\"")
        );
    }

    #[test]
    fn default_options_serialize_as_an_empty_object() {
        assert_eq!(serde_json::to_string(&SyncOptions::default()).unwrap(), "{}");
    }
}
