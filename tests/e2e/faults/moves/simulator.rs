//! The Deployment controller, kubelet and HPA controller of one cluster, simulated for [`WORKLOADS`].
//!
//! The HPA controller keeps a Deployment's replica count within the autoscaler's bounds and otherwise leaves it, as
//! a real one does within its stabilization window. It therefore never hides a dip by growing back.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::StreamExt;
use kube::{
    Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    runtime::watcher::{self, Event},
};
use serde_json::{Value, json};

use super::{WORKLOADS, Workload, invariants::Checker, pods::Image};
use crate::faults::objects::get_api;

const TICK_INTERVAL: Duration = Duration::from_millis(40);

fn get_controller_parameters() -> PatchParams {
    PatchParams { field_manager: Some("kube-controller-manager".into()), ..Default::default() }
}

fn get_count(value: &Value) -> u32 {
    value.as_u64().unwrap().try_into().unwrap()
}

/// Scales a Deployment as its HPA would. With `resource_version`, fails if the Deployment has changed since.
pub async fn scale_workload(
    client: &Client,
    name: &str,
    count: u32,
    resource_version: Option<String>,
) -> kube::Result<()> {
    let patch = json!({"metadata": {"resourceVersion": resource_version}, "spec": {"replicas": count}});
    get_api(client, name).patch_scale(name, &get_controller_parameters(), &Patch::Merge(patch)).await.map(drop)
}

pub struct Simulator {
    client: Client,
    cluster_index: usize,
    checker: Arc<Mutex<Checker>>,
    /// Deployments and autoscalers, by name.
    objects: BTreeMap<String, DynamicObject>,
    /// The last status written, by object name.
    statuses: BTreeMap<String, Value>,
}

impl Simulator {
    pub fn new(client: Client, cluster_index: usize, checker: Arc<Mutex<Checker>>) -> Self {
        Self { client, cluster_index, checker, objects: BTreeMap::new(), statuses: BTreeMap::new() }
    }

    pub async fn run(mut self) {
        let watches = ["workload", "hpa"]
            .map(|prefix| watcher::watcher(get_api(&self.client, prefix), Default::default()).boxed());
        let mut events = futures::stream::select_all(watches);
        let mut ticks = tokio::time::interval(TICK_INTERVAL);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                biased;
                Some(event) = events.next() => match event {
                    Ok(event) => self.handle_event(event),
                    // A new list could skip changes, and no fault touches this connection.
                    Err(error) => {
                        return self.checker.lock().unwrap().violations.push(format!("The simulator's watch failed: {error}"));
                    }
                },
                _ = ticks.tick() => {
                    for workload in WORKLOADS {
                        // A conflict means that an event is on its way; the next tick retries.
                        _ = self.reconcile_workload(workload).await;
                    }
                }
            }
        }
    }

    fn handle_event(&mut self, event: Event<DynamicObject>) {
        let name = match event {
            Event::Apply(object) | Event::InitApply(object) => {
                let name = object.name_any();
                self.objects.insert(name.clone(), object);
                name
            }
            Event::Delete(object) => {
                let name = object.name_any();
                self.objects.remove(&name);
                self.statuses.remove(&name);
                name
            }
            Event::Init | Event::InitDone => return,
        };
        if let Some(workload) = WORKLOADS.into_iter().find(|workload| workload.name == name) {
            let spec = self.objects.get(&name).map(|object| &object.data["spec"]).map(|spec| {
                let image = spec["template"]["spec"]["containers"][0]["image"].as_str().unwrap();
                (Image::parse(image), get_count(&spec["replicas"]))
            });
            self.checker.lock().unwrap().observe_deployment(self.cluster_index, workload, spec);
        }
    }

    async fn reconcile_workload(&mut self, workload: Workload) -> kube::Result<()> {
        let Some(deployment) = self.objects.get(workload.name) else { return Ok(()) };
        let count = get_count(&deployment.data["spec"]["replicas"]);
        // An HPA is inactive at 0 replicas.
        if count > 0
            && let Some(name) = workload.autoscaler
            && let Some(autoscaler) = self.objects.get(name)
        {
            let spec = &autoscaler.data["spec"];
            let bounded_count = count.clamp(get_count(&spec["minReplicas"]), get_count(&spec["maxReplicas"]));
            if bounded_count != count {
                return scale_workload(&self.client, workload.name, bounded_count, deployment.resource_version()).await;
            }
            self.write_status(name, json!({"currentReplicas": count, "desiredReplicas": count})).await?;
        }
        let generation = self.objects[workload.name].metadata.generation;
        let status = self.checker.lock().unwrap().advance_pods(self.cluster_index, workload).get_status(generation);
        self.write_status(workload.name, status).await
    }

    async fn write_status(&mut self, name: &str, status: Value) -> kube::Result<()> {
        if self.statuses.get(name) != Some(&status) {
            let patch = Patch::Merge(json!({"metadata": {"uid": self.objects[name].uid()}, "status": status}));
            get_api(&self.client, name).patch_status(name, &get_controller_parameters(), &patch).await?;
            self.statuses.insert(name.into(), status);
        }
        Ok(())
    }
}
