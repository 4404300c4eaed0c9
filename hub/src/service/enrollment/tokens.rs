//! Join tokens: their creation, their exchange for a credential, and their deletion.

use std::time::Duration;

use jiff::Timestamp;
use muster_object::{Digest, names::is_dns_subdomain};
use muster_protocol::{
    agent::{join, signing::HubKey},
    api::{HistoryEvent, HistoryReason, Topic},
};
use serde::{Deserialize, Serialize};

use super::{Credential, EnrollmentService, Error};
use crate::{
    ids::ClusterName,
    sequence_log::get_unix_millis,
    store::{self, Batch, Document},
};

pub(super) const SEAL_PURPOSE: &str = "join token";
const MAX_IDENTITY_BYTES: usize = 256;
/// How long an expired token is kept, so that an agent whose reply was lost can repeat its request.
const EXPIRED_TOKEN_RETENTION: Duration = Duration::from_hours(7 * 24);

/// A join token's database record, stored under the digest of its secret.
#[derive(Serialize, Deserialize)]
pub struct JoinTokenRecord {
    pub(super) cluster: ClusterName,
    expires: Timestamp,
    used: Option<TokenUse>,
    /// The signing key that the token pins.
    key: HubKey,
    /// The digest of that key and of the CAs that the token pins.
    #[serde(rename = "trust")]
    trust_digest: Digest,
}

/// The request that used a token. Only that request may be repeated.
#[derive(Serialize, Deserialize)]
struct TokenUse {
    attempt: Digest,
    #[serde(rename = "issued")]
    issued_at: u64,
}

impl Document for JoinTokenRecord {
    const KIND: &'static str = "join token";
}

impl EnrollmentService {
    /// Creates a token with which `cluster` can join once within `lifetime`, on behalf of the principal `actor`.
    pub async fn create_token(&self, cluster: &str, lifetime: Duration, actor: &str) -> Result<join::Token, Error> {
        if !is_dns_subdomain(cluster) {
            return Err(Error::InvalidClusterName);
        }
        let secret = self.keys.seal(SEAL_PURPOSE, &muster_protocol::generate_secret());
        let ring = self.keys.get_ring();
        let token = JoinTokenRecord {
            cluster: cluster.into(),
            expires: Timestamp::now() + lifetime,
            used: None,
            key: ring.trust.key.clone(),
            trust_digest: ring.trust_digest,
        };
        let message = format!("created a join token for cluster {cluster}");
        let event = HistoryEvent::new(Topic::Membership, HistoryReason::JoinTokenCreated, message)
            .with_cluster(cluster)
            .with_actor(actor);
        self.store
            .write(Batch::default().put(&Digest::hash_bytes(&secret).to_string(), &token).append_history([event]))
            .await?;
        Ok(join::Token { cluster: cluster.into(), secret, trust: ring.trust.clone() })
    }

    /// Exchanges a join token for a credential. Repeating a request returns the same credential.
    pub async fn join(&self, request: join::JoinRequest) -> Result<join::JoinResponse, Error> {
        let join::JoinRequest { cluster, secret, identity, attempt } = request;
        if identity.is_empty() || identity.len() > MAX_IDENTITY_BYTES {
            return Err(Error::InvalidIdentity);
        }
        if self.keys.unseal::<String>(SEAL_PURPOSE, &secret).is_none() {
            return Err(Error::ForeignToken);
        }
        let token_id = Digest::hash_bytes(&secret).to_string();
        let load_token = async || {
            let token = self.store.get::<JoinTokenRecord>(&token_id).await?;
            token.filter(|token| token.cluster.as_str() == cluster).ok_or(Error::UnknownToken)
        };
        // The first read keeps an unknown token from creating a member. The second, under the lock, sees whether a
        // concurrent request has used the token.
        load_token().await?;
        let member = self.members.get_or_create(&cluster);
        let _guard = member.enrollment_lock.lock().await;
        let mut token = load_token().await?;
        let record = member.get_record();
        if record.identity.as_ref().is_some_and(|joined| *joined != identity) {
            return Err(self.reject_identity(&member, "a join token", &identity).await);
        }
        let attempt = Digest::hash_parts([&attempt, &identity]);
        let issued_at = match &token.used {
            Some(used) if used.attempt == attempt && used.issued_at == record.issued_at => used.issued_at,
            Some(_) => return Err(Error::TokenUsed),
            None if token.expires < Timestamp::now() => return Err(Error::TokenExpired),
            None => {
                let issued_at = get_unix_millis().max(record.issued_at + 1);
                token.used = Some(TokenUse { attempt, issued_at });
                let message = format!("cluster {cluster} joined");
                let event =
                    HistoryEvent::new(Topic::Membership, HistoryReason::ClusterJoined, message).with_cluster(&cluster);
                let batch = Batch::default().put(&token_id, &token).append_history([event]);
                self.admit(&member, &identity, issued_at, batch).await?;
                issued_at
            }
        };
        let credential = Credential {
            cluster: token.cluster,
            identity,
            issued_at,
            renewed_at: issued_at,
            key: token.key,
            trust_digest: token.trust_digest,
        };
        Ok(join::JoinResponse { credential: credential.seal(&self.keys) })
    }

    /// Deletes the tokens that expired more than [`EXPIRED_TOKEN_RETENTION`] ago.
    pub async fn delete_expired_tokens(&self) -> Result<(), store::Error> {
        let cutoff = Timestamp::now() - EXPIRED_TOKEN_RETENTION;
        self.store.write(self.build_token_deletion(|token| token.expires < cutoff).await?).await
    }

    /// Returns a batch that deletes the tokens for which `predicate` is true.
    pub(super) async fn build_token_deletion(
        &self,
        predicate: impl Fn(&JoinTokenRecord) -> bool,
    ) -> Result<Batch, store::Error> {
        let tokens = self.store.list::<JoinTokenRecord>().await?.into_iter().filter(|(_, token)| predicate(token));
        Ok(tokens.fold(Batch::default(), |batch, (id, _)| batch.delete::<JoinTokenRecord>(&id)))
    }
}
