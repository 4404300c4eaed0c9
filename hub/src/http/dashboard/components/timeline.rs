//! The history as a timeline.

use askama::{Template, filters::HtmlSafe};
use muster_protocol::api::{HistoryEvent, Topic};

use super::{
    objects::{DriftTable, ObjectLabel},
    widgets::RelativeTime,
};
use crate::{http::dashboard::url::PageUrl, service::query::Condition};

/// History records, newest first.
#[derive(Template)]
#[template(path = "components/timeline.html")]
pub struct Timeline {
    /// Each record, with the other clusters whose adjacent records were merged into it.
    entries: Vec<(HistoryEvent, Vec<String>)>,
}

impl HtmlSafe for Timeline {}

impl Timeline {
    /// Merges adjacent `records` that differ only in their cluster, and by less than a minute.
    pub fn new(records: Vec<HistoryEvent>) -> Self {
        let is_duplicate = |a: &HistoryEvent, b: &HistoryEvent| {
            (a.topic, &a.object, &a.message, &a.by) == (b.topic, &b.object, &b.message, &b.by)
                && a.cluster != b.cluster
                && a.fields.is_empty()
                && b.fields.is_empty()
                && a.at.duration_since(b.at).as_secs().abs() < 60
        };
        let list_other_clusters =
            |group: &[HistoryEvent]| group[1..].iter().filter_map(|record| record.cluster.clone()).collect();
        Self {
            entries: records
                .chunk_by(is_duplicate)
                .map(|group| (group[0].clone(), list_other_clusters(group)))
                .collect(),
        }
    }

    /// Keeps only the newest `max_entries`, without their changed fields.
    pub fn new_summary(mut records: Vec<HistoryEvent>, max_entries: usize) -> Self {
        for record in &mut records {
            record.fields.clear();
        }
        let mut timeline = Self::new(records);
        timeline.entries.truncate(max_entries);
        timeline
    }

    /// Returns true if there is no record.
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// Returns true for a record of drift that names the changed fields.
pub fn is_drift_repair(record: &HistoryEvent) -> bool {
    record.topic == Topic::Drift && !record.fields.is_empty()
}

/// Returns the CSS class that selects the icon of `record`.
fn get_icon_class(record: &HistoryEvent) -> &'static str {
    match record.topic {
        Topic::Commit | Topic::Rollout => "commit",
        Topic::Rejection | Topic::Halt => Condition::Failed.as_str(),
        Topic::Drift => "repaired",
        Topic::Approval => Condition::Healthy.as_str(),
        Topic::Pause => Condition::Paused.as_str(),
        Topic::Failover | Topic::Move | Topic::Drain | Topic::Dns => "moved",
        _ => "noted",
    }
}
