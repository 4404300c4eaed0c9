//! The input files of a Kustomize build, through which a line of its output is traced to the user's file.

use std::collections::BTreeMap;

use super::{ContentId, ReadError, SourceFile};

/// The inputs of one build, listed on demand.
pub struct TraceableInputs<'a> {
    /// Changes whenever an input changes, even if the output does not.
    pub id: ContentId,
    /// The planner calls this only for an `id` that it has not parsed yet.
    pub list: Box<dyn Fn() -> InputTree + Send + Sync + 'a>,
}

/// Paths are those of the directory in which Kustomize runs.
pub struct InputTree {
    /// The directory that is built.
    pub directory: String,
    /// By path.
    pub files: BTreeMap<String, InputTreeFile>,
    /// For each kustomization's directory, its bases and components: each as it is written, and its directory.
    pub children: BTreeMap<String, Vec<(String, String)>>,
}

/// One file of an [`InputTree`].
pub struct InputTreeFile {
    /// Its path for users, and its content id.
    pub file: SourceFile,
    /// Whether it is a patch or a generator's input, and so declares no object.
    pub is_data: bool,
    /// Loads its content.
    pub load: Box<dyn Fn() -> Result<Vec<u8>, ReadError> + Send + Sync>,
}
