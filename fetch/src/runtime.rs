//! The runtime on which blocking callers send HTTP requests.

use std::sync::LazyLock;

use tokio::runtime::{Builder, Runtime};

/// Its only worker drives the connections, which outlive a request. It starts on first use.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    muster_protocol::install_tls_provider();
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("fetch").enable_all().build();
    runtime.expect("the process can start a thread")
});

/// Runs `future` on the calling thread, which must not be running an async task.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    RUNTIME.block_on(future)
}
