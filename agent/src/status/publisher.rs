//! Publishes the cluster's status to the reporter and to the metrics, shortly after each change.

use std::{sync::Arc, time::Duration};

use muster_protocol::agent::report::Counts;
use tokio::{sync::watch, time::Instant};

use super::StatusView;
use crate::{hub::StatusSnapshot, queue::SLOW_REQUEST_THRESHOLD, telemetry::metrics::Metrics};

/// Long enough for one change to be applied, so that it causes one report and not two.
const DEBOUNCE_DELAY: Duration = Duration::from_millis(30);
const DEBOUNCE_DELAY_WHILE_APPLYING: Duration = Duration::from_millis(400);
const DELAY_PER_EXCEPTION: Duration = Duration::from_micros(50);
/// Capacity is sent in full, and in a large cluster it changes constantly.
const CAPACITY_INTERVAL: Duration = Duration::from_millis(500);
const CAPACITY_INTERVAL_PER_NODE: Duration = Duration::from_millis(20);
/// How long the first status of a term waits for the initial lists.
const INITIAL_LIST_TIMEOUT: Duration = SLOW_REQUEST_THRESHOLD.saturating_mul(3);

/// Debounces changes into published statuses.
pub struct StatusPublisher {
    sender: watch::Sender<Option<Arc<StatusSnapshot>>>,
    metrics: Arc<Metrics>,
    started_at: Instant,
    /// The time of the first change that has not been published.
    changed_since: Option<Instant>,
    is_capacity_stale: bool,
    next_capacity_update: Instant,
}

/// A status that is ready to be published.
pub struct StatusUpdate {
    status: StatusSnapshot,
    has_updated_capacity: bool,
}

impl StatusPublisher {
    /// The first status is due even if nothing changes.
    pub fn new(metrics: &Arc<Metrics>) -> Self {
        let now = Instant::now();
        Self {
            sender: watch::Sender::new(None),
            metrics: metrics.clone(),
            started_at: now,
            changed_since: Some(now),
            is_capacity_stale: false,
            next_capacity_update: now,
        }
    }

    /// Returns a receiver of the published statuses.
    pub fn subscribe(&self) -> watch::Receiver<Option<Arc<StatusSnapshot>>> {
        self.sender.subscribe()
    }

    /// Records that the status may have changed.
    pub fn mark_changed(&mut self) {
        self.changed_since.get_or_insert_with(Instant::now);
    }

    /// Records that the cluster cache has changed, and with it possibly the capacity.
    pub fn mark_capacity_changed(&mut self) {
        self.is_capacity_stale = true;
        self.mark_changed();
    }

    /// Returns when the next status is due, or `None` if nothing has changed.
    pub fn get_deadline(&self, view: StatusView) -> Option<Instant> {
        let base_delay = if view.queue.is_applying() { DEBOUNCE_DELAY_WHILE_APPLYING } else { DEBOUNCE_DELAY };
        let exception_count = view.objects().table.exceptions().len() + view.prune.removals.count();
        let change_deadline =
            self.changed_since.map(|since| since + base_delay + DELAY_PER_EXCEPTION * exception_count as u32);
        let capacity_deadline = self.is_capacity_stale.then_some(self.next_capacity_update);
        let deadline = change_deadline.into_iter().chain(capacity_deadline).min()?;
        // Before the initial lists are complete, a restarted agent would report every workload as unready.
        if self.sender.borrow().is_none() && view.objects().watchers.get_pending_list_start().is_some() {
            return Some(deadline.max(self.started_at + INITIAL_LIST_TIMEOUT));
        }
        Some(deadline)
    }

    /// Computes the next status. It keeps the previous capacity and applied commit unless there are later ones.
    pub fn build_status(&self, view: StatusView) -> StatusUpdate {
        let objects = view.objects();
        let mut status = view.build_cluster_status();
        if let Some(previous) = self.sender.borrow().as_deref() {
            status.capacity.clone_from(&previous.capacity);
            status.applied_commit.clone_from(&previous.applied_commit);
        }
        let has_updated_capacity = self.is_capacity_stale && self.next_capacity_update <= Instant::now();
        if has_updated_capacity && let Some(capacity) = objects.cache.take_capacity() {
            status.capacity = Some(Arc::new(capacity));
        }
        // A commit counts as applied only once a restart would load it too.
        let is_saved = view.persister.is_all_saved(objects.inventory) || view.persister.error().is_some();
        if !view.queue.is_applying() && objects.watchers.get_pending_list_start().is_none() && is_saved {
            status.applied_commit = view.desired.bundle().map(|bundle| bundle.header.commit.clone());
        }
        StatusUpdate { status, has_updated_capacity }
    }

    /// Publishes the result of [`Self::build_status`]. Receivers are notified only if it differs from the previous one.
    pub fn publish(&mut self, StatusUpdate { status, has_updated_capacity }: StatusUpdate) {
        self.changed_since = None;
        if has_updated_capacity {
            let node_count = status.capacity.as_ref().map_or(0, |capacity| capacity.nodes.len() as u32);
            self.is_capacity_stale = false;
            self.next_capacity_update = Instant::now() + CAPACITY_INTERVAL + CAPACITY_INTERVAL_PER_NODE * node_count;
        }
        self.update_metrics(&status.counts);
        self.sender.send_if_modified(|published| {
            let has_changed = published.as_deref() != Some(&status);
            *published = Some(Arc::new(status));
            has_changed
        });
    }

    fn update_metrics(&self, counts: &Counts) {
        for (state, count) in [
            ("managed", counts.objects),
            ("pending", counts.syncing),
            ("failed", counts.failed),
            ("drifted", counts.drifted),
            ("held", counts.held),
            ("unready", counts.progressing + counts.degraded),
        ] {
            self.metrics.objects.with_label_values(&[state]).set(count.into());
        }
    }
}
