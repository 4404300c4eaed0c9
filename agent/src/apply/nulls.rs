//! Gives null the meaning that it has to client-side `kubectl apply`.
//!
//! kubectl omits each null member of a map from a new object, at any depth and whatever the schema says, and deletes
//! that member from an existing object. A server-side apply would reject the null, store it, or store a zero value.

use muster_object::{ObjectKey, kinds};
use serde_json::{Map, Value};

use super::{manifest, operation::ApplyOperation};
use crate::drift;

/// Removes the null members of every map in `manifest`, the object `key`. Null list items stay.
pub fn remove_nulls(key: &ObjectKey, manifest: &mut Value) {
    // kubectl rewrites the annotations as a map of strings.
    replace_with_empty_strings(manifest.pointer_mut("/metadata/annotations"), |_| true);
    // These keys are required, and a controller may fill in their values.
    if key.is("", "Secret") && manifest["type"] == "kubernetes.io/tls" {
        for map in ["data", "stringData"] {
            replace_with_empty_strings(manifest.get_mut(map), |name| matches!(name, "tls.crt" | "tls.key"));
        }
    }
    remove_null_members(manifest, kinds::find_by_key(key).is_some());
}

fn replace_with_empty_strings(map: Option<&mut Value>, is_selected: impl Fn(&str) -> bool) {
    for (name, value) in map.and_then(Value::as_object_mut).into_iter().flatten() {
        if value.is_null() && is_selected(name) {
            *value = "".into();
        }
    }
}

fn remove_null_members(value: &mut Value, is_built_in: bool) {
    match value {
        Value::Object(members) => members.retain(|name, member| {
            // A null item is decoded as an empty one, which this list accepts, but only if it is sent as a map.
            if is_built_in && name == "imagePullSecrets" {
                for item in member.as_array_mut().into_iter().flatten().filter(|item| item.is_null()) {
                    *item = Map::new().into();
                }
            }
            remove_null_members(member, is_built_in);
            !member.is_null()
        }),
        Value::Array(items) => items.iter_mut().for_each(|item| remove_null_members(item, is_built_in)),
        _ => {}
    }
}

impl ApplyOperation {
    /// Whether an update may have to delete a field of another manager. The values of a Secret are never deleted this
    /// way, since nothing could restore them.
    pub(super) fn may_delete_null_fields(&self) -> bool {
        !self.item.key().is("", "Secret") && self.item.json().get().contains("\":null")
    }

    /// Returns the steps to the fields of other managers that Git sets to null, unless `live` has this revision already.
    pub(super) fn find_null_fields(&self, live: &Value) -> Vec<Vec<String>> {
        if !self.may_delete_null_fields() || drift::get_applied_revision(live) == Some(self.revision) {
            return Vec::new();
        }
        let mut fields = drift::find_null_fields(&self.item.parse_object().unwrap_or_default(), live);
        fields.retain(|field| {
            let difference = &field.difference;
            let is_placeholder = ["/data", "/binaryData"].iter().any(|map| difference.is_within(map))
                || difference.path.ends_with("/caBundle");
            let is_filled = is_placeholder && !difference.manager.as_deref().is_some_and(drift::is_interactive_tool);
            // `labels: null` and `finalizers: null` are what a template renders for none of its own.
            (!difference.is_within("/metadata") || difference.is_within("/metadata/labels/*"))
                && !is_filled
                && !self.is_ignored(difference, live)
                && !manifest::is_set_by_cluster(self.item.key(), &difference.path)
        });
        fields.into_iter().map(|field| field.steps).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;

    #[test]
    fn required_keys_of_a_tls_secret_and_annotations_become_empty() {
        let mut secret = json!({
            "metadata": {"annotations": {"a": null}, "labels": {"a": null}},
            "type": "kubernetes.io/tls", "data": {"tls.crt": null, "tls.key": null, "ca.crt": null},
        });
        remove_nulls(&ObjectKey::new("", "Secret", "shop", "tls"), &mut secret);
        assert_eq!(secret["metadata"], json!({"annotations": {"a": ""}, "labels": {}}));
        assert_eq!(secret["data"], json!({"tls.crt": "", "tls.key": ""}));
    }

    fn generate_map() -> impl Strategy<Value = Value> {
        let leaf = prop_oneof![Just(Value::Null), any::<bool>().prop_map_into(), Just(json!([])), Just(json!([1]))];
        leaf.prop_recursive(4, 32, 4, |member| {
            prop::collection::btree_map("[a-c]", member, 0..4).prop_map(Value::from_iter)
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn every_null_member_is_removed_and_nothing_else(spec in generate_map()) {
            let original = json!({"spec": spec});
            let mut manifest = original.clone();
            remove_nulls(&ObjectKey::new("example.com", "Widget", "shop", "a"), &mut manifest);
            prop_assert!(!manifest.to_string().contains("null"));
            for change in muster_object::diff::find_changes(&original, &manifest) {
                prop_assert_eq!((change.before, change.after), (Some(Value::Null), None));
            }
        }
    }
}
