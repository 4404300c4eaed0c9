//! Read-only queries: the hub's state as the API, the dashboard, metrics and notifications all show it.
//!
//! A query takes a [`Snapshot`], which fixes the publication and the reader's namespaces, and narrows it with a
//! [`Scope`]. A [`ClusterView`] is one cluster within both.

mod app_scope;
mod approvals;
mod apps;
mod awaited;
mod cluster;
mod condition;
mod drain;
mod drift;
mod history;
mod objects;
mod paging;
mod progress;
mod scope;
mod snapshot;
mod source_status;
mod sources;
mod status;

pub use approvals::{PendingApproval, get_approvals_page, list_approvals_in_scope, list_pending_approvals};
pub use apps::get_apps_page;
pub use awaited::Awaited;
pub use cluster::ClusterView;
pub use condition::Condition;
pub use drain::get_drain_progress;
pub use drift::{build_drift, get_drift_page};
pub use history::get_history_page;
pub use progress::{evaluate_progress, get_progress};
pub use scope::Scope;
pub use snapshot::Snapshot;
pub use source_status::{Blocker, CommitSelector, CommitState, get_isolated_reason};
pub use sources::{SourceView, get_sources_page};
pub use status::{get_pending_directives, get_status, list_rollouts, list_shortfalls};
