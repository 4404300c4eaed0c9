//! The builds of a child App, and the record from which a replay builds its last good output again.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;

use super::{
    App, AppOutput, BuildOutput, BuildTool,
    expand::{Expansion, group_clusters},
};
use crate::{
    ClusterSet, Fleet, HashMap,
    cluster::set::PerCluster,
    diagnostics::location::SourceLocation,
    model::{
        PolicyMeta,
        app::AppDefinition,
        child::{ChildApp, ChildSpec},
    },
    variables::Variable,
};

/// A child's specs in one commit, each with the names of its clusters. They are stored, because they depend on which
/// other Apps were failing at that commit.
pub(crate) type SpecsRecord = Vec<(Arc<ChildSpec>, BTreeSet<String>)>;

impl ChildApp {
    pub(super) fn expand(&self, fleet: &Fleet) -> Expansion {
        let mut expansion = Expansion {
            failed_clusters: self.failed_clusters.clone(),
            problems: self.problems.clone(),
            ..Expansion::default()
        };
        #[expect(
            clippy::mutable_key_type,
            reason = "only the match caches of globs are mutable, and they are not hashed"
        )]
        let mut indices = HashMap::default();
        for (spec, clusters) in &self.specs {
            let Some(build) = &spec.build else { continue };
            for group in group_clusters(fleet, clusters, ["kubeVersion"].into_iter()) {
                let mut build = build.clone();
                let declared_version = || fleet.cluster(group.iter().next()?).kube_version.clone();
                build.helm.kube_version = build.helm.kube_version.or_else(declared_version);
                let index = *indices.entry(build.clone()).or_insert(expansion.builds.len());
                if index == expansion.builds.len() {
                    expansion.builds.push((build, ClusterSet::new()));
                }
                expansion.builds[index].1.union_with(&group);
            }
        }
        if self.specs.iter().any(|(spec, _)| spec.variables.is_some()) {
            let spec_indices = (self.specs.iter().enumerate())
                .flat_map(|(index, (_, clusters))| clusters.iter().map(move |id| (id, index)));
            let mut spec_indices: Vec<_> = spec_indices.collect();
            spec_indices.sort_unstable();
            let to_variables = |index: usize| {
                let texts = self.specs[index].0.variables.iter().flatten();
                let to_entry = |(name, text): (&String, &String)| {
                    (name.clone(), Variable { text: text.replace('\n', ""), may_inject: false })
                };
                Arc::new(texts.map(to_entry).collect())
            };
            expansion.variables = Some(Arc::new(PerCluster::build(spec_indices, to_variables)));
        }
        expansion
    }

    /// Divides each build of `output` by the specs of its clusters, and adds an empty one for each spec without a build.
    pub(super) fn complete_output(&self, output: &mut AppOutput) {
        output.sources.extend(self.sources.clone());
        let spec_indices: HashMap<_, _> = (self.specs.iter().enumerate())
            .flat_map(|(index, (_, clusters))| clusters.iter().map(move |id| (id, index)))
            .collect();
        for mut build_output in std::mem::take(&mut output.build_outputs) {
            let mut remaining = std::mem::take(&mut build_output.clusters);
            while let Some(first) = { remaining.iter().next() } {
                let (spec, spec_clusters) = &self.specs[spec_indices[&first]];
                let clusters = remaining.intersection(spec_clusters);
                remaining.difference_with(&clusters);
                output.build_outputs.push(BuildOutput { clusters, spec: Some(spec.clone()), ..build_output.clone() });
            }
        }
        for (spec, clusters) in self.specs.iter().filter(|(spec, _)| spec.build.is_none()) {
            output.build_outputs.push(BuildOutput {
                overlay: Default::default(),
                clusters: clusters.clone(),
                tool: BuildTool::Plain,
                files: Arc::default(),
                instances: Vec::new(),
                input_paths: Arc::default(),
                fallback_origin: None,
                spec: Some(spec.clone()),
            });
        }
    }
}

impl AppOutput {
    /// The specs with which a replay must build this output, for each commit that it comes from. Empty unless it is a
    /// child App's.
    pub(crate) fn record_specs(&self) -> BTreeMap<String, SpecsRecord> {
        if self.build_outputs.iter().all(|build_output| build_output.spec.is_none()) {
            return BTreeMap::new();
        }
        let mut specs_by_commit = BTreeMap::from([(&*self.revision.commit, BTreeMap::new())]);
        // A workload's count is compared across all clusters of an earlier output, so its unused builds are recorded too.
        let origins = self.build_outputs.iter().filter_map(|build_output| build_output.fallback_origin.as_deref());
        for output in origins.chain([self]) {
            for build_output in &output.build_outputs {
                let commit = &*build_output.fallback_origin.as_deref().unwrap_or(output).revision.commit;
                let names = build_output.clusters.iter().map(|id| &output.fleet.cluster(id).name);
                let entries = names.filter_map(|name| Some((name, build_output.spec.as_ref()?)));
                specs_by_commit.entry(commit).or_default().extend(entries);
            }
        }
        let to_record = |specs_by_cluster: BTreeMap<&String, &Arc<ChildSpec>>| {
            let mut record = SpecsRecord::new();
            let mut indices = HashMap::default();
            for (name, spec) in specs_by_cluster {
                let index = *indices.entry(Arc::as_ptr(spec)).or_insert(record.len());
                if index == record.len() {
                    record.push((spec.clone(), BTreeSet::new()));
                }
                record[index].1.insert(name.clone());
            }
            record
        };
        specs_by_commit.into_iter().map(|(commit, specs)| (commit.to_owned(), to_record(specs))).collect()
    }
}

/// Returns a child App with the id `name` that builds what `record` describes.
pub(crate) fn build_recorded_child(name: &str, record: &SpecsRecord, fleet: &Fleet) -> App {
    let child = ChildApp {
        specs: record.iter().map(|(spec, names)| (spec.clone(), fleet.resolve_names(names))).collect(),
        guarded_paths: record.iter().flat_map(|(spec, _)| &spec.lineage.guarded_paths).cloned().collect(),
        ..ChildApp::default()
    };
    let (namespace, short_name) = name.split_once('/').unwrap_or(("", name));
    let location = SourceLocation::from_file(child.guarded_paths.first().map_or(".", |path| path));
    let meta = PolicyMeta { location, key: ObjectKey::new("muster.dev", "App", namespace, short_name) };
    App { meta, id: name.into(), definition: AppDefinition::Child(child) }
}
