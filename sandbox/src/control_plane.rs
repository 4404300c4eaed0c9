//! The etcd that a sandbox's clusters share.

use std::{
    fs,
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use crate::{Error, Process, map_io_error, programs, reserve_port};

/// A handle to an etcd, which is cheap to clone. etcd is killed when the last clone and cluster are dropped.
#[derive(Clone, Debug)]
pub struct Sandbox {
    directory: PathBuf,
    pub(crate) etcd_url: String,
    _etcd: Arc<Process>,
}

impl Sandbox {
    /// Starts etcd, with data, keys and logs in `directory`, which the caller removes. fsync is disabled.
    pub async fn start(directory: impl AsRef<Path>) -> Result<Self, Error> {
        crate::install_tls_provider();
        let directory = std::path::absolute(&directory).map_err(map_io_error("find", directory.as_ref()))?;
        create_private_directory(&directory)?;
        let port = reserve_port();
        let etcd_url = format!("http://127.0.0.1:{port}");
        let peer_url = format!("http://127.0.0.1:{}", reserve_port());
        let mut command = Command::new(programs::ETCD.get_path().await?);
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64").arg("--data-dir").arg(directory.join("etcd")).args([
            format!("--listen-client-urls={etcd_url}"),
            format!("--advertise-client-urls={etcd_url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster=default={peer_url}"),
        ]);
        // A single member waits for one election timeout before it elects itself.
        command.args(["--unsafe-no-fsync", "--heartbeat-interval=50", "--election-timeout=250"]);
        let etcd = Process::spawn(&mut command, directory.join("etcd.log"))?;
        etcd.wait_until(|| async { tokio::net::TcpStream::connect(("127.0.0.1", port)).await.is_ok() }).await?;
        Ok(Self { directory, etcd_url, _etcd: Arc::new(etcd) })
    }

    /// Returns the sandbox's directory, as an absolute path.
    pub fn directory(&self) -> &Path {
        &self.directory
    }
}

/// Creates `directory` with mode 0700.
pub(crate) fn create_private_directory(directory: &Path) -> Result<(), Error> {
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory).map_err(map_io_error("create", directory))
}
