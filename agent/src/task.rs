//! Joining spawned tasks.

use tokio::task::JoinError;

/// Returns a joined task's output. Resumes its panic, since an agent with a dead task would still hold the Lease.
pub fn unwrap_joined<T>(joined: Result<T, JoinError>) -> T {
    joined.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}
