//! The faults. Each one starts, overlaps with a random commit and a manual edit, and ends.

use std::{path::PathBuf, process::Command, time::Duration};

use muster_sandbox::LinkState;
use tokio::time::{sleep, timeout};

use super::{MEMBERS, history::History, objects::get_api, run::Run};
use crate::{
    agent::api_proxy::ProxyAction,
    support::{get_metric, get_stdout, wait_until, wait_until_equal},
};

/// The duration of [`AgentSuspendedPastItsLease`], in addition to that of one random change.
const LEASE_SUSPENSION: Duration = Duration::from_secs(3);
/// How long an agent that was restarted from a stale cache runs without its hub.
const HUB_OUTAGE_AFTER_KILL: Duration = Duration::from_secs(3);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    HubKilled,
    AgentKilled,
    /// Right after a write. The written object is then deleted, and the agent restarts with the hub unreachable.
    AgentKilledBeforeCaching,
    GitUnavailableAcrossHubRestart,
    OldDatabaseRestored,
    HubSuspended,
    AgentSuspended,
    AgentSuspendedPastItsLease,
    Cut(Peer),
    Delayed(Peer),
    Blackholed(Peer),
    ApiServerRestarted,
    WatchesExpired,
    RequestsThrottled,
    ForcePush,
    GitUnavailable,
    BrokenCommit,
    StateDiskFull,
}

/// The destination of one of an agent's two connections.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Hub,
    ApiServer,
}

use Fault::*;

/// Each fault with its weight. Faults that take seconds have lower weights.
pub const FAULT_WEIGHTS: [(Fault, usize); 21] = [
    (HubSuspended, 12),
    (AgentSuspended, 12),
    (HubKilled, 30),
    (AgentKilled, 40),
    (AgentKilledBeforeCaching, 3),
    (GitUnavailableAcrossHubRestart, 8),
    (OldDatabaseRestored, 6),
    (AgentSuspendedPastItsLease, 1),
    (Cut(Peer::Hub), 10),
    (Delayed(Peer::Hub), 10),
    (Blackholed(Peer::Hub), 10),
    (Cut(Peer::ApiServer), 8),
    (Delayed(Peer::ApiServer), 8),
    (Blackholed(Peer::ApiServer), 8),
    (ApiServerRestarted, 1),
    (WatchesExpired, 3),
    (RequestsThrottled, 3),
    (ForcePush, 12),
    (GitUnavailable, 4),
    (BrokenCommit, 6),
    (StateDiskFull, 8),
];

impl Fault {
    /// Returns whether the fault kills a hub or an agent.
    pub fn kills_process(self) -> bool {
        self <= OldDatabaseRestored
    }
}

impl Run {
    pub async fn inject_fault(&mut self, fault: Fault) {
        self.make_random_changes().await;
        let member = self.rng.next_below(2);
        if matches!(fault, AgentKilled | AgentKilledBeforeCaching) {
            // The kill would hide a hang that an earlier fault has caused.
            let port = self.fleet.agents[MEMBERS[member]].port;
            let probe =
                async || timeout(Duration::from_secs(5), get_metric(port, "process_open_fds")).await.ok().flatten();
            wait_until("the agent to respond", probe, Option::is_some).await;
        }
        match fault {
            HubKilled => {
                self.get_hub_process().kill();
                self.make_random_changes().await;
                self.fleet.start_hub().await;
            }
            AgentKilled => {
                self.get_agent_process(member).kill();
                self.make_random_changes().await;
                self.fleet.start_agent(MEMBERS[member]);
            }
            AgentKilledBeforeCaching => self.kill_before_caching(member).await,
            OldDatabaseRestored => self.restore_old_database().await,
            HubSuspended => {
                self.get_hub_process().suspend();
                self.make_random_changes().await;
                self.get_hub_process().resume();
            }
            AgentSuspended | AgentSuspendedPastItsLease => {
                self.get_agent_process(member).suspend();
                self.make_random_changes().await;
                if fault == AgentSuspendedPastItsLease {
                    sleep(LEASE_SUSPENSION).await;
                }
                self.get_agent_process(member).resume();
            }
            Cut(peer) => self.inject_network_fault(member, peer, LinkState::Cut).await,
            Delayed(peer) => {
                self.inject_network_fault(member, peer, LinkState::Delayed(Duration::from_millis(150))).await
            }
            Blackholed(peer) => self.inject_network_fault(member, peer, LinkState::Blackholed).await,
            ApiServerRestarted => {
                self.members[member].cluster.stop_api_server();
                self.make_random_changes().await;
                self.members[member].cluster.start_api_server().await.unwrap();
            }
            WatchesExpired | RequestsThrottled => self.inject_api_fault(fault).await,
            ForcePush => self.squash_history(),
            GitUnavailable | GitUnavailableAcrossHubRestart => {
                let get_has_error =
                    async |run: &Self| run.fleet.get_leader_status().await.map(|status| status.error.is_some());
                let had_error = get_has_error(self).await;
                let git = self.get_git_directory();
                let moved_path = self.fleet.directory.join("away");
                std::fs::rename(&git, &moved_path).unwrap();
                if fault.kills_process() {
                    self.fleet.start_hub().await;
                } else if had_error == Some(false) {
                    wait_until_equal("a fetch error", async || get_has_error(self).await, Some(true)).await;
                } else {
                    // The status shows only one error, so the failed fetch is not observable. Outlast `--poll`.
                    sleep(Duration::from_millis(600)).await;
                }
                std::fs::rename(moved_path, git).unwrap();
            }
            BrokenCommit => {
                self.fleet.write_file("broken.yaml", "kind: [");
                self.make_random_changes().await;
                self.fleet.remove_file("broken.yaml");
            }
            StateDiskFull => {
                self.limit_file_size("0").await;
                self.make_random_changes().await;
                self.make_random_changes().await;
                self.limit_file_size("unlimited").await;
            }
        }
        for process in [self.get_hub_process(), self.get_agent_process(0), self.get_agent_process(1)] {
            assert_eq!(process.exit_status(), None, "after {fault:?}; see {}", process.log_path().display());
        }
    }

    async fn inject_network_fault(&mut self, member: usize, peer: Peer, state: LinkState) {
        let set_state = |run: &Self, state| match peer {
            Peer::Hub => run.members[member].hub_link.set_state(state),
            Peer::ApiServer => run.members[member].api_link.set_state(state),
        };
        set_state(self, state);
        self.make_random_changes().await;
        set_state(self, LinkState::Open);
    }

    async fn inject_api_fault(&mut self, fault: Fault) {
        let proxy = self.members.iter().find_map(|member| member.api_proxy.clone()).unwrap();
        let expired = proxy.count_expired_watches();
        proxy.set_rule(move |request| match fault {
            RequestsThrottled => ProxyAction::Throttle,
            _ if request.contains("watch=true") => ProxyAction::Expire,
            _ => ProxyAction::Forward,
        });
        if fault == WatchesExpired {
            proxy.end_watches();
            wait_until("a 410 from the API server", async || proxy.count_expired_watches(), |count| *count > expired)
                .await;
        }
        self.make_random_changes().await;
        proxy.set_rule(|_| ProxyAction::Forward);
    }

    async fn kill_before_caching(&mut self, member: usize) {
        let name = format!("map-{}-fresh", self.history.commit_count);
        let write = |history: &mut History, fleet: &_, _: &mut _| history.write_everywhere(fleet, &[&name]);
        self.commit(write);
        self.converge_fleet().await;
        self.commit(write);
        let wait_for_write = async {
            while self.members[member].audit_checker.newest_commits.get(&name) != Some(&self.history.commit_count) {
                sleep(Duration::from_millis(1)).await;
                self.assert_no_violations();
            }
        };
        _ = timeout(Duration::from_secs(5), wait_for_write).await;
        self.get_agent_process(member).kill();
        self.members[member].hub_link.cut();
        get_api(&self.members[member].client, &name).delete(&name, &Default::default()).await.unwrap();
        self.fleet.start_agent(MEMBERS[member]);
        sleep(HUB_OUTAGE_AFTER_KILL).await;
        self.members[member].hub_link.restore();
    }

    async fn restore_old_database(&mut self) {
        self.get_hub_process().kill();
        let files = ["hub.db", "hub.db-wal", "hub.db-shm"].map(|name| self.fleet.get_state_directory().join(name));
        let backup = files.each_ref().map(|file| std::fs::read(file).unwrap_or_default());
        self.fleet.start_hub().await;
        self.make_random_changes().await;
        self.make_random_changes().await;
        self.get_hub_process().kill();
        for (file, bytes) in files.iter().zip(backup) {
            std::fs::write(file, bytes).unwrap();
        }
        self.fleet.start_hub().await;
    }

    /// Force-pushes a commit that has the current files, and the first commit as its parent.
    fn squash_history(&self) {
        let repository = git2::Repository::open(self.get_git_directory()).unwrap();
        let head = repository.head().unwrap().peel_to_commit().unwrap();
        let root = repository.find_commit(self.first_commit.parse().unwrap()).unwrap();
        let squashed =
            repository.commit(None, &head.author(), &head.author(), "Squash", &head.tree().unwrap(), &[&root]);
        self.fleet.repository.move_branch(&squashed.unwrap().to_string()).unwrap();
    }

    /// Sets the hub's RLIMIT_FSIZE. At 0 every file write fails, including the log's, with EFBIG rather than ENOSPC.
    async fn limit_file_size(&self, limit: &str) {
        let mut prlimit = Command::new("prlimit");
        prlimit.args([format!("--pid={}", self.get_hub_process().pid()), format!("--fsize={limit}:")]);
        get_stdout(&mut prlimit.into()).await;
    }

    fn get_git_directory(&self) -> PathBuf {
        self.fleet.repository.path().join(".git")
    }
}
