//! The in-memory state that the reconciler writes and that services read.

pub mod errors;
mod recent_revisions;

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::Instant,
};

pub use errors::{CommitRejection, RejectionCause};
use muster_manifests::{AppStatus, ClusterId, IsolatedError, OwnerKind, Plan};
use muster_object::{Digest, ObjectKey};
use parking_lot::RwLock;
use recent_revisions::RecentRevisions;

use crate::{
    changes::ChangeNotifier,
    config::{Delays, Options},
    control::{recovery::Checkpoints, status::ControlStatus},
    ids::{ClusterName, RevisionId},
    members::Members,
    publication::{PlacementIndex, Publication},
    sequence_log::SequenceLog,
    source::{FetchError, SourceLock, git::Commit},
};

/// An agent that is more publications behind than this gets its whole bundle instead of a difference.
const MAX_EARLIER_PUBLICATIONS: usize = 12;

/// The reconciler's output during one term. Readers get immutable snapshots, and hold no lock while they use them.
pub struct SharedState {
    /// When the term began.
    pub started_at: Instant,
    pub sync_errors: RwLock<SyncErrors>,
    pub changes: ChangeNotifier,
    pub recent_revisions: RecentRevisions,
    published: RwLock<Option<Arc<PublishedState>>>,
    control_status: RwLock<Arc<ControlStatus>>,
    options: Arc<Options>,
    members: Arc<Members>,
    sequence_log: Arc<SequenceLog>,
}

/// The newest publication and its inputs.
pub struct PublishedState {
    pub commit: Commit,
    /// The versions of the other sources.
    pub lock: SourceLock,
    pub plan: Arc<Plan>,
    pub publication: Arc<Publication>,
    pub placement: PlacementIndex,
    /// Clusters that get no bundle: it needs a commit that is unreadable, or they have not fetched since a restore.
    pub incomplete: BTreeSet<ClusterName>,
    pub checkpoints: Checkpoints,
    /// Newest first. Of consecutive publications with the same bundles, only the last is retained.
    earlier: VecDeque<Arc<Publication>>,
}

/// The errors that keep the newest commit from being published.
#[derive(Clone, Default)]
pub struct SyncErrors {
    /// The source cannot be fetched.
    pub fetch: Option<FetchError>,
    /// The newest commit was rejected.
    pub rejection: Option<CommitRejection>,
    /// Decisions cannot be stored.
    pub store: Option<String>,
}

impl PublishedState {
    /// Returns the newest retained publication in which the bundle of `cluster` had `digest`.
    pub fn find_publication(&self, cluster: &str, digest: Digest) -> Option<&Arc<Publication>> {
        let mut publications = [&self.publication].into_iter().chain(&self.earlier);
        publications.find(|publication| publication.find_digest(cluster) == Some(digest))
    }

    /// Returns the newest revision of which `cluster` has everything in `namespaces` while its bundle has `digest`.
    pub fn find_complete_revision(
        &self,
        cluster: &str,
        digest: Digest,
        namespaces: Option<&BTreeSet<String>>,
    ) -> Option<&RevisionId> {
        let publication = self.find_publication(cluster, digest)?;
        Some(publication.get_complete_revision(publication.fleet.id(cluster)?, namespaces))
    }

    /// Lists the errors of tenants and Apps. Unless `includes_source_updates`, it omits each App that stopped building
    /// when a source got a newer version, since the fleet repository's commit did not cause that.
    pub fn list_errors(&self, includes_source_updates: bool) -> Vec<&IsolatedError> {
        let model = self.plan.model();
        let has_newer_source = |app: &AppStatus| {
            let versions = self.lock.get_versions();
            app.list_source_versions()
                .any(|(source, used)| versions.get(source).is_some_and(|newest| **newest != *used))
        };
        let apps = model
            .apps()
            .iter()
            .filter(|app| app.isolated_error.is_some() && (includes_source_updates || !has_newer_source(app)));
        let tenant_errors = model.list_isolated_errors().filter(|error| error.kind == OwnerKind::Tenant);
        tenant_errors.chain(apps.flat_map(|app| &app.isolated_error)).collect()
    }

    /// Returns the bundle digest and placement checksum of `cluster`. Its agent needs an update when either changes.
    fn get_version(&self, cluster: ClusterId) -> (Digest, u64) {
        (self.publication.digests[cluster.index()], self.placement.get_checksum(cluster))
    }

    /// Returns the version that the cluster `name` was served, if any.
    fn find_served_version(&self, name: &str) -> Option<(Digest, u64)> {
        if self.incomplete.contains(name) {
            return None;
        }
        Some(self.get_version(self.publication.fleet.id(name)?))
    }

    /// Lists the objects whose load balancers DNS records track.
    fn list_tracked_objects(&self) -> impl Iterator<Item = &ObjectKey> {
        self.plan.model().dns().records.iter().map(|record| &record.target)
    }
}

impl SharedState {
    /// Creates the state of a term in which nothing has been published yet.
    pub fn new(options: Arc<Options>, members: Arc<Members>, sequence_log: Arc<SequenceLog>) -> Self {
        Self {
            started_at: Instant::now(),
            sync_errors: RwLock::default(),
            changes: ChangeNotifier::default(),
            recent_revisions: RecentRevisions::default(),
            published: RwLock::default(),
            control_status: RwLock::default(),
            options,
            members,
            sequence_log,
        }
    }

    /// Returns the newest publication, or `None` before the term's first.
    pub fn get_published(&self) -> Option<Arc<PublishedState>> {
        self.published.read().clone()
    }

    /// Lists the errors of the published commit's tenants and Apps, except for the Apps that only wait for a source.
    pub fn list_failures(&self) -> Vec<IsolatedError> {
        let current = self.get_published();
        let errors = current.iter().flat_map(|current| current.plan.model().list_isolated_errors());
        errors.filter(|error| !error.is_pending).cloned().collect()
    }

    /// Returns the control status after the latest control step.
    pub fn get_control_status(&self) -> Arc<ControlStatus> {
        self.control_status.read().clone()
    }

    /// Replaces the control status. Returns true if a rollout or the pending approvals have changed.
    pub fn set_control_status(&self, status: ControlStatus) -> bool {
        let status = Arc::new(status);
        let previous = std::mem::replace(&mut *self.control_status.write(), status.clone());
        previous.approvals != status.approvals || previous.rollouts != status.rollouts
    }

    /// Returns the delays that result from the flags and the published commit's settings.
    pub fn get_delays(&self) -> Delays {
        match self.get_published() {
            Some(current) => self.options.resolve_delays(current.plan.model().settings()),
            None => self.options.resolve_delays(&Default::default()),
        }
    }

    /// Notifies subscribers that something which operators can see has changed.
    pub fn notify_changed(&self) {
        self.changes.notify();
    }

    /// Makes `publication` the current one, and wakes the agents whose bundles or directives it changes.
    pub fn publish(
        &self,
        (commit, lock): (Commit, SourceLock),
        plan: Arc<Plan>,
        publication: Publication,
        incomplete: BTreeSet<ClusterName>,
        checkpoints: Checkpoints,
    ) {
        let previous = self.get_published();
        let previous_delays = self.get_delays();
        let mut earlier = previous.as_ref().map(|previous| previous.earlier.clone()).unwrap_or_default();
        if let Some(previous) = &previous
            && previous.publication.digests != publication.digests
        {
            earlier.push_front(previous.publication.clone());
            earlier.truncate(MAX_EARLIER_PUBLICATIONS);
        }
        let placement = PlacementIndex::new(&plan, &publication, previous.as_ref().map(|previous| &previous.placement));
        let publication = Arc::new(publication);
        let current =
            Arc::new(PublishedState { placement, commit, lock, plan, publication, incomplete, checkpoints, earlier });
        *self.published.write() = Some(current.clone());

        let affects_all = previous.as_ref().is_none_or(|previous| {
            !self.sequence_log.is_current(previous.publication.sequence)
                || previous.list_tracked_objects().ne(current.list_tracked_objects())
                || previous_delays != self.get_delays()
                || !previous.plan.has_same_unbuilt_scopes(&current.plan)
        });
        let fleet = &current.publication.fleet;
        for (id, cluster) in fleet.ids().zip(fleet.clusters()) {
            let served_version = previous.as_ref().and_then(|previous| previous.find_served_version(&cluster.name));
            if (affects_all || served_version != Some(current.get_version(id)))
                && let Some(member) = self.members.get(&cluster.name)
            {
                member.wake();
            }
        }
        self.notify_changed();
    }
}
