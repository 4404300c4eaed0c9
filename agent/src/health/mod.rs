//! Evaluates the health of a live object from its own status.

pub mod custom;
mod history;
mod workloads;

use muster_object::{
    ObjectKey,
    health::{Assessment, HealthExpressions},
    kinds::{self, BuiltInKind},
    pod::iter_items,
};
use muster_protocol::agent::report::StatusReason;
use serde_json::Value;

use crate::kubernetes::json::{find_condition, format_reason, get_text, truncate_message};

/// The health of a live object.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Healthy,
    Progressing(Cause),
    Degraded(Cause),
    /// A pending PersistentVolumeClaim. It is healthy if `storage_class` binds only once a pod uses the claim.
    Unbound {
        storage_class: String,
    },
}

impl Health {
    fn progressing(reason: StatusReason, message: impl Into<String>) -> Self {
        Self::Progressing(Cause::new(reason, message))
    }

    fn degraded(reason: StatusReason, message: impl Into<String>) -> Self {
        Self::Degraded(Cause::new(reason, message))
    }

    fn generation_not_observed() -> Self {
        Self::progressing(StatusReason::GenerationNotObserved, "the controller has not observed the latest generation")
    }
}

/// Why an object is not healthy or not synced: a reason for programs, and a message for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Cause {
    pub reason: StatusReason,
    pub message: String,
}

impl Cause {
    /// `message` may be empty if `reason` needs no detail.
    pub fn new(reason: StatusReason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}

/// The replica counts of a live workload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Replicas {
    pub desired: u32,
    pub ready: u32,
}

/// What the status of a live object shows.
#[derive(Clone, Debug)]
pub struct Evaluation {
    pub health: Health,
    /// `None` if its kind has no replicas.
    pub replicas: Option<Replicas>,
    /// False for a custom workload whose status does not show that it is ready, even if it shows no problem.
    pub is_available: bool,
    /// A status is expected and has not come in time, so later waves stop waiting for it.
    pub is_status_overdue: bool,
}

impl Evaluation {
    /// Replaces the health of `live`, an object of a built-in kind, by the result of `expressions`, if they have one.
    pub fn apply_expressions(self, expressions: Option<&HealthExpressions>, live: &Value) -> Self {
        let health = match expressions.and_then(|expressions| expressions.assess(live)) {
            Some(Assessment::Healthy) => Health::Healthy,
            Some(Assessment::Degraded(message)) => {
                Health::degraded(StatusReason::ConditionFailed, truncate_message(message))
            }
            Some(Assessment::Progressing(message)) => {
                Health::progressing(StatusReason::HealthRuleNotMet, truncate_message(message))
            }
            Some(Assessment::Outdated) => Health::generation_not_observed(),
            _ => return self,
        };
        Self { health, ..self }
    }
}

/// Returns 0 if `value` is not a non-negative integer.
fn parse_count(value: &Value) -> u32 {
    value.as_u64().map_or(0, |count| count.try_into().unwrap_or(u32::MAX))
}

/// Whether `observed_generation` shows that a status was written for an earlier spec than that of `live`.
fn is_stale(live: &Value, observed_generation: &Value) -> bool {
    observed_generation.as_i64().unwrap_or(0) < live["metadata"]["generation"].as_i64().unwrap_or(0)
}

/// Evaluates `live`, an object of a built-in kind.
pub fn evaluate_built_in(kind: &BuiltInKind, live: &Value) -> Evaluation {
    Evaluation {
        health: evaluate_health(kind.kind, live),
        replicas: count_replicas(kind, live),
        is_available: true,
        is_status_overdue: false,
    }
}

fn evaluate_health(kind: &str, live: &Value) -> Health {
    use StatusReason::{ConditionFailed, ConditionNotMet, LoadBalancerPending, ReplicasUnavailable, VolumeFailed};
    let status = &live["status"];
    let require_condition = |condition_type: &str| match find_condition(live, condition_type) {
        found if found["status"] == "True" => Health::Healthy,
        Value::Null => Health::progressing(ConditionNotMet, format!("the {kind} is not {condition_type} yet")),
        found => Health::progressing(ConditionNotMet, format_reason(found)),
    };
    match kind {
        "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet" | "ReplicationController" => {
            workloads::evaluate_replicated(kind, live)
        }
        "Job" => workloads::evaluate_job(live),
        "Pod" => workloads::evaluate_pod(live),
        "Service" if live["spec"]["type"] != "LoadBalancer" => Health::Healthy,
        "Service" | "Ingress" => {
            let is_address =
                |entry: &Value| !get_text(&entry["ip"]).is_empty() || !get_text(&entry["hostname"]).is_empty();
            match iter_items(&status["loadBalancer"]["ingress"]).any(is_address) {
                true => Health::Healthy,
                false => {
                    Health::progressing(LoadBalancerPending, format!("the {kind} has no load balancer address yet"))
                }
            }
        }
        "PersistentVolumeClaim" => evaluate_claim(live),
        "PersistentVolume" if status["phase"] == "Failed" => Health::degraded(VolumeFailed, format_reason(status)),
        "CustomResourceDefinition" => match find_condition(live, "NamesAccepted") {
            rejected if rejected["status"] == "False" => Health::degraded(ConditionFailed, format_reason(rejected)),
            _ => require_condition("Established"),
        },
        "APIService" => require_condition("Available"),
        "PodDisruptionBudget" if is_stale(live, &status["observedGeneration"]) => Health::generation_not_observed(),
        "PodDisruptionBudget" => {
            // A cluster with few or no replicas cannot have more healthy pods than it has pods.
            let desired = parse_count(&status["desiredHealthy"]).min(parse_count(&status["expectedPods"]));
            match parse_count(&status["currentHealthy"]) {
                healthy if healthy < desired => {
                    Health::progressing(ReplicasUnavailable, format!("{healthy} of {desired} pods are healthy"))
                }
                _ => Health::Healthy,
            }
        }
        "HorizontalPodAutoscaler" => match find_condition(live, "AbleToScale") {
            unable if unable["status"] == "False" && unable["reason"] == "FailedGetScale" => {
                Health::progressing(ConditionNotMet, format_reason(unable))
            }
            _ => Health::Healthy,
        },
        _ => Health::Healthy,
    }
}

fn evaluate_claim(live: &Value) -> Health {
    use StatusReason::{VolumeFailed, VolumePending};
    match (get_text(&live["status"]["phase"]), get_text(&live["spec"]["storageClassName"])) {
        ("Bound", _) => Health::Healthy,
        ("Lost", _) => Health::degraded(VolumeFailed, "the claim's PersistentVolume is lost"),
        _ if live["metadata"]["annotations"]["volume.kubernetes.io/storage-provisioner"].is_string() => {
            Health::progressing(VolumePending, "the claim's volume is being provisioned")
        }
        (_, "") => Health::progressing(VolumePending, "the claim is not bound, and has no StorageClass"),
        (_, storage_class) => Health::Unbound { storage_class: storage_class.into() },
    }
}

/// Whether a StatefulSet, DaemonSet or Job has not created all of its pods.
pub fn has_missing_pods(live: &Value) -> bool {
    let status = &live["status"];
    match (&status["desiredNumberScheduled"], &live["spec"]["replicas"]) {
        (Value::Null, Value::Null) => parse_count(&status["active"]) == 0,
        (Value::Null, desired) => parse_count(&status["replicas"]) < parse_count(desired),
        (desired, _) => parse_count(&status["currentNumberScheduled"]) < parse_count(desired),
    }
}

fn count_replicas(kind: &BuiltInKind, live: &Value) -> Option<Replicas> {
    let (desired_pointer, ready_pointer) = match kind.kind {
        "DaemonSet" => ("/status/desiredNumberScheduled", "/status/numberReady"),
        "Job" => (kind.replicas?, "/status/ready"),
        _ => (kind.replicas?, "/status/readyReplicas"),
    };
    let read_count = |pointer| live.pointer(pointer).map_or(0, parse_count);
    Some(Replicas { desired: read_count(desired_pointer), ready: read_count(ready_pointer) })
}

/// Whether deleting a live workload, LoadBalancer Service or Ingress could stop traffic.
pub fn may_be_serving(key: &ObjectKey, live: &Value) -> bool {
    match kinds::find_by_key(key).map(|kind| evaluate_built_in(kind, live)) {
        Some(Evaluation { replicas: Some(replicas), .. }) => replicas.ready > 0,
        Some(evaluation) => evaluation.health == Health::Healthy,
        None => live["spec"]["replicas"] != 0,
    }
}

#[cfg(test)]
mod tests;
