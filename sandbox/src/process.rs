//! Child processes that never outlive their owner.

use std::{
    fs::{self, OpenOptions},
    os::unix::process::CommandExt,
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::{Mutex, MutexGuard},
    time::{Duration, Instant},
};

use nix::{
    sys::signal::{Signal, kill, killpg},
    unistd::Pid,
};

use crate::{Error, map_io_error};

const POLL_INTERVAL: Duration = Duration::from_millis(20);
const START_TIMEOUT: Duration = Duration::from_secs(180);
const STOP_TIMEOUT: Duration = Duration::from_secs(30);

/// A running program, in a process group of its own, with its output appended to a log file.
///
/// The group is killed on drop, and also when the owner dies without dropping anything: its leader is a shell that
/// waits for the owner's end of a pipe to close. Unlike `PR_SET_PDEATHSIG`, that follows the process and not the
/// spawning thread, kills grandchildren too, and works on every Unix.
#[derive(Debug)]
pub struct Process {
    name: String,
    log_path: PathBuf,
    pid: u32,
    child: Mutex<Child>,
    guard: Child,
}

impl Process {
    /// Starts `command`, and appends its standard output and error to `log`.
    pub fn spawn(command: &mut Command, log: impl AsRef<Path>) -> Result<Self, Error> {
        let log = log.as_ref();
        let program = PathBuf::from(command.get_program());
        let output = || OpenOptions::new().create(true).append(true).open(log).map_err(map_io_error("write", log));
        command.stdin(Stdio::null()).stdout(output()?).stderr(output()?);
        let mut guard = Command::new("/bin/sh")
            .args(["-c", "trap '' HUP; read _; kill -KILL 0"])
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(map_io_error("start", Path::new("/bin/sh")))?;
        let child = command.process_group(guard.id() as i32).spawn().map_err(|error| {
            let _ = guard.wait();
            map_io_error("start", &program)(error)
        })?;
        let name = program.file_name().unwrap_or_default().to_string_lossy().into_owned();
        Ok(Self { name, log_path: log.to_owned(), pid: child.id(), child: Mutex::new(child), guard })
    }

    /// Runs `command` to completion. On failure, the error has the tail of the log.
    pub async fn run(command: &mut Command, log: impl AsRef<Path>) -> Result<(), Error> {
        let process = Self::spawn(command, log)?;
        while process.exit_status().is_none() {
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        process.wait_until(|| async { process.exit_status().is_some_and(|status| status.success()) }).await
    }

    /// Returns the process id.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// Returns the path of the log file.
    pub fn log_path(&self) -> &Path {
        &self.log_path
    }

    /// Reads the log file.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log_path).unwrap_or_default()).into_owned()
    }

    /// Returns `None` while the process is running.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.lock_child().try_wait().ok().flatten()
    }

    /// Sends SIGKILL to the process group, and waits for the process to exit.
    pub fn kill(&self) {
        let _ = killpg(self.get_group_id(), Signal::SIGKILL);
        let _ = self.lock_child().wait();
    }

    /// Sends SIGTERM, and waits for the exit. Kills the process after 30 s.
    pub async fn terminate(&self) -> ExitStatus {
        self.send_signal(Signal::SIGTERM);
        let deadline = Instant::now() + STOP_TIMEOUT;
        loop {
            match self.exit_status() {
                Some(status) => return status,
                None if Instant::now() > deadline => self.kill(),
                None => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
    }

    /// Sends SIGSTOP. The process's connections stay open, as on a stalled machine.
    pub fn suspend(&self) {
        self.send_signal(Signal::SIGSTOP);
    }

    /// Sends SIGCONT.
    pub fn resume(&self) {
        self.send_signal(Signal::SIGCONT);
    }

    /// Sends `signal`, unless the process has exited.
    pub fn send_signal(&self, signal: Signal) {
        // Once the child is reaped, its id can be reused.
        let mut child = self.lock_child();
        if let Ok(None) = child.try_wait() {
            let _ = kill(Pid::from_raw(self.pid as i32), signal);
        }
    }

    /// Polls `ready` until it is true. Fails with the tail of the log if the process exits first, or after 3 minutes.
    pub async fn wait_until<F: Future<Output = bool>>(&self, mut ready: impl FnMut() -> F) -> Result<(), Error> {
        let deadline = Instant::now() + START_TIMEOUT;
        let problem = loop {
            if tokio::time::timeout(Duration::from_secs(10), ready()).await == Ok(true) {
                return Ok(());
            }
            match self.exit_status() {
                Some(status) => break format!("exited ({status})"),
                None if Instant::now() > deadline => break format!("was not ready after {START_TIMEOUT:?}"),
                None => tokio::time::sleep(5 * POLL_INTERVAL).await,
            }
        };
        let log = self.read_log();
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(15)..].join("\n");
        Err(Error::NotReady { program: self.name.clone(), problem, log: self.log_path.clone(), tail })
    }

    fn get_group_id(&self) -> Pid {
        Pid::from_raw(self.guard.id() as i32)
    }

    fn lock_child(&self) -> MutexGuard<'_, Child> {
        self.child.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        let _ = self.guard.wait();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spawn_shell(script: &str, directory: &Path) -> Process {
        Process::spawn(Command::new("sh").args(["-c", script]), directory.join("log")).unwrap()
    }

    #[tokio::test]
    async fn is_killed_when_the_owners_pipe_closes_even_while_suspended() {
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().to_owned();
        let mut process = std::thread::spawn(move || spawn_shell("exec sleep 600", &path)).join().unwrap();
        assert_eq!(process.exit_status(), None, "the process must outlive the thread that started it");
        process.suspend();
        // The kernel does the same when the owner is killed.
        drop(process.guard.stdin.take());
        process.wait_until(|| async { process.exit_status().is_some() }).await.unwrap();
    }

    #[tokio::test]
    async fn an_early_exit_is_reported_with_the_log() {
        let directory = tempfile::tempdir().unwrap();
        let process = spawn_shell("echo no such flag >&2; exit 3", directory.path());
        let error = process.wait_until(|| async { false }).await.unwrap_err().to_string();
        assert!(error.contains("exit status: 3") && error.contains("no such flag"), "{error}");
    }

    #[tokio::test]
    async fn terminate_lets_the_program_finish() {
        let directory = tempfile::tempdir().unwrap();
        let process = spawn_shell("trap 'exit 7' TERM; echo up; while :; do sleep 0.05; done", directory.path());
        process.wait_until(|| async { process.read_log().contains("up") }).await.unwrap();
        assert_eq!(process.terminate().await.code(), Some(7));
    }
}
