//! The Git repository that the hub polls, and its mirror. Everything here blocks.

pub mod archive;
mod commits;
mod head;
mod mirror;
mod remote;
mod watch;

use std::{
    collections::{HashMap, VecDeque},
    path::PathBuf,
    sync::{Arc, atomic::AtomicBool},
    time::Instant,
};

use archive::Archive;
use git2::Oid;
use head::RecentHead;
use mirror::Mirror;
use muster_fetch::git::{Address, Host, InvalidAddress, Remote};
use muster_source::{Builder, Repository};
use parking_lot::Mutex;

use super::{FetchError, FetchErrorKind, PollTrigger, Source as _};
use crate::{
    config::{self, state_directory::StateDirectory},
    ids::SourceId,
};

/// The limit of libgit2's cache of parsed commits and trees, which by default grows with each commit to 256 MiB.
const MAX_CACHE_BYTES: isize = 4 << 20;

/// A commit, as it is shown to operators.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    pub id: Oid,
    pub author: String,
    pub subject: String,
}

impl Commit {
    fn new(commit: &git2::Commit) -> Self {
        let [author, subject] = muster_fetch::read_author_and_subject(commit);
        Self { id: commit.id(), author, subject }
    }

    /// Returns the first eight digits of the hash.
    pub fn to_short_hash(&self) -> String {
        format!("{:.8}", self.id.to_string())
    }
}

enum Origin {
    /// Read in place, since a fetch would cost more than all the rest of a small change. Opened once it exists.
    Local {
        path: PathBuf,
        repository: Mutex<Option<Repository>>,
    },
    Remote,
}

/// One branch or tag of a Git repository. Clones share the mirror.
#[derive(Clone)]
pub struct GitSource {
    shared: Arc<GitSourceState>,
    /// Only the leader has one, for its term.
    archive: Option<Arc<Archive>>,
}

/// The state that outlives a leader's term.
pub struct GitSourceState {
    /// `--repo` without credentials.
    id: SourceId,
    origin: Origin,
    reference: String,
    subpath: String,
    /// Its fetcher applies the mirrors and the credentials.
    builder: Arc<Builder>,
    status_name: String,
    mirror: Mirror,
    is_mirror_corrupt: AtomicBool,
    /// Held while the mirror is fetched into or repacked. Holds the time of the last refetch of the whole mirror.
    fetch_lock: Mutex<Option<Instant>>,
    /// Newest first.
    heads: Mutex<VecDeque<RecentHead>>,
    trigger: PollTrigger,
    /// The last attempt for each commit that neither the mirror nor the archive had.
    commit_fetches: Mutex<HashMap<Oid, std::thread::JoinHandle<()>>>,
}

impl std::ops::Deref for GitSource {
    type Target = GitSourceState;

    fn deref(&self) -> &GitSourceState {
        &self.shared
    }
}

/// Why the repository's mirror could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Address(#[from] InvalidAddress),
    #[error("--git-status needs a --repo that is on a Git host")]
    StatusWithoutHost,
    #[error("cannot open the Git mirror: {0}")]
    Mirror(#[from] git2::Error),
    #[error(transparent)]
    File(#[from] config::files::FileError),
}

impl GitSource {
    /// Opens or creates the mirror of `--repo` in `state`, without fetching. Call before any thread uses libgit2.
    pub fn open(options: &config::Options, state: &StateDirectory, builder: Arc<Builder>) -> Result<Self, OpenError> {
        #[expect(unsafe_code, reason = "libgit2's settings are process-wide, and no other thread uses it yet")]
        unsafe {
            git2::opts::set_cache_max_size(MAX_CACHE_BYTES)?;
        }
        let url = Address::parse(&options.repo)?.to_string();
        let address = Address::parse(&builder.get_fetcher().apply_mirrors(&url))?;
        // Commits copied from a local repository come without their parents, which would confuse a fetch.
        let (directory, origin) = match address {
            Address::Local(_) if options.git.git_status.is_some() => {
                return Err(OpenError::StatusWithoutHost);
            }
            Address::Local(path) => ("pinned.git", Origin::Local { path, repository: Mutex::default() }),
            Address::Hosted(_) => ("mirror.git", Origin::Remote),
        };
        let branch = &options.branch;
        let shared = GitSourceState {
            id: url.into(),
            origin,
            reference: if branch.starts_with("refs/") { branch.clone() } else { format!("refs/heads/{branch}") },
            subpath: options.path.clone(),
            builder,
            status_name: options.git.git_status_name.clone(),
            mirror: Mirror::open(state.get_path(directory))?,
            is_mirror_corrupt: AtomicBool::new(false),
            fetch_lock: Mutex::default(),
            heads: Mutex::default(),
            trigger: PollTrigger::default(),
            commit_fetches: Mutex::default(),
        };
        Ok(Self { shared: Arc::new(shared), archive: None })
    }

    /// Returns the source for one leader term, which records what it reads in `archive`.
    pub fn with_archive(&self, archive: Arc<Archive>) -> Self {
        Self { shared: self.shared.clone(), archive: Some(archive) }
    }

    /// Returns the term's archive. Panics unless this source came from [`Self::with_archive`].
    pub fn get_archive(&self) -> &Arc<Archive> {
        self.archive.as_ref().expect("each term has an archive")
    }

    /// Returns the client of the Git host's API, with the current credentials. Returns `None` for a local repository,
    /// and if `--credentials` cannot be read.
    pub fn get_host(&self) -> Option<Arc<Host>> {
        self.get_remote().ok().map(|remote| remote.host.clone())
    }

    /// Returns `--git-status-name`.
    pub fn get_status_name(&self) -> &str {
        &self.status_name
    }

    fn get_remote(&self) -> Result<Arc<Remote>, FetchError> {
        let remote = self.builder.get_fetcher().get_remote(self.id().as_ref())?;
        remote.ok_or_else(|| FetchError::new(FetchErrorKind::Misconfigured, "the repository is not on a Git host"))
    }

    fn get_local_repository(&self) -> Option<Repository> {
        if let Origin::Local { repository, .. } = &self.origin { repository.lock().clone() } else { None }
    }
}
