//! Separates a bundle's hooks from its objects, and connects the hook runner to the other parts.

use std::{collections::BTreeSet, sync::Arc};

use muster_object::BundleItem;
use muster_protocol::agent::bundle::Bundle;

use super::Controller;
use crate::{
    hooks::{self, HookContext, HookRunner, ResolvedItem},
    kubernetes::json::get_text,
};

/// What the new and changed items of a bundle mean for the Apps with hooks.
#[derive(Default)]
pub(super) struct AppChanges {
    changed_apps: BTreeSet<String>,
    apps_with_new_hooks: BTreeSet<String>,
}

impl Controller {
    /// Moves the transient hooks among `items` to the hook runner. They get inventory records like other objects, so
    /// that what they leave in the cluster is pruned when they leave the bundle.
    pub(super) fn take_hooks(&mut self, items: &mut Vec<Arc<BundleItem>>, bundle: &Bundle) -> AppChanges {
        let mut changes = AppChanges::default();
        self.hooks.items.retain(|key, _| bundle.items.get(key).is_some());
        let is_confirmed = self.desired.is_confirmed();
        items.retain(|item| {
            let key = item.key();
            let (options, _) = self.scope.resolve_options(item);
            let previous_app = self.inventory.get(key).and_then(|record| record.properties.app.clone());
            changes.changed_apps.extend(options.app.clone().into_iter().chain(previous_app));
            if options.get_transient_hook().is_none() {
                self.hooks.items.remove(key);
                return true;
            }
            let is_recorded = self.inventory.get(key).is_some();
            if self.scope.contains(key) && (is_confirmed || !is_recorded) {
                let manifest = item.parse_object().unwrap_or_default();
                self.inventory.record_item(item, &options, get_text(&manifest["apiVersion"]));
                self.removals.cancel(key);
                let runs_on_apply = options.hook.as_ref().is_some_and(|hook| hook.find_first_apply_event().is_some());
                changes.apps_with_new_hooks.extend(options.app.clone().filter(|_| !is_recorded && runs_on_apply));
            }
            self.hooks.items.insert(key.clone(), ResolvedItem { item: item.clone(), options: Arc::new(options) });
            false
        });
        changes
    }

    /// Updates the records of the Apps with hooks from `bundle`, whose objects are in the table. Unless
    /// `has_same_keys`, any App may have lost an object. Returns whether the set of such Apps has changed.
    pub(super) fn track_apps(&mut self, bundle: &Bundle, changes: &AppChanges, has_same_keys: bool) -> bool {
        let bundle_apps = self.hooks.items.values().filter_map(|hook| hook.options.app.as_ref());
        let all_apps: BTreeSet<_> = bundle_apps.chain(self.inventory.iter_app_names()).cloned().collect();
        let apps = if has_same_keys { &all_apps & &changes.changed_apps } else { all_apps.clone() };
        if self.desired.is_confirmed() && !apps.is_empty() {
            let contents = (&self.objects, &self.hooks.items);
            hooks::track_apps(&apps, &changes.apps_with_new_hooks, contents, &bundle.attachments, &mut self.inventory);
            apps.into_iter().for_each(|app| self.hooks.activate(app));
        }
        self.objects.set_hook_apps(all_apps)
    }

    /// Starts the hooks that are due, and requeues what waits for hooks.
    pub(super) fn advance_hooks(&mut self) {
        let (hooks, context) = self.split_hook_runner();
        if hooks.advance(context) {
            self.publisher.mark_changed();
            self.review_removals();
        }
        self.requeue_dirty_objects();
    }

    /// Records the `result` of an operation of the hook runner.
    pub(super) fn finish_hook_operation(&mut self, result: hooks::OperationResult) {
        let (hooks, context) = self.split_hook_runner();
        hooks.finish_operation(result, context);
    }

    /// Returns the hook runner, and the other parts that it uses.
    fn split_hook_runner(&mut self) -> (&mut HookRunner, HookContext<'_>) {
        let is_bundle_newest = self.status_view().is_bundle_newest();
        let context = HookContext {
            objects: &mut self.objects,
            inventory: &mut self.inventory,
            scope: &self.scope,
            values: &self.values,
            directives: &self.directives,
            recorder: &self.recorder,
            removal_order: &self.removal_order,
            is_bundle_newest,
        };
        (&mut self.hooks, context)
    }
}
