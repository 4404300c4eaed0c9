//! The inputs of the removal rules that only the hub knows, as sent to an agent with each update.

use std::{
    collections::BTreeSet,
    sync::{Arc, OnceLock},
};

use muster_manifests::{
    ClusterId, ClusterSet, Plan, PlannedResource,
    diff::{AppStates, BundleDiff, get_bundle_item, list_relocated_keys, pair_resources},
};
use muster_object::{Digest, prune::AppState};
use muster_protocol::agent::directives::{Attachments, hash_name};

use super::{Publication, dependencies::DependencyIndex};

/// How one publication differs from Git's placement. It is built once, so that a poll does not scan the resources.
pub struct PlacementIndex {
    /// The published resources that differ from those of the offline plan, sorted by key.
    resources: Vec<IndexedResource>,
    /// By cluster id: a checksum of the cluster's unplanned keys, path values and dependencies.
    checksums: Vec<u64>,
    dependencies: DependencyIndex,
    /// Computed on first use.
    app_states: OnceLock<AppStates>,
}

#[derive(Clone)]
struct IndexedResource {
    published: Arc<PlannedResource>,
    offline: Arc<PlannedResource>,
    key_digest: Digest,
    /// The clusters that have `published` but not `offline`.
    unplanned: ClusterSet,
}

impl IndexedResource {
    fn new(published: &Arc<PlannedResource>, offline: &Arc<PlannedResource>) -> Self {
        Self {
            published: published.clone(),
            offline: offline.clone(),
            key_digest: published.key().digest(),
            unplanned: published
                .iter_placements()
                .map(|(id, _)| id)
                .filter(|id| offline.variant(*id).is_none())
                .collect(),
        }
    }
}

impl PlacementIndex {
    /// Indexes `publication`. The resources that have not changed since `previous` are not scanned again.
    pub fn new(plan: &Plan, publication: &Publication, previous: Option<&Self>) -> Self {
        let previous_resources = previous.map_or(&[][..], |previous| &previous.resources);
        let index_resource = |(offline, published): (&Arc<PlannedResource>, &Arc<PlannedResource>)| {
            let position =
                previous_resources.binary_search_by(|resource| resource.published.key().cmp(published.key()));
            let previous_resource = position.ok().map(|index| &previous_resources[index]);
            previous_resource
                .filter(|resource| {
                    Arc::ptr_eq(&resource.published, published) && Arc::ptr_eq(&resource.offline, offline)
                })
                .map_or_else(|| IndexedResource::new(published, offline), Clone::clone)
        };
        let offline_resources = plan.list_base_resources();
        let resources: Vec<_> = pair_resources(&offline_resources, &publication.resources)
            .filter_map(|(offline, published)| offline.zip(published))
            .filter(|(offline, published)| !Arc::ptr_eq(offline, published))
            .map(index_resource)
            .collect();
        let clusters = publication.fleet.clusters().iter();
        let mut checksums: Vec<_> = clusters.map(|cluster| cluster.path_values.compute_checksum()).collect();
        for resource in &resources {
            let hash = u64::from_le_bytes(*resource.key_digest.0.first_chunk().expect("a digest has 32 bytes"));
            for id in resource.unplanned.iter() {
                checksums[id.index()] ^= hash;
            }
        }
        let dependencies = DependencyIndex::new(plan, publication.pinned.iter().flat_map(|pinned| &pinned.objects));
        dependencies.add_checksums(&mut checksums);
        Self { resources, checksums, dependencies, app_states: OnceLock::new() }
    }

    /// Returns a checksum of [`Attachments::unplanned`], [`Attachments::path_values`] and [`Attachments::dependencies`]
    /// for `cluster`, which its bundle digest does not cover.
    pub fn get_checksum(&self, cluster: ClusterId) -> u64 {
        self.checksums[cluster.index()]
    }
}

impl Publication {
    /// Returns [`Self::compute_difference`] and its attachments, without the directives and the hub's id.
    pub fn build_update(
        &self,
        plan: &Plan,
        index: &PlacementIndex,
        base: Option<&Self>,
        cluster: ClusterId,
        all_absent: bool,
    ) -> (BundleDiff, Attachments) {
        let mut difference = self.compute_difference(plan, base, cluster, all_absent);
        let list_unplanned = || index.resources.iter().filter(|resource| resource.unplanned.contains(cluster));
        let mut attachments = Attachments {
            unplaced: std::mem::take(&mut difference.unplaced),
            elsewhere: std::mem::take(&mut difference.elsewhere),
            reserve: std::mem::take(&mut difference.reserve),
            evacuated: std::mem::take(&mut difference.evacuated),
            unplanned: list_unplanned().map(|resource| resource.key_digest).collect(),
            unbuilt: self.get_unbuilt_scope(plan, cluster),
            path_values: self.fleet.cluster(cluster).path_values.clone(),
            dependencies: index.dependencies.build_graph(cluster),
            ..Attachments::default()
        };
        if all_absent || !difference.remove.is_empty() {
            let relocated = list_relocated_keys(base.map_or(&[], |base| &base.resources), &self.resources);
            attachments.unplaced_names = relocated.map(hash_name).collect();
        }

        let base = base.and_then(|base| Some((base, base.fleet.id(&self.fleet.cluster(cluster).name)?)));
        let apps: BTreeSet<String> = match base {
            _ if plan.model().apps().is_empty() => BTreeSet::new(),
            None => plan.model().apps().iter().map(|app| app.name.to_string()).collect(),
            Some((base, base_id)) => {
                let removed =
                    difference.remove.iter().filter_map(|key| get_bundle_item(base.find_resource(key)?, base_id));
                let unplanned = list_unplanned().filter_map(|resource| get_bundle_item(&resource.published, cluster));
                let options = removed.chain(unplanned).filter_map(|entry| entry.parse_sync_options().ok());
                options
                    .flat_map(|options| options.removal.ancestors.into_iter().map(|(app, _)| app).chain(options.app))
                    .collect()
            }
        };
        for app in apps {
            let state = index.app_states.get_or_init(|| AppStates::new(plan)).get(&app, cluster);
            if matches!(state, AppState::Undeclared) {
                continue;
            }
            let digest = Digest::hash_bytes(app);
            attachments.declared_apps.insert(digest);
            if matches!(state, AppState::Empty) {
                attachments.empty_apps.insert(digest);
            }
        }
        (difference, attachments)
    }
}
