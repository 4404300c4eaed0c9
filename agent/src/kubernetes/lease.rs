//! Leader election among a cluster's agents.
//!
//! Clocks of different machines are never compared. A standby may acquire the Lease once it has observed it unchanged
//! for its full duration. The leader stops writing after two thirds of that duration, measured from just before it sent
//! its last successful renewal.

use std::{future::ready, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout, timeout_at},
};

use super::{
    ApiClient, ApiError, ObjectPath, Resource,
    watch::{ObjectQuery, WatchEvent},
};
use crate::backoff::Backoff;

/// The name of the Lease, in the agent's state namespace.
pub const LEASE_NAME: &str = "muster-agent";

/// Bounds the time to notice that an unreachable API server has recovered.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(4);

/// Why a leader lost the Lease.
#[derive(Debug, thiserror::Error)]
pub enum LeaseLost {
    #[error("another agent has acquired the Lease")]
    AcquiredByOther,
    #[error("the Lease was not renewed before its deadline")]
    RenewalTimedOut,
}

/// Competes for the Lease on behalf of this process.
pub struct LeaderElector {
    api: ApiClient,
    namespace: String,
    /// The host name and listen address. An earlier holder with this prefix is dead, since this process has its port.
    identity_prefix: String,
    identity: String,
    duration: Duration,
    has_been_leader: bool,
}

/// A held Lease.
pub struct HeldLease<'a> {
    elector: &'a LeaderElector,
    lease: Value,
    write_deadline: Arc<Mutex<std::time::Instant>>,
}

fn get_leases_resource() -> Resource {
    Resource::namespaced("coordination.k8s.io/v1", "leases")
}

fn get_holder(lease: &Value) -> &str {
    lease["spec"]["holderIdentity"].as_str().unwrap_or_default()
}

impl LeaderElector {
    /// Creates an elector for the Lease in `namespace`. `instance_name` must be unique among running agents.
    pub fn new(api: ApiClient, namespace: &str, instance_name: &str, duration: Duration) -> Self {
        let identity = format!("{instance_name}_{:x}", jiff::Timestamp::now().as_nanosecond());
        Self {
            api,
            namespace: namespace.into(),
            identity_prefix: format!("{instance_name}_"),
            identity,
            duration,
            has_been_leader: false,
        }
    }

    /// Waits until this agent holds the Lease. Calls `on_read` after each successful read of the Lease.
    pub async fn acquire(&mut self, on_read: impl Fn()) -> HeldLease<'_> {
        let mut backoff = Backoff::default();
        let (lease, sent_at) = loop {
            let attempt = async {
                let vacant_lease = self.wait_until_vacant(&on_read).await?;
                let sent_at = Instant::now();
                Ok::<_, ApiError>((self.write_lease(vacant_lease, &self.identity).await?, sent_at))
            };
            match attempt.await {
                Ok(acquired) => break acquired,
                Err(error) if error.is_conflict() => {}
                Err(error) => tracing::warn!("cannot acquire the Lease {}/{LEASE_NAME}: {error}", self.namespace),
            }
            sleep(backoff.next_delay().min(MAX_RETRY_DELAY)).await;
        };
        self.has_been_leader = true;
        HeldLease { elector: self, lease, write_deadline: Arc::new(Mutex::new(self.compute_write_deadline(sent_at))) }
    }

    /// Waits until the Lease can be acquired, and returns its state at that time; null if it does not exist.
    async fn wait_until_vacant(&self, on_read: &impl Fn()) -> Result<Value, ApiError> {
        let is_vacant = |lease: &Value| match get_holder(lease) {
            "" => true,
            holder => holder == self.identity || (!self.has_been_leader && holder.starts_with(&self.identity_prefix)),
        };
        let lease = self.api.find::<Value>(&self.get_path()).await?.unwrap_or_default();
        on_read();
        if is_vacant(&lease) {
            return Ok(lease);
        }
        tracing::info!("standing by: {} is the active agent", get_holder(&lease));
        let (latest_lease, mut changes) = watch::channel(lease);
        let mut handle_event = |event| {
            if let WatchEvent::Upserted(object) = event {
                latest_lease.send_if_modified(|previous| std::mem::replace(previous, object.parse()) != *previous);
            }
            ready(())
        };
        // A deleted Lease counts as unchanged, since its holder may not have noticed the deletion yet.
        let expiry = async {
            loop {
                let lease = changes.borrow_and_update().clone();
                let duration =
                    lease["spec"]["leaseDurationSeconds"].as_u64().map_or(self.duration, Duration::from_secs);
                if is_vacant(&lease) || timeout(duration, changes.changed()).await.is_err() {
                    return lease;
                }
            }
        };
        let query = ObjectQuery::new(&get_leases_resource(), &self.namespace)
            .with_fields(&format!("metadata.name={LEASE_NAME}"));
        let mut backoff = Backoff::default();
        tokio::select! {
            lease = expiry => Ok(lease),
            error = query.watch_until_error(&self.api, &mut backoff, &mut handle_event) => Err(error),
        }
    }

    /// Fails with a conflict if the Lease has changed since `lease` was read.
    async fn write_lease(&self, mut lease: Value, new_holder: &str) -> Result<Value, ApiError> {
        let now = format!("{:.6}", jiff::Timestamp::now());
        if get_holder(&lease) != new_holder && !new_holder.is_empty() {
            lease["spec"]["acquireTime"] = now.clone().into();
            lease["spec"]["leaseTransitions"] =
                lease["spec"]["leaseTransitions"].as_u64().map_or(0, |count| count + 1).into();
        }
        lease["spec"]["holderIdentity"] = new_holder.into();
        lease["spec"]["renewTime"] = now.into();
        lease["spec"]["leaseDurationSeconds"] = self.duration.as_secs().into();
        if lease["metadata"].is_object() {
            return self.api.replace(&self.get_path(), &lease).await;
        }
        lease["metadata"] = json!({"name": LEASE_NAME});
        let collection = get_leases_resource().get_collection(&self.namespace);
        match self.api.create(&collection, &lease).await {
            Err(error) if error.is_not_found() => {
                let namespace = json!({"metadata": {"name": self.namespace}});
                self.api.create(&Resource::cluster_scoped("v1", "namespaces").get_collection(""), &namespace).await?;
                self.api.create(&collection, &lease).await
            }
            result => result,
        }
    }

    fn get_path(&self) -> ObjectPath {
        get_leases_resource().get_object_path(&self.namespace, LEASE_NAME)
    }

    fn compute_write_deadline(&self, renewal_sent: Instant) -> std::time::Instant {
        (renewal_sent + self.duration * 2 / 3).into_std()
    }
}

impl HeldLease<'_> {
    /// Returns a client whose writes fail once this Lease is about to expire.
    pub fn create_client(&self) -> ApiClient {
        self.elector.api.with_write_deadline(self.write_deadline.clone())
    }

    /// Renews the Lease until it is lost. Calls `on_attempt` with the result of each renewal request.
    pub async fn renew_until_lost(&mut self, on_attempt: impl Fn(Result<(), &ApiError>)) -> LeaseLost {
        let renew_interval = self.elector.duration / 5;
        let mut delay = renew_interval;
        loop {
            let deadline = Instant::from_std(*self.write_deadline.lock());
            let renewal = async {
                sleep(delay).await;
                let sent_at = Instant::now();
                // Short enough to retry before the deadline, in case only this connection is dead.
                let response = timeout(self.elector.duration / 3, self.write_if_held(&self.elector.identity)).await;
                (
                    sent_at,
                    response.unwrap_or_else(|_| Err(ApiError::transient("the API server did not respond in time"))),
                )
            };
            match timeout_at(deadline, renewal).await {
                Ok((sent_at, Ok(Some(lease)))) => {
                    *self.write_deadline.lock() = self.elector.compute_write_deadline(sent_at);
                    self.lease = lease;
                    delay = renew_interval;
                    on_attempt(Ok(()));
                }
                Ok((_, Ok(None))) => return LeaseLost::AcquiredByOther,
                Ok((_, Err(error))) => {
                    tracing::warn!("cannot renew the Lease: {error}");
                    delay = renew_interval / 3;
                    on_attempt(Err(&error));
                }
                Err(_) => return LeaseLost::RenewalTimedOut,
            }
        }
    }

    /// Releases the Lease, so that a standby takes over immediately. Call it only after all writes have stopped.
    pub async fn release(self) {
        if let Ok(Err(error)) = timeout(Duration::from_secs(3), self.write_if_held("")).await {
            tracing::warn!("cannot release the Lease: {error}");
        }
    }

    /// Returns `None` if another agent holds the Lease. Re-reads after a conflict, since a lost response leaves this
    /// agent with an outdated version of a Lease that it still holds.
    async fn write_if_held(&self, new_holder: &str) -> Result<Option<Value>, ApiError> {
        let elector = self.elector;
        match elector.write_lease(self.lease.clone(), new_holder).await {
            Err(error) if error.is_conflict() || error.is_not_found() => {
                match elector.api.find::<Value>(&elector.get_path()).await? {
                    Some(lease) if get_holder(&lease) != elector.identity => Ok(None),
                    lease => elector.write_lease(lease.unwrap_or_default(), new_holder).await.map(Some),
                }
            }
            result => result.map(Some),
        }
    }
}
