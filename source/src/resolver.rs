//! The interface through which builds get their sources. The hub answers from the versions of one revision, and never
//! waits for the network. The offline commands fetch on demand.

use std::{path::PathBuf, sync::Arc};

use muster_fetch::{Fetcher, Repository};
use muster_manifests::{BuildError, SourceRef, SourceVersion, VersionSelector, is_same_repository};

/// The names by which a source can refer to the files being planned.
#[derive(Clone, Debug, Default)]
pub struct FleetIdentity {
    /// The fleet repository's URLs. Its submodules' relative URLs start from the first.
    pub urls: Vec<String>,
    /// The whole names of the references that stand for those files, such as `refs/heads/main`. `HEAD` is the default
    /// branch.
    pub references: Vec<String>,
}

impl FleetIdentity {
    /// The identity of a fleet that follows `reference`, which is a whole name. Asking the host for its default branch
    /// would make planning depend on it, so `main` and `master` are taken to be that.
    pub fn new(urls: Vec<String>, reference: &str) -> Self {
        let is_default = ["refs/heads/main", "refs/heads/master"].contains(&reference);
        Self { urls, references: [reference].into_iter().chain(is_default.then_some("HEAD")).map(Into::into).collect() }
    }

    /// Whether `url` names the fleet repository, at any version.
    pub(crate) fn has_url(&self, url: &str) -> bool {
        self.urls.iter().any(|own_url| is_same_repository(own_url, url))
    }

    /// Whether `selector` chooses the files being planned.
    pub(crate) fn has_selector(&self, selector: &VersionSelector) -> bool {
        let (prefixes, name): (&[&str], _) = match selector {
            VersionSelector::Default => (&[""], "HEAD"),
            VersionSelector::Branch(name) => (&["refs/heads/"], name),
            VersionSelector::Tag(name) => (&["refs/tags/"], name),
            VersionSelector::Reference(name) => (&["", "refs/heads/", "refs/tags/"], name),
            _ => return false,
        };
        prefixes.iter().any(|prefix| self.references.contains(&format!("{prefix}{name}")))
    }
}

/// Gives builds their sources. Within one resolver, a source always has the same version.
pub trait SourceResolver: Send + Sync {
    /// The version of `source` to build with.
    fn resolve_version(&self, source: &SourceRef) -> Result<Arc<SourceVersion>, BuildError>;
    /// A repository that has the files of `version`, which [`Self::resolve_version`] returned.
    fn open_version(&self, source: &SourceRef, version: &SourceVersion) -> Result<Repository, BuildError>;
    /// The fleet repository.
    fn get_fleet(&self) -> &FleetIdentity;
    /// The fetcher whose mirrors and credentials apply.
    fn get_fetcher(&self) -> &Fetcher;

    /// A local directory that is read instead of `source`.
    fn find_checkout(&self, _source: &SourceRef) -> Option<PathBuf> {
        None
    }

    /// Whether these builds were published before. Credentials that were configured since then must not fail them.
    fn is_replay(&self) -> bool {
        false
    }
}
