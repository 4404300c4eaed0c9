//! A bundle's items in hash buckets, so that the next bundle shares the unchanged buckets and their digests.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::{BundleItem, Digest, ObjectKey};

/// The number of buckets. It is part of the digest's definition.
pub const BUCKET_COUNT: usize = 64;

/// Returns the index of the bucket that holds `key`.
pub fn get_bucket_index(key: &ObjectKey) -> usize {
    usize::from(key.digest().0[0]) % BUCKET_COUNT
}

/// Computes a bucket's digest. `item_digests` are the digests of its items, in key order.
pub fn compute_bucket_digest(item_digests: &[[u8; 32]]) -> Digest {
    Digest::hash_bytes(item_digests.as_flattened())
}

/// Computes a bundle's digest from the cluster's `profile` and the digests of its `buckets`.
pub fn compute_bundle_digest(profile: Digest, buckets: &[[u8; 32]; BUCKET_COUNT]) -> Digest {
    Digest::hash_parts([profile, Digest::hash_bytes(buckets.as_flattened())])
}

/// An immutable set of bundle items by key. Clones share their buckets.
#[derive(Clone, Debug)]
pub struct BundleItems([Arc<Bucket>; BUCKET_COUNT]);

#[derive(Debug)]
struct Bucket {
    /// Sorted by key.
    items: Vec<Arc<BundleItem>>,
    digest: Digest,
}

impl Bucket {
    fn new(items: Vec<Arc<BundleItem>>) -> Arc<Self> {
        let digest = compute_bucket_digest(&items.iter().map(|item| item.digest().0).collect::<Vec<_>>());
        Arc::new(Self { items, digest })
    }

    fn get(&self, key: &ObjectKey) -> Option<&Arc<BundleItem>> {
        self.items.binary_search_by(|item| item.key().cmp(key)).ok().map(|index| &self.items[index])
    }
}

impl Default for BundleItems {
    fn default() -> Self {
        Self(std::array::repeat(Bucket::new(Vec::new())))
    }
}

impl BundleItems {
    /// Returns a copy without the keys in `remove`, and then with the items in `put`.
    pub fn with_changes(&self, remove: &[ObjectKey], put: impl IntoIterator<Item = Arc<BundleItem>>) -> Self {
        let mut modified_buckets: BTreeMap<usize, BTreeMap<ObjectKey, Arc<BundleItem>>> = BTreeMap::new();
        let removed = remove.iter().map(|key| (key.clone(), None));
        for (key, item) in removed.chain(put.into_iter().map(|item| (item.key().clone(), Some(item)))) {
            let bucket = modified_buckets.entry(get_bucket_index(&key)).or_insert_with_key(|index| {
                self.0[*index].items.iter().map(|item| (item.key().clone(), item.clone())).collect()
            });
            match item {
                Some(item) => bucket.insert(key, item),
                None => bucket.remove(&key),
            };
        }
        let mut next = self.clone();
        for (index, items) in modified_buckets {
            next.0[index] = Bucket::new(items.into_values().collect());
        }
        next
    }

    /// Computes the digest of the bundle with these items and the cluster's `profile`.
    pub fn compute_digest(&self, profile: Digest) -> Digest {
        compute_bundle_digest(profile, &self.0.each_ref().map(|bucket| bucket.digest.0))
    }

    /// Looks up an item.
    pub fn get(&self, key: &ObjectKey) -> Option<&Arc<BundleItem>> {
        self.0[get_bucket_index(key)].get(key)
    }

    /// The number of items.
    pub fn item_count(&self) -> usize {
        self.0.iter().map(|bucket| bucket.items.len()).sum()
    }

    /// Returns the items that were added or changed since `older`, in key order.
    pub fn list_changed_since(&self, older: &Self) -> Vec<Arc<BundleItem>> {
        let changed = self.0.iter().zip(&older.0).filter(|(new, old)| new.digest != old.digest);
        let new = changed.flat_map(|(new, old)| new.items.iter().filter(|item| old.get(item.key()) != Some(item)));
        let mut new: Vec<_> = new.cloned().collect();
        new.sort_by(|left, right| left.key().cmp(right.key()));
        new
    }

    /// Returns all items, in key order.
    pub fn list_all(&self) -> Vec<Arc<BundleItem>> {
        self.list_changed_since(&Self::default())
    }
}

#[cfg(test)]
mod tests {
    use muster_object::SyncOptions;
    use proptest::{
        collection::vec,
        proptest,
        test_runner::{Config, RngSeed},
    };

    use super::*;

    fn create_item((name, value): (u8, u8)) -> Arc<BundleItem> {
        let key = ObjectKey::new("", "ConfigMap", "shop", &name.to_string());
        Arc::new(BundleItem::new(key, &value.into(), &SyncOptions::default()))
    }

    proptest! {
        #![proptest_config(Config { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn changes_produce_the_same_items_as_a_sorted_map(
            steps in vec((vec(0..200u8, 0..40), vec((0..200u8, 0..3u8), 0..80)), 1..6),
        ) {
            let mut items = BundleItems::default();
            let mut map = BTreeMap::new();
            for (remove, put) in steps {
                let remove: Vec<_> = remove.into_iter().map(|name| create_item((name, 0)).key().clone()).collect();
                let next = items.with_changes(&remove, put.iter().copied().map(create_item));
                let previous_map = map.clone();
                map.retain(|key, _| !remove.contains(key));
                map.extend(put.into_iter().map(create_item).map(|item| (item.key().clone(), item)));
                let changed = map.values().filter(|item| previous_map.get(item.key()) != Some(item));
                assert_eq!(next.list_changed_since(&items), Vec::from_iter(changed.cloned()));
                assert_eq!((next.item_count(), next.list_all()), (map.len(), Vec::from_iter(map.values().cloned())));
                let rebuilt = BundleItems::default().with_changes(&[], map.values().cloned());
                assert_eq!(next.compute_digest(Digest::default()), rebuilt.compute_digest(Digest::default()));
                items = next;
            }
        }
    }
}
