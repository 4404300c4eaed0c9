//! Turns a model into one planned resource per object: resolves its policies, places it, divides its replicas and
//! applies its overrides.
//!
//! Everything that Git determines is computed once per commit, for every cluster that an object is eligible for. The
//! hub's replica overrides only choose among those results, so they cannot make a plan fail.

mod base;
mod child_guardrails;
mod duplicates;
mod endpoints;
mod generated_values;
mod guardrails;
pub(crate) mod inputs;
mod invalidation;
mod list_duplicates;
pub(crate) mod object_plan;
mod pass;
mod placed_apis;
pub(crate) mod placement;
mod prune_cause;
mod rbac;
pub(crate) mod render;
mod replica_overrides;
mod resource;
mod restarts;
mod schemas;
mod secret_values;
mod served_apis;
mod validate;

use std::{collections::BTreeMap, sync::Arc};

use muster_object::ObjectKey;

use crate::{ClusterId, Diagnostics, Fleet, LoadedModel, Share};
pub(crate) use base::BasePlan;
pub(crate) use placed_apis::{PlacedApis, list_placed_apis};
pub use replica_overrides::OverrideApplier;
pub use resource::{PlannedResource, Variant};

/// Replaces the shares of the base plan. A share on a cluster that is not eligible for the workload is ignored.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct ReplicaOverrides {
    /// By workload, then by cluster name.
    pub shares: BTreeMap<ObjectKey, BTreeMap<String, Share>>,
}

/// The rendered objects of every cluster, for one commit and one set of replica overrides.
#[derive(Default)]
pub struct Plan {
    pub(crate) base: Arc<BasePlan>,
    pub(crate) resources: Vec<Arc<PlannedResource>>,
}

impl Plan {
    /// The clusters that the commit declares.
    pub fn fleet(&self) -> &Arc<Fleet> {
        &self.base.model.fleet
    }

    /// The model from which the plan was computed.
    pub fn model(&self) -> &Arc<LoadedModel> {
        &self.base.model
    }

    /// One resource per key, sorted by key.
    pub fn resources(&self) -> &[Arc<PlannedResource>] {
        &self.resources
    }

    /// Finds the resource with `key`.
    pub fn find_resource(&self, key: &ObjectKey) -> Option<&Arc<PlannedResource>> {
        self.base.find_index(key).map(|index| &self.resources[index])
    }

    /// The objects of `cluster`, sorted by key.
    pub fn bundle(&self, cluster: ClusterId) -> impl Iterator<Item = (&Arc<PlannedResource>, &Variant)> {
        self.resources.iter().filter_map(move |resource| Some((resource, resource.variant(cluster)?)))
    }

    /// Whether the replica count of workload `key` on `cluster` belongs to an autoscaler whose bounds follow no share.
    pub fn has_independent_autoscaler(&self, key: &ObjectKey, cluster: ClusterId) -> bool {
        let object_plans =
            self.base.find_index(key).into_iter().flat_map(|entry_index| self.base.get_object_plans(entry_index));
        let mut autoscalers =
            object_plans.filter_map(|object_plan| self.find_resource(&object_plan.inputs.autoscaler.as_ref()?.key));
        autoscalers.any(|resource| resource.scale_target().is_none() && resource.variant(cluster).is_some())
    }

    /// Returns this commit's resources under other replica overrides.
    pub fn compute_resources(&self, overrides: &ReplicaOverrides) -> Vec<Arc<PlannedResource>> {
        OverrideApplier::default().apply(self, overrides).resources
    }

    /// The warnings from reading and planning the commit.
    pub fn warnings(&self) -> &Diagnostics {
        &self.base.diagnostics
    }
}

impl std::fmt::Debug for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(&self.resources).finish()
    }
}
