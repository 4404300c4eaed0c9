//! The entries of a checkout or of a commit's tree, behind one type, so that a build can span both.

mod disk;
mod git;
mod memory;

use disk::DiskEntry;
use git::GitEntry;
use memory::MemoryEntry;
use muster_manifests::{BuildError, ContentId, ReadError, limits};

/// The file that names what muster does not read.
pub const IGNORE_FILE: &str = ".musterignore";
/// Git stores equal directories once, so a tiny commit can contain billions of paths.
pub const MAX_ENTRY_COUNT: usize = 4 * limits::MAX_DOCUMENTS;

/// Why a directory entry cannot be read. The caller adds the entry's path to the message.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("no such file")]
    NotFound,
    #[error("the symbolic link points outside the repository")]
    OutsideRepository,
    #[error("the symbolic link's target does not exist")]
    DanglingLink,
    #[error("the symbolic link forms a loop")]
    LinkLoop,
    #[error("the symbolic link's target is too long")]
    LinkTooLong,
    #[error(transparent)]
    Source(#[from] BuildError),
    #[error("this is not a regular file")]
    NotRegularFile,
    #[error("directories are nested deeper than the limit of {} levels", limits::MAX_DEPTH)]
    TooDeep,
    #[error("the repository has more than the limit of {MAX_ENTRY_COUNT} files and directories")]
    TooManyEntries,
    #[error("line {line}: {error}")]
    InvalidIgnorePattern { line: usize, error: ignore::Error },
    #[error(transparent)]
    InvalidIgnoreFile(ignore::Error),
    #[error("{0}; commit the files themselves, or name it in {IGNORE_FILE}")]
    Unfollowable(Box<Self>),
    #[error("{}", .0.reason)]
    Unreadable(#[from] ReadError),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{}", .0.message())]
    Git(#[from] git2::Error),
}

impl EntryError {
    /// Attaches the entry's `path`.
    pub fn into_read_error(self, path: &str) -> ReadError {
        ReadError { is_transient: self.is_transient(), ..ReadError::new(path, self) }
    }

    fn is_transient(&self) -> bool {
        match self {
            Self::Unfollowable(cause) => cause.is_transient(),
            Self::Unreadable(error) => error.is_transient,
            Self::Source(error) => error.is_transient(),
            _ => matches!(self, Self::Io(_) | Self::Git(_)),
        }
    }
}

/// The type of a directory entry.
#[derive(Clone, Copy, PartialEq)]
pub enum EntryKind {
    File,
    Directory,
    Link,
    Submodule,
    /// A pipe, a socket or a device.
    Special,
}

/// A directory entry's type, and the handle by which it is read.
#[derive(Clone)]
pub struct Node {
    pub kind: EntryKind,
    pub handle: Handle,
}

/// A directory's entries with their names.
pub type Children = Vec<(String, Node)>;

/// Reads one entry.
#[derive(Clone)]
pub enum Handle {
    Disk(DiskEntry),
    Git(GitEntry),
    Memory(MemoryEntry),
}

impl Handle {
    pub fn list_children(&self) -> Result<Children, EntryError> {
        match self {
            Self::Disk(entry) => entry.list_children(),
            Self::Git(entry) => entry.list_children(),
            Self::Memory(entry) => entry.list_children(),
        }
    }

    pub fn find_child(&self, name: &str) -> Result<Node, EntryError> {
        match self {
            Self::Disk(entry) => entry.find_child(name),
            Self::Git(entry) => entry.find_child(name),
            Self::Memory(entry) => entry.find_child(name),
        }
    }

    pub fn read_link(&self) -> Result<String, EntryError> {
        match self {
            Self::Disk(entry) => entry.read_link(),
            Self::Git(entry) => entry.read_link(),
            Self::Memory(_) => Err(EntryError::NotFound),
        }
    }

    /// Rejects a file over the size limit before loading it. `path` is for error messages.
    pub fn read_file(&self, path: &str) -> Result<Vec<u8>, ReadError> {
        match self {
            Self::Disk(entry) => entry.read_file(path),
            Self::Git(entry) => entry.read_file(path),
            Self::Memory(entry) => entry.read_file(path),
        }
    }

    /// The Git blob id, so that a checkout and its commit share parse and build caches.
    pub fn get_content_id(&self, path: &str) -> Result<ContentId, ReadError> {
        match self {
            Self::Disk(entry) => entry.compute_content_id(path),
            Self::Git(entry) => Ok(entry.get_content_id()),
            Self::Memory(entry) => entry.compute_content_id(path),
        }
    }

    /// For a submodule: the commit that its parent records. `None` for a nested clone that Git does not track.
    pub fn get_submodule_commit(&self) -> Option<git2::Oid> {
        match self {
            Self::Disk(entry) => entry.get_submodule_commit(),
            Self::Git(entry) => Some(entry.id),
            Self::Memory(_) => None,
        }
    }

    /// For a submodule that is checked out: its root directory.
    pub fn open_checked_out_submodule(&self) -> Option<Self> {
        if let Self::Disk(entry) = self { entry.open_nested_checkout() } else { None }
    }
}

fn to_content_id(object_id: &[u8]) -> ContentId {
    ContentId(*object_id.first_chunk().expect("no object id is shorter than SHA-1's"))
}

/// Joins two relative paths. An empty `directory` is the root.
pub fn join_path(directory: &str, name: &str) -> String {
    if directory.is_empty() { name.to_owned() } else { format!("{directory}/{name}") }
}

/// The last segment of `path`.
pub fn get_file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// The path from `directory` to `path`, which is empty if they are equal. `None` if `path` is outside it.
pub fn strip_directory<'a>(path: &'a str, directory: &str) -> Option<&'a str> {
    let rest = path.strip_prefix(directory)?;
    if rest.is_empty() || directory.is_empty() { Some(rest) } else { rest.strip_prefix('/') }
}

/// Removes the segments of `path` that are `.` or empty.
pub fn remove_dot_segments(path: &str) -> String {
    path.split('/').filter(|segment| !["", "."].contains(segment)).collect::<Vec<_>>().join("/")
}
