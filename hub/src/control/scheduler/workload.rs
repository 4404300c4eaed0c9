//! Schedules one workload in one step: the order of the phases, and the accessors that they share.

use std::{cell::Cell, collections::BTreeMap};

use muster_manifests::{ClusterId, ClusterSet, Fleet, Plan, PlannedResource, Share, Workload};
use muster_object::ObjectKey;
use muster_protocol::api::{Approval, ApprovalKind, HistoryEvent};

use super::{
    AutoscaledSizes, WorkloadState, capacity::AvailableCapacity, liveness::LivenessSnapshot, timers::WorkloadTimers,
    transfer::TransferPhase,
};
use crate::{
    control::{PlannedRevision, ReplicaStatus, StageInput, input::find_request_time},
    ids::ApprovalId,
    publication::Publication,
};

/// The plan of the previous step, if the current step has another.
pub struct PreviousPlan<'a> {
    planned: &'a PlannedRevision,
    /// Whether both plans declare identical clusters, so that cluster ids agree.
    has_same_fleet: bool,
}

impl<'a> PreviousPlan<'a> {
    /// Compares the fleet of `planned` with that of the `current` plan.
    pub fn new(planned: &'a PlannedRevision, current: &Plan) -> Self {
        let old_fleet: &Fleet = planned.plan.fleet();
        let new_fleet: &Fleet = current.fleet();
        let has_same_fleet = std::ptr::eq(old_fleet, new_fleet) || old_fleet.clusters() == new_fleet.clusters();
        Self { planned, has_same_fleet }
    }

    /// Returns the previous version of `resource`, unless its content, placement and eviction policy are unchanged.
    fn find_change(&'a self, resource: &PlannedResource, workload: &Workload) -> Option<WorkloadChange<'a>> {
        let old = self.planned.plan.find_resource(resource.key()).map(|old| &**old);
        let has_same_policy = |old: &Workload| {
            old.policy_digest() == workload.policy_digest()
                && old.candidates() == workload.candidates()
                && old.list_shares().eq(workload.list_shares())
                && old.application_failover() == workload.application_failover()
        };
        let is_equal = |old: &PlannedResource| {
            self.has_same_fleet
                && old.has_same_variants(resource)
                && old.allowed_clusters() == resource.allowed_clusters()
                && old.workload().is_some_and(has_same_policy)
        };
        if old.is_some_and(|old| std::ptr::eq(old, resource) || is_equal(old)) {
            return None;
        }
        Some(WorkloadChange { plan: self, workload: old.and_then(PlannedResource::workload) })
    }
}

/// The previous version of a workload that the current plan changes.
#[derive(Clone, Copy)]
struct WorkloadChange<'a> {
    plan: &'a PreviousPlan<'a>,
    /// `None` if the workload is new.
    workload: Option<&'a Workload>,
}

/// The read-only inputs for scheduling one workload.
pub struct WorkloadInput<'a> {
    pub input: &'a StageInput<'a>,
    pub liveness: &'a LivenessSnapshot,
    pub sizes: &'a AutoscaledSizes,
    pub resource: &'a PlannedResource,
    pub workload: &'a Workload,
    pub previous: Option<&'a PreviousPlan<'a>>,
}

/// The output of a phase, or of all phases.
#[derive(Default)]
pub struct PhaseResult {
    pub history: Vec<HistoryEvent>,
    /// Whether to evaluate the workload in the next step even if no timer is running.
    pub requeue: bool,
}

/// One workload's inputs, state and timers during one step.
pub struct WorkloadContext<'a> {
    pub input: &'a StageInput<'a>,
    pub liveness: &'a LivenessSnapshot,
    pub sizes: &'a AutoscaledSizes,
    pub fleet: &'a Fleet,
    pub resource: &'a PlannedResource,
    pub workload: &'a Workload,
    pub state: &'a mut WorkloadState,
    pub timers: &'a mut WorkloadTimers,
    change: Option<WorkloadChange<'a>>,
    /// The approval requests of the previous step.
    previous_approvals: Vec<Approval>,
    /// Caches the workload's resource in one publication, since nearly all clusters report on the same one.
    reported_resource: Cell<Option<(&'a Publication, Option<&'a PlannedResource>)>>,
}

impl<'a> WorkloadContext<'a> {
    /// Creates the context. The approval requests in `timers` expire unless a phase repeats them.
    pub fn new(input: WorkloadInput<'a>, state: &'a mut WorkloadState, timers: &'a mut WorkloadTimers) -> Self {
        let WorkloadInput { input, liveness, sizes, resource, workload, previous } = input;
        Self {
            input,
            liveness,
            sizes,
            fleet: input.planned.plan.fleet(),
            resource,
            workload,
            change: previous.and_then(|previous| previous.find_change(resource, workload)),
            previous_approvals: std::mem::take(&mut timers.approvals),
            reported_resource: Cell::new(None),
            state,
            timers,
        }
    }

    /// Runs all phases. `affected_clusters` report the workload unschedulable, unhealthy or degraded.
    ///
    /// `is_split_changed`, here and in each phase, says whether the split for a healthy fleet changed in this step.
    pub fn schedule(mut self, affected_clusters: &[ClusterId], capacity: &mut AvailableCapacity) -> PhaseResult {
        let is_planned_split_changed = self.apply_plan_change();
        let baseline = self.update_baseline(capacity);
        let is_split_changed = is_planned_split_changed || baseline.is_changed;
        let collected = self.collect_constraints(affected_clusters, is_split_changed);
        let is_split_changed = is_split_changed || self.is_target_policy_changed();
        let target = self.update_targets(collected.constraints, is_split_changed, capacity);
        let transfer = self.advance_transfer();
        let migration = self.migrate_shares(is_split_changed, transfer);
        PhaseResult {
            requeue: baseline.requeue
                || collected.requeue
                || target.requeue
                || transfer != TransferPhase::Idle
                || migration.requeue,
            history: target.history.into_iter().chain(migration.history).collect(),
        }
    }

    /// Whether the current plan changes the workload.
    pub fn is_workload_changed(&self) -> bool {
        self.change.is_some()
    }

    /// Returns the name of cluster `id`.
    pub fn get_cluster_name(&self, id: ClusterId) -> &'a str {
        &self.fleet.cluster(id).name
    }

    /// Returns the share of cluster `id` in a healthy fleet.
    pub fn get_healthy_share(&self, id: ClusterId) -> Share {
        match &self.state.baseline {
            Some(baseline) => baseline.shares.get(self.get_cluster_name(id)).copied(),
            None => self.workload.get_share(id),
        }
        .unwrap_or_default()
    }

    /// Returns the share of cluster `id` that was published before this step.
    pub fn get_published_share(&self, id: ClusterId) -> Share {
        let adjusted = self.state.shares.get(self.get_cluster_name(id)).copied();
        adjusted.or_else(|| self.get_previous_planned_share(id)).unwrap_or_default()
    }

    /// Returns the share that cluster `id` was moving toward before this step.
    pub fn get_previous_target(&self, id: ClusterId) -> Share {
        let adjusted = self.state.targets.get(self.get_cluster_name(id)).copied();
        adjusted.or_else(|| self.get_previous_planned_share(id)).unwrap_or_default()
    }

    /// Returns the share of cluster `id` in the previous step's plan.
    pub fn get_previous_planned_share(&self, id: ClusterId) -> Option<Share> {
        match self.change {
            Some(WorkloadChange { plan, workload }) if plan.has_same_fleet => workload?.get_share(id),
            Some(WorkloadChange { plan, workload }) => {
                workload?.get_share(plan.planned.plan.fleet().id(self.get_cluster_name(id))?)
            }
            None => self.workload.get_share(id),
        }
    }

    /// False if the plan removes the workload from cluster `id` immediately, as when a Guardrail forbids that cluster.
    pub fn stays_placed(&self, id: ClusterId) -> bool {
        self.workload.get_share(id).is_some() || self.state.shares.contains_key(self.get_cluster_name(id))
    }

    /// Finds the clusters that are unreachable, not joined or paused. They keep their replicas and receive no more.
    pub fn find_frozen_clusters(&self) -> ClusterSet {
        let covers_workload = |object: &Option<ObjectKey>| object.as_ref().is_none_or(|key| key == self.resource.key());
        let paused = self.liveness.pauses.iter().filter(|(_, object)| covers_workload(object));
        let paused = paused.map(|(id, _)| *id).collect();
        ClusterSet::union([&self.liveness.unreachable, &self.liveness.unjoined, &paused])
    }

    /// Returns the workload's status on cluster `id`, or `None` without a reliable report.
    pub fn get_replica_status(&self, id: ClusterId) -> Option<ReplicaStatus> {
        if self.liveness.unjoined.contains(id) {
            return Some(ReplicaStatus::default());
        }
        if self.liveness.unreachable.contains(id) {
            return None;
        }
        let report = self.input.observations[id.index()].report.as_ref()?;
        let publication = &*report.publication;
        let cached = self.reported_resource.get().filter(|(cached, _)| std::ptr::eq(*cached, publication));
        let (_, resource) = cached.unwrap_or_else(|| (publication, publication.find_resource(self.resource.key())));
        self.reported_resource.set(Some((publication, resource)));
        report.get_replica_status_in(self.resource.key(), resource)
    }

    /// False for Jobs and bare Pods: they run to completion, so a migration does not wait for their readiness.
    pub fn is_long_running(&self) -> bool {
        let key = self.resource.key();
        !key.is("batch", "Job") && !key.is("", "Pod")
    }

    /// Creates an approval request of `kind`. Returns true once it is approved. `subject` is part of the request's id,
    /// so an approval covers only that subject.
    pub fn request_approval(
        &mut self,
        kind: ApprovalKind,
        cluster: Option<&str>,
        subject: &str,
        message: String,
    ) -> bool {
        let key = self.resource.key();
        let id = ApprovalId::from_parts([key.as_str(), kind.as_str(), cluster.unwrap_or_default(), subject]);
        let requested_at = find_request_time(&self.previous_approvals, &id);
        if requested_at.is_some() && self.input.approved.contains(&id) {
            return true;
        }
        let approval = Approval::from_hub(id.to_string(), kind, message, requested_at.unwrap_or(self.input.wall_time));
        self.timers.approvals.push(Approval {
            cluster: cluster.map(Into::into),
            objects: vec![key.into()],
            ..approval
        });
        false
    }

    /// Keeps the published shares that a new plan lowers, so that they shrink only as other replicas become ready.
    /// Returns whether the plan changed the split.
    fn apply_plan_change(&mut self) -> bool {
        let fleet = self.fleet;
        self.state.shares.retain(|name, _| fleet.id(name).is_some());
        let Some(change) = self.change else { return false };
        let previous = change.plan.planned;
        let old_fleet = previous.plan.fleet();
        let has_same_split = |old: &Workload| {
            let with_name = |fleet: &'a Fleet| move |(id, share)| (&fleet.cluster(id).name, share);
            old.policy_digest() == self.workload.policy_digest()
                && old.list_shares().map(with_name(old_fleet)).eq(self.workload.list_shares().map(with_name(fleet)))
        };
        let is_split_changed = !change.workload.is_some_and(has_same_split);
        let was_relabelled = |id| {
            let old = old_fleet.id(self.get_cluster_name(id)).map(|old_id| old_fleet.cluster(old_id));
            old.is_some_and(|old| fleet.cluster(id).is_relabelled_since(old))
        };
        let mut shares = BTreeMap::new();
        let mut departures = BTreeMap::new();
        let mut awaited = BTreeMap::new();
        let adjusted = self.state.shares.keys().filter_map(|name| fleet.id(name));
        let clusters: Vec<_> = if is_split_changed { fleet.ids().collect() } else { adjusted.collect() };
        for id in clusters {
            let name = self.get_cluster_name(id);
            let published = self.get_published_share(id);
            let planned = self.workload.get_share(id);
            let grows = planned.is_some_and(|planned| planned.replicas > published.replicas);
            if is_split_changed && grows && self.liveness.unjoined.contains(id) {
                awaited.insert(name.into(), published.replicas);
            }
            let has_surplus = match planned {
                Some(planned) => self.workload.is_divided() && published.replicas > planned.replicas,
                None => published.replicas > 0,
            };
            // Removals from a relabelled cluster are published immediately, so that the agent holds them for approval.
            let may_stay = planned.is_some() || (self.resource.allowed_clusters().contains(id) && !was_relabelled(id));
            if may_stay && (self.state.shares.contains_key(name) || (has_surplus && self.is_long_running())) {
                shares.insert(name.into(), published);
                if !self.workload.candidates().contains(id) {
                    let revision = self.state.departures.get(name).unwrap_or(&previous.revision);
                    departures.insert(name.into(), revision.clone());
                }
            }
        }
        awaited.append(&mut self.state.awaited);
        self.state.shares = shares;
        self.state.departures = departures;
        self.state.awaited = awaited;
        self.state.follows_split_change |= is_split_changed;
        is_split_changed
    }
}
