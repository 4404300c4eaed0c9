//! Limits a child App that names a ServiceAccount, and its descendants, to what the RBAC in Git permits that account.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, LazyLock},
};

use muster_object::ObjectKey;

use super::{
    built_in,
    grant::{GrantContent, RBAC_GROUP},
    permissions::{AccountPermissions, GrantIndex, Permission, PlacedGrant},
};
use crate::{
    ClusterSet, HashMap, LoadedModel,
    diagnostics::{PendingDiagnostics, location::SourceLocation},
    model::{Object, PolicyRule, child_policies::ServiceAccount},
    plan::base::BasePlan,
    validation::DefinitionNames,
};

/// With the rules of `admin`, what an account whose permissions Git does not show may do in its own namespace.
static CREATE_ANY_RESOURCE: LazyLock<PolicyRule> = LazyLock::new(|| build_rule("*", "*", "create", None));

/// The accounts of one App, each with the clusters on which it applies.
type Accounts<'a> = Vec<(&'a ServiceAccount, ClusterSet)>;

/// Something that an account may not do.
struct Violation<'a> {
    account: &'a ServiceAccount,
    /// Completes the sentence "the account may not …".
    action: String,
    clusters: ClusterSet,
}

struct AccountChecker<'a> {
    plan: &'a BasePlan,
    accounts_by_app: BTreeMap<&'a Arc<str>, Accounts<'a>>,
    /// The RBAC objects of unrestricted Apps and plain files, and those that their own Apps' accounts may write.
    index: GrantIndex<'a>,
    permissions: BTreeMap<&'a ServiceAccount, AccountPermissions<'a>>,
    /// By group and kind, from the CRDs of the plan.
    resource_names: HashMap<(&'a str, String), &'a str>,
}

/// Reports each object that an account of its App may not write.
pub(crate) fn check_service_accounts(plan: &BasePlan, problems: &mut PendingDiagnostics) {
    let model = &*plan.model;
    let accounts_by_app = model.deployed_apps.keys().map(|id| (id, model.list_service_accounts(id)));
    let accounts_by_app: BTreeMap<_, _> = accounts_by_app.filter(|(_, accounts)| !accounts.is_empty()).collect();
    // Rejecting a commit that the fleet already runs would revoke nothing, and would stop failovers.
    if model.is_replayed || accounts_by_app.is_empty() {
        return;
    }
    let mut checker = AccountChecker {
        plan,
        accounts_by_app,
        index: GrantIndex::default(),
        permissions: BTreeMap::new(),
        resource_names: index_resource_names(plan),
    };
    for placed in checker.index_permitted_grants() {
        let object = &*placed.object_plan.inputs.object;
        let Some(app) = object.app_id() else { continue };
        let clusters = placed.clusters.intersection(&find_checked_clusters(model, app));
        let violation = checker.find_escalation(&placed, &clusters);
        checker.report_violation(app, &object.key, &placed.grant.body, violation, problems);
    }
    let checked_clusters: HashMap<_, _> =
        checker.accounts_by_app.keys().map(|&app| (app, find_checked_clusters(model, app))).collect();
    for object_plan in &plan.object_plans {
        let Some(membership) = &object_plan.inputs.object.app else { continue };
        let app = &membership.app.id;
        let Some(checked) = checked_clusters.get(app) else { continue };
        for (object, clusters) in &membership.variants {
            let clusters = clusters.intersection(checked).intersection(&object_plan.eligible);
            let violation = checker.find_forbidden_write(app, object, &clusters);
            checker.report_violation(app, &object.key, &object.location, violation, problems);
        }
    }
    for &app in checker.accounts_by_app.keys() {
        for (document, clusters) in &model.deployed_apps[app].documents {
            let clusters = clusters.intersection(&checked_clusters[app]);
            let violation = checker.find_forbidden_document(app, &document.key, &clusters);
            checker.report_violation(app, &document.key, &document.location, violation, problems);
        }
    }
    checker.warn_about_unknown_permissions(problems);
}

/// The clusters that get this commit's build of `app`. A last good output stays when its account loses a permission.
fn find_checked_clusters(model: &LoadedModel, app: &str) -> ClusterSet {
    match model.find_app(app) {
        Some(status) if status.uses_fallback && status.unbuilt_clusters.is_empty() => ClusterSet::new(),
        Some(status) if status.uses_fallback => {
            model.deployed_apps[app].app.select_clusters(&model.fleet).difference(&status.unbuilt_clusters)
        }
        _ => model.fleet.all(),
    }
}

fn build_rule(group: &str, resource: &str, verb: &str, name: Option<&str>) -> PolicyRule {
    PolicyRule {
        api_groups: [group.to_owned()].into(),
        resources: [resource.to_owned()].into(),
        verbs: [verb.to_owned()].into(),
        resource_names: name.map(String::from).into_iter().collect(),
    }
}

fn index_resource_names(plan: &BasePlan) -> HashMap<(&str, String), &str> {
    let objects = plan.model.objects.iter().map(|guarded| &guarded.object);
    let definitions = objects.filter(|object| object.key.is("apiextensions.k8s.io", "CustomResourceDefinition"));
    let entries = definitions.filter_map(|object| {
        let (resource, group) = object.key.name().split_once('.')?;
        Some(((group, DefinitionNames::parse(str::from_utf8(object.json()).ok()?)?.kind), resource))
    });
    entries.collect()
}

/// Returns the resource name that Kubernetes' conventions give `kind`. They hold for every built-in kind.
fn derive_resource_name(kind: &str) -> String {
    let singular = kind.to_ascii_lowercase();
    match singular.strip_suffix('y').filter(|stem| !stem.ends_with(['a', 'e', 'i', 'o', 'u'])) {
        Some(stem) => format!("{stem}ies"),
        None if singular == "endpoints" => singular,
        None if singular.ends_with(['s', 'x']) || singular.ends_with("ch") || singular.ends_with("sh") => {
            singular + "es"
        }
        None => singular + "s",
    }
}

fn describe_scope(namespace: &str) -> String {
    if namespace.is_empty() { "at cluster scope".into() } else { format!("in namespace {namespace}") }
}

impl<'a> AccountChecker<'a> {
    /// Indexes the RBAC objects that may be written, and returns the others. An object of a restricted App counts only
    /// once those before it permit it, so no account can grant itself, or another, more than it has.
    fn index_permitted_grants(&mut self) -> Vec<PlacedGrant<'a>> {
        let mut pending = Vec::new();
        for object_plan in self.plan.object_plans.iter().filter(|plan| plan.resource.key.group() == RBAC_GROUP) {
            pending.extend(object_plan.grants.iter().map(|grant| PlacedGrant {
                object_plan,
                grant,
                clusters: grant.clusters.intersection(&object_plan.eligible),
            }));
        }
        let is_unrestricted = |placed: &mut PlacedGrant| {
            placed.object_plan.inputs.object.app_id().is_none_or(|app| !self.accounts_by_app.contains_key(app))
        };
        let mut permitted: Vec<_> = pending.extract_if(.., is_unrestricted).collect();
        let accounts: BTreeSet<_> = self.accounts_by_app.values().flatten().map(|(account, _)| *account).collect();
        loop {
            permitted.into_iter().for_each(|placed| self.index.insert_grant(placed));
            self.permissions = accounts.iter().map(|&account| (account, self.list_permissions(account))).collect();
            let is_permitted = |placed: &mut PlacedGrant<'a>| {
                let object = &*placed.object_plan.inputs.object;
                object.app_id().and_then(|app| self.find_forbidden_write(app, object, &placed.clusters)).is_none()
                    && self.find_escalation(placed, &placed.clusters).is_none()
            };
            permitted = pending.extract_if(.., is_permitted).collect();
            if permitted.is_empty() {
                return pending;
            }
        }
    }

    fn list_permissions(&self, account: &'a ServiceAccount) -> AccountPermissions<'a> {
        let mut result = self.index.list_permissions(account, &self.plan.model.fleet.all());
        let rules = built_in::list_rules("admin").chain([&*CREATE_ANY_RESOURCE]).map(|rule| -> &PolicyRule { rule });
        let clusters = result.unknown_clusters.clone();
        result.permissions.push(Permission { namespace: &account.namespace, rules: rules.collect(), clusters });
        result
    }

    /// Finds an account of `app` whose rules in `namespace`, on some of `clusters`, make `describe` return an action.
    fn find_violation(
        &self,
        app: &Arc<str>,
        namespace: &str,
        clusters: &ClusterSet,
        describe: impl Fn(&[&PolicyRule]) -> Option<String>,
    ) -> Option<Violation<'a>> {
        self.accounts_by_app.get(app)?.iter().find_map(|&(account, ref account_clusters)| {
            let clusters = Some(clusters.intersection(account_clusters)).filter(|clusters| !clusters.is_empty())?;
            let mut groups = self.permissions[account].group_rules(namespace, &clusters).into_iter();
            groups.find_map(|(rules, clusters)| Some(Violation { account, action: describe(&rules)?, clusters }))
        })
    }

    fn find_forbidden_write(&self, app: &Arc<str>, object: &Object, clusters: &ClusterSet) -> Option<Violation<'a>> {
        let key = &object.key;
        let resource = self.resource_names.get(&(key.group(), key.kind().to_owned()));
        let resource = resource.map_or_else(|| derive_resource_name(key.kind()), |&name| name.to_owned());
        // The API server authorizes a patch of a Namespace within that namespace, and its creation at cluster scope.
        let namespace = if object.may_leave_default_namespace() { "" } else { key.effective_namespace() };
        let verbs: &[_] = if object.is_namespace() { &["patch"] } else { &["create", "patch"] };
        self.find_violation(app, namespace, clusters, |rules| {
            let is_permitted = |verb: &&str| {
                build_rule(key.group(), &resource, verb, Some(key.name())).find_uncovered_permission(rules).is_none()
            };
            let scope = describe_scope(if key.namespace().is_empty() { "" } else { namespace });
            (!verbs.iter().any(is_permitted))
                .then(|| format!("write `{resource}` in API group \"{}\" {scope}", key.group()))
        })
    }

    /// The roles that let tenants write a tool's own kinds come with that tool, and are not in the plan. So any
    /// permission to write in a document's namespace suffices.
    fn find_forbidden_document(&self, app: &Arc<str>, key: &ObjectKey, clusters: &ClusterSet) -> Option<Violation<'a>> {
        self.find_violation(app, key.namespace(), clusters, |rules| {
            let can_write = |rule: &&PolicyRule| ["*", "create", "patch"].iter().any(|verb| rule.verbs.contains(*verb));
            (!rules.iter().any(can_write)).then(|| format!("write {}", describe_scope(key.namespace())))
        })
    }

    /// As in the API server, an account may grant only what it has, unless it may `escalate` or `bind` that role.
    fn find_escalation(&self, placed: &PlacedGrant<'a>, clusters: &ClusterSet) -> Option<Violation<'a>> {
        let object_plan = placed.object_plan;
        let key = &object_plan.resource.key;
        let app = object_plan.inputs.object.app_id()?;
        let namespace = key.namespace();
        let everything = || built_in::list_rules("cluster-admin").map(|rule| -> &PolicyRule { rule }).collect();
        let (exemption, granted) = match &placed.grant.content {
            GrantContent::Binding { role_kind, role_name, .. } => {
                let (mut granted, known_clusters) = self.index.resolve_binding(key, placed.grant, clusters);
                granted.push(Permission {
                    namespace,
                    rules: everything(),
                    clusters: clusters.difference(&known_clusters),
                });
                (build_rule(RBAC_GROUP, &derive_resource_name(role_kind), "bind", Some(role_name)), granted)
            }
            content => {
                let rules = match content {
                    GrantContent::ClusterRole { selectors, .. } if !selectors.is_empty() => everything(),
                    _ => placed.grant.get_rules().iter().collect(),
                };
                let exemption = build_rule(RBAC_GROUP, &derive_resource_name(key.kind()), "escalate", Some(key.name()));
                (exemption, vec![Permission { namespace, rules, clusters: clusters.clone() }])
            }
        };
        granted.iter().find_map(|permission| {
            self.find_violation(app, namespace, &permission.clusters, |rules| {
                exemption.find_uncovered_permission(rules)?;
                let excess = permission.rules.iter().find_map(|rule| rule.find_uncovered_permission(rules))?;
                Some(format!("grant {excess} {}, which it does not have itself", describe_scope(namespace)))
            })
        })
    }

    fn report_violation(
        &self,
        app: &Arc<str>,
        key: &ObjectKey,
        location: &SourceLocation,
        violation: Option<Violation>,
        problems: &mut PendingDiagnostics,
    ) {
        let Some(Violation { account, action, clusters }) = violation else { return };
        let model = &self.plan.model;
        let names = model.fleet.format_names(&clusters);
        let help = match self.permissions[account].unknown_clusters.intersection(&clusters).is_empty() {
            true => "a RoleBinding or ClusterRoleBinding in Git can allow more".to_owned(),
            false => format!(
                "Git does not show all of that account's permissions, so it is confined to namespace {}; add its \
                 bindings and their roles to Git",
                account.namespace
            ),
        };
        problems
            .error(
                location.clone(),
                format!("{key}: App {app} is deployed as {account}, which may not {action} on {names}"),
            )
            .help(help)
            .involve_document(&model.deployed_apps[app].app.meta.location)
            .force_fallback(app);
    }

    fn warn_about_unknown_permissions(&self, problems: &mut PendingDiagnostics) {
        let model = &self.plan.model;
        for &app in self.accounts_by_app.keys() {
            let deployed = &model.deployed_apps[app];
            let own_accounts: BTreeSet<_> =
                deployed.specs.iter().flat_map(|(spec, _)| &spec.policies.service_accounts).collect();
            let app_clusters = ClusterSet::union(deployed.specs.iter().map(|(_, clusters)| clusters));
            for (account, clusters) in
                self.accounts_by_app[app].iter().filter(|(account, _)| own_accounts.contains(account))
            {
                let unknown =
                    self.permissions[account].unknown_clusters.intersection(clusters).intersection(&app_clusters);
                if !unknown.is_empty() {
                    let message = format!(
                        "Git does not show the permissions of {account} on {}, so App {app} is confined to namespace {}",
                        model.fleet.format_names(&unknown),
                        account.namespace
                    );
                    problems
                        .warn(deployed.app.meta.location.join("spec/serviceAccountName"), message)
                        .help("add the account's RoleBindings or ClusterRoleBindings, and their roles, to Git")
                        .attribute_to_apps([app]);
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn resource_names_follow_the_conventions() {
        let kinds = ["Deployment", "Ingress", "NetworkPolicy", "Gateway", "Endpoints", "StorageClass", "Elasticsearch"];
        let expected = [
            "deployments",
            "ingresses",
            "networkpolicies",
            "gateways",
            "endpoints",
            "storageclasses",
            "elasticsearches",
        ];
        assert_eq!(kinds.map(derive_resource_name), expected);
    }
}
