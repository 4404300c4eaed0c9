//! Tenants: their errors are isolated, and their permissions are limited to those of Kubernetes' built-in roles.

use std::collections::BTreeSet;

use muster_manifests::Planner;
use muster_object::pod::iter_items;
use serde_json::{Value, json};

use crate::access::create_http_client;
use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until, wait_until_equal};

const SHOP: &str = "tenants-shop";
const BLOG: &str = "tenants-blog";

fn build_guardrail(tenant: &str) -> String {
    let spec = json!({"paths": [tenant], "onlyNamespaces": [tenant]});
    json!({"apiVersion": "muster.dev/v1alpha1", "kind": "Guardrail", "metadata": {"name": tenant}, "spec": spec})
        .to_string()
}

/// A Deployment `web` that is split between the clusters.
fn write_workload(fleet: &Fleet, tenant: &str, replicas: u32) {
    let policies = format!(
        "---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: all, namespace: {tenant}}}
spec: {{resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}, {{apiVersion: v1, kind: ConfigMap}}]}}
---
{{apiVersion: muster.dev/v1alpha1, kind: Split, metadata: {{name: even, namespace: {tenant}}}}}
"
    );
    fleet.write_file(&format!("{tenant}/web.yaml"), format_deployment(tenant, "web", replicas, "web:1") + &policies);
}

#[tokio::test]
async fn a_tenants_error_blocks_only_that_tenant_across_a_restart_and_a_failover() {
    let mut fleet = Fleet::new("tenants");
    fleet.hub_flags = ["--failover-after=8s", "--poll=300ms"].map(String::from).into();
    let (east, west) = tokio::join!(clusters::get_shared(0), clusters::get_shared(1));
    for tenant in [SHOP, BLOG] {
        fleet.write_file(&format!("{tenant}-guardrail.json"), build_guardrail(tenant));
        write_workload(&fleet, tenant, 2);
    }
    let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "old", "namespace": BLOG}});
    fleet.write_file(&format!("{BLOG}/old.json"), config_map.to_string());
    fleet.start(&[("east", east), ("west", west)]).await;
    fleet.wait_until_synced().await;

    write_workload(&fleet, SHOP, 20);
    fleet.edit_file(&format!("{SHOP}/web.yaml"), "resourceSelectors", "resourceSelector");
    fleet.commit();
    fleet.wait_until_synced().await;
    write_workload(&fleet, BLOG, 4);
    fleet.remove_file(&format!("{BLOG}/old.json"));
    fleet.commit();
    wait_until_equal("blog's change", async || east.get_replicas(BLOG, "web").await, Some((2, 2))).await;
    wait_until("blog's removal", async || east.get_object("ConfigMap", BLOG, "old").await, Value::is_null).await;
    assert_eq!(east.get_replicas(SHOP, "web").await, Some((1, 1)));

    let http = create_http_client(&fleet);
    for (role, is_visible) in
        [(format!("operator:{SHOP}"), true), (format!("operator:{BLOG}"), false), ("viewer".into(), true)]
    {
        let token = fleet.run_successfully(&format!("token issue {} --role {role}", role.replace(':', "-"))).await;
        for path in ["/", "/activity", "/v1/status", "/v1/history", "/v1/progress"] {
            let response = http.get(fleet.get_hub_url() + path).bearer_auth(token.trim()).send().await.unwrap();
            let text = response.text().await.unwrap();
            assert_eq!(text.contains(&format!("{SHOP}/web.yaml:15")), is_visible, "{role} {path}: {text}");
            assert_eq!(text.contains(SHOP), is_visible, "{role} {path}: {text}");
        }
    }
    fleet.run_successfully(&format!("wait --namespace {BLOG}")).await;
    assert_eq!(fleet.run_command(&format!("wait --namespace {SHOP}")).await.status.code(), Some(1));
    assert_eq!(fleet.run_command("check").await.status.code(), Some(1));

    fleet.start_hub().await;
    fleet.wait_until_synced().await;
    fleet.wait_for_hub_error(&format!("Tenant {SHOP} stays at its last good files: {SHOP}/web.yaml:15")).await;
    fleet.kill_agent("west");
    wait_until_equal("shop's failover", async || east.get_replicas(SHOP, "web").await, Some((2, 2))).await;

    write_workload(&fleet, SHOP, 6);
    fleet.wait_until_published(&fleet.commit()).await;
    wait_until_equal("shop's change", async || east.get_replicas(SHOP, "web").await, Some((6, 6))).await;
}

/// Lists the permissions of `role`, each as an API group, a resource and a verb.
fn list_permissions(role: &Value) -> BTreeSet<[String; 3]> {
    let mut permissions = BTreeSet::new();
    for rule in iter_items(&role["rules"]) {
        for group in iter_items(&rule["apiGroups"]) {
            for resource in iter_items(&rule["resources"]) {
                let triples = iter_items(&rule["verbs"]).map(|verb| [group, resource, verb]);
                permissions.extend(triples.map(|triple| triple.map(|value| value.as_str().unwrap().to_owned())));
            }
        }
    }
    permissions
}

#[tokio::test]
async fn a_tenants_role_may_grant_what_the_api_servers_own_roles_grant() {
    let cluster = clusters::get_shared(0).await;
    let mut granted_by_role = Vec::new();
    let mut granted = BTreeSet::new();
    for name in ["view", "edit", "admin"] {
        granted.extend(list_permissions(
            &cluster.get_object("ClusterRole", "", &format!("system:aggregate-to-{name}")).await,
        ));
        granted_by_role.push((name, granted.clone()));
    }
    // Every verb on every resource that any of the roles names.
    let verbs: BTreeSet<_> = granted.iter().map(|[_, _, verb]| verb.as_str()).chain(["bind", "escalate"]).collect();
    let resources: BTreeSet<_> = granted.iter().map(|[group, resource, _]| (group, resource)).collect();
    assert!(resources.len() > 50, "{resources:?}");
    let candidates = resources
        .iter()
        .flat_map(|(group, resource)| verbs.iter().map(move |verb| [group.as_str(), resource.as_str(), *verb]));
    let candidates: Vec<_> = candidates.map(|triple| triple.map(String::from)).collect();
    for (name, expected) in granted_by_role {
        let mut files = vec![(
            "cluster.yaml".to_owned(),
            "{apiVersion: muster.dev/v1alpha1, kind: Cluster, metadata: {name: a}}".to_owned(),
        )];
        let mut guardrail: Value = serde_json::from_str(&build_guardrail(SHOP)).unwrap();
        guardrail["spec"]["onlyClusterRoles"] = json!([name]);
        files.push(("guardrail.json".into(), guardrail.to_string()));
        for (index, [group, resource, verb]) in candidates.iter().enumerate() {
            let role = json!({
                "apiVersion": "types.kubefed.io/v1beta1",
                "kind": "FederatedRole",
                "metadata": {"name": format!("role-{index}"), "namespace": SHOP},
                "spec": {
                    "placement": {"clusterSelector": {}},
                    "template": {"rules": [{"apiGroups": [group], "resources": [resource], "verbs": [verb]}]},
                },
            });
            files.push((format!("{SHOP}/{index}.json"), role.to_string()));
        }
        let diagnostics = Planner::default().plan_files(&files).unwrap_err();
        let rejected_files: BTreeSet<_> = diagnostics.errors().map(|error| error.file.to_string()).collect();
        let accepted = candidates
            .iter()
            .enumerate()
            .filter(|(index, _)| !rejected_files.contains(&format!("{SHOP}/{index}.json")));
        assert_eq!(accepted.map(|(_, permission)| permission.clone()).collect::<BTreeSet<_>>(), expected, "{name}");
    }
}
