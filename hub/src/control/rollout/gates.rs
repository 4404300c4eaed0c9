//! The gates of one App's rollout: its turn among the Apps of its group, its approval and its schedules.

use std::collections::BTreeMap;

use muster_manifests::rollout::{AppGates, SyncSchedule, SyncStep};
use muster_protocol::api::{RolloutReason, rollout::State};

use super::{
    RolloutState,
    cache::RolloutCache,
    runner::{GateResult, StageRunner, block_as_progressing, block_rollout},
};

/// The earliest step of one group that has a change in progress.
struct CurrentStep {
    number: usize,
    /// One App of the step that has not finished.
    app: String,
    /// How many of its Apps have started and not finished.
    started_count: usize,
}

/// The current step of each group of Apps, by the group's name.
#[derive(Default)]
pub struct StepQueue(BTreeMap<String, CurrentStep>);

impl StepQueue {
    /// Records a rollout in progress.
    pub fn add_rollout(&mut self, rollout: &RolloutState, cache: &RolloutCache) {
        let Some(gates) = cache.spec.gates.as_ref().filter(|_| !rollout.are_gates_removed) else { return };
        let Some(step) = &gates.step else { return };
        let create_step = || CurrentStep { number: step.number, app: gates.app.to_string(), started_count: 0 };
        let current = self.0.entry(step.group.clone()).or_insert_with(create_step);
        if step.number < current.number {
            *current = create_step();
        }
        current.started_count += usize::from(step.number == current.number && rollout.stage.is_started);
    }

    /// Blocks while an earlier step is in progress, or while `step` has its `batch_size` of Apps in progress.
    fn await_turn(&self, SyncStep { group, number, batch_size }: &SyncStep) -> GateResult {
        match self.0.get(group) {
            Some(CurrentStep { number: current, app, .. }) if current < number => {
                block_as_progressing(format!("step {number} of {group} waits for App {app} in step {current}"))
            }
            Some(current)
                if let Some(batch_size) = batch_size
                    && current.started_count >= *batch_size =>
            {
                block_as_progressing(format!("step {number} of {group} updates at most {batch_size} at a time"))
            }
            _ => Ok(()),
        }
    }
}

impl StageRunner<'_> {
    /// Waits for all of `gates`, once for each change.
    pub(super) fn pass_gates(&mut self, gates: &AppGates) -> GateResult {
        if self.rollout.stage.is_started {
            return Ok(());
        }
        // After a restore, clusters may already run the change.
        if !self.rollout.are_gates_removed && !self.cache.is_fully_released(self.rollout) {
            gates.step.iter().try_for_each(|step| self.steps.await_turn(step))?;
            if let Some(cause) = self.cache.approval_cause.clone() {
                self.require_app_approval(&format!("it needs approval, because {cause}"))?;
            }
            self.await_schedules(gates)?;
        }
        self.rollout.stage.is_started = true;
        if let Some(step) = &gates.step
            && let Some(current) = self.steps.0.get_mut(&step.group).filter(|current| current.number == step.number)
        {
            current.started_count += 1;
        }
        Ok(())
    }

    fn require_app_approval(&mut self, message: &str) -> GateResult {
        if !self.rollout.stage.is_approved {
            let names = self.get_fleet().format_names(&self.cache.affected.difference(&self.rollout.released));
            let consequence = format!("Approving releases the change to {names}.");
            self.require_gate_approval(message, &consequence)?;
            self.rollout.stage.is_approved = true;
        }
        Ok(())
    }

    /// Waits until all schedules of `gates` are open, except those that an approval overrides.
    pub(super) fn await_schedules(&mut self, gates: &AppGates) -> GateResult {
        if self.rollout.are_gates_removed {
            return Ok(());
        }
        let now = self.input.wall_time;
        let is_approved = self.rollout.stage.is_approved;
        let schedules = gates.schedules.iter().filter(|schedule| !(is_approved && schedule.allows_approval));
        let schedules: Vec<_> = schedules.collect();
        let is_closed = |schedule: &&SyncSchedule| SyncSchedule::find_common_opening(&[schedule], now) != Some(now);
        let closed: Vec<_> = schedules.iter().copied().filter(is_closed).collect();
        let Some(first) = closed.first() else { return Ok(()) };
        let opens_at = SyncSchedule::find_common_opening(&schedules, now);
        let message = format!("it waits for {}", first.description);
        let result = if closed.iter().all(|schedule| schedule.allows_approval) {
            self.require_app_approval(&format!("{message}, or for approval"))
        } else {
            block_rollout(State::Waiting, RolloutReason::WaitingForWindow, message, None)
        };
        result.map_err(|blocker| blocker.with_expiry(opens_at))
    }
}
