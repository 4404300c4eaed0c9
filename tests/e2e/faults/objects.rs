//! The objects of a fault run. The part of a name before the first `-` selects the kind.

use base64::{Engine, engine::general_purpose::STANDARD};
use kube::{
    Client, ResourceExt,
    api::{Api, ApiResource, DynamicObject, GroupVersionKind},
};
use serde_json::{Value, json};

use super::NAMESPACE;
use crate::agent::objects::{
    ManifestBuilder, build_autoscaler, build_claim, build_claim_spec, build_config_map, build_deployment,
    build_namespace, build_object, build_service, build_stateful_set, build_widget,
};

/// An annotation: the number of the commit that last changed the object.
pub const COMMIT_ANNOTATION: &str = "example.com/commit";
pub const WIDGET_GROUP: &str = "example.com";

pub fn get_prefix(name: &str) -> &str {
    name.split_once('-').map_or(name, |(prefix, _)| prefix)
}

/// Whether deleting the object needs approval in any case.
pub fn holds_data(name: &str) -> bool {
    matches!(get_prefix(name), "claim" | "space" | "set" | "widget" | "balancer")
}

/// Returns the object as commit number `commit` has it, without its placement.
pub fn create_manifest(name: &str, commit: u32) -> Value {
    let setting = format!("from commit {commit}");
    let object = match get_prefix(name) {
        "space" => return build_namespace(name).with_annotation(COMMIT_ANNOTATION, &commit.to_string()),
        "claim" => build_claim(name),
        "secret" => build_object("v1", "Secret", name, json!({"data": {"setting": STANDARD.encode(setting)}})),
        "web" | "workload" => build_deployment(name).with_image(&format!("app:{commit}")).with_replicas(1 + commit % 9),
        "hpa" => {
            build_autoscaler(&name.replacen("hpa", "workload", 1), 1).with_patch(json!({"metadata": {"name": name}}))
        }
        "set" => {
            let template = json!({"metadata": {"name": "data"}, "spec": build_claim_spec("1Gi")});
            build_stateful_set(name).with_patch(json!({"spec": {"volumeClaimTemplates": [template]}}))
        }
        "widget" => {
            build_widget(WIDGET_GROUP, name).with_patch(json!({"metadata": {"finalizers": ["example.com/storage"]}}))
        }
        "balancer" => {
            build_service(name).with_patch(json!({"spec": {"type": "LoadBalancer", "ports": [{"port": 80}]}}))
        }
        _ => build_config_map(name).with_patch(json!({"data": {"setting": setting}})),
    };
    object
        .with_patch(json!({"metadata": {"namespace": NAMESPACE}}))
        .with_annotation(COMMIT_ANNOTATION, &commit.to_string())
}

/// Returns the collection that an object with this name, or prefix, belongs to.
pub fn get_api(client: &Client, name: &str) -> Api<DynamicObject> {
    let object: DynamicObject = serde_json::from_value(create_manifest(name, 0)).unwrap();
    let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(object.types.as_ref().unwrap()).unwrap());
    match object.namespace() {
        Some(namespace) => Api::namespaced_with(client.clone(), &namespace, &resource),
        None => Api::all_with(client.clone(), &resource),
    }
}

/// Returns the `placement.replicaScheduling` of a Karmada policy that divides replicas by static weights.
pub fn create_weighted_split<'a>(weights: impl Iterator<Item = (&'a str, usize)>) -> Value {
    let weights = weights.map(|(name, weight)| json!({"targetCluster": {"clusterNames": [name]}, "weight": weight}));
    json!({
        "replicaSchedulingType": "Divided", "replicaDivisionPreference": "Weighted",
        "weightPreference": {"staticWeightList": weights.collect::<Vec<_>>()},
    })
}

/// Returns a PropagationPolicy for the objects that have one of `prefixes` and the label `on: LABEL`.
pub fn create_policy(label: &str, prefixes: &[&str], placement: Value) -> Value {
    let selectors = prefixes.iter().map(|prefix| create_manifest(prefix, 0)).map(|object| {
        json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "labelSelector": {"matchLabels": {"on": label}}})
    });
    json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
        "metadata": {"name": format!("on-{label}"), "namespace": NAMESPACE},
        "spec": {"resourceSelectors": selectors.collect::<Vec<_>>(), "placement": placement},
    })
}
