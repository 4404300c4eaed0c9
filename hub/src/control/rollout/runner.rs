//! Advances one rollout through its stages as far as the reports, the time and the approvals allow.

use std::{cmp::Ordering, collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use muster_manifests::{ClusterId, ClusterSet, Fleet};
use muster_object::ObjectKey;
use muster_protocol::{
    agent::report::ObjectStatus,
    api::{
        Approval, ApprovalKind, HistoryEvent, HistoryReason, RolloutReason, Topic,
        rollout::{RolloutProgress, StageProgress, State},
    },
};

use super::{
    RolloutId, RolloutState, build_record,
    cache::RolloutCache,
    gates::StepQueue,
    health::ClusterHealth,
    state::{RolloutFailure, StageGates},
};
use crate::{
    control::StageInput,
    ids::{ApprovalId, ClusterName},
};

/// An object fails a rollout only after it has been degraded for this long, so that one pod restart does not.
const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(10);

/// One rollout's inputs and state during one step.
pub struct StageRunner<'a> {
    pub id: &'a RolloutId,
    pub input: &'a StageInput<'a>,
    pub lost: &'a BTreeMap<ClusterName, String>,
    /// The approval requests of the previous step, sorted by id.
    pub previous_approvals: &'a [Approval],
    pub rollout: &'a mut RolloutState,
    pub cache: &'a mut RolloutCache,
    pub steps: &'a mut StepQueue,
    pub history: &'a mut Vec<HistoryEvent>,
}

/// Why a rollout does not advance further in this step.
pub struct Blocker {
    state: State,
    reason: RolloutReason,
    message: String,
    /// When the blocker expires, if it is a soak or a window.
    until: Option<Timestamp>,
    approval: Option<Approval>,
}

impl Blocker {
    /// Sets when the blocker expires.
    pub fn with_expiry(mut self: Box<Self>, until: Option<Timestamp>) -> Box<Self> {
        self.until = until;
        self
    }
}

/// `Ok` if the rollout may continue.
pub type GateResult = Result<(), Box<Blocker>>;

/// The health of each released, affected cluster.
type HealthByCluster<'a> = BTreeMap<ClusterId, ClusterHealth<'a>>;

/// Stops the rollout for this step, without an approval request.
pub fn block_rollout(state: State, reason: RolloutReason, message: String, until: Option<Timestamp>) -> GateResult {
    Err(Box::new(Blocker { state, reason, message, until, approval: None }))
}

/// Stops the rollout for this step, for a cause that needs no operator.
pub fn block_as_progressing(message: String) -> GateResult {
    block_rollout(State::Progressing, RolloutReason::RolloutProgressing, message, None)
}

impl<'a> StageRunner<'a> {
    /// Returns the rollout's status and approval request, or `None` once every stage has passed.
    pub fn run(mut self) -> Option<(RolloutProgress, Option<Approval>)> {
        let released = self.rollout.released.intersection(&self.cache.affected);
        let health: HealthByCluster = released.iter().map(|id| (id, self.evaluate_cluster(id))).collect();
        let Err(blocker) = self.advance_stages(&health) else {
            let message = format!("{} has passed every stage", self.describe_target());
            self.history.push(build_record(self.id, Topic::Rollout, HistoryReason::RolloutCompleted, &message));
            return None;
        };
        Some((self.build_progress(&blocker, &health), blocker.approval))
    }

    fn advance_stages(&mut self, health: &HealthByCluster) -> GateResult {
        if let Some(gates) = &self.cache.spec.clone().gates {
            self.pass_gates(gates)?;
            if !gates.awaits_health() {
                return Ok(());
            }
        }
        while self.rollout.stage.index < self.cache.spec.stages.len() {
            self.check_failures(health)?;
            // These clusters were added to a stage that has passed, or had none of the objects when it passed.
            let passed = ClusterSet::union(&self.cache.stage_members[..self.rollout.stage.index]);
            self.release_clusters(&passed.difference(&self.rollout.released));
            self.await_health(health)?;
            self.release_batch(health)?;
            self.require_verification(health)?;
            self.await_soak()?;
            self.rollout.stage.index += 1;
            self.rollout.stage.gates = StageGates::default();
        }
        Ok(())
    }

    /// Halts or rolls back on a failure in the current stage or an earlier one.
    fn check_failures(&mut self, health: &HealthByCluster) -> GateResult {
        let now = self.input.now;
        let started = ClusterSet::union(&self.cache.stage_members[..=self.rollout.stage.index]);
        let mut failing = Vec::new();
        for (&id, cluster_health) in health {
            if let ClusterHealth::Failing(status) = *cluster_health
                && started.contains(id)
            {
                failing.push((id, status, self.cache.failing_since.get(&id).copied().unwrap_or(now)));
            }
        }
        self.cache.failing_since = failing.iter().map(|(id, _, since)| (*id, *since)).collect();
        let failed = failing.iter().find(|(_, status, since)| status.permanent || now - *since >= FAILURE_GRACE_PERIOD);
        if let Some((id, status, _)) = failed
            && self.rollout.stage.failure.is_none()
        {
            self.record_failure(*id, status);
        }
        if let Some(failure) = &self.rollout.stage.failure {
            let message = self.describe_failure(failure);
            if failure.rolled_back {
                return block_rollout(State::RolledBack, RolloutReason::RolloutRolledBack, message, None);
            }
            let consequence = "Approving evaluates the stage again.";
            self.require_approval(RolloutReason::RolloutHalted, &failure.at.to_string(), &message, consequence)
                .map_err(|blocker| Box::new(Blocker { state: State::Halted, ..*blocker }))?;
            self.rollout.stage.failure = None;
            for since in self.cache.failing_since.values_mut() {
                *since = now;
            }
        }
        let Some((id, status, _)) = failing.first() else { return Ok(()) };
        self.rollout.stage.gates.healthy_since = None;
        block_as_progressing(self.describe_wait(*id, Some(status), 1))
    }

    fn record_failure(&mut self, id: ClusterId, status: &ObjectStatus) {
        let failure = RolloutFailure {
            at: self.input.wall_time,
            cluster: self.get_fleet().cluster(id).name.as_str().into(),
            object: status.key.clone(),
            cause: if status.message.is_empty() { "it is degraded".into() } else { status.message.clone() },
            rolled_back: self.cache.spec.rolls_back,
        };
        if failure.rolled_back {
            self.rollout.roll_back();
        }
        let reason = if failure.rolled_back { HistoryReason::RolloutRolledBack } else { HistoryReason::RolloutHalted };
        let record = build_record(self.id, Topic::Halt, reason, &self.describe_failure(&failure));
        self.history.push(record.with_cluster(&failure.cluster));
        self.rollout.stage.failure = Some(failure);
    }

    fn describe_failure(&self, failure: &RolloutFailure) -> String {
        let RolloutFailure { cluster, object, cause, rolled_back, .. } = failure;
        let action = if *rolled_back {
            format!("rolled back to {}", self.rollout.describe_completed(&self.cache.source_updates))
        } else {
            "halted".into()
        };
        format!("{action} in stage {}, because {object} failed on {cluster}: {cause}", self.get_stage_name())
    }

    /// Waits until the released clusters of the stage are healthy, or an operator approves skipping unavailable ones.
    fn await_health(&mut self, health: &HealthByCluster) -> GateResult {
        let fleet = self.get_fleet();
        let stage = &self.rollout.stage;
        let clusters = self.cache.get_stage_clusters(stage.index);
        let mut unready = Vec::new();
        let mut unavailable = ClusterSet::new();
        let mut cause = "";
        for id in clusters.intersection(&self.rollout.released).iter() {
            match health.get(&id) {
                Some(ClusterHealth::Healthy) => {}
                _ if stage.skipped.contains(id) => {}
                Some(ClusterHealth::Unavailable(_)) if fleet.cluster(id).intermittent => {}
                Some(ClusterHealth::Unavailable(cluster_cause)) => {
                    cause = if unavailable.is_empty() { cluster_cause } else { "are unavailable" };
                    unavailable.insert(id);
                }
                Some(ClusterHealth::Unready(status)) => unready.push((id, *status)),
                Some(ClusterHealth::Failing(_)) | None => unready.push((id, None)),
            }
        }
        if let Some((id, status)) = unready.first() {
            return block_as_progressing(self.describe_wait(*id, *status, unready.len()));
        }
        if !unavailable.is_empty() {
            let message = format!(
                "stage {} waits for {}, which {cause}",
                self.get_stage_name(),
                fleet.format_names(&unavailable)
            );
            let names: Vec<_> = unavailable.iter().map(|id| fleet.cluster(id).name.as_str()).collect();
            let consequence = "Approving continues without those clusters.";
            self.require_approval(RolloutReason::ClustersUnreachable, &names.join(","), &message, consequence)?;
            self.rollout.stage.skipped.union_with(&unavailable);
            self.rollout.stage.gates.waived |= unavailable == clusters;
        }
        Ok(())
    }

    /// Waits for a report from each cluster of an earlier stage, which may have failed during a restart or a restore.
    fn await_earlier_reports(&self, health: &HealthByCluster) -> GateResult {
        let stage = &self.rollout.stage;
        let earlier = ClusterSet::union(&self.cache.stage_members[..stage.index]).difference(&stage.skipped);
        match earlier.iter().find(|id| matches!(health.get(id), Some(ClusterHealth::Unready(None)))) {
            Some(id) => block_as_progressing(self.describe_wait(id, None, 1)),
            None => Ok(()),
        }
    }

    /// Says that the stage waits for `cluster_count` clusters, of which `id` is the first.
    fn describe_wait(&self, id: ClusterId, status: Option<&ObjectStatus>, cluster_count: usize) -> String {
        let detail = match status {
            None => "it has not reported on the change".into(),
            Some(status) if status.message.is_empty() => format!("{} is not ready", status.key),
            Some(status) => format!("{}: {}", status.key, status.message),
        };
        let others = if cluster_count > 1 { format!(" and {} more", cluster_count - 1) } else { String::new() };
        format!("stage {} waits for {} ({detail}){others}", self.get_stage_name(), self.get_fleet().cluster(id).name)
    }

    /// Releases the change to the stage's next batch of clusters, once its approval and its window allow that.
    fn release_batch(&mut self, health: &HealthByCluster) -> GateResult {
        let spec = self.cache.spec.clone();
        let wall_time = self.input.wall_time;
        let stage = &spec.stages[self.rollout.stage.index];
        let clusters = self.cache.get_stage_clusters(self.rollout.stage.index);
        let pinned = clusters.difference(&self.rollout.released);
        if pinned.is_empty() {
            return Ok(());
        }
        if stage.requires_approval && !self.rollout.stage.gates.approved {
            let message = format!("stage {} needs approval", stage.name);
            let consequence = format!("Approving releases the change to {}.", self.get_fleet().format_names(&pinned));
            self.require_approval(RolloutReason::ApprovalRequired, "start", &message, &consequence)?;
            self.rollout.stage.gates.approved = true;
        }
        if let Some(window) = &stage.window {
            let opens_at = window.find_next_opening(wall_time);
            if opens_at > wall_time {
                let message = format!("stage {} waits for its window ({window})", stage.name);
                return block_rollout(State::Waiting, RolloutReason::WaitingForWindow, message, Some(opens_at));
            }
        }
        spec.gates.iter().try_for_each(|gates| self.await_schedules(gates))?;
        self.await_earlier_reports(health)?;
        let batch: ClusterSet = pinned.iter().take(stage.get_batch_size(clusters.len())).collect();
        self.release_clusters(&batch);
        self.rollout.stage.gates.healthy_since = None;
        let names = self.get_fleet().format_names(&batch);
        let message = format!("stage {} released {} to {names}", stage.name, self.describe_target());
        self.history.push(build_record(self.id, Topic::Rollout, HistoryReason::RolloutProgressed, &message));
        block_as_progressing(message)
    }

    fn release_clusters(&mut self, clusters: &ClusterSet) {
        self.rollout.release_clusters(clusters);
        if !clusters.intersection(&self.cache.affected).is_empty() {
            self.cache.stale_sequence = self.input.published_sequence;
        }
    }

    /// Requires approval to pass a stage in which the change has not run, since that stage protects no later one.
    fn require_verification(&mut self, health: &HealthByCluster) -> GateResult {
        let index = self.rollout.stage.index;
        let later = ClusterSet::union(&self.cache.stage_members[index + 1..]).intersection(&self.cache.affected);
        let gates = &self.rollout.stage.gates;
        if gates.waived || gates.healthy_since.is_some() || later.difference(&self.rollout.released).is_empty() {
            return Ok(());
        }
        let list_healthy =
            || health.iter().filter(|(_, health)| matches!(health, ClusterHealth::Healthy)).map(|(id, _)| *id);
        let has_ready_replica = |key: &ObjectKey, id: ClusterId| {
            let report = self.input.observations[id.index()].report.as_ref();
            report.and_then(|report| report.get_replica_status(key)).is_some_and(|status| status.ready > 0)
        };
        let is_unverified = |key: &&ObjectKey| {
            let workload = self.input.planned.plan.find_resource(key).and_then(|resource| resource.workload());
            let has_replicas =
                workload.is_some_and(|workload| workload.list_shares().any(|(_, share)| share.replicas > 0));
            // A Job is healthy only once it has completed, and then has no ready pods.
            has_replicas && !key.is("batch", "Job") && !list_healthy().any(|id| has_ready_replica(key, id))
        };
        let cause = if self.cache.get_stage_clusters(index).is_empty() {
            // An App need not be on every stage's clusters. Its approval, or an earlier step, stands in for the stage.
            let step = self.cache.spec.gates.as_ref().and_then(|gates| gates.step.as_ref());
            if self.rollout.stage.is_approved || step.is_some_and(|step| step.number > 1) {
                return Ok(());
            }
            "none of its clusters has the changed objects".into()
        } else if !list_healthy().any(|id| self.cache.stage_members[index].contains(id)) {
            "none of its clusters has reported".into()
        } else if let Some(key) = self.rollout.objects.keys().find(is_unverified) {
            format!("no replica of the changed {key} has been ready yet")
        } else {
            return Ok(());
        };
        let message = format!("stage {} cannot verify {}: {cause}", self.get_stage_name(), self.describe_target());
        self.require_approval(RolloutReason::RolloutBlocked, "waive", &message, "Approving passes the stage.")?;
        self.rollout.stage.gates.waived = true;
        Ok(())
    }

    fn await_soak(&mut self) -> GateResult {
        let index = self.rollout.stage.index;
        let wall_time = self.input.wall_time;
        let healthy_since = *self.rollout.stage.gates.healthy_since.get_or_insert(wall_time);
        let until = healthy_since + self.cache.spec.stages[index].soak;
        if wall_time >= until || self.cache.get_stage_clusters(index).is_empty() {
            return Ok(());
        }
        let message = format!("stage {} is healthy, and waits for its soak time", self.get_stage_name());
        block_rollout(State::Soaking, RolloutReason::Soaking, message, Some(until))
    }

    /// Blocks until an operator approves the change at its App's gates.
    pub(super) fn require_gate_approval(&self, message: &str, consequence: &str) -> GateResult {
        self.require_approval(RolloutReason::ApprovalRequired, "app", message, consequence).map_err(|mut blocker| {
            blocker.approval.iter_mut().for_each(|approval| approval.app.clone_from(&self.rollout.app));
            blocker
        })
    }

    /// Blocks with an approval request until that is approved. Its id covers the target, the rules, the stage and
    /// `subject`.
    fn require_approval(&self, reason: RolloutReason, subject: &str, message: &str, consequence: &str) -> GateResult {
        let target = &self.rollout.target;
        let rules = self.cache.spec.rules_digest.to_short_hex();
        let id = ApprovalId::from_parts([
            self.id.to_name().as_str(),
            target.as_str(),
            &rules,
            self.get_stage_name(),
            subject,
        ]);
        if self.input.approved.contains(&id) {
            return Ok(());
        }
        let previous = self.previous_approvals.binary_search_by(|approval| approval.id.as_str().cmp(id.as_str()));
        let since = previous.map_or(self.input.wall_time, |index| self.previous_approvals[index].since);
        let tenant = self.id.tenant.as_ref().map(|tenant| format!(" (tenant {tenant})")).unwrap_or_default();
        let change = self.describe_target();
        let change = change.trim_start_matches("commit ");
        let description = format!("{}{tenant} of {change}: {message}. {consequence}", self.cache.spec.key());
        let objects = self.rollout.objects.keys().map(Into::into).collect();
        let approval =
            Some(Approval { objects, ..Approval::from_hub(id.to_string(), ApprovalKind::Rollout, description, since) });
        Err(Box::new(Blocker { state: State::Waiting, reason, message: message.into(), until: None, approval }))
    }

    fn build_progress(&self, blocker: &Blocker, health: &HealthByCluster) -> RolloutProgress {
        let spec = &self.cache.spec;
        let rollout = &*self.rollout;
        let build_stage_progress = |index: usize| {
            let clusters = self.cache.get_stage_clusters(index);
            let released = clusters.intersection(&rollout.released);
            StageProgress {
                name: spec.stages[index].name.clone(),
                state: match index.cmp(&rollout.stage.index) {
                    Ordering::Equal => blocker.state,
                    Ordering::Less if blocker.state == State::RolledBack => blocker.state,
                    Ordering::Less => State::Passed,
                    Ordering::Greater => State::Pending,
                },
                clusters: clusters.len(),
                released: released.len(),
                healthy: released.iter().filter(|id| matches!(health.get(id), Some(ClusterHealth::Healthy))).count(),
            }
        };
        let last_index = spec.stages.len() - 1;
        let is_listed = |index: &usize| *index < last_index || !self.cache.stage_members[last_index].is_empty();
        let completed = Some(&rollout.versions[0].revision).filter(|revision| !revision.is_null());
        RolloutProgress {
            app: rollout.app.clone(),
            namespace: spec.key().namespace().into(),
            name: spec.key().name().into(),
            tenant: self.id.tenant.clone(),
            from: completed.unwrap_or(&rollout.target).get_commit().into(),
            to: rollout.target.get_commit().into(),
            sources: self.cache.source_updates.clone(),
            state: blocker.state,
            reason: blocker.reason,
            message: blocker.message.clone(),
            until: blocker.until,
            approval: blocker.approval.as_ref().map(|approval| approval.id.clone()),
            objects: rollout.objects.keys().map(Into::into).collect(),
            stages: (0..=last_index).filter(is_listed).map(build_stage_progress).collect(),
        }
    }

    fn describe_target(&self) -> String {
        self.rollout.describe_target(&self.cache.source_updates)
    }

    pub(super) fn get_fleet(&self) -> &'a Fleet {
        self.input.planned.plan.fleet()
    }

    fn get_stage_name(&self) -> &str {
        &self.cache.spec.stages[self.rollout.stage.index].name
    }
}
