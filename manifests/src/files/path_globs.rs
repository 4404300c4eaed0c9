//! Tells the fleet repository's paths from those of other sources.

use globset::GlobSet;

/// Whether `path` has the form `URL//PATH`. A path of the fleet repository has no empty segment.
pub(crate) fn is_source_path(path: &str) -> bool {
    path.contains("//")
}

/// Whether the file at `path` is in a source or in one of `submodule_paths`, so that only builds read it.
pub fn is_source_file(path: &str, submodule_paths: &[String]) -> bool {
    let is_below = |directory: &String| path.strip_prefix(directory).is_some_and(|rest| rest.starts_with('/'));
    is_source_path(path) || submodule_paths.iter().any(is_below)
}

/// Joins `reference` to `directory`, and resolves `.` and `..` lexically.
pub(crate) fn join_normalized(directory: &str, reference: &str) -> String {
    let mut segments = Vec::new();
    for segment in directory.split('/').chain(reference.split('/')) {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    segments.join("/")
}

/// Patterns for paths of the fleet repository. None matches a source's file, whatever its wildcards.
#[derive(Clone, Debug)]
pub(crate) struct PathGlobs(pub GlobSet);

impl PathGlobs {
    /// Whether a pattern matches `path`.
    pub fn is_match(&self, path: impl AsRef<str>) -> bool {
        !is_source_path(path.as_ref()) && self.0.is_match(path.as_ref())
    }

    /// Whether there is no pattern.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}
