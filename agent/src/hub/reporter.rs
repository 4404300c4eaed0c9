//! Sends the hub the changes since its last acknowledged report, and a heartbeat when there are none.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use http::StatusCode;
use muster_object::{Digest, ObjectKey, capacity::Capacity};
use muster_protocol::{
    agent::report::{ClusterInfo, Counts, ObjectStatus, Report},
    client::{self, Client},
};
use serde_json::Value;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout},
};

use super::report_limits::ReportLimits;
use crate::{
    backoff::Backoff,
    kubernetes::{ApiClient, json::get_text},
    telemetry::{metrics::Metrics, recorder::HistoryBuffer},
};

/// Applies until the hub's directives set the interval.
const DEFAULT_HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);
const VERSION_CHECK_INTERVAL: Duration = Duration::from_secs(300);
/// Batches a burst of repairs or deletions into one report.
const BATCH_DELAY: Duration = Duration::from_millis(20);

/// The full status of the cluster, from which reports are derived.
#[derive(Clone, Default, PartialEq)]
pub struct StatusSnapshot {
    pub digest: Option<Digest>,
    pub sequence: Option<u64>,
    pub applied_commit: Option<String>,
    pub heartbeat_ms: u64,
    pub counts: Counts,
    pub is_truncated: bool,
    pub exceptions: BTreeMap<ObjectKey, ObjectStatus>,
    pub finished_revert_ids: BTreeSet<String>,
    pub acknowledged_pause_ids: BTreeSet<String>,
    pub capacity: Option<Arc<Capacity>>,
    pub load_balancers: Arc<crate::cache::load_balancers::LoadBalancerStatuses>,
}

/// The task that sends reports.
pub struct Reporter {
    pub api: ApiClient,
    pub client: watch::Receiver<Option<Client>>,
    pub status: watch::Receiver<Option<Arc<StatusSnapshot>>>,
    pub api_error: watch::Receiver<Option<String>>,
    pub history: Arc<HistoryBuffer>,
    pub metrics: Arc<Metrics>,
}

/// The last report that the hub acknowledged.
pub(super) struct AcknowledgedReport {
    serial: u64,
    status: Arc<StatusSnapshot>,
    kube_version: String,
}

impl Reporter {
    /// Runs the reporter. Never returns.
    pub async fn run(mut self) {
        let mut serial =
            muster_protocol::generate_random_bytes()[..6].iter().fold(0, |serial, byte| serial << 8 | u64::from(*byte));
        let mut acknowledged = None::<AcknowledgedReport>;
        let mut backoff = Backoff::default();
        let mut kube_version = String::new();
        let mut next_version_check = Instant::now();
        let mut limits = ReportLimits::default();
        let mut logged_error = None;
        loop {
            let client = self.client.borrow_and_update().clone();
            let status = self.status.borrow_and_update().clone();
            let unreachable = self.api_error.borrow_and_update().clone();
            let heartbeat_ms = status.as_ref().map(|status| status.heartbeat_ms).filter(|period| *period > 0);
            let mut delay = heartbeat_ms.map_or(DEFAULT_HEARTBEAT_INTERVAL, Duration::from_millis);
            if let (Some(client), Some(status)) = (client, status) {
                if next_version_check <= Instant::now()
                    && unreachable.is_none()
                    && let Some(version) = self.fetch_kube_version().await
                {
                    kube_version = version;
                    next_version_check = Instant::now() + VERSION_CHECK_INTERVAL;
                }
                serial += 1;
                limits.clear_if_expired(Instant::now());
                let status = limits.limit_status(status);
                let mut report = Report {
                    serial,
                    api_server_error: unreachable,
                    ..build_delta_report(acknowledged.as_ref(), &status, &kube_version)
                };
                report.events = limits.limit_events(self.history.unsent.lock().iter());
                let result = client.report(&report).await;
                // A request to resend does not show whether the full report will be accepted.
                if !result.as_ref().is_ok_and(|reply| reply.needs_full_report) {
                    self.record_result(result.as_ref().err(), &mut logged_error);
                }
                match result {
                    Ok(reply) if reply.needs_full_report => {
                        if acknowledged.take().is_some() {
                            delay = Duration::ZERO;
                        }
                    }
                    Ok(_) => {
                        limits.record_success();
                        acknowledged = Some(AcknowledgedReport { serial, status, kube_version: kube_version.clone() });
                        backoff = Backoff::default();
                        let mut unsent = self.history.unsent.lock();
                        unsent.drain(..report.events.len());
                        if !unsent.is_empty() {
                            delay = Duration::ZERO;
                        }
                    }
                    Err(error) => {
                        if matches!(error, client::Error::Rejected { status: StatusCode::PAYLOAD_TOO_LARGE, .. }) {
                            limits.record_rejection(&report, Instant::now());
                        }
                        let _ = timeout(backoff.next_delay().min(delay), self.client.changed()).await;
                        continue;
                    }
                }
            }
            tokio::select! {
                () = sleep(delay) => {}
                Ok(()) = self.client.changed() => {}
                Ok(()) = self.status.changed() => {}
                Ok(()) = self.api_error.changed() => {}
                () = self.history.event_added.notified() => sleep(BATCH_DELAY).await,
            }
        }
    }

    /// Updates the metrics, and logs `error` unless it equals `logged_error`.
    fn record_result(&self, error: Option<&client::Error>, logged_error: &mut Option<String>) {
        self.metrics.record_report_result(error.is_none());
        let message = error.map(|error| match error {
            client::Error::Rejected { status, message } => format!("a report was rejected with {status}: {message}"),
            other => format!("cannot send a report: {other}"),
        });
        match &message {
            _ if message == *logged_error => {}
            Some(message) => tracing::warn!("{message}; without reports, the hub counts this cluster as lost"),
            None => tracing::info!("the hub accepts reports again"),
        }
        *logged_error = message;
    }

    async fn fetch_kube_version(&self) -> Option<String> {
        let version: Value = timeout(Duration::from_secs(1), self.api.get_path("/version")).await.ok()?.ok()?;
        Some(get_text(&version["gitVersion"]).into())
    }
}

/// Builds a report of the differences between `acknowledged` and `current`, or a full report if there is no base.
pub(super) fn build_delta_report(
    acknowledged: Option<&AcknowledgedReport>,
    current: &StatusSnapshot,
    kube_version: &str,
) -> Report {
    let previous = acknowledged.map(|acknowledged| &acknowledged.status.exceptions);
    let is_changed = |status: &&ObjectStatus| previous.and_then(|previous| previous.get(&status.key)) != Some(status);
    let has_new_cluster_info = acknowledged.is_none_or(|acknowledged| {
        (&acknowledged.status.capacity, &acknowledged.status.load_balancers)
            != (&current.capacity, &current.load_balancers)
            || acknowledged.kube_version != kube_version
    });
    Report {
        base: acknowledged.map(|acknowledged| acknowledged.serial),
        digest: current.digest,
        sequence: current.sequence,
        applied_commit: current.applied_commit.clone(),
        counts: current.counts,
        truncated: current.is_truncated,
        changed: current.exceptions.values().filter(is_changed).cloned().collect(),
        cleared: previous
            .into_iter()
            .flat_map(BTreeMap::keys)
            .filter(|key| !current.exceptions.contains_key(key))
            .cloned()
            .collect(),
        completed_reverts: current.finished_revert_ids.iter().cloned().collect(),
        pauses: Some(current.acknowledged_pause_ids.clone()),
        cluster_info: has_new_cluster_info.then(|| ClusterInfo {
            kube_version: kube_version.into(),
            agent_version: env!("CARGO_PKG_VERSION").into(),
            capacity: current.capacity.as_deref().cloned(),
            load_balancers: (*current.load_balancers).clone(),
        }),
        ..Report::default()
    }
}

#[cfg(test)]
mod tests {
    use muster_protocol::agent::report::{Health, SyncState};

    use super::*;

    fn create_snapshot(objects: &[(&str, SyncState)]) -> StatusSnapshot {
        let create_status =
            |(name, sync): &(&str, _)| ObjectStatus::new(ObjectKey::for_namespace(name), *sync, Health::Healthy);
        StatusSnapshot {
            exceptions: objects.iter().map(create_status).map(|status| (status.key.clone(), status)).collect(),
            ..Default::default()
        }
    }

    #[test]
    fn a_report_has_only_the_changes_since_the_acknowledged_one() {
        use SyncState::{Failed, Syncing};
        let previous = Arc::new(create_snapshot(&[("same", Failed), ("worse", Syncing), ("done", Syncing)]));
        let current = create_snapshot(&[("same", Failed), ("worse", Failed)]);
        let report = build_delta_report(
            Some(&AcknowledgedReport { serial: 7, status: previous, kube_version: "1".into() }),
            &current,
            "1",
        );
        assert_eq!(report.changed.iter().map(|status| status.key.name()).collect::<Vec<_>>(), ["worse"]);
        assert_eq!(
            (report.base, report.cleared, report.cluster_info),
            (Some(7), vec![ObjectKey::for_namespace("done")], None)
        );
        assert_eq!(build_delta_report(None, &current, "1").changed.len(), 2);
    }
}
