//! The stored state of a rollout in progress. An idle Rollout has none.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
};

use jiff::Timestamp;
use muster_manifests::{
    ClusterId, ClusterSet, Fleet,
    rollout::{Comparison, StagedChanges},
};
use muster_object::{Digest, ObjectKey};
use serde::{Deserialize, Serialize};

use crate::{
    ids::{ClusterName, RevisionId},
    store::Document,
};

/// Identifies a rollout. Each tenant passes a Rollout's stages independently, so that its failure halts no other
/// tenant.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RolloutId {
    /// The Rollout object.
    pub rollout: ObjectKey,
    pub tenant: Option<String>,
}

impl RolloutId {
    /// Returns the name under which the rollout is stored.
    pub fn to_name(&self) -> String {
        match &self.tenant {
            Some(tenant) => format!("{}#{tenant}", self.rollout.as_str()),
            None => self.rollout.as_str().into(),
        }
    }

    /// Parses the result of [`Self::to_name`].
    pub fn from_name(name: &str) -> Option<Self> {
        let (rollout, tenant) = name.split_once('#').map_or((name, None), |(rollout, tenant)| (rollout, Some(tenant)));
        Some(Self { rollout: rollout.parse().ok()?, tenant: tenant.map(String::from) })
    }
}

/// One change that is being rolled out. Cluster ids are those of the revision that was published with this state.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RolloutState {
    /// The revision that introduced the newest content.
    pub target: RevisionId,
    /// Oldest first. The first has the last completed content.
    pub versions: Vec<PinnedVersion>,
    /// The objects that changed since then, each with the index of the oldest version that a cluster may have of it.
    pub objects: BTreeMap<ObjectKey, usize>,
    /// For each of `objects` that the rollout does not stage on all clusters, the clusters on which it does. No two
    /// rollouts stage one object on the same cluster.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scopes: BTreeMap<ObjectKey, ObjectScope>,
    /// The App whose gates imply the Rollout, unless that is a declared one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub app: Option<String>,
    /// Whether `app` is still in Git and has no gates there.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub are_gates_removed: bool,
    /// The clusters that get the current plan. Each other cluster is in the `clusters` of one version.
    #[serde(with = "id_ranges")]
    pub released: ClusterSet,
    /// The last revision that had the Rollout object, once Git has removed it.
    #[serde(rename = "rulesFrom")]
    pub rules_revision: Option<RevisionId>,
    /// The digest of the Rollout's rules that `stage` refers to.
    #[serde(rename = "rules")]
    pub rules_digest: Digest,
    #[serde(rename = "course")]
    pub stage: StageState,
}

/// The clusters on which a rollout stages one object.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ObjectScope(#[serde(with = "id_ranges")] pub ClusterSet);

/// An older revision, and the clusters that are pinned to it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PinnedVersion {
    #[serde(rename = "commit")]
    pub revision: RevisionId,
    /// When a newer revision replaced it.
    #[serde(rename = "superseded")]
    pub superseded_at: Timestamp,
    #[serde(with = "id_ranges")]
    pub clusters: ClusterSet,
}

/// The progress of the newest content under the current rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StageState {
    /// The current stage. All earlier ones have passed.
    #[serde(rename = "stage")]
    pub index: usize,
    pub gates: StageGates,
    /// The clusters that an operator has approved not to wait for.
    #[serde(rename = "excused", with = "id_ranges")]
    pub skipped: ClusterSet,
    pub failure: Option<RolloutFailure>,
    /// An operator has approved the change at its App's gates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_approved: bool,
    /// The change has passed its App's gates.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_started: bool,
}

/// The conditions that the current stage has met.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StageGates {
    pub approved: bool,
    /// An operator has approved the stage to pass although it has not run the change.
    pub waived: bool,
    pub healthy_since: Option<Timestamp>,
}

/// The failure that halted or rolled back a rollout.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RolloutFailure {
    pub at: Timestamp,
    pub cluster: ClusterName,
    pub object: ObjectKey,
    pub cause: String,
    pub rolled_back: bool,
}

impl Document for RolloutState {
    const KIND: &'static str = "rollout";
}

impl RolloutState {
    /// Lists the older revisions that the rollout needs.
    pub fn list_revisions(&self) -> impl Iterator<Item = &RevisionId> {
        self.versions.iter().map(|version| &version.revision).chain(&self.rules_revision)
    }

    /// Returns which differences between plans the rollout stages.
    pub(super) fn get_staged_changes(&self) -> StagedChanges {
        if self.app.is_some() { StagedChanges::All } else { StagedChanges::Content }
    }

    /// Returns the clusters of `fleet` on which the rollout stages the object `key`.
    pub(super) fn get_scope(&self, key: &ObjectKey, fleet: &Fleet) -> Cow<'_, ClusterSet> {
        self.scopes.get(key).map_or_else(|| Cow::Owned(fleet.all()), |scope| Cow::Borrowed(&scope.0))
    }

    /// Returns those of `clusters` on which the rollout stages the object `key`.
    pub(super) fn narrow_to_scope(&self, key: &ObjectKey, clusters: &ClusterSet) -> ClusterSet {
        self.scopes.get(key).map_or_else(|| clusters.clone(), |scope| scope.0.intersection(clusters))
    }

    /// Whether `comparison`, whose new plan has this state's cluster ids, has a difference that the rollout stages.
    pub(super) fn is_changed(&self, key: &ObjectKey, comparison: &Comparison) -> bool {
        comparison.is_changed_on(key, &self.get_scope(key, comparison.new.fleet()), self.get_staged_changes())
    }

    /// Lists the clusters on which `comparison` has a difference that the rollout stages.
    pub(super) fn list_differing_clusters(&self, comparison: &Comparison) -> ClusterSet {
        let mut clusters = ClusterSet::new();
        for key in self.objects.keys() {
            let scope = self.get_scope(key, comparison.new.fleet());
            comparison.iter_staged_clusters(key, &scope, self.get_staged_changes()).for_each(|id| clusters.insert(id));
        }
        clusters
    }

    /// Makes the rollout of an App stage the object `key` on `clusters` too.
    pub(super) fn widen_scope(&mut self, key: &ObjectKey, clusters: &ClusterSet) {
        if self.app.is_some() {
            self.scopes.entry(key.clone()).or_default().0.union_with(clusters);
        }
    }

    /// Finds the revision from which `cluster` gets the object `key`, or `None` if it gets the current one.
    pub(super) fn find_pinned_revision(&self, key: &ObjectKey, cluster: ClusterId) -> Option<&RevisionId> {
        if self.scopes.get(key).is_some_and(|scope| !scope.0.contains(cluster)) {
            return None;
        }
        let index = self.versions.iter().position(|version| version.clusters.contains(cluster))?;
        Some(&self.versions[index.max(*self.objects.get(key)?)].revision)
    }

    pub(super) fn release_clusters(&mut self, clusters: &ClusterSet) {
        self.released.union_with(clusters);
        for version in &mut self.versions {
            version.clusters.difference_with(clusters);
        }
    }

    pub(super) fn pin_cluster(&mut self, cluster: ClusterId, revision: &RevisionId, now: Timestamp) {
        self.released.remove(cluster);
        for version in &mut self.versions {
            version.clusters.remove(cluster);
        }
        let index = self.versions.iter().position(|version| version.revision == *revision).unwrap_or_else(|| {
            self.versions.push(PinnedVersion {
                revision: revision.clone(),
                superseded_at: now,
                clusters: ClusterSet::new(),
            });
            self.versions.len() - 1
        });
        self.versions[index].clusters.insert(cluster);
    }

    /// Pins every cluster to the last completed content.
    pub(super) fn roll_back(&mut self) {
        let updated = self.versions[1..].iter_mut().map(|version| &mut version.clusters).chain([&mut self.released]);
        let updated: Vec<_> = updated.map(std::mem::take).collect();
        self.versions[0].clusters.union_with(&ClusterSet::union(&updated));
    }

    /// Translates cluster ids to the new fleet of `change`. A new cluster starts from the last completed content.
    pub(super) fn remap_clusters(&mut self, change: &Comparison) {
        let pinned = self.versions.iter_mut().map(|version| &mut version.clusters);
        for clusters in pinned.chain([&mut self.released, &mut self.stage.skipped]) {
            *clusters = change.to_new_ids(clusters);
        }
        let added = change.new.fleet().ids().filter(|id| change.get_old_id(*id).is_none());
        let added = added.collect();
        self.versions[0].clusters.union_with(&added);
        for ObjectScope(clusters) in self.scopes.values_mut() {
            *clusters = change.to_new_ids(clusters);
            if self.app.is_none() {
                clusters.union_with(&added);
            }
        }
    }

    /// Removes the versions that no cluster or object refers to, so that a long halt retains few revisions.
    pub(super) fn remove_unused_versions(&mut self) {
        let oldest_indexes: BTreeSet<_> = self.objects.values().copied().chain([0]).collect();
        let is_used = |index: &usize| oldest_indexes.contains(index) || !self.versions[*index].clusters.is_empty();
        let used: Vec<_> = (0..self.versions.len()).filter(is_used).collect();
        for oldest_index in self.objects.values_mut() {
            *oldest_index = used.partition_point(|index| *index < *oldest_index);
        }
        self.versions = used.into_iter().map(|index| self.versions[index].clone()).collect();
    }
}

/// Serializes a set of clusters as the first and last id of each consecutive range.
mod id_ranges {
    use muster_manifests::{ClusterId, ClusterSet};
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(set: &ClusterSet, serializer: S) -> Result<S::Ok, S::Error> {
        let ids: Vec<_> = set.iter().map(|id| id.0).collect();
        let ranges = ids.chunk_by(|left, right| left + 1 == *right);
        serializer.collect_seq(ranges.map(|range| (range[0], range[range.len() - 1])))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ClusterSet, D::Error> {
        let ranges = Vec::<(u16, u16)>::deserialize(deserializer)?;
        Ok(ranges.into_iter().flat_map(|(first, last)| first..=last).map(ClusterId).collect())
    }
}
