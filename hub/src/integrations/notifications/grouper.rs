//! Groups and deduplicates alerts into few messages. The caller supplies the time.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    fmt::Display,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::config::notifications::Topic;

/// After this many delays a group is sent, even if alerts keep arriving.
const MAX_WAIT_DELAYS: u32 = 6;
/// For how many delays an alert must be absent before it is sent again.
const REPEAT_DELAYS: u32 = 60;
/// For how many delays an incident must have no alert before it is resolved.
const RESOLVE_DELAYS: u32 = 5;
const MAX_LINES: usize = 10;
const MAX_CLUSTERS_PER_LINE: usize = 3;
const MAX_LINE_BYTES: usize = 400;

impl Topic {
    /// Returns the path of the dashboard page that a message links to.
    pub fn get_page_path(self) -> &'static str {
        match self {
            Self::Refusal | Self::Health => "/",
            Self::Drift => "/drift",
            Self::Failover => "/activity?kind=scheduling",
            Self::Approval => "/approvals",
        }
    }

    /// Returns the prefix of this topic's alert keys, which are stored.
    fn as_str(self) -> &'static str {
        match self {
            Self::Refusal => "Refusal",
            Self::Drift => "Drift",
            Self::Health => "Health",
            Self::Failover => "Failover",
            Self::Approval => "Approval",
        }
    }

    /// `None` for a topic whose end is not notified.
    fn get_resolved_title(self) -> Option<&'static str> {
        match self {
            Self::Refusal => Some("Git is reaching the fleet again"),
            Self::Drift => Some("No drift any more"),
            Self::Health => Some("Recovered"),
            Self::Failover | Self::Approval => None,
        }
    }

    fn get_title(self) -> &'static str {
        match self {
            Self::Refusal => "Git is not reaching the fleet",
            Self::Drift => "Drift",
            Self::Health => "Unhealthy",
            Self::Failover => "Failover",
            Self::Approval => "Waiting for approval",
        }
    }
}

/// One problem or event to notify about.
pub struct Alert {
    pub topic: Topic,
    /// Alerts with the same key are duplicates.
    pub key: String,
    pub cluster: Option<String>,
    /// In CamelCase.
    pub reason: String,
    pub line: String,
    /// An event is passed in once. Any other alert is passed in while it lasts, and dropped if it ends early.
    pub is_event: bool,
    /// It reports the end of its [`Incident`].
    pub is_resolution: bool,
}

/// A topic, and a cluster unless the alerts concern none.
pub type Incident = (Topic, Option<String>);

impl Alert {
    /// Creates an alert for an ongoing problem. `subject` distinguishes it within its topic and cluster.
    pub fn new(topic: Topic, subject: &str, cluster: Option<&str>, reason: impl Display, line: String) -> Self {
        Self {
            topic,
            key: format_key(topic, cluster, subject),
            cluster: cluster.map(Into::into),
            reason: reason.to_string(),
            line,
            is_event: false,
            is_resolution: false,
        }
    }

    fn get_incident(&self) -> Incident {
        (self.topic, self.cluster.clone())
    }
}

fn format_key(topic: Topic, cluster: Option<&str>, subject: &str) -> String {
    format!("{} {} {subject}", topic.as_str(), cluster.unwrap_or_default())
}

/// A group of alerts, as it is queued and posted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Message {
    pub topic: Topic,
    pub resolved: bool,
    /// The reason of the first of `lines`. Absent from a message that was stored without one.
    #[serde(default)]
    pub reason: Option<String>,
    pub title: String,
    pub clusters: BTreeSet<String>,
    pub lines: Vec<String>,
}

/// Holds alerts until their topic has had no new one for a delay, and suppresses repeats.
pub struct AlertGrouper {
    delay: Duration,
    /// The keys of the alerts that were sent, with the time that each was last seen.
    sent: BTreeMap<String, Instant>,
    /// The incidents that were sent and not resolved, with the time that each was last seen.
    open_incidents: BTreeMap<Incident, Instant>,
    /// In order of arrival, with its time.
    pending: Vec<(Alert, Instant)>,
}

impl AlertGrouper {
    /// Resumes from stored state, all of which counts as last seen `now`.
    pub fn new(
        delay: Duration,
        sent_keys: &BTreeSet<String>,
        open_incidents: &BTreeSet<Incident>,
        now: Instant,
    ) -> Self {
        Self {
            delay,
            sent: sent_keys.iter().map(|key| (key.clone(), now)).collect(),
            open_incidents: open_incidents.iter().map(|incident| (incident.clone(), now)).collect(),
            pending: Vec::new(),
        }
    }

    /// Lists the incidents that were sent and not resolved.
    pub fn list_open_incidents(&self) -> BTreeSet<Incident> {
        self.open_incidents.keys().cloned().collect()
    }

    /// Lists the keys of the alerts that would not be sent again.
    pub fn list_sent_keys(&self) -> BTreeSet<String> {
        self.sent.keys().cloned().collect()
    }

    /// Returns true if no alert is pending.
    pub fn is_idle(&self) -> bool {
        self.pending.is_empty()
    }

    /// Takes all active alerts and the events since the last call, and returns the messages that are due.
    pub fn process_alerts(
        &mut self,
        mut alerts: Vec<Alert>,
        disconnected: &HashSet<String>,
        now: Instant,
    ) -> Vec<Message> {
        alerts.extend(self.find_resolutions(&alerts, disconnected, now));
        let active_keys: HashSet<_> = alerts.iter().map(|alert| &alert.key).collect();
        self.pending.retain(|(alert, _)| alert.is_event || active_keys.contains(&alert.key));
        let mut pending_keys: HashSet<_> = self.pending.iter().map(|(alert, _)| alert.key.clone()).collect();
        for alert in alerts {
            match self.sent.get_mut(&alert.key) {
                Some(last_seen) => *last_seen = now,
                None if pending_keys.insert(alert.key.clone()) => self.pending.push((alert, now)),
                None => {}
            }
        }
        self.sent.retain(|_, last_seen| now - *last_seen < self.delay * REPEAT_DELAYS);

        let mut ages_by_group = BTreeMap::new();
        for (alert, arrival) in &self.pending {
            let age = now - *arrival;
            let (_oldest, youngest) = ages_by_group.entry((alert.topic, alert.is_resolution)).or_insert((age, age));
            *youngest = age;
        }
        ages_by_group
            .retain(|_, (oldest, youngest)| *youngest >= self.delay || *oldest >= self.delay * MAX_WAIT_DELAYS);
        let mut messages = Vec::new();
        for group in ages_by_group.into_keys() {
            let due = self.pending.extract_if(.., |(alert, _)| (alert.topic, alert.is_resolution) == group);
            let due: Vec<_> = due.map(|(alert, _)| alert).collect();
            for alert in &due {
                self.record_sent(alert, now);
            }
            messages.push(compose_message(group, &due));
        }
        messages
    }

    /// The incidents of a `disconnected` cluster stay open, since its state is unknown.
    fn find_resolutions(&mut self, alerts: &[Alert], disconnected: &HashSet<String>, now: Instant) -> Vec<Alert> {
        let active: BTreeSet<_> = alerts.iter().filter(|alert| !alert.is_event).map(Alert::get_incident).collect();
        let mut resolutions = Vec::new();
        for (incident @ (topic, cluster), last_seen) in &mut self.open_incidents {
            if active.contains(incident) || cluster.as_ref().is_some_and(|name| disconnected.contains(name)) {
                *last_seen = now;
            }
            if now - *last_seen >= self.delay * RESOLVE_DELAYS
                && let Some(title) = topic.get_resolved_title()
            {
                let alert = Alert::new(*topic, "resolved", cluster.as_deref(), "Resolved", title.into());
                resolutions.push(Alert { is_resolution: true, ..alert });
            }
        }
        resolutions
    }

    fn record_sent(&mut self, alert: &Alert, now: Instant) {
        if alert.is_resolution {
            // The incident's keys are removed, so that a recurrence is not suppressed.
            let prefix = format_key(alert.topic, alert.cluster.as_deref(), "");
            self.sent.extract_if(prefix.clone()..format!("{prefix}{}", char::MAX), |_, _| true).for_each(drop);
            self.open_incidents.remove(&alert.get_incident());
        } else {
            self.sent.insert(alert.key.clone(), now);
            if !alert.is_event && alert.topic.get_resolved_title().is_some() {
                self.open_incidents.insert(alert.get_incident(), now);
            }
        }
    }
}

/// Merges the `alerts` that have the same line. The lines with the most clusters come first.
fn compose_message((topic, resolved): (Topic, bool), alerts: &[Alert]) -> Message {
    let mut by_line: BTreeMap<&str, (usize, Vec<&str>)> = BTreeMap::new();
    for (index, alert) in alerts.iter().enumerate() {
        by_line.entry(&alert.line).or_insert((index, Vec::new())).1.extend(alert.cluster.as_deref());
    }
    let mut groups: Vec<_> = by_line.into_values().collect();
    groups.sort_by_key(|(first_index, clusters)| (std::cmp::Reverse(clusters.len().max(1)), *first_index));
    let mut lines: Vec<_> =
        groups.iter().take(MAX_LINES).map(|(index, clusters)| format_line(&alerts[*index].line, clusters)).collect();
    if groups.len() > MAX_LINES {
        lines.push(format!("and {} more", groups.len() - MAX_LINES));
    }
    let clusters: BTreeSet<_> = alerts.iter().filter_map(|alert| alert.cluster.clone()).collect();
    let topic_title = match topic.get_resolved_title() {
        Some(title) if resolved => title,
        _ => topic.get_title(),
    };
    let title = match (clusters.first(), clusters.len()) {
        (None, _) => topic_title.into(),
        (Some(only), 1) => format!("{topic_title}: {only}"),
        (_, cluster_count) => format!("{topic_title}: {cluster_count} clusters"),
    };
    let reason = groups.first().map(|(index, _)| alerts[*index].reason.clone());
    Message { topic, resolved, reason, title, clusters, lines }
}

fn format_line(text: &str, clusters: &[&str]) -> String {
    let text = muster_manifests::escape_controls(&text[..text.floor_char_boundary(MAX_LINE_BYTES)]);
    match clusters.len() {
        0 => text.into_owned(),
        1..=MAX_CLUSTERS_PER_LINE => format!("{}: {text}", clusters.join(", ")),
        _ => {
            let (listed, omitted) = clusters.split_at(MAX_CLUSTERS_PER_LINE);
            format!("{} and {} more: {text}", listed.join(", "), omitted.len())
        }
    }
}

#[cfg(test)]
mod tests {
    use clap::ValueEnum;

    use super::*;

    /// Processes alerts once a second, with a delay of ten. Returns each message with the second at which it was due.
    fn simulate(seconds: u64, list_degraded: impl Fn(u64) -> std::ops::Range<u64>) -> Vec<(u64, Message)> {
        let start = Instant::now();
        let mut grouper = AlertGrouper::new(Duration::from_secs(10), &BTreeSet::new(), &BTreeSet::new(), start);
        let create_alert = |index| {
            Alert::new(Topic::Health, "degraded", Some(&format!("c{index}")), "Degraded", "web: no image".into())
        };
        let step = |second| {
            let alerts = list_degraded(second).map(create_alert).collect();
            let due = grouper.process_alerts(alerts, &HashSet::new(), start + Duration::from_secs(second));
            due.into_iter().map(move |message| (second, message))
        };
        (0..seconds).flat_map(step).collect()
    }

    #[test]
    fn keys_keep_their_stored_format() {
        let keys: Vec<_> = Topic::value_variants().iter().map(|topic| format_key(*topic, Some("a"), "b")).collect();
        assert_eq!(keys, ["Refusal a b", "Drift a b", "Health a b", "Failover a b", "Approval a b"]);
    }

    #[test]
    fn problem_that_gradually_reaches_500_clusters_is_one_message() {
        let [(second, message)] = &simulate(100, |second| 0..(25 * second).min(500))[..] else {
            panic!("expected one message")
        };
        assert_eq!((*second, message.title.as_str(), message.clusters.len()), (30, "Unhealthy: 500 clusters", 500));
        assert_eq!(message.lines, ["c0, c1, c2 and 497 more: web: no image"]);
        assert_eq!(message.reason.as_deref(), Some("Degraded"));
    }

    #[test]
    fn brief_problem_is_dropped_flapping_is_sent_once_and_recurrence_is_sent_again() {
        let list_times =
            |messages: Vec<(u64, Message)>| messages.into_iter().map(|(second, _)| second).collect::<Vec<_>>();
        assert_eq!(list_times(simulate(100, |second| 0..u64::from(second < 5))), [0u64; 0]);
        assert_eq!(list_times(simulate(2000, |second| 0..u64::from(second % 40 < 20))), [10]);
        assert_eq!(list_times(simulate(2000, |second| 0..u64::from(second % 1000 < 20))), [10, 79, 1010, 1079]);
    }

    #[test]
    fn resolution_is_sent_once_and_not_while_the_cluster_is_disconnected() {
        let [_, (_, resolution)] = &simulate(900, |second| 0..if second < 30 { 500 } else { 0 })[..] else {
            panic!("expected two messages")
        };
        assert_eq!((resolution.resolved, resolution.title.as_str()), (true, "Recovered: 500 clusters"));
        assert_eq!(resolution.reason.as_deref(), Some("Resolved"));
        assert_eq!(simulate(120, |second| 0..u64::from(second % 100 < 20)).last().unwrap().0, 110);

        let start = Instant::now();
        let open_incidents = [(Topic::Drift, Some("east".into()))].into();
        let mut restarted = AlertGrouper::new(Duration::from_secs(10), &BTreeSet::new(), &open_incidents, start);
        let is_due = |second: &u64| {
            let disconnected = if *second < 300 { ["east".into()].into() } else { HashSet::new() };
            !restarted.process_alerts(Vec::new(), &disconnected, start + Duration::from_secs(*second)).is_empty()
        };
        assert_eq!((0..900).filter(is_due).collect::<Vec<_>>(), [359]);
    }

    #[test]
    fn continuous_alerts_are_sent_after_the_maximum_wait() {
        assert_eq!(simulate(70, |second| 0..second + 1)[0].0, 60);
    }
}
