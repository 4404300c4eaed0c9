//! The banners above every page, for errors that keep a commit, or part of it, from being published.

use std::collections::BTreeSet;

use super::widgets::{format_count, format_sentence};
use crate::{
    service::query::{Blocker, Snapshot},
    state::{CommitRejection, RejectionCause, errors::MAX_LISTED_ERRORS},
};

/// One banner.
pub struct Alert {
    pub heading: String,
    pub text: String,
    pub details: Vec<AlertDetail>,
}

/// One error in a banner. `location` and `help` may be empty.
pub struct AlertDetail {
    pub location: String,
    pub message: String,
    pub help: String,
}

impl AlertDetail {
    fn from_message(message: impl Into<String>) -> Self {
        Self { location: String::new(), message: message.into(), help: String::new() }
    }
}

/// Lists the alerts for a reader of the `visible` namespaces, or with `None` of the whole fleet.
pub fn list_alerts(snapshot: &Snapshot, visible: Option<&BTreeSet<String>>) -> Vec<Alert> {
    let build_alert = |heading: &str, text: String| Alert { heading: heading.into(), text, details: Vec::new() };
    let mut alerts = Vec::new();
    for blocker in snapshot.list_blockers() {
        alerts.push(match blocker {
            Blocker::DataLoss(message) => build_alert("Nothing is being published", format_sentence(&message)),
            // The Approvals page shows it.
            Blocker::ApprovalRequired(_) => continue,
            Blocker::Database(message) => build_alert("The database cannot be used", format_sentence(&message)),
            Blocker::Fetch(error) => {
                let retry_hint = if error.is_transient() {
                    "The hub retries at each poll."
                } else {
                    "Retrying is unlikely to help until the repository, the credentials or the hub's flags change."
                };
                build_alert("Git cannot be read", format!("{} {retry_hint}", format_sentence(&error.message)))
            }
            Blocker::Rejected(rejection) => build_rejection_alert(&rejection, visible),
        });
    }
    alerts.extend(snapshot.list_isolated_errors().take(MAX_LISTED_ERRORS).map(|(_, error)| Alert {
        heading: error.summary,
        text: "The rest of the commit is published.".into(),
        details: error.details.into_iter().map(AlertDetail::from_message).collect(),
    }));
    let source_errors = snapshot.list_source_errors();
    if !source_errors.is_empty() {
        let mut text = "The Apps keep the last version that the hub accepted.".to_owned();
        if let omitted_count @ 1.. = source_errors.len().saturating_sub(MAX_LISTED_ERRORS) {
            text += &format!(" “muster sources” lists {omitted_count} more than these.");
        }
        let heading = format!("{} cannot be updated", format_count(source_errors.len(), "source"));
        let details =
            source_errors.into_iter().take(MAX_LISTED_ERRORS).map(|(_, line)| AlertDetail::from_message(line));
        alerts.push(Alert { heading, text, details: details.collect() });
    }
    alerts
}

fn build_rejection_alert(rejection: &CommitRejection, visible: Option<&BTreeSet<String>>) -> Alert {
    let mut text = format!("“{}” is not published; the clusters keep their bundles.", rejection.commit.subject);
    let details = match (visible, &rejection.cause) {
        (Some(visible), _) => {
            rejection.scoped.list_details(visible).into_iter().map(AlertDetail::from_message).collect()
        }
        (None, RejectionCause::Unreadable(message) | RejectionCause::Signature(message)) => {
            vec![AlertDetail::from_message(message)]
        }
        (None, RejectionCause::Invalid(diagnostics)) => {
            if let omitted_count @ 1.. = diagnostics.errors().count().saturating_sub(MAX_LISTED_ERRORS) {
                text += &format!(" “muster check” lists {omitted_count} more errors than these.");
            }
            let details = diagnostics.errors().take(MAX_LISTED_ERRORS).map(|error| AlertDetail {
                location: format!("{}:{}", error.file, error.line),
                message: error.message.clone(),
                help: error.help.clone().unwrap_or_default(),
            });
            details.collect()
        }
    };
    // The summary names the commit and its author, and starts in lower case.
    let heading = format_sentence(&rejection.scoped.summary).trim_end_matches('.').into();
    Alert { heading, text, details }
}
