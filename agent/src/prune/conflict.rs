//! A renamed Service or Ingress cannot be created while the old one has its port, address or host.

use std::sync::Arc;

use muster_object::{BundleItem, ObjectKey};
use serde_json::Value;

use crate::{
    apply::manifest,
    drift::{expand_pattern, set_field},
    kubernetes::{ApiClient, ApiError, Resource},
};

const PORT_POINTERS: &[&str] = &["/spec/ports/*/nodePort", "/spec/healthCheckNodePort"];
const ADDRESS_POINTERS: &[&str] = &["/spec/clusterIP", "/spec/clusterIPs/*"];

/// An object of the bundle that was rejected because another object has its port, address or host.
pub struct SuccessorConflict(Arc<BundleItem>);

/// Whether an object of this kind can conflict with its successor.
pub fn can_conflict(key: &ObjectKey) -> bool {
    key.is("", "Service") || key.is("networking.k8s.io", "Ingress")
}

impl SuccessorConflict {
    /// Returns a conflict if `old` may be the cause of `error`, with which the apply of `new` failed.
    pub fn from_error(old: &ObjectKey, new: &Arc<BundleItem>, error: &ApiError) -> Option<Self> {
        let may_be_cause = match old.kind() {
            "Service" => error.is_already_allocated(),
            _ => reports_duplicate(old, &error.message),
        };
        (may_be_cause && new.key().is(old.group(), old.kind())).then(|| Self(new.clone()))
    }

    /// The key of the rejected object.
    pub fn key(&self) -> &ObjectKey {
        self.0.key()
    }

    /// Whether the live object `old` is the only obstacle to creating the rejected one.
    pub async fn is_caused_by(&self, old: &Value, api: &ApiClient) -> Result<bool, ApiError> {
        // An Ingress conflict exists only if the error message named `old`.
        if !self.key().is("", "Service") {
            return Ok(true);
        }
        let mut new = manifest::parse_manifest(&self.0)?;
        let is_shared = |patterns: &&[&str]| {
            iter_requested_values(&new, patterns)
                .any(|requested| iter_requested_values(old, patterns).any(|used| requested == used))
        };
        if ![PORT_POINTERS, ADDRESS_POINTERS].iter().any(is_shared) {
            return Ok(false);
        }
        // The API server allocates before it validates, so the conflict may hide another error.
        for pattern in PORT_POINTERS.iter().chain(&["/spec/clusterIP", "/spec/clusterIPs", "/metadata/resourceVersion"])
        {
            for pointer in expand_pattern(&new, pattern) {
                set_field(&mut new, &pointer, None);
            }
        }
        let services = Resource::namespaced("v1", "services").get_collection(self.key().namespace());
        match api.validate_create(&services, &new).await {
            Ok(()) => Ok(true),
            Err(error) => {
                Err(ApiError { message: format!("its successor {} is invalid: {error}", self.key()), ..error })
            }
        }
    }
}

fn iter_requested_values<'a>(service: &'a Value, patterns: &'a [&str]) -> impl Iterator<Item = &'a Value> {
    let pointers = patterns.iter().flat_map(|pattern| expand_pattern(service, pattern));
    let values = pointers.filter_map(|pointer| service.pointer(&pointer));
    values.filter(|value| !manifest::is_blank(value) && **value != "None")
}

/// Whether `message` reports a duplicate of `old`. It must have `namespace/name`, since an Ingress often shares its
/// name with a host or a Service.
fn reports_duplicate(old: &ObjectKey, message: &str) -> bool {
    let name = format!("{}/{}", old.namespace(), old.name());
    let mut tokens = message.split(|character: char| !character.is_alphanumeric() && !"/-.".contains(character));
    ["already", "duplicate", "conflict"].iter().any(|keyword| message.to_lowercase().contains(keyword))
        && tokens.any(|token| token.trim_end_matches('.') == name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_error_that_names_the_old_ingress_as_a_duplicate_is_a_conflict() {
        let is_duplicate = |message| reports_duplicate(&ObjectKey::new("", "Ingress", "shop", "web"), message);
        assert!(is_duplicate(r#"host "a.example" and path "/" is already defined in ingress shop/web"#));
        assert!(!is_duplicate(r#"host "web" and path "/" is already defined in ingress shop/web-2"#));
        assert!(!is_duplicate("service shop/web has no such port"));
    }
}
