//! Starting and ending sessions.

use std::{sync::Arc, time::Duration};

use askama::Template;
use axum::{
    Form,
    extract::{Query, State},
    http::{HeaderMap, Method, StatusCode},
    response::{IntoResponse, Redirect},
};
use serde::Deserialize;

use crate::{
    auth::{Principal, oidc, sessions},
    http::{
        ApiError,
        context::Hub,
        dashboard::{
            components::widgets::format_short_hash,
            cookies::CookieKind,
            request::{PageRequest, PageResult, render_page},
            url::{PageUrl, sanitize_redirect},
        },
    },
};

/// The parameters of the sign-in pages, in the query or in a form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct SignInParameters {
    link: String,
    token: String,
    next: String,
    state: String,
    code: String,
    error: String,
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct Page<'a> {
    next: &'a str,
    error: &'a str,
    has_provider: bool,
}

fn render_form(hub: &Hub, next: &str, error: &str) -> PageResult {
    let status = if error.is_empty() { StatusCode::OK } else { StatusCode::UNAUTHORIZED };
    Ok((status, render_page(Page { next, error, has_provider: hub.options.oidc.oidc_issuer.is_some() })?)
        .into_response())
}

async fn start_session(hub: &Hub, principal: Principal, headers: &HeaderMap, next: &str) -> PageResult {
    let secret = sessions::start_session(
        &hub.authenticator,
        principal,
        CookieKind::Session.read(hub.authenticator.get_url(), headers),
    )
    .await?;
    Ok((
        CookieKind::Session.build_header(hub.authenticator.get_url(), &secret, sessions::LIFETIME),
        Redirect::to(sanitize_redirect(next)),
    )
        .into_response())
}

/// Redeems a sign-in link, or else renders the form unless a session exists.
pub async fn render(
    State(hub): State<Arc<Hub>>,
    method: Method,
    headers: HeaderMap,
    request: Result<PageRequest, axum::response::Response>,
    Query(parameters): Query<SignInParameters>,
) -> PageResult {
    // Link checkers send HEAD, which must not consume the link.
    let has_link = !parameters.link.is_empty() && method == Method::GET;
    if has_link && let Some(principal) = sessions::consume_link(&hub.authenticator, &parameters.link).await? {
        start_session(&hub, principal, &headers, &parameters.next).await
    } else if request.is_ok() {
        Ok(Redirect::to(sanitize_redirect(&parameters.next)).into_response())
    } else {
        render_form(&hub, &parameters.next, if has_link { "That link has been used, or has expired." } else { "" })
    }
}

/// Starts a session for a posted token.
pub async fn submit_token(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Form(parameters): Form<SignInParameters>,
) -> PageResult {
    match hub.authenticator.authenticate(parameters.token.trim()).await.map_err(ApiError::from) {
        Ok(principal) => start_session(&hub, principal, &headers, &parameters.next).await,
        Err(error) if error.status == StatusCode::UNAUTHORIZED => {
            render_form(&hub, &parameters.next, "The hub does not accept that token.")
        }
        Err(error) => Err(error.into()),
    }
}

/// Redirects to the OpenID Connect provider.
pub async fn redirect_to_provider(
    State(hub): State<Arc<Hub>>,
    Query(parameters): Query<SignInParameters>,
) -> PageResult {
    let (provider, flow) = oidc::begin_sign_in(&hub.authenticator, sanitize_redirect(&parameters.next)).await?;
    Ok((
        CookieKind::Flow.build_header(hub.authenticator.get_url(), &flow, oidc::FLOW_LIFETIME),
        Redirect::to(&provider),
    )
        .into_response())
}

/// Completes the OpenID Connect flow, and starts a session.
pub async fn handle_provider_callback(
    State(hub): State<Arc<Hub>>,
    headers: HeaderMap,
    Query(parameters): Query<SignInParameters>,
) -> PageResult {
    if !parameters.error.is_empty() {
        return render_form(&hub, "", "The provider did not sign you in.");
    }
    let flow = CookieKind::Flow.read(hub.authenticator.get_url(), &headers).unwrap_or_default();
    let (principal, next) = oidc::finish_sign_in(&hub.authenticator, flow, &parameters.state, &parameters.code).await?;
    start_session(&hub, principal, &headers, &next).await
}

#[derive(Template)]
#[template(path = "terminal.html")]
struct TerminalPage<'a> {
    principal: &'a Principal,
    code: &'a str,
    is_signed_in: bool,
}

/// Asks whether to sign in the terminal that runs `muster login`, and does so on POST.
pub async fn confirm_terminal(request: PageRequest, method: Method) -> PageResult {
    let code = request.url.get("code");
    let is_signed_in = method == Method::POST;
    if code.len() != 64 || !code.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err(ApiError::invalid("the link is incomplete; open the whole link that muster login printed").into());
    }
    if is_signed_in {
        sessions::start_terminal_session(&request.hub.authenticator, request.principal.clone(), code).await?;
    } else {
        sessions::check_code_unused(&request.hub.authenticator, code).await?;
    }
    render_page(TerminalPage { principal: &request.principal, code, is_signed_in })
}

/// Ends the session, and clears its cookie.
pub async fn sign_out(State(hub): State<Arc<Hub>>, headers: HeaderMap) -> PageResult {
    if let Some(secret) = CookieKind::Session.read(hub.authenticator.get_url(), &headers) {
        sessions::end_session(&hub.authenticator, secret).await?;
    }
    Ok((CookieKind::Session.build_header(hub.authenticator.get_url(), "", Duration::ZERO), Redirect::to("/sign-in"))
        .into_response())
}
