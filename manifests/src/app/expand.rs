//! Expands an App to its distinct builds, by substituting `${cluster.…}` placeholders.

use std::{collections::BTreeMap, sync::Arc};

use muster_object::names::{is_dns_label, is_dns_subdomain};

use super::{App, BuildRequest, Chart, HelmArguments, placeholders::Substitution, substitution::ClusterVariables};
use crate::{
    Cluster, ClusterSet, Fleet, SourceRef,
    diagnostics::PendingDiagnostics,
    model::app::{AppDefinition, AppTemplate, DeclaredApp, TemplateError},
};

impl AppTemplate {
    fn expand_for_cluster(&self, cluster: &Cluster) -> Result<BuildRequest, TemplateError> {
        let substitution = Substitution::new(cluster);
        let substitute_name = |text: &String| substitution.substitute_text(text, false);
        let BuildRequest { source, is_confined, path, requires_helm, helm, has_variables, interpreted_tools, .. } =
            &self.build;
        let values = substitution.substitute_values(&self.values)?;
        let expand_chart = |Chart { repo, name, version }: &Chart| {
            let chart = Chart {
                repo: substitute_name(repo)?,
                name: substitute_name(name)?,
                version: substitute_name(version)?,
            };
            chart.validate().map(|()| chart).map_err(TemplateError::from)
        };
        let expand_source = |SourceRef { repo, selector }: &SourceRef| {
            let source = SourceRef { repo: substitute_name(repo)?, selector: selector.map_text(substitute_name)? };
            source.validate().map(|()| source).map_err(TemplateError::from)
        };
        let helm = HelmArguments {
            chart: helm.chart.as_ref().map(expand_chart).transpose()?,
            release: substitute_name(&helm.release)?,
            namespace: substitute_name(&helm.namespace)?,
            kube_version: cluster.kube_version.clone(),
            api_versions: helm.api_versions.iter().map(substitute_name).collect::<Result<_, _>>()?,
            custom_apis: None,
            values_files: helm.values_files.iter().map(substitute_name).collect::<Result<_, _>>()?,
            values: values.to_string(),
            options: helm.options,
        };
        if !is_dns_label(&helm.namespace) {
            return Err(TemplateError::InvalidNamespace(helm.namespace));
        }
        if !is_dns_subdomain(&helm.release) {
            return Err(TemplateError::InvalidReleaseName(helm.release));
        }
        Ok(BuildRequest {
            source: source.as_ref().map(expand_source).transpose()?,
            is_confined: *is_confined,
            has_variables: *has_variables,
            interpreted_tools: *interpreted_tools,
            path: substitute_name(path)?,
            requires_helm: *requires_helm,
            helm,
            optional_values_files: self
                .build
                .optional_values_files
                .iter()
                .map(substitute_name)
                .collect::<Result<_, _>>()?,
            patches: self.build.patches.substitute_strings(|text| substitution.substitute_text(text, true))?,
            ..BuildRequest::default()
        })
    }
}

/// An App's distinct builds with their clusters, and the clusters for which substitution fails.
#[derive(Default)]
pub(crate) struct Expansion {
    pub builds: Vec<(BuildRequest, ClusterSet)>,
    pub failed_clusters: ClusterSet,
    pub problems: PendingDiagnostics,
    /// `None` if the App has no `variables`.
    pub variables: Option<Arc<ClusterVariables>>,
}

impl Expansion {
    /// This expansion with other `builds`.
    pub(super) fn with_builds(&self, builds: Vec<(BuildRequest, ClusterSet)>) -> Self {
        let Self { failed_clusters, problems, variables, .. } = self;
        Self {
            builds,
            failed_clusters: failed_clusters.clone(),
            problems: problems.clone(),
            variables: variables.clone(),
        }
    }
}

/// Partitions `clusters` by their values for `variables`.
pub(super) fn group_clusters<'a>(
    fleet: &Fleet,
    clusters: &ClusterSet,
    variables: impl Iterator<Item = &'a str> + Clone,
) -> Vec<ClusterSet> {
    let mut clusters_by_values: BTreeMap<Vec<Option<String>>, ClusterSet> = BTreeMap::new();
    for id in clusters.iter() {
        let values = variables.clone().map(|variable| Some(fleet.cluster(id).get_variable(variable)?.to_string()));
        clusters_by_values.entry(values.collect()).or_default().insert(id);
    }
    clusters_by_values.into_values().collect()
}

impl App {
    pub(crate) fn expand(&self, fleet: &Fleet) -> Expansion {
        match &self.definition {
            AppDefinition::Declared(declared) => self.expand_template(declared, fleet),
            AppDefinition::Child(child) => child.expand(fleet),
        }
    }

    fn expand_template(&self, DeclaredApp { clusters, template, .. }: &DeclaredApp, fleet: &Fleet) -> Expansion {
        let mut selected = clusters.select_clusters(fleet);
        let mut expansion = Expansion::default();
        template.warn_of_false_labels(&self.meta.location, fleet, &selected, &mut expansion.problems);
        let mut failures = BTreeMap::<_, ClusterSet>::new();
        let report_failure = |error: TemplateError, clusters: &ClusterSet| {
            failures.entry((error.to_string(), "spec/variables")).or_default().union_with(clusters);
        };
        expansion.variables = template.resolve_variables(fleet, &selected, report_failure).map(Arc::new);
        selected.difference_with(&ClusterSet::union(failures.values()));
        let variables = template.variables.iter().map(String::as_str).chain(["kubeVersion"]);
        for clusters in group_clusters(fleet, &selected, variables) {
            let first = clusters.iter().next().expect("every group has a cluster");
            match template.expand_for_cluster(fleet.cluster(first)) {
                Ok(build) => expansion.builds.push((build, clusters)),
                Err(error) => {
                    let pointer = if matches!(error, TemplateError::InvalidSource(_)) { "spec/source" } else { "spec" };
                    failures.entry((error.to_string(), pointer)).or_default().union_with(&clusters);
                }
            }
        }
        for ((reason, pointer), clusters) in failures {
            expansion.failed_clusters.union_with(&clusters);
            expansion
                .problems
                .error(self.meta.location.join(pointer), format!("for {}: {reason}", fleet.format_names(&clusters)));
        }
        if expansion.builds.is_empty() && !expansion.problems.has_errors() {
            expansion
                .problems
                .warn(self.meta.location.join("spec/clusters"), "it selects no cluster, so nothing is built");
        }
        expansion
    }

    pub(crate) fn describe_source(&self) -> String {
        let Some(build) = self.get_representative_build() else { return self.meta.key.kind().to_owned() };
        match (&build.helm.chart, &build.source) {
            (Some(chart), _) => chart.to_string(),
            (None, Some(source)) if build.path == "." => source.to_string(),
            (None, Some(source)) => format!("{} in {source}", build.path),
            (None, None) => build.path.clone(),
        }
    }
}
