//! The order in which Rollouts would deliver a change to clusters.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;
use serde::Serialize;

use super::{Comparison, StagedChanges, generated::differs_only_in_generator, resources::get_key};
use crate::rollout::{AppGates, Rollout, Stage, SyncStep};
use crate::{ClusterSet, Fleet};

/// How one Rollout would stage the changed objects that it selects.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutPreview<'a> {
    /// The Rollout's key.
    pub rollout: String,
    /// The keys of the changed objects.
    pub objects: Vec<String>,
    /// For the implied Rollout of an App: what the change waits for before the first stage.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub waits_for: Vec<String>,
    /// Whether a failure rolls the change back instead of halting it.
    pub rolls_back: bool,
    /// The stages up to the last one that has any of `objects`.
    pub stages: Vec<StagePreview<'a>>,
}

/// One stage of a [`RolloutPreview`].
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StagePreview<'a> {
    /// The stage's name.
    pub name: String,
    /// The stage's clusters that have any of the changed objects.
    pub clusters: Vec<&'a str>,
    /// The number of clusters that are updated at a time.
    #[serde(rename = "atOnce")]
    pub batch_size: usize,
    /// Whether the stage starts only after approval.
    #[serde(rename = "approval")]
    pub requires_approval: bool,
    /// The time window in which the stage may update clusters.
    pub window: Option<String>,
    /// How long the stage must be healthy before the next one starts.
    pub soak: Option<String>,
}

impl<'a> StagePreview<'a> {
    fn new(stage: &Stage, clusters: &ClusterSet, fleet: &'a Fleet) -> Self {
        let soak = jiff::SignedDuration::try_from(stage.soak).ok().filter(|duration| !duration.is_zero());
        Self {
            name: stage.name.clone(),
            clusters: clusters.iter().map(|id| fleet.cluster(id).name.as_str()).collect(),
            batch_size: stage.get_batch_size(clusters.len()).min(clusters.len()),
            requires_approval: stage.requires_approval,
            window: stage.window.as_ref().map(ToString::to_string),
            soak: soak.map(|duration| format!("{duration:#}")),
        }
    }
}

impl<'a> RolloutPreview<'a> {
    fn new(rollout: &Rollout, objects: Vec<String>, affected_clusters: &ClusterSet, fleet: &'a Fleet) -> Self {
        let stages = rollout.stages.iter().zip(rollout.assign_clusters(fleet));
        let mut stages: Vec<_> = stages
            .map(|(stage, clusters)| StagePreview::new(stage, &clusters.intersection(affected_clusters), fleet))
            .collect();
        while stages.pop_if(|stage| stage.clusters.is_empty()).is_some() {}
        Self {
            rollout: rollout.key().to_string(),
            objects,
            waits_for: Vec::new(),
            rolls_back: rollout.rolls_back,
            stages,
        }
    }
}

/// Lists what the change of the App with `gates` on `clusters` waits for.
fn describe_gates(comparison: &Comparison, gates: &AppGates, clusters: &ClusterSet) -> Vec<String> {
    let describe_step = |SyncStep { group, number, batch_size }: &SyncStep| {
        let limit = batch_size.map(|size| format!(" ({size} at once)")).unwrap_or_default();
        format!("step {number} of {group}{limit}")
    };
    let approval = comparison.find_approval_cause(gates, clusters).map(|cause| format!("approval, because {cause}"));
    let schedules = gates.schedules.iter().map(|schedule| schedule.description.clone());
    gates.step.iter().map(describe_step).chain(approval).chain(schedules).collect()
}

pub(super) fn preview_rollouts<'a>(comparison: &Comparison<'a>) -> Vec<RolloutPreview<'a>> {
    let Comparison { old, new, .. } = *comparison;
    if !old.model().has_rollouts() && !new.model().has_rollouts() {
        return Vec::new();
    }
    let mut changes_by_rollout = BTreeMap::new();
    let mut add_change = |rollout: Arc<Rollout>, key: &ObjectKey, changed_clusters: &ClusterSet| {
        let step = rollout.gates.as_ref().and_then(|gates| gates.step.as_ref());
        let sort_key = (step.map(|step| (step.group.clone(), step.number)), rollout.key().clone());
        let (_, objects, clusters) =
            changes_by_rollout.entry(sort_key).or_insert_with(|| (rollout, Vec::new(), ClusterSet::new()));
        let name = key.to_string();
        if objects.last() != Some(&name) {
            objects.push(name);
        }
        clusters.union_with(changed_clusters);
    };
    for key in comparison.list_changed_resources().map(get_key) {
        if comparison.is_changed(key) && differs_only_in_generator(comparison, key) {
            continue;
        }
        let mut remaining = new.fleet().all();
        for (rollout, clusters) in comparison.list_app_rollouts(key) {
            remaining.difference_with(&clusters);
            let changed: ClusterSet = comparison.iter_staged_clusters(key, &clusters, StagedChanges::All).collect();
            if !changed.is_empty() {
                add_change(rollout, key, &changed);
            }
        }
        if comparison.is_changed_on(key, &remaining, StagedChanges::Content)
            && let Some(rollout) = comparison.find_rollout(key)
        {
            add_change(rollout, key, &comparison.find_clusters_with(key).intersection(&remaining));
        }
    }
    let previews = changes_by_rollout.into_values().filter_map(|(rollout, objects, clusters)| {
        let rollout = new.model().find_rollout(rollout.key()).unwrap_or(&rollout);
        let mut preview = RolloutPreview::new(rollout, objects, &clusters, new.fleet());
        if let Some(gates) = &rollout.gates {
            preview.waits_for = describe_gates(comparison, gates, &clusters);
            if preview.waits_for.is_empty() && !gates.has_declared_stages {
                return None;
            }
            if !preview.waits_for.is_empty() {
                preview.stages.retain(|stage| !stage.clusters.is_empty());
            }
        }
        Some(preview)
    });
    previews.collect()
}
