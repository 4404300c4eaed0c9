//! Replica counts, and the fields that hold them.

use std::sync::Arc;

use muster_object::{capacity::PodRequirements, patch};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// One cluster's replicas of a workload.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Share {
    /// For an autoscaled workload, the cluster's `minReplicas`.
    pub replicas: u32,
    /// Only for an autoscaled workload: the cluster's `maxReplicas`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max: Option<u32>,
}

impl From<u32> for Share {
    fn from(replicas: u32) -> Self {
        Self { replicas, max: None }
    }
}

impl std::fmt::Display for Share {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.max.filter(|&max| max > 0) {
            Some(max) => write!(f, "{}-{max}", self.replicas),
            None => write!(f, "{}", self.replicas),
        }
    }
}

/// The fields that hold an object's replica count.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReplicaFields {
    Count(Arc<str>),
    /// An autoscaler's `minReplicas` and `maxReplicas`.
    AutoscalerBounds,
}

/// An object's declared replicas.
pub(crate) struct Replicas {
    pub fields: ReplicaFields,
    pub total: Share,
    /// A Job's completions, which are divided along with its parallelism.
    pub completions: Option<u32>,
    pub requirements: PodRequirements,
}

pub(super) fn read_count(object: &Value, pointer: &str) -> Option<u32> {
    object.pointer(pointer)?.as_u64()?.try_into().ok()
}

impl ReplicaFields {
    /// The JSON Pointers of the replica count, or of an autoscaler's minimum and maximum in that order.
    pub fn list_pointers(&self) -> Vec<&str> {
        match self {
            Self::Count(pointer) => vec![pointer],
            Self::AutoscalerBounds => vec!["/spec/minReplicas", "/spec/maxReplicas"],
        }
    }

    /// Reads the share from `object`. A missing count or minimum is 1, as in Kubernetes.
    pub fn read_share(&self, object: &Value) -> Share {
        let pointers = self.list_pointers();
        Share {
            replicas: read_count(object, pointers[0]).unwrap_or(1),
            max: pointers.get(1).and_then(|pointer| read_count(object, pointer)),
        }
    }

    /// Returns the pointer of a field that holds an invalid count, or to which a count cannot be written.
    pub fn find_invalid_pointer(&self, object: &Value) -> Option<&str> {
        let is_count = |value: &Value| value.is_null() || value.as_u64().is_some_and(|count| count <= i32::MAX as u64);
        self.list_pointers().into_iter().find(|pointer| match patch::get(object, pointer) {
            Ok(value) => !is_count(value),
            Err(patch::Error::Missing { .. }) => false,
            Err(patch::Error::NotAContainer { pointer }) => {
                object.pointer(&pointer).is_none_or(|parent| !parent.is_null())
            }
            Err(_) => true,
        })
    }

    /// Fails only if a parent of the field is not a map.
    pub fn write_share(&self, object: &mut Value, share: Share) -> Result<(), patch::Error> {
        let values = [share.replicas, share.max.unwrap_or(0).max(share.replicas)];
        self.list_pointers()
            .into_iter()
            .zip(values)
            .try_for_each(|(pointer, value)| patch::set(object, pointer, value.into()))
    }
}
