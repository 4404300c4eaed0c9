//! Records each App that has an output in the model, for the policies of child Apps.

use std::sync::Arc;

use super::{OutputCache, ResolvedApp};
use crate::{assemble::ModelBuilder, model::child_policies::DeployedApp};

impl ModelBuilder {
    /// Adds the [`DeployedApp`] of `resolved_app`.
    pub(crate) fn add_deployed_app(&mut self, ResolvedApp { app, output, .. }: &ResolvedApp, outputs: &OutputCache) {
        let parents = app.as_child().map(|child| child.parents.clone()).unwrap_or_default();
        let mut deployed = DeployedApp { app: Arc::clone(app), parents, specs: Vec::new(), documents: Vec::new() };
        for build_output in &output.build_outputs {
            let Some(spec) = &build_output.spec else { continue };
            let clusters = output.map_clusters(build_output, &self.model.fleet);
            if clusters.is_empty() {
                continue;
            }
            if spec.policies.guardrail.is_some()
                || !spec.policies.service_accounts.is_empty()
                || !spec.lineage.service_accounts.is_empty()
            {
                let documents = outputs.list_build_files(build_output).flat_map(|file| &file.interpreted_documents);
                deployed.documents.extend(documents.map(|document| (document.clone(), clusters.clone())));
            }
            deployed.parents.insert(spec.lineage.root.clone());
            match deployed.specs.last_mut() {
                Some((last, last_clusters)) if Arc::ptr_eq(last, spec) => last_clusters.union_with(&clusters),
                _ => deployed.specs.push((spec.clone(), clusters)),
            }
        }
        self.model.deployed_apps.insert(app.id.clone(), deployed);
    }
}
