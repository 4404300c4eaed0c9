//! Removes the fields that an API server or its controllers wrote, so that an exported object can be deployed.

use muster_object::patch::take;
use muster_object::{diff::join_pointer, kinds};
use serde_json::Value;

use crate::json::get_string;

const SERVER_METADATA_FIELDS: [&str; 9] = [
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
    "managedFields",
    "ownerReferences",
];

fn remove_annotation(object: &mut Value, name: &str) -> bool {
    let taken = take(object, &join_pointer("/metadata/annotations", name)).is_some();
    if taken {
        remove_if_empty(object, "/metadata/annotations");
    }
    taken
}

fn remove_if_empty(object: &mut Value, pointer: &str) {
    if object.pointer(pointer).is_some_and(|value| {
        value.as_object().is_some_and(|map| map.is_empty()) || value.as_array().is_some_and(Vec::is_empty)
    }) {
        take(object, pointer);
    }
}

/// Removes the status and the server-managed metadata, which no applied object may have.
pub fn remove_server_fields(object: &mut Value) {
    take(object, "/status");
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        metadata.retain(|key, _| !SERVER_METADATA_FIELDS.contains(&key.as_str()));
    }
    remove_annotation(object, "kubectl.kubernetes.io/last-applied-configuration");
    for template in
        ["/spec/template/metadata", "/spec/jobTemplate/metadata", "/spec/jobTemplate/spec/template/metadata"]
    {
        if let Some(metadata) = object.pointer_mut(template).and_then(Value::as_object_mut) {
            metadata.retain(|key, value| key != "creationTimestamp" || !value.is_null());
        }
    }
}

/// Removes the values that the object's source cluster assigned, which would be wrong in any other cluster.
pub fn remove_assigned_fields(object: &mut Value) {
    let Some(kind) =
        kinds::find_by_name(kinds::parse_group(get_string(object, "/apiVersion")), get_string(object, "/kind"))
    else {
        return;
    };
    match kind.kind {
        "Namespace" if object["spec"]["finalizers"] == serde_json::json!(["kubernetes"]) => _ = take(object, "/spec"),
        "Service"
            if get_string(object, "/spec/clusterIP") != "None"
                && get_string(object, "/spec/clusterIPs/0") != "None" =>
        {
            take(object, "/spec/clusterIP");
            take(object, "/spec/clusterIPs");
        }
        "Deployment" => {
            remove_annotation(object, "deployment.kubernetes.io/revision");
            remove_annotation(object, "deployment.kubernetes.io/revision-history");
        }
        "DaemonSet" => _ = remove_annotation(object, "deprecated.daemonset.template.generation"),
        "Job" if object["spec"]["manualSelector"] != true => {
            for labels in ["/metadata/labels", "/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
                for label in
                    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"]
                {
                    if take(object, &join_pointer(labels, label)).is_some() {
                        remove_if_empty(object, labels);
                    }
                }
            }
            remove_if_empty(object, "/spec/selector");
        }
        "ServiceAccount" => {
            let generated = format!("{}-token-", get_string(object, "/metadata/name"));
            if let Some(secrets) = object.get_mut("secrets").and_then(Value::as_array_mut) {
                secrets.retain(|secret| !get_string(secret, "/name").starts_with(&generated));
                remove_if_empty(object, "/secrets");
            }
        }
        "Secret" if object["type"] == "kubernetes.io/service-account-token" => {
            take(object, "/data");
            remove_annotation(object, "kubernetes.io/service-account.uid");
        }
        "PersistentVolumeClaim" => {
            remove_annotation(object, "volume.kubernetes.io/selected-node");
            remove_annotation(object, "pv.kubernetes.io/bind-completed");
            if remove_annotation(object, "pv.kubernetes.io/bound-by-controller") {
                take(object, "/spec/volumeName");
            }
        }
        _ => {}
    }
}
