//! Drifted objects.

use muster_object::sync_options::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectName;
use crate::agent::report::{FieldDrift, StatusReason};

/// One drifted object in one cluster.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Drift {
    pub cluster: String,
    #[serde(flatten)]
    pub object: ObjectName,
    pub fields: Vec<FieldDrift>,
    /// The id of each of `fields`, with which a revert can be limited to that field.
    #[serde(default, rename = "fieldIds")]
    pub field_ids: Vec<String>,
    /// Why the drift is not repaired, such as a pause.
    pub message: String,
    /// The agent's stable name for the object's status. Null from an agent that reports none.
    #[serde(default)]
    pub reason: Option<StatusReason>,

    /// The cluster is unreachable, so this is from its last report.
    #[serde(default, skip_serializing_if = "is_default")]
    pub stale: bool,
}
