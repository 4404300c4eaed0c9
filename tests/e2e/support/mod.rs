//! Shared test helpers. A [`Fleet`] is a Git repository, a hub and its agents.

pub mod browser;
pub mod clusters;
mod fleet;
mod hub_setup;
mod kubectl;
pub mod pods;
pub mod reporter;
pub mod servers;

use std::{
    fmt::Debug,
    time::{Duration, Instant},
};

pub use fleet::{Agent, Fleet, create_muster_command};
pub use hub_setup::{Ca, expect_exit_code, get_metric, get_stdout};
pub use kubectl::Kubectl;
use muster_sandbox::Cluster;

/// Long, because only a failing test reaches it.
const WAIT_TIMEOUT: Duration = Duration::from_secs(120);

/// Polls until the result of `poll` satisfies `predicate`, and returns it. On timeout, panics with the last result.
pub async fn wait_until<T: Debug>(
    description: &str,
    mut poll: impl AsyncFnMut() -> T,
    predicate: impl Fn(&T) -> bool,
) -> T {
    let start = Instant::now();
    loop {
        let actual = poll().await;
        if predicate(&actual) {
            return actual;
        }
        assert!(start.elapsed() < WAIT_TIMEOUT, "timed out waiting for {description}; last value: {actual:#?}");
        tokio::time::sleep((start.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(500))).await;
    }
}

/// Polls until the result of `poll` equals `expected`.
pub async fn wait_until_equal<T: Debug + PartialEq<E>, E: Debug>(
    description: &str,
    poll: impl AsyncFnMut() -> T,
    expected: E,
) {
    wait_until(&format!("{description} to be {expected:?}"), poll, |actual| *actual == expected).await;
}

/// Runs `work`, and asserts that the Deployment `web` always has at least `min_ready_count` ready replicas on `source`
/// and `target` together.
pub async fn run_without_dip<T>(
    namespace: &str,
    [source, target]: [&Cluster; 2],
    min_ready_count: u64,
    work: impl Future<Output = T>,
) -> T {
    let count_ready = async |cluster: &Cluster| {
        cluster.get_replicas(namespace, "web").await.map_or(0, |(desired, ready)| ready.min(desired))
    };
    let watch = async {
        loop {
            // The source is read first, so that a step between the two reads cannot look like a dip.
            let counts = [count_ready(source).await, count_ready(target).await];
            assert!(counts.iter().sum::<u64>() >= min_ready_count, "only {counts:?} replicas were ready");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    tokio::select! { output = work => output, () = watch => unreachable!() }
}

/// A Deployment whose pods carry the label `app: NAME`.
pub fn format_deployment(namespace: &str, name: &str, replicas: u32, image: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: {name}, namespace: {namespace}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec: {{containers: [{{name: main, image: '{image}'}}]}}
"
    )
}
