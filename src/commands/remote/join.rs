//! `muster join`. A wrong context is detected before anything is written to it.

use std::{io::Write, process::ExitCode, time::Duration};

use anyhow::{Context, bail, ensure};
use kube::api::{ListParams, Patch, PatchParams};
use muster_manifests::escape_controls;
use muster_protocol::{
    api::{self, Enrollment},
    client::Client,
    parse_duration,
};
use serde_json::{Value, json};

use super::install::{
    self, AgentLocation, INSTALL_ANNOTATION, InstallOptions, Installation, POLL_INTERVAL, TOKEN_SECRET,
    describe_object, fetch_enrollment, format_install_prefix, get_api_and_name, get_string,
};
use crate::connection::{Connection, to_whole_seconds};

/// The arguments of `muster join`.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("target").args(["context", "print"]).required(true))]
pub struct Join {
    /// The cluster's name in Git
    cluster: String,
    #[command(flatten)]
    location: AgentLocation,
    /// Print the manifests, with the token, instead of installing them
    #[arg(long)]
    print: bool,
    /// The agent's image, built from the Dockerfile
    #[arg(long, env = "MUSTER_IMAGE", default_value = option_env!("MUSTER_RELEASE_IMAGE"))]
    image: Option<String>,
    /// A Secret in the agent's namespace for pulling the image
    #[arg(long, value_name = "NAME")]
    image_pull_secret: Option<String>,
    /// The hub's URL for the agent [default: the one in your configuration]
    #[arg(long, value_name = "URL")]
    hub_url: Option<String>,
    /// Write nothing until `muster resume`; `muster drift` shows what would change
    #[arg(long)]
    paused: bool,
    #[command(flatten)]
    install_options: InstallOptions,
    /// How long to wait for the first report
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = parse_duration)]
    timeout: Duration,
    /// The join token's lifetime
    #[arg(long, value_name = "TIME", default_value = "1h", value_parser = parse_duration)]
    ttl: Duration,
    #[command(flatten)]
    hub: Connection,
}

impl Join {
    /// Creates a join token, and installs or prints the agent. Exits with 1 if the agent does not report in time.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.hub.create_client()?;
        let name = &self.cluster;
        let image = self
            .image
            .as_ref()
            .filter(|image| !image.is_empty())
            .context("give --image or MUSTER_IMAGE; the Dockerfile builds one")?;
        let url = self.get_agent_hub_url()?;
        let enrollment = fetch_enrollment(&hub, name).await?;
        let annotation = self.format_install_annotation(&enrollment);
        let client = self.location.connect().await?;
        if let Some(client) = &client {
            let installed = Installation::read_from_cluster(client, &self.location).await?;
            ensure!(
                enrollment.identity.is_none() || installed.has_identity_of(&enrollment),
                "a different cluster has joined as {name}; if this one replaces it, `muster unjoin {name}` first"
            );
            // Under another name or hub, the agent would prune all that it has applied so far.
            ensure!(
                installed.annotation == annotation || (installed.annotation.is_empty() && !installed.has_credential),
                "this cluster has an agent in {} already ({}); remove it with `muster unjoin`, or give --namespace",
                self.location.namespace,
                if installed.annotation.is_empty() { "not from `muster join`" } else { &installed.annotation }
            );
        }

        let request = api::NewJoinToken { cluster: name.clone(), lifetime_seconds: to_whole_seconds(self.ttl) };
        let token: api::JoinToken = hub.post(api::JOIN_TOKENS, &request).await?;
        ensure!(token.declared, "Git declares no cluster {name:?}; commit one first");
        if self.paused {
            let target = api::Target { cluster: name.clone(), object: None };
            let pause = api::NewPause { target, seconds: None, reason: Some("joined with --paused".into()) };
            hub.post::<()>(api::PAUSE, &pause).await?;
        }
        let objects = self.build_manifests(image, &url, &token.token, &annotation);
        let Some(client) = client else {
            let documents = objects.iter().map(|object| format!("---\n{}", muster_manifests::yaml::to_string(object)));
            std::io::stdout().write_all(documents.collect::<String>().as_bytes())?;
            return Ok(ExitCode::SUCCESS);
        };
        for object in &objects {
            let (api, name) = get_api_and_name(&client, object);
            match api.patch(name, &PatchParams::apply("muster-join").force(), &Patch::Apply(object)).await {
                // A user who is restricted to some namespaces cannot apply the Namespace, which must exist already.
                Err(kube::Error::Api(status)) if status.code == 403 && object["kind"] == "Namespace" => {}
                applied => _ = applied.with_context(|| format!("cannot apply {}", describe_object(object)))?,
            }
        }
        eprintln!("Installed the agent in {}; waiting for it to report.", self.location.namespace);
        self.wait_for_first_report(&hub, &client, &url).await
    }

    fn get_agent_hub_url(&self) -> anyhow::Result<String> {
        let url = self.hub_url.clone().map_or_else(|| self.hub.read_config().map(|config| config.hub), Ok)?;
        Client::parse_address(&url)?;
        let is_loopback =
            ["https://127.", "https://localhost", "https://[::1]"].iter().any(|prefix| url.starts_with(prefix));
        if is_loopback && self.hub_url.is_none() {
            bail!("a pod cannot reach the hub at {url}; start the hub with --url, or give --hub-url");
        }
        Ok(url)
    }

    /// Formats the value of the [`INSTALL_ANNOTATION`] annotation.
    fn format_install_annotation(&self, enrollment: &Enrollment) -> String {
        let InstallOptions { namespaces, daemonset } = &self.install_options;
        let scope = if namespaces.is_empty() { "the whole cluster".into() } else { namespaces.join(" ") };
        let kind = if *daemonset { "DaemonSet" } else { "Deployment" };
        format!("{} as a {kind} for {scope}", format_install_prefix(&self.cluster, enrollment))
    }

    fn build_manifests(&self, image: &str, url: &str, token: &str, annotation: &str) -> Vec<Value> {
        let mut secret = self.location.build_reference("v1", "Secret", TOKEN_SECRET);
        secret["metadata"]["annotations"] = json!({INSTALL_ANNOTATION: annotation});
        secret["stringData"] = json!({"token": token});
        let mut workload = self.location.build_workload(self.install_options.daemonset);
        let env = workload[0]
            .pointer_mut(install::ENV_POINTER)
            .and_then(Value::as_array_mut)
            .expect("the agent has variables");
        for variable in env.iter_mut().filter(|variable| variable["name"] == "MUSTER_HUB") {
            variable["value"] = json!(url);
        }
        if !self.install_options.namespaces.is_empty() {
            env.push(json!({"name": "MUSTER_NAMESPACES", "value": self.install_options.namespaces.join(",")}));
        }
        let pod = &mut workload[0]["spec"]["template"];
        // Restarts the pod when the token changes; the kubelet takes up to a minute to update a mounted Secret.
        pod["metadata"]["annotations"] =
            json!({"muster.dev/token": muster_object::Digest::hash_bytes(token).to_short_hex()});
        pod["spec"]["containers"][0]["image"] = json!(image);
        if let Some(name) = &self.image_pull_secret {
            pod["spec"]["imagePullSecrets"] = json!([{"name": name}]);
        }
        let prerequisites = vec![install::build_namespace(&self.location.namespace), secret];
        [prerequisites, self.location.build_rbac_objects(&self.install_options.namespaces), workload].concat()
    }

    async fn wait_for_first_report(&self, hub: &Client, client: &kube::Client, url: &str) -> anyhow::Result<ExitCode> {
        let name = &self.cluster;
        let deadline = tokio::time::Instant::now() + self.timeout;
        let filter = api::Filter { cluster: Some(name.clone()), ..Default::default() };
        let is_connected = |status: api::Status| {
            status.clusters.iter().any(|cluster| cluster.connection == api::Connection::Connected)
        };
        while !hub.get(api::STATUS, &filter).await.is_ok_and(is_connected) {
            if tokio::time::Instant::now() > deadline {
                eprintln!(
                    "{name} has not reported after {:?}: {}",
                    self.timeout,
                    escape_controls(&self.diagnose_agent(client, url).await)
                );
                return Ok(ExitCode::FAILURE);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        match self.paused {
            true => eprintln!("{name} has joined, paused. See `muster drift`, and then `muster resume {name}`."),
            false => eprintln!("{name} has joined."),
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn diagnose_agent(&self, client: &kube::Client, url: &str) -> String {
        let (pods, _) = get_api_and_name(client, &self.location.build_reference("v1", "Pod", ""));
        let pods = pods.list(&ListParams::default().labels("app.kubernetes.io/name=muster-agent")).await;
        let pods = pods.map(|pods| pods.items).unwrap_or_default();
        let reasons = pods.iter().map(|pod| get_string(&pod.data, "/status/containerStatuses/0/state/waiting/reason"));
        let logs = format!("`kubectl -n {} logs -l app.kubernetes.io/name=muster-agent`", self.location.namespace);
        match reasons.max() {
            None => "the agent has no pod; see the events of its namespace".into(),
            Some("") => format!("check that the agent's pod can reach {url}; see {logs}"),
            Some(reason) => format!("the agent's pod is in {reason}; see {logs}"),
        }
    }
}
