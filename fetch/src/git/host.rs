//! The Git host's credentials and its web API.

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use muster_protocol::{client::format_error_chain, wire::encode_base64};
use reqwest::{
    Method, RequestBuilder, StatusCode,
    header::{ACCEPT, HeaderMap},
    redirect,
};
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls::pki_types::{PrivateKeyDer, pem::PemObject};
use serde_json::{Value, json};

use super::address::HostedAddress;
use crate::{
    credentials::{Credentials, HostKind},
    error::{FetchError, FetchErrorKind},
    text_file::{TextFileError, read_text},
    tls::create_client_builder,
};

/// GitHub's installation tokens last an hour.
const APP_TOKEN_CACHE_DURATION: Duration = Duration::from_secs(45 * 60);
/// GitHub requires this delay if its response names none, and bans clients that retry sooner.
const DEFAULT_RATE_LIMIT_DELAY: Duration = Duration::from_secs(60);
const MAX_RATE_LIMIT_DELAY: Duration = Duration::from_secs(3600);

/// Why a call to the host's API failed.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "the messages describe the variants")]
pub enum ApiError {
    #[error(transparent)]
    File(#[from] TextFileError),
    #[error(transparent)]
    Tls(FetchError),
    #[error("{0} is not an RSA private key in PEM form")]
    InvalidAppKey(PathBuf),
    #[error("as GitHub App {app}: {source}")]
    App { app: String, source: Box<ApiError> },
    #[error("the App is not installed for the repository")]
    AppNotInstalled,
    #[error("the host's response has no token")]
    TokenNotIssued,
    #[error("the host's API requires a token, as from --git-token-file, or a GitHub App")]
    NoCredentials,
    #[error("the host's rate limit has not expired yet")]
    RateLimited,
    #[error("{}", format_error_chain(.0))]
    Request(#[from] reqwest::Error),
    #[error("{path} returned {status} {message:.200}")]
    Status { path: String, status: StatusCode, message: String, is_rate_limit: bool },
}

impl ApiError {
    fn classify(&self) -> FetchErrorKind {
        match self {
            Self::File(_) | Self::Tls(_) | Self::InvalidAppKey(_) => FetchErrorKind::Misconfigured,
            Self::App { source, .. } => source.classify(),
            Self::AppNotInstalled | Self::NoCredentials => FetchErrorKind::Unauthorized,
            Self::Status { status, is_rate_limit: false, .. } if status.is_client_error() => {
                FetchErrorKind::Unauthorized
            }
            Self::TokenNotIssued | Self::RateLimited | Self::Request(_) | Self::Status { .. } => {
                FetchErrorKind::Unavailable
            }
        }
    }
}

impl From<ApiError> for FetchError {
    fn from(error: ApiError) -> Self {
        Self::new(error.classify(), error.to_string())
    }
}

/// A client for the API of a Git host, which also supplies the token for fetches over HTTPS.
pub struct Host {
    /// The repository.
    pub address: HostedAddress,
    /// The settings for the repository's URL.
    pub credentials: Credentials,
    pub(super) timeout: Duration,
    app_token: parking_lot::Mutex<Option<(Instant, String)>>,
    /// No request is sent before this time.
    limited_until: parking_lot::Mutex<Instant>,
}

impl Host {
    /// Creates a client without sending a request.
    pub fn new(address: HostedAddress, credentials: Credentials, timeout: Duration) -> Self {
        Self { address, credentials, timeout, app_token: Default::default(), limited_until: Instant::now().into() }
    }

    /// Returns the password for HTTPS, which is also the API token. A GitHub App's token is cached.
    pub async fn get_token(&self) -> Result<Option<String>, ApiError> {
        let credentials = &self.credentials;
        let app = credentials.github_app_id.as_ref().zip(credentials.github_app_key_file.as_ref());
        let Some((app, key)) = app.filter(|_| credentials.password_file.is_none()) else {
            return Ok(credentials.read_password()?);
        };
        if let Some((_, token)) =
            self.app_token.lock().as_ref().filter(|(issued, _)| issued.elapsed() < APP_TOKEN_CACHE_DURATION)
        {
            return Ok(Some(token.clone()));
        }
        let jwt = sign_app_jwt(app, &read_text(key)?).ok_or_else(|| ApiError::InvalidAppKey(key.clone()))?;
        let token = self
            .create_installation_token(&jwt)
            .await
            .map_err(|error| ApiError::App { app: app.clone(), source: Box::new(error) })?;
        *self.app_token.lock() = Some((Instant::now(), token.clone()));
        Ok(Some(token))
    }

    /// Discards the cached App token, after the host has rejected it.
    pub fn invalidate_token(&self) {
        *self.app_token.lock() = None;
    }

    async fn create_installation_token(&self, jwt: &str) -> Result<String, ApiError> {
        let project = &self.address.project;
        let lookup = self.build_request(HostKind::Github, Method::GET, &format!("repos/{project}/installation"))?;
        let installation =
            self.send_request(lookup.bearer_auth(jwt)).await?["id"].as_u64().ok_or(ApiError::AppNotInstalled)?;
        let path = format!("app/installations/{installation}/access_tokens");
        let body = json!({"repositories": [project.rsplit('/').next()]});
        let reply =
            self.send_request(self.build_request(HostKind::Github, Method::POST, &path)?.bearer_auth(jwt).json(&body));
        Ok(reply.await?["token"].as_str().ok_or(ApiError::TokenNotIssued)?.into())
    }

    /// Builds a request without credentials for `path`, which is relative to the API root of a host of `kind`.
    pub fn build_request(&self, kind: HostKind, method: Method, path: &str) -> Result<RequestBuilder, ApiError> {
        let site = &self.address.site;
        let root = match (&self.credentials.api_url, kind) {
            (Some(root), _) => root.trim_end_matches('/').into(),
            (None, HostKind::Github) if site == "https://github.com" => "https://api.github.com".into(),
            (None, HostKind::Github) => format!("{site}/api/v3"),
            (None, HostKind::Gitlab) => format!("{site}/api/v4"),
            (None, HostKind::Gitea) => format!("{site}/api/v1"),
        };
        // After any other redirect a POST becomes a GET, whose success would be mistaken for the POST's.
        let is_get = method == Method::GET;
        let redirects = redirect::Policy::custom(move |attempt| match attempt.status() {
            _ if is_get => redirect::Policy::default().redirect(attempt),
            StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
                redirect::Policy::default().redirect(attempt)
            }
            _ => attempt.stop(),
        });
        let client = create_client_builder(self.credentials.ca_file.as_deref())
            .map_err(ApiError::Tls)?
            .timeout(self.timeout)
            .redirect(redirects)
            .build()?;
        Ok(client.request(method, format!("{root}/{path}")).header(ACCEPT, "application/json"))
    }

    /// Sends `request` and returns the JSON body. Fails without sending while a rate limit applies.
    pub async fn send_request(&self, request: RequestBuilder) -> Result<Value, ApiError> {
        if *self.limited_until.lock() > Instant::now() {
            return Err(ApiError::RateLimited);
        }
        let response = request.send().await?;
        let status = response.status();
        let headers = response.headers().clone();
        let path = response.url().path().to_owned();
        let body: Value = response.json().await.unwrap_or_default();
        if status.is_success() {
            return Ok(body);
        }
        let message = body["message"].as_str().unwrap_or_default();
        let retry_delay = parse_rate_limit_delay(status, &headers, message);
        match retry_delay {
            Some(delay) => *self.limited_until.lock() = Instant::now() + delay.min(MAX_RATE_LIMIT_DELAY),
            None if status.is_client_error() => self.invalidate_token(),
            None => {}
        }
        Err(ApiError::Status { path, status, message: message.into(), is_rate_limit: retry_delay.is_some() })
    }
}

/// Returns the delay that a rate limit response requires. GitHub sends one with status 403 or 429.
fn parse_rate_limit_delay(status: StatusCode, headers: &HeaderMap, message: &str) -> Option<Duration> {
    let parse_header = |name| headers.get(name)?.to_str().ok()?.parse::<u64>().ok();
    let reset = if parse_header("x-ratelimit-remaining") == Some(0) { parse_header("x-ratelimit-reset") } else { None };
    let seconds = parse_header("retry-after")
        .or(reset.map(|time| time.saturating_sub(Timestamp::now().as_second().unsigned_abs())));
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS || message.contains("rate limit");
    seconds.map(Duration::from_secs).or(is_limit.then_some(DEFAULT_RATE_LIMIT_DELAY))
}

/// Signs a JSON Web Token for `app`. GitHub accepts a lifetime of ten minutes at most. It is backdated for clock skew.
fn sign_app_jwt(app: &str, pem: &str) -> Option<String> {
    let key = match PrivateKeyDer::from_pem_slice(pem.as_bytes()).ok()? {
        PrivateKeyDer::Pkcs1(key) => RsaKeyPair::from_der(key.secret_pkcs1_der()),
        other => RsaKeyPair::from_pkcs8(other.secret_der()),
    };
    let key = key.ok()?;
    let now = Timestamp::now().as_second();
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), json!({"iss": app, "iat": now - 60, "exp": now + 300})];
    let signed = parts.map(|part| encode_base64(part.to_string())).join(".");
    let mut signature = vec![0; key.public().modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &ring::rand::SystemRandom::new(), signed.as_bytes(), &mut signature).ok()?;
    Some(format!("{signed}.{}", encode_base64(signature)))
}

#[cfg(test)]
mod tests {
    use axum::{Router, http::header::LOCATION, routing::any};

    use super::{super::address::Address, *};

    #[tokio::test]
    async fn post_is_never_redirected_to_get_and_rate_limits_are_respected() {
        muster_protocol::install_tls_provider();
        let moved = |status: StatusCode| any(async move || (status, [(LOCATION, "/fine")]));
        let api = Router::new()
            .route("/fine", any(async || "{}"))
            .route("/moved", moved(StatusCode::MOVED_PERMANENTLY))
            .route("/renamed", moved(StatusCode::TEMPORARY_REDIRECT))
            .route("/limited", any(async || (StatusCode::FORBIDDEN, [("retry-after", "600")])));
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, api).into_future());
        let Ok(Address::Hosted(address)) = Address::parse(&format!("{url}/team/fleet")) else { panic!() };
        let credentials = Credentials { api_url: Some(url), ..Credentials::default() };
        let host = Host::new(address, credentials, Duration::from_secs(30));
        let succeeds = async |method, path| {
            host.send_request(host.build_request(HostKind::Github, method, path).unwrap()).await.is_ok()
        };
        assert!(succeeds(Method::GET, "moved").await && succeeds(Method::POST, "renamed").await);
        assert!(!succeeds(Method::POST, "moved").await && succeeds(Method::POST, "fine").await);
        assert!(!succeeds(Method::POST, "limited").await && !succeeds(Method::POST, "fine").await);
    }
}
