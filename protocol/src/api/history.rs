//! The hub's history of events.

use jiff::Timestamp;
use muster_object::{ObjectKey, sync_options::is_default};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HistoryReason, ObjectName, ScopedMessage};
use crate::agent::report::FieldDrift;

/// The category of a history event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Topic {
    Commit,
    #[serde(rename = "refusal")]
    Rejection,
    Membership,
    Drift,
    Removal,
    Approval,
    Pause,
    Failover,
    Move,
    Drain,
    Rollout,
    /// A rollout has halted or rolled back.
    Halt,
    Dns,
    Access,
    #[serde(other)]
    Other,
}

/// One event in the hub's history.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Record")]
pub struct HistoryEvent {
    /// Assigned by the database, in increasing order.
    pub id: i64,
    #[schemars(with = "String")]
    pub at: Timestamp,
    pub topic: Topic,
    /// A stable name for what happened.
    #[serde(default)]
    pub reason: HistoryReason,
    pub cluster: Option<String>,
    pub object: Option<ObjectName>,
    pub by: Option<String>,
    pub message: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub fields: Vec<FieldDrift>,
    /// Replaces `message` for operators who are limited to namespaces. It is stored, and never served.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(skip)]
    pub scoped: Option<Box<ScopedMessage>>,
}

impl HistoryEvent {
    /// Creates an event at the current time, without a cluster, object or actor.
    pub fn new(topic: Topic, reason: HistoryReason, message: impl Into<String>) -> Self {
        let at = Timestamp::now();
        let message = message.into();
        Self {
            id: 0,
            at,
            topic,
            reason,
            cluster: None,
            object: None,
            by: None,
            message,
            fields: Vec::new(),
            scoped: None,
        }
    }

    /// Sets the cluster.
    pub fn with_cluster(self, cluster: &str) -> Self {
        Self { cluster: Some(cluster.into()), ..self }
    }

    /// Sets the object.
    pub fn with_object(self, key: Option<&ObjectKey>) -> Self {
        Self { object: key.map(Into::into), ..self }
    }

    /// Sets the user or token that caused the event.
    pub fn with_actor(self, actor: &str) -> Self {
        Self { by: Some(actor.into()), ..self }
    }
}

/// The query for history events, which are returned newest first.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct HistoryQuery {
    pub cluster: Option<String>,
    pub namespace: Option<String>,
    /// The id of the last event of the previous page.
    pub before: Option<i64>,
    pub limit: Option<u32>,
}
