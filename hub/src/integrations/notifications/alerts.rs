//! Derives alerts from the fleet's state and from the history.

use std::collections::HashSet;

use muster_protocol::api::{self, Connection, HistoryEvent, HistoryQuery};

use super::grouper::Alert;
use crate::{
    config::notifications::Topic,
    service::{
        QueryContext,
        query::{self, Blocker, Condition, Scope, Snapshot},
    },
    store::{self, Store},
};

const HISTORY_PAGE_SIZE: u32 = 1000;
/// Limits one read of the history. Older unread records are skipped.
const MAX_HISTORY_PAGES: usize = 20;
/// The conditions of a cluster that raise an alert.
const CLUSTER_TOPICS: [(Condition, Topic); 4] = [
    (Condition::Lost, Topic::Health),
    (Condition::Failed, Topic::Health),
    (Condition::Degraded, Topic::Health),
    (Condition::Drifted, Topic::Drift),
];

/// Lists an alert for each problem that exists now.
pub fn list_active_alerts(context: &QueryContext) -> Vec<Alert> {
    let snapshot = Snapshot::new(context);
    let scope = Scope::default();
    let mut alerts = Vec::new();
    for blocker in snapshot.list_blockers() {
        // A message can vary from one attempt to the next, so it is not part of the subject.
        let subject = match &blocker {
            Blocker::Fetch(_) => "fetch".into(),
            Blocker::Database(_) => "store".into(),
            Blocker::Rejected(rejection) => rejection.commit.to_short_hash(),
            // These are notified as approvals.
            Blocker::DataLoss(_) | Blocker::ApprovalRequired(_) => continue,
        };
        let (reason, line) = snapshot.describe_blocker(blocker);
        alerts.push(Alert::new(Topic::Refusal, &subject, None, reason, line));
    }
    for error in context.state.list_failures() {
        let reason = query::get_isolated_reason(&error);
        alerts.push(Alert::new(Topic::Refusal, &error.subject, None, reason, error.to_string()));
    }
    for (source, line) in snapshot.list_source_errors() {
        alerts.push(Alert::new(Topic::Refusal, &source.to_string(), None, api::FleetReason::SourceFailed, line));
    }
    for query::PendingApproval { approval, .. } in query::list_pending_approvals(context) {
        let line = match &approval.objects[..] {
            [] => approval.reason,
            [only] => format!("{}: {}", only.key(), approval.reason),
            [first, others @ ..] => format!("{} and {} more: {}", first.key(), others.len(), approval.reason),
        };
        alerts.push(Alert::new(Topic::Approval, &approval.id, approval.cluster.as_deref(), approval.reason_code, line));
    }
    for shortfall in query::list_shortfalls(context, &scope) {
        let key = shortfall.object.key();
        alerts.push(Alert::new(Topic::Health, key.as_str(), None, shortfall.reason, shortfall.to_string()));
    }
    for rollout in query::list_rollouts(&snapshot, &scope).into_iter().filter(|rollout| rollout.state.has_failed()) {
        let versions = rollout.sources.iter().map(|update| update.to.as_str());
        let subject = [&rollout.title(), rollout.to.as_str()].into_iter().chain(versions).collect::<Vec<_>>().join(" ");
        alerts.push(Alert::new(Topic::Health, &subject, None, rollout.reason, rollout.to_string()));
    }
    // Right after the start of a term, no agent has had the time to report.
    let is_report_due = context.state.started_at.elapsed() > context.state.get_delays().get_report_timeout();
    for view in snapshot.list_cluster_views(&scope) {
        for (condition, topic) in CLUSTER_TOPICS.into_iter().filter(|(condition, _)| view.has_condition(*condition)) {
            let (reason, line) = match condition {
                Condition::Lost if !is_report_due => continue,
                Condition::Lost => (view.get_reason(), view.format_message()),
                _ => (condition.to_reason(), view.describe_condition(condition)),
            };
            let line = line.unwrap_or_else(|| condition.as_str().into());
            alerts.push(Alert::new(topic, condition.as_str(), Some(view.name()), reason, line));
        }
    }
    alerts
}

/// Lists the clusters that have no current report.
pub fn list_disconnected_clusters(context: &QueryContext) -> HashSet<String> {
    let snapshot = Snapshot::new(context);
    let scope = Scope::default();
    let disconnected = snapshot.list_cluster_views(&scope).filter(|view| view.connection != Connection::Connected);
    disconnected.map(|view| view.name().into()).collect()
}

/// Returns the id of the newest history record, or 0 if there is none.
pub async fn get_newest_record_id(store: &Store) -> Result<i64, store::Error> {
    let newest = store.query_history(&HistoryQuery { limit: Some(1), ..HistoryQuery::default() }).await?;
    Ok(newest.first().map_or(0, |record| record.id))
}

/// Returns the alerts for the history records after `last_record_id`, oldest first, and advances that id.
pub async fn read_events(store: &Store, last_record_id: &mut i64) -> Result<Vec<Alert>, store::Error> {
    let mut alerts = Vec::new();
    let newest_id = get_newest_record_id(store).await?;
    let mut before = newest_id + 1;
    for _ in 0..MAX_HISTORY_PAGES {
        let Ok(unread_count @ 1..) = u32::try_from(before - 1 - *last_record_id) else { break };
        let limit = Some(unread_count.min(HISTORY_PAGE_SIZE));
        let records =
            store.query_history(&HistoryQuery { before: Some(before), limit, ..HistoryQuery::default() }).await?;
        before = records.last().map_or(0, |record| record.id);
        alerts.extend(records.into_iter().filter(|record| record.id > *last_record_id).filter_map(convert_record));
    }
    *last_record_id = newest_id;
    alerts.reverse();
    Ok(alerts)
}

/// Returns an event for a failover, or for drift with at least one field.
fn convert_record(record: HistoryEvent) -> Option<Alert> {
    let prefix = record.object.as_ref().map(|object| format!("{}: ", object.key())).unwrap_or_default();
    let (topic, subject, line) = match (record.topic, record.fields.first()) {
        (api::Topic::Failover, _) => (Topic::Failover, record.id.to_string(), record.message),
        (api::Topic::Drift, Some(field)) => {
            let change = if field.path.is_empty() { "deleted".into() } else { format!("{} changed", field.path) };
            let manager = field.by.as_ref().map(|manager| format!(" by {manager}")).unwrap_or_default();
            (Topic::Drift, prefix.clone(), format!("{change}{manager}; {}", record.message))
        }
        _ => return None,
    };
    Some(Alert {
        is_event: true,
        ..Alert::new(topic, &subject, record.cluster.as_deref(), record.reason, prefix + &line)
    })
}
