//! One cluster of a fault run: an API server, proxies for the agent's two connections, and simulated controllers.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kube::{Client, ResourceExt};
use muster_sandbox::{Cluster, ClusterSpec, Proxy};
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{NAMESPACE, controllers::run_controllers, invariants::AuditChecker, objects::get_api};
use crate::{
    agent::api_proxy::ApiProxy,
    support::{Fleet, clusters},
};

pub struct Member {
    pub cluster: Cluster,
    pub client: Client,
    pub hub_link: Proxy,
    pub api_link: Proxy,
    /// Behind `api_link`. Without it, the agent's TLS connection ends at the API server.
    pub api_proxy: Option<Arc<ApiProxy>>,
    pub audit_checker: AuditChecker,
    prefixes: &'static [&'static str],
    _controllers: AbortOnDropHandle<()>,
}

pub struct MemberSpec {
    /// The name prefixes, and so the kinds, of the run's objects.
    pub prefixes: &'static [&'static str],
    pub controller_interval: Duration,
    pub has_api_proxy: bool,
}

impl Member {
    pub async fn start_cluster(scenario: &str, name: &str) -> Cluster {
        let spec =
            ClusterSpec { audit_log: true, audit_outcomes: true, ..ClusterSpec::bare(format!("{scenario}-{name}")) };
        clusters::start_dedicated(spec).await
    }

    pub async fn join(fleet: &mut Fleet, name: &str, cluster: Cluster, spec: MemberSpec) -> Self {
        let mut kubeconfig = std::fs::read_to_string(cluster.kubeconfig()).unwrap();
        let mut server = cluster.address();
        let mut api_proxy = None;
        if spec.has_api_proxy {
            let (proxy, proxy_kubeconfig) = ApiProxy::start(cluster.create_client()).await;
            kubeconfig = proxy_kubeconfig.to_string();
            server = proxy.address;
            api_proxy = Some(proxy);
        }
        let [hub_link, api_link] =
            [([127, 0, 0, 1], fleet.hub_port).into(), server].map(|target| Proxy::start(target).unwrap());
        let kubeconfig = kubeconfig.replace(&server.to_string(), &api_link.address().to_string());
        let agent = fleet.add_agent(name, &fleet.write_temporary_file(&format!("{name}.kubeconfig"), kubeconfig)).await;
        agent.hub_url = format!("https://{}", hub_link.address());
        agent.flags.push("--lease-duration=4s".into());
        fleet.start_agent(name);
        let _controllers = AbortOnDropHandle::new(tokio::spawn(run_controllers(
            cluster.create_client(),
            spec.prefixes,
            spec.controller_interval,
        )));
        Self {
            client: cluster.create_client(),
            cluster,
            hub_link,
            api_link,
            api_proxy,
            audit_checker: AuditChecker::default(),
            prefixes: spec.prefixes,
            _controllers,
        }
    }

    /// Lists the differences between the cluster and `rendered`, the output of `render` for it.
    pub async fn list_differences(&self, rendered: &Value) -> Vec<String> {
        let mut live = BTreeMap::new();
        for &kind in self.prefixes {
            let objects = get_api(&self.client, kind).list(&Default::default()).await.unwrap();
            let run_objects =
                objects.into_iter().filter(|object| kind != "space" || object.name_any().starts_with(kind));
            live.extend(run_objects.map(|object| (object.name_any(), json!(object))));
        }
        let mut differences = Vec::new();
        let is_compared =
            |object: &&Value| object["metadata"]["name"] != NAMESPACE && object["kind"] != "CustomResourceDefinition";
        for desired in rendered.as_array().unwrap().iter().filter(is_compared) {
            let name = desired["metadata"]["name"].as_str().unwrap();
            match live.remove(name).filter(|live| live["metadata"]["deletionTimestamp"].is_null()) {
                None => differences.push(format!("{name} is missing")),
                Some(live) => differences.extend(
                    muster_object::diff::find_changes(&live, desired)
                        .into_iter()
                        .filter(|change| change.after.is_some() && !matches!(&*change.path, "/apiVersion" | "/kind"))
                        .map(|change| format!("{name} differs in {}", change.path)),
                ),
            }
        }
        differences.extend(live.keys().map(|name| format!("{name} is left over")));
        differences
    }
}
