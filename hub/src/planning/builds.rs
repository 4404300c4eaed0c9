//! The stored record of which Apps and tenants run an earlier commit's build.

use std::collections::BTreeMap;

use muster_manifests::Fallbacks;
use serde::{Deserialize, Serialize};

use crate::{ids::RevisionId, store::Document};

/// For each revision in use that has failing Apps or tenants: the commits that their content comes from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct LastGoodBuilds(pub(super) BTreeMap<RevisionId, Fallbacks>);

impl Document for LastGoodBuilds {
    const KIND: &'static str = "kept-apps";
}

impl LastGoodBuilds {
    /// The name under which the one document is stored.
    pub const NAME: &str = "all";

    /// Whether no revision has an entry.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Lists the commits that the builds come from.
    pub fn list_source_commits(&self) -> impl Iterator<Item = RevisionId> {
        self.0.values().flat_map(Fallbacks::list_commits).map(|commit| RevisionId::from(commit.as_str()).to_current())
    }
}
