//! Saves the inventory and the bundle in the background.
//!
//! Only creations, deletions and the first writes after a seal is broken wait for a save. Other changes are saved once
//! no apply is in progress.

use std::{sync::Arc, time::Duration};

use muster_protocol::agent::bundle::Bundle;
use tokio::{task::JoinSet, time::Instant};

use super::{
    inventory::Inventory,
    store::{Document, compress_document},
};
use crate::{kubernetes::ApiError, retry::Retry, task::unwrap_joined};

/// The name of the Secret that stores the inventory.
pub const INVENTORY_SECRET: &str = "muster-inventory";
/// The name of the Secret that stores the cached bundle.
pub const BUNDLE_SECRET: &str = "muster-bundle";

/// How long no apply must be in progress before a save that nothing waits for starts.
const IDLE_DELAY: Duration = Duration::from_millis(50);
const MAX_DELAY: Duration = Duration::from_secs(5);

struct Documents {
    inventory: Document,
    bundle: Document,
}

/// The versions that a save covers.
struct SavedVersions {
    inventory: u64,
    bundle: u64,
}

/// Runs at most one save at a time, and retries one that fails.
pub struct Persister {
    /// `None` while a save owns them.
    documents: Option<Documents>,
    task: JoinSet<(Documents, Result<SavedVersions, ApiError>)>,
    /// Counts the changes of the bundle.
    bundle_version: u64,
    saved_bundle_version: u64,
    unsaved_since: Option<Instant>,
    idle_since: Option<Instant>,
    retry: Option<Box<Retry>>,
}

impl Persister {
    /// `inventory` and `bundle` are the documents to save to, which must have been loaded.
    pub fn new(inventory: Document, bundle: Document) -> Self {
        Self {
            documents: Some(Documents { inventory, bundle }),
            task: JoinSet::new(),
            bundle_version: 0,
            saved_bundle_version: 0,
            unsaved_since: None,
            idle_since: None,
            retry: None,
        }
    }

    /// Records that the bundle must be saved again.
    pub fn mark_bundle_changed(&mut self) {
        self.bundle_version += 1;
    }

    /// If false, a restart would load an older bundle, which would create any object that is deleted now.
    pub fn is_bundle_saved(&self) -> bool {
        self.saved_bundle_version == self.bundle_version
    }

    /// Whether neither the bundle nor `inventory` has an unsaved change.
    pub fn is_all_saved(&self, inventory: &Inventory) -> bool {
        self.is_bundle_saved() && inventory.is_saved()
    }

    /// The error of the last save, if it failed.
    pub fn error(&self) -> Option<&ApiError> {
        self.retry.as_ref().map(|retry| &retry.error)
    }

    /// Starts a save if one is due, and otherwise returns when one will be.
    pub fn save_if_due(
        &mut self,
        inventory: &Inventory,
        bundle: Option<&Arc<Bundle>>,
        is_applying: bool,
    ) -> Option<Instant> {
        if self.is_all_saved(inventory) || self.documents.is_none() {
            return None;
        }
        let now = Instant::now();
        self.idle_since = if is_applying { None } else { self.idle_since.or(Some(now)) };
        let max_deadline = *self.unsaved_since.get_or_insert(now) + MAX_DELAY;
        let full_save_deadline = self.idle_since.map_or(max_deadline, |since| max_deadline.min(since + IDLE_DELAY));
        let deadline = match &self.retry {
            Some(retry) => retry.next_attempt,
            None if inventory.has_urgent_change() => now,
            None => full_save_deadline,
        };
        if deadline > now {
            return Some(deadline);
        }
        let is_full_save = full_save_deadline <= now || self.retry.is_some();
        self.start_save(inventory, if is_full_save { bundle } else { None });
        None
    }

    /// Starts saving whichever of `inventory` and `bundle` has changed, unless a save is running.
    pub fn start_save(&mut self, inventory: &Inventory, bundle: Option<&Arc<Bundle>>) {
        let Some(mut documents) = self.documents.take() else { return };
        let versions = SavedVersions {
            inventory: inventory.version(),
            bundle: if bundle.is_some() { self.bundle_version } else { self.saved_bundle_version },
        };
        let compressed_inventory = (!inventory.is_saved()).then(|| compress_document(inventory));
        let bundle = if self.is_bundle_saved() { None } else { bundle.cloned() };
        self.unsaved_since = None;
        self.idle_since = None;
        self.task.spawn(async move {
            let result = documents.save(compressed_inventory, bundle).await;
            (documents, result.map(|()| versions))
        });
    }

    /// Waits for a save to finish, forever if none is running. Returns the inventory version that it covered, or `None`
    /// if it failed. Cancel-safe.
    pub async fn wait_for_save(&mut self) -> Option<u64> {
        let Some(joined) = self.task.join_next().await else { return std::future::pending().await };
        let (documents, result) = unwrap_joined(joined);
        self.documents = Some(documents);
        match result {
            Ok(versions) => {
                self.saved_bundle_version = versions.bundle;
                self.retry = None;
                Some(versions.inventory)
            }
            Err(error) => {
                tracing::warn!("cannot save the agent's state: {error}");
                self.retry = Some(Retry::after_failure(self.retry.take(), ApiError { is_permanent: false, ..error }));
                None
            }
        }
    }
}

impl Documents {
    async fn save(
        &mut self,
        compressed_inventory: Option<Vec<u8>>,
        bundle: Option<Arc<Bundle>>,
    ) -> Result<(), ApiError> {
        if let Some(compressed) = compressed_inventory {
            self.inventory.save(&compressed).await?;
        }
        if let Some(bundle) = bundle {
            let compression = tokio::task::spawn_blocking(move || compress_document(&bundle.to_update()));
            self.bundle.save(&compression.await.map_err(ApiError::transient)?).await?;
        }
        Ok(())
    }
}
