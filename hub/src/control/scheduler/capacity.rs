//! Tracks free capacity within one step, so that two workloads cannot claim the same capacity.

use std::collections::BTreeMap;

use muster_manifests::{ClusterId, PlannedResource};
use muster_object::capacity::{Capacity, Node, PodRequirements};

use crate::control::StageInput;

/// Each cluster's reported capacity, minus what has been reserved.
pub struct AvailableCapacity<'a> {
    input: &'a StageInput<'a>,
    /// Filled on first access.
    clusters: BTreeMap<ClusterId, Option<Capacity>>,
}

impl<'a> AvailableCapacity<'a> {
    /// Starts from the capacity in the observations of `input`.
    pub fn new(input: &'a StageInput<'a>) -> Self {
        Self { input, clusters: BTreeMap::new() }
    }

    /// Returns the free capacity of cluster `id`, or `None` if it has reported none.
    pub fn get_mut(&mut self, id: ClusterId) -> Option<&mut Capacity> {
        self.clusters.entry(id).or_insert_with(|| compute_free_capacity(self.input, id)).as_mut()
    }
}

/// Subtracts from the reported capacity the fixed shares that cluster `id` does not run yet.
fn compute_free_capacity(input: &StageInput, id: ClusterId) -> Option<Capacity> {
    let observation = &input.observations[id.index()];
    let mut free = observation.get_capacity()?.clone();
    let Some(report) = &observation.report else { return Some(free) };
    let mut reserve_missing_replicas = |resource: &PlannedResource| {
        if let Some(workload) = resource.workload().filter(|workload| !workload.uses_capacity())
            && let Some(status) = report.get_replica_status(resource.key())
            && let Some(share) = workload.get_share(id)
        {
            free.reserve(workload.pod_requirements(), share.replicas.saturating_sub(status.desired));
        }
    };
    let plan = &input.planned.plan;
    if report.publication.revision == input.planned.revision {
        for resource in report.exceptions.keys().filter_map(|key| plan.find_resource(key)) {
            reserve_missing_replicas(resource);
        }
    } else {
        for resource in plan.resources() {
            reserve_missing_replicas(resource);
        }
    }
    Some(free)
}

/// Adds to `free` the capacity that `pod_count` running pods with these `requirements` occupy.
pub fn add_occupied_capacity(mut free: Capacity, requirements: &PodRequirements, pod_count: u32) -> Capacity {
    let requests = requirements.requests.iter();
    let requested = requests.map(|(name, amount)| (name.clone(), amount.saturating_mul(pod_count.into())));
    let occupied = requested.chain([("pods".into(), pod_count.into())]).collect();
    free.nodes.push(Node { free: occupied, declared: true, ..Node::default() });
    free
}
