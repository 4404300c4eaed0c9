//! The rollout stage: from revisions, reports and the time to which revision each cluster has of each object.
//!
//! A revision that changes objects which a Rollout selects starts or retargets a [`RolloutState`] ([`intake`]). In each
//! step, [`health`] evaluates the clusters that have the change, and [`runner`] releases it to further ones.
//! [`overlay`] then gives the clusters that are still pinned their older content, with the current replica counts.
//!
//! An App with [`gates`] has a rollout of its own, which stages its objects only on that App's clusters.

mod adopt;
mod cache;
mod gates;
mod health;
mod intake;
mod namespaces;
mod overlay;
mod runner;
mod sources;
mod state;

use std::collections::{BTreeMap, BTreeSet};

pub use adopt::RunningContent;
use cache::RolloutCache;
use gates::StepQueue;
use muster_object::ObjectKey;
use muster_protocol::api::{Approval, ApprovalKind, HistoryEvent, HistoryReason, Topic, rollout::RolloutProgress};
pub use overlay::Overlay;
use runner::StageRunner;
pub use state::{RolloutId, RolloutState};

use super::{
    Changes, PlannedRevision, StageInput,
    scheduler::{Departure, SchedulerState},
};
use crate::ids::{ApprovalId, RevisionId};

/// Advances every rollout through its stages.
#[derive(Default)]
pub struct RolloutController {
    rollouts: BTreeMap<RolloutId, RolloutState>,
    /// The revision that `rollouts` are relative to.
    revision: Option<RevisionId>,
    caches: BTreeMap<RolloutId, RolloutCache>,
    progress: Vec<RolloutProgress>,
    approvals: Vec<Approval>,
}

/// The result of [`RolloutController::step`].
#[derive(Default)]
pub struct RolloutOutput {
    pub changes: Changes,
    /// The scheduler's departures from clusters that are pinned to an older revision than it assumes.
    pub pinned_departures: Vec<Departure>,
}

impl RolloutController {
    /// Resumes from stored state. `revision` is the one that was published with `rollouts`.
    pub fn resume(rollouts: BTreeMap<RolloutId, RolloutState>, revision: Option<RevisionId>) -> Self {
        Self { rollouts, revision, ..Self::default() }
    }

    /// Returns the rollouts in progress.
    pub fn get_rollouts(&self) -> &BTreeMap<RolloutId, RolloutState> {
        &self.rollouts
    }

    /// Returns the status of each rollout after the last step.
    pub fn get_progress(&self) -> &[RolloutProgress] {
        &self.progress
    }

    /// Lists the revision with the last completed content of each rollout, in the order of [`Self::get_progress`].
    pub fn list_completed_revisions(&self) -> impl Iterator<Item = &RevisionId> {
        self.rollouts.values().map(|rollout| &rollout.versions[0].revision)
    }

    /// Returns the pending approval requests.
    pub fn get_approvals(&self) -> &[Approval] {
        &self.approvals
    }

    /// Lists the rollouts that have failed or still pin a cluster. The others only wait for their last stage to pass.
    pub fn list_unfinished_rollouts(&self) -> impl Iterator<Item = (&RolloutId, &RolloutState)> {
        self.rollouts.iter().filter(|(id, rollout)| {
            rollout.stage.failure.is_some()
                || !self.caches.get(*id).is_some_and(|cache| cache.is_fully_released(rollout))
        })
    }

    /// Lists the revisions whose plans the next step needs.
    pub fn list_revisions(&self) -> BTreeSet<&RevisionId> {
        self.rollouts
            .values()
            .flat_map(RolloutState::list_revisions)
            .filter(|id| !id.is_null())
            .chain(&self.revision)
            .collect()
    }

    /// Refers to the plan with the id `revision` as `superseded`.
    pub fn rename_revision(&mut self, revision: &RevisionId, superseded: &RevisionId) -> Changes {
        let versions = self.rollouts.values_mut().flat_map(|rollout| &mut rollout.versions);
        for id in versions.map(|version| &mut version.revision).chain(&mut self.revision) {
            if id == revision {
                id.clone_from(superseded);
            }
        }
        Changes { rollouts: self.rollouts.keys().cloned().collect(), ..Changes::default() }
    }

    /// Selects those of `objects` that some clusters may still have at an older revision.
    pub fn select_staged<'a>(&self, objects: impl Iterator<Item = &'a ObjectKey>) -> BTreeSet<ObjectKey> {
        if self.rollouts.is_empty() {
            return BTreeSet::new();
        }
        objects
            .filter(|key| self.rollouts.values().any(|rollout| rollout.objects.contains_key(*key)))
            .cloned()
            .collect()
    }

    /// Checks that `input.plans` has every revision that clusters are pinned to. If one is missing, publishing would
    /// release the change everywhere, so this requests approval and returns `None`. The approval ends all rollouts.
    pub fn require_revisions(&mut self, input: &StageInput) -> Option<Changes> {
        if self.rollouts.is_empty() && !input.planned.plan.model().has_rollouts() {
            return Some(Changes::default());
        }
        let Some(missing) = self.list_revisions().into_iter().find(|id| !input.plans.contains_key(*id)).cloned() else {
            return Some(Changes::default());
        };
        let id = ApprovalId::from_parts(["unreadable", missing.as_str()]);
        if input.approved.contains(&id) {
            let rollouts = std::mem::take(self).rollouts.into_keys().collect();
            self.revision = Some(input.planned.revision.clone());
            return Some(Changes { rollouts, ..Changes::default() });
        }
        if self.approvals.first().is_none_or(|approval| approval.id != id.as_str()) {
            let message = format!(
                "Rollouts need commit {missing:.8}, which cannot be read, so nothing is published. Push it to the \
                 branch again, or approve to give every cluster the newest content at once."
            );
            self.approvals = vec![Approval::from_hub(id.to_string(), ApprovalKind::Rollout, message, input.wall_time)];
        }
        None
    }

    /// Starts and advances rollouts. `scheduler` must have had this step, and [`Self::require_revisions`] succeeded.
    pub fn step(&mut self, input: &StageInput, scheduler: &SchedulerState) -> RolloutOutput {
        let PlannedRevision { revision, plan } = input.planned;
        let mut output = RolloutOutput::default();
        let previous = self.revision.replace(revision.clone()).unwrap_or_else(RevisionId::create_null);
        if previous != *revision
            && let Some(old_plan) = input.plans.get(&previous)
            && (!self.rollouts.is_empty() || old_plan.model().has_rollouts() || plan.model().has_rollouts())
        {
            output =
                self.apply_revision(input, &PlannedRevision { revision: previous, plan: old_plan.clone() }, scheduler);
        }
        let mut previous_approvals = std::mem::take(&mut self.approvals);
        previous_approvals.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        self.progress.clear();
        let mut steps = StepQueue::default();
        for (id, rollout) in &self.rollouts {
            let cache = self.caches.entry(id.clone()).or_insert_with(|| RolloutCache::new(id, rollout, input));
            cache.add_receivers(rollout, input, scheduler);
            steps.add_rollout(rollout, cache);
        }
        self.rollouts.retain(|id, rollout| {
            let cache = self.caches.get_mut(id).expect("the loop above has built every cache");
            let initial_stage = rollout.stage.clone();
            let initial_released = rollout.released.clone();
            let runner = StageRunner {
                id,
                input,
                lost: &scheduler.fleet.lost,
                previous_approvals: &previous_approvals,
                rollout,
                cache,
                steps: &mut steps,
                history: &mut output.changes.history,
            };
            let status = runner.run();
            if status.is_none() || rollout.stage != initial_stage || rollout.released != initial_released {
                output.changes.rollouts.insert(id.clone());
            }
            let Some((progress, approval)) = status else { return false };
            self.progress.push(progress);
            self.approvals.extend(approval);
            true
        });
        self.caches.retain(|id, _| self.rollouts.contains_key(id));
        output
    }
}

/// Builds a history record about the rollout `id`.
fn build_record(id: &RolloutId, topic: Topic, reason: HistoryReason, message: &str) -> HistoryEvent {
    let tenant = id.tenant.as_ref().map(|tenant| format!("tenant {tenant}: ")).unwrap_or_default();
    HistoryEvent::new(topic, reason, format!("{tenant}{message}")).with_object(Some(&id.rollout))
}
