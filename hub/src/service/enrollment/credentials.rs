//! Agent credentials: their verification and renewal.

use std::{cmp::Ordering, sync::Arc, time::Duration};

use muster_object::Digest;
use muster_protocol::{
    agent::{
        join,
        signing::{HubKey, KeyRotation},
    },
    api::{HistoryEvent, HistoryReason, Topic},
};
use serde::{Deserialize, Serialize};

use super::{EnrollmentService, Error};
use crate::{
    ids::ClusterName,
    keys::Keys,
    members::{Member, MemberRecord},
    sequence_log::get_unix_millis,
    store::{self, Batch},
};

pub(super) const SEAL_PURPOSE: &str = "member credential";

/// The content of an agent's bearer token. It is sealed with the hub's key and not stored, so it outlives the database.
#[derive(Serialize, Deserialize)]
pub struct Credential {
    pub cluster: ClusterName,
    pub(super) identity: String,
    /// When the cluster joined, in Unix milliseconds. A renewal keeps it, and so needs no database.
    #[serde(rename = "issued")]
    pub issued_at: u64,
    #[serde(rename = "renewed")]
    pub(super) renewed_at: u64,
    /// The signing key that the agent trusts.
    pub key: HubKey,
    /// The digest of that key and of the CAs that the agent trusts.
    #[serde(rename = "trust")]
    pub(super) trust_digest: Digest,
}

impl Credential {
    /// Returns false if `member` has been revoked, or has joined again, since this credential was issued.
    pub fn is_current(&self, member: &Member) -> bool {
        member.get_record().issued_at == self.issued_at
    }

    pub(super) fn seal(&self, keys: &Keys) -> String {
        keys.seal(SEAL_PURPOSE, self)
    }

    fn get_age(&self) -> Duration {
        Duration::from_millis(get_unix_millis().saturating_sub(self.renewed_at))
    }
}

impl EnrollmentService {
    /// Returns the member that `bearer` authenticates. `identity` is that of the cluster in which the agent runs.
    pub async fn authenticate(&self, bearer: &str, identity: &str) -> Result<(Arc<Member>, Credential), Error> {
        let credential = self.keys.unseal::<Credential>(SEAL_PURPOSE, bearer);
        let credential = credential.filter(|credential| self.keys.get_ring().contains_key(&credential.key));
        let credential = credential.ok_or(Error::ForeignCredential)?;
        if credential.get_age() > self.credential_lifetime {
            return Err(Error::CredentialExpired);
        }
        let member = self.members.get_or_create(&credential.cluster);
        let stored_issued_at = member.get_record().issued_at;
        if credential.issued_at < stored_issued_at {
            return Err(Error::CredentialRevoked);
        }
        if credential.identity != identity {
            return Err(self.reject_identity(&member, "a copy of its credential", identity).await);
        }
        if credential.issued_at > stored_issued_at {
            if !self.sequence_log.is_before_horizon(credential.issued_at) {
                let evidence = format!("it has no record that cluster {} joined", member.name);
                self.sequence_log.report_data_loss(&self.store, credential.issued_at, evidence).await?;
            }
            self.admit(&member, identity, credential.issued_at, Batch::default()).await?;
        }
        match credential.renewed_at.cmp(&member.get_record().renewed_at) {
            Ordering::Less => return Err(self.reject_superseded(&member).await),
            Ordering::Equal => {}
            Ordering::Greater => {
                let supersede_earlier = |record: &mut MemberRecord| {
                    record.renewed_at = record.renewed_at.max(credential.renewed_at);
                    Ok::<_, store::Error>(Batch::default())
                };
                // If the write fails, the agent's next request repeats it.
                _ = member.update(&self.store, supersede_earlier).await;
            }
        }
        self.keys.record_agent_trust(&member.name, credential.trust_digest);
        Ok((member, credential))
    }

    /// Returns `None` if a renewal is due: a tenth of the lifetime has passed, or the hub's key or CAs have changed.
    pub fn get_time_to_renewal(&self, credential: &Credential) -> Option<Duration> {
        if credential.trust_digest != self.keys.get_ring().trust_digest {
            return None;
        }
        (self.credential_lifetime / 10).checked_sub(credential.get_age())
    }

    /// Resolves when `credential` is due for renewal, or the hub's keys change.
    pub async fn wait_for_renewal(&self, credential: &Credential) {
        self.keys.wait_for_change(self.get_time_to_renewal(credential)).await;
    }

    /// Issues the successor of `old`. The key that the agent trusts signs the current key and CAs, so that not even a
    /// proxy that terminates TLS can substitute its own.
    pub fn renew(&self, old: Credential, request: join::RenewRequest) -> Result<join::RenewResponse, Error> {
        let ring = self.keys.get_ring();
        let trusted_key = self.keys.find_signing_key(&old.key).ok_or(Error::ForeignCredential)?;
        let renewed_at = get_unix_millis().max(old.renewed_at + 1);
        let credential = Credential { renewed_at, key: ring.trust.key.clone(), trust_digest: ring.trust_digest, ..old };
        Ok(join::RenewResponse {
            credential: credential.seal(&self.keys),
            key_rotation: KeyRotation { nonce: request.nonce, trust: ring.trust.clone() }.sign(&trusted_key),
        })
    }

    /// Repeated use of a superseded credential shows that it has two holders. Either may have stolen it, so the
    /// membership is revoked.
    async fn reject_superseded(&self, member: &Member) -> Error {
        if member.record_superseded_use() {
            let message = format!("two agents were using the credential of {}, so it was revoked", member.name);
            tracing::warn!("{message}");
            let event = HistoryEvent::new(Topic::Membership, HistoryReason::CredentialRevoked, &message);
            if let Err(error) = self.revoke(member, event).await {
                return error.into();
            }
            member.set_identity_conflict(Some(message));
        }
        Error::CredentialSuperseded
    }
}
