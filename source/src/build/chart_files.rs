//! A chart and its dependencies in memory, as Helm loads them after `helm dependency build`.
//!
//! Helm applies a directory's `.helmignore` to every subchart below it, but not to the content of a package. So the
//! rules are applied here, each to its own chart, and Helm gets one package.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Read},
    path::Path,
};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use ignore::gitignore::{Gitignore, GitignoreBuilder};
use muster_manifests::{BuildError, limits};

use super::inputs::MAX_TOTAL_BYTES;
use crate::entry::join_path;

/// Limits recursion, since a package can contain itself.
const MAX_PACKAGE_DEPTH: usize = 24;
/// What a file counts toward [`MAX_TOTAL_BYTES`] besides its path and content.
const TAR_HEADER_BYTES: usize = 512;

/// Which files of a chart's directory Helm would load.
#[derive(Clone, Copy)]
pub(super) enum ChartOrigin {
    /// A directory of the repository, to which its own `.helmignore` applies.
    Directory,
    /// An unpacked package, of which every file is loaded.
    Package,
}

/// A chart's files. A packaged subchart `charts/NAME.tgz` is unpacked to `charts/NAME.tgz.d`.
#[derive(Clone, Default)]
pub(super) struct ChartFiles {
    /// Contents by path from the chart's directory.
    pub files: BTreeMap<String, Vec<u8>>,
    total_bytes: usize,
}

/// Splits `path` into the directory of the innermost chart that has it, and the rest. A file that is directly in
/// `charts/` belongs to the parent.
pub(super) fn split_chart_path(path: &str) -> (&str, &str) {
    let mut rest = path;
    while let Some((_, inner)) = rest.strip_prefix("charts/").and_then(|subchart| subchart.split_once('/')) {
        rest = inner;
    }
    path.split_at(path.len() - rest.len())
}

fn to_read_error(error: io::Error) -> BuildError {
    BuildError::from_io("read a chart's files", error)
}

/// Reads the `.helmignore` of `directory`. Its patterns are those of Git, without braces.
fn read_ignore_rules(directory: &Path) -> Result<Gitignore, BuildError> {
    let bytes = fs::read(directory.join(".helmignore")).unwrap_or_default();
    let text = String::from_utf8_lossy(&bytes);
    let mut builder = GitignoreBuilder::new(".");
    for (index, line) in text.trim_start_matches('\u{feff}').lines().chain(["templates/.?*"]).enumerate() {
        builder
            .add_line(None, &line.trim().replace('{', "\\{").replace('}', "\\}"))
            .map_err(|error| BuildError::InvalidInput(format!(".helmignore:{}: {error}", index + 1)))?;
    }
    builder.build().map_err(|error| BuildError::InvalidInput(format!(".helmignore: {error}")))
}

impl ChartFiles {
    /// Loads the chart in `root`. `origins` has the path from `root` of each directory that is not part of its parent:
    /// the chart itself, which is the empty path, and each dependency that `helm dependency build` would package.
    pub fn load(root: &Path, origins: &BTreeMap<String, ChartOrigin>) -> Result<Self, BuildError> {
        let mut chart = Self::default();
        for (chart_path, origin) in origins {
            let chart_directory = root.join(chart_path);
            let rules = match origin {
                ChartOrigin::Directory => read_ignore_rules(&chart_directory)?,
                ChartOrigin::Package => Gitignore::empty(),
            };
            let mut directories = vec![String::new()];
            while let Some(directory) = directories.pop() {
                for entry in fs::read_dir(chart_directory.join(&directory)).map_err(to_read_error)? {
                    let entry = entry.map_err(to_read_error)?;
                    let relative_path = join_path(&directory, &entry.file_name().to_string_lossy());
                    let path = join_path(chart_path, &relative_path);
                    let is_directory = entry.path().is_dir();
                    if origins.contains_key(&path) || rules.matched(&relative_path, is_directory).is_ignore() {
                        continue;
                    }
                    if is_directory {
                        directories.push(relative_path);
                    } else {
                        chart.add_file(path, fs::File::open(entry.path()).map_err(to_read_error)?, 0)?;
                    }
                }
            }
        }
        Ok(chart)
    }

    /// `depth` is the number of packages that contain the file.
    fn add_file(&mut self, path: String, reader: impl Read, depth: usize) -> Result<(), BuildError> {
        let to_error = |error| BuildError::from_invalid_input(error).in_file(path.clone());
        let mut content = Vec::new();
        reader.take((MAX_TOTAL_BYTES - self.total_bytes) as u64).read_to_end(&mut content).map_err(to_error)?;
        self.total_bytes += TAR_HEADER_BYTES + path.len() + content.len();
        if self.total_bytes > MAX_TOTAL_BYTES || depth > MAX_PACKAGE_DEPTH {
            return Err(BuildError::InvalidInput(format!(
                "the unpacked chart exceeds the limit of {} MiB, or of {MAX_PACKAGE_DEPTH} nested packages",
                MAX_TOTAL_BYTES / limits::MIB
            )));
        }
        let subchart_name = split_chart_path(&path).1.strip_prefix("charts/");
        if !subchart_name.is_some_and(|name| name.ends_with(".tgz") && !name.starts_with(['_', '.'])) {
            self.files.insert(path, content);
            return Ok(());
        }
        let mut package = tar::Archive::new(GzDecoder::new(&content[..]));
        for entry in package.entries().map_err(to_error)? {
            let mut entry = entry.map_err(to_error)?;
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            // The first segment is the chart's directory.
            if let Some((_, name)) = name.split_once('/').filter(|_| entry.header().entry_type().is_file()) {
                self.add_file(format!("{path}.d/{name}"), &mut entry as &mut dyn Read, depth + 1)?;
            }
        }
        Ok(())
    }

    /// Returns the chart as a package. `transform` can replace a file's content.
    pub fn pack(&self, transform: impl Fn(&str, &[u8]) -> Option<String>) -> Result<Vec<u8>, BuildError> {
        let mut package = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::none()));
        for (path, content) in &self.files {
            let replacement = transform(path, content);
            let content = replacement.as_ref().map_or(&content[..], String::as_bytes);
            let mut header = tar::Header::new_gnu();
            header.set_mode(0o644);
            header.set_size(content.len() as u64);
            package
                .append_data(&mut header, format!("chart/{path}"), content)
                .map_err(|error| BuildError::from_invalid_input(error).in_file(path.clone()))?;
        }
        package.into_inner().and_then(GzEncoder::finish).map_err(|error| BuildError::from_io("pack a chart", error))
    }
}
