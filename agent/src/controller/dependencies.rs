//! Passes the bundle and the pending removals to the [`RemovalOrder`](crate::prune::RemovalOrder).

use std::collections::HashSet;

use muster_object::{ObjectKey, hooks::is_shareable};
use muster_protocol::agent::directives::Attachments;
use tokio::time::Instant;

use super::Controller;
use crate::{prune::PendingItem, state::inventory::PruneDecision};

impl Controller {
    /// Records which Apps stay. Call it once the object table matches the bundle with `attachments`.
    pub(super) fn track_dependencies(&mut self, attachments: &Attachments) {
        let declared = &attachments.dependencies;
        let remembered = self.inventory.dependencies();
        let mut staying_apps = HashSet::new();
        let mut lingering = Vec::new();
        if !declared.0.is_empty() || !remembered.0.is_empty() {
            for object in self.objects.iter().filter(|object| !is_shareable(object.key())) {
                let options = &object.desired().sync_options;
                let Some(app) = &options.app else { continue };
                if !staying_apps.contains(app) && !attachments.is_unplanned(object.key()) {
                    staying_apps.insert(app.clone());
                }
                if options.has_dependencies && !declared.is_dependant(app) {
                    let key = object.key().clone();
                    lingering.push(PendingItem { app: app.clone(), key, since: None, is_held: false });
                }
            }
        }
        self.removal_order.set_bundle(declared.clone(), staying_apps, lingering);
        self.is_removal_order_stale = !declared.0.is_empty() || !remembered.0.is_empty();
    }

    /// Decides again which removals wait for those of a dependant. Does nothing while there can be none.
    pub(super) fn update_removal_order(&mut self) {
        if !self.is_removal_order_stale {
            return;
        }
        let removals = self.removals.iter().filter_map(|(key, state)| {
            let removal = self.inventory.get_removal(key)?;
            // An orphaned object stays, and a move must not wait.
            let is_ordered = removal.decision != PruneDecision::Orphan && !removal.is_rescheduled;
            let app = state.properties.app.clone().or_else(|| is_shareable(key).then(String::new));
            let app = app.filter(|_| is_ordered)?;
            Some(PendingItem { app, key: key.clone(), since: Some(removal.since), is_held: removal.decision.is_hold() })
        });
        let delete_hooks = self.inventory.iter_app_names().filter_map(|app| {
            let key = crate::hooks::find_pending_delete_hook(self.inventory.get_app(app)?)?.clone();
            Some(PendingItem { app: app.clone(), key, since: None, is_held: false })
        });
        let pending: Vec<_> = removals.chain(delete_hooks).collect();
        let list_blocked_hooks = |order: &crate::prune::RemovalOrder| {
            pending.iter().map(|item| order.find_hook_blocker(&item.app).is_some()).collect::<Vec<_>>()
        };
        let blocked_hooks = list_blocked_hooks(&self.removal_order);
        let dependencies = self.removal_order.update(self.inventory.dependencies(), &pending, Instant::now());
        if blocked_hooks != list_blocked_hooks(&self.removal_order) {
            self.hooks.request_advance();
        }
        // A cached bundle may be older than the inventory.
        if self.desired.is_confirmed() {
            self.inventory.set_dependencies(dependencies);
        }
        self.is_removal_order_stale = !pending.is_empty();
    }

    /// Whether the removal of `key` waits for a dependant's removals, or for its own App's waiting change.
    pub(super) fn is_removal_deferred(&self, key: &ObjectKey) -> bool {
        self.prune_view().find_dependant_blocker(key).is_some() || self.prune_view().is_part_of_waiting_change(key)
    }
}
