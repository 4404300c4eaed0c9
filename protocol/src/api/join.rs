//! Join tokens, enrolled clusters and key rotation.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The request to create a join token.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewJoinToken {
    pub cluster: String,
    pub lifetime_seconds: u32,
}

/// A newly created join token.
#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub struct JoinToken {
    pub token: String,
    /// Whether Git declares the cluster; until it does, its agent gets no bundle.
    pub declared: bool,
}

/// A request that names one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Named")]
pub struct ClusterRequest {
    pub cluster: String,
}

/// Which cluster has joined this hub under a name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Enrolment")]
pub struct Enrollment {
    /// Identifies this hub, regardless of its address and keys.
    pub hub: String,
    /// The identity of the cluster that has joined, if one has.
    pub identity: Option<String>,
}

/// The progress of a key rotation.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct KeyStatus {
    /// The public signing key that agents receive.
    pub key: String,
    /// How many older keys are still accepted.
    #[serde(rename = "older")]
    pub older_key_count: usize,
    /// Joined clusters that have not confirmed the current key and CAs.
    #[serde(rename = "behind")]
    pub outdated_clusters: Vec<String>,
}
