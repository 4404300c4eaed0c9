//! The health of the built-in kinds that run pods.

use muster_protocol::agent::report::StatusReason;
use serde_json::Value;

use super::{Health, is_stale, parse_count};
use crate::{
    cache::find_pod_problem,
    kubernetes::json::{find_condition, format_reason, get_text},
};

/// Returns the health of a Deployment, StatefulSet, DaemonSet, ReplicaSet or ReplicationController.
pub fn evaluate_replicated(kind: &str, live: &Value) -> Health {
    let spec = &live["spec"];
    let status = &live["status"];
    if is_stale(live, &status["observedGeneration"]) {
        return Health::generation_not_observed();
    }
    let field_names = match kind {
        "DaemonSet" => ["updatedNumberScheduled", "currentNumberScheduled", "numberAvailable"],
        "Deployment" | "StatefulSet" => ["updatedReplicas", "replicas", "availableReplicas"],
        _ => ["replicas", "replicas", "availableReplicas"],
    };
    let [updated, existing, available] = field_names.map(|name| parse_count(&status[name]));
    let desired = parse_count(if kind == "DaemonSet" { &status["desiredNumberScheduled"] } else { &spec["replicas"] });
    // Pods that the controller does not replace automatically need not be updated.
    let update_target = match spec["updateStrategy"]["type"] == "OnDelete" || spec["paused"] == true {
        true => 0,
        false => desired.saturating_sub(parse_count(&spec["updateStrategy"]["rollingUpdate"]["partition"])),
    };
    let (reason, message) = if updated < update_target {
        (StatusReason::RolloutInProgress, format!("{updated} of {update_target} replicas are updated"))
    } else if kind == "Deployment" && spec["paused"] != true && existing > updated {
        (StatusReason::RolloutInProgress, format!("{} old replicas are still running", existing - updated))
    } else if available < desired {
        (StatusReason::ReplicasUnavailable, format!("{available} of {desired} replicas are available"))
    } else {
        return Health::Healthy;
    };
    let replica_failure = find_condition(live, "ReplicaFailure");
    let progress = find_condition(live, "Progressing");
    if replica_failure["status"] == "True" {
        Health::degraded(StatusReason::FailedCreate, format_reason(replica_failure))
    } else if progress["status"] == "False" {
        Health::degraded(StatusReason::ProgressDeadlineExceeded, format_reason(progress))
    } else {
        Health::progressing(reason, message)
    }
}

/// Returns the health of a Job. A suspended one is healthy.
pub fn evaluate_job(live: &Value) -> Health {
    match find_condition(live, "Failed") {
        failed if failed["status"] == "True" => Health::degraded(StatusReason::JobFailed, format_reason(failed)),
        _ if find_condition(live, "Complete")["status"] == "True" || live["spec"]["suspend"] == true => Health::Healthy,
        _ => Health::progressing(StatusReason::JobIncomplete, "the Job has not completed yet"),
    }
}

/// Returns the health of a Pod.
pub fn evaluate_pod(live: &Value) -> Health {
    match (get_text(&live["status"]["phase"]), find_pod_problem(live)) {
        ("Succeeded", _) => Health::Healthy,
        ("Failed", _) => Health::degraded(
            StatusReason::PodFailed,
            format!("the Pod has failed. {}", get_text(&live["status"]["message"])).trim(),
        ),
        (_, Some(problem)) => Health::degraded(problem.reason, problem.message),
        _ if find_condition(live, "Ready")["status"] == "True" => Health::Healthy,
        _ => Health::progressing(StatusReason::PodNotReady, "the Pod is not ready yet"),
    }
}
