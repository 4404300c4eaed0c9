//! Real local Kubernetes control planes, for the demo, tests and benchmarks.
//!
//! A [`Sandbox`] is one etcd; each [`Cluster`] on it is a real API server and, on request, a real controller manager
//! and scheduler. Only the kubelet is simulated. Everything listens on loopback, connects only to loopback, and
//! exits with the process that started it. Background tasks run on this crate's own runtime, so these values may
//! outlive the caller's runtime.

mod audit;
mod cluster;
mod cluster_spec;
mod control_plane;
mod download;
mod egress;
mod extensions;
mod gitea;
mod hub;
mod kubelet;
mod load_balancer;
mod ports;
mod postgres;
mod process;
pub mod programs;
mod proxy;
mod repository;
mod server_directory;
pub mod workload;

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

pub use audit::Request;
pub use cluster::Cluster;
pub use cluster_spec::ClusterSpec;
pub use control_plane::Sandbox;
pub use gitea::Gitea;
pub use hub::{Hub, create_isolated_command};
pub use ports::reserve_port;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::{LinkState, Proxy};
pub use repository::Repository;
pub use server_directory::ServerDirectory;

/// A failure to start or use a part of the sandbox.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request to the hub failed, or its configuration cannot be read.
    #[error("cannot use the hub: {0}")]
    Hub(String),
    /// A request to Gitea failed.
    #[error("cannot use Gitea: {0}")]
    Gitea(String),
    /// A file or process operation failed.
    #[error("cannot {action}: {source}")]
    Io { action: String, source: std::io::Error },
    /// A program is not installed, and cannot be downloaded.
    #[error("cannot get {program}: {cause}; put it on PATH, or install micromamba")]
    Fetch { program: &'static str, cause: String },
    /// A process exited or timed out before it was ready.
    #[error("{program} {problem}; the end of {}:\n{tail}", log.display())]
    NotReady { program: String, problem: String, log: PathBuf, tail: String },
    /// A key or certificate cannot be generated.
    #[error("cannot generate a key or certificate: {0}")]
    Certificate(#[from] rcgen::Error),
    /// A generated kubeconfig cannot be read.
    #[error("cannot read the sandbox's kubeconfig: {0}")]
    Kubeconfig(#[from] kube::config::KubeconfigError),
    /// A request to an API server failed.
    #[error("a sandbox API server failed a request: {0}")]
    Kube(#[source] Box<kube::Error>),
}

impl From<kube::Error> for Error {
    fn from(error: kube::Error) -> Self {
        Self::Kube(Box::new(error))
    }
}

/// Returns a function for `map_err` that adds the failed `action` and its `path` to an I/O error.
fn map_io_error(action: &str, path: &Path) -> impl FnOnce(std::io::Error) -> Error + use<> {
    let action = format!("{action} {}", path.display());
    |source| Error::Io { action, source }
}

#[allow(deprecated, reason = "ring needs no C toolchain beyond a compiler")]
fn install_tls_provider() {
    // Fails only when a provider is installed already.
    let _ = rustls::crypto::ring::default_provider().install_default();
}

static BACKGROUND_RUNTIME: LazyLock<tokio::runtime::Runtime> = LazyLock::new(|| {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    builder.worker_threads(1).thread_name("sandbox").enable_all().build().expect("a thread can be started")
});

fn spawn_in_background(task: impl Future<Output = ()> + Send + 'static) -> tokio_util::task::AbortOnDropHandle<()> {
    tokio_util::task::AbortOnDropHandle::new(BACKGROUND_RUNTIME.spawn(task))
}
