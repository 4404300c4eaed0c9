//! The inputs of the prune rules that come from plans, and the prediction of each agent's decisions from them.
//!
//! The hub sends the same inputs to agents, and the prediction calls the function that agents call.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use muster_object::{
    ObjectKey, prune,
    prune::{
        AppState, PruneAction, PruneCandidate, PruneCause, PruneContext, PruneProperties, PruneTrigger, RetainedObject,
    },
    sync_options::PrunePolicy,
};
use serde::Serialize;

use super::{
    Comparison,
    report::{ComparedCluster, ObjectEffect, group_by_effect},
    resources::{ResourcePair, pair_resources},
};
use crate::{ClusterId, ClusterSet, Plan, PlannedResource};

/// Whether each App is declared, and for which clusters it builds no object.
pub struct AppStates {
    empty_clusters: BTreeMap<Arc<str>, ClusterSet>,
    /// A child App is declared only for the clusters that have its document.
    child_clusters: BTreeMap<Arc<str>, ClusterSet>,
}

impl AppStates {
    /// Scans every object of `plan`, so compute it once for each plan.
    pub fn new(plan: &Plan) -> Self {
        Self { empty_clusters: plan.find_empty_builds(), child_clusters: plan.find_child_clusters() }
    }

    /// The state of the App named `app` on `cluster`.
    pub fn get(&self, app: &str, cluster: ClusterId) -> AppState {
        match self.empty_clusters.get(app) {
            _ if self.child_clusters.get(app).is_some_and(|clusters| !clusters.contains(cluster)) => {
                AppState::Undeclared
            }
            None => AppState::Undeclared,
            Some(empty_clusters) if empty_clusters.contains(cluster) => AppState::Empty,
            Some(_) => AppState::Declared,
        }
    }
}

/// The keys of the unplaced resources in `new` that may be a removed object of the same kind and name in another namespace.
pub fn list_relocated_keys<'a>(
    old: &'a [Arc<PlannedResource>],
    new: &'a [Arc<PlannedResource>],
) -> impl Iterator<Item = &'a ObjectKey> {
    pair_resources(old, new)
        .filter_map(|(old, new)| new.filter(|resource| resource.may_be_relocated(old.is_none())))
        .map(|resource| resource.key())
}

/// What an agent will do with an object that leaves its bundle.
#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
#[serde(tag = "outcome", content = "reason", rename_all = "lowercase")]
pub enum Deletion {
    /// Deleted without approval.
    Deleted,
    /// Deleted, but held under this condition, which only the cluster can evaluate.
    #[serde(rename = "deleted", serialize_with = "serialize_condition")]
    Conditional(&'static str),
    /// Held for approval, for this reason.
    Held(String),
    /// Left in the cluster and no longer managed.
    #[serde(rename = "kept")]
    Orphaned,
}

impl Deletion {
    /// Whether the object is expected to be deleted without approval.
    pub fn is_deleted(&self) -> bool {
        matches!(self, Self::Deleted | Self::Conditional(_))
    }

    fn from_action(candidate: &PruneCandidate, action: PruneAction) -> Self {
        let depends_on_finalizer = || {
            candidate.prune != PrunePolicy::Allow
                && prune::is_held_by_finalizer(candidate.key, candidate.properties.holds_data)
        };
        match action {
            PruneAction::Delete if depends_on_finalizer() => Self::Conditional("the live object has a finalizer"),
            PruneAction::Delete => Self::Deleted,
            PruneAction::Orphan => Self::Orphaned,
            PruneAction::Hold(reason) => Self::Held(reason.to_string()),
        }
    }
}

fn serialize_condition<S: serde::Serializer>(condition: &&str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&format_args!("held if {condition}"))
}

/// A resource and, by variant index, the properties that the prune rules read. Variants are parsed on first use.
struct ParsedResource<'a> {
    resource: &'a PlannedResource,
    variants: Vec<OnceCell<(PrunePolicy, PruneProperties)>>,
}

impl<'a> ParsedResource<'a> {
    fn new(resource: &'a PlannedResource) -> Self {
        Self { resource, variants: vec![OnceCell::new(); resource.variants().len()] }
    }

    fn get_variant(&self, cluster: ClusterId) -> Option<&(PrunePolicy, PruneProperties)> {
        let index = self.resource.variant_index(cluster)?;
        Some(self.variants[index].get_or_init(|| {
            let item = &self.resource.variants()[index].item;
            let options = item.parse_sync_options().unwrap_or_default();
            (options.prune, PruneProperties::from_item(item, &options))
        }))
    }
}

fn strip_namespace(key: &ObjectKey) -> [&str; 3] {
    [key.group(), key.kind(), key.name()]
}

/// Predicts the prune decisions of the agents of `clusters`. `changed_resources` are the resources that differ in `comparison`.
pub(super) fn predict_deletions<'a>(
    comparison: &Comparison<'a>,
    changed_resources: &[ResourcePair<'a>],
    clusters: &[ComparedCluster<'a>],
) -> Vec<ObjectEffect<'a, Deletion>> {
    let Comparison { old: old_plan, new: new_plan, .. } = *comparison;
    let old_resources: Vec<_> =
        changed_resources.iter().filter_map(|&(old, new)| Some((ParsedResource::new(old?), new))).collect();
    let new_resources: Vec<_> = pair_resources(old_plan.resources(), new_plan.resources())
        .filter_map(|(old, new)| Some((old, ParsedResource::new(new?))))
        .collect();
    let relocated_names: HashSet<_> =
        list_relocated_keys(old_plan.resources(), new_plan.resources()).map(strip_namespace).collect();
    let app_states = AppStates::new(new_plan);
    let mut deletions = BTreeMap::<_, Vec<_>>::new();
    for cluster in clusters {
        let Some(old_id) = cluster.old_id else { continue };
        let mut keys = Vec::new();
        let mut candidates = Vec::new();
        for (old, new) in
            old_resources.iter().filter(|(_, new)| new.is_none_or(|resource| resource.variant(cluster.id).is_none()))
        {
            let Some((prune, properties)) = old.get_variant(old_id) else { continue };
            let key = old.resource.key();
            let prune_cause = match new {
                Some(resource) => new_plan.find_prune_cause(resource, cluster.id),
                None if relocated_names.contains(&strip_namespace(key)) => PruneCause::PlacedNowhere,
                None => PruneCause::LeftGit,
            };
            keys.push(key);
            candidates.push(PruneCandidate {
                key,
                prune: *prune,
                properties,
                prune_cause,
                trigger: PruneTrigger::Commit,
                may_have_moved: false,
            });
        }
        if candidates.is_empty() {
            continue;
        }
        let remaining = new_resources.iter().filter_map(|(old, new)| {
            let (_, properties) = new.get_variant(cluster.id)?;
            let is_added = old.is_none_or(|old| old.variant(old_id).is_none());
            Some(RetainedObject { key: new.resource.key(), properties, is_added })
        });
        let context = PruneContext {
            is_relabelled: cluster.is_relabelled,
            is_other_hub: false,
            held_namespaces: HashSet::new(),
            get_app_state: &|app| app_states.get(app, cluster.id),
        };
        let actions = prune::evaluate_prunes(&candidates, remaining, &context);
        for ((key, candidate), action) in keys.into_iter().zip(&candidates).zip(actions) {
            if !candidate.properties.is_implied {
                deletions.entry(key).or_default().push((cluster.name, Deletion::from_action(candidate, action)));
            }
        }
    }
    let mut effects: Vec<_> =
        deletions.into_iter().flat_map(|(key, clusters)| group_by_effect(key, clusters)).collect();
    // Deletions that need no approval come first.
    effects.sort_by_key(|effect| (!effect.change.is_deleted(), effect.change == Deletion::Orphaned));
    effects
}
