//! The planner: reads a source tree into a model and plans it, with caches that persist between commits.

mod app_status;
mod apps;
mod capabilities;
mod child_dependencies;
mod children;
mod claims;
mod dependencies;
mod documents;
mod interpretation;
mod replay;
mod sources;
mod takeover;
mod tenants;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rayon::prelude::*;

use crate::{
    BuildRequest, BuildResult, ContentId, Diagnostics, KUSTOMIZATION_FILES, LoadedModel, Plan, ReadError, SourceFile,
    SourceTree,
    app::{LastGoodBuild, Layout, OutputCache, ResolvedApp},
    assemble::{ModelBuilder, PlainFile},
    diagnostics::{PendingDiagnostics, location::SourceLocation, trace::InputLoader},
    dialect::DIALECTS,
    loaded::{CachedFile, HeldTenant, Listing, SourceSet},
    model,
    model::{KindDeclaration, KindRegistry},
    parse::{ParsedFile, describe_exceeded_budget},
    plan::BasePlan,
    yaml::Budget,
};
use apps::BuildCache;
pub use replay::Fallbacks;

impl CachedFile {
    fn new(id: Option<ContentId>, parsed: ParsedFile) -> Self {
        Self { id, parsed: Arc::new(parsed), cluster_name_warnings: None }
    }

    fn reparse(&self, kind_registry: &KindRegistry) -> Self {
        Self { id: self.id, parsed: self.parsed.reparse(kind_registry), cluster_name_warnings: None }
    }
}

impl Listing {
    fn list_read_errors(&self, is_plain: impl Fn(&str) -> bool) -> PendingDiagnostics {
        let mut problems = PendingDiagnostics::default();
        for error in self.unreadable.iter().filter(|error| is_plain(&error.path)) {
            problems.error(SourceLocation::from_file(&error.path), error.reason.clone());
        }
        problems
    }
}

/// The state of reading one commit.
struct ReadContext<'a> {
    commit: &'a str,
    files: &'a dyn SourceTree,
    /// The published model, to which failing Apps and tenants fall back. Without it, only a replay's fallbacks apply.
    previous: Option<&'a LoadedModel>,
    /// The commit's own files.
    sources: Arc<SourceSet>,
    /// Sorted by rank.
    held_tenants: Vec<HeldTenant>,
    /// The listing of the planner's active files, which include the last good files of `held_tenants`.
    listing: Arc<Listing>,
    is_replay: bool,
    /// The recorded last good builds, by App name. Empty except in a replay.
    recorded_builds: BTreeMap<Arc<str>, LastGoodBuild>,
    builds: BuildCache,
}

impl<'a> ReadContext<'a> {
    fn new(commit: &'a str, files: &'a dyn SourceTree, listing: Listing, previous: Option<&'a LoadedModel>) -> Self {
        Self {
            commit,
            files,
            previous,
            sources: Arc::default(),
            held_tenants: Vec::new(),
            listing: Arc::new(listing),
            is_replay: false,
            recorded_builds: BTreeMap::new(),
            builds: BuildCache::default(),
        }
    }

    fn is_held(&self, path: &str) -> bool {
        self.held_tenants.iter().any(|tenant| tenant.contains_path(path))
    }
}

/// Turns source trees into plans. Its caches only save work: every result equals that of a new planner.
#[derive(Default)]
pub struct Planner {
    /// The active files by path, all parsed with the current kind registry.
    files: BTreeMap<Arc<str>, CachedFile>,
    kind_registry: Arc<KindRegistry>,
    outputs: OutputCache,
    /// Equal children of consecutive commits share one allocation, so that their objects are not planned again.
    children: children::ChildCache,
    /// The last model that was read without errors.
    model: Arc<LoadedModel>,
    /// The last plan that succeeded.
    base_plan: Arc<BasePlan>,
}

impl Planner {
    /// A planner that also validates custom resources against their CRDs, and the required fields of built-in kinds.
    /// The hub's does not: a webhook or a live object that Git does not show can make such an object valid.
    pub fn with_schema_validation() -> Self {
        Self { base_plan: Arc::new(BasePlan::with_schema_validation()), ..Self::default() }
    }

    /// Builds the model of `files`, parsing only those that changed. On failure, the diagnostics also include the
    /// errors that planning the rest would report.
    pub fn read(&mut self, files: &dyn SourceTree) -> Result<Arc<LoadedModel>, Diagnostics> {
        self.read_strictly("", files)
    }

    /// Like [`Self::read`], and records the id `commit` by which [`Self::replay`] can reopen `files`.
    pub fn read_strictly(&mut self, commit: &str, files: &dyn SourceTree) -> Result<Arc<LoadedModel>, Diagnostics> {
        self.read_files(commit, files, None)
    }

    /// Like [`Self::read`], but an App or a tenant with an error keeps its content from `previous`, the published model:
    /// see [`LoadedModel::list_isolated_errors`]. An error that this fallback does not remove still rejects the commit.
    pub fn read_after(
        &mut self,
        files: &dyn SourceTree,
        previous: &LoadedModel,
    ) -> Result<Arc<LoadedModel>, Diagnostics> {
        self.read_commit("", files, previous)
    }

    /// Like [`Self::read_after`], and records the id `commit` by which [`Self::replay`] can reopen `files`.
    pub fn read_commit(
        &mut self,
        commit: &str,
        files: &dyn SourceTree,
        previous: &LoadedModel,
    ) -> Result<Arc<LoadedModel>, Diagnostics> {
        self.read_files(commit, files, Some(previous))
    }

    fn read_files(
        &mut self,
        commit: &str,
        files: &dyn SourceTree,
        previous: Option<&LoadedModel>,
    ) -> Result<Arc<LoadedModel>, Diagnostics> {
        let mut context = ReadContext::new(commit, files, self.parse_source_tree(files)?, previous);
        let result = self.read_active_files(&mut context).or_else(|rejection| match previous {
            Some(previous) => self.hold_failing_tenants(&mut context, previous, rejection),
            None => Err(rejection.diagnostics),
        });
        self.prune_outputs(&context);
        result
    }

    fn assemble_plain_files(&mut self, context: &mut ReadContext) -> LoadedModel {
        self.update_kind_registry(&BTreeSet::new(), &[]);
        let plain_files: Vec<_> =
            self.files.values().map(|cached| PlainFile { file: &cached.parsed, is_app_owned: false }).collect();
        let builder = ModelBuilder::from_files(&plain_files, &self.model, context.listing.list_read_errors(|_| true));
        self.finish_model(builder, context, Vec::new())
    }

    fn parse_source_tree(&mut self, files: &dyn SourceTree) -> Result<Listing, Diagnostics> {
        let mut listed = Vec::new();
        let mut listing = Listing::default();
        for file in files.list_files() {
            match file {
                Ok(file) => listed.push(file),
                Err(error) => listing.unreadable.push(error),
            }
        }
        let root = listed.iter().find(|file| KUSTOMIZATION_FILES.contains(&&*file.path));
        let Some(root) = root.filter(|_| !claims::has_top_level_interpreter(files, &listed)) else {
            (listing.layout, listing.markers) = Layout::extract_from(&mut listed);
            return self.parse_changed_files(&|file| files.load_file(file), listed).map(|()| listing);
        };
        // The clusters are not known yet, so its charts see no CRDs.
        let mut build = BuildRequest::default();
        build.helm.custom_apis = Some(Vec::new());
        let BuildResult { input_paths, sources, output, traceable_inputs, .. } = files.run_builds(&[&build]).remove(0);
        let (_, output_files) = output.map_err(|error| {
            let mut problems = PendingDiagnostics::default();
            let problem = problems.error(SourceLocation::from_file(&root.path), error.to_string());
            if let Some(help) = error.get_help() {
                problem.help(help);
            }
            problems
        })?;
        let load = |file: &SourceFile| {
            let output_file = output_files.iter().find(|output_file| output_file.file.path == file.path);
            output_file.map_or(Ok(Vec::new()), |output_file| (output_file.load)())
        };
        // Diagnostics are located in the inputs, so the output is parsed again whenever those change.
        let inputs_id = traceable_inputs.as_ref().map(|inputs| inputs.id.0).unwrap_or_default();
        let to_listed = |file: &SourceFile| SourceFile {
            id: ContentId::from_bytes(&[file.id.0, inputs_id].concat()),
            ..file.clone()
        };
        self.parse_changed_files(&load, output_files.iter().map(|output_file| to_listed(&output_file.file)).collect())?;
        if let Some(inputs) = &traceable_inputs {
            for cached in self.files.values() {
                cached.parsed.source.set_inputs(|| InputLoader::default().load_inputs(inputs));
            }
        }
        Ok(Listing {
            root_build_inputs: Some(input_paths),
            root_build_sources: sources.into_keys().collect(),
            ..Listing::default()
        })
    }

    /// Validates and completes the model. `build_inputs` are the paths that Apps' builds read.
    fn finish_model(
        &mut self,
        mut builder: ModelBuilder,
        context: &mut ReadContext,
        build_inputs: Vec<&str>,
    ) -> LoadedModel {
        let model = &mut builder.model;
        let listing = context.listing.clone();
        if self.files.is_empty() {
            model
                .problems
                .warn(SourceLocation::from_file("."), "there is no YAML or JSON file here")
                .help("is it the right directory?");
        }
        let list_root_inputs = || listing.root_build_inputs.iter().flatten().map(String::as_str);
        for guardrail in &model.path_guardrails {
            if let Some(path) = list_root_inputs().find(|path| guardrail.paths.is_match(path)) {
                let message = format!("`paths` cannot bind {path}: the root kustomization mixes it with other files");
                let problem = model.problems.error(guardrail.meta.location.join("spec/paths"), message);
                problem.help("take the directory out of the root kustomization, and give it an App");
            }
        }
        let mut model = builder.finish(
            &self.files.keys().map(|path| &**path).chain(build_inputs).chain(list_root_inputs()).collect::<Vec<_>>(),
        );
        if !model.is_partial {
            self.check_cluster_names(&mut model);
        }
        if context.held_tenants.is_empty() {
            context.sources = self.capture_sources(context.commit, &listing);
        }
        let mut loaded = LoadedModel {
            model,
            is_replayed: context.is_replay,
            sources: context.sources.clone(),
            ..LoadedModel::default()
        };
        loaded.add_held_tenants(&context.held_tenants);
        loaded
    }

    fn accept_model(&mut self, model: Arc<LoadedModel>) -> Result<Arc<LoadedModel>, Diagnostics> {
        if model.problems.has_errors() {
            return Err(BasePlan::new(&model, &self.base_plan).diagnostics);
        }
        self.model = model.clone();
        Ok(model)
    }

    /// Plans `model` for a healthy fleet.
    pub fn plan(&mut self, model: &Arc<LoadedModel>) -> Result<Arc<Plan>, Diagnostics> {
        if !Arc::ptr_eq(model, &self.base_plan.model) {
            let base_plan = BasePlan::new(model, &self.base_plan);
            if base_plan.has_errors {
                return Err(base_plan.diagnostics);
            }
            self.base_plan = Arc::new(base_plan);
        }
        Ok(Arc::new(Plan { resources: self.base_plan.list_resources(), base: self.base_plan.clone() }))
    }

    /// Reads `files` and plans them for a healthy fleet.
    pub fn plan_files(&mut self, files: &dyn SourceTree) -> Result<Arc<Plan>, Diagnostics> {
        let model = self.read(files)?;
        self.plan(&model)
    }

    fn parse_changed_files(
        &mut self,
        load: &(dyn Fn(&SourceFile) -> Result<Vec<u8>, ReadError> + Sync),
        listed: Vec<SourceFile>,
    ) -> Result<(), Diagnostics> {
        let find_cached = |file: &SourceFile| self.files.get(&file.path).filter(|cached| cached.id == Some(file.id));
        let mut next_files = Vec::with_capacity(listed.len());
        let mut changed = Vec::new();
        let budget = Budget::default();
        for file in &listed {
            match find_cached(file) {
                Some(cached) => next_files.push((file.path.clone(), cached.clone())),
                None => changed.push(file),
            }
        }
        for (_, cached) in &next_files {
            budget.add_alias_bytes(cached.parsed.alias_bytes);
            budget.add_documents(cached.parsed.document_count);
        }
        let parse = |file: &SourceFile| {
            let cached = match load(file) {
                Ok(bytes) => CachedFile::new(
                    Some(file.id),
                    ParsedFile::from_bytes(DIALECTS, &file.path, bytes, None, &self.kind_registry, &budget),
                ),
                Err(error) => {
                    CachedFile::new(None, ParsedFile::from_error(SourceLocation::from_file(&error.path), error.reason))
                }
            };
            (file.path.clone(), cached)
        };
        next_files.par_extend(changed.into_par_iter().filter(|_| !budget.is_exceeded()).map(parse));
        // Which files were truncated by the limit depends on the order of parsing, so none of them is cached.
        if budget.is_exceeded() {
            let has_too_many_documents = budget.has_too_many_documents();
            let get_size =
                |file: &ParsedFile| if has_too_many_documents { file.document_count } else { file.alias_bytes };
            let largest =
                next_files.into_iter().max_by_key(|(_, cached)| get_size(&cached.parsed)).map(|(path, _)| path);
            let largest = largest.unwrap_or_default();
            // A file that exceeds the limit by itself gets an ordinary file error, which can be isolated to its tenant.
            if let Some(file) = listed.iter().find(|file| file.path == largest && find_cached(file).is_none())
                && let Ok(bytes) = load(file)
            {
                let own_budget = Budget::default();
                drop(ParsedFile::from_bytes(DIALECTS, &file.path, bytes, None, &self.kind_registry, &own_budget));
                if own_budget.is_exceeded() {
                    let parsed = ParsedFile::from_error(
                        SourceLocation::from_file(&largest),
                        describe_exceeded_budget(&own_budget),
                    );
                    self.files.insert(largest, CachedFile::new(Some(file.id), parsed));
                    return self.parse_changed_files(load, listed);
                }
            }
            let mut problems = PendingDiagnostics::default();
            problems.error(SourceLocation::from_file(&largest), describe_exceeded_budget(&budget));
            return Err(problems.into());
        }
        self.files = next_files.into_iter().collect();
        Ok(())
    }

    /// Rebuilds the kind registry, and reparses the files that depend on a changed kind. This repeats, because a CRD,
    /// a ResourceType or a FederatedTypeConfig can make a wrapper readable that contains another CRD.
    fn update_kind_registry(&mut self, owned_files: &BTreeSet<Arc<str>>, resolved_apps: &[ResolvedApp]) {
        const MAX_ITERATIONS: usize = 4;
        for _ in 0..MAX_ITERATIONS {
            let built = resolved_apps
                .iter()
                .flat_map(|app| self.outputs.list_files(app.output))
                .flat_map(|file| &file.kind_declarations);
            let plain_files = self.files.iter().flat_map(|(path, cached)| {
                let is_active = |declaration: &&KindDeclaration| {
                    !(matches!(declaration, KindDeclaration::Definition(..)) && owned_files.contains(path))
                };
                cached.parsed.kind_declarations.iter().filter(is_active)
            });
            let kind_registry = KindRegistry::new(built.chain(plain_files));
            let kinds: BTreeSet<_> = kind_registry.list_changed_kinds(&self.kind_registry);
            if kinds.is_empty() {
                return;
            }
            self.files
                .par_iter_mut()
                .filter(|(_, cached)| !cached.parsed.used_kinds.is_disjoint(&kinds))
                .for_each(|(_, cached)| *cached = cached.reparse(&kind_registry));
            self.outputs.reparse(&kinds, &kind_registry);
            self.kind_registry = Arc::new(kind_registry);
        }
    }

    fn check_cluster_names(&mut self, model: &mut model::Model) {
        let fleet = &model.fleet;
        let is_stale = |cached: &&mut CachedFile| {
            cached.cluster_name_warnings.as_ref().is_none_or(|(checked, _)| !Arc::ptr_eq(checked, fleet))
        };
        let stale: Vec<_> = self.files.values_mut().filter(is_stale).collect();
        stale.into_par_iter().with_min_len(8).for_each(|cached| {
            cached.cluster_name_warnings = Some((fleet.clone(), cached.parsed.check_cluster_names(fleet).into()))
        });
        for (_, problems) in self.files.values().flat_map(|cached| &cached.cluster_name_warnings) {
            model.problems.extend(problems);
        }
    }
}
