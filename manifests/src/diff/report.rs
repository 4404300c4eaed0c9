//! What a change does to the whole fleet. Clusters on which it has the same effect are grouped.

use std::collections::{BTreeSet, HashMap};
use std::hash::Hash;
use std::sync::Arc;

use muster_object::diff::{self, Change};
use muster_object::{ObjectKey, redact};
use serde::Serialize;
use serde_json::json;

use super::generated::{VariantComparer, list_replaced_values, parse_comparable_options};
use super::immutable::{ImmutableChange, ImmutableChecker};
use super::resources::{ResourcePair, get_key, get_variants};
use super::{
    AppChange, Comparison, Deletion, EncryptionChange, HookRun, PodEffect, ReplacedValue, RolloutPreview, apps, hooks,
    prune, stages,
};
use crate::{ClusterId, Plan, Share, Variant};

/// The differences between two plans. Its serialized form is the output of `muster diff -o json`.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct DiffReport<'a> {
    /// The commit of the old plan.
    pub base: String,
    /// The number of clusters in the new plan.
    pub fleet_size: usize,
    /// The number of clusters whose bundle changes.
    pub clusters_affected: usize,
    /// Clusters that only the new plan declares.
    pub clusters_added: Vec<&'a str>,
    /// Clusters that only the old plan declares. Nothing is deleted from them.
    pub clusters_removed: Vec<&'a str>,
    /// Clusters whose labels, taints or location change.
    pub clusters_relabelled: Vec<&'a str>,
    /// Other clusters in which a value changes that an App has in a path or a name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub clusters_with_new_paths: Vec<&'a str>,
    /// Apps whose source, dependencies or objects change.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub apps: Vec<AppChange>,
    /// Objects that leave a bundle: deleted ones first, then held ones, then orphaned ones.
    pub deletions: Vec<ObjectEffect<'a, Deletion>>,
    /// Those of `changes` that cannot be made in place.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub immutable: Vec<ObjectEffect<'a, ImmutableChange>>,
    /// The hooks that run, by App and in their order.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hooks: Vec<ObjectEffect<'a, HookRun>>,
    /// Changes of replica counts.
    pub moves: Vec<ObjectEffect<'a, ReplicaMove>>,
    /// Changes of content.
    pub changes: Vec<ObjectEffect<'a, FieldChanges>>,
    /// Objects that enter a bundle.
    pub additions: Vec<ObjectEffect<'a, Addition>>,
    /// Changes that a policy's suspension delays.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub suspended: Vec<ObjectEffect<'a, Suspension>>,
    /// The Rollouts that stage any of the changes.
    pub rollouts: Vec<RolloutPreview<'a>>,
}

/// One change to one object, and the clusters on which it occurs.
#[derive(Serialize)]
pub struct ObjectEffect<'a, T> {
    /// The object.
    #[serde(flatten, serialize_with = "serialize_key")]
    pub key: &'a ObjectKey,
    /// Cluster names, in fleet order.
    pub clusters: Vec<&'a str>,
    /// What changes.
    #[serde(flatten)]
    pub change: T,
}

fn serialize_key<S: serde::Serializer>(key: &&ObjectKey, serializer: S) -> Result<S::Ok, S::Error> {
    json!({"group": key.group(), "kind": key.kind(), "namespace": key.namespace(), "name": key.name()})
        .serialize(serializer)
}

/// A change of a workload's replica share.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct ReplicaMove {
    /// `None` if the cluster did not have the object.
    pub from: Option<Share>,
    /// `None` if the cluster no longer has the object.
    pub to: Option<Share>,
}

/// The changed fields of an object.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct FieldChanges {
    /// Secret values are redacted. The paths of sync options start with `handling`.
    pub fields: Arc<[Change]>,
    /// A summary of the ciphertext among `fields`, for a Secret that SOPS encrypted again.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub encryption: Option<Arc<EncryptionChange>>,
    /// The generated values that each cluster replaces.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced_values: Vec<ReplacedValue>,
    /// What a change of the object's pod template does, if it has one.
    #[serde(skip)]
    pub pod_effect: PodEffect,
}

/// An object that is new to a cluster.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Addition {
    /// `None` for an object without replicas.
    pub share: Option<Share>,
}

/// A change that is published, but not applied until the policy's suspension ends.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Suspension {
    /// It has no end: the object is skipped, or is created and never updated.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_permanent: bool,
}

/// A cluster of the new fleet.
pub(super) struct ComparedCluster<'a> {
    pub name: &'a str,
    pub id: ClusterId,
    pub old_id: Option<ClusterId>,
    pub is_relabelled: bool,
}

/// The old and new variant of an object on one cluster, where they differ.
struct VariantChange<'a> {
    cluster: &'a str,
    cluster_id: ClusterId,
    old: Option<&'a Variant>,
    new: Option<&'a Variant>,
    /// The agent keeps the live replica count, whatever Git declares.
    retains_replicas: bool,
    suspension: Option<Suspension>,
}

impl<'a> DiffReport<'a> {
    /// Compares `old`, the plan of the commit `base`, with `new`.
    pub fn new(base: String, old: &'a Plan, new: &'a Plan) -> Self {
        let comparison = Comparison::new(old, new);
        let compare_cluster = |id| {
            let cluster = new.fleet().cluster(id);
            let old_id = comparison.get_old_id(id);
            let is_relabelled = old_id.is_some_and(|id| cluster.is_relabelled_since(old.fleet().cluster(id)));
            ComparedCluster { name: &cluster.name, id, old_id, is_relabelled }
        };
        let clusters: Vec<_> = new.fleet().ids().map(compare_cluster).collect();
        let has_other_profile = |cluster: &ComparedCluster| {
            cluster.old_id.is_some_and(|id| new.fleet().cluster(cluster.id).has_other_profile(old.fleet().cluster(id)))
        };
        let list_names = |predicate: &dyn Fn(&&ComparedCluster) -> bool| {
            clusters.iter().filter(predicate).map(|cluster| cluster.name).collect()
        };
        let old_names = old.fleet().clusters().iter().map(|cluster| cluster.name.as_str());
        let changed_resources: Vec<_> = comparison.list_changed_resources().collect();
        let mut report = Self {
            base,
            fleet_size: clusters.len(),
            clusters_added: list_names(&|cluster| cluster.old_id.is_none()),
            clusters_relabelled: list_names(&|cluster| cluster.is_relabelled && has_other_profile(cluster)),
            clusters_with_new_paths: list_names(&|cluster| cluster.is_relabelled && !has_other_profile(cluster)),
            clusters_removed: old_names.filter(|name| new.fleet().id(name).is_none()).collect(),
            deletions: prune::predict_deletions(&comparison, &changed_resources, &clusters),
            rollouts: stages::preview_rollouts(&comparison),
            ..Self::default()
        };
        let mut affected_clusters: BTreeSet<_> =
            report.deletions.iter().flat_map(|effect| effect.clusters.iter().copied()).collect();
        let mut immutable_checker = ImmutableChecker::new(new);
        for pair @ (old_resource, new_resource) in changed_resources {
            if old_resource.into_iter().chain(new_resource).any(|resource| !resource.is_implied()) {
                let changes = list_variant_changes(pair, &clusters, new);
                affected_clusters.extend(changes.iter().map(|change| change.cluster));
                report.add_effects(pair, &changes);
                let immutable = changes.iter().filter_map(|change| {
                    Some((change.cluster, immutable_checker.find_change(change.cluster_id, change.old?, change.new?)?))
                });
                report.immutable.extend(group_by_effect(get_key(pair), immutable));
            }
        }
        report.clusters_affected = affected_clusters.len();
        report.hooks = hooks::predict_hook_runs(&comparison, &clusters, &report.deletions);
        report.apps = apps::list_app_changes(&report, old, new);
        report
    }

    /// Whether no bundle, no dependency and no cluster declaration changes.
    pub fn is_empty(&self) -> bool {
        self.clusters_affected == 0
            && self.apps.iter().all(|app| app.dependencies.is_none())
            && self.clusters_added.is_empty()
            && self.clusters_removed.is_empty()
            && self.clusters_relabelled.is_empty()
            && self.clusters_with_new_paths.is_empty()
    }

    /// Adds every effect on the object of `pair` except deletions.
    fn add_effects(&mut self, pair @ (old_resource, new_resource): ResourcePair<'a>, changes: &[VariantChange<'a>]) {
        let key = get_key(pair);
        let get_share = |variant: Option<&Variant>| variant.and_then(|variant| variant.share);
        if old_resource.zip(new_resource).is_some_and(|(old, new)| !old.is_unplaced() && !new.is_unplaced()) {
            let moves = changes
                .iter()
                .filter(|change| !change.retains_replicas)
                .map(|change| (change.cluster, ReplicaMove { from: get_share(change.old), to: get_share(change.new) }));
            self.moves.extend(group_by_effect(key, moves.filter(|(_, shares)| shares.from != shares.to)));
        }

        let added = changes.iter().filter(|change| change.old.is_none());
        let added = added.map(|change| (change.cluster, Addition { share: get_share(change.new) }));
        self.additions.extend(group_by_effect(key, added));

        let mut cache = HashMap::new();
        let edited = changes.iter().filter_map(|&VariantChange { cluster, old, new, retains_replicas, .. }| {
            let (old, new) = old.zip(new)?;
            if !retains_replicas && old.content_digest == new.content_digest {
                return None;
            }
            let digests = retains_replicas.then(|| (old.item.digest(), new.item.digest()));
            let fields = cache.entry((old.content_digest, new.content_digest, digests));
            Some((cluster, fields.or_insert_with(|| compare_fields(pair, old, new, retains_replicas)).clone()))
        });
        self.changes.extend(group_by_effect(key, edited.filter(|(_, change)| !change.fields.is_empty())));

        let suspended = changes.iter().filter_map(|change| Some((change.cluster, change.suspension.clone()?)));
        self.suspended.extend(group_by_effect(key, suspended));
    }
}

fn list_variant_changes<'a>(
    pair: ResourcePair<'a>,
    clusters: &[ComparedCluster<'a>],
    new_plan: &Plan,
) -> Vec<VariantChange<'a>> {
    let mut options_by_content = HashMap::new();
    let mut comparer = VariantComparer::default();
    let mut changes = Vec::new();
    for cluster in clusters {
        let (old, new) = get_variants(pair, cluster.old_id, cluster.id);
        if comparer.is_equivalent(old, new) {
            continue;
        }
        let options = new.map(|new| {
            &*options_by_content
                .entry(new.content_digest)
                .or_insert_with(|| new.item.parse_sync_options().unwrap_or_default())
        });
        let retains_replicas = old.is_some()
            && options.is_some_and(|options| {
                options.retain_replicas || new_plan.has_independent_autoscaler(get_key(pair), cluster.id)
            });
        let suspension = options.and_then(|options| {
            let is_permanent = options.is_skipped || (options.create_only && options.app.is_some() && old.is_some());
            (is_permanent || options.suspended).then_some(Suspension { is_permanent })
        });
        changes.push(VariantChange {
            cluster: cluster.name,
            cluster_id: cluster.id,
            old,
            new,
            retains_replicas,
            suspension,
        });
    }
    changes
}

fn compare_fields(
    pair @ (_, new_resource): ResourcePair,
    old: &Variant,
    new: &Variant,
    retains_replicas: bool,
) -> FieldChanges {
    let parse_object = |variant: &Variant| {
        let object = match new_resource {
            // A share that is reported as a move is blanked on both sides.
            Some(resource) if !retains_replicas => resource.with_share(variant, Share::default()).item.parse_object(),
            _ => variant.item.parse_object(),
        };
        object.expect("the planner limits the nesting depth")
    };
    let [old_object, new_object] = [old, new].map(parse_object);
    let mut fields = diff::find_changes(&old_object, &new_object);
    for change in &mut fields {
        redact::redact_change(get_key(pair), change);
    }
    let [old_options, new_options] = [old, new].map(parse_comparable_options);
    for change in diff::find_changes(&json!(old_options), &json!(new_options)) {
        fields.push(Change { path: format!("handling{}", change.path), ..change });
    }
    FieldChanges {
        fields: fields.into(),
        encryption: EncryptionChange::new(&old_object, &new_object).map(Arc::new),
        replaced_values: list_replaced_values(&old_options, &new_options),
        pod_effect: PodEffect::from_workload(get_key(pair), &new_object),
    }
}

/// Groups the clusters that have equal changes, in order of first occurrence.
pub(super) fn group_by_effect<'a, T: Clone + Eq + Hash>(
    key: &'a ObjectKey,
    changes: impl IntoIterator<Item = (&'a str, T)>,
) -> Vec<ObjectEffect<'a, T>> {
    let mut effects = Vec::new();
    let mut indices = HashMap::new();
    for (cluster, change) in changes {
        let index = *indices.entry(change.clone()).or_insert(effects.len());
        if index == effects.len() {
            effects.push(ObjectEffect { key, clusters: Vec::new(), change });
        }
        effects[index].clusters.push(cluster);
    }
    effects
}
