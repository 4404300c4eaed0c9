//! Shows that each invariant can fail. The real hub and agents commit every violation: they are given a commit, an
//! approval or an undrain that is not recorded in the expectations.

use super::{
    CANARY, CLUSTERS, WORKLOADS,
    repository::{DATA_PREFIXES, Repository},
    scenario::Scenario,
};
use crate::support::wait_until;

impl Scenario {
    /// Waits until each of `expected` is the start of a violation. Runs `command` between polls, if there is one.
    async fn wait_for_violations(&mut self, expected: &[String], command: Option<&str>) {
        let mut violations = Vec::new();
        let poll = async || {
            if let Some(command) = command {
                self.fleets[0].run_command(command).await;
            }
            violations.extend(self.take_violations());
            violations.clone()
        };
        let has_all =
            |found: &Vec<String>| expected.iter().all(|start| found.iter().any(|text| text.starts_with(start)));
        wait_until(&format!("the violations {expected:?}"), poll, has_all).await;
    }

    pub async fn inject_violations(&mut self) {
        self.inject_unapproved_deletions().await;
        self.inject_lost_last_good_output().await;
        self.inject_drain_violation().await;
        self.inject_capacity_dips().await;
        self.inject_skipped_stages().await;
    }

    async fn inject_unapproved_deletions(&mut self) {
        let names = DATA_PREFIXES.map(|prefix| format!("{prefix}-injected"));
        self.commit("injected", |repository, fleet, _| {
            for name in &names {
                repository.write_app_object(fleet, name, 0);
            }
        });
        self.converge_fleet().await;
        self.commit("injected", |repository, fleet, _| {
            for name in &names {
                repository.remove_app_object(fleet, name);
            }
        });
        let expected = names.map(|name| format!("Audit log of a: {name} was deleted without approval"));
        self.wait_for_violations(&expected, Some("approve --all")).await;
    }

    async fn inject_lost_last_good_output(&mut self) {
        self.sources.commit_unrecorded_change();
        let expected = ["map-faulty of commit", "map-last-good was deleted, but Git has it"];
        self.wait_for_violations(&expected.map(|text| format!("Audit log of a: {text}")), None).await;
    }

    /// One replica less of a fixed workload, and a maximum one below the size of an autoscaled workload.
    async fn inject_capacity_dips(&mut self) {
        let [fixed, _, _, autoscaled] = WORKLOADS;
        let fleet = &self.fleets[0];
        let size = self.repository.sizes[&fixed];
        fleet.edit_file(
            &format!("fleet/{}.yaml", fixed.name),
            &format!("\"replicas\":{size}"),
            &format!("\"replicas\":{}", size - 1),
        );
        let max_replicas = format!("\"maxReplicas\":{}", self.repository.sizes[&autoscaled] - 1);
        fleet.edit_file(
            &format!("fleet/{}.yaml", autoscaled.autoscaler.unwrap()),
            "\"maxReplicas\":100",
            &max_replicas,
        );
        fleet.commit();
        let expected = [fixed, autoscaled].map(|workload| format!("Capacity: {} on", workload.name));
        self.wait_for_violations(&expected, None).await;
    }

    async fn inject_drain_violation(&mut self) {
        let name = CLUSTERS[CANARY];
        self.fleets[0].run_command(&format!("drain {name}")).await;
        self.get_checker().clusters[CANARY].is_drained = true;
        self.fleets[0].run_successfully(&format!("undrain {name}")).await;
        self.wait_for_violations(&[format!("Drain: {} on {name} grew", WORKLOADS[0].name)], None).await;
    }

    /// One release passes the last stage with an unrecorded approval. Then a good and a bad one bypass the stages.
    async fn inject_skipped_stages(&mut self) {
        for (has_stages, is_bad, cluster, cause) in [
            (true, false, "c", "without approval"),
            (false, false, "b", "before stage a had passed"),
            (false, true, "b", "which has a bad image"),
        ] {
            Repository::write_rollouts(&self.fleets[0], has_stages);
            self.repository.commit_count += 1;
            let version = self.repository.commit_count;
            self.get_checker().bad_versions.extend(is_bad.then_some(version));
            // Stage `a` cannot have passed, however late its successor gets the version.
            if !has_stages {
                self.get_checker().crash_cluster(CANARY);
            }
            self.repository.write_release(&self.fleets[0], is_bad);
            self.fleets[0].commit();
            let expected = format!("Stage: {} on {cluster} got version {version} {cause}", WORKLOADS[0].name);
            self.wait_for_violations(&[expected], has_stages.then_some("approve --all")).await;
        }
    }
}
