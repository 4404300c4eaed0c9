//! Checks capacity, stages and drains at every change to a Deployment, as the API servers' watches deliver it.
//!
//! A pod becomes ready here before its Deployment's status says so. Whatever the hub does in response to that status
//! is therefore checked against a state that includes it, however the processes interleave.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::File,
    io::Write,
    path::Path,
};

use super::{
    CLUSTERS, GATED_STAGE, Placement, WORKLOADS, Workload,
    pods::{Image, PodSet},
};

#[derive(Default)]
pub struct ClusterState {
    pub pods: BTreeMap<Workload, PodSet>,
    pub is_crashed: bool,
    /// It serves, but the hub has seen it lost, and so must not count on its replicas.
    pub is_excluded: bool,
    /// It was drained before the last checkpoint, and still is.
    pub is_drained: bool,
    /// The replicas that were ready when it crashed. They count as ready until the next checkpoint, since a bundle
    /// from before the crash may still be on its way to another cluster.
    pub crashed_ready_counts: BTreeMap<Workload, u32>,
}

impl ClusterState {
    pub fn count_ready(&self, workload: Workload) -> u32 {
        if self.is_excluded { 0 } else { self.pods.get(&workload).map_or(0, PodSet::count_ready) }
    }

    pub fn count_desired(&self, workload: Workload) -> u32 {
        self.pods.get(&workload).map_or(0, |pods| pods.desired_count)
    }
}

#[derive(Debug, Default)]
pub struct Statistics {
    /// Changes that removed ready replicas.
    pub scale_downs: u32,
    /// Changes that gave a cluster after the first stage a new version.
    pub promotions: u32,
}

pub struct Checker {
    pub clusters: [ClusterState; CLUSTERS.len()],
    /// No removal may leave fewer ready replicas: the count at the last checkpoint, or a smaller size requested since.
    pub min_ready_counts: BTreeMap<Workload, u32>,
    /// The operator's approvals: a Rollout, a version and a stage.
    pub approved_stages: BTreeSet<(Placement, u32, usize)>,
    pub bad_versions: BTreeSet<u32>,
    pub violations: Vec<String>,
    pub statistics: Statistics,
    /// Workloads, each with a version and a cluster on which all its pods were ready at that version.
    completions: BTreeSet<(Workload, u32, usize)>,
    /// Versions up to this one were committed before the Rollout had anything to hold back.
    initial_version: u32,
    log: File,
}

impl Checker {
    pub fn new(initial_version: u32, log_path: &Path) -> Self {
        Self {
            clusters: Default::default(),
            min_ready_counts: BTreeMap::new(),
            approved_stages: BTreeSet::new(),
            bad_versions: BTreeSet::new(),
            violations: Vec::new(),
            statistics: Statistics::default(),
            completions: BTreeSet::new(),
            initial_version,
            log: File::create(log_path).unwrap(),
        }
    }

    pub fn log_event(&mut self, message: impl std::fmt::Display) {
        self.log.write_all(format!("{:.6} {message}\n", jiff::Timestamp::now()).as_bytes()).unwrap();
    }

    fn record_violation(&mut self, message: String) {
        self.log_event(format_args!("VIOLATION {message}"));
        self.violations.push(message);
    }

    pub fn lower_min_ready_count(&mut self, workload: Workload, size: u32) {
        self.min_ready_counts.entry(workload).and_modify(|count| *count = size.min(*count));
    }

    pub fn crash_cluster(&mut self, index: usize) {
        let cluster = &mut self.clusters[index];
        cluster.is_crashed = true;
        for (workload, pods) in &mut cluster.pods {
            let count = cluster.crashed_ready_counts.entry(*workload).or_default();
            *count = pods.count_ready().max(*count);
            pods.restart_pods();
        }
    }

    /// Advances the pods of `workload` on cluster `index`, which must have that Deployment, to the current time.
    pub fn advance_pods(&mut self, index: usize, workload: Workload) -> &PodSet {
        let cluster = &mut self.clusters[index];
        let pods = cluster.pods.get_mut(&workload).unwrap();
        if cluster.is_crashed {
            pods.restart_pods();
        }
        pods.reconcile_pods();
        if pods.is_complete() {
            self.completions.insert((workload, pods.image.version, index));
        }
        pods
    }

    /// Applies a Deployment's image and replica count, or with `None` its deletion, and checks the change.
    pub fn observe_deployment(&mut self, index: usize, workload: Workload, spec: Option<(Image, u32)>) {
        let cluster = &mut self.clusters[index];
        let old_spec = cluster.pods.get(&workload).map(|pods| (pods.image, pods.desired_count));
        if spec == old_spec {
            return;
        }
        let old_ready_count = cluster.count_ready(workload);
        let old_desired_count = cluster.count_desired(workload);
        let subject = format!("{} on {}", workload.name, CLUSTERS[index]);
        if let Some((image, desired_count)) = spec {
            let pods = cluster.pods.entry(workload).or_default();
            pods.image = image;
            pods.desired_count = desired_count;
            self.advance_pods(index, workload);
            self.log_event(format_args!("  {subject}: {image}, replicas {old_desired_count} -> {desired_count}"));
            if old_spec.is_none_or(|(old_image, _)| old_image != image) {
                let is_standby = workload.placement == Placement::Ordered && old_desired_count == 0;
                self.check_stage(index, workload.placement, &subject, image.version, is_standby);
            }
            if self.clusters[index].is_drained && desired_count > old_desired_count {
                self.record_violation(format!(
                    "Drain: {subject} grew from {old_desired_count} to {desired_count} replicas"
                ));
            }
        } else {
            cluster.pods.remove(&workload);
            self.log_event(format_args!("  {subject}: deleted at {old_desired_count} replicas"));
        }
        if self.clusters[index].count_ready(workload) < old_ready_count {
            self.check_capacity(workload, &subject);
        }
    }

    fn check_capacity(&mut self, workload: Workload, subject: &str) {
        self.statistics.scale_downs += 1;
        let counts = self.clusters.each_ref().map(|cluster| {
            cluster.count_ready(workload).max(cluster.crashed_ready_counts.get(&workload).copied().unwrap_or(0))
        });
        let min_count = self.min_ready_counts.get(&workload).copied().unwrap_or(0);
        if counts.iter().sum::<u32>() < min_count {
            self.record_violation(format!(
                "Capacity: {subject} was scaled down, leaving {counts:?} ready of {min_count}"
            ));
        }
    }

    /// A standby that runs nothing takes no part in a rollout, so a failover can bring it a version without its gate.
    fn check_stage(&mut self, index: usize, placement: Placement, subject: &str, version: u32, is_standby: bool) {
        let mut earlier_stages = placement.get_candidates().start..index;
        if earlier_stages.is_empty() || version <= self.initial_version {
            return;
        }
        self.statistics.promotions += 1;
        let is_approved = |stage| self.approved_stages.contains(&(placement, version, stage));
        let is_healthy = |stage| {
            let mut workloads = WORKLOADS.into_iter().filter(|workload| workload.placement == placement);
            workloads.all(|workload| self.completions.contains(&(workload, version, stage)))
        };
        let cause = if placement == WORKLOADS[0].placement && self.bad_versions.contains(&version) {
            "which has a bad image".into()
        } else if let Some(stage) = earlier_stages.find(|stage| !is_healthy(*stage) && !is_approved(*stage)) {
            format!("before stage {} had passed", CLUSTERS[stage])
        } else if index == GATED_STAGE && !is_standby && !is_approved(index) {
            "without approval".into()
        } else {
            return;
        };
        self.record_violation(format!("Stage: {subject} got version {version} {cause}"));
    }
}
