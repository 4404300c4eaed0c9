//! Merges the objects of an App's builds, so that a workload is placed and split once for all of its variants.

use std::{
    collections::BTreeMap,
    hash::{Hash, Hasher},
    sync::Arc,
};

use muster_object::ObjectKey;

use super::{
    App, AppOutput, BuildTool, OutputCache, ResolvedApp,
    outputs::{BuildOutput, OutputFileKey},
};
use crate::{
    BuildConventions, ClusterSet, HashMap, HashSet, Share,
    assemble::ModelBuilder,
    diagnostics::PendingDiagnostics,
    model::{Guardrail, Item, Model, Object, ReplicaStrategy, app::AppMembership, hooks},
    parse::ParsedFile,
    select::{LabelState, Subject},
};

/// Variants of an object are merged if the same policies and Guardrails select them and their totals are equal.
#[derive(Clone, PartialEq, Eq, Hash)]
struct MergeKey {
    policies: Vec<usize>,
    /// Whether a propagation policy or a Split is among `policies`.
    is_placed_by_policy: bool,
    total: Option<Share>,
    is_undivided: bool,
    is_directly_placed: bool,
}

/// The indices in the model of the objects that may be [peers](AppMembership::peer_clusters), by their root.
#[derive(Default)]
pub(crate) struct PeerGroups(HashMap<(Arc<str>, ObjectKey, MergeKey), Vec<usize>>);

/// The variants of one object that are merged.
#[derive(Default)]
struct MergedVariants {
    variants: Vec<(Arc<Object>, ClusterSet)>,
    by_content: HashMap<ByContent, usize>,
    guardrails: Vec<Arc<Guardrail>>,
    is_undivided: bool,
    wave: Option<i32>,
    /// Present if it can have peers.
    peer_key: Option<MergeKey>,
}

/// Compares objects by their JSON, and hooks also by what their builds imply for them.
struct ByContent(Arc<Object>);

impl PartialEq for ByContent {
    fn eq(&self, other: &Self) -> bool {
        let contexts = self.0.hook_context.as_deref().zip(other.0.hook_context.as_deref());
        self.0.has_same_content(&other.0) && contexts.is_none_or(|(a, b)| a.has_same_options(b))
    }
}

impl Eq for ByContent {}

impl Hash for ByContent {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.json().hash(state);
    }
}

/// The replica counts in this commit's builds, for an App of which some clusters use an earlier build.
#[derive(Default)]
struct CurrentCounts {
    by_workload: HashMap<ObjectKey, Vec<(Share, ClusterSet)>>,
    /// The current count for each earlier output's address, workload and earlier count.
    successors: HashMap<(usize, ObjectKey, Share), Option<Share>>,
}

impl CurrentCounts {
    fn record_build(&mut self, contents: &BuildObjects, clusters: &ClusterSet) {
        for (object, _) in contents.objects.values() {
            let Some(replicas) = &object.replicas else { continue };
            let counts = self.by_workload.entry(object.key.clone()).or_default();
            match counts.iter_mut().find(|(count, _)| *count == replicas.total) {
                Some((_, known_clusters)) => known_clusters.union_with(clusters),
                None => counts.push((replicas.total, clusters.clone())),
            }
        }
    }
}

fn list_addresses<T>(policies: &[Arc<T>]) -> impl Iterator<Item = usize> {
    policies.iter().map(|policy| Arc::as_ptr(policy).addr())
}

/// The Guardrails that apply by path to each file of a build.
type GuardrailsByPath<'a> = HashMap<&'a str, Vec<Arc<Guardrail>>>;

fn find_path_guardrails<'a>(
    resolved_app: &ResolvedApp,
    build_output: &'a BuildOutput,
    path_guardrails: &[Arc<Guardrail>],
) -> GuardrailsByPath<'a> {
    let is_plain = build_output.tool == BuildTool::Plain;
    // A program's output cannot be traced to single files, so a Guardrail that matches one input applies to all of it.
    let applies_to_all = |guardrail: &Arc<Guardrail>| {
        resolved_app.guardrails.iter().any(|app_guardrail| Arc::ptr_eq(app_guardrail, guardrail))
            || (!is_plain && build_output.input_paths.iter().any(|path| guardrail.paths.is_match(path)))
    };
    let path_guardrails: Vec<_> =
        path_guardrails.iter().map(|guardrail| (guardrail, applies_to_all(guardrail))).collect();
    let find_guardrails = |(key, _): &'a (OutputFileKey, _)| {
        // A source's chart chooses the names of its output's parts.
        let has_fleet_path = is_plain || key.context.source_app.is_none();
        let matching = path_guardrails
            .iter()
            .filter(|(guardrail, is_global)| *is_global || (has_fleet_path && guardrail.paths.is_match(&key.path)));
        (&*key.path, matching.map(|(guardrail, _)| (*guardrail).clone()).collect())
    };
    build_output.files.iter().map(find_guardrails).collect()
}

/// One build's objects, by key.
struct BuildObjects<'a> {
    objects: BTreeMap<ObjectKey, (Arc<Object>, Vec<Arc<Guardrail>>)>,
    /// From an autoscaler to its target, and back.
    autoscaler_pairs: HashMap<&'a ObjectKey, &'a ObjectKey>,
    /// For each object that a pre-hook depends on, the hook's wave. The object must not be applied later.
    hook_waves: HashMap<ObjectKey, i32>,
}

impl<'a> BuildObjects<'a> {
    fn new(
        resolved_app: &ResolvedApp,
        files: impl Iterator<Item = &'a ParsedFile>,
        guardrails_by_path: &GuardrailsByPath,
        problems: &mut PendingDiagnostics,
    ) -> Self {
        let mut contents =
            Self { objects: BTreeMap::new(), autoscaler_pairs: HashMap::default(), hook_waves: HashMap::default() };
        let mut declared_hooks = Vec::new();
        for file in files.filter(|file| !file.items.is_empty()) {
            let guardrails = &guardrails_by_path[&*file.source.path];
            for declared in &file.items {
                let Item::Object(object) = &declared.item else { continue };
                if object.hook.is_some() {
                    declared_hooks.push((object.clone(), guardrails.clone()));
                    continue;
                }
                if let Some((first, _)) =
                    contents.objects.insert(object.key.clone(), (object.clone(), guardrails.clone()))
                    && !object.allows_duplicate(&first)
                {
                    let message = format!("{} is declared twice: here and at {}", object.key, first.location.origin());
                    if resolved_app.app.keeps_last_duplicate() {
                        problems.warn(object.location.clone(), message).help("this one is applied, as in Argo CD");
                    } else {
                        problems.error(object.location.clone(), message);
                    }
                }
                if let Some(target) = &object.scale_target {
                    contents.autoscaler_pairs.extend([(&object.key, target), (target, &object.key)]);
                }
            }
        }
        contents.hook_waves = hooks::add_hooks(&resolved_app.app.id, &mut contents.objects, declared_hooks);
        contents
    }

    fn get_paired_object(&self, key: &ObjectKey) -> Option<&Object> {
        self.objects.get(self.autoscaler_pairs.get(key)?).map(|(partner, _)| &**partner)
    }
}

impl App {
    /// Whether its output may have an object twice, as an Argo CD Application's may.
    fn keeps_last_duplicate(&self) -> bool {
        self.get_representative_build().is_some_and(|build| build.tool_options.conventions == BuildConventions::ArgoCd)
    }
}

impl ModelBuilder {
    /// Adds an App's objects. Call after adding the policies. Objects that are unchanged since `previous` are shared.
    pub(crate) fn add_app(
        &mut self,
        resolved_app: &ResolvedApp,
        outputs: &OutputCache,
        previous: &Model,
        peer_groups: &mut PeerGroups,
    ) {
        let other_problems = std::mem::replace(&mut self.model.problems, resolved_app.output.problems.clone());
        let build_outputs: Vec<_> = (resolved_app.output.build_outputs.iter())
            .map(|build_output| (build_output, resolved_app.output.map_clusters(build_output, &self.model.fleet)))
            .map(|(build_output, clusters)| (build_output, clusters.difference(&resolved_app.supersession.clusters)))
            .filter(|(_, clusters)| !clusters.is_empty())
            .collect();
        let specs: Arc<[_]> = (build_outputs.iter())
            .filter_map(|(build_output, clusters)| Some((build_output.spec.clone()?, clusters.clone())))
            .collect();
        let mut overlays: HashMap<_, ClusterSet> = HashMap::default();
        for (build_output, clusters) in &build_outputs {
            overlays.entry(&build_output.overlay).or_default().union_with(clusters);
        }
        self.add_source_policies(resolved_app, &build_outputs, outputs);
        let app_id = &*resolved_app.app.id;
        let mut merged = Vec::<MergedVariants>::new();
        let mut indices = HashMap::default();
        let mut reported_files = HashSet::default();
        // Builds that differ only in variables share their `files`. These two are indexed by the address of those.
        let mut guardrails_by_build = HashMap::default();
        let mut known_positions = HashMap::default();
        // This commit's builds come before those from earlier commits.
        let has_fallback_builds =
            build_outputs.last().is_some_and(|(build_output, _)| build_output.fallback_origin.is_some());
        let mut current_counts = CurrentCounts::default();
        for (build_output, clusters) in &build_outputs {
            let overlay = &overlays[&build_output.overlay];
            let files_address = Arc::as_ptr(&build_output.files).addr();
            let guardrails_by_path = guardrails_by_build
                .entry(files_address)
                .or_insert_with(|| find_path_guardrails(resolved_app, build_output, &self.model.path_guardrails));
            let files: Vec<_> = outputs.list_build_files(build_output).collect();
            for file in files.iter().filter(|file| reported_files.insert(std::ptr::from_ref(**file))) {
                self.model.problems.extend(&file.problems);
            }
            let mut contents =
                BuildObjects::new(resolved_app, files.into_iter(), guardrails_by_path, &mut self.model.problems);
            if let Some(origin) = &build_output.fallback_origin {
                self.model.rescale_last_good_workloads(app_id, &mut contents, origin, overlay, &mut current_counts);
            } else if has_fallback_builds {
                current_counts.record_build(&contents, clusters);
            }
            for (key, (object, guardrails)) in &contents.objects {
                let remaining = resolved_app.supersession.objects.get(key).map(|other| clusters.difference(other));
                let clusters = remaining.as_ref().unwrap_or(clusters);
                if clusters.is_empty() {
                    continue;
                }
                let partner = contents.get_paired_object(key);
                let mut add_variant = || {
                    let mut merge_key = self.model.compute_merge_key(app_id, object, partner, overlay);
                    merge_key.policies.extend(list_addresses(guardrails));
                    let is_undivided = merge_key.is_undivided;
                    let peer_key = merge_key.is_placed_by_policy.then(|| merge_key.clone());
                    let index = *indices.entry((key.clone(), merge_key)).or_insert(merged.len());
                    if index == merged.len() {
                        merged.push(MergedVariants {
                            guardrails: guardrails.clone(),
                            is_undivided,
                            peer_key,
                            ..MergedVariants::default()
                        });
                    }
                    let variants = &mut merged[index];
                    let variant_index =
                        *variants.by_content.entry(ByContent(object.clone())).or_insert(variants.variants.len());
                    if variant_index == variants.variants.len() {
                        variants.variants.push((object.clone(), ClusterSet::new()));
                    }
                    (index, variant_index)
                };
                // Hooks and rescaled workloads are temporary copies, whose addresses can be reused.
                let is_cached = build_output.fallback_origin.is_none()
                    && partner.into_iter().chain([&**object]).all(|object| object.hook.is_none());
                let addresses = (files_address, Arc::as_ptr(object), partner.map(std::ptr::from_ref));
                let (index, variant_index) = if is_cached {
                    *known_positions.entry(addresses).or_insert_with(add_variant)
                } else {
                    add_variant()
                };
                let variants = &mut merged[index];
                variants.variants[variant_index].1.union_with(clusters);
                variants.wave = variants.wave.into_iter().chain(contents.hook_waves.get(key).copied()).min();
            }
        }
        for MergedVariants { variants: bodies, guardrails, is_undivided, wave, peer_key, .. } in merged {
            let clusters = ClusterSet::union(bodies.iter().map(|(_, clusters)| clusters));
            let membership = AppMembership {
                app: resolved_app.app.clone(),
                clusters,
                variants: bodies,
                is_undivided,
                wave,
                has_dependencies: resolved_app.has_dependencies,
                specs: specs.clone(),
                peer_clusters: None,
            };
            let object = membership.into_shared_object(previous);
            let index = self.model.objects.len();
            self.add_object(&object.location, &object, &guardrails);
            if let Some(((spec, _), merge_key)) =
                specs.first().zip(peer_key).filter(|_| index < self.model.objects.len())
            {
                peer_groups
                    .0
                    .entry((spec.lineage.root.clone(), object.key.clone(), merge_key))
                    .or_default()
                    .push(index);
            }
        }
        let app_problems = std::mem::replace(&mut self.model.problems, other_problems);
        self.model.is_partial |= app_problems.has_errors();
        let app_problems = app_problems.with_app_document(&resolved_app.app.meta.key, &resolved_app.app.meta.location);
        self.model.problems.extend(&app_problems.with_apps([&resolved_app.app.id]));
    }

    /// Sets the clusters of each group of peers. Call after adding the Apps. An ApplicationSet gives each cluster an App
    /// of its own, so without this no workload of it could be divided or fail over.
    pub(crate) fn link_peers(&mut self, peer_groups: PeerGroups, previous: &Model) {
        let objects = &mut self.model.objects;
        for indices in peer_groups.0.into_values().filter(|indices| indices.len() > 1) {
            let memberships: Vec<_> = indices.iter().flat_map(|&index| objects[index].object.app.clone()).collect();
            let clusters = Arc::new(ClusterSet::union(memberships.iter().map(|membership| &membership.clusters)));
            for (index, mut membership) in indices.into_iter().zip(memberships) {
                membership.peer_clusters = Some(clusters.clone());
                objects[index].object = membership.into_shared_object(previous);
            }
        }
    }
}

impl Model {
    /// Gives each divided workload of a last good build the current total of the clusters that it was divided with in
    /// `origin`. With its earlier total it would be divided separately, and its clusters would run all of that total.
    fn rescale_last_good_workloads(
        &self,
        app_id: &str,
        contents: &mut BuildObjects,
        origin: &Arc<AppOutput>,
        overlay: &ClusterSet,
        CurrentCounts { by_workload, successors }: &mut CurrentCounts,
    ) {
        let mut rescaled = Vec::new();
        for (key, (object, _)) in &contents.objects {
            let Some(replicas) = object.replicas.as_ref().filter(|_| object.hook.is_none()) else { continue };
            if self.compute_merge_key(app_id, object, contents.get_paired_object(key), overlay).total.is_none() {
                continue;
            }
            let successor = successors.entry((Arc::as_ptr(origin).addr(), key.clone(), replicas.total));
            let successor = *successor.or_insert_with(|| {
                let peers = origin.find_clusters_with_same_count(object, &self.fleet);
                let mut counts = by_workload.get(key)?.iter();
                counts.find(|(_, clusters)| !clusters.intersection(&peers).is_empty()).map(|(count, _)| *count)
            });
            let mut value = object.parse_value();
            if successor
                .is_some_and(|total| total != replicas.total && replicas.fields.write_share(&mut value, total).is_ok())
            {
                rescaled.push((key.clone(), Arc::new(object.copy_with(key.clone(), &value))));
            }
        }
        for (key, copy) in rescaled {
            contents.objects.entry(key).and_modify(|(object, _)| *object = copy);
        }
    }

    fn compute_merge_key(
        &self,
        app_id: &str,
        object: &Object,
        partner: Option<&Object>,
        overlay: &ClusterSet,
    ) -> MergeKey {
        let mut policies = Vec::from_iter(list_addresses(&self.guardrails.find(object.subject(), LabelState::Final)));
        let guardrail_count = policies.len();
        let mut is_selected = false;
        let mut is_split = false;
        let mut is_divided = false;
        for object in [object].into_iter().chain(partner) {
            let subject = Subject { app: Some(app_id), ..object.subject() };
            let propagation_policies = self.propagation_policies.find(subject, LabelState::Final);
            policies.extend(list_addresses(&propagation_policies));
            if object.replicas.is_some() {
                let splits = self.splits.find(subject, LabelState::Final);
                policies.extend(list_addresses(&splits));
                is_selected |= !splits.is_empty();
                let mut groups = splits.iter().flat_map(|split| &split.groups);
                is_split |=
                    groups.any(|group| !group.clusters.select_clusters(&self.fleet).intersection(overlay).is_empty());
                is_divided |=
                    propagation_policies.iter().any(|policy| !matches!(policy.strategy, ReplicaStrategy::Duplicated));
            }
        }
        let scaled_object = partner.filter(|partner| partner.is_autoscaler()).unwrap_or(object);
        let replicas = if is_split || is_divided { scaled_object.replicas.as_ref() } else { None };
        let total = replicas.map(|replicas| replicas.total);
        MergeKey {
            is_placed_by_policy: policies.len() > guardrail_count,
            policies,
            total,
            is_undivided: is_selected && !is_split,
            is_directly_placed: object.get_direct_placement().is_some(),
        }
    }
}

impl PartialEq for AppMembership {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.app, &other.app)
            && (self.is_undivided, self.wave, self.variants.len())
                == (other.is_undivided, other.wave, other.variants.len())
            && (self.has_dependencies, self.specs.len()) == (other.has_dependencies, other.specs.len())
            && self.specs.iter().zip(&*other.specs).all(|(a, b)| Arc::ptr_eq(&a.0, &b.0) && a.1 == b.1)
            && self.peer_clusters == other.peer_clusters
            && self.variants.iter().zip(&other.variants).all(|(a, b)| is_same_object(&a.0, &b.0) && a.1 == b.1)
    }
}

/// Whether both are the same parsed object. Each merge makes a new copy of a hook.
fn is_same_object(a: &Arc<Object>, b: &Arc<Object>) -> bool {
    let contexts = a.hook_context.as_deref().zip(b.hook_context.as_deref());
    Arc::ptr_eq(a, b) || contexts.is_some_and(|(a, b)| Arc::ptr_eq(&a.source, &b.source) && a.has_same_options(b))
}

impl AppMembership {
    /// Returns the object of `previous` that has this membership, or else a new one.
    fn into_shared_object(self, previous: &Model) -> Arc<Object> {
        let mut previous_objects = previous.find_objects(&self.variants[0].0.key).iter().map(|guarded| &guarded.object);
        let object = previous_objects.find(|object| object.app.as_deref() == Some(&self)).cloned();
        object.unwrap_or_else(|| Arc::new(self.into_object()))
    }

    fn into_object(self) -> Object {
        let first = &self.variants[0].0;
        let mut object = first.copy_with(first.key.clone(), &first.parse_value());
        object.is_confined = self.variants.iter().any(|(body, _)| body.is_confined);
        object.hook_context.clone_from(&first.hook_context);
        object.references.extend(self.variants[1..].iter().flat_map(|(body, _)| body.references.iter().cloned()));
        object.references.sort();
        object.references.dedup();
        object.app = Some(Box::new(self));
        object
    }
}
