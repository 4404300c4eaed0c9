//! The work queue, which decides which object's operation starts next.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use muster_object::{ObjectKey, kinds::ApplyPhase};
use tokio::time::Instant;

/// A request that takes longer no longer blocks later phases or counts against the concurrency limit. So objects behind
/// an unresponsive webhook delay the others by this much, and not by the webhook's timeout.
pub const SLOW_REQUEST_THRESHOLD: Duration = Duration::from_secs(2);
/// The limit on all running operations, slow ones included, as a multiple of the concurrency limit.
const MAX_RUNNING_FACTOR: usize = 4;

/// The order in which operations start, lowest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    Repair,
    Apply(ApplyPhase),
    Retry,
    Remove(Reverse<ApplyPhase>),
}

impl Priority {
    fn has_phase(self) -> bool {
        matches!(self, Self::Apply(_) | Self::Remove(_))
    }
}

/// An object's entries in the [`WorkQueue`]. The default is none.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Schedule {
    /// Set if an operation is ready to start.
    pub priority: Option<Priority>,
    /// When to evaluate the object again.
    pub requeue_at: Option<Instant>,
}

/// The pending and running operations, and the requeue timers. An object has at most one of each.
pub struct WorkQueue {
    concurrency: usize,
    pending: SortedIndex<Priority>,
    timers: SortedIndex<Instant>,
    /// With the start time of each operation.
    running: HashMap<ObjectKey, (Priority, Instant)>,
}

impl WorkQueue {
    /// `concurrency` limits the running operations that are not slow. Repairs may use twice as many.
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, pending: SortedIndex::new(), timers: SortedIndex::new(), running: HashMap::new() }
    }

    /// Replaces the pending operation and the timer of `key`.
    pub fn set_schedule(&mut self, key: &ObjectKey, schedule: Schedule) {
        self.pending.set(key, schedule.priority);
        self.timers.set(key, schedule.requeue_at);
    }

    /// Removes the pending operation of `key`, and keeps its timer.
    pub fn remove_pending(&mut self, key: &ObjectKey) {
        self.pending.set(key, None);
    }

    /// Removes a timer that has expired at `now`, and returns its object.
    pub fn pop_expired_timer(&mut self, now: Instant) -> Option<ObjectKey> {
        let (_, key) = self.timers.sorted.first().filter(|(deadline, _)| *deadline <= now)?.clone();
        self.timers.set(&key, None);
        Some(key)
    }

    /// Returns the first pending operation, if the concurrency limit allows it and no earlier phase is running.
    pub fn peek_startable(&self, now: Instant) -> Option<(Priority, ObjectKey)> {
        let (priority, key) = self.pending.sorted.first()?;
        let list_recent = || {
            let recent = self.running.values().filter(|(_, started_at)| now < *started_at + SLOW_REQUEST_THRESHOLD);
            recent.map(|(priority, _)| *priority)
        };
        let limit = if *priority == Priority::Repair { 2 * self.concurrency } else { self.concurrency };
        let has_capacity = list_recent().count() < limit && self.running.len() < MAX_RUNNING_FACTOR * limit;
        let awaits_earlier_phase =
            priority.has_phase() && list_recent().any(|running| running.has_phase() && running < *priority);
        (has_capacity && !awaits_earlier_phase).then(|| (*priority, key.clone()))
    }

    /// Moves the operation of `key` from pending to running.
    pub fn mark_running(&mut self, key: &ObjectKey, priority: Priority, now: Instant) {
        self.remove_pending(key);
        self.running.insert(key.clone(), (priority, now));
    }

    /// Removes the running operation of `key`.
    pub fn mark_finished(&mut self, key: &ObjectKey) {
        self.running.remove(key);
    }

    /// Returns the objects that have a running operation.
    pub fn list_running(&self) -> impl Iterator<Item = &ObjectKey> {
        self.running.keys()
    }

    /// Whether the object `key` has a running operation.
    pub fn is_running(&self, key: &ObjectKey) -> bool {
        self.running.contains_key(key)
    }

    /// Whether the first attempt of any apply is pending or running. Repairs, retries and removals do not count.
    pub fn is_applying(&self) -> bool {
        let is_first_attempt = |priority: Priority| matches!(priority, Priority::Apply(_));
        let pending = self.pending.sorted.iter().map(|(priority, _)| *priority);
        pending.take_while(|priority| *priority < Priority::Retry).any(is_first_attempt)
            || self.running.values().any(|(priority, _)| is_first_attempt(*priority))
    }

    /// Returns when the next timer expires, or a running operation stops blocking the pending ones.
    pub fn get_next_deadline(&self, now: Instant) -> Option<Instant> {
        let next_timer = self.timers.sorted.first().map(|(deadline, _)| *deadline);
        if self.pending.sorted.is_empty() {
            return next_timer;
        }
        let slow_deadlines = self.running.values().map(|(_, started_at)| *started_at + SLOW_REQUEST_THRESHOLD);
        slow_deadlines.filter(|deadline| *deadline > now).chain(next_timer).min()
    }
}

/// A map from object keys to values that can also be read in the order of its values.
struct SortedIndex<T> {
    by_key: HashMap<ObjectKey, T>,
    sorted: BTreeSet<(T, ObjectKey)>,
}

impl<T: Ord + Copy> SortedIndex<T> {
    fn new() -> Self {
        Self { by_key: HashMap::new(), sorted: BTreeSet::new() }
    }

    fn set(&mut self, key: &ObjectKey, value: Option<T>) {
        if let Some(old_value) = self.by_key.remove(key) {
            self.sorted.remove(&(old_value, key.clone()));
        }
        if let Some(value) = value {
            self.by_key.insert(key.clone(), value);
            self.sorted.insert((value, key.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn earlier_phase_blocks_applies_until_it_is_slow_and_never_blocks_repairs() {
        let [settings, web, edited] = ["a", "b", "c"].map(ObjectKey::for_namespace);
        let now = Instant::now();
        for concurrency in [1, 8] {
            let mut queue = WorkQueue::new(concurrency);
            let workloads = Priority::Apply(ApplyPhase::Workloads);
            queue.mark_running(&settings, Priority::Apply(ApplyPhase::Configuration), now);
            queue.set_schedule(&web, Schedule { priority: Some(workloads), requeue_at: None });
            assert_eq!(queue.peek_startable(now), None);
            assert_eq!(queue.get_next_deadline(now), Some(now + SLOW_REQUEST_THRESHOLD));
            assert_eq!(queue.peek_startable(now + SLOW_REQUEST_THRESHOLD), Some((workloads, web.clone())));
            queue.set_schedule(&edited, Schedule { priority: Some(Priority::Repair), requeue_at: None });
            assert_eq!(queue.peek_startable(now), Some((Priority::Repair, edited.clone())));
        }
    }
}
