//! The cluster generator, for which each Cluster of the fleet stands for one of Argo CD's cluster Secrets.

use std::collections::BTreeMap;

use super::{Evaluator, Parameters, Result};
use crate::{
    Cluster, ClusterSet,
    dialect::argocd::{
        application_set::spec::ClusterGenerator,
        destination::{LOCAL_NAME, LOCAL_SERVER, get_server},
    },
    go_template::{Map, Value, normalize_name},
    select::LabelSelector,
};

/// The label and value that each of Argo CD's cluster Secrets has.
const SECRET_TYPE: (&str, &str) = ("argocd.argoproj.io/secret-type", "cluster");
/// The cost of a cluster's parameters, besides its labels, annotations and values.
const CLUSTER_COST: usize = 1024;

/// Counts the labels, expressions and values in `selector`.
pub(super) fn count_terms(selector: &LabelSelector) -> usize {
    selector.match_labels.len() + selector.match_expressions.iter().map(|term| 1 + term.values.len()).sum::<usize>()
}

impl Evaluator<'_> {
    pub(super) fn evaluate_clusters(&mut self, generator: &ClusterGenerator, pointer: &str) -> Result<Vec<Parameters>> {
        let fleet = self.inputs.fleet;
        self.renderer.engine.charge(count_terms(&generator.selector) * fleet.clusters().len() / 8)?;
        let mut parameter_sets = Vec::new();
        for id in self.select_clusters(&generator.selector, pointer).iter() {
            let parameters = self.create_cluster_parameters(fleet.cluster(id))?;
            let result = self.renderer.add_values(&generator.values, &parameters);
            result.map_err(|failure| failure.add_detail(format!("for the cluster {}", fleet.cluster(id).name)))?;
            parameter_sets.push(parameters);
        }
        if generator.flat_list {
            let clusters: Value = parameter_sets.into_iter().collect();
            return Ok(vec![Parameters::new(Map::from_iter([("clusters", clusters)]))]);
        }
        Ok(parameter_sets)
    }

    /// In Argo CD the local cluster has no Secret unless one is created for it, and then no selector matches it. So a
    /// local Cluster is skipped if it has no labels, or if it lacks the `SECRET_TYPE` label and that is all that
    /// `selector` asks for.
    fn select_clusters(&mut self, selector: &LabelSelector, pointer: &str) -> ClusterSet {
        let fleet = self.inputs.fleet;
        if count_terms(selector) == 0 {
            return fleet.all();
        }
        let (key, value) = SECRET_TYPE;
        let mut other_terms = selector.clone();
        other_terms.match_labels.remove(key);
        let match_expressions = other_terms.match_expressions.extract_if(.., |term| term.key == key).collect();
        let type_terms = LabelSelector { match_expressions, ..LabelSelector::default() };
        if !type_terms.matches(&BTreeMap::from([(key.to_owned(), value.to_owned())])) {
            return ClusterSet::default();
        }
        let parent_clusters = self.inputs.parent_clusters;
        let local_clusters = self.local_clusters.get_or_insert_with(|| {
            let is_local = |cluster: &Cluster| cluster.name == LOCAL_NAME || cluster.get_server() == Some(LOCAL_SERVER);
            let sole_parent = parent_clusters.iter().next().filter(|_| parent_clusters.len() == 1);
            fleet.ids().filter(|id| is_local(fleet.cluster(*id))).chain(sole_parent).collect()
        });
        let selects_all_secrets = count_terms(&other_terms) == 0;
        let is_skipped =
            |labels: &BTreeMap<_, _>| labels.is_empty() || (selects_all_secrets && !labels.contains_key(key));
        let skipped: ClusterSet = local_clusters.iter().filter(|id| is_skipped(&fleet.cluster(*id).labels)).collect();
        let mut selected = other_terms.select_clusters(fleet);
        let has_matches = !selected.is_empty();
        selected.difference_with(&skipped);
        if has_matches && selected.is_empty() {
            let message = format!(
                "this selects no cluster: as in Argo CD, it skips the local cluster {} unless that has the label `{key}: {value}`",
                fleet.format_names(&skipped),
            );
            self.warnings.insert(format!("{pointer}/selector"), message);
        }
        selected
    }

    fn create_cluster_parameters(&mut self, cluster: &Cluster) -> Result<Parameters> {
        let project = cluster.values.get("project").and_then(|project| project.as_str()).unwrap_or_default();
        let server = get_server(cluster);
        self.renderer.engine.charge(CLUSTER_COST + project.len() + server.len())?;
        let parameters = Map::from_iter([
            ("name", cluster.name.as_str()),
            ("nameNormalized", &normalize_name(&cluster.name)),
            ("server", &server),
            ("project", project),
        ]);
        let labels = cluster.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())).chain([SECRET_TYPE]);
        if self.renderer.uses_go_templates {
            let metadata = Map::default();
            self.renderer.add_string_map(&metadata, "labels", labels)?;
            self.renderer.add_string_map(&metadata, "annotations", &cluster.annotations)?;
            parameters.insert("metadata", metadata);
        } else {
            self.renderer.add_string_map(&parameters, "metadata.labels", labels)?;
            self.renderer.add_string_map(&parameters, "metadata.annotations", &cluster.annotations)?;
        }
        Ok(parameters.into())
    }
}
