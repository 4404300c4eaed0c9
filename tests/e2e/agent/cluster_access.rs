//! Direct access to a member's objects, which bypasses the agent.

use axum::http::{Method, Request};
use muster_object::{ObjectKey, kinds};
use muster_sandbox::programs;
use serde_json::{Value, json};

use super::wait_until_ok;
use super::{member::Member, objects::ManifestBuilder};

impl Member {
    /// Returns `object` with the test's namespace, if its kind is namespaced and it has none.
    pub fn with_test_namespace(&self, object: &Value) -> Value {
        let key = ObjectKey::from_manifest(object).unwrap();
        let is_namespaced = kinds::find_by_key(&key).map_or(key.group() != "muster.dev", |kind| kind.namespaced);
        match is_namespaced && key.namespace().is_empty() {
            true => object.with_patch(json!({"metadata": {"namespace": self.namespace}})),
            false => object.clone(),
        }
    }

    async fn send_request(&self, method: Method, object: &Value, query: &str, body: &Value) -> kube::Result<Value> {
        let key = ObjectKey::from_manifest(&self.with_test_namespace(object)).unwrap();
        let version = object["apiVersion"].as_str().unwrap();
        let kind = kube::core::GroupVersionKind::gvk(key.group(), "", key.kind());
        let mut path = format!("/{}/{version}", if key.group().is_empty() { "api" } else { "apis" });
        if !key.namespace().is_empty() {
            path += &format!("/namespaces/{}", key.namespace());
        }
        path += &format!("/{}", kube::core::ApiResource::from_gvk(&kind).plural);
        if method != Method::POST {
            path += &format!("/{}", key.name());
        }
        let media_type = if method == Method::PATCH { "application/merge-patch+json" } else { "application/json" };
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        let request =
            Request::builder().method(method).uri(format!("{path}?{query}")).header("content-type", media_type);
        self.client.request(request.body(body).unwrap()).await
    }

    async fn find_object(&self, object: &Value) -> Option<Value> {
        match self.send_request(Method::GET, object, "", &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => None,
            other => Some(other.unwrap()),
        }
    }

    /// Returns the live version of `object`. Panics if it does not exist.
    pub async fn get_object(&self, object: &Value) -> Value {
        self.find_object(object)
            .await
            .unwrap_or_else(|| panic!("{} is missing", ObjectKey::from_manifest(object).unwrap()))
    }

    pub async fn get_uid(&self, object: &Value) -> Value {
        self.get_object(object).await["metadata"]["uid"].take()
    }

    /// Waits until `object` exists and has `value` at `pointer`. Null matches an absent field.
    pub async fn wait_for_field(&self, object: &Value, pointer: &str, value: impl Into<Value>) {
        let value = value.into();
        wait_until_ok(&format!("{pointer} of {}", ObjectKey::from_manifest(object).unwrap()), async || {
            let found = self.find_object(object).await.map(|live| live.pointer(pointer).cloned().unwrap_or_default());
            if found.as_ref() == Some(&value) { Ok(()) } else { Err(found) }
        })
        .await;
    }

    pub async fn wait_until_deleted(&self, object: &Value) {
        let description = format!("the deletion of {}", ObjectKey::from_manifest(object).unwrap());
        wait_until_ok(&description, async || self.find_object(object).await.map_or(Ok(()), Err)).await;
    }

    pub async fn create(&self, object: &Value) -> Value {
        self.send_request(Method::POST, object, "fieldManager=kubectl-create", &self.with_test_namespace(object))
            .await
            .unwrap()
    }

    /// Sends the same request as `kubectl patch --type=merge`.
    pub async fn patch(&self, object: &Value, patch: Value) {
        self.patch_as("kubectl-patch", object, patch).await;
    }

    pub async fn patch_as(&self, manager: &str, object: &Value, patch: Value) {
        self.send_request(Method::PATCH, object, &format!("fieldManager={manager}"), &patch).await.unwrap();
    }

    /// Runs kubectl in the test's namespace, unless `arguments` name another.
    pub async fn try_run_kubectl(&self, arguments: &str) -> Result<String, String> {
        let mut kubectl = tokio::process::Command::new(programs::KUBECTL.get_path().await.unwrap());
        kubectl
            .env("KUBECONFIG", self.cluster.kubeconfig())
            .env("HOME", &self.fleet.directory)
            .current_dir(&self.fleet.directory);
        let output = kubectl.args(["-n", &self.namespace]).args(arguments.split(' ')).output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub async fn run_kubectl(&self, arguments: &str) -> String {
        self.try_run_kubectl(arguments).await.unwrap()
    }

    pub async fn run_kubectl_with_file(&self, verb: &str, object: &Value) {
        std::fs::write(self.fleet.directory.join("object.json"), object.to_string()).unwrap();
        self.run_kubectl(&format!("{verb} -f object.json --validate=false")).await;
    }

    /// Lists the agent's requests for single objects from the audit log, as `patch configmaps/web`, except for its state.
    fn list_requests(&self, predicate: impl Fn(&muster_sandbox::Request) -> bool) -> Vec<String> {
        let requests = self.cluster.list_requests(&format!("({})", self.state_namespace)).unwrap().into_iter();
        let requests =
            requests.filter(|request| request.object.namespace != self.state_namespace && predicate(request));
        let requests =
            requests.filter(|request| !request.object.name.is_empty() && request.object.resource != "events");

        let requests = requests.filter(|request| request.object.resource != "namespaces" || request.verb != "get");
        requests
            .map(|request| format!("{} {}/{}", request.verb, request.object.resource, request.object.name))
            .collect()
    }

    /// Lists the agent's writes, including failed attempts and excluding dry runs.
    pub fn list_writes(&self) -> Vec<String> {
        self.list_requests(|request| request.is_write())
    }

    pub fn list_deletions(&self) -> Vec<String> {
        self.list_requests(|request| request.verb == "delete")
    }

    pub fn list_object_reads(&self) -> Vec<String> {
        self.list_requests(|request| !request.is_write())
    }
}
