//! The dashboard: pages rendered from [`crate::service::query`], which one small script keeps current.
//!
//! Each page has a module in [`pages`] and a template of the same name. All of them work without the script.

mod components;
mod cookies;
mod pages;
mod request;
mod security;
mod url;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    http::header::{CACHE_CONTROL, CONTENT_TYPE},
    middleware,
    response::{IntoResponse, Sse, sse::Event},
    routing::{get, post},
};
use futures::StreamExt;
use tower_http::{CompressionLevel, compression::CompressionLayer};

use crate::http::context::Hub;
use pages::{action, activity, approvals, apps, cluster, drift, fleet, rollouts, sign_in, workload, workloads};
use request::PageRequest;

/// Pages are refreshed even without a change, since a cluster can time out and relative times age.
const MAX_REFRESH_INTERVAL: Duration = Duration::from_secs(5);
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(300);

const STYLE_SHEET: &str =
    concat!(include_str!("../../../assets/states.css"), include_str!("../../../assets/muster.css"));
const SCRIPT: &str = include_str!("../../../assets/live.js");

/// Returns the routes of all pages and assets.
pub fn build_routes() -> Router<Arc<Hub>> {
    Router::new()
        .route("/", get(fleet::render))
        .route("/clusters/{name}", get(cluster::render))
        .route("/drift", get(drift::render))
        .route("/workloads", get(workloads::render))
        .route("/workload", get(workload::render))
        .route("/rollouts", get(rollouts::render))
        .route("/activity", get(activity::render))
        .route("/approvals", get(approvals::render))
        .route("/act", get(action::render_confirmation).post(action::execute))
        .route("/terminal", get(sign_in::confirm_terminal).post(sign_in::confirm_terminal))
        .route("/sign-in/sso", get(sign_in::redirect_to_provider))
        .route(crate::auth::oidc::CALLBACK_PATH, get(sign_in::handle_provider_callback))
        .route("/apps", get(apps::render))
        .route("/sign-in", get(sign_in::render).post(sign_in::submit_token))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/changes", get(stream_changes))
        .route("/assets/muster.css", get(async || serve_asset("text/css; charset=utf-8", STYLE_SHEET)))
        .route("/assets/live.js", get(async || serve_asset("text/javascript; charset=utf-8", SCRIPT)))
        .route("/assets/icon.svg", get(async || serve_asset("image/svg+xml", include_str!("../../../assets/icon.svg"))))
        .layer(middleware::from_fn(security::protect_session))
        .layer(CompressionLayer::new().quality(CompressionLevel::Fastest))
}

fn serve_asset(content_type: &'static str, text: &'static str) -> impl IntoResponse {
    ([(CONTENT_TYPE, content_type), (CACHE_CONTROL, "max-age=31536000, immutable")], text)
}

/// Returns the digest in the assets' URLs, which lets browsers cache them indefinitely.
fn get_asset_version() -> &'static str {
    static VERSION: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| muster_object::Digest::hash_parts([STYLE_SHEET, SCRIPT]).to_short_hex());
    &VERSION
}

/// Streams events that carry no data. On each, the script fetches the page again, which checks the session.
async fn stream_changes(request: PageRequest) -> impl IntoResponse {
    let ticks = futures::stream::unfold(request.hub.queries.state.changes.subscribe(), async |mut changes| {
        tokio::time::sleep(MIN_REFRESH_INTERVAL).await;
        _ = tokio::time::timeout(MAX_REFRESH_INTERVAL, changes.changed()).await;
        Some(((), changes))
    });
    let ticks = futures::stream::iter([()]).chain(ticks).take_until(request.hub.shutdown.clone().cancelled_owned());
    ([("x-accel-buffering", "no")], Sse::new(ticks.map(|()| Ok::<_, Infallible>(Event::default().data("changed")))))
}
