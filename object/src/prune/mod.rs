//! The rules for which removals are held for approval. The agent and `muster diff` both call [`evaluate_prunes`].

mod batch;
mod path_values;
mod properties;
#[cfg(test)]
mod tests;

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

pub use crate::removal_rules::{AppState, RemovalAction, RemovalActions, RemovalRules};
use crate::{ObjectKey, kinds, sync_options::PrunePolicy};
use batch::Batch;
pub use path_values::PathValues;
pub use properties::{PruneProperties, ServingRole, find_data_hold, is_held_by_finalizer};

/// An object that is no longer in a cluster's bundle.
#[derive(Clone, Copy, Debug)]
pub struct PruneCandidate<'a> {
    pub key: &'a ObjectKey,
    /// As last published while the object was in the bundle.
    pub prune: PrunePolicy,
    pub properties: &'a PruneProperties,
    pub prune_cause: PruneCause,
    pub trigger: PruneTrigger,
    /// It is in the namespace scope of an App that failed to build.
    pub may_have_moved: bool,
}

/// The event that removed an object from a bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneTrigger {
    Commit,
    /// A failover, failback, drain or burst.
    Rescheduling,
    /// The end of a gradual migration. It was counted with the commit that started the migration, which set this hold.
    EarlierCommit(Option<HoldReason>),
}

/// One object that stays in the cluster, or that the same change adds to it.
#[derive(Clone, Copy, Debug)]
pub struct RetainedObject<'a> {
    pub key: &'a ObjectKey,
    pub properties: &'a PruneProperties,
    pub is_added: bool,
}

/// The inputs that apply to a whole batch of removals.
pub struct PruneContext<'a> {
    /// The same change modifies the cluster's labels or taints, or one of its [`PathValues`].
    pub is_relabelled: bool,
    /// The objects were applied for another hub, or under another cluster name.
    pub is_other_hub: bool,
    /// Namespaces whose removal an earlier batch holds.
    pub held_namespaces: HashSet<&'a str>,
    pub get_app_state: &'a dyn Fn(&str) -> AppState,
}

/// The namespaces of one cluster in which Apps that failed to build may have objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NamespaceScope {
    pub everywhere: bool,
    pub namespaces: BTreeSet<String>,
}

impl NamespaceScope {
    /// Whether `key` is in this scope.
    pub fn covers(&self, key: &ObjectKey) -> bool {
        self.everywhere || self.namespaces.contains(key.namespace())
    }

    /// Extends this scope by `other`.
    pub fn merge(&mut self, other: &Self) {
        self.everywhere |= other.everywhere;
        self.namespaces.extend(other.namespaces.iter().cloned());
    }
}

/// Where Git places an object that is no longer in a cluster's bundle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum PruneCause {
    #[default]
    LeftGit,
    OtherClusters,
    /// Other clusters run it, and this cluster is a failover or overflow target for it.
    InReserve,
    /// Git places it on this cluster, and the scheduler has moved it elsewhere.
    Evacuated,
    PlacedNowhere,
}

/// What to do with an object that is no longer in the bundle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PruneAction {
    Delete,
    /// Leave it in place and stop managing it.
    Orphan,
    Hold(HoldReason),
}

/// Why a removal is held for approval. The message follows the object's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, schemars::JsonSchema, thiserror::Error)]
#[serde(rename_all = "camelCase")]
pub enum HoldReason {
    #[error("deleting it would lose data")]
    Protected,
    #[error("it is marked as protected from deletion")]
    Marked,
    #[error("too many of the cluster's objects are removed at once")]
    Mass,
    #[error("it is still in Git, but placed nowhere")]
    PlacedNowhere,
    #[error("the cluster's labels or taints changed in the same commit, or a value in an App's path did")]
    Relabelled,
    #[error("it may have moved into an App that did not build")]
    Unbuilt,
    #[error("it has a finalizer, so deleting it may lose data")]
    Finalizer,
    #[error("it has volume claim templates, so deleting it may lose data")]
    ClaimTemplates,
    #[error("it is a LoadBalancer Service with no successor, so its address would be lost")]
    LoadBalancer,
    #[error("too many of its App's objects are removed at once")]
    MassInApp,
    #[error("its App builds to nothing")]
    EmptyApp,
    #[error("the removal of its Namespace is held")]
    InHeldNamespace,
    #[error("it was applied for another hub, or under another cluster name")]
    OtherHub,
    #[error("its App does not prune, or is suspended")]
    PruningDisabled,
    #[error("the agent is newer than this program, and reported an unknown reason")]
    #[serde(other)]
    Unknown,
}

/// Returns one action for each of `removals`, which leave one cluster together. `remaining` is the rest of its bundle.
pub fn evaluate_prunes<'a>(
    removals: &[PruneCandidate<'a>],
    remaining: impl Iterator<Item = RetainedObject<'a>>,
    context: &PruneContext,
) -> Vec<PruneAction> {
    let batch = Batch::new(removals, remaining, context);
    let mut held_namespaces = context.held_namespaces.clone();
    for removal in removals.iter().filter(|removal| removal.key.is("", "Namespace")) {
        if batch.get_action(removal, context) != RemovalAction::Orphan
            && find_hold(removal, &batch, context, false).is_some()
        {
            held_namespaces.insert(removal.key.name());
        }
    }
    let get_action = |removal: &PruneCandidate| {
        evaluate_candidate(removal, &batch, context, held_namespaces.contains(removal.key.namespace()))
    };
    removals.iter().map(get_action).collect()
}

fn evaluate_candidate(
    removal: &PruneCandidate,
    batch: &Batch,
    context: &PruneContext,
    is_in_held_namespace: bool,
) -> PruneAction {
    if batch.get_action(removal, context) == RemovalAction::Orphan {
        return PruneAction::Orphan;
    }
    // Checked last, so that this reason implies that no other rule holds the removal.
    let unbuilt = (removal.may_have_moved && !batch.is_routine(removal)).then_some(HoldReason::Unbuilt);
    find_hold(removal, batch, context, is_in_held_namespace).or(unbuilt).map_or(PruneAction::Delete, PruneAction::Hold)
}

fn find_hold(
    removal: &PruneCandidate,
    batch: &Batch,
    context: &PruneContext,
    is_in_held_namespace: bool,
) -> Option<HoldReason> {
    let relabelled = context.is_relabelled.then_some(HoldReason::Relabelled);
    match removal.trigger {
        _ if context.is_other_hub => Some(HoldReason::OtherHub),
        _ if removal.prune == PrunePolicy::Allow => None,
        _ if removal.prune == PrunePolicy::Hold => Some(HoldReason::Marked),
        _ if kinds::find_by_key(removal.key).is_some_and(|kind| kind.protected) => Some(HoldReason::Protected),
        _ if removal.properties.data_hold.is_some() => removal.properties.data_hold,
        _ if removal.prune_cause == PruneCause::PlacedNowhere => Some(HoldReason::PlacedNowhere),
        _ if batch.get_action(removal, context) == RemovalAction::Hold => Some(HoldReason::PruningDisabled),
        _ if batch.is_superseded(removal) => None,
        PruneTrigger::Rescheduling => relabelled,
        _ if is_in_held_namespace => Some(HoldReason::InHeldNamespace),
        PruneTrigger::EarlierCommit(hold) => hold.or(relabelled),
        PruneTrigger::Commit if batch.is_unreplaced_load_balancer(removal) => Some(HoldReason::LoadBalancer),
        PruneTrigger::Commit => relabelled.or_else(|| batch.find_mass_hold(removal, context)),
    }
}

/// For a ConfigMap or Secret with a generated name (`settings-7b2f9c8d4h`), returns the key without the hash suffix.
pub fn strip_generated_suffix(key: &ObjectKey) -> Option<&str> {
    let (prefix, hash) = key.as_str().rsplit_once('-')?;
    // Kustomize writes ten hex digits, with the five that could spell words swapped for other letters.
    let is_kustomize_hash = hash.len() == 10 && hash.bytes().all(|byte| b"2456789bcdfghkmt".contains(&byte));
    let is_hex_hash = hash.len() >= 8 && hash.bytes().all(|byte| byte.is_ascii_hexdigit());
    ((key.is("", "ConfigMap") || key.is("", "Secret")) && (is_kustomize_hash || is_hex_hash)).then_some(prefix)
}
