//! The field manager, label and annotations that muster reads and writes on live objects.

use jiff::Timestamp;
use muster_object::{BundleItem, Digest, SyncOptions, diff, pod::iter_items};
use serde_json::Value;

/// The field manager of every apply.
pub const FIELD_MANAGER: &str = "muster";
/// The label on every managed object. Its value is the agent's namespace, which distinguishes agents in one cluster.
pub const AGENT_LABEL: &str = "muster.dev/agent";
/// The annotation with the applied [`Revision`].
pub const REVISION_ANNOTATION: &str = "muster.dev/revision";
/// The annotation with which a user pauses a live object until a timestamp.
pub const PAUSE_UNTIL_ANNOTATION: &str = "muster.dev/pause-until";

/// Returns the label selector for the objects that the agent `agent_id` manages.
pub fn build_label_selector(agent_id: &str) -> String {
    format!("{AGENT_LABEL}={agent_id}")
}

/// A hash of what is sent to the API server, so that a change of policy alone causes no write.
pub type Revision = u64;

/// Returns the revision of `item`, whose parsed sync options are `options`.
pub fn compute_revision(item: &BundleItem, options: &SyncOptions) -> Revision {
    let Digest(hash) = Digest::hash_parts([item.json().get().as_bytes(), &[options.create_only.into()]]);
    u64::from_be_bytes(*hash.first_chunk().expect("a digest has 32 bytes"))
}

/// Whether `live` has KubeFed's label that forbids any federation tool to update, adopt or delete it.
pub fn has_managed_false_label(live: &Value) -> bool {
    live["metadata"]["labels"]["kubefed.io/managed"] == "false"
}

/// The status and error message for an object with the label `kubefed.io/managed: "false"`.
pub const MANAGED_FALSE_MESSAGE: &str =
    "ManagedLabelFalse: the object has the label kubefed.io/managed=false, so it is not modified";

/// Returns the JSON Pointers to the agent label and the revision annotation.
pub fn build_pointers() -> [String; 2] {
    [
        diff::join_pointer("/metadata/labels", AGENT_LABEL),
        diff::join_pointer("/metadata/annotations", REVISION_ANNOTATION),
    ]
}

/// Returns the value of the pause annotation. An invalid timestamp pauses indefinitely, since a pause was intended.
pub fn get_paused_until(live: &Value) -> Option<Timestamp> {
    Some(live["metadata"]["annotations"][PAUSE_UNTIL_ANNOTATION].as_str()?.trim().parse().unwrap_or(Timestamp::MAX))
}

/// If `live` has a `deletionTimestamp`, returns a message with that time and its finalizers.
pub fn describe_pending_deletion(live: &Value) -> Option<String> {
    let since = live["metadata"]["deletionTimestamp"].as_str()?;
    let finalizers: Vec<_> = iter_items(&live["metadata"]["finalizers"]).filter_map(Value::as_str).collect();
    Some(match finalizers.is_empty() {
        true => format!("being deleted since {since}"),
        false => format!("being deleted since {since}; waiting for finalizer {}", finalizers.join(", ")),
    })
}
