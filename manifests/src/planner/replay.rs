//! Records which commits a model's last good content came from, and rebuilds the same model from that record.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{Planner, ReadContext, sources::list_guardrails};
use crate::{
    AppReason, AppStatus, Diagnostics, LoadedModel, SourceRef, SourceTree,
    app::{AppOutput, BuildRevision, CustomApis, CustomApisRecord, LastGoodBuild, SpecsRecord, build_recorded_child},
    assemble::collect_fleet,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    loaded::HeldTenant,
    model::Guardrail,
};

/// The Apps and tenants that do not use their commit's content. An App's key is its name, and a tenant's is
/// `Guardrail NAME`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Fallbacks(BTreeMap<String, Fallback>);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Fallback {
    /// `None` for an App of which only the tenant has an error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    /// The commit of the content in use. `None` if there is no such content.
    commit: Option<String>,
    /// For a tenant: the file of its Guardrail.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    guardrail_file: Option<Arc<str>>,
    /// For an App: the clusters whose builds failed in `commit`, each with the commit of its own last good output.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    clusters: BTreeMap<String, Option<String>>,
    /// For an App: each commit's [`BuildRevision::ignored_files`].
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    ignored_files: BTreeMap<String, BTreeSet<Arc<str>>>,
    /// For an App: the custom APIs with which its chart was built in each commit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    custom_apis: BTreeMap<String, CustomApisRecord>,
    /// For a child App: what it was lowered into in each commit.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    specs: BTreeMap<String, SpecsRecord>,
    /// For an App: the sources that its failing build asked for.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    sources: BTreeSet<SourceRef>,
    /// For an App: whether the only error is that a source is still being fetched.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_pending: bool,
    /// For an App: whether the output in use equals that of its failing commit.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_output_current: bool,
}

impl Fallback {
    fn from_app(app: &AppStatus) -> Self {
        let is_pending = app.reason == AppReason::AwaitingSource;
        let mut fallback =
            Self { error: app.error.clone(), sources: app.sources.clone(), is_pending, ..Self::default() };
        fallback.is_output_current = app.is_output_current;
        if let Some(output) = &app.output {
            fallback.commit = Some(fallback.record_revision(&output.revision));
            fallback.custom_apis = output.record_custom_apis();
            fallback.specs = output.record_specs();
            for (cluster, revision) in output.list_failed_clusters() {
                let commit = revision.map(|revision| fallback.record_revision(revision));
                fallback.clusters.insert(cluster.to_owned(), commit);
            }
        }
        fallback
    }

    /// Records the ignored files of `revision`, and returns its commit.
    fn record_revision(&mut self, revision: &BuildRevision) -> String {
        if !revision.ignored_files.is_empty() {
            self.ignored_files.insert(revision.commit.to_string(), revision.ignored_files.clone());
        }
        revision.commit.to_string()
    }

    fn list_commits(&self) -> impl Iterator<Item = &String> {
        self.commit.iter().chain(self.clusters.values().flatten())
    }

    /// Whether some clusters get the App's build of `commit`, and others do not.
    fn is_partial_at(&self, commit: &str) -> bool {
        self.commit.as_deref() == Some(commit) && !self.clusters.is_empty()
    }
}

impl Fallbacks {
    /// Whether every App and tenant uses its commit's content.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The commits that a replay reads besides its own. One can be listed many times.
    pub fn list_commits(&self) -> impl Iterator<Item = &String> {
        self.0.values().flat_map(Fallback::list_commits)
    }

    /// For two reads of `commit`: whether there is no new failure here, and some failure of `earlier` is fixed or
    /// some pending fetch has failed.
    pub fn improves_on(&self, earlier: &Self, commit: &str) -> bool {
        let is_no_worse = |fallback: &Fallback, known: &Fallback| {
            !known.is_partial_at(commit)
                || (fallback.is_partial_at(commit)
                    && fallback.clusters.keys().all(|name| known.clusters.contains_key(name)))
        };
        let has_no_new_failure = |later: &Self, earlier: &Self| {
            later.0.iter().all(|(name, fallback)| earlier.0.get(name).is_some_and(|known| is_no_worse(fallback, known)))
        };
        let has_fetch_ended = |(name, fallback): (&String, &Fallback)| {
            !fallback.is_pending && earlier.0.get(name).is_some_and(|known| known.is_pending)
        };
        has_no_new_failure(self, earlier) && (!has_no_new_failure(earlier, self) || self.0.iter().any(has_fetch_ended))
    }
}

impl LoadedModel {
    /// The record that [`Planner::replay`] needs. Every commit up to this one must have been read with its id.
    pub fn record_fallbacks(&self) -> Fallbacks {
        let apps = self.apps.iter().filter(|app| app.uses_fallback);
        let apps = apps.map(|app| (app.name.to_string(), Fallback::from_app(app)));
        let tenants = self.held_tenants.iter().map(|tenant| {
            let fallback = Fallback {
                error: Some(tenant.error.clone()),
                commit: tenant.last_good.commit.as_deref().map(String::from),
                guardrail_file: Some(tenant.guardrail.meta.location.path().clone()),
                ..Fallback::default()
            };
            (tenant.guardrail.meta.key.to_string(), fallback)
        });
        Fallbacks(apps.chain(tenants).collect())
    }
}

impl Planner {
    /// Rebuilds the model that [`Self::read_commit`] returned for `commit`, from that model's `fallbacks`.
    pub fn replay<F: SourceTree, E: From<Diagnostics>>(
        &mut self,
        commit: &str,
        fallbacks: &Fallbacks,
        mut open_commit: impl FnMut(&str) -> Result<F, E>,
    ) -> Result<Arc<LoadedModel>, E> {
        let mut source_sets = BTreeMap::new();
        let mut outputs = BTreeMap::new();
        for earlier_commit in BTreeSet::from_iter(fallbacks.list_commits()) {
            let files = open_commit(earlier_commit)?;
            let listing = Arc::new(self.parse_source_tree(&files)?);
            source_sets.insert(earlier_commit, self.capture_sources(earlier_commit, &listing));
            for (name, fallback) in fallbacks.0.iter().filter(|(_, fallback)| fallback.guardrail_file.is_none()) {
                if fallback.list_commits().any(|used| used == earlier_commit) {
                    let ignored_files = fallback.ignored_files.get(earlier_commit).cloned().unwrap_or_default();
                    let revision = BuildRevision { commit: earlier_commit.as_str().into(), ignored_files };
                    let output = self.build_app(&files, name, revision, fallback);
                    outputs.extend(output.map(|output| ((name, earlier_commit), output)));
                }
            }
        }
        let files = open_commit(commit)?;
        let mut context = ReadContext::new(commit, &files, self.parse_source_tree(&files)?, None);
        context.is_replay = true;
        context.sources = self.capture_sources(commit, &context.listing);
        for (name, fallback) in &fallbacks.0 {
            let Some(guardrail_file) = &fallback.guardrail_file else {
                let output = combine_outputs(fallback, |used| outputs.get(&(name, used)).cloned())?;
                let kept = LastGoodBuild {
                    error: fallback.error.clone(),
                    output,
                    is_partial: fallback.is_partial_at(commit),
                    sources: fallback.sources.clone(),
                    is_pending: fallback.is_pending,
                    is_output_current: fallback.is_output_current,
                };
                context.recorded_builds.insert(name.as_str().into(), kept);
                continue;
            };
            let is_recorded = |guardrail: &&Arc<Guardrail>| {
                guardrail.meta.location.path() == guardrail_file && guardrail.meta.key.to_string() == *name
            };
            let Some(guardrail) = context.sources.list_guardrails().find(is_recorded).cloned() else {
                let mut problems = PendingDiagnostics::default();
                problems.error(
                    SourceLocation::from_file(guardrail_file),
                    format!("{name} was read from this file before, and is not now"),
                );
                return Err(Diagnostics::from(problems).into());
            };
            let last_good = fallback.commit.as_ref().map(|used| source_sets[used].clone()).unwrap_or_default();
            context.held_tenants.push(HeldTenant {
                guardrail,
                error: fallback.error.clone().unwrap_or_default(),
                last_good,
            });
        }
        if !context.held_tenants.is_empty() {
            context.held_tenants.sort_by(|a, b| a.guardrail.rank_tenant().cmp(&b.guardrail.rank_tenant()));
            context.listing = self.activate_sources(&context.sources, &context.held_tenants);
        }
        let result = self.read_active_files(&mut context);
        self.prune_outputs(&context);
        Ok(result.map_err(|rejection| rejection.diagnostics)?)
    }

    /// Builds the App `name` from `files`, which were parsed last. `None` if they declare no such App.
    fn build_app(
        &mut self,
        files: &dyn SourceTree,
        name: &str,
        revision: BuildRevision,
        fallback: &Fallback,
    ) -> Option<Arc<AppOutput>> {
        let parsed_files = self.files.iter().filter(|(path, _)| !revision.ignored_files.contains(*path));
        let parsed_files: Vec<_> = parsed_files.map(|(_, cached)| &*cached.parsed).collect();
        let guardrails: Vec<_> = parsed_files.iter().flat_map(|file| list_guardrails(file)).collect();
        let fleet = collect_fleet(parsed_files.iter().copied(), &self.model.fleet);
        let app = &match fallback.specs.get(&*revision.commit) {
            Some(record) => Arc::new(build_recorded_child(name, record, &fleet)),
            None => parsed_files.iter().flat_map(|file| &file.apps).find(|app| &*app.id == name)?.clone(),
        };
        let custom_apis = fallback
            .custom_apis
            .get(&*revision.commit)
            .map(|record| CustomApis::from_record(record, &fleet))
            .unwrap_or_default();
        let mut outputs = self.outputs.build_apps(
            &[(app, Some(&custom_apis))],
            &guardrails,
            &fleet,
            files,
            &self.kind_registry,
            &Arc::new(revision),
        );
        outputs.pop().map(Arc::new)
    }
}

/// Combines the outputs that `fallback` describes. Fails if a build that had succeeded fails in the replay.
fn combine_outputs<'a>(
    fallback: &'a Fallback,
    get_output: impl Fn(&'a String) -> Option<Arc<AppOutput>>,
) -> Result<Option<Arc<AppOutput>>, Diagnostics> {
    let Some(base) = fallback.commit.as_ref().and_then(&get_output) else { return Ok(None) };
    let failed_clusters = base.fleet.resolve_names(fallback.clusters.keys());
    base.check_builds(&base.fleet.all().difference(&failed_clusters))?;
    if failed_clusters.is_empty() {
        return Ok(Some(base));
    }
    let mut earlier_outputs = Vec::new();
    for commit in BTreeSet::from_iter(fallback.clusters.values().flatten()) {
        let Some(output) = get_output(commit) else { continue };
        let names = fallback.clusters.iter().filter(|(_, used)| used.as_ref() == Some(commit)).map(|(name, _)| name);
        output.check_builds(&output.fleet.resolve_names(names.clone()))?;
        earlier_outputs.push((output, base.fleet.resolve_names(names)));
    }
    Ok(Some(Arc::new(base.replace_clusters(failed_clusters, &earlier_outputs))))
}
