//! Handles a bundle and its directives. A change to existing objects costs nothing for the other objects.

use std::sync::Arc;

use muster_object::{BundleItem, ObjectKey, kinds};
use muster_protocol::agent::{bundle::Bundle, directives::AgentDirectives};

use super::Controller;
use crate::{
    desired::{BundleSource, DesiredObject},
    drift::RevertScope,
    hub::HubEvent,
    kubernetes::json::get_text,
    objects::{LiveState, ObjectState},
    state::inventory::{PruneDecision, Succession},
};

/// What the new and changed objects of a bundle mean for the other objects.
#[derive(Default)]
struct ItemChanges {
    /// The objects that may take over from removed ones.
    succession_candidates: Succession,
    affects_waves: bool,
    affects_watches_or_autoscalers: bool,
}

/// Returns the values of `desired` that determine which kinds are watched and which workloads are autoscaled.
fn get_watch_and_autoscaler_inputs(desired: &DesiredObject) -> impl PartialEq + use<> {
    (desired.watch_target.clone(), desired.scale_target.clone(), desired.replicas == Some(0))
}

impl Controller {
    /// Handles a bundle from the hub, or the loss of the connection to it.
    pub(super) fn handle_hub_event(&mut self, event: HubEvent) {
        match event {
            HubEvent::Bundle(bundle) => {
                self.inventory.unseal(bundle.header.digest);
                self.operations.clear_revision_history();
                self.handle_bundle(&bundle, BundleSource::Hub);
            }
            HubEvent::Unreachable => self.seal_inventory(),
        }
    }

    /// Makes `bundle` the desired state. Approvals, reverts and status requests take effect only from the hub.
    pub(super) fn handle_bundle(&mut self, bundle: &Arc<Bundle>, source: BundleSource) {
        let change = self.desired.replace_bundle(bundle, source);
        let previous = change.previous.as_deref();
        let directives = &bundle.attachments.directives;
        let is_from_hub = source == BundleSource::Hub;
        // A commit that does not affect this cluster causes no write.
        if is_from_hub && (change.has_new_content || change.has_new_pauses || change.has_new_dependencies) {
            self.persister.mark_bundle_changed();
        }
        let updates_pauses = change.is_confirmation || change.has_new_pauses;
        if updates_pauses {
            self.directives.set_pauses(&directives.pauses, self.queue.list_running());
        }
        if change.has_new_content || change.is_confirmation || change.has_new_removal_state {
            let base = if is_from_hub && !change.is_confirmation { previous } else { None };
            self.update_objects(bundle, base);
        }
        if change.is_confirmation {
            // Objects from the cached bundle did not update their records.
            for object in self.objects.iter() {
                if self.inventory.get(object.key()).is_some() {
                    self.inventory.record_desired(object.desired());
                }
            }
        }
        if updates_pauses {
            self.mark_all_dirty();
        }
        // A revert of the whole cluster reads the index of exceptions.
        self.requeue_dirty_objects();
        self.cache.load_balancers.set_watched_keys(
            self.operations.api(),
            &directives.load_balancer_keys,
            &self.cache.changed,
        );
        if is_from_hub {
            for key in self.prune_view().list_approved(&directives.approved_holds) {
                self.inventory.set_decision(&key, PruneDecision::Approved);
                self.reset_removal(&key);
            }
            self.update_removal_order();
            self.start_reverts(directives);
            self.values.set_regenerations(&directives.regenerations);
            self.update_status_requests(directives, previous.map(|previous| &previous.attachments.directives));
        }
        self.publisher.mark_changed();
    }

    /// Makes the object table match `bundle`. `base` is the confirmed bundle that the table matches now, if any.
    fn update_objects(&mut self, bundle: &Bundle, base: Option<&Bundle>) {
        let mut items =
            base.map_or_else(|| bundle.items.list_all(), |base| bundle.items.list_changed_since(&base.items));
        let has_same_keys = base.is_some_and(|base| {
            base.profile == bundle.profile
                && base.items.item_count() == bundle.items.item_count()
                && base.attachments.has_same_removal_state(&bundle.attachments)
                && items
                    .iter()
                    .all(|item| self.objects.contains(item.key()) || self.hooks.items.contains_key(item.key()))
        });
        let changed_apps = self.values.update_items(bundle, &items, &self.scope);
        let app_changes = self.take_hooks(&mut items, bundle);
        let mut changes = ItemChanges { affects_watches_or_autoscalers: !has_same_keys, ..ItemChanges::default() };
        let attachments = &bundle.attachments;
        changes.affects_waves =
            !has_same_keys && self.objects.set_app_graph(&attachments.dependencies, &attachments.unplanned);
        let custom_keys = items.iter().map(|item| item.key()).filter(|key| kinds::find_by_key(key).is_none());
        let custom_keys: Vec<_> = custom_keys.cloned().collect();
        if !custom_keys.is_empty() {
            self.definitions.start_watch();
        }
        for item in items {
            self.update_object(item, &mut changes);
        }
        if self.objects.count() + self.hooks.items.len() > bundle.items.item_count() {
            changes.affects_waves = true;
            self.objects.retain(|key| bundle.items.get(key).is_some() && !self.hooks.items.contains_key(key));
        }
        for app in &changed_apps {
            self.refresh_app(app);
        }
        self.update_duplicates(custom_keys);

        let is_confirmed = self.desired.is_confirmed();
        let mut removed_keys = Vec::new();
        if !has_same_keys {
            if is_confirmed {
                removed_keys = self.inventory.decide_removals(bundle);
            } else {
                self.inventory.assume_origin(bundle);
            }
            for key in &removed_keys {
                self.reset_removal(key);
            }
            self.add_removals();
        }
        if is_confirmed
            && let Some(succession) = self.prune_view().extend_succession(changes.succession_candidates, &removed_keys)
        {
            self.inventory.set_succession(succession);
        }
        changes.affects_waves |= self.track_apps(bundle, &app_changes, has_same_keys);
        if !has_same_keys || changes.affects_waves {
            self.track_dependencies(attachments);
        }
        self.review_removals();

        if changes.affects_watches_or_autoscalers {
            self.objects.assign_autoscalers(self.cache.has_synced_autoscalers());
            let object_targets = self.objects.iter().map(|object| &object.desired().watch_target);
            let removal_targets = self.removals.iter().map(|(_, removal)| &removal.watch_target);
            self.watchers.retain_watches(object_targets.chain(removal_targets));
        }
        if changes.affects_waves {
            self.objects.rebuild_waves();
        }
    }

    /// Puts `item` into the object table unless it is unchanged, and adds the consequences to `changes`.
    fn update_object(&mut self, item: Arc<BundleItem>, changes: &mut ItemChanges) {
        let key = item.key().clone();
        let previous = self.objects.get(&key).map(ObjectState::desired);
        // A cached bundle may be older than the inventory, and contain objects that have been removed since.
        let is_removed = !self.desired.is_confirmed() && self.inventory.get_removal(&key).is_some();
        if is_removed || previous.is_some_and(|previous| previous.item == item) {
            return;
        }
        let old_options = previous.map(|previous| previous.sync_options.clone());
        let old_inputs = previous.map(get_watch_and_autoscaler_inputs);
        let old_replicas = previous.map(|previous| previous.replicas);
        let old_properties = self.inventory.get(&key).map(|record| record.properties.clone());

        let (desired, was_watched) = self.build_desired(item);
        changes.affects_waves |= old_options.as_ref() != Some(&desired.sync_options);
        changes.affects_watches_or_autoscalers |= old_inputs != Some(get_watch_and_autoscaler_inputs(&desired));
        if old_replicas.is_none_or(|old_replicas| desired.replicas > old_replicas) {
            changes.succession_candidates.successors.insert(key.clone());
        }
        self.put_desired(desired, was_watched);
        if let Some((old_properties, record)) = old_properties.zip(self.inventory.get(&key))
            && key.is("", "Service")
            && old_properties.selector != record.properties.selector
        {
            changes.succession_candidates.retargeted_services.insert(key);
        }
    }

    /// Parses `item` and starts the watch of its kind. Also returns whether that watch was already running.
    pub(super) fn build_desired(&mut self, item: Arc<BundleItem>) -> (DesiredObject, bool) {
        let manifest = item.parse_object().unwrap_or_default();
        let (options, rejection) = self.scope.resolve_options(&item);
        let target = self.scope.get_watch_target(item.key(), get_text(&manifest["apiVersion"]));
        let was_watched = self.watchers.is_watching(&target);
        let target = if self.scope.contains(item.key()) { self.watchers.start_watch(target) } else { Arc::new(target) };
        let desired = DesiredObject::new(item, &manifest, self.objects.intern_options(options), target);
        (self.fill_desired(DesiredObject { rejection: rejection.map(Box::new), ..desired }), was_watched)
    }

    /// Records `desired` in the inventory and in the object table.
    pub(super) fn put_desired(&mut self, desired: DesiredObject, was_watched: bool) {
        let key = &desired.key().clone();
        let record = self.inventory.get(key);
        let was_recorded = record.is_some();
        let fallback = record.and_then(|record| record.fallback.clone());
        let assumed_revision = fallback.as_ref().map_or(desired.revision, |fallback| fallback.revision);
        // If the object once existed and is missing now, that is drift.
        let applied_revision =
            record.and_then(|record| record.applied_revision.or(record.uid.is_some().then_some(assumed_revision)));
        let is_confirmed = self.desired.is_confirmed();
        if self.scope.contains(key) && (is_confirmed || !was_recorded) {
            self.inventory.record_desired(&desired);
        } else if !is_confirmed {
            self.inventory.backfill_properties(&desired);
        }
        self.removals.cancel(key);

        let app = desired.sync_options.app.as_deref();
        let is_dependant = self.objects.dependencies().is_dependant(app);
        let may_wait = is_dependant || self.objects.are_waves_used() || self.values.contains_app(app);
        match self.objects.get_mut(key) {
            Some(object) if object.desired().watch_target == desired.watch_target => {
                object.set_desired(desired, may_wait);
            }
            _ => {
                let live = if self.scope.is_listed_namespace(key) {
                    LiveState::Preexisting
                } else if was_recorded && was_watched {
                    LiveState::Unknown
                } else {
                    LiveState::Absent
                };
                self.objects.insert(ObjectState::new(desired, live, applied_revision).with_fallback(fallback));
            }
        }
        if is_dependant && let Some(object) = self.objects.get_mut(key) {
            object.rescale_fallback();
        }
    }

    /// Adds the inventory's new removals to the prune table, and watches their kinds to observe the deletions. A
    /// removal outside the managed scope stays in the inventory only.
    fn add_removals(&mut self) {
        for (key, record) in self.inventory.iter().filter(|(_, record)| record.removal.is_some()) {
            if !self.removals.contains(key) && !self.objects.contains(key) && self.scope.contains(key) {
                let target = self.watchers.start_watch(self.scope.get_watch_target(key, &record.api_version));
                self.removals.insert(key.clone(), target, record.properties.clone());
            }
        }
    }

    fn start_reverts(&mut self, directives: &AgentDirectives) {
        self.directives.retain_reverts(directives);
        for revert in &directives.reverts {
            let keys = match &revert.object {
                Some(key) => vec![key.clone()],
                None => self.objects.exceptions().iter().cloned().collect(),
            };
            self.start_revert(&revert.id, keys.into_iter().map(|key| (key, RevertScope::All)));
        }
        for revert in &directives.field_reverts {
            let scopes = revert.fields.iter().map(|(key, ids)| (key.clone(), RevertScope::Fields(ids.clone())));
            self.start_revert(&revert.id, scopes);
        }
    }

    /// Does nothing if the revert `id` has been started before.
    fn start_revert(&mut self, id: &str, scopes: impl Iterator<Item = (ObjectKey, RevertScope)>) {
        if self.directives.has_revert(id) {
            return;
        }
        let mut keys = Vec::new();
        for (key, scope) in scopes {
            if let Some(object) = self.objects.get_mut(&key) {
                object.start_revert(scope);
            }
            self.requeue_object(&key);
            keys.push(key);
        }
        self.directives.insert_revert(id, keys);
    }

    fn update_status_requests(&mut self, directives: &AgentDirectives, previous: Option<&AgentDirectives>) {
        let previous_keys = previous.into_iter().flat_map(|previous| &previous.status_keys);
        for key in directives.status_keys.iter().chain(previous_keys) {
            let is_requested = directives.status_keys.contains(key);
            if self.objects.get(key).is_some_and(|object| object.is_status_requested() != is_requested)
                && let Some(object) = self.objects.get_mut(key)
            {
                object.set_status_requested(is_requested);
            }
        }
    }
}
