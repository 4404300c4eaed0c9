//! Keeps Namespaces in step with the objects that Apps' gates hold back.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_manifests::{ClusterSet, PlannedResource};
use muster_object::ObjectKey;

use crate::publication::find_resource;

/// For each Namespace in `names`: a cluster of `merged` gets an implied one only if it gets an object in it, and gets an
/// implied one in place of a declared one that is held back. `resources` are those before the overlay.
pub fn adjust_namespaces(
    merged: &mut BTreeMap<ObjectKey, Arc<PlannedResource>>,
    resources: &[Arc<PlannedResource>],
    names: BTreeSet<&str>,
) {
    if names.is_empty() {
        return;
    }
    let mut required: BTreeMap<_, _> = names.into_iter().map(|name| (name, ClusterSet::new())).collect();
    for resource in merged.values() {
        if let Some(clusters) = required.get_mut(resource.key().namespace()) {
            resource.iter_placements().for_each(|(id, _)| clusters.insert(id));
        }
    }
    for (name, required_clusters) in required {
        let key = ObjectKey::for_namespace(name);
        let Some((current, pinned)) = find_resource(resources, &key).zip(merged.get_mut(&key)) else { continue };
        let planned_clusters = current.iter_placements().map(|(id, _)| id).collect();
        let adjusted = pinned.with_required_clusters(&required_clusters.intersection(&planned_clusters));
        if !adjusted.has_same_variants(pinned) {
            *pinned = Arc::new(adjusted);
        }
    }
}
