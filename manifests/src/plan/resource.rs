//! One object across the fleet: its distinct rendered variants, and which of them each cluster gets.

use std::sync::Arc;

use muster_object::{BundleItem, Digest, ObjectKey, SyncOptions, patch, prune::PruneCause};
use serde_json::Value;

use crate::{ClusterId, ClusterSet, LazyOrigin, Share, Workload, cluster::set::PerCluster, json, model::ReplicaFields};

/// One rendering of an object, shared by all clusters that get the same bytes.
#[derive(Clone, Debug, PartialEq)]
pub struct Variant {
    /// The object and its sync options, as sent to agents.
    pub item: Arc<BundleItem>,
    /// The digest of everything but the replica share.
    pub content_digest: Digest,
    /// The replica count. `None` for a kind without replicas.
    pub share: Option<Share>,
}

impl Variant {
    pub(crate) fn new(
        key: &ObjectKey,
        mut value: Value,
        sync_options: &SyncOptions,
        replica_fields: Option<&ReplicaFields>,
    ) -> Self {
        let item = Arc::new(BundleItem::new(key.clone(), &value, sync_options));
        let share = replica_fields.map(|replica_fields| replica_fields.read_share(&value));
        let is_share_cleared = replica_fields
            .is_some_and(|replica_fields| replica_fields.write_share(&mut value, Share::default()).is_ok());
        let content_digest =
            if is_share_cleared { BundleItem::new(key.clone(), &value, sync_options).digest() } else { item.digest() };
        Self { item, content_digest, share }
    }

    pub(crate) fn identity(&self) -> (Digest, Option<Share>) {
        (self.item.digest(), self.share)
    }

    pub(crate) fn with_share(&self, replica_fields: &ReplicaFields, share: Share) -> Self {
        let normalize = |share: Share| {
            if *replica_fields == ReplicaFields::AutoscalerBounds { share } else { share.replicas.into() }
        };
        let mut item = self.item.clone();
        if self.share.map(normalize) != Some(normalize(share)) {
            let mut value = json::parse(item.json().get().as_bytes());
            if replica_fields.write_share(&mut value, share).is_ok() {
                item = Arc::new(BundleItem::new(
                    item.key().clone(),
                    &value,
                    &item.parse_sync_options().expect("written by this program"),
                ));
            }
        }
        Self { item, content_digest: self.content_digest, share: Some(share) }
    }
}

/// The plan for one object key across all clusters.
#[derive(Clone, Debug, PartialEq)]
pub struct PlannedResource {
    pub(crate) key: ObjectKey,
    pub(crate) origin: LazyOrigin,
    pub(crate) variants: Arc<PerCluster<Variant>>,
    pub(crate) workload: Option<Arc<Workload>>,
    pub(crate) replica_fields: Option<ReplicaFields>,
    pub(crate) scale_target: Option<ObjectKey>,
    pub(crate) dependencies: Vec<ObjectKey>,
    pub(crate) allowed_clusters: Arc<ClusterSet>,
    pub(crate) is_implied: bool,
    /// Overrides the cause derived from `variants`, some of which are then an older commit's.
    pub(crate) prune_cause: Option<PruneCause>,
}

impl PlannedResource {
    /// The object's group, kind, namespace and name.
    pub fn key(&self) -> &ObjectKey {
        &self.key
    }

    /// The file and line that declare the object.
    pub fn origin(&self) -> &LazyOrigin {
        &self.origin
    }

    /// The distinct renderings of the object.
    pub fn variants(&self) -> &[Variant] {
        self.variants.values()
    }

    /// The variant that `cluster` gets, if any.
    pub fn variant(&self, cluster: ClusterId) -> Option<&Variant> {
        self.variants.get(cluster)
    }

    /// The index of the variant of `cluster` in [`Self::variants`].
    pub fn variant_index(&self, cluster: ClusterId) -> Option<usize> {
        self.variants.get_value_index(cluster)
    }

    /// Each cluster that gets the object, with its variant.
    pub fn iter_placements(&self) -> impl Iterator<Item = (ClusterId, &Variant)> {
        self.variants.iter()
    }

    /// Whether every cluster gets the same variant from both. Unlike `==`, this ignores a change of source line.
    pub fn has_same_variants(&self, other: &Self) -> bool {
        self.variants == other.variants
    }

    /// Whether the object is in Git and on no cluster.
    pub fn is_unplaced(&self) -> bool {
        self.variants().is_empty()
    }

    /// Whether this is a Namespace that Git does not declare. It is created if missing, and never updated or pruned.
    pub fn is_implied(&self) -> bool {
        self.is_implied
    }

    /// The scheduling data of an object with replicas, divided or not.
    pub fn workload(&self) -> Option<&Workload> {
        self.workload.as_deref()
    }

    /// For an autoscaler whose bounds follow a workload's shares: that workload, whose key its replica overrides have.
    pub fn scale_target(&self) -> Option<&ObjectKey> {
        self.scale_target.as_ref()
    }

    /// The objects that its pods reference, and its Namespace. Some may not be in the plan.
    pub fn dependencies(&self) -> &[ObjectKey] {
        &self.dependencies
    }

    /// The clusters that its Guardrails allow.
    pub fn allowed_clusters(&self) -> &ClusterSet {
        &self.allowed_clusters
    }

    /// Returns this resource with other `variants`, such as those of an older commit. They must be sorted by cluster.
    pub fn with_variants<'a>(&self, variants: impl IntoIterator<Item = (ClusterId, &'a Variant)>) -> Self {
        let variants: Vec<_> = variants.into_iter().collect();
        let mut index_by_address = crate::HashMap::default();
        let first_indices = variants.iter().enumerate().map(|(index, (id, variant))| {
            (*id, *index_by_address.entry(std::ptr::from_ref(*variant)).or_insert(index))
        });
        let variants = PerCluster::build(first_indices, |index| variants[index].1.clone());
        Self { variants: Arc::new(variants.merge_equal(Variant::identity)), ..self.clone() }
    }

    /// Why a cluster without a variant does not get the object.
    pub fn prune_cause(&self) -> PruneCause {
        let derived_cause = if self.is_unplaced() { PruneCause::PlacedNowhere } else { PruneCause::OtherClusters };
        self.prune_cause.unwrap_or(derived_cause)
    }

    /// Returns this resource with an explicit prune cause. An object that was deleted from Git loses its workload.
    pub fn with_prune_cause(self, cause: PruneCause) -> Self {
        let workload = if cause == PruneCause::LeftGit { None } else { self.workload };
        Self { prune_cause: Some(cause), workload, ..self }
    }

    /// Returns `variant` with the replica counts of `other`. A count that `other` omits is removed.
    pub fn with_share_of(&self, variant: &Variant, other: &Variant) -> Variant {
        let Some(replica_fields) = &self.replica_fields else { return variant.clone() };
        let [mut value, counts] = [variant, other].map(|source| json::parse(source.item.json().get().as_bytes()));
        for pointer in replica_fields.list_pointers() {
            match counts.pointer(pointer) {
                Some(count) => _ = patch::set(&mut value, pointer, count.clone()),
                None => _ = patch::take(&mut value, pointer),
            }
        }
        let sync_options = variant.item.parse_sync_options().expect("written by this program");
        let item = Arc::new(BundleItem::new(self.key.clone(), &value, &sync_options));
        Variant { item, content_digest: variant.content_digest, share: other.share }
    }

    /// Returns `variant` with `share`. `variant` may come from an older plan's resource with the same key.
    pub fn with_share(&self, variant: &Variant, share: Share) -> Variant {
        self.replica_fields
            .as_ref()
            .map_or_else(|| variant.clone(), |replica_fields| variant.with_share(replica_fields, share))
    }
}
