//! Reverts of drift. A revert covers the fields that were listed for it, with the values that they had then.

use std::collections::{BTreeMap, BTreeSet};

use muster_object::ObjectKey;
use muster_protocol::{
    agent::{
        directives::{FieldRevert, Revert},
        report::{ObjectStatus, SyncState},
    },
    api::{Connection, Drift, HistoryEvent, HistoryReason, NewRevert, Target, Topic},
};

use super::{CommandService, resolve_target};
use crate::{
    auth::Principal,
    members::{MemberRecord, ReportedState},
    service::{
        Error, QueryContext,
        error::format_target,
        query::{self, Scope, Snapshot},
    },
};

/// Returns true if a revert of `object`, or with `None` of its whole cluster, would act on `status`.
pub fn is_revertible(status: &ObjectStatus, object: Option<&ObjectKey>) -> bool {
    !status.drift.is_empty() && status.sync != SyncState::Paused && object.is_none_or(|key| *key == status.key)
}

/// Lists the drift that a revert of `target` would cover now.
pub fn preview_revert(queries: &QueryContext, principal: &Principal, target: &Target) -> Result<Vec<Drift>, Error> {
    let (member, object) = resolve_target(queries, principal, target)?;
    let snapshot = Snapshot::for_principal(queries, principal);
    let scope = Scope::all_visible(&snapshot);
    let Some(cluster) = snapshot.find_cluster_id(&member.name).map(|id| snapshot.get_cluster_view(id, &scope)) else {
        return Ok(Vec::new());
    };
    let statuses = cluster.list_reported_objects().filter(|status| is_revertible(status, object.as_ref()));
    Ok(statuses
        .map(|status| query::build_drift(&member.name, status, cluster.connection != Connection::Connected))
        .collect())
}

impl CommandService {
    /// Directs the agent to make the drifted fields of the request's target match Git.
    pub async fn request_revert(&self, principal: &Principal, request: &NewRevert) -> Result<(), Error> {
        let target = &request.target;
        if request.unlisted && request.field_ids.is_some() {
            return Err(Error::AmbiguousRevert);
        }
        let suffix = if request.unlisted { ", including unlisted drift" } else { "" };
        let message = format!("requested a revert of {} to Git{suffix}", format_target(target));
        let event = HistoryEvent::new(Topic::Drift, HistoryReason::RevertRequested, message);
        self.update_member(principal, target, event, |record, object| {
            if let Some(cause) = self.find_pause_cause(&target.cluster, record, object.as_ref()) {
                return Err(Error::RevertWhilePaused { target: target.clone(), cause });
            }
            if request.unlisted {
                record.reverts.retain(|revert| revert.object != object);
                record.reverts.push(Revert { id: muster_protocol::generate_secret(), object });
                return Ok(());
            }
            let observed = self.queries.members.get(&target.cluster).and_then(|member| member.get_reported_state());
            add_field_revert(record, observed.as_ref(), object.as_ref(), request)
        })
        .await
    }
}

fn add_field_revert(
    record: &mut MemberRecord,
    observed: Option<&ReportedState>,
    object: Option<&ObjectKey>,
    request: &NewRevert,
) -> Result<(), Error> {
    let mut fields = BTreeMap::<_, BTreeSet<_>>::new();
    let statuses = observed.into_iter().flat_map(|observed| observed.exceptions.values());
    for status in statuses.filter(|status| is_revertible(status, object)) {
        for id in status.drift.iter().map(|field| field.get_id(&status.key)) {
            if request.field_ids.as_ref().is_none_or(|confirmed| confirmed.contains(&id)) {
                fields.entry(status.key.clone()).or_default().insert(id);
            }
        }
    }
    if fields.is_empty() {
        return match &request.field_ids {
            Some(confirmed) if !confirmed.is_empty() => Err(Error::DriftChanged(request.target.clone())),
            _ => Ok(()),
        };
    }
    if let Some(observed) = observed
        && !observed.acknowledges_directives
        && !observed.cluster_info.agent_version.is_empty()
    {
        return Err(Error::FieldRevertUnsupported {
            cluster: request.target.cluster.as_str().into(),
            agent_version: observed.cluster_info.agent_version.clone(),
        });
    }
    record.field_reverts.retain(|revert| revert.fields != fields);
    record.field_reverts.push(FieldRevert { id: muster_protocol::generate_secret(), fields });
    Ok(())
}
