//! Builds the charts that query `.Capabilities.APIVersions`, with the CRDs that their clusters get from elsewhere.
//!
//! An App's first build renders no such chart, and returns its [`ApiQuery`] instead. The charts that can define CRDs
//! are then built until each agrees with the others' CRDs, and the remaining ones are built once. This always starts
//! from the first builds, so the result depends only on the commit and on the outputs of the Apps that fall back.

use std::{collections::BTreeMap, sync::Arc};

use super::{Planner, ReadContext, apps::AppCandidate};
use crate::{
    ApiQuery, ClusterSet, Fleet,
    app::{AppOutput, CustomApis},
    diagnostics::PendingDiagnostics,
    model::{KindDeclaration, Model},
    parse::ParsedFile,
    plan::{PlacedApis, list_placed_apis},
};

/// An App fails if its CRDs change more often than this in response to other Apps' CRDs.
const MAX_CRD_CHANGES: usize = 6;

/// An App whose builds need custom APIs.
struct DependentApp {
    /// Its index among the candidates.
    index: usize,
    /// The output that has the queries.
    first_build: Arc<AppOutput>,
    /// The APIs of its latest build. `None` until it is built.
    custom_apis: Option<CustomApis>,
    crd_change_count: usize,
}

impl AppOutput {
    fn iter_queries(&self) -> impl Iterator<Item = &ApiQuery> {
        self.api_queries.iter().map(|(query, _)| &**query)
    }

    fn queries_group(&self, group: &str) -> bool {
        self.iter_queries().any(|query| query.matches_group(group))
    }

    /// Whether `file` may have a CRD that a query matches. The result does not depend on the kind registry.
    fn may_depend_on(&self, file: &ParsedFile) -> bool {
        file.kind_declarations.iter().any(|declaration| match declaration {
            KindDeclaration::Definition((group, _), _) => self.queries_group(group),
            KindDeclaration::Wrapper(_, target) => target.kind == "CustomResourceDefinition",
            KindDeclaration::ResourceType(..) | KindDeclaration::ClusterScoped(_) => false,
        })
    }
}

impl DependentApp {
    /// The APIs among `placed` that its queries match. Its own CRDs are left out: Helm installs those in `templates/`
    /// only after rendering, and the source tree adds those in `crds/`.
    fn select_apis(&self, app_id: &str, placed: &[PlacedApis]) -> CustomApis {
        let mut custom_apis = CustomApis::default();
        for (query, clusters) in &self.first_build.api_queries {
            let mut clusters_by_api = BTreeMap::<&str, ClusterSet>::new();
            for crd in placed.iter().filter(|crd| crd.app_id.as_deref() != Some(app_id)) {
                for api in crd.apis.iter().filter(|api| query.matches(api)) {
                    clusters_by_api.entry(api).or_default().union_with(&crd.clusters);
                }
            }
            custom_apis.add_clusters(clusters, &clusters_by_api);
        }
        custom_apis
    }

    /// Fails the builds that have a query.
    fn report_cycle(&self, candidate: &mut AppCandidate) {
        let mut output = AppOutput::clone(&self.first_build);
        let clusters = ClusterSet::union(output.api_queries.iter().map(|(_, clusters)| clusters));
        let message = format!(
            "for {}: the chart's CRDs and those of other Apps depend on each other through `.Capabilities`, and keep changing",
            output.fleet.format_names(&clusters)
        );
        let mut problems = PendingDiagnostics::default();
        problems
            .error(candidate.app.meta.location.join("spec"), message)
            .help("set the chart's value for installing CRDs, or list the APIs in `helm.apiVersions`");
        output.problems.extend(&problems.with_subject(&candidate.app.meta.key));
        output.failed_clusters.union_with(&clusters);
        candidate.current_build = Some(Arc::new(output));
    }
}

impl Planner {
    /// Sets the current build of each of `candidates` that has a query and does not fall back.
    pub(super) fn build_dependent_apps(
        &mut self,
        context: &mut ReadContext,
        base: &Model,
        candidates: &mut [AppCandidate],
    ) {
        let mut providers = Vec::new();
        let mut consumers = Vec::new();
        for (index, candidate) in
            candidates.iter_mut().enumerate().filter(|(_, candidate)| candidate.last_good.is_none())
        {
            let Some(first_build) = candidate.build_with_queries.clone() else { continue };
            candidate.current_build = Some(first_build.clone());
            let may_define_crds = first_build.iter_queries().any(|query| query.may_define_crds);
            let apps = if may_define_crds { &mut providers } else { &mut consumers };
            apps.push(DependentApp { index, first_build, custom_apis: None, crd_change_count: 0 });
        }
        let placed = self.place_queried_crds(context, base, candidates, &providers);
        self.build_with_apis(context, candidates, &mut providers, &placed);
        self.converge_providers(context, base, candidates, &mut providers);
        let placed = self.place_queried_crds(context, base, candidates, &consumers);
        self.build_with_apis(context, candidates, &mut consumers, &placed);
    }

    /// Rebuilds `providers` until each has been built with the others' CRDs. They are rebuilt one at a time, so that of
    /// two charts that install a CRD unless it exists, exactly one does.
    fn converge_providers(
        &mut self,
        context: &mut ReadContext,
        base: &Model,
        candidates: &mut [AppCandidate],
        providers: &mut [DependentApp],
    ) {
        let mut placed = self.place_queried_crds(context, base, candidates, providers);
        while let Some(position) = providers.iter().position(|provider| {
            let custom_apis = provider.select_apis(&candidates[provider.index].app.id, &placed);
            provider.crd_change_count <= MAX_CRD_CHANGES && provider.custom_apis != Some(custom_apis)
        }) {
            let provider = &mut providers[position];
            if provider.crd_change_count == MAX_CRD_CHANGES {
                provider.report_cycle(&mut candidates[provider.index]);
                provider.crd_change_count += 1;
            } else {
                self.build_with_apis(context, candidates, std::slice::from_mut(provider), &placed);
            }
            let next_placed = self.place_queried_crds(context, base, candidates, providers);
            providers[position].crd_change_count += usize::from(next_placed != placed);
            placed = next_placed;
        }
    }

    /// Places the CRDs that `apps` can query. Assembles no model if there is no such CRD.
    fn place_queried_crds(
        &mut self,
        context: &mut ReadContext,
        base: &Model,
        candidates: &[AppCandidate],
        apps: &[DependentApp],
    ) -> Vec<PlacedApis> {
        let outputs = candidates.iter().filter_map(AppCandidate::get_output);
        let built_files = outputs.flat_map(|output| output.iter_files()).map(|(_, file)| file);
        let mut files = built_files.chain(self.files.values().map(|cached| &cached.parsed));
        if apps.is_empty() || !files.any(|file| apps.iter().any(|app| app.first_build.may_depend_on(file))) {
            return Vec::new();
        }
        let (model, _) = self.assemble_apps(context, base, candidates);
        list_placed_apis(&model, &self.base_plan, |group| apps.iter().any(|app| app.first_build.queries_group(group)))
    }

    /// Builds `apps` in parallel, each with its APIs among `placed`.
    fn build_with_apis(
        &mut self,
        context: &ReadContext,
        candidates: &mut [AppCandidate],
        apps: &mut [DependentApp],
        placed: &[PlacedApis],
    ) {
        for app in &mut *apps {
            app.custom_apis = Some(app.select_apis(&candidates[app.index].app.id, placed));
        }
        let Some(DependentApp { first_build, .. }) = apps.first() else { return };
        let AppOutput { fleet, revision, .. } = &**first_build;
        let guardrails = Vec::from_iter(&context.builds.guardrails);
        let requests: Vec<_> = apps.iter().map(|app| (&candidates[app.index].app, app.custom_apis.as_ref())).collect();
        let outputs =
            self.outputs.build_apps(&requests, &guardrails, fleet, context.files, &self.kind_registry, revision);
        for (app, output) in apps.iter().zip(outputs) {
            candidates[app.index].current_build = Some(Arc::new(output));
        }
    }
}

impl AppCandidate {
    /// Whether this App's CRD inputs change if `provider` falls back to `earlier`, which may remove this App's error.
    pub(super) fn awaits_fallback(&self, provider: &Self, earlier: Option<&AppOutput>) -> bool {
        let Some(first_build) = &self.build_with_queries else { return false };
        let list_crd_files = |output: Option<&AppOutput>, fleet: &Arc<Fleet>| {
            let mut crd_files = Vec::new();
            let Some(output) = output else { return crd_files };
            for build_output in &output.build_outputs {
                let files = build_output.iter_files().filter(|(_, file)| first_build.may_depend_on(file));
                crd_files.extend(files.map(|(key, _)| (key.clone(), output.map_clusters(build_output, fleet))));
            }
            crd_files
        };
        self.app.id != provider.app.id
            && list_crd_files(provider.get_output().map(|output| &**output), &first_build.fleet)
                != list_crd_files(earlier, &first_build.fleet)
    }
}
