//! Walks a directory in the order of Go's `filepath.Walk`, as Flux and Argo CD do, and matches paths against globs.

use globset::{GlobBuilder, GlobMatcher};
use muster_manifests::{BuildError, limits};

use super::FileSystem;
use crate::entry::{EntryError, EntryKind, MAX_ENTRY_COUNT, Node, join_path, strip_directory};

/// An entry that a walk has reached. A link is not followed.
pub struct WalkEntry<'a> {
    /// Relative to the repository root.
    pub path: &'a str,
    /// Relative to the directory at which the walk started.
    pub relative_path: &'a str,
    pub node: &'a Node,
}

impl WalkEntry<'_> {
    /// Whether the walk can enter it.
    pub fn is_directory(&self) -> bool {
        matches!(self.node.kind, EntryKind::Directory | EntryKind::Submodule)
    }
}

/// Whether `pattern` has a wildcard.
pub fn is_glob(pattern: &str) -> bool {
    pattern.contains(['*', '?', '['])
}

/// Splits `pattern` before its first segment that has a wildcard.
pub fn split_glob(pattern: &str) -> (&str, &str) {
    let literal_length = pattern.find(['*', '?', '[']).unwrap_or(pattern.len());
    pattern[..literal_length].rfind('/').map_or(("", pattern), |index| (&pattern[..index], &pattern[index + 1..]))
}

/// Compiles `pattern`, in which only `**` matches `/`.
pub fn compile_path_glob(pattern: &str) -> Result<GlobMatcher, BuildError> {
    compile_glob(GlobBuilder::new(pattern).literal_separator(true))
}

/// Compiles `pattern`, in which any number of `*` match any text.
pub fn compile_text_glob(pattern: &str) -> Result<GlobMatcher, BuildError> {
    let mut characters: Vec<_> = pattern.chars().collect();
    characters.dedup_by(|next, previous| (*previous, *next) == ('*', '*'));
    compile_glob(&mut GlobBuilder::new(&String::from_iter(characters)))
}

fn compile_glob(builder: &mut GlobBuilder) -> Result<GlobMatcher, BuildError> {
    Ok(builder.empty_alternates(true).build().map_err(BuildError::from_invalid_input)?.compile_matcher())
}

impl FileSystem<'_> {
    /// Calls `visit` for each entry below the canonical `directory`, depth first and sorted by name. A directory or a
    /// submodule is entered if `visit` returns `true` for it.
    pub fn walk_directory(
        &self,
        directory: &str,
        mut visit: impl FnMut(WalkEntry) -> Result<bool, BuildError>,
    ) -> Result<(), BuildError> {
        let to_error = |path: &str, error: EntryError| BuildError::from(error.into_read_error(&self.format_path(path)));
        let list_children = |path: &str, node: &Node| {
            let mut children = match node.kind {
                EntryKind::Submodule => self.resolve_path(path)?.1.handle.list_children(),
                _ => node.handle.list_children(),
            }?;
            // A Git tree can have names that no checkout would create.
            children.retain(|(name, _)| ![".", ".."].contains(&name.as_str()) && !name.eq_ignore_ascii_case(".git"));
            children.sort_by(|a, b| b.0.cmp(&a.0));
            Ok(Vec::from_iter(children.into_iter().map(|(name, node)| (join_path(path, &name), node))))
        };
        let start = self.resolve_path(directory).and_then(|(_, node)| list_children(directory, &node));
        let mut pending = start.map_err(|error| to_error(directory, error))?;
        for _ in 0..MAX_ENTRY_COUNT {
            let Some((path, node)) = pending.pop() else { return Ok(()) };
            let relative_path = strip_directory(&path, directory).expect("the walk stays below its start");
            let entry = WalkEntry { path: &path, relative_path, node: &node };
            let is_directory = entry.is_directory();
            if visit(entry)? && is_directory {
                if relative_path.matches('/').count() >= limits::MAX_DEPTH {
                    return Err(to_error(&path, EntryError::TooDeep));
                }
                pending.extend(list_children(&path, &node).map_err(|error| to_error(&path, error))?);
            }
        }
        Err(to_error(directory, EntryError::TooManyEntries))
    }

    /// Returns the file that `entry` is or links to. A link to a directory or to nothing gives `None`.
    pub fn resolve_file(&self, entry: &WalkEntry) -> Result<Option<super::ResolvedEntry>, BuildError> {
        match entry.node.kind {
            EntryKind::File => Ok(Some((entry.path.to_owned(), entry.node.clone()))),
            EntryKind::Link => match self.resolve_path(entry.path) {
                Ok(target) => Ok((target.1.kind == EntryKind::File).then_some(target)),
                Err(EntryError::DanglingLink) => Ok(None),
                Err(error) => Err(error.into_read_error(&self.format_path(entry.path)).into()),
            },
            _ => Ok(None),
        }
    }
}
