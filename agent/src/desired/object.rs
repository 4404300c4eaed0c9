//! One object of the bundle.

use std::sync::Arc;

use jiff::Timestamp;
use muster_object::{BundleItem, ObjectKey, SyncOptions, kinds};
use muster_protocol::agent::report::StatusReason;
use serde_json::Value;

use crate::{
    cache::get_autoscaler_target,
    drift::{self, redactor::Redactor},
    markers::{self, Revision},
    watchers::WatchTarget,
};

/// A bundle item, with the values that the controller derives from its manifest.
pub struct DesiredObject {
    /// As the bundle has it, with any placeholders. See [`Self::manifest_item`].
    pub item: Arc<BundleItem>,
    pub filled: Option<Box<FilledManifest>>,
    /// Present if the object's App has generated values, or values from Secrets.
    pub redactor: Option<Redactor>,
    pub sync_options: Arc<SyncOptions>,
    pub revision: Revision,
    pub watch_target: Arc<WatchTarget>,
    /// The replica count in the manifest.
    pub replicas: Option<u64>,
    /// For a HorizontalPodAutoscaler, the workload that it scales.
    pub scale_target: Option<ObjectKey>,
    /// The object is a Job with `ttlSecondsAfterFinished`.
    pub has_ttl: bool,
    pub rejection: Option<Box<Rejection>>,
}

/// A manifest in which the placeholders are replaced by the cluster's generated values and those of its Secrets.
pub struct FilledManifest {
    pub item: Arc<BundleItem>,
    /// That of the generated certificate that is due first.
    pub certificate_expiry: Option<CertificateExpiry>,
}

/// The end of a generated certificate's life.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct CertificateExpiry {
    /// From this time on, the objects that have it are degraded.
    pub due_at: Timestamp,
    pub expires_at: Timestamp,
    /// The name of the value.
    pub name: String,
}

/// Why the agent cannot manage an object, whatever the state of the cluster.
pub struct Rejection {
    pub reason: StatusReason,
    pub message: String,
}

impl DesiredObject {
    /// `manifest` is the parsed object of `item`.
    pub fn new(
        item: Arc<BundleItem>,
        manifest: &Value,
        sync_options: Arc<SyncOptions>,
        watch_target: Arc<WatchTarget>,
    ) -> Self {
        let key = item.key();
        let is_autoscaler = key.is("autoscaling", "HorizontalPodAutoscaler");
        Self {
            revision: markers::compute_revision(&item, &sync_options),
            replicas: manifest.pointer(get_replicas_pointer(key, &sync_options)).and_then(Value::as_u64),
            scale_target: if is_autoscaler { get_autoscaler_target(manifest) } else { None },
            has_ttl: key.is("batch", "Job") && manifest["spec"]["ttlSecondsAfterFinished"].is_number(),
            rejection: None,
            filled: None,
            redactor: None,
            item,
            sync_options,
            watch_target,
        }
    }

    /// Sets the manifest with the generated values, which the revision then covers, and the redactor of those values.
    pub fn with_values(self, filled: Option<FilledManifest>, redactor: Option<Redactor>) -> Self {
        let revision =
            filled.as_ref().map_or(self.revision, |filled| markers::compute_revision(&filled.item, &self.sync_options));
        Self { revision, filled: filled.map(Box::new), redactor, ..self }
    }

    /// The item to apply, which has the generated values once they are resolved.
    pub fn manifest_item(&self) -> &Arc<BundleItem> {
        self.filled.as_ref().map_or(&self.item, |filled| &filled.item)
    }

    /// Whether the manifest needs values that are not resolved. It must not be sent to the API server.
    pub fn has_placeholders(&self) -> bool {
        self.sync_options.has_placeholders() && self.filled.is_none()
    }

    /// Returns the expiry of the first generated certificate in the manifest to be due.
    pub fn get_certificate_expiry(&self) -> Option<&CertificateExpiry> {
        self.filled.as_ref()?.certificate_expiry.as_ref()
    }

    /// The object's group, kind, namespace and name.
    pub fn key(&self) -> &ObjectKey {
        self.item.key()
    }

    /// The JSON Pointer to the object's replica count.
    pub fn replicas_pointer(&self) -> &str {
        get_replicas_pointer(self.key(), &self.sync_options)
    }

    /// Whether a `ResourceType` declares a replica count for the object's kind.
    pub fn has_custom_replicas(&self) -> bool {
        self.sync_options.custom.as_ref().is_some_and(|custom| custom.replicas.is_some())
    }

    /// Whether both manifests are equal apart from their replica counts, or an autoscaler's bounds.
    pub fn is_equal_except_replicas(&self, other: &Self) -> bool {
        self.strip_replica_counts() == other.strip_replica_counts()
    }

    /// Whether a baseline and a health that were computed under the options of `other` are valid under these.
    pub fn has_same_drift_options(&self, other: &Self) -> bool {
        self.sync_options.drift.ignore == other.sync_options.drift.ignore
            && self.sync_options.ignore_rules == other.sync_options.ignore_rules
            && self.sync_options.health_expressions == other.sync_options.health_expressions
            && self.sync_options.retain_replicas == other.sync_options.retain_replicas
            && self.sync_options.custom == other.sync_options.custom
    }

    /// Returns the JSON Pointers to the object's replica count, or to an autoscaler's bounds.
    pub fn list_replica_pointers(&self) -> Vec<&str> {
        match self.scale_target {
            Some(_) => vec!["/spec/minReplicas", "/spec/maxReplicas"],
            None => vec![self.replicas_pointer()],
        }
    }

    fn strip_replica_counts(&self) -> Option<Value> {
        let mut manifest = self.manifest_item().parse_object().ok()?;
        for pointer in self.list_replica_pointers() {
            drift::set_field(&mut manifest, pointer, None);
        }
        Some(manifest)
    }
}

fn get_replicas_pointer<'a>(key: &ObjectKey, options: &'a SyncOptions) -> &'a str {
    let custom_pointer = options.custom.as_ref().and_then(|custom| custom.replicas.as_deref());
    custom_pointer.or_else(|| kinds::find_by_key(key)?.replicas).unwrap_or("/spec/replicas")
}
