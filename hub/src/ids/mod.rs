//! Typed identifiers.

mod names;
mod revision;

pub use names::{ApprovalId, ClusterName, SourceId};
pub use revision::RevisionId;
