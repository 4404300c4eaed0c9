//! Partial fallback: clusters whose build fails keep their last good output, and the others get the new one.

use std::{collections::BTreeMap, sync::Arc};

use super::outputs::BuildOutput;
use super::{AppOutput, AppStatus, BuildRevision, OutputCache};
use crate::diagnostics::PendingDiagnostics;
use crate::model::{Item, Object};
use crate::{ClusterSet, Diagnostics, Fleet, HashMap, HashSet};

impl AppStatus {
    /// The clusters of `fleet` that get the output in use.
    pub fn list_clusters(&self, fleet: &Arc<Fleet>) -> ClusterSet {
        self.output.as_ref().map(|output| output.list_clusters(fleet)).unwrap_or_default()
    }

    /// The clusters of `fleet` whose own builds have failed, by the revision of their last good output.
    pub fn group_failed_clusters(&self, fleet: &Fleet) -> BTreeMap<&str, ClusterSet> {
        let mut groups = BTreeMap::<_, ClusterSet>::new();
        for (name, revision) in self.output.iter().flat_map(|output| output.list_failed_clusters()) {
            if let Some((id, revision)) = fleet.id(name).zip(revision) {
                groups.entry(&*revision.commit).or_default().insert(id);
            }
        }
        groups
    }
}

impl AppOutput {
    /// The clusters whose build failed, or whose output has a file in which one of `errors` is located.
    pub(crate) fn find_failed_clusters(&self, errors: &PendingDiagnostics, outputs: &OutputCache) -> ClusterSet {
        let sources: HashSet<_> = errors.list_errors().map(|error| Arc::as_ptr(error.get_source())).collect();
        let has_error = |build_output: &&BuildOutput| {
            outputs.list_build_files(build_output).any(|file| sources.contains(&Arc::as_ptr(&file.source)))
        };
        let clusters = self.build_outputs.iter().filter(has_error).map(|build_output| &build_output.clusters);
        ClusterSet::union(clusters.chain([&self.failed_clusters]))
    }

    /// Returns this output's errors if the build of any of `clusters` failed.
    pub(crate) fn check_builds(&self, clusters: &ClusterSet) -> Result<(), Diagnostics> {
        if self.failed_clusters.intersection(clusters).is_empty() { Ok(()) } else { Err(self.problems.clone().into()) }
    }

    /// This output, with `failed_clusters` removed and each of `earlier_outputs` added for the clusters paired with it.
    pub(crate) fn replace_clusters(
        self: &Arc<Self>,
        failed_clusters: ClusterSet,
        earlier_outputs: &[(Arc<Self>, ClusterSet)],
    ) -> Self {
        let current = self.build_outputs.iter().map(|build_output| BuildOutput {
            clusters: build_output.clusters.difference(&failed_clusters),
            ..build_output.clone()
        });
        let mut earlier_build_outputs = Vec::new();
        for (earlier, clusters) in earlier_outputs {
            let unmodified = earlier.unmodified.as_ref().unwrap_or(earlier);
            earlier_build_outputs.extend(earlier.build_outputs.iter().map(|build_output| BuildOutput {
                clusters: earlier.map_clusters(build_output, &self.fleet).intersection(clusters),
                fallback_origin: Some(build_output.fallback_origin.as_ref().unwrap_or(unmodified).clone()),
                ..build_output.clone()
            }));
        }
        // A replay supplies the same build outputs in another order.
        earlier_build_outputs.sort_by_key(|build_output| build_output.clusters.iter().next());
        let build_outputs: Vec<_> =
            current.chain(earlier_build_outputs).filter(|build_output| !build_output.clusters.is_empty()).collect();
        Self {
            revision: self.revision.clone(),
            fleet: self.fleet.clone(),
            input_paths: build_outputs.iter().flat_map(|build_output| &*build_output.input_paths).cloned().collect(),
            build_outputs,
            sources: self.sources.clone(),
            is_awaiting_sources: false,
            problems: PendingDiagnostics::default(),
            failed_clusters,
            custom_apis: self.custom_apis.clone(),
            api_queries: Vec::new(),
            unmodified: Some(self.clone()),
        }
    }

    /// The name of each failed cluster, with the revision of its last good output, if any.
    pub(crate) fn list_failed_clusters(&self) -> impl Iterator<Item = (&str, Option<&BuildRevision>)> {
        let mut revisions = HashMap::default();
        for build_output in &self.build_outputs {
            if let Some(origin) = &build_output.fallback_origin {
                revisions.extend(build_output.clusters.iter().map(|id| (id, &*origin.revision)));
            }
        }
        self.failed_clusters.iter().map(move |id| (self.fleet.cluster(id).name.as_str(), revisions.get(&id).copied()))
    }

    /// The clusters of `fleet` for which this output has `workload` with the same replica count.
    pub(crate) fn find_clusters_with_same_count(&self, workload: &Object, fleet: &Arc<Fleet>) -> ClusterSet {
        let Some(replicas) = &workload.replicas else { return ClusterSet::new() };
        let count = replicas.fields.read_share(&workload.parse_value());
        let has_same_count = |build_output: &&BuildOutput| {
            build_output.iter_files().flat_map(|(_, file)| &file.items).any(|declared| {
                matches!(&declared.item, Item::Object(other)
                    if other.key == workload.key && replicas.fields.read_share(&other.parse_value()) == count)
            })
        };
        let build_outputs = self.build_outputs.iter().filter(has_same_count);
        ClusterSet::union(&build_outputs.map(|build_output| self.map_clusters(build_output, fleet)).collect::<Vec<_>>())
    }
}
