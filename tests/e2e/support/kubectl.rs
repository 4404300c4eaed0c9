//! Manual changes to a cluster, and reads of its objects.

use kube::api::{Api, ApiResource, DynamicObject, GroupVersionKind};
use muster_sandbox::{Cluster, programs};
use serde_json::Value;

pub trait Kubectl {
    /// Runs the real kubectl with `arguments` split at whitespace, and returns its output. It must succeed.
    async fn run_kubectl(&self, arguments: &str) -> String;

    /// Returns an object of a built-in kind, or null if it does not exist.
    async fn get_object(&self, kind: &str, namespace: &str, name: &str) -> Value;

    /// Returns a Deployment's desired and ready replicas.
    async fn get_replicas(&self, namespace: &str, name: &str) -> Option<(u64, u64)> {
        let deployment = self.get_object("Deployment", namespace, name).await;
        Some((deployment["spec"]["replicas"].as_u64()?, deployment["status"]["readyReplicas"].as_u64().unwrap_or(0)))
    }
}

impl Kubectl for Cluster {
    async fn run_kubectl(&self, arguments: &str) -> String {
        let mut kubectl = tokio::process::Command::new(programs::KUBECTL.get_path().await.unwrap());
        kubectl
            .env("KUBECONFIG", self.kubeconfig())
            .env("KUBECACHEDIR", super::clusters::get_run_directory().join("kubectl"));
        let output = kubectl.args(arguments.split_whitespace()).output().await.unwrap();
        assert!(output.status.success(), "kubectl {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    async fn get_object(&self, kind: &str, namespace: &str, name: &str) -> Value {
        let built_in =
            muster_object::kinds::BUILT_IN.iter().find(|built_in| built_in.kind == kind).expect("a built-in kind");
        let (group, version) = built_in.api_version.split_once('/').unwrap_or(("", built_in.api_version));
        let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
        let api: Api<DynamicObject> = match built_in.namespaced {
            true => Api::namespaced_with(self.create_client(), namespace, &resource),
            false => Api::all_with(self.create_client(), &resource),
        };
        serde_json::to_value(api.get_opt(name).await.unwrap()).unwrap()
    }
}
