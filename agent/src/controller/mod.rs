//! The event loop that reconciles the cluster to the bundle.
//!
//! One task owns every part, for one leadership term. Each part keeps its state private, and this module passes events
//! between them. An event changes a few objects, which marks them as dirty; the loop then requeues only those. So work
//! is proportional to the change, and an idle agent does nothing. An object has at most one running operation.
//!
//! | Module | Handles |
//! |---|---|
//! | [`bundle`] | A bundle and its directives |
//! | [`events`] | Watch events, changes in the cluster cache, and the results of operations |
//! | [`aliases`] | A cluster-scoped object that the bundle has in one or several namespaces |
//! | [`generated`] | The resolution of an App's generated values |
//! | [`hooks`] | The hooks of a bundle, and the input of the hook runner |
//! | [`dependencies`] | The order of removals between Apps |
//! | [`dispatch`] | Requeuing objects, and starting operations |

mod aliases;
mod bundle;
mod dependencies;
mod dispatch;
mod events;
mod generated;
mod hooks;
mod operations;

use std::{collections::HashSet, sync::Arc, time::Duration};

use jiff::Timestamp;
use muster_object::ObjectKey;
use muster_protocol::agent::bundle::Bundle;
use operations::Operations;
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep_until, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{
    cache::ClusterCache,
    definitions::DefinitionWatcher,
    desired::{BundleSource, DesiredState, ManagedScope},
    directives::Directives,
    generated::ValueTable,
    hooks::HookRunner,
    hub::{HubEvent, StatusSnapshot},
    kubernetes::ApiClient,
    objects::{ObjectTable, ObjectView},
    options::Options,
    prune::{PruneTable, PruneView, RemovalOrder},
    queue::WorkQueue,
    state::{inventory::Inventory, persister::Persister},
    status::{StatusPublisher, StatusView},
    telemetry::{metrics::Metrics, recorder::Recorder},
    watchers::Watchers,
};

/// Work that this timeout interrupts is found again at the next start, as after a crash.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// The parts of the agent that reconcile the cluster, and the event loop over them.
pub struct Controller {
    scope: ManagedScope,
    started_at: Instant,
    desired: DesiredState,
    directives: Directives,
    objects: ObjectTable,
    /// The objects that are not written because one of their [`aliases`] is.
    duplicates: HashSet<ObjectKey>,
    removals: PruneTable,
    removal_order: RemovalOrder,
    /// Apps have dependencies, and a bundle has arrived or a removal may have progressed since they were evaluated.
    is_removal_order_stale: bool,
    hooks: HookRunner,
    inventory: Inventory,
    persister: Persister,
    values: ValueTable,
    queue: WorkQueue,
    operations: Operations,
    watchers: Watchers,
    definitions: DefinitionWatcher,
    cache: ClusterCache,
    recorder: Recorder,
    publisher: StatusPublisher,
}

impl Controller {
    /// Starts the watches of the cluster cache. Nothing is written until [`Self::run`].
    pub fn new(
        options: &Options,
        api: &ApiClient,
        inventory: Inventory,
        persister: Persister,
        values: ValueTable,
        recorder: Recorder,
        metrics: &Arc<Metrics>,
    ) -> Self {
        let agent_id = Arc::from(options.state_namespace.as_str());
        let scope = ManagedScope::from_options(options);
        Self {
            definitions: DefinitionWatcher::new(api, scope.is_cluster_wide()),
            scope,
            started_at: Instant::now(),
            desired: DesiredState::default(),
            directives: Directives::default(),
            objects: ObjectTable::default(),
            duplicates: HashSet::new(),
            removals: PruneTable::default(),
            removal_order: RemovalOrder::default(),
            is_removal_order_stale: false,
            hooks: HookRunner::new(api, &agent_id, &inventory),
            inventory,
            persister,
            values,
            queue: WorkQueue::new(options.concurrency.get()),
            operations: Operations::new(api, &agent_id),
            watchers: Watchers::new(api, &agent_id),
            cache: ClusterCache::start(api, &options.namespaces, &agent_id),
            recorder,
            publisher: StatusPublisher::new(metrics),
        }
    }

    /// Returns a receiver of the cluster's status, which is `None` until the first one has been computed.
    pub fn subscribe_status(&self) -> watch::Receiver<Option<Arc<StatusSnapshot>>> {
        self.publisher.subscribe()
    }

    /// Reconciles to `cached_bundle` until the hub sends one. Returns after `stop`, with the state saved.
    pub async fn run(
        &mut self,
        cached_bundle: Option<Arc<Bundle>>,
        mut hub_events: mpsc::Receiver<HubEvent>,
        stop: &CancellationToken,
    ) {
        if let Some(bundle) = cached_bundle {
            self.handle_bundle(&bundle, BundleSource::Cache);
        }
        if let Ok(event) = hub_events.try_recv() {
            self.handle_hub_event(event);
        }
        let cache_changed = self.cache.changed.clone();
        loop {
            let deadline = self.run_due_work();
            tokio::select! {
                () = stop.cancelled() => break,
                Some(event) = hub_events.recv() => self.handle_hub_event(event),
                Some((key, result)) = self.operations.join_next() => self.finish_operation(&key, result),
                Some(result) = self.hooks.join_next() => self.finish_hook_operation(result),
                (target, event) = self.watchers.receive_event() => self.handle_watch_event(&target, event),
                change = self.definitions.receive_change() => self.handle_definition_change(&change),
                saved_version = self.persister.wait_for_save() => self.finish_save(saved_version),
                events = self.values.receive_events() => events.into_iter().for_each(|event| self.handle_values_event(event)),
                () = cache_changed.notified() => self.handle_cache_change(),
                () = sleep_until(deadline.unwrap_or(self.started_at)), if deadline.is_some() => {}
            }
        }
        let _ = timeout(SHUTDOWN_TIMEOUT, self.shut_down()).await;
    }

    /// Requeues, reports, starts operations and saves, as far as each is due. Returns when more will be due.
    fn run_due_work(&mut self) -> Option<Instant> {
        let now = Instant::now();
        while let Some(key) = self.queue.pop_expired_timer(now) {
            if let Some(object) = self.objects.get_mut(&key) {
                object.expire_health(Timestamp::now());
            }
            self.objects.mark_dirty(key);
        }
        if self.directives.next_pause_expiry().is_some_and(|expiry| expiry <= now) {
            self.directives.update_pause_expiry();
            self.mark_all_dirty();
        }
        if self.removal_order.deadline().is_some_and(|deadline| deadline <= now) {
            self.review_removals();
        }
        self.requeue_dirty_objects();
        self.advance_hooks();
        if self.publisher.get_deadline(self.status_view()).is_some_and(|deadline| deadline <= Instant::now()) {
            self.publish_status();
        }
        let deadlines = [
            self.start_resolutions(),
            self.start_operations(),
            self.persister.save_if_due(&self.inventory, self.desired.bundle(), self.queue.is_applying()),
            self.publisher.get_deadline(self.status_view()),
            self.queue.get_next_deadline(now),
            self.directives.next_pause_expiry(),
            self.hooks.deadline(),
            self.removal_order.deadline(),
        ];
        deadlines.into_iter().flatten().min()
    }

    fn publish_status(&mut self) {
        self.review_removals();
        self.requeue_dirty_objects();
        self.directives.acknowledge_pauses(self.persister.is_bundle_saved());
        let status = self.publisher.build_status(self.status_view());
        self.publisher.publish(status);
    }

    /// `saved_version` is the inventory version that the save covered, or `None` if it failed.
    fn finish_save(&mut self, saved_version: Option<u64>) {
        self.publisher.mark_changed();
        if let Some(version) = saved_version {
            self.inventory.mark_saved(version);
            self.review_removals();
        }
    }

    /// Seals the inventory with the confirmed bundle. No further bundle is expected: the hub is unreachable, or the
    /// agent is stopping.
    fn seal_inventory(&mut self) {
        if self.desired.is_confirmed()
            && let Some(bundle) = self.desired.bundle()
        {
            self.inventory.seal(bundle.header.digest);
        }
    }

    async fn shut_down(&mut self) {
        while let Some((key, result)) = self.operations.join_next().await {
            self.finish_operation(&key, result);
            self.requeue_dirty_objects();
        }
        self.seal_inventory();
        while !self.persister.is_all_saved(&self.inventory) {
            self.persister.start_save(&self.inventory, self.desired.bundle());
            let Some(version) = self.persister.wait_for_save().await else { return };
            self.inventory.mark_saved(version);
        }
    }

    fn object_view(&self) -> ObjectView<'_> {
        ObjectView { table: &self.objects, inventory: &self.inventory, watchers: &self.watchers, cache: &self.cache }
    }

    fn prune_view(&self) -> PruneView<'_> {
        PruneView { objects: self.object_view(), removals: &self.removals, order: &self.removal_order }
    }

    fn status_view(&self) -> StatusView<'_> {
        StatusView {
            prune: self.prune_view(),
            hooks: &self.hooks,
            desired: &self.desired,
            directives: &self.directives,
            persister: &self.persister,
            queue: &self.queue,
            values: &self.values,
            agent_id: self.operations.agent_id(),
        }
    }
}
