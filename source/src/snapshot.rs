//! The list of manifests in a directory or a commit, taken when it is opened.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use git2::Oid;
use muster_fetch::Repository;
use muster_manifests::{
    BuildError, BuildRequest, BuildResult, ContentId, FileQuery, FileQueryResult, ReadError, SUBMODULE_MARKER,
    SourceFile, SourceTree, ValuesFile,
};
use rayon::prelude::*;

use crate::{
    archive::Archive,
    build::{self, BuildContext, Builder, queries, values_files},
    entry::{EntryKind, Handle, Node, get_file_name},
    file_system::{FileSystem, FleetTree, ResolvedEntry},
    resolver::SourceResolver,
    revision::resolve_revisions,
    walk,
};

/// Why a directory or a commit cannot be opened.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The directory's path cannot be resolved.
    #[error("cannot read {}: {source}", path.display())]
    Io { path: PathBuf, source: std::io::Error },
    /// The path exists but is not a directory.
    #[error("{} is not a directory", .0.display())]
    NotADirectory(PathBuf),
    /// The commit lacks the requested subdirectory.
    #[error("the commit has no directory {0:?}")]
    NoSuchDirectory(String),
    /// The repository or the commit cannot be read.
    #[error("{}", .0.message())]
    Git(#[from] git2::Error),
}

/// A directory on disk, and the Git checkout that encloses it.
#[derive(Clone)]
pub struct CheckoutPath {
    /// The checkout's root, or the directory itself if it is in no checkout.
    pub root: PathBuf,
    /// The directory's path from `root`.
    pub subpath: String,
}

impl CheckoutPath {
    /// Finds the checkout of the directory `path`.
    pub fn locate(path: &Path) -> Result<Self, Error> {
        let directory = path.canonicalize().map_err(|source| Error::Io { path: path.to_owned(), source })?;
        if !directory.is_dir() {
            return Err(Error::NotADirectory(path.to_owned()));
        }
        let root = directory.ancestors().find(|ancestor| ancestor.join(".git").exists()).unwrap_or(&directory);
        let subpath = directory.strip_prefix(root).unwrap_or(Path::new("")).to_string_lossy().into_owned();
        Ok(Self { root: root.to_owned(), subpath })
    }
}

/// The manifests of one directory of a checkout or of a commit.
pub struct Snapshot {
    fleet: FleetTree,
    builder: Option<Arc<Builder>>,
    /// Sorted by path.
    files: Vec<(SourceFile, Handle)>,
    unreadable: Vec<ReadError>,
}

impl Snapshot {
    /// Lists and hashes the manifests under `path`. Symbolic links may point anywhere in the enclosing Git checkout.
    pub fn open_directory(path: impl AsRef<Path>) -> Result<Self, Error> {
        const FILES_PER_THREAD: usize = 8;
        let CheckoutPath { root, subpath } = CheckoutPath::locate(path.as_ref())?;
        let head = git2::Repository::open(&root).and_then(|repository| repository.refname_to_id("HEAD"));
        let fleet = FleetTree::new(Handle::from_directory(&root), head.ok(), None);
        let start = Node { kind: EntryKind::Directory, handle: fleet.root.with_disk_path(root.join(&subpath)) };
        Ok(Self::new(fleet, (subpath, start), FILES_PER_THREAD))
    }

    /// Opens the directory `subpath` of `commit`. A missing directory is an error, never an empty tree. `archive` records
    /// every read, and restores charts and build outputs.
    pub fn open_commit(
        repository: &Repository,
        commit: Oid,
        subpath: &str,
        archive: Option<Arc<dyn Archive>>,
    ) -> Result<Self, Error> {
        let root = Handle::from_commit(repository.clone(), commit, archive.clone())?;
        let fleet = FleetTree::new(root, Some(commit), archive);
        let start = FileSystem::new(&fleet, &BuildRequest::default()).resolve_path(subpath).ok();
        let start = start.filter(|(_, node)| node.kind == EntryKind::Directory);
        Ok(Self::new(fleet, start.ok_or_else(|| Error::NoSuchDirectory(subpath.to_owned()))?, usize::MAX))
    }

    /// `files_per_thread` is the number of content ids for which using another thread pays off.
    fn new(mut fleet: FleetTree, start: ResolvedEntry, files_per_thread: usize) -> Self {
        fleet.base.clone_from(&start.0);
        let add_content_id = |entry: Result<(Arc<str>, Handle), ReadError>| {
            let (path, handle) = entry?;
            let id = match get_file_name(&path) {
                SUBMODULE_MARKER => {
                    ContentId::from_bytes(handle.get_submodule_commit().as_ref().map_or(&[], Oid::as_bytes))
                }
                _ => handle.get_content_id(&path)?,
            };
            Ok((SourceFile { id, path }, handle))
        };
        let entries = walk::list_manifests(&FileSystem::new(&fleet, &BuildRequest::default()), start);
        let entries: Vec<_> = entries.into_par_iter().with_min_len(files_per_thread).map(add_content_id).collect();
        let mut files = Vec::with_capacity(entries.len());
        let mut unreadable = Vec::new();
        for entry in entries {
            match entry {
                Ok(file) => files.push(file),
                Err(error) => unreadable.push(error),
            }
        }
        files.sort_by(|a, b| a.0.path.cmp(&b.0.path));
        Self { fleet, builder: None, files, unreadable }
    }

    /// Adds those of `files`, which `other` lists, whose paths this lacks. Builds do not see them.
    pub fn add_missing_files(&mut self, other: &Self, files: &[SourceFile]) {
        for entry in other.files.iter().filter(|(listed, _)| files.iter().any(|file| file.path == listed.path)) {
            if let Err(index) = self.files.binary_search_by(|(listed, _)| listed.path.cmp(&entry.0.path)) {
                self.files.insert(index, entry.clone());
            }
        }
    }

    /// Builds Apps with `builder` instead of the default, which uses the user's cache directory and environment.
    pub fn with_builder(self, builder: Arc<Builder>) -> Self {
        Self { builder: Some(builder), ..self }
    }

    /// Gets the sources of builds from `resolver`. Without one, a build that needs a source fails.
    pub fn with_resolver(mut self, resolver: Arc<dyn SourceResolver>) -> Self {
        self.fleet.resolver = Some(resolver);
        self
    }
}

impl SourceTree for Snapshot {
    fn run_builds(&self, builds: &[&BuildRequest]) -> Vec<BuildResult<'_>> {
        let resolved = Vec::from_iter(builds.iter().map(|build| resolve_revisions(&self.fleet, build)));
        build::run_builds(self.builder.as_deref(), &self.fleet, &Vec::from_iter(resolved.iter().map(AsRef::as_ref)))
    }

    fn list_build_inputs(&self, path: &str) -> Vec<String> {
        build::list_inputs(&self.fleet, path)
    }

    fn read_matching_files(&self, build: &BuildRequest, query: &FileQuery) -> FileQueryResult {
        queries::read_matching_files(&self.fleet, build, query)
    }

    fn locate_directory(&self, build: &BuildRequest) -> Option<String> {
        queries::locate_directory(&self.fleet, build)
    }

    fn is_values_file_missing(&self, build: &BuildRequest, file: &str) -> bool {
        BuildContext::open(&self.fleet, build).is_ok_and(|context| values_files::is_values_file_missing(&context, file))
    }

    fn read_values_file(&self, build: &BuildRequest, file: &str) -> Result<ValuesFile, BuildError> {
        values_files::read_values_file(&BuildContext::open(&self.fleet, build)?, file)
    }

    fn read_option_values_files(&self, build: &BuildRequest) -> Result<Vec<ValuesFile>, BuildError> {
        values_files::read_option_values_files(&BuildContext::open(&self.fleet, build)?, build)
    }

    fn read_chart_defaults(&self, build: &BuildRequest) -> Option<Vec<ValuesFile>> {
        values_files::read_chart_defaults(self.builder.as_deref(), &BuildContext::open(&self.fleet, build).ok()?, build)
    }

    fn list_files(&self) -> Vec<Result<SourceFile, ReadError>> {
        self.files.iter().map(|(file, _)| Ok(file.clone())).chain(self.unreadable.iter().cloned().map(Err)).collect()
    }

    fn load_file(&self, file: &SourceFile) -> Result<Vec<u8>, ReadError> {
        let index = self.files.binary_search_by(|(listed, _)| listed.path.cmp(&file.path));
        let (_, handle) = &self.files[index.map_err(|_| ReadError::new(&file.path, "no such file"))?];
        handle.read_file(&file.path)
    }
}
