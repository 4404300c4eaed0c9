//! An ingress that rejects an agent's reports and forwards its polls.

use std::sync::{
    Arc, Mutex,
    atomic::{AtomicU16, Ordering},
};

use axum::{body::Bytes, http::request::Parts};
use axum_server::tls_rustls::RustlsConfig;
use muster_protocol::{agent::report::Report, wire};
use muster_sandbox::reserve_port;
use reqwest::{StatusCode, header};

use crate::support::{Ca, Fleet, clusters, get_metric, wait_until_equal};

#[derive(Default)]
struct Ingress {
    /// The status for reports, or 0 to forward them.
    rejection_status: AtomicU16,
    /// Whether the last forwarded report with cluster information included the capacity.
    had_capacity: Mutex<Option<bool>>,
}

impl Ingress {
    /// With status 413, only reports that have the capacity are rejected.
    fn check_report(&self, request: &Parts, body: &[u8]) -> Result<(), StatusCode> {
        let is_compressed = request.headers.contains_key(header::CONTENT_ENCODING);
        let report: Report = wire::decode(body, is_compressed, wire::MAX_REQUEST_BYTES).unwrap();
        let has_capacity = report.cluster_info.map(|cluster_info| cluster_info.capacity.is_some());
        match StatusCode::from_u16(self.rejection_status.load(Ordering::Relaxed)) {
            Ok(status) if status != StatusCode::PAYLOAD_TOO_LARGE || has_capacity == Some(true) => return Err(status),
            _ => {}
        }
        if has_capacity.is_some() {
            *self.had_capacity.lock().unwrap() = has_capacity;
        }
        Ok(())
    }

    async fn serve(self: Arc<Self>, ca: &Ca, port: u16, hub_port: u16) {
        let client = reqwest::Client::builder().no_proxy().build().unwrap();
        let forward = async move |request: Parts, body: Bytes| {
            if request.uri.path() == wire::REPORT {
                self.check_report(&request, &body)?;
            }
            let url = format!("http://127.0.0.1:{hub_port}{}", request.uri.path_and_query().unwrap());
            let response = client.request(request.method, url).headers(request.headers).body(body).send().await;
            let response = response.map_err(|_| StatusCode::BAD_GATEWAY)?;
            Ok::<_, StatusCode>((
                response.status(),
                response.headers().clone(),
                response.bytes().await.unwrap_or_default(),
            ))
        };
        let [certificate, key] = ca.issue_certificate("127.0.0.1").map(String::into_bytes);
        let tls = RustlsConfig::from_pem(certificate, key).await.unwrap();
        let server = axum_server::bind_rustls(std::net::SocketAddr::from(([127, 0, 0, 1], port)), tls);
        tokio::spawn(server.serve(axum::Router::new().fallback(forward).into_make_service()));
    }
}

#[tokio::test]
async fn rejected_reports_are_logged_and_exported_and_capacity_returns_after_a_413() {
    muster_protocol::install_tls_provider();
    let mut fleet = Fleet::new("reports");
    let ca = Ca::new();
    let ingress = Arc::new(Ingress { rejection_status: 413.into(), ..Ingress::default() });
    fleet.set_hub_flag("url", fleet.get_hub_url());
    fleet.set_hub_flag("tls-ca-file", fleet.write_temporary_file("ca.crt", ca.to_pem()));
    fleet.set_hub_flag("failover-after", "8s");
    fleet.hub_flags.push("--plain-http".into());
    let ingress_port = std::mem::replace(&mut fleet.hub_port, reserve_port());
    ingress.clone().serve(&ca, ingress_port, fleet.hub_port).await;
    fleet.write_web(1);
    fleet.declare_clusters(["east"]);
    fleet.start(&[]).await;
    fleet.hub_port = ingress_port;
    fleet.add_agent("east", &clusters::get_shared(0).await.kubeconfig()).await;
    fleet.start_agent("east");
    let agent = &fleet.agents["east"];
    let wait_for_log = async |text: &str| {
        wait_until_equal(text, async || agent.process.as_ref().unwrap().read_log().contains(text), true).await;
    };
    let get_connected = async || get_metric(agent.port, "muster_agent_hub_connected").await;

    wait_for_log("a report was rejected with 413").await;
    fleet.wait_until_synced().await;
    assert_eq!(*ingress.had_capacity.lock().unwrap(), Some(false));
    ingress.rejection_status.store(0, Ordering::Relaxed);
    wait_until_equal("the capacity", async || *ingress.had_capacity.lock().unwrap(), Some(true)).await;

    ingress.rejection_status.store(403, Ordering::Relaxed);
    wait_for_log("a report was rejected with 403").await;
    assert_eq!(get_connected().await, Some(0.0));
    ingress.rejection_status.store(0, Ordering::Relaxed);
    wait_until_equal("hub_connected", get_connected, Some(1.0)).await;
}
