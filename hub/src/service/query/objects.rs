//! The state of one object in one cluster, whether the cluster's report lists it or not.

use muster_manifests::PlannedResource;
use muster_object::ObjectKey;
use muster_protocol::{
    agent::report::ObjectStatus,
    api::{Connection, DirectiveKind},
};

use super::{ClusterView, Condition};
use crate::control::ReplicaStatus;

impl ClusterView<'_> {
    /// Returns the status of `key` if the report lists it.
    pub fn get_object_status(&self, key: &ObjectKey) -> Option<&ObjectStatus> {
        self.observed.as_ref()?.exceptions.get(key)
    }

    /// Returns the condition of an object that is placed on the cluster and that the report does not list.
    pub fn get_unlisted_condition(&self) -> Condition {
        match &self.observed {
            _ if self.connection != Connection::Connected => self.get_condition(),
            Some(observed) if observed.is_truncated => Condition::Unknown,
            _ if self.is_up_to_date => Condition::Healthy,
            _ => Condition::Syncing,
        }
    }

    /// Returns the condition of `key`, or the cluster's if its report is stale.
    pub fn get_object_condition(&self, key: &ObjectKey) -> Condition {
        match (self.get_object_status(key).map(Condition::from_status), self.get_unlisted_condition()) {
            (_, cluster_condition) if self.connection != Connection::Connected => cluster_condition,
            (Some(listed), _) => listed,
            (None, unlisted) => unlisted,
        }
    }

    /// Returns the number of ready replicas of `row`, which is of the current publication. `None` if it is unknown.
    pub fn get_ready_replicas(&self, row: &PlannedResource) -> Option<u32> {
        let described_row =
            if self.is_up_to_date { Some(row) } else { self.reported_publication?.find_resource(row.key()) };
        Some(self.derive_replica_status(row.key(), described_row)?.ready)
    }

    /// Returns the replica counts of the workload `key`. `None` without a current report that covers it.
    pub fn get_replica_status(&self, key: &ObjectKey) -> Option<ReplicaStatus> {
        self.derive_replica_status(key, self.reported_publication?.find_resource(key))
    }

    /// `row` is of the publication that the report describes.
    fn derive_replica_status(&self, key: &ObjectKey, row: Option<&PlannedResource>) -> Option<ReplicaStatus> {
        if self.connection != Connection::Connected {
            return None;
        }
        let observed = self.observed.as_ref()?;
        let id = if self.is_up_to_date { self.id } else { self.reported_publication?.fleet.id(self.name())? };
        let published = row.and_then(|row| row.variant(id)?.share).unwrap_or_default().replicas;
        ReplicaStatus::from_report(published, observed.exceptions.get(key), observed.is_truncated)
    }

    /// Lists the directives in the scope that the agent has not acknowledged. `None` stands for the whole cluster.
    pub fn list_pending_directives(&self) -> Vec<(DirectiveKind, Option<ObjectKey>)> {
        let Some(record) = self.member.as_ref().map(|member| member.get_record()) else { return Vec::new() };
        let pending =
            record.list_pending_directives().filter(|(_, object)| object.is_none_or(|key| self.scope.has_object(key)));
        pending.map(|(kind, object)| (kind, object.cloned())).collect()
    }

    /// Returns true if the agent has not acknowledged a directive of `kind` for exactly `object`.
    pub fn is_pending(&self, kind: DirectiveKind, object: Option<&ObjectKey>) -> bool {
        self.member.as_ref().is_some_and(|member| {
            member.get_record().list_pending_directives().any(|directive| directive == (kind, object))
        })
    }
}
