//! Reads one repository of an OCI registry.
//!
//! `oci_client` obtains tokens, and downloads and verifies blobs. Manifests and tag lists are requested directly, since
//! it reads them without a size limit, ignores `Link` headers, and precedes each anonymous request with a second one.

use std::{
    collections::HashMap,
    fs::File,
    io::{self, Seek, SeekFrom},
    os::unix::fs::FileExt,
};

use futures::{StreamExt, TryStreamExt};
use oci_client::{
    Reference, RegistryOperation,
    client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol},
    errors::OciDistributionError,
    manifest::{self, OciDescriptor},
    secrets::RegistryAuth,
    token_cache::{RegistryToken, RegistryTokenType},
};
use parking_lot::Mutex;
use reqwest::{Method, Response, StatusCode, Url, header};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::{
    certificates::SYSTEM_CERTIFICATES,
    http::{
        Access, Http, check_status, format_digest, is_loopback, parse_http_url, read_body, send_request,
        to_request_error, to_status_error,
    },
    limits::{MIB, to_rejection, to_storage_error},
};
use crate::{
    credentials::{Credentials, Login},
    error::{FetchError, FetchErrorKind},
    runtime::block_on,
};

/// The size that the distribution specification asks registries to accept.
const MAX_MANIFEST_BYTES: usize = 4 * MIB as usize;
const MAX_TAG_LIST_BYTES: usize = 16 * MIB as usize;
const TAG_PAGE_SIZE: usize = 1000;
const MAX_TAG_PAGE_COUNT: usize = 1000;
const CONCURRENT_BLOB_COUNT: usize = 8;
const MANIFEST_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
];

/// What earlier requests have found out about a repository.
#[derive(Clone, Default)]
pub(super) struct Session {
    /// The login with which `token` was obtained.
    login: Option<Login>,
    /// `None` until the registry asks for one.
    token: Option<RegistryTokenType>,
    /// Whether a loopback registry last responded over plain HTTP.
    is_plain_loopback: bool,
}

/// Sessions by repository URL.
pub(super) type Sessions = Mutex<HashMap<String, Session>>;

/// A repository in a registry, for the time of one fetch.
pub(super) struct Registry<'a> {
    http: &'a Http,
    sessions: &'a Sessions,
    url: &'a str,
    reference: Reference,
    access: Access,
    requires_plain_http: bool,
    session: Session,
}

/// Whether `text` is a SHA-256 digest. Nothing else may become part of a URL in its place.
fn is_digest(text: &str) -> bool {
    let is_hash = |hash: &str| hash.len() == 64 && hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(is_hash)
}

fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// Returns the error for content that differs from its descriptor. It is transient, since a registry can be repaired.
fn to_mismatch_error(digest: &str) -> FetchError {
    FetchError::new(
        FetchErrorKind::Unavailable,
        format!("the registry's content for {digest} does not match that digest"),
    )
}

fn to_size_error(blob: &OciDescriptor) -> FetchError {
    to_rejection(format!("{} does not have its declared size", blob.digest))
}

impl<'a> Registry<'a> {
    /// Opens the repository `url`, which is `oci://HOST/PATH`. It does not use the network.
    pub fn open(
        http: &'a Http,
        sessions: &'a Sessions,
        url: &'a str,
        credentials: &Credentials,
    ) -> Result<Self, FetchError> {
        let parts = url.strip_prefix("oci://").and_then(|address| address.trim_end_matches('/').split_once('/'));
        let (host, path) = parts.filter(|(_, path)| path.split('/').all(is_name)).ok_or_else(|| {
            let message = "the URL, or its mirror, must be oci://HOST/PATH, without a tag or a digest";
            FetchError::new(FetchErrorKind::Misconfigured, message)
        })?;
        let access = Access::read(credentials)?;
        let session = sessions.lock().get(url).filter(|session| session.login == access.login).cloned();
        let session = session.unwrap_or_else(|| Session { login: access.login.clone(), ..Session::default() });
        let reference = Reference::with_tag(host.into(), path.into(), "latest".into());
        Ok(Self { http, sessions, url, reference, access, requires_plain_http: credentials.plain_http, session })
    }

    fn is_plain_http(&self) -> bool {
        self.requires_plain_http || self.session.is_plain_loopback
    }

    fn format_url(&self, path: &str) -> Result<Url, FetchError> {
        let scheme = if self.is_plain_http() { "http" } else { "https" };
        let (host, repository) = (self.reference.resolve_registry(), self.reference.repository());
        parse_http_url(&format!("{scheme}://{host}/v2/{repository}/{path}"))
    }

    fn save_session(&self) {
        self.sessions.lock().insert(self.url.into(), self.session.clone());
    }

    fn send_once(&self, method: &Method, path: &str) -> Result<Response, FetchError> {
        let url = self.format_url(path)?;
        let request = self.http.get_client(&url, &self.access)?.request(method.clone(), url);
        let accepted_types = if path.starts_with("manifests/") { &MANIFEST_TYPES[..] } else { &["application/json"] };
        let request = request.header(header::ACCEPT, accepted_types.join(", "));
        send_request(match &self.session.token {
            Some(RegistryTokenType::Basic(username, password)) => request.basic_auth(username, Some(password)),
            Some(RegistryTokenType::Bearer(token)) => request.bearer_auth(token.token()),
            None => request,
        })
    }

    /// Like [`Self::send_once`], but tries the other of HTTPS and plain HTTP if a loopback registry does not respond.
    fn send_with_fallback(&mut self, method: &Method, path: &str) -> Result<Response, FetchError> {
        let result = self.send_once(method, path);
        // A TLS server responds to plain HTTP with 400.
        let has_failed = match &result {
            Ok(response) => self.session.is_plain_loopback && response.status() == StatusCode::BAD_REQUEST,
            Err(error) => error.is_transient(),
        };
        if !has_failed || self.requires_plain_http || !is_loopback(&self.format_url("")?) {
            return result;
        }
        self.session.is_plain_loopback ^= true;
        self.send_once(method, path).inspect(|_| self.save_session())
    }

    /// Requests `path` below the repository, and obtains a new token if the registry asks for one.
    fn send(&mut self, method: Method, path: &str) -> Result<Response, FetchError> {
        let response = self.send_with_fallback(&method, path)?;
        let is_denied = match response.status() {
            StatusCode::UNAUTHORIZED => true,
            // Some registries respond so to an expired token.
            StatusCode::FORBIDDEN => matches!(self.session.token, Some(RegistryTokenType::Bearer(_))),
            _ => false,
        };
        if !is_denied {
            return Ok(response);
        }
        let challenge = response.headers().get(header::WWW_AUTHENTICATE).map_or(&[][..], |value| value.as_bytes());
        let bearer_token =
            if challenge.to_ascii_lowercase().starts_with(b"basic") { None } else { self.fetch_token()? };
        self.session.token = match (bearer_token, self.access.login.clone(), &self.session.token) {
            (Some(token), ..) => Some(RegistryTokenType::Bearer(RegistryToken::Token { token })),
            (None, None, _) | (None, _, Some(RegistryTokenType::Basic(..))) => return Ok(response),
            (None, Some((username, password)), _) => Some(RegistryTokenType::Basic(username, password)),
        };
        self.save_session();
        self.send_once(&method, path)
    }

    fn to_registry_auth(&self) -> RegistryAuth {
        self.access
            .login
            .clone()
            .map_or(RegistryAuth::Anonymous, |(name, password)| RegistryAuth::Basic(name, password))
    }

    /// A client remembers the first credentials that it gets for a host, so repositories never share one.
    fn create_client(&self) -> Result<oci_client::Client, FetchError> {
        muster_protocol::install_tls_provider();
        // The constructor would panic.
        if SYSTEM_CERTIFICATES.is_empty() {
            let message = "the system has no CA certificates; install them, or set SSL_CERT_FILE";
            return Err(FetchError::new(FetchErrorKind::Misconfigured, message));
        }
        let to_certificate = |pem: &str| Certificate { encoding: CertificateEncoding::Pem, data: pem.into() };
        let mut config = ClientConfig {
            protocol: if self.is_plain_http() { ClientProtocol::Http } else { ClientProtocol::Https },
            extra_root_certificates: self.access.ca.iter().map(|ca| to_certificate(&ca.pem)).collect(),
            connect_timeout: Some(self.http.timeout),
            read_timeout: Some(self.http.timeout),
            user_agent: concat!("muster/", env!("CARGO_PKG_VERSION")),
            ..ClientConfig::default()
        };
        let url = self.format_url("")?;
        if is_loopback(&url) {
            let read_variable = |name: &str| {
                [name, &name.to_lowercase()]
                    .iter()
                    .find_map(std::env::var_os)?
                    .into_string()
                    .ok()
                    .filter(|value| !value.is_empty())
            };
            (config.https_proxy, config.http_proxy) = (read_variable("HTTPS_PROXY"), read_variable("HTTP_PROXY"));
            config.no_proxy =
                Some(format!("localhost,127.0.0.0/8,::1,{}", read_variable("NO_PROXY").unwrap_or_default()));
        }
        config.try_into().map_err(to_client_error)
    }

    /// Awaits a call of `oci_client`, which reads a token or an error in any number of steps, for one timeout in all.
    async fn await_call<T>(
        &self,
        call: impl Future<Output = Result<T, OciDistributionError>>,
    ) -> Result<T, FetchError> {
        let result = tokio::time::timeout(self.http.timeout, call).await.map_err(|_| {
            FetchError::new(FetchErrorKind::Unavailable, "the registry did not respond within --git-timeout")
        });
        result?.map_err(to_client_error)
    }

    /// Returns `None` if the registry does not use bearer tokens.
    fn fetch_token(&self) -> Result<Option<String>, FetchError> {
        let (client, auth) = (self.create_client()?, self.to_registry_auth());
        block_on(self.await_call(client.auth(&self.reference, &auth, RegistryOperation::Pull)))
    }

    /// Finds out whether the registry is reached without TLS. Only a loopback registry gets a request.
    pub fn detect_plain_http(&mut self) -> Result<bool, FetchError> {
        if !self.requires_plain_http && is_loopback(&self.format_url("")?) {
            self.send_with_fallback(&Method::HEAD, "manifests/latest")?;
        }
        Ok(self.is_plain_http())
    }

    /// Returns the digest of the manifest that has `tag`.
    pub fn resolve_tag(&mut self, tag: &str) -> Result<String, FetchError> {
        if !is_name(tag) {
            return Err(FetchError::new(FetchErrorKind::NotFound, format!("`{tag}` is not a valid OCI tag")));
        }
        let path = format!("manifests/{tag}");
        let response = self.send(Method::HEAD, &path)?;
        if response.status() != StatusCode::METHOD_NOT_ALLOWED {
            let response = check_status(response)?;
            let digest = response.headers().get("docker-content-digest").and_then(|value| value.to_str().ok());
            if let Some(digest) = digest.filter(|digest| is_digest(digest)) {
                return Ok(digest.into());
            }
        }
        Ok(self.download_manifest(&path)?.1)
    }

    /// Returns the manifest at `path`, and its digest.
    fn download_manifest(&mut self, path: &str) -> Result<(Vec<u8>, String), FetchError> {
        let body = read_body(check_status(self.send(Method::GET, path)?)?, "the manifest", MAX_MANIFEST_BYTES)?;
        let digest = format_digest(Sha256::new_with_prefix(&body));
        Ok((body, digest))
    }

    /// Returns the verified manifest that has `digest`.
    pub fn fetch_manifest(&mut self, digest: &str) -> Result<Vec<u8>, FetchError> {
        check_digest(digest)?;
        let (body, actual_digest) = self.download_manifest(&format!("manifests/{digest}"))?;
        if actual_digest == digest { Ok(body) } else { Err(to_mismatch_error(digest)) }
    }

    /// Returns the repository's tags as versions: a tag cannot contain `+`, so `_` stands for it.
    pub fn list_versions(&mut self) -> Result<Vec<String>, FetchError> {
        #[derive(Deserialize)]
        struct TagPage {
            tags: Option<Vec<String>>,
        }
        let (mut versions, mut total_bytes) = (Vec::new(), 0);
        let mut query = format!("n={TAG_PAGE_SIZE}");
        for _ in 0..MAX_TAG_PAGE_COUNT {
            let response = check_status(self.send(Method::GET, &format!("tags/list?{query}"))?)?;
            let linked_query = find_next_query(&response);
            let body = read_body(response, "the list of tags", MAX_TAG_LIST_BYTES)?;
            total_bytes += body.len();
            if total_bytes > MAX_TAG_LIST_BYTES {
                break;
            }
            let page = serde_json::from_slice::<TagPage>(&body)
                .map_err(|_| FetchError::new(FetchErrorKind::Unavailable, "the response is not a list of tags"))?;
            let tags = page.tags.unwrap_or_default();
            versions.extend(tags.iter().filter(|tag| is_name(tag)).map(|tag| tag.replace('_', "+")));
            // The `Link` header is optional, so a full page may not be the last.
            let last_tag = tags.last().filter(|tag| tags.len() == TAG_PAGE_SIZE && is_name(tag));
            match linked_query.or(last_tag.map(|tag| format!("n={TAG_PAGE_SIZE}&last={tag}"))) {
                Some(next_query) if next_query != query => query = next_query,
                _ => return Ok(versions),
            }
        }
        Err(to_rejection(format!("the list of tags exceeds {MAX_TAG_PAGE_COUNT} pages or {MAX_TAG_LIST_BYTES} bytes")))
    }

    /// Downloads and verifies each blob, and writes it to `file` at its offset. A descriptor's `urls` are not used.
    pub fn download_blobs(&mut self, blobs: &[(&OciDescriptor, u64)], file: &File) -> Result<(), FetchError> {
        blobs.iter().try_for_each(|(blob, _)| check_digest(&blob.digest))?;
        match self.pull_blobs(blobs, file) {
            // `oci_client` has its own verifier, which rejects the certificate that `openssl req -x509` makes.
            Err(error) if error.kind == FetchErrorKind::Misconfigured => {
                blobs.iter().try_for_each(|(blob, offset)| self.request_blob(blob, *offset, file))
            }
            result => result,
        }
    }

    fn request_blob(&mut self, blob: &OciDescriptor, offset: u64, mut file: &File) -> Result<(), FetchError> {
        let mut body =
            self.http.store_body(check_status(self.send(Method::GET, &format!("blobs/{}", blob.digest))?)?)?;
        if body.digest != blob.digest {
            return Err(to_mismatch_error(&blob.digest));
        } else if body.size != blob.size as u64 {
            return Err(to_size_error(blob));
        }
        file.seek(SeekFrom::Start(offset))
            .and_then(|_| io::copy(&mut body.file, &mut file))
            .map(drop)
            .map_err(to_storage_error)
    }

    fn pull_blobs(&self, blobs: &[(&OciDescriptor, u64)], file: &File) -> Result<(), FetchError> {
        let client = self.create_client()?;
        let download_blob = async |(blob, mut offset): (&OciDescriptor, u64)| {
            let end = offset + blob.size as u64;
            let mut stream = self.await_call(client.pull_blob_stream(&self.reference, blob.digest.as_str())).await?;
            while let Some(chunk) = stream.next().await {
                let chunk = chunk.map_err(|error| match error.downcast::<reqwest::Error>() {
                    Ok(error) => to_request_error(error),
                    Err(_) => to_mismatch_error(&blob.digest),
                })?;
                if offset + chunk.len() as u64 > end {
                    return Err(to_size_error(blob));
                }
                file.write_all_at(&chunk, offset).map_err(to_storage_error)?;
                offset += chunk.len() as u64;
            }
            if offset == end { Ok(()) } else { Err(to_size_error(blob)) }
        };
        block_on(async {
            if let Some(token) = self.session.token.clone() {
                client.store_auth_if_needed(self.reference.resolve_registry(), &self.to_registry_auth()).await;
                client.tokens.insert(&self.reference, RegistryOperation::Pull, token).await;
            }
            futures::stream::iter(blobs.iter().copied().map(Ok))
                .try_for_each_concurrent(CONCURRENT_BLOB_COUNT, &download_blob)
                .await
        })
    }
}

fn check_digest(digest: &str) -> Result<(), FetchError> {
    match is_digest(digest) {
        true => Ok(()),
        false => Err(to_rejection(format!("`{:.80}` is not a SHA-256 digest", digest.escape_debug().to_string()))),
    }
}

/// Returns the query of the `Link` to the next page. Its host and path are ignored, so it cannot redirect the token.
fn find_next_query(response: &Response) -> Option<String> {
    let values = response.headers().get_all(header::LINK).into_iter().filter_map(|value| value.to_str().ok());
    let mut links = values.flat_map(|value| value.split('<')).filter_map(|link| link.split_once('>'));
    let (target, _) = links.find(|(_, parameters)| parameters.replace('"', "").contains("rel=next"))?;
    Some(target.split_once('?')?.1.to_owned())
}

/// The library's own messages quote response bodies, which may contain a token.
fn to_client_error(error: OciDistributionError) -> FetchError {
    use OciDistributionError::*;
    const SERVER: &str = "the registry";
    match error {
        RequestError(error) => to_request_error(error),
        UnauthorizedError { .. } => to_status_error(SERVER, StatusCode::UNAUTHORIZED),
        ServerError { code, .. } => to_status_error(SERVER, code.try_into().unwrap_or(StatusCode::BAD_GATEWAY)),
        AuthenticationFailure(_) => FetchError::new(
            FetchErrorKind::Unauthorized,
            "the registry's token service issued no token; check the registry's entry in --credentials",
        ),
        RegistryError { envelope, .. } => {
            let codes: Vec<_> = envelope.errors.iter().map(|error| &error.code).collect();
            FetchError::new(
                FetchErrorKind::Unavailable,
                format!("{SERVER} refused a blob: {:.200}", format!("{codes:?}")),
            )
        }
        _ => FetchError::new(FetchErrorKind::Unavailable, "the registry's response is malformed"),
    }
}
