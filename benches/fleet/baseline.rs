//! Watches on the member clusters, and the baseline: the same objects applied directly to their API servers.

use std::{collections::HashMap, time::Instant};

use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
    core::PartialObjectMeta,
    runtime::watcher,
};
use muster_sandbox::{Cluster, ClusterSpec, Sandbox, workload};
use serde_json::Value;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

const MAX_CONCURRENT_APPLIES: usize = 8;

/// The workload's objects that a watch has observed, with their generations, and the time of the last change.
pub struct ObservedObjects {
    pub generations: HashMap<(&'static str, String), i64>,
    pub generation_sum: i64,
    changed_at: Instant,
}

pub struct Member {
    pub cluster: Cluster,
    client: kube::Client,
    observed: watch::Receiver<ObservedObjects>,
    _watches: Vec<AbortOnDropHandle<()>>,
}

fn get_resource(api_version: &str, kind: &str) -> ApiResource {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind))
}

impl Member {
    /// Starts `count` API servers without controllers, which would add the same work to muster and the baseline.
    pub async fn start(sandbox: &Sandbox, count: usize) -> anyhow::Result<Vec<Self>> {
        try_join_all((0..count).map(async |index| {
            let cluster = sandbox.start_cluster(ClusterSpec::bare(workload::format_cluster_name(index))).await?;
            let (sender, observed) = watch::channel(ObservedObjects {
                generations: HashMap::new(),
                generation_sum: 0,
                changed_at: Instant::now(),
            });
            let client = cluster.create_client();
            let watch = |(api_version, kind): (&str, &'static str)| {
                let api =
                    Api::<PartialObjectMeta<DynamicObject>>::all_with(client.clone(), &get_resource(api_version, kind));
                let sender = sender.clone();
                let mut events = watcher(api, watcher::Config::default()).boxed();
                AbortOnDropHandle::new(tokio::spawn(async move {
                    while let Some(event) = events.next().await {
                        if let Ok(watcher::Event::Apply(object) | watcher::Event::InitApply(object)) = event
                            && let Some(name) = object.metadata.name.filter(|name| name.starts_with("app-"))
                        {
                            let generation =
                                if kind == "Deployment" { object.metadata.generation.unwrap_or(0) } else { 0 };
                            sender.send_modify(|observed| {
                                let increase =
                                    generation - observed.generations.insert((kind, name), generation).unwrap_or(0);
                                observed.generation_sum += increase;
                                observed.changed_at = Instant::now();
                            });
                        }
                    }
                }))
            };
            let _watches = [("apps/v1", "Deployment"), ("v1", "Service"), ("v1", "ConfigMap")].map(watch).into();
            Ok(Self { cluster, client, observed, _watches })
        }))
        .await
    }

    pub fn get_generation_sum(&self) -> i64 {
        self.observed.borrow().generation_sum
    }

    /// Waits until `predicate` is true, and returns the time of the last observed change.
    pub async fn wait_until(&self, predicate: impl FnMut(&ObservedObjects) -> bool) -> anyhow::Result<Instant> {
        let mut observed = self.observed.clone();
        Ok(tokio::time::timeout(std::time::Duration::from_secs(600), observed.wait_for(predicate)).await??.changed_at)
    }

    fn get_api(&self, object: &Value) -> Api<DynamicObject> {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let resource = get_resource(&text(&object["apiVersion"]), &text(&object["kind"]));
        match object["metadata"]["namespace"].as_str() {
            Some(namespace) => Api::namespaced_with(self.client.clone(), namespace, &resource),
            None => Api::all_with(self.client.clone(), &resource),
        }
    }

    /// Applies `objects` server-side, Namespaces first.
    pub async fn apply(&self, objects: &[Value]) -> anyhow::Result<()> {
        let parameters = PatchParams::apply("baseline").force();
        for namespaces in [true, false] {
            let batch = stream::iter(objects.iter().filter(|object| (object["kind"] == "Namespace") == namespaces));
            let apply = async |object: &Value| {
                let name = object["metadata"]["name"].as_str().unwrap_or_default();
                self.get_api(object).patch(name, &parameters, &Patch::Apply(object)).await.map(drop)
            };
            batch.map(Ok).try_for_each_concurrent(MAX_CONCURRENT_APPLIES, apply).await?;
        }
        Ok(())
    }

    pub async fn edit_manually(&self, deployment: &Value) -> anyhow::Result<()> {
        let parameters = PatchParams { field_manager: Some("kubectl-patch".into()), ..PatchParams::default() };
        let name = deployment["metadata"]["name"].as_str();
        let patch = serde_json::json!({"spec": {"replicas": 99}});
        Ok(self
            .get_api(deployment)
            .patch(name.unwrap_or_default(), &parameters, &Patch::Merge(patch))
            .await
            .map(drop)?)
    }
}
