//! Whether a commit is published, and what prevents that.
//!
//! Status, progress, dashboard alerts, notifications, metrics and commit statuses all derive from this module.

use git2::Oid;
use muster_manifests::{AppReason, IsolatedError, OwnerKind};
use muster_protocol::api::FleetReason;

use super::Snapshot;
use crate::{
    source::{FetchError, git::Commit},
    state::{
        CommitRejection, RejectionCause,
        errors::{MAX_LISTED_ERRORS, VisibleError},
    },
};

/// Something that keeps the whole of the newest commit from being published.
pub enum Blocker {
    /// The database lacks bundles that agents have. The message is that of the approval request.
    DataLoss(String),
    /// The term's first publication requires approval. The message is that of the approval request.
    ApprovalRequired(String),
    /// The database returned an error. The message is one that the reader may see.
    Database(String),
    /// The head of the branch is unknown.
    Fetch(FetchError),
    /// The commit that was read last was rejected. This remains a blocker until a newer commit has been read.
    Rejected(CommitRejection),
}

impl Blocker {
    /// Whether it also keeps new versions of sources from being published.
    pub fn affects_sources(&self) -> bool {
        !matches!(self, Self::Fetch(_) | Self::Rejected(_))
    }
}

/// The commit whose [`CommitState`] is requested.
#[derive(Clone, Copy)]
pub enum CommitSelector<'a> {
    /// Exactly the head of the branch. Any commit matches while no head is known.
    Head(Option<Oid>),
    /// The commit with this hash prefix, or a descendant of it.
    Containing(&'a str),
}

/// What the hub has done with a commit.
pub enum CommitState {
    /// It is neither published nor rejected: not fetched, still being read, or blocked.
    Pending,
    Rejected(CommitRejection),
    /// It is published, possibly with failing Apps or tenants.
    Published,
}

impl Snapshot<'_> {
    /// Returns the state of the commit that `selector` names. [`CommitSelector::Containing`] blocks on Git.
    pub fn get_commit_state(&self, selector: CommitSelector) -> CommitState {
        let matches = |commit: &Commit| match selector {
            CommitSelector::Head(head) => head.is_none_or(|head| head == commit.id),
            CommitSelector::Containing(prefix) => {
                self.context.source.is_same_or_descendant(&commit.id.to_string(), prefix)
            }
        };
        let is_published = self.current.as_ref().is_some_and(|current| matches(&current.commit));
        // A rejected descendant does not undo a commit's publication. The head itself can be published and rejected,
        // as when its signing key is revoked.
        if is_published && matches!(selector, CommitSelector::Containing(_)) {
            return CommitState::Published;
        }
        let rejection = self.context.state.sync_errors.read().rejection.clone();
        match rejection {
            Some(rejection) if matches(&rejection.commit) => CommitState::Rejected(rejection),
            _ if is_published => CommitState::Published,
            _ => CommitState::Pending,
        }
    }

    /// Lists the blockers, the most severe first.
    pub fn list_blockers(&self) -> Vec<Blocker> {
        let errors = self.context.state.sync_errors.read().clone();
        let mut blockers = Vec::new();
        blockers.extend(
            self.context.sequence_log.find_pending_approval().map(|approval| Blocker::DataLoss(approval.reason)),
        );
        if self.current.is_none()
            && let Some(approval) =
                self.context.state.get_control_status().approvals.iter().find(|approval| approval.objects.is_empty())
        {
            blockers.push(Blocker::ApprovalRequired(approval.reason.clone()));
        }
        if let Some(message) = errors.store {
            // The database's own message can name any object, so only a viewer of the whole fleet gets it.
            blockers.push(Blocker::Database(match self.visible {
                Some(_) => "nothing new can be published: the database returned an error".into(),
                None => message,
            }));
        }
        blockers.extend(errors.fetch.map(Blocker::Fetch));
        blockers.extend(errors.rejection.map(Blocker::Rejected));
        blockers
    }

    /// Returns the reason and the reader's message for `blocker`.
    pub fn describe_blocker(&self, blocker: Blocker) -> (FleetReason, String) {
        match blocker {
            Blocker::DataLoss(message) => (FleetReason::DataLossDetected, message),
            Blocker::ApprovalRequired(message) => (FleetReason::ApprovalRequired, message),
            Blocker::Database(message) => (FleetReason::DatabaseError, message),
            Blocker::Fetch(error) => (FleetReason::FetchFailed, error.message),
            Blocker::Rejected(rejection) => self.describe_rejection(&rejection),
        }
    }

    /// Returns the reason and the reader's message for `rejection`.
    pub fn describe_rejection(&self, rejection: &CommitRejection) -> (FleetReason, String) {
        let reason = match rejection.cause {
            RejectionCause::Signature(_) => FleetReason::SignatureRejected,
            _ => FleetReason::CommitRejected,
        };
        (reason, rejection.describe(self.visible))
    }

    /// Describes the most severe blocker or, without one, all the failing tenants, Apps and sources that the reader may see.
    pub fn find_error(&self) -> Option<(FleetReason, String)> {
        if let Some(blocker) = self.list_blockers().into_iter().next() {
            return Some(self.describe_blocker(blocker));
        }
        let errors = self.list_isolated_errors().map(|(reason, error)| (reason, error.to_string()));
        let source_errors = self.list_source_errors();
        let omitted = match source_errors.len().saturating_sub(MAX_LISTED_ERRORS) {
            0 => None,
            count => Some(format!("and {count} more, which `muster sources` lists")),
        };
        let messages = source_errors.into_iter().take(MAX_LISTED_ERRORS).map(|(_, message)| message).chain(omitted);
        let errors = errors.chain(messages.map(|message| (FleetReason::SourceFailed, message)));
        errors.reduce(|(reason, message), (_, next)| (reason, message + "; " + &next))
    }

    /// Lists the reader's Apps that wait for the first fetch of a source.
    pub fn list_pending_apps(&self) -> Vec<String> {
        let apps = self.current.iter().flat_map(|current| current.plan.model().apps());
        let pending = apps.filter(|app| app.reason == AppReason::AwaitingSource);
        let visible = pending.filter(|app| self.visible.is_none_or(|visible| !visible.is_disjoint(&app.owners)));
        visible.map(|app| app.name.to_string()).collect()
    }

    /// Lists the failures of the published commit's tenants and Apps, as far as the reader may see them.
    pub fn list_isolated_errors(&self) -> impl Iterator<Item = (FleetReason, VisibleError)> {
        let errors = self.current.iter().flat_map(|current| current.plan.model().list_isolated_errors());
        errors
            .filter(|error| !error.is_pending)
            .filter_map(|error| Some((get_isolated_reason(error), VisibleError::new(error, self.visible)?)))
    }
}

/// Returns the reason for a failing App or tenant.
pub fn get_isolated_reason(error: &IsolatedError) -> FleetReason {
    match error.kind {
        OwnerKind::App => FleetReason::AppFailed,
        OwnerKind::Tenant => FleetReason::TenantFailed,
    }
}
