//! What a commit declares, in terms that belong to no dialect. Data and read-only queries; `assemble` builds it.

pub(crate) mod app;
pub(crate) mod child;
pub(crate) mod child_policies;
pub mod dns;
pub(crate) mod document_index;
pub(crate) mod hooks;
mod kind_registry;
mod marker;
mod object;
pub(crate) mod owners;
mod placement;
mod policy;
mod rbac;
mod replicas;
pub mod rollout;
pub(crate) mod score;
pub(crate) mod secret_access;
pub(crate) mod sync;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use muster_object::{Digest, ObjectKey};

use crate::{
    Cluster, Fleet, HashMap,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    select::{LabelState, PolicyIndex},
};
use app::App;
pub(crate) use kind_registry::{KindDeclaration, KindRegistry, TargetType};
pub(crate) use marker::{Marker, MarkerEffect};
pub(crate) use object::Object;
pub(crate) use placement::{ClusterSelection, DirectPlacement, DirectSyntax, Exclusion, Placement};
pub(crate) use policy::{
    AffinityGroup, CountRange, DriftPolicy, Guardrail, OverridePolicy, PolicyMeta, PropagationPolicy, ReplicaBounds,
    ReplicaPreference, ReplicaStrategy, Split, SplitGroup, SpreadConstraints,
};
pub use policy::{ApplicationFailover, ClusterToleration, Purge};
pub(crate) use rbac::PolicyRule;
pub use replicas::Share;
pub(crate) use replicas::{ReplicaFields, Replicas};
use rollout::Rollout;

/// Fleet-wide settings that the repository declares.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// How long a cluster must be unreachable before it counts as unavailable. `None` means the hub's default.
    pub unavailable_delay: Option<Duration>,
    /// How long a cluster must be reachable again before it counts as available. `None` means the hub's default.
    pub available_delay: Option<Duration>,
    /// Whether a directly placed object fails instead of adopting an existing object with its key.
    pub(crate) is_adoption_disabled: bool,
    pub(crate) are_preferences_disabled: bool,
    /// The namespace that declares the settings.
    pub(crate) control_namespace: Option<String>,
    /// Whether directly placed objects must be in `control_namespace`.
    pub(crate) is_namespace_scoped: bool,
}

/// What one document lowers to.
pub(crate) struct DeclaredItem {
    pub location: SourceLocation,
    /// Has the document's own kind, which for a wrapper is not that of its template.
    pub key: ObjectKey,
    pub item: Item,
    /// For a policy or a wrapper in a source: identifies its content without any template, to compare an App's builds.
    pub rules_digest: Option<Digest>,
}

/// Everything that a dialect can lower a document to.
pub(crate) enum Item {
    Object(Arc<Object>),
    App(Arc<App>),
    Cluster(Box<Cluster>),
    Propagation(Arc<PropagationPolicy>),
    Override(Arc<OverridePolicy>),
    Preference(Arc<ReplicaPreference>),
    Split(Arc<Split>),
    Guardrail(Arc<Guardrail>),
    Drift(Arc<DriftPolicy>),
    Settings(Box<Settings>),
    Domain(Box<dns::Domain>),
    DnsRecord(Arc<dns::DnsRecord>),
    Rollout(Arc<Rollout>),
    /// A kind's description. Its content is in the file's kind declarations.
    KindDeclaration,
}

/// An object, and the Guardrails whose `paths` match its file.
pub(crate) struct GuardedObject {
    pub object: Arc<Object>,
    pub guardrails: Vec<Arc<Guardrail>>,
}

/// The clusters, objects and policies of one commit.
#[derive(Default)]
pub struct Model {
    pub(crate) fleet: Arc<Fleet>,
    pub(crate) settings: Arc<Settings>,
    /// Sorted by key, then by source location.
    pub(crate) objects: Vec<GuardedObject>,
    pub(crate) propagation_policies: PolicyIndex<PropagationPolicy>,
    pub(crate) cluster_overrides: PolicyIndex<OverridePolicy>,
    pub(crate) overrides: PolicyIndex<OverridePolicy>,
    pub(crate) splits: PolicyIndex<Split>,
    /// The Guardrails that apply by resource selector.
    pub(crate) guardrails: PolicyIndex<Guardrail>,
    /// The Guardrails that apply by file path.
    pub(crate) path_guardrails: Vec<Arc<Guardrail>>,
    /// Whether there is a Guardrail of either sort.
    pub(crate) has_guardrails: bool,
    pub(crate) rollouts: PolicyIndex<Rollout>,
    /// By App id: the Rollouts that the policies of child Apps imply.
    pub(crate) app_rollouts: BTreeMap<Arc<str>, Arc<Rollout>>,
    /// By id.
    pub(crate) deployed_apps: BTreeMap<Arc<str>, child_policies::DeployedApp>,
    pub(crate) dns: dns::DnsDeclarations,
    pub(crate) drift_policies: PolicyIndex<DriftPolicy>,
    /// By the App whose source declares it, if any, and the key of the directly placed workload that it divides. Empty
    /// if the settings disable them.
    pub(crate) preferences: HashMap<(Option<Arc<str>>, ObjectKey), Arc<ReplicaPreference>>,
    /// The directly placed Namespaces, by name. Each limits the objects in it to its own clusters.
    pub(crate) placed_namespaces: HashMap<String, Arc<Object>>,
    pub(crate) markers: Vec<&'static Marker>,
    pub(crate) problems: PendingDiagnostics,
    /// Whether some document failed to parse. If so, checks for missing references are skipped.
    pub(crate) is_partial: bool,
}

impl Model {
    /// The declared clusters.
    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.fleet
    }

    /// The fleet-wide settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The declared DNS domains and records.
    pub fn dns(&self) -> &dns::DnsDeclarations {
        &self.dns
    }

    /// Every declared Rollout, in file order.
    pub fn rollouts(&self) -> &[Arc<Rollout>] {
        self.rollouts.all()
    }

    /// The Guardrails whose selectors match `object`, without duplicates.
    pub(crate) fn find_guardrails(&self, object: &Object, labels: LabelState) -> Vec<Arc<Guardrail>> {
        let mut guardrails: Vec<Arc<Guardrail>> = Vec::new();
        for subject in object.list_guardrail_subjects() {
            let mut matches = self.guardrails.find(subject, labels);
            matches.retain(|new| !guardrails.iter().any(|known| Arc::ptr_eq(known, new)));
            guardrails.append(&mut matches);
        }
        guardrails
    }

    /// Every object with `key`.
    pub(crate) fn find_objects(&self, key: &ObjectKey) -> &[GuardedObject] {
        let tail = &self.objects[self.find_insertion_index(key)..];
        &tail[..tail.partition_point(|guarded| guarded.object.key == *key)]
    }

    /// The index of the first object with `key`, or the index at which it would be inserted.
    pub(crate) fn find_insertion_index(&self, key: &ObjectKey) -> usize {
        self.objects.partition_point(|guarded| guarded.object.key < *key)
    }

    /// The first object with `key`.
    pub(crate) fn find_object(&self, key: &ObjectKey) -> Option<&GuardedObject> {
        self.objects.get(self.find_insertion_index(key)).filter(|guarded| guarded.object.key == *key)
    }
}
