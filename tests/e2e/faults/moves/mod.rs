//! Overlapping faults on a fleet with failover, drains, a Rollout, autoscalers, Apps, sources, and two hubs on PostgreSQL.

mod checkpoint;
mod faults;
mod injected_violations;
mod invariants;
mod operator;
mod pods;
mod repository;
mod scenario;
mod scripted;
mod simulator;
mod sources;

use std::{collections::BTreeMap, time::Instant};

use faults::{FAULT_WEIGHTS, Fault};
use scenario::Scenario;

use super::{create_progress_function, get_numeric_variable};

/// Each is one stage of a Rollout, in this order.
const CLUSTERS: [&str; 3] = ["a", "b", "c"];
const CANARY: usize = 0;
/// The stage with `approval: true`.
const GATED_STAGE: usize = 2;
const FAULTS_PER_CHECKPOINT: u32 = 8;
const FAULTS_PER_CONVERGENCE: u32 = 5 * FAULTS_PER_CHECKPOINT;

/// The workloads of one placement share a policy and a Rollout.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Placement {
    /// Divided among all clusters by weights.
    Split,
    /// On `b` or `c`, with the other as the standby.
    Ordered,
}

impl Placement {
    const ALL: [Self; 2] = [Self::Split, Self::Ordered];

    /// Returns the value of its objects' label `on`, which is also the name of its Rollout.
    fn get_label(self) -> &'static str {
        match self {
            Self::Split => "split",
            Self::Ordered => "ordered",
        }
    }

    /// Returns the indexes of the clusters that may run its workloads.
    fn get_candidates(self) -> std::ops::Range<usize> {
        usize::from(self == Self::Ordered)..CLUSTERS.len()
    }
}

/// A Deployment, with an autoscaler or without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Workload {
    name: &'static str,
    placement: Placement,
    autoscaler: Option<&'static str>,
}

/// Bad images go to the first.
const WORKLOADS: [Workload; 4] = [
    Workload { name: "workload-split", placement: Placement::Split, autoscaler: None },
    Workload { name: "workload-split-auto", placement: Placement::Split, autoscaler: Some("hpa-split-auto") },
    Workload { name: "workload-ordered", placement: Placement::Ordered, autoscaler: None },
    Workload { name: "workload-ordered-auto", placement: Placement::Ordered, autoscaler: Some("hpa-ordered-auto") },
];

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn overlapping_faults_cause_no_capacity_dip_skipped_stage_or_unapproved_deletion() {
    let mut scenario = Scenario::start(get_numeric_variable("SEED").unwrap_or(1)).await;
    let start = Instant::now();
    scenario.run_scripted_faults().await;
    let get_progress = create_progress_function(FAULTS_PER_CONVERGENCE);
    let mut counts_by_fault = BTreeMap::<Fault, u32>::new();
    let mut fault_count = 0;
    let mut overlap_count = 0;
    while get_progress(fault_count) < 1.0 {
        // Each kind occurs once before any is repeated, so that a short run has them all.
        let is_first_pass = counts_by_fault.len() < FAULT_WEIGHTS.len();
        let weights =
            FAULT_WEIGHTS.into_iter().filter(|(fault, _)| !is_first_pass || !counts_by_fault.contains_key(fault));
        let fault = scenario.rng.choose_weighted(weights);
        scenario.begin_fault(fault).await;
        *counts_by_fault.entry(fault).or_default() += 1;
        fault_count += 1;
        overlap_count += u32::from(scenario.active_faults.len() > 1);
        scenario.run_step().await;
        if fault_count % FAULTS_PER_CHECKPOINT == 0 {
            scenario.end_faults(|active| !active.fault.is_persistent()).await;
            scenario.wait_for_checkpoint().await;
        }
        if fault_count % FAULTS_PER_CONVERGENCE == 0 {
            scenario.converge_fleet().await;
            println!("moves: {fault_count} faults in {:.0?}", start.elapsed());
        }
    }
    scenario.converge_fleet().await;
    println!(
        "moves: {fault_count} faults ({overlap_count} during another) and {} + {} commits in {:.0?}: {counts_by_fault:?}; {:?}; {:?}",
        scenario.repository.commit_count,
        scenario.sources.commit_count,
        start.elapsed(),
        scenario.get_checker().statistics,
        scenario.operator.statistics,
    );
    scenario.inject_violations().await;
}
