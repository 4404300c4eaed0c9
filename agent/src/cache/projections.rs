//! Projections: the few fields that are cached of each kind.

use std::sync::Arc;

use muster_object::{
    ObjectKey,
    capacity::{self, Resources, Taint},
    kinds,
    pod::{self, iter_items},
};
use muster_protocol::agent::report::StatusReason;
use serde::Deserialize;
use serde_json::Value;

use super::Interner;
use crate::{
    kubernetes::json::{find_condition, format_reason, get_text},
    markers,
};

/// The waiting reasons of a container that is starting normally.
const STARTING_REASONS: &[&str] = &["", "ContainerCreating", "PodInitializing"];

/// The workload that owns a pod. `kind` is empty if the pod's owner is a ReplicaSet, since many kinds create those.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Workload {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

/// Why a pod is not running, or the sum of that for several pods.
#[derive(Clone, Debug, PartialEq)]
pub struct PodProblem {
    pub reason: StatusReason,
    pub message: String,
    pub unschedulable_count: u32,
    /// Identifies the pod template from which the pod was created; see [`find_current_template`].
    pub template_id: String,
}

/// The cached fields of a pod.
#[derive(PartialEq)]
pub struct Pod {
    /// Empty until the pod is scheduled.
    pub node: Arc<String>,
    pub requests: Arc<Resources>,
    pub problem: Option<Box<(Workload, PodProblem)>>,
}

/// A node's name and capacity.
pub type Node = (String, capacity::Node);

/// A `FailedCreate` Event. Ordered by time.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FailedCreateEvent {
    timestamp: String,
    pub uid: String,
    pub message: String,
}

/// Returns a function that projects a pod, and interns its node name and requests.
pub fn create_pod_projector() -> impl FnMut(&Value) -> Option<Pod> + use<> {
    let mut nodes = Interner::default();
    let mut requests = Interner::default();
    move |pod| {
        Some(Pod {
            node: nodes.intern(get_text(&pod["spec"]["nodeName"]).to_owned()),
            requests: requests.intern(pod::compute_requests(&pod["spec"])),
            problem: find_pod_problem(pod)
                .and_then(|problem| Some(Box::new((find_owning_workload(&pod["metadata"])?, problem)))),
        })
    }
}

/// Returns why `pod` is not running, unless it is healthy, starting normally or terminating.
pub fn find_pod_problem(pod: &Value) -> Option<PodProblem> {
    if !pod["metadata"]["deletionTimestamp"].is_null() {
        return None;
    }
    let labels = ["pod-template-hash", "pod-template-generation", "controller-revision-hash"];
    let get_template_id =
        || labels.iter().find_map(|name| pod["metadata"]["labels"][name].as_str()).unwrap_or_default().into();
    let scheduled = find_condition(pod, "PodScheduled");
    if scheduled["status"] == "False" && scheduled["reason"] == "Unschedulable" {
        return Some(PodProblem {
            reason: StatusReason::Unschedulable,
            message: format_reason(scheduled),
            unschedulable_count: 1,
            template_id: get_template_id(),
        });
    }
    let mut containers =
        ["initContainerStatuses", "containerStatuses"].iter().flat_map(|list| iter_items(&pod["status"][list]));
    let (reason, message) = containers.find_map(|container| {
        let state = &container["state"];
        let name = get_text(&container["name"]);
        // Between two back-offs a crashing container is shown as terminated.
        let has_crashed = state["terminated"]["exitCode"].as_i64().is_some_and(|code| code != 0);
        if has_crashed || state["waiting"]["reason"] == "CrashLoopBackOff" {
            let last_termination =
                if has_crashed { &state["terminated"] } else { &container["lastState"]["terminated"] };
            let exit_details = last_termination["exitCode"]
                .as_i64()
                .map(|code| format!(" ({}, exit code {code})", get_text(&last_termination["reason"])));
            return Some((
                StatusReason::CrashLoopBackOff,
                format!("CrashLoopBackOff: container {name} exits repeatedly{}", exit_details.unwrap_or_default()),
            ));
        }
        let reason = match get_text(&state["waiting"]["reason"]) {
            reason if STARTING_REASONS.contains(&reason) => return None,
            "ErrImagePull" | "ImagePullBackOff" | "ErrImageNeverPull" | "InvalidImageName" => {
                StatusReason::ImagePullFailed
            }
            _ => StatusReason::ContainerStartFailed,
        };
        Some((reason, format_reason(&state["waiting"])))
    })?;
    Some(PodProblem { reason, message, unschedulable_count: 0, template_id: get_template_id() })
}

/// Returns the label value of the pods that were created from the current template of `workload`, if its status has it.
pub fn find_current_template(workload: &Value) -> Option<&str> {
    // A Deployment reports its new ReplicaSet only in this message.
    let replica_set = get_text(&find_condition(workload, "Progressing")["message"]).split('"').nth(1);
    let deployment_hash =
        replica_set.and_then(|name| name.strip_prefix(get_text(&workload["metadata"]["name"]))?.strip_prefix('-'));
    let daemon_set_generation =
        workload["metadata"]["annotations"]["deprecated.daemonset.template.generation"].as_str();
    deployment_hash.or(daemon_set_generation).or(workload["status"]["updateRevision"].as_str())
}

fn find_owning_workload(metadata: &Value) -> Option<Workload> {
    let owner = iter_items(&metadata["ownerReferences"]).find(|owner| owner["controller"] == true)?;
    let mut kind = get_text(&owner["kind"]);
    let mut name = get_text(&owner["name"]);
    if kind == "ReplicaSet" {
        let labels = metadata["labels"].as_object().into_iter().flatten();
        let mut hashes = labels.filter(|(label, _)| label.ends_with("pod-template-hash"));
        if let Some(prefix) = hashes.find_map(|(_, hash)| name.strip_suffix(get_text(hash))?.strip_suffix('-')) {
            kind = "";
            name = prefix;
        }
    }
    Some(Workload { namespace: get_text(&metadata["namespace"]).into(), kind: kind.into(), name: name.into() })
}

/// Projects a node. Returns `None` unless it is ready and schedulable.
pub fn project_node(node: &Value) -> Option<Node> {
    if node["spec"]["unschedulable"] == true || find_condition(node, "Ready")["status"] != "True" {
        return None;
    }
    let allocatable = capacity::parse_resources(&node["status"]["allocatable"]).ok()?;
    let taints = iter_items(&node["spec"]["taints"]).filter_map(|taint| Taint::deserialize(taint).ok());
    let node_capacity = capacity::Node {
        labels: Deserialize::deserialize(&node["metadata"]["labels"]).unwrap_or_default(),
        taints: taints.filter(|taint| taint.effect != "PreferNoSchedule").collect(),
        free: allocatable.clone(),
        allocatable,
        ..Default::default()
    };
    Some((get_text(&node["metadata"]["name"]).into(), node_capacity))
}

/// Returns the key of the workload that a HorizontalPodAutoscaler scales.
pub fn get_autoscaler_target(autoscaler: &Value) -> Option<ObjectKey> {
    let target = &autoscaler["spec"]["scaleTargetRef"];
    let group = kinds::parse_group(get_text(&target["apiVersion"]));
    let namespace = get_text(&autoscaler["metadata"]["namespace"]);
    Some(ObjectKey::new(group, target["kind"].as_str()?, namespace, target["name"].as_str()?))
}

/// The cached fields of a HorizontalPodAutoscaler.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Autoscaler {
    /// This agent manages it.
    pub is_managed: bool,
    /// It can scale to 0 and back, or has an owner that may, such as KEDA's ScaledObject.
    pub may_scale_to_zero: bool,
}

/// Returns a function that projects a HorizontalPodAutoscaler and its target.
pub fn create_autoscaler_projector(agent_id: Arc<str>) -> impl FnMut(&Value) -> Option<(ObjectKey, Autoscaler)> {
    move |live| {
        let is_managed = live["metadata"]["labels"][markers::AGENT_LABEL] == *agent_id;
        let may_scale_to_zero = live["spec"]["minReplicas"] == 0 || live["metadata"]["ownerReferences"][0].is_object();
        Some((get_autoscaler_target(live)?, Autoscaler { is_managed, may_scale_to_zero }))
    }
}

/// Returns a StorageClass's name if it binds volumes only when a pod uses them.
pub fn project_storage_class(class: &Value) -> Option<String> {
    (class["volumeBindingMode"] == "WaitForFirstConsumer").then(|| get_text(&class["metadata"]["name"]).into())
}

/// Projects a `FailedCreate` Event, for the kinds that do not report that failure in their own status.
pub fn project_failed_create_event(event: &Value) -> Option<FailedCreateEvent> {
    let involved_object = &event["involvedObject"];
    matches!(get_text(&involved_object["kind"]), "StatefulSet" | "DaemonSet" | "Job").then(|| FailedCreateEvent {
        timestamp: get_text(&event["lastTimestamp"]).into(),
        uid: get_text(&involved_object["uid"]).into(),
        message: format_reason(event),
    })
}
