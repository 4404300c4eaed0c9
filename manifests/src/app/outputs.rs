//! Runs the builds of Apps, and caches their parsed outputs from one commit to the next.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;
use rayon::prelude::*;

use super::{
    App, BuildRequest, BuildResult, BuildTool, CustomApis, OutputFile, expand::Expansion,
    ownership::remove_empty_segments, preparation::collect_repo_restrictions,
};
use crate::{
    ApiQuery, BuildError, ClusterSet, ContentId, Fleet, HashMap, HashSet, SourceRef, SourceTree, UsedSources,
    diagnostics::{PendingDiagnostics, location::SourceLocation, trace::InputLoader},
    dialect::DIALECTS,
    is_source_file,
    model::{Guardrail, KindRegistry, child::ChildSpec},
    parse::{OutputContext, ParsedFile},
    yaml::Budget,
};

/// The cache key of a parsed output file: its path, its content and the context that parsing depends on.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct OutputFileKey {
    pub path: Arc<str>,
    /// For an instance of a template, this also identifies the template and the values of its variables.
    pub id: ContentId,
    pub context: OutputContext,
    /// For a Kustomize output: the id of the inputs in which its diagnostics are located.
    pub inputs_id: Option<ContentId>,
}

impl OutputFileKey {
    /// What determines its objects.
    fn get_content_key(&self) -> (&str, ContentId, &OutputContext) {
        (&self.path, self.id, &self.context)
    }
}

/// One distinct build output, and the clusters that get it.
#[derive(Clone)]
pub(crate) struct BuildOutput {
    /// The source, path and values files. Equal for builds that differ only in inline values or Kubernetes version.
    pub overlay: (Option<SourceRef>, String, Vec<String>),
    pub clusters: ClusterSet,
    pub tool: BuildTool,
    /// Shared by the outputs that differ only in the App's variables.
    pub files: Arc<[(OutputFileKey, Arc<ParsedFile>)]>,
    /// The templates of `files`, with the variables of `clusters` substituted.
    pub instances: Vec<(OutputFileKey, Arc<ParsedFile>)>,
    pub input_paths: Arc<[String]>,
    /// The earlier output from which this was taken, if its clusters' own builds failed.
    pub fallback_origin: Option<Arc<AppOutput>>,
    /// For a child App: what it was built from.
    pub spec: Option<Arc<ChildSpec>>,
}

impl BuildOutput {
    /// Its files and instances.
    pub fn iter_files(&self) -> impl Iterator<Item = &(OutputFileKey, Arc<ParsedFile>)> {
        self.files.iter().chain(&self.instances)
    }
}

/// Identifies the inputs from which an output can be rebuilt.
#[derive(Default, PartialEq)]
pub(crate) struct BuildRevision {
    pub commit: Arc<str>,
    /// Files of held tenants that would change the build, by declaring a cluster, a Guardrail or an App of that name.
    pub ignored_files: BTreeSet<Arc<str>>,
}

/// All builds of one App in one commit.
#[derive(Clone)]
pub struct AppOutput {
    pub(crate) revision: Arc<BuildRevision>,
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) build_outputs: Vec<BuildOutput>,
    pub(crate) input_paths: BTreeSet<String>,
    /// The sources that the builds of `revision` asked for.
    pub(crate) sources: UsedSources,
    /// Whether builds fail, and only because their sources are still being fetched.
    pub(crate) is_awaiting_sources: bool,
    pub(crate) problems: PendingDiagnostics,
    /// The clusters that do not get the build of `revision`.
    pub(crate) failed_clusters: ClusterSet,
    /// The APIs with which the builds of `revision` were rendered.
    pub(crate) custom_apis: CustomApis,
    /// The distinct queries of the builds that were not rendered for lack of `custom_apis`, with their clusters.
    pub(crate) api_queries: Vec<(Arc<ApiQuery>, ClusterSet)>,
    /// The output as it was built, if `failed_clusters` have been given earlier builds.
    pub(crate) unmodified: Option<Arc<AppOutput>>,
}

impl AppOutput {
    pub(crate) fn has_errors(&self) -> bool {
        self.problems.has_errors()
    }

    pub(crate) fn with_revision(self: &Arc<Self>, revision: &Arc<BuildRevision>) -> Arc<Self> {
        if self.revision == *revision {
            return self.clone();
        }
        Arc::new(Self { revision: revision.clone(), ..Self::clone(self) })
    }

    /// The files and instances of all builds. Files that consecutive builds share are listed once.
    pub(crate) fn iter_files(&self) -> impl Iterator<Item = &(OutputFileKey, Arc<ParsedFile>)> {
        self.build_outputs.chunk_by(|a, b| Arc::ptr_eq(&a.files, &b.files)).flat_map(|build_outputs| {
            let instances = build_outputs.iter().flat_map(|build_output| &build_output.instances);
            build_outputs[0].files.iter().chain(instances)
        })
    }

    pub(crate) fn count_builds(&self) -> usize {
        self.build_outputs.len()
    }

    /// The clusters of `build_output` as ids in `fleet`. A cluster that was declared after this output was built is not included.
    pub(crate) fn map_clusters(&self, build_output: &BuildOutput, fleet: &Arc<Fleet>) -> ClusterSet {
        if Arc::ptr_eq(&self.fleet, fleet) {
            return build_output.clusters.clone();
        }
        fleet.resolve_names(build_output.clusters.iter().map(|id| &self.fleet.cluster(id).name))
    }

    pub(crate) fn list_clusters(&self, fleet: &Arc<Fleet>) -> ClusterSet {
        ClusterSet::union(
            &self.build_outputs.iter().map(|build_output| self.map_clusters(build_output, fleet)).collect::<Vec<_>>(),
        )
    }

    /// Whether falling back from this to `earlier` would change nothing.
    pub(crate) fn is_equivalent_to(&self, earlier: &Self) -> bool {
        let is_equal = |(new, old): (&BuildOutput, &BuildOutput)| {
            new.iter_files()
                .map(|(id, _)| id.get_content_key())
                .eq(old.iter_files().map(|(id, _)| id.get_content_key()))
                && new.input_paths == old.input_paths
                && new.spec == old.spec
                && new.clusters == earlier.map_clusters(old, &self.fleet)
        };
        !self.has_errors()
            && self.build_outputs.len() == earlier.build_outputs.len()
            && self.build_outputs.iter().zip(&earlier.build_outputs).all(is_equal)
    }
}

/// An App with the output that the model uses for it.
pub(crate) struct ResolvedApp<'a> {
    pub app: &'a Arc<App>,
    pub output: &'a AppOutput,
    /// The Guardrails whose `paths` match the App's own file.
    pub guardrails: &'a [Arc<Guardrail>],
    pub has_dependencies: bool,
    pub supersession: &'a Supersession,
}

/// The part of the output of an App with `interpret` that its descendants deploy instead.
#[derive(Clone, Default)]
pub(crate) struct Supersession {
    /// The clusters on which a child builds the same directory.
    pub clusters: ClusterSet,
    /// For single objects, the clusters on which a descendant has their key.
    pub objects: HashMap<ObjectKey, ClusterSet>,
}

/// An expansion, with the App and the fleet for which it is valid.
type CachedExpansion = (Arc<App>, Arc<Fleet>, Arc<Expansion>);

/// The cache of parsed build outputs and of App expansions.
#[derive(Default)]
pub(crate) struct OutputCache {
    /// Parsed with the planner's current kind registry.
    pub(super) parsed: HashMap<OutputFileKey, Arc<ParsedFile>>,
    /// The entries of `parsed` that could not be loaded, which each build retries.
    unreadable: HashSet<OutputFileKey>,
    expansions: HashMap<Arc<str>, CachedExpansion>,
}

impl OutputCache {
    /// Builds the Apps of `requests`, each with its custom APIs if they are known. Returns one output for each, in order.
    pub fn build_apps(
        &mut self,
        requests: &[(&Arc<App>, Option<&CustomApis>)],
        guardrails: &[&Arc<Guardrail>],
        fleet: &Arc<Fleet>,
        files: &dyn SourceTree,
        kind_registry: &KindRegistry,
        revision: &Arc<BuildRevision>,
    ) -> Vec<AppOutput> {
        let apps: Vec<_> = requests.iter().map(|(app, _)| *app).collect();
        let expand = |app: &&Arc<App>| match self.expansions.get(&app.id) {
            Some((cached_app, cached_fleet, expansion))
                if Arc::ptr_eq(cached_app, app) && Arc::ptr_eq(cached_fleet, fleet) =>
            {
                expansion.clone()
            }
            _ => Arc::new(app.expand(fleet)),
        };
        let mut expansions: Vec<_> = apps.par_iter().map(expand).collect();
        for (&(app, custom_apis), expansion) in requests.iter().zip(&mut expansions) {
            self.expansions.insert(app.id.clone(), (app.clone(), fleet.clone(), expansion.clone()));
            if let Some(custom_apis) = custom_apis {
                *expansion = Arc::new(custom_apis.split_builds(expansion));
            }
        }
        let restrictions = collect_repo_restrictions(guardrails.iter().copied());
        let expansions: Vec<_> = (expansions.into_par_iter().zip(&apps))
            .map(|(expansion, app)| expansion.prepare_builds(files, &app.restrict_repos(&restrictions)))
            .collect();
        let builds: Vec<_> =
            expansions.iter().flat_map(|expansion| &expansion.builds).map(|(build, _)| build).collect();
        let results = if builds.is_empty() { Vec::new() } else { files.run_builds(&builds) };
        let build_apps =
            apps.iter().zip(&expansions).flat_map(|(app, expansion)| expansion.builds.iter().map(move |_| &***app));
        self.parse_new_files(build_apps.zip(builds), &results, kind_registry);
        let mut results = results.into_iter();
        (requests.iter().zip(&expansions))
            .map(|((app, custom_apis), expansion)| {
                let mut output = self.collect_output(app, fleet, revision, expansion, &mut results);
                if let Some(variables) = &expansion.variables {
                    self.substitute_variables(&mut output, variables, kind_registry);
                }
                if let Some(child) = app.as_child() {
                    child.complete_output(&mut output);
                    self.add_managed_namespaces(&mut output, kind_registry);
                }
                let problems = output.problems.with_subject(&app.meta.key);
                AppOutput { custom_apis: custom_apis.cloned().unwrap_or_default(), problems, ..output }
            })
            .collect()
    }

    fn parse_new_files<'a>(
        &mut self,
        builds: impl Iterator<Item = (&'a App, &'a BuildRequest)>,
        results: &[BuildResult],
        kind_registry: &KindRegistry,
    ) {
        let mut unparsed: HashMap<OutputFileKey, (&OutputFile, &BuildResult)> = HashMap::default();
        for ((app, build), result) in builds.zip(results) {
            let Ok((_, files)) = &result.output else { continue };
            let ids = compute_file_keys(app, build, result).into_iter().zip(files.iter().map(|file| (file, result)));
            unparsed.extend(ids.filter(|(id, _)| !self.parsed.contains_key(id) || self.unreadable.contains(id)));
        }
        let input_loader = InputLoader::default();
        let parse = |(id, (file, result)): (OutputFileKey, (&OutputFile, &BuildResult))| match (file.load)() {
            Ok(bytes) => {
                let read = |budget: &Budget| {
                    ParsedFile::from_bytes(DIALECTS, &id.path, bytes, Some(&id.context), kind_registry, budget)
                };
                let parsed = ParsedFile::parse_with_own_budget(read);
                if let Some(inputs) = result.traceable_inputs.as_ref().filter(|_| parsed.source.is_program_output()) {
                    parsed.source.set_inputs(|| input_loader.load_inputs(inputs));
                }
                (parsed, id, true)
            }
            Err(error) => (ParsedFile::from_error(SourceLocation::from_file(&error.path), error.reason), id, false),
        };
        for (parsed, id, is_loaded) in Vec::from_iter(unparsed).into_par_iter().map(parse).collect::<Vec<_>>() {
            if is_loaded {
                self.unreadable.remove(&id);
            } else {
                self.unreadable.insert(id.clone());
            }
            self.parsed.insert(id, Arc::new(parsed));
        }
    }

    fn collect_output<'a>(
        &self,
        app: &App,
        fleet: &Arc<Fleet>,
        revision: &Arc<BuildRevision>,
        expansion: &Expansion,
        results: &mut impl Iterator<Item = BuildResult<'a>>,
    ) -> AppOutput {
        let mut build_outputs = Vec::<BuildOutput>::new();
        let mut all_input_paths = BTreeSet::new();
        let mut indices = HashMap::default();
        let mut api_queries = Vec::<(Arc<ApiQuery>, ClusterSet)>::new();
        // Clusters whose builds fail in the same way share one diagnostic.
        let mut failures = BTreeMap::<_, ClusterSet>::new();
        let mut unmatched_everywhere: Option<Vec<String>> = None;
        let mut all_sources = UsedSources::new();
        let mut is_only_pending =
            expansion.failed_clusters.is_empty() || app.as_child().is_some_and(|child| child.is_awaiting_sources);
        let mut problems = expansion.problems.clone();
        let source_field = match app.get_representative_build() {
            Some(build) if build.requires_helm => "helm",
            Some(build) if build.source.is_some() && build.path == "." => "source",
            _ => "path",
        };
        for ((build, clusters), result) in expansion.builds.iter().zip(results) {
            let ids = compute_file_keys(app, build, &result);
            let BuildResult { input_paths, sources, output, unmatched_fields, .. } = result;
            all_input_paths.extend(input_paths.iter().cloned());
            all_sources.extend(sources);
            let tool = match output {
                Ok((tool, _)) => tool,
                Err(BuildError::NeedsCustomApis(query)) => {
                    match api_queries.iter_mut().find(|(known, _)| *known == query) {
                        Some((_, known_clusters)) => known_clusters.union_with(clusters),
                        None => api_queries.push((query, clusters.clone())),
                    }
                    continue;
                }
                Err(error) => {
                    let field = if let BuildError::InAppField { field, .. } = &error { field } else { source_field };
                    if let cause @ BuildError::SourceSkipped { .. } = error.get_root_cause() {
                        problems.warn(app.locate_field(field), cause.to_string());
                        continue;
                    }
                    is_only_pending &= matches!(error.get_root_cause(), BuildError::SourcePending(_));
                    failures
                        .entry((error.to_string(), error.get_help(), field.to_owned()))
                        .or_default()
                        .union_with(clusters);
                    continue;
                }
            };
            unmatched_everywhere
                .get_or_insert_with(|| unmatched_fields.clone())
                .retain(|field| unmatched_fields.contains(field));
            let overlay = (build.source.clone(), build.path.clone(), build.helm.values_files.clone());
            let index = *indices.entry((overlay.clone(), ids.clone())).or_insert(build_outputs.len());
            if index == build_outputs.len() {
                let files = ids.into_iter().map(|id| (id.clone(), self.parsed[&id].clone())).collect();
                build_outputs.push(BuildOutput {
                    overlay,
                    clusters: ClusterSet::new(),
                    tool,
                    files,
                    instances: Vec::new(),
                    input_paths: input_paths.into(),
                    fallback_origin: None,
                    spec: None,
                });
            }
            build_outputs[index].clusters.union_with(clusters);
        }
        for field in unmatched_everywhere.into_iter().flatten() {
            problems.warn(app.locate_field(&field), "it matches nothing in the App's output");
        }
        let failed_clusters = ClusterSet::union(failures.values().chain([&expansion.failed_clusters]));
        for ((message, help, field), clusters) in failures {
            let problem =
                problems.error(app.locate_field(&field), format!("for {}: {message}", fleet.format_names(&clusters)));
            if let Some(help) = help {
                problem.help(help);
            }
        }
        AppOutput {
            revision: revision.clone(),
            sources: all_sources,
            is_awaiting_sources: is_only_pending && !failed_clusters.is_empty(),
            failed_clusters,
            custom_apis: CustomApis::default(),
            api_queries,
            unmodified: None,
            fleet: fleet.clone(),
            build_outputs,
            input_paths: all_input_paths,
            problems,
        }
    }

    /// Adds the files of `output`, which may be an earlier commit's, to the cache, reparsed with `kind_registry` if missing.
    pub fn add_output(&mut self, output: &AppOutput, kind_registry: &KindRegistry) {
        for (id, file) in output.iter_files() {
            self.parsed.entry(id.clone()).or_insert_with(|| file.reparse(kind_registry));
        }
    }

    /// The parsed files of `output`, which must be in the cache.
    pub fn list_files<'a>(&'a self, output: &'a AppOutput) -> impl Iterator<Item = &'a ParsedFile> {
        output.iter_files().map(|(id, _)| self.get_file(id))
    }

    /// The parsed file with `key`, which must be in the cache.
    pub(super) fn get_file(&self, key: &OutputFileKey) -> &ParsedFile {
        &self.parsed[key]
    }

    pub(crate) fn list_build_files<'a>(
        &'a self,
        build_output: &'a BuildOutput,
    ) -> impl Iterator<Item = &'a ParsedFile> {
        build_output.iter_files().map(|(id, _)| self.get_file(id))
    }

    /// Reparses the files that depend on any of `kinds`.
    pub fn reparse(&mut self, kinds: &BTreeSet<String>, kind_registry: &KindRegistry) {
        let stale: Vec<_> = self.parsed.values_mut().filter(|file| !file.used_kinds.is_disjoint(kinds)).collect();
        stale.into_par_iter().for_each(|file| *file = file.reparse(kind_registry));
    }

    /// Evicts the cached expansion of each App whose id fails `is_used`.
    pub fn retain_expansions(&mut self, is_used: impl Fn(&str) -> bool) {
        self.expansions.retain(|app, _| is_used(app));
    }

    /// Evicts the parse results of the files that none of `outputs` contains.
    pub fn retain_outputs<'a>(&mut self, outputs: impl Iterator<Item = &'a AppOutput>) {
        let used: HashSet<_> = outputs.flat_map(AppOutput::iter_files).map(|(id, _)| id).collect();
        self.parsed.retain(|id, _| used.contains(id));
        self.unreadable.retain(|id| used.contains(id));
    }
}

/// Returns the key of each file in `result`, which is empty if `build` failed.
fn compute_file_keys(app: &App, build: &BuildRequest, result: &BuildResult) -> Vec<OutputFileKey> {
    let Ok((tool, files)) = &result.output else { return Vec::new() };
    // A `source` that names the fleet repository is not among the build's sources.
    let has_other_source = build.source.as_ref().is_some_and(|source| result.sources.contains_key(source));
    let context = OutputContext::new(build, *tool);
    let is_built_from_source = has_other_source
        || is_source_file(&format!("{}/", remove_empty_segments(&build.path)), &result.submodule_paths);
    let compute_key = |OutputFile { file, .. }: &OutputFile| {
        let is_from_source = match tool {
            BuildTool::Plain => is_source_file(&file.path, &result.submodule_paths),
            BuildTool::Kustomize | BuildTool::Helm => is_built_from_source,
        };
        let context = OutputContext { source_app: is_from_source.then(|| app.id.clone()), ..context.clone() };
        let inputs_id = result.traceable_inputs.as_ref().map(|inputs| inputs.id);
        OutputFileKey { path: file.path.clone(), id: file.id, context, inputs_id }
    };
    files.iter().map(compute_key).collect()
}
