//! A restore keeps failovers, drains and halts, whether or not the backup records them.

use muster_protocol::api::{Status, rollout::State};
use muster_sandbox::Cluster;

use crate::support::{Fleet, Kubectl, clusters, format_deployment, wait_until, wait_until_equal};

const POLICIES: &str = "
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: failover, namespace: restores}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: failover}]
  placement:
    clusterAffinities: [{affinityName: first, clusterNames: [primary]}, {affinityName: second, clusterNames: [main]}]
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: drained, namespace: restores}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: drained}]
  placement:
    clusterAffinity: {clusterNames: [canary, main]}
    replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Weighted}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: staged, namespace: restores}
spec:
  resourceSelectors: [{apiVersion: apps/v1, kind: Deployment, name: staged}]
  placement: {clusterAffinity: {clusterNames: [canary, main]}}
---
apiVersion: muster.dev/v1alpha1
kind: Rollout
metadata: {name: staged, namespace: restores}
spec:
  resources: [{name: staged}]
  stages: [{name: canary, clusters: {clusterNames: [canary]}}, {name: rest}]
---
apiVersion: muster.dev/v1alpha1
kind: Guardrail
metadata: {name: team}
spec: {paths: [team/**], onlyNamespaces: [restores-team]}
";

const TEAM_POLICY: &str = "
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {name: all, namespace: restores-team}
spec: {resourceSelectors: [{apiVersion: apps/v1, kind: Deployment}]}
";

/// The UID and generation of each Deployment. Any write to a spec, and any deletion, changes them.
async fn list_generations(clusters: [&Cluster; 2]) -> Vec<String> {
    let template = "{.items[*].metadata.uid}{.items[*].metadata.generation}";
    let mut lists = Vec::new();
    for namespace in ["restores", "restores-team"] {
        for cluster in clusters {
            lists.push(cluster.run_kubectl(&format!("-n {namespace} get deployments -o jsonpath={template}")).await);
        }
    }
    lists
}

async fn wait_for_halt(fleet: &Fleet) {
    let is_halted = |status: &Status| status.rollouts.first().is_some_and(|rollout| rollout.state == State::Halted);
    wait_until("the halt", async || fleet.get_leader_status().await, |status| status.as_ref().is_some_and(is_halted))
        .await;
}

#[tokio::test]
async fn a_failover_a_drain_a_halt_and_a_held_tenant_survive_each_kind_of_restore() {
    let mut fleet = Fleet::new("restores");
    let [primary, canary, main] = clusters::get_all_shared().await;
    fleet.set_hub_flag("failover-after", "8s");
    fleet.write_file("policies.yaml", POLICIES);
    for (name, replicas) in [("failover", 3), ("drained", 4), ("staged", 1)] {
        fleet.write_file(&format!("{name}.yaml"), format_deployment("restores", name, replicas, "web:1"));
    }
    fleet.write_file("team/policy.yaml", TEAM_POLICY);
    fleet.write_file("team/web.yaml", format_deployment("restores-team", "web", 1, "web:1"));
    fleet.start(&[("primary", primary), ("canary", canary), ("main", main)]).await;
    fleet.wait_until_synced().await;
    let get_arguments = |fleet: &Fleet, name: &str| {
        format!("{} --state {}", fleet.directory.join(name).display(), fleet.get_state_directory().display())
    };
    fleet.run_successfully(&format!("backup {}", get_arguments(&fleet, "outdated"))).await;

    fleet.edit_file("staged.yaml", "web:1", "web:2");
    fleet.edit_file("team/web.yaml", "web:1", "web:2");
    fleet.run_successfully(&format!("wait --commit {} --timeout 100s", fleet.commit())).await;
    fleet.kill_agent("primary");
    fleet.run_successfully("drain canary").await;
    fleet.edit_file("staged.yaml", "web:2", "web:missing");
    fleet.edit_file("team/policy.yaml", "resourceSelectors", "resourceSelector");
    fleet.commit();
    wait_for_halt(&fleet).await;
    wait_until_equal("the failover", async || main.get_replicas("restores", "failover").await, Some((3, 3))).await;
    wait_until_equal("the drain", async || main.get_replicas("restores", "drained").await, Some((4, 4))).await;
    fleet.run_successfully(&format!("backup {}", get_arguments(&fleet, "current"))).await;
    let generations = list_generations([canary, main]).await;

    for (round, backup) in [Some("current"), Some("outdated"), None].into_iter().enumerate() {
        if let Some(backup) = backup {
            fleet.run_successfully(&format!("restore {} --replace", get_arguments(&fleet, backup))).await;
        } else {
            fleet.hub = None;
            for file in ["hub.db", "hub.db-wal", "hub.db-shm"] {
                _ = std::fs::remove_file(fleet.get_state_directory().join(file));
            }
            fleet.start_hub().await;
        }
        fleet.wait_for_hub_error("muster approve").await;
        let approvals = fleet.run_json("approve").await;
        let recovery = approvals.as_array().unwrap().iter().find(|approval| approval["gate"] == "recovery").unwrap();
        fleet.run_successfully(&format!("approve {}", recovery["id"].as_str().unwrap())).await;

        // A new object on both clusters shows that each has applied a bundle from the restored hub.
        let marker = format!("marker-{round}");
        let config_map =
            format!("{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {marker}, namespace: restores}}}}");
        let policy = "{apiVersion: policy.karmada.io/v1alpha1, kind: PropagationPolicy, metadata: {name: markers, \
                      namespace: restores}, spec: {resourceSelectors: [{apiVersion: v1, kind: ConfigMap}]}}";
        fleet.write_file("markers.yaml", policy);
        fleet.write_file(&format!("{marker}.yaml"), config_map);
        fleet.commit();
        for cluster in [canary, main] {
            wait_until(
                &marker,
                async || cluster.get_object("ConfigMap", "restores", &marker).await,
                |found| !found.is_null(),
            )
            .await;
        }
        wait_for_halt(&fleet).await;
        assert_eq!(list_generations([canary, main]).await, generations, "after restoring {backup:?}");
    }
}
