//! Runs the stages in order, and passes each one's output to the next.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock},
    time::Duration,
};

use jiff::Timestamp;
use muster_manifests::{ClusterSet, OverrideApplier, Plan, PlannedResource, select::LabelSelector};
use muster_protocol::api::Approval;

use super::{
    Changes, ClusterObservation, PlannedRevision, Plans, StageInput,
    dns::{DnsController, DnsInput},
    recovery,
    recovery::{Checkpoints, RecoveryController, RecoveryInput},
    rollout::{Overlay, RolloutController},
    scheduler,
    scheduler::Scheduler,
    status::ControlStatus,
};
use crate::{
    config::Delays,
    ids::{ApprovalId, ClusterName, RevisionId},
    publication::{PinnedClusters, Publication},
};

/// The plan of [`RevisionId::create_null`], to which the clusters of an App that waits for its creation are pinned.
static EMPTY_PLAN: LazyLock<Arc<Plan>> = LazyLock::new(Arc::default);

/// The state of every stage.
#[derive(Default)]
pub struct ControlState {
    pub scheduler: Scheduler,
    pub rollouts: RolloutController,
    pub dns: DnsController,
    /// What the caller of [`step`] must store. The caller clears each part once it is stored.
    pub unsaved: Changes,
    recovery: RecoveryController,
    /// Caches the resources that were rendered with the previous step's shares.
    render_cache: OverrideApplier,
}

/// The inputs of [`step`]. See [`StageInput`] for the fields that both have.
pub struct StepInput<'a> {
    pub now: Duration,
    pub wall_time: Timestamp,
    pub delays: Delays,
    pub planned: &'a PlannedRevision,
    pub plans: &'a Plans,
    pub observations: Vec<ClusterObservation>,
    pub approved: &'a BTreeSet<ApprovalId>,
    /// This leader's newest publication.
    pub publication: Option<&'a Publication>,
    /// Whether `publication` was made from `planned`, and after the last restore.
    pub is_plan_published: bool,
    pub recovery: RecoveryInput,
    /// Selects the clusters that receive DNSEndpoint objects.
    pub dns_clusters: Option<&'a LabelSelector>,
}

/// The result of [`step`].
pub enum StepOutput {
    /// A rollout needs a revision that is not in `plans`, so nothing may be published.
    Blocked { status: ControlStatus },
    /// The newest publication is up to date.
    Unchanged { status: ControlStatus },
    /// `desired` must be published, after [`ControlState::unsaved`] is stored.
    Changed { status: ControlStatus, desired: Box<DesiredState> },
}

/// What every cluster should run.
pub struct DesiredState {
    /// The current plan with the scheduler's shares.
    pub plan: Arc<Plan>,
    /// The resources of `plan`, with departing workloads, pinned revisions and DNSEndpoints. Sorted by key.
    pub resources: Vec<Arc<PlannedResource>>,
    pub pinned: Vec<PinnedClusters>,
    /// The clusters that must be sent no bundle: theirs needs an unreadable revision, or their recovery is pending.
    pub incomplete: BTreeSet<ClusterName>,
    pub checkpoints: Checkpoints,
}

impl ControlState {
    /// Resumes from stages that were loaded from the store.
    pub fn new(scheduler: Scheduler, rollouts: RolloutController, dns: DnsController) -> Self {
        Self { scheduler, rollouts, dns, ..Self::default() }
    }

    /// Lists the revisions whose plans the next step needs.
    pub fn list_revisions(&self) -> BTreeSet<&RevisionId> {
        &self.scheduler.get_state().list_revisions() | &self.rollouts.list_revisions()
    }

    /// Makes the stages refer to the plan that they know as `revision` by the id `superseded`.
    pub fn rename_revision(&mut self, revision: &RevisionId, superseded: &RevisionId) {
        self.scheduler.rename_revision(revision, superseded);
        self.unsaved.merge(self.rollouts.rename_revision(revision, superseded));
    }

    /// Whether a timer, a migration or a rollout is in progress.
    pub fn is_active(&self) -> bool {
        self.scheduler.is_active() || !self.rollouts.get_rollouts().is_empty()
    }

    /// Lists the approval requests of all stages.
    pub fn list_approvals(&self) -> Vec<Approval> {
        let others = self.rollouts.get_approvals().iter().chain(self.recovery.get_approvals());
        self.scheduler.list_approvals().chain(others).cloned().collect()
    }
}

/// Advances `state` by one step.
pub fn step(state: &mut ControlState, input: StepInput) -> StepOutput {
    let wall_time = input.wall_time;
    let earlier_record_count = state.unsaved.history.len();
    let output = run_stages(state, input);
    for record in state.unsaved.history.iter_mut().skip(earlier_record_count) {
        record.at = wall_time;
    }
    output
}

fn run_stages(state: &mut ControlState, input: StepInput) -> StepOutput {
    let StepInput { now, wall_time, delays, planned, plans, mut observations, approved, publication, .. } = input;
    let mut plans = plans.clone();
    plans.insert(RevisionId::create_null(), EMPTY_PLAN.clone());
    let plans = &plans;
    let published_sequence = publication.map_or(0, |publication| publication.sequence);
    let current_publication = if input.is_plan_published { publication } else { None };
    let base = StageInput { now, wall_time, delays, planned, plans, observations: &[], approved, published_sequence };

    let RecoveryInput { baseline_update, bundles, is_head_confirmed } = input.recovery;
    state.unsaved.merge(recovery::update_baseline(&mut state.scheduler, planned, baseline_update));
    // Recovery corrects the decisions for the current plan, so those must have been made.
    if current_publication.is_some() {
        let stage_input = StageInput { observations: &observations, ..base };
        let ControlState { recovery, scheduler, rollouts, unsaved, .. } = state;
        unsaved.merge(recovery.step(&stage_input, bundles, is_head_confirmed, scheduler, rollouts));
    }
    for id in state.unsaved.restored_drains.iter().filter_map(|name| planned.plan.fleet().id(name)) {
        observations[id.index()].is_drained = true;
    }
    let stage_input = &StageInput { observations: &observations, ..base };

    let Some(changes) = state.rollouts.require_revisions(stage_input) else {
        return StepOutput::Blocked { status: ControlStatus::from_rollouts(&state.rollouts) };
    };
    state.unsaved.merge(changes);

    let removed = state.scheduler.list_removed_workloads(&planned.plan);
    let staged_removals = state.rollouts.select_staged(removed);
    state.unsaved.merge(state.scheduler.step(stage_input, &staged_removals));
    state.unsaved.truncate_history();

    let output = state.rollouts.step(stage_input, state.scheduler.get_state());
    state.unsaved.merge(output.changes);
    state.unsaved.merge(state.scheduler.set_departure_revisions(output.pinned_departures));

    if let Some(publication) = current_publication {
        let dns_input = build_dns_input(&state.scheduler, stage_input, &planned.plan, &publication.resources);
        state.unsaved.merge(state.dns.step_if_reports_changed(dns_input));
    }

    if current_publication.is_some() && !state.unsaved.has_decisions() {
        return StepOutput::Unchanged { status: build_status(state, stage_input) };
    }
    let desired = Box::new(build_desired_state(state, stage_input, publication, input.dns_clusters));
    StepOutput::Changed { status: build_status(state, stage_input), desired }
}

/// Applies each stage's decisions to the plan: shares, departing workloads, pinned revisions, and last DNSEndpoints.
fn build_desired_state(
    state: &mut ControlState,
    input: &StageInput,
    previous: Option<&Publication>,
    dns_clusters: Option<&LabelSelector>,
) -> DesiredState {
    let scheduler_state = state.scheduler.get_state();
    let overrides = scheduler_state.build_replica_overrides();
    let plan = Arc::new(state.render_cache.apply(&input.planned.plan, &overrides));
    let resources = scheduler::add_departing_resources(plan.fleet(), plan.resources(), scheduler_state, input.plans);

    let lost = plan.fleet().resolve_names(scheduler_state.fleet.lost.keys());
    let overlay = Overlay {
        plan: &plan,
        overrides: &overrides,
        plans: input.plans,
        rollouts: state.rollouts.get_rollouts(),
        unavailable: &ClusterSet::union([&find_drained_clusters(input), &lost]),
        published: previous.map_or(&[], |publication| &publication.resources),
    };
    let (resources, pinned) = overlay.apply(resources);

    state.unsaved.merge(state.dns.step(build_dns_input(&state.scheduler, input, &plan, &resources)));
    let resources = state.dns.add_endpoints(&plan, resources, dns_clusters);

    let mut incomplete = scheduler_state.find_departure_clusters(|revision| !input.plans.contains_key(revision));
    incomplete.extend(scheduler_state.fleet.list_pending_clusters().cloned());
    let checkpoints = Checkpoints::new(&input.planned.revision, scheduler_state, &state.rollouts);
    DesiredState { plan, resources, pinned, incomplete, checkpoints }
}

fn build_dns_input<'a>(
    scheduler: &'a Scheduler,
    input: &StageInput<'a>,
    plan: &'a Plan,
    resources: &'a [Arc<PlannedResource>],
) -> DnsInput<'a> {
    DnsInput {
        plan,
        resources,
        observations: input.observations,
        lost: &scheduler.get_state().fleet.lost,
        is_partition_suspected: scheduler.is_partition_suspected(),
        wall_time: input.wall_time,
    }
}

fn build_status(state: &ControlState, input: &StageInput) -> ControlStatus {
    let in_use = state.list_revisions();
    ControlStatus {
        scheduler: state.scheduler.get_state().clone(),
        approvals: state.list_approvals(),
        rollouts: state.rollouts.get_progress().to_vec(),
        completed_revisions: state.rollouts.list_completed_revisions().cloned().collect(),
        plans: input
            .plans
            .iter()
            .filter(|(revision, _)| in_use.contains(revision))
            .map(|(revision, plan)| (revision.clone(), plan.clone()))
            .collect(),
        dns: state.dns.get_zones().clone(),
        plan: Some(input.planned.plan.clone()),
        drained: find_drained_clusters(input),
    }
}

fn find_drained_clusters(input: &StageInput) -> ClusterSet {
    input.planned.plan.fleet().ids().filter(|id| input.observations[id.index()].is_drained).collect()
}
