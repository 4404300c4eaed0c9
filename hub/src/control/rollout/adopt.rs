//! The rollout controller's operations for a recovery: adopts the revisions that clusters run and the database does
//! not record.

use std::collections::{BTreeMap, BTreeSet};

use muster_manifests::{ClusterId, ClusterSet, rollout::Comparison};

use super::{
    RolloutController, RolloutId, RolloutState,
    state::{PinnedVersion, StageState},
};
use crate::{
    control::{Changes, StageInput},
    ids::RevisionId,
};

/// The revisions from which one cluster's bundle was made. [`StageInput::plans`] must have them all.
pub trait RunningContent {
    /// Returns the last revision that had passed every stage of `rollout`.
    fn get_completed_revision(&self, rollout: &RolloutId) -> &RevisionId;
    /// Returns the revision from which the cluster has the objects of `rollout`.
    fn get_running_revision(&self, rollout: &RolloutId) -> &RevisionId;
    /// Lists every revision that the other two methods can return, except the null revision.
    fn list_revisions(&self) -> BTreeSet<&RevisionId>;
}

/// How the clusters that run one revision relate to a rollout's newest content.
struct RevisionLag {
    /// The clusters on which that revision differs from the current plan.
    outdated: ClusterSet,
    /// The clusters on which the plan places no changed object, but a failover may have. They keep the recorded stage.
    standbys: ClusterSet,
}

impl RevisionLag {
    fn new(rollout: &RolloutState, comparison: &Comparison) -> Self {
        let outdated = rollout.list_differing_clusters(comparison);
        let changed = rollout.objects.keys().filter(|object| rollout.is_changed(object, comparison));
        let mut standbys = ClusterSet::new();
        for resource in changed.filter_map(|object| comparison.new.find_resource(object)) {
            let allowed = rollout.narrow_to_scope(resource.key(), resource.allowed_clusters());
            standbys.union_with(&allowed.difference(&comparison.find_clusters_with(resource.key())));
        }
        Self { outdated, standbys }
    }
}

impl RolloutController {
    /// Makes each rollout start from the completed revision that `content` names, with the `pending` clusters pinned to
    /// it. A rollout that already starts there keeps its stage and its failure. Unless `may_replace`, every existing
    /// rollout does.
    pub fn rebase_rollouts(
        &mut self,
        input: &StageInput,
        content: &impl RunningContent,
        pending: &ClusterSet,
        may_replace: bool,
    ) -> Changes {
        let plan = &input.planned.plan;
        let mut changed_objects = BTreeMap::new();
        let null = RevisionId::create_null();
        for revision in content.list_revisions().into_iter().chain([&null]) {
            let by_rollout = self.group_changes_by_rollout(&Comparison::new(&input.plans[revision], plan));
            changed_objects
                .extend(by_rollout.into_iter().filter(|(id, _)| content.get_completed_revision(id) == revision));
        }
        let mut changes = Changes::default();
        let ids: BTreeSet<_> = self.rollouts.keys().chain(changed_objects.keys()).cloned().collect();
        for id in ids {
            let completed = content.get_completed_revision(&id);
            let recorded = self.rollouts.get(&id).map(|rollout| rollout.versions[0].revision.to_current());
            if recorded.is_some_and(|recorded| recorded == *completed || !may_replace) {
                continue;
            }
            changes.rollouts.insert(id.clone());
            let Some(objects) = changed_objects.remove(&id) else {
                self.rollouts.remove(&id);
                continue;
            };
            let current_spec = plan.model().find_rollout(&id.rollout);
            let former_spec = input.plans[completed].model().find_rollout(&id.rollout);
            let rollout = self.get_or_create_rollout(&id);
            if rollout.versions.is_empty() {
                rollout.released = plan.fleet().all().difference(pending);
                let superseded_at = input.wall_time;
                rollout.versions.push(PinnedVersion {
                    revision: completed.clone(),
                    superseded_at,
                    clusters: pending.clone(),
                });
                rollout.rules_digest =
                    current_spec.or(former_spec).expect("one of the two plans has the Rollout").rules_digest;
                if current_spec.is_none() {
                    rollout.rules_revision = Some(completed.clone());
                    rollout.are_gates_removed =
                        rollout.app.as_ref().is_some_and(|app| plan.model().has_app_output(app));
                }
            }
            rollout.versions[0].revision = completed.clone();
            for oldest_index in rollout.objects.values_mut() {
                *oldest_index = 0;
            }
            for (object, clusters) in objects {
                rollout.widen_scope(&object, &clusters);
                rollout.objects.insert(object, 0);
            }
            rollout.target.clone_from(&input.planned.revision);
            rollout.stage = StageState::default();
        }
        self.exclude_app_scopes(plan.fleet());
        self.caches.clear();
        changes
    }

    /// Pins each of `clusters` to the revision that it runs, or releases it if that has the newest content.
    pub fn adopt_revisions(&mut self, input: &StageInput, clusters: &[(ClusterId, &impl RunningContent)]) -> Changes {
        let changes = Changes { rollouts: self.rollouts.keys().cloned().collect(), ..Changes::default() };
        self.rollouts.retain(|id, rollout| {
            let mut lags = BTreeMap::new();
            let mut up_to_date = ClusterSet::new();
            for &(cluster, content) in clusters {
                let revision = content.get_running_revision(id);
                let lag = lags.entry(revision).or_insert_with(|| {
                    RevisionLag::new(rollout, &Comparison::new(&input.plans[revision], &input.planned.plan))
                });
                if lag.outdated.contains(cluster) {
                    // Since the backup, the change was rolled back, or replaced and committed again.
                    if rollout.released.contains(cluster) && rollout.stage.failure.is_none() {
                        rollout.stage = StageState::default();
                    }
                    rollout.pin_cluster(cluster, revision, input.wall_time);
                } else if !lag.standbys.contains(cluster) {
                    up_to_date.insert(cluster);
                }
            }
            rollout.release_clusters(&up_to_date);
            rollout.remove_unused_versions();
            // A rollout that pins no cluster could only roll the fleet back to content from before the restore.
            rollout.stage.failure.is_some() || rollout.versions.iter().any(|version| !version.clusters.is_empty())
        });
        self.caches.clear();
        changes
    }
}
