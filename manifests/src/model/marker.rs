//! Labels and annotations that set an object's sync options.

use muster_object::{ObjectKey, SyncOptions, sync_options::AdoptionPolicy};
use serde_json::Value;

/// A label or annotation that a dialect defines. Overrides can write one, so it is evaluated on each rendered object.
pub(crate) struct Marker {
    /// `labels` or `annotations`.
    pub metadata_field: &'static str,
    pub key: &'static str,
    /// The group and kind to which it applies. `None` means every kind.
    pub group_kind: Option<(&'static str, &'static str)>,
    /// The effect of each known value.
    pub effects: &'static [(&'static str, MarkerEffect)],
    /// The error for any other value. If `None`, other values are ignored.
    pub invalid_value_error: Option<&'static str>,
}

/// The sync option that a marker's value sets.
pub(crate) enum MarkerEffect {
    Conflict(AdoptionPolicy),
    RetainReplicas,
}

impl Marker {
    /// Updates `options` if the rendered `object` has this marker. Fails with the message for an invalid value.
    pub fn apply(&self, key: &ObjectKey, object: &Value, options: &mut SyncOptions) -> Result<(), &'static str> {
        let Some(value) = object["metadata"][self.metadata_field][self.key].as_str() else { return Ok(()) };
        if self.group_kind.is_some_and(|(group, kind)| !key.is(group, kind)) {
            return Ok(());
        }
        let Some((_, effect)) = self.effects.iter().find(|(known, _)| *known == value) else {
            return self.invalid_value_error.map_or(Ok(()), Err);
        };
        match effect {
            MarkerEffect::Conflict(conflict) => options.conflict = *conflict,
            MarkerEffect::RetainReplicas => options.retain_replicas = true,
        }
        Ok(())
    }

    /// Returns the marker's JSON Pointer within an object.
    pub fn format_pointer(&self) -> String {
        muster_object::diff::join_pointer(&format!("/metadata/{}", self.metadata_field), self.key)
    }
}
