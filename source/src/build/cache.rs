//! The build cache: one directory for each key, which is renamed into place once it is complete.

use std::{
    collections::HashMap,
    fs::{self, DirBuilder},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::{Duration, Instant, SystemTime},
};

use muster_manifests::{BuildError, ContentId, OutputFile, ReadError, SourceFile};
use muster_object::Digest;

use super::RenderedFiles;
use crate::{
    archive::Archive,
    artifact,
    artifact::{Artifact, ArtifactFiles, ArtifactKind, ArtifactLoader, INDEX_FILE, OutputIndex},
};

/// Part of every entry's path, so that releases with different layouts share no entry.
const LAYOUT_VERSION: &str = "v1";
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
/// An output is removed after this long without use. Charts are never removed, since their repository may be gone.
const OUTPUT_RETENTION: Duration = DAY.saturating_mul(14);
/// A failure is cached for this multiple of the build's duration, so that one slow App cannot delay every commit.
const BACKOFF_FACTOR: u32 = 10;

/// The last error for a key, and the time until which it is returned without a retry.
type CachedFailure = Option<(Instant, BuildError)>;

/// The cache entry of an output that is being rendered.
#[derive(Clone, Copy)]
pub(super) struct OutputEntry<'a> {
    pub key: Digest,
    /// Files that are added here are cached and archived with the output.
    pub directory: &'a Path,
}

pub(super) struct Cache {
    root: PathBuf,
    /// A key's mutex is locked while its entry is being created.
    attempts: Mutex<HashMap<Digest, Arc<Mutex<CachedFailure>>>>,
    last_cleanup: Mutex<Option<Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn get_age(path: &Path) -> Duration {
    path.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
        .and_then(|time| time.elapsed().ok())
        .unwrap_or_default()
}

impl Cache {
    /// Opens the cache under `root`, which is created on first use.
    pub fn new(root: PathBuf) -> Self {
        let root = std::path::absolute(&root).unwrap_or(root).join(LAYOUT_VERSION);
        Self { root, attempts: Mutex::default(), last_cleanup: Mutex::default() }
    }

    pub fn get_root(&self) -> &Path {
        &self.root
    }

    /// The entry for `key`, which may not exist yet.
    pub fn locate_artifact(&self, kind: ArtifactKind, key: Digest) -> Artifact {
        Artifact { key, kind, directory: self.locate_artifacts(kind).join(key.to_string()) }
    }

    fn locate_artifacts(&self, kind: ArtifactKind) -> PathBuf {
        self.root.join(match kind {
            ArtifactKind::Chart => "charts",
            ArtifactKind::Output => "outputs",
            ArtifactKind::Query => "queries",
        })
    }

    /// Returns the artifact's directory. If it does not exist, it is restored through `load_artifact`, or else created by `fill`.
    pub fn get_or_create_entry(
        &self,
        artifact: &Artifact,
        load_artifact: ArtifactLoader,
        fill: impl FnOnce(&Path) -> Result<(), BuildError>,
    ) -> Result<PathBuf, BuildError> {
        let Artifact { key, kind, directory } = artifact.clone();
        if directory.exists() {
            return Ok(directory);
        }
        let attempt = {
            let mut attempts = lock(&self.attempts);
            let is_unexpired =
                |failure: &CachedFailure| failure.as_ref().is_some_and(|(expiry, _)| *expiry > Instant::now());
            attempts.retain(|_, attempt| Arc::strong_count(attempt) > 1 || is_unexpired(&lock(attempt)));
            attempts.entry(key).or_default().clone()
        };
        let mut failure = lock(&attempt);
        let start = Instant::now();
        match &*failure {
            _ if directory.exists() => return Ok(directory),
            Some((expiry, error)) if *expiry > start => return Err(error.clone()),
            _ => {}
        }
        let parent = self.locate_artifacts(kind);
        let to_error = |error| BuildError::from_io(format!("write to the cache in {}", parent.display()), error);
        DirBuilder::new().recursive(true).mode(0o700).create(&parent).map_err(to_error)?;
        let staging = tempfile::tempdir_in(&parent).map_err(to_error)?;
        load_archived_files(load_artifact, key)
            .map_or_else(|| fill(staging.path()), |files| write_files(&files, staging.path()))
            .inspect_err(|error| *failure = Some((start + start.elapsed() * BACKOFF_FACTOR, error.clone())))?;
        match fs::rename(staging.path(), &directory) {
            // The rename fails if another process has created the entry first.
            Err(error) if !directory.exists() => Err(to_error(error)),
            _ => Ok(directory),
        }
    }

    /// Returns the output files for `key`. Calls `render` only if neither the cache nor `archive` has them.
    pub fn get_or_render_output<'a>(
        &self,
        key: Digest,
        archive: Option<&'a dyn Archive>,
        render: impl FnOnce(OutputEntry) -> Result<RenderedFiles, BuildError>,
    ) -> Result<Vec<OutputFile<'a>>, BuildError> {
        self.get_or_render_artifact(&self.locate_artifact(ArtifactKind::Output, key), archive, render)
    }

    /// Like [`Self::get_or_render_output`], for any artifact that is stored as an output.
    pub fn get_or_render_artifact<'a>(
        &self,
        artifact: &Artifact,
        archive: Option<&'a dyn Archive>,
        render: impl FnOnce(OutputEntry) -> Result<RenderedFiles, BuildError>,
    ) -> Result<Vec<OutputFile<'a>>, BuildError> {
        let key = artifact.key;
        let directory = &artifact.directory;
        let read_index = || serde_json::from_slice::<OutputIndex>(&fs::read(directory.join(INDEX_FILE)).ok()?).ok();
        let output_index = match read_index() {
            Some(output_index) => output_index,
            None => {
                // A crash can leave an entry's files empty.
                if directory.exists() && read_index().is_none() {
                    _ = fs::remove_dir_all(directory);
                }
                self.remove_expired_outputs();
                self.get_or_create_entry(artifact, &|key| archive?.load_artifact(key), |staging| {
                    write_output(&render(OutputEntry { key, directory: staging })?, staging)
                        .map_err(|error| BuildError::from_io("write to the cache", error))
                })?;
                read_index().ok_or_else(|| BuildError::Environment("the build cache is damaged".into()))?
            }
        };
        if get_age(directory) > DAY {
            _ = fs::File::open(directory).and_then(|file| file.set_modified(SystemTime::now()));
        }
        let to_output_file = |(index, (path, id)): (usize, (Arc<str>, _))| {
            let directory = directory.clone();
            let file = SourceFile { path: path.clone(), id: ContentId(id) };
            let load = move || {
                let bytes = fs::read(directory.join(index.to_string()))
                    .ok()
                    .filter(|bytes| ContentId::from_bytes(bytes).0 == id);
                let bytes = bytes.or_else(|| {
                    _ = fs::remove_dir_all(&directory);
                    load_archived_files(&|key| archive?.load_artifact(key), key)?.remove(&index.to_string())
                });
                bytes.ok_or_else(|| ReadError::from_io(&path, "the cached output was damaged, and will be built again"))
            };
            OutputFile { file, load: Box::new(load) }
        };
        Ok(output_index.into_iter().enumerate().map(to_output_file).collect())
    }

    /// Removes expired outputs, at most once a day.
    fn remove_expired_outputs(&self) {
        let mut last_cleanup = lock(&self.last_cleanup);
        if last_cleanup.is_none_or(|last| last.elapsed() > DAY) {
            *last_cleanup = Some(Instant::now());
            let directories = [ArtifactKind::Output, ArtifactKind::Query].map(|kind| self.locate_artifacts(kind));
            for entry in directories.iter().flat_map(fs::read_dir).flatten().flatten() {
                if get_age(&entry.path()) > OUTPUT_RETENTION {
                    _ = fs::remove_dir_all(entry.path());
                }
            }
        }
    }
}

fn load_archived_files(load_artifact: ArtifactLoader, key: Digest) -> Option<ArtifactFiles> {
    artifact::unpack_files(&load_artifact(key)?)
}

fn write_output(files: &RenderedFiles, directory: &Path) -> std::io::Result<()> {
    let output_index: Vec<_> =
        files.iter().map(|(path, text)| (path, ContentId::from_bytes(text.as_bytes()).0)).collect();
    files
        .iter()
        .enumerate()
        .try_for_each(|(file_index, (_, text))| fs::write(directory.join(file_index.to_string()), text))?;
    fs::write(directory.join(INDEX_FILE), serde_json::to_vec(&output_index)?)
}

fn write_files(files: &ArtifactFiles, directory: &Path) -> Result<(), BuildError> {
    files.iter().try_for_each(|(path, content)| {
        super::inputs::create_staged_path(directory, path, |file| fs::write(file, content))
    })
}
