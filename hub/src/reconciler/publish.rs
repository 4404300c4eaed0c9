//! Publishes a step's desired state, after storing everything that it was computed from.

use muster_fetch::parse_object_id;
use muster_protocol::api::{HistoryEvent, HistoryReason, Topic};

use super::Reconciler;
use crate::{
    control::DesiredState,
    ids::RevisionId,
    publication::Publication,
    source::{SourceLock, git::Commit},
    store,
};

impl Reconciler {
    /// Stores and publishes `desired`, which was computed from `revision` of `commit` and `lock`.
    pub(super) fn publish(
        &mut self,
        commit: Commit,
        lock: SourceLock,
        revision: &RevisionId,
        desired: DesiredState,
    ) -> Result<(), store::Error> {
        let DesiredState { plan, resources, pinned, incomplete, mut checkpoints } = desired;
        let are_builds_changed = self.planning.retain_plans(&self.control.list_revisions());
        self.control.unsaved.last_good_builds |= are_builds_changed;
        if !self.planning.get_builds().is_empty() {
            checkpoints.set_revisions_in_use(self.planning.list_revisions_in_use());
        }
        checkpoints.set_sources(self.planning.create_source_checkpoints(revision));
        let fleet = plan.fleet().clone();
        let digests = self.bundle_hasher.compute_digests(&fleet, &resources);

        let short_id = commit.to_short_hash();
        let is_new_commit =
            self.context.sequence_log.get_last_revision().is_none_or(|last| last.get_commit() != revision.get_commit());
        let record =
            HistoryEvent::new(Topic::Commit, HistoryReason::CommitPublished, format!("{short_id} {}", commit.subject));
        let mut records = Vec::from_iter(is_new_commit.then_some(record.with_actor(&commit.author)));
        let source_records = super::sources::describe_new_versions(&self.published_lock, &lock, plan.model());
        records.extend(source_records.iter().cloned());
        let sequence = self.store_decisions(revision, records)?;
        self.context.state.recent_revisions.record_revision(revision, self.find_update_time(&lock));
        self.published_lock = lock.clone();
        let publication = Publication { sequence, revision: revision.clone(), fleet, resources, digests, pinned };
        self.context.state.publish((commit, lock), plan, publication, incomplete, checkpoints);
        if is_new_commit {
            tracing::info!(commit = %short_id, sequence, "published");
        }
        for record in source_records {
            tracing::info!(
                source = muster_manifests::escape_controls(&record.message).to_string(),
                sequence,
                "published"
            );
        }
        self.must_pin_commits = true;
        self.log_stored_history();
        Ok(())
    }

    /// Retains the commits in use in the archive and the mirror, and releases all others.
    pub(super) fn pin_commits(&self) {
        let source = &self.context.source;
        let in_use = self.planning.list_revisions_in_use();
        if let Some(current) = self.context.state.get_published() {
            let plans = self.planning.get_plans();
            let is_complete = self.control.list_revisions().into_iter().all(|revision| plans.contains_key(revision));
            source.get_archive().retain_revisions(&in_use, &current.publication.revision, is_complete);
        }
        if let Err(error) =
            source.pin_commits(in_use.iter().filter_map(|revision| parse_object_id(revision.get_commit()).ok()))
        {
            tracing::warn!(%error, "cannot pin the commits in use in the Git mirror");
        }
    }
}
