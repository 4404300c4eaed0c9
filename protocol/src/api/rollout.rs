//! Rollouts in the operator API.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::api::{ObjectName, RolloutReason, SourceUpdate, describe_change};

/// The progress of one change through a Rollout's stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Progress")]
pub struct RolloutProgress {
    /// Empty for a fleet-wide Rollout.
    pub namespace: String,
    pub name: String,
    /// The Guardrail of the tenant that owns these objects. Each tenant progresses through the stages independently.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tenant: Option<String>,
    /// Set if the rollout is that of one App, whose own policy implies it. `namespace` and `name` are then the App's.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// The commit with the last completed content.
    pub from: String,
    /// The commit that introduced the content being rolled out.
    pub to: String,
    /// The sources whose versions change. If only they do, `from` and `to` are equal.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<SourceUpdate>,
    pub state: State,
    /// A stable name for `message`.
    #[serde(default)]
    pub reason: RolloutReason,
    /// What it waits for, or why it stopped.
    pub message: String,
    /// When the soak ends or the window opens.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    /// The id of the pending approval, if there is one.
    pub approval: Option<String>,
    pub objects: Vec<ObjectName>,
    pub stages: Vec<StageProgress>,
}

/// The state of a rollout or of one stage.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum State {
    /// The stage has not started.
    Pending,
    Progressing,
    Soaking,
    /// Waiting for an approval or a time window.
    Waiting,
    Halted,
    RolledBack,
    Passed,
}

/// The progress of one stage.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct StageProgress {
    pub name: String,
    pub state: State,
    /// The number of clusters that have or had any of the objects.
    pub clusters: usize,
    /// How many of those have the change in their bundles.
    pub released: usize,
    /// How many of those report it healthy.
    pub healthy: usize,
}

impl State {
    /// Whether the rollout has halted or rolled back.
    pub fn has_failed(self) -> bool {
        matches!(self, Self::Halted | Self::RolledBack)
    }

    /// The state's name for display.
    pub fn label(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Progressing => "progressing",
            Self::Soaking => "soaking",
            Self::Waiting => "waiting",
            Self::Halted => "halted",
            Self::RolledBack => "rolled back",
            Self::Passed => "passed",
        }
    }
}

impl RolloutProgress {
    /// Formats the Rollout's namespace, name and tenant.
    pub fn title(&self) -> String {
        let name =
            if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) };
        match &self.tenant {
            _ if self.app.is_some() => format!("for App {name}"),
            Some(tenant) => format!("{name} (tenant {tenant})"),
            None => name,
        }
    }
}

impl std::fmt::Display for RolloutProgress {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let change = describe_change(&self.from, &self.to, &self.sources);
        write!(f, "Rollout {} of {}: {}", self.title(), change.trim_start_matches("commit "), self.message)?;
        if let Some(until) = self.until {
            write!(f, ", until {until:.0}")?;
        }
        if let Some(id) = &self.approval {
            write!(f, " (muster approve {id})")?;
        }
        Ok(())
    }
}
