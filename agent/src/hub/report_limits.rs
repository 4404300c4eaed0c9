//! Shrinks reports after a 413, since a cluster that sends none counts as lost. The limits expire, because a proxy's
//! body limit and the cluster's size both change.

use std::{cmp::Reverse, sync::Arc, time::Duration};

use muster_protocol::agent::report::{Event, MAX_EVENTS, Report};
use tokio::time::Instant;

use super::StatusSnapshot;
use crate::drift::display::measure_json;

const INITIAL_RETRY_DELAY: Duration = Duration::from_secs(2);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(60);
const EVENTS_PER_REPORT: usize = MAX_EVENTS / 4;
/// The hub records no more than this of one event's fields.
const MAX_EVENT_BYTES: usize = 16 << 10;

#[derive(Clone, Copy, Default, PartialEq)]
struct Limits {
    omits_capacity: bool,
    omits_event_fields: bool,
    max_events: Option<usize>,
    max_exceptions: Option<usize>,
}

/// The current limits on a report's content.
#[derive(Default)]
pub struct ReportLimits {
    limits: Limits,
    expires_at: Option<Instant>,
    /// Doubles each time that a complete report is rejected.
    retry_delay: Duration,
}

impl ReportLimits {
    /// Removes the limits if their retry delay has passed at `now`.
    pub fn clear_if_expired(&mut self, now: Instant) {
        if self.expires_at.take_if(|expires_at| *expires_at <= now).is_some() {
            self.limits = Limits::default();
        }
    }

    /// Resets the retry delay if a complete report was accepted.
    pub fn record_success(&mut self) {
        if self.expires_at.is_none() {
            self.retry_delay = Duration::ZERO;
        }
    }

    /// Reduces the largest reducible part of `report`, which the hub or a proxy has rejected as too large.
    pub fn record_rejection(&mut self, report: &Report, now: Instant) {
        if self.expires_at.is_none() {
            self.retry_delay = (self.retry_delay * 2).clamp(INITIAL_RETRY_DELAY, MAX_RETRY_DELAY);
        }
        self.expires_at = Some(now + self.retry_delay);
        let current = self.limits;
        let mut candidates = Vec::new();
        if let Some(capacity) = report.cluster_info.as_ref().and_then(|cluster_info| cluster_info.capacity.as_ref()) {
            candidates.push((measure_json(capacity), Limits { omits_capacity: true, ..current }));
        }
        let event_bytes = measure_json(&report.events);
        if report.events.len() > 1 {
            candidates.push((event_bytes, Limits { max_events: Some(report.events.len() / 2), ..current }));
        } else if event_bytes > MAX_EVENT_BYTES {
            candidates.push((event_bytes, Limits { omits_event_fields: true, ..current }));
        }
        if !report.changed.is_empty() {
            let max_exceptions = Some(report.changed.len() / 2);
            candidates.push((measure_json(&report.changed), Limits { max_exceptions, ..current }));
        }
        self.limits = candidates.into_iter().max_by_key(|(bytes, _)| *bytes).map_or(current, |(_, limits)| limits);
    }

    /// Returns the part of `snapshot` that may be sent. What is omitted counts as a change once the limits have expired.
    pub fn limit_status(&self, snapshot: Arc<StatusSnapshot>) -> Arc<StatusSnapshot> {
        if !self.limits.omits_capacity && self.limits.max_exceptions.is_none() {
            return snapshot;
        }
        let mut limited = StatusSnapshot::clone(&snapshot);
        if self.limits.omits_capacity {
            limited.capacity = None;
        }
        if let Some(max_count) = self.limits.max_exceptions.filter(|count| *count < limited.exceptions.len()) {
            let mut exceptions = Vec::from_iter(limited.exceptions);
            exceptions.sort_by_key(|(_, status)| Reverse((status.hold.is_some(), status.sync, status.health)));
            limited.exceptions = exceptions.into_iter().take(max_count).collect();
            limited.is_truncated = true;
        }
        Arc::new(limited)
    }

    /// Returns the prefix of `unsent_events` that one report may have.
    pub fn limit_events<'a>(&self, unsent_events: impl Iterator<Item = &'a Event>) -> Vec<Event> {
        let mut events: Vec<_> =
            unsent_events.take(self.limits.max_events.unwrap_or(EVENTS_PER_REPORT)).cloned().collect();
        if self.limits.omits_event_fields {
            for event in events.iter_mut().filter(|event| measure_json(&[event]) > MAX_EVENT_BYTES) {
                event.fields.clear();
            }
        }
        events
    }
}

#[cfg(test)]
mod tests {
    use muster_object::ObjectKey;
    use muster_protocol::agent::report::{EventReason, FieldDrift, Health, ObjectStatus, SyncState};

    use super::{super::reporter::build_delta_report, *};

    #[test]
    fn an_oversized_report_shrinks_until_it_fits_and_is_complete_again_later() {
        const MAX_BODY_BYTES: usize = 4000;
        let statuses = (0..300).map(|index| {
            let key = ObjectKey::for_namespace(&format!("namespace-{index}"));
            let sync = if index == 299 { SyncState::Failed } else { SyncState::Syncing };
            (key.clone(), ObjectStatus::new(key, sync, Health::Healthy))
        });
        let snapshot = Arc::new(StatusSnapshot {
            exceptions: statuses.collect(),
            capacity: Some(Arc::default()),
            ..StatusSnapshot::default()
        });
        let field =
            FieldDrift { path: "/a".into(), desired: "x".repeat(20_000).into(), live: 1.into(), by: None, at: None };
        let key = ObjectKey::for_namespace("shop");
        let events = vec![Event { at: Default::default(), key, reason: EventReason::Repaired, fields: vec![field] }; 9];
        let build_report = |limits: &ReportLimits| Report {
            events: limits.limit_events(events.iter()),
            ..build_delta_report(None, &limits.limit_status(snapshot.clone()), "1")
        };

        let now = Instant::now();
        let mut limits = ReportLimits::default();
        let complete_report = build_report(&limits);
        for _ in 0..10 {
            let report = build_report(&limits);
            if measure_json(&report) > MAX_BODY_BYTES {
                limits.record_rejection(&report, now);
            }
        }
        let report = build_report(&limits);
        assert!(measure_json(&report) <= MAX_BODY_BYTES && report.truncated);
        assert!(report.changed.iter().any(|status| status.sync == SyncState::Failed));
        assert!(report.cluster_info.unwrap().capacity.is_some(), "the capacity is small, so it stays");
        assert_eq!(report.events.len(), 1);

        limits.clear_if_expired(now + INITIAL_RETRY_DELAY);
        assert_eq!(build_report(&limits), complete_report);
    }
}
