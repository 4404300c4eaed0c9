//! Substitutes an App's `variables` in its outputs. Clusters share every document whose own variables are equal for them.

use std::{collections::BTreeMap, sync::Arc};

use rayon::prelude::*;

use super::{
    AppOutput, OutputCache,
    outputs::{BuildOutput, OutputFileKey},
    placeholders::Substitution,
};
use crate::{
    Cluster, ClusterSet, ContentId, Fleet, HashMap,
    cluster::set::PerCluster,
    diagnostics::PendingDiagnostics,
    json,
    model::{
        KindRegistry,
        app::{AppTemplate, TemplateError, substitute_placeholders},
    },
    parse::{ParsedFile, Template},
    variables::{FieldErrors, Variable, Variables, WILDCARD_NAME, is_inert},
};

/// The values of an App's `variables` for each cluster that has all of them.
pub(crate) type ClusterVariables = PerCluster<Arc<Variables>>;

fn resolve_cluster_variables(
    declared: &BTreeMap<String, String>,
    cluster: &Cluster,
) -> Result<Variables, TemplateError> {
    let substitution = Substitution::new(cluster);
    let resolve_entry = |(name, template): (&String, &String)| {
        let mut may_inject = false;
        let text = substitute_placeholders(template, &mut |variable| {
            substitution.resolve_text(variable, true).inspect(|text| may_inject |= !is_inert(text))
        })?;
        // Flux removes line feeds too.
        Ok((name.clone(), Variable { text: text.replace('\n', ""), may_inject }))
    };
    declared.iter().map(resolve_entry).collect()
}

impl AppTemplate {
    /// Resolves the App's `variables` for `clusters`, and calls `report_failure` for those that lack a value. Returns
    /// `None` if it has no such field.
    pub(super) fn resolve_variables(
        &self,
        fleet: &Fleet,
        clusters: &ClusterSet,
        mut report_failure: impl FnMut(TemplateError, &ClusterSet),
    ) -> Option<ClusterVariables> {
        let declared = self.output_variables.as_ref()?;
        let mut distinct_values = Vec::new();
        let mut indices = Vec::new();
        for group in super::expand::group_clusters(fleet, clusters, declared.placeholders.iter().map(String::as_str)) {
            let first = group.iter().next().expect("every group has a cluster");
            match resolve_cluster_variables(&declared.values, fleet.cluster(first)) {
                Ok(variables) => {
                    indices.extend(group.iter().map(|id| (id, distinct_values.len())));
                    distinct_values.push(Arc::new(variables));
                }
                Err(error) => report_failure(error, &group),
            }
        }
        Some(PerCluster::build(indices, |index| distinct_values[index].clone()))
    }
}

/// One template of a build, with one set of values for the variables that it uses.
struct Instance<'a> {
    key: OutputFileKey,
    file: &'a ParsedFile,
    template: &'a Arc<Template>,
    variables: &'a Arc<Variables>,
}

/// The distinct instances that an App's outputs need.
#[derive(Default)]
struct InstanceTable<'a> {
    instances: Vec<Instance<'a>>,
    /// By the template's address and the values of its variables.
    indices: HashMap<(usize, Vec<Option<&'a Variable>>), usize>,
}

impl<'a> InstanceTable<'a> {
    /// Returns the index of the instance for `variables` of each template in `files`.
    fn add_instances(
        &mut self,
        files: &[&'a (OutputFileKey, Arc<ParsedFile>)],
        variables: &'a Arc<Variables>,
    ) -> Vec<usize> {
        let mut instance_indices = Vec::new();
        for (file_key, file) in files.iter().copied() {
            for (template_index, template) in file.templates.iter().enumerate() {
                let values: Vec<_> = template
                    .names
                    .iter()
                    .map(|name| variables.get(name))
                    .chain([variables.get(WILDCARD_NAME)])
                    .collect();
                let entry = self.indices.entry((Arc::as_ptr(template).addr(), values));
                instance_indices.push(*entry.or_insert_with_key(|(_, values)| {
                    let values = values.iter().map(|value| value.map(|value| (&value.text, value.may_inject)));
                    let identity = serde_json::json!([file_key.id.0, template_index, Vec::from_iter(values)]);
                    let id = ContentId::from_bytes(&json::to_compact(&identity));
                    self.instances.push(Instance {
                        key: OutputFileKey { id, ..file_key.clone() },
                        file,
                        template,
                        variables,
                    });
                    self.instances.len() - 1
                }));
            }
        }
        instance_indices
    }
}

impl OutputCache {
    /// Divides each build of `output` by the instances that its clusters' `variables` give. Clusters for which a
    /// substitution fails are removed from their build.
    pub(super) fn substitute_variables(
        &mut self,
        output: &mut AppOutput,
        variables: &ClusterVariables,
        kind_registry: &KindRegistry,
    ) {
        let build_outputs = std::mem::take(&mut output.build_outputs);
        let mut table = InstanceTable::default();
        let mut clusters_by_instances = BTreeMap::<_, ClusterSet>::new();
        for (build_index, build_output) in build_outputs.iter().enumerate() {
            let files: Vec<_> = build_output.files.iter().filter(|(_, file)| !file.templates.is_empty()).collect();
            let mut clusters_by_values = BTreeMap::<_, Vec<_>>::new();
            for id in build_output.clusters.iter() {
                clusters_by_values.entry(variables.get_value_index(id)).or_default().push(id);
            }
            for (value_index, clusters) in clusters_by_values {
                let values = &variables.values()[value_index.expect("a cluster without values has no build")];
                let instance_indices = table.add_instances(&files, values);
                let group = clusters_by_instances.entry((build_index, instance_indices)).or_default();
                clusters.into_iter().for_each(|id| group.insert(id));
            }
        }
        let results = self.parse_instances(&table.instances, kind_registry);
        let mut failures = BTreeMap::<_, (_, _, ClusterSet)>::new();
        for ((build_index, instance_indices), clusters) in clusters_by_instances {
            let mut instances = Vec::new();
            for &index in &instance_indices {
                let Instance { key, template, .. } = &table.instances[index];
                match &results[index] {
                    Ok(file) => instances.push((key.clone(), file.clone())),
                    Err(errors) => {
                        for (pointer, error) in errors {
                            let entry = failures.entry((template.location.origin(), pointer, error.to_string()));
                            let create = || (template.location.join(pointer), error.get_help(), ClusterSet::new());
                            entry.or_insert_with(create).2.union_with(&clusters);
                        }
                    }
                }
            }
            if instances.len() == instance_indices.len() {
                let build_output = &build_outputs[build_index];
                output.build_outputs.push(BuildOutput { instances, clusters, ..build_output.clone() });
            }
        }
        let mut problems = PendingDiagnostics::default();
        for ((.., message), (location, help, clusters)) in failures {
            let names = output.fleet.format_names(&clusters);
            problems.error(location, format!("for {names}: {message}")).help_if_some(help);
            output.failed_clusters.union_with(&clusters);
            output.is_awaiting_sources = false;
        }
        output.problems.extend(&problems);
    }

    /// Returns the parsed form of each of `instances`, and adds the new ones to the cache.
    fn parse_instances(
        &mut self,
        instances: &[Instance],
        kind_registry: &KindRegistry,
    ) -> Vec<Result<Arc<ParsedFile>, FieldErrors>> {
        let parse_instance = |Instance { key, file, template, variables }: &Instance| {
            if let Some(cached) = self.parsed.get(key) {
                return Ok(cached.clone());
            }
            let value = template.substitute_variables(variables)?;
            Ok(Arc::new(file.instantiate_template(template, variables, value, kind_registry)))
        };
        let results: Vec<Result<_, FieldErrors>> = instances.par_iter().map(parse_instance).collect();
        for (instance, result) in instances.iter().zip(&results) {
            if let Ok(file) = result {
                self.parsed.entry(instance.key.clone()).or_insert_with(|| file.clone());
            }
        }
        results
    }
}
