//! HTTP requests with shared connections, timeouts, size limits and conditional downloads.

use std::{
    collections::HashMap,
    fs::File,
    io::{Seek, Write},
    net::IpAddr,
    path::PathBuf,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use reqwest::{
    Client, RequestBuilder, Response, StatusCode, Url,
    header::{self, HeaderMap},
    redirect,
};
use sha2::{Digest, Sha256};

use super::limits::{SizeBudget, to_rejection, to_storage_error};
use crate::{
    credentials::{Credentials, Login},
    error::{FetchError, FetchErrorKind},
    options::FetchOptions,
    runtime::block_on,
    text_file::read_text,
    tls::create_client_builder,
};

const MAX_REDIRECT_COUNT: usize = 10;
/// How long an oversized body is not requested again, if the server has no validators for it.
const OVERSIZE_RETRY_DELAY: Duration = Duration::from_secs(600);

/// The extra CAs, and whether the host is on loopback.
type ClientKey = (Option<CaFile>, bool);

#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct CaFile {
    path: PathBuf,
    pub pem: String,
}

/// What the files of [`Credentials`] contain at the time of one fetch.
#[derive(Clone)]
pub(super) struct Access {
    pub login: Option<Login>,
    pub ca: Option<CaFile>,
}

impl Access {
    pub fn read(credentials: &Credentials) -> Result<Self, FetchError> {
        let login = match (credentials.username.clone(), credentials.read_password()?) {
            (None, None) => None,
            (username, password) => Some((username.unwrap_or_else(|| "muster".into()), password.unwrap_or_default())),
        };
        Ok(Self { login, ..Self::read_trust(credentials.ca_file.clone())? })
    }

    /// Returns anonymous access that trusts `ca_file`.
    pub fn read_trust(ca_file: Option<PathBuf>) -> Result<Self, FetchError> {
        let ca = ca_file.map(|path| read_text(&path).map(|pem| CaFile { path, pem })).transpose()?;
        Ok(Self { login: None, ca })
    }
}

/// A response body in an unnamed temporary file.
pub(super) struct Body {
    pub file: File,
    pub size: u64,
    /// `sha256:` and the hash.
    pub digest: String,
}

/// What was made of the last response for a URL.
pub(super) struct CachedResponse<T> {
    /// The headers of a conditional request.
    conditions: HeaderMap,
    /// `None` if the body exceeded the limit.
    digest: Option<String>,
    received_at: Instant,
    pub result: Result<T, FetchError>,
}

/// The HTTP clients of one fetcher.
pub(super) struct Http {
    pub timeout: Duration,
    pub max_mib: u64,
    temporary_directory: PathBuf,
    clients: Mutex<HashMap<ClientKey, Client>>,
}

impl Http {
    pub fn new(temporary_directory: PathBuf, options: &FetchOptions) -> Self {
        let (timeout, max_mib) = (options.git_timeout, options.max_source_mib);
        Self { timeout, max_mib, temporary_directory, clients: Mutex::default() }
    }

    pub fn create_temporary_file(&self) -> Result<File, FetchError> {
        let directory = &self.temporary_directory;
        std::fs::create_dir_all(directory).and_then(|()| tempfile::tempfile_in(directory)).map_err(to_storage_error)
    }

    /// Returns a client for `url`. It drops `Authorization` at the first redirect to another origin.
    pub fn get_client(&self, url: &Url, access: &Access) -> Result<Client, FetchError> {
        let key = (access.ca.clone(), is_loopback(url));
        let mut clients = self.clients.lock();
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let redirect_policy = redirect::Policy::custom(|attempt| {
            if attempt.url().scheme() != "https" && attempt.previous().iter().any(|url| url.scheme() == "https") {
                attempt.error("it leads from HTTPS to another scheme")
            } else {
                redirect::Policy::limited(MAX_REDIRECT_COUNT).redirect(attempt)
            }
        });
        let builder = create_client_builder(access.ca.as_ref().map(|ca| &*ca.path))?
            .connect_timeout(self.timeout)
            .read_timeout(self.timeout)
            .redirect(redirect_policy)
            .referer(false);
        let client = if is_loopback(url) { builder.no_proxy() } else { builder }.build().map_err(to_request_error)?;
        Ok(clients.entry(key).or_insert(client).clone())
    }

    fn create_request(&self, url: &Url, access: &Access) -> Result<RequestBuilder, FetchError> {
        let request = self.get_client(url, access)?.get(url.clone());
        Ok(match &access.login {
            Some((username, password)) => request.basic_auth(username, Some(password)),
            None => request,
        })
    }

    /// Downloads `url`.
    pub fn download(&self, url: &Url, access: &Access) -> Result<Body, FetchError> {
        self.store_body(check_status(send_request(self.create_request(url, access)?)?)?)
    }

    /// Returns what `process` makes of the body of `url`, or its rejection. If the body is the one that `cached`
    /// describes, it is not processed again, nor downloaded if the server has validators.
    pub fn download_if_changed<T: Clone>(
        &self,
        url: &Url,
        access: &Access,
        cached: &mut Option<CachedResponse<T>>,
        process: impl FnOnce(Body) -> Result<T, FetchError>,
    ) -> Result<T, FetchError> {
        if let Some(CachedResponse { conditions, digest: None, received_at, result }) = cached
            && conditions.is_empty()
            && received_at.elapsed() < OVERSIZE_RETRY_DELAY
        {
            return result.clone();
        }
        let conditions = cached.as_ref().map(|cached| cached.conditions.clone()).unwrap_or_default();
        let response = send_request(self.create_request(url, access)?.headers(conditions))?;
        if let Some(cached) = cached.as_ref().filter(|_| response.status() == StatusCode::NOT_MODIFIED) {
            return cached.result.clone();
        }
        let conditions = derive_conditions(response.headers());
        let body = self.store_body(check_status(response)?);
        let digest = body.as_ref().ok().map(|body| body.digest.clone());
        let result = match cached {
            Some(cached) if digest.is_some() && cached.digest == digest => cached.result.clone(),
            _ => body.and_then(process),
        };
        if !result.as_ref().is_err_and(FetchError::is_transient) {
            *cached = Some(CachedResponse { conditions, digest, received_at: Instant::now(), result: result.clone() });
        }
        result
    }

    /// Reads the body of `response`, within `--max-source-mib`.
    pub fn store_body(&self, mut response: Response) -> Result<Body, FetchError> {
        let create_budget = || SizeBudget::new("the download", self.max_mib);
        create_budget().charge_bytes(response.content_length().unwrap_or(0))?;
        let (mut budget, mut hasher, mut size) = (create_budget(), Sha256::new(), 0);
        let mut file = self.create_temporary_file()?;
        while let Some(chunk) = block_on(response.chunk()).map_err(to_request_error)? {
            budget.charge_bytes(chunk.len() as u64)?;
            size += chunk.len() as u64;
            hasher.update(&chunk);
            file.write_all(&chunk).map_err(to_storage_error)?;
        }
        file.rewind().map_err(to_storage_error)?;
        Ok(Body { file, size, digest: format_digest(hasher) })
    }
}

/// Returns the conditional headers for the response with `headers`.
fn derive_conditions(headers: &HeaderMap) -> HeaderMap {
    // `Last-Modified` has whole seconds, so it would miss a second change within the second of this response.
    let is_past = |modified: &_| headers.get(header::DATE).is_some_and(|date| date != *modified);
    let condition = match headers.get(header::ETAG) {
        Some(tag) => Some((header::IF_NONE_MATCH, tag)),
        None => headers.get(header::LAST_MODIFIED).filter(is_past).map(|time| (header::IF_MODIFIED_SINCE, time)),
    };
    // A clone of a value would keep the connection's whole read buffer alive.
    condition.and_then(|(name, value)| Some((name, value.as_bytes().try_into().ok()?))).into_iter().collect()
}

pub(crate) fn format_digest(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

/// Parses an `https://` or `http://` URL.
pub(super) fn parse_http_url(text: &str) -> Result<Url, FetchError> {
    let url = Url::parse(text).ok().filter(|url| ["https", "http"].contains(&url.scheme()));
    url.ok_or_else(|| FetchError::new(FetchErrorKind::Misconfigured, "the URL, or its mirror, is not an HTTP(S) URL"))
}

pub(super) fn is_loopback(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default();
    host == "localhost" || host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Formats `url` without its user name, password and query, which may be secrets.
fn format_url(url: &Url) -> String {
    format!("{}{:.300}", url.origin().ascii_serialization(), url.path())
}

pub(super) fn send_request(request: RequestBuilder) -> Result<Response, FetchError> {
    // `send` starts a timer, so it must be called within the runtime.
    block_on(async { request.send().await }).map_err(to_request_error)
}

/// Reads a body of at most `max_bytes` into memory. `subject` names it in the error.
pub(super) fn read_body(mut response: Response, subject: &str, max_bytes: usize) -> Result<Vec<u8>, FetchError> {
    let mut body = Vec::new();
    while let Some(chunk) = block_on(response.chunk()).map_err(to_request_error)? {
        if body.len() + chunk.len() > max_bytes {
            return Err(to_rejection(format!("{subject} exceeds the limit of {max_bytes} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    Ok(body)
}

/// Fails unless the status is 200.
pub(super) fn check_status(response: Response) -> Result<Response, FetchError> {
    match response.status() {
        StatusCode::OK => Ok(response),
        status => Err(to_status_error(&format_url(response.url()), status)),
    }
}

/// Describes the `status` with which `server` responded.
pub(super) fn to_status_error(server: &str, status: StatusCode) -> FetchError {
    let (kind, advice) = match status.as_u16() {
        401 | 403 => (FetchErrorKind::Unauthorized, "; check its entry in --credentials"),
        404 | 410 => (FetchErrorKind::NotFound, ""),
        _ => (FetchErrorKind::Unavailable, ""),
    };
    FetchError::new(kind, format!("{server} responded with {status}{advice}"))
}

pub(super) fn to_request_error(error: reqwest::Error) -> FetchError {
    let server = error.url().map_or("the server".into(), |url| url.origin().ascii_serialization());
    let (is_timeout, is_redirect) = (error.is_timeout(), error.is_redirect());
    let error = error.without_url();
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let cause = causes.last().map(ToString::to_string).unwrap_or_default();
    let (kind, message) = if is_timeout {
        (FetchErrorKind::Unavailable, format!("{server} did not respond within --git-timeout"))
    } else if is_redirect {
        (FetchErrorKind::Rejected, format!("cannot follow the redirect from {server}: {cause}"))
    } else if cause.contains("CaUsedAsEndEntity") {
        let advice = "it must be in `caFile`, and for a registry with bearer tokens have CA:FALSE";
        (FetchErrorKind::Misconfigured, format!("the certificate of {server} is marked as a CA's; {advice}"))
    } else if cause.contains("invalid peer certificate") {
        (FetchErrorKind::Misconfigured, format!("cannot verify {server}: {cause}; check `caFile` in --credentials"))
    } else {
        (FetchErrorKind::Unavailable, format!("the request to {server} failed: {cause}"))
    };
    FetchError::new(kind, message)
}
