//! The long poll with which an agent fetches its bundle and directives.

use muster_object::Digest;
use muster_protocol::agent::{
    bundle::{BundleUpdate, FetchRequest},
    directives::{AgentDirectives, Attachments, Pause},
    signing::{BundleHeader, SignedMessage},
};
use tokio::sync::watch;

use super::AgentService;
use crate::{
    members::{Member, MemberRecord},
    service::enrollment::Credential,
    state::PublishedState,
    store::{self, Batch},
};

/// One fetch that is waiting for an update.
pub struct LongPoll<'a> {
    service: &'a AgentService,
    member: &'a Member,
    credential: &'a Credential,
    request: &'a FetchRequest,
    /// The header of the bundle that the agent claims to have. Its signature is not verified.
    header: Option<BundleHeader>,
    wakeups: watch::Receiver<()>,
}

impl AgentService {
    /// Records what `fetch` shows about the agent and the database, and returns the poll.
    pub async fn start_poll<'a>(
        &'a self,
        member: &'a Member,
        credential: &'a Credential,
        fetch: &'a FetchRequest,
    ) -> Result<LongPoll<'a>, store::Error> {
        let wakeups = member.subscribe();
        let header = fetch.current_header.as_ref().and_then(SignedMessage::parse_unverified);
        if let (Some(signed), Some(header)) = (&fetch.current_header, &header)
            && !self.sequence_log.is_known(header.sequence)
            && self.keys.has_signed(signed)
        {
            let evidence = format!("it has no record of the bundle that cluster {} runs", member.name);
            self.sequence_log.report_data_loss(&self.store, header.sequence, evidence).await?;
            self.state.notify_changed();
        }
        self.infer_acknowledged_pauses(member, fetch).await?;
        member.discard_unaccepted_bundles(header.as_ref().map_or(0, |header| header.sequence));
        Ok(LongPoll { service: self, member, credential, request: fetch, header, wakeups })
    }

    /// Returns the directives for `member`, and their version.
    fn build_directives(&self, member: &Member, published: &PublishedState) -> Option<(AgentDirectives, Digest)> {
        let publication = &published.publication;
        let id = publication.fleet.id(&member.name)?;
        let mut directives = member.build_directives(self.state.get_delays().get_heartbeat_interval());
        let tracked =
            published.plan.model().dns().records.iter().filter_map(|record| publication.find_resource(&record.target));
        directives.load_balancer_keys =
            tracked.filter(|row| row.variant(id).is_some()).map(|row| row.key().clone()).collect();
        // These affect removals even when the bundle's objects do not change.
        let removal_state = (published.placement.get_checksum(id), publication.get_unbuilt_scope(&published.plan, id));
        // A drain is part of the version so that the agent gets a checkpoint which records it.
        let is_drained = member.get_record().drained_by.is_some();
        let version = Digest::hash_bytes(serde_json::to_vec(&(&directives, removal_state, is_drained)).ok()?);
        Some((directives, version))
    }

    /// An agent whose reports list no pauses acknowledges them by naming the version of its directives in a `fetch`.
    async fn infer_acknowledged_pauses(&self, member: &Member, fetch: &FetchRequest) -> Result<(), store::Error> {
        let record = member.get_record();
        let is_acknowledged = record.pauses == record.acknowledged_pauses && record.resumed_pauses.is_empty();
        if is_acknowledged || member.get_reported_state().is_none_or(|observed| observed.acknowledges_directives) {
            return Ok(());
        }
        let directives = self.state.get_published().and_then(|published| self.build_directives(member, &published));
        if let Some((directives, version)) = directives
            && fetch.directives_version == Some(version)
        {
            let acknowledge = |record: &mut MemberRecord| {
                record.acknowledge_pauses(&directives.pauses.iter().map(Pause::get_id).collect());
                Ok::<_, store::Error>(Batch::default())
            };
            member.update(&self.store, acknowledge).await?;
            self.state.notify_changed();
        }
        Ok(())
    }
}

impl LongPoll<'_> {
    /// Waits until the agent is out of date, and returns its update. Returns `None` if its credential is revoked.
    pub async fn wait_for_update(mut self) -> Option<BundleUpdate> {
        while self.credential.is_current(self.member) {
            let sequence = self.header.as_ref().map(|header| header.sequence);
            self.service.sequence_log.record_presented_bundle(
                &self.member.name,
                sequence,
                &self.request.current_header,
            );
            if let Some(update) = self.build_update() {
                return Some(update);
            }
            self.wakeups.changed().await.ok()?;
        }
        None
    }

    /// Returns `None` if the agent is up to date, and also if it has no bundle: an empty one would prune everything.
    fn build_update(&self) -> Option<BundleUpdate> {
        let Self { service, member, request: fetch, .. } = *self;
        let published = service.state.get_published()?;
        let publication = &published.publication;
        if !service.sequence_log.is_current(publication.sequence) || published.incomplete.contains(member.name.as_str())
        {
            return None;
        }
        let id = publication.fleet.id(&member.name)?;
        let digest = publication.digests[id.index()];
        let agent_digest = self.header.as_ref().map(|header| header.digest);
        let base_digest = if fetch.is_full_requested { None } else { agent_digest };
        let (directives, directives_version) = service.build_directives(member, &published)?;
        let has_directives = fetch.directives_version == Some(directives_version);
        if base_digest == Some(digest) && has_directives {
            return None;
        }
        let base = base_digest.and_then(|digest| published.find_publication(&member.name, digest));
        // An agent that has restarted, or that evaluates its holds again, needs the prune cause of every absent object.
        let all_absent = base.is_none() || !has_directives;
        let (delta, attachments) =
            publication.build_update(&published.plan, &published.placement, base.map(|base| &**base), id, all_absent);
        let hub_id = Some(Digest::hash_bytes(service.keys.get_ring().file.id()));
        let attachments = Attachments { directives, directives_version, hub_id, ..attachments };
        let attachments = serde_json::value::to_raw_value(&attachments).ok()?;
        let header = BundleHeader {
            cluster: member.name.to_string(),
            sequence: publication.sequence,
            commit: publication.get_complete_revision(id, None).get_commit().into(),
            digest,
            attachments: Digest::hash_bytes(attachments.get()),
        };
        if agent_digest != Some(digest) {
            member.record_sent_bundle(publication.sequence, digest);
        }
        let checkpoint =
            published.checkpoints.build_checkpoint(id, &member.name, member.get_record().drained_by.is_some());
        Some(BundleUpdate {
            signed: header.sign_with_checkpoint(&checkpoint, &service.keys.find_signing_key(&self.credential.key)?),
            base: base.and(base_digest),
            profile: publication.fleet.cluster(id).compute_profile_digest(),
            put: delta.put,
            remove: delta.remove,
            attachments,
        })
    }
}
