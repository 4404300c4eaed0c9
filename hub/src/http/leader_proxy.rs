//! The reverse proxy from a standby to the leader.

use std::{net::SocketAddr, time::Duration};

use axum::{body::Body, extract::Request, http::HeaderMap, response::Response};
use futures::StreamExt;
use reqwest::Certificate;
use tokio_util::sync::CancellationToken;

use crate::keys::{Keys, certificates::PEER_NAME};

/// Forwards requests to the leader of one term.
pub struct LeaderProxy {
    client: reqwest::Client,
    base_url: String,
    /// Cancelled when that term ends, since a frozen leader would never complete its long polls.
    term_ended: CancellationToken,
}

impl LeaderProxy {
    /// Creates a proxy to `address` that trusts only the CAs of `keys`.
    pub fn new(
        address: SocketAddr,
        keys: &Keys,
        is_plain_http: bool,
        term_ended: CancellationToken,
    ) -> reqwest::Result<Self> {
        let client = reqwest::Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(5))
            .http2_prior_knowledge()
            // All members share this connection, and one that reads no responses must not exhaust its window.
            .http2_initial_connection_window_size(i32::MAX.unsigned_abs())
            .http2_keep_alive_interval(Duration::from_secs(10))
            .resolve(PEER_NAME, address)
            .tls_certs_only(Certificate::from_pem_bundle(keys.get_ring().get_peer_cas().as_bytes())?);
        let base_url = format!("{}://{PEER_NAME}:{}", if is_plain_http { "http" } else { "https" }, address.port());
        Ok(Self { client: client.build()?, base_url, term_ended })
    }

    /// Returns `None` if the leader did not respond, in which case it may or may not have executed `request`.
    pub async fn forward(&self, request: Request) -> Option<Response> {
        let (head, body) = request.into_parts();
        let path = head.uri.path_and_query()?.as_str();
        let request = self.client.request(head.method, format!("{}/{}", self.base_url, path.strip_prefix('/')?));
        let request = request
            .headers(remove_hop_by_hop_headers(head.headers))
            .body(reqwest::Body::wrap_stream(body.into_data_stream()));
        let upstream = self.term_ended.run_until_cancelled(request.send()).await?;
        let upstream = upstream.inspect_err(|error| tracing::debug!(%error, "cannot reach the leader")).ok()?;
        let status = upstream.status();
        let headers = remove_hop_by_hop_headers(upstream.headers().clone());
        let body = upstream.bytes_stream().take_until(self.term_ended.clone().cancelled_owned());
        let mut response = Response::new(Body::from_stream(body));
        *response.status_mut() = status;
        *response.headers_mut() = headers;
        Some(response)
    }
}

fn remove_hop_by_hop_headers(mut headers: HeaderMap) -> HeaderMap {
    for name in ["connection", "keep-alive", "proxy-connection", "te", "transfer-encoding", "upgrade", "host", "expect"]
    {
        headers.remove(name);
    }
    headers
}
