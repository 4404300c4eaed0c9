//! The Rollout and the Guardrail that an interpreted document implies for its child App.

mod guardrail;
mod schedule;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use super::{
    Model, Object,
    app::App,
    child::{ChildSpec, Lineage},
    rollout::{AppGates, Rollout, SyncStep},
};
use crate::{ClusterSet, select::LabelState};
pub(crate) use guardrail::{ChildGuardrail, KindFilter, KindPattern, PatternList, matches_glob};
pub(crate) use schedule::{ScheduleSpec, WeeklyMinutes};

/// When a child's changes are released, and what it may deploy.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct ChildPolicies {
    /// Why each change needs approval, if it does. It completes the sentence "it needs approval, because …".
    pub approval_cause: Option<String>,
    pub step: Option<SyncStep>,
    /// All must be open for a release.
    pub schedules: Vec<ScheduleSpec>,
    /// Applies to the child's own output.
    pub guardrail: Option<ChildGuardrail>,
    /// The child and its descendants may deploy only what the RBAC of each of these allows.
    pub service_accounts: Vec<ServiceAccount>,
}

impl ChildPolicies {
    /// Whether a change waits for anything.
    pub fn has_gates(&self) -> bool {
        self.approval_cause.is_some() || self.step.is_some() || !self.schedules.is_empty()
    }
}

impl Lineage {
    /// Adds what the descendants of an App with `policies` inherit.
    pub fn inherit_policies(&mut self, policies: &ChildPolicies) {
        self.service_accounts.extend(policies.service_accounts.iter().cloned());
        if let Some(guardrail) = &policies.guardrail {
            self.policy_namespace = Some(guardrail.namespace.clone());
        }
    }
}

/// The namespace and the name of a ServiceAccount.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, derive_more::Display)]
#[display("ServiceAccount {namespace}/{name}")]
pub(crate) struct ServiceAccount {
    pub namespace: String,
    pub name: String,
}

/// An App that has an output in a model.
pub(crate) struct DeployedApp {
    pub app: Arc<App>,
    /// The ids of the Apps whose outputs declare it, and that of its root.
    pub parents: BTreeSet<Arc<str>>,
    /// The specs with which its outputs were built. Empty unless it is a child.
    pub specs: Vec<(Arc<ChildSpec>, ClusterSet)>,
    /// The interpreted documents of its outputs.
    pub documents: Vec<(Arc<Object>, ClusterSet)>,
}

impl Model {
    /// Whether the App `id` is declared and has an output, which may be its last good one.
    pub fn has_app_output(&self, id: &str) -> bool {
        self.deployed_apps.contains_key(id)
    }

    /// Lists the App `id` and then its ancestors, nearest first.
    pub(crate) fn list_ancestry(&self, id: &str) -> Vec<&DeployedApp> {
        let mut ancestry = Vec::new();
        let mut visited = BTreeSet::new();
        let mut queue = VecDeque::from_iter(self.deployed_apps.get(id));
        while let Some(deployed) = queue.pop_front() {
            if visited.insert(&deployed.app.id) {
                queue.extend(deployed.parents.iter().filter_map(|parent| self.deployed_apps.get(parent)));
                ancestry.push(deployed);
            }
        }
        ancestry
    }

    /// Lists the ServiceAccounts of the App `id`, its own and inherited ones, each with the clusters on which it applies.
    pub(crate) fn list_service_accounts(&self, id: &str) -> Vec<(&ServiceAccount, ClusterSet)> {
        let mut accounts: Vec<(_, ClusterSet)> = Vec::new();
        for (spec, clusters) in self.deployed_apps.get(id).into_iter().flat_map(|deployed| &deployed.specs) {
            for account in spec.policies.service_accounts.iter().chain(&spec.lineage.service_accounts) {
                match accounts.iter_mut().find(|(known, _)| *known == account) {
                    Some((_, known_clusters)) => known_clusters.union_with(clusters),
                    None => accounts.push((account, clusters.clone())),
                }
            }
        }
        accounts
    }

    /// Whether the policies of the App of `object` may forbid it, if its kind turns out to be cluster-scoped.
    pub(crate) fn is_cluster_scope_restricted(&self, object: &Object) -> bool {
        let Some(deployed) = object.app_id().and_then(|id| self.deployed_apps.get(id)) else { return false };
        let mut guardrails = deployed.specs.iter().filter_map(|(spec, _)| spec.policies.guardrail.as_ref());
        guardrails.any(|guardrail| !guardrail.cluster_kinds.allows_object(&object.key))
            || !self.list_service_accounts(&deployed.app.id).is_empty()
    }

    /// The number of Rollouts, declared or implied.
    pub fn count_rollouts(&self) -> usize {
        self.rollouts().len() + self.app_rollouts.len()
    }

    /// Whether there is a Rollout, declared or implied.
    pub fn has_rollouts(&self) -> bool {
        self.count_rollouts() > 0
    }

    /// Finds the Rollout with `key`, declared or implied.
    pub fn find_rollout(&self, key: &muster_object::ObjectKey) -> Option<&Arc<Rollout>> {
        match AppGates::parse_app_id(key) {
            Some(id) => self.app_rollouts.get(&*id),
            None => self.rollouts().iter().find(|rollout| rollout.key() == key),
        }
    }

    /// Lists the declared Rollouts that select `object`, in file order.
    pub(crate) fn list_selecting_rollouts(&self, object: &Object) -> Vec<Arc<Rollout>> {
        let mut rollouts = self.rollouts.find(object.subject(), LabelState::Final);
        rollouts.retain(|rollout| {
            let mut ancestry = object.app_id().into_iter().flat_map(|id| self.list_ancestry(id));
            rollout.apps.is_empty() || ancestry.any(|deployed| rollout.names_app(&deployed.app.id))
        });
        rollouts
    }
}

impl Rollout {
    /// Whether `apps` has the App `id`. A name without a namespace also means the App in the Rollout's namespace.
    fn names_app(&self, id: &str) -> bool {
        let local_name = id.strip_prefix(self.key().namespace()).and_then(|rest| rest.strip_prefix('/'));
        self.apps.iter().any(|name| name == id || Some(name.as_str()) == local_name)
    }
}
