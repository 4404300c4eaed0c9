//! Lists manifests by extension. Skips hidden and ignored directories, and follows links within the repository.

use std::collections::{HashSet, VecDeque};
use std::path::Path;
use std::sync::Arc;

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use muster_manifests::{ReadError, SUBMODULE_MARKER, limits};

use crate::{
    entry::{EntryError, EntryKind, Handle, IGNORE_FILE, MAX_ENTRY_COUNT, Node, get_file_name, join_path},
    file_system::FileSystem,
};

/// Manifests with their handles. Paths are relative to the directory that is read.
pub type ManifestList = Vec<Result<(Arc<str>, Handle), ReadError>>;

struct PendingEntry {
    /// Relative to the directory that is read, with links unresolved.
    path: String,
    /// Relative to the repository root, with links resolved.
    canonical_path: String,
    node: Node,
    ignore_files: Vec<Arc<Gitignore>>,
}

fn is_manifest(name: &str) -> bool {
    let extension = name.rsplit_once('.').unwrap_or_default().1;
    // On non-Apple file systems, macOS stores a file's attributes in `._name`.
    name == "Kustomization"
        || !name.starts_with("._") && ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

fn is_ignored(ignore_files: &[Arc<Gitignore>], path: &str, is_directory: bool) -> bool {
    let nearest_match = ignore_files
        .iter()
        .rev()
        .map(|ignore| ignore.matched(Path::new("/").join(path), is_directory))
        .find(|result| !result.is_none());
    (is_directory && get_file_name(path).starts_with('.')) || nearest_match.is_some_and(|result| result.is_ignore())
}

/// Lists the manifests under a directory, given as [`FileSystem::resolve_path`] returns it. A submodule is listed as its
/// [`SUBMODULE_MARKER`].
pub fn list_manifests(file_system: &FileSystem, (canonical_path, node): (String, Node)) -> ManifestList {
    walk_from(file_system, PendingEntry { path: String::new(), canonical_path, node, ignore_files: Vec::new() }, false)
}

/// Lists an App's directory, with paths relative to the repository root. Ignore files from `base`, or from a
/// source's root, down to it apply.
pub fn list_app_manifests(
    file_system: &FileSystem,
    base: &str,
    (canonical_path, node): (String, Node),
) -> ManifestList {
    let ancestors = [0]
        .into_iter()
        .chain(canonical_path.match_indices('/').map(|(index, _)| index))
        .map(|end| &canonical_path[..end]);
    let base = crate::file_system::find_mount_directory(&canonical_path).unwrap_or(base);
    let ancestors = ancestors.filter(|ancestor| Path::new(ancestor).starts_with(base) && *ancestor != canonical_path);
    let ignore_files =
        ancestors.filter_map(|ancestor| read_ignore_file(file_system, ancestor, ancestor).ok()).map(Arc::new).collect();
    walk_from(file_system, PendingEntry { path: canonical_path.clone(), canonical_path, node, ignore_files }, true)
}

fn walk_from(file_system: &FileSystem, start: PendingEntry, enters_submodules: bool) -> ManifestList {
    let mut walker = Walker {
        file_system,
        enters_submodules,
        manifests: Vec::new(),
        visited_paths: HashSet::new(),
        queue: VecDeque::new(),
        links: VecDeque::new(),
        entry_count: 0,
    };
    walker.queue.push_back(start);
    // Links are visited last, so that a file with two paths is listed once, under its canonical path.
    while let Some(entry) = walker.queue.pop_front().or_else(|| walker.links.pop_front()) {
        let path = if entry.path.is_empty() { ".".to_owned() } else { entry.path.clone() };
        if let Err(error) = walker.visit(entry) {
            walker.manifests.push(Err(error.into_read_error(&path)));
        }
        if walker.entry_count > MAX_ENTRY_COUNT {
            return vec![Err(EntryError::TooManyEntries.into_read_error(&path))];
        }
    }
    walker.manifests
}

struct Walker<'a> {
    file_system: &'a FileSystem<'a>,
    enters_submodules: bool,
    manifests: ManifestList,
    visited_paths: HashSet<String>,
    queue: VecDeque<PendingEntry>,
    links: VecDeque<PendingEntry>,
    entry_count: usize,
}

impl Walker<'_> {
    fn visit(&mut self, entry: PendingEntry) -> Result<(), EntryError> {
        let name = get_file_name(&entry.path);
        match entry.node.kind {
            EntryKind::Link => match self.file_system.resolve_path(&entry.canonical_path) {
                Ok((canonical_path, node)) => self.enqueue(PendingEntry { canonical_path, node, ..entry }),
                // A broken link may stand for a directory of manifests, unless its extension is of another file type.
                Err(_)
                    if !is_manifest(name)
                        && (name.contains('.') && !name.ends_with(".d")
                            || is_ignored(&entry.ignore_files, &entry.path, true)) => {}
                Err(error) => return Err(EntryError::Unfollowable(error.into())),
            },
            EntryKind::Submodule if self.enters_submodules => {
                let (canonical_path, node) = self.file_system.resolve_path(&entry.canonical_path)?;
                self.enqueue(PendingEntry { canonical_path, node, ..entry });
            }
            EntryKind::Submodule => {
                self.manifests.push(Ok((join_path(&entry.path, SUBMODULE_MARKER).into(), entry.node.handle)));
            }
            EntryKind::Special => return Err(EntryError::NotRegularFile),
            _ if !self.visited_paths.insert(entry.canonical_path.clone()) => {}
            EntryKind::File => self.manifests.push(Ok((entry.path.into(), entry.node.handle))),
            EntryKind::Directory => self.enter_directory(entry)?,
        }
        Ok(())
    }

    fn enter_directory(
        &mut self,
        PendingEntry { path, canonical_path, node, mut ignore_files }: PendingEntry,
    ) -> Result<(), EntryError> {
        if path.matches('/').count() >= limits::MAX_DEPTH {
            return Err(EntryError::TooDeep);
        }
        let mut children = node.handle.list_children()?;
        children.sort_by(|a, b| a.0.cmp(&b.0));
        self.entry_count += children.len();
        if children.iter().any(|(name, _)| name == IGNORE_FILE) {
            match read_ignore_file(self.file_system, &path, &canonical_path) {
                Ok(ignore) => ignore_files.push(Arc::new(ignore)),
                Err(error) => self.manifests.push(Err(error.into_read_error(&join_path(&path, IGNORE_FILE)))),
            }
        }
        for (name, node) in children {
            self.enqueue(PendingEntry {
                path: join_path(&path, &name),
                canonical_path: join_path(&canonical_path, &name),
                node,
                ignore_files: ignore_files.clone(),
            });
        }
        Ok(())
    }

    fn enqueue(&mut self, entry: PendingEntry) {
        let kind = entry.node.kind;
        let is_directory = matches!(kind, EntryKind::Directory | EntryKind::Submodule);
        if (is_directory || kind == EntryKind::Link || is_manifest(get_file_name(&entry.path)))
            && !is_ignored(&entry.ignore_files, &entry.path, is_directory)
        {
            if kind == EntryKind::Link { &mut self.links } else { &mut self.queue }.push_back(entry);
        }
    }
}

fn read_ignore_file(file_system: &FileSystem, directory: &str, canonical_path: &str) -> Result<Gitignore, EntryError> {
    let (_, node) = file_system.resolve_path(&join_path(canonical_path, IGNORE_FILE))?;
    if node.kind != EntryKind::File {
        return Err(EntryError::NotRegularFile);
    }
    let bytes = node.handle.read_file(IGNORE_FILE)?;
    let mut builder = GitignoreBuilder::new(Path::new("/").join(directory));
    for (pattern, line) in encoding_rs::UTF_8.decode(&bytes).0.lines().zip(1..) {
        builder.add_line(None, pattern).map_err(|error| EntryError::InvalidIgnorePattern { line, error })?;
    }
    builder.build().map_err(EntryError::InvalidIgnoreFile)
}
