//! Small manifests. Those without a namespace get the test's own when they are committed.

use serde_json::{Value, json};

pub fn build_object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}).with_patch(body)
}

pub trait ManifestBuilder {
    /// Applies `patch` as a JSON merge patch: maps merge, and null removes.
    fn with_patch(&self, patch: Value) -> Value;

    fn with_annotation(&self, name: &str, value: &str) -> Value {
        self.with_patch(json!({"metadata": {"annotations": {name: value}}}))
    }

    fn with_pod(&self, spec: Value) -> Value {
        self.with_patch(json!({"spec": {"template": {"spec": spec}}}))
    }

    /// Replaces the containers with one that has these fields.
    fn with_container(&self, fields: Value) -> Value {
        self.with_pod(json!({"containers": [json!({"name": "main", "image": "app:1"}).with_patch(fields)]}))
    }

    fn with_image(&self, image: &str) -> Value {
        self.with_container(json!({"image": image}))
    }

    fn with_replicas(&self, replicas: impl Into<Value>) -> Value {
        self.with_patch(json!({"spec": {"replicas": replicas.into()}}))
    }
}

impl ManifestBuilder for Value {
    fn with_patch(&self, patch: Value) -> Value {
        let mut edited = self.clone();
        json_patch::merge(&mut edited, &patch);
        edited
    }
}

pub fn build_config_map(name: &str) -> Value {
    build_object("v1", "ConfigMap", name, json!({"data": {"colour": "green"}}))
}

pub fn build_config_maps(count: usize) -> Vec<Value> {
    (0..count).map(|number| build_config_map(&format!("settings-{number}"))).collect()
}

pub fn build_namespace(name: &str) -> Value {
    build_object("v1", "Namespace", name, json!({}))
}

pub fn build_deployment(name: &str) -> Value {
    let labels = json!({"app": name});
    let spec =
        json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    build_object("apps/v1", "Deployment", name, json!({"spec": spec})).with_image("app:1")
}

pub fn build_stateful_set(name: &str) -> Value {
    build_deployment(name).with_patch(json!({"kind": "StatefulSet"}))
}

pub fn build_job(name: &str) -> Value {
    build_object("batch/v1", "Job", name, json!({})).with_image("app:1").with_pod(json!({"restartPolicy": "Never"}))
}

pub fn build_service(name: &str) -> Value {
    build_object(
        "v1",
        "Service",
        name,
        json!({"spec": {"selector": {"app": name}, "ports": [{"name": "http", "port": 80}]}}),
    )
}

pub fn build_claim_spec(size: &str) -> Value {
    json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}})
}

pub fn build_claim(name: &str) -> Value {
    build_object("v1", "PersistentVolumeClaim", name, json!({"spec": build_claim_spec("1Gi")}))
}

/// The sandbox has no metrics, so this autoscaler scales only a replica count that is outside its bounds.
pub fn build_autoscaler(target: &str, min: u32) -> Value {
    let target_ref = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": target});
    let spec = json!({"scaleTargetRef": target_ref, "minReplicas": min, "maxReplicas": 10});
    build_object("autoscaling/v2", "HorizontalPodAutoscaler", target, json!({"spec": spec}))
}

/// Defines the kind `Widget` in `group`.
pub fn build_widget_crd(group: &str) -> Value {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let version = json!({"name": "v1", "served": true, "storage": true, "schema": schema});
    let names = json!({"kind": "Widget", "plural": "widgets"});
    let spec = json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
    build_object(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        &format!("widgets.{group}"),
        json!({"spec": spec}),
    )
}

pub fn build_widget(group: &str, name: &str) -> Value {
    build_object(&format!("{group}/v1"), "Widget", name, json!({"spec": {"size": 1}}))
}

/// A validating webhook for writes of `resource` in the namespace `name`.
pub fn build_webhook(name: &str, group: &str, resource: &str, client_config: Value) -> Value {
    let hook = json!({
        "name": "guard.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": client_config, "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": name}},
        "rules": [{"apiGroups": [group], "apiVersions": ["*"], "resources": [resource], "operations": ["CREATE", "UPDATE"]}],
    });
    build_object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name, json!({"webhooks": [hook]}))
}

/// A DriftPolicy that selects all objects.
pub fn build_drift_policy(spec: Value) -> Value {
    build_object("muster.dev/v1alpha1", "DriftPolicy", "all", json!({"spec": spec}))
}
