//! `muster unjoin`. It deletes only the agent's own objects.

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, ensure};
use kube::api::{DeleteParams, ListParams};
use muster_protocol::api::{self, ClusterRequest};
use serde_json::Value;

use super::install::{
    self, AgentLocation, Installation, POLL_INTERVAL, TOKEN_SECRET, describe_object, find_object, get_api_and_name,
    get_string,
};
use crate::connection::Connection;

const TERMINATION_TIMEOUT: Duration = Duration::from_secs(120);

/// The arguments of `muster unjoin`.
#[derive(clap::Args)]
pub struct Unjoin {
    /// The cluster's name in Git
    cluster: String,
    #[command(flatten)]
    location: AgentLocation,
    #[command(flatten)]
    hub: Connection,
}

impl Unjoin {
    /// Revokes the cluster's credential and, with `--context`, uninstalls its agent.
    pub async fn run(self) -> anyhow::Result<ExitCode> {
        let hub = self.hub.create_client()?;
        let name = &self.cluster;
        let client = self.location.connect().await?;
        if let Some(client) = &client {
            let installed = Installation::read_from_cluster(client, &self.location).await?;
            let enrollment = install::fetch_enrollment(&hub, name).await?;
            // Agents in one cluster share its identity, so the installation's annotation is compared too.
            let is_same_member = installed.annotation.starts_with(&install::format_install_prefix(name, &enrollment));
            ensure!(
                is_same_member && (enrollment.identity.is_none() || installed.has_identity_of(&enrollment)),
                "`muster join` has installed no agent of {name} in {} of this context, and nothing was changed; without \
                 --context, only the credential is revoked",
                self.location.namespace
            );
        }
        hub.post::<()>(api::UNJOIN, &ClusterRequest { cluster: name.clone() }).await?;
        match client {
            Some(client) => {
                self.uninstall(&client).await.context("the credential is revoked, but the agent is not removed")?;
                eprintln!("{name} has left, and its agent is removed. Its workloads keep running.");
            }
            None => eprintln!("{name} has left. Until it is uninstalled, its agent keeps it at its last bundle."),
        }
        Ok(ExitCode::SUCCESS)
    }

    async fn uninstall(&self, client: &kube::Client) -> anyhow::Result<()> {
        let location = &self.location;
        let mut namespaces = Vec::new();
        for object in [location.build_workload(false), location.build_workload(true)].concat() {
            let live = find_object(client, &object).await?;
            let env = live.pointer(install::ENV_POINTER).and_then(Value::as_array).into_iter().flatten();
            let scope = env.filter(|variable| variable["name"] == "MUSTER_NAMESPACES");
            namespaces.extend(scope.flat_map(|variable| get_string(variable, "/value").split(',').map(String::from)));
            // The agent saves its state on shutdown, so its pods must terminate before the state is deleted.
            delete_object(client, &object, &DeleteParams::foreground()).await?;
            let wait_for_deletion = async {
                while !find_object(client, &object).await?.is_null() {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
                anyhow::Ok(())
            };
            tokio::time::timeout(TERMINATION_TIMEOUT, wait_for_deletion)
                .await
                .context("timed out waiting for the agent's pods to terminate; try again")??;
        }
        let token = location.build_reference("v1", "Secret", TOKEN_SECRET);
        let state_selector = ListParams::default().fields("type=muster.dev/state");
        get_api_and_name(client, &token).0.delete_collection(&DeleteParams::default(), &state_selector).await?;
        // The token's Secret is deleted last, because a retry identifies the installation by it.
        let final_objects = vec![location.build_reference("coordination.k8s.io/v1", "Lease", "muster-agent"), token];
        for object in [location.build_rbac_objects(&namespaces), final_objects].concat() {
            delete_object(client, &object, &DeleteParams::default()).await?;
        }
        Ok(())
    }
}

async fn delete_object(client: &kube::Client, object: &Value, params: &DeleteParams) -> anyhow::Result<()> {
    let (api, name) = get_api_and_name(client, object);
    match api.delete(name, params).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(()),
        deleted => deleted.map(drop).with_context(|| format!("cannot delete {}", describe_object(object))),
    }
}
