//! The interface through which the planner has a source tree build an App.

use std::sync::Arc;

use muster_object::sync_options::is_default;
use serde::{Deserialize, Serialize};

use super::{
    ReadError, SourceFile,
    api_query::ApiQuery,
    input_tree::TraceableInputs,
    interpretation::{CommonMetadata, InterpretedTools},
    patches::Patches,
    repo_restrictions::{RepoKind, RepoRestrictions},
    source::{SourceRef, UsedSources, VersionSelector},
    tool_options::ToolOptions,
    version_range::VersionRange,
};

/// The file names that make a directory a kustomization.
pub const KUSTOMIZATION_FILES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// The arguments of one build. Paths are relative to the root of the source tree.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct BuildRequest {
    /// Whether `path` starts at the repository's root even without a `source`.
    pub is_rooted: bool,
    /// The source whose files declare this build. It may name only the URLs that those files may.
    pub declaring_source: Option<SourceRef>,
    /// The tools whose objects in the output are read instead of being deployed.
    pub interpreted_tools: InterpretedTools,
    /// Whether variables are substituted in the output.
    pub has_variables: bool,
    /// Applied to the output after the variables.
    pub common_metadata: CommonMetadata,
    /// The Helm events, such as `pre-install`, for which the output's hooks do not run.
    pub disabled_hook_events: Vec<String>,
    /// The repository or artifact that has `path`. `None` for the source tree itself.
    pub source: Option<SourceRef>,
    /// Whether the output must stay in the App's namespace. The source's files then cannot use others' credentials.
    pub is_confined: bool,
    /// The directory to build. Its files determine the [`BuildTool`].
    pub path: String,
    /// Whether the App has a `helm` section, and so must be a chart.
    pub requires_helm: bool,
    /// Ignored unless the tool is Helm, except for the namespace.
    pub helm: HelmArguments,
    /// Values files that may not exist. The planner moves those that do to `helm` before it requests the build.
    pub optional_values_files: Vec<String>,
    /// The URLs that the App and its files may name.
    #[serde(skip)]
    pub repo_restrictions: RepoRestrictions,
    /// Applied to the tool's output.
    pub patches: Patches,
    pub tool_options: ToolOptions,
}

/// The arguments of `helm template`. Their serialized form is part of a stored artifact's key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct HelmArguments {
    /// `None` for a chart in the source tree.
    pub chart: Option<Chart>,
    /// The release name.
    pub release: String,
    /// The release namespace.
    pub namespace: String,
    /// The value of `--kube-version`.
    pub kube_version: Option<String>,
    /// Values of `--api-versions`, in addition to those that `kube_version` serves.
    pub api_versions: Vec<String>,
    /// The APIs of other Apps' and plain manifests' CRDs that the chart can query, sorted. With `None`, a chart that
    /// can query any is not rendered, and its build fails with [`BuildError::NeedsCustomApis`].
    #[serde(skip_serializing_if = "has_no_apis")]
    pub custom_apis: Option<Vec<String>>,
    /// Paths of values files, in increasing precedence.
    pub values_files: Vec<String>,
    /// Inline values as JSON. They override `values_files`.
    pub values: String,
    #[serde(skip_serializing_if = "is_default")]
    pub options: TemplateOptions,
}

/// Which objects `helm template` prints. The default is what an App's chart gets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct TemplateOptions {
    pub skips_crds: bool,
    pub skips_hooks: bool,
    pub includes_tests: bool,
}

impl TemplateOptions {
    /// The corresponding flags of `helm template`.
    pub fn list_flags(self) -> impl Iterator<Item = &'static str> {
        let flags = [
            ("--include-crds", !self.skips_crds),
            ("--no-hooks", self.skips_hooks),
            ("--skip-tests", !self.includes_tests),
        ];
        flags.into_iter().filter_map(|(flag, is_set)| is_set.then_some(flag))
    }
}

fn has_no_apis(apis: &Option<Vec<String>>) -> bool {
    apis.as_ref().is_none_or(Vec::is_empty)
}

/// A chart in a Helm repository or an OCI registry.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Chart {
    /// The URL of the repository or registry.
    pub repo: String,
    /// The chart's name in `repo`.
    pub name: String,
    /// An exact version or a range. A build resolves a range before it uses the chart.
    pub version: String,
}

/// Why a [`Chart`] is invalid.
#[derive(Debug, thiserror::Error)]
pub enum ChartError {
    /// The repository has another scheme, or no host.
    #[error("a chart's repository is a URL that starts with https://, http:// or oci://")]
    InvalidUrl,
    /// The repository's URL has a user name or a password.
    #[error("a repository's URL must not contain credentials; pass them with --credentials")]
    CredentialsInUrl,
    /// The repository's URL could escape a prefix that a Guardrail allows.
    #[error("a repository's URL must not contain `..`")]
    PathTraversal,
    /// The chart's name has invalid characters.
    #[error("`{0}` is not a valid chart name")]
    InvalidName(String),
    /// The version is malformed.
    #[error("`{}`, the version of chart {}, is neither exact, such as 1.4.2, nor a range, such as ^1.4", .0.version, .0.name)]
    InvalidVersion(Chart),
}

impl Chart {
    /// The source that selects the chart's version, if that is a range.
    pub fn to_range_source(&self) -> Option<SourceRef> {
        let selector = VersionSelector::Chart { name: self.name.clone(), range: self.version.clone() };
        (!is_exact_version(&self.version)).then(|| SourceRef { repo: self.repo.trim_end_matches('/').into(), selector })
    }

    /// Checks that this names a version or a range of versions of a chart in a repository or registry.
    pub fn validate(&self) -> Result<(), ChartError> {
        let Self { repo, name, version } = self;
        let address = ["https://", "http://", "oci://"].iter().find_map(|scheme| repo.strip_prefix(scheme));
        let host = address.and_then(|address| address.split('/').next()).filter(|host| !host.is_empty());
        if host.ok_or(ChartError::InvalidUrl)?.contains('@') {
            return Err(ChartError::CredentialsInUrl);
        }
        if repo.to_lowercase().replace("%2e", ".").contains("..") {
            return Err(ChartError::PathTraversal);
        }
        let is_valid_segment = |segment: &str| {
            segment.starts_with(|c: char| c.is_ascii_alphanumeric())
                && segment.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
        };
        if !name.split('/').all(is_valid_segment) {
            return Err(ChartError::InvalidName(name.clone()));
        }
        if !is_exact_version(version) && VersionRange::parse(version).is_err() {
            return Err(ChartError::InvalidVersion(self.clone()));
        }
        Ok(())
    }
}

fn is_exact_version(version: &str) -> bool {
    // Helm accepts a `v` prefix and leading zeros, as in v2024.01.5, and SemVer does not. Only the syntax matters
    // here, so zeros are replaced by another digit.
    semver::Version::parse(&version.strip_prefix('v').unwrap_or(version).replace('0', "1")).is_ok()
}

impl std::fmt::Display for Chart {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} from {}", self.name, self.version, self.repo)
    }
}

/// How a directory is turned into manifests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum BuildTool {
    /// Its files are read as they are.
    Plain,
    /// `kustomize build`.
    Kustomize,
    /// `helm template`.
    Helm,
}

/// The result of one [`BuildRequest`].
pub struct BuildResult<'a> {
    /// The directories and files that the build read, up to the failure if it failed.
    pub input_paths: Vec<String>,
    /// The sources that the build asked for, up to the failure if it failed.
    pub sources: UsedSources,
    /// The directories of the source tree's submodules that the build read.
    pub submodule_paths: Vec<String>,
    /// The tool that was used and its output.
    pub output: Result<(BuildTool, Vec<OutputFile<'a>>), BuildError>,
    /// The fields of the App's `patches` and `images` that match nothing, as paths from its `spec`.
    pub unmatched_fields: Vec<String>,
    /// Present if Kustomize made the output from files.
    pub traceable_inputs: Option<TraceableInputs<'a>>,
}

impl BuildResult<'_> {
    /// The result of a build that fails before it reads anything.
    pub fn from_error(error: BuildError) -> Self {
        Self {
            input_paths: Vec::new(),
            sources: UsedSources::new(),
            submodule_paths: Vec::new(),
            output: Err(error),
            unmatched_fields: Vec::new(),
            traceable_inputs: None,
        }
    }
}

/// A file of a plain directory, or a named part of a program's output.
pub struct OutputFile<'a> {
    /// Its name and content id.
    pub file: SourceFile,
    /// Loads its content. The planner calls this only for content that it has not parsed yet.
    pub load: Box<dyn Fn() -> Result<Vec<u8>, ReadError> + Send + Sync + 'a>,
}

/// Why a build failed. No variant contains a Secret's value.
#[derive(Clone, Debug, thiserror::Error)]
pub enum BuildError {
    /// The App or its files are invalid, or exceed a limit.
    #[error("{0}")]
    InvalidInput(String),
    /// An input file cannot be read.
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    /// A Guardrail forbids the URL of a chart or a source.
    #[error("{repo} is not among the `{kind}` of {guardrail}")]
    RepoForbidden { repo: String, kind: RepoKind, guardrail: String },
    /// No version of a source is known, because its fetch failed.
    #[error("cannot fetch {reference}: {reason}")]
    SourceUnavailable { reference: Box<SourceRef>, reason: String },
    /// No version of a source is known, because its first fetch has not ended.
    #[error("{0} is being fetched")]
    SourcePending(Box<SourceRef>),
    /// A source cannot be fetched, and the caller does without its Apps. The planner reports a warning.
    #[error("it is left out, since {reference} cannot be fetched: {reason}")]
    SourceSkipped { reference: Box<SourceRef>, reason: String },
    /// The build must be requested again, with the [`HelmArguments::custom_apis`] that the query matches.
    #[error("the chart's output depends on the cluster's CRDs")]
    NeedsCustomApis(Arc<ApiQuery>),
    /// A chart cannot be downloaded.
    #[error("cannot fetch {chart}: {cause}")]
    ChartDownload { chart: Box<Chart>, cause: Box<Self> },
    /// The host lacks a program, or its build options, chart credentials or cache are invalid.
    #[error("{0}")]
    Environment(String),
    /// A file system or process operation failed on the host.
    #[error("cannot {operation}: {cause}")]
    Io { operation: String, cause: Arc<std::io::Error> },
    /// The program rejected its input, or exceeded the memory or output limit.
    #[error("{program}: {message}")]
    ProgramFailed { program: &'static str, message: String },
    /// The program ended without an error message, as when it is killed.
    #[error("{program} ended with {status}")]
    ProgramAborted { program: &'static str, status: std::process::ExitStatus },
    /// The program exceeded the build timeout.
    #[error("{program} took longer than the limit of {seconds} s")]
    Timeout { program: &'static str, seconds: u64 },
    /// Adds the file in which `cause` occurred.
    #[error("{path}: {cause}")]
    InFile { path: String, cause: Box<Self> },
    /// Adds the App's field at which `cause` is reported, as a path from its `spec`.
    #[error("{cause}")]
    InAppField { field: String, cause: Box<Self> },
}

impl BuildError {
    /// An [`InvalidInput`](Self::InvalidInput) error.
    pub fn from_invalid_input(reason: impl std::fmt::Display) -> Self {
        Self::InvalidInput(reason.to_string())
    }

    /// An [`Io`](Self::Io) error. `operation` completes the phrase "cannot ...".
    pub fn from_io(operation: impl Into<String>, cause: std::io::Error) -> Self {
        Self::Io { operation: operation.into(), cause: Arc::new(cause) }
    }

    /// Prefixes the message with `path`.
    pub fn in_file(self, path: String) -> Self {
        Self::InFile { path, cause: Box::new(self) }
    }

    /// Whether a retry with the same files can succeed. Otherwise only a new commit can fix the build.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::InvalidInput(_)
            | Self::NeedsCustomApis(_)
            | Self::RepoForbidden { .. }
            | Self::SourceSkipped { .. }
            | Self::ProgramFailed { .. } => false,
            Self::ChartDownload { .. }
            | Self::SourceUnavailable { .. }
            | Self::SourcePending(_)
            | Self::Environment(_)
            | Self::Io { .. }
            | Self::ProgramAborted { .. }
            | Self::Timeout { .. } => true,
            Self::Unreadable(error) => error.is_transient,
            Self::InFile { cause, .. } | Self::InAppField { cause, .. } => cause.is_transient(),
        }
    }

    /// The error without the context that [`Self::InFile`] and [`Self::InAppField`] add.
    pub fn get_root_cause(&self) -> &Self {
        match self {
            Self::InFile { cause, .. } | Self::InAppField { cause, .. } => cause.get_root_cause(),
            _ => self,
        }
    }

    /// The help text of this error's diagnostic.
    pub(crate) fn get_help(&self) -> Option<&'static str> {
        // The reason for a source says what to change, and can be permanent.
        let is_source_error = matches!(self.get_root_cause(), Self::SourceUnavailable { .. } | Self::SourcePending(_));
        (self.is_transient() && !is_source_error)
            .then_some("this error is transient: a retry can succeed without a change to the files")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_versions_are_accepted_and_ranges_are_rejected() {
        for version in ["1.4.2", "v1.4.2", "2024.01.5", "0.0.0-0123abc", "1.0.0-rc.01+build.5"] {
            assert!(is_exact_version(version), "{version}");
        }
        for version in ["", "1.4", "1.4.x", "^1.4.2", ">=1.4.2", "1.4.2 - 2.0.0", "1.4.2.1", "1.4.2-", "1.4.2-a/b"] {
            assert!(!is_exact_version(version), "{version}");
        }
    }

    #[test]
    fn file_context_preserves_whether_an_error_is_transient() {
        let unreadable = BuildError::from(ReadError::from_io("a.yaml", "input/output error")).in_file("b".into());
        assert!(unreadable.is_transient());
        assert_eq!(unreadable.to_string(), "b: a.yaml: input/output error");
        let too_large = ReadError::check_size("a.yaml", u64::MAX).unwrap_err();
        assert!(!BuildError::from(too_large).in_file("b".into()).is_transient());
    }
}
