//! The Rollouts and Guardrails that interpreted documents imply.

use crate::{
    apps::{Repo, format_app, format_config_map, hub::Hub},
    support::{assert_contains, format_fleet_with, format_native, format_object, format_with_spec},
};

const FLEET_URL: &str = "https://git.example.com/platform/fleet";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
const AUTOMATED: &str = "syncPolicy: {automated: {}}";
const TEAM_RULES: &str = "sourceRepos: ['https://git.example.com/platform/*'], \
    destinations: [{name: in-cluster, namespace: 'team-*'}, {server: 'https://c.example.com', namespace: team-a}]";

/// A repository whose root App interprets the directory `root` on cluster `a`.
fn create_repo(tool: &str, namespace: &str) -> Repo {
    let repo = Repo::from_files(&[]);
    repo.write("clusters.yaml", &format_fleet_with(["", "", "values: {server: 'https://c.example.com'}"]));
    let spec = format!("path: root, namespace: {namespace}, interpret: [{tool}], clusters: {{clusterNames: [a]}}");
    repo.write("muster.yaml", &format_app("root", &spec));
    repo.checkout.commit();
    git2::Repository::open(repo.checkout.path()).unwrap().remote("origin", FLEET_URL).unwrap();
    repo
}

fn format_argo(kind: &str, id: &str, spec: &str) -> String {
    format_with_spec("argoproj.io/v1alpha1", kind, id, spec)
}

/// An Application of the directory `path`, whose `destination` has the fields `destination`.
fn format_application(id: &str, path: &str, destination: &str, spec: &str) -> String {
    let spec = format!("source: {{repoURL: '{FLEET_URL}', path: {path}}}, destination: {{{destination}}}, {spec}");
    format_argo("Application", id, &spec)
}

fn format_kustomization(id: &str, path: &str, spec: &str) -> String {
    let source = "sourceRef: {kind: GitRepository, name: flux-system, namespace: flux-system}";
    let spec = format!("interval: 1h, prune: true, path: {path}, {source}, {spec}");
    format_with_spec("kustomize.toolkit.fluxcd.io/v1", "Kustomization", id, &spec)
}

/// Binds the ServiceAccount `team/deployer` to `role`, which is `KIND/NAME`. An `id` without a namespace gives a
/// ClusterRoleBinding.
fn format_binding(id: &str, role: &str) -> String {
    let (kind, name) = role.split_once('/').unwrap();
    let fields = format!(
        "roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: {kind}, name: {name}}}\n\
         subjects: [{{kind: ServiceAccount, name: deployer, namespace: team}}]"
    );
    format_object(RBAC, if id.contains('/') { "RoleBinding" } else { "ClusterRoleBinding" }, id, &fields)
}

/// Asserts that `repo` plans if `expected` is empty, and otherwise that it has an error with that text.
#[track_caller]
fn assert_outcome(repo: &Repo, expected: &str) {
    if expected.is_empty() {
        repo.plan();
    } else {
        repo.assert_rejected(expected);
    }
}

#[test]
fn render_shows_a_manual_application_and_diff_says_what_each_change_waits_for() {
    let repo = create_repo("argocd", "argocd");
    let steps = "[{matchExpressions: [{key: env, operator: In, values: [b]}]}, {maxUpdate: 0}]";
    let template = format!(
        "{{metadata: {{name: 'set-{{{{env}}}}', labels: {{env: '{{{{env}}}}'}}}}, spec: {{project: default, \
         source: {{repoURL: '{FLEET_URL}', path: web}}, destination: {{name: '{{{{env}}}}', namespace: set}}}}}}"
    );
    let set = format!(
        "generators: [{{list: {{elements: [{{env: a}}, {{env: b}}]}}}}], template: {template}, \
         strategy: {{type: RollingSync, rollingSync: {{steps: {steps}}}}}"
    );
    let documents = format_application("manual", "web", "name: a, namespace: manual", "")
        + &format_application("auto", "web", "name: a, namespace: auto", AUTOMATED)
        + &format_argo("ApplicationSet", "set", &set);
    repo.write("root/all.yaml", &documents);
    repo.write("web/settings.yaml", &format_config_map("settings", "one"));
    repo.write(
        "rollout.yaml",
        &format_native("Rollout", "all", "apps: [argocd/manual], stages: [{name: all, soak: 1m}]"),
    );
    assert_contains(repo.run("render").stdout, "namespace: manual");
    repo.checkout.commit();
    repo.edit("web/settings.yaml", "one", "two");
    let diff = repo.run("diff").stdout;
    let lines = [
        "! App argocd/manual changes 1 object, and waits for approval, because the Application has no automated sync",
        "    1. all: a; then soaks 1m",
        "! App argocd/set-b changes 1 object, and waits for step 1 of ApplicationSet argocd/set (1 at once)",
        "    1. sync: b",
        "! App argocd/set-a changes 1 object, and waits for step 2 of ApplicationSet argocd/set, and for approval, \
         because step 2 of ApplicationSet argocd/set has `maxUpdate: 0`",
        "    1. sync: a",
    ];
    assert_contains(&diff, &format!("Rollout order\n{}\n", lines.join("\n")));
    assert!(!diff.contains("App argocd/auto changes") && !diff.contains("Rollout all"), "{diff}");
}

#[test]
fn project_restricts_sources_destinations_and_kinds() {
    let repo = create_repo("argocd", "argocd");
    let local = "name: in-cluster, namespace: team-a";
    let config_map = format_config_map("settings", "one");
    let namespace = format_object("v1", "Namespace", "team-a", "");
    let named_namespaces = "clusterResourceWhitelist: [{group: '', kind: Namespace, name: 'team-*'}]";
    let escape = format_application("argocd/escape", "web", local, "project: default");
    for (rules, destination, output, expected) in [
        ("", local, &config_map, ""),
        ("", "name: c, namespace: team-a", &config_map, ""),
        (
            "",
            "name: b, namespace: team-a",
            &config_map,
            "root/all.yaml:10: Application argocd/web: AppProject team does not allow namespace \"team-a\" on cluster b",
        ),
        ("", "name: c, namespace: team-b", &config_map, "does not allow namespace \"team-b\" on cluster c"),
        ("", local, &format_config_map("team-b/settings", "one"), ""),
        (
            "",
            local,
            &format_config_map("kube-system/settings", "one"),
            "web/all.yaml:2: ConfigMap kube-system/settings: AppProject team does not allow namespace kube-system",
        ),
        ("", local, &namespace, "does not allow the cluster-scoped kind Namespace"),
        ("", local, &escape, "Application argocd/escape: AppProject team does not allow namespace argocd"),
        (
            "",
            local,
            &escape.replace("namespace: argocd", "namespace: team-a"),
            "nothing allows Applications in namespace team-a",
        ),
        (named_namespaces, local, &namespace, ""),
        (named_namespaces, local, &namespace.replace("team-a", "other"), "cluster-scoped kind Namespace"),
        (
            "clusterResourceWhitelist: [{group: '*', kind: '*'}], clusterResourceBlacklist: [{kind: Namespace}]",
            local,
            &namespace,
            "cluster-scoped kind",
        ),
        ("namespaceResourceBlacklist: [{group: '', kind: 'Config*'}]", local, &config_map, "namespaced kind ConfigMap"),
        ("namespaceResourceWhitelist: [{group: apps, kind: '*'}]", local, &config_map, "namespaced kind ConfigMap"),
    ] {
        let project = format_argo("AppProject", "team", &format!("{TEAM_RULES}, {rules}"));
        repo.write("root/all.yaml", &(project + &format_application("web", "web", destination, "project: team")));
        repo.write("web/all.yaml", output);
        assert_outcome(&repo, expected);
    }
    repo.write("web/all.yaml", &config_map);
    repo.edit("root/all.yaml", "platform/*", "teams/*");
    repo.assert_rejected("AppProject team does not allow this repository");

    let unsupported = "signatureKeys: [{keyID: ABCD}], roles: [{name: ci}], \
        syncWindows: [{kind: deny, schedule: '0 0 24 12 *', duration: 48h, applications: [web]}]";
    let documents = format_argo("AppProject", "team", &format!("{TEAM_RULES}, {unsupported}"))
        + &format_application("web", "web", local, &format!("project: team, {AUTOMATED}"))
        + &format_application("other", "web", "name: b, namespace: other", "project: elsewhere");
    repo.write("root/all.yaml", &documents);
    let plan = repo.plan();
    plan.assert_warning("`signatureKeys` is not supported").assert_warning("`roles` is not supported");
    plan.assert_warning("names months or days of the month").assert_warning("AppProject elsewhere is not in Git");
    assert_contains(repo.run("diff").stdout, "waits for approval, because AppProject team requires signatures");
}

#[test]
fn tightened_project_fails_only_its_application_and_a_tenant_cannot_replace_it() {
    let repo = create_repo("argocd", "gitops");
    let project = format_argo("AppProject", "team", &format!("{TEAM_RULES}, sourceNamespaces: [team-a]"));
    repo.write("root/all.yaml", &(project + &format_application("other", "other", "name: a, namespace: other", "")));
    repo.write("other/all.yaml", &format_config_map("other", "one"));
    let tenant = format_app(
        "tenant",
        "path: tenant/root, namespace: team-a, interpret: [argocd], clusters: {clusterNames: [a]}",
    );
    repo.write(
        "tenant.yaml",
        &(tenant
            + &format_native(
                "Guardrail",
                "tenant",
                &format!("paths: [tenant], onlyNamespaces: [team-a], onlySources: ['{FLEET_URL}']"),
            )),
    );
    let own_project =
        format_argo("AppProject", "team", "sourceRepos: ['*'], destinations: [{server: '*', namespace: '*'}]");
    let application = format_application("web", "tenant/web", "name: in-cluster, namespace: team-a", "project: team");
    repo.write("tenant/root/all.yaml", &(own_project + &application));
    repo.write("tenant/web/all.yaml", &format_config_map("web", "one"));
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_errors(), [""; 0]);

    repo.edit("root/all.yaml", "sourceNamespaces", "namespaceResourceBlacklist: [{kind: ConfigMap}], sourceNamespaces");
    repo.edit("other/all.yaml", "one", "two");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App team-a/web"]);
    let values = ["ConfigMap/web", "ConfigMap/other"].map(|id| plan.get_field(id, "a", "/data/value"));
    assert_eq!(values, ["one", "two"]);
    repo.edit("root/all.yaml", "sourceNamespaces: [team-a]", "sourceNamespaces: []");
    repo.assert_rejected("AppProject team does not allow Applications in namespace team-a");
}

#[test]
fn service_account_limits_a_child_and_its_descendants_to_its_rbac() {
    let repo = create_repo("flux", "flux-system");
    let own = format_config_map("team/settings", "one");
    let foreign = format_config_map("other/settings", "one");
    let quota = format_object("v1", "ResourceQuota", "team/quota", "");
    let widget = format_object("example.com/v1", "Widget", "team/widget", "");
    let admin = format_binding("team/admin", "ClusterRole/admin");
    let local_root = format_binding("team/root", "ClusterRole/cluster-admin");
    let global_root = format_binding("root", "ClusterRole/cluster-admin");
    let widget_rules = "rules: [{apiGroups: [example.com], resources: [widgets], verbs: ['*']}]";
    let aggregated_id = "widgets, labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true'}";
    let aggregated = format_object(RBAC, "ClusterRole", aggregated_id, widget_rules);
    let role =
        format_object(RBAC, "Role", "team/widgets", widget_rules) + &format_binding("team/widgets", "Role/widgets");
    let nested = format_kustomization("team/nested", "nested", "");
    repo.write("nested/all.yaml", &foreign);
    for (rbac, output, expected) in [
        (&admin, &own, ""),
        (
            &admin,
            &foreign,
            "App team/apps is deployed as ServiceAccount team/deployer, which may not write `configmaps` in API group \"\" in namespace other on a",
        ),
        (&admin, &quota, "may not write `resourcequotas`"),
        (&admin, &widget, "may not write `widgets`"),
        (&(admin.clone() + &aggregated), &widget, ""),
        (&admin, &format_binding("team/view", "ClusterRole/view"), ""),
        (&admin, &(local_root.clone() + &quota), "may not grant `*` on `*`"),
        (&admin, &(global_root.clone() + &foreign), "may not write `clusterrolebindings`"),
        (&admin, &role, "may not grant `*` on `widgets`"),
        (&role, &widget, ""),
        (&role, &own, "may not write `configmaps`"),
        (&local_root, &(quota.clone() + &format_object("v1", "Namespace", "team", "")), ""),
        (&local_root, &format_object("v1", "Namespace", "other", ""), "may not write `namespaces`"),
        (&local_root, &nested, "App team/nested is deployed as ServiceAccount team/deployer"),
        (
            &local_root,
            &format_kustomization("flux-system/escape", "nested", ""),
            "may not write in namespace flux-system",
        ),
        (&format_binding("other/edit", "ClusterRole/edit"), &foreign, ""),
        (&global_root, &(nested.clone() + &format_object("v1", "Namespace", "other", "")), ""),
        (&String::new(), &(own.clone() + &widget), ""),
        (&String::new(), &foreign, "so it is confined to namespace team"),
        (&String::new(), &local_root, "may not grant"),
        (&format_binding("unknown", "ClusterRole/unknown"), &foreign, "so it is confined to namespace team"),
    ] {
        repo.write(
            "root/all.yaml",
            &(format_kustomization("team/apps", "apps", "serviceAccountName: deployer") + rbac),
        );
        repo.write("apps/all.yaml", output);
        repo.write(".musterignore", if output.contains("path: nested") { "" } else { "nested" });
        assert_outcome(&repo, expected);
    }
    repo.write("apps/all.yaml", &own);
    repo.plan().assert_warning("Git does not show the permissions of ServiceAccount team/deployer on a");

    // A revoked permission fails the App, and rejects no commit.
    let mut hub = Hub::default();
    repo.edit("root/all.yaml", "name: unknown}", "name: edit}");
    hub.read_commit(&repo).unwrap();
    repo.edit("root/all.yaml", "name: edit}", "name: view}");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App team/apps"]);
    assert_eq!(plan.get_field("ConfigMap/settings", "a", "/data/value"), "one");
}

#[test]
fn lockdown_flags_of_the_controller_apply() {
    let repo = create_repo("flux", "flux-system");
    let format_controller = |arguments: &str| {
        let id = "flux-system/kustomize-controller, labels: {app.kubernetes.io/instance: flux-system, app.kubernetes.io/part-of: flux}";
        format_with_spec(
            "apps/v1",
            "Deployment",
            id,
            &format!("template: {{spec: {{containers: [{{args: [{arguments}]}}]}}}}"),
        )
    };
    let instance = format_with_spec(
        "fluxcd.controlplane.io/v1",
        "FluxInstance",
        "flux-system/flux",
        "cluster: {multitenant: true}",
    );
    let default_account = format_controller("--default-service-account=tenant");
    repo.write("apps/all.yaml", &format_config_map("other/settings", "one"));
    for (controller, id, spec, expected) in [
        (&format_controller(""), "team/apps", "", ""),
        (&default_account, "team/apps", "", "ServiceAccount team/tenant"),
        (
            &default_account,
            "team/apps",
            "serviceAccountName: kustomize-controller",
            "ServiceAccount team/kustomize-controller",
        ),
        (&default_account, "flux-system/apps", "serviceAccountName: kustomize-controller", ""),
        (&format_controller("--no-cross-namespace-refs"), "team/apps", "", "forbids a source in another namespace"),
        (&format_controller("--no-cross-namespace-refs=false"), "team/apps", "", ""),
        (&instance, "flux-system/apps", "", "ServiceAccount flux-system/default"),
        (&format_controller("--no-remote-bases=true"), "team/apps", "", ""),
    ] {
        repo.write("root/all.yaml", &(format_kustomization(id, "apps", spec) + controller));
        assert_outcome(&repo, expected);
    }
    repo.plan().assert_warning("`--no-remote-bases` is not supported");
}
