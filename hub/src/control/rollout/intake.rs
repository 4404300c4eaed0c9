//! Starts, retargets and cancels rollouts when the revision changes.

use std::collections::BTreeMap;

use muster_manifests::{
    ClusterSet, Fleet, Plan,
    rollout::{AppGates, Comparison, StagedChanges},
};
use muster_object::ObjectKey;
use muster_protocol::api::{HistoryReason, Topic, describe_change};

use super::{
    RolloutController, RolloutId, RolloutOutput, RolloutState, build_record,
    sources::list_source_updates,
    state::{ObjectScope, PinnedVersion, StageState},
};
use crate::{
    control::{
        Changes, PlannedRevision, Plans, StageInput,
        scheduler::{Departure, SchedulerState},
    },
    ids::RevisionId,
};

/// The objects whose changes one rollout gets, each with the clusters on which it does.
type ChangedObjects = BTreeMap<ObjectKey, ClusterSet>;

impl RolloutController {
    /// Applies the changes from `previous` to the revision of `input`.
    pub(super) fn apply_revision(
        &mut self,
        input: &StageInput,
        previous: &PlannedRevision,
        scheduler: &SchedulerState,
    ) -> RolloutOutput {
        let PlannedRevision { revision, plan } = input.planned;
        let mut changes = Changes::default();
        let change = Comparison::new(&previous.plan, plan);
        for rollout in self.rollouts.values_mut() {
            rollout.remap_clusters(&change);
        }
        let pinned_departures = self.list_pinned_departures(plan, &previous.revision, scheduler);
        for (id, objects) in self.group_changes_by_rollout(&change) {
            let rollout = self.get_or_create_rollout(&id);
            let last_updates = list_source_updates(rollout.app.as_deref(), objects.keys(), &previous.plan, plan);
            rollout.retarget(input, previous, &change, objects);
            if rollout.is_reverted(input) {
                let change = describe_change(previous.revision.get_commit(), revision.get_commit(), &last_updates);
                let message = format!("cancelled, because {change} reverts to the last completed content");
                changes.history.push(build_record(&id, Topic::Rollout, HistoryReason::RolloutCancelled, &message));
                self.rollouts.remove(&id);
                changes.rollouts.insert(id);
            } else {
                let message =
                    format!("started the rollout of {}", rollout.describe_target(&rollout.list_source_updates(input)));
                changes.history.push(build_record(&id, Topic::Rollout, HistoryReason::RolloutStarted, &message));
            }
        }
        self.exclude_app_scopes(plan.fleet());
        for (id, rollout) in &mut self.rollouts {
            let spec = plan.model().find_rollout(&id.rollout);
            rollout.are_gates_removed =
                spec.is_none() && rollout.app.as_ref().is_some_and(|app| plan.model().has_app_output(app));
            match spec {
                // The rollout finishes under its last rules, so that deleting the Rollout object skips no stage.
                None => _ = rollout.rules_revision.get_or_insert_with(|| previous.revision.clone()),
                Some(spec) => {
                    rollout.rules_revision = None;
                    if rollout.rules_digest != spec.rules_digest {
                        rollout.rules_digest = spec.rules_digest;
                        rollout.stage = StageState::default();
                    }
                }
            }
            changes.rollouts.insert(id.clone());
        }
        self.caches.clear();
        RolloutOutput { changes, pinned_departures }
    }

    /// Assigns each changed object to rollouts: to an App's on the clusters where that App has gates, and to a declared
    /// Rollout's on the others. It stays in the rollout that already has it, whichever would get it in the new plan.
    pub(super) fn group_changes_by_rollout(&self, change: &Comparison) -> BTreeMap<RolloutId, ChangedObjects> {
        let mut staged: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (id, rollout) in &self.rollouts {
            rollout.objects.keys().for_each(|key| staged.entry(key).or_default().push((id, rollout)));
        }
        let fleet = change.new.fleet();
        let mut objects_by_rollout: BTreeMap<_, ChangedObjects> = BTreeMap::new();
        for key in change.list_changed_resources().filter_map(|(old, new)| Some(new.or(old)?.key())) {
            let holders = staged.get(key).map_or(&[][..], Vec::as_slice);
            let app_holders = holders.iter().filter(|(_, rollout)| rollout.app.is_some());
            let held = app_holders.map(|&(id, rollout)| (id.clone(), rollout.get_scope(key, fleet).into_owned()));
            let owned = (change.list_app_rollouts(key).into_iter())
                .map(|(rollout, clusters)| (RolloutId { rollout: rollout.key().clone(), tenant: None }, clusters));
            let mut remaining = fleet.all();
            for (id, mut clusters) in held.chain(owned) {
                clusters.intersect_with(&remaining);
                remaining.difference_with(&clusters);
                if change.is_changed_on(key, &clusters, StagedChanges::All) {
                    objects_by_rollout.entry(id).or_default().entry(key.clone()).or_default().union_with(&clusters);
                }
            }
            if !change.is_changed_on(key, &remaining, StagedChanges::Content) {
                continue;
            }
            let find_selecting_rollout = || {
                let rollout = change.find_rollout(key)?.key().clone();
                Some(RolloutId { rollout, tenant: change.find_tenant(key).map(String::from) })
            };
            let holder = holders.iter().find(|(_, rollout)| rollout.app.is_none());
            if let Some(id) = holder.map(|&(id, _)| id.clone()).or_else(find_selecting_rollout) {
                objects_by_rollout.entry(id).or_default().insert(key.clone(), remaining);
            }
        }
        objects_by_rollout
    }

    /// Returns the state of the rollout `id`, which is empty if that is not in progress.
    pub(super) fn get_or_create_rollout(&mut self, id: &RolloutId) -> &mut RolloutState {
        let create_state = || RolloutState { app: AppGates::parse_app_id(&id.rollout), ..RolloutState::default() };
        self.rollouts.entry(id.clone()).or_insert_with(create_state)
    }

    /// Removes from the scopes of the declared Rollouts what the rollouts of Apps stage.
    pub(super) fn exclude_app_scopes(&mut self, fleet: &Fleet) {
        let mut app_scopes: BTreeMap<_, ClusterSet> = BTreeMap::new();
        let app_rollouts = self.rollouts.values().filter(|rollout| rollout.app.is_some());
        for (key, scope) in app_rollouts.flat_map(|rollout| &rollout.scopes) {
            app_scopes.entry(key.clone()).or_default().union_with(&scope.0);
        }
        for rollout in self.rollouts.values_mut().filter(|rollout| rollout.app.is_none()) {
            for (key, excluded) in rollout.objects.keys().filter_map(|key| app_scopes.get_key_value(key)) {
                rollout
                    .scopes
                    .entry(key.clone())
                    .or_insert_with(|| ObjectScope(fleet.all()))
                    .0
                    .difference_with(excluded);
            }
        }
    }

    /// Lists the departures that the scheduler attributes to `previous`, and whose cluster is pinned to an older
    /// revision.
    fn list_pinned_departures(&self, plan: &Plan, previous: &RevisionId, scheduler: &SchedulerState) -> Vec<Departure> {
        let mut departures = Vec::new();
        for (object, revisions) in scheduler.list_departures() {
            for (cluster, _) in revisions.iter().filter(|(_, revision)| *revision == previous) {
                let find_pinned =
                    |id| self.rollouts.values().find_map(|rollout| rollout.find_pinned_revision(object, id));
                if let Some(revision) = plan.fleet().id(cluster).and_then(find_pinned).filter(|id| !id.is_null()) {
                    departures.push(Departure {
                        object: object.clone(),
                        cluster: cluster.clone(),
                        revision: revision.clone(),
                    });
                }
            }
        }
        departures
    }
}

impl RolloutState {
    /// Pins every cluster to the content that it has, adds the changed `objects`, and restarts at the first stage.
    fn retarget(
        &mut self,
        input: &StageInput,
        previous: &PlannedRevision,
        change: &Comparison,
        objects: ChangedObjects,
    ) {
        let comparisons = self.compare_versions(input.plans, &previous.plan);
        let staged = self.get_staged_changes();
        for (object, clusters) in objects {
            self.widen_scope(&object, &clusters);
            // The changes from before the object joined this rollout have reached every cluster, and are not reverted.
            self.objects.entry(object).or_insert_with_key(|object| {
                let previous_ids = change.to_old_ids(&clusters);
                let is_changed = |comparison: &Comparison| comparison.is_changed_on(object, &previous_ids, staged);
                comparisons.iter().rposition(is_changed).map_or(0, |index| index + 1)
            });
        }
        let clusters = if self.versions.is_empty() {
            input.planned.plan.fleet().all()
        } else {
            std::mem::take(&mut self.released)
        };
        self.versions.push(PinnedVersion {
            revision: previous.revision.clone(),
            superseded_at: input.wall_time,
            clusters,
        });
        self.remove_unused_versions();
        self.target = input.planned.revision.clone();
        self.stage = StageState::default();
    }

    /// Whether every object is again at its last completed content.
    fn is_reverted(&self, input: &StageInput) -> bool {
        let comparisons = self.compare_versions(input.plans, &input.planned.plan);
        self.objects.iter().all(|(object, oldest_index)| !self.is_changed(object, &comparisons[*oldest_index]))
    }

    /// Compares each version with `plan`.
    pub(super) fn compare_versions<'a>(&self, plans: &'a Plans, plan: &'a Plan) -> Vec<Comparison<'a>> {
        self.versions.iter().map(|version| Comparison::new(&plans[&version.revision], plan)).collect()
    }
}
