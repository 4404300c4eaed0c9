//! Reads a commit that has Apps, and keeps each failing App at its last good output.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{
    Planner, ReadContext,
    children::FileQueryCache,
    dependencies::{Dependency, Resolution, hold_invalid_dependants},
    interpretation::hold_failing_providers,
    sources::list_guardrails,
    takeover::find_hidden_objects,
};
use crate::{
    Diagnostics, Fleet, HashMap, HashSet, LoadedModel,
    app::{
        App, AppOutput, AppStatus, BuildRevision, FileOwnership, LastGoodBuild, OutputCache, PeerGroups, ResolvedApp,
        Supersession,
    },
    assemble::{ModelBuilder, PlainFile, collect_fleet},
    diagnostics::PendingDiagnostics,
    isolation::format_details,
    model,
    model::{Guardrail, Item},
    plan::BasePlan,
};

/// One App of the commit being read.
#[derive(Clone)]
pub(super) struct AppCandidate {
    pub app: Arc<App>,
    /// The Guardrails whose `paths` match the App's own file.
    pub guardrails: Vec<Arc<Guardrail>>,
    /// This commit's build. `None` if the App was not built.
    pub current_build: Option<Arc<AppOutput>>,
    /// This commit's build without custom APIs, if a chart needs them.
    pub build_with_queries: Option<Arc<AppOutput>>,
    /// What the App runs instead of this commit's build, if it or its tenant has an error.
    pub last_good: Option<LastGoodBuild>,
    /// The errors that caused the fallback in this read.
    errors: PendingDiagnostics,
    pub dependencies: Vec<Dependency>,
    /// The conflicts and exceeded limits among the documents that its output gives to interpreters.
    pub document_problems: PendingDiagnostics,
    pub supersession: Supersession,
}

impl AppCandidate {
    /// The output that is planned: the last good build's if the App falls back, or else the current build's.
    pub fn get_output(&self) -> Option<&Arc<AppOutput>> {
        self.last_good.as_ref().map_or(self.current_build.as_ref(), |fallback| fallback.output.as_ref())
    }

    /// Whether the output of `other`, another App, declares this one.
    fn is_child_of(&self, other: &Self) -> bool {
        self.app.id != other.app.id && self.app.as_child().is_some_and(|child| child.parents.contains(&other.app.id))
    }

    /// Takes the fallback of `earlier`, a candidate of this read with the same id.
    pub fn inherit_fallback(&mut self, earlier: &Self) {
        self.current_build.clone_from(&earlier.current_build);
        self.last_good.clone_from(&earlier.last_good);
        self.errors.clone_from(&earlier.errors);
    }

    /// The error that makes the App fall back, if any.
    pub fn get_error(&self) -> Option<&str> {
        self.last_good.as_ref()?.error.as_deref()
    }

    /// Falls back to `last_good` on the clusters that `errors` affect, or on all clusters if that was already tried.
    pub(super) fn fall_back(
        &mut self,
        errors: &PendingDiagnostics,
        last_good: Option<&Arc<AppOutput>>,
        outputs: &OutputCache,
    ) {
        let mut partial_output = None;
        if self.last_good.is_none()
            && let Some(current) = &self.current_build
        {
            let failed_clusters = current.find_failed_clusters(errors, outputs);
            if !failed_clusters.is_empty()
                && !current.list_clusters(&current.fleet).difference(&failed_clusters).is_empty()
            {
                let earlier_outputs = Vec::from_iter(last_good.map(|output| (output.clone(), failed_clusters.clone())));
                partial_output = Some(Arc::new(current.replace_clusters(failed_clusters, &earlier_outputs)));
            }
        }
        self.errors.extend(errors);
        self.last_good = Some(LastGoodBuild {
            error: Some(format_details(&self.errors)),
            is_partial: partial_output.is_some(),
            is_output_current: false,
            sources: self.current_build.iter().flat_map(|build| build.sources.keys().cloned()).collect(),
            is_pending: self.current_build.as_ref().is_some_and(|build| build.is_awaiting_sources),
            output: partial_output.or_else(|| last_good.cloned()),
        });
    }
}

/// Why the planner's files are not accepted.
pub(super) struct Rejection {
    pub diagnostics: Diagnostics,
    /// The errors that no App's fallback can remove.
    pub blocking_errors: PendingDiagnostics,
    /// The errors of the Apps that have fallen back, or would.
    pub app_errors: PendingDiagnostics,
}

impl Rejection {
    fn new(diagnostics: Diagnostics, candidates: &[AppCandidate]) -> Self {
        let (mut app_errors, mut blocking_errors) = diagnostics.get_pending().split_app_errors();
        if !blocking_errors.has_errors() {
            std::mem::swap(&mut app_errors, &mut blocking_errors);
        }
        for candidate in candidates {
            app_errors.extend(&candidate.errors);
        }
        Self { diagnostics, blocking_errors, app_errors }
    }
}

/// Caches the builds of one commit, which is read again for each set of held tenants.
#[derive(Default)]
pub(super) struct BuildCache {
    fleet: Option<Arc<Fleet>>,
    pub guardrails: Vec<Arc<Guardrail>>,
    revision: Arc<BuildRevision>,
    /// By id. A child App can have several definitions until the documents that it looks up are known.
    outputs: HashMap<Arc<str>, Vec<BuiltApp>>,
    /// Every output of the latest attempt.
    outputs_in_use: Vec<Arc<AppOutput>>,
    pub file_queries: FileQueryCache,
}

type BuiltApp = (Arc<App>, Arc<AppOutput>);

impl BuildCache {
    fn find_output(&self, app: &Arc<App>) -> Option<&Arc<AppOutput>> {
        let is_usable = |(built, output): &&BuiltApp| {
            // Only an output's diagnostics depend on where a child is declared.
            let children = built.as_child().zip(app.as_child()).filter(|_| output.problems.is_empty());
            Arc::ptr_eq(built, app) || children.is_some_and(|(built, child)| built.has_same_builds(child))
        };
        self.outputs.get(&app.id)?.iter().find(is_usable).map(|(_, output)| output)
    }
}

impl Planner {
    /// The declared Apps, sorted by name. Of two with the same name, which is an error, only the first is returned.
    pub(super) fn list_apps(&self) -> Vec<Arc<App>> {
        let mut apps = BTreeMap::new();
        for app in self.files.values().flat_map(|cached_file| &cached_file.parsed.apps) {
            apps.entry(&app.id).or_insert(app);
        }
        apps.into_values().cloned().collect()
    }

    /// Builds a model of the planner's files. With a previous model, also plans it, and falls back for each failing App.
    pub(super) fn read_active_files(&mut self, context: &mut ReadContext) -> Result<Arc<LoadedModel>, Rejection> {
        let has_apps =
            !context.listing.layout.is_empty() || self.files.values().any(|cached| !cached.parsed.apps.is_empty());
        let base = has_apps.then(|| {
            let fleet = collect_fleet(self.files.values().map(|cached| &*cached.parsed), &self.model.fleet);
            let mut known_fleets = [&self.model.fleet].into_iter().chain(&context.builds.fleet);
            let same_fleet =
                known_fleets.find(|known| Arc::ptr_eq(known, &fleet) || known.clusters() == fleet.clusters());
            model::Model {
                fleet: same_fleet.cloned().unwrap_or(fleet),
                settings: self.model.settings.clone(),
                ..Default::default()
            }
        });
        let mut candidates = base.as_ref().map(|base| self.build_candidates(context, &base.fleet)).unwrap_or_default();
        let mut known_children = HashMap::default();
        let result = loop {
            let (model, owned_files) = match &base {
                Some(base) => {
                    self.complete_candidates(context, base, &mut candidates, &mut known_children);
                    if let Some(previous) = context.previous
                        && (hold_failing_providers(&mut candidates, previous, &self.outputs)
                            || hold_invalid_dependants(&mut candidates, &base.fleet, previous, &self.outputs))
                    {
                        continue;
                    }
                    self.assemble_apps(context, base, &candidates)
                }
                None => (self.assemble_plain_files(context), BTreeSet::new()),
            };
            let model = Arc::new(model);
            let Some(previous) = context.previous else { break self.accept_model(model) };
            let base_plan = BasePlan::new(&model, &self.base_plan);
            if !base_plan.has_errors {
                let mut problems = find_hidden_objects(&candidates, &owned_files, &model, previous);
                problems.extend(&self.find_hidden_errors(&candidates, &owned_files, previous));
                if problems.has_errors() {
                    break Err(problems.into());
                }
                self.base_plan = Arc::new(base_plan);
                break self.accept_model(model);
            }
            if !apply_fallbacks(&mut candidates, base_plan.diagnostics.get_pending(), previous, &self.outputs) {
                break Err(base_plan.diagnostics);
            }
        };
        let outputs =
            candidates.iter().flat_map(|candidate| candidate.current_build.iter().chain(candidate.get_output()));
        context.builds.outputs_in_use = outputs.cloned().collect();
        result.map_err(|diagnostics| Rejection::new(diagnostics, &candidates))
    }

    /// Frees the parsed outputs that the read of `context` did not use.
    pub(super) fn prune_outputs(&mut self, context: &ReadContext) {
        let built = context.builds.outputs.values().flatten().map(|(_, output)| output);
        self.outputs.retain_outputs(built.chain(&context.builds.outputs_in_use).map(|output| &**output));
        self.outputs.retain_expansions(|app| context.builds.outputs.contains_key(app));
        self.children.evict_unused();
    }

    /// Every Guardrail in the planner's files.
    pub(super) fn list_all_guardrails(&self) -> Vec<Arc<Guardrail>> {
        self.files.values().flat_map(|cached_file| list_guardrails(&cached_file.parsed)).cloned().collect()
    }

    /// Builds the declared Apps.
    fn build_candidates(&mut self, context: &mut ReadContext, fleet: &Arc<Fleet>) -> Vec<AppCandidate> {
        let guardrails = self.list_all_guardrails();
        let cache = &mut context.builds;
        let is_cache_valid = cache.fleet.as_ref().is_some_and(|cached| Arc::ptr_eq(cached, fleet))
            && cache.guardrails.iter().map(Arc::as_ptr).eq(guardrails.iter().map(Arc::as_ptr));
        if !is_cache_valid {
            *cache = BuildCache { fleet: Some(fleet.clone()), guardrails, ..BuildCache::default() };
        }
        let mut candidates: Vec<_> = self.list_apps().into_iter().map(|app| context.create_candidate(app)).collect();
        let apps = candidates.iter().filter(|candidate| candidate.last_good.is_none()).map(|candidate| &candidate.app);
        context.builds.revision = Arc::new(context.describe_revision(&Vec::from_iter(apps)));
        self.build_outputs(context, fleet, &mut candidates);
        candidates
    }

    /// Sets the current build of each of `candidates` that has neither one nor a fallback.
    pub(super) fn build_outputs(
        &mut self,
        context: &mut ReadContext,
        fleet: &Arc<Fleet>,
        candidates: &mut [AppCandidate],
    ) {
        let cache = &mut context.builds;
        let unbuilt = candidates.iter_mut().filter(|candidate| candidate.current_build.is_none());
        let unbuilt: Vec<_> = unbuilt.filter(|candidate| candidate.last_good.is_none()).collect();
        let apps = unbuilt.iter().map(|candidate| &candidate.app).filter(|app| cache.find_output(app).is_none());
        let requests: Vec<_> = apps.map(|app| (app, None)).collect();
        let guardrails = Vec::from_iter(&cache.guardrails);
        let outputs =
            self.outputs.build_apps(&requests, &guardrails, fleet, context.files, &self.kind_registry, &cache.revision);
        for ((app, _), output) in requests.into_iter().zip(outputs) {
            cache.outputs.entry(app.id.clone()).or_default().push((app.clone(), Arc::new(output)));
        }
        for candidate in unbuilt {
            candidate.current_build =
                cache.find_output(&candidate.app).map(|output| output.with_revision(&cache.revision));
            candidate.build_with_queries =
                candidate.current_build.clone().filter(|build| !build.api_queries.is_empty());
        }
    }

    /// Returns the model, and the files that Apps own.
    pub(super) fn assemble_apps(
        &mut self,
        context: &mut ReadContext,
        base: &model::Model,
        candidates: &[AppCandidate],
    ) -> (LoadedModel, BTreeSet<Arc<str>>) {
        let listing = context.listing.clone();
        let mut ownership = FileOwnership::new(&listing.layout);
        let mut problems = PendingDiagnostics::default();
        if listing.root_build_inputs.is_none() {
            for candidate in candidates {
                // Only the output in use counts, so that a replay of the recorded fallbacks gives the same model.
                ownership.add_paths(
                    candidate.get_output().into_iter().flat_map(|output| &output.input_paths),
                    &candidate.guardrails,
                );
            }
            self.claim_remaining_files(candidates, &listing, &mut ownership);
            let apps: Vec<_> =
                candidates.iter().map(|candidate| (&*candidate.app, &candidate.guardrails[..])).collect();
            let plain_files: Vec<_> = self.files.keys().map(|path| &**path).collect();
            // The inputs of this commit's kustomizations do not apply to a held tenant's earlier files.
            let list_build_inputs = |path: &str| {
                let mut input_paths = context.files.list_build_inputs(path);
                input_paths.retain(|input_path| {
                    !context.is_held(input_path) && !context.is_held(&format!("{input_path}/kustomization.yaml"))
                });
                input_paths
            };
            ownership.add_unused_paths(&apps, &plain_files, &list_build_inputs, &mut problems);
        }
        // The bases of a broken kustomization are unknown, so unused ones are reported only if every App builds.
        let is_built = |candidate: &AppCandidate| {
            candidate.get_error().is_none() && candidate.get_output().is_some_and(|output| !output.has_errors())
        };
        if candidates.iter().all(is_built) {
            let names = candidates.iter().map(|candidate| &*candidate.app.id);
            let is_held = |marker: &str| context.is_held(marker);
            ownership.report_unowned_directories(context.files, &listing.markers, names, &is_held, &mut problems);
        }
        problems.extend(&listing.list_read_errors(|path| !ownership.is_owned(path)));
        let owned_files: BTreeSet<_> = self.files.keys().filter(|path| ownership.is_owned(path)).cloned().collect();
        let resolved_apps: Vec<_> = (candidates.iter())
            .filter_map(|candidate| {
                Some(ResolvedApp {
                    app: &candidate.app,
                    output: candidate.get_output()?,
                    guardrails: &candidate.guardrails,
                    has_dependencies: !candidate.dependencies.is_empty(),
                    supersession: &candidate.supersession,
                })
            })
            .collect();
        for resolved_app in &resolved_apps {
            self.outputs.add_output(resolved_app.output, &self.kind_registry);
        }
        self.update_kind_registry(&owned_files, &resolved_apps);
        let plain_files = self
            .files
            .iter()
            .map(|(path, cached)| PlainFile { file: &cached.parsed, is_app_owned: owned_files.contains(path) });
        let mut builder = ModelBuilder::from_files(&plain_files.collect::<Vec<_>>(), base, problems);
        let resolution = Resolution::new(candidates, &base.fleet, context.previous);
        // A name may be that of an App whose document is invalid.
        if !builder.model.is_partial {
            builder.model.problems.extend(&resolution.problems);
        }
        for candidate in candidates.iter().filter(|candidate| !candidate.has_fallen_back()) {
            builder.model.problems.extend(&candidate.document_problems);
        }
        let mut peer_groups = PeerGroups::default();
        for resolved_app in &resolved_apps {
            builder.add_deployed_app(resolved_app, &self.outputs);
            builder.add_app(resolved_app, &self.outputs, &self.model, &mut peer_groups);
        }
        builder.link_peers(peer_groups, &self.model);
        let input_paths =
            resolved_apps.iter().flat_map(|resolved_app| &resolved_app.output.input_paths).map(String::as_str);
        let mut model = self.finish_model(builder, context, input_paths.collect());
        model.add_app_statuses(candidates);
        model.dependencies = resolution.into_graph(&model);
        (model, owned_files)
    }
}

impl ReadContext<'_> {
    /// Returns the candidate for `app`, which is not built yet.
    pub(super) fn create_candidate(&self, app: Arc<App>) -> AppCandidate {
        let applies = |guardrail: &&Arc<Guardrail>| app.list_guarded_paths().any(|path| guardrail.paths.is_match(path));
        AppCandidate {
            guardrails: self.builds.guardrails.iter().filter(applies).cloned().collect(),
            last_good: self.find_last_good_build(&app),
            current_build: None,
            build_with_queries: None,
            errors: PendingDiagnostics::default(),
            dependencies: app.list_declared_dependencies(),
            document_problems: PendingDiagnostics::default(),
            supersession: Supersession::default(),
            app,
        }
    }

    /// The output that `app` uses without being built: a replay's record, or its previous output if its tenant is held.
    fn find_last_good_build(&self, app: &App) -> Option<LastGoodBuild> {
        let Some(previous) = self.previous else { return self.recorded_builds.get(&app.id).cloned() };
        if !app.list_guarded_paths().any(|path| self.is_held(path)) {
            return None;
        }
        let status = previous.find_app(&app.id);
        Some(LastGoodBuild {
            error: status.and_then(|status| status.error.clone()),
            output: status.and_then(|status| status.output.clone()),
            is_partial: false,
            is_output_current: false,
            sources: status.map(|status| status.sources.clone()).unwrap_or_default(),
            is_pending: false,
        })
    }

    /// `apps` are those that are built from this commit.
    fn describe_revision(&self, apps: &[&Arc<App>]) -> BuildRevision {
        let mut revision = BuildRevision { commit: self.commit.into(), ignored_files: BTreeSet::new() };
        if !self.held_tenants.is_empty() {
            let app_ids: HashSet<_> = apps.iter().map(|app| &app.id).collect();
            let affects_builds = |item: &Item| match item {
                Item::App(app) => app_ids.contains(&app.id),
                _ => matches!(item, Item::Cluster(_) | Item::Guardrail(_)),
            };
            let files = self.sources.files.iter().filter(|(path, cached_file)| {
                cached_file.parsed.items.iter().any(|declared| affects_builds(&declared.item)) && self.is_held(path)
            });
            revision.ignored_files = files.map(|(path, _)| path.clone()).collect();
        }
        revision
    }
}

/// Makes Apps with errors fall back to their outputs in `previous`. Returns false if that can help no App.
pub(super) fn apply_fallbacks(
    candidates: &mut [AppCandidate],
    problems: &PendingDiagnostics,
    previous: &LoadedModel,
    outputs: &OutputCache,
) -> bool {
    let Some(errors) = problems.group_errors_by_app() else { return false };
    let mut failing: Vec<_> = (candidates.iter_mut())
        .filter(|candidate| candidate.last_good.as_ref().is_none_or(|fallback| fallback.is_partial))
        .filter_map(|candidate| Some((errors.get(&candidate.app.id)?, previous.find_app(&candidate.app.id), candidate)))
        .filter(|(errors, previous_status, candidate)| {
            let earlier = previous_status.and_then(|previous_status| previous_status.output.as_ref());
            errors.list_errors().any(|error| error.forces_fallback)
                || !earlier
                    .zip(candidate.current_build.as_ref())
                    .is_some_and(|(earlier, own)| own.is_equivalent_to(earlier))
        })
        .collect();
    // An App falls back before its children, and before the Apps that query its CRDs if its last good output has others.
    let awaits_fallback = |candidate: &AppCandidate| {
        failing.iter().any(|(_, previous_status, provider)| {
            candidate.is_child_of(provider)
                || candidate.awaits_fallback(provider, previous_status.and_then(|status| status.output.as_deref()))
        })
    };
    let waiting = failing.iter().filter(|(.., candidate)| awaits_fallback(candidate));
    let waiting_ids: HashSet<_> = waiting.map(|(.., candidate)| candidate.app.id.clone()).collect();
    if waiting_ids.len() < failing.len() {
        failing.retain(|(.., candidate)| !waiting_ids.contains(&candidate.app.id));
    }
    // If two Apps conflict, the one that is new or that failed before falls back, and the other is updated.
    let had_no_error = |previous_status: Option<&AppStatus>| {
        previous_status.is_some_and(|previous_status| previous_status.error.is_none())
    };
    if !failing.iter().all(|(_, previous_status, _)| had_no_error(*previous_status)) {
        failing.retain(|(_, previous_status, _)| !had_no_error(*previous_status));
    }
    let has_fallback = !failing.is_empty();
    for (errors, previous_status, candidate) in failing {
        candidate.fall_back(
            errors,
            previous_status.and_then(|previous_status| previous_status.output.as_ref()),
            outputs,
        );
    }
    has_fallback
}
