//! A proxy between an agent and the real API server, which records requests and injects responses.

use std::sync::{Arc, Mutex};

use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::sync::watch;

pub enum ProxyAction {
    Forward,
    Fail(StatusCode),
    /// A Kubernetes `Status` response with this reason.
    Reject(StatusCode, &'static str),
    /// 429, with `Retry-After: 1`.
    Throttle,
    /// Forwards a watch with a compacted resource version, so that the API server responds with 410.
    Expire,
    /// With status 200.
    Body(String),
    /// Forwards the request and drops the response.
    DropResponse,
}

const DROPPED: &str = "(a response was dropped)";
const EXPIRED: &str = "(a watch has expired)";

type Rule = Box<dyn FnMut(&str) -> ProxyAction + Send>;

pub struct ApiProxy {
    pub address: std::net::SocketAddr,
    client: kube::Client,
    rule: Mutex<Rule>,
    end_watches: watch::Sender<()>,
    requests: Mutex<Vec<String>>,
}

impl ApiProxy {
    /// Starts the proxy, and returns it with a kubeconfig that points to it.
    pub async fn start(client: kube::Client) -> (Arc<Self>, Value) {
        let rule = Mutex::new(Box::new(|_: &str| ProxyAction::Forward) as Rule);
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let proxy =
            Arc::new(Self { address, client, rule, end_watches: watch::Sender::new(()), requests: Mutex::default() });
        let kubeconfig = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": format!("http://{address}")}}],
            "users": [{"name": "proxy", "user": {}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
        });
        tokio::spawn(
            axum::serve(listener, axum::Router::new().fallback(handle_request).with_state(proxy.clone())).into_future(),
        );
        (proxy, kubeconfig)
    }

    /// Sets the rule that chooses the action for each request, which it receives as `METHOD /path?query`.
    pub fn set_rule(&self, rule: impl FnMut(&str) -> ProxyAction + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn end_watches(&self) {
        self.end_watches.send_replace(());
    }

    /// Returns the number of responses that were dropped.
    pub fn count_dropped_responses(&self) -> usize {
        self.count_requests(&[DROPPED])
    }

    /// Returns the number of watches that were expired and got 410.
    pub fn count_expired_watches(&self) -> usize {
        self.count_requests(&[EXPIRED])
    }

    /// Returns the number of requests so far that contained all of `fragments`.
    pub fn count_requests(&self, fragments: &[&str]) -> usize {
        self.requests
            .lock()
            .unwrap()
            .iter()
            .filter(|request| fragments.iter().all(|fragment| request.contains(fragment)))
            .count()
    }
}

async fn handle_request(State(proxy): State<Arc<ApiProxy>>, request: Request) -> Response {
    let mut end = proxy.end_watches.subscribe();
    let line = format!("{} {}", request.method(), request.uri());
    let action = proxy.rule.lock().unwrap()(&line);
    let is_watch = line.contains("watch=true");
    proxy.requests.lock().unwrap().push(line);
    match action {
        ProxyAction::Fail(status) => return status.into_response(),
        ProxyAction::Body(body) => return body.into_response(),
        ProxyAction::Reject(status, reason) => {
            return (status, json!({"code": status.as_u16(), "reason": reason, "message": reason}).to_string())
                .into_response();
        }
        ProxyAction::Throttle => return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", "1")]).into_response(),
        ProxyAction::Forward | ProxyAction::DropResponse | ProxyAction::Expire => {}
    }
    let (mut head, body) = request.into_parts();
    if matches!(action, ProxyAction::Expire) {
        let uri = head.uri.to_string();
        head.uri = format!("{}resourceVersion=1", uri.split_once("resourceVersion=").unwrap().0).parse().unwrap();
    }
    head.headers.remove("host");
    head.headers.remove("accept-encoding");
    let body = to_bytes(body, usize::MAX).await.unwrap_or_default();
    let Ok(response) = proxy.client.send(Request::from_parts(head, body.into())).await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    if matches!(action, ProxyAction::DropResponse) {
        proxy.requests.lock().unwrap().push(DROPPED.into());
        std::future::pending::<()>().await;
    }
    let status = response.status();
    let ended = async move {
        if !is_watch || end.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
    };
    let chunks = Body::new(response.into_body()).into_data_stream().inspect_ok(move |chunk| {
        if matches!(action, ProxyAction::Expire) && String::from_utf8_lossy(chunk).contains(r#""code":410"#) {
            proxy.requests.lock().unwrap().push(EXPIRED.into());
        }
    });
    (status, Body::from_stream(chunks.take_until(ended))).into_response()
}
