//! Gives the clusters that a rollout pins their older content, with the current replica counts.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use muster_manifests::{
    ClusterId, ClusterSet, Plan, PlannedResource, ReplicaOverrides, Schedule, SchedulingConstraints, Share, Variant,
    rollout::{Comparison, StagedChanges},
};
use muster_object::{ObjectKey, prune::PruneCause};
use rayon::prelude::*;

use super::{RolloutId, RolloutState, namespaces::adjust_namespaces};
use crate::{
    control::Plans,
    ids::RevisionId,
    publication::{PinnedClusters, PinnedObject, find_resource},
};

/// The inputs for applying all rollouts to a plan's resources.
pub struct Overlay<'a> {
    /// The current plan, rendered with `overrides`.
    pub plan: &'a Plan,
    pub overrides: &'a ReplicaOverrides,
    pub plans: &'a Plans,
    pub rollouts: &'a BTreeMap<RolloutId, RolloutState>,
    /// The drained and lost clusters.
    pub unavailable: &'a ClusterSet,
    /// The resources of the previous publication. Unchanged ones are reused.
    pub published: &'a [Arc<PlannedResource>],
}

/// An older revision, rendered with the current replica overrides.
struct RenderedRevision<'a> {
    comparison: Comparison<'a>,
    resources: Vec<Arc<PlannedResource>>,
}

impl RenderedRevision<'_> {
    /// Whether `current` has replicas on a cluster on which this revision cannot run them.
    fn has_unplaceable_replicas(&self, current: &PlannedResource) -> bool {
        let Some(old) = find_resource(&self.resources, current.key()) else { return false };
        let is_excluded = |id| self.comparison.get_old_id(id).is_some_and(|old_id| old.variant(old_id).is_none());
        current
            .iter_placements()
            .any(|(id, variant)| variant.share.is_some_and(|share| share.replicas > 0) && is_excluded(id))
    }

    /// Schedules `key` as this revision would without the `unavailable` clusters. The result has this revision's ids.
    fn schedule_own_shares(&self, key: &ObjectKey, unavailable: &ClusterSet) -> Option<Schedule> {
        let resource = self.comparison.old.find_resource(key)?;
        let workload = self.comparison.old.find_resource(resource.scale_target().unwrap_or(key))?.workload()?;
        let unavailable = if workload.fails_over() {
            unavailable.iter().filter_map(|id| self.comparison.get_old_id(id)).collect()
        } else {
            ClusterSet::new()
        };
        Some(workload.schedule(&SchedulingConstraints { unavailable: &unavailable, ..SchedulingConstraints::HEALTHY }))
    }
}

/// The clusters that one rollout pins to one revision of an object.
struct PinnedGroup<'a> {
    clusters: ClusterSet,
    source: &'a RenderedRevision<'a>,
    staged: StagedChanges,
    /// Whether a cluster gets at least the share that `source` would schedule.
    restores_shares: bool,
}

/// Lists the clusters to which `rollout` gives an older revision of the object `key`, whose resource is `current`.
fn list_pinned_groups<'a>(
    rollout: &RolloutState,
    key: &ObjectKey,
    current: Option<&Arc<PlannedResource>>,
    rendered: &'a BTreeMap<&RevisionId, RenderedRevision<'a>>,
) -> Vec<PinnedGroup<'a>> {
    let oldest_index = rollout.objects[key];
    let get_source = |index: usize| &rendered[&rollout.versions[index.max(oldest_index)].revision];
    let is_rolled_back = rollout.stage.failure.as_ref().is_some_and(|failure| failure.rolled_back);
    let restores_shares =
        is_rolled_back && current.is_some_and(|current| get_source(0).has_unplaceable_replicas(current));
    let groups = rollout.versions.iter().enumerate().map(|(index, version)| PinnedGroup {
        clusters: rollout.narrow_to_scope(key, &version.clusters),
        source: get_source(index),
        staged: rollout.get_staged_changes(),
        restores_shares,
    });
    groups.filter(|group| !group.clusters.is_empty()).collect()
}

/// What one cluster gets of an object.
#[derive(Clone, Copy, PartialEq)]
enum Assignment {
    Current,
    Absent,
    /// An index into the rendered older variants.
    Older(usize),
}

impl Overlay<'_> {
    /// Replaces the content of pinned clusters in `resources`. Also returns those clusters, oldest revision first.
    pub fn apply(&self, resources: Vec<Arc<PlannedResource>>) -> (Vec<Arc<PlannedResource>>, Vec<PinnedClusters>) {
        if self.rollouts.is_empty() {
            return (resources, Vec::new());
        }
        let versions = self.rollouts.values().flat_map(|rollout| &rollout.versions);
        let revisions: BTreeSet<_> = versions.map(|version| &version.revision).collect();
        let rendered: BTreeMap<_, _> =
            revisions.into_iter().map(|revision| (revision, self.render_revision(revision, &resources))).collect();
        let mut merged: BTreeMap<_, _> =
            resources.iter().map(|resource| (resource.key().clone(), resource.clone())).collect();
        let mut groups_by_key: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for rollout in self.rollouts.values() {
            for key in rollout.objects.keys() {
                let current = find_resource(&resources, key);
                groups_by_key.entry(key).or_default().extend(list_pinned_groups(rollout, key, current, &rendered));
            }
        }
        let pin_object = |(key, groups)| Some((key, self.pin_resource(key, find_resource(&resources, key), groups)?));
        let replacements: BTreeMap<_, _> = groups_by_key.into_par_iter().filter_map(pin_object).collect();
        let mut pinned = Vec::new();
        for (id, rollout) in self.rollouts {
            let find_replacement = |key| {
                let (resource, outdated) = replacements.get(key)?;
                Some((resource.clone(), rollout.narrow_to_scope(key, outdated)))
            };
            let replaced = rollout.objects.keys().filter_map(find_replacement);
            let replaced: Vec<_> = replaced.filter(|(_, clusters)| !clusters.is_empty()).collect();
            let outdated = ClusterSet::union(replaced.iter().map(|(_, clusters)| clusters));
            let namespaces: BTreeSet<_> =
                replaced.iter().map(|(resource, _)| resource.key().namespace().to_owned()).collect();
            let keys: Arc<[_]> = replaced.iter().map(|(resource, _)| resource.key().clone()).collect();
            for (index, version) in rollout.versions.iter().enumerate() {
                let clusters = version.clusters.intersection(&outdated);
                if clusters.is_empty() {
                    continue;
                }
                let model = self.plans.get(&version.revision).map(|plan| plan.model().clone());
                let entry = PinnedClusters {
                    rollout: id.rollout.clone(),
                    revision: version.revision.to_current(),
                    target: rollout.target.clone(),
                    clusters,
                    namespaces: namespaces.clone(),
                    keys: keys.clone(),
                    objects: self.list_pinned_objects(rollout, index, &replaced),
                    model: model.filter(|model| model.list_isolated_errors().next().is_some()),
                };
                pinned.push((version.superseded_at, entry));
            }
        }
        merged.extend(replacements.into_iter().map(|(key, (resource, _))| (key.clone(), resource)));
        let app_rollouts = self.rollouts.values().filter(|rollout| rollout.app.is_some());
        let namespaces = app_rollouts.flat_map(|rollout| rollout.objects.keys()).map(ObjectKey::effective_namespace);
        adjust_namespaces(&mut merged, &resources, namespaces.filter(|name| !name.is_empty()).collect());
        pinned.sort_by_key(|(superseded_at, _)| *superseded_at);
        (merged.into_values().collect(), pinned.into_iter().map(|(_, entry)| entry).collect())
    }

    /// Lists those of the `replaced` resources that differ from the current plan on the clusters of version `index`.
    fn list_pinned_objects(
        &self,
        rollout: &RolloutState,
        index: usize,
        replaced: &[(Arc<PlannedResource>, ClusterSet)],
    ) -> Vec<PinnedObject> {
        // A change can wait at its App's gates indefinitely, so it holds back no dependant.
        let is_at_gates = rollout.app.is_some() && !rollout.stage.is_started;
        if is_at_gates || self.plan.model().dependencies().nodes.is_empty() {
            return Vec::new();
        }
        let objects = replaced.iter().map(|(resource, outdated)| {
            let source = &rollout.versions[index.max(rollout.objects[resource.key()])];
            PinnedObject {
                key: resource.key().clone(),
                clusters: outdated.intersection(&rollout.versions[index].clusters),
                plan: self.plans[&source.revision].clone(),
                superseded_at: source.superseded_at,
            }
        });
        objects.filter(|object| !object.clusters.is_empty()).collect()
    }

    /// Renders `revision` with the current shares. A cluster that was only a standby in `revision` and has replicas in
    /// `resources` gets that revision's content too.
    fn render_revision(&self, revision: &RevisionId, resources: &[Arc<PlannedResource>]) -> RenderedRevision<'_> {
        let comparison = Comparison::new(&self.plans[revision], self.plan);
        let rollouts = self.rollouts.values().filter(|rollout| rollout.list_revisions().any(|used| used == revision));
        let keys: BTreeSet<_> = rollouts.flat_map(|rollout| rollout.objects.keys()).collect();
        // An override affects its workload's namespace, and the cluster-scoped objects that the workload refers to.
        let namespaces: BTreeSet<_> = keys.iter().map(|key| key.effective_namespace()).collect();
        let is_relevant = |key: &ObjectKey| namespaces.contains("") || namespaces.contains(key.namespace());
        let shares = self.overrides.shares.iter().filter(|(key, _)| is_relevant(key));
        let mut overrides =
            ReplicaOverrides { shares: shares.map(|(key, shares)| (key.clone(), shares.clone())).collect() };
        for key in keys {
            let Some((old, current)) = comparison.old.find_resource(key).zip(find_resource(resources, key)) else {
                continue;
            };
            let Some(workload) = old.scale_target().or(old.workload().map(|_| key)) else { continue };
            for (id, variant) in current.iter_placements() {
                if let Some(share) = variant.share
                    && comparison.get_old_id(id).is_some_and(|old_id| old.variant(old_id).is_none())
                {
                    let shares = overrides.shares.entry(workload.clone()).or_default();
                    shares.insert(self.plan.fleet().cluster(id).name.clone(), share);
                }
            }
        }
        RenderedRevision { resources: comparison.old.compute_resources(&overrides), comparison }
    }

    /// Builds the resource `key` with each of `groups` at its older revision, and returns it with the clusters that
    /// differ from `current`. Returns `None` if none does.
    fn pin_resource<'s>(
        &self,
        key: &ObjectKey,
        current: Option<&'s Arc<PlannedResource>>,
        groups: Vec<PinnedGroup<'s>>,
    ) -> Option<(Arc<PlannedResource>, ClusterSet)> {
        let fleet = self.plan.fleet();
        let current = current.map(|current| &**current);
        let mut variants = Vec::new();
        let mut assignments = vec![Assignment::Current; fleet.clusters().len()];
        let mut template = current;
        for PinnedGroup { clusters, source, staged, restores_shares } in groups {
            let old = find_resource(&source.resources, key).map(|old| &**old);
            template = template.or(old);
            let versions = ObjectVersions::new(&source.comparison, old, current, staged);
            let own_shares = if restores_shares { source.schedule_own_shares(key, self.unavailable) } else { None };
            let mut variant_indexes = HashMap::new();
            for id in clusters.iter() {
                assignments[id.index()] = match versions.select_content(id) {
                    Selection::Current => Assignment::Current,
                    Selection::Absent => Assignment::Absent,
                    Selection::Older(old, replicas) => {
                        let minimum = match &own_shares {
                            Some(shares) if !self.unavailable.contains(id) => {
                                source.comparison.get_old_id(id).and_then(|old_id| shares.get_share(old_id))
                            }
                            _ => None,
                        };
                        let replicas = replicas.raise_to(minimum);
                        let cache_key = (std::ptr::from_ref(old), replicas.get_cache_key());
                        Assignment::Older(*variant_indexes.entry(cache_key).or_insert_with(|| {
                            variants.push(replicas.apply(current, old));
                            variants.len() - 1
                        }))
                    }
                };
            }
        }
        let outdated: ClusterSet = fleet.ids().filter(|id| assignments[id.index()] != Assignment::Current).collect();
        if outdated.is_empty() {
            return None;
        }
        let get_variant = |id: ClusterId| match assignments[id.index()] {
            Assignment::Current => current?.variant(id),
            Assignment::Absent => None,
            Assignment::Older(index) => Some(&variants[index]),
        };
        let pinned = template?.with_variants(fleet.ids().filter_map(|id| Some((id, get_variant(id)?))));
        // An agent prunes by the cause that the current plan gives, whatever pinned clusters still have. A new object
        // that is rolled back everywhere counts as removed from Git.
        let prune_cause = match current {
            Some(current) if current.is_unplaced() || !pinned.is_unplaced() => current.prune_cause(),
            _ => PruneCause::LeftGit,
        };
        let pinned = pinned.with_prune_cause(prune_cause);
        let unchanged = find_resource(self.published, key).filter(|published| ***published == pinned);
        Some((unchanged.cloned().unwrap_or_else(|| Arc::new(pinned)), outdated))
    }
}

/// One object in an older revision and in the current one.
struct ObjectVersions<'a> {
    comparison: &'a Comparison<'a>,
    old: Option<&'a PlannedResource>,
    current: Option<&'a PlannedResource>,
    /// The clusters on which the current Guardrails forbid the old content.
    forbidden: ClusterSet,
    /// The old content, if it was identical on all clusters. A cluster that was declared since gets it.
    uniform: Option<&'a Variant>,
    /// Whether a pinned cluster also keeps the old replica count.
    pins_replicas: bool,
}

/// The content that a pinned cluster gets.
enum Selection<'a> {
    Current,
    Absent,
    Older(&'a Variant, ReplicaSource<'a>),
}

/// Where older content takes its replica count from.
#[derive(Clone, Copy)]
enum ReplicaSource<'a> {
    Unchanged,
    Fixed(Share),
    CopiedFrom(&'a Variant),
}

impl<'a> ObjectVersions<'a> {
    fn new(
        comparison: &'a Comparison<'a>,
        old: Option<&'a PlannedResource>,
        current: Option<&'a PlannedResource>,
        staged: StagedChanges,
    ) -> Self {
        let is_uniform = |resource: &PlannedResource| {
            resource.variants().windows(2).all(|pair| pair[0].content_digest == pair[1].content_digest)
        };
        let uniform =
            old.filter(|old| staged == StagedChanges::Content && is_uniform(old) && current.is_some_and(is_uniform));
        let forbidden = old.map(|old| comparison.find_forbidden_clusters(old)).unwrap_or_default();
        let pins_replicas = old.zip(current).is_some_and(|(old, current)| staged.includes_replicas(old, current));
        Self {
            comparison,
            old,
            current,
            forbidden,
            pins_replicas,
            uniform: uniform.and_then(|old| old.variants().first()),
        }
    }

    fn select_content(&self, id: ClusterId) -> Selection<'a> {
        let old_id = self.comparison.get_old_id(id);
        let current = self.current.and_then(|resource| resource.variant(id));
        let old = old_id.map_or(current.and(self.uniform), |old_id| self.old?.variant(old_id));
        let Some(old) = old else { return if current.is_some() { Selection::Absent } else { Selection::Current } };
        let is_equal = |current: &Variant| match self.pins_replicas {
            true => current.item.digest() == old.item.digest(),
            false => current.content_digest == old.content_digest,
        };
        if self.forbidden.contains(id) || current.is_some_and(is_equal) {
            return Selection::Current;
        }
        let Some(resource) = self.current else { return Selection::Older(old, ReplicaSource::Unchanged) };
        let was_relabelled = || {
            let old_cluster = old_id.map(|old_id| self.comparison.old.fleet().cluster(old_id));
            old_cluster
                .is_some_and(|old_cluster| self.comparison.new.fleet().cluster(id).is_relabelled_since(old_cluster))
        };
        let follows_workload =
            resource.scale_target().is_some() && self.old.is_some_and(|old| old.scale_target().is_some());
        let has_moved = || resource.workload().is_some_and(|workload| workload.is_divided()) && !resource.is_unplaced();
        match current {
            Some(_) if self.pins_replicas => Selection::Older(old, ReplicaSource::Unchanged),
            Some(current) => Selection::Older(old, ReplicaSource::CopiedFrom(current)),
            // The agent holds removals only in the bundle that changes the labels, so they must be in that bundle.
            None if follows_workload || !resource.allowed_clusters().contains(id) || was_relabelled() => {
                Selection::Current
            }
            None if has_moved() => Selection::Older(old, ReplicaSource::Fixed(Share::default())),
            None => Selection::Older(old, ReplicaSource::Unchanged),
        }
    }
}

impl ReplicaSource<'_> {
    fn get_cache_key(self) -> (Option<Share>, Option<*const Variant>) {
        match self {
            Self::Unchanged => (None, None),
            Self::Fixed(share) => (Some(share), None),
            Self::CopiedFrom(variant) => (variant.share, Some(variant)),
        }
    }

    fn raise_to(self, minimum: Option<Share>) -> Self {
        let (share, _) = self.get_cache_key();
        minimum.filter(|minimum| minimum.replicas > share.unwrap_or_default().replicas).map_or(self, Self::Fixed)
    }

    fn apply(self, current: Option<&PlannedResource>, old: &Variant) -> Variant {
        match (self, current) {
            (Self::Fixed(share), Some(resource)) => resource.with_share(old, share),
            (Self::CopiedFrom(variant), Some(resource)) => resource.with_share_of(old, variant),
            _ => old.clone(),
        }
    }
}
