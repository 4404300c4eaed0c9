//! The policies and wrappers that a source may declare.

use crate::apps::{Repo, format_app, format_config_map, tenants::team::TeamFixture};
use crate::support::{
    KARMADA, assert_contains, format_deployment, format_federated, format_native, format_object, format_placement,
    format_policy, format_with_spec, format_workload_spec,
};

fn format_override(kind: &str, value: &str) -> String {
    let overrider = format!("plaintext: [{{path: /data/value, operator: replace, value: '{value}'}}]");
    let selectors = "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]";
    format_with_spec(KARMADA, kind, "value", &format!("{selectors}, overrideRules: [{{overriders: {{{overrider}}}}}]"))
}

#[test]
fn fleet_wide_kinds_are_errors_of_the_app() {
    let mut fixture = TeamFixture::new("namespace: shop, allowClusterScope: true");
    for text in [
        format_native("Cluster", "d", ""),
        format_native("Guardrail", "shop/own", "onlyNamespaces: [shop]"),
        format_app("shop/inner", "path: inner"),
        format_native("ResourceType", "gadgets", "apiVersion: example.com/v1, kind: Gadget, clusterScoped: true"),
        format_native("Rollout", "shop/own", "stages: [{name: all}]"),
        format_native("Split", "all", ""),
        format_native("DriftPolicy", "all", ""),
        format_override("ClusterOverridePolicy", ""),
        format_federated("Namespace", "shop", "placement: {clusterSelector: {}}"),
    ] {
        let plan = fixture.assert_app_fails(&text, "a source cannot declare");
        assert_eq!(plan.0.fleet().clusters().len(), 3);
    }
}

#[test]
fn policies_apply_to_their_own_app_and_fall_back_with_it() {
    for extra_fields in ["", "images: [{name: team/api, newTag: '3'}]"] {
        let mut fixture =
            TeamFixture::new(&format!("namespace: shop, clusters: {{clusterNames: [a, b]}}, {extra_fields}"));
        fixture.fleet.write("apps/other.yaml", &format_app("other", "path: other, namespace: shop"));
        let others = [format_deployment("other", 2), format_config_map("other", "1")];
        fixture.fleet.write("other/all.yaml", &others.concat());
        let text = [
            format_deployment("web", 6),
            format_config_map("own", "1"),
            format_placement("clusterAffinity: {clusterNames: [a, b, c, typo]}"),
            format_native("Split", "shop/web", "groups: [{clusters: {clusterNames: [a]}, weight: 2}, {}]"),
            format_override("OverridePolicy", "2"),
            format_native("DriftPolicy", "shop/all", "ignore: [/data]"),
        ];
        let published = fixture.publish(&text.concat());
        published.assert_warning("no cluster named `typo`");
        let broken = text.concat().replace("/data/value", "/data/missing/value");
        for plan in [published, fixture.assert_app_fails(&broken, "this override fails")] {
            assert_eq!(plan.describe_placement("Deployment/web"), "a=4 b=2");
            assert_eq!(plan.describe_placement("Deployment/other"), "a=2 b=2 c=2");
            assert_eq!(
                ["ConfigMap/own", "ConfigMap/other"].map(|id| plan.get_field(id, "a", "/data/value")),
                ["2", "1"]
            );
            assert_eq!(
                ["ConfigMap/own", "ConfigMap/other"].map(|id| plan.get_sync_options(id, "a").drift.ignore.len()),
                [1, 0]
            );
        }
        fixture.assert_app_fails(&(text.concat() + &text[3]), "is declared twice");
        fixture.assert_app_fails(&format_policy("placement: {}, dependentOverrides: [value]"), "does not exist");
        fixture.assert_app_fails(&format_native("Split", "billing/web", ""), "no `allowClusterScope`");
    }
}

#[test]
fn a_policy_propagates_only_the_dependencies_in_its_own_app() {
    let mut fixture = TeamFixture::new("namespace: shop");
    fixture.fleet.write("card.yaml", &format_object("v1", "Secret", "shop/card", ""));
    let spec = format_workload_spec(1, "imagePullSecrets: [{name: card}]");
    let text =
        format_with_spec("apps/v1", "Deployment", "web", &spec) + &format_policy("propagateDeps: true, placement: {}");
    let plan = fixture.publish(&text);
    assert_eq!(plan.assert_warning("is not in its App's output").describe_placement("Secret/card"), "");
}

#[test]
fn wrappers_and_preferences_work_within_the_clusters_of_the_app() {
    let mut fixture =
        TeamFixture::new("namespace: shop, clusters: {clusterNames: [a, b]}, variables: {name: '${cluster.name}'}");
    let everywhere = "placement: {clusterSelector: {}}";
    let overrides = "overrides: [{clusterName: b, clusterOverrides: [{path: /data/other, value: x}]}]";
    let preference = "targetKind: FederatedDeployment, totalReplicas: 8";
    let text = [
        format_federated(
            "Deployment",
            "web",
            &format!("template: {{spec: {{{}}}}}, {everywhere}", format_workload_spec(1, "")),
        ),
        format_with_spec("scheduling.kubefed.io/v1alpha1", "ReplicaSchedulingPreference", "web", preference),
        format_federated(
            "ConfigMap",
            "own",
            &format!("template: {{data: {{name: '${{name}}', other: ''}}}}, {everywhere}, {overrides}"),
        ),
    ];
    let plan = fixture.publish(&text.concat());
    assert_eq!(plan.describe_placement("Deployment/web"), "a=4 b=4");
    assert_eq!(plan.get_field("ConfigMap/own", "b", "/data"), serde_json::json!({"name": "b", "other": "x"}));
    assert_eq!(plan.get_sync_options("ConfigMap/own", "a").app.unwrap(), "shop");
    fixture.commit_source(&text.concat().replace("value: x", "value: '${name}'"));
    fixture.fleet.assert_rejected("outside its template, FederatedConfigMap shop/own differs");
}

#[test]
fn builds_must_agree_on_a_policy() {
    let fixture = TeamFixture::new("namespace: shop, path: '${cluster.labels.tier}'");
    let split = format_native("Split", "shop/web", "");
    for tier in ["prod", "dev"] {
        fixture.team.write(&format!("{tier}/kustomization.yaml"), "resources: [all.yaml]");
        fixture.team.write(&format!("{tier}/all.yaml"), format_deployment("web", 6) + &split);
    }
    fixture.commit_source("");
    assert_eq!(fixture.fleet.plan().describe_placement("Deployment/web"), "a=2 b=2 c=2");
    for (policy, expected) in [
        (format_native("Split", "shop/web", "failover: false"), "differs between the App's outputs for c and for a, b"),
        (String::new(), "Split shop/web is missing from the App's output for a, b"),
    ] {
        fixture.team.write("prod/all.yaml", format_deployment("web", 6) + &policy);
        fixture.commit_source("");
        fixture.fleet.assert_rejected(expected);
    }
}

#[test]
fn the_policies_in_a_submodule_are_read_with_its_app() {
    let mut fixture = TeamFixture::new("");
    let add_submodule = |fleet: &Repo, text: &str| {
        fixture.team.write("all.yaml", text);
        fixture.team.commit();
        let commit = git2::Repository::open(fixture.team.path()).unwrap().head().unwrap().target().unwrap();
        fleet.write(".gitmodules", &format!("[submodule \"web\"]\npath = web\nurl = {}\n", super::team::TEAM_URL));
        fleet.write("app.yaml", &format_app("web", "path: web"));
        let repository = git2::Repository::init(fleet.checkout.path()).unwrap();
        let mut index = repository.index().unwrap();
        let time = git2::IndexTime::new(0, 0);
        let (dev, ino, uid, gid, file_size, flags, flags_extended) = Default::default();
        let path = b"web".to_vec();
        let entry = git2::IndexEntry {
            ctime: time,
            mtime: time,
            dev,
            ino,
            mode: 0o160000,
            uid,
            gid,
            file_size,
            id: commit,
            flags,
            flags_extended,
            path,
        };
        index.add(&entry).unwrap();
        index.write().unwrap();
        std::fs::create_dir_all(fleet.checkout.path().join("web")).unwrap();
    };
    add_submodule(&fixture.fleet, &(format_deployment("web", 6) + &format_native("Split", "default/web", "")));
    assert_eq!(fixture.fleet.plan().describe_placement("Deployment/web"), "a=2 b=2 c=2");
    add_submodule(&fixture.fleet, &format_native("Cluster", "d", ""));
    fixture.hub.read_commit(&fixture.fleet).unwrap();
    assert_contains(&fixture.hub.list_errors()[0], "web/all.yaml:3: Cluster d: a source cannot declare");
}

#[test]
fn the_teams_example_passes_check_with_both_checkouts() {
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/teams");
    let run = |arguments: &str| {
        let repo = Repo::from_files(&[]);
        let mut command = repo.create_command(arguments);
        command.args(["--source", "https://git.example.com/shop/web.git=shop"]);
        command.args(["--source", "https://git.example.com/billing/worker.git=billing"]);
        let output = crate::support::CommandOutput::from_command(command.current_dir(example));
        assert_eq!(output.exit_code, 0, "{}", output.stderr);
        output.stdout
    };
    run("check platform --strict");
    let rendered = run("render platform --cluster eu-1");
    for expected in ["replicas: 4", "shop.eu.example.com", "QUEUE: invoices-prod", "reading ${QUEUE}"] {
        assert_contains(&rendered, expected);
    }
}
