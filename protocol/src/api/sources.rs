//! The sources that Apps name besides the fleet repository.

use std::fmt;

use derive_more::Display;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The status of one source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceStatus {
    /// The URL as it is declared.
    pub repo: String,
    /// Such as `branch main` or `semver 1.x`. Empty for the default branch or tag, and for a file.
    pub selector: String,
    /// A stable name for its state.
    #[serde(default)]
    pub reason: SourceReason,
    /// The version in the published revision. An App with an error stays at an earlier one.
    pub published: Option<SourceVersion>,
    /// The newest version that the hub has fetched and not rejected.
    pub newest: Option<SourceVersion>,
    /// Why it cannot be fetched, why its newest version was rejected, or which App does not build.
    pub error: Option<String>,
    /// The Apps that use it.
    pub apps: Vec<String>,
}

/// One exact version of a source.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SourceVersion {
    /// A commit's hash, a digest, or a chart's version.
    pub id: String,
    /// The tag that a range selected, and the abbreviated `id`.
    pub label: String,
    /// The tag that a range selected.
    pub tag: Option<String>,
    /// The commit that an OCI artifact was built from.
    pub origin_commit: Option<String>,
    /// A commit's author, or else empty.
    pub author: String,
    /// A commit's subject, or else empty.
    pub subject: String,
}

/// The state of a source. A variant's name is its serialized value and never changes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display)]
pub enum SourceReason {
    /// Its newest version is published, and its Apps have no errors.
    Published,
    /// Its newest version is not published yet.
    NotPublished,
    /// Its first fetch has not ended.
    FetchPending,
    /// Its last fetch failed.
    FetchFailed,
    /// Its newest version exceeds a limit, lacks a required signature, or cannot be planned.
    VersionRejected,
    /// An App that uses it has errors.
    AppFailed,
    /// Absent or unrecognized.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A source's change that a rollout stages.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct SourceUpdate {
    /// The URL and the selector.
    pub source: String,
    /// The abbreviated version of the last completed content. Null for a source that it did not use.
    pub from: Option<String>,
    /// The abbreviated version that is being rolled out.
    pub to: String,
}

impl fmt::Display for SourceUpdate {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "version {} of {}", self.to, self.source)
    }
}

/// Names the change from the fleet repository's commit `from` to its commit `to`, with the updates of `sources`.
pub fn describe_change(from: &str, to: &str, sources: &[SourceUpdate]) -> String {
    let commit = format!("commit {to:.8}");
    let updates = match sources {
        [] => return commit,
        [only] => only.to_string(),
        [first, second] => format!("{first} and {second}"),
        [first, others @ ..] => format!("{first} and {} other sources", others.len()),
    };
    if from == to { updates } else { format!("{commit} with {updates}") }
}
