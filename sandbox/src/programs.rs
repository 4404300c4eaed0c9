//! Finds the programs that the sandbox and the tests run, or fetches pinned versions into a per-user cache.
//!
//! The order is `KUBEBUILDER_ASSETS`, `PATH`, the cache, conda-forge, and the upstream releases.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressStyle};

use crate::{Error, Process, download::Download, map_io_error};

const KUBERNETES_VERSION: &str = "1.34.3";

/// An external program, with the pinned version that is fetched if it is not installed.
#[derive(Clone, Copy, Debug)]
pub struct Program {
    /// The executable's name.
    pub name: &'static str,
    package: &'static str,
    version: &'static str,
    upstream: Option<Download<'static>>,
}

const fn define_conda_program(name: &'static str, package: &'static str, version: &'static str) -> Program {
    Program { name, package, version, upstream: None }
}

const fn define_kubernetes_program(name: &'static str, package: &'static str) -> Program {
    define_conda_program(name, package, KUBERNETES_VERSION).with_upstream(
        "https://dl.k8s.io/release/v{version}/bin/{os}/{arch}/{name}",
        "https://dl.k8s.io/release/v{version}/bin/{os}/{arch}/{name}.sha256",
        None,
    )
}

/// The Kubernetes API server.
pub const KUBE_APISERVER: Program = define_kubernetes_program("kube-apiserver", "kubernetes-server");
/// The Kubernetes controller manager.
pub const KUBE_CONTROLLER_MANAGER: Program = define_kubernetes_program("kube-controller-manager", "kubernetes-server");
/// The Kubernetes scheduler.
pub const KUBE_SCHEDULER: Program = define_kubernetes_program("kube-scheduler", "kubernetes-server");
/// The Kubernetes CLI.
pub const KUBECTL: Program = define_kubernetes_program("kubectl", "kubernetes-client");
/// The store of the API servers.
pub const ETCD: Program = define_conda_program("etcd", "etcd", "3.4.16").with_upstream(
    "https://github.com/etcd-io/etcd/releases/download/v{version}/etcd-v{version}-{os}-{arch}.tar.gz",
    "https://github.com/etcd-io/etcd/releases/download/v{version}/SHA256SUMS",
    Some("etcd-v{version}-{os}-{arch}/etcd"),
);
/// Builds Apps that have a kustomization.
pub const KUSTOMIZE: Program = define_conda_program("kustomize", "kustomize", "5.8.1").with_upstream(
    "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}/kustomize_v{version}_{os}_{arch}.tar.gz",
    "https://github.com/kubernetes-sigs/kustomize/releases/download/kustomize%2Fv{version}/checksums.txt",
    Some("kustomize"),
);
/// Renders Apps that have a chart.
pub const HELM: Program = define_conda_program("helm", "kubernetes-helm", "4.2.0").with_upstream(
    "https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz",
    "https://get.helm.sh/helm-v{version}-{os}-{arch}.tar.gz.sha256sum",
    Some("{os}-{arch}/helm"),
);
/// The database of hubs with several replicas.
pub const POSTGRES: Program = define_conda_program("postgres", "postgresql", "18.6");
/// Scrapes the metrics and evaluates the alert rules.
pub const PROMETHEUS: Program = define_conda_program("prometheus", "prometheus", "2.34.0");
/// A Git host.
pub const GITEA: Program = define_conda_program("gitea", "gitea", "1.25.5");
/// Pushes OCI artifacts with one tar layer.
pub const FLUX: Program = define_conda_program("flux", "flux", "2.8.8");
/// Pushes OCI artifacts with one layer for each file.
pub const ORAS: Program = define_conda_program("oras", "oras", "1.2.3");
/// A DNS forwarder in front of the hub's DNS server.
pub const COREDNS: Program = define_conda_program("coredns", "coredns", "1.8.4");
/// The DNS client of c-ares.
pub const ADIG: Program = define_conda_program("adig", "c-ares", "1.34.8");

impl Program {
    const fn with_upstream(self, url: &'static str, checksums: &'static str, member: Option<&'static str>) -> Self {
        Self { upstream: Some(Download { url, checksums, member }), ..self }
    }

    /// Returns the executable's path, fetching it if necessary. Concurrent callers, in any process, share one fetch.
    pub async fn get_path(self) -> Result<PathBuf, Error> {
        if let Some(path) = find_installed(self.name) {
            return Ok(path);
        }
        let directory = get_cache_directory().join("programs");
        let package = format!("{}-{}", self.package, self.version);
        let prefix = directory.join(&package);
        let downloaded = directory.join(format!("{package}.downloads")).join(self.name);
        // A conda prefix cannot be renamed atomically, so a marker file distinguishes a complete installation.
        let marker = prefix.join(".finished");
        let cached = || match marker.exists() {
            true => Some(prefix.join("bin").join(self.name)),
            false => downloaded.exists().then(|| downloaded.clone()),
        };
        if let Some(path) = cached() {
            return Ok(path);
        }

        let _lock = lock_directory(&directory).await?;
        if let Some(path) = cached() {
            return Ok(path);
        }
        let progress = self.create_progress_bar();
        let mut causes = Vec::new();
        if let Some(conda) = ["micromamba", "mamba", "conda"].into_iter().find_map(find_installed) {
            match self.install(&conda, &prefix, &directory.join(format!("{package}.log"))).await {
                Ok(()) => fs::write(&marker, "").map_err(map_io_error("write", &marker))?,
                Err(error) => causes.push(error.to_string()),
            }
        }
        if let (None, Some(upstream)) = (cached(), self.upstream) {
            causes.extend(upstream.fetch(self.name, self.version, &downloaded, &progress).await.err());
        }
        cached().ok_or_else(|| {
            let cause = if causes.is_empty() { "it is not installed".into() } else { causes.join("; then ") };
            Error::Fetch { program: self.name, cause }
        })
    }

    async fn install(self, conda: &Path, prefix: &Path, log: &Path) -> Result<(), Error> {
        let _ = fs::remove_dir_all(prefix);
        let _ = fs::remove_file(log);
        let mut command = Command::new(conda);
        command.args(["create", "--yes", "--override-channels", "--channel", "conda-forge", "--prefix"]).arg(prefix);
        Process::run(command.arg(format!("{}={}", self.package, self.version)), log).await
    }

    fn create_progress_bar(self) -> ProgressBar {
        let message = format!("Fetching {} {} (once only)", self.package, self.version);
        let style = ProgressStyle::with_template("{spinner} {prefix} {msg} {elapsed}").expect("a valid template");
        let progress = ProgressBar::new_spinner().with_style(style).with_prefix(message.clone());
        if progress.is_hidden() {
            eprintln!("{message}");
        }
        progress.enable_steady_tick(Duration::from_millis(120));
        progress
    }
}

/// Returns the user's cache directory for muster.
pub fn get_cache_directory() -> PathBuf {
    let configured = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    configured.or_else(|| Some(env::home_dir()?.join(".cache"))).unwrap_or_else(env::temp_dir).join("muster")
}

fn find_installed(name: &str) -> Option<PathBuf> {
    let lists = ["KUBEBUILDER_ASSETS", "PATH"].map(|variable| env::var_os(variable).unwrap_or_default());
    lists.iter().flat_map(env::split_paths).map(|directory| directory.join(name)).find(|path| path.is_file())
}

async fn lock_directory(directory: &Path) -> Result<File, Error> {
    fs::create_dir_all(directory).map_err(map_io_error("create", directory))?;
    let path = directory.join("lock");
    let file = File::create(&path).map_err(map_io_error("create", &path))?;
    loop {
        match file.try_lock() {
            Ok(()) => return Ok(file),
            Err(fs::TryLockError::WouldBlock) => tokio::time::sleep(Duration::from_millis(100)).await,
            Err(fs::TryLockError::Error(error)) => return Err(map_io_error("lock", &path)(error)),
        }
    }
}
