//! The agent's retry schedule for transient errors.

use std::{iter::Chain, time::Duration};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

// Jitter adds up to 100% to each delay.
const FAST_PHASE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_micros(62_500))
    .with_max_delay(Duration::from_secs(2))
    .with_total_delay(Some(Duration::from_secs(150)))
    .without_max_times()
    .with_jitter();
const SLOW_PHASE: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(4))
    .with_max_delay(MAX_BASE_DELAY)
    .without_max_times()
    .with_jitter();
const MAX_BASE_DELAY: Duration = Duration::from_secs(32);

/// Exponential backoff with jitter. Delays are at most 4 s for the first two minutes, so that a webhook or operator
/// that is starting is detected promptly, and then grow to at most 64 s.
#[derive(Debug)]
pub struct Backoff(Chain<ExponentialBackoff, ExponentialBackoff>);

impl Default for Backoff {
    fn default() -> Self {
        Self(FAST_PHASE.build().chain(SLOW_PHASE.build()))
    }
}

impl Backoff {
    /// Returns the delay before the next attempt.
    pub fn next_delay(&mut self) -> Duration {
        self.0.next().unwrap_or(MAX_BASE_DELAY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn delays_stay_short_for_two_minutes_and_then_grow_to_a_minute() {
        let mut backoff = Backoff::default();
        let mut elapsed = backoff.next_delay();
        assert!(elapsed <= Duration::from_millis(125));
        while elapsed < Duration::from_secs(120) {
            let delay = backoff.next_delay();
            assert!(delay <= Duration::from_secs(4), "{delay:?} after {elapsed:?}");
            elapsed += delay;
        }
        for delay in std::iter::repeat_with(|| backoff.next_delay()).skip(30).take(100) {
            assert!((MAX_BASE_DELAY..=2 * MAX_BASE_DELAY).contains(&delay), "{delay:?}");
        }
    }
}
