//! Approval of held removals, rollout stages, failovers and recoveries.

use std::collections::{BTreeSet, HashMap};

use muster_protocol::api::{Approval, ApprovalKind, HistoryEvent, HistoryReason, Topic};

use super::CommandService;
use crate::{
    auth::Principal,
    ids::ApprovalId,
    members::MemberRecord,
    reconciler::ReconcileEvent,
    service::{
        Error, QueryContext,
        query::{self, PendingApproval},
    },
    store::{self, Batch},
};

impl CommandService {
    /// Approves every request in `ids`, or none if one is not pending or `principal` may not approve it.
    pub async fn approve(&self, principal: &Principal, ids: &BTreeSet<ApprovalId>) -> Result<Vec<Approval>, Error> {
        let mut pending: HashMap<_, _> = query::list_pending_approvals(&self.queries)
            .into_iter()
            .map(|request| (request.approval.id.clone(), request))
            .collect();
        let take = |id: &ApprovalId| pending.remove(id.as_str()).ok_or_else(|| Error::ApprovalNotFound(id.clone()));
        let requests: Vec<_> = ids.iter().map(take).collect::<Result<_, _>>()?;
        for request in &requests {
            principal.authorize_approval(&request.approval)?;
        }
        let mut approved = Vec::new();
        for request in requests {
            approved.push(self.store_approval(principal, request).await?);
        }
        self.send_event(ReconcileEvent::MemberChanged);
        self.queries.state.notify_changed();
        Ok(approved)
    }

    async fn store_approval(&self, principal: &Principal, request: PendingApproval) -> Result<Approval, store::Error> {
        let QueryContext { members, sequence_log, store, .. } = &self.queries;
        let PendingApproval { approval, holds } = request;
        let batch = Batch::default().append_history([build_history_event(&approval).with_actor(&principal.name)]);
        match (approval.kind, &approval.cluster) {
            (ApprovalKind::Removal, Some(cluster)) => {
                let release_holds = |record: &mut MemberRecord| {
                    record.approved_holds.extend(holds);
                    Ok::<_, store::Error>(batch)
                };
                members.get_or_create(cluster).update(store, release_holds).await?;
            }
            (ApprovalKind::Recovery, _) => sequence_log.approve_recovery(store, batch).await?,
            _ => {
                store.write(batch).await?;
                self.send_event(ReconcileEvent::Approved(approval.id.as_str().into()));
            }
        }
        Ok(approval)
    }
}

fn build_history_event(approval: &Approval) -> HistoryEvent {
    let message = if approval.kind == ApprovalKind::Removal {
        let objects: Vec<_> = approval.objects.iter().map(|object| object.key().to_string()).collect();
        format!("approved the removal of {}", objects.join(", "))
    } else {
        format!("approved: {}", approval.reason)
    };
    HistoryEvent {
        cluster: approval.cluster.clone(),
        ..HistoryEvent::new(Topic::Approval, HistoryReason::Approved, message)
    }
}
