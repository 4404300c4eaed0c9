//! Resolves the cluster and the object reference that a command names.

use std::sync::Arc;

use muster_object::{ObjectKey, reference::Reference};
use muster_protocol::api::Target;

use crate::{
    auth::Principal,
    members::Member,
    service::{Error, QueryContext},
};

/// Finds the cluster of `target` and, among the objects that `principal` may see, its object.
pub fn resolve_target(
    queries: &QueryContext,
    principal: &Principal,
    target: &Target,
) -> Result<(Arc<Member>, Option<ObjectKey>), Error> {
    let member = queries.find_member(&target.cluster)?;
    let object = target.object.as_deref().map(|text| find_object(queries, principal, &member, text)).transpose()?;
    Ok((member, object))
}

/// Searches the objects that are published to `member`, that it reports, or that have a pause.
fn find_object(queries: &QueryContext, principal: &Principal, member: &Member, text: &str) -> Result<ObjectKey, Error> {
    let reference: Reference = text.parse()?;
    let current = queries.state.get_published();
    let reported_state = member.get_reported_state();
    let record = member.get_record();
    let published = current.iter().flat_map(|current| {
        let id = current.publication.fleet.id(&member.name);
        current.publication.resources.iter().filter(move |row| id.is_some_and(|id| row.variant(id).is_some()))
    });
    let reported = reported_state.iter().flat_map(|reported_state| reported_state.exceptions.keys());
    let paused = record.pauses.iter().chain(&record.resumed_pauses).filter_map(|pause| pause.object.as_ref());
    let candidates = published.map(|row| row.key()).chain(reported).chain(paused);
    let key = reference.find_key(candidates.filter(|key| principal.grant.can_read(key.namespace())))?;
    key.cloned().ok_or_else(|| Error::ObjectNotFound { cluster: member.name.clone(), reference: text.into() })
}
