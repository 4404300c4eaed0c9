//! What the hub sends an agent besides its bundle. Directives are always the full state, never a delta.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use muster_object::{
    Digest, ObjectKey,
    prune::{AppState, NamespaceScope, PruneCause},
    sync_options::is_default,
};
use serde::{Deserialize, Serialize};

use super::dependencies::AppGraph;

/// The hub's instructions to one agent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentDirectives {
    /// The maximum interval between reports.
    pub heartbeat_ms: u64,
    /// Ids of [`crate::agent::report::Hold`]s; each stays listed until a report no longer has it.
    #[serde(rename = "approved")]
    pub approved_holds: BTreeSet<String>,
    pub pauses: Vec<Pause>,
    /// Each stays listed until a report names its id as a completed revert.
    pub reverts: Vec<Revert>,
    /// Acknowledged like `reverts`. A separate list, so that an agent that cannot limit a revert to fields ignores them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub field_reverts: Vec<FieldRevert>,
    /// Acknowledged like `reverts`, once the new values are saved.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regenerations: Vec<Regeneration>,
    /// Objects whose own `status` is to be reported.
    #[serde(rename = "statusOf")]
    pub status_keys: BTreeSet<ObjectKey>,
    /// Services and Ingresses whose load balancers are to be reported.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    #[serde(rename = "servingOf")]
    pub load_balancer_keys: BTreeSet<ObjectKey>,
}

/// Suspends applies, repairs and pruning for a cluster or one object.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Pause {
    /// `None` pauses the whole cluster.
    pub object: Option<ObjectKey>,
    /// The agent ends the pause at this time, even if the hub is unreachable.
    #[schemars(with = "Option<String>")]
    pub until: Option<Timestamp>,
    pub by: String,
    pub reason: Option<String>,
    /// Distinguishes it from an earlier pause that is otherwise equal.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(with = "Option<String>")]
    pub since: Option<Timestamp>,
}

impl Pause {
    /// Returns the id with which [`crate::agent::report::Report::pauses`] acknowledges it.
    pub fn get_id(&self) -> String {
        let [since, until] = [self.since, self.until].map(|time| time.map(|time| time.to_string()).unwrap_or_default());
        Digest::hash_parts([self.object.as_ref().map_or("", ObjectKey::as_str), &since, &until]).to_short_hex()
    }

    /// Whether `until` has passed.
    pub fn is_expired(&self) -> bool {
        self.until.is_some_and(|until| until <= Timestamp::now())
    }
}

/// Reverts exactly these fields to Git once, regardless of the drift policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldRevert {
    pub id: String,
    /// For each object, the [ids](crate::agent::report::FieldDrift::get_id) of the fields.
    pub fields: BTreeMap<ObjectKey, BTreeSet<String>>,
}

/// Reverts an object to Git once, including added fields, regardless of the drift policy.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revert {
    pub id: String,
    /// `None` means every drifted object.
    pub object: Option<ObjectKey>,
}

/// Replaces generated values of an App once.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Regeneration {
    pub id: String,
    pub app: String,
    /// The names of the values. Empty for all.
    pub values: BTreeSet<String>,
}

impl Regeneration {
    /// Whether it replaces the value `name`.
    pub fn covers(&self, name: &str) -> bool {
        self.values.is_empty() || self.values.contains(name)
    }
}

/// The directives and pruning inputs that accompany every update, under its signature.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Attachments {
    #[serde(rename = "orders")]
    pub directives: AgentDirectives,
    /// An opaque version. A fetch that sends it returns early when the directives or the removal state change.
    #[serde(rename = "ordersVersion")]
    pub directives_version: Digest,
    /// [`ObjectKey::digest`]s of objects that are in Git but placed on no cluster. With `elsewhere`, covers at least
    /// what this update removes. They are digests because a member must not learn what other clusters run.
    pub unplaced: BTreeSet<Digest>,
    /// Digests of objects that only other clusters run, if their prune policy depends on that.
    pub elsewhere: BTreeSet<Digest>,
    /// Digests of objects that this cluster runs only during a failover.
    pub reserve: BTreeSet<Digest>,
    /// Digests of objects that Git places on this cluster and that the scheduler has moved elsewhere.
    #[serde(skip_serializing_if = "is_default")]
    pub evacuated: BTreeSet<Digest>,
    /// [`hash_name`]s of unplaced objects that may be removed ones under another namespace.
    #[serde(skip_serializing_if = "is_default")]
    pub unplaced_names: BTreeSet<Digest>,
    /// Digests of all objects in this bundle that Git places only elsewhere: the scheduler has moved them here, or a
    /// gradual migration has not removed them yet.
    #[serde(skip_serializing_if = "is_default")]
    pub unplanned: BTreeSet<Digest>,
    /// Digests of the names of declared Apps. Covers at least the Apps of `unplanned` and of what this update removes.
    #[serde(skip_serializing_if = "is_default")]
    pub declared_apps: BTreeSet<Digest>,
    /// The subset of `declared_apps` that builds to nothing for this cluster.
    #[serde(skip_serializing_if = "is_default")]
    pub empty_apps: BTreeSet<Digest>,
    /// Identifies the hub across key rotations and restores. Release 0.1.0 does not send it.
    #[serde(skip_serializing_if = "is_default")]
    pub hub_id: Option<Digest>,
    /// The namespaces in which this bundle may lack objects only because an App failed to build.
    #[serde(skip_serializing_if = "is_default")]
    pub unbuilt: NamespaceScope,
    /// The cluster's values that Apps have in paths. A change to one holds the removals of the same update.
    #[serde(skip_serializing_if = "is_default")]
    pub path_values: muster_object::prune::PathValues,
    /// The order of the cluster's Apps.
    #[serde(skip_serializing_if = "is_default")]
    pub dependencies: AppGraph,
}

impl Attachments {
    /// Returns why the object `removed` is no longer in the bundle.
    pub fn get_prune_cause(&self, removed: &ObjectKey) -> PruneCause {
        let digest = removed.digest();
        if self.unplaced.contains(&digest) {
            PruneCause::PlacedNowhere
        } else if self.evacuated.contains(&digest) {
            PruneCause::Evacuated
        } else if self.reserve.contains(&digest) {
            PruneCause::InReserve
        } else if self.elsewhere.contains(&digest) {
            PruneCause::OtherClusters
        } else if !self.unplaced_names.is_empty() && self.unplaced_names.contains(&hash_name(removed)) {
            PruneCause::PlacedNowhere
        } else {
            PruneCause::LeftGit
        }
    }

    /// Whether `key` is in the bundle although Git places it only on other clusters.
    pub fn is_unplanned(&self, key: &ObjectKey) -> bool {
        !self.unplanned.is_empty() && self.unplanned.contains(&key.digest())
    }

    /// Returns the state of the App named `app` for this cluster.
    pub fn get_app_state(&self, app: &str) -> AppState {
        let digest = Digest::hash_bytes(app);
        if self.empty_apps.contains(&digest) {
            AppState::Empty
        } else if self.declared_apps.contains(&digest) {
            AppState::Declared
        } else {
            AppState::Undeclared
        }
    }

    /// Compares the fields that affect removals even when the bundle's objects do not change.
    pub fn has_same_removal_state(&self, other: &Self) -> bool {
        self.hub_id == other.hub_id
            && self.path_values == other.path_values
            && self.unplanned == other.unplanned
            && self.unbuilt == other.unbuilt
            && self.dependencies == other.dependencies
    }
}

/// The digest of the group, kind and name of `key`, without its namespace.
pub fn hash_name(key: &ObjectKey) -> Digest {
    Digest::hash_parts([key.group(), key.kind(), key.name()])
}
