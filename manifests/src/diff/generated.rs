//! The changes to an object's generated values.

use std::collections::HashMap;

use muster_object::{Digest, ObjectKey, SyncOptions, generated::ValueKind};
use serde::Serialize;

use super::{Comparison, resources::get_variants};
use crate::Variant;

/// A generated value whose fingerprint changes, so that each cluster gets a new one.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ReplacedValue {
    /// The first field that has the value.
    pub name: String,
    /// Whether the value is a checksum, which exists to restart pods.
    #[serde(rename = "checksum")]
    pub is_checksum: bool,
    /// The path of the fingerprint among the object's changed fields.
    pub path: String,
}

/// Parses the sync options of `variant`, without the id of the build that renders its generated values. That id
/// changes with every input of the build, and no cluster changes with it.
pub(super) fn parse_comparable_options(variant: &Variant) -> SyncOptions {
    let mut options = variant.item.parse_sync_options().unwrap_or_default();
    if let Some(generated) = &mut options.generated {
        generated.generator = Digest::default();
    }
    // The report lists a changed `dependsOn` once, with its App.
    options.has_dependencies = false;
    // The report lists the added and removed objects themselves.
    if let Some(hook) = &mut options.hook {
        hook.object_set = Digest::default();
    }
    options
}

/// Returns the generated values of `old` whose fingerprint differs in `new`.
pub(super) fn list_replaced_values(old: &SyncOptions, new: &SyncOptions) -> Vec<ReplacedValue> {
    let Some((old, new)) = old.generated.as_ref().zip(new.generated.as_ref()) else { return Vec::new() };
    let replaced = new
        .values
        .iter()
        .filter(|(id, spec)| old.values.get(*id).is_some_and(|old| old.fingerprint != spec.fingerprint));
    replaced
        .map(|(id, spec)| ReplacedValue {
            name: spec.name.clone(),
            is_checksum: matches!(spec.kind, ValueKind::Checksum { .. }),
            path: format!(
                "handling/generated/values/{}/fingerprint",
                serde_json::json!(id).as_str().unwrap_or_default()
            ),
        })
        .collect()
}

/// Compares variants without their generator ids. Each distinct pair is parsed once.
#[derive(Default)]
pub(super) struct VariantComparer(HashMap<(Digest, Digest), bool>);

impl VariantComparer {
    /// Whether a cluster that has `old` is unchanged by `new`.
    pub fn is_equivalent(&mut self, old: Option<&Variant>, new: Option<&Variant>) -> bool {
        let (Some(old), Some(new)) = (old, new) else { return old.is_none() && new.is_none() };
        old.item == new.item
            || *self.0.entry((old.item.digest(), new.item.digest())).or_insert_with(|| {
                old.item.json().get() == new.item.json().get()
                    && parse_comparable_options(old) == parse_comparable_options(new)
            })
    }
}

/// Whether the content of the object `key` differs on no cluster but in its generator id.
pub(super) fn differs_only_in_generator(comparison: &Comparison, key: &ObjectKey) -> bool {
    let pair = (comparison.old.find_resource(key), comparison.new.find_resource(key));
    let mut comparer = VariantComparer::default();
    comparison.list_differing_clusters(key).all(|id| {
        let (old, new) = get_variants(pair, comparison.get_old_id(id), id);
        comparer.is_equivalent(old, new)
    })
}
