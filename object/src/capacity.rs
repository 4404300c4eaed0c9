//! A cluster's available capacity, and how many pods of a workload fit into it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use crate::resources::{Resources, parse_resources, sum_resources};

/// The nodes on which a cluster can schedule pods.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Capacity {
    /// Ready, schedulable nodes. Capacity declared in Git is one node with `declared` set.
    pub nodes: Vec<Node>,
}

/// The scheduling constraints and resources of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Node {
    pub labels: BTreeMap<String, String>,
    /// Only those that prevent scheduling: `NoSchedule` and `NoExecute`.
    pub taints: Vec<Taint>,
    pub allocatable: Resources,
    /// Allocatable minus the requests of scheduled pods; `pods` counts the pods that can be added.
    pub free: Resources,
    /// Represents a whole cluster whose nodes are unknown, so node selectors are not checked.
    pub declared: bool,
}

/// A Kubernetes taint, on a node or a cluster.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

/// A Kubernetes toleration.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

impl Toleration {
    /// Whether this toleration matches `taint`, by Kubernetes' rules.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        (self.effect.is_empty() || self.effect == taint.effect)
            && (self.key.is_empty() || self.key == taint.key)
            && (self.operator == "Exists" || self.value == taint.value)
    }
}

/// What one pod requires of a node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodRequirements {
    pub requests: Resources,
    pub node_selector: BTreeMap<String, String>,
    pub tolerations: Vec<Toleration>,
}

impl PodRequirements {
    /// Reads the requirements from a pod spec.
    pub fn from_pod_spec(pod_spec: &Value) -> Self {
        Self {
            requests: crate::pod::compute_requests(pod_spec),
            node_selector: Deserialize::deserialize(&pod_spec["nodeSelector"]).unwrap_or_default(),
            tolerations: Deserialize::deserialize(&pod_spec["tolerations"]).unwrap_or_default(),
        }
    }
}

impl Node {
    fn count_schedulable_pods(&self, requirements: &PodRequirements) -> u64 {
        let is_selected =
            self.declared || requirements.node_selector.iter().all(|(key, value)| self.labels.get(key) == Some(value));
        let is_tolerated = |taint| requirements.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        if !is_selected || !self.taints.iter().all(is_tolerated) {
            return 0;
        }
        let free_pod_count = self.free.get("pods").copied().unwrap_or(u64::MAX);
        let count_fitting = |(name, amount): (&String, &u64)| self.free.get(name).unwrap_or(&0).checked_div(*amount);
        requirements.requests.iter().filter_map(count_fitting).fold(free_pod_count, u64::min)
    }
}

impl Capacity {
    /// Creates the capacity of a cluster for which Git declares `free` resources.
    pub fn from_declared(free: Resources) -> Self {
        Self { nodes: vec![Node { allocatable: free.clone(), free, declared: true, ..Node::default() }] }
    }

    /// Returns how many more such pods fit. Counts per node, so that fragmented resources are excluded.
    pub fn count_schedulable_pods(&self, requirements: &PodRequirements) -> u32 {
        let pod_count =
            self.nodes.iter().map(|node| node.count_schedulable_pods(requirements)).fold(0, u64::saturating_add);
        u32::try_from(pod_count).unwrap_or(u32::MAX)
    }

    /// Reserves capacity for up to `pod_count` pods that are about to be scheduled.
    pub fn reserve(&mut self, requirements: &PodRequirements, pod_count: u32) {
        let mut remaining = u64::from(pod_count);
        for node in &mut self.nodes {
            if remaining == 0 {
                break;
            }
            let reserved = node.count_schedulable_pods(requirements).min(remaining);
            remaining -= reserved;
            for (name, free) in &mut node.free {
                let per_pod = if name == "pods" { 1 } else { requirements.requests.get(name).copied().unwrap_or(0) };
                *free -= per_pod * reserved;
            }
        }
    }

    /// Sums the free resources of all nodes.
    pub fn sum_free(&self) -> Resources {
        sum_resources(self.nodes.iter().map(|node| &node.free))
    }

    /// Sums the allocatable resources of all nodes.
    pub fn sum_allocatable(&self) -> Resources {
        sum_resources(self.nodes.iter().map(|node| &node.allocatable))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn create_node(cpu: &str) -> Node {
        Node { free: parse_resources(&json!({"cpu": cpu, "pods": 10})).unwrap(), ..Node::default() }
    }

    fn require_one_core() -> PodRequirements {
        PodRequirements::from_pod_spec(&json!({"containers": [{"resources": {"requests": {"cpu": 1}}}]}))
    }

    #[test]
    fn fragmented_and_reserved_capacity_is_unavailable() {
        let mut capacity = Capacity { nodes: vec![create_node("900m"), create_node("900m"), create_node("2500m")] };
        assert_eq!(capacity.count_schedulable_pods(&require_one_core()), 2);
        capacity.reserve(&require_one_core(), 5);
        assert_eq!((capacity.count_schedulable_pods(&require_one_core()), capacity.sum_free()["cpu"]), (0, 2300));
    }

    #[test]
    fn selectors_and_taints_exclude_nodes() {
        let taint = Taint { key: "gpu".into(), effect: "NoSchedule".into(), ..Taint::default() };
        let gpu = Node { taints: vec![taint], labels: [("pool".into(), "gpu".into())].into(), ..create_node("4") };
        let capacity = Capacity { nodes: vec![gpu, create_node("1")] };
        assert_eq!(capacity.count_schedulable_pods(&require_one_core()), 1);
        let spec = json!({"nodeSelector": {"pool": "gpu"}, "tolerations": [{"operator": "Exists"}]});
        assert_eq!(
            capacity.count_schedulable_pods(&PodRequirements {
                requests: require_one_core().requests,
                ..PodRequirements::from_pod_spec(&spec)
            }),
            4
        );
    }
}
