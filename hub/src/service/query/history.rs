//! The history, filtered to what the reader may see.

use muster_protocol::api::{Filter, HistoryEvent, HistoryQuery, Page, Topic};

use super::{
    Scope, Snapshot,
    paging::{MAX_PAGE_SIZE, get_page_size},
};
use crate::service::Error;

/// Bounds the work of one request, so a page can be short or empty and still have a `next`.
const MAX_SCANNED_RECORDS: usize = 4000;
/// The topics whose records without an object every reader may see. Other messages can name objects or people.
const PUBLIC_TOPICS: [Topic; 4] = [Topic::Commit, Topic::Failover, Topic::Drain, Topic::Pause];

/// Returns a page of the records that match `filter` and `predicate`, newest first.
pub async fn get_history_page(
    snapshot: &Snapshot<'_>,
    filter: &Filter,
    predicate: impl Fn(&HistoryEvent) -> bool,
) -> Result<Page<HistoryEvent>, Error> {
    // The history of a cluster outlives it, so the store matches the name.
    let scope = Scope::new(snapshot, &Filter { cluster: None, ..filter.clone() })?;
    let before = filter.after.as_deref().map(str::parse).transpose();
    let before = before.map_err(|_| Error::InvalidCursor)?;
    let page_size = get_page_size(filter);
    let cluster = filter.cluster.clone();
    let namespace = filter.namespace.clone();
    let mut query = HistoryQuery { cluster, namespace, before, limit: Some((page_size as u32 + 1).min(MAX_PAGE_SIZE)) };
    let mut items = Vec::new();
    let mut scanned_count = 0;
    loop {
        let records = snapshot.context.store.query_history(&query).await?;
        let is_last_batch = query.limit > Some(records.len() as u32);
        for record in records {
            if items.len() == page_size || scanned_count == MAX_SCANNED_RECORDS {
                return Ok(Page { items, next: query.before.map(|id| id.to_string()) });
            }
            query.before = Some(record.id);
            scanned_count += 1;
            if scope.has_cluster_named(snapshot, record.cluster.as_deref()) && predicate(&record) {
                items.extend(scope_record(record, snapshot, &scope));
            }
        }
        if is_last_batch {
            return Ok(Page { items, next: None });
        }
        query.limit = Some(MAX_PAGE_SIZE);
    }
}

/// Returns `record` as the reader of `snapshot` may see it, if at all.
fn scope_record(mut record: HistoryEvent, snapshot: &Snapshot, scope: &Scope) -> Option<HistoryEvent> {
    let is_visible = match (&record.object, snapshot.visible, record.scoped.take()) {
        (Some(object), ..) => scope.has_namespace(&object.namespace),
        (None, None, _) => true,
        (None, Some(visible), Some(scoped)) => {
            record.message = scoped.render(visible)?;
            true
        }
        (None, Some(_), None) => PUBLIC_TOPICS.contains(&record.topic),
    };
    is_visible.then_some(record)
}
