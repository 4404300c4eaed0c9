//! The machine-readable cause of an object's status.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Why an object has its sync state or, if it is synced, its health. The variant's name is the serialized value, and
/// is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
pub enum StatusReason {
    /// The object is synced and healthy.
    Ready,

    /// The object is queued or being applied, or its kind has not been listed yet.
    ApplyPending,
    /// The last apply or dry run failed.
    ApplyFailed,
    /// The agent cannot discover, list or watch the object's kind.
    WatchFailed,
    /// An object in a lower wave is not applied and healthy yet.
    WaitingForWave,
    /// An App that the object's App depends on is not healthy at this revision.
    WaitingForDependency,
    /// A ConfigMap or Secret whose change restarts the workload is not applied yet.
    WaitingForConfig,
    /// The agent's cached bundle may be out of date, and the hub has not confirmed it.
    WaitingForHub,
    /// The Service's new selector matches a workload that is not ready.
    WaitingForBackend,
    /// The generated values of the object's App are being resolved, or one of them cannot be, or it needs a Secret that does not exist.
    WaitingForValues,
    /// A generated value of the object's App can be neither kept nor generated, or a Secret's value cannot be used.
    ValuesUnresolved,
    /// The bundle has sync options that this agent version does not support.
    UnsupportedSyncOptions,
    /// The object is outside the namespaces that the agent manages.
    NamespaceNotManaged,
    /// An object that muster did not create has this name, and the policy or `--adopt=false` forbids adoption.
    AlreadyExists,
    /// The live object has the label of another agent in the same cluster.
    ManagedByOtherAgent,
    /// The live object has the label `kubefed.io/managed: "false"`.
    ManagedLabelFalse,
    /// The live object has a `deletionTimestamp`.
    Terminating,
    /// The live object differs from the manifest, or is missing.
    DriftDetected,
    /// Another field manager repeatedly reverts the agent's repairs, which are backing off.
    FieldManagerConflict,
    /// The live object has the annotation `muster.dev/pause-until`.
    PausedByAnnotation,
    /// An operator has paused the object or its cluster through the hub.
    PausedByOperator,
    /// A policy in Git suspends the object.
    SuspendedByPolicy,
    /// The object has left the bundle, and its removal is queued or running.
    PrunePending,
    /// The removal waits for another object.
    PruneBlocked,
    /// The removal requires approval.
    PruneHeld,
    /// The last attempt to remove the object failed.
    PruneFailed,
    /// The agent cannot save its inventory or its cached bundle.
    StateSaveFailed,

    /// `status.observedGeneration` is lower than `metadata.generation`.
    GenerationNotObserved,
    /// The controller of a custom resource has yet to write its status, or to rewrite it after a change.
    StatusPending,
    /// Some replicas still run an older pod template.
    RolloutInProgress,
    /// Fewer replicas are available than desired.
    ReplicasUnavailable,
    /// The workload's `Progressing` condition is false.
    ProgressDeadlineExceeded,
    /// The workload's controller cannot create pods.
    FailedCreate,
    /// The scheduler finds no node for a pod.
    Unschedulable,
    /// A container repeatedly exits with an error.
    CrashLoopBackOff,
    /// A container's image cannot be pulled.
    ImagePullFailed,
    /// A container cannot start for another cause.
    ContainerStartFailed,
    /// The Pod's `Ready` condition is not true.
    PodNotReady,
    /// The Pod is in phase `Failed`.
    PodFailed,
    /// The Job has not completed.
    JobIncomplete,
    /// The Job has failed.
    JobFailed,
    /// The Service or Ingress has no load balancer address.
    LoadBalancerPending,
    /// The PersistentVolumeClaim is not bound.
    VolumePending,
    /// The claim's volume is lost, or the PersistentVolume is in phase `Failed`.
    VolumeFailed,
    /// A certificate that the object's chart generated has expired, or soon will.
    CertificateExpiring,
    /// The object's status does not report it as ready.
    ConditionNotMet,
    /// The object's status reports a failure.
    ConditionFailed,
    /// The `healthy` expression of the object's `ResourceType` is false or cannot be evaluated.
    HealthRuleNotMet,

    /// A reason that a newer release has added.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for StatusReason {
    /// Writes the serialized value.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json, to_value};

    use super::StatusReason;
    use crate::agent::report::ObjectStatus;

    #[test]
    fn reason_is_optional_and_tolerates_unknown_values() {
        let mut status = json!({"key": "apps/Deployment/shop/web", "sync": "paused", "health": "healthy"});
        let without_reason: ObjectStatus = from_value(status.clone()).unwrap();
        assert_eq!(without_reason.reason, None);
        assert_eq!(to_value(without_reason).unwrap(), status);

        for (name, expected) in
            [("PausedByAnnotation", StatusReason::PausedByAnnotation), ("New", StatusReason::Unknown)]
        {
            status["reason"] = name.into();
            assert_eq!(from_value::<ObjectStatus>(status.clone()).unwrap().reason, Some(expected));
        }
        assert_eq!(StatusReason::PruneHeld.to_string(), "PruneHeld");
    }
}
