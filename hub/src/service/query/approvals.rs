//! The approval requests of the hub and of its agents.

use std::collections::BTreeMap;

use muster_object::{Digest, ObjectKey};
use muster_protocol::{
    agent::report::Hold,
    api::{Approval, ApprovalKind, Filter, ObjectName, Page},
};

use super::{Scope, Snapshot, paging};
use crate::{
    members::Member,
    service::{Error, QueryContext},
};

/// An approval request that no operator has approved yet.
pub struct PendingApproval {
    pub approval: Approval,
    /// For a removal: the agent's ids of the holds that approving releases.
    pub holds: Vec<String>,
}

/// Lists all pending approvals, the hub's own first.
pub fn list_pending_approvals(context: &QueryContext) -> Vec<PendingApproval> {
    let hub_requests = context
        .sequence_log
        .find_pending_approval()
        .into_iter()
        .chain(context.state.get_control_status().approvals.clone());
    let hub_requests = hub_requests.map(|approval| PendingApproval { approval, holds: Vec::new() });
    hub_requests.chain(context.members.list().iter().flat_map(|member| list_held_removals(member))).collect()
}

/// Lists the pending approvals in `scope`. If it has namespaces, all of an approval's objects must be in them.
pub fn list_approvals_in_scope(snapshot: &Snapshot, scope: &Scope) -> impl Iterator<Item = Approval> {
    list_pending_approvals(snapshot.context).into_iter().map(|pending| pending.approval).filter(|approval| {
        let is_within_namespaces =
            || !approval.objects.is_empty() && approval.objects.iter().all(|object| scope.has_object(&object.key()));
        let is_visible =
            |object: &ObjectName| snapshot.visible.is_none_or(|visible| visible.contains(&object.namespace));
        scope.has_cluster_named(snapshot, approval.cluster.as_deref())
            && approval.cascaded_objects.iter().all(is_visible)
            && (scope.namespaces.is_none() || is_within_namespaces())
    })
}

/// Returns a page of the pending approvals: the hub's own first, then by cluster.
pub fn get_approvals_page(snapshot: &Snapshot, filter: &Filter) -> Result<Page<Approval>, Error> {
    let scope = Scope::new(snapshot, filter)?;
    let get_cursor =
        |approval: &Approval| format!("{} {}", approval.cluster.as_deref().unwrap_or_default(), approval.id);
    let is_after_cursor = |approval: &Approval| filter.after.as_ref().is_none_or(|after| get_cursor(approval) > *after);
    let mut approvals: Vec<_> = list_approvals_in_scope(snapshot, &scope).filter(is_after_cursor).collect();
    approvals.sort_by_cached_key(get_cursor);
    Ok(paging::take_page(approvals.into_iter(), paging::get_page_size(filter), get_cursor))
}

/// Returns one approval for each commit and hold reason among the held removals of `member`.
fn list_held_removals(member: &Member) -> Vec<PendingApproval> {
    let Some(observed) = member.get_reported_state().filter(|observed| observed.counts.held > 0) else {
        return Vec::new();
    };
    let record = member.get_record();
    let mut groups: BTreeMap<_, Vec<(&ObjectKey, &Hold)>> = BTreeMap::new();
    for status in observed.exceptions.values() {
        if let Some(hold) = status.hold.as_ref().filter(|hold| !record.approved_holds.contains(&hold.id)) {
            groups.entry((&hold.commit, hold.reason.to_string())).or_default().push((&status.key, hold));
        }
    }
    let build_approval = |((commit, reason), held): ((&String, String), Vec<(&ObjectKey, &Hold)>)| {
        let holds: Vec<_> = held.iter().map(|(_, hold)| hold.id.clone()).collect();
        let id_parts = held.iter().flat_map(|(key, hold)| [key.as_str(), &hold.id]);
        let approval = Approval {
            id: Digest::hash_parts(id_parts.chain([member.name.as_str()])).to_short_hex(),
            kind: ApprovalKind::Removal,
            cluster: Some(member.name.to_string()),
            app: None,
            reason: format!("removed by commit {commit:.8}, and held because {reason}"),
            reason_code: ApprovalKind::Removal.get_reason(),
            since: held[0].1.since,
            objects: held.iter().map(|(key, _)| (*key).into()).collect(),
            cascaded_objects: held.iter().flat_map(|(_, hold)| &hold.cascaded_objects).map(Into::into).collect(),
        };
        PendingApproval { approval, holds }
    };
    groups.into_iter().map(build_approval).collect()
}
