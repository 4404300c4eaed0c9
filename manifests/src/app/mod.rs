//! Builds Apps: directories, kustomizations and charts, each deployed to a set of clusters.
//!
//! The planner requests one [`BuildRequest`] from the source tree for each distinct set of arguments, parses the output like
//! any other file, and merges the builds' objects so that one workload can be split across all of their clusters.

mod children;
mod custom_apis;
mod dependencies;
mod deployed;
mod expand;
mod managed_namespace;
mod merge;
mod namespace_scope;
mod outputs;
mod ownership;
mod partial;
mod patch_input;
mod placeholders;
mod preparation;
mod source_policies;
mod substitution;
mod suggestions;

use std::{collections::BTreeSet, sync::Arc};

use serde::Serialize;

pub use crate::files::build::{
    BuildRequest, BuildResult, BuildTool, Chart, HelmArguments, KUSTOMIZATION_FILES, OutputFile,
};
pub(crate) use crate::model::app::App;
use crate::{ClusterSet, IsolatedError, LazyOrigin, SourceRef, SourceVersion};
pub(crate) use children::{SpecsRecord, build_recorded_child};
pub(crate) use custom_apis::{CustomApis, CustomApisRecord};
pub use dependencies::{DependencyGraph, DependencyNode};
pub(crate) use merge::PeerGroups;
pub use outputs::AppOutput;
pub(crate) use outputs::{BuildOutput, BuildRevision, OutputCache, OutputFileKey, ResolvedApp, Supersession};
pub(crate) use ownership::{FileOwnership, Layout, remove_empty_segments};
pub use patch_input::{is_dialect_document, read_patch_input};
pub(crate) use placeholders::list_strings;
pub(crate) use preparation::collect_repo_restrictions;
pub(crate) use suggestions::{derive_app_names, to_dns_label};

/// The summary of one App in one commit.
#[derive(Clone, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct AppStatus {
    /// `name`, or `namespace/name`.
    pub name: Arc<str>,
    /// The kind of its document: `App`, or for a child App one of Flux's or Argo CD's.
    pub kind: String,
    /// The Apps whose outputs declare it, sorted. Empty unless it is a child App.
    pub parents: Vec<Arc<str>>,
    /// Where the App is declared.
    pub origin: LazyOrigin,
    #[serde(skip)]
    pub(crate) app: Arc<App>,
    /// Its path or chart, as written.
    pub source: String,
    /// The sources that its build in this revision asks for, even if that build fails.
    #[serde(skip)]
    pub sources: BTreeSet<SourceRef>,
    /// The number of clusters that get its output.
    pub clusters: usize,
    /// The number of distinct outputs.
    pub builds: usize,
    /// The number of distinct objects.
    pub objects: usize,
    /// The namespaces in which it has, or may have, objects.
    pub namespaces: BTreeSet<String>,
    /// The namespaces whose operators own it. Empty if none is known.
    #[serde(skip)]
    pub owners: BTreeSet<String>,
    /// A stable name for the outcome of its build.
    pub reason: AppReason,
    /// Why this commit's build is not used, one error per line.
    pub error: Option<String>,
    /// `error`, with its effect and its owners.
    #[serde(skip)]
    pub isolated_error: Option<IsolatedError>,
    /// Whether the App or its tenant has an error, so that it does not use this commit's build everywhere.
    #[serde(skip)]
    pub(crate) uses_fallback: bool,
    /// Whether its fallback equals this commit's build, because its only errors are in `dependsOn`.
    #[serde(skip)]
    pub(crate) is_output_current: bool,
    /// The clusters that do not get this commit's output, because of an error or a source that is being fetched.
    #[serde(skip)]
    pub unbuilt_clusters: ClusterSet,
    /// The output in use. With an error, it is the last good output, if there is one.
    #[serde(skip)]
    pub output: Option<Arc<AppOutput>>,
}

impl AppStatus {
    /// The version of each source from which the output in use was built.
    pub fn list_source_versions(&self) -> impl Iterator<Item = (&SourceRef, &SourceVersion)> {
        let sources = self.output.iter().flat_map(|output| &output.sources);
        sources.filter_map(|(source, version)| Some((source, version.as_deref()?)))
    }

    /// The version of `source` from which the output in use was built.
    pub fn find_source_version(&self, source: &SourceRef) -> Option<&SourceVersion> {
        self.output.as_ref()?.sources.get(source)?.as_deref()
    }

    /// Its error, unless it only waits for a source.
    pub fn get_failure(&self) -> Option<&IsolatedError> {
        self.isolated_error.as_ref().filter(|error| !error.is_pending)
    }
}

/// The outcome of an App's build. The variant's name is the serialized value, and is stable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum AppReason {
    /// The App has no errors.
    Built,
    /// The App has errors, and its last good build is used.
    UsingLastGoodBuild,
    /// The App has errors, and no earlier build to fall back to.
    BuildFailed,
    /// The first fetch of a source has not ended. The last good build is used, if there is one.
    AwaitingSource,
}

/// What an App runs instead of this commit's build.
#[derive(Clone)]
pub(crate) struct LastGoodBuild {
    /// `None` if only the App's tenant has an error.
    pub error: Option<String>,
    /// `None` if the App has never built successfully.
    pub output: Option<Arc<AppOutput>>,
    /// Only the `failed_clusters` of `output` use an earlier build. The others use this commit's.
    pub is_partial: bool,
    /// The sources that the failing build asked for.
    pub sources: BTreeSet<SourceRef>,
    /// Whether the only error is that a source is still being fetched.
    pub is_pending: bool,
    /// Whether `output` equals this commit's build, because the only errors are in `dependsOn`.
    pub is_output_current: bool,
}
