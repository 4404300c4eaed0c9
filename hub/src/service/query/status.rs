//! The fleet's status: clusters, unscheduled replicas, rollouts and unacknowledged directives.

use muster_object::ObjectKey;
use muster_protocol::api::{
    Connection, DirectiveKind, Filter, FleetReason, Page, PendingDirectives, RolloutReason, Shortfall, Status,
    WorkloadReason,
    rollout::{RolloutProgress, State},
};

use super::{Scope, Snapshot, paging};
use crate::{
    members::Member,
    service::{Error, QueryContext},
};

/// Returns the status of the clusters that match `filter`: all of them, unless it has a `limit`.
pub fn get_status(snapshot: &Snapshot, filter: &Filter) -> Result<Status, Error> {
    let scope = Scope::new(snapshot, filter)?;
    let views = snapshot
        .list_cluster_views(&scope)
        .filter(|view| filter.after.as_deref().is_none_or(|after| view.name() > after));
    let limit = filter.limit.map_or(usize::MAX, |limit| limit.max(1) as usize);
    let Page { items, next } =
        paging::take_page(views.map(|view| view.to_status()), limit, |status| status.name.clone());
    let pending_apps = snapshot.list_pending_apps();
    let (reason, error) = match snapshot.find_error() {
        Some((reason, message)) => (reason, Some(message)),
        None if !pending_apps.is_empty() => (FleetReason::SourcePending, None),
        None if snapshot.current.is_some() => (FleetReason::Published, None),
        None => (FleetReason::NotPublished, None),
    };
    Ok(Status {
        commit: snapshot.commit().map(Into::into),
        reason,
        error,
        pending_apps,
        clusters: items,
        shortfalls: list_shortfalls(snapshot.context, &scope),
        rollouts: list_rollouts(snapshot, &scope),
        next,
    })
}

/// Lists the rollouts that change an object in `scope`, without the details that the reader may not see.
pub fn list_rollouts(snapshot: &Snapshot, scope: &Scope) -> Vec<RolloutProgress> {
    let live = snapshot.context.state.get_control_status();
    live.rollouts.iter().filter_map(|rollout| scope_rollout(snapshot, scope, rollout)).collect()
}

/// Returns `rollout` as the reader may see it, if it changes an object in `scope`.
pub(super) fn scope_rollout(snapshot: &Snapshot, scope: &Scope, rollout: &RolloutProgress) -> Option<RolloutProgress> {
    let is_in_scope =
        rollout.objects.iter().any(|object| scope.has_namespace(&object.namespace) && scope.has_object(&object.key()));
    is_in_scope.then(|| redact_rollout(rollout, &Scope::all_visible(snapshot)))
}

/// Removes the objects outside `visible`. If there are any, the message, reason, sources and approval could describe them, so
/// those are reduced to what `state` and `until` show.
fn redact_rollout(rollout: &RolloutProgress, visible: &Scope) -> RolloutProgress {
    let mut redacted = rollout.clone();
    redacted.objects.retain(|object| visible.has_namespace(&object.namespace));
    if redacted.objects.len() < rollout.objects.len() {
        redacted.message = format!("{}, together with changes in other namespaces", rollout.state.label());
        redacted.approval = None;
        redacted.sources.clear();
        redacted.reason = match rollout.state {
            State::Pending | State::Progressing | State::Passed => RolloutReason::RolloutProgressing,
            State::Soaking => RolloutReason::Soaking,
            State::Waiting if rollout.until.is_some() => RolloutReason::WaitingForWindow,
            State::Waiting => RolloutReason::ApprovalRequired,
            State::Halted => RolloutReason::RolloutHalted,
            State::RolledBack => RolloutReason::RolloutRolledBack,
        };
    }
    redacted
}

/// Lists the workloads in `scope` that have unscheduled replicas.
pub fn list_shortfalls(context: &QueryContext, scope: &Scope) -> Vec<Shortfall> {
    let live = context.state.get_control_status();
    let workloads = live.scheduler.workloads.iter().filter(|(key, state)| state.shortfall > 0 && scope.has_object(key));
    workloads
        .map(|(key, state)| Shortfall {
            object: key.into(),
            replicas: state.shortfall,
            reason: WorkloadReason::FailedScheduling,
            because: state.cause.clone(),
        })
        .collect()
}

/// Returns the directives for `object`, or with `None` for the whole cluster, that `member` has not acknowledged.
pub fn get_pending_directives(snapshot: &Snapshot, member: &Member, object: Option<&ObjectKey>) -> PendingDirectives {
    let scope = Scope::default();
    let visible = Scope::all_visible(snapshot);
    let record = member.get_record();
    let pending = record.list_pending_directives().filter(|(kind, target)| match (kind, target, object) {
        (DirectiveKind::Revert, Some(key), None) => visible.has_object(key),
        (DirectiveKind::Revert, None, _) => true,
        _ => *target == object,
    });
    PendingDirectives {
        connection: snapshot
            .find_cluster_id(&member.name)
            .map_or(Connection::Never, |id| snapshot.get_cluster_view(id, &scope).connection),
        pending: pending.map(|(kind, _)| kind).collect(),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn reason_of_a_partly_visible_rollout_does_not_describe_hidden_objects() {
        let objects = ["shop", "bank"]
            .map(|namespace| json!({"group": "apps", "kind": "Deployment", "namespace": namespace, "name": "web"}));
        let rollout: RolloutProgress = serde_json::from_value(json!({
            "namespace": "", "name": "all", "from": "a", "to": "b", "state": "waiting", "reason": "RolloutBlocked",
            "message": "no ready replica of bank/web", "approval": "1a2b", "objects": objects, "stages": [],
        }))
        .unwrap();
        let mut visible = Scope::default();
        assert_eq!(redact_rollout(&rollout, &visible), rollout);

        visible.namespaces = Some(["shop".into()].into());
        let redacted = redact_rollout(&rollout, &visible);
        assert_eq!(redacted.reason, RolloutReason::ApprovalRequired);
        assert_eq!(redacted.message, "waiting, together with changes in other namespaces");
        assert_eq!(redacted.approval, None);
        assert_eq!(redacted.objects, rollout.objects[..1]);
    }
}
