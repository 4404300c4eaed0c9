//! Runs a server that refuses to run as root, such as PostgreSQL or Gitea.

use std::{
    fs,
    os::unix::{
        fs::{MetadataExt, chown},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Error, Process, map_io_error, programs::Program};

const NOBODY: u32 = 65534;

/// A server's data directory, and the commands that run as its owner.
pub struct ServerDirectory {
    /// The data directory.
    pub path: PathBuf,
    bin_directory: PathBuf,
}

fn get_unprivileged_uid() -> Option<u32> {
    nix::unistd::geteuid().is_root().then_some(NOBODY)
}

impl ServerDirectory {
    /// Creates the directory for `program` in `parent`, which other users must be able to enter.
    pub async fn create(program: Program, parent: &Path) -> Result<Self, Error> {
        let directory = parent.join(program.name);
        let program_path = program.get_path().await?;
        fs::create_dir(&directory)
            .and_then(|()| chown(&directory, get_unprivileged_uid(), get_unprivileged_uid()))
            .map_err(map_io_error("create", &directory))?;
        let mut programs = program_path.canonicalize().map_err(map_io_error("find", &program_path))?;
        programs.pop();
        // Other users cannot read root's cache directory, so the programs are copied.
        let is_private = |directory: &Path| directory.metadata().is_ok_and(|metadata| metadata.mode() & 1 == 0);
        if get_unprivileged_uid().is_some() && programs.ancestors().any(is_private) {
            let copy = directory.with_extension("programs");
            let mut command = Command::new("cp");
            Process::run(command.arg("-aT").arg(programs.join("..")).arg(&copy), directory.with_extension("log"))
                .await?;
            programs = copy.join("bin");
        }
        Ok(Self { path: directory, bin_directory: programs })
    }

    /// Creates a command for the program `name` of the server's package, which runs as the directory's owner.
    pub fn create_command(&self, name: &str) -> Command {
        let mut command = Command::new(self.bin_directory.join(name));
        let path = format!("{}:/usr/local/bin:/usr/bin:/bin", self.bin_directory.display());
        command.env_clear().env("PATH", path).env("HOME", &self.path).current_dir(&self.path);
        if let Some(user) = get_unprivileged_uid() {
            command.uid(user).gid(user);
        }
        command
    }

    /// Writes the file `name` in the directory, owned by the server's user.
    pub fn write(&self, name: &str, content: &str) -> Result<(), Error> {
        let path = self.path.join(name);
        fs::write(&path, content)
            .and_then(|()| chown(&path, get_unprivileged_uid(), None))
            .map_err(map_io_error("write", &path))
    }
}
