//! Matches the resources of two plans by key.

use std::cmp::Ordering;
use std::sync::Arc;

use muster_object::{BundleItem, ObjectKey};

use crate::{ClusterId, PlannedResource, Variant};

/// The old and the new resource of one key. A side is `None` if that plan lacks the key.
pub type ResourcePair<'a> = (Option<&'a Arc<PlannedResource>>, Option<&'a Arc<PlannedResource>>);

/// Yields one pair for each key in `old` or `new`, in key order. Both slices must be sorted by key.
pub fn pair_resources<'a>(
    old: &'a [Arc<PlannedResource>],
    new: &'a [Arc<PlannedResource>],
) -> impl Iterator<Item = ResourcePair<'a>> {
    let mut old = old.iter().peekable();
    let mut new = new.iter().peekable();
    std::iter::from_fn(move || {
        let order = match (old.peek(), new.peek()) {
            (None, None) => return None,
            (Some(old), Some(new)) if Arc::ptr_eq(old, new) => Ordering::Equal,
            (Some(old), Some(new)) => old.key().cmp(new.key()),
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
        };
        Some((old.next_if(|_| order.is_le()), new.next_if(|_| order.is_ge())))
    })
}

/// Whether both resources exist and give every cluster id the same variant. Only meaningful if the plans share a fleet.
#[inline]
pub fn has_same_variants((old, new): ResourcePair) -> bool {
    old.zip(new).is_some_and(|(old, new)| Arc::ptr_eq(old, new) || old.has_same_variants(new))
}

/// The bundle item that `resource` gives `cluster`.
#[inline]
pub fn get_bundle_item(resource: &PlannedResource, cluster: ClusterId) -> Option<&Arc<BundleItem>> {
    resource.variant(cluster).map(|variant| &variant.item)
}

pub(super) fn get_key<'a>((old, new): ResourcePair<'a>) -> &'a ObjectKey {
    new.or(old).expect("`pair_rows` yields no empty pair").key()
}

/// The old and the new variant for one cluster. `old_id` is `None` if the old fleet lacks the cluster.
pub(super) fn get_variants<'a>(
    (old, new): ResourcePair<'a>,
    old_id: Option<ClusterId>,
    new_id: ClusterId,
) -> (Option<&'a Variant>, Option<&'a Variant>) {
    (old.zip(old_id).and_then(|(resource, id)| resource.variant(id)), new.and_then(|resource| resource.variant(new_id)))
}
