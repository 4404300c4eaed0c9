//! The agent's installation, for `join` and `unjoin`: the manifests of `kustomize/agent`, and their live objects.

use std::path::PathBuf;

use anyhow::Context;
use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind},
    config::{KubeConfigOptions, Kubeconfig},
};
use muster_protocol::{
    api::{self, ClusterRequest, Enrollment},
    client::Client,
};
use serde_json::{Value, json};

const ACCOUNT: &str = include_str!("../../../kustomize/agent/account/account.yaml");
const CLUSTER_ADMIN: &str = include_str!("../../../kustomize/agent/account/cluster-admin.yaml");
const TENANT: &str = include_str!("../../../kustomize/agent/tenant/role.yaml");
const DEPLOYMENT: &str = include_str!("../../../kustomize/agent/deployment/deployment.yaml");
const DAEMON_SET: &str = include_str!("../../../kustomize/agent/daemonset/daemonset.yaml");

const DEFAULT_NAMESPACE: &str = "muster-system";
/// JSON Pointer to the environment variables of the agent's container.
pub const ENV_POINTER: &str = "/spec/template/spec/containers/0/env";
/// Annotation on the token's Secret that records the cluster name, hub, workload kind and scope of the installation.
pub const INSTALL_ANNOTATION: &str = "muster.dev/install";
/// The Secret with the join token.
pub const TOKEN_SECRET: &str = "muster-join";
/// The interval at which `join` and `unjoin` poll.
pub const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(250);

/// The cluster and namespace of an agent.
#[derive(clap::Args)]
pub struct AgentLocation {
    /// The kubeconfig context of the cluster, where the agent is installed or removed
    #[arg(long, value_name = "NAME")]
    pub context: Option<String>,
    /// The kubeconfig file [default: as for kubectl]
    #[arg(long, value_name = "FILE", requires = "context")]
    kubeconfig: Option<PathBuf>,
    /// The agent's own namespace
    #[arg(long, value_name = "NAME", default_value = DEFAULT_NAMESPACE, value_parser = muster_agent::parse_namespace)]
    pub namespace: String,
}

/// The flags that determine which objects an installation has.
#[derive(clap::Args)]
pub struct InstallOptions {
    /// Manage only these namespaces, with Roles instead of a ClusterRole
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = muster_agent::parse_namespace)]
    pub namespaces: Vec<String>,
    /// Run a standby on every node
    #[arg(long)]
    pub daemonset: bool,
}

impl AgentLocation {
    /// Returns `None` without `--context`: the current context is never used, because it may be another cluster's.
    pub async fn connect(&self) -> anyhow::Result<Option<kube::Client>> {
        let Some(context) = &self.context else { return Ok(None) };
        let connect = async {
            let file = self.kubeconfig.as_ref().map_or_else(Kubeconfig::read, Kubeconfig::read_from)?;
            let context_names: Vec<_> = file.contexts.iter().map(|context_entry| context_entry.name.as_str()).collect();
            anyhow::ensure!(
                context_names.contains(&context.as_str()),
                "the kubeconfig has only these contexts: {context_names:?}"
            );
            let options = KubeConfigOptions { context: Some(context.clone()), ..Default::default() };
            let mut config = kube::Config::from_custom_kubeconfig(file, &options).await?;
            config.default_retry = false;
            config.read_timeout = Some(std::time::Duration::from_secs(60));
            anyhow::Ok(Some(kube::Client::try_from(config)?))
        };
        connect.await.with_context(|| format!("cannot use the context {context:?}"))
    }

    fn parse_manifests(&self, yaml: &str) -> Vec<Value> {
        fn replace_namespace(value: &mut Value, namespace: &str) {
            match value {
                Value::String(text) => *text = text.replace(DEFAULT_NAMESPACE, namespace),
                Value::Array(items) => {
                    for item in items {
                        replace_namespace(item, namespace);
                    }
                }
                Value::Object(fields) => {
                    for field in fields.values_mut() {
                        replace_namespace(field, namespace);
                    }
                }
                _ => {}
            }
        }
        let mut objects = muster_manifests::yaml::from_slice(yaml.as_bytes()).expect("the manifests are tested");
        for object in &mut objects {
            replace_namespace(object, &self.namespace);
        }
        objects
    }

    /// Returns the ServiceAccount and its RBAC objects: cluster-wide if `namespaces` is empty, else for those.
    pub fn build_rbac_objects(&self, namespaces: &[String]) -> Vec<Value> {
        let mut objects = self.parse_manifests(ACCOUNT);
        if namespaces.is_empty() {
            objects.extend(self.parse_manifests(CLUSTER_ADMIN));
        }
        for namespace in namespaces {
            for mut object in self.parse_manifests(TENANT) {
                object["metadata"]["namespace"] = json!(namespace);
                objects.push(object);
            }
        }
        objects
    }

    /// Returns the workload's objects, the Deployment or DaemonSet first.
    pub fn build_workload(&self, daemonset: bool) -> Vec<Value> {
        self.parse_manifests(if daemonset { DAEMON_SET } else { DEPLOYMENT })
    }

    /// Returns a reference to an object in the agent's namespace.
    pub fn build_reference(&self, api_version: &str, kind: &str, name: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "namespace": self.namespace}})
    }
}

/// Returns the manifest of a Namespace.
pub fn build_namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

/// Returns the string at `pointer`, or an empty one.
pub fn get_string<'a>(object: &'a Value, pointer: &str) -> &'a str {
    object.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

/// Returns the API for the kind and namespace of `object`, and its name.
pub fn get_api_and_name<'a>(client: &kube::Client, object: &'a Value) -> (Api<DynamicObject>, &'a str) {
    let api_version = get_string(object, "/apiVersion");
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, get_string(object, "/kind")));
    let api = match get_string(object, "/metadata/namespace") {
        "" => Api::all_with(client.clone(), &resource),
        namespace => Api::namespaced_with(client.clone(), namespace, &resource),
    };
    (api, get_string(object, "/metadata/name"))
}

/// Returns the live version of `object`, or null if the request gets 404 or 403.
pub async fn find_object(client: &kube::Client, object: &Value) -> anyhow::Result<Value> {
    let (api, name) = get_api_and_name(client, object);
    match api.get_opt(name).await {
        Err(kube::Error::Api(status)) if status.code == 403 => Ok(Value::Null),
        found => Ok(serde_json::to_value(found.with_context(|| format!("cannot read {}", describe_object(object)))?)?),
    }
}

/// Formats the kind and name of `object`.
pub fn describe_object(object: &Value) -> String {
    format!("{} {}", get_string(object, "/kind"), get_string(object, "/metadata/name"))
}

/// The existing installation of an agent in a cluster.
pub struct Installation {
    /// The UIDs by which the hub may identify the cluster: of kube-system, and of the credential's Secret.
    identities: [String; 2],
    /// Whether the credential's Secret exists.
    pub has_credential: bool,
    /// The value of the [`INSTALL_ANNOTATION`] annotation, or empty.
    pub annotation: String,
}

impl Installation {
    /// Reads the installation from the cluster.
    pub async fn read_from_cluster(client: &kube::Client, location: &AgentLocation) -> anyhow::Result<Self> {
        let system = find_object(client, &build_namespace("kube-system")).await?;
        let credential = find_object(client, &location.build_reference("v1", "Secret", "muster-credential")).await?;
        let token = find_object(client, &location.build_reference("v1", "Secret", TOKEN_SECRET)).await?;
        Ok(Self {
            identities: [&system, &credential].map(|object| get_string(object, "/metadata/uid").into()),
            has_credential: !credential.is_null(),
            annotation: token["metadata"]["annotations"][INSTALL_ANNOTATION].as_str().unwrap_or_default().into(),
        })
    }

    /// Returns whether this is the cluster that has joined as `enrollment`.
    pub fn has_identity_of(&self, enrollment: &Enrollment) -> bool {
        enrollment.identity.as_ref().is_some_and(|identity| self.identities.contains(identity))
    }
}

/// Fetches the hub's record of the cluster that has joined under the name `cluster`.
pub async fn fetch_enrollment(hub: &Client, cluster: &str) -> anyhow::Result<Enrollment> {
    Ok(hub.get(api::ENROLLMENT, &ClusterRequest { cluster: cluster.into() }).await?)
}

/// Formats the prefix of [`INSTALL_ANNOTATION`]. Installations are compared by this text, so it must not change.
pub fn format_install_prefix(cluster: &str, enrollment: &Enrollment) -> String {
    format!("{cluster} of hub {:.8},", enrollment.hub)
}
