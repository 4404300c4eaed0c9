//! Control planes that all tests share. A test uses only its own namespace, and stops no control plane.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use muster_sandbox::{Cluster, ClusterSpec, Sandbox};
use tokio::sync::OnceCell;

/// Returns this run's directory. It is kept for its logs until the next run removes it.
pub fn get_run_directory() -> &'static PathBuf {
    static DIRECTORY: LazyLock<PathBuf> =
        LazyLock::new(|| create_run_directory(&Path::new(env!("CARGO_TARGET_TMPDIR")).join("e2e")));
    &DIRECTORY
}

/// Creates this run's directory in `runs`, and removes those of runs that have exited.
pub fn create_run_directory(runs: &Path) -> PathBuf {
    let has_exited = |run: &std::fs::DirEntry| {
        let pid = run.file_name().to_string_lossy().parse().map(nix::unistd::Pid::from_raw);
        pid.is_ok_and(|pid| nix::sys::signal::kill(pid, None).is_err())
    };
    for run in std::fs::read_dir(runs).into_iter().flatten().flatten().filter(has_exited) {
        _ = std::fs::remove_dir_all(run.path());
    }
    let directory = runs.join(std::process::id().to_string());
    std::fs::create_dir_all(&directory).unwrap();
    directory
}

/// Starts a cluster for a single test.
pub async fn start_dedicated(spec: ClusterSpec) -> Cluster {
    static SANDBOX: OnceCell<Sandbox> = OnceCell::const_new();
    let sandbox =
        SANDBOX.get_or_init(async || Sandbox::start(get_run_directory().join("sandbox")).await.unwrap()).await;
    sandbox.start_cluster(spec).await.unwrap()
}

/// Returns one of three clusters with controllers, a scheduler and an audit log. Each starts on first use.
pub async fn get_shared(index: usize) -> &'static Cluster {
    static CLUSTERS: [OnceCell<Cluster>; 3] = [const { OnceCell::const_new() }; 3];
    let spec = ClusterSpec { audit_log: true, ..ClusterSpec::new(format!("shared-{index}")) };
    CLUSTERS[index].get_or_init(|| start_dedicated(spec)).await
}

pub async fn get_all_shared() -> [&'static Cluster; 3] {
    tokio::join!(get_shared(0), get_shared(1), get_shared(2)).into()
}
