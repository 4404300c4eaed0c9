//! Derives the child Apps of the Apps with `interpret`.
//!
//! A child can look up documents in any App's output, so children are lowered and built in rounds until a round changes
//! nothing. This always starts from the declared Apps, so the result depends only on the commit and on the outputs of
//! the Apps that fall back. A parent's last good output therefore keeps its children, which follow the new commit.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    Planner, ReadContext,
    apps::{AppCandidate, apply_fallbacks},
    child_dependencies::set_child_dependencies,
    children::{ChildLowering, Phase},
    documents::index_documents,
};
use crate::{
    ClusterSet, Fleet, HashMap, LoadedModel, SourceTree,
    app::{App, OutputCache, OutputFileKey, Supersession},
    diagnostics::PendingDiagnostics,
    model::{Item, Model},
};

/// The most rounds of one derivation. Each level of nesting takes one.
const MAX_ROUND_COUNT: usize = 64;
/// The most descendants of one App.
const MAX_DESCENDANT_COUNT: usize = 20_000;
/// How often children are derived again because a chart that queries CRDs has declared others.
const MAX_API_PASS_COUNT: usize = 8;

/// The latest candidate of each child that this read has seen, with its fallback.
pub(super) type KnownChildren = HashMap<Arc<str>, AppCandidate>;

impl App {
    /// The ids of the Apps with `interpret` from which it descends. One can be listed many times.
    fn list_roots(&self) -> impl Iterator<Item = &Arc<str>> {
        self.list_specs().iter().map(|(spec, _)| &spec.lineage.root)
    }
}

/// The files with interpreted documents in the outputs of the charts that query CRDs.
fn list_queried_documents(candidates: &[AppCandidate]) -> Vec<OutputFileKey> {
    let querying = candidates.iter().filter(|candidate| candidate.build_with_queries.is_some());
    let files = querying.filter_map(AppCandidate::get_output).flat_map(|output| output.iter_files());
    files.filter(|(_, file)| !file.interpreted_documents.is_empty()).map(|(key, _)| key.clone()).collect()
}

impl Planner {
    /// Adds the child Apps to `candidates`, in place of any earlier ones, and builds the charts that query CRDs.
    pub(super) fn complete_candidates(
        &mut self,
        context: &mut ReadContext,
        base: &Model,
        candidates: &mut Vec<AppCandidate>,
        known_children: &mut KnownChildren,
    ) {
        if !candidates.iter().any(|candidate| candidate.app.is_interpreting()) {
            return self.build_dependent_apps(context, base, candidates);
        }
        for _ in 0..MAX_API_PASS_COUNT {
            let children = candidates.extract_if(.., |candidate| candidate.app.as_child().is_some());
            known_children.extend(children.map(|child| (child.app.id.clone(), child)));
            self.derive_children(context, &base.fleet, candidates, known_children);
            set_child_dependencies(candidates, &base.fleet);
            set_supersessions(candidates, &base.fleet, context.files);
            let documents = list_queried_documents(candidates);
            self.build_dependent_apps(context, base, candidates);
            if list_queried_documents(candidates) == documents {
                break;
            }
        }
    }

    /// Adds the children to `candidates`, which are the declared Apps, and keeps them sorted by id.
    fn derive_children(
        &mut self,
        context: &mut ReadContext,
        fleet: &Arc<Fleet>,
        candidates: &mut Vec<AppCandidate>,
        known_children: &KnownChildren,
    ) {
        let declared_ids: crate::HashSet<_> = candidates.iter().map(|candidate| candidate.app.id.clone()).collect();
        let mut children = Vec::<Arc<App>>::new();
        let mut phase = Phase::Initial;
        // The roots whose descendants are left out, each with the limit that they exceed.
        let mut rejected_roots = BTreeMap::new();
        for round in 1.. {
            let index = index_documents(candidates, fleet, &context.builds.guardrails);
            let lowering = ChildLowering { context, index: &index, fleet, phase };
            let mut next = lowering.lower_children(declared_ids.clone(), &mut self.children);
            find_excessive_roots(&children, &next, round, &mut rejected_roots);
            next.retain(|child| !child.list_roots().any(|root| rejected_roots.contains_key(root)));
            let is_stable = next.iter().map(Arc::as_ptr).eq(children.iter().map(Arc::as_ptr));
            if is_stable && phase == Phase::Final || round > 2 * MAX_ROUND_COUNT {
                break;
            }
            if is_stable {
                let has_errors = next.iter().filter_map(|app| app.as_child()).any(|child| child.problems.has_errors());
                phase = if phase == Phase::Initial && has_errors { Phase::Bootstrap } else { Phase::Final };
            }
            children = next;
            candidates.retain(|candidate| candidate.app.as_child().is_none());
            candidates.extend(children.iter().map(|app| match known_children.get(&app.id) {
                Some(known) if Arc::ptr_eq(&known.app, app) => known.clone(),
                known => {
                    let mut candidate = context.create_candidate(app.clone());
                    if let Some(known) = known.filter(|known| known.last_good.is_some()) {
                        candidate.inherit_fallback(known);
                    }
                    candidate
                }
            }));
            candidates.sort_by(|a, b| a.app.id.cmp(&b.app.id));
            self.build_outputs(context, fleet, candidates);
        }
        for candidate in candidates {
            if let Some(message) = rejected_roots.remove(&candidate.app.id) {
                let App { meta, id, .. } = &*candidate.app;
                let location = meta.location.join("spec/interpret");
                candidate.document_problems.error(location, format!("{}: {message}", meta.key)).force_fallback(id);
            }
        }
    }
}

/// Adds to `rejected_roots` those with too many descendants in `next`, and those whose descendants never stop changing.
fn find_excessive_roots(
    previous: &[Arc<App>],
    next: &[Arc<App>],
    round: usize,
    rejected_roots: &mut BTreeMap<Arc<str>, String>,
) {
    let mut counts = HashMap::<_, usize>::default();
    for root in next.iter().filter_map(|child| child.list_roots().next()) {
        *counts.entry(root).or_default() += 1;
    }
    for (root, _) in counts.into_iter().filter(|(_, count)| *count > MAX_DESCENDANT_COUNT) {
        rejected_roots.insert(root.clone(), format!("it has more than the limit of {MAX_DESCENDANT_COUNT} child Apps"));
    }
    if round < MAX_ROUND_COUNT {
        return;
    }
    for (children, others) in [(next, previous), (previous, next)] {
        let addresses: crate::HashSet<_> = others.iter().map(Arc::as_ptr).collect();
        for child in children.iter().filter(|child| !addresses.contains(&Arc::as_ptr(child))) {
            for root in child.list_roots() {
                rejected_roots.entry(root.clone()).or_insert_with(|| {
                    let (key, origin) = (&child.meta.key, child.meta.location.origin());
                    format!("{key} at {origin} keeps changing, or is nested deeper than the limit of {MAX_ROUND_COUNT} levels")
                });
            }
        }
    }
}

/// The keys of the objects in the output of `candidate`, each with the clusters of its build.
fn visit_objects(
    candidate: &AppCandidate,
    fleet: &Arc<Fleet>,
    mut visit: impl FnMut(&muster_object::ObjectKey, &ClusterSet),
) {
    let Some(output) = candidate.get_output() else { return };
    for build_output in &output.build_outputs {
        let clusters = output.map_clusters(build_output, fleet);
        for declared in build_output.iter_files().flat_map(|(_, file)| &file.items) {
            if let Item::Object(object) = &declared.item {
                visit(&object.key, &clusters);
            }
        }
    }
}

/// Finds what each root's descendants deploy in its place. Flux and Argo CD usually manage the directory that
/// bootstraps them, with patches and variables that the root does not have.
fn set_supersessions(candidates: &mut [AppCandidate], fleet: &Arc<Fleet>, files: &dyn SourceTree) {
    for index in 0..candidates.len() {
        let root = &candidates[index];
        if root.app.as_declared().is_none() || !root.app.is_interpreting() {
            continue;
        }
        let mut supersession = Supersession::default();
        visit_objects(root, fleet, |key, _| _ = supersession.objects.entry(key.clone()).or_default());
        // A tenant cannot replace the objects of the App that declares it.
        let descendants = candidates.iter().filter(|candidate| {
            candidate.guardrails.len() <= root.guardrails.len()
                && candidate.app.list_roots().any(|id| *id == root.app.id)
        });
        let descendants: Vec<_> = descendants.filter(|_| !supersession.objects.is_empty()).collect();
        let root_builds = if descendants.is_empty() { Vec::new() } else { root.app.expand(fleet).builds };
        let mut clusters_by_directory = HashMap::<_, ClusterSet>::default();
        for (build, clusters) in &root_builds {
            clusters_by_directory.entry(files.locate_directory(build)).or_default().union_with(clusters);
        }
        for descendant in descendants {
            visit_objects(descendant, fleet, |key, clusters| {
                supersession.objects.get_mut(key).into_iter().for_each(|known| known.union_with(clusters));
            });
            for (spec, clusters) in descendant.app.list_specs() {
                let build = spec.build.as_ref().filter(|build| !build.requires_helm);
                let directory = build.and_then(|build| files.locate_directory(build));
                if let Some(root_clusters) = clusters_by_directory.get(&directory).filter(|_| directory.is_some()) {
                    supersession.clusters.union_with(&clusters.intersection(root_clusters));
                }
            }
        }
        candidates[index].supersession = supersession;
    }
}

/// Makes interpreting Apps whose builds fail fall back, before the errors that their missing documents cause in other
/// Apps are judged. Returns whether one did.
pub(super) fn hold_failing_providers(
    candidates: &mut [AppCandidate],
    previous: &LoadedModel,
    outputs: &OutputCache,
) -> bool {
    // A lowering fails if a document is missing, and a deferred kind rarely provides one.
    let mut errors_by_rank = BTreeMap::<_, PendingDiagnostics>::new();
    for candidate in candidates.iter().filter(|candidate| candidate.app.is_interpreting()) {
        if let Some(output) = candidate.get_output().filter(|output| output.has_errors()) {
            let rank = candidate.app.as_child().map(|child| (child.is_deferred, child.problems.has_errors()));
            let errors = output.problems.clone().into_errors().with_apps([&candidate.app.id]);
            errors_by_rank.entry(rank).or_default().extend(&errors);
        }
    }
    errors_by_rank.values().any(|errors| apply_fallbacks(candidates, errors, previous, outputs))
}
