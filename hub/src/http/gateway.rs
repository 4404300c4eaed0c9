//! The entry point of every request: it is rate-limited, and then served locally or forwarded to the leader.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::{ConnectInfo, Request, State},
    http::{
        HeaderValue, StatusCode, Uri,
        header::{HOST, RETRY_AFTER},
    },
    response::{IntoResponse, Response},
    routing::get,
};
use http_body_util::{BodyExt, Limited};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tower::ServiceExt;
use tower_http::timeout::TimeoutBody;

use super::{
    ApiError, codec,
    leader_proxy::LeaderProxy,
    rate_limits,
    rate_limits::{EndpointClass, Permit, RateLimitKey, RateLimiter},
};
use crate::{http::context::Hub, integrations::metrics::Metrics, keys::Keys, service::enrollment};

/// How long a request waits for a leader to be elected.
const LEADER_WAIT_TIMEOUT: Duration = Duration::from_secs(5);
/// How long a request body may stall between two frames.
const BODY_READ_TIMEOUT: Duration = Duration::from_secs(30);
/// The header in which a standby passes a sealed [`RequestOrigin`] to the leader.
const FORWARDED_HEADER: &str = "muster-forwarded";

/// This replica's role in the current term.
#[derive(Clone)]
pub enum ReplicaRole {
    Leader(Arc<Leader>),
    Standby(Arc<LeaderProxy>),
}

/// What the leader serves during its term.
pub struct Leader {
    pub hub: Arc<Hub>,
    pub router: Router,
    /// After this time, another replica may have acquired the lease. `None` with SQLite, where none can.
    pub lease_deadline: watch::Receiver<Option<Instant>>,
}

impl Leader {
    fn has_valid_lease(&self) -> bool {
        self.lease_deadline.borrow().is_none_or(|deadline| Instant::now() < deadline)
    }
}

/// A request's client address and host, as the first replica saw them.
#[derive(Serialize, Deserialize)]
struct RequestOrigin {
    client: IpAddr,
    host: String,
}

/// Routes requests according to this replica's role. It outlives every term.
pub struct Gateway {
    /// `None` while no leader is known.
    pub role: watch::Sender<Option<ReplicaRole>>,
    /// On a standby: when the leader's lease expires, counted from the last renewal that this replica has read.
    pub leader_lease_expiry: Mutex<Option<Instant>>,
    pub metrics: Arc<Metrics>,
    keys: Keys,
    rate_limiter: Arc<RateLimiter>,
    proxy_hops: usize,
}

impl Gateway {
    /// Creates a gateway with no role, behind `proxy_hops` trusted proxies.
    pub fn new(keys: Keys, proxy_hops: usize) -> Arc<Self> {
        Arc::new(Self {
            role: watch::Sender::default(),
            leader_lease_expiry: Mutex::default(),
            metrics: Arc::default(),
            keys,
            rate_limiter: Arc::default(),
            proxy_hops,
        })
    }

    /// Returns true if this replica holds a current lease, or has seen that another does.
    fn is_ready(&self) -> bool {
        match &*self.role.borrow() {
            Some(ReplicaRole::Leader(leader)) => leader.has_valid_lease(),
            Some(ReplicaRole::Standby(_)) => {
                self.leader_lease_expiry.lock().is_some_and(|expiry| Instant::now() < expiry)
            }
            None => false,
        }
    }

    /// Returns the router of `--listen`.
    pub fn build_router(self: Arc<Self>) -> Router {
        build_probe_router().fallback(handle_request).with_state(self)
    }

    /// Returns the router of `--metrics-listen`.
    pub fn build_monitoring_router(self: Arc<Self>) -> Router {
        let metrics = async |State(gateway): State<Arc<Self>>| {
            let role = gateway.role.borrow().clone();
            let hub = if let Some(ReplicaRole::Leader(leader)) = &role { Some(&*leader.hub) } else { None };
            (
                [(axum::http::header::CONTENT_TYPE, prometheus::TEXT_FORMAT)],
                gateway.metrics.render(hub.map(|hub| &hub.queries)),
            )
        };
        build_probe_router().route("/metrics", get(metrics)).with_state(self)
    }

    /// Returns `None` if no leader has handled the request.
    async fn route_request(&self, peer: IpAddr, mut request: Request) -> Option<Response> {
        let forwarded: Option<RequestOrigin> =
            self.keys.unseal(FORWARDED_HEADER, codec::get_header(request.headers(), FORWARDED_HEADER));
        let was_forwarded = forwarded.is_some();
        let origin = forwarded.unwrap_or_else(|| RequestOrigin {
            client: rate_limits::find_client_address(peer, request.headers(), self.proxy_hops),
            host: request
                .uri()
                .authority()
                .map_or(codec::get_header(request.headers(), HOST), |authority| authority.as_str())
                .into(),
        });
        let agent = enrollment::identify_bearer(&self.keys, codec::get_bearer_token(request.headers()));
        let key =
            agent.map_or_else(|| RateLimitKey::from_address(origin.client, request.uri().path()), RateLimitKey::Agent);
        let Some(permit) = self.rate_limiter.try_acquire(key, request.extensions().get()).map(Arc::new) else {
            return Some(build_rate_limit_response());
        };
        let mut roles = self.role.subscribe();
        let role =
            tokio::time::timeout(LEADER_WAIT_TIMEOUT, roles.wait_for(Option::is_some)).await.ok()?.ok()?.clone()?;
        let response = match role {
            ReplicaRole::Standby(_) if was_forwarded => None,
            ReplicaRole::Standby(proxy) => {
                request.headers_mut().insert(FORWARDED_HEADER, self.keys.seal(FORWARDED_HEADER, &origin).parse().ok()?);
                proxy.forward(request).await
            }
            ReplicaRole::Leader(leader) if leader.has_valid_lease() => {
                if was_forwarded {
                    *request.uri_mut() = Uri::from(request.uri().path_and_query()?.clone());
                    request.headers_mut().insert(HOST, origin.host.parse().ok()?);
                }
                let response = self.serve_locally(leader.router.clone(), &permit, request).await;
                // If this process was suspended beyond its lease meanwhile, the response may be stale.
                leader.has_valid_lease().then_some(response)
            }
            ReplicaRole::Leader(_) => None,
        }?;
        Some(if matches!(permit.key, RateLimitKey::Agent(_)) {
            hold_permit_until_sent(response, permit)
        } else {
            response
        })
    }

    async fn serve_locally(&self, router: Router, permit: &Arc<Permit>, mut request: Request) -> Response {
        let version = request.uri().path().strip_prefix("/v").and_then(|rest| rest.split_once('/')?.0.parse().ok());
        if let Some(newer @ 2u32..) = version {
            return ApiError::not_found(format!("protocol version {newer} needs a newer muster as the hub"))
                .into_response();
        }
        if matches!(permit.key, RateLimitKey::Anonymous(_, EndpointClass::SignIn | EndpointClass::Join)) {
            request = request.map(|body| Body::new(Limited::new(body, codec::SMALL_MESSAGE_BYTES)));
        }
        request.extensions_mut().insert(self.metrics.clone());
        request.extensions_mut().insert(permit.clone());
        let Ok(response) = router.oneshot(request).await;
        if permit.charge_status(response.status()) { response } else { build_rate_limit_response() }
    }
}

/// Holds `permit` until the response has been sent. The server drops a body once it has buffered its bytes, so the
/// bytes must own the permit.
fn hold_permit_until_sent(response: Response, permit: Arc<Permit>) -> Response {
    struct PermitBytes {
        bytes: Bytes,
        _permit: Arc<Permit>,
    }
    impl AsRef<[u8]> for PermitBytes {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    let hold = move |bytes| Bytes::from_owner(PermitBytes { bytes, _permit: permit.clone() });
    response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&hold))))
}

fn build_rate_limit_response() -> Response {
    build_retry_response(
        StatusCode::TOO_MANY_REQUESTS,
        "rate limit exceeded: too many requests, or too many with an invalid token",
    )
}

fn build_probe_router() -> Router<Arc<Gateway>> {
    let ready = async |State(gateway): State<Arc<Gateway>>| match gateway.is_ready() {
        true => (StatusCode::OK, "ok\n"),
        false => (
            StatusCode::SERVICE_UNAVAILABLE,
            "no leader is known (election in progress, or database unreachable or read-only)\n",
        ),
    };
    Router::new().route("/healthz", get("ok\n")).route("/readyz", get(ready))
}

async fn handle_request(
    State(gateway): State<Arc<Gateway>>,
    ConnectInfo(peer): ConnectInfo<SocketAddr>,
    request: Request,
) -> Response {
    let area = Metrics::classify_path(request.uri().path());
    let request = request.map(|body| Body::new(TimeoutBody::new(BODY_READ_TIMEOUT, body)));
    let response = gateway.route_request(peer.ip(), request).await.unwrap_or_else(|| {
        build_retry_response(
            StatusCode::SERVICE_UNAVAILABLE,
            "no hub leader is available (leader election in progress, or database unreachable)",
        )
    });
    gateway.metrics.record_request(area, response.status());
    response
}

fn build_retry_response(status: StatusCode, message: &str) -> Response {
    ([(RETRY_AFTER, HeaderValue::from_static("1"))], ApiError::new(status, message)).into_response()
}
