//! A commit's parsed files, as a loaded model retains them. The planner fills and reads them.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    ContentId, Fleet, ReadError, SourceFile, SourceRef,
    app::Layout,
    diagnostics::PendingDiagnostics,
    model::{Guardrail, KindRegistry},
    parse::ParsedFile,
};

/// A parsed file in the planner's cache.
#[derive(Clone)]
pub(crate) struct CachedFile {
    /// `None` if the file could not be loaded, so that the next read retries it.
    pub id: Option<ContentId>,
    pub parsed: Arc<ParsedFile>,
    /// The fleet against which its cluster names were last checked, and the resulting warnings.
    pub cluster_name_warnings: Option<(Arc<Fleet>, Arc<PendingDiagnostics>)>,
}

/// What is known about a commit's files besides their contents.
#[derive(Default)]
pub(crate) struct Listing {
    pub layout: Layout,
    /// The files from which `layout` is derived.
    pub markers: Vec<SourceFile>,
    pub unreadable: Vec<ReadError>,
    /// If the root is a kustomization, the paths that its build read. The files are then that build's output.
    pub root_build_inputs: Option<Vec<String>>,
    /// The sources that the same build read.
    pub root_build_sources: Vec<SourceRef>,
}

/// The parsed files of one commit.
#[derive(Default)]
pub(crate) struct SourceSet {
    /// `None` before the first commit is read.
    pub commit: Option<Arc<str>>,
    pub files: BTreeMap<Arc<str>, CachedFile>,
    /// The kind registry with which `files` were parsed.
    pub kind_registry: Arc<KindRegistry>,
    pub listing: Arc<Listing>,
}

/// A tenant whose files have an error, and which stays at its last good files.
#[derive(Clone)]
pub(crate) struct HeldTenant {
    pub guardrail: Arc<Guardrail>,
    /// One error per line.
    pub error: String,
    /// The tenant runs those of these files that match the `paths` of `guardrail`.
    pub last_good: Arc<SourceSet>,
}
