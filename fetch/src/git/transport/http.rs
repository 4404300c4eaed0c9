//! Git's smart HTTP protocol. Connections are kept open, and shared by the URLs that trust the same CAs.

use std::{
    collections::HashMap,
    io::{self, Cursor, Read},
    sync::{Arc, LazyLock},
    time::Duration,
};

use muster_object::Digest;
use muster_protocol::client::format_error_chain;
use parking_lot::Mutex;
use reqwest::{
    Client, ClientBuilder, NoProxy, Proxy, RequestBuilder, Response, StatusCode, Url,
    header::{ACCEPT, ACCEPT_ENCODING, CONTENT_TYPE, LOCATION},
    redirect,
};

use super::{CREDENTIALS_REJECTED, Transport, to_network_error};
use crate::{
    credentials::{Credentials, Login},
    error::{FetchError, FetchErrorKind},
    git::host::Host,
    runtime::block_on,
    text_file::read_text,
    tls::create_client_builder,
};

const MAX_REDIRECTS: usize = 5;
const MAX_CLIENTS: usize = 1024;
const MAX_IDLE_CONNECTIONS: usize = 16;
/// The end of a response follows its last packet at once.
const RESPONSE_END_TIMEOUT: Duration = Duration::from_millis(50);
const DISCOVERY_PATH: &str = "/info/refs";

/// By the digest of the CA file's content.
static CLIENTS: LazyLock<Mutex<HashMap<Digest, Client>>> = LazyLock::new(Mutex::default);

/// Applies the proxy variables. As in Git, and unlike in reqwest's default, the lower-case names take precedence.
fn configure_proxies(builder: ClientBuilder) -> Result<ClientBuilder, FetchError> {
    let read_variable = |name: &str| std::env::var(name.to_lowercase()).or_else(|_| std::env::var(name)).ok();
    let exempt_hosts = NoProxy::from_string(&read_variable("NO_PROXY").unwrap_or_default());
    let mut builder = builder.no_proxy();
    for (name, is_https) in [("HTTPS_PROXY", true), ("HTTP_PROXY", false)] {
        let Some(url) = read_variable(name).filter(|url| !url.is_empty()) else { continue };
        let proxy = if is_https { Proxy::https(url) } else { Proxy::http(url) };
        // The URL may contain a password.
        let proxy =
            proxy.map_err(|_| FetchError::new(FetchErrorKind::Misconfigured, format!("{name} is not a URL")))?;
        builder = builder.proxy(proxy.no_proxy(exempt_hosts.clone()));
    }
    Ok(builder)
}

fn get_client(credentials: &Credentials) -> Result<Client, FetchError> {
    let ca_file = credentials.ca_file.as_deref();
    let key = Digest::hash_bytes(ca_file.map(read_text).transpose()?.unwrap_or_default());
    if let Some(client) = CLIENTS.lock().get(&key) {
        return Ok(client.clone());
    }
    let builder = configure_proxies(create_client_builder(ca_file)?)?.redirect(redirect::Policy::none());
    let client = builder.pool_max_idle_per_host(MAX_IDLE_CONNECTIONS).build();
    let client = client.map_err(|error| FetchError::new(FetchErrorKind::Misconfigured, format_error_chain(&error)))?;
    let mut clients = CLIENTS.lock();
    if clients.len() >= MAX_CLIENTS {
        clients.clear();
    }
    Ok(clients.entry(key).or_insert(client).clone())
}

pub struct HttpTransport {
    host: Arc<Host>,
    client: Client,
    /// The repository's URL after redirects, without a trailing slash.
    base_url: String,
    has_configured_login: bool,
    /// The credentials that are sent.
    login: Option<Login>,
    response: Option<Response>,
    chunk: Cursor<Vec<u8>>,
}

impl HttpTransport {
    /// Requests the advertisement with the configured credentials. If the host rejects those, a public repository is
    /// still read, and with `uses_helpers`, Git's credential helpers are asked.
    pub fn connect(host: Arc<Host>, uses_helpers: bool) -> Result<Self, FetchError> {
        let client = get_client(&host.credentials)?;
        let username = host.credentials.username.as_ref().or(host.address.username.as_ref());
        let username = username.map_or("x-access-token", String::as_str);
        let login = block_on(host.get_token())?.map(|token| (username.to_owned(), token));
        let base_url = host.address.url.trim_end_matches('/').into();
        let has_configured_login = login.is_some();
        let mut transport =
            Self { host, client, base_url, has_configured_login, login, response: None, chunk: Cursor::default() };
        let mut response = transport.request_advertisement()?;
        if response.status() == StatusCode::UNAUTHORIZED {
            transport.host.invalidate_token();
            transport.login =
                if uses_helpers && !has_configured_login { transport.ask_credential_helpers() } else { None };
            if has_configured_login || transport.login.is_some() {
                response = transport.request_advertisement()?;
            }
        }
        let response = transport.check_status(response)?;
        let content_type = response.headers().get(CONTENT_TYPE).map(|value| value.as_bytes()).unwrap_or_default();
        if !content_type.starts_with(b"application/x-git-upload-pack-advertisement") {
            let message = "the URL is not that of a Git repository, or its host lacks Git's smart HTTP protocol";
            return Err(FetchError::new(FetchErrorKind::Unavailable, message));
        }
        transport.response = Some(response);
        Ok(transport)
    }

    fn ask_credential_helpers(&self) -> Option<Login> {
        let address = &self.host.address;
        let mut helper = git2::CredentialHelper::new(&address.url);
        helper.username(address.username.as_deref()).config(&git2::Config::open_default().ok()?).execute()
    }

    /// Follows redirects within the host, as after a repository was renamed.
    fn request_advertisement(&mut self) -> Result<Response, FetchError> {
        for _ in 0..=MAX_REDIRECTS {
            let url = format!("{}{DISCOVERY_PATH}?service=git-upload-pack", self.base_url);
            let response = self.send(self.client.get(url).header(ACCEPT_ENCODING, "gzip"))?;
            if !response.status().is_redirection() {
                return Ok(response);
            }
            let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
            self.base_url = resolve_redirect(response.url(), location.unwrap_or_default())?;
        }
        Err(FetchError::new(FetchErrorKind::Unavailable, format!("the host redirects over {MAX_REDIRECTS} times")))
    }

    fn send(&self, mut request: RequestBuilder) -> Result<Response, FetchError> {
        if let Some((username, password)) = &self.login {
            request = request.basic_auth(username, Some(password));
        }
        wait_for_response(self.host.timeout, async { request.send().await }).map_err(|error| {
            let error = to_network_error(error);
            if !error.message.contains("invalid peer certificate") {
                return error;
            }
            let setting = self.host.credentials.format_setting("--git-ca-file", "caFile");
            FetchError::new(FetchErrorKind::Misconfigured, format!("{error}; for a private CA, set {setting}"))
        })
    }

    /// Reads the end of the response. Otherwise its connection would be closed instead of reused.
    fn finish_response(&mut self) {
        self.chunk = Cursor::default();
        if let Some(mut response) = self.response.take() {
            _ = wait_for_response(RESPONSE_END_TIMEOUT, response.chunk());
        }
    }

    fn check_status(&self, response: Response) -> Result<Response, FetchError> {
        use FetchErrorKind::{NotFound, Unauthorized, Unavailable};
        let has_login = self.has_configured_login || self.login.is_some();
        let (kind, message) = match response.status() {
            StatusCode::OK => return Ok(response),
            StatusCode::UNAUTHORIZED if has_login => (Unauthorized, CREDENTIALS_REJECTED.into()),
            StatusCode::UNAUTHORIZED => {
                let setting = self.host.credentials.format_setting("--git-token-file", "passwordFile");
                (Unauthorized, format!("the host requires credentials; set {setting}"))
            }
            status @ StatusCode::FORBIDDEN => (Unauthorized, format!("the host denies access: {status}")),
            status @ (StatusCode::NOT_FOUND | StatusCode::GONE) => {
                (NotFound, format!("the host has no such repository, or hides it from these credentials: {status}"))
            }
            status => (Unavailable, format!("the host responded with {status}")),
        };
        Err(FetchError::new(kind, message))
    }
}

/// Returns the repository's URL that `location` leads to. Another host must never be sent the credentials.
fn resolve_redirect(from: &Url, location: &str) -> Result<String, FetchError> {
    let to_error = |message: &str| FetchError::new(FetchErrorKind::Unavailable, message);
    let target = from.join(location).map_err(|_| to_error("the host redirects to an invalid URL"))?;
    let is_upgrade =
        target.scheme() == "https" && target.host() == from.host() && from.port().or(target.port()).is_none();
    if target.origin() != from.origin() && !is_upgrade {
        return Err(to_error("the host redirects to another host, which is not followed"));
    }
    let path = target.path().strip_suffix(DISCOVERY_PATH);
    let path = path.ok_or_else(|| to_error("the host redirects to a page that is not a Git repository"))?;
    Ok(target.origin().ascii_serialization() + path)
}

fn wait_for_response<T>(timeout: Duration, future: impl Future<Output = reqwest::Result<T>>) -> io::Result<T> {
    let result = block_on(async { tokio::time::timeout(timeout, future).await })?;
    result.map_err(|error| io::Error::other(error.without_url()))
}

impl Read for HttpTransport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            let length = self.chunk.read(buffer)?;
            let Some(response) = self.response.as_mut().filter(|_| length == 0 && !buffer.is_empty()) else {
                return Ok(length);
            };
            match wait_for_response(self.host.timeout, response.chunk())? {
                Some(chunk) => self.chunk = Cursor::new(chunk.into()),
                None => self.response = None,
            }
        }
    }
}

impl Drop for HttpTransport {
    fn drop(&mut self) {
        self.finish_response();
    }
}

impl Transport for HttpTransport {
    fn send_request(&mut self, request: Vec<u8>) -> Result<(), FetchError> {
        self.finish_response();
        let post = self.client.post(format!("{}/git-upload-pack", self.base_url)).body(request);
        let post = post.header(CONTENT_TYPE, "application/x-git-upload-pack-request");
        let response = self.send(post.header(ACCEPT, "application/x-git-upload-pack-result"))?;
        self.response = Some(self.check_status(response)?);
        Ok(())
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn get_password(&self) -> Option<&str> {
        self.login.as_ref().map(|(_, password)| password.as_str()).filter(|password| !password.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_its_host_and_never_drops_tls() {
        let resolve = |from: &str, location| resolve_redirect(&from.parse().unwrap(), location).ok();
        let from = "https://example.com/old/info/refs?service=git-upload-pack";
        assert_eq!(resolve(from, "/new.git/info/refs?service=x").as_deref(), Some("https://example.com/new.git"));
        let upgraded = resolve("http://example.com/a/info/refs", "https://example.com/a/info/refs");
        assert_eq!(upgraded.as_deref(), Some("https://example.com/a"));
        for location in [
            "http://example.com/old/info/refs",
            "https://example.com:8443/old/info/refs",
            "//example.org/old/info/refs",
            "https://example.com@example.org/old/info/refs",
            "/login",
        ] {
            assert_eq!(resolve(from, location), None, "{location}");
        }
    }
}
