//! A Rollout: which objects it selects, and in which order clusters get their changes.

mod app_gates;
mod window;

use std::time::Duration;

use muster_object::{Digest, ObjectKey};

use crate::{
    ClusterSet, Fleet,
    model::PolicyMeta,
    select::{Affinity, HasScope, PolicyScope},
};
pub use app_gates::{AppGates, ParentApproval, SyncSchedule, SyncStep};
pub use window::Window;

/// A policy that delivers changes to clusters in stages.
pub struct Rollout {
    pub(crate) meta: PolicyMeta,
    pub(crate) scope: PolicyScope,
    /// If not empty, it selects only the objects of the Apps with these ids, and of their descendants.
    pub(crate) apps: Vec<String>,
    /// Set if the Rollout is not declared, but implied by the policies of one child App.
    pub gates: Option<AppGates>,
    /// In order. Exactly one stage has no selector and takes the remaining clusters.
    pub stages: Vec<Stage>,
    /// Whether a failure rolls the change back instead of halting it.
    pub rolls_back: bool,
    /// The digest of `stages` and `rolls_back`.
    pub rules_digest: Digest,
}

/// A set of clusters in a Rollout, and the conditions for updating them.
#[derive(Clone, Default)]
pub struct Stage {
    /// Unique within the Rollout.
    pub name: String,
    /// `None` selects the clusters that no other stage selects.
    pub(crate) clusters: Option<Affinity>,
    /// How long the stage must be healthy before the next one starts.
    pub soak: Duration,
    pub(crate) batch_size: Option<BatchSize>,
    /// Whether the stage starts only after approval.
    pub requires_approval: bool,
    /// When the stage may update clusters. `None` means at any time.
    pub window: Option<Window>,
}

#[derive(Clone, Copy)]
pub(crate) enum BatchSize {
    Count(usize),
    Percent(usize),
}

impl HasScope for Rollout {
    fn scope(&self) -> &PolicyScope {
        &self.scope
    }
}

impl Rollout {
    /// The Rollout's own key.
    pub fn key(&self) -> &ObjectKey {
        &self.meta.key
    }

    /// The clusters of each stage. Every cluster is in exactly one: the first that selects it.
    pub fn assign_clusters(&self, fleet: &Fleet) -> Vec<ClusterSet> {
        let mut remaining = fleet.all();
        let mut take_clusters = |affinity: &Affinity| {
            let clusters = affinity.select_clusters(fleet).intersection(&remaining);
            remaining.difference_with(&clusters);
            clusters
        };
        let selected: Vec<_> =
            self.stages.iter().map(|stage| stage.clusters.as_ref().map(&mut take_clusters)).collect();
        selected.into_iter().map(|clusters| clusters.unwrap_or_else(|| remaining.clone())).collect()
    }
}

impl Stage {
    /// How many of the stage's `cluster_count` clusters are updated at a time. At least 1.
    pub fn get_batch_size(&self, cluster_count: usize) -> usize {
        match self.batch_size {
            None => cluster_count,
            Some(BatchSize::Count(count)) => count,
            Some(BatchSize::Percent(percent)) => cluster_count * percent / 100,
        }
        .max(1)
    }
}
