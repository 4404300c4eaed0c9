//! The objects of some Apps, including those that are being removed.

use std::{collections::BTreeSet, sync::Arc};

use muster_manifests::Plan;
use muster_object::ObjectKey;

use super::Snapshot;

/// A filter on the Apps that own an object.
pub(super) struct AppScope {
    names: BTreeSet<Arc<str>>,
    /// The published plan, and then the earlier ones that clusters still run.
    plans: Vec<Arc<Plan>>,
    /// Where the Apps have objects in any of `plans`.
    namespaces: BTreeSet<String>,
}

impl AppScope {
    pub fn new(snapshot: &Snapshot, names: BTreeSet<Arc<str>>) -> Self {
        let live = snapshot.context.state.get_control_status();
        let published = snapshot.current.iter().map(|current| &current.plan);
        let plans: Vec<_> = published.chain(live.plans.values()).cloned().collect();
        let apps = plans.iter().flat_map(|plan| names.iter().filter_map(|name| plan.model().find_app(name)));
        let namespaces = apps.flat_map(|app| &app.namespaces).cloned().collect();
        Self { names, plans, namespaces }
    }

    /// An object that no plan has is being pruned, and is attributed by its namespace.
    pub fn has_object(&self, key: &ObjectKey) -> bool {
        let is_in_namespace = self.namespaces.contains(key.namespace());
        if !is_in_namespace && !key.namespace().is_empty() {
            return false;
        }
        match self.plans.iter().find(|plan| plan.find_resource(key).is_some()) {
            Some(plan) => plan.model().iter_owning_apps(key).any(|name| self.names.contains(name)),
            None => is_in_namespace,
        }
    }
}
