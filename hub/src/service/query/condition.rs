//! Connection, sync state and health on one scale of severity.

use muster_protocol::{
    agent::report::{Health, ObjectStatus, SyncState},
    api::ClusterReason,
};
use serde::{Deserialize, Serialize};

/// The state of a cluster or an object. The most severe is the smallest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Condition {
    Lost,
    Failed,
    Degraded,
    Held,
    Drifted,
    Paused,
    Unknown,
    Syncing,
    Progressing,
    /// An intermittent cluster that does not report.
    Away,
    /// No agent has reported for the cluster.
    Never,
    Healthy,
}

impl Condition {
    /// Every condition, the most severe first.
    pub const ALL: [Self; 12] = {
        use Condition::*;
        [Lost, Failed, Degraded, Held, Drifted, Paused, Unknown, Syncing, Progressing, Away, Never, Healthy]
    };

    /// Returns the more severe of the object's sync state and health.
    pub fn from_status(object: &ObjectStatus) -> Self {
        Self::from(object.sync).min(object.health.into())
    }

    /// Returns the name in URLs, CSS classes and stored notification keys.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Lost => "lost",
            Self::Failed => "failed",
            Self::Degraded => "degraded",
            Self::Held => "held",
            Self::Drifted => "drifted",
            Self::Paused => "paused",
            Self::Unknown => "unknown",
            Self::Syncing => "syncing",
            Self::Progressing => "progressing",
            Self::Away => "away",
            Self::Never => "never",
            Self::Healthy => "healthy",
        }
    }

    /// Returns the text that is displayed.
    pub fn label(self) -> &'static str {
        if self == Self::Never { "not joined" } else { self.as_str() }
    }

    /// Returns the reason of a cluster whose status is caused by this condition.
    pub fn to_reason(self) -> ClusterReason {
        match self {
            Self::Lost | Self::Away => ClusterReason::AgentUnreachable,
            Self::Failed => ClusterReason::SyncFailed,
            Self::Degraded => ClusterReason::Degraded,
            Self::Held => ClusterReason::PruneHeld,
            Self::Drifted => ClusterReason::DriftDetected,
            Self::Paused => ClusterReason::Paused,
            Self::Unknown => ClusterReason::HealthUnknown,
            Self::Syncing => ClusterReason::Syncing,
            Self::Progressing => ClusterReason::Progressing,
            Self::Never => ClusterReason::NotJoined,
            Self::Healthy => ClusterReason::Ready,
        }
    }

    /// Returns true for a condition that no operator requested and that does not resolve by itself.
    pub fn needs_attention(self) -> bool {
        self <= Self::Drifted
    }
}

impl From<SyncState> for Condition {
    fn from(sync: SyncState) -> Self {
        match sync {
            SyncState::Synced => Self::Healthy,
            SyncState::Syncing => Self::Syncing,
            SyncState::Paused => Self::Paused,
            SyncState::Drifted => Self::Drifted,
            SyncState::Held => Self::Held,
            SyncState::Failed => Self::Failed,
        }
    }
}

impl From<Health> for Condition {
    fn from(health: Health) -> Self {
        match health {
            Health::Healthy => Self::Healthy,
            Health::Progressing => Self::Progressing,
            Health::Degraded => Self::Degraded,
            Health::Unknown => Self::Unknown,
        }
    }
}
