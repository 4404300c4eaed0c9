//! An authenticated request for a page, the layout around every page, and the response.

use std::sync::Arc;

use askama::Template;
use axum::{
    extract::FromRequestParts,
    http::{Method, StatusCode, request::Parts},
    response::{Html, IntoResponse, Redirect, Response},
};
use muster_object::ObjectKey;
use muster_protocol::api::Filter;

use super::{
    components::{
        alerts::{Alert, list_alerts},
        widgets::format_sentence,
    },
    cookies::CookieKind,
    url::PageUrl,
};
use crate::{
    auth::Principal,
    http::{ApiError, codec, context::Hub},
    service::query::{self, Scope, Snapshot},
};

/// An extractor that redirects to the sign-in page unless the request has a session or a bearer token.
pub struct PageRequest {
    pub hub: Arc<Hub>,
    pub principal: Principal,
    pub url: PageUrl,
}

impl FromRequestParts<Arc<Hub>> for PageRequest {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, hub: &Arc<Hub>) -> Result<Self, Response> {
        let url = PageUrl::from_uri(&parts.uri);
        let secret = CookieKind::Session
            .read(hub.authenticator.get_url(), &parts.headers)
            .unwrap_or(codec::get_bearer_token(&parts.headers));
        match hub.authenticator.authenticate(secret).await.map_err(ApiError::from) {
            Ok(principal) => Ok(Self { hub: hub.clone(), principal, url }),
            Err(error) if error.status == StatusCode::UNAUTHORIZED => {
                let next = if parts.method == Method::GET { url.to_string() } else { String::new() };
                Err(Redirect::to(&PageUrl::from_path("/sign-in").with("next", next).to_string()).into_response())
            }
            Err(error) => Err(ErrorPage(error).into_response()),
        }
    }
}

/// The data of the header and the alerts that surround every page.
pub struct Layout {
    pub title: String,
    /// The path of the tab that is highlighted.
    pub section: &'static str,
    pub principal: Principal,
    pub url: PageUrl,
    pub approval_count: usize,
    pub alerts: Vec<Alert>,
    /// Whether the page refreshes itself. A confirmation page must not change while it is read.
    pub auto_refresh: bool,
}

impl PageRequest {
    /// Takes a snapshot that is limited to the principal's namespaces.
    pub fn take_snapshot(&self) -> Snapshot<'_> {
        Snapshot::for_principal(&self.hub.queries, &self.principal)
    }

    /// Builds the layout of a page under the tab `section`.
    pub fn build_layout(&self, section: &'static str, title: impl ToString) -> Layout {
        let snapshot = self.take_snapshot();
        let approval_count = query::list_approvals_in_scope(&snapshot, &Scope::all_visible(&snapshot)).count();
        Layout {
            title: title.to_string(),
            section,
            principal: self.principal.clone(),
            url: self.url.clone(),
            approval_count,
            alerts: list_alerts(&snapshot, self.principal.grant.get_visible_namespaces()),
            auto_refresh: true,
        }
    }

    /// Returns the URL of the confirmation page of `action`, which returns to this page afterwards.
    pub fn get_action_url(&self, action: &str, cluster: &str, object: Option<&ObjectKey>) -> PageUrl {
        let page = PageUrl::from_path("/act").with("do", action).with("cluster", cluster);
        page.with("object", object.map_or("", ObjectKey::as_str)).with("back", &self.url)
    }

    /// Returns the filter in the query.
    pub fn get_filter(&self) -> Filter {
        let [cluster, selector, namespace, after] =
            ["cluster", "selector", "namespace", "after"].map(|name| self.url.get_non_empty(name));
        Filter { cluster, selector, namespace, after, limit: None }
    }
}

/// The result of a page handler.
pub type PageResult = Result<Response, ErrorPage>;

/// Renders `page` as an HTML response.
pub fn render_page(page: impl Template) -> PageResult {
    let html = page.render().map_err(|error| ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, error))?;
    Ok(Html(html).into_response())
}

/// An [`ApiError`], rendered as a page.
#[derive(Template)]
#[template(path = "error.html")]
pub struct ErrorPage(ApiError);

impl From<ApiError> for ErrorPage {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl<E: crate::error::DomainError> From<E> for ErrorPage {
    fn from(error: E) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        (self.0.status, Html(self.render().unwrap_or_default())).into_response()
    }
}
