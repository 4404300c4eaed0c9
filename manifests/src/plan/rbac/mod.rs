//! Limits the permissions that a tenant's files grant. An agent applies with its own permissions, so the API server's
//! escalation check never sees the tenant.

mod accounts;
mod built_in;
mod grant;
mod permissions;

use std::sync::Arc;

use muster_object::ObjectKey;

use super::{base::BasePlan, object_plan::ObjectPlan};
use crate::{
    ClusterSet,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    model::{Guardrail, PolicyRule, PropagationPolicy},
};
pub(crate) use accounts::check_service_accounts;
use built_in::ROLE_NAMES;
pub(crate) use grant::Grant;
use grant::{GrantContent, RBAC_GROUP, is_quota};

/// Reports every Role and RoleBinding that exceeds a Guardrail which binds its file, or the file of an override of it.
pub(crate) fn check_grants(plan: &BasePlan, problems: &mut PendingDiagnostics) {
    // Rejecting a commit that the fleet already runs would revoke nothing, and would stop failovers.
    if plan.model.path_guardrails.is_empty() || plan.model.is_replayed {
        return;
    }
    let object_plans = || plan.object_plans.iter().filter(|object_plan| !object_plan.grants.is_empty());
    let cluster_roles = object_plans()
        .filter(|object_plan| object_plan.resource.key.kind() == "ClusterRole")
        .map(|object_plan| &**object_plan)
        .collect();
    let checker = GrantChecker { plan, cluster_roles };
    for object_plan in plan
        .object_plans
        .iter()
        .filter(|object_plan| !object_plan.grants.is_empty() || is_quota(&object_plan.resource.key))
    {
        let mut errors = PendingDiagnostics::default();
        check_quota_placement(plan, object_plan, &mut errors);
        for grant in &object_plan.grants {
            for guardrail in &object_plan.inputs.path_guardrails {
                checker.check_grant(object_plan, grant, guardrail, grant.overrides.last(), &mut errors);
            }
            for location in &grant.overrides {
                let guardrails = plan.model.path_guardrails.iter().filter(|guardrail| {
                    guardrail.paths.is_match(&**location.path()) && !is_bound_by(object_plan, guardrail)
                });
                for guardrail in guardrails {
                    checker.check_grant(object_plan, grant, guardrail, Some(location), &mut errors);
                }
            }
        }
        problems.extend(&object_plan.inputs.object.attribute_problems(errors));
    }
}

/// A namespaced policy outranks a fleet-wide one and narrows an App, so with one a tenant could remove its quota.
fn check_quota_placement(plan: &BasePlan, object_plan: &ObjectPlan, errors: &mut PendingDiagnostics) {
    let inputs = &object_plan.inputs;
    if !is_quota(&object_plan.resource.key) {
        return;
    }
    let Some(policy) = &inputs.policy else { return };
    for guardrail in plan.model.path_guardrails.iter().filter(|guardrail| guardrail.only_cluster_roles.is_some()) {
        let is_tenant_policy = |policy: &PropagationPolicy| guardrail.paths.is_match(&**policy.meta.location.path());
        let has_other_placement =
            inputs.object.app.is_some() || inputs.outranked.iter().any(|other| !is_tenant_policy(other));
        if is_tenant_policy(policy) && has_other_placement && !is_bound_by(object_plan, guardrail) {
            let message =
                format!("a policy in the `paths` of {} cannot change this object's placement", guardrail.meta.key);
            errors.error(policy.meta.location.join(policy.scope.pointer), message).help(guardrail.format_location());
        }
    }
}

fn is_bound_by(object_plan: &ObjectPlan, guardrail: &Guardrail) -> bool {
    object_plan.inputs.path_guardrails.iter().any(|guarded| std::ptr::eq(&**guarded, guardrail))
}

struct GrantChecker<'a> {
    plan: &'a BasePlan,
    cluster_roles: Vec<&'a ObjectPlan>,
}

impl GrantChecker<'_> {
    /// An error is located at `override_location` if there is one, and otherwise at the object's own field.
    fn check_grant(
        &self,
        object_plan: &ObjectPlan,
        grant: &Grant,
        guardrail: &Guardrail,
        override_location: Option<&SourceLocation>,
        errors: &mut PendingDiagnostics,
    ) {
        let Some(allowed_roles) = &guardrail.only_cluster_roles else { return };
        let guardrail_key = &guardrail.meta.key;
        let violation = match &grant.content {
            GrantContent::Role { .. } => {
                self.find_excess_permission(object_plan, grant, guardrail).map(|(rule_index, permission)| {
                    let message = format!("it grants {permission}, which {guardrail_key} does not allow");
                    (format!("rules/{rule_index}"), message, "extraRoleRules")
                })
            }
            // Assembly has already rejected a cluster-scoped object in a guarded file.
            GrantContent::Binding { .. } if object_plan.resource.key.namespace().is_empty() => None,
            GrantContent::Binding { role_kind, role_name, .. } if role_kind == "Role" => {
                let message = self.check_bound_role(object_plan, grant, role_name, guardrail);
                message.map(|message| ("roleRef/name".to_owned(), message, "extraRoleRules"))
            }
            GrantContent::Binding { role_kind, role_name, .. } if !allowed_roles.contains(role_name) => {
                let message = format!(
                    "it binds {role_kind} {role_name}, and {guardrail_key} allows only [{}]",
                    allowed_roles.join(", ")
                );
                Some(("roleRef/name".to_owned(), message, "onlyClusterRoles"))
            }
            GrantContent::Quota if !is_bound_by(object_plan, guardrail) => {
                let message = format!("an override in the `paths` of {guardrail_key} cannot change its `spec`");
                Some(("spec".to_owned(), message, "paths"))
            }
            _ => None,
        };
        if let Some((field, message, guardrail_field)) = violation {
            errors
                .error(override_location.cloned().unwrap_or_else(|| grant.body.join(field)), message)
                .help(format!("{}; its `{guardrail_field}` can allow more", guardrail.format_location()));
        }
    }

    /// Returns an error message unless the Role `role_name` is within `guardrail` on every cluster of the binding.
    fn check_bound_role(
        &self,
        binding: &ObjectPlan,
        grant: &Grant,
        role_name: &str,
        guardrail: &Guardrail,
    ) -> Option<String> {
        let guardrail_key = &guardrail.meta.key;
        let key = ObjectKey::new(RBAC_GROUP, "Role", binding.resource.key.namespace(), role_name);
        let roles: &[Arc<ObjectPlan>] =
            self.plan.find_index(&key).map_or(&[], |entry_index| self.plan.get_object_plans(entry_index));
        // A Role that the Guardrail binds has been checked by itself.
        for role in roles.iter().filter(|role| !is_bound_by(role, guardrail)) {
            let mut role_grants =
                role.grants.iter().filter(|other| !other.clusters.intersection(&grant.clusters).is_empty());
            if let Some((_, permission)) =
                role_grants.find_map(|other| self.find_excess_permission(role, other, guardrail))
            {
                return Some(format!("it binds {key}, which grants {permission}, beyond what {guardrail_key} allows"));
            }
        }
        let role_clusters = ClusterSet::union(roles.iter().map(|role| &role.selected));
        let unknown_clusters = grant.clusters.intersection(&binding.selected).difference(&role_clusters);
        // In a partial model, the Role can be in a document that failed to parse.
        if unknown_clusters.is_empty() || self.plan.model.is_partial {
            return None;
        }
        let clusters = self.plan.model.fleet.format_names(&unknown_clusters);
        Some(format!("it binds {key}, which is not deployed to {clusters}, so {guardrail_key} cannot check its rules"))
    }

    /// The index of the first rule of `role` that exceeds `guardrail`, and the permission by which it does.
    fn find_excess_permission(
        &self,
        role: &ObjectPlan,
        grant: &Grant,
        guardrail: &Guardrail,
    ) -> Option<(usize, String)> {
        let GrantContent::Role { rules, covering_role_index } = &grant.content else { return None };
        let allowed_roles = guardrail.only_cluster_roles.as_ref()?;
        let highest_role_index = ROLE_NAMES.iter().rposition(|name| allowed_roles.iter().any(|role| role == name));
        let is_included = |role_index: &Option<usize>| role_index.is_some() && *role_index <= highest_role_index;
        if is_included(covering_role_index) {
            return None;
        }
        let mut allowed: Vec<&PolicyRule> = guardrail.extra_role_rules.iter().collect();
        allowed.extend(
            allowed_roles.iter().flat_map(|name| built_in::list_rules(name)).map(|rule| -> &PolicyRule { rule }),
        );
        let role_clusters = grant.clusters.intersection(&role.selected);
        for cluster_role in &self.cluster_roles {
            let is_listed = allowed_roles.iter().any(|name| name == cluster_role.resource.key.name());
            for other in &cluster_role.grants {
                if let GrantContent::ClusterRole { rules, aggregating_role_index, .. } = &other.content
                    && (is_listed || is_included(aggregating_role_index))
                    && role_clusters.difference(&other.clusters.intersection(&cluster_role.selected)).is_empty()
                {
                    allowed.extend(rules);
                }
            }
        }
        rules.iter().enumerate().find_map(|(index, rule)| Some((index, rule.find_uncovered_permission(&allowed)?)))
    }
}
