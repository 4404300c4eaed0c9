//! The read-only dependencies of queries.

use std::sync::Arc;

use super::Error;
use crate::{
    members::{Member, Members},
    sequence_log::SequenceLog,
    source::{SourceTracker, git::GitSource},
    state::SharedState,
    store::Store,
};

/// What a query can read. It has no keys, credentials or options, and cannot reach the reconciler.
#[derive(Clone)]
pub struct QueryContext {
    pub state: Arc<SharedState>,
    pub members: Arc<Members>,
    pub sequence_log: Arc<SequenceLog>,
    pub store: Store,
    pub source: GitSource,
    pub tracker: Arc<SourceTracker>,
}

impl QueryContext {
    /// Returns the member `name`, which the hub must have a record of, or Git must declare.
    pub fn find_member(&self, name: &str) -> Result<Arc<Member>, Error> {
        if let Some(member) = self.members.get(name) {
            return Ok(member);
        }
        let fleet = self.state.get_published().map(|current| current.publication.fleet.clone()).unwrap_or_default();
        if fleet.id(name).is_some() {
            return Ok(self.members.get_or_create(name));
        }
        let nearest =
            muster_manifests::find_nearest(name, fleet.clusters().iter().map(|cluster| cluster.name.as_str()));
        Err(Error::ClusterNotFound { name: name.into(), suggestion: nearest.map(Into::into) })
    }
}
