//! What one rendering of an object permits. It is computed with the object's plan, and so cached with it.

use muster_object::{ObjectKey, patch::is_within, pod::iter_items};
use serde::Deserialize;
use serde_json::Value;

use super::built_in::{self, ROLE_NAMES};
use crate::{
    ClusterSet,
    diagnostics::location::SourceLocation,
    json,
    model::{Object, PolicyRule},
    plan::render::{ClusterClass, Rendering},
    select::LabelSelector,
};

pub(crate) const RBAC_GROUP: &str = "rbac.authorization.k8s.io";

pub(crate) struct Grant {
    pub(crate) clusters: ClusterSet,
    /// The object's body before overrides.
    pub(crate) body: SourceLocation,
    /// The overrides that wrote a field which decides what is permitted, or to whom.
    pub(crate) overrides: Vec<SourceLocation>,
    pub(crate) content: GrantContent,
}

pub(crate) enum GrantContent {
    Role {
        rules: Vec<PolicyRule>,
        /// The index in [`ROLE_NAMES`] of the lowest role that covers `rules`.
        covering_role_index: Option<usize>,
    },
    ClusterRole {
        rules: Vec<PolicyRule>,
        /// The index in [`ROLE_NAMES`] of the lowest role into which its labels aggregate it.
        aggregating_role_index: Option<usize>,
        /// Select the ClusterRoles that it aggregates.
        selectors: Vec<LabelSelector>,
    },
    /// A RoleBinding or a ClusterRoleBinding.
    Binding {
        role_kind: String,
        role_name: String,
        /// Each is `User NAME` or `Group NAME`. A ServiceAccount is listed as its user.
        subjects: Vec<String>,
    },
    /// A ResourceQuota or LimitRange, which `admin` cannot write.
    Quota,
}

impl Grant {
    /// Returns `None` for an object of any other kind.
    pub(crate) fn from_rendering(object: &Object, rendering: &Rendering, class: &ClusterClass) -> Option<Self> {
        let value = &rendering.value;
        let (content, fields): (_, &[&str]) = match (object.key.group(), object.key.kind()) {
            (RBAC_GROUP, "Role") => (read_role(value), &["/rules"]),
            (RBAC_GROUP, "ClusterRole") => (read_cluster_role(value), &[]),
            (RBAC_GROUP, "RoleBinding") => (read_binding(&object.key, value), &["/roleRef", "/subjects"]),
            (RBAC_GROUP, "ClusterRoleBinding") => (read_binding(&object.key, value), &[]),
            _ if is_quota(&object.key) => (GrantContent::Quota, &["/spec"]),
            _ => return None,
        };
        let overlaps =
            |pointer: &str| fields.iter().any(|field| is_within(pointer, field) || is_within(field, pointer));
        let writes = rendering.writes.iter().filter(|write| overlaps(&write.pointer));
        Some(Self {
            clusters: class.clusters.clone(),
            body: class.get_build_variant().unwrap_or(object).location.clone(),
            overrides: writes.map(|write| write.location.clone()).collect(),
            content,
        })
    }

    /// The rules of a Role or ClusterRole. Empty for any other kind.
    pub(crate) fn get_rules(&self) -> &[PolicyRule] {
        match &self.content {
            GrantContent::Role { rules, .. } | GrantContent::ClusterRole { rules, .. } => rules,
            _ => &[],
        }
    }
}

pub(crate) fn is_quota(key: &ObjectKey) -> bool {
    key.is("", "ResourceQuota") || key.is("", "LimitRange")
}

fn read_role(role: &Value) -> GrantContent {
    let rules = PolicyRule::parse_rules(role);
    let covering_role_index = ROLE_NAMES.iter().position(|name| {
        let allowed: Vec<_> = built_in::list_rules(name).collect();
        rules.iter().all(|rule| rule.find_uncovered_permission(&allowed).is_none())
    });
    GrantContent::Role { rules, covering_role_index }
}

fn read_cluster_role(role: &Value) -> GrantContent {
    let labels = &role["metadata"]["labels"];
    let aggregates_to = |name: &&str| labels[format!("{RBAC_GROUP}/aggregate-to-{name}")] == "true";
    GrantContent::ClusterRole {
        rules: PolicyRule::parse_rules(role),
        aggregating_role_index: ROLE_NAMES.iter().position(aggregates_to),
        selectors: Vec::deserialize(&role["aggregationRule"]["clusterRoleSelectors"]).unwrap_or_default(),
    }
}

fn read_binding(key: &ObjectKey, binding: &Value) -> GrantContent {
    let read_subject = |subject| {
        let [kind, namespace, name] = ["/kind", "/namespace", "/name"].map(|field| json::get_string(subject, field));
        match (kind, namespace) {
            ("ServiceAccount", "") => format!("User system:serviceaccount:{}:{name}", key.namespace()),
            ("ServiceAccount", _) => format!("User system:serviceaccount:{namespace}:{name}"),
            _ => format!("{kind} {name}"),
        }
    };
    GrantContent::Binding {
        subjects: iter_items(&binding["subjects"]).map(read_subject).collect(),
        role_kind: json::get_string(binding, "/roleRef/kind").to_owned(),
        role_name: json::get_string(binding, "/roleRef/name").to_owned(),
    }
}
