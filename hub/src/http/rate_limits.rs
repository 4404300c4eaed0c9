//! Rate limits. Each agent has its own budget, independent of its address, so a fleet behind one proxy is not throttled
//! as one client. Other clients are limited by address, and only failed requests count. Large messages cost more than
//! small ones, and the number of concurrent requests is limited.

use std::{
    collections::HashMap,
    net::{IpAddr, Ipv6Addr},
    sync::Arc,
    time::{Duration, Instant},
};

use axum::http::{HeaderMap, StatusCode};
use muster_protocol::wire;
use parking_lot::Mutex;

use super::connections::{BusyGuard, Connection};
use crate::token_buckets::TokenBuckets;

/// An agent has one poll and one report open. After a network failure, the hub may still hold a few abandoned ones.
const MAX_OPEN_PER_AGENT: usize = 8;
const MAX_OPEN_PER_ENDPOINT_CLASS: usize = 64;
/// Each this many bytes of a message cost as much as one request.
const BYTES_PER_TOKEN: usize = 64 << 10;

/// The endpoints that a request without an agent credential is for. Each class has its own failure budget.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum EndpointClass {
    Join,
    SignIn,
    Webhook,
    /// Verifying a token costs no more than rejecting the request, so a valid token is never throttled.
    Other,
}

/// Whose budget a request is charged to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub enum RateLimitKey {
    Agent(String),
    Anonymous(IpAddr, EndpointClass),
}

impl RateLimitKey {
    /// Returns the key of a request for `path` from `address` that has no agent credential.
    pub fn from_address(address: IpAddr, path: &str) -> Self {
        let class = match path {
            wire::JOIN => EndpointClass::Join,
            super::webhook::PATH => EndpointClass::Webhook,
            _ if path.starts_with("/sign-in") => EndpointClass::SignIn,
            _ => EndpointClass::Other,
        };
        // One IPv6 host can use any address of a /64.
        match address.to_canonical() {
            IpAddr::V6(address) => Self::Anonymous(Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(), class),
            address => Self::Anonymous(address, class),
        }
    }
}

/// The rate limits and concurrency limits of one replica.
pub struct RateLimiter {
    agents: TokenBuckets<String>,
    failures: TokenBuckets<(IpAddr, EndpointClass)>,
    open_counts: Mutex<HashMap<RateLimitKey, usize>>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        Self {
            agents: TokenBuckets::new(Duration::from_millis(5), 2000),
            failures: TokenBuckets::new(Duration::from_secs(1), 30),
            open_counts: Mutex::default(),
        }
    }
}

/// One open request. It is held until the last byte of the response has been sent.
pub struct Permit {
    limiter: Arc<RateLimiter>,
    pub key: RateLimitKey,
    _connection: Option<BusyGuard>,
}

impl RateLimiter {
    /// Returns a permit, or `None` if `key` is over a limit. An agent's permit protects `connection` from eviction.
    pub fn try_acquire(self: &Arc<Self>, key: RateLimitKey, connection: Option<&Arc<Connection>>) -> Option<Permit> {
        let (has_budget, max_open) = match &key {
            RateLimitKey::Agent(name) => (self.agents.try_take(name.clone(), 1, Instant::now()), MAX_OPEN_PER_AGENT),
            RateLimitKey::Anonymous(_, EndpointClass::Other) => (true, usize::MAX),
            RateLimitKey::Anonymous(address, class) => {
                (self.failures.try_take((*address, *class), 0, Instant::now()), MAX_OPEN_PER_ENDPOINT_CLASS)
            }
        };
        let mut open = self.open_counts.lock();
        if !has_budget || open.get(&key) == Some(&max_open) {
            return None;
        }
        *open.entry(key.clone()).or_default() += 1;
        let guard = match key {
            RateLimitKey::Agent(_) => connection.map(Connection::mark_busy),
            RateLimitKey::Anonymous(..) => None,
        };
        Some(Permit { limiter: self.clone(), key, _connection: guard })
    }
}

impl Permit {
    /// Charges an agent for a message of `bytes`. The charge is capped, so that one message cannot delay a heartbeat.
    pub fn charge_bytes(&self, bytes: usize) {
        if let (RateLimitKey::Agent(name), tokens @ 1..) = (&self.key, bytes / BYTES_PER_TOKEN) {
            let agents = &self.limiter.agents;
            agents.try_take(name.clone(), tokens.min(agents.burst as usize / 2) as u32, Instant::now());
        }
    }

    /// Charges a failed request to its address. Returns false if that is over its limit and must not learn `status`.
    pub fn charge_status(&self, status: StatusCode) -> bool {
        match self.key {
            RateLimitKey::Anonymous(address, class)
                if status == StatusCode::UNAUTHORIZED
                    || (class != EndpointClass::Other && status.is_client_error()) =>
            {
                self.limiter.failures.try_take((address, class), 1, Instant::now())
            }
            _ => true,
        }
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut open = self.limiter.open_counts.lock();
        match open.get_mut(&self.key) {
            Some(count @ 2..) => *count -= 1,
            _ => _ = open.remove(&self.key),
        }
    }
}

/// Returns the client's address as the outermost of `hops` proxies saw it. The client controls all earlier entries.
pub fn find_client_address(peer: IpAddr, headers: &HeaderMap, hops: usize) -> IpAddr {
    let listed = headers.get_all("x-forwarded-for").iter().filter_map(|value| value.to_str().ok());
    let outermost = hops.checked_sub(1).and_then(|inner| listed.flat_map(|list| list.split(',')).nth_back(inner));
    outermost.and_then(|address| address.trim().parse().ok()).unwrap_or(peer)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn simultaneous_reconnects_are_not_throttled() {
        let limiter = Arc::new(RateLimiter::default());
        let mut requests = (0..5000).flat_map(|agent| [agent; 10]).map(|agent| RateLimitKey::Agent(agent.to_string()));
        assert!(requests.all(|agent| {
            limiter.try_acquire(agent, None).is_some_and(|permit| permit.charge_status(StatusCode::UNAUTHORIZED))
        }));
        assert!(limiter.open_counts.lock().is_empty());
    }

    #[test]
    fn agent_is_limited_by_concurrency_and_message_size() {
        let limiter = Arc::new(RateLimiter::default());
        let try_acquire = |name: &str| limiter.try_acquire(RateLimitKey::Agent(name.into()), None);
        let open: Vec<_> = (0..100).map_while(|_| try_acquire("slow")).collect();
        assert_eq!(open.len(), MAX_OPEN_PER_AGENT);
        drop(open);
        assert!(try_acquire("slow").is_some());

        try_acquire("large").unwrap().charge_bytes(usize::MAX);
        let largest =
            (0..100).map_while(|_| try_acquire("large")).map(|permit| permit.charge_bytes(wire::MAX_REQUEST_FOOTPRINT));
        assert!((1..10).contains(&largest.count()));
        assert!(try_acquire("other").is_some());
    }

    #[test]
    fn client_address_comes_only_from_trusted_proxies() {
        let mut headers = HeaderMap::new();
        headers.append("x-forwarded-for", "192.0.2.1, 192.0.2.2".parse().unwrap());
        headers.append("x-forwarded-for", "192.0.2.3".parse().unwrap());
        let client = |hops| find_client_address([192, 0, 2, 9].into(), &headers, hops).to_string();
        assert_eq!([0, 1, 2, 4].map(client), ["192.0.2.9", "192.0.2.3", "192.0.2.2", "192.0.2.9"]);
    }
}
