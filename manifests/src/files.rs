//! The planner's only input: a source tree whose files have content ids, so that changes are cheap to detect.

pub mod api_query;
pub mod build;
pub mod input_tree;
pub mod interpretation;
pub mod patches;
pub mod path_globs;
pub mod query;
pub mod repo_restrictions;
pub mod repo_url;
pub mod revision;
pub mod source;
pub mod tool_options;
pub mod values;
pub mod version_range;

use std::sync::Arc;

use crate::limits;
use build::{BuildError, BuildRequest, BuildResult};
use query::{FileQuery, FileQueryResult};
use values::ValuesFile;

/// Identifies a file's content: equal ids imply equal bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ContentId(pub [u8; 20]);

impl ContentId {
    /// Hashes `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Self {
        let mut id = [0; 20];
        id.copy_from_slice(&muster_object::Digest::hash_bytes(bytes).0[..20]);
        Self(id)
    }
}

/// A manifest file of a source tree.
#[derive(Clone, Debug)]
pub struct SourceFile {
    /// Relative to the root, with `/` between directories.
    pub path: Arc<str>,
    /// The id of its content.
    pub id: ContentId,
}

/// A path that may contain manifests but cannot be read. It is always an error, never an empty list of objects.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{path}: {reason}")]
pub struct ReadError {
    /// Relative to the root of the source tree.
    pub path: String,
    /// The error message, without the path.
    pub reason: String,
    /// Whether a retry with the same files can succeed.
    pub is_transient: bool,
}

impl ReadError {
    /// An error that only a change to the files can fix.
    pub fn new(path: &str, reason: impl ToString) -> Self {
        Self { path: path.to_owned(), reason: reason.to_string(), is_transient: false }
    }

    /// A transient error of the underlying storage.
    pub fn from_io(path: &str, reason: impl ToString) -> Self {
        Self { is_transient: true, ..Self::new(path, reason) }
    }

    /// Fails if a file of `bytes` bytes exceeds the size limit. Call it before loading the file.
    pub fn check_size(path: &str, bytes: u64) -> Result<(), Self> {
        if bytes <= limits::MAX_FILE_BYTES as u64 {
            return Ok(());
        }
        let limit = limits::MAX_FILE_BYTES / limits::MIB;
        Err(Self::new(
            path,
            format!("the file is larger than the limit of {limit} MiB; split it, or name it in .musterignore"),
        ))
    }
}

/// A directory or a commit, from which the planner lists, loads and builds manifests.
pub trait SourceTree: Sync {
    /// Every manifest file, in any order.
    fn list_files(&self) -> Vec<Result<SourceFile, ReadError>>;
    /// The content of a file that [`Self::list_files`] returned.
    fn load_file(&self, file: &SourceFile) -> Result<Vec<u8>, ReadError>;

    /// Runs `builds`, and returns one result for each, in order.
    fn run_builds(&self, builds: &[&BuildRequest]) -> Vec<BuildResult<'_>> {
        let error = BuildError::from_invalid_input("only a directory or a commit can be built");
        builds.iter().map(|_| BuildResult::from_error(error.clone())).collect()
    }

    /// The directories and files that building the kustomization or chart at `path` would read.
    fn list_build_inputs(&self, _path: &str) -> Vec<String> {
        Vec::new()
    }

    /// Runs `query` on the source of `build`, with the access that `build` has.
    fn read_matching_files(&self, _build: &BuildRequest, _query: &FileQuery) -> FileQueryResult {
        let error = BuildError::from_invalid_input("only a directory or a commit can be searched");
        FileQueryResult { sources: Default::default(), files: Err(error) }
    }

    /// Identifies the directory of `build`: the result is equal for two builds of one directory, however they name its
    /// repository. `None` if there is no such directory.
    fn locate_directory(&self, _build: &BuildRequest) -> Option<String> {
        None
    }

    /// Whether the values file `file` of `build` certainly does not exist. A broken link does exist.
    fn is_values_file_missing(&self, _build: &BuildRequest, _file: &str) -> bool {
        false
    }

    /// Reads the values file `file` of `build`.
    fn read_values_file(&self, _build: &BuildRequest, _file: &str) -> Result<ValuesFile, BuildError> {
        Err(BuildError::from_invalid_input("only a directory or a commit has values files"))
    }

    /// Reads the values files in the [`ChartOptions`](tool_options::ChartOptions) of `build`, in increasing precedence.
    /// Those within a downloaded chart are left out.
    fn read_option_values_files(&self, _build: &BuildRequest) -> Result<Vec<ValuesFile>, BuildError> {
        Ok(Vec::new())
    }

    /// Reads the defaults of the chart of `build` and of its subcharts, in increasing precedence. It downloads nothing.
    /// `None` if `build` is not of a chart.
    fn read_chart_defaults(&self, _build: &BuildRequest) -> Option<Vec<ValuesFile>> {
        None
    }
}

/// Files held in memory, as (path, content).
impl<P: AsRef<str> + Sync, B: AsRef<[u8]> + Sync> SourceTree for Vec<(P, B)> {
    fn list_files(&self) -> Vec<Result<SourceFile, ReadError>> {
        self.iter()
            .map(|(path, bytes)| {
                Ok(SourceFile { path: path.as_ref().into(), id: ContentId::from_bytes(bytes.as_ref()) })
            })
            .collect()
    }

    fn load_file(&self, file: &SourceFile) -> Result<Vec<u8>, ReadError> {
        let found = self.iter().find(|(path, _)| path.as_ref() == &*file.path);
        found.map(|(_, bytes)| bytes.as_ref().to_vec()).ok_or_else(|| ReadError::new(&file.path, "no such file"))
    }
}

/// A source tree lists a submodule as one file of this name in the submodule's directory. Only builds read its content.
pub const SUBMODULE_MARKER: &str = ".git";

/// The prefix of the pointer file that Git LFS commits instead of a file's content.
pub const LFS_POINTER_PREFIX: &str = "version https://git-lfs.github.com/spec/";
