//! Fleets whose Apps come from other repositories.

mod interfaces;
mod isolation;
mod restores;
mod revisions;

use muster_sandbox::{Cluster, Repository};

use crate::support::{Fleet, Kubectl, format_deployment, wait_until_equal};

/// A team's repository, whose App has the Deployment `web` in a namespace of its own.
pub struct Team {
    pub repository: Repository,
    pub namespace: String,
}

impl Team {
    /// Creates the repository `name` next to the fleet's, with the image `web:1`.
    pub fn new(fleet: &Fleet, name: &str) -> Self {
        let repository = Repository::init(fleet.directory.join(name)).unwrap();
        let team = Self { repository, namespace: format!("{}-{name}", fleet.name) };
        team.commit_image("web:1");
        team
    }

    /// Declares the team's App in the fleet's work tree. `source` has the fields of `spec.source`.
    pub fn declare_app(&self, fleet: &Fleet, source: &str) {
        let namespace = &self.namespace;
        let spec = format!("{{source: {{{source}}}, namespace: {namespace}}}");
        let app =
            format!("{{apiVersion: muster.dev/v1alpha1, kind: App, metadata: {{name: {namespace}}}, spec: {spec}}}");
        fleet.write_file(&format!("{namespace}.yaml"), app);
    }

    /// Returns the full hash.
    pub fn commit_image(&self, image: &str) -> String {
        self.repository.write("web.yaml", format_deployment(&self.namespace, "web", 1, image)).unwrap();
        self.repository.commit(&format!("Deploy {image}")).unwrap()
    }

    pub async fn get_image(&self, cluster: &Cluster) -> serde_json::Value {
        let deployment = cluster.get_object("Deployment", &self.namespace, "web").await;
        deployment["spec"]["template"]["spec"]["containers"][0]["image"].clone()
    }

    pub async fn wait_for_image(&self, cluster: &Cluster, image: &str) {
        wait_until_equal(&format!("the image in {}", self.namespace), async || self.get_image(cluster).await, image)
            .await;
    }
}
