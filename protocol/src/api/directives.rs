//! Pauses and reverts.

use std::collections::BTreeSet;

use muster_object::sync_options::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Connection;

/// A cluster, or one object in it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Target {
    pub cluster: String,
    /// `KIND/NAME`, `KIND/NAMESPACE/NAME`, or `GROUP/KIND/NAMESPACE/NAME`.
    pub object: Option<String>,
}

/// The request to pause a [`Target`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NewPause {
    #[serde(flatten)]
    pub target: Target,
    /// Without it, the pause lasts until it is resumed.
    pub seconds: Option<u32>,
    pub reason: Option<String>,
}

/// The request to revert the drift of a [`Target`].
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NewRevert {
    #[serde(flatten)]
    pub target: Target,
    /// Only these fields, if they still have the listed values. Defaults to the drift that the hub currently knows.
    #[serde(default, skip_serializing_if = "is_default")]
    pub field_ids: Option<BTreeSet<String>>,
    /// Revert all drift that exists when the agent receives the directive, even fields that the hub has never listed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unlisted: bool,
}

/// The directives for exactly one [`Target`] that its agent has not acknowledged.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "PendingOrders")]
pub struct PendingDirectives {
    pub connection: Connection,
    pub pending: BTreeSet<DirectiveKind>,
}

/// The type of a directive.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[schemars(rename = "OrderKind")]
pub enum DirectiveKind {
    Pause,
    Resume,
    Revert,
}

impl DirectiveKind {
    /// Returns the name of the corresponding command.
    pub fn get_name(self) -> &'static str {
        match self {
            Self::Pause => "pause",
            Self::Resume => "resume",
            Self::Revert => "revert",
        }
    }

    /// Describes what may happen until the agent acknowledges a directive of this type.
    pub fn describe_pending(self) -> &'static str {
        match self {
            Self::Pause => "Until it does, it may continue to apply its bundle and repair drift.",
            Self::Resume => "Until it does, the pause may still be in effect.",
            Self::Revert => "Until it does, the drift may remain.",
        }
    }
}
