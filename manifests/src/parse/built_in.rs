//! Validates the fields of Kubernetes' built-in kinds.

use std::sync::Arc;

use k8s_openapi::{
    Resource,
    api::{
        admissionregistration, apps, autoscaling, batch, coordination, core, discovery, flowcontrol, networking, node,
        policy, rbac, resource, scheduling, storage,
    },
    apiextensions_apiserver::pkg::apis::apiextensions,
    apimachinery::pkg::apis::meta::v1::ObjectMeta,
    kube_aggregator::pkg::apis::apiregistration,
};
use serde_json::Value;

use super::schema::{Schema, SchemaOwner, Violation};
use crate::json;

fn find_schema(api_version: &str, kind: &str) -> Option<Arc<Schema>> {
    macro_rules! match_kinds {
        ($($group:ident::$version:ident { $($kind:ident)* })*) => {$($(
            if kind == $group::$version::$kind::KIND && api_version == $group::$version::$kind::API_VERSION {
                return Some(Schema::from_type::<$group::$version::$kind>());
            }
        )*)*};
    }
    match_kinds! {
        apps::v1 { Deployment StatefulSet DaemonSet ReplicaSet }
        core::v1 {
            ConfigMap Service Secret ServiceAccount Namespace PersistentVolumeClaim PersistentVolume Pod PodTemplate
            ReplicationController Endpoints LimitRange ResourceQuota
        }
        batch::v1 { Job CronJob }
        autoscaling::v1 { HorizontalPodAutoscaler }
        autoscaling::v2 { HorizontalPodAutoscaler }
        networking::v1 { Ingress IngressClass NetworkPolicy IPAddress ServiceCIDR }
        rbac::v1 { Role RoleBinding ClusterRole ClusterRoleBinding }
        policy::v1 { PodDisruptionBudget }
        storage::v1 { StorageClass CSIDriver VolumeAttributesClass }
        scheduling::v1 { PriorityClass }
        node::v1 { RuntimeClass }
        discovery::v1 { EndpointSlice }
        coordination::v1 { Lease }
        flowcontrol::v1 { FlowSchema PriorityLevelConfiguration }
        resource::v1 { DeviceClass ResourceClaim ResourceClaimTemplate }
        admissionregistration::v1 {
            MutatingWebhookConfiguration ValidatingWebhookConfiguration ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding
        }
        apiextensions::v1 { CustomResourceDefinition }
        apiregistration::v1 { APIService }
    }
    None
}

/// Finds misspelled fields and wrong types. For a custom kind, only the metadata is checked.
pub(crate) fn find_violations(object: &mut Value) -> Vec<Violation> {
    if let Some(schema) = find_schema(json::get_string(object, "/apiVersion"), json::get_string(object, "/kind")) {
        return schema.check(object, SchemaOwner::Kubernetes);
    }
    object.get_mut("metadata").map(find_metadata_violations).unwrap_or_default()
}

/// The violations' pointers are relative to the object that contains `metadata`.
pub(crate) fn find_metadata_violations(metadata: &mut Value) -> Vec<Violation> {
    let violations = Schema::from_type::<ObjectMeta>().check(metadata, SchemaOwner::Kubernetes);
    violations
        .into_iter()
        .map(|violation| Violation { pointer: format!("/metadata{}", violation.pointer), ..violation })
        .collect()
}
