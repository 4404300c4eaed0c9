//! PostgreSQL, started once; a Git server; and a directory for servers that run as another user.

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use muster_sandbox::{Postgres, Process, reserve_port};
use tokio::{process::Command, sync::OnceCell};

use super::{clusters, get_stdout};

/// Other users can access this directory, unlike the target directory.
pub static WORLD_READABLE_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    clusters::create_run_directory(&std::env::temp_dir().join(format!("muster-tests-{}", nix::unistd::geteuid())))
});

pub struct Database {
    server: &'static Postgres,
    name: String,
}

impl Database {
    pub async fn create(name: &str) -> Self {
        static SERVER: OnceCell<Postgres> = OnceCell::const_new();
        let server =
            SERVER.get_or_init(async || Postgres::start(&WORLD_READABLE_DIRECTORY, &["-F"]).await.unwrap()).await;
        Self { server, name: "postgres".into() }.query(&format!("CREATE DATABASE \"{name}\"")).await;
        Self { server, name: name.into() }
    }

    pub fn get_port(&self) -> u16 {
        self.server.port
    }

    /// The URL has a password, which the server does not require, so that tests can check logs for it.
    pub fn format_url(&self, port: u16) -> String {
        format!("postgres://muster:hunter2@127.0.0.1:{port}/{}", self.name)
    }

    pub fn create_psql_command(&self, sql: &str) -> Command {
        let mut psql = Command::from(self.server.server_directory.create_command("psql"));
        psql.args([&self.format_url(self.get_port()), "-Atc", sql]);
        psql
    }

    pub async fn query(&self, sql: &str) -> String {
        get_stdout(&mut self.create_psql_command(sql)).await.trim().into()
    }
}

/// Serves the repositories in one directory over `git://`.
pub struct GitDaemon {
    pub address: SocketAddr,
    _process: Process,
}

impl GitDaemon {
    pub async fn start(directory: &Path) -> Self {
        let address = SocketAddr::from(([127, 0, 0, 1], reserve_port()));
        let mut command = std::process::Command::new("git");
        command.args(["daemon", "--export-all", "--listen=127.0.0.1", &format!("--port={}", address.port())]);
        command.arg(format!("--base-path={}", directory.display()));
        let process = Process::spawn(&mut command, directory.join("git.log")).unwrap();
        process.wait_until(async || std::net::TcpStream::connect(address).is_ok()).await.unwrap();
        Self { address, _process: process }
    }
}
