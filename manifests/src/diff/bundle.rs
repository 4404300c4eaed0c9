//! The difference between two bundles of one cluster.

use std::{collections::BTreeSet, sync::Arc};

use muster_object::{BundleItem, Digest, ObjectKey, prune::PruneCause, sync_options::PrunePolicy};

use super::resources::{get_variants, pair_resources};
use crate::{ClusterId, Plan, PlannedResource};

/// What one cluster must apply and remove, and why the objects that it lacks are absent.
///
/// The sets hold [`ObjectKey::digest`]s. A removed object that is in none of them has left Git.
#[derive(Default)]
pub struct BundleDiff {
    /// Added and changed objects.
    pub put: Vec<Arc<BundleItem>>,
    /// Objects that only the old bundle has.
    pub remove: Vec<ObjectKey>,
    /// Objects that are in Git but placed on no cluster.
    pub unplaced: BTreeSet<Digest>,
    /// Objects that only other clusters run.
    pub elsewhere: BTreeSet<Digest>,
    /// Objects that this cluster runs only during a failover.
    pub reserve: BTreeSet<Digest>,
    /// Objects that Git places on this cluster and that the hub has moved away.
    pub evacuated: BTreeSet<Digest>,
}

impl BundleDiff {
    /// Compares the bundle of `cluster` in `resources`, which derive from `plan`, with its bundle in `base`: the old resources
    /// and the cluster's id in the old fleet. Without `base`, the old bundle is empty.
    ///
    /// With `all_absent`, a cause is recorded for every object that the cluster lacks, not only for removed ones. That
    /// serves an agent whose inventory the hub does not know.
    pub fn new(
        plan: &Plan,
        base: Option<(&[Arc<PlannedResource>], ClusterId)>,
        resources: &[Arc<PlannedResource>],
        cluster: ClusterId,
        all_absent: bool,
    ) -> Self {
        let (old_resources, old_id) = base.unzip();
        let mut diff = Self::default();
        for pair @ (old_resource, new_resource) in pair_resources(old_resources.unwrap_or_default(), resources) {
            let is_same_resource = old_resource.zip(new_resource).is_some_and(|(old, new)| Arc::ptr_eq(old, new));
            if is_same_resource && !all_absent && old_id == Some(cluster) {
                continue;
            }
            let (old, new) = get_variants(pair, old_id, cluster);
            if let Some(new) = new {
                if old.is_none_or(|old| old.item != new.item) {
                    diff.put.push(new.item.clone());
                }
                continue;
            }
            if let Some(old) = old {
                diff.remove.push(old.item.key().clone());
            }
            if let Some(resource) = new_resource
                && (all_absent || old.is_some())
            {
                diff.record_absence(plan, resource, cluster, old.is_some());
            }
        }
        diff
    }

    fn record_absence(&mut self, plan: &Plan, resource: &PlannedResource, cluster: ClusterId, is_removed: bool) {
        let outlives_git = || {
            let options = resource.variants().first().and_then(|variant| variant.item.parse_sync_options().ok());
            options.is_some_and(|options| options.prune == PrunePolicy::KeepIfLeavesGit)
        };
        let keys = match plan.find_prune_cause(resource, cluster) {
            PruneCause::PlacedNowhere => &mut self.unplaced,
            PruneCause::InReserve => &mut self.reserve,
            PruneCause::Evacuated => {
                self.evacuated.insert(resource.key().digest());
                &mut self.elsewhere
            }
            PruneCause::OtherClusters if is_removed || outlives_git() => &mut self.elsewhere,
            _ => return,
        };
        keys.insert(resource.key().digest());
    }
}
