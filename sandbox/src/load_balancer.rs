//! Gives each Service of type `LoadBalancer` and each Ingress a loopback address, at which nothing listens.

use futures::StreamExt;
use k8s_openapi::api::{core::v1::Service, networking::v1::Ingress};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, Patch, PatchParams},
    runtime::{WatchStreamExt, watcher},
};
use serde_json::json;

/// Watches Services and Ingresses, and assigns their addresses. Never returns.
pub async fn run(client: Client) {
    futures::join!(
        assign_addresses(&client, ApiResource::erase::<Service>(&()), "spec.type=LoadBalancer"),
        assign_addresses(&client, ApiResource::erase::<Ingress>(&()), ""),
    );
}

async fn assign_addresses(client: &Client, resource: ApiResource, field_selector: &str) {
    let api = Api::<DynamicObject>::all_with(client.clone(), &resource);
    let config = watcher::Config::default().fields(field_selector);
    let mut objects = watcher(api, config).default_backoff().applied_objects().boxed();
    let patch = Patch::Merge(json!({"status": {"loadBalancer": {"ingress": [{"ip": "127.0.0.1"}]}}}));
    while let Some(result) = objects.next().await {
        let Ok(object) = result else { continue };
        if object.data.pointer("/status/loadBalancer/ingress/0").is_some() {
            continue;
        }
        let namespace = object.namespace().unwrap_or_default();
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), &namespace, &resource);
        if let Err(error) = api.patch_status(&object.name_any(), &PatchParams::default(), &patch).await {
            tracing::debug!(%error, "the simulated load balancer cannot assign an address");
        }
    }
}
