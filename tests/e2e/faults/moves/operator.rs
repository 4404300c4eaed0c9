//! The scenario's operator, who drains clusters and gives the approvals that the manual calls safe.

use std::collections::BTreeSet;

use muster_protocol::{
    api,
    api::{
        Approval, ApprovalKind, Page, live,
        rollout::{RolloutProgress, State},
    },
    client::Client,
};
use serde_json::Value;

use super::{CLUSTERS, Placement, WORKLOADS, faults::Fault, scenario::Scenario};

#[derive(Debug, Default)]
pub struct Statistics {
    pub approved_restores: u32,
    pub approved_stages: u32,
    pub approved_removals: u32,
    pub halts: u32,
    /// How often a cluster waited after a restore until a source's faults were ended.
    pub source_repairs: u32,
    pub approved_lost_versions: u32,
}

#[derive(Default)]
pub struct Operator {
    pub is_drained: [bool; CLUSTERS.len()],
    pub statistics: Statistics,
    /// Whether an approval request asks to make a source readable or to fix its App.
    pub must_repair_source: bool,
    /// The clusters whose `is_drained` the hub has not confirmed.
    unconfirmed_clusters: BTreeSet<usize>,
    /// The clusters whose `is_drained` may differ in the last backup.
    changed_since_backup: BTreeSet<usize>,
    /// The clusters whose `is_drained` a restore has lost. No other drain is repeated, so a restore must keep them.
    reverted_clusters: BTreeSet<usize>,
    halted_versions: BTreeSet<u32>,
}

impl Operator {
    pub fn request_drain(&mut self, index: usize, is_drained: bool) {
        self.is_drained[index] = is_drained;
        self.unconfirmed_clusters.insert(index);
        self.changed_since_backup.insert(index);
    }

    pub fn record_backup(&mut self) {
        self.changed_since_backup = &self.unconfirmed_clusters | &self.reverted_clusters;
    }

    pub fn record_restore(&mut self) {
        self.reverted_clusters.extend(&self.changed_since_backup);
    }

    async fn send_drains(&mut self, client: &Client) -> Option<()> {
        while let Some(&index) = self.unconfirmed_clusters.first() {
            let request = live::DrainRequest { cluster: CLUSTERS[index].into(), drained: self.is_drained[index] };
            client.post::<Value>(live::DRAIN, &request).await.ok()?;
            self.unconfirmed_clusters.remove(&index);
        }
        Some(())
    }
}

async fn send_approval(client: &Client, approval: &Approval) -> bool {
    client.post::<Value>(api::APPROVALS, &api::ApproveRequest { ids: vec![approval.id.clone()] }).await.is_ok()
}

impl Scenario {
    /// Sends the outstanding drains and approvals. Returns the status from before them, or `None` if no hub responds.
    pub async fn send_operator_requests(&mut self) -> Option<api::Status> {
        // A request could stay queued in the suspended process, and take effect after a later one.
        if self.find_fault(Fault::LeaderSuspended).is_some() {
            return None;
        }
        let client = self.fleets[self.get_available_hub(0)].create_admin_client();
        self.operator.send_drains(&client).await?;
        let status: api::Status = client.get(api::STATUS, &()).await.ok()?;
        for approval in client.get::<Page<Approval>>(api::APPROVALS, &()).await.ok()?.items {
            match approval.kind {
                ApprovalKind::Recovery => self.approve_restore(&client, &approval).await?,
                ApprovalKind::Removal => self.approve_removal(&client, &approval).await,
                ApprovalKind::Rollout if approval.reason.contains(" of git://") => {
                    self.handle_source_blocker(&client, &approval).await;
                }
                ApprovalKind::Rollout => {
                    let is_requester = |rollout: &&RolloutProgress| rollout.approval.as_ref() == Some(&approval.id);
                    if let Some(rollout) = status.rollouts.iter().find(is_requester) {
                        self.approve_stage(&client, &approval, rollout).await;
                    }
                }
                // Approving a stalled move would allow a capacity dip, and the other kinds resolve without approval.
                _ => {}
            }
        }
        Some(status)
    }

    async fn approve_restore(&mut self, client: &Client, approval: &Approval) -> Option<()> {
        self.operator.unconfirmed_clusters.extend(&self.operator.reverted_clusters);
        self.operator.send_drains(client).await?;
        self.log_event("approve the restore");
        send_approval(client, approval).await.then_some(())?;
        self.operator.reverted_clusters.clear();
        self.operator.statistics.approved_restores += 1;
        Some(())
    }

    /// Repairs the source that a cluster waits for. Approves only to do without a version that was force-pushed away.
    async fn handle_source_blocker(&mut self, client: &Client, approval: &Approval) {
        if self.active_faults.iter().any(|active| active.fault.stalls_source()) {
            if !std::mem::replace(&mut self.operator.must_repair_source, true) {
                self.log_event(format_args!("repair the source: {}", approval.reason));
                self.operator.statistics.source_repairs += 1;
            }
        } else if self.sources.was_force_pushed
            && !approval.reason.contains("newer")
            && approval.reason.contains("/faulty")
        {
            self.log_event(format_args!("approve a lost version: {}", approval.reason));
            self.operator.statistics.approved_lost_versions += u32::from(send_approval(client, approval).await);
        }
    }

    async fn approve_removal(&mut self, client: &Client, approval: &Approval) {
        // An object that has moved into a failing App is held too, and must stay.
        if approval.objects.iter().any(|object| self.repository.app_objects.contains_key(&object.name)) {
            return;
        }
        self.assert_no_violations();
        let index = CLUSTERS.iter().position(|name| approval.cluster.as_deref() == Some(name)).unwrap();
        let names: Vec<_> = approval.objects.iter().map(|object| &object.name).collect();
        self.repository.expectations[index].held.retain(|name| !names.contains(&name));
        self.log_event(format_args!("approve the removal of {names:?} from {}", CLUSTERS[index]));
        self.operator.statistics.approved_removals += u32::from(send_approval(client, approval).await);
    }

    async fn approve_stage(&mut self, client: &Client, approval: &Approval, rollout: &RolloutProgress) {
        let version = self.versions[&rollout.to];
        let placement = Placement::ALL.into_iter().find(|placement| placement.get_label() == rollout.name).unwrap();
        if rollout.state == State::Halted {
            // Approving a halt evaluates the stage again, and so allows nothing.
            if self.operator.halted_versions.insert(version) {
                self.operator.statistics.halts += 1;
                self.log_event(format_args!("approve the halt of version {version}"));
                send_approval(client, approval).await;
            }
        } else if placement != WORKLOADS[0].placement || !self.get_checker().bad_versions.contains(&version) {
            let stage = rollout.stages.iter().find(|stage| stage.state != State::Passed).unwrap();
            let stage = CLUSTERS.iter().position(|name| *name == stage.name).unwrap();
            self.get_checker().approved_stages.insert((placement, version, stage));
            self.log_event(format_args!("approve version {version} in stage {}: {}", CLUSTERS[stage], approval.reason));
            self.operator.statistics.approved_stages += u32::from(send_approval(client, approval).await);
        }
    }
}
