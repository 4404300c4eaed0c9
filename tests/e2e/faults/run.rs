//! The fleet of a fault run, and the commits, edits and approvals between and during the faults.

use std::time::Duration;

use kube::api::{Patch, PatchParams};
use muster_protocol::api::{self, Approval, Page};
use muster_sandbox::Process;
use nix::sys::signal::{SigSet, Signal};
use serde_json::json;

use super::{
    MEMBERS, NAMESPACE,
    history::History,
    member::{Member, MemberSpec},
    objects::get_api,
    rng::Rng,
};
use crate::support::{Fleet, wait_until};

const MEMBER_SPEC: MemberSpec = MemberSpec {
    prefixes: &["map", "secret", "claim", "web", "space"],
    controller_interval: Duration::from_millis(150),
    has_api_proxy: false,
};

pub struct Run {
    pub fleet: Fleet,
    pub members: [Member; 2],
    pub history: History,
    pub rng: Rng,
    pub first_commit: String,
}

impl Run {
    pub async fn start(seed: u32) -> Self {
        // The hub inherits the signal mask, so a write past its file size limit fails instead of killing it.
        SigSet::from(Signal::SIGXFSZ).thread_block().unwrap();
        // Sequentially, because an API server that starts on an empty etcd has no resource version too old to watch.
        let a = Member::start_cluster(NAMESPACE, MEMBERS[0]).await;
        let b = Member::start_cluster(NAMESPACE, MEMBERS[1]).await;
        let mut fleet = Fleet::new(NAMESPACE);
        let mut rng = Rng::new(seed);
        fleet.hub_flags = vec!["--poll=500ms".into()];
        History::write_policies(&fleet, &mut rng);
        fleet.declare_clusters(MEMBERS);
        let first_commit = fleet.commit();
        fleet.start_hub().await;
        let members = [
            Member::join(&mut fleet, MEMBERS[0], a, MEMBER_SPEC).await,
            Member::join(&mut fleet, MEMBERS[1], b, MemberSpec { has_api_proxy: true, ..MEMBER_SPEC }).await,
        ];
        fleet.wait_until_synced().await;
        Self { fleet, members, history: History::default(), rng, first_commit }
    }

    pub fn get_hub_process(&self) -> &Process {
        self.fleet.hub.as_ref().unwrap()
    }

    pub fn get_agent_process(&self, member: usize) -> &Process {
        self.fleet.agents[MEMBERS[member]].process.as_ref().unwrap()
    }

    pub fn take_violations(&mut self, member: usize) -> Vec<String> {
        let Member { audit_checker, cluster, .. } = &mut self.members[member];
        audit_checker.take_violations(cluster, &self.history.expectations[member])
    }

    pub fn assert_no_violations(&mut self) {
        for (member, name) in MEMBERS.iter().enumerate() {
            assert_eq!(self.take_violations(member), [""; 0], "on {name}, by commit {}", self.history.commit_count);
        }
    }

    /// Commits what `change` does to the work tree.
    pub fn commit(&mut self, change: impl FnOnce(&mut History, &Fleet, &mut Rng)) {
        self.assert_no_violations();
        change(&mut self.history, &self.fleet, &mut self.rng);
        self.fleet.commit();
    }

    /// Makes a random commit and a manual edit, then sleeps for a random time in which they may take partial effect.
    pub async fn make_random_changes(&mut self) {
        self.commit(History::change_randomly);
        let member = self.rng.next_below(2);
        let object_index = self.rng.next_below(self.history.objects.len());
        let name = self.history.objects.keys().nth(object_index).unwrap();
        let api = get_api(&self.members[member].client, name);
        let edit = match name.split('-').next().unwrap() {
            "web" => json!({"spec": {"replicas": 20}}),
            "map" | "secret" => json!({"data": {"setting": "YnkgaGFuZA=="}}),
            _ => json!({"metadata": {"labels": {"on": "by-hand"}}}),
        };
        let patch_params = PatchParams { field_manager: Some("kubectl-edit".into()), ..Default::default() };
        // Errors are ignored: the object may not exist, and the API server may be down.
        match self.rng.next_below(8) {
            0 | 1 => _ = api.delete(name, &Default::default()).await,
            2 => _ = api.patch(name, &patch_params, &Patch::Merge(json!({"metadata": {"annotations": null}}))).await,
            _ => _ = api.patch(name, &patch_params, &Patch::Merge(edit)).await,
        }
        tokio::time::sleep(Duration::from_millis(1 << self.rng.next_below(9))).await;
    }

    /// Removes every object from Git in one commit, after giving each member enough objects for that to be held.
    pub async fn remove_everything(&mut self) {
        let names: Vec<_> = (0..10).map(|index| format!("map-{}-{index}", self.history.commit_count)).collect();
        self.commit(|history, fleet, _| history.write_everywhere(fleet, &names));
        self.converge_fleet().await;
        self.commit(|history, fleet, _| history.remove_everything(fleet));
    }

    async fn approve_pending(&mut self) {
        // The hub may have no leader.
        let Ok(approvals) = self.fleet.create_admin_client().get::<Page<Approval>>(api::APPROVALS, &()).await else {
            return;
        };
        self.assert_no_violations();
        for approval in approvals.items {
            if let Some(member) = MEMBERS.iter().position(|name| approval.cluster.as_deref() == Some(name)) {
                for object in &approval.objects {
                    self.history.expectations[member].held.remove(&object.name);
                }
            }
            // The command may fail, because the approval may have changed since it was listed.
            self.fleet.run_command(&format!("approve {}", approval.id)).await;
        }
    }

    /// Approves what is held, until every cluster equals `render`.
    pub async fn converge_fleet(&mut self) {
        let head = self.fleet.commit();
        let rendered = self.fleet.run_json("render .").await;
        let list_differences = async || {
            self.approve_pending().await;
            let published = self.fleet.get_leader_status().await.and_then(|status| status.commit);
            let mut differences = Vec::new();
            if published.as_ref() != Some(&head) {
                differences.push("the hub has not published the head commit".to_owned());
            }
            for (member, name) in self.members.iter().zip(MEMBERS) {
                differences.extend(
                    member
                        .list_differences(&rendered[name])
                        .await
                        .iter()
                        .map(|difference| format!("{name}: {difference}")),
                );
            }
            differences
        };
        wait_until("every cluster to equal `render`", list_differences, Vec::is_empty).await;
        self.assert_no_violations();
    }
}
