//! The simulated kubelet. No container runs: a pod's status is determined by the names of its images.
//!
//! | An image contains | The pod |
//! |---|---|
//! | `missing` | waits in `ImagePullBackOff` |
//! | `crash` | waits in `CrashLoopBackOff`, or fails if it is never restarted |
//! | `unready` | runs, and is never ready |
//! | `slow-5s` | does what it would otherwise do, after that many seconds |
//! | anything else | is ready, or succeeds if it runs to completion (as a Job's does) |

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use k8s_openapi::{
    api::core::v1::{Node, Pod, PodSpec},
    jiff::Timestamp,
};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::ClusterSpec;

/// Creates the simulated nodes of `spec`.
pub async fn register_nodes(client: Client, spec: &ClusterSpec) -> kube::Result<()> {
    let nodes = Api::<Node>::all(client);
    let size = json!({"cpu": spec.node_cpu, "memory": spec.node_memory, "pods": "1000"});
    for number in 1..=spec.nodes {
        let name = format!("{}-node-{number}", spec.name);
        let node = json!({
            "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux"}},
            "status": {"capacity": size, "allocatable": size, "conditions": [
                {"type": "Ready", "status": "True", "reason": "Simulated", "lastTransitionTime": Timestamp::now()},
            ]},
        });
        let node = serde_json::from_value(node).map_err(kube::Error::SerdeError)?;
        match nodes.create(&Default::default(), &node).await {
            Err(kube::Error::Api(status)) if status.is_already_exists() => {}
            other => drop(other?),
        }
    }
    Ok(())
}

/// Watches scheduled pods, and writes their status or completes their deletion. Never returns.
pub async fn run(client: Client) {
    let scheduled = watcher::Config::default().fields("spec.nodeName!=");
    let mut events = watcher(Api::<Pod>::all(client.clone()), scheduled).default_backoff().boxed();
    // By pod UID: the current action, and the task that performs it.
    let mut actions = HashMap::<String, (PodAction, AbortOnDropHandle<()>)>::new();
    let mut action_count = 0u32;
    while let Some(event) = events.next().await {
        match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod)) => {
                let uid = pod.uid().unwrap_or_default();
                let action = PodAction::from_pod(&pod);
                if actions.get(&uid).is_none_or(|(current, _)| *current != action) {
                    action_count += 1;
                    let task = tokio::spawn(action.perform(client.clone(), pod, action_count));
                    actions.insert(uid, (action, AbortOnDropHandle::new(task)));
                }
            }
            Ok(watcher::Event::Delete(pod)) => drop(actions.remove(&pod.uid().unwrap_or_default())),
            Ok(_) => {}
            Err(error) => tracing::debug!(%error, "the simulated kubelet cannot watch pods"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PodAction {
    Remove,
    SetState(PodState, Duration),
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum PodState {
    Ready,
    Unready,
    ImageMissing,
    Crashing,
    Exited(i32),
}

impl PodAction {
    fn from_pod(pod: &Pod) -> Self {
        if pod.metadata.deletion_timestamp.is_some() {
            return Self::Remove;
        }
        let Some(spec) = &pod.spec else { return Self::Remove };
        let images = || spec.containers.iter().filter_map(|container| container.image.as_deref());
        let has_image = |substring| images().any(|image| image.contains(substring));
        let state = match spec.restart_policy.as_deref() {
            _ if has_image("missing") => PodState::ImageMissing,
            Some("Never") if has_image("crash") => PodState::Exited(1),
            _ if has_image("crash") => PodState::Crashing,
            _ if has_image("unready") => PodState::Unready,
            Some("Never" | "OnFailure") => PodState::Exited(0),
            _ => PodState::Ready,
        };
        let seconds = images().find_map(|image| image.split_once("slow-")?.1.split_once('s')?.0.parse().ok());
        Self::SetState(state, Duration::from_secs(seconds.unwrap_or(0)))
    }

    async fn perform(self, client: Client, pod: Pod, serial: u32) {
        let pods = Api::<Pod>::namespaced(client, &pod.namespace().unwrap_or_default());
        let name = pod.name_any();
        if let Self::SetState(_, delay) = self {
            tokio::time::sleep(delay).await;
        }
        loop {
            let result = match self {
                Self::Remove => {
                    let preconditions = Preconditions { uid: pod.uid(), resource_version: None };
                    pods.delete(&name, &DeleteParams::default().grace_period(0).preconditions(preconditions))
                        .await
                        .map(drop)
                }
                Self::SetState(state, _) => {
                    let status = state.to_status(&pod.spec.clone().unwrap_or_default(), serial);
                    let patch = Patch::Strategic(json!({"metadata": {"uid": pod.uid()}, "status": status}));
                    let patch_params = PatchParams { field_manager: Some("kubelet".into()), ..Default::default() };
                    pods.patch_status(&name, &patch_params, &patch).await.map(drop)
                }
            };
            match result {
                Ok(()) => return,
                Err(kube::Error::Api(status)) if matches!(status.code, 404 | 409 | 422) => return,
                Err(_) => tokio::time::sleep(Duration::from_millis(500)).await,
            }
        }
    }
}

impl PodState {
    fn to_status(self, spec: &PodSpec, serial: u32) -> Value {
        let now = Timestamp::now();
        let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
        let containers = spec.containers.iter().map(|container| {
            let image = container.image.as_deref().unwrap_or_default();
            let state = match self {
                Self::Ready | Self::Unready => json!({"running": {"startedAt": now}}),
                Self::ImageMissing => waiting("ImagePullBackOff", format!("Back-off pulling image {image:?}")),
                Self::Crashing => waiting("CrashLoopBackOff", format!("back-off restarting {}", container.name)),
                Self::Exited(code) => {
                    let reason = if code == 0 { "Completed" } else { "Error" };
                    json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": now, "finishedAt": now}})
                }
            };
            json!({"name": container.name, "image": image, "imageID": "", "state": state, "ready": self == Self::Ready,
                   "restartCount": if self == Self::Crashing { 3 } else { 0 }})
        });
        let phase = match self {
            Self::ImageMissing => "Pending",
            Self::Exited(0) => "Succeeded",
            Self::Exited(_) => "Failed",
            _ => "Running",
        };
        let ready = if self == Self::Ready { "True" } else { "False" };
        let conditions = [("Initialized", "True"), ("ContainersReady", ready), ("Ready", ready)]
            .map(|(kind, status)| json!({"type": kind, "status": status, "lastTransitionTime": now}));
        let address = std::net::Ipv4Addr::from_bits(0x0a80_0000 + serial);
        json!({"phase": phase, "startTime": now, "podIP": address, "podIPs": [{"ip": address}],
               "conditions": conditions, "containerStatuses": containers.collect::<Vec<_>>()})
    }
}
