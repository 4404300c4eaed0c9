//! What the RBAC objects of a plan permit a ServiceAccount to do.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::ObjectKey;

use super::{
    built_in::{self, ROLE_NAMES},
    grant::{Grant, GrantContent, RBAC_GROUP},
};
use crate::{
    ClusterSet,
    model::{PolicyRule, child_policies::ServiceAccount},
    plan::object_plan::ObjectPlan,
};

/// One rendering of an RBAC object, with the clusters that get it.
pub(super) struct PlacedGrant<'a> {
    pub object_plan: &'a ObjectPlan,
    pub grant: &'a Grant,
    pub clusters: ClusterSet,
}

/// Rules that hold on some clusters.
pub(super) struct Permission<'a> {
    /// Empty for the whole cluster.
    pub namespace: &'a str,
    pub rules: Vec<&'a PolicyRule>,
    pub clusters: ClusterSet,
}

/// The permissions of one ServiceAccount.
#[derive(Default)]
pub(super) struct AccountPermissions<'a> {
    pub permissions: Vec<Permission<'a>>,
    /// The clusters on which no binding names the account, or a binding's role is unknown.
    pub unknown_clusters: ClusterSet,
}

/// Roles, ClusterRoles and bindings.
#[derive(Default)]
pub(super) struct GrantIndex<'a> {
    roles: BTreeMap<&'a ObjectKey, Vec<PlacedGrant<'a>>>,
    /// By the name of a user or group that they name.
    bindings: BTreeMap<&'a str, Vec<(&'a ObjectKey, &'a Grant, ClusterSet)>>,
}

impl<'a> GrantIndex<'a> {
    /// Adds a role or a binding.
    pub fn insert_grant(&mut self, placed: PlacedGrant<'a>) {
        let key = &placed.object_plan.resource.key;
        match &placed.grant.content {
            GrantContent::Binding { subjects, .. } => {
                for subject in subjects {
                    self.bindings.entry(subject).or_default().push((key, placed.grant, placed.clusters.clone()));
                }
            }
            _ => self.roles.entry(key).or_default().push(placed),
        }
    }

    /// Lists the permissions of `account` on `all_clusters`.
    pub fn list_permissions(&self, account: &ServiceAccount, all_clusters: &ClusterSet) -> AccountPermissions<'a> {
        let ServiceAccount { namespace, name } = account;
        let own_subjects = [
            format!("User system:serviceaccount:{namespace}:{name}"),
            format!("Group system:serviceaccounts:{namespace}"),
        ];
        // Bindings for everyone add to an account's permissions, and do not show that Git has all of them.
        let shared_subjects = ["Group system:serviceaccounts", "Group system:authenticated"].map(String::from);
        let mut result = AccountPermissions::default();
        let mut bound_clusters = ClusterSet::new();
        for subject in own_subjects.iter().chain(&shared_subjects) {
            for (key, grant, clusters) in self.bindings.get(subject.as_str()).into_iter().flatten() {
                let (permissions, known_clusters) = self.resolve_binding(key, grant, clusters);
                result.permissions.extend(permissions);
                if own_subjects.contains(subject) {
                    bound_clusters.union_with(clusters);
                    result.unknown_clusters.union_with(&clusters.difference(&known_clusters));
                }
            }
        }
        result.unknown_clusters.union_with(&all_clusters.difference(&bound_clusters));
        result
    }

    /// Returns what the binding `key` grants on `clusters`, and those of them on which its role is known.
    pub fn resolve_binding(
        &self,
        key: &'a ObjectKey,
        binding: &Grant,
        clusters: &ClusterSet,
    ) -> (Vec<Permission<'a>>, ClusterSet) {
        let GrantContent::Binding { role_kind, role_name, .. } = &binding.content else {
            return (Vec::new(), ClusterSet::new());
        };
        let namespace = key.namespace();
        let is_cluster_role = role_kind != "Role";
        let role_key = ObjectKey::new(RBAC_GROUP, role_kind, if is_cluster_role { "" } else { namespace }, role_name);
        let mut permissions = Vec::new();
        let mut known_clusters = ClusterSet::new();
        let mut queue: Vec<_> =
            self.roles.get(&role_key).into_iter().flatten().map(|role| (role, clusters.clone())).collect();
        queue.iter().for_each(|(role, _)| known_clusters.union_with(&role.clusters.intersection(clusters)));
        let built_in_rules = built_in::list_rules(role_name).filter(|_| is_cluster_role);
        let rules: Vec<_> = built_in_rules.map(|rule| -> &PolicyRule { rule }).collect();
        if !rules.is_empty() {
            known_clusters.clone_from(clusters);
            permissions.push(Permission { namespace, rules, clusters: clusters.clone() });
            let role_index = ROLE_NAMES.iter().position(|name| name == role_name);
            let is_aggregated = |role: &&PlacedGrant| matches!(role.grant.content, GrantContent::ClusterRole { aggregating_role_index: index @ Some(_), .. } if index <= role_index);
            queue.extend(self.roles.values().flatten().filter(is_aggregated).map(|role| (role, clusters.clone())));
        }
        let mut visited = BTreeSet::new();
        while let Some((role, clusters)) = queue.pop() {
            let clusters = clusters.intersection(&role.clusters);
            if clusters.is_empty() || !visited.insert(std::ptr::from_ref(role)) {
                continue;
            }
            if let GrantContent::ClusterRole { selectors, .. } = &role.grant.content
                && !selectors.is_empty()
            {
                let is_selected = |other: &&PlacedGrant| {
                    let object = &other.object_plan.inputs.object;
                    object.key.kind() == "ClusterRole"
                        && selectors.iter().any(|selector| selector.matches(&object.labels))
                };
                queue.extend(self.roles.values().flatten().filter(is_selected).map(|role| (role, clusters.clone())));
            }
            permissions.push(Permission { namespace, rules: role.grant.get_rules().iter().collect(), clusters });
        }
        (permissions, known_clusters)
    }
}

impl<'a> AccountPermissions<'a> {
    /// Partitions `clusters` by the rules that hold in `namespace`, which is empty for cluster scope.
    pub fn group_rules(&self, namespace: &str, clusters: &ClusterSet) -> Vec<(Vec<&'a PolicyRule>, ClusterSet)> {
        let mut groups = vec![(Vec::new(), clusters.clone())];
        for permission in self.permissions.iter().filter(|permission| ["", namespace].contains(&permission.namespace)) {
            for (rules, clusters) in std::mem::take(&mut groups) {
                let covered = clusters.intersection(&permission.clusters);
                if !covered.is_empty() {
                    groups.push(([&rules[..], &permission.rules].concat(), covered));
                }
                let uncovered = clusters.difference(&permission.clusters);
                if !uncovered.is_empty() {
                    groups.push((rules, uncovered));
                }
            }
        }
        groups
    }
}
