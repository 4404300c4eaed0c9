//! Graceful shutdown on a signal.

use std::process::ExitCode;

use tokio::{
    runtime::Builder,
    signal::unix::{SignalKind, signal},
};
use tokio_util::sync::CancellationToken;

/// Runs `work` on a new runtime, with a token that SIGTERM and SIGINT cancel.
pub fn run_until_signal(
    mut runtime: Builder,
    work: impl AsyncFnOnce(CancellationToken) -> anyhow::Result<()>,
) -> anyhow::Result<ExitCode> {
    let runtime = runtime.enable_all().build()?;
    let result = runtime.block_on(async {
        let stop = CancellationToken::new();
        for kind in [SignalKind::terminate(), SignalKind::interrupt()] {
            let mut signal = signal(kind)?;
            let stop = stop.clone();
            tokio::spawn(async move {
                signal.recv().await;
                stop.cancel();
            });
        }
        work(stop).await
    });
    runtime.shutdown_background();
    result.map(|()| ExitCode::SUCCESS)
}
