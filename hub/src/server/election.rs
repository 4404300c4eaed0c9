//! Leader election.
//!
//! A standby acquires the lease after it has observed no renewal for a whole lease duration, by its own clock. The
//! leader stops responding after two thirds of that duration, by its own clock. Writes depend on neither clock: the
//! database checks the term of each.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{sync::watch, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

use super::{Error, Replica, reload::ErrorLog};
use crate::{
    http::{gateway::ReplicaRole, leader_proxy::LeaderProxy},
    store,
    store::{LeaseRecord, Term},
};

/// The file in the state directory that holds the fencing token of this replica's last term.
const TERM_FILE: &str = "term";
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);
const DELAY_BETWEEN_TERMS: Duration = Duration::from_millis(200);

/// Why a term ended while the process keeps running.
#[derive(Debug, thiserror::Error)]
enum TermEnd {
    #[error("another replica has acquired the lease, or the database was restored")]
    LeaseLost,
    #[error("its lease expired before it could be renewed: {0}")]
    LeaseExpired(store::Error),
    #[error(transparent)]
    Store(store::Error),
}

/// A proxy to the leader, which is closed when this value is dropped.
struct Forwarding {
    term_number: i64,
    /// The CAs that the proxy trusts.
    peer_cas: String,
    _guard: DropGuard,
}

impl Replica {
    /// Alternates between standby and leader until `shutdown` is cancelled.
    pub(super) async fn run_elections(&self, shutdown: &CancellationToken) -> Result<(), Error> {
        // The lock on the state directory proves that the process which wrote this has exited, so its lease is free.
        let mut previous_holder = self.state_directory.read(TERM_FILE)?.unwrap_or_default();
        loop {
            // A standby keeps its mirror up to date, so that its first fetch after a takeover is small.
            let stop_standby = shutdown.child_token();
            if self.store.is_shared {
                self.spawn_poller(stop_standby.clone(), drop);
            }
            let Some(acquired) = shutdown.run_until_cancelled(self.acquire_lease(&previous_holder)).await else {
                return Ok(());
            };
            stop_standby.cancel();
            let (term, deadline) = acquired?;
            if self.store.is_shared {
                self.state_directory.write(TERM_FILE, &term.holder)?;
            }
            match self.run_term(&term, deadline, shutdown).await? {
                Some(cause) if !shutdown.is_cancelled() => {
                    tracing::warn!(term = term.number, "this replica is no longer the leader: {cause}");
                }
                _ => return Ok(()),
            }
            previous_holder = term.holder;
            tokio::time::sleep(DELAY_BETWEEN_TERMS).await;
        }
    }

    /// Leads during `term`, and then releases the lease. Returns `None` if `shutdown` ended the term.
    async fn run_term(
        &self,
        term: &Term,
        deadline: Option<Instant>,
        shutdown: &CancellationToken,
    ) -> Result<Option<TermEnd>, Error> {
        let (deadline_sender, deadline) = watch::channel(deadline);
        let stop_term = shutdown.child_token();
        let result = tokio::select! {
            () = shutdown.cancelled() => Ok(None),
            cause = self.renew_lease_periodically(term.clone(), deadline_sender) => Ok(Some(cause)),
            Err(error) = self.lead(term.clone(), deadline, stop_term.clone()) => match error {
                Error::Store(error) if error.is_transient() => Ok(Some(TermEnd::Store(error))),
                fatal => Err(fatal),
            },
        };
        self.gateway.role.send_replace(None);
        stop_term.cancel();
        // Lets a standby take over immediately.
        _ = timeout(RELEASE_TIMEOUT, self.store.release_lease(term)).await;
        result
    }

    fn get_retry_interval(&self) -> Duration {
        (self.options.network.lease_duration / 10).min(Duration::from_secs(1))
    }

    /// Returns until when a lease that was requested at `requested_at` is certainly held. `None` with SQLite, where the
    /// lock on the state directory excludes other hubs.
    fn compute_lease_deadline(&self, requested_at: Instant) -> Option<Instant> {
        self.store.is_shared.then(|| requested_at + self.options.network.lease_duration * 2 / 3)
    }

    /// Forwards requests to the leader until this replica acquires the lease. `previous_holder` is the fencing token of
    /// its own last term.
    async fn acquire_lease(&self, previous_holder: &str) -> Result<(Term, Option<Instant>), Error> {
        let duration = self.options.network.lease_duration;
        let mut observed: Option<(LeaseRecord, Instant)> = None;
        let mut forwarding: Option<Forwarding> = None;
        let mut errors = ErrorLog::default();
        loop {
            let result = timeout(duration, self.store.read_lease()).await.unwrap_or(Err(store::Error::Timeout));
            if let Some(record) = errors.check("cannot read the leader lease", result) {
                self.check_database_ownership(&record)?;
                let unchanged_since = match observed {
                    Some((previous, since)) if previous == record => since,
                    _ => Instant::now(),
                };
                let is_free = !self.store.is_shared || record.holder.is_empty() || record.holder == previous_holder;
                if is_free || unchanged_since.elapsed() > record.duration {
                    let requested_at = Instant::now();
                    let ring = self.keys.get_ring();
                    let address = self.address.to_string();
                    let result =
                        timeout(duration, self.store.acquire_lease(&record, ring.file.id(), &address, duration)).await;
                    let result = result.unwrap_or(Err(store::Error::Timeout));
                    if let Some(Some(term)) = errors.check("cannot acquire the leader lease", result) {
                        self.gateway.role.send_replace(None);
                        return Ok((term, self.compute_lease_deadline(requested_at)));
                    }
                } else {
                    *self.gateway.leader_lease_expiry.lock() = unchanged_since.checked_add(record.duration);
                    let peer_cas = self.keys.get_ring().get_peer_cas();
                    if forwarding.as_ref().is_none_or(|old| old.term_number != record.term || old.peer_cas != peer_cas)
                    {
                        forwarding = Some(self.start_forwarding(&record, peer_cas)?);
                    }
                }
                observed = Some((record, unchanged_since));
            }
            tokio::time::sleep(self.get_retry_interval()).await;
        }
    }

    /// Fails if the database belongs to other keys. As the leader, this replica would reject every agent.
    fn check_database_ownership(&self, record: &LeaseRecord) -> Result<(), Error> {
        let has_matching_keys = || record.hub_id.is_empty() || record.hub_id == self.keys.get_ring().file.id();
        // A restore replaces the keys file and the database together.
        if has_matching_keys() || (self.reload_keys().is_ok() && has_matching_keys()) {
            return Ok(());
        }
        Err(Error::ForeignDatabase(self.options.storage.get_keys_path()))
    }

    fn start_forwarding(&self, record: &LeaseRecord, peer_cas: String) -> Result<Forwarding, Error> {
        let address = record.address.parse().map_err(|_| Error::InvalidLeaderAddress(record.address.clone()))?;
        let term_ended = CancellationToken::new();
        let proxy = LeaderProxy::new(address, &self.keys, self.options.network.plain_http, term_ended.clone());
        let proxy = proxy.map_err(|source| Error::LeaderClient { address, source })?;
        if address == self.address {
            tracing::warn!(%address, "the leader has this replica's address; if it is still running, set --advertise");
        }
        tracing::info!(term = record.term, %address, "another replica is the leader; forwarding requests to it");
        self.gateway.role.send_replace(Some(ReplicaRole::Standby(Arc::new(proxy))));
        Ok(Forwarding { term_number: record.term, peer_cas, _guard: term_ended.drop_guard() })
    }

    /// Renews the lease and extends `deadline` until that fails.
    async fn renew_lease_periodically(&self, mut term: Term, deadline: watch::Sender<Option<Instant>>) -> TermEnd {
        let mut last_error = store::Error::Timeout;
        loop {
            tokio::time::sleep(self.get_retry_interval()).await;
            let requested_at = Instant::now();
            let remaining =
                deadline.borrow().map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(requested_at));
            match timeout(remaining, self.store.renew_lease(&mut term)).await {
                Ok(Ok(true)) => _ = deadline.send_replace(self.compute_lease_deadline(requested_at)),
                Ok(Ok(false)) => return TermEnd::LeaseLost,
                Ok(Err(error)) if !remaining.is_zero() => last_error = error,
                _ => return TermEnd::LeaseExpired(last_error),
            }
        }
    }
}
