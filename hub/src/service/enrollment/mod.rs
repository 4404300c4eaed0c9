//! Cluster membership: single-use join tokens, and the credentials for which agents exchange them.

mod credentials;
mod error;
mod tokens;

use std::{sync::Arc, time::Duration};

pub use credentials::Credential;
pub use error::Error;
use muster_protocol::api::{HistoryEvent, HistoryReason, KeyStatus, Topic};
#[cfg(test)]
pub use tokens::JoinTokenRecord;

use crate::{
    changes::ChangeNotifier,
    keys::Keys,
    members::{Member, MemberRecord, Members},
    sequence_log::{SequenceLog, get_unix_millis},
    store::{self, Batch, Store},
};

/// Admits, authenticates and revokes agents.
pub struct EnrollmentService {
    pub keys: Keys,
    pub store: Store,
    pub members: Arc<Members>,
    pub sequence_log: Arc<SequenceLog>,
    pub changes: ChangeNotifier,
    /// How long a credential is valid without a renewal.
    pub credential_lifetime: Duration,
}

/// Returns a stable key for the agent or join token of `bearer`, if this hub issued it. It may have been revoked or
/// used since. This needs no database, so a standby can rate-limit by it.
pub fn identify_bearer(keys: &Keys, bearer: &str) -> Option<String> {
    match keys.unseal::<Credential>(credentials::SEAL_PURPOSE, bearer) {
        Some(credential) => Some(format!("{} {}", credential.cluster, credential.issued_at)),
        None => keys.unseal(tokens::SEAL_PURPOSE, bearer),
    }
}

impl EnrollmentService {
    /// Revokes the credential and the join tokens of `member` on behalf of the principal `actor`. The cluster's bundle
    /// and workloads do not change.
    pub async fn unjoin(&self, member: &Member, actor: &str) -> Result<(), store::Error> {
        let message = format!("cluster {} was unjoined, and its credential revoked", member.name);
        let event = HistoryEvent::new(Topic::Membership, HistoryReason::ClusterUnjoined, message).with_actor(actor);
        self.revoke(member, event).await?;
        member.set_identity_conflict(None);
        Ok(())
    }

    /// Returns the progress of a key rotation.
    pub fn get_key_status(&self) -> KeyStatus {
        let ring = self.keys.get_ring();
        let joined = self.members.list().into_iter().filter(|member| member.get_record().identity.is_some());
        let outdated = joined.filter(|member| !self.keys.is_up_to_date(&member.name));
        let behind = outdated.map(|member| member.name.to_string()).collect();
        KeyStatus { key: ring.trust.key.to_string(), older_key_count: ring.active_index, outdated_clusters: behind }
    }

    /// Binds `member` to `identity` unless it has a newer credential than `issued_at`, and stores `batch`.
    async fn admit(&self, member: &Member, identity: &str, issued_at: u64, batch: Batch) -> Result<(), store::Error> {
        let bind_identity = |record: &mut MemberRecord| {
            if issued_at > record.issued_at {
                record.identity = Some(identity.into());
                record.issued_at = issued_at;
                record.renewed_at = issued_at;
            }
            Ok::<_, store::Error>(batch)
        };
        member.update(&self.store, bind_identity).await?;
        self.changes.notify();
        Ok(())
    }

    async fn revoke(&self, member: &Member, event: HistoryEvent) -> Result<(), store::Error> {
        let _guard = member.enrollment_lock.lock().await;
        let batch = self.build_token_deletion(|token| token.cluster == member.name).await?;
        let clear_identity = |record: &mut MemberRecord| {
            record.identity = None;
            record.issued_at = get_unix_millis().max(record.issued_at + 1);
            // Approvals and reverts refer to this agent's state. Pauses stay, since they also protect the next agent.
            record.approved_holds.clear();
            record.reverts.clear();
            Ok::<_, store::Error>(batch.append_history([event.with_cluster(&member.name)]))
        };
        member.update(&self.store, clear_identity).await?;
        member.clear_reports();
        self.changes.notify();
        Ok(())
    }

    /// Records that the cluster `identity` presented `credential_kind` for `member`, and returns the rejection.
    async fn reject_identity(&self, member: &Member, credential_kind: &str, identity: &str) -> Error {
        let name = &member.name;
        if member.find_identity_conflict().is_none() {
            let message = format!("another cluster ({identity:.64}) tried to act as {name}, with {credential_kind}");
            member.set_identity_conflict(Some(message.clone()));
            tracing::warn!("{}", muster_manifests::escape_controls(&message));
            let event =
                HistoryEvent::new(Topic::Membership, HistoryReason::IdentityConflict, message).with_cluster(name);
            if let Err(error) = self.store.write(Batch::default().append_history([event])).await {
                return error.into();
            }
            self.changes.notify();
        }
        Error::IdentityConflict(name.clone())
    }
}
