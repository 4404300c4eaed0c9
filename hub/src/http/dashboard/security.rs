//! Protects a session from cross-site request forgery and from framing.

use axum::{
    extract::Request,
    http::{
        HeaderValue,
        header::{
            CACHE_CONTROL, CONTENT_SECURITY_POLICY, HOST, ORIGIN, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
            X_FRAME_OPTIONS,
        },
    },
    middleware::Next,
    response::{IntoResponse, Response},
};

use super::request::ErrorPage;
use crate::http::{ApiError, codec::get_header};

/// The only `data:` images are the style sheet's icons.
const CSP_DIRECTIVES: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self' data:; \
                      connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// Rejects a cross-origin request with an unsafe method, and adds the security headers to every response.
pub async fn protect_session(request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() || is_same_origin(&request) {
        next.run(request).await
    } else {
        ErrorPage::from(ApiError::forbidden("the form was not sent from this dashboard")).into_response()
    };
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, CSP_DIRECTIVES),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (X_FRAME_OPTIONS, "DENY"),
    ] {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Browsers set both headers themselves, and no page can change them. A request with neither is rejected.
fn is_same_origin(request: &Request) -> bool {
    let host = request.uri().authority().map_or(get_header(request.headers(), HOST), |authority| authority.as_str());
    match get_header(request.headers(), "sec-fetch-site") {
        "" => get_header(request.headers(), ORIGIN).strip_prefix("https://") == Some(host),
        site => site == "same-origin",
    }
}
