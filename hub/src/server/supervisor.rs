//! Shuts the hub down when a background thread or task panics, so that a restart or a standby replaces it.

use std::{
    panic::{AssertUnwindSafe, catch_unwind},
    sync::{Arc, OnceLock},
};

use futures::FutureExt;
use tokio_util::sync::CancellationToken;

/// Spawns the background threads and tasks, and records the first that panics.
#[derive(Clone)]
pub struct Supervisor {
    shutdown: CancellationToken,
    panicked_worker: Arc<OnceLock<&'static str>>,
}

impl Supervisor {
    /// A panic cancels `shutdown`.
    pub fn new(shutdown: CancellationToken) -> Self {
        Self { shutdown, panicked_worker: Arc::default() }
    }

    /// Runs `work` on a new thread. `name` identifies it if it panics.
    pub fn spawn_thread(&self, name: &'static str, work: impl FnOnce() + Send + 'static) {
        let supervisor = self.clone();
        std::thread::spawn(move || {
            catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| supervisor.record_panic(name))
        });
    }

    /// Runs `work` until it ends or `stop` is cancelled.
    pub fn spawn_task(&self, name: &'static str, stop: &CancellationToken, work: impl Future + Send + 'static) {
        let supervisor = self.clone();
        tokio::spawn(stop.clone().run_until_cancelled_owned(async move {
            if AssertUnwindSafe(work).catch_unwind().await.is_err() {
                supervisor.record_panic(name);
            }
        }));
    }

    /// Returns the name of the first thread or task that panicked.
    pub fn get_panicked_worker(&self) -> Option<&'static str> {
        self.panicked_worker.get().copied()
    }

    fn record_panic(&self, name: &'static str) {
        tracing::error!("the {name} has panicked; the hub shuts down");
        _ = self.panicked_worker.set(name);
        self.shutdown.cancel();
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn panic_in_a_thread_or_task_starts_a_shutdown_and_is_named() {
        for name in ["thread", "task"] {
            let shutdown = CancellationToken::new();
            let supervisor = Supervisor::new(shutdown.clone());
            supervisor.spawn_thread("thread", move || assert_ne!(name, "thread"));
            supervisor.spawn_task("task", &shutdown, async move { assert_ne!(name, "task") });
            tokio::time::timeout(Duration::from_secs(120), shutdown.cancelled()).await.unwrap();
            assert_eq!(supervisor.get_panicked_worker(), Some(name));
        }
    }
}
