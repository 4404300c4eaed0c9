//! The interface through which the hub records a commit's dependencies, and restores them without their sources.

use git2::Oid;
use muster_fetch::Repository;
use muster_object::Digest;

use crate::artifact::Artifact;

/// The recorded dependencies of one commit.
pub trait Archive: Send + Sync {
    /// Records a commit, tree or blob of `repository` that was listed or read.
    fn record_git_object(&self, repository: &Repository, id: Oid);
    /// Records a chart or build output that the commit uses.
    fn record_artifact(&self, artifact: Artifact);
    /// Records the identity of a `helm` or `kustomize` program whose output the commit uses.
    fn record_program(&self, identity: &str);

    /// The program identities that were stored for this commit, possibly by another replica.
    fn list_programs(&self) -> Vec<String>;
    /// Whether an artifact is stored under `key`.
    fn has_artifact(&self, key: Digest) -> bool;
    /// What [`Artifact::pack`] returned for `key`.
    fn load_artifact(&self, key: Digest) -> Option<Vec<u8>>;
}
