//! The APIs from other Apps' and plain manifests' CRDs with which an App's chart is built on each cluster.

use std::collections::{BTreeMap, BTreeSet};

use super::{AppOutput, expand::Expansion};
use crate::{ClusterSet, Fleet};

/// Disjoint sets of clusters, by their sorted list of APIs. A cluster with an empty list is left out.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct CustomApis(BTreeMap<Vec<String>, ClusterSet>);

/// The stored form of [`CustomApis`]: cluster names by their comma-separated APIs.
pub(crate) type CustomApisRecord = BTreeMap<String, BTreeSet<String>>;

impl CustomApis {
    /// Gives each of `clusters` the APIs whose set in `clusters_by_api` contains it.
    pub fn add_clusters(&mut self, clusters: &ClusterSet, clusters_by_api: &BTreeMap<&str, ClusterSet>) {
        let mut partition = vec![(Vec::new(), clusters.clone())];
        for (&api, serving) in clusters_by_api {
            let split_part = |(apis, part): (Vec<String>, ClusterSet)| {
                let extended = apis.iter().cloned().chain([api.to_owned()]).collect();
                [(extended, part.intersection(serving)), (apis, part.difference(serving))]
            };
            partition = partition.into_iter().flat_map(split_part).filter(|(_, part)| !part.is_empty()).collect();
        }
        for (apis, part) in partition.into_iter().filter(|(apis, _)| !apis.is_empty()) {
            self.0.entry(apis).or_default().union_with(&part);
        }
    }

    /// Resolves the cluster names of `record` in `fleet`.
    pub fn from_record(record: &CustomApisRecord, fleet: &Fleet) -> Self {
        let parse_apis = |apis: &str| apis.split(',').map(String::from).collect();
        Self(record.iter().map(|(apis, names)| (parse_apis(apis), fleet.resolve_names(names))).collect())
    }

    /// Returns `expansion` with one build for each of its builds and each list of APIs among that build's clusters.
    pub(super) fn split_builds(&self, expansion: &Expansion) -> Expansion {
        let clusters_with_apis = ClusterSet::union(self.0.values());
        let mut builds = Vec::new();
        for (build, clusters) in &expansion.builds {
            let parts = self.0.iter().map(|(apis, serving)| (&apis[..], clusters.intersection(serving)));
            let parts = parts.chain([(&[][..], clusters.difference(&clusters_with_apis))]);
            for (apis, part) in parts.filter(|(_, part)| !part.is_empty()) {
                let mut build = build.clone();
                build.helm.custom_apis = Some(apis.to_vec());
                builds.push((build, part));
            }
        }
        expansion.with_builds(builds)
    }
}

impl AppOutput {
    /// The APIs of each cluster that has any, by cluster name.
    fn index_custom_apis(&self) -> BTreeMap<&str, &[String]> {
        let entries = self.custom_apis.0.iter().flat_map(|(apis, clusters)| {
            clusters.iter().map(move |id| (self.fleet.cluster(id).name.as_str(), &apis[..]))
        });
        entries.collect()
    }

    /// The APIs with which a replay must build this output, for each commit that it comes from. They are recorded,
    /// because they depend on which other Apps were failing at that commit.
    pub(crate) fn record_custom_apis(&self) -> BTreeMap<String, CustomApisRecord> {
        let mut apis_by_commit = BTreeMap::from([(&*self.revision.commit, self.index_custom_apis())]);
        for build_output in &self.build_outputs {
            let Some(origin) = &build_output.fallback_origin else { continue };
            let origin_apis = origin.index_custom_apis();
            // One commit can have been read twice, with different APIs.
            let recorded = apis_by_commit.entry(&origin.revision.commit).or_insert_with(|| origin_apis.clone());
            for name in build_output.clusters.iter().map(|id| self.fleet.cluster(id).name.as_str()) {
                recorded.insert(name, origin_apis.get(name).copied().unwrap_or_default());
            }
        }
        let mut records = BTreeMap::<String, CustomApisRecord>::new();
        for (commit, apis_by_cluster) in apis_by_commit {
            for (name, apis) in apis_by_cluster.into_iter().filter(|(_, apis)| !apis.is_empty()) {
                records
                    .entry(commit.to_owned())
                    .or_default()
                    .entry(apis.join(","))
                    .or_default()
                    .insert(name.to_owned());
            }
        }
        records
    }
}
