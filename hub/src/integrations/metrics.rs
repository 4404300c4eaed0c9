//! Prometheus metrics. No label takes its values from clusters or objects, so a fleet of any size has the same series.

use std::time::Instant;

use axum::http::StatusCode;
use muster_manifests::OwnerKind;
use muster_protocol::{
    agent::report::{Event, EventReason, Health, Report, SyncState},
    api::{ApprovalKind, Connection, SourceReason},
    wire,
};
use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector,
};
use serde::Serialize;

use crate::{
    ids::RevisionId,
    members::Member,
    service::{
        QueryContext,
        query::{self, Blocker, ClusterView, Scope, Snapshot, SourceView},
    },
};

const LATENCY_BUCKETS: [f64; 12] = [0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 15.0, 30.0, 60.0, 300.0, 1800.0];

/// The counters of this process. Gauges are computed at each scrape.
pub struct Metrics {
    registry: Registry,
    requests: IntCounterVec,
    commit_to_applied: Histogram,
    repairs: IntCounter,
}

fn build_options(name: &str, help: &str) -> Opts {
    Opts::new(format!("muster_hub_{name}"), help)
}

fn register_metric<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
    let metric = metric.expect("a valid name");
    registry.register(Box::new(metric.clone())).expect("a unique name");
    metric
}

impl Default for Metrics {
    fn default() -> Self {
        let registry = Registry::new();
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        let requests = IntCounterVec::new(build_options("requests_total", "Requests answered"), &["area", "code"]);
        let latency_options = build_options(
            "commit_to_applied_seconds",
            "From seeing a commit or a source's version until a cluster that it changes has applied it",
        );
        let repairs =
            IntCounter::with_opts(build_options("drift_repairs_total", "Objects whose drift agents have repaired"));
        Self {
            requests: register_metric(&registry, requests),
            commit_to_applied: register_metric(
                &registry,
                Histogram::with_opts(HistogramOpts::from(latency_options).buckets(LATENCY_BUCKETS.into())),
            ),
            repairs: register_metric(&registry, repairs),
            registry,
        }
    }
}

impl Metrics {
    /// Returns the `area` label of a request for `path`.
    pub fn classify_path(path: &str) -> &'static str {
        match path {
            wire::FETCH => "fetch",
            wire::REPORT => "report",
            wire::GENERATE => "generate",
            wire::JOIN | wire::RENEW => "join",
            _ if path.starts_with("/v1/") => "api",
            _ => "page",
        }
    }

    /// Counts a response.
    pub fn record_request(&self, area: &str, status: StatusCode) {
        self.requests.with_label_values(&[area, status.as_str()]).inc();
    }

    /// Counts repairs and measures the commit's latency. Call it before `report` is applied to `member`.
    pub fn record_report(&self, context: &QueryContext, member: &Member, report: &Report, events: &[Event]) {
        self.repairs.inc_by(events.iter().filter(|event| event.reason == EventReason::Repaired).count() as u64);
        if let Some(seen) = find_change_time(context, member, report) {
            self.commit_to_applied.observe(seen.elapsed().as_secs_f64());
        }
    }

    /// Encodes all metrics as text. Only the leader has a `context`, so sums over replicas count the fleet once.
    pub fn render(&self, context: Option<&QueryContext>) -> String {
        let gauges = Registry::new();
        set_gauge(&gauges, "deciding", "1 on the leader", context.is_some().into());
        if let Some(context) = context {
            let snapshot = Snapshot::new(context);
            collect_cluster_gauges(&gauges, &snapshot);
            collect_hub_gauges(&gauges, context, &snapshot);
        }
        let families = [self.registry.gather(), gauges.gather()].concat();
        TextEncoder::new().encode_to_string(&families).unwrap_or_default()
    }
}

/// Returns when the hub saw the commit or the source's version that `report` newly shows as applied. The latency of a
/// cluster's first bundle depends on when it joined, so it is not measured.
fn find_change_time(context: &QueryContext, member: &Member, report: &Report) -> Option<Instant> {
    let previous = member.get_reported_state()?;
    let current = context.state.get_published()?;
    let previous_revision =
        previous.applied_digest.and_then(|digest| current.find_complete_revision(&member.name, digest, None));
    // An agent learns of a commit that does not change its bundle only with the next change, which may be a source's.
    let previous_commit = previous_revision.map(RevisionId::get_commit).or(previous.applied_commit.as_deref())?;
    let applied_commit = report.applied_commit.as_deref()?;
    if applied_commit != previous_commit && Some(applied_commit) != previous.applied_commit.as_deref() {
        return context.source.get_first_seen(applied_commit);
    }
    let digest =
        report.digest.filter(|digest| report.counts.syncing == 0 && Some(*digest) != previous.applied_digest)?;
    let applied_revision = current.find_complete_revision(&member.name, digest, None)?;
    context
        .state
        .recent_revisions
        .find_next_update_time(previous_revision.filter(|revision| *revision != applied_revision)?)
}

fn collect_source_gauges(registry: &Registry, snapshot: &Snapshot) {
    use SourceReason::{AppFailed, FetchFailed, FetchPending, NotPublished, Published, VersionRejected};
    let reasons: Vec<_> = snapshot.list_source_views(&Scope::default()).iter().map(SourceView::get_reason).collect();
    let counts = [Published, NotPublished, FetchPending, FetchFailed, VersionRejected, AppFailed]
        .map(|reason| (reason, reasons.iter().filter(|other| **other == reason).count()));
    set_gauge_family(registry, ["sources", "reason", "Sources besides the fleet repository, by state"], counts);
}

fn set_gauge(registry: &Registry, name: &str, help: &str, value: usize) {
    register_metric(registry, prometheus::IntGauge::with_opts(build_options(name, help))).set(value as i64);
}

/// Adds one series for each of `states`, with its serialized name as the value of `label`.
fn set_gauge_family<S: Serialize>(
    registry: &Registry,
    [name, label, help]: [&str; 3],
    states: impl IntoIterator<Item = (S, usize)>,
) {
    let family = register_metric(registry, IntGaugeVec::new(build_options(name, help), &[label]));
    for (state, value) in states {
        let state = serde_json::to_value(state).unwrap_or_default();
        family.with_label_values(&[state.as_str().unwrap_or_default()]).set(value as i64);
    }
}

fn collect_cluster_gauges(registry: &Registry, snapshot: &Snapshot) {
    use SyncState::{Drifted, Failed, Held, Paused, Synced, Syncing};
    let scope = Scope::default();
    let views: Vec<_> = snapshot.list_cluster_views(&scope).collect();
    let count = |predicate: &dyn Fn(&ClusterView) -> bool| views.iter().filter(|view| predicate(view)).count();
    let connections = [Connection::Connected, Connection::Lost, Connection::Never];
    let connections = connections.map(|state| (state, count(&|view| view.connection == state)));
    set_gauge_family(registry, ["clusters", "connection", "Clusters in Git, by connection"], connections);
    let missing_count = count(&|view| view.connection == Connection::Lost && !view.cluster.intermittent);
    set_gauge(registry, "clusters_missing", "Lost clusters that are not declared intermittent", missing_count);

    let connected: Vec<_> = views.iter().filter(|view| view.connection == Connection::Connected).collect();
    let sum =
        |get_value: &dyn Fn(&ClusterView) -> u32| connected.iter().map(|view| get_value(view) as usize).sum::<usize>();
    let sync =
        [Synced, Syncing, Paused, Drifted, Held, Failed].map(|state| (state, sum(&|view| (view.sync == state).into())));
    set_gauge_family(registry, ["clusters_by_sync", "sync", "Connected clusters, by sync state"], sync);
    let health = [Health::Healthy, Health::Progressing, Health::Degraded, Health::Unknown];
    let health = health.map(|state| (state, sum(&|view| (view.health == state).into())));
    set_gauge_family(registry, ["clusters_by_health", "health", "Connected clusters, by health"], health);
    let objects = [
        ("managed", sum(&|view| view.counts.objects)),
        ("syncing", sum(&|view| view.counts.syncing)),
        ("drifted", sum(&|view| view.counts.drifted)),
        ("held", sum(&|view| view.counts.held)),
        ("paused", sum(&|view| view.counts.paused)),
        ("failed", sum(&|view| view.counts.failed)),
        ("degraded", sum(&|view| view.counts.degraded)),
    ];
    set_gauge_family(
        registry,
        ["objects", "state", "Objects in connected clusters; one can be in several states"],
        objects,
    );
}

fn collect_hub_gauges(registry: &Registry, context: &QueryContext, snapshot: &Snapshot) {
    let pending: Vec<_> =
        query::list_pending_approvals(context).into_iter().map(|pending| pending.approval.kind).collect();
    let kinds = [
        ApprovalKind::Removal,
        ApprovalKind::Recovery,
        ApprovalKind::SuspendedFailover,
        ApprovalKind::Move,
        ApprovalKind::Failback,
        ApprovalKind::Rollout,
    ];
    let kinds = kinds.into_iter().chain(pending.iter().copied());
    let approvals = kinds.map(|kind| (kind, pending.iter().filter(|other| **other == kind).count()));
    set_gauge_family(registry, ["approvals_waiting", "gate", "Requests that wait for `muster approve`"], approvals);

    let blockers = snapshot.list_blockers();
    let count = |predicate: fn(&&Blocker) -> bool| blockers.iter().filter(predicate).count();
    let causes = [
        ("fetch", count(|blocker| matches!(blocker, Blocker::Fetch(_)))),
        ("commit", count(|blocker| matches!(blocker, Blocker::Rejected(_)))),
        ("database", count(|blocker| matches!(blocker, Blocker::Database(_)))),
    ];
    set_gauge_family(
        registry,
        ["blocked", "cause", "1 while this keeps the newest commit from being published"],
        causes,
    );
    let failures = context.state.list_failures();
    let count_failures = |kind| failures.iter().filter(|error| error.kind == kind).count();
    set_gauge(
        registry,
        "apps_failing",
        "Apps that an error keeps at an earlier output",
        count_failures(OwnerKind::App),
    );
    set_gauge(
        registry,
        "tenants_failing",
        "Tenants that an error keeps at earlier files",
        count_failures(OwnerKind::Tenant),
    );
    collect_source_gauges(registry, snapshot);
    let members = context.members.list();
    let conflict_count = members.iter().filter(|member| member.find_identity_conflict().is_some()).count();
    set_gauge(registry, "impostors", "Members whose name another cluster has recently tried to use", conflict_count);
}
