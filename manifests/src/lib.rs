//! Turns a repository's files into a plan for every cluster. There is no I/O and no clock.
//!
//! [`Planner::read`] lowers the documents of a [`SourceTree`] into a [`LoadedModel`]. [`Planner::plan`] turns that into a
//! [`Plan`], which has one [`PlannedResource`] per object, and [`OverrideApplier::apply`] adds the hub's
//! [`ReplicaOverrides`]. Their results depend only on their arguments; their caches only save work.
//!
//! A module imports only from those below it:
//!
//! | Modules | Responsibility |
//! |---|---|
//! | `planner` | The entry point: caches, App builds, and the fallback to last good builds |
//! | `explain`, `diff` | Why a cluster gets an object; the comparison of two plans |
//! | `discovery` | Proposing the clusters and Apps for a Flux or Argo CD repository |
//! | `plan` | Placement, overrides and Guardrails, for each object and cluster |
//! | `loaded`, `app`, `assemble` | Building and validating the model, with the output of Apps |
//! | `dialect` | Lowering muster's, KubeFed's and Karmada's kinds into the model, and Flux's and Argo CD's into child Apps |
//! | `parse`, `schedule`, `validation` | Reading documents; dividing replicas; CRD schemas and required fields |
//! | `go_template` | Go templates with Sprig's functions, for ApplicationSets |
//! | `model`, `overrides`, `select`, `variables` | The dialect-neutral data, and its edits, selectors and substitutions |
//! | `cluster`, `diagnostics`, `files`, `yaml` | Cluster sets, error messages, the source tree, the YAML reader |
//! | `api_versions`, `keyed_lists` | Facts about built-in kinds: the releases that serve them, and their keyed lists |

pub mod api_versions;
mod app;
mod assemble;
mod cluster;
mod diagnostics;
mod dialect;
pub mod diff;
pub mod discovery;
mod explain;
mod files;
mod go_template;
mod isolation;
mod json;
mod keyed_lists;
pub mod limits;
pub mod list;
mod loaded;
mod model;
mod overrides;
mod parse;
mod plan;
mod planner;
mod schedule;
pub mod select;
pub mod sops;
pub mod strip;
mod validation;
mod variables;
pub mod yaml;

pub use app::{
    AppOutput, AppReason, AppStatus, DependencyGraph, DependencyNode, is_dialect_document, read_patch_input,
};
pub use cluster::{
    fleet::{Cluster, ClusterTaint, Fleet},
    set::{ClusterId, ClusterSet},
};
pub use diagnostics::{
    Diagnostic, Diagnostics, Severity, escape_controls, find_nearest,
    location::{LazyOrigin, Origin},
};
pub use dialect::{build_repository_schema, list_kind_schemas};
pub use explain::values::{
    BuildValues, ExplainedVariable, MergedValue, ValueSetting, ValueSource, ValuesQuery, VariableOrigin, VariableValue,
    explain_values, explain_variables,
};
pub use explain::{AppliedOverride, ClusterExplanation, Explanation, Influence, explain, explain_without};
pub use files::{
    ContentId, LFS_POINTER_PREFIX, ReadError, SUBMODULE_MARKER, SourceFile, SourceTree,
    api_query::{ApiQuery, is_custom_group, list_crd_apis},
    build::{
        BuildError, BuildRequest, BuildResult, BuildTool, Chart, ChartError, HelmArguments, KUSTOMIZATION_FILES,
        OutputFile, TemplateOptions,
    },
    input_tree::{InputTree, InputTreeFile, TraceableInputs},
    interpretation::{CommonMetadata, InterpretedTool, InterpretedTools},
    patches::{ImageReplacement, Patch, Patches},
    path_globs::is_source_file,
    query::{FileQuery, FileQueryKind, FileQueryResult, MatchedFile},
    repo_restrictions::{RepoAccess, RepoKind, RepoRestrictions},
    repo_url::{RepoUrl, Transport, UrlError, is_same_repository, is_url_under},
    source::{SourceRef, SourceRefError, SourceVersion, UsedSources, VersionSelector},
    tool_options::{
        ArtifactCopy, BuildConventions, ChartOptions, CopyStrategy, DirectoryOptions, FileReference, HelmParameter,
        KustomizeEdits, SourceFilter, ToolOptions,
    },
    values::{ValuesFile, merge_helm_values},
    version_range::{RangeError, VersionRange},
};
pub use go_template::render_go_template;
pub use isolation::{IsolatedError, OwnerKind};
pub use loaded::{AmbiguousAppName, LoadedModel};
pub use model::{ApplicationFailover, ClusterToleration, Model, Purge, Settings, Share, dns};
pub use plan::{OverrideApplier, Plan, PlannedResource, ReplicaOverrides, Variant};
pub use planner::{Fallbacks, Planner};
pub use schedule::{Eviction, Schedule, SchedulingConstraints, Workload};
pub use variables::substitute_text;

/// Staged rollouts, and the plan comparison that drives them.
pub mod rollout {
    pub use crate::{
        diff::{Comparison, StagedChanges},
        model::rollout::{AppGates, ParentApproval, Rollout, Stage, SyncSchedule, SyncStep, Window},
    };
}

type HashMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
type HashSet<T> = std::collections::HashSet<T, foldhash::fast::RandomState>;

#[cfg(test)]
fn create_proptest_config(cases: u32) -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
