//! The manifest that keeps an object repaired and scaled while its update fails or waits.

use std::sync::Arc;

use muster_object::BundleItem;
use serde::{Deserialize, Serialize};

use super::DesiredObject;
use crate::{
    drift,
    markers::{self, Revision},
};

/// The previously applied manifest of an object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FallbackManifest {
    pub item: Arc<BundleItem>,
    pub revision: Revision,
    /// The revisions that the cluster may still have, and that differ from `revision` only in replica counts.
    pub earlier_revisions: Vec<Revision>,
    /// It takes the desired replica counts, because the update may wait for another App for any length of time.
    pub follows_replicas: bool,
}

impl FallbackManifest {
    /// Copies the manifest of `applied`.
    pub fn new(applied: &DesiredObject) -> Self {
        let item = applied.manifest_item().clone();
        Self { item, revision: applied.revision, earlier_revisions: Vec::new(), follows_replicas: false }
    }

    /// Whether applying it changes no more than replica counts in an object that has `applied_revision`.
    pub fn has_content_of(&self, applied_revision: Revision) -> bool {
        self.revision == applied_revision || self.earlier_revisions.contains(&applied_revision)
    }

    /// Records that `revision` has the same content.
    pub fn add_earlier_revision(&mut self, revision: Revision) {
        if !self.has_content_of(revision) {
            self.earlier_revisions.push(revision);
        }
    }

    /// Takes the replica counts that `desired` sets.
    pub fn copy_replica_counts(&mut self, desired: &DesiredObject) {
        self.follows_replicas = true;
        let (Ok(mut manifest), Ok(counts), Ok(options)) =
            (self.item.parse_object(), desired.item.parse_object(), self.item.parse_sync_options())
        else {
            return;
        };
        let mut has_changed = false;
        for pointer in desired.list_replica_pointers() {
            if let Some(count) = counts.pointer(pointer).filter(|count| manifest.pointer(pointer) != Some(*count)) {
                drift::set_field(&mut manifest, pointer, Some(count.clone()));
                has_changed = true;
            }
        }
        if has_changed {
            self.item = Arc::new(BundleItem::new(self.item.key().clone(), &manifest, &options));
            let previous = std::mem::replace(&mut self.revision, markers::compute_revision(&self.item, &options));
            self.add_earlier_revision(previous);
        }
    }
}
