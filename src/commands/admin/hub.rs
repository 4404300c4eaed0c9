//! `muster hub`.

use std::process::ExitCode;

use tokio::runtime::Builder;

use super::logging::Logging;
use crate::shutdown::run_until_signal;

/// The arguments of `muster hub`.
#[derive(clap::Args)]
pub struct Hub {
    #[command(flatten)]
    options: Box<muster_hub::Options>,
    #[command(flatten)]
    logging: Logging,
}

impl Hub {
    /// Runs the hub until SIGTERM or SIGINT.
    pub fn run(self) -> anyhow::Result<ExitCode> {
        self.logging.install_subscriber()?;
        limit_malloc_arenas();
        run_until_signal(Builder::new_multi_thread(), async |stop| Ok(muster_hub::run(*self.options, stop).await?))
    }
}

/// Limits glibc to one malloc arena per core. By default nearly every thread has its own, and freed memory is not shared.
fn limit_malloc_arenas() {
    #[cfg(target_env = "gnu")]
    #[expect(unsafe_code, reason = "it only sets a number, before any other thread has started")]
    unsafe {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        nix::libc::mallopt(nix::libc::M_ARENA_MAX, cores.try_into().unwrap_or(1));
    }
}
