//! Random faults on real processes and API servers, under a stream of commits and manual edits.
//!
//! `MINUTES=60 cargo test --test e2e faults -- --nocapture` runs for an hour, and `FAULTS=1000` for so many faults.
//! `SEED` fixes what is done and in what order; how the processes interleave differs from run to run.

#![cfg(target_os = "linux")]

mod controllers;
mod history;
mod injected_violations;
mod injection;
mod invariants;
mod member;
mod moves;
mod objects;
mod resource_usage;
mod rng;
mod run;

use std::{collections::BTreeMap, time::Instant};

use injection::FAULT_WEIGHTS;
use resource_usage::ResourceUsage;
use run::Run;

const MEMBERS: [&str; 2] = ["a", "b"];
const NAMESPACE: &str = "faults";

fn get_numeric_variable(name: &str) -> Option<u32> {
    std::env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} must be a whole number")))
}

/// Returns a function from the number of faults so far to the completed fraction of the run, which starts now.
fn create_progress_function(default_fault_count: u32) -> impl Fn(u32) -> f64 {
    let start = Instant::now();
    let minutes = get_numeric_variable("MINUTES");
    let total_fault_count = get_numeric_variable("FAULTS").unwrap_or(default_fault_count);
    move |fault_count| match minutes {
        Some(minutes) => start.elapsed().as_secs_f64() / f64::from(60 * minutes),
        None => f64::from(fault_count) / f64::from(total_fault_count),
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_fault_causes_a_wrong_deletion_a_rollback_a_stray_object_or_a_leak() {
    let mut run = Run::start(get_numeric_variable("SEED").unwrap_or(1)).await;
    let start = Instant::now();
    let get_progress = create_progress_function(50);
    let mut counts_by_fault = BTreeMap::<_, u32>::new();
    let mut resource_usage = ResourceUsage::default();
    let mut fault_count = 0;
    while get_progress(fault_count) < 1.0 {
        // A restart would hide a leak, so the second half kills no hub or agent.
        let may_kill = get_progress(fault_count) < 0.5;
        let allowed = FAULT_WEIGHTS.iter().filter(|(fault, _)| may_kill || !fault.kills_process());
        let untried = allowed.clone().map(|(fault, _)| *fault).find(|fault| !counts_by_fault.contains_key(fault));
        let fault = untried.unwrap_or_else(|| run.rng.choose_weighted(allowed.copied()));
        run.inject_fault(fault).await;
        *counts_by_fault.entry(fault).or_default() += 1;
        fault_count += 1;
        if fault_count % 10 == 0 {
            run.converge_fleet().await;
            if fault_count % 100 == 10 {
                println!("{fault_count} faults in {:.0?}", start.elapsed());
                run.remove_everything().await;
            }
        }
        if !may_kill {
            resource_usage.record_sample(&run.fleet);
        }
    }
    run.converge_fleet().await;
    let commits = run.history.commit_count;
    let writes = run.members.each_ref().map(|member| member.audit_checker.write_count);
    println!(
        "{fault_count} faults and {commits} commits in {:.0?}; {writes:?} writes checked: {counts_by_fault:?}",
        start.elapsed()
    );
    resource_usage.assert_no_growth();
    run.inject_violations().await;
}
