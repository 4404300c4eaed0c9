//! The `onlyChartRepos` and `onlySources` that apply to the URLs which a file names.

use std::{
    hash::{Hash, Hasher},
    sync::Arc,
};

use super::{path_globs::PathGlobs, repo_url::is_url_under};

/// Which of a Guardrail's lists a URL must be in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, derive_more::Display)]
pub enum RepoKind {
    /// A chart repository or registry.
    #[display("onlyChartRepos")]
    Chart,
    /// Any other source.
    #[display("onlySources")]
    Source,
}

/// A Guardrail that has `paths`. A list is `None` if it allows every URL.
#[derive(Debug)]
pub(crate) struct RepoRestriction {
    pub guardrail: String,
    pub paths: PathGlobs,
    pub chart_repos: Option<Vec<String>>,
    pub sources: Option<Vec<String>>,
}

/// What the Guardrails that match some files say about a URL that those files name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RepoAccess {
    /// No Guardrail matches.
    Unguarded,
    /// Some Guardrail matches, and none has a list.
    Unlisted {
        /// The first that matches.
        guardrail: String,
    },
    /// Some Guardrail has a list, and each list has the URL.
    Listed {
        /// The first that matches.
        guardrail: String,
    },
    /// A list lacks the URL.
    Forbidden {
        /// The one with that list.
        guardrail: String,
    },
}

/// The restrictions of a commit's Guardrails, and the files that declare the App that is built. Which of them apply is known only
/// once the build's files are listed. Compared by address.
#[derive(Clone, Debug, Default)]
pub struct RepoRestrictions(Option<Arc<[RepoRestriction]>>, Vec<Arc<str>>);

impl RepoRestrictions {
    pub(crate) fn new(restrictions: &Arc<[RepoRestriction]>, app_files: Vec<Arc<str>>) -> Self {
        Self(Some(restrictions.clone()), app_files)
    }

    /// Evaluates `url` against the Guardrails that match the App's file or any of `naming_paths`. Call it before any download,
    /// because the hub has credentials and network access that a tenant lacks.
    pub fn evaluate_url(&self, url: &str, kind: RepoKind, naming_paths: &[String]) -> RepoAccess {
        let Self(Some(restrictions), app_files) = self else { return RepoAccess::Unguarded };
        let mut access = RepoAccess::Unguarded;
        for RepoRestriction { guardrail, paths, chart_repos, sources } in restrictions.iter() {
            if !app_files.iter().any(|path| paths.is_match(path))
                && !naming_paths.iter().any(|path| paths.is_match(path))
            {
                continue;
            }
            let guardrail = guardrail.clone();
            access = match (if kind == RepoKind::Chart { chart_repos } else { sources }, access) {
                (Some(list), _) if !list.iter().any(|prefix| is_url_under(url, prefix)) => {
                    return RepoAccess::Forbidden { guardrail };
                }
                (_, listed @ RepoAccess::Listed { .. }) => listed,
                (Some(_), _) => RepoAccess::Listed { guardrail },
                (None, RepoAccess::Unguarded) => RepoAccess::Unlisted { guardrail },
                (None, unlisted) => unlisted,
            };
        }
        access
    }

    fn get_identity(&self) -> Option<(usize, &[Arc<str>])> {
        self.0.as_ref().map(|restrictions| (Arc::as_ptr(restrictions).addr(), &self.1[..]))
    }
}

impl PartialEq for RepoRestrictions {
    fn eq(&self, other: &Self) -> bool {
        self.get_identity() == other.get_identity()
    }
}

impl Eq for RepoRestrictions {}

impl Hash for RepoRestrictions {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.get_identity().hash(state);
    }
}
