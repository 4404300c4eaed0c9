//! A real PostgreSQL on loopback, which trusts the user `muster`.

use std::path::Path;

use crate::{Error, Process, ServerDirectory, programs, reserve_port};

/// A running server, which is killed on drop.
pub struct Postgres {
    /// Its data directory and programs.
    pub server_directory: ServerDirectory,
    /// Its TCP port.
    pub port: u16,
    _process: Process,
}

impl Postgres {
    /// Starts a server with `flags`, in a new directory in `parent`, which other users must be able to enter.
    pub async fn start(parent: &Path, flags: &[&str]) -> Result<Self, Error> {
        let server_directory = ServerDirectory::create(programs::POSTGRES, parent).await?;
        let port = reserve_port();
        let log = server_directory.path.with_extension("log");
        let init = "-D data -U muster -A trust -E UTF8 --no-locale --no-sync";
        Process::run(server_directory.create_command("initdb").args(init.split(' ')), &log).await?;
        let mut postgres = server_directory.create_command("postgres");
        postgres.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]).args(flags);
        let process = Process::spawn(&mut postgres, &log)?;
        process.wait_until(async || process.read_log().contains("ready to accept connections")).await?;
        Ok(Self { server_directory, port, _process: process })
    }
}
