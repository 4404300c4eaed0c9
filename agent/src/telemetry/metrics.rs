//! Metrics and probes. No label takes its values from objects, so the number of series is fixed.

use std::sync::Arc;

use axum::{Router, extract::State, http::StatusCode, routing::get};
use parking_lot::Mutex;
use prometheus::{IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, TextEncoder, core::Collector};

#[derive(Default)]
struct HubConnectionState {
    last_poll_succeeded: bool,
    last_report_failed: bool,
}

/// The agent's Prometheus metrics, which also back its readiness probe.
pub struct Metrics {
    registry: Registry,
    pub ready: IntGauge,
    pub active: IntGauge,
    hub_connected: IntGauge,
    connection_state: Mutex<HubConnectionState>,
    failed_reports: IntCounter,
    pub rejected_bundles: IntCounter,
    /// Labelled by `state`.
    pub objects: IntGaugeVec,
    /// Labelled by `action`.
    pub actions: IntCounterVec,
}

impl Metrics {
    /// Creates and registers the metrics.
    pub fn new() -> Arc<Self> {
        let registry = Registry::new();
        fn register<M: Collector + Clone + 'static>(registry: &Registry, metric: prometheus::Result<M>) -> M {
            let metric = metric.expect("a valid name");
            registry.register(Box::new(metric.clone())).expect("a unique name");
            metric
        }
        let create_options = |name: &str, help: &str| Opts::new(format!("muster_agent_{name}"), help);
        let register_gauge = |name, help| register(&registry, IntGauge::with_opts(create_options(name, help)));
        #[cfg(target_os = "linux")]
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
        Arc::new(Self {
            ready: register_gauge(
                "ready",
                "1 once the agent has reached its API server, whether it is active or stands by",
            ),
            active: register_gauge("active", "1 while this agent holds the Lease"),
            hub_connected: register_gauge("hub_connected", "1 if the last poll and the last report both succeeded"),
            connection_state: Mutex::default(),
            failed_reports: register(
                &registry,
                IntCounter::with_opts(create_options("failed_reports_total", "Reports that the hub did not accept")),
            ),
            rejected_bundles: register(
                &registry,
                IntCounter::with_opts(create_options("refused_bundles_total", "Bundles that failed verification")),
            ),
            objects: register(
                &registry,
                IntGaugeVec::new(
                    create_options("objects", "Managed objects; one can be in several states"),
                    &["state"],
                ),
            ),
            actions: register(
                &registry,
                IntCounterVec::new(create_options("actions_total", "What the agent has done to objects"), &["action"]),
            ),
            registry,
        })
    }

    /// Returns whether `succeeded` differs from the previous poll's result.
    pub fn record_poll_result(&self, succeeded: bool) -> bool {
        self.update_connection_state(|state| std::mem::replace(&mut state.last_poll_succeeded, succeeded) != succeeded)
    }

    /// Records whether the hub accepted a report.
    pub fn record_report_result(&self, succeeded: bool) {
        self.failed_reports.inc_by((!succeeded).into());
        self.update_connection_state(|state| state.last_report_failed = !succeeded);
    }

    fn update_connection_state<T>(&self, update: impl FnOnce(&mut HubConnectionState) -> T) -> T {
        let mut state = self.connection_state.lock();
        let result = update(&mut state);
        self.hub_connected.set((state.last_poll_succeeded && !state.last_report_failed).into());
        result
    }

    /// Resets the metrics that only the leader maintains.
    pub fn reset_for_standby(&self) {
        self.active.set(0);
        self.update_connection_state(std::mem::take);
        self.objects.reset();
    }

    /// Returns the routes of the metrics and probes. Neither probe depends on the hub, since an agent works without it.
    pub fn into_router(self: Arc<Self>) -> Router {
        let serve_readiness = async |State(metrics): State<Arc<Self>>| match metrics.ready.get() {
            0 => (StatusCode::SERVICE_UNAVAILABLE, "the API server has not been reached yet\n"),
            _ => (StatusCode::OK, "ok\n"),
        };
        let serve_metrics = async |State(metrics): State<Arc<Self>>| {
            let text = TextEncoder::new().encode_to_string(&metrics.registry.gather()).unwrap_or_default();
            ([(http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text)
        };
        Router::new()
            .route("/healthz", get("ok\n"))
            .route("/readyz", get(serve_readiness))
            .route("/metrics", get(serve_metrics))
            .with_state(self)
    }
}
