//! A Git repository that threads share.

use std::{path::Path, sync::Arc};

use git2::{ObjectFormat, Oid};
use parking_lot::{Mutex, MutexGuard};

/// A repository that stays open from one commit to the next, with its caches.
#[derive(Clone)]
pub struct Repository(Arc<Mutex<git2::Repository>>);

impl From<git2::Repository> for Repository {
    fn from(repository: git2::Repository) -> Self {
        Self(Arc::new(Mutex::new(repository)))
    }
}

impl Repository {
    /// Opens the repository at `git_dir`.
    pub fn open(git_dir: &Path) -> Result<Self, git2::Error> {
        Ok(git2::Repository::open(git_dir)?.into())
    }

    /// Locks the libgit2 handle. Drop the guard before reading a snapshot of this repository.
    pub fn lock(&self) -> MutexGuard<'_, git2::Repository> {
        self.0.lock()
    }

    /// Whether the repository has the commit `id`.
    pub fn has_commit(&self, id: Oid) -> bool {
        self.lock().find_commit(id).is_ok()
    }

    /// Whether another clone of this value exists.
    pub fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

/// Parses a whole SHA-1 or SHA-256 object id.
pub fn parse_object_id(text: &str) -> Result<Oid, git2::Error> {
    Oid::from_str_ext(text, if text.len() > 40 { ObjectFormat::Sha256 } else { ObjectFormat::Sha1 })
}

/// Returns the author's name and the subject of `commit`, shortened for display.
pub fn read_author_and_subject(commit: &git2::Commit) -> [String; 2] {
    const MAX_TEXT_CHARS: usize = 200;
    let decode = |bytes: &[u8]| String::from_utf8_lossy(bytes).chars().take(MAX_TEXT_CHARS).collect();
    [decode(commit.author().name_bytes()), decode(commit.summary_bytes().unwrap_or_default())]
}
