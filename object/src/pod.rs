//! The object references and resource requests of a pod spec.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::{
    ObjectKey,
    resources::{Resources, parse_resources, sum_resources},
};

const VOLUME_SECRET_POINTERS: &[&str] = &[
    "/secret/secretName",
    "/azureFile/secretName",
    "/csi/nodePublishSecretRef/name",
    "/cephfs/secretRef/name",
    "/cinder/secretRef/name",
    "/flexVolume/secretRef/name",
    "/rbd/secretRef/name",
    "/scaleIO/secretRef/name",
    "/iscsi/secretRef/name",
    "/storageos/secretRef/name",
];

/// Iterates over a JSON array. Any other value yields nothing.
pub fn iter_items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Returns the ConfigMaps, Secrets, PersistentVolumeClaims and ServiceAccount (unless `default`) that `spec` references.
pub fn find_references(spec: &Value, namespace: &str) -> BTreeSet<ObjectKey> {
    let mut keys = BTreeSet::new();
    let mut add_reference = |kind: &str, parent: &Value, pointer: &str| {
        let name = parent.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        if !name.is_empty() && (kind, name) != ("ServiceAccount", "default") {
            keys.insert(ObjectKey::new("", kind, namespace, name));
        }
    };
    let account_pointer =
        if spec["serviceAccountName"].is_string() { "/serviceAccountName" } else { "/serviceAccount" };
    add_reference("ServiceAccount", spec, account_pointer);
    for secret in iter_items(&spec["imagePullSecrets"]) {
        add_reference("Secret", secret, "/name");
    }
    for container in
        ["containers", "initContainers", "ephemeralContainers"].iter().flat_map(|list| iter_items(&spec[list]))
    {
        for source in iter_items(&container["envFrom"]) {
            add_reference("ConfigMap", source, "/configMapRef/name");
            add_reference("Secret", source, "/secretRef/name");
        }
        for variable in iter_items(&container["env"]) {
            add_reference("ConfigMap", variable, "/valueFrom/configMapKeyRef/name");
            add_reference("Secret", variable, "/valueFrom/secretKeyRef/name");
        }
    }
    for volume in iter_items(&spec["volumes"]) {
        add_reference("ConfigMap", volume, "/configMap/name");
        add_reference("PersistentVolumeClaim", volume, "/persistentVolumeClaim/claimName");
        for pointer in VOLUME_SECRET_POINTERS {
            add_reference("Secret", volume, pointer);
        }
        for source in iter_items(&volume["projected"]["sources"]) {
            add_reference("ConfigMap", source, "/configMap/name");
            add_reference("Secret", source, "/secret/name");
        }
    }
    keys
}

/// Returns the pod's effective requests, as kube-scheduler computes them: the sum of its containers and sidecars, or
/// the largest init step if that is more, plus overhead. A limit without a request counts as the request, both in a
/// container and in the pod-level `resources`.
pub fn compute_requests(spec: &Value) -> Resources {
    let get_requests = |container: &Value| {
        let mut requests = parse_resources(&container["resources"]["limits"]).unwrap_or_default();
        requests.extend(parse_resources(&container["resources"]["requests"]).unwrap_or_default());
        requests
    };
    let mut sidecars = Resources::new();
    let mut steps = Vec::new();
    for container in iter_items(&spec["initContainers"]) {
        let step = sum_resources([&sidecars, &get_requests(container)]);
        if container["restartPolicy"] == "Always" {
            sidecars.clone_from(&step);
        }
        steps.push(step);
    }
    let mut total = iter_items(&spec["containers"])
        .fold(sidecars, |total, container| sum_resources([&total, &get_requests(container)]));
    for (name, amount) in steps.into_iter().flatten() {
        let maximum = total.entry(name).or_default();
        *maximum = amount.max(*maximum);
    }
    for (name, limit) in parse_resources(&spec["resources"]["limits"]).unwrap_or_default() {
        // Huge pages cannot be overcommitted, so their pod-level limit overrides the containers' requests.
        if name.starts_with("hugepages-") || !total.contains_key(&name) {
            total.insert(name, limit);
        }
    }
    total.extend(parse_resources(&spec["resources"]["requests"]).unwrap_or_default());
    sum_resources([&total, &parse_resources(&spec["overhead"]).unwrap_or_default()])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn sidecars_add_up_and_plain_init_containers_do_not() {
        let cpu = |amount: &str| json!({"requests": {"cpu": amount}});
        let spec = json!({
            "initContainers": [{"restartPolicy": "Always", "resources": cpu("100m")}, {"resources": cpu("350m")}],
            "containers": [{"resources": cpu("200m")}, {"resources": {"limits": {"cpu": "100m", "memory": "1Ki"}}}],
        });
        assert_eq!(compute_requests(&spec), [("cpu".into(), 450), ("memory".into(), 1024)].into());
    }

    #[test]
    fn pod_level_limits_default_the_requests_that_no_container_sets() {
        let mut spec = json!({
            "resources": {"limits": {"cpu": 4, "memory": "1Gi", "hugepages-2Mi": "8Mi"}},
            "containers": [{"resources": {"limits": {"memory": "1Mi", "hugepages-2Mi": "2Mi"}}}],
        });
        let expected = json!({"cpu": 4, "memory": "1Mi", "hugepages-2Mi": "8Mi"});
        assert_eq!(compute_requests(&spec), parse_resources(&expected).unwrap());
        spec["resources"]["requests"] = json!({"cpu": 1});
        assert_eq!(compute_requests(&spec)["cpu"], 1000);
    }

    #[test]
    fn references_come_from_env_volumes_and_the_account() {
        let spec = json!({
            "serviceAccountName": "default",
            "initContainers": [{"env": [{"valueFrom": {"secretKeyRef": {"name": "db"}}}]}],
            "volumes": [{"projected": {"sources": [{"configMap": {"name": "conf"}}]}}],
        });
        let names: Vec<_> = find_references(&spec, "shop").iter().map(ToString::to_string).collect();
        assert_eq!(names, ["ConfigMap shop/conf", "Secret shop/db"]);
    }
}
