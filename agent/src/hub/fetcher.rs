//! Long-polls the hub. Only verified bundles are delivered, each once and in order.

use std::{sync::Arc, time::Duration};

use muster_protocol::{
    agent::{
        bundle::{Bundle, FetchRequest, InvalidBundle},
        join::AgentCredentials,
    },
    client::Client,
};
use tokio::{
    sync::{mpsc, watch},
    time::{Instant, sleep, sleep_until},
};

use super::credentials::{ConnectionError, CredentialManager};
use crate::{backoff::Backoff, error::Error, telemetry::metrics::Metrics};

/// After an outage, every agent must reconnect well within the hub's failover delay.
const MAX_RETRY_DELAY: Duration = Duration::from_secs(8);
const MIN_POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What the fetcher sends to the controller.
pub enum HubEvent {
    /// A verified bundle.
    Bundle(Arc<Bundle>),
    /// A poll failed.
    Unreachable,
}

/// The task that fetches bundles.
pub struct Fetcher {
    pub credentials: CredentialManager,
    pub current_bundle: Option<Arc<Bundle>>,
    /// Shares the client with the reporter.
    pub client_sender: watch::Sender<Option<Client>>,
    pub event_sender: mpsc::Sender<HubEvent>,
    pub metrics: Arc<Metrics>,
    /// Cancelled once the first attempt has delivered a bundle or failed.
    pub first_attempt_done: tokio_util::sync::CancellationToken,
}

impl Fetcher {
    /// Runs the fetcher. Returns only if the agent cannot join.
    pub async fn run(mut self) -> Error {
        let mut backoff = Backoff::default();
        let mut logged_error = String::new();
        loop {
            let Err(error) = self.poll_until_renewal(&mut backoff, &mut logged_error).await else { continue };
            self.metrics.record_poll_result(false);
            self.first_attempt_done.cancel();
            if let ConnectionError::Fatal(error) = error {
                return error;
            }
            let _ = self.event_sender.send(HubEvent::Unreachable).await;
            let message = error.to_string();
            if message != logged_error {
                tracing::warn!("{message}; the cluster keeps its last bundle");
                logged_error = message;
            }
            let get_identity =
                |credentials: &AgentCredentials| (credentials.cluster.clone(), credentials.trust.key.clone());
            let previous_identity = self.credentials.get_credentials().map(get_identity);
            if !self.credentials.rejoin_with_new_token().await {
                sleep(backoff.next_delay().min(MAX_RETRY_DELAY)).await;
            } else if self.credentials.get_credentials().map(get_identity) != previous_identity {
                // Another hub's sequences are unrelated to those of the previous one.
                self.current_bundle = None;
            }
        }
    }

    /// Polls until an error occurs. Returns `Ok` after a renewal, since the new credential needs a new client.
    async fn poll_until_renewal(
        &mut self,
        backoff: &mut Backoff,
        logged_error: &mut String,
    ) -> Result<(), ConnectionError> {
        let (client, credentials) = self.credentials.connect().await?;
        self.client_sender.send_replace(Some(client.clone()));
        let current_header = self.current_bundle.as_ref().and_then(|bundle| bundle.build_next_fetch().current_header);
        let mut fetch = FetchRequest { current_header, directives_version: None, is_full_requested: false };
        let mut must_renew = false;
        let mut renewal_backoff = Backoff::default();
        let mut next_renewal = Instant::now() + MIN_POLL_INTERVAL;
        loop {
            if must_renew && next_renewal <= Instant::now() {
                match self.credentials.renew(&client, &credentials).await {
                    Ok(()) => return Ok(()),
                    Err(error @ (ConnectionError::Fatal(_) | ConnectionError::Denied(_))) => return Err(error),
                    Err(error) => tracing::warn!("cannot renew the credential yet: {error}"),
                }
                next_renewal = Instant::now() + renewal_backoff.next_delay();
            }
            let poll_started_at = Instant::now();
            let (update, is_renewal_due) = client.poll(&fetch).await?;
            must_renew = is_renewal_due;
            if self.metrics.record_poll_result(true) {
                tracing::info!("connected to the hub as {}", credentials.cluster);
            }
            let Some(update) = update else {
                // A proxy, or a hub that is shutting down, may end polls immediately.
                sleep_until(poll_started_at + MIN_POLL_INTERVAL).await;
                continue;
            };
            match Bundle::accept(self.current_bundle.as_deref(), update, &credentials.cluster, &credentials.trust.key) {
                Ok(bundle) => {
                    fetch = bundle.build_next_fetch();
                    *backoff = Backoff::default();
                    logged_error.clear();
                    let _ = self
                        .event_sender
                        .send(HubEvent::Bundle(self.current_bundle.insert(Arc::new(bundle)).clone()))
                        .await;
                    self.first_attempt_done.cancel();
                }
                Err(InvalidBundle::DigestMismatch) if !fetch.is_full_requested => fetch.is_full_requested = true,
                Err(error) => {
                    self.metrics.rejected_bundles.inc();
                    return Err(ConnectionError::InvalidBundle(error));
                }
            }
        }
    }
}
