//! Connection pools that recover when the database's address moves to another server.

use std::time::Duration;

use sqlx::{AnyConnection, Connection, any::AnyPoolOptions};

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);
/// Short enough to replace every connection of the lease pool within a lease. A spurious timeout costs one reconnect.
const CHECK_TIMEOUT: Duration = Duration::from_secs(1);

/// `is_shared` is true for PostgreSQL.
pub(super) fn build_pool_options(is_shared: bool) -> AnyPoolOptions {
    let options = AnyPoolOptions::new().idle_timeout(None).max_lifetime(None).acquire_timeout(ACQUIRE_TIMEOUT);
    let options = options.test_before_acquire(false);
    if !is_shared {
        return options;
    }
    // sqlx pings a released connection without a timeout, so one whose packets are dropped would never free its slot.
    options.before_acquire(|connection, _| Box::pin(run_check_with_timeout(is_writable(connection)))).after_release(
        |connection, _| Box::pin(run_check_with_timeout(async { connection.ping().await.map(|()| true) })),
    )
}

/// False on a standby or a demoted primary. The address may lead to a writable server by now, so the pool reconnects.
async fn is_writable(connection: &mut AnyConnection) -> sqlx::Result<bool> {
    sqlx::query_scalar("SELECT current_setting('transaction_read_only') = 'off'").fetch_one(connection).await
}

async fn run_check_with_timeout(check: impl Future<Output = sqlx::Result<bool>>) -> sqlx::Result<bool> {
    tokio::time::timeout(CHECK_TIMEOUT, check).await.map_err(|_| std::io::Error::from(std::io::ErrorKind::TimedOut))?
}
