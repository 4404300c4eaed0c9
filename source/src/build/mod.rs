//! Runs the builds that the planner asks for, with the real `kustomize` and `helm`.
//!
//! A build's inputs are first listed from the repository. Their content ids and the build's arguments form its cache
//! key. Only on a cache miss are they copied to an empty directory, in which the program runs.

mod cache;
mod capabilities;
mod chart_files;
mod chart_options;
mod charts;
mod combination;
mod context;
mod conventions;
mod generated;
mod helm;
mod inflation;
mod inputs;
mod kustomize;
mod options;
mod patches;
mod placeholders;
mod program;
pub(crate) mod queries;
mod references;
mod remote_paths;
mod traceable_inputs;
pub(crate) mod values_files;

use std::{
    borrow::Cow,
    collections::HashMap,
    path::{Path, PathBuf},
    sync::{Arc, LazyLock, OnceLock},
};

use muster_fetch::{Credentials, Fetcher};
use muster_manifests::{
    BuildConventions, BuildError, BuildRequest, BuildResult, BuildTool, OutputFile, SourceFile, ToolOptions,
    is_source_file, yaml,
};
use muster_object::Digest;
use rayon::prelude::*;

use crate::{
    archive::Archive,
    artifact::{Artifact, ArtifactKind},
    file_system::FleetTree,
};
use cache::{Cache, OutputEntry};
pub(crate) use context::BuildContext;
use inflation::Inflation;
use inputs::BuildInputs;
pub use options::BuildOptions;
use program::{Program, Workspace};

/// A program's output, as (file name, content).
type RenderedFiles = Vec<(String, String)>;

/// Runs Helm and Kustomize, and caches charts and outputs on disk.
pub struct Builder {
    options: BuildOptions,
    cache: Cache,
    fetcher: Fetcher,
}

impl Builder {
    /// Sources, charts and outputs are stored under the directory `cache`, which is created on first use.
    /// `fleet_credentials` are as for [`Fetcher::new`].
    pub fn new(cache: PathBuf, options: BuildOptions, fleet_credentials: Credentials) -> Arc<Self> {
        let cache = Cache::new(cache);
        let fetcher = Fetcher::new(cache.get_root().join("sources"), options.fetch.clone(), fleet_credentials);
        Arc::new(Self { options, cache, fetcher })
    }

    /// A builder that uses the user's cache directory.
    pub fn for_user(options: BuildOptions) -> Result<Arc<Self>, BuildError> {
        let configured = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        let cache = configured.or_else(|| Some(std::env::home_dir()?.join(".cache"))).ok_or_else(|| {
            BuildError::Environment("there is no directory for the build cache; set XDG_CACHE_HOME".into())
        })?;
        Ok(Self::new(cache.join("muster/apps"), options, Credentials::default()))
    }

    /// The user's builder, with options from the environment.
    pub(crate) fn get_default<'a>() -> Result<&'a Self, BuildError> {
        static BUILDER: LazyLock<Result<Arc<Builder>, BuildError>> =
            LazyLock::new(|| Builder::for_user(BuildOptions::from_environment()?));
        BUILDER.as_deref().map_err(Clone::clone)
    }

    /// The fetcher whose sources are in this builder's cache.
    pub fn get_fetcher(&self) -> &Fetcher {
        &self.fetcher
    }

    pub(crate) fn get_cache_directory(&self) -> &Path {
        self.cache.get_root()
    }

    fn build_output<'a>(
        &self,
        context: &BuildContext<'a>,
        build: &BuildRequest,
        build_inputs: &BuildInputs,
    ) -> Result<Vec<OutputFile<'a>>, BuildError> {
        if build_inputs.tool != BuildTool::Helm {
            let inflation = Inflation::render(self, context, build, build_inputs)?;
            let compute_key = create_key_function(context, inflation.format_key(), build_inputs.compute_digest());
            return self.get_or_run(context, Self::find_kustomize, compute_key, |workspace, _| {
                kustomize::render(&self.find_kustomize()?, workspace, context, build_inputs, &inflation)
            });
        }
        let arguments = serde_json::to_string(&build.helm).expect("Helm arguments are strings");
        let compute_key = create_key_function(context, arguments, build_inputs.compute_digest());
        let archive = context.file_system.get_archive();
        if build.helm.custom_apis.is_none()
            && find_archived_identity(archive, &compute_key)
                .is_none_or(|identity| identity.contains(capabilities::IDENTITY_MARKER))
        {
            self.check_api_query(context, build_inputs, &build.helm, &compute_key)?;
        }
        let files = self.get_or_run(context, Self::find_helm, compute_key, |workspace, entry| {
            helm::render(self, workspace, context, build_inputs, &build.helm, entry)
        })?;
        if let Some(archive) = archive {
            // Charts are archived too, so that a later commit can change their values while their repository is down.
            for chart in build.helm.chart.iter().chain(build_inputs.charts.values()) {
                archive.record_artifact(self.locate_chart(chart));
            }
        }
        Ok(files)
    }

    /// Returns a program's output from the cache or the archive, or else from `render`, and records it in the archive.
    fn get_or_run<'a>(
        &self,
        context: &BuildContext<'a>,
        find_program: fn(&Self) -> Result<Program, BuildError>,
        compute_key: impl Fn(&str) -> Digest,
        render: impl FnOnce(&Workspace, OutputEntry) -> Result<RenderedFiles, BuildError>,
    ) -> Result<Vec<OutputFile<'a>>, BuildError> {
        let archive = context.file_system.get_archive();
        let archived_identity = find_archived_identity(archive, &compute_key);
        let identity = archived_identity.map_or_else(|| find_program(self).map(|program| program.identity), Ok)?;
        let key = compute_key(&identity);
        let files = self
            .cache
            .get_or_render_output(key, archive, |entry| render(&Workspace::new(self.options.timeout())?, entry))?;
        if let Some(archive) = archive {
            archive.record_program(&identity);
            archive.record_artifact(self.cache.locate_artifact(ArtifactKind::Output, key));
        }
        Ok(files)
    }

    fn find_kustomize(&self) -> Result<Program, BuildError> {
        Program::find("kustomize", self.options.kustomize.as_deref())
    }

    fn find_helm(&self) -> Result<Program, BuildError> {
        let mut program = Program::find("helm", self.options.helm.as_deref())?;
        program.identity.push_str(&capabilities::IDENTITY_SUFFIX);
        Ok(program)
    }
}

/// Returns the function from a program's identity to the cache key of its output for `arguments` and `inputs`.
fn create_key_function<'a>(
    context: &BuildContext<'a>,
    arguments: String,
    inputs: Digest,
) -> impl Fn(&str) -> Digest + use<'a> {
    let base = &*context.file_system.fleet.base;
    move |identity: &str| Digest::hash_parts([identity, base, &arguments, &inputs.to_string()])
}

/// Finds the program identity for whose key `archive` has an artifact. With it, a published commit keeps its output
/// even on a host with different programs or none.
fn find_archived_identity(archive: Option<&dyn Archive>, compute_key: impl Fn(&str) -> Digest) -> Option<String> {
    let archive = archive?;
    archive.list_programs().into_iter().find(|identity| archive.has_artifact(compute_key(identity)))
}

/// Runs `builds` in parallel, and returns their results in order. `builder` defaults to the user's.
pub(crate) fn run_builds<'a>(
    builder: Option<&Builder>,
    fleet: &'a FleetTree,
    builds: &[&BuildRequest],
) -> Vec<BuildResult<'a>> {
    let further_builds: Vec<_> = builds.iter().map(|build| combination::list_further_builds(build)).collect();
    let all_builds: Vec<_> =
        builds.iter().zip(&further_builds).flat_map(|(build, further)| [*build].into_iter().chain(further)).collect();
    let mut results = run_single_builds(builder, fleet, &all_builds).into_iter();
    let take_result = |build: &&BuildRequest| match build.tool_options.further_builds.len() {
        0 => results.next().expect("each build has a result"),
        count => combination::combine_results(builder, build, results.by_ref().take(1 + count)),
    };
    builds.iter().map(take_result).collect()
}

/// Like [`run_builds`], without the further builds of each.
fn run_single_builds<'a>(
    builder: Option<&Builder>,
    fleet: &'a FleetTree,
    builds: &[&BuildRequest],
) -> Vec<BuildResult<'a>> {
    // Builds that differ only in their arguments have the same inputs.
    let run_all = || {
        #[expect(
            clippy::mutable_key_type,
            reason = "only the match caches of globs are mutable, and they are not hashed"
        )]
        let mut listings = HashMap::new();
        let slots: Vec<_> = (builds.iter())
            .map(|build| {
                let ToolOptions { conventions, kustomize, directory, chart, filter, copies, further_builds: _ } =
                    &build.tool_options;
                let key = (
                    (&build.source, &build.path, build.is_rooted),
                    (build.helm.chart.is_some(), build.requires_helm, build.interpreted_tools),
                    (&build.repo_restrictions, build.is_confined, &build.declaring_source),
                    (conventions, kustomize, directory, filter, copies, &chart.application_name, chart.is_packaged),
                );
                Arc::clone(listings.entry(key).or_insert_with(|| Arc::new(OnceLock::new())))
            })
            .collect();
        drop(listings);
        let run = |(&build, slot): (&&BuildRequest, Arc<OnceLock<_>>)| {
            slot.get_or_init(|| {
                let context = BuildContext::new(fleet, build);
                let build_inputs = match build.helm.chart {
                    Some(_) => BuildInputs::new(BuildTool::Helm),
                    None => BuildInputs::from_directory(&context, build),
                };
                (context, build_inputs)
            });
            let (context, build_inputs) = Arc::unwrap_or_clone(slot).into_inner().expect("the slot was just filled");
            run_build(builder, &context, build, build_inputs)
        };
        builds.par_iter().zip(slots).with_max_len(1).map(run).collect()
    };
    // These threads block on child processes and fetches, so they must not occupy the global pool that planning uses.
    match rayon::ThreadPoolBuilder::new().thread_name(|_| "build".to_owned()).build() {
        Ok(pool) => pool.install(run_all),
        Err(error) => {
            let error = BuildError::from_io("start the build threads", std::io::Error::other(error));
            builds.iter().map(|_| BuildResult::from_error(error.clone())).collect()
        }
    }
}

fn run_build<'a>(
    builder: Option<&Builder>,
    context: &BuildContext<'a>,
    build: &BuildRequest,
    mut build_inputs: BuildInputs,
) -> BuildResult<'a> {
    let file_system = &context.file_system;
    let mut build = Cow::Borrowed(build);
    conventions::source_overrides::apply_all(&build_inputs.source_overrides, &mut build);
    if let Some(namespace) = build.tool_options.chart.release_namespace.clone() {
        build.to_mut().helm.namespace = namespace;
    }
    if build_inputs.tool == BuildTool::Helm && build_inputs.error.is_none() && file_system.get_source_error().is_none()
    {
        build_inputs.error = helm::resolve_arguments(context, &mut build, &mut build_inputs).err();
    }
    let patches = patches::read_patch_files(context, &build, &mut build_inputs);
    let get_builder = || builder.map_or_else(Builder::get_default, Ok);
    let files = match (file_system.get_source_error().or_else(|| build_inputs.error.clone()), build_inputs.tool) {
        (Some(error), _) => Err(error),
        (None, BuildTool::Plain | BuildTool::Kustomize) if build.requires_helm => {
            Err(BuildError::InvalidInput(format!("{} has no Chart.yaml", build.path)))
        }
        (None, BuildTool::Plain) => Ok(list_plain_files(context, &build_inputs)),
        (None, _) => get_builder().and_then(|builder| builder.build_output(context, &build, &build_inputs)),
    };
    let mut unmatched_fields = Vec::new();
    let output = files.and_then(|mut files| {
        let mut tool = build_inputs.tool;
        if !build.patches.is_empty() {
            (files, unmatched_fields) = get_builder()?.apply_patches(context, &build, &patches?, (tool, files))?;
            // Patched objects cannot be traced to single files.
            if tool == BuildTool::Plain {
                tool = BuildTool::Kustomize;
            }
        }
        Ok((tool, files))
    });
    if build.tool_options.conventions != BuildConventions::Native {
        unmatched_fields.clear();
    }
    let input_paths = build_inputs.list_read_paths(context);
    let submodule_paths = context.list_submodule_paths();
    let traceable_inputs = matches!(output, Ok((BuildTool::Kustomize, _)))
        .then(|| traceable_inputs::describe_inputs(context, build_inputs));
    let sources = file_system.list_sources();
    BuildResult { input_paths, sources, submodule_paths, output, unmatched_fields, traceable_inputs }
}

/// Lists the fleet repository's files that building `path` would read. No cluster uses it, so no source is fetched.
pub(crate) fn list_inputs(fleet: &FleetTree, path: &str) -> Vec<String> {
    let mut fleet = fleet.clone();
    fleet.resolver = None;
    let build = BuildRequest { path: path.into(), ..BuildRequest::default() };
    let context = BuildContext::new(&fleet, &build);
    BuildInputs::from_directory(&context, &build).list_read_paths(&context)
}

fn list_plain_files<'a>(context: &BuildContext<'a>, build_inputs: &BuildInputs) -> Vec<OutputFile<'a>> {
    let to_output_file = |(path, input): (&String, &inputs::InputFile)| {
        let handle = input.handle.clone();
        let path = Arc::<str>::from(context.format_path(path));
        OutputFile {
            file: SourceFile { path: path.clone(), id: input.id },
            load: Box::new(move || handle.read_file(&path)),
        }
    };
    build_inputs.files.iter().map(to_output_file).collect()
}

/// Whether the planner reads the file at the formatted `path` even if no build does.
fn is_read_directly(path: &str, submodule_paths: &[String]) -> bool {
    !path.starts_with("../") && !is_source_file(path, submodule_paths)
}

/// Formats `documents` as one YAML stream.
fn format_documents(documents: &[serde_json::Value]) -> String {
    documents.iter().map(yaml::to_string).collect::<Vec<_>>().join("---\n")
}

/// Rejects SOPS ciphertext in a file that the program merges into other objects, where no agent could decrypt it.
fn reject_ciphertext(bytes: Vec<u8>) -> Result<Vec<u8>, BuildError> {
    if String::from_utf8_lossy(&bytes).contains(muster_manifests::sops::CIPHERTEXT_PREFIX) {
        return Err(BuildError::from_invalid_input(
            "using an encrypted file for a patch, a generator or values breaks its MAC; encrypt a whole Secret, \
             and list that as a resource",
        ));
    }
    Ok(bytes)
}
