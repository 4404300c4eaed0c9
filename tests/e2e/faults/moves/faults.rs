//! The scenario's faults. Each lasts a random number of steps, during which further faults begin.

use std::{path::PathBuf, time::Duration};

use muster_sandbox::{LinkState, Process};

use super::{CLUSTERS, repository::APP_DIRECTORIES, scenario::Scenario};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// The agent and all pods stop. The pods start again when it ends.
    ClusterCrashed,
    /// The cluster keeps serving, without a link to the hub.
    ClusterPartitioned,
    ClusterDrained,
    BadImage,
    AppFailing,
    LeaderKilled,
    LeaderSuspended,
    FollowerKilled,
    DatabaseCut,
    /// A backup is made when it begins, and restored when it ends.
    BackupRestored,
    GitUnavailable,
    SourceHostHanging,
    SourceHostDown,
    SourceForcePushed,
    SourceBroken,
    SourceBranchDeleted,
    SourceCacheDeleted,
    SourceCacheDamaged,
    AgentKilled,
    AgentSuspended,
    HubLinkDelayed,
    HubLinkBlackholed,
    ApiLinkCut,
}

use Fault::*;

pub const FAULT_WEIGHTS: [(Fault, usize); 23] = [
    (ClusterCrashed, 3),
    (ClusterPartitioned, 2),
    (ClusterDrained, 5),
    (BadImage, 1),
    (AppFailing, 2),
    (LeaderKilled, 3),
    (LeaderSuspended, 2),
    (FollowerKilled, 2),
    (DatabaseCut, 2),
    (BackupRestored, 5),
    (GitUnavailable, 2),
    (SourceHostHanging, 2),
    (SourceHostDown, 2),
    (SourceForcePushed, 1),
    (SourceBroken, 3),
    (SourceBranchDeleted, 1),
    (SourceCacheDeleted, 2),
    (SourceCacheDamaged, 2),
    (AgentKilled, 4),
    (AgentSuspended, 3),
    (HubLinkDelayed, 3),
    (HubLinkBlackholed, 3),
    (ApiLinkCut, 3),
];

impl Fault {
    /// Whether it continues through checkpoints.
    pub fn is_persistent(self) -> bool {
        self.is_outage() || self.stalls_source() || matches!(self, ClusterDrained | BadImage | AppFailing)
    }

    /// Whether it keeps the faulty source's App at its last good output.
    pub fn stalls_source(self) -> bool {
        self.affects_source_host() || matches!(self, SourceBroken | SourceBranchDeleted)
    }

    fn affects_source_host(self) -> bool {
        matches!(self, SourceHostHanging | SourceHostDown)
    }

    pub fn is_outage(self) -> bool {
        matches!(self, ClusterCrashed | ClusterPartitioned)
    }

    pub fn stops_hub(self) -> bool {
        matches!(self, LeaderKilled | LeaderSuspended | FollowerKilled)
    }

    fn affects_hub(self) -> bool {
        self.stops_hub() || self == DatabaseCut
    }

    fn affects_agent(self) -> bool {
        self.is_outage()
            || matches!(self, AgentKilled | AgentSuspended | HubLinkDelayed | HubLinkBlackholed | ApiLinkCut)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct ActiveFault {
    pub fault: Fault,
    /// The index of a cluster, a hub replica or an App.
    pub target: usize,
    pub end_step: usize,
}

impl ActiveFault {
    fn conflicts_with(&self, fault: Fault, target: usize) -> bool {
        if self.fault.affects_agent() && fault.affects_agent() {
            // With two of three clusters unreachable, the hub would wait for an approval instead of failing over.
            return self.target == target || (self.fault.is_outage() && fault.is_outage());
        }
        (self.fault.affects_hub() && fault.affects_hub())
            || (self.fault.affects_source_host() && fault.affects_source_host())
            || (self.fault == fault && (fault != ClusterDrained || self.target == target))
    }
}

impl Scenario {
    pub fn find_fault(&self, fault: Fault) -> Option<&ActiveFault> {
        self.active_faults.iter().find(|active| active.fault == fault)
    }

    /// Returns the fault that makes cluster `index` lost, if there is one.
    pub fn find_outage(&self, index: usize) -> Option<Fault> {
        self.active_faults
            .iter()
            .find(|active| active.fault.is_outage() && active.target == index)
            .map(|active| active.fault)
    }

    /// Begins `fault` on a random target, after ending the faults that cannot overlap with it.
    pub async fn begin_fault(&mut self, fault: Fault) {
        let mut target = self.rng.next_below(if fault == AppFailing { APP_DIRECTORIES.len() } else { CLUSTERS.len() });
        // Other faults avoid a lost cluster, so that outages reach their full length.
        if !fault.is_persistent() && self.find_outage(target).is_some() {
            target = (target + 1) % CLUSTERS.len();
        }
        self.end_faults(|active| active.conflicts_with(fault, target)).await;
        if fault.stops_hub() {
            target = self.find_leader().await ^ usize::from(fault == FollowerKilled);
        }
        let step_count = if fault.is_persistent() { 2 + self.rng.next_below(24) } else { 1 + self.rng.next_below(6) };
        self.start_fault(ActiveFault { fault, target, end_step: self.step_count + step_count }).await;
    }

    pub async fn start_fault(&mut self, active: ActiveFault) {
        self.active_faults.push(active);
        self.set_fault(active, true).await;
    }

    pub async fn end_faults(&mut self, predicate: impl Fn(&ActiveFault) -> bool) {
        while let Some(index) = self.active_faults.iter().position(&predicate) {
            let active = self.active_faults.remove(index);
            self.set_fault(active, false).await;
        }
    }

    async fn set_fault(&mut self, ActiveFault { fault, target, .. }: ActiveFault, is_active: bool) {
        self.log_event(format_args!("{} {fault:?} {target}", if is_active { "begin" } else { "end" }));
        let select_link = |link| if is_active { link } else { LinkState::Open };
        let set_suspended = |process: &Option<Process>| {
            let process = process.as_ref().unwrap();
            if is_active { process.suspend() } else { process.resume() }
        };
        match fault {
            ClusterCrashed if is_active => {
                self.fleets[0].kill_agent(CLUSTERS[target]);
                self.get_checker().crash_cluster(target);
            }
            ClusterCrashed => {
                self.get_checker().clusters[target].is_crashed = false;
                self.fleets[0].start_agent(CLUSTERS[target]);
            }
            ClusterPartitioned => {
                self.get_checker().clusters[target].is_excluded = false;
                self.members[target].hub_link.set_state(select_link(LinkState::Cut));
            }
            ClusterDrained => {
                self.get_checker().clusters[target].is_drained = false;
                self.operator.request_drain(target, is_active);
                self.send_operator_requests().await;
            }
            BadImage => self.commit("Release", |repository, fleet, _| repository.write_release(fleet, is_active)),
            AppFailing => {
                self.commit("Apps", |repository, fleet, _| {
                    repository.set_failing_app(fleet, is_active.then_some(target))
                });
            }
            LeaderKilled | FollowerKilled if is_active => self.fleets[target].hub = None,
            LeaderKilled | FollowerKilled => self.restart_hub(target).await,
            LeaderSuspended => set_suspended(&self.fleets[target].hub),
            DatabaseCut => self.database_link.set_state(select_link(LinkState::Cut)),
            BackupRestored if is_active => {
                self.run_backup_command("backup").await;
                self.operator.record_backup();
            }
            BackupRestored => {
                self.run_backup_command("restore --replace").await;
                self.operator.record_restore();
            }
            GitUnavailable => {
                let mut paths = [self.fleets[0].repository.path().join(".git"), self.get_file_path("git")];
                paths.rotate_left(usize::from(!is_active));
                std::fs::rename(&paths[0], &paths[1]).unwrap();
                if !is_active {
                    self.commit("the changes made while Git was unavailable", |_, _, _| {});
                }
            }
            SourceHostHanging => self.sources.link.set_state(select_link(LinkState::Blackholed)),
            SourceHostDown => self.sources.link.set_state(select_link(LinkState::Cut)),
            SourceBroken => _ = self.commit_to_faulty_source(),
            SourceBranchDeleted => {
                self.sources.set_branch_deleted(is_active);
                self.commit_to_faulty_source();
            }
            SourceForcePushed if is_active => self.force_push_source(),
            SourceCacheDeleted | SourceCacheDamaged if is_active => {
                self.break_source_caches(fault == SourceCacheDeleted)
            }
            SourceForcePushed | SourceCacheDeleted | SourceCacheDamaged => {}
            AgentKilled if is_active => self.fleets[0].kill_agent(CLUSTERS[target]),
            AgentKilled => self.fleets[0].start_agent(CLUSTERS[target]),
            AgentSuspended => set_suspended(&self.fleets[0].agents[CLUSTERS[target]].process),
            HubLinkDelayed => {
                self.members[target].hub_link.set_state(select_link(LinkState::Delayed(Duration::from_millis(150))))
            }
            HubLinkBlackholed => self.members[target].hub_link.set_state(select_link(LinkState::Blackholed)),
            ApiLinkCut => self.members[target].api_link.set_state(select_link(LinkState::Cut)),
        }
        self.route_agents();
    }

    fn get_file_path(&self, name: &str) -> PathBuf {
        self.fleets[0].directory.join(name)
    }

    /// Runs `command` on the backup file, with a direct connection to PostgreSQL.
    async fn run_backup_command(&self, command: &str) {
        let [file, state, keys] =
            ["backup", "hub", "keys.json"].map(|name| self.get_file_path(name).display().to_string());
        let database = self.database.format_url(self.database.get_port());
        self.fleets[0]
            .run_successfully(&format!("{command} {file} --state {state} --keys-file {keys} --database {database}"))
            .await;
    }
}
