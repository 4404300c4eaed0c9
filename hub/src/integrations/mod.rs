//! Outputs to other systems: metrics, commit statuses, DNS answers and notifications.

pub mod commit_statuses;
pub mod dns;
pub mod metrics;
pub mod notifications;
