//! Fields that the API server restores after Git drops them, from an alias or from the stored object.

use muster_object::{ObjectKey, kinds};
use serde_json::Value;

use super::operation::ApplyOperation;
use crate::drift::{self, set_field};

/// The API server copies each of these fields of a pod spec to the other. If both are set, the first takes precedence.
const ACCOUNT_FIELDS: [&str; 2] = ["serviceAccountName", "serviceAccount"];
const IP_FAMILY_POLICY_POINTER: &str = "/spec/ipFamilyPolicy";
const CLUSTER_IP_POINTER: &str = "/spec/clusterIP";

/// Whether the kind of `key` has fields that survive being dropped.
pub(super) fn has_sticky_fields(key: &ObjectKey) -> bool {
    key.is("", "Service") || get_account_pointers(key).is_some()
}

/// Makes the ServiceAccount that `manifest` names in either spelling override the live value of the other spelling.
pub(super) fn normalize_service_account(key: &ObjectKey, manifest: &mut Value) {
    let Some(pointers) = get_account_pointers(key) else { return };
    let names = pointers.each_ref().map(|pointer| manifest.pointer(pointer).and_then(Value::as_str));
    let has_either_field = names != [None, None];
    let name = names.into_iter().flatten().find(|name| !name.is_empty()).map(Value::from);
    match name {
        Some(name) => set_field(manifest, &pointers[0], Some(name)),
        // Admission gives a Pod the account `default`, which no update may clear.
        None if has_either_field && !key.is("", "Pod") => clear_fields(manifest, &pointers),
        None => {}
    }
}

/// Whether `live` is a headless Service and `manifest` is not. An apply would succeed and leave it headless.
pub fn is_unexpectedly_headless(key: &ObjectKey, manifest: &Value, live: &Value) -> bool {
    key.is("", "Service") && is_headless(live) && !is_headless(manifest) && manifest["spec"]["type"] != "ExternalName"
}

impl ApplyOperation {
    /// Adds to `body` the explicit defaults of the fields that Git has dropped, and that `live` would otherwise keep.
    pub(super) fn reset_dropped_fields(&self, body: &mut Value, live: &Value) {
        let key = self.item.key();
        if let Some(pointers) = get_account_pointers(key)
            && pointers.iter().all(|pointer| is_unset(body, pointer))
            && pointers.iter().any(|pointer| self.is_dropped(pointer, body, live))
            && !(key.is("", "Pod") && live["spec"]["serviceAccountName"] == "default")
        {
            clear_fields(body, &pointers);
        }
        if key.is("", "Service")
            && body["spec"]["type"] != "ExternalName"
            && self.is_dropped(IP_FAMILY_POLICY_POINTER, body, live)
        {
            let default = if accepts_any_ip_family(body) { "RequireDualStack" } else { "SingleStack" };
            if live["spec"]["ipFamilyPolicy"] != default {
                set_field(body, IP_FAMILY_POLICY_POINTER, Some(default.into()));
            }
        }
    }

    /// Returns the JSON Pointer to an immutable field of the Service `live` that `manifest` omits, if a Service that is
    /// created from `manifest` would differ in it. The API server reports no error for such an update.
    pub(super) async fn find_retained_immutable_field(&self, manifest: &Value, live: &Value) -> Option<&'static str> {
        if is_unexpectedly_headless(self.item.key(), manifest, live)
            && !self.is_pointer_ignored(CLUSTER_IP_POINTER, live)
        {
            // A mutating webhook may make every such Service headless.
            let copy = self.create_dry_run_copy(manifest, live).await;
            return copy.is_none_or(|copy| !is_headless(&copy)).then_some(CLUSTER_IP_POINTER);
        }
        let pointer = "/spec/ipFamilies";
        let has_fixed_address = !is_headless(manifest) && !is_unset(manifest, CLUSTER_IP_POINTER);
        if !self.item.key().is("", "Service")
            || !self.is_dropped(pointer, manifest, live)
            || has_fixed_address
            || accepts_any_ip_family(manifest)
        {
            return None;
        }
        let copy = self.create_dry_run_copy(manifest, live).await?;
        (copy["spec"]["ipFamilies"].get(0)? != &live["spec"]["ipFamilies"][0]).then_some(pointer)
    }

    /// Whether `live` has the field at `pointer`, an earlier revision had it, and `manifest` does not.
    fn is_dropped(&self, pointer: &str, manifest: &Value, live: &Value) -> bool {
        is_unset(manifest, pointer)
            && !is_unset(live, pointer)
            && !self.is_pointer_ignored(pointer, live)
            && (drift::owns_field(live, pointer)
                || self.baseline.as_ref().is_some_and(|baseline| baseline.has_field(pointer)))
    }
}

fn get_account_pointers(key: &ObjectKey) -> Option<[String; 2]> {
    let pod_spec = if key.is("", "PodTemplate") { "/template/spec" } else { kinds::find_by_key(key)?.pod_spec? };
    Some(ACCOUNT_FIELDS.map(|name| format!("{pod_spec}/{name}")))
}

fn clear_fields(manifest: &mut Value, pointers: &[String]) {
    for pointer in pointers {
        set_field(manifest, pointer, Some("".into()));
    }
}

fn is_unset(object: &Value, pointer: &str) -> bool {
    object.pointer(pointer).is_none_or(Value::is_null)
}

fn is_headless(service: &Value) -> bool {
    service["spec"]["clusterIP"] == "None" || service["spec"]["clusterIPs"][0] == "None"
}

/// A headless Service without a selector may have IP families that the cluster lacks, and may change them.
fn accepts_any_ip_family(service: &Value) -> bool {
    is_headless(service) && service["spec"]["selector"].as_object().is_none_or(serde_json::Map::is_empty)
}
