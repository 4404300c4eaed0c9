//! The hub's HTTP server: the agent API, the operator API, the webhook and the dashboard, on one listener.

mod agent;
pub mod codec;
mod connections;
pub mod context;
pub mod dashboard;
mod endpoints;
mod error;
pub mod gateway;
pub mod leader_proxy;
mod operator;
pub mod rate_limits;
mod webhook;

use std::{io, net::SocketAddr, sync::Arc, time::Duration};

use axum::{Router, extract::DefaultBodyLimit, routing::post};
use axum_server::tls_rustls::{RustlsAcceptor, RustlsConfig};
use connections::ConnectionTracker;
pub use error::ApiError;
use muster_protocol::wire;
use tokio_util::sync::CancellationToken;

use crate::http::context::Hub;

/// Large enough for a whole fleet that reconnects at once.
const LISTEN_BACKLOG: u32 = 8192;
/// A proxy or a standby may carry every agent's long poll and report on one connection.
const MAX_CONCURRENT_STREAMS: u32 = 50_000;
/// Longer than the idle timeout of proxies, so that they close a connection first and never lose a request.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A handshake may have to queue behind those of a whole fleet.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// Binds `address` with `SO_REUSEADDR` and a large backlog.
pub fn bind_listener(address: SocketAddr) -> io::Result<std::net::TcpListener> {
    let socket = if address.is_ipv4() { tokio::net::TcpSocket::new_v4() } else { tokio::net::TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    socket.bind(address)?;
    socket.listen(LISTEN_BACKLOG)?.into_std()
}

/// Returns the routes that the leader serves.
pub fn build_router(hub: Arc<Hub>) -> Router {
    Router::new()
        .route(webhook::PATH, post(webhook::handle_webhook))
        .merge(agent::build_router())
        .merge(operator::build_router())
        .merge(crate::http::dashboard::build_routes())
        .layer(DefaultBodyLimit::max(wire::MAX_REQUEST_BYTES))
        .with_state(hub)
}

/// Serves `router` until `stop` is cancelled, and then gives requests in flight two seconds to complete.
pub async fn serve(
    router: Router,
    listener: std::net::TcpListener,
    tls: Option<RustlsConfig>,
    stop: CancellationToken,
) -> io::Result<()> {
    let handle = axum_server::Handle::new();
    let mut server = axum_server::from_tcp(listener)?.handle(handle.clone()).first_request_timeout(HANDSHAKE_TIMEOUT);
    server
        .http_builder()
        .http2()
        .max_concurrent_streams(MAX_CONCURRENT_STREAMS)
        .keep_alive_interval(IDLE_TIMEOUT)
        .keep_alive_timeout(HANDSHAKE_TIMEOUT);
    server.http_builder().http1().header_read_timeout(IDLE_TIMEOUT);
    tokio::spawn(async move {
        stop.cancelled().await;
        handle.graceful_shutdown(Some(Duration::from_secs(2)));
    });
    let service = router.into_make_service_with_connect_info::<SocketAddr>();
    match tls.map(|tls| RustlsAcceptor::new(tls).handshake_timeout(HANDSHAKE_TIMEOUT)) {
        Some(tls) => server.acceptor(tls.acceptor(ConnectionTracker::from_file_limit())).serve(service).await,
        None => server.acceptor(ConnectionTracker::from_file_limit()).serve(service).await,
    }
}
