//! The drift that clusters currently report.

use muster_protocol::{
    agent::report::ObjectStatus,
    api::{Connection, Drift, Filter, Page},
};

use super::{Scope, Snapshot, paging};
use crate::service::Error;

/// Converts `status` into the API's type. `stale` is true if `cluster` is not connected.
pub fn build_drift(cluster: &str, status: &ObjectStatus, stale: bool) -> Drift {
    Drift {
        cluster: cluster.into(),
        object: (&status.key).into(),
        fields: status.drift.clone(),
        field_ids: status.drift.iter().map(|field| field.get_id(&status.key)).collect(),
        reason: status.reason,
        message: status.message.clone(),
        stale,
    }
}

/// Returns a page of the drifted objects, sorted by cluster and then by object.
pub fn get_drift_page(snapshot: &Snapshot, filter: &Filter) -> Result<Page<Drift>, Error> {
    let scope = Scope::new(snapshot, filter)?;
    let cursor @ (cursor_cluster, _) =
        filter.after.as_deref().and_then(|after| after.split_once('/')).unwrap_or_default();
    let views: Vec<_> = snapshot.list_cluster_views(&scope).filter(|view| view.name() >= cursor_cluster).collect();
    let drift = views.iter().flat_map(|view| {
        view.list_reported_objects()
            .filter(move |status| !status.drift.is_empty() && (view.name(), status.key.as_str()) > cursor)
            .map(|status| build_drift(view.name(), status, view.connection != Connection::Connected))
    });
    let get_cursor = |drift: &Drift| format!("{}/{}", drift.cluster, drift.object.key().as_str());
    Ok(paging::take_page(drift, paging::get_page_size(filter), get_cursor))
}
