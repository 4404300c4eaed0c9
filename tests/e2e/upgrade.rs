//! A running fleet of the last release is upgraded to this build. `tests/upgrade` builds that release and runs these.

use std::collections::BTreeSet;

use muster_sandbox::Cluster;
use serde_json::Value;

use crate::{
    apps,
    support::{Fleet, Kubectl, clusters, wait_until},
};

#[derive(Clone, Copy, Debug)]
enum Component {
    Hub,
    Agents,
}

/// Commits the ConfigMap `marker` with `version`, and checks that each cluster applies it and repairs its deletion.
async fn deliver_marker(fleet: &Fleet, members: &[(&str, &Cluster)], version: &str) {
    let namespace = &fleet.name;
    let marker = format!(
        "apiVersion: types.kubefed.io/v1beta1
kind: FederatedConfigMap
metadata: {{name: marker, namespace: {namespace}}}
spec: {{template: {{data: {{version: {version}}}}}, placement: {{clusterSelector: {{}}}}}}"
    );
    fleet.write_file("marker.yaml", marker);
    fleet.commit();
    fleet.wait_until_synced().await;
    for (_, cluster) in members {
        cluster.run_kubectl(&format!("-n {namespace} delete configmap marker --wait=false")).await;
        let get_marker = async || cluster.get_object("ConfigMap", namespace, "marker").await;
        wait_until("the repair", get_marker, |marker: &Value| marker["data"]["version"] == version).await;
    }
}

/// Lists muster's writes in the fleet's namespace since `log_offsets`, other than Events, and advances the offsets.
fn list_writes(fleet: &Fleet, members: &[(&str, &Cluster)], log_offsets: &mut [u64]) -> BTreeSet<String> {
    let mut writes = BTreeSet::new();
    for ((_, cluster), offset) in members.iter().zip(log_offsets) {
        for request in cluster.list_requests_from(offset, &fleet.name).unwrap() {
            let target = &request.object;
            let is_managed = target.namespace == fleet.name && target.resource != "events";
            if request.is_write() && request.user_agent.starts_with("muster") && is_managed {
                writes.insert(format!("{}/{}", target.resource, target.name));
            }
        }
    }
    writes
}

async fn start_release(fleet: &mut Fleet, members: &[(&str, &Cluster)]) {
    fleet.program = std::env::var_os("MUSTER_RELEASE").expect("MUSTER_RELEASE names the release's binary").into();
    fleet.start(members).await;
}

async fn upgrade_fleet(mut fleet: Fleet, members: &[(&str, &Cluster)], order: [Component; 2]) {
    let mut log_offsets = vec![0; members.len()];
    deliver_marker(&fleet, members, "release").await;
    assert!(list_writes(&fleet, members, &mut log_offsets).iter().any(|write| write.starts_with("deployments/")));

    fleet.program = env!("CARGO_BIN_EXE_muster").into();
    for component in order {
        match component {
            Component::Hub => {
                fleet.hub.as_ref().unwrap().terminate().await;
                fleet.start_hub().await;
            }
            Component::Agents => {
                for (name, _) in members {
                    fleet.agents[*name].process.as_ref().unwrap().terminate().await;
                    fleet.start_agent(name);
                }
            }
        }
        deliver_marker(&fleet, members, &format!("{component:?}")).await;
        let writes = list_writes(&fleet, members, &mut log_offsets);
        assert_eq!(Vec::from_iter(writes), ["configmaps/marker"], "after upgrading {component:?}");
    }
}

const ORDERS: [(&str, [Component; 2]); 2] =
    [("hub-first", [Component::Hub, Component::Agents]), ("agents-first", [Component::Agents, Component::Hub])];

#[tokio::test]
#[ignore = "needs the last release's binary; run tests/upgrade"]
async fn an_upgrade_rewrites_no_federated_object() {
    let [east, west, europe] = clusters::get_all_shared().await;
    let members = [("us-east1", east), ("us-west1", west), ("eu-west1", europe)];
    for (order_name, order) in ORDERS {
        let mut fleet = Fleet::new(&format!("upgrade-federated-{order_name}"));
        let example = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/shop");
        for file in ["clusters", "namespace", "payments/app", "storefront/app", "storefront/policy"] {
            let text = std::fs::read_to_string(example.join(file).with_extension("yaml")).unwrap();
            fleet.write_file(&format!("{file}.yaml"), text.replace(": shop", &format!(": {}", fleet.name)));
        }
        start_release(&mut fleet, &members).await;
        upgrade_fleet(fleet, &members, order).await;
    }
}

#[tokio::test]
#[ignore = "needs the last release's binary; run tests/upgrade"]
async fn an_upgrade_rewrites_no_app_and_runs_no_hook() {
    let [production, staging, _] = clusters::get_all_shared().await;
    let members = [("eu-1", production), ("staging-1", staging)];
    for (order_name, order) in ORDERS {
        let mut fleet = apps::create_example_fleet(&format!("upgrade-apps-{order_name}")).await;
        start_release(&mut fleet, &members).await;
        apps::create_age_key_secret(&fleet, "eu-1", production).await;
        upgrade_fleet(fleet, &members, order).await;
    }
}
