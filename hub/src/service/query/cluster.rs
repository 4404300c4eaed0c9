//! Derives a cluster's connection, sync state, health and message from its report.

use std::{collections::HashMap, sync::Arc};

use jiff::Timestamp;
use muster_manifests::{Cluster, ClusterId};
use muster_object::ObjectKey;
use muster_protocol::{
    agent::{
        directives::Pause,
        report::{Counts, Health, ObjectStatus, SyncState},
    },
    api::{ClusterReason, ClusterStatus, Connection, DirectiveKind},
};

use super::{Condition, Scope, Snapshot};
use crate::{
    ids::RevisionId,
    members::{Member, ReportedState},
    publication::{PinnedClusters, Publication},
    state::PublishedState,
};

/// One cluster's state within a [`Scope`].
pub struct ClusterView<'a> {
    pub cluster: &'a Cluster,
    pub id: ClusterId,
    pub member: Option<Arc<Member>>,
    /// The last report. `None` unless the cluster has joined and reported in this term.
    pub observed: Option<ReportedState>,
    pub connection: Connection,
    pub sync: SyncState,
    pub health: Health,
    pub counts: Counts,
    /// Its report describes the bundle that is published now.
    pub is_up_to_date: bool,
    /// The publication that its report describes.
    pub(super) reported_publication: Option<&'a Publication>,
    /// The earlier commit at which a rollout keeps the cluster.
    pub pinned: Option<&'a PinnedClusters>,
    current: Option<&'a PublishedState>,
    pub(super) scope: &'a Scope,
}

impl<'a> ClusterView<'a> {
    /// Evaluates the cluster `id`. `object_count` is how many of its objects are in `scope`, unless that has all.
    /// `pins` are those of the scope.
    pub(super) fn new(
        snapshot: &'a Snapshot,
        id: ClusterId,
        scope: &'a Scope,
        object_count: Option<usize>,
        pins: &[&'a PinnedClusters],
    ) -> Self {
        let cluster = &snapshot.clusters()[id.index()];
        let member = snapshot.context.members.get(&cluster.name);
        let record = member.as_ref().map(|member| member.get_record()).filter(|record| record.identity.is_some());
        let observed = record.as_ref().and_then(|_| member.as_ref()?.get_reported_state());
        let joined_before_start = |issued_at| {
            u128::from(crate::sequence_log::get_unix_millis().saturating_sub(issued_at))
                > snapshot.context.state.started_at.elapsed().as_millis()
        };
        let connection = match (&observed, record) {
            (Some(report), _)
                if snapshot
                    .delays
                    .is_reachable(report.received_instant.elapsed(), report.api_server_error.is_some()) =>
            {
                Connection::Connected
            }
            (Some(_), _) => Connection::Lost,
            (None, Some(record)) if joined_before_start(record.issued_at) => Connection::Lost,
            (None, _) => Connection::Never,
        };
        let digest = observed.as_ref().and_then(|observed| observed.digest);
        let current = snapshot.current.as_deref();
        let described =
            current.zip(digest).and_then(|(current, digest)| current.find_publication(&cluster.name, digest));
        let mut view = Self {
            counts: observed.as_ref().map(|observed| observed.counts).unwrap_or_default(),
            is_up_to_date: digest.is_some() && digest == current.map(|current| current.publication.digests[id.index()]),
            sync: SyncState::Syncing,
            health: Health::Unknown,
            pinned: pins.iter().copied().find(|pinned| pinned.clusters.contains(id)),
            reported_publication: described.map(|publication| &**publication),
            current,
            cluster,
            id,
            member,
            observed,
            connection,
            scope,
        };
        // A truncated report may omit a namespace's objects, so then the whole cluster's counts are kept.
        if let Some(object_count) = object_count
            && view.observed.as_ref().is_none_or(|observed| !observed.is_truncated)
        {
            view.counts = view.count_objects(object_count);
        }
        let is_reporting = connection == Connection::Connected && digest.is_some();
        // With nothing published there is no newer bundle, so the cluster's own report is current.
        let is_behind = !view.is_up_to_date && (current.is_some() || digest.is_none());
        (view.sync, view.health) =
            derive_states(view.counts, view.get_obeyed_pause().is_some(), is_behind, is_reporting);
        if view.pinned.is_some() {
            view.sync = view.sync.max(SyncState::Syncing);
        }
        view
    }

    fn count_objects(&self, object_count: usize) -> Counts {
        use Condition::*;
        let mut counts = HashMap::<Condition, u32>::new();
        for status in self.list_reported_objects() {
            *counts.entry(status.sync.into()).or_default() += 1;
            *counts.entry(status.health.into()).or_default() += 1;
        }
        let [syncing, drifted, held, paused, failed, progressing, degraded, unknown] =
            [Syncing, Drifted, Held, Paused, Failed, Progressing, Degraded, Unknown]
                .map(|condition| counts.get(&condition).copied().unwrap_or(0));
        Counts { objects: object_count as u32, syncing, drifted, held, paused, failed, progressing, degraded, unknown }
    }

    /// Returns the cluster's name.
    pub fn name(&self) -> &'a str {
        &self.cluster.name
    }

    /// Returns the newest commit whose bundle the cluster has applied, whether that commit changed it or not.
    pub fn get_applied_commit(&self) -> Option<&str> {
        self.find_applied_revision().map(RevisionId::get_commit).or(self.observed.as_ref()?.applied_commit.as_deref())
    }

    /// Returns true if the cluster has applied the published commit, and the published version of every source.
    pub fn has_applied_revision(&self) -> bool {
        let Some(published) = self.current.map(|current| &current.publication.revision) else { return false };
        match self.find_applied_revision() {
            Some(applied) => applied == published,
            None => self.is_up_to_date && self.get_applied_commit() == Some(published.get_commit()),
        }
    }

    fn find_applied_revision(&self) -> Option<&RevisionId> {
        let digest = self.observed.as_ref()?.applied_digest?;
        self.current?.find_complete_revision(self.name(), digest, self.scope.namespaces.as_ref())
    }

    /// Returns the time of the last report.
    pub fn last_seen(&self) -> Option<Timestamp> {
        self.observed.as_ref().map(|observed| observed.received_at)
    }

    /// Lists the reported objects in the scope. A report omits those that are synced and healthy.
    pub fn list_reported_objects(&self) -> impl Iterator<Item = &ObjectStatus> {
        let all = self.observed.iter().flat_map(|observed| observed.exceptions.values());
        all.filter(|status| self.scope.has_object(&status.key))
    }

    /// Returns the pause in force on exactly `object`, or with `None` on the whole cluster.
    pub fn find_pause(&self, object: Option<&ObjectKey>) -> Option<Pause> {
        self.member.as_ref()?.get_record().list_active_pauses().find(|pause| pause.object.as_ref() == object).cloned()
    }

    /// Returns the pause of the whole cluster that its agent was last known to obey.
    fn get_obeyed_pause(&self) -> Option<Pause> {
        self.member.as_ref()?.get_record().list_acknowledged_pauses().find(|pause| pause.object.is_none()).cloned()
    }

    /// Returns true if `condition` applies. Several can, unless the cluster is not connected: its report is then stale.
    pub fn has_condition(&self, condition: Condition) -> bool {
        match condition {
            _ if self.connection != Connection::Connected => condition == self.get_condition(),
            Condition::Healthy => self.get_condition() == condition,
            Condition::Failed => self.counts.failed > 0,
            Condition::Held => self.counts.held > 0,
            Condition::Drifted => self.counts.drifted > 0,
            Condition::Paused if self.counts.paused > 0 => true,
            _ => condition == self.sync.into() || condition == self.health.into(),
        }
    }

    /// Returns the most severe condition that applies.
    pub fn get_condition(&self) -> Condition {
        match self.connection {
            Connection::Never => Condition::Never,
            Connection::Lost if self.cluster.intermittent => Condition::Away,
            Connection::Lost => Condition::Lost,
            Connection::Connected => {
                let mut candidates =
                    Condition::ALL.into_iter().take_while(|condition| *condition != Condition::Healthy);
                candidates.find(|condition| self.has_condition(*condition)).unwrap_or(Condition::Healthy)
            }
        }
    }

    /// Describes the most severe problem, and a pause or resume of the cluster that is not acknowledged.
    pub fn format_message(&self) -> Option<String> {
        self.describe_state().map(|(_, message)| message)
    }

    /// Returns the reason for [`Self::format_message`], or for the cluster's condition if it has no message.
    pub fn get_reason(&self) -> ClusterReason {
        self.describe_state().map_or_else(|| self.get_condition().to_reason(), |(reason, _)| reason)
    }

    fn describe_state(&self) -> Option<(ClusterReason, String)> {
        let problem = self.describe_worst_problem();
        let Some(kind) =
            [DirectiveKind::Pause, DirectiveKind::Resume].into_iter().find(|kind| self.is_pending(*kind, None))
        else {
            return problem;
        };
        let pending = format!("the agent has not acknowledged the {}", kind.get_name());
        Some(match problem {
            Some((reason, message)) => (reason, format!("{message}; {pending}")),
            None => (ClusterReason::AcknowledgementPending, pending),
        })
    }

    /// The messages omit the cluster's name, so that notifications can group clusters with the same one.
    fn describe_worst_problem(&self) -> Option<(ClusterReason, String)> {
        let member = self.member.as_ref()?;
        if let Some(warning) = self.find_identity_conflict() {
            return Some((ClusterReason::IdentityConflict, warning));
        }
        let Some(observed) = &self.observed else {
            let record = member.get_record();
            return if self.connection == Connection::Lost {
                Some((ClusterReason::AgentUnreachable, "the agent has sent no report since the hub started".into()))
            } else if record.identity.is_none() && record.issued_at > 0 {
                Some((ClusterReason::CredentialRevoked, "the agent's credential was revoked".into()))
            } else {
                None
            };
        };
        if self.connection == Connection::Lost {
            return Some(match &observed.api_server_error {
                Some(error) => {
                    (ClusterReason::ApiServerUnreachable, format!("the cluster's API server is unreachable: {error}"))
                }
                None => (ClusterReason::AgentUnreachable, "the agent has stopped reporting".into()),
            });
        }
        let pause = self.get_obeyed_pause();
        // A pause of the whole cluster is reported once, instead of through one of its objects.
        let is_relevant =
            |status: &&ObjectStatus| has_details(status) && (pause.is_none() || status.sync != SyncState::Paused);
        if let Some(status) =
            self.list_reported_objects().filter(is_relevant).min_by_key(|status| Condition::from_status(status))
        {
            return Some((Condition::from_status(status).to_reason(), describe_object(status)));
        }
        if let Some(pause) = pause {
            return Some((ClusterReason::Paused, format!("paused by {}", pause.by)));
        }
        let pin = self.pinned?;
        if pin.revision.is_null() {
            return Some((ClusterReason::RolloutPending, format!("{} waits for its first release", pin.rollout)));
        }
        let published = &self.current?.publication.revision;
        let content = match pin.revision.get_commit() == published.get_commit() && pin.revision != *published {
            true => "an earlier version of a source".into(),
            false => format!("commit {:.8}", pin.revision),
        };
        Some((ClusterReason::RolloutPending, format!("{} holds the cluster at {content}", pin.rollout)))
    }

    /// Describes the first object whose sync state or health is `condition`.
    pub fn describe_condition(&self, condition: Condition) -> Option<String> {
        let applies = |status: &&ObjectStatus| {
            has_details(status) && [status.sync.into(), status.health.into()].contains(&condition)
        };
        self.list_reported_objects().find(applies).map(describe_object)
    }

    /// Returns a warning if another cluster or agent recently used this cluster's name or credential.
    pub fn find_identity_conflict(&self) -> Option<String> {
        self.member.as_ref()?.find_identity_conflict()
    }

    /// Returns the operator who drained the cluster, if it is drained.
    pub fn get_drained_by(&self) -> Option<String> {
        self.member.as_ref()?.get_record().drained_by.clone()
    }

    /// Converts the view into the API's type.
    pub fn to_status(&self) -> ClusterStatus {
        let (reason, message) = self.describe_state().unzip();
        ClusterStatus {
            name: self.name().into(),
            connection: self.connection,
            sync: self.sync,
            health: self.health,
            commit: self.get_applied_commit().map(Into::into),
            last_seen: self.last_seen(),
            counts: self.counts,
            labels: self.cluster.labels.clone(),
            intermittent: self.cluster.intermittent,
            drained: self.get_drained_by().is_some(),
            reason: reason.unwrap_or_else(|| self.get_condition().to_reason()),
            message,
        }
    }
}

fn derive_states(counts: Counts, is_paused: bool, is_behind: bool, is_reporting: bool) -> (SyncState, Health) {
    fn find_first<T: Default>(candidates: impl IntoIterator<Item = (bool, T)>) -> T {
        candidates.into_iter().find(|(applies, _)| *applies).map(|(_, state)| state).unwrap_or_default()
    }
    let sync = find_first([
        (is_paused, SyncState::Paused),
        (is_behind, SyncState::Syncing),
        (counts.failed > 0, SyncState::Failed),
        (counts.held > 0, SyncState::Held),
        (counts.drifted > 0, SyncState::Drifted),
        (counts.paused > 0, SyncState::Paused),
        (counts.syncing > 0, SyncState::Syncing),
    ]);
    let health = find_first([
        (!is_reporting, Health::Unknown),
        (counts.degraded > 0, Health::Degraded),
        (counts.progressing > 0 || (is_behind && !is_paused), Health::Progressing),
        (counts.unknown > 0, Health::Unknown),
    ]);
    (sync, health)
}

fn has_details(status: &ObjectStatus) -> bool {
    !status.message.is_empty() || !status.drift.is_empty()
}

fn describe_object(status: &ObjectStatus) -> String {
    let ObjectStatus { key, message, .. } = status;
    match status.drift.first() {
        Some(field) if message.is_empty() && field.path.is_empty() => format!("{key}: missing from the cluster"),
        Some(field) if message.is_empty() => format!("{key}: {} differs from Git", field.path),
        _ if status.hold.is_some() => format!("{key}: its removal waits for approval: {message}"),
        _ => format!("{key}: {message}"),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
            #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]
            #[test]
    fn synced_and_healthy_are_reported_exactly_when_no_problem_applies(
                [syncing, drifted, held, paused, failed, progressing, degraded, unknown] in
                    prop::array::uniform8(prop_oneof![5 => Just(0u32), 1 => 1..9u32]),
                [is_paused, is_behind, is_reporting]: [bool; 3],
            ) {
                let counts = Counts { objects: 9, syncing, drifted, held, paused, failed, progressing, degraded, unknown };
                let (sync, health) = derive_states(counts, is_paused, is_behind, is_reporting);
                let in_sync = !is_paused && !is_behind && syncing + drifted + held + paused + failed == 0;
                prop_assert_eq!(sync == SyncState::Synced, in_sync);
                let is_healthy = is_reporting && (is_paused || !is_behind) && progressing + degraded + unknown == 0;
                prop_assert_eq!(health == Health::Healthy, is_healthy);
                prop_assert!(is_reporting || health == Health::Unknown);
            }
        }
}
