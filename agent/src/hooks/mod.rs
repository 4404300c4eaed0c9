//! Runs the hooks of Apps.
//!
//! A transient hook is not in the object table, so it is never drift. Each install, upgrade or removal of its App
//! creates a list of tasks in the inventory. A task is saved before its object is created, and its result is saved
//! before that object can be deleted, so a restart neither repeats nor skips it. Tasks and objects wait for each other
//! through waves.
//!
//! | Module | Handles |
//! |---|---|
//! | [`tracking`] | Which tasks a bundle causes |
//! | [`probe`] | Whether an App without a record is installed |
//! | [`schedule`] | Which tasks may run, and what waits for them |
//! | [`runner`] | Starting operations, and recording their results |
//! | [`operation`] | The requests for one task |

mod operation;
mod probe;
mod runner;
mod schedule;
mod tracking;

use std::{collections::BTreeMap, sync::Arc};

use muster_object::{BundleItem, ObjectKey, SyncOptions};
pub use runner::{HookContext, HookRunner, OperationResult};
pub use schedule::{find_pending_delete_hook, find_removal_blocker, is_cleanup_due, is_reached, waits_for_dependency};
pub use tracking::track_apps;

/// A bundle item with its effective sync options.
#[derive(Clone)]
pub struct ResolvedItem {
    pub item: Arc<BundleItem>,
    pub options: Arc<SyncOptions>,
}

/// The transient hooks of the bundle.
pub type HookItems = BTreeMap<ObjectKey, ResolvedItem>;
