//! The identity of one plan of a commit.

use std::{borrow::Borrow, fmt, ops::Deref, sync::Arc};

use muster_object::Digest;
use serde::{Deserialize, Serialize};

use super::names::define_text_id;

define_text_id! {
    /// Identifies a plan: `HASH+LOCK` for a revision's current plan, or `HASH+LOCK~DIGEST` for a superseded one. `HASH`
    /// is the fleet repository's commit. `+LOCK` stands for the versions of the other sources, if there are any.
    ///
    /// A revision is planned again when one of its failing Apps or tenants starts to build. Clusters that are pinned to
    /// the earlier plan then refer to it by the digest of its last good builds.
    #[derive(Default)]
    RevisionId
}

/// Git's null object id.
const NULL_COMMIT: &str = "0000000000000000000000000000000000000000";

impl RevisionId {
    /// Returns the id of the empty plan, which precedes the first commit. No repository has it.
    pub fn create_null() -> Self {
        NULL_COMMIT.into()
    }

    /// Whether this is the result of [`Self::create_null`].
    pub fn is_null(&self) -> bool {
        self.as_str() == NULL_COMMIT
    }

    /// Returns the id of the current plan of `commit` with the lock `lock_id`.
    pub fn from_parts(commit: &str, lock_id: Option<&str>) -> Self {
        lock_id.map_or_else(|| commit.into(), |lock_id| format!("{commit}+{lock_id}").into())
    }

    /// Returns the hash of the fleet repository's commit.
    pub fn get_commit(&self) -> &str {
        self.split_once(['+', '~']).map_or(self.as_str(), |(commit, _)| commit)
    }

    /// Returns the id of the sources' versions, unless the fleet repository is the only source.
    pub fn get_lock_id(&self) -> Option<&str> {
        self.split_once('+')?.1.split('~').next()
    }

    /// Returns the id of the revision's current plan.
    pub fn to_current(&self) -> Self {
        self.split_once('~').map_or_else(|| self.clone(), |(current, _)| current.into())
    }

    /// Returns the id that this plan has once it is superseded. `builds` is the digest of its last good builds.
    pub fn to_superseded(&self, builds: Digest) -> Self {
        format!("{self}~{}", builds.to_short_hex()).into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn superseded_revision_keeps_its_commit_and_serializes_as_text() {
        let current = RevisionId::from("0123456789abcdef");
        let builds = Digest::hash_bytes("builds");
        let superseded = current.to_superseded(builds);
        assert_eq!(serde_json::to_value(&superseded).unwrap(), format!("0123456789abcdef~{}", builds.to_short_hex()));
        assert_eq!(superseded.to_current(), current);
        assert_eq!(format!("{superseded:.8}"), "01234567");
        let with_lock = RevisionId::from_parts(&current, Some("fedc"));
        let superseded = with_lock.to_superseded(builds);
        assert_eq!((superseded.get_commit(), superseded.get_lock_id()), (current.as_str(), Some("fedc")));
        assert_eq!(superseded.to_current(), with_lock);
    }
}
