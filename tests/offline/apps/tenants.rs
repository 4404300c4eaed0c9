//! An error in a tenant's files blocks only that tenant.

mod confinement;
mod source_policies;
mod team;

use muster_manifests::ClusterSet;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::hub::Hub;
use super::{Repo, format_app, format_config_map};
use crate::support::{
    KARMADA, TestPlan, assert_contains, format_deployment, format_native, format_object, format_with_spec,
};

const TENANTS: [&str; 2] = ["blog", "shop"];

/// A plain ConfigMap `NAME`, and `NAME-app` in an App.
fn write_tenant_version(repo: &Repo, tenant: &str, version: &str) {
    repo.write(&format!("teams/{tenant}/config.yaml"), &format_config_map(&format!("{tenant}/{tenant}"), version));
    repo.write(&format!("teams/{tenant}/app/config.yaml"), &format_config_map(&format!("{tenant}-app"), version));
}

#[track_caller]
fn assert_tenant_version(plan: &TestPlan, tenant: &str, expected: &str) {
    let ids = [format!("ConfigMap/{tenant}"), format!("ConfigMap/{tenant}-app")];
    assert_eq!(ids.map(|id| plan.get_field(&id, "a", "/data/value")), [expected; 2], "{tenant}");
}

fn start_two_tenants() -> (Repo, Hub) {
    let repo = Repo::from_files(&[]);
    for tenant in TENANTS {
        let guardrail =
            format_native("Guardrail", tenant, &format!("paths: [teams/{tenant}], onlyNamespaces: [{tenant}]"));
        repo.write(&format!("platform/{tenant}.yaml"), &guardrail);
        let selectors = "resourceSelectors: [{apiVersion: v1, kind: ConfigMap}, {apiVersion: apps/v1, kind: Deployment}, \
             {apiVersion: rbac.authorization.k8s.io/v1, kind: RoleBinding}]";
        let files = format_with_spec(KARMADA, "PropagationPolicy", &format!("{tenant}/all"), selectors)
            + &format_app(tenant, &format!("path: teams/{tenant}/app, namespace: {tenant}"))
            + &format_deployment(&format!("{tenant}/{tenant}"), 6)
            + &format_native("Split", &format!("{tenant}/even"), "");
        repo.write(&format!("teams/{tenant}/main.yaml"), &files);
        write_tenant_version(&repo, tenant, "1");
    }
    let mut hub = Hub::default();
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_errors(), [""; 0]);
    (repo, hub)
}

fn build_failing_override(kind: &str, id: &str) -> String {
    let edit = "{path: /spec/missing/field, operator: replace, value: 1}";
    format_with_spec(KARMADA, kind, id, &format!("overrideRules: [{{overriders: {{plaintext: [{edit}]}}}}]"))
}

/// Content for a file of `tenant`, with a part of the error that it causes.
fn list_broken_files(tenant: &str, other: &str) -> Vec<(String, &'static str)> {
    let in_tenant = |name: &str| format!("{tenant}/{name}");
    let role_ref = "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}";
    vec![
        ("{{".to_owned(), ""),
        (format_app("new", "pth: x"), "unknown field `pth`"),
        (format_native("Split", &in_tenant("typo"), "grops: []"), "unknown field `grops`"),
        (format_native("DriftPolicy", "fleet-wide", ""), "is cluster-scoped"),
        (build_failing_override("OverridePolicy", &in_tenant("bad")), "this override fails"),
        (build_failing_override("ClusterOverridePolicy", "bad"), "is cluster-scoped"),
        (build_failing_override("OverridePolicy", &format!("{other}/bad")), "is outside the namespaces"),
        (format_native("Split", &in_tenant("second"), ""), "two Splits select it"),
        (format_native("Split", &in_tenant("even"), ""), "is declared twice"),
        (format_config_map(&in_tenant(tenant), "duplicate"), "twice"),
        (format_config_map(&format!("{other}/{other}"), "foreign"), "outside the namespaces"),
        (
            format_app(
                other,
                &format!("path: teams/{tenant}/app, namespace: {tenant}, clusters: {{clusterNames: [none]}}"),
            ),
            "is declared twice",
        ),
        (format_native("Cluster", "extra", ""), "is cluster-scoped"),
        (format_native("Guardrail", "all", "paths: ['**'], onlyNamespaces: [none]"), "is cluster-scoped"),
        (
            format_native("Guardrail", other, &format!("paths: [teams/{other}], onlyNamespaces: [none]")),
            "is cluster-scoped",
        ),
        (
            format_object("rbac.authorization.k8s.io/v1", "RoleBinding", &in_tenant("root"), role_ref),
            "binds ClusterRole cluster-admin",
        ),
    ]
}

#[test]
fn each_kind_of_error_blocks_only_its_tenant() {
    for [tenant, other] in [TENANTS, ["shop", "blog"]] {
        let (repo, mut hub) = start_two_tenants();
        let path = format!("teams/{tenant}/new.yaml");
        let mut good_version = "1".to_owned();
        for (index, (content, expected)) in list_broken_files(tenant, other).into_iter().enumerate() {
            let version = format!("v{index}");
            repo.write(&path, &content);
            for name in TENANTS {
                write_tenant_version(&repo, name, &version);
            }
            let plan = hub.read_commit(&repo).unwrap_or_else(|errors| panic!("{content}\n{errors}"));
            assert_eq!(hub.list_failing(), [format!("Tenant {tenant}")], "{content}\n{:?}", hub.list_errors());
            assert_contains(&hub.list_errors()[0], &format!("Tenant {tenant} stays at its last good files: "));
            assert_contains(&hub.list_errors()[0], &format!("{path}:"));
            assert_contains(&hub.list_errors()[0], expected);
            assert_tenant_version(&plan, tenant, &good_version);
            assert_tenant_version(&plan, other, &version);
            assert_eq!([tenant, other, ""].map(|namespace| hub.holds_removals("a", namespace)), [true, false, false]);
            assert!(repo.try_plan().is_err(), "`check` fails");

            repo.write(&path, "");
            assert_tenant_version(&hub.read_commit(&repo).unwrap(), tenant, &version);
            assert_eq!(hub.list_errors(), [""; 0]);
            good_version = version;
        }
    }
}

#[test]
fn a_held_tenant_follows_the_fleet_and_fails_over() {
    let (repo, mut hub) = start_two_tenants();
    repo.write("teams/shop/main.yaml", "{{");
    hub.read_commit(&repo).unwrap();
    repo.write("more.yaml", &format_native("Cluster", "d", ""));
    repo.edit("platform/shop.yaml", "name: shop", "name: store");
    let plan = hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["Tenant store"]);
    assert_eq!(plan.get_resource("Deployment/shop").iter_placements().count(), 4);
    let lost: ClusterSet = plan.0.fleet().resolve_names(["a", "b"]);
    let explanation =
        muster_manifests::explain_without(plan.0.model(), &plan.0, plan.get_resource("Deployment/shop").key(), &lost);
    let survivors = explanation.clusters.iter().skip(2).filter_map(|cluster| cluster.share_without);
    assert_eq!(survivors.map(|share| share.replicas).sum::<u32>(), 6);
}

#[test]
fn a_tenant_is_held_for_an_error_that_it_causes_outside_its_files() {
    let (repo, mut hub) = start_two_tenants();
    repo.write("base/kustomization.yaml", "resources: [config.yaml]");
    repo.write("base/config.yaml", &format_config_map("base", "1"));
    repo.write("teams/shop/base.yaml", &format_app("base", "path: base, namespace: shop"));
    hub.read_commit(&repo).unwrap();
    repo.write("teams/shop/base.yaml", "");
    write_tenant_version(&repo, "blog", "2");
    assert_tenant_version(&hub.read_commit(&repo).unwrap(), "blog", "2");
    assert_eq!(hub.list_failing(), ["Tenant shop"]);
    assert_contains(&hub.list_errors()[0], "base/kustomization.yaml:1: no App uses this kustomization");
}

#[test]
fn files_that_hide_manifests_or_exceed_a_limit_block_only_their_tenant() {
    let (repo, mut hub) = start_two_tenants();
    // Another tenant's failing App suspends the check for kustomizations that no App uses.
    repo.write("teams/blog/app/config.yaml", "{{");
    repo.write("teams/shop/kustomization.yaml", "resources: []");
    assert_tenant_version(&hub.read_commit(&repo).unwrap(), "shop", "1");
    assert_eq!(hub.list_failing(), ["Tenant shop", "App blog"]);
    assert!(!hub.list_errors()[0].contains("blog"), "{:?}", hub.list_errors());

    repo.remove("teams/shop/kustomization.yaml");
    write_tenant_version(&repo, "blog", "2");
    repo.write("teams/shop/many.yaml", &"---\n{}\n".repeat(muster_manifests::limits::MAX_DOCUMENTS + 1));
    assert_tenant_version(&hub.read_commit(&repo).unwrap(), "blog", "2");
    assert_contains(&hub.list_errors()[0], "Tenant shop stays at its last good files: teams/shop/many.yaml:1:");
}

#[test]
fn an_error_in_platform_files_rejects_the_commit() {
    let (repo, mut hub) = start_two_tenants();
    write_tenant_version(&repo, "shop", "2");
    for (content, expected) in [
        (format_native("Split", "typo", "grops: []"), "unknown field `grops`"),
        (build_failing_override("ClusterOverridePolicy", "bad"), "this override fails"),
        (format_native("Guardrail", "eu", "onlyClusters: {clusterNames: [c]}"), "which Guardrail eu forbids"),
    ] {
        repo.write("platform/new.yaml", &content);
        assert_contains(hub.read_commit(&repo).err().unwrap(), expected);
    }
}

#[test]
fn a_new_tenant_with_an_error_is_not_deployed() {
    let (repo, mut hub) = start_two_tenants();
    repo.write("platform/new.yaml", &format_native("Guardrail", "new", "paths: [teams/new], onlyNamespaces: [new]"));
    repo.write("teams/new/main.yaml", "{{");
    for hub in [&mut hub, &mut Hub::default()] {
        assert_tenant_version(&hub.read_commit(&repo).unwrap(), "shop", "1");
        assert_contains(&hub.list_errors()[0], "Tenant new is not deployed: teams/new/main.yaml:1");
        assert!(hub.holds_removals("a", "new"));
    }
}

#[test]
fn a_failing_app_in_a_tenants_directory_holds_only_that_tenants_removals() {
    let (repo, mut hub) = start_two_tenants();
    repo.write("overlay/kustomization.yaml", "resources: [../teams/shop/base]");
    repo.write("teams/shop/base/kustomization.yaml", "resources: [config.yaml]");
    repo.write("teams/shop/base/config.yaml", &format_config_map("base", "1"));
    repo.write("platform/apps.yaml", &format_app("overlay", "path: overlay, namespace: shop"));
    hub.read_commit(&repo).unwrap();
    repo.write("teams/shop/base/config.yaml", "{{");
    repo.write("platform/more.yaml", &format_app("missing", "path: teams/shop/missing"));
    repo.write("teams/shop/app/config.yaml", "{{");
    hub.read_commit(&repo).unwrap();
    assert_eq!(hub.list_failing(), ["App missing", "App overlay", "App shop"]);
    assert_eq!(["shop", "blog", ""].map(|namespace| hub.holds_removals("a", namespace)), [true, false, false]);
}

#[test]
fn render_and_diff_show_what_the_hub_publishes_and_fail_like_check() {
    let (repo, _) = start_two_tenants();
    repo.write("teams/shop/new.yaml", "{{");
    write_tenant_version(&repo, "shop", "unpublished");
    repo.checkout.commit();
    write_tenant_version(&repo, "blog", "changed");
    assert_eq!(repo.run("check").exit_code, 1);
    for command in ["diff", "render"] {
        let output = repo.run(command);
        assert_eq!(output.exit_code, 1);
        assert_contains(&output.stderr, "teams/shop/new.yaml:1");
        assert_contains(
            &output.stderr,
            "Tenant shop stays at its last good files; the rest of the commit would be published",
        );
        assert_contains(&output.stdout, "changed");
        assert!(!output.stdout.contains("unpublished"), "{}", output.stdout);
        assert_eq!(output.stdout.contains("shop-app"), command == "render", "{}", output.stdout);
    }
}

proptest! {
    #![proptest_config(Config { cases: 16, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn each_tenant_runs_its_last_version_without_errors(
        commits in prop::collection::vec([0..36usize, 0..36usize], 1..6),
    ) {
        let (repo, mut hub) = start_two_tenants();
        // For each tenant, the versions of its plain ConfigMap and of its App.
        let mut expected = [["1", "1"], ["1", "1"]].map(|versions| versions.map(String::from));
        for (step, edits) in commits.into_iter().enumerate() {
            let version = format!("v{step}");
            for (index, edit) in edits.into_iter().enumerate() {
                let tenant = TENANTS[index];
                write_tenant_version(&repo, tenant, &version);
                let broken_file = list_broken_files(tenant, TENANTS[1 - index]).into_iter().nth(edit);
                repo.write(&format!("teams/{tenant}/new.yaml"), broken_file.as_ref().map_or("", |(content, _)| content));
                let is_app_broken = edit % 3 == 0;
                if is_app_broken {
                    repo.write(&format!("teams/{tenant}/app/config.yaml"), "{{");
                }
                if broken_file.is_none() {
                    expected[index][..if is_app_broken { 1 } else { 2 }].fill(version.clone());
                }
            }
            let plan = hub.read_commit(&repo).unwrap();
            let versions = TENANTS.map(|tenant| {
                ["", "-app"].map(|suffix| plan.get_field(&format!("ConfigMap/{tenant}{suffix}"), "a", "/data/value"))
            });
            prop_assert_eq!(serde_json::json!(versions), serde_json::json!(expected), "{:?}", hub.list_errors());
        }
    }
}
