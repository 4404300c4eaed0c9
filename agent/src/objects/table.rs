//! The objects of the bundle by key, and the indexes over them.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use muster_object::{Digest, ObjectKey, SyncOptions, hooks::is_shareable, sync_options::allows_cluster_scope};
use muster_protocol::agent::dependencies::AppGraph;

use super::{ObjectEvent, ObjectState, aliases::AliasIndex, dependencies::Dependencies, waves::Waves};
use crate::{
    cache::{Autoscaler, Interner},
    watchers::WatchTarget,
};

/// The state of every object in the bundle.
///
/// Every mutable access that can affect an index or the object's next step marks the object as dirty. The event loop
/// reindexes and requeues all dirty objects after each event, so a caller cannot leave an index stale.
#[derive(Default)]
pub struct ObjectTable {
    by_key: HashMap<ObjectKey, ObjectState>,
    /// Also has the keys that have been removed, whose queue entries must be updated.
    dirty: BTreeSet<ObjectKey>,
    /// The objects that reports list: all but those that are applied, in sync and healthy.
    exceptions: HashSet<ObjectKey>,
    /// The objects whose desired revision is not applied.
    unapplied: HashSet<ObjectKey>,
    waves: Waves,
    dependencies: Dependencies,
    /// The workloads whose updates have waited for each ConfigMap or Secret since it was last applied.
    config_waiters: HashMap<ObjectKey, HashSet<ObjectKey>>,
    aliases: AliasIndex,
    shared_options: Interner<SyncOptions>,
    /// The cluster's autoscalers by scale target. `None` until they have been listed.
    live_autoscalers: Option<HashMap<ObjectKey, Autoscaler>>,
}

/// Queries.
impl ObjectTable {
    /// Returns the state of the object `key`.
    pub fn get(&self, key: &ObjectKey) -> Option<&ObjectState> {
        self.by_key.get(key)
    }

    /// Whether the bundle has the object `key`.
    pub fn contains(&self, key: &ObjectKey) -> bool {
        self.by_key.contains_key(key)
    }

    /// Returns the number of objects.
    pub fn count(&self) -> usize {
        self.by_key.len()
    }

    /// Iterates over the objects in arbitrary order.
    pub fn iter(&self) -> impl Iterator<Item = &ObjectState> {
        self.by_key.values()
    }

    /// Iterates in key order over the objects that are the same stored object as `key`, if its kind is custom and
    /// cluster-scoped. Omits those that are confined to their namespace.
    pub fn iter_aliases(&self, key: &ObjectKey) -> impl Iterator<Item = &ObjectState> + use<'_> {
        let aliases = self.aliases.iter_aliases(key).filter_map(|alias| self.by_key.get(alias));
        aliases.filter(|alias| allows_cluster_scope(alias.key(), alias.desired().sync_options.may_be_cluster_scoped))
    }

    /// The objects that reports list.
    pub fn exceptions(&self) -> &HashSet<ObjectKey> {
        &self.exceptions
    }

    /// The objects whose desired revision is not applied.
    pub fn unapplied(&self) -> &HashSet<ObjectKey> {
        &self.unapplied
    }

    /// Returns the objects that the watch of `target` covers.
    pub fn list_watched_by(&self, target: &Arc<WatchTarget>) -> Vec<ObjectKey> {
        let watched = self.iter().filter(|object| object.desired().watch_target == *target);
        watched.map(|object| object.key().clone()).collect()
    }

    /// Whether any object has a wave other than 0.
    pub fn are_waves_used(&self) -> bool {
        self.waves.are_used()
    }

    /// Returns an object or hook in a lower wave that the update of `object` waits for, with that wave.
    pub fn find_wave_blocker(&self, object: &ObjectState) -> Option<&(i32, ObjectKey)> {
        // A move or a failover must not wait for an unrelated object to recover.
        if object.is_scale_only_update() {
            return None;
        }
        let options = &object.desired().sync_options;
        // A lower wave would pass on its wait for a dependency.
        if self.dependencies.is_blocked(options.app.as_deref()) && self.skips_dependencies(object) {
            return None;
        }
        self.waves.find_blocker(object.key(), options)
    }

    /// Which Apps are ready, and which wait for others.
    pub fn dependencies(&self) -> &Dependencies {
        &self.dependencies
    }

    /// Whether the update of `object` waits for an App that its own depends on.
    pub fn is_waiting_for_dependency(&self, object: &ObjectState) -> bool {
        self.dependencies.is_blocked(object.desired().sync_options.app.as_deref()) && !self.skips_dependencies(object)
    }

    /// A failover must not wait, whether it creates or scales `object`. A dependency may need a Namespace or a CRD.
    fn skips_dependencies(&self, object: &ObjectState) -> bool {
        object.is_scale_only_update()
            || is_shareable(object.key())
            || (object.observed().is_none() && self.dependencies.is_rescheduled(object.key()))
    }

    /// Returns the object in the lowest wave of `app` that is not applied and healthy. `app` must have hooks.
    pub fn find_unfinished_in_app(&self, app: &str) -> Option<&(i32, ObjectKey)> {
        self.waves.find_unfinished(app)
    }

    /// Iterates by wave over the objects of `app` that are not known to be applied. `app` must have hooks.
    pub fn iter_unapplied_in_app(&self, app: &str) -> impl Iterator<Item = &(i32, ObjectKey)> + use<'_> {
        self.waves.iter_unapplied(app)
    }

    /// Returns a ConfigMap or Secret that must be applied before the update of `object` restarts its pods. One in a
    /// later wave or in a dependent App is not waited for, since it waits for `object`.
    pub fn find_unapplied_config<'a>(&self, object: &'a ObjectState) -> Option<&'a ObjectKey> {
        let options = &object.desired().sync_options;
        // A failover must not wait, whether it creates the workload or scales it.
        if object.is_applied() || object.is_scale_only_update() || object.observed().is_none() {
            return None;
        }
        options.restart_configs.iter().find(|key| {
            self.get(key).is_some_and(|config| {
                let config_options = &config.desired().sync_options;
                !config.is_applied()
                    && config_options.wave <= options.wave
                    && !self.dependencies.may_wait_for(config_options.app.as_deref(), options.app.as_deref())
            })
        })
    }

    /// Whether the first list of autoscalers has succeeded or failed.
    pub fn has_listed_autoscalers(&self) -> bool {
        self.live_autoscalers.is_some()
    }
}

/// Changes to objects.
impl ObjectTable {
    /// Returns the object `key` for a transition, and marks it as dirty.
    pub fn get_mut(&mut self, key: &ObjectKey) -> Option<&mut ObjectState> {
        let object = self.by_key.get_mut(key)?;
        self.dirty.insert(key.clone());
        Some(object)
    }

    /// Adds `object`, or replaces the one with its key.
    pub fn insert(&mut self, object: ObjectState) {
        self.dirty.insert(object.key().clone());
        self.aliases.insert(object.key());
        self.by_key.insert(object.key().clone(), object);
    }

    /// Removes the objects for which `is_kept` is false.
    pub fn retain(&mut self, is_kept: impl Fn(&ObjectKey) -> bool) {
        for (key, _) in self.by_key.extract_if(|key, _| !is_kept(key)) {
            self.exceptions.remove(&key);
            self.unapplied.remove(&key);
            self.aliases.remove(&key);
            self.dirty.extend(self.config_waiters.remove(&key).into_iter().flatten());
            self.dirty.insert(key);
        }
    }

    /// Returns the copy of `options` that all objects with equal options share.
    pub fn intern_options(&mut self, options: SyncOptions) -> Arc<SyncOptions> {
        self.shared_options.intern(options)
    }

    /// Records that a list of `target` has started.
    pub fn start_list(&mut self, target: &Arc<WatchTarget>) {
        for object in self.by_key.values_mut().filter(|object| object.desired().watch_target == *target) {
            object.start_list();
        }
    }

    /// Returns `event` if the object `key` must handle it now. Drops a stale event, and defers any event that arrives
    /// while an operation on the object is running.
    pub fn admit_event(&mut self, key: &ObjectKey, event: ObjectEvent, is_running: bool) -> Option<ObjectEvent> {
        let object = self.by_key.get_mut(key)?;
        object.mark_listed();
        if is_running {
            object.defer_event(event);
            return None;
        }
        (!object.is_stale_event(&event)).then_some(event)
    }

    /// Makes the retries of the failed objects for which `is_affected` is true due at once.
    pub fn expedite_retries(&mut self, is_affected: impl Fn(&ObjectKey) -> bool) {
        for key in self.exceptions.iter().filter(|key| is_affected(key)) {
            if self.by_key.get_mut(key).is_some_and(ObjectState::expedite_retry) {
                self.dirty.insert(key.clone());
            }
        }
    }

    /// Tells the objects that the watch of `target` covers that their schema may have changed.
    pub fn handle_schema_change(&mut self, target: &Arc<WatchTarget>) {
        for (key, object) in &mut self.by_key {
            if object.desired().watch_target == *target && object.handle_schema_change() {
                self.dirty.insert(key.clone());
            }
        }
    }

    /// Replaces the cluster's autoscalers, which are keyed by scale target, and assigns them.
    pub fn set_live_autoscalers(&mut self, autoscalers: HashMap<ObjectKey, Autoscaler>, are_autoscalers_known: bool) {
        self.live_autoscalers = Some(autoscalers);
        self.assign_autoscalers(are_autoscalers_known);
    }

    /// Updates which workloads are autoscaled. An autoscaler owns the replica count from the commit that adds it until
    /// it is deleted from the cluster. But one that has left the bundle does not prevent scaling to 0.
    pub fn assign_autoscalers(&mut self, are_autoscalers_known: bool) {
        let desired_targets: HashSet<_> =
            self.iter().filter_map(|object| object.desired().scale_target.clone()).collect();
        for (key, object) in &mut self.by_key {
            let is_desired_target = desired_targets.contains(key);
            let autoscaler = self.live_autoscalers.as_ref().and_then(|autoscalers| autoscalers.get(key));
            let is_scaled_to_zero = object.desired().replicas == Some(0);
            let has_live_autoscaler = match autoscaler {
                Some(autoscaler) => !autoscaler.is_managed || !is_scaled_to_zero,
                None => !are_autoscalers_known && object.is_autoscaled() && !is_scaled_to_zero,
            };
            let stalls_at_zero = autoscaler.map_or(is_desired_target, |autoscaler| !autoscaler.may_scale_to_zero);
            if object.set_autoscaling(is_desired_target || has_live_autoscaler, stalls_at_zero) {
                self.dirty.insert(key.clone());
            }
        }
    }
}

/// Index maintenance.
impl ObjectTable {
    /// Marks `key` as dirty after a change to an input that is outside the table.
    pub fn mark_dirty(&mut self, key: ObjectKey) {
        self.dirty.insert(key);
    }

    /// Marks every object as dirty.
    pub fn mark_all_dirty(&mut self) {
        self.dirty.extend(self.by_key.keys().cloned());
    }

    /// Marks the exceptions for which `is_affected` is true as dirty.
    pub fn mark_exceptions_dirty(&mut self, is_affected: impl Fn(&ObjectKey) -> bool) {
        self.dirty.extend(self.exceptions.iter().filter(|key| is_affected(key)).cloned());
    }

    /// Removes and returns a dirty key. If the table has its object, the caller must [reindex](Self::reindex) it.
    pub fn pop_dirty(&mut self) -> Option<ObjectKey> {
        self.dirty.pop_first()
    }

    /// Regroups the objects into waves and Apps, after objects have been added or removed or their options have changed.
    pub fn rebuild_waves(&mut self) {
        let had_waves = self.waves.are_used();
        let objects = self.by_key.iter().map(|(key, object)| (key, &*object.desired().sync_options));
        self.waves.regroup(objects.clone());
        self.dependencies.regroup(objects, |app| self.waves.get_hook_barrier(app).cloned());
        if had_waves || self.waves.are_used() || self.dependencies.are_used() {
            self.mark_all_dirty();
        }
    }

    /// Sets the dependencies between Apps, and the digests of the keys that only rescheduling puts in the bundle.
    /// Returns whether they have changed, so that the waves must be rebuilt.
    pub fn set_app_graph(&mut self, graph: &AppGraph, unplanned: &BTreeSet<Digest>) -> bool {
        let has_changed = self.dependencies.set_graph(graph, unplanned);
        if has_changed {
            self.mark_all_dirty();
        }
        has_changed
    }

    /// Records the state of the object `key` for the dependants of its App, and marks those that this affects as dirty.
    pub fn set_state_in_app(&mut self, key: &ObjectKey, is_applied: bool, is_healthy: bool) {
        if let Some(object) = self.by_key.get(key).filter(|_| self.dependencies.are_used()) {
            self.dirty.extend(self.dependencies.set_state(key, &object.desired().sync_options, is_applied, is_healthy));
        }
    }

    /// Sets the Apps that have hooks. Returns whether they have changed, so that the waves must be rebuilt.
    pub fn set_hook_apps(&mut self, apps: BTreeSet<String>) -> bool {
        self.waves.set_hook_apps(apps)
    }

    /// Sets the unfinished hook, with its wave, that the updates of `app` in higher waves wait for.
    pub fn set_hook_barrier(&mut self, app: &str, barrier: Option<(i32, ObjectKey)>) {
        if self.waves.set_hook_barrier(app, barrier.clone()) {
            self.dirty.extend(self.dependencies.set_hook(app, barrier));
            self.dirty.extend(self.waves.iter_unapplied(app).map(|(_, key)| key.clone()));
        }
    }

    /// Records whether the object `key` is known to be applied, and marks the objects that this unblocks as dirty.
    pub fn set_applied_in_wave(&mut self, key: &ObjectKey, is_applied: bool) {
        if let Some(object) = self.by_key.get(key) {
            self.dirty.extend(self.waves.set_applied(key, &object.desired().sync_options, is_applied));
        }
    }

    /// Updates the indexes for `key`, and marks the objects of the wave that this unblocks as dirty. `is_finished`
    /// means applied and healthy. Returns whether the object is or was an exception, so that the report may change.
    pub fn reindex(&mut self, key: ObjectKey, is_finished: bool, is_exception: bool) -> bool {
        let Some(object) = self.by_key.get(&key) else { return false };
        self.dirty.extend(self.waves.set_finished(&key, &object.desired().sync_options, is_finished));
        if object.is_applied() {
            self.unapplied.remove(&key);
            self.dirty.extend(self.config_waiters.remove(&key).into_iter().flatten());
        } else {
            if let Some(config) = self.find_unapplied_config(object) {
                self.config_waiters.entry(config.clone()).or_default().insert(key.clone());
            }
            self.unapplied.insert(key.clone());
        }
        if is_exception {
            self.exceptions.insert(key);
            return true;
        }
        self.exceptions.remove(&key)
    }
}
