//! Computes the namespaces in which a failing App might have objects. Removals are held there.

use std::collections::BTreeMap;

use muster_object::prune::NamespaceScope;

use super::{App, AppOutput, BuildRequest, BuildTool, ownership::remove_empty_segments, placeholders::Substitution};
use crate::{ClusterSet, Fleet, model::Model};

/// Paths that `build` reads regardless of their content. A Guardrail that matches one applies to all of its output.
fn list_static_inputs(build: &BuildRequest) -> Vec<String> {
    // A source has its own directory, and may have the values files too.
    if build.source.is_some() {
        return Vec::new();
    }
    let values_files = build.helm.values_files.iter().flat_map(|file| build.list_candidate_paths(file));
    // Only a pattern for a whole directory matches an arbitrary path below it.
    let directory = build.get_own_directory().map(|path| format!("{path}/any/path"));
    values_files.chain(directory).filter(|path| !path.contains("..")).map(|path| remove_empty_segments(&path)).collect()
}

impl App {
    /// The namespaces that any output of the App could have on `clusters`. A tenant's Guardrail limits them if it
    /// matches the App's own file, or a file that its build reads. `has_file` says which optional values files exist.
    pub fn compute_namespace_scopes(
        &self,
        mut clusters: ClusterSet,
        last_good: Option<&AppOutput>,
        model: &Model,
        has_file: &dyn Fn(&str) -> bool,
    ) -> Vec<(ClusterSet, NamespaceScope)> {
        let tenants: Vec<_> = model.path_guardrails.iter().filter(|guardrail| guardrail.is_tenant()).collect();
        let mut scopes = Vec::new();
        let mut confine_clusters = |build_clusters: &ClusterSet, paths: &[String]| {
            let confined_clusters = clusters.intersection(build_clusters);
            if confined_clusters.is_empty() {
                return;
            }
            let matching = tenants.iter().filter(|tenant| paths.iter().any(|path| tenant.paths.is_match(path)));
            let matching: Vec<_> = matching.collect();
            if let Some(first) = matching.first() {
                let listed = first.only_namespaces.iter().flatten();
                let allowed = listed.filter(|name| matching.iter().all(|tenant| tenant.allows_namespace(name)));
                clusters.difference_with(&confined_clusters);
                scopes.push((
                    confined_clusters,
                    NamespaceScope { everywhere: false, namespaces: allowed.cloned().collect() },
                ));
            }
        };
        if !tenants.is_empty() {
            confine_clusters(&model.fleet.all(), &Vec::from_iter(self.list_guarded_paths().map(ToString::to_string)));
        }
        if let Some(declared) = self.as_declared().filter(|_| !tenants.is_empty()) {
            confine_clusters(&model.fleet.all(), &list_static_inputs(&declared.template.build));
            for (build, build_clusters) in &self.expand(&model.fleet).builds {
                confine_clusters(build_clusters, &list_static_inputs(build));
                let optional_paths =
                    build.list_optional_paths().filter(|path| build.source.is_none() && has_file(path));
                confine_clusters(build_clusters, &Vec::from_iter(optional_paths));
            }
        }
        if let Some(output) = last_good.filter(|_| !tenants.is_empty()) {
            for build_output in output.build_outputs.iter().filter(|build_output| build_output.tool != BuildTool::Plain)
            {
                confine_clusters(&output.map_clusters(build_output, &model.fleet), &build_output.input_paths);
            }
        }
        if !clusters.is_empty() {
            scopes.push((clusters, NamespaceScope { everywhere: true, ..NamespaceScope::default() }));
        }
        // An App that names no namespace and has never been built may just lack that field.
        let is_namespace_implied = self.as_declared().is_some_and(|declared| declared.template.is_namespace_implied);
        match self.get_representative_build() {
            Some(build) if build.is_confined && (last_good.is_some() || !is_namespace_implied) => {
                Self::narrow_scopes(scopes, &build.helm.namespace, &model.fleet)
            }
            _ => scopes,
        }
    }

    /// Narrows `scopes` to the namespace of each cluster's build, where they include it. Otherwise the App is a tenant's
    /// that names another namespace.
    fn narrow_scopes(
        scopes: Vec<(ClusterSet, NamespaceScope)>,
        namespace_template: &str,
        fleet: &Fleet,
    ) -> Vec<(ClusterSet, NamespaceScope)> {
        let mut narrowed = Vec::new();
        for (clusters, scope) in scopes {
            let mut clusters_by_namespace = BTreeMap::<_, ClusterSet>::new();
            for id in clusters.iter() {
                let namespace = Substitution::new(fleet.cluster(id)).substitute_text(namespace_template, false);
                let namespace = namespace.ok().filter(|name| scope.everywhere || scope.namespaces.contains(name));
                clusters_by_namespace.entry(namespace).or_default().insert(id);
            }
            narrowed.extend(clusters_by_namespace.into_iter().map(|(namespace, clusters)| match namespace {
                Some(name) => (clusters, NamespaceScope { everywhere: false, namespaces: [name].into() }),
                None => (clusters, scope.clone()),
            }));
        }
        narrowed
    }
}
