//! The properties of a manifest that the removal rules read. The agent stores them, since the manifest is gone by then.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{HoldReason, RemovalRules};
use crate::{BundleItem, ObjectKey, SyncOptions, kinds, pod::iter_items, sync_options::is_default};

/// The inputs of the removal rules for one object. No field changes with an image tag or a replica count, so a routine
/// update does not rewrite the inventory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PruneProperties {
    #[serde(skip_serializing_if = "is_default")]
    pub app: Option<String>,
    /// True for a Namespace that Git does not declare. The mass rules do not count it.
    #[serde(skip_serializing_if = "is_default")]
    pub is_implied: bool,
    /// The `holdsData` of its `ResourceType`.
    #[serde(skip_serializing_if = "is_default")]
    pub holds_data: Option<bool>,
    /// The result of [`find_data_hold`] for the manifest.
    #[serde(skip_serializing_if = "is_default")]
    pub data_hold: Option<HoldReason>,
    #[serde(skip_serializing_if = "is_default")]
    pub role: Option<ServingRole>,
    /// A workload's image repositories, without tag or digest.
    #[serde(skip_serializing_if = "is_default")]
    pub images: BTreeSet<String>,
    /// A Service's `selector`, or a workload's `selector.matchLabels`.
    #[serde(skip_serializing_if = "is_default")]
    pub selector: BTreeMap<String, String>,
    /// The ports of a Service of type `LoadBalancer`.
    #[serde(skip_serializing_if = "is_default")]
    pub ports: BTreeSet<u64>,
    /// The sync option of this name.
    #[serde(skip_serializing_if = "is_default")]
    pub removal: RemovalRules,
}

/// How an object serves traffic. Only an object with the same role can be its successor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ServingRole {
    /// Runs pods continuously, unlike a Job or a CronJob.
    Workload,
    LoadBalancer,
    Ingress,
}

impl PruneProperties {
    /// Extracts the properties from a bundle's item and its parsed options.
    pub fn from_item(item: &BundleItem, sync_options: &SyncOptions) -> Self {
        let key = item.key();
        let kind = kinds::find_by_key(key);
        let custom = sync_options.custom.as_deref();
        let mut properties = Self {
            app: sync_options.app.clone(),
            removal: sync_options.removal.clone(),
            is_implied: sync_options.create_only && key.is("", "Namespace"),
            holds_data: custom.and_then(|custom| custom.holds_data),
            role: key.is("networking.k8s.io", "Ingress").then_some(ServingRole::Ingress),
            ..Self::default()
        };
        let is_service = key.is("", "Service");
        if !is_service && kind.is_some_and(|kind| kind.pod_spec.is_none() || key.group() == "batch") {
            return properties;
        }
        let object = item.parse_object().unwrap_or_default();
        let spec = &object["spec"];
        properties.data_hold = find_data_hold(key, &object, properties.holds_data);
        if is_service {
            properties.selector = read_labels(&spec["selector"]);
            if spec["type"] == "LoadBalancer" {
                properties.role = Some(ServingRole::LoadBalancer);
                properties.ports = iter_items(&spec["ports"]).filter_map(|port| port["port"].as_u64()).collect();
            }
            return properties;
        }
        let pod_spec = match custom.and_then(|custom| custom.pod_template.as_deref()) {
            Some(template) => object.pointer(template).map(|template| &template["spec"]),
            None => object.pointer(kind.and_then(|kind| kind.pod_spec).unwrap_or("/spec/template/spec")),
        };
        let containers = pod_spec.into_iter().flat_map(|pod_spec| iter_items(&pod_spec["containers"]));
        properties.images = containers.filter_map(|container| container["image"].as_str()).map(strip_version).collect();
        if !properties.images.is_empty() || custom.is_some_and(|custom| custom.replicas.is_some()) {
            properties.role = Some(ServingRole::Workload);
            properties.selector = read_labels(&spec["selector"]["matchLabels"]);
        }
        properties
    }

    /// Whether the object runs pods continuously.
    pub fn is_workload(&self) -> bool {
        self.role == Some(ServingRole::Workload)
    }

    /// Whether both objects belong to the same App.
    pub fn has_same_app(&self, other: &Self) -> bool {
        self.app.is_some() && self.app == other.app
    }

    /// Whether this Service can select the pods of `workload`: their selectors share a label and disagree on none.
    pub fn may_select(&self, workload: &Self) -> bool {
        let mut matches =
            self.selector.iter().filter_map(|(name, value)| Some(workload.selector.get(name)? == value)).peekable();
        matches.peek().is_some() && matches.all(|is_equal| is_equal)
    }
}

/// Why deleting `object`, a manifest or a live object, may lose data. `holds_data` is from its `ResourceType`.
pub fn find_data_hold(key: &ObjectKey, object: &Value, holds_data: Option<bool>) -> Option<HoldReason> {
    let has_items = |list: &Value| iter_items(list).next().is_some();
    if key.kind() == "StatefulSet" && holds_data.is_none() && has_items(&object["spec"]["volumeClaimTemplates"]) {
        Some(HoldReason::ClaimTemplates)
    } else if holds_data == Some(true) {
        Some(HoldReason::Protected)
    } else {
        let has_finalizer = has_items(&object["metadata"]["finalizers"]);
        (has_finalizer && is_held_by_finalizer(key, holds_data)).then_some(HoldReason::Finalizer)
    }
}

/// Whether a finalizer would hold the removal of `key`: it is a custom resource that is not known to be stateless.
pub fn is_held_by_finalizer(key: &ObjectKey, holds_data: Option<bool>) -> bool {
    let is_stateless = || crate::custom_kinds::find_by_key(key).is_some_and(|known| known.stateless);
    kinds::find_by_key(key).is_none() && holds_data.unwrap_or_else(|| !is_stateless())
}

fn read_labels(labels: &Value) -> BTreeMap<String, String> {
    let labels = labels.as_object().into_iter().flatten();
    labels.filter_map(|(name, value)| Some((name.clone(), value.as_str()?.to_owned()))).collect()
}

fn strip_version(image: &str) -> String {
    let name = image.split_once('@').map_or(image, |(name, _digest)| name);
    // A colon before the last slash starts a registry port, not a tag.
    name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')).map_or(name, |(repository, _)| repository).to_owned()
}
