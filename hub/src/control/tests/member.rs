//! A simulated cluster and its agent. Only the Deployment `web` and its autoscaler are modelled.

use std::{sync::Arc, time::Duration};

use muster_manifests::{ClusterId, Share};
use muster_object::capacity::{Capacity, Node};
use muster_protocol::agent::report::{ClusterInfo, Health, ObjectStatus, Replicas, SyncState};

use super::fixtures::get_web_key;
use crate::{
    control::{BundleReport, ClusterObservation, recovery::Checkpoint},
    publication::Publication,
};

/// The modelled part of a bundle.
#[derive(Clone, Default, PartialEq)]
pub struct Bundle {
    pub replicas: u32,
    pub image: Option<String>,
    /// The autoscaler's bounds.
    pub bounds: Option<Share>,
    pub is_drained: bool,
}

#[derive(Clone, Default)]
pub struct Member {
    pub is_joined: bool,
    pub is_connected: bool,
    pub is_drained: bool,
    pub is_paused: bool,
    /// How many pods the cluster can schedule.
    pub pod_capacity: u32,
    /// How many pods become ready in one tick.
    pub ready_per_tick: u32,
    /// The cores of its one node, if it reports capacity.
    pub cores: Option<u32>,
    /// The agent applies nothing, and repeats its last report.
    pub is_lagging: bool,
    /// The agent applies bundles, but its reports do not arrive.
    pub loses_reports: bool,
    /// The Deployment controller has not observed the newest generation.
    pub has_stale_generation: bool,
    /// No pod becomes ready, and the Deployment is degraded. An image whose name contains `bad` has the same effect.
    pub is_broken: bool,
    pub bundle: Bundle,
    /// The sequence and the checkpoint that were signed with `bundle`.
    pub header: Option<(u64, Checkpoint)>,
    /// The replica count that the autoscaler computes from its metrics. Without one, it only enforces its bounds.
    pub load: Option<u32>,
    /// The cluster has an autoscaler that is not in Git.
    pub has_own_autoscaler: bool,
    pub desired: u32,
    pub ready: u32,
    pub reported_ready: u32,
    /// The last report, as the hub has it.
    pub observation: ClusterObservation,
}

impl Member {
    /// Creates a healthy member that runs nothing.
    pub fn new() -> Self {
        Self { is_joined: true, is_connected: true, pod_capacity: u32::MAX, ready_per_tick: 100, ..Self::default() }
    }

    /// Runs the cluster's controllers for one tick.
    pub fn advance_pods(&mut self) {
        self.desired = self.compute_desired_replicas();
        let scheduled = self.desired.min(self.pod_capacity);
        self.ready = if self.is_degraded() { 0 } else { scheduled.min(self.ready + self.ready_per_tick) };
    }

    fn is_degraded(&self) -> bool {
        self.desired > 0 && (self.is_broken || self.bundle.image.as_ref().is_some_and(|image| image.contains("bad")))
    }

    fn is_autoscaled(&self) -> bool {
        self.bundle.image.is_some() && (self.bundle.bounds.is_some() || self.has_own_autoscaler)
    }

    /// The bundle's count creates the workload and scales it up from 0. From then on, an autoscaler owns the count.
    fn compute_desired_replicas(&self) -> u32 {
        if !self.is_autoscaled() || self.desired == 0 {
            return self.bundle.replicas;
        }
        let bounds = self.bundle.bounds.unwrap_or(Share::from(1));
        self.load.unwrap_or(self.desired).clamp(bounds.replicas, bounds.max.unwrap_or(u32::MAX))
    }

    /// Reports on the bundle of `publication`.
    pub fn send_report(&mut self, cluster: ClusterId, publication: &Arc<Publication>, now: Duration) {
        let scheduled = self.desired.min(self.pod_capacity);
        let autoscaled = self.is_autoscaled();
        let replicas =
            Replicas { desired: self.desired, ready: self.ready, unschedulable: self.desired - scheduled, autoscaled };
        let is_progressing = self.ready < self.desired || self.has_stale_generation;
        let (health, message) = match (self.is_degraded(), is_progressing) {
            (true, _) => (Health::Degraded, "ImagePullBackOff"),
            (false, true) => (Health::Progressing, ""),
            (false, false) => (Health::Healthy, ""),
        };
        let status = ObjectStatus {
            message: message.into(),
            replicas: Some(replicas),
            ..ObjectStatus::new(get_web_key(), SyncState::Synced, health)
        };
        let is_exception = is_progressing || self.ready != self.bundle.replicas;
        let exceptions = if is_exception { Arc::new([(get_web_key(), status)].into()) } else { Arc::default() };
        let build_node = |cores: u32| Node {
            free: [("cpu".into(), u64::from(cores.saturating_sub(scheduled)) * 1000)].into(),
            ..Node::default()
        };
        let capacity = self.cores.map(|cores| Capacity { nodes: vec![build_node(cores)] });
        self.reported_ready = self.ready;
        self.observation = ClusterObservation {
            reported_at: Some(now),
            report: Some(BundleReport {
                publication: publication.clone(),
                cluster,
                is_truncated: false,
                exceptions,
                later_publications: Vec::new(),
            }),
            cluster_info: Some(Arc::new(ClusterInfo { capacity, ..ClusterInfo::default() })),
            ..ClusterObservation::default()
        };
    }

    /// Combines the last report with the operator's directives.
    pub fn observe(&self) -> ClusterObservation {
        ClusterObservation {
            is_joined: self.is_joined,
            is_drained: self.is_drained,
            pauses: vec![None; self.is_paused.into()],
            ..self.observation.clone()
        }
    }
}
