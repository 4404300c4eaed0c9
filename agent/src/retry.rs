//! When to retry a failed operation.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use crate::{
    backoff::Backoff,
    kubernetes::{ApiError, json},
};

/// A permanent error needs a new commit, but an admission rule or a schema may change without one.
const PERMANENT_ERROR_DELAY: Duration = Duration::from_secs(600);
/// How long a transient error is reported as progress: a CRD or a Namespace may be created a moment later.
pub const FAILURE_GRACE_PERIOD: Duration = Duration::from_secs(3);
/// Limits the effect of a change to the system clock on a timer.
const MAX_TIMER_DELAY: Duration = Duration::from_secs(3600);

/// A series of consecutive failures of one operation.
pub struct Retry {
    /// The latest error.
    pub error: ApiError,
    pub failing_since: Instant,
    pub next_attempt: Instant,
    backoff: Backoff,
}

impl Retry {
    /// Schedules the attempt after `error`, continuing the backoff of `previous`.
    pub fn after_failure(previous: Option<Box<Self>>, mut error: ApiError) -> Box<Self> {
        let now = Instant::now();
        let (failing_since, mut backoff) = match previous {
            Some(previous) => (previous.failing_since, previous.backoff),
            None => (now, Backoff::default()),
        };
        let delay = if error.is_permanent { PERMANENT_ERROR_DELAY } else { backoff.next_delay() };
        error.message = json::truncate_message(error.message);
        error.causes = Vec::new();
        Box::new(Self { error, failing_since, next_attempt: now + delay, backoff })
    }
}

/// Converts `time` to a timer deadline, which is at most [`MAX_TIMER_DELAY`] away.
pub fn to_instant(time: Timestamp) -> Instant {
    let delay = Duration::try_from(Timestamp::now().duration_until(time)).unwrap_or_default();
    Instant::now() + delay.min(MAX_TIMER_DELAY)
}
