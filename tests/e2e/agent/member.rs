//! One test's member cluster `a`: a namespace on a shared API server, with a hub, a repository and an agent of its own.

use std::{collections::BTreeSet, sync::Arc};

use muster_sandbox::{Cluster, Process, reserve_port};
use serde_json::{Value, json};

use super::{api_proxy::ApiProxy, objects::*, wait_until_ok};
use crate::support::{Agent, Fleet, clusters};

pub struct Member {
    pub namespace: String,
    pub state_namespace: String,
    pub client: kube::Client,
    pub cluster: &'static Cluster,
    pub fleet: Fleet,
}

impl Member {
    pub async fn start(name: &str) -> Self {
        Self::start_with(name, &[], &[]).await
    }

    pub async fn start_with(name: &str, hub_flags: &[&str], agent_flags: &[&str]) -> Self {
        let mut member = Self::prepare(name, hub_flags, agent_flags).await;
        member.start_agent();
        member
    }

    pub async fn start_with_api_proxy(name: &str, agent_flags: &[&str]) -> (Self, Arc<ApiProxy>) {
        let mut member = Self::prepare(name, &[], agent_flags).await;
        let proxy = member.start_api_proxy().await;
        member.start_agent();
        (member, proxy)
    }

    /// Sets up everything except the agent's process.
    pub async fn prepare(name: &str, hub_flags: &[&str], agent_flags: &[&str]) -> Self {
        let cluster = clusters::get_shared(0).await;
        let mut fleet = Fleet::new(&format!("agent-{name}"));
        fleet.write_file("clusters.yaml", build_object("muster.dev/v1alpha1", "Cluster", "a", json!({})).to_string());
        fleet.commit();
        fleet.hub_flags.extend(hub_flags.iter().map(ToString::to_string));
        fleet.start_hub().await;
        fleet.add_agent("a", &cluster.kubeconfig()).await.flags.extend(agent_flags.iter().map(ToString::to_string));
        let state_namespace = format!("{}-a-agent", fleet.name);
        let member =
            Self { namespace: fleet.name.clone(), state_namespace, client: cluster.create_client(), cluster, fleet };
        member.create(&build_namespace(&member.namespace)).await;
        member
    }

    /// An API group that no other test uses.
    pub fn get_api_group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    /// Returns the agent's settings. Changes apply from its next start.
    pub fn get_agent_settings(&mut self) -> &mut Agent {
        self.fleet.agents.get_mut("a").unwrap()
    }

    pub async fn start_api_proxy(&mut self) -> Arc<ApiProxy> {
        let (proxy, kubeconfig) = ApiProxy::start(self.cluster.create_client()).await;
        self.get_agent_settings().kubeconfig = self.fleet.directory.join("kubeconfig");
        std::fs::write(&self.get_agent_settings().kubeconfig, kubeconfig.to_string()).unwrap();
        proxy
    }

    pub fn use_token(&mut self, token: &str) {
        let path = self.fleet.directory.join("kubeconfig");
        self.cluster.write_kubeconfig(&path, self.cluster.address(), Some(token)).unwrap();
        self.get_agent_settings().kubeconfig = path;
    }

    pub fn start_agent(&mut self) {
        self.fleet.start_agent("a");
    }

    /// Starts a second agent for the same cluster, with a Lease duration longer than any test.
    pub fn start_standby(&mut self) -> Process {
        let flags = vec![format!("--state-namespace={}", self.state_namespace), "--lease-duration=1h".into()];
        let kubeconfig = self.cluster.kubeconfig();
        let hub_url = self.fleet.get_hub_url();
        self.fleet
            .agents
            .insert("standby".into(), Agent { kubeconfig, hub_url, port: reserve_port(), flags, process: None });
        self.fleet.start_agent("standby");
        self.fleet.agents.remove("standby").unwrap().process.unwrap()
    }

    pub fn get_agent_process(&self) -> &Process {
        self.fleet.agents["a"].process.as_ref().expect("a running agent")
    }

    pub fn kill_agent(&mut self) {
        self.fleet.kill_agent("a");
    }

    pub async fn stop_agent(&mut self) {
        assert!(self.get_agent_process().terminate().await.success());
    }

    pub async fn wait_for_agent_log(&self, text: &str) {
        wait_until_ok(text, async || {
            self.get_agent_process().read_log().contains(text).then_some(()).ok_or("not in the log")
        })
        .await;
    }

    /// Returns the body of the agent's endpoint at `path`, or an empty string if the request fails.
    pub async fn get_agent_endpoint(&self, path: &str) -> String {
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let url = format!("http://127.0.0.1:{}/{path}", self.fleet.agents["a"].port);
        async { http.get(url).send().await?.error_for_status()?.text().await }.await.unwrap_or_default()
    }

    pub fn stop_hub(&mut self) {
        self.fleet.hub = None;
    }

    /// Moves the repository away from the path that the hub fetches, or back.
    pub fn hide_repository(&self, is_hidden: bool) {
        let repository_path = self.fleet.repository.path().to_owned();
        let hidden_path = self.fleet.directory.join("away");
        if is_hidden {
            std::fs::rename(repository_path, hidden_path)
        } else {
            std::fs::rename(hidden_path, repository_path)
        }
        .unwrap();
    }

    pub fn commit_files(&self, files: &[(&str, &str)]) -> String {
        for (name, text) in files {
            self.fleet.write_file(name, text);
        }
        self.fleet.commit()
    }

    /// Returns a policy that propagates every object of the kinds in `objects` to every cluster.
    pub fn format_propagation_policy(objects: &[Value]) -> String {
        let kinds =
            objects.iter().map(|object| (object["apiVersion"].as_str().unwrap(), object["kind"].as_str().unwrap()));
        let kinds: BTreeSet<_> =
            kinds.filter(|(version, _)| !version.starts_with("muster.dev/")).chain([("v1", "ConfigMap")]).collect();
        let selectors: Vec<_> =
            kinds.iter().map(|(version, kind)| json!({"apiVersion": version, "kind": kind})).collect();
        let spec = json!({"resourceSelectors": selectors, "conflictResolution": "Overwrite", "placement": {}});
        build_object("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", "all", json!({"spec": spec})).to_string()
    }

    /// Commits `objects` as the repository's only objects, and returns the commit.
    pub fn commit(&self, objects: &[Value]) -> String {
        let documents: Vec<_> = objects.iter().map(|object| self.with_test_namespace(object).to_string()).collect();
        self.commit_files(&[
            ("objects.yaml", &documents.join("\n---\n")),
            ("placement.yaml", &Self::format_propagation_policy(objects)),
        ])
    }
}
