//! Decides which files of a repository Flux leaves out of its artifact.

use std::{collections::HashMap, sync::LazyLock};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use muster_manifests::{BuildError, SourceFilter};

use super::{FileSystem, find_mount_directory};
use crate::entry::{EntryKind, join_path, remove_dot_segments, strip_directory};

const IGNORE_FILE: &str = ".sourceignore";

/// Flux's default exclusions that can be YAML files.
static DEFAULT_PATTERNS: LazyLock<Patterns> = LazyLock::new(|| {
    let patterns = ".github/ .circleci/ .travis.yml .gitlab-ci.yml appveyor.yml .drone.yml cloudbuild.yaml \
        codeship-services.yml codeship-steps.yml .goreleaser.yml .sops.yaml .flux.yaml";
    Patterns::parse(&patterns.replace(' ', "\n"))
});

/// The patterns of one file. Unlike in Git, a file can be included again although its directory is excluded.
struct Patterns {
    lines: Vec<String>,
    matcher: Gitignore,
}

impl Patterns {
    /// An invalid pattern matches nothing, as in Flux.
    fn parse(text: &str) -> Self {
        let escape_braces = |line: &str| line.trim_end().replace('{', "\\{").replace('}', "\\}");
        let lines: Vec<_> = text.lines().map(escape_braces).collect();
        let mut builder = GitignoreBuilder::new(".");
        for line in &lines {
            _ = builder.add_line(None, line);
        }
        Self { matcher: builder.build().unwrap_or_else(|_| Gitignore::empty()), lines }
    }

    /// Whether the last pattern that matches `path` or one of its parents excludes it. `None` if none matches.
    fn evaluate(&self, path: &str, is_directory: bool) -> Option<bool> {
        let parents = path.match_indices('/').map(|(index, _)| (&path[..index], true));
        (parents.chain([(path, is_directory)]))
            .filter_map(|(path, is_directory)| self.matcher.matched(path, is_directory).inner().copied())
            .max_by_key(|glob| self.lines.iter().rposition(|line| line == glob.original()))
            .map(|glob| !glob.is_whitelist())
    }
}

/// What an evaluated path stands for.
#[derive(Clone, Copy, PartialEq)]
enum Subject {
    File,
    Directory,
    /// A directory and all below it.
    DirectoryContent,
}

/// A source's filter, its `.sourceignore` files and the default exclusions, in decreasing precedence.
pub struct Exclusions<'a> {
    file_system: &'a FileSystem<'a>,
    filter_patterns: Patterns,
    sparse_directories: Vec<String>,
    /// By directory. Each file is read when a path below it is first evaluated.
    ignore_files: HashMap<String, Option<Patterns>>,
}

impl<'a> Exclusions<'a> {
    pub fn new(file_system: &'a FileSystem<'a>, filter: &SourceFilter) -> Self {
        Self {
            file_system,
            filter_patterns: Patterns::parse(filter.ignore.as_deref().unwrap_or_default()),
            sparse_directories: filter.sparse_checkout.iter().map(|path| remove_dot_segments(path)).collect(),
            ignore_files: HashMap::new(),
        }
    }

    /// Whether the canonical `path` is excluded. A directory is only if no pattern can include a file in it again.
    pub fn is_excluded(&mut self, path: &str, is_directory: bool) -> Result<bool, BuildError> {
        self.evaluate_path(path, if is_directory { Subject::DirectoryContent } else { Subject::File })
    }

    /// Whether the canonical `directory` itself is excluded, although some of its files may not be.
    pub fn is_directory_excluded(&mut self, directory: &str) -> Result<bool, BuildError> {
        self.evaluate_path(directory, Subject::Directory)
    }

    fn evaluate_path(&mut self, path: &str, subject: Subject) -> Result<bool, BuildError> {
        let root = find_mount_directory(path).unwrap_or_default();
        let Some(path_in_source) = strip_directory(path, root).filter(|rest| !rest.is_empty()) else {
            return Ok(false);
        };
        let is_checked_out = |directory: &String| {
            strip_directory(path_in_source, directory).or(strip_directory(directory, path_in_source)).is_some()
        };
        if !self.sparse_directories.is_empty() && !self.sparse_directories.iter().any(is_checked_out) {
            return Ok(true);
        }
        let parent_ends = path.rmatch_indices('/').map(|(index, _)| index).chain([0]);
        let directories: Vec<_> = parent_ends.filter(|end| *end >= root.len()).map(|end| &path[..end]).collect();
        for directory in &directories {
            if !self.ignore_files.contains_key(*directory) {
                self.ignore_files.insert((*directory).to_owned(), self.read_ignore_file(directory)?);
            }
        }
        let files = (directories.iter())
            .filter_map(|directory| Some((self.ignore_files[*directory].as_ref()?, strip_directory(path, directory)?)));
        let all_patterns = [(&self.filter_patterns, path_in_source)]
            .into_iter()
            .chain(files)
            .chain([(&*DEFAULT_PATTERNS, path_in_source)]);
        for (patterns, path) in all_patterns {
            if subject == Subject::DirectoryContent && patterns.matcher.num_whitelists() > 0 {
                break;
            }
            if let Some(is_excluded) = patterns.evaluate(path, subject != Subject::File) {
                return Ok(is_excluded);
            }
        }
        Ok(false)
    }

    fn read_ignore_file(&self, directory: &str) -> Result<Option<Patterns>, BuildError> {
        let entry = self.file_system.resolve_path(&join_path(directory, IGNORE_FILE)).ok();
        let Some((path, node)) = entry.filter(|(_, node)| node.kind == EntryKind::File) else { return Ok(None) };
        let bytes = node.handle.read_file(&self.file_system.format_path(&path))?;
        Ok(Some(Patterns::parse(&String::from_utf8_lossy(&bytes))))
    }
}
