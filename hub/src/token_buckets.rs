//! Rate limits by key, with bounded memory.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// Above this many keys, the least recently used are evicted.
const MAX_KEYS: usize = 50_000;

/// A token bucket for each key, stored as the time at which it will be full again.
pub struct TokenBuckets<K> {
    interval: Duration,
    pub burst: u32,
    /// Two generations of keys. The older is dropped when the newer is full.
    full_at: Mutex<[HashMap<K, Instant>; 2]>,
}

impl<K: Eq + Hash> TokenBuckets<K> {
    /// A bucket holds `burst` tokens, and gains one in each `interval`.
    pub fn new(interval: Duration, burst: u32) -> Self {
        Self { interval, burst, full_at: Mutex::default() }
    }

    /// Returns true if a token is available, and then takes `tokens`, which may overdraw the bucket.
    pub fn try_take(&self, key: K, tokens: u32, now: Instant) -> bool {
        let [recent, old] = &mut *self.full_at.lock();
        let full_at = recent.get(&key).or(old.get(&key)).map_or(now, |at| now.max(*at));
        let is_allowed = full_at + self.interval <= now + self.interval * self.burst;
        if is_allowed && tokens > 0 {
            if recent.len() >= MAX_KEYS {
                *old = std::mem::take(recent);
            }
            recent.insert(key, full_at + self.interval * tokens);
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bucket_allows_its_burst_then_its_rate_with_bounded_memory() {
        let buckets = TokenBuckets::new(Duration::from_millis(500), 5);
        let start = Instant::now();
        let count_taken = |at| (0..20).filter(|_| buckets.try_take(0, 1, start + Duration::from_secs(at))).count();
        assert_eq!([count_taken(0), count_taken(1), count_taken(600)], [5, 2, 5]);
        assert!((1..3 * MAX_KEYS).all(|key| buckets.try_take(key, 1, start)));
        assert!(buckets.full_at.lock().iter().all(|keys| keys.len() <= MAX_KEYS));
    }
}
