//! Waits for the fleet to recover: from the transient faults at a checkpoint, and from all of them at a convergence.

use jiff::Timestamp;
use kube::ResourceExt;
use muster_protocol::api::{self, Connection};
use serde_json::Value;

use super::{
    CANARY, CLUSTERS, WORKLOADS, Workload,
    faults::Fault,
    repository::{MARKER, ORDERED_WIDGET},
    scenario::Scenario,
    simulator::scale_workload,
    sources::{FAULTY_MARKER, HEALTHY_MARKER},
};
use crate::{
    faults::objects::{COMMIT_ANNOTATION, get_api},
    support::{create_muster_command, get_stdout, wait_until},
};

impl Scenario {
    /// Operates the fleet until `find_pending`, which gets the hub's status, returns nothing.
    pub async fn wait_until_none_pending(
        &mut self,
        description: &str,
        find_pending: impl AsyncFn(&Self, &api::Status) -> Vec<String>,
    ) {
        let poll = async || {
            self.assert_no_violations();
            if std::mem::take(&mut self.operator.must_repair_source) {
                self.end_faults(|active| active.fault.stalls_source()).await;
            }
            match self.send_operator_requests().await {
                Some(status) => {
                    let mut pending = find_pending(self, &status).await;
                    if !pending.is_empty() {
                        pending.extend(status.error);
                    }
                    pending
                }
                None => vec!["no hub responds".into()],
            }
        };
        wait_until(description, poll, Vec::is_empty).await;
    }

    fn get_reachable_clusters(&self) -> impl Iterator<Item = usize> {
        (0..CLUSTERS.len()).filter(|index| self.find_outage(*index).is_none())
    }

    /// Lists the failovers and drains of `workload` that are possible and not complete.
    fn find_incomplete_moves(&self, workload: Workload) -> Vec<String> {
        let checker = self.get_checker();
        let reachable: Vec<_> =
            self.get_reachable_clusters().filter(|index| workload.placement.get_candidates().contains(index)).collect();
        if reachable.iter().all(|index| self.operator.is_drained[*index]) {
            return Vec::new();
        }
        let ready_count: u32 = reachable.iter().map(|index| checker.clusters[*index].count_ready(workload)).sum();
        let canary = &checker.clusters[CANARY];
        let has_bad_image =
            reachable.contains(&CANARY) && canary.pods.get(&workload).is_some_and(|pods| pods.image.is_bad);
        let stuck_count = if has_bad_image { canary.count_desired(workload) - canary.count_ready(workload) } else { 0 };
        let size = self.repository.sizes[&workload];
        let mut pending = Vec::new();
        if ready_count + stuck_count < size {
            pending.push(format!("{} has {ready_count} of {size} replicas ready", workload.name));
        }
        for index in reachable.into_iter().filter(|index| self.operator.is_drained[*index] && stuck_count == 0) {
            if checker.clusters[index].count_desired(workload) > 0 {
                pending.push(format!("{} has not left {}", workload.name, CLUSTERS[index]));
            }
        }
        pending
    }

    fn find_pending_recovery(&self, status: &api::Status) -> Vec<String> {
        let is_unnoticed = |index: &usize| {
            self.find_outage(*index).is_some() && status.clusters[*index].connection == Connection::Connected
        };
        let unnoticed =
            (0..status.clusters.len()).filter(is_unnoticed).map(|index| format!("{} is not lost", CLUSTERS[index]));
        unnoticed.chain(WORKLOADS.into_iter().flat_map(|workload| self.find_incomplete_moves(workload))).collect()
    }

    /// Returns when every reachable cluster has applied a bundle made after this call, and has reported since.
    async fn wait_for_barrier(&mut self) {
        self.commit("barrier", |repository, fleet, _| repository.write_marker(fleet));
        let healthy_stamp = self.sources.commit_healthy(&mut self.repository.expectations);
        let mut expected_stamps = vec![(MARKER, self.repository.commit_count), (HEALTHY_MARKER, healthy_stamp)];
        if !self.active_faults.iter().any(|active| active.fault.stalls_source()) {
            expected_stamps.extend(self.commit_to_faulty_source().map(|stamp| (FAULTY_MARKER, stamp)));
        }
        self.wait_until_none_pending("the markers", async |scenario, _| {
            let mut pending = Vec::new();
            for index in scenario.get_reachable_clusters() {
                for (name, stamp) in &expected_stamps {
                    let marker = get_api(&scenario.members[index].client, name).get_opt(name).await.unwrap();
                    if marker
                        .is_none_or(|marker| marker.annotations().get(COMMIT_ANNOTATION) != Some(&stamp.to_string()))
                    {
                        pending.push(format!("{} lacks {name} of commit {stamp}", CLUSTERS[index]));
                    }
                }
            }
            pending
        })
        .await;
    }

    /// Returns when the hub has a report from every reachable cluster that is newer than this call.
    async fn wait_for_reports(&mut self) {
        let start = Timestamp::now();
        self.wait_until_none_pending("new reports", async |scenario, status| {
            let has_reported =
                |index: usize| status.clusters.get(index).is_some_and(|cluster| cluster.last_seen > Some(start));
            let pending_clusters = scenario.get_reachable_clusters().filter(|index| !has_reported(*index));
            pending_clusters.map(|index| format!("{} has not reported", CLUSTERS[index])).collect()
        })
        .await;
    }

    /// Requires every possible failover and drain to complete at full size. From then on, the invariants no longer
    /// count the replicas of lost clusters, and allow no growth on drained ones.
    pub async fn wait_for_checkpoint(&mut self) {
        let find_pending = async |scenario: &Self, status: &api::Status| scenario.find_pending_recovery(status);
        self.wait_until_none_pending("failovers and drains", find_pending).await;
        // After this, no bundle is in flight that counts on a lost cluster.
        self.wait_for_barrier().await;
        self.wait_until_none_pending("failovers and drains", find_pending).await;
        // Waits for new reports, so that the hub knows these ready counts before they become the minimum.
        let count_ready = |scenario: &Self, workload| {
            let checker = scenario.get_checker();
            scenario.get_reachable_clusters().map(|index| checker.clusters[index].count_ready(workload)).sum::<u32>()
        };
        let ready_counts = WORKLOADS.map(|workload| count_ready(self, workload));
        self.wait_for_reports().await;

        let min_ready_counts = WORKLOADS.into_iter().zip(ready_counts);
        let mut checker = self.get_checker();
        checker.min_ready_counts =
            min_ready_counts.map(|(workload, count)| (workload, count.min(self.repository.sizes[&workload]))).collect();
        for (index, cluster) in checker.clusters.iter_mut().enumerate() {
            let outage = self.find_outage(index);
            cluster.crashed_ready_counts.clear();
            cluster.is_excluded = outage == Some(Fault::ClusterPartitioned);
            cluster.is_drained |= self.operator.is_drained[index] && outage.is_none();
        }
        let counts = WORKLOADS.map(|workload| checker.min_ready_counts[&workload]);
        checker.log_event(format_args!("checkpoint: minimum ready counts {counts:?}"));
    }

    /// Ends all faults, waits until every cluster equals `muster render`, and changes the autoscalers' load.
    pub async fn converge_fleet(&mut self) {
        self.end_faults(|_| true).await;
        // An App without manifests fails.
        self.commit("Apps", |repository, fleet, _| repository.fill_empty_apps(fleet));
        self.wait_for_barrier().await;
        let mut command = tokio::process::Command::from(create_muster_command());
        command
            .env("MUSTER_HELM", &self.helm_path)
            .args(["render", "-o", "json"])
            .arg(self.fleets[0].repository.path());
        let rendered: Value = serde_json::from_str(&get_stdout(&mut command).await).unwrap();
        self.wait_until_none_pending("every cluster to equal `render`", async |scenario, status| {
            let mut pending: Vec<_> = status.rollouts.iter().map(ToString::to_string).collect();
            for (member, name) in scenario.members.iter().zip(CLUSTERS) {
                let differences = member.list_differences(&rendered[name]).await;
                // The autoscaler owns that field.
                let differences = differences.iter().filter(|text| !text.ends_with("-auto differs in /spec/replicas"));
                pending.extend(differences.map(|difference| format!("{name}: {difference}")));
            }
            pending
        })
        .await;
        self.assert_no_violations();
        self.log_event("converged");
        // No approved deletion is outstanding, so the next one needs a new approval.
        for expectation in &mut self.repository.expectations {
            expectation.held.insert(ORDERED_WIDGET.into());
        }
        self.change_load(&rendered).await;
        self.wait_for_checkpoint().await;
    }

    /// Scales each autoscaled workload to between 40% and 80% of its maximum on every cluster.
    async fn change_load(&mut self, rendered: &Value) {
        for workload in WORKLOADS {
            let Some(autoscaler_name) = workload.autoscaler else { continue };
            let percentage = 40 + self.rng.next_below(41) as u64;
            self.get_checker().lower_min_ready_count(workload, 0);
            let mut size = 0;
            for (member, name) in self.members.iter().zip(CLUSTERS) {
                let mut objects = rendered[name].as_array().unwrap().iter();
                if let Some(autoscaler) = objects.find(|object| object["metadata"]["name"] == autoscaler_name) {
                    let count =
                        u32::try_from(autoscaler["spec"]["maxReplicas"].as_u64().unwrap() * percentage / 100).unwrap();
                    scale_workload(&member.client, workload.name, count, None).await.unwrap();
                    size += count;
                }
            }
            self.repository.sizes.insert(workload, size);
        }
    }
}
