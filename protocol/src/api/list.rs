//! Filtering and pagination.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The filter and pagination parameters of a list request.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filter {
    /// Only this cluster.
    pub cluster: Option<String>,
    /// Only clusters with these labels, such as `env=prod,region!=eu`.
    pub selector: Option<String>,
    /// Only items that concern this namespace.
    pub namespace: Option<String>,
    /// The `next` value of the previous page.
    pub after: Option<String>,
    /// At most this many items.
    pub limit: Option<u32>,
}

/// One page of a list.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "{T}Page")]
pub struct Page<T> {
    pub items: Vec<T>,
    /// Pass it as `after` to get the next page; null on the last page.
    pub next: Option<String>,
}
