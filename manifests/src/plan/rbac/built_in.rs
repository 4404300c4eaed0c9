//! The rules of Kubernetes 1.34's user-facing ClusterRoles. An end-to-end test compares them with an API server's.

use std::sync::LazyLock;

use crate::model::PolicyRule;

/// In ascending order: each role includes those before it.
pub(super) const ROLE_NAMES: [&str; 3] = ["view", "edit", "admin"];

const READ: &str = "get list watch";
const WRITE: &str = "create update patch delete deletecollection";

/// An API group, resources and verbs.
type RuleRow = (&'static str, &'static str, &'static str);

const VIEW: &[RuleRow] = &[
    ("", "bindings configmaps endpoints events limitranges serviceaccounts pods pods/log pods/status", READ),
    ("", "namespaces namespaces/status resourcequotas resourcequotas/status services services/status", READ),
    ("", "persistentvolumeclaims persistentvolumeclaims/status", READ),
    ("", "replicationcontrollers replicationcontrollers/scale replicationcontrollers/status", READ),
    ("apps", "controllerrevisions daemonsets daemonsets/status deployments deployments/scale deployments/status", READ),
    ("apps", "replicasets replicasets/scale replicasets/status", READ),
    ("apps", "statefulsets statefulsets/scale statefulsets/status", READ),
    ("autoscaling", "horizontalpodautoscalers horizontalpodautoscalers/status", READ),
    ("batch", "cronjobs cronjobs/status jobs jobs/status", READ),
    ("discovery.k8s.io", "endpointslices", READ),
    ("extensions", "daemonsets daemonsets/status deployments deployments/scale deployments/status", READ),
    ("extensions", "ingresses ingresses/status networkpolicies replicationcontrollers/scale", READ),
    ("extensions", "replicasets replicasets/scale replicasets/status", READ),
    ("networking.k8s.io", "ingresses ingresses/status networkpolicies", READ),
    ("policy", "poddisruptionbudgets poddisruptionbudgets/status", READ),
    ("resource.k8s.io", "resourceclaims resourceclaims/status resourceclaimtemplates", READ),
];

const EDIT: &[RuleRow] = &[
    ("", "pods/attach pods/exec pods/portforward pods/proxy secrets services/proxy", READ),
    ("", "pods pods/attach pods/exec pods/portforward pods/proxy secrets services services/proxy", WRITE),
    ("", "configmaps events persistentvolumeclaims serviceaccounts", WRITE),
    ("", "replicationcontrollers replicationcontrollers/scale", WRITE),
    ("", "pods/eviction serviceaccounts/token", "create"),
    ("", "serviceaccounts", "impersonate"),
    ("apps", "daemonsets deployments deployments/rollback deployments/scale", WRITE),
    ("apps", "replicasets replicasets/scale statefulsets statefulsets/scale", WRITE),
    ("autoscaling", "horizontalpodautoscalers", WRITE),
    ("batch", "cronjobs jobs", WRITE),
    ("coordination.k8s.io", "leases", READ),
    ("coordination.k8s.io", "leases", WRITE),
    ("extensions", "daemonsets deployments deployments/rollback deployments/scale ingresses networkpolicies", WRITE),
    ("extensions", "replicasets replicasets/scale replicationcontrollers/scale", WRITE),
    ("networking.k8s.io", "ingresses networkpolicies", WRITE),
    ("policy", "poddisruptionbudgets", WRITE),
    ("resource.k8s.io", "resourceclaims resourceclaimtemplates", WRITE),
];

const ADMIN: &[RuleRow] = &[
    ("authorization.k8s.io", "localsubjectaccessreviews", "create"),
    ("rbac.authorization.k8s.io", "rolebindings roles", READ),
    ("rbac.authorization.k8s.io", "rolebindings roles", WRITE),
];

const CLUSTER_ADMIN: &[RuleRow] = &[("*", "*", "*")];

/// The rules of the built-in ClusterRole `name`, without those that are aggregated into it. Empty for any other name.
pub(super) fn list_rules(name: &str) -> impl Iterator<Item = &'static PolicyRule> + use<> {
    static RULES: LazyLock<[Vec<PolicyRule>; 4]> =
        LazyLock::new(|| [VIEW, EDIT, ADMIN, CLUSTER_ADMIN].map(|rows| rows.iter().map(parse_row).collect()));
    let table_count = ROLE_NAMES.into_iter().chain(["cluster-admin"]).position(|role| role == name);
    RULES[..table_count.map_or(0, |index| index + 1)].iter().flatten()
}

fn parse_row(&(group, resources, verbs): &RuleRow) -> PolicyRule {
    let split_words = |words: &str| words.split(' ').map(String::from).collect();
    PolicyRule {
        api_groups: [group.to_owned()].into(),
        resources: split_words(resources),
        verbs: split_words(verbs),
        ..PolicyRule::default()
    }
}
