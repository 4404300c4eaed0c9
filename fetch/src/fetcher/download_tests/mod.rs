//! Fetches from an in-process server, which can misbehave and records every request.

mod artifacts;
mod charts;
mod files;

use std::{collections::HashMap, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    extract::{ConnectInfo, Request},
    http::{HeaderName, StatusCode},
    response::{IntoResponse, Response},
};
use flate2::{Compression, write::GzEncoder};
use muster_manifests::{SourceRef, SourceVersion, VersionSelector};
use parking_lot::Mutex;
use sha2::{Digest, Sha256};
use tar::EntryType;

use crate::{
    Credentials, FetchError, FetchErrorKind, FetchOptions, Fetcher, download::http::format_digest, runtime::block_on,
};

/// The header for the user `reader` with the password `secret`.
const BASIC_AUTHORIZATION: &str = "Basic cmVhZGVyOnNlY3JldA==";

#[derive(Clone, Default)]
struct Resource {
    body: Vec<u8>,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
struct LoggedRequest {
    /// The method, and the path with its query.
    line: String,
    authorization: Option<String>,
    client: SocketAddr,
    status: StatusCode,
}

#[derive(Default)]
struct ServerState {
    /// By path and query, or else by path. One with a `location` header is a redirect.
    resources: HashMap<String, Resource>,
    /// The `Authorization` header that every request needs, and the challenge for it.
    protection: Option<(String, String)>,
    requests: Vec<LoggedRequest>,
}

impl ServerState {
    fn respond(&self, request: &Request) -> Response {
        let get_header = |name| request.headers().get(name).map(|value| value.to_str().unwrap());
        if let Some((authorization, challenge)) = &self.protection
            && get_header("authorization") != Some(authorization)
        {
            return (StatusCode::UNAUTHORIZED, [("www-authenticate", challenge.clone())]).into_response();
        }
        let resource = self.resources.get(&request.uri().to_string()).or(self.resources.get(request.uri().path()));
        let Some(Resource { body, headers }) = resource else { return StatusCode::NOT_FOUND.into_response() };
        let mut response = body.clone().into_response();
        for (name, value) in headers {
            response.headers_mut().insert(HeaderName::from_static(name), value.parse().unwrap());
            let condition = match *name {
                "etag" => get_header("if-none-match"),
                "last-modified" => get_header("if-modified-since"),
                _ => None,
            };
            if condition == Some(value) {
                return StatusCode::NOT_MODIFIED.into_response();
            } else if *name == "location" {
                *response.status_mut() = StatusCode::FOUND;
            }
        }
        response
    }
}

struct Server {
    address: SocketAddr,
    state: Arc<Mutex<ServerState>>,
}

impl Server {
    fn start() -> Self {
        let state = Arc::new(Mutex::new(ServerState::default()));
        let shared_state = state.clone();
        let handle_request = async move |ConnectInfo(client): ConnectInfo<SocketAddr>, request: Request| {
            let mut state = shared_state.lock();
            let response = state.respond(&request);
            let authorization = request.headers().get("authorization").map(|value| value.to_str().unwrap().to_owned());
            let line = format!("{} {}", request.method(), request.uri());
            state.requests.push(LoggedRequest { line, authorization, client, status: response.status() });
            response
        };
        let address = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            let service = Router::new().fallback(handle_request).into_make_service_with_connect_info::<SocketAddr>();
            tokio::spawn(async move { axum::serve(listener, service).await });
            address
        });
        Self { address, state }
    }

    fn format_url(&self, path: &str) -> String {
        format!("http://{}{path}", self.address)
    }

    fn put(&self, path: &str, body: impl AsRef<[u8]>, headers: &[(&'static str, &str)]) {
        let headers = headers.iter().map(|(name, value)| (*name, (*value).to_owned())).collect();
        self.state.lock().resources.insert(path.into(), Resource { body: body.as_ref().into(), headers });
    }

    fn require_password(&self) {
        self.state.lock().protection = Some((BASIC_AUTHORIZATION.into(), "Basic realm=\"test\"".into()));
    }

    fn take_requests(&self) -> Vec<LoggedRequest> {
        std::mem::take(&mut self.state.lock().requests)
    }

    fn take_request_lines(&self) -> Vec<String> {
        self.take_requests().into_iter().map(|request| request.line).collect()
    }

    fn take_statuses(&self) -> Vec<u16> {
        self.take_requests().iter().map(|request| request.status.as_u16()).collect()
    }

    #[track_caller]
    fn assert_anonymous_requests(&self) {
        let requests = self.take_requests();
        assert!(!requests.is_empty() && requests.iter().all(|request| request.authorization.is_none()), "{requests:?}");
    }
}

/// A fetcher with a limit of 1 MiB.
struct TestFetcher {
    fetcher: Fetcher,
    directory: tempfile::TempDir,
}

impl TestFetcher {
    fn new() -> Self {
        Self::with_options(|_| {})
    }

    fn with_options(configure: impl FnOnce(&mut FetchOptions)) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let credentials = directory.path().join("credentials.yaml");
        std::fs::write(&credentials, "[]").unwrap();
        std::fs::write(directory.path().join("password"), "secret\n").unwrap();
        let mut options = FetchOptions { credentials: Some(credentials), max_source_mib: 1, ..FetchOptions::default() };
        configure(&mut options);
        Self { fetcher: Fetcher::new(directory.path().join("sources"), options, Credentials::default()), directory }
    }

    /// Sets the password for each of `urls`, and `extra_fields`.
    fn write_credentials(&self, urls: &[&str], extra_fields: &str) {
        let format_entry =
            |url| format!("- {{url: '{url}', username: reader, passwordFile: password, {extra_fields}}}\n");
        std::fs::write(
            self.directory.path().join("credentials.yaml"),
            urls.iter().map(format_entry).collect::<String>(),
        )
        .unwrap();
    }

    fn fetch(&self, source: &SourceRef) -> Result<SourceVersion, FetchError> {
        self.fetcher.fetch_source(source, None)
    }

    #[track_caller]
    fn assert_error(&self, source: &SourceRef, kind: FetchErrorKind, expected: &str) {
        let error = self.fetch(source).unwrap_err();
        assert!(error.kind == kind && error.message.contains(expected), "expected {expected}: {error:?}");
    }

    /// Lists the files of `version` as `path=content`, and its links as `path->target`.
    fn list_files(&self, source: &SourceRef, version: &SourceVersion) -> Vec<String> {
        let repository = self.fetcher.open_version(source, version).unwrap();
        let repository = repository.lock();
        let commit = repository.find_commit(crate::parse_object_id(version.get_files_commit()).unwrap()).unwrap();
        let mut files = Vec::new();
        let visit = |directory: &str, entry: &git2::TreeEntry| {
            if let Ok(blob) = repository.find_blob(entry.id()) {
                let separator = if entry.filemode() == i32::from(git2::FileMode::Link) { "->" } else { "=" };
                let content = String::from_utf8_lossy(blob.content());
                files.push(format!("{directory}{}{separator}{content}", entry.name().unwrap()));
            }
            git2::TreeWalkResult::Ok
        };
        commit.tree().unwrap().walk(git2::TreeWalkMode::PreOrder, visit).unwrap();
        files
    }
}

fn create_source(repo: impl Into<String>, selector: VersionSelector) -> SourceRef {
    SourceRef { repo: repo.into(), selector }
}

fn compute_digest(bytes: impl AsRef<[u8]>) -> String {
    format_digest(Sha256::new_with_prefix(bytes))
}

/// Returns a tar+gzip archive. Each entry has a type, a path that is not validated, and its content or link target.
fn create_archive(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    for (entry_type, path, text) in entries {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(*entry_type);
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        let is_link = entry_type.is_symlink() || entry_type.is_hard_link();
        let content = if is_link { "" } else { text };
        if is_link {
            header.set_link_name_literal(text).unwrap();
        }
        header.set_size(content.len() as u64);
        header.set_cksum();
        archive.append(&header, content.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}
