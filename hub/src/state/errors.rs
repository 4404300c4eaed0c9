//! Rejected commits and failing Apps and tenants, and what each operator may read of them.
//!
//! Wherever `visible` is a parameter, it is the reader's namespaces, or `None` for a viewer of the whole fleet.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use muster_manifests::{Diagnostics, IsolatedError, LoadedModel, OwnerKind};
use muster_protocol::api::{Audience, ScopedMessage};

use crate::source::git::Commit;

/// How many errors a message lists, in total and for each set of owners.
pub const MAX_LISTED_ERRORS: usize = 5;
/// Bounds the size of a history record.
const MAX_OWNER_SETS: usize = 100;

/// Why the newest commit of the branch is not published.
#[derive(Clone)]
pub struct CommitRejection {
    pub commit: Commit,
    pub cause: RejectionCause,
    /// The message for principals who are limited to namespaces.
    pub scoped: Arc<ScopedMessage>,
}

/// The kind of error for which a commit is rejected.
#[derive(Clone)]
pub enum RejectionCause {
    /// Its manifests have errors.
    Invalid(Diagnostics),
    /// Possibly transient, so the commit is read again at the next poll.
    Unreadable(String),
    /// Signatures are required, and the commit has none that is accepted.
    Signature(String),
}

impl CommitRejection {
    /// Rejects `commit`. The Guardrails of `published` determine which tenant owns the file of each error.
    pub fn new(commit: Commit, cause: RejectionCause, published: Option<&LoadedModel>) -> Self {
        let details = match &cause {
            RejectionCause::Invalid(diagnostics) => group_by_owners(diagnostics, published),
            RejectionCause::Unreadable(reason) => vec![(Audience::AllOf(BTreeSet::new()), reason.clone())],
            RejectionCause::Signature(reason) => vec![(Audience::Everyone, reason.clone())],
        };
        let summary = format!("commit {} by {} was rejected", commit.to_short_hash(), commit.author);
        Self { commit, cause, scoped: Arc::new(ScopedMessage { audience: Audience::Everyone, summary, details }) }
    }

    /// Returns the message, with only the errors that a reader of the `visible` namespaces may see.
    pub fn describe(&self, visible: Option<&BTreeSet<String>>) -> String {
        visible.map_or_else(|| self.to_string(), |visible| self.scoped.render(visible).unwrap_or_default())
    }
}

fn group_by_owners(diagnostics: &Diagnostics, published: Option<&LoadedModel>) -> Vec<(Audience, String)> {
    let mut error_counts: BTreeMap<BTreeSet<String>, usize> = BTreeMap::new();
    let mut details = Vec::new();
    for error in diagnostics.errors() {
        let owners = published.map(|model| model.find_diagnostic_owners(error)).unwrap_or_default();
        let error_count = error_counts.entry(owners.clone()).or_default();
        *error_count += 1;
        if *error_count <= MAX_LISTED_ERRORS {
            details.push((Audience::AllOf(owners), error.to_string()));
        }
        if error_counts.len() == MAX_OWNER_SETS {
            break;
        }
    }
    details
}

impl fmt::Display for CommitRejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.scoped.summary)?;
        match &self.cause {
            RejectionCause::Unreadable(reason) | RejectionCause::Signature(reason) => f.write_str(reason),
            RejectionCause::Invalid(diagnostics) => {
                let errors = diagnostics.errors().take(MAX_LISTED_ERRORS);
                let errors = errors.map(|error| format!("{}:{}: {}", error.file, error.line, error.message));
                f.write_str(&errors.collect::<Vec<_>>().join("; "))?;
                match diagnostics.errors().count().saturating_sub(MAX_LISTED_ERRORS) {
                    0 => Ok(()),
                    more => write!(f, "; and {more} more, which `muster check` lists"),
                }
            }
        }
    }
}

/// An operator of one of an App's namespaces may read its name, and an operator of all of them its errors. A tenant's
/// errors are for the operators of each of its namespaces.
pub fn scope_isolated_error(error: &IsolatedError) -> ScopedMessage {
    let audience = Audience::AnyOf(error.owners.clone());
    let details_audience = match error.kind {
        OwnerKind::App => Audience::AllOf(error.owners.clone()),
        OwnerKind::Tenant => audience.clone(),
    };
    let details = error.details.lines().map(|line| (details_audience.clone(), line.into()));
    ScopedMessage { audience, summary: error.format_summary(), details: details.collect() }
}

/// The part of an App's or tenant's error that one reader may see.
pub struct VisibleError {
    pub summary: String,
    pub details: Vec<String>,
}

impl VisibleError {
    /// Returns `None` if `error` is known to concern none of the `visible` namespaces.
    pub fn new(error: &IsolatedError, visible: Option<&BTreeSet<String>>) -> Option<Self> {
        let message = scope_isolated_error(error);
        let Some(visible) = visible else {
            return Some(Self {
                summary: message.summary,
                details: message.details.into_iter().map(|(_, text)| text).collect(),
            });
        };
        let details = message.list_details(visible).into_iter().map(String::from).collect();
        if message.audience.includes(visible) {
            Some(Self { summary: message.summary, details })
        } else if error.owners.is_empty() && error.affects_namespaces(Some(visible)) {
            Some(Self { summary: "An App whose namespaces are unknown has errors".into(), details })
        } else {
            None
        }
    }
}

impl fmt::Display for VisibleError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.summary, self.details.join("; "))
    }
}
