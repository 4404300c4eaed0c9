//! Reads the files that a generator selects, outside any build.

use std::sync::Arc;

use super::{build::BuildError, source::UsedSources};

/// Selects files or directories of one repository.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct FileQuery {
    /// Only what is below this directory can match. Empty for the whole repository.
    pub prefix: String,
    pub kind: FileQueryKind,
}

/// What a [`FileQuery`] returns.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum FileQueryKind {
    /// Every directory, without content.
    Directories,
    /// The files that match any of these globs, in which `*` matches `/` too.
    Files(Vec<String>),
}

/// A file or directory that a [`FileQuery`] selects.
#[derive(Clone, Debug)]
pub struct MatchedFile {
    /// Relative to the repository's root.
    pub path: String,
    pub content: Vec<u8>,
}

/// The result of a [`FileQuery`].
#[derive(Clone)]
pub struct FileQueryResult {
    /// The sources that the query asked for, even if it failed.
    pub sources: UsedSources,
    /// Sorted by path.
    pub files: Result<Arc<[MatchedFile]>, BuildError>,
}
