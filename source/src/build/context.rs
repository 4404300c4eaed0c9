//! Resolves the paths that one build references.

use muster_manifests::{BuildConventions, BuildError, BuildRequest, InterpretedTool, KUSTOMIZATION_FILES, yaml};
use serde_json::Value;

use crate::{
    entry::{EntryError, EntryKind, Handle, Node, join_path},
    file_system::{FileSystem, FleetTree, ResolvedEntry},
};

/// A path that a build references and cannot use.
#[derive(Debug, thiserror::Error)]
#[error("`{path}` {kind}")]
pub(super) struct PathError {
    pub path: String,
    pub kind: PathErrorKind,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum PathErrorKind {
    #[error("is outside the repository")]
    OutsideRepository,
    #[error("is not a regular file")]
    NotRegularFile,
    #[error("does not exist")]
    NotFound,
}

impl From<PathError> for BuildError {
    fn from(error: PathError) -> Self {
        Self::from_invalid_input(error)
    }
}

/// The files of one build, and the directories from which its App's paths start.
#[derive(Clone)]
pub(crate) struct BuildContext<'a> {
    pub(super) file_system: FileSystem<'a>,
    /// The root of the App's source or assembled tree, or else the base directory.
    pub(super) origin: String,
    /// The App's `path`.
    pub(super) path: String,
    /// The request's, or Flux's for an App that interprets Flux's objects.
    pub(super) conventions: BuildConventions,
    /// Whether the App's files are looked for in the base directory too.
    searches_base: bool,
}

impl<'a> BuildContext<'a> {
    /// Mounts the source of `build`, if it has one.
    pub fn open(fleet: &'a FleetTree, build: &BuildRequest) -> Result<Self, BuildError> {
        let context = Self::new(fleet, build);
        context.file_system.get_source_error().map_or(Ok(context), Err)
    }

    /// Like [`Self::open`], but an error stays in the file system, where no path resolves.
    pub(super) fn new(fleet: &'a FleetTree, build: &BuildRequest) -> Self {
        let file_system = FileSystem::new(fleet, build);
        let options = &build.tool_options;
        let origin = match &build.source {
            _ if !options.copies.is_empty() => file_system.mount_assembly(&options.copies).ok(),
            None if !build.is_rooted => Some(fleet.base.clone()),
            None if build.helm.chart.is_some() => None,
            source => file_system.mount_repository(source.as_ref()).ok(),
        };
        let (conventions, path) = match options.conventions {
            BuildConventions::Native if build.interpreted_tools.contains(InterpretedTool::Flux) => {
                (BuildConventions::Flux, &*build.path)
            }
            BuildConventions::Native => (BuildConventions::Native, &*build.path),
            conventions => (conventions, build.path.trim_start_matches('/')),
        };
        let origin = origin.unwrap_or_else(|| "..".into());
        Self { file_system, origin, path: path.into(), conventions, searches_base: !build.is_rooted }
    }

    /// Resolves `path` against `directory`, which is relative to the repository root.
    pub(super) fn resolve_path(&self, directory: &str, path: &str) -> Result<ResolvedEntry, PathError> {
        let to_error = |kind| Err(PathError { path: path.to_owned(), kind });
        if path.starts_with('/') {
            return to_error(PathErrorKind::OutsideRepository);
        }
        match self.file_system.resolve_path(&join_path(directory, path)) {
            Ok((_, Node { kind: EntryKind::Special, .. })) => to_error(PathErrorKind::NotRegularFile),
            Ok(entry) => Ok(entry),
            Err(EntryError::OutsideRepository) => to_error(PathErrorKind::OutsideRepository),
            Err(_) => to_error(PathErrorKind::NotFound),
        }
    }

    /// Whether `directory` has a file `name`, or a link to one.
    pub(super) fn has_file(&self, directory: &str, name: &str) -> bool {
        self.resolve_path(directory, name).is_ok_and(|(_, node)| node.kind == EntryKind::File)
    }

    /// The name of the kustomization file of `directory`.
    pub(super) fn find_kustomization(&self, directory: &str) -> Option<&'static str> {
        KUSTOMIZATION_FILES.into_iter().find(|name| self.has_file(directory, name))
    }

    /// The directories in which a values or patch file of the App is looked for, in order.
    pub(super) fn list_search_directories(&self) -> Vec<String> {
        let mut directories = vec![join_path(&self.origin, &self.path), self.origin.clone()];
        directories.extend(self.searches_base.then(|| self.file_system.fleet.base.clone()));
        directories.dedup();
        directories
    }

    /// Resolves a values or patch file of the App.
    pub(super) fn find_app_file(&self, file: &str) -> Result<ResolvedEntry, PathError> {
        let directories = self.list_search_directories();
        let (last, others) = directories.split_last().expect("the origin is searched");
        let found = others.iter().find_map(|directory| self.resolve_path(directory, file).ok());
        found.map_or_else(|| self.resolve_path(last, file), Ok)
    }

    /// Formats `path`, which is relative to the repository root, for users.
    pub(super) fn format_path(&self, path: &str) -> String {
        self.file_system.format_path(path)
    }

    /// The formatted paths of the fleet repository's submodules that the build has read so far.
    pub(super) fn list_submodule_paths(&self) -> Vec<String> {
        self.file_system.list_fleet_submodules().iter().map(|path| self.format_path(path)).collect()
    }

    pub(super) fn read_file(&self, path: &str, file: &Handle) -> Result<Vec<u8>, BuildError> {
        Ok(file.read_file(&self.format_path(path))?)
    }

    pub(super) fn parse_yaml(&self, path: &str, file: &Handle) -> Result<Vec<Value>, BuildError> {
        yaml::from_slice(&self.read_file(path, file)?)
            .map_err(|error| BuildError::from_invalid_input(error).in_file(self.format_path(path)))
    }
}
