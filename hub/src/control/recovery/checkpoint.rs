//! The decisions behind one cluster's bundle, which the hub signs together with that bundle.
//!
//! Workloads and rollouts are keyed by short digests of their names, because a member must not learn what other
//! clusters run.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use muster_manifests::{ClusterId, ClusterSet, Share};
use muster_object::{Digest, ObjectKey};
use serde::{Deserialize, Serialize};

use super::sources::{SourceCheckpoint, SourceCheckpoints};
use crate::{
    control::{
        rollout::{RolloutController, RolloutId, RolloutState, RunningContent},
        scheduler::SchedulerState,
    },
    ids::{ClusterName, RevisionId},
};

// These limits keep a checkpoint below `MAX_FETCH_BYTES`. What it omits is recovered as the plan has it.
const MAX_SHARES: usize = 5000;
const MAX_ROLLOUTS: usize = 2000;
const MAX_REVISIONS: usize = 2000;
/// The maximum size of an agent's fetch request, which contains a checkpoint.
pub const MAX_FETCH_BYTES: usize = 2 << 20;

/// What a hub with a restored database needs in order to reproduce one cluster's bundle.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Checkpoint {
    /// The published revision.
    #[serde(rename = "commit")]
    pub revision: RevisionId,
    #[serde(rename = "flights", skip_serializing_if = "BTreeMap::is_empty")]
    rollouts: BTreeMap<String, RolloutPosition>,
    /// Only the shares that differ from the plan.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    shares: BTreeMap<String, AdjustedShare>,
    /// Every revision in use, while an App or a tenant fails. Planning them in order reproduces the last good builds.
    #[serde(rename = "commits_in_use", skip_serializing_if = "BTreeSet::is_empty")]
    pub revisions_in_use: BTreeSet<RevisionId>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub drained: bool,
    /// `None` in a fleet without sources, and if the cluster has too many.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sources: Option<SourceCheckpoint>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RolloutPosition {
    /// The last revision that passed every stage.
    completed: RevisionId,
    /// The revision to which the cluster is pinned, unless it is released.
    #[serde(rename = "held", default, skip_serializing_if = "Option::is_none")]
    pinned: Option<RevisionId>,
}

/// A share that differs from the plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AdjustedShare {
    pub share: Share,
    /// The revision that the workload keeps while it departs from the cluster.
    #[serde(rename = "leaving", default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<RevisionId>,
}

/// The data for every cluster's [`Checkpoint`] in one publication.
#[derive(Default)]
pub struct Checkpoints {
    revision: RevisionId,
    revisions_in_use: BTreeSet<RevisionId>,
    rollouts: Vec<RolloutVersions>,
    shares: HashMap<ClusterName, BTreeMap<String, AdjustedShare>>,
    sources: Option<SourceCheckpoints>,
}

struct RolloutVersions {
    hashed_id: String,
    /// Each revision with the clusters that are pinned to it, oldest first.
    versions: Vec<(RevisionId, ClusterSet)>,
}

fn hash_rollout_id(id: &RolloutId) -> String {
    Digest::hash_bytes(id.to_name()).to_short_hex()
}

impl Checkpoint {
    /// Creates the checkpoint of a bundle of which only the revision is known.
    pub fn from_revision(revision: RevisionId) -> Self {
        Self { revision, ..Self::default() }
    }

    /// Returns the share of `workload`, if it differs from the plan.
    pub fn get_share(&self, workload: &ObjectKey) -> Option<&AdjustedShare> {
        if self.shares.is_empty() { None } else { self.shares.get(&workload.digest().to_short_hex()) }
    }

    /// Lists the revisions whose plans describe the bundle, including those of departing workloads.
    pub fn list_all_revisions(&self) -> BTreeSet<&RevisionId> {
        let mut revisions = self.list_revisions();
        revisions.extend(self.shares.values().filter_map(|share| share.departure.as_ref()));
        revisions
    }

    /// Replaces each revision with its result from `replace`.
    pub fn replace_revisions(&mut self, mut replace: impl FnMut(&RevisionId) -> RevisionId) {
        let staged = (self.rollouts.values_mut())
            .flat_map(|position| position.pinned.iter_mut().chain([&mut position.completed]));
        let departures = self.shares.values_mut().filter_map(|share| share.departure.as_mut());
        for revision in staged.chain(departures).chain([&mut self.revision]) {
            *revision = replace(revision);
        }
        self.revisions_in_use = self.revisions_in_use.iter().map(replace).collect();
    }
}

impl RunningContent for Checkpoint {
    fn get_completed_revision(&self, rollout: &RolloutId) -> &RevisionId {
        self.rollouts.get(&hash_rollout_id(rollout)).map_or(&self.revision, |position| &position.completed)
    }

    fn get_running_revision(&self, rollout: &RolloutId) -> &RevisionId {
        let position = self.rollouts.get(&hash_rollout_id(rollout));
        position.and_then(|position| position.pinned.as_ref()).unwrap_or(&self.revision)
    }

    fn list_revisions(&self) -> BTreeSet<&RevisionId> {
        let staged = self.rollouts.values().flat_map(|position| position.pinned.iter().chain([&position.completed]));
        staged.filter(|revision| !revision.is_null()).chain([&self.revision]).collect()
    }
}

impl Checkpoints {
    /// Captures the state that is published with `revision`. A bundle is not signed again when a rollout ends, so a
    /// rollout that pins no cluster already counts as completed.
    pub fn new(revision: &RevisionId, scheduler: &SchedulerState, rollouts: &RolloutController) -> Self {
        let mut shares: HashMap<ClusterName, BTreeMap<_, _>> = HashMap::new();
        for (key, workload) in &scheduler.workloads {
            let digest = key.digest().to_short_hex();
            for (cluster, &share) in &workload.shares {
                let cluster_shares = shares.entry(cluster.clone()).or_default();
                if cluster_shares.len() < MAX_SHARES {
                    let departure = workload.departures.get(cluster).map(RevisionId::to_current);
                    cluster_shares.insert(digest.clone(), AdjustedShare { share, departure });
                }
            }
        }
        let list_versions = |(id, rollout): (&RolloutId, &RolloutState)| {
            let versions =
                rollout.versions.iter().map(|version| (version.revision.to_current(), version.clusters.clone()));
            RolloutVersions { hashed_id: hash_rollout_id(id), versions: versions.collect() }
        };
        Self {
            revision: revision.clone(),
            rollouts: rollouts.list_unfinished_rollouts().take(MAX_ROLLOUTS).map(list_versions).collect(),
            revisions_in_use: BTreeSet::new(),
            shares,
            sources: None,
        }
    }

    /// Sets the data for [`Checkpoint::sources`].
    pub fn set_sources(&mut self, sources: Option<SourceCheckpoints>) {
        self.sources = sources;
    }

    /// Sets [`Checkpoint::revisions_in_use`].
    pub fn set_revisions_in_use(&mut self, revisions: BTreeSet<RevisionId>) {
        self.revisions_in_use = revisions.into_iter().take(MAX_REVISIONS).collect();
    }

    /// Builds the checkpoint of the cluster with this `id` and `name`.
    pub fn build_checkpoint(&self, id: ClusterId, name: &str, drained: bool) -> Checkpoint {
        let find_position = |RolloutVersions { hashed_id, versions }: &RolloutVersions| {
            let pinned =
                versions.iter().find(|(_, clusters)| clusters.contains(id)).map(|(revision, _)| revision.clone());
            (hashed_id.clone(), RolloutPosition { completed: versions[0].0.clone(), pinned })
        };
        Checkpoint {
            revision: self.revision.clone(),
            rollouts: self.rollouts.iter().map(find_position).collect(),
            revisions_in_use: self.revisions_in_use.clone(),
            shares: self.shares.get(name).cloned().unwrap_or_default(),
            drained,
            sources: self.sources.as_ref().and_then(|sources| sources.build_checkpoint(name)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::control::recovery::sources::MAX_CHECKPOINT_BYTES;

    #[test]
    fn largest_checkpoint_fits_in_a_fetch() {
        let revision = RevisionId::from_parts(&"0".repeat(64), Some(&"0".repeat(32)));
        let share = Share { replicas: u32::MAX, max: Some(u32::MAX) };
        let share = AdjustedShare { share, departure: Some(revision.clone()) };
        let position = RolloutPosition { completed: revision.clone(), pinned: Some(revision.clone()) };
        let checkpoint = Checkpoint {
            revision,
            rollouts: (0..MAX_ROLLOUTS).map(|index| (format!("{index:012}"), position.clone())).collect(),
            shares: (0..MAX_SHARES).map(|index| (format!("{index:012}"), share.clone())).collect(),
            revisions_in_use: (0..MAX_REVISIONS).map(|index| format!("{index:064}+{index:032}").into()).collect(),
            drained: true,
            sources: None,
        };
        // A fetch carries the signed JSON as a string.
        let escaped = serde_json::to_string(&serde_json::to_string(&checkpoint).unwrap()).unwrap();
        assert!(escaped.len() + MAX_CHECKPOINT_BYTES + (16 << 10) < MAX_FETCH_BYTES, "{}", escaped.len());
    }

    #[test]
    fn checkpoint_keeps_its_serialized_names() {
        let json = serde_json::json!({
            "commit": "c3",
            "flights": {"0123456789ab": {"completed": "c1", "held": "c2"}},
            "shares": {"ba9876543210": {"share": Share::from(2), "leaving": "c1"}},
            "commits_in_use": ["c1", "c3"],
            "drained": true,
        });
        assert_eq!(serde_json::to_value(Checkpoint::deserialize(&json).unwrap()).unwrap(), json);
    }
}
