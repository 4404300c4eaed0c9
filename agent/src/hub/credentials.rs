//! Joins a hub, and stores and renews the credential.

use std::path::PathBuf;

use muster_object::Digest;
use muster_protocol::{
    agent::{
        bundle::InvalidBundle,
        join::{AgentCredentials, Token},
        signing::{HubKey, SignedMessage},
    },
    client::{self, Client},
};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    error::Error,
    kubernetes::{ApiClient, ApiError, Resource, json::get_text},
    options::Options,
    state::store::{Document, compress_document},
};

/// The content of the credential Secret.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StoredCredentials {
    /// The join's idempotency key. It is saved before the first attempt, so that a lost response can be retried.
    attempt: String,
    #[serde(rename = "membership")]
    credentials: Option<AgentCredentials>,
    /// The digest of the token with which the agent joined.
    token: Digest,
    /// The agent could not read `kube-system` when it joined, so this Secret's UID is the cluster's identity.
    identified_by_secret: bool,
    /// Keys that the hub has rotated out. They verify only the cached bundle, never a fetched one.
    former_keys: Vec<HubKey>,
}

/// Why the agent is not receiving bundles.
#[derive(Debug, thiserror::Error)]
pub enum ConnectionError {
    /// The agent has never joined, and cannot with its options. Every other variant is retried.
    #[error(transparent)]
    Fatal(Error),
    /// The hub rejected the token or credential, so a retry helps only after an operator has acted.
    #[error(transparent)]
    Denied(client::Error),
    #[error(transparent)]
    Hub(client::Error),
    #[error(transparent)]
    Kubernetes(#[from] ApiError),
    #[error("rejected a bundle from the hub: {0}")]
    InvalidBundle(InvalidBundle),
}

impl From<client::Error> for ConnectionError {
    fn from(error: client::Error) -> Self {
        if error.is_denied() { Self::Denied(error) } else { Self::Hub(error) }
    }
}

/// Owns the agent's credential and its Secret.
pub struct CredentialManager {
    hub_url: String,
    token_file: Option<PathBuf>,
    api: ApiClient,
    document: Document,
    stored: StoredCredentials,
    /// The digest of a token that the hub has rejected in this leadership term.
    rejected_token: Option<Digest>,
}

impl CredentialManager {
    /// Wraps `stored`, which was loaded from `document`.
    pub fn new(options: &Options, api: &ApiClient, document: Document, stored: StoredCredentials) -> Self {
        let hub = options.hub.clone();
        let token_file = options.token_file.clone();
        Self { hub_url: hub, token_file, api: api.clone(), document, stored, rejected_token: None }
    }

    /// The current credentials, if the agent has joined.
    pub fn get_credentials(&self) -> Option<&AgentCredentials> {
        self.stored.credentials.as_ref()
    }

    /// Returns the key that signed the `cached` bundle, if the hub has since rotated it out.
    pub fn find_former_key(&self, cached: &SignedMessage) -> Option<HubKey> {
        self.stored.former_keys.iter().find(|key| cached.verify(key).is_ok()).cloned()
    }

    /// Renews `current` through `client`, and saves the result.
    pub async fn renew(&mut self, client: &Client, current: &AgentCredentials) -> Result<(), ConnectionError> {
        let mut stored = self.stored.clone();
        if stored.credentials.insert(client.renew(current).await?).trust.key != current.trust.key {
            tracing::info!("the hub has rotated its signing key");
            stored.former_keys.push(current.trust.key.clone());
        }
        Ok(self.save(stored).await?)
    }

    /// Returns an authenticated client and its credentials. Joins first if the agent has not joined yet.
    pub async fn connect(&mut self) -> Result<(Client, AgentCredentials), ConnectionError> {
        let credentials = match self.get_credentials() {
            Some(credentials) => credentials.clone(),
            None => {
                let token = self.read_token().map_err(ConnectionError::Fatal)?;
                self.join(&token).await.map_err(|error| match error {
                    ConnectionError::Denied(error) => ConnectionError::Fatal(Error::Join(error)),
                    error => error,
                })?
            }
        };
        let identity = if self.stored.identified_by_secret {
            self.document.uid.clone()
        } else {
            self.fetch_kube_system_uid().await?
        };
        Ok((Client::for_member(&self.hub_url, &credentials, &identity)?, credentials))
    }

    /// Joins again if the token file has a token that has not been used or rejected. Returns whether that succeeded.
    pub async fn rejoin_with_new_token(&mut self) -> bool {
        let Ok(token) = self.read_token() else { return false };
        let digest = Digest::hash_bytes(&token.secret);
        if self.get_credentials().is_none() || digest == self.stored.token || Some(digest) == self.rejected_token {
            return false;
        }
        match self.join(&token).await {
            Ok(_) => return true,
            Err(ConnectionError::Denied(error)) => {
                tracing::warn!("the hub also rejected the token in --token-file: {error}");
                self.rejected_token = Some(digest);
            }
            Err(_) => {}
        }
        false
    }

    fn read_token(&self) -> Result<Token, Error> {
        let file = self.token_file.as_ref().ok_or(Error::NoToken)?;
        let create_error = |cause| Error::Token { file: file.clone(), cause };
        let text = std::fs::read_to_string(file).map_err(|error| create_error(error.into()))?;
        text.parse::<Token>().map_err(|error| create_error(error.into()))
    }

    async fn join(&mut self, token: &Token) -> Result<AgentCredentials, ConnectionError> {
        if self.stored.attempt.is_empty() {
            self.save(StoredCredentials { attempt: muster_protocol::generate_secret(), ..self.stored.clone() }).await?;
        }
        let (identity, identified_by_secret) = match self.fetch_kube_system_uid().await {
            Err(error) if error.code == 403 => (self.document.uid.clone(), true),
            result => (result?, false),
        };
        let credentials = Client::join(&self.hub_url, token, &identity, &self.stored.attempt).await?;
        let token = Digest::hash_bytes(&token.secret);
        self.save(StoredCredentials {
            credentials: Some(credentials.clone()),
            token,
            identified_by_secret,
            ..StoredCredentials::default()
        })
        .await?;
        tracing::info!("joined as {}", credentials.cluster);
        Ok(credentials)
    }

    async fn save(&mut self, stored: StoredCredentials) -> Result<(), ApiError> {
        self.document.save(&compress_document(&stored)).await?;
        self.stored = stored;
        Ok(())
    }

    async fn fetch_kube_system_uid(&self) -> Result<String, ApiError> {
        let namespace: Value =
            self.api.get(&Resource::cluster_scoped("v1", "namespaces").get_object_path("", "kube-system")).await?;
        Ok(get_text(&namespace["metadata"]["uid"]).into())
    }
}
