//! Lowers the indexed documents into child Apps.

use std::{cell::RefCell, collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;

use super::ReadContext;
use crate::{
    BuildRequest, ClusterSet, FileQuery, FileQueryResult, Fleet, HashMap, HashSet, RepoRestrictions,
    app::{App, collect_repo_restrictions},
    dialect::DIALECTS,
    model::{
        PolicyMeta,
        app::AppDefinition,
        child::{ChildApp, ChildSpec},
        document_index::{DocumentIndex, IndexEntry, Versions},
    },
    parse::{
        interpreter::ChildKind,
        lowering::{LoweringContext, LoweringOutcome},
    },
};

/// The results of one commit's file queries, by the build that has their access and the files that declare it.
pub(super) type FileQueryCache = RefCell<HashMap<(BuildRequest, FileQuery, Vec<Arc<str>>), FileQueryResult>>;

/// The child Apps that are in use, by id.
#[derive(Default)]
pub(super) struct ChildCache(HashMap<Arc<str>, Vec<Arc<App>>>);

impl ChildCache {
    /// Returns the cached App that equals `app`, or else adds `app`.
    fn intern(&mut self, app: App) -> Arc<App> {
        let is_equal = |cached: &&Arc<App>| {
            let children = cached.as_child().zip(app.as_child());
            cached.meta.location.is_same(&app.meta.location)
                && children.is_some_and(|(a, b)| a.parents == b.parents && a.has_same_builds(b))
        };
        let versions = self.0.entry(app.id.clone()).or_default();
        versions.iter().find(is_equal).cloned().unwrap_or_else(|| versions.push_mut(Arc::new(app)).clone())
    }

    /// Evicts the Apps that nothing else refers to.
    pub fn evict_unused(&mut self) {
        self.0.retain(|_, versions| {
            versions.retain(|app| Arc::strong_count(app) > 1);
            !versions.is_empty()
        });
    }
}

/// What the rounds of a derivation lower. Each phase lasts until a round changes nothing.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    /// The kinds that are not deferred.
    Initial,
    /// The same, with [`LoweringContext::is_bootstrapping`]. It is skipped unless a lowering has failed.
    Bootstrap,
    /// All kinds.
    Final,
}

/// Lowers the documents of one index.
pub(super) struct ChildLowering<'a> {
    pub context: &'a ReadContext<'a>,
    pub index: &'a DocumentIndex,
    pub fleet: &'a Fleet,
    pub phase: Phase,
}

impl ChildLowering<'_> {
    /// Returns the children, sorted by id. None has an id among `used_ids`, which are those of the declared Apps.
    pub fn lower_children(&self, mut used_ids: HashSet<Arc<str>>, cache: &mut ChildCache) -> Vec<Arc<App>> {
        let mut kinds: Vec<_> =
            DIALECTS.list_child_kinds().filter(|kind| self.phase == Phase::Final || !kind.is_deferred).collect();
        kinds.sort_by_key(|kind| kind.is_deferred);
        let mut children = BTreeMap::new();
        for kind in kinds {
            for (key, versions) in self.index.iter_kind(kind.group, kind.kind) {
                let Some(first) = versions.entries.first() else { continue };
                let id = assign_id(key, kind, &mut used_ids);
                let meta = PolicyMeta { location: first.object.location.clone(), key: key.clone() };
                let definition = AppDefinition::Child(self.lower_versions(kind, versions));
                children.insert(id.clone(), cache.intern(App { meta, id, definition }));
            }
        }
        children.into_values().collect()
    }

    fn lower_versions(&self, kind: &ChildKind, versions: &Versions) -> ChildApp {
        let mut child = ChildApp { is_deferred: kind.is_deferred, ..ChildApp::default() };
        let mut spec_indices = HashMap::default();
        let mut covered = ClusterSet::new();
        let mut is_only_pending = true;
        for entry in &versions.entries {
            child.parents.insert(entry.provider.app_id.clone());
            child.guarded_paths.extend(entry.provider.lineage.guarded_paths.iter().cloned());
            let mut remaining = entry.clusters.clone();
            while !remaining.is_empty() {
                let (spec, mut outcome) = self.lower_document(kind, entry, remaining.clone());
                remaining.difference_with(&outcome.clusters);
                let destination = outcome.destination.unwrap_or(outcome.clusters);
                if entry.provider.lineage.confining_namespace.is_some()
                    && !destination.difference(&versions.clusters).is_empty()
                {
                    let message = "its destination is not among the clusters of its App, which has a `source` and no `allowClusterScope`";
                    outcome.problems.error(entry.object.location.join("spec/destination"), message);
                }
                if let Some(spec) = spec.filter(|_| !outcome.problems.has_errors() && !destination.is_empty()) {
                    // Most children have one spec, which needs no key.
                    let index = match child.specs.first() {
                        Some((first, _)) if **first != spec => {
                            let serialized = serde_json::to_vec(&spec).expect("a spec has only string keys");
                            *spec_indices.entry(serialized).or_insert(child.specs.len())
                        }
                        _ => 0,
                    };
                    if index == child.specs.len() {
                        child.specs.push((Arc::new(spec), ClusterSet::new()));
                    }
                    let conflicting = destination.intersection(&covered).difference(&child.specs[index].1);
                    child.specs[index].1.union_with(&destination);
                    covered.union_with(&destination);
                    if !conflicting.is_empty() {
                        let names = self.fleet.format_names(&conflicting);
                        let message =
                            format!("its parent declares it more than once for {names}, with different content");
                        outcome.problems.error(entry.object.location.clone(), message);
                    }
                }
                if outcome.problems.has_errors() {
                    child.failed_clusters.union_with(&destination);
                    is_only_pending &= outcome.is_awaiting_sources;
                }
                child.problems.extend(&outcome.problems);
                child.sources.extend(outcome.sources);
            }
        }
        child.specs.retain_mut(|(_, clusters)| {
            clusters.difference_with(&child.failed_clusters);
            !clusters.is_empty()
        });
        child.is_awaiting_sources = is_only_pending && child.problems.has_errors();
        child
    }

    /// Lowers the document of `entry` for the first of `clusters`, and for the others that give the same result.
    fn lower_document(
        &self,
        kind: &ChildKind,
        entry: &IndexEntry,
        clusters: ClusterSet,
    ) -> (Option<ChildSpec>, LoweringOutcome) {
        let lineage = &entry.provider.lineage;
        let read_files = |build: BuildRequest, query: &FileQuery| {
            let builds = &self.context.builds;
            let key = (build, query.clone(), Vec::from_iter(lineage.guarded_paths.iter().cloned()));
            let run_query = |(build, query, guarded_paths): &(BuildRequest, FileQuery, Vec<Arc<str>>)| {
                let restrictions = collect_repo_restrictions(builds.guardrails.iter());
                let repo_restrictions = RepoRestrictions::new(&restrictions, guarded_paths.clone());
                self.context.files.read_matching_files(&BuildRequest { repo_restrictions, ..build.clone() }, query)
            };
            builds.file_queries.borrow_mut().entry(key).or_insert_with_key(run_query).clone()
        };
        let mut context = LoweringContext::new(entry, clusters, self.index, self.fleet, &read_files);
        context.is_bootstrapping = self.phase == Phase::Bootstrap;
        let mut spec = (kind.lower)(&mut context, entry.object.parse_value());
        if let Some(spec) = &mut spec {
            context.take_secret_uses().complete_spec(spec);
            spec.lineage = lineage.clone();
            let parent_rules = entry.provider.spec.as_ref().map(|parent| &parent.sync);
            spec.sync.inherit(&entry.provider.app_id, parent_rules, &entry.object.parse_value());
            if let Some(build) = &mut spec.build {
                build.has_variables = spec.variables.is_some();
                lineage.restrict_build(build);
            }
        }
        (spec, context.into_outcome())
    }
}

/// Returns `namespace/name`, with the kind appended as often as it takes to get an id that is not in `used_ids`.
fn assign_id(key: &ObjectKey, kind: &ChildKind, used_ids: &mut HashSet<Arc<str>>) -> Arc<str> {
    let suffix = format!(".{}", kind.kind.to_lowercase());
    let mut id = format!("{}/{}{}", key.namespace(), key.name(), if kind.is_generator { &suffix } else { "" });
    while used_ids.contains(&*id) {
        id += &suffix;
    }
    let id = Arc::<str>::from(id);
    used_ids.insert(id.clone());
    id
}
