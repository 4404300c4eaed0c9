//! Replaces the controllers whose timing does not matter to a fault run. The real ones would take most of the CPU,
//! and half a minute to notice each restart of their API server.

use std::time::Duration;

use kube::{
    Client, ResourceExt,
    api::{Api, DynamicObject, Patch},
};
use serde_json::{Value, json};

use super::objects::{get_api, holds_data};

/// Each `interval`, makes the objects with one of `prefixes` healthy, and completes their deletions.
pub async fn run_controllers(client: Client, prefixes: &[&str], interval: Duration) {
    loop {
        for prefix in prefixes.iter().filter(|prefix| **prefix == "web" || holds_data(prefix)) {
            let api = get_api(&client, prefix);
            // Errors are ignored: the API server may be down, and the next pass retries.
            for object in api.list(&Default::default()).await.into_iter().flatten() {
                _ = reconcile_object(&api, prefix, object).await;
            }
        }
        tokio::time::sleep(interval).await;
    }
}

async fn reconcile_object(api: &Api<DynamicObject>, prefix: &str, mut object: DynamicObject) -> kube::Result<()> {
    let name = object.name_any();
    if object.metadata.deletion_timestamp.is_some() {
        if prefix == "space" {
            object.data["spec"]["finalizers"] = json!([]);
            return api.replace_subresource("finalize", &name, &Default::default(), &object).await.map(drop);
        }
        let patch = json!({"metadata": {"uid": object.uid(), "finalizers": null}});
        return api.patch(&name, &Default::default(), &Patch::Merge(patch)).await.map(drop);
    }
    match get_status_update(prefix, &object) {
        Some(status) => {
            api.patch_status(&name, &Default::default(), &Patch::Merge(json!({"status": status}))).await.map(drop)
        }
        None => Ok(()),
    }
}

fn get_status_update(prefix: &str, object: &DynamicObject) -> Option<Value> {
    let status = &object.data["status"];
    let generation = json!(object.metadata.generation);
    match prefix {
        "web" | "set" if status["observedGeneration"] != generation => {
            let count = &object.data["spec"]["replicas"];
            Some(json!({
                "observedGeneration": generation,
                "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
            }))
        }
        "balancer" if status["loadBalancer"]["ingress"].is_null() => {
            Some(json!({"loadBalancer": {"ingress": [{"hostname": "balancer.invalid"}]}}))
        }
        _ => None,
    }
}
