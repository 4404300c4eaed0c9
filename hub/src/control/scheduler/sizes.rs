//! The last reported size of each autoscaled workload on each cluster.
//!
//! A failover needs the size on a cluster that no longer reports. It is stored, because the hub may be lost together
//! with that cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use muster_object::ObjectKey;
use muster_protocol::agent::report::ObjectStatus;
use serde::{Deserialize, Serialize};

use super::liveness::LivenessSnapshot;
use crate::{
    control::{BundleReport, StageInput},
    ids::ClusterName,
    store::Document,
};

/// One cluster's scheduled replica counts, by workload.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ClusterSizes(BTreeMap<ObjectKey, u32>);

impl Document for ClusterSizes {
    const KIND: &'static str = "autoscaled sizes";
}

/// The [`ClusterSizes`] of all clusters.
#[derive(Default)]
pub struct AutoscaledSizes {
    pub clusters: BTreeMap<ClusterName, ClusterSizes>,
    /// Every workload that has had a size, so that one lookup rules out the others.
    workloads: BTreeSet<ObjectKey>,
    /// The last report that was read from each cluster.
    reports: BTreeMap<ClusterName, ReportId>,
}

impl AutoscaledSizes {
    /// Resumes from stored sizes.
    pub fn new(clusters: BTreeMap<ClusterName, ClusterSizes>) -> Self {
        let workloads = clusters.values().flat_map(|sizes| sizes.0.keys().cloned()).collect();
        Self { clusters, workloads, reports: BTreeMap::new() }
    }

    pub(super) fn get_size(&self, cluster: &str, workload: &ObjectKey) -> Option<u32> {
        self.clusters.get(cluster)?.0.get(workload).copied()
    }

    pub(super) fn has_workload(&self, workload: &ObjectKey) -> bool {
        self.workloads.contains(workload)
    }

    /// Removes the sizes of `workload` until clusters report them again. Returns the changed clusters.
    pub(super) fn remove_workload(&mut self, workload: &ObjectKey) -> Vec<ClusterName> {
        let mut changed = Vec::new();
        for (name, sizes) in &mut self.clusters {
            if sizes.0.remove(workload).is_some() {
                self.reports.remove(name);
                changed.push(name.clone());
            }
        }
        changed
    }

    /// Takes the sizes from each complete report, and returns the changed clusters. A cluster whose API server is down
    /// keeps its earlier sizes.
    pub(super) fn record_reports(&mut self, input: &StageInput, liveness: &LivenessSnapshot) -> BTreeSet<ClusterName> {
        let plan = &input.planned.plan;
        let mut changed = BTreeSet::new();
        if liveness.has_changed {
            let undeclared = self.clusters.extract_if(.., |name, _| plan.fleet().id(name).is_none());
            changed.extend(undeclared.map(|(name, _)| name));
            self.reports.clear();
            self.workloads.retain(|key| plan.find_resource(key).is_some());
        }
        for (cluster, observation) in plan.fleet().clusters().iter().zip(input.observations) {
            let name: &str = &cluster.name;
            let Some(report) = &observation.report else { continue };
            if report.is_truncated || observation.is_api_server_down {
                continue;
            }
            let has_no_sizes = report.exceptions.is_empty() && !self.clusters.contains_key(name);
            if has_no_sizes || self.reports.get(name).is_some_and(|last| last.is_same_report(report)) {
                continue;
            }
            self.reports.insert(name.into(), ReportId::new(report));
            let recorded = self.clusters.get(name).map(|sizes| &sizes.0);
            let is_autoscaled = |status: &&ObjectStatus| {
                status.replicas.is_some_and(|replicas| replicas.autoscaled || plan.has_autoscaler(&status.key))
            };
            let listed = report.exceptions.values().filter(is_autoscaled);
            // A workload that runs the count in its bundle is not listed, and that count may be a raised minimum.
            let keys = listed.map(|status| &status.key).chain(recorded.into_iter().flat_map(BTreeMap::keys));
            let get_size = |key: &ObjectKey| {
                Some((plan.find_resource(key)?.key().clone(), report.get_replica_status(key)?.count_scheduled()))
            };
            let sizes: BTreeMap<_, _> = keys.filter_map(get_size).filter(|(_, size)| *size > 0).collect();
            if sizes.is_empty() {
                changed.extend(self.clusters.remove_entry(name).map(|(name, _)| name));
            } else if recorded != Some(&sizes) {
                self.workloads.extend(sizes.keys().cloned());
                changed.insert(name.into());
                self.clusters.insert(name.into(), ClusterSizes(sizes));
            }
        }
        changed
    }
}

/// Identifies a report without keeping its publication alive.
struct ReportId {
    sequence: u64,
    exceptions: Arc<BTreeMap<ObjectKey, ObjectStatus>>,
}

impl ReportId {
    fn new(report: &BundleReport) -> Self {
        Self { sequence: report.publication.sequence, exceptions: report.exceptions.clone() }
    }

    fn is_same_report(&self, report: &BundleReport) -> bool {
        self.sequence == report.publication.sequence && Arc::ptr_eq(&self.exceptions, &report.exceptions)
    }
}
