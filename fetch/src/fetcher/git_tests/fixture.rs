//! A repository that `git` writes, and servers for it that run `git upload-pack`.

use std::{
    io::Write,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::Bytes,
    http::{
        HeaderMap, Method,
        header::{ACCEPT_ENCODING, CONTENT_ENCODING, CONTENT_TYPE},
    },
    routing::any,
};
use flate2::{Compression, write::GzEncoder};
use muster_manifests::{SourceRef, SourceVersion, VersionSelector};

use crate::{Credentials, FetchError, FetchOptions, Fetcher, Repository, parse_object_id, runtime::block_on};

/// How a fixture's repository is reached.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Local,
    /// It refuses a request for a commit that is no reference's target.
    HttpTipsOnly,
    /// It serves any commit, and compresses its advertisement.
    Http,
    /// A stateful connection, as over SSH.
    Daemon,
}

pub const PROTOCOLS: [Protocol; 4] = [Protocol::Local, Protocol::HttpTipsOnly, Protocol::Http, Protocol::Daemon];

fn create_git_command(directory: &Path, arguments: &str) -> Command {
    let mut git = Command::new("git");
    git.current_dir(directory).env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    git.args(["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "gc.auto=0"])
        .args(arguments.split(' '));
    git
}

fn run_git(directory: &Path, arguments: &str, input: &[u8]) -> std::process::Output {
    let mut git = create_git_command(directory, arguments);
    git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = git.spawn().unwrap();
    _ = child.stdin.take().unwrap().write_all(input);
    child.wait_with_output().unwrap()
}

/// Serves `router` on the loopback interface, and returns its origin.
pub fn start_server(router: Router) -> String {
    block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let origin = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, router).into_future());
        origin
    })
}

pub struct Fixture {
    pub directory: tempfile::TempDir,
    pub url: String,
    pub fetcher: Fetcher,
    request_count: Arc<AtomicUsize>,
}

impl Fixture {
    pub fn new(protocol: Protocol, object_format: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        run_git(directory.path(), &format!("init -b main --object-format {object_format} origin"), b"");
        let origin = directory.path().join("origin");
        let request_count = Arc::new(AtomicUsize::new(0));
        let url = match protocol {
            Protocol::Local => format!("file://{}", origin.display()),
            Protocol::Daemon => start_daemon(origin, request_count.clone()),
            _ => start_server(create_router(origin, protocol, request_count.clone())) + "/origin.git",
        };
        Self { fetcher: create_fetcher(directory.path()), directory, url, request_count }
    }

    pub fn run_git_with_input(&self, arguments: &str, input: &str) -> String {
        let output = run_git(&self.directory.path().join("origin"), arguments, input.as_bytes());
        assert!(output.status.success(), "git {arguments}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    pub fn run_git(&self, arguments: &str) -> String {
        self.run_git_with_input(arguments, "")
    }

    /// Commits `content` as the only file, and returns the hash.
    pub fn commit(&self, content: impl AsRef<[u8]>) -> String {
        std::fs::write(self.directory.path().join("origin/file"), content).unwrap();
        self.run_git("add file");
        self.run_git("commit --allow-empty -m Change");
        self.run_git("rev-parse HEAD")
    }

    pub fn to_source(&self, selector: VersionSelector) -> SourceRef {
        SourceRef { repo: self.url.clone(), selector }
    }

    pub fn fetch(&self, selector: VersionSelector) -> Result<SourceVersion, FetchError> {
        self.fetcher.fetch_source(&self.to_source(selector), None)
    }

    pub fn open(&self, version: &SourceVersion) -> Option<Repository> {
        self.fetcher.open_version(&self.to_source(VersionSelector::Default), version)
    }

    /// Fetches `selector`, and returns the content of its file.
    pub fn fetch_content(&self, selector: VersionSelector) -> String {
        let version = self.fetch(selector).unwrap();
        String::from_utf8(read_content(&self.open(&version).unwrap(), &version)).unwrap()
    }

    /// Returns the number of HTTP requests since the last call.
    pub fn take_request_count(&self) -> usize {
        self.request_count.swap(0, Ordering::Relaxed)
    }

    pub fn list_cached_files(&self) -> Vec<PathBuf> {
        list_files(&self.directory.path().join("cache"))
    }
}

/// Creates a fetcher with a size limit of 1 MiB.
pub fn create_fetcher(directory: &Path) -> Fetcher {
    let options = FetchOptions { max_source_mib: 1, ..FetchOptions::default() };
    Fetcher::new(directory.join("cache"), options, Credentials::default())
}

fn create_router(origin: PathBuf, protocol: Protocol, request_count: Arc<AtomicUsize>) -> Router {
    Router::new().fallback(any(async move |method: Method, headers: HeaderMap, body: Bytes| {
        request_count.fetch_add(1, Ordering::Relaxed);
        let (kind, flag, header) = match method {
            Method::GET => ("advertisement", " --advertise-refs", "001e# service=git-upload-pack\n0000"),
            _ => ("result", "", ""),
        };
        // Over HTTP, Git itself serves any reachable commit.
        let tips = tokio::task::block_in_place(|| run_git(&origin, "show-ref --head", b"").stdout);
        let request = String::from_utf8_lossy(&body);
        let is_tip = |want: &str| String::from_utf8_lossy(&tips).contains(&want[..40]);
        let output = match protocol == Protocol::HttpTipsOnly && !request.split("want ").skip(1).all(is_tip) {
            true => b"0014ERR not our ref\n".to_vec(),
            false => {
                let arguments = format!("-c uploadpack.allowAnySHA1InWant=true upload-pack --stateless-rpc{flag} .");
                tokio::task::block_in_place(|| run_git(&origin, &arguments, &body).stdout)
            }
        };
        let mut body = [header.as_bytes(), &output].concat();
        let mut encoding = "identity";
        if protocol == Protocol::Http && headers.get(ACCEPT_ENCODING).is_some_and(|accepted| accepted == "gzip") {
            let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
            encoder.write_all(&body).unwrap();
            (body, encoding) = (encoder.finish().unwrap(), "gzip");
        }
        ([(CONTENT_TYPE, format!("application/x-git-upload-pack-{kind}")), (CONTENT_ENCODING, encoding.into())], body)
    }))
}

/// Runs `git daemon` for each connection, which counts as a request. Returns the URL of `origin`.
fn start_daemon(origin: PathBuf, request_count: Arc<AtomicUsize>) -> String {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("git://{}{}", listener.local_addr().unwrap(), origin.display());
    std::thread::spawn(move || {
        for socket in listener.incoming().flatten() {
            request_count.fetch_add(1, Ordering::Relaxed);
            let mut git = create_git_command(&origin, "daemon --inetd --export-all --log-destination=none");
            git.stdin(OwnedFd::from(socket.try_clone().unwrap())).stdout(OwnedFd::from(socket));
            std::thread::spawn(move || git.status());
        }
    });
    url
}

pub fn read_content(repository: &Repository, version: &SourceVersion) -> Vec<u8> {
    let repository = repository.lock();
    let tree = repository.find_commit(parse_object_id(&version.id).unwrap()).unwrap().tree().unwrap();
    repository.find_blob(tree.get_name("file").unwrap().id()).unwrap().content().to_vec()
}

fn list_files(directory: &Path) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(directory).into_iter().flatten().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { list_files(&path) } else { vec![path] }).collect()
}

/// Returns `length` bytes that do not compress.
pub fn generate_noise(mut seed: u64, length: usize) -> Vec<u8> {
    let next_byte = || {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 56) as u8
    };
    std::iter::repeat_with(next_byte).take(length).collect()
}
