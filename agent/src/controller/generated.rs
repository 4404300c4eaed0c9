//! Passes generated values to the objects that wait for them.

use tokio::time::Instant;

use super::Controller;
use crate::{desired::DesiredObject, generated::ValuesEvent, objects::ObjectState, telemetry::recorder::ObjectAction};

impl Controller {
    /// Starts the resolutions that are due. Returns when the next one is.
    pub(super) fn start_resolutions(&mut self) -> Option<Instant> {
        let is_bundle_newest = self.status_view().is_bundle_newest();
        self.values.start_jobs(self.desired.bundle()?, is_bundle_newest, &self.inventory)
    }

    /// Whether the update of `object` waits for the values of its App. A move or a failover does not.
    pub(super) fn is_waiting_for_values(&self, object: &ObjectState) -> bool {
        let desired = object.desired();
        desired.has_placeholders()
            || (!object.is_scale_only_update() && self.values.is_held(desired.sync_options.app.as_deref()))
    }

    /// Adds its App's values to `desired`.
    pub(super) fn fill_desired(&self, desired: DesiredObject) -> DesiredObject {
        let redactor = self.values.get_redactor(desired.sync_options.app.as_deref());
        let filled = self.values.fill_manifest(&desired.item, &desired.sync_options);
        desired.with_values(filled, redactor)
    }

    /// Handles the end of a resolution, or the change of a Secret.
    pub(super) fn handle_values_event(&mut self, ValuesEvent { app, replaced_paths }: ValuesEvent) {
        for (key, paths) in replaced_paths {
            if let Some(object) = self.objects.get(&key) {
                let api_version = &object.desired().watch_target.api_version;
                let uid = object.observed().map(|observed| &*observed.uid);
                self.recorder.record_action(&key, api_version, uid, ObjectAction::Regenerated { paths });
            }
        }
        self.refresh_app(&app);
        self.hooks.activate(app);
    }

    /// Updates the manifests of `app` whose values have changed, and requeues what may have waited for them.
    pub(super) fn refresh_app(&mut self, app: &str) {
        for item in self.values.list_consumers(app) {
            let Some(object) = self.objects.get(item.key()).filter(|_| !self.duplicates.contains(item.key())) else {
                continue;
            };
            let previous_revision = object.desired().revision;
            let had_placeholders = object.desired().has_placeholders();
            let (desired, was_watched) = self.build_desired(item);
            // While an App is held, its unchanged objects keep their values, so that they are still repaired.
            let has_changed = match desired.has_placeholders() {
                true => !had_placeholders && self.values.secrets().resolve_values(&desired.sync_options).is_err(),
                false => had_placeholders || desired.revision != previous_revision,
            };
            if has_changed {
                self.put_desired(desired, was_watched);
            }
        }
        let is_in_app = |key: &&_| {
            self.objects.get(key).is_some_and(|object| object.desired().sync_options.app.as_deref() == Some(app))
        };
        for key in self.objects.unapplied().iter().filter(is_in_app).cloned().collect::<Vec<_>>() {
            self.objects.mark_dirty(key);
        }
        self.publisher.mark_changed();
    }
}
