//! The bundles of all clusters at one sequence, their digests, and the differences between two sequences.

mod attachments;
mod dependencies;

use std::{collections::BTreeSet, sync::Arc};

use muster_manifests::{
    Cluster, ClusterId, ClusterSet, Fleet, LoadedModel, Plan, PlannedResource,
    diff::{BundleDiff, ResourcePair, get_bundle_item, has_same_variants, pair_resources},
};
use muster_object::{Digest, ObjectKey, prune::NamespaceScope};
use muster_protocol::agent::items::{BUCKET_COUNT, compute_bucket_digest, compute_bundle_digest, get_bucket_index};
use rayon::prelude::*;

pub use attachments::PlacementIndex;
pub use dependencies::PinnedObject;

use crate::ids::RevisionId;

/// What every cluster should run at `sequence`. Resources are shared with the plan and with earlier publications, so
/// retaining a few costs little.
pub struct Publication {
    pub sequence: u64,
    /// The published revision.
    pub revision: RevisionId,
    pub fleet: Arc<Fleet>,
    /// Sorted by key.
    pub resources: Vec<Arc<PlannedResource>>,
    /// By cluster id.
    pub digests: Vec<Digest>,
    /// Oldest first.
    pub pinned: Vec<PinnedClusters>,
}

/// Clusters that a rollout keeps at an earlier revision: their bundles lack something of the published one.
#[derive(Clone, Debug)]
pub struct PinnedClusters {
    pub rollout: ObjectKey,
    /// The newest revision of which the clusters have every object that the Rollout selects.
    pub revision: RevisionId,
    /// The revision that introduced the content which they lack.
    pub target: RevisionId,
    pub clusters: ClusterSet,
    /// The namespaces of the affected objects.
    pub namespaces: BTreeSet<String>,
    /// The keys of the affected objects.
    pub keys: Arc<[ObjectKey]>,
    /// The model of that revision, if one of its Apps fails.
    pub model: Option<Arc<LoadedModel>>,
    /// The affected objects. Empty unless Apps have dependencies.
    pub objects: Vec<PinnedObject>,
}

impl Publication {
    /// Returns the resource with `key`.
    pub fn find_resource(&self, key: &ObjectKey) -> Option<&PlannedResource> {
        find_resource(&self.resources, key).map(|resource| &**resource)
    }

    /// Returns the bundle digest of `cluster`, if Git declares it.
    pub fn find_digest(&self, cluster: &str) -> Option<Digest> {
        self.fleet.id(cluster).map(|id| self.digests[id.index()])
    }

    /// Returns the oldest rollout that keeps `cluster` at an earlier revision, in `namespaces` or with `None` in any.
    pub fn find_pinned_clusters(
        &self,
        cluster: ClusterId,
        namespaces: Option<&BTreeSet<String>>,
    ) -> Option<&PinnedClusters> {
        let is_in_scope =
            |pinned: &PinnedClusters| namespaces.is_none_or(|namespaces| !pinned.namespaces.is_disjoint(namespaces));
        self.pinned.iter().find(|pinned| pinned.clusters.contains(cluster) && is_in_scope(pinned))
    }

    /// Returns the newest revision of which the bundle of `cluster` has everything in `namespaces`. If there is none,
    /// because an App has waited since the first commit, returns the published one.
    pub fn get_complete_revision(&self, cluster: ClusterId, namespaces: Option<&BTreeSet<String>>) -> &RevisionId {
        let pinned = self.find_pinned_clusters(cluster, namespaces).map(|pinned| &pinned.revision);
        pinned.filter(|revision| !revision.is_null()).unwrap_or(&self.revision)
    }

    /// Returns the namespaces in which `cluster` may lack objects because an App failed to build. This includes Apps
    /// that have been fixed in a revision which a rollout has not released to the cluster yet.
    pub fn get_unbuilt_scope(&self, plan: &Plan, cluster: ClusterId) -> NamespaceScope {
        let earlier =
            self.pinned.iter().filter(|pinned| pinned.clusters.contains(cluster)).flat_map(|pinned| &pinned.model);
        let name = &self.fleet.cluster(cluster).name;
        let mut scope = NamespaceScope::default();
        for model in earlier.chain([plan.model()]) {
            scope.merge(&model.compute_unbuilt_scope(name));
        }
        scope
    }

    /// Compares the bundle of `cluster` with that in `base`, or with an empty one. See [`BundleDiff::new`].
    pub fn compute_difference(
        &self,
        plan: &Plan,
        base: Option<&Self>,
        cluster: ClusterId,
        all_absent: bool,
    ) -> BundleDiff {
        let base = base.and_then(|base| Some((&base.resources[..], base.fleet.id(&self.fleet.cluster(cluster).name)?)));
        BundleDiff::new(plan, base, &self.resources, cluster, all_absent)
    }
}

/// Returns the resource with `key` in `resources`, which are sorted by key.
pub fn find_resource<'a>(resources: &'a [Arc<PlannedResource>], key: &ObjectKey) -> Option<&'a Arc<PlannedResource>> {
    resources.binary_search_by(|resource| resource.key().cmp(key)).ok().map(|index| &resources[index])
}

/// Keeps each cluster's bucket hashes, so that a change rehashes only the buckets and clusters that it touches.
#[derive(Default)]
pub struct BundleHasher {
    fleet: Arc<Fleet>,
    resources: Vec<Arc<PlannedResource>>,
    /// The bucket index of each resource.
    buckets: Vec<usize>,
    clusters: Vec<ClusterHashes>,
}

struct ClusterHashes {
    profile: Digest,
    buckets: [[u8; 32]; BUCKET_COUNT],
    bundle: Digest,
}

impl BundleHasher {
    /// Returns every cluster's bundle digest, by cluster id.
    pub fn compute_digests(&mut self, fleet: &Arc<Fleet>, resources: &[Arc<PlannedResource>]) -> Vec<Digest> {
        let stale = if Arc::ptr_eq(fleet, &self.fleet) {
            self.find_stale_buckets(resources)
        } else {
            let create_hashes = |cluster: &Cluster| ClusterHashes {
                profile: cluster.compute_profile_digest(),
                buckets: [[0; 32]; BUCKET_COUNT],
                bundle: Digest::default(),
            };
            self.clusters = fleet.clusters().iter().map(create_hashes).collect();
            vec![fleet.all(); BUCKET_COUNT]
        };
        self.buckets = self.assign_buckets(resources);
        let mut by_bucket = vec![Vec::new(); BUCKET_COUNT];
        for (resource, bucket) in resources.iter().zip(&self.buckets).filter(|(_, bucket)| !stale[**bucket].is_empty())
        {
            by_bucket[*bucket].push(&**resource);
        }
        // Neighbouring clusters share cache lines of each resource, so they are hashed together, bucket by bucket.
        const CLUSTERS_PER_CHUNK: usize = 128;
        let changed_clusters = ClusterSet::union(&stale);
        let rehash = |(chunk, clusters): (usize, &mut [ClusterHashes])| {
            let list_ids = || (chunk * CLUSTERS_PER_CHUNK..).map(|index| ClusterId(index as u16));
            let mut entries = Vec::new();
            for (bucket, resources) in by_bucket.iter().enumerate() {
                for (hashes, id) in clusters.iter_mut().zip(list_ids()).filter(|(_, id)| stale[bucket].contains(*id)) {
                    entries.clear();
                    entries.extend(
                        resources.iter().filter_map(|resource| Some(get_bundle_item(resource, id)?.digest().0)),
                    );
                    hashes.buckets[bucket] = compute_bucket_digest(&entries).0;
                }
            }
            for (hashes, _) in clusters.iter_mut().zip(list_ids()).filter(|(_, id)| changed_clusters.contains(*id)) {
                hashes.bundle = compute_bundle_digest(hashes.profile, &hashes.buckets);
            }
        };
        self.clusters.par_chunks_mut(CLUSTERS_PER_CHUNK).enumerate().for_each(rehash);
        self.fleet = fleet.clone();
        self.resources = resources.to_vec();
        self.clusters.iter().map(|hashes| hashes.bundle).collect()
    }

    fn assign_buckets(&self, resources: &[Arc<PlannedResource>]) -> Vec<usize> {
        let mut previous_buckets = self.buckets.iter().copied();
        let get_bucket = |(old, new): ResourcePair| {
            let previous_bucket = old.and_then(|_| previous_buckets.next());
            new.map(|resource| previous_bucket.unwrap_or_else(|| get_bucket_index(resource.key())))
        };
        pair_resources(&self.resources, resources).filter_map(get_bucket).collect()
    }

    fn find_stale_buckets(&self, resources: &[Arc<PlannedResource>]) -> Vec<ClusterSet> {
        let mut stale = vec![ClusterSet::new(); BUCKET_COUNT];
        for (old, new) in pair_resources(&self.resources, resources) {
            if !has_same_variants((old, new))
                && let Some(resource) = old.or(new)
            {
                let differs = |id: &ClusterId| {
                    old.and_then(|resource| get_bundle_item(resource, *id))
                        != new.and_then(|resource| get_bundle_item(resource, *id))
                };
                stale[get_bucket_index(resource.key())].union_with(&self.fleet.ids().filter(differs).collect());
            }
        }
        stale
    }
}
