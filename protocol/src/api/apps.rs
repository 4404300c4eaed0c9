//! The Apps of the published revision, child Apps included.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One App's declaration, and the outcome of its build.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AppSummary {
    /// `name`, or `namespace/name`.
    pub name: String,
    /// The kind of its document: `App`, or for a child App one of Flux's or Argo CD's.
    pub kind: String,
    /// The Apps whose outputs declare it, as far as the reader may see them.
    pub parents: Vec<String>,
    /// The file and line of its document.
    pub origin: String,
    /// Its path or chart.
    pub source: String,
    /// `Built`, `UsingLastGoodBuild`, `BuildFailed` or `AwaitingSource`.
    pub reason: String,
    /// Why this revision's build is not used.
    pub error: Option<String>,
    /// The number of clusters that get its output.
    pub cluster_count: usize,
    /// The number of its distinct objects, without its children's.
    pub object_count: usize,
}
